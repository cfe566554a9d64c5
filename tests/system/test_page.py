"""The HTML page in headless Chromium, and the SVG picture."""

import json
import re
import shutil
from xml.etree import ElementTree

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from harness import ROOT, Recording, output, tprof
from synthetic import HOSTILE_NAMES, Sample, synthetic
from test_estimates import modelled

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

    def resize(self, width, height=800):
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)

    def follow(self, address):
        """As another reader would, with nothing left of the page before."""
        self.browser.get("about:blank")
        self.browser.get(address)

    def travel(self, steps):
        """Back or forward, until the page has seen it."""
        script = "addEventListener('popstate', () => arguments[1]()); history.go(arguments[0])"
        self.browser.execute_async_script(script, steps)

    def is_on_screen(self, selector):
        """Neither scrolled away nor covered."""
        top = "document.elementFromPoint(box.x + 5, box.y + box.height / 2)"
        return self.each(selector, f"(box => it.contains({top}))(it.getBoundingClientRect())")

    def tab_to(self, selector):
        for _ in range(40):
            if self.each(f"{selector}:focus"):
                return self
            self.press(Keys.TAB)
        raise AssertionError(f"Tab does not reach {selector}")

    def choose(self, menu, value):
        Select(self.find(menu)).select_by_value(value)

    def counts(self):
        return {row[2]: int(row[5].replace(",", "")) for row in self.rows()}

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


@pytest.fixture(
    params=[1280, pytest.param(390, marks=pytest.mark.thorough)], ids=["wide", "narrow"]
)
def sized(page, request):
    page.resize(request.param)
    yield page
    sideways = page.each("html", "it.scrollWidth > it.clientWidth")
    page.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    assert sideways == [False]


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
    page.show(mixed).tab_to("#flame").press(Keys.DOWN, Keys.DOWN, Keys.RIGHT, Keys.ENTER)
    assert page.widths(3) == {"write": 100}
    page.press(Keys.ESCAPE)
    assert page.widths(3)["write"] == 30
    page.tab_to("#rows tr").press(Keys.UP, Keys.ENTER)
    assert page.text("#chosen") == page.text(".zoomed") == "entry"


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
    assert "are idle." in page.text("#empty")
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
    functions = recording.shown_functions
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
        return synthetic(tmp_path / name, samples + waiting, program=name).path

    base = [side(name, same=20, grown=20, shrunk=40, gone=20) for name in ("one", "two")]
    new = side("new.data", added=10, shrunk=20, grown=50, same=20)
    tprof(tmp_path, "compare", "--html", "diff.html", "--base", *base, "--new", new).expect(3)
    page.open(tmp_path / "diff.html")
    assert page.each("header > :first-child h1")[0].startswith("inconclusive: ")
    assert not page.find("#timeline").is_displayed()
    findings = {row[1]: row[0] for row in page.rows()}
    added = "new" if "appeared" in findings["added"] else "no sample in base"
    gone = "gone" if "vanished" in findings["gone"] else "no sample in new"
    assert {row[1]: [row[2], *row[4:6]] for row in page.rows()} == {
        "grown": ["+30.0 ms (+150.0%)", "20.0 ms", "50.0 ms"],
        "added": [f"+10.0 ms ({added})", "0", "10.0 ms"],
        "entry": ["0", "0", "0"],
        "same": ["0", "20.0 ms", "20.0 ms"],
        "shrunk": ["−20.0 ms (−50.0%)", "40.0 ms", "20.0 ms"],
        "gone": [f"−20.0 ms ({gone})", "20.0 ms", "0"],
    }
    assert page.rows()[0][3] == "too few runs" and "Change with callees" in page.each("th")

    def redness(name):
        red, _, blue = page.colour(name).removeprefix("color(srgb ").rstrip(")").split()
        return float(red) - float(blue)

    assert redness("grown") > 0.3 and redness("shrunk") < -0.3 and abs(redness("same")) < 0.1
    assert page.widths(3) == {"grown": 50, "same": 20, "shrunk": 20, "added": 10}
    assert "20.0 ms is in paths with no sample in new" in page.text("#status")
    page.find("#base-widths").click()
    assert page.widths(3) == {"grown": 20, "same": 20, "shrunk": 40, "gone": 20}
    page.find("#base-widths").click()
    page.press("/", "gone", Keys.ENTER)
    assert page.text(".zoomed") == "gone"


