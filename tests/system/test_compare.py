"""compare and check: on runs made to order, and on real boots."""

import json
import os
import random
import re
import shutil
import signal
import subprocess
import threading
import xml.etree.ElementTree as ElementTree

import pytest

from harness import PROGRAM, QUICK_BOOT, ROOT, WORKLOAD, Host
from harness import children_of, spinner_modules, tprof, wait_for
from synthetic import HOSTILE_NAMES, Sample, synthetic

WORK = {"a;big": 500, "a;middle": 300, "b;fifth": 200, "b": 40, "[idle]": 100}


def runs(folder, name, count, work=WORK, noise=0.02, seed=1, **info):
    """Each run is slower or faster as a whole, and each of its functions a little more so."""
    dice, paths = random.Random(f"{name}{seed}"), []
    for number in range(count):
        speed = dice.lognormvariate(0, noise)
        samples = [
            Sample(
                [path] if path[0] == "[" else ["entry", *path.split(";")],
                round(cost * 1e5 * speed * dice.lognormvariate(0, min(noise, 0.01))),
                count=10,
            )
            for path, cost in work.items()
        ]
        path = folder / f"{name}-{number}.data"
        paths.append(synthetic(path, samples, program=str(path), **info).path)
    return paths


def compare(folder, base, new, *options):
    return tprof(folder, "compare", "--base", *base, "--new", *new, *options)


def verdict(folder, base, new, *options):
    result = compare(folder, base, new, "--json", *options)
    answer = json.loads(result.stdout or "{}")
    result.expect({"pass": 0, "regression": 1, "inconclusive": 3}.get(answer.get("verdict"), 0))
    return answer


def findings(answer):
    return {row["name"]: row["finding"] for row in answer["functions"] if row["finding"] != "none"}


def test_equal_runs_pass_and_say_what_they_could_have_seen(tmp_path):
    answer = verdict(
        tmp_path, runs(tmp_path, "base", 10), runs(tmp_path, "new", 10, {**WORK, "[idle]": 900})
    )
    assert (answer["verdict"], answer["regressions"]) == ("pass", [])
    assert 0 < answer["detectable"] < 0.05 and answer["total"]["low"] < 0 < answer["total"]["high"]


def test_too_few_runs_never_pass(tmp_path):
    answer = verdict(
        tmp_path, runs(tmp_path, "base", 3, noise=0), runs(tmp_path, "new", 3, noise=0)
    )
    assert (answer["verdict"], answer["detectable"]) == ("inconclusive", None)


def test_a_slower_function_is_named_through_the_noise_of_the_host(tmp_path):
    base, new = runs(tmp_path, "base", 8, noise=0.08), runs(
        tmp_path, "new", 8, {**WORK, "b;fifth": 250}, 0.08
    )
    (row,) = verdict(tmp_path, base, new)["regressions"]
    assert (row["name"], row["path"]) == ("fifth", ["entry", "b", "fifth"])
    assert row["low"] < 0.25 < row["high"]
    assert verdict(tmp_path, base, new, "--threshold", "50%")["regressions"] == []


def test_a_host_that_happened_to_be_faster_hides_no_slower_function(tmp_path):
    lucky = {path: 0.88 * cost for path, cost in {**WORK, "b;fifth": 240}.items()}
    (tmp_path / "new").mkdir()
    # One name gives both sides the same speeds.
    base, new = runs(tmp_path, "run", 10, noise=0.2), runs(tmp_path / "new", "run", 10, lucky, 0.2)
    (row,) = verdict(tmp_path, base, new, "--threshold", 15)["regressions"]
    assert (row["name"], row["change"]) == ("fifth", pytest.approx(0.2, abs=0.03))


def test_nor_is_a_function_accused_because_all_others_got_faster(tmp_path):
    faster = {path: cost if path == "b;fifth" else 0.7 * cost for path, cost in WORK.items()}
    answer = verdict(tmp_path, runs(tmp_path, "base", 9), runs(tmp_path, "new", 9, faster))
    assert answer["verdict"] == "pass" and "fifth" not in findings(answer)


def test_a_function_that_got_faster_makes_no_other_look_slower(tmp_path):
    answer = verdict(
        tmp_path, runs(tmp_path, "base", 9), runs(tmp_path, "new", 9, {**WORK, "a;big": 300})
    )
    assert (answer["verdict"], findings(answer)) == ("pass", {"big": "improvement"})


