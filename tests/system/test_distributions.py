"""The README's commands and the package, in fresh roots of Debian, as an ordinary user."""

import os
import shutil

import pytest

from harness import ROOT, Host, make_ext4, output

pytestmark = [
    pytest.mark.thorough,
    pytest.mark.skipif(os.geteuid() != 0, reason="debootstrap needs root"),
]

# A chroot also denies user namespaces, as Ubuntu does.
ENTER = """mount -t proc proc "$0/proc"; mount -t tmpfs tmpfs "$0/dev/shm"
    exec chroot "$0" env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin LANG=C.UTF-8 "$@" """
SET_UP = """useradd -m developer; echo 'developer ALL=NOPASSWD: ALL' >/etc/sudoers.d/developer
    printf '#!/bin/sh\\nexit 101\\n' >/usr/sbin/policy-rc.d; chmod +x /usr/sbin/policy-rc.d
    echo force-unsafe-io >/etc/dpkg/dpkg.cfg.d/quick; chown -R developer /src"""
PROFILE = "tprof-vm -e timer --kernel ~/.cache/tprof-vm-dev/*/vmlinuz"

# The guest's root tries the host's files behind the overlay, through a mount of its own.
SHARES = f"""mkdir ~/a,b=c; cd ~/a,b=c; echo kept >~/file; cat >try <<'END'
echo shared >made; mkdir /tmp/host; mount -t virtiofs share0 /tmp/host
mount -o remount,rw /tmp/host; cd /tmp/host/$HOME; cat file
echo lost >>file; chmod 0 file; touch file new; mv file moved; rm -f file; mkdir folder; true
END
stat -c '%a %Y' ~/file; {PROFILE} --host-root --share . -- sh try
stat -c '%a %Y' ~/file; cat ~/file made; ls ~"""


def bootstrap(root, release, package):
    mirror = output("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()[
        0
    ]
    output("debootstrap", "--variant=minbase", f"--include={package}", release, root, mirror)


def make_root(root, release):
    bootstrap(root, release, "sudo")
    for name in output("git", "ls-files", cwd=ROOT).splitlines():
        (root / "src" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, root / "src" / name)


@pytest.mark.parametrize("release", ["bookworm", "trixie"])
def test_the_demo_and_the_package_work_in_a_fresh_root(tmp_path, release):
    root = tmp_path / "root"

    def run(script, user="developer"):
        command = "unshare", "--mount", "sh", "-ec", ENTER, root, "runuser", "-u", user, "--"
        return Host().run([*command, "sh", "-ec", script], tmp_path, timeout=3600).expect()

    make_root(root, release)
    run(SET_UP, "root")
    assert "read_zero" in run("cd /src; ./dev demo").stdout
    package = run("cd /src; ./dev package").stdout.strip()
    run(f"sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y {package}")
    assert run(f"cd; {PROFILE} --net user -- ls /sys/class/net; rm *.data").stdout == "eth0\nlo\n"
    doctor = run("tprof-vm doctor").stdout
    if release == "bookworm":
        assert "no   virtiofsd" in doctor and "needs user namespaces" in doctor
        return
    assert "ok   virtiofsd" in doctor
    before, read, after, *rest = run(SHARES).stdout.splitlines()
    assert (read, after, rest) == ("kept", before, ["kept", "shared", "a,b=c", "file"])


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Debian 13, with the initrd that its own tools make, on a qcow2 disk."""
    folder = tmp_path_factory.mktemp("installed")
    bootstrap(folder / "root", "trixie", "linux-image-cloud-amd64")
    (folder / "root/work").write_text(
        "#!/bin/sh\ngrep ' / ' /proc/mounts; dd if=/dev/vda of=/dev/null bs=1M count=64\n"
        "echo o >/proc/sysrq-trigger; sleep 999\n"
    )
    (folder / "root/work").chmod(0o755)
    raw = make_ext4(folder / "raw", 1024, folder / "root")
    output("qemu-img", "convert", "-O", "qcow2", raw, folder / "disk.qcow2")
    return folder


def test_a_distributions_own_initrd_finds_the_disk(quick_machine, installed, tmp_path):
    options = "--initrd", installed / "root/initrd.img", "--disk", installed / "disk.qcow2"
    options += "--append", "init=/work", "-F", 100
    result = quick_machine.record(tmp_path, *options, kernel=installed / "root/vmlinuz").expect()
    assert "/dev/vda / ext4" in result.stdout and "64+0 records out" in result.stdout
    assert "dd" in result.recording.groups("comm")
