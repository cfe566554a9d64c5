"""A million samples of one workload, by us and by perf in the guest: size, and report."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from figures import RATIO, TIME, Figure, best_cost
from harness import PROGRAM, WORKLOAD, Host, Machine, output

HZ = 10000
SAMPLES = 1000000
TRIAL_SECONDS = 9
GUEST = Machine("tcg", "6.1-cloud", Host())
OPTIONS = "--host-root", "--share", ".", "--memory", "1G"

# Without a limit on its share of the CPU, perf does not lower its rate in a slow guest.
UNDER_PERF = f"""echo 0 >/proc/sys/kernel/perf_cpu_time_max_percent
perf record -q -B -N --no-bpf-event -e cpu-clock -F {HZ} -g -z -o perf.data -- sh -c '{{work}}'
cat /proc/kallsyms >kallsyms"""


def work(seconds: float) -> str:
    names = "pipe", "tcp", "file"
    milliseconds = round(1000 * seconds / len(names))
    return "; ".join(f"{WORKLOAD} {name} {milliseconds} /dev/shm/file" for name in names)


def record_ours(folder: Path, seconds: float) -> int:
    result = GUEST.script(folder, work(seconds), *OPTIONS, "-e", "timer", "-F", HZ, timeout=3000)
    return result.expect().recording.report()["samples"]


def record_perf(folder: Path, seconds: float) -> int:
    script = UNDER_PERF.format(work=work(seconds))
    GUEST.script(folder, script, *OPTIONS, "--no-profile", timeout=3000).expect()
    # Without -z, perf's report has nothing to unpack.
    output("perf", "inject", "-f", "-i", "perf.data", "-o", "plain.data", cwd=folder)
    counts = output("perf", "report", "-f", "--stats", "-i", folder / "plain.data")
    return int(re.findall(r"SAMPLE events: +(\d+)", counts)[0])


def measure(folder: Path) -> Iterator[Figure]:
    os.environ.pop("DEBUGINFOD_URLS", None)
    ours, packed, plain = (folder / name for name in ("tprof.data", "perf.data", "plain.data"))
    our_samples, perf_samples = (
        record(folder, TRIAL_SECONDS * SAMPLES / record(folder, TRIAL_SECONDS))
        for record in (record_ours, record_perf)
    )
    yield Figure("our samples", our_samples / 1e6, "M", None)
    yield Figure("perf's samples", perf_samples / 1e6, "M", None)

    our_bytes, perf_bytes = ours.stat().st_size / our_samples, packed.stat().st_size / perf_samples
    yield Figure("bytes for a sample", our_bytes, "", RATIO)
    yield Figure("bytes for a sample, over perf's", our_bytes / perf_bytes, "x", RATIO, 0.5)

    our_time, our_memory = best_cost(PROGRAM, "report", "--tree", ours)
    perf_time, perf_memory = best_cost(
        "perf", "report", "-f", "--stdio", "--kallsyms", folder / "kallsyms", "-i", plain
    )
    faster = (perf_time / perf_samples) / (our_time / our_samples)
    yield Figure("speed of a report, over perf's", faster, "x", TIME, 10, at_least=True)
    yield Figure("memory of a report, over perf's", our_memory / perf_memory, "x", RATIO, 0.25)


MEASURES = [measure]
