"""The host's own costs; replay.c measures them."""

from collections.abc import Iterator
from pathlib import Path

from figures import SIZE, TIME, Figure
from harness import ROOT, WORKLOAD, output, spinner_modules, stock

FLAVOUR = "6.12"

# By the keys that replay.c prints: the name, the unit, the tolerance and the goal.
FIGURES = {
    "load": ("loading a kernel seen before", "ms", TIME, 50),
    "sample": ("a sample of 20 frames", "us", TIME, 1),
    "memory": ("memory beside guest RAM", "MiB", SIZE, 100),
    "longest": ("the first sample in a library of 100 MB", "ms", TIME, 50),
    "user-sample": ("a sample of 20 kernel and 20 user frames", "us", TIME, 2.5),
}


def replay(folder: Path, flavour: str, brief: bool, *arguments: str | Path) -> Iterator[Figure]:
    command = ROOT / "build/tests/replay", stock(flavour) / "vmlinuz", "brief" if brief else "full"
    for line in output(*command, *arguments, cwd=folder, timeout=600).splitlines():
        key, value = line.split()
        name, *rest = FIGURES[key]
        yield Figure(name, float(value), *rest)


def measure_kernel(folder: Path, flavour: str = FLAVOUR, brief: bool = False) -> Iterator[Figure]:
    script = "insmod spinner_a.ko; ./workload spin 100000 'tick 100'"
    module = spinner_modules(flavour) / "spinner_a.ko"
    return replay(folder, flavour, brief, "kernel", script, WORKLOAD, module)


def measure_user(folder: Path, flavour: str = FLAVOUR, brief: bool = False) -> Iterator[Figure]:
    """LLVM's tools are small programs on top of one large library."""
    output("gcc", "-O2", ROOT / "images/workloads/chain.c", "-o", folder / "chain")
    script = "./llvm-size --version; ./chain deep 100000"
    tool = Path("/usr/bin/llvm-size").resolve()
    return replay(folder, flavour, brief, "user", script, "chain", tool)


MEASURES = [measure_kernel, measure_user]
