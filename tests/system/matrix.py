"""Kernels of other kinds than the stock ones, and perf inside the guest. `./dev matrix` runs this."""

import functools
import math
import re
import struct
from pathlib import Path

import pytest

from harness import (
    ROOT,
    SYSCALL_ENTRY,
    WORKLOAD,
    Host,
    Machine,
    build_modules,
    output,
    spinner_modules,
    stock,
    text_symbols,
    tprof,
)
from test_source import addr2line, our_lines

SCRIPT = """
tprof-mark dd; dd if=/dev/zero of=/dev/null bs=4k count=60000 2>/dev/null
tprof-mark pipe; ./workload pipe 1000
tprof-mark user; ./workload user 3000
insmod spinner_a.ko
echo own 3000 >/proc/spinner_a
tprof-mark tick; echo tick 1000 >/proc/spinner_a
tprof-mark stop; grep -m 1 ^flags /proc/cpuinfo
"""

KERNELS = {
    "frame-pointer": ("--cpus", 2),
    "uniprocessor": ("--agent",),
    "no-kallsyms": ("--append", "pti=on", "--cpus", 2),
    "thin-lto": (),
}


@functools.cache
def tree(name):
    return Path(output(ROOT / "images/build-kernel", name).strip())


@pytest.fixture(scope="module", params=["tcg", "kvm"])
def runner(request, kvm_host):
    return Machine(request.param, "6.1-rt", kvm_host if request.param == "kvm" else Host())


@pytest.fixture(scope="module", params=KERNELS)
def run(request, runner, tmp_path_factory):
    kernel = tree(request.param)
    arguments = (
        "--copy",
        build_modules(kernel, request.param) / "spinner_a.ko",
        "--copy",
        WORKLOAD,
        "-e",
        "timer",
    )
    folder = tmp_path_factory.mktemp(request.param)
    result = runner.script(folder, SCRIPT, *arguments, *KERNELS[request.param], kernel=kernel)
    result.name = request.param
    return result.expect()


def assert_complete(recording):
    report = recording.report()
    assert report["stacks"]["complete"] >= 0.98 * report["kernel_samples"] > 0, report["stacks"]
    assert report["unresolved"] == 0


def test_kernel_stacks_are_complete(run):
    assert run.recording.phase("dd").share_with_path("read_zero", SYSCALL_ENTRY) >= 0.99
    assert_complete(run.recording.phase("pipe"))


def test_stacks_go_through_a_module_and_an_interrupt(run):
    softirq = run.recording.phase("tick").only("--context", "softirq", "--module", "spinner_a")
    hottest = softirq.report()["functions"][0]["name"]
    # Without kallsyms a module has no symbols in guest memory.
    assert hottest.startswith("spinner_a+0x" if run.name == "no-kallsyms" else "spin_")
    # Without ACPI, the tick may come from the PIT.
    entries = "asm_sysvec_apic_timer_interrupt", "asm_common_interrupt"
    assert sum(softirq.share_with_path(hottest, entry) for entry in entries) > 0.3
    assert_complete(softirq)


def test_tasks_and_user_frames_have_names(run):
    sources = {
        "frame-pointer": "BTF",
        "uniprocessor": "agent",
        "no-kallsyms": "DWARF",
        "thin-lto": "DWARF",
    }
    user = run.recording.phase("user").only("--task", "workload")
    assert user.report()["task_source"] == sources[run.name]
    assert user.share_with_path("user_inner", "main", "user_outer") > 0.99


def test_the_kernel_is_of_the_kind_that_was_meant(run):
    unwinder = run.recording.report()["kernel"]["unwinder"]
    assert (unwinder == "frame-pointer") == (run.name == "frame-pointer")
    if run.name == "no-kallsyms":
        assert {"la57", "pti"} <= set(run.stdout.split())


