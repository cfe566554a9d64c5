"""Checks of a profile against what its workload is known to do, for every way of sampling."""

import re
from dataclasses import dataclass

import pytest

from guests import Work
from harness import SYSCALL_ENTRY


@dataclass
class Split:
    """Shares of the time. With these samples the tolerance is over 4.2 standard errors."""

    shares: dict
    tolerance: float
    samples: int

    def work(self, mode, milliseconds):
        return Work(mode, spin(mode, milliseconds), self.samples, tuple(self.shares))


# A stop through the gdb stub reads this one as 48/31/21 after a tick, which has to fail.
SPLIT = Split({"spin_50": 0.5, "spin_30": 0.3, "spin_20": 0.2}, 0.015, 20000)
IRQS_SPLIT = Split({"spin_irqs_on": 0.7, "spin_irqs_off": 0.3}, 0.03, 4500)

# Any one of these may get no sample of its own in a short dd.
READ_PATH = "entry_SYSCALL_64", "do_syscall_64", "ksys_read", "vfs_read", "read_zero", "vfs_write"
LIST_READ_PATH = (
    f"grep -m {len(READ_PATH) + 1} -E ' (_stext|{'|'.join(READ_PATH)})$' /proc/kallsyms"
)


def spin(mode, milliseconds):
    """By the task "workload", which then does little else."""
    return f'./workload spin x1 "{mode} {milliseconds}"'


def assert_split(recording, split=SPLIT):
    rows = [recording.functions[name] for name in split.shares]
    count, whole = (sum(row[key] for row in rows) for key in ("self", "self_weight"))
    shares = {row["name"]: row["self_weight"] / whole for row in rows}
    print(f"{shares} of {count} samples")
    assert count >= split.samples
    assert shares == pytest.approx(split.shares, abs=split.tolerance)


def assert_interrupts_off_are_seen(recording):
    on, off = recording.functions["spin_irqs_on"], recording.functions["spin_irqs_off"]
    assert (on["irqs_off"], off["irqs_off"]) == (0, off["self"])
    assert_split(recording, IRQS_SPLIT)


def assert_names_agree(report, listing):
    """`report` is by address, and `listing` holds what LIST_READ_PATH printed in the guest."""
    guest = {name: int(at, 16) for at, name in re.findall(r"^(\w{16}) [tT] (\w+)", listing, re.M)}
    assert report["slide"] == guest.pop("_stext") - 0xFFFFFFFF81000000
    named = [group for group in report["groups"] if group.get("function") in guest]
    assert named
    for group in named:
        offset = int(group["name"].rsplit("+", 1)[1], 16)
        assert int(group["address"], 16) + report["slide"] - offset == guest[group["function"]]


def tick_work(milliseconds):
    """A kernel that is behind hands the work to a thread, whose stacks hold no interrupt."""
    return Work("tick", spin("tick", milliseconds), 200, ("spin_50",), ("--task", "workload"))


def assert_stacks_go_on_from_the_tick(recording):
    """The work runs only while the workload is in its write, so in that task it has one path."""
    own = recording.only("--task", "workload")
    path = SYSCALL_ENTRY, "spinner_write", "asm_sysvec_apic_timer_interrupt", "after_tick"
    assert own.share_with_path("spin_50", *path) >= 0.99
