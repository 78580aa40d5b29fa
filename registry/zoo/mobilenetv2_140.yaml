format_version: 1
source: timm:mobilenetv2_140.ra_in1k
about:
  family: MobileNetV2
  parameters: 6108776
  flops: 582195824
  size: 224
