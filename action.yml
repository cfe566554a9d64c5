name: tprof-vm compare
description: Say whether a Linux kernel got slower, and in which function
inputs:
  base:
    description: The kernel from before the change
    required: true
  new:
    description: The kernel from after it
    required: true
  command:
    description: A line of shell that does a fixed amount of work in the guest
    required: true
  options:
    description: More options of tprof-vm compare, with spaces between them
    default: ''
outputs:
  verdict:
    description: pass, regression, inconclusive or error
    value: ${{ steps.compare.outputs.verdict }}
runs:
  using: composite
  steps:
    - name: Install tprof-vm
      shell: bash
      run: '"$GITHUB_ACTION_PATH/packaging/action" install'
    - name: Open /dev/kvm
      shell: bash
      run: '"$GITHUB_ACTION_PATH/packaging/action" open-kvm'
    - name: Compare the kernels
      id: compare
      shell: bash
      run: '"$GITHUB_ACTION_PATH/packaging/action" compare'
      env:
        INPUT_BASE: ${{ inputs.base }}
        INPUT_NEW: ${{ inputs.new }}
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_OPTIONS: ${{ inputs.options }}
