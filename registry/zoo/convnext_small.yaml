format_version: 1
source: timm:convnext_small.fb_in1k
about:
  family: ConvNeXt
  parameters: 50223688
  flops: 8683712256
  size: 224
