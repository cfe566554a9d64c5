"""How fast a million samples become a page, how large it is, and how soon it can be used."""

import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from figures import SIZE, TIME, Figure
from synthetic import crowded
from test_page import Page, chromium, export

RUNS = 5
# The second callback runs once the frame that holds the script's work has been drawn.
UNTIL_DRAWN = "requestAnimationFrame(() => requestAnimationFrame(arguments[0]))"


def median_seconds(action: Callable[[], object]) -> float:
    times = []
    for _ in range(RUNS):
        start = time.monotonic()
        action()
        times.append(time.monotonic() - start)
    return statistics.median(times)


def measure(folder: Path) -> Iterator[Figure]:
    recording = crowded(folder / "crowded.data")
    for kind in "svg", "html":
        seconds = median_seconds(lambda: export(folder, kind, recording.path))
        yield Figure(f"time to export as {kind}", seconds, "s", TIME, 2)
    path = folder / "profile.html"
    yield Figure("size of the page", path.stat().st_size / 2**20, "MiB", SIZE, 5)

    with chromium() as browser:
        page = Page(browser, folder)

        def load() -> None:
            page.open(path)
            browser.execute_async_script(UNTIL_DRAWN)

        def invert() -> None:
            browser.execute_async_script(f"byId('invert').click(); {UNTIL_DRAWN}")

        yield Figure("time to load and draw it", median_seconds(load), "s", TIME, 1)
        if page.text("#status") != f"{recording.report()['samples']:,} samples":
            raise SystemExit("the page does not show all samples")
        yield Figure("time to invert its flame graph", median_seconds(invert), "s", TIME)


MEASURES = [measure]
