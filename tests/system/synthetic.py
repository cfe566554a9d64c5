"""Recordings and images made to order, for what no guest would give on demand."""

import base64
import ctypes
import json
import random
import re
import struct
import subprocess
from dataclasses import dataclass

from harness import ROOT, Recording, output

TEXT = 0xFFFFFFFF81000000
FUNCTION_SIZE = 0x100
FILE_HEADER_SIZE = 12
STATES = {"[user]": 1, "[idle]": 3, "[steal]": 4}
KEPT_KEYS = "period", "instructions", "vcpu", "event", "pid"
HOSTILE_NAMES = ["</script>", "=cmd()", "a;b c", "\033[31mred", "bad\udcff", 'q"u,o\nte', "<b>&x"]


@dataclass
class Sample:
    """`stack` is outermost first. A frame is NAME, MODULE:NAME or user:NAME, or a pair of that and
    an offset; or the stack is one bucket such as "[idle]"."""

    stack: list
    period: int = 1000000
    count: int = 1
    task: str = "work"
    pid: int = 7
    vcpu: int = 0
    event: int = 0
    irqs_off: bool = False
    truncated: bool = False
    unfinished: bool = False
    instructions: int = 0
    user_stop: int = 0  # as in docs/recording-format.md


class Objects:
    def __init__(self):
        self.objects = {"vmlinux": {"_stext": TEXT}}

    def frame(self, frame, innermost):
        name, offset = frame if isinstance(frame, tuple) else (frame, 0x10)
        module, _, name = name.partition(":") if ":" in name else ("vmlinux", "", name)
        symbols = self.objects.setdefault(module, {})
        base = TEXT if module == "vmlinux" else 0
        address = symbols.setdefault(name, base + len(symbols) * FUNCTION_SIZE)
        flags = (0 if innermost else 1) | (2 if module == "user" else 0)
        return [address + offset, list(self.objects).index(module) + 1, flags]

    def describe(self, binary):
        for module, symbols in self.objects.items():
            start = min(symbols.values())
            end = start + len(symbols) * FUNCTION_SIZE
            rows = [[address, "T", name] for name, address in symbols.items()]
            rows += [[end, "T", "_etext"]] if module == "vmlinux" else []
            kind = {"vmlinux": 0, "user": 4}.get(module, 1)
            facts = {"name": module, "kind": kind, "start": start, "end": end, "symbols": rows}
            yield facts | (binary_facts(binary, symbols) if binary and module == "user" else {})


def binary_facts(binary, symbols):
    """`binary` is position-independent, so that its addresses are offsets in it."""
    rows = [line.split() for line in output("nm", "-S", binary).splitlines()]
    spans = {row[3]: (int(row[0], 16), int(row[1], 16)) for row in rows if len(row) == 4}
    code = [
        [address, base64.b64encode(binary.read_bytes()[spans[name][0] : sum(spans[name])]).decode()]
        for name, address in symbols.items()
    ]
    build_id = re.search(r"Build ID: (\w+)", output("readelf", "-n", binary))
    return {"path": str(binary), "build_id": build_id[1] if build_id else "", "code": code}


