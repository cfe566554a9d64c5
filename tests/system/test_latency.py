"""Returns, durations and graphs, against calls of known lengths and the guest's own ftrace."""

import json
import re
import statistics
from collections import Counter

import pytest

from harness import WORKLOAD, Host, Machine, output, spinner_modules, stock, tprof

MS = 1000000
TIMED = "wait_for tail_call* recurse sleep_and_move through_pointer".split()
RETURNING = "tail_caller recurse sleep_and_move through_pointer behind_key".split()
SCRIPT = """insmod waiter.ko
tprof-mark waits; echo waits {waits} >/proc/waiter
tprof-mark shapes; echo shapes 7 >/proc/waiter; echo instruction 9 >/proc/waiter
tprof-mark detours; echo detours 2 >/proc/waiter
tprof-mark moves; taskset 1 sh -c 'echo moves 4 >/proc/waiter'
tprof-mark errors; mkdir /proc 2>/dev/null || true; mkdir /made
tprof-mark end; ./workload steps x3; rmmod waiter; dmesg | grep -E 'WARNING: CPU|BUG' || echo sound
"""
WAITS = 100

other = pytest.mark.other_kernel
RUNS = [
    ("tcg", "6.1-cloud", 2),
    ("kvm", "6.12-cloud", 2),
    pytest.param(("tcg", "6.1-cloud", 1), marks=other),
    pytest.param(("tcg", "6.12-cloud", 2), marks=other),
    pytest.param(("tcg", "6.12-cloud", 1), marks=other),
    *(
        pytest.param(("kvm", *row), marks=pytest.mark.thorough)
        for row in [("6.1-cloud", 1), ("6.1-cloud", 2), ("6.12-cloud", 1)]
    ),
]


def waiter(flavour):
    return f"--copy={spinner_modules(flavour) / 'waiter.ko'}"


def latency(recording):
    return {row["name"]: row for row in recording.report("--latency")["latency"]}


def hits(recording, event):
    return recording.only("--event", event).report("--trace")["trace"]


def returned(recording, function):
    rows = hits(recording, f"probe:{function}%return")
    return [int(row["fields"]["retval"], 0) for row in rows]


def offset_of(flavour, mnemonic):
    """In long_instruction, by objdump."""
    module = spinner_modules(flavour) / "waiter.ko"
    listing = output("objdump", "--disassemble=long_instruction", "--no-show-raw-insn", module)
    start = re.search(r"^(\w+) <long_instruction>", listing, re.M)[1]
    return int(re.search(rf"(\w+):\t{mnemonic}\b", listing)[1], 16) - int(start, 16)


@pytest.fixture(scope="module", params=RUNS, ids=lambda row: "-".join(map(str, row)))
def run(request, kvm_host, tmp_path_factory):
    accel, flavour, cpus = request.param
    machine = Machine(accel, flavour, kvm_host if accel == "kvm" else Host())
    inner = f"probe:waiter:long_instruction+{offset_of(flavour, 'nop'):#x}"
    options = ["--latency=do_exit", "--latency=do_mkdirat", "--cpus", cpus, waiter(flavour)]
    options += [f"--latency=waiter:{name}" for name in TIMED]
    options += [f"--event=probe:waiter:{name}%return" for name in RETURNING]
    options += ["--event=probe:do_mkdirat%return", "--event", inner, "--copy", WORKLOAD]
    if accel == "tcg":
        options += ["--event=cycles"]
    script = SCRIPT.format(waits=WAITS)
    result = machine.script(tmp_path_factory.mktemp("latency"), script, *options).expect()
    result.machine, result.cpus, result.inner = machine, cpus, inner
    return result


