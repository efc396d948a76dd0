"""The graph model shared by all graph formats, and its encoding as statements (see docs/graphs.md).

A relation lists attributes as fields: `carbon`, `charge=1`, `~road|km=`, `graph3|label=1`. In `key=value`
the attribute is inlined. With `key=`, its value is an argument that follows the vertices.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from itertools import chain
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from ubercrunch.core.arrays import Ids, find_run_starts, get_run_lengths, pack_rows, sort_rows
from ubercrunch.core.document import Anonymous
from ubercrunch.core.metadata import Metadata
from ubercrunch.errors import ATTRIBUTE_NESTING_LIMIT, InputError, OutputError
from ubercrunch.formats.base import ReadResult
from ubercrunch.formats.symbols import DocumentBuilder, decode_value, encode_value

type Attributes = dict[Hashable, Any]
type AttributeItems = tuple[tuple[Hashable, Any], ...]
type Address = tuple[int, ...]
"""Identifies a graph: `()` if it is the only one, `(index,)`, or after the first file `(file, index)`."""
type Row = tuple[int, ...]
type InlineDecisions = dict[tuple[str, Hashable], bool]
"""By domain ("vertex", "edge" or "graph") and key, whether the attribute is inlined in the relation."""

LABEL = "label"
ID = ".id"
"""A key that starts with a dot is specific to a file format, and is never inlined."""
KEY = ".key"
"""The attribute that holds the key of a multigraph's edge."""
VERTEX_IDS = "vertex-ids"
"""The header key of `Metadata.vertex_ids`."""
UNDIRECTED = "~"
PLAIN_VERTEX = "vertex"
PLAIN_EDGE = "edge"
SEPARATOR = "|"
GRAPH_HEAD = re.compile(
    r"(?P<multi>multi)?(?P<di>di)?graph(?P<address>[0-9]{1,18}(?:\.[0-9]{1,18})*)?(?P<part>\+[0-9]+)?(?:\||\Z)"
)
"""The start of a membership relation, which assigns a vertex to its graph."""

_EMPTY_TEXT = "%"
_RESERVED_IN_LABEL = re.compile(r"\A~|[|=]")
_RESERVED_IN_KEY = re.compile(r"\A~|[%|=/]")
_RESERVED_IN_VALUE = re.compile(r"[%|=]")
_NUMBERED_IDS = re.compile(r"([A-Za-z_]*)(?:0|[1-9][0-9]{0,17})(?: \1(?:0|[1-9][0-9]{0,17}))*+")
_CONTAINER_TYPES = {"<list>": list, "<set>": set, "<dict>": dict, "<tuple>": tuple}
_INLINE_TYPES = (str, int, bool, type(None))
_MAX_INLINE_LENGTH = 80
# An attribute is inlined if it has few distinct values, or if they repeat often on average.
_MAX_DISTINCT_VALUES = 32
_MIN_USES_PER_VALUE = 4
_FILE_COUNT_KEY = ("graph files",)


class Edge(NamedTuple):
    """`source` and `target` are keys of `Graph.vertices`."""

    source: Hashable
    target: Hashable
    is_directed: bool
    attributes: Attributes

    def get_endpoints(self) -> Hashable:
        """Return a key that is equal for parallel edges."""
        return self[:2] if self.is_directed else frozenset(self[:2])


@dataclass
class Graph:
    """An attributed mixed multigraph: edges may be parallel, loops, directed or undirected."""

    vertices: dict[Hashable, Attributes] = field(default_factory=dict)
    edges: list[Edge] = field(default_factory=list)
    attributes: Attributes = field(default_factory=dict)
    is_directed: bool = False
    """The declared direction. `Edge.is_directed` overrides it."""
    is_multigraph: bool = False
    """Whether parallel edges are declared. They may exist regardless."""

    def has_parallel_edges(self) -> bool:
        return len(set(map(Edge.get_endpoints, self.edges))) < len(self.edges)

    def list_element_attributes(self) -> list[Attributes]:
        """Return the attributes of each vertex, then of each edge."""
        return [*self.vertices.values(), *(edge.attributes for edge in self.edges)]


