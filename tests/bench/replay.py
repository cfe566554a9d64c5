"""The host's own costs; replay.c measures them."""

from collections.abc import Iterator
from pathlib import Path

from figures import Figure
from harness import ROOT, WORKLOAD, output, spinner_modules, stock


def replay(folder: Path, *arguments: str | Path) -> Iterator[Figure]:
    command = ROOT / "build/tests/replay", stock("6.12") / "vmlinuz", *arguments
    for line in output(*command, cwd=folder, timeout=600).splitlines():
        name, value, target, unit = line.split("\t")
        yield Figure(name, float(value), float(target), unit)


def measure_kernel(folder: Path) -> Iterator[Figure]:
    script = "insmod spinner_a.ko; ./workload spin 100000 'tick 100'"
    return replay(folder, "kernel", script, WORKLOAD, spinner_modules("6.12") / "spinner_a.ko")


def measure_user(folder: Path) -> Iterator[Figure]:
    """LLVM's tools are small programs on top of one large library."""
    output("gcc", "-O2", ROOT / "images/workloads/chain.c", "-o", folder / "chain")
    tool = Path("/usr/bin/llvm-size").resolve()
    return replay(folder, "user", "./llvm-size --version; ./chain deep 100000", "chain", tool)


MEASURES = [measure_kernel, measure_user]
