# 200 photos are too few for a model to pass these margins, but enough for one to fail them.
confidence: 0.95
on_inconclusive: block
checks:
  - {metric: clean/top1, max_drop: 4%}
  - {metric: corruption/top1, max_drop: 3%}
  - {metric: corruption/*/top1, max_drop: 5%}
