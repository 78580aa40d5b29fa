format_version: 1
source: timm:resnet18.a1_in1k
about:
  family: ResNet
  parameters: 11689512
  flops: 1814073344
  size: 224
