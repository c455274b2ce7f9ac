"""Public datasets are recognised by their images. Generated images replace the pinned ones."""

import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import make_signature, save_image, write_scans

from bench.data import editions, pins
from bench.data.dataset import load_dataset
from bench.data.pinned_dataset import get_pinned_manifest, load_pinned_dataset
from bench.data.record_notes import compute_failure_to_acquire_rate, format_dataset_notes
from bench.errors import InputError
from bench.ink import scale_image
from bench.preprocessing.corruptions import corrupt_image
from bench.preprocessing.decoding import read_grayscale
from bench.splitting.leaks import find_pretrained_rows

pytestmark = pytest.mark.slow

CEDAR_NAMES = "original_{w}_{n}.png", "forgeries_{w}_{n}.png"
UTSIG_NAMES = "Genuine/{w}/{n}.png", "Forgery/Skilled/{w}/{n}.png"
SMALL = {"writers": (1, 2, 3), "counts": (3, 1)}
CANONICAL_COLUMNS = ["dataset", "writer", "kind", "key", "part", "scan_hash", "hash"]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """Return the parent directory of two miniature editions, and their pins."""
    root = tmp_path_factory.mktemp("originals")
    write_scans(root / "cedar", *CEDAR_NAMES, **SMALL)
    save_image(corrupt_image(make_signature(1, 1), "box", 0), root / "cedar/original_1_1.png")
    write_scans(root / "utsig", *UTSIG_NAMES, **SMALL, first=11)
    shutil.copy(root / "utsig/Genuine/2/1.png", root / "utsig/Genuine/2/3.png")
    for writer in SMALL["writers"]:
        path = root / f"utsig/Forgery/Opposite Hand/{writer}/1.png"
        save_image(make_signature(10 + writer, 9), path)
    build_pins = runpy.run_path(Path(__file__).parents[2] / "training/pins.py")["build_pins"]
    return root, pd.concat(build_pins(root / name, name) for name in ("cedar", "utsig"))


@pytest.fixture
def root(originals, tmp_path, monkeypatch):
    """Pin the miniature editions, and return the parent directory of their copies."""
    shutil.copytree(originals[0], tmp_path, dirs_exist_ok=True)
    originals[1].to_csv(tmp_path / "pins.csv", index=False)
    monkeypatch.setattr(pins, "PIN_FILE", tmp_path / "pins.csv")
    monkeypatch.setitem(
        editions.EDITIONS, "cedar", editions.Edition("cedar", 3, 3, 1, "cedar", is_pinned=True)
    )
    clear_pin_caches()
    yield tmp_path
    clear_pin_caches()


def clear_pin_caches():
    pins.load_pins.cache_clear()
    pins._load_hashes.cache_clear()


def copy_cedar(root, names=("1", "2", "3"), suffix="bmp", scale=1):
    """Copy the miniature CEDAR to `NAME/genuine/`, with the file numbers reversed."""
    for file in (root / "cedar").iterdir():
        prefix, writer, number = file.stem.split("_")
        kind = "genuine" if prefix == "original" else "forged"
        path = root / f"copy/{names[int(writer) - 1]}/{kind}/{9 - int(number)}.{suffix}"
        save_image(scale_image(read_grayscale(file), scale), path)
    return root / "copy"


def find_pretrained_writers(data, pretrained_on):
    dataset = load_dataset(data)
    return set(dataset.manifest.loc[find_pretrained_rows(dataset, pretrained_on).writers, "writer"])


def assert_same_dataset(actual, expected):
    pd.testing.assert_frame_equal(
        actual.manifest[CANONICAL_COLUMNS], expected.manifest[CANONICAL_COLUMNS]
    )
    assert actual.record.replace(layout="") == expected.record.replace(layout="")
    assert (actual.image_metadata == expected.image_metadata).all()


def test_pinned_dataset_is_independent_of_layout_names_and_format(root):
    expected = load_pinned_dataset(root / "cedar")
    assert expected.record.hash == load_dataset(root / "cedar").record.hash
    copy = copy_cedar(root, ("zoe", "bob", "ann"))
    for data in (copy, shutil.make_archive(root / "archive", "zip", copy)):
        actual = load_pinned_dataset(data)
        assert_same_dataset(actual, expected)
        paths = actual.manifest.set_index("key")["path"]
        assert paths["original_1_2.png"] == "zoe/genuine/7.bmp"


def test_flat_utsig_excludes_opposite_hand_images_and_pinned_duplicates(root):
    (root / "flat").mkdir()
    for file in (root / "utsig").rglob("*.png"):
        kind = file.parts[-3]
        name = {"Genuine": f"G0{4 - int(file.stem)}", "Skilled": "F02"}.get(kind, "F01")
        shutil.copy(file, root / f"flat/C00{file.parent.name}{name}.PNG")
    actual = load_pinned_dataset(root / "flat")
    assert_same_dataset(actual, load_pinned_dataset(root / "utsig"))
    assert format_dataset_notes(actual.record) == [
        "1 duplicate left out (genuine/2/3.png)",
        "3 opposite-hand images not used",
    ]


def test_pinned_dataset_ignores_bengali_writers(root):
    for file in (root / "cedar").iterdir():
        prefix, writer, number = file.stem.split("_")
        name = f"{writer}/H-S-{writer}-{'G' if prefix == 'original' else 'F'}-{number}.png"
        save_image(read_grayscale(file), root / "both/Hindi" / name)
    write_scans(
        root / "both/Bengali", "{w}/B-S-{w}-G-{n}.png", "{w}/B-S-{w}-F-{n}.png", [1], first=30
    )
    assert_same_dataset(load_pinned_dataset(root / "both"), load_pinned_dataset(root / "cedar"))


