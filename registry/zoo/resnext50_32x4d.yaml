format_version: 1
source: timm:resnext50_32x4d.tv_in1k
about:
  family: ResNeXt
  parameters: 25028904
  flops: 4230479872
  size: 224
