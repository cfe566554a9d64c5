"""The HTML page in headless Chromium, and the SVG picture."""

import json
import shutil
from xml.etree import ElementTree

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By

from harness import ROOT, Recording, tprof
from synthetic import HOSTILE_NAMES, Sample, synthetic

SVG = "{http://www.w3.org/2000/svg}"
LONG_NAME = "x" * 202
NAMES = [*HOSTILE_NAMES, "<!--<script>", "]]>", LONG_NAME]
SHOWN = {"\033[31mred": "\\x1b[31mred", "bad\udcff": "bad\\xff", 'q"u,o\nte': 'q"u,o\\x0ate'}


def chromium():
    options = webdriver.ChromeOptions()
    for flag in (
        "--headless=new",
        "--no-sandbox",
        "--disable-dev-shm-usage",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--window-size=1280,1400",
    ):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    return webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options)


def export(folder, kind, *arguments):
    path = folder / f"profile.{kind}"
    tprof(folder, "export", "--format", kind, "-o", path, *arguments).expect()
    return path


class Page:
    def __init__(self, browser, folder):
        self.browser, self.folder, self.url = browser, folder, None

    def open(self, path):
        self.url = path.as_uri()
        self.browser.get(self.url)
        return self

    def show(self, *arguments):
        return self.open(export(self.folder, "html", *arguments))

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def text(self, selector):
        return self.find(selector).text

    def each(self, selector, expression="it.textContent"):
        script = f"return [...document.querySelectorAll(arguments[0])].map(it => {expression})"
        return self.browser.execute_script(script, selector)

    def frame(self, name):
        return self.find(f'.frame[aria-label="{name}"]')

    def widths(self, level=None):
        """As laid out on the screen, in percent of the graph."""
        selector = f'.frame[aria-level="{level}"]' if level else ".frame"
        share = "100 * it.getBoundingClientRect().width / it.parentNode.clientWidth"
        return dict(self.each(selector, f"[it.ariaLabel, Math.round({share})]"))

    def colour(self, name):
        selector = f'.frame[aria-label="{name}"]'
        return self.each(selector, "getComputedStyle(it).backgroundColor")[0]

    def rows(self):
        return self.each("#rows tr", "[...it.cells].map(cell => cell.textContent)")

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def drag(self, start, end):
        track = self.find("#track")
        width = track.size["width"]
        actions = ActionChains(self.browser, duration=0)
        actions.move_to_element_with_offset(track, int((start - 0.5) * width), 0).click_and_hold()
        actions.move_by_offset(int((end - start) * width), 0).release().perform()

    def type_range(self, start, end):
        for field, value in ("#to", end), ("#from", start):
            self.find(field).send_keys(Keys.CONTROL, "a", Keys.NULL, value, Keys.ENTER)

    def requests(self):
        log = self.browser.get_log("performance")
        events = [json.loads(entry["message"])["message"] for entry in log]
        sent = [event for event in events if event["method"] == "Network.requestWillBeSent"]
        return {event["params"]["request"]["url"] for event in sent}


@pytest.fixture(scope="module")
def browser():
    with chromium() as driver:
        driver.get("about:blank")
        yield driver


@pytest.fixture
def page(browser, tmp_path):
    """Every test also checks that the console stays empty, and that only the page is fetched."""
    opened = Page(browser, tmp_path)
    opened.requests()
    yield opened
    assert browser.get_log("browser") == []
    assert opened.requests() == {opened.url}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """One second, in this order."""
    samples = [
        Sample(["entry", "read", "copy"], count=300),
        Sample(["entry", "read"], count=100),
        Sample(["entry", "write", "copy"], count=100),
        Sample(["entry", "write", "ext4:journal"], count=200, vcpu=1),
        Sample(["entry", "lock"], count=50, vcpu=1, irqs_off=True),
        Sample(["user:main"], count=150, vcpu=1),
        Sample(["[idle]"], count=100),
    ]
    return synthetic(tmp_path_factory.mktemp("page") / "mixed.data", samples).path


def svg_frames(path):
    """The width in percent and the colour of each frame, by name."""
    groups = ElementTree.parse(path).findall(f".//{SVG}g[{SVG}title]")
    boxes = {group[0].text.rpartition(" (")[0]: group[1].attrib for group in groups}
    whole = float(boxes["all"]["width"])
    return {
        name: (round(100 * float(box["width"]) / whole), box["fill"]) for name, box in boxes.items()
    }


