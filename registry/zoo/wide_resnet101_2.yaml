format_version: 1
source: timm:wide_resnet101_2.tv_in1k
about:
  family: Wide ResNet
  parameters: 126886696
  flops: 22753050624
  size: 224
