format_version: 1
source: timm:efficientnet_b3.ra2_in1k
about:
  family: EfficientNet
  parameters: 12233232
  flops: 1589198096
  size: 288