def test_a_comparison_calls_nothing_new_or_gone_for_want_of_a_sample(page, tmp_path):
    def side(name, caller):
        samples = [Sample(["entry", caller, "leaf"], 10**6), Sample(["entry", "a"], 500)]
        return modelled(tmp_path / name, [*samples, Sample(["entry", "b"], 500)], program=name).path

    sides = "--base", side("base", "a"), "--new", side("new", "b")
    tprof(tmp_path, "compare", "--html", "diff.html", *sides).expect(3)
    page.open(tmp_path / "diff.html")
    assert [title for title in page.each("th") if "~" in title] == ["~Change with callees"]
    assert "~1,000,000 model-cycles is in paths with no sample in new" in page.text("#status")
    page.frame("leaf").click()
    assert page.text("#detail").endswith("~+1,000,000 model-cycles (no sample in base)")
    assert sorted(page.each("#callers b")) == [
        "~+1,000,000 model-cycles (no sample in base)",
        "~−1,000,000 model-cycles (no sample in new)",
    ]
    assert not re.search(r"\((new|gone)\)", page.text("#main"))


def test_estimates_are_marked_and_a_range_makes_every_share_one(page, tmp_path):
    samples = [Sample(["entry", "read"], count=750), Sample(["entry", "write"], count=250)]
    page.show(modelled(tmp_path / "model.data", samples).path)
    assert [title for title in page.each("th") if "~" in title] == ["~Total"]
    assert page.text("#chosen-facts") == "vmlinux · self 75.0% · total ~75.0%"
    assert page.each("#callers b") == ["~75.0%"] and "Self cost is exact" in page.text("#run")
    page.type_range("0.5", "1")
    assert [title for title in page.each("th") if "~" in title] == ["~Self", "~Total", "~IRQs off"]
    assert page.text("#status").endswith("all shares are estimates (~)")


def test_a_comparison_leads_with_its_verdict_and_gives_each_finding(sized, tmp_path):
    def side(name, grown):
        for run in range(8):
            counts = {"same": 900 + run, "grown": grown + run, "large": 5000 + 300 * run}
            samples = [Sample([leaf], period=count) for leaf, count in counts.items()] * 50
            yield synthetic(tmp_path / f"{name}{run}", samples, ["branches"], program=name).path

    sides = "--base", *side("base", 1000), "--new", *side("new", 2000)
    text = tprof(tmp_path, "compare", "--html", "diff.html", *sides).expect(1).stdout
    page = sized.open(tmp_path / "diff.html")
    assert page.each("h1")[0].startswith("regression: grown costs") and page.is_on_screen("h1")[0]
    interval = re.search(r"(\S+ to \S+) .* grown  REGRESSION", text)[1]
    assert page.rows()[0][:4] == ["regression", "grown", "+50,000 branches (+99.7%)", interval]
    assert "Change with callees" not in page.each("th")


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    """Two of all that can be chosen by. The phase changes within a slice of the page's time."""
    samples = [
        Sample(["user:main", "entry", "read"], count=901, task="dd"),
        Sample(["user:main"], count=300, task="dd"),
        Sample(["user:loop", "entry", "read"], count=200, task="cat", pid=8, vcpu=1),
        Sample(["entry", "write"], count=400, task="dd", vcpu=1),
        Sample(["entry", "fault"], period=1, count=70, task="cat", pid=8, event=1),
        Sample(["entry", "write"], count=300, task="cat", pid=8),
    ]
    path = tmp_path_factory.mktemp("page") / "varied.data"
    return synthetic(path, samples, ["timer", "branches"], phases=[(0, "warm"), (601, "hot")]).path


