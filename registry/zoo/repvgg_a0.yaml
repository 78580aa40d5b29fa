format_version: 1
source: timm:repvgg_a0.rvgg_in1k
about:
  family: RepVGG
  parameters: 9108968
  flops: 1512581120
  size: 224
