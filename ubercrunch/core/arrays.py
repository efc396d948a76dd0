"""Array operations on tables of symbol ids: row sets, CSR indexes, hashes and connected components.

Rows are compared by packing each into one 64-bit key.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ubercrunch import parallel

Ids = NDArray[np.int32]
Indices = NDArray[np.intp]
Hashes = NDArray[np.uint64]
Rows = dict[int, Ids]
"""Statements by length: `rows[k]` has shape (n, k), with n > 0 and no row twice."""
Terms = tuple[int, ...]
"""Tokens in a body: a symbol's id, or `~i` for slot i. Slots are the parameters, then the locals."""

_KEY_RANGE = 1 << 63
_MAX_PACKED_COLUMNS = 32
"""Wider rows are compared as strings, since a pass for each column would take longer."""
_FOLD_FACTOR = 64


class _Digit(NamedTuple):
    column: int
    low: int
    base: int


def pack_rows(table: Ids) -> NDArray[np.int64]:
    """Return one key for each row of `table`, in lexicographic order, comparable only within it."""
    return _pack_digits(table)[0]


def _pack_digits(table: Ids) -> tuple[NDArray[np.int64], list[_Digit]]:
    """Return the keys of `table`, and the mixed-radix digits that hold its last columns."""
    keys, digits = np.zeros(len(table), np.int64), list[_Digit]()
    if not table.size:
        return keys, digits
    if table.shape[1] > _MAX_PACKED_COLUMNS:
        row_bytes = encode_row_bytes(table.astype(np.int64) - table.min())
        return np.unique(row_bytes, return_inverse=True)[1], digits
    key_range = 1
    for column, (low, high) in enumerate(zip(*_get_column_bounds(table), strict=True)):
        if key_range * (high - low + 1) >= _KEY_RANGE:
            parallel.map_slices(partial(_append_digits, keys, table, digits), len(keys), len(digits))
            unique_keys, keys, _ = factorize_keys(keys)
            key_range, digits = len(unique_keys), []
            if key_range == len(table):
                break
        digits.append(_Digit(column, low, high - low + 1))
        key_range *= high - low + 1
    parallel.map_slices(partial(_append_digits, keys, table, digits), len(keys), len(digits))
    return keys, digits