def test_menus_choose_a_task_a_vcpu_a_phase_and_an_event(sized, varied):
    page = sized.show(varied)
    assert page.each("#task option") == ["All", "dd · 76.2%", "cat · 23.8%"]
    page.choose("#task", "dd")
    assert page.counts() == {"read": 901, "write": 400, "main": 300, "entry": 0}
    page.tab_to("#vcpu").press(Keys.DOWN)
    assert page.counts() == {"read": 901, "main": 300, "entry": 0}
    assert page.each("#marks button") == ["warm", "hot"]
    page.find("#marks button:last-child").click()
    assert page.counts() == {"read": 300, "main": 300, "entry": 0}
    page.press(Keys.LEFT, Keys.ENTER)
    assert page.text("#status") == "601 samples of dd on vCPU 0 in phase warm"
    page.choose("#event", "branches")
    assert page.text("#empty").startswith("There is no sample of dd")
    page.find("#reset").click()
    page.tab_to("#event").press(Keys.DOWN)
    assert page.counts() == {"fault": 70, "entry": 0} and "branches" in page.text("h1")
    assert page.text("#detail") == "all · 100.0% · 70 branches · 70 samples"


def test_kernel_only_joins_the_stacks_of_all_programs(page, varied):
    page.show(varied).find("#kernel-only").click()
    assert page.widths() == {"all": 100, "entry": 100, "read": 61, "write": 39}
    assert len(page.each(".frame")) == 4
    page.press(Keys.SPACE)
    assert page.counts()["main"] == 300


def test_a_filtered_export_names_its_filter(page, varied, tmp_path):
    filters = "--task", "d*", "--time", "0.5-1"
    line = "Filtered by --task d* --time 0.5-1"
    assert line in page.show(*filters, varied).each("header p")
    page.choose("#event", "branches")
    assert line in page.each("header p")
    assert line in export(tmp_path, "svg", *filters, varied).read_text()


def test_reload_back_and_a_link_show_the_same_view(sized, varied):
    def view():
        controls = page.each("input, select, [aria-pressed]", "[it.value, it.ariaPressed]")
        return controls, page.widths(), page.rows(), page.each("#status, #chosen")

    page = sized.show(varied)
    views = [view()]
    for action in (
        lambda: page.drag(0.2, 0.9),
        lambda: page.choose("#task", "dd"),
        lambda: page.find("#invert").click(),
        lambda: page.frame("read").click(),
        lambda: page.find("th:nth-child(3) button").click(),
        lambda: page.press("/", "wri"),
    ):
        action()
        views.append(view())
        assert views[-1] != views[-2]
    address = page.browser.current_url
    page.browser.refresh()
    for earlier in reversed(views[1:]):
        assert view() == earlier
        page.travel(-1)
    assert view() == views[0]
    page.follow(address)
    assert view() == views[-1]
    page.browser.get("about:blank")
    page.browser.back()
    assert view() == views[-1]


def test_a_link_to_what_the_page_lacks_says_so(page, varied):
    page.show(varied).follow(f"{page.url}#task=<b>&zoom=gone&from=x&to=1e999&sort=1&at=zz")
    assert page.text("#unknown").startswith("This page has no task “<b>” or function “gone”")
    assert page.text("#status") == "2,101 samples"


def test_a_click_or_a_scroll_keeps_the_range(sized, mixed):
    page = sized.show(mixed)
    page.drag(0.3, 0.6)
    status, track = page.text("#status"), page.find("#track")
    track.click()
    ActionChains(page.browser, duration=0).click_and_hold(track).perform()
    page.each("#track", "it.dispatchEvent(new PointerEvent('pointercancel'))")
    ActionChains(page.browser, duration=0).release().perform()
    page.find("#from").click()
    wheel = ScrollOrigin.from_element(page.find("#from"))
    ActionChains(page.browser).scroll_from_origin(wheel, 0, 50).perform()
    page.press("x", Keys.ENTER)
    assert page.text("#status") == status
    assert status.endswith("from {} to {} s".format(*page.each("#from, #to", "it.value")))


def test_the_ends_of_a_range_can_be_typed_in_either_order(page, mixed):
    def enter(field, value):
        page.find(field).send_keys(Keys.CONTROL, "a", Keys.NULL, value, Keys.ENTER)

    page.show(mixed).type_range("0.5", "0.6")
    enter("#to", "0.2")
    assert page.text("#status") == "100 samples from 0.5 to 0.6 s" and page.text("#backwards")
    enter("#from", "0.1")
    assert page.text("#status") == "100 samples from 0.1 to 0.2 s" and not page.text("#backwards")
    enter("#from", "0.7")
    enter("#to", "0.9")
    assert page.text("#status") == "200 samples from 0.7 to 0.9 s"
    page.follow(f"{page.url}#from=0.6&to=0.2")
    assert page.text("#status") == "1,000 samples" and "0.6 to 0.2 s" in page.text("#unknown")


