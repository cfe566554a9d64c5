"""Other distributions as hosts, whose package managers and headers are made up here."""

import json
import os
import shutil
from pathlib import Path

import pytest

from harness import PROGRAM, ROOT, Host, stock

TOOLS = "awk", "bash", "dirname", "dpkg", "env", "grep", "id", "readlink", "sort"
LOGS = 'echo "$@" >>~/log'
QUERIES = {"apt-get": "dpkg-query", "dnf": "rpm", "pacman": "pacman"}


def build(folder, manager, glibc, qemu=""):
    """Runs ./dev build where nothing is installed. Returns the result, and what was asked for."""
    scripts = {
        "getconf": f"echo glibc {glibc}",
        "sudo": '"$@"',
        "meson": "",
        "ninja": "",
        QUERIES[manager]: f'case "$*" in *Version*) echo {qemu} ;; *) false ;; esac',
        manager: f'[ "$1" != -Q ] && {LOGS}',
    }
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    for name in TOOLS:
        (folder / name).symlink_to(shutil.which(name))
    (folder / "log").touch()
    command = "env", "-i", f"PATH={folder}", f"HOME={folder}", ROOT / "dev", "build"
    return Host().run(command, folder), (folder / "log").read_text().split()


@pytest.mark.parametrize(
    "manager, glibc", [("dnf", "2.34"), ("apt-get", "2.35")], ids=["RHEL 9", "Ubuntu 22.04"]
)
def test_a_host_that_is_too_old_is_told_before_anything_is_installed(tmp_path, manager, glibc):
    result, asked = build(tmp_path, manager, glibc)
    assert f"too old: it has glibc {glibc}" in result.expect(1).stderr and "GLib" in result.stderr
    assert not asked


@pytest.mark.parametrize(
    "manager, glibc, qemu, is_apart",
    [
        pytest.param("apt-get", "2.36", "1:7.2+dfsg-7+deb12u13", False, id="Debian 12"),
        pytest.param("apt-get", "2.41", "1:10.0.2+ds-2", True, id="Debian 13"),
        pytest.param("apt-get", "2.39", "1:8.2.2+ds-0ubuntu1", True, id="Ubuntu 24.04"),
        pytest.param("dnf", "2.41", "", True, id="Fedora"),
        pytest.param("pacman", "2.42", "", True, id="Arch"),
    ],
)
def test_virtiofsd_is_installed_where_qemu_has_none(tmp_path, manager, glibc, qemu, is_apart):
    result, asked = build(tmp_path, manager, glibc, qemu)
    assert result.expect().stderr == ""  # so each package has a name there
    assert "meson" in asked and ("virtiofsd" in asked) == is_apart


@pytest.mark.parametrize(
    "command",
    [
        "apt install qemu-system-x86",
        "dnf install qemu-system-x86-core",
        "pacman -S qemu-system-x86",
    ],
)
def test_a_missing_qemu_is_named_as_the_hosts_package_manager_knows_it(tmp_path, command):
    (tmp_path / command.split()[0]).touch(0o755)
    arguments = "--accel", "tcg", "--kernel", stock("6.1-cloud") / "vmlinuz"
    result = Host().run(["env", f"PATH={tmp_path}", PROGRAM, *arguments], tmp_path)
    assert f"'sudo {command}'" in result.expect(125).stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting needs root")
def test_it_builds_with_libibertys_headers_where_red_hat_has_them(tmp_path):
    (tmp_path / "include").mkdir()
    for name in "ansidecl.h", "demangle.h", "libiberty.h":
        shutil.copy(Path("/usr/include/libiberty") / name, tmp_path / "include")
    script = """mount -t overlay -o lowerdir=include:/usr/include overlay /usr/include
        mount -t tmpfs tmpfs /usr/include/libiberty
        meson setup --auto-features disabled build "$0"
        ninja -C build libtprof-vm.a.p/symbols_debug_demangle.c.o"""
    Host().run(["unshare", "--mount", "sh", "-ec", script, ROOT], tmp_path).expect()


def test_the_build_that_is_tested_is_fortified_as_on_ubuntu():
    units = json.loads((ROOT / "build/compile_commands.json").read_text())
    assert units and all("-D_FORTIFY_SOURCE=3" in unit["command"] for unit in units)
