"""Stream a document's expansion in canonical order, in bounded memory, by external merge sort."""

import tempfile
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import IO, Any, Self

import numpy as np
from numpy.typing import NDArray

from ubercrunch import parallel
from ubercrunch.core.arrays import (
    Ids,
    deduplicate_rows,
    invert_order,
    mark_used_ids,
    merge_tables,
    sort_rows,
    subtract_rows,
)
from ubercrunch.core.document import Document, SymbolTable, sort_symbol_ids
from ubercrunch.core.expansion import (
    BATCH_TOKEN_COUNT,
    BatchedExpansion,
    choose_fresh_prefix,
    expand,
    format_limit_error,
)
from ubercrunch.errors import EXPANSION_LIMIT, InputError, OutputError

BUFFER_TOKEN_COUNT = 1 << 21
"""The approximate number of tokens that a sorter holds in memory."""

_POWERS_OF_TEN = 10 ** np.arange(10)


@dataclass
class _SortedRun:
    """Sorted distinct rows: `buffer` in memory, then `unread_count` more at `offset` in the spill file."""

    buffer: Ids
    offset: int
    unread_count: int


class ExternalSorter(ExitStack):
    """Collects tables of ids, and yields their distinct rows sorted by length and then by value."""

    def __init__(self, may_spill: bool = True) -> None:
        super().__init__()
        self._may_spill = may_spill
        self._tables: list[Ids] = []
        self._token_count = 0
        self._runs_by_length: dict[int, list[_SortedRun]] = defaultdict(list)
        self._file: IO[bytes] | None = None

    def add(self, table: Ids) -> None:
        self._tables.append(table)
        self._token_count += table.size
        if self._may_spill and self._token_count > BUFFER_TOKEN_COUNT:
            self._spill_tables()

    def iter_tables(self) -> Iterator[Ids]:
        if self._file is None:
            yield from merge_tables(self._tables).values()
            return
        self._spill_tables()
        for length, runs in sorted(self._runs_by_length.items()):
            yield from self._merge_runs(
                list(map(replace, runs)), BUFFER_TOKEN_COUNT // (length * len(runs)) + 1
            )

    def _spill_tables(self) -> None:
        with _convert_os_errors():
            # The file has no name, so it disappears however the process ends.
            self._file = self._file or self.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
            for length, table in merge_tables(self._tables).items():
                self._runs_by_length[length].append(
                    _SortedRun(table[:0].copy(), self._file.tell(), len(table))
                )
                unwritten = table.data.cast("B")
                while unwritten:
                    unwritten = unwritten[self._file.write(unwritten) :]
        self._tables, self._token_count = [], 0

    def _merge_runs(self, runs: list[_SortedRun], max_rows: int) -> Iterator[Ids]:
        while runs := [run for run in runs if self._refill_buffer(run, max_rows)]:
            # No unread row is below the smallest of the buffers' last rows.
            bound = min((run.buffer[-1].tolist() for run in runs if run.unread_count), default=None)
            tables = []
            for run in runs:
                row_count = len(run.buffer) if bound is None else _bisect_rows(run.buffer, bound)
                tables.append(run.buffer[:row_count])
                run.buffer = run.buffer[row_count:]
            yield deduplicate_rows(np.concatenate(tables))

    def _refill_buffer(self, run: _SortedRun, max_rows: int) -> int:
        """Fill the buffer of `run` to `max_rows` if it is less than half full, and return its length."""
        if self._file and run.unread_count and 2 * len(run.buffer) < max_rows:
            row_count, width = min(max_rows - len(run.buffer), run.unread_count), run.buffer.shape[1]
            with _convert_os_errors():
                self._file.seek(run.offset)
                rows = np.frombuffer(self._file.read(4 * row_count * width), np.int32).reshape(
                    row_count, width
                )
            run.buffer = np.concatenate([run.buffer, rows])
            run.offset, run.unread_count = run.offset + rows.nbytes, run.unread_count - row_count
        return len(run.buffer)


