"""Core and memory limits from the environment, SLURM and control groups."""

import os
import subprocess
import sys

import pytest

from bench.runtime import resources


@pytest.fixture(autouse=True)
def _simulate_host_with_32_cores(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 32)
    monkeypatch.setattr(resources, "_count_usable_cores", resources._count_usable_cores.__wrapped__)
    monkeypatch.setattr(resources, "PROCESS_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)
    for name in list(os.environ):
        if name.startswith(("SLURM_", "OMP_")):
            monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("value", "expected"), [("64", 32), ("4", 4), ("4,2", 4), ("0", 32), ("all", 32)]
)
def test_omp_num_threads_only_lowers_core_count(monkeypatch, value, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert resources.get_core_count() == expected


@pytest.mark.parametrize("variable", ["SLURM_CPUS_ON_NODE", "SLURM_CPUS_PER_TASK"])
@pytest.mark.parametrize("job_core_count", [4, 48])
def test_slurm_memory_per_cpu_is_multiplied_by_job_cores(monkeypatch, variable, job_core_count):
    monkeypatch.setenv(variable, str(job_core_count))
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "1000")
    assert list(resources._read_memory_limits()) == [job_core_count * 1000 * 2**20]
    assert resources.get_core_count() == min(job_core_count, 32)


@pytest.mark.parametrize(
    ("quotas", "expected"),
    [((None, None, None), 32), ((None, None, 2.5), 3), ((None, 2, 8), 2), ((0.5, 4, None), 1)],
)
@pytest.mark.parametrize(
    ("controllers", "mount"), [("", ""), ("cpu,cpuacct", "cpu,cpuacct"), ("cpuacct,cpu", "cpu")]
)
def test_lowest_cgroup_quota_limits_core_count(tmp_path, controllers, mount, quotas, expected):
    (tmp_path / "own").write_text(f"7:pids:/other\n3:{controllers}:/job/step\n")
    for level, cores in zip(("", "job", "job/step"), quotas, strict=True):
        (directory := tmp_path / mount / level).mkdir(exist_ok=True)
        quota = cores and int(cores * 50_000)
        if controllers:
            (directory / "cpu.cfs_quota_us").write_text(f"{quota or -1}\n")
            (directory / "cpu.cfs_period_us").write_text("50000\n")
        else:
            (directory / "cpu.max").write_text(f"{quota or 'max'} 50000\n")
    assert resources.get_core_count() == expected


@pytest.mark.parametrize(
    ("variables", "expected"),
    [({}, "5000"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "ACTIVE"}, "None")],
)
def test_import_limits_spin_waiting_unless_user_configured_it(monkeypatch, variables, expected):
    monkeypatch.delenv("GOMP_SPINCOUNT", raising=False)
    script = "import bench, os, sys; print(os.getenv('GOMP_SPINCOUNT'), 'torch' in sys.modules)"
    command = [sys.executable, "-c", script]
    output = subprocess.check_output(command, env=os.environ | variables, text=True)
    assert output.split() == [expected, "False"]
