import json
import shutil

import numpy as np
import pytest
from helpers import (
    SMALL_INPUT_SIZE,
    TINY_DATASET,
    WD,
    WI,
    get_modification_times,
    make_signature,
    save_image,
    write_scans,
)

import bench
from bench.data.size_normalisation import measure_ink_radius
from bench.ink import scale_image
from bench.methods.hog import Hog
from bench.preprocessing.decoding import read_grayscale

DATA = "synthetic[writers=24,genuine=12,skilled=8]"

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return bench.train("hog", DATA, tmp_path_factory.mktemp("models") / "m", verifier="rbf-svm")


@pytest.fixture
def scans_directory(tmp_path):
    """Write scans of a writer that the model has not seen."""
    write_scans(tmp_path, "references/{n}.png", "forged/{n}.png", ["x"], (5, 6), first=101)
    for number in range(6):
        save_image(make_signature(101, 20 + number), tmp_path / f"genuine/{number}.png")
    return tmp_path


def test_verify_prints_verdicts_and_error_rates(trained, scans_directory, cli):
    save_image(make_signature(102), scans_directory / "other.png")
    command = ["verify", "--model", trained.directory, "--reference", "references"]
    output = cli(*command, "references/1.png", "other.png", code=1).out
    first, second, *_ = output.splitlines()
    assert first.startswith("undecided") and "a copy of the reference" in first  # noqa: PT018
    assert second.startswith("reject")
    for fragment in (
        "for 5 references",
        "7 held-out writers",
        "skilled forgeries accepted",
        "synthetic",
    ):
        assert fragment in output
    result = json.loads(cli(*command, "--json", "other.png", code=1).out)
    assert result["operating"] == json.loads(json.dumps(vars(trained.operating[4])))
    file_names = {file.name for file in trained.directory.iterdir()}
    assert file_names == {"README.md", "arrays.safetensors", "model.json"}


@pytest.mark.usefixtures("no_copy_search")
def test_loaded_model_matches_verify_and_writes_no_cache(trained, scans_directory, empty_cache):
    model = bench.Model(trained.directory)
    ann = model.enrol(scans_directory / "references")
    bob = model.enrol(save_image(make_signature(7), scans_directory / "bob.png"))
    for queries in (scans_directory / "genuine", scans_directory / "forged"):
        assert ann.verify(queries) == bench.verify(
            trained.directory, scans_directory / "references", queries
        )
    assert not any(query.accepted for query in bob.verify(scans_directory / "genuine").queries)
    assert not empty_cache.exists()


@pytest.mark.usefixtures("no_copy_search")
def test_why_is_rejected_for_method_without_differences(trained, scans_directory, cli):
    command = ["verify", "--model", trained.directory, "--reference", "references", "--why"]
    assert "hog cannot show why" in cli(*command, "why.png", "genuine", code=2).err
    assert "must end in" in cli(*command, "why.txt", "genuine", code=2).err
    assert not (scans_directory / "why.png").exists()


@pytest.fixture(scope="module")
def unseen_writers(tmp_path_factory):
    root = tmp_path_factory.mktemp("unseen")
    write_scans(root, "{w}/g/{n}.png", "{w}/f/{n}.png", range(12), (13, 5), first=201)
    return list(root.iterdir())


@pytest.mark.parametrize("reference_count", [1, 3, 8])
@pytest.mark.usefixtures("no_copy_search")
def test_threshold_matches_reference_count(trained, unseen_writers, reference_count):
    model, accepted = bench.Model(trained.directory), []
    for directory in unseen_writers:
        genuine = sorted(directory / f"g/{n}.png" for n in range(1, reference_count + 6))
        result = model.enrol(genuine[5:]).verify([*genuine[:5], directory / "f"])
        accepted.append([query.accepted for query in result.queries])
    assert result.operating.references == reference_count
    genuine_rate, forged_rate = np.mean(accepted, axis=0).reshape(2, 5).mean(axis=1)
    assert genuine_rate > 0.5 > forged_rate
    assert 100 * forged_rate == pytest.approx(result.operating.far_skilled, abs=17)


@pytest.mark.usefixtures("no_copy_search")
def test_scores_of_pixel_scale_method_are_robust_to_resolution(scans_directory):
    data = "synthetic[writers=8,genuine=7,skilled=4]"
    model = bench.train("stroke[network=false]", data, scans_directory / "m").directory

    def compute_scores():
        result = bench.verify(
            model,
            [scans_directory / "references"],
            [scans_directory / "genuine", scans_directory / "forged"],
        )
        return np.array([query.score for query in result.queries])

    before = compute_scores()
    gap = before[:6].mean() - before[6:].mean()
    for name, factor in (("genuine", 2.5), ("references", 1.6), ("forged", 3)):
        for file in (scans_directory / name).iterdir():
            save_image(scale_image(read_grayscale(file), factor), file)
        assert np.abs(compute_scores() - before).mean() < gap / 5


def test_coarse_and_blank_scans_are_reported_in_one_error(trained, scans_directory, cli):
    radius = json.loads((trained.directory / "model.json").read_text())["radius"]
    image = make_signature(101, 30)
    save_image(
        scale_image(image, 0.7 * radius / measure_ink_radius(image)), scans_directory / "coarse.png"
    )
    save_image(np.full((60, 60), 255, np.uint8), scans_directory / "blank.png")
    command = ["verify", "--model", trained.directory, "--reference"]
    error = cli(*command, "references", "coarse.png", "blank.png", code=2).err
    assert "coarse.png: too coarse" in error
    assert "blank.png: blank" in error
    assert "subdirectories" in cli(*command, ".", "--", "genuine/1.png", code=2).err