def _get_column_bounds(table: Ids) -> tuple[list[int], list[int]]:
    """Return the minimum and the maximum of each column of `table`."""
    if len(table) >= _FOLD_FACTOR * _FOLD_FACTOR and table.flags.c_contiguous:
        # NumPy reduces long rows much faster than short ones.
        folded, rest = np.split(table, [len(table) // _FOLD_FACTOR * _FOLD_FACTOR])
        folded = folded.reshape(-1, _FOLD_FACTOR * table.shape[1])
        extremes = np.concatenate([folded.min(axis=0), folded.max(axis=0), rest], axis=None)
        table = extremes.reshape(-1, rest.shape[1])
    columns = np.ascontiguousarray(table.T)
    return columns.min(axis=1).tolist(), columns.max(axis=1).tolist()


def _append_digits(keys: NDArray[np.int64], table: Ids, digits: list[_Digit], part: slice) -> None:
    keys, offset = keys[part], 0
    for column, low, base in digits:
        keys *= base
        keys += table[part, column]
        offset = offset * base + low
    keys -= np.int64((offset + _KEY_RANGE) % (2 * _KEY_RANGE) - _KEY_RANGE)  # Both may wrap around.


def _unpack_digits(keys: NDArray[np.int64], table: Ids, digits: list[_Digit], part: slice) -> None:
    keys = keys[part]
    for column, low, base in reversed(digits):
        parents = keys // base
        table[part, column] = keys - parents * base + low
        keys = parents


def encode_row_bytes(table: NDArray[np.integer]) -> NDArray[np.bytes_]:
    """Return a byte string for each row of values in [0, 2**32), comparable also between tables."""
    return np.ascontiguousarray(table, ">u4").view(f"S{4 * table.shape[1]}")[:, 0]


def argsort_keys(keys: NDArray[np.int64]) -> NDArray[np.intp]:
    """Return the indices that sort the non-negative `keys`."""
    indices, shift = np.arange(len(keys)), len(keys).bit_length()
    if _is_sorted(keys):
        return indices
    overflow_bits = max(0, int(keys.max()).bit_length() + shift - 63)
    if overflow_bits and len(keys) < parallel.SLICE_SIZE:
        return np.argsort(keys)
    # A sort is several times faster than an argsort, so each key carries its index in its low bits.
    parallel.map_slices(lambda part: indices[part].__ior__(keys[part] >> overflow_bits << shift), len(keys))
    parallel.sort_in_place(indices)
    is_tied = np.zeros(len(keys) + 1, np.bool_)
    if overflow_bits:
        is_tied[1:-1] = indices[1:] ^ indices[:-1] < 1 << shift
    indices &= (1 << shift) - 1
    if overflow_bits:  # The low bits that the index displaced break the ties.
        tied = np.flatnonzero(is_tied[1:] | is_tied[:-1])
        tied_indices = indices[tied]
        indices[tied] = tied_indices[np.argsort(keys[tied_indices], kind="stable")]
    return indices


def _is_sorted(keys: NDArray[np.int64]) -> bool:
    return bool((keys[:-1] <= keys[1:]).all())


def factorize_keys(keys: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.intp], NDArray[np.intp]]:
    """Return the sorted unique values of the non-negative `keys`, the inverse indices, and the counts."""
    order = argsort_keys(keys)
    sorted_values = parallel.take_rows(keys, order)
    starts = (is_start := _mark_run_starts(sorted_values)).nonzero()[0]
    counts, inverse = get_run_lengths(starts, len(keys)), np.empty_like(order)
    inverse[order] = np.cumsum(is_start) - 1
    return sorted_values[starts], inverse, counts


def mark_used_ids(tables: Iterable[NDArray[np.integer]], size: int) -> NDArray[np.bool_]:
    """Return, for each id below `size`, whether it occurs in any of `tables`."""
    is_used = np.zeros(size, np.bool_)

    def mark_slice(table: NDArray[np.integer], part: slice) -> None:
        is_used[table[part].astype(np.intp)] = True

    for table in tables:
        parallel.map_slices(partial(mark_slice, table), len(table), table[:1].size)
    return is_used


def find_run_starts(sorted_values: NDArray[np.integer]) -> NDArray[np.intp]:
    """Return the index at which each run of equal `sorted_values` starts."""
    return _mark_run_starts(sorted_values).nonzero()[0]


def _mark_run_starts(sorted_values: NDArray[np.integer]) -> NDArray[np.bool_]:
    is_start = np.empty(len(sorted_values), np.bool_)
    is_start[:1] = True
    np.not_equal(sorted_values[1:], sorted_values[:-1], out=is_start[1:])
    return is_start


def get_run_lengths(starts: NDArray[np.intp], end: int) -> NDArray[np.intp]:
    """Return the lengths of the runs that begin at `starts`, the last of which stops at `end`."""
    lengths = np.empty_like(starts)
    np.subtract(starts[1:], starts[:-1], out=lengths[:-1])
    lengths[-1:] = end - starts[-1:]
    return lengths


def find_unique[Number: np.integer](numbers: NDArray[Number]) -> NDArray[Number]:
    """Return the sorted unique `numbers`, several times faster than `np.unique`."""
    numbers = np.sort(numbers, axis=None)
    return numbers[find_run_starts(numbers)]


def sort_rows(table: Ids) -> Ids:
    """Return the rows in lexicographic order, with duplicates. A sorted `table` is not copied."""
    return _sort_table(table, deduplicate=False)


def deduplicate_rows(table: Ids) -> Ids:
    """Return the unique rows of `table` in lexicographic order."""
    return _sort_table(table, deduplicate=True)


def _sort_table(table: Ids, *, deduplicate: bool) -> Ids:
    keys, digits = _pack_digits(table)
    if not deduplicate and _is_sorted(keys):
        return np.ascontiguousarray(table)
    if len(digits) < table.shape[1] or len(table) < _FOLD_FACTOR * _FOLD_FACTOR:
        order = argsort_keys(keys)
        return parallel.take_rows(table, order[_mark_run_starts(keys[order])] if deduplicate else order)
    # Decoding sorted keys is faster than gathering rows.
    parallel.sort_in_place(keys)
    if deduplicate and not (is_new := _mark_run_starts(keys)).all():
        keys = keys[is_new]
    rows = np.empty((len(keys), table.shape[1]), table.dtype)
    parallel.map_slices(partial(_unpack_digits, keys, rows, digits), len(keys), len(digits))
    return rows


def match_rows(table: Ids, other: Ids) -> NDArray[np.bool_]:
    """Return, for each row of `table`, whether it is also a row of `other`."""
    candidates, other = _filter_candidates(table, other), other[_filter_candidates(other, table)]
    keys = pack_rows(np.concatenate([other, table[candidates]]))
    result = np.zeros(len(table), np.bool_)
    result[candidates] = match_keys(keys[len(other) :], np.sort(keys[: len(other)]))
    return result


def _filter_candidates(table: Ids, other: Ids) -> NDArray[np.intp] | slice:
    """Index the rows of `table` that may be in `other`, by a bitmap filter if `other` is much smaller."""
    if len(table) < 4 * len(other) + _FOLD_FACTOR * _FOLD_FACTOR or not table.size:
        return slice(None)
    mask = (32 << len(other).bit_length()) - 1
    return np.flatnonzero(mark_used_ids([other[:, -1] & mask], mask + 1).take(table[:, -1] & mask))


def match_keys(keys: NDArray[np.int64], sorted_values: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Return, for each of `keys`, whether it occurs in `sorted_values`."""
    if not len(sorted_values):
        return np.zeros(len(keys), np.bool_)
    return sorted_values.take(np.searchsorted(sorted_values, keys), mode="clip") == keys


def merge_tables(tables: Iterable[Ids]) -> Rows:
    """Return the union of `tables` of any widths, sorted by length and then by row."""
    return {length: deduplicate_rows(table) for length, table in group_by_width(tables)}


def group_by_width(tables: Iterable[Ids]) -> Iterator[tuple[int, Ids]]:
    """Yield each width in ascending order, with the concatenated rows of that width."""
    result = defaultdict(list)
    for table in tables:
        if len(table):
            result[table.shape[1]].append(table)
    return ((width, np.concatenate(result.pop(width))) for width in sorted(result))


def subtract_rows(rows: Rows, removed: Rows) -> Rows:
    """Return the statements of `rows` that are not in `removed`, preserving their order."""
    kept = {
        k: table.compress(~match_rows(table, removed[k]), axis=0) if k in removed else table
        for k, table in rows.items()
    }
    return {length: table for length, table in kept.items() if len(table)}


def intersect_rows(rows: Rows, other: Rows) -> Rows:
    """Return the statements of `rows` that are also in `other`, preserving their order."""
    return subtract_rows(rows, subtract_rows(rows, other))


def are_rows_equal(left: Rows, right: Rows) -> bool:
    """Return whether `left` and `right`, which share their symbol ids, are equal as sets."""
    return left.keys() == right.keys() and all(
        np.array_equal(table, right[k]) or np.array_equal(sort_rows(table), sort_rows(right[k]))
        for k, table in left.items()
    )


def count_rows(rows: Rows) -> int:
    """Return the number of statements in `rows`."""
    return sum(map(len, rows.values()))


def hash_integers(numbers: Hashes) -> Hashes:
    """Return a 64-bit hash of each of `numbers`, the same on every platform."""
    numbers = numbers + np.uint64(0x9E3779B97F4A7C15)
    numbers *= np.uint64(0xBF58476D1CE4E5B9)
    numbers ^= numbers >> np.uint64(31)
    numbers *= np.uint64(0x94D049BB133111EB)
    numbers ^= numbers >> np.uint64(29)
    return numbers


def hash_neighborhoods(
    tables: Iterable[Ids], colors: Hashes, relation_hashes: Hashes | None = None
) -> Hashes:
    """Return, for each symbol, a hash of the `colors` in its statements: one Weisfeiler-Lehman step.

    If `relation_hashes` is given, it replaces `colors` in the first column.
    """
    result = np.zeros(len(colors), np.uint64)
    for table in tables:
        columns = table.T.astype(np.intp, "C")
        lines = hash_integers(colors[columns[0]]) if relation_hashes is None else relation_hashes[columns[0]]
        for column in columns[1:]:
            lines = hash_integers(lines + colors[column])
        for position, column in enumerate(columns[relation_hashes is not None :]):
            np.add.at(result, column, hash_integers(lines + np.uint64(position)))
    return result


def find_components(size: int, first: NDArray[np.integer], second: NDArray[np.integer]) -> NDArray[np.intp]:
    """Return the smallest vertex in the component of each of `size` vertices, for edges `first`-`second`."""
    roots = np.arange(size)
    while (is_unmerged := first != second).any():
        first, second = first[is_unmerged], second[is_unmerged]
        np.minimum.at(roots, np.maximum(first, second), np.minimum(first, second))
        while not np.array_equal(parents := roots[roots], roots):
            roots = parents
        first, second = roots[first], roots[second]
    return roots


def find_symbol_components(tables: Iterable[Ids], is_link: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return a component label for each symbol. A statement joins its symbols that `is_link` marks."""
    first, second = [np.zeros(0, np.int32)], [np.zeros(0, np.int32)]
    for table in tables:
        indices = np.flatnonzero(is_link.take(table))
        symbols, is_joined = table.take(indices), np.diff(indices // table.shape[1]) == 0
        first.append(symbols[:-1][is_joined])
        second.append(symbols[1:][is_joined])
    return find_components(len(is_link), np.concatenate(first), np.concatenate(second))


def count_unique_rows(table: Ids) -> tuple[Ids, NDArray[np.intp]]:
    """Return the sorted unique rows of `table`, and the count of each."""
    order = argsort_keys(keys := pack_rows(table))
    starts = find_run_starts(keys[order])
    return table[order[starts]], get_run_lengths(starts, len(table))


class CsrIndex:
    """The indices at which each key below `size` occurs in `keys`, in compressed sparse row form."""

    def __init__(self, keys: Ids, size: int) -> None:
        self.counts = np.bincount(keys, minlength=size)
        self.order = argsort_keys(keys.astype(np.int64))
        """The indices, sorted by key."""
        self.starts = np.append(0, np.cumsum(self.counts))
        """The offset of each key in `order`, followed by the total."""

    def get_indices(self, key: int) -> Indices:
        """Return the indices of `key`, in ascending order."""
        return self.order[self.starts[key] : self.starts[key + 1]]

    def join_keys(self, keys: Ids) -> tuple[Indices, Indices]:
        """Return all pairs of an index into `keys` and an index at which that key occurs."""
        query_indices, indices = gather_ranges(self.starts, keys)
        return query_indices, self.order[indices]


def gather_ranges(starts: Indices, selected: NDArray[np.integer]) -> tuple[Indices, Indices]:
    """Return all pairs `(i, offset)` with `starts[selected[i]] <= offset < starts[selected[i] + 1]`."""
    counts = starts[selected + 1] - starts[selected]
    shifts = starts[selected] - (np.cumsum(counts) - counts)
    query_indices = np.repeat(np.arange(len(selected)), counts)
    return query_indices, np.arange(len(query_indices)) + shifts[query_indices]


class ArgumentIndex:
    """Relation-first statements, indexed by each of their arguments."""

    def __init__(self, statements: Rows, symbol_count: int) -> None:
        self._tables = {length: table for length, table in statements.items() if length > 1}
        self._indexes = {k: CsrIndex(table[:, 1:].ravel(), symbol_count) for k, table in self._tables.items()}
        self.degrees = sum(
            (group.counts for group in self._indexes.values()), np.zeros(symbol_count, np.intp)
        )
        """For each symbol, how often it is an argument."""

    def find_mentions(self, symbols: Ids, length: int) -> tuple[Indices, Indices, Ids]:
        """Return each mention in a statement of `length`: its index in `symbols`, position and statement."""
        query_indices, indices = self._indexes[length].join_keys(symbols)
        rows, columns = np.divmod(indices, length - 1)
        return query_indices, 1 + columns, self._tables[length].take(rows, axis=0)

    def list_statements(self, symbols: Ids) -> list[tuple[int, Terms]]:
        """Return the pairs of each of `symbols` and a statement that has it as an argument."""
        result: list[tuple[int, Terms]] = []
        for length in self._tables:
            query_indices, _, lines = self.find_mentions(symbols, length)
            result += zip(query_indices.tolist(), map(tuple, lines.tolist()), strict=True)
        result.sort(key=itemgetter(0))
        return [(int(symbols[owner]), line) for owner, line in dict.fromkeys(result)]


def invert_order(order: Ids, size: int) -> Ids:
    """Return the index in `order` of each id below `size`, or -1 if it is absent."""
    rank = np.full(size, -1, np.int32)
    rank[order] = np.arange(len(order), dtype=np.int32)
    return rank
