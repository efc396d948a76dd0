"""Partitioning of lines that keeps instances together, and conversion of a partition to a document.

Lines that share a symbol are linked, and Borůvka steps merge them into clusters along the strongest links.
Clusters are then hashed to partitions.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ubercrunch.core.arrays import Ids, Rows, argsort_keys, count_rows, find_unique
from ubercrunch.core.document import Definition, Document, SymbolTable, collect_constants
from ubercrunch.core.expansion import expand, remap_symbols
from ubercrunch.distributed.executor import (
    Blocks,
    Executor,
    Lines,
    ThreadExecutor,
    extract_calls,
    extract_statements,
    hash_keys,
    list_symbols,
    map_blocks,
    zip_line_values,
)
from ubercrunch.distributed.kernels import MAX_SPANNING_TOKENS, SKETCH_SIZE, SYMBOL, link_lines
from ubercrunch.search.conversion import canonicalize_definitions, replace_calls_from_used_slots
from ubercrunch.search.state import PartitionSymbols

type Definitions = tuple[Definition, ...]
"""Definitions whose constants are symbol ids of the whole corpus."""

MAX_SINGLE_TASK_LINES = 600_000
"""Up to this many lines are partitioned in one task, which is faster than a hundred distributed steps."""
_MERGE_STEPS = 6
_MAX_POINTER_JUMPS = 8
_MAX_BLOCK_FREQUENCY = 1024
"""A symbol that is more frequent in one block is a constant, whose tokens would only skew the shuffle."""
_NO_SYMBOLS = SymbolTable([], np.zeros(0, np.bool_))


def partition_lines(
    executor: Executor, lines: Blocks[Lines], partition_count: int, salt: int
) -> Blocks[Lines]:
    """Return `lines` in `partition_count` blocks of about equal size. `salt` varies the tie-breaking."""
    if partition_count == 1:
        return executor.coalesce_lines(lines, 1)
    offsets = np.cumsum([0, *executor.collect(map_blocks(count_rows, lines))])
    line_count = int(offsets[-1])
    line_ids = Blocks(lines.count, lambda i: np.arange(offsets[i], offsets[i + 1], dtype=np.int32))

    def cluster_lines(executor: Executor) -> Blocks[Lines]:
        forest = _BoruvkaForest(executor, line_count, partition_count, salt)
        tokens = executor.shuffle_rows(map_blocks(_list_tokens, lines, line_ids), partition_count)
        edges = executor.persist(map_blocks(_link_tokens, tokens))
        del tokens  # Releases the shuffled blocks.
        for step in range(_MERGE_STEPS):
            if step:
                edges = forest.contract_edges(edges)
            forest.merge_clusters(edges, max_size=line_count / partition_count / 32)
        roots = executor.take_values(forest.find_roots(), line_ids)
        keyed_lines = map_blocks(lambda block, keys: (block, hash_keys(keys, salt)), lines, roots)
        return executor.persist(executor.shuffle_lines(keyed_lines, partition_count))

    if line_count > MAX_SINGLE_TASK_LINES:
        return cluster_lines(executor)
    threads = ThreadExecutor()
    return executor.flatten(Blocks(1, lambda _: threads.collect(cluster_lines(threads))))


def _list_tokens(lines: Lines, line_ids: Ids) -> Ids:
    """Return a row of symbol, line id and role for each argument in `lines` that is not a constant."""
    tables = [np.zeros((0, 3), np.int32)]
    for table, ids in zip_line_values(lines, line_ids):
        length = table.shape[1]
        tokens = np.empty((len(table), length - 1, 3), np.int32)
        tokens[:, :, 0], tokens[:, :, 1] = table[:, 1:], ids[:, None]
        tokens[:, :, 2] = (hash_keys(table[:, :1], length) >> 1) + np.arange(length - 1)
        tables.append(tokens.reshape(-1, 3))
    tokens = np.concatenate(tables)
    symbols, limit = np.sort(tokens[:, SYMBOL]), _MAX_BLOCK_FREQUENCY
    constants = find_unique(symbols[limit:][symbols[limit:] == symbols[:-limit]])
    return tokens[~np.isin(tokens[:, SYMBOL], constants)]


def _link_tokens(tokens: Ids) -> Ids:
    """Return rows of two line ids and the weight of their link."""
    tokens = tokens.take(argsort_keys(tokens[:, SYMBOL].astype(np.int64)), axis=0)
    edges, sketch = np.empty_like(tokens), np.zeros(SKETCH_SIZE, np.float32)
    return edges[: link_lines(tokens, sketch, np.zeros((3, MAX_SPANNING_TOKENS)), edges)]


class _BoruvkaForest:
    """Clusters of line ids, distributed over blocks. A cluster's id is that of its root line."""

    def __init__(self, executor: Executor, line_count: int, block_count: int, salt: int) -> None:
        self._executor, self._salt = executor, salt
        self._ids = Blocks(block_count, lambda i: np.arange(i, line_count, block_count, dtype=np.int32))
        self._sizes = map_blocks(np.ones_like, self._ids)
        self._parents: list[Blocks[Ids]] = []
        """For each merge step, the new root of each previous root."""

    def merge_clusters(self, edges: Blocks[Ids], max_size: float) -> None:
        """Merge each cluster along its strongest edge, unless the result would exceed `max_size` lines."""
        executor, block_count, salt = self._executor, self._ids.count, self._salt

        def select_targets(ids: Ids, arcs: Ids) -> tuple[Ids, Ids]:
            best = np.full(len(ids), -1, np.int64)
            np.maximum.at(best, arcs[:, 0] // block_count, arcs[:, 2].astype(np.int64) << 31 | arcs[:, 1])
            return ids[best >= 0], (best[best >= 0] & (1 << 31) - 1).astype(np.int32)

        def pair_with_sizes(sources: Ids, roots: Ids, sizes: Ids) -> Ids:
            return np.column_stack([roots, sizes[sources // block_count]])

        def sum_sizes(ids: Ids, rows: Ids) -> Ids:
            return np.bincount(rows[:, 0] // block_count, rows[:, 1], len(ids)).astype(np.int32)

        def apply_merges(
            ids: Ids, sizes: Ids, sources: Ids, roots: Ids, root_totals: Ids, totals: Ids
        ) -> tuple[Ids, Ids]:
            new_roots = np.where(root_totals <= max_size, roots, sources)
            parents = _assign_copy(ids, sources // block_count, new_roots)
            return parents, np.where((totals > 0) & (totals <= max_size), totals, sizes)

        arcs = executor.shuffle_rows(map_blocks(lambda block: _make_arcs(block, salt), edges), block_count)
        sources, targets = executor.unzip(map_blocks(select_targets, self._ids, arcs))
        roots = self._follow_pointers(sources, targets)
        sizes = executor.shuffle_rows(map_blocks(pair_with_sizes, sources, roots, self._sizes), block_count)
        totals = executor.persist(map_blocks(sum_sizes, self._ids, sizes))
        root_totals = executor.take_values(totals, roots)
        merged = map_blocks(apply_merges, self._ids, self._sizes, sources, roots, root_totals, totals)
        parents, self._sizes = executor.unzip(merged)
        self._parents.append(parents)

    def contract_edges(self, edges: Blocks[Ids]) -> Blocks[Ids]:
        """Return `edges` between the roots of the last merge step, without self-loops."""

        def relabel_edges(block: Ids, endpoints: Ids) -> Ids:
            rows = np.column_stack([endpoints.reshape(-1, 2), block[:, 2]])
            return rows.compress(rows[:, 0] != rows[:, 1], axis=0)

        roots = self._executor.take_values(self._parents[-1], map_blocks(lambda e: e[:, :2].ravel(), edges))
        return self._executor.persist(map_blocks(relabel_edges, edges, roots))

    def find_roots(self) -> Blocks[Ids]:
        """Return the final root of each line id."""
        roots = self._parents[-1]
        for parents in self._parents[-2::-1]:
            roots = self._executor.persist(self._executor.take_values(roots, parents))
        return roots

    def _follow_pointers(self, sources: Blocks[Ids], targets: Blocks[Ids]) -> Blocks[Ids]:
        """Return the end of the path from each of `sources`: the lower of two mutual targets."""
        executor, block_count = self._executor, self._ids.count

        def index_pointers(ids: Ids, sources: Ids, pointers: Ids) -> Ids:
            return _assign_copy(ids, sources // block_count, pointers)

        def jump_pointers(pointers: Blocks[Ids]) -> Blocks[Ids]:
            return executor.take_values(map_blocks(index_pointers, self._ids, sources, pointers), pointers)

        def break_cycles(sources: Ids, targets: Ids, next_targets: Ids) -> Ids:
            return np.where(next_targets == sources, np.minimum(sources, targets), targets)

        pointers = executor.persist(map_blocks(break_cycles, sources, targets, jump_pointers(targets)))
        for _ in range(_MAX_POINTER_JUMPS):
            previous, pointers = pointers, executor.persist(jump_pointers(pointers))
            if all(executor.collect(map_blocks(np.array_equal, previous, pointers))):
                break
        return pointers


def _make_arcs(edges: Ids, salt: int) -> Ids:
    """Return `edges` in both directions, with a hash in the low bits of each weight to break ties."""
    edges = edges.compress(edges[:, 0] != edges[:, 1], axis=0)
    arcs = np.empty((2, len(edges), 3), np.int32)
    arcs[0, :, :2], arcs[1, :, :2] = edges[:, :2], edges[:, 1::-1]
    arcs[:, :, 2] = edges[:, 2] << 19 | hash_keys(edges[:, 0] ^ edges[:, 1], salt) >> 12
    return arcs.reshape(-1, 3)


def _assign_copy(array: Ids, indices: Ids, values: Ids) -> Ids:
    result = array.copy()
    result[indices] = values
    return result


class Partition(NamedTuple):
    """Some lines of a corpus, in which the symbol ids from `first_anonymous` are anonymous."""

    lines: Lines
    first_anonymous: int
    shared: Ids
    """The anonymous symbols that lines outside the partition also use."""

    def restrict(self, lines: Lines, excluded: Lines) -> Partition:
        """Return the partition of only `lines`, in which the symbols of `excluded` are shared too."""
        shared = np.union1d(self.shared, list_symbols(excluded, self.first_anonymous))
        return Partition(lines, self.first_anonymous, shared)


def localize_partition(partition: Partition, definitions: Definitions) -> tuple[Ids, Document, Document]:
    """Renumber the symbols of `partition` from 0. Return their corpus ids, its document and the expansion."""
    lines, first_anonymous, shared = partition
    ids = np.union1d(list_symbols(lines), collect_constants(definitions))
    symbols = PartitionSymbols(range(len(ids)), ids >= first_anonymous, is_shared=np.isin(ids, shared))
    document = build_document(ids, symbols, definitions, extract_calls(lines), extract_statements(lines), {})
    return ids, document, replace(expand(document), symbols=symbols)


def build_document(
    ids: Ids,
    symbols: SymbolTable,
    definitions: Definitions,
    calls: dict[int, Ids],
    statements: Rows,
    exceptions: Rows,
) -> Document:
    """Return a document over `symbols`, whose sorted corpus ids are `ids`, from lines with corpus ids."""

    def localize_tables(tables: dict[int, Ids]) -> dict[int, Ids]:
        return {key: _find_ranks(ids, table) for key, table in tables.items()}

    constants = np.searchsorted(ids, collect_constants(definitions))
    document = Document(symbols, {}, renumber_constants(definitions, constants))
    canonical = canonicalize_definitions(document) if calls else {}
    document = replace_calls_from_used_slots(document, canonical, localize_tables(calls))
    return replace(document, statements=localize_tables(statements), exceptions=localize_tables(exceptions))


def _find_ranks(sorted_ids: Ids, table: Ids) -> Ids:
    # `searchsorted` is several times faster for sorted queries.
    order, ranks = argsort_keys(table.ravel().astype(np.int64)), np.empty(table.size, np.int32)
    ranks[order] = np.searchsorted(sorted_ids, table.ravel()[order])
    return ranks.reshape(table.shape)


def renumber_constants(definitions: Definitions, ids: NDArray[np.integer]) -> Definitions:
    """Return `definitions` with the constants that `collect_constants` lists replaced by `ids`."""
    new_ids = dict(zip(collect_constants(definitions).tolist(), ids.tolist(), strict=True))
    return remap_symbols(wrap_definitions(definitions), _NO_SYMBOLS, new_ids).definitions  # type: ignore[arg-type]


def extract_definitions(document: Document) -> Document:
    """Return the definitions and metadata of `document`, with only the symbols that the bodies mention."""
    values = [document.symbols.values[c] for c in collect_constants(document.definitions).tolist()]
    return replace(build_definitions_document(document.definitions, values), metadata=document.metadata)


def build_definitions_document(definitions: Definitions, values: Sequence[Hashable]) -> Document:
    """Return a document of only `definitions`, whose constants have `values`."""
    symbols = SymbolTable(values, np.zeros(len(values), np.bool_))
    return Document(symbols, {}, renumber_constants(definitions, np.arange(len(values))))


def wrap_definitions(definitions: Definitions) -> Document:
    """Return a document without symbols or lines, for functions that read only its `definitions`."""
    return Document(_NO_SYMBOLS, {}, definitions)
