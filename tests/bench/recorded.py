"""The recorded figures: one table for each benchmark in docs/performance.md, read and rewritten.

A benchmark's table is the first one below the heading that has its name in backquotes.
"""

import re
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs/performance.md"
HEAD = "| Figure | Value |\n|---|---|\n"
SUFFIXES = {"": "", "x": "×", "%": "%", "us": " µs"}


def show(value: float, unit: str) -> str:
    return f"{value:,g}{SUFFIXES.get(unit, ' ' + unit)}"


def parse(text: str, unit: str) -> float | None:
    """The value that `show` wrote, or None if the text is no number in that unit."""
    try:
        return float(text.removesuffix(SUFFIXES.get(unit, " " + unit)).replace(",", ""))
    except ValueError:
        return None


def find_rows(text: str, benchmark: str) -> re.Match[str]:
    section = rf"^#+ `{re.escape(benchmark)}`.*\n(?:(?!#).*\n)*?"
    if found := re.search(rf"{section}{re.escape(HEAD)}((?:\|.*\n)*)", text, re.M):
        return found
    raise LookupError(f"the page has no table under a heading `{benchmark}`")


def read(page: Path, benchmark: str) -> dict[str, str]:
    """The text of each value, by the figure's name."""
    rows = find_rows(page.read_text("utf-8"), benchmark)[1].splitlines()
    return {name.strip(): value.strip() for _, name, value, _ in (row.split("|") for row in rows)}


def write(page: Path, benchmark: str, values: dict[str, str]) -> None:
    text = page.read_text("utf-8")
    start, end = find_rows(text, benchmark).span(1)
    rows = "".join(f"| {name} | {value} |\n" for name, value in values.items())
    page.write_text(text[:start] + rows + text[end:], "utf-8")
