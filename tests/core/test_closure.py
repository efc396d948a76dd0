"""The closure agrees with a naive evaluator of docs/format.md, and respects its limits."""

import random
from itertools import pairwise

import numpy as np
import pytest

from ubercrunch.core import closure as closure_module
from ubercrunch.core.arrays import merge_tables
from ubercrunch.core.closure import Closure
from ubercrunch.core.document import Definition, Document, Rule, SymbolTable
from ubercrunch.core.expansion import compute_closure, expand
from ubercrunch.errors import InputError

X, Y, Z = ~0, ~1, ~2
EDGE, PATH, MARKED = range(3)
FIRST_NODE = 3
PATH_RULES = Rule((PATH, X, Y), ((EDGE, X, Y),)), Rule((PATH, X, Z), ((PATH, X, Y), (EDGE, Y, Z)))


def to_rows(statements):
    lengths = set(map(len, statements))
    return merge_tables(np.array([s for s in statements if len(s) == k], np.int32) for k in lengths)


def to_set(rows):
    statements = [tuple(row) for table in rows.values() for row in table.tolist()]
    assert len(statements) == len(set(statements))
    return set(statements)


def build_closure(rules, statements, exceptions=(), produced=()):
    return Closure(rules, to_rows(statements), to_rows(exceptions), to_rows(produced))


def make_chain(edge_count):
    return {(EDGE, *pair) for pair in pairwise(range(FIRST_NODE, FIRST_NODE + edge_count + 1))}


def substitute_terms(terms, binding):
    return tuple(binding.get(term, term) for term in terms)


def find_heads(rule, statements_by_atom):
    """Return the heads of all matches of `rule`, by nested loops over one collection for each body atom."""
    bindings = [{}]
    for atom, statements in zip(rule.body, statements_by_atom, strict=True):
        extended = (
            {term: symbol for term, symbol in zip(atom, statement, strict=True) if term < 0} | binding
            for binding in bindings
            for statement in statements
            if len(statement) == len(atom)
        )
        unique = {tuple(sorted(binding.items())): binding for binding in extended}
        bindings = [binding for binding in unique.values() if substitute_terms(atom, binding) in statements]
    return {
        substitute_terms(rule.head, binding)
        for binding in bindings
        if all(len(set(substitute_terms(pair, binding))) == 2 for pair in rule.inequalities)
    }


def evaluate_naively(rules, statements, exceptions=frozenset(), produced=frozenset()):
    """Return the closure, and the derived statements and the exceptions of each rule."""
    known, decided = set(statements), {*statements, *produced}
    derived, excepted = [set() for _ in rules], [set() for _ in rules]
    index = 0
    while index < len(rules):
        heads = find_heads(rules[index], [known] * len(rules[index].body)) - decided
        decided |= heads
        known |= heads - exceptions
        derived[index] |= heads - exceptions
        excepted[index] |= heads & exceptions
        index = 0 if heads else index + 1
    return known, derived, excepted


def make_random_program(seed, max_body_size=3, variable_relation_rate=0.0):
    """Return rules, statements, exceptions and produced exceptions. Relations also occur as arguments."""
    rng = random.Random(seed)
    symbols, relations = range(rng.randint(4, 7)), range(rng.randint(1, 3))
    lengths = rng.choice([[3], [3], [3], [2, 3], [3, 4], [1, 2], [1, 2, 3, 4]])

    def make_atom(variables):
        def choose_term(rate, constants):
            return rng.choice(variables if variables and rng.random() < rate else constants)

        arguments = (choose_term(0.85, symbols) for _ in range(rng.choice(lengths) - 1))
        return choose_term(variable_relation_rate, relations), *arguments

    def make_rule():
        body = [make_atom([~i for i in range(4)]) for _ in range(rng.randint(1, max_body_size))]
        used = dict.fromkeys(term for atom in body for term in atom if term < 0)
        renaming = {term: ~index for index, term in enumerate(used)}
        variables = list(renaming.values())
        inequalities = [
            tuple(rng.sample([rng.choice(variables), rng.choice([*variables, *variables, *symbols])], 2))
            for _ in range(rng.choice([0, 0, 0, 1, 2]) if variables else 0)
        ]
        body = tuple(substitute_terms(atom, renaming) for atom in body)
        return Rule(make_atom(variables), body, tuple(inequalities))

    rules = [make_rule() for _ in range(rng.randint(1, 6))]
    statements = {make_atom([]) for _ in range(rng.choice([0, 6, 10, 15, 20, 30]))}
    derivable = sorted(evaluate_naively(rules, statements)[0] - statements)
    absent = sorted({s for s in derivable if rng.random() < 0.25} | {make_atom([])} - statements)
    produced = {statement for statement in absent if rng.random() < 0.3}
    return rules, statements, set(absent) - produced, produced


