"""What a profile says, against workloads whose truth is known. One boot serves all of them."""

import os
import shutil

import pytest

from guests import Work, booted
from harness import SYSCALL_ENTRY, WORKLOAD, Rig, busy_host, make_ext4, spinner_modules
from truth import IRQS_SPLIT, LIST_READ_PATH, SPLIT, assert_interrupts_off_are_seen
from truth import assert_names_agree, assert_split, assert_stacks_go_on_from_the_tick, spin
from truth import tick_work

WORKLOADS = ["pipe", "fork", "tmpfs", "ext4", "tcp"]
ODD_NAME = "a;b \033[1m<\udcff"
DD = "dd if=/dev/zero of=/dev/null 2>/dev/null"
IN_KERNEL = "--context", "kernel"

# Both are multiples of the guest's 250 Hz, with which a timer without jitter would stay in step.
RATES = {"tcg": 5000, "kvm": 1500}


def knows_its_steal(machine):
    """The rig's kernel takes the time for which the host preempts it for its threads' own."""
    return not isinstance(machine.host, Rig)


def work(phase, samples, *functions, name=None, path=""):
    return Work(
        phase,
        f"./workload {name or phase} 400 {path}",
        samples,
        functions,
        () if functions else IN_KERNEL,
    )


def spin_work(mode, samples, *functions):
    return Work(mode, spin(mode, 150), samples, functions)


def run_workloads(guest):
    # A guest is not idle while it cleans up after its setup, or wakes to compact memory.
    guest.shell("echo 0 >/proc/sys/vm/compaction_proactiveness; sync; sleep 2")
    guest.shell("tprof-mark idle; sleep 4; tprof-mark between")
    # An emulator may keep this code for the next run, which is at other addresses.
    guest.shell("./workload user x1")
    guest.collect(
        Work("dd", f"{DD} bs=4k count=20000", 500, filters=IN_KERNEL),
        work("pipe", 1000),
        work("fork", 2000),
        work("tcp", 1000),
        work("tmpfs", 1000, name="file", path="/dev/shm/file"),
        work("ext4", 1000, name="file", path="/mnt/file"),
        Work("fault", "./workload fault x200", 1000, filters=IN_KERNEL),
        work("bpf", 20, "bpf_user_rnd_u32"),
        work("user", 300, "user_inner"),
        work("thread", 100, "user_inner", path=f"'{ODD_NAME}'"),
    )


def run_spinners(guest, machine):
    guest.collect(
        SPLIT.work("split", 1500),
        IRQS_SPLIT.work("irqs-off", 500),
        tick_work(300),
        *([SPLIT.work("tick", 1500)] if knows_its_steal(machine) else []),
        spin_work("nmi", 100, "spin_in_nmi"),
        spin_work("leaf", 100, "straight_leaf", "run_leaf"),
        spin_work("long-leaf", 100, "long_leaf"),
        spin_work("corrupt-list", 100, "[unknown]"),
        spin_work("corrupt-stack", 100, "run_corrupt_stack"),
        spin_work("own", 10, "only_in_a"),
    )
    guest.shell("grep spinner_a /proc/modules; rmmod spinner_a")
    guest.shell("tprof-mark stop; insmod spinner_b.ko; tprof-mark start")
    guest.collect(Work("own-b", "echo own 150 >/proc/spinner_b", 10, ("only_in_b",)))
    guest.shell("grep spinner_b /proc/modules")


def run_under_ftrace(guest):
    guest.shell("tprof-mark stop; cd /sys/kernel/tracing; echo vfs_read >set_ftrace_filter")
    guest.shell("echo function >current_tracer; tprof-mark start")
    guest.collect(Work("ftrace", f"{DD} bs=1 count=50000", 5, ("function_trace_call",)))


