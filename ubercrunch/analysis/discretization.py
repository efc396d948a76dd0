"""Replaces the numbers in a document's numeric columns with intervals, chosen by description length.

There are two kinds of cut. A supervised cut (Friedman and Goldszmidt; Fayyad and Irani) is accepted if it
shortens the description of a *target*, any other column, by more than the bits that identify the cut and the
target. It depends on ranks only, so noise of any distribution gets none. A valley cut lies at a density
minimum between two modes, and needs no target. The cuts are saved in the metadata, and apply to new data.
"""

import math
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ubercrunch.analysis.columns import NumberConvention, infer_column_kind, infer_convention, parse_number
from ubercrunch.core.arrays import Ids, Indices, find_unique, merge_tables
from ubercrunch.core.document import Document, SymbolTable
from ubercrunch.core.hierarchy_data import Floats
from ubercrunch.core.metadata import Metadata
from ubercrunch.errors import COLUMN_LIMIT, InputError
from ubercrunch.formats.symbols import decode_value
from ubercrunch.formats.tabular.records import ITEM, ROW_NUMBER_PATTERN, escape_key, split_cell, unescape_key

type Cuts = tuple[float, ...]
"""Ascending cut points. A cut belongs to the interval above it."""
type Classes = NDArray[np.int8]
"""By row, a class below `MAX_CLASSES`, or `MISSING`."""

MAX_INTERVALS = 8
MISSING = MAX_CLASSES = 16

_HEADER_VERSION = 1
_FLOAT_DIGITS = 17
_LABEL_NAME = re.compile(r"(?i)(?<![a-z])labels?(?![a-z])")

_MARGIN_BITS = 4.0, 9.0
"""The bits that a cut must save beyond its cost, for few and for many rows. Each halves the false cuts."""
_MIN_GAIN_RATIO = 0.2
"""The fraction of the entropy added by a further cut that it must save on a target."""
_MIN_SIZE_RATIO = 0.2
_QUANTILE_CANDIDATES, _GAP_CANDIDATES = 192, 64
_MAX_TARGETS, _TARGET_SAMPLE_SIZE = 24, 1024
_TAIL_SIZE = 16

_VALLEY_QUANTILES, _VALLEY_GAPS = 20, 6
_MIN_MODE_VALUES = 4
"""Counts distinct values, so that one frequent round number is not a mode."""
_MIN_DENSITY_RATIO = 2.0


def discretize_document(plain: Document, cuts: Mapping[str, Cuts] | None = None) -> Document:
    """Return the relation-first `plain` with intervals for numbers, by `cuts` or else by learned cuts."""
    index = ColumnIndex(plain)
    cuts = _learn_cuts(index) if cuts is None else cuts
    metadata = _record_cuts(plain.metadata, cuts, index.get_number_formats(cuts))
    return replace(_replace_numbers(plain, index, cuts), metadata=metadata)


def get_cuts(metadata: Metadata) -> dict[str, Cuts] | None:
    """Return the cuts by column, or None if `metadata` has none. Raises `InputError` if they are invalid."""
    match metadata.discretized:
        case {"version": version, "cuts": cuts}:
            if version != _HEADER_VERSION:
                raise InputError(f"the header discretized has version {version!r:.20}; upgrade ubercrunch")
            if not isinstance(cuts, dict) or not all(map(_is_cut_list, cuts.values())):
                raise InputError("the header discretized is damaged: cuts must be lists of ascending numbers")
            return {name: tuple(map(float, cuts[name])) for name in cuts}
    return None  # A user's unrelated header may have the same key.


def choose_cut(low: float, high: float) -> float:
    """Return the number with the fewest digits in the middle half of (`low`, `high`]."""
    low, high = float(low), float(high)
    middle, radius = low / 2 + high / 2, high / 4 - low / 4
    for cut in (0.0, *(float(f"{middle:.{digits}e}") for digits in range(_FLOAT_DIGITS))):
        if low < cut <= high and abs(cut - middle) <= radius:
            return cut
    return high


def format_cut(cut: float) -> str:
    """Return the shortest text that parses to exactly `cut`."""
    return repr(float(cut)).removesuffix(".0")


