"""Whole commands from an empty cache, beside the previous release. Run with `make bench`.

They take UTSig and CEDAR from BENCH_TEST_DATA, and the results of `--study paper` from
BENCH_TEST_RESULTS. Without those, generated scans and a small study stand in.
"""

import compileall
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
import torch
from helpers import ROOT, write_scans

RELEASE = "a111712"
MLSE_TARGET = 1.7 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 1.2
MAX_CONCURRENT_SLOWDOWN = 2.2
# The options, the writer count and the target speed-up of each cold run.
RUNS = {
    # Cycles of two epochs end before any early stopping, so both sides do the same work.
    "mlse": ("mlse[max_epochs=2] --protocol wi", 10, MLSE_TARGET),
    "stroke": ("stroke --protocol wd --runs 3", 30, 1.5),
    "hog": ("hog --protocol wd --runs 3", 57, 1.5),
}
SMOKE_MLSE = "mlse[max_epochs=1,trials=3,height=67,width=97]"


@pytest.fixture(scope="session")
def run_python(tmp_path_factory):
    source, installed = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("release")
    subprocess.run(["git", "clone", "-q", "--no-checkout", ROOT, source], check=True)
    subprocess.run(["git", "-C", source, "checkout", "-q", RELEASE], check=True)
    # That release decodes HEIC files with pi-heif, which is no longer a dependency.
    install = ["pip", "install", "-q", "--no-deps", "--target", installed, source, "pi-heif"]
    subprocess.run([sys.executable, "-m", *install], check=True)
    for package in ("bench", "methods", "protocols", "reports"):  # pip compiles the release
        compileall.compile_dir(ROOT / package, quiet=1)

    def run_interpreter(side, line, *paths):
        """Run Python with the arguments `line` and `paths`, in an empty directory and cache."""
        with tempfile.TemporaryDirectory() as directory:
            variables = {"BENCH_CACHE": f"{directory}/cache", "CUDA_VISIBLE_DEVICES": ""}
            variables["HF_HUB_ETAG_TIMEOUT"] = "60"  # the release overflows on a very large one
            variables["PYTHONPATH"] = str(installed) * (side == RELEASE)
            environment = os.environ | variables
            environment.pop("GOMP_SPINCOUNT", None)  # importing bench set it in this process
            process = subprocess.run(
                [sys.executable, "-P", *shlex.split(line), *paths],
                cwd=directory,
                env=environment,
                capture_output=True,
                text=True,
            )
        has_verdict = line.startswith("-m bench verify") and process.stdout
        assert process.returncode in ((0, 1) if has_verdict else (0,)), process.stderr
        return process.stdout

    assert str(installed) in run_interpreter(RELEASE, "-c 'import bench; print(bench)'")
    return run_interpreter


@pytest.fixture
def compare_command(compare_speed, run_python):
    def compare_sides(title, line, *paths, **options):
        sides = (partial(run_python, side, line, *paths) for side in (RELEASE, "current"))
        compare_speed(f"{RELEASE}: {title}", *sides, **options)

    return compare_sides


@pytest.fixture(scope="session")
def scans(find_dataset, tmp_path_factory):
    if directory := find_dataset("UTSig"):
        for file in directory.rglob("*.tif"):  # both sides read from the page cache
            file.read_bytes()
        return directory
    directory = tmp_path_factory.mktemp("scans") / "generated"
    write_scans(directory, writers=range(1, 58), counts=(14, 10))
    return directory


@pytest.mark.parametrize("method", RUNS)
def test_cold_run(compare_command, scans, is_smoke_test, method):
    options, writer_count, target = RUNS[method]
    if is_smoke_test:
        options = f"{SMOKE_MLSE if method == 'mlse' else method} --protocol wd --runs 1"
        writer_count = 2
    line = f"-m bench run --method {options} --writers 1-{writer_count} --data"
    compare_command(f"{options}, {scans.name} 1-{writer_count}", line, scans, target=target)


def test_first_read(compare_command, scans, is_smoke_test):
    writers = '"1-2"' if is_smoke_test else None
    line = f"-c 'import bench, sys; bench.load_dataset(sys.argv[1], {writers})'"
    compare_command(f"first read of {scans.name}", line, scans, target=2)


def test_report(compare_command, run_python, is_smoke_test, tmp_path):
    results, title = os.environ.get("BENCH_TEST_RESULTS"), "the paper's study"
    if not results or is_smoke_test:
        study = "blind --protocol wd" if is_smoke_test else "hog lbp drt --protocol wd wi --runs 3"
        results, title = tmp_path, "a synthetic study"
        run_python(RELEASE, f"-m bench run --method {study} --out", results)
    line = "-m bench report --to report"
    compare_command(f"report --to, {title}", line, Path(results).resolve(), target=2, round_count=2)


@pytest.fixture(scope="session")
def claims_directory(find_dataset, is_smoke_test, tmp_path_factory):
    """Five references for each of 20 people, and claims.csv with ten claims for each."""
    directory, writers = tmp_path_factory.mktemp("claims"), range(1, 2 if is_smoke_test else 21)
    genuine, forged = "original_{w}_{n}.png", "forgeries_{w}_{n}.png"
    if not (dataset := find_dataset("CEDAR")):
        write_scans(dataset := directory / "scans", genuine, forged, writers, counts=(10, 5))
    files, rows = {file.name: file for file in dataset.rglob("*.png")}, ["writer,path"]
    for writer in writers:
        (references := directory / f"people/{writer}").mkdir(parents=True)
        for number in range(1, 6):
            shutil.copy(files[genuine.format(w=writer, n=number)], references)
            names = genuine.format(w=writer, n=number + 5), forged.format(w=writer, n=number)
            rows += [f'{writer},"{files[name]}"' for name in names]
    (directory / "claims.csv").write_text("\n".join(rows))
    return directory


def test_claims(compare_command, claims_directory):
    people, claims = claims_directory / "people", claims_directory / "claims.csv"
    line = f"-m bench verify --to verdicts.csv --people {shlex.quote(str(people))} --claims"
    count = len(list(people.iterdir()))
    compare_command(f"{10 * count} claims of {count} people", line, claims, target=1.5)


@pytest.mark.parametrize("command", ["--help", "list"])
def test_start_up(compare_command, command):
    compare_command(command, f"-m bench {command}", round_count=3)


def test_two_runs_at_once(measure_seconds, add_note, run_python, is_smoke_test):
    method = SMOKE_MLSE if is_smoke_test else "mlse[max_epochs=2,trials=3]"
    data = f"synthetic[writers={2 if is_smoke_test else 8},skilled=6]"
    line = f"-m bench run --method {method} --protocol wd --verifier usmg --data {data}"

    def run_copies(count):
        with ThreadPoolExecutor(count) as executor:
            list(executor.map(run_python, ["current"] * count, [line] * count))

    alone, together = measure_seconds(partial(run_copies, 1), partial(run_copies, 2))
    add_note(
        f"Two runs of {method} at once: {alone:.1f} s alone, {together:.1f} s for the slower, "
        f"{together / alone:.2f} times as slow; target at most {MAX_CONCURRENT_SLOWDOWN}: "
        f"{'met' if together <= MAX_CONCURRENT_SLOWDOWN * alone else 'MISSED'}"
    )
