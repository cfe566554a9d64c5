"""The plugin relies on QEMU's private state, so each of its uses runs on the newest QEMU too.

test_locks.py has the model there on four vCPUs."""

import re

from harness import SYSCALL_ENTRY, newest_qemu, output
from test_latency import returned, waiter


def test_it_is_qemu_11_or_later():
    version = output(newest_qemu() / "qemu-system-x86_64", "--version")
    assert int(re.search(r"version (\d+)", version)[1]) >= 11


def test_the_timer_takes_whole_stacks_and_a_probe_sees_returns_on_both_vcpus(tcg, tmp_path):
    script = """insmod waiter.ko; echo shapes 7 >/proc/waiter
        taskset 1 sh -c 'echo moves 4 >/proc/waiter'
        taskset 2 dd if=/dev/zero of=/dev/null bs=4k count=50000"""
    events = "timer,probe:waiter:recurse%return,probe:waiter:sleep_and_move%return"
    options = "--cpus", 2, "-e", events, waiter(tcg.flavour)
    result = tcg.on_newest_qemu().script(tmp_path, script, *options).expect()
    assert "does not work with our plugin" not in result.stderr
    assert returned(result.recording, "waiter:recurse") == [0, 1, 2, 3, 4] * 7
    assert returned(result.recording, "waiter:sleep_and_move") == [0x01, 0x10] * 2
    second = result.recording.only("--event", "timer", "--vcpu", 1, "--task", "dd")
    assert second.share_with_path("read_zero", SYSCALL_ENTRY, "vfs_read") >= 0.99
