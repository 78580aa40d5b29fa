format_version: 1
source: timm:tf_efficientnet_b0.ap_in1k
about:
  family: EfficientNet
  training: AdvProp adversarial training
  parameters: 5288548
  flops: 385814752
  size: 224
