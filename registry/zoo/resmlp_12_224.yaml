format_version: 1
source: timm:resmlp_12_224.fb_in1k
about:
  family: ResMLP
  parameters: 15350872
  flops: 3009739776
  size: 224
