"""The model with several cores: what sharing costs, and the names of the data behind it."""

import functools
import json
import re

import pytest

import rebuilt
from harness import Host, Machine, output, spinner_modules, stalling, stock, tprof
from sharing_kinds import SHARING, ZEN_5_SLOWDOWNS, read_times, six_kinds, slowdowns, timed

pytestmark = pytest.mark.xdist_group("sharing")

TRANSFERS = "model-line-transfers"


def run(machine, folder, cpus, script, *options):
    return machine.script(folder, script, "--cpus", cpus, "--copy", SHARING, *options).expect()


@pytest.fixture(scope="module")
def two(tcg, tmp_path_factory):
    script = f"{six_kinds()} ./sharing pair apart 1 100 >/dev/null && echo flags kept"
    events = f"{TRANSFERS},=50,model-cycles,model-L1-dcache-load-misses"
    return run(tcg, tmp_path_factory.mktemp("two"), 2, script, "-e", events)


def test_sharing_slows_two_vcpus_about_as_it_does_two_real_cores(two):
    for kind, slowdown in slowdowns(two.stdout).items():
        assert 1 / 1.5 < slowdown / ZEN_5_SLOWDOWNS[kind] < 1.5, kind


def test_cmpxchg16b_leaves_the_flags_whole(two):
    assert "flags kept" in two.stdout


def test_cmpxchg16b_leaves_the_flags_whole_under_the_timer(small, tmp_path):
    run(small, tmp_path, 1, "./sharing pair apart 1 100", "-e", "timer")


def test_a_shared_descriptor_is_named_by_btf_alone(two):
    lines = two.recording.only("--task", "sharing").report("--sharing")["sharing"]["lines"]
    members = {member["name"]: member for line in lines[:8] for member in line["members"]}
    count = members["file.f_count"]
    assert count["sharing"] == "true" and count["size"] == 8
    assert {"__fget_light", "fput"} <= {writer["function"] for writer in count["writers"]}
    assert "page._refcount" in members


@functools.cache
def members_by_pahole(name):
    """The bytes of each member at the top of a struct, by its name."""
    text = output("pahole", "-F", "btf", "-C", name, stock("6.1-cloud") / "vmlinux")
    rows = re.findall(r"^\t[^\t].*?(\w+)(?:\[\d*\])*;\s+/\* +(\d+) +(\d+) \*/", text, re.M)
    return {member: range(int(start), int(start) + int(size)) for member, start, size in rows}


def test_members_are_where_pahole_has_them_and_objects_fit_their_caches(two):
    rows = two.recording.only("-e", "model-L1-dcache-load-misses").groups("fields")
    fields = [dict(word.split("=", 1) for word in row.split()) for row in rows if "=" in row]
    checked = set()
    for each in (each for each in fields if "member" in each):
        struct, member = re.match(r"(\w+)\.(\w+)", each["member"]).groups()
        if struct in ("task_struct", "vm_area_struct", "dentry", "inode", "file", "rq"):
            if span := members_by_pahole(struct).get(member):
                assert int(each["offset"]) in span, each
                checked.add(struct)
        if struct in ("task_struct", "vm_area_struct", "dentry") and "slab:" in each["addr"]:
            assert each["addr"] == f"slab:{struct}+{int(each['offset']):#x}"
    assert len(checked) == 6


def test_each_kind_of_memory_has_a_name(two):
    misses = two.recording.only("-e", "model-L1-dcache-load-misses", "--context", "kernel")
    types = misses.groups("type")
    assert {"[stack]", "[page]", "[user]", "page", "task_struct", "rq"} <= set(types)
    assert "[unknown]" not in list(types)[:20]
    places = misses.groups("field:addr")
    assert "jiffies+0x0" in places or "jiffies_64+0x0" in places
    assert any(place.startswith("percpu:runqueues+") for place in places)


def test_a_sort_by_member_needs_addresses(two):
    result = tprof(two.folder, "report", "-e", "model-cycles", "--sort", "member").expect(2)
    assert "needs an event with addresses of data" in result.stderr


@pytest.fixture(scope="module")
def counters(tcg, tmp_path_factory):
    module = spinner_modules(tcg.flavour) / "counters.ko"
    options = "--cpus", 2, "--copy", module, "-e", f"{TRANSFERS},lock-contention"
    folder = tmp_path_factory.mktemp("counters")
    script = "insmod counters.ko locked_rounds=1000"
    return tcg.sanitized().script(folder, script, *options).expect().recording


def test_two_counters_in_one_line_are_false_sharing_by_member(counters):
    lines = counters.report("--sharing")["sharing"]["lines"]
    by_name = {(line["name"], line["start"]): line for line in lines[:3]}
    for name in "all_traffic", "traffic":
        line = by_name[name, 0]
        assert line["false_cycles"] > 0.95 * line["cycles"] and line["vcpus"] == 2
        assert [
            (each["name"], each["byte"], [writer["function"] for writer in each["writers"]])
            for each in line["members"]
        ] == [("traffic.sent", 0, ["count_sent"]), ("traffic.received", 8, ["count_received"])]
    assert by_name["traffic", 0]["cache"] == "slab:kmalloc-128"
    assert by_name["traffic", 64]["sharing"] == "true"
    assert by_name["traffic", 64]["members"][0]["name"] == "traffic.lock"


def test_every_view_names_the_members(counters):
    assert "AAAAAAAA BBBBBBBB ........" in counters.view("c2c")
    assert {"traffic.sent", "traffic.received"} < set(list(counters.groups("member"))[:3])
    assert list(counters.groups("type"))[0] == "traffic"
    assert re.search(r"lock incq .*\) +; traffic.received\n", annotate(counters))
    page = counters.view("export", "--format", "html")
    assert '<td colspan="8" class="written" title="traffic.received">8</td>' in page


