"""How compare judges counts, elapsed time, unequal work and missing names, on made-up runs."""

import random

import pytest

from synthetic import Sample, synthetic
from test_compare import compare, findings, verdict

HITS, REPEATABLE, MODELLED, RETURNS, DURATIONS, EXACT_SELF = (1 << n for n in (0, 5, 8, 9, 10, 12))
MS = 1000000

# Millions of cycles, which are 40 ms in all. Each runs as many instructions, unless a pair says.
WORK = {"user:main": 10, "read": 20, "read;copy": 30, "write": 15, "write;lock": 5, "close": 20}


def modelled(folder, name, work=WORK, ms=None, layouts=(1, 2), chance=0, **info):
    """What a layout does to the costs, it does to both sides, unless that is left to `chance`."""
    paths, pairs = [], {path: v if type(v) is tuple else (v, v) for path, v in work.items()}
    for number, layout in enumerate(layouts):
        luck = 1 + 0.004 * (layout % 3) + random.Random(f"{name}{layout}").gauss(0, chance)
        samples = [
            Sample(path.split(";"), round(cycles * luck * 1e6), instructions=round(count * 1e6))
            for path, (cycles, count) in pairs.items()
        ]
        facts = {
            "events": ["model-cycles"],
            "traits": REPEATABLE | MODELLED | EXACT_SELF,
            "event_info": {"per_second": 2500 * MS, "stack_period": 50000},
            "command": ["bench"],
            "layout": layout,
            "started": number,
            "program": name,
            "sampled_ns": round(ms * MS if ms else sum(each.period for each in samples) / 2.5),
        }
        paths.append(synthetic(folder / f"{name}-{number}", samples, **facts | info).path)
    return paths


def judge(folder, work, *options, **new):
    base = modelled(folder, "base")
    return verdict(folder, base, modelled(folder, "new", work, **new), "--threshold", 1, *options)


def test_no_interval_is_without_width_and_one_layout_widens_it(tmp_path):
    def judged(name, **info):
        sides = (modelled(tmp_path, name + side, **info) for side in ("base", "new"))
        return verdict(tmp_path, *sides)

    answers = judged("a"), judged("b", layouts=(1, 1)), judged("c", layouts=(1, 1), vcpus=4)
    for answer in answers:
        rows = answer["total"], answer["elapsed"], *answer["functions"]
        assert answer["verdict"] == "pass" and all(row["low"] < 0 < row["high"] for row in rows)
    assert 0 < answers[0]["detectable"] < answers[1]["detectable"] < answers[2]["detectable"]
    assert "--layout" in compare(tmp_path, ["bbase-0", "bbase-1"], ["bnew-0", "bnew-1"]).stdout


def test_what_chance_does_to_a_layout_raises_few_alarms(tmp_path):
    layouts = range(1, 4)
    sides = [modelled(tmp_path, f"side{n}", layouts=layouts, chance=0.01) for n in range(7)]
    pairs = [(base, new) for base in sides for new in sides if base is not new]
    verdicts = [verdict(tmp_path, *pair, "--threshold", 1)["verdict"] for pair in pairs]
    assert verdicts.count("regression") <= 0.05 * len(pairs)


@pytest.mark.parametrize(
    "changes, expected",
    [
        ({"read": (24, 20), "close": (16, 20)}, {"read": "moved", "close": "improvement"}),
        ({"read": (24, 24), "close": (16, 20)}, {"read": "regression", "close": "improvement"}),
        ({"read;copy": (30.8, 30)}, {"copy": "regression"}),
        ({"write;lock": 5.3}, {"lock": "regression"}),
        ({"write;lock": (5.3, 5)}, {"lock": "moved"}),
        ({"read": 23, "read;copy": 18}, {"read": "moved", "copy": "improvement"}),
    ],
    ids=["a stall moves", "work moves", "same work", "a little work", "a little stall", "a saving"],
)
def test_a_gain_needs_more_work_or_a_higher_total(tmp_path, changes, expected):
    answer = judge(tmp_path, WORK | changes)
    assert findings(answer) == expected
    assert answer["verdict"] == ("regression" if "regression" in expected.values() else "pass")


def test_a_change_too_near_the_threshold_says_that_more_runs_are_no_help(tmp_path):
    dearer = {path: (1.009 * cost, cost) for path, cost in WORK.items()}
    base, new = modelled(tmp_path, "base"), modelled(tmp_path, "new", dearer)
    assert "would not help" in compare(tmp_path, base, new, "--threshold", 1).expect(3).stdout


