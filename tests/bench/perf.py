"""A million samples of one workload, by us and by perf in the same guest: size, and report."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from figures import Figure, best_cost
from harness import PROGRAM, WORKLOAD, Host, Machine, Recording, output

HZ = 10000
SECONDS = 100

WORK = "; ".join(
    f"{WORKLOAD} {name} {SECONDS * 1000 // 3} /dev/shm/file" for name in ("pipe", "tcp", "file")
)

# Without a limit on its share of the CPU, perf does not lower its rate in a slow guest.
SCRIPT = f"""{WORK}
tprof-mark stop
echo 0 >/proc/sys/kernel/perf_cpu_time_max_percent
perf record -q -B -N --no-bpf-event -e cpu-clock -F {HZ} -g -z -o perf.data -- sh -c '{WORK}'
cat /proc/kallsyms >kallsyms"""


def measure(folder: Path) -> Iterator[Figure]:
    options = "--host-root", "--share", ".", "--memory", "1G", "-e", "timer", "-F", HZ
    Machine("tcg", "6.1-cloud", Host()).script(folder, SCRIPT, *options, timeout=1800).expect()
    ours, packed, plain = (folder / name for name in ("tprof.data", "perf.data", "plain.data"))
    os.environ.pop("DEBUGINFOD_URLS", None)
    # Without -z, perf's report has nothing to unpack.
    output("perf", "inject", "-f", "-i", packed, "-o", plain)
    counts = output("perf", "report", "-f", "--stats", "-i", plain)
    our_samples = Recording(ours).report()["samples"]
    perf_samples = int(re.findall(r"SAMPLE events: +(\d+)", counts)[0])
    yield Figure("samples of ours", our_samples / 1e6, None, "M")
    yield Figure("samples of perf's", perf_samples / 1e6, None, "M")

    our_bytes, perf_bytes = ours.stat().st_size / our_samples, packed.stat().st_size / perf_samples
    yield Figure("bytes for a sample", our_bytes, None)
    yield Figure("bytes for a sample, over perf record -g -z", our_bytes / perf_bytes, 0.5, "x")

    our_time, our_memory = best_cost(PROGRAM, "report", "--tree", ours)
    perf_time, perf_memory = best_cost(
        "perf", "report", "-f", "--stdio", "--kallsyms", folder / "kallsyms", "-i", plain
    )
    faster = (perf_time / perf_samples) / (our_time / our_samples)
    yield Figure("report --tree: speed over perf report --stdio", faster, 10, "x", at_least=True)
    yield Figure("report --tree: memory over perf's", our_memory / perf_memory, 0.25, "x")


MEASURES = [measure]
