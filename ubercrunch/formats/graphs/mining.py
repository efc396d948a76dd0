"""The file formats of graph miners: SUBDUE (.g and JSON), gSpan, GraMi (.lg) and the TU collection.

SUBDUE's .g, gSpan and GraMi are line formats, with numbered vertices and one label per vertex or edge.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache, lru_cache
from importlib.resources import files
from itertools import count
from typing import Any

lazy from lark import Lark

from ubercrunch.core.document import Document
from ubercrunch.core.metadata import Metadata
from ubercrunch.errors import InputError, OutputError
from ubercrunch.formats.base import ReadResult
from ubercrunch.formats.graphs.decoding import list_graphs
from ubercrunch.formats.graphs.encoding import (
    ID,
    LABEL,
    Attributes,
    Edge,
    Graph,
    describe_edge,
    describe_vertex,
    drop_sequential_edge_ids,
    encode_file_graphs,
    format_vertex_ids,
    parse_consecutive_ids,
)
lazy from ubercrunch.formats.ontology_json import locate_json_path

type LineMatch = re.Match[str]
"""One line of a line format. `lastgroup` is the name of its terminal in the grammar."""

_JSON_TITLE = "SUBDUE's JSON"
_TIMESTAMP_KEY = ".timestamp"
_JSON_FIELDS = {
    "vertex": {"id", "attributes", "timestamp"},
    "edge": {"id", "source", "target", "directed", "attributes", "timestamp"},
}
_DIRECTIONS = {"true": True, "false": False}

_NUMBER = re.compile(r"-?[0-9]{1,30}(\.[0-9]+)?(e[+-][0-9]+)?")

_SUBDUE_SYNTAX = "`v NUMBER LABEL`, `e|d|u NUMBER NUMBER LABEL`, XP, XN or PS (quote a label that has spaces)"
_SECTION_KEY = "section"
_SECTIONS = ("XP", "XN", "PS")
_EDGE_TYPE_KEY = "kind"
"""Marks `d` edges in a file that also has `e` edges. Only `d` stays directed under SUBDUE's -undirected."""
_BARE_LABEL = re.compile(r'[^\s"%][^\s%]*')
_QUOTABLE_LABEL = re.compile(r'[^"\r\n]*')

_GSPAN_SYNTAX = "`t # ID`, `v NUMBER LABEL` or `e NUMBER NUMBER LABEL`"
_SUPPORT_KEY = ".support"
_END_MARK = "-1"
_GSPAN_LABEL = re.compile(r"[^\s#]\S*")

_TU_MARKER = "_graph_indicator.txt"


def read_subdue_json(text: str, source_name: str, **options: Any) -> ReadResult:
    """Read one graph: an array of objects such as {"vertex": {...}} and {"edge": {...}}."""
    try:
        items = json.loads(text, object_pairs_hook=_reject_duplicate_keys)
    except json.JSONDecodeError as error:
        raise InputError(f"this is not JSON: {error.msg}", source_name, error.lineno, error.colno) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"this JSON cannot be read: {error}", source_name) from None
    if type(items) is not list:
        raise InputError('expected an array of {"vertex": ...} and {"edge": ...} objects', source_name, 1)
    graph = Graph()
    # An edge may precede its vertices.
    for index in sorted(range(len(items)), key=lambda i: type(items[i]) is dict and "edge" in items[i]):
        try:
            _add_json_item(graph, items[index])
        except ValueError as error:
            line, _ = locate_json_path(text, (index,))
            raise InputError(f"item {index + 1}: {error}", source_name, line) from None
    graph.is_directed = any(edge.is_directed for edge in graph.edges)
    drop_sequential_edge_ids([graph])
    return encode_file_graphs([graph], Metadata(format="subdue-json"), **options)


