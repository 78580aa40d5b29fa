# For the 20 sample photos, which prove the set-up and little else. So few photos cannot decide a
# margin, so this policy relies on thresholds, which ResNet-50 meets and ResNet-18 does not, and
# only warns when a margin is inconclusive. It judges no other photos: use pr.yaml for those.
format_version: 1
confidence: 0.95
on_inconclusive: warn
checks:
  - {metric: clean/top1, min: 85%}
  - {metric: corruption/top1, min: 47%, max_drop: 5%}
  - {metric: system/top1, min: 85%}
  # The smoke suite gives these ten photos or fewer, too few even for a threshold.
  - {metric: perturbation/flip_rate, max_rise: 5%}
  - {metric: attack/fgsm/small/top1, max_drop: 5%}
