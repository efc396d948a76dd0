"""Every function takes its data in every form, and new data is read as the ontology's data was."""

import inspect
import json
from typing import get_type_hints

import igraph
import networkx as nx
import numpy as np
import pandas as pd
import pytest

import ubercrunch as uc
from ubercrunch.api.data import ApplyOptions, CrunchOptions, ReadingOptions

ROWS = [{"name": f"pet{n}", "coat": "fur" if n % 2 else "scales", "legs": f"x{n % 2}"} for n in range(40)]
COUPLES = [line for n in range(30) for line in [("husband", f"a{n}", f"b{n}"), ("wife", f"b{n}", f"a{n}")]]


@pytest.fixture
def input_paths(tmp_path):
    paths = [tmp_path / "first.kb", tmp_path / "second.kb"]
    uc.read(COUPLES[:30]).save(paths[0])
    uc.read(COUPLES[30:]).save(paths[1])
    return paths


@pytest.mark.parametrize("container", [list, tuple, iter])
def test_several_paths_need_no_cluster(input_paths, container):
    ontology = uc.crunch(container(input_paths))
    assert set(ontology.expand()) == set(ontology.apply(container(input_paths)).expand()) == set(COUPLES)
    assert len(list(ontology.concepts[0].occurrences(container(input_paths)))) == 30
    with pytest.raises(uc.OutputError):
        ontology.save(input_paths[1])


@pytest.mark.parametrize("container", [list, iter, pd.DataFrame])
def test_records_are_read_with_their_options(container):
    expected = uc.from_records(container(ROWS), id="name", ignore="legs")
    ontology = uc.crunch(container(ROWS), id="name", ignore="legs")
    assert ontology.expand() == expected and ("coat=fur", "pet1") in expected
    assert ontology.apply(container(ROWS), id="name", ignore="legs").expand() == expected
    assert uc.cluster(container(ROWS), id="name", ignore="legs").expand() == expected


def test_a_saved_ontology_finds_the_vertices_of_graphs_as_they_are(tmp_path):
    graphs = [nx.path_graph([n % 3, (n + 1) % 3, (n + 2) % 3]) for n in range(30)]
    for graph in graphs:
        nx.set_node_attributes(graph, dict(zip(graph, "abc", strict=True)), "label")
    uc.crunch(graphs).save(tmp_path / "paths.kb")
    subgraphs = uc.load(tmp_path / "paths.kb").concepts[0].subgraphs(graphs)
    assert len(subgraphs) == 30
    for graph, vertices in subgraphs:
        assert {name: graphs[graph].nodes[v]["label"] for name, v in vertices.items()} == {
            n: n for n in "abc"
        }


def test_single_graph_is_accepted():
    grid, ring = nx.grid_2d_graph(2, 2), igraph.Graph.Ring(4)
    assert uc.crunch(grid).expand() == uc.from_networkx(grid)
    assert uc.crunch(ring).expand() == uc.from_igraph(ring)


def test_options_hold_for_an_ontology_as_for_its_file():
    ontology = uc.crunch(COUPLES)
    husbands = {line for line in COUPLES if line[0] == "husband"}
    assert set(uc.read(ontology)) == set(COUPLES)
    assert set(uc.crunch(ontology, ignore="wife").expand()) == husbands
    assert set(ontology.apply(ontology, ignore="wife").expand()) == husbands
    with pytest.raises(TypeError, match="efort"):
        uc.crunch(ontology, efort="fast")
    with pytest.raises(uc.OptionError, match="delimiter is for files"):
        uc.crunch(ontology, delimiter=";")


def test_anomalies_of_a_file_are_those_of_its_own_concepts(tmp_path):
    calls = "".join(f"@mine a{n} b{n}\n" for n in range(30))
    path = tmp_path / "mine.kb"
    path.write_text(f"@mine ?x ?y {{\n  husband ?x ?y\n  wife ?y ?x\n}}\n{calls}! wife b0 a0\n")
    first = uc.anomalies(path)[0]
    assert (first.concept.name, first.statements) == ("mine", (("wife", "b0", "a0"),))


def test_numpy_integers_are_accepted_as_options(tmp_path):
    assert uc.crunch(COUPLES, seed=np.int64(3)).after == uc.crunch(COUPLES, seed=3).after
    uc.cluster(ROWS, seed=np.int64(3)).save(tmp_path / "pets.json")
    assert json.loads((tmp_path / "pets.json").read_text())["hierarchies"]


@pytest.mark.parametrize(
    "call",
    [
        lambda: uc.crunch(COUPLES, time_limit="3"),
        lambda: uc.crunch(COUPLES, seed=1.5),
        lambda: uc.cluster(ROWS, acuity=0),
        lambda: uc.Cobweb(utility="best").fit(ROWS),
        lambda: uc.Cobweb().set_params(depht=1),
    ],
)
def test_invalid_option_raises_option_error(call):
    with pytest.raises(uc.OptionError):
        call()


