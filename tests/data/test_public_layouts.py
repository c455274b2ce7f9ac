"""Public and custom layouts are either parsed correctly or rejected."""

import logging
import shutil
import zipfile

import openpyxl
import pandas as pd
import pytest
from helpers import QUICK_OPTIONS, ROOT, make_signature, save_image, write_scans

from bench import InputError, load_dataset
from bench.data.catalogue import open_catalogue
from bench.data.layouts.detection import list_by_layout
from bench.data.layouts.patterns import list_by_pattern
from bench.data.writer_selection import select_writers

INPUTS = ROOT / "tests/inputs"
SUPPORTED_LAYOUTS = {
    "sigcomp2011 training": (
        "trainingSet/Dutch/Offline Genuine/{w:03}_{n:02}.PNG",
        "trainingSet/Dutch/Offline Forgeries/0119{w:03}_{n:02}.png",
    ),
    "sigcomp2011 test": (
        "Reference(646)/{w:03}/{n:02}_{w:03}.png",
        "Questioned(1287)/{w:03}/{n:02}_0113{w:03}.PNG",
    ),
    "sigcomp2011 questioned": ("{w:03}/{n:02}_{w:03}.png", "{w:03}/{n:02}_0113{w:03}.PNG"),
    "nfi": ("genuine/NFI-{w:03}{n:02}{w:03}.png", "forged/NFI-099{n:02}{w:03}.png"),
    "kaggle": ("dataset1/real/{w:03}{n:02}{w:03}.png", "dataset1/forge/099{n:02}{w:03}.png"),
    "flat": ("real/{w:03}{w:03}_{n:03}.png", "forged/099{w:03}_{n:03}.png"),
    "hansig": ("original_w{w}_1_{n}.jpg", "forgery_w{w}_1_{n}.jpg"),
    "kind in the name": ("p{w}/genuine-{n:02}.png", "p{w}/forged-{n:02}.png"),
    "svc2004, flat": ("U{w}S{n}.png", "U{w}S2{n}.png"),
    "svc2004's names in folders of kinds": ("{w}/genuine/U{w}S2{n}.png", "{w}/forged/U{w}S{n}.png"),
    "dates for names": ("p{w}/genuine/2024{w:02}1{n}.png", "p{w}/forged/2024{w:02}2{n}.png"),
    "cedar's names for one kind": ("{w}/genuine/original_{w}_{n}.png", "{w}/forged/{n}.png"),
    "short words": ("{w}/org/{n}.png", "{w}/forg/{n}.png"),
}
AMBIGUOUS_LAYOUTS = [
    ("{w}/g{n}.png", "{w}/s{n}.png"),
    ("{w}/{n}.png", "{w}_sim/{n}.png"),
    ("{w}/{n}_ok.png", "{w}/{n}_no.png"),
    ("Reference/{w}_{n}.png", "Simulated/{w}_{n}.png"),
    ("echt/{w}_{n}.png", "falsch/{w}_{n}.png"),
    ("0/{w}_{n}.png", "1/{w}_{n}.png"),
    ("dataset1/{w}_{n}_a.png", "dataset2/{w}_{n}_b.png"),
    ("mine/p{w}n{n}.png", "mine/p{w}n2{n}.png"),
    ("{w}/{w}_{n}.png", "{w}/0113{w:03}_{n}.png"),
]


def make_labels(genuine, skilled):
    return {
        pattern.format(w=writer, n=n): (writer, kind)
        for writer in (2, 3, 17, 18)
        for pattern, kind in ((genuine, "genuine"), (skilled, "skilled"))
        for n in (1, 2, 3, 4)
    }


def assert_labels_match(listing, expected):
    assert {path: kind for path, _, kind in listing.rows} == {
        p: k for p, (_, k) in expected.items()
    }
    pairs = {(writer, expected[path][0]) for path, writer, _ in listing.rows}
    assert (
        len(pairs)
        == len({actual_writer for actual_writer, _ in pairs})
        == len({expected_writer for _, expected_writer in pairs})
    )


@pytest.mark.parametrize("name", SUPPORTED_LAYOUTS)
def test_public_layout_labels_every_image(name):
    expected = make_labels(*SUPPORTED_LAYOUTS[name])
    assert_labels_match(list_by_layout(sorted(expected), "here"), expected)


