import subprocess
import sys
import tomllib

import pytest
from helpers import ROOT


def test_version_option_prints_project_version(cli):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert cli("--version").out == f"sigbench {project['version']}\n"


@pytest.mark.slow
def test_version_option_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "bench", "--version"]
    import_log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    modules = {line.rpartition("|")[2].strip() for line in import_log.splitlines()}
    assert "typer" in modules
    assert not modules & {"cv2", "numpy", "pandas", "sklearn", "torch"}
