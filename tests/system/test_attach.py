"""Domains that were already running, under a real libvirtd, with no file to give their symbols."""

import contextlib
import mmap
import os
import random
import re
import select
import shutil
import signal
import socket
import threading
import time

import pytest

import rebuilt
from domains import Domain, Libvirt, Run, make_initrd, plain_qemu, sample
from harness import PATIENCE, PROGRAM, ROOT, SYSCALL_ENTRY, Host, output, sanitized
from harness import WORKLOAD, Recording, stock, tprof, wait_for
from terminal import Terminal
from truth import IRQS_SPLIT, LIST_READ_PATH, assert_interrupts_off_are_seen, assert_names_agree
from truth import assert_stacks_go_on_from_the_tick

# Both domains boot once.
pytestmark = pytest.mark.xdist_group("attach")

IN_DD = "--task", "dd", "--context", "kernel"
FOREIGN = ROOT / "build/images/foreign"
DD = "dd if=/dev/zero of=/dev/null bs=4k"
USER_LOOP = "while :; do :; done"


@pytest.fixture(scope="module")
def libvirt():
    daemon = Libvirt()
    yield daemon
    daemon.close()


@pytest.fixture(scope="module")
def small(libvirt):
    return Domain(libvirt, "small", "6.1").start()


@pytest.fixture(scope="module")
def large(libvirt):
    """Half of its RAM lies above 4 GiB, and the kernel takes its pages from there first."""
    return Domain(libvirt, "large", "6.12", memory=4096, cpus=2, append="pti=on").start()


@pytest.fixture
def doomed(libvirt, tmp_path):
    """For a test that ends its domain."""
    return Domain(libvirt, tmp_path.name[-12:], "6.1-cloud", memory=256)


def spinning(mode):
    # On one vCPU, or the work that follows a tick may find the other one idle.
    return f'exec taskset 1 workload spin 99999999 "{mode} 200"'


@contextlib.contextmanager
def running(domain, *commands):
    pids = [domain.shell(f"sh -c '{command}' & echo $!").strip() for command in commands]
    try:
        yield
    finally:
        domain.shell(f"kill -9 {' '.join(pids)}; wait {' '.join(pids)}")


def record(domain, folder, *arguments):
    return tprof(folder, *domain.options, "--duration", 0.5, *arguments)


def assert_as_it_was(domain):
    assert domain.is_running() and not domain.has_stub()
    assert domain.virsh("domstate") == "running"


@pytest.fixture(scope="module", params=["small", "large"])
def cases(request, tmp_path_factory):
    domain = request.getfixturevalue(request.param)
    folder = tmp_path_factory.mktemp("attach")
    program = sanitized() if request.param == "large" else (PROGRAM,)
    with Run(folder, *domain.options, "-F", 1000, program=program) as run:
        with running(domain, DD):
            run.collect("dd", 300, filters=IN_DD)
        with running(domain, spinning("tick")):
            run.collect("tick", 200, "spin_50", filters=("--task", "workload"))
        run.end()
    return domain, run.recording


def test_stacks_under_vfs_read_reach_the_system_call_entry(cases):
    _, recording = cases
    assert recording.phase("dd").share_with_path("vfs_read", SYSCALL_ENTRY) >= 0.99
    assert any(name.startswith("dd ") for name in recording.phase("dd").groups("task"))


def test_names_agree_with_the_guests_kallsyms_under_kaslr(cases):
    domain, recording = cases
    report = recording.report("--sort", "address")
    assert report["kernel"]["release"] == stock(domain.flavour).name
    assert report["kernel"]["symbols"] == "memory"
    assert report["kernel"]["build_id"] in output(
        "readelf", "-n", stock(domain.flavour, "debug") / "vmlinux"
    )
    assert_names_agree(report, domain.shell(LIST_READ_PATH))


def test_a_stack_goes_on_from_an_interrupt_into_a_module(cases):
    _, recording = cases
    assert_stacks_go_on_from_the_tick(recording.phase("tick"))
    assert recording.phase("tick").functions["spin_50"]["module"] == "spinner_a"


