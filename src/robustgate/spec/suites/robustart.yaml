# RobustART's own protocol, for figures that can be set beside its tables. Meant for a GPU.
# The two data sets are downloaded, and need a model with ImageNet's classes.
format_version: 1
protocol: robustart

corruption:
  names:
    [gaussian_noise, shot_noise, impulse_noise,
     defocus_blur, glass_blur, motion_blur, zoom_blur,
     snow, frost, fog, brightness,
     contrast, elastic_transform, pixelate, jpeg_compression,
     speckle_noise, spatter, gaussian_blur, saturate]
  severities: [1, 2, 3, 4, 5]

# All but gaussian_noise, which its evaluation leaves out.
perturbation:
  names:
    [shot_noise, speckle_noise, motion_blur, zoom_blur, gaussian_blur, snow, brightness, spatter,
     translate, rotate, tilt, scale, shear]

system:
  decoders: [pillow, opencv, ffmpeg]
  resizers:
    [pillow-nearest, pillow-bilinear, pillow-cubic, pillow-box, pillow-hamming, pillow-lanczos,
     opencv-nearest, opencv-bilinear, opencv-cubic, opencv-area, opencv-lanczos]

attack:
  names: [fgsm, pgd_linf, pgd_l2, pgd_l1, mim_linf, autoattack_linf]
  budgets:
    small: {linf: 0.5/255, l2: 0.5, l1: 100}
    medium: {linf: 2/255, l2: 2, l1: 400}
    large: {linf: 8/255, l2: 8, l1: 1600}
  steps: 20

dataset:
  sources:
    imagenet_a: imagenet_a
    imagenet_o: imagenet_o
