import pytest

from harness import FLAVOURS, Host, Machine, Rig, doctor

pytest.register_assert_rewrite("truth")

# Without --all, each accelerator has one version here, and the other in the tests of probes.
USUAL = [("tcg", "6.12-cloud"), ("kvm", "6.1-cloud")]
ALL = [(accel, flavour) for accel in ("tcg", "kvm") for flavour in FLAVOURS]
QUICK = [("tcg", "6.1-cloud"), ("kvm", "6.1-cloud")]


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="every kernel on every accelerator")


def pytest_configure(config):
    config.addinivalue_line("markers", "thorough: runs only with --all")
    config.addinivalue_line("markers", "thorough_on_kvm: on KVM, runs only with --all")


def is_thorough(item):
    on_kvm = item.get_closest_marker("thorough_on_kvm") and "[kvm" in item.name
    return on_kvm or item.get_closest_marker("thorough")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        items[:] = [item for item in items if not is_thorough(item)]


def pytest_generate_tests(metafunc):
    everything = metafunc.config.getoption("--all")
    choices = {
        "machine": ALL if everything else USUAL,
        "short_list_machine": ALL if everything else QUICK,
        "quick_machine": QUICK,
    }
    for name, pairs in choices.items():
        if name in metafunc.fixturenames:
            metafunc.parametrize(name, pairs, ids="-".join, indirect=True, scope="module")


@pytest.fixture(scope="session")
def rig(tmp_path_factory):
    nested = Rig(tmp_path_factory.getbasetemp())
    yield nested
    nested.close()


@pytest.fixture(scope="session")
def kvm_host(rig):
    """This machine if its KVM works, else the nested one."""
    return Host() if "KVM" in doctor() else rig


def make_machine(request, kvm_host):
    accel, flavour = request.param
    return Machine(accel, flavour, kvm_host if accel == "kvm" else Host())


@pytest.fixture(scope="module")
def machine(request, kvm_host):
    return make_machine(request, kvm_host)


@pytest.fixture(scope="module")
def short_list_machine(request, kvm_host):
    """For what takes several boots and depends little on the kernel: all of them only with --all."""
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
