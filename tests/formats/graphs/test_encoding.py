"""The encoding, and each writable format's round trip, on random graphs."""

import random
from collections import Counter

import pytest

import ubercrunch as uc
from ubercrunch.core.metadata import Metadata
from ubercrunch.formats.graphs.decoding import decode_graphs
from ubercrunch.formats.graphs.encoding import Edge, Graph, encode_file_graphs

WORDS = [
    "a",
    "b",
    "edge",
    "vertex",
    "graph",
    "digraph2",
    "copy2",
    "~a",
    "a|b",
    "a=1",
    "007",
    "é",
    "'x'",
    7,
    -1.5,
]
TEXTS = [*WORDS, "", "7", "two words", "50%", "%7C", "<&>", '"q"', "None"]
VALUES = [*TEXTS, " a\r\n\tb ", "x" * 100, True, 1, 1.0, float("inf"), 10**30]
JSON_VALUES = [*VALUES, None, [], [1, [2.0]], {"k": {"<list>": None}}]
PYTHON_VALUES = [*JSON_VALUES, (), ("<list>", 1), (1, [2]), {3}, b"\x00", frozenset([1])]
KEYS = ["label", "weight", "", "a=b", "~", "x|y/z", "1", "id", "<k>"]


def make_random_graph(rng, attributes, directions=(True, False), ids=None):
    vertices = {vertex: attributes() for vertex in (ids or range(6))[: rng.randint(1, 6)]}
    edges = [
        Edge(*rng.choices(list(vertices), k=2), rng.choice(directions), attributes())
        for _ in range(rng.randrange(8))
    ]
    edges += rng.choices(edges, k=rng.randrange(4)) if edges else []
    return Graph(vertices, edges, is_directed=any(edge.is_directed for edge in edges))


def sample_attributes(rng, values, keys=KEYS):
    return lambda: {key: rng.choice(values) for key in rng.sample(keys, rng.randrange(3))}


def summarize_graph(graph):
    """All that a round trip keeps, with the vertices in the order of their ids."""
    rank = {v: n for n, v in enumerate(sorted(graph.vertices, key=lambda v: (len(str(v)), str(v))))}

    def format_attributes(attributes):
        return str(sorted(map(repr, attributes.items())))

    edges = Counter(
        (
            *(tuple if e.is_directed else sorted)([rank[e.source], rank[e.target]]),
            e.is_directed,
            format_attributes(e[3]),
        )
        for e in graph.edges
    )
    return (
        [format_attributes(graph.vertices[v]) for v in rank],
        edges,
        format_attributes(graph.attributes),
        graph.is_directed,
    )


def make_random_graphs(format, rng):
    ids = rng.choice([None, ["a", "b c", "edge", "<&\n", '"', "copy2"]])
    if format == "subdue":
        graphs = [
            make_random_graph(rng, lambda: {"label": rng.choice(TEXTS)}) for _ in range(rng.randint(1, 3))
        ]
        for graph in graphs:
            graph.attributes["section"] = rng.choice(["XP", "XN", "PS"])
        return graphs
    if format == "gspan":
        return [make_random_graph(rng, lambda: {"label": rng.choice(WORDS)}, [False]) for _ in range(3)]
    if format == "subdue-json":
        return [make_random_graph(rng, sample_attributes(rng, JSON_VALUES, [*KEYS, ".timestamp"]), ids=ids)]
    attributes = sample_attributes(rng, PYTHON_VALUES, [*KEYS, 1, (2, "x")])
    if format == "graphml":  # A key has one type.
        samples = {key: rng.choice(VALUES) for key in KEYS}
        choices = {key: [v for v in VALUES if type(v) is type(sample)] for key, sample in samples.items()}

        def attributes():
            return {key: rng.choice(choices[key]) for key in rng.sample(KEYS, rng.randrange(3))}

    graphs = [make_random_graph(rng, attributes, ids=ids) for _ in range(rng.randint(1, 3))]
    graphs.insert(rng.randrange(3), Graph(is_directed=rng.random() < 0.5))
    for graph in graphs:
        graph.attributes = attributes()
    return graphs[: rng.choice([1, 4, 4])]


