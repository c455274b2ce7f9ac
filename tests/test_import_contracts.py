"""Negative control for import-linter's contracts."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT

# The file, the import that is appended to it, the contract that breaks, and the reported import.
VIOLATIONS = [
    ("reports/report.py", "from bench.methods.hog import Hog", "one direction", "methods.hog"),
    ("methods/lbp.py", "from ..protocols import wi", "one direction", "protocols.wi"),
    ("bench/ink.py", "from .reports import comparison", "one direction", "reports.comparison"),
    (
        "bench/data/synthetic.py",
        "if TYPE_CHECKING: from ..stats import roc",
        "one direction",
        "bench.stats.roc",
    ),
    ("methods/drt.py", "from bench.reports import comparison", "the reports", "reports.comparison"),
    ("methods/blind.py", "if TYPE_CHECKING: import bench.methods.signet_f", "included", "signet_f"),
    ("methods/signet_f.py", "import bench.methods.blind", "included", "blind"),
    ("protocols/wd.py", "from bench import hardware", "no timm", "bench.hardware"),
]


@pytest.mark.slow
def test_each_forbidden_import_is_reported_under_its_contract(tmp_path):
    for directory in ("bench", "methods", "protocols", "reports"):
        shutil.copytree(ROOT / directory, tmp_path / directory)
    (tmp_path / "tests").mkdir()
    for name in ("pyproject.toml", "tests/import_contracts.py"):
        shutil.copy(ROOT / name, tmp_path / name)
    for file, statement, _, _ in VIOLATIONS:
        with (tmp_path / file).open("a") as source:
            source.write(f"\n{statement}\n")
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 1
    _, *sections = re.split(r"\n(.+)\n-{20,}\n", process.stdout.partition("Broken contracts")[2])
    reports = dict(zip(sections[::2], sections[1::2], strict=True))
    for file, _, contract, imported in VIOLATIONS:
        (report,) = (text for title, text in reports.items() if title.endswith(contract))
        importer = file.removesuffix(".py").replace("/", ".")
        if contract == "included":  # a cycle is reported by one of its edges, without the package
            assert imported in report
        else:
            assert f"{importer} -> {imported} " in " ".join(report.split())