def test_duplicate_reference_counts_once_and_writes_no_cache(trained, scans_directory, empty_cache):
    shutil.copy(scans_directory / "references/1.png", scans_directory / "references/again.png")
    result = bench.verify(
        trained.directory, [scans_directory / "references"], [scans_directory / "genuine"]
    )
    assert (result.operating.references, len(result.unused_references)) == (5, 1)
    assert not empty_cache.exists()


@pytest.mark.usefixtures("no_copy_search")
def test_model_without_forgeries_warns_and_rejects_most_skilled_forgeries(scans_directory, cli):
    data = "synthetic[writers=12,genuine=10,skilled=0]"
    assert (
        "random forgeries only" in cli("train", "--method", "hog", "--data", data, "--out", "m").out
    )
    output = cli("verify", "--model", "m", "--reference", "references", "--", "forged", code=1).out
    assert "random forgeries only" in output
    assert output.count("reject ") >= 4


def test_saved_network_runs_as_method_except_on_learned_writers(tmp_path, cli):
    write_scans(tmp_path / "scans")
    write_scans(tmp_path / "renamed", writers="abcd")
    write_scans(tmp_path / "others", first=50)
    method = f"mlse[{SMALL_INPUT_SIZE},trials=2,max_epochs=1]"
    cli("train", "--method", method, "--data", "scans", "--out", "net")
    command = ["run", "--method", "net", "--runs", 1, "--protocol"]
    assert "model:net | usmg" in cli(*command, WI, "--data", "others").out
    assert "calls unseen" in cli(*command, WI, "--data", "renamed", code=2).err
    assert "uses as queries" in cli(*command, WD, "--data", "scans", code=2).err


@pytest.mark.usefixtures("no_copy_search")
def test_train_passes_tuple_parameter_and_seed_to_saved_model(scans_directory):
    (scans_directory / "mine.py").write_text(
        "import numpy as np, bench\n"
        "class Mine(bench.Descriptor):\n"
        "    size: tuple[int, int] = (4, 4)\n"
        "    def fit(self, learning, context):\n"
        f"        np.save({str(scans_directory / 'drawn')!r}, np.random.rand())\n"
        "        return self\n"
        "    def describe(self, image):\n"
        "        return bench.ink.resized(bench.find_ink(image), *self.size).ravel()\n"
    )
    bench.train(
        f"{scans_directory / 'mine.py'}[size=[6,10]]", TINY_DATASET, scans_directory / "m", seed=5
    )
    assert np.load(scans_directory / "drawn.npy") == np.random.RandomState(5).rand()
    model = bench.Model(scans_directory / "m", method=scans_directory / "mine.py")
    assert model.saved.get_feature_method().size == (6, 10)
    assert (
        model.enrol(scans_directory / "references")
        .verify(scans_directory / "genuine/0.png")
        .queries
    )


def test_train_validates_arguments_early_and_never_overwrites(trained, tmp_path, cli):
    before = get_modification_times(trained.directory)
    assert (
        "already exists" in cli("train", "--method", "hog", "--out", trained.directory, code=2).err
    )
    assert get_modification_times(trained.directory) == before
    (tmp_path / "mine.py").write_text(
        "from bench.methods.verifiers import rbf\nclass V(rbf.RbfSvm): ..."
    )
    assert "entry point" in cli("train", "--verifier", "mine.py", "--out", "m", code=2).err
    three_writers = ["--data", TINY_DATASET, "--writers", "1-3"]
    assert (
        "needs 4 writers"
        in cli("train", "--method", "hog", *three_writers, "--out", "m", code=2).err
    )


def test_selector_in_model_cannot_execute_file(trained, scans_directory):
    shutil.copytree(trained.directory, scans_directory / "m")
    metadata = json.loads((scans_directory / "m/model.json").read_text())
    (scans_directory / "m/code.py").write_text(f"open({str(scans_directory / 'ran')!r}, 'w')")
    metadata["method"]["selector"] = str(scans_directory / "m/code.py")
    (scans_directory / "m/model.json").write_text(json.dumps(metadata))
    with pytest.raises(bench.InputError, match="unknown method"):
        bench.verify(
            scans_directory / "m", [scans_directory / "references"], [scans_directory / "genuine"]
        )
    assert not (scans_directory / "ran").exists()


def test_model_is_rejected_if_probe_features_change(trained, scans_directory, monkeypatch):
    monkeypatch.setattr(Hog, "describe", lambda self, image: np.ones(400))
    with pytest.raises(bench.InputError, match="train it again"):
        bench.verify(
            trained.directory, [scans_directory / "references"], [scans_directory / "genuine"]
        )


@pytest.mark.usefixtures("no_copy_search")
def test_default_model_verifies_and_runs_as_method(scans_directory, cli):
    cli("train", "--data", TINY_DATASET, "--out", "m")
    assert json.loads((scans_directory / "m/model.json").read_text())["method"]["label"] == "stroke"
    save_image(make_signature(102), scans_directory / "other.png")
    verdicts = bench.verify("m", ["references"], ["genuine/1.png", "other.png"]).queries
    assert [verdict.accepted for verdict in verdicts] == [True, False]
    bench.verify("m", "references", "other.png", why="why.png")
    assert (scans_directory / "why.png").stat().st_size > 10_000
    others = "synthetic[writers=2,genuine=5,skilled=1,seed=1]"
    command = ["run", "--method", "m", "--protocol", WD, "--data", others]
    assert "model:m | stroke-svm" in cli(*command).out
