"""The files and reports of gprof, readprofile and NetBSD's tprof, against the real tools."""

import gzip
import re
import struct

import pytest

from harness import PROGRAM, output, stock, tprof
from synthetic import HOSTILE_NAMES, TEXT, Sample, synthetic

READPROFILE = "/usr/sbin/readprofile"
LONG_NAME = "x" * 202


def rows(text):
    """Of readprofile's report, the ticks by name."""
    return {words[1]: int(words[0]) for words in map(str.split, text.splitlines()) if words}


def export(recording, name, *arguments):
    folder = recording.path.parent
    tprof(folder, "export", "-f", name, "-o", name, *arguments, recording.path).expect()
    return folder / name


def ours(folder, *arguments):
    return tprof(folder, "readprofile", *arguments).expect().stdout


def gprof_seconds(image, gmon, *arguments):
    table = output("gprof", "-b", "-p", *arguments, image, gmon)
    lines = [line.split() for line in table.splitlines() if re.match(r"\s*\d+\.\d\d ", line)]
    return {words[-1]: float(words[2]) for words in lines}


@pytest.fixture(scope="module")
def real(tcg, tmp_path_factory):
    """A recording, and the guest's own /proc/profile of the same work."""
    folder = tmp_path_factory.mktemp("classic")
    script = """echo >/proc/profile; dd if=/dev/urandom of=/dev/null bs=64k count=1200 2>/dev/null
        tprof-mark stop; gzip -1 </proc/profile"""
    result = tcg.script(folder, script, "--append", "profile=2", "-e", "timer").expect()
    (folder / "profile").write_bytes(gzip.decompress(result.raw))
    return result.recording


def test_the_counters_of_a_running_kernel_can_be_reset(tcg, tmp_path):
    total = f"{PROGRAM} readprofile -p /proc/profile -m /proc/kallsyms | grep -w total"
    script = f"""timeout 3 dd if=/dev/urandom of=/dev/null bs=64k || true
        {PROGRAM} readprofile -p /proc/profile -M 2 || echo refused $? >&2
        {total}; {PROGRAM} readprofile -p /proc/profile -r; cat /proc/profile >/dev/shm/after
        {total.replace("/proc/profile", "/dev/shm/after")}"""
    options = "--append", "profile=2", "--host-root", "--no-profile"
    result = tcg.script(tmp_path, script, *options).expect()
    assert "takes no multiplier" in result.stderr and "refused 2" in result.stderr
    before, after = (int(line.split()[0]) for line in result.stdout.splitlines())
    assert before > 500 and after < before / 5


def top_functions(recording, count):
    kernel = [row for row in recording.report()["functions"] if row["module"] == "vmlinux"]
    return {row["name"]: row["self_weight"] for row in kernel[:count]}, sum(
        row["self_weight"] for row in kernel
    )


def test_gprof_gives_the_top_functions_and_the_total_of_report(real):
    gmon = export(real, "gmon")
    seconds = gprof_seconds(stock("6.1-cloud", "debug") / "vmlinux", gmon)
    top, total = top_functions(real, 2)
    assert {name: seconds[name] for name in top} == pytest.approx(
        {name: weight / 1e9 for name, weight in top.items()}, abs=0.011
    )
    assert sum(seconds.values()) == pytest.approx(total / 1e9, rel=0.1)


def test_gprof_prints_a_call_graph_from_the_arcs(real):
    export(real, "gmon", "--map-out", "gmon.map")
    folder = real.path.parent
    graph = output(
        "gprof", "-b", "-qvfs_read", "-S", folder / "gmon.map", "/bin/true", folder / "gmon"
    )
    assert re.search(r"ksys_read .\d+.\n\[\d+\].* vfs_read ", graph)


def test_both_readprofiles_read_the_export_as_report_does(real):
    folder, profile = real.path.parent, export(real, "readprofile", "--map-out", "map")
    theirs = rows(output(READPROFILE, "-p", profile, "-m", folder / "map"))
    mine = rows(ours(folder, "-p", profile, "-m", "map"))
    assert mine == rows(ours(folder, real.path)) and mine["total"] == theirs["total"]
    top, total = top_functions(real, 2)
    for name, weight in top.items():
        assert mine[name] / mine["total"] == pytest.approx(weight / total, abs=0.02)
    assert max(set(theirs) - {"total"}, key=theirs.get) == next(iter(top))


