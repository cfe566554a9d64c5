"""top and report --tui, in a real terminal and without one."""

import json
import re
import stat
import subprocess

import pytest

from harness import PIPES, PROGRAM, ROOT, Recording, read_line, tprof
from terminal import Terminal

V1 = ROOT / "tests/recordings/v1.data"
BUSY = ["--", "dd", "if=/dev/zero", "of=/dev/null", "bs=1M"]
TABLE = r"irqs off.* function$"
KEY_LINE = r"^q quit .*\n\Z"


@pytest.fixture
def terminal(tmp_path):
    with Terminal(tmp_path) as opened:
        yield opened


def browse(terminal, *arguments, **options):
    terminal.start([PROGRAM, "report", "--tui", *arguments, V1], 80, 24, **options)
    return terminal.wait_for(TABLE, KEY_LINE)


def search(terminal, name):
    terminal.type("/", name, "Enter")
    return terminal.wait_for(f"search '{name}'", KEY_LINE)


def sample_count(screen):
    found = re.search(r"^([\d,]+) samples?\b", screen, re.M)
    return int(found[1].replace(",", "")) if found else -1


def test_the_browser_has_the_header_and_the_shares_of_the_report(terminal):
    screen = browse(terminal)
    assert "tcg · 2 vCPUs · timer at 300 Hz (in place of 'cycles')" in screen
    assert "881 samples in 2.5 s · none lost · stacks complete: kernel 99.4%" in screen
    assert "Steal: 11.3% of vCPU time" in screen
    functions = Recording(V1).shown_functions
    whole = sum(row["self_weight"] for row in functions)
    for row in functions[:10]:
        own, total = (f"{100 * row[key] / whole:.1f}%" for key in ("self_weight", "total_weight"))
        assert re.search(rf"{own} +{total} .* {row['self']}  {re.escape(row['name'])}", screen)


def test_a_search_leads_to_callers_callees_and_instructions(terminal):
    browse(terminal)
    assert "[idle]" not in search(terminal, "clear_user")
    terminal.type("Enter")
    terminal.wait_for("callers of clear_user_erms", r"read_zero\n.* vfs_read\n.* ksys_read$")
    terminal.type("Enter")
    terminal.wait_for(r"\+ clear_user_erms$", without="vfs_read")
    terminal.type("Enter", "Down", "C")
    terminal.wait_for("callees of read_zero", r"100\.0% +read_zero\n.* clear_user_erms$")
    terminal.type("Left", "Left", "a")
    terminal.wait_for("instructions of clear_user_erms", r"\d% +\d+ +\+0x\w+ .*rep stosb")
    terminal.type("Left", "Escape")
    terminal.wait_for(TABLE, r"\[idle\]", without="search '")


def test_each_vcpu_has_a_column_and_a_view_of_its_own(terminal):
    browse(terminal)
    terminal.type("v")
    terminal.wait_for("self +vCPU0 +vCPU1 +function")
    terminal.type("v", "V", "V")
    row = Recording(V1).only("--vcpu", 1).report()["functions"][0]
    terminal.wait_for("only vCPU 1", rf"function\n.* {row['self']}  {re.escape(row['name'])}")


def test_a_group_opens_to_its_functions(terminal):
    browse(terminal)
    terminal.type("g")
    terminal.wait_for("samples +module$")
    search(terminal, "spinner_a")
    terminal.type("Enter")
    terminal.wait_for("only module spinner_a", "spin_50", without="clear_user_erms")


def test_the_filters_of_report_apply(terminal):
    screen = browse(terminal, "--module", "spinner_a")
    assert re.search(r"^\d+ samples of 881", screen, re.M) and "[idle]" not in screen


def test_the_browser_survives_any_size_and_restores_the_terminal(terminal):
    browse(terminal)
    for columns, rows in (20, 5), (2, 2), (1, 1):
        terminal.resize(columns, rows)
        terminal.type("End", "Enter", "NPage", "a", "?", "Left", "Left", "Left", "Home")
    terminal.resize(132, 50)
    terminal.wait_for(r"\A(.*%.*\n|.+\n){49}q quit", TABLE)
    terminal.type("?")
    terminal.wait_for("annotate the function", "Note: the timer stands in")
    terminal.type("C-c")
    terminal.wait_for("^exit=0$", without="annotate")


def test_a_locale_without_utf8_gets_ascii(terminal):
    screen = browse(terminal, locale="C")
    assert screen.isascii() and "tcg | 2 vCPUs" in screen


def test_wide_characters_can_be_typed_and_erased(terminal):
    browse(terminal)
    terminal.type("/", "日本語", "BSpace", "Enter")
    terminal.wait_for("search '日本' ·", "Nothing matches")


def test_a_signal_restores_the_terminal(terminal):
    terminal.start(["sh", "-c", 'echo $$ >pid; exec "$@"', "sh", PROGRAM, "report", "--tui", V1])
    terminal.wait_for(TABLE)
    subprocess.run(["sh", "-c", "kill $(cat pid)"], cwd=terminal.folder, check=True)
    terminal.wait_for("^exit=0$", without=TABLE)


