format_version: 1
source: timm:repvgg_a2.rvgg_in1k
about:
  family: RepVGG
  parameters: 28210600
  flops: 5685345280
  size: 224
