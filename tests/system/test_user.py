"""User code as distributions ship it: stacks without frame pointers, and names from debug data."""

import contextlib
import functools
import http.server
import re
import shutil
import threading

import pytest

from guests import Work, booted
from harness import PROGRAM, ROOT, SYSCALL_ENTRY, Host, has_path, output, tprof

SOURCE = ROOT / "images/workloads/chain.c"
BUILDS = {"chain": [], "chain32": ["-m32"], "static": ["-static"]}
MODES = ["plain", "thread", "forked", "realigned", "callback", "signalled"]
CHAIN = ["main", "outer", "middle", "plain", "leaf"]

ZEROING = "read_zero", "clear_user_erms", "clear_user_rep_good", "clear_user_original"

TEMPLATE = """
template <class T, int N> struct Box {
    __attribute__((noipa)) void spin(T, const char *) { for (volatile T i = 0; i < N;) i = i + 1; }
};
// The symbols that rustc gives a function, in its older form and in that of the kernel.
__attribute__((noipa)) void old_rust() asm("_ZN4demo12Box$LT$T$GT$4spin17h0123456789abcdefE");
__attribute__((noipa)) void new_rust() asm("_RINvCs1234_4demo4spinAhj4_EB2_");
void old_rust() { Box<long, 5000000>().spin(0, ""); asm(""); }
void new_rust() { old_rust(); asm(""); }
int main() { new_rust(); }
"""

QUERY = (
    "with recursive c(x) as (select 1 union all select x + 1 from c where x < 40000)"
    " select count(distinct x * x % 1000) from c"
)
SHIPPED = {
    "hackbench": "./hackbench -g 1 -f 4 -l 200; ./hackbench -T -p -g 1 -f 4 -l 200",
    "sqlite3": f"./sqlite3 :memory: '{QUERY}'",
}


def build(path, *flags):
    """Each has a build id of its own."""
    output("gcc", "-O2", f"-Wl,--build-id=0x{build_id(path.name)}", *flags, SOURCE, "-o", path)
    return path


def build_id(name):
    return name.encode().hex().ljust(40, "0")


def split(program, debug, *flags):
    debug.parent.mkdir(parents=True, exist_ok=True)
    output("objcopy", "--only-keep-debug", build(program, "-g", *flags), debug)
    output("strip", program)
    return debug


def link(program, debug, *flags):
    output("objcopy", f"--add-gnu-debuglink={split(program, debug, *flags)}", program)


def build_stripped(folder):
    """Returns the programs' names."""
    link(folder / "beside", folder / "beside.symbols")
    link(folder / "summed", folder / ".debug/summed.dbg", "-Wl,--build-id=none")
    mini = split(folder / "mini", folder / "hidden/mini")
    output("objcopy", "--strip-debug", mini)
    output("xz", mini)
    output("objcopy", "--add-section", f".gnu_debugdata={mini}.xz", folder / "mini")
    output("eu-strip", "-f", folder / "elfutils.debug", build(folder / "elfutils", "-g"))
    name = build_id("given")
    split(folder / "given", folder / f"tree/.build-id/{name[:2]}/{name[2:]}.debug")
    split(folder / "later", folder / "hidden/later.debug")
    for name, flags in ("stale", []), ("stale-sum", ["-Wl,--build-id=none"]):
        link(folder / name, folder / f"{name}.debug", *flags)
        split(folder / "other", folder / f"{name}.debug", "-Dleaf=wrong", *flags)
    return ["beside", "summed", "mini", "elfutils", "given", "later", "stale", "stale-sum"]


def build_strangers(folder):
    """The guest unpacks these itself, so that the host knows them as it knows an attached one's."""
    # The place of such code tells nothing of where the file's first page is mapped.
    apart = "-Wl,--section-start=.init=0x100000"
    split(folder / "hidden/known", folder / "hidden/known.debug", apart)
    split(folder / "hidden/stranger", folder / "hidden/stranger.debug", apart)
    shutil.copy(folder / "hidden/known", folder / "tree/known")
    shutil.copy(folder / "hidden/known.debug", folder / "tree/known.debug")
    output("tar", "cf", "strangers.tar", "-C", "hidden", "known", "stranger", cwd=folder)


def work(phase, command, samples=15, function="leaf"):
    return Work(phase, command, samples, (function,))


def unnamed_work(program):
    return Work(program, f"./{program} plain 30", 20, (), ("--module", program))