def test_a_kernel_of_clang_has_lines_initcalls_and_probes_on_lines(tcg, tmp_path):
    kernel = tree("thin-lto")
    assert ".llvm." in (kernel / "System.map").read_text()
    source = (kernel / "source/fs/namei.c").read_text().partition("error = vfs_mkdir(")[0]
    line = f"probe:fs/namei.c:{len(source.splitlines())}"
    module = build_modules(kernel, "thin-lto") / "spinner_a.ko"
    script = "mkdir /a /b /c; insmod spinner_a.ko; echo own 1000 >/proc/spinner_a"
    options = "--boot", "-e", "timer", "-F", 3000, "-e", line, "--copy", module
    recording = tcg.script(tmp_path, script, *options, kernel=kernel).expect().recording

    ours = our_lines(recording, "vmlinux")
    assert sum(bool(inlined) for _, inlined in ours.values()) > 100
    assert ours == addr2line("llvm-addr2line-19", kernel / "vmlinux", ours)
    assert re.search(r"spinner_a.c:\d+  \S", recording.view("annotate", "only_in_a"))
    assert "pty_init" in recording.view("report", "--boot")
    assert recording.only("--event", line, "--task", "mkdir").functions["do_mkdirat"]["self"] == 3


@pytest.mark.parametrize("timer", [True, False], ids=["timer", "exact"])
def test_the_agent_gives_the_right_tasks_in_every_boot(runner, tmp_path, timer):
    """Where its threads lie in the slab, and which is seen first, changes from boot to boot."""
    script = "echo $$; exec dd if=/dev/zero of=/dev/null count=30000 2>/dev/ttyS0"
    exact = "vm-exits" if runner.accel == "kvm" else "probe:do_exit"
    options = ("-e", "timer") if timer else ("--boot", "-e", exact)
    for _ in range(8 if runner.accel == "tcg" else 2):
        result = runner.script(tmp_path, script, "--agent", *options, kernel=tree("uniprocessor"))
        pid = int(result.expect().stdout)
        assert f"dd {pid}/{pid}" in result.recording.groups("task")


def test_a_kernel_that_guesses_its_stacks_is_told_apart(tcg, tmp_path):
    result = tcg.record(tmp_path, "--", WORKLOAD, "pipe", "x2000", kernel=tree("guess")).expect()
    assert "CONFIG_UNWINDER_ORC" in result.stderr
    assert result.recording.report()["kernel"]["unwinder"] == "none"


def test_the_stock_realtime_kernel(runner, tmp_path):
    result = runner.record(tmp_path, "-e", "timer", "--", WORKLOAD, "pipe", 3000).expect()
    assert "-rt-" in result.recording.report()["kernel"]["release"]
    assert_complete(result.recording)


RELEASE_SCRIPT = """
tprof-mark dd; dd if=/dev/zero of=/dev/null bs=4k count=60000 2>/dev/null
for name in pipe bpf user; do tprof-mark $name; ./workload $name 2000; done
tprof-mark files; ./workload files x50
tprof-mark module; modprobe cpuid; dd if=/dev/cpu/0/cpuid of=/dev/null bs=16 count=70 2>/dev/null
tprof-mark stop; awk 'NR % 97 == 0 && NF == 3' /proc/kallsyms
"""


@pytest.fixture(scope="module", params=["bullseye", "trixie-backports"])
def release(request, runner, tmp_path_factory):
    """The oldest and the newest kernel that Debian has. The rig's CPU needs noxsave."""
    machine = Machine(runner.accel, request.param, runner.host)
    arguments = "--copy", WORKLOAD, "-e", "timer", "--append", "noxsave"
    arguments += "--probe", "__x64_sys_mkdir", "--probe", "cpuid:cpuid_smp_cpuid"
    folder = tmp_path_factory.mktemp(request.param)
    result = machine.script(folder, RELEASE_SCRIPT, *arguments).expect()
    result.machine = machine
    return result


def test_another_release_has_whole_stacks_and_the_names_of_its_kallsyms(release):
    recording, slide = release.recording, release.recording.report()["slide"]
    assert recording.phase("dd").share_with_path("vfs_read", SYSCALL_ENTRY) >= 0.99
    assert_complete(recording.phase("pipe"))
    package = stock(release.machine.flavour) / "image.deb"
    ours = text_symbols(tprof(release.folder, "symbols", package).expect().stdout)
    theirs = {(f"{int(at, 16) - slide:016x}", *rest) for at, *rest in text_symbols(release.stdout)}
    assert len(theirs) > 300 and theirs <= ours


