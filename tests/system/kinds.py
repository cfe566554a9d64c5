"""The kinds of work of images/workloads/kinds.c, and how well a profile of them fits this CPU."""

import collections
import re

from harness import ROOT, output

KINDS = ROOT / "build/images/kinds"


def native_ns():
    """What one call of each kind takes here."""
    return {name: float(ns) for name, ns in map(str.split, output(KINDS, "time").splitlines())}


def orders(each_ms):
    """Arguments with which all kinds take the same time here."""
    return [f"{name}={4 * round(each_ms * 1e6 / ns / 4)}" for name, ns in native_ns().items()]


def shares(weights):
    """By kind, from pairs of a function and its weight."""
    found = collections.Counter()
    for function, weight in weights:
        if match := re.fullmatch(r"kind_(\D+?)(_\d)?", function):
            found[match[1]] += weight
    return {name: weight / found.total() for name, weight in found.items()}


def shares_in(recording):
    return shares((row["name"], row["self_weight"]) for row in recording.report()["functions"])


def agreement(measured, count):
    """The sum, over `count` equal kinds, of the smaller of the true and the measured share."""
    return sum(min(share, 1 / count) for share in measured.values())
