recipe: recipe.yaml
evaluate: {data: data/test, images: 1000, suite: suite.yaml}
seeds: 3
factors:
  family:
    cnn: {model: cnn.yaml}
    transformer: {model: transformer.yaml}
    mixer: {model: mixer.yaml}
  adversarial:
    off: {}
    on: {adversarial: {budget: 8/255, steps: 3}}
