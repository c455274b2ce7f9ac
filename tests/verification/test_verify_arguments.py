import pytest

import bench
from bench.cli.arguments import expand_multi_value_options


@pytest.mark.parametrize(
    ("arguments", "expected_count"),
    [
        ("--reference a/1 a/2 --json a/3 a/4", 2),
        ("--reference a/1 a/2 a/3 -- a/4", 3),
        ("a/4 --reference a/1 a/2 a/3", 3),
        ("--reference a/1 a/2 b/3 b/4 --json", 2),
        ("--reference a/1 --reference a/2 a/3 a/4", 2),
        ("--reference=a/1 a/2", 1),
    ],
)
def test_repeat_options_separates_references_from_queries(arguments, expected_count):
    assert (
        expand_multi_value_options(["verify", "--model", "m", *arguments.split()]).count(
            "--reference"
        )
        == expected_count
    )


def test_repeat_options_rejects_ambiguous_boundary():
    with pytest.raises(bench.InputError, match="put -- before"):
        expand_multi_value_options(["verify", "--reference", "a/1", "a/2", "a/3", "--model", "m"])
