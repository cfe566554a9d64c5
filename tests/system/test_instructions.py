"""Exact instruction counts: against the module's disassembly, and from run to run."""

import contextlib
import re

import pytest

from harness import WORKLOAD, Recording, output, spinner_modules, stalling

# Calibrating the APIC timer is much of the boot.
EVENT = "-e", "tcg-instructions", "--append", "noapictimer"
ROUNDS = 100
LOOPS = {"spin_50": 2500, "spin_30": 1500, "spin_20": 1000}
SCRIPT = f"""
    cat
    modprobe spinner_a
    tprof-mark plain; echo fixed {ROUNDS} >/proc/spinner_a
    tprof-mark stop; echo fixed {ROUNDS} >/proc/spinner_a; tprof-mark start
    tprof-mark swap; rmmod spinner_a; modprobe spinner_b slower=10
    tprof-mark slower; echo fixed {ROUNDS} >/proc/spinner_b
    tprof-mark rest; rmmod spinner_b
    sleep 1; ./workload user 5; seq 5000; head -c 16 /dev/urandom | md5sum; date
"""


def count(machine, folder, *options):
    modules = spinner_modules(machine.flavour)
    options = *options, *EVENT, "--modules", modules, "--copy", WORKLOAD
    return machine.script(folder, "tprof-mark start" + SCRIPT, *options, stdin=b"input\n").expect()


def counts(recording):
    rows = recording.report()["functions"]
    return {(row["module"], row["name"]): row["self_weight"] for row in rows}


def disassemble(machine, function):
    """Pairs of an address and an instruction."""
    module = spinner_modules(machine.flavour) / "spinner_a.ko"
    text = output("objdump", "--no-show-raw-insn", f"--disassemble={function}", module)
    return [(int(at, 16), insn) for at, insn in re.findall(r"^ +(\w+):\t(.*)", text, re.M)]


def loop_length(machine, function):
    code = disassemble(machine, function)
    jumps = [(int(m[1], 16), at) for at, insn in code if (m := re.match(r"j\w+ +(\w+) <", insn))]
    ((start, end),) = [(target, at) for target, at in jumps if target < at]
    return sum(start <= at <= end for at, _ in code)


@pytest.fixture(scope="module")
def first(tcg, tmp_path_factory):
    return count(tcg, tmp_path_factory.mktemp("first"))


def test_a_loop_counts_as_its_disassembly_says(tcg, first):
    plain = counts(first.recording.phase("plain"))
    for function, loops in LOOPS.items():
        length = loop_length(tcg, function)
        per_call, rest = divmod(plain["spinner_a", function] - ROUNDS * loops * length, ROUNDS)
        assert rest == 0 and 0 < per_call <= len(disassemble(tcg, function)) - length


def test_a_slowdown_shows_exactly_and_in_the_module_that_had_it(tcg, first):
    found = counts(first.recording)
    added = {name: found["spinner_b", name] - found["spinner_a", name] for name in LOOPS}
    expected = ROUNDS * LOOPS["spin_20"] // 10 * loop_length(tcg, "spin_20")
    assert added == {"spin_50": 0, "spin_30": 0, "spin_20": expected}


def up_to_return(machine, function):
    code = [insn for _, insn in disassemble(machine, function)]
    return code[: next(i for i, insn in enumerate(code) if insn.startswith(("ret", "jmp"))) + 1]


def test_a_rep_instruction_counts_once(tcg, first):
    code = up_to_return(tcg, "fill_once")
    assert any(insn.startswith("rep stos") for insn in code)
    assert counts(first.recording)["spinner_a", "fill_once"] == ROUNDS * len(code)


def test_an_instruction_in_two_pages_counts_once(tcg, first):
    code = up_to_return(tcg, "cross_page")
    assert counts(first.recording)["spinner_a", "cross_page"] == len(code) > 900


def test_kernel_and_user_code_are_named(first):
    found = counts(first.recording)
    assert found["vmlinux", "load_module"] and found["workload", "user_inner"]
    unknown = sum(weight for (_, name), weight in found.items() if name == "[unknown]")
    assert unknown < 0.001 * sum(found.values())


def test_annotate_shows_the_code_of_an_unloaded_module(first):
    assert first.recording.view("annotate", "fill_once").count("rep stos") >= 1


def test_input_and_output_pass(first):
    assert first.stdout.splitlines()[:5001] == ["input", *map(str, range(1, 5001))]
    assert first.recording.report()["notes"] == []


def test_runs_agree_to_the_instruction_with_the_host_idle_or_busy(tcg, first, request):
    expected = counts(first.recording)
    for run in range(9 if request.config.getoption("--all") else 1):
        with contextlib.nullcontext() if run % 2 else stalling(first.folder):
            again = count(tcg, first.folder, "-o", f"{run}.data")
        assert counts(Recording(first.folder / f"{run}.data")) == expected
        assert again.stdout == first.stdout, "the random bytes or the date differ"


@pytest.mark.thorough
def test_a_panic_keeps_the_counts_of_the_boot(tcg, tmp_path):
    result = tcg.script(tmp_path, "echo c >/proc/sysrq-trigger", *EVENT, "--boot").expect(123)
    functions = result.recording.functions
    for name in "[firmware]", "[decompressor]", "start_kernel", "panic":
        assert functions[name]["self_weight"] > 0


@pytest.mark.parametrize(
    "options, fix",
    [
        (["--accel", "kvm"], "Leave --accel out"),
        (["-e", "timer"], "a run of their own"),
        (["--probe", "vfs_read"], "a run of their own"),
        (["--cpus", 2], "Leave --cpus out"),
        (["-F", 100], "Leave --period and --freq out"),
        (["--agent"], "in place of --agent"),
    ],
)
def test_what_would_spoil_the_counts_is_refused(tcg, tmp_path, options, fix):
    assert fix in tcg.script(tmp_path, "true", *EVENT, *options).expect(125).stderr
    assert not list(tmp_path.iterdir())