def annotate(recording):
    return tprof(recording.path.parent, "annotate", "count_received").expect().stdout


def test_a_lock_in_an_object_is_named_by_its_member(counters):
    assert list(counters.only("-e", "lock-contention").groups("field:lock"))[0] == "traffic.lock"


def test_compare_finds_that_padding_is_faster_and_why(tcg, tmp_path):
    modules = spinner_modules(tcg.flavour)
    copies = "--base-copy", modules / "counters.ko", "--new-copy", modules / "padded/counters.ko"
    options = "--kernel", tcg.kernel, "--accel", "tcg", "--cpus", 2, *copies
    command = "--", "insmod", "counters.ko", "rounds=50000"
    report = json.loads(tprof(tmp_path, "compare", "--json", *options, *command).expect().stdout)
    assert report["total"]["high"] < -0.3
    assert report["transfers"]["layout_alone"]
    pairs = {(each["name"], each["with"]) for each in report["transfers"]["members"]}
    assert ("traffic.sent", "traffic.received") in pairs
    assert ("traffic.received in all_traffic", "traffic.sent in all_traffic") in pairs
    sides = "--base", *report["base"]["recordings"], "--new", *report["new"]["recordings"]
    assert "The cause" not in tprof(tmp_path, "compare", *sides).expect().stdout
    text = tprof(tmp_path, "compare", *options, *command).expect().stdout
    assert "The cause: layout alone moves traffic." in text


def test_a_new_write_beside_a_member_is_not_put_down_to_layout(tcg, tmp_path):
    """These are recordings of one's own, and of the kernel alone."""
    module = spinner_modules(tcg.flavour) / "counters.ko"
    options = "--cpus", 2, "--copy", module, "-e", f"model-cycles:k,{TRANSFERS}:k"
    for side, counts in ("base", 0), ("new", 1):
        for layout in 1, 2:
            own = "--layout", layout, "-o", f"{side}{layout}.data"
            tcg.script(tmp_path, f"insmod counters.ko counts_received={counts}", *options, *own)
    sides = "--base", "base1.data", "base2.data", "--new", "new1.data", "new2.data"
    transfers = json.loads(tprof(tmp_path, "compare", "--json", *sides).expect(1).stdout)[
        "transfers"
    ]
    assert transfers["members"][0]["sharing"] == "false" and not transfers["layout_alone"]
    assert "traffic.sent" in tprof(tmp_path, "c2c", "new1.data").expect().stdout


def many_script(cpus):
    script = "cat /sys/devices/system/cpu/cpu9/cache/index3/shared_cpu_list\n"
    for threads in 1, cpus:
        script += timed("nothing", "apart", threads, 4000) + timed(
            "word", "together", threads, 3000
        )
    return script + "".join(timed("shootdown", "apart", threads, 30) for threads in (1, 2, cpus))


def check_many(result, cpus):
    times = read_times(result.stdout)
    assert result.stdout.splitlines()[0] == f"8-{min(cpus, 16) - 1}"
    assert times["nothing", "apart", cpus] < 1.05 * times["nothing", "apart", 1]
    assert times["word", "together", cpus] > cpus * times["word", "together", 1]
    # An IPI and its answer take at least a microsecond on any machine.
    assert times["shootdown", "apart", 2] > times["shootdown", "apart", 1] + 500
    assert times["shootdown", "apart", cpus] > times["shootdown", "apart", 2]


def test_twelve_vcpus_scale_queue_and_repeat(tcg, tmp_path):
    result = run(tcg, tmp_path, 12, many_script(12))
    check_many(result, 12)
    receiver = result.recording.only("--vcpu", "11").functions
    assert receiver["flush_tlb_func"]["self_weight"] > 0
    first = result.recording.stacks
    with stalling(tmp_path):
        assert run(tcg, tmp_path, 12, many_script(12)).recording.stacks == first


@pytest.mark.thorough
@pytest.mark.parametrize("qemu", ["usual", "newest"])
def test_sixty_four_vcpus_scale_and_queue(tmp_path, qemu):
    machine = Machine("tcg", "6.12-cloud", Host())
    machine = machine.on_newest_qemu() if qemu == "newest" else machine
    check_many(run(machine, tmp_path, 64, many_script(64)), 64)


@pytest.mark.thorough
def test_the_most_vcpus_start(tcg, tmp_path):
    result = run(tcg, tmp_path, 254, "nproc")
    assert result.stdout == "254\n" and "warned" not in result.stderr


@pytest.mark.thorough
def test_the_new_order_of_struct_file_is_faster_and_its_members_are_named(tmp_path):
    old, fixed = rebuilt.kernel("many-base"), rebuilt.kernel("many-file-order")
    options = "--kernel", fixed, "--kernel", old, "--cpus", 16, "--copy", SHARING
    command = "--", "./sharing", "syscall", "together", 16, 1000
    report = json.loads(tprof(tmp_path, "compare", "--json", *options, *command).expect(1).stdout)
    first = report["transfers"]["members"][0]
    assert (first["name"], first["with"]) == ("file.f_inode", "file.f_count")


@pytest.mark.thorough
def test_two_variables_that_a_removed_array_brings_together_are_named(tmp_path):
    apart, together = rebuilt.kernel("many-apart"), rebuilt.kernel("many-together")
    options = "--kernel", apart, "--kernel", together, "--accel", "tcg", "--copy", SHARING
    command = "--cpus", 16, "--", "./sharing", "syscall", "apart", 16, 1000
    text = tprof(tmp_path, "compare", *options, *command).expect(1).stdout
    assert "The cause: layout alone puts gate_limit and gate_calls in one cache line." in text
