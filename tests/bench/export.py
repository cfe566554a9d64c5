"""How long a million samples take to export, from start to exit: the best of three runs."""

from collections.abc import Iterator
from pathlib import Path

from figures import Figure, best_cost
from harness import PROGRAM
from synthetic import crowded

FORMATS = ["folded", "pprof", "speedscope", "perf-script"]


def measure(folder: Path) -> Iterator[Figure]:
    recording, out = crowded(folder / "tprof.data").path, folder / "out"
    for name in FORMATS:
        seconds = best_cost(PROGRAM, "export", "--format", name, "-o", out, recording)[0]
        yield Figure(f"export a million samples as {name}", seconds, 2, "s")
        yield Figure(f"size of a million samples as {name}", out.stat().st_size / 1e6, None, "MB")
    best = best_cost(PROGRAM, "report", "--csv", recording)[0]
    yield Figure("report a million samples as CSV", best, 2, "s")


MEASURES = [measure]
