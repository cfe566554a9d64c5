"""The quick start gives the guest that the kernel's own decompressor would."""

import re
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from harness import PROGRAM, Host, as_ordinary_user

TEXT = 0xFFFFFFFF81000000  # without KASLR; Documentation/arch/x86/x86_64/mm.rst
LAYOUT = """grep -m 1 ' _text$' /proc/kallsyms
    sed -n 's/^\\(0x[0-9a-f]*\\)-.*/vmalloc \\1/p;q' /proc/vmallocinfo"""


def test_common_tools_find_their_folders_and_there_is_no_network(tcg, tmp_path):
    shutil.copy(shutil.which("ip", path="/usr/bin:/usr/sbin:/bin:/sbin"), tmp_path)
    script = "./ip netns add blue; ls /var/run/netns /sys/class/net; cat /proc/cmdline"
    command = tcg.command("--no-profile", "--copy", "ip", "--", "sh", "-ec", script)
    at = command.index("--append")
    words = Host().run(command[:at] + command[at + 2 :], tmp_path).expect().stdout.split()
    assert {"blue", "lo", "cryptomgr.notests"} <= set(words) and "eth0" not in words


@pytest.mark.thorough
@pytest.mark.parametrize("flavour", ["6.1", "6.12-cloud"])
def test_kaslr_moves_the_code_and_the_other_regions(quick_machine, tmp_path, flavour):
    def layout(*options):
        machine = replace(quick_machine, flavour=flavour)
        script = f"echo 1 >/proc/sys/kernel/kptr_restrict; {LAYOUT}"
        text = machine.script(tmp_path, script, "--no-profile", *options).expect().stdout
        return int(text.split()[0], 16), re.search(r"vmalloc (\w+)", text)[1]

    fixed = layout("--append", "nokaslr")
    assert fixed[0] == TEXT and fixed[1].startswith(("0xffffc9", "0xffa000"))
    # One boot in 500 has its code at the link address, and fewer still their other regions.
    moved = [layout(), layout()]
    assert {text for text, _ in moved} != {TEXT} and {area for _, area in moved} != {fixed[1]}


@pytest.mark.thorough
def test_the_guest_has_five_levels_of_paging_where_its_own_decompressor_gives_them(
    quick_machine, tmp_path
):
    cpu = ("--cpu", "max") if quick_machine.accel == "tcg" else ()

    def vmalloc_kib(*options):
        arguments = "--no-profile", *cpu, *options
        return int(
            quick_machine.script(
                tmp_path, "grep VmallocT /proc/meminfo", *arguments
            ).stdout.split()[1]
        )

    own = vmalloc_kib("--boot")
    assert vmalloc_kib() == own
    if own == vmalloc_kib("--append", "no5lvl"):
        pytest.skip("this CPU has four levels")


def test_a_kernel_that_only_root_may_read_is_explained(tcg):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o777)
        shutil.copy(PROGRAM, folder)
        Path(shutil.copy(tcg.kernel, folder)).chmod(0)
        result = Host().run(as_ordinary_user("./tprof-vm", "--kernel", "vmlinuz"), folder)
    assert "sudo install" in result.expect(125).stderr
