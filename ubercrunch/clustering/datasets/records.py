"""The rows of a table, or nested records, as samples for the learners."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from itertools import chain
from typing import Any

from ubercrunch.analysis.columns import (
    NumberConvention,
    convert_cell_to_value,
    infer_column_kind,
    infer_convention,
    is_missing_cell,
    is_plain_number,
    parse_number,
)
from ubercrunch.core.document import Document
from ubercrunch.core.hierarchy_data import ValueKind
from ubercrunch.core.metadata import Metadata
from ubercrunch.errors import InputError, OutputError, log_warning
from ubercrunch.formats.tabular.records import decode_records

type Record = dict[Any, Any]

COMPONENT_PREFIX = "*."
"""The prefix of the name of a component's attribute, at any depth."""

_CONTAINER_TYPES = frozenset({dict, list})
_MIN_COLUMNS_WITH_ROW_INDEX = 3
_MIN_RECORD_COUNT = 2
_SAMPLE_ROW_COUNT = 200
_MAJORITY_FRACTION = 0.9
_SUMMARY = re.compile(r"(?i)(?:(?:grand |sub-? ?)?totals?|sum|mean|average|avg\.?|median|m(?:in|ax)imum):?")
_TOTAL = re.compile(r"(?i)(?:(?:grand )?totals?|sum):?")
_UNIT_PLACEHOLDER = re.compile(r"(?i)units?:?|[-–]+|\(.*\)|\[.*\]")


def has_records(plain: Document) -> bool:
    """Return whether `plain` was read from a table, from JSON or from dicts."""
    return plain.metadata.is_typed is not None


