# Require this workflow's `gate` job in the branch's protection rules, and it blocks merges.
name: Robustness gate

on:
  pull_request:
    types: [opened, synchronize, reopened, edited]  # an edit may change the base branch
  merge_group:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  # A new title waits for the run in progress, and reuses its work. It must not skip the job, since
  # GitHub counts a skipped check as a pass.
  cancel-in-progress: ${{ github.event.action != 'edited' || github.event.changes.base != null }}

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      # The read-only token is left in the clone, to fetch the base of a private repository.
      - uses: actions/checkout@v5
      - uses: ./.github/actions/gate  # if DVC's remote needs credentials, give them here under env
        env:  # for a card or an anchor that is in MLflow; a branch's code runs here, so it only reads
          MLFLOW_TRACKING_URI: ${{ vars.MLFLOW_TRACKING_URI }}
          MLFLOW_TRACKING_USERNAME: ${{ secrets.MLFLOW_READER_USERNAME }}
          MLFLOW_TRACKING_PASSWORD: ${{ secrets.MLFLOW_READER_PASSWORD }}
        with:
          working-directory: .
          python-version: "3.11"
          requirements: gates/requirements.txt
          comment: "false"  # "true" also needs `pull-requests: write` under permissions
