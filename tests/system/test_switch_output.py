"""The files into which --switch-output splits a long run."""

from domains import Run, plain_qemu
from harness import Recording, stock, tprof, wait_for


def test_each_file_of_a_long_run_has_the_facts_of_the_first(tmp_path):
    def finished():
        return [Recording(path) for path in sorted(tmp_path.glob("tprof.data.2*"))]

    console = tmp_path / "console"
    machine = "-kernel", stock("6.1-cloud") / "vmlinuz", "-m", 256, "-serial", "file:console"
    with plain_qemu(
        tmp_path, *machine, "-append", "console=ttyS0 root=/dev/vda rootwait"
    ) as target:
        wait_for(lambda: console.exists() and "Waiting for root" in console.read_text(), "the boot")
        with Run(tmp_path, "--attach", target, "-e", "timer", "--switch-output", 1) as run:
            wait_for(lambda: len(finished()) >= 2, "two files")
            run.process.terminate()
            run.wait(143)
    for part in finished():
        tprof(tmp_path, "report", "--preemptoff", part.path).expect()
