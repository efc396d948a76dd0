"""Vertex ids and multigraph keys through saving."""

import random
import re

import igraph
import networkx as nx
import pytest

import ubercrunch as uc
from ubercrunch.formats.graphs import vertex_ids

SUFFIXES = [".kb", ".ucz", ".json"]


def make_graphs(convert_id=int, seed=0):
    """Return labelled graphs with shuffled ids, whose concepts nest and hide vertices."""
    rng, graphs = random.Random(seed), []
    for _ in range(20):
        arm_count = rng.randint(2, 4)
        hub, *ids = map(convert_id, rng.sample(range(1 + 3 * arm_count), 1 + 3 * arm_count))
        graph = nx.Graph()
        graph.add_node(hub, label="hub")
        for start in range(0, len(ids), 3):
            graph.add_nodes_from((ids[start + i], {"label": label}) for i, label in enumerate("abc"))
            nx.add_cycle(graph, [hub, *ids[start : start + 3]], label="on")
        graphs.append(graph)
    return graphs


def assert_graphs_equal(data, expected):
    actual = uc.to_networkx(data)
    pairs = zip(actual, expected, strict=True) if isinstance(expected, list) else [(actual, expected)]
    assert all(nx.utils.graphs_equal(*pair) for pair in pairs)


def list_subgraphs(ontology):
    return {c.name: sorted((g, sorted(v.values())) for g, v in c.subgraphs()) for c in ontology.concepts}


@pytest.fixture(scope="module")
def ontology():
    return uc.crunch(make_graphs())


@pytest.mark.parametrize("convert_id", [int, str, "n{}".format])
@pytest.mark.parametrize("is_single", [False, True])
def test_ids_survive_a_chain_of_formats(convert_id, is_single, tmp_path):
    data = make_graphs(convert_id)
    if is_single:
        data = nx.relabel_nodes(nx.disjoint_union_all(data), convert_id)
    loaded = original = uc.crunch(data, effort="fast")
    assert any(table.size for table in original.document.hidden.values())
    for index, suffix in enumerate([*SUFFIXES, ".kb"]):
        loaded.save(path := tmp_path / f"{index}{suffix}")
        assert_graphs_equal(loaded := uc.load(path), data)
        assert list_subgraphs(loaded) == list_subgraphs(original)
    uc.expand_to(tmp_path / "plain.kb", path)
    assert_graphs_equal(tmp_path / "plain.kb", data)
    loaded.export(tmp_path / "export.json")
    assert_graphs_equal(tmp_path / "export.json", data)


def test_adding_a_rule_keeps_ids(ontology, tmp_path):
    ontology.save(path := tmp_path / "saved.kb")
    original = set(uc.read(path))
    path.write_text(path.read_text() + "seen ?v :- ?r ?v\n")
    actual = set(uc.read(path))
    assert {statement for statement in actual if statement[0] != "seen"} == original < actual


def test_ids_may_span_several_headers(ontology, tmp_path, monkeypatch):
    monkeypatch.setattr(vertex_ids, "_NAMES_PER_HEADER", 7)
    ontology.save(tmp_path / "saved.kb")
    assert_graphs_equal(tmp_path / "saved.kb", make_graphs())


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_igraph_indexes_survive(suffix, tmp_path):
    graph = igraph.Graph.Famous("Zachary")
    uc.crunch(graph, effort="fast").save(path := tmp_path / f"saved{suffix}")
    assert sorted(uc.to_igraph(path).get_edgelist()) == sorted(graph.get_edgelist())


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("in.gspan", "t # {}\nv 2 x\nv 3 y\nv 9 z\ne 2 3 p\ne 3 9 q\n"),
        ("in.gspan", "t # 1{}\nv 1 x\nv 2 y\nv 3 z\ne 1 2 p\ne 2 3 q\n"),
        ("in.g", "XP\nv 2 x\nv 3 y\nv 9 z\nd 2 3 p\nd 3 9 q\n"),
    ],
)
def test_numbers_of_a_file_survive(name, template, tmp_path):
    (tmp_path / name).write_text(text := "".join(map(template.format, range(12))))
    uc.crunch(tmp_path / name).save(saved := tmp_path / "saved.ucz")
    uc.expand_to(output := tmp_path / f"out-{name}", saved)
    assert output.read_text() == text
    concept = uc.load(saved).concepts[0]
    expected_ids = re.findall(r"v (\d)", template)
    assert sorted((g, sorted(v.values())) for g, v in concept.subgraphs()) == [
        (i, expected_ids) for i in range(12)
    ]
    assert concept.to_networkx().number_of_edges() == 2


