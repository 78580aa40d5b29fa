name: Robustness gate

on:
  pull_request:
  push:  # only a cache saved on the default branch is shared between pull requests
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  DVC_NO_ANALYTICS: "1"
  CACHED: |
    ~/.cache/huggingface
    ~/.cache/robustgate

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
      - name: Restore weights, exports and shards
        uses: actions/cache/restore@v4
        with:
          path: ${{ env.CACHED }}
          key: robustgate-${{ github.sha }}
          restore-keys: robustgate-
      - name: Measure
        run: dvc repro
      - name: Save them, whatever the verdict
        uses: actions/cache/save@v4
        if: ${{ !cancelled() }}
        with:
          path: ${{ env.CACHED }}
          key: robustgate-${{ github.sha }}-${{ github.run_attempt }}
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
