"""What attaching costs, on a 4 GiB domain of libvirt's, and on a KVM guest."""

import contextlib
import json
import os
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from figures import RATIO, TIME, Figure
from domains import Domain, Libvirt
from foreign_kvm import KvmGuest
from harness import PROGRAM, Machine, kvm_host, make_ext4, tprof

HZ = 40
STOP_AND_RESUME = b"$qAttached#8f+$qRcmd,636f6e74#2e"
DISK = """<disk type='file'><driver name='qemu' type='raw'/><source file='{}'/>
    <target dev='vda' bus='virtio'/></disk>"""


def first_sample_s(domain: Domain, folder: Path) -> float:
    """With an empty cache. A whole run that ends as soon as it has begun is an upper bound."""
    command = [PROGRAM, *domain.options, "-F", "200", "--duration", "0.05"]
    environment = {**os.environ, "XDG_CACHE_HOME": str(folder / "empty")}
    start = time.monotonic()
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    return time.monotonic() - start


def pause_ms(domain: Domain, folder: Path) -> tuple[float, float]:
    result = tprof(folder, *domain.options, "-F", HZ, "--duration", 5).expect()
    pauses = result.recording.report()["pauses"]
    return pauses["total_ns"] / pauses["count"] / 1e6, pauses["longest_ns"] / 1e6


def monitor_ms(domain: Domain) -> float:
    """In one virsh, less the time that it takes to start and connect."""
    registers = {
        "execute": "human-monitor-command",
        "arguments": {"command-line": "info registers"},
    }
    steps = [{"execute": "stop"}, registers, {"execute": "cont"}]
    sample = "; ".join(f"qemu-monitor-command {domain.name} '{json.dumps(step)}'" for step in steps)

    def seconds(count: int) -> float:
        start = time.monotonic()
        domain.libvirt.virsh("; ".join([sample] * count))
        return time.monotonic() - start

    return statistics.median((seconds(51) - seconds(1)) / 50 * 1e3 for _ in range(3))


def bare_stop_ms(domain: Domain) -> float:
    """A stop and a resume through the stub, with nothing read: the least that a sample costs."""
    path, times = domain.folder / "gdb", []
    domain.virsh("qemu-monitor-command", "--hmp", f"gdbserver unix:{path},server=on,wait=off")
    with socket.socket(socket.AF_UNIX) as stub:
        stub.settimeout(30)
        stub.connect(str(path))
        for _ in range(200):
            start, answer = time.monotonic(), b""
            stub.sendall(STOP_AND_RESUME)
            while b"$OK#" not in answer:
                answer += stub.recv(4096) or sys.exit("the stub has hung up")
            times.append(time.monotonic() - start)
            time.sleep(1 / HZ)
    domain.virsh("qemu-monitor-command", "--hmp", "gdbserver none")
    return statistics.mean(times[1:]) * 1e3


def measure(folder: Path) -> Iterator[Figure]:
    libvirt = Libvirt()
    try:
        disk = make_ext4(libvirt.folder / "disk")
        disk.chmod(0o666)
        domain = Domain(libvirt, "bench", "6.12", memory=4096, devices=DISK.format(disk)).start()
        domain.shell("dd if=/dev/zero of=/dev/null bs=4k &")
        yield Figure("a whole run of 0.05 s", first_sample_s(domain, folder), "s", TIME, 2)
        ours, theirs = pause_ms(domain, folder)[0], monitor_ms(domain)
        yield Figure("pause for a sample with its stack", ours, "ms", TIME)
        yield Figure("a sample through the monitor", theirs, "ms", None)
        yield Figure(
            "the monitor's time, over our pause", theirs / ours, "x", TIME, 25, at_least=True
        )
        yield Figure("a stop and resume, with nothing read", bare_stop_ms(domain), "ms", None)
        write = "dd if=/dev/zero of=/dev/vda bs=1M count=60 oflag=direct 2>/dev/null"
        domain.shell(f"kill $!; while {write}; do :; done &")
        mean, longest = pause_ms(domain, folder)
        yield Figure("pause while the guest writes to its disk", mean, "ms", TIME)
        yield Figure("the longest such pause", longest, "ms", None)
    finally:
        libvirt.close()


def stop_ms(guest: KvmGuest, *mode: str) -> float:
    attach = "--attach", f"qmp:{guest.home}/qmp", "-e", "timer", "-F", HZ, "--max-pause", 100
    result = guest.tprof(guest.folder, *attach, *mode, "--duration", 5).expect()
    pauses = result.recording.report()["pauses"]
    return pauses["total_ns"] / pauses["count"] / 1e6


def measure_kvm(folder: Path) -> Iterator[Figure]:
    with kvm_host(folder) as host:
        with contextlib.closing(KvmGuest(Machine("kvm", "6.1-cloud", host), folder)) as guest:
            guest.start_qemu().shell('workload spin 99999999 "split 200" &')
            traced, stub = stop_ms(guest), stop_ms(guest, "--pause-vm")
    yield Figure("KVM: stop of a traced vCPU", traced, "ms", TIME)
    yield Figure("KVM: pause through the stub", stub, "ms", TIME)
    yield Figure("KVM: the pause, over the stop", stub / traced, "x", RATIO, 10, at_least=True)


MEASURES = [measure, measure_kvm]