def encode_file_graphs(
    graphs: Sequence[Graph],
    metadata: Metadata,
    *,
    is_numbered: bool = False,
    ignore: Collection[str] = (),
    earlier: dict[Any, Any] | None = None,
) -> ReadResult:
    """Encode the `graphs` of one file. `earlier` counts the files of a run, so that addresses are unique.

    `is_numbered` means that the format numbers its vertices, and has no names for them.
    """
    state = {} if earlier is None else earlier
    state[_FILE_COUNT_KEY] = file_number = state.get(_FILE_COUNT_KEY, 0) + 1
    prefix = (file_number,) if file_number > 1 else ()
    addresses = [(*prefix, index) for index in range(len(graphs))] if prefix or len(graphs) != 1 else [()]
    is_anonymous = is_numbered or are_sequential_ids(graph.vertices for graph in graphs)
    return encode_graphs(graphs, addresses, metadata, is_anonymous=is_anonymous, ignore=ignore)


def encode_graphs(
    graphs: Sequence[Graph],
    addresses: Sequence[Address],
    metadata: Metadata,
    *,
    is_anonymous: bool,
    ignore: Collection[Hashable] = (),
    inline_decisions: InlineDecisions | None = None,
) -> ReadResult:
    """Return the statements of `graphs`, without the attributes in `ignore`.

    `inline_decisions` has the decisions made for other graphs, and receives those made here. An anonymous
    vertex is named by text if `metadata` has a format, and otherwise by the caller's vertex id.
    """
    builder, pairs = DocumentBuilder(), zip(graphs, addresses, strict=True)
    try:
        encoder = _GraphEncoder(builder, graphs, ignore, {} if inline_decisions is None else inline_decisions)
        if is_anonymous and metadata.format is not None:
            prefixes = ((graph, format_address_prefix(address)) for graph, address in pairs)
            vertices = builder.intern_anonymous([f"{p}{v}" for graph, p in prefixes for v in graph.vertices])
        else:
            names = [(*address, v) if address else v for graph, address in pairs for v in graph.vertices]
            vertices = builder.intern_all(list(map(Anonymous, names)) if is_anonymous else names)
        encoder.add_statements(addresses, vertices)
    except (TypeError, OutputError) as error:
        raise InputError(f"an attribute cannot be a symbol ({error}); leave it out with ignore") from None
    if ignored := encoder.list_ignored_names():
        metadata = replace(metadata, ignored=[*ignored])
    return builder.build(replace(metadata, relation="first", vertex_ids=True))


