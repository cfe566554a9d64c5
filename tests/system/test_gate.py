"""compare at a threshold of 1%, on relinked kernels: a few of the cases of the benchmark."""

import json

import pytest

import rebuilt
from gate_cases import CASES, WORKLOADS, prepare
from harness import Recording, tprof

pytestmark = pytest.mark.xdist_group("gate")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With one for all cases, compare boots the base of a workload only for the first."""
    return prepare(tmp_path_factory.mktemp("gate"))


@pytest.mark.parametrize(
    "name", ["function-fork/browse", "large-file/tasks", "field-eventfd/workers"]
)
def test_a_harmless_change_passes(folder, name):
    report = CASES[name].compare(folder)
    assert report["verdict"] == "pass", report["regressions"]


def test_more_work_in_one_function_passes_if_it_saves_more_elsewhere(folder):
    report = CASES["populate/tasks"].compare(folder)
    assert report["verdict"] == "pass", report["regressions"]
    assert report["total"]["change"] < -0.02


@pytest.mark.parametrize("name", ["no-prefetch", "tlb-flush", "sleep"])
def test_a_regression_is_found_with_its_function_first(folder, name):
    case = CASES[f"{name}/browse"]
    report = case.compare(folder)
    assert report["verdict"] == "regression", report["total"]
    assert case.is_first_in(report), report["regressions"]


def test_a_regression_of_a_few_stacks_gets_the_right_one_of_its_callers(folder):
    """getcwd copies more, by a function that read, write and stat use too."""
    case = CASES["copy/browse"]
    report = case.compare(folder)
    assert case.is_first_in(report) and report["warnings"] == [], report["regressions"]
    assert report["regressions"][0]["added"] < 5 * 50000
    assert list((folder / report["new"]["recordings"][0]).parent.glob("new-paths-*-001.data"))


def compare(folder, change, *arguments):
    kernels = "--kernel", rebuilt.kernel("base"), "--kernel", rebuilt.kernel(change)
    return tprof(folder, "compare", *kernels, "--accel", "tcg", "--json", *arguments)


def test_the_run_for_the_paths_is_bounded_by_what_the_filters_leave_out_too(folder):
    """The phase alone would get a period of 500."""
    large = "dd if=/dev/zero of=/dev/null bs=1M count=500"
    script = f"{large}; tprof-mark small; ./workload browse x8"
    options = "--threshold", 1, "--phase", "small", "--copy", "workload", "--dir", "bounded"
    compare(folder, "copy", *options, "--", "sh", "-c", script).expect(1)
    (run,) = (Recording(path).report() for path in folder.glob("bounded/*/new-paths-*.data"))
    assert run["weight"] / run["event"]["period"] <= 100_000 < run["weight"] / 500


def booted(result):
    return [line for line in result.stderr.splitlines() if line.endswith(" kernel")]


def test_only_a_kernel_that_has_changed_is_booted(folder):
    first = compare(folder, "function-fork", "--threshold", 1, *WORKLOADS["browse"]).expect(0)
    again = compare(folder, "function-fork", "--threshold", 2, *WORKLOADS["browse"]).expect(0)
    assert booted(again) == [] and json.loads(again.stdout)["threshold"] == 0.02
    edited = compare(folder, "field-eventfd", *WORKLOADS["browse"]).expect(0)
    assert booted(edited) == ["run 1 of the new kernel", "run 2 of the new kernel"]
    total = json.loads(first.stdout)["total"]
    assert total["low"] < min(total["change"], 0) <= max(total["change"], 0) < total["high"]


def test_a_benchmark_of_fixed_time_does_not_pass_with_fewer_operations(folder):
    result = compare(folder, "tlb-flush", "--", "./workload", "browse", 8).expect(3)
    assert json.loads(result.stdout)["unequal_work"] < -0.025


@pytest.mark.thorough
def test_a_boot_that_sleeps_longer_names_the_initcall(folder):
    report = json.loads(compare(folder, "slow-boot").expect(1).stdout)
    assert report["elapsed"]["added"] == pytest.approx(300e6, rel=0.05)
    first = report["regressions"][0]
    assert first["name"] == "gate_probe" and "do_one_initcall" in first["path"]
