"""What a user of perf types."""

import json

import pytest

from harness import tprof
from synthetic import Sample, synthetic

SAMPLES = [
    Sample(["entry", "read", "copy"], count=30, task="dd", pid=7),
    Sample(["entry", "read", "copy"], count=10, task="dd", pid=8),
    Sample(["entry", "read"], count=5, task="cat", pid=9),
    Sample(["entry", "write", "copy"], count=20, task="cat", pid=9, vcpu=1),
    Sample(["other", "write", "ext4:journal"], count=35, task="dd", pid=7),
]


@pytest.fixture
def recording(tmp_path):
    return synthetic(tmp_path / "a.data", SAMPLES)


@pytest.mark.parametrize(
    "perfs, ours",
    [
        ("report -i a.data --stdio", "report a.data"),
        ("report --no-children -i a.data", "report --flat a.data"),
        ("report -i a.data --sort sym", "report --sort function a.data"),
        ("report -i a.data --sort dso", "report --sort module a.data"),
        ("report -i a.data --sort cpu", "report --sort vcpu a.data"),
        ("script -i a.data", "export --format perf-script a.data"),
        ("stat --help", "count --help"),
    ],
)
def test_perfs_words_are_names_for_ours(perfs, ours, recording, tmp_path):
    expected = tprof(tmp_path, *ours.split()).expect().stdout
    assert expected and tprof(tmp_path, *perfs.split()).expect().stdout == expected


@pytest.mark.parametrize("command", ["record -a -g", "record -ag", "stat -a", "monitor -g"])
def test_flags_for_what_is_always_done_are_taken(command, tmp_path):
    result = tprof(tmp_path, *command.split(), "--kernel", "missing", "--", "true").expect(125)
    assert "cannot open 'missing'" in result.stderr


def test_several_keys_give_a_row_for_each_combination(recording):
    def counts(keys):
        return {name: row["self"] for name, row in recording.groups(keys).items()}

    assert counts("comm") == {"dd": 75, "cat": 25}
    assert counts("sym,comm,dso") == {
        "copy · dd · vmlinux": 40,
        "journal · dd · ext4": 35,
        "copy · cat · vmlinux": 20,
        "read · cat · vmlinux": 5,
    }
    assert "function,comm,module" in recording.view("report", "--sort", "sym,comm,dso")
    refusal = tprof(recording.path.parent, "report", "--sort", "sym,no", recording.path).expect(2)
    assert "cannot sort by 'no'" in refusal.stderr


def test_callees_are_summed_over_all_callers(recording):
    (write,) = recording.report("--callees", "write")["callees"]
    assert write["total"] == 55
    assert {row["name"]: row["total"] for row in write["children"]} == {"journal": 35, "copy": 20}
    rows = recording.view("report", "--callees", "write").split("what it calls\n")[1].splitlines()
    assert [row.split()[0] for row in rows] == ["55.0%", "35.0%", "20.0%"]


def test_diff_takes_two_files_or_the_last_two_runs(tmp_path):
    synthetic(tmp_path / "tprof.data.old", SAMPLES)
    synthetic(tmp_path / "tprof.data", SAMPLES[1:])
    ours = "compare", "--base", "tprof.data.old", "--new", "tprof.data"
    expected = tprof(tmp_path, *ours).expect(3).stdout
    for files in [], ["tprof.data.old"], ["tprof.data.old", "tprof.data"]:
        assert tprof(tmp_path, "diff", *files).expect(3).stdout == expected


def test_a_report_names_a_fallback_without_explaining_it_again(tmp_path):
    notes = ["using QEMU's emulator (tcg), whose times are not a real CPU's: no KVM", "mind this"]
    recording = synthetic(tmp_path / "f.data", SAMPLES, fallback="no PMU", notes=notes)
    text = recording.view("report")
    assert "(in place of 'cycles')" in text and "Note: mind this" in text
    assert "no PMU" not in text and "no KVM" not in text
    facts = json.dumps(recording.report())
    assert "no PMU" in facts and "no KVM" in facts
