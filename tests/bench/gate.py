"""Whether compare, at a threshold of 1%, passes harmless changes and finds regressions.

TPROF_VM_CASES picks cases by globs of NAME/WORKLOAD, such as 'lock/* */workers'.
TPROF_VM_JOBS says how many run at a time.
"""

import fnmatch
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from figures import EXACT, Figure, Tolerance
from gate_cases import CASES, HARMLESS, OPTIMIZATIONS, REGRESSIONS, Case, Report, prepare

# The page has the figures of all the cases together.
PARTIAL = "TPROF_VM_CASES" in os.environ

# Runs repeat, but these move a little whenever Debian updates the kernel's source or the compiler.
INTERVALS = Tolerance(slack=1)
HARMLESS_CHANGE = Tolerance(slack=0.1)
RUNS = Tolerance(1.5)  # one more look at the results


def chosen_cases() -> list[Case]:
    names: list[str] = []
    for glob in os.environ.get("TPROF_VM_CASES", "*").split():
        names += fnmatch.filter(CASES, glob) or sys.exit(f"no NAME/WORKLOAD matches {glob}")
    return [case for name, case in CASES.items() if name in names]


def describe(case: Case, report: Report) -> str:
    total = "{change:+8.2%} ({low:+.2%} to {high:+.2%})".format(**report["total"])
    words = [f"{case.name:16}{case.workload:8}{report['verdict']:13}{total}"]
    words.append(f"{report['base']['runs']} runs")
    if elapsed := report.get("elapsed"):
        words.append(f"elapsed {elapsed['change']:+.2%}")
    words += [row["name"] for row in report["regressions"][:1]]
    if case.function and not case.is_first_in(report):
        words.append(f"NOT {case.function}")
    return "  ".join(words)


def compare_all(folder: Path, cases: list[Case]) -> dict[Case, Report]:
    def compare(case: Case) -> Report:
        report = case.compare(folder)
        sys.stderr.write(describe(case, report) + "\n")
        return report

    with ThreadPoolExecutor(int(os.environ.get("TPROF_VM_JOBS", 2))) as pool:
        return dict(zip(cases, pool.map(compare, cases)))


def size(report: Report) -> float:
    """A wait adds to the elapsed time, and hardly to the total."""
    return max(report[key]["change"] for key in ("total", "elapsed") if report.get(key))


def rows(report: Report) -> list[Report]:
    """The total, and the functions that have a thousandth of it."""
    total = report["total"]
    return [total, *(row for row in report["functions"] if row["base"] >= total["base"] / 1000)]


def measure_verdicts(folder: Path) -> Iterator[Figure]:
    reports = compare_all(prepare(folder), chosen_cases())

    def count(cases: list[Case], verdict: str) -> int:
        return sum(reports[case]["verdict"] == verdict for case in cases)

    if cases := [case for case in HARMLESS if case in reports]:
        among = f"among {len(cases)} harmless changes"
        largest = max(abs(reports[case]["total"]["change"]) for case in cases)
        yield Figure(f"alarms {among}", count(cases, "regression"), "", EXACT, 0)
        yield Figure(f"inconclusive {among}", count(cases, "inconclusive"), "", EXACT, 3)
        held = [row["low"] <= 0 <= row["high"] for case in cases for row in rows(reports[case])]
        percent = 100 * sum(held) / len(held)
        yield Figure("their intervals that include 0", percent, "%", INTERVALS, 95, at_least=True)
        yield Figure("their largest change of the total", 100 * largest, "%", HARMLESS_CHANGE)
        for name, several in ("one vCPU", False), ("4 vCPUs", True):
            chosen = [case for case in cases if (case.workload == "workers") == several]
            if runs := [reports[case]["base"]["runs"] for case in chosen]:
                yield Figure(f"their most runs a side, with {name}", max(runs), "", RUNS)
    if cases := [case for case in OPTIMIZATIONS if case in reports]:
        n, passed = len(cases), count(cases, "pass")
        yield Figure(f"passes among {n} optimizations", passed, "", EXACT, n, at_least=True)
    if cases := [case for case in REGRESSIONS if case in reports]:
        n, found = len(cases), count(cases, "regression")
        right = sum(case.is_first_in(reports[case]) for case in cases)
        smallest = min(size(reports[case]) for case in cases)
        yield Figure(f"found among {n} regressions", found, "", EXACT, n, at_least=True)
        yield Figure("those with the right function first", right, "", EXACT, n - 1, at_least=True)
        # This is of the cases, and says how hard they are.
        yield Figure("the smallest of the regressions", 100 * smallest, "%", None, 1.5)


MEASURES = [measure_verdicts]
