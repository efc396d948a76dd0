"""`Cobweb`, `Labyrinth` and `ConceptFeatures`: scikit-learn estimators that do not require scikit-learn.

>>> Cobweb(acuity=0.5).set_params(memory=100).get_params()["acuity"]
0.5
"""

import math
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from importlib import import_module
from itertools import starmap
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray
lazy import igraph
lazy import networkx as nx
lazy from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags, TransformerTags

from ubercrunch.api.knowledge_base import KnowledgeBase, build_knowledge_base, from_records, read
from ubercrunch.api.ontology import Ontology
from ubercrunch.api.pickling import STATE_VERSION, decode_ontology, encode_ontology
from ubercrunch.api.pipeline import crunch
from ubercrunch.api.runs import align_definitions
from ubercrunch.clustering.cobweb.features import Record
from ubercrunch.clustering.cobweb.model import Category, CobwebModel
from ubercrunch.clustering.cobweb.tree import TreeConfig
from ubercrunch.clustering.labyrinth.model import LabyrinthLevel, Slot
from ubercrunch.core.document import get_identity_key, is_missing
from ubercrunch.core.expansion import ExpansionCache
from ubercrunch.core.hierarchy_data import Utility
from ubercrunch.core.metadata import Metadata
from ubercrunch.errors import InputError, OptionError, UbercrunchError
from ubercrunch.export.tables import UnitKind, build_feature_matrix, find_units
from ubercrunch.formats.graphs import decoding
from ubercrunch.formats.graphs.encoding import Graph, InlineDecisions, encode_graphs
from ubercrunch.formats.symbols import encode_value
from ubercrunch.formats.tabular.records import escape_key
from ubercrunch.search.config import Effort, Measure
from ubercrunch.validation import validate_integer

type Columns = list[Hashable] | None
"""The column names of samples that form a table, or None for dicts."""

_LABEL = "_label"
"""The attribute that holds `y`."""
_BLOCK_SIZE = 256
_SOURCE_TYPES = str, os.PathLike, KnowledgeBase
_INPUT_TAGS = dict.fromkeys(["categorical", "string", "dict", "allow_nan", "sparse"], True)


class SampleError(InputError, ValueError):
    """`X` or `y` has the wrong shape or type."""


class NotFittedError(UbercrunchError, ValueError, AttributeError):
    """An estimator was used before `fit`."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _create_not_fitted_error, self.args


def _create_not_fitted_error(message: str) -> NotFittedError:
    """Return a `NotFittedError` that is also an instance of scikit-learn's class of that name."""
    bases = NotFittedError, _get_sklearn_exception("NotFittedError", ValueError)
    return type("NotFittedError", bases, {})(message)


def _get_sklearn_exception(name: str, default: type[Exception]) -> Any:
    """Return `sklearn.exceptions.<name>`, or `default` if no caller has imported that module."""
    return getattr(sys.modules.get("sklearn.exceptions"), name, default)


