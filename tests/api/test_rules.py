import random
from functools import partial

import pytest

import ubercrunch as uc
from ubercrunch import Anonymous, Explanation, Instance, Parameter

FAMILY = """
@couple ?a ?b {
  married ?a ?b
  ring ?a _:ring
}
married ?b ?a :- married ?a ?b
sibling ?a ?b :- parent ?p ?a, parent ?p ?b, ?a != ?b
ancestor ?a ?b :- parent ?a ?b
ancestor ?a ?c :- ancestor ?a ?b, ancestor ?b ?c
pet ?a "Mr Cat" :- owns ?a ?b
@couple ann bob
parent ann cy
parent ann di
parent cy ed
! sibling di cy
"""


@pytest.fixture
def load_text(load_text):
    return partial(load_text, relation="first")


def sort_rules(ontology):
    return sorted(ontology.rules, key=lambda rule: rule.number)


def format_inverse_ontology(count):
    pairs = "".join(f"parent p{i} c{i}\nsecret p{i} s{i}\n" for i in range(count))
    return f"child ?c ?p :- parent ?p ?c\nknows ?s ?p :- secret ?p ?s\n{pairs}! child c0 p0\n"


def test_rule_has_its_lines_statements_and_confidence(load_text):
    sibling = sort_rules(load_text(FAMILY))[1]
    a, b, p = map(Parameter, "abp")
    assert (sibling.number, sibling.head, sibling.inequalities) == (2, ("sibling", a, b), ((a, b),))
    assert sibling.body == (("parent", p, a), ("parent", p, b))
    assert (sibling.derived, sibling.exceptions) == ([("sibling", "cy", "di")], [("sibling", "di", "cy")])
    assert (sibling.derived_count, sibling.exception_count, sibling.confidence) == (1, 1, 0.5)
    premises = (("parent", "ann", "cy"), ("parent", "ann", "di"))
    assert sibling.example == Explanation(("sibling", "cy", "di"), "rule", rule=sibling, premises=premises)


def test_rule_without_candidates_has_no_example(load_text):
    rule = sort_rules(load_text(FAMILY))[-1]
    assert (rule.derived, rule.exceptions, rule.example, rule.confidence, rule.saving) == ([], [], None, 1, 0)


def test_rules_print_as_written_and_have_kinds(load_text):
    rules = sort_rules(load_text(FAMILY))
    assert list(map(str, rules)) == [line for line in FAMILY.splitlines() if ":-" in line]
    assert [rule.kind for rule in rules] == ["symmetric", None, "sub-relation", "transitive", None]
    assert repr(rules[0]) == "<Rule married ?b ?a :- married ?a ?b>"


def test_statistics_count_derived_statements_and_rule_exceptions(load_text):
    ontology = load_text(FAMILY)
    assert repr(ontology) == "<Ontology of 1 concepts and 5 rules for 11 statements>"
    assert (ontology.exception_count, ontology.leftover_count) == (1, 3)
    assert (ontology.concept("couple").covered, ontology.concept("couple").instance_count) == (2, 1)


@pytest.mark.parametrize("measure", ["bits", "symbols"])
def test_savings_of_concepts_and_rules_sum_to_the_total(load_text, measure):
    text = FAMILY + "".join(f"@couple a{i} b{i}\nparent n{i} n{i + 1}\n" for i in range(20))
    ontology = load_text(text, measure=measure)
    savings = [rule.saving for rule in ontology.rules]
    assert savings == sorted(savings, reverse=True) and ontology.rules[0].kind == "transitive"
    assert sum(savings) + ontology.concept("couple").saving == pytest.approx(ontology.saving)


def test_rules_and_explanations_keep_relations_second(load_text):
    line = "?c child ?p :- ?p parent ?c, ?p != ?c"
    ontology = load_text(f"{line}\nann parent bob\nann parent cy\n! cy child ann\n", relation="second")
    (rule,), c, p = ontology.rules, Parameter("c"), Parameter("p")
    assert (rule.head, rule.body, rule.inequalities) == ((c, "child", p), ((p, "parent", c),), ((p, c),))
    assert (rule.derived, rule.exceptions) == ([("bob", "child", "ann")], [("cy", "child", "ann")])
    assert str(rule) == line
    assert ontology.explain(("bob", "child", "ann")).premises == (("ann", "parent", "bob"),)


def test_explain_returns_the_line_call_or_derivation(load_text):
    ontology = load_text(FAMILY)
    assert ontology.explain(["parent", "cy", "ed"]) == Explanation(("parent", "cy", "ed"), "plain")
    instance = Instance({"a": "ann", "b": "bob"}, {"ring": Anonymous("n1")})
    for statement in [("married", "ann", "bob"), ("ring", "ann", Anonymous("n1"))]:
        assert ontology.explain(statement) == Explanation(statement, "call", ontology.concepts[0], instance)
    explanation = ontology.explain(("ancestor", "ann", "ed"))
    assert (explanation.kind, explanation.rule) == ("rule", sort_rules(ontology)[3])
    assert explanation.premises == (("ancestor", "ann", "cy"), ("ancestor", "cy", "ed"))


