format_version: 1
source: timm:mobilenetv3_small_050.lamb_in1k
about:
  family: MobileNetV3
  parameters: 1593224
  flops: 24188688
  size: 224
