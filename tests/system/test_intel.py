"""Intel's KVM, in Bochs."""

import pytest

from harness import ROOT, SYSCALL_ENTRY, WORKLOAD, Host, Machine, spinner_modules
from truth import IRQS_SPLIT, spin

RATE = 5000


@pytest.mark.thorough
def test_the_timer_and_a_probe_are_right_on_intel(tmp_path):
    machine = Machine("kvm", "6.1-cloud", Host())
    module = spinner_modules(machine.flavour) / "spinner_a.ko"
    # This machine's clock counts instructions, so the number of samples hardly varies.
    milliseconds = round(1.25 * 1000 * IRQS_SPLIT.samples / RATE)
    script = f"""insmod spinner_a.ko; tprof-mark start; {spin("irqs-off", milliseconds)}
        tprof-mark calls; dd if=/dev/zero of=/dev/null bs=1 count=1234"""
    options = (
        "-e",
        "timer",
        "-F",
        RATE,
        "--probe",
        "read_zero",
        "--copy",
        module,
        "--copy",
        WORKLOAD,
    )
    command = machine.command(*options, "--append", "nokaslr", "--", "sh", "-ec", script)
    recording = Host().run([ROOT / "images/rig-intel", *command], tmp_path).expect().recording
    timer = recording.only("--event", "timer")
    assert "Intel" in timer.report()["host"]["cpu"] and timer.report()["accel"] == "kvm"
    # If it enters a guest whose interrupts are off, Bochs holds back the host's too. Those samples
    # then come just after the STI in run_irqs_off.
    on, off, late = (timer.functions[name] for name in (*IRQS_SPLIT.shares, "run_irqs_off"))
    assert (on["irqs_off"], off["irqs_off"]) == (0, off["self"])
    assert on["self"] + off["self"] + late["self"] >= IRQS_SPLIT.samples
    share = on["self_weight"] / sum(row["self_weight"] for row in (on, off, late))
    assert share == pytest.approx(IRQS_SPLIT.shares["spin_irqs_on"], abs=IRQS_SPLIT.tolerance)
    assert timer.share_with_path("spin_irqs_off", SYSCALL_ENTRY, "spinner_write") == 1
    assert recording.only("--event", "calls").functions["read_zero"]["self"] == 1234
