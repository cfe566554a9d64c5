"""What the benchmarks share: figures, printed as a table, or with --json as a list."""

import json
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system"))


@dataclass
class Figure:
    name: str
    value: float
    target: float | None  # None for a figure that is only reported
    unit: str = ""
    at_least: bool = False
    least_possible: float = -math.inf  # a value below it shows only the noise of the measure

    @property
    def met(self) -> bool:
        if self.target is None:
            return True
        if self.value < self.least_possible:
            return False
        return self.value >= self.target if self.at_least else self.value <= self.target

    def row(self) -> str:
        bound = "at least" if self.at_least else "at most"
        outcome = "met" if self.met else "MISSED"
        if self.value < self.least_possible:
            outcome = "NOT MEASURED: too noisy"
        verdict = "" if self.target is None else f"{bound} {self.target:g}: {outcome}"
        return f"{self.name:<62} {self.value:9.3g} {self.unit:<4} {verdict}".rstrip()


def cost(*command: str | Path, code: int = 0) -> tuple[float, float]:
    """The seconds and the peak MiB of one run, which has to end with `code`."""
    start = time.monotonic()
    done = subprocess.run(
        ["time", "-f", "%M", *command], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    seconds = time.monotonic() - start
    assert done.returncode == code, done.stderr
    return seconds, int(done.stderr.split()[-1]) / 1024


def best_cost(*command: str | Path) -> tuple[float, float]:
    """That of the fastest of three runs."""
    return min(cost(*command) for _ in range(3))


def main(*measures: Callable[[Path], Iterable[Figure]]) -> None:
    figures = []
    for measure in measures:
        with tempfile.TemporaryDirectory() as folder:
            for figure in measure(Path(folder)):
                figures.append(figure)
                print(
                    figure.row(),
                    file=sys.stderr if "--json" in sys.argv else sys.stdout,
                    flush=True,
                )
    if "--json" in sys.argv:
        keys = "name", "value", "target", "unit", "met"
        print(json.dumps([{key: getattr(figure, key) for key in keys} for figure in figures]))
    sys.exit(not all(figure.met for figure in figures))
