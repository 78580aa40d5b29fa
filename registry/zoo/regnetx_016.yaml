format_version: 1
source: timm:regnetx_016.pycls_in1k
about:
  family: RegNetX
  parameters: 9190136
  flops: 1602849792
  size: 224