def test_time_with_interrupts_off_is_seen(small, tmp_path):
    with running(small, spinning("irqs-off")):
        recording = sample(
            tmp_path, *small.options, "-F", 2000, count=300, functions=tuple(IRQS_SPLIT.shares)
        )
    on, off = (recording.functions[name] for name in IRQS_SPLIT.shares)
    assert on["irqs_off"] == 0 < off["irqs_off"] == off["self"]


@pytest.mark.thorough
def test_time_with_interrupts_off_has_its_share(small, tmp_path):
    """This needs a quiet host: on a busy one, stops through the stub are skewed."""
    wanted = {"count": IRQS_SPLIT.samples, "functions": tuple(IRQS_SPLIT.shares)}
    with running(small, spinning("irqs-off")):
        assert_interrupts_off_are_seen(sample(tmp_path, *small.options, "-F", 2000, **wanted))


def test_user_code_is_named_by_the_build_id_in_guest_memory(small, tmp_path):
    wanted = {"count": 20, "functions": ["user_inner"]}
    with running(small, "exec workload user 99999999"):
        recording = sample(tmp_path, *small.options, "-F", 100, "--debug", WORKLOAD, **wanted)
    assert recording.share_with_path("user_inner", "main", "user_outer") == 1


def test_the_output_names_the_mode_and_the_pauses(cases):
    domain, recording = cases
    report = recording.report()
    assert (report["attach"]["mode"], report["accel"]) == ("stacks", "tcg")
    assert 0 < report["pauses"]["total_ns"] < report["pauses"]["watched_ns"]
    assert f"{domain.name} with stacks, by gdb stub · paused " in recording.view("report")
    assert_as_it_was(domain)


def test_the_kernel_is_found_while_every_vcpu_is_in_user_mode_under_pti(large, tmp_path):
    assert "PTI" in large.shell("dmesg | grep -o 'page tables isolation: .*enabled' && echo PTI")
    with running(large, USER_LOOP, USER_LOOP):
        recording = sample(tmp_path, *large.options, "-F", 100, count=300, functions=["[user]"])
    assert recording.report()["kernel"]["symbols"] == "memory"
    # The rest is the tick, whose share follows the host's speed.
    in_tick = recording.share("asm_sysvec_apic_timer_interrupt", "total_weight")
    assert recording.share("[user]") > 0.9 * (1 - in_tick)
    assert set(recording.groups("vcpu")) == {"0", "1"}
    assert sum(name.startswith("sh ") for name in recording.groups("task")) == 2


def test_symbols_can_come_through_qemu_guest_agent(large, tmp_path):
    assert "qemu-guest-agent" in record(large, tmp_path, "--qemu-agent").expect(125).stderr
    port = "$(basename /sys/class/virtio-ports/*)"
    large.shell(f"qemu-ga -d -p /dev/{port} -t /var/run")
    wait_for(lambda: "state='connected'" in large.virsh("dumpxml"), "the agent")
    recording = record(large, tmp_path, "--qemu-agent").expect().recording
    assert recording.report()["kernel"]["symbols"] == "qemu-guest-agent"


def test_a_domain_that_is_destroyed_leaves_a_whole_recording(doomed, tmp_path):
    with Run(tmp_path, *doomed.start().options, "-F", 100) as run:
        run.collect("before", 10)
        doomed.virsh("destroy")
        assert "the domain has ended" in run.wait()
    assert run.recording.report()["warnings"] == []
    assert "is shut off" in record(doomed, tmp_path).expect(125).stderr


def test_the_rate_falls_to_keep_the_pauses_under_the_limit(small, tmp_path):
    arguments = "--attach", small.virsh("domuuid"), "--connect", small.libvirt.uri
    pauses = sample(tmp_path, *arguments, "--max-pause", 10, count=100).report()["pauses"]
    # One pause that the host stretched cannot be made up for in so short a run.
    assert 0 < pauses["total_ns"] - pauses["longest_ns"] < 0.1 * pauses["watched_ns"]


