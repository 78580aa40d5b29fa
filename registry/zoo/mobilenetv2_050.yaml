format_version: 1
source: timm:mobilenetv2_050.lamb_in1k
about:
  family: MobileNetV2
  parameters: 1968680
  flops: 97131840
  size: 224
