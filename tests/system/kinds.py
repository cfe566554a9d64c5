"""The kinds of work of images/workloads/kinds.c, and how well a profile of them fits this CPU."""

import collections
import re

from harness import ROOT, output

KINDS = ROOT / "build/images/kinds"

# What "kinds time" gave at best on an EPYC 7003. A test cannot take them from its own host, which
# may be busy or have another CPU. Measure them again when a kind changes.
ZEN_3_NS = {
    "copy_pages": 2607,
    "clear_pages": 1886,
    "copy_small": 8330,
    "walk_near_list": 4934,
    "walk_far_list": 62831,
    "search_tree": 14992,
    "look_up_hash": 5960,
    "hash_name": 4916,
    "crc": 4905,
    "mix_rounds": 2775,
    "take_locks": 5029,
    "parse": 7393,
    "divide": 2460,
    "scan_bits": 994,
    "dispatch": 3440,
}


def native_ns():
    """What one call of each kind takes here."""
    return {name: float(ns) for name, ns in map(str.split, output(KINDS, "time").splitlines())}


def orders(each_ms, times):
    """Arguments with which all kinds take the same time, by the `times` of one call."""
    return [f"{name}={4 * round(each_ms * 1e6 / ns / 4)}" for name, ns in times.items()]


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