def test_a_period_that_the_timer_ignores_leaves_the_limit_on_pauses(small, tmp_path):
    arguments = "--attach", small.virsh("domuuid"), "--connect", small.libvirt.uri
    result = tprof(tmp_path, *arguments, "-c", 10_000_000, "--duration", 0.5).expect()
    assert "ignores --period" in result.stderr and "at up to 997 Hz" in result.stderr


def test_memory_is_read_through_the_stub_without_the_right_to_trace(small, tmp_path):
    powerless = (
        ["setpriv", "--bounding-set", "-sys_ptrace"] if os.geteuid() == 0 else ["unshare", "-U"]
    )
    program = "env", f"LIBVIRT_DEFAULT_URI={small.libvirt.uri}", *powerless, PROGRAM
    attach = "--attach", small.virsh("domid"), "-F", 50
    with running(small, DD), Run(tmp_path, *attach, program=program) as run:
        run.collect("dd", 30, filters=IN_DD)
        run.end()
    assert run.recording.report()["attach"]["memory"] == "stub"
    assert run.recording.share_with_path("do_syscall_64", SYSCALL_ENTRY) == 1
    assert_as_it_was(small)


def test_a_map_of_another_build_is_refused(small, tmp_path):
    result = record(small, tmp_path, "--map", stock("6.1-cloud", "debug") / "System.map")
    assert "another build" in result.expect(125).stderr
    assert_as_it_was(small)


@pytest.mark.parametrize("kills", [10, pytest.param(50, marks=pytest.mark.thorough)])
def test_the_domain_runs_again_after_each_kill(small, tmp_path, kills):
    """At this rate most of them fall into a pause."""
    moments = random.Random(4)
    for _ in range(kills):
        with Run(tmp_path, *small.options, "-F", 20000) as run:
            time.sleep(moments.uniform(0, 0.02))
            run.process.kill()
            run.process.wait()
        wait_for(lambda: not small.has_stub(), "the guardian's end")
        wait_for(small.is_running, "the guest running")
    record(small, tmp_path).expect()
    assert_as_it_was(small)


def test_the_guest_runs_on_while_tprof_vm_is_itself_stopped(small, tmp_path):
    with Run(tmp_path, *small.options, "-F", 20000) as run:
        for _ in range(2):
            run.process.send_signal(signal.SIGSTOP)
            assert small.shell("echo alive").strip() == "alive"
            run.process.send_signal(signal.SIGCONT)
            time.sleep(0.05)
        run.process.send_signal(signal.SIGINT)
        run.wait()
    assert_as_it_was(small)


def suspend(domain, run):
    """A request that falls into one of our own pauses is lost, so do as the docs say."""
    run.control("stop")
    wait_for(lambda: domain.is_running() and domain.virsh("domstate") == "running", "no pause")
    wait_for(lambda: domain.virsh("suspend") == "" and not domain.is_running(), "a pause")
    run.control("start")


def test_a_pause_that_is_not_ours_is_never_ended(small, tmp_path):
    with Run(tmp_path, *small.options, "-F", 5) as run:
        suspend(small, run)
        time.sleep(1.5)  # the guardian would end a pause of ours after one second
        assert not small.is_running()
        small.virsh("resume")
        run.collect("resumed", 2)
        suspend(small, run)
        time.sleep(0.5)
    wait_for(lambda: not small.has_stub(), "the guardian's end")
    assert not small.is_running()
    assert "its state is 'paused'" in record(small, tmp_path).expect(125).stderr
    small.virsh("resume")
    assert_as_it_was(small)


def test_the_host_starts_stops_and_resets_sampling(small, tmp_path):
    with Run(tmp_path, *small.options, "-F", 200, "--stopped") as run:
        time.sleep(0.3)
        run.control("--phase", "dropped")
        run.control("start")
        run.collect("dropped", 5)
        run.control("reset")
        run.collect("kept", 5)
        run.control("stop")
        run.control("--phase", "stopped")
        time.sleep(0.3)
        assert "another tprof-vm" in record(small, tmp_path, "-o", "other").expect(125).stderr
        run.end()
    phases = run.recording.groups("phase")
    assert "kept" in phases and not {"begun", "dropped", "stopped"} & set(phases)
    assert "no run is writing" in tprof(tmp_path, "control", "stop").expect(2).stderr