def test_a_guests_proc_profile_is_read_with_its_map_or_its_image(real):
    folder, kernel = real.path.parent, stock("6.1-cloud", "debug")
    theirs = rows(output(READPROFILE, "-p", folder / "profile", "-m", kernel / "System.map"))
    (folder / "map.gz").write_bytes(gzip.compress((kernel / "System.map").read_bytes(), 1))
    mine = rows(ours(folder, "-p", "profile", "-m", "map.gz"))
    assert mine["total"] == pytest.approx(theirs["total"], abs=1) and mine["total"] > 50
    assert max(set(mine) - {"total"}, key=mine.get) == max(set(theirs) - {"total"}, key=theirs.get)
    assert rows(ours(folder, "-p", "profile", "--kernel", kernel / "vmlinuz")) == mine
    assert ours(folder, "-i", "profile") == output(READPROFILE, "-i", "-p", folder / "profile")
    other = tprof(folder, "readprofile", "profile", "--kernel", stock("6.12-cloud") / "vmlinuz")
    assert "map of the kernel that made it" in other.expect(2).stderr


@pytest.mark.parametrize("source", [("tprof.data",), ("profile", "--kernel")])
def test_the_blocks_of_a_function_add_up_to_its_ticks(real, source):
    image = [stock("6.1-cloud") / "vmlinuz"] if "--kernel" in source else []
    text = ours(real.path.parent, *source, *image, "--blocks", "--sort", "ticks")
    ticks, name = text.split()[:2]
    blocks = re.findall(rf"^\t{name}\+0x\w+\.\.0x\w+\t(\d+)$", text, re.M)
    assert sum(map(int, blocks)) == int(ticks)


@pytest.fixture
def tiny(tmp_path):
    """Hits in a last bin, a data symbol amid text, and a very long name; the map as Windows saves it."""
    symbols = [
        (0, "T _stext"),
        (0, "T first"),
        (16, "t second"),
        (24, "d table"),
        (32, f"T {LONG_NAME}"),
        (48, "T last"),
        (64, "T _etext"),
    ]
    lines = [f"{TEXT + offset:016X} {rest}" for offset, rest in symbols]
    (tmp_path / "map").write_bytes("\r\n".join(["\ufeffMy map", "", *lines, ""]).encode())
    bins = [0, 0, 0, 5, 0, 0, 0, 7, 11, 0, 0, 0, 1, 0, 0, 3]
    (tmp_path / "profile").write_bytes(struct.pack("<17I", 4, *bins))
    (tmp_path / "swapped").write_bytes(struct.pack(">17I", 4, *bins))
    return lambda *arguments: ours(tmp_path, "-m", "map", "-p", "profile", *arguments)


def test_hits_stay_with_their_function_and_the_report_is_whole(tiny, tmp_path):
    expected = {"first": 5, "second": 7, LONG_NAME: 11, "last": 1, "*unknown*": 3, "total": 24}
    assert rows(tiny()) == expected == rows(ours(tmp_path, "-m", "map", "swapped"))
    assert tiny().splitlines()[0] == f"     5 {'first':<40}   0.3125"


def test_each_option_of_readprofile_changes_what_it_should(tiny, tmp_path):
    assert tiny("-v").startswith(f"{TEXT:016x} first ")
    assert f"first:\n\t{TEXT + 12:x}\t5\n  total\t\t\t\t5\n" in tiny("-b")
    assert f"\t{TEXT + 12:#x}\tfirst+0xc\t5\n" in tiny("-s")
    assert list(rows(tiny("--sort", "ticks")))[:3] == [LONG_NAME, "second", "first"]
    assert "last" not in rows(tiny("--min-percent", "10"))
    assert tiny("--raw").startswith(f"{TEXT + 12:016x}      5 first+0xc\n")
    assert tiny("--plot").splitlines()[1].split("\t") == [
        hex(TEXT),
        "5",
        "20.8333",
        "0.3125",
        "first",
    ]
    assert "vmlinux+0x10:second" in rows(tiny("--module-offset"))
    later = tiny("--interval", "0.01", "--reports", "2", "--zero").split("\n\n")[1]
    assert rows(later)["first"] == rows(later)["total"] == 0
    for arguments, message in [
        (("-r", "profile"), "only a copy"),
        (("-n", "-m", "map", "swapped"), "neither a recording"),
        (("--blocks", "-m", "map", "profile"), "needs the kernel's code"),
    ]:
        assert message in tprof(tmp_path, "readprofile", *arguments).expect(2).stderr


