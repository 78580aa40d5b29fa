canvas: 40
corruption:
  names:
    [gaussian_noise, shot_noise, impulse_noise,
     defocus_blur, glass_blur, motion_blur, zoom_blur,
     snow, frost, fog, brightness,
     contrast, elastic_transform, pixelate, jpeg_compression]
  per_image: 2
system:
  resizers: [pillow-nearest, opencv-nearest, opencv-bilinear, opencv-cubic]
  per_image: 1
attack:
  names: [fgsm]
  budgets: {medium: {linf: 2/255}}
