source: python:networks:transformer
preprocess: {size: 32, crop: 1, interpolation: bilinear, mean: 0.29, std: 0.35}
about: {family: Transformer}
