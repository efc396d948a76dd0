"""The JSON form of attached hierarchies, which `.json` and `.ucz` files share."""

import re
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import numpy as np

from ubercrunch.core.hierarchy_data import (
    AttachedHierarchy,
    AttributeSpec,
    SavedHierarchy,
    SavedLevel,
    SavedTree,
    ValueKind,
)
from ubercrunch.formats.symbols import decode_value, encode_value

VERSION = 1

type JsonPath = tuple[str | int, ...]
"""The keys and indices that lead from the root to a value."""
type _Int32s = list[Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]]


class SchemaError(Exception):
    """An invalid JSON value at `path`."""

    def __init__(self, cause: str, path: JsonPath = ()) -> None:
        super().__init__(cause)
        self.path = path


def convert_json[Value](data: object, schema: type[Value], path: JsonPath = ()) -> Value:
    """Convert the decoded JSON `data`, which is at `path`, to `schema`. Raises `SchemaError`."""
    try:
        return msgspec.convert(data, schema)
    except UnicodeEncodeError as error:
        raise SchemaError(f"{error.object!r:.60} is not a valid key or choice", path) from None
    except msgspec.ValidationError as error:
        cause, _, location = str(error).partition(" - at `$")
    # msgspec writes `[...]` for the key of a dict, so the path ends at that dict.
    for key, index in re.findall(r"\.([$\w]+)|\[(\d+)\]", location.partition("[...]")[0]):
        path += (key or int(index),)
    if unknown := re.fullmatch(r"(?s)Object contains unknown field `(.*)`", cause):
        raise SchemaError(f"unknown key {unknown[1]!r:.60}", (*path, unknown[1]))
    context = "".join([f' in "{step}"' for step in path if isinstance(step, str)][-1:])
    raise SchemaError(f"{cause[0].lower()}{cause[1:]:.200}{context}", path)


def serialize_hierarchies(hierarchies: Sequence[AttachedHierarchy]) -> list[dict[str, Any]]:
    """Return `hierarchies` as data that `json.dumps` accepts."""
    return list(map(_serialize_hierarchy, hierarchies))


def deserialize_hierarchies(data: object, path: JsonPath = ()) -> tuple[AttachedHierarchy, ...]:
    """Invert `serialize_hierarchies`. This checks types; the learner checks the structure of the trees."""
    for index, header in enumerate(convert_json(data, list[_VersionJson], path)):
        if header.version != VERSION:
            cause = f"this hierarchy has version {header.version}, and {VERSION} is the newest known"
            raise SchemaError(f"{cause}; upgrade ubercrunch", (*path, index, "version"))
    items = convert_json(data, list[_HierarchyJson], path)
    if len({item.name for item in items}) < len(items):
        raise SchemaError("two hierarchies have the same name", path)
    return tuple(_deserialize_hierarchy(item, (*path, index)) for index, item in enumerate(items))


class _VersionJson(msgspec.Struct):
    version: int


class _OptionsJson(msgspec.Struct):
    label: str | None
    nominal: list[str]
    numeric: list[str]
    concepts: list[str] | None
    utility: str | None
    acuity: float | int | None
    contrast_sets: int
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**32)]


class _TreeJson(msgspec.Struct):
    settings: dict[str, Any]
    parents: _Int32s
    sizes: _Int32s
    features: _Int32s
    numbers: list[float]
    leaves: _Int32s
    forgotten: int
    numeric: _Int32s
    weights: list[float]


class _CobwebJson(msgspec.Struct):
    attributes: list[str]
    owners: _Int32s
    values: list[str]
    nominal: list[str]
    label: str
    contrast_sets: int
    trees: list[_TreeJson]


class _LevelJson(msgspec.Struct):
    hierarchy: _CobwebJson
    meanings: list[tuple[str, str, _Int32s]]
    sizes: _Int32s
    slots: _Int32s
    references: _Int32s
    settled: int


class _HierarchyJson(_VersionJson):
    name: str
    kinds: dict[str, ValueKind]
    traits: dict[str, list[AttributeSpec]]
    options: _OptionsJson
    fingerprint: int
    order: _Int32s
    labyrinth: list[_LevelJson] | None = None
    cobweb: _CobwebJson | None = None


def _serialize_hierarchy(hierarchy: AttachedHierarchy) -> dict[str, Any]:
    saved = hierarchy.saved
    if isinstance(saved, tuple):
        model: dict[str, Any] = {"labyrinth": list(map(_serialize_level, saved))}
    else:
        model = {"cobweb": _serialize_cobweb(saved)}
    return _serialize_fields(hierarchy, _HierarchyJson, version=VERSION, **model)


def _serialize_level(level: SavedLevel) -> dict[str, Any]:
    return _serialize_fields(level, _LevelJson, hierarchy=_serialize_cobweb(level.hierarchy))


def _serialize_cobweb(saved: SavedHierarchy) -> dict[str, Any]:
    return _serialize_fields(
        saved,
        _CobwebJson,
        attributes=list(map(encode_value, saved.attributes)),
        values=list(map(encode_value, saved.values)),
        nominal=list(map(encode_value, saved.nominal)),
        label=encode_value(saved.label),
        trees=[_serialize_fields(tree, _TreeJson, numeric=tree.numeric.astype(int)) for tree in saved.trees],
    )


def _serialize_fields(source: object, schema: type[msgspec.Struct], **overrides: Any) -> dict[str, Any]:
    """Return the fields of `schema` in order, from `overrides` or else from the attributes of `source`."""
    fields = msgspec.structs.fields(schema)
    keys = [field.name for field in fields if field.required or field.name in overrides]
    values = {key: overrides[key] if key in overrides else getattr(source, key) for key in keys}
    return {key: value.tolist() if isinstance(value, np.ndarray) else value for key, value in values.items()}


def _deserialize_hierarchy(data: _HierarchyJson, path: JsonPath) -> AttachedHierarchy:
    if data.labyrinth is not None:
        saved: SavedHierarchy | tuple[SavedLevel, ...] = tuple(map(_deserialize_level, data.labyrinth))
    elif data.cobweb is not None:
        saved = _deserialize_cobweb(data.cobweb)
    else:
        raise SchemaError("object missing required field `cobweb`", path)
    options, order = msgspec.structs.asdict(data.options), np.array(data.order, np.int32)
    return AttachedHierarchy(data.name, data.kinds, data.traits, options, data.fingerprint, order, saved)


def _deserialize_level(data: _LevelJson) -> SavedLevel:
    meanings = tuple((kind, name, tuple(slots)) for kind, name, slots in data.meanings)
    sizes, slots, references = (np.array(ids, np.int32) for ids in (data.sizes, data.slots, data.references))
    return SavedLevel(_deserialize_cobweb(data.hierarchy), meanings, sizes, slots, references, data.settled)


def _deserialize_cobweb(data: _CobwebJson) -> SavedHierarchy:
    return SavedHierarchy(
        attributes=tuple(map(decode_value, data.attributes)),
        owners=np.array(data.owners, np.int32),
        values=tuple(map(decode_value, data.values)),
        trees=tuple(map(_deserialize_tree, data.trees)),
        nominal=tuple(map(decode_value, data.nominal)),
        label=decode_value(data.label),
        contrast_sets=data.contrast_sets,
    )


def _deserialize_tree(data: _TreeJson) -> SavedTree:
    fields = msgspec.structs.asdict(data)
    dtypes = {"numbers": np.float64, "weights": np.float64, "numeric": np.bool_}
    for key, value in fields.items():
        if type(value) is list:
            fields[key] = np.array(value, dtypes.get(key, np.int32))
    return SavedTree(**fields)
