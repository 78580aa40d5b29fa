format_version: 1
source: torchvision:shufflenet_v2_x1_5.IMAGENET1K_V1
about:
  family: ShuffleNetV2
  parameters: 3503624
  flops: 295759392
  size: 224
