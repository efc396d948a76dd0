"""Hierarchies through saving, updating, applying, crunching and exporting."""

import json
import random
import runpy
from importlib.resources import files
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

import ubercrunch as uc

KEPT_DIRECTORY = Path(__file__).parent / "kept/1"
SCHEMA = json.loads(files("ubercrunch.formats.ontology_json").joinpath("schema.json").read_text())
WREN = "name,coat,legs,young,breathes,home,flies,class\nwren,feathers,2,hatched,air,land,yes,bird\n"


def snapshot_hierarchies(ontology):
    """Every category with its description and its members."""
    return {
        (each.name, id): (str(category := each.category(id)), sorted(map(repr, each.members(category))))
        for each in ontology.hierarchies
        for id in each.root.tree.list_categories().tolist()
    }


def make_random_records(seed):
    rng = random.Random(seed)
    values = ["7", "True", "None", "é\n", "<b>", 7, 2.5, None, False, "(1,)"]

    def make_record(depth):
        fields = {key: rng.choice(values) for key in rng.sample(["a", "1", "c=d"], rng.randint(1, 3))}
        parts = {f"p{n}": make_record(depth - 1) for n in range(rng.randint(0, 2) if depth else 0)}
        return {**fields, "x": rng.uniform(-9, 9), **parts}

    return [make_record(seed % 3) for _ in range(rng.randint(1, 12))]


@pytest.mark.parametrize("file", ["out.json", "out.ucz"])
def test_hierarchies_round_trip_from_files(married, file):
    for ontology in [married, *(uc.cluster(make_random_records(seed)) for seed in range(9))]:
        ontology.save(file)
        assert snapshot_hierarchies(loaded := uc.load(file)) == snapshot_hierarchies(ontology)
        assert loaded.expand() == ontology.expand()
        if file == "out.json":
            Draft202012Validator(SCHEMA).validate(json.loads(Path(file).read_text(encoding="utf-8")))


@pytest.mark.parametrize("extension", ["json", "ucz"])
def test_kept_files_of_version_1(extension):
    [animals] = (ontology := uc.load(KEPT_DIRECTORY / f"animals.{extension}")).hierarchies
    assert ["trout", "cod", "pike", "herring", "guppy"] in map(animals.members, animals.clusters())
    assert ontology.predict([{"coat": "scales"}], "class")[0].value == "fish"
    couple = (ontology := uc.load(KEPT_DIRECTORY / f"couples.{extension}")).hierarchy("couple")
    assert all(len(couple.members(category)) == category.count for category in couple.root.children)
    assert (couple.root.count, couple.components.count) == (12, 24)
    new = [("husband", "he", "she"), ("wife", "she", "he"), ("dances", "he", "she")]
    assert [p.value for p in ontology.predict(new, "age")] == pytest.approx([70, 70], abs=12)


@pytest.mark.parametrize(
    "line",
    [
        "cluster animals.csv",
        "export animals.ucz",
        "crunch animals.ucz",
        "crunch animals.csv --resume animals.ucz",
        "apply animals.ucz animals.csv",
    ],
)
def test_statement_file_is_rejected(run, animals, line):
    animals.save("animals.ucz")
    assert "cannot hold hierarchies" in run(f"{line} -o out.kb", status=1).stderr
    assert not Path("out.kb").exists()
    run(f"{line} -o out.json")
    assert [hierarchy.name for hierarchy in uc.load("out.json").hierarchies] == ["records"]


def test_hierarchies_are_omitted_only_on_request_or_with_warning(run, animals, caplog):
    with pytest.raises(uc.OutputError, match="cannot hold hierarchies"):
        animals.save("out.kb")
    Path("animals.json").write_text(run("cluster animals.csv -o -").stdout, encoding="utf-8")
    run("export animals.json -o out.kb --no-hierarchies")
    assert uc.read("out.kb") == animals.expand() and not caplog.text
    run("export animals.json -o out.pl")
    assert "the prolog export leaves out the hierarchies" in caplog.text


