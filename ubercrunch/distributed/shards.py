"""Distributed input and output: workers read shards into a corpus of symbol ids, and write result parts.

Shards and parts are in the order of their source. Everything in between is relation-first.
"""

import copyreg
import hashlib
import json
import os
import zlib
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ubercrunch.analysis.naming import assign_names, reorder_parameters
from ubercrunch.core.arrays import Ids, Rows, count_rows, find_unique, merge_tables
from ubercrunch.core.cost import count_tokens
from ubercrunch.core.document import Document, SymbolTable, collect_constants
from ubercrunch.core.expansion import ExpansionCache, expand
from ubercrunch.core.metadata import Metadata, Orientation
from ubercrunch.core.orientation import (
    UNCERTAIN_RELATION_MESSAGE,
    find_orientation,
    orient_document,
    restore_source_order,
)
from ubercrunch.distributed import partitioning, rounds
from ubercrunch.distributed.executor import (
    Array,
    Blocks,
    Executor,
    Lines,
    chain_blocks,
    concatenate_lines,
    encode_calls,
    extract_calls,
    list_symbols,
    map_blocks,
    partition_rows,
    wrap_blocks,
)
from ubercrunch.distributed.partitioning import Definitions
from ubercrunch.distributed.rounds import Corpus, ResultPart, RunState
from ubercrunch.errors import InputError, InputOptionError, LossError
from ubercrunch.formats.base import ONTOLOGY_FILE_NAME, ReadOptions, format_part_name
from ubercrunch.formats.files import encode_utf8, resolve_inputs
from ubercrunch.formats.filters import anonymize_symbols, check_ignored_matched, drop_ignored
from ubercrunch.formats.graphs.vertex_ids import pack_vertex_ids
from ubercrunch.formats.input import InputSource, iter_input_chunks
from ubercrunch.formats.kb.reader import format_headers
from ubercrunch.formats.kb.writer import stringify_names, write_kb
from ubercrunch.formats.merge import merge_metadata
from ubercrunch.formats.output import STANDARD_STREAM, FilePath, write_atomically
from ubercrunch.formats.registry import FORMATS, Format
from ubercrunch.formats.symbols import decode_value, encode_value
from ubercrunch.search.config import SearchConfig

MAX_SYMBOLS = 2**31 - 1
_BYTES_PER_STATEMENT = 32
"""Converts the partition size to the size of an input chunk."""
_NAMING_SAMPLE_SIZE = 200
"""The approximate number of calls of each concept from which it is named."""
_TEXT, _TYPED, _ANONYMOUS = "st_"
"""The prefixes of symbol keys."""


def _get_format(name: str) -> Format:
    return FORMATS[name]


# The functions of a format refer to lazy imports, which cannot be pickled, so workers receive its name.
copyreg.pickle(Format, lambda format: (_get_format, (format.name,)))


class ShardChunk(NamedTuple):
    """Plain statements of one input. The symbols from `first_local` were created by expanding its calls."""

    plain: Document
    scope: str
    first_local: int
    duplicate_count: int


class ShardStatistics(NamedTuple):
    """The summary of chunks that the driver holds."""

    metadata: Metadata
    """In source order, so without `orientation`."""
    orientation: Orientation
    has_typed_values: bool
    statement_count: int
    duplicate_count: int
    token_count: int
    scopes: list[str]
    """The scopes that have anonymous symbols."""


