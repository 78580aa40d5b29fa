# For the full suite on 5,000 photos. It stops a loss, in points, of 2.5 on clean accuracy, 2 on the
# corruptions' mean, 4 on one corruption, 1.5 on the flip rate, 2.5 on system noise, 3 on the worst
# system noise, 3 on attacks. A smaller loss may pass: it is blocked only if it is proven to be
# beyond its tolerance.
format_version: 1
confidence: 0.95
on_inconclusive: block
# Margins also hold against the first release, so that small losses cannot add up. To move that:
# anchor: git:COMMIT
checks:
  - {metric: clean/top1, max_drop: 2.5%, tolerance: 0.5%}
  - {metric: clean/top1, slice: {class: "*"}, tolerance: 10%}
  - {metric: corruption/top1, max_drop: 2%, tolerance: 0.5%}
  - {metric: corruption/*/top1, max_drop: 4%, tolerance: 2%}
  - {metric: perturbation/flip_rate, max_rise: 1.5%, tolerance: 0.5%}
  - {metric: system/top1, max_drop: 2.5%, tolerance: 0.5%}
  - {metric: system/worst/top1, max_drop: 3%, tolerance: 1%}
  - {metric: attack/worst/top1, max_drop: 3%, tolerance: 1%}
