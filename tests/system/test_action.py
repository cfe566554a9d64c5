"""action.yml, and the script behind its steps."""

import os
import shutil

import pytest
import yaml

from harness import PROGRAM, ROOT, Host

WORKFLOW = """on: push
jobs:
  gate:
    runs-on: ubuntu-24.04
    steps:
      - uses: ./
        id: gate
        with: {base: old, new: new, command: ./bench, options: --threshold 1}
      - run: echo ${{ steps.gate.outputs.verdict }}
"""


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on the PATH")
def test_actionlint_accepts_a_workflow_that_uses_the_action(tmp_path):
    shutil.copy(ROOT / "action.yml", tmp_path)
    (tmp_path / ".github/workflows").mkdir(parents=True)
    Host().run(["git", "init"], tmp_path).expect()
    for workflow, code in (WORKFLOW, 0), (WORKFLOW.replace("base:", "bass:"), 1):
        (tmp_path / ".github/workflows/gate.yml").write_text(workflow)
        Host().run(["actionlint"], tmp_path).expect(code)


def run_compare_step(folder, **inputs):
    step = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"][-1]
    variables = {
        name: inputs[value.split()[1].split(".")[1]] for name, value in step["env"].items()
    }
    variables |= {"GITHUB_STEP_SUMMARY": "summary", "GITHUB_OUTPUT": "outputs"}
    variables |= {"GITHUB_ACTION_PATH": ROOT, "PATH": f"{PROGRAM.parent}:{os.environ['PATH']}"}
    settings = [f"{name}={value}" for name, value in variables.items()]
    return Host().run(["env", *settings, "bash", "-ec", step["run"]], folder)


def test_the_action_fails_on_a_regression_and_writes_the_summary(small, tmp_path):
    command = "dd if=/dev/zero of=/dev/null bs=1 count=5000 $(grep -o 'count=.*' /proc/cmdline)"
    options = "-e tcg-instructions --append noapictimer\n--new-append count=20000"
    kernels = {"base": small.kernel, "new": small.kernel}
    run_compare_step(tmp_path, **kernels, command=command, options=options).expect(1)
    assert (tmp_path / "outputs").read_text() == "verdict=regression\n"
    summary = (tmp_path / "summary").read_text()
    assert "compare: regression" in summary and "do_syscall_64" in summary


def test_the_action_takes_no_input_for_code_and_tells_of_an_error(tmp_path):
    name = "$(touch ran) x"
    result = run_compare_step(tmp_path, base=name, new=name, command="true", options="").expect(2)
    assert name in result.stderr and not (tmp_path / "ran").exists()
    assert (tmp_path / "outputs").read_text() == "verdict=error\n"
