"""Each benchmark times the same work on two sides. The summary has their ratios and targets."""

import gc
import os
import platform
import re
import timeit
from pathlib import Path

import pytest
import torch

from bench import Context, hardware
from bench.runtime import cache
from bench.runtime.resources import get_core_count

SUMMARY_LINES = []


def pytest_addoption(parser):
    parser.addoption("--smoke", action="store_true", help="one round of each case, at a tiny size")


@pytest.fixture(scope="session")
def is_smoke_test(pytestconfig):
    return pytestconfig.getoption("--smoke")


@pytest.fixture(autouse=True)
def _disable_cache():
    with cache.disable_cache():
        yield


@pytest.fixture
def measure_seconds(benchmark, is_smoke_test):
    def measure_workloads(baseline, current, round_count=1):
        """Return the minimum wall times of both. They alternate, so that drift affects both."""
        baseline_seconds = []

        def time_baseline():
            baseline_seconds.append(timeit.timeit(baseline, gc.enable, number=1))

        benchmark.pedantic(current, setup=time_baseline, rounds=1 if is_smoke_test else round_count)
        before, after = min(baseline_seconds), benchmark.stats["min"]
        benchmark.extra_info.update(baseline_seconds=before, speed_up=before / after)
        return before, after

    return measure_workloads


@pytest.fixture
def add_note():
    return SUMMARY_LINES.append


@pytest.fixture
def compare_speed(measure_seconds, add_note):
    def compare_workloads(title, baseline, current, target=None, round_count=1):
        """Add a summary line with the speed-up of `current` over `baseline`."""
        before, after = measure_seconds(baseline, current, round_count=round_count)
        line = f"{title:66} {before:8.3f} s {after:8.3f} s {before / after:6.2f}x"
        if target:
            line += f"  target {target}x: {'met' if before / after >= target else 'MISSED'}"
        add_note(line)

    return compare_workloads


@pytest.fixture(scope="session")
def find_dataset():
    def find_directory(name):
        """Return the directory `name` in BENCH_TEST_DATA, or None if it is absent."""
        directory = Path(os.environ.get("BENCH_TEST_DATA", "absent")).resolve() / name
        return directory if directory.is_dir() else None

    return find_directory


def get_cpu_name():
    file = Path("/proc/cpuinfo")
    match = file.exists() and re.search(r"model name\s*: (.*)", file.read_text())
    return match[1] if match else platform.processor()


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("baseline, current, speed-up")
    terminalreporter.line(
        f"{get_cpu_name()}, {get_core_count()} cores, "
        f"{torch.backends.cpu.get_cpu_capability()}, networks in "
        f"{hardware.select(Context(device='cpu')).precision}, torch {torch.__version__}"
    )
    for line in SUMMARY_LINES:
        terminalreporter.line(line)
