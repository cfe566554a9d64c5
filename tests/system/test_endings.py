"""Every way in which a run ends: the exit code, the recording, and what is left behind."""

import os
import re
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from harness import PATIENCE, SYSCALL_ENTRY, Recording, Rig, children_of, output
from harness import spinner_modules, wait_for


def spin(machine, folder, mode, *arguments, event="timer", lines=1):
    """It writes to both streams, and then gives init no time to pass that on."""
    module = spinner_modules(machine.flavour) / "spinner_a.ko"
    script = f"""insmod spinner_a.ko; exec 3>/proc/spinner_a; seq {lines}
        for word in a b c d; do echo $word; done; echo last words >&2; echo {mode} 1 >&3"""
    return machine.script(folder, script, "--copy", module, "-e", event, *arguments)


def assert_output_is_whole(result, lines=1):
    assert result.stdout.split() == [*map(str, range(1, lines + 1)), *"abcd"]
    assert result.stderr.count("last words\n") == 1


@pytest.fixture(scope="module")
def panic(short_list_machine, tmp_path_factory):
    """Also a boot profile, on two vCPUs."""
    folder = tmp_path_factory.mktemp("panic")
    # Once each vCPU has run an ordinary task, init's real-time thread has kept the output.
    script = "dmesg | grep ' calling '; taskset 1 true; taskset 2 true; echo c >/proc/sysrq-trigger"
    logged = "--append", "initcall_debug log_buf_len=1M"
    rate = 150 if isinstance(short_list_machine.host, Rig) else 1000
    return short_list_machine.script(
        folder, script, "--boot", "--cpus", 2, "-e", "timer", "-F", rate, *logged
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
    # Our initcall_debug prints around each, which is a few of the rig's hundred samples.
    printing = sum(
        weight
        for frames, weight in panic.recording.stacks
        if re.search("do_one_initcall;(trace_initcall_|_printk)", ";".join(frames))
    )
    assert 0.9 * (whole - printing) < sum(weights) <= whole
    assert "acpi_init" in [row["name"] for row in rows]
    # Many end in a tail call, as chr_dev_init does in tty_init.
    called = set(re.findall(r"calling +(\S+)\+0x", panic.stdout))
    assert sum(row["total_weight"] for row in rows if row["name"] in called) > 0.98 * sum(weights)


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
    assert_output_is_whole(result)


@pytest.mark.thorough
def test_a_halt_with_interrupts_off_keeps_its_stack(quick_machine, tmp_path):
    result = spin(quick_machine, tmp_path, "halt", "--duration", 3).expect()
    assert result.recording.share_with_path("[halted]", "spinner_write", "stuck_halted") == 1
    assert result.recording.report()["end"] == "duration"


@pytest.mark.thorough_on_kvm
def test_a_triple_fault_exits_123_and_loses_no_output(quick_machine, tmp_path):
    lines = 1000 if isinstance(quick_machine.host, Rig) else 30000  # more than the backlog holds
    result = spin(quick_machine, tmp_path, "triple-fault", lines=lines).expect(123)
    assert "triple fault" in result.stderr
    assert_output_is_whole(result, lines)


@pytest.mark.thorough
def test_with_the_model_a_crash_loses_no_output_either(tcg, tmp_path):
    assert_output_is_whole(spin(tcg, tmp_path, "triple-fault", event="cycles").expect(123))


@pytest.mark.parametrize(
    "flavour, ports, event, runs",
    [
        ("6.1-cloud", 1, "cycles", False),
        ("6.12-cloud", 0, "timer", True),
        pytest.param("6.1-cloud", 0, "timer", False, marks=pytest.mark.thorough),
        pytest.param("6.12-cloud", 0, "cycles", False, marks=pytest.mark.thorough),
    ],
)
def test_with_too_few_serial_ports_the_command_runs_or_the_option_is_named(
    tcg, tmp_path, flavour, ports, event, runs
):
    """Only 6.12 has a virtio console built in, and a guest whose runs repeat gets none."""
    options = "--append", f"8250.nr_uarts={ports}", "-e", event
    result = replace(tcg, flavour=flavour).script(tmp_path, "cat; exit 7", *options, stdin=b"in")
    if runs:
        assert result.expect(7).stdout == "in"
    else:
        assert "Leave 8250.nr_uarts out of --append" in result.expect(125).stderr


@pytest.mark.thorough
def test_on_kvm_too_few_serial_ports_are_named_too(kvm, tmp_path):
    result = kvm.record(tmp_path, "--append", "8250.nr_uarts=1", "--", "true")
    assert "Leave 8250.nr_uarts out of --append" in result.expect(125).stderr


@pytest.mark.thorough
def test_a_boot_that_hangs_is_named_although_the_command_never_began(tcg, tmp_path):
    arguments = "--append", "rdinit=/missing rootdelay=1000", "--timeout", 8
    result = tcg.record(tmp_path, *arguments, "--", "true").expect(124)
    assert "before the guest reached init" in result.stderr
    assert result.recording.report()["samples"] > 0


def test_a_signal_in_the_command_is_128_plus_its_number(small, tmp_path):
    small.script(tmp_path, "kill -SEGV $$").expect(128 + signal.SIGSEGV)


def test_the_summary_says_when_an_exit_code_like_ours_is_the_commands(small, tmp_path):
    assert "the command's own" in small.script(tmp_path, "exit 124").expect(124).stderr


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


@pytest.mark.parametrize(
    "word, number, message",
    [
        ("-kernel", signal.SIGKILL, "QEMU ended: it was killed by SIGKILL"),
        ("-kernel", signal.SIGTERM, "terminating on signal 15"),
        ("virtiofsd", signal.SIGKILL, "virtiofsd ended: it was killed by SIGKILL"),
        ("virtiofsd", signal.SIGTERM, "virtiofsd ended: it was .* SIGTERM"),
        ("--nbd-server", signal.SIGKILL, "qemu-storage-daemon ended: it was killed by SIGKILL"),
        ("--nbd-server", signal.SIGTERM, "qemu-storage-daemon ended: it was .* SIGTERM"),
        ("^/proc/self/fd/", signal.SIGTERM, "router ended: it was killed by SIGTERM"),
    ],
)
def test_a_killed_program_is_125_and_is_named_with_its_signal(tcg, tmp_path, word, number, message):
    output("qemu-img", "create", "-q", "-f", "qcow2", tmp_path / "disk.qcow2", "1M")
    options = "--share", tmp_path, "--disk", "disk.qcow2", "--net", "user", "--", "sleep", "inf"
    command = [str(part) for part in tcg.command(*options)]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for((tmp_path / "tprof.data").exists, "the start of the run")
            [victim] = [
                pid
                for pid in children_of(process.pid)
                if re.search(word, Path(f"/proc/{pid}/cmdline").read_text())
            ]
            os.kill(int(victim), number)
            stderr = process.communicate(timeout=PATIENCE)[1]
        finally:
            process.kill()
    assert process.returncode == 125 and re.search(message, stderr), stderr
