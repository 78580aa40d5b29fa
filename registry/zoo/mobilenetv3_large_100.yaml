format_version: 1
source: timm:mobilenetv3_large_100.ra_in1k
about:
  family: MobileNetV3
  parameters: 5483032
  flops: 216589760
  size: 224
