"""Hierarchies of ontologies that have rules."""

import pytest

import ubercrunch as uc

RULE = "wife ?she ?he :- husband ?he ?she"
COUPLE = "@couple ?he ?she { | husband ?he ?she | job ?he cook | }"


@pytest.fixture
def clustered(couples, load_text):
    lines = [" ".join(line) for line in couples(60) if line[0] != "wife"]
    return uc.cluster(load_text(" | ".join([RULE, *lines, "! wife she0 he0"])))


def list_attributes(ontology):
    return {spec.name for spec in ontology.hierarchy("entities").data.traits["entities"]}


def test_ontology_with_only_rules_is_not_crunched(clustered):
    assert (list(map(str, clustered.rules)), clustered.concepts) == ([RULE], ())
    assert clustered.rules[0].exceptions == [("wife", "she0", "he0")]


def test_entities_have_derived_statements(clustered):
    assert "wife" in list_attributes(clustered)


def test_instances_are_clustered_beside_rules(load_text):
    calls = [f"@couple he{i} she{i}" for i in range(12)]
    ontology = uc.cluster(load_text(" | ".join([COUPLE, RULE, *calls])))
    assert list(map(str, ontology.rules)) == [RULE]
    assert [(h.name, h.root.count) for h in ontology.hierarchies] == [("entities", 24), ("@couple", 12)]


@pytest.mark.parametrize("path", ["saved.ucz", "saved.json"])
def test_saved_hierarchy_predicts_the_same(clustered, couples, path):
    clustered.save(path)
    loaded, data = uc.load(path), couples(10, 1, 60)
    assert list(map(str, loaded.rules)) == [RULE]
    assert loaded.predict(data, "job") == clustered.predict(data, "job") != []


def test_apply_update_and_crunch_keep_the_hierarchy(clustered, couples):
    data = couples(40, 1, 60)
    results = (
        clustered.apply(data),
        clustered.update(data, effort="fast"),
        uc.crunch(clustered, effort="fast"),
    )
    assert [result.hierarchy("entities").root.count for result in results] == [120, 200, 120]
    assert all("wife" in list_attributes(result) for result in results)
    assert list(map(str, results[0].rules)) == [RULE]


def test_plain_data_is_crunched_without_rules(couples):
    ontology = uc.cluster(couples(60), effort="fast")
    assert ontology.concepts and not ontology.rules
