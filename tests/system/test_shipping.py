"""Kernels as they are shipped: in wrappers, packages and trees, each made by its own tool."""

import lzma
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import PROGRAM, QUICK_BOOT, as_ordinary_user, output, stock, text_symbols, tprof

STUB = "/usr/lib/systemd/boot/efi/linuxx64.efi.stub"
COMPRESSORS = ["gzip -1", "bzip2 -1", "xz -0", "xz --format=lzma -0", "lzop", "lz4", "zstd -1"]
SPEC = """Name: kernel-core
Version: 1
Release: 1
Summary: A kernel
License: GPL-2.0
AutoReqProv: no
%define __os_install_post %nil
%define _build_id_links none
%description
%install
cp -a {root}/. %buildroot
%files
/*
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch, cloud):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def cloud():
    return stock("6.1-cloud", "debug")


@pytest.fixture(scope="module")
def release(cloud):
    return (cloud / "release").read_text().strip()


@pytest.fixture(scope="module")
def real_symbols(cloud):
    return text_symbols((cloud / "System.map").read_text())


@pytest.fixture(scope="module")
def vmlinux(cloud, tmp_path_factory):
    """With its symbols, but without the DWARF that would take long to compress."""
    path = tmp_path_factory.mktemp("plain") / "vmlinux"
    output("objcopy", "--strip-debug", cloud / "vmlinux", path)
    return path


def symbols(folder, *arguments):
    return text_symbols(tprof(folder, "symbols", *arguments).expect().stdout)


def place(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(source, target))


def compress(command, source, target):
    with open(source, "rb") as plain, open(target, "wb") as packed:
        subprocess.run(command.split(), stdin=plain, stdout=packed, check=True)
    return target


def unify(image, target):
    section = "--add-section", f".linux={image}", "--change-section-vma", ".linux=0x2000000"
    output("objcopy", *section, STUB, target)
    return target


def pack(kind, root):
    if kind != "rpm":
        output("tar", "-C", root, "-I", kind, "-cf", root.parent / "package", *os.listdir(root))
        return root.parent / "package"
    (root.parent / "spec").write_text(SPEC.format(root=root))
    settings = f"_topdir {root.parent}/rpm", "_binary_payload w1.zstdio", f"_tmppath {root.parent}"
    output("rpmbuild", "-bb", *(f"--define={line}" for line in settings), root.parent / "spec")
    return next(root.parent.glob("rpm/RPMS/*/*.rpm"))


def with_module(cloud, folder):
    """Returns the module's name."""
    (module,) = (cloud / "modules").resolve().rglob("configfs.ko")
    (folder / "kernel").mkdir(parents=True)
    packed = lzma.compress(module.read_bytes(), check=lzma.CHECK_CRC32)
    (folder / "kernel/configfs.ko.xz").write_bytes(packed)
    return "configfs"


def expect_boot(folder, kernel, module):
    run = "--accel", "tcg", "--append", QUICK_BOOT, "--no-profile", "--kernel", kernel
    script = f"modprobe {module} && cat /proc/modules"
    assert module in tprof(folder, *run, "--", "sh", "-c", script).expect().stdout


