"""Stacks that are hard to get: of tasks that never wake, and through return trampolines."""

import ctypes
import re

import pytest

from harness import SYSCALL_ENTRY, WORKLOAD, Host, Machine, has_path, output, stock

HANG = """
mkfifo /tmp/never; cp /bin/busybox /tmp/cat
/tmp/cat /tmp/never & until grep -q wait_for_partner /proc/$!/wchan; do sleep 0.1; done
tprof-mark start; tprof-mark first; sleep 1; tprof-mark second; sleep 1
tprof-mark stop; sleep 2; tprof-mark start; tprof-mark last; ./workload sleeps x1000 & sleep 1
kill -STOP $!; until grep -q do_signal_stop /proc/$!/wchan; do sleep 0.1; done
echo c >/proc/sysrq-trigger
"""


@pytest.fixture(scope="module")
def hang(quick_machine, tmp_path_factory):
    options = "-e", "off-cpu", "--cpus", "2", "--copy", WORKLOAD
    return quick_machine.script(tmp_path_factory.mktemp("hang"), HANG, *options).expect(123)


def weight_in(recording, name):
    return sum(weight for frames, weight in recording.stacks if name in frames)


@pytest.mark.thorough_on_kvm
def test_a_task_that_never_wakes_is_off_cpu_for_as_long_as_sampling_is_on(hang):
    blocked = hang.recording.only("--task", "cat")
    assert all(has_path(frames, SYSCALL_ENTRY, "fifo_open") for frames, _ in blocked.stacks)
    sampled = hang.recording.report()["sampled_ns"]
    assert weight_in(blocked, "fifo_open") == pytest.approx(sampled, rel=0.1)
    for phase in ("first", "second", "last"):
        assert weight_in(blocked.phase(phase), "fifo_open") >= 1e9


@pytest.mark.thorough_on_kvm
def test_a_wait_that_a_crash_cuts_short_has_its_kernel_and_user_stack(hang):
    stacks = hang.recording.only("--task", "workload").stacks
    stopped = [frames for frames, _ in stacks if "do_signal_stop" in frames]
    assert stopped and all("main" in frames for frames in stopped)


@pytest.mark.thorough_on_kvm
def test_tasks_that_run_have_ended_or_only_wait_for_work_are_not_off_cpu(hang):
    names = {name for frames, _ in hang.recording.stacks for name in frames}
    assert not names & {"sysrq_handle_crash", "do_task_dead", "rescuer_thread"}


TRACERS = """
cd /sys/kernel/tracing
measure() { name=$1; shift; tprof-mark $name; tprof-mark start; "$@"; tprof-mark stop; }
zeros() { measure $1 $OLDPWD/workload zeros x8000; }
graph() { echo "$@" >set_ftrace_filter; echo function_graph >current_tracer; }
probe() { for name in $3; do echo "$1:hook/$name $name$2" >>dynamic_events; done; enable; }
enable() { echo 1 >events/hook/enable; }
clear() { echo 0 >events/hook/enable; echo >dynamic_events; }
path="__x64_sys_read ksys_read vfs_read read_zero"

zeros plain
measure fexit $OLDPWD/workload fexit x8000 $BTF_ID
graph $path; zeros graph
probe r "" "$path"; zeros both
echo nop >current_tracer; zeros kretprobe
graph $path; zeros reversed
echo nop >current_tracer; clear
if grep -q 'f\\[:' README; then probe f %return "$path"; zeros fprobe; clear; fi
echo "r:hook/outer $OLDPWD/workload:$OUTER" >>uprobe_events
echo "r:hook/inner $OLDPWD/workload:$INNER" >>uprobe_events
enable; measure uretprobe $OLDPWD/workload user x4000
"""

TRAMPOLINES = {"return_to_handler", "arch_rethook_trampoline"}


def btf_id(vmlinux, function):
    libbpf = ctypes.CDLL("libbpf.so.1")
    libbpf.btf__parse.restype = ctypes.c_void_p
    btf = ctypes.c_void_p(libbpf.btf__parse(bytes(vmlinux), None))
    return libbpf.btf__find_by_name_kind(btf, function.encode(), 12)


