"""Each mistake gets one clear error before the guest boots, and an earlier recording stays whole."""

import gzip
import shutil
import struct

import pytest

from harness import ROOT, stock, tprof

SAMPLE = ROOT / "tests/recordings/v1.data"


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    image = (stock("6.1-cloud") / "vmlinuz").read_bytes()
    arm64 = bytes(0x38) + b"ARM\x64" + bytes(4096)
    files = {
        "good": image,
        "text": b"hello\n" * 1000,
        "empty": b"",
        "cut": image[: len(image) // 2],
        "i386": image[:0x236] + struct.pack("<H", 0) + image[0x238:],
        "arm64": arm64,
        "arm64.gz": gzip.compress(arm64),
        "arm64.elf": b"\x7fELF\2\1\1" + bytes(11) + struct.pack("<H", 183) + bytes(100),
        "qcow2": b"QFI\xfb" + bytes(4096),
        "utf-16": "vfs_read self 1%".encode("utf-16"),
        "latin-1": "vfs_read p99 1µs".encode("latin-1"),
        "crlf": b"#!/bin/sh\r\ntrue\r\n",
    }
    for name, contents in files.items():
        (folder / name).write_bytes(contents)
    (folder / "crlf").chmod(0o755)
    (folder / "folder").mkdir()
    return folder


@pytest.mark.parametrize(
    "arguments, code, words",
    [
        ("--kernel missing", 125, "No such file"),
        ("--kernel text", 125, "neither a bzImage nor an ELF"),
        ("--kernel empty", 125, "neither a bzImage nor an ELF"),
        ("--kernel /bin/true", 125, "not a kernel"),
        ("--kernel folder", 125, "no kernel in"),
        ("--kernel cut", 125, "cut off"),
        ("--kernel i386", 125, "32-bit"),
        ("--kernel arm64", 125, "arm64"),
        ("--kernel arm64.gz", 125, "arm64"),
        ("--kernel arm64.elf", 125, "arm64"),
        ("--event cycles", 125, "needs a kernel"),
        ("--kernel good --event cylces", 125, "Did you mean 'cycles'"),
        ("--kernel good --event cache-mises:k", 125, "Did you mean 'cache-misses'"),
        ("--kernel good --accel tcg --event bus-cycles", 125, "cannot count 'bus-cycles'"),
        ("--kernel good --accel tcg --strict", 125, "cannot count 'cycles'"),
        ("--kernel good --accel xen", 125, "auto, kvm or tcg"),
        ("--kernel good --memory 32M", 125, "too little memory"),
        ("--kernel good --memory lots", 125, "not a size"),
        ("--kernel good --cpus 0", 125, "from 1 to"),
        ("--kernel good -F 99 -c 99", 125, "one of them"),
        ("--kernel good --timeout -1", 125, "seconds"),
        ("--kernel good --timeout 0x10", 125, "seconds"),
        ("--kernel good --memory 0x200", 125, "not a size"),
        ("--kernel good --memory 1,5G", 125, "not a size"),
        ("--kernel good -e page-faults,=1,000", 125, "without a comma"),
        ("--kernel good -e cycles,1.2.3", 125, "not a number"),
        ("--kernel good --frobnicate", 125, "unknown option"),
        ("--kernel good -o missing/out", 125, "cannot write the recording"),
        ("--kernel good -o /proc/out", 125, "cannot write the recording"),
        ("--kernel good -o folder", 125, "not a regular file"),
        ("--kernel good -o good", 125, "both an input and an output"),
        ("--kernel good --console missing/log", 125, "folder does not exist"),
        ("--kernel good --initrd text -- true", 125, "--initrd replaces"),
        ("--kernel good --copy missing -- true", 125, "cannot copy 'missing'"),
        ("--kernel good --share text -- true", 125, "Not a directory"),
        ("--kernel good --disk qcow2 -- true", 125, "--disk-format"),
        ("--kernel good --disk text -- true", 125, "CONFIG_VIRTIO_PCI"),
        ("--kernel good -- no-such-program", 127, "command not found"),
        ("--kernel good -- ./text", 126, "not executable"),
        ("--kernel good -- ./crlf", 126, "CRLF"),
    ],
)
def test_record_refuses(inputs, arguments, code, words):
    shutil.copy(SAMPLE, inputs / "tprof.data")
    before = sorted(inputs.iterdir())
    result = tprof(inputs, *arguments.split()).expect(code)
    assert words in result.stderr and result.stderr.count("tprof-vm: ") == 1
    assert (inputs / "tprof.data").read_bytes() == SAMPLE.read_bytes()
    assert sorted(inputs.iterdir()) == before


def test_modules_of_another_kernel_are_refused(inputs):
    arguments = "--kernel", "good", "--modules", stock("6.1") / "modules", "--", "true"
    assert "is for Linux" in tprof(inputs, "--disk", "text", *arguments).expect(125).stderr


@pytest.mark.parametrize(
    "arguments, words",
    [
        ("report text", "not a tprof-vm recording"),
        ("report missing", "No such file"),
        ("report --sort size", "cannot sort by"),
        ("report --callers vfs_raed", "Did you mean 'vfs_read'"),
        ("report --time soon", "not a range"),
        ("report --time 0x1-2", "not a range"),
        ("report --min-percent 0,5", "not a percentage"),
        ("report --min-percent=", "not a percentage"),
        ("readprofile --min-percent 0x1", "not a percentage"),
        ("compare --threshold 0x5 --base tprof.data --new text", "not a percentage"),
        ("check --budgets utf-16", "not text in UTF-8"),
        ("check --budgets latin-1", "not text in UTF-8"),
        ("symbols good --map utf-16", "iconv -f UTF-16"),
        ("report --context asleep", "unknown context"),
        ("report --event branches", "has no event"),
        ("report --vmlinux /bin/true", "another build"),
        ("export --format png", "--format folded"),
        ("export --format folded -o missing/out", "cannot write"),
        ("export --format folded -o tprof.data", "would overwrite"),
        ("annotate", "takes a function"),
        ("repotr", "Did you mean 'report'"),
    ],
)
def test_other_commands_refuse_with_exit_code_2(inputs, arguments, words):
    shutil.copy(SAMPLE, inputs / "tprof.data")
    result = tprof(inputs, *arguments.split()).expect(2)
    assert words in result.stderr and not result.stdout


def test_an_empty_selection_says_why(tmp_path):
    assert (
        "passes the filters"
        in tprof(tmp_path, "report", "--task", "nobody", SAMPLE).expect().stderr
    )


def test_list_and_doctor_agree_on_what_can_be_counted(tmp_path):
    rows = {
        line.split()[0]: line
        for line in tprof(tmp_path, "list").expect().stdout.splitlines()
        if line
    }
    has_pmu = "ok   hardware events" in tprof(tmp_path, "doctor").expect().stdout
    assert " yes " in rows["timer"]
    assert (" yes " if has_pmu else " as model ") in rows["cycles"]