class _GraphEncoder:
    """Encodes the vertices of all graphs in one batch and then their edges, since most graphs are small."""

    def __init__(
        self,
        builder: DocumentBuilder,
        graphs: Sequence[Graph],
        ignore: Collection[Hashable],
        decisions: InlineDecisions,
    ) -> None:
        self._builder, self._graphs = builder, graphs
        self._edges = [edge for graph in graphs for edge in graph.edges]
        elements = {
            "vertex": [attributes for graph in graphs for attributes in graph.vertices.values()],
            "edge": [edge.attributes for edge in self._edges],
            "graph": [graph.attributes for graph in graphs],
        }
        self._encoders = {
            d: AttributeEncoder(builder, d, each, ignore, decisions) for d, each in elements.items()
        }

    def list_ignored_names(self) -> list[str]:
        """Return the names in `ignore` that matched an attribute."""
        return sorted({str(name) for encoder in self._encoders.values() for name in encoder.ignored.values()})

    def add_statements(self, addresses: Sequence[Address], vertices: Ids) -> None:
        """Add all statements to the builder. `vertices` has the vertex symbols of each graph in turn."""
        remaining = iter(vertex_list := vertices.tolist())
        endpoints: list[tuple[int, int]] = []
        for graph in self._graphs:
            symbols = dict(zip(graph.vertices, remaining, strict=False))
            endpoints += [(symbols[source], symbols[target]) for source, target, _, _ in graph.edges]
        table = np.fromiter(chain.from_iterable(endpoints), np.int32).reshape(-1, 2)
        self._add_vertices(vertices, np.isin(vertices, table))
        self._add_edges(table)
        graph_indices = np.zeros(vertices.max(initial=0) + 1, np.int32)
        sizes = [len(graph.vertices) for graph in self._graphs]
        graph_indices[vertices] = np.repeat(np.arange(len(addresses)), sizes)
        anchors: list[list[int]] = [[] for _ in addresses]
        for anchor in find_anchors(vertex_list, endpoints) if any(addresses) else ():
            anchors[graph_indices[anchor]].append(anchor)
        items = self._encoders["graph"].elements
        rows = map(self._encode_memberships, self._graphs, items, addresses, anchors, strict=False)
        for _, memberships in _group_by_length(list(chain.from_iterable(rows))):
            self._builder.add_table(memberships)

    def _add_vertices(self, vertices: Ids, has_edges: NDArray[np.bool_]) -> None:
        builder, encoder = self._builder, self._encoders["vertex"]

        def encode_vertex(items: AttributeItems) -> list[Row]:
            return [(builder.intern(text), *argument) for text, argument in encoder.encode_fields(items)]

        rows = list(map(encoder.memoize(encode_vertex), encoder.elements))
        counts = np.fromiter(map(len, rows), np.intp, len(rows))
        subjects = vertices.repeat(counts)
        for indices, table in _group_by_length(list(chain.from_iterable(rows))):
            builder.add_columns(table[:, 0], subjects[indices], *table[:, 1:].T)
        if len(isolated := vertices[(counts == 0) & ~has_edges]):
            builder.add_columns(builder.intern(PLAIN_VERTEX), isolated)

    def _add_edges(self, endpoints: Ids) -> None:
        encoder = self._encoders["edge"]

        def encode_edge(items: AttributeItems, is_directed: bool) -> Row:
            relation, arguments = encoder.encode_relation(items)
            return self._builder.intern(UNDIRECTED * (not is_directed) + (relation or PLAIN_EDGE)), *arguments

        directions = [edge.is_directed for edge in self._edges]
        rows = list(map(encoder.memoize(encode_edge), encoder.elements, directions, strict=False))
        # An undirected edge is stated in both directions, and so are its parallel copies.
        mirrored = np.flatnonzero(~np.array(directions, np.bool_) & (endpoints[:, 0] != endpoints[:, 1]))
        rows += map(rows.__getitem__, mirrored.tolist())
        endpoints = np.concatenate([endpoints, endpoints[mirrored, ::-1]])
        for indices, table in _group_by_length(rows):
            self._add_with_duplicates(np.column_stack([table[:, 0], endpoints[indices], table[:, 1:]]))

    def _add_with_duplicates(self, table: Ids) -> None:
        """Add the rows of `table`. A duplicate gets the extra argument `copy2`, `copy3` and so on."""
        table = sort_rows(table)
        starts = find_run_starts(pack_rows(table))
        numbers = 1 + np.arange(len(table)) - starts.repeat(get_run_lengths(starts, len(table)))
        markers = self._builder.intern_all([f"copy{number}" for number in numbers[numbers > 1].tolist()])
        self._builder.add_table(table[starts])
        self._builder.add_columns(*table[numbers > 1].T, markers)

    def _encode_memberships(
        self, graph: Graph, items: AttributeItems, address: Address, anchors: list[int]
    ) -> list[Row]:
        """Return one statement per component. Each has a unique relation, so no concept includes it."""
        fields, arguments = self._encoders["graph"].encode_relation(items)
        is_multigraph = graph.is_multigraph and not graph.has_parallel_edges()
        has_metadata = address or fields or is_multigraph
        if not has_metadata and graph.is_directed == any(edge.is_directed for edge in graph.edges):
            return []  # The edges imply everything.
        intern, address_text = self._builder.intern, ".".join(map(str, address))
        head = f"{'multi' * is_multigraph}{'di' * graph.is_directed}graph{address_text}"
        graph_symbol = intern(Anonymous(f"graph-{address_text}".rstrip("-")))
        first, *others = anchors or [graph_symbol]
        return [
            (intern(head + SEPARATOR + fields if fields else head), graph_symbol, first, *arguments),
            *((intern(f"{head}+{number}"), graph_symbol, anchor) for number, anchor in enumerate(others, 2)),
        ]


