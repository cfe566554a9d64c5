"""What a probe costs on the own VMM, by the guest's clock, in one run."""

import statistics
from collections.abc import Iterator
from pathlib import Path

from figures import Figure
from harness import WORKLOAD, Machine, kvm_host

# Each line is the nanoseconds that one step takes. Rounds alternate, so that a drift cancels.
SCRIPT = """for round in 1 2 3 4 5; do
    tprof-mark stop; ./workload port t5000; ./workload getppid t5000; ./workload getpid t200000
    tprof-mark start; ./workload getppid t5000; ./workload getpid t200000
done"""


def measure(folder: Path) -> Iterator[Figure]:
    with kvm_host(folder) as host:
        options = "--mode", "count", "--probe", "__x64_sys_getppid", "--copy", WORKLOAD
        result = Machine("kvm", "6.1-cloud", host).script(folder, SCRIPT, *options).expect()
    times = [float(word) for word in result.stdout.split()]
    exit_ns, bare, other, probed, other_then = (statistics.median(times[at::5]) for at in range(5))
    ratio = (probed - bare) / exit_ns
    yield Figure("probe: a counted hit over a bare exit", ratio, 1.3, "x", least_possible=1)
    yield Figure("probe: unprobed code with probes over without", other_then / other, 1.05, "x")


MEASURES = [measure]
