format_version: 1
source: timm:resnet34.a1_in1k
about:
  family: ResNet
  parameters: 21797672
  flops: 3663761408
  size: 224
