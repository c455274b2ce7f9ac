import zipfile

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench import InputError
from bench.io import cells, spreadsheet, tables, workbooks

SHEET = "xl/worksheets/sheet1.xml"
HEADERS = [("writer", "path")]


@given(st.lists(st.from_regex(r"['=+@-]{0,2}[a-z0-9,;\"|]{1,5}", fullmatch=True), min_size=1))
def test_to_csv_escapes_formulas_and_round_trips(tmp_path_factory, names):
    text = spreadsheet.to_csv(pd.DataFrame({"number": -1, "name": names}))
    assert not any(line[3:].lstrip('"').startswith(tuple("=+-@")) for line in text.splitlines()[1:])
    file = tmp_path_factory.mktemp("names") / "names.csv"
    file.write_text(text)
    assert tables.read_table(file, [("number", "name")])["name"].tolist() == names


def test_to_csv_escapes_formulas_in_header():
    table = pd.DataFrame([["=a", -1.5, "@b"]], columns=["method", "=set", "method"])
    assert spreadsheet.to_csv(table) == "method,'=set,method\n'=a,-1.5,'@b\n"


def test_read_table_skips_repeated_header_but_keeps_writer_named_writer(tmp_path):
    (tmp_path / "t.csv").write_text("writer,path\na,1.png\nWriter,Path\nwriter,2.png\n")
    assert tables.read_table(tmp_path / "t.csv", HEADERS)["path"].tolist() == ["1.png", "2.png"]


def test_spreadsheet_number_format_is_removed_from_names():
    names = ["7.0", "1,024", "1\u00a0024,00", "1.024.000", "007", "0.100", "1.5", "Ann"]
    expected = ["7", "1024", "1024", "1024000", "007", "0.100", "1.5", "Ann"]
    assert list(map(cells.strip_number_format, names)) == expected


def test_read_table_rejects_unbalanced_quote(tmp_path):
    (tmp_path / "t.csv").write_text(
        'writer,path,note\na,1.png,"two\nlines"\na,2.png,"x\nb,3.png,\n'
    )
    with pytest.raises(InputError, match="line 4: check the quotes"):
        tables.read_table(tmp_path / "t.csv", HEADERS)


@pytest.mark.parametrize(
    ("mutate", "message"),
    [
        (lambda xml: xml.replace(b'<row r="3"', b'<row r="2000000000"'), "1,048,576 rows"),
        (lambda xml: xml[: xml.index(b'<row r="3"') + 5], "not a workbook that can be read"),
        (lambda xml: xml + b" " * 2**21, "1 MiB when unpacked"),
        (lambda xml: xml.replace(b'r="B3"', b'r="XFD3"'), "1,000 cells"),
    ],
)
def test_read_table_rejects_corrupt_or_oversized_workbook(tmp_path, monkeypatch, mutate, message):
    monkeypatch.setattr(workbooks, "MAX_UNPACKED_BYTES", 2**20)
    monkeypatch.setattr(workbooks, "MAX_SHEET_CELLS", 1000)
    valid, invalid = tmp_path / "valid.xlsx", tmp_path / "invalid.xlsx"
    pd.DataFrame({"writer": "a", "path": ["1.png", "2.png"]}).to_excel(valid, index=False)
    with (
        zipfile.ZipFile(valid) as source,
        zipfile.ZipFile(invalid, "w", zipfile.ZIP_DEFLATED) as target,
    ):
        for name in source.namelist():
            target.writestr(name, mutate(source.read(name)) if name == SHEET else source.read(name))
    assert len(tables.read_table(valid, HEADERS)) == 2
    with pytest.raises(InputError, match=message):
        tables.read_table(invalid, HEADERS)
