format_version: 1
source: timm:regnetx_064.pycls_in1k
about:
  family: RegNetX
  parameters: 26209256
  flops: 6460291264
  size: 224
