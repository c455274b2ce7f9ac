from collections import Counter
from dataclasses import replace

import pandas as pd
import pytest
from helpers import TINY_DATASET, WD, WI
from hypothesis import given
from hypothesis import strategies as st

from bench import InputError, load_dataset
from bench.data.dataset import Dataset
from bench.errors import LeakError
from bench.execution.plan import RunOptions, make_plan
from bench.io.records import DatasetRecord
from bench.plugins import registry
from bench.plugins.entry_points import find_study_files, get_entry_points
from bench.plugins.studies import load_study
from bench.splitting.leaks import check_fold
from bench.splitting.sampling import build_trial_list
from bench.splitting.splits import build_split_table, make_splits

COUNTS = st.lists(st.tuples(st.integers(0, 9), st.integers(0, 3)), max_size=8).map(
    lambda counts: [(9, 2)] * 4 + counts
)


def make_dataset(counts):
    rows = [
        (f"{writer}/{kind}{n}", str(writer), kind)
        for writer, pair in enumerate(counts)
        for kind, count in zip(("genuine", "skilled"), pair, strict=True)
        for n in range(count)
    ]
    table = pd.DataFrame(rows, columns=["path", "writer", "kind"])
    return Dataset(
        None,
        table.assign(
            hash=table["path"],
            scan_hash=table["path"],
            key=table["path"],
            dataset="d",
            part="",
            source=False,
        ),
        DatasetRecord.model_construct(),
    )


def build_splits(data, protocol, seed=0, runs=1):
    (selected,) = registry.resolve_protocols(protocol)
    return make_splits(data, selected, seed, runs, RunOptions().load_learning_data(selected))


@pytest.mark.slow
@given(COUNTS, st.integers(0, 99), st.integers(1, 6), st.sampled_from(["wd", "wi"]))
def test_splits_have_no_leaks_and_expected_trial_counts(counts, seed, references, name):
    splits = build_splits(
        make_dataset(counts), f"{name}[learn=1,references={references},queries=3]", seed
    )
    tested = []
    for fold in splits.folds.values():
        roles = dict(list(build_split_table(splits.manifest, fold).groupby("role")))
        fitted = pd.concat([roles["learn"], roles["reference"], roles["negative"]])
        assert not set(fitted["path"]) & set(roles["query"]["path"])
        writers = set(roles["reference"]["writer"])
        assert set(fitted[fitted["writer"].isin(writers)]["kind"]) == {"genuine"}
        if name == "wi":
            assert not writers & {*roles["learn"]["writer"], *roles["negative"]["writer"]}
        else:
            assert set(fold.learn) <= set(fold.references)
        trials = build_trial_list(splits.manifest, fold)
        actual = Counter(zip(trials["writer"], trials["kind"], strict=True))
        for writer in set(trials["writer"]):
            genuine, skilled = counts[int(writer)]
            expected = {
                "genuine": min(3, genuine - references),
                "skilled": skilled,
                "random": len(writers) - 1,
            }
            assert {kind: actual[writer, kind] for kind in expected} == expected
        tested += writers
    eligible = [str(writer) for writer, (genuine, _) in enumerate(counts) if genuine > references]
    assert sorted(tested) == sorted(eligible)
    assert set(splits.record.excluded_writers) == set(splits.manifest["writer"]) - set(eligible)


@pytest.mark.slow
def test_utsig_shaped_dataset_gives_published_counts():
    data = make_dataset([(27, 42)] * 115)
    (fold,) = build_splits(data, "wd").folds.values()
    assert [len(fold.learn), len(fold.references), len(fold.queries)] == [690, 1150, 115 * 52]
    random = build_trial_list(data.manifest, fold).query("kind == 'random'")
    impostors = data.manifest.loc[random["row"]]
    assert (impostors["writer"].to_numpy() != random["writer"]).all()
    assert set(impostors["kind"]) == {"genuine"}
    assert set(impostors.groupby(random["writer"].to_numpy())["writer"].nunique()) == {100}
    forward, swapped = build_splits(data, "wi").folds.values()
    assert [len(forward.negatives), len(swapped.negatives)] == [230, 920]


def test_splits_depend_only_on_names_seed_and_run():
    def list_references(data, **settings):
        splits = build_splits(data, WD, **settings)
        return [sorted(splits.manifest.loc[f.references, "path"]) for f in splits.folds.values()]

    data = make_dataset([(9, 1)] * 2)
    first, second = list_references(data, runs=2)
    # Pinned: a change here would unpair every stored result.
    assert first == [
        "0/genuine2",
        "0/genuine4",
        "0/genuine8",
        "1/genuine1",
        "1/genuine4",
        "1/genuine7",
    ]
    assert first != second
    assert list_references(data, seed=1) != [first]
    reordered = replace(data, manifest=data.manifest[::-1].reset_index(drop=True))
    assert list_references(reordered) == [first]
    assert set(first) < set(list_references(make_dataset([(9, 1)] * 5))[0])


