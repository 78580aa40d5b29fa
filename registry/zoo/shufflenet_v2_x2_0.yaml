format_version: 1
source: torchvision:shufflenet_v2_x2_0.IMAGENET1K_V1
about:
  family: ShuffleNetV2
  parameters: 7393996
  flops: 583253464
  size: 224
