# `data` always runs, because it watches files that DVC does not know about. It writes what they come
# to in outputs/plan, and the models are pulled, exported and measured again only when that changes.
# `gate` always runs because a waiver can expire, and `register` because DVC cannot see MLflow.
stages:
  data:
    cmd: robustgate stage data
    always_changed: true
    params:
      - params.yaml:
    outs:
      - outputs/plan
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
    cmd: robustgate stage evaluate
    deps:
      - outputs/plan/evaluate.json
      - outputs/manifest.json
      - outputs/sets
      - outputs/candidate/checkpoint
      - outputs/candidate/export
      - outputs/baseline/checkpoint
      - outputs/baseline/export
    outs:
      - outputs/candidate/results
      - outputs/baseline/results
      - outputs/anchor
      - outputs/plots
    metrics:
      - outputs/metrics/candidate.json
      - outputs/metrics/baseline.json

  gate:
    cmd: robustgate stage gate
    always_changed: true
    deps:
      - outputs/candidate/results
      - outputs/baseline/results
      - outputs/anchor
    outs:  # not report.html, whose photos `dvc push` would upload
      - outputs/gate/verdict.json
      - outputs/gate/report.md
      - outputs/gate/junit.xml

  register:
    cmd: robustgate stage register
    always_changed: true
    deps:
      - outputs/gate/verdict.json
    outs:
      - outputs/versions.json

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
