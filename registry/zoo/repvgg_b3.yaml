format_version: 1
source: timm:repvgg_b3.rvgg_in1k
about:
  family: RepVGG
  parameters: 123085288
  flops: 29120696320
  size: 224
