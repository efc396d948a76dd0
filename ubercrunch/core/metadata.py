"""What a document records about its source, and how that maps to the headers of saved files."""

# ruff: noqa: RUF009 (`_declare_header` returns a dataclass field)

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple, Self

lazy import msgspec

type ColumnName = str | int
"""A data frame's columns may be numbers."""


class Orientation(NamedTuple):
    """The position of the relations in a source."""

    is_second: bool
    is_certain: bool
    """If False, `is_second` may guide a search, but must not decide which symbols are predicates."""


def _declare_header(key: str) -> Any:
    """Declare a field whose header `key` differs from its name."""
    return field(default=None, metadata={"key": key})


@dataclass(frozen=True, kw_only=True)
class Metadata:
    """The headers of a document. None means that a header is absent; docs/format.md lists the keys.

    Saved files depend on the keys, so a renamed field must keep its key with `_declare_header`.
    """

    format: str | None = None
    """The name of the source format."""
    relation: Literal["first", "second"] | None = None
    """The declared position of the relations in the source."""
    scope: Any = None
    """Documents with equal scopes share their top-level anonymous symbols."""
    codec: str | None = None
    part_count: int | None = _declare_header("parts")
    files: dict[str, Any] | None = None
    """With `separate`, the path and the headers of each file, by its label."""

    # Read options that also apply to new data.
    id_column: ColumnName | None = _declare_header("id")
    ignored: list[ColumnName] | None = None
    ignored_arguments: dict[str, list[int]] | None = _declare_header("narrowed")
    """For each ignored `relation:argument`, the lengths of the statements that no longer have it."""
    anonymous_patterns: list[str] | None = _declare_header("anonymous")
    has_header_row: bool | None = _declare_header("header")
    given_base: str | None = _declare_header("given-base")
    facts_only: bool | None = _declare_header("facts-only")
    decimal: Literal[".", ","] | None = None

    # Tables and records.
    is_typed: bool | None = _declare_header("typed")
    """Present for records only: True if cells are Python values, False if they are text."""
    columns: list[ColumnName] | None = None
    column_titles: dict[str, str] | None = _declare_header("titles")
    """The header cell of each column that had to be renamed."""
    header_row: list[str] | None = _declare_header("heading")
    """The header row of a file with one statement a row."""
    delimiter: str | None = None
    is_quoted: bool | None = _declare_header("quoted")
    blank_rows: list[int] | None = _declare_header("blank-rows")
    number_formats: dict[str, str] | None = _declare_header("number-formats")
    """By column: `0.0`, `0,0`, `0,000.0` or `0.000,0`."""
    discretized: Any = None
    """The cut points of numeric columns, with a format version of their own."""
    is_single_record: bool | None = _declare_header("single")
    allows_nan: bool | None = _declare_header("allow-nan")
    arff_name: str | None = _declare_header("name")
    arff_attributes: dict[str, Any] | None = _declare_header("attributes")
    souffle_arities: dict[str, int] | None = _declare_header("relations")
    pandas_dtypes: list[list[Any]] | None = _declare_header("pandas")
    pandas_index: list[list[Any]] | None = _declare_header("index")
    pandas_categories: dict[str, Any] | None = _declare_header("categories")
    polars_dtypes: dict[str, str] | None = _declare_header("polars")

    # RDF.
    prefixes: dict[str, str] | None = None
    base: str | None = None
    relative_paths: dict[str, Any] | bool | None = _declare_header("relative")
    """The files whose relative IRIs had no base. Version 0.3.0 wrote True."""
    iri_spellings: dict[str, str] | None = _declare_header("spellings")

    # Logic.
    has_full_stops: bool | None = _declare_header("full_stops")
    has_plain_atoms: bool | None = _declare_header("plain_atoms")
    hyphenated_names: list[str] | None = _declare_header("hyphenated")
    sme_declarations: list[str] | None = _declare_header("declarations")

    # Graphs.
    vertex_ids: Any = _declare_header("vertex-ids")
    """True if the names of anonymous vertices are their ids. In a saved file, a summary of the ids."""
    graphml_keys: list[dict[str, Any]] | None = _declare_header("keys")
    xml_attributes: list[str] | None = None
    directed_edge: str | None = None
    has_end_mark: bool | None = _declare_header("end_mark")
    has_igraph_names: bool | None = _declare_header("igraph_names")

    extra: dict[str, Any] = field(default_factory=dict)
    """Unknown headers, and those whose value has the wrong type. They have no effect, and are saved again."""
    orientation: Orientation | None = None
    """Set by `orient_document`, and never saved. None means that the statements are in source order."""

    @property
    def is_relation_second(self) -> bool:
        """Whether the statements are relation-first only because their first two tokens were swapped."""
        return self.orientation is not None and self.orientation.is_second

    @classmethod
    def from_headers(cls, headers: Mapping[str, Any]) -> Self:
        """Return the metadata of `headers`, which may be written by hand."""
        values, extra = {}, {}
        for key, value in headers.items():
            declared = _FIELDS_BY_KEY.get(key)
            if declared and value is not None and _has_type(value, declared.type):
                values[declared.name] = value
            else:
                extra[key] = value
        return cls(**values, extra=extra)

    def to_headers(self) -> dict[str, Any]:
        """Return the headers that are present, by key."""
        values = {key: getattr(self, declared.name) for key, declared in _FIELDS_BY_KEY.items()}
        return self.extra | {key: value for key, value in values.items() if value is not None}


_FIELDS_BY_KEY = {
    declared.metadata.get("key", declared.name): declared
    for declared in fields(Metadata)
    if declared.name not in ("extra", "orientation")
}


def _has_type(value: Any, annotation: Any) -> bool:
    try:
        msgspec.convert(value, annotation)
    except msgspec.ValidationError:
        return False
    return True
