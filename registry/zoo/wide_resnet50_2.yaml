format_version: 1
source: timm:wide_resnet50_2.tv_in1k
about:
  family: Wide ResNet
  parameters: 68883240
  flops: 11398021120
  size: 224