def test_a_click_zooms_and_inverting_puts_the_leaves_first(page, mixed):
    page.show(mixed)
    assert page.widths(3) == {"read": 40, "write": 30, "lock": 5}
    page.frame("write").click()
    assert page.widths() == {"all": 100, "entry": 100, "write": 100, "journal": 67, "copy": 33}
    assert "write · vmlinux · 30.0% · 300.0 ms · 300 samples" == page.text("#detail")
    page.find("#invert").click()
    leaves = {"copy": 40, "journal": 20, "main": 15, "read": 10, "[idle]": 10, "lock": 5}
    assert page.widths(2) == leaves
    page.frame("copy").click()
    assert page.widths(3) == {"read": 75, "write": 25}
    page.find("#reset-zoom").click()
    assert page.widths(2) == leaves


def test_search_marks_frames_and_counts_each_sample_once(page, mixed):
    page.show(mixed).press("/", "/^(read|copy)$/")
    assert sorted(page.each(".match", "it.ariaLabel")) == ["copy", "copy", "read"]
    assert page.text("#matches") == "Matched 2 functions: 50.0%"
    assert [row[2] for row in page.rows()] == ["copy", "read"]
    page.press(Keys.ESCAPE, "JOUR")
    assert page.text("#matches") == "Matched 1 function: 20.0%"
    page.press("x")
    assert page.text("#no-rows") == "No function matches “JOURx”"
    page.press(Keys.ESCAPE, "/(/")
    assert "Invalid regular expression" in page.text("#matches")


def test_dragging_selects_the_samples_that_report_selects(page, mixed):
    page.show(mixed).drag(0.72, 0.35)
    assert page.each("#lane-names div") == ["vCPU 0", "vCPU 1"]
    start, end = page.each("#from, #to", "it.value")
    assert (float(start), float(end)) == pytest.approx((0.35, 0.72), abs=0.01)
    report = Recording(mixed).only("--time", f"{start}-{end}").report()
    assert page.text("#status") == f"{report['samples']} samples from {start} to {end} s"
    expected = {row["name"]: row["self"] for row in report["functions"]}
    assert {row[2]: int(row[5]) for row in page.rows()} == expected
    assert page.widths(2) == {"entry": 100}
    page.find("#whole-run").click()
    assert page.text("#status") == "1,000 samples"


def test_the_table_sorts_and_names_callers_and_callees(page, mixed):
    page.show(mixed)
    assert page.rows()[0] == ["40.0%", "40.0%", "copy", "vmlinux", "-", "400"]
    assert page.each("#callers li") == ["30.0%read", "10.0%write"]
    page.find("#callers li:last-child button").click()
    assert page.each("#callees li") == ["20.0%journal", "10.0%copy"]
    for column, first in (2, "entry"), (5, "lock"), (3, "[idle]"), (3, "write"):
        page.find(f"th:nth-child({column}) button").click()
        assert page.rows()[0][2] == first


def test_recursion_counts_a_sample_once(page, tmp_path):
    samples = [Sample(["a", "b", "a", "b", "a"]), Sample(["c"], period=250000)]
    page.show(synthetic(tmp_path / "r.data", samples).path)
    assert page.rows()[0][:3] == ["80.0%", "80.0%", "a"]
    assert page.each("#callers li, #callees li") == ["80.0%b", "80.0%b"]


def test_the_keyboard_alone_zooms_and_chooses(page, mixed):
    page.show(mixed).press("/", Keys.TAB * 4, Keys.DOWN, Keys.DOWN, Keys.RIGHT, Keys.ENTER)
    assert page.widths(3) == {"write": 100}
    page.press(Keys.ESCAPE)
    assert page.widths(3)["write"] == 30
    page.press(Keys.TAB * 7, Keys.DOWN, Keys.ENTER)
    assert page.text("#chosen") == "journal"


def test_each_kind_of_code_has_a_colour_in_both_themes(page, mixed, tmp_path):
    names = ["read", "journal", "main", "lock", "[idle]"]
    page.show(mixed)
    colours = {page.colour(name) for name in names}
    assert page.colour("read") == page.colour("copy")
    page.find("#theme").click()
    assert len(colours | {page.colour(name) for name in names}) == 10
    frames = svg_frames(export(tmp_path, "svg", mixed))
    assert len({frames[name][1] for name in names}) == 5


def test_an_empty_selection_says_why(page, mixed, tmp_path):
    page.show(mixed).frame("read").click()
    page.type_range("0.9", "1")
    assert page.text("#empty").startswith("The zoomed frame, read, has no samples from 0.9 to 1 s")
    page.find("#hide-waiting").click()
    assert "are idle or steal" in page.text("#empty")
    page.type_range("5", "6")
    assert page.text("#empty").startswith("No sample was taken from 5 to 6 s")
    assert page.widths() == {} and page.rows() == []

    reason = "none of the 1,000 samples passes the filters"
    assert reason in page.show("--task", "nobody", mixed).text("header")
    assert "no samples" in page.text("#empty")
    picture = ElementTree.parse(export(tmp_path, "svg", "--task", "nobody", mixed))
    assert reason in picture.getroot().itertext()