def test_ids_survive_reordered_lines_and_a_renamed_concept(ontology, tmp_path):
    ontology.save(path := tmp_path / "saved.kb")
    text = path.read_text().replace(f"@{ontology.concepts[0].name} ", "@renamed ")
    text = re.sub(r"(?m)(^  .*\n)+", lambda body: "".join(reversed(body[0].splitlines(True))), text)
    head, _, calls = text.rpartition("}\n")
    path.write_text(head + "}\n" + "".join(reversed(calls.splitlines(True))))
    assert_graphs_equal(path, make_graphs())


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (r"(?m)^@.*[^{]\n", ""),
        (r'(vertex-ids\.1 ")(\S+) (\S+)', r"\1\3 \2"),
        (r"(?m)^(#: vertex-ids) .*", r"\1 [1]"),
        (r"(?m)^#: vertex-ids\.1 .*", ""),
        (r"(?m)^  a ", "  d "),
    ],
)
def test_edits_that_invalidate_ids_are_reported(ontology, pattern, replacement, tmp_path, caplog):
    ontology.save(path := tmp_path / "saved.kb")
    path.write_text(re.sub(pattern, replacement, path.read_text(), count=1))
    loaded = uc.load(path)
    assert "vertices are renumbered" in caplog.text
    with pytest.raises(uc.InputError, match="lacks vertex ids"):
        loaded.concepts[0].subgraphs()


@pytest.mark.parametrize("is_single", [False, True])
def test_ids_survive_apply_and_update(is_single, tmp_path):
    old, new = make_graphs(), make_graphs(seed=1)
    if is_single:
        old, new = nx.disjoint_union_all(old), nx.disjoint_union_all(new)
    uc.crunch(old, effort="fast").save(tmp_path / "old.ucz")
    loaded = uc.load(tmp_path / "old.ucz")
    loaded.apply(new).save(tmp_path / "applied.ucz")
    assert_graphs_equal(tmp_path / "applied.ucz", new)
    loaded.update(new, effort="fast").save(tmp_path / "updated.kb")
    assert_graphs_equal(tmp_path / "updated.kb", [old, new] if is_single else old + new)


def test_ids_survive_separate_files(tmp_path):
    graphs, paths = make_graphs(str), [tmp_path / f"{index:02}.graphml" for index in range(20)]
    for graph, path in zip(graphs, paths, strict=True):
        nx.write_graphml(graph, path)
    uc.crunch(paths, separate=True, effort="fast").save(tmp_path / "saved.ucz")
    assert_graphs_equal(tmp_path / "saved.ucz", graphs)


@pytest.mark.parametrize("convert_id", ["secret{}".format, "secret-{}".format])
def test_anonymous_drops_ids(convert_id, tmp_path):
    graphs = make_graphs(convert_id)
    uc.crunch(graphs, anonymous=r"[a-z-]+\d+", effort="fast").save(path := tmp_path / "saved.kb")
    assert "secret" not in path.read_text() and "vertex-ids" not in path.read_text()
    assert all(map(nx.is_isomorphic, uc.to_networkx(path), graphs, strict=True))


def test_anonymous_keeps_ids_that_it_does_not_match(tmp_path):
    uc.read(uc.from_networkx(nx.path_graph(["n1", "n2", "n3"])), anonymous="n2").save(tmp_path / "saved.ucz")
    assert set(map(frozenset, uc.to_networkx(tmp_path / "saved.ucz").edges)) == {
        frozenset([0, v]) for v in ("n1", "n3")
    }


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_multigraph_keys_survive(suffix, tmp_path):
    graph = nx.MultiDiGraph(
        [(u, u + 1, {"cost": cost}) for u in range(2) for cost in [(1.5, 4.5), (4.5, 1.5)][u]]
    )
    uc.crunch(graph).save(path := tmp_path / f"saved{suffix}")
    assert_graphs_equal(path, graph)


def test_ids_survive_a_merge_with_other_data(tmp_path):
    uc.from_networkx(make_graphs()).save(tmp_path / "graphs.kb")
    (tmp_path / "facts.kb").write_text('#: relation "first"\nsource graphs laboratory\n')
    kb = uc.read(tmp_path / "graphs.kb", tmp_path / "facts.kb")
    ontology = uc.crunch(kb)
    assert any(concept.instances(1)[0].locals for concept in ontology.concepts)
    ontology.save(tmp_path / "merged.ucz")
    assert set(uc.load(tmp_path / "merged.ucz").expand()) == set(kb)
