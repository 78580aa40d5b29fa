format_version: 1
source: timm:mobilenetv3_small_075.lamb_in1k
about:
  family: MobileNetV3
  parameters: 2041872
  flops: 43399344
  size: 224