@pytest.fixture(scope="module", params=["6.1-cloud", "6.12-cloud"])
def traced(request, tmp_path_factory):
    """The kernel's records differ between these two, and do not depend on the accelerator."""
    symbols = {row.split()[-1]: row.split()[0] for row in output("nm", WORKLOAD).splitlines()}
    settings = (
        f"BTF_ID={btf_id(stock(request.param, 'debug') / 'vmlinux', 'vfs_read')}"
        f" OUTER=0x{symbols['user_outer']} INNER=0x{symbols['user_inner']}"
    )
    machine = Machine("tcg", request.param, Host())
    folder = tmp_path_factory.mktemp("traced")
    # Switching the tracers on and off takes the model twice as long.
    result = machine.script(folder, settings + TRACERS, "-e", "timer", "--copy", WORKLOAD).expect()
    return result.recording.only("--task", "workload")


def path_to(frames, name):
    """From the system call's entry, without the frames that a BPF trampoline adds."""
    start, end = frames.index(SYSCALL_ENTRY), frames.index(name)
    return tuple(dict.fromkeys(f for f in frames[start:end] if not f.startswith("bpf_")))


def paths_to(recording, name):
    return {path_to(f, name) for f, _ in recording.stacks if has_path(f, SYSCALL_ENTRY, name)}


@pytest.mark.parametrize("tracer", ["graph", "kretprobe", "both", "reversed", "fexit", "fprobe"])
def test_a_traced_path_is_the_path_without_tracing(traced, tracer):
    if tracer == "fprobe" and traced.report()["kernel"]["release"].startswith("6.1."):
        pytest.skip("this kernel has no fprobe events")
    (plain,) = paths_to(traced.phase("plain"), "read_zero")
    hooked = traced.phase(tracer)
    assert paths_to(hooked, "read_zero") == {plain}
    # A trampoline that runs is called by a function of the path.
    running = set().union(*(paths_to(hooked, name) for name in TRAMPOLINES))
    loading = (*plain[:2], "__x64_sys_pread64", "vfs_read")  # as the dynamic linker does
    assert all(path in (plain[: len(path)], loading[: len(path)]) for path in running), running
    assert running or any(re.fullmatch(r"bpf_trampoline_[0-9_]+", f) for f in hooked.functions)
    # A record is missing only while it is made, or if an interrupt comes as it is dropped.
    on_path = {"ksys_read", "vfs_read", "read_zero", *TRAMPOLINES}
    cut = [f for f, _ in hooked.stacks if on_path & set(f) and SYSCALL_ENTRY not in f]
    for frames in cut:
        interrupted = any(name.startswith("asm_") for name in frames)
        assert "rethook_hook" in frames or (frames[0] in TRAMPOLINES and interrupted), frames
    assert hooked.report()["stacks"]["reasons"].get("return-trampoline", 0) >= len(cut)


def test_a_user_stack_goes_through_uretprobes(traced):
    user = traced.phase("uretprobe")
    assert any("uretprobe" in name for name in user.functions)
    # While the kernel makes its record, the stack ends early. It never skips a caller.
    assert user.share_with_path("user_inner", "main", "user_outer") > 0.9
    callers = {tuple(f[: f.index("user_inner")][-2:]) for f, _ in user.stacks if "user_inner" in f}
    assert callers <= {("main", "user_outer"), ()}


def test_a_kernel_with_no_unwinder_gets_a_notice_and_no_false_frame(tcg, tmp_path):
    """Without its ORC sections, a stock kernel is what UNWINDER_GUESS builds."""
    kernel = tmp_path / "vmlinux"
    hide = "--rename-section=.orc_unwind=.hidden", "--rename-section=.orc_unwind_ip=.hidden_ip"
    output("objcopy", "--strip-debug", *hide, stock("6.1-cloud", "debug") / "vmlinux", kernel)
    result = tcg.record(tmp_path, "--", WORKLOAD, "zeros", "x2000", kernel=kernel).expect()
    report = result.recording.report()
    assert "CONFIG_UNWINDER_ORC" in result.stderr and report["kernel"]["unwinder"] == "none"
    assert report["stacks"]["reasons"]["no-unwinder"] > 0.9 * report["kernel_samples"]
    in_kernel = [row for row in report["functions"] if row["module"] == "vmlinux"]
    assert in_kernel and all(row["self"] == row["total"] for row in in_kernel)
