"""Tracepoints against the guest's own trace, and the latency tracers against known waits."""

import fcntl
import json
import re
from collections import Counter

import pytest

from harness import PATIENCE, ROOT, Host, Machine, make_ext4, output, stock, tprof
from test_guest import make_system
from test_page import chromium

SCRIPT = """
insmod latecomer.ko; cd /sys/kernel/tracing
echo 0 >tracing_on; echo 1 >events/kmem/kmalloc/enable; echo 1 >events/block/block_rq_issue/enable
cp /bin/busybox /tmp/find; echo 1 >tracing_on; tprof-mark traced
/tmp/find /proc/sys/vm /proc/self/ -type f >/dev/null
for size in 4k 4k 16k 64k; do dd if=/dev/vda of=/dev/null bs=$size count=3 iflag=direct; done
tprof-mark late; echo 0 >tracing_on; cat trace
for i in 1 2 3 4 5; do echo 1 >/sys/module/latecomer/parameters/run; done
echo waited $(cat /sys/module/latecomer/parameters/waited_ns)
echo late $(cat /sys/module/latecomer/parameters/late_ns)
tprof-mark module; brctl addbr br0; ip link set br0 address 02:00:00:00:00:07
ip link set br0 up; ip link del br0
"""
EVENTS = """kmem:kmalloc block:block_rq_issue wakeup-latency lock-contention off-cpu
    syscalls:sys_enter_read probe:vfs_write bridge:*""".split()
MS = 1e6
TRACED_MACHINES = [
    ("tcg", "6.1-cloud"),
    pytest.param(("tcg", "6.12-cloud"), marks=pytest.mark.other_kernel),
    pytest.param(("kvm", "6.1-cloud"), marks=pytest.mark.thorough),
    pytest.param(("kvm", "6.12-cloud"), marks=pytest.mark.thorough),
]


def latecomer(flavour):
    headers = stock(flavour, "headers") / "headers"
    folder = ROOT / "build/modules" / f"latecomer-{flavour}"
    source = ROOT / "images/modules/latecomer.c"
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        module = folder / "latecomer.ko"
        if not module.exists() or module.stat().st_mtime < source.stat().st_mtime:
            (folder / source.name).write_bytes(source.read_bytes())
            (folder / "Kbuild").write_text("obj-m := latecomer.o\n")
            output("make", "-s", "-C", headers, f"M={folder}", "modules")
    return module


@pytest.fixture(scope="module", params=TRACED_MACHINES, ids="-".join)
def run(request, kvm_host, tmp_path_factory):
    accel, flavour = request.param
    machine = Machine(accel, flavour, kvm_host if accel == "kvm" else Host())
    folder = tmp_path_factory.mktemp("tracepoints")
    # In the nested machine, a hit at each tick would leave the guest little time.
    glob, rate = ("sched:*", ()) if accel == "tcg" else ("sched:*_switch", ("-F", 20))
    events = [*rate, *(f"--event={name}" for name in ["cycles", glob, *EVENTS])]
    options = "--cpus", 2, "--copy", latecomer(flavour), "--disk", make_ext4(folder / "disk", 8)
    result = machine.script(folder, SCRIPT, *options, *events).expect()
    result.modelled, result.glob = accel == "tcg", glob
    return result


def sums(recording, field, *options):
    groups = recording.report("--sort", f"field:{field}", *options)["groups"]
    return {group["name"]: group["self_weight"] for group in groups}


def test_kmalloc_by_bytes_equals_the_guests_trace(run):
    theirs = re.findall(r"^ +find-.*call_site=([\w.]+).* bytes_req=(\d+)", run.stdout, re.M)
    # The trace has only the last name of a task.
    (tid,) = set(re.findall(r"^ +find-(\d+)", run.stdout, re.M))
    ours = run.recording.only("--event", "kmem:kmalloc", "--task", tid)
    assert len(theirs) > 20 and sums(ours, "bytes_req") == Counter(size for _, size in theirs)
    by_site, expected = Counter(), Counter()
    for site, weight in sums(ours, "call_site", "--weight", "bytes_req").items():
        by_site[site.split("+")[0]] += weight
    for site, size in theirs:
        expected[site] += int(size)
    assert by_site == expected
    large = [size for _, size in theirs if 64 < int(size) != 4096]
    assert ours.report("--filter", "bytes_req > 0x40 && !(bytes_req == 4096)")["samples"] == len(
        large
    )


