import numpy as np
import pytest
from helpers import QUICK_OPTIONS, make_signature, write_scans

from bench import InputError, find_ink, load_dataset
from bench.data.catalogue import open_catalogue
from bench.data.inspection import open_images
from bench.data.layouts import listing
from bench.data.layouts.detection import list_by_layout
from bench.data.writer_selection import select_writers
from bench.splitting.sampling import shuffle_writers

LAYOUTS = [
    ("utsig", "Genuine/{w}/{n}.tif", "Forgery/Skilled/{w}/{n}.tif"),
    ("utsig", "UTSig/UTSig/genuine/{w}/{n}.TIF", "UTSig/UTSig/forgery/simple/{w}/{n}.TIF"),
    ("utsig-flat", "C{w:03}G{n:02}.PNG", "C{w:03}F{n:02}.PNG"),
    ("bhsig260-hindi", "{w:03}/H-S-124-G-{n:02}.tif", "{w:03}/H-S-{w:03}-F-{n:02}.tif"),
    ("bhsig260-bengali", "Bengali/{w:03}/B-S-{w}-G-{n:02}.tif", "Bengali/{w:03}/B-S-{w}-F-{n}.tif"),
    ("cedar", "full_org/original_{w}_{n}.png", "full_forg/forgeries_{w}_{n}.png"),
    ("cedar", "original_{w}_{n}.png", "forgeries_{w}_{n}.png"),
    ("cedar", "{w}/original_{w}_{n}.png", "{w}/forgeries_{w}_{n}.png"),
    ("mcyt", "{w:04}/{w:04}v{n:02}.bmp", "{w:04}/0003_{w:04}f{n:02}.bmp"),
    ("gpds", "{w:03}/c-{w:03}-{n:02}.jpg", "{w:03}/cf-{w:03}-{n:02}.png"),
    ("writer/kind", "{w}/genuine/{n}.png", "{w}/forged/{n}.png"),
    ("writer/kind", "x/x/{w}/REAL /my scan {n}.JPG", "x/x/{w}/Fake/امضا {n}.jpeg"),
    ("writer/kind", "train/{w}/original/{n}.png", "test/{w}/skilled/{n}.png"),
    ("kind/writer", "Genuine/{w}/{n}.png", "Forgery/{w}/{n}.png"),
    ("kind/writer", "train/real/{w}/{n}.png", "train/forg/{w}/{n}.png"),
    ("writer", "{w}/{n}.png", "{w}_forg/{n}.png"),
    ("writer", "data/train/{w}/{n}.png", "data/test/{w}_FORG/{n}.png"),
]


@pytest.mark.parametrize(("name", "genuine", "skilled"), LAYOUTS)
def test_layout_detection_labels_every_image(name, genuine, skilled):
    expected = [
        (pattern.format(w=writer, n=n), str(writer), kind)
        for writer in (2, 17, 1040)
        for pattern, kind in ((genuine, "genuine"), (skilled, "skilled"))
        for n in (1, 2)
    ]
    actual = list_by_layout([path for path, _, _ in expected], "here")
    assert (actual.layout, actual.rows, actual.unmatched_paths) == (name, expected, [])


def test_bhsig_scripts_have_separate_writers():
    actual = list_by_layout(["Hindi/001/H-S-1-G-01.tif", "Bengali/001/B-S-1-G-01.tif"], "here")
    assert [writer for _, writer, _ in actual.rows] == ["hindi/1", "bengali/1"]


def test_writer_layout_preserves_names_as_strings():
    actual = list_by_layout(["007/a.png", "Ralf/ralf1.png", "张/b.png"], "here")
    assert [row[1:] for row in actual.rows] == [(w, "genuine") for w in ("007", "Ralf", "张")]


@pytest.mark.parametrize("name", ["forged_1.png", "f01.png", "a-F-01.png", "fake 2.png"])
def test_file_name_with_forgery_marker_is_unmatched(name):
    paths = ["a/1.png", "a/2.png", "b/1.png", f"a/{name}"]
    assert list_by_layout(paths, "here").unmatched_paths == [f"a/{name}"]


@pytest.mark.parametrize(
    "paths",
    [
        ["1.png", "2.png"],
        ["genuine/1.png", "forged/1.png"],
        ["a/good/1.png", "a/bad/1.png", "b/good/1.png", "b/bad/1.png"],
        ["bank1/a/genuine/1.png", "bank2/a/genuine/1.png"],
    ],
)
def test_ambiguous_layout_error_lists_paths_and_manifest_columns(paths):
    with pytest.raises(InputError, match="path,writer,kind") as error:
        list_by_layout(paths, "here")
    assert paths[0].split("/")[0] in str(error.value)


def test_unmatched_image_aborts_run(tmp_path, cli):
    write_scans(tmp_path / "scans", writers=(1, 2), counts=(2, 1))
    (tmp_path / "scans/1/genuine/1.png").rename(tmp_path / "scans/1/stray.png")
    error = cli("run", "--method", "hog", *QUICK_OPTIONS, "--data", "scans", code=2)
    assert "1/stray.png" in error.err
    assert not (tmp_path / "results").exists()