class RecordTable:
    """The records of a plain document, without rows of units or totals.

    Lists and relations are passed on for Labyrinth to parse. Raises `InputError` if a statement of
    `plain` is not part of a record.
    """

    def __init__(self, plain: Document) -> None:
        try:
            records = decode_records(plain)
        except OutputError as error:
            raise InputError(str(error).replace("cannot write", "cannot make records of", 1)) from None
        rows = [record if type(record) is dict else {"value": record} for record in records]
        rows, self._metadata = _strip_column_names(rows, plain.metadata)
        self._is_typed = bool(plain.metadata.is_typed)
        self._get_convention = cache(self._infer_convention)
        self._skipped_rows = {} if self._is_typed else find_summary_rows(rows, self._metadata)
        self._row_numbers = [index + 1 for index in range(len(rows)) if index not in self._skipped_rows]
        self.rows: list[Record] = [rows[number - 1] for number in self._row_numbers]

    def log_skipped_rows(self) -> None:
        """Log a warning for each row of units or totals."""
        for index, content in sorted(self._skipped_rows.items()):
            log_warning(f"row {index + 1:,} below the header holds {content}, so it is left out")

    @cached_property
    def is_nested(self) -> bool:
        """Whether any record has a component, a list or a relation."""
        fields = chain.from_iterable(row.items() for row in self.rows)
        return self._is_typed and any(
            type(cell) in _CONTAINER_TYPES or _is_structural(key, cell, "") for key, cell in fields
        )

    def infer_kinds(self, nominal: Collection[str], numeric: Collection[str]) -> dict[str, ValueKind]:
        """Return each attribute's kind: from `nominal` and `numeric`, its declaration, or else its cells."""
        self.log_skipped_rows()
        metadata, cell_counts = self._metadata, self._cell_counts
        indices = {str(column): index for index, column in enumerate(metadata.columns or ())}
        kinds: dict[str, ValueKind] = {}
        for name in sorted(cell_counts, key=lambda name: (indices.get(name, len(indices)), name)):
            if not (cells := [cell for cell in cell_counts[name] if not is_missing_cell(cell)]):
                continue
            key = name.removeprefix(COMPONENT_PREFIX)
            may_be_index = indices.get(name) == 0 and len(cell_counts) >= _MIN_COLUMNS_WITH_ROW_INDEX
            kind = infer_column_kind(
                key, cell_counts[name], is_typed=self._is_typed, may_be_row_index=may_be_index
            )
            arff_type = (metadata.arff_attributes or {}).get(name)
            if key in numeric:
                if all(parse_number(cell) is None for cell in cells):
                    raise InputError(f"{key} cannot be numeric: it holds no number, but {cells[0]!r:.60}")
                kind = "number"
            elif name == metadata.id_column and key not in nominal:
                kind = "identifier"
            elif kind in ("number", "identifier") and key in nominal:
                kind = "code" if all(map(is_plain_number, cells)) else "text"
            elif kind == "number" and [name, "category"] in (metadata.pandas_dtypes or ()):
                kind = "code"
            elif kind in ("number", "code") and isinstance(arff_type, dict) and "nominal" in arff_type:
                kind = "text"
            kinds[name] = kind
        self.validate_numbers(kinds)
        return kinds

    def validate_numbers(self, kinds: Mapping[str, ValueKind]) -> None:
        """Raise `AmbiguousNumberError` if a number in `kinds` has no definite decimal separator."""
        for name, kind in kinds.items():
            if kind == "number":
                self._get_convention(name).require_decimal()

    def build_composites(self, kinds: Mapping[str, ValueKind]) -> list[Record]:
        """Return each record with only the attributes in `kinds`, converted to those kinds."""
        composites: list[Record] = []
        first_errors: dict[Hashable, str] = {}

        @lru_cache(maxsize=None, typed=True)
        def convert_field(prefix: str, key: Hashable, cell: Hashable) -> tuple[Hashable, Any] | None:
            if self._is_typed and _is_structural(key, cell, prefix):
                return key, convert_item(cell)
            kind = kinds.get(name := f"{prefix}{key}", "identifier")
            decimal = self._get_convention(name).decimal if kind in ("number", "code") else "."
            try:
                value = convert_cell_to_value(cell, kind, decimal)
            except ValueError as error:
                value, number = None, self._row_numbers[len(composites)]
                first_errors.setdefault(key, f"record {number}: {key} holds numbers, but {error}")
            return None if value is None else (str(key), value)

        def convert_item(cell: Any) -> Any:
            if type(cell) is dict:
                return convert_record(cell, COMPONENT_PREFIX)
            if type(cell) is tuple and (number := parse_number(cell)) is not None:
                return number
            return list(map(convert_item, cell)) if type(cell) is list else cell

        def convert_record(record: Record, prefix: str) -> Record:
            fields = [
                (key, convert_item(c)) if type(c) in _CONTAINER_TYPES else convert_field(prefix, key, c)
                for key, c in record.items()
            ]
            return dict(filter(None, fields))

        for row in self.rows:
            composites.append(convert_record(row, ""))
        for cause in first_errors.values():
            log_warning(f"{cause}; such cells count as missing, unless the column is clustered as --nominal")
        return composites

    def list_names(self, kinds: Mapping[str, ValueKind]) -> list[Hashable]:
        """Return each record's cell in the identifier column, or else its 1-based row number."""
        identifiers = (name for name, kind in kinds.items() if kind == "identifier")
        present = (name for name in identifiers if any(name in row for row in self.rows))
        key = self._metadata.id_column or next(present, None)
        return [row.get(key, number) for number, row in zip(self._row_numbers, self.rows, strict=True)]

    @cached_property
    def component_keys(self) -> dict[str, str]:
        """By attribute, the key of the component that has it, if that key is the same in all records."""
        keys = defaultdict(set)
        for key, cell in chain.from_iterable(row.items() for row in self.rows):
            for component in cell if type(cell) is list else [cell]:
                for name, value in component.items() if type(component) is dict else ():
                    if type(value) is not dict:
                        keys[str(name)].add(key if component is cell else None)
        unique_keys = {name: key for name, (key, *others) in keys.items() if not others}
        return {name: key for name, key in unique_keys.items() if type(key) is str and key[:1] != "?"}

    @cached_property
    def _cell_counts(self) -> dict[str, Counter[Hashable]]:
        """By attribute, the frequency of each cell."""
        fields: dict[str, list[Any]] = {"": [], COMPONENT_PREFIX: []}

        def collect_fields(container: Any, prefix: str) -> None:
            children = container
            if type(container) is dict:
                if _CONTAINER_TYPES.isdisjoint(map(type, children := container.values())):
                    return fields[prefix].append(container.items())
                fields[prefix].append([f for f in container.items() if type(f[1]) not in _CONTAINER_TYPES])
            for child in children:
                if type(child) in _CONTAINER_TYPES:
                    collect_fields(child, COMPONENT_PREFIX)

        for row in self.rows:
            collect_fields(row, "")
        counts: dict[str, Counter[Hashable]] = defaultdict(Counter)
        for prefix, groups in fields.items():
            for (key, cell), count in Counter(chain.from_iterable(groups)).items():
                if not (self._is_typed and _is_structural(key, cell, prefix)):
                    counts[f"{prefix}{key}"][cell] += count
        return counts

    def _infer_convention(self, name: str) -> NumberConvention:
        cells = self._cell_counts.get(name, ())
        return infer_convention(name.removeprefix(COMPONENT_PREFIX), cells, self._metadata)


