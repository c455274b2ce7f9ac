"""The lock file, the declared dependencies and the version agree."""

import re
import tomllib

from helpers import ROOT
from packaging.requirements import Requirement

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def test_version_matches_citation_and_changelog():
    version = PYPROJECT["project"]["version"]
    assert f"\nversion: {version}\n" in (ROOT / "CITATION.cff").read_text()
    assert re.search(r"^## (.+)", (ROOT / "CHANGELOG.md").read_text(), re.M)[1] == version


def test_constraints_pin_every_dependency_without_url_or_path():
    text = (ROOT / "constraints.txt").read_text()
    assert "/" not in text
    pins = re.findall(r"^([\w-]+)==(\S+)", text, re.M)
    declared = [
        *PYPROJECT["project"]["dependencies"],
        *PYPROJECT["project"]["optional-dependencies"]["dask"],
        *PYPROJECT["dependency-groups"]["dev"],
    ]
    for requirement in map(Requirement, declared):
        versions = [version for name, version in pins if name == requirement.name]
        assert any(requirement.specifier.filter(versions)), f"{requirement}: run `make lock`"
