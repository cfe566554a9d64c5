"""What compare and check refuse, what they excuse, and what they take for cost."""

import json
import os
import random
import shutil
import xml.etree.ElementTree as ElementTree

import pytest

from harness import PROGRAM, Host, stock, tprof
from synthetic import Sample, synthetic
from test_compare import WORK, compare, findings, runs, verdict

OLD_OOPS = "the guest kernel oopsed; --console FILE keeps its log"
WARNING = "WARNING: CPU: 0 PID: 81 at fs/a|b.c:7 big+0x10/0x20"


def check(folder, budgets, recording, *options):
    (folder / "budgets").write_text(budgets)
    return tprof(folder, "check", "--budgets", "budgets", recording, *options)


@pytest.mark.parametrize("info", [{"run": {"oopses": 1, "warnings": 0}}, {"notes": [OLD_OOPS]}])
def test_a_run_with_an_oops_is_never_judged(tmp_path, info):
    good, (bad,) = runs(tmp_path, "good", 17), runs(tmp_path, "bad", 1, **info)
    for base, new, bisect in (good[:9], [*good[9:], bad], 125), ([*good[9:], bad], good[:9], 128):
        said = compare(tmp_path, base, new, "--force").expect(2).stderr
        assert "oopsed" in said and bad.name in said
        compare(tmp_path, base, new, "--bisect").expect(bisect)
    assert "oopsed" in check(tmp_path, "big self 100%", bad).expect(2).stderr


def test_a_warning_of_the_kernel_is_in_every_output_once(tmp_path):
    note = f"the guest kernel warned; --console FILE keeps its log\n{WARNING}"
    warned = runs(tmp_path, "warned", 2, run={"oopses": 0, "warnings": 1}, notes=[note])
    base, new = runs(tmp_path, "base", 9), runs(tmp_path, "new", 7) + warned
    text = compare(tmp_path, base, new, "--markdown", "md", "--junit", "xml", "--html", "html")
    assert text.expect(0).stdout.count(WARNING) == 1
    for name in "md", "xml", "html":
        assert WARNING in (tmp_path / name).read_text(), name
    (warning,) = verdict(tmp_path, base, new)["warnings"]
    assert WARNING in warning and "the new run" in warning and warned[0].name in warning

    text = check(tmp_path, "big self 90%", warned[0], "--junit", "check.xml").expect(0)
    assert WARNING in text.stdout
    assert WARNING in ElementTree.parse(tmp_path / "check.xml").findtext(".//system-out")
    answer = json.loads(check(tmp_path, "big self 90%", warned[0], "--json").stdout)
    assert answer["notes"] == [note]


def exact_findings(folder, base, new):
    """Each side is costs by path, at a total of about 10,000."""

    def side(name, work):
        samples = [Sample(path.split(";"), cost * 1000) for path, cost in work.items()]
        info = {"events": ["tcg-instructions"]}
        return [synthetic(folder / f"{name}{i}", samples, started=i, **info).path for i in (1, 2)]

    rest = {"rest": 9000}
    found = findings(verdict(folder, side("base", base | rest), side("new", new | rest)))
    return {name: finding for name, finding in found.items() if finding != "improvement"}


