"""Class attributes that tell the harness how to treat a plugin."""

import numpy as np
import pytest

import bench
from bench.interfaces import is_process_safe
from bench.methods.hog import Hog
from bench.plugins.entry_points import get_entry_points


@pytest.mark.parametrize("group", ["methods", "verifiers"])
def test_built_in_plugins_declare_process_safe(group):
    classes = [entry.load() for entry in get_entry_points(group).values()]
    assert [cls for cls in classes if not vars(cls).get("process_safe")] == []


def test_process_safe_is_declared_in_any_module_and_not_inherited():
    class Declared(Hog):
        process_safe = True

    class Undeclared(Hog):
        __module__ = "bench.methods.hog"

    assert is_process_safe(Declared())
    assert not is_process_safe(Undeclared())


def test_overriding_fit_resets_learns_from_data():
    class Fixed(bench.Descriptor):
        def describe(self, image):
            return np.ones(2)

    class Fitted(Fixed):
        def fit(self, learning, context):
            return self

    class Declared(Fitted):
        learns_from_data = False

    assert [cls.learns_from_data for cls in (Fixed, Fitted, Declared)] == [False, True, False]
