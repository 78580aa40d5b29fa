recipe: recipe.yaml
evaluate: {data: data/test, images: 1000, suite: suite.yaml}
seeds: 3
search:
  samples: 12
  space: {width: [12, 24, 48], depth: [3, 4, 6], kernel: [3, 5], resolution: [16, 24, 32]}
