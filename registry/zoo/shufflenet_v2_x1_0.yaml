format_version: 1
source: torchvision:shufflenet_v2_x1_0.IMAGENET1K_V1
about:
  family: ShuffleNetV2
  parameters: 2278604
  flops: 144907992
  size: 224
