"""Source lines and inlined frames, against binutils."""

import ctypes
import http.server
import os
import re
import shutil
import struct
import threading
from dataclasses import replace

import pytest

from harness import PROGRAM, WORKLOAD, output, spinner_modules, stock, tprof, wait_for
from synthetic import Sample, synthetic

# It waits for a tenth of a second, however fast the host is.
SURELY_SAMPLED, ITS_SOURCE = "setup_boot_APIC_clock", "arch/x86/kernel/apic/apic.c:"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    """Other tests leave debug data in the user's."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def vmlinux():
    return stock("6.1-cloud", "debug") / "vmlinux"


@pytest.fixture(scope="module")
def recording(tcg, tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    # A boot takes the model several times as long, and lines do not depend on the event.
    options = "--boot", "-e", "timer", "-F", 3000
    return tcg.record(folder, *options, "--", WORKLOAD, "user", "x2000").expect().recording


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
            [
                (frame["function"], frame.get("file"), frame["line"])
                for frame in group.get("source", [])
            ]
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
    arguments = "annotate", SURELY_SAMPLED, "--debug", tmp_path / "dbg.deb", recording.path
    assert ITS_SOURCE in output(PROGRAM, *arguments)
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
            "XDG_CACHE_HOME": str(tmp_path / "cache"),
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
    folder.mkdir(exist_ok=True)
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


def sample_each_byte(program, keeper_steps=0):
    """Returns the recording, and the address in `program` for each of its own."""
    samples, addresses = [], {}
    for index, name in enumerate(UNITS):
        row = re.search(rf"(\w+) (\w+) T {name}\n", output("nm", "-S", program))
        for offset in range(int(row[2], 16)):
            samples.append(Sample([(f"user:{name}", offset)]))
            addresses[f"0x{index * 0x100 + offset:016x}"] = f"0x{int(row[1], 16) + offset:016x}"
    path = program.with_suffix(".data")
    return synthetic(path, samples, binary=program, keeper_steps=keeper_steps), addresses


NO_BUILD_ID = "-Wl,--build-id=none"
BUILDS = {
    "clang": ("clang", None),
    "clang-dwarf4": ("clang -gdwarf-4", None),
    "clang-sections": ("clang -ffunction-sections -gz", None),
    "clang-amid-gcc": ("gcc", "clang"),
    "clang-split": ("clang -gsplit-dwarf", None),
    "gcc-split": ("gcc -gsplit-dwarf", None),
    "gcc-split-dwarf4": ("gcc -gsplit-dwarf -gdwarf-4", None),
    "no-build-id": ("gcc", None, NO_BUILD_ID),
}


@pytest.mark.parametrize("build", BUILDS)
def test_each_kind_of_build_has_the_lines_of_addr2line(build, tmp_path):
    write_program(tmp_path)
    compiler, second, *link_options = BUILDS[build]
    program = build_program(tmp_path, compiler, *link_options, second=second)
    recording, addresses = sample_each_byte(program)
    ours = {addresses[at]: lines for at, lines in our_lines(recording, "user").items()}
    assert ours == addr2line("llvm-addr2line", program, addresses.values())
    assert ([("hot.h", 4), ("hot.h", 8), ("second.c", 5)], ["inner", "middle"]) in ours.values()


def edit(path, after):
    """Adds a line at the top. A file's clock moves in ticks, so this waits to pass `after`'s."""
    text = "int edited;\n" + path.read_text()
    wait_for(
        lambda: path.write_text(text) and path.stat().st_mtime_ns > after.stat().st_mtime_ns,
        "the next tick",
    )


def annotate(recording, *arguments):
    result = tprof(recording.path.parent, "annotate", *arguments, recording.path).expect()
    return dict(re.findall(r"; \S*?([\w.]+:[1-9]\d*)(?: \(\w+\))? *(.*)", result.stdout)), result


def test_without_a_build_id_a_debug_link_leads_to_lines_and_another_build_has_none(tmp_path):
    write_program(tmp_path)
    program = build_program(tmp_path, "gcc", NO_BUILD_ID)
    output("objcopy", "--only-keep-debug", "hot", "hot.debug", cwd=tmp_path)
    output("objcopy", "--strip-debug", "--add-gnu-debuglink=hot.debug", "hot", cwd=tmp_path)
    recording, _ = sample_each_byte(program)
    assert "first.c:6" in annotate(recording, "first")[0]
    edit(tmp_path / "first.c", after=program)
    build_program(tmp_path, "gcc", NO_BUILD_ID)
    assert not annotate(recording, "first")[0]


@pytest.mark.parametrize("compiler", ["gcc", "gcc -gdwarf-4", "clang", "clang -gdwarf-4"])
def test_annotate_shows_the_text_that_was_compiled_or_none(compiler, tmp_path):
    tree, moved = tmp_path / "tree", tmp_path / "moved"
    write_program(tree)
    (tree / "older.h").write_text("int older;\n" * 20)
    program = build_program(tree, compiler)
    program.touch()  # as if the linker had not been held up before its chmod()
    recording, _ = sample_each_byte(program)
    compiled, result = annotate(recording, "first")
    assert (compiled["hot.h:4"], compiled["first.c:6"]) == ("sink += i * 3;", "sink -= 1234;")
    assert not result.stderr
    shutil.copytree(tree, moved)

    edit(tree / "first.c", after=program)
    lines, result = annotate(recording, "first")
    assert (lines["hot.h:4"], lines["first.c:6"]) == ("sink += i * 3;", "")
    verb = "has" if compiler == "clang" else "may have"
    assert result.stderr.count(f"first.c' is left out: it {verb} changed since") == 1
    assert annotate(recording, "first", "--source", tree)[0] == lines

    (tree / "older.h").replace(tree / "hot.h")
    assert annotate(recording, "first")[0] == dict.fromkeys(compiled, "")
    assert annotate(recording, "first", "--source", moved)[0] == compiled

    # Only clang's DWARF 5 has sums, which tell that a new file has the old text.
    (tree / "hot.h").write_text(HEADER)
    assert bool(annotate(recording, "first")[0]["hot.h:4"]) == (compiler == "clang")


ALL_STEPS = 10**9
IN_OPEN = 0x20
HOT_LINE = "sink += i * 3;"


def archived(tmp_path):
    (archive,) = tmp_path.glob("cache/tprof-vm/debug/*/sources")
    return archive.read_bytes()


@pytest.mark.parametrize("compiler", ["gcc", "gcc -gsplit-dwarf", "clang"])
def test_a_header_that_is_edited_before_the_link_is_neither_shown_nor_kept(compiler, tmp_path):
    write_program(tmp_path)
    edit(tmp_path / "hot.h", after=build_program(tmp_path, compiler))
    output(*compiler.split(), "-g", "-fPIE", "-c", "main.c", cwd=tmp_path)
    output("gcc", "-pie", *tmp_path.glob("*.o"), "-o", "hot", cwd=tmp_path)
    recording, _ = sample_each_byte(tmp_path / "hot", ALL_STEPS)
    lines, result = annotate(recording, "first")
    assert (lines["hot.h:4"], lines["first.c:6"]) == ("", "sink -= 1234;")
    assert "hot.h' is left out" in result.stderr
    assert b"sink -= 1234;" in archived(tmp_path) and b"int edited;" not in archived(tmp_path)


def test_an_older_tree_does_not_override_the_file_in_place(tmp_path):
    write_program(tmp_path / "older")
    (tmp_path / "older/hot.h").write_text("int older;\n" * 20)
    write_program(tmp_path / "tree")
    recording, _ = sample_each_byte(build_program(tmp_path / "tree", "gcc"))
    assert annotate(recording, "first", "--source", tmp_path / "older")[0]["hot.h:4"] == HOT_LINE


def test_a_tree_that_is_unpacked_in_its_place_keeps_its_text(tmp_path):
    tree = tmp_path / "tree"
    write_program(tree)
    program = build_program(tree, "gcc")
    for path in tree.iterdir():
        os.utime(path, ns=(0, path.stat().st_mtime_ns - 3600 * 10**9))
    output("tar", "-cf", "tree.tar", "--remove-files", "tree", cwd=tmp_path)
    output("tar", "-xf", "tree.tar", cwd=tmp_path)
    recording, _ = sample_each_byte(program)
    lines, result = annotate(recording, "first")
    assert (lines["hot.h:4"], result.stderr) == (HOT_LINE, "")
    edit(tree / "first.c", after=program)
    assert annotate(recording, "first")[0]["first.c:6"] == ""
    sample_each_byte(program, ALL_STEPS)
    assert HOT_LINE.encode() in archived(tmp_path) and b"int edited;" not in archived(tmp_path)


@pytest.mark.parametrize("compiler", ["clang -gsplit-dwarf", "gcc -gsplit-dwarf -gdwarf-4"])
def test_a_lost_dwo_file_is_taken_from_the_cache_or_named(compiler, tmp_path):
    write_program(tmp_path)
    recording, _ = sample_each_byte(build_program(tmp_path, compiler), ALL_STEPS)
    before = annotate(recording, "first")[1].stdout
    (tmp_path / "first.dwo").unlink()
    result = annotate(recording, "first")[1]
    assert "(inner)" in before and (result.stdout, result.stderr) == (before, "")
    shutil.rmtree(tmp_path / "cache")
    assert annotate(recording, "first")[1].stderr.count("'first.dwo' is missing") == 1
    assert not annotate(recording, "second")[1].stderr


def test_the_keeper_opens_only_what_can_be_a_source_file(tmp_path):
    write_program(tmp_path)
    odd = {"empty": 0, "huge": 17 << 20, "pipe": None}
    for name, size in odd.items():
        if size is None:
            os.mkfifo(tmp_path / name)
        else:
            (tmp_path / name).touch()
            os.truncate(tmp_path / name, size)
    more = "".join(f'#line 1 "{name}"\nvoid in_{name}(void) {{}}\n' for name in odd)
    (tmp_path / "main.c").write_text(MAIN + more)
    program = build_program(tmp_path, "gcc")
    libc = ctypes.CDLL(None)
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as events:
        assert libc.inotify_add_watch(events.fileno(), bytes(tmp_path), IN_OPEN) > 0
        sample_each_byte(program, ALL_STEPS)
        opened = events.read()
    assert b"hot.h" in opened and not [name for name in odd if name.encode() in opened]


def test_a_keeper_that_is_cancelled_leaves_a_whole_copy_or_none(tmp_path):
    write_program(tmp_path)
    program = build_program(tmp_path, "gcc -gsplit-dwarf")
    whole = {"debug", "sources", *(f"{name}.dwo" for name in (*UNITS, "main"))}
    for steps in range(1, 1000, 9):
        recording, _ = sample_each_byte(program, steps)
        (copy,) = tmp_path.glob("cache/tprof-vm/debug/*")
        if os.listdir(copy) != ["refusal"]:
            break
    assert steps > 1 and set(os.listdir(copy)) == whole
    assert archived(tmp_path).count(b"sink -= 1234;") == len(UNITS)


def test_a_report_says_why_no_copy_was_kept(tmp_path):
    write_program(tmp_path)
    program = build_program(tmp_path, "gcc", "-gz")
    offset = re.search(
        r"\.debug_info +PROGBITS +\w+ (\w+) .* C ", output("readelf", "-SW", program)
    )
    contents = bytearray(program.read_bytes())
    struct.pack_into("<Q", contents, int(offset[1], 16) + 8, 3 << 30)  # Elf64_Chdr.ch_size
    program.write_bytes(contents)
    # One step starts the copy, and to write a block would take another.
    recording, _ = sample_each_byte(program, keeper_steps=1)
    program.unlink()
    warning = annotate(recording, "first")[1].stderr
    assert "kept no copy, as the data is over the limit of 2 GiB" in warning


@pytest.fixture(scope="module")
def fetched(machine):
    """Downloads, and the rig, are in the user's cache, which a test no longer sees."""
    machine.host.run(["true"], "/")
    return stock(machine.flavour, "debug"), spinner_modules(machine.flavour)