def test_the_detail_line_covers_no_control_however_low_the_window(sized, mixed):
    page = sized.show(mixed)
    edges = "(box => [box.top, box.bottom])(it.getBoundingClientRect())"
    [(top, bottom)] = page.each("#search", edges)
    for height in range(int(top), int(bottom) + 80, 15):
        page.resize(page.browser.execute_script("return innerWidth"), height)
        search, status, detail = page.each("#search, #status, #detail", edges)
        assert detail[0] >= max(search[1], status[1])


def test_a_row_or_a_search_goes_to_a_function_however_narrow(sized, tmp_path):
    deep = [f"level{depth}" for depth in range(60)]
    samples = [
        Sample(["wide"], period=10**12),
        Sample([*deep, "thin"], count=3),
        Sample(["other", "thin"], count=2),
        Sample(["third", "thinner"], count=1),
    ]
    page = sized.show(synthetic(tmp_path / "n.data", samples).path)
    assert set(page.widths()) == {"all", "wide"}
    page.find("#rows tr:nth-child(2)").click()
    assert page.text(".zoomed") == "thin" and page.is_on_screen(".zoomed") == [True]
    assert page.text("#position") == "frame 1 of 2"
    page.find("#next").click()
    assert list(page.widths()) == ["all", "other", "thin"]
    page.press("/", "thinn")
    assert page.text("#chosen") == "thinner" and page.each("#callers span") == ["third"]
    page.press(Keys.ENTER)
    assert page.widths() == {"all": 100, "third": 100, "thinner": 100}
    page.find("#invert").click()
    page.press("/", "level58", Keys.ENTER)
    assert page.each(".outer") == ["all", "thin", "level59"]
    assert page.text(".zoomed") == "level58" and page.is_on_screen(".zoomed") == [True]


def test_dimmed_frames_keep_the_contrast_that_wcag_asks_for(page, mixed):
    def luminance(colour):
        parts = [float(part) for part in re.findall(r"[\d.]+", colour)]
        assert len(parts) == 3
        parts = [part / 255 for part in parts] if colour.startswith("rgb") else parts
        linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in parts]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05

    page.show(mixed).press("/", "journal")
    style = "(s => [s.color, s.backgroundColor, s.opacity])(getComputedStyle(it))"
    for _ in "light", "dark":
        for text, fill, opacity in page.each(".frame", style):
            low, high = sorted([luminance(text), luminance(fill)])
            assert high / low >= 4.5 and opacity == "1"
        page.find("#theme").click()


PROGRAM_TEXT = """volatile int sum;
int main(int count, char **words)
{
    sum += count * 77; /* </script> */
    sum ^= 99;
    return 0;
}
"""


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """A recording in main(), and the offsets that binutils gives for its two statements."""
    folder = tmp_path_factory.mktemp("code")
    (folder / "hot.c").write_text(PROGRAM_TEXT)
    output("gcc", "-g", "-O1", "-fPIE", "-pie", "hot.c", "-o", "hot", cwd=folder)
    listing = output("objdump", "--disassemble=main", folder / "hot")
    start = int(re.search(r"(\w+) <main>:", listing)[1], 16)
    multiply, flip = (
        int(re.search(rf"(\w+):.*\t{name} ", listing)[1], 16) - start for name in ("imul", "xor")
    )
    samples = [
        Sample([("user:main", multiply)], count=60),
        Sample([("user:main", flip)], count=15),
        Sample([("user:main", flip)], count=25, task="other", pid=8),
    ]
    return synthetic(folder / "hot.data", samples, binary=folder / "hot").path, multiply, flip


def listed(page, selector):
    """The share, and the first words of each other part."""
    parts = "[...it.querySelectorAll('b, span')].map(part => part.textContent.split(' ')[0])"
    return [[row[0], row[1].split("/")[-1], *row[2:]] for row in page.each(selector, parts)]