def get_interval_names(cuts: Cuts) -> list[str]:
    """Return the name of each interval. The names avoid signs such as <, which concept names drop.

    >>> get_interval_names((2, 4.5))
    ['below_2', '2..4.5', 'from_4.5']
    """
    points = list(map(format_cut, cuts))
    inner = [f"{low}..{high}" for low, high in pairwise(points)]
    return [f"below_{points[0]}", *inner, f"from_{points[-1]}"] if cuts else ["any"]


@dataclass(frozen=True)
class StatementColumn:
    """A key of tables and records, or one argument of a relation. The arrays have one item per cell."""

    name: str
    offsets: Indices
    """The offset of each cell in `ColumnIndex.tokens`."""
    subject_offsets: Indices
    """The offset of the first argument of its statement."""
    cell_codes: Indices
    """Its index in `distinct_cells`."""
    distinct_cells: list[Hashable]
    relations: frozenset[int]
    """The relations of which the column is an argument."""


class ColumnIndex:
    """The columns of `plain`, a document without calls whose relations stand first."""

    def __init__(self, plain: Document) -> None:
        self.tokens: Ids = np.concatenate([np.zeros(0, np.int32), *map(np.ravel, plain.statements.values())])
        """All statements, concatenated."""
        self._plain, self._values, self._metadata = plain, plain.symbols.values, plain.metadata
        self._is_anonymous, self._is_records = plain.symbols.is_anonymous, plain.metadata.is_typed is not None
        self._cell_by_relation: dict[int, Hashable] = {}
        self._conventions: dict[str, NumberConvention] = {}
        parts = defaultdict(list)
        for name, *part in self._iter_parts():
            parts[name].append(part)
        ranks = {str(name): rank for rank, name in enumerate(plain.metadata.columns or ())}
        names = sorted(parts.keys() - {plain.metadata.id_column}, key=lambda n: (ranks.get(n, len(ranks)), n))
        self.columns = [self._build_column(name, parts[name]) for name in names]

    def get_convention(self, column: StatementColumn) -> NumberConvention:
        """Return how the numbers of `column` are written."""
        if (name := column.name) not in self._conventions:
            self._conventions[name] = infer_convention(name, column.distinct_cells, self._metadata)
        return self._conventions[name]

    def get_number_formats(self, names: Container[str]) -> dict[str, str]:
        """Return the entries of `Metadata.number_formats` for the columns in `names`."""
        columns = (column for column in self.columns if column.name in names)
        return {c.name: text for c in columns if (text := self.get_convention(c).number_format)}

    def parse_numbers(self, column: StatementColumn) -> Floats:
        """Return the number in each cell of `column`, or NaN. Raises `AmbiguousNumberError`."""
        decimal = self.get_convention(column).require_decimal()
        numbers = [parse_number(cell, decimal) for cell in column.distinct_cells]
        return np.array(numbers, float)[column.cell_codes]

    def is_single_valued(self, column: StatementColumn) -> bool:
        """Return whether `column` has at most one cell for each subject."""
        return len(np.unique(self.tokens[column.subject_offsets])) == len(column.subject_offsets)

    def is_numeric(self, column: StatementColumn) -> bool:
        """Return whether `column` holds quantities, as opposed to numeric labels or identifiers."""
        declared = (self._metadata.arff_attributes or {}).get(column.name)
        if len(column.distinct_cells) < 3 or (isinstance(declared, dict) and "nominal" in declared):
            return False
        counts = np.bincount(column.cell_codes).tolist()
        cells = Counter(dict(zip(column.distinct_cells, counts, strict=True)))
        is_typed, is_first = bool(self._metadata.is_typed), column is self.columns[0]
        if infer_column_kind(column.name, cells, is_typed=is_typed, may_be_row_index=is_first) != "number":
            return False
        if self._is_records or (self.parse_numbers(column) % 1 > 0).any():
            return True
        # An integer may be a graph's label or, where entities are numbered as in `parent 1 2`, an entity.
        is_numbered = parse_number(self._values[self.tokens[column.subject_offsets[0]]]) is not None
        may_be_entity = bool(column.relations) and (is_numbered or not self.is_single_valued(column))
        return not may_be_entity and not _LABEL_NAME.search(column.name)

    def _iter_parts(self) -> Iterator[tuple[str, Indices, Indices, int | None]]:
        """Yield (column name, offsets, subject offsets, relation). A `key=value` cell has no relation."""
        offset = 0
        for length, table in self._plain.statements.items():
            starts, offset = offset + length * np.arange(len(table)), offset + table.size
            if length == 2:
                id_by_key: dict[str, int] = {}
                key_ids = np.full(len(self._values), -1)
                for relation in np.unique(table[:, 0]).tolist():
                    if (key := self._parse_cell_relation(relation)) is not None:
                        key_ids[relation] = id_by_key.setdefault(key, len(id_by_key))
                keys = list(id_by_key)
                for key_id, offsets in _group_by_key(key_ids[table[:, 0]], starts):
                    if key_id >= 0:
                        yield keys[key_id], offsets, offsets + 1, None
            elif length > 2:
                for relation, offsets in _group_by_key(table[:, 0], starts):
                    name = self._values[relation]
                    if self._is_records and length == 4 and name == ITEM:
                        continue
                    name = unescape_key(name) if self._is_records else name
                    for i in range(2, length):
                        yield str(name) if length == 3 else f"{name}:{i}", offsets + i, offsets + 1, relation

    def _parse_cell_relation(self, relation: int) -> str | None:
        """Return the key of a `key=value` relation and cache its value, or return None for any other."""
        cell = split_cell(name := self._values[relation])
        if cell is None or self._is_anonymous[relation] or ROW_NUMBER_PATTERN.fullmatch(str(name)):
            return None
        self._cell_by_relation[relation] = decode_value(cell[1]) if self._metadata.is_typed else cell[1]
        return str(cell[0])

    def _build_column(self, name: str, parts: list[list[Any]]) -> StatementColumn:
        offsets, subject_offsets = (np.concatenate([part[i] for part in parts]) for i in (0, 1))
        symbols, firsts, codes = np.unique(self.tokens[offsets], return_index=True, return_inverse=True)
        in_relation = (offsets < subject_offsets)[firsts]
        cells = [
            self._cell_by_relation[s] if is_relation else "_:" if self._is_anonymous[s] else self._values[s]
            for s, is_relation in zip(symbols.tolist(), in_relation.tolist(), strict=True)
        ]
        relations = frozenset(part[2] for part in parts if part[2] is not None)
        return StatementColumn(name, offsets, subject_offsets, codes, cells, relations)


