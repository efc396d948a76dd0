"""Write an archive, whose bytes depend on neither the symbol ids nor the row order of its document."""

import json
import zlib
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import compress
from operator import not_
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ubercrunch.core import arrays
from ubercrunch.core.arrays import Ids, Terms
from ubercrunch.core.document import (
    Call,
    Definition,
    Document,
    Rule,
    collect_constants,
    get_values,
    map_rule_terms,
)
from ubercrunch.core.orientation import find_orientation
from ubercrunch.errors import InputError, OutputError
from ubercrunch.formats.archive import container, sections
from ubercrunch.formats.archive.container import ANONYMOUS_PREFIX, ArchiveSizes, pack_sections, pack_text
from ubercrunch.formats.archive.kernels.models import traverse_subjects
from ubercrunch.formats.archive.reader import read_archive
from ubercrunch.formats.archive.sections import NO_RELATION, TERMINATOR, ArgumentPosition, TableHeader
from ubercrunch.formats.hierarchies import serialize_hierarchies
from ubercrunch.formats.symbols import encode_value

type Mask = NDArray[np.bool_]

_SMALL_ARCHIVE_SIZE, _SMALL_INPUT_SIZE = 8_000, 500_000
"""Below this many bytes and this `LayoutPlanner.input_size`, all listings are cheap enough to try."""
_MAX_RELATION_TABLES = 4096
_SUBJECT_WEIGHT = 2
_LONG_TEXT_SIZE = 12
"""Single-use values of this many bytes tend to be labels and prose, which their subjects predict."""
_ZERO, _MAX_DIGIT_COUNT = ord("0"), 200
_NO_IDS = np.zeros(0, np.int32)
_encode_json = json.JSONEncoder(separators=(",", ":")).encode


class ArchiveLayout(NamedTuple):
    """A document in the archive's symbol ids, ready to be coded."""

    listed_texts: list[bytes]
    unlisted_texts: list[bytes | None]
    definitions: list[Definition]
    rules: list[Rule]
    table_headers: list[TableHeader]
    roles: Ids
    cells: Ids


def write_archive(document: Document) -> Iterator[bytes]:
    """Return the archive of `document`. Raises `OutputError` at once if it could not be read back."""
    planner = LayoutPlanner(document)
    first, *alternatives = planner.propose_listings()
    best = _encode_sections(document, planner, first)
    if len(pack_sections(best)) < _SMALL_ARCHIVE_SIZE and planner.input_size < _SMALL_INPUT_SIZE:
        candidates = [best, *(_encode_sections(document, planner, listing) for listing in alternatives)]
        best = min(candidates, key=lambda candidate: len(pack_sections(candidate)))
    try:
        read_archive(pack_sections(best), "")
    except InputError as error:
        raise OutputError(f"cannot write an archive that would be refused: {error.cause}") from None
    if document.hierarchies:
        best["hier"] = zlib.compress(_encode_json(serialize_hierarchies(document.hierarchies)).encode())
    return iter([pack_sections(best)])


def _encode_sections(document: Document, planner: LayoutPlanner, is_listed: Mask) -> dict[str, bytes]:
    layout = planner.build_layout(is_listed)
    listed_texts, unlisted_texts, definitions, rules, table_headers, roles, cells = layout
    try:
        items = sorted(document.metadata.to_headers().items())
        headers = _encode_json(dict(items)).encode() if items else b""
    except (TypeError, ValueError) as error:
        raise OutputError(f"cannot write the headers as JSON: {error}") from None
    texts = [headers, *listed_texts, *(text for text in unlisted_texts if text is not None)]
    sizes = ArchiveSizes(
        is_typed=int(planner.is_typed),
        relation_position=planner.relation_position,
        listed_count=len(listed_texts),
        symbol_count=len(listed_texts) + len(unlisted_texts),
        text_size=sum(map(len, texts)) + len(texts) + sections.get_max_name_size(definitions, rules),
        row_count=len(roles),
        cell_count=len(cells),
    )
    if cause := sizes.get_limit_error():
        raise OutputError(f"cannot write so much: {cause}")
    coder = sections.ArchiveCoder(sizes)
    encoded = {"size": container.pack_varints(sizes)}
    if headers:
        with coder.write_section(encoded, "head"):
            coder.code_headers(headers)
    with coder.write_section(encoded, "syms"):
        coder.code_listed_symbols(listed_texts)
    if definitions:
        with coder.write_section(encoded, "defs"):
            bodies = sections.code_bodies(coder, definitions)
        with coder.write_section(encoded, "name"):
            sections.code_names(coder, definitions, bodies, listed_texts)
    if rules:
        with coder.write_section(encoded, "rule"):
            sections.code_rules(coder, rules, listed_texts)
    with coder.write_section(encoded, "rows"):
        sections.code_table_headers(coder, table_headers)
        sections.code_nullary_calls(coder, document.calls, definitions)
        coder.code_rows(coder.kinds.list_columns(definitions, table_headers), roles, cells, unlisted_texts)
    # Very regular data is padded, or else a reader would reject it as a decompression bomb.
    min_size = (coder.work - container.BASE_WORK) // container.WORK_PER_BYTE + 1
    if (padding := min_size - len(pack_sections(encoded))) > 0:
        encoded["fill"] = bytes(padding)
    return encoded