def test_a_recording_of_an_earlier_model_compares_only_with_its_like(tmp_path):
    earlier = {"traits": REPEATABLE | MODELLED, "layouts": (0, 0)}
    old = modelled(tmp_path, "old", **earlier)
    assert "earlier release" in compare(tmp_path, old, modelled(tmp_path, "new")).expect(2).stderr
    dearer = {path: 1.02 * cost for path, cost in WORK.items()}
    later = modelled(tmp_path, "later", dearer, **earlier)
    assert verdict(tmp_path, old, later, "--threshold", 1)["verdict"] == "inconclusive"


def test_inclusive_cost_is_an_estimate_with_the_error_of_its_stacks(tmp_path):
    answer = judge(tmp_path, WORK)
    (row,) = [row for row in answer["functions"] if row["name"] == "read"]
    assert row["inclusive"]["estimate"] and row["inclusive"]["high"] > 0.03 > row["high"]
    assert "~inclusive" in compare(tmp_path, ["base-0", "base-1"], ["new-0", "new-1"]).stdout


def timed(folder, name, work, ms, count=8, **info):
    """Runs by the timer, whose costs are in milliseconds."""
    dice, paths = random.Random(name), []
    for number in range(count):
        samples = [
            Sample(path.split(";"), round(dice.gauss(1e5, 1e3)), count=round(10 * cost))
            for path, cost in work.items()
        ]
        facts = {"command": ["bench"], "sampled_ns": round(ms * MS * dice.gauss(1, 0.002))} | info
        paths.append(synthetic(folder / f"{name}-{number}", samples, **facts).path)
    return paths


def test_a_function_without_a_sample_has_not_vanished(tmp_path):
    base = timed(tmp_path, "base", WORK | {"rare": 3}, 103)
    new = timed(tmp_path, "new", WORK | {"rare": 0}, 100)
    assert verdict(tmp_path, base, new)["vanished"] == []
    assert verdict(tmp_path, new, base)["appeared"] == []
    assert " is new" not in compare(tmp_path, new, base).expect(1).stdout


@pytest.mark.parametrize("make, ms", [(modelled, 40), (timed, 100)])
def test_a_longer_wait_is_a_regression_though_it_costs_no_cpu(tmp_path, make, ms):
    base, new = make(tmp_path, "base", WORK, ms), make(tmp_path, "new", WORK, 1.5 * ms)
    answer = verdict(tmp_path, base, new)
    assert [row["name"] for row in answer["regressions"]] == ["[elapsed]"]
    assert answer["elapsed"]["change"] == pytest.approx(0.5, abs=0.01)
    assert "off-cpu" in answer["warnings"][0]
    assert verdict(tmp_path, new, base)["verdict"] == "pass"
    one_task = verdict(tmp_path, base, new, "--task", "work")
    assert one_task["verdict"] == "pass" and "elapsed" not in one_task


def test_a_longer_wait_comes_first_where_its_ticks_are_a_regression_sooner(tmp_path):
    base = timed(tmp_path, "base", WORK, 100, count=4)
    new = timed(tmp_path, "new", WORK | {"tick": 10}, 1100, count=5)
    assert verdict(tmp_path, base, new)["regressions"][0]["name"] == "[elapsed]"


def test_a_boot_and_a_phase_have_their_own_elapsed_time(tmp_path):
    boot = {"command": None, "end": "booted"}
    base, new = (modelled(tmp_path, f"boot{ms}", ms=ms, **boot) for ms in (500, 600))
    assert verdict(tmp_path, base, new)["elapsed"]["change"] == pytest.approx(0.2)
    base, new = (
        modelled(tmp_path, f"phases{ms}", ms=ms, phases=[(0, "a")], phase_ns={"a": 9, "b": ms})
        for ms in (500, 600)
    )
    answer = verdict(tmp_path, base, new, "--phase", "a")
    assert (answer["verdict"], answer["elapsed"]["base"]) == ("pass", 9)


def waited(tmp_path, name, ms, waits):
    """Runs of `ms` with the same work, and with these milliseconds off the CPU by path."""
    samples = [Sample(["work"], MS, count=100)]
    samples += [Sample(f"{path};schedule".split(";"), waits[path] * MS, event=1) for path in waits]
    info = {"events": ["timer", "off-cpu"], "command": ["bench"]}
    return [
        synthetic(tmp_path / f"{name}{n}", samples, sampled_ns=ms * MS + n, **info).path
        for n in range(6)
    ]


