"""The option --cpu-time, which tells what the tests cost however busy the host is."""

import collections
import ctypes
import functools
import os
import struct

import pytest

SYS_PERF_EVENT_OPEN, PERF_FLAG_FD_CLOEXEC = 298, 8
PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK = 1, 1
INHERIT, EXCLUDE_KERNEL = 1 << 1, 1 << 5  # a clock counts the kernel's time all the same


@functools.cache
def task_clock() -> int:
    """Unlike getrusage, it includes children that still run, such as the rig and domains."""
    flags = INHERIT | EXCLUDE_KERNEL
    attr = struct.pack("IIQ24xQ16x", PERF_TYPE_SOFTWARE, 64, PERF_COUNT_SW_TASK_CLOCK, flags)
    libc = ctypes.CDLL(None, use_errno=True)
    fd = libc.syscall(SYS_PERF_EVENT_OPEN, attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC)
    if fd < 0:
        raise OSError(ctypes.get_errno(), "--cpu-time needs perf events")
    return fd


class CpuTime:
    def __init__(self) -> None:
        self.before = 0.0
        self.tests: collections.Counter[str] = collections.Counter()

    def lap(self) -> float:
        before, self.before = self.before, struct.unpack("Q", os.read(task_clock(), 8))[0] / 1e9
        return self.before - before

    def pytest_collection_finish(self) -> None:
        self.lap()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self):
        (yield).get_result().cpu_seconds = self.lap()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.tests[report.nodeid.removeprefix("tests/system/")] += getattr(report, "cpu_seconds", 0)

    def pytest_terminal_summary(self, terminalreporter) -> None:
        files: collections.Counter[str] = collections.Counter()
        for name, seconds in self.tests.items():
            files[name.split("::")[0]] += seconds
        terminalreporter.section("CPU time; a shared boot counts in its first test")
        for name, seconds in *self.tests.most_common(), *files.most_common():
            if seconds >= 1:
                terminalreporter.line(f"{seconds:7.1f} s  {name}")
        terminalreporter.line(f"{files.total():7.1f} s  in all")