def test_nine_short_waits_and_a_long_one_give_their_percentiles(run):
    row = latency(run.recording)["wait_for"]
    assert (row["calls"], row["unfinished"], row["module"]) == (WAITS, 0, "waiter")
    assert sum(bucket["calls"] for bucket in row["histogram"]) == WAITS
    assert row["min_ns"] > 0.9 * MS and row["p99_ns"] > 9 * MS
    assert re.search(rf"{WAITS} .* ms .* wait_for \[waiter\]", run.stderr)
    # On KVM a busy host makes calls longer, so tests/bench/latency.py has the upper bounds.
    if run.machine.accel == "tcg":
        assert row["p50_ns"] == pytest.approx(MS, rel=0.1)
        assert row["p99_ns"] == pytest.approx(10 * MS, rel=0.1)
        assert row["off_cpu_ns"] < row["total_ns"] / 10
        assert {call["fields"]["microseconds"] for call in row["slowest"]} == {"10000"}


def test_the_slowest_calls_have_their_stacks_and_arguments(run):
    calls = latency(run.recording.phase("errors"))["do_mkdirat"]["slowest"]
    assert len(calls) == 2
    for call in calls:
        assert (call["comm"], call["fields"]["mode"]) == ("mkdir", str(0o777))
        assert call["stack"][:2] == ["do_mkdirat", "__x64_sys_mkdir"]
        assert "do_syscall_64" in call["stack"]
    text = run.recording.view("report", "--latency")
    assert re.search(r"in mkdir/\d+ dfd=-100 .*\n +← __x64_sys_mkdir ←", text) and "█" in text


def test_a_return_has_its_value_by_type(run):
    assert returned(run.recording.phase("errors"), "do_mkdirat") == [-17, 0]


def test_a_return_is_seen_through_a_tail_call(run):
    module = spinner_modules(run.machine.flavour) / "waiter.ko"
    assert re.search(r"jmp.*<tail_callee>", output("objdump", "--disassemble=tail_caller", module))
    assert returned(run.recording, "waiter:tail_caller") == [0x106] * 7
    rows = latency(run.recording)
    assert rows["tail_caller"]["calls"] == rows["tail_callee"]["calls"] == 7
    assert rows["tail_caller"]["total_ns"] >= rows["tail_callee"]["total_ns"]


def test_other_views_count_the_time_of_nested_calls_once(run):
    rows = latency(run.recording.phase("shapes"))
    shares = run.recording.only("--event", "latency", "--phase", "shapes")
    weights = Counter()
    for frames, weight in shares.stacks:
        weights[frames[-1]] += weight
    assert weights["tail_caller"] + weights["tail_callee"] == rows["tail_caller"]["total_ns"]
    ends = [record for record in timeline(run.recording, "b", "e") if record["name"] == "recurse"]
    spans = [end["ts"] - start["ts"] for start, end in zip(ends[::2], ends[1::2])]
    assert weights["recurse"] == round(1000 * sum(spans[4::5])) < rows["recurse"]["total_ns"]


def test_a_return_is_seen_at_each_level_of_a_recursion(run):
    assert returned(run.recording, "waiter:recurse") == [0, 1, 2, 3, 4] * 7


def test_a_return_is_seen_after_a_sleep_and_on_another_vcpu(run):
    expected = [0x01, 0x10] * 2 if run.cpus == 2 else [0] * 4
    assert returned(run.recording, "waiter:sleep_and_move") == expected
    row = latency(run.recording)["sleep_and_move"]
    assert row["calls"] == 4 and row["min_ns"] > 15 * MS
    assert (
        row["total_ns"]
        >= row["off_cpu_ns"]
        > (0.95 * row["total_ns"] if run.machine.accel == "tcg" else 0)
    )


def test_a_function_that_never_returns_is_unfinished_and_harms_nothing(run):
    row = latency(run.recording)["do_exit"]
    assert row["calls"] == 0 and row["unfinished"] >= 6  # the programs that the script runs
    # The first of them exits before the waits, and its call does not go on through those.
    if run.machine.accel == "tcg":
        assert row["max_ns"] < latency(run.recording)["wait_for"]["total_ns"]
    assert run.stdout.strip() == "sound" and run.recording.report()["lost"] == 0


