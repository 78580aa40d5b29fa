format_version: 1
source: torchvision:shufflenet_v2_x0_5.IMAGENET1K_V1
about:
  family: ShuffleNetV2
  parameters: 1366792
  flops: 40476448
  size: 224
