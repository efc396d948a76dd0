"""Lazy collections of blocks, the executors that evaluate and shuffle them, and lines as block contents.

Hash partitioning is modular: among n blocks, key k belongs to block k % n.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, override

import numpy as np
from numpy.typing import NDArray

from ubercrunch.core.arrays import Ids, Rows, find_run_starts, find_unique, group_by_width
from ubercrunch.core.document import group_calls_by_arity
from ubercrunch.parallel import parallel_map

type Array = NDArray[Any]

type Lines = Rows
"""Top-level lines by ascending length. A call is `~concept` followed by its symbols, and may repeat."""

type ItemReader = Callable[[int, int], Any]
"""Returns a persisted item, given its block index and its index in the block."""


@dataclass(frozen=True)
class Blocks[T]:
    """A sequence of `count` blocks. `read(index)` loads or computes one, inside the task that needs it."""

    count: int
    read: Callable[[int], T]


def make_block_indices(count: int) -> Blocks[int]:
    """Return `count` blocks, each of which is its index."""
    return Blocks(count, int)


def wrap_blocks[T](values: Sequence[T]) -> Blocks[T]:
    """Return the in-memory `values` as blocks."""
    return Blocks(len(values), values.__getitem__)


def map_blocks[T](function: Callable[..., T], *inputs: Blocks[Any]) -> Blocks[T]:
    """Lazily apply `function` to the blocks of `inputs` that have the same index."""
    return Blocks(inputs[0].count, lambda index: function(*(blocks.read(index) for blocks in inputs)))


def chain_blocks[T](first: Blocks[T], second: Blocks[T]) -> Blocks[T]:
    """Return the blocks of `first` followed by those of `second`."""
    return Blocks(
        first.count + second.count,
        lambda index: first.read(index) if index < first.count else second.read(index - first.count),
    )


class Executor(ABC):
    """Evaluates blocks in parallel. A block may be evaluated more than once.

    Functions of blocks may be pickled, so they must not capture the executor.
    """

    @abstractmethod
    def collect[T](self, blocks: Blocks[T]) -> list[T]:
        """Evaluate `blocks` and return them to the driver. They must be small."""

    @abstractmethod
    def persist_items(self, blocks: Blocks[Iterable[Any]]) -> tuple[list[int], ItemReader]:
        """Evaluate `blocks` and store their items. Return the item count of each block, and a reader."""

    def persist[T](self, blocks: Blocks[T]) -> Blocks[T]:
        """Evaluate `blocks` now, and return blocks that read the stored results."""
        return self.unzip(map_blocks(lambda block: [block], blocks))[0]

    def unzip(self, blocks: Blocks[Iterable[Any]]) -> list[Blocks[Any]]:
        """Persist `blocks`, which are tuples of equal length, as one collection for each position."""
        lengths, read_item = self.persist_items(blocks)

        def read_position(position: int, index: int) -> Any:
            return read_item(index, position)

        return [Blocks(blocks.count, partial(read_position, i)) for i in range(lengths[0] if lengths else 1)]

    def flatten[T](self, blocks: Blocks[Iterable[T]]) -> Blocks[T]:
        """Persist every item of `blocks` as a separate block."""
        lengths, read_item = self.persist_items(blocks)
        addresses = [(block, item) for block, length in enumerate(lengths) for item in range(length)]
        return Blocks(len(addresses), lambda index: read_item(*addresses[index]))

    def exchange[T](self, blocks: Blocks[Iterable[T]]) -> Blocks[list[T]]:
        """Do an all-to-all exchange: block j of the result lists item j of each of `blocks`."""
        lengths, read_item = self.persist_items(blocks)
        senders = range(blocks.count)  # Capturing `blocks` would keep its storage alive.
        return Blocks(lengths[0], lambda index: [read_item(sender, index) for sender in senders])

    def shuffle_rows(self, tables: Blocks[Array], block_count: int) -> Blocks[Array]:
        """Repartition `tables` so that each row is in block `row[0] % block_count`."""
        partitions = map_blocks(lambda table: partition_rows(table, table[:, 0], block_count), tables)
        return map_blocks(np.concatenate, self.exchange(partitions))

    def shuffle_lines(self, keyed_lines: Blocks[tuple[Lines, Array]], block_count: int) -> Blocks[Lines]:
        """Repartition lines that have one key each, so that each is in block `key % block_count`."""

        def partition_block(block: tuple[Lines, Array]) -> list[Lines]:
            splits = [partition_rows(table, keys, block_count) for table, keys in zip_line_values(*block)]
            return [{s[i].shape[1]: s[i] for s in splits if len(s[i])} for i in range(block_count)]

        return map_blocks(concatenate_lines, self.exchange(map_blocks(partition_block, keyed_lines)))

    def shuffle_statements(self, statements: Blocks[Rows], block_count: int) -> Blocks[Rows]:
        """Repartition `statements` by a hash of their terms, so that equal ones are in the same block."""

        def add_keys(rows: Rows) -> tuple[Rows, Array]:
            # The multipliers are odd, so that every position affects the sum.
            sums = [table @ (hash_keys(np.arange(length)) | 1) for length, table in rows.items()]
            return rows, hash_keys(np.concatenate([np.zeros(0, np.int64), *sums]))

        return self.shuffle_lines(map_blocks(add_keys, statements), block_count)

    def coalesce_lines(self, lines: Blocks[Lines], block_count: int) -> Blocks[Lines]:
        """Persist `lines` in `block_count` blocks, merging the blocks round-robin."""

        def merge_blocks(first: int) -> Lines:
            return concatenate_lines(map(lines.read, range(first, lines.count, block_count)))

        return self.persist(Blocks(block_count, merge_blocks))

    def lookup_keys(
        self,
        keys: Blocks[Array],
        query: Callable[[Array, Any], Array],
        table: Blocks[Any],
        to_integers: Callable[[Array], Array] = np.asarray,
    ) -> Blocks[Array]:
        """Send each of `keys` to its block of `table`, and return the results in the order of `keys`.

        `query(keys, block)` is called once for each block. `to_integers` hashes keys that are not integers.
        """
        block_count = table.count

        def answer_requests(requests: list[Array], block: Any) -> list[Array]:
            return np.split(query(np.concatenate(requests), block), np.cumsum(list(map(len, requests)))[:-1])

        def restore_order(block_keys: Array, responses: list[Array]) -> Array:
            results = np.concatenate(responses)
            ordered = np.empty_like(results)
            ordered[_sort_by_block(to_integers(block_keys), block_count)[0]] = results
            return ordered

        requests = self.exchange(map_blocks(lambda k: partition_rows(k, to_integers(k), block_count), keys))
        return map_blocks(restore_order, keys, self.exchange(map_blocks(answer_requests, requests, table)))

    def take_values(self, values: Blocks[Array], indices: Blocks[Array]) -> Blocks[Array]:
        """Return `values[indices]`, where element i is at offset `i // n` of block `i % n` of `values`."""
        block_count = values.count
        return self.lookup_keys(indices, lambda keys, block: block.take(keys // block_count, axis=0), values)


class ThreadExecutor(Executor):
    """Evaluates blocks on the threads of this process, and persists them in memory."""

    @override
    def collect[T](self, blocks: Blocks[T]) -> list[T]:
        return list(parallel_map(blocks.read, range(blocks.count)))

    @override
    def persist_items(self, blocks: Blocks[Iterable[Any]]) -> tuple[list[int], ItemReader]:
        items: list[list[Any]] = self.collect(map_blocks(list, blocks))
        return list(map(len, items)), lambda block, index: items[block][index]


def partition_rows(rows: Array, keys: Array, block_count: int) -> list[Array]:
    """Split `rows` into `block_count` arrays by `keys % block_count`, preserving row order."""
    sort_order, end_offsets = _sort_by_block(keys, block_count)
    return np.split(rows.take(sort_order, axis=0), end_offsets[:-1])


def _sort_by_block(keys: Array, block_count: int) -> tuple[Array, Array]:
    # NumPy vectorizes division by a constant but not the remainder, and radix-sorts short integers.
    blocks = (keys - keys // block_count * block_count).astype(np.min_scalar_type(block_count))
    return np.argsort(blocks, kind="stable"), np.cumsum(np.bincount(blocks, minlength=block_count))


def hash_keys(keys: Array, salt: int = 0) -> NDArray[np.int64]:
    """Return a 31-bit hash of each of `keys`. Saved checkpoints depend on its values."""
    mixed = (keys.astype(np.uint64) + np.uint64(salt + 1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed ^= mixed >> np.uint64(32)
    mixed *= np.uint64(0xD6E8FEB86659FD93)
    return (mixed >> np.uint64(33)).view(np.int64)


def group_by_length(tables: Iterable[Ids]) -> Lines:
    """Return the rows of `tables`, which may have any widths, as lines."""
    return dict(group_by_width(tables))


def concatenate_lines(blocks: Iterable[Lines]) -> Lines:
    """Return all lines of `blocks`."""
    return group_by_length(table for block in blocks for table in block.values())


def encode_calls(calls: dict[int, Ids]) -> Lines:
    """Return the lines of `calls`, which has a table of symbols for each concept."""
    return group_by_length(group_calls_by_arity({~concept: rows for concept, rows in calls.items()}))


def extract_calls(lines: Lines) -> dict[int, Ids]:
    """Return the symbols of the calls among `lines`, by concept. This inverts `encode_calls`."""
    calls = {}
    for table in lines.values():
        rows = table[table[:, 0] < 0]
        rows = rows[np.argsort(rows[:, 0], kind="stable")]
        for group in np.split(rows, find_run_starts(rows[:, 0])[1:]) if len(rows) else ():
            calls[~int(group[0, 0])] = group[:, 1:]
    return dict(sorted(calls.items()))


def extract_statements(lines: Lines) -> Rows:
    """Return the plain statements among `lines`."""
    return group_by_length(table[table[:, 0] >= 0] for table in lines.values())


def split_by_concepts(lines: Lines, concepts: Collection[int]) -> tuple[Lines, Lines]:
    """Return the `lines` that call none of `concepts`, and those that call one."""
    heads = ~np.array(list(concepts), np.int32)
    masks = [(table, np.isin(table[:, 0], heads)) for table in lines.values()]
    return group_by_length(t[~mask] for t, mask in masks), group_by_length(t[mask] for t, mask in masks)


def list_symbols(lines: Lines, minimum: int = 0) -> Ids:
    """Return the sorted distinct symbol ids in `lines` that are at least `minimum`."""
    tokens = find_unique(np.concatenate([np.zeros(0, np.int32), *map(np.ravel, lines.values())]))
    return tokens[np.searchsorted(tokens, minimum) :]


def zip_line_values(lines: Lines, values: Array) -> Iterator[tuple[Ids, Array]]:
    """Pair each table of `lines` with its slice of `values`, which has one element for each line."""
    ends = np.cumsum([len(table) for table in lines.values()], dtype=np.int64)
    return zip(lines.values(), np.split(values, ends)[:-1], strict=True)
