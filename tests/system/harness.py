"""Running tprof-vm on each accelerator, and reading what it recorded."""

import contextlib
import functools
import json
import os
import select
import shlex
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = ROOT / "build/tprof-vm"
WORKLOAD = ROOT / "build/images/workload"
FLAVOURS = ["6.1", "6.1-cloud", "6.12", "6.12-cloud"]
SYSCALL_ENTRY = "entry_SYSCALL_64_after_hwframe"
QUICK_BOOT = "cryptomgr.notests"  # they are a fifth of an emulated boot


def output(*command, **options):
    return subprocess.run(
        [str(word) for word in command], stdout=subprocess.PIPE, text=True, check=True, **options
    ).stdout


@functools.cache
def stock(flavour, *parts):
    """The folder of one of Debian's kernels; see images/fetch-kernel."""
    return Path(output(ROOT / "images/fetch-kernel", flavour, *parts).strip())


def build_modules(headers, name):
    folder = ROOT / "build/modules" / name
    output(ROOT / "images/build-modules", headers, folder)
    return folder


@functools.cache
def spinner_modules(flavour):
    kernel = stock(flavour, "headers")
    return build_modules(kernel / "headers", kernel.name)


@dataclass
class Result:
    code: int
    raw: bytes
    stderr: str
    folder: Path
    seconds: float

    @property
    def stdout(self):
        return self.raw.decode(errors="replace")

    @property
    def recording(self):
        return Recording(self.folder / "tprof.data")

    def expect(self, code=0):
        assert self.code == code, self.stderr
        return self


class Host:
    """Runs commands on this machine."""

    def execute(self, command, folder, stdin, timeout):
        done = subprocess.run(
            command, cwd=folder, input=stdin, capture_output=True, timeout=timeout
        )
        return done.returncode, done.stdout, done.stderr

    def run(self, command, folder, stdin=b"", timeout=300):
        start = time.monotonic()
        code, out, err = self.execute([str(word) for word in command], folder, stdin, timeout)
        return Result(code, out, err.decode(errors="replace"), folder, time.monotonic() - start)


class Rig(Host):
    """Runs commands in the nested machine, which boots once. Their folders lie below `shared`."""

    def __init__(self, shared):
        self.shared = shared
        self.shell = None

    def execute(self, command, folder, stdin, timeout):
        if not self.shell:
            self.shell = subprocess.Popen(
                [ROOT / "images/rig", "sh"],
                cwd=self.shared,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                errors="surrogateescape",
            )
        streams = self.shared / f"streams-{time.monotonic_ns()}"
        Path(f"{streams}.in").write_bytes(stdin)
        print(
            f"cd {shlex.quote(str(folder))} && timeout -s KILL {timeout} {shlex.join(command)}"
            f" <{streams}.in >{streams}.out 2>{streams}.err; echo $?",
            file=self.shell.stdin,
            flush=True,
        )
        answered = select.select([self.shell.stdout], [], [], timeout + 60)[0]
        line = self.shell.stdout.readline() if answered else ""
        if not line:
            self.close()
            raise RuntimeError("the nested machine stopped answering")
        return int(line), Path(f"{streams}.out").read_bytes(), Path(f"{streams}.err").read_bytes()

    def close(self):
        if self.shell:
            self.shell.terminate()
            self.shell.communicate(timeout=30)
            self.shell = None


@dataclass
class Machine:
    """One kernel on one accelerator."""

    accel: str
    flavour: str
    host: Host

    @property
    def kernel(self):
        return stock(self.flavour) / "vmlinuz"

    def command(self, *arguments, kernel=None):
        boot = "--kernel", kernel or self.kernel, "--append", QUICK_BOOT
        return [PROGRAM, "--accel", self.accel, *boot, *arguments]

    def record(self, folder, *arguments, kernel=None, **options):
        return self.host.run(self.command(*arguments, kernel=kernel), folder, **options)

    def script(self, folder, script, *arguments, **options):
        return self.record(folder, *arguments, "--", "sh", "-ec", script, **options)


def tprof(folder, *arguments, **options):
    return Host().run([PROGRAM, *arguments], folder, **options)


def as_ordinary_user(*command):
    become = ["setpriv", "--reuid", "nobody", "--regid", "nogroup", "--groups", "1,2"]
    return [*(become if os.geteuid() == 0 else []), "env", "HOME=/", *command]


@functools.cache
def doctor():
    """What this host has, by the subjects that doctor names."""
    rows = subprocess.run([PROGRAM, "doctor"], capture_output=True, text=True).stdout.splitlines()
    return {row[5:21].strip() for row in rows if row.startswith("ok")}


@contextlib.contextmanager
def kvm_host(folder):
    """This machine if its KVM works, else a nested one that shares `folder`."""
    with contextlib.closing(Rig(folder)) as rig:
        yield Host() if "KVM" in doctor() else rig


class Recording:
    def __init__(self, path, *filters):
        self.path = path
        self.filters = filters

    def only(self, *filters):
        return Recording(self.path, *self.filters, *filters)

    def phase(self, name):
        return self.only("--phase", name)

    def view(self, *arguments):
        return tprof(self.path.parent, *arguments, *self.filters, self.path).expect().stdout

    def report(self, *arguments):
        return json.loads(self.view("report", "--json", *arguments))

    def groups(self, key):
        return {group["name"]: group for group in self.report("--sort", key)["groups"]}

    @functools.cached_property
    def functions(self):
        return {row["name"]: row for row in reversed(self.report()["functions"])}

    @functools.cached_property
    def stacks(self):
        """Pairs of frames, outermost first, and their weight."""
        lines = self.view("export", "--format", "folded").splitlines()
        return [(line.split(" ")[0].split(";"), int(line.split(" ")[1])) for line in lines]

    def weight_without(self, *states):
        return sum(weight for frames, weight in self.stacks if ";".join(frames) not in states)

    def share(self, name, key="self_weight"):
        """Of the time that the vCPUs had: waiting for a host CPU is left out."""
        return self.functions.get(name, {key: 0})[key] / self.weight_without("[steal]")

    def share_with_path(self, name, *path):
        """Of the stacks that hold `name`, the share that has all of `path`, in order, above it."""
        holding = [(frames, weight) for frames, weight in self.stacks if name in frames]
        assert holding, f"no stack holds {name}"
        matching = sum(weight for frames, weight in holding if has_path(frames, *path, name))
        return matching / sum(weight for _, weight in holding)


def has_path(frames, *path):
    rest = iter(frames)
    return all(name in rest for name in path)


def text_symbols(text):
    rows = (line.split() for line in text.splitlines())
    return {(row[0], row[1], row[2]) for row in rows if row[1] in "tTwW"}


def make_ext4(path, megabytes=64, contents=None):
    source = ["-d", contents] if contents else []
    environment = {**os.environ, "PATH": os.environ["PATH"] + ":/sbin"}
    output("mke2fs", "-q", "-t", "ext4", *source, path, f"{megabytes}M", env=environment)
    return path
