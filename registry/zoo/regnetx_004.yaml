format_version: 1
source: timm:regnetx_004.pycls_in1k
about:
  family: RegNetX
  parameters: 5157512
  flops: 397677568
  size: 224
