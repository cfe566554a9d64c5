"""What is exact, what is an estimate and what is a lower bound, in views and in budgets."""

import json
import math
import re
import xml.etree.ElementTree as ElementTree

import pytest

from harness import WORKLOAD, tprof
from synthetic import Sample, synthetic

# As in docs/recording-format.md.
HITS, REPEATABLE, MODEL, RETURNS, DURATIONS, EXACT_SELF = 1, 32, 256, 512, 1024, 4096
PERIOD = 10000
MS = 1000000

# A whole of 10,000 stack periods, in few samples. "outer" has 10% itself, and 25% below it.
WORK = [
    Sample(["entry", "outer"], 1000 * PERIOD),
    Sample(["entry", "outer", "inner"], 2500 * PERIOD, irqs_off=True),
    Sample(["entry", "do_one_initcall", "other"], 6500 * PERIOD, task="init", pid=1),
]


def modelled(path, samples=WORK, traits=MODEL | REPEATABLE | EXACT_SELF, period=PERIOD, **info):
    event = {"hz": 0, "period": period, **({"stack_period": period} if traits & EXACT_SELF else {})}
    return synthetic(path, samples, ["model-cycles"], traits=traits, event_info=event, **info)


def instructions(path, samples=WORK, traits=REPEATABLE | EXACT_SELF, **info):
    event = {"hz": 0, "exact": True, "period": 1}
    event |= {"stack_period": 100000} if traits & EXACT_SELF else {}
    return synthetic(path, samples, ["tcg-instructions"], traits=traits, event_info=event, **info)


KINDS = {
    "model": modelled,
    "old model": lambda path, **more: modelled(path, traits=MODEL | REPEATABLE, **more),
    "instructions": instructions,
    "old instructions": lambda path, **more: instructions(path, traits=REPEATABLE, **more),
    "timer": lambda path, samples=WORK, **more: synthetic(path, samples, **more),
}


def error(weight, period=PERIOD):
    return round(1.96 * math.sqrt(weight * period))


def marked(text):
    return " ".join(re.findall(r"~([a-z]+)", text))


@pytest.mark.parametrize(
    "kind, options, columns",
    [
        ("model", "--flat", "total"),
        ("model", "--flat --task work --context irqs-off --vcpu 0 --module vmlinux", "total"),
        ("model", "--flat --time 0-1", "self total irqs"),
        ("model", "--flat --inline", "self total irqs"),
        ("model", "--sort task,function,context", ""),
        ("model", "--sort task --time 0-1", "self irqs"),
        ("model", "--sort line", "self irqs"),
        ("model", "--sort task,address", "self irqs"),
        ("model", "--sort fields", "self irqs"),
        ("model", "--tree", "total self"),
        ("model", "--callers inner", "total"),
        ("model", "--callees outer", "total self"),
        ("model", "--boot", "total events"),
        ("model", "--irqsoff", "share total longest"),
        ("old model", "--flat", "total irqs"),
        ("old model", "--flat --task work", "self total irqs"),
        ("old model", "--sort task", "self irqs"),
        ("instructions", "--flat", "total"),
        ("instructions", "--sort address", "irqs"),
        ("instructions", "--sort address --task work", "self irqs"),
        ("instructions", "--sort address,task", "self irqs"),
        ("old instructions", "--sort context", "self irqs"),
        ("timer", "--flat --tree --boot --irqsoff --time 0-1", ""),
    ],
)
def test_only_the_columns_of_estimates_are_marked(tmp_path, kind, options, columns):
    assert marked(KINDS[kind](tmp_path / "data").view("report", *options.split())) == columns


def test_a_mark_moves_no_column(tmp_path):
    options = "report --flat --tree --boot --irqsoff --callers inner --callees outer --time 0-1"

    def titles(recording):
        lines = recording.view(*options.split()).replace("~", " ").splitlines()
        return [line for line in lines if re.match(r" +(self|total|share) ", line)]

    plain = titles(synthetic(tmp_path / "plain", WORK, ["branches"]))
    assert titles(modelled(tmp_path / "model")) == plain and len(plain) == 6


@pytest.mark.parametrize(
    "kind, options, claim",
    [
        ("model", "", "Self cost is exact · estimates (~), from a stack every 10,000: totals,"),
        ("model", "--time 0-1", "Nothing in this selection is exact"),
        ("model", "--inline", "Inlined frames make self cost an estimate"),
        ("instructions", "", "Self cost is exact, also by instruction"),
        ("instructions", "--time 0-1", "Nothing in this selection is exact"),
        ("old model", "", "Self cost is counted by function"),
        ("old instructions", "", "every 100,000: totals, call paths, lines, tasks, contexts"),
    ],
)
def test_the_header_calls_exact_only_what_is(tmp_path, kind, options, claim):
    text = KINDS[kind](tmp_path / "data").view("report", *options.split())
    assert claim in text and "exact" not in text.replace(claim, "")