class LayoutPlanner:
    """Chooses the listed symbols and each row's subject. These heuristics are not part of the format."""

    def __init__(self, document: Document) -> None:
        symbols, metadata = document.symbols, document.metadata
        constants = collect_constants(document.definitions, document.rules)
        lines = [*document.statements.values(), *document.calls.values(), *document.exceptions.values()]
        used = np.flatnonzero(arrays.mark_used_ids([*lines, constants], len(symbols))).astype(np.int32)
        texts, self.is_typed = _encode_symbols(get_values(symbols, used), symbols.is_anonymous[used].tolist())
        order = argsort_naturally(texts)
        ranks = arrays.invert_order(used[order], len(symbols))
        self._texts = [texts[index] for index in order]
        keeps_names = metadata.scope is not None or metadata.vertex_ids is not None
        self._is_unnamed = symbols.is_anonymous[used[order]] & (not keeps_names)
        self._definitions = [_remap_definition(definition, ranks) for definition in document.definitions]
        self._rules = [_remap_rule(rule, ranks) for rule in document.rules]
        self.relation_position = _choose_relation_position(document)

        kinds = sections.KindRegistry(self.relation_position)
        self._tables = []
        for concept, definition in enumerate(self._definitions):
            kinds.add_definition(definition)
            empty = np.zeros((0, len(definition.parameters)), np.int32)
            self._tables.append(ranks[document.calls.get(concept, empty)] if definition.parameters else empty)
        self._headers: list[TableHeader] = []
        for is_exception, rows in (False, document.statements), (True, document.exceptions):
            for length, table in sorted(rows.items()):
                self._add_tables(is_exception, ranks[table], kinds.get_relation_index(length))
        self._use_counts = np.bincount(_concatenate_cells(self._tables), minlength=len(used))
        self.input_size = int(self._use_counts.sum()) + sum(map(len, texts))
        """The number of cells plus the bytes of text."""
        relations = [header.relation for header in self._headers if header.relation != NO_RELATION]
        self._must_list = arrays.mark_used_ids([ranks[constants], np.array(relations, np.int32)], len(used))
        columns = kinds.list_columns(self._definitions, self._headers)
        self._key_columns = list(map(self._choose_key_column, self._tables, columns, strict=True))

    def propose_listings(self) -> list[Mask]:
        """Return masks of the symbols to list, likeliest first: all, all but single-use ones, or none."""
        is_shared = self._use_counts > 1
        for table, column in zip(self._tables, self._key_columns, strict=True):
            is_shared[table[:, column : column + 1]] = True
        listings = [np.ones_like(is_shared), is_shared, np.zeros_like(is_shared)]
        single_use = list(compress(self._texts, ~(is_shared | self._must_list | self._is_unnamed)))
        if sum(map(len, single_use)) >= _LONG_TEXT_SIZE * len(single_use):
            listings.insert(0, is_shared)
        masks = [(listing | self._must_list) & ~self._is_unnamed for listing in listings]
        return list({mask.tobytes(): mask for mask in masks}.values())

    def build_layout(self, is_listed: Mask) -> ArchiveLayout:
        listed_count = int(is_listed.sum())
        # The ids of listed symbols are final. Those of the others are provisional until the traversal.
        listed_first = np.argsort(~is_listed, kind="stable").astype(np.int32)
        ids = arrays.invert_order(listed_first, len(listed_first))
        tables = [arrays.sort_rows(ids[table]) for table in self._tables]
        is_unnamed = self._is_unnamed[listed_first]
        roles, cells, order = _order_rows(tables, self._key_columns, is_unnamed, listed_count)
        listed, unlisted = np.split(listed_first[order], [listed_count])
        flags = zip(unlisted.tolist(), self._is_unnamed[unlisted].tolist(), strict=True)
        return ArchiveLayout(
            [self._texts[symbol] for symbol in listed.tolist()],
            [None if is_unnamed else self._texts[symbol] for symbol, is_unnamed in flags],
            [_remap_definition(definition, ids) for definition in self._definitions],
            [_remap_rule(rule, ids) for rule in self._rules],
            [
                h if h.relation == NO_RELATION else h._replace(relation=int(ids[h.relation]))
                for h in self._headers
            ],
            roles,
            cells,
        )

    def _add_tables(self, is_exception: bool, table: Ids, relation_index: int) -> None:
        """Split `table` by relation, unless its relations are too many or unnamed."""
        length = table.shape[1]
        table = table[np.argsort(table[:, relation_index], kind="stable")]
        starts = arrays.find_run_starts(table[:, relation_index])
        relations = table[starts, relation_index]
        max_table_count = min(_MAX_RELATION_TABLES, len(table) // 2)
        if length == 1 or len(relations) > max_table_count or self._is_unnamed[relations].any():
            self._headers.append(TableHeader(is_exception, length, NO_RELATION))
            self._tables.append(table)
        else:
            self._headers += [TableHeader(is_exception, length, relation) for relation in relations.tolist()]
            self._tables += np.split(np.delete(table, relation_index, axis=1), starts[1:])

    def _choose_key_column(self, table: Ids, positions: Sequence[ArgumentPosition]) -> int:
        """Return the column with the most distinct symbols, favoring the subjects of statements."""
        weights = [_SUBJECT_WEIGHT if p.position == 1 - self.relation_position else 1 for p in positions]
        scores = [len(arrays.find_unique(column)) * w for column, w in zip(table.T, weights, strict=True)]
        return scores.index(max(scores)) if scores else 0


def argsort_naturally(texts: Sequence[bytes]) -> list[int]:
    """Return the order of `texts` with row9 before row10. Each run of digits is keyed by its length first."""
    joined = np.frombuffer(TERMINATOR.join([*texts, b""]), np.uint8)
    edges = np.flatnonzero(np.diff(joined - _ZERO < 10, prepend=False))
    starts, lengths = edges[::2], np.minimum(edges[1::2] - edges[::2], _MAX_DIGIT_COUNT)
    prefixes = np.column_stack([np.full_like(lengths, _ZERO), lengths]).ravel()
    keys = np.insert(joined, starts.repeat(2), prefixes).tobytes().split(TERMINATOR)
    return sorted(range(len(texts)), key=keys.__getitem__)


def _encode_symbols(values: Sequence[Hashable], flags: Sequence[bool]) -> tuple[list[bytes], bool]:
    """Return the text of each value, and whether a named one is not a `str`. `flags` marks the anonymous."""
    is_typed = not {str}.issuperset(map(type, compress(values, map(not_, flags))))
    serialize = encode_value if is_typed else str
    texts = [
        ANONYMOUS_PREFIX + pack_text(str(value)) if is_anonymous else pack_text(serialize(value))
        for value, is_anonymous in zip(values, flags, strict=True)
    ]
    return texts, is_typed


def _choose_relation_position(document: Document) -> int:
    """Return the position, 0 or 1, with fewer variables in bodies and rules. Plain statements break a tie."""
    blocks = [*(d.statements for d in document.definitions), *((r.head, *r.body) for r in document.rules)]
    lines = [line for block in blocks for line in block if len(line) > 1]
    first, second = (sum(line[position] < 0 for line in lines) for position in (0, 1))
    return int(second < first if first != second else find_orientation(document).is_second)


def _remap_definition(definition: Definition, ids: Ids) -> Definition:
    def remap_terms(line: Terms) -> Terms:
        return tuple(int(term if term < 0 else ids[term]) for term in line)

    return replace(
        definition,
        statements=tuple(map(remap_terms, definition.statements)),
        calls=tuple(Call(int(call.concept), remap_terms(call.arguments)) for call in definition.calls),
        exceptions=tuple(map(remap_terms, definition.exceptions)),
    )


def _remap_rule(rule: Rule, ids: Ids) -> Rule:
    return map_rule_terms(rule, lambda term: int(term if term < 0 else ids[term]))


def _concatenate_cells(tables: list[Ids]) -> Ids:
    return np.concatenate([_NO_IDS, *map(np.ravel, tables)])


def _order_rows(
    tables: list[Ids], keys: list[int], is_unnamed: Mask, listed_count: int
) -> tuple[Ids, Ids, Ids]:
    """Return the roles and cells of the rows, grouped by subject, and the old id of each new symbol id.

    The candidate subjects of a row are its unnamed symbols, and that in its table's column of `keys`.
    """
    widths = np.array([table.shape[1] for table in tables], np.int32)
    table_ids = np.repeat(np.arange(len(tables)), list(map(len, tables)))
    row_offsets = np.append(0, np.cumsum(widths[table_ids]))
    starts, cells = row_offsets[:-1], _concatenate_cells(tables)
    row_ids = np.repeat(np.arange(len(starts), dtype=np.int32), widths[table_ids])
    columns = ((np.cumsum(widths) - widths)[table_ids] - starts)[row_ids] + np.arange(len(cells))
    is_candidate = is_unnamed[cells]
    is_candidate[starts + np.array(keys, np.intp)[table_ids]] = True
    candidates = np.flatnonzero(is_candidate)
    candidates = candidates[np.lexsort((columns[candidates], cells[candidates]))]
    candidate_starts = np.searchsorted(cells[candidates], np.arange(len(is_unnamed) + 1)).astype(np.int32)

    order = np.arange(len(is_unnamed), dtype=np.int32)
    ids = np.where(order < listed_count, order, -1)
    spans = np.column_stack([starts, row_offsets[1:], np.zeros_like(starts)]).astype(np.int32)
    accepted = np.zeros(len(starts), np.int32)
    traverse_subjects(cells, spans, row_ids[candidates], candidate_starts, listed_count, ids, order, accepted)
    subjects = candidates[accepted]
    _, cell_order = arrays.gather_ranges(row_offsets, row_ids[subjects])
    return columns[subjects].astype(np.int32), ids[cells[cell_order]], order
