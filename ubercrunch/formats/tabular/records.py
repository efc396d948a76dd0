"""Conversion between records (dicts, nested JSON values, data frames) and statements.

A flat record becomes `key=value row`, so that a concept is a set of co-occurring values. A nested
record becomes `key object value` and `item array index value`. `row=N row` stores the row order.
"""

import ast
import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain, count, pairwise
from typing import Any

import numpy as np
lazy import pandas
lazy import polars

from ubercrunch.core.arrays import Ids
from ubercrunch.core.document import Anonymous, Document, get_identity_key, get_value
from ubercrunch.core.metadata import ColumnName, Metadata
from ubercrunch.errors import NESTING_LIMIT, InputError, OutputError
from ubercrunch.formats.base import ReadResult
from ubercrunch.formats.symbols import DocumentBuilder, decode_value, encode_value
from ubercrunch.parallel import pause_garbage_collector

ROW, ITEM, EMPTY_OBJECT, EMPTY_ARRAY = "row", "item", "empty-object", "empty-array"
ROW_NUMBER_PATTERN = re.compile(ROW + "=([0-9]{1,18})")

_CELL_PATTERN = re.compile(r"((?:[^\\=]|\\.)*+)=(.*)", re.DOTALL)
_MAX_STORED_COLUMNS = 1000
_BUILTIN_SCALAR_TYPES = {str, int, float, bool, type(None)}
_MAPPING_TYPES = dict, Mapping  # `isinstance` checks `dict` many times faster than an abstract class.


def escape_key(key: Hashable) -> Hashable:
    """Return the relation for `key`, escaped so that it is neither a cell nor a row number."""
    if not isinstance(key, str):
        return key
    return f"\\{key}" if key == ROW else key.replace("\\", "\\\\").replace("=", "\\=")


def unescape_key(relation: Hashable) -> Hashable:
    """Return the key for `relation`. This inverts `escape_key`."""
    if isinstance(relation, str) and "\\" in relation:
        return re.sub(r"(?s)\\(.)", r"\1", relation)
    return relation


def split_cell(relation: Hashable) -> tuple[Hashable, str] | None:
    """Return the key and the text of `relation`, or None unless it has the form `key=text`."""
    match = _CELL_PATTERN.fullmatch(relation) if isinstance(relation, str) else None
    return (unescape_key(match[1]), match[2]) if match else None


@dataclass
class TableState:
    """The last row number and the row ids of the inputs that have the same set of columns."""

    row_count: int = 0
    id_counts: dict[Hashable, int] = field(default_factory=dict)


@pause_garbage_collector()
def encode_records(
    records: Sequence[Any],
    metadata: Metadata,
    source_name: str | None,
    *,
    id: ColumnName | None = None,
    is_id_optional: bool = False,
    ignore: Sequence[str] = (),
    earlier: dict[Any, Any] | None = None,
) -> ReadResult:
    """Encode `records` as a plain document. Unless `metadata.is_typed`, all values must be strings.

    The column `id` names the rows. If it is missing, that is an `InputError` unless `is_id_optional`.
    `earlier` is state that the inputs of one run share, so that a table can span several files.
    """
    all_keys = chain.from_iterable(record for record in records if isinstance(record, _MAPPING_TYPES))
    keys = metadata.columns or list(dict.fromkeys(all_keys))
    columns = [key for key in keys if key not in ignore]
    if is_id_optional and id not in columns:
        id = None
    if id is not None and (id in ignore or (keys and id not in keys)):
        names = ", ".join(map(repr, columns[:30]))
        raise InputError(f"there is no column {id!r} to name the rows; the columns are: {names}", source_name)
    has_columns = metadata.columns is not None
    earlier = {} if earlier is None else earlier
    # Records without declared columns may differ in their keys, so all their files are one table.
    table = earlier.setdefault(frozenset(columns) if has_columns else None, TableState())
    # Row numbers continue across tables, so that the rows of different tables do not interleave.
    offset = table.row_count = max(t.row_count for t in earlier.values() if isinstance(t, TableState))
    encoder = _RecordEncoder(bool(metadata.is_typed), set(ignore), id, table)
    try:
        for record in records:
            encoder.add_record(record)
    except (TypeError, ValueError) as error:
        raise InputError(f"record {table.row_count - offset}: {error}", source_name) from None

    def drop_ignored(declarations: dict[str, Any] | None) -> dict[str, Any] | None:
        # A declaration may list the values of an ignored column.
        return declarations and {k: v for k, v in declarations.items() if k not in map(str, ignore)}

    has_columns |= 0 < len(columns) <= _MAX_STORED_COLUMNS and {*map(type, columns)} <= {str, int}
    metadata = replace(
        metadata,
        relation="first",
        columns=columns if has_columns else None,
        id_column=metadata.id_column if id is None else id,
        ignored=sorted(encoder.ignored_keys.union(keys).intersection(ignore), key=str) or metadata.ignored,
        arff_attributes=drop_ignored(metadata.arff_attributes),
        pandas_categories=drop_ignored(metadata.pandas_categories),
        polars_dtypes=drop_ignored(metadata.polars_dtypes),
    )
    return encoder.build(metadata)


