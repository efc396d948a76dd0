"""The plain data that estimators are pickled as, and the migration of pickles from version 0.3.0.

The migration reads the attribute names of 0.3.0 and writes the keys of state version 1. Both are frozen, so
it does not depend on the current internal classes.
"""

import bz2
import gzip
import io
import lzma
import os
import pickle
import zlib
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from itertools import starmap
from pathlib import Path
from typing import Any

lazy from joblib.numpy_pickle import NumpyUnpickler  # type: ignore[import-untyped, unused-ignore]

from ubercrunch.api.ontology import Ontology, build_ontology
from ubercrunch.core import hierarchy_data
from ubercrunch.core.document import Anonymous, Call, Definition, Document, Rule, SymbolTable
from ubercrunch.core.metadata import Metadata
from ubercrunch.core.orientation import restore_source_order
from ubercrunch.errors import InputError
from ubercrunch.search.config import Unused

STATE_VERSION = 1
"""The version of an estimator's pickled state.

It covers the `__getstate__` and `to_state` methods of the estimators and their models, the field order of the
tree's record arrays, and the field order of the classes that `decode_ontology` builds. To change any of
them, increment it and convert older states in `BaseEstimator.__setstate__`.
"""

_DECOMPRESSORS: dict[bytes, Callable[[bytes], bytes]] = {
    b"x": zlib.decompress,
    b"\x1f": gzip.decompress,
    b"B": bz2.decompress,
    b"\xfd": lzma.decompress,
}
"""By first byte, for the `compress` option of `joblib.dump`."""


def load_estimator(path: str | os.PathLike[str]) -> Any:
    """Load a pickled `Cobweb`, `Labyrinth` or `ConceptFeatures`, including one saved by version 0.3.0.

    As with any pickle, loading can execute arbitrary code, so load only files that you trust.

    Parameters
    ----------
    path : str or path-like
        A file written by `pickle.dump` or `joblib.dump`. It may hold an estimator, or an object that
        contains estimators, such as a scikit-learn `Pipeline`.

    Returns
    -------
    object
        The pickled object. Its estimators give the same predictions, and can continue learning.

    Raises
    ------
    InputError
        If the file cannot be read or unpickled.

    Examples
    --------
    >>> import pathlib, pickle, tempfile
    >>> import ubercrunch as uc
    >>> model = uc.Cobweb().fit([{"legs": 4}, {"legs": 2}], ["cat", "hen"])
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "model.pickle")
    ...     _ = path.write_bytes(pickle.dumps(model))
    ...     uc.load_estimator(path).predict([{"legs": 2}]).tolist()
    ['hen']
    """
    try:
        data = Path(path).read_bytes()
        data = _DECOMPRESSORS.get(data[:1], bytes)(data)
        try:
            return _load_pickle(data, pickle.Unpickler.find_class)
        except ModuleNotFoundError as error:
            if not str(error.name).startswith("ubercrunch."):
                raise
        result = _load_pickle(data, _find_legacy_class)
    except Exception as error:  # Unpickling damaged data can raise any exception.
        raise InputError(f"cannot load an estimator: {error}", os.fspath(path)) from error
    if isinstance(result, _LegacyObject):
        raise InputError(f"expected an estimator, got {result!r}", os.fspath(path))
    return result


def _load_pickle(data: bytes, find_class: Callable[[Any, str, str], Any]) -> Any:
    file = io.BytesIO(data)
    if b"joblib.numpy_pickle" in data:  # joblib writes arrays outside the pickle's opcodes.
        unpickler = NumpyUnpickler("", file, ensure_native_byte_order=True)
        unpickler.find_class = lambda module, name: find_class(pickle.Unpickler(io.BytesIO()), module, name)
        return unpickler.load()
    return type("Unpickler", (pickle.Unpickler,), {"find_class": find_class})(file).load()


def encode_ontology(ontology: Ontology) -> dict[str, Any]:
    """Return `ontology` as plain data, with its statements in source order."""
    document, expansion = restore_source_order(ontology.document), ontology.expand()
    return {
        "symbols": (list(document.symbols.values), document.symbols.is_anonymous),
        "lines": (document.statements, document.calls, document.exceptions, document.hidden),
        "definitions": _to_tuples(document.definitions),
        "rules": _to_tuples(document.rules),
        "hierarchies": _to_tuples(document.hierarchies),
        "headers": document.metadata.to_headers(),
        "source": (expansion.repeats, expansion.files),
        "result": (ontology.measure, ontology.stopped, _to_tuples(ontology.unused)),
    }


def decode_ontology(state: dict[str, Any]) -> Ontology:
    """Invert `encode_ontology`."""
    definitions = tuple(
        Definition(name, parameters, locals, statements, tuple(starmap(Call, calls)), exceptions)
        for name, parameters, locals, statements, calls, exceptions in state["definitions"]
    )
    symbols, (statements, calls, exceptions, hidden) = SymbolTable(*state["symbols"]), state["lines"]
    metadata, hierarchies = (
        Metadata.from_headers(state["headers"]),
        map(_decode_attached, state["hierarchies"]),
    )
    rules = tuple(starmap(Rule, state.get("rules", ())))  # Older states have no such key.
    document = Document(
        symbols, statements, definitions, calls, exceptions, hidden, metadata, (*hierarchies,), rules
    )
    (duplicate_count, files), (measure, stopped, unused) = state["source"], state["result"]
    ontology = build_ontology(document, duplicate_count, files, measure)
    ontology.stopped, ontology.unused = stopped, unused and tuple(starmap(Unused, unused))
    return ontology._replace_hierarchies(document.hierarchies)


