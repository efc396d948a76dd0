"""Validators of options and input. Each takes the `name` to cite in its error, and then the `value`."""

import math
from collections.abc import Hashable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from ubercrunch.errors import OptionError, UbercrunchError


class ExperienceError(UbercrunchError, ValueError):
    """Invalid training data or an invalid parameter for a system in `ubercrunch.experience`."""


def validate_choice(name: str, value: object, choices: Any) -> None:
    """Raise `OptionError` unless `value` is in `choices`, a `Literal` type or an alias of one."""
    if value not in (values := get_args(getattr(choices, "__value__", choices))):
        raise OptionError(f"{name} must be one of {', '.join(values)}, got {value!r}")


def validate_integer(name: str, value: Any, minimum: int, maximum: float | None = None) -> int:
    """Return `value` as an `int`. NumPy integers are accepted.

    Raises `OptionError` unless `minimum <= value <= maximum`.
    """
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    if not is_integer or not minimum <= int(value) <= (math.inf if maximum is None else maximum):
        bounds = f">= {minimum}" if maximum is None else f"in [{minimum}, {maximum}]"
        raise OptionError(f"{name} must be an integer {bounds}, got {value!r:.60}")
    return int(value)


def validate_number(name: str, value: Any, minimum: float = -math.inf, maximum: float = math.inf) -> float:
    """Return `value` as a `float`. Raises `ExperienceError` unless it is finite and within the bounds."""
    try:
        number = float(value) if isinstance(value, float | int | Real | np.bool_) else math.nan
    except OverflowError:
        number = math.inf
    if not math.isfinite(number):
        raise ExperienceError(f"{name} must be a finite number, got {value!r:.60}")
    if not minimum <= number <= maximum:
        raise ExperienceError(f"{name} must be in [{minimum:g}, {maximum:g}], got {number:g}")
    return number


def validate_array(name: str, value: Any, *shape: int | str) -> NDArray[np.float64]:
    """Return `value` as a non-empty array of finite floats. A string in `shape` is an axis of any size."""
    expected = f"({', '.join(map(str, shape))})"
    try:
        if np.asarray(value).dtype.kind in "cmM" or np.ma.is_masked(value):
            raise TypeError
        array = np.asarray(value, np.float64)
    except TypeError, ValueError, OverflowError:
        raise ExperienceError(f"{name} must be real numbers in an array of shape {expected}") from None
    if not array.size:
        raise ExperienceError(f"{name} is empty")
    if array.ndim != len(shape) or any(type(n) is int and n != array.shape[i] for i, n in enumerate(shape)):
        raise ExperienceError(f"{name} must have the shape {expected}, got {array.shape}")
    if not np.isfinite(array).all():
        index = np.argwhere(~np.isfinite(array))[0].tolist()
        raise ExperienceError(f"{name} must be finite, but has {array[tuple(index)]} at {index}")
    return array


def validate_non_empty[Item](name: str, value: Iterable[Item]) -> list[Item]:
    """Return `value` as a non-empty list. Strings and mappings are rejected as probable errors."""
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise ExperienceError(f"{name} must be a list, got {type(value).__name__}")
    if not (items := list(value)):
        raise ExperienceError(f"{name} must not be empty")
    return items


def validate_hashable(name: str, value: Any) -> Hashable:
    """Return `value` in a form that can be hashed and saved: arrays, lists and dicts become tuples."""
    if type(value) in (int, str, bool):
        return value
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        value = sorted(value.items(), key=lambda item: repr(item[0]))
    if isinstance(value, tuple | list):
        return tuple([validate_hashable(name, item) for item in value])
    if isinstance(value, set | frozenset):
        return frozenset(validate_hashable(name, item) for item in value)
    if isinstance(value, float):
        return validate_number(name, value)
    if not isinstance(value, Hashable):
        raise ExperienceError(f"{name} must be hashable, got {type(value).__name__}")
    return value
