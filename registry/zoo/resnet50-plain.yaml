format_version: 1
source: timm:resnet50.tv_in1k
about:
  family: ResNet
  training: crops and flips only
  parameters: 25557032
  flops: 4089184256
  size: 224
