format_version: 1
source: timm:regnetx_032.pycls_in1k
about:
  family: RegNetX
  parameters: 15296552
  flops: 3176621952
  size: 224
