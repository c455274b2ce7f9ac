import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings
from memoisation import install_memoisation

from bench.cli import main
from bench.runtime.resources import tune_process

# The tests in these directories check the memoised functions themselves.
UNMEMOISED_DIRECTORIES = ("data", "preprocessing")
# Each experiment extracts a sample of its queries without the cache, to measure the throughput.
# No test in these directories depends on the size of that sample.
SMALL_THROUGHPUT_SAMPLE_DIRECTORIES = ("methods", "regression", "reports", "results")

tune_process()
# Some tests use more threads than there are free cores, where busy-waiting wastes most of the time.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# A test's own plugin calls the hub's client directly, which overflows on a very large timeout.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "60"

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory, pytestconfig):
    """Give this test run a new cache, which its xdist workers share."""
    directory = tmp_path_factory.getbasetemp()
    if hasattr(pytestconfig, "workerinput"):
        directory = directory.parent
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BENCH_CACHE", str(directory / "cache"))
        yield


@pytest.fixture(scope="module", autouse=True)
def _avoid_repeated_work(request):
    directory = request.path.relative_to(Path(__file__).parent).parts[0]
    with pytest.MonkeyPatch.context() as patch:
        if directory not in UNMEMOISED_DIRECTORIES:
            install_memoisation(patch)
        if directory in SMALL_THROUGHPUT_SAMPLE_DIRECTORIES:
            patch.setattr("bench.execution.fold_evaluation.THROUGHPUT_SAMPLE_SIZE", 4)
        yield


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BENCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@dataclass
class CliResult:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run `bench` in this process, in a temporary directory."""
    monkeypatch.chdir(tmp_path)

    def run_cli(*arguments, code=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        result = CliResult(exit_info.value.code or 0, *capsys.readouterr())
        assert result.code == code, result
        return result

    return run_cli


@pytest.fixture
def real_data():
    if not (directory := os.environ.get("BENCH_TEST_DATA")):
        pytest.skip("set BENCH_TEST_DATA to a directory of real scans")
    return Path(directory)
