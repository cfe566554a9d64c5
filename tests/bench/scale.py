"""How report grows with the samples and the vCPUs, when the stacks stay the same."""

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from figures import Figure
from harness import PROGRAM
from synthetic import crowded


def cost(recording: Path) -> tuple[float, float]:
    """Seconds, the best of three runs, and MiB."""
    times = []
    for _ in range(3):
        start = time.monotonic()
        command = ["time", "-f", "%M", PROGRAM, "report", recording]
        done = subprocess.run(command, capture_output=True, check=True)
        times.append(time.monotonic() - start)
    return min(times), int(done.stderr.split()[-1]) / 1024


def measure(folder: Path) -> Iterator[Figure]:
    few = cost(crowded(folder / "few", 100000).path)
    many = cost(crowded(folder / "many", 1000000).path)
    wide = cost(crowded(folder / "wide", 1000000, vcpus=40).path)
    yield Figure("report: a million samples", many[0], None, "s")
    yield Figure("report: its memory", many[1], None, "MiB")
    yield Figure("report: time for ten times the samples", many[0] / few[0], 11, "x")
    yield Figure("report: memory for ten times the samples", many[1] / few[1], 1.5, "x")
    yield Figure("report: time for ten times the vCPUs and samples", wide[0] / few[0], 11, "x")


MEASURES = [measure]