class _RecordEncoder:
    """Accumulates the statements of records as flat lists of symbol ids, by statement length."""

    def __init__(self, is_typed: bool, ignore: set[str], id: ColumnName | None, table: TableState) -> None:
        self.ignored_keys: set[Any] = set()
        self._is_typed, self._ignore, self._id, self._table = is_typed, ignore, id, table
        self._builder = DocumentBuilder()
        self._intern = self._builder.intern
        self._tokens: dict[int, list[int]] = defaultdict(list)
        self._cell_relations: dict[Hashable, int | None] = {}
        self._row_name, self._node_numbers = "", count(1)

    def build(self, metadata: Metadata) -> ReadResult:
        for length, tokens in self._tokens.items():
            self._builder.add_table(np.array(tokens, np.int32).reshape(-1, length))
        return self._builder.build(metadata)

    def add_record(self, record: Any) -> None:
        self._table.row_count += 1
        self._row_name, self._node_numbers = f"{ROW}{self._table.row_count}", count(1)
        if isinstance(record, _MAPPING_TYPES):
            fields = self._filter_fields(record)
            row = self._intern_row_id(fields)
            types = {*map(type, fields.values())}
            is_flat = types <= _BUILTIN_SCALAR_TYPES or not any(map(_is_container, types))
            (self._add_cells if is_flat else self._add_fields)(row, fields.items())
        elif self._id is None:
            row = self._add_value(record, 0)
        else:
            raise ValueError(f"it is not an object, so it has no {self._id!r}")
        # A distinct relation for each row number keeps the row order out of the concepts.
        self._tokens[2] += self._intern(f"{ROW}={self._table.row_count}"), row

    def _intern_row_id(self, fields: dict[Any, Any]) -> int:
        """Return the row's symbol and remove its id from `fields`. A duplicate is `id#2`, and keeps it."""
        if self._id is None or self._id not in fields:
            return self._intern(Anonymous(self._row_name))
        name = row_id = _convert_scalar(fields[self._id])
        if _is_container(type(row_id)):
            raise ValueError(f"its {self._id!r} is a list or an object, which cannot name it")
        key, id_counts = get_identity_key(row_id), self._table.id_counts
        if key not in id_counts:
            del fields[self._id]
        while get_identity_key(name) in id_counts:
            id_counts[key] += 1
            name = f"{row_id}#{id_counts[key]}"
        id_counts[get_identity_key(name)] = 1
        return self._intern(name)

    def _add_cells(self, row: int, fields: Iterable[tuple[Any, Any]]) -> None:
        relations, tokens = self._cell_relations, self._tokens[2]
        for key, value in fields:
            cell = key, value if type(value) is str else get_identity_key(value)
            if (relation := relations.get(cell)) is None:
                relation = relations[cell] = self._intern_cell(key, _convert_scalar(value))
            if relation is None:
                self._add_fields(row, [(key, value)])
            else:
                tokens += relation, row

    def _intern_cell(self, key: Any, value: Any) -> int | None:
        try:
            text = encode_value(value) if self._is_typed else value
        except OutputError:
            return None  # A value such as a date has no text encoding.
        return self._intern(f"{escape_key(key)}={text}") if isinstance(key, str) else None

    def _add_fields(self, node: int, fields: Iterable[tuple[Any, Any]], depth: int = 0) -> None:
        for key, value in fields:
            statement = self._intern(escape_key(key)), node, self._add_value(value, depth + 1)
            self._tokens[3] += statement

    def _add_value(self, value: Any, depth: int) -> int:
        """Return the symbol of `value`. A container gets an anonymous one, and its statements are added."""
        if type(value) in _BUILTIN_SCALAR_TYPES:
            return self._intern(value)
        if not _is_container(type(value)):
            return self._intern(_convert_scalar(value))
        if depth > NESTING_LIMIT:
            raise ValueError(f"it is nested more than {NESTING_LIMIT} deep, which is the limit")
        node = self._intern(Anonymous(f"{self._row_name}.{next(self._node_numbers)}"))
        if isinstance(value, _MAPPING_TYPES):
            value = self._filter_fields(value)
            self._add_fields(node, value.items(), depth)
        else:
            for index, item in enumerate(value):
                statement = self._intern(ITEM), node, self._intern(index), self._add_value(item, depth + 1)
                self._tokens[4] += statement
        if not len(value):
            self._tokens[2] += self._intern(EMPTY_OBJECT if isinstance(value, dict) else EMPTY_ARRAY), node
        return node

    def _filter_fields(self, record: Mapping[Any, Any]) -> dict[Any, Any]:
        fields = dict(record)
        for key in self._ignore and self._ignore & fields.keys():
            self.ignored_keys.add(key)
            del fields[key]
        return fields


