import json
from pathlib import Path

import pandas as pd
import pytest

import ubercrunch as uc

FISH = ["trout", "cod", "pike", "herring", "guppy"]
BIRDS = ["robin", "owl", "swift", "duck", "gull", "emu"]


def list_cluster_members(hierarchy):
    return [hierarchy.members(category) for category in hierarchy.clusters()]


def test_clusters_match_classes(animals):
    [hierarchy] = animals.hierarchies
    assert FISH in list_cluster_members(hierarchy) and BIRDS in list_cluster_members(hierarchy)
    birds = next(c for c in hierarchy.clusters() if hierarchy.members(c) == BIRDS)
    assert birds.mean("legs") == 2
    assert birds.distribution("home") == {"land": 0.6, "water": 0.4}
    assert animals.expand() == uc.read("animals.csv")


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("size", "1.5 2 3e2 -4 NA ? 7 8", "number"),
        ("size", "3 1 4 1 5 9 2 6", "number"),
        ("size", "0 1 1 0 1 0 0 1", "code"),
        ("a", "1 2 3 1 2 3 1 #DIV/0!", "number"),
        ("size", "1 2 3 4 5 6 7 8 9 10.5 11 big", "number"),
        ("class", "1 2 3 1 2 3 1 2", "code"),
        ("zip", "01234 01234 02139 10115 10115 02139 01234 10115", "text"),
        ("size", "1 2 big 1 2 big 1 2", "text"),
        ("who", "ann bob cy di ed flo gus hal", "identifier"),
        ("patient_id", "17 4 99 23 58 61 30 12", "identifier"),
        ("n", "1 2 3 4 5 6 7 8", "identifier"),
        ("year", "2001 2002 2003 2004 2005 2006 2007 2008", "number"),
    ],
)
def test_column_kind_is_inferred(load_text, name, cells, kind):
    table = " | ".join([f"{name},b,c", *(f"{cell},x,y" for cell in cells.split())])
    assert uc.cluster(load_text(table, "t.csv")).hierarchies[0].data.kinds[name] == kind


@pytest.mark.parametrize(
    "table",
    ["a,b | 1500.5,x | 2.5,x | ,x | ?,x", "a;b | 1500,5;x | 2,5;x | n/a;x", 'a,b | "1,500.5",x |  2.5 ,x'],
)
def test_formatted_numbers_are_parsed(load_text, table):
    assert uc.cluster(load_text(table, "t.csv", header=True)).hierarchies[0].root.mean("a") == 751.5


def test_options_and_declarations_override_inferred_kind(load_text):
    root = uc.cluster("animals.csv", nominal=["legs", "name"]).hierarchies[0].root
    assert root.distribution("legs") == pytest.approx({"2": 7 / 18, "0": 6 / 18, "4": 5 / 18})
    assert len(root.distribution("name")) == 18
    arff = load_text("@relation r | @attribute a {2,5} | @attribute b real | @data | 2,2 | 5,5", "t.arff")
    assert uc.cluster(arff).hierarchies[0].data.kinds == {"a": "text", "b": "number"}
    assert uc.cluster([{"a": 0}, {"a": 1}], numeric="a").hierarchies[0].root.mean("a") == 0.5


def test_spaces_around_cells_change_nothing(animals, load_text):
    spaced = uc.cluster(load_text(Path("animals.csv").read_text().replace(",", ", "), "spaced.csv"))
    assert list(map(str, spaced.hierarchies[0].clusters())) == list(
        map(str, animals.hierarchies[0].clusters())
    )


def test_identifiers_change_nothing(animals):
    nameless = uc.cluster(uc.read("animals.csv", ignore="name")).hierarchies[0]
    assert nameless.get_leaves().tolist() == animals.hierarchies[0].get_leaves().tolist()


def test_frame_gives_what_its_file_gives(animals):
    assert list_cluster_members(
        uc.cluster(pd.read_csv("animals.csv")).hierarchies[0]
    ) == list_cluster_members(animals.hierarchies[0])


def test_nested_records_get_composites_and_components(stacks):
    objects = stacks(40)
    [hierarchy] = uc.cluster(objects).hierarchies
    assert hierarchy.components.count == 80
    assert hierarchy.components.distribution("shape") == {"wide": 0.5, "narrow": 0.5}
    assert all(
        len({objects[n - 1]["stands"] for n in group}) == 1 for group in list_cluster_members(hierarchy)
    )