def test_a_sum_is_as_unsure_as_its_worst_recording(tmp_path):
    paths = modelled(tmp_path / "new").path, KINDS["old model"](tmp_path / "old", period=40000).path
    text = tprof(tmp_path, "report", "--sort", "task", *paths).expect().stdout
    assert "exact" not in text and "a stack every 40,000" in text and marked(text) == "self irqs"


@pytest.mark.parametrize(
    "kind, options, columns",
    [("model", "", "share"), ("instructions", "", ""), ("instructions", "--task work", "share")],
)
def test_instructions_are_estimates_unless_each_was_counted(tmp_path, kind, options, columns):
    samples = [Sample([("user:main", 0)])]
    recording = KINDS[kind](tmp_path / "data", samples=samples, binary=WORKLOAD)
    text = recording.view("annotate", "main", *options.split())
    assert "share  samples  offset" in text and marked(text) == columns


def test_json_has_an_error_beside_each_estimate(tmp_path):
    recording = modelled(tmp_path / "data")
    report = recording.report("--tree")
    assert report["estimates"] == ["stacks", "lines", "instructions", "fields", "times"]
    outer, inner = recording.functions["outer"], recording.functions["inner"]
    assert (outer["total_error"], inner["total_error"]) == (error(2500 * PERIOD), error(PERIOD))
    assert not {"self_error", "irqs_off_error"} & set(outer)
    assert report["tree"][0]["children"][0]["total_error"] == error(6500 * PERIOD)
    timed = recording.only("--time", "0-1").functions["outer"]
    assert timed["self_error"] == error(1000 * PERIOD)
    assert timed["total_error"] == error(3500 * PERIOD)
    plain = synthetic(tmp_path / "plain", WORK).view("report", "--json", "--tree")
    assert "_error" not in plain and "estimates" not in plain


def check(recording, budgets, *options):
    (recording.path.parent / "budgets").write_text(budgets)
    return tprof(recording.path.parent, "check", "--budgets", "budgets", recording.path, *options)


@pytest.mark.parametrize(
    "kind, budget, options, code",
    [
        ("model", "outer self 10%", "", 0),
        ("model", "outer self 9.99%", "", 1),
        ("model", "outer self 28.6%", "--task work", 0),
        ("model", "outer self 10%", "--time 0-1", 3),
        ("model", "outer total 36%", "", 0),
        ("model", "outer total 35.9%", "", 3),
        ("model", "outer total 34.1%", "", 3),
        ("model", "outer total 34%", "", 1),
        ("model", "inner total 24.999%", "", 1),
        ("model", "inner total 25.01%", "", 3),
        ("model", "entry total 100%", "", 0),
        ("model", "outer total 35%\ninner self 1%", "", 1),
        ("old model", "outer self 10%", "", 0),
        ("old model", "outer self 28.6%", "--task work", 3),
        ("old instructions", "outer total 37%", "", 3),
        ("timer", "outer total 35%", "", 0),
        ("timer", "outer total 34.9%", "", 1),
    ],
)
def test_a_limit_within_the_error_of_an_estimate_is_unsure(tmp_path, kind, budget, options, code):
    answer = check(KINDS[kind](tmp_path / "data"), budget, "--json", *options.split()).expect(code)
    verdicts = {0: "pass", 1: "regression", 3: "inconclusive"}
    assert json.loads(answer.stdout)["verdict"] == verdicts[code]


def test_an_unsure_budget_has_its_interval_and_advice_in_each_output(tmp_path):
    recording, budgets = modelled(tmp_path / "data"), "outer total 35%\nouter self 11%"
    text = check(recording, budgets, "--junit", "xml").expect(3).stdout
    assert "unsure outer: total 35.00% (an estimate: 34.02% to 35.98%), which may be over" in text
    assert "ok   outer: self 10.00%, within" in text and "a smaller -c" in text
    (failed,) = ElementTree.parse(tmp_path / "xml").findall(".//error")
    assert "34.02%" in failed.get("message") and "a smaller -c" in failed.text
    total, own = json.loads(check(recording, budgets, "--json").stdout)["budgets"]
    assert (total["result"], total["kept"], total["estimate"]) == ("unsure", False, True)
    assert (total["low"], total["high"]) == pytest.approx((34.02, 35.98))
    assert own["result"] == "kept" and "low" not in own
    assert " -c" not in check(instructions(tmp_path / "counted"), budgets).expect(3).stdout


def test_a_sampled_share_has_a_binomial_interval_and_a_count_of_hits_has_none(tmp_path):
    samples = [Sample(["f"], 1, count=20), Sample(["g"], 1, count=80)]
    text = check(synthetic(tmp_path / "timer", samples), "f self 21%").expect().stdout
    assert "ok   f: self 20.00% (an estimate: 13.34% to 28.88%), within" in text
    text = check(synthetic(tmp_path / "hits", samples, ["probe:f"]), "f self 21%").expect().stdout
    assert "ok   f: self 20.00%, within" in text


