"""What it costs to refuse input that is past a documented limit."""

import struct
import sys
from collections.abc import Iterator
from pathlib import Path

from figures import SIZE, TIME, Figure, cost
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
    costs = []
    for name, (arguments, contents) in cases.items():
        (folder / "input").write_bytes(contents)
        costs.append(cost(PROGRAM, *arguments, folder / "input", code=2))
        print("{}: {:.2f} s, {:.0f} MiB".format(name, *costs[-1]), file=sys.stderr)
    seconds, memory = map(max, zip(*costs))
    yield Figure("the longest time to refuse an input", seconds, "s", TIME, 2)
    yield Figure("the most memory to refuse an input", memory, "MiB", SIZE, 256)


MEASURES = [measure]