class SortKeys:
    """Integer keys that sort like the symbols of an expansion, without a table of its fresh symbols.

    A fresh symbol's name is `prefix` and a number, so they are contiguous, in lexicographic order of digits.
    """

    def __init__(self, symbols: SymbolTable, fresh_count: int) -> None:
        if fresh_count >= EXPANSION_LIMIT:  # Their keys would not fit in 32 bits.
            raise InputError(format_limit_error("the calls"))
        self.prefix = choose_fresh_prefix(symbols) if fresh_count else ""
        self.digit_count = len(str(fresh_count)) if fresh_count else 0
        self.order = sort_symbol_ids(symbols, np.arange(len(symbols), dtype=np.int32))
        """The ids of `symbols` in canonical order."""
        anonymous = self.order[symbols.is_anonymous[self.order]].tolist() if fresh_count else []
        self._fresh_start = len(symbols) - sum(str(symbols.values[s]) > self.prefix for s in anonymous)
        self._fresh_span = self.digit_count * 10**self.digit_count
        self._keys = invert_order(self.order, len(symbols))
        self._keys[self._keys >= self._fresh_start] += self._fresh_span

    def encode_ids(self, table: Ids) -> Ids:
        """Return the key of each id in `table`."""
        if not self.digit_count:
            return parallel.take_rows(self._keys, table)
        is_fresh = table >= len(self._keys)
        keys = np.empty_like(table)
        keys[~is_fresh] = self._keys[table[~is_fresh]]
        numbers = table[is_fresh] - (len(self._keys) - 1)
        lengths = np.searchsorted(_POWERS_OF_TEN, numbers, "right")
        padded = numbers * _POWERS_OF_TEN[self.digit_count - lengths]
        keys[is_fresh] = self._fresh_start + padded * self.digit_count + lengths - 1
        return keys

    def get_ranks(self, keys: Ids) -> Ids:
        """Return each key's index in `order`, or `~d` for a fresh symbol whose number has `d + 1` digits."""
        if not self.digit_count:
            return keys
        offsets = keys - self._fresh_start
        ranks = np.where(offsets < self._fresh_span, ~(offsets % self.digit_count), keys - self._fresh_span)
        return np.where(offsets < 0, keys, ranks)

    def get_fresh_numbers(self, keys: Ids) -> NDArray[np.int64]:
        """Return the number in the name of each fresh symbol of `keys`."""
        padded, last_digit_index = np.divmod(keys - self._fresh_start, self.digit_count)
        return padded // _POWERS_OF_TEN[self.digit_count - 1 - last_digit_index]


class SortedExpansion(ExternalSorter):
    """A context manager that expands `document` on entry, and then yields its statements as sorted `keys`.

    `column_orders` gives, for some statement lengths, the order of the columns to sort by.
    A document with rules is expanded in memory, because its closure needs an index of all statements.
    """

    def __init__(self, document: Document, column_orders: Mapping[int, list[int]] | None = None) -> None:
        # Plain statements and closures are in memory already.
        super().__init__(may_spill=bool(document.calls) and not document.rules)
        self._column_orders = column_orders or {}
        self._document = replace(document, hidden=None)
        self._batches = BatchedExpansion(self._document)
        self.keys = SortKeys(document.symbols, self._batches.fresh_symbol_count)
        self._exceptions = {
            k: sort_rows(self._encode_table(table)) for k, table in document.exceptions.items()
        }

    def __enter__(self) -> Self:
        has_rules = bool(self._document.rules)
        try:
            # `expand` gives locals the same fresh ids as `BatchedExpansion` does.
            for table in (expand(self._document) if has_rules else self._document).statements.values():
                for batch in _split_table(table, BATCH_TOKEN_COUNT):
                    self.add(self._encode_table(batch))
            for batch in () if has_rules else self._batches:
                self.add(self._encode_table(batch))
        except BaseException:
            self.close()
            raise
        return self

    def iter_tables(self) -> Iterator[Ids]:
        for table in super().iter_tables():
            if (exceptions := self._exceptions.get(length := table.shape[1])) is None:
                yield table
                continue
            start, end = (_bisect_rows(exceptions, table[index].tolist()) for index in (0, -1))
            yield from subtract_rows({length: table}, {length: exceptions[max(0, start - 1) : end]}).values()

    def mark_used_symbols(self) -> NDArray[np.bool_]:
        """Return a mask of the symbols of `keys.order` that the statements use. This takes a full pass."""
        ranks = map(self.keys.get_ranks, self.iter_tables())
        return mark_used_ids((table[table >= 0] for table in ranks), len(self.keys.order))

    def iter_formatted(self, tokens: list[Any], format_fresh: Callable[[str], Any]) -> Iterator[list[Any]]:
        """Yield each statement, given `tokens` for `keys.order` and `format_fresh` for fresh names."""
        token_array = np.fromiter([*tokens, None], object, len(tokens) + 1)
        for table in self.iter_tables():
            for batch in _split_table(table, parallel.SLICE_SIZE):
                if columns := self._column_orders.get(batch.shape[1]):
                    batch = batch[:, np.argsort(columns)]
                ranks = self.keys.get_ranks(batch)
                cells = token_array.take(ranks, mode="clip")
                if (is_fresh := ranks < 0).any():
                    numbers = self.keys.get_fresh_numbers(batch[is_fresh]).tolist()
                    cells[is_fresh] = [format_fresh(f"{self.keys.prefix}{number}") for number in numbers]
                yield from cells.tolist()

    def _encode_table(self, table: Ids) -> Ids:
        columns = self._column_orders.get(table.shape[1])
        return self.keys.encode_ids(table.take(columns, axis=1) if columns else table)


def _split_table(table: Ids, token_count: int) -> list[Ids]:
    return np.array_split(table, max(1, min(len(table), table.size // token_count)))


def _bisect_rows(table: Ids, row: list[int]) -> int:
    """Return the number of rows of the sorted `table` that are at most `row`."""
    return bisect_right(table, row, key=np.ndarray.tolist)


@contextmanager
def _convert_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"{error.strerror or error}; set TMPDIR to a directory with free space"
        raise OutputError(f"cannot sort in a temporary file: {cause}") from None