def test_the_wait_that_is_named_is_the_cause_and_not_one_that_waits_for_it(tmp_path):
    def side(name, sleep_ms):
        waits = {
            "shell;kernel_wait4;do_wait": 100 + sleep_ms,
            "reader;pipe_read": 60 + sleep_ms,
            "writer;flush;msleep;schedule_timeout": sleep_ms,
            "other;poll": 30,
        }
        return waited(tmp_path, name, 100 + sleep_ms, waits)

    base, new = side("base", 10), side("new", 110)
    first = verdict(tmp_path, base, new)["regressions"][0]
    assert (first["name"], first["added_ns"]) == ("flush", 100 * MS)
    assert first["path"][:3] == ["writer", "flush", "msleep"]
    text = compare(tmp_path, base, new, "--junit", "xml", "--markdown", "md").expect(1).stdout
    for each in text, (tmp_path / "xml").read_text(), (tmp_path / "md").read_text():
        assert "flush waits 100 ms longer" in each and "msleep ← flush ← writer" in each


MOVED = {"spin;irqentry_exit": 90}, {"write;__cond_resched": 90}
SHELL, INIT = "shell;kernel_wait4;do_wait", "init;__x64_sys_ppoll;do_sys_poll"
JOBS = "shell;__x64_sys_rt_sigsuspend;sigsuspend"
LONGER_WAITS = {
    "only those that wait for the command": (
        MOVED[0] | {SHELL: 100, INIT: 100},
        MOVED[1] | {SHELL: 120, INIT: 120},
        "[elapsed]",
    ),
    "a shell that waits for its jobs": ({JOBS: 100}, {JOBS: 120}, "[elapsed]"),
    "a poll beside init's": (
        {INIT: 100},
        {INIT: 120, "bench;__x64_sys_poll;do_sys_poll": 20},
        "do_sys_poll",
    ),
    "a preemption that only moved": (*MOVED, "[elapsed]"),
    "a sleep beside that": (MOVED[0], MOVED[1] | {"flush;msleep": 20}, "flush"),
    "a preemption that grew too": (MOVED[0], {"write;__cond_resched": 110}, "write"),
    "a sleep that spares others a wait": (MOVED[0], {"flush;msleep": 20}, "flush"),
    "a sleep below ppoll": ({}, {"__x64_sys_ppoll;probe;msleep": 20}, "probe"),
    "a sleep on the way to user mode": (
        MOVED[0],
        MOVED[1] | {"exit_to_user_mode_prepare;release;msleep": 20},
        "release",
    ),
}


@pytest.mark.parametrize("base, new, cause", LONGER_WAITS.values(), ids=LONGER_WAITS)
def test_a_wait_that_only_moved_or_is_for_the_command_is_not_named(tmp_path, base, new, cause):
    sides = waited(tmp_path, "base", 100, base), waited(tmp_path, "new", 120, new)
    rows = verdict(tmp_path, *sides)["regressions"]
    assert [row["name"] for row in rows] == [cause]
    assert cause == "[elapsed]" or rows[0]["added_ns"] == 20 * MS


HALVED = {path: cost / 2 for path, cost in WORK.items()}
FIXED_TIME = {
    "a slower function": HALVED | {"write;lock": 52.5},
    "a wait": HALVED,
    "a faster kernel": {path: 1.2 * cost for path, cost in WORK.items()} | {"read;copy": 16},
}


@pytest.mark.parametrize("make", [modelled, timed])
@pytest.mark.parametrize("change", FIXED_TIME)
def test_unequal_work_in_equal_time_is_inconclusive(tmp_path, make, change):
    base, new = make(tmp_path, "base", WORK, 100), make(tmp_path, "new", FIXED_TIME[change], 100)
    answer = verdict(tmp_path, base, new)
    assert (answer["verdict"], answer["regressions"]) == ("inconclusive", [])
    expected = 0.2 if change == "a faster kernel" else -0.5
    assert answer["unequal_work"] == pytest.approx(expected, abs=0.02)
    assert "lasted equally long" in compare(tmp_path, base, new).stdout


