"""--agent, on kernels that give the host too little."""

from guests import Work, booted
from harness import SYSCALL_ENTRY, WORKLOAD, spinner_modules, stock


def test_the_agent_names_tasks_and_user_code_where_the_kernel_has_no_types(small, tmp_path):
    script = "echo $$; exec ./workload user 1000"
    result = small.script(tmp_path, script, "--agent", "-e", "timer", "--copy", WORKLOAD).expect()
    pid = int(result.stdout)
    user = result.recording.only("--task", "workload")
    assert user.report()["task_source"] == "agent"
    assert list(user.groups("task")) == [f"workload {pid}/{pid}"]
    assert user.share_with_path("user_inner", "main", "user_outer") == 1


def test_the_agent_names_modules_where_the_kernel_has_no_symbol_for_their_list(tcg, tmp_path):
    lines = (stock(tcg.flavour, "debug") / "System.map").read_text().splitlines()
    (tmp_path / "map").write_text("\n".join(line for line in lines if line.split()[2] != "modules"))
    module = spinner_modules(tcg.flavour) / "spinner_a.ko"
    options = "--agent", "-e", "timer", "--map", "map", "--copy", module
    # Names come once the agent has read all of /proc/kallsyms, which a slow host drags out.
    with booted(tcg, tmp_path, *options) as guest:
        guest.shell("insmod spinner_a.ko")
        guest.collect(Work("split", "echo split 1000 >/proc/spinner_a", 50, ("spin_50",)))
        recording = guest.end().recording
    assert recording.functions["spin_50"]["module"] == "spinner_a"
    assert recording.share_with_path("spin_50", SYSCALL_ENTRY, "spinner_write") == 1
