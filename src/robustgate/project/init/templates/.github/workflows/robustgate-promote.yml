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
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 0  # without a champion, the baseline and the anchor come from the history
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install
        run: python -m pip install --requirement gates/requirements.txt
      - uses: actions/cache/restore@v4
        with:
          path: ~/.cache/robustgate/shards
          key: robustgate-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: robustgate-
      # Add the remote's credentials here, and name the files if the gate needs only some of them.
      - name: Pull the weights and photos that DVC tracks
        run: git ls-files -z '*.dvc' | xargs --null --no-run-if-empty dvc pull
      - name: Measure, judge and promote
        env:
          MLFLOW_TRACKING_USERNAME: ${{ secrets.MLFLOW_TRACKING_USERNAME }}
          MLFLOW_TRACKING_PASSWORD: ${{ secrets.MLFLOW_TRACKING_PASSWORD }}
          MLFLOW_TRACKING_TOKEN: ${{ secrets.MLFLOW_TRACKING_TOKEN }}
        run: |
          dvc repro
          python gates/check.py
          if [ -n "$MLFLOW_TRACKING_URI" ]; then robustgate promote; fi
      - name: Announce
        if: ${{ !cancelled() }}
        run: robustgate announce outputs/gate
      - uses: actions/cache/save@v4
        if: ${{ !cancelled() }}
        with:
          path: ~/.cache/robustgate/shards
          key: robustgate-${{ github.run_id }}-${{ github.run_attempt }}
