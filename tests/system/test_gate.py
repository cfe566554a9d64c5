"""compare at a threshold of 1%, on relinked kernels: a few of the cases of the benchmark."""

import pytest

from gate_cases import CASES, prepare

pytestmark = pytest.mark.xdist_group("gate")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With one for all cases, compare boots the base of a workload only for the first."""
    return prepare(tmp_path_factory.mktemp("gate"))


@pytest.mark.parametrize("name", ["function-fork/browse", "large-file/tasks", "memory-333/workers"])
def test_a_harmless_change_passes(folder, name):
    report = CASES[name].compare(folder)
    assert report["verdict"] == "pass", report["regressions"]


def test_more_work_in_one_function_passes_if_it_saves_more_elsewhere(folder):
    report = CASES["populate/tasks"].compare(folder)
    assert report["verdict"] == "pass", report["regressions"]
    assert report["total"]["change"] < -0.02


@pytest.mark.parametrize("name", ["lock", "no-prefetch", "tlb-flush", "sleep"])
def test_a_regression_is_found_with_its_function_first(folder, name):
    case = CASES[f"{name}/browse"]
    report = case.compare(folder)
    assert report["verdict"] == "regression", report["total"]
    assert case.is_first_in(report), report["regressions"]
