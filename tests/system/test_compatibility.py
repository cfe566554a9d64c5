"""A recording of each released format still opens, whole, without its kernel."""

import pytest

from harness import ROOT, Recording
from synthetic import Sample, synthetic

RECORDINGS = ROOT / "tests/recordings"


@pytest.mark.parametrize("path", sorted(RECORDINGS.glob("*.data")), ids=lambda path: path.stem)
def test_it_gives_the_stacks_that_it_gave_when_it_was_made(path):
    recording = Recording(path)
    steal = f"[steal] {recording.report()['steal_weight']}"
    stacks = [*recording.view("export", "--format", "folded").splitlines(), steal]
    assert sorted(stacks) == sorted(path.with_suffix(".folded").read_text().splitlines())
    assert recording.report()["warnings"] == []


def test_version_1_keeps_its_tasks_phases_modules_and_code():
    recording = Recording(RECORDINGS / "v1.data")
    report = recording.report()
    assert (report["schema"], report["accel"], report["exit_code"]) == (1, "tcg", 3)
    assert (report["event"]["requested"], report["event"]["used"]) == ("cycles", "timer")
    assert "read_zero" in recording.only("--task", "dd").functions
    assert recording.phase("tick").functions["spin_50"]["module"] == "spinner_a"
    assert "pushq   %rbp" in recording.view("annotate", "user_inner")


def test_version_2_keeps_its_exact_events_and_their_fields():
    recording = Recording(RECORDINGS / "v2.data")
    calls = recording.only("--event", "syscalls:sys_enter_getppid", "--task", "workload")
    assert calls.report()["samples"] == 5
    assert "count=512" in recording.only("--event", "probe:vfs_read").view("report", "--trace")
    assert "ksys_read" in recording.only("--event", "calls").functions


def test_version_3_keeps_its_model_and_its_typed_fields():
    recording = Recording(RECORDINGS / "v3.data")
    assert "costs and times are a model's" in recording.view("report")
    assert "count=512" in recording.only("--event", "probe:vfs_read").view("report", "--trace")
    misses = recording.only("--event", "L1-dcache-store-misses").groups("fields")
    assert misses and all(name.startswith("addr=") for name in misses)


@pytest.mark.parametrize(
    "info, seconds",
    [
        ({"end": "switch", "sampled_ns": 2331 * 10**9}, 2),
        ({"end": "signal", "sampled_ns": 2**64 - 2189 * 10**9}, 2),
        ({"end": "switch", "sampled_ns": 2.5e9}, 2.5),
        ({"end": "switch", "sampled_ns": 60 * 10**9, "switch_ns": 60 * 10**9}, 60),
        # A first file after a boot, and then a second and a later one whose samples end early.
        ({"end": "switch", "sampled_ns": 100 * 10**9, "start_ns": 5 * 10**9}, 2),
        ({"end": "switch", "sampled_ns": 60.2e9, "start_ns": 60 * 10**9}, 60.2),
        ({"end": "switch", "sampled_ns": 60 * 10**9, "start_ns": 605 * 10**9}, 60),
    ],
)
def test_a_time_that_holds_the_hosts_uptime_gives_way_to_that_of_the_samples(
    tmp_path, info, seconds
):
    recording = synthetic(tmp_path / "a.data", [Sample(["work"], count=2000)], **info)
    assert recording.report()["sampled_ns"] == pytest.approx(seconds * 1e9, abs=2e6)
