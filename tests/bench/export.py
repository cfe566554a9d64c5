"""How long a million samples take to export, from start to exit: the best of three runs."""

from collections.abc import Iterator
from pathlib import Path

from figures import SIZE, TIME, Figure, best_cost
from harness import PROGRAM
from synthetic import crowded

FORMATS = ["folded", "pprof", "speedscope", "perf-script"]


def measure(folder: Path) -> Iterator[Figure]:
    recording, out = crowded(folder / "tprof.data").path, folder / "out"
    for name in FORMATS:
        seconds = best_cost(PROGRAM, "export", "--format", name, "-o", out, recording)[0]
        yield Figure(f"time for {name}", seconds, "s", TIME, 2)
        yield Figure(f"size of {name}", out.stat().st_size / 1e6, "MB", SIZE)
    best = best_cost(PROGRAM, "report", "--csv", recording)[0]
    yield Figure("time for CSV", best, "s", TIME, 2)


MEASURES = [measure]
