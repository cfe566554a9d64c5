"""The model of a CPU: against this host's, against work of a known size, and from run to run."""

import contextlib
import json
import os
import re
import signal
import subprocess

import pytest

import kinds
from harness import (
    PIPES,
    SYSCALL_ENTRY,
    WORKLOAD,
    Recording,
    children_of,
    read_line,
    spinner_modules,
    stalling,
    tprof,
    wait_for,
)


ROUNDS = 40
EVENTS = "cycles,instructions,L1-dcache-load-misses,branch-misses:u,L1-dcache-stores:k"
SCRIPT = f"""
    insmod spinner_a.ko
    tprof-mark start; tprof-mark fixed; echo fixed {ROUNDS} >/proc/spinner_a
    tprof-mark split; echo split-off 20 >/proc/spinner_a
    tprof-mark calls; ./workload zeros x2000
    tprof-mark busy; ./workload fork x3; ./workload pipe x200; ./workload user x1
    tprof-mark tasks; cp workload one; cp workload another_name
    ./one labels x300000 & ./another_name labels x1000; ./one labels x1; wait
    tprof-mark idle; ./workload rdtsc x1; sleep 0.2
    tprof-mark stop; date; head -c 16 /dev/urandom | md5sum
"""


def record(machine, folder, script, *options):
    copies = "--copy", spinner_modules(machine.flavour) / "spinner_a.ko", "--copy", WORKLOAD
    return machine.script(folder, script, *copies, *options).expect()


@pytest.fixture(scope="module")
def first(tcg, tmp_path_factory):
    return record(tcg, tmp_path_factory.mktemp("first"), SCRIPT, "-e", EVENTS)


def costs(recording, event):
    rows = recording.only("--event", event).functions
    return {name: row["self_weight"] for name, row in rows.items()}


def test_every_output_says_that_it_is_a_model(first):
    report = first.recording.report()
    assert (report["event"]["requested"], report["event"]["used"]) == ("cycles", "model-cycles")
    assert "model-cycles stands in for 'cycles'" in first.stderr
    assert "Emulated CPU: EPYC-Milan" in first.recording.view("report")
    assert (report["lost"], report["notes"]) == (0, [])


def test_self_cost_is_exact(first):
    """Each loop has 16 divisions, and one can start every 9 cycles."""
    cycles = costs(first.recording.phase("fixed"), "cycles")
    for name, loops in ("spin_50", 2500), ("spin_30", 1500), ("spin_20", 1000):
        assert cycles[name] == pytest.approx(ROUNDS * loops * 16 * 9, rel=0.001)
    instructions = costs(first.recording.phase("fixed"), "instructions")
    assert instructions["spin_50"] - instructions["spin_30"] == pytest.approx(
        2 * (instructions["spin_30"] - instructions["spin_20"]), abs=100
    )


def test_code_that_falls_through_a_label_is_counted_on_its_own_side_of_it(first):
    found = costs(first.recording.phase("tasks").only("--module", "one"), "instructions")
    assert (found["falls_through"], found["fallen_into"]) == (7 * 300001, 12 * 300001)


def test_self_cost_is_exact_for_each_task(first):
    def counted(*filters):
        return costs(first.recording.phase("tasks").only(*filters), "instructions")

    assert counted("--task", "one")["fallen_into"] == 12 * 300001
    assert counted("--task", "another_name")["fallen_into"] == 12 * 1000
    tasks = first.recording.phase("tasks").only("--task", "one").groups("task").values()
    by_pid = [counted("--task", str(task["pid"])).get("fallen_into") for task in tasks]
    assert sorted(by_pid) == [12, 12 * 300000]
    names = set(first.recording.groups("comm"))
    assert {name for name in names if name.startswith(("ano", "[unk"))} == {"another_name"}


def test_a_budget_for_one_task_goes_by_that_tasks_cost(first):
    (first.folder / "budgets").write_text("fallen_into self 20%")
    check = "check", "-b", "budgets", "-e", "instructions", "--phase", "tasks", "--task"
    tprof(first.folder, *check, "one").expect(1)
    tprof(first.folder, *check, "another_name").expect(0)


def test_self_cost_is_exact_for_each_context(first):
    def counted(context):
        return costs(first.recording.only("--context", context), "instructions")

    everywhere, parts = costs(first.recording, "instructions"), ("task", "softirq", "hardirq")
    task, softirq, hardirq = map(counted, parts)
    assert hardirq["hrtimer_interrupt"] == everywhere["hrtimer_interrupt"] > 0
    assert softirq["rcu_core"] == everywhere["rcu_core"] > 0
    assert task["vfs_read"] == everywhere["vfs_read"]
    thunk = "srso_alias_safe_ret"
    assert task[thunk] + softirq[thunk] + hardirq[thunk] == everywhere[thunk] and hardirq[thunk]
    assert counted("irqs-off")["spin_30"] > 0 == counted("irqs-off").get("spin_50", 0)


