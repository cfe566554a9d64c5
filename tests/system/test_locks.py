"""Waits for locks against the guest's own clock, and tracepoints on a CPU that has been offline."""

import re

import pytest

from harness import SMALL, Host, Machine
from test_tracepoints import MS, TRACED_MACHINES, latecomer

SCRIPT = """
insmod latecomer.ko; cd /sys/module/latecomer/parameters
tprof-mark three; echo 1 >spin; echo spun $(cat spin)
tprof-mark hotplug; for cpu in 1 2 3; do echo 0 >/sys/devices/system/cpu/cpu$cpu/online; done
echo 1 >/sys/devices/system/cpu/cpu1/online
taskset 2 dd if=/dev/zero of=/dev/null bs=7 count=100 2>/dev/null
tprof-mark flood; dd if=/dev/zero bs=1 count=1000 2>/dev/null; echo
tprof-mark one; echo 1 >spin; echo spun $(cat spin)
tprof-mark stuck; echo 1 >deadlock; sleep 0.1; tprof-mark still; sleep 0.2
"""


@pytest.fixture(
    scope="module", params=[*TRACED_MACHINES, ("tcg", "6.1-cloud", "newest-qemu")], ids="-".join
)
def run(request, kvm_host, tmp_path_factory):
    """With no event that asks for the model."""
    accel, flavour, *newest = request.param
    machine = Machine(accel, flavour, kvm_host if accel == "kvm" else Host())
    if newest:
        machine = machine.on_newest_qemu()
    options = "--cpus", 4, "--copy", latecomer(flavour)
    events = "-e", "lock-contention,wakeup-latency,syscalls:sys_enter_read"
    result = machine.script(tmp_path_factory.mktemp("locks"), SCRIPT, *options, *events).expect()
    result.modelled = accel == "tcg"
    return result


def waits(run, phase, lock):
    part = run.recording.phase(phase).only("-e", "lock-contention", "--filter", f"lock == {lock}")
    return part.report()["paths"]


@pytest.mark.parametrize("phase, waiters", [("three", 3), ("one", 1)])
def test_each_waiter_for_a_spinlock_is_seen_for_as_long_as_it_spins(run, phase, waiters):
    """The kernel has no tracepoint for the first of them."""
    first, both = map(int, re.findall(r"^spun (\d+)", run.stdout, re.M))
    spun = first if phase == "three" else both - first
    paths = waits(run, phase, "contended_spinlock")
    assert all("spinner" in path["frames"] for path in paths)
    assert sum(path["samples"] for path in paths) == waiters
    ours = sum(path["weight"] for path in paths)
    assert ours < 1.01 * spun
    # Only the model's clock is free of the host's load.
    assert not run.modelled or 0.99 * spun < ours < 1.05 * waiters * 2 * MS


def test_a_task_that_never_gets_its_mutex_has_the_wait_of_each_phase(run):
    for phase, slept in ("stuck", 100 * MS), ("still", 200 * MS):
        (path,) = waits(run, phase, "abandoned_mutex")
        assert path["task"] == "deadlocker" and "deadlocker" in path["frames"]
        assert path["samples"] == 1 and path["weight"] > 0.99 * slept
        assert not run.modelled or path["weight"] < 1.1 * slept


def test_no_wait_is_taken_for_stuck_whose_end_came_during_a_hotplug(run):
    """Such a wait would fill the phase, in which all else sleeps."""
    for event, stuck in ("lock-contention", {"deadlocker"}), ("wakeup-latency", set()):
        paths = run.recording.phase("still").report("-e", event)["paths"]
        long = {path["task"] for path in paths if path["longest_weight"] > 0.99 * 200 * MS}
        assert long == stuck or (not run.modelled and not any("/" in task for task in long))


def test_the_output_says_whose_clock_its_times_go_by(run):
    assert run.recording.report()["clock"] == ("model" if run.modelled else "host")
    assert ("times are a model's" in run.recording.view("report")) == run.modelled


def test_a_flood_of_writes_is_not_copied_one_by_one(run):
    """Our thread that keeps the output for a hang reads 128 times at once, and then each 2 ms."""
    reads = run.recording.phase("flood").only("-e", "syscalls:sys_enter_read")
    copies = reads.only("--task", "tprof-output").report()["samples"]
    assert copies > 0 and (not run.modelled or copies < 200)


def test_a_lock_that_nobody_waited_for_has_no_samples(run):
    assert waits(run, "hotplug", "abandoned_mutex") == []


def test_a_cpu_that_has_been_offline_has_its_hits(run):
    reads = run.recording.only("-e", "syscalls:sys_enter_read", "--filter", "count == 7")
    assert reads.only("--vcpu", 1, "--task", "dd").report()["samples"] == 100
    assert "a CPU went offline or came online" in run.stderr


@pytest.mark.thorough
def test_a_kernel_without_nopvspin_sees_no_hypervisor_and_keeps_its_clock(kvm, tmp_path):
    """Like defconfig, it has PARAVIRT and not PARAVIRT_SPINLOCKS."""
    script = "cat /proc/cpuinfo /sys/devices/system/clocksource/*/current_clocksource"
    options = "--cpus", 2, "--no-profile"
    words = Machine("kvm", SMALL, kvm.host).script(tmp_path, script, *options).expect().stdout
    assert words.split().count("processor") == 2 and "hypervisor" not in words
    assert words.split()[-1] in ("tsc", "tsc-early")
