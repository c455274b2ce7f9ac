"""The regression gates. Run this file (`make baseline`) to regenerate their committed baselines.

Name some gates as arguments to regenerate only those. With the first argument `spread`, it measures
instead how far the EERs move for reasons that are no regression. Keep the tolerances above that.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import bench
from bench.reports.comparison import compare

DIRECTORY = Path(__file__).parent
PRECISION = "float32"  # supported by every CPU


@dataclass(frozen=True)
class Gate:
    name: str
    data: str
    tolerance: float  # how many points any one EER may rise
    mean_tolerance: float  # how many points the EERs against skilled forgeries may rise on average

    @property
    def study(self):
        return DIRECTORY / f"{self.name}.toml"

    @property
    def baseline(self):
        return DIRECTORY / self.name

    def list_failures(self, results):
        """Return a message for each tolerance that the `results` directory exceeds.

        Another CPU trains different weights, and with so few writers the intervals of `compare`
        would then leave the verdict undecided. So the gate bounds the changes themselves.
        """
        changes = compare(self.baseline, results, self.tolerance).changes
        changes = changes[changes["folds"] > 0]
        failures = [
            f"{row.method} with {row.verifier}: the EER against {kind} forgeries rose by {rise:.1f}"
            for row in changes.itertuples()
            for kind, rise in (("skilled", row.change), ("random", row.random_change))
            if not rise <= self.tolerance
        ]
        if not (mean := changes["change"].mean()) <= self.mean_tolerance:
            failures.append(f"the mean EER rose by {mean:.1f}")
        return failures


# Crude forgers, so that even small networks reach an EER that can regress.
NETWORKS = Gate("networks", "synthetic[writers=30,genuine=14,skilled=10,error=4]", 5, 2.5)
STROKE_NET = Gate("stroke-net", "synthetic[writers=20,genuine=7,skilled=5]", 3, 3)
UNTRAINED = Gate("untrained", "synthetic[writers=16,genuine=14,skilled=10]", 1, 0.5)
GATES = (NETWORKS, STROKE_NET, UNTRAINED)
# Offsets the training seed, and keeps the seed of the splits.
RUN_SCRIPT = """
import sys, torch
from bench.cli import main
seed, offset = torch.manual_seed, int(sys.argv.pop())
torch.manual_seed = lambda value: seed(value + offset)
sys.argv[0] = "bench"
main()
"""
CASES = {
    "2 threads": {"threads": 2},
    "seed +1": {"offset": 1},
    "seed +2": {"offset": 2},
}


def run_study(gate, directory, threads=1, offset=0):
    shutil.copy(gate.study, directory)
    command = [
        sys.executable,
        "-c",
        RUN_SCRIPT,
        "run",
        "--study",
        gate.study.name,
        "--data",
        gate.data,
    ]
    settings = {"OMP_NUM_THREADS": str(threads), "BENCH_CACHE": f"{directory}/cache"}
    subprocess.run(
        [*command, "--device", "cpu", "--precision", PRECISION, str(offset)],
        cwd=directory,
        env=os.environ | settings,
        stdout=subprocess.DEVNULL,
        check=True,
    )
    return Path(directory) / "results"


def rebuild_baseline(gate):
    with tempfile.TemporaryDirectory() as directory:
        results = run_study(gate, directory)
        shutil.rmtree(gate.baseline, ignore_errors=True)
        bench.compact(results, gate.baseline)


def measure_spread(gate):
    table = compare(gate.baseline, gate.baseline).changes[["method", "verifier", "baseline"]]
    for name, settings in CASES.items():
        with tempfile.TemporaryDirectory() as directory:
            results = run_study(gate, directory, **settings)
            table[name] = compare(gate.baseline, results).changes["change"]
    print(table.round(1).to_string(index=False))


if __name__ == "__main__":
    action = measure_spread if sys.argv[1:2] == ["spread"] else rebuild_baseline
    for gate in [gate for gate in GATES if gate.name in sys.argv] or GATES:
        action(gate)
