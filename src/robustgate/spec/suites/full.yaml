# Every condition on every photo. Meant for a nightly run on a GPU.
format_version: 1

corruption:
  names:
    [gaussian_noise, shot_noise, impulse_noise,
     defocus_blur, glass_blur, motion_blur, zoom_blur,
     snow, frost, fog, brightness,
     contrast, elastic_transform, pixelate, jpeg_compression]
  severities: [1, 2, 3, 4, 5]

system:
  decoders: [pillow, opencv, ffmpeg]
  resizers:
    [pillow-nearest, pillow-bilinear, pillow-cubic, pillow-box, pillow-hamming, pillow-lanczos,
     opencv-nearest, opencv-bilinear, opencv-cubic, opencv-area, opencv-lanczos]

attack:
  names: [fgsm, pgd_linf]
  budgets:
    small: {linf: 0.5/255}
    medium: {linf: 2/255}
    large: {linf: 8/255}
  steps: 20