@dataclass(eq=False)
class BaseEstimator:
    """scikit-learn's parameter protocol over the fields of a dataclass, and pickling as plain data."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters by name. `deep` has no effect, as no parameter is an estimator."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **params: Any) -> Self:
        """Set `params`, and return the estimator. Raises `OptionError` for an unknown name."""
        for name in sorted(params.keys() - self.get_params().keys()):
            raise OptionError(f"there is no option {name}; the options are: {', '.join(self.get_params())}")
        vars(self).update(params)
        return self

    def _clear_fitted_attributes(self) -> None:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)

    def _set_columns(self, columns: Columns) -> None:
        self._columns_ = columns
        if columns is not None:
            self.n_features_in_ = len(columns)
            if all(isinstance(name, str) for name in columns):
                self.feature_names_in_ = np.array(columns, object)

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = {"version": STATE_VERSION, "attributes": vars(self).copy()}
        if "_columns_" in vars(self):
            state["columns"] = state["attributes"].pop("_columns_")
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (version := state.get("version")) != STATE_VERSION:
            raise InputError(f"the pickle has state version {version}; upgrade ubercrunch to load it")
        vars(self).update(state["attributes"])
        if "columns" in state:
            self._set_columns(state["columns"])


@dataclass(eq=False, kw_only=True)
class HierarchyEstimator(BaseEstimator):
    """The methods of `Cobweb` and `Labyrinth`: a classifier if it is given `y`, and otherwise a clusterer."""

    utility: Utility = TreeConfig.utility
    acuity: float = TreeConfig.acuity
    restructure: bool = TreeConfig.restructure
    memory: int | None = TreeConfig.memory
    nominal: Iterable[Hashable] = ()
    n_clusters: int | None = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn a new hierarchy from the samples, in order.

        Parameters
        ----------
        X : list of dicts or rows, frame, or array
            The samples.
        y : sequence, optional
            The class of each sample, or None where it is unknown.

        Returns
        -------
        self
        """
        labels = None if y is None else _to_labels(y)
        if labels and all(isinstance(label, float) and not math.isfinite(label) for label in labels):
            raise SampleError("y contains only NaN or infinity; pass y=None to learn without classes")
        self._clear_fitted_attributes()
        return self.partial_fit(X, labels)

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None) -> Self:
        """Add samples to the hierarchy.

        Parameters
        ----------
        X, y
            As in `fit`. New attributes and classes may appear at any time.
        classes : sequence, optional
            Classes to include in `classes_` even if no sample has them yet.

        Returns
        -------
        self
        """
        records, columns = self._convert_samples(X, getattr(self, "_columns_", None))
        if y is not None:
            records = _add_labels(records, _to_labels(y, len(records)))
        if is_fitted := hasattr(self, "hierarchy_"):
            model = self.hierarchy_
        elif not len(records):
            raise SampleError("X has no samples to learn from")
        else:
            if self.n_clusters is not None:
                validate_integer("n_clusters", self.n_clusters, 1)
            config = TreeConfig(self.utility, self.acuity, self.restructure, self.memory)
            model = self._create_model(config, self._list_nominal_attributes(X, columns))
        for label in [] if classes is None else _to_labels(classes):
            model.encoder.intern_feature(_LABEL, label)
        # An interrupted first batch leaves no inconsistent state, since its model is discarded.
        with _defer_interrupts() if is_fitted else nullcontext():
            model.learn(records)
        if not is_fitted:
            self.hierarchy_: CobwebModel = model
            self._set_columns(columns)
        return self

    def fit_predict(self, X: Any, y: Any = None) -> NDArray[np.int64]:
        """Call `fit` with `X` and `y`, and return `labels_`."""
        return self.fit(X, y).labels_

    def predict(self, X: Any, attribute: Hashable = None) -> NDArray[Any]:
        """Predict the class, the cluster or an attribute of each sample.

        Parameters
        ----------
        X : list of dicts or rows, frame, or array
            The samples.
        attribute : hashable, optional
            The attribute to predict. The samples' values for it are ignored.

        Returns
        -------
        ndarray
            The most probable value of `attribute`, or its mean if it is numeric. Without `attribute`, the
            most probable class, or the index in `clusters_` if no classes were learned.
        """
        if attribute is not None:
            return _to_array(self._model.predict(self._to_records(X), attribute).best)
        indices = self.predict_proba(X).round(12).argmax(axis=1)
        return self.classes_[indices] if self._list_classes() else indices

    def predict_proba(self, X: Any, attribute: Hashable = None) -> Any:
        """Predict the distribution of the class, the cluster or a nominal attribute of each sample.

        Parameters
        ----------
        X, attribute
            As in `predict`.

        Returns
        -------
        ndarray or list of dict
            A row for each sample and a column for each of `classes_`, or of `clusters_` if there are no
            classes. With `attribute`, a dict for each sample, from values to probabilities.
        """
        model, records = self._model, self._to_records(X)
        if attribute is None and not self._list_classes():
            return model.tree.predict_clusters(
                model.encode(records), model.tree.select_clusters(self.n_clusters)
            )
        result = model.predict(records, _LABEL if attribute is None else attribute)
        if attribute is None:
            return result.probabilities[:, _argsort_values(result.values)]
        if not result.values:
            raise SampleError(f"{attribute!r} is numeric, so it has a mean and no probabilities; use predict")
        return [dict(zip(result.values, row, strict=True)) for row in result.probabilities.tolist()]

    def infer(self, X: Any) -> Any:
        """Fill in the missing attributes of samples.

        Parameters
        ----------
        X : dict, list of dicts or rows, frame, or array
            One sample, or several.

        Returns
        -------
        dict or list of dict
            A completed copy of each sample, without its class.
        """
        results = self._model.infer(self._to_records([X] if isinstance(X, Mapping) else X))
        for record in results:
            record.pop(_LABEL, None)
        return results[0] if isinstance(X, Mapping) else results

    def categorize(self, X: Any) -> list[Category]:
        """Return the most probable leaf of each sample in `X`. Its `path` lists the sample's categories."""
        return [self._model.category(leaf) for leaf in self._model.classify(self._to_records(X)).tolist()]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of `predict(X)` against `y`, weighted by `sample_weight`."""
        predicted = self.predict(X).tolist()
        pairs = zip(predicted, _to_labels(y, len(predicted)), strict=True)
        return float(np.average([actual == expected for actual, expected in pairs], weights=sample_weight))

    @property
    def classes_(self) -> NDArray[Any]:
        """The classes that have been seen, sorted."""
        if not (classes := self._list_classes()):
            raise _create_not_fitted_error(f"this {type(self).__name__} has no classes, as it was given no y")
        return _to_array([classes[index] for index in _argsort_values(classes)])

    @property
    def root_(self) -> Category:
        """The category of all the samples."""
        return self._model.category()

    @property
    def clusters_(self) -> list[Category]:
        """The flat clustering: the top level, or `n_clusters` categories."""
        return self._model.clusters(self.n_clusters)

    @property
    def labels_(self) -> NDArray[np.int64]:
        """The index in `clusters_` of each sample, or of each of the last `memory` samples."""
        tree = self._model.tree
        return tree.find_nearest_ancestors(tree.select_clusters(self.n_clusters), tree.leaves).astype(
            np.int64
        )

    @property
    def _model(self) -> CobwebModel:
        if not hasattr(self, "hierarchy_"):
            raise _create_not_fitted_error(f"this {type(self).__name__} is not fitted; call fit first")
        return self.hierarchy_

    def _create_model(self, config: TreeConfig, nominal: list[Hashable]) -> CobwebModel:
        raise NotImplementedError

    def _list_nominal_attributes(self, X: Any, columns: Columns) -> list[Hashable]:
        """Return `nominal`, the columns of pandas' dtype `category`, and the label."""
        is_single = isinstance(self.nominal, str) or not isinstance(self.nominal, Iterable)
        dtypes = (
            zip(columns or (), X.dtypes, strict=True) if hasattr(X, "iloc") and hasattr(X, "columns") else ()
        )
        categorical = [name for name, dtype in dtypes if str(dtype) == "category"]
        return [*([self.nominal] if is_single else self.nominal), *categorical, _LABEL]

    def _list_classes(self) -> list[Hashable]:
        return [self._model.encoder.values[feature] for feature in self._model.encoder.get_features(_LABEL)]

    def _convert_samples(self, X: Any, fitted_columns: Columns) -> tuple[Sequence[Record], Columns]:
        return _convert_to_records(X, fitted_columns)

    def _to_records(self, X: Any) -> Sequence[Record]:
        """Return the samples of a query as dicts."""
        encoder = self._model.encoder
        records, columns = self._convert_samples(X, self._columns_)
        is_unnamed = columns is not None and self._columns_ is None and not hasattr(X, "columns")
        if is_unnamed and not any(map(encoder.get_features, columns or ())):
            raise SampleError("X has no column names, but the model learned from dicts")
        return records

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if model := state["attributes"].pop("hierarchy_", None):
            state["model"] = model.to_state()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if model := state.get("model"):
            self.hierarchy_ = (LabyrinthLevel if isinstance(self, Labyrinth) else CobwebModel).from_state(
                model
            )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "hierarchy_")

    def __sklearn_tags__(self) -> Any:
        inputs = InputTags(**_INPUT_TAGS)
        return Tags(
            "classifier", TargetTags(required=False), classifier_tags=ClassifierTags(), input_tags=inputs
        )