def _group_by_length(rows: list[Row]) -> Iterator[tuple[NDArray[np.intp], Ids]]:
    """Yield, for each length, the indices of the `rows` that have it, and those rows as a table."""
    lengths = np.fromiter(map(len, rows), np.intp, len(rows))
    symbols, starts = np.fromiter(chain.from_iterable(rows), np.int32), lengths.cumsum() - lengths
    for length in np.flatnonzero(np.bincount(lengths)).tolist():
        indices = np.flatnonzero(lengths == length)
        yield indices, symbols[starts[indices, None] + np.arange(length)]


def find_anchors(vertices: Iterable[int], endpoints: Iterable[tuple[int, int]]) -> list[int]:
    """Return the vertex of maximum degree in each component, which is the likeliest to be a parameter.

    Ties go to the first in breadth-first order. Another rule would change the statements of saved graphs.
    """
    neighbors: dict[int, list[int]] = {vertex: [] for vertex in vertices}
    for source, target in endpoints:
        neighbors[source].append(target)
        neighbors[target].append(source)
    anchors, visited = [], set()
    for start in neighbors:
        if start not in visited:
            visited.add(start)
            component = [start]
            for vertex in component:
                for neighbor in neighbors[vertex]:
                    if neighbor not in visited:
                        visited.add(neighbor)
                        component.append(neighbor)
            anchors.append(max(component, key=lambda vertex: len(neighbors[vertex])))
    return anchors


class AttributeEncoder:
    """Splits the attributes of `elements`, all of one `domain`, into inlined fields and arguments.

    A concept can have a parameter for an argument, so rare values such as names are arguments.
    """

    def __init__(
        self,
        builder: DocumentBuilder,
        domain: str,
        elements: list[Attributes],
        ignore: Collection[Hashable],
        decisions: InlineDecisions,
    ) -> None:
        self._builder = builder
        self.elements = [tuple(attributes.items()) for attributes in elements]
        columns = defaultdict(list)
        for key, value in chain.from_iterable(self.elements):
            columns[key].append(value)
        has_text_keys = set(map(type, columns)) <= {str}
        self._is_cacheable = has_text_keys and all(map(_has_exact_equality, columns.values()))
        self._inline_keys = {
            key
            for key, values in columns.items()
            if decisions.setdefault(
                (domain, key), (domain, key) == ("edge", LABEL) or _is_categorical(key, values)
            )
        }
        # Ignoring `timestamp` also drops a format's `.timestamp`.
        self.ignored = {key: name for name in ignore for key in (name, f".{name}") if key in columns}

    def memoize[Result](self, encode: Callable[..., Result]) -> Callable[..., Result]:
        """Return `encode` with a cache, unless equal attributes can be different symbols."""
        return cache(encode) if self._is_cacheable else encode

    def encode_fields(self, items: AttributeItems) -> list[tuple[str, Row]]:
        """Return the field and the argument, if any, of each of `items`, in canonical order."""
        fields: list[tuple[str, Row]] = []
        for key, value in items:
            if key in self.ignored:
                continue
            if type(value) not in _INLINE_TYPES:
                value = freeze_value(value)
            if key in self._inline_keys and _can_inline(value):
                fields.append((_format_inline_field(key, value), ()))
            else:
                fields.append((_format_argument_field(key), (self._builder.intern(value),)))
        if len(fields) > 1:
            fields.sort(key=lambda pair: ("=" in pair[0], bool(pair[1]), pair[0]))
        return fields

    def encode_relation(self, items: AttributeItems) -> tuple[str, Row]:
        """Return the fields of `items` joined into one relation, and its arguments."""
        if len(fields := self.encode_fields(items)) == 1:
            return fields[0]
        return SEPARATOR.join(text for text, _ in fields), tuple(s for _, row in fields for s in row)


