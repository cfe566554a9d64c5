#!/usr/bin/python3
"""rebuilt.py [GLOB...]: small kernels, each with one change to its source.

As a program it builds those named, or else those that the default tests boot.
"""

import fcntl
import fnmatch
import hashlib
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

IMAGES = Path(__file__).resolve().parents[2] / "images"
BZIMAGE = "arch/x86/boot/bzImage"
CACHE = Path(
    os.environ.get("TPROF_VM_DOWNLOADS")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tprof-vm-dev"
)


@dataclass(frozen=True)
class Tree:
    config: str
    source: Path
    folder: Path
    has_dwarf: bool = False


GATE = Tree("gate", CACHE / "linux-source-6.12", CACHE / "rebuilt")
MANY = Tree("many", CACHE / "linux-source-6.1", CACHE / "rebuilt-many", has_dwarf=True)

STAMP = {
    "KBUILD_BUILD_TIMESTAMP": "Wed Jan  1 00:00:00 UTC 2020",
    "KBUILD_BUILD_USER": "tprof",
    "KBUILD_BUILD_HOST": "tprof",
    "KBUILD_BUILD_VERSION": "1",
}


@dataclass(frozen=True)
class Edit:
    """`text` goes after the anchor, in its place, or first in the function that it begins."""

    file: str
    anchor: str
    text: str
    place: Literal["after", "instead", "body"]

    def apply(self, source: str) -> str:
        if (count := source.count(self.anchor)) != 1:
            raise ValueError(f"{self.file} has {self.anchor!r} {count} times, and not once")
        start = source.index(self.anchor)
        end = start + len(self.anchor)
        if self.place == "instead":
            return source[:start] + self.text + source[end:]
        if self.place == "body":
            end = source.index("\n{", end) + len("\n{")
        return f"{source[:end]}\n{self.text}\n{source[end:]}"


def after(file: str, anchor: str, text: str) -> Edit:
    return Edit(file, anchor, text, "after")


def instead(file: str, anchor: str, text: str) -> Edit:
    return Edit(file, anchor, text, "instead")


def first_in(file: str, anchor: str, text: str) -> Edit:
    return Edit(file, anchor, f"{{ {text} }}", "body")


def unused(file: str, text: str) -> Edit:
    return after(file, "#include <linux/mm.h>", text)


def unused_function(file: str, stores: int) -> Edit:
    body = "".join(f"to[{number}] = {number};" for number in range(stores))
    return unused(file, f"static __used void gate_unused(volatile int *to) {{ {body} }}")


def padding(file: str, size: int) -> Edit:
    return unused(file, f'asm(".pushsection .text; .fill {size}, 1, 0x90; .popsection");')


def walk(ahead: str) -> list[Edit]:
    """Each address depends on the load before it, so only a prefetch can hide the misses."""
    table = """
        #include <linux/hash.h>
        #include <linux/prefetch.h>
        static struct { u32 skip; } ____cacheline_aligned gate_table[1 << 17];
        #define gate_slot(n) (&gate_table[hash_32((n) * (n), 17)].skip)
    """
    loop = f"""
        static u32 position;
        u32 at = position;
        for (int i = 0; i < 32; i++) {{
            {ahead}
            at += 1 + READ_ONCE(*gate_slot(at));
        }}
        position = at;
    """
    return [unused("fs/readdir.c", table), first_in("fs/readdir.c", "int iterate_dir(", loop)]


def counters(alignment: int) -> list[Edit]:
    """Each CPU has its own."""
    text = f"""
        static struct {{ atomic_t calls; }} __aligned({alignment}) each[NR_CPUS] __aligned(64);
        atomic_inc(&each[raw_smp_processor_id()].calls);
    """
    return [first_in("fs/read_write.c", "int rw_verify_area(", text)]


def seldom(calls: int, wait: str) -> str:
    """So few waits take little CPU time, and it is the elapsed time that has to show them."""
    return f"""
        static DEFINE_PER_CPU(unsigned int, gate_calls);
        if (this_cpu_inc_return(gate_calls) % {calls} == 0)
            {wait};
    """


HARMLESS = {
    "function-early": [unused_function("arch/x86/kernel/process.c", 3)],
    "function-fork": [unused_function("kernel/fork.c", 45)],
    "function-open": [unused_function("fs/open.c", 700)],
    "function-late": [unused_function("lib/strncpy_from_user.c", 170)],
    "array-data": [unused("kernel/fork.c", "static __used char gate_unused[1000] = { 1 };")],
    "array-bss": [unused("mm/util.c", "static __used char gate_unused[70000];")],
    "array-rodata": [unused("fs/open.c", "static __used const char gate_unused[5000] = { 1 };")],
    "array-percpu": [
        unused("arch/x86/kernel/process.c", "static __used DEFINE_PER_CPU(char[328], gate_unused);")
    ],
    "padding-early": [padding("arch/x86/kernel/process.c", 2000)],
    "padding-middle": [padding("mm/util.c", 24)],
    "field-mount": [after("fs/mount.h", "struct dentry *mnt_mountpoint;", "long gate_unused[3];")],
    "field-pipe": [
        after("include/linux/pipe_fs_i.h", "struct user_struct *user;", "long gate_unused;")
    ],
    "field-eventfd": [after("fs/eventfd.c", "struct kref kref;", "long gate_unused[5];")],
}

