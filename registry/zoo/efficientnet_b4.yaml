format_version: 1
source: timm:efficientnet_b4.ra2_in1k
about:
  family: EfficientNet
  parameters: 19341616
  flops: 3063687008
  size: 320
