"""Lists the source files that never ran, and fails if there is one.

usage: never_ran.py SUMMARY SOURCE..., where SUMMARY is from gcovr --json-summary
"""

import json
import sys
from pathlib import Path


def show(title: str, names: list[str]) -> None:
    print(f"{title}: {len(names)}", *names, sep="\n  ")


def main(summary_path: str, *sources: str) -> bool:
    summary = json.loads(Path(summary_path).read_text())
    lines_run = {row["filename"]: row["line_covered"] for row in summary["files"]}
    never = [name for name in sources if lines_run.get(name) == 0]
    print(f"{summary['line_percent']}% of {summary['line_total']:,} lines ran")
    show("Not measured", [name for name in sources if name not in lines_run])
    show("Never ran", never)
    return bool(never)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