def test_a_debugger_is_left_alone(small, tmp_path):
    path = small.folder / "gdb"
    small.virsh("qemu-monitor-command", "--hmp", f"gdbserver unix:{path},server=on,wait=off")
    assert "already has a gdb stub" in record(small, tmp_path).expect(125).stderr
    with socket.socket(socket.AF_UNIX) as debugger:
        debugger.settimeout(PATIENCE)
        debugger.connect(str(path))
        wait_for(lambda: not small.is_running(), "the debugger's pause")
        assert "a debugger is attached" in record(small, tmp_path).expect(125).stderr
        assert not small.is_running()
        debugger.sendall(b"+$D#44")
        wait_for(small.is_running, "the debugger's own resume")
    small.virsh("qemu-monitor-command", "--hmp", "gdbserver none")


def test_stacks_are_refused_under_a_lock_manager(small, tmp_path):
    settings = small.libvirt.settings.read_text()
    small.libvirt.settings.write_text(settings + 'lock_manager = "lockd"\n')
    try:
        home = f"XDG_CONFIG_HOME={small.libvirt.folder}/config"
        result = Host().run(["env", home, PROGRAM, *small.options, "--duration", 1], tmp_path)
    finally:
        small.libvirt.settings.write_text(settings)
    assert "lock manager" in result.expect(125).stderr


def test_a_migration_ends_the_run_and_refuses_the_next(small, tmp_path):
    with socket.socket(socket.AF_UNIX) as deaf:
        deaf.bind(str(small.folder / "migration"))
        (small.folder / "migration").chmod(0o666)
        deaf.listen()
        with Run(tmp_path, *small.options, "-F", 20) as run:
            run.collect("before", 2)
            small.virsh(
                "qemu-monitor-command", "--hmp", f"migrate -d unix:{small.folder}/migration"
            )
            assert "migration" in run.wait(125)
        assert "being migrated" in record(small, tmp_path).expect(125).stderr
    wait_for(lambda: small.monitor("query-migrate")["status"] == "failed", "the migration's end")


def test_monitor_lasts_as_long_as_its_command_on_the_host(small, tmp_path):
    command = "sh", "-c", "cat; echo there >&2; sleep 0.3; exit 3"
    options = *small.options, "-F", 100, "-e", "cycles,1000"
    result = tprof(tmp_path, "monitor", *options, *command, stdin=b"here\n")
    assert result.expect(3).stdout == "here\n" and "there\n" in result.stderr
    assert "with stacks" in tprof(tmp_path, "analyze").expect().stdout


def test_top_shows_a_domain_live(small, tmp_path):
    with running(small, DD), Terminal(tmp_path) as terminal:
        terminal.start([PROGRAM, "top", *small.options, "-F", 100])
        terminal.wait_for("small with stacks", "read_zero")
    wait_for(lambda: not small.has_stub(), "the guardian's end")


@pytest.mark.parametrize(
    "arguments, message",
    [
        (("--attach", "absent"), "There are: .*small"),
        (("--attach", "small", "--no-stacks"), "would sample the emulator"),
        (("--attach", "small", "-e", "cache-misses"), "has no counters"),
        (("--attach", "small", "--cpus", "2"), "not for --attach"),
        (("--attach", "small", "--", "true"), "runs no COMMAND"),
        (("--attach", "small", "--max-pause", "0"), "not a percentage"),
        (("--attach", "x", "--connect", "qemu+ssh://elsewhere.invalid/system"), "remote URI"),
        (("--attach", "test", "--connect", "test:///default"), "only QEMU and KVM"),
        (("--attach", "x", "--connect", "qemu:///session?socket={}/none"), "cannot connect"),
        (("--attach", "qmp:{}/none"), "cannot connect"),
    ],
)
def test_bad_input_gets_a_clear_error_and_changes_nothing(small, tmp_path, arguments, message):
    words = [word.format(tmp_path) for word in arguments]
    result = Host().run(
        ["env", f"LIBVIRT_DEFAULT_URI={small.libvirt.uri}", PROGRAM, *words], tmp_path
    )
    assert re.search(message, result.expect(125).stderr)
    assert not list(tmp_path.iterdir())
    assert_as_it_was(small)


