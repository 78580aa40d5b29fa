format_version: 1
source: timm:vit_base_patch16_224.augreg_in21k_ft_in1k
about:
  family: ViT
  training: ImageNet-21k pre-training
  parameters: 86567656
  flops: 17563828224
  size: 224
