"""Tabular exports: instances as CSV, the feature matrix, and the node and edge lists of the tier graph."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from typing import Literal, NamedTuple, get_args
lazy from xml.sax.saxutils import escape, quoteattr

import numpy as np
from numpy.typing import NDArray

from ubercrunch.core.arrays import Ids, Rows, invert_order, merge_tables
from ubercrunch.core.document import Document, sort_used_symbols
from ubercrunch.core.expansion import ExpansionCache, substitute_slots
from ubercrunch.errors import OutputError, OutputOptionError
from ubercrunch.formats.graphs.decoding import decode_graphs
from ubercrunch.formats.graphs.encoding import GRAPH_HEAD
from ubercrunch.formats.tabular.delimited import escape_formula
from ubercrunch.formats.tabular.records import ROW
lazy from ubercrunch.export.view import OntologyView
lazy from ubercrunch.formats.graphs.graphml import INVALID_XML_CHARACTER, NAMESPACE
lazy from ubercrunch.search.query import StatementIndex, find_concept_occurrences

UnitKind = Literal["entity", "row", "graph"]
CountMode = Literal["occurrences", "instances"]
type Cells = NDArray[np.object_]

NO_UNIT = -1
OCCURRENCE_LIMIT = 10_000_000
"""The maximum number of occurrences of one concept in a feature matrix."""
CELL_LIMIT = 500_000_000

_ROW_NUMBER = re.compile(ROW + r"=([0-9]{1,18})\Z")
_AMBIGUOUS_PREFIX = re.compile(r"['\t\r\n]|_:")
"""A cell that starts like this would be read as an escaped or an anonymous symbol."""
_NEEDS_QUOTES = re.compile(r'[",;\s]|\A\Z')
_INVALID_IN_FILE_NAME = re.compile(r"[^\w+=.-]|\A[.-]")
_MAX_STEM_LENGTH = 50
_ROWS_PER_CHUNK = 1 << 14
_DOT_LABEL_LINE = re.compile(r".{1,40}", re.DOTALL)
_GRAPHML_KEYS = {
    "graph": {"measure": "string", "before": "double", "after": "double"},
    "node": {
        "name": "string",
        "tier": "int",
        "kind": "string",
        "calls": "long",
        "instances": "long",
        "saving": "double",
    },
    "edge": {"calls": "long"},
}


def write_instances(view: OntologyView, concept: int | None = None) -> Iterator[str]:
    """Return the wide table of `concept`, or if that is None, a row for each slot of every instance."""
    cells = _format_symbol_cells(view)
    if concept is not None:
        return _format_wide_table(view, concept, cells)
    tables = (_format_long_table(view, concept, cells) for concept in view.summary.ranking)
    return chain(["concept,instance,slot,symbol\n"], chain.from_iterable(tables))


def write_instance_files(
    view: OntologyView, concept: int | None = None
) -> Iterator[tuple[str, Iterator[str]]]:
    """Yield a wide table for each concept. The rank makes file names unique on every file system."""
    cells, digit_count = _format_symbol_cells(view), len(str(len(view.summary.ranking)))
    for rank, index in enumerate(view.summary.ranking, 1):
        if concept in (None, index):
            stem = _INVALID_IN_FILE_NAME.sub("_", view.document.definitions[index].name)[:_MAX_STEM_LENGTH]
            yield f"{rank:0{digit_count}}-{stem}.csv", _format_wide_table(view, index, cells)


def _format_wide_table(view: OntologyView, concept: int, cells: Cells) -> Iterator[str]:
    yield _join_rows([["instance", *map(_quote_cell, view.format_slots(concept))]])
    for numbers, rows in _iterate_chunks(view.cache.instances[concept], cells):
        yield _join_rows(np.column_stack([numbers, rows]).tolist())


def _format_long_table(view: OntologyView, concept: int, cells: Cells) -> Iterator[str]:
    name = _format_cell(view.document.definitions[concept].name)
    slots = list(map(_quote_cell, view.format_slots(concept)))
    for numbers, rows in _iterate_chunks(view.cache.instances[concept], cells):
        yield "".join(
            f"{name},{number},{slot},{cell}\n"
            for number, row in zip(numbers, rows.tolist(), strict=True)
            for slot, cell in (zip(slots, row, strict=True) if slots else [("", "")])
        )


def _iterate_chunks(instances: Ids, cells: Cells) -> Iterator[tuple[Cells, Cells]]:
    """Yield the 1-based numbers and the cells of `_ROWS_PER_CHUNK` instances at a time."""
    for start in range(0, len(instances), _ROWS_PER_CHUNK):
        rows = instances[start : start + _ROWS_PER_CHUNK]
        yield np.array(list(map(str, range(start + 1, start + 1 + len(rows)))), object), cells[rows]


def _join_rows(rows: Iterable[Iterable[str]]) -> str:
    return "\n".join([*map(",".join, rows), ""])


def _format_symbol_cells(view: OntologyView) -> Cells:
    """Return the cell of each symbol. The `csv` module would escape a symbol again in every row."""
    pairs = zip(view.symbol_texts, view.document.symbols.is_anonymous.tolist(), strict=True)
    cells = [_quote_cell(f"_:{text}") if is_anonymous else _format_cell(text) for text, is_anonymous in pairs]
    return np.array(cells, object)


def _format_cell(text: str) -> str:
    return _quote_cell("'" + text if _AMBIGUOUS_PREFIX.match(text) else escape_formula(text))


def _quote_cell(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


class SampleUnits(NamedTuple):
    """The entities, table rows or graphs that are the rows of a feature matrix, in order."""

    kind: UnitKind
    name_symbols: Ids
    """The symbol that names each unit, or -1 if its number does."""
    numbers: Sequence[int]
    """Table rows are numbered from 1, and other units from 0."""
    unit_by_symbol: Ids
    """For each symbol, the index of the unit that it belongs to, or `NO_UNIT`."""
    plain: Document
    """The statements to search for occurrences."""


def write_features(
    view: OntologyView, per: UnitKind | None = None, count: CountMode = "occurrences"
) -> Iterator[str]:
    """Return the feature matrix as CSV, with a row for each unit and a column for each concept."""
    _validate_option("count", count, CountMode)
    units = find_units(view.cache.plain, per)
    names = [view.document.definitions[concept].name for concept in view.summary.ranking]
    matrix = build_feature_matrix(view.cache, view.summary.ranking, names, units, count)
    labels = np.array(list(map(str, units.numbers)), object)
    if (is_named := units.name_symbols >= 0).any():
        labels[is_named] = _format_symbol_cells(view)[units.name_symbols[is_named]]
    index_title: str = units.kind
    while index_title in names:
        index_title += "_"

    @lru_cache(_ROWS_PER_CHUNK)  # Many units have the same counts.
    def format_counts(row: bytes) -> str:
        return (",%d" * len(names)) % tuple(np.frombuffer(row, matrix.dtype).tolist())

    lines = (f"{label}{format_counts(row.tobytes())}\n" for label, row in zip(labels, matrix, strict=True))
    return chain([_join_rows([map(_format_cell, [index_title, *names])])], lines)


def find_units(plain: Document, per: UnitKind | None) -> SampleUnits:
    """Return the units of kind `per`. The default is rows or graphs if `plain` has any, else entities."""
    if per is None:
        heads = _match_relations(plain, GRAPH_HEAD)
        has_graphs = plain.metadata.files is None and any(head["address"] for _, head in heads)
        has_rows = plain.metadata.is_typed is not None or find_numbered_rows(plain)
        per = "row" if has_rows else "graph" if has_graphs else "entity"
    _validate_option("per", per, UnitKind)
    return {"entity": _find_entity_units, "row": _find_row_units, "graph": _find_graph_units}[per](plain)


def _validate_option(name: str, value: str, choices: object) -> None:
    if value not in get_args(choices):
        raise OutputOptionError(f"{name} must be one of {', '.join(get_args(choices))}, not {value!r}")


def _find_entity_units(plain: Document) -> SampleUnits:
    symbols = sort_used_symbols(plain.symbols, (table[:, 1:] for table in plain.statements.values()))
    indices = invert_order(symbols, len(plain.symbols))
    return SampleUnits("entity", symbols, range(len(symbols)), indices, plain)


def _find_row_units(plain: Document) -> SampleUnits:
    numbered_rows = find_numbered_rows(plain)
    if plain.statements and not numbered_rows:
        raise OutputError("cannot count per row: the data is not a table or records; give --per entity")
    rows = np.array([symbol for _, symbol in numbered_rows], np.int32)
    units, is_anonymous = invert_order(rows, len(plain.symbols)), plain.symbols.is_anonymous
    # A nested object or array is the last symbol of a statement about its parent.
    links = [table[:, [1, -1]] for length, table in plain.statements.items() if length > 2]
    parents, children = np.concatenate([*links, np.zeros((0, 2), np.int32)]).T
    while (
        is_next := is_anonymous[children] & (units[children] == NO_UNIT) & (units[parents] != NO_UNIT)
    ).any():
        units[children[is_next]] = units[parents[is_next]]
    numbers = [number for number, _ in numbered_rows]
    return SampleUnits("row", np.where(is_anonymous[rows], -1, rows), numbers, units, plain)


def _find_graph_units(plain: Document) -> SampleUnits:
    if plain.metadata.files is not None:
        raise OutputError("cannot count per graph after --separate; graphs of different files do not need it")
    graphs, _, locations = decode_graphs(plain)
    units = np.full(len(plain.symbols), NO_UNIT, np.int32)
    units[list(locations)] = [graph_index for graph_index, _ in locations.values()]
    # A membership statement mentions an arbitrary vertex, which then could not match a local.
    memberships = [relation for relation, _ in _match_relations(plain, GRAPH_HEAD)]
    statements = merge_tables(t[~np.isin(t[:, 0], memberships)] for t in plain.statements.values())
    no_names = np.full(len(graphs), -1, np.int32)
    return SampleUnits("graph", no_names, range(len(graphs)), units, replace(plain, statements=statements))


def find_numbered_rows(plain: Document) -> list[tuple[int, int]]:
    """Return the number and the symbol of each table row in `plain`, sorted by number."""
    numbers = {relation: int(match[1]) for relation, match in _match_relations(plain, _ROW_NUMBER)}
    pairs = plain.statements.get(2, np.zeros((0, 2), np.int32))
    return sorted((numbers[r], row) for r, row in pairs[np.isin(pairs[:, 0], list(numbers))].tolist())


def _match_relations(plain: Document, pattern: re.Pattern[str]) -> Iterator[tuple[int, re.Match[str]]]:
    for relation in sort_used_symbols(plain.symbols, (t[:, 0] for t in plain.statements.values())).tolist():
        if type(text := plain.symbols.values[relation]) is str and (match := pattern.match(text)):
            yield relation, match


def build_feature_matrix(
    cache: ExpansionCache,
    concepts: Sequence[int],
    names: Sequence[str],
    units: SampleUnits,
    count: CountMode,
    *,
    within_unit: bool = False,
) -> NDArray[np.int32]:
    """Return the count of each of `concepts` in each unit, with shape (units, concepts).

    `names` are the concepts' names, for errors. With `within_unit`, a match that spans units is not counted.
    """
    if len(units.numbers) * len(concepts) > CELL_LIMIT:
        raise OutputError(f"the feature matrix would exceed the limit of {CELL_LIMIT:,} cells")
    matrix = np.zeros((len(units.numbers), len(concepts)), np.int32)
    index = StatementIndex(units.plain) if count == "occurrences" else None
    for column, concept in enumerate(concepts):
        if not len(terms := _select_unit_terms(cache.expansions[concept], units.kind)):
            continue
        batches: Iterable[Ids] = [cache.instances[concept]]
        if index is not None:
            arity = len(cache.document.definitions[concept].parameters)
            slots, batches = find_concept_occurrences(index, cache.expansions[concept], arity)
            terms = np.array([term if term >= 0 else ~slots.index(~term) for term in terms], np.int32)
        match_count = 0
        for batch in batches:
            if index is not None and (match_count := match_count + len(batch)) > OCCURRENCE_LIMIT:
                limit = f"over {OCCURRENCE_LIMIT:,} occurrences, which is the limit"
                raise OutputError(f"@{names[column]} has {limit}; give --count instances")
            matches = np.sort(units.unit_by_symbol[substitute_slots(terms, batch)], axis=1)
            if within_unit:
                matches = matches[matches[:, 0] == matches[:, -1]]
            # A match counts once for each distinct unit in it.
            np.add.at(matrix[:, column], matches[np.diff(matches, axis=1, prepend=NO_UNIT) != 0], np.int32(1))
    return matrix


def _select_unit_terms(expansion: Rows, kind: UnitKind) -> Ids:
    """Return the terms that assign a match to units: slot arguments for entities, else first arguments."""
    if kind == "entity":
        terms = {term for table in expansion.values() for term in table[:, 1:].ravel().tolist() if term < 0}
    else:
        terms = {term for table in expansion.values() for term in table[:, 1:2].ravel().tolist()}
    return np.array(sorted(terms), np.int32)


def write_tier_graphml(view: OntologyView) -> Iterator[str]:
    """Return the tier graph as GraphML. The node ids are the concepts' names."""
    ids = list(map(quoteattr, _get_xml_safe_names(view, "GraphML")))
    lines = ['<?xml version="1.0" encoding="UTF-8"?>', f'<graphml xmlns="{NAMESPACE}">']
    for domain, keys in _GRAPHML_KEYS.items():
        for key, key_type in keys.items():
            lines.append(
                f'  <key id="{domain}-{key}" for="{domain}" attr.name="{key}" attr.type="{key_type}"/>'
            )
    totals = _format_graphml_data("graph", (view.summary.measure, *view.get_total_sizes()), indent=4)
    lines += ['  <graph edgedefault="directed">', *totals]
    for concept in view.summary.ranking:
        data = _format_graphml_data("node", view.get_statistics(concept))
        lines += [f"    <node id={ids[concept]}>", *data, "    </node>"]
    for (caller, callee), call_count in _count_body_calls(view).items():
        data = _format_graphml_data("edge", (call_count,))
        lines += [f"    <edge source={ids[caller]} target={ids[callee]}>", *data, "    </edge>"]
    return iter(["\n".join([*lines, "  </graph>", "</graphml>", ""])])