def _group_by_key(keys: NDArray[np.integer], items: Indices) -> Iterator[tuple[int, Indices]]:
    order = np.argsort(keys, kind="stable")
    distinct_keys, starts = np.unique(keys[order], return_index=True)
    return zip(distinct_keys.tolist(), np.split(items[order], starts[1:]), strict=True)


def _is_cut_list(cuts: Any) -> bool:
    return (
        isinstance(cuts, list)
        and all(type(cut) in (int, float) and abs(cut) <= sys.float_info.max for cut in cuts)
        and all(low < high for low, high in pairwise(cuts))
    )


def _record_cuts(metadata: Metadata, cuts: Mapping[str, Cuts], number_formats: dict[str, str]) -> Metadata:
    """Return `metadata` with `cuts`, and without the ARFF and data frame types of the cut columns."""
    names = {name for name in cuts if cuts[name]}
    arff, polars, pandas = metadata.arff_attributes, metadata.polars_dtypes, metadata.pandas_dtypes
    nominal = {name: {"nominal": get_interval_names(cuts[name])} for name in names.intersection(arff or ())}
    return replace(
        metadata,
        discretized={"version": _HEADER_VERSION, "cuts": {name: list(cuts[name]) for name in cuts}},
        # Interval names do not show the decimal separator, which new data needs.
        number_formats=metadata.number_formats or number_formats or None,
        arff_attributes=arff and arff | nominal,
        polars_dtypes=polars and {name: dtype for name, dtype in polars.items() if name not in names},
        pandas_dtypes=pandas and [pair for pair in pandas if str(*pair[:1]) not in names],
    )


