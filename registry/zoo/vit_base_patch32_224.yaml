format_version: 1
source: timm:vit_base_patch32_224.augreg_in1k
about:
  family: ViT
  parameters: 88224232
  flops: 4409186304
  size: 224
