"""The model with many vCPUs: how true its contention is, and what it costs."""

import json
import resource
import shutil
import statistics
from collections.abc import Iterator
from pathlib import Path

import rebuilt
from figures import EXACT, RATIO, SIZE, TIME, Figure
from harness import WORKLOAD, Host, Machine, Result, output, tprof
from sharing_kinds import SHARING, read_times, six_kinds, slowdowns, timed

MACHINE = Machine("tcg", "6.1-cloud", Host())
HOST_RUNS = 7
RUNS = 3
LAYOUTS = 8
MANY = 64

# Each is a kind of sharing, and its steps on all vCPUs together: enough to outlast a boot.
APART = {"nothing": 2_560_000, "syscall": 256_000}
TOGETHER = {"word": 12_800_000, "syscall": 128_000}

SIXTEEN = "--accel", "tcg", "--cpus", "16", "--copy", SHARING, "--copy", WORKLOAD
SYSCALLS = "./sharing", "syscall", "together", "16", "1000"
EXECS = "sh", "-c", "for i in $(seq 16); do ./workload fork x10 & done; wait"


def run(folder: Path, cpus: int, script: str, *options: str, kernel: Path | None = None) -> Result:
    copies = "--cpus", str(cpus), "--copy", SHARING
    return MACHINE.script(folder, script, *copies, *options, kernel=kernel).expect()


def measure_kinds(folder: Path) -> Iterator[Figure]:
    shutil.copy(SHARING, folder)
    modelled = slowdowns(run(folder, 2, six_kinds()).stdout)
    native = [slowdowns(output("sh", "-c", six_kinds(200), cwd=folder)) for _ in range(HOST_RUNS)]
    worst = 1.0
    for kind, slowdown in modelled.items():
        true = statistics.median(each[kind] for each in native)
        worst = max(worst, true / slowdown, slowdown / true)
        yield Figure(f"slowdown of {kind}, in the model", slowdown, "x", None)
        yield Figure(f"slowdown of {kind}, on the host", true, "x", None)
    yield Figure("the largest factor between those", worst, "x", RATIO, 1.5)


def measure_scaling(folder: Path) -> Iterator[Figure]:
    """Work apart lasts for more than a timer tick, so that both sizes pay for one."""
    cases = ("nothing", "apart", 40_000), ("eventfd", "apart", 10_000), ("word", "together", 3000)
    script = "".join(timed(kind, way, n, steps) for kind, way, steps in cases for n in (1, MANY))
    times = read_times(run(folder, MANY, script).stdout)
    for kind, way, _ in cases:
        ratio = times[kind, way, MANY] / times[kind, way, 1]
        if way == "apart":
            yield Figure(f"time of {kind} apart, 64 threads over 1", ratio, "x", SIZE, 1.05)
        else:
            yield Figure("adds to one word in a second, 64 over 1", MANY / ratio, "x", SIZE, 1)


def compare(folder: Path, *arguments: str | Path) -> dict:
    result = tprof(folder, "compare", "--json", *arguments)
    assert result.code in (0, 1, 3), result.stderr
    return json.loads(result.stdout)


def record_layouts(folder: Path, kernel: str, *command: str) -> list[str]:
    """`compare` would stop at its verdict, before the size is known."""
    names = [f"{kernel}{layout}.data" for layout in range(1, LAYOUTS + 1)]
    for layout, name in enumerate(names, 1):
        options = "--layout", str(layout), "-o", name, *SIXTEEN
        tprof(folder, "--kernel", rebuilt.kernel(kernel), *options, "--", *command).expect()
    return names


def measure_fixes(folder: Path) -> Iterator[Figure]:
    for name, command in ("file", SYSCALLS), ("mapping", EXECS):
        fixed = record_layouts(folder, f"many-{name}-order", *command)
        old = record_layouts(folder, "many-base", *command)
        total = compare(folder, "--base", *fixed, "--new", *old)["total"]
        yield Figure(f"more cycles without the fix of {name}", 100 * total["change"], "%", None)
        error = 100 * (total["high"] - total["low"]) / 2
        yield Figure(f"the 95% error of that, for {name}", error, "%", None)


def measure_harmless(folder: Path) -> Iterator[Figure]:
    base = "--kernel", rebuilt.kernel("many-base")
    kernels = (rebuilt.kernel(f"many-{name}") for name in rebuilt.MANY_HARMLESS)
    reports = [
        compare(folder, *base, "--kernel", new, *SIXTEEN, "--", *SYSCALLS) for new in kernels
    ]
    passed, n = sum(report["verdict"] == "pass" for report in reports), len(reports)
    yield Figure(f"passes among {n} harmless changes", passed, "", EXACT, n, at_least=True)
    runs = max(report["base"]["runs"] for report in reports)
    yield Figure("their most runs a side", runs, "", None)


def ns_per_instruction(folder: Path, cpus: int, kind: str, way: str, steps: int) -> float:
    """Of wall time, beyond that of a run with one step."""

    def best(count: int) -> tuple[float, int]:
        script, events = timed(kind, way, cpus, count), ("-e", "model-cycles,model-instructions")
        kernel = rebuilt.kernel("many-base")
        results = [run(folder, cpus, script, *events, kernel=kernel) for _ in range(RUNS)]
        report = results[-1].recording.only("-e", "model-instructions").report()
        return min(result.seconds for result in results), report["weight"]

    (short, few), (long, many) = best(1), best(steps // cpus)
    return 1e9 * (long - short) / (many - few)


def measure_speed(folder: Path) -> Iterator[Figure]:
    for way, kinds, goal in ("apart", APART, 1.3), ("together", TOGETHER, 3):
        for kind, steps in kinds.items():
            one, many = (ns_per_instruction(folder, n, kind, way, steps) for n in (1, MANY))
            name = f"an instruction of {kind} {way}, 64 vCPUs over 1"
            yield Figure(name, many / one, "x", TIME, goal)


def measure_boots(folder: Path) -> Iterator[Figure]:
    def cpu_seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    for cpus, goal in (128, 20), (254, None):
        before = cpu_seconds()
        assert run(folder, cpus, "nproc").stdout == f"{cpus}\n"
        yield Figure(
            f"CPU time of a boot with {cpus} vCPUs", cpu_seconds() - before, "s", TIME, goal
        )


MEASURES = [measure_kinds, measure_scaling, measure_fixes, measure_harmless]
MEASURES += [measure_speed, measure_boots]
