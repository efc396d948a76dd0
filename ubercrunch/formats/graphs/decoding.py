"""Statements to graphs, and conversion between `Graph` and the classes of networkx and igraph.

Decoding inverts `encoding`, and also accepts any other statements that describe vertices and edges.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from itertools import count, groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
lazy import igraph
lazy import networkx as nx

from ubercrunch.core.arrays import Ids, find_components, invert_order
from ubercrunch.core.document import Anonymous, Document, Parameter, get_value
from ubercrunch.core.orientation import require_relation_first
from ubercrunch.errors import OutputError
from ubercrunch.formats.graphs import encoding
from ubercrunch.formats.graphs.encoding import LABEL, Address, Attributes, Edge, Graph, RelationFields, Row
from ubercrunch.formats.kb.tokenizer import format_token
from ubercrunch.formats.merge import split_examples

type VertexLocations = dict[int, tuple[int, Hashable]]
"""For each symbol that is a vertex, the index of its graph and its id in that graph."""

_COPY_MARKER = re.compile(r"copy(?:[2-9]|[1-9][0-9]+)")
_NUMBERED_ID = re.compile(r"[A-Za-z_]*([0-9]{1,18})")
_IGRAPH_NAME = "name"


class DecodedGraphs(NamedTuple):
    """The graphs of a document."""

    graphs: list[Graph]
    is_many: bool
    """Whether the source was a list of graphs, even of length 1."""
    vertex_locations: VertexLocations
    """Empty for a document that was read with `separate`."""


def decode_graphs(document: Document) -> DecodedGraphs:
    """Return the graphs of `document`. Raises `OutputError`, naming a statement, if it is not graphs."""
    if document.metadata.files is not None:
        examples = dict(split_examples(document))
        return DecodedGraphs([g for path in sorted(examples) for g in list_graphs(examples[path])], True, {})
    document = require_relation_first(document)
    values = [get_value(document.symbols, symbol) for symbol in range(len(document.symbols))]
    rows = (row for table in document.statements.values() for row in zip(*table.T.tolist(), strict=True))
    return GraphDecoder(values, rows).split_graphs(document.metadata.vertex_ids is not None)


def list_graphs(document: Document) -> list[Graph]:
    """Return the graphs to write to a file. Unlike in `decode_graphs`, an empty document has none."""
    return decode_graphs(document).graphs if document.statements else []


class _GraphMembership(NamedTuple):
    address: Address
    graph: Graph
    rows: list[Row]
    """The membership statements. `row[2]` is the anchor of a component."""


class _ParsedRelation(NamedTuple):
    fields: RelationFields
    is_directed: bool = True
    graph_head: re.Match[str] | None = None
    """The match of `GRAPH_HEAD`, for a membership relation."""


class GraphDecoder:
    """Decodes relation-first `rows` of indices into `values` as `union_graph`, whose ids are those indices.

    `sample_arguments` marks a pattern, and maps parameter names to their values in one instance, if any.
    A pattern may have only one direction of an undirected edge, and may have a parameter as a relation.
    """

    def __init__(
        self,
        values: list[Hashable],
        rows: Iterable[Row],
        sample_arguments: Mapping[str, Hashable] | None = None,
    ) -> None:
        self.union_graph = Graph()
        self._values = values
        self._is_pattern = sample_arguments is not None
        self._sample_arguments = sample_arguments or {}
        self._rows = dict.fromkeys(rows)
        self._memberships: dict[int, _GraphMembership] = {}
        self._relations: dict[int, _ParsedRelation] = {}
        for _, same_length in groupby(self._rows, len):
            for _, same_relation in groupby(same_length, itemgetter(0)):
                self._add_statements(list(same_relation))

    def split_graphs(self, has_vertex_ids: bool) -> DecodedGraphs:
        """Return the graphs sorted by address, after one for any vertices that have no membership."""
        memberships = sorted(self._memberships.values(), key=lambda m: (len(m.address), m.address))
        vertices: Any = self.union_graph.vertices
        edges: list[Any] = self.union_graph.edges
        endpoints = np.array([[edge.source for edge in edges], [edge.target for edge in edges]], np.int32)
        components = find_components(len(self._values), *endpoints).tolist()
        anchored = {components[row[2]] for membership in memberships for row in membership.rows}
        has_unanchored = any(components[vertex] not in anchored for vertex in vertices)
        if not memberships or (memberships[0].address and has_unanchored):
            is_directed = any(edge.is_directed and components[edge.source] not in anchored for edge in edges)
            memberships.insert(0, _GraphMembership((), Graph(is_directed=is_directed), []))
        graph_by_component: dict[int, int] = {}
        for index, membership in enumerate(memberships):
            for row in membership.rows:
                if graph_by_component.setdefault(components[row[2]], index) != index:
                    raise self._make_error(row, "it puts connected vertices in different graphs")
        vertices_by_graph: dict[int, list[int]] = defaultdict(list)
        for vertex in sorted(vertices):
            vertices_by_graph[graph_by_component.get(components[vertex], 0)].append(vertex)
        locations: VertexLocations = {}
        for index, (address, graph, _) in enumerate(memberships):
            ids = self._assign_ids(vertices_by_graph[index], address, has_vertex_ids)
            for vertex, vertex_id in ids.items():
                graph.vertices[vertex_id] = vertices[vertex]
                locations[vertex] = index, vertex_id
        graphs = [membership.graph for membership in memberships]
        self._distribute_edges(graphs, locations, endpoints)
        return DecodedGraphs(graphs, len(graphs) > 1 or bool(memberships[0].address), locations)

    def _distribute_edges(self, graphs: list[Graph], locations: VertexLocations, endpoints: Ids) -> None:
        """Add each edge to its graph in vertex order. An undirected edge starts at its earlier vertex."""
        first, second = invert_order(np.fromiter(locations, np.int32), len(self._values))[endpoints]
        order = np.lexsort([np.maximum(first, second), np.minimum(first, second)])
        edges: list[Any] = self.union_graph.edges
        for index, is_backward in zip(order.tolist(), (first > second)[order].tolist(), strict=True):
            source, target, is_directed, attributes = edges[index]
            (graph_index, start), (_, end) = locations[source], locations[target]
            if is_backward and not is_directed:
                start, end = end, start
            graphs[graph_index].edges.append(Edge(start, end, is_directed, attributes))

    def _assign_ids(self, vertices: list[int], address: Address, has_vertex_ids: bool) -> dict[int, Hashable]:
        """Return the id of each vertex in its graph. Anonymous vertices without one are renumbered."""
        named, anonymous = {}, {}
        prefix = encoding.format_address_prefix(address)
        for vertex in vertices:
            if isinstance(value := self._values[vertex], Anonymous):
                name: Any = value.name
                is_text = type(name) is str
                anonymous[vertex] = name.removeprefix(prefix) if is_text else _strip_address(name, address)
            else:
                named[vertex] = _strip_address(value, address)
        if len(named_ids := set(named.values())) < len(named):
            raise OutputError("two vertices have ids that differ only in type, as 1 and 1.0 do")
        numbers: dict[int, int] = {}
        if len(named_ids.union(anonymous.values())) == len(vertices):
            if (consecutive := encoding.parse_consecutive_ids(anonymous.values())) is not None:
                numbers = dict(zip(anonymous, consecutive, strict=True))
            elif has_vertex_ids:
                matches = {vertex: _NUMBERED_ID.fullmatch(str(name)) for vertex, name in anonymous.items()}
                numbers = {vertex: int(match[1]) for vertex, match in matches.items() if match}
        ids = named | {vertex: anonymous[vertex] for vertex in sorted(numbers, key=numbers.__getitem__)}
        if len(ids) == len(vertices):
            return ids
        id_texts = set(map(str, ids.values()))
        unused_ids = (number for number in count() if str(number) not in id_texts and number not in named_ids)
        return ids | {vertex: next(unused_ids) for vertex in anonymous if vertex not in numbers}

    def _add_statements(self, rows: list[Row]) -> None:
        """Add `rows`, which have the same length and relation."""
        if (relation := rows[0][0]) not in self._relations:
            self._relations[relation] = self._resolve_relation(rows[0])
        fields, is_directed, graph_head = self._relations[relation]
        if graph_head:
            for row in rows:
                self._add_membership(row, fields, graph_head)
        elif isinstance(self._values[relation], Parameter):
            for row in rows:
                is_edge = len(row) - len(fields.argument_keys) > 2
                self._add_elements([row], fields, not is_edge or _reverse_edge(row) not in self._rows)
        else:
            self._add_elements(rows, fields, is_directed)

    def _resolve_relation(self, row: Row) -> _ParsedRelation:
        if isinstance(relation := self._values[row[0]], Anonymous):
            raise self._make_error(row, "its relation is anonymous")
        if not (isinstance(relation, Parameter) and relation.name in self._sample_arguments):
            return _parse_relation(relation)
        # The sample shows which attributes the relation inlines, and which arguments are vertices.
        sample = _parse_relation(self._sample_arguments[relation.name])
        attributes, argument_keys = sample.fields
        keys = attributes or ([] if argument_keys else [LABEL])
        return sample._replace(fields=RelationFields(dict.fromkeys(keys, relation), argument_keys))

    def _add_elements(self, rows: list[Row], fields: RelationFields, is_directed: bool) -> None:
        vertex_count = len(rows[0]) - 1 - len(fields.argument_keys)
        if vertex_count == 1 and is_directed:
            self._add_vertices(rows, fields)
            return
        for row in () if vertex_count == 2 else rows:
            if vertex_count != 3 or not _COPY_MARKER.fullmatch(str(self._values[row[-1]])):
                raise self._make_error(row, "it describes neither one vertex nor an edge between two")
        vertices, edges = self.union_graph.vertices, self.union_graph.edges
        for row in rows if is_directed else self._drop_reverse_edges(rows):
            vertices.setdefault(row[1], {})
            vertices.setdefault(row[2], {})
            edges.append(Edge(row[1], row[2], is_directed, self._decode_attributes(row, fields, 3)))

    def _add_vertices(self, rows: list[Row], fields: RelationFields) -> None:
        for row in rows:
            attributes = self._decode_attributes(row, fields, 2)
            if (existing := self.union_graph.vertices.setdefault(row[1], attributes)) is attributes:
                continue
            for key, value in attributes.items():
                if isinstance(value, Parameter) and key in existing:
                    continue
                if key in existing and not isinstance(existing[key], Parameter):
                    raise self._make_error(row, f"its vertex already has the {key} {existing[key]!r:.40}")
                existing[key] = value

    def _drop_reverse_edges(self, rows: list[Row]) -> list[Row]:
        """Return one of the two statements of each undirected edge."""
        reverses = map(itemgetter(*_reverse_edge(tuple(range(len(rows[0]))))), rows)
        unpaired = {row: None for row, other in zip(rows, reverses, strict=True) if other not in self._rows}
        for row in () if self._is_pattern else unpaired:
            raise self._make_error(row, "an undirected edge must also be stated in the other direction")
        return [row for row in rows if row[1] <= row[2] or (unpaired and row in unpaired)]

    def _add_membership(self, row: Row, fields: RelationFields, head: re.Match[str]) -> None:
        has_expected_length = len(row) == 3 + len(fields.argument_keys)
        if not (has_expected_length and isinstance(self._values[row[1]], Anonymous | Parameter)):
            self._add_elements([row], RelationFields({LABEL: head.string}, []), True)
            return
        address = tuple(map(int, head["address"].split("."))) if head["address"] else ()
        graph = Graph(is_directed=bool(head["di"]), is_multigraph=bool(head["multi"]))
        membership = self._memberships.setdefault(row[1], _GraphMembership(address, graph, []))
        membership.graph.attributes.update(self._decode_attributes(row, fields, 3))
        if row[2] != row[1]:
            self.union_graph.vertices.setdefault(row[2], {})
            membership.rows.append(row)

    def _decode_attributes(self, row: Row, fields: RelationFields, first_argument: int) -> Attributes:
        attributes = fields.inline_attributes.copy()
        if not fields.argument_keys:
            return attributes
        for key, symbol in zip(fields.argument_keys, row[first_argument:], strict=False):
            if isinstance(self._values[symbol], Anonymous) and not self._is_pattern:
                raise self._make_error(row, f"its {key} is anonymous, and only a vertex can be")
            try:
                attributes[key] = encoding.thaw_value(self._values[symbol])
            except TypeError, ValueError:
                raise self._make_error(row, f"its {key} is not a valid container") from None
        return attributes

    def _make_error(self, row: Row, cause: str) -> OutputError:
        statement = " ".join(format_token(self._values[symbol]) for symbol in row)
        return OutputError(f"a graph cannot hold the statement `{statement:.200}`: {cause}")


def _parse_relation(relation: Hashable) -> _ParsedRelation:
    if type(relation) is not str:
        return _ParsedRelation(RelationFields({LABEL: relation}, []))
    no_fields = RelationFields({}, [])
    if head := encoding.GRAPH_HEAD.match(relation):
        text = relation[head.end() :]
        return _ParsedRelation(encoding.parse_relation(text) if text else no_fields, graph_head=head)
    text = relation.removeprefix(encoding.UNDIRECTED)
    is_plain = text in (encoding.PLAIN_VERTEX, encoding.PLAIN_EDGE)
    return _ParsedRelation(no_fields if is_plain else encoding.parse_relation(text), text == relation)


def _reverse_edge(row: Row) -> Row:
    return row[0], row[2], row[1], *row[3:]


def _strip_address(name: Hashable, address: Address) -> Hashable:
    return name[-1] if address and type(name) is tuple and name[:-1] == address else name


def convert_from_networkx(source: Any) -> Graph:
    """Return `source` as a `Graph`. A multigraph's keys are kept unless they count equal parallel edges."""
    is_directed = source.is_directed()
    vertices = {_to_python(node): attributes for node, attributes in source.nodes(data=True)}
    edges = [Edge(_to_python(u), _to_python(v), is_directed, a) for u, v, a in source.edges(data=True)]
    graph = Graph(vertices, edges, source.graph, is_directed, source.is_multigraph())
    if graph.is_multigraph:
        encoding.set_edge_keys(graph, (_to_python(key) for _, _, key in source.edges(keys=True)))
    return graph


