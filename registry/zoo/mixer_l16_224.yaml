format_version: 1
source: timm:mixer_l16_224.goog_in21k_ft_in1k
about:
  family: MLP-Mixer
  training: ImageNet-21k pre-training
  parameters: 208196168
  flops: 44547678208
  size: 224
