"""The overflow path, with the host's software clock, and the rights that it needs."""

import shutil

import pytest

from guests import Work, booted
from harness import PROGRAM, SYSCALL_ENTRY, WORKLOAD, Rig, spinner_modules
from truth import SPLIT, Split, assert_split

RATE = 997


@pytest.fixture(scope="module")
def split(request):
    """test_pmu.py always has the finer one. As there, the tolerance is over 4.2 standard errors."""
    return SPLIT if request.config.getoption("--all") else Split(SPLIT.shares, 0.04, 3000)


@pytest.fixture(scope="module")
def software(kvm, split, tmp_path_factory):
    # The two others take a sample each 10 ms, since each one is dear in the rig.
    events = "-e", "cpu-clock", "-e", "task-clock:k,=10000000", "-e", "timer:u,=10000000"
    files = "--modules", spinner_modules(kvm.flavour), "--copy", WORKLOAD
    user = Work("user", "./workload user 500", 5, ("user_inner",), ("--event", "timer:u"))
    folder = tmp_path_factory.mktemp("software")
    with booted(kvm, folder, "--strict", "-F", RATE, *events, *files) as guest:
        guest.shell("tprof-mark stop; modprobe spinner_a; tprof-mark start")
        guest.collect(split.work("split", 2000), user)
        return guest.end().recording


def test_overflows_of_a_software_event_give_true_stacks(kvm, split, software):
    phase = software.phase("split")
    report = phase.report()
    assert report["event"]["used"] == "cpu-clock"
    assert_split(phase, split)
    assert phase.share_with_path("spin_50", SYSCALL_ENTRY, "spinner_write") >= 0.95
    # The rig has about 5% of late overflows, mostly outside the spinning functions.
    most_late = 0.2 if isinstance(kvm.host, Rig) else 0.05
    assert report["losses"]["late"] < most_late * report["samples"]


def test_each_overflow_weighs_its_period(software):
    report = software.report()
    assert report["weight"] / report["samples"] == pytest.approx(1e9 / RATE, rel=0.01)


def test_several_events_are_kept_apart_and_filtered_by_mode(split, software):
    kernel = software.only("--event", "task-clock:k").report()
    user = software.only("--event", "timer:u").report()
    assert kernel["kernel_samples"] == kernel["samples"] > split.samples / 20
    assert user["kernel_samples"] == 0 < user["samples"]
    assert software.view("report").count(" · kvm · ") == 3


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


def test_without_the_right_to_count_the_timer_stands_in(as_nobody):
    unlocked = "mknod -m 666 /tmp/kvm c 10 232; mount --bind /tmp/kvm /dev/kvm"
    strict = as_nobody(unlocked, "-e", "cpu-clock", "--strict", "--", "true").expect(125)
    assert "perf_event_paranoid" in strict.stderr
    result = as_nobody(unlocked, "-e", "cpu-clock", "--", "true").expect()
    assert "perf_event_paranoid" in result.stderr
    assert "kvm · 1 vCPU · timer at" in result.stderr
