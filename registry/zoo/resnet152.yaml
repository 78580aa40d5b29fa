format_version: 1
source: timm:resnet152.a1_in1k
about:
  family: ResNet
  parameters: 60192808
  flops: 11513626624
  size: 224
