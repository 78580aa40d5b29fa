format_version: 1
source: timm:regnetx_008.pycls_in1k
about:
  family: RegNetX
  parameters: 7259656
  flops: 799699712
  size: 224
