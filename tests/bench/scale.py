"""How report grows with the samples and the vCPUs, when the stacks stay the same."""

from collections.abc import Iterator
from pathlib import Path

from figures import Figure, best_cost
from harness import PROGRAM
from synthetic import crowded


def measure(folder: Path) -> Iterator[Figure]:
    few = best_cost(PROGRAM, "report", crowded(folder / "few", 100000).path)
    many = best_cost(PROGRAM, "report", crowded(folder / "many", 1000000).path)
    wide = best_cost(PROGRAM, "report", crowded(folder / "wide", 1000000, vcpus=40).path)
    yield Figure("report: a million samples", many[0], None, "s")
    yield Figure("report: its memory", many[1], None, "MiB")
    yield Figure("report: time for ten times the samples", many[0] / few[0], 11, "x")
    yield Figure("report: memory for ten times the samples", many[1] / few[1], 1.5, "x")
    yield Figure("report: time for ten times the vCPUs and samples", wide[0] / few[0], 11, "x")


MEASURES = [measure]
