#!/usr/bin/python3
"""run [--json] [NAME...]: the benchmarks of this folder, or those named, one after the other."""

import importlib
import sys

from figures import main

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
    "export",
    "page",
    "compare",
    "gate",
]

chosen = [word for word in sys.argv[1:] if word != "--json"] or NAMES
if not set(chosen) <= set(NAMES):
    sys.exit(f"the benchmarks are: {' '.join(NAMES)}")
main(*(measure for name in chosen for measure in importlib.import_module(name).MEASURES))
