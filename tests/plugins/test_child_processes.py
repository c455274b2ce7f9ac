"""A plugin's classes and functions must be usable in processes that the plugin starts."""

import os
import sys
from types import ModuleType

import pytest
from helpers import TINY_DATASET, WD

import bench

pytestmark = pytest.mark.slow

SOURCE = """
import os
from dataclasses import dataclass
import bench

@dataclass
class Sample:
    square: int
    pid: int

class Squares:
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return Sample(index**2, os.getpid())

def get_first(samples):
    return samples[0]

def load_with_data_loader(start_method):
    from torch.utils.data import DataLoader

    options = dict(collate_fn=get_first, multiprocessing_context=start_method, timeout=120)
    return list(DataLoader(Squares(), num_workers=1, **options))

def load_with_pool(start_method):
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    with ProcessPoolExecutor(1, get_context(start_method)) as pool:
        return list(pool.map(Squares().__getitem__, range(3)))

class Mine(bench.Descriptor):
    def describe(self, image):
        return image[::20, ::20].ravel()[:16]

    def fit(self, learning, context):
        assert (os.getpid() != {caller_pid}) == {in_worker}
        for start_method in ("forkserver", "spawn"):
            samples = {load}(start_method)
            assert [sample.square for sample in samples] == [0, 1, 4]
            assert all(type(sample) is Sample and sample.pid != os.getpid() for sample in samples)
        return self
"""


# Both loaders use multiprocessing's pickler. The pool saves an import of torch per child process.
@pytest.mark.parametrize(
    ("origin", "jobs", "load"),
    [
        ("file", None, "load_with_data_loader"),
        ("file", 2, "load_with_data_loader"),
        ("notebook", None, "load_with_pool"),
        ("notebook", 2, "load_with_pool"),
    ],
)
def test_plugin_code_runs_in_forkserver_and_spawn_children(
    tmp_path, monkeypatch, origin, jobs, load
):
    source = SOURCE.format(load=load, caller_pid=os.getpid(), in_worker=bool(jobs))
    if origin == "file":
        (tmp_path / "mine.py").write_text(source)
        method = str(tmp_path / "mine.py")
    else:
        monkeypatch.setitem(sys.modules, "__main__", notebook := ModuleType("__main__"))
        exec(source, vars(notebook))
        method = notebook.Mine
    out = tmp_path / "results"
    summary = bench.run(
        method, WD, "distance", data=TINY_DATASET, out=out, runs=jobs or 1, jobs=jobs
    )
    assert not summary.failures
    assert list(out.glob("*/run01"))
