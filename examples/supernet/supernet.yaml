supernet:
  family: resnet
  size: [20, 24, 28, 32, 40]
  stem: {width: [8, 12, 16], kernel: [3, 5, 7], stride: 2}
  stages:
    - {width: [8, 12, 16], depth: [1, 2], kernel: [3, 5], stride: 1}
    - {width: [12, 16, 24, 32], depth: [1, 2], kernel: [3, 5]}
    - {width: [24, 32, 48, 64], depth: [1, 2, 3], expansion: [0.5, 1]}
  preprocess: {crop: 1, mode: squash}
data: data/train
held_out: [data/validation, data/test]
epochs: 30
learning_rate: 5e-3
min_area: 60%
label_smoothing: true
