"""Verification of the writers that a model was trained on, at a given FAR, and in batches."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, make_signature, save_image, write_scans

import bench

WRITERS = range(1, 13)
METHOD = "stroke[network=false]"

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Write three references per writer, a model of them, and new signatures in `queries`."""
    directory = tmp_path_factory.mktemp("writers")
    write_scans(directory / "people", "{w}/{n}.png", writers=WRITERS, counts=(3, 0))
    for writer in WRITERS:
        for number in (10, 11):
            save_image(make_signature(writer, number), directory / f"queries/{writer}-{number}.png")
    bench.train(METHOD, directory / "people", directory / "model")
    return directory


def measure_frr(model, root, get_references):
    loaded, verdicts = bench.Model(model), []
    for writer in WRITERS:
        queries = sorted(root.glob(f"queries/{writer}-*"))
        verdicts += loaded.enrol(get_references(writer)).verify(queries).queries
    return 100 * np.mean([query.verdict == "reject" for query in verdicts])


@pytest.mark.usefixtures("no_copy_search")
def test_model_accepts_writers_that_it_learned(root):
    assert measure_frr(root / "model", root, lambda w: root / f"people/{w}") < 25


@pytest.mark.usefixtures("no_copy_search")
def test_calibrated_model_accepts_its_writers_with_new_references(root, tmp_path):
    bench.train(METHOD, "synthetic[writers=4,genuine=3,skilled=0,seed=1]", tmp_path / "other")
    bench.calibrate(tmp_path / "other", root / "people", tmp_path / "calibrated")

    def save_new_references(writer):
        return [
            save_image(make_signature(writer, n), tmp_path / f"{writer}-{n}.png") for n in (20, 21)
        ]

    assert measure_frr(tmp_path / "calibrated", root, save_new_references) < 25


@pytest.mark.usefixtures("no_copy_search")
def test_references_beyond_measured_count_are_averaged_over_subsets(root, cli):
    files, query = sorted(root.glob("people/4/*")), root / "queries/4-10.png"
    model = bench.Model(root / "model")
    result = model.enrol(files).verify(query)
    assert (len(result.references), result.operating.references) == (3, 2)
    pairs = [model.enrol(files[:n] + files[n + 1 :]).verify(query) for n in range(3)]
    mean = np.mean([pair.queries[0].score for pair in pairs])
    assert result.queries[0].score == pytest.approx(mean, abs=1e-4)
    output = cli("verify", "--model", root / "model", "--reference", *files, "--", query).out
    assert "too few signatures per person to measure more than 2 references" in output


@pytest.mark.usefixtures("no_copy_search")
def test_legacy_model_reports_its_reference_limit(tmp_path):
    files = [
        tmp_path / path for path in write_scans(tmp_path, writers="x", counts=(6, 0), first=21)
    ]
    result = bench.verify(ROOT / "tests/formats/model-2", files[:5], files[5:])
    (reason,) = result.why_unused.values()
    assert "too few signatures per person to measure more than 4" in reason


def test_far_is_rejected_without_enough_forgeries(root, cli):
    files = ["--reference", root / "people/1", "--", root / "queries/1-10.png"]
    for model, cause in (
        (["--model", root / "model"], "there are 0"),
        (["--model", ROOT / "tests/formats/model-2"], "too old"),
        ([], "built-in rule"),
    ):
        error = cli("verify", "--far", 1, *model, *files, code=2).err
        assert cause in error
        assert "bench calibrate" in error
    for far in ("0", "100", "nan"):
        assert "a percentage" in cli("verify", "--far", far, *files, code=2).err
    assert (
        "at least 100"
        in cli("train", "--far", 1, "--data", root / "people", "--out", "m", code=2).err
    )


@pytest.mark.usefixtures("no_copy_search")
def test_far_in_verify_matches_far_in_train(root, cli):
    data = ["--method", "hog", "--data", "synthetic[writers=8,genuine=3,skilled=10]"]
    cli("train", *data, "--out", "default")
    cli("train", *data, "--out", "strict", "--far", 5)
    files = ["--reference", root / "people/1", "--json", root / "people/2/1.png"]
    default, overridden, strict = (
        json.loads(cli("verify", "--model", *options, *files, code=1).out)["operating"]
        for options in (["default"], ["default", "--far", 5], ["strict"])
    )
    assert overridden == strict
    assert overridden["far_skilled"] <= 5
    assert overridden["threshold"] > default["threshold"]


def test_batch_gives_one_row_per_claim_despite_errors(root, tmp_path, cli):
    for writer, name in ((4, "Ann"), (8, "007"), (3, "=cy")):
        shutil.copytree(root / f"people/{writer}", tmp_path / "people" / name)
    (tmp_path / "people/empty").mkdir()
    shutil.copytree(root / "queries", tmp_path / "in/queries")
    for blank in ("in/blank.png", "people/007/blank.png"):
        save_image(np.full((60, 60), 255, np.uint8), tmp_path / blank)
    claims = [
        ("ann", "queries/4-10.png", "accept", "reaches the threshold"),
        ("7", "queries\\8-10.png", "accept", "blank.png was not used: blank"),
        ("ann", "blank.png", "error", "blank"),
        ("nobody", "queries/4-10.png", "error", "unknown person"),
        ("../people/Ann", "queries/4-10.png", "error", "unknown person"),
        ("ann", "queries/2-10.png", "reject", "below the threshold"),
        ("ann", "missing.png", "error", "file"),
        ("empty", "queries/4-10.png", "error", "no reference image"),
        ("=cy", "", "error", "names no file"),
        ("", "queries/4-10.png", "error", "names no writer"),
    ]
    lines = ["Writer;Path", *(f"{writer};{path}" for writer, path, *_ in claims)]
    (tmp_path / "in/claims.csv").write_text("\n".join(lines))
    command = ["verify", "--model", root / "model", "--people", "people", "--claims"]
    output = cli(*command, "in/claims.csv", "--to", "verdicts.csv", code=1).out
    assert "10 claims: 7 error, 2 accept, 1 reject" in output
    table = pd.read_csv("verdicts.csv")
    for row, (*_, verdict, reason) in zip(table.itertuples(), claims, strict=True):
        assert row.verdict == verdict
        assert reason in row.reasons
    assert table["writer"][8] == "'=cy"
    single = bench.verify(root / "model", "people/Ann", "in/queries/4-10.png").queries[0]
    assert table["score"][0] == pytest.approx(single.score, abs=1e-3)

    error = cli(*command, "in/claims.csv", "--to", "in/claims.csv", code=2).err
    assert "sigbench did not write it" in error
    assert "needs all of" in cli(*command, "in/claims.csv", code=2).err