def test_instances_are_composites_of_their_arguments(married):
    assert [hierarchy.name for hierarchy in married.hierarchies] == ["entities", "@couple"]
    hierarchy = married.hierarchy("couple")
    assert sorted(hierarchy.members(hierarchy.root)) == sorted((f"he{n}", f"she{n}") for n in range(60))
    assert hierarchy.components.mean("age") == pytest.approx(50, abs=1)
    assert hierarchy.components.distribution("job")["cook"] == pytest.approx(1 / 3)
    assert all(len({int(he[2:]) % 6 for he, _ in group}) < 6 for group in list_cluster_members(hierarchy))


def test_instances_that_differ_only_in_another_statement_among_them(load_text):
    lines = [f"@pair a{n} b{n}" for n in range(8)] + [f"likes a{n} b{n}" for n in range(3)]
    lines += [f"likes a{n} z" for n in range(3, 8)] + [f"likes z b{n}" for n in range(3, 8)]
    ontology = load_text(" | ".join(["@pair ?a ?b { | with ?a ?b | }", *lines]))
    assert sorted(map(len, list_cluster_members(uc.cluster(ontology).hierarchy("pair")))) == [3, 5]


def test_plain_statements_are_crunched_first():
    ontology = uc.cluster("families.kb", concept="husband+wife")
    assert [hierarchy.name for hierarchy in ontology.hierarchies] == ["entities", "@husband+wife"]
    assert ontology.hierarchy("@husband+wife").root.count == 19


def test_cluster_report(run):
    text = run("cluster animals.csv").stdout
    assert "Left out as identifiers: name" in text and "e.g. robin" in text
    [report] = json.loads(run("cluster animals.csv --json --depth 1").stdout)["hierarchies"]
    fish = next(c for c in report["trees"][0]["root"]["children"] if "cod" in c["examples"])
    assert (report["size"], report["numeric"], fish["count"], fish["children"]) == (18, ["legs"], 5, [])
    assert {"attribute": "class", "value": "fish", "probability": 1}.items() <= next(
        feature for feature in fish["description"] if feature["attribute"] == "class"
    ).items()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("animals.csv --nominal leg", "there is no attribute leg; did you mean legs?"),
        ("animals.csv --numeric coat", "coat cannot be numeric: it holds no number, but 'fur'"),
        ("animals.csv --nominal legs --numeric legs", "legs cannot be both"),
        ("animals.csv --acuity 0", "acuity must be a number"),
        ("animals.csv --concept x", "there is no concept @x"),
        ("empty.csv", "the input is empty"),
    ],
)
def test_invalid_input_is_rejected(run, line, cause):
    Path("empty.csv").write_text("a,b\n")
    assert cause in run(f"cluster {line} -o out.ucz", status=1).stderr
    assert not Path("out.ucz").exists()


def test_nested_records_are_described_by_their_own_keys():
    from ubercrunch.cli.reports import build_hierarchy_reports

    records = [
        {"engine": {"fuel": fuel}, "tags": [tag]} for fuel, tag in [("oil", "old"), ("sun", "new")] * 4
    ]
    [report] = build_hierarchy_reports(uc.cluster(records).hierarchies, 1, 1, str)
    texts = {
        item["text"] for child in report["trees"][0]["root"]["children"] for item in child["description"]
    }
    assert {"engine.fuel=oil", "engine.fuel=sun", "tags has old", "tags has new"} <= texts


def test_numbers_of_a_categorical_column_are_names():
    frame = pd.DataFrame({"ward": pd.Categorical([1, 7, 12] * 8), "sex": list("fmm") * 8})
    [prediction] = uc.cluster(frame).predict([{"sex": "f"}], "ward")
    assert (prediction.value, prediction.deviation) == (1, None)


def test_expired_time_limit_gives_a_usable_partial_hierarchy(run):
    uc.from_records([{"a": f"a{index % 3}", "b": f"b{index % 3}"} for index in range(500)]).save("rows.csv")
    assert "Stopped at the time limit" in run("cluster rows.csv --time-limit 0 -o partial.ucz").stdout
    ontology = uc.load("partial.ucz")
    [hierarchy] = ontology.hierarchies
    assert hierarchy.root.count < len(hierarchy.members(hierarchy.root)) == 500
    assert ontology.predict([{"a": "a1"}], "b")[0].value == "b1"


def test_expired_time_limit_skips_concept_hierarchies(married):
    ontology = uc.cluster(married, time_limit=0)
    assert ([each.name for each in ontology.hierarchies], ontology.stopped) == (["entities"], "time limit")


def test_sufficient_time_limit_changes_nothing(married):
    married.save("unlimited.json")
    uc.cluster(married, time_limit=1000).save("limited.json")
    assert Path("limited.json").read_bytes() == Path("unlimited.json").read_bytes()
