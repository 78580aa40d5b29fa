# robustgate's jobs. Turn on "Pipelines must succeed", and the first one blocks merges. If DVC's
# remote needs credentials, give them as CI/CD variables.
.robustgate:
  stage: test
  needs: []
  image: python:3.11
  variables:
    PROJECT_FOLDER: .
    DVC_NO_ANALYTICS: "1"
    GIT_DEPTH: "0"  # the baseline and the anchor come from the history
  cache:  # only predictions: the rest of robustgate's cache may hold private weights and photos
    key: robustgate
    paths: [.robustgate-shards]
    when: always
  before_script:
    - mkdir -p .robustgate-shards ~/.cache/robustgate
    - ln -sfn "$CI_PROJECT_DIR/.robustgate-shards" ~/.cache/robustgate/shards
    - cd "$PROJECT_FOLDER"
    - |
      if ! command -v nvidia-smi > /dev/null; then  # torch for CUDA barely fits a runner's disk
        export PIP_EXTRA_INDEX_URL="${PIP_EXTRA_INDEX_URL:-https://download.pytorch.org/whl/cpu}"
      fi
    - python -m pip install --no-cache-dir --requirement gates/requirements.txt

robustgate gate:
  extends: .robustgate
  interruptible: true
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    # A branch that is behind still has an old model, so what is judged is the result of the merge.
    - git fetch origin "$CI_MERGE_REQUEST_TARGET_BRANCH_NAME"
    - base=$(git rev-parse FETCH_HEAD)
    - git -c user.name=robustgate -c user.email=robustgate@localhost merge --no-edit "$base"
    - robustgate pull
    - robustgate check --base-ref "$base" --out "$CI_PROJECT_DIR/robustgate-reports"
  artifacts:
    when: always
    paths: [robustgate-reports/*.*]  # not the rows, which name every photo
    reports:
      junit: robustgate-reports/junit.xml

# After a merge. Make the first champion by hand: robustgate promote --first --reason TEXT.
robustgate promote:
  extends: .robustgate
  resource_group: robustgate
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH && $MLFLOW_TRACKING_URI
  variables:
    ROBUSTGATE_PARAMS: baseline=champion
  script:
    - robustgate pull
    - dvc repro
    - python gates/check.py
    - robustgate promote
