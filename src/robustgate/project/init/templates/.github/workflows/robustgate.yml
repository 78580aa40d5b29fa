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
  cancel-in-progress: true

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      # The read-only token is left in the clone, to fetch the base of a private repository.
      - uses: actions/checkout@v5
      - uses: ./.github/actions/gate
        with:
          working-directory: .
          requirements: gates/requirements.txt
          comment: "false"  # "true" also needs `pull-requests: write` under permissions
