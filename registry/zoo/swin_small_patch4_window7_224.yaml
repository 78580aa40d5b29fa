format_version: 1
source: timm:swin_small_patch4_window7_224.ms_in1k
about:
  family: Swin
  parameters: 49606258
  flops: 8740875264
  size: 224
