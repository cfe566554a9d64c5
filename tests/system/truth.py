"""Checks of a profile against what its workload is known to do, for every way of sampling."""

import re

from harness import SYSCALL_ENTRY

SPLIT = {"spin_50": 0.5, "spin_30": 0.3, "spin_20": 0.2}

# Any one of these may get no sample of its own in a short dd.
READ_PATH = "entry_SYSCALL_64", "do_syscall_64", "ksys_read", "vfs_read", "read_zero", "vfs_write"
LIST_READ_PATH = (
    f"grep -m {len(READ_PATH) + 1} -E ' (_stext|{'|'.join(READ_PATH)})$' /proc/kallsyms"
)


def assert_split(recording, expected=SPLIT, bias=0):
    """Within 3 points from 3,000 samples. A slow host may give fewer, and their error is wider."""
    rows = [recording.functions[name] for name in expected]
    count, whole = (sum(row[key] for row in rows) for key in ("self", "self_weight"))
    shares = {row["name"]: row["self_weight"] / whole for row in rows}
    error = max(abs(shares[name] - expected[name]) for name in expected)
    assert count >= 1000, count
    assert error <= bias + 0.03 * max(1, 3000 / count) ** 0.5, f"{shares} of {count} samples"


def assert_names_agree(report, listing):
    """`report` is by address, and `listing` holds what LIST_READ_PATH printed in the guest."""
    guest = {name: int(at, 16) for at, name in re.findall(r"^(\w{16}) [tT] (\w+)", listing, re.M)}
    assert report["slide"] == guest.pop("_stext") - 0xFFFFFFFF81000000
    named = [group for group in report["groups"] if group.get("function") in guest]
    assert named
    for group in named:
        offset = int(group["name"].rsplit("+", 1)[1], 16)
        assert int(group["address"], 16) + report["slide"] - offset == guest[group["function"]]


def assert_stacks_go_on_from_the_tick(recording):
    """The tick also interrupts other tasks, and a kernel that is behind hands softirqs to a thread."""
    path = SYSCALL_ENTRY, "spinner_write", "asm_sysvec_apic_timer_interrupt", "after_tick"
    in_thread = recording.share_with_path("spin_50", "run_ksoftirqd")
    assert recording.share_with_path("spin_50", *path) > 0.5 * (1 - in_thread)