@pytest.fixture(scope="module")
def run(tcg, tmp_path_factory):
    folder = tmp_path_factory.mktemp("user")
    for name, flags in BUILDS.items():
        build(folder / name, *flags)
    stripped = build_stripped(folder)
    build_strangers(folder)
    output("g++", "-O2", "-xc++", "-", "-o", folder / "mangled", input=TEMPLATE)
    copies = [*BUILDS, *stripped, "mangled", "strangers.tar", *map(shutil.which, SHIPPED)]
    options = [word for name in copies for word in ("--copy", name)]
    with booted(tcg, folder, "-e", "timer", "--debug", "tree", *options) as guest:
        guest.shell("mkdir -p /jail/bin; cp static /jail/bin/moved; tar xf strangers.tar")
        guest.collect(
            *(
                work(f"{name}-{mode}", f"./{name} {mode} 30")
                for name in BUILDS
                for mode in (MODES if name != "static" else ["plain"])
            ),
            *(
                Work(f"{name}-reading", f"./{name} reading 30", 15, ZEROING)
                for name in ("chain", "chain32")
            ),
            work("time", "./chain timing 60", 5, "__vdso_time"),
            work("time", "./chain timing 60", 5, "time@plt"),
            work("time32", "./chain32 timing 60", 5, "__vdso_clock_gettime64"),
            Work("jail", "chroot /jail /bin/moved plain 30", 20, (), ("--module", "moved")),
            *map(unnamed_work, [*stripped, "known", "stranger", "mangled"]),
            *(Work(name, line, 600, (), ("--task", name)) for name, line in SHIPPED.items()),
        )
        guest.end()
    return guest.recording


def path_to(recording, name):
    """The one way to `name`. A stack that was cut has the inner part of it, and nothing else."""
    paths = {tuple(f[: f.index(name) + 1]) for f, _ in recording.stacks if name in f}
    whole = max(paths, key=len)
    assert all(path == whole[-len(path) :] for path in paths), paths
    return whole


def gdb_path(program, mode):
    """Outermost first, with None for a frame that it cannot name."""
    commands = [
        "set backtrace past-main",
        "set follow-fork-mode child",
        "handle SIGUSR1 nostop noprint pass",
        "break leaf",
        "run",
        "backtrace",
    ]
    # With libc's debug data it would add inlined functions and tail calls.
    start = "-iex", "set debug-file-directory /none", "-iex", "set debuginfod enabled off"
    arguments = [word for command in commands for word in ("-ex", command)]
    text = output("gdb", "-nx", "-batch", *start, *arguments, "--args", program, mode, 1)
    names = re.findall(r"^#\d+ +(?:0x\w+ in )?(\S+)", text, re.M)
    return [name if re.fullmatch(r"\w+", name) else None for name in reversed(names)]


def assert_complete(recording):
    stacks = recording.report()["user_stacks"]
    assert stacks["complete"] >= 99 * stacks["truncated"] and stacks["complete"], stacks


@pytest.mark.parametrize("mode", MODES)
def test_a_stack_without_frame_pointers_is_the_one_that_gdb_finds(run, mode):
    ours = path_to(run.phase(f"chain-{mode}"), "leaf")
    theirs = gdb_path(run.path.parent / "chain", mode)
    assert len(ours) == len(theirs)
    assert all(name in (None, our) for our, name in zip(ours, theirs)), (ours, theirs)


@pytest.mark.parametrize(
    "phase, ending",
    [
        ("chain32-plain", "main outer middle plain leaf"),
        ("chain32-thread", "outer middle plain leaf"),
        ("chain32-forked", "main outer middle plain leaf"),
        ("chain32-realigned", "main outer middle realigned leaf"),
        ("chain32-callback", "main outer middle callback compare leaf"),
        ("chain32-signalled", "main outer middle signalled handler leaf"),
        ("static-plain", "main outer middle plain leaf"),
    ],
)
def test_a_32_bit_or_static_program_has_its_names_and_stack(run, phase, ending):
    own = set(re.findall(r"^(?:FUNCTION|int) \w* ?\*?\b(\w+)\(", SOURCE.read_text(), re.M))
    path = path_to(run.phase(phase), "leaf")
    assert [name for name in path if name in own] == ending.split()
    assert path[0] == "_start" or "thread" in phase


@pytest.mark.parametrize("program", ["chain", "chain32"])
def test_a_user_stack_goes_on_under_a_system_call(run, program):
    path = path_to(run.phase(f"{program}-reading"), "read_zero")
    assert has_path(path, "_start", "main", "outer", "middle", "reading", "read", "vfs_read")
    assert (SYSCALL_ENTRY in path) == (program == "chain")


@pytest.mark.parametrize("task", ["chain", *SHIPPED])
def test_99_of_100_user_stacks_reach_the_start(run, task):
    assert_complete(run.only("--task", task))


@pytest.mark.thorough_on_kvm
def test_so_do_those_of_python(quick_machine, tmp_path):
    script = "import json; [json.loads(json.dumps(list(range(999)))) for _ in range(300)]"
    with booted(quick_machine, tmp_path, "-e", "timer", "--host-root") as guest:
        command = f"/usr/bin/python3 -c '{script}'"
        guest.collect(Work("python", command, 1500, (), ("--task", "python3")))
        guest.end()
    python = guest.recording.only("--task", "python3")
    assert_complete(python)
    assert python.share_with_path("_PyEval_EvalFrameDefault", "_start", "Py_BytesMain") >= 0.99


