# The full suite under the release policy. It is off until the repository variable
# ROBUSTGATE_GPU_RUNNER has the label of a runner with a GPU. It is a trial: it promotes nothing.
name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}

defaults:
  run:
    working-directory: .

jobs:
  full:
    if: vars.ROBUSTGATE_GPU_RUNNER != ''
    runs-on: ${{ vars.ROBUSTGATE_GPU_RUNNER }}
    timeout-minutes: 1380
    env:
      DVC_NO_ANALYTICS: "1"
      MLFLOW_TRACKING_URI: ${{ vars.MLFLOW_TRACKING_URI }}
      ROBUSTGATE_PARAMS: suite=full, policy=gates/release.yaml, images=all, device=cuda
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 0  # without a champion, the baseline and the anchor come from the history
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install
        run: python -m pip install --requirement gates/requirements.txt
      - name: Pull the weights and photos that DVC tracks
        run: git ls-files -z '*.dvc' | xargs --null --no-run-if-empty dvc pull
      - name: Measure and judge
        env:
          MLFLOW_TRACKING_USERNAME: ${{ secrets.MLFLOW_TRACKING_USERNAME }}
          MLFLOW_TRACKING_PASSWORD: ${{ secrets.MLFLOW_TRACKING_PASSWORD }}
          MLFLOW_TRACKING_TOKEN: ${{ secrets.MLFLOW_TRACKING_TOKEN }}
        run: |
          dvc repro
          python gates/check.py
      - name: Announce
        if: ${{ !cancelled() }}
        run: robustgate announce outputs/gate
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: robustgate
          path: outputs/gate
          if-no-files-found: ignore