def test_a_unified_image_is_the_same_as_its_bzimage(cloud, real_symbols, tmp_path):
    image = unify(cloud / "vmlinuz", tmp_path / "linux.efi")
    assert symbols(tmp_path, image) == real_symbols
    (plain,) = tmp_path.glob("cache/tprof-vm/packages/*/*")
    assert plain.read_bytes() == (cloud / "vmlinuz").read_bytes()
    assert symbols(tmp_path, compress("zstd -1", image, tmp_path / "both")) == real_symbols
    os.truncate(image, image.stat().st_size // 2)
    assert "section is empty or cut off" in tprof(tmp_path, "symbols", image).expect(2).stderr


@pytest.mark.parametrize(
    "command",
    [
        pytest.param(command, marks=[pytest.mark.thorough] * (command not in ("gzip -1", "lz4")))
        for command in COMPRESSORS
    ],
)
def test_a_compressed_vmlinux_is_the_same_as_the_plain(command, cloud, vmlinux, tmp_path):
    packed = compress(command, vmlinux, tmp_path / "packed")
    expected = tprof(tmp_path, "symbols", vmlinux).expect().stdout
    for arguments in [packed], [cloud / "vmlinuz", "--vmlinux", packed]:
        assert tprof(tmp_path, "symbols", *arguments).expect().stdout == expected
    os.truncate(packed, packed.stat().st_size // 2)
    assert "damaged or cut off" in tprof(tmp_path, "symbols", packed).expect(2).stderr


@pytest.mark.parametrize(
    "kind, path",
    [
        ("zstd -1", "usr/lib/modules/{}/vmlinuz"),  # Arch
        ("gzip -1", "boot/vmlinuz-virt"),  # Alpine
        ("rpm", "lib/modules/{}/vmlinuz"),  # Fedora
    ],
)
def test_the_kernel_of_a_package_is_found(kind, path, cloud, release, real_symbols, tmp_path):
    place(cloud / "vmlinuz", tmp_path / "root" / path.format(release))
    package = pack(kind, tmp_path / "root")
    assert symbols(tmp_path, package) == real_symbols
    os.truncate(package, package.stat().st_size // 2)
    assert "cannot unpack the package" in tprof(tmp_path, "symbols", package).expect(2).stderr


def test_the_vmlinux_of_a_package_is_told_from_its_namesakes(cloud, vmlinux, release, tmp_path):
    folder = place(vmlinux, tmp_path / f"root/usr/lib/debug/lib/modules/{release}/vmlinux").parent
    (folder / "a").mkdir()
    (folder / "a/vmlinux.lds").write_text("SECTIONS {}")
    package = pack("rpm", tmp_path / "root")
    assert symbols(tmp_path, cloud / "vmlinuz", "--vmlinux", package) == symbols(tmp_path, vmlinux)


def test_a_tree_is_found_from_its_sources(cloud, vmlinux, real_symbols, tmp_path):
    place(cloud / "vmlinuz", tmp_path / "linux/out/arch/x86/boot/bzImage")
    (tmp_path / "linux/arch/x86/boot").mkdir(parents=True)
    assert symbols(tmp_path, "linux") == symbols(tmp_path, "linux/out") == real_symbols
    place(vmlinux, tmp_path / "linux/out/vmlinux")
    assert symbols(tmp_path, cloud / "vmlinuz", "--vmlinux", "linux") >= real_symbols
    place(cloud / "vmlinuz", tmp_path / "linux/.kunit/arch/x86/boot/bzImage")
    assert "holds several kernels" in tprof(tmp_path, "symbols", "linux").expect(2).stderr


def test_a_folder_of_modules_boots_with_them(cloud, tmp_path):
    folder = tmp_path / "copy"
    module = with_module(cloud, folder)
    unify(cloud / "vmlinuz", folder / "vmlinuz")
    expect_boot(tmp_path, folder, module)


@pytest.mark.parametrize("kind", ["zstd -1", pytest.param("rpm", marks=pytest.mark.thorough)])
def test_a_package_boots_with_its_modules(kind, cloud, release, tmp_path):
    folder = tmp_path / "root/usr/lib/modules" / release
    module = with_module(cloud, folder)
    place(cloud / "vmlinuz", folder / "vmlinuz")
    expect_boot(tmp_path, pack(kind, tmp_path / "root"), module)


@pytest.mark.parametrize(
    "named", ["linux", pytest.param("linux/out/arch/x86/boot/bzImage", marks=pytest.mark.thorough)]
)
def test_a_tree_boots_with_its_modules(named, cloud, tmp_path):
    place(cloud / "vmlinuz", tmp_path / "linux/out/arch/x86/boot/bzImage")
    expect_boot(tmp_path, named, with_module(cloud, tmp_path / "linux/out"))


def test_a_kernel_for_root_alone_says_how_to_get_a_copy():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        (folder / "vmlinuz").touch(0o600 if os.geteuid() == 0 else 0)
        command = as_ordinary_user(place(PROGRAM, folder / "tprof-vm"), "symbols", "vmlinuz")
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 2
    assert "Permission denied" in done.stderr and "sudo cat 'vmlinuz' >" in done.stderr