@pytest.mark.thorough_on_kvm
def test_a_recording_keeps_its_lines_and_text_after_the_next_build(machine, fetched, tmp_path):
    """The kernel's file is removed, as by a linker; the others are rewritten in place."""
    builds = {"plain": ("gcc",), "split": ("clang -gsplit-dwarf",), "bare": ("gcc", NO_BUILD_ID)}
    for name, build in builds.items():
        write_program(tmp_path / name)
        (tmp_path / f"{name}.run").write_bytes(build_program(tmp_path / name, *build).read_bytes())
        (tmp_path / f"{name}.run").chmod(0o755)
    (tmp_path / "modules").mkdir()
    kernel, modules = fetched
    module = shutil.copy(modules / "spinner_a.ko", tmp_path / "modules")
    (tmp_path / "vmlinux").symlink_to(kernel / "vmlinux")
    copies = tmp_path / "cache/tprof-vm/debug"
    for number in range(1024):
        (copies / str(number)).mkdir(parents=True)
        os.utime(copies / str(number), (number, number))

    options = "-e", "timer", "--vmlinux", "vmlinux", "--copy", "modules"
    options += tuple(f"--copy={name}.run" for name in builds)
    script = "insmod modules/spinner_a.ko; echo own 100 >/proc/spinner_a"
    script += "".join(f"; ./{name}.run" for name in builds)
    machine = replace(machine, program=("env", f"XDG_CACHE_HOME={tmp_path}/cache", PROGRAM))
    result = machine.script(tmp_path, script, *options, kernel=kernel / "vmlinuz")
    recording = result.expect().recording

    def lines():
        groups = recording.report("--sort", "address", "--inline")["groups"]
        return {(row.get("module"), row["name"]): row.get("source") for row in groups}

    before, listing = lines(), annotate(recording, "first")[1].stdout
    known = {module for (module, _), source in before.items() if source}
    assert known >= {"vmlinux", "spinner_a", "plain.run", "split.run", "bare.run"}
    assert listing.count("(inner)  sink += i * 3;") >= len(builds)

    (tmp_path / "vmlinux").unlink()
    shutil.copyfile(modules / "spinner_b.ko", module)
    for name, build in builds.items():
        (tmp_path / name / "hot.h").write_text("\n" + HEADER)
        shutil.copyfile(build_program(tmp_path / name, *build), tmp_path / f"{name}.run")
    assert lines() == before
    assert annotate(recording, "first")[1].stdout == listing
    assert len([*copies.iterdir()]) == 1024 and not (copies / "0").exists()
    shutil.rmtree(copies)
