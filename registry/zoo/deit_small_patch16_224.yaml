format_version: 1
source: timm:deit_small_patch16_224.fb_in1k
about:
  family: DeiT
  parameters: 22050664
  flops: 4598882304
  size: 224
