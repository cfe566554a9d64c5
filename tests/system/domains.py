"""A libvirtd of the tests' own, and guests in it that take shell commands on their console."""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from guests import Work
from harness import PATIENCE, PROGRAM, QUICK_BOOT, ROOT, WORKLOAD, Recording
from harness import output, spinner_modules, stock, tprof, wait_for

INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir -p /proc /sys /dev /var/run
mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs dev /dev
for module in /*.ko; do insmod $module; done
stty -echo; echo "@done"
while read -r line; do eval "$line"; echo "@done"; done
"""

DOMAIN = """<domain type='qemu'>
  <name>{name}</name><memory unit='MiB'>{memory}</memory><vcpu>{cpus}</vcpu>
  <os>
    <type arch='x86_64' machine='q35'>hvm</type>
    <kernel>{folder}/vmlinuz</kernel><initrd>{folder}/initrd</initrd>
    <cmdline>console=ttyS0 loglevel=1 tsc=reliable no_timer_check {append}</cmdline>
  </os>
  <features><acpi/></features><cpu mode='maximum'/>
  <devices>
    <controller type='usb' model='none'/><memballoon model='none'/>
    <serial type='unix'><source mode='bind' path='{folder}/console'/></serial>
    <serial type='unix'><source mode='bind' path='{folder}/agent'/></serial>
    <channel type='unix'><target type='virtio' name='org.qemu.guest_agent.0'/></channel>
    {devices}
  </devices>
</domain>"""


def make_initrd(folder, flavour, init=INIT):
    """Also copies the kernel to `folder`, where QEMU's user can read it."""
    root = folder / "root"
    (root / "bin").mkdir(parents=True)
    for program in "busybox", "/usr/sbin/qemu-ga", ROOT / "build/guest-agent/tprof-agent", WORKLOAD:
        shutil.copy(shutil.which(program), root / "bin")
    shutil.copy(ROOT / "build/images/jit", root / "bin")
    for library in set(re.findall(r"/lib\S+", output("ldd", "/usr/sbin/qemu-ga", WORKLOAD))):
        (root / library[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, root / library[1:])
    shutil.copy(spinner_modules(flavour) / "spinner_a.ko", root)
    for module in stock(flavour).glob("modules/kernel/drivers/block/virtio_blk.ko*"):
        shutil.copy(module, root / "virtio_blk.ko")
    (root / "init").write_text(init)
    (root / "init").chmod(0o755)
    output("sh", "-c", "find . | cpio --quiet -o -H newc >../initrd", cwd=root)
    shutil.copy(stock(flavour) / "vmlinuz", folder)


class Libvirt:
    """An unprivileged daemon, with all its files in one folder."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="tprof-vm-"))
        self.uri = f"qemu:///session?socket={self.folder}/run/libvirt/libvirt-sock"
        self.settings = self.folder / "config/libvirt/qemu.conf"
        self.settings.parent.mkdir(parents=True)
        self.settings.write_text('stdio_handler = "file"\nmax_core = 0\n')
        (self.folder / "run").mkdir()
        output("chmod", "-R", "a+rwX", self.folder)
        self.environment = {
            "PATH": os.environ["PATH"] + ":/usr/sbin",
            "HOME": str(self.folder),
            "XDG_CONFIG_HOME": f"{self.folder}/config",
            "XDG_RUNTIME_DIR": f"{self.folder}/run",
        }
        nobody = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
        with open(self.folder / "log", "w") as log:
            self.daemon = subprocess.Popen(
                ["libvirtd"], env=self.environment, cwd="/", stdout=log, stderr=log, **nobody
            )
        wait_for((self.folder / "run/libvirt/libvirt-sock").exists, "libvirtd's socket")

    def virsh(self, *arguments):
        return output("virsh", "-q", "-c", self.uri, *arguments, timeout=PATIENCE).strip()

    def close(self):
        for name in self.virsh("list", "--name").split():
            self.virsh("destroy", name)
        self.daemon.terminate()
        self.daemon.wait(timeout=PATIENCE)
        shutil.rmtree(self.folder)


class Domain:
    def __init__(self, libvirt, name, flavour, memory=512, cpus=1, append="", devices=""):
        self.libvirt, self.name, self.flavour = libvirt, name, flavour
        self.folder = libvirt.folder / name
        make_initrd(self.folder, flavour)
        self.folder.chmod(0o777)
        append = f"{QUICK_BOOT} {append}"
        xml = DOMAIN.format(
            name=name, folder=self.folder, memory=memory, cpus=cpus, append=append, devices=devices
        )
        (self.folder / "xml").write_text(xml)
        libvirt.virsh("define", self.folder / "xml")

    def start(self):
        self.virsh("start", "--paused")
        self.console = socket.socket(socket.AF_UNIX)
        self.console.settimeout(PATIENCE)
        self.console.connect(str(self.folder / "console"))
        self.virsh("resume")
        self.read()
        return self

    def virsh(self, command, *arguments):
        return self.libvirt.virsh(command, self.name, *arguments)

    def monitor(self, command):
        reply = self.virsh("qemu-monitor-command", json.dumps({"execute": command}))
        return json.loads(reply)["return"]

    def is_running(self):
        return self.monitor("query-status")["running"]

    def has_stub(self):
        return any(row["label"] == "tprof-vm" for row in self.monitor("query-chardev"))

    def send(self, line):
        self.console.sendall(line.encode() + b"\n")

    def read(self):
        text, deadline = b"", time.monotonic() + PATIENCE
        while not text.endswith(b"@done\r\n"):
            part = self.console.recv(65536)
            # A kernel that is stuck keeps saying so.
            assert part and time.monotonic() < deadline, text
            text += part
        return text.decode(errors="replace").removesuffix("@done\r\n")

    def shell(self, line):
        self.send(line)
        return self.read()

    @property
    def options(self):
        return "--attach", self.name, "--connect", self.libvirt.uri


class Run:
    """tprof-vm in the background. The block begins once it is sampling."""

    def __init__(self, folder, *arguments, program=(PROGRAM,)):
        self.folder, self.command = folder, (*program, *arguments)
        self.recording = Recording(folder / "tprof.data")

    def __enter__(self):
        self.recording.path.unlink(missing_ok=True)
        command = [str(word) for word in self.command]
        self.process = subprocess.Popen(command, cwd=self.folder, stderr=subprocess.PIPE, text=True)
        try:
            wait_for(self.has_begun, "the start of the run")
        except BaseException:
            self.process.kill()
            raise
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.communicate()

    def has_begun(self):
        assert self.process.poll() is None, self.process.stderr.read()
        return tprof(self.folder, "control", "--phase", "begun").code == 0

    def control(self, *words):
        tprof(self.folder, "control", *words).expect()

    def has(self, work):
        assert self.process.poll() is None, self.process.stderr.read()
        return work.is_done(self.recording)

    def collect(self, phase, count, *functions, filters=()):
        """The part of the recording from now until it has `count` samples; see Work."""
        self.control("--phase", phase)
        wait_for(lambda: self.has(Work(phase, None, count, functions, filters)), phase)
        self.control("--phase", "between")
        return self.recording.phase(phase)

    def wait(self, code=0):
        stderr = self.process.communicate(timeout=PATIENCE)[1]
        assert self.process.returncode == code, stderr
        return stderr

    def end(self):
        self.control("end")
        return self.wait()


def sample(folder, *arguments, count, functions=(), **options):
    """A whole run, which ends once it has its samples."""
    with Run(folder, *arguments, **options) as run:
        run.collect("sampled", count, *functions)
        run.end()
    return run.recording


@contextlib.contextmanager
def plain_qemu(folder, *arguments):
    """A QEMU started by hand. Gives what to attach to."""
    path = Path(tempfile.mkdtemp(prefix="tprof-vm-")) / "qmp"
    command = ["qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-nodefaults"]
    command += ["-display", "none", "-qmp", f"unix:{path},server=on,wait=off", *map(str, arguments)]
    with subprocess.Popen(command, cwd=folder) as qemu:
        try:
            wait_for(path.exists, "QEMU's socket")
            yield f"qmp:{path}"
        finally:
            qemu.kill()
            shutil.rmtree(path.parent)
