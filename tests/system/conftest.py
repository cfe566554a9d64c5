"""The machines that tests run on, which tests are left out, and how the rest share the cores."""

import pytest

from cpu_time import CpuTime
from harness import FLAVOURS, SMALL, Host, Machine, Rig, doctor

pytest.register_assert_rewrite("truth")

# Without --all, each accelerator has one version here, and the other in the tests of probes.
USUAL = [("tcg", "6.12-cloud"), ("kvm", "6.1-cloud")]
ALL = [(accel, flavour) for accel in ("tcg", "kvm") for flavour in FLAVOURS]
QUICK = [("tcg", "6.1-cloud"), ("kvm", "6.1-cloud")]

# For each fixture, the machines that it can be, and those that it is without --all.
MACHINES = {
    "machine": (ALL, USUAL),
    "short_list_machine": (ALL, QUICK),
    "quick_machine": (QUICK, QUICK),
}
CHEAP_FIXTURES = {*MACHINES, "kvm", "tcg", "small"}

LEFT_OUT = {
    "other_kernel": "the same test on another kernel",
    "thorough": "a slow test",
    "thorough_on_kvm": "a slow test on KVM, which runs under the emulator too",
}


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="every kernel on every accelerator")
    parser.addoption("--cpu-time", action="store_true", help="list the CPU time of each test")


def pytest_configure(config):
    for marker, reason in LEFT_OUT.items():
        config.addinivalue_line("markers", f"{marker}: {reason}; runs only with --all")
    if config.getoption("--cpu-time", False):
        config.pluginmanager.register(CpuTime())


def pytest_generate_tests(metafunc):
    for name, (every, usual) in MACHINES.items():
        if name in metafunc.fixturenames:
            other = pytest.mark.other_kernel
            rows = [pytest.param(row, marks=() if row in usual else other) for row in every]
            metafunc.parametrize(name, rows, ids="-".join, indirect=True, scope="module")


def is_on_kvm(item):
    return "[kvm" in item.name or not {"kvm", "rig", "pmu_host"}.isdisjoint(item.fixturenames)


def leave_out(item):
    for marker, reason in LEFT_OUT.items():
        if item.get_closest_marker(marker) and (marker != "thorough_on_kvm" or is_on_kvm(item)):
            item.add_marker(pytest.mark.skip(reason=f"{reason}: use --all"))
            return


def group_of(item):
    """Tests that share a fixture of their module, such as a boot, go to one worker together."""
    if marker := item.get_closest_marker("xdist_group"):
        return marker.args[0]
    fixtures = item._fixtureinfo.name2fixturedefs
    shared = {name for name, (*_, last) in fixtures.items() if last.scope == "module"}
    if shared <= CHEAP_FIXTURES:
        return None
    choices = item.callspec.indices if hasattr(item, "callspec") else {}
    return "-".join([item.path.stem, *(str(choices[name]) for name in sorted(shared & {*choices}))])


@pytest.hookimpl(hookwrapper=True)
def pytest_collection_modifyitems(config, items):
    """The longest go first, so that no worker is left alone with one at the end."""
    for item in items:
        if not config.getoption("--all", False):
            leave_out(item)
        if group := group_of(item):
            item.add_marker(pytest.mark.xdist_group(group))
    yield
    on_kvm = {group_of(item) for item in items if is_on_kvm(item)}

    def rank(item):
        if group := group_of(item):
            return 0 if group in on_kvm else 1, group
        return (
            2 if is_on_kvm(item) else 4 if CHEAP_FIXTURES.isdisjoint(item.fixturenames) else 3,
            "",
        )

    items.sort(key=rank)


@pytest.fixture(scope="session")
def rig(tmp_path_factory):
    nested = Rig(tmp_path_factory.getbasetemp())
    yield nested
    nested.close()


@pytest.fixture(scope="session")
def kvm_host(request):
    """This machine if its KVM works, else the nested one."""
    return Host() if "KVM" in doctor() else request.getfixturevalue("rig")


@pytest.fixture(scope="session")
def pmu_host(request):
    """This machine if it can count a guest's cycles, else the nested one."""
    return Host() if "hardware events" in doctor() else request.getfixturevalue("rig")


def make_machine(request, kvm_host):
    accel, flavour = request.param
    return Machine(accel, flavour, kvm_host if accel == "kvm" else Host())


@pytest.fixture(scope="module")
def machine(request, kvm_host):
    return make_machine(request, kvm_host)


@pytest.fixture(scope="module")
def short_list_machine(request, kvm_host):
    """For what takes several boots and depends little on the kernel."""
    return make_machine(request, kvm_host)


@pytest.fixture(scope="module")
def quick_machine(request, kvm_host):
    """For what does not depend on the kernel: the one that boots fastest."""
    return make_machine(request, kvm_host)


@pytest.fixture(scope="module")
def kvm(kvm_host):
    return Machine("kvm", "6.1-cloud", kvm_host)


@pytest.fixture(scope="module")
def tcg():
    return Machine("tcg", "6.1-cloud", Host())


@pytest.fixture(scope="module")
def small():
    """It boots in a third of the time, but has no devices, tracing, or names of tasks and modules."""
    return Machine("tcg", SMALL, Host())