def convert_to_networkx(graph: Graph) -> Any:
    """Return `graph` in the simplest of the four networkx classes that can represent it."""
    is_directed = _require_uniform_direction(graph, "networkx")
    if is_multigraph := graph.is_multigraph or graph.has_parallel_edges():
        result = nx.MultiDiGraph() if is_directed else nx.MultiGraph()
    else:
        result = nx.DiGraph() if is_directed else nx.Graph()
    result.graph.update(graph.attributes)
    result.add_nodes_from(graph.vertices.items())
    if is_multigraph:
        for source, target, _, attributes in graph.edges:
            key = result.add_edge(source, target, attributes.pop(encoding.KEY, None))
            result[source][target][key].update(attributes)
    else:
        result.add_edges_from([(source, target, attributes) for source, target, _, attributes in graph.edges])
    return result


def has_unique_names(source: Any) -> bool:
    """Return whether the attribute `name` is a unique string on each vertex of the igraph graph `source`."""
    names = source.vs[_IGRAPH_NAME] if _IGRAPH_NAME in source.vs.attributes() else [None]
    return set(map(type, names)) == {str} and len(set(names)) == len(names)


def convert_from_igraph(source: Any, by_name: bool) -> Graph:
    """Return `source` as a `Graph`, whose ids are the attribute `name` if `by_name`, and else indices."""
    vertices = _read_igraph_attributes(source.vs)
    ids = [attributes.pop(_IGRAPH_NAME) if by_name else index for index, attributes in enumerate(vertices)]
    is_directed = source.is_directed()
    pairs = zip(source.get_edgelist(), _read_igraph_attributes(source.es), strict=True)
    edges = [Edge(ids[start], ids[end], is_directed, attributes) for (start, end), attributes in pairs]
    graph_attributes = {name: source[name] for name in source.attributes()}
    return Graph(dict(zip(ids, vertices, strict=True)), edges, graph_attributes, is_directed)