@pytest.mark.parametrize("file", sorted(INPUTS.glob("layouts/*.csv")), ids=lambda file: file.stem)
def test_public_dataset_listing_gets_published_labels(file):
    expected = {row.path: (row.writer, row.kind) for row in pd.read_csv(file).itertuples()}
    if file.stem == "4nsigcomp2010":  # no name gives the writer
        with pytest.raises(InputError, match="cannot tell the writers"):
            list_by_layout(sorted(expected), "here")
    else:
        assert_labels_match(list_by_layout(sorted(expected), "here"), expected)


def test_extra_file_does_not_change_detected_layout():
    expected = make_labels(*(f"x/{name}" for name in SUPPORTED_LAYOUTS["nfi"]))
    listing = list_by_layout([*expected, "x/genuine/notes.png"], "here")
    assert_labels_match(listing, expected)
    assert listing.unmatched_paths == ["x/genuine/notes.png"]


@pytest.mark.parametrize(
    ("genuine", "skilled", "pattern"),
    [
        ("genuine/{w}/{n}.png", "forged/{w}/{n}.png", "{writer}/*"),
        ("{w}/genuine/{n}.png", "{w}/forged/{n}.png", "{writer}/*/*"),
        ("echt/{w}_{n}.png", "falsch/{w}_{n}.png", "{writer}_{n}.png"),
        ("{w}/{n}.png", "{w}_sim/{n}.png", "{writer}/*"),
        ("{w}/g{n}.png", "{w}/s{n}.png", "{writer}/*"),
        ("{w}/{n}.png", "{w}/f{n}.png", "{writer}/*"),
        ("U{w}S{n}.png", "U{w}S2{n}.png", "U{writer}S{n}.png"),
    ],
)
def test_pattern_without_kind_rejects_possible_forgeries(genuine, skilled, pattern):
    paths = sorted(make_labels(genuine, skilled))
    with pytest.raises(InputError, match=r"has no \{kind\}"):
        list_by_pattern(pattern, paths, "here")
    assert len(list_by_pattern(pattern + "{genuine}", paths, "here").rows) == len(paths)


def test_pattern_without_kind_accepts_genuine_only_paths():
    paths = [f"signature_forgery/{writer}_{n}.png" for writer in ("ann", "bo") for n in range(4)]
    rows = list_by_pattern("{writer}_{n}.png", paths, "here").rows
    assert {row[1:] for row in rows} == {("ann", "genuine"), ("bo", "genuine")}


def test_unmarked_path_with_forgery_word_is_unmatched():
    paths = ["a/1.png", "a_sim/1.png", "b/1.png", "b_fake/1.png"]
    assert list_by_pattern("{writer}{kind:|_sim}/*", paths, "here").unmatched_paths == [
        "b_fake/1.png"
    ]


@pytest.mark.parametrize(("genuine", "skilled"), AMBIGUOUS_LAYOUTS)
def test_ambiguous_layout_error_suggests_pattern_and_manifest(genuine, skilled):
    with pytest.raises(InputError, match=r"(?s)#.*such as.*--pattern.*bench manifest"):
        list_by_layout(sorted(make_labels(genuine, skilled)), "here")


@pytest.mark.parametrize(
    ("genuine", "skilled", "pattern"),
    [
        ("{w}/g{n}.png", "{w}/s{n}.png", "{writer}/{kind:g|s}{n}.png"),
        ("x/{w}/Real_{n}.PNG", "x/{w}/Fake_{n}.png", "{writer}/{kind}_{n}.png"),
        ("{w}/{n}.png", "{w}_sim/{n}.jpg", "{writer}{kind:|_sim}/*"),
        ("{w:03}{n:02}v.png", "{w:03}{n:02}x.png", "{writer:3}{n}{kind:v|x}.png"),
    ],
)
def test_pattern_labels_ambiguous_layout(genuine, skilled, pattern):
    expected = make_labels(genuine, skilled)
    assert_labels_match(list_by_pattern(pattern, sorted(expected), "here"), expected)


@pytest.mark.slow
def test_commands_accept_pattern_and_log_dataset_summary(tmp_path, cli, caplog):
    write_scans(tmp_path / "scans", "{w}/g{n}.png", "{w}/s{n}.png")
    data = ["--data", "scans", "--pattern", "{writer}/{kind:g|s}{n}.png"]
    cli("run", "--method", "hog", *QUICK_OPTIONS, "--data", "scans", code=2)
    with caplog.at_level(logging.WARNING):
        cli("run", "--method", "hog", *QUICK_OPTIONS, *data, "--runs", 1)
    assert "4 writers (1, 2, 3, 4), 20 genuine + 8 skilled images" in caplog.text
    assert "5 genuine + 2 skilled" in cli("audit", *data[1:]).out
    cli("trials", *QUICK_OPTIONS[:2], *data, "--to", "trials")
    cli("train", "--method", "hog", *data, "--out", "model")