@dataclass(eq=False, kw_only=True)
class Cobweb(HierarchyEstimator):
    """Learn a hierarchy of probabilistic categories, one sample at a time (Fisher 1987; Gennari 1990).

    A sample is a dict, or a row of a frame or an array. Numbers are numeric attributes, and other values
    are nominal. None and non-finite numbers are missing.

    Parameters
    ----------
    utility : {"classic", "information"}, default "classic"
        Category utility as the expected number of correct guesses, or as mutual information.
    acuity : float, default 0.25
        The minimum standard deviation in a category, as a fraction of the attribute's scale.
    restructure : bool, default True
        Whether to undo the effects of the samples' order.
    memory : int, optional
        Keep only this many of the latest samples.
    nominal : iterable of hashable, default ()
        The attributes, or column indices, whose numbers are nominal values.
    n_clusters : int, optional
        The size of the flat clustering. By default it is the top level.
    contrast_sets : int, default 1
        The maximum number of overlapping trees (TWILIX).

    Examples
    --------
    >>> pets = [{"coat": "fur", "legs": 4}, {"coat": "feathers", "legs": 2}] * 3
    >>> model = Cobweb().fit(pets, ["cat", "hen"] * 3)
    >>> model.predict([{"legs": 2}]).tolist(), model.infer({"legs": 4})
    (['hen'], {'legs': 4, 'coat': 'fur'})
    """

    contrast_sets: int = 1

    def _create_model(self, config: TreeConfig, nominal: list[Hashable]) -> CobwebModel:
        return CobwebModel(config, nominal, _LABEL, self.contrast_sets, stable_ids=self.memory is None)

    def _to_records(self, X: Any) -> Sequence[Record]:
        records = super()._to_records(X)
        if hasattr(X, "columns") and len(records):
            _check_column_overlap(
                list(records[0]), [*(self._columns_ or ()), *self._model.encoder.attributes]
            )
        return records


