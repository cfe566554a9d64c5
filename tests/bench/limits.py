"""What it costs to refuse input that is past a documented limit."""

import struct
from collections.abc import Iterator
from pathlib import Path

from figures import Figure, cost
from harness import PROGRAM, stock
from synthetic import image_around, split_image, with_deep_stack, with_oversized_chunk, zeros

GIB = 1 << 30


def measure(folder: Path) -> Iterator[Figure]:
    kernel = stock("6.1-cloud") / "vmlinuz"
    bomb, with_map = zeros(2 * GIB), ["symbols", kernel, "--map"]
    image = image_around(split_image(kernel.read_bytes())[0], bomb + struct.pack("<I", GIB))
    cases = {
        "an image that unpacks to 2 GiB": (["symbols"], image),
        "a map that unpacks to 2 GiB": (with_map, bomb),
        "a map of 3 million symbols": (with_map, b"ffffffff81000000 T _stext\n" * 3000000),
        "a chunk of 256 MiB": (["report"], with_oversized_chunk(folder / "big").read_bytes()),
        "a stack of 100,000 frames": (["report"], with_deep_stack(folder / "deep").read_bytes()),
    }
    for name, (arguments, contents) in cases.items():
        (folder / "input").write_bytes(contents)
        seconds, memory = cost(PROGRAM, *arguments, folder / "input", code=2)
        yield Figure(f"time to refuse {name}", seconds, 2, "s")
        yield Figure(f"memory to refuse {name}", memory, 256, "MiB")


MEASURES = [measure]