def test_draft_manifest_is_rejected_until_blanks_are_filled(tmp_path, cli):
    written = write_scans(tmp_path / "scans", "{w}/g{n}.png", "{w}/s{n}.png", (1, 2), (2, 2))
    assert "8 with a blank" in cli("manifest", "scans", "--to", "list.csv").out
    assert "line 2" in cli("audit", "list.csv", code=2).err
    table = pd.read_csv("list.csv")
    table[["writer", "kind"]] = [written[path.removeprefix("scans/")] for path in table["path"]]
    table.to_csv("list.csv", index=False)
    assert load_dataset("list.csv").record.image_count == 8
    assert "new .csv" in cli("manifest", "scans", "--to", "list.csv", code=2).err


@pytest.mark.slow
def test_repeated_writer_name_requires_similar_signatures(tmp_path):
    write_scans(tmp_path / "train", "{w}/{n}.png", "{w}_forg/{n}.png", counts=(3, 1))
    for writer in range(1, 5):
        for n in range(3):
            save_image(make_signature(writer, 20 + n), tmp_path / f"test/{writer}/{n}.png")
    assert load_dataset(tmp_path).manifest["writer"].nunique() == 4
    write_scans(tmp_path / "test", "{w}/{n}.png", "{w}_forg/{n}.png", counts=(3, 1), first=31)
    (tmp_path / "test/1/0.png").unlink()
    with pytest.raises(InputError, match="different people"):
        load_dataset(tmp_path)
    separated = load_dataset(tmp_path, pattern="{writer}/{writer}{kind:|_forg}/*")
    assert separated.manifest["writer"].nunique() == 8


def test_zip_and_workbook_have_same_hash_as_directory(tmp_path):
    written = write_scans(tmp_path / "scans", writers=(1, 2), counts=(2, 1))
    expected = load_dataset(tmp_path / "scans").record.hash
    archive = shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "scans")
    with zipfile.ZipFile(archive, "a") as packed:
        packed.writestr("__MACOSX/scans/1/genuine/._1.png", "metadata")
    assert load_dataset(archive).record.hash == expected

    book = openpyxl.Workbook()
    rows = [(path, float(writer), kind) for path, (writer, kind) in written.items()]
    for row in [("My scans",), (), ("Path", "Writer", "Kind"), *rows]:
        book.active.append(row)
    book.save(tmp_path / "scans/list.xlsx")
    assert load_dataset(tmp_path / "scans/list.xlsx").record.hash == expected


def test_unicode_variants_of_name_are_one_writer(tmp_path):
    names = ["Ann Lee", "Ann\u00a0Lee", "ann  lee\u200b", "Bo", "\uff22o"]
    rows = "".join(f"{n}.png,{name},genuine\n" for n, name in enumerate(names))
    (tmp_path / "list.csv").write_text(f"path,writer,kind\n{rows}", "utf-8")
    assert set(open_catalogue(tmp_path / "list.csv").table["writer"]) == {"Ann Lee", "Bo"}


def test_writer_range_matches_number_within_name():
    assert select_writers(["writer_001", "writer_020", "writer_021"], "1-20") == [
        "writer_001",
        "writer_020",
    ]


def test_pair_list_is_rejected_as_manifest(tmp_path):
    (tmp_path / "pairs.txt").write_text("1/a.png,1/b.png,0\n1/a.png,1_forg/c.png,1\n")
    with pytest.raises(InputError, match=r"list of pairs.*Pass the directory"):
        load_dataset(tmp_path / "pairs.txt")


@pytest.mark.slow
def test_outputs_inside_dataset_directory_are_ignored(tmp_path, cli):
    write_scans(tmp_path / "scans", "{w}/{n}.png", "{w}_forg/{n}.png", (1, 2), (4, 1))
    before = load_dataset("scans").record
    cli(
        "run",
        "--method",
        "hog",
        *QUICK_OPTIONS,
        "--data",
        "scans",
        "--runs",
        1,
        "--out",
        "scans/results",
    )
    cli("report", "scans/results", "--to", "scans/report", "--format", "md")
    cli("show", "scans/1/1.png", "--to", "scans/1/shown.png")
    assert load_dataset("scans").record == before


def test_directory_depth_over_limit_is_rejected(tmp_path):
    tmp_path.joinpath(*"d" * 60).mkdir(parents=True)
    with pytest.raises(InputError, match="directories deep"):
        load_dataset(tmp_path)