def write_subdue_json(document: Document) -> Iterator[str]:
    """Return one graph as JSON. Raises `OutputError` for several, or for a value that JSON would change."""
    graph, *others = list_graphs(document) or [Graph()]
    if others:
        raise OutputError(f"{_JSON_TITLE} holds one graph, and there are {len(others) + 1}")
    if graph.attributes:
        key = next(iter(graph.attributes))
        raise OutputError(f"{_JSON_TITLE} has no field for the graph's attribute {key}")
    ids = format_vertex_ids(graph.vertices, _JSON_TITLE)
    items = [
        _format_json_item("vertex", {"id": ids[vertex]}, attributes, describe_vertex(vertex, 0))
        for vertex, attributes in graph.vertices.items()
    ]
    used_ids = {str(edge.attributes.get(ID)) for edge in graph.edges}
    unused_ids = (name for name in map(str, count(1)) if name not in used_ids)
    for edge in graph.edges:
        attributes = dict(edge.attributes)
        fields = {
            "id": attributes.pop(ID) if ID in attributes else next(unused_ids),
            "source": ids[edge.source],
            "target": ids[edge.target],
            "directed": json.dumps(edge.is_directed),
        }
        items.append(_format_json_item("edge", fields, attributes, describe_edge(edge, 0)))
    return iter(["[\n", ",\n".join(items), "\n]\n"])


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError(f"an object repeats one of its keys ({', '.join(members):.80})")
    return members


def _add_json_item(graph: Graph, item: Any) -> None:
    if type(item) is not dict or len(item) != 1 or not item.keys() <= _JSON_FIELDS.keys():
        raise ValueError('expected {"vertex": ...} or {"edge": ...}')
    ((kind, fields),) = item.items()
    if type(fields) is not dict or type(attributes := fields.get("attributes", {})) is not dict:
        raise ValueError(f"the {kind} and its attributes must be objects")
    if unknown := fields.keys() - _JSON_FIELDS[kind] or attributes.keys() & {ID, _TIMESTAMP_KEY}:
        raise ValueError(f"the {kind} cannot have the key {min(unknown)!r}")
    if "timestamp" in fields:
        attributes[_TIMESTAMP_KEY] = fields["timestamp"]
    if kind == "vertex":
        if graph.vertices.setdefault(vertex := _get_json_id(fields, "id"), attributes) != attributes:
            raise ValueError(f"the vertex {vertex!r} is given twice, with different attributes")
        return
    source, target = _get_json_id(fields, "source"), _get_json_id(fields, "target")
    for end in (source, target):
        if end not in graph.vertices:
            raise ValueError(f"there is no vertex {end!r}")
    if (is_directed := _DIRECTIONS.get(str(fields.get("directed")).lower())) is None:
        raise ValueError('an edge needs "directed": "true" or "false"')
    if "id" in fields:
        attributes[ID] = _get_json_id(fields, "id")
    graph.edges.append(Edge(source, target, is_directed, attributes))


def _get_json_id(fields: dict[str, Any], key: str) -> Hashable:
    if type(fields.get(key)) not in (str, int):
        raise ValueError(f'"{key}" must be given, as a string')
    return fields[key]


def _format_json_item(kind: str, fields: dict[str, Any], attributes: Attributes, owner: str) -> str:
    fields["attributes"] = {key: value for key, value in attributes.items() if key != _TIMESTAMP_KEY}
    if _TIMESTAMP_KEY in attributes:
        fields["timestamp"] = attributes[_TIMESTAMP_KEY]
    try:
        text = json.dumps({kind: fields})
    except TypeError, ValueError:
        text = "null"
    if repr(json.loads(text)) != repr({kind: fields}) or ID in attributes:
        raise OutputError(f"{_JSON_TITLE} cannot hold {owner}: it has no syntax for {attributes!r:.80}")
    return f"  {text}"


