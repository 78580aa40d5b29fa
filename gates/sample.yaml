# For the 20 sample photos, which prove the set-up and little else. So few photos cannot decide a
# margin, so this policy relies on thresholds, set between ResNet-18's scores and ResNet-50's, and
# only warns when a margin is inconclusive. For real data, start from pr.yaml.
format_version: 1
confidence: 0.95
on_inconclusive: warn
checks:
  - {metric: clean/top1, min: 85%}
  - {metric: corruption/top1, min: 47%, max_drop: 5%}
  - {metric: perturbation/flip_rate, max: 10%}
  - {metric: system/top1, min: 85%}
  - {metric: attack/fgsm/small/top1, min: 20%}