def test_differing_copy_is_refused_with_writers_and_files(root):
    copy = copy_cedar(root, ("zoe", "bob", "ann"))
    (copy / "zoe/genuine/7.bmp").unlink()
    save_image(make_signature(2, 8), copy / "bob/genuine/6.bmp")
    save_image(make_signature(3, 8), copy / "ann/forged/1.bmp")
    (copy / "ann/genuine/8.bmp").rename(copy / "ann/forged/2.bmp")
    (copy / "zoe/forged/8.bmp").rename(copy / "bob/forged/3.bmp")
    (copy / "bob/forged/4.bmp").write_text("truncated")
    with pytest.raises(InputError) as error:
        load_pinned_dataset(copy)
    assert str(error.value).splitlines() == [
        "copy differs from the pinned cedar:",
        "  1 file missing (by the pinned names): original_1_2.png; writers: 1",
        "  1 file changed: bob/genuine/6.bmp; writers: bob",
        "  1 file extra: ann/forged/1.bmp; writers: ann",
        "  2 files mislabelled: ann/forged/2.bmp, bob/forged/3.bmp; writers: ann, bob",
        "  1 file unreadable: bob/forged/4.bmp; writers: bob",
    ]


def test_public_images_in_another_layout_are_the_edition(root):
    dataset = load_dataset(copy_cedar(root, ("w01", "w02", "w03")))
    assert (dataset.record.name, dataset.record.edition) == ("cedar", "cedar")
    assert dataset.record.cleaned_count == 0


def test_renumbered_writers_do_not_get_the_editions_split(root):
    assert load_dataset(copy_cedar(root, ("3", "2", "1"))).record.edition is None


def test_private_scans_with_public_names_are_not_the_edition(root):
    write_scans(root / "mine", *CEDAR_NAMES, **SMALL, first=21)
    save_image(corrupt_image(make_signature(21, 1), "box", 0), root / "mine/original_1_1.png")
    record = load_dataset(root / "mine").record
    assert (record.name, record.edition, record.is_complete) == ("mine", None, False)
    assert record.cleaned_count == 1
    assert find_pretrained_writers(root / "mine", {"cedar": "1-2"}) == set()
    with pytest.raises(InputError, match="mine is not a copy of a pinned dataset"):
        load_pinned_dataset(root / "mine")


@pytest.mark.parametrize(("suffix", "scale"), [("bmp", 1), ("jpg", 0.8)])
def test_pretrained_writers_are_recognised_in_renamed_copy(root, suffix, scale):
    copy = copy_cedar(root, ("zoe", "bob", "ann"), suffix, scale)
    assert find_pretrained_writers(copy, {"cedar": "1-2,50", "utsig": "3"}) == {"zoe", "bob"}


def test_one_pinned_image_identifies_a_pretrained_writer(root):
    write_scans(root / "mine", writers=("ann", "bob"), counts=(3, 1), first=21)
    shutil.copy(root / "cedar/forgeries_2_1.png", root / "mine/bob/forged/2.png")
    assert find_pretrained_writers(root / "mine", {"cedar": "2"}) == {"bob"}


@pytest.mark.parametrize(("genuine_count", "cleaned_count"), [(3, 0), (15, 1)])
def test_unpinned_edition_needs_names_and_counts(
    tmp_path, monkeypatch, genuine_count, cleaned_count
):
    monkeypatch.setitem(editions.EDITIONS, "mcyt", editions.Edition("mcyt", 75, genuine_count, 1))
    write_scans(tmp_path, "{w}v{n}.png", "9_{w}f{n}.png", **SMALL)
    save_image(corrupt_image(make_signature(1, 1), "box", 0), tmp_path / "1v1.png")
    assert load_dataset(tmp_path).record.cleaned_count == cleaned_count
    assert find_pretrained_writers(tmp_path, {"mcyt": "2"}) == {"2"}


def test_failure_to_acquire_rate_counts_labelled_images_of_selected_writers(tmp_path):
    write_scans(tmp_path, *CEDAR_NAMES, **SMALL)
    shutil.copy(tmp_path / "original_1_1.png", tmp_path / "original_1_2.png")
    shutil.copy(tmp_path / "original_1_1.png", tmp_path / "logo.png")
    for writer in (2, 3):
        (tmp_path / f"forgeries_{writer}_1.png").write_text("truncated")
    record = load_dataset(tmp_path, writers="1-2", skip_bad=True).record
    assert compute_failure_to_acquire_rate(record) == 1 / 8


@pytest.mark.parametrize("name", pins.PINNED_EDITIONS)
def test_shipped_pins_have_published_counts(name):
    rows = pins.load_pins().query("edition == @name")
    assert editions.EDITIONS[name].has_published_counts(editions.count_images_per_writer(rows))
    assert get_pinned_manifest(name)["scan_hash"].is_unique


def test_shipped_pins_recognise_real_samples(real_data):
    assert find_pretrained_writers(real_data / "CEDAR-sample", {"cedar": "2-27"}) == {"2", "3"}
    with pytest.raises(InputError, match=r"2,488 files missing .*writers: 4, 5"):
        load_pinned_dataset(real_data / "CEDAR-sample")
