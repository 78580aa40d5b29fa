# For the full suite on 5,000 photos or more. robustgate's docs/statistics.md shows how often an equally good
# model passes it, and has a table to choose other margins from.
format_version: 1
confidence: 0.95
on_inconclusive: block
# Margins also hold against the first release, so that small losses cannot add up. To move that:
# anchor: git:COMMIT
checks:
  - {metric: clean/top1, max_drop: 2%}
  - {metric: corruption/top1, max_drop: 2%}
  - {metric: corruption/*/top1, max_drop: 4%}
  - {metric: perturbation/flip_rate, max_rise: 1%}
  - {metric: system/top1, max_drop: 2%}
  - {metric: system/worst/top1, max_drop: 3%}
  - {metric: attack/worst/small/top1, max_drop: 2%}
