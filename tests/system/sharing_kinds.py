"""The kinds of sharing of images/workloads/sharing.c, and how they are timed."""

from harness import ROOT

SHARING = ROOT / "build/images/sharing"

# For each of two threads, steps that take the model about a tenth of a millisecond or more.
STEPS = {"word": 20000, "neighbours": 8000, "lock": 5000}
STEPS |= {"eventfd": 1000, "descriptor": 1000, "page": 1000}

# How many times longer they take together than apart, in one measurement on two cores of an EPYC
# 9005 (Zen 5). Others there gave up to 1.7 times as much. "./dev bench cores" times the host anew.
ZEN_5_SLOWDOWNS = {"word": 2.2, "neighbours": 1.7, "lock": 2.2}
ZEN_5_SLOWDOWNS |= {"eventfd": 1.0, "descriptor": 1.0, "page": 1.0}


def timed(kind: str, way: str, threads: int, steps: int) -> str:
    """A line of shell. What it prints is for `read_times`."""
    return f"echo {kind} {way} {threads} $(./sharing {kind} {way} {threads} {steps})\n"


def read_times(text: str) -> dict[tuple[str, str, int], float]:
    rows = (line.split() for line in text.splitlines())
    return {(row[0], row[1], int(row[2])): float(row[3]) for row in rows if len(row) == 4}


def six_kinds(scale: int = 1) -> str:
    ways = "apart", "together"
    return "".join(timed(kind, way, 2, scale * STEPS[kind]) for kind in STEPS for way in ways)


def slowdowns(text: str) -> dict[str, float]:
    times = read_times(text)
    return {kind: times[kind, "together", 2] / times[kind, "apart", 2] for kind in STEPS}