def test_resuming_adds_rows_and_keeps_the_categories(run, animals):
    animals.save("animals.ucz")
    Path("wren.csv").write_text(WREN)
    run("crunch wren.csv --resume animals.ucz -o more.ucz")
    old, new = animals.hierarchy("records"), uc.load("more.ucz").hierarchy("records")
    for category in old.clusters():
        members = old.members(category)
        assert new.members(new.category(category.id)) == members + ["wren"] * ("robin" in members)
    assert old.root.count == 18


def test_column_that_stops_being_numeric_is_learned_afresh(animals, load_text):
    updated = animals.update(load_text(WREN.replace(",2,", ",two,"), "wren.csv"))
    assert updated.hierarchies[0].root.distribution("legs")["two"] == pytest.approx(1 / 19)


def test_dicts_update_dicts():
    ontology = uc.cluster([{"size": 1.5}, {"size": 2.5}]).update([{"size": 5}])
    assert ontology.hierarchies[0].root.mean("size") == 3


def test_updating_follows_the_concepts(couples):
    ontology = uc.cluster(uc.crunch(couples(40))).update([*couples(30, 1, 40), ("dances", "he0", "she0")])
    counts = {f"@{concept.name}": concept.instance_count for concept in ontology.concepts}
    assert {each.name: each.root.count for each in ontology.hierarchies} == {"entities": 140, **counts}
    for each in ontology.hierarchies:
        assert all(len(each.members(category)) == category.count for category in each.root.children)


def test_apply_classifies_new_data_without_learning(animals, married, couples, load_text, caplog):
    [hierarchy] = animals.apply(load_text(WREN, "wren.csv")).hierarchies
    [birds] = [category for category in hierarchy.clusters() if hierarchy.members(category)]
    assert (birds.count, birds.distribution("class")) == (6, {"bird": 1})
    couple = married.apply(couples(1, start=99), every=True).hierarchy("couple")
    assert (couple.root.count, couple.members(couple.root)) == (60, [("he99", "she99")])
    assert [each.name for each in married.apply([("job", "al", "cook")]).hierarchies] == ["entities"]
    assert "dropped 1 of the hierarchies" in caplog.text


def test_show(run, married):
    married.save("married.ucz")
    assert "Hierarchy of 120 entities" in run("show married.ucz").stdout
    text = run("show married.ucz couple").stdout
    assert "Hierarchy of @couple: 60 instances" in text and "?she.job=" in text and "part" not in text


def test_owl_classes(animals, married, stacks):
    oracle = runpy.run_path(str(Path(__file__).parents[3] / "tools/oracles/rdf.py"))
    assert oracle["check_categories"](animals)["categories"] > 4
    assert oracle["check_owl"](married)["instances"] == 60
    small = uc.cluster(uc.load(KEPT_DIRECTORY / "couples.json"))
    assert oracle["check_categories"](small)["categories"] > 4 and oracle["check_reasoner"](small)
    assert "Components" in oracle["export_text"](uc.cluster(stacks(4)), "owl")


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        (["version"], 2, "version 2, and 1 is the newest known"),
        (["order"], [0.5], 'expected `int`, got `float` in "order"'),
        (["order"], [0], "its order has the wrong length"),
        (["kinds", "legs"], "count", "invalid enum value 'count'"),
        (["name"], "entities", "its attributes do not match"),
        (["cobweb", "trees", 0, "leaves"], [10**6] * 18, "a category is out of range"),
        (["cobweb", "owners"], [2**40], "<= 2147483647"),
    ],
)
def test_corrupt_hierarchy_is_rejected(run, path, value, cause):
    data = json.loads((KEPT_DIRECTORY / "animals.json").read_text(encoding="utf-8"))
    parent = data["hierarchies"][0]
    for step in path[:-1]:
        parent = parent[step]
    parent[path[-1]] = value
    Path("damaged.json").write_text(json.dumps(data))
    error = run("show damaged.json", status=1).stderr
    assert cause in error and error.startswith("error: damaged.json")