def _replace_numbers(plain: Document, index: ColumnIndex, cuts: Mapping[str, Cuts]) -> Document:
    tokens, values, is_anonymous = index.tokens.copy(), list(plain.symbols.values), plain.symbols.is_anonymous
    ids = {value: i for i, value in enumerate(values) if type(value) is str and not is_anonymous[i]}

    def intern_symbol(text: str) -> int:
        if ids.setdefault(text, len(values)) == len(values):
            values.append(text)
        return ids[text]

    for column in (column for column in index.columns if cuts.get(column.name)):
        numbers, names = index.parse_numbers(column), get_interval_names(cuts[column.name])
        intervals = np.searchsorted(cuts[column.name], numbers, "right")
        in_relation = column.offsets < column.subject_offsets
        for prefix, mask in (f"{escape_key(column.name)}=", in_relation), ("", ~in_relation):
            if (mask := mask & ~np.isnan(numbers)).any():
                symbols = np.array([intern_symbol(prefix + name) for name in names])
                tokens[column.offsets[mask]] = symbols[intervals[mask]]
    chunks = np.split(tokens, np.cumsum([table.size for table in plain.statements.values()], dtype=int))
    tables = (chunk.reshape(-1, length) for length, chunk in zip(plain.statements, chunks, strict=False))
    is_anonymous = np.pad(is_anonymous, (0, len(values) - len(is_anonymous)))
    return Document(SymbolTable(values, is_anonymous), merge_tables(tables))


def _learn_cuts(index: ColumnIndex) -> dict[str, Cuts]:
    numeric_names = {column.name for column in index.columns if index.is_numeric(column)}
    if len(numeric_names) > COLUMN_LIMIT:
        raise InputError(f"{len(numeric_names):,} numeric columns exceed the limit of {COLUMN_LIMIT:,}")
    # Single-valued columns form one table, keyed by subject. Any other relation is a table of its statements.
    tables: dict[frozenset[int] | str | None, list[tuple[StatementColumn, Indices]]] = defaultdict(list)
    for column in index.columns:
        if index.is_single_valued(column):
            tables[None].append((column, index.tokens[column.subject_offsets].astype(np.intp)))
        else:
            tables[column.relations or column.name].append((column, column.subject_offsets))
    cuts: dict[str, Cuts] = {}
    for table in tables.values():
        if not (numeric := [(column, keys) for column, keys in table if column.name in numeric_names]):
            continue
        rows = find_unique(np.concatenate([keys for _, keys in numeric]))
        numbers = [_align_rows(rows, keys, index.parse_numbers(column), math.nan) for column, keys in numeric]
        nominal = [
            _align_rows(rows, keys, _encode_nominal(column), MISSING)
            for column, keys in table
            if column.name not in numeric_names and 1 < len(column.distinct_cells) <= len(keys) // 2
        ]
        cuts.update(zip((column.name for column, _ in numeric), _cut_table(numbers, nominal), strict=True))
    return {column.name: cuts[column.name] for column in index.columns if column.name in cuts}


def _align_rows(rows: Indices, keys: Indices, values: np.ndarray, fill_value: float) -> np.ndarray:
    """Return the item of `values` whose key is each of the sorted `rows`, or `fill_value`."""
    aligned = np.full(len(rows), fill_value, values.dtype)
    indices = np.searchsorted(rows, keys).clip(max=len(rows) - 1)
    is_present = rows[indices] == keys
    aligned[indices[is_present]] = values[is_present]
    return aligned


def _encode_nominal(column: StatementColumn) -> Classes:
    """Give frequent values a class each, and the rest one. Ties use `repr`, as ids depend on line order."""
    counts = np.bincount(column.cell_codes).tolist()
    order = sorted(range(len(counts)), key=lambda code: (-counts[code], repr(column.distinct_cells[code])))
    return np.argsort(order).clip(max=MAX_CLASSES - 1).astype(np.int8)[column.cell_codes]


def _cut_table(columns: Sequence[Floats], nominal: Sequence[Classes]) -> list[Cuts]:
    """Return the cuts of `columns`, where NaN is missing. The other columns and `nominal` are the targets."""
    cost = math.log2(len(columns))
    valleys = [_find_valley_cuts(column, cost + _get_margin(len(column))) for column in columns]
    cuts: list[Cuts] = [() for _ in columns]
    for _ in range(2):  # The second pass uses the intervals of the first as targets.
        numeric = [assign_classes(c, cuts[i] or find_initial_cuts(c)) for i, c in enumerate(columns)]
        table = np.array([*numeric, *nominal])
        cuts = [
            find_supervised_cuts(column, select_targets(table, i), cost, MAX_INTERVALS, valleys[i]) or cuts[i]
            for i, column in enumerate(columns)
        ]
    return cuts


