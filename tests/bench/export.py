"""How long a million samples take to export, from start to exit: the best of three runs."""

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from figures import Figure
from harness import PROGRAM
from synthetic import crowded

RUNS = 3
FORMATS = ["folded", "pprof", "speedscope", "perf-script"]


def seconds(*arguments: str | Path) -> float:
    start = time.monotonic()
    subprocess.run(
        [PROGRAM, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True
    )
    return time.monotonic() - start


def measure(folder: Path) -> Iterator[Figure]:
    recording, out = crowded(folder / "tprof.data").path, folder / "out"
    for name in FORMATS:
        times = []
        for _ in range(RUNS):
            out.unlink(missing_ok=True)
            times.append(seconds("export", "--format", name, "-o", out, recording))
        yield Figure(f"export a million samples as {name}", min(times), 2, "s")
        yield Figure(f"size of a million samples as {name}", out.stat().st_size / 1e6, None, "MB")
    best = min(seconds("report", "--csv", recording) for _ in range(RUNS))
    yield Figure("report a million samples as CSV", best, 2, "s")


MEASURES = [measure]
