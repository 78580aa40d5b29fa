format_version: 1
source: timm:resnet50.a1_in1k
about:
  family: ResNet
  parameters: 25557032
  flops: 4089184256
  size: 224