def test_another_release_has_its_tasks_contexts_and_other_code_named(release):
    recording = release.recording
    user = recording.phase("user").only("--task", "workload")
    assert user.share_with_path("user_inner", "main", "user_outer") > 0.99
    assert any(name.startswith("bpf_prog_") for name in recording.phase("bpf").functions)
    assert recording.phase("files").functions["__x64_sys_mkdir"]["calls"] == 50
    assert recording.phase("module").functions["cpuid_smp_cpuid"]["calls"] == 70
    ticks = recording.only("--context", "hardirq").functions["hrtimer_interrupt"]["total"]
    assert ticks == recording.functions["hrtimer_interrupt"]["total"]


def test_without_kallsyms_a_map_serves_and_a_wrong_one_is_refused(tmp_path):
    image = tree("no-kallsyms") / "arch/x86/boot/bzImage"
    assert "--vmlinux or --map" in tprof(tmp_path, "symbols", image).expect(2).stderr
    result = tprof(tmp_path, "symbols", image, "--map", tree("no-kallsyms") / "System.map")
    assert " T vfs_read\n" in result.expect().stdout
    result = tprof(tmp_path, "symbols", image, "--map", tree("frame-pointer") / "System.map")
    assert "another build" in result.expect(2).stderr


def test_a_missing_driver_is_named_by_its_config_option(tmp_path):
    result = tprof(tmp_path, "--kernel", tree("frame-pointer"), "--share", ".", "--", "true")
    assert "CONFIG_VIRTIO_PCI" in result.expect(125).stderr


def test_the_agent_supplies_symbols_that_the_host_cannot_find(tcg, tmp_path):
    """The kernel's last kallsyms token is moved, which spoils a few names and the host's search."""
    built = stock("6.1-cloud", "debug") / "vmlinux"
    output("objcopy", "--strip-all", built, tmp_path / "vmlinux")
    image = bytearray((tmp_path / "vmlinux").read_bytes())
    rodata = re.search(
        r"\.rodata +\w+ +(\w+) (\w+)", output("readelf", "-SW", tmp_path / "vmlinux")
    )
    index = re.search(r"(\w+) . kallsyms_token_index", output("nm", built))
    place = int(index[1], 16) - int(rodata[1], 16) + int(rodata[2], 16) + 2 * 255
    struct.pack_into("<H", image, place, struct.unpack_from("<H", image, place)[0] + 1)
    (tmp_path / "vmlinux").write_bytes(image)
    tprof(tmp_path, "symbols", "vmlinux").expect(2)

    script = "dd if=/dev/zero of=/dev/null bs=4k count=60000"
    arguments = "--agent", "--modules", stock("6.1-cloud") / "modules"
    recording = tcg.script(tmp_path, script, *arguments, kernel="vmlinux").expect().recording
    assert recording.report()["kernel"]["symbols"] == "agent"
    assert recording.share_with_path("read_zero", "vfs_read") >= 0.99


def test_the_top_functions_agree_with_perf_in_the_guest(kvm, tmp_path):
    """
    Both watch one run. Its functions are loops: the rig's CPU takes an interrupt only between
    blocks, and the two tools' interrupts come by different ways, which would move short ones apart.
    """
    module = spinner_modules(kvm.flavour) / "spinner_a.ko"
    script = f"""busybox insmod {module}
        perf record -q -e cpu-clock:k -F 199 -g -o /dev/shm/perf.data -- sh -c '
            tprof-mark start; echo ten 30000 >/proc/spinner_a; tprof-mark stop'
        perf script -i /dev/shm/perf.data -G -F ip,sym"""
    arguments = "--host-root", "--memory", "1G", "-e", "timer", "-F", 199
    result = kvm.script(tmp_path, script, *arguments, timeout=900).expect()
    theirs = [line.split()[1] for line in result.stdout.splitlines()]
    report = result.recording.only("--context", "kernel").report()
    ours = {row["name"]: row["self"] - row["irqs_off"] for row in report["functions"]}
    top = sorted(ours, key=ours.get, reverse=True)[:10]
    our_total, their_total = sum(ours[name] for name in top), sum(name in top for name in theirs)
    assert min(our_total, their_total) > 3000
    for name in top:
        a, b = ours[name] / our_total, theirs.count(name) / their_total
        pooled = (ours[name] + theirs.count(name)) / (our_total + their_total)
        error = math.sqrt(pooled * (1 - pooled) * (1 / our_total + 1 / their_total))
        print(f"{name:32} {a:7.2%} {b:7.2%}  {abs(a - b) / error:.1f} standard errors")
        assert abs(a - b) <= 4 * error, name
