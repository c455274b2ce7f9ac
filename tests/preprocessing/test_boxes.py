"""Parsing of `--box`."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.errors import InputError
from bench.preprocessing.boxes import Box, parse_box


@settings(derandomize=True, max_examples=50)
@given(st.builds(Box, *[st.integers(0, 10**5)] * 2, *[st.integers(1, 10**5)] * 2))
def test_parse_box_round_trips_message_and_json_formats(box):
    assert parse_box(str(box)) == parse_box(str(list(box))) == box


@pytest.mark.parametrize(
    "text", ["", "1,2,3", "1,2,3,4,5", "1,2,0,4", "-1,2,3,4", "0.1,0.2,0.5,0.5"]
)
def test_parse_box_rejects_invalid_text_and_states_format(text):
    with pytest.raises(InputError, match="X,Y,W,H"):
        parse_box(text)
