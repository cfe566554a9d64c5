"""KVM guests that another VMM runs, on the host that has KVM, which may be the nested one."""

import contextlib
import shlex
import shutil

from domains import DOMAIN, INIT, Run, make_initrd
from harness import PROGRAM, QUICK_BOOT, stock, wait_for

APPEND = f"console=ttyS0 loglevel=1 tsc=reliable no_timer_check {QUICK_BOOT}"
KVM_MODULES = "irqbypass", "kvm", "ccp", "kvm-amd", "kvm-intel"
QEMU_SCHEMA = "http://libvirt.org/schemas/domain/qemu/1.0"


class KvmGuest:
    """Takes shell commands on its console. `home` is a folder that any user of its host can use."""

    def __init__(self, machine, folder):
        self.machine, self.folder, self.pid, self.daemon = machine, folder, None, None
        (folder / "root/kvm").mkdir(parents=True)
        for name in KVM_MODULES:
            for module in stock(machine.flavour).glob(f"modules/**/{name}.ko*"):
                shutil.copy(module, folder / "root/kvm" / f"{name}.ko")
        make_initrd(folder, machine.flavour, INIT)
        self.home = self.sh("mktemp -d /tmp/tprof-vm-XXXXXX")
        self.sh(
            f"""cp vmlinuz initrd {self.home}; cd {self.home}
            mkfifo console.in monitor.in; touch console.out monitor.out; chmod -R a+rwX ."""
        )

    def sh(self, script):
        """On its host."""
        return self.machine.host.run(["sh", "-ec", script], self.folder).expect().stdout.strip()

    def spawn(self, line):
        """A guest that spins must not slow the tests' own commands."""
        return int(self.sh(f"nice sh -c {shlex.quote('exec ' + line)} >>log 2>&1 & echo $!"))

    def talk(self, name, line, prompt):
        """Sends `line`, unless it is None, and gives what comes up to the next prompt."""
        out = f"{self.home}/{name}.out"
        send = f"echo {shlex.quote(line)} 1<>{self.home}/{name}.in" if line else ""
        return self.sh(
            f"""from={f"$(($(wc -c <{out}) + 1))" if line else 1}; {send}
            until tail -c +$from {out} | grep -qF '{prompt}'; do kill -0 {self.pid}; sleep 0.3; done
            tail -c +$from {out}"""
        ).removesuffix(prompt)

    def shell(self, line):
        return self.talk("console", line, "@done").strip()

    def monitor(self, line):
        return self.talk("monitor", line, "(qemu)")

    @property
    def monitors(self):
        return f"-monitor pipe:{self.home}/monitor -qmp unix:{self.home}/qmp,server=on,wait=off"

    def start_qemu(self, arguments="-m 400"):
        self.pid = self.spawn(
            f"""qemu-system-x86_64 -accel kvm -cpu host -nodefaults -display none -sandbox on \
            -kernel vmlinuz -initrd initrd -append '{APPEND}' -serial pipe:{self.home}/console \
            {self.monitors} {arguments}"""
        )
        self.talk("console", None, "@done")
        return self

    def start_own_vmm(self):
        serve = 'echo @done; while read -r line; do eval "$line"; echo @done; done'
        files = "--copy", "root/bin/workload", "--copy", "root/spinner_a.ko"
        script = f"insmod spinner_a.ko; PATH=$PATH:$PWD; {serve}"
        command = self.machine.command("--no-profile", *files, "--", "sh", "-c", script)
        console = f"{self.home}/console"
        self.pid = self.spawn(f"{shlex.join(map(str, command))} <>{console}.in >{console}.out")
        self.talk("console", None, "@done")
        return self

    def start_in_libvirt(self):
        """Under an unprivileged daemon of its own, with room for a second vCPU."""
        home = self.home
        xml = DOMAIN.format(name="d", folder=home, memory=400, cpus=1, append=APPEND, devices="")
        xml = xml.replace("type='qemu'", "type='kvm'").replace("'maximum'", "'host-passthrough'")
        xml = xml.replace("'unix'><source mode='bind' path", "'pipe'><source path", 1)
        xml = xml.replace("<vcpu>1", "<vcpu current='1'>2")
        words = "".join(f"<arg value='{word}'/>" for word in self.monitors.split())
        added = f"<commandline xmlns='{QEMU_SCHEMA}'>{words}</commandline>"
        xml = xml.replace("</domain>", f"{added}</domain>")
        (self.folder / "xml").write_text(xml)
        self.uri = f"qemu:///session?socket={home}/run/libvirt/libvirt-sock"
        self.sh(
            f"""cd {home}; mkdir -p run config/libvirt
            printf 'stdio_handler = "file"\\nmax_core = 0\\n' >config/libvirt/qemu.conf
            chmod -R a+rwX ."""
        )
        become = "setpriv --reuid 65534 --regid 65534 --groups $(stat -c %g /dev/kvm)"
        self.daemon = self.spawn(
            f"""{become if self.sh("id -u") == "0" else ""} env -i -C / PATH=$PATH:/usr/sbin \
            HOME={home} XDG_CONFIG_HOME={home}/config XDG_RUNTIME_DIR={home}/run libvirtd"""
        )
        self.sh(f"until [ -e {home}/run/libvirt/libvirt-sock ]; do sleep 0.3; done")
        self.virsh("create xml")
        self.pid = int(self.sh(f"cat {home}/run/libvirt/qemu/run/d.pid"))
        self.talk("console", None, "@done")
        return self

    def virsh(self, line):
        return self.sh(f"virsh -q -c '{self.uri}' {line}")

    @property
    def options(self):
        return "--attach", f"pid:{self.pid}"

    @contextlib.contextmanager
    def running(self, command):
        pid = self.shell(f"{command} & echo $!")
        yield
        self.shell(f"kill -9 {pid}; wait {pid}")

    def threads(self, label):
        """A line of the status of each of the VMM's threads, as a set."""
        return set(self.sh(f"grep -h ^{label}: /proc/{self.pid}/task/*/status").split()[1::2])

    def uptimes(self):
        """The guest's, between two of its host's."""
        read = "cut -d ' ' -f 1 /proc/uptime"
        return [float(text) for text in (self.sh(read), self.shell(read), self.sh(read))]

    def tprof(self, folder, *arguments):
        return self.machine.host.run([PROGRAM, *arguments], folder)

    def close(self):
        self.sh(f"kill -9 {self.daemon or ''} {self.pid} || true; rm -rf {self.home}")


