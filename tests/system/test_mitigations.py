"""Stacks through the code that real CPUs run against speculation, and plain emulation does not."""

import bisect
import functools
import re
import struct

import pytest

from guests import Work, booted
from harness import SYSCALL_ENTRY, WORKLOAD, Host, Machine, output, stock

# The emulator has no IBRS, without which Linux takes retpolines, and needs neither of the first
# two. It ignores the register, though, so this Cascade Lake can claim to have it. Without enhanced
# IBRS, Linux clears the branch history only under a hypervisor.
CASCADE_LAKE = "Westmere,model=85,stepping=7,spec-ctrl=on,x-force-features=on,hypervisor=on"

# The kernel, the CPU, the kernel's options, and the functions that they bring in.
MITIGATIONS = {
    "bhb-and-its": (
        "6.1-cloud",
        CASCADE_LAKE,
        "spectre_v2=ibrs spectre_bhi=on indirect_target_selection=force",
        ["clear_bhb_loop", "__x86_indirect_its_thunk", "its_return_thunk"],
    ),
    "call-depth": (
        "6.12-cloud",
        "Skylake-Server",
        "spectre_v2=retpoline retbleed=stuff",
        ["call_depth_return_thunk", "__x86_indirect_call_thunk_rax"],
    ),
    "untrained-return": (
        "6.1-cloud",
        "EPYC-Rome",
        "retbleed=force,unret spec_rstack_overflow=off",
        ["retbleed_return_thunk", "__x86_indirect_thunk_rax"],
    ),
    "safe-return": (
        "6.12-cloud",
        "EPYC-Milan",
        "spec_rstack_overflow=safe-ret",
        ["srso_alias_safe_ret", "srso_alias_return_thunk"],
    ),
}
INTERRUPT = re.compile("asm_|error_|.*restore_regs|native_i|early_xen_iret|common_interrupt_return")
ENTRY = re.compile(f"entry_|ret_from_|{INTERRUPT.pattern}")
THUNK = re.compile(r"__x86_indirect_|_return_thunk$|_safe_ret$|_untrain_ret$|^__SCT__")


class Text:
    """Who can call whom, by the bytes of a vmlinux. Bytes that only look like a call count too."""

    def __init__(self, flavour):
        folder = stock(flavour, "debug")
        rows = [line.split() for line in (folder / "System.map").read_text().splitlines()]
        self.starts = sorted({int(row[0], 16) for row in rows if row[1] in "tTW"})
        self.addresses = {}
        for address, _, name in rows:
            self.addresses.setdefault(name, []).append(int(address, 16))
        self.anywhere = {
            at for name, all in self.addresses.items() if THUNK.match(name) for at in all
        } - {*self.addresses["__x86_return_thunk"]}
        with open(folder / "vmlinux", "rb") as file:
            header = file.read(128)
            _, _, offset, self.base, _, size = struct.unpack_from("IIQQQQ", header, 64)
            file.seek(offset)
            self.bytes = file.read(size)
        # The kernel patches these calls into its text as it boots.
        patches = output("objdump", "-d", "-j", ".altinstr_replacement", folder / "vmlinux")
        self.patched_in = {int(at, 16) for at in re.findall(r"call +(\w{16}) <", patches)}

    def function_at(self, address):
        return self.starts[bisect.bisect(self.starts, address) - 1]

    def code(self, start):
        end = self.starts[min(bisect.bisect(self.starts, start), len(self.starts) - 1)]
        return self.bytes[start - self.base : end - self.base]

    @functools.cache
    def targets(self, start, opcodes, width):
        code = self.code(start)
        ends = [match.end(1) + width for match in re.finditer(b"(?=(%s))" % opcodes, code)]
        found = (
            start + end + int.from_bytes(code[end - width : end], "little", signed=True)
            for end in ends
        )
        return {self.function_at(at) for at in found if 0 <= at - self.base < len(self.bytes)}

    def jumps(self, start):
        return self.targets(start, b"\xe9|\x0f[\x80-\x8f]", 4) | self.targets(start, b"\xeb", 1)

    def can_call(self, caller, callee):
        """A callee may go on to another function by a jump."""
        reached, fresh = set(), self.patched_in - self.anywhere
        for start in self.addresses[caller]:
            if b"\xff\x15" in self.code(start):  # a call through pv_ops
                return True
            fresh |= self.targets(start, b"\xe8", 4)
        while fresh:
            reached |= fresh
            fresh = {target for start in fresh for target in self.jumps(start)} - reached
        return not reached.isdisjoint([*self.addresses.get(callee, ()), *self.anywhere])


text_of = functools.cache(Text)


@pytest.fixture(scope="module", params=MITIGATIONS)
def case(request, tmp_path_factory):
    flavour, cpu, options, functions = MITIGATIONS[request.param]
    arguments = "--cpu", cpu, "--append", options, "-e", "timer", "-F", 10000, "--copy", WORKLOAD
    with booted(
        Machine("tcg", flavour, Host()), tmp_path_factory.mktemp("cpu"), *arguments
    ) as guest:
        guest.collect(
            Work("pipe", "./workload pipe 500", 10000),
            *(Work("pipe", "./workload pipe 500", 20, (name,)) for name in functions),
        )
        recording = guest.end().recording
    assert recording.report()["kernel"]["cpu"] == cpu
    return recording.phase("pipe").only("--task", "workload"), text_of(flavour), functions


def test_at_least_999_in_a_thousand_stacks_are_complete(case):
    recording, _, functions = case
    report = recording.report()
    assert report["stacks"]["truncated"] <= 0.001 * report["kernel_samples"], report["stacks"]
    assert report["unresolved"] == 0
    for name in functions:
        whole = [frames for frames, _ in recording.stacks if name in frames]
        assert all(any(map(ENTRY.match, frames)) for frames in whole)


def test_no_caller_is_named_that_cannot_call_its_callee(case):
    recording, text, _ = case
    edges = set()
    for frames, _ in recording.only("--context", "task").stacks:
        if not {"pipe_read", "pipe_write"} & {*frames} or any(map(INTERRUPT.match, frames)):
            continue
        below = frames[frames.index(SYSCALL_ENTRY) + 1 :]
        assert not any(map(THUNK.search, below[:-1])), frames
        edges |= {pair for pair in zip(below, below[1:]) if not THUNK.search(pair[1])}
    assert len(edges) > 50
    assert [pair for pair in edges if pair[0] != pair[1] and not text.can_call(*pair)] == []
    backwards = [text.can_call(callee, caller) for caller, callee in edges]
    assert sum(backwards) < len(edges) * 2 / 3, "the check would let almost anything pass"


@pytest.mark.parametrize(
    "arguments, cause",
    [(["--cpu", "Pentium-9"], "Pentium-9"), (["--cpu", "max", "--accel", "kvm"], "--cpu is for")],
)
def test_a_cpu_that_cannot_be_had_is_refused(tcg, tmp_path, arguments, cause):
    assert cause in tcg.record(tmp_path, *arguments).expect(125).stderr
