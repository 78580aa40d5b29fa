format_version: 1
source: timm:deit_tiny_distilled_patch16_224.fb_in1k
about:
  family: DeiT
  training: distillation
  parameters: 5910800
  flops: 1261003776
  size: 224