class KvmRun(Run):
    """The same, on the host of `guest`."""

    def __init__(self, guest, folder, *arguments):
        super().__init__(folder, *arguments)
        self.guest, self.pid = guest, None

    def launch(self):
        self.guest.sh(f"cd {self.folder}; rm -f code pid tprof.data")
        run = f"{shlex.join(map(str, self.command))} 2>errors & echo $! >pid; wait $!"
        script = f"set +e; cd {self.folder}; {run}; echo $? >code"
        self.guest.sh(f"({script}) >>log 2>&1 &")
        self.pid = int(wait_for(lambda: self.read("pid"), "the process"))
        return self

    def read(self, name):
        return (self.folder / name).read_text() if (self.folder / name).exists() else ""

    def __enter__(self):
        self.launch()
        wait_for(self.has_begun, "the start of the run")
        return self

    def __exit__(self, *exception):
        if not self.read("code"):
            self.guest.sh(f"kill -9 {self.pid} || true")

    def is_alive(self):
        assert not self.read("code"), self.read("errors")
        return True

    def has_begun(self):
        """It listens for control words before it writes more than a file's header."""
        with contextlib.suppress(FileNotFoundError):
            return self.is_alive() and self.recording.path.stat().st_size > 100

    def control(self, *words):
        self.guest.tprof(self.folder, "control", *words).expect()

    def has(self, work):
        return self.is_alive() and work.is_done(self.recording)

    def wait(self, code=0):
        assert int(wait_for(lambda: self.read("code"), "the end")) == code, self.read("errors")
        return self.read("errors")
