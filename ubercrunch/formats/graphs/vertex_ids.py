"""Saving and restoring the ids of anonymous vertices. docs/graphs.md specifies the header."""

import json
import re
import zlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from itertools import batched, count, takewhile
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
from numpy.typing import NDArray

from ubercrunch.core.arrays import Ids, invert_order, pack_rows
from ubercrunch.core.document import (
    Document,
    SymbolTable,
    canonicalize_document,
    collect_constants,
    get_values,
    sort_used_symbols,
)
from ubercrunch.core.expansion import count_hidden_symbols, expand, find_reachable_concepts
from ubercrunch.errors import OutputError, log_warning
from ubercrunch.formats.graphs.decoding import decode_graphs
from ubercrunch.formats.graphs.encoding import VERTEX_IDS, encode_graphs
from ubercrunch.formats.kb.tokenizer import is_valid_name
from ubercrunch.formats.symbols import deduplicate_names, encode_value

_NAMES_PER_HEADER = 1 << 20
"""Keeps each header of a statement file below `LINE_LIMIT`."""


def pack_vertex_ids(document: Document) -> Document:
    """Return `document` as it is saved: names as text, and the names of hidden symbols in headers."""
    if document.metadata.vertex_ids is not True:
        return document
    summary: dict[str, Any] = {}
    extra, symbols = document.metadata.extra, document.symbols
    if any(type(symbols.values[s]) is not str for s in np.flatnonzero(symbols.is_anonymous).tolist()):
        summary["typed"] = True
        symbols = SymbolTable(_map_names(symbols, _format_name), symbols.is_anonymous)
        document = replace(document, symbols=symbols)
    if document.hidden and (orders := _index_hidden_symbols(document)):
        hidden = np.concatenate([document.hidden[c][np.ix_(*order)].ravel() for c, order in orders.items()])
        names = batched(map(str, get_values(document.symbols, hidden)), _NAMES_PER_HEADER, strict=False)
        extra = extra | {f"{VERTEX_IDS}.{number}": " ".join(batch) for number, batch in enumerate(names, 1)}
        summary["checksum"] = _compute_checksum(document)
    return replace(document, metadata=replace(document.metadata, vertex_ids=summary, extra=extra))


def unpack_vertex_ids(document: Document, source_name: str) -> Document:
    """Invert `pack_vertex_ids`. If the calls no longer match the headers, log that and drop the ids."""
    summary, extra = document.metadata.vertex_ids, dict(document.metadata.extra)
    # Graph readers and plain shards set the header to True, and have nothing to unpack.
    if summary is None or (summary is True and not document.calls):
        return document
    keys = takewhile(extra.__contains__, (f"{VERTEX_IDS}.{number}" for number in count(1)))
    names = [name for key in keys for name in str(extra.pop(key)).split()]
    document = replace(document, metadata=replace(document.metadata, vertex_ids=None, extra=extra))
    restored = _restore_hidden_symbols(document, names) if isinstance(summary, dict) else None
    if restored is None or (names and summary.get("checksum") != _compute_checksum(restored)):
        log_warning(
            f"{source_name}: vertices are renumbered, because the header {VERTEX_IDS} has no ids that fit "
            "the concepts and calls; apply the file to the original graphs to recover the ids"
        )
        return document
    symbols = restored.symbols
    if summary.get("typed"):
        symbols = _make_symbol_table(_map_names(symbols, _parse_name), symbols.is_anonymous)
    return replace(restored, symbols=symbols, metadata=replace(restored.metadata, vertex_ids=True))


def drop_vertex_ids(plain: Document, patterns: Sequence[str]) -> tuple[Document, set[str]]:
    """Return `plain` without the vertex ids that `patterns` match, and the patterns that matched one."""
    if not patterns or plain.metadata.vertex_ids is None:
        return plain, set()
    try:
        ids = {symbol: str(vertex) for symbol, (_, vertex) in decode_graphs(plain).vertex_locations.items()}
        matches = {p: [s for s, text in ids.items() if re.fullmatch(p, text)] for p in patterns}
    except OutputError, re.error:  # The general filter handles other statements, and reports a bad pattern.
        return plain, set()
    dropped = sorted(set().union(*matches.values()))
    values, is_anonymous = list(plain.symbols.values), plain.symbols.is_anonymous.copy()
    for number, symbol in enumerate(dropped, 1):
        values[symbol], is_anonymous[symbol] = f"vertex-{number}", True
    if dropped and len(dropped) == len(ids):
        plain = replace(plain, metadata=replace(plain.metadata, vertex_ids=None))
    symbols = _make_symbol_table(values, is_anonymous)
    return replace(plain, symbols=symbols), {pattern for pattern in patterns if matches[pattern]}


