# After a merge: measure the model in full, which fills the cache that pull requests share. Once the
# repository variable MLFLOW_TRACKING_URI names a server, also gate it against the champion there,
# and promote it. Make the first champion by hand: robustgate promote --first --reason TEXT.
name: Promotion

on:
  push:
    branches: [main, master]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}

defaults:
  run:
    working-directory: .

jobs:
  promote:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    env:
      DVC_NO_ANALYTICS: "1"
      MLFLOW_TRACKING_URI: ${{ vars.MLFLOW_TRACKING_URI }}
      ROBUSTGATE_PARAMS: ${{ vars.MLFLOW_TRACKING_URI && 'baseline=champion' || '' }}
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
        run: |
          if ! command -v nvidia-smi > /dev/null; then  # torch for CUDA barely fits a runner's disk
            export PIP_EXTRA_INDEX_URL="${PIP_EXTRA_INDEX_URL:-https://download.pytorch.org/whl/cpu}"
          fi
          python -m pip install --no-cache-dir --requirement gates/requirements.txt
      - uses: actions/cache/restore@v5
        with:
          path: ~/.cache/robustgate/shards
          key: robustgate-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: robustgate-
      - name: Pull the weights and photos  # if DVC's remote needs credentials, give them under env
        run: robustgate pull
      - name: Measure, judge and promote
        env:
          MLFLOW_TRACKING_USERNAME: ${{ secrets.MLFLOW_TRACKING_USERNAME }}
          MLFLOW_TRACKING_PASSWORD: ${{ secrets.MLFLOW_TRACKING_PASSWORD }}
          MLFLOW_TRACKING_TOKEN: ${{ secrets.MLFLOW_TRACKING_TOKEN }}
          TMPDIR: ${{ runner.temp }}
        run: |
          dvc repro
          python gates/check.py
          if [ -n "$MLFLOW_TRACKING_URI" ]; then robustgate promote; fi
      - name: Announce
        if: ${{ !cancelled() }}
        run: robustgate announce outputs/gate
      - uses: actions/cache/save@v5
        if: always()
        with:
          path: ~/.cache/robustgate/shards
          key: robustgate-${{ github.run_id }}-${{ github.run_attempt }}
