import io
import multiprocessing
import os
import zipfile

import numpy as np
import pytest
from PIL import Image

from bench.data.sources import ZipSource

PIXELS = np.random.default_rng(0).integers(0, 256, (200, 200), np.uint8)


def write_zip(file, names) -> ZipSource:
    content = io.BytesIO()
    Image.fromarray(PIXELS).save(content, "BMP")
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, content.getvalue())
    return ZipSource(file)


def test_zip_member_paths_are_normalised(tmp_path):
    names = ["./w1/a.png", "/w1//b.png", "w1\\c.png", "./w1/.hidden.png", "./w2/", "w3\\"]
    source = write_zip(tmp_path / "a.zip", names)
    assert source.list_paths() == ["w1/a.png", "w1/b.png", "w1/c.png"]
    assert (source.read_image("w1/a.png") == PIXELS).all()


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_zip_names_are_decoded_without_utf8_flag(tmp_path, encoding):
    name = "José".encode(encoding)
    placeholder = "X" * len(name)  # zipfile would set the flag for the real name
    source = write_zip(tmp_path / "a.zip", [f"{placeholder}/a.png"])
    source.file.write_bytes(source.file.read_bytes().replace(placeholder.encode(), name))
    assert source.list_paths() == ["José/a.png"]
    assert (source.read_image("José/a.png") == PIXELS).all()


@pytest.mark.slow
# The inherited file handle under test exists only after a fork.
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_process_does_not_share_zip_file_offset(tmp_path):
    source = write_zip(tmp_path / "a.zip", [f"{number}.bmp" for number in range(3)])
    source.read_image("0.bmp")
    child = multiprocessing.get_context("fork").Process(target=source.read_image, args=["2.bmp"])
    child.start()
    child.join()
    assert child.exitcode == 0
    assert (source.read_image("1.bmp") == PIXELS).all()
