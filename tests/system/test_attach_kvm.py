"""KVM guests of other VMMs, sampled by holding one vCPU's thread."""

import contextlib
import json
import random
import re
import time

import pytest

from foreign_kvm import KvmGuest, KvmRun
from harness import PROGRAM, SYSCALL_ENTRY, Recording, Rig, has_path, stock, tprof, wait_for
from truth import SPLIT, Split, assert_split

pytestmark = pytest.mark.xdist_group("attach-kvm")

SPIN = 'workload spin 99999999 "split 200"'
SPINS = tuple(SPLIT.shares)

# As in truth.py, the tolerance is over 4.2 standard errors.
ROUGH_SPLIT = Split(SPLIT.shares, 0.15, 200)
FINE_SPLIT = Split(SPLIT.shares, 0.02, 11000)


@pytest.fixture(scope="module")
def qemu(kvm, tmp_path_factory):
    """It is libvirt's and has monitors of its own too, so one boot serves every way to attach."""
    with contextlib.closing(KvmGuest(kvm, tmp_path_factory.mktemp("qemu"))) as guest:
        yield guest.start_in_libvirt()


@pytest.fixture
def fresh(kvm, tmp_path):
    (tmp_path / "guest").mkdir()
    with contextlib.closing(KvmGuest(kvm, tmp_path / "guest")) as guest:
        yield guest


def assert_untouched(guest):
    wait_for(lambda: guest.threads("TracerPid") == {"0"}, "the tracer's end")
    assert guest.shell("echo alive") == "alive"


