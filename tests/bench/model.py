"""How close the model comes to this host's CPU, and what it costs beside the timer."""

import re
from collections.abc import Iterator
from pathlib import Path

import kinds
from figures import RATIO, Figure, Tolerance
from harness import WORKLOAD, Host, Machine, output

MACHINE = Machine("tcg", "6.1-cloud", Host())
EACH_MS = 8
RUNS = 3
# The model repeats, but the true shares are timed on the host in each run.
AGREEMENT = Tolerance(slack=3)
CALLS = {"getppid": 50000, "zeros": 20000, "files": 2000, "pipe": 5000, "fork": 100}
WORK = {
    "fork": "./workload fork x600",
    "pipe": "./workload pipe x60000",
    "dd": "dd if=/dev/zero of=/dev/null bs=4k count=400000",
}


def cachegrind(folder: Path, orders: list[str]) -> dict[str, float]:
    """By the usual estimate: 10 cycles for a miss or a misprediction, 100 for the last level."""
    path, weights, function = folder / "cachegrind.out", [], ""
    tool = "--tool=cachegrind", "--cache-sim=yes", "--branch-sim=yes", "--log-file=/dev/null"
    output("valgrind", *tool, f"--cachegrind-out-file={path}", kinds.KINDS, *orders)
    for line in path.read_text().splitlines():
        if line.startswith("events:"):
            costs = [
                1 if name == "Ir" else 100 if "Lm" in name else 10 if "m" in name else 0
                for name in line.split()[1:]
            ]
        elif line.startswith("fn="):
            function = line[3:]
        elif re.match(r"\d", line):
            weights.append((function, sum(a * int(b) for a, b in zip(costs, line.split()[1:]))))
    return kinds.shares(weights)


def measure_agreement(folder: Path) -> Iterator[Figure]:
    orders = kinds.orders(EACH_MS, kinds.native_ns())
    found = {"Cachegrind": cachegrind(folder, orders)}
    for event in "timer", "tcg-instructions", "model-cycles":
        run = MACHINE.record(folder, "-e", event, "--copy", kinds.KINDS, "--", "./kinds", *orders)
        found[event] = kinds.shares_in(run.expect().recording)
    for name, shares in found.items():
        percent = 100 * kinds.agreement(shares, len(orders))
        tolerance, goal = (AGREEMENT, 85) if name == "model-cycles" else (None, None)
        yield Figure(f"agreement of {name}", percent, "%", tolerance, goal, at_least=True)
    for name, share in sorted(found["model-cycles"].items()):
        yield Figure(f"the share of {name}, over the true one", share * len(orders), "x", None)


def measure_calls(folder: Path) -> Iterator[Figure]:
    """The host runs another kernel, so only the ratios can be alike."""
    script = "; ".join(f"./workload {name} t{steps} /tmp" for name, steps in CALLS.items())
    modelled = MACHINE.script(folder, script, "--copy", WORKLOAD).expect().stdout.split()
    native = [
        min(float(output(WORKLOAD, name, f"t{steps}", folder)) for _ in range(RUNS))
        for name, steps in CALLS.items()
    ]
    for index, name in list(enumerate(CALLS))[1:]:
        for place, times in ("in the model", [*map(float, modelled)]), ("on the host", native):
            yield Figure(f"{name} over getppid, {place}", times[index] / times[0], "x", None)


def measure_speed(folder: Path) -> Iterator[Figure]:
    def seconds(script: str, event: str) -> float:
        return MACHINE.script(folder, script, "-e", event, "--copy", WORKLOAD).expect().seconds

    def best(script: str) -> list[float]:
        pairs = [(seconds(script, "cycles"), seconds(script, "timer")) for _ in range(RUNS)]
        return [*map(min, zip(*pairs))]

    boots = best("true")
    yield Figure("wall time of a boot, over the timer's", boots[0] / boots[1], "x", RATIO, 1)
    for name, script in WORK.items():
        model, timer = best(script)
        yield Figure(f"wall time of {name}, over the timer's", model / timer, "x", RATIO, 2.5)
        alone = (model - boots[0]) / (timer - boots[1])
        yield Figure(f"the same for {name} without the boot", alone, "x", None)


MEASURES = [measure_agreement, measure_calls, measure_speed]