OPTIMIZATIONS = {
    "populate": [
        first_in(
            "mm/util.c",
            "unsigned long vm_mmap_pgoff(",
            "if (!file && (prot & PROT_WRITE) && len <= 16 * PAGE_SIZE) flag |= MAP_POPULATE;",
        )
    ],
    "puts": [
        instead(
            "fs/proc/base.c",
            'seq_printf(m, "%-20s ", "unlimited");',
            f'seq_puts(m, "{"unlimited":21}");',
        )
    ],
    "no-times": [
        instead("fs/pipe.c", "file_accessed(filp);", ";"),
        instead("fs/pipe.c", "sb_start_write_trylock(", "false && sb_start_write_trylock("),
    ],
}

REGRESSIONS = {
    "arithmetic": [
        first_in(
            "fs/readdir.c",
            "int iterate_dir(",
            """
            static u64 sum = 1;
            u64 value = sum;
            for (int i = 0; i < 320; i++)
                value = (value ^ value >> 29) * 0x9e3779b97f4a7c15;
            WRITE_ONCE(sum, value);
            """,
        )
    ],
    "division": [
        first_in(
            "fs/stat.c",
            "int cp_new_stat(",
            """
            static u64 sum;
            u64 value = sum;
            for (int i = 0; i < 12; i++)
                value = U64_MAX / (value % 1000 + 3 + i);
            WRITE_ONCE(sum, value);
            """,
        )
    ],
    "branches": [
        first_in(
            "kernel/fork.c",
            "pid_t kernel_clone(",
            """
            static u64 state = 1;
            u64 dice = state;
            for (int i = 0; i < 1500; i++) {
                dice = dice * 6364136223846793005 + 1;
                if (dice >> 63)
                    asm volatile("nop");
            }
            state = dice;
            """,
        )
    ],
    "search": [
        instead(
            "fs/file.c",
            "fd = files->next_fd;",
            "while (fd < files->next_fd && rcu_access_pointer(fdt->fd[fd])) fd++;",
        )
    ],
    "lock": [
        first_in(
            "fs/namei.c",
            "int generic_permission(",
            """
            static DEFINE_SPINLOCK(lock);
            unsigned long flags;
            spin_lock_irqsave(&lock, flags);
            spin_unlock_irqrestore(&lock, flags);
            """,
        )
    ],
    "copy": [
        instead(
            "fs/d_path.c",
            "copy_to_user(buf, b.buf, len)",
            "copy_to_user(buf, memmove(page, b.buf, len), min_t(size_t, size, PATH_MAX))",
        )
    ],
    "allocation": [
        first_in(
            "fs/read_write.c",
            "ssize_t vfs_write(",
            "kfree(kmalloc(256, GFP_KERNEL));",
        )
    ],
    "no-prefetch": walk(""),
    "tlb-flush": [
        unused("fs/open.c", "#include <asm/tlbflush.h>"),
        first_in("fs/open.c", "long do_faccessat(", "__flush_tlb_all();"),
    ],
    "false-sharing": counters(4),
    "sleep": [
        unused("fs/open.c", "#include <linux/delay.h>"),
        first_in("fs/open.c", "long do_ftruncate(", seldom(32, "msleep(1)")),
    ],
    "synchronize-rcu": [
        first_in("fs/eventfd.c", "ssize_t eventfd_write(", seldom(400, "synchronize_rcu()"))
    ],
}

BASES = {"base": [], "prefetch": walk("prefetch(gate_slot(at + 16));"), "padded": counters(64)}

SLOW_BOOT = """
    #include <linux/delay.h>
    static int __init gate_probe(void) { msleep(300); return 0; }
    late_initcall(gate_probe);
"""

CHANGES: dict[str, list[Edit]] = BASES | HARMLESS | OPTIMIZATIONS | REGRESSIONS
CHANGES["slow-boot"] = [unused("fs/open.c", SLOW_BOOT)]

# Linux commit a7bc2e8ddf3c: what is often written gets a line, away from what is only read.
READ_MOSTLY = """\
\tstruct path\t\tf_path;
\tstruct inode\t\t*f_inode;\t/* cached value */
\tconst struct file_operations\t*f_op;
"""
FILE_ORDER = [
    instead("include/linux/fs.h", READ_MOSTLY, ""),
    instead("include/linux/fs.h", "\tunsigned int \t\tf_flags;\n\tfmode_t\t\t\tf_mode;\n", ""),
    after("include/linux/fs.h", "spinlock_t\t\tf_lock;", "fmode_t f_mode;"),
    after("include/linux/fs.h", "loff_t\t\t\tf_pos;", "unsigned int f_flags;"),
    after("include/linux/fs.h", "struct file_ra_state\tf_ra;", READ_MOSTLY),
]

