"""The overflow path, with the host's software clock and, where there is one, with a PMU."""

import shutil

import pytest

from harness import PROGRAM, SYSCALL_ENTRY, Rig, doctor, spinner_modules
from truth import assert_split

SCRIPT = """modprobe spinner_a; tprof-mark start
    tprof-mark split; echo split {milliseconds} >/proc/spinner_a
    tprof-mark user; i=0; while [ $i -lt 10000 ]; do i=$((i + 1)); done"""


def record_split(kvm, folder, milliseconds, *arguments):
    modules = "--modules", spinner_modules(kvm.flavour)
    return kvm.script(folder, SCRIPT.format(milliseconds=milliseconds), *modules, *arguments)


def assert_true_to_the_split(kvm, recording):
    # On a slow host the rig strays by up to 4.5 points in 1,660 samples, and has 5% of late
    # overflows, mostly outside the spinning functions.
    bias, most_late = (0.02, 0.2) if isinstance(kvm.host, Rig) else (0, 0.05)
    phase = recording.phase("split")
    assert_split(phase, bias=bias)
    assert phase.share_with_path("spin_50", SYSCALL_ENTRY, "spinner_write") >= 0.95
    report = phase.report()
    assert report["losses"]["late"] < most_late * report["samples"]


@pytest.fixture(scope="module")
def software(kvm, tmp_path_factory):
    events = "-e", "cpu-clock", "-e", "task-clock:k", "-e", "timer:u"
    folder = tmp_path_factory.mktemp("software")
    return record_split(kvm, folder, 14000, "--strict", "-F", 211, *events).expect().recording


def test_overflows_of_a_software_event_give_true_stacks(kvm, software):
    assert software.report()["event"]["used"] == "cpu-clock"
    assert_true_to_the_split(kvm, software)


def test_each_overflow_weighs_its_period(software):
    report = software.report()
    assert report["weight"] / report["samples"] == pytest.approx(1e9 / 211, rel=0.01)


def test_several_events_are_kept_apart_and_filtered_by_mode(software):
    kernel = software.only("--event", "task-clock:k").report()
    user = software.only("--event", "timer:u").report()
    assert kernel["kernel_samples"] == kernel["samples"] > 1000
    assert user["kernel_samples"] == 0 < user["samples"]
    assert software.view("report").count(" · kvm · ") == 3


def test_overflows_of_a_hardware_counter_give_true_stacks(kvm, tmp_path):
    if "hardware events" not in doctor():
        pytest.skip("this host has no hardware PMU that KVM guests can be counted with")
    events = "-e", "cycles", "-e", "instructions:k"
    recording = record_split(kvm, tmp_path, 4000, "--strict", *events).expect().recording
    for event in "cycles", "instructions:k":
        assert recording.only("--event", event).report()["event"]["used"] == event
        assert_true_to_the_split(kvm, recording.only("--event", event))


@pytest.fixture
def as_nobody(kvm, rig, tmp_path):
    """In the rig, runs the program as a user with no rights, after `setup` has run as root."""
    for source in PROGRAM, kvm.kernel:
        shutil.copy(source, tmp_path)

    def run(setup, *arguments):
        script = f"""mkdir /tmp/nobody; cp tprof-vm vmlinuz /tmp/nobody; chown nobody /tmp/nobody
            cd /tmp/nobody; {setup}
            exec setpriv --reuid nobody --regid nogroup --groups 1,2 env HOME=/ ./tprof-vm "$@" """
        private = "mount -t tmpfs tmpfs /mnt; cp * /mnt; cd /mnt; mount -t tmpfs tmpfs /tmp\n"
        command = ["unshare", "--mount", "sh", "-ec", private + script, "sh", "--kernel", "vmlinuz"]
        return rig.run([*command, *arguments], tmp_path)

    return run


@pytest.mark.thorough
def test_without_the_right_to_kvm_the_error_gives_the_fix(as_nobody):
    locked = "mknod -m 600 /tmp/kvm c 10 232; mount --bind /tmp/kvm /dev/kvm"
    for demand in ("--accel", "kvm"), ("--strict",):
        result = as_nobody(locked, *demand, "--", "true").expect(125)
        assert "no permission to open /dev/kvm" in result.stderr and "usermod" in result.stderr


@pytest.mark.thorough
def test_without_the_right_to_count_the_timer_stands_in(as_nobody):
    unlocked = "mknod -m 666 /tmp/kvm c 10 232; mount --bind /tmp/kvm /dev/kvm"
    strict = as_nobody(unlocked, "-e", "cpu-clock", "--strict", "--", "true").expect(125)
    assert "perf_event_paranoid" in strict.stderr
    result = as_nobody(unlocked, "-e", "cpu-clock", "--", "true").expect()
    assert "perf_event_paranoid" in result.stderr
    assert "kvm · 1 vCPU · timer at" in result.stderr
