format_version: 1
source: timm:densenet169.tv_in1k
about:
  family: DenseNet
  parameters: 14149480
  flops: 3359843328
  size: 224