@pytest.mark.parametrize(
    "arguments, words",
    [
        (["report", "--tui", V1], "needs a terminal"),
        (["report", "--tui", "--json", V1], "does not go with"),
        (["report", "--tui", V1, V1], "one recording"),
        (["top"], "kernel"),
        (["top", "--kernel", V1, "-i", "0.01"], "too short"),
        (["top", "--kernel", V1, "--shell"], "do not go with top"),
    ],
)
def test_what_cannot_be_shown_is_refused(tmp_path, arguments, words):
    assert words in tprof(tmp_path, *arguments).expect(2).stderr


@pytest.fixture(scope="module")
def running(tcg, tmp_path_factory):
    with Terminal(tmp_path_factory.mktemp("top")) as opened:
        opened.start(tcg.subcommand("top", "--cpus", 2, "-i", 0.2, *BUSY), 80, 24)
        yield opened


@pytest.fixture
def live(running):
    """Each test leaves top as it found it, but for the last, which quits."""
    running.wait_for("^live · decaying", TABLE, r"% .*(read_zero|clear_user)", KEY_LINE)
    return running


def test_top_says_what_made_the_profile_and_keeps_counting(live):
    first = sample_count(live.wait_for("tcg · 2 vCPUs", "model-cycles", "lost", "stacks complete"))
    live.wait_until(lambda screen: sample_count(screen) > first, "a greater count")


def test_top_fills_the_window_after_a_resize(live):
    live.resize(120, 40)
    live.wait_for(r"\A(.*\n){39}q quit", TABLE)
    live.resize(80, 24)
    live.wait_for(r"\A(.*\n){23}q quit", TABLE)


def test_top_drills_down_while_it_runs(live):
    live.type("d")
    search(live, "read_zero")
    live.type("Enter")
    live.wait_for("^live · accumulated", "callers of read_zero", "vfs_read")
    live.type("Left", "Left", "d")


def saved(live, name):
    """The prompt replaces the message of an earlier save, which would else pass for this one's."""
    live.type("s", name)
    live.wait_for(f": {name}", without="^Saved")
    live.type("Enter")
    live.wait_for(f"^Saved {name}")
    result = tprof(live.folder, "report", "--json", name).expect()
    assert result.stderr == ""
    report = json.loads(result.stdout)
    return report["samples"] - report["steal"]


def test_a_pause_holds_the_picture_while_sampling_goes_on_and_can_be_saved(live):
    live.type("p")
    held = sample_count(live.wait_for("^PAUSED"))
    saved(live, "kept")
    live.wait_until(lambda _: saved(live, "kept") > held, "a recording that has grown")
    assert sample_count(live.screen()) == held
    assert stat.S_IMODE((live.folder / "kept").stat().st_mode) == 0o600
    assert (live.folder / "kept.old").exists()
    live.type("s", "no/folder", "Enter")
    live.wait_for("^Error: cannot write")
    live.type("p")


def test_sampling_stops_resets_and_starts(live):
    live.type("t")
    live.wait_for("^sampling STOPPED")
    # A sample that was under way can arrive after the first reset.
    live.wait_until(lambda screen: sample_count(screen) == 0 or live.type("r"), "an empty profile")
    live.type("t")
    live.wait_until(lambda screen: sample_count(screen) > 0, "a new sample")


def test_quitting_ends_the_run_and_writes_nothing(live):
    live.type("q")
    live.wait_for("^exit=0$", without=TABLE)
    assert not (live.folder / "tprof.data").exists()


def test_without_a_terminal_top_prints_a_table_for_each_interval(small, tmp_path):
    options = ["-e", "cycles,timer", "--counters", "-i", 0.1, "--duration", 2, "-o", "out", *BUSY]
    text = small.host.run(small.subcommand("top", *options), tmp_path).expect().stdout
    tables = text.strip().split("\n\n")
    assert len(tables) >= 2 and "\x1b" not in text
    assert all("· tcg ·" in table and " lost" in table for table in tables)
    assert re.search(r"^ +\*timer +timer +total", text, re.M)
    assert re.search(r"^timer \+[1-9][\d,]+ ns$", text, re.M)
    assert re.search(r"% .*(read_zero|clear_user)", text)
    report = Recording(tmp_path / "out").report()
    assert sample_count(tables[-1]) == report["samples"] - report["steal"]


def test_each_table_has_the_samples_of_its_own_interval(small, tmp_path):
    """The recording is written twice a second, which alone would change one table in five."""
    command = small.subcommand("top", "-e", "timer", "-i", 0.1, *BUSY)
    with subprocess.Popen(map(str, command), cwd=tmp_path, **PIPES) as top:
        try:
            counts = [0]
            while len(set(counts[-4:])) < 4:
                assert len(counts) < 300, counts
                if (count := sample_count(read_line(top).decode())) > 0:
                    counts.append(count)
        finally:
            top.terminate()


def test_a_signal_ends_top_after_its_guest_has_ended(small, terminal):
    terminal.start(
        ["sh", "-c", 'echo $$ >pid; exec "$@"', "sh", *small.subcommand("top", "--", "true")]
    )
    terminal.wait_for("^ended")
    subprocess.run(["sh", "-c", "kill $(cat pid)"], cwd=terminal.folder, check=True)
    terminal.wait_until(lambda screen: "exit=0\n" in screen, "the exit code")
