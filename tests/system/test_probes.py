"""Exact events, against workloads whose counts are known, and against the guest's own ftrace."""

import re
from collections import Counter

import pytest

from guests import Work, booted
from harness import (
    ROOT,
    SYSCALL_ENTRY,
    WORKLOAD,
    Host,
    Machine,
    output,
    spinner_modules,
    stock,
    tprof,
)
from synthetic import Sample, synthetic

# What only the workload "files" calls.
FILE_FUNCTIONS = """do_mkdirat vfs_mkdir shmem_mkdir shmem_mknod shmem_create shmem_file_llseek
    __x64_sys_pwrite64 do_sys_ftruncate shmem_setattr notify_change chmod_common vfs_fsync_range
    do_symlinkat vfs_symlink shmem_symlink vfs_rename do_unlinkat shmem_unlink vfs_rmdir
    shmem_rmdir""".split()

SCRIPT = """
tprof-mark getppid; ./workload getppid x10000
tprof-mark files; ./workload files x50
tprof-mark sleeps; ./workload sleeps x4
tprof-mark faults; ./workload fault x4
tprof-mark spread; taskset 1 sync; taskset 2 sync
tprof-mark module; insmod spinner_a.ko; for i in 1 2 3; do echo own 1 >/proc/spinner_a; done
rmmod spinner_a; insmod spinner_b.ko; echo own 1 >/proc/spinner_b
tprof-mark reload; rmmod spinner_b
for i in 1 2 3; do insmod spinner_a.ko; echo own 1 >/proc/spinner_a; rmmod spinner_a; done

tprof-mark text; range=$(grep -m 2 -E ' (_stext|_etext)$' /proc/kallsyms | cut -c -16 | xargs | tr ' ' -)
snapshot() { ./workload text x1 $range >/dev/shm/$1; }
tprof-mark stop; snapshot before; tprof-mark start; snapshot during; tprof-mark stop; snapshot after
cd /dev/shm; cmp before after && echo restored; cmp -s before during || echo patched

tprof-mark start; tprof-mark ftrace; cd /sys/kernel/tracing
echo __x64_sys_umask >set_ftrace_filter; echo function >current_tracer
umask 22; grep -q __x64_sys_umask trace && echo traced
echo "complaints $(dmesg | grep -c -i -E 'ftrace (failed|faulted)|ftrace_bug')"; dmesg | grep WARNING: >&2 || true
echo "a line on the console" >/dev/ttyS0
"""

# With two vCPUs, code is patched while another may run it, and each has hits of its own.
USUAL = [("tcg", "6.1"), ("kvm", "6.12-cloud")]
OTHERS = [("tcg", "6.12-cloud"), ("kvm", "6.1")]


@pytest.fixture(
    scope="module",
    params=[*USUAL, *(pytest.param(row, marks=pytest.mark.other_kernel) for row in OTHERS)],
    ids="-".join,
)
def run(request, kvm_host, tmp_path_factory):
    accel, flavour = request.param
    machine = Machine(accel, flavour, kvm_host if accel == "kvm" else Host())
    modules = spinner_modules(flavour)
    probes = [
        "__x64_sys_getppid",
        "__x64_sys_getpid",
        "__x64_sys_umask",
        "__x64_sys_reboot",
        "ksys_sync",
        "spinner_a:spinner_write",
        *FILE_FUNCTIONS,
    ]
    events = [
        "timer",
        "off-cpu",
        "page-faults",
        "context-switches",
        "sched:sched_process_exec",
        "probe:vfs_mkdir,=10",
        "probe:shmem_mkdir",
        "probe:ksys_sync,=2",
    ]
    events += ["vm-exits"] if accel == "kvm" else []
    arguments = [f"--probe={name}" for name in probes] + [f"--event={name}" for name in events]
    arguments += [
        f"--copy={path}" for path in (WORKLOAD, modules / "spinner_a.ko", modules / "spinner_b.ko")
    ]
    folder = tmp_path_factory.mktemp("probes")
    with booted(machine, folder, "--cpus", 2, "-F", 100, *arguments) as guest:
        guest.collect(Work("getpid", "./workload getpid 500", 20, ("[probe]",)))
        guest.shell(SCRIPT)
        result = guest.end()
    result.machine = machine
    return result


def test_ten_thousand_calls_count_as_ten_thousand(run):
    function = run.recording.only("--task", "workload").functions["__x64_sys_getppid"]
    assert function["calls"] == 10000
    assert [(row["name"], row["calls"]) for row in function["called_by"]] == [
        ("do_syscall_64", 10000)
    ]
    assert run.recording.functions["__x64_sys_reboot"]["calls"] == 0
    calls = run.recording.functions["__x64_sys_getppid"]["calls"]  # with those of the shell
    assert re.search(rf" {calls:,}  __x64_sys_getppid\n +{calls:,} from do_syscall_64", run.stderr)


