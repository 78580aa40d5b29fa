format_version: 1
source: timm:mobilenetv3_small_100.lamb_in1k
about:
  family: MobileNetV3
  parameters: 2542856
  flops: 56510400
  size: 224
