"""Overflows of a hardware counter, through Linux's own PMU driver: this host's, or the rig's."""

import json
import re
import shlex

import pytest

from guests import Work, booted
from harness import PROGRAM, SYSCALL_ENTRY, WORKLOAD, Machine, Rig, spinner_modules
from sharing_kinds import SHARING
from truth import SPLIT, assert_split

FIXED = "echo fixed {} >/proc/spinner_a"
ROUNDS = 2000
# Times as many where counters take turns: each turn is a sample, which a busy host skews.
MORE = 25
VMSCAPE = "/sys/devices/system/cpu/vulnerabilities/vmscape"
PARTS = [f"part_{number}" for number in range(1, 11)]


def period(machine):
    """Some thousand samples a second. It is a prime, so that no loop stays in step with it."""
    return 400009 if isinstance(machine.host, Rig) else 1000003


def with_spinner(machine):
    return "--strict", "--modules", spinner_modules(machine.flavour), "--copy", WORKLOAD


@pytest.fixture(
    scope="module", params=["6.12-cloud", pytest.param("6.1-cloud", marks=pytest.mark.other_kernel)]
)
def recording(request, pmu_host, tmp_path_factory):
    machine = Machine("kvm", request.param, pmu_host)
    events = "-e", f"cycles,={period(machine)}", "-e", "cycles:u,=50021", "-e", "instructions:k"
    folder = tmp_path_factory.mktemp("pmu")
    with booted(machine, folder, *with_spinner(machine), *events) as guest:
        guest.shell("tprof-mark stop; modprobe spinner_a; tprof-mark start")
        guest.collect(
            SPLIT.work("split-off", 2000),
            Work("calls", "./workload getppid 500", 1000, filters=("--event", "cycles")),
        )
        guest.shell(f"tprof-mark fixed; {FIXED.format(ROUNDS)}; tprof-mark between")
        return guest.end().recording


def test_a_split_with_interrupts_off_in_one_part_is_within_a_point_and_a_half(recording):
    phase = recording.only("--event", "cycles").phase("split-off")
    assert phase.report()["event"]["used"] == "cycles"
    assert_split(phase)
    assert phase.functions["spin_30"]["irqs_off"] == phase.functions["spin_30"]["self"]
    assert phase.share_with_path("spin_50", SYSCALL_ENTRY, "spinner_write") >= 0.999


def test_under_a_thousandth_of_the_samples_are_late_and_none_is_the_vmms(recording):
    cycles = recording.only("--event", "cycles")
    assert cycles.report()["losses"]["late"] < 0.001 * cycles.report()["samples"]
    assert "[vmm]" not in cycles.functions


def test_a_recording_has_the_hosts_mitigation_of_vmscape(recording, pmu_host, tmp_path):
    setting = pmu_host.run(["cat", VMSCAPE], tmp_path).stdout.strip()
    assert recording.report()["host"].get("vmscape", "") == setting


def test_an_event_of_one_mode_has_no_sample_of_the_other(recording):
    user, kernel = (recording.only("--event", e).report() for e in ("cycles:u", "instructions:k"))
    assert user["kernel_samples"] == 0 < user["samples"]
    assert kernel["kernel_samples"] == kernel["samples"] > 0
    assert user["lost"] == user["losses"]["skid"]


@pytest.fixture(scope="module")
def counts(pmu_host, tmp_path_factory):
    """Eight events, which are more than a CPU has counters for."""
    machine = Machine("kvm", "6.1-cloud", pmu_host)
    folder = tmp_path_factory.mktemp("counts")
    names = [name + modes for name in ("cycles", "instructions") for modes in ("", ":k", ":uk")]
    script = f"modprobe spinner_a; tprof-mark start; {FIXED.format(MORE * ROUNDS)}; tprof-mark stop"
    options = "--json", "-e", ",".join([*names, "branches", "branches:k"])
    command = machine.subcommand("count", *with_spinner(machine), *options, "sh", "-ec", script)
    return json.loads(pmu_host.run(command, folder).expect().stdout)


def test_multiplexed_counts_are_scaled_to_within_two_percent(counts):
    events = {event["name"]: event for event in counts["events"]}
    assert 0 < events["instructions"]["running_ns"] < events["instructions"]["enabled_ns"]
    # Each round has 5,000 loops of 16 divisions with two moves each, and of two more instructions.
    for name in "instructions", "instructions:k", "instructions:uk":
        assert events[name]["value"] == pytest.approx(MORE * ROUNDS * 5000 * (16 * 3 + 2), rel=0.02)


def test_instructions_per_cycle_are_the_quotient_of_the_two_counts(counts, pmu_host):
    values = {event["name"]: event["value"] for event in counts["events"]}
    ratio = counts["metrics"]["instructions_per_cycle"]["value"]
    assert ratio == pytest.approx(values["instructions"] / values["cycles"], rel=0.001)
    if isinstance(pmu_host, Rig):  # whose cycles are the instructions and the branches
        assert ratio == pytest.approx(50 / 51, rel=0.04)


@pytest.mark.parametrize("event", ["cycles", "instructions:k"], ids=["period", "frequency"])
def test_the_weights_add_up_to_the_count(recording, counts, pmu_host, event):
    """Only the loops are known: a busy host adds ticks. The rig's cycles add the branches."""
    functions = recording.only("--event", event).phase("fixed").functions
    weight = sum(functions[name]["self_weight"] for name in SPLIT.shares)
    (counted,) = [row["value"] for row in counts["events"] if row["name"] == event]
    known = ROUNDS * 5000 * (16 * 3 + 2 + (event == "cycles"))
    is_known = event != "cycles" or isinstance(pmu_host, Rig)
    assert weight == pytest.approx(known if is_known else counted / MORE, rel=0.02)