def _scan_lines(grammar: str, text: str, source_name: str, expected: str) -> list[LineMatch]:
    """Return the lines of `text` that match `grammar`. `expected` describes them in the error message."""
    text = re.sub(r"\r\n?", "\n", text)
    records = [record for record in _compile_scanner(grammar).finditer(text) if record.lastgroup]
    if records and records[-1].lastgroup == "stray":
        start = text.rfind("\n", 0, records[-1].start()) + 1
        line = text[start:].partition("\n")[0].strip()
        raise _make_line_error(f"expected {expected}, not {line!r:.80}", records[-1], source_name)
    return records


def _make_line_error(cause: str, record: LineMatch, source_name: str) -> InputError:
    return InputError(cause, source_name, record.string.count("\n", 0, record.start()) + 1)


@cache
def _compile_scanner(grammar: str) -> re.Pattern[str]:
    """Return a regex for any terminal of `grammar`, or else the rest of the text. Line order is free."""
    parser = Lark(files("ubercrunch.grammar").joinpath(f"{grammar}.lark").read_text("utf-8"), parser="lalr")
    alternatives = [
        f"(?{':' if each.name in parser.ignore_tokens else f'P<{each.name}>'}{each.pattern.to_regexp()})"
        for each in parser.terminals
    ]
    return re.compile("|".join([*alternatives, "(?P<stray>(?s:.+))"]))


def _parse_word(word: str) -> Hashable:
    """Return `word` as a number if `str` reproduces it, and otherwise unchanged."""
    if match := _NUMBER.fullmatch(word):
        number = float(word) if match[1] or match[2] else int(word)
        if str(number) == word:
            return number
    return word


def _add_vertex(graph: Graph, number: int, label: Hashable, record: LineMatch, source_name: str) -> None:
    """Add the vertex `number`. Raises `InputError` if `graph` already has it."""
    if number in graph.vertices:
        raise _make_line_error(f"this graph already has a vertex {number}", record, source_name)
    graph.vertices[number] = {LABEL: label}


def _add_edge(graph: Graph, edge: Edge, record: LineMatch, source_name: str) -> None:
    """Add `edge`. Raises `InputError` if an endpoint has not been declared."""
    if (end := edge.source) not in graph.vertices or (end := edge.target) not in graph.vertices:
        raise _make_line_error(f"this graph has no vertex {end} before this edge", record, source_name)
    graph.edges.append(edge)


class _LineFormatter:
    """Formats the vertices and edges of `document` in the line format `format`, called `title` in errors.

    `format_label` returns None for a value that the format cannot represent.
    """

    def __init__(
        self, document: Document, format: str, title: str, format_label: Callable[[Any], str | None]
    ) -> None:
        # Graphs from another format are renumbered, as the miners require.
        self._keeps_numbers = document.metadata.vertex_ids is not None and document.metadata.format == format
        self._title = title
        self._format_label = format_label
        self._label_cache: dict[str | int, str] = {}

    def format_vertices(self, graph: Graph, index: int, start: int) -> tuple[list[str], dict[Hashable, int]]:
        """Return the `v` lines and each vertex's number, from `start`. Raises if names would be lost."""
        numbers = {vertex: number for number, vertex in enumerate(graph.vertices, start)}
        if self._keeps_numbers and all(type(v) is str and v.isdecimal() for v in graph.vertices):
            numbers = {vertex: int(str(vertex)) for vertex in graph.vertices}
        elif parse_consecutive_ids(graph.vertices) is None:
            owner = describe_vertex(next(iter(graph.vertices)), index)
            raise self.make_error(owner, "it has no field for names; read the vertices as --anonymous")
        vertices = graph.vertices.items()
        lines = [f"v {numbers[v]} {self._get_label(a, describe_vertex, v, index)}\n" for v, a in vertices]
        return lines, numbers

    def format_edge_label(self, edge: Edge, index: int, *, is_required: bool = False) -> str:
        """Return a space and the label of `edge`, which must be its only attribute, or "" if it has none."""
        is_labeled = is_required or edge.attributes
        return f" {self._get_label(edge.attributes, describe_edge, edge, index)}" if is_labeled else ""

    def validate_keys(self, attributes: Attributes, allowed_keys: set[str], owner: str) -> None:
        for key in attributes:
            if key not in allowed_keys:
                raise self.make_error(owner, f"it has no field for the attribute {key}")

    def make_error(self, owner: str, cause: str) -> OutputError:
        """Return the error for `owner`, the description of a vertex, an edge or a graph."""
        return OutputError(f"{self._title} cannot hold {owner}: {cause}")

    def _get_label(
        self, attributes: Attributes, describe: Callable[..., str], element: Any, index: int
    ) -> str:
        label: Any = attributes.get(LABEL)
        is_cacheable = type(label) in (str, int) and len(attributes) == 1
        if is_cacheable and label in self._label_cache:
            return self._label_cache[label]
        self.validate_keys(attributes, {LABEL}, owner := describe(element, index))
        if LABEL not in attributes:
            raise self.make_error(owner, "it has no label")
        if (text := self._format_label(label)) is None:
            raise self.make_error(owner, f"it has no syntax for {label!r:.60}")
        if is_cacheable:
            self._label_cache[label] = text
        return text


