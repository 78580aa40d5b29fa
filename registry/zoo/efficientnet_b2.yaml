format_version: 1
source: timm:efficientnet_b2.ra_in1k
about:
  family: EfficientNet
  parameters: 9109994
  flops: 859853760
  size: 256
