"""How ./dev bench judges its figures, and that the benchmarks which link our code still run."""

import json
import sys
from types import SimpleNamespace

import pytest

from harness import ROOT, Machine

sys.path.append(str(ROOT / "tests/bench"))

import recorded  # noqa: E402
import replay  # noqa: E402
import rivals  # noqa: E402
import run  # noqa: E402
from figures import EXACT, TIME, Figure, Tolerance  # noqa: E402

PAGE = """# Figures

## `first`: a title

The method.

| Figure | Value |
|---|---|
| time | 1,200 µs |

## `second`

| Figure | Value |
|---|---|
| found | 12 |

The end.
"""


def time(value, **more):
    return Figure("time", value, "us", TIME, **more)


def found(value):
    return Figure("found", value, "", EXACT, at_least=True)


def giving(*items):
    """A measure that yields these figures, and raises these exceptions."""

    def measure(folder):
        for item in items:
            if isinstance(item, BaseException):
                raise item
            yield item

    return measure


@pytest.fixture
def page(tmp_path):
    (tmp_path / "page.md").write_text(PAGE)
    return tmp_path / "page.md"


@pytest.fixture
def bench(page, monkeypatch, capsys):
    """Runs with the measures of `first`, and gives the exit code and the standard output."""

    def bench(*measures, second=(found(12),), options=(), partial=False):
        first = SimpleNamespace(MEASURES=measures, PARTIAL=partial)
        monkeypatch.setitem(sys.modules, "first", first)
        monkeypatch.setitem(sys.modules, "second", SimpleNamespace(MEASURES=[giving(*second)]))
        return run.main([*options], ["first", "second"], page), capsys.readouterr().out

    return bench


@pytest.mark.parametrize(
    "tolerance, at_least, good, worse",
    [
        (EXACT, False, 10.04, 10.1),
        (EXACT, True, 11, 9),
        (Tolerance(2, 1), False, 21, 21.1),
        (Tolerance(2, 1), True, 4, 3.9),
    ],
)
def test_a_figure_is_worse_only_beyond_its_tolerance(tolerance, at_least, good, worse):
    assert not Figure("", good, "", tolerance, at_least=at_least).is_worse_than(10)
    assert Figure("", worse, "", tolerance, at_least=at_least).is_worse_than(10)
    assert not Figure("", worse, "", None, at_least=at_least).is_worse_than(10)


def test_a_worse_figure_fails_the_run(bench):
    code, out = bench(giving(time(2400)), second=[found(11)])
    assert code == 1
    assert out.endswith("\nWorse:\n  second: found: 11, and was 12\n")


def test_an_unmet_goal_is_listed_and_does_not_fail_the_run(bench):
    code, out = bench(giving(time(1300, goal=1000)))
    assert code == 0
    assert out.endswith("\nUnmet goals:\n  first: time: 1,300 µs; the goal is at most 1,000 µs\n")


@pytest.mark.parametrize(
    "figures, message",
    [
        ([time(1), found(1)], "'found' has no recorded value"),
        ([Figure("time", 1, "s", TIME)], "'time' has no recorded value"),
        ([], "'time' is recorded, but not measured"),
        ([time(1), time(1)], "two figures are named 'time'"),
    ],
)
def test_the_page_and_the_benchmark_must_have_the_same_figures(bench, figures, message):
    code, out = bench(giving(*figures))
    assert code == 1 and message in out


@pytest.mark.parametrize("crash", [OSError("broken"), SystemExit("broken")])
def test_the_rest_runs_after_a_crash(bench, crash):
    code, out = bench(giving(crash), giving(time(1500, goal=1000)), options=["--json"])
    first, second = json.loads(out)
    assert code == 1 and second["name"] == "found"
    assert first == {
        **{"name": "time", "value": 1500, "unit": "us", "target": 1000, "met": False},
        **{"benchmark": "first", "recorded": 1200, "worse": False},
    }


def test_the_rest_runs_after_a_benchmark_without_a_table(bench, page):
    page.write_text(PAGE.replace("| Figure | Value |\n|---|---|\n| time | 1,200 µs |\n", ""))
    code, out = bench(giving(time(1)))
    assert code == 1 and "no table under a heading `first`" in out and "  found " in out


def test_update_rewrites_the_tables_and_nothing_else(bench, page):
    ratio = Figure("ratio", 0.12345, "x", EXACT)
    assert bench(giving(time(45678)), second=[ratio], options=["--update"])[0] == 0
    expected = PAGE.replace("1,200", "45,700").replace("found | 12", "ratio | 0.123×")
    assert page.read_text() == expected
    assert bench(giving(time(45678)), second=[ratio])[0] == 0


def test_update_keeps_a_value_that_was_not_measured(bench, page):
    assert bench(giving(OSError()), options=["--update"])[0] == 1
    assert bench(giving(time(0.5, least_possible=1)), options=["--update"])[0] == 0
    assert bench(giving(time(5)), options=["--update"], partial=True)[0] == 0
    assert page.read_text() == PAGE


def test_each_benchmark_has_a_table():
    assert all(recorded.read(recorded.PAGE, name) for name in run.NAMES)


@pytest.mark.parametrize(
    "measure, count",
    [(replay.measure_kernel, 3), pytest.param(replay.measure_user, 2, marks=pytest.mark.thorough)],
    ids=["kernel", "user"],
)
def test_replay_gives_its_figures(tmp_path, measure, count):
    figures = list(measure(tmp_path, "6.1-cloud", brief=True))
    assert len(figures) == count and all(figure.value > 0 for figure in figures)
    assert {figure.name for figure in figures} <= {*recorded.read(recorded.PAGE, "replay")}


def test_sample_cost_counts_whole_samples_and_bare_ones(pmu_host, tmp_path):
    work = "ls /proc/self/ >/dev/null"
    piece = f"tprof-mark reset; {work}; tprof-mark reset"
    again = "tprof-mark stop; tprof-mark start"
    # A reset drops the samples, so the work at the end gives the recording some.
    script = f"tprof-mark stop; {piece}; {again}; {piece}; {again}; {piece}; {work}"
    machine = Machine("kvm", "6.1-cloud", pmu_host, (rivals.SAMPLE_COST,))
    result = machine.script(tmp_path, script, "--strict", "-c", rivals.PERIOD).expect()
    spent, signals = rivals.read_pieces(result.stderr, ["plain", "bare", "ours"])
    assert min(spent.values()) > rivals.PERIOD
    assert min(signals["ours"], signals["bare"]) > signals["plain"]