def test_block_requests_equal_the_guests_trace(run):
    theirs = re.findall(r"block_rq_issue: \S+ (\w+) (\d+) \(\) (\d+) ", run.stdout)
    hits = run.recording.only("-e", "block:block_rq_issue", "--phase", "traced").report("--trace")
    ours = [
        tuple(hit["fields"][key] for key in ("rwbs", "bytes", "sector")) for hit in hits["trace"]
    ]
    assert ours == theirs and sum(int(size) for _, size, _ in ours) == 3 * 88 * 1024
    assert {hit["function"] for hit in hits["trace"]} == {"blk_mq_start_request"}


def test_a_glob_and_a_system_call_have_their_fields(run):
    names = sums(run.recording.only("-e", run.glob, "--phase", "late"), "tracepoint")
    assert names["sched:sched_switch"] > 10
    reads = run.recording.only("-e", "syscalls:sys_enter_read", "--task", "dd", "--filter", "fd==0")
    assert sums(reads, "count") == {"4096": 6, "16384": 3, "65536": 3}
    assert " sched:sched_switch(prev_comm=" in run.recording.view(
        "report", "--trace", "-e", run.glob
    )


def test_a_modules_tracepoint_loads_it_and_ends_in_its_function(run):
    hits = run.recording.only("-e", "bridge:*").report("--trace")["trace"]
    assert ("fdb_delete", "br0", "020000000007") in {
        (hit["function"].split(".")[0], hit["fields"]["br_dev"], hit["fields"]["addr"])
        for hit in hits
    }


def test_no_stack_ends_on_the_way_from_a_tracepoint_to_the_probe(run):
    for event in run.glob, *EVENTS:
        # An interrupt may come on the way, so only the innermost frames count.
        names = {frames[-1] for frames, _ in run.recording.only("-e", event).stacks}
        assert names and not [name for name in names if re.search("traceiter|perf_t[rp]", name)]


def late_path(run, event, function, kind):
    paths = run.recording.only("-e", event, "--task", "latecomer").report()["paths"]
    (path,) = [path for path in paths if function in path["frames"] and path["kind"] == kind]
    return path


def check_waits(run, path, milliseconds):
    """The host's load stretches the guest's own measure as it does ours, but not the model's."""
    late = int(re.search(r"^late (\d+)", run.stdout, re.M)[1])
    assert 5 * 0.97 * milliseconds * MS < path["weight"] < 1.02 * late
    assert not run.modelled or path["weight"] < 5 * 1.1 * milliseconds * MS


def test_a_task_woken_behind_a_stretch_shows_that_latency_and_its_waker(run):
    path = late_path(run, "wakeup-latency", "keep_cpu", "sh")
    assert path["samples"] == 5
    check_waits(run, path, 5)


def test_a_wait_for_a_lock_has_the_locks_name(run):
    path = late_path(run, "lock-contention", "latecomer", "contended_mutex")
    waited = int(re.search(r"^waited (\d+)", run.stdout, re.M)[1])
    assert path["samples"] == 5 and 0.97 * 100 * MS < path["weight"] < 1.02 * waited
    assert not run.modelled or path["weight"] > 0.98 * waited
    assert "mutex" in sums(run.recording.only("-e", "lock-contention"), "type")


def test_off_cpu_tells_sleep_from_waiting_for_a_cpu(run):
    path = late_path(run, "off-cpu", "schedule_timeout", "runnable")
    # Where hits take time, the waker's polling can preempt the thread before it leaves schedule().
    assert path["samples"] == 5 if run.modelled else path["samples"] >= 5
    check_waits(run, path, 5)
    paths = run.recording.only("-e", "off-cpu", "--filter", "state == asleep").report()["paths"]
    assert {path["kind"] for path in paths} == {"asleep"}
    assert not [path for path in paths if path["frames"][-4:-3] == ["worker_thread"]]
    assert not {"tprof-events", "tprof-output"} & {path["task"] for path in paths}


