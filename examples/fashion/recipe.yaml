model: cnn.yaml
data: data/train
held_out: data/test
images: 15000
epochs: 5
batch_size: 128
learning_rate: 3e-3
min_area: 90%
