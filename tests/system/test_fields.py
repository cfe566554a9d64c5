"""Filters, typed fields and the names of functions, against a script whose calls are known."""

import re

import pytest

from harness import ROOT, Host, Machine, make_ext4, output, spinner_modules, stock, tprof
from synthetic import Sample, synthetic
from test_latency import hits, latency, offset_of, returned

RUST_SYMBOL = "_RNvMCs4fqI2P2rA04_6waiterINtB2_4PairlmE5check"
LONG_PATH = "/" + "long/" * 80 + "foo"
SCRIPT = f"""insmod waiter.ko; echo types 6 >/proc/waiter; echo instruction 9 >/proc/waiter
tprof-mark opens; cat /foo /bar {LONG_PATH} 2>/dev/null || true
mkdir /m; mount -t tmpfs food /m; mount -t tmpfs drink /m
tprof-mark faults; ./faults /dev/vda
tprof-mark btf; modprobe bridge; brctl addbr br0; brctl addbr br0 2>/dev/null || true
tprof-mark bare; rmmod waiter; insmod bare.ko; echo types 2 >/proc/bare
"""
FILTER = """retval & 0x80000000 || dfd == -100 && filename ~ "*foo" || dev_name.ustring ~ "foo*"
    || second >= 4 || s == "Start context switch" || name == br0"""
RUNS = [
    ("tcg", "6.1-cloud"),
    *(
        pytest.param(row, marks=pytest.mark.thorough)
        for row in [("tcg", "6.12-cloud"), ("kvm", "6.1-cloud")]
    ),
]


def rust_name():
    return output("c++filt", RUST_SYMBOL).strip()


def split_function(flavour):
    """One that has a symbol of its own, and a part."""
    symbols = (stock(flavour, "debug") / "System.map").read_text()
    names = re.findall(r" t (vfs_\w+)\.part\.0\n", symbols)
    return next(name for name in names if f" T {name}\n" in symbols)


def make_bare(module, path):
    """The same module under another name, with no types to be found."""
    output("objcopy", "--strip-debug", "-R", ".note.gnu.build-id", "-R", ".BTF*", module, path)
    path.write_bytes(path.read_bytes().replace(b"waiter\0", b"bare\0\0\0"))
    return path


@pytest.fixture(scope="module", params=RUNS, ids="-".join)
def run(request, kvm_host, tmp_path_factory):
    accel, flavour = request.param
    folder = tmp_path_factory.mktemp("fields")
    module = spinner_modules(flavour) / "waiter.ko"
    inner = f"probe:waiter:long_instruction+{offset_of(flavour, 'nop')}"
    events = f"""{inner},=3 page-faults syscalls:sys_enter_openat syscalls:sys_enter_mount
        probe:do_sys_openat2 probe:waiter:fail_if_odd%return probe:bare:fail_if_odd%return
        probe:waiter:after_structs probe:bridge:br_add_bridge%return probe:bridge:br_add_bridge
        rcu:rcu_utilization probe:{split_function(flavour)}""".split()
    options = [f"--event={event}" for event in (*events, f"probe:waiter:{rust_name()}")]
    options += ["--probe", f"waiter:{rust_name()}", "--latency=waiter:after_structs"]
    options += ["--filter", FILTER, "--disk", make_ext4(folder / "disk", 8)]
    for path in module, make_bare(module, folder / "bare.ko"), ROOT / "build/images/faults":
        options += ["--copy", path]
    machine = Machine(accel, flavour, kvm_host if accel == "kvm" else Host())
    result = machine.script(folder, SCRIPT, *options).expect()
    result.inner, result.flavour = inner, flavour
    return result


def fields(recording, event, name):
    return [hit["fields"][name].strip('"') for hit in hits(recording, event)]


def test_a_modules_result_is_typed_by_its_dwarf(run):
    """Only the headers of 6.12 give it BTF as well."""
    negative = run.recording.only("--filter", "retval < 0")
    assert returned(negative, "waiter:fail_if_odd") == [-10] * 3


def test_a_modules_function_is_typed_by_the_btf_that_the_guest_has(run):
    negative = run.recording.only("--filter", "retval < 0")
    assert returned(negative, "bridge:br_add_bridge") == [-17]
    assert fields(run.recording, "probe:bridge:br_add_bridge", "name") == ["br0"] * 2


@pytest.mark.parametrize(
    "event, condition, message",
    [
        ("probe:bare:fail_if_odd%return", "retval < 0", "its type is not known"),
        ("probe:bare:fail_if_odd%return", "retval > 0", "its type is not known"),
        ("probe:waiter:after_structs", "rdx < 0", "it has no sign"),
        ("syscalls:sys_enter_openat", 'flags ~ "O_*"', "it is a number"),
        ("syscalls:sys_enter_mount", 'dir_name == "/m"', "only for a --filter on record"),
    ],
)
def test_a_comparison_that_cannot_work_is_an_error(run, event, condition, message):
    result = tprof(run.folder, "report", "-e", event, "--filter", condition)
    assert message in result.expect(2).stderr


def test_a_result_without_a_type_is_the_register(run):
    assert returned(run.recording, "bare:fail_if_odd") == [2**32 - 10]


