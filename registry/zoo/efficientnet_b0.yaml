format_version: 1
source: timm:efficientnet_b0.ra_in1k
about:
  family: EfficientNet
  parameters: 5288548
  flops: 385814752
  size: 224
