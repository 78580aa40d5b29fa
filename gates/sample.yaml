# For the 20 sample photos, which prove the set-up and little else. So few photos cannot clear a
# margin, so this policy has thresholds, which ResNet-50 meets and ResNet-18 does not, and
# tolerances, which block only a proven loss. It judges no other photos: use pr.yaml for those.
format_version: 1
confidence: 0.95
checks:
  - {metric: clean/top1, min: 85%}
  - {metric: corruption/top1, min: 47%, tolerance: 1%}
  - {metric: system/top1, min: 85%}
  - {metric: perturbation/flip_rate, tolerance: 1%}
  - {metric: attack/fgsm/small/top1, tolerance: 3%}