def timed(path, hung_ms):
    """Nine calls of f return after 1 ms. The tenth, and the only one of g, do not."""
    samples = [Sample(["entry", "f"], MS, count=9), Sample(["g"], 2 * MS, unfinished=True)]
    samples += [Sample(["f"], hung_ms * MS, unfinished=True)] if hung_ms else []
    event = {"hz": 0, "exact": True, "period": 1, "unit": "ns"}
    traits = HITS | RETURNS | DURATIONS | REPEATABLE
    return synthetic(path, samples, ["latency"], traits=traits, event_info=event, program=str(path))


def test_an_unfinished_call_counts_with_the_time_that_it_has_had(tmp_path):
    recording = timed(tmp_path / "data", 50)
    f, g = recording.report("--latency")["latency"]
    assert (f["calls"], f["unfinished"], f["total_ns"]) == (9, 1, 59 * MS)
    assert (f["p90_ns"], f["p99_ns"], f["max_ns"]) == (MS, 50 * MS, 50 * MS)
    assert f["lower_bounds"] == ["p99_ns", "max_ns", "total_ns"]
    assert [call.get("unfinished") for call in f["slowest"][:2]] == [True, None]
    assert (g["calls"], g["p50_ns"], g["histogram"][0]["calls"]) == (0, 2 * MS, 1)
    text = recording.view("report", "--latency")
    assert "9  1.00 ms  1.00 ms ≥50.0 ms ≥50.0 ms ≥59.0 ms" in text and "a lower bound" in text
    assert re.search(r"≥2.00 ms at .*\n +unfinished", text)
    assert "p50 1.00 ms · p99 ≥50.0 ms" in recording.view("export", "--format", "html")


@pytest.mark.parametrize(
    "view",
    [
        "report --latency",
        "report --trace",
        "export --format html",
        "export --format svg",
        "export --format speedscope",
        "export --format perfetto",
    ],
)
def test_names_are_demangled_in_every_view_unless_the_user_says_no(tmp_path, view):
    calls = [Sample(["_ZN3app4mainE", "_ZN3app4syncE"], MS, count=3)]
    traits = HITS if "trace" in view else HITS | RETURNS | DURATIONS
    recording = synthetic(tmp_path / "data", calls, ["latency"], traits=traits)
    text = recording.view(*view.split())
    assert "app::main" in text and "_ZN3app" not in text
    text = recording.view(*view.split(), "--no-demangle")
    assert "_ZN3app4mainE" in text and "app::" not in text


def test_a_timed_function_goes_by_its_name_and_by_its_symbol(tmp_path):
    calls = [Sample(["_ZN3app4syncE"], 2 * MS)]
    recording = synthetic(tmp_path / "data", calls, ["latency"], traits=HITS | RETURNS | DURATIONS)
    (row,) = recording.report("--latency")["latency"]
    assert (row["name"], row["symbol"]) == ("app::sync", "_ZN3app4syncE")
    for name in row["name"], row["symbol"]:
        assert "p100 2.00 ms, over" in check(recording, f"{name} max 1ms").expect(1).stdout


def test_a_call_that_never_returns_breaks_its_budget(tmp_path):
    recording = timed(tmp_path / "data", 50)
    assert "f: p100 ≥50.0 ms, over" in check(recording, "f max 1ms").expect(1).stdout
    assert "lower bound" not in check(recording, "f p90 1ms").expect().stdout
    (row,) = json.loads(check(recording, "g max 3ms", "--json").expect().stdout)["budgets"]
    assert (row["value"], row["lower_bound"]) == (2 * MS, True)


def test_a_call_that_never_returns_is_a_regression(tmp_path):
    base, new = ([timed(tmp_path / f"{ms}-{run}", ms).path for run in "ab"] for ms in (0, 50))
    command = "compare", "--json", "--percentile", 100, "--base", *base, "--new", *new
    answer = json.loads(tprof(tmp_path, *command).expect(1).stdout)
    assert [(row["name"], row["added"]) for row in answer["regressions"]] == [("f", 49 * MS)]
    assert answer["total"]["base"] == 3 * MS


@pytest.mark.parametrize("stacks, is_sure", [(2, False), (200, True)])
def test_the_path_of_a_regression_is_doubted_if_it_has_few_stacks(tmp_path, stacks, is_sure):
    def side(factor):
        samples = [*WORK, Sample(["entry", "copy"], factor * stacks * PERIOD * 100)]
        paths = [tmp_path / f"{factor}-{layout}" for layout in (1, 2)]
        return [
            modelled(path, samples, period=100 * PERIOD, layout=layout).path
            for layout, path in enumerate(paths, 1)
        ]

    command = "compare", "--json", "--threshold", 1, "--base", *side(1), "--new", *side(2)
    answer = json.loads(tprof(tmp_path, *command).expect(1).stdout)
    assert answer["regressions"][0]["path"] == ["entry", "copy"]
    assert ("the path of copy rests on few stacks" in str(answer["warnings"])) != is_sure