@pytest.mark.parametrize(
    "changes, expected",
    [
        ({"b": 240}, {"b": "moved", "fifth": "improvement"}),
        ({"b;fifth": 50, "b;fifth;part": 150}, {"part": "moved", "fifth": "improvement"}),
        ({"b;renamed": 200}, {"renamed": "moved", "fifth": "improvement"}),
        ({"b;fifth.isra.0": 150, "b;fifth.cold": 50}, {}),
    ],
)
def test_cost_that_only_moved_is_no_regression(tmp_path, changes, expected):
    work = {**{path: cost for path, cost in WORK.items() if path != "b;fifth"}, **changes}
    answer = verdict(tmp_path, runs(tmp_path, "base", 9), runs(tmp_path, "new", 9, work))
    assert (answer["verdict"], findings(answer)) == ("pass", expected)
    assert answer["vanished"] == (["fifth"] if set(changes) in ({"b"}, {"b;renamed"}) else [])


def test_two_runs_a_side_of_exact_counts_find_two_percent(tmp_path):
    exact = {"noise": 1e-6, "events": ["tcg-instructions"]}
    base, new = runs(tmp_path, "base", 2, **exact), runs(
        tmp_path, "new", 2, {**WORK, "b;fifth": 204}, **exact
    )
    (row,) = verdict(tmp_path, base, new, "--threshold", "0.5")["regressions"]
    assert (row["name"], row["change"]) == ("fifth", pytest.approx(0.02, abs=1e-4))
    assert (
        verdict(tmp_path, base, runs(tmp_path, "same", 2, **exact), "--threshold", "0.5")["verdict"]
        == "pass"
    )
    assert verdict(tmp_path, base[:1], new[:1], "--threshold", "0.5")["verdict"] == "inconclusive"


@pytest.mark.parametrize("info", [{"unrepeatable": "a disk"}, {"end": "duration"}])
def test_counts_that_follow_the_hosts_timing_are_tested_as_times_are(tmp_path, info):
    drifting = {"noise": 1e-6, "events": ["tcg-instructions"], **info}
    base = runs(tmp_path, "base", 7, **drifting)
    new = runs(tmp_path, "new", 7, {**WORK, "b;fifth": 204}, **drifting)
    early = verdict(tmp_path, base[:2], new[:2], "--threshold", "0.5")
    assert early["verdict"] == "inconclusive" and len(early["warnings"]) == 1
    assert findings(verdict(tmp_path, base, new, "--threshold", "0.5")) == {"fifth": "regression"}


@pytest.mark.thorough
def test_a_run_with_a_share_is_not_taken_for_exact(tcg, tmp_path):
    tcg.script(tmp_path, "ls", "-e", "tcg-instructions", "--share", ".").expect()
    other = runs(
        tmp_path, "other", 1, events=["tcg-instructions"], accel="tcg", kernel={"cpu": "EPYC-Milan"}
    )
    result = compare(tmp_path, ["tprof.data"], other).expect(3)
    assert "do not repeat exactly" in result.stdout and "6 or more" in result.stdout


def test_every_output_has_the_answer_and_keeps_names_as_text(tmp_path):
    names = [name.replace(";", "") for name in HOSTILE_NAMES] + ["a|`b"]
    base, new = runs(tmp_path, "base", 9), runs(
        tmp_path, "new", 9, {**WORK, **dict.fromkeys(names, 200)}
    )
    result = compare(
        tmp_path, base, new, "--markdown", "md", "--junit", "xml", "--html", "html"
    ).expect(1)
    assert "regression: " in result.stdout and "kvm · timer · 9 runs" in result.stdout
    assert "\033" not in result.raw.decode() and "REGRESSION, appeared" in result.stdout
    table = [line for line in (tmp_path / "md").read_text().splitlines() if line.startswith("|")]
    assert {line.count("|") for line in table} == {8} and any(
        "| `</script>` |" in line for line in table
    )
    suite = ElementTree.parse(tmp_path / "xml").find("testsuite")
    failed = {case.get("name") for case in suite if case.find("failure") is not None}
    assert {"[total]", "</script>", "<b>&x"} <= failed and int(suite.get("failures")) == len(failed)


