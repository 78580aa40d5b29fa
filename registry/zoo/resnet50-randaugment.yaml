format_version: 1
source: timm:resnet50.ra_in1k
about:
  family: ResNet
  training: RandAugment
  parameters: 25557032
  flops: 4089184256
  size: 224