def test_shares_are_of_periods_and_recordings_merge_by_symbol(page, tmp_path):
    rare, often = Sample(["rare"], period=900), Sample(["often"], period=100, count=9)
    first = synthetic(tmp_path / "1.data", [rare, often], losses={"ring_full": 3}).path
    second = synthetic(tmp_path / "2.data", [often, rare]).path
    page.show(first, second)
    assert page.widths() == {"all": 100, "rare": 50, "often": 50}
    assert [(row[0], row[5]) for row in page.rows()] == [("50.0%", "2"), ("50.0%", "18")]
    picture = export(tmp_path, "svg", first, second)
    assert {name: box[0] for name, box in svg_frames(picture).items()} == page.widths()
    for text in page.text("header"), picture.read_text():
        assert "kvm · 1 vCPU · timer at 1000 Hz · 2 recordings" in text and "3 lost" in text


def test_hostile_and_long_names_stay_whole_and_plain(page, tmp_path):
    samples = [Sample([(name, 0xFF)], task=name) for name in NAMES]
    release = "</title><img src=x>\033"
    path = synthetic(tmp_path / "h.data", samples, kernel={"release": release}, notes=NAMES).path
    expected = {SHOWN.get(name, name) for name in NAMES}
    page.show(path)
    assert set(page.each(".frame")) == expected | {"all"}
    assert {(row[2], row[0]) for row in page.rows()} == {(name, "10.0%") for name in expected}
    assert page.text("h1").startswith("</title><img src=x>\\x1b")
    assert "Note: <b>&x" in page.each("header p")
    assert len(page.each("script, img")) == 2
    assert set(svg_frames(export(tmp_path, "svg", path))) == expected | {"all"}


def test_a_real_recording_shows_what_report_does(page):
    recording = Recording(ROOT / "tests/recordings/v1.data")
    functions = recording.report()["functions"]
    whole = sum(row["self_weight"] for row in functions)
    rows = page.show(recording.path).rows()
    for row, function in zip(rows[:10], functions[:10], strict=True):
        assert row[2] == function["name"]
        assert float(row[1][:-1]) == pytest.approx(100 * function["total_weight"] / whole, abs=0.06)


def test_longer_slices_lose_no_sample(page, tmp_path):
    """Too many different stacks in each moment for the page to keep its finest slices."""
    samples = [Sample([f"f{index}"], period=index + 1, count=200) for index in range(5000)]
    recording = synthetic(tmp_path / "many.data", samples, seed=1)
    path = export(tmp_path, "html", recording.path)
    assert path.stat().st_size < 5 * 2**20
    assert page.open(path).text("#detail") == "all · 100.0% · 2.50 s · 1,000,000 samples"
    page.find("#more").click()
    assert [(row[2], row[5]) for row in page.rows()] == [
        (f"f{4999 - n}", "200") for n in range(160)
    ]


def test_a_comparison_shows_the_change_in_cost_per_run(page, tmp_path):
    def side(name, **counts):
        samples = [Sample(["entry", leaf], count=count) for leaf, count in counts.items()]
        waiting = [Sample(["[idle]"], count=500), Sample(["[steal]"], count=9)]
        return synthetic(tmp_path / name, samples + waiting).path

    base = [side(name, same=20, grown=20, shrunk=40, gone=20) for name in ("one", "two")]
    new = side("new.data", added=10, shrunk=20, grown=50, same=20)
    tprof(tmp_path, "compare", "--html", "diff.html", "--base", *base, "--new", new).expect(3)
    page.open(tmp_path / "diff.html")
    assert page.each(".verdict")[0].startswith("inconclusive: ")
    assert not page.find("#timeline").is_displayed()
    assert [row[:4] for row in page.rows()] == [
        ["+30.0 ms (+150.0%)", "grown", "20.0 ms", "50.0 ms"],
        ["+10.0 ms (new)", "added", "0", "10.0 ms"],
        ["0", "entry", "0", "0"],
        ["0", "same", "20.0 ms", "20.0 ms"],
        ["−20.0 ms (−50.0%)", "shrunk", "40.0 ms", "20.0 ms"],
        ["−20.0 ms (gone)", "gone", "20.0 ms", "0"],
    ]

    def redness(name):
        red, _, blue = page.colour(name).removeprefix("color(srgb ").rstrip(")").split()
        return float(red) - float(blue)

    assert redness("grown") > 0.3 and redness("shrunk") < -0.3 and abs(redness("same")) < 0.1
    assert page.widths(3) == {"grown": 50, "same": 20, "shrunk": 20, "added": 10}
    assert "20.0 ms is in paths that are gone" in page.text("#status")
    page.find("#base-widths").click()
    assert page.widths(3) == {"grown": 20, "same": 20, "shrunk": 40, "gone": 20}
