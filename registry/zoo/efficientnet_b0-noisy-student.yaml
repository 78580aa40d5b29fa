format_version: 1
source: timm:tf_efficientnet_b0.ns_jft_in1k
about:
  family: EfficientNet
  training: Noisy Student on JFT-300M
  parameters: 5288548
  flops: 385814752
  size: 224
