"""The rule of docs/files.md, for every option that writes."""

import fcntl
import os
import shutil
import stat
import subprocess
import time

import pytest

from harness import PROGRAM, ROOT, Recording, stock, tprof
from synthetic import Sample, synthetic

SAMPLE = ROOT / "tests/recordings/v2.data"
BOOT = "--accel tcg --kernel bzImage"
COMPARE = "compare --base a.data --new b.data"
BOTH, SAME, RECORDING = "both an input and an output", "the same file", "overwrite a recording"


def shell(folder, line, **environment):
    return subprocess.run(
        ["bash", "-c", f"{PROGRAM} {line}"],
        cwd=folder,
        env={**os.environ, **environment},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def folder(tmp_path):
    """Its kernels are text, so a command that got as far as a boot would give another message."""
    for name in "tree/arch/x86/boot", "data":
        (tmp_path / name).mkdir(parents=True)
    for name in "bzImage", "tree/arch/x86/boot/bzImage", "input", "x.old", "data/table":
        (tmp_path / name).write_text("earlier\n")
    for count, name in enumerate(["a.data", "b.data", "c.data"], 100):
        synthetic(tmp_path / name, [Sample(["f"], count=count)])
    (tmp_path / "budgets").write_text("f self 100%\n")
    (tmp_path / "bench").write_text("#!/bin/sh\n")
    (tmp_path / "bench").chmod(0o755)
    (tmp_path / "link").symlink_to("input")
    (tmp_path / "dangling").symlink_to("new")
    (tmp_path / "here").symlink_to(".")
    os.link(tmp_path / "input", tmp_path / "twin")
    return tmp_path


@pytest.mark.parametrize(
    "line, words",
    [
        (f"{BOOT} --console bench -- ./bench", BOTH),
        (f"{BOOT} --console bench -- bench", BOTH),
        (f"{BOOT} -o bench --copy bench -- true", BOTH),
        (f"{BOOT} -o bench --copy . -- true", BOTH),
        (f"{BOOT} --console data/table --copy data -- true", BOTH),
        (f"{BOOT} --console link --initrd input", BOTH),
        (f"{BOOT} --console twin --map input", BOTH),
        (f"{BOOT} -o here/input --vmlinux link", BOTH),
        (f"{BOOT} -o x --disk x.old", BOTH),
        (f"{BOOT} --console input -- cat <input", BOTH),
        (f"{BOOT} --disk bzImage --keep-disk-changes", BOTH),
        ("--kernel tree --console tree/arch/x86/boot/bzImage", BOTH),
        (f"count {BOOT} -o bench -- ./bench", BOTH),
        (f"top {BOOT} -o bench -- ./bench", BOTH),
        ("count --attach qmp:absent -o bench ./bench", BOTH),
        ("check --budgets budgets --junit a.data a.data", BOTH),
        ("check --budgets budgets --junit budgets a.data", BOTH),
        ("export -f folded a.data >>a.data", BOTH),
        ("export -f folded --debug input -o link a.data", BOTH),
        ("export -f gmon -o new --map-out a.data a.data", BOTH),
        (f"{COMPARE} --html here/a.data", BOTH),
        ("compare --kernel bzImage --kernel input --junit link", BOTH),
        ("compare --kernel bzImage --kernel input --markdown bench -- ./bench", BOTH),
        ("export -f folded -o b.data a.data", RECORDING),
        ("check --budgets budgets --junit b.data a.data", RECORDING),
        (f"{COMPARE} --markdown c.data", RECORDING),
        (f"{BOOT} --console a.data", RECORDING),
        (f"{BOOT} --disk a.data --keep-disk-changes", RECORDING),
        (f"count {BOOT} -o a.data", RECORDING),
        (f"{BOOT} -o new --console here/new", SAME),
        (f"{BOOT} -o new --console dangling", SAME),
        (f"{BOOT} --console tprof.data.old", SAME),
        (f"{BOOT} --disk input --disk twin --keep-disk-changes", SAME),
        (f"count {BOOT} -o new --console data/../new", SAME),
        (f"{COMPARE} --junit new --html ./new", SAME),
        (f"{COMPARE} --junit input >>input", SAME),
        ("export -f readprofile -o new --map-out dangling a.data", SAME),
        ("export -f folded -o /dev/fd/9 a.data", "not open for writing"),
        ("export -f folded -o /dev/fd/9 a.data 9<input", "not open for writing"),
        (f"{COMPARE} --html data", "it is a folder"),
        (f"{COMPARE} --junit new/", "does not exist"),
        (f"{BOOT} -o /dev/fd/9 9>>input", "not empty"),
    ],
)
def test_a_clash_is_refused_before_anything_is_touched(folder, line, words):
    before = contents(folder)
    done = shell(folder, line, PATH=f"{folder}:{os.environ['PATH']}")
    assert done.returncode == (125 if line.startswith(("-", "count")) else 2)
    assert words in done.stderr and not done.stdout
    assert contents(folder) == before


@pytest.mark.parametrize(
    "options",
    [
        "--copy . --console input -o a.data -- true",
        "--copy data --console data/new -- true",
        "--share data --console data/table -- true",
        "--console /dev/stdout >>input",
        "--console /dev/null </dev/null >/dev/null",
    ],
)
def test_outputs_may_lie_among_the_inputs(folder, options):
    assert "neither a bzImage nor an ELF" in shell(folder, f"{BOOT} {options}").stderr


@pytest.mark.parametrize(
    "redirection",
    ["/dev/stdout >>input", "/dev/fd/7 7>>input", "/proc/self/fd/7 7>>input", ">(cat >>input)"],
)
def test_a_descriptor_is_written_as_it_is(folder, redirection):
    assert shell(folder, f"export -f folded a.data -o {redirection}; wait $!").returncode == 0
    assert (folder / "input").read_text() == "earlier\nf 100000000\n"


def test_only_the_job_summary_is_added_to(folder):
    shell(folder, f"{COMPARE} --markdown x.old")
    summary = (folder / "x.old").read_text()
    assert summary and "earlier" not in summary
    for _ in range(2):
        line = f'{COMPARE} --markdown "$GITHUB_STEP_SUMMARY"'
        shell(folder, line, GITHUB_STEP_SUMMARY=str(folder / "input"))
    assert (folder / "input").read_text() == "earlier\n" + 2 * summary


@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_a_replaced_file_keeps_its_mode_owner_and_links(folder, mode):
    owner = (1, 2) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(folder / "input", *owner)
    (folder / "input").chmod(mode)
    for link, target in ("link", "input"), ("dangling", "new"):
        tprof(folder, "export", "-f", "folded", "-o", link, "a.data").expect()
        assert (folder / link).is_symlink() and (folder / target).read_text() == "f 100000000\n"
    status = (folder / "input").stat()
    assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (mode, *owner)


@pytest.mark.parametrize(
    "held, line",
    [
        ("x.old", f"{BOOT} -o x"),
        ("input", f"{BOOT} --console link"),
        ("input", f"{BOOT} --disk input --keep-disk-changes"),
        ("input", "export -f folded -o input a.data"),
    ],
)
def test_a_file_that_another_run_holds_is_refused(folder, held, line):
    with open(folder / held) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert "another run is writing" in shell(folder, line).stderr


@pytest.fixture
def earlier(tmp_path):
    shutil.copy(SAMPLE, tmp_path / "tprof.data")
    shutil.copy(SAMPLE.with_name("v1.data"), tmp_path / "tprof.data.old")
    return contents(tmp_path)


def test_a_second_run_is_refused_and_the_first_reports_its_own_data(small, tmp_path, earlier):
    command = small.command("--timeout", "300", "--", "sh", "-c", "echo up; while :; do :; done")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.DEVNULL, **pipes) as first:
        try:
            assert first.stdout.readline() == "up\n"
            for name in "tprof.data", "tprof.data.old":
                second = small.record(tmp_path, "-o", name).expect(125)
                assert "another run is writing" in second.stderr
            while first.poll() is None and not Recording(tmp_path / "tprof.data").stacks:
                time.sleep(0.2)
            (tmp_path / "tprof.data").rename(tmp_path / "moved")
            synthetic(tmp_path / "tprof.data", [Sample(["intruder"])])
            tprof(tmp_path, "control", "end", "moved").expect()
            summary = first.communicate(timeout=300)[1]
        finally:
            first.kill()
    assert first.returncode == 0 and "tcg" in summary and "intruder" not in summary
    assert {path.name for path in tmp_path.iterdir()} == {"moved", "tprof.data", "tprof.data.old"}
    assert (tmp_path / "tprof.data.old").read_bytes() == SAMPLE.read_bytes()