class ShardReader:
    """Reads the inputs at `paths` on workers, and holds them as relation-first `chunks`."""

    def __init__(
        self, executor: Executor, paths: Sequence[FilePath], options: ReadOptions, config: SearchConfig
    ) -> None:
        if STANDARD_STREAM in paths:
            raise InputError("workers cannot read standard input; give files")
        if options.separate or options.explicit_anonymous:
            option = "separate" if options.separate else "anonymous"
            raise InputOptionError(f"--{option} needs all inputs in one process; expand them with it first")
        self._executor, self._config = executor, config
        sources = [s._replace(name=os.path.abspath(s.name)) for s in resolve_inputs(paths, options)]
        # Row and graph ids continue from file to file, so one task reads all such files sequentially.
        numbered = [source for source in sources if "earlier" in source.format.options]
        groups = [[source] for source in sources if source not in numbered] + [numbered] * bool(numbered)
        chunk_size = _BYTES_PER_STATEMENT * (config.partition_size or rounds.PARTITION_SIZE)
        chunk_lists = Blocks(len(groups), lambda i: _read_chunks(i, groups[i], options, chunk_size))
        chunks = executor.flatten(chunk_lists)
        self.statistics = _merge_statistics(executor.collect(map_blocks(_compute_statistics, chunks)))
        orientation = self.statistics.orientation
        self.chunks = map_blocks(lambda c: c._replace(plain=orient_document(c.plain, orientation)), chunks)
        if options.ignore:
            self._drop_ignored(options)
        if options.anonymous:  # These patterns are stored in an ontology, and are harmless unless they match.
            matches = map_blocks(lambda chunk: anonymize_symbols(chunk.plain, options)[1], self.chunks)
            if patterns := set().union(*executor.collect(matches)):
                raise InputOptionError(
                    f"the ontology was read with --anonymous {min(patterns)}, "
                    "which needs all inputs in one process; expand them with it first"
                )

    def _drop_ignored(self, options: ReadOptions) -> None:
        executor, orientation = self._executor, self.statistics.orientation
        if not orientation.is_certain:
            raise InputError(UNCERTAIN_RELATION_MESSAGE)
        prefixes = self.statistics.metadata.prefixes

        def filter_chunk(chunk: ShardChunk) -> tuple[ShardChunk, set[str]]:
            plain, matched = drop_ignored(chunk.plain, options, prefixes)
            return chunk._replace(plain=plain), matched

        self.chunks, matches = executor.unzip(map_blocks(filter_chunk, self.chunks))
        check_ignored_matched(options, set().union(*executor.collect(matches)))
        statistics = _merge_statistics(executor.collect(map_blocks(_compute_statistics, self.chunks)))
        self.statistics = statistics._replace(orientation=orientation)

    def build_corpus(self, constants: SymbolTable) -> tuple[Corpus, SymbolDictionary, Ids]:
        """Return the corpus, its dictionary, and the ids of the additional named symbols `constants`."""
        executor, chunks, scopes = self._executor, self.chunks, self.statistics.scopes
        block_count = rounds.count_partitions(self.statistics.token_count, self._config)
        prefixes = {scope: f"s{index}." for index, scope in enumerate(scopes)} if len(scopes) > 1 else {}
        chunk_keys = Blocks(chunks.count, lambda i: _encode_chunk_keys(i, chunks.read(i), prefixes))
        constant_keys = wrap_blocks([np.array(list(map(_encode_key, constants.values)), object)])
        keys = executor.persist(chain_blocks(chunk_keys, constant_keys))
        dictionary = _build_dictionary(executor, keys, block_count)
        ids = dictionary.lookup_ids(executor, keys)

        def translate_statements(chunk: ShardChunk, chunk_ids: Ids) -> Rows:
            return {length: chunk_ids[table] for length, table in chunk.plain.statements.items()}

        shuffled = executor.shuffle_statements(map_blocks(translate_statements, chunks, ids), block_count)
        statements = executor.persist(map_blocks(lambda rows: merge_tables(rows.values()), shuffled))
        # Parts have no header for the ids of hidden vertices, so vertices that have ids stay visible.
        corpus = Corpus(statements, dictionary.first_anonymous, self.statistics.metadata.vertex_ids is None)
        return corpus, dictionary, executor.collect(Blocks(1, lambda _: ids.read(chunks.count)))[0]


