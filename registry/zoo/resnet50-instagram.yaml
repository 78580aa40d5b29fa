format_version: 1
source: timm:resnet50.fb_swsl_ig1b_ft_in1k
about:
  family: ResNet
  training: semi-weakly supervised pre-training on Instagram
  parameters: 25557032
  flops: 4089184256
  size: 224
