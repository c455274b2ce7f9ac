import os
import subprocess
import sys

import pytest
from helpers import write_method_file
from hypothesis import given
from hypothesis import strategies as st

from bench.errors import InputError
from bench.io import selector
from bench.plugins import registry

WORD = st.from_regex(r"[a-z][a-z0-9_-]{0,8}", fullmatch=True)
VALUE = st.from_regex(r"[A-Za-z0-9/=]{1,8}(\[a=1,b=2\])?", fullmatch=True)


@given(WORD, st.dictionaries(WORD, VALUE, max_size=4))
def test_selector_render_and_parse_round_trip(name, settings):
    assert selector.parse_selector(selector.format_selector(name, settings)) == (name, settings)


def test_label_shows_only_non_default_parameters():
    assert registry.resolve_method("mlse[ trials=12, rate=0.01 ]").label == "mlse[trials=12]"
    assert registry.resolve_method("mlse[trials=6]").hash == registry.resolve_method("mlse").hash
    assert registry.resolve_verifier("ddml[shared=False]").label == "ddml[shared=false]"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("signt", "closest is 'signet'"),
        ("mlse[trails=3]", "closest is 'trials'"),
        ("mlse[trials=0]", "greater than or equal to 1"),
        ("mlse[trials=many]", "valid integer"),
        ("mlse[rate=nan]", "finite"),
        ("mlse[trials]", "write key=value"),
        ("mlse[trials=3", r"write name or name\[key"),
        ("mlse[trials=3,trials=4]", "twice"),
        ("signet[weights=absent.pth]", "no such file"),
        ("absent.py", "no such method file"),
    ],
)
def test_invalid_selector_error_names_the_fix(text, message):
    with pytest.raises(InputError, match=message):
        registry.resolve_method(text)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1", "found none"),
        ("\n\nimport absent_module", "line 3: ModuleNotFoundError"),
        ("import bench\nclass A(bench.Descriptor): pass", "must implement describe"),
    ],
)
def test_invalid_method_file_error_names_the_cause(tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(InputError, match=message):
        registry.resolve_method(str(tmp_path / "mine.py"))


def test_file_named_like_built_in_method_gets_distinct_label(tmp_path):
    assert (
        registry.resolve_method(write_method_file(tmp_path / "hog.py") + "[side=4]").label
        == "hog.py[side=4]"
    )


def run_python(code, path):
    environment = os.environ | {"PYTHONPATH": str(path), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, env=environment, cwd=path, text=True)


@pytest.mark.slow
def test_installed_plugin_hash_covers_helpers_but_not_comments(tmp_path):
    (info := tmp_path / "theirs-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: theirs\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[sigbench.methods]\ntheirs = theirs.method:Mine\n")
    (package := tmp_path / "theirs").mkdir()
    (package / "__init__.py").touch()
    write_method_file(package / "method.py", on_fit="from .helper import GAIN")
    (package / "helper.py").write_text("from theirs.deeper import GAIN")
    hashes = []
    for source in ("GAIN = 1", '"""Words."""\nGAIN = 1  # more words', "GAIN = 2"):
        (package / "deeper.py").write_text(source)
        hashes.append(
            run_python(
                "from bench.plugins import registry as r; print(r.resolve_method('theirs').hash)",
                tmp_path,
            )
        )
    assert hashes[0] == hashes[1] != hashes[2]


@pytest.mark.slow
def test_hash_covers_file_named_by_parameter(tmp_path):
    hashes = set()
    for content in (b"one", b"two"):
        (tmp_path / "weights").write_bytes(content)
        os.utime(tmp_path / "weights", (0, 0))
        hashes.add(registry.resolve_method(f"signet[weights={tmp_path / 'weights'}]").hash)
    assert len(hashes) == 2


@pytest.mark.parametrize(
    ("command", "absent"),
    [
        ("--help", "torch numpy pandas"),
        ("list", "torch sklearn pandas"),
        ("report", "torch sklearn"),
    ],
)
@pytest.mark.slow
def test_light_commands_do_not_import_heavy_libraries(tmp_path, cli, command, absent):
    if command == "report":
        cli(
            "run",
            "--method",
            "blind",
            "--protocol",
            "wd",
            "--data",
            "synthetic[writers=2]",
            "--runs",
            1,
        )
    output = run_python(
        "import sys\nfrom bench.cli import main\n"
        f"try: main([{command!r}])\n"
        "except SystemExit as stop:\n"
        f"    print(stop.code or 0, set({absent.split()}) & set(sys.modules))",
        tmp_path,
    )
    assert output.splitlines()[-1] == "0 set()"


@pytest.mark.slow
def test_list_shows_every_kind_with_parameters(cli):
    output = cli("list").out
    for word in ("mlse", "trials=6", "usmg", "size-sweep", "source= learn=10", "paper"):
        assert word in output


def test_helper_shadowed_by_another_plugin_is_rejected(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "own_helper.py").write_text(f"NAME = {name!r}")
        write_method_file(tmp_path / name / f"{name}.py", on_fit="import own_helper")
    registry.resolve_method(str(tmp_path / "a/a.py"))
    with pytest.raises(InputError, match="own_helper was already found"):
        registry.resolve_method(str(tmp_path / "b/b.py"))
