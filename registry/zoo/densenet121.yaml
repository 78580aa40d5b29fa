format_version: 1
source: timm:densenet121.tv_in1k
about:
  family: DenseNet
  parameters: 7978856
  flops: 2834161664
  size: 224