def assign_graph_address(plain: Document, file_number: int) -> Document | None:
    """Return a single graph of anonymous vertices as the graph of file `file_number`, or else None.

    Without an address, its ids would collide with those of an earlier graph.
    """
    if plain.metadata.vertex_ids is None:
        return None
    try:
        graphs, is_many, vertices = decode_graphs(plain)
    except OutputError:
        return None
    if is_many or not vertices or not plain.symbols.is_anonymous[list(vertices)].all():
        return None
    if file_number == 1:
        return plain
    return encode_graphs(graphs, [(file_number, 0)], plain.metadata, is_anonymous=True).document


def _map_names(symbols: SymbolTable, convert: Callable[[Any], Hashable]) -> list[Hashable]:
    """Return the values of `symbols`, with `convert` applied to the names of the anonymous ones."""
    pairs = zip(symbols.values, symbols.is_anonymous.tolist(), strict=True)
    return [convert(value) if is_anonymous else value for value, is_anonymous in pairs]


def _make_symbol_table(values: list[Hashable], is_anonymous: NDArray[np.bool_]) -> SymbolTable:
    return SymbolTable(deduplicate_names(values, is_anonymous.tolist()), is_anonymous)


def _restore_hidden_symbols(document: Document, names: list[str]) -> Document | None:
    """Return `document` with `names` as its hidden symbols, or None if their number or text is invalid."""
    counts, symbols = count_hidden_symbols(document.definitions), document.symbols
    if len(names) != sum(counts[concept] * len(table) for concept, table in document.calls.items()):
        return None
    if not names:
        return document
    written_names = get_values(symbols, np.flatnonzero(symbols.is_anonymous).astype(np.int32))
    if len(set(names).difference(written_names)) < len(names):
        return None
    if not all(is_valid_name("ANONYMOUS", name) for name in names):
        return None
    hidden = {c: np.empty((len(table), counts[c]), np.int32) for c, table in document.calls.items()}
    start = len(symbols)
    for concept, index in _index_hidden_symbols(document).items():
        table = hidden[concept]
        table[np.ix_(*index)] = np.arange(start, start + table.size).reshape(table.shape)
        start += table.size
    is_anonymous = np.append(symbols.is_anonymous, np.ones(len(names), np.bool_))
    symbols = SymbolTable([*symbols.values, *names], is_anonymous)
    return replace(document, symbols=symbols, hidden=hidden)


def _index_hidden_symbols(document: Document) -> dict[int, tuple[Any, Any]]:
    """Return, by concept, an order of the rows and columns of `hidden` that is independent of line order."""
    definitions, counts = document.definitions, count_hidden_symbols(document.definitions)
    tables = [*document.calls.values(), collect_constants(definitions)]
    used_symbols = sort_used_symbols(document.symbols, tables)
    rank = invert_order(used_symbols, len(document.symbols))
    columns: dict[int, Ids] = {}
    for concept in find_reachable_concepts(definitions, document.calls):
        definition = definitions[concept]
        local_order = sorted(range(len(definition.locals)), key=definition.locals.__getitem__)
        arity = len(definition.parameters)
        slot_rank = [*range(arity), *(arity + np.argsort(local_order)).tolist()]
        offset, calls = len(local_order), []
        for callee, arguments in definition.calls:
            key = [~slot_rank[~term] if term < 0 else rank[term] for term in arguments]
            calls.append((callee, key, offset))
            offset += counts[callee]
        callee_columns = [start + columns[callee] for callee, _, start in sorted(calls)]
        columns[concept] = np.concatenate([np.array(local_order, np.int32), *callee_columns])
    return {
        concept: (np.argsort(pack_rows(rank[table]), kind="stable"), columns[concept])
        for concept, table in sorted(document.calls.items())
        if counts[concept]
    }


def _compute_checksum(document: Document) -> int:
    """Return the CRC-32 of the statements that the calls produce, the hidden symbols' names included."""
    plain = canonicalize_document(expand(replace(document, statements={}, exceptions={}, rules=())))
    texts = [value if type(value) is str else encode_value(value) for value in plain.symbols.values]
    checksum = zlib.crc32(json.dumps(texts).encode())
    for table in plain.statements.values():
        checksum = zlib.crc32(table.astype("<i4").tobytes(), checksum)
    return checksum


def _format_name(name: Hashable) -> str:
    """Format `(3, 17)` as `3.17`. In text, dots and a leading digit are percent-encoded."""
    parts = name if type(name) is tuple else (name,)
    return ".".join(
        str(part) if type(part) is int else re.sub(r"\A(?=[0-9])", "%3", quote(str(part))).replace(".", "%2E")
        for part in parts
    )


def _parse_name(name: Hashable) -> Hashable:
    parts = [int(p) if re.fullmatch(r"[0-9]{1,30}", p) else unquote(p) for p in str(name).split(".")]
    return parts[0] if len(parts) == 1 else tuple(parts)
