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
      # The read-only token is left in the clone, to fetch a git:REF of a private repository.
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0  # without a champion, the baseline and the anchor come from the history
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install
        env:
          TMPDIR: ${{ runner.temp }}  # /tmp may be in memory
        run: python -m pip install --no-cache-dir --requirement gates/requirements.txt
      - name: Pull the weights and photos  # if DVC's remote needs credentials, give them under env
        run: robustgate pull
      - name: Measure and judge
        env:
          MLFLOW_TRACKING_USERNAME: ${{ secrets.MLFLOW_TRACKING_USERNAME }}
          MLFLOW_TRACKING_PASSWORD: ${{ secrets.MLFLOW_TRACKING_PASSWORD }}
          MLFLOW_TRACKING_TOKEN: ${{ secrets.MLFLOW_TRACKING_TOKEN }}
          TMPDIR: ${{ runner.temp }}
        run: |
          dvc repro
          python gates/check.py
      - name: Announce
        if: ${{ !cancelled() }}
        run: robustgate announce outputs/gate
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: robustgate
          path: outputs/gate
          if-no-files-found: ignore
