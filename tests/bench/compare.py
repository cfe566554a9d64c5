"""How often compare raises a false alarm, how often it misses, and how long it takes."""

import json
import random
import time
from collections.abc import Iterator
from pathlib import Path

from figures import TIME, Figure, Tolerance
from harness import Host, Machine, Recording, spinner_modules, tprof
from synthetic import crowded

POOL = 40
SLOW_POOL = 20
SIDE = 15
THRESHOLD = 10
WIDE_THRESHOLD = 25  # for a host whose speed varies by a factor of two

# The draws share their runs, so one slow spell of the host moves many verdicts at once.
ALARMS = Tolerance(slack=5)
PASSES = Tolerance(2)
FOUND = Tolerance(slack=2)


def answer(folder: Path, base: list[Path], new: list[Path], threshold: int = THRESHOLD) -> dict:
    options = "--json", "--threshold", threshold
    return json.loads(tprof(folder, "compare", *options, "--base", *base, "--new", *new).stdout)


def boot(folder: Path, name: str, slower: int) -> Path:
    machine = Machine("auto", "6.1-cloud", Host())
    module = spinner_modules(machine.flavour) / "spinner_a.ko"
    script = (
        f"insmod spinner_a.ko slower={slower}; tprof-mark start; echo fixed 2000 >/proc/spinner_a"
    )
    if not (folder / name).exists():
        options = "--copy", module, "-e", "timer", "-F", 2000
        machine.script(folder, script, *options, "-o", name).expect()
    return folder / name


def measure_errors(folder: Path) -> Iterator[Figure]:
    same, slow, dice = [], [], random.Random(15)
    for number in range(POOL):
        same.append(boot(folder, f"same-{number}", 0))
        if number % (POOL // SLOW_POOL) == 0:
            slow.append(boot(folder, f"slow-{number}", 20))
    draws = [dice.sample(same, 2 * SIDE) for _ in range(100)]
    costs = [Recording(path).weight_without("[idle]", "[steal]") for path in same]
    yield Figure("the slowest of equal runs, over the fastest", max(costs) / min(costs), "x", None)
    for threshold, tolerance, goal in (THRESHOLD, None, None), (WIDE_THRESHOLD, PASSES, 80):
        verdicts = [
            answer(folder, draw[:SIDE], draw[SIDE:], threshold)["verdict"] for draw in draws
        ]
        title = f"in 100 comparisons of a kernel with itself, at {threshold}%"
        yield Figure(f"alarms {title}", verdicts.count("regression"), "", ALARMS, 5)
        yield Figure(f"passes {title}", verdicts.count("pass"), "", tolerance, goal, at_least=True)
    answers = [answer(folder, dice.sample(same, SIDE), dice.sample(slow, SIDE)) for _ in range(10)]
    found = sum([row["name"] for row in each["regressions"][:1]] == ["spin_20"] for each in answers)
    yield Figure("the slower function first, in 10 comparisons", found, "", FOUND, 9, at_least=True)


def measure_speed(folder: Path) -> Iterator[Figure]:
    paths = [folder / f"run-{number}" for number in range(60)]
    for number, path in enumerate(paths):
        crowded(path, 100000, 5000, 1 + number % 2, started=number)
    start = time.monotonic()
    answer(folder, paths[:30], paths[30:])
    yield Figure("judging 60 recordings of 100,000 samples", time.monotonic() - start, "s", TIME, 3)


MEASURES = [measure_speed, measure_errors]
