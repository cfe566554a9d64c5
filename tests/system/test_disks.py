"""Disks as they are shipped: qcow2 with backing files, and a root on a partition."""

import hashlib
import json
import shutil

import pytest

from harness import make_ext4, output, tprof
from test_guest import make_system


def make_qcow2(path, backing=None, backing_format="qcow2", *options):
    behind = ["-u", "-b", backing, "-F", backing_format] if backing else []
    output("qemu-img", "create", "-q", "-f", "qcow2", *behind, *options, path, "64M")
    return path


def checksums(folder):
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in folder.iterdir()}


@pytest.fixture
def layers(tmp_path):
    """An image on a qcow2 file on a raw one, which has ext4 with a file."""
    folder, files = tmp_path / "a,b=c", tmp_path / "files"
    folder.mkdir()
    files.mkdir()
    (files / "witness").write_text("from the base\n")
    make_ext4(folder / "base", 64, files)
    make_qcow2(folder / "middle", "base", "raw")
    return make_qcow2(folder / "top.qcow2", "middle")


@pytest.mark.thorough_on_kvm
def test_fio_runs_on_ext4_in_a_qcow2_image_which_stays_as_it_was(quick_machine, layers, tmp_path):
    before = checksums(layers.parent)
    script = """mount -t ext4 /dev/vda /mnt; cat /mnt/witness >&2
        ./fio --name job --directory /mnt --size 2M --rw randwrite --direct 1 --verify crc32c \
            --output-format json; umount /mnt"""
    # The model would take far longer over fio.
    options = "--disk", layers, "--copy", shutil.which("fio"), "-e", "timer"
    result = quick_machine.script(tmp_path, script, *options).expect()
    [job] = json.loads(result.stdout)["jobs"]
    assert (job["error"], job["write"]["io_bytes"], job["read"]["io_bytes"]) == (
        0,
        2**21,
        2**21,
    )
    assert "from the base" in result.stderr
    assert "ext4_file_write_iter" in result.recording.functions
    assert checksums(layers.parent) == before


@pytest.mark.thorough_on_kvm
def test_a_root_is_found_on_a_partition_and_changes_are_kept_in_the_top_layer(
    quick_machine, tmp_path
):
    data = make_ext4(tmp_path / "data", 8).read_bytes()
    root = make_ext4(tmp_path / "root", 16, make_system(tmp_path / "system")).read_bytes()
    (tmp_path / "base").mkdir()
    raw = tmp_path / "base/raw"
    raw.write_bytes(bytes(2**20) + data + root + bytes(2**20))
    output("/sbin/sfdisk", "-q", raw, input="label: gpt\nstart=1MiB,size=8MiB\nsize=16MiB\n")
    output("qemu-img", "convert", "-f", "raw", "-O", "qcow2", raw, tmp_path / "base/packed")
    (tmp_path / "top").mkdir()
    image = make_qcow2(tmp_path / "top/cloud.img", "../base/packed")
    before = checksums(tmp_path / "base")
    options = "--disk", image, "--disk-format", "qcow2", "--backing-dir", "base"
    result = quick_machine.record(
        tmp_path, *options, "--keep-disk-changes", "--no-profile"
    ).expect()
    assert "own init" in result.stdout and checksums(tmp_path / "base") == before
    output("qemu-img", "check", image)
    output("qemu-img", "convert", "-O", "raw", image, tmp_path / "after")
    (tmp_path / "root").write_bytes((tmp_path / "after").read_bytes()[9 << 20 :][: 16 << 20])
    output("/sbin/e2fsck", "-E", "journal_only", "-y", tmp_path / "root")
    assert output("/sbin/debugfs", "-R", "cat /witness", tmp_path / "root") == "hello\n"


@pytest.mark.parametrize(
    "image, keep",
    [
        ("raw", False),
        pytest.param("raw", True, marks=pytest.mark.thorough),
        pytest.param("qcow2", False, marks=pytest.mark.thorough),
        pytest.param("qcow2", True, marks=pytest.mark.thorough),
    ],
)
@pytest.mark.thorough_on_kvm
def test_a_full_disk_of_the_hosts_is_125_whatever_the_command_makes_of_it(
    quick_machine, tmp_path, image, keep
):
    (tmp_path / "small").mkdir()
    fill = f"""mount -t tmpfs -o size=1M tmpfs small; export TMPDIR=$PWD/small
        qemu-img create -q -f {image} small/disk.{image} 64M; exec "$@" """
    script = "dd if=/dev/zero of=/dev/vda bs=1M count=2 oflag=direct || :"
    options = "--disk", f"small/disk.{image}", *["--keep-disk-changes"] * keep
    command = quick_machine.command(*options, "--", "sh", "-c", script)
    private = "unshare", "--mount", "--map-root-user", "sh", "-ec", fill, "sh"
    result = quick_machine.host.run([*private, *command], tmp_path).expect(125)
    place = "" if keep else f" in '{tmp_path}/small'"
    assert f"--disk 'small/disk.{image}'{place}: No space left on device" in result.stderr
    assert result.recording.report()["end"] == "failure"


@pytest.fixture(scope="module")
def bad(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bad") / "images"
    folder.mkdir()
    good = make_qcow2(folder / "good.qcow2").read_bytes()
    (folder / "text.qcow2").write_text("text\n" * 200)
    (folder / "unnamed").write_bytes(good)
    # By the format's specification: the L1 table's offset, and the method of encryption.
    (folder / "damaged.qcow2").write_bytes(good[:47] + b"\1" + good[48:])
    (folder / "encrypted.qcow2").write_bytes(good[:35] + b"\1" + good[36:])
    make_qcow2(folder / "orphan.qcow2", "missing")
    make_qcow2(folder / "loop.qcow2", "loop.qcow2")
    make_qcow2(folder / "other.qcow2", "unnamed", "vmdk")
    make_qcow2(folder / "split.qcow2", None, None, "-o", f"data_file={folder}/data")
    make_qcow2(folder / "layered.qcow2", "good.qcow2")
    (folder.parent / "images-private").write_bytes(bytes(4096))
    (folder / "link").symlink_to("../images-private")
    make_qcow2(folder / "outside.qcow2", "../images-private", "raw")
    make_qcow2(folder / "linked.qcow2", "link", "raw")
    return folder


@pytest.mark.parametrize(
    "options, words",
    [
        ("text.qcow2", "not in qcow2 format"),
        ("damaged.qcow2", "qemu-img check"),
        ("encrypted.qcow2", "is encrypted"),
        ("orphan.qcow2", "'missing' is missing"),
        ("loop.qcow2", "form a loop"),
        ("other.qcow2", "is raw or qcow2"),
        ("split.qcow2", "another file"),
        ("outside.qcow2", "outside the image's folder"),
        ("linked.qcow2", "outside the image's folder"),
        ("unnamed", "--disk-format qcow2"),
        ("unnamed --disk-format vmdk", "Use raw or qcow2"),
        ("layered.qcow2 --console good.qcow2", "both an input and an output"),
    ],
)
def test_a_bad_image_is_refused_and_none_is_changed(tcg, bad, options, words):
    before = checksums(bad)
    arguments = "--kernel", tcg.kernel, "--no-profile", "--keep-disk-changes", "--disk"
    assert words in tprof(bad, *arguments, *options.split(), "--", "true").expect(125).stderr
    assert checksums(bad) == before
