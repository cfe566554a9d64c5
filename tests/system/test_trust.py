"""What a run may do to its host, what a failing host does to a run, and the installed program."""

import re
import resource
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest

import rebuilt
from harness import PATIENCE, ROOT, Host, Recording, as_ordinary_user, output, stock, tprof
from harness import wait_for
from synthetic import Sample, synthetic, with_deep_stack, with_oversized_chunk


def test_every_thread_of_the_vmm_is_under_the_filter(kvm, tmp_path):
    """By the time of the guest's first output."""
    script = """
        "$@" & until [ -s console ]; do kill -0 $!; sleep 0.5; done
        grep -h Seccomp_filters /proc/self/status /proc/$!/task/*/status; kill $!; wait $!"""
    command = kvm.command("--boot", "-F", 100, "--console", "console", "--", "sleep", "inf")
    result = kvm.host.run(["sh", "-ec", script, "sh", *command], tmp_path).expect(143)
    inherited, *threads = map(int, re.findall(r"\d+", result.stdout))
    assert len(threads) >= 3 and set(threads) == {inherited + 1}
    assert result.recording.report()["samples"] > 0


def test_a_full_disk_ends_the_run_and_keeps_what_was_written(small, tmp_path):
    command = small.command("--", "sh", "-c", "echo up; while :; do :; done")
    recording = tmp_path / "tprof.data"
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(map(str, command), cwd=tmp_path, text=True, **pipes) as process:
        try:
            assert process.stdout.readline() == "up\n"
            before = wait_for(lambda: Recording(recording).report()["samples"], "a sample")
            room = recording.stat().st_size + 100
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (room, room))
            errors = process.communicate(timeout=PATIENCE)[1]
        finally:
            process.kill()
    assert process.returncode == 125 and "can still be read" in errors
    report = Recording(recording).report()
    assert report["samples"] >= before > 0 and report["warnings"]
    assert stat.S_IMODE(recording.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    "make, limit", [(with_oversized_chunk, "a chunk's size"), (with_deep_stack, "a stack's depth")]
)
def test_a_recording_past_a_limit_is_refused_with_the_limits_name(make, limit, tmp_path):
    result = tprof(tmp_path, "report", make(tmp_path / "odd.data")).expect(2)
    assert f"over the limit on {limit}" in result.stderr


@pytest.fixture
def open_folder():
    """One that any user can write to."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o777)
        yield Path(name)


def assert_works_for_an_ordinary_user(prefix, folder):
    assert list(prefix.glob("share/man/man1/tprof-vm.1*"))
    assert (prefix / "share/bash-completion/completions/tprof-vm").exists()
    shutil.copy(rebuilt.kernel("base"), folder / "vmlinuz")
    work = "dd", "if=/dev/zero", "of=/dev/null", "bs=4k", "count=5000"
    command = as_ordinary_user(prefix / "bin/tprof-vm", "--kernel", "vmlinuz", "--", *work)
    assert "read_zero" in Host().run(command, folder).expect().recording.functions


def test_the_installed_program_profiles_a_kernel_for_an_ordinary_user(open_folder):
    output("meson", "install", "-C", ROOT / "build", "--no-rebuild", "--destdir", open_folder)
    (program,) = open_folder.glob("**/bin/tprof-vm")
    assert_works_for_an_ordinary_user(program.parents[1], open_folder)


@pytest.mark.thorough
def test_so_does_the_package(open_folder):
    package = output(ROOT / "dev", "package").strip()
    depends = output("dpkg-deb", "--field", package, "Depends")
    assert all(name in depends for name in ("libvirt0", "libseccomp2", "busybox-static"))
    output("dpkg-deb", "--extract", package, open_folder / "root")
    assert bytes(ROOT) not in (open_folder / "root/usr/bin/tprof-vm").read_bytes()
    assert_works_for_an_ordinary_user(open_folder / "root/usr", open_folder)


@pytest.mark.thorough
def test_so_does_what_meson_installs_from_a_clone_that_is_gone(open_folder):
    clone, prefix = open_folder / "clone", open_folder / "prefix"
    output("git", "clone", "--quiet", ROOT, clone)
    options = "--prefix", prefix, "-Dtests=disabled", "-Db_lto=true"  # as distributions build
    output("meson", "setup", "build", *options, cwd=clone)
    output("meson", "install", "-C", "build", cwd=clone)
    shutil.rmtree(clone)
    assert_works_for_an_ordinary_user(prefix, open_folder)


@pytest.mark.thorough
def test_a_build_without_the_optional_libraries_says_what_it_lacks(tmp_path):
    build = tmp_path / "build"
    output("meson", "setup", build, ROOT, "--auto-features=disabled", "-Doptimization=0")
    output("ninja", "-C", build, "tprof-vm")
    assert not re.search("ncurses|protobuf|pfm", output("ldd", build / "tprof-vm"))
    synthetic(tmp_path / "tprof.data", [Sample(["f"])])
    for library, arguments in {
        "libvirt": ["--attach", "dom0"],
        "protobuf-c": ["export", "--format", "pprof", "-o", "out"],
        "libpfm4": ["--kernel", stock("6.1-cloud") / "vmlinuz", "-e", "RETIRED_UOPS"],
    }.items():
        result = Host().run([build / "tprof-vm", *arguments], tmp_path)
        assert result.code and f"built without {library}" in result.stderr
    browse = "script", "-qec", f"TERM=xterm {build}/tprof-vm report --tui", "/dev/null"
    assert "built without ncurses" in Host().run(browse, tmp_path).expect(2).stdout
