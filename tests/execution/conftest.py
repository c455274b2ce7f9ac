import pytest
from helpers import DESCRIPTOR_SOURCE


@pytest.fixture
def write_descriptor(tmp_path):
    """Return a function that writes a descriptor which executes `on_extract` on each extraction.

    The probe of two images, which the calling process runs while planning, does not execute it.
    The descriptor does not override `fit`, so a process that runs it does not import torch.
    """

    def write_file(on_extract):
        source = DESCRIPTOR_SOURCE.partition("    def fit(")[0] + "    def extract(self, images):\n"
        path = tmp_path / "mine.py"
        body = f"        if len(images) > 2:\n            {on_extract}\n"
        path.write_text(f"{source}{body}        return super().extract(images)\n")
        return str(path)

    return write_file
