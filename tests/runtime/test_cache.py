import diskcache
import numpy as np

from bench.runtime import cache


def put_entries(entries):
    cache.get_or_compute(list(entries), lambda missing: [[*entries.values()][n] for n in missing])


def is_cached(key):
    return cache.get_or_compute([key], lambda missing: [None]) != [None]


def test_get_or_compute_computes_missing_keys_and_does_not_store_none(empty_cache):
    requests = []

    def compute_entries(missing):
        requests.append(missing)
        return [None if index == 2 else {"n": np.array([index])} for index in missing]

    cache.get_or_compute(["a"], compute_entries)
    for _ in range(2):
        first, second, third = cache.get_or_compute(["b", "a", "c"], compute_entries)
    assert requests == [[0], [0, 2], [2]]
    assert (first["n"], second["n"], third) == (0, 0, None)


def test_cache_evicts_oldest_entries_at_size_limit(empty_cache, monkeypatch):
    monkeypatch.setenv("BENCH_CACHE_GB", "0.008")
    for number in range(20):
        put_entries({f"{number}/{n}": {"row": np.zeros(50_000, np.uint8)} for n in range(10)})
        put_entries({f"net{number}": {"weights": np.zeros(1_500_000, np.uint8)}})
    files = [file for file in empty_cache.rglob("*") if file.is_file() and "-wal" not in file.name]
    assert sum(file.stat().st_size for file in files) < 9e6
    assert (is_cached("net0"), is_cached("net19")) == (False, True)


def test_corrupt_entry_is_a_cache_miss(empty_cache):
    put_entries({"small": {"n": np.arange(9)}, "large": {"n": np.zeros(2**21, np.uint8)}})
    (file,) = empty_cache.rglob("*.val")
    file.write_bytes(file.read_bytes()[:-1] + b"x")
    with diskcache.Cache(empty_cache) as store:
        store["small"] = store["small"][:-8]
    assert (is_cached("small"), is_cached("large")) == (False, False)


class FileCreatingPickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (self.path, "w")


def test_cache_directory_is_private_and_pickles_are_not_loaded(empty_cache, tmp_path):
    with diskcache.Cache(empty_cache) as store:
        store["planted"] = FileCreatingPickle(str(tmp_path / "ran"))
    empty_cache.chmod(0o755)
    assert not is_cached("planted")
    assert not (tmp_path / "ran").exists()
    assert empty_cache.stat().st_mode & 0o777 == 0o700
