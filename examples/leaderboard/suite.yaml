corruption:
  names:
    [gaussian_noise, shot_noise, impulse_noise,
     defocus_blur, glass_blur, motion_blur, zoom_blur,
     snow, frost, fog, brightness,
     contrast, elastic_transform, pixelate, jpeg_compression]
  per_image: 2
system:
  decoders: [opencv, ffmpeg]
  resizers: [pillow-nearest, pillow-lanczos, opencv-nearest, opencv-area]
  per_image: 1
attack:
  names: [fgsm]
  transfer: {resnet18: "zoo:resnet18", resnet50: "zoo:resnet50", vit: vit.yaml}
  budgets: {medium: {linf: 2/255}}
  images: 30
