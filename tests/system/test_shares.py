"""Steal is in the header and the JSON but in no share, and the header tells of both stacks."""

import collections
import csv
import json
import re

import pytest

from synthetic import Sample, synthetic

STEAL_LINE = "Steal: 60.0% of vCPU time"
END_OF_STACK, BAD_FRAME = 2, 6
WORK = [
    Sample(["entry", "copy"], count=200),
    Sample(["entry", "clear"], count=100, vcpu=1),
    Sample(["user:main"], count=60),
    Sample(["[idle]"], count=40, vcpu=1),
]
STEAL = [Sample(["[steal]"], 20000000, 13), Sample(["[steal]"], 17000000, 20, vcpu=1)]
SHARES = {"copy": 0.5, "clear": 0.25, "main": 0.15, "[idle]": 0.1}


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    return synthetic(tmp_path_factory.mktemp("busy") / "a.data", WORK + STEAL, sampled_ns=10**9)


@pytest.fixture(scope="module")
def quiet(tmp_path_factory):
    return synthetic(tmp_path_factory.mktemp("quiet") / "a.data", WORK, sampled_ns=10**9)


def shares_of(pairs):
    weights = collections.Counter()
    for name, weight in pairs:
        weights[name] += weight
    return {name: weight / sum(weights.values()) for name, weight in weights.items()}


@pytest.mark.parametrize(
    "view",
    [
        "report",
        "report --callers copy",
        "report --sort vcpu",
        "report --sort task",
        "report --sort module",
        "report --task work",
        "report --context task",
        "report --csv",
        "export --format folded",
        "export --format perf-script",
    ],
)
def test_a_view_of_a_busy_host_is_that_of_a_quiet_one(busy, quiet, view):
    def lines(recording):
        return [line for line in recording.view(*view.split()).splitlines() if "Steal:" not in line]

    assert lines(busy) == lines(quiet)


def test_the_table_has_shares_of_the_guests_own_time_and_the_header_has_steal(busy, quiet):
    text = busy.view("report", "--flat")
    assert STEAL_LINE in text and re.search(r"50\.0% +50\.0% +- +copy", text)
    assert "Steal" not in quiet.view("report")
    assert "Steal: 50.0% of vCPU time" in busy.only("--vcpu", "0").view("report")
    assert "[steal]" not in [row[0] for row in csv.reader(busy.view("report", "--csv").split())]


def test_flame_graphs_have_the_shares_of_the_table(busy):
    assert shares_of((frames[-1], weight) for frames, weight in busy.stacks) == SHARES
    document = json.loads(busy.view("export", "--format", "speedscope"))
    names = [frame["name"] for frame in document["shared"]["frames"]]
    leaves = [
        (names[stack[-1]], weight)
        for profile in document["profiles"]
        for stack, weight in zip(profile["samples"], profile["weights"])
    ]
    assert shares_of(leaves) == pytest.approx(SHARES)
    picture = busy.view("export", "--format", "svg")
    assert STEAL_LINE in picture and "[steal]" not in picture
    assert re.search(r"<title>copy[^<]*50\.0", picture)


def test_the_json_keeps_the_weight_of_steal(busy):
    report = busy.report()
    assert (report["steal"], report["steal_weight"]) == (33, 600000000)
    assert (report["samples"], report["weight"]) == (433, 1000000000)
    assert busy.functions["[steal]"]["self_weight"] == 600000000


def test_a_recording_of_nothing_but_steal_says_so(tmp_path):
    assert "Steal: 100.0%" in synthetic(tmp_path / "a.data", STEAL).view("report")


def test_the_header_gives_kernel_and_user_stacks_apart(tmp_path):
    samples = [
        Sample(["user:main", "entry"], count=99, user_stop=BAD_FRAME),
        Sample(["user:main", "entry"], user_stop=END_OF_STACK),
    ]
    recording = synthetic(tmp_path / "a.data", samples)
    assert "stacks complete: kernel 100.0%, user 1.0%" in recording.view("report")
    report = recording.report()
    assert (report["stacks"]["complete"], report["stacks"]["truncated"]) == (100, 0)
    assert (report["user_stacks"]["complete"], report["user_stacks"]["truncated"]) == (1, 99)
