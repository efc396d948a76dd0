import pytest

from ubercrunch import Anonymous, Instance, Parameter

HOUSEHOLDS = """
@couple ?a ?b {
  married ?a ?b
  married ?b ?a
  ring ?a _:ring
}
@household ?a ?b ?child {
  @couple ?a ?b
  parent ?a ?child
  home ?a _:house
  ! married ?b ?a
}
@unused ?a {
  @couple ?a nobody
}
@couple gus hal
@household ann bob cy
@household di ed flo
! parent di flo
likes gus cy
"""


def test_statistics(load_text):
    ontology = load_text(HOUSEHOLDS, measure="symbols")
    assert (ontology.before.symbols, ontology.after.symbols, ontology.saving) == (33, 52, -19)
    assert (ontology.tiers, ontology.exception_count, ontology.leftover_count) == (2, 2, 1)
    assert sum(concept.saving for concept in ontology.concepts) == pytest.approx(-19)
    statistics = {c.name: (c.tier, c.instance_count, c.covered, c.kind) for c in ontology.concepts}
    assert statistics == {
        "couple": (1, 3, 7, "base"),
        "household": (2, 2, 7, "base"),
        "unused": (2, 0, 0, "specialisation"),
    }


def test_body_and_expansion(load_text):
    ontology = load_text(HOUSEHOLDS)
    couple, household = ontology.concept("couple"), ontology.concept("@household")
    a, b, child = map(Parameter, household.parameters)
    assert household.calls == [(couple, (a, b))]
    assert household.exceptions == [("married", b, a)]
    assert household.expansion() == [
        ("married", a, b),
        ("parent", a, child),
        ("home", a, Anonymous("house")),
        ("ring", a, Anonymous("ring")),
    ]
    assert {caller.name for caller in couple.callers} == {"household", "unused"}


def test_instances_at_any_depth_name_the_symbols_of_the_expansion(load_text):
    ontology = load_text(HOUSEHOLDS)
    rings = {line[1]: line[2] for line in ontology.expand() if line[0] == "ring"}
    assert ontology.concept("couple").instances() == [
        Instance({"a": a, "b": b}, {"ring": rings[a]})
        for a, b in [("gus", "hal"), ("ann", "bob"), ("di", "ed")]
    ]


def test_expansion_keeps_relations_second(load_text):
    ontology = load_text("@c ?a ?b {\n?a likes ?b\n}\n@c ann bob\n@c cy di\n")
    assert ontology.concept("c").expansion() == [(Parameter("a"), "likes", Parameter("b"))]


def test_a_deep_ontology_needs_no_recursion(load_text):
    tiers = "".join(f"@c{i + 1} ?a {{\n@c{i} ?a\n}}\n" for i in range(1500))
    ontology = load_text("@c0 ?a {\np ?a _:x\n}\n" + tiers + "@c1500 ann\n")
    assert ontology.concept("c1500").instances() == [Instance({"a": "ann"}, {"x": Anonymous("n1")})]


def test_an_unknown_concept_gets_a_suggestion(load_text):
    with pytest.raises(LookupError, match="no concept @cuple; did you mean @couple"):
        load_text(HOUSEHOLDS).concept("cuple")
