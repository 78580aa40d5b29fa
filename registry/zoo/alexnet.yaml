format_version: 1
source: torchvision:alexnet.IMAGENET1K_V1
about:
  family: AlexNet
  parameters: 61100840
  flops: 714188480
  size: 224
