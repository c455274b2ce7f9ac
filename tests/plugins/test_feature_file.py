"""`features[file=...]`: precomputed vectors are scored like those of any other method."""

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK_OPTIONS, WD, write_scans

import bench
from bench.data.inspection import open_images
from bench.methods.hog import Hog
from bench.plugins.feature_file import FeatureFile
from bench.reports.report import Report


def extract_hog_features(directory, first=1):
    write_scans(directory, first=first)
    dataset = bench.load_dataset(directory)
    features = Hog().extract(open_images(dataset.manifest, dataset.source))[0]
    return dataset.manifest["path"].tolist()[::-1], features[::-1]


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """A dataset directory, with the paths and HOG features of its images."""
    directory = tmp_path_factory.mktemp("features") / "scans"
    return directory, *extract_hog_features(directory)


def save_npz(paths, features):
    np.savez("f.npz", paths=paths, features=features)
    return "f.npz"


def save_list_parquet(paths, features):
    table = pd.DataFrame({"path": [f"C:\\data\\scans\\{path}" for path in paths]})
    table.assign(features=list(features)).to_parquet("f.parquet")
    return "f.parquet"


def save_column_parquet(paths, features):
    table = pd.DataFrame(features).add_prefix("f").set_axis(pd.Index(paths, name="Path"))
    table.to_parquet("f.parquet")
    return "f.parquet"


@pytest.mark.parametrize(
    ("save", "protocol"),
    [(save_npz, WD), (save_list_parquet, "pairs"), (save_column_parquet, "pairs[validation=0]")],
)
@pytest.mark.slow
def test_exported_hog_features_reproduce_hog_eer(scans, cli, save, protocol):
    method = f"features[file={save(*scans[1:])}]"
    options = ["--protocol", protocol, "--verifier", "distance", "--data", scans[0], "--runs", 1]
    cli("run", "--method", method, "hog", *options)
    rates = Report().leaderboard().set_index("method")[["eer", "eer_random", "eer_threshold"]]
    assert rates.loc[method].tolist() == pytest.approx(rates.loc["hog"].tolist())


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda p, f: (p[1:], f[1:]), "no row for 1 image (4/genuine/5.png)"),
        (lambda p, f: ([*p, p[0]], [*f, f[0]]), "several rows for 1 image (4/genuine/5.png)"),
        (lambda p, f: (p, [f[0] * np.nan, *f[1:]]), "infinity for 1 image (4/genuine/5.png)"),
        (lambda p, f: ([f"other/{path}" for path in p], f), "Its first path is 'other/4/gen"),
        (lambda p, f: (p, f[1:]), "one vector per path"),
        (lambda p, f: (np.array(p, object), f), "`paths`, of strings"),
    ],
)
@pytest.mark.slow
def test_invalid_row_is_rejected_by_path_before_the_run(tmp_path, scans, cli, corrupt, message):
    directory, paths, features = scans
    order = np.argsort(paths)[::-1]
    save_npz(*corrupt([paths[n] for n in order], features[order]))
    command = ["run", "--method", "features[file=f.npz]", *QUICK_OPTIONS, "--data", directory]
    assert message in cli(*command, code=2).err
    assert not (tmp_path / "results").exists()


@pytest.mark.slow
def test_datasets_with_equal_paths_need_a_directory_prefix(tmp_path, cli):
    (paths, first), (_, second) = (
        extract_hog_features(tmp_path / "a"),
        extract_hog_features(tmp_path / "b", first=11),
    )
    command = ["run", "--method", "features[file=f.npz]", "--verifier", "distance", "--runs", 1]
    command += ["--protocol", "cross[references=3]", "--data", "a", "b"]
    save_npz(paths, first)
    assert "of two datasets" in cli(*command, code=2).err
    save_npz([f"{name}/{path}" for name in "ab" for path in paths], [*first, *second])
    cli(*command)


@pytest.mark.parametrize("name", ["f.npy", "f.npz", "net.pt", "net.onnx"])
def test_data_file_passed_as_method_gets_a_usage_hint(cli, name):
    error = cli("run", "--method", name, "--protocol", "wd", code=2).err
    assert "features[file=FILE]" in error
    assert "closest" not in error


def test_every_numeric_parquet_column_is_a_feature(tmp_path):
    columns = {"path": ["a.png"], "count": [3], "ratio": [0.5], "flag": [True]}
    table = pd.DataFrame(columns | {"nullable": pd.array([7], "UInt8"), "features": [[1.0, 2.0]]})
    table.to_parquet(file := tmp_path / "f.parquet")
    images = bench.Images.of([np.zeros((2, 2), np.uint8)])
    rows = pd.DataFrame({"source": 0, "path": "a.png", "hash": images.get_hashes()})
    extractor = FeatureFile(file=file).import_features(rows, [""])
    assert extractor.extract(images).tolist() == [[[3, 0.5, 1, 7, 1, 2]]]


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [("Scanner", "flatbed", "not numeric"), ("Label", 1, "named like labels")],
)
def test_other_parquet_column_is_refused_by_name(tmp_path, name, value, reason):
    pd.DataFrame({"path": ["a.png"], "f0": [0.5], name: [value]}).to_parquet(tmp_path / "f.parquet")
    with pytest.raises(bench.InputError, match=rf"{reason} \({name}\)"):
        FeatureFile(file=tmp_path / "f.parquet").check()
