format_version: 1
source: timm:resnext101_32x8d.tv_in1k
about:
  family: ResNeXt
  parameters: 88791336
  flops: 16414015488
  size: 224