def assert_matches_naive_evaluator(rules, statements, exceptions=frozenset(), produced=frozenset()):
    """Check every result of `Closure`, and return the number of derived statements."""
    closure = build_closure(rules, statements, exceptions, produced)
    known, derived, excepted = evaluate_naively(rules, statements, exceptions, produced)
    assert to_set(closure.statements) == known
    assert to_set(closure.derived) == known - statements
    assert to_set(closure.rule_exceptions) == set().union(*excepted)
    assert [to_set(closure.get_derived(index)) for index in range(len(rules))] == derived
    assert [to_set(closure.get_exceptions(index)) for index in range(len(rules))] == excepted
    assert closure.derived_counts == list(map(len, derived))
    assert closure.exception_counts == list(map(len, excepted))
    for statement in [*statements, *exceptions, *produced, (999,), (999,) * 50]:
        assert closure.find_derivation(statement) is None

    unproven = {}
    for statement in known - statements:
        index, premises = closure.find_derivation(statement)
        assert statement in derived[index]
        assert find_heads(rules[index], [{premise} for premise in premises]) == {statement}
        assert known.issuperset(premises)
        unproven[statement] = premises
    while unproven:
        remaining = {s: premises for s, premises in unproven.items() if unproven.keys() & premises}
        assert len(remaining) < len(unproven), "the derivations have a cycle"
        unproven = remaining
    return len(known - statements)


@pytest.mark.parametrize(
    ("max_body_size", "variable_relation_rate", "seed_count"),
    [(3, 0.0, 150), (3, 0.3, 100), (2, 1.0, 40), (8, 0.1, 50)],
)
def test_random_programs_match_naive_evaluator(max_body_size, variable_relation_rate, seed_count):
    derived_count = 0
    for seed in range(seed_count):
        program = make_random_program(seed, max_body_size, variable_relation_rate)
        derived_count += assert_matches_naive_evaluator(*program)
    assert derived_count > seed_count


def test_index_growth_does_not_change_results(monkeypatch):
    monkeypatch.setattr(closure_module, "_MIN_SPARE_TOKENS", 1)
    reserve_tokens, reserved_counts = closure_module.RowIndex.reserve_tokens, []

    def record_reservation(self, count):
        reserved_counts.append(count)
        reserve_tokens(self, count)

    monkeypatch.setattr(closure_module.RowIndex, "reserve_tokens", record_reservation)
    transitive = Rule((PATH, X, Z), ((PATH, X, Y), (PATH, Y, Z)))
    exceptions = {(PATH, 3, 6), (PATH, 5, 16)}
    assert_matches_naive_evaluator([PATH_RULES[0], transitive], make_chain(18), exceptions)
    assert len(reserved_counts) >= 3
    for seed in range(1000, 1100):
        assert_matches_naive_evaluator(*make_random_program(seed, variable_relation_rate=0.2))


def test_heads_of_length_one_grow_the_index(monkeypatch):
    monkeypatch.setattr(closure_module, "_MIN_SPARE_TOKENS", 1)
    rules = [Rule((Y,), ((X,), (EDGE, X, Y)))]
    assert assert_matches_naive_evaluator(rules, {(FIRST_NODE,), *make_chain(30)}) == 30


def test_first_rule_decides_a_shared_head():
    copy, inverse = Rule((PATH, X, Y), ((EDGE, X, Y),)), Rule((PATH, Y, X), ((EDGE, X, Y),))
    statements, exceptions = {(EDGE, 3, 4), (EDGE, 4, 3), (EDGE, 5, 6)}, {(PATH, 3, 4), (PATH, 6, 5)}
    closure = build_closure([copy, inverse], statements, exceptions)
    assert (closure.derived_counts, closure.exception_counts) == ([2, 0], [1, 1])
    closure = build_closure([inverse, copy], statements, exceptions)
    assert (closure.derived_counts, closure.exception_counts) == ([1, 1], [2, 0])


