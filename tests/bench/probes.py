"""What a probe costs on the own VMM, by the guest's clock, in one run."""

import statistics
from collections.abc import Iterator
from pathlib import Path

from figures import RATIO, Figure
from harness import WORKLOAD, Machine, kvm_host

# Each line is the nanoseconds that one step takes. A shared host's speed changes within seconds, so
# the rounds are short and many, and each gives ratios of its own.
SCRIPT = """for round in $(seq 61); do
    tprof-mark stop; ./workload port t500; ./workload getppid t500; ./workload getpid t20000
    tprof-mark start; ./workload getpid t20000; ./workload getppid t500
done"""


def measure(folder: Path) -> Iterator[Figure]:
    with kvm_host(folder) as host:
        options = "--mode", "count", "--probe", "__x64_sys_getppid", "--copy", WORKLOAD
        result = Machine("kvm", "6.1-cloud", host).script(folder, SCRIPT, *options).expect()
    times = [float(word) for word in result.stdout.split()]
    rounds = [times[at : at + 5] for at in range(0, len(times), 5)]
    hit = statistics.median((probed - bare) / exit_ns for exit_ns, bare, _, _, probed in rounds)
    unprobed = statistics.median(during / before for _, _, before, during, _ in rounds)
    yield Figure("a counted hit, over a bare exit", hit, "x", RATIO, 1.3, least_possible=1)
    yield Figure("time of other code, with the probe over without", unprobed, "x", RATIO, 1.05)


MEASURES = [measure]
