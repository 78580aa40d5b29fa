canvas: 32
corruption:
  names:
    [gaussian_noise, shot_noise, impulse_noise,
     defocus_blur, glass_blur, motion_blur, zoom_blur,
     snow, frost, fog, brightness,
     contrast, elastic_transform, pixelate, jpeg_compression]
  per_image: 5
system:
  resizers: [pillow-nearest, pillow-cubic, pillow-lanczos, opencv-nearest, opencv-area]
  per_image: 2
attack:
  names: [fgsm, pgd_linf]
  budgets: {medium: {linf: 2/255}, large: {linf: 8/255}}
  images: 500
