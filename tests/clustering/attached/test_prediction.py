import json
from pathlib import Path

import pytest

import ubercrunch as uc


def test_label_and_a_number(animals):
    [bird, fish] = animals.predict(
        [{"name": "wren", "coat": "feathers", "class": "fish"}, {"legs": 0}], "class"
    )
    assert (bird.subject, bird.value, bird.actual, fish.subject, fish.value) == (
        "wren",
        "bird",
        "fish",
        2,
        "fish",
    )
    assert sum(bird.probabilities.values()) == pytest.approx(1) and bird.probabilities["bird"] > 0.6
    [legs] = uc.predict(animals, [{"coat": "feathers", "class": "bird", "flies": "yes"}], "legs")
    assert legs.value == pytest.approx(2, abs=0.2) and legs.deviation < 1 and legs.probabilities == {}


def test_record_with_nothing_known_gets_the_prior(animals):
    [prior] = animals.predict([{"coat": "?", "home": "moon"}], "class")
    assert prior.probabilities == pytest.approx({"mammal": 7 / 18, "bird": 6 / 18, "fish": 5 / 18})


def test_values_keep_their_types_across_formats(load_text):
    ontology = uc.cluster([{"x": 1.5 + n, "big": n > 4, "label": n // 5 + 2} for n in range(10)])
    table = load_text("x,big | 10.4,TRUE | 1.6,false", "new.csv")
    assert [(p.value, p.actual) for p in ontology.predict(table, "big")] == [(True, True), (False, False)]
    assert [repr(p.value) for p in ontology.predict(table, "label")] == ["3", "2"]


def test_text_in_numeric_column_is_missing_with_warning(animals, caplog):
    assert animals.predict([{"coat": "fur", "legs": "four"}], "class") == animals.predict(
        [{"coat": "fur"}], "class"
    )
    assert "record 1: legs holds numbers, but 'four' is not a number" in caplog.text


def test_symbols_keep_their_types():
    ontology = uc.cluster(
        [line for n in range(30) for line in [("age", f"p{n}", n), ("adult", f"p{n}", n > 17)]]
    )
    assert [p.value for p in ontology.predict([("age", "al", 3), ("age", "bo", 28)], "adult")] == [
        False,
        True,
    ]


def test_relations_decide_for_nested_records(stacks):
    ontology, new = uc.cluster(stacks(40)), stacks(20, seed=1)
    assert [p.value for p in ontology.predict(new, "stands")] == [each["stands"] for each in new]


def test_attribute_of_components(stacks):
    new = [{"?x": {"kg": 1.1}, "?y": {"kg": 4.4}, "(on ?x ?y)": True}]
    predictions = uc.cluster(stacks(40)).predict(new, "shape")
    assert [(p.subject, p.value) for p in predictions] == [((1, "?x"), "narrow"), ((1, "?y"), "wide")]


@pytest.mark.parametrize("is_second", [False, True])
def test_concept_context_predicts_entity_attribute(married, couples, is_second):
    truth = {who: job for relation, who, job in couples(6, 1, 100) if relation == "job" and who[0] == "s"}
    new = [line for line in couples(6, 1, 100) if line[0] != "job" or line[1] not in truth]
    predictions = married.predict([(s, r, o) for r, s, o in new] if is_second else new, "job")
    assert {p.subject: p.value for p in predictions if p.actual is None} == truth


def test_relation_that_crunching_put_into_the_concepts(couples):
    ontology = uc.cluster(uc.crunch(couples(120)))
    assert any(line[0] == "age" or line[0] == "job" for c in ontology.concepts for line in c.expansion())
    predictions = ontology.predict([line for line in couples(6, 1, 200) if line[0] != "age"], "age")
    ages = {p.subject: p.value for p in predictions}
    assert ages == pytest.approx(
        {f"{w}{n}": 70 if n % 2 else 30 for w in ("he", "she") for n in range(200, 206)}, abs=9
    )


def test_predict_command(run):
    run("cluster animals.csv -o animals.ucz")
    new = "name,coat,breathes,class\nwren,feathers,air,?\nperch,scales,water,fish\n"
    lines = run("predict animals.ucz - --from csv --target class", new).stdout.splitlines()
    assert [line.split()[:2] for line in lines[1:3]] == [["wren", "bird"], ["perch", "fish"]]
    assert lines[3] == "Right for 100.0% of the 1 that have a value."
    report = json.loads(run("predict animals.ucz - --from csv --target class --json", new).stdout)
    assert (report["checked"], report["accuracy"]) == (1, 1)
    assert [(p["value"], p["actual"]) for p in report["predictions"]] == [("bird", None), ("fish", "fish")]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("animals.ucz animals.csv --target Class", "did you mean class?"),
        ("animals.ucz animals.csv --target name", "as an identifier"),
        ("animals.ucz other.csv --target class", "none of the attributes that were learned"),
        ("animals.ucz families.kb --target class", "it is no part of a table or record"),
        ("families.kb families.kb --target wife", "the ontology has no hierarchies"),
    ],
)
def test_invalid_input_is_rejected(run, animals, line, cause):
    animals.save("animals.ucz")
    Path("other.csv").write_text("Coat,Legs\nfur,4\n")
    assert cause in run(f"predict {line}", status=1).stderr


def test_attribute_with_several_values():
    tags = {"barks": ["furry", "loyal"], "sings": ["feathered", "small"]}
    lines = [("tag", f"{noise}{n}", tag) for noise in tags for tag in tags[noise] for n in range(8)]
    ontology = uc.cluster([*lines, *(("does", f"{noise}{n}", noise) for noise in tags for n in range(8))])
    [rex] = ontology.predict([("does", "rex", "barks")], "tag")
    assert {tag for tag, chance in rex.probabilities.items() if chance > 0.5} == {"furry", "loyal"}


@pytest.mark.parametrize(
    ("target", "paths"),
    [
        ("pack", [("boxes", 0)]),
        ("n", [("boxes", 0, "items", 0)]),
        ("zone", [("to",)]),
        ("to.zone", [("to",)]),
    ],
)
def test_only_components_that_may_have_an_attribute_get_it(target, paths):
    def make_shipment(n):
        box = {"pack": ["card", "steel"][n % 2], "size": "big", "items": [{"n": n % 3, "sort": "toy"}]}
        return {"boxes": [box], "to": {"zone": "ab"[n % 2], "land": "here"}}

    new = [{"boxes": [{"size": "big", "items": [{"sort": "toy"}]}], "to": {"land": "here"}}]
    predictions = uc.cluster(list(map(make_shipment, range(40)))).predict(new, target)
    assert [each.subject[1:] for each in predictions] == paths


def test_only_entities_that_may_have_a_number_get_it():
    def make_flight(n):
        return [
            ("flies", f"pilot{n}", f"jet{n}"),
            ("model", f"jet{n}", "small"),
            ("rank", f"pilot{n}", "first"),
        ]

    known = [line for n in range(40) for line in [*make_flight(n), ("hours", f"pilot{n}", 900.5 + 7 * n)]]
    predictions = uc.cluster(uc.read(known)).predict(uc.read(make_flight(50) + make_flight(51)), "hours")
    assert [each.subject for each in predictions] == ["pilot50", "pilot51"]


def make_births(person_count, start=0):
    """Return statements in which the team determines one of 70 towns, which are entities without a type."""
    statements = [("borders", f"town{index}", f"town{index + 1}") for index in range(70)]
    for index in range(start, start + person_count):
        statements += [("team", f"p{index}", f"t{index % 70}"), ("born", f"p{index}", f"town{index % 70}")]
    return uc.read(statements, relation="first")


def test_neighbors_are_predicted_by_name():
    ontology = uc.cluster(make_births(1400), effort="fast")
    predictions = ontology.predict(make_births(70, start=1400), "born")
    assert len(predictions) == 70
    assert all(value.startswith("town") for each in predictions for value in each.probabilities)
    assert sum(each.value == each.actual for each in predictions) > 60


def test_entity_does_not_vote_for_its_own_neighbor():
    statements = [("boss", f"p{index}", f"p{(index + 1) % 30}") for index in range(30)]
    predictions = uc.cluster(statements, relation="first").predict(statements, "boss")
    assert len(predictions) == 30 and not any(each.value == each.actual for each in predictions)


def test_anonymous_untyped_neighbors_are_rejected():
    statements = [("owns", f"p{index}", uc.Anonymous(index)) for index in range(10)]
    with pytest.raises(uc.UbercrunchError, match="cannot predict owns: its values are anonymous"):
        uc.cluster(statements, relation="first").predict(statements, "owns")
