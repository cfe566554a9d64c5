"""Running tprof-vm on each accelerator, and reading what it recorded."""

import contextlib
import fcntl
import functools
import json
import os
import select
import shlex
import signal
import subprocess
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path

import rebuilt

ROOT = Path(__file__).resolve().parents[2]
# The variable names one build for all tests, such as that for coverage.
PROGRAM = Path(os.environ.get("TPROF_VM_PROGRAM", ROOT / "build/tprof-vm"))
SANITIZED = Path(os.environ.get("TPROF_VM_PROGRAM", ROOT / "build-clang/tprof-vm"))
WORKLOAD = ROOT / "build/images/workload"
FLAVOURS = ["6.1", "6.1-cloud", "6.12", "6.12-cloud"]
SYSCALL_ENTRY = "entry_SYSCALL_64_after_hwframe"
QUICK_BOOT = "cryptomgr.notests"  # they are a fifth of an emulated boot
SMALL = "small"  # as a flavour: the unchanged kernel of rebuilt.py

# No test asks a server that it has not started.
os.environ.pop("DEBUGINFOD_URLS", None)

# Seconds after which a wait is taken for a hang. No test has any other bound on wall time.
PATIENCE = 1200

# A finding ends the program with a code that no test expects. GLib's slices would hide some.
SANITIZERS = {
    "ASAN_OPTIONS": "exitcode=99",
    "UBSAN_OPTIONS": "exitcode=99:halt_on_error=1:print_stacktrace=1",
    "G_SLICE": "always-malloc",
}


def output(*command, **options):
    return subprocess.run(
        [str(word) for word in command], stdout=subprocess.PIPE, text=True, check=True, **options
    ).stdout


def wait_for(condition, what):
    deadline, pause = time.monotonic() + PATIENCE, 0.02
    while not (result := condition()):
        assert time.monotonic() < deadline, f"{what} never came"
        time.sleep(pause)
        pause = min(1.5 * pause, 0.4)
    return result


def write_line(process, line):
    process.stdin.write(line.encode(errors="surrogateescape") + b"\n")


def read_line(process):
    """From an unbuffered pipe."""
    answered = select.select([process.stdout], [], [], PATIENCE + 60)[0]
    line = process.stdout.readline() if answered else b""
    assert line, f"{process.args} stopped answering"
    return line


@functools.cache
def stock(flavour, *parts):
    """The folder of one of Debian's kernels; see images/fetch-kernel."""
    return Path(output(ROOT / "images/fetch-kernel", flavour, *parts).strip())


@functools.cache
def newest_qemu():
    """A folder for PATH."""
    return Path(output(ROOT / "images/fetch-qemu", "trixie-backports").strip())


def build_modules(headers, name):
    folder = ROOT / "build/modules" / name
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:  # against other workers
        fcntl.flock(lock, fcntl.LOCK_EX)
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


PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}


class Host:
    """Runs commands on this machine."""

    def execute(self, command, folder, stdin, timeout):
        done = subprocess.run(
            command, cwd=folder, input=stdin, capture_output=True, timeout=timeout
        )
        return done.returncode, done.stdout, done.stderr

    def run(self, command, folder, stdin=b"", timeout=PATIENCE):
        start = time.monotonic()
        code, out, err = self.execute([str(word) for word in command], folder, stdin, timeout)
        return Result(code, out, err.decode(errors="replace"), folder, time.monotonic() - start)

    @contextlib.contextmanager
    def dialogue(self, line):
        """Starts a line of shell, and gives a process whose input and output are that line's."""
        with subprocess.Popen(["sh", "-c", line], process_group=0, **PIPES) as shell:
            try:
                yield shell
            except BaseException:
                os.killpg(shell.pid, signal.SIGKILL)
                raise