def assert_true_profile(guest, folder, attach, event, split):
    masks = guest.threads("SigBlk")
    with guest.running(SPIN), KvmRun(guest, folder, *attach, "-e", event) as run:
        before = guest.uptimes()
        recording = run.collect("split", split.samples, *SPINS)
        after = guest.uptimes()
        assert "with stacks, by ptrace · never paused" in run.end()
    report = recording.report()
    print(event, report["stacks"], report["losses"], report["pauses"], before, after)
    assert_split(recording, split)
    assert report["stacks"]["truncated"] <= max(1, report["stacks"]["complete"] // 1000)
    assert recording.share_with_path("spin_50", SYSCALL_ENTRY, "spinner_write") == 1
    assert any(name.startswith("workload ") for name in recording.groups("task"))
    # The files count in hundredths.
    assert after[0] - before[2] - 0.02 <= after[1] - before[1] <= after[2] - before[0] + 0.02
    assert guest.threads("SigBlk") == masks
    assert_untouched(guest)


def test_a_guest_is_sampled_with_stacks_while_its_clock_keeps_time(qemu, tmp_path):
    attach = "--attach", f"qmp:{qemu.home}/qmp"
    assert_true_profile(qemu, tmp_path, attach, "cycles", ROUGH_SPLIT)


def test_a_guest_that_is_paused_at_the_end_gets_its_signal_masks_back(qemu, tmp_path):
    masks = qemu.threads("SigBlk")
    with KvmRun(qemu, tmp_path, *qemu.options, "-e", "cycles") as run:
        wait_for(lambda: qemu.threads("SigBlk") != masks, "the counters' signal")
        qemu.monitor("stop")
        run.end()
    masks_after = qemu.threads("SigBlk")
    qemu.monitor("cont")
    assert masks_after == masks
    assert_untouched(qemu)


def test_libvirt_sees_nothing_and_a_suspend_holds(qemu, tmp_path):
    attach, events = ("--attach", "d", "--connect", qemu.uri), qemu.folder / "events"
    watcher = qemu.spawn(f"stdbuf -oL virsh -c '{qemu.uri}' event --all --loop >events")
    assert_true_profile(qemu, tmp_path, attach, "timer", ROUGH_SPLIT)
    assert events.read_text() == ""
    with KvmRun(qemu, tmp_path, *attach, "-e", "timer") as run:
        qemu.virsh("suspend d")
        time.sleep(1)
        assert qemu.virsh("domstate d") == "paused"
        qemu.virsh("resume d")
        run.collect("resumed", 5)
        run.end()
    assert "custom-monitor" not in qemu.virsh("dominfo d")
    assert events.read_text().count("Suspended Paused") == 1
    qemu.sh(f"kill {watcher}")


def test_a_long_run_leaves_whole_recordings_and_a_pause_is_nobodys_time(qemu, tmp_path):
    def finished():
        return [Recording(path) for path in sorted(tmp_path.glob("tprof.data.2*"))]

    def spinning():
        return [part for part in finished() if "spin_50" in part.functions]

    arguments = *qemu.options, "-e", "timer", "--switch-output", 1
    with KvmRun(qemu, tmp_path, *arguments) as run:
        wait_for(lambda: any("[idle]" in part.functions for part in finished()), "idle time")
        with qemu.running(SPIN):
            wait_for(lambda: len(spinning()) >= 2, "two files with the work")
        qemu.monitor("stop")
        wait_for(lambda: not finished()[-1].report()["samples"], "a file with no samples")
        assert "paused" in qemu.monitor("info status")
        qemu.monitor("cont")
        qemu.sh(f"kill -TERM {run.pid}")
        run.wait(143)
    reports = [part.report() for part in finished()]
    assert [report["end"] for report in reports] == ["switch"] * (len(reports) - 1) + ["signal"]
    assert not any("cut off" in str(report["warnings"]) for report in reports)
    assert not run.recording.path.exists()
    for part in spinning():
        assert part.share_with_path("spin_50", SYSCALL_ENTRY) == 1
    sampled = [part for part in spinning() if part.functions["spin_50"]["self"]]
    assert "spin_50" in tprof(tmp_path, "annotate", "spin_50", sampled[-1].path).expect().stdout
    paths = [part.path for part in finished()]
    merged = json.loads(tprof(tmp_path, "report", "--json", *paths).expect().stdout)
    assert merged["samples"] == sum(report["samples"] for report in reports)


def assert_exits_have_both_stacks(recording):
    """The workload spins in a write, where the guest's ticks make it exit."""
    hosted = [frames for frames, _ in recording.stacks if "kvm_arch_vcpu_ioctl_run" in frames]
    assert any(
        has_path(frames, "spinner_write", "[vmm]", SYSCALL_ENTRY, "kvm_vcpu_ioctl")
        for frames in hosted
    )
    assert recording.functions["kvm_arch_vcpu_ioctl_run"]["module"] == "host"
    assert any(
        name.startswith("workload ") for name in recording.only("--module", "host").groups("task")
    )


def test_host_stacks_lie_under_the_guests(qemu, tmp_path):
    arguments = *qemu.options, "--host-stacks", "-e", "cpu-clock", "-F", 100
    with qemu.running(SPIN), KvmRun(qemu, tmp_path, *arguments) as run:
        recording = run.collect("exits", 20, filters=("--module", "host", "--task", "workload"))
        run.end()
    assert_exits_have_both_stacks(recording)


DISTURB = """
rm -f tprof.data
setsid "$@" >errors 2>&1 & run=$!
until tracer=$(pgrep -P $run); do kill -0 $run; sleep 0.1; done
{wait}
sleep {delay}
kill -{signal} ${victim} || true
echo $run
"""


def disturb(guest, folder, moments, signal, victim):
    """At any moment from the tracer's start on, or from the first sample on."""
    script = DISTURB.format(
        wait=moments.choice(["", "until [ -s tprof.data ]; do kill -0 $run; sleep 0.1; done"]),
        delay=f"{moments.uniform(0, 0.6):.3f}",
        signal=signal,
        victim=victim,
    )
    command = PROGRAM, *guest.options, "-e", "timer", "-e", "cycles", "-F", 5000
    return int(
        guest.machine.host.run(["sh", "-ec", script, "sh", *command], folder).expect().stdout
    )


@pytest.mark.parametrize("rounds", [1, pytest.param(50, marks=pytest.mark.thorough)])
@pytest.mark.parametrize("victim", ["run", "tracer"])
def test_the_guest_runs_on_after_each_kill(qemu, tmp_path, victim, rounds):
    moments = random.Random(victim)
    with qemu.running(SPIN):
        for _ in range(rounds):
            pid = disturb(qemu, tmp_path, moments, "KILL", victim)
            if victim == "tracer":
                wait_for(
                    lambda: "tracer process has ended" in (tmp_path / "errors").read_text(), pid
                )
            assert_untouched(qemu)
            assert "running" in qemu.monitor("info status")
            print(".", end="", flush=True)


@pytest.mark.parametrize("rounds", [1, pytest.param(20, marks=pytest.mark.thorough)])
def test_the_guest_runs_on_while_tprof_vm_is_stopped(qemu, tmp_path, rounds):
    """SIGSTOP does what Ctrl-Z does, also where there is no terminal."""
    moments = random.Random(5)
    with qemu.running(SPIN):
        for _ in range(rounds):
            pid = disturb(qemu, tmp_path, moments, "STOP", "run")
            assert qemu.shell("echo alive") == "alive"
            qemu.monitor("stop")
            qemu.monitor("cont")
            assert qemu.shell("echo alive") == "alive"
            qemu.sh(f"grep -q '^State:.T' /proc/{pid}/status; kill -TERM {pid}; kill -CONT {pid}")
            assert_untouched(qemu)


@pytest.mark.thorough
def test_counters_rest_while_tprof_vm_is_stopped_and_count_on_afterwards(qemu, tmp_path):
    def overflows():
        return qemu.sh("grep PMI: /proc/interrupts")

    def is_quiet():
        before = overflows()
        time.sleep(1)
        return overflows() == before

    with qemu.running(SPIN), KvmRun(qemu, tmp_path, *qemu.options, "-e", "cycles") as run:
        run.collect("before", 20, *SPINS)
        assert not is_quiet()
        qemu.sh(f"kill -STOP {run.pid}")
        wait_for(is_quiet, "the last overflow")
        qemu.sh(f"kill -CONT {run.pid}")
        run.collect("after", 20, *SPINS)
        run.end()


def test_bad_input_gets_a_clear_error_and_changes_nothing(qemu, tmp_path):
    def error(*arguments, program=(PROGRAM,)):
        return qemu.machine.host.run([*program, *arguments], tmp_path).expect(125).stderr

    sleeper = qemu.spawn("sleep 9999")
    assert "runs no KVM guest" in error("--attach", f"pid:{sleeper}")
    qemu.sh(f"kill {sleeper}")
    powerless = "setpriv", "--bounding-set", "-sys_ptrace", "--regid", "1", "--clear-groups"
    program = *(powerless if qemu.sh("id -u") == "0" else ("unshare", "-U")), PROGRAM
    refusal = error("--attach", f"qmp:{qemu.home}/qmp", program=program)
    assert re.search("may not trace.*CAP_SYS_PTRACE.*--pause-vm", refusal, re.S)
    assert not list(tmp_path.iterdir())
    assert_untouched(qemu)


@pytest.mark.parametrize(
    "arguments, message",
    [
        (("--attach", "pid:x"), "names no process"),
        (("--attach", "pid:99999999"), "no process 99999999"),
        (("--attach", "pid:99999999", "--pause-vm"), "needs QEMU's monitor"),
        (("--attach", "pid:99999999", "--switch-output", "0.5"), "too short"),
        (("--attach", "pid:99999999", "--switch-output", "5", "-o", "-"), "renames files"),
    ],
)
def test_bad_options_are_refused(tmp_path, arguments, message):
    assert message in tprof(tmp_path, *arguments).expect(125).stderr


def test_a_guest_that_is_traced_or_paused_is_refused(qemu, tmp_path):
    with KvmRun(qemu, tmp_path, *qemu.options, "-e", "timer", "-F", 10) as run:
        second = qemu.tprof(tmp_path, *qemu.options, "-o", "second")
        assert "is already traced" in second.expect(125).stderr
        run.collect("after", 2)
        run.end()
    qemu.monitor("stop")
    assert "is not running" in qemu.tprof(tmp_path, *qemu.options).expect(125).stderr
    assert "paused" in qemu.monitor("info status")
    qemu.monitor("cont")
    assert_untouched(qemu)


def test_count_and_top_reach_a_process(qemu, tmp_path):
    with qemu.running(SPIN):
        counts = qemu.tprof(tmp_path, "count", *qemu.options, "--duration", 1).expect()
        top = qemu.tprof(tmp_path, "top", "--batch", *qemu.options, "-e", "timer", "--duration", 5)
    assert re.search(r"[1-9][\d,]* +kvm-exits", counts.stdout + counts.stderr)
    assert "spin_50" in top.expect().stdout


def test_pause_vm_takes_the_stub(qemu, tmp_path):
    arguments = "--attach", f"qmp:{qemu.home}/qmp", "--pause-vm", "-F", 20
    with qemu.running(SPIN), KvmRun(qemu, tmp_path, *arguments) as run:
        run.collect("stopped", 10, *SPINS)
        assert "with stacks, by gdb stub" in run.end()


def test_without_stacks_no_vcpu_is_held(qemu, tmp_path):
    arguments = "--attach", f"qmp:{qemu.home}/qmp", "--no-stacks", "-F", 200
    with qemu.running(SPIN), KvmRun(qemu, tmp_path, *arguments) as run:
        report = run.collect("spin", 100, *SPINS).report()
        assert qemu.threads("TracerPid") == {"0"}
        assert "without stacks, by perf events · never paused" in run.end()
    assert (report["accel"], report["attach"]["mode"]) == ("kvm", "no-stacks")
    assert report["event"]["used"] in ("cycles", "cpu-clock") and "pauses" not in report
    assert report["functions"][0]["name"] in SPINS
    assert report["stacks"] == {"complete": 0, "truncated": 0, "reasons": {}}


def test_a_guest_of_the_guest_gets_no_names(qemu, tmp_path):
    qemu.shell("for m in irqbypass kvm ccp kvm-amd kvm-intel; do insmod /kvm/$m.ko; done")
    if qemu.shell("ls /dev/kvm") != "/dev/kvm":
        pytest.skip("this host lets no guest run guests")
    arguments = *qemu.options, "-e", "timer", "-e", "cycles"
    with qemu.running("workload guest 99999999"), KvmRun(qemu, tmp_path, *arguments) as run:
        run.collect("inner", 100, "[inner-guest]", filters=("--event", "timer"))
        run.end()
    assert run.recording.report()["kernel"]["release"] == stock(qemu.machine.flavour).name
    for event in "timer", "cycles":
        rows = run.recording.only("--event", event).functions
        names = {name for name, row in rows.items() if row["self"]}
        # Its code is in real mode, at an address that would be the outer guest's firmware.
        assert "[inner-guest]" in names and not {"[firmware]", "[unknown]"} & names


def test_a_plugged_vcpu_is_sampled(qemu, tmp_path):
    with KvmRun(qemu, tmp_path, *qemu.options, "-e", "timer") as run:
        qemu.virsh("setvcpus d 2 --live")
        qemu.shell("until echo 1 >/sys/devices/system/cpu/cpu1/online; do sleep 0.3; done")
        with qemu.running(f"taskset 2 {SPIN}"):
            plugged = run.collect("plugged", 20, *SPINS, filters=("--vcpu", "1"))
        run.end()
    assert plugged.share_with_path("spin_50", SYSCALL_ENTRY) == 1
    assert run.recording.report()["vcpus"] == 2


@pytest.mark.thorough
def test_our_own_vmm_is_reached_by_its_process(fresh, tmp_path):
    fresh.start_own_vmm()
    for event in "timer", "cycles":
        assert_true_profile(fresh, tmp_path, fresh.options, event, FINE_SPLIT)


@pytest.mark.thorough
def test_plugged_vcpus_and_memory_a_reboot_and_a_migration_are_followed(fresh, tmp_path):
    fresh.start_qemu("-smp 1,maxcpus=2 -m 300,slots=1,maxmem=2G")
    with KvmRun(fresh, tmp_path, *fresh.options, "-e", "timer") as run:
        fresh.monitor("object_add memory-backend-ram,id=more,size=512M")
        fresh.monitor("device_add pc-dimm,memdev=more")
        fresh.monitor("device_add host-x86_64-cpu,socket-id=0,core-id=1,thread-id=0")
        fresh.shell(
            "cd /sys/devices/system; until [ -e cpu/cpu1 -a -e memory/memory35 ]; do sleep 1; done;"
            "for part in memory/memory3? cpu/cpu1; do echo 1 >$part/online; done"
        )
        # The kernel takes new stacks and page tables from above 4 GiB first.
        with fresh.running(f"taskset 2 {SPIN}"):
            plugged = run.collect("plugged", 50, *SPINS, filters=("--vcpu", "1"))
        fresh.shell("reboot -f")
        with fresh.running(SPIN):
            rebooted = run.collect("rebooted", 50, *SPINS)
        fresh.monitor("migrate_set_parameter max-bandwidth 10G")
        fresh.monitor('migrate "exec:cat >/dev/null"')
        assert "completed" in fresh.monitor("info migrate")
        fresh.sh(f"kill {fresh.pid}")
        assert "the domain has ended" in run.wait()
    for recording in plugged, rebooted:
        assert recording.share_with_path("spin_50", SYSCALL_ENTRY) == 1
    assert run.recording.report()["vcpus"] == 2 and run.recording.report()["warnings"] == []


def test_host_stacks_on_our_own_vmm(fresh, tmp_path):
    files = (
        "--copy",
        fresh.folder / "root/bin/workload",
        "--copy",
        fresh.folder / "root/spinner_a.ko",
    )
    script = 'insmod spinner_a.ko; ./workload spin x1 "split 3000"'
    # Only about one sample in 300 falls in an exit, so the default rate may catch none.
    result = fresh.machine.script(tmp_path, script, "--host-stacks", "-F", 2999, *files).expect()
    assert_exits_have_both_stacks(result.recording)


@pytest.mark.thorough
def test_yama_is_named_where_it_forbids_tracing(tmp_path):
    """The setting cannot be undone, so this has a nested machine to itself."""
    script = 'echo 3 >/proc/sys/kernel/yama/ptrace_scope; sleep 999 & "$0" --attach pid:$!'
    with contextlib.closing(Rig(tmp_path)) as rig:
        result = rig.run(["sh", "-ec", script, PROGRAM], tmp_path)
    assert "ptrace_scope is 3" in result.expect(125).stderr
