"""A guest that takes commands while it is profiled, so that work can go on until it has samples."""

import contextlib
import shlex
import time
from dataclasses import dataclass

from harness import Recording, Result, read_line, write_line

SERVE = 'echo @done; while read -r line; do eval "$line"; echo @done; done'

# Far more than a slow host needs. It ends a run in which the function is never seen.
MOST_ROUNDS = 200


@dataclass
class Work:
    """A command, for a phase that needs `samples` in `functions`, or else anywhere."""

    phase: str
    command: str
    samples: int
    functions: tuple = ()
    filters: tuple = ()

    def is_done(self, recording):
        part = recording.phase(self.phase).only(*self.filters)
        if not self.functions:
            return part.report()["samples"] >= self.samples
        rows = [part.functions.get(name, {"self": 0}) for name in self.functions]
        return sum(row["self"] for row in rows) >= self.samples


class Guest:
    """A shell in the guest, which ends the run at the first command that fails."""

    def __init__(self, process, folder):
        self.process, self.folder = process, folder
        self.recording = Recording(folder / "tprof.data")
        self.began, self.output, self.result = time.monotonic(), b"", None
        self.read()

    def read(self):
        while (line := read_line(self.process)) != b"@done\n":
            if line.startswith(b"@exit "):
                errors = (self.folder / "errors").read_text(errors="replace")
                seconds = time.monotonic() - self.began
                self.result = Result(int(line[6:]), self.output, errors, self.folder, seconds)
                return
            self.output += line

    def shell(self, script):
        for line in filter(str.strip, script.splitlines()):
            assert not self.result, self.result.stderr
            write_line(self.process, line)
            self.read()

    def collect(self, *works):
        """Repeats each work, in turn with the others, until it has its samples."""
        for _ in range(MOST_ROUNDS):
            for work in works:
                self.shell(f"tprof-mark {work.phase}; {work.command}; tprof-mark between")
            self.shell("tprof-mark between")
            works = [work for work in works if not work.is_done(self.recording)]
            if not works:
                return
        raise AssertionError(f"too few samples after {MOST_ROUNDS} rounds of {works}")

    def end(self, code=0):
        self.shell(f"exit {code}")
        return self.result.expect(code)


@contextlib.contextmanager
def booted(machine, folder, *arguments):
    command = shlex.join(map(str, machine.command(*arguments, "--", "sh", "-ec", SERVE)))
    line = f'cd {shlex.quote(str(folder))} && {command} 2>errors; echo "@exit $?"'
    with machine.host.dialogue(line) as process:
        guest = Guest(process, folder)
        yield guest
        assert guest.result, "the guest was not ended"
