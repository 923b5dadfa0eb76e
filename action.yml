name: syshold
description: Runs a step in a sandbox, and writes what it changed and what was held or denied into the job's summary
inputs:
  run:
    description: The step's script, for bash
    required: true
  options:
    description: More options for `syshold run`, one word a line
    default: ""
  fail-on-denial:
    description: Fail the job if anything was denied, even where the script succeeds
    default: "false"
outputs:
  sandbox:
    description: The run's id, for `syshold log`, `diff` and `undo`
    value: ${{ steps.sandbox.outputs.sandbox }}
  denials:
    description: How many actions were denied
    value: ${{ steps.sandbox.outputs.denials }}
runs:
  using: composite
  steps:
    - id: sandbox
      shell: bash
      # In variables, so that no input is read as a part of this command.
      env:
        INPUT_RUN: ${{ inputs.run }}
        INPUT_OPTIONS: ${{ inputs.options }}
        INPUT_FAIL_ON_DENIAL: ${{ inputs.fail-on-denial }}
      run: '"$GITHUB_ACTION_PATH/packaging/action/run.sh"'