class Rig(Host):
    """Runs commands in the nested machine, which boots once. Their folders lie below `shared`."""

    def __init__(self, shared):
        self.shared = shared
        self.shell = None

    @contextlib.contextmanager
    def dialogue(self, line):
        if not self.shell:
            # What a build for coverage writes is kept only if it is below the shared folder.
            command = ROOT / "images/rig", f"GCOV_PREFIX={self.shared}/gcov", "sh"
            self.shell = subprocess.Popen(command, cwd=self.shared, **PIPES)
        try:
            write_line(self.shell, line)
            yield self.shell
        except BaseException:
            self.close()
            raise

    def execute(self, command, folder, stdin, timeout):
        streams = self.shared / f"streams-{time.monotonic_ns()}"
        Path(f"{streams}.in").write_bytes(stdin)
        with self.dialogue(
            f"cd {shlex.quote(str(folder))} && timeout -s KILL {timeout} {shlex.join(command)}"
            f" <{streams}.in >{streams}.out 2>{streams}.err; echo $?"
        ) as shell:
            code = int(read_line(shell))
        return code, Path(f"{streams}.out").read_bytes(), Path(f"{streams}.err").read_bytes()

    def close(self):
        if self.shell:
            self.shell.terminate()
            self.shell.communicate(timeout=PATIENCE)
            self.shell = None


def sanitized(leaks=True):
    """The start of a command that runs the program under ASan and UBSan."""
    settings = [f"{name}={value}" for name, value in SANITIZERS.items()]
    return "env", *settings, f"LSAN_OPTIONS=detect_leaks={int(leaks)}", SANITIZED


@dataclass
class Machine:
    """One kernel on one accelerator."""

    accel: str
    flavour: str
    host: Host
    program: tuple = (PROGRAM,)

    def sanitized(self):
        # The search for leaks needs ptrace, which the VMM's seccomp filter forbids.
        return replace(self, program=sanitized(leaks=self.accel != "kvm"))

    def on_newest_qemu(self):
        return replace(self, program=("env", f"PATH={newest_qemu()}:{os.environ['PATH']}", PROGRAM))

    @property
    def kernel(self):
        return rebuilt.kernel("base") if self.flavour == SMALL else stock(self.flavour) / "vmlinuz"

    def command(self, *arguments, kernel=None):
        boot = "--kernel", kernel or self.kernel, "--append", QUICK_BOOT
        return [*self.program, "--accel", self.accel, *boot, *arguments]

    def subcommand(self, name, *arguments):
        return [*self.program, name, *self.command(*arguments)[len(self.program) :]]

    def record(self, folder, *arguments, kernel=None, **options):
        return self.host.run(self.command(*arguments, kernel=kernel), folder, **options)

    def script(self, folder, script, *arguments, **options):
        return self.record(folder, *arguments, "--", "sh", "-ec", script, **options)


def tprof(folder, *arguments, **options):
    return Host().run([PROGRAM, *arguments], folder, **options)


@contextlib.contextmanager
def busy_host():
    """A rival for each CPU."""
    command = "sh", "-c", "while :; do :; done"
    spinners = [subprocess.Popen(command) for _ in os.sched_getaffinity(0)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def children_of(pid):
    return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()


@contextlib.contextmanager
def stalling(folder):
    """Stops the QEMU of a run in `folder` again and again, as a busy host does, but at no cost."""
    ended = threading.Event()

    def stall():
        runs = [pid for pid in children_of(os.getpid()) if folder.samefile(f"/proc/{pid}/cwd")]
        for helper in (int(pid) for run in runs for pid in children_of(run)):
            os.kill(helper, signal.SIGSTOP)
            time.sleep(0.02)
            os.kill(helper, signal.SIGCONT)

    def keep_stalling():
        while not ended.wait(0.1):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                stall()

    thread = threading.Thread(target=keep_stalling)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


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
    def shown_functions(self):
        """The JSON's rows that the other views have too."""
        return [row for row in self.report()["functions"] if row["name"] != "[steal]"]

    @functools.cached_property
    def stacks(self):
        """Pairs of frames, outermost first, and their weight."""
        lines = self.view("export", "--format", "folded").splitlines()
        rows = (line.rpartition(" ") for line in lines)
        return [(path.split(";"), int(weight)) for path, _, weight in rows]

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
