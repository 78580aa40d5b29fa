# For the pr suite on 1,000 photos. It stops a loss, in points, of 5.5 on clean accuracy, 3.5 on the
# corruptions' mean, 9 on one corruption, 5 on the flip rate, 5.5 on system noise, 10 on attacks. A
# smaller loss may pass: it is blocked only if it is proven to be beyond its tolerance.
format_version: 1
confidence: 0.95
on_inconclusive: block
# Margins also hold against the first release, so that small losses cannot add up. To move that:
# anchor: git:COMMIT
checks:
  - {metric: clean/top1, max_drop: 5.5%, tolerance: 1%}
  - {metric: clean/top1, slice: {class: "*"}, tolerance: 10%}
  - {metric: corruption/top1, max_drop: 3.5%, tolerance: 1%}
  - {metric: corruption/*/top1, max_drop: 9%, tolerance: 3%}
  - {metric: perturbation/flip_rate, max_rise: 5%, tolerance: 1%}
  - {metric: system/top1, max_drop: 5.5%, tolerance: 1%}
  - {metric: attack/worst/top1, max_drop: 10%, tolerance: 3%}