def synthetic(
    path,
    samples,
    events=("timer",),
    seed=None,
    phases=(),
    fallback=None,
    binary=None,
    traits=None,
    event_info=(),
    start_ns=0,
    keeper_steps=0,
    **info,
):
    """Samples are a millisecond apart, in the order given, or with a `seed` in a random one.
    `phases` are pairs of a millisecond and a name. `binary` has the code of user frames.
    `event_info` has more keys for each event. The file begins `start_ns` into its run. The keeper
    copies `binary` to the cache, and is cancelled after `keeper_steps`."""
    objects, rows = Objects(), []
    for sample in samples:
        row = {key: getattr(sample, key) for key in KEPT_KEYS}
        row.update(tid=sample.pid, flags=sample.irqs_off | sample.unfinished << 6, frames=[])
        row.update(truncated=int(sample.truncated), user_stop=sample.user_stop)
        if sample.stack[0] in STATES:
            row["state"] = STATES[sample.stack[0]]
        else:
            frames = [objects.frame(frame, False) for frame in sample.stack[:-1]]
            row["frames"] = [objects.frame(sample.stack[-1], True), *reversed(frames)]
            row.update(task=sample.task, state=row["frames"][0][2] >> 1)
        rows.append(row)
    order = [index for index, sample in enumerate(samples) for _ in range(sample.count)]
    if seed is not None:
        random.Random(seed).shuffle(order)
    facts = {
        "accel": "kvm",
        "vcpus": max(sample.vcpu for sample in samples) + 1,
        "kernel": {"release": "6.1.0-synthetic", "build_id": "00"},
        "host": {"cpu": "made up"},
        "events": [
            {
                "requested": name,
                "used": name,
                **({"traits": traits} if traits else {}),
                "unit": "ns" if name == "timer" else "events",
                **({"exact": True, "period": 1} if name.startswith("probe:") else {"hz": 1000}),
                **dict(event_info),
            }
            for name in events
        ],
        "task_source": "BTF",
        "end": "command",
        "exit_code": 0,
        "sampled_ns": len(order) * 1000000,
        **info,
    }
    if fallback:
        facts["events"][0].update(requested="cycles", fallback=fallback)
    text = json.dumps(
        {
            "info": facts,
            "objects": list(objects.describe(binary)),
            "samples": rows,
            "order": order,
            "phases": phases,
            "step_ns": 1000000,
            "start_ns": start_ns,
            "keeper_steps": keeper_steps,
        },
        ensure_ascii=False,
    )
    command = [ROOT / "build/tests/synthesize", path]
    subprocess.run(command, input=text.encode(errors="surrogateescape"), check=True)
    return Recording(path)


def crowded(path, count=1000000, stacks=20000, seed=1, vcpus=4, **info):
    """Like a long run of a busy kernel: a tree of calls in which few stacks have most samples."""
    dice = random.Random(seed)
    paths = [["entry"]]
    while len(paths) < stacks:
        parent = dice.choice(paths[-200:] if dice.random() < 0.3 else paths)
        if len(parent) < 40:
            paths.append([*parent, f"function_{int(dice.paretovariate(0.3)) % 4000}_of_the_kernel"])
    dice.shuffle(paths)
    whole = sum(1 / (rank + 1) for rank in range(stacks))
    spare = count - stacks
    samples = [
        Sample(
            stack,
            dice.randrange(900000, 1100000),
            1 + round(spare / whole / (rank + 1)),
            vcpu=rank % vcpus,
        )
        for rank, stack in enumerate(paths)
    ]
    return synthetic(path, samples, seed=seed, **info)


def with_oversized_chunk(path):
    """A recording with a well-formed chunk of samples that unpacks to 256 MiB."""
    synthetic(path, [Sample(["f"])])
    stored = zeros(256 << 20)
    chunk = struct.pack("<HHII", 6, 1, len(stored), 256 << 20) + stored
    checksum = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    checksum.restype, checksum.argtypes = ctypes.c_uint64, (ctypes.c_char_p, ctypes.c_size_t)
    whole = path.read_bytes()
    sealed = struct.pack("<Q", checksum(chunk, len(chunk))) + chunk
    path.write_bytes(whole[:FILE_HEADER_SIZE] + sealed + whole[FILE_HEADER_SIZE:])
    return path


def with_deep_stack(path):
    return synthetic(path, [Sample(["f"] * 100000)]).path


def zeros(size):
    """A zstd stream."""
    return subprocess.check_output(f"head -c {size} /dev/zero | zstd -1", shell=True)


def split_image(image):
    start = (image[0x1F1] + 1) * 512
    offset, size = struct.unpack_from("<II", image, 0x248)
    return bytearray(image[:start]), image[start + offset : start + offset + size]


def image_around(header, payload):
    struct.pack_into("<I", header, 0x1F4, (len(payload) + 15) // 16)
    struct.pack_into("<II", header, 0x248, 0, len(payload))
    return header + payload