def test_a_return_is_seen_through_a_jump_by_pointer(run):
    assert returned(run.recording, "waiter:through_pointer") == [0x200] * 7
    row = latency(run.recording)["through_pointer"]
    assert (row["calls"], row["unfinished"]) == (7, 0)


def test_a_return_is_seen_behind_a_static_key_that_is_switched_on_later(run):
    assert returned(run.recording, "waiter:behind_key") == [0, 0x300, 0x300]


def test_an_instruction_is_hit_as_often_as_it_runs(run):
    """The guest also steps through code of its own, which KVM then reports to us as well."""
    inner = run.recording.only("--event", run.inner)
    assert inner.functions["long_instruction"]["self"] == 9
    assert inner.share_with_path("long_instruction", "vfs_write", "waiter_write") == 1


def test_the_page_has_the_histogram(run):
    page = run.recording.view("export", "--format", "html", "-o", "-")
    section = re.search(rf"<b>wait_for</b> · {WAITS} calls.*?</details>", page, re.S)[0]
    buckets = latency(run.recording)["wait_for"]["histogram"]
    assert re.findall(r'<meter value="(\d+)"', section) == [str(row["calls"]) for row in buckets]


def timeline(recording, *phases):
    records = json.loads(recording.view("export", "--format", "perfetto"))["traceEvents"]
    return [record for record in records if record["cat"] == "call" and record["ph"] in phases]


def test_the_timeline_has_each_call_with_its_duration(run):
    ends = [record for record in timeline(run.recording, "b", "e") if record["name"] == "wait_for"]
    total_us = sum(end["ts"] - start["ts"] for start, end in zip(ends[::2], ends[1::2]))
    assert len(ends) == 2 * WAITS
    assert total_us * 1000 == pytest.approx(latency(run.recording)["wait_for"]["total_ns"])


def test_check_takes_a_percentile(run):
    def check(line):
        (run.folder / "budgets").write_text(line)
        return tprof(run.folder, "check", "--budgets", "budgets")

    assert "wait_for: p99 " in check("wait_for p99 100 s").expect().stdout
    assert "over its budget of 9.00 ms" in check("wait_for p99 9ms").expect(1).stdout
    assert "is not a budget" in check("wait_for p99 9").expect(2).stderr
    assert "a lower bound" in check("do_exit max 1ns").expect(1).stdout
    assert "no call of 'vfs_read' was timed" in check("vfs_read max 1s").expect(2).stderr


@pytest.mark.thorough
def test_compare_takes_a_percentile(tcg, tmp_path):
    for name, slower in ("a", 0), ("b", 0), ("c", 30), ("d", 30):
        script = f"insmod waiter.ko slower={slower}; echo waits 20 >/proc/waiter"
        options = "--latency=waiter:wait_for", waiter(tcg.flavour), "-o", name
        tcg.script(tmp_path, script, *options).expect()
    first, second = (latency_of(tmp_path, name)["wait_for"] for name in "ab")
    assert first == second
    compare = "compare --json --base a b --new c d --percentile".split()
    tprof(tmp_path, *compare, 50).expect(0)
    verdict = json.loads(tprof(tmp_path, *compare, 99).expect(1).stdout)
    assert verdict["functions"][0]["name"] == "wait_for"
    assert verdict["functions"][0]["change"] == pytest.approx(0.3, abs=0.01)


def latency_of(folder, name):
    rows = json.loads(tprof(folder, "report", "--latency", "--json", name).expect().stdout)
    return {row["name"]: row for row in rows["latency"]}


