"""networkx and igraph in, and graphs and the user's own vertices out."""

import doctest
import random

import igraph
import networkx as nx
import numpy as np
import pytest

import ubercrunch as uc
from ubercrunch.api import graphs as module

RING = [(i, (i + 1) % 6, "aromatic") for i in range(6)]


def make_molecule(rng, name):
    """Return a ring with a random tail, with shuffled vertices and edge directions."""
    atoms, bonds = ["C"] * 6, list(RING)
    for _ in range(rng.randint(1, 5)):
        bonds.append((rng.randrange(len(atoms)), len(atoms), rng.choice(["single", "double"])))
        atoms.append(rng.choice("NOSPFI"))
    ids = [name(number) for number in rng.sample(range(len(atoms)), len(atoms))]
    graph = nx.Graph(active=rng.random() < 0.5)
    graph.add_nodes_from((vertex, {"label": atom}) for vertex, atom in zip(ids, atoms, strict=True))
    graph.add_edges_from((*rng.sample([ids[u], ids[v]], 2), {"label": bond}) for u, v, bond in bonds)
    return graph


def is_isomorphic(left, right):
    return nx.is_isomorphic(left, right, dict.__eq__, dict.__eq__)


@pytest.mark.parametrize("name", [int, lambda number: f"atom {number}"], ids=["counted", "named"])
def test_a_ring_is_found_on_the_original_vertices(name, tmp_path):
    rng = random.Random(1)
    graphs = [make_molecule(rng, name) for _ in range(40)]
    ontology = uc.crunch(uc.from_networkx(graphs), effort="fast")
    hexagon = graphs[0].subgraph(v for v, label in graphs[0].nodes(data="label") if label == "C")
    # Variants of the ring hide those of its atoms that have no other bond.
    rings = [concept for concept in ontology.concepts if is_isomorphic(concept.to_networkx(), hexagon)]
    ring = max(rings, key=lambda concept: concept.instance_count)
    assert sorted(subgraph.graph for subgraph in ring.subgraphs()) == list(range(40))
    for index, vertices in ring.subgraphs():
        assert is_isomorphic(graphs[index].subgraph(vertices.values()), hexagon)
        assert all(graphs[index].has_edge(vertices[u], vertices[v]) for u, v in ring.to_networkx().edges)
    assert {subgraph.graph for subgraph in ring.subgraphs(uc.from_networkx([nx.Graph(), graphs[3]]))} == {1}
    assert all(map(nx.utils.graphs_equal, uc.to_networkx(ontology), graphs, strict=False))
    for suffix in (".kb", ".ucz"):
        ontology.save(saved := tmp_path / f"saved{suffix}")
        for decoded, graph in zip(uc.to_networkx(uc.load(saved)), graphs, strict=True):
            assert nx.utils.graphs_equal(decoded, graph)


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])
@pytest.mark.parametrize("nodes", [[0, 1, 2], [1040, 7, 12], [(0, 0), (0, 1), "x"], ["n1", "n2", "n3"]])
def test_networkx_round_trips(kind, nodes):
    a, b, c = nodes
    graph = kind(name="g", tags=["x", {"y": 1}])
    graph.add_nodes_from([(a, {"label": 1, "pos": (0.5, 1)}), (b, {"label": True, 3: None}), c])
    graph.add_edges_from([(a, b, {"w": 0.5}), (a, b, {"w": 0.5}), (b, b, {"key": "k"})])
    if graph.is_multigraph():
        graph.add_edge(a, a, key="own")
    for data in (graph, kind(), [graph], [kind(), graph, graph], []):
        decoded = uc.to_networkx(uc.from_networkx(data))
        pairs = zip(decoded, data, strict=True) if isinstance(data, list) else [(decoded, data)]
        assert all(type(new) is kind and nx.utils.graphs_equal(new, old) for new, old in pairs)
    assert uc.to_networkx(uc.from_networkx(graph)).nodes[b]["label"] is True


def test_numpy_values_become_builtins():
    graph = nx.path_graph(2)
    graph.add_node(np.int64(2), label=np.int64(6), pos=np.array([0.5, 1.0]))
    assert ("label=6", uc.Anonymous(2)) in (kb := uc.from_networkx(graph))
    assert uc.to_networkx(kb).nodes[2] == {"label": 6, "pos": [0.5, 1.0]}


def test_keep_ids_and_ignore():
    graph = nx.DiGraph([(0, 1, {"label": "on", "time": 3})])
    assert set(uc.from_networkx(graph, keep_ids=True, ignore="time")) == {("on", 0, 1)}
    with pytest.raises(uc.InputError, match="attribute tim that"):
        uc.from_networkx(graph, ignore=["tim"])


@pytest.mark.parametrize("data", [3, [nx.Graph(), "x"], igraph.Graph(2), nx.Graph(x=bytearray())])
def test_non_graph_is_rejected(data):
    with pytest.raises(uc.InputError):
        uc.from_networkx(data)


@pytest.mark.parametrize("names", [None, ["a", "b", "c"], ["a", "a", "b"]])
@pytest.mark.parametrize("directed", [False, True])
def test_igraph_round_trips(names, directed):
    graph = igraph.Graph(3, [(0, 1), (0, 1), (1, 1)], directed, {"title": "t"}, {"label": ["x", None, "y"]})
    graph.es["weight"] = [1.5, 1.5, 2]
    if names:
        graph.vs["name"] = names
    for decoded in (uc.to_igraph(uc.from_igraph(graph)), *uc.to_igraph(uc.from_igraph([graph, graph]))):
        assert (decoded.is_directed(), decoded["title"]) == (directed, "t")
        assert [v.attributes() for v in decoded.vs] == [v.attributes() for v in graph.vs]
        assert (decoded.get_edgelist(), decoded.es["weight"]) == (graph.get_edgelist(), graph.es["weight"])


def test_edges_of_both_kinds_fit_a_concept_but_not_a_library(tmp_path):
    (tmp_path / "mixed.kb").write_text("@c ?a ?r {\n ~near ?a _:b\n ~near _:b ?a\n ?r ?a home\n}\n@c x in\n")
    graph = (ontology := uc.load(tmp_path / "mixed.kb")).concept("c").to_networkx()
    assert set(graph.edges(data="label")) == {
        ("a", "b", "near"),
        ("b", "a", "near"),
        ("a", "home", uc.Parameter("r")),
    }
    with pytest.raises(uc.OutputError, match="directed and undirected"):
        uc.to_networkx(ontology)


def test_the_examples_in_the_docstrings():
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed
