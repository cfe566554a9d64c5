"""The formats for other tools, CSV and the table of initcalls, against their readers."""

import csv
import gzip
import io
import itertools
import json
import re
import resource
import subprocess
from collections import Counter
from pathlib import Path

import jsonschema
import pytest

from harness import PROGRAM, ROOT, Recording, output, stock, tprof
from synthetic import HOSTILE_NAMES, Sample, synthetic

FORMATS = ["folded", "pprof", "speedscope", "perf-script"]
REAL = Recording(ROOT / "tests/recordings/v1.data")


def export(recording, name, *arguments):
    command = "export", "--format", name, *arguments, *recording.filters, recording.path
    return tprof(recording.path.parent, *command).expect()


def pprof(data, folder, *arguments):
    (folder / "profile.pb.gz").write_bytes(data)
    command = ["go", "tool", "pprof", "-unit=ns", *arguments, "profile.pb.gz"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return done.stdout


def pprof_top(data, folder, *arguments):
    text = pprof(data, folder, "-top", "-nodefraction=0", *arguments)
    rows = re.findall(r"^ *(\d+)(?:ns)? +\S+% +\S+% +(\d+)(?:ns)? +\S+%  (.*)$", text, re.M)
    return {name: (int(own), int(total)) for own, total, name in rows}


def read_pprof(data, folder):
    stacks = Counter()
    for trace in re.split(r"^-+\+-+\n", pprof(data, folder, "-traces", "-noinlines"), flags=re.M)[
        1:-1
    ]:
        weight, frames = re.search(r"^ *(\d+)ns   (.*)", trace, re.M | re.S).groups()
        names = [re.sub(r" #\d+$", "", line.strip()) for line in frames.splitlines()]
        stacks[tuple(reversed(names))] += int(weight)
    return stacks


def speedscope_stacks(document, profile):
    names, stacks = [frame["name"] for frame in document["shared"]["frames"]], Counter()
    for frames, weight in zip(profile["samples"], profile["weights"], strict=True):
        stacks[tuple(names[index] for index in frames)] += weight
    assert profile["endValue"] == stacks.total()
    return stacks


def perf_records(data):
    """By the grammar that the Firefox Profiler and stackcollapse-perf.pl have in common."""
    header, _, body = data.decode().partition("\n#\n")
    assert header.startswith("# ========\n") and all(line[0] == "#" for line in header.split("\n"))
    for record in body.split("\n\n")[:-1]:
        first, *lines = record.split("\n")
        start = r"([^#\s]\S*) +(\d+)/(\d+) +\[(\d+)\] (\d+\.\d{6}): (\d+) (\S+):"
        task, _, tid, vcpu, time, period, _ = re.fullmatch(start, first).groups()
        frames = [re.fullmatch(r"\t[0-9a-f]+ ([^\s(;]+) \(\S+\)", line)[1] for line in lines]
        stack = tuple(re.sub(r"\+0x[0-9a-f]+$", "", name) for name in reversed(frames))
        yield dict(task=task, vcpu=int(vcpu), time=float(time), period=int(period), stack=stack)


def stacks_of(name, data, folder):
    """Weights by stack, as the format's reader would have them."""
    if name == "pprof":
        return read_pprof(data, folder)
    if name == "speedscope":
        document = json.loads(data)
        return speedscope_stacks(document, document["profiles"][0])
    if name == "perf-script":
        records = list(perf_records(data))
        counts = Counter(record["stack"] for record in records)
        assert len({record["period"] for record in records}) <= 1
        return Counter({stack: count * records[0]["period"] for stack, count in counts.items()})
    stacks = Counter()
    for path, weight in map(str.split, data.decode().splitlines()):
        stacks[tuple(path.split(";"))] += int(weight)
    return stacks


def table(recording, *arguments):
    return list(csv.DictReader(io.StringIO(recording.view("report", "--csv", *arguments))))


def unescaped(name):
    raw = re.sub(rb"\\x(..)", lambda match: bytes([int(match[1], 16)]), name.encode())
    return raw.decode(errors="surrogateescape")


def is_plain(text):
    return all(character.isprintable() or character in "\r\n\t" for character in text)


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    samples = [
        Sample(["main", f"{name}:{name}"], task=name, pid=10 + index)
        for index, name in enumerate([*HOSTILE_NAMES, "#x", "$(id)", "-1+1", " @sum"])
    ]
    return synthetic(tmp_path_factory.mktemp("hostile") / "tprof.data", samples), {
        sample.task for sample in samples
    }


@pytest.fixture(scope="module")
def two_vcpus(tmp_path_factory):
    samples = [
        Sample(["main", "first"], count=3, task="a", pid=1),
        Sample(["main", "ext4:second"], count=2, task="b", pid=2, vcpu=1),
        Sample(["[idle]"], period=4000000, vcpu=1),
        Sample(["user:main", "main", "first"], task="a", pid=1),
    ]
    return synthetic(tmp_path_factory.mktemp("two") / "tprof.data", samples)


def test_pprof_gives_the_functions_and_totals_of_a_report(tmp_path):
    data, report = export(REAL, "pprof").raw, REAL.report()
    assert gzip.decompress(data) and len(report["functions"]) > 20
    for index, own, total in ("timer", "self_weight", "total_weight"), ("samples", "self", "total"):
        options = f"-sample_index={index}", "-noinlines", *(["-unit="] * (index == "samples"))
        found = pprof_top(data, tmp_path, *options).items()
        assert "__raw_spin_unlock_irq #2" in dict(found)
        assert sorted(
            (re.sub(r" (\[.*|#\d+)$", "", name), *sums) for name, sums in found
        ) == sorted((row["name"], row[own], row[total]) for row in REAL.shown_functions)
    assert REAL.view("report").splitlines()[0] in pprof(data, tmp_path, "-comments")


def test_pprof_has_mappings_and_labels(two_vcpus, tmp_path):
    data = export(two_vcpus, "pprof").raw
    mappings = pprof(data, tmp_path, "-raw").split("Mappings\n")[1].splitlines()
    assert [line.split()[2] for line in mappings] == ["vmlinux", "ext4", "user"]
    assert mappings[0].startswith("1: 0xffffffff81000000/")
    assert pprof_top(data, tmp_path, "-tagfocus=task=^b$").keys() == {"main", "second"}
    assert pprof_top(data, tmp_path, "-tagfocus=tid=2").keys() == {"main", "second"}
    assert pprof_top(data, tmp_path, "-tagfocus=vcpu=^0$")["first"] == (4000000, 4000000)
    assert pprof_top(data, tmp_path, "-tagfocus=vcpu=^1$").keys() == {"main", "second", "[idle]"}


def test_pprof_keeps_apart_the_functions_that_share_a_name(tmp_path):
    frames = "show", "xfs:show", "ext4:show", "ext4:only"
    samples = [Sample(["show", frame], period=1 << n, pid=n) for n, frame in enumerate(frames)]
    data = export(synthetic(tmp_path / "tprof.data", samples), "pprof").raw
    expected = {"show": (1, 15), "show [xfs]": (2, 2), "show [ext4]": (4, 4), "only": (8, 8)}
    assert pprof_top(data, tmp_path) == expected
    assert pprof_top(data, tmp_path, "-tagfocus=pid=0") == {"show": (1, 1)}


def test_pprof_has_lines_and_inlined_frames_where_there_is_debug_data(tcg, tmp_path):
    vmlinux = stock("6.1-cloud", "debug") / "vmlinux"
    script = "dd if=/dev/zero of=/dev/null bs=4k count=50000"
    plain = (
        tcg.script(tmp_path, script, "-e", "timer").expect().recording.only("--module", "vmlinux")
    )
    data = export(plain, "pprof", "--vmlinux", vmlinux).raw
    for ours, theirs in ([], ["-noinlines"]), (["--inline", "--vmlinux", vmlinux], []):
        expected, found = Counter(), Counter()
        for row in plain.report(*ours)["functions"]:
            expected[row["name"]] += row["self_weight"]
        for name, (own, _) in pprof_top(data, tmp_path, *theirs).items():
            found[re.sub(r"( #\d+)?( \((partial-)?inline\))?$", "", name)] += own
        assert +found == +expected
    raw = pprof(data, tmp_path, "-raw")
    location = r"^ *\d+: (0xffff\w+) M=1 (.*\n(?: {8,}\S.*\n)*)"
    located = dict(re.findall(location, raw.split("Locations\n")[1], re.M))
    answers = output("llvm-symbolizer", "-e", vmlinux, *located).split("\n\n")
    lines = {address: re.findall(r"([^/ ]+:[1-9]\d*)", text) for address, text in located.items()}
    assert sum(len(frames) > 1 for frames in lines.values()) > 10
    assert list(lines.values()) == [
        re.findall(r"([^/\s]+:[1-9]\d*):\d+$", answer, re.M) for answer in answers[:-1]
    ]


def test_speedscope_is_valid_and_has_the_sum_and_each_vcpu_in_order(two_vcpus):
    schema = json.loads(Path(output(ROOT / "tests/fetch-speedscope-schema").strip()).read_text())
    for recording in REAL, two_vcpus.only("--task", "nobody"), two_vcpus:
        document = json.loads(export(recording, "speedscope").raw)
        jsonschema.validate(document, schema)
    everything, *lanes = [speedscope_stacks(document, one) for one in document["profiles"]]
    assert everything == lanes[0] + lanes[1] and "kvm" in document["name"]
    assert list(lanes[1].items()) == [(("main", "second"), 2000000), (("[idle]",), 4000000)]


@pytest.mark.parametrize("name", ["pprof", "speedscope"])
def test_the_stacks_of_a_real_recording_are_the_released_ones(name, tmp_path):
    expected = stacks_of("folded", REAL.path.with_suffix(".folded").read_bytes(), tmp_path)
    del expected[("[steal]",)]
    assert stacks_of(name, export(REAL, name).raw, tmp_path) == expected


def test_perf_script_is_within_a_period_of_a_report_for_each_function():
    records = list(perf_records(export(REAL, "perf-script").raw))
    counts, period = Counter(record["stack"][-1] for record in records), records[0]["period"]
    functions = REAL.shown_functions
    for name in REAL.functions:
        weights = [row["self_weight"] for row in functions if row["name"] == name]
        assert abs(counts[name] * period - sum(weights)) <= period * len(weights)


def test_perf_script_has_tasks_vcpus_and_times(two_vcpus):
    result = export(two_vcpus, "perf-script")
    records = [(one["task"], one["vcpu"], one["time"]) for one in perf_records(result.raw)]
    assert records[:4] == [("a", 0, 0), ("a", 0, 0.001), ("a", 0, 0.002), ("b", 1, 0.003)]
    idle = [time for task, _, time in records if task == "[idle]"]
    assert len(set(idle)) == 4 and idle == sorted(idle) and idle[-1] == 0.005
    assert " first ([kernel.kallsyms])\n" in result.stdout and " (ext4.ko)\n" in result.stdout


@pytest.mark.parametrize("name", [*FORMATS, "csv"])
def test_one_long_sample_weighs_as_much_as_nine_short_ones(name, tmp_path):
    samples = [Sample(["long"], period=900), Sample(["short"], period=100, count=9)]
    recording = synthetic(tmp_path / "tprof.data", samples)
    if name == "csv":
        assert [float(row["self_percent"]) for row in table(recording)] == [50, 50]
        return
    result = export(recording, name)
    assert stacks_of(name, result.raw, tmp_path) == {("long",): 900, ("short",): 900}
    assert ("resampled to one period" in result.stderr) == (name == "perf-script")


@pytest.mark.parametrize("name", [*FORMATS, "csv"])
def test_hits_at_the_edges_of_functions_and_long_names_stay_whole(name, tmp_path):
    long = "n" * 202
    samples = [Sample([("before", 0xFF)]), Sample([(long, 0)], count=2), Sample([("last", 0xFF)])]
    recording = synthetic(tmp_path / "tprof.data", samples)
    if name == "csv":
        found = {(row["function"],): int(row["self_weight"]) for row in table(recording)}
    else:
        found = stacks_of(name, export(recording, name).raw, tmp_path)
    assert found == {("before",): 1000000, (long,): 2000000, ("last",): 1000000}


@pytest.mark.parametrize("name", FORMATS)
def test_recordings_merge_by_symbol_and_other_events_are_refused(name, tmp_path):
    one = synthetic(tmp_path / "one", [Sample(["main", "f"]), Sample(["main", "g"])])
    moved = [Sample(["other"], task="x"), Sample(["main", "g"], count=2, vcpu=1)]
    result = export(one, name, synthetic(tmp_path / "two", moved).path)
    expected = {("main", "f"): 1000000, ("main", "g"): 3000000, ("other",): 1000000}
    assert stacks_of(name, result.raw, tmp_path) == expected
    synthetic(tmp_path / "misses", moved, events=["cache-misses"])
    for command in ["export", "-f", name, "-o", "out"], ["report", "--csv"]:
        refused = tprof(tmp_path, *command, "one", "misses").expect(2)
        assert "'cache-misses'" in refused.stderr and not refused.raw
    assert not (tmp_path / "out").exists()


def test_a_merge_keeps_what_went_wrong_in_any_of_the_runs(tmp_path):
    samples = [Sample(["main", "f"])]
    synthetic(tmp_path / "one", samples, notes=["exits take 30 µs"], probes={"hits": 7})
    synthetic(tmp_path / "two", samples, notes=["exits take 45 µs", "f was lost"], end="crash")
    result = tprof(tmp_path, "report", "--json", "one", "two").expect()
    expected = ["in 'two', f was lost", "the run of 'two' ended in a crash"]
    assert json.loads(result.stdout)["warnings"] == expected


def test_a_merge_has_the_counts_of_all_its_runs(tmp_path):
    for n in 1, 2, 3:
        skipped = [{"name": name, "reason": "short"} for name in ("f", f"g{n}")]
        synthetic(
            tmp_path / str(n),
            [Sample(["f"], vcpu=n % 3)],
            event_info={"hz": 99} if n == 3 else {},
            attach={"domain": "dom0", "mode": "stub"},
            probes={"functions": 5, "hits": n, "cost_ns": n * 10**6, "skipped": skipped},
            pauses={"count": n, "total_ns": n * 100, "longest_ns": 50 + n % 3, "watched_ns": 1000},
            run={"oopses": n // 3, "warnings": 1},
            vm_exits={"exits": n, f"kind{n}": 1},
        )
    report = json.loads(tprof(tmp_path, "report", "--json", 1, 2, 3).expect().stdout)
    assert [site["name"] for site in report["probes"].pop("skipped")] == ["f", "g1", "g2", "g3"]
    assert report["probes"] == {"functions": 5, "hits": 6, "cost_ns": 6 * 10**6}
    assert report["pauses"] == {"count": 6, "total_ns": 600, "longest_ns": 52, "watched_ns": 3000}
    assert report["vm_exits"] == {"exits": 6, "kind1": 1, "kind2": 1, "kind3": 1}
    assert (report["run"], report["vcpus"]) == ({"oopses": 1, "warnings": 3}, 3)
    assert report["warnings"] == ["'3' was recorded with another rate than the first"]
    text = tprof(tmp_path, "report", 1, 2, 3).expect().stdout
    assert "paused 20.0%" in text and "6 hits held the guest for 6.0 ms" in text
    assert "first" not in text


@pytest.mark.parametrize("name", FORMATS)
def test_hostile_names_stay_text_and_stay_apart(name, hostile, tmp_path):
    recording, names = hostile
    data = export(recording, name).raw
    text = pprof(data, tmp_path, "-raw") if name == "pprof" else data.decode()
    assert is_plain(text)
    leaves = {unescaped(stack[-1]).strip() for stack in stacks_of(name, data, tmp_path)}
    assert leaves == {name.strip() for name in names}
    if name == "speedscope":
        assert "</script>" not in text
    if name == "perf-script":
        assert {unescaped(record["task"]) for record in perf_records(data)} == names
        assert "$(" not in text


@pytest.mark.parametrize("key", ["function", "module", "task"])
def test_no_cell_of_a_csv_is_a_formula(key, hostile):
    recording, names = hostile
    text = recording.view("report", "--csv", "--sort", key)
    rows = list(csv.reader(io.StringIO(text), strict=True))
    assert is_plain(text) and ";" not in text and len({len(row) for row in rows}) == 1
    assert not [cell for row in rows for cell in row if cell.strip()[:1] in tuple("=+-@")]
    cells = {re.sub(r"^'| \d+/\d+$", "", unescaped(row[0])) for row in rows[1:]}
    assert cells - {"main"} == names


SORT_KEYS = "function module task comm vcpu line context phase address fields".split()


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    """Each sample has its own power of two as its weight, so a sum tells which are in it."""
    samples = [
        Sample(["main", "f"], period=1, task="a · b", pid=1),
        Sample(["main", "ext4:f"], period=2, task="a · b", pid=2, vcpu=1),
        Sample(["main", ("f", 0x20)], period=4, task="c,d", pid=3, vcpu=1),
        Sample(["user:main"], period=8, task="a", pid=4),
        Sample(["[idle]"], period=16),
    ]
    path = tmp_path_factory.mktemp("varied") / "tprof.data"
    return synthetic(path, samples, phases=[(0, "c"), (3, "b · c")])


def sorted_by(recording, *keys):
    """The names in each row by its weight, once CSV, JSON and text have agreed on them."""
    option = "--sort", ",".join(keys)
    text = recording.view("report", "--csv", *option)
    heads, *rows = csv.reader(io.StringIO(text), strict=True)
    assert heads[: len(keys) + 2] == [*keys, "self", "self_weight"]
    assert {len(row) for row in rows} == {len(heads)}
    found = {int(row[len(keys) + 1]): row[: len(keys)] for row in rows}
    groups = recording.report(*option)["groups"]
    assert {group["self_weight"]: group["names"] for group in groups} == found
    lines = recording.view("report", *option).splitlines()[-len(rows) :]
    assert [line[29:] for line in lines] == [" · ".join(names) for names in found.values()]
    return found


def test_each_sort_key_and_each_pair_has_its_columns_and_its_sums(varied):
    bits, names = [1, 2, 4, 8, 16], {}
    for key in SORT_KEYS[1:]:
        rows = sorted_by(varied, key)
        names[key] = [next(rows[weight][0] for weight in rows if weight & bit) for bit in bits]
    assert names["comm"] == ["a · b", "a · b", "c,d", "a", "[idle]"]
    assert names["phase"] == ["c", "c", "c", "b · c", "b · c"]
    names["function"] = ["f", "f", "f", "main", "[idle]"]
    for keys in itertools.combinations(SORT_KEYS, 2):
        sums = Counter()
        for index, bit in enumerate(bits):
            module = names["module"][index] if "function" in keys else None
            sums[module, names[keys[0]][index], names[keys[1]][index]] += bit
        assert sorted_by(varied, *keys) == {sum: list(row[1:]) for row, sum in sums.items()}


def test_csv_has_the_figures_of_json_and_says_what_made_it():
    rows, report = table(REAL), REAL.report()
    keys = "self", "self_weight", "total", "total_weight", "irqs_off", "irqs_off_weight"
    assert [(row["function"], *(int(row[key]) for key in keys)) for row in rows] == [
        (row["name"], *(row[key] for key in keys)) for row in REAL.shown_functions
    ]
    assert {(row["event"], row["accel"]) for row in rows} == {("timer", report["accel"])}
    assert len(table(REAL, "--limit", 3)) == 3
    assert " lost" in tprof(ROOT, "report", "--csv", REAL.path).stderr
    for other in ["--json"], ["--tree"], ["--callers", "read_zero"], ["--boot", "--flat"]:
        assert "--csv" in tprof(ROOT, "report", "--csv", *other, REAL.path).expect(2).stderr


@pytest.mark.parametrize("name", FORMATS)
def test_an_empty_selection_says_why(name, two_vcpus, tmp_path):
    result = export(two_vcpus.only("--task", "nobody"), name)
    assert "none of the 7 samples passes the filters" in result.stderr
    assert not stacks_of(name, result.raw, tmp_path)


@pytest.mark.parametrize("name", FORMATS)
def test_an_export_that_fails_leaves_the_old_file_and_no_other(name, tmp_path):
    (tmp_path / "out").write_text("old")
    done = subprocess.run(
        [PROGRAM, "export", "--format", name, "-o", "out", REAL.path],
        cwd=tmp_path,
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)),
    )
    assert done.returncode == 2 and b"cannot write 'out'" in done.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out": "old"}


def test_perf_script_stops_at_periods_that_overflow(tmp_path):
    synthetic(tmp_path / "tprof.data", [Sample(["f"], period=2**64 - 1), Sample(["f"], period=2)])
    result = tprof(tmp_path, "export", "-f", "perf-script", "-o", "out").expect(2)
    assert "64 bits" in result.stderr and not (tmp_path / "out").exists()


def test_time_goes_to_the_callee_of_do_one_initcall(tmp_path):
    path = ["kernel_init", "do_one_initcall"]
    samples = [
        Sample([*path, "many_init", "memset"], period=1000000, count=3),
        Sample([*path, "many_init"], period=1000000),
        Sample([*path, "slow_init", "memset"], period=9000000),
        Sample(["load_module", "do_one_initcall", "ext4:init_module"], period=2000000),
        Sample([*path, "asm_sysvec_apic_timer_interrupt", "tick"]),
        Sample(path),
        Sample(["kernel_init", "memset"], period=3000000),
    ]
    recording = synthetic(tmp_path / "tprof.data", samples)
    expected = [("slow_init", 9000000), ("many_init", 4000000), ("init_module", 2000000)]
    rows = recording.report("--boot")["initcalls"]
    assert [(row["name"], row["total_weight"]) for row in rows] == expected
    rows = table(recording, "--boot")
    assert [(row["initcall"], int(row["total_weight"])) for row in rows] == expected
    result = tprof(tmp_path, "report", "--boot").expect()
    assert re.search(r"45\.0% +9\.0 +1  slow_init\n.*\n.*init_module \[ext4\]", result.stdout)
    assert "3 sampled initcalls are 75.0%" in result.stdout and not result.stderr


def test_a_recording_without_a_boot_says_how_to_make_one():
    assert "--boot" in tprof(ROOT, "report", "--boot", REAL.path).expect().stderr
    report = REAL.report("--boot")
    assert "does not cover" in report["warnings"][0]
    assert [row["name"] for row in report["initcalls"]] == ["spinner_init"]  # by insmod
    assert table(REAL.only("--context", "user"), "--boot") == []