@pytest.mark.parametrize(
    "options, message",
    [
        (("--filter", "bytes_req >"), "expected a value at its end"),
        (("--filter", "(bytes_req > 1"), "expected ')'"),
        (("--filter", "bytes_req < big"), "expected a number at 'big'"),
        (("--filter", "comm == 'sh"), "closing quote"),
        (("--filter", "(" * 5000), "room for no more"),
        (("--filter", "byte == 1"), "bytes_alloc, bytes_req"),
        (("-e", "kmem:kmalloc", "--weight", "sector"), "bytes_alloc, bytes_req"),
        (("--weight", "rwbs"), "not a number"),
        (("-e", "wakeup-latency", "--weight", "pid"), "weighed by time"),
        (("-e", "cycles", "--sort", "field:pid"), "there are no fields"),
        (("--preemptoff", "-e", "off-cpu"), "-e timer"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_view_refuses_what_it_cannot_answer(run, options, message):
    assert message in tprof(run.folder, "report", *options).expect(2).stderr


def test_the_timeline_has_switches_hits_calls_waits_and_samples(run):
    records = json.loads(run.recording.view("export", "--format", "perfetto"))["traceEvents"]
    counts = Counter(record.get("args", {}).get("event") for record in records)
    for event in "kmem:kmalloc", run.glob, "probe:vfs_write":
        assert counts[event] == run.recording.only("-e", event).report()["samples"]
    assert {record["cat"] for record in records} >= {"switch", "hit", "call", "wait", "sample"}
    turns = sorted((r["tid"], r["ts"], r["dur"]) for r in records if r["cat"] == "switch")
    for (vcpu, start, length), (next_vcpu, next_start, _) in zip(turns, turns[1:]):
        assert vcpu != next_vcpu or start + length < next_start + 0.001
    assert (
        len([r for r in records if r["ph"] == "X" and r["name"] == "sh" and r["dur"] > 4900]) >= 5
    )


READ_IN_DEVTOOLS = """
const [text, done] = arguments;
import("./models/trace/trace.js").then(async trace => {
    const model = trace.TraceModel.Model.createWithAllHandlers();
    await model.parse(JSON.parse(text).traceEvents);
    const threads = trace.Handlers.Threads.threadsInTrace(model.parsedTrace().data);
    done(threads.flatMap(thread => thread.entries.map(entry => [thread.name, entry.cat])));
}).catch(error => done(String(error)));
"""


@pytest.mark.thorough
def test_chromiums_devtools_put_each_record_of_the_timeline_on_a_track(run):
    text = run.recording.view("export", "--format", "perfetto")
    written = Counter(r["cat"] for r in json.loads(text)["traceEvents"] if r["ph"] in "XI")
    with chromium() as browser:
        browser.get("devtools://devtools/bundled/inspector.html")
        browser.set_script_timeout(PATIENCE)
        read = browser.execute_async_script(READ_IN_DEVTOOLS, text)
    assert Counter(category for _, category in read) == written
    assert {track for track, category in read if category == "switch"} == {"vCPU 0", "vCPU 1"}


def test_a_stretch_with_preemption_off_is_found_and_a_filter_keeps_hits_out(tcg, tmp_path):
    script = "insmod latecomer.ko; cd /sys/module/latecomer/parameters"
    script += "; for i in $(seq 60); do echo 1 >run; done"
    options = "-e", "timer,sched:sched_process_exit", "-F", 2000, "--filter", 'comm ~ "late*"'
    recording = (
        tcg.script(tmp_path, script, "--copy", latecomer(tcg.flavour), *options).expect().recording
    )
    paths = recording.report("--preemptoff")["paths"]
    paths = [path for path in paths if {"keep_cpu", "run"} & {*path["frames"]}]
    longest = max(path["longest_weight"] for path in paths if "keep_cpu" in path["frames"])
    # The host takes a part of each 5 ms, so they are held against what the vCPU had of them.
    had = recording.functions["keep_cpu"]["total_weight"]
    assert sum(path["weight"] for path in paths) > 0.9 * had
    assert 0.9 * had / 60 < longest < had / 2
    assert sums(recording, "comm") == {"latecomer": 60}


@pytest.mark.parametrize(
    "options, message",
    [
        (("-e", "kmem:kmalloc", "--filter", "size = 1"), "cannot parse the filter"),
        (("-e", "timer", "--filter", "size == 1"), "Give a tracepoint"),
        (("-e", "sched:no_such_*"), "no such tracepoint"),
        (("-e", "kmem:kmalloc", "--filter", "size == 1"), "bytes_alloc, bytes_req, call_site"),
        pytest.param(("-e", "nowhere:*"), "no tracepoint 'nowhere:*'", marks=pytest.mark.thorough),
    ],
)
def test_a_run_is_refused_before_its_command(tcg, tmp_path, options, message):
    result = tcg.script(tmp_path, "echo ran", *options).expect(125)
    assert message in result.stderr and not result.stdout


@pytest.mark.thorough
def test_tracepoints_stay_on_under_the_init_of_a_root_disk(tcg, tmp_path):
    disk = make_ext4(tmp_path / "disk", 16, make_system(tmp_path / "system"))
    result = tcg.record(tmp_path, "--disk", disk, "-e", "sched:sched_process_exec").expect()
    assert result.recording.phase("work").report()["samples"]
