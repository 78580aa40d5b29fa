format_version: 1
source: timm:efficientnet_b1.ft_in1k
about:
  family: EfficientNet
  parameters: 7794184
  flops: 569651680
  size: 224
