"""What it costs to refuse input that is past a documented limit."""

import struct
import subprocess
from collections.abc import Iterator
from pathlib import Path

from figures import Figure, cost
from harness import PROGRAM, stock

GIB = 1 << 30


def zeros(size: int) -> bytes:
    return subprocess.check_output(f"head -c {size} /dev/zero | zstd -1", shell=True)


def image(payload: bytes, claimed: int) -> bytes:
    header = bytearray((stock("6.1-cloud") / "vmlinuz").read_bytes()[:1024])
    header[0x1F1] = 1
    struct.pack_into("<I", header, 0x1F4, (len(payload) + 19) // 16)
    struct.pack_into("<II", header, 0x248, 0, len(payload) + 4)
    return bytes(header) + payload + struct.pack("<I", claimed)


def measure(folder: Path) -> Iterator[Figure]:
    bomb, with_map = zeros(2 * GIB), ["symbols", stock("6.1-cloud") / "vmlinuz", "--map"]
    cases = {
        "an image that unpacks to 2 GiB": (["symbols"], image(bomb, GIB)),
        "a map that unpacks to 2 GiB": (with_map, bomb),
        "a map of 3 million symbols": (with_map, b"ffffffff81000000 T _stext\n" * 3000000),
    }
    for name, (arguments, contents) in cases.items():
        (folder / "input").write_bytes(contents)
        seconds, memory = cost(PROGRAM, *arguments, folder / "input", code=2)
        yield Figure(f"time to refuse {name}", seconds, 2, "s")
        yield Figure(f"memory to refuse {name}", memory, 256, "MiB")


MEASURES = [measure]
