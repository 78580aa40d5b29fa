format_version: 1
source: timm:convnextv2_atto.fcmae_ft_in1k
about:
  family: ConvNeXt
  training: self-supervised pre-training (FCMAE)
  parameters: 3708400
  flops: 547332480
  size: 224
