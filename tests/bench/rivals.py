"""The own VMM beside perf in the guest, and beside QEMU with KVM."""

import statistics
from collections.abc import Iterator
from pathlib import Path

from figures import Figure
from harness import PROGRAM, ROOT, WORKLOAD, Machine, Rig, kvm_host, output, spinner_modules

ROUNDS = 7

# Each step prints its nanoseconds. The three ways alternate, so that a drift cancels.
SLOWDOWN = """for round in $(seq {rounds}); do
    tprof-mark stop; {step}
    tprof-mark start; {step}
    tprof-mark stop; perf record -q -B -N --no-bpf-event -F {hz} -g -o /dev/shm/perf.data -- {step}
done"""

# In that program, a vCPU that is not sampled gets bare signals at the same rate. A slow rig needs
# a millisecond for each, so that at a higher rate they would run together.
BARE_SIGNAL = ROOT / "build/tests/bare-signal"
GAPS_HZ = 199
GAPS = """insmod spinner_a.ko
look() {{ echo gaps 1000 >/proc/spinner_a; tprof-mark stop; cat /sys/module/*/parameters/gaps; }}
for round in $(seq {rounds}); do
    tprof-mark stop; look
    tprof-mark round-$round; tprof-mark start; look
done"""

# With this initramfs the first output is init's, and the end of init ends the machine.
INIT = "#!/bin/busybox sh\necho first output\n/bin/busybox reboot -f\n"
FIRST_OUTPUT = """start=$(date +%s%N)
"$@" | { grep -q -m 1 'first output'; echo $(($(date +%s%N) - start)); cat >/dev/null; }"""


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
    yield Figure(f"guest slowdown at {hz} Hz, with stacks", ours, None if nested else 1, "%")
    yield Figure("the same by perf record -g in the guest", perfs, None, "%")
    yield Figure("the first less half the second", ours - perfs / 2, 0, "%")


def typical_gap(line: str, signals: int) -> int:
    """The median of those that the signals made. The host's own interrupts make shorter ones."""
    return sorted(map(int, line.split(",")), reverse=True)[signals // 2]


def measure_sample(folder: Path) -> Iterator[Figure]:
    with kvm_host(folder) as host:
        machine = Machine("kvm", "6.1-cloud", host)
        module = spinner_modules(machine.flavour) / "spinner_a.ko"
        options = "-e", "timer", "-F", GAPS_HZ, "--copy", module
        command = machine.command(*options, "--", "sh", "-ec", GAPS.format(rounds=ROUNDS))
        result = host.run([BARE_SIGNAL, *command[1:]], folder).expect()
    lines = result.stdout.splitlines()
    bare = [typical_gap(line, GAPS_HZ) for line in lines[0::2]]
    sampled = [
        typical_gap(line, result.recording.phase(f"round-{number}").functions["run_gaps"]["total"])
        for number, line in enumerate(lines[1::2], 1)
    ]
    ratio = statistics.median(gap / bare_gap for gap, bare_gap in zip(sampled, bare))
    yield Figure("a bare signal, exit and re-entry", statistics.median(bare) / 1e3, None, "us")
    yield Figure("a sample over that", ratio, 1.25, "x", least_possible=1)


def make_initramfs(folder: Path) -> Path:
    (folder / "root/bin").mkdir(parents=True)
    output("cp", "/bin/busybox", folder / "root/bin")
    (folder / "root/init").write_text(INIT)
    (folder / "root/init").chmod(0o755)
    output("sh", "-c", "find . | cpio --quiet -o -H newc >../initramfs", cwd=folder / "root")
    return folder / "initramfs"


def measure_start(folder: Path) -> Iterator[Figure]:
    initramfs = make_initramfs(folder)
    with kvm_host(folder) as host:
        kernel = Machine("kvm", "6.1-cloud", host).kernel
        ours = [PROGRAM, "--accel", "kvm", "--no-profile", "--memory", "512M"]
        ours += ["--kernel", kernel, "--initrd", initramfs, "--append", "quiet"]
        qemu = ["qemu-system-x86_64", "-accel", "kvm", "-cpu", "host", "-m", 512, "-nodefaults"]
        qemu += ["-display", "none", "-no-reboot", "-serial", "stdio", "-kernel", kernel]
        qemu += ["-initrd", initramfs, "-append", "console=ttyS0 quiet"]
        times = [
            int(host.run(["sh", "-c", FIRST_OUTPUT, "sh", *command], folder).expect().stdout)
            for _ in range(3)
            for command in (ours, qemu)
        ]
    ratio = min(times[0::2]) / min(times[1::2])
    yield Figure("command to first guest output, over QEMU with KVM", ratio, 0.7, "x")


MEASURES = [measure_slowdown, measure_sample, measure_start]
