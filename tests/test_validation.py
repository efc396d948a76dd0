"""The validators of options and input."""

import re
from typing import Literal

import numpy as np
import pytest

from ubercrunch.errors import OptionError
from ubercrunch.validation import (
    ExperienceError,
    validate_array,
    validate_choice,
    validate_hashable,
    validate_integer,
)

type Mode = Literal["on", "off"]


@pytest.mark.parametrize(
    ("value", "maximum", "expected"),
    [(0, None, ">= 1, got 0"), (4, 3, "in [1, 3], got 4"), (2.0, None, ">= 1, got 2.0")],
)
def test_validate_integer_names_the_parameter_and_bounds(value, maximum, expected):
    with pytest.raises(OptionError, match=re.escape(f"count must be an integer {expected}")):
        validate_integer("count", value, 1, maximum)


def test_validate_integer_converts_numpy_integers():
    assert type(validate_integer("count", np.int64(3), 1, 3)) is int


@pytest.mark.parametrize("choices", [Mode, Literal["on", "off"]])
def test_validate_choice_accepts_a_literal_type_or_its_alias(choices):
    validate_choice("mode", "on", choices)
    with pytest.raises(OptionError, match="mode must be one of on, off, got 'half'"):
        validate_choice("mode", "half", choices)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ([], "is empty"),
        ([1, 2], r"shape \(steps, 2\), got \(2,\)"),
        ([[1, 2, 3]], r"got \(1, 3\)"),
        ([[1, 2], [3]], "real numbers"),
        ([["a", 2]], "real numbers"),
        ([[1j, 2]], "real numbers"),
        ([[1, 2], [3, np.inf]], r"inf at \[1, 1\]"),
        ([[None, 2]], "must be finite"),
    ],
)
def test_validate_array_rejects_invalid_data(data, cause):
    with pytest.raises(ExperienceError, match=cause):
        validate_array("series", data, "steps", 2)


def test_validate_hashable_converts_containers_to_tuples():
    state = validate_hashable("state", {"b": np.array([1, 2]), "a": np.int64(3)})
    assert repr(state) == "(('a', 3), ('b', (1, 2)))"