@pytest.mark.parametrize(
    "info, message, forcible",
    [
        ({"events": ["cycles"]}, "the event 'cycles'", True),
        ({"accel": "tcg"}, "the accelerator 'tcg'", True),
        ({"host": {"cpu": "other"}}, "the CPU 'other'", True),
        ({"end": "crash"}, "ended by crash", False),
        ({"exit_code": 1}, "exited with code 1", False),
    ],
)
def test_runs_that_do_not_compare_are_refused(tmp_path, info, message, forcible):
    base, new = runs(tmp_path, "base", 1), runs(tmp_path, "new", 1, **info)
    assert message in compare(tmp_path, base, new).expect(2).stderr
    assert (
        "Warning: forced"
        in compare(tmp_path, base, new, "--force").expect(3 if forcible else 2).stdout
    ) == forcible
    compare(tmp_path, base, new, "--bisect").expect(125)
    assert "given twice" in compare(tmp_path, base * 2, base).expect(2).stderr


@pytest.mark.parametrize("info, word", [({"vcpus": 2}, "vCPUs"), ({"command": ["x"]}, "command")])
def test_runs_of_another_setup_get_a_warning(tmp_path, info, word):
    answer = verdict(tmp_path, runs(tmp_path, "base", 1), runs(tmp_path, "new", 1, **info))
    assert [word in warning for warning in answer["warnings"]] == [True]


def test_budgets_are_checked_however_the_file_was_saved(tmp_path):
    recording = runs(tmp_path, "run", 1, {**WORK, "b": 0}, noise=0)[0]

    def check(text, *options):
        (tmp_path / "budgets").write_bytes(text.encode())
        return tprof(tmp_path, "check", "--budgets", "budgets", recording, *options)

    for text in [
        "# shares\nbig self 51%\na total <= 79.5%\n",
        '\ufeffFunction,Measure,Limit\r\n\r\nbig,SELF,51 %\r\n,,\r\n"a";Total;79.5%',
        "Our budgets\nbig\tself\t51%\na\ttotal\t79.5%\n",
    ]:
        rows = json.loads(check(text, "--json").expect(1).stdout)["budgets"]
        assert [(row["name"], row["value"], row["kept"]) for row in rows] == [
            ("big", 50, True),
            ("a", 80, False),
        ]
    assert "ok   fifth: self 20.00%" in check("fifth self 25%", "--junit", "xml").expect().stdout
    for text, message in [
        ("bigg self 5%", "Did you mean 'big'"),
        ("big self 0.3", "line 1"),
        ("big calls 3", "--probe big"),
        ("", "no budgets"),
    ]:
        assert message in check(text).expect(2).stderr


def test_check_passes_on_the_notes_and_takes_no_partial_count(tmp_path):
    probes = {"skipped": [{"name": "big", "reason": "ftrace took it"}]}
    (recording,) = runs(tmp_path, "run", 1, notes=["mind this"], probes=probes)
    (tmp_path / "shares").write_text("big self 90%")
    (tmp_path / "calls").write_text("big calls 1000")
    assert "Note: mind this" in tprof(tmp_path, "check", "-b", "shares", recording).expect().stdout
    assert "ftrace took it" in tprof(tmp_path, "check", "-b", "calls", recording).expect(2).stderr


BENCH = "#!/bin/sh\ntprof-mark stop; insmod spinner_a.ko; tprof-mark start; echo fixed 100 >/proc/spinner_a\n"


@pytest.fixture
def project(tcg, tmp_path):
    """Runs the commands of an example in docs/ci.md. The new module has 2% more work in spin_20."""
    for side, flags in ("old", ""), ("new", "slower=2"):
        (tmp_path / side).mkdir()
        shutil.copy(tcg.kernel, tmp_path / side / "bzImage")
        module = (spinner_modules(tcg.flavour) / "spinner_a.ko").read_bytes()
        (tmp_path / side / "spinner_a.ko").write_bytes(module + (b"\0slower=2" if flags else b""))
    (tmp_path / "bench").write_text(
        BENCH.replace(".ko;", ".ko $(tail -c 8 spinner_a.ko | grep -x slower=2);")
    )
    (tmp_path / "bench").chmod(0o755)

    def run(title):
        text = (ROOT / "docs/ci.md").read_text().split(f"## {title}")[1].split("```")[1]
        commands = re.findall(r"tprof-vm (?:.|\n +--)*", text)
        variables = (
            f"PATH={PROGRAM.parent}:{os.environ['PATH']}",
            "GITHUB_STEP_SUMMARY=summary",
            "run=1",
        )
        script = "\n".join(" ".join(command.split()) for command in commands)
        return Host().run(["env", *variables, "sh", "-ec", script], tmp_path)

    return run


