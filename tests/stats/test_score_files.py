import json
import math
import re
import shutil

import pandas as pd
import pytest
from helpers import ROOT, SMALL_DATASET, WI, get_modification_times, write_scans

import bench
from bench.reports.report import Report
from bench.stats.score_files import read_scores

INPUTS = ROOT / "tests/inputs/scores"
ROWS = [("genuine", s) for s in (0.9, 0.8, 0.6, 0.4)] + [
    ("skilled", s) for s in (0.7, 0.5, 0.3, 0.2, 0.1)
]
CSV_TEXT = "writer,kind,score\n" + "".join(f"a,{kind},{score}\n" for kind, score in ROWS)
FORMS = {
    "plain": CSV_TEXT.encode(),
    "spreadsheet": (CSV_TEXT.title().replace(",", ";").replace(".", ",") + ";;\n").encode(
        "utf-8-sig"
    ),
    "tabs with a title": ("My system\n\n" + CSV_TEXT.replace(",", "\t")).encode("utf-16"),
    "no writer": CSV_TEXT.replace("a,", "").replace("writer,", "").replace("\n", "\r\n").encode(),
    "bob": "".join(f"{1 if kind == 'genuine' else -1} {score}\n" for kind, score in ROWS).encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_score_file_format_gives_same_metrics(tmp_path, cli, form):
    (tmp_path / "scores").write_bytes(FORMS[form])
    actual = json.loads(cli("metrics", "scores", "--json").out)
    expected = {"eer": 25, "auc": 85, "eer_threshold": 0.55, "eer_low": None}
    assert {key: actual[key] for key in expected} == pytest.approx(expected)


@pytest.mark.slow
def test_reversed_scores_require_explicit_direction(tmp_path, cli):
    (tmp_path / "d.csv").write_text(CSV_TEXT.replace(",0.", ",-0."))
    assert "look reversed" in cli("metrics", "d.csv", code=2).err
    actual = json.loads(cli("metrics", "d.csv", "--json", "--distances", "--threshold", "-0.6").out)
    assert (actual["eer"], actual["frr"], actual["far_skilled"]) == pytest.approx((25, 25, 20))
    assert actual["eer_threshold"] == pytest.approx(-0.55)
    assert "75.00%" in cli("metrics", "d.csv", "--similarities", "--plot", "det.png").out
    assert (tmp_path / "det.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV_TEXT.replace("0.6", ""), "line 4: the score is missing"),
        (CSV_TEXT.replace("0.6", "inf"), "line 4: the score is 'inf'"),
        (CSV_TEXT.replace("0.6", "0,6"), "line 4: more cells"),
        ("kind;score\ngenuine;1,234\nskilled;950", "is that a decimal comma"),
        ("kind;score\ngenuine;1.234\nskilled;950", "is that a decimal point"),
        ("0,1\n1,0.9\n0,0.2", "line 1: is this a header of column numbers"),
        ("a a 1 0.9\na a 0 0.2\nb b 1 0.8\nb b 0 0.1", "add a header"),
        ("a b same 0.9\na a same 1.0\na c other 0.2", "add a header"),
        ("1 1 5 0.9\n0 2 6 0.2\n0 3 7 0.1", "add a header"),
        ("a 0.9 0.5 target\nb 0.1 0.7 nontarget", "add a header"),
        (CSV_TEXT.replace("a,", "1.23E+11,"), "line 2: the writer is '1.23E+11'; a spreadsheet"),
        ("kind,score\ngenuine,1", "both genuine and forged"),
        ("1 0.5\n2 0.4", "line 2: the label is '2'; expected 1 (genuine) or 0"),
        ("method,kind,score\na,genuine,1\nb,skilled,0", "more than one method"),
    ],
)
def test_invalid_score_file_error_names_line_and_cause(tmp_path, cli, text, message):
    (tmp_path / "scores.csv").write_text(text)
    assert message in cli("metrics", "scores.csv", code=2).err


@pytest.mark.slow
def test_exported_scores_reproduce_report_metrics(cli):
    cli(
        "run",
        "--method",
        "hog",
        "--protocol",
        WI,
        "--verifier",
        "rbf-svm",
        "--data",
        SMALL_DATASET,
        "--runs",
        2,
    )
    file = cli("scores", "--to", "exported").out.strip()
    actual = json.loads(cli("metrics", file, "--json", "--threshold", 0).out)
    reported = Report().leaderboard().iloc[0]
    shared = [key for key in actual if key in reported]
    assert len(shared) == 22
    assert [math.nan if actual[key] is None else actual[key] for key in shared] == pytest.approx(
        reported[shared].tolist(), nan_ok=True
    )


@pytest.fixture(scope="module")
def scored_trials_template(tmp_path_factory):
    """Results of hog, and trial lists with the same scores in reverse order."""
    tmp_path = tmp_path_factory.mktemp("scored-trials")
    write_scans(tmp_path / "scans", writers=["007", "=1+1", "c", "d"])
    options = {"data": tmp_path / "scans", "runs": 1}
    bench.run("hog", WI, "distance", out=tmp_path / "results", **options)
    bench.write_trials(WI, tmp_path / "trials", **options)
    for file in tmp_path.glob("trials/*/trials.csv"):
        trials = pd.read_csv(file, dtype=str)
        assert all((tmp_path / "scans" / path).is_file() for path in trials["path"])
        scores = pd.read_parquet(next(tmp_path.glob(f"results/*hog*/{file.parent.name}/scores")))
        trials.assign(score=scores["score"])[::-1].to_csv(file, index=False)
    return tmp_path