def test_names_follow_a_reboot_and_a_shutdown_ends_the_run(doomed, tmp_path):
    with Run(tmp_path, *doomed.start().options, "-F", 100) as run:
        doomed.shell("reboot -f")
        with running(doomed, DD):
            again = run.collect("again", 100, filters=("--context", "kernel"))
        doomed.send("poweroff -f")
        assert "the domain has ended" in run.wait()
    assert again.share_with_path("do_syscall_64", SYSCALL_ENTRY) == 1
    assert again.report()["unresolved"] == 0
    assert run.recording.report()["warnings"] == []


@pytest.mark.thorough
def test_a_guest_attached_before_its_kernel_runs_is_named_once_it_does(tmp_path):
    make_initrd(tmp_path, "6.1-cloud", f"#!/bin/busybox sh\n/bin/busybox sh -c '{USER_LOOP}'")
    boot = "-kernel", "vmlinuz", "-initrd", "initrd", "-m", 512, "-boot", "menu=on,splash-time=1500"
    with plain_qemu(tmp_path, *boot, "-vga", "std") as target:
        with Run(tmp_path, "--attach", target, "-F", 200) as run:
            wait_for(
                lambda: "kernel_init" in run.recording.only().functions,
                "names",
            )
            assert "booted 6.1" in run.end()
    assert run.recording.report()["kernel"]["release"] == stock("6.1-cloud").name