def test_the_github_example_finds_two_percent_by_instructions(project, tmp_path):
    result = project("GitHub Actions").expect(1)
    assert re.search(r"regression: spin_20 \[spinner_a\] costs \+(1\.9|2\.0)\d%", result.stdout)
    assert result.stdout.count("REGRESSION") == 1 and "2 runs" in result.stdout
    assert "`spin_20 [spinner_a]`" in (tmp_path / "summary").read_text()
    assert len(list(tmp_path.glob("tprof-compare/*/*.data"))) == 4


@pytest.mark.thorough
def test_one_round_of_the_gitlab_example_is_inconclusive(project, tmp_path):
    assert "too few runs" in project("GitLab").expect(3).stdout
    assert ElementTree.parse(tmp_path / "compare.xml").find("testsuite").get("errors") == "1"


def test_an_interrupted_comparison_resumes_and_a_panic_is_an_error(tcg, tmp_path):
    arguments = ["compare", "--accel", "tcg", "--kernel", tcg.kernel, "--new-append", "init_crash"]
    script = "! grep -q init_crash /proc/cmdline || echo c >/proc/sysrq-trigger"
    arguments += ["--append", QUICK_BOOT, "--", "sh", "-c", script]
    with subprocess.Popen([PROGRAM, *arguments], cwd=tmp_path, stderr=subprocess.DEVNULL) as first:
        try:
            wait_for(lambda: list(tmp_path.glob("*/*/new-001.partial")), "the second run")
            (pid,) = children_of(first.pid)
            run = os.pidfd_open(int(pid))
            signal.pidfd_send_signal(run, signal.SIGSTOP)
        finally:
            first.send_signal(signal.SIGKILL)
    # The second run is slow to end, and still has its files when the comparison resumes.
    threading.Timer(2, signal.pidfd_send_signal, (run, signal.SIGCONT)).start()
    result = tprof(tmp_path, "compare", "--bisect", *arguments[1:]).expect(125)
    assert (
        "run 1 of the base kernel: kept from before" in result.stderr and "crashed" in result.stderr
    )
    (console,) = tmp_path.glob("*/*/new-001.console")
    assert "Kernel panic" in console.read_text() and console.name in result.stderr
    assert [path.name for path in tmp_path.glob("*/*/*.data")] == ["base-001.data"]


@pytest.mark.parametrize(
    "facts, kept", [({}, True), ({"end": "duration"}, False), ({"unrepeatable": "a disk"}, False)]
)
def test_only_a_run_that_repeats_is_taken_from_another_comparison(tcg, tmp_path, facts, kept):
    """A run that is made fails before it boots, as the emulator has no counters."""
    command = "compare", "--accel", "tcg", "--kernel", tcg.kernel, "--new-append", "x", "--strict"
    tprof(tmp_path, *command).expect(2)
    (own,) = tmp_path.glob("tprof-compare/*")
    other = own.with_name(f"{own.name.split('-')[0]}-other-1")
    other.mkdir()
    synthetic(other / "base-001.data", [Sample(["f"])], traits=1 << 5, **facts)
    assert ("kept from before" in tprof(tmp_path, *command).expect(2).stderr) == kept


@pytest.mark.thorough
def test_a_mitigation_is_charged_to_the_functions_that_pay(tcg, tmp_path):
    """Page-table isolation switches tables on the way into the kernel, and out of it."""
    sides = "--append", QUICK_BOOT, "--base-append", "pti=off", "--new-append", "pti=on"
    work = "--", WORKLOAD, "getppid", "x100000"
    command = "compare", "--json", "-e", "tcg-instructions", "--kernel", tcg.kernel, *sides, *work
    answer = json.loads(tprof(tmp_path, *command).expect(1).stdout)
    names = {row["name"] for row in answer["regressions"][:2]}
    assert names == {"entry_SYSCALL_64", "syscall_return_via_sysret"}
