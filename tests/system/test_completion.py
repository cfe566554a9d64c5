"""Completion as it is installed, by pressing Tab in real shells."""

import os
import pty
import re
import select
import subprocess

import pytest

from harness import PATIENCE, PROGRAM, ROOT, output, tprof

SETUP = {
    "bash": "source /usr/share/bash-completion/bash_completion;"
    " source {share}/bash-completion/completions/tprof-vm",
    "zsh": "fpath=({share}/zsh/site-functions $fpath); autoload compinit; compinit -uD",
}
OPTIONS = {"bash": ["--norc", "-i"], "zsh": ["-f", "-i"]}


def candidates(*words):
    kind, *lines = output(ROOT / "completion/tprof-vm-candidates", PROGRAM, *words).splitlines()
    assert kind == "words"
    return {line.split("\t")[0] for line in lines}


@pytest.fixture(scope="module")
def share(tmp_path_factory):
    """The helper is moved beside the scripts, as the prefix that they name is not filled."""
    stage = tmp_path_factory.mktemp("stage")
    output("meson", "install", "-C", ROOT / "build", "--no-rebuild", "--destdir", stage)
    helper = next(stage.rglob("tprof-vm-candidates"))
    for folder in "bash-completion/completions", "zsh/site-functions":
        (script,) = (helper.parents[1] / folder).iterdir()
        assert f'"/{helper.relative_to(stage)}"' in script.read_text()
        (script.parent / helper.name).symlink_to(helper)
    return helper.parents[1]


@pytest.fixture(scope="module", params=SETUP)
def complete(request, share, tmp_path_factory):
    """Types a line and a Tab, and returns the words that the shell then has."""
    folder = tmp_path_factory.mktemp("shell")
    (folder / "my run.data").touch()
    (folder / "virsh").write_text(
        '#!/bin/sh\ncase "$*" in *test:///x*) echo other;; *) printf "web\\nx\\$(id)\\n\\n";; esac\n'
    )
    (folder / "virsh").chmod(0o755)
    path = f"{folder}:{PROGRAM.parent}:{os.environ['PATH']}"
    terminal, inner = pty.openpty()
    shell = subprocess.Popen(
        ["setsid", "-c", request.param, *OPTIONS[request.param]],
        cwd=folder,
        env={"PATH": path, "HOME": str(folder), "TERM": "xterm", "LANG": "C.UTF-8"},
        stdin=inner,
        stdout=inner,
        stderr=inner,
    )

    def enter(keys):
        os.write(terminal, f"{keys}\n".encode())
        seen = b""
        while not (answer := re.search(rb"<<(.*)>>", seen)):
            assert select.select([terminal], [], [], PATIENCE)[0], seen
            seen += os.read(terminal, 4096)
        return answer[1].decode().split("|")[1:-1]

    show = r"""show() { printf '\74\74'; printf '%s|' "$@"; printf '\76\76\n'; }"""
    enter(f"{SETUP[request.param].format(share=share)}; bindkey -e; {show}; show")
    yield lambda line: enter(f"tprof-vm {line}\t\x01show ")
    shell.kill()
    shell.wait()
    os.close(terminal)
    os.close(inner)


@pytest.mark.parametrize(
    "typed, last_word",
    [
        ("rep", "report"),
        ("--kern", "--kernel"),
        ("report --cs", "--csv"),
        ("export --format spe", "speedscope"),
        ("export --format=perf-", "--format=perf-script"),
        ("report -s vc", "vcpu"),
        ("--accel t", "tcg"),
        ("record -e cache-m", "cache-misses"),
        ("--attach w", "web"),
        ("--attach x", "x$(id)"),
        ("--connect test:///x --attach o", "other"),
        ("report --json my", "my run.data"),
        ("--kernel my", "my run.data"),
        ("control res", "reset"),
    ],
)
def test_tab_completes(complete, typed, last_word):
    assert complete(typed) == [*typed.split()[:-1], last_word]


def test_every_command_has_its_options():
    commands = candidates("")
    assert {"record", "report", "export", "doctor"} <= commands
    for command in commands:
        listed = tprof(ROOT, command, "--help").expect().stdout.split("Help Options:")[1]
        assert candidates(command, "-") == set(re.findall(r"^  (?:-., )?(--[\w-]+)", listed, re.M))


def test_the_values_are_those_that_the_program_takes():
    formats = re.findall(r"--format (\S+):", tprof(ROOT, "export").expect(2).stderr)
    assert candidates("export", "--format", "") == set(formats)
    keys = tprof(ROOT, "report", "--sort", "none").expect(2).stderr.split("Use ")[1]
    assert candidates("report", "--sort", "") == set(re.findall(r"[\w:]+", keys)) - {"or"}
    assert candidates("--accel", "") == {"auto", "kvm", "tcg"}