def _can_inline(value: object) -> bool:
    return len(value) <= _MAX_INLINE_LENGTH if type(value) is str else type(value) in _INLINE_TYPES


def _has_exact_equality(values: list[Any]) -> bool:
    """Return whether equal `values` are one symbol. `1 == True` and `0.0 == -0.0` are counterexamples."""
    types = set(map(type, values))
    return types.issubset(_INLINE_TYPES) and not types >= {int, bool}


def _is_categorical(key: Hashable, values: list[Any]) -> bool:
    if str(key).startswith("."):
        return False
    distinct = {value for value in values if isinstance(value, (str, int, np.integer))}
    return len(distinct) <= max(_MAX_DISTINCT_VALUES, len(values) // _MIN_USES_PER_VALUE)


class RelationFields(NamedTuple):
    """The attributes that are inlined in a relation, and the keys of the arguments after the vertices."""

    inline_attributes: Attributes
    argument_keys: list[Hashable]


def parse_relation(relation: str) -> RelationFields:
    """Invert `AttributeEncoder.encode_relation`. Any other text, such as a foreign relation, is a label."""
    attributes: Attributes = {}
    argument_keys, canonical_fields = [], []
    for text in (fields := relation.split(SEPARATOR)):
        key_text, equals, value_text = text.partition("=")
        key = decode_value(unquote(key_text)) if equals else LABEL
        if equals and not value_text:
            argument_keys.append(key)
            canonical_fields.append(_format_argument_field(key))
        else:
            attributes[key] = _parse_value(value_text) if equals else text
            canonical_fields.append(_format_inline_field(key, attributes[key]))
    if canonical_fields != fields or len({*attributes, *argument_keys}) < len(fields):
        return RelationFields({LABEL: relation}, [])
    return RelationFields(attributes, argument_keys)


@lru_cache(maxsize=1 << 14, typed=True)
def _format_inline_field(key: Hashable, value: Hashable) -> str:
    """Return `key=value`, or only `value` if it is an unambiguous label."""
    is_label = key == LABEL and type(value) is str and value not in ("", PLAIN_VERTEX, PLAIN_EDGE)
    if is_label and not (_RESERVED_IN_LABEL.search(label := str(value)) or GRAPH_HEAD.match(label)):
        return label
    return _format_argument_field(key) + (_escape_value(value, _RESERVED_IN_VALUE) or _EMPTY_TEXT)


@lru_cache(maxsize=1 << 10, typed=True)
def _format_argument_field(key: Hashable) -> str:
    return f"{_escape_value(key, _RESERVED_IN_KEY)}="


def _escape_value(value: Hashable, reserved: re.Pattern[str]) -> str:
    return reserved.sub(lambda match: f"%{ord(match[0]):02X}", encode_value(value))


def _parse_value(text: str) -> Hashable:
    return "" if text == _EMPTY_TEXT else decode_value(unquote(text))


def freeze_value(value: Any, depth: int = 0) -> Hashable:
    """Return `value` as a symbol: a container as a tuple tagged with its type, NumPy values as Python's."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if type(value) not in _CONTAINER_TYPES.values():
        return value
    if depth > ATTRIBUTE_NESTING_LIMIT:
        raise InputError(f"an attribute is nested more than {ATTRIBUTE_NESTING_LIMIT} deep")
    items = [freeze_value(item, depth + 1) for item in (value.items() if type(value) is dict else value)]
    if type(value) is tuple and not _is_tagged(value):
        return tuple(items)
    return f"<{type(value).__name__}>", *(sorted(items, key=repr) if type(value) is set else items)


def thaw_value(symbol: Hashable) -> Any:
    """Invert `freeze_value`. Raises `TypeError` or `ValueError` for a tuple that it cannot return."""
    if type(symbol) is not tuple:
        return symbol
    if _is_tagged(symbol):
        return _CONTAINER_TYPES[symbol[0]](map(thaw_value, symbol[1:]))
    return tuple(map(thaw_value, symbol))


def _is_tagged(value: tuple[Any, ...]) -> bool:
    return bool(value) and type(value[0]) is str and value[0] in _CONTAINER_TYPES


def parse_consecutive_ids(ids: Collection[Hashable]) -> list[int] | None:
    """Return the number in each of `ids` if they have no gap, as in 4, 3, 5 or n0, n1, n2, or else None."""
    numbers: list[Any] = list(ids)
    if (types := set(map(type, ids))) - {int}:
        if types != {str} or not (match := _NUMBERED_IDS.fullmatch(" ".join(numbers))):
            return None
        numbers = list(map(int, match[0].replace(match[1], "").split()))
        if len(numbers) > len(ids):
            return None
    return numbers if not numbers or max(numbers) - min(numbers) + 1 == len(set(numbers)) else None


def are_sequential_ids(groups: Iterable[Collection[Hashable]]) -> bool:
    """Return whether the ids in each of `groups` are consecutive, and the smallest of all is 0 or 1."""
    ranges = [parse_consecutive_ids(ids) for ids in groups if ids]
    return None not in ranges and min((min(numbers) for numbers in ranges if numbers), default=0) in (0, 1)


def drop_sequential_edge_ids(graphs: Iterable[Graph]) -> None:
    """Remove the attribute `ID` from all edges if its values are only a counter."""
    edges = [edge.attributes for graph in graphs for edge in graph.edges if ID in edge.attributes]
    if are_sequential_ids([[attributes[ID] for attributes in edges]]):
        for attributes in edges:
            del attributes[ID]


def set_edge_keys(graph: Graph, keys: Iterable[Hashable]) -> None:
    """Store `keys`, one for each edge, as `KEY`, except where they count equal parallel edges from 0."""
    groups = defaultdict(list)
    for index, (edge, key) in enumerate(zip(graph.edges, keys, strict=True)):
        groups[edge.get_endpoints()].append((index, key))
    for group in groups.values():
        is_counter = {(type(key), key) for _, key in group} == {(int, key) for key in range(len(group))}
        # `repr` distinguishes 1 from 1.0 and True, and works for arrays.
        texts = (repr(freeze_value(graph.edges[index].attributes)) for index, _ in group)
        if not is_counter or (len(group) > 1 and len(set(texts)) > 1):
            for index, key in group:
                edge = graph.edges[index]
                graph.edges[index] = edge._replace(attributes={**edge.attributes, KEY: key})


def format_vertex_ids(vertices: Collection[Hashable], format: str) -> dict[Hashable, str]:
    """Return the text of each vertex id. Raises `OutputError`, naming `format`, if two are equal."""
    ids = {vertex: str(vertex) for vertex in vertices}
    if len(set(ids.values())) < len(ids):
        raise OutputError(f"{format} has text for ids, and two vertices differ only in type, as 1 and '1' do")
    return ids


def format_address_prefix(address: Address) -> str:
    """Return the prefix of the names of anonymous vertices in the graph at `address`."""
    return "".join(f"{number}." for number in address)


def describe_vertex(vertex: Hashable, graph_index: int) -> str:
    return f"the vertex {vertex!r:.60} of graph {graph_index}"


def describe_edge(edge: Edge, graph_index: int) -> str:
    return f"the edge from {edge.source!r:.60} to {edge.target!r:.60} of graph {graph_index}"