def test_boots_that_fail_before_init_push_nothing_out(small, tmp_path, earlier):
    failed = tmp_path / "tprof.data.failed"
    for code, options in (124, ["--timeout", "0.1"]), (123, ["--append", "rdinit=/absent"]):
        assert failed.name in small.record(tmp_path, *options).expect(code).stderr
        assert contents(tmp_path) == {**earlier, failed: failed.read_bytes()}
    assert "do_one_initcall" in Recording(failed).functions


def test_a_count_that_gives_nothing_leaves_the_earlier_counts(small, tmp_path):
    (tmp_path / "counts").write_text("earlier")
    options = "--timeout", "0.1", "-o", "counts", "--", "true"
    small.host.run(small.subcommand("count", *options), tmp_path).expect(124)
    assert (tmp_path / "counts").read_text() == "earlier"


@pytest.mark.parametrize(
    "probe",
    "vfs_read:12 vfs_read+x vfs_read%ret vfs_read: :vfs_read a:b:c fs/open.c:0 0xffff81 "
    "name=vfs_read vfs_read@fs/read_write.c vfs_[rw]*".split() + ["vfs_read count"],
)
def test_a_probe_that_can_match_nothing_is_refused_without_a_boot(folder, probe):
    for option in ["-e", f"probe:{probe}"], ["--probe", probe]:
        result = tprof(folder, *BOOT.split(), *option).expect(125)
        assert f"cannot probe '{probe}'" in result.stderr


@pytest.mark.parametrize("order", ["address", "name"])
def test_a_map_that_is_cut_off_is_called_so(order, tmp_path):
    kernel = stock("6.1-cloud", "debug")
    rows = (kernel / "System.map").read_text().splitlines(keepends=True)
    text = "".join(sorted(rows, key=lambda row: row[19:]) if order == "name" else rows)
    line_ends = [text.index("\n", len(text) * part // 100) + 1 for part in (1, 30, 60, 90, 99)]
    after_text = text.index(" _etext\n") + len(" _etext\n")
    for size in *line_ends[1:], after_text, line_ends[0] + 8, line_ends[1] - 3:
        (tmp_path / "map").write_text(text[:size])
        result = tprof(tmp_path, "symbols", kernel / "vmlinuz", "--map", "map").expect(2)
        assert "is cut off" in result.stderr, size


def test_a_fetched_kernel_has_its_config():
    assert "CONFIG_X86_64=y" in (stock("6.1-cloud") / "config").read_text()