def assign_classes(column: Floats, cuts: Cuts) -> Classes:
    """Return the interval index of each value in `column`, or `MISSING` for NaN."""
    return np.where(np.isnan(column), MISSING, np.searchsorted(cuts, column, "right")).astype(np.int8)


def find_initial_cuts(column: Floats) -> Cuts:
    """Return cuts at the quartiles and tails, with which `column` is a target until it has learned cuts."""
    values = np.sort(column[~np.isnan(column)])
    if not (size := len(values)):
        return ()
    tails = [_TAIL_SIZE, size - _TAIL_SIZE] if size >= _TAIL_SIZE**2 else []
    quantiles = values[[size // 4, size // 2, 3 * size // 4, *tails]]
    # A very frequent value gets a separate interval.
    starts, ends = (np.searchsorted(values, quantiles, side) for side in ("left", "right"))
    edges = np.union1d(starts, ends[ends - starts > size // 4])
    return tuple(values[edges[(edges > 0) & (edges < size)]].tolist())


def select_targets(table: Classes, index: int) -> Classes:
    """Return the other columns of `table` (columns, rows), or those that `table[index]` predicts best."""
    others = np.delete(np.arange(len(table)), index)
    if len(others) > _MAX_TARGETS:
        rows = np.flatnonzero(table[index] != MISSING)
        sample = table[:, rows[:: math.ceil(len(rows) / _TARGET_SAMPLE_SIZE)]]
        counts, sizes = _cross_tabulate(sample[index], int(sample[index].max()) + 1, sample[others])
        savings = _compute_kt_bits(counts.sum(axis=0), sizes) - _compute_kt_bits(counts, sizes).sum(axis=0)
        others = others[np.argsort(-savings, kind="stable")[:_MAX_TARGETS]]
    return table[others]


def find_supervised_cuts(
    column: Floats, targets: Classes, cost: float, max_intervals: int, fixed_cuts: Cuts = ()
) -> Cuts:
    """Return `fixed_cuts` and the cuts that save bits on `targets`. `cost` bits identify `column`."""
    is_present = ~np.isnan(column)
    values, inverse, counts = np.unique(column[is_present], return_inverse=True, return_counts=True)
    if len(values) < 2 or not len(targets):
        return fixed_cuts
    fixed_starts = np.searchsorted(values, fixed_cuts)
    starts = np.union1d(_choose_bin_starts(values, counts), fixed_starts)
    bins = np.searchsorted(starts, np.arange(len(values)), "right")[inverse] - 1
    search = _CutSearch(bins, len(starts), targets[:, is_present], cost + _get_margin(len(bins)))
    fixed_edges = np.searchsorted(starts, fixed_starts).tolist()
    edges = search.add_edges([0, *fixed_edges, len(starts)], 2 * max_intervals)
    edges = search.prune_edges(edges, set(fixed_edges), max_intervals)
    cuts = [choose_cut(values[starts[e] - 1], values[starts[e]]) for e in edges[1:-1] if e not in fixed_edges]
    return tuple(sorted([*fixed_cuts, *cuts]))


class _CutSearch:
    """Greedy search for cuts between bins, which are runs of adjacent values. Edge `e` is below bin `e`."""

    def __init__(self, bins: Indices, bin_count: int, targets: Classes, cost: float) -> None:
        counts, self._alphabet_sizes = _cross_tabulate(bins, bin_count, targets)
        self._cumulative_counts = np.concatenate([np.zeros_like(counts[:1]), counts.cumsum(axis=0)])
        self._cumulative_rows = np.concatenate([[0], np.bincount(bins).cumsum()])
        self._cost = cost + math.log2(len(targets))
        self._best_edges: dict[tuple[int, int], tuple[float, int]] = {}

    def add_edges(self, edges: list[int], max_intervals: int) -> list[int]:
        """Add the best edge to `edges` repeatedly, while it saves bits."""
        while len(edges) <= max_intervals:
            saving, edge = max(self._find_best_edge(*span) for span in pairwise(edges))
            if saving <= 0:
                break
            edges = sorted([*edges, edge])
        return edges

    def prune_edges(self, edges: list[int], fixed_edges: set[int], max_intervals: int) -> list[int]:
        """Move each free edge to its optimum between its neighbours, and drop those with a low gain ratio."""
        while True:
            free, savings = [i for i in range(1, len(edges) - 1) if edges[i] not in fixed_edges], {}
            for i in free:
                savings[i], edges[i] = self._find_best_edge(edges[i - 1], edges[i + 1])
            ratios = ((self._compute_gain_ratio(edges, i, savings[i]), i) for i in free)
            ratio, worst = min(ratios, default=(math.inf, 0))
            if len(edges) <= 3 or not free or (ratio >= _MIN_GAIN_RATIO and len(edges) <= max_intervals + 1):
                return edges
            del edges[worst]

    def _compute_gain_ratio(self, edges: list[int], index: int, saving: float) -> float:
        """Return the gain ratio of `edges[index]`, or 0 if it only bounds a narrow zone of class overlap."""
        sizes = np.diff(self._cumulative_rows[edges])
        inner = [i for i in (index - 1, index) if 0 < i < len(sizes) - 1]
        is_narrow = (sizes[i] < _MIN_SIZE_RATIO * min(sizes[:i].max(), sizes[i + 1 :].max()) for i in inner)
        if saving <= 0 or any(is_narrow):
            return 0.0
        sides = sizes[index - 1 : index + 1]
        return (saving + self._cost) / -(sides * np.log2(sides / sides.sum())).sum()

    def _find_best_edge(self, low: int, high: int) -> tuple[float, int]:
        """Return (net saving, edge) of the best cut between the edges `low` and `high`."""
        if high - low < 2:
            return -math.inf, low
        if (low, high) not in self._best_edges:
            counts, sizes = self._cumulative_counts, self._alphabet_sizes
            first, inner, last = counts[low], counts[low + 1 : high], counts[high]
            split_bits = _compute_kt_bits(inner - first, sizes) + _compute_kt_bits(last - inner, sizes)
            savings = (_compute_kt_bits(last - first, sizes) - split_bits).max(axis=1)
            cost = self._cost + math.log2(len(savings))
            self._best_edges[low, high] = float(savings.max()) - cost, low + 1 + int(savings.argmax())
        return self._best_edges[low, high]


def _get_margin(row_count: int) -> float:
    """Return the margin in bits. Few rows could not save the larger one even on a perfect target."""
    return float(np.interp(row_count, (40, 300), _MARGIN_BITS))


def _choose_bin_starts(values: Floats, counts: Indices) -> Indices:
    """Return the indices in the distinct `values` at which bins start: quantiles and the widest gaps."""
    if len(values) <= _QUANTILE_CANDIDATES + _GAP_CANDIDATES:
        return np.arange(len(values))
    ranks = np.linspace(0, counts.sum(), _QUANTILE_CANDIDATES, endpoint=False)
    widest_gaps = np.argpartition(np.diff(values / 2), -_GAP_CANDIDATES)[-_GAP_CANDIDATES:]
    return np.union1d(np.searchsorted(counts.cumsum(), ranks), widest_gaps + 1)


def _cross_tabulate(bins: NDArray[np.integer], bin_count: int, targets: Classes) -> tuple[Indices, Indices]:
    """Return the row counts with shape (bins, targets, classes), and the alphabet size of each target."""
    offsets = bins.astype(np.intp) * (MISSING + 1)
    tables = [np.bincount(offsets + target, minlength=bin_count * (MISSING + 1)) for target in targets]
    counts = np.stack(tables).reshape(len(tables), bin_count, -1).swapaxes(0, 1)[..., :MISSING]
    return counts[..., counts.any(axis=(0, 1))], np.maximum(counts.any(axis=0).sum(axis=-1), 1)


def _compute_kt_bits(counts: Indices, alphabet_sizes: Indices) -> Floats:
    """Return the Krichevsky-Trofimov code length of sequences with the class `counts` in the last axis."""
    totals = 2 * counts.sum(axis=-1) + alphabet_sizes
    gamma = _tabulate_log_gamma(int(totals.max()).bit_length())
    return gamma[totals] - gamma[alphabet_sizes] - (gamma[2 * counts + 1] - gamma[1]).sum(axis=-1)


@cache
def _tabulate_log_gamma(bit_length: int) -> Floats:
    """Return log2 Γ(i / 2) at each index i below `2**bit_length`."""
    steps = np.log2(np.arange(1, 2**bit_length + 1) / 2).reshape(-1, 2)
    first = np.array([[math.log2(math.pi) / 2, 0.0]])
    return np.concatenate([[math.inf], np.concatenate([first, steps]).cumsum(axis=0).ravel()])


def _find_valley_cuts(column: Floats, cost: float) -> Cuts:
    """Return a cut in each density valley of `column` whose histogram bin saves more than `cost` bits."""
    cuts: list[float] = []
    queue = [np.unique(column[~np.isnan(column)], return_counts=True)]
    while queue and len(cuts) < MAX_INTERVALS - 1:
        values, counts = queue.pop(0)
        if split := _find_deepest_valley(values, counts, cost):
            cuts.append(choose_cut(values[split - 1], values[split]))
            queue += [(values[:split], counts[:split]), (values[split:], counts[split:])]
    return tuple(sorted(cuts))


def _find_deepest_valley(values: Floats, counts: np.ndarray, cost: float) -> int:
    """Return the index of the first of the distinct `values` above the best valley, or 0 if there is none."""
    if len(values) < 2 * _MIN_MODE_VALUES:
        return 0
    values = values / np.abs(values).max()
    gaps, cumulative = np.diff(values), np.concatenate([[0], counts.cumsum()])
    # Each value covers the median gap, or else rounded data would have a valley between any two values.
    radii = np.minimum(gaps, step := np.median(gaps)) / 2
    quantiles = np.searchsorted(cumulative[1:-1], np.linspace(0, cumulative[-1], _VALLEY_QUANTILES + 1)[1:-1])
    widest = np.argsort(gaps)[-_VALLEY_GAPS:]
    ends = np.union1d(quantiles[quantiles < len(gaps)], widest)
    inner_edges = values[ends] + radii[ends], values[widest + 1] - radii[widest]
    edges = np.concatenate([[values[0] - step / 2], *inner_edges, [values[-1] + step / 2]])
    ranks = np.concatenate([[0], ends + 1, widest + 1, [len(values)]])
    order = np.lexsort((edges, ranks))
    edges, ranks = edges[order], ranks[order]
    # These matrices are indexed by the start edge and the end edge of a span.
    widths, sizes = edges - edges[:, None], cumulative[ranks] - cumulative[ranks, None]
    mode_sizes = np.where(ranks - ranks[:, None] >= _MIN_MODE_VALUES, sizes, 0)
    left = _compute_split_saving(mode_sizes[:, :, None], widths[:, :, None], sizes, widths).max(axis=0)
    right = _compute_split_saving(mode_sizes, widths, sizes[:, :, None], widths[:, :, None]).max(axis=2)
    savings = np.minimum(left, right)
    if savings.max() <= cost + math.log2(cumulative[-1] * len(edges)):
        return 0
    start, end = ranks[list(np.unravel_index(savings.argmax(), savings.shape))]
    return int(start + gaps[start - 1 : end].argmax())


def _compute_split_saving(mode: Indices, mode_width: Floats, valley: Indices, valley_width: Floats) -> Floats:
    """Return the bits saved by separate densities for adjacent spans of `mode` and `valley` rows."""
    with np.errstate(all="ignore"):
        dense, sparse = mode / mode_width, valley / valley_width
        pooled = (mode + valley) / (mode_width + valley_width)
        bits = mode * np.log2(dense / pooled) + np.where(valley > 0, valley * np.log2(sparse / pooled), 0)
        is_valley = (valley_width > 0) & (mode_width > 0) & (dense > _MIN_DENSITY_RATIO * sparse)
    return np.where(is_valley & np.isfinite(bits), bits, 0)