@pytest.mark.parametrize(
    ("function", "declared"),
    [
        (uc.read, ReadingOptions),
        (uc.crunch, CrunchOptions),
        (uc.Ontology.apply, ApplyOptions),
    ],
)
def test_typed_dicts_match_the_signatures(function, declared):
    actual = {name for name, p in inspect.signature(function).parameters.items() if p.kind is p.KEYWORD_ONLY}
    assert declared.__optional_keys__ == actual - {"output"} | get_type_hints(ReadingOptions).keys()


@pytest.fixture
def csv_path(tmp_path):
    (tmp_path / "in.csv").write_text("name,fur\ncat,yes\nhen,no\n")
    return tmp_path / "in.csv"


@pytest.mark.parametrize("function", [uc.read, uc.load, uc.crunch, uc.cluster, uc.anomalies, uc.analogies])
@pytest.mark.parametrize(
    "option", [{"format": "no"}, {"delimiter": "ab"}, {"anonymous": "("}, {"base": "a:"}, {"header": "no"}]
)
def test_invalid_read_option_raises_option_error(csv_path, function, option):
    with pytest.raises(uc.OptionError):
        function(csv_path, **option)


@pytest.mark.parametrize("options", [{"format": "no"}, {"per": "row"}, {"format": "features", "per": "no"}])
def test_invalid_export_option_raises_option_error(csv_path, options):
    with pytest.raises(uc.OptionError) as error:
        uc.load(csv_path).export(csv_path.with_name("out.csv"), **options)
    assert isinstance(error.value, uc.OutputError)


def test_only_formats_that_hold_concepts_are_offered_for_an_ontology(csv_path):
    with pytest.raises(uc.OutputError, match=r"with: kb, ucz, ontology-json$"):
        uc.load(csv_path).save(csv_path.with_name("out.xyz"))


PETS = [
    {"name": f"pet{n}", "coat": coat, "legs": legs, "note": f"n{n % 3}"}
    for n, (coat, legs) in enumerate([("fur", "4"), ("feathers", "2")] * 15)
]


