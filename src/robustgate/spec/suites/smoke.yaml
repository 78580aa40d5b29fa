# For the 20 sample photos: runs every generated noise and cheap attack, to prove the set-up.
format_version: 1

corruption:
  names:
    [gaussian_noise, shot_noise, impulse_noise,
     defocus_blur, glass_blur, motion_blur, zoom_blur,
     snow, frost, fog, brightness,
     contrast, elastic_transform, pixelate, jpeg_compression,
     speckle_noise, gaussian_blur, spatter, saturate]
  severities: [1, 2, 3, 4, 5]
  per_image: 19

perturbation:
  names:
    [gaussian_noise, shot_noise, motion_blur, zoom_blur, snow, brightness,
     translate, rotate, tilt, scale,
     speckle_noise, gaussian_blur, shear, spatter]
  per_image: 1
  images: 14

system:
  decoders: [pillow, opencv, ffmpeg]
  resizers:
    [pillow-nearest, pillow-bilinear, pillow-cubic, pillow-box, pillow-hamming, pillow-lanczos,
     opencv-nearest, opencv-bilinear, opencv-cubic, opencv-area, opencv-lanczos]

attack:
  names: [fgsm, pgd_linf, pgd_l2, pgd_l1, mim_linf, square_linf]
  budgets:
    small: {linf: 0.5/255, l2: 0.5, l1: 100}
    medium: {linf: 2/255, l2: 2, l1: 400}
    large: {linf: 8/255, l2: 8, l1: 1600}
  steps: 20
  queries: 10
  images: 4