def convert_to_igraph(graph: Graph, by_name: bool) -> Any:
    """Return `graph` for igraph. Its ids become the attribute `name` if `by_name` or not consecutive."""
    indices = {vertex: index for index, vertex in enumerate(graph.vertices)}
    columns = _build_igraph_columns(list(graph.vertices.values()))
    if by_name or encoding.parse_consecutive_ids(graph.vertices) is None:
        if _IGRAPH_NAME in columns:
            raise OutputError("igraph cannot hold both the ids of the vertices and their attribute name")
        columns[_IGRAPH_NAME] = list(graph.vertices)
    return igraph.Graph(
        n=len(indices),
        edges=[(indices[edge.source], indices[edge.target]) for edge in graph.edges],
        directed=_require_uniform_direction(graph, "igraph"),
        graph_attrs={key: values[0] for key, values in _build_igraph_columns([graph.attributes]).items()},
        vertex_attrs=columns,
        edge_attrs=_build_igraph_columns([edge.attributes for edge in graph.edges]),
    )


def _require_uniform_direction(graph: Graph, library: str) -> bool:
    """Return whether `graph` is directed. Raises `OutputError`, naming `library`, if it is mixed."""
    directions = {edge.is_directed for edge in graph.edges} or {graph.is_directed}
    if len(directions) > 1:
        raise OutputError(f"{library} cannot hold directed and undirected edges in one graph")
    return directions.pop()


def _build_igraph_columns(elements: list[Attributes]) -> dict[Hashable, list[Any]]:
    """Return a list of values for each key in `elements`. In igraph, a missing value is None."""
    keys = dict.fromkeys(key for attributes in elements for key in attributes)
    for key in keys:
        if type(key) is not str:
            raise OutputError(f"igraph cannot hold the attribute {key!r}, whose name is not text")
    return {key: [attributes.get(key) for attributes in elements] for key in keys}


def _read_igraph_attributes(sequence: Any) -> list[Attributes]:
    """Invert `_build_igraph_columns` for a `VertexSeq` or an `EdgeSeq`."""
    elements: list[Attributes] = [{} for _ in range(len(sequence))]
    for key in sequence.attribute_names():
        for attributes, value in zip(elements, sequence[key], strict=True):
            if value is not None:
                attributes[key] = value
    return elements


def _to_python(value: Hashable) -> Hashable:
    return value.item() if isinstance(value, np.generic) else value