@pytest.fixture
def write_file(tmp_path):
    def write_text(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write_text


def format_csv(rows, header=True):
    return "".join(",".join(line) + "\n" for line in [*[rows[0]] * header, *(row.values() for row in rows)])


def save_and_load(ontology, tmp_path, name="saved.json"):
    ontology.save(tmp_path / name)
    return uc.load(tmp_path / name)


@pytest.mark.parametrize("form", ["file", "dicts", "read"])
def test_an_ignored_column_stays_out_and_the_id_names_new_rows(write_file, tmp_path, form):
    old = save_and_load(
        uc.cluster(write_file("old.csv", format_csv(PETS[:20])), id="name", ignore="note"), tmp_path
    )
    if form == "dicts":
        old = save_and_load(uc.cluster(PETS[:20], id="name", ignore="note"), tmp_path, "typed.json")
    new = PETS[20:] if form == "dicts" else write_file("new.csv", format_csv(PETS[20:]))
    new = uc.read(new, id="name") if form == "read" else new
    assert uc.to_records(old.update(new)) == [{k: v for k, v in pet.items() if k != "note"} for pet in PETS]
    assert [prediction.subject for prediction in old.predict(new, "coat")] == [
        pet["name"] for pet in PETS[20:]
    ]


def test_stored_options_need_not_match_but_explicit_ones_must():
    old = uc.cluster(PETS, id="name", ignore="note")
    assert old.predict([{"legs": "2"}], "coat")[0].value == "feathers"
    once = old.update([{"name": "a", "coat": "fur"}])
    assert uc.to_records(once.update([{"name": "b", "note": "x"}]))[-1] == {"name": "b"}
    with pytest.raises(uc.InputError, match="--ignore note names no"):
        old.update([{"name": "a", "coat": "fur"}], ignore="note")


def test_a_table_without_a_header_is_continued_by_another(write_file):
    old = uc.crunch(write_file("old.csv", format_csv(PETS[:20], header=False)), header=False)
    assert len(uc.to_records(old.update(write_file("new.csv", format_csv(PETS[20:21], header=False))))) == 21


def test_facts_lose_the_same_arguments_ids_and_rules(write_file, tmp_path):
    facts = "".join(f"atom(a{n}, carbon, {n}). mass(a{n}, 12).\n" for n in range(9))
    options = {"ignore": ["atom:2", "mass"], "anonymous": r"a\d+", "facts_only": True}
    old = save_and_load(uc.crunch(write_file("old.pl", facts), **options), tmp_path, "saved.kb")
    new = write_file("new.pl", "atom(a77, oxygen, 77). mass(a77, 16). heavy(X) :- mass(X, 16).")
    assert set(old.apply(new).expand()) == {("atom", uc.Anonymous("anon1"), "77")}
    assert old.apply(tmp_path / "saved.kb").expand() == old.expand()
    both = uc.read(tmp_path / "saved.kb", new, **options)
    assert both == old.update(new).expand() and {len(line) for line in both} == {3}


def test_relative_iris_start_from_the_same_base(write_file):
    old = uc.crunch(write_file("old.ttl", "<a> <p> <b> ."), base="http://e/")
    assert set(old.apply(write_file("new.ttl", "<c> <p> <b> .")).expand()) == {
        ("<http://e/p>", "<http://e/c>", "<http://e/b>")
    }


def test_declared_base_does_not_apply_to_new_files(write_file):
    first, second = (
        write_file("old.ttl", "@base <http://e/> . <a> <p> <b> ."),
        write_file("new.ttl", "<> <p> <b> ."),
    )
    assert uc.crunch(first).update(second).expand() == uc.read(first, second)


def test_facts_that_lack_the_ignored_argument_already_keep_their_others(write_file, tmp_path):
    old = save_and_load(uc.crunch(write_file("old.pl", "atom(m1, a1, carbon)."), ignore="atom:1"), tmp_path)
    new = write_file("new.pl", "atom(a2, oxygen). atom(m3, a3, iron).")
    expected = {("atom", "a2", "oxygen"), ("atom", "a3", "iron")}
    assert set(old.apply(new).expand()) == expected
    assert set(old.update(write_file("one.pl", "atom(a1, carbon).")).apply(new).expand()) == expected


def test_separate_files_are_followed_by_separate_files(write_file, tmp_path):
    old = uc.crunch([write_file("a.pl", "on(b1, b2)."), write_file("b.pl", "on(b1, b3).")], separate=True)
    old.update(write_file("c.pl", "on(b1, b4).")).expand().save(f"{tmp_path}/out/")
    assert set(uc.read(tmp_path / "out/c.pl")) == {("on", "b1", "b4")}


def test_graphs_lose_the_same_attribute():
    graphs = [nx.DiGraph([("a", "b", {"label": "on", "time": n})]) for n in range(3)]
    old = uc.crunch(graphs, ignore="time")
    for new in graphs[0], nx.DiGraph([("a", "b", {"label": "on"})]):
        assert set(old.apply(new).expand()) == {("on", "a", "b")}


def test_ignoring_keeps_the_locals_of_one_scope_apart(write_file):
    text = '#: scope "s"\n#: relation "first"\n@c ?x {\n has ?x _:l\n drop ?x\n}\n@c NAME\n'
    kb = uc.read(*(write_file(f"{name}.kb", text.replace("NAME", name)) for name in "ab"), ignore="drop")
    assert len(kb) == len({line[2] for line in kb}) == 2


def test_a_column_may_be_a_number():
    old = uc.crunch([{0: "a", 1: "b"}], ignore=0)
    new = old.update([{0: "c", 1: "d"}]).update([{1: "e"}])
    assert uc.to_records(new) == [{1: "b"}, {1: "d"}, {1: "e"}]


def test_the_headers_of_a_saved_file_still_apply(write_file):
    saved = '#: ubercrunch 1\n#: facts-only true\n#: format "prolog"\n#: ignored ["mass"]\natom a1\n'
    new = write_file("new.pl", "atom(a2). mass(a2, 16). heavy(X) :- mass(X, 16).")
    assert set(uc.load(write_file("saved.kb", saved)).apply(new).expand()) == {("atom", "a2")}
    saved = '#: given-base "x:/"\n#: ignored ["<x:/p>:1"]\n#: narrowed {"<x:/p>:1": [3]}\n'
    new = write_file("new.ttl", "<a> <p> <b> .")
    assert set(uc.load(write_file("saved.kb", saved)).apply(new).expand()) == {("<x:/p>", "<x:/a>", "<x:/b>")}


def test_the_names_to_ignore_may_be_an_iterator(write_file):
    lines = [("likes", "ann", "bob"), ("likes", "bob", "cy"), ("note", "ann", "bob")]
    for data in lines, write_file("in.kb", "\n".join(map(" ".join, lines))):
        assert set(uc.crunch(data, ignore=iter(["note"])).expand()) == set(lines[:2])
    assert set(uc.crunch(lines).apply(lines, ignore=iter(["note"])).expand()) == set(lines[:2])
    with pytest.raises(uc.InputError, match="--ignore note names no"):
        uc.analogies(lines, lines[:2], ignore=iter(["note"]))
