"""Source lines and inlined frames, against binutils."""

import http.server
import os
import re
import shutil
import threading

import pytest

from harness import PROGRAM, WORKLOAD, output, stock, tprof
from synthetic import Sample, synthetic

# It waits for a tenth of a second, however fast the host is.
SURELY_SAMPLED, ITS_SOURCE = "setup_boot_APIC_clock", "arch/x86/kernel/apic/apic.c:"


@pytest.fixture(scope="module")
def vmlinux():
    return stock("6.1-cloud", "debug") / "vmlinux"


@pytest.fixture(scope="module")
def recording(tcg, tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    return (
        tcg.record(folder, "--boot", "-F", 3000, "--", WORKLOAD, "user", "x2000").expect().recording
    )


def comparable(frames):
    """The outermost function goes by its symbol in one tool and by its DWARF name in another."""
    places = [(os.path.basename(path), line) for _, path, line in frames if line]
    return places, [function for function, _, _ in frames[:-1]]


def addr2line(program, vmlinux, addresses):
    lines = iter(output(program, "-afi", "-e", vmlinux, input="\n".join(addresses)).splitlines())
    answers = {}
    for line in lines:
        if line.startswith("0x"):
            frames = answers[f"0x{int(line, 16):016x}"] = []
            continue
        path, _, number = next(lines).split(" (discriminator")[0].rpartition(":")
        frames.append((line, path, int(number.replace("?", "0"))))
    return {address: comparable(frames) for address, frames in answers.items()}


def our_lines(recording, module, *arguments):
    groups = recording.report("--sort", "address", "--inline", *arguments)["groups"]
    return {
        f"0x{int(group['address'], 16):016x}": comparable(
            [(frame["function"], frame["file"], frame["line"]) for frame in group.get("source", [])]
        )
        for group in [group for group in groups if group.get("module") == module][:1000]
    }


def test_lines_and_inlined_frames_agree_with_addr2line(recording, vmlinux):
    ours = our_lines(recording, "vmlinux", "--vmlinux", vmlinux)
    theirs = addr2line("addr2line", vmlinux, ours)
    assert len(theirs) == 1000 and sum(bool(inlined) for _, inlined in theirs.values()) > 100
    # binutils 2.40 takes file 1 of a DWARF 5 line table for the unit's own; LLVM settles those.
    disputed = {address: ours[address] for address in ours if ours[address] != theirs[address]}
    assert len(disputed) <= 20
    assert disputed == addr2line("llvm-addr2line", vmlinux, disputed)


def test_inlined_functions_become_frames_and_weights_stay(recording, vmlinux):
    plain, inlined = recording.report(), recording.report("--inline", "--debug", vmlinux)
    assert sum(row.get("inlined", False) for row in inlined["functions"]) > 100
    assert sum(row["self_weight"] for row in inlined["functions"]) == plain["weight"]


def test_a_user_program_has_lines_and_a_kernel_without_debug_data_says_so(recording):
    result = tprof(recording.path.parent, "report", "--sort", "line").expect()
    assert "workloads/workload.c:" in result.stdout and "  user_inner" in result.stdout
    assert "no source lines for vmlinux" in result.stderr


def test_annotate_takes_lines_from_a_debug_package(recording, vmlinux, tmp_path):
    (tmp_path / "package/DEBIAN").mkdir(parents=True)
    (tmp_path / "package/usr/lib/debug/boot").mkdir(parents=True)
    shutil.copy(vmlinux, tmp_path / "package/usr/lib/debug/boot/vmlinux-test")
    (tmp_path / "package/DEBIAN/control").write_text(
        "Package: test-dbg\nVersion: 1\nArchitecture: amd64\nMaintainer: none\nDescription: test\n"
    )
    output("dpkg-deb", "-Zzstd", "-z1", "--build", tmp_path / "package", tmp_path / "dbg.deb")
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}
    arguments = "annotate", SURELY_SAMPLED, "--debug", tmp_path / "dbg.deb", recording.path
    assert ITS_SOURCE in output(PROGRAM, *arguments, env=environment)
    shutil.rmtree(tmp_path)