def test_gprof_prints_the_true_counts(run):
    tprof(
        run.folder, "export", "-f", "gmon", "-o", "gmon", "--map-out", "map", "--task", "workload"
    ).expect()
    graph = output("gprof", "-b", "-q", "-S", run.folder / "map", "/bin/true", run.folder / "gmon")
    assert re.search(r"10000/10000 +do_syscall_64", graph)


def test_the_cost_of_probes_is_reported_and_is_not_the_guests(run):
    report = run.recording.report()
    assert report["probes"]["hits"] > 10000 and report["probes"]["cost_ns"] > 0 == report["lost"]
    phase = run.recording.phase("getpid").functions
    assert phase["[probe]"]["self"] > phase["__x64_sys_getpid"]["self"]


def test_a_module_that_is_loaded_again_is_probed_again(run):
    assert run.recording.phase("reload").functions["spinner_write"]["calls"] == 3


def test_a_module_is_probed_from_its_load_to_its_unload(run):
    rows = [
        row
        for row in run.recording.phase("module").report()["functions"]
        if "calls" in row and row["name"] == "spinner_write"
    ]
    assert [(row["module"], row["calls"]) for row in rows] == [("spinner_a", 3)]


def test_three_to_one_of_sleep_is_three_to_one_off_cpu(run):
    asleep = run.recording.only("--event", "off-cpu", "--phase", "sleeps", "--task", "workload")
    paths = asleep.report()["paths"]
    long, short = (
        next(path for path in paths if name in path["frames"])
        for name in ("do_nanosleep", "do_sys_poll")
    )
    slept = [map(int, row) for row in re.findall(r"^slept (\d+) (\d+)$", run.stdout, re.M)]
    for path, asked, took in zip((long, short), (1.2e9, 0.4e9), map(sum, zip(*slept)), strict=True):
        assert (path["task"], path["samples"]) == ("workload", 4)
        # A busy host makes a sleep longer, and the guest's clock is calibrated to a percent or so.
        assert 0.85 * asked < path["weight"] < 1.02 * took
    assert "workload: do_nanosleep ← hrtimer_nanosleep" in asleep.view("report")
    assert "do_nanosleep" in asleep.view("export", "--format", "svg")


@pytest.mark.thorough_on_kvm
def test_a_reset_drops_the_waits_and_the_exits_before_it(quick_machine, tmp_path):
    script = "seq 1000 >/dev/ttyS0; sleep 2 & sleep 1.8; tprof-mark reset; wait"
    events = "-e", "off-cpu", *(("-e", "vm-exits") if quick_machine.accel == "kvm" else ())
    report = quick_machine.script(tmp_path, script, *events).expect().recording.report()
    assert 0 < max(path["longest_weight"] for path in report["paths"]) < 1.1 * report["sampled_ns"]
    if quick_machine.accel == "kvm":
        # The 4,893 bytes for the console took an exit each.
        hits = report["probes"]["hits"]
        assert 0 < report["vm_exits"]["io_exits"] < hits + 2000


def test_software_events_have_their_counts_and_stacks(run):
    faults = run.recording.only("--event", "page-faults", "--phase", "faults")
    assert faults.functions["read_zero"]["total"] == 4 * 256
    switches = run.recording.only("--event", "context-switches", "--phase", "sleeps")
    assert switches.only("--task", "workload").functions["do_nanosleep"]["total"] == 4


def test_a_tracepoint_has_its_fields(run):
    hits = run.recording.only("--event", "sched:sched_process_exec", "--phase", "files").report(
        "--trace"
    )["trace"]
    (hit,) = [hit for hit in hits if hit["comm"] == "workload"]
    assert (hit["fields"]["filename"], hit["fields"]["old_pid"]) == (
        "./workload",
        str(hit["tid"]),
    )


def test_every_nth_call_gives_a_stack_and_the_arguments(run):
    sampled = run.recording.only("--event", "probe:vfs_mkdir", "--phase", "files")
    assert (sampled.report()["samples"], sampled.report()["weight"]) == (5, 50)
    assert sampled.share_with_path("vfs_mkdir", "use_files", SYSCALL_ENTRY, "do_mkdirat") == 1
    fields = sampled.report("--trace")["trace"][0]["fields"]
    assert int(fields["mode"]) == int(fields["rcx"], 16) & 0xFFFF == 0o700


def test_every_nth_call_is_of_all_vcpus_together(run):
    for vcpu in 0, 1:
        assert (
            run.recording.phase("spread").only("--vcpu", vcpu).functions["ksys_sync"]["calls"] == 1
        )
    report = run.recording.only("--event", "probe:ksys_sync", "--phase", "spread").report()
    assert (report["samples"], report["weight"]) == (1, 2)


