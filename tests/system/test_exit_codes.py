"""No false exit code: a command that did not finish, words on the console, and lost output."""

import shlex
import subprocess

import pytest

from harness import PROGRAM, spinner_modules, stock

KERNEL_WORDS = [
    "reboot: Power down",
    "reboot: Restarting system",
    "Kernel panic - not syncing: pretence",
    "---[ end Kernel panic - not syncing: pretence ]---",
    "PANIC: early exception pretence",
    "Oops: 0002 [#1] pretence",
    "WARNING: CPU: 0 PID: 1 at pretence.c:1 pretence+0x1/0x2",
    "log: reboot: System halted",
]
PRETEND = "".join(f"echo '<0>{words}' | tee /dev/kmsg >/dev/console; " for words in KERNEL_WORDS)


def redirected(machine, folder, redirection, *arguments):
    command = shlex.join(map(str, machine.command(*arguments)))
    return machine.host.run(["bash", "-o", "pipefail", "-c", f"{command} {redirection}"], folder)


@pytest.fixture(scope="module")
def halted(quick_machine, tmp_path_factory):
    """Prints all that a dying kernel would, goes on, has real faults, and halts for real."""
    module = spinner_modules(quick_machine.flavour) / "spinner_a.ko"
    script = f"""{PRETEND} sleep 2; echo alive; cat /sys/kernel/warn_count; insmod spinner_a.ko
        for mode in warn oops warn; do sh -c "echo $mode 0 >/proc/spinner_a" || :; done
        cat /sys/kernel/oops_count /sys/kernel/warn_count; sleep 1; halt -f; exit 7"""
    arguments = "--copy", module, "--cpus", 2, "-e", "timer", "-F", 100
    return quick_machine.script(tmp_path_factory.mktemp("halted"), script, *arguments)


def test_words_on_the_console_neither_end_a_run_nor_fake_a_fault(halted):
    assert halted.stdout.startswith("alive\n")
    assert "pretence" not in halted.stderr and "crashed" not in halted.stderr


def test_a_halt_before_the_command_ends_is_123_and_the_recording_says_so(halted):
    assert "the guest halted before the command ended" in halted.expect(123).stderr
    report = halted.recording.report()
    assert report["end"] == "power-off" and "exit_code" not in report
    assert "the guest halted before the command ended" in halted.recording.view("report")


def test_oopses_and_warnings_are_counted_as_the_kernel_does_and_named(halted):
    """In the rig the kernel has already warned as it booted."""
    earlier, oopses, warnings = map(int, halted.stdout.split()[1:])
    assert (oopses, warnings - earlier) == (1, 2)
    report = halted.recording.report()
    assert report["run"] == {"oopses": oopses, "warnings": warnings}
    lines = "\n".join(report["notes"]).splitlines()
    assert sum(line.startswith("kernel BUG at ") for line in lines) == 1
    assert sum(line.startswith("WARNING: ") and "spinner_write" in line for line in lines) == 2


@pytest.mark.parametrize(
    "name, ending",
    [
        ("count", "poweroff -f"),
        pytest.param("record", "poweroff -f", marks=pytest.mark.thorough),
        pytest.param("top", "echo o >/proc/sysrq-trigger; sleep 100", marks=pytest.mark.thorough),
        pytest.param("record", "reboot -f", marks=pytest.mark.thorough),
        pytest.param("record", "echo b >/proc/sysrq-trigger", marks=pytest.mark.thorough),
    ],
)
def test_a_command_that_did_not_finish_is_123(tcg, tmp_path, name, ending):
    result = tcg.host.run(
        tcg.subcommand(name, "--", "sh", "-c", f"{PRETEND} {ending}; exit 7"), tmp_path
    ).expect(123)
    assert "crashed: Kernel panic" not in result.stderr


@pytest.mark.thorough
def test_a_panic_that_never_resets_still_ends_the_run(quick_machine, tmp_path):
    script = f"{PRETEND} echo c >/proc/sysrq-trigger"
    result = quick_machine.script(tmp_path, script, "--append", "panic=0", "--no-profile")
    assert "crashed: Kernel panic - not syncing: sysrq" in result.expect(123).stderr


@pytest.mark.thorough
def test_a_kernel_with_symbols_only_for_its_code_is_not_fooled_either(tcg, tmp_path):
    rows = (stock(tcg.flavour) / "System.map").read_text().splitlines(keepends=True)
    kept = [row for row in rows if row.split()[1] in "tTwW" or row.split()[2].startswith("_")]
    (tmp_path / "map").write_text("".join(kept))
    script = f"{PRETEND} sleep 2; echo c >/proc/sysrq-trigger"
    result = tcg.script(tmp_path, script, "--map", "map", "--append", "panic=0").expect(123)
    assert "crashed: Kernel panic - not syncing: sysrq" in result.stderr
    assert result.recording.report()["run"] == {"oopses": 0, "warnings": 0}


@pytest.mark.parametrize(
    "redirection, options",
    [
        (">/dev/full", []),
        pytest.param(">&-", [], marks=pytest.mark.thorough),
        pytest.param("2>/dev/full", [], marks=pytest.mark.thorough),
        pytest.param("", ["--console", "/dev/full"], marks=pytest.mark.thorough),
    ],
)
def test_lost_output_is_125(small, tmp_path, redirection, options):
    result = redirected(small, tmp_path, redirection, *options, "--", "echo", "result").expect(125)
    assert redirection == ">&-" or result.recording.report()["exit_code"] == 0


@pytest.mark.thorough
def test_a_reader_that_has_seen_enough_gives_the_command_its_sigpipe(small, tmp_path):
    assert redirected(small, tmp_path, "2>&1 | head -1", "--", "yes").code == 141


@pytest.mark.parametrize("words", ["--version >/dev/full", "--help >&-", "list >&-"])
def test_the_other_commands_fail_when_their_output_is_lost(words):
    assert subprocess.run(f"{shlex.quote(str(PROGRAM))} {words}", shell=True).returncode == 2
