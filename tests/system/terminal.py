"""A real terminal: tmux, on a socket of its own."""

import os
import re
import subprocess
import time

from harness import PATIENCE, output

# The shell outlives the command, and then tells its exit code and whether it restored the modes.
WRAPPER = """
trap : INT
modes=$(stty -g)
"$@"
code=$?
[ "$modes" = "$(stty -g)" ] || code="$code, terminal not restored"
echo "exit=$code"
sleep infinity
"""


class Terminal:
    def __init__(self, folder):
        self.folder = folder
        self.tmux = ["tmux", "-S", folder / "tmux", "-f", "/dev/null", "-u"]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        subprocess.run([*self.tmux, "kill-server"])

    def start(self, command, columns=100, rows=40, locale="C.UTF-8"):
        words = ["sh", "-c", WRAPPER, "sh", *command]
        environment = {**os.environ, "LC_ALL": locale}
        size = ["-x", columns, "-y", rows]
        output(*self.tmux, "new", "-d", *size, *words, cwd=self.folder, env=environment)

    def type(self, *keys):
        output(*self.tmux, "send-keys", *keys)

    def resize(self, columns, rows):
        output(*self.tmux, "resize-window", "-x", columns, "-y", rows)

    def screen(self):
        return output(*self.tmux, "capture-pane", "-p", encoding="utf-8")

    def wait_until(self, accepts, what):
        deadline = time.monotonic() + PATIENCE
        while not accepts(screen := self.screen()):
            assert time.monotonic() < deadline, f"{what} is not on the screen:\n{screen}"
            time.sleep(0.1)
        return screen

    def wait_for(self, *patterns, without=None):
        """The first screen with all of `patterns`, since a capture can fall within a redraw."""

        def accepts(screen):
            found = all(re.search(pattern, screen, re.M) for pattern in patterns)
            return found and not (without and re.search(without, screen, re.M))

        return self.wait_until(accepts, f"{patterns} without {without}")