def write_tier_dot(view: OntologyView) -> Iterator[str]:
    """Return the tier graph as DOT, with a rank for each tier and the highest tier on top."""
    names = _get_xml_safe_names(view, "DOT")
    lines = ["digraph concepts {", '  node [shape=box, style=rounded, fontname="Helvetica"];']
    nodes_by_tier = defaultdict(list)
    for concept in view.summary.ranking:
        _, tier, kind, calls, instances, saving = view.get_statistics(concept)
        counts = f"{instances:,} instance{'s' * (instances != 1)}, saves {saving:,.0f} {view.summary.measure}"
        label = "\\n".join([*map(_escape_dot_label, _DOT_LABEL_LINE.findall("@" + names[concept])), counts])
        nodes_by_tier[tier].append(
            f'    c{concept} [label="{label}", tier={tier}, kind={kind}, calls={calls}, '
            f'instances={instances}, saving="{saving}"];'
        )
    for tier in sorted(nodes_by_tier, reverse=True):
        lines += [f"  subgraph tier{tier} {{", "    rank=same;", *nodes_by_tier[tier], "  }"]
    for (caller, callee), call_count in _count_body_calls(view).items():
        label = f', label="×{call_count}"' if call_count > 1 else ""
        lines.append(f"  c{caller} -> c{callee} [calls={call_count}{label}];")
    return iter(["\n".join([*lines, "}", ""])])


def _get_xml_safe_names(view: OntologyView, format: str) -> list[str]:
    """Return the concepts' names, or raise `OutputError`. Graphviz renders to XML, so DOT has its limits."""
    names = [definition.name for definition in view.document.definitions]
    for name in filter(INVALID_XML_CHARACTER.search, names):
        raise OutputError(f"{format} cannot hold the control character in {name!a}; rename that concept")
    return names


def _count_body_calls(view: OntologyView) -> Counter[tuple[int, int]]:
    """Return the number of calls in bodies, by caller and callee."""
    definitions = enumerate(view.document.definitions)
    return Counter((caller, call.concept) for caller, definition in definitions for call in definition.calls)


def _format_graphml_data(domain: str, values: tuple[object, ...], indent: int = 6) -> list[str]:
    pairs = zip(_GRAPHML_KEYS[domain], values, strict=True)
    return [f'{" " * indent}<data key="{domain}-{key}">{escape(str(value))}</data>' for key, value in pairs]


def _escape_dot_label(text: str) -> str:
    """Escape backslashes and entities, which Graphviz interprets. A name has no double quote."""
    return text.replace("\\", "\\\\").replace("&", "&amp;")