@pytest.mark.parametrize("event", ["syscalls:sys_enter_openat", "probe:do_sys_openat2"])
def test_a_users_string_matches_a_glob_and_an_int_has_its_sign(run, event):
    opens = run.recording.phase("opens")
    assert fields(opens, event, "filename") == ["/foo", LONG_PATH]
    assert fields(opens.only("--filter", 'filename == "/foo"'), event, "dfd") == ["-100"]


def test_a_buffer_is_a_string_for_a_filter_that_takes_it_for_one(run):
    assert fields(run.recording, "syscalls:sys_enter_mount", "dev_name") == ["food"]


def test_a_tracepoints_pointer_to_the_kernels_string_is_that_text(run):
    assert set(fields(run.recording, "rcu:rcu_utilization", "s")) == {"Start context switch"}


def test_arguments_after_structs_have_their_names_and_values(run):
    expected = {"first": "-1", "user": "1000", "third": "-3", "last": '"the last"'}
    calls = [hit["fields"] for hit in hits(run.recording, "probe:waiter:after_structs")]
    assert [call["second"] for call in calls] == ["5", "4"]
    assert all(expected.items() <= call.items() for call in calls)
    assert latency(run.recording)["after_structs"]["calls"] == 2


def test_a_filter_leaves_the_period_of_an_instruction_as_it_is(run):
    report = run.recording.only("--event", run.inner).report()
    assert (report["samples"], report["weight"]) == (3, 9)


def test_a_rust_function_is_probed_by_the_name_that_reports_print(run):
    assert "::" in rust_name() and ", " in rust_name()
    assert run.recording.only("--event", "calls").functions[rust_name()]["calls"] == 6
    assert len(hits(run.recording, f"probe:waiter:{rust_name()}")) == 6
    (run.folder / "budgets").write_text(f"{RUST_SYMBOL} calls 5")
    assert "6 calls, over" in tprof(run.folder, "check", "--budgets", "budgets").expect(1).stdout


def test_page_faults_are_as_many_as_perf_counts(run):
    theirs = int(re.search(r"^faults (\d+)", run.stdout, re.M)[1])
    ours = run.recording.only("--event", "page-faults", "--task", "faulting").report()
    assert ours["weight"] == theirs >= 4 * 16 and ours["event"]["exact"]


def test_a_count_is_called_exact_only_where_debug_data_shows_no_inlined_call(run):
    assert "(exact)" in run.recording.only("--event", "calls").view("report")
    unchecked = run.recording.only("--event", "probe:do_sys_openat2")
    assert "(exact)" not in unchecked.view("report")
    assert unchecked.report()["event"]["inlined_calls"] == "unknown"


def test_a_part_shows_without_debug_data_that_the_rest_is_inlined(run):
    name = split_function(run.flavour)
    assert f"{name} is inlined in the callers of {name}.part.0" in run.stderr
    assert run.recording.report("-e", f"probe:{name}")["event"]["exact"] is False


def test_a_function_that_is_also_inlined_has_a_lower_bound_and_its_copies_named(tcg, tmp_path):
    kernel = stock(tcg.flavour, "debug")
    start = re.search(r"(\w+) T kernel_read\n", (kernel / "System.map").read_text())[1]
    addresses = (hex(int(start, 16) + offset) for offset in range(0, 64, 4))
    assert "rw_verify_area" in output("addr2line", "-fie", kernel / "vmlinux", *addresses)
    options = "--vmlinux", kernel / "vmlinux", "--mode=count", "--probe=rw_verify_area"
    result = tcg.script(tmp_path, "cat /proc/version", *options, "--probe=__x64_sys_read").expect()
    assert re.search(r"rw_verify_area is inlined in", result.stderr)
    assert "(a lower bound)" in result.stderr and "(exact)" not in result.stderr
    assert re.search(r"≥\d+  rw_verify_area", result.recording.view("report", "-e", "calls"))
    functions = result.recording.functions
    assert "kernel_read" in functions["rw_verify_area"]["inlined_in"]
    assert "inlined_in" not in functions["__x64_sys_read"]
    assert result.recording.report("-e", "calls")["event"]["exact"] is False
    (tmp_path / "budgets").write_text("rw_verify_area calls 1000")
    assert "a lower bound" in tprof(tmp_path, "check", "--budgets", "budgets").expect().stdout


@pytest.mark.parametrize("suffix", [".isra.0", ".constprop.0.isra.0", ".llvm.123456789"])
def test_a_plain_name_means_the_compilers_copies(tmp_path, suffix):
    samples = [
        Sample(["entry", f"copied{suffix}", "leaf"], count=3),
        Sample(["entry", f"copied{suffix}", "copied.part.0"], count=2),
        Sample(["entry", "copied_not"], count=5),
    ]
    recording = synthetic(tmp_path / "tprof.data", samples)
    for view in "--callers", "--callees":
        text = recording.view("report", view, "copied")
        assert re.search(rf"50\.0% .*copied{suffix}", text) and "copied_not" not in text
    assert "part" not in recording.view("report", "--callers", "copied")
    for name in "copied", f"copied{suffix}":
        (tmp_path / "budgets").write_text(f"{name} total 40%")
        assert "50.00%" in tprof(tmp_path, "check", "--budgets", "budgets").expect(1).stdout


def test_annotate_takes_a_plain_name():
    recording = ROOT / "tests/recordings/v3.data"
    listing = tprof(ROOT, "annotate", "finish_task_switch", recording).expect().stdout
    assert "finish_task_switch.isra.0" in listing