def test_the_model_counts_the_instructions_that_tcg_instructions_does(tcg, tmp_path):
    """With labels, faults and reps. The clocks differ, and with them the allocators' state."""

    def counted(event):
        tcg.record(tmp_path, "-e", event, "--", WORKLOAD, "fault", "x2").expect()
        functions = Recording(tmp_path / "tprof.data").report()["functions"]
        return {(row["module"], row["name"]): row["self_weight"] for row in functions}

    modelled, alone = counted("model-instructions"), counted("tcg-instructions")
    fixed = r"entry_SYS|syscall_return|clear_user|read_zero"
    names = [key for key in alone if key[0] not in ("vmlinux", "[user]") or re.match(fixed, key[1])]
    assert len(names) > 30 and ("vmlinux", "read_zero") in names
    assert [modelled[key] for key in names] == [alone[key] for key in names]


def test_stacks_are_whole_and_know_their_task_and_context(first):
    calls = first.recording.phase("calls").only("--task", "workload")
    assert calls.share_with_path("read_zero", SYSCALL_ENTRY, "vfs_read") == 1
    split = first.recording.phase("split").functions
    assert split["spin_30"]["irqs_off"] == split["spin_30"]["self"]
    assert not split["spin_50"]["irqs_off"]
    assert "hardirq" in first.recording.groups("context")


def test_modifiers_keep_to_their_mode(first):
    user, kernel = (costs(first.recording, name) for name in EVENTS.split(",")[3:])
    assert "user_inner" in user and "vfs_read" not in user
    assert "vfs_read" in kernel and "user_inner" not in kernel


def test_a_store_names_its_variable(first):
    stores = first.recording.only("--event", "L1-dcache-stores:k")
    assert any(re.match(r"addr=[a-z_]\w+\+0x", name) for name in stores.groups("fields"))


def test_the_guests_clock_follows_the_model(first):
    cycles = sum(costs(first.recording.phase("split"), "cycles").values())
    assert cycles / 2.5e9 == pytest.approx(0.020, rel=0.06)
    idle = sum(costs(first.recording.phase("idle"), "cycles").values())
    assert idle / 2.5e9 < 0.005
    busy = sum(costs(first.recording, "cycles").values()) / 2.5e9
    assert first.recording.report()["sampled_ns"] / 1e9 - busy == pytest.approx(0.2, rel=0.02)


def test_runs_repeat_with_the_host_idle_or_busy(tcg, first, request):
    for run in range(9 if request.config.getoption("--all") else 1):
        with contextlib.nullcontext() if run % 2 else stalling(first.folder):
            again = record(tcg, first.folder, SCRIPT, "-e", EVENTS, "-o", f"{run}.data")
        assert again.stdout == first.stdout, "the random bytes or the date differ"
        for event in EVENTS.split(","):
            both = first.recording, Recording(first.folder / f"{run}.data")
            assert both[0].only("-e", event).stacks == both[1].only("-e", event).stacks


def test_two_vcpus_repeat_too(small, tmp_path):
    script, options = "./workload fork x10 & ./workload pipe x1000; wait", ("--copy", WORKLOAD)
    runs = [
        small.script(tmp_path, script, "--cpus", 2, *options).expect().recording.stacks
        for _ in range(2)
    ]
    assert runs[0] == runs[1]
    assert set(Recording(tmp_path / "tprof.data").groups("vcpu")) == {"0", "1"}


def test_a_profile_agrees_with_a_real_cpu(tcg, tmp_path):
    orders = kinds.orders(2, kinds.ZEN_3_NS)
    recording = tcg.record(tmp_path, "--copy", kinds.KINDS, "--", "./kinds", *orders)
    assert kinds.agreement(kinds.shares_in(recording.expect().recording), len(orders)) > 0.85


# For each function, the module's parameter that slows it, and its two values.
CHANGES = {
    "spin_20": ("slower", 0, 2),
    "copy_block": ("copied", 2048, 4096),
    "walk_list": ("stride", 1, 300),
}