@pytest.fixture
def scored_trials(tmp_path, scored_trials_template):
    """One fold's trials.csv in a copy of the template."""
    shutil.copytree(scored_trials_template, tmp_path, dirs_exist_ok=True)
    return tmp_path / "trials/run01-swapped/trials.csv"


@pytest.mark.parametrize(
    "transform",
    [
        lambda t: t.drop(columns="trial"),
        lambda t: t.replace("007", "7"),
        lambda t: t.assign(trial=t["trial"] + ".0"),
    ],
)
@pytest.mark.slow
def test_imported_scores_are_paired_in_leaderboard(cli, scored_trials, transform):
    transform(pd.read_csv(scored_trials, dtype=str)).to_csv(scored_trials, index=False, sep=";")
    assert "theirs (external)" in cli("import", "trials", "--name", "theirs").out
    leaderboard = Report().leaderboard().set_index("method")
    metrics = ["eer", "eer_low", "eer_writer", "behind_best", "behind_high"]
    assert leaderboard.loc["theirs", metrics].tolist() == leaderboard.loc["hog", metrics].tolist()
    assert leaderboard.loc["theirs", "external"]


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda t: t[1:], "lacks 1 trial"),
        (lambda t: pd.concat([t, t[:1]]), "there twice"),
        (lambda t: t.assign(path=t["path"] + "x"), "not in the list"),
        (lambda t: t.drop(columns="score"), "needs a header with"),
    ],
)
@pytest.mark.slow
def test_import_requires_every_trial_exactly_once(tmp_path, cli, scored_trials, corrupt, message):
    corrupt(pd.read_csv(scored_trials, dtype=str)).to_csv(scored_trials, index=False)
    before = get_modification_times(tmp_path / "results")
    assert message in cli("import", "trials", "--name", "theirs", code=2).err
    assert get_modification_times(tmp_path / "results") == before


@pytest.mark.slow
def test_import_reads_workbook_unless_csv_also_has_scores(cli, scored_trials):
    trials = pd.read_csv(scored_trials, dtype={"writer": str})
    trials.to_excel(scored_trials.with_suffix(".xlsx"), index=False)
    scored_trials.write_text("A title\n" + scored_trials.read_text())
    assert "keep one" in cli("import", "trials", "--name", "theirs", code=2).err
    trials.drop(columns="score").to_csv(scored_trials, index=False)
    assert "theirs (external)" in cli("import", "trials", "--name", "theirs").out


@pytest.mark.slow
def test_trials_exports_generated_images_and_never_overwrites(tmp_path, cli):
    command = ["trials", "--protocol", WI, "--data", SMALL_DATASET, "--to", "trials"]
    cli(*command)
    assert len(list(tmp_path.glob("trials/images/*/*/*.png"))) == 180
    assert "already exists" in cli(*command, code=2).err


def format_lines(form, genuine, forged):
    return "".join(form.format(genuine if kind == "genuine" else forged, s) for kind, s in ROWS)


PUBLIC_FORMS = {
    "bob with nan": format_lines("{} {}\n", 1, -1) + "1 nan\n-1 nan\n",
    "savetxt": format_lines("{:.1e} {:.18e}\n", 1, -1),
    "bob.bio, four": format_lines("ann {} a/1.png {}\n", "ann", "bo"),
    "bob.bio, five": format_lines("ann model {} a/1.png {}\n", "ann", "bo"),
    "bob.bio, CSV": "probe_subject_id,bio_ref_subject_id,score\n" + format_lines("{},7,{}\n", 7, 8),
    "bob.bio, None": format_lines("ann {} a/1.png {}\n", "ann", "bo") + "ann bo a/1.png None\n",
    "bob.bio, earlier CSV": "bio_ref_reference_id,probe_reference_id,score\n"
    + format_lines("7,{},{}\n", 7, 8),
    "apostrophes": format_lines("'t_Hooft {} a/1.png {}\n", "'t_Hooft", "bo"),
    "speechbrain": format_lines("a b {} {}\n", 1, 0),
    "speechbrain, self-pairs": format_lines("a {} {}\n", "b 1", "c 0").replace("a b", "b b", 2),
    "voxceleb": format_lines("{} a b {}\n", 1, 0),
    "label last": format_lines("3 3 {1} {0}\n", 1, 0),
    "spaces with a header": "score label\n" + format_lines("{1} {0}\n", 1, 0),
    "quoted decimal commas": format_lines('{},"{}"\n', 1, -1).replace(".", ","),
    "kaldi": format_lines("{1} {0}\n", "target", "nontarget"),
    "kaldi with ids": format_lines("a b {1} {0}\n", "target", "nontarget"),
    "label,score": "label,score\n" + format_lines("{},{}\n", 1, 0),
    "minus sign": "kind,score\n"
    + "".join(f"{kind},\N{MINUS SIGN}{1 - score:.1f}\n" for kind, score in ROWS),
}


