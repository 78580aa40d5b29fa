# A first look: 15 of ImageNet-C's 75 conditions on each photo, in rotation, and one attack.
corruption:
  names:
    [gaussian_noise, shot_noise, impulse_noise,
     defocus_blur, glass_blur, motion_blur, zoom_blur,
     snow, frost, fog, brightness,
     contrast, elastic_transform, pixelate, jpeg_compression]
  severities: [1, 2, 3, 4, 5]
  per_image: 15
attack:
  names: [fgsm]
  budgets:
    small: {linf: 0.5/255}
  images: 50
