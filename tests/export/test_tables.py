import os
import pickle
import re
import shutil
import subprocess
import sys
from collections import Counter
from xml.etree import ElementTree

import igraph
import networkx as nx
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import ubercrunch as uc
from ubercrunch.export import tables

TRIANGLE = """@link ?a ?b {
~edge ?a ?b
~edge ?b ?a
}
@triangle ?a ?b ?c {
@link ?a ?b
@link ?b ?c
@link ?c ?a
}
"""


@pytest.fixture
def export_table(tmp_path):
    def export_frame(ontology, format, **options):
        ontology.export(tmp_path / "out.csv", format, **options)
        return read_table(tmp_path / "out.csv")

    return export_frame


def read_table(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def parse_cell(cell):
    assert cell == "-7" or not re.match("[-=+@]", cell)
    return uc.Anonymous(cell[2:]) if cell.startswith("_:") else cell.removeprefix("'")


def test_pandas_reads_every_instance_in_all_three_forms(random_ontologies, export_table, tmp_path):
    for number, ontology in enumerate(random_ontologies(20)):
        long = export_table(ontology, None)
        ontology.export(f"{tmp_path}/{number}/")
        for concept, path in zip(ontology.concepts, sorted((tmp_path / str(number)).iterdir()), strict=True):
            expected = [
                {f"?{k}": v for k, v in i.arguments.items()} | {f"_:{k}": v for k, v in i.locals.items()}
                for i in concept.instances()
            ]
            wide = export_table(ontology, "csv", concept=concept.name)
            assert wide.equals(read_table(path))
            rows = wide.to_dict("records")
            assert [{k: parse_cell(v) for k, v in row.items() if k != "instance"} for row in rows] == expected
            groups = long[long.concept == concept.name].groupby("instance", sort=False)
            assert [
                {k: parse_cell(v) for k, v in zip(g.slot, g.symbol, strict=True) if k} for _, g in groups
            ] == expected


def test_formulas_are_escaped(load, tmp_path):
    ontology = load('@=c ?x {\np ?x\n}\n@=c =A1\n@=c " +A1"\n@=c -1.5\n@=c -1+A1\n@=c "a;=A1"')
    for format, options, column in [("csv", {}, "symbol"), ("features", {}, "entity")]:
        ontology.export(tmp_path / "out.csv", format, **options)
        assert set(read_table(tmp_path / "out.csv")[column]) == {"'=A1", "' +A1", "-1.5", "'-1+A1", "a;=A1"}
        text = (tmp_path / "out.csv").read_text()
        assert "'=c" in text and '"a;=A1"' in text


@pytest.mark.parametrize("count", ["occurrences", "instances"])
def test_entities_are_counted_once_per_match(load, export_table, count):
    ontology = load("@chain ?a ?b ?c {\n?a r ?b\n?b r ?c\n}\n@chain a b a\n@chain b c d\nz s a")
    frame = export_table(ontology, "features", count=count)
    expected = {"occurrences": "34210", "instances": "12110"}[count]
    assert (list(frame.entity), "".join(frame.chain)) == (list("abcdz"), expected)


def test_entities_have_the_counts_of_find(random_ontologies, export_table):
    for ontology in random_ontologies(25):
        frame = export_table(ontology, "features", per="entity").set_index("entity")
        relation_index = int(ontology.document.metadata.relation == "second")
        for concept in (concept for concept in ontology.concepts if concept.expansion()):
            arguments = [
                term
                for line in concept.expansion()
                for term in (line[:relation_index] + line[relation_index + 1 :]) * (len(line) > 1)
            ]
            names = {term.name for term in arguments if not isinstance(term, str)}
            expected = Counter(
                symbol
                for o in concept.occurrences()
                for symbol in {(o.arguments | o.locals)[n] for n in names}
            )
            assert {parse_cell(k): int(n) for k, n in frame[concept.name].items() if n != "0"} == expected


def test_nested_objects_count_for_their_row(load, export_table):
    known = load("@square ?x {\nw ?x k\nh ?x k\n}")
    square = {"w": "k", "h": "k"}
    rows = [{"id": "b", "parts": [square, {"in": square}]}, {"id": "=a", "n": 1}, {"id": "c", "part": square}]
    data = uc.from_records(rows, id="id")
    frame = export_table(known.apply(data, every=True), "features")
    assert frame.to_dict("list") == {"row": ["b", "'=a", "c"], "square": ["2", "0", "1"]}
    assert uc.ConceptFeatures(known).fit_transform(rows).tolist() == [[2], [0], [1]]


def test_the_transformer_and_the_export_count_the_same_per_graph(load, export_table):
    graphs = [nx.complete_graph(4), nx.empty_graph(0), nx.path_graph(3), nx.wheel_graph(6)]
    expected = {"link": [6, 0, 2, 10], "triangle": [4, 0, 0, 5]}
    transformer = uc.ConceptFeatures(load(TRIANGLE)).set_output(transform="pandas")
    assert clone(transformer).fit_transform(graphs).to_dict("list") == expected
    assert (
        transformer.fit_transform(list(map(igraph.Graph.from_networkx, graphs))).to_dict("list") == expected
    )
    frame = export_table(load(TRIANGLE).apply(uc.from_networkx(graphs), every=True), "features")
    assert frame.astype(int).to_dict("list") == {"graph": [0, 1, 2, 3], **expected}


def test_features_of_a_sample_are_independent_of_the_batch(load):
    graphs = [nx.Graph([(0, 1, {"km": km})]) for km in range(50)]
    transformer = uc.ConceptFeatures(load("@road ?a ?b ?km {\n~km= ?a ?b ?km\n~km= ?b ?a ?km\n}")).fit(graphs)
    assert transformer.transform(graphs).tolist() == [[1]] * 50
    assert transformer.transform(graphs[:1]).tolist() == [[1]]


def test_too_many_occurrences_are_rejected(load, export_table, monkeypatch):
    monkeypatch.setattr(tables, "OCCURRENCE_LIMIT", 9)
    ontology = load("@two ?h ?a ?b {\nr ?h ?a\nr ?h ?b\n}\n@two h a b\n@two h c d\nr h e")
    with pytest.raises(uc.OutputError, match=r"@two has over 9 occurrences.*--count instances"):
        export_table(ontology, "features")


def test_pipeline_separates_graphs_with_equal_label_counts():
    def make_rings(size):
        graph = nx.disjoint_union_all([nx.cycle_graph(size)] * (12 // size))
        nx.set_node_attributes(graph, "C", "label")
        return graph

    graphs, labels = [make_rings(3), make_rings(4)] * 10, [0, 1] * 10
    pipeline = make_pipeline(uc.ConceptFeatures(), LogisticRegression())
    pipeline.set_params(conceptfeatures__effort="fast")
    assert cross_val_score(pipeline, graphs, labels, cv=2, error_score="raise").tolist() == [1, 1]
    restored = pickle.loads(pickle.dumps(pipeline.fit(graphs, labels)))
    assert restored.predict([make_rings(4), make_rings(3)]).tolist() == [1, 0]


def test_frames_and_arrays_are_rows(load):
    frame = pd.DataFrame({"x0": ["a", "a", "b"], "x1": ["b", "c", "b"]}, index=[7, 8, 9])
    transformer = uc.ConceptFeatures(load("@ab ?r {\nx0=a ?r\nx1=b ?r\n}"))
    with pytest.raises(uc.UbercrunchError, match="call fit first"):
        transformer.transform(frame)
    assert transformer.fit_transform(frame.to_numpy()).tolist() == [[1], [0], [0]]
    assert transformer.set_output(transform="pandas").transform(frame).ab.to_dict() == {7: 1, 8: 0, 9: 0}


def test_scikit_learn_is_not_needed():
    script = "import sys, ubercrunch as uc; sys.modules['sklearn'] = None; "
    script += "print(uc.ConceptFeatures().fit_transform([]).shape)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60) == "(0, 0)\n"


NAME = "<b>&amp\\n'é"
NESTED = f"@{NAME} ?a {{\np ?a\nq ?a\n}}\n@node ?a ?b {{\n@{NAME} ?a\n@{NAME} ?b\nr ?a ?b\n}}\n@node a b\n"


def test_networkx_reads_the_counts_and_savings(random_ontologies, load, tmp_path):
    for ontology in [load(NESTED), *random_ontologies(20)]:
        ontology.export(tmp_path / "out.graphml")
        graph = nx.read_graphml(tmp_path / "out.graphml")
        assert graph.graph["before"] - graph.graph["after"] == pytest.approx(ontology.saving)
        assert {n: (d["tier"], d["instances"], d["saving"]) for n, d in graph.nodes(data=True)} == {
            c.name: (c.tier, c.instance_count, c.saving) for c in ontology.concepts
        }
        assert {(a, b): calls for a, b, calls in graph.edges(data="calls")} == Counter(
            (c.name, callee.name) for c in ontology.concepts for callee, _ in c.calls
        )


@pytest.mark.skipif(not shutil.which("dot") and os.environ.get("CI") != "true", reason="Graphviz is absent")
def test_graphviz_draws_names_as_text(load, tmp_path):
    ontology = load(NESTED)
    ontology.export(tmp_path / "out.dot")
    drawn = subprocess.run(
        ["dot", "-Tsvg", tmp_path / "out.dot"], capture_output=True, check=True, timeout=120
    )
    texts = {text.text for text in ElementTree.fromstring(drawn.stdout).iterfind(".//{*}text")}
    saved = f"1 instance, saves {ontology.saving:.0f} bits"
    assert texts == {f"@{NAME}", "2 instances, saves 0 bits", "@node", saved, "×2"}


@pytest.mark.parametrize("name", ["out.dot", "out.graphml"])
def test_a_control_character_is_rejected(load, tmp_path, name):
    with pytest.raises(uc.OutputError, match="rename that concept"):
        load("@a\x01 {\np\n}\n").export(tmp_path / name)