def test_a_recording_is_reported_at_intervals_and_with_its_modules(tmp_path):
    samples = [Sample(["early"], count=1000), Sample(["late", "ext4:write"], count=1000)]
    synthetic(tmp_path / "tprof.data", samples)
    first, second = (
        rows(part.split("\n", 1)[1]) for part in ours(tmp_path, "--interval", "1").split("\n\n")
    )
    assert (first["early"], second["*unknown*"], second["total"]) == (1000, 1000, 0)
    assert rows(ours(tmp_path, "--module-offset"))["ext4+0x0:write"] == 1000


@pytest.fixture
def uneven(tmp_path):
    """One sample of period 900 and nine of period 100, many times over, in functions' last bytes."""
    samples = [Sample([("heavy", 0xFF)], 900000, 10000), Sample([(LONG_NAME, 0xFF)], 100000, 90000)]
    return synthetic(tmp_path / "tprof.data", samples, seed=1)


def test_formats_without_weights_are_resampled_with_a_notice(uneven, tmp_path):
    for name in "gmon", "readprofile", "tprof":
        assert "resampled" in tprof(tmp_path, "export", "-f", name, "-o", name).expect().stderr
    gmon = export(uneven, "gmon", "--map-out", "map")
    assert gprof_seconds("/bin/true", gmon, "-S", tmp_path / "map") == {
        "heavy": 9,
        LONG_NAME[:106]: 9,
    }
    ticks = rows(
        ours(tmp_path, "-p", export(uneven, "readprofile", "--map-out", "map"), "-m", "map")
    )
    assert ticks["heavy"] == ticks[LONG_NAME[:106]] == 90000
    for source in ("tprof.data",), ("tprof", "--map", "map"):
        assert tprof(tmp_path, "analyze", "-s", *source).expect().stdout.count("50.000000%") == 2


def test_recordings_of_two_builds_merge_by_symbol(tmp_path):
    synthetic(tmp_path / "a", [Sample(["one"], count=3), Sample(["two"], count=5)])
    synthetic(tmp_path / "b", [Sample(["two"], count=2), Sample(["one"], count=4)])
    tprof(tmp_path, "export", "-f", "readprofile", "-o", "p", "--map-out", "m", "a", "b").expect()
    assert rows(ours(tmp_path, "-p", "p", "-m", "m")) == {
        "one": 7,
        "two": 7,
        "*unknown*": 0,
        "total": 14,
    }


def test_hostile_names_stay_text(tmp_path):
    recording = synthetic(
        tmp_path / "tprof.data", [Sample([name], task=name) for name in HOSTILE_NAMES]
    )
    profile = export(recording, "readprofile", "--map-out", "map")
    assert rows(output(READPROFILE, "-p", profile, "-m", tmp_path / "map"))["total"] == len(
        HOSTILE_NAMES
    )
    for command in "analyze", "readprofile":
        text = tprof(tmp_path, command).expect().raw.decode()
        assert "\033" not in text and "\\x1b[31mred" in text and "bad\\xff" in text


def test_analyze_takes_netbsds_flags_on_a_tprof_out(tmp_path):
    records = [
        (1, 1, 0, 1, 0x1010),
        (1, 2, 1, 1, 0x1020),
        (2, 1, 0, 1, 0x1010),
        (2, 1, 0, 0, 0x400000),
    ]
    data = b"".join(struct.pack("<4IQ", *record) for record in records)
    (tmp_path / "tprof.out").write_bytes(data + b"cut")
    (tmp_path / "map").write_text("0000000000001000 T spin\n0000000000001100 D data\n")

    def table(*flags):
        result = tprof(tmp_path, "analyze", "--map", "map", *flags).expect()
        assert "cut off" in result.stderr
        return [line.split() for line in result.stdout.splitlines() if "% " in line]

    assert len(table()) == 4 and len(table("-k")) == 3 and len(table("-p", "1")) == 2
    assert table("-kCLP")[0] == [
        "66.666667%",
        "2",
        "-",
        "-",
        "-",
        "1",
        f"{0x1010:016x}",
        "spin+0x10",
    ]
    assert table("-kCLPs") == [["100.000000%", "3", "-", "-", "-", "1", f"{0x1000:016x}", "spin"]]
    assert "neither a recording" in tprof(tmp_path, "analyze", "map").expect(2).stderr


def test_an_exported_tprof_out_has_netbsds_records(tmp_path):
    samples = [Sample(["work"], pid=9, vcpu=1), Sample(["[idle]"])]
    data = export(synthetic(tmp_path / "tprof.data", samples), "tprof").read_bytes()
    assert struct.unpack("<4IQ", data) == (9, 9, 1, 1, TEXT + 0x110)