def _read_chunks(
    group_index: int, sources: list[InputSource], options: ReadOptions, chunk_size: int
) -> Iterator[ShardChunk]:
    reader_state: dict[Any, Any] = {}
    for index, source in enumerate(sources):
        for document, duplicate_count in iter_input_chunks(source, options, reader_state, chunk_size):
            if document.hierarchies:
                message = "its hierarchies would be lost in a result in parts; expand it first"
                raise InputError(message, source.name)
            if document.metadata.scope is not None:
                scope = json.dumps(document.metadata.scope, sort_keys=True)
            else:  # The graphs of one group have distinct vertex names, which must not get a prefix.
                scope = f"file {group_index} {index if document.metadata.vertex_ids is None else 0}"
            yield ShardChunk(pack_vertex_ids(expand(document)), scope, len(document.symbols), duplicate_count)


def _compute_statistics(chunk: ShardChunk) -> ShardStatistics:
    plain = chunk.plain
    scopes = [chunk.scope] if plain.symbols.is_anonymous.any() else []
    return ShardStatistics(
        replace(plain.metadata, orientation=None),
        plain.metadata.orientation or find_orientation(plain),
        has_typed_values(plain.symbols),
        count_rows(plain.statements),
        chunk.duplicate_count,
        sum(table.size for table in plain.statements.values()),
        scopes + ["locals"] * (len(plain.symbols) > chunk.first_local),
    )


def has_typed_values(symbols: SymbolTable) -> bool:
    """Return whether any of `symbols` has a value that is not a string."""
    return not set(map(type, symbols.values)) <= {str}


def _merge_statistics(chunks: list[ShardStatistics]) -> ShardStatistics:
    """Combine the statistics of `chunks`. The orientation is a majority vote, weighted by statement count."""
    total = sum(chunk.statement_count for chunk in chunks)
    is_second = 2 * sum(chunk.statement_count for chunk in chunks if chunk.orientation.is_second) > total
    certain = Orientation(is_second, is_certain=True)
    certain_count = sum(chunk.statement_count for chunk in chunks if chunk.orientation == certain)
    return ShardStatistics(
        merge_metadata([chunk.metadata for chunk in chunks]),
        Orientation(is_second, is_certain=2 * certain_count >= total),
        any(chunk.has_typed_values for chunk in chunks),
        total,
        sum(chunk.duplicate_count for chunk in chunks),
        sum(chunk.token_count for chunk in chunks),
        list(dict.fromkeys(scope for chunk in chunks for scope in chunk.scopes)),
    )


class SymbolDictionary(NamedTuple):
    """A distributed mapping between symbol ids and keys, which are symbols encoded as strings."""

    keys: Blocks[Array]
    """Indexed by id, as in `Executor.take_values`. In each block the named keys precede the anonymous ones,
    and are padded to the same count."""
    first_anonymous: int

    def lookup_ids(self, executor: Executor, keys: Blocks[Array]) -> Blocks[Ids]:
        """Return the id of each of `keys`."""
        block_count = self.keys.count

        def find_offsets(queries: Array, block: Array) -> Ids:
            offsets = dict(zip(block.tolist(), range(len(block)), strict=True))
            return np.fromiter(map(offsets.__getitem__, queries), np.int32, len(queries))

        def compute_ids(queries: Array, offsets: Ids) -> Ids:
            return (offsets * block_count + _hash_strings(queries) % block_count).astype(np.int32)

        return map_blocks(
            compute_ids, keys, executor.lookup_keys(keys, find_offsets, self.keys, _hash_strings)
        )


def _build_dictionary(executor: Executor, keys: Blocks[Array], block_count: int) -> SymbolDictionary:
    def sort_keys(received: list[Array]) -> tuple[list[str], list[str]]:
        unique = sorted({key for batch in received for key in batch.tolist()})
        return [key for key in unique if key[0] != _ANONYMOUS], [
            key for key in unique if key[0] == _ANONYMOUS
        ]

    def pad_keys(block: tuple[list[str], list[str]]) -> Array:
        named, anonymous = block
        return np.array([*named, *[""] * (max_named - len(named)), *anonymous], object)

    requests = map_blocks(lambda block: partition_rows(block, _hash_strings(block), block_count), keys)
    blocks = executor.persist(map_blocks(sort_keys, executor.exchange(requests)))
    counts = executor.collect(map_blocks(lambda block: tuple(map(len, block)), blocks))
    max_named, max_anonymous = map(max, zip(*counts, strict=True))
    if (max_named + max_anonymous) * block_count > MAX_SYMBOLS:
        raise InputError(f"the inputs exceed the limit of about {MAX_SYMBOLS:,} symbols")
    return SymbolDictionary(executor.persist(map_blocks(pad_keys, blocks)), max_named * block_count)