def test_explain_skips_a_call_whose_body_excepts_the_statement(load_text):
    ontology = load_text("@c ?a ?b {\np ?a\nq ?a ?b\n! p ?b\n}\n@c ann ann\n@c ann bob\n@c cy cy\n")
    assert ontology.explain(("p", "ann")).instance.arguments == {"a": "ann", "b": "bob"}
    with pytest.raises(LookupError, match="does not hold"):
        ontology.explain(("p", "cy"))


@pytest.mark.parametrize("seed", range(3))
def test_premises_of_recursive_rules_end_at_plain_statements(load_text, seed):
    rng = random.Random(seed)
    edges = {("link", f"n{rng.randrange(9)}", f"n{rng.randrange(9)}") for _ in range(10)}
    rules = "link ?b ?a :- link ?a ?b\nlink ?a ?c :- link ?a ?b, link ?b ?c\n"
    ontology = load_text(rules + "".join(" ".join(edge) + "\n" for edge in sorted(edges)))
    premises = {statement: set(ontology.explain(statement).premises) for statement in ontology.expand()}
    explained = set()
    while ready := {s for s in premises.keys() - explained if premises[s] <= explained}:
        explained |= ready
    assert explained == premises.keys()
    assert {statement for statement in premises if not premises[statement]} == edges


def test_explain_distinguishes_values_of_different_types():
    ontology = uc.crunch([("age", "ann", 1), ("age", "bob", 1.0)])
    assert ontology.explain(("age", "ann", 1)).kind == "plain"
    with pytest.raises(LookupError, match="does not hold"):
        ontology.explain(("age", "ann", 1.0))


@pytest.mark.parametrize(
    ("statement", "error_type", "expected_message"),
    [
        (("sibling", "di", "cy"), LookupError, "does not hold: it is an exception"),
        (("parent", "ed", "ann"), LookupError, r"\('parent', 'ed', 'ann'\) does not hold$"),
        (("parent",) * 9, LookupError, "does not hold$"),
        (("parent", "ann", "zed"), LookupError, "there is no symbol 'zed'"),
        (("parent", "ann", []), LookupError, r"there is no symbol \[\]"),
        ("parent ann cy", uc.OptionError, "statement must be a tuple"),
        ((), uc.OptionError, "statement must be a tuple"),
    ],
)
def test_explain_rejects_a_statement_that_does_not_hold(load_text, statement, error_type, expected_message):
    with pytest.raises(error_type, match=expected_message) as raised:
        load_text(FAMILY).explain(statement)
    assert isinstance(raised.value, uc.UbercrunchError)


def test_occurrences_match_derived_statements(load_text):
    ontology = load_text("@pair ?a ?b {\np ?a ?b\nq ?b ?a\n}\nq ?y ?x :- p ?x ?y\np ann bob\n")
    assert list(ontology.concept("pair").occurrences()) == [Instance({"a": "ann", "b": "bob"}, {})]


@pytest.mark.parametrize("extension", ["kb", "ucz", "json"])
def test_save_and_load_keep_the_rules(load_text, tmp_path, extension):
    ontology = load_text(FAMILY)
    ontology.without_hierarchies().save(tmp_path / f"copy.{extension}")
    copy = uc.load(tmp_path / f"copy.{extension}")
    assert list(map(str, sort_rules(copy))) == list(map(str, sort_rules(ontology)))
    assert copy.expand() == ontology.expand() and copy.after == pytest.approx(ontology.after)


def test_update_with_ignore_drops_only_the_rules_that_mention_the_relation(load_text):
    ontology = load_text(format_inverse_ontology(40))
    updated = ontology.update([("parent", "x", "y"), ("secret", "x", "z")], ignore="secret")
    assert list(map(str, updated.rules)) == ["child ?c ?p :- parent ?p ?c"]
    expected = {statement for statement in ontology.expand() if statement[0] != "secret"}
    assert set(updated.expand()) == expected | {("parent", "x", "y")}


def test_update_learns_rules_unless_they_are_disabled():
    rng = random.Random(0)
    edges = {(rng.randrange(25), rng.randrange(25)) for _ in range(120)}
    links = [("link", f"n{a}", f"n{b}") for a, b in edges]
    paths = [("path", f"n{a}", f"n{c}") for a, b in edges for middle, c in edges if b == middle]
    ontology = uc.crunch(links, rules=False)
    assert ontology.update(paths, rules=False).rules == ()
    assert "chain" in [rule.kind for rule in ontology.update(paths).rules]


def test_apply_refits_the_exceptions_and_keeps_variable_names(load_text):
    statements = [("parent", f"a{i}", f"b{i}") for i in range(40)]
    statements += [("child", f"b{i}", f"a{i}") for i in range(39)]
    applied = load_text(format_inverse_ontology(40)).apply(statements)
    (rule,) = applied.rules
    assert (str(rule), rule.exceptions) == ("child ?c ?p :- parent ?p ?c", [("child", "b39", "a39")])
    assert applied.explain(("child", "b0", "a0")).premises == (("parent", "a0", "b0"),)
    assert set(applied.expand()) == set(statements)
