"""What counting instructions costs, against the same work with the timer."""

from collections.abc import Iterator
from pathlib import Path

from figures import RATIO, Figure
from harness import Host, Machine, spinner_modules

RUNS = 2
SCRIPT = """
    insmod spinner_a.ko
    echo fixed 2000 >/proc/spinner_a
    dd if=/dev/zero of=/dev/null bs=512 count=200000
    for i in $(seq 50); do ls -l /proc >/dev/null; done
"""


def measure(folder: Path) -> Iterator[Figure]:
    machine = Machine("tcg", "6.1-cloud", Host())
    module = spinner_modules(machine.flavour) / "spinner_a.ko"

    def seconds(event: str) -> float:
        return machine.script(folder, SCRIPT, "-e", event, "--copy", module).expect().seconds

    pairs = [(seconds("tcg-instructions"), seconds("timer")) for _ in range(RUNS)]
    counted, timed = map(min, zip(*pairs))
    yield Figure("wall time, over the timer's", counted / timed, "x", RATIO)


MEASURES = [measure]
