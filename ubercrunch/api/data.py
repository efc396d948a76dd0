"""Validate the arguments that the public functions share, and turn any `data` into a knowledge base."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, Literal, Protocol, TypedDict, Unpack

import numpy as np
lazy from distributed import Client
lazy from distributed.deploy.cluster import Cluster

from ubercrunch.api.graphs import convert_graphs
from ubercrunch.api.knowledge_base import (
    KnowledgeBase,
    Source,
    convert_records,
    get_converter_name,
    read_paths,
    read_statements,
)
from ubercrunch.core.document import Document
from ubercrunch.core.metadata import Metadata
from ubercrunch.errors import InputError, InputOptionError, OptionError
from ubercrunch.formats.base import ReadOptions, StoredOptions, parse_read_options
from ubercrunch.formats.filters import REDACTED_PATTERN
from ubercrunch.formats.input import find_inputs
from ubercrunch.formats.output import FilePath
from ubercrunch.search.config import Effort, Measure, Progress, SearchConfig
from ubercrunch.validation import validate_choice, validate_integer
lazy from ubercrunch.analysis.columns import AMBIGUOUS_DIGITS, locate_number_errors
lazy from ubercrunch.analysis.discretization import ColumnIndex, Cuts, discretize_document
lazy from ubercrunch.export.tables import CountMode, UnitKind

type Data = Source | Iterable[FilePath] | Mapping[Any, Any] | Iterable[Mapping[Any, Any]] | DataFrameLike
"""What `read`, `from_records` or `from_networkx` takes, a list of paths, or one record."""
type DaskClient = Client | Cluster | str
type _ExportUnit = UnitKind
type _ExportCount = CountMode
# A TypedDict evaluates its annotations, so these aliases keep Dask and the exports from being imported.

_MAX_SEED = 2**32 - 1
_MIN_PARTITION_SIZE = 100


class DataFrameLike(Protocol):
    """A data frame of pandas or Polars."""

    @property
    def columns(self) -> Any: ...


class ReadingOptions(TypedDict, total=False):
    """The keywords of `read`, which every function that reads data takes."""

    format: str | None
    separate: bool
    anonymous: str | Iterable[str]
    ignore: str | Iterable[str]
    id: str | None
    header: bool | None
    delimiter: str | None
    base: str | None
    facts_only: bool
    relation: Literal["first", "second"] | None
    encoding: str | None
    skip_invalid: bool
    decimal: Literal[".", ","] | None


class _RunOptions(ReadingOptions, total=False):
    time_limit: float | None
    seed: int
    progress: Callable[[Progress], None] | None
    partition_size: int | None
    client: DaskClient | None
    workers: int | None


class CrunchOptions(_RunOptions, total=False):
    """The keywords of `crunch` except `output`, which decides the type of the result."""

    measure: Measure
    effort: Effort
    rules: bool
    discretize: bool
    checkpoint: FilePath | None
    resume: bool


class ApplyOptions(_RunOptions, total=False):
    """The keywords of `Ontology.apply` except `output`."""

    measure: Measure | None
    every: bool


class ExportOptions(TypedDict, total=False):
    """The keywords of `Ontology.export`. Each applies to some exports only."""

    concept: str | None
    per: _ExportUnit | None
    count: _ExportCount | None


def validate_config(config: SearchConfig) -> SearchConfig:
    """Return `config` with built-in integers. Raises `OptionError` if a field is invalid."""
    validate_choice("measure", config.measure, Measure)
    validate_choice("effort", config.effort, Effort)
    config = replace(config, seed=validate_integer("seed", config.seed, 0, _MAX_SEED))
    if config.resume and config.checkpoint is None:
        raise OptionError("resume needs a checkpoint to continue from")
    if config.time_limit is not None and not (isinstance(config.time_limit, Real) and config.time_limit >= 0):
        raise OptionError(f"time_limit must be a number of seconds >= 0, got {config.time_limit!r}")
    if config.partition_size is None:
        return config
    partition_size = validate_integer("partition_size", config.partition_size, _MIN_PARTITION_SIZE)
    return replace(config, partition_size=partition_size)


def is_distributed_run(client: object, workers: int | None, output: object) -> bool:
    """Return whether a run uses Dask. Raises `OptionError` if the three options conflict."""
    if client is not None and workers is not None:
        raise OptionError("give either a scheduler or a number of local workers, and not both")
    if workers is not None:
        validate_integer("workers", workers, 1)
    if client is None and workers is None and output is not None:
        raise OptionError("output is the directory that a cluster writes; without one, save the result")
    return client is not None or workers is not None


def to_knowledge_base(data: Data, options: ReadOptions) -> KnowledgeBase:
    """Return the statements of `data`: paths, graphs, records (dicts, frames and matrices) or tuples."""
    items = materialize_data(data)
    if paths := list_input_paths(items):
        return read_paths(paths, options)
    converter = get_converter_name(items[0] if isinstance(items, list) and items else items)
    if converter in ("from_networkx", "from_igraph"):
        kb = convert_graphs(items, converter.removeprefix("from_"), options.ignore, options.stored.ignore)
        return read_statements(kb, options._replace(ignore=()))
    if (records := _extract_records(items)) is None:
        return read_statements(items, options)
    kb = convert_records(records, ReadOptions(id=options.id, ignore=options.ignore, stored=options.stored))
    return read_statements(kb, options._replace(id=None, ignore=()))


def materialize_data(data: Data) -> Any:
    """Return `data` in a form that can be iterated more than once."""
    is_reusable = isinstance(data, str | list | KnowledgeBase | Mapping | np.ndarray) or get_converter_name(
        data
    )
    return data if is_reusable or not isinstance(data, Iterable) else list(data)


def list_input_paths(data: Any) -> list[FilePath]:
    """Return the paths that the materialized `data` names, or an empty list if it is in memory."""
    items: list[Any] = data if isinstance(data, list) else [data]
    return items if all(isinstance(item, str | os.PathLike) for item in items) else []


def _extract_records(data: Any) -> Any:
    """Return the materialized `data` as dicts or a frame, or None if it does not consist of records."""
    if isinstance(data, Mapping):
        return [data]
    if isinstance(data, np.ndarray) and data.ndim == 2:
        return [{str(column): cell for column, cell in enumerate(row)} for row in data.tolist()]
    if isinstance(data, list | np.ndarray):
        return list(data) if len(data) and isinstance(data[0], Mapping) else None
    return data if get_converter_name(data) == "from_records" else None


def restore_read_options(
    options: ReadOptions, metadata: Metadata, data: Any, is_added: bool = False
) -> ReadOptions:
    """Complete `options` with those that an ontology's `metadata` records and the materialized `data` takes.

    `is_added` says that `data` will join the ontology's statements.
    """
    if not options.anonymous and REDACTED_PATTERN in (metadata.anonymous_patterns or ()):
        raise InputOptionError(
            "the ontology's --anonymous pattern was not saved, because it spells names; give it again"
        )
    formats = [
        s.format for path in list_input_paths(data) for s in find_inputs(os.fspath(path), options.format)
    ]
    supported_keys = {key for format in formats for key in format.options}
    takes_id = "id" in supported_keys or (not formats and _extract_records(data) is not None)
    ignore: list[Any] = [name for name in metadata.ignored or () if name not in options.ignore]
    anonymous = [pattern for pattern in metadata.anonymous_patterns or () if pattern not in options.anonymous]
    defaults: dict[str, Any] = {}
    if takes_id and isinstance(metadata.id_column, str):
        defaults["id"] = metadata.id_column
    if metadata.has_header_row is False and any({"id", "header"} <= {*format.options} for format in formats):
        defaults["header"] = False
    if "base" in supported_keys:
        defaults["base"] = metadata.given_base
    if "facts_only" in supported_keys:
        defaults["facts_only"] = bool(metadata.facts_only)
    if is_added and metadata.format in (None, "rows"):
        defaults["relation"] = metadata.relation
    if is_added and metadata.files is not None and formats:
        defaults["separate"] = not any(format.supports_concepts for format in formats)
    stored = StoredOptions(
        ignore=ignore,
        anonymous=anonymous,
        ignored_arguments={k: v for k, v in (metadata.ignored_arguments or {}).items() if k in ignore},
        has_id="id" in defaults and options.id is None,
        has_relation=options.relation is None,
    )
    return ReadOptions(**defaults | options.to_keywords())._replace(
        ignore=(*options.ignore, *ignore), anonymous=(*options.anonymous, *anonymous), stored=stored
    )


def inherit_number_formats(kb: KnowledgeBase, training: Document) -> KnowledgeBase:
    """Return `kb` with the decimal separators of the plain data `training`, unless `decimal` was given."""
    metadata, number_formats = kb.document.metadata, training.metadata.number_formats
    if metadata.decimal is not None:
        return kb
    if metadata.number_formats is not None:
        number_formats = metadata.number_formats
    elif any(
        isinstance(value, str) and AMBIGUOUS_DIGITS.search(value) for value in kb.document.symbols.values
    ):
        index = ColumnIndex(training)
        if inferred_formats := index.get_number_formats({column.name for column in index.columns}):
            number_formats = inferred_formats | (number_formats or {})
    metadata = replace(metadata, decimal=training.metadata.decimal, number_formats=number_formats)
    return kb._replace_document(replace(kb.document, metadata=metadata))


def discretize(data: Data, **reading: Unpack[ReadingOptions]) -> KnowledgeBase:
    """Replace the numbers of each numeric column by the intervals that shorten the description.

    This is lossy.

    Parameters
    ----------
    data : dicts, data frame, or anything that `read` takes
        The input. If it is already discretized, it is returned unchanged.
    **reading
        The options of `read`.

    Returns
    -------
    KnowledgeBase
        Its `cuts` are the cut points of each column.

    Examples
    --------
    >>> pets = [("cat", 3), ("dog", 9)]
    >>> rows = [{"kind": kind, "mass": mass + n / 10} for kind, mass in pets for n in range(20)]
    >>> discretize(rows).cuts
    {'mass': (7.0,)}
    """
    kb = to_knowledge_base(data, parse_read_options(**reading))
    return kb if kb.cuts is not None else apply_cuts(kb, None)


def apply_cuts(kb: KnowledgeBase, cuts: dict[str, Cuts] | None) -> KnowledgeBase:
    """Return `kb` discretized at `cuts`. If `cuts` is None, they are learned."""
    if kb.cuts is not None and kb.cuts != cuts:
        raise InputError(
            "the data was discretized with other cuts than the ontology; give its numbers instead"
        )
    with locate_number_errors(kb.files):
        return kb._replace_document(discretize_document(kb.document, cuts))
