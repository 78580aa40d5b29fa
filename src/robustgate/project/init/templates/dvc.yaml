# The stages read params.yaml through `plan`, which splits it so that each reruns only when its own
# part changes. `plan` and `data` always run because they watch files that DVC does not know about;
# `register` and `tag` because DVC cannot see the MLflow store. None of the four runs a model.
stages:
  plan:
    cmd: robustgate stage plan
    always_changed: true
    params:
      - params.yaml:
    outs:
      - outputs/plan

  data:
    cmd: robustgate stage data
    always_changed: true
    deps:
      - outputs/plan
    outs:
      - outputs/manifest.json
      - outputs/sets

  checkpoint:
    foreach: [candidate, baseline]
    do:
      cmd: robustgate stage checkpoint ${item}
      deps:
        - outputs/plan/${item}.json
      outs:
        - outputs/${item}/checkpoint

  export:
    foreach: [candidate, baseline]
    do:
      cmd: robustgate stage export ${item}
      deps:
        - outputs/plan/${item}.json
        - outputs/${item}/checkpoint
      outs:
        - outputs/${item}/export

  evaluate:
    matrix:
      family: [clean, system, corruption, perturbation, dataset, attack]
      role: [candidate, baseline]
    cmd: robustgate stage evaluate ${item.role} ${item.family}
    deps:
      - outputs/plan/${item.family}.json
      - outputs/manifest.json
      - outputs/sets/${item.family}.json
      - outputs/${item.role}/checkpoint
      - outputs/${item.role}/export
    outs:
      - outputs/${item.role}/${item.family}

  collect:
    cmd: robustgate stage collect
    deps:
      - outputs/plan/collect.json
      - outputs/candidate/clean
      - outputs/candidate/system
      - outputs/candidate/corruption
      - outputs/candidate/perturbation
      - outputs/candidate/dataset
      - outputs/candidate/attack
      - outputs/baseline/clean
      - outputs/baseline/system
      - outputs/baseline/corruption
      - outputs/baseline/perturbation
      - outputs/baseline/dataset
      - outputs/baseline/attack
    outs:
      - outputs/candidate/results
      - outputs/baseline/results
      - outputs/plots
    metrics:
      - outputs/metrics/candidate.json
      - outputs/metrics/baseline.json

  anchor:
    cmd: robustgate stage anchor
    deps:
      - outputs/plan/anchor.json
      - outputs/manifest.json
      - outputs/sets
    outs:
      - outputs/anchor

  gate:
    cmd: robustgate stage gate
    deps:
      - outputs/plan/gate.json
      - outputs/candidate/results
      - outputs/baseline/results
      - outputs/anchor
    outs:
      - outputs/gate

  register:
    cmd: robustgate register
    always_changed: true
    deps:
      - outputs/candidate/export
      - outputs/candidate/results
      - outputs/baseline/export
      - outputs/baseline/results
    outs:
      - outputs/versions.json

  tag:
    cmd: robustgate stage tag
    always_changed: true
    deps:
      - outputs/versions.json
      - outputs/gate

plots:
  - Accuracy by corruption severity:
      x: severity
      y:
        outputs/plots/severity.csv: [candidate, baseline]
      x_label: severity (0 is clean)
      y_label: top-1
  - Accuracy under the strongest attack:
      x: budget
      y:
        outputs/plots/attack.csv: [candidate, baseline]
      x_label: L-infinity budget, in 255ths
      y_label: top-1