# The tenth wait is the endless one. It has begun once the task has had 30 ms of CPU time.
UNFINISHED = {
    "sleeps": "sleep 1000 & sleep 0.3",
    "spins": """insmod waiter.ko slower=100000000; echo waits 10 >/proc/waiter &
        until [ $(cut -d' ' -f15 /proc/$!/stat) -gt 3 ]; do sleep 0.02; done; sleep 0.21""",
}


@pytest.mark.parametrize(
    "event, work, ending",
    [
        ("model-cycles", "sleeps", "true"),
        ("timer", "spins", "tprof-mark stop; sleep 2"),
        pytest.param("model-cycles", "spins", "tprof-mark stop", marks=pytest.mark.thorough),
        pytest.param("model-cycles", "sleeps", "tprof-mark stop", marks=pytest.mark.thorough),
        pytest.param("timer", "sleeps", "true", marks=pytest.mark.thorough),
    ],
)
def test_an_unfinished_call_lasts_until_sampling_stops(tcg, tmp_path, event, work, ending):
    function = "do_nanosleep" if work == "sleeps" else "waiter:wait_for"
    options = "-e", event, "--cpus", 2, f"--latency={function}", waiter(tcg.flavour)
    recording = tcg.script(tmp_path, f"{UNFINISHED[work]}; {ending}", *options).expect().recording
    row = latency(recording)[function.removeprefix("waiter:")]
    (call,) = [call for call in row["slowest"] if call.get("unfinished")]
    assert row["unfinished"] == 1 and row["max_ns"] >= call["duration_ns"] > 200 * MS
    assert call["time_ns"] + call["duration_ns"] == pytest.approx(
        recording.report()["sampled_ns"], rel=0.05
    )
    if work == "spins":
        assert int(call["fields"]["microseconds"], 0) == 10000 + 10**10
    else:
        assert int(call["fields"]["off_cpu_permille"]) > 900


READS = "dd if=/dev/zero of=/dev/null bs=64 count=40 2>/dev/null"
FTRACE = f"""cd /sys/kernel/tracing; echo vfs_read >set_graph_function
echo 0 >options/funcgraph-irqs
echo function_graph >current_tracer; echo 1 >options/funcgraph-proc; {READS}
echo 0 >tracing_on; grep ' dd-' trace"""

INTERRUPT = r"irq_(enter|exit)|_*(sysvec|common_interrupt)|rcu_irq|\w*irqentry"


def parse_graph(text):
    """Pairs of a name and its children, from ftrace's text or ours."""
    stack = [[]]
    for line in text.splitlines():
        call = line.rpartition("|")[2].strip()
        if call.endswith("{"):
            stack.append([call.split("(")[0]])
        elif call.endswith(";"):
            stack[-1].append((call.split("(")[0], ()))
        elif call.startswith("}") and len(stack) > 1:
            name, *children = stack.pop()
            stack[-1].append((name, tuple(children)))
    return stack[0]


def without_interrupts(tree):
    """In the rig, a call with all its hits takes longer than a tick."""
    name, children = tree
    own = (child for child in children if not re.match(INTERRUPT, child[0]))
    return name, tuple(map(without_interrupts, own))


def usual(trees):
    """The others have had a fault, or lost the CPU."""
    tree, count = Counter(map(without_interrupts, trees)).most_common(1)[0]
    assert count > 20
    return tree


@pytest.fixture(scope="module")
def graph(quick_machine, tmp_path_factory):
    return quick_machine.script(
        tmp_path_factory.mktemp("graph"), READS, "--graph", "vfs_read"
    ).expect()


@pytest.fixture(scope="module")
def traced_graph(tcg, tmp_path_factory):
    result = tcg.script(tmp_path_factory.mktemp("ftrace"), FTRACE, "--no-profile").expect()
    return usual(parse_graph(result.stdout))


@pytest.mark.thorough_on_kvm
def test_a_graph_is_that_of_the_guests_own_ftrace(graph, traced_graph):
    ours = usual(parse_graph(graph.recording.only("--task", "dd").view("report", "--graph")))
    assert ours == traced_graph and "read_zero" in str(ours)
    assert "not probed" not in graph.stderr