def disguise_kallsyms(ram):
    """Changes a token by which the tables are known. The guest can still list its symbols."""
    with open(ram, "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        for found in list(re.finditer("\0".join("0123456789").encode(), memory)):
            memory[found.end() - 1] = ord("$")


def test_the_agent_gives_the_symbols_where_kallsyms_is_not_found(tmp_path, monkeypatch):
    init = f"""#!/bin/busybox sh
        /bin/busybox --install -s /bin; mkdir /proc
        mount -t proc proc /proc; mount -t devtmpfs dev /dev
        tprof-agent & echo @up; {DD}"""
    make_initrd(tmp_path, "6.1-cloud", init)
    shutil.copy(rebuilt.kernel("base"), tmp_path / "vmlinuz")  # fewer symbols to send
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    console = tmp_path / "console"
    machine = ["-kernel", "vmlinuz", "-initrd", "initrd", "-append", "console=ttyS0 quiet"]
    machine += ["-object", "memory-backend-file,id=ram,size=400M,mem-path=ram,share=on"]
    machine += ["-M", "memory-backend=ram", "-serial", "file:console"]
    machine += ["-serial", "unix:agent,server=on,wait=off"]
    with plain_qemu(tmp_path, *machine) as target:
        wait_for(lambda: console.exists() and "@up" in console.read_text(), "the boot")
        disguise_kallsyms(tmp_path / "ram")
        attach = "--attach", target, "-F", 200
        assert "no kallsyms table" in tprof(tmp_path, *attach, "--duration", 1).expect(125).stderr
        wanted = {"count": 20, "functions": ["read_zero"]}
        recording = sample(tmp_path, *attach, "--agent-socket", "agent", **wanted)
    assert recording.report()["kernel"]["symbols"] == "agent"
    assert recording.share_with_path("read_zero", SYSCALL_ENTRY, "ksys_read") == 1


def has_reached(folder, attach, function):
    result = tprof(folder, *attach, "--vmlinux", FOREIGN, "--duration", 0.2)
    return result.code == 0 and function in result.recording.functions


def test_a_kernel_that_is_not_linux_is_profiled_by_address_or_by_its_own_symbols(tmp_path):
    (tmp_path / "map").write_text(output("nm", "-n", FOREIGN))
    start = int(output("nm", FOREIGN).split(" t foreign_inner")[0][-16:], 16)
    with plain_qemu(tmp_path, "-kernel", FOREIGN) as target:
        attach = "--attach", target, "-F", 200
        wait_for(lambda: has_reached(tmp_path, attach, "foreign_inner"), "the boot")
        for source in ("--vmlinux", FOREIGN), ("--map", "map"):
            recording = sample(tmp_path, *attach, *source, count=30, functions=["foreign_inner"])
            assert recording.share_with_path("foreign_inner", "foreign_main", "foreign_outer") == 1
        names = sample(tmp_path, *attach, count=30).functions
        assert any(0 <= int(name, 16) - start < 64 for name in names if name.startswith("0x"))
        assert "Linux" not in tprof(tmp_path, *attach, "--vmlinux", "absent").expect(125).stderr


def test_the_chardevs_of_other_options_are_not_taken_for_a_stub(tmp_path):
    """The first run leaves a trace of its stub. The multiplexer is what -nographic makes."""
    options = """-serial file:log -serial mon:null -parallel null -debugcon null
        -chardev null,id=both,mux=on -serial chardev:both -chardev null,id=human -mon human"""
    with plain_qemu(tmp_path, "-kernel", FOREIGN, *options.split()) as target:
        for _ in range(2):
            assert sample(tmp_path, "--attach", target, "-F", 200, count=1).functions


@pytest.mark.parametrize("name", ["mine", "serial1"])
def test_a_stub_on_a_chardev_of_the_users_own_is_left_alone(tmp_path, name):
    stub = "-chardev", f"socket,id={name},path=stub,server=on,wait=off", "-gdb", f"chardev:{name}"
    with plain_qemu(tmp_path, "-kernel", FOREIGN, "-serial", "mon:null", *stub) as target:
        assert f"on the chardev '{name}'" in tprof(tmp_path, "--attach", target).expect(125).stderr
        with socket.socket(socket.AF_UNIX) as debugger:
            debugger.settimeout(PATIENCE)
            debugger.connect(str(tmp_path / "stub"))
            assert debugger.recv(4, socket.MSG_WAITALL) == b"$T02"


def test_each_file_of_a_long_run_has_its_own_time(tmp_path):
    def finished():
        return [Recording(path) for path in sorted(tmp_path.glob("tprof.data.2*"))]

    with plain_qemu(tmp_path, "-kernel", FOREIGN) as target:
        began_ns = time.monotonic_ns()
        with Run(tmp_path, "--attach", target, "--switch-output", 1) as run:
            wait_for(finished, "the first file")
            run.process.terminate()
            run.wait(143)
        elapsed_ns = time.monotonic_ns() - began_ns
    times = [part.report()["sampled_ns"] for part in finished()]
    assert len(times) >= 2 and 0.99e9 < sum(times) < elapsed_ns


def relay_without_descriptors(listener, path):
    """As a security module does, which lets the bytes through."""
    with listener.accept()[0] as client, socket.socket(socket.AF_UNIX) as qemu:
        qemu.connect(path)
        while True:
            source = select.select([client, qemu], [], [])[0][0]
            if not (data := source.recv(65536)):
                return
            (qemu if source is client else client).sendall(data)


def test_the_stub_is_reached_where_qemu_gets_no_descriptor(tmp_path):
    serial = "-chardev", "null,id=mine", "-serial", "chardev:mine"
    with plain_qemu(tmp_path, "-kernel", FOREIGN, *serial) as target:
        path = target.removeprefix("qmp:")
        with socket.create_server(f"{path}2", family=socket.AF_UNIX) as listener:
            relay = threading.Thread(
                target=relay_without_descriptors, args=(listener, path), daemon=True
            )
            relay.start()
            assert sample(tmp_path, "--attach", f"{target}2", "-F", 200, count=10).functions
            relay.join()
        assert sorted(os.listdir(os.path.dirname(path))) == ["qmp", "qmp2"]
        assert sample(tmp_path, "--attach", target, "-F", 200, count=10).functions


def test_generated_code_has_the_names_in_the_domain_s_perf_map(large, tmp_path):
    large.shell("mkdir -p /tmp")
    with Run(tmp_path, *large.options, "-F", 1000) as run:
        with running(large, "while :; do jit plain attached; done"):
            named = run.collect("jit", 20, "attached one")
        run.end()
    assert named.share_with_path("attached one", "attached Interpreter") >= 0.9