def _is_container(value_type: type) -> bool:
    return issubclass(value_type, (dict, list, np.ndarray, Mapping))


def _convert_scalar(value: Any) -> Any:
    return value.item() if isinstance(value, np.bool_ | np.integer | np.floating | np.str_) else value


@pause_garbage_collector()
def decode_records(plain: Document) -> list[Any]:
    """Return the records of `plain` in row order. Raises `OutputError` for a statement outside them."""
    return _RecordDecoder(plain).decode_all()


class _RecordDecoder:
    """Indexes statements by subject, and consumes them as it builds the records."""

    def __init__(self, plain: Document) -> None:
        self._plain, self._metadata, self._values = plain, plain.metadata, plain.symbols.values
        self._is_anonymous = plain.symbols.is_anonymous.tolist()
        self._has_anonymous_ids = plain.metadata.anonymous_patterns is not None
        self._column_indices = {key: index for index, key in enumerate(plain.metadata.columns or ())}
        self._get_cell = cache(self._decode_cell)
        self._numbered_rows: list[tuple[int, int]] = []
        self._by_subject: dict[int, list[list[int]]] = defaultdict(list)
        self._visited: set[int] = set()
        self._flat_records: dict[int, dict[Hashable, Any]] = {}
        for length, table in plain.statements.items():
            for statement in (self._extract_flat_records(table) if length == 2 else table).tolist():
                self._index_statement(statement)
        self._row_ids = set() if plain.metadata.id_column is None else {r for _, r in self._numbered_rows}

    def decode_all(self) -> list[Any]:
        self._numbered_rows.sort(key=lambda entry: (entry[0], str(self._values[entry[1]])))
        records = [self._decode_row(row) for _, row in self._numbered_rows]
        for statements in self._by_subject.values():
            raise self._make_error(statements[0])
        return records

    def _extract_flat_records(self, pairs: Ids) -> Ids:
        """Decode in bulk the rows that have only cells, one per key. Return the remaining `pairs`."""
        symbol_count = len(self._values)
        relations = np.flatnonzero(np.bincount(pairs[:, 0], minlength=symbol_count)).tolist()
        is_number = np.zeros(symbol_count, np.bool_)
        is_number[relations] = [bool(ROW_NUMBER_PATTERN.fullmatch(str(self._values[r]))) for r in relations]
        named_relations = (r for r in relations if not is_number[r] and not self._is_anonymous[r])
        cells = {r: cell for r in named_relations if (cell := self._get_cell(r))}
        keys = sorted({key for key, _ in cells.values()}, key=lambda k: (self._get_column_index(k), str(k)))
        columns, fields = np.full(symbol_count, -1), np.empty(symbol_count, object)
        key_indices = {key: index for index, key in enumerate(keys)}
        for relation, cell in cells.items():
            columns[relation], fields[relation] = key_indices[cell[0]], cell

        is_flat = np.zeros(symbol_count, np.bool_)
        is_flat[pairs[is_number[pairs[:, 0]], 1]] = True
        entries = pairs[~is_number[pairs[:, 0]]]
        entries = entries[np.argsort(entries[:, 1] * np.int64(len(keys) + 1) + columns[entries[:, 0]])]
        is_duplicate = (np.diff(entries[:, 1]) == 0) & (np.diff(columns[entries[:, 0]]) == 0)
        is_flat[entries[columns[entries[:, 0]] < 0, 1]] = is_flat[entries[1:, 1][is_duplicate]] = False
        for length, table in self._plain.statements.items():
            if length > 2:
                is_flat[table[:, 1]] = False
                is_flat[table[:, 2:][self._plain.symbols.is_anonymous[table[:, 2:]]]] = False

        entries = entries[is_flat[entries[:, 1]]]
        starts = np.flatnonzero(np.diff(entries[:, 1], prepend=-1)).tolist()
        items, rows = fields[entries[:, 0]].tolist(), entries[starts, 1].tolist()
        for row, (start, end) in zip(rows, pairwise([*starts, len(entries)]), strict=True):
            self._flat_records[row] = dict(items[start:end])
        return pairs[is_number[pairs[:, 0]] | ~is_flat[pairs[:, 1]]]

    def _get_column_index(self, key: Any) -> int:
        return self._column_indices.get(key, len(self._column_indices))

    def _index_statement(self, statement: list[int]) -> None:
        if not 2 <= len(statement) <= 4 or self._is_anonymous[statement[0]]:
            raise self._make_error(statement)
        if len(statement) == 2 and (match := ROW_NUMBER_PATTERN.fullmatch(str(self._values[statement[0]]))):
            self._numbered_rows.append((int(match[1]), statement[1]))
        else:
            self._by_subject[statement[1]].append(statement)

    def _decode_row(self, row: int) -> Any:
        id_column, name, is_named = self._metadata.id_column, self._values[row], not self._is_anonymous[row]
        is_flat = row in self._flat_records
        if is_named and id_column is None and row not in self._by_subject and not is_flat:
            return name
        record = self._decode_container(row, 0)
        if (id_column is None and not is_named and is_flat) or not isinstance(record, dict):
            return record
        if isinstance(id_column, str) and (is_named or self._has_anonymous_ids):
            record.setdefault(id_column, name)
        elif is_named:
            raise OutputError(f"cannot write the row {name!r}: no header id names its column")
        return dict(sorted(record.items(), key=lambda item: self._get_column_index(item[0])))

    def _decode_container(self, node: int, depth: int) -> Any:
        if node in self._visited or depth > NESTING_LIMIT:
            cause = "it has two parents" if node in self._visited else "it is nested too deep"
            raise OutputError(f"cannot write {get_value(self._plain.symbols, node)!r} in a record: {cause}")
        self._visited.add(node)
        if node in self._flat_records:
            return self._flat_records[node]
        fields: dict[Hashable, Any] = {}
        items: dict[Any, Any] = {}
        statements = self._by_subject.pop(node, [])
        for statement in statements:
            relation, container = self._values[statement[0]], fields
            if len(statement) == 2 and (cell := self._get_cell(statement[0])):
                key, value = cell
            elif len(statement) == 3:
                key, value = unescape_key(relation), self._decode_symbol(statement[2], depth + 1)
            elif len(statement) == 4 and relation == ITEM:
                key, value = self._values[statement[2]], self._decode_symbol(statement[3], depth + 1)
                container = items
            elif len(statement) == 2 and len(statements) == 1 and relation in (EMPTY_OBJECT, EMPTY_ARRAY):
                return {} if relation == EMPTY_OBJECT else []
            else:
                raise self._make_error(statement)
            if key in container:
                raise self._make_error(statement, f"the record already has a value for {key!r}")
            container[key] = value
        if not items:
            return dict(sorted(fields.items(), key=lambda item: str(item[0])))
        if fields or items.keys() != set(range(len(items))):
            raise self._make_error(statements[-1], "an array has only items, numbered from 0 without gaps")
        return [items[index] for index in range(len(items))]

    def _decode_symbol(self, symbol: int, depth: int) -> Any:
        # A row id is a reference to another row, not a nested record.
        if self._is_anonymous[symbol] and symbol not in self._row_ids:
            if symbol in self._by_subject or symbol in self._visited:
                return self._decode_container(symbol, depth)
            if not self._has_anonymous_ids:
                raise OutputError(f"cannot write _:{self._values[symbol]} in a record: it has no fields")
        return self._values[symbol]

    def _decode_cell(self, relation: int) -> tuple[Hashable, Hashable] | None:
        cell = split_cell(self._values[relation])
        if cell is None or self._metadata.is_typed is False:
            return cell
        value = decode_value(cell[1])
        if self._metadata.is_typed is None and value != cell[1]:
            cause = "no header typed says whether it is text, as when tables and JSON are mixed"
            raise OutputError(f"cannot write the value of {self._values[relation]}: {cause}")
        return cell[0], value

    def _make_error(self, statement: list[int], cause: str = "") -> OutputError:
        cause = cause or "it is no part of a table or record; --to rows writes one statement a row"
        text = " ".join(f"{'_:' * self._is_anonymous[symbol]}{self._values[symbol]}" for symbol in statement)
        return OutputError(f"cannot write the statement {text!r:.200}: {cause}")