def _strip_column_names(rows: list[Record], metadata: Metadata) -> tuple[list[Record], Metadata]:
    """Strip whitespace from the column names in `rows` and `metadata`, unless two would then collide."""
    columns = metadata.columns or []
    names: dict[Any, Any] = {column: column.strip() if type(column) is str else column for column in columns}
    if list(names.values()) == columns or len(set(names.values())) != len(columns):
        return rows, metadata
    rows = [{names.get(key, key): cell for key, cell in row.items()} for row in rows]
    return rows, replace(metadata, columns=[*names.values()], id_column=names.get(metadata.id_column))


def _is_structural(key: Hashable, cell: Hashable, prefix: str) -> bool:
    """Return whether the field `key: cell` is a relation, a component's name, or a reference to one."""
    if type(key) is not str:
        return type(key) is tuple
    if key[:1] in ("(", "?") or (prefix and key == "id"):
        return key[0] != "(" or "?" in key or cell is True
    return type(cell) is str and cell[:1] == "?" and cell[1:2].isalpha()


def find_summary_rows(rows: list[Record], metadata: Metadata) -> dict[int, str]:
    """Map the index of a leading row of units to "units", and those of trailing summaries to "totals"."""
    if len(rows) <= _MIN_RECORD_COUNT:
        return {}
    sample = rows[1:_SAMPLE_ROW_COUNT]
    numeric_keys = {key for key in set().union(*sample) if _is_numeric_column(sample, key)}
    contents = {0: "units"} if _is_unit_row(rows[0], numeric_keys) else {}
    for index in reversed(range(_MIN_RECORD_COUNT, len(rows))):
        if not _is_summary_row(rows, index, numeric_keys, metadata):
            break
        contents[index] = "totals"
    return contents


def _is_number(cell: Hashable) -> bool:
    return parse_number(cell) is not None


def _is_numeric_column(rows: list[Record], key: Hashable) -> bool:
    # The last row is excluded, since a label such as Total may be in a numeric column.
    cells = [row[key] for row in rows[:-1] or rows if not is_missing_cell(row.get(key))]
    return bool(cells) and sum(map(_is_number, cells)) >= _MAJORITY_FRACTION * len(cells)


def _is_unit_row(row: Record, numeric_keys: set[Hashable]) -> bool:
    """Return whether `row` has no number, text in a numeric column, and only placeholders elsewhere."""
    texts = {key: cell for key, cell in row.items() if not is_missing_cell(cell) and cell != "-"}
    return (
        not numeric_keys.isdisjoint(texts)
        and all(isinstance(cell, str) and not _is_number(cell) for cell in texts.values())
        and all(k in numeric_keys or _UNIT_PLACEHOLDER.fullmatch(cell.strip()) for k, cell in texts.items())
    )


def _is_summary_row(rows: list[Record], index: int, numeric_keys: set[Hashable], metadata: Metadata) -> bool:
    """Return whether `rows[index]` has only numbers and a label such as Total, and is not a record."""
    texts = [(k, cell) for k, cell in rows[index].items() if not (is_missing_cell(cell) or _is_number(cell))]
    if len(texts) != 1:
        return False
    [(column, label)] = texts
    if not _SUMMARY.fullmatch(str(label).strip()) or any(row.get(column) == label for row in rows[:index]):
        return False
    sample = [r for r in rows[: min(index, _SAMPLE_ROW_COUNT)] if not _SUMMARY.fullmatch(str(r.get(column)))]
    empty_keys = [key for key in rows[1] if key not in numeric_keys and is_missing_cell(rows[index].get(key))]
    if any(all(not is_missing_cell(row.get(key)) for row in sample[1:]) for key in empty_keys):
        return True

    def is_column_sum(key: Hashable) -> bool:
        decimal = infer_convention(str(key), {row.get(key) for row in rows}, metadata).decimal
        total = parse_number(rows[index].get(key), decimal)
        terms = (parse_number(row.get(key), decimal) or 0.0 for row in sample)
        return bool(total and total >= _MAJORITY_FRACTION * sum(term for term in terms if term == term) > 0)

    # Without an empty text column, Total may be a company's name, so the numbers must confirm it.
    return bool(_TOTAL.fullmatch(str(label).strip())) and any(map(is_column_sum, numeric_keys))
