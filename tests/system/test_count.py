"""count, against workloads whose counts are known and against the host's own accounts."""

import json
import shlex
from dataclasses import replace

import pytest

from domains import plain_qemu
from harness import PROGRAM, ROOT, SMALL, Rig, doctor, tprof

READS = "dd if=/dev/zero of=/dev/null bs=1 count={} 2>/dev/null"
SCRIPT = f"""{READS.format(99)}; tprof-mark start; {READS.format(1234)}; sleep 0.5
    tprof-mark stop; {READS.format(77)}; tprof-mark start; {READS.format(1000)}; echo out; exit 7"""


def count(machine, folder, *arguments):
    command = machine.subcommand("count", "--json", "-o", "counts", *arguments)
    return machine.host.run(command, folder)


def documents(text):
    return [json.loads(line) for line in text.splitlines()]


def events(document):
    return {event["name"]: event for event in document["events"]}


def parts(event):
    return {part["name"]: part["value"] for part in event["parts"]}


@pytest.fixture(scope="module")
def idle_domain(tmp_path_factory):
    """Firmware that finds nothing to boot."""
    with plain_qemu(tmp_path_factory.mktemp("domain")) as name:
        yield name


def test_calls_are_exact_within_the_marks_and_intervals_add_up(tcg, tmp_path):
    options = "--cpus", 2, "--probe", "read_zero", "-e", "task-clock", "-i", 0.2
    result = count(tcg, tmp_path, *options, "sh", "-c", SCRIPT).expect(7)
    *intervals, total = documents((tmp_path / "counts").read_text())
    assert result.stdout == "out\n" and not (tmp_path / "tprof.data").exists()
    assert (total["span"], total["accel"]) == ("total", "tcg")
    calls = events(total)["calls"]
    assert parts(calls) == {"read_zero": 2234} and sum(calls["per_vcpu"]) == 2234
    starts = [i for i, row in enumerate(intervals) if row["until_ns"] == row["elapsed_ns"]]
    since_reset = intervals[starts[-1] :]
    assert len(since_reset) >= 2
    for name in "calls", "vcpu-time", "steal":
        values = [events(interval)[name]["value"] for interval in since_reset]
        assert sum(values) == events(total)[name]["value"]
    assert events(total)["task-clock"]["per_vcpu"] == events(total)["vcpu-time"]["per_vcpu"]
    # By the model's clock the work is a few milliseconds, beside the half second of sleep.
    assert total["clock"] == "model" and events(total)["steal"]["value"] == 0
    assert 0.5e9 < total["elapsed_ns"] < 0.53e9 and 0 < events(total)["vcpu-time"]["value"] < 0.03e9


@pytest.mark.thorough
def test_instructions_count_in_the_interval_in_which_they_ran(tcg, tmp_path):
    options = "-e", "tcg-instructions", "-i", 0.2, "--duration", 2
    count(tcg, tmp_path, *options, "sh", "-c", "while :; do :; done").expect()
    rows = documents((tmp_path / "counts").read_text())
    *intervals, total = [events(row)["tcg-instructions"]["value"] for row in rows]
    assert sum(intervals) == total
    assert sum(value > 0 for value in intervals) > 0.7 * len(intervals) > 3


def test_a_busy_domain_runs_or_waits_all_the_time_and_is_never_paused(tmp_path):
    options = "-kernel", ROOT / "build/images/foreign", "-trace", "runstate_set,file=trace"
    with plain_qemu(tmp_path, *options) as name:
        tprof(tmp_path, "count", "--attach", name, "sleep", 0.5).expect()
        result = tprof(tmp_path, "count", "--json", "--attach", name, "sleep", 1).expect()
        changes = (tmp_path / "trace").read_text().splitlines()
    assert len(changes) == 1 and "running" in changes[0]
    (total,) = documents(result.stdout)
    found = events(total)
    busy = found["vcpu-time"]["value"] + found["steal"]["value"]
    assert busy == pytest.approx(total["elapsed_ns"], rel=0.2)
    for name in "cycles", "instructions", "kvm-exits":
        assert found[name]["value"] is None and "emulator" in found[name]["not_counted"]
    assert total["metrics"] == {}


def test_the_table_says_what_is_not_counted_and_the_exit_code_is_the_commands(
    idle_domain, tmp_path
):
    command = "count", "--attach", idle_domain
    result = tprof(tmp_path, *command, "sh", "-c", "exit 3").expect(3)
    assert "not counted  cycles (QEMU's emulator has no counters)" in result.stderr
    assert "tcg · 1 vCPU" in result.stderr and " ms  steal" in result.stderr
    tprof(tmp_path, *command, "/no/such/program").expect(127)


def test_control_opens_and_closes_the_window(idle_domain, tmp_path):
    control = f"{shlex.quote(str(PROGRAM))} control"
    script = f"sleep 0.3; {control} start counts; sleep 0.1; {control} stop counts; sleep 0.3"
    options = "--attach", idle_domain, "--stopped", "--json", "-o", "counts"
    result = tprof(tmp_path, "count", *options, "sh", "-ec", script).expect()
    (total,) = documents((tmp_path / "counts").read_text())
    assert 0.1 <= total["elapsed_ns"] / 1e9 <= result.seconds - 0.6
    assert "never came" in tprof(tmp_path, "count", *options, "true").expect(125).stderr


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["-e", "cycles:k"], "cannot count 'cycles:k': QEMU's emulator"),
        (["--strict"], "cannot count 'cycles'"),
        (["--topdown"], "cannot count for --topdown"),
        (["-e", "cpu-clock:u"], "cannot tell the guest's modes apart"),
        (["-e", "page-faults"], "need a guest that tprof-vm boots"),
        (["-F", "99"], "count takes none"),
        (["-i", "0.01"], "too short"),
    ],
)
def test_what_was_asked_for_and_cannot_be_counted_is_an_error(
    idle_domain, tmp_path, arguments, cause
):
    result = tprof(tmp_path, "count", "--attach", idle_domain, *arguments, "touch", "ran")
    assert cause in result.expect(125).stderr and not (tmp_path / "ran").exists()


@pytest.mark.thorough
def test_on_kvm_the_clock_and_the_exits_agree_with_their_other_sources(kvm, tmp_path):
    options = "-e", "task-clock,vm-exits", "--probe", "read_zero"
    count(kvm, tmp_path, *options, "sh", "-c", SCRIPT).expect(7)
    found = events(documents((tmp_path / "counts").read_text())[-1])
    assert found["calls"]["value"] == 2234
    assert found["task-clock"]["value"] == pytest.approx(found["vcpu-time"]["value"], rel=0.15)
    reasons = parts(found["kvm-exits"])
    assert found["kvm-exits"]["value"] >= reasons["io_exits"] >= 2234 and reasons["halt_exits"]
    assert sum(parts(found["vm-exits"]).values()) == found["vm-exits"]["value"] > 0


def test_on_kvm_the_default_set_needs_no_sampler(kvm, tmp_path):
    count(replace(kvm, flavour=SMALL), tmp_path, "--cpus", 2, "-i", 0.5, "sleep", 1).expect()
    *intervals, total = documents((tmp_path / "counts").read_text())
    exits = events(total)["kvm-exits"]
    assert min(exits["per_vcpu"]) > 0 and parts(exits)["halt_exits"] > 0
    assert sum(events(row)["kvm-exits"]["value"] for row in intervals) == exits["value"]
    has_pmu = isinstance(kvm.host, Rig) or "hardware events" in doctor()
    assert ("not_counted" not in events(total)["cycles"]) == has_pmu
