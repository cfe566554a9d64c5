"""The host's own costs; replay.c measures them."""

from collections.abc import Iterator
from pathlib import Path

from figures import Figure
from harness import ROOT, WORKLOAD, output, spinner_modules, stock


def measure(folder: Path) -> Iterator[Figure]:
    files = stock("6.12") / "vmlinuz", WORKLOAD, spinner_modules("6.12") / "spinner_a.ko"
    for line in output(ROOT / "build/tests/replay", *files, cwd=folder, timeout=600).splitlines():
        name, value, target, unit = line.split("\t")
        yield Figure(name, float(value), float(target), unit)


MEASURES = [measure]
