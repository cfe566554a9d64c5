"""The machine as its user meets it: streams, files, disks, shares, terminals and own systems."""

import hashlib
import random
import re
import shutil
import tempfile
from pathlib import Path

import pytest

from harness import PROGRAM, ROOT, WORKLOAD, Host, as_ordinary_user, make_ext4, output, stock, tprof
from terminal import Terminal


BUSYBOX = shutil.which("busybox")


@pytest.mark.thorough_on_kvm
def test_the_standard_streams_are_the_callers_byte_for_byte(quick_machine, tmp_path):
    data = random.Random(1).randbytes(20000)
    script = 'cat; printf "to stderr: %s\\n" "$1" >&2'
    arguments = "--quiet", "--", "sh", "-c", script, "sh", "two words $HOME"
    result = quick_machine.record(tmp_path, *arguments, stdin=data).expect()
    assert result.raw == data
    assert "to stderr: two words $HOME\n" in result.stderr


def test_a_reader_that_leaves_ends_the_command_as_a_pipe_would(small, tmp_path):
    command = ["bash", "-c", '"$@" | head -n 2; exit ${PIPESTATUS[0]}', "bash"]
    result = small.host.run([*command, *small.command("--", "yes")], tmp_path)
    assert (result.code, result.stdout) == (141, "y\ny\n")


def test_copies_and_host_programs_come_with_what_they_need(tcg, tmp_path):
    (tmp_path / "data/inner").mkdir(parents=True)
    (tmp_path / "data/inner/a file").write_text("contents\n")
    (tmp_path / "data/link").symlink_to("inner/a file")
    shutil.copy(WORKLOAD, tmp_path / "data")
    script = tmp_path / "run"
    script.write_text(
        "#!/usr/bin/env bash\necho ${BASH_VERSION:+bash}; cat data/link; data/workload user x2000"
    )
    script.chmod(0o755)
    (tmp_path / "tprof.data").write_text("earlier")
    result = tcg.record(tmp_path, "--copy", "data", "--", "./run").expect()
    assert result.stdout == "bash\ncontents\n"
    assert result.recording.share_with_path("user_inner", "main") > 0.99
    assert (tmp_path / "tprof.data.old").read_text() == "earlier"
    assert (tmp_path / "tprof.data").stat().st_mode & 0o777 == 0o600


def test_marks_set_the_window(tcg, tmp_path):
    script = """./workload pipe x300; tprof-mark start; ./workload user x100
        tprof-mark stop; ./workload tcp x300; tprof-mark start; ./workload fault x10"""
    functions = tcg.script(tmp_path, script, "--copy", WORKLOAD).expect().recording.functions
    assert {"user_inner", "fault_in_kernel"} <= functions.keys()
    assert not {"ping", "pipe_write", "tcp_sendmsg"} & functions.keys()


def test_a_test_machine_with_everything_under_the_sanitizers(quick_machine, tmp_path):
    """Two disks, a network, a share, the host's root and a probe, on two vCPUs above 4 GiB."""
    (tmp_path / "seed").mkdir()
    (tmp_path / "seed/greeting").write_text("from the disk\n")
    disks = [make_ext4(tmp_path / name, 16, tmp_path / "seed") for name in ("one", "two,too")]
    output("qemu-img", "convert", "-O", "qcow2", disks[0], tmp_path / "one.qcow2")
    disks[0] = tmp_path / "one.qcow2"
    digests = [hashlib.sha256(disk.read_bytes()).digest() for disk in disks]
    (tmp_path / "shared").mkdir()
    script = f"""nproc; grep -c '^100000000-.* System RAM' /proc/iomem
        cat /sys/class/misc/hw_random/rng_current
        busybox udhcpc -n -q -s /bin/true 2>&1 | grep -o 'lease of [0-9.]*'
        mount /dev/vda /mnt; cat /mnt/greeting; umount /mnt
        mount /dev/vdb /mnt; cat /mnt/greeting; head -c 300000 /dev/urandom >/mnt/new
        cp /mnt/new shared/; umount /mnt; mount /dev/vdb /mnt; cmp /mnt/new shared/new
        echo changed >seed/greeting; cat seed/greeting
        mkdir /tmp/host; mount -t virtiofs share0 /tmp/host || true; mount -o remount,rw /tmp/host || true
        touch /tmp/host/$PWD/escaped 2>/dev/null || echo refused
        {WORKLOAD} user x5000; {WORKLOAD} files x7"""
    arguments = "--cpus", 2, "--memory", "2200M", "--host-root", "--share", "shared", "-F", 100
    for disk in disks:
        arguments += "--disk", disk
    arguments += "--probe", "do_symlinkat", "--net", "user"
    result = quick_machine.sanitized().script(tmp_path, script, *arguments).expect()
    assert result.stdout.split("\n") == [
        *("2", "1", "virtio_rng.0", "lease of 10.0.2.15"),
        *("from the disk", "from the disk", "changed", "refused", ""),
    ]
    assert (tmp_path / "shared/new").stat().st_size == 300000
    assert (tmp_path / "seed/greeting").read_text() == "from the disk\n"
    assert not (tmp_path / "escaped").exists()
    assert [hashlib.sha256(disk.read_bytes()).digest() for disk in disks] == digests
    assert result.recording.share_with_path("user_inner", "main") > 0.9
    assert result.recording.functions["do_symlinkat"]["calls"] == 7