MOVED, GREW = "moved", "regression"
CHANGES = {
    "no stacks, another shrank": ({"f": 100, "g": 900}, {"f": 439, "g": 100}, {"f": GREW}),
    "no stacks, another vanished": ({"f": 100, "g": 900}, {"f": 439}, {"f": GREW}),
    "no stacks, renamed": ({"f": 300, "g": 700}, {"f2": 300, "g2": 700}, "f2 g2"),
    "no stacks, a known function wakes": ({"f": 0, "g": 900}, {"f": 800, "g": 100}, {"f": GREW}),
    "no stacks, renamed and another grew": (
        {"f": 500, "g": 100},
        {"f2": 500, "g": 400},
        {"f2": MOVED, "g": GREW},
    ),
    "a sibling shrank": ({"a;f": 100, "a;g": 900}, {"a;f": 439, "a;g": 100}, {"f": GREW}),
    "a new name elsewhere": (
        {"a;g": 900, "a": 1, "b": 1},
        {"a": 1, "b": 1, "b;f": 900},
        {"f": GREW},
    ),
    "a chain renamed": (
        {"a;b": 200, "a;b;c": 300, "a;b;c;d": 400},
        {"a;b2": 200, "a;b2;c2": 300, "a;b2;c2;d2": 400},
        "b2 c2 d2",
    ),
    "the outermost renamed": ({"a": 300, "a;b": 600}, {"a2": 300, "a2;b2": 600}, "a2 b2"),
    "renamed around a kept name": (
        {"a;b": 200, "a;b;kept": 300, "a;b;kept;d": 400},
        {"a;b2": 200, "a;b2;kept": 300, "a;b2;kept;d2": 400},
        "b2 d2",
    ),
    "a chain renamed, and one grew": (
        {"a;b": 200, "a;b;c": 300, "a;b;c;d": 400},
        {"a;b2": 200, "a;b2;c2": 390, "a;b2;c2;d2": 400},
        {"b2": MOVED, "c2": GREW, "d2": MOVED},
    ),
    "a kept callee excuses nothing": (
        {"a;b": 100, "a;b;kept": 800},
        {"a;b2": 400, "a;b2;kept": 800},
        {"b2": GREW},
    ),
    "renamed, and grew by less than the threshold": ({"a;b": 5000}, {"a;b2": 5200}, "b2"),
    "a chain inlined": ({"a": 100, "a;b": 300, "a;b;c": 500}, {"a": 900}, "a"),
    "a chain split off": ({"a": 900}, {"a": 100, "a;b": 300, "a;b;c": 500}, "b c"),
    "no longer inlined": ({"a": 900, "z;f": 50}, {"a": 100, "a;f": 800, "z;f": 50}, "f"),
    "one loss for two gains": (
        {"a": 100, "a;g": 400},
        {"a": 490, "a;g2": 400},
        {"a": GREW, "g2": MOVED},
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_cost_moves_only_along_a_call_or_into_a_new_name(tmp_path, change):
    base, new, expected = CHANGES[change]
    if isinstance(expected, str):
        expected = dict.fromkeys(expected.split(), MOVED)
    assert exact_findings(tmp_path, base, new) == expected


@pytest.mark.parametrize("cost, expected", [(200, MOVED), (250, GREW)])
def test_a_renamed_caller_and_callee_are_judged_through_noise(tmp_path, cost, expected):
    work = {path: cost for path, cost in WORK.items() if path[0] != "b"}
    base = runs(tmp_path, "base", 10)
    new = runs(tmp_path, "new", 10, {**work, "b2": 40, "b2;fifth2": cost})
    found = findings(verdict(tmp_path, base, new, "--threshold", 10))
    assert (found["b2"], found["fifth2"]) == (MOVED, expected)


def test_no_interval_goes_below_nothing(tmp_path):
    dice = random.Random(1)

    def run(name, scale):
        samples = [Sample([f], int(scale * dice.lognormvariate(0, 1.5))) for f in "abcdefgh"]
        return synthetic(tmp_path / name, samples + [Sample(["tiny"], 1, count=999)]).path

    base, new = ([run(f"{scale}-{i}", scale) for i in range(6)] for scale in (1e8, 1e6))
    answer = verdict(tmp_path, base, new)
    rows = [answer["total"], *answer["functions"], *(f["inclusive"] for f in answer["functions"])]
    assert all(-1 <= row["low"] <= row["change"] <= row["high"] for row in rows)
    assert min(row["low"] for row in rows) == -1


@pytest.mark.parametrize("make", [os.symlink, os.link, shutil.copy])
def test_one_recording_counts_once_under_any_name(tmp_path, make):
    base, new, twin = runs(tmp_path, "base", 2), runs(tmp_path, "new", 2), tmp_path / "twin"
    make(base[0], twin)
    for sides in (base, [*new, twin]), ([*base, twin], new), (base, base):
        assert "given twice" in compare(tmp_path, *sides, "--force").expect(2).stderr
    compare(tmp_path, base, [twin], "--bisect").expect(128)


def test_a_run_ended_by_control_is_good_but_of_a_set_time(tmp_path):
    info = {"command": ["work"], "events": ["tcg-instructions"]}
    base, new = (runs(tmp_path, side, 2, end="control", **info) for side in ("base", "new"))
    check(tmp_path, "big self 90%", base[0]).expect(0)
    check(tmp_path, "big self 9%", base[0]).expect(1)
    answer = verdict(tmp_path, base, new)
    assert answer["verdict"] == "inconclusive" and "a set time" in answer["warnings"][0]
    (interrupted,) = runs(tmp_path, "cut", 1, end="signal", **info)
    assert "did not finish" in check(tmp_path, "big self 90%", interrupted).expect(2).stderr


def test_idle_and_stolen_time_change_no_figure(tmp_path):
    def judged(name, waiting):
        def side(side, work):
            samples = [Sample([f], count=count) for f, count in work.items()] + waiting
            paths = [tmp_path / f"{name}-{side}-{i}" for i in range(8)]
            return [synthetic(path, samples, started=i).path for i, path in enumerate(paths)]

        base, new = side("base", {"f": 30, "g": 70}), side("new", {"f": 30, "g": 70, "h": 20})
        answer = verdict(tmp_path, base, new)
        budgets = json.loads(check(tmp_path, "f self 29%", base[0], "--json").expect(1).stdout)
        return answer["total"], answer["functions"], budgets["budgets"][0]["value"]

    quiet = judged("quiet", [])
    assert (quiet[0]["change"], quiet[2]) == (0.2, 30)
    assert judged("busy", [Sample(["[idle]"], count=300), Sample(["[steal]"], 10**10)]) == quiet
    assert "no cost" in check(tmp_path, "[steal] self 5%", "busy-base-0").expect(2).stderr
    idle = synthetic(tmp_path / "idle", [Sample(["[idle]"])]).path
    assert "no cost" in compare(tmp_path, ["quiet-base-0"], [idle]).expect(2).stderr


@pytest.fixture
def folder_of(tmp_path):
    """The folder that a comparison takes for its runs. Its first run is refused before any boot."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "modules").mkdir()
    (tmp_path / "modules/a.ko").write_text("one")
    (tmp_path / "data").write_text("one")
    shutil.copy("/bin/true", tmp_path / "bin/interpreter")
    (tmp_path / "bin/bench").write_text(f"#!{tmp_path}/bin/interpreter\n")
    (tmp_path / "bin/bench").chmod(0o755)

    def run(*options):
        sides = "--kernel", stock("6.1-cloud") / "vmlinuz", "--new-append", "x"
        inputs = (
            "--copy",
            "data",
            "--modules",
            "modules",
            "--accel",
            "kvm",
            "-e",
            "tcg-instructions",
        )
        path = f"PATH={tmp_path}/bin:{os.environ['PATH']}"
        command = ["env", path, PROGRAM, "compare", *sides, *inputs, *options, "--", "bench"]
        said = Host().run(command, tmp_path).expect(2).stderr
        return said.split("the runs are kept in ")[1].split()[0]

    return run


def test_a_comparison_resumes_only_while_no_input_has_changed(folder_of, tmp_path):
    folders = [folder_of()]
    assert folder_of() == folders[0]
    for name in "data", "bin/bench", "bin/interpreter", "modules/a.ko":
        with open(tmp_path / name, "a") as file:
            file.write("\n")
        folders.append(folder_of())
    assert len(set(folders)) == 5 and folder_of() == folders[-1]


@pytest.mark.parametrize("option", ["--share=bin", "--host-root"])
def test_a_comparison_with_files_that_it_cannot_watch_never_resumes(folder_of, option):
    assert folder_of(option) != folder_of(option)
