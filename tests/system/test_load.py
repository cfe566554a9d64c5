"""A profile of a guest that has to share one host CPU says nothing of the host's load."""

import os

import pytest

from harness import WORKLOAD, spinner_modules

TICK_ENTRY = "asm_sysvec_apic_timer_interrupt"

PIPE = "tprof-mark pipe; ./workload pipe 30000"
SCRIPT = """
tprof-mark stop; modprobe spinner_a; tprof-mark start
tprof-mark all-wait; echo all-wait 1 >/proc/spinner_a
tprof-mark stop; echo 0 >/sys/devices/system/cpu/cpu1/online; echo user >&2; tprof-mark start
tprof-mark user; ./workload user {rounds}
"""

# The two vCPUs get in each other's way from the start, and two spinners join them for the loop.
CROWDED = """set -o pipefail; "$@" 2>&1 | {
    grep -qx user
    for _ in 1 2; do setsid sh -c 'while :; do :; done' & spinners+=($!); done
    cat >&2; kill "${spinners[@]}"
}"""


@pytest.fixture(scope="module", params=["tcg", pytest.param("kvm", marks=pytest.mark.thorough)])
def recording(request, tmp_path_factory):
    machine = request.getfixturevalue(request.param)
    # A bound of 3% needs a thousand samples of work, and a round in the rig gives fewer.
    script = SCRIPT.format(rounds=30000 if machine.accel == "kvm" else 5000)
    script = PIPE + script if request.config.getoption("--all") else script
    command = machine.command(
        *("--cpus", 2, "-e", "timer", "-F", 997, "--modules", spinner_modules(machine.flavour)),
        *("--copy", WORKLOAD, "--", "sh", "-ec", script),
    )
    cpu = min(os.sched_getaffinity(0)) if machine.accel == "tcg" else 0
    crowded = "taskset", "-c", cpu, "bash", "-c", CROWDED, "bash", *command
    folder = tmp_path_factory.mktemp("load")
    return machine.host.run(crowded, folder, timeout=900).expect().recording


def share_of_work(phase, name, key="self_weight"):
    work = sum(weight for frames, weight in phase.stacks if frames[0] not in ("[steal]", "[idle]"))
    return phase.functions.get(name, {key: 0})[key] / work


def test_a_tick_that_waited_for_the_host_is_not_charged_to_its_entry(recording):
    """The entry is a tenth of a tick in the rig, and a busier host has more ticks for the work."""
    phase = recording.phase("user")
    assert share_of_work(phase, "user_inner") > 0.4
    assert share_of_work(phase, TICK_ENTRY) <= max(
        0.03, share_of_work(phase, TICK_ENTRY, "total_weight") / 5
    )


@pytest.mark.thorough
def test_spinning_for_a_vcpu_without_a_host_cpu_is_steal(recording):
    """tests/unit/test_dispatch.c has the rule itself. This checks that real spins meet it."""
    phase = recording.phase("pipe")
    assert phase.share_with_path("pipe_write", "vfs_write") > 0.9
    assert sum(share_of_work(phase, name) for name in phase.functions if "slowpath" in name) <= 0.03


def test_a_spin_that_goes_on_and_on_is_the_guests_own(recording):
    assert share_of_work(recording.phase("all-wait"), "wait_a_while") > 0.5


def test_a_cpu_that_is_offline_has_no_cost(recording):
    phase = recording.phase("user")
    assert "[halted]" not in phase.functions
    assert not any("play_dead" in name for name in phase.functions)
