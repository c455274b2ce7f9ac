"""CPU time and peak memory at 400 and 4,000 synthetic writers. Run with `make scale`.

Name `hog`, `pairs`, `audit` or `mlse` to measure those alone. Each writer has five images, where
GPDS has 54: that shortens the work per image, which could hide a cost that is quadratic in writers.
"""

import os
import subprocess
import sys
import tempfile

WRITER_COUNTS = (400, 4000)
DATA = "synthetic[writers={},genuine=4,skilled=1]"
WD = "wd[learn=1,references=2]"
# The commands of a case share a directory and a cache.
CASES = {
    "hog": [
        f"run --method hog --protocol {WD} --verifier linear-svm rbf-svm dmml --data DATA",
        "report --to report",
    ],
    "pairs": ["run --method hog --protocol pairs --data DATA"],
    "audit": ["audit DATA"],
    # Six snapshots of 2,048 features, with a short training on small inputs.
    "mlse": [
        f"run --method mlse[height=67,width=67,max_epochs=1] --protocol {WD} --verifier usmg "
        "--data DATA"
    ],
}


def measure_command(line, directory):
    """Return the CPU seconds of `bench` and its workers, and the largest one's peak gigabytes."""
    process = subprocess.Popen(
        [sys.executable, "-m", "bench", *line.split()],
        cwd=directory,
        env=os.environ | {"BENCH_CACHE": f"{directory}/cache"},
        stdout=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: bench {line}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024e-9


def measure_case(name, writer_count):
    """Return the result of `measure_command` for each command of the case `name`."""
    with tempfile.TemporaryDirectory() as directory:
        lines = (line.replace("DATA", DATA.format(writer_count)) for line in CASES[name])
        return [measure_command(line, directory) for line in lines]


if __name__ == "__main__":
    print("From {} to {} writers:".format(*WRITER_COUNTS))
    for name in sys.argv[1:] or CASES:
        results = (measure_case(name, count) for count in WRITER_COUNTS)
        for line, small, large in zip(CASES[name], *results, strict=True):
            figures = (
                f"{before:6.2f} to {after:6.2f} {unit} ({after / before:.1f}x)"
                for unit, before, after in zip(("s", "GB"), small, large, strict=True)
            )
            print(f"{name:5} {line.split()[0]:6}", *figures, flush=True)