def _decode_attached(state: tuple[Any, ...]) -> hierarchy_data.AttachedHierarchy:
    name, kinds, specs, options, fingerprint, order, saved = state
    specs = {key: list(starmap(hierarchy_data.AttributeSpec, items)) for key, items in specs.items()}
    if isinstance(saved[-1], int):  # A flat hierarchy ends with `contrast_sets`.
        saved = _decode_hierarchy(saved)
    else:
        saved = tuple(hierarchy_data.SavedLevel(_decode_hierarchy(level[0]), *level[1:]) for level in saved)
    return hierarchy_data.AttachedHierarchy(name, kinds, specs, options, fingerprint, order, saved)


def _decode_hierarchy(state: tuple[Any, ...]) -> hierarchy_data.SavedHierarchy:
    attributes, indices, values, trees, *options = state
    trees = tuple(starmap(hierarchy_data.SavedTree, trees))
    return hierarchy_data.SavedHierarchy(attributes, indices, values, trees, *options)


def _to_tuples(value: Any) -> Any:
    """Replace each internal dataclass, named tuple or legacy object in `value` by a tuple of its fields."""
    is_internal = type(value).__module__.startswith("ubercrunch.") and not isinstance(value, Anonymous)
    if isinstance(value, _LegacyObject):
        return _to_tuples(tuple(vars(value).values()))
    if is_internal and is_dataclass(value):
        return tuple(_to_tuples(getattr(value, field.name)) for field in fields(value))
    if type(value) in (tuple, list) or (is_internal and isinstance(value, tuple)):
        return (list if type(value) is list else tuple)(map(_to_tuples, value))
    return {key: _to_tuples(item) for key, item in value.items()} if type(value) is dict else value


class _LegacyObject:
    """The attributes of an instance of a 0.3.0 class. A named tuple is loaded as a plain tuple."""

    def __new__(cls, *items: Any) -> Any:
        return items if items else object.__new__(cls)

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else {})

    def __setitem__(self, key: Any, value: Any) -> None:
        """Discard the items of a dict subclass. Those are all caches."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of ubercrunch 0.3.0, which is migrated only inside an estimator>"


def _find_legacy_class(unpickler: pickle.Unpickler, module: str, name: str) -> Any:
    """Return the class that is unpickled in place of `module.name` of version 0.3.0."""
    if not module.startswith("ubercrunch."):
        return pickle.Unpickler.find_class(unpickler, module, name)
    if module.startswith("ubercrunch.estimators.") and name in ("Cobweb", "Labyrinth", "ConceptFeatures"):
        public_class = pickle.Unpickler.find_class(unpickler, "ubercrunch", name)

        def migrate_state(estimator: Any, attributes: dict[str, Any]) -> None:
            estimator.__class__ = public_class  # In place, since its container already refers to it.
            estimator.__setstate__(_migrate_estimator(attributes))

        return type(name, (public_class,), {"__setstate__": migrate_state})
    value_classes = {"Anonymous": Anonymous, "_RememberedText": str, "_RememberedNumber": int}
    return value_classes.get(name) or type(name, (_LegacyObject,), {})


def _migrate_estimator(attributes: dict[str, Any]) -> dict[str, Any]:
    state: dict[str, Any] = {"version": 1, "attributes": attributes}
    if model := attributes.pop("hierarchy_", None):
        state |= {"model": _migrate_model(model), "columns": attributes.pop("_columns_")}
    given, fitted = attributes.pop("ontology", None), attributes.pop("ontology_", None)
    state["ontology"] = given and _migrate_ontology(given)
    if fitted:
        state["fitted_ontology"] = state["ontology"] if fitted is given else _migrate_ontology(fitted)
        state["inline_decisions"] = attributes.pop("_kinds")
    return state


def _migrate_model(model: Any) -> dict[str, Any]:
    state = {
        "encoder": (list(model.vocabulary.nominal), _migrate_vocabulary(model.vocabulary)),
        "label": (model.label, model._label_weight, model._weighed, model._weighed_at),
        "contrast": (model.contrast_sets, model._contrasted_at),
        "trees": list(map(_migrate_tree, model.trees)),
    }
    if not hasattr(model, "components"):
        return state
    _, _, kinds, _, arg_offsets, arguments = model._features._facts
    facts = model._features.features, kinds, arg_offsets, arguments
    return state | {
        "slot_features": {"kinds": _migrate_vocabulary(model._features.kinds), "facts": facts},
        "references": model._references,
        "refreshed_at": model._settled,
        "components": model.components and _migrate_model(model.components),
    }


def _migrate_vocabulary(vocabulary: Any) -> list[tuple[Any, Any]]:
    return list(
        zip(map(vocabulary.attributes.__getitem__, vocabulary.owners), vocabulary.values, strict=True)
    )


def _migrate_tree(tree: Any) -> dict[str, Any]:
    search = tree._reviewer
    return {
        "config": vars(tree.settings),
        "arrays": tree.store,
        "leaves": tree._leaves[: tree._noted],
        "counters": (tree.learned, tree._scaled_at, tree._reviewed_at, tree.most_trials),
        "search": (search._leaves, search._rivals, search._lead, search._reviewed_at),
    }


def _migrate_ontology(ontology: Any) -> dict[str, Any]:
    document = ontology.document
    return {
        "symbols": (document.symbols.values, document.symbols.anonymous),
        "lines": (document.statements, document.calls, document.exceptions, document.hidden),
        "definitions": _to_tuples(document.definitions),
        "hierarchies": _to_tuples(document.hierarchies),
        "headers": document.headers,
        "source": (ontology._meaning.repeats, ontology._meaning.files),
        "result": (ontology.measure, ontology.stopped, ontology.unused),
    }
