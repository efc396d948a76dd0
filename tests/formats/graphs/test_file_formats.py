"""Each graph format on files as people write them."""

import contextlib
import json
import random

import igraph
import networkx as nx
import pytest

import ubercrunch as uc

SUBDUE = """% two examples
XP
v 1 object % a comment
v 2 "two words"
e 1 2 on
d 2 1 on
XN
v 1 1.50
u 1 1 "quoted"
"""
GSPAN = "t # 0\nv 0 6\nv 1 8\ne 0 1 2\nt # 7 * 12\nv 0 6\nt # -1\n"
SUBDUE_JSON = """[
 {"vertex": {"id": "ann", "attributes": {"label": "v1"}, "timestamp": "1"}},
 {"vertex": {"id": "bob", "attributes": {}}},
 {"edge": {"id": "e9", "source": "ann", "target": "bob", "directed": "true", "attributes": {"w": 2}}}
]"""
GRAPHML = """<?xml version="1.0"?>
<graphml xmlns="http://graphml.graphdrawing.org/xmlns" xmlns:y="http://www.yworks.com/xml/graphml">
<key id="c" for="node" attr.name="colour" attr.type="string"><default>yellow</default></key>
<key id="w" for="edge" attr.name="weight" attr.type="float"/>
<key id="y" for="node" yfiles.type="nodegraphics"/>
<graph id="G" edgedefault="undirected"><desc>A &amp; B</desc>
<node id="ann"><data key="c">green</data></node>
<node id="bob"><data key="y"><y:ShapeNode><y:NodeLabel>Bob</y:NodeLabel></y:ShapeNode></data></node>
<node id="cy" labels=":Person"/>
<edge id="first" source="ann" target="bob"><data key="w">1.5</data></edge>
</graph></graphml>
"""
SAMPLES = {"in.g": SUBDUE, "in.gspan": GSPAN, "in.json": SUBDUE_JSON, "in.graphml": GRAPHML}
TU = {
    "A": "1, 2\n2, 1\n3, 3\n",
    "graph_indicator": "1\n1\n2\n",
    "graph_labels": "1\n-1\n",
    "node_labels": "0\n1\n0\n",
    "node_attributes": "0.5, 1\n2, 3\n4, 5\n",
    "edge_labels": "3\n3\n4\n",
}


@pytest.fixture
def write_file(tmp_path):
    def write_text(name, text):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write_text


def rewrite_file(path):
    uc.read(path).save(saved := path.with_name("saved.kb"))
    uc.read(saved).save(back := path.with_stem("back"))
    return back


def test_subdue(write_file):
    assert rewrite_file(write_file("in.g", SUBDUE)).read_text() == (
        'XP\nv 1 object\nv 2 "two words"\ne 1 2 on\nd 2 1 on\nXN\nv 1 1.50\nu 1 1 "quoted"\n'
    )


def test_gspan_is_detected_without_an_extension(write_file):
    assert rewrite_file(write_file("molecules", GSPAN)).read_text() == GSPAN


def test_subdue_json_is_detected(write_file):
    assert ("v1", "ann") in uc.read(path := write_file("in.json", SUBDUE_JSON))
    assert json.loads(rewrite_file(path).read_text()) == json.loads(SUBDUE_JSON)


def test_graphml_reads_the_same_in_networkx(write_file):
    before, after = map(
        nx.read_graphml, [path := write_file("in.graphml", GRAPHML), back := rewrite_file(path)]
    )
    nx.set_node_attributes(before, dict.fromkeys(["bob", "cy"], "yellow"), "colour")
    assert nx.utils.graphs_equal(before, after)
    assert after.nodes["bob"]["label"] == "Bob"
    assert after.graph["node_default"] == {"colour": "yellow"}
    for kept in ('attr.type="float"', "<desc>A &amp; B</desc>", 'labels=":Person"', 'id="first"', 'id="G"'):
        assert kept in back.read_text()