# Linux commit aee79d4e5271: a file's tree of mappings, and its lock.
MAPPING_LOCK = "\tstruct rw_semaphore\ti_mmap_rwsem;\n"
MAPPING_ORDER = [
    instead("include/linux/fs.h", MAPPING_LOCK, ""),
    instead("include/linux/fs.h", "\terrseq_t\t\twb_err;", f"{MAPPING_LOCK}errseq_t wb_err;"),
]


def neighbours(between: int) -> list[Edit]:
    """A variable that a few calls write, and one that many read, with unused bytes between."""
    variables = f"""
        asm(".pushsection .data; .balign 64; gate_calls: .quad 0; .fill {between}, 1, 0;"
            "gate_limit: .quad -1; .balign 64; .popsection");
        extern u64 gate_calls, gate_limit;
    """
    write = "if (raw_smp_processor_id() == 0) WRITE_ONCE(gate_calls, mask);"
    read = "if (!READ_ONCE(gate_limit)) return 0;"
    return [
        unused("kernel/sys.c", variables),
        first_in("kernel/sys.c", "SYSCALL_DEFINE1(umask, int, mask)", write),
        first_in("kernel/sys.c", "SYSCALL_DEFINE0(getpid)", read),
    ]


# Those for many vCPUs are made to another tree.
MANY_HARMLESS = "function-fork array-data array-bss array-percpu padding-middle".split()
CHANGES |= {"many-base": [], "many-file-order": FILE_ORDER, "many-mapping-order": MAPPING_ORDER}
CHANGES |= {"many-apart": neighbours(100), "many-together": neighbours(0)}
CHANGES |= {f"many-{name}": HARMLESS[name] for name in MANY_HARMLESS}

FOR_TESTS = "base function-fork field-eventfd populate copy prefetch no-prefetch tlb-flush sleep"


def run(lock: IO[str], *command: str | Path) -> None:
    """The command holds the lock too, in case it outlives us."""
    subprocess.run(
        command,
        env=os.environ | STAMP,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        pass_fds=[lock.fileno()],
        check=True,
    )


def prepare_tree(lock: IO[str], tree: Tree) -> None:
    run(lock, IMAGES / "build-kernel", tree.config, tree.folder)


def image_path(tree: Tree, name: str) -> Path:
    configs = [(IMAGES / f"matrix/{part}.config").read_text() for part in ("common", tree.config)]
    makefile = (tree.source / "Makefile").read_text()
    version = re.findall(r"^(?:VERSION|PATCHLEVEL|SUBLEVEL) = (\d+)", makefile, re.M)
    key = hashlib.sha256(repr((configs, STAMP, version, CHANGES[name])).encode())
    return tree.folder / "images" / f"{name}-{key.hexdigest()[:12]}"


def replace_file(tree: Tree, path: Path, contents: bytes) -> None:
    """Writing to it would change every hard link."""
    fresh = tree.folder / "fresh"
    fresh.write_bytes(contents)
    fresh.replace(path)


def set_source(tree: Tree, edits: list[Edit], touch: bool) -> None:
    """A file that was ever edited is no longer a link. As a copy, its date tells make of it."""
    copy = tree.folder / "source"
    find = "find", copy, "-type", "f", "-links", "1", "-printf", "%P\n"
    files = {*subprocess.check_output(find, text=True).splitlines(), *(each.file for each in edits)}
    for file in files:
        text = (tree.source / file).read_text()
        for edit in edits:
            if edit.file == file:
                text = edit.apply(text)
        if touch or text != (copy / file).read_text():
            replace_file(tree, copy / file, text.encode())


def build(lock: IO[str], tree: Tree, edits: list[Edit], image: Path) -> None:
    prepare_tree(lock, tree)
    # A make that was killed may have left half an object, which looks up to date.
    unfinished, output = tree.folder / "unfinished", tree.folder / "tree"
    set_source(tree, edits, touch=unfinished.exists())
    unfinished.touch()
    run(lock, "make", "-sC", output, f"-j{len(os.sched_getaffinity(0))}", "bzImage")
    unfinished.unlink()
    if not tree.has_dwarf:
        return replace_file(tree, image, (output / BZIMAGE).read_bytes())
    fresh = tree.folder / "fresh-tree"
    (fresh / BZIMAGE).parent.mkdir(parents=True, exist_ok=True)
    for file in BZIMAGE, "vmlinux":
        shutil.copy(output / file, fresh / file)
    fresh.rename(image)


def kernel(name: str) -> Path:
    """With that one of CHANGES: a bzImage, or with DWARF a small build tree. It may be cached."""
    tree = MANY if name.startswith("many-") else GATE
    if tree.source.exists() and (image := image_path(tree, name)).exists():
        return image
    (tree.folder / "images").mkdir(parents=True, exist_ok=True)
    with open(tree.folder / "lock", "w") as lock:  # against other workers
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not tree.source.exists():
            prepare_tree(lock, tree)
        if not (image := image_path(tree, name)).exists():
            build(lock, tree, CHANGES[name], image)
    return image


if __name__ == "__main__":
    for pattern in sys.argv[1:] or FOR_TESTS.split():
        for chosen in fnmatch.filter(CHANGES, pattern) or sys.exit(f"no change is named {pattern}"):
            print(kernel(chosen), flush=True)