def test_the_vdso_and_the_plt_have_names_and_callers(run):
    for name, module in ("__vdso_time", "[vdso]"), ("time@plt", "chain"):
        path = path_to(run.phase("time"), name)
        assert path[-5:] == ("main", "outer", "middle", "timing", name)
        assert run.phase("time").functions[name]["module"] == module
    callers = "main", "outer", "middle", "timing", "time", "__vdso_clock_gettime64"
    assert any(has_path(frames, *callers) for frames, _ in run.phase("time32").stacks)


def assert_named(recording, path=CHAIN):
    found = path_to(recording, "leaf")
    assert list(found[-len(path) :]) == path


def assert_unnamed(recording, program):
    assert set(recording.only("--module", program).functions).isdisjoint([*CHAIN, "wrong"])


@pytest.mark.parametrize("program", ["beside", "summed", "mini", "elfutils", "given"])
def test_a_stripped_program_is_named_from_separate_debug_data(run, program):
    assert_named(run.phase(program))


def test_source_lines_come_through_a_debug_link(run):
    assert any("chain.c:" in name for name in run.phase("beside").groups("line"))


@pytest.mark.parametrize("program", ["stale", "stale-sum"])
def test_a_debug_file_of_another_build_names_nothing(run, program):
    given = "--debug", f"{program}.debug"
    assert_unnamed(run.phase(program).only(*given), program)
    assert "is not used" in tprof(run.path.parent, "report", *given).expect().stderr


def test_a_copy_in_a_chroot_is_found_by_its_build_id(run):
    assert_named(run.phase("jail"))


def test_a_file_that_only_the_guest_has_gets_stacks_from_debug_places(run):
    assert_named(run.phase("known"))


def make_package(folder, debug):
    name = build_id("later")
    inside = folder / f"package/usr/lib/debug/.build-id/{name[:2]}/{name[2:]}.debug"
    inside.parent.mkdir(parents=True)
    shutil.copy(debug, inside)
    (folder / "package/DEBIAN").mkdir()
    fields = "Package: a-dbgsym\nVersion: 1\nArchitecture: all\nMaintainer: a\nDescription: a\n"
    (folder / "package/DEBIAN/control").write_text(fields)
    output("dpkg-deb", "--build", folder / "package", folder / "later-dbgsym.deb")


def test_a_report_takes_names_from_a_file_a_folder_or_a_package(run, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    debug = run.path.parent / "hidden/later.debug"
    make_package(tmp_path, debug)
    assert_unnamed(run.phase("later"), "later")
    for place in debug, debug.parent, tmp_path / "package", tmp_path / "later-dbgsym.deb":
        assert_named(run.phase("later").only("--debug", place))


@pytest.mark.thorough
def test_the_model_does_not_call_a_cost_exact_that_is_named_later(tcg, tmp_path):
    debug = split(tmp_path / "later", tmp_path / "hidden/later.debug")
    options = "-e", "cycles", "--copy", "later"
    recording = tcg.script(tmp_path, "./later plain 1", *options).expect().recording
    assert "late_names" not in recording.report()["estimates"]
    assert "late_names" in recording.report("--debug", debug)["estimates"]
    assert "named after the run" in recording.view("report", "--debug", debug)


def test_code_of_32_bits_is_listed_as_such(run):
    listing = run.phase("chain32-plain").only("--module", "chain32").view("annotate", "leaf")
    assert "retl" in listing and not re.search(r"%r[a-ds][xip]", listing)


@contextlib.contextmanager
def serving(folder):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_debuginfod_names_a_file_by_the_build_id_in_guest_memory(run, tmp_path):
    served = tmp_path / "buildid" / build_id("stranger")
    served.mkdir(parents=True)
    shutil.copy(run.path.parent / "hidden/stranger.debug", served / "debuginfo")
    assert_unnamed(run.phase("stranger"), "stranger")
    with serving(tmp_path) as url:
        settings = f"DEBUGINFOD_URLS={url}", f"DEBUGINFOD_CACHE_PATH={tmp_path}/cache", "no_proxy=*"
        command = "env", *settings, PROGRAM, "report", "--module", "stranger", "-n", 1
        assert " leaf" in Host().run(command, run.path.parent).expect().stdout


def test_cxx_and_rust_names_are_as_cxxfilt_prints_them(run):
    mangled = run.phase("mangled")
    rows = output("nm", run.path.parent / "mangled").split()
    symbols = [next(s for s in rows if s.startswith(start)) for start in ("_R", "_ZN4", "_ZN3")]
    names = output("c++filt", *symbols).splitlines()
    assert not set(names) & set(symbols)
    assert [mangled.functions[name]["symbol"] for name in names] == symbols
    path = path_to(mangled, names[-1])
    assert list(path[-3:]) == [name.replace(";", r"\x3b") for name in names]
    path = path_to(mangled.only("--no-demangle"), symbols[-1])
    assert list(path[-3:]) == symbols
    for name in names[-1], symbols[-1]:
        assert names[0] in mangled.view("report", "--callers", name)
        assert "cmp" in mangled.view("annotate", name)