def read_records(
    rows: Any, id: ColumnName | None, ignore: Sequence[str], is_id_optional: bool = False
) -> ReadResult:
    """Encode `rows`, a pandas or Polars frame or an iterable of dicts, with `encode_records`."""
    metadata = Metadata(format="json", is_typed=True)
    if hasattr(rows, "reset_index") and hasattr(rows, "columns"):
        rows, metadata = _convert_pandas_frame(rows, metadata)
        match metadata.pandas_index:
            case [[str(index_column), _]] if id is None:
                id, is_id_optional = index_column, False
    elif hasattr(rows, "collect_schema"):
        frame = rows.lazy().collect()
        dtypes = {column: str(dtype) for column, dtype in frame.schema.items()}
        metadata = replace(metadata, columns=frame.columns, polars_dtypes=dtypes)
        rows = frame.with_columns(map(_preserve_nanoseconds, frame)).to_dicts()
    elif isinstance(rows, str | bytes | Mapping) or not isinstance(rows, Iterable):
        raise InputError("records are a data frame or an iterable of dicts; put a single dict in a list")
    return encode_records(list(rows), metadata, None, id=id, is_id_optional=is_id_optional, ignore=ignore)


def _convert_pandas_frame(frame: Any, metadata: Metadata) -> tuple[list[Any], Metadata]:
    """Return the records of `frame`, and `metadata` with its dtypes. A non-default index becomes columns."""
    index_names = list(frame.index.names)
    if index_names != [None] or list(frame.index) != list(range(len(frame))):
        try:
            frame = frame.reset_index()
        except ValueError as error:
            raise InputError(f"the frame's index cannot become a column: {error}") from None
        levels = [list(pair) for pair in zip(frame.columns.tolist(), index_names, strict=False)]
        metadata = replace(metadata, pandas_index=levels)
    columns = frame.columns.tolist()
    if not frame.columns.is_unique or not set(map(type, columns)) <= {str, int}:
        raise InputError("the columns of a frame need distinct names that are text or integers")
    dtypes = [[column, str(dtype)] for column, dtype in frame.dtypes.items()]
    categories = {str(c): _serialize_categories(d) for c, d in frame.dtypes.items() if str(d) == "category"}
    metadata = replace(metadata, columns=columns, pandas_dtypes=dtypes, pandas_categories=categories or None)
    return frame.to_dict("records"), metadata


