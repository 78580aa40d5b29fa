name: robustgate
description: >-
  Judge a pull request's model against the base branch's, by the base branch's policy, suite, data
  and seed. Fails unless the verdict is a pass.

inputs:
  base-ref:
    description: What to compare with. It is fetched if the clone lacks it.
    default: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha }}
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
        python-version: "3.11"
    - name: Install
      if: inputs.requirements != ''
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        REQUIREMENTS: ${{ inputs.requirements }}
      run: python -m pip install --requirement "$REQUIREMENTS"
    - name: Install
      if: inputs.requirements == ''
      shell: bash
      working-directory: ${{ github.action_path }}/../../..
      run: python -m pip install --constraint constraints.txt .
    # Only the shards, which hold predictions. A fork can read the default branch's caches, and the
    # rest of the folder may hold private weights and photos.
    - name: Restore the baseline's results
      uses: actions/cache/restore@v4
      with:
        path: ~/.cache/robustgate/shards
        key: robustgate-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: robustgate-
    - name: Check
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        BASE_REF: ${{ inputs.base-ref }}
      run: robustgate check --base-ref "$BASE_REF" --out "$RUNNER_TEMP/robustgate"
    - name: Announce
      id: announce
      if: ${{ !cancelled() }}
      shell: bash
      env:
        GITHUB_TOKEN: ${{ inputs.comment == 'true' && github.token || '' }}
        COMMENT: ${{ inputs.comment == 'true' && '--comment' || '' }}
        KEY: ${{ inputs.working-directory }}
      run: robustgate announce "$RUNNER_TEMP/robustgate" --key "$KEY" ${COMMENT:+"$COMMENT"}
    - name: Save the results, whatever the verdict
      if: ${{ !cancelled() }}
      uses: actions/cache/save@v4
      with:
        path: ~/.cache/robustgate/shards
        key: robustgate-${{ github.run_id }}-${{ github.run_attempt }}
    - name: Upload the reports
      if: ${{ !cancelled() && inputs.artifact != '' }}
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        path: ${{ runner.temp }}/robustgate/*.*  # not the rows, which name every photo
        if-no-files-found: ignore
        overwrite: true
