"""The own VMM beside perf in the guest, and beside QEMU with KVM."""

import contextlib
import re
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

from figures import RATIO, SIZE, TIME, Figure, Tolerance
from harness import PROGRAM, ROOT, WORKLOAD, Host, Machine, Rig, kvm_host, output, spinner_modules

ROUNDS = 7
SLOWDOWN_NOISE = Tolerance(TIME.factor, 1)  # it is a small difference of two times

# Each step prints its nanoseconds. The three ways alternate, so that a drift cancels.
SLOWDOWN = """for round in $(seq {rounds}); do
    tprof-mark stop; {step}
    tprof-mark start; {step}
    tprof-mark stop; perf record -q -B -N --no-bpf-event -F {hz} -g -o /dev/shm/perf.data -- {step}
done"""

# Each piece of work lies between two resets. The second start in a row gives bare signals.
SAMPLE_COST = ROOT / "build/tests/sample-cost"
PERIOD = 200003
PIECES = "plain", "bare", "ours", "idle perf", "perf"
COSTS = """modprobe spinner_a; echo 0 >/proc/sys/kernel/perf_cpu_time_max_percent
work='tprof-mark reset; echo fixed 2000 >/proc/spinner_a; tprof-mark reset'
rival() {{
    perf record -q -B -N --no-bpf-event -e cycles -c $1 -g -o /dev/shm/perf.data -- sh -c "$work"
}}
tprof-mark stop; sh -c "$work"
tprof-mark start; sh -c "$work"; tprof-mark stop
tprof-mark start; sh -c "$work"; tprof-mark stop
rival 100000000000; rival {period}
perf report --stats -i /dev/shm/perf.data"""

START_KERNELS = ("6.1-cloud", "lz4"), ("6.1", "xz")

# With this initramfs the first output is init's, and the end of init ends the machine.
INIT = "#!/bin/busybox sh\necho first output\n/bin/busybox reboot -f\n"
FIRST_OUTPUT = """start=$(date +%s%N)
"$@" | { grep -q -m 1 'first output' && echo $(($(date +%s%N) - start)); cat >/dev/null; }"""


def measure_slowdown(folder: Path) -> Iterator[Figure]:
    with kvm_host(folder) as host:
        nested = isinstance(host, Rig)
        hz, steps = (199, 600000) if nested else (997, 10000000)
        script = SLOWDOWN.format(rounds=ROUNDS, hz=hz, step=f"{WORKLOAD} getppid t{steps}")
        options = "--host-root", "--memory", "1G", "-F", hz
        result = Machine("kvm", "6.1-cloud", host).script(folder, script, *options, timeout=900)
    times = [float(word) for word in result.expect().stdout.split()]
    ours, perfs = (
        100 * statistics.median(times[at + way] / times[at] - 1 for at in range(0, len(times), 3))
        for way in (1, 2)
    )
    yield Figure("the guest's slowdown", ours, "%", SLOWDOWN_NOISE, None if nested else 1)
    yield Figure("the guest's slowdown under perf", perfs, "%", None)


def read_pieces(stderr: str, names: Sequence[str]) -> list[dict[str, int]]:
    """The instructions, and the signals, that sample-cost counted for each piece of work."""
    marks = [tuple(map(int, row)) for row in re.findall(r"^spent (\d+) (\d+)", stderr, re.M)]
    assert len(marks) == 2 * len(names), stderr
    return [
        {name: end[at] - start[at] for name, start, end in zip(names, marks[::2], marks[1::2])}
        for at in (0, 1)
    ]


def measure_sample(folder: Path) -> Iterator[Figure]:
    """In instructions of the rig's CPU, which do not follow the host's load."""
    with contextlib.closing(Rig(folder)) as rig:
        machine = Machine("kvm", "6.1-cloud", rig, (SAMPLE_COST,))
        options = "--strict", "-c", PERIOD, "--modules", spinner_modules(machine.flavour)
        options += "--host-root", "--memory", "1G"
        result = machine.script(folder, COSTS.format(period=PERIOD), *options)
    spent, signals = read_pieces(result.stderr, PIECES)
    bare, ours = ((spent[name] - spent["plain"]) / signals[name] for name in ("bare", "ours"))
    perf_samples = int(re.findall(r"SAMPLE events: +(\d+)", result.stdout)[0])
    perf = (spent["perf"] - spent["idle perf"]) / perf_samples
    yield Figure("instructions for a bare sample", bare, "", None)
    yield Figure("instructions for a sample", ours, "", SIZE)
    yield Figure("a sample, over a bare one", ours / bare, "x", SIZE, 1.25, least_possible=1)
    yield Figure("a sample, over one of perf's", ours / perf, "x", SIZE, 0.5)


def make_initramfs(folder: Path) -> Path:
    (folder / "root/bin").mkdir(parents=True, exist_ok=True)
    output("cp", "/bin/busybox", folder / "root/bin")
    (folder / "root/init").write_text(INIT)
    (folder / "root/init").chmod(0o755)
    output("sh", "-c", "find . | cpio --quiet -o -H newc >../initramfs", cwd=folder / "root")
    return folder / "initramfs"


def start_ratios(machine: Machine, folder: Path, *ways: list[str]) -> list[float]:
    """For each list of options, our time to first output over plain QEMU's, on the same CPU."""
    host, accel, kernel = machine.host, machine.accel, machine.kernel
    ours = ["sh", "-c", 'XDG_CACHE_HOME=$(mktemp -d -p "$PWD") exec "$@"', "sh", PROGRAM]
    ours += ["--accel", accel, "--kernel", kernel]
    qemu = ["qemu-system-x86_64", "-accel", accel, "-m", 512, "-nodefaults"]
    qemu += ["-cpu", "host" if accel == "kvm" else "EPYC-Milan"]
    qemu += ["-display", "none", "-no-reboot", "-serial", "stdio", "-kernel", kernel]
    qemu += ["-initrd", make_initramfs(folder), "-append", "console=ttyS0 quiet"]
    commands = [qemu, *([*ours, *way, "--", "echo", "first output"] for way in ways)]
    times = [
        int(host.run(["sh", "-c", FIRST_OUTPUT, "sh", *command], folder).expect().stdout)
        for _ in range(3)
        for command in commands
    ]
    plain, *best = (min(times[at :: len(commands)]) for at in range(len(commands)))
    return [time / plain for time in best]


def measure_start(folder: Path) -> Iterator[Figure]:
    with kvm_host(folder) as host:
        for flavour, packing in START_KERNELS:
            [ratio] = start_ratios(Machine("kvm", flavour, host), folder, [])
            yield Figure(f"start on KVM, {packing}, over QEMU's", ratio, "x", RATIO, 0.5)


def measure_emulated_start(folder: Path) -> Iterator[Figure]:
    for flavour, packing in START_KERNELS:
        model, timer = start_ratios(Machine("tcg", flavour, Host()), folder, [], ["-e", "timer"])
        yield Figure(f"start with the model, {packing}, over QEMU's", model, "x", RATIO, 0.7)
        yield Figure(f"start with the timer, {packing}, over QEMU's", timer, "x", RATIO, 0.7)


MEASURES = [measure_slowdown, measure_sample, measure_start, measure_emulated_start]
