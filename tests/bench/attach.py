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

from figures import Figure
from domains import Domain, Libvirt
from foreign_kvm import KvmGuest
from harness import PROGRAM, Machine, kvm_host, make_ext4, tprof

HZ = 40
STOP_AND_RESUME = b"$qAttached#8f+$qRcmd,636f6e74#2e"
DISK = """<disk type='file'><driver name='qemu' type='raw'/><source file='{}'/>
    <target dev='vda' bus='virtio'/></disk>"""


def first_sample_s(domain: Domain, folder: Path) -> float:
    """With an empty cache. The whole of a run that ends as soon as it has begun is an upper bound."""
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
    """A stop and a resume through the stub, with nothing read: the least that a sample can cost."""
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
        yield Figure("attach: command to first sample", first_sample_s(domain, folder), 2, "s")
        ours, theirs = pause_ms(domain, folder)[0], monitor_ms(domain)
        yield Figure("attach: pause for a sample with its stack", ours, None, "ms")
        yield Figure("attach: stop, info registers, cont by the monitor", theirs, None, "ms")
        yield Figure("attach: the second over the first", theirs / ours, 25, "x", at_least=True)
        yield Figure("attach: a stop and resume alone", bare_stop_ms(domain), None, "ms")
        domain.shell(
            "kill $!; while dd if=/dev/zero of=/dev/vda bs=1M count=60 oflag=direct 2>/dev/null; do :; done &"
        )
        mean, longest = pause_ms(domain, folder)
        yield Figure("attach: pause under disk writes", mean, None, "ms")
        yield Figure("attach: the longest of those", longest, None, "ms")
    finally:
        libvirt.close()


def hold_ms(guest: KvmGuest, *mode: str) -> float:
    attach = "--attach", f"qmp:{guest.home}/qmp", "-e", "timer", "-F", HZ, "--max-pause", 100
    result = guest.tprof(guest.folder, *attach, *mode, "--duration", 5).expect()
    pauses = result.recording.report()["pauses"]
    return pauses["total_ns"] / pauses["count"] / 1e6


def measure_kvm(folder: Path) -> Iterator[Figure]:
    with kvm_host(folder) as host:
        with contextlib.closing(KvmGuest(Machine("kvm", "6.1-cloud", host), folder)) as guest:
            guest.start_qemu().shell('workload spin 99999999 "split 200" &')
            traced, stub = hold_ms(guest), hold_ms(guest, "--pause-vm")
    yield Figure("attach, KVM: a traced vCPU is held", traced, None, "ms")
    yield Figure("attach, KVM: the stub pauses the guest", stub, None, "ms")
    yield Figure("attach, KVM: the second over the first", stub / traced, 10, "x", at_least=True)


MEASURES = [measure, measure_kvm]
