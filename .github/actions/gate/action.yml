name: robustgate
description: >-
  Judge a pull request's model against the base branch's, by the base branch's policy, suite, data
  and seed. Fails unless the verdict is a pass.

inputs:
  base-ref:
    description: >-
      What to compare with. It is fetched if the clone lacks it. By default, the commit that the
      pull request has been merged into for this run.
    default: ""
  python-version:
    description: The Python to install.
    default: "3.11"
  working-directory:
    description: The folder that has params.yaml.
    default: .
  requirements:
    description: >-
      A pip requirements file, from the working directory, with robustgate and whatever the models
      import. Without one, the robustgate that this action comes with is installed.
    default: ""
  comment:
    description: "true keeps one comment on the pull request up to date. Needs pull-requests: write."
    default: "false"
  artifact:
    description: The name to upload the reports under. Empty uploads nothing.
    default: robustgate

outputs:
  outcome:
    description: pass, regressed, inconclusive or error.
    value: ${{ steps.announce.outputs.outcome }}

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: ${{ inputs.python-version }}
    - name: Install
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        REQUIREMENTS: ${{ inputs.requirements }}
        TMPDIR: ${{ runner.temp }}  # /tmp may be in memory
      run: |
        if ! command -v nvidia-smi > /dev/null; then  # torch for CUDA barely fits a runner's disk
          export PIP_EXTRA_INDEX_URL="${PIP_EXTRA_INDEX_URL:-https://download.pytorch.org/whl/cpu}"
        fi
        if [ -n "$REQUIREMENTS" ]; then
          python -m pip install --no-cache-dir --requirement "$REQUIREMENTS"
        else
          cd "$GITHUB_ACTION_PATH/../../.."
          python -m pip install --no-cache-dir --constraint constraints.txt .
        fi
    # Only the shards, which hold predictions. A fork can read the default branch's caches, and the
    # rest of the folder may hold private weights and photos.
    - name: Restore the baseline's results
      uses: actions/cache/restore@v5
      with:
        path: ~/.cache/robustgate/shards
        key: robustgate-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: robustgate-
    - name: Check
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        BASE_REF: ${{ inputs.base-ref }}
        EVENT_BASE: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha }}
        EVENT_HEAD: ${{ github.event.pull_request.head.sha }}
        TMPDIR: ${{ runner.temp }}
      run: |
        # The event's base can lag behind the merge commit's first parent, which is the true one.
        read -r base head <<< "$(git cat-file commit HEAD | sed -n '/^$/q; s/^parent //p' | xargs)"
        if [ -z "$head" ] || [ "$head" != "$EVENT_HEAD" ]; then base=$EVENT_BASE; fi
        robustgate pull
        robustgate check --base-ref "${BASE_REF:-$base}" --out "$RUNNER_TEMP/robustgate"
    - name: Announce
      id: announce
      if: ${{ !cancelled() }}
      shell: bash
      env:
        GITHUB_TOKEN: ${{ inputs.comment == 'true' && github.token || '' }}
        COMMENT: ${{ inputs.comment == 'true' && '--comment' || '' }}
        KEY: ${{ inputs.working-directory }}
      run: robustgate announce "$RUNNER_TEMP/robustgate" --key "$KEY" ${COMMENT:+"$COMMENT"}
    - name: Save the results, also of a run that was cancelled
      if: always()
      uses: actions/cache/save@v5
      with:
        path: ~/.cache/robustgate/shards
        key: robustgate-${{ github.run_id }}-${{ github.run_attempt }}
    - name: Upload the reports
      if: ${{ !cancelled() && inputs.artifact != '' }}
      uses: actions/upload-artifact@v6
      with:
        name: ${{ inputs.artifact }}
        path: ${{ runner.temp }}/robustgate/*.*  # not the rows, which name every photo
        if-no-files-found: ignore
        overwrite: true
