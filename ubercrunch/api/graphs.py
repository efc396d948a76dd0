"""Convert networkx and igraph graphs to knowledge bases, and knowledge bases and concepts to graphs."""

import re
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

lazy import igraph
lazy import networkx as nx

from ubercrunch.api.knowledge_base import KnowledgeBase, Source, build_knowledge_base, read
from ubercrunch.core.document import (
    FILE_RELATION,
    Anonymous,
    Parameter,
    Statement,
    get_identity_key,
    get_value,
)
from ubercrunch.core.metadata import Metadata
from ubercrunch.errors import InputError
from ubercrunch.formats.graphs import decoding
from ubercrunch.formats.graphs.decoding import GraphDecoder, decode_graphs
from ubercrunch.formats.graphs.encoding import Edge, Graph, are_sequential_ids, encode_graphs
from ubercrunch.formats.registry import get_extension
from ubercrunch.parallel import pause_garbage_collector
lazy from ubercrunch.formats.graphs.molecules import ATOM_KEYS, MOLECULE_FORMATS, format_smarts

_ONTOLOGY_EXTENSIONS = {".kb", ".ucz", ".json", ""}
_FRESH_NAME = re.compile(r"(?:n+|a)[1-9][0-9]*")
"""Matches the names that loading gives to anonymous symbols whose names were not saved."""


class Subgraph(NamedTuple):
    """The location of one instance of a concept in the user's graphs. `Concept.subgraphs` lists them.

    Attributes
    ----------
    graph : int
        The index of the graph, which is 0 if there is only one.
    vertices : dict
        The user's vertex for each node of `Concept.to_networkx()`.
    """

    graph: int
    vertices: dict[Hashable, Hashable]


def from_networkx(graphs: Any, *, ignore: Collection[Hashable] = (), keep_ids: bool = False) -> KnowledgeBase:
    """Convert networkx graphs to statements.

    Parameters
    ----------
    graphs : networkx graph of any class, or iterable of them
    ignore : collection
        The attributes to drop.
    keep_ids : bool
        Whether sequential nodes, such as 0, 1, 2, become named symbols. By default they become anonymous
        symbols, which concepts can hide, and their ids are saved.

    Returns
    -------
    KnowledgeBase

    Examples
    --------
    >>> import networkx as nx
    >>> sorted(from_networkx(nx.Graph([("ann", "bob", {"label": "knows"})])))
    [('~knows', 'ann', 'bob'), ('~knows', 'bob', 'ann')]
    """
    return convert_graphs(graphs, "networkx", ignore, keep_ids=keep_ids)


def from_igraph(graphs: Any, *, ignore: Collection[Hashable] = (), keep_ids: bool = False) -> KnowledgeBase:
    """Convert igraph graphs to statements.

    A vertex is identified by its attribute `name` if those are unique, and otherwise by its index.

    Parameters
    ----------
    graphs : igraph.Graph, or iterable of them
    ignore, keep_ids
        As in `from_networkx`.

    Returns
    -------
    KnowledgeBase

    Examples
    --------
    >>> import igraph
    >>> to_igraph(from_igraph(igraph.Graph.Ring(3))).ecount()
    3
    """
    return convert_graphs(graphs, "igraph", ignore, keep_ids=keep_ids)


@pause_garbage_collector()
def convert_graphs(
    source: Any,
    library: str,
    ignore: Collection[Hashable],
    optional_names: Collection[Hashable] = (),
    keep_ids: bool = False,
) -> KnowledgeBase:
    """Convert `source`, one or more graphs of `library`. The `optional_names` in `ignore` need not match."""
    graph_type = nx.Graph if library == "networkx" else igraph.Graph
    is_single = isinstance(source, graph_type) or not isinstance(source, Iterable)
    items = [source] if is_single else list(source)
    for item in items:
        if not isinstance(item, graph_type):
            raise InputError(f"expected a graph of {library}, or an iterable of them, not {item!r:.60}")
    has_names = library == "igraph" and "name" not in ignore and all(map(decoding.has_unique_names, items))
    if library == "igraph":
        graphs = [decoding.convert_from_igraph(item, has_names) for item in items]
    else:
        graphs = list(map(decoding.convert_from_networkx, items))
    addresses = [()] if is_single else [(index,) for index in range(len(graphs))]
    is_anonymous = not (keep_ids or has_names) and are_sequential_ids(graph.vertices for graph in graphs)
    ignored = {ignore} if isinstance(ignore, str) else set(ignore)
    metadata = Metadata(has_igraph_names=has_names or None)
    result = encode_graphs(graphs, addresses, metadata, is_anonymous=is_anonymous, ignore=ignored)
    if unmatched := {*map(str, ignored.difference(optional_names))} - {
        *(result.document.metadata.ignored or ())
    }:
        raise InputError(f"no graph, vertex or edge has the attribute {min(unmatched)} that is to be ignored")
    return build_knowledge_base(result)


@pause_garbage_collector()
def to_networkx(data: Source) -> Any:
    """Convert statements to networkx graphs: the inverse of `from_networkx`.

    Parameters
    ----------
    data : path, tuples, KnowledgeBase or Ontology
        Any statements that describe graphs.

    Returns
    -------
    networkx graph, or a list of them if several were converted

    Raises
    ------
    OutputError
        If a statement is not part of a graph. The message names it.

    Examples
    --------
    >>> import networkx as nx
    >>> kb = from_networkx(nx.Graph([("ann", "bob", {"label": "knows"})]))
    >>> list(to_networkx(kb).edges(data="label"))
    [('ann', 'bob', 'knows')]
    """
    graphs, is_collection, _ = decode_graphs(read(data).document)
    results = list(map(decoding.convert_to_networkx, graphs))
    return results if is_collection else results[0]


@pause_garbage_collector()
def to_igraph(data: Source) -> Any:
    """Convert statements to igraph graphs: the inverse of `from_igraph`.

    Parameters
    ----------
    data : path, tuples, KnowledgeBase or Ontology
        As in `to_networkx`.

    Returns
    -------
    igraph.Graph, or a list of them if several were converted

    Examples
    --------
    >>> to_igraph([("knows", "ann", "bob"), ("knows", "cy", "dan")]).vcount()
    4
    """
    document = read(data).document
    graphs, is_collection, _ = decode_graphs(document)
    results = [
        decoding.convert_to_igraph(graph, bool(document.metadata.has_igraph_names)) for graph in graphs
    ]
    return results if is_collection else results[0]


class ConceptGraph:
    """The expansion of a concept as a graph.

    `statements` are relation-first, and `sample_arguments` are those of any one instance.
    """

    def __init__(
        self, statements: Sequence[Statement], sample_arguments: dict[str, Hashable], metadata: Metadata
    ) -> None:
        if metadata.files is not None:
            statements = [statement for statement in statements if statement[0] != FILE_RELATION]
        value_by_key = {get_identity_key(value): value for statement in statements for value in statement}
        index_by_key = {key: index for index, key in enumerate(value_by_key)}
        rows = [tuple(index_by_key[get_identity_key(value)] for value in line) for line in statements]
        self._metadata = metadata
        self._values = list(value_by_key.values())
        self._graph = GraphDecoder(self._values, rows, sample_arguments).union_graph
        """Its vertex ids are indices into `_values`."""
        nodes = {index: value for index, value in enumerate(self._values) if index in self._graph.vertices}
        constants = set(nodes.values())
        # A slot has the name that it has in an `Instance`, unless a constant vertex has that name.
        self._node_names: dict[Any, Hashable] = {
            index: node.name
            if isinstance(node, Parameter | Anonymous) and node.name not in constants
            else node
            for index, node in nodes.items()
        }

    def to_networkx(self, attributes: dict[Hashable, Any]) -> Any:
        """Return a networkx graph with the graph attributes `attributes`."""
        names = self._node_names
        graph = Graph({names[vertex]: labels for vertex, labels in self._graph.vertices.items()})
        is_directed = any(edge.is_directed for edge in self._graph.edges)
        for source, target, is_edge_directed, labels in self._graph.edges:
            graph.edges.append(Edge(names[source], names[target], is_directed, labels))
            if is_directed and not is_edge_directed and source != target:
                graph.edges.append(Edge(names[target], names[source], True, labels))
        graph.attributes = attributes
        return decoding.convert_to_networkx(graph)

    def to_smarts(self) -> str:
        """Return the graph as a SMARTS pattern."""
        is_molecule = self._metadata.format in MOLECULE_FORMATS
        recorded_keys = ATOM_KEYS.difference(self._metadata.ignored or ()) if is_molecule else ()
        local_vertices = {index for index, value in enumerate(self._values) if isinstance(value, Anonymous)}
        return format_smarts(self._graph, local_vertices, recorded_keys)

    def locate_instances(
        self, instances: Iterable[tuple[Mapping[str, Hashable], Mapping[str, Hashable]]], kb: KnowledgeBase
    ) -> list[Subgraph]:
        """Return the location in the graphs of `kb` of each instance, given as its arguments and locals."""
        if not self._node_names:
            return []
        location_by_key, subgraphs = _locate_vertices(kb), []
        for arguments, local_values in instances:
            bindings: dict[Hashable, Hashable] = {Parameter(name): value for name, value in arguments.items()}
            bindings |= {Anonymous(name): value for name, value in local_values.items()}
            nodes = ((name, self._values[index]) for index, name in self._node_names.items())
            keys = {name: get_identity_key(bindings.get(node, node)) for name, node in nodes}
            # An exception can remove every statement about a vertex, which then has no location.
            locations = {name: location_by_key[key] for name, key in keys.items() if key in location_by_key}
            graph_index = next((index for index, _ in locations.values()), 0)
            subgraphs.append(Subgraph(graph_index, {name: vertex for name, (_, vertex) in locations.items()}))
        return subgraphs


def _locate_vertices(kb: KnowledgeBase) -> dict[Hashable, tuple[int, Hashable]]:
    """Return the graph index and vertex id of each vertex of `kb`, by the identity key of its symbol."""
    metadata = kb.document.metadata
    if metadata.files is not None:
        raise InputError("subgraphs needs the files read without separate; their graphs stay apart anyway")
    lacks_ids = metadata.vertex_ids is None and not _ONTOLOGY_EXTENSIONS.isdisjoint(
        map(get_extension, kb.files)
    )
    locations = {}
    for symbol, location in decode_graphs(kb.document).vertex_locations.items():
        value = get_value(kb.document.symbols, symbol)
        if not _is_original_id(value, location[1], lacks_ids, has_text_ids=metadata.format is not None):
            raise InputError(
                "this ontology lacks vertex ids: they were made anonymous, or its file has no valid header "
                "vertex-ids; give the graphs, as in subgraphs(graphs)"
            )
        locations[get_identity_key(value)] = location
    return locations


def _is_original_id(value: Hashable, vertex: Hashable, lacks_ids: bool, has_text_ids: bool) -> bool:
    """Return whether `vertex` is certainly the user's id. `lacks_ids` says that no ids were saved."""
    if not isinstance(value, Anonymous):
        return True
    if lacks_ids and type(value.name) is str and (not has_text_ids or _FRESH_NAME.fullmatch(value.name)):
        return False
    name = value.name[-1] if isinstance(value.name, tuple) and value.name != vertex else value.name
    return f".{name}".endswith(f".{vertex}")
