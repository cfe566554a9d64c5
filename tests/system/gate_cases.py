"""Changes whose right verdict is known, and how compare is asked about each."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import rebuilt
from harness import WORKLOAD, tprof

Report = dict[str, Any]

# About 20 million instructions, and on four vCPUs nearly as many for each.
WORKLOADS = {
    "browse": ["--", "./workload", "browse", "x75"],
    "tasks": ["--", "./workload", "tasks", "x40"],
    "workers": ["--cpus", "4", "--", "./workload", "workers", "x1600"],
}
UNREAD_FILES = {"small-file": 100, "large-file": 3_000_000}


@dataclass(frozen=True)
class Case:
    name: str  # the new kernel's, if it is one of rebuilt.CHANGES
    workload: str
    function: str = ""  # that a regression edits
    callees: tuple[str, ...] = ()  # that its edit newly calls
    base: str = "base"
    options: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.name}/{self.workload}"

    def kernels(self) -> tuple[Path, Path]:
        new = self.name if self.name in rebuilt.CHANGES else self.base
        return rebuilt.kernel(self.base), rebuilt.kernel(new)

    def compare(self, folder: Path) -> Report:
        base, new = self.kernels()
        options = "--accel", "tcg", "--threshold", "1", "--json", *self.options
        kernels = "--kernel", base, "--kernel", new
        result = tprof(folder, "compare", *kernels, *options, *WORKLOADS[self.workload])
        assert result.code in (0, 1, 3), f"{self}: {result.stderr}"
        return json.loads(result.stdout)

    def is_first_in(self, report: Report) -> bool:
        if not report["regressions"]:
            return False
        first = report["regressions"][0]
        # The compiler's copies, such as f.isra.0, count as f.
        name, *path = (each.partition(".")[0] for each in (first["name"], *first.get("path", [])))
        return name == self.function or (name in self.callees and self.function in path)


def prepare(folder: Path) -> Path:
    """Makes it the working directory for all cases."""
    shutil.copy(WORKLOAD, folder)
    for name, size in UNREAD_FILES.items():
        (folder / name).write_bytes(b"x" * size)
    return folder


OTHER_BOOTS = {
    "argument-short": ("--new-append", "unused=1"),
    "argument-long": ("--new-append", " ".join(f"unused.word{n}={'x' * 40}" for n in range(12))),
    **{name: ("--new-copy", name) for name in UNREAD_FILES},
    **{f"memory-{size}": ("--new-append", f"mem={size}M") for size in (256, 333, 480)},
}

HARMLESS = [
    Case(name, workload, options=OTHER_BOOTS.get(name, ()))
    for name in (*rebuilt.HARMLESS, *OTHER_BOOTS)
    for workload in WORKLOADS
]

OPTIMIZATIONS = [Case("populate", "tasks"), Case("puts", "browse"), Case("no-times", "workers")]

REGRESSIONS = [
    Case("arithmetic", "browse", "iterate_dir"),
    Case("division", "browse", "cp_new_stat"),
    Case("branches", "tasks", "kernel_clone"),
    Case("search", "browse", "alloc_fd"),
    Case(
        "lock",
        "browse",
        "generic_permission",
        ("_raw_spin_lock_irqsave", "_raw_spin_unlock_irqrestore"),
    ),
    Case(
        "copy", "browse", "__x64_sys_getcwd", ("_copy_to_user", "rep_movs_alternative", "memmove")
    ),
    Case("allocation", "workers", "vfs_write", ("__kmalloc_cache_noprof", "kfree")),
    Case("no-prefetch", "browse", "iterate_dir", base="prefetch"),
    Case(
        "tlb-flush",
        "browse",
        "do_faccessat",
        ("__flush_tlb_all", "native_flush_tlb_global", "native_write_cr4"),
    ),
    Case("false-sharing", "workers", "rw_verify_area", base="padded"),
    Case("sleep", "browse", "do_ftruncate", ("msleep",)),
    Case("synchronize-rcu", "workers", "eventfd_write", ("synchronize_rcu",)),
]

CASES = {str(case): case for case in (*HARMLESS, *OPTIMIZATIONS, *REGRESSIONS)}