def test_shares_and_the_host_root_need_no_root():
    kernel = stock("6.12-cloud")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o777)
        for source in PROGRAM, kernel / "vmlinuz", *(kernel / "modules").rglob("overlay.ko*"):
            shutil.copy(source, folder)
        command = as_ordinary_user("./tprof-vm")
        command += "--kernel", "vmlinuz", "--modules", ".", "--host-root", "--share", "."
        Host().run([*command, "--", "cp", "/etc/passwd", "copy"], folder).expect()
        assert (folder / "copy").read_text() == Path("/etc/passwd").read_text()
        assert (folder / "copy").stat().st_uid != 0


def make_system(folder):
    """A system of the user's own, whose init marks a phase, works and powers off."""
    for name in "bin", "sbin", "dev":
        (folder / name).mkdir(parents=True)
    shutil.copy(BUSYBOX, folder / "bin/busybox")
    shutil.copy(ROOT / "build/guest-agent/tprof-agent", folder / "bin/tprof-mark")
    for init in folder / "init", folder / "sbin/init":
        init.write_text(
            """#!/bin/busybox sh
            busybox mount -t devtmpfs none /dev; /bin/tprof-mark work; echo hello >/witness
            busybox dd if=/dev/zero of=/dev/null bs=4k count=20000; echo own init; busybox sync
            busybox poweroff -f"""
        )
        init.chmod(0o755)
    return folder


def test_an_own_initrd_runs_until_it_powers_off(small, tmp_path):
    pack(make_system(tmp_path / "system"), "initrd")
    result = small.record(tmp_path, "--initrd", "initrd").expect()
    assert "own init" in result.stdout
    assert result.recording.report()["end"] == "power-off"
    assert "read_zero" in result.recording.phase("work").functions


def pack(system, name):
    output("sh", "-c", f"find . | cpio --quiet -o -H newc | gzip -1 >../{name}", cwd=system)


@pytest.mark.thorough
def test_a_kernel_that_kexec_starts_gets_none_of_the_old_ones_names(tcg, tmp_path):
    system = make_system(tmp_path / "system")
    pack(system, "next")
    for path in re.findall(r"/lib\S+", output("ldd", WORKLOAD)):
        (system / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, system / path[1:])
    for path in WORKLOAD, stock("6.12-cloud") / "vmlinuz", tmp_path / "next":
        shutil.copy(path, system)
    (system / "init").write_text("#!/bin/busybox sh\n/workload kexec x1 vmlinuz")
    pack(system, "initrd")
    result = tcg.record(
        tmp_path, "--initrd", "initrd", "--append", "nokaslr", "-e", "timer"
    ).expect()
    assert "own init" in result.stdout and "another kernel by kexec" in result.stderr
    assert "kernel_init" in result.recording.functions
    after = result.recording.phase("work").report()
    assert after["unresolved"] == after["kernel_samples"] > 0