def test_debuginfod_is_asked_by_build_id(recording, vmlinux, tmp_path):
    served = tmp_path / "buildid" / recording.report()["kernel"]["build_id"]
    served.mkdir(parents=True)
    (served / "debuginfo").symlink_to(vmlinux)

    def handler(*arguments):
        return http.server.SimpleHTTPRequestHandler(*arguments, directory=tmp_path)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        environment = {
            "DEBUGINFOD_URLS": f"http://127.0.0.1:{server.server_port}",
            "DEBUGINFOD_CACHE_PATH": str(tmp_path / "cache"),
        }
        try:
            listing = output(PROGRAM, "annotate", SURELY_SAMPLED, recording.path, env=environment)
        finally:
            server.shutdown()
    assert ITS_SOURCE in listing
    shutil.rmtree(tmp_path)


HEADER = """extern volatile unsigned long sink;
static inline __attribute__((always_inline)) void inner(unsigned long i)
{
    sink += i * 3;
}
static inline __attribute__((always_inline)) void middle(unsigned long i)
{
    inner(i);
    sink ^= 99;
}
"""
UNIT = """#include "hot.h"
void NAME(unsigned long count)
{
    for (unsigned long i = 0; i < count; i++)
        middle(i);
    sink -= 1234;
}
"""
MAIN = """volatile unsigned long sink;
void first(unsigned long), second(unsigned long), third(unsigned long);
int main(void) { first(3000000); second(3000000); third(3000000); return 0; }
"""
UNITS = "first", "second", "third"


def write_program(folder):
    (folder / "hot.h").write_text(HEADER)
    (folder / "main.c").write_text(MAIN)
    for name in UNITS:
        (folder / f"{name}.c").write_text(UNIT.replace("NAME", name))


def build_program(folder, compiler, *link_options, second=None):
    """`second` compiles the unit in the middle."""
    for name in (*UNITS, "main"):
        command = second if second and name == "second" else compiler
        output(*command.split(), "-g", "-O1", "-fPIE", "-c", f"{name}.c", cwd=folder)
    objects = [f"{name}.o" for name in (*UNITS, "main")]
    output("gcc", "-pie", *objects, *link_options, "-o", "hot", cwd=folder)
    return folder / "hot"


def sample_each_byte(program):
    """Returns the recording, and the address in `program` for each of its own."""
    samples, addresses = [], {}
    for index, name in enumerate(UNITS):
        row = re.search(rf"(\w+) (\w+) T {name}\n", output("nm", "-S", program))
        for offset in range(int(row[2], 16)):
            samples.append(Sample([(f"user:{name}", offset)]))
            addresses[f"0x{index * 0x100 + offset:016x}"] = f"0x{int(row[1], 16) + offset:016x}"
    return synthetic(program.with_suffix(".data"), samples, binary=program), addresses


BUILDS = {
    "clang": ("clang", None),
    "clang-dwarf4": ("clang -gdwarf-4", None),
    "clang-sections": ("clang -ffunction-sections -gz", None),
    "clang-amid-gcc": ("gcc", "clang"),
    "clang-split": ("clang -gsplit-dwarf", None),
    "gcc-split": ("gcc -gsplit-dwarf", None),
    "gcc-split-dwarf4": ("gcc -gsplit-dwarf -gdwarf-4", None),
}


@pytest.mark.parametrize("build", BUILDS)
def test_each_kind_of_build_has_the_lines_of_addr2line(build, tmp_path):
    write_program(tmp_path)
    program = build_program(tmp_path, BUILDS[build][0], second=BUILDS[build][1])
    recording, addresses = sample_each_byte(program)
    ours = {addresses[at]: lines for at, lines in our_lines(recording, "user").items()}
    assert ours == addr2line("llvm-addr2line", program, addresses.values())
    assert ([("hot.h", 4), ("hot.h", 8), ("second.c", 5)], ["inner", "middle"]) in ours.values()
