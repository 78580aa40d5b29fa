# RobustART's whole grid, on every photo. Meant for a nightly run on a GPU.
# The three data sets are downloaded, and need a model with ImageNet's classes.
format_version: 1

corruption:
  names:
    [gaussian_noise, shot_noise, impulse_noise,
     defocus_blur, glass_blur, motion_blur, zoom_blur,
     snow, frost, fog, brightness,
     contrast, elastic_transform, pixelate, jpeg_compression,
     speckle_noise, gaussian_blur, spatter, saturate]
  severities: [1, 2, 3, 4, 5]

perturbation:
  names:
    [gaussian_noise, shot_noise, motion_blur, zoom_blur, snow, brightness,
     translate, rotate, tilt, scale,
     speckle_noise, gaussian_blur, shear, spatter]

system:
  decoders: [pillow, opencv, ffmpeg]
  resizers:
    [pillow-nearest, pillow-bilinear, pillow-cubic, pillow-box, pillow-hamming, pillow-lanczos,
     opencv-nearest, opencv-bilinear, opencv-cubic, opencv-area, opencv-lanczos]

attack:
  names: [fgsm, pgd_linf, pgd_l2, pgd_l1, mim_linf, ddn_l2, autoattack_linf, square_linf]
  budgets:
    # Few photos of an ordinary model withstand `small`. Below it, one step is as strong as many.
    minute: {linf: 0.03125/255, names: [fgsm]}
    tiny: {linf: 0.125/255, names: [fgsm]}
    small: {linf: 0.5/255, l2: 0.5, l1: 100}
    medium: {linf: 2/255, l2: 2, l1: 400}
    large: {linf: 8/255, l2: 8, l1: 1600}
  steps: 20
  queries: 5000

dataset:
  sources:
    imagenet_a: imagenet_a
    imagenet_o: imagenet_o
    imagenet_r: imagenet_r
