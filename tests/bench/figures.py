"""What the benchmarks share: a figure, how it is judged, and the cost of a command."""

import math
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system"))


@dataclass(frozen=True)
class Tolerance:
    """A figure is worse if it is off by more than `factor`, and then by `slack` in its own unit."""

    factor: float = 1
    slack: float = 0


# docs/performance.md gives the reason for each.
EXACT = Tolerance()
SIZE = Tolerance(1.1)
RATIO = Tolerance(1.3)
TIME = Tolerance(2.5)


@dataclass
class Figure:
    name: str
    value: float
    unit: str
    tolerance: Tolerance | None  # None for a figure that only explains others
    goal: float | None = None
    at_least: bool = False  # more is better
    least_possible: float = -math.inf  # a value below it shows only the noise of the measure

    @property
    def rounded(self) -> float:
        """As it is printed and recorded."""
        return float(f"{self.value:.3g}")

    @property
    def too_noisy(self) -> bool:
        return self.value < self.least_possible

    @property
    def met(self) -> bool:
        if self.goal is None:
            return True
        if self.too_noisy:
            return False
        return self.value >= self.goal if self.at_least else self.value <= self.goal

    def is_worse_than(self, recorded: float) -> bool:
        if self.tolerance is None:
            return False
        if self.at_least:
            return self.rounded < recorded / self.tolerance.factor - self.tolerance.slack
        return self.rounded > recorded * self.tolerance.factor + self.tolerance.slack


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