def _serialize_categories(dtype: Any) -> dict[str, Any]:
    """Return a categorical `dtype` as JSON. A category that JSON cannot represent is `[str(category)]`."""

    def is_json(value: Any) -> bool:
        return type(value) in (str, int, bool) or (type(value) is float and math.isfinite(value))

    values = [value if is_json(value) else [str(value)] for value in dtype.categories.tolist()]
    return {"values": values, "dtype": str(dtype.categories.dtype), "ordered": bool(dtype.ordered)}


def _preserve_nanoseconds(series: Any) -> Any:
    """Return a Polars `series` as integers if Python's times, which count microseconds, would round it."""
    if not re.search(r"time_unit='ns'|\bTime\b", str(series.dtype)):
        return series
    is_exact = type(series)(series.name, series.to_list(), series.dtype).equals(series)
    return series if is_exact else series.to_physical()


def to_pandas(plain: Document) -> Any:
    """Return the records of `plain` as a pandas frame, with their original dtypes and index."""
    records, columns = _decode_frame(plain)
    frame = pandas.DataFrame(records, columns=columns, dtype=object)
    dtypes = {pair[0]: pair[1] for pair in plain.metadata.pandas_dtypes or () if len(pair) == 2}
    for column in columns:
        frame[column] = _restore_dtype(frame[column], dtypes.get(column), plain.metadata)
    if levels := [pair for pair in plain.metadata.pandas_index or () if pair[0] in columns]:
        frame = frame.set_index([column for column, _ in levels]).rename_axis([name for _, name in levels])
    return frame