@pytest.mark.thorough_on_kvm
def test_the_timeline_nests_calls_as_the_graph_does(graph):
    calls = timeline(graph.recording.only("--task", "dd"), "X")
    spans = [
        (round(call["ts"] * 1000), round(call["dur"] * 1000), call["args"]["fields"]["depth"])
        for call in calls
    ]
    ends = []
    for start, length, depth in sorted(spans):
        ends = [end for end in ends if end > start]
        assert len(ends) == depth - 1 and start + length <= min(ends, default=start + length)
        ends.append(start + length)
    assert [call["name"] for call in calls].count("read_zero") == 40


@pytest.mark.thorough_on_kvm
def test_the_stacks_of_a_graph_weigh_as_much_as_its_roots(graph):
    roots = graph.recording.report("--graph", "-n", 0)["graph"]
    stacks = graph.recording.only("--event", "graph").stacks
    assert sum(weight for _, weight in stacks) == sum(root["duration_ns"] for root in roots)


@pytest.mark.thorough_on_kvm
def test_a_graph_has_a_depth_limit_and_a_least_duration(graph):
    def calls(nodes, depth=1):
        for node in nodes:
            assert sum(child["duration_ns"] for child in node["children"]) <= node["duration_ns"]
            yield node["name"], node["duration_ns"], depth
            yield from calls(node["children"], depth + 1)

    def view(*options):
        return list(calls(graph.recording.report("--graph", *options)["graph"]))

    whole = view()
    assert whole != view("--depth", 2) == [call for call in whole if call[2] <= 2]
    least = statistics.median_high(call[1] for call in whole)
    assert whole != view("--min-time", f"{least}ns") == [c for c in whole if c[1] >= least] != []


@pytest.mark.parametrize(
    "options, message",
    [
        ("--graph --min-time 5", "is not a time"),
        ("--latency", "Record with --latency"),
        ("--graph --tree", "no other view"),
    ],
)
@pytest.mark.thorough_on_kvm
def test_a_view_that_cannot_be_had_says_why(graph, options, message):
    assert message in tprof(graph.folder, "report", *options.split()).expect(2).stderr


def line_of_call(kernel, function, callee):
    """By binutils, as FILE:LINE."""
    start = int(re.search(rf"(\w+) T {function}\n", (kernel / "System.map").read_text())[1], 16)
    span = f"--start-address={start}", f"--stop-address={start + 400}"
    listing = output("objdump", "-d", *span, kernel / "vmlinux")
    address = re.search(rf"(\w+):.*call.*<{callee}>", listing)[1]
    return re.search(r"fs/\w+\.c:\d+", output("addr2line", "-e", kernel / "vmlinux", address))[0]


@pytest.mark.thorough_on_kvm
def test_a_line_is_hit_as_often_as_it_runs_and_a_bad_offset_is_named(quick_machine, tmp_path):
    kernel = stock(quick_machine.flavour, "debug")
    line = "probe:" + line_of_call(kernel, "do_mkdirat", "vfs_mkdir")
    options = "--vmlinux", kernel / "vmlinux", "-e", line, "-e", "probe:vfs_read+2"
    script = "mkdir /a /b /c; mkdir /a || true"
    result = quick_machine.script(tmp_path, script, *options).expect(125)
    assert "'vfs_read+2' cannot be probed safely: the offset lies inside an" in result.stderr
    assert [row["function"] for row in hits(result.recording, line)] == ["do_mkdirat"] * 3


