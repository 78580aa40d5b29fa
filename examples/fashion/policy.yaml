checks:
  - {metric: clean/top1, max_drop: 5%}
  - {metric: attack/worst/large/top1, max_drop: 8%}
