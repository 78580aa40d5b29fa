format_version: 1
source: timm:regnetx_002.pycls_in1k
about:
  family: RegNetX
  parameters: 2684792
  flops: 199039872
  size: 224
