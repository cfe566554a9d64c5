"""Code that no ELF symbol names: what a JIT generates, and stripped Go. Events are the default."""

import os

import pytest

from guests import Work, booted
from harness import ROOT, output

JIT = ROOT / "build/images/jit"
MODES = ["plain", "shared", "forked", "contained"]

GO = """
package main

%s

type Box struct{ sum int }

//go:noinline
func (box *Box) Spin() {
    for i := 0; i < 2000000; i++ {
        box.sum += i
    }
    keep(box)
}

//go:noinline
func keep(box *Box) {}

// Its return address stays where Spin will have the top of its stack.
//go:noinline
func earlier(box *Box) { deeper() }

//go:noinline
func deeper() {}

func main() {
    box := new(Box)
    earlier(box)
    box.Spin()
}
"""

pytestmark = pytest.mark.thorough_on_kvm


def build_go(folder, name, *flags, imports=""):
    """Also NAME.full, which has its symbols."""
    (folder / f"{name}.go").write_text(GO % imports)
    for target, strip in (name, "-s -w"), (f"{name}.full", "-w"):
        command = "go", "build", *flags, f"-ldflags={strip}", "-o", target, f"{name}.go"
        output(*command, cwd=folder, env={**os.environ, "GOFLAGS": "", "GOPROXY": "off"})


def jit_work(mode):
    return Work(mode, f"./jit {mode} {mode}", 50, (), ("--module", "[jit]"))


def go_work(name):
    return Work(name, f"./{name}", 10, ("main.(*Box).Spin",))


@pytest.fixture(scope="module")
def run(quick_machine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runtimes")
    build_go(folder, "stripped")
    with booted(quick_machine, folder, "--copy", JIT, "--copy", "stripped") as guest:
        guest.collect(*map(jit_work, MODES), go_work("stripped"))
        guest.end()
    return guest.recording


def assert_path(recording, *ending):
    """Of nearly all samples in the last function: a few fall where its frame is half built."""
    stacks = [(frames, weight) for frames, weight in recording.stacks if frames[-1] == ending[-1]]
    right = sum(weight for frames, weight in stacks if tuple(frames[-len(ending) :]) == ending)
    assert right >= 0.9 * sum(weight for _, weight in stacks) > 0, stacks


def assert_jit_is_named(recording, tag):
    inner = f"{tag} Ljava/Inner\\x3b::run"
    for name in f"{tag} one", f"{tag} two":
        assert recording.functions[name]["module"] == "[jit]"
        assert_path(recording, "main", "enter", f"{tag} Interpreter", inner, name)
    assert "thrown away" not in recording.functions


@pytest.mark.parametrize("mode", MODES)
def test_generated_code_has_its_own_process_s_names_and_a_stack_to_main(run, mode):
    assert_jit_is_named(run.phase(mode), mode)


def test_code_without_a_frame_pointer_gets_no_frame_from_data(run):
    stacks = [frames for frames, _ in run.phase("plain").stacks if "plain bare" in frames]
    assert stacks and not any("plain Interpreter" in frames for frames in stacks)


def test_the_model_counts_each_generated_function_exactly(run, quick_machine):
    if quick_machine.accel != "tcg":
        pytest.skip("only the emulator has the model")
    one, two = (run.functions[f"plain {name}"]["self_weight"] for name in ("one", "two"))
    assert one / two == pytest.approx(3, abs=0.005)


def assert_go_is_named(recording, name):
    rows = output("go", "tool", "nm", recording.path.parent / f"{name}.full").splitlines()
    known = {row.split(maxsplit=2)[-1].removesuffix(".abi0") for row in rows}
    ours = recording.phase(name).only("--module", name)
    assert_path(ours, "runtime.main", "main.main", "main.(*Box).Spin")
    named = {row["name"] for row in ours.functions.values() if row["module"] == name}
    assert {function for function in named if "@plt" not in function} <= known


def test_stripped_go_has_the_names_that_go_s_nm_gives(run):
    assert_go_is_named(run, "stripped")


@pytest.mark.thorough
def test_so_has_go_that_is_position_independent_or_has_c_in_it(tcg, tmp_path):
    build_go(tmp_path, "pie", "-buildmode=pie")
    build_go(tmp_path, "cgo", imports='import "C"')
    build_go(tmp_path, "both", "-buildmode=pie", imports='import "C"')
    names = "pie", "cgo", "both"
    copies = [word for name in names for word in ("--copy", name)]
    with booted(tcg, tmp_path, "-e", "timer", *copies) as guest:
        guest.collect(*map(go_work, names))
        guest.end()
    for name in names:
        assert_go_is_named(guest.recording, name)


@pytest.mark.thorough
def test_a_map_is_read_through_an_overlay_and_while_the_guest_runs(machine, tmp_path):
    with booted(machine, tmp_path, "-e", "timer", "--host-root", "--copy", JIT) as guest:
        guest.collect(Work("live", "./jit plain live", 50, ("live two",)))
        guest.end()
    assert_jit_is_named(guest.recording.phase("live"), "live")
