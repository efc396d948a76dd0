import enum
import math
from collections import namedtuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ubercrunch.errors import OutputError
from ubercrunch.formats.symbols import decode_value, encode_value

tricky_text = (
    st.text() | st.text("01.-e'\"\\b(), ") | st.sampled_from(["None", "nan", "-inf", "frozenset([])"])
)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.binary() | tricky_text,
    lambda items: st.lists(items, max_size=3).map(tuple),
)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (1, "1"),
        (1.0, "1.0"),
        (True, "True"),
        ("1", "'1'"),
        ("'1'", "\"'1'\""),
        ("007", "007"),
        ("ann", "ann"),
        (-0.0, "-0.0"),
        (b"1", "b'1'"),
        ((1, ("a",), -math.inf), "(1, ('a',), -inf)"),
        (frozenset("ba"), "frozenset(['a', 'b'])"),
    ],
)
def test_encode_value(value, text):
    assert encode_value(value) == text
    assert decode_value(text) == value
    assert type(decode_value(text)) is type(value)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(values)
def test_values_round_trip(value):
    assert repr(decode_value(encode_value(value))) == repr(value)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(tricky_text)
def test_no_two_texts_share_a_value(text):
    assert encode_value(decode_value(text)) == text


@pytest.mark.parametrize(
    "value", [object(), (1, 2j), namedtuple("Pair", "a b")(1, 2), enum.StrEnum("Colour", "red").red]
)
def test_unsupported_types_are_rejected(value):
    with pytest.raises(OutputError, match="could not be read back"):
        encode_value(value)
