# For the pr suite on 1,000 photos or more. A margin that is too tight for the number of photos
# leaves good models inconclusive: robustgate's docs/statistics.md has a table to choose from.
format_version: 1
confidence: 0.95
on_inconclusive: block
# Margins also hold against the first release, so that small losses cannot add up. To move that:
# anchor: git:COMMIT
checks:
  - {metric: clean/top1, max_drop: 5%}
  - {metric: corruption/top1, max_drop: 4%}
  - {metric: corruption/*/top1, max_drop: 10%, on_inconclusive: warn}  # 300 photos each
  - {metric: perturbation/flip_rate, max_rise: 6%}  # 200 photos
  - {metric: system/top1, max_drop: 5%}
  - {metric: attack/fgsm/small/top1, max_drop: 15%}  # 200 photos
  - {metric: attack/worst/small/top1, max_drop: 10%}  # informs once a model withstands PGD