@pytest.mark.parametrize(
    "options, message",
    [
        ("-e probe:fs/namei.c:1 --vmlinux {}", "no statement of the kernel starts on that line"),
        ("-e probe:vfs_read+4%return", "cannot probe 'vfs_read+4'"),
        ("-e probe:vfs_raed%return", "Did you mean 'vfs_read'?"),
        ("--latency vfs_read%return", "Only '-e probe:' also takes"),
        ("-e latency", "needs --latency"),
    ],
)
def test_what_cannot_be_timed_is_refused_without_a_boot(tcg, tmp_path, options, message):
    words = options.format(stock(tcg.flavour, "debug") / "vmlinux").split()
    assert message in tcg.record(tmp_path, *words).expect(125).stderr


def instructions_of(kernel, function):
    """Their offsets, by binutils."""
    listing = output("objdump", f"--disassemble={function}", "--no-show-raw-insn", kernel)
    addresses = [int(word, 16) for word in re.findall(r"^ *(\w+):\t", listing, re.M)]
    return [address - addresses[0] for address in addresses]


@pytest.mark.thorough
def test_kvm_probes_four_instructions_and_names_a_fifth(kvm, tmp_path):
    offsets = instructions_of(spinner_modules(kvm.flavour) / "waiter.ko", "long_instruction")
    # The last is the return, which is patched as well.
    events = [f"probe:waiter:long_instruction+{at}" for at in (offsets[-1], *offsets[1:5])]
    options = "--latency=waiter:long_*", waiter(kvm.flavour), *(f"--event={e}" for e in events)
    script = "for load in 1 2; do insmod waiter.ko; echo instruction 3 >/proc/waiter; rmmod waiter"
    result = kvm.script(tmp_path, script + "; done", *options).expect(125)
    assert re.search(rf"\+{offsets[4]}' cannot be probed safely: on KVM only four", result.stderr)
    assert [len(hits(result.recording, event)) for event in events] == [6, 6, 6, 6, 0]
    assert latency(result.recording)["long_instruction"]["calls"] == 6


@pytest.mark.thorough_on_kvm
def test_a_filter_chooses_calls_by_argument_and_returns_by_value(quick_machine, tmp_path):
    options = "--latency=do_mkdirat", "-e", "probe:do_rmdir%return"
    options += "--filter", "retval < 0 || mode == 448"
    script = "mkdir /a /b; ./workload files x3; rmdir /a /c /d || true"
    result = quick_machine.script(tmp_path, script, *options, "--copy", WORKLOAD).expect()
    assert latency(result.recording)["do_mkdirat"]["calls"] == 3
    assert returned(result.recording, "do_rmdir") == [-2, -2]


CROWD = """tprof-mark files
./workload files x2; taskset 2 ./workload files x2
tprof-mark kprobe; cd /sys/kernel/tracing; echo 'r:back vfs_mkdir' >kprobe_events
echo 1 >events/kprobes/back/enable; mkdir /made; grep -c ' back:' trace
echo 0 >events/kprobes/back/enable; echo >kprobe_events
tprof-mark stop; dmesg | grep -E 'WARNING: CPU|BUG|ftrace (failed|faulted)' || echo sound
"""


@pytest.mark.thorough
def test_many_timed_functions_return_as_often_as_they_are_called(quick_machine, tmp_path):
    globs = "vfs_*dir", "vfs_*link", "vfs_rename", "shmem_*dir", "shmem_*link", "__x64_sys_*dir*"
    options = [f"--{option}={glob}" for option in ("latency", "probe") for glob in globs]
    options += ["-e", "timer", "--cpus", 2, "--copy", WORKLOAD]
    result = quick_machine.script(tmp_path, CROWD, *options).expect()
    assert result.stdout.split()[-2:] == ["1", "sound"]
    files = result.recording.phase("files").only("--task", "workload")
    counted = Counter()
    for row in files.report()["functions"]:
        counted[row["name"]] += row.get("calls", 0)
    timed = Counter()
    for row in files.report("--latency")["latency"]:
        timed[row["name"]] += row["calls"]
    assert len(timed) > 8 and timed["vfs_mkdir"] == 4
    assert dict(timed) == {name: counted[name] for name in timed}