def test_a_kexec_ends_a_command_and_a_suspend_to_ram_does_not(tcg, tmp_path):
    """By the timer, as the model is slow to run the whole of the second boot."""
    pack(make_system(tmp_path / "system"), "next")
    script = "echo mem >/sys/power/state; echo woken; ./workload kexec x1 vmlinuz"
    copies = "--copy", WORKLOAD, "--copy", tcg.kernel, "--copy", "next"
    result = tcg.script(tmp_path, script, *copies, "-e", "timer").expect(123)
    assert result.stdout == "woken\n" and "a kexec before the command ended" in result.stderr


@pytest.mark.thorough
def test_a_root_disk_is_found_by_a_kernel_whose_drivers_are_modules(quick_machine, tmp_path):
    disk = make_ext4(tmp_path / "disk", 16, make_system(tmp_path / "system"))
    arguments = "--disk", disk, "--keep-disk-changes", "--console", "log", "-F", 100
    result = quick_machine.record(tmp_path, *arguments).expect()
    assert re.search("Linux version .*own init.*Power down", (tmp_path / "log").read_text(), re.S)
    assert "read_zero" in result.recording.phase("work").functions
    output("/sbin/e2fsck", "-E", "journal_only", "-y", disk)
    assert output("/sbin/debugfs", "-R", "cat /witness", disk) == "hello\n"


@pytest.mark.thorough_on_kvm
def test_a_vmlinux_boots_and_the_profile_ends_at_init(quick_machine, tmp_path):
    vmlinux = tmp_path / "vmlinux"
    output("objcopy", "--strip-debug", stock(quick_machine.flavour, "debug") / "vmlinux", vmlinux)
    result = quick_machine.record(tmp_path, "-F", 100, kernel=vmlinux).expect()
    report = result.recording.report()
    assert (report["end"], report["slide"]) == ("booted", 0)
    assert "start_kernel" in result.recording.functions
    assert "[decompressor]" not in result.recording.functions


@pytest.mark.thorough
def test_a_package_brings_its_compressed_modules(tcg, tmp_path):
    package = stock("6.12-cloud") / "image.deb"
    script = (
        "modprobe tcp-bbr; ip link add type bridge; modprobe nope || cut -d' ' -f1 /proc/modules"
    )
    result = tcg.script(tmp_path, script, kernel=package).expect()
    assert {"tcp_bbr", "bridge", "stp", "llc"} <= set(result.stdout.split())
    assert "no module 'nope'" in result.stderr


def test_auto_takes_what_works_and_says_which(small, tmp_path):
    result = tprof(tmp_path, "--kernel", small.kernel, "--", "true").expect()
    accel = result.recording.report()["accel"]
    assert accel == ("kvm" if "ok   KVM" in tprof(tmp_path, "doctor").stdout else "tcg")
    assert ("using QEMU's emulator" in result.stderr) == (accel == "tcg")
    assert result.recording.report()["samples"] > 0


@pytest.fixture
def terminal(tmp_path):
    with Terminal(tmp_path) as opened:
        yield opened


def test_a_terminal_shows_progress_and_ctrl_c_keeps_the_recording(small, terminal):
    terminal.start(small.command("--", "sh", "-c", "echo hello; sleep inf"))
    terminal.wait_for(r"^hello\nrunning · .* [1-9][\d,]* samples")
    terminal.type("C-c")
    screen = terminal.wait_for("^exit=0")
    assert "Wrote tprof.data" in screen and "running ·" not in screen


def test_a_shell_has_a_terminal_of_the_same_size_with_job_control(small, terminal):
    terminal.start(small.command("--shell"))
    terminal.wait_for("#$")
    terminal.type("stty size; cat", "Enter")
    terminal.wait_for("^40 100$")
    # Once cat repeats a line, it has the terminal.
    terminal.type("again", "Enter")
    terminal.wait_for("^again\nagain$")
    terminal.type("C-c")
    terminal.wait_for(r"\^C\n.*#$")
    terminal.type("exit 3", "Enter")
    terminal.wait_for("^exit=3")