def to_polars(plain: Document) -> Any:
    """Return the records of `plain` as a Polars frame, with their original schema."""
    records, columns = _decode_frame(plain)
    series, dtypes = [], plain.metadata.polars_dtypes or {}
    for column in columns:
        dtype = None
        with suppress(KeyError, TypeError, AttributeError, ValueError, SyntaxError):
            dtype = _parse_polars_dtype(ast.parse(dtypes[column], mode="eval").body)
        try:
            series.append(polars.Series(str(column), [record.get(column) for record in records], dtype))
        except (TypeError, OverflowError, polars.exceptions.PolarsError) as error:
            cause = str(error).partition("\n")[0]
            raise OutputError(f"cannot put the column {column!r} in a Polars frame: {cause}") from None
    return polars.DataFrame(series)


def _decode_frame(plain: Document) -> tuple[list[Any], list[Any]]:
    """Return the records of `plain`, which must be dicts, and all their keys in column order."""
    records = decode_records(plain)
    for record in records:
        if not isinstance(record, dict):
            raise OutputError(f"cannot put {record!r:.60} in a frame: it has no columns")
    return records, list(dict.fromkeys(chain(plain.metadata.columns or (), *records)))


def _restore_dtype(cells: Any, dtype: Any, metadata: Metadata) -> Any:
    """Return the pandas series `cells` as `dtype`, or with an inferred dtype if that does not fit."""
    with suppress(KeyError, TypeError, ValueError):
        return _restore_categories(cells, (metadata.pandas_categories or {})[str(cells.name)])
    with suppress(TypeError, ValueError):
        # pandas cannot parse its own names for these two dtypes.
        if match := re.fullmatch(r"Sparse\[(\w+), (.*)\]", dtype):
            return cells.astype(match[1]).astype(pandas.SparseDtype(match[1], decode_value(match[2])))
        if (match := re.match(r"datetime64\[(\w+), ", dtype)) and cells.notna().any():
            return pandas.to_datetime(cells).dt.as_unit(match[1])
        return cells.astype(dtype)
    return cells.infer_objects()


def _restore_categories(cells: Any, serialized: dict[str, Any]) -> Any:
    """Return the pandas series `cells` with the `serialized` dtype, extended by any new values."""
    used_values = cells.dropna().unique().tolist()
    by_text = {str(value): value for value in used_values}

    def parse_category(text: str) -> Any:
        # An unused category of this form is an empty bin of `pandas.cut`.
        if text not in by_text and (bounds := re.fullmatch(r"[(\[](\S+), (\S+)[)\]]", text)):
            closed = serialized["dtype"].rstrip("]").rpartition(" ")[2]
            return pandas.Interval(decode_value(bounds[1]), decode_value(bounds[2]), closed)
        return by_text.get(text, text)

    values = [parse_category(value[0]) if type(value) is list else value for value in serialized["values"]]
    categories = pandas.Index(list(dict.fromkeys(values + used_values)), object, tupleize_cols=False)
    with suppress(TypeError, ValueError):
        categories = categories.astype(serialized["dtype"])
    return cells.astype(pandas.CategoricalDtype(categories, serialized["ordered"]))


def _parse_polars_dtype(node: ast.expr) -> Any:
    """Evaluate the `str` of a Polars dtype. A header is untrusted, so only dtypes can be called."""
    match node:
        case ast.Name(name) if issubclass(getattr(polars, name), polars.DataType):
            return getattr(polars, name)
        case ast.Call(ast.Name() as function, arguments, keywords):
            named = {str(keyword.arg): _parse_polars_dtype(keyword.value) for keyword in keywords}
            return _parse_polars_dtype(function)(*map(_parse_polars_dtype, arguments), **named)
        case ast.Dict(keys, values):
            items = zip(keys, values, strict=True)
            return {ast.literal_eval(key): _parse_polars_dtype(value) for key, value in items if key}
    return ast.literal_eval(node)
