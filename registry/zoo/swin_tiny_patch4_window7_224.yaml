format_version: 1
source: timm:swin_tiny_patch4_window7_224.ms_in1k
about:
  family: Swin
  parameters: 28288354
  flops: 4490566656
  size: 224