def _encode_key(value: Hashable) -> str:
    return _TEXT + value if type(value) is str else _TYPED + encode_value(value)


def _encode_chunk_keys(chunk_index: int, chunk: ShardChunk, scope_prefixes: dict[str, str]) -> Array:
    """Return the key of each symbol of `chunk`. Prefixes make the anonymous names unique among all shards."""
    values, is_anonymous = chunk.plain.symbols.values, chunk.plain.symbols.is_anonymous
    keys, anonymous = np.empty(len(values), object), np.flatnonzero(is_anonymous).tolist()
    keys[~is_anonymous] = [_encode_key(values[symbol]) for symbol in np.flatnonzero(~is_anonymous).tolist()]
    scope_prefix, local_prefix = scope_prefixes.get(chunk.scope, ""), f"p{chunk_index}."
    keys[anonymous] = [
        f"{_ANONYMOUS}{scope_prefix if symbol < chunk.first_local else local_prefix}{name}"
        for symbol, name in zip(anonymous, stringify_names([values[s] for s in anonymous]), strict=True)
    ]
    return keys


def _decode_keys(keys: Array) -> SymbolTable:
    values: list[Any] = [decode_value(key[1:]) if key[0] == _TYPED else key[1:] for key in keys.tolist()]
    return SymbolTable(values, np.array([key[0] == _ANONYMOUS for key in keys.tolist()], np.bool_))


def _hash_strings(keys: Array) -> Array:
    """Return hashes of `keys` that, unlike those of `hash`, are equal in every process."""
    encoded = (key.encode("utf-8", "surrogatepass") for key in keys.tolist())
    return np.fromiter(map(zlib.crc32, encoded), np.int64, len(keys))


def name_definitions(
    executor: Executor, state: RunState, dictionary: SymbolDictionary, metadata: Metadata
) -> RunState:
    """Return `state` with its concepts and their slots named from a sample of their calls."""
    calls_per_block = _NAMING_SAMPLE_SIZE // state.lines.count + 1

    def sample_calls(lines: Lines) -> list[Lines]:
        return [encode_calls({c: rows[:calls_per_block] for c, rows in extract_calls(lines).items()})]

    def merge_samples(samples: list[Lines]) -> ResultPart:
        return ResultPart(extract_calls(concatenate_lines(samples)), {}, {})

    def name_sample(ids: Ids, document: Document) -> Definitions:
        document = reorder_parameters(replace(document, metadata=metadata))
        named = assign_names(ExpansionCache(document, expand(document))).definitions
        return partitioning.renumber_constants(named, ids[collect_constants(named)])

    sample = executor.persist(
        map_blocks(merge_samples, executor.exchange(map_blocks(sample_calls, state.lines)))
    )
    ids, documents = _decode_parts(executor, sample, state.definitions, dictionary)
    (definitions,) = executor.collect(map_blocks(name_sample, ids, documents))
    return rounds.replace_definitions(executor, state, definitions)


class WriteSummary(NamedTuple):
    """The definitions of a written result, and counts of its top-level lines."""

    definitions: Document
    """In source order, with only the symbols that the bodies mention."""
    call_counts: Counter[int]
    leftover_count: int
    exception_count: int
    token_count: int


