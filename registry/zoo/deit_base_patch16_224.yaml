format_version: 1
source: timm:deit_base_patch16_224.fb_in1k
about:
  family: DeiT
  parameters: 86567656
  flops: 17563828224
  size: 224