def read_subdue(text: str, source_name: str, **options: Any) -> ReadResult:
    """Read SUBDUE's .g. Each XP, XN or PS starts a graph. An `e` edge is directed, as in SUBDUE."""
    records = _scan_lines("subdue", text, source_name, _SUBDUE_SYNTAX)
    has_e_edges = any(record[0][0] == "e" for record in records)
    graphs: list[Graph] = []
    for record in records:
        if record.lastgroup == "SECTION":
            graphs.append(Graph(attributes={_SECTION_KEY: record[0][:2]}))
            continue
        if not graphs:
            graphs.append(Graph())
        if record.lastgroup == "VERTEX":
            _, number, label = record[0].rstrip().split(maxsplit=2)
            _add_vertex(graphs[-1], int(number), _parse_subdue_label(label), record, source_name)
        else:
            kind, source, target, label = record[0].rstrip().split(maxsplit=3)
            edge = Edge(int(source), int(target), kind != "u", {LABEL: _parse_subdue_label(label)})
            if kind == "d" and has_e_edges:
                edge.attributes[_EDGE_TYPE_KEY] = kind
            _add_edge(graphs[-1], edge, record, source_name)
            graphs[-1].is_directed |= edge.is_directed
    metadata = Metadata(format="subdue", directed_edge="e" if has_e_edges else "d")
    return encode_file_graphs(graphs, metadata, is_numbered=True, **options)


def write_subdue(document: Document) -> Iterator[str]:
    """Return SUBDUE's .g. Raises `OutputError` unless each vertex and edge has exactly one label."""
    directed_keyword = "e" if document.metadata.directed_edge == "e" else "d"
    formatter = _LineFormatter(document, "subdue", "SUBDUE's .g", _format_subdue_label)
    graphs = enumerate(list_graphs(document))
    return iter(["".join(_format_subdue_graph(g, index, directed_keyword, formatter)) for index, g in graphs])


def _format_subdue_graph(
    graph: Graph, index: int, directed_keyword: str, formatter: _LineFormatter
) -> Iterator[str]:
    formatter.validate_keys(graph.attributes, {_SECTION_KEY}, f"graph {index}")
    section = graph.attributes.get(_SECTION_KEY, "XP")
    if section not in _SECTIONS:
        raise formatter.make_error(f"graph {index}", "its section is not XP, XN or PS")
    if index or graph.attributes or not graph.vertices:
        yield f"{section}\n"
    lines, numbers = formatter.format_vertices(graph, index, 1)
    yield from lines
    for edge in graph.edges:
        kind = directed_keyword if edge.is_directed else "u"
        if edge.is_directed and edge.attributes.get(_EDGE_TYPE_KEY) == "d":
            kind = edge.attributes.pop(_EDGE_TYPE_KEY)
        label = formatter.format_edge_label(edge, index, is_required=True)
        yield f"{kind} {numbers[edge.source]} {numbers[edge.target]}{label}\n"


