format_version: 1
source: timm:mixer_b16_224.goog_in21k_ft_in1k
about:
  family: MLP-Mixer
  training: ImageNet-21k pre-training
  parameters: 59880472
  flops: 12601767936
  size: 224