@pytest.fixture(scope="module")
def run(machine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("profile")
    modules = spinner_modules(machine.flavour)
    arguments = (
        "--event",
        "timer",
        "-F",
        RATES[machine.accel],
        "--disk",
        make_ext4(folder / "disk"),
    )
    arguments += "--modules", modules, "--copy", modules / "spinner_b.ko", "--copy", WORKLOAD
    with booted(machine, folder, *arguments) as guest:
        guest.shell("tprof-mark stop; modprobe ext4; modprobe spinner_a")
        guest.shell("mount -o noinit_itable /dev/vda /mnt")  # or the idle guest would fill it
        guest.shell("tprof-mark start")
        run_workloads(guest)
        run_spinners(guest, machine)
        run_under_ftrace(guest)
        guest.shell(f"tprof-mark stop; {LIST_READ_PATH}")
        return guest.end(7)


@pytest.fixture(scope="module")
def recording(run):
    return run.recording


def test_the_exit_code_is_the_commands(run):
    assert run.code == 7 and "exited with code 7" in run.stderr


def test_stacks_under_vfs_read_reach_the_system_call_entry(recording):
    assert recording.phase("dd").share_with_path("vfs_read", SYSCALL_ENTRY) >= 0.99
    assert recording.phase("dd").share("read_zero", "total_weight") > 0.1


def test_names_agree_with_the_guests_kallsyms_under_kaslr(run, recording):
    assert_names_agree(recording.report("--sort", "address"), run.stdout)


def test_the_output_says_what_made_it(machine, run, recording):
    report = recording.report()
    assert (report["accel"], report["lost"]) == (machine.accel, 0)
    assert report["kernel"]["release"] == machine.kernel.parent.name
    assert report["event"]["used"] == "timer"
    assert f"{machine.accel} · 1 vCPU · timer at" in recording.view("report")


def test_an_idle_guest_is_idle(recording):
    # The phase also holds the start and end of its own two processes.
    left_out = "sh ", "exe ", "sleep ", "tprof-mark ", "init ", "[steal]"
    tasks = recording.phase("idle").groups("task")
    whole = sum(
        task["self_weight"] for name, task in tasks.items() if not name.startswith(left_out)
    )
    assert tasks["[idle]"]["self_weight"] >= 0.95 * whole


def test_a_known_split_is_measured_within_a_point_and_a_half(recording):
    assert_split(recording.phase("split"))


def test_so_is_work_that_runs_just_after_each_tick(machine, recording):
    if not knows_its_steal(machine):
        pytest.skip("the rig cannot tell when the host preempts it, which is often just then")
    assert_split(recording.phase("tick"))


def test_time_with_interrupts_off_is_seen(recording):
    phase = recording.phase("irqs-off")
    assert_interrupts_off_are_seen(phase)
    assert phase.report()["irqs_off_weight"] >= phase.functions["spin_irqs_off"]["self_weight"]
    assert phase.only("--context", "irqs-off").share("spin_irqs_on") == 0


def test_a_branch_free_leaf_gets_its_own_time(machine, recording):
    leaves = {"long-leaf": "long_leaf", "leaf": "straight_leaf"}
    if isinstance(machine.host, Rig):
        # Its CPU is QEMU's, which can interrupt a guest only between two blocks.
        del leaves["leaf"]
    for mode, leaf in leaves.items():
        phase, caller = recording.phase(mode), "run_" + mode.replace("-", "_")
        # The caller's total would also hold the guest's ticks, which are slow on a busy host.
        assert phase.functions[leaf]["self"] > 9 * phase.functions[caller]["self"]
        assert phase.share_with_path(leaf, "spinner_write", caller) == 1


def test_a_stack_goes_on_from_an_interrupt_into_the_interrupted_code(recording):
    phase = recording.phase("tick")
    assert_stacks_go_on_from_the_tick(phase)
    assert phase.report()["stacks"]["truncated"] < 0.005 * phase.report()["kernel_samples"]
    softirq = phase.only("--context", "softirq")
    assert softirq.share("spin_background") == 0
    assert softirq.functions["spin_50"]["self"] >= 0.99 * phase.functions["spin_50"]["self"]


def test_so_does_one_from_an_exception(recording):
    path = SYSCALL_ENTRY, "read_zero", "asm_exc_page_fault"
    phase = recording.phase("fault").only("--task", "workload")
    assert phase.share_with_path("__handle_mm_fault", *path) >= 0.9


def test_so_does_one_from_an_nmi(recording):
    phase = recording.phase("nmi")
    assert phase.share_with_path("spin_in_nmi", SYSCALL_ENTRY, "spinner_write", "exc_nmi") >= 0.99
    assert phase.only("--context", "nmi").functions["spin_in_nmi"] == phase.functions["spin_in_nmi"]


@pytest.mark.parametrize("workload", WORKLOADS)
def test_kernel_stacks_are_complete_and_named(recording, workload):
    report = recording.phase(workload).report()
    stacks = report["stacks"]
    assert stacks["complete"] >= 995
    assert stacks["complete"] >= 0.995 * (stacks["complete"] + stacks["truncated"]), stacks
    assert report["unresolved"] < 0.001 * report["kernel_samples"]


def test_each_sample_names_the_module_of_its_moment(run, recording):
    loaded = [line.split() for line in run.stdout.splitlines() if line.startswith("spinner_")]
    assert [row[0] for row in loaded] == ["spinner_a", "spinner_b"]
    assert loaded[0][5] == loaded[1][5], "they were not loaded at one address"
    first, second = recording.phase("own").functions, recording.phase("own-b").functions
    assert first["only_in_a"]["module"] == "spinner_a" and "only_in_b" not in first
    assert second["only_in_b"]["module"] == "spinner_b" and "only_in_a" not in second


def test_stacks_pass_through_a_bpf_program(recording):
    phase = recording.phase("bpf")
    (program,) = [name for name in phase.functions if name.endswith("_dice")]
    assert program.startswith("bpf_prog_") and phase.functions[program]["module"] == "bpf"
    assert phase.share_with_path("bpf_user_rnd_u32", SYSCALL_ENTRY, "bpf_test_run", program) >= 0.99
    assert phase.share_with_path(program, SYSCALL_ENTRY, "bpf_test_run") >= 0.99


def test_stacks_pass_through_an_ftrace_trampoline(recording):
    path = SYSCALL_ENTRY, "vfs_read", "ftrace_trampoline"
    assert recording.phase("ftrace").share_with_path("function_trace_call", *path) >= 0.99


def test_samples_carry_their_task(run, recording):
    threads = [line.split()[1:] for line in run.stdout.splitlines() if line.startswith("thread ")]
    tasks = recording.phase("thread").groups("task")
    name, task = next((name, task) for name, task in tasks.items() if "pid" in task)
    pid, tid = task["pid"], task["tid"]
    assert [str(pid), str(tid)] in threads
    assert name == f"a;b \\x1b[1m<\\xff {pid}/{tid}"
    assert "user_inner" in recording.only("--task", str(tid)).functions
    assert "user_inner" not in recording.only("--task", "dd").functions


def test_user_stacks_run_from_main_into_the_kernel(recording):
    phase = recording.phase("user")
    assert phase.functions["user_inner"]["module"] == "workload"
    assert phase.share_with_path("user_inner", "main", "user_outer") >= 0.99
    path = "main", "user_outer", "getppid", SYSCALL_ENTRY
    assert phase.share_with_path("__x64_sys_getppid", *path) >= 0.9


def test_a_corrupt_module_list_gives_marked_stacks(recording):
    report = recording.phase("corrupt-list").report()
    assert report["stacks"]["reasons"]["unknown-code"] >= report["unresolved"] > 30


def test_a_corrupt_stack_is_marked_and_invents_no_caller(recording):
    phase = recording.phase("corrupt-stack")
    in_it = phase.functions["run_corrupt_stack"]["irqs_off"]  # only then is its stack corrupt
    assert phase.report()["stacks"]["truncated"] > 0.8 * in_it > 30
    holding = [stack for stack in phase.stacks if "run_corrupt_stack" in stack[0]]
    assert max(holding, key=lambda stack: stack[1])[0] == ["run_corrupt_stack"]


def test_annotate_shows_the_loop_of_a_module_function(recording):
    listing = recording.phase("split").view("annotate", "spin_50")
    assert "spin_50 [spinner_a]" in listing and "spinner_a.c:" in listing
    assert "while (loops--)" in listing or "SPINNER(spin_50)" in listing
    assert "┌" in listing and "►" in listing
    counts = [int(line.split()[1]) for line in listing.splitlines() if line[6:7] == "%"]
    assert sum(counts) == recording.phase("split").functions["spin_50"]["self"]


def test_annotate_shows_the_bytes_after_the_kernel_patched_itself(recording):
    listing = recording.phase("dd").view("annotate", "read_zero")
    assert "__fentry__" not in listing and "nop" in listing


@pytest.mark.thorough
def test_both_splits_hold_on_a_busy_host(quick_machine, tmp_path):
    if not knows_its_steal(quick_machine):
        pytest.skip("the rig cannot tell when the host preempts it")
    arguments = "-e", "timer", "-F", RATES[quick_machine.accel], "--copy", WORKLOAD
    arguments += "--modules", spinner_modules(quick_machine.flavour)
    with booted(quick_machine, tmp_path, *arguments) as guest, busy_host():
        guest.shell("modprobe spinner_a")
        guest.collect(SPLIT.work("split", 1500), SPLIT.work("tick", 1500))
        recording = guest.end().recording
    assert "[steal]" in recording.functions
    assert_split(recording.phase("split"))
    assert_split(recording.phase("tick"))


def test_a_qemu_that_refuses_the_plugin_is_sampled_through_its_stub(tcg, tmp_path):
    wrapper = tmp_path / "qemu-system-x86_64"
    wrapper.write_text(
        f"""#!/bin/sh
        case "$*" in *-plugin*) echo "-plugin: invalid option" >&2; exit 1; esac
        exec {shutil.which(wrapper.name)} "$@"
        """
    )
    wrapper.chmod(0o755)
    dd = "dd", "if=/dev/zero", "of=/dev/null", "bs=4k", "count=50000"
    command = tcg.command("-e", "cycles", "--share", tmp_path, "--", *dd)
    run = tcg.host.run(["env", f"PATH={tmp_path}:{os.environ['PATH']}", *command], tmp_path)
    assert "the timer stands in for 'cycles'" in run.expect().stderr
    assert "does not work with our plugin" in run.stderr
    assert run.recording.share_with_path("read_zero", SYSCALL_ENTRY, "vfs_read") >= 0.99