@lru_cache(maxsize=1 << 12)
def _parse_subdue_label(token: str) -> Hashable:
    """Return the label of `token`. SUBDUE distinguishes `"a"` from `a`, so redundant quotes are kept."""
    if not token.startswith('"'):
        return _parse_word(token)
    inner = token[1:-1]
    return token if _BARE_LABEL.fullmatch(inner) and _parse_word(inner) == inner else inner


def _format_subdue_label(label: Any) -> str | None:
    text = str(label)
    for token in (text, f'"{text}"'):
        is_quoted = len(token) > 1 and token[0] == token[-1] == '"' and _QUOTABLE_LABEL.fullmatch(token[1:-1])
        if (is_quoted or _BARE_LABEL.fullmatch(token)) and repr(_parse_subdue_label(token)) == repr(label):
            return token
    return None


def read_gspan(text: str, source_name: str, **options: Any) -> ReadResult:
    """Read gSpan. Each `t` line starts a graph, and `t # -1` ends the file. Edges are undirected."""
    graphs, has_end_mark = _parse_gspan_graphs(text, source_name, [])
    metadata = Metadata(format="gspan", has_end_mark=has_end_mark)
    return encode_file_graphs(graphs, metadata, is_numbered=True, **options)


def read_lg(text: str, source_name: str, **options: Any) -> ReadResult:
    """Read GraMi's graph, or gSpan if `text` has `t` lines. It is undirected if its edges are symmetric."""
    if re.search(r"(?:\A|[\r\n])[ \t]*t\s", text):
        return read_gspan(text, source_name, **options)
    (graph,), _ = _parse_gspan_graphs(text, source_name, [Graph()])
    arcs: Counter[Any] = Counter((*edge[:2], repr(edge.attributes)) for edge in graph.edges)
    graph.is_directed = any(arcs[target, source, label] != n for (source, target, label), n in arcs.items())
    edges: list[Any] = graph.edges
    graph.edges = [Edge(u, v, graph.is_directed, a) for u, v, _, a in edges if graph.is_directed or u <= v]
    return encode_file_graphs([graph], Metadata(format="lg"), is_numbered=True, **options)


def write_lg(document: Document) -> Iterator[str]:
    """Return GraMi's .lg. Raises `OutputError` for several graphs, or any attribute but a one-word label."""
    formatter = _LineFormatter(document, "lg", "GraMi's .lg", _format_gspan_label)
    graph, *others = list_graphs(document) or [Graph()]
    if others:
        raise formatter.make_error("graph 1", "it holds one graph; give --to gspan")
    formatter.validate_keys(graph.attributes, set(), "graph 0")
    lines, numbers = formatter.format_vertices(graph, 0, 0)
    for edge in graph.edges:
        label = formatter.format_edge_label(edge, 0)
        source, target = numbers[edge.source], numbers[edge.target]
        lines.append(f"e {source} {target}{label}\n")
        if not edge.is_directed and source != target:
            lines.append(f"e {target} {source}{label}\n")
    return iter(["# t 1\n", "".join(lines)])


def _parse_gspan_graphs(text: str, source_name: str, graphs: list[Graph]) -> tuple[list[Graph], bool]:
    """Add the records of `text` to `graphs`. Return those, and whether the text has an end mark."""
    parse_word = cache(_parse_word)
    has_end_mark = False
    for record in _scan_lines("gspan", text, source_name, _GSPAN_SYNTAX):
        words = record[0].split()
        if has_end_mark:
            raise _make_line_error(
                "`t # -1` ends the file, and yet this line follows it", record, source_name
            )
        if record.lastgroup == "GRAPH":
            name, *support = words[1 + (words[1] == "#") :]
            if not (has_end_mark := name == _END_MARK):
                attributes: dict[Any, Any] = {ID: parse_word(name)} if name != str(len(graphs)) else {}
                attributes |= {_SUPPORT_KEY: int(support[1])} if support else {}
                graphs.append(Graph(attributes=attributes))
        elif not graphs:
            cause = "a line such as `t # 0` must start the first graph; for GraMi's files, give --from lg"
            raise _make_line_error(cause, record, source_name)
        elif record.lastgroup == "VERTEX":
            _add_vertex(graphs[-1], int(words[1]), parse_word(words[2]), record, source_name)
        else:
            attributes = {LABEL: parse_word(words[3])} if words[3:] else {}
            edge = Edge(int(words[1]), int(words[2]), False, attributes)
            _add_edge(graphs[-1], edge, record, source_name)
    return graphs, has_end_mark