def find_skilled_query(fold, manifest):
    return next(row for row in fold.queries if manifest["kind"][row] == "skilled")


@pytest.fixture(scope="module")
def wi_splits():
    return build_splits(make_dataset([(6, 2)] * 4), WI)


@pytest.mark.parametrize(
    ("make_leak", "message"),
    [
        (lambda f, _: {"learn": [*f.learn, f.queries[0]]}, "also a learning image"),
        (lambda f, _: {"references": [*f.references, f.queries[0]]}, "also a reference"),
        (lambda f, _: {"negatives": [*f.negatives, f.queries[0]]}, "also a negative"),
        (lambda f, _: {"learn": [*f.learn, f.references[0]]}, "called unseen is learned"),
        (lambda f, _: {"negatives": f.references}, "among the negatives"),
        (lambda f, _: {"negatives": f.learn}, "a negative is a forgery"),
        (lambda f, _: {"queries": [*f.queries, f.queries[0]]}, "counted twice"),
        (lambda f, _: {"references": f.references[3:]}, "has no references"),
        (lambda f, _: {"queries": [10**6]}, "manifest lacks"),
        (lambda f, row: {"learn": [row], "queries": f.queries[:1]}, "forgery of a tested writer"),
        (lambda f, row: {"references": [row], "queries": f.queries[:1]}, "reference is a forgery"),
    ],
)
def test_check_fold_detects_each_leak(wi_splits, make_leak, message):
    fold = wi_splits.folds["run01-forward"]
    leaky = replace(fold, **make_leak(fold, find_skilled_query(fold, wi_splits.manifest)))
    with pytest.raises(LeakError, match=message):
        check_fold(wi_splits.manifest, leaky, True, "here")


def test_leaky_third_party_protocol_fails_before_execution(tmp_path, cli):
    (tmp_path / "leaky.py").write_text(
        "import bench\n"
        "class Leaky(bench.Protocol):\n"
        "    def folds(self, writers, source_writers):\n"
        "        own = [row for writer in writers for row in writer.genuine[:2]]\n"
        "        rest = [row for writer in writers for row in writer.genuine[2:]]\n"
        "        yield bench.Fold(learn=own + rest, references=own, negatives=own, queries=rest)\n"
    )
    assert "leaks" in cli("run", "--method", "hog", "--protocol", "leaky.py", code=2).err
    assert not (tmp_path / "results").exists()


@pytest.mark.slow
def test_cross_learns_only_on_source_and_rejects_shared_images(cli):
    protocol = "cross[source=synthetic[writers=3,seed={}],references=3]"
    splits = build_splits(load_dataset(TINY_DATASET), protocol.format(1))
    table = build_split_table(splits.manifest, splits.folds["run01"])
    sides = table.groupby("role")["dataset"].unique().map(list).to_dict()
    assert sides["learn"] == sides["negative"] == ["source:synthetic"]
    assert sides["reference"] == sides["query"] == ["synthetic"]
    assert (
        "| hog |"
        in cli(
            "run", "--method", "hog", "--protocol", protocol.format(1), "--data", TINY_DATASET
        ).out
    )
    with pytest.raises(InputError, match="leaks"):
        build_splits(load_dataset(TINY_DATASET), protocol.format(0))


def test_size_sweep_expands_to_four_wd_protocols():
    sizes = [
        "wd[learn=4,references=8]",
        "wd",
        "wd[learn=8,references=12]",
        "wd[learn=10,references=14]",
    ]
    assert [protocol.label for protocol in registry.resolve_protocols("size-sweep")] == sizes


@pytest.mark.parametrize("name", get_entry_points("protocols"))
@pytest.mark.slow
def test_every_protocol_is_deterministic_per_seed(name):
    data = load_dataset("synthetic[writers=5]")
    for protocol in registry.resolve_protocols(
        "cross[source=synthetic[seed=1]]" if name == "cross" else name
    ):
        first, repeated, other = (
            make_splits(data, protocol, seed, 1, RunOptions().load_learning_data(protocol)).folds
            for seed in (0, 0, 1)
        )
        assert first == repeated != other


# benchmark-v1 takes only the pinned datasets, and test_benchmark.py plans it.
@pytest.mark.parametrize("name", sorted(find_study_files().keys() - {"benchmark-v1"}))
@pytest.mark.slow
def test_every_built_in_study_can_be_planned(tmp_path, name):
    plan = make_plan(load_study(name).experiment, RunOptions("synthetic[writers=5]", out=tmp_path))
    assert any(
        planned.get_missing_verifiers(fold) for planned in plan for fold in planned.splits.folds
    )
