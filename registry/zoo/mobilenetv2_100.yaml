format_version: 1
source: timm:mobilenetv2_100.ra_in1k
about:
  family: MobileNetV2
  parameters: 3504872
  flops: 300774272
  size: 224
