format_version: 1
source: timm:convnext_tiny.fb_in22k_ft_in1k
about:
  family: ConvNeXt
  training: ImageNet-22k pre-training
  parameters: 28589128
  flops: 4455531264
  size: 224
