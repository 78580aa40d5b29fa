format_version: 1
source: timm:convnext_tiny.fb_in1k
about:
  family: ConvNeXt
  parameters: 28589128
  flops: 4455531264
  size: 224
