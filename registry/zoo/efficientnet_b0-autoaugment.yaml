format_version: 1
source: timm:tf_efficientnet_b0.aa_in1k
about:
  family: EfficientNet
  training: AutoAugment
  parameters: 5288548
  flops: 385814752
  size: 224
