# For 1,000 photos or more. Each photo gets a few conditions, in rotation: a pass spent on a
# new photo narrows the interval more than one spent on the same photo again.
# The gate measures as far as its verdict needs. `recorded` keeps the figures that the pipeline adds
# for MLflow from costing more than that.
format_version: 1

corruption:
  names:
    [gaussian_noise, shot_noise, impulse_noise,
     defocus_blur, glass_blur, motion_blur, zoom_blur,
     snow, frost, fog, brightness,
     contrast, elastic_transform, pixelate, jpeg_compression]
  severities: [1, 2, 3, 4, 5]
  per_image: 5
  recorded: 150

perturbation:
  names:
    [gaussian_noise, shot_noise, motion_blur, zoom_blur, snow, brightness,
     translate, rotate, tilt, scale]
  per_image: 1
  images: 200
  recorded: 20

system:
  decoders: [pillow, opencv, ffmpeg]
  resizers:
    [pillow-nearest, pillow-bilinear, pillow-cubic, pillow-box, pillow-hamming, pillow-lanczos,
     opencv-nearest, opencv-bilinear, opencv-cubic, opencv-area, opencv-lanczos]
  per_image: 2
  complete: 100
  recorded: 25

attack:
  names: [fgsm, pgd_linf]
  budgets:
    # Few photos of an ordinary model withstand `small`. Below it, one step is as strong as many.
    minute: {linf: 0.03125/255, names: [fgsm]}
    tiny: {linf: 0.125/255, names: [fgsm]}
    small: {linf: 0.5/255, l2: 0.5, l1: 100}
    medium: {linf: 2/255, l2: 2, l1: 400}
    large: {linf: 8/255, l2: 8, l1: 1600}
  steps: 20
  queries: 50  # for Square, which a bare ONNX file gets instead
  images: 200
  recorded: 25
