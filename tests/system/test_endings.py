"""Every way in which a run ends: the exit code, the recording, and what is left behind."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from harness import PATIENCE, SYSCALL_ENTRY, Recording, Rig, spinner_modules, wait_for

MODELLED = True


def spin(machine, folder, mode, *arguments):
    module = spinner_modules(machine.flavour) / "spinner_a.ko"
    script = f"insmod spinner_a.ko; echo {mode} 1 >/proc/spinner_a"
    return machine.script(folder, script, "--copy", module, "-e", "timer", *arguments)


@pytest.fixture(scope="module")
def panic(short_list_machine, tmp_path_factory):
    """Also a boot profile, on two vCPUs."""
    folder = tmp_path_factory.mktemp("panic")
    script = "echo c >/proc/sysrq-trigger"
    rate = 150 if isinstance(short_list_machine.host, Rig) else 1000
    return short_list_machine.script(
        folder, script, "--boot", "--cpus", 2, "-e", "timer", "-F", rate
    )


def test_a_panic_exits_123_and_keeps_the_recording(panic):
    panic.expect(123)
    assert "Kernel panic - not syncing: sysrq triggered crash" in panic.stderr
    assert panic.recording.report()["end"] == "crash"


def test_a_boot_profile_holds_start_kernel_and_the_decompressor(short_list_machine, panic):
    functions = panic.recording.functions
    assert functions["start_kernel"]["total"] > 0
    assert functions["[decompressor]"]["self"] > 0
    assert ("[firmware]" in functions) or short_list_machine.accel == "kvm"


def test_the_initcalls_of_a_boot_are_what_do_one_initcall_calls(panic):
    rows = panic.recording.report("--boot")["initcalls"]
    weights = [row["total_weight"] for row in rows]
    whole = panic.recording.functions["do_one_initcall"]["total_weight"]
    assert len(rows) > 10 and weights == sorted(weights, reverse=True)
    assert 0.9 * whole < sum(weights) <= whole
    assert "acpi_init" in [row["name"] for row in rows]


def test_hardly_a_kernel_sample_is_unknown_without_modules(panic):
    report = panic.recording.report()
    assert report["unresolved"] < 0.005 * report["kernel_samples"]


def test_a_second_vcpu_gives_samples_only_once_it_has_started(panic):
    assert panic.recording.groups("vcpu")["1"]["self"] > 0
    assert "[decompressor]" not in panic.recording.only("--vcpu", "1").functions
    assert "1" not in panic.recording.only("--time", "-0.02").groups("vcpu")


@pytest.mark.thorough_on_kvm
def test_a_hang_with_interrupts_off_exits_124_and_names_the_path(short_list_machine, tmp_path):
    # The time includes the boot, so a slow host needs more.
    for seconds in (10 << doublings for doublings in range(7)):
        result = spin(short_list_machine, tmp_path, "hang", "--timeout", seconds).expect(124)
        if stuck := result.recording.functions.get("stuck_inner"):
            break
    path = SYSCALL_ENTRY, "spinner_write", "stuck_outer"
    assert result.recording.share_with_path("stuck_inner", *path) == 1
    assert stuck["irqs_off"] == stuck["self"]
    assert "vCPU 0 was in:\n    stuck_inner\n    stuck_outer\n" in result.stderr


@pytest.mark.thorough
def test_a_halt_with_interrupts_off_keeps_its_stack(quick_machine, tmp_path):
    result = spin(quick_machine, tmp_path, "halt", "--duration", 3).expect()
    assert result.recording.share_with_path("[halted]", "spinner_write", "stuck_halted") == 1
    assert result.recording.report()["end"] == "duration"


@pytest.mark.thorough_on_kvm
def test_a_triple_fault_exits_123(quick_machine, tmp_path):
    assert "triple fault" in spin(quick_machine, tmp_path, "triple-fault").expect(123).stderr


@pytest.mark.thorough
def test_a_boot_that_hangs_is_named_although_the_command_never_began(tcg, tmp_path):
    arguments = "--append", "rdinit=/missing rootdelay=1000", "--timeout", 8
    result = tcg.record(tmp_path, *arguments, "--", "true").expect(124)
    assert "before the guest reached init" in result.stderr
    assert result.recording.report()["samples"] > 0


@pytest.mark.thorough
def test_a_signal_in_the_command_is_128_plus_its_number(tcg, tmp_path):
    tcg.script(tmp_path, "kill -SEGV $$").expect(128 + signal.SIGSEGV)


def test_the_summary_says_when_an_exit_code_like_ours_is_the_commands(tcg, tmp_path):
    assert "the command's own" in tcg.script(tmp_path, "exit 124").expect(124).stderr


def children_of(pid):
    return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize(
    "number, code", [(signal.SIGINT, 0), (signal.SIGTERM, 143), (signal.SIGKILL, -signal.SIGKILL)]
)
def test_a_signal_keeps_the_recording_and_leaves_nothing_behind(tcg, tmp_path, number, code):
    temporary = tmp_path / "tmp"
    temporary.mkdir()
    recording = Recording(tmp_path / "tprof.data")
    command = tcg.command("--share", temporary, "--", "sh", "-c", "echo up; while :; do :; done")
    with subprocess.Popen(
        [str(word) for word in command],
        cwd=tmp_path,
        env={**os.environ, "TMPDIR": str(temporary)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
    ) as process:
        try:
            assert process.stdout.readline() == b"up\n"
            helpers = children_of(process.pid)
            helpers += [pid for helper in helpers for pid in children_of(helper)]
            wait_for(lambda: recording.report()["samples"] > 100, "a hundred samples")
            process.send_signal(number)
            assert process.wait(timeout=PATIENCE) == code
        finally:
            process.kill()
    assert len(helpers) >= 2
    wait_for(lambda: not any(map(is_alive, helpers)), "the end of QEMU and virtiofsd")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["tmp", "tprof.data"]
    report = recording.report()
    assert report["samples"] > 100
    assert bool(report["warnings"]) == (number == signal.SIGKILL)