@pytest.mark.parametrize(
    "work, ms, options",
    [
        (HALVED, 100, ("--context", "kernel")),
        (HALVED, 100, ("--task", "work")),
        ({path: 0.84 * cost for path, cost in WORK.items()}, 104.5, ()),
        (WORK | {"user:main": 5, "close": 10}, 100, ()),
    ],
    ids=["a context", "a task", "an overrun", "after a fixed set-up"],
)
def test_fewer_operations_never_pass(tmp_path, work, ms, options):
    base, new = modelled(tmp_path, "base", WORK, 100), modelled(tmp_path, "new", work, ms)
    answer = verdict(tmp_path, base, new, *options)
    assert answer["verdict"] == "inconclusive" and answer["unequal_work"] < -0.15


def test_more_misses_everywhere_are_not_taken_for_more_work(tmp_path):
    more = {path: 1.2 * cost for path, cost in WORK.items()}
    base = timed(tmp_path, "base", WORK, 100, events=["cache-misses"])
    new = timed(tmp_path, "new", more, 101, events=["cache-misses"])
    assert verdict(tmp_path, base, new)["verdict"] == "regression"


def test_a_stall_that_moves_is_no_regression_with_a_disk_either(tmp_path):
    info = {"unrepeatable": "a disk", "layouts": range(3, 30, 3), "chance": 1e-4}
    shifted = WORK | {"read": (24, 20), "close": (16, 20)}
    base, new = modelled(tmp_path, "base", **info), modelled(tmp_path, "new", shifted, **info)
    assert verdict(tmp_path, base, new, "--threshold", 1)["verdict"] == "pass"


def test_a_wild_run_that_is_left_out_is_mentioned(tmp_path):
    base = modelled(tmp_path, "base", ms=40, layouts=range(6))
    new = modelled(tmp_path, "new", ms=40, layouts=range(5))
    new += modelled(tmp_path, "wild", ms=140, layouts=[5])
    assert "1 took far longer" in compare(tmp_path, base, new).expect(0).stdout


def test_equal_work_is_judged_though_a_long_sleep_makes_the_times_equal(tmp_path):
    dearer = {path: cost if path == "user:main" else 1.2 * cost for path, cost in WORK.items()}
    base, new = modelled(tmp_path, "base", ms=5000), modelled(tmp_path, "new", dearer, ms=5007)
    assert verdict(tmp_path, base, new)["verdict"] == "regression"


def test_code_that_one_side_cannot_name_gives_no_rows(tmp_path):
    named = {"user:main;read": 60, "user:main": 10, "user:main;user:parse": 30}
    bare = modelled(tmp_path, "bare", {"read": 60, "[user]": 40}, task_source=None)
    tree = modelled(tmp_path, "tree", named)
    for base, new in (bare, tree), (tree, bare):
        answer = verdict(tmp_path, base, new, "--threshold", 1)
        assert (answer["verdict"], answer["appeared"], answer["vanished"]) == ("pass", [], [])
        assert {row["name"] for row in answer["functions"]} == {"read", "[user]"}


def test_a_module_that_only_the_new_side_runs_keeps_its_names(tmp_path):
    answer = judge(tmp_path, WORK | {"read;audit:check": 3})
    assert [(row["module"], row["name"]) for row in answer["regressions"]] == [("audit", "check")]


def test_the_durations_of_a_function_with_a_mangled_name_are_compared(tmp_path):
    def side(name, ms):
        calls = [Sample(["_ZN3app4syncE"], ms * MS, count=9), Sample(["other"], MS)]
        info = {"events": ["latency"], "traits": HITS | RETURNS | DURATIONS}
        return [synthetic(tmp_path / f"{name}{n}", calls, started=n, **info).path for n in range(6)]

    text = compare(tmp_path, side("base", 1), side("new", 2), "--percentile", 50).expect(1).stdout
    assert "regression: app::sync costs +100.0%" in text


def test_a_call_that_never_returns_is_a_regression_of_the_longest_call(tmp_path):
    def side(name, *more):
        calls = [Sample(["sync"], MS, count=9), *more]
        info = {"events": ["latency"], "traits": HITS | RETURNS | DURATIONS}
        return [synthetic(tmp_path / f"{name}{n}", calls, started=n, **info).path for n in range(6)]

    base, new = side("base"), side("new", Sample(["sync"], 500 * MS, unfinished=True))
    text = compare(tmp_path, base, new, "--percentile", 100).expect(1).stdout
    assert "regression: sync costs +49900%" in text and "lower bound" in text
