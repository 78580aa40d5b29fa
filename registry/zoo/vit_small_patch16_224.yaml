format_version: 1
source: timm:vit_small_patch16_224.augreg_in1k
about:
  family: ViT
  parameters: 22050664
  flops: 4598882304
  size: 224
