name: Robustness gate

on:
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  DVC_NO_ANALYTICS: "1"

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - name: Install
        run: |
          make install
          echo "$PWD/.venv/bin" >> "$GITHUB_PATH"
      - name: Keep weights, exports and shards between pushes
        uses: actions/cache@v4
        with:
          path: |
            ~/.cache/huggingface
            ~/.cache/robustgate
          key: robustgate-${{ github.sha }}
          restore-keys: robustgate-
      - name: Measure
        run: dvc repro
      - name: Decide
        id: decide
        run: |
          code=0
          python gates/check.py || code=$?
          echo "code=$code" >> "$GITHUB_OUTPUT"
          exit "$code"
      - name: Write the job summary
        if: ${{ !cancelled() }}
        env:
          CODE: ${{ steps.decide.outputs.code }}
        run: |
          case "$CODE" in
            0 | 1 | 3) cat outputs/gate/report.md ;;
            *) echo "## The gate could not judge: the step that failed says why" ;;
          esac >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: verdict
          path: outputs/gate
          if-no-files-found: ignore