def test_graphml_applies_defaults_and_extracts_yed_labels(write_file):
    graph = uc.to_networkx(path := write_file("in.graphml", GRAPHML))
    assert dict(graph.nodes(data="colour")) == {"ann": "green", "bob": "yellow", "cy": "yellow"}
    assert dict(graph.nodes(data="label")) == {"ann": None, "bob": "Bob", "cy": None}
    uc.read(path, ignore=["label", "colour"]).save(output := path.with_stem("out"))
    assert "Bob" not in output.read_text() and "yellow" not in output.read_text()


def test_graphml_node_and_edge_keys_may_share_an_id(write_file):
    text = GRAPHML.replace('id="w"', 'id="c"').replace('key="w"', 'key="c"')
    graph = nx.read_graphml(rewrite_file(write_file("in.graphml", text)))
    assert (graph.nodes["ann"]["colour"], graph.edges["ann", "bob"]["weight"]) == ("green", 1.5)


@pytest.mark.parametrize("seed", range(20))
def test_igraph_and_networkx_read_written_graphml(seed, tmp_path):
    rng = random.Random(seed)
    graph = rng.choice([nx.MultiGraph, nx.MultiDiGraph])()
    for node in rng.sample(range(5), 5):
        graph.add_node(node, text=rng.choice(["<a> & é", '"q"', "7"]), flag=rng.random() < 0.5)
    for source, target in [(0, 1), (0, 1), *(rng.choices(range(5), k=2) for _ in range(8))]:
        graph.add_edge(source, target, weight=rng.choice([1, -3, 2.5, 1e-9]))
    uc.from_networkx(graph).save(path := tmp_path / "out.graphml")
    nx.write_graphml(graph, tmp_path / "in.graphml")
    for written in path, rewrite_file(tmp_path / "in.graphml"):
        restored = nx.read_graphml(written, node_type=int)
        assert (restored.adj, dict(restored.nodes)) == (graph.adj, dict(graph.nodes))
    actual = igraph.Graph.Read_GraphML(str(path))
    assert {int(v["id"]): {"text": v["text"], "flag": v["flag"]} for v in actual.vs} == dict(graph.nodes)
    order = list if graph.is_directed() else sorted
    edges = [(*order(int(actual.vs[end]["id"]) for end in e.tuple), e["weight"]) for e in actual.es]
    assert sorted(edges) == sorted((*order([u, v]), weight) for u, v, weight in graph.edges(data="weight"))


@pytest.mark.parametrize("weights", [(1, "a"), (2**60 + 1, 0.5), (True, 2)])
def test_graphml_rejects_values_without_a_common_type(weights, tmp_path):
    graph = nx.Graph([(index, index + 1, {"w": weight}) for index, weight in enumerate(weights)])
    with pytest.raises(uc.OutputError, match="one type for the edge attribute 'w'"):
        uc.from_networkx(graph).save(tmp_path / "out.graphml")


@pytest.mark.parametrize(
    ("edges", "is_directed", "edge_count"),
    [("e 0 1 7\ne 1 0 7\n", False, 1), ("e 0 1 7\ne 1 0 8\n", True, 2), ("e 1 0 7\n", True, 1)],
)
def test_grami_graph_is_undirected_if_symmetric(write_file, edges, is_directed, edge_count):
    graph = uc.to_networkx(path := write_file("in.lg", text := "# t 1\nv 0 3\nv 1 4\n" + edges))
    assert (graph.is_directed(), graph.number_of_edges()) == (is_directed, edge_count)
    assert sorted(rewrite_file(path).read_text().splitlines()) == sorted(text.splitlines())


def test_lg_file_with_graph_lines_is_gspan(write_file):
    assert rewrite_file(write_file("in.lg", GSPAN)).read_text() == GSPAN