def test_a_link_leads_to_a_hot_line_and_its_instructions(sized, compiled):
    recording, multiply, flip = compiled
    page = sized.show("--with-source", recording)
    assert listed(page, ".hot-line") == [["60.0%", "hot.c:4", "sum"], ["40.0%", "hot.c:5", "sum"]]
    assert page.each(".source")[0] == "sum += count * 77; /* </script> */"
    page.tab_to(".hot-line").press(Keys.DOWN, Keys.ENTER)
    page.follow(page.browser.current_url)
    assert page.each("#listing [aria-current=true] .source") == ["sum ^= 99;"]
    assert page.is_on_screen("#listing [aria-current=true]") == [True]
    page.find("#show-instructions").click()
    hot = [["60.0%", f"+{multiply:#x}", "imull"], ["40.0%", f"+{flip:#x}", "xorl"]]
    assert listed(page, ".instruction[title]") == hot
    page.find(".instruction[title]").click()
    assert listed(page, "#listing [aria-current=true]") == hot[:1]
    page.choose("#task", "work")
    assert page.each(".instruction[title] b") == ["80.0%", "20.0%"]
    page.type_range("0", "0.05")
    assert page.each(".instruction[title] b") == ["100.0%"]


def test_source_text_is_in_the_page_only_if_asked_for(page, compiled, tmp_path):
    path = export(tmp_path, "html", compiled[0])
    assert "count * 77" not in path.read_text()
    assert listed(page.open(path), ".hot-line") == [["60.0%", "hot.c:4"], ["40.0%", "hot.c:5"]]
    assert "--with-source" in page.text("#code-note")
    (tmp_path / "hot.c").write_text(PROGRAM_TEXT.replace("99", "edited"))
    text = export(tmp_path, "html", "--source", tmp_path, compiled[0]).read_text()
    assert "sum ^= 99" in text and "sum ^= edited" not in text


def assemble(folder, code):
    text = "".join(f"{name}: {body}; .size {name}, . - {name}\n" for name, body in code.items())
    output("gcc", "-shared", "-nostdlib", "-xassembler", "-", "-o", folder / "code", input=text)
    return folder / "code"


def test_neither_padding_nor_a_long_function_crowds_out_other_code(page, tmp_path):
    code = {
        "padded": "ret; .fill 30000, 1, 0xcc",
        "long": ".rept 30000; push %rax; .endr; ret",
        "small": "pop %rax; ret; nop; nop; nop",
    }
    samples = [
        Sample([("user:padded", 0)], count=9),
        Sample([("user:long", 100)], count=5),
        Sample([("user:small", 2)]),
    ]
    page.show(synthetic(tmp_path / "p.data", samples, binary=assemble(tmp_path, code)).path)
    gaps = [f"… {count} instructions without samples" for count in (92, 29892)]
    for name, texts in (
        ("padded", ["retq"]),
        ("long", [gaps[0], *["pushq   %rax"] * 17, gaps[1]]),
        ("small", ["popq    %rax", "retq", "nop"]),
    ):
        page.follow(f"{page.url}#search={name}")
        assert page.each(".instruction span:last-child") == texts
        assert page.each(".instruction[title] b") == ["100.0%"]


def test_annotate_misses_no_code_where_the_recording_ends_in_padding(tmp_path):
    """Only the first 128 bytes of each are recorded."""
    code = {"padded": "ret; .fill 127, 1, 0xcc", "cut": ".fill 128, 1, 0x50"}
    samples = [Sample([(f"user:{name}", 0)]) for name in code]
    recording = synthetic(tmp_path / "p.data", samples, binary=assemble(tmp_path, code))
    assert [name for name in code if "The rest" in recording.view("annotate", name)] == ["cut"]


def test_samples_of_another_build_are_not_put_on_instructions(page, compiled, tmp_path):
    other = synthetic(tmp_path / "o.data", [Sample([("user:main", compiled[1])], count=100)])
    page.show(compiled[0], other.path)
    assert page.each(".hot-line b") == ["30.0%", "20.0%"]
    assert "Not listed: 100 samples" in page.text("#code-note")
