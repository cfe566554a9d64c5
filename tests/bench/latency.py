"""What a timed call costs on the own VMM, how true its durations are, and a report of many."""

import statistics
from collections.abc import Iterator
from pathlib import Path

from figures import RATIO, SIZE, TIME, Figure, Tolerance, best_cost
from harness import PROGRAM, WORKLOAD, Machine, kvm_host, spinner_modules
from synthetic import Sample, synthetic

# As in probes.py. A counted hit costs more where others are timed, so each has a boot of its own.
ROUNDS = """for round in $(seq 31); do
    tprof-mark stop; ./workload port t300; ./workload getppid t300
    tprof-mark start; ./workload getppid t300
done"""
WAITS = "; insmod waiter.ko; echo waits 500 >/proc/waiter"
TIMED_TRAITS = 1 | 1 << 9 | 1 << 10
ERROR = Tolerance(TIME.factor, 1)  # it is the time of a few exits


def in_bare_exits(output: str) -> float:
    times = [float(word) for word in output.split()]
    rounds = [times[at : at + 3] for at in range(0, len(times), 3)]
    return statistics.median((probed - bare) / exit_ns for exit_ns, bare, probed in rounds)


def measure_kvm(folder: Path) -> Iterator[Figure]:
    files = "--copy", WORKLOAD, "--copy", spinner_modules("6.1-cloud") / "waiter.ko"
    counting = "--mode=count", "--probe=__x64_sys_getppid"
    timing = "--event=latency", "--latency=__x64_sys_getppid", "--latency=waiter:wait_for"
    with kvm_host(folder) as host:
        machine = Machine("kvm", "6.1-cloud", host)
        counted = machine.script(folder, ROUNDS, *counting, *files).expect()
        timed = machine.script(folder, ROUNDS + WAITS, *timing, *files).expect()
    hit, call = in_bare_exits(counted.stdout), in_bare_exits(timed.stdout)
    yield Figure("a counted hit, over a bare exit", hit, "x", None)
    yield Figure("a timed call, over a counted hit", call / hit, "x", RATIO, 2.2, least_possible=1)
    rows = {row["name"]: row for row in timed.recording.report("--latency")["latency"]}
    for key, true_ns in ("p50_ns", 1e6), ("p99_ns", 1e7):
        error = 100 * abs(rows["wait_for"][key] / true_ns - 1)
        yield Figure(f"the error of {key[:3]} on KVM", error, "%", ERROR, 10)


def measure_report(folder: Path) -> Iterator[Figure]:
    calls = [
        Sample(["entry", f"caller_{i % 100}", f"timed_{i % 20}"], 200 + i * i, 1000)
        for i in range(10000)
    ]
    path = synthetic(folder / "calls", calls, ["latency"], seed=1, traits=TIMED_TRAITS).path
    seconds, memory = best_cost(PROGRAM, "report", "--latency", path)
    yield Figure("time to report ten million calls", seconds, "s", TIME, 5)
    yield Figure("memory to report ten million calls", memory, "MiB", SIZE, 200)


MEASURES = [measure_kvm, measure_report]