@pytest.mark.parametrize("form", PUBLIC_FORMS)
def test_third_party_score_formats_are_parsed(tmp_path, form):
    (tmp_path / "scores").write_text(PUBLIC_FORMS[form], "utf-8")
    actual = bench.score_metrics(tmp_path / "scores")
    zero_effort = form.startswith(("bob.bio", "apostrophes"))
    assert actual.against == ("random" if zero_effort else "skilled")
    assert (actual.eer, actual.auc) == pytest.approx((25, 85))
    assert actual.failures_to_score == len(re.findall("nan|None", PUBLIC_FORMS[form]))


@pytest.mark.parametrize(
    ("name", "eer"),
    [
        *((name, 25) for name in ("plain.csv", "spreadsheet.csv", "bob-two-columns.txt")),
        *((name, 7.5) for name in ("bob-four-columns.txt", "bob-with-nan.txt", "kaldi.txt")),
        ("label-score.csv", 7.5),
        ("all-tied.csv", 50),
        ("pair-label-score.txt", 6),
        ("six-scores.csv", 100 / 3),
    ],
)
def test_sample_files_give_expected_eer(name, eer):
    assert bench.score_metrics(INPUTS / name).eer == pytest.approx(eer)


def test_pyeer_and_distance_samples_give_expected_rates():
    pair = {"file": INPUTS / "pyeer-genuine.txt", "impostors": INPUTS / "pyeer-impostor.txt"}
    assert bench.score_metrics(**pair).eer == pytest.approx(7.5)
    assert bench.score_metrics(INPUTS / "distances.csv", distances=True).eer == pytest.approx(25)
    rates = bench.score_metrics(INPUTS / "one-means-forged.txt", True, 1.5, genuine_label=0)
    assert (rates.frr, rates.far_skilled) == pytest.approx((40, 5))


def test_only_bob_attacks_are_skilled_forgeries(tmp_path):
    rows = ["7,7,None,0.9", "Ann,ann,,0.8", "7,8,None,0.1", "7,7,traced,0.5", "7,8,None,None"]
    header = "bio_ref_subject_id,probe_subject_id,probe_attack_type,score"
    (tmp_path / "bob.csv").write_text("\n".join([header, *rows]))
    scores = read_scores(tmp_path / "bob.csv")
    assert scores.table["kind"].tolist() == ["genuine", "genuine", "random", "skilled"]
    assert scores.failures == 1


@pytest.mark.parametrize(
    "text",
    ["id 90\nid 75", "3 90\n4 75", "a,90\nb,75", "id score\n3 90\n4 75", "score,ms\n90,1\n75,2"],
)
def test_pyeer_lines_may_have_extra_columns(tmp_path, text):
    (tmp_path / "genuine").write_text(text)
    assert read_scores(tmp_path / "genuine", impostors=[1]).table["score"].tolist() == [90, 75, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,9\n0,8", "is the comma part of the scores"),
        ("1,234.5\n2,000.1", "is the comma part of the scores"),
        ("0\n0.9\n0.8", "is this a header of column numbers"),
        ("a,about 0.9\nb,0.8", "line 1: the score is 'about 0.9'"),
        ("n/a\n0.9", "line 1: the score is 'n/a'"),
        ("0.9\n#DIV/0!\n0.8", "line 2: the score is '#DIV/0!'"),
        ("a 0.9\nb 0.8\nTotal 1.7", "line 3: the id is 'Total'"),
    ],
)
def test_ambiguous_pyeer_line_raises_input_error(tmp_path, text, message):
    (tmp_path / "genuine").write_text(text)
    with pytest.raises(bench.InputError, match=message):
        read_scores(tmp_path / "genuine", impostors=[0.1])


def test_pyeer_pair_and_workbook_are_parsed_and_failures_counted(tmp_path, cli):
    for name in ("genuine", "skilled"):
        (tmp_path / name).write_text("".join(f"{s}\n" for k, s in ROWS if k == name) + "nan\n")
    output = cli("metrics", "genuine", "skilled").out
    assert "25.00%" in output
    assert "Failures to score: 2" in output
    pd.DataFrame(ROWS, columns=["Kind", "Score"]).to_excel("scores.xlsx", startrow=2)
    assert bench.score_metrics("scores.xlsx").eer == pytest.approx(25)


def test_ambiguous_binary_labels_require_genuine_label(tmp_path, cli):
    (tmp_path / "d.txt").write_text(format_lines("{} -{}\n", 0, 1))
    for options in (
        ["--threshold", -0.6],
        ["--threshold", -0.6, "--distances"],
        ["--plot", "p.png"],
    ):
        assert "ambiguous" in cli("metrics", "d.txt", *options, code=2).err
    actual = bench.score_metrics("d.txt", distances=True, threshold=-0.6, genuine_label=0)
    assert (actual.frr, actual.far_skilled) == pytest.approx((25, 20))