def write_gspan(document: Document) -> Iterator[str]:
    """Return gSpan. Raises `OutputError` for a directed edge, or for any attribute but a one-word label."""
    formatter = _LineFormatter(document, "gspan", "gSpan", _format_gspan_label)
    graphs = list_graphs(document)
    chunks = ["".join(_format_gspan_graph(graph, index, formatter)) for index, graph in enumerate(graphs)]
    return iter(chunks if document.metadata.has_end_mark is False else [*chunks, f"t # {_END_MARK}\n"])


def _format_gspan_graph(graph: Graph, index: int, formatter: _LineFormatter) -> Iterator[str]:
    formatter.validate_keys(graph.attributes, {ID, _SUPPORT_KEY}, f"graph {index}")
    name = _format_gspan_label(graph.attributes.get(ID, index))
    support = graph.attributes.get(_SUPPORT_KEY, 0)
    if name in (None, _END_MARK) or type(support) is not int or support < 0:
        raise formatter.make_error(f"graph {index}", f"it has no syntax for {graph.attributes!r:.60}")
    yield f"t # {name} * {support}\n" if _SUPPORT_KEY in graph.attributes else f"t # {name}\n"
    lines, numbers = formatter.format_vertices(graph, index, 0)
    yield from lines
    for edge in graph.edges:
        if edge.is_directed:
            raise formatter.make_error(describe_edge(edge, index), "it is directed")
        label = formatter.format_edge_label(edge, index)
        yield f"e {numbers[edge.source]} {numbers[edge.target]}{label}\n"


def _format_gspan_label(label: Any) -> str | None:
    """Return `label` as one word, or None. gSpan is untyped, so "7" and 7 are written alike."""
    return str(label) if type(label) in (str, int, float) and _GSPAN_LABEL.fullmatch(str(label)) else None


def read_tu(texts: dict[str, str], directory_name: str, **options: Any) -> ReadResult:
    """Read the data set in `texts`, by file name. It is undirected if edges and attributes are symmetric."""
    dataset = _TuDataset(texts, directory_name)
    graph_numbers = [number for (number,) in dataset.read_ids("graph_indicator", 1)]
    endpoints = dataset.read_ids("A", 2)
    if (graph_count := max(graph_numbers, default=0)) > 2 * len(graph_numbers):
        row = graph_numbers.index(graph_count)
        raise dataset.make_error("graph_indicator", "graphs are numbered from 1 on", row)
    graphs = [Graph(attributes=attributes) for attributes in dataset.read_attributes("graph", graph_count)]
    for vertex, attributes in enumerate(dataset.read_attributes("node", len(graph_numbers)), 1):
        graphs[graph_numbers[vertex - 1] - 1].vertices[vertex] = attributes
    edge_attributes = dataset.read_attributes("edge", len(endpoints))
    arcs = Counter((*pair, *each.values()) for pair, each in zip(endpoints, edge_attributes, strict=True))
    is_directed = any(arcs.get((v, u, *values)) != n for (u, v, *values), n in arcs.items())
    for row, ((source, target), attributes) in enumerate(zip(endpoints, edge_attributes, strict=True)):
        if max(source, target) > len(graph_numbers):
            raise dataset.make_error("A", f"there is no node {max(source, target)}", row)
        if graph_numbers[source - 1] != graph_numbers[target - 1]:
            raise dataset.make_error("A", "this edge joins two graphs", row)
        if is_directed or source <= target:
            graphs[graph_numbers[source - 1] - 1].edges.append(Edge(source, target, is_directed, attributes))
    for graph in graphs:
        graph.is_directed = is_directed
    return encode_file_graphs(graphs, Metadata(format="tu"), is_numbered=True, **options)


