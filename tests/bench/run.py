#!/usr/bin/python3
"""Runs the benchmarks, or those named, and compares each figure with docs/performance.md.

It exits with 1 if a figure got worse or there was an error. An unmet goal is only listed.
"""

import argparse
import importlib
import json
import sys
import tempfile
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

import recorded
from figures import Figure

# Each is a module with a list MEASURES, of functions that take a folder and yield figures. One
# whose PARTIAL is true does only a part of its work, so its figures are not those of the page.
NAMES = [
    "replay",
    "rivals",
    "perf",
    "scale",
    "limits",
    "attach",
    "probes",
    "latency",
    "instructions",
    "model",
    "cores",
    "export",
    "page",
    "compare",
    "gate",
]


@dataclass
class Run:
    page: Path
    update: bool
    out: TextIO
    rows: list[dict[str, Any]] = field(default_factory=list)  # for --json
    unmet: list[str] = field(default_factory=list)
    worse: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def crashed(self, where: str, error: BaseException) -> None:
        traceback.print_exception(error)
        self.errors.append(f"{where} failed: {type(error).__name__}: {error}".splitlines()[0])

    def judge(self, benchmark: str, figure: Figure, text: str) -> float | None:
        """Prints the figure beside the `text` of its recorded value, and returns that value."""
        before = recorded.parse(text, figure.unit)
        worse = before is not None and figure.is_worse_than(before)
        value = recorded.show(figure.rounded, figure.unit)
        remark = "WORSE" if worse else "too noisy" if figure.too_noisy else ""
        line = f"  {figure.name:<62} {value:>10} {text or '-':>10}  {remark}"
        print(line.rstrip(), file=self.out, flush=True)

        title = f"{benchmark}: {figure.name}: {value}"
        if worse:
            self.worse.append(f"{title}, and was {text}")
        if not figure.met:
            bound = "at least" if figure.at_least else "at most"
            goal = f"the goal is {bound} {recorded.show(figure.goal, figure.unit)}"
            self.unmet.append(f"{title}; {'too noisy to tell' if figure.too_noisy else goal}")
        row = {key: getattr(figure, key) for key in ("name", "value", "unit", "met")}
        row.update(target=figure.goal, benchmark=benchmark, recorded=before, worse=worse)
        self.rows.append(row)
        return before

    def benchmark(self, name: str) -> None:
        module = importlib.import_module(name)
        partial = getattr(module, "PARTIAL", False)
        old = {} if partial else recorded.read(self.page, name)
        new: dict[str, str] = {}
        unrecorded: list[str] = []
        whole = True

        print(f"{name:<64} {'now':>10} {'recorded':>10}", file=self.out, flush=True)
        for measure in module.MEASURES:
            try:
                with tempfile.TemporaryDirectory() as folder:
                    for figure in measure(Path(folder)):
                        assert figure.name not in new, f"two figures are named '{figure.name}'"
                        text = old.get(figure.name, "")
                        if self.judge(name, figure, text) is None:
                            unrecorded.append(figure.name)
                        shown = recorded.show(figure.rounded, figure.unit)
                        new[figure.name] = text if figure.too_noisy and text else shown
            except (Exception, SystemExit) as error:
                self.crashed(f"{name}: {measure.__name__}", error)
                whole = False

        if partial:
            return
        if self.update:
            recorded.write(self.page, name, new if whole else old | new)
            return
        self.errors += [f"{name}: '{each}' has no recorded value" for each in unrecorded]
        if whole:
            stale = [each for each in old if each not in new]
            self.errors += [f"{name}: '{each}' is recorded, but not measured" for each in stale]

    def summarize(self) -> None:
        lists = {"Unmet goals": self.unmet, "Worse": self.worse, "Errors": self.errors}
        for title, lines in lists.items():
            if lines:
                print(f"\n{title}:", *lines, sep="\n  ", file=self.out)


def main(arguments: list[str], names: list[str] = NAMES, page: Path = recorded.PAGE) -> int:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print the figures as a list")
    parser.add_argument("--update", action="store_true", help="write the figures to the page")
    parser.add_argument("names", nargs="*", metavar="NAME", help=" ".join(names))
    options = parser.parse_intermixed_args(arguments)
    if not set(options.names) <= set(names):
        parser.error(f"the benchmarks are: {' '.join(names)}")

    run = Run(page, options.update, sys.stderr if options.json else sys.stdout)
    for name in options.names or names:
        try:
            run.benchmark(name)
        except Exception as error:
            run.crashed(name, error)
    run.summarize()
    if options.json:
        print(json.dumps(run.rows))
    return int(bool(run.errors or run.worse and not options.update))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
