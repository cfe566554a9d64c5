"""The pprof export against what Pyroscope takes by default.

The rules are those of ValidateProfile and ValidateLabels in its pkg/validation, of the rate limit
in its distributor, and of ParseProfileTypeSelector."""

import gzip
import itertools
import os
import re
import subprocess
import time
from collections import Counter, defaultdict

import pytest

from harness import PROGRAM, ROOT, Recording, tprof
from synthetic import HOSTILE_NAMES, Sample, synthetic


def varints(data):
    value = shift = 0
    for byte in data:
        value, shift = value | (byte & 127) << shift, shift + 7
        if byte < 128:
            yield value
            value = shift = 0


def message(data):
    """The values of each field of a protocol buffer, by its number."""
    fields, stream = defaultdict(list), iter(data)
    numbers = varints(stream)
    for tag in numbers:
        value = next(numbers)
        fields[tag >> 3].append(bytes(itertools.islice(stream, value)) if tag & 7 else value)
    return fields


def first(fields, number):
    return (fields[number] or [0])[0]


class Upload:
    """An export that has passed the rules. `samples` are (stack, text labels, weight)."""

    def __init__(self, recording, *options):
        result = tprof(recording.path.parent, "export", "-f", "pprof", *options, recording.path)
        self.notices, data = result.expect().stderr, gzip.decompress(result.raw)
        self.size, profile = len(data), message(data)
        self.strings = [text.decode() for text in profile[6]]
        self.types = [self.strings[first(message(one), 1)] for one in profile[1] + profile[11]]
        self.comments = [self.strings[index] for index in varints(first(profile, 13))]
        self.time_ns = first(profile, 9)
        names = {one[1][0]: self.strings[one[2][0]] for one in map(message, profile[5])}
        frames = {one[1][0]: names[message(one[4][-1])[1][0]] for one in map(message, profile[4])}
        self.samples = [self.sample(message(one), frames) for one in profile[2]]

    def sample(self, fields, frames):
        labels = [message(label) for label in fields[3]]
        texts = {self.strings[one[1][0]]: self.strings[one[2][0]] for one in labels if one[2]}
        _, weight = varints(fields[2][0])
        return tuple(frames[index] for index in varints(fields[1][0]))[::-1], texts, weight

    def accepted(self):
        assert self.strings[0] == "" and max(map(len, self.strings)) <= 65535
        assert self.size + 1024 <= 2 << 20 and len(self.samples) <= 16000
        assert not any("-" in name or ":" in name for name in self.types)
        assert max(len(stack) for stack, _, _ in self.samples) <= 1000
        series = {tuple(labels.items()) for _, labels, _ in self.samples}
        assert len(series) <= 5000
        for labels in series:
            assert len(labels) + 4 <= 30
            assert all(
                re.fullmatch(r"[a-z_]\w*", key) and len(text) <= 2048 for key, text in labels
            )
        return self

    def sums(self, key):
        sums = Counter()
        for stack, labels, weight in self.samples:
            sums[key(stack, labels)] += weight
        return sums

    def lacks(self):
        """Both the terminal and the file say it."""
        told = re.findall(r"leaves out: (.*)", self.notices)
        assert told == re.findall(r"leaves out: (.*)", "\n".join(self.comments))
        return "".join(told)


def sums(samples, key):
    found = Counter()
    for sample in samples:
        found[key(sample)] += sample.period * sample.count
    return found


def whole_stack(stack, labels):
    return stack


def leaf(stack, labels):
    return stack[-1]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_real_recording_is_accepted_whole(version):
    recording = Recording(ROOT / f"tests/recordings/v{version}.data")
    upload, report = Upload(recording).accepted(), recording.report()
    assert upload.sums(leaf).total() == report["weight"] - report["steal_weight"]
    assert not upload.lacks()


@pytest.mark.parametrize("event", ["cpu-clock", "cycles:k", "probe:vfs_*%return"])
def test_any_event_and_any_name_is_accepted(event, tmp_path):
    samples = [Sample([name], task=name, pid=n) for n, name in enumerate(HOSTILE_NAMES)]
    recording = synthetic(tmp_path / "data", samples, events=[event], started=1800000000)
    upload = Upload(recording).accepted()
    assert upload.types[:2] == ["samples", re.sub(r"\W", "_", event)]
    assert upload.time_ns == 1800000000 * 10**9


