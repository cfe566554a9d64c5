"""Symbols from the image alone, against the System.map that Debian built with it."""

import os
import struct
import subprocess

import pytest

import rebuilt
from harness import FLAVOURS, PROGRAM, output, stock, text_symbols, tprof
from synthetic import image_around, split_image

# As the kernel's own makefiles run them, at faster levels.
COMPRESSORS = {
    "gzip": "gzip -1",
    "bzip2": "bzip2 -1",
    "lzma": "xz --format=lzma -0",
    "xz": "xz --check=crc32 --x86 --lzma2=preset=0",
    "lzo": "lzop -1",
    "lz4": "lz4 -l",
    "zstd": "zstd -1 --long=27",
}


@pytest.fixture(scope="module")
def cloud():
    return stock("6.1-cloud", "debug")


@pytest.fixture(scope="module")
def real_symbols(cloud):
    return text_symbols((cloud / "System.map").read_text())


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_symbols_agree_with_the_real_map_cached_or_not(flavour, tmp_path):
    kernel = stock(flavour, "debug")
    expected = text_symbols((kernel / "System.map").read_text())
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}
    listings = [output(PROGRAM, "symbols", kernel / "vmlinuz", env=environment) for _ in range(2)]
    (entry,) = (tmp_path / "tprof-vm").glob("*/*")
    entry.write_bytes(entry.read_bytes()[:-1000] + bytes(1000))
    listings.append(output(PROGRAM, "symbols", kernel / "vmlinuz", env=environment))
    assert text_symbols(listings[0]) == expected
    assert len(set(listings)) == 1


def pipe(command, data):
    return subprocess.run(command.split(), input=data, stdout=subprocess.PIPE, check=True).stdout


@pytest.fixture(scope="module")
def unpacked():
    """A small kernel, which is quick to compress."""
    header, payload = split_image(rebuilt.kernel("base").read_bytes())
    return header, pipe("gzip -d", payload)


@pytest.fixture(scope="module")
def small_symbols():
    symbols = text_symbols(output(PROGRAM, "symbols", rebuilt.kernel("base")))
    assert "vfs_read" in {name for *_, name in symbols}
    return symbols


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_every_payload_compression_is_read(compression, unpacked, small_symbols, tmp_path):
    header, vmlinux = unpacked
    payload = pipe(COMPRESSORS[compression], vmlinux)
    size = b"" if compression == "gzip" else struct.pack("<I", len(vmlinux))
    (tmp_path / "image").write_bytes(image_around(header, payload + size))
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}
    assert (
        text_symbols(output(PROGRAM, "symbols", "image", cwd=tmp_path, env=environment))
        == small_symbols
    )

    cut = payload[: len(payload) // 2] + struct.pack("<I", len(vmlinux))
    (tmp_path / "image").write_bytes(image_around(header, cut))
    assert (
        "cannot use 'image' as the kernel" in tprof(tmp_path, "symbols", "image").expect(2).stderr
    )


def test_a_payload_that_is_measured_before_it_is_kept_is_whole(unpacked, small_symbols, tmp_path):
    header, vmlinux = unpacked
    payload = pipe("zstd -1", vmlinux.ljust(130 << 20, b"\0")) + struct.pack("<I", 130 << 20)
    (tmp_path / "image").write_bytes(image_around(header, payload))
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}
    listing = output(PROGRAM, "symbols", "image", cwd=tmp_path, env=environment)
    assert text_symbols(listing) == small_symbols


def test_a_payload_past_the_limit_is_refused(unpacked, tmp_path):
    payload = pipe("xz -0", b"x") + struct.pack("<I", 3 << 30)
    (tmp_path / "image").write_bytes(image_around(unpacked[0], payload))
    assert "over the limit" in tprof(tmp_path, "symbols", "image").expect(2).stderr


def test_a_vmlinux_has_every_text_symbol(cloud, real_symbols, tmp_path):
    assert (
        text_symbols(tprof(tmp_path, "symbols", cloud / "vmlinux").expect().stdout) >= real_symbols
    )


def slide_lines(text, slide):
    for line in text.splitlines():
        address = int(line[:16], 16)
        yield f"{address + slide if address >> 63 else address:016x}{line[16:]}\n"


SAVED_AS = {
    "System.map": lambda text: text.encode(),
    "CRLF and a BOM": lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
    "upper case": lambda text: "".join(
        f"{row[:16].upper()}{row[16:]}\n" for row in text.splitlines()
    ).encode(),
    "a title and blank lines": lambda text: (
        "Symbols of build 7\n\n" + text.replace("\n", "\n\n")
    ).encode(),
    "nm, by name": lambda text: "\n".join(
        ["                 U missing", *sorted(text.splitlines(), key=lambda row: row[19:])]
    ).encode(),
    "kallsyms under KASLR": lambda text: "".join(
        [*slide_lines(text, 0x1A400000), "ffffffffc0123000 t in_module\t[ext4]\n"]
    ).encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_map_is_read_as_people_save_it(form, cloud, real_symbols, tmp_path):
    (tmp_path / "map").write_bytes(SAVED_AS[form]((cloud / "System.map").read_text()))
    listing = tprof(tmp_path, "symbols", cloud / "vmlinuz", "--map", "map").expect().stdout
    assert text_symbols(listing) == real_symbols


def test_a_map_or_vmlinux_of_another_build_is_refused(cloud, tmp_path):
    other = stock("6.1", "debug")
    moved = (cloud / "System.map").read_text().replace("0 T vfs_read\n", "8 T vfs_read\n")
    (tmp_path / "moved").write_text(moved)
    for source in (
        ("--map", other / "System.map"),
        ("--map", "moved"),
        ("--vmlinux", other / "vmlinux"),
    ):
        result = tprof(tmp_path, "--kernel", cloud / "vmlinuz", *source, "--", "true").expect(125)
        assert "belongs to another build" in result.stderr


def test_a_map_of_zeros_names_kptr_restrict(cloud, tmp_path):
    rows = (cloud / "System.map").read_text().splitlines()
    (tmp_path / "map").write_text("".join(f"{0:016x}{row[16:]}\n" for row in rows))
    result = tprof(tmp_path, "symbols", cloud / "vmlinuz", "--map", "map").expect(2)
    assert "kptr_restrict" in result.stderr


def test_debians_placeholder_map_gives_way_to_the_image(cloud, real_symbols, tmp_path):
    (placeholder,) = (cloud / "root/boot").glob("System.map-*")
    result = tprof(tmp_path, "symbols", cloud / "vmlinuz", "--map", placeholder).expect()
    assert "symbols come from the image" in result.stderr
    assert text_symbols(result.stdout) == real_symbols


def test_a_broken_line_in_a_map_is_named(cloud, tmp_path):
    (tmp_path / "map").write_text("ffffffff81000000 T _stext\nffffffff8100\n")
    result = tprof(tmp_path, "symbols", cloud / "vmlinuz", "--map", "map").expect(2)
    assert "line 2 of the map" in result.stderr