@pytest.fixture(scope="module")
def sides(tcg, tmp_path_factory):
    """Two runs a side, with a phase for each change and one without."""
    folder = tmp_path_factory.mktemp("sides")
    script = "insmod spinner_a.ko; cd /sys/module/spinner_a/parameters; read side"
    script += "; tprof-mark start; tprof-mark stop"
    for phase, (name, base, new) in {"same": ("slower", 0, 0), **CHANGES}.items():
        script += f"""
            if [ $side = new ]; then echo {new} >{name}; else echo {base} >{name}; fi
            tprof-mark {phase}; tprof-mark start; echo memory 100 >/proc/spinner_a
            tprof-mark stop; echo {base} >{name}"""
    module = spinner_modules(tcg.flavour) / "spinner_a.ko"
    for name in "old-1", "old-2", "new-1", "new-2":
        side = name[:3].encode() + b"\n"
        tcg.script(folder, script, "--copy", module, "-o", name, stdin=side).expect()
    return folder


@pytest.mark.parametrize("phase", ["same", *CHANGES])
@pytest.mark.thorough
def test_two_runs_a_side_find_a_change_at_a_threshold_of_one_percent(sides, phase):
    runs = "--base", "old-1", "old-2", "--new", "new-1", "new-2"
    result = tprof(sides, "compare", "--json", "--threshold", 1, "--phase", phase, *runs)
    found = [row["name"] for row in json.loads(result.stdout)["regressions"]]
    assert (result.code, found) == ((0, []) if phase == "same" else (1, [phase]))


def test_count_gives_a_topdown_that_blames_the_divider(tcg, tmp_path):
    module = spinner_modules(tcg.flavour) / "spinner_a.ko"
    script = f"insmod spinner_a.ko; tprof-mark start; echo fixed {ROUNDS} >/proc/spinner_a"
    command = tcg.subcommand("count", "--topdown", "--json", "-o", "counts", "--copy", module)
    tcg.host.run([*command, "sh", "-c", script], tmp_path).expect()
    total = json.loads((tmp_path / "counts").read_text())
    shares = {name: metric["value"] for name, metric in total["metrics"].items()}
    assert "model-cycles" in [event["name"] for event in total["events"]]
    # A loop has 50 instructions, of which six could retire in each of its 144 cycles.
    assert shares["retiring"] == pytest.approx(50 / 6 / 144, abs=0.005)
    assert shares["backend_bound"] > 0.9 and sum(shares.values()) == pytest.approx(1)


@pytest.mark.thorough
def test_a_boot_has_initcalls_and_stretches_with_interrupts_off(tcg, tmp_path):
    script = "insmod spinner_a.ko; echo irqs-off 10 >/proc/spinner_a"
    recording = record(tcg, tmp_path, script, "--boot").recording
    assert "acpi_init" in [row["name"] for row in recording.report("--boot")["initcalls"]]
    assert "run_irqs_off" in recording.view("report", "--irqsoff")


def test_a_timeout_names_a_hang(tcg, tmp_path):
    module = spinner_modules(tcg.flavour) / "spinner_a.ko"
    script = "insmod spinner_a.ko; echo halt 1 >/proc/spinner_a"
    for seconds in (10 << doublings for doublings in range(7)):
        result = tcg.script(tmp_path, script, "--copy", module, "--timeout", seconds).expect(124)
        if "stuck_halted" in result.stderr:
            break
    assert "    stuck_halted\n    repeat\n    spinner_write\n" in result.stderr


def test_strict_takes_the_model_only_by_its_name(small, tmp_path):
    assert "cannot count 'cycles'" in small.script(tmp_path, "true", "--strict").expect(125).stderr
    result = small.sanitized().script(
        tmp_path, "true", "--strict", "-e", "model-cycles,model-LLC-loads"
    )
    assert "stands in" not in result.expect().stderr


def test_a_run_that_is_killed_has_most_of_its_last_command(tcg, tmp_path):
    """The two commands do the same work, which is 25 ms of the guest's."""
    work = "dd if=/dev/zero of=/dev/null bs=4k count=25000 2>/dev/null"
    command = tcg.command("--", "sh", "-c", f"{work}; {work}; echo up; while :; do :; done")
    recording = Recording(tmp_path / "tprof.data", "--task", "dd")

    def has_most():
        weights = [task["self_weight"] for task in recording.groups("task").values()]
        return len(weights) == 2 and min(weights) > max(weights) / 3

    with subprocess.Popen(map(str, command), cwd=tmp_path, **PIPES) as process:
        try:
            assert read_line(process) == b"up\n"
            # It dies with its parent, and until then the guest does no more.
            (qemu,) = children_of(process.pid)
            os.kill(int(qemu), signal.SIGSTOP)
            wait_for(has_most, "the second command")
        finally:
            process.kill()
    assert has_most() and "cut off" in recording.report()["warnings"][0]
