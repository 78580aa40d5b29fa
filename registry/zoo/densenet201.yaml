format_version: 1
source: timm:densenet201.tv_in1k
about:
  family: DenseNet
  parameters: 20013928
  flops: 4291365888
  size: 224
