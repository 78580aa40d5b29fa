format_version: 1
source: timm:deit_tiny_patch16_224.fb_in1k
about:
  family: DeiT
  parameters: 5717416
  flops: 1253683200
  size: 224