def test_exception_derives_nothing():
    closure = build_closure(PATH_RULES, make_chain(3), {(PATH, 3, 4)})
    assert to_set(closure.derived) == {(PATH, 4, 5), (PATH, 5, 6), (PATH, 4, 6)}


def test_exception_that_a_call_produces_is_no_candidate_and_no_premise():
    both = Definition("both", ("x", "y"), (), ((EDGE, X, Y), (PATH, X, Y)))
    document = Document(
        SymbolTable(range(9), np.zeros(9, np.bool_)),
        to_rows({(EDGE, 5, 6), (EDGE, 7, 8)}),
        (both,),
        {0: np.array([[3, 4], [4, 5]], np.int32)},
        to_rows({(PATH, 3, 4), (PATH, 7, 8)}),
        rules=PATH_RULES,
    )
    closure = compute_closure(document)
    assert to_set(closure.derived) == {(PATH, 5, 6), (PATH, 4, 6)}
    assert to_set(closure.rule_exceptions) == {(PATH, 7, 8)}
    expected = {*make_chain(3), (EDGE, 7, 8), (PATH, 4, 5), (PATH, 5, 6), (PATH, 4, 6)}
    assert to_set(expand(document).statements) == expected


def test_body_of_forty_statements():
    body = tuple((EDGE, ~index, ~(index + 1)) for index in range(40))
    closure = build_closure([Rule((PATH, X, ~40), body)], make_chain(42))
    assert to_set(closure.derived) == {(PATH, 3, 43), (PATH, 4, 44), (PATH, 5, 45)}
    assert closure.find_derivation((PATH, 3, 43)) == (0, sorted(make_chain(40)))


def test_deep_recursion_takes_a_linear_number_of_steps(monkeypatch):
    monkeypatch.setattr(closure_module, "JOIN_STEP_LIMIT", 0)  # This leaves 100 steps for each token.
    depth, rule = 20_000, Rule((MARKED, Y), ((MARKED, X), (EDGE, X, Y)))
    closure = build_closure([rule], {(MARKED, FIRST_NODE), *make_chain(depth)})
    assert closure.derived_counts == [depth]
    monkeypatch.undo()
    last = FIRST_NODE + depth
    assert closure.find_derivation((MARKED, last)) == (0, [(MARKED, last - 1), (EDGE, last - 1, last)])


def test_closure_past_the_symbol_limit_is_refused(monkeypatch):
    monkeypatch.setattr(closure_module, "_MIN_SPARE_TOKENS", 1)
    monkeypatch.setattr(closure_module, "EXPANSION_RATIO_LIMIT", 1)
    monkeypatch.setattr(closure_module, "CLOSURE_LIMIT", 3 * 210)
    assert sum(build_closure(PATH_RULES, make_chain(20)).derived_counts) == 210
    monkeypatch.setattr(closure_module, "CLOSURE_LIMIT", 3 * 210 - 1)
    with pytest.raises(InputError, match="rule 2 would expand past the limit of 629 symbols"):
        build_closure(PATH_RULES, make_chain(20))
    monkeypatch.setattr(closure_module, "EXPANSION_RATIO_LIMIT", 11)
    assert sum(build_closure(PATH_RULES, make_chain(20)).derived_counts) == 210


def test_join_past_the_step_limit_is_refused(monkeypatch):
    monkeypatch.setattr(closure_module, "JOIN_STEP_LIMIT", 1000)
    # A complete bipartite graph has many paths, and no cycle of odd length.
    edges = {(EDGE, a, b) for a in range(3, 23) for b in range(3, 23) if (a + b) % 2}
    five_cycle = Rule((MARKED, X), tuple((EDGE, ~index, ~((index + 1) % 5)) for index in range(5)))
    with pytest.raises(InputError, match="rule 2 would expand past the limit of 1,000 join steps"):
        build_closure([PATH_RULES[0], five_cycle], edges)
