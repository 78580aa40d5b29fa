format_version: 1
source: timm:resnet101.a1_in1k
about:
  family: ResNet
  parameters: 44549160
  flops: 7801405440
  size: 224