def test_graphml_from_networkx_reads_in_igraph(tmp_path):
    nx.write_graphml(nx.karate_club_graph(), tmp_path / "in.graphml")
    graph = igraph.Graph.Read_GraphML(str(rewrite_file(tmp_path / "in.graphml")))
    assert (graph.vcount(), graph.ecount(), sum(graph.es["weight"])) == (34, 78, 231)
    assert (graph["name"], graph.vs["club"].count("Mr. Hi")) == ("Zachary's Karate Club", 17)


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("line_end", ["\r\n", "\r", " \n\n"])
def test_line_ends_and_a_bom_change_nothing(name, line_end, write_file):
    untidy = "\ufeff" + SAMPLES[name].rstrip().replace("\n", line_end)
    assert uc.read(write_file(f"un{name}", untidy)) == uc.read(write_file(name, SAMPLES[name]))


@pytest.mark.parametrize("separate", [False, True])
def test_graphs_of_several_files_stay_distinct(separate, write_file):
    paths = [write_file(f"{n}.g", "v 1 a\nv 2 b\nv 3 c\nd 1 2 x\n".replace("c", f"c{n}")) for n in range(3)]
    labels = [
        sorted(dict(g.nodes(data="label")).values())
        for g in uc.to_networkx(uc.read(*paths, separate=separate))
    ]
    assert labels == [["a", "b", "c0"], ["a", "b", "c1"], ["a", "b", "c2"]]


def test_ignore_takes_an_attribute(write_file):
    kb = uc.read(write_file("in.json", SUBDUE_JSON), ignore=["timestamp", "id", "w"])
    assert set(kb) == {("v1", "ann"), ("edge", "ann", "bob")}


def write_tu_directory(write_file, **changes):
    return [write_file(f"DS_{part}.txt", text) for part, text in (TU | changes).items()][-1].parent


def test_tu(write_file):
    first, second = uc.to_networkx(write_tu_directory(write_file))
    assert (first.graph, second.graph, first.is_directed()) == ({"label": 1}, {"label": -1}, False)
    assert first.nodes["1"] == {"label": 0, "attribute1": 0.5, "attribute2": 1.0}
    assert [*first.edges(data="label"), *second.edges(data="label")] == [("1", "2", 3), ("3", "3", 4)]


def test_tu_is_directed_if_an_edge_differs_from_its_reverse(write_file):
    first, _ = uc.to_networkx(write_tu_directory(write_file, edge_labels="3\n5\n4\n"))
    assert sorted(first.edges(data="label")) == [("1", "2", 3), ("2", "1", 5)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"A": "1, 2\n\n2, 3\n3, 3\n"}, "DS_A.txt:3: this edge joins two graphs"),
        ({"A": "1, 2\n2, 1\n3, 4\n"}, "DS_A.txt:3: there is no node 4"),
        ({"A": "0, 1\n"}, "DS_A.txt:1: expected 2 of the numbers from 1"),
        ({"node_labels": "0\n1\n"}, "DS_node_labels.txt: expected a line for each of 3 nodes, not 2"),
        ({"node_labels": "0\nC\n1\n"}, "DS_node_labels.txt:2: expected numbers"),
        ({"graph_indicator": "1\n1\n99999999999\n"}, "DS_graph_indicator.txt:3: graphs are numbered"),
    ],
)
def test_invalid_tu_directory_is_rejected(changes, message, write_file):
    with pytest.raises(uc.InputError, match=message):
        uc.read(write_tu_directory(write_file, **changes))


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("in.g", '"two words"', "two words", ":4: expected `v NUMBER LABEL`"),
        ("in.g", "u 1 1", "u 1 2", ":9: this graph has no vertex 2"),
        ("in.g", "v 2", "v 1", ":4: this graph already has a vertex 1"),
        ("in.gspan", "t # 0\n", "", ":1: a line such as `t # 0` must start"),
        ("in.gspan", "t # -1\n", "t # -1\nv 1 1\n", ":8: `t # -1` ends the file"),
        ("in.gspan", "v 1 8", "v 1", ":3: expected `t # ID`"),
        ("in.json", '"target": "bob"', '"target": "cy"', ":4: item 3: there is no vertex 'cy'"),
        ("in.json", '"true"', '"yes"', ':4: item 3: an edge needs "directed"'),
        ("in.json", '"id": "bob"', '"id": "ann"', ":3: item 2: the vertex 'ann' is given twice"),
        ("in.json", '"id": "bob"', '"id": "bob", "x": 1', ":3: item 2: the vertex cannot have the key 'x'"),
        ("in.json", '"w": 2', '"w": 2, "w": 3', "repeats one of its keys"),
        ("in.graphml", 'target="bob"', 'target="di"', ":10: the target 'di' is not a node"),
        ("in.graphml", ">1.5<", ">1,5<", ":10: '1,5' is not of its key's type"),
        ("in.graphml", '<data key="c">', '<data key="z">', ":7: no <key> has the id 'z'"),
        ("in.graphml", '<node id="cy"', '<hyperedge id="cy"', ":9: hyperedges are not supported"),
        ("in.graphml", ' edgedefault="undirected"', "", ":6: a <graph> needs edgedefault"),
        ("in.graphml", ">1.5<", f">{'<a>' * 300}{'</a>' * 300}<", ":10: elements are nested more than"),
        ("in.graphml", "</graphml>", "", ":12:1: this is not XML"),
        ("in.graphml", "?>", '?><!DOCTYPE g [<!ENTITY e "x">]>', ":1: entities are not expanded"),
    ],
)
def test_invalid_input_is_rejected_with_its_line(name, old, new, message, write_file):
    with pytest.raises(uc.InputError, match=message):
        uc.read(write_file(name, SAMPLES[name].replace(old, new)))


