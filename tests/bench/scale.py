"""How report grows with the samples and the vCPUs, when the stacks stay the same."""

from collections.abc import Iterator
from pathlib import Path

from figures import SIZE, TIME, Figure, best_cost
from harness import PROGRAM
from synthetic import crowded


def measure(folder: Path) -> Iterator[Figure]:
    few = best_cost(PROGRAM, "report", crowded(folder / "few", 100000).path)
    many = best_cost(PROGRAM, "report", crowded(folder / "many", 1000000).path)
    wide = best_cost(PROGRAM, "report", crowded(folder / "wide", 1000000, vcpus=40).path)
    yield Figure("time for a million samples", many[0], "s", TIME)
    yield Figure("memory for a million samples", many[1], "MiB", SIZE)
    yield Figure("time for ten times the samples", many[0] / few[0], "x", TIME, 11)
    yield Figure("memory for ten times the samples", many[1] / few[1], "x", SIZE, 1.5)
    yield Figure("time for ten times the samples and vCPUs", wide[0] / few[0], "x", TIME, 11)


MEASURES = [measure]