@pytest.mark.slow
def test_system_files_case_and_nested_root_change_neither_hash_nor_splits(tmp_path):
    write_scans(tmp_path / "clean", writers="abc", counts=(3, 1))
    write_scans(
        tmp_path / "messy/messy", "{w}/Genuine/{n}.PNG", "{w}/FORGED/{n}.png", "ABC", (3, 1)
    )
    for system_file in (
        "__MACOSX/A/Genuine/._1.PNG",
        "messy/A/Genuine/._1.PNG",
        "messy/A/Thumbs.db",
    ):
        (tmp_path / "messy" / system_file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "messy" / system_file).write_bytes(b"metadata")
    (tmp_path / "messy/messy/A/loop").symlink_to(tmp_path / "messy")
    clean, variant = (load_dataset(tmp_path / name) for name in ("clean", "messy"))
    assert clean.record.hash == variant.record.hash
    orders = [[w.genuine for w in shuffle_writers(d.manifest, 0, 1)] for d in (clean, variant)]
    assert orders[0] == orders[1]


def test_opposite_hand_images_are_excluded_by_default(tmp_path):
    write_scans(tmp_path, "Genuine/{w}/{n}.tif", "Forgery/Opposite Hand/{w}/{n}.tif", counts=(1, 2))
    assert set(load_dataset(tmp_path).manifest["kind"]) == {"genuine"}
    assert (load_dataset(tmp_path, opposite_hand=True).manifest["kind"] == "skilled").sum() == 8


@pytest.mark.parametrize(
    ("header", "row", "encoding"),
    [
        ("path,writer,kind", "{},{},{}", "utf-8"),
        ("My scans;;\r\n\r\n Path ;WRITER;Kind", ".\\{};{};{}\r\n;;", "utf-8-sig"),
        ("note\tpath\twriter\tkind", 'x\t"{}"\t{}\t{}', "utf-16"),
        ("sep=;\npath;writer;kind", "{};{};{}", "cp1252"),
    ],
)
def test_manifest_accepts_spreadsheet_dialects_and_encodings(tmp_path, header, row, encoding):
    written = write_scans(tmp_path, writers=("007", "José", "NA", "7"), counts=(1, 1))
    rows = [row.format(path, writer, kind.title()) for path, (writer, kind) in written.items()]
    (tmp_path / "list.csv").write_bytes("\n".join([header, *rows]).encode(encoding))
    table = load_dataset(tmp_path / "list.csv").manifest
    assert {r.path: (r.writer, r.kind) for r in table.itertuples()} == written


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,writer,kind\na.png,1,genuine\nb.png,1,maybe", "line 3: the kind is 'maybe'"),
        ("path,writer,kind\na.png,,genuine", "line 2: the writer is missing"),
        ("file,who\na.png,1", "needs a header with the columns path, writer, kind"),
        ("path,writer,kind\na.png,1,genuine", "a.png: cannot be read: No such file"),
    ],
)
def test_invalid_manifest_error_states_cause(tmp_path, text, message):
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        load_dataset(tmp_path / "list.csv")


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_sigver_archive_preserves_ink_and_user_ids(tmp_path, write):
    images = np.stack([make_signature(1, n) for n in range(4)])
    images[images > 225] = 255  # sigver has taken the paper away, and left the strokes' pale rims
    arrays = {"x": 255 - images[:, None], "y": [0, 0, 1, 1], "yforg": [0, 1, 0, 2]}
    write(tmp_path / "set.npz", **arrays, user_mapping={0: 5, 1: np.int64(9)})
    dataset = load_dataset(tmp_path / "set.npz")
    assert dataset.manifest["kind"].tolist() == ["genuine", "skilled", "genuine"]
    assert dataset.record.unused_image_counts == {"simple": 1}
    assert dataset.manifest["writer"].tolist() == ["5", "5", "9"]
    ink = find_ink(open_images(dataset.manifest, dataset.source)[1])
    assert ink.sum() == (255 - images[1]).sum()
    write(tmp_path / "bad.npz", **arrays | {"y": np.array([{}] * 4)})
    with pytest.raises(InputError, match="not a sigver export"):
        load_dataset(tmp_path / "bad.npz")


def test_missing_or_imageless_directory_error_states_cause(tmp_path):
    with pytest.raises(InputError, match="no such directory"):
        load_dataset(tmp_path / "absent")
    (tmp_path / "0001v01.fpg").touch()
    with pytest.raises(InputError, match="online MCYT"):
        load_dataset(tmp_path)


def test_image_count_limit_applies_before_decoding(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "MAX_IMAGES", 3)
    for number in range(4):
        (tmp_path / f"original_1_{number}.png").touch()
    with pytest.raises(InputError, match="over 3 images"):
        load_dataset(tmp_path)


def test_select_writers_matches_ranges_and_names():
    names = ["1", "02", "10", "Ann", "hindi/3"]
    assert select_writers(names, "2-9, ann") == ["02", "Ann", "hindi/3"]
    with pytest.raises(InputError, match="matches none"):
        select_writers(names, "40-50")


@pytest.mark.parametrize(
    ("directory", "writers", "genuine", "skilled", "is_complete"),
    [
        ("UTSig-sample", 10, 27, 42, False),
        ("CEDAR-sample", 3, 24, 24, False),
        ("BHSig260-Hindi", 160, 24, 30, True),
    ],
)
@pytest.mark.slow
def test_public_datasets_have_expected_counts(
    real_data, directory, writers, genuine, skilled, is_complete
):
    catalogue = open_catalogue(real_data / directory)
    counts = catalogue.table["kind"].value_counts()
    assert (counts["genuine"], counts["skilled"]) == (writers * genuine, writers * skilled)
    sample = catalogue.inspect_rows(catalogue.table.iloc[::100], skip_bad=False).table
    identity = catalogue.identify_edition(sample)
    assert identity.edition.name == catalogue.layout
    assert (catalogue.table["writer"].nunique(), identity.is_complete) == (writers, is_complete)
