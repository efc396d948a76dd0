"""Saves and loads every system as versioned JSON, with a codec that follows type annotations.

Supported annotations are records (dataclasses and named tuples with `json_keys`), `tuple`, `list`,
`frozenset`, `dict`, `NDArray`, `Literal`, `X | None`, `int`, `float`, `str`, `bool`, `Hashable` (any
symbol) and `Any` (JSON data, unchanged). msgspec validates only the scalars, because the files hold dicts as
lists of pairs and named tuples as objects, which it cannot be configured to read.
"""

import dataclasses
import json
import os
import zlib
from collections.abc import Callable, Hashable
from functools import cache
from pathlib import Path
from types import NoneType
from typing import Any, ClassVar, Literal, Self, TypeAliasType, Union, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray
lazy import msgspec

from ubercrunch.core.hierarchy_data import SavedHierarchy, SavedTree
from ubercrunch.errors import InputError, OutputError, UbercrunchError
from ubercrunch.formats.output import FilePath, write_atomically
from ubercrunch.formats.symbols import decode_value, encode_value

_SYSTEM_KEY = "ubercrunch-experience"
_KEYS_BY_RECORD: dict[type, list[str]] = {
    SavedHierarchy: ["attributes", "owners", "values", "trees", "nominal", "label", "contrast_sets"],
    SavedTree: "settings parents sizes features numbers leaves forgotten numeric weights".split(),  # noqa: SIM905
}


def json_keys[Record: type](*keys: str) -> Callable[[Record], Record]:
    """Declare the JSON key of each field of a record, in field order.

    Saved files depend on `keys`, so they must not change when a field is renamed.
    """

    def register_keys(record: Record) -> Record:
        _KEYS_BY_RECORD[record] = list(keys)
        return record

    return register_keys