@dataclass(eq=False, kw_only=True)
class Labyrinth(HierarchyEstimator):
    """Learn hierarchies of structured objects and of their components (Thompson & Langley 1991).

    A nested dict is a component, and a tuple key is a relation among components. The names and the order
    of components carry no information.

    Parameters
    ----------
    utility, acuity, restructure, memory, nominal, n_clusters
        As in `Cobweb`. They apply at every depth.

    Examples
    --------
    >>> def stack(top, bottom):
    ...     return {"a": {"shape": top}, "b": {"shape": bottom}, ("on", "a", "b"): True}
    >>> model = Labyrinth().fit([stack("cone", "cube"), stack("cube", "cone")], ["stands", "falls"])
    >>> model.predict([{"x": {"shape": "cube"}, "y": {"shape": "cone"}, "(on y x)": True}]).tolist()
    ['stands']
    """

    @property
    def roots_(self) -> list[Category]:
        """The root of each hierarchy: that of the objects, that of their components, and so on."""
        return [level.category() for level in cast(LabyrinthLevel, self._model).list_levels()]

    def slots(self, category: Category | None = None) -> list[Slot]:
        """Describe the components of a category's composites.

        Parameters
        ----------
        category : Category, optional
            A category at any depth. The default is `root_`.

        Returns
        -------
        list of Slot
            Each has a `name`, the `share` of composites that fill it, and the `categories` that fill it.
        """
        category = category or self.root_
        for level in cast(LabyrinthLevel, self._model).list_levels():
            if level.tree is category.tree:
                return level.get_slots(category.id)
        raise UbercrunchError("category belongs to another model")

    def _create_model(self, config: TreeConfig, nominal: list[Hashable]) -> LabyrinthLevel:
        return LabyrinthLevel(config, nominal, _LABEL)

    def _convert_samples(self, X: Any, fitted_columns: Columns) -> tuple[Sequence[Record], Columns]:
        """Also accept a list of components as a sample."""
        lists = list, tuple
        if isinstance(X, lists) and any(isinstance(x, lists) and x and isinstance(x[0], Mapping) for x in X):
            X = [{"parts": sample} if isinstance(sample, lists) else sample for sample in X]
        return _convert_to_records(X, fitted_columns)


