"""What counting instructions costs, against the same -icount run without the plugin."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from figures import Figure
from harness import Host, Machine, spinner_modules

QEMU = "qemu-system-x86_64"
RUNS = 2
SCRIPT = """
    insmod spinner_a.ko
    echo fixed 2000 >/proc/spinner_a
    dd if=/dev/zero of=/dev/null bs=512 count=200000
    for i in $(seq 50); do ls -l /proc >/dev/null; done
"""

# With nobody to take its calls, the guest's init falls back to the serial line.
WITHOUT_PLUGIN = """#!/bin/sh
for word; do
    shift
    [ "$word" = -plugin ] || [ "$last" = -plugin ] || set -- "$@" "$word"
    last=$word
done
exec {qemu} "$@"
"""


def measure(folder: Path) -> Iterator[Figure]:
    machine = Machine("tcg", "6.1-cloud", Host())
    module = spinner_modules(machine.flavour) / "spinner_a.ko"
    command = machine.command("-e", "tcg-instructions", "--copy", module, "--", "sh", "-ec", SCRIPT)
    stand_in = folder / QEMU
    stand_in.write_text(WITHOUT_PLUGIN.format(qemu=shutil.which(QEMU)))
    stand_in.chmod(0o755)

    def seconds(counting: bool) -> float:
        path = os.environ["PATH"] if counting else f"{folder}:{os.environ['PATH']}"
        result = machine.host.run(["env", f"PATH={path}", *command], folder).expect()
        assert bool(result.recording.report()["weight"]) == counting
        return result.seconds

    counted, plain = map(min, zip(*((seconds(True), seconds(False)) for _ in range(RUNS))))
    yield Figure("a run under -icount without the plugin", plain, None, "s")
    yield Figure("counting instructions, against that run", counted / plain, 1.5, "x")


MEASURES = [measure]