class Saveable:
    """Base class that provides `save` and `load`.

    A record is saved field by field. Any other class overrides `_to_saved`, whose return annotation is the
    schema of the file, and `_from_saved`, which raises `UbercrunchError` for inconsistent data.
    """

    SYSTEM: ClassVar[str]
    """Identifies the class in saved files, so it must not change."""
    VERSION: ClassVar[int] = 1

    def save(self, path: FilePath) -> None:
        """Write the learned state to `path` as JSON, atomically. Raises `OutputError`."""
        learned = to_json_data(self._to_saved(), self._get_schema())
        try:
            checksum = _compute_checksum(learned)
        except ValueError:
            raise OutputError(f"cannot write {os.fspath(path)}: a learned number is not finite") from None
        header = {_SYSTEM_KEY: self.SYSTEM, "version": self.VERSION, "checksum": checksum}
        write_atomically(path, [json.dumps({**header, "learned": learned}).encode(), b"\n"])

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read what `save` wrote to `path`. Raises `InputError` if it is damaged or of another class."""
        path = os.fspath(path)
        content = _read_json(path)
        if not isinstance(content, dict) or _SYSTEM_KEY not in content:
            raise InputError(f"this is not a file that {cls.__name__}.save wrote", path)
        if content[_SYSTEM_KEY] != cls.SYSTEM:
            raise InputError(f"this file holds {content[_SYSTEM_KEY]!r:.60}, not {cls.SYSTEM!r}", path)
        version = content.get("version")
        if type(version) is int and version > cls.VERSION:
            cause = f"this file has version {version}, and the newest supported is {cls.VERSION}"
            raise InputError(f"{cause}; upgrade ubercrunch", path)
        try:
            if type(version) is not int or version < 1:
                raise InputError("it has no version")
            if content.get("checksum") != _compute_checksum(content.get("learned")):
                raise InputError("its checksum does not match")
            return cls._from_saved(from_json_data(content.get("learned"), cls._get_schema(), "learned"))
        except (UbercrunchError, ValueError, OverflowError, RecursionError) as error:
            raise InputError(f"the file is damaged: {error}", path) from None

    def _to_saved(self) -> Any:
        return self

    @classmethod
    def _from_saved(cls, saved: Any) -> Self:
        return saved

    @classmethod
    def _get_schema(cls) -> Any:
        return cls if cls._to_saved is Saveable._to_saved else get_type_hints(cls._to_saved)["return"]


def to_json_data(value: Any, annotation: Any) -> Any:
    """Convert `value` for `json.dumps`. Raises `OutputError` for a symbol that could not be decoded again."""
    origin, arguments = _split_annotation(annotation)
    if origin is Hashable:
        return encode_value(value)
    if origin in (int, float, str, bool):
        return origin(value)
    if origin in (Any, Literal):
        return value
    if origin is Union:
        return None if value is None else to_json_data(value, *arguments)
    if origin is NDArray:
        return {"shape": value.shape, "items": np.asarray(value, *arguments).ravel().tolist()}
    if origin is dict:
        return [list(map(to_json_data, pair, arguments, strict=True)) for pair in value.items()]
    if origin in (tuple, list, frozenset):
        items = list(map(to_json_data, value, _list_item_types(origin, arguments, len(value)), strict=True))
        return sorted(items, key=repr) if origin is frozenset else items
    fields = _get_fields(origin)
    return {key: to_json_data(getattr(value, name), hint) for key, (name, hint) in fields.items()}


def from_json_data(data: Any, annotation: Any, path: str) -> Any:
    """Invert `to_json_data`. Raises `InputError` with the `path` of a value that has the wrong type."""
    origin, arguments = _split_annotation(annotation)

    def require_type(is_valid: bool, expected: str) -> None:
        if not is_valid:
            raise InputError(f"{path}: expected {expected}")

    if origin in (int, float, str, bool, Literal, Any):
        try:
            return msgspec.convert(data, annotation)
        except msgspec.ValidationError as error:
            raise InputError(f"{path}: {error}") from None
    if origin is Hashable:
        return decode_value(from_json_data(data, str, path))
    if origin is Union:
        return None if data is None else from_json_data(data, arguments[0], path)
    if origin is NDArray:
        require_type(type(data) is dict and data.keys() == {"shape", "items"}, "an array")
        items, item_type = data["items"], type(arguments[0](0).item())
        require_type(type(items) is list and set(map(type, items)) <= {item_type}, "items of one type")
        return np.array(items, *arguments).reshape(from_json_data(data["shape"], tuple[int, ...], path))
    if origin is dict:
        return dict(from_json_data(data, list[tuple[arguments]], path))  # type: ignore[valid-type]
    if origin in (tuple, list, frozenset):
        require_type(type(data) is list, "a list")
        hints = _list_item_types(origin, arguments, len(data))
        require_type(len(hints) == len(data), f"a list of length {len(hints)}")
        return origin(from_json_data(item, hints[i], f"{path}[{i}]") for i, item in enumerate(data))
    fields = _get_fields(origin)
    require_type(type(data) is dict and data.keys() == fields.keys(), f"the keys {', '.join(fields)}")
    return origin(*(from_json_data(data[key], hint, f"{path}.{key}") for key, (_, hint) in fields.items()))


@cache
def _split_annotation(annotation: Any) -> tuple[Any, tuple[Any, ...]]:
    """Return the origin and the arguments of `annotation`. `X | None` has only the argument `X`."""
    while isinstance(annotation, TypeAliasType):
        annotation = annotation.__value__
    return get_origin(annotation) or annotation, tuple(a for a in get_args(annotation) if a is not NoneType)


@cache
def _get_fields(record: Any) -> dict[str, tuple[str, Any]]:
    """Return the name and the annotation of each field of `record`, by JSON key."""
    hints = get_type_hints(record)
    names = getattr(record, "_fields", None) or [field.name for field in dataclasses.fields(record)]
    return {key: (name, hints[name]) for key, name in zip(_KEYS_BY_RECORD[record], names, strict=True)}


def _list_item_types(origin: Any, arguments: tuple[Any, ...], length: int) -> tuple[Any, ...]:
    return arguments if origin is tuple and ... not in arguments else arguments[:1] * length


def _read_json(path: str) -> Any:
    try:
        return json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror or error}", path) from None
    except (ValueError, RecursionError) as error:
        cause = "this is not JSON, or it is truncated or damaged"
        raise InputError(cause, path, getattr(error, "lineno", None), getattr(error, "colno", None)) from None


def _compute_checksum(learned: Any) -> int:
    """Return a CRC that ignores whitespace and key order. Raises `ValueError` for NaN and infinity."""
    return zlib.crc32(json.dumps(learned, sort_keys=True, allow_nan=False).encode())
