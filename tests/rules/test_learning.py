"""What `crunch`, `apply` and `update` do with rules, on generated data."""

import random
from itertools import permutations

import networkx as nx
import pytest

import ubercrunch as uc


def make_parents(count, seed=0, prefix="p"):
    """Return the edges of a random forest, as (parent, child)."""
    rng = random.Random(seed)
    return {
        (f"{prefix}{rng.randrange(max(0, n - 30), n)}", f"{prefix}{n}") for n in range(1, count) if n % 25
    }


def make_kin(count=200, seed=0, prefix="p"):
    parents = make_parents(count, seed, prefix)
    ancestors = nx.transitive_closure_dag(nx.DiGraph(parents)).edges
    return {("parent", *pair) for pair in parents} | {("ancestor", *pair) for pair in ancestors}


def make_edges(relation, count, seed):
    rng = random.Random(seed)
    return {(relation, f"n{rng.randrange(count)}", f"m{rng.randrange(count)}") for _ in range(2 * count)}


def crunch(statements, **options):
    return uc.crunch(statements, relation="first", **options)


def list_rule_relations(ontology):
    return sorted((rule.head[0], *sorted(atom[0] for atom in rule.body)) for rule in ontology.rules)


@pytest.mark.parametrize("effort", ["fast", "normal"])
def test_recursive_rules_derive_every_ancestor(effort):
    statements = make_kin()
    ontology = crunch(statements, effort=effort)
    derived = {statement for rule in ontology.rules for statement in rule.derived}
    assert derived == {statement for statement in statements if statement[0] == "ancestor"}
    assert len(ontology.rules) == 2 and ontology.exception_count == 0


def test_an_inverse_is_a_rule_and_not_a_concept():
    edges = make_edges("owns", 200, 0)
    ontology = crunch(edges | {("owner", b, a) for _, a, b in edges})
    assert [rule.kind for rule in ontology.rules] == ["inverse"] and not ontology.concepts


def test_siblings_need_an_inequality():
    children = {f"f{n}": [f"c{n}.{k}" for k in range(2 + n % 5)] for n in range(40)}
    statements = {("parent", parent, child) for parent in children for child in children[parent]}
    statements |= {("sibling", *pair) for group in children.values() for pair in permutations(group, 2)}
    ontology = crunch(statements)
    assert ontology.exception_count == 0 and any(rule.inequalities for rule in ontology.rules)
    assert ontology.after.bits < 0.4 * ontology.before.bits


def test_missing_heads_become_the_exceptions_of_a_rule():
    rng = random.Random(0)
    customers = {f"i{n}": f"c{rng.randrange(40)}" for n in range(400)}
    cities = {f"c{n}": f"city{n % 15}" for n in range(40)}
    billed = [("billedIn", invoice, cities[customer]) for invoice, customer in customers.items()]
    statements = {("customer", *item) for item in customers.items()} | {
        ("city", *item) for item in cities.items()
    }
    (rule,) = crunch(statements | set(billed[3:]), effort="fast").rules
    assert sorted(rule.exceptions) == sorted(billed[:3]) and rule.derived_count == 397


def test_a_rule_may_have_statements_of_three_arguments():
    rng = random.Random(0)
    teachers = {f"course{n}": f"t{n}" for n in range(30)}
    grades = {(f"s{rng.randrange(200)}", f"course{rng.randrange(30)}", f"day{n}") for n in range(400)}
    statements = {("teacher", *item) for item in teachers.items()} | {("sat", *grade) for grade in grades}
    statements |= {("met", student, teachers[course], day) for student, course, day in grades}
    ontology = crunch(statements, effort="fast")
    assert sum(rule.derived_count for rule in ontology.rules) == len(grades)


@pytest.mark.parametrize("seed", range(3))
def test_noise_holds_no_rule(seed):
    rng = random.Random(seed)
    statements = {(rng.choice("pqrs"), rng.randrange(300), rng.randrange(300)) for _ in range(1500)}
    assert crunch(statements).rules == ()


def test_a_rule_that_restates_a_part_of_a_concept_is_absorbed():
    """The input is too large for `fast` to compare with a search without rules."""
    motif = [("p", 0, 1), ("q", 1, 0), ("r", 1, 2), ("s", 2, 3)]
    statements = {(relation, f"{n}.{a}", f"{n}.{b}") for n in range(1000) for relation, a, b in motif}
    ontology = crunch(statements, effort="fast")
    assert ontology.rules == () and [len(concept.expansion()) for concept in ontology.concepts] == [4]


def test_both_directions_of_an_undirected_edge_are_no_rule():
    assert uc.crunch(nx.gnm_random_graph(200, 600, seed=0), effort="fast").rules == ()


@pytest.mark.parametrize("options", [{"rules": False}, {"measure": "symbols"}])
def test_options_that_turn_rules_off(options):
    assert crunch(make_kin(), effort="fast", **options).rules == ()


def test_rules_do_not_depend_on_line_order():
    statements = sorted(make_kin())
    first, second = (crunch(lines, effort="fast") for lines in (statements, statements[::-1]))
    assert list(map(str, first.rules)) == list(map(str, second.rules)) and first.after == second.after


def test_apply_keeps_only_the_rules_that_fit_new_data():
    ontology = crunch(make_kin(), effort="fast")
    other = make_kin(seed=1, prefix="q")
    applied = ontology.apply(other, relation="first")
    assert list_rule_relations(applied) == list_rule_relations(ontology) and set(applied.expand()) == other
    parents_only = {statement for statement in other if statement[0] == "parent"}
    applied = ontology.apply(parents_only, relation="first")
    assert applied.rules == () and set(applied.expand()) == parents_only


@pytest.mark.parametrize("rules", [True, False])
def test_update_keeps_the_meaning_and_by_default_the_rules(rules):
    old, new = make_kin(), make_kin(100, seed=1, prefix="q") | {("parent", "p0", "orphan")}
    ontology = crunch(old, effort="fast")
    updated = ontology.update(new, effort="fast", relation="first", rules=rules)
    assert set(updated.expand()) == old | new
    assert list_rule_relations(updated) == (list_rule_relations(ontology) if rules else [])


@pytest.mark.parametrize("seed", range(12))
def test_rules_beside_concepts_with_locals_round_trip(seed, make_overlapping_motifs, tmp_path):
    statements = make_overlapping_motifs(seed)
    triples = [statement for statement in statements if len(statement) == 3]
    statements |= {("inverse " + r, b, a) for r, a, b in triples} | make_kin(40, seed)
    ontology = crunch(statements, effort=["fast", "normal"][seed % 2])
    assert ontology.rules and all(
        rule.derived_count > max(1, rule.exception_count) for rule in ontology.rules
    )
    ontology.save(tmp_path / "result.kb")
    loaded = uc.load(tmp_path / "result.kb")
    assert loaded.expand() == uc.read(statements) and loaded.after.bits == pytest.approx(ontology.after.bits)
    added = [("parent", "p1", "newborn")]
    assert loaded.update(added, effort="fast").expand() == uc.read(statements | set(added))
    assert loaded.apply(statements, relation="first").expand() == uc.read(statements)