def write_parts(
    executor: Executor,
    parts: Blocks[ResultPart],
    definitions: Definitions,
    dictionary: SymbolDictionary,
    directory: Path,
    metadata: Metadata,
) -> WriteSummary:
    """Write `definitions` and a file for each of `parts` to `directory`, oriented as `metadata` says."""
    ids, documents = _decode_parts(executor, parts, definitions, dictionary)
    documents = executor.persist(
        map_blocks(lambda document: restore_source_order(replace(document, metadata=metadata)), documents)
    )
    _verify_locals(executor, ids, documents)
    # Two results share a scope only if their contents are equal.
    digest = hashlib.sha256("".join(executor.collect(map_blocks(_hash_document, documents))).encode())
    scope, part_count = f"parts-{digest.hexdigest()[:16]}", parts.count

    def write_part(index: int) -> WriteSummary:
        document = documents.read(index)
        document = replace(document, metadata=replace(document.metadata, scope=scope, part_count=part_count))
        headers = format_headers(Metadata(scope=scope, codec=metadata.codec).to_headers())
        chunks = chain([headers], islice(write_kb(document), 1, None))
        write_atomically(directory / format_part_name(index), map(encode_utf8, chunks))
        top_level = replace(document, definitions=())
        return WriteSummary(
            partitioning.extract_definitions(top_level if index else document),
            Counter({concept: len(rows) for concept, rows in document.calls.items()}),
            count_rows(document.statements),
            count_rows(document.exceptions),
            count_tokens(top_level),
        )

    (head, *_), call_counts, *counts = zip(*executor.collect(Blocks(part_count, write_part)), strict=True)
    write_atomically(directory / ONTOLOGY_FILE_NAME, map(encode_utf8, write_kb(head)))
    leftovers, exceptions, tokens = map(sum, counts)
    return WriteSummary(head, sum(call_counts, Counter()), leftovers, exceptions, tokens + count_tokens(head))


def _decode_parts(
    executor: Executor, parts: Blocks[ResultPart], definitions: Definitions, dictionary: SymbolDictionary
) -> tuple[Blocks[Ids], Blocks[Document]]:
    """Return the symbol ids of each of `parts`, and the part as a document with their values."""

    def list_part_symbols(part: ResultPart) -> Ids:
        lines = concatenate_lines([encode_calls(part.calls), part.statements, part.exceptions])
        return np.union1d(list_symbols(lines), collect_constants(definitions))

    def decode_part(ids: Ids, keys: Array, part: ResultPart) -> Document:
        return partitioning.build_document(ids, _decode_keys(keys), definitions, *part)

    ids = executor.persist(map_blocks(list_part_symbols, parts))
    return ids, map_blocks(decode_part, ids, executor.take_values(dictionary.keys, ids), parts)


def _verify_locals(executor: Executor, ids: Blocks[Ids], documents: Blocks[Document]) -> None:
    """Raise `LossError` unless every hidden symbol is anonymous and has no other use in `documents`."""

    def list_uses(corpus_ids: Ids, document: Document) -> Ids:
        tables = chain(document.calls.values(), document.statements.values(), document.exceptions.values())
        hidden = np.concatenate([np.zeros(0, np.int32), *map(np.ravel, (document.hidden or {}).values())])
        named = np.flatnonzero(~document.symbols.is_anonymous)
        symbols = np.concatenate([find_unique(np.concatenate([named, *map(np.ravel, tables)])), hidden])
        is_hidden = np.arange(len(symbols)) >= len(symbols) - len(hidden)
        is_in_corpus = symbols < len(corpus_ids)
        return np.column_stack([corpus_ids[symbols[is_in_corpus]], is_hidden[is_in_corpus]])

    def are_locals_unique(uses: Ids) -> bool:
        _, inverse, counts = np.unique(uses[:, 0], return_inverse=True, return_counts=True)
        return bool((counts[inverse[uses[:, 1] == 1]] == 1).all())

    uses = executor.shuffle_rows(map_blocks(list_uses, ids, documents), ids.count)
    if not all(executor.collect(map_blocks(are_locals_unique, uses))):
        raise LossError


def _hash_document(document: Document) -> str:
    digest = hashlib.sha256(ascii(list(document.symbols.values)).encode())
    for tables in document.calls, document.statements, document.exceptions:
        for key, table in tables.items():
            digest.update(str(key).encode() + table.tobytes())
    return digest.hexdigest()