class _TuDataset:
    """The files of one data set. The file `MUTAG_A.txt` has the suffix `A`."""

    def __init__(self, texts: dict[str, str], name: str) -> None:
        dataset_names = [file.removesuffix(_TU_MARKER) for file in texts if file.endswith(_TU_MARKER)]
        if len(dataset_names) != 1:
            cause = f"a TU directory holds one NAME{_TU_MARKER}, and this has {len(dataset_names)}"
            raise InputError(cause, name)
        self._texts, self._directory_name, self._dataset_name = texts, name, dataset_names[0]

    def read_ids(self, suffix: str, width: int) -> list[tuple[int, ...]]:
        """Return the rows of a required file, each with `width` node or graph numbers."""
        if self._get_file_name(suffix) not in self._texts:
            raise InputError(f"{self._get_file_name(suffix)} is missing", self._directory_name)
        rows = self._read_rows(suffix, int)
        for row, numbers in enumerate(rows):
            if len(numbers) != width or min(numbers) < 1:
                raise self.make_error(suffix, f"expected {width} of the numbers from 1 on", row)
        return rows

    def read_attributes(self, domain: str, size: int) -> list[Attributes]:
        """Return the attributes of `size` nodes, edges or graphs, from the optional files for `domain`."""
        elements: list[Attributes] = [{} for _ in range(size)]
        for key, convert in ((LABEL, cache(_parse_tu_label)), ("attribute", float)):
            if self._get_file_name(suffix := f"{domain}_{key}s") not in self._texts:
                continue
            rows = self._read_rows(suffix, convert)
            if len(rows) != size:
                cause = f"expected a line for each of {size:,} {domain}s, not {len(rows):,}"
                raise self.make_error(suffix, cause)
            width = len(rows[0]) if rows else 0
            keys = [f"{key}{number}" for number in range(1, width + 1)] if width > 1 else [key]
            for row, (attributes, values) in enumerate(zip(elements, rows, strict=True)):
                if len(values) != width:
                    raise self.make_error(suffix, f"expected {width} values, as on the first line", row)
                attributes.update(zip(keys, values, strict=True))
        return elements

    def make_error(self, suffix: str, cause: str, row: int | None = None) -> InputError:
        """Return the error for a file. `row` is an index into its non-blank lines."""
        numbers = [number for number, line in enumerate(self._split_lines(suffix), 1) if line.strip()]
        path = f"{self._directory_name.rstrip('/')}/{self._get_file_name(suffix)}"
        return InputError(cause, path, None if row is None else numbers[row])

    def _read_rows(self, suffix: str, convert: Callable[[str], Any]) -> list[tuple[Any, ...]]:
        rows: list[tuple[Any, ...]] = []
        for line in filter(str.strip, self._split_lines(suffix)):
            try:
                rows.append(tuple(map(convert, line.split(","))))
            except ValueError:
                cause = f"expected numbers and commas, not {line!r:.60}"
                raise self.make_error(suffix, cause, len(rows)) from None
        return rows

    def _split_lines(self, suffix: str) -> Iterable[str]:
        return re.split(r"\r\n?|\n", self._texts[self._get_file_name(suffix)])

    def _get_file_name(self, suffix: str) -> str:
        return f"{self._dataset_name}_{suffix}.txt"


def _parse_tu_label(cell: str) -> Hashable:
    try:
        return int(cell)
    except ValueError:
        return float(cell)
