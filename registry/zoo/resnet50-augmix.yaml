format_version: 1
source: timm:resnet50.am_in1k
about:
  family: ResNet
  training: AugMix
  parameters: 25557032
  flops: 4089184256
  size: 224