@dataclass(eq=False)
class ConceptFeatures(BaseEstimator):
    """A scikit-learn transformer: `fit` learns concepts, and `transform` counts their occurrences.

    The samples are a list of networkx or igraph graphs, a frame, or a list of dicts or rows. A frame's index
    is ignored, and its columns must be those of `fit`, in any order. A path or a `KnowledgeBase` gives the
    matrix of `export --to features`.

    Parameters
    ----------
    ontology : Ontology, optional
        Concepts to use instead of learning any.
    per : str, optional
        For a path or a `KnowledgeBase`, what a row of the matrix represents, as in `export --per`.
    measure, effort, time_limit, seed
        As in `crunch`.

    Examples
    --------
    >>> pets = [{"fur": n % 2, "wings": 1 - n % 2, "eggs": 1 - n % 2} for n in range(60)]
    >>> ConceptFeatures().fit(pets).transform(pets[:2]).sum(axis=1).tolist()
    [1, 1]
    """

    ontology: Ontology | None = None
    per: UnitKind | None = None
    measure: Measure = "bits"
    effort: Effort = "normal"
    time_limit: float | None = None
    seed: int = 0

    def fit(self, X: Any, y: Any = None) -> Self:
        """Set `ontology_` from the samples `X`, and return the estimator.

        `y` is ignored, and so are the attributes of whole graphs, which may hold labels.
        """
        decisions: InlineDecisions = {}
        data, _, columns = self._encode_samples(X, decisions, None, self.ontology)
        ontology = self.ontology or crunch(
            data,
            measure=self.measure,
            effort=self.effort,
            time_limit=self.time_limit,
            seed=self.seed,
            rules=False,
        )
        self._clear_fitted_attributes()
        self.ontology_, self._inline_decisions_ = ontology, decisions
        self._set_columns(columns)
        return self

    def transform(self, X: Any) -> Any:
        """Count the occurrences of each concept in each sample.

        Parameters
        ----------
        X : list of graphs, dicts or rows, frame, path, or KnowledgeBase
            The samples, in the same form as in `fit`.

        Returns
        -------
        ndarray or frame
            A row for each sample, and a column for each of `ontology_.concepts`. See `set_output`.
        """
        names = self.get_feature_names_out().tolist()
        fitted_columns = getattr(self, "_columns_", None)  # Absent from pickles of version 0.3.0.
        data, per, _ = self._encode_samples(X, dict(self._inline_decisions_), fitted_columns, self.ontology_)
        definitions, plain = align_definitions(data.document, self.ontology_.document)
        concepts = [concept._index for concept in self.ontology_.concepts]
        cache, units = ExpansionCache(definitions, plain), find_units(plain, per)
        within_unit = not isinstance(X, _SOURCE_TYPES)
        matrix = build_feature_matrix(cache, concepts, names, units, "occurrences", within_unit=within_unit)
        library = getattr(self, "_sklearn_output_config", {}).get("transform", "default")
        if library == "default":
            return matrix
        frame = import_module(library).DataFrame(dict(zip(names, matrix.T, strict=True)))
        if library == "pandas" and hasattr(X, "iloc"):
            frame = frame.reindex(range(len(matrix))).set_axis(X.index)
        return frame

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Call `fit` with `X` and `y`, and return `transform(X)`."""
        return self.fit(X, y).transform(X)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Return the name of each output column's concept. `input_features` is ignored."""
        if not hasattr(self, "ontology_"):
            raise _create_not_fitted_error("this ConceptFeatures is not fitted; call fit first")
        return np.array([concept.name for concept in self.ontology_.concepts], object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Make `transform` return a frame, for "pandas" or "polars", or an array, for "default"."""
        if transform not in (None, "default", "pandas", "polars"):
            raise OptionError(f'transform must be "default", "pandas" or "polars", got {transform!r}')
        if transform is not None:
            self._sklearn_output_config = {"transform": transform}  # The name that `clone` copies.
        return self

    def _encode_samples(
        self, X: Any, decisions: InlineDecisions, fitted_columns: Columns, ontology: Ontology | None
    ) -> tuple[KnowledgeBase, UnitKind | None, Columns]:
        """Return the statements of `X`, the unit of a matrix row, and the columns if `X` is a table."""
        if isinstance(X, _SOURCE_TYPES):
            return read(X), self.per, None
        if isinstance(X, Iterator):  # `fit_transform` iterates over X twice.
            raise SampleError(f"X must be a frame, or a list of graphs, dicts or rows, got {X!r:.60}")
        is_sequence = isinstance(X, Sequence | np.ndarray) or hasattr(X, "iloc")
        if is_sequence and hasattr(next(iter(X), None), "is_directed"):
            # With anonymous vertices and the `decisions` of `fit`, no sample depends on the others.
            graphs = [replace(_convert_graph(sample), attributes={}) for sample in X]
            addresses = [(index,) for index in range(len(graphs))]
            result = encode_graphs(
                graphs, addresses, Metadata(), is_anonymous=True, inline_decisions=decisions
            )
            return build_knowledge_base(result), "graph", None
        records, columns = _convert_to_records(X, fitted_columns)
        if columns is not None and not records and ontology is None:
            raise SampleError("X has 0 samples, while a minimum of 1 is required")
        if columns is not None and fitted_columns is not None and set(columns) != set(fitted_columns):
            unseen = [name for name in columns if name not in fitted_columns]
            missing = [name for name in fitted_columns if name not in columns]
            raise SampleError(
                f"X has other columns than in fit: unseen {unseen!r:.200}, missing {missing!r:.200}"
            )
        # A given ontology, or one in a pickle of version 0.3.0, was learned from unnormalized values.
        is_normalized = self.ontology is None and hasattr(self, "_columns_")
        values = () if is_normalized or not ontology else ontology.document.symbols.values
        ontology_columns = ontology and ontology.document.metadata.columns
        if ignored := set(ontology.document.metadata.ignored or () if ontology else ()):
            records = [{key: record[key] for key in record if key not in ignored} for record in records]
        return _encode_records(records, columns or (), ontology_columns or (), values), "row", columns

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        given, fitted = (state["attributes"].pop(name, None) for name in ("ontology", "ontology_"))
        state["ontology"] = given and encode_ontology(given)
        if fitted:
            state["fitted_ontology"] = state["ontology"] if fitted is given else encode_ontology(fitted)
            state["inline_decisions"] = state["attributes"].pop("_inline_decisions_")
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.ontology = state["ontology"] and decode_ontology(state["ontology"])
        if fitted := state.get("fitted_ontology"):
            self.ontology_ = (fitted is state["ontology"] and self.ontology) or decode_ontology(fitted)
            self._inline_decisions_ = state["inline_decisions"]

    def __sklearn_tags__(self) -> Any:
        outputs, inputs = TransformerTags(preserves_dtype=[]), InputTags(**_INPUT_TAGS)
        return Tags(None, TargetTags(required=False), transformer_tags=outputs, input_tags=inputs)


# Pickles refer to the public names, which stay valid if this module moves.
Cobweb.__module__ = Labyrinth.__module__ = ConceptFeatures.__module__ = "ubercrunch"


def _encode_records(
    records: Sequence[Record],
    columns: Sequence[Hashable],
    ontology_columns: Sequence[Hashable],
    ontology_values: Iterable[Hashable],
) -> KnowledgeBase:
    """Return the statements of `records`, preferring the column names and value types of an ontology."""
    symbols = set(map(get_identity_key, ontology_values))
    keys: dict[Hashable, Hashable] = {}
    if 0 not in ontology_columns:  # The columns of an array are named x0, x1, ...
        keys = {index: f"x{index}" for index in range(len(columns))}
    _check_column_overlap([keys.get(name, name) for name in columns], ontology_columns)

    @lru_cache(maxsize=None, typed=True)
    def select_variant(key: Hashable, *variants: Hashable) -> Hashable:
        for variant in variants:
            if (
                get_identity_key(variant) in symbols
                or f"{escape_key(key)}={encode_value(variant)}" in symbols
            ):
                return variant
        return variants[-1]

    def normalize_cell(key: Hashable, value: Any) -> tuple[Hashable, Any]:
        # A column's dtype depends on the other rows: one missing value turns 1 into 1.0, and None into NaN.
        key, value = keys.get(key, key), value.item() if isinstance(value, np.number) else value
        if type(value) in (int, float) and abs(value) < 2**53 and value == int(value):
            return key, select_variant(key, value, float(value), int(value))
        if isinstance(value, Hashable) and is_missing(value) and value not in {math.inf, -math.inf}:
            return key, select_variant(key, None if value is None else math.nan, math.nan, None)
        return key, value

    return from_records([dict(starmap(normalize_cell, record.items())) for record in records])


def _convert_graph(sample: Any) -> Graph:
    if isinstance(sample, nx.Graph):
        return decoding.convert_from_networkx(sample)
    if isinstance(sample, igraph.Graph):
        return decoding.convert_from_igraph(sample, decoding.has_unique_names(sample))
    raise InputError(f"expected a graph of networkx or igraph, as the first sample is, got {sample!r:.60}")


def _check_column_overlap(columns: Sequence[Hashable], fitted: Sequence[Hashable]) -> None:
    """Raise `SampleError` if `columns` and `fitted` are both non-empty and share no name."""
    if columns and fitted and set(columns).isdisjoint(fitted):
        raise SampleError(f"X has the columns {columns!r:.200}, but the model was trained on {fitted!r:.200}")


class _LazyRecords(Sequence[Record]):
    """Records that are built one slice at a time, since a dict for every row would outweigh the tree."""

    def __init__(self, size: int, build_slice: Callable[[slice], list[Record]]) -> None:
        self._rows, self._build_slice = range(size), build_slice

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self._build_slice(index)
        return self._build_slice(slice(self._rows[index], self._rows[index] + 1))[0]

    def __iter__(self) -> Iterator[Record]:
        for start in self._rows[::_BLOCK_SIZE]:
            yield from self._build_slice(slice(start, start + _BLOCK_SIZE))


def _convert_to_records(X: Any, fitted_columns: Columns) -> tuple[Sequence[Record], Columns]:
    """Return a dict for each sample, and the columns. Unnamed columns get `fitted_columns`, or indices."""

    def wrap_rows(
        size: int, columns: list[Hashable] | int, get_rows: Callable[[slice], Iterable[Any]]
    ) -> tuple[Sequence[Record], Columns]:
        names = _name_columns(columns, fitted_columns) if isinstance(columns, int) else columns
        return _LazyRecords(
            size, lambda part: [dict(zip(names, row, strict=True)) for row in get_rows(part)]
        ), names

    if hasattr(X, "columns"):
        if len(set(names := list(X.columns))) < len(names):
            duplicate = next(name for name in names if names.count(name) > 1)
            raise SampleError(f"the frame has two columns named {duplicate!r}")
        if not names:
            return [{}] * len(X), names
        # A model that learned from an array has no names, so the columns are matched by position.
        is_positional = fitted_columns == (indices := list(range(len(fitted_columns or ())))) and set(
            indices
        ).isdisjoint(names)
        cells = [X[name].to_list() for name in names]
        columns = len(names) if is_positional else names
        return wrap_rows(len(X), columns, lambda part: zip(*(column[part] for column in cells), strict=True))
    if not _is_array_like(X) or isinstance(X, bytes):
        raise SampleError(f"expected a frame, an array, or a list of dicts or rows, got {X!r:.60}")
    if hasattr(X, "tocsr"):
        matrix = X.tocsr()
        return wrap_rows(X.shape[0], int(X.shape[1]), lambda part: matrix[part].toarray().tolist())
    if hasattr(X, "__array__"):
        X = array = np.asarray(X)
        if array.dtype.names:
            return wrap_rows(len(array), list(array.dtype.names), lambda part: array[part].tolist())
        if array.dtype.kind == "c":
            raise SampleError("Complex data not supported; pass X.real and X.imag as separate columns")
        if array.ndim == 2:
            if not array.shape[1]:
                raise SampleError(
                    f"X has 0 feature(s) (shape={array.shape}) while a minimum of 1 is required."
                )
            return wrap_rows(len(array), array.shape[1], lambda part: array[part].tolist())
    rows = list(X)
    if all(type(row) is dict or isinstance(row, Mapping) for row in rows):
        return rows, None
    _check_rows(rows)
    return wrap_rows(len(rows), len(rows[0]), rows.__getitem__)


def _is_array_like(value: Any) -> bool:
    return not isinstance(value, str | Mapping) and (
        isinstance(value, Iterable) or hasattr(value, "__array__")
    )


def _check_rows(rows: list[Any]) -> None:
    for index, row in enumerate(rows):
        if not isinstance(row, list | tuple | np.ndarray):
            raise SampleError(
                f"the samples must be all dicts or all rows, but sample {index} is {row!r:.60}. "
                "Reshape your data with reshape(1, -1) for one sample or reshape(-1, 1) for one feature"
            )
        if len(row) != len(rows[0]):
            raise SampleError(f"sample {index} has {len(row)} values, but the first has {len(rows[0])}")


def _name_columns(count: int, fitted: Columns) -> list[Hashable]:
    if fitted is not None and count != len(fitted):
        raise SampleError(
            f"X has {count} features, but estimator is expecting {len(fitted)} features as input"
        )
    return list(range(count)) if fitted is None else fitted


def _add_labels(records: Sequence[Record], labels: Sequence[Any]) -> Sequence[Record]:
    def build_slice(part: slice) -> list[Record]:
        return [{**record, _LABEL: label} for record, label in zip(records[part], labels[part], strict=True)]

    return _LazyRecords(len(records), build_slice)


def _to_labels(y: Any, sample_count: int | None = None) -> Sequence[Any]:
    """Validate `y`, and return it as a list. None or NaN marks a sample without a class."""
    if not _is_array_like(y):
        raise SampleError(f"y must hold a class for each sample, got {y!r:.60}")
    if hasattr(y, "__array__"):
        array = np.asarray(y)
        if array.ndim != 1 and array.shape[1:] != (1,):
            raise SampleError(f"y must hold one class for each sample, but its shape is {array.shape}")
        if array.ndim == 2:
            message = "A column-vector y was passed when a 1d array was expected; pass y.ravel()"
            warnings.warn(message, _get_sklearn_exception("DataConversionWarning", UserWarning), stacklevel=3)
        y = array.ravel().tolist()
    labels = list(y)
    if sample_count not in (None, len(labels)):
        raise SampleError(f"there are {sample_count} samples but {len(labels)} labels")
    for label in labels:
        if isinstance(label, float) and label % 1 > 0:
            raise SampleError(
                f"y must hold classes, not continuous values such as {label}; to predict a number,"
                " make it an attribute of the samples and name that attribute in predict"
            )
    return labels


def _to_array(values: list[Any]) -> NDArray[Any]:
    """Return `values` as an array, of objects if NumPy would otherwise convert mixed types to strings."""
    types = set(map(type, values))
    is_native = types in ({bool}, {int}, {float}, {str}, {int, float})
    return np.array(values) if is_native else np.fromiter(values, object, len(values))


def _argsort_values(values: list[Any]) -> list[int]:
    """Return the indices that sort `values`, or the identity if they are not comparable."""
    try:
        return sorted(range(len(values)), key=values.__getitem__)
    except TypeError:
        return list(range(len(values)))


@contextmanager
def _defer_interrupts() -> Iterator[None]:
    """Delay SIGINT until the block exits."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    pending = []
    signal.signal(signal.SIGINT, lambda *arguments: pending.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if pending:
            handler(*pending[0])