@pytest.mark.parametrize("task, lacks", [("cc1", ""), ("job{}", "task")])
def test_many_processes_make_few_series(task, lacks, tmp_path):
    samples = [Sample(["f"], n + 1, task=task.format(n), pid=n, vcpu=n % 2) for n in range(5100)]
    upload = Upload(synthetic(tmp_path / "data", samples)).accepted()
    assert upload.lacks() == lacks
    assert upload.sums(lambda _, labels: int(labels["vcpu"])) == sums(samples, lambda one: one.vcpu)


def test_details_give_way_to_whole_stacks_and_full_keeps_them(tmp_path):
    samples = [
        Sample(["main", (f"f{n % 90}", n // 90)], n + 1, task=f"t{n % 7}", pid=n % 7, vcpu=n % 4)
        for n in range(16100)
    ]
    recording = synthetic(tmp_path / "data", samples)
    upload = Upload(recording).accepted()
    assert upload.lacks() == "addresses, lines"
    assert upload.sums(lambda stack, labels: (stack, labels["task"], labels["vcpu"])) == sums(
        samples, lambda one: (("main", one.stack[1][0]), one.task, str(one.vcpu))
    )
    full = Upload(recording, "--full")
    assert len(full.samples) == len(samples) and not full.lacks()


def test_of_too_many_stacks_only_the_lightest_lose_their_middle(tmp_path):
    samples = [
        Sample(["main", f"a{n % 130}", f"b{n // 130}", f"f{n % 3}"], n + 1, vcpu=n % 2)
        for n in range(16500)
    ]
    upload = Upload(synthetic(tmp_path / "data", samples)).accepted()
    assert upload.sums(lambda stack, labels: (stack[0], stack[-1], int(labels["vcpu"]))) == sums(
        samples, lambda one: ("main", one.stack[-1], one.vcpu)
    )
    stacks = upload.sums(whole_stack)
    assert all(stacks[tuple(one.stack)] == one.period for one in samples[1000:])
    omitted = sum(weight for stack, weight in stacks.items() if "[omitted]" in stack)
    assert f"[omitted], in {100 * omitted / stacks.total():.3g}% of" in upload.lacks()


def test_a_profile_of_too_many_bytes_keeps_its_total_and_its_heaviest_functions(tmp_path):
    samples = [Sample([f"{n:01000}"], n + 1) for n in range(2500)]
    upload = Upload(synthetic(tmp_path / "data", samples)).accepted()
    found, expected = upload.sums(leaf), sums(samples, lambda one: one.stack[0])
    assert found.total() == expected.total() and "[omitted]" in upload.lacks()
    assert all(found[name] == weight for name, weight in expected.most_common(1500))


def test_a_stack_that_is_too_deep_keeps_its_ends(tmp_path):
    upload = Upload(synthetic(tmp_path / "data", [Sample(["main", *["f"] * 1010, "g"])])).accepted()
    ((stack, _, _),) = upload.samples
    assert (stack[0], stack[-1]) == ("main", "g") and "[omitted]" in upload.lacks()


@pytest.mark.parametrize("status, left", [(0, []), (22, ["dom0.21"])])
def test_the_loop_of_the_docs_sends_no_file_that_is_too_old(status, left, tmp_path):
    """A script stands in for curl."""
    text = (ROOT / "docs/attach.md").read_text().split("to Pyroscope")[1]
    loop = text.split("```")[1].removeprefix("sh").replace("/var/lib/profiles", "profiles")
    folder = tmp_path / "profiles"
    folder.mkdir()
    for name, age in ("dom0.20", 7200), ("dom0.21", 0), ("dom0", 0):
        synthetic(folder / name, [Sample(["f"])])
        os.utime(folder / name, (time.time() - age,) * 2)
    (tmp_path / "curl").write_text(f"#!/bin/sh\necho sent\nexit {status}\n")
    (tmp_path / "curl").chmod(0o755)
    path = {"PATH": f"{tmp_path}:{PROGRAM.parent}:{os.environ['PATH']}"}
    done = subprocess.run(["sh", "-c", loop], cwd=tmp_path, env=path, capture_output=True)
    assert done.stdout == b"sent\n"
    assert [file.name for file in folder.glob("dom0.2*")] == left
    assert (folder / "too-old/dom0.20").exists() and (folder / "dom0").exists()
