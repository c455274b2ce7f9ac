import pytest

from bench.data.duplicates.pairwise import NormalisedInk


@pytest.fixture
def no_copy_search(monkeypatch):
    """Skip the pairwise copy search, which dominates the runtime and does not affect scores."""
    monkeypatch.setattr(NormalisedInk, "is_duplicate_of", lambda self, other: False)