@pytest.mark.thorough
def test_the_default_event_keeps_its_counter_beside_the_hosts_perf(rig, tmp_path):
    """The rig has six counters, and its cycles are the instructions and the branches."""
    machine = Machine("kvm", "6.1-cloud", rig)
    script = f"modprobe spinner_a; tprof-mark start; {FIXED.format(ROUNDS)}"
    command = machine.command(*with_spinner(machine), "--", "sh", "-ec", script)

    def beside(event):
        rival = "perf", "stat", "-a", "-o", "/dev/null", "-e", ",".join([event] * 8)
        return rig.run([*rival, *command], tmp_path)

    functions = beside("branches").expect().recording.functions
    weight = sum(functions[name]["self_weight"] for name in SPLIT.shares)
    assert weight == pytest.approx(ROUNDS * 5000 * (16 * 3 + 3), rel=0.02)
    assert "pinned events took every counter" in beside("branches:D").expect(125).stderr


def test_a_timeout_names_a_deadlock_and_a_halt_that_no_counter_sees(pmu_host, tmp_path):
    machine = Machine("kvm", "6.1-cloud", pmu_host)
    script = """modprobe spinner_a; taskset 2 sh -c 'echo halt 1 >/proc/spinner_a' &
        sleep 0.5; taskset 1 sh -c 'echo deadlock 1 >/proc/spinner_a'"""
    # The time includes the boot, so a slow host needs more.
    for seconds in (20 << doublings for doublings in range(6)):
        options = *with_spinner(machine), "--cpus", 2, "--timeout", seconds
        result = machine.script(tmp_path, script, *options).expect(124)
        if "stuck_on_lock" in result.recording.functions:
            break
    first, second = result.stderr.split("At the end, vCPU ")[1:]
    assert "queued_spin_lock_slowpath\n" in first and "stuck_on_lock\n" in first
    assert second.startswith("1 was in:\n    [halted]\n    stuck_halted\n")


def test_cmpxchg16b_leaves_the_rigs_flags_whole(rig, tmp_path):
    rig.run([SHARING, "pair", "apart", 1, 100], tmp_path).expect()


def test_the_hosts_lower_limit_on_the_rate_becomes_the_default(rig, tmp_path):
    limit = "/proc/sys/kernel/perf_event_max_sample_rate"
    percent = "/proc/sys/kernel/perf_cpu_time_max_percent"
    refused = shlex.join(map(str, Machine("kvm", "6.1-cloud", rig).command("--strict", "-F", 600)))
    script = f"""echo 25 >{percent}; echo 500 >{limit}; {PROGRAM} doctor; {refused}
        echo 100000 >{limit}; echo 0 >{percent}"""
    result = rig.run(["sh", "-c", script], tmp_path).expect()
    assert re.search(r"^ok +hardware events", result.stdout, re.M)
    assert "at most 500 samples a second" in result.stderr


@pytest.mark.parametrize(
    "event, cause",
    [("cycles:pp", "cannot be precise in a guest"), ("instructions,=1", "would hardly run")],
)
def test_what_cannot_work_is_refused_before_the_boot(pmu_host, tmp_path, event, cause):
    result = Machine("kvm", "6.1-cloud", pmu_host).record(tmp_path, "-e", event)
    assert cause in result.expect(125).stderr


def test_doctor_verifies_this_host_with_known_work(pmu_host, tmp_path):
    kernel = Machine("kvm", "6.12-cloud", pmu_host).kernel
    result = pmu_host.run([PROGRAM, "doctor", "--verify", "--kernel", kernel], tmp_path)
    print(result.stdout)
    for subject in "split", "whole stacks", "late samples", "guest's counter":
        assert re.search(f"^ok +{subject}", result.expect().stdout, re.M)
    setting = pmu_host.run(["cat", VMSCAPE], tmp_path).stdout.strip()
    assert re.search(f"^- +VMSCAPE +{setting or 'unknown'}", result.stdout, re.M)
    assert re.search(r"^- +branch predictor +2,048 jumps take [\d.]+ µs", result.stdout, re.M)


@pytest.mark.thorough
def test_perf_in_the_guest_has_the_same_ten_functions_on_its_virtual_pmu(pmu_host, tmp_path):
    machine = Machine("kvm", "6.1-cloud", pmu_host)
    work, data = "sh -c 'echo ten 8000 >/proc/spinner_a'", "/dev/shm/perf.data"
    script = f"""modprobe spinner_a; echo 0 >/proc/sys/kernel/perf_cpu_time_max_percent
        tprof-mark start; {work}; tprof-mark stop
        perf record -q -B -N --no-bpf-event -e cycles:k -c {period(machine)} -o {data} -- {work}
        perf report -n --stdio --kallsyms /proc/kallsyms --sort sym -i {data}
        perf evlist -i {data}"""
    options = *with_spinner(machine), "--host-root", "--memory", "1G", "-c", period(machine)
    result = machine.script(tmp_path, script, *options).expect()
    assert "\ncycles:k" in result.stdout
    # Each run has its own number of ticks, by the host's load.
    theirs = {name: int(n) for n, name in re.findall(r"% +(\d+) +\[k\] (part_\d+)", result.stdout)}
    ours = {name: row["self"] for name, row in result.recording.functions.items() if name in PARTS}
    assert set(ours) == set(theirs) == set(PARTS)
    our_total, their_total = sum(ours.values()), sum(theirs.values())
    for name in PARTS:
        share = ours[name] / our_total
        error = (share * (1 - share) * (1 / our_total + 1 / their_total)) ** 0.5
        assert theirs[name] / their_total == pytest.approx(share, abs=4.5 * error)