@pytest.mark.parametrize(
    ("graph", "format", "message"),
    [
        (nx.path_graph(2), "subdue", "the vertex 0 of graph 0: it has no label"),
        (nx.Graph([("ann", "bob")]), "gspan", "no field for names"),
        (nx.karate_club_graph(), "gspan", "no field for the attribute name"),
        ([nx.path_graph(2)] * 2, "subdue-json", "holds one graph, and there are 2"),
        (nx.Graph([(0, 1, {"at": (1, 2)})]), "subdue-json", "the edge from 0 to 1 of graph 0"),
        (nx.Graph([(0, 1, {"at": [1, 2]})]), "graphml", "no type for 'at'"),
        (nx.Graph([(0, 1, {"at": ("<xml>", "</data><x/>")})]), "graphml", "no type for 'at'"),
        (nx.Graph([(0, 1, {"note": "\x00"})]), "graphml", "cannot hold the character"),
        (nx.Graph([(1, "1")]), "graphml", "differ only in type"),
    ],
)
def test_unrepresentable_graph_is_rejected(graph, format, message, tmp_path):
    with pytest.raises(uc.OutputError, match=message):
        uc.from_networkx(graph).save(tmp_path / "out", format)


def test_gspan_rejects_direction(write_file, tmp_path):
    with pytest.raises(uc.OutputError, match="it is directed"):
        uc.read(write_file("in.g", "v 1 a\nd 1 1 b\n")).save(tmp_path / "out.gspan")


def test_damaged_headers_still_give_graphml(write_file):
    headers = '#: keys [3, {"id": "k", "a b": "c"}, {"id": 1}]\n#: xml_attributes ["x><", 4]\n'
    path = write_file("in.kb", f'{headers}#: relation "first"\n.x><= ann 1\n')
    uc.read(path).save(back := path.with_suffix(".graphml"))
    assert uc.to_networkx(back).nodes["ann"] == {".x><": "1"}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_file_is_rejected_or_round_trips(name, write_file):
    rng, survivors = random.Random(4), 0
    format = uc.read(write_file(name, SAMPLES[name])).document.metadata.format
    for _ in range(250):
        start = rng.randrange(len(text := SAMPLES[name]))
        patch = rng.choice(["", '"', "\n", " ", "%", "#", "1", "<", "{}", "\x85", text[start - 9 : start]])
        path, kb = write_file(name, text[:start] + patch + text[start + rng.randrange(4) :]), None
        with contextlib.suppress(uc.InputError):
            kb = uc.read(path, format=format)
        if kb is not None:
            kb.save(back := path.with_stem("back"))
            assert len(uc.read(back, format=format)) == len(kb)
            survivors += 1
    assert 10 < survivors < 240