@pytest.mark.parametrize("format", ["kb", "graphml", "subdue", "subdue-json", "gspan"])
def test_random_graphs_round_trip(format, tmp_path):
    for seed in range(150):
        graphs = make_random_graphs(format, random.Random(seed))
        if graphs == [Graph()]:
            continue
        uc.KnowledgeBase(*encode_file_graphs(graphs, Metadata(format=format))).save(
            tmp_path / "graphs", format
        )
        back = decode_graphs(uc.read(tmp_path / "graphs", format=format).document).graphs
        assert list(map(summarize_graph, back)) == list(map(summarize_graph, graphs)), seed


def test_graph_encodes_to_the_documented_statements():
    graph = Graph(
        {"a": {"label": "carbon", "charge": 1, "x": 0.5}, "b": {}, "c": {}},
        [Edge("a", "b", False, {"label": "bond"})] * 2 + [Edge("b", "b", True, {"km": 1.5, "toll": True})],
        is_directed=True,
    )
    assert set(uc.KnowledgeBase(*encode_file_graphs([graph], Metadata()))) == {
        ("carbon", "a"),
        ("charge=1", "a"),
        ("x=", "a", 0.5),
        ("vertex", "c"),
        ("~bond", "a", "b"),
        ("~bond", "b", "a"),
        ("~bond", "a", "b", "copy2"),
        ("~bond", "b", "a", "copy2"),
        ("toll=True|km=", "b", "b", 1.5),
    }


@pytest.mark.parametrize("values", [[1, True], [1, 1.0], [0.0, -0.0], [(1,), (True,)]])
def test_equal_values_of_different_types_stay_distinct(values):
    graph = Graph({n: {"x": value} for n, value in enumerate(values)})
    graph.edges = [Edge(0, 1, True, {"x": value}) for value in values]
    (back,) = decode_graphs(encode_file_graphs([graph], Metadata()).document).graphs
    for elements in (back.vertices.values(), [edge.attributes for edge in back.edges]):
        assert sorted(repr(element["x"]) for element in elements) == sorted(map(repr, values))


def test_values_that_seldom_repeat_are_arguments():
    graph = Graph({n: {"name": f"person {n}", "side": n % 2} for n in range(40)})
    relations = {statement[0] for statement in uc.KnowledgeBase(*encode_file_graphs([graph], Metadata()))}
    assert relations == {"name=", "side=0", "side=1"}


def test_membership_is_one_statement_per_component():
    graph = Graph({0: {}, 1: {}, 2: {}, 3: {}}, [Edge(0, 1, False, {}), Edge(1, 2, False, {})], {"label": 1})
    kb = uc.KnowledgeBase(*encode_file_graphs([Graph(), graph], Metadata(format="gspan")))
    assert {(s[0], s[2].name) for s in kb if s[0].startswith("graph")} == {
        ("graph0", "graph-0"),
        ("graph1|label=1", "1.1"),
        ("graph1+2", "1.3"),
    }


def test_plain_statements_are_a_directed_graph():
    graph = uc.to_networkx([("likes", "ann", "bob"), ("person", "ann"), ("<http://x/?a=b>", "bob", "ann")])
    assert dict(graph.nodes(data=True)) == {"ann": {"label": "person"}, "bob": {}}
    assert sorted(graph.edges(data="label")) == [("ann", "bob", "likes"), ("bob", "ann", "<http://x/?a=b>")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gave ann bob book", "`gave ann bob book`: it describes neither"),
        ("~bond a b", "`~bond a b`: an undirected edge must also"),
        ("red a\nbig a", "`red a`: its vertex already has the label 'big'"),
        ("x= a _:b", "its x is anonymous"),
        ("_:r a b", "its relation is anonymous"),
        ("graph0 _:g a\ngraph1 _:h b\nedge a b", "connected vertices in different graphs"),
    ],
)
def test_non_graph_statements_are_rejected(text, message, tmp_path):
    (tmp_path / "in.kb").write_text(f'#: relation "first"\n{text}\n')
    with pytest.raises(uc.OutputError, match=message):
        uc.read(tmp_path / "in.kb").save(tmp_path / "out.graphml")
    assert not (tmp_path / "out.graphml").exists()