def test_the_trace_is_in_order_and_indented_by_depth(run):
    lines = run.recording.phase("files").view("report", "--trace").splitlines()
    hits = [line for line in lines if re.match(r" +\d+\.\d{6} ", line)]
    times = [float(line.split()[0]) for line in hits]
    assert times == sorted(times)
    calls = [line for line in hits if "_mkdir(" in line]  # other tasks' hits come in between
    outer = next(index for index, line in enumerate(calls) if " vfs_mkdir(" in line)
    assert calls[outer + 1].index(" shmem_mkdir(") == calls[outer].index(" vfs_mkdir(") + 2


def test_a_trace_accounts_for_each_event_that_it_lists(tmp_path):
    samples = [
        Sample(["entry", "spin"]),
        Sample(["entry", "f"], event=1, task="one"),
        Sample(["entry", "g"], event=2, task="two", pid=8, count=2),
        Sample(["g"], event=2, task="two", pid=8, truncated=True),
    ]
    recording = synthetic(tmp_path / "tprof.data", samples, ("timer", "probe:f", "probe:g"))
    text = recording.view("report", "--trace", "--limit", 3)
    assert "probe:f (all calls that are not inlined)\n1 sample " in text and "… and 1 more" in text
    assert "And 3 samples of probe:g · 1 with a truncated stack\n" in text
    report = recording.only("--task", "two").report("--trace")
    assert (report["event"]["used"], report["samples"]) == ("probe:g", 3)
    assert [hit.get("truncated", False) for hit in report["trace"]] == [False, False, True]
    assert "perf-script" in tprof(tmp_path, "report", "--trace", "-e", "timer").expect(2).stderr


def test_annotate_does_not_pass_a_probe_off_as_the_kernels_code(run):
    listing = run.recording.only("--event", "calls").view("annotate", "vfs_mkdir")
    (entry,) = [line for line in listing.splitlines() if line.startswith(" 100.0%")]
    assert ("a probe of tprof-vm" in entry) == (run.machine.accel == "kvm")
    assert " nop" in listing and " outb" not in listing


def test_guest_text_is_as_before_once_probes_are_removed(run):
    assert "restored" in run.stdout
    assert ("patched" in run.stdout) == (run.machine.accel == "kvm")


def test_a_site_that_ftrace_wants_is_given_up_and_named(run):
    assert "traced\ncomplaints 0" in run.stdout
    skipped = [row["name"] for row in run.recording.report()["probes"]["skipped"]]
    assert skipped == (["__x64_sys_umask"] if run.machine.accel == "kvm" else [])
    assert ("own tracing took" in run.stderr) == (run.machine.accel == "kvm")


def test_exits_have_a_reason_and_a_stack(run):
    if run.machine.accel == "tcg":
        assert "has none" in run.machine.record(run.folder, "-e", "vm-exits").expect(125).stderr
        return
    exits = run.recording.only("--event", "vm-exits")
    assert exits.groups("fields")["exit=io write 0x3f8"]["self"] > 10
    assert exits.functions["serial8250_tx_chars"]["total"] > 10
    assert "counters for the whole run" in exits.only("--phase", "ftrace").view("report")
    assert exits.report()["vm_exits"]["io_exits"] >= exits.report()["probes"]["hits"] * 0.9


@pytest.mark.thorough_on_kvm
def test_twenty_counts_agree_with_the_guests_ftrace(run, tmp_path):
    script = f"""cd /sys/kernel/tracing; echo {" ".join(FILE_FUNCTIONS)} >set_ftrace_filter
        echo function >current_tracer; $OLDPWD/workload files x50; cat trace"""
    machine = Machine("tcg", run.machine.flavour, Host())
    trace = machine.script(tmp_path, script, "--no-profile", "--copy", WORKLOAD).expect().stdout
    theirs = Counter(re.findall(r"^ +workload-.*: (\w+) <-", trace, re.M))
    ours = run.recording.only("--task", "workload", "--phase", "files").functions
    assert len(theirs) == 20 and {name: ours[name]["calls"] for name in theirs} == theirs


@pytest.mark.parametrize(
    "arguments, message",
    [
        (("--probe", "vfs_raed"), "Did you mean 'vfs_read'"),
        (("--probe", "no_such_*"), "no function matches"),
        (("--probe", "fd_file_is", "-e", "sched:sched_swich"), "Did you mean 'sched:sched_switch'"),
        (("-e", "sched:sched_switch", "--initrd", "/bin/sh"), "built-in init"),
        (("--mode", "arcs"), "unknown mode"),
        (("-e", "calls"), "needs --probe"),
    ],
)
def test_what_cannot_be_probed_is_refused_before_the_boot(tcg, tmp_path, arguments, message):
    assert message in tcg.record(tmp_path, *arguments).expect(125).stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.thorough
@pytest.mark.parametrize(
    "glob, message",
    [("spinner_a:spin_5O", "Did you mean 'spin_50'"), ("spinner_b:*", "did not load that module")],
)
def test_a_glob_that_no_module_matched_is_explained_at_the_end(tcg, tmp_path, glob, message):
    module = spinner_modules(tcg.flavour) / "spinner_a.ko"
    result = tcg.script(tmp_path, "insmod spinner_a.ko", "--copy", module, "--probe", glob)
    assert message in result.expect(125).stderr


@pytest.mark.parametrize(
    "glob", ["spinner_a:spin_50", pytest.param("spin_50", marks=pytest.mark.thorough), "spin_*"]
)
def test_modules_that_the_host_cannot_find_are_not_left_out_in_silence(tcg, tmp_path, glob):
    """Like a kernel without CONFIG_KALLSYMS_ALL, this one has no symbol for their list."""
    lines = (stock(tcg.flavour, "debug") / "System.map").read_text().splitlines()
    (tmp_path / "map").write_text("\n".join(line for line in lines if line.split()[2] != "modules"))
    module = spinner_modules(tcg.flavour) / "spinner_a.ko"
    options = "--map", "map", "--copy", module, "--agent", "--probe"
    result = tcg.script(tmp_path, "insmod spinner_a.ko", *options, glob)
    if glob == "spin_*":  # which matches functions of the kernel too
        assert "modules cannot be probed" in str(result.expect().recording.report()["notes"])
    else:
        assert "modules cannot be probed" in result.expect(125).stderr


def test_an_inlined_function_is_called_that(tcg, tmp_path):
    vmlinux = stock(tcg.flavour, "debug") / "vmlinux"
    result = tcg.record(tmp_path, "--vmlinux", vmlinux, "--probe", "get_current")
    assert "it is inlined" in result.expect(125).stderr


def test_list_has_the_tracepoints_of_a_kernel(tcg, tmp_path):
    listing = tprof(tmp_path, "list", "--kernel", tcg.kernel, "sched:").expect().stdout
    assert re.search(r"sched:sched_switch +yes +prev_comm, prev_pid, .*next_prio\n", listing)


@pytest.mark.parametrize(
    "mode, events, stacks",
    [
        ("callgraph", ["cycles", "calls"], False),
        pytest.param("annotated", ["cycles", "calls"], True, marks=pytest.mark.thorough),
        pytest.param("pc", ["cycles"], False, marks=pytest.mark.thorough),
        pytest.param("backtrace", ["cycles"], True, marks=pytest.mark.thorough),
        pytest.param("sched", ["off-cpu"], True, marks=pytest.mark.thorough),
        pytest.param("count", ["calls"], False, marks=pytest.mark.thorough),
    ],
)
def test_each_mode_of_kernprof_records_what_it_did(tcg, tmp_path, mode, events, stacks):
    script = "dd if=/dev/zero of=/dev/null count=3000; sleep 0.1"
    run = tcg.script(tmp_path, script, "--mode", mode)
    recording = run.expect().recording
    assert [event["requested"] for event in recording.report()["events"]] == events
    assert (recording.report()["stacks"]["complete"] > 0) == stacks
    if events[0] == "cycles":
        merged = recording.report(ROOT / "tests/recordings/v3.data")
        assert any("no stacks" in warning for warning in merged["warnings"]) != stacks
    if "calls" in events:
        assert recording.only("--task", "dd").functions["__x64_sys_read"]["calls"] == 3000


@pytest.mark.thorough
def test_on_kvm_a_boot_is_probed_and_a_function_without_a_site_is_named(kvm, tmp_path):
    result = kvm.record(
        tmp_path, "--mode", "count", "--probe", "do_one_initcall", "--probe", "do_syscall_64"
    )
    assert "'do_syscall_64' cannot be probed safely" in result.expect(125).stderr
    assert result.recording.functions["do_one_initcall"]["calls"] > 400


def test_irqsoff_ranks_paths_with_their_longest_stretch(tmp_path):
    often, long, on = (
        Sample(["entry", name], irqs_off=name != "on") for name in ("often", "long", "on")
    )
    recording = synthetic(tmp_path / "tprof.data", [often, on] * 9 + [long] * 5 + [on, long])
    paths = [
        (path["frames"][-1], path["samples"], path["longest_weight"])
        for path in recording.report("--irqsoff")["paths"]
    ]
    assert paths == [("often", 9, 1000000), ("long", 6, 5000000)]
    assert re.search(r"6\.0 ms +6 +5\.0 ms  long ← entry", recording.view("report", "--irqsoff"))
