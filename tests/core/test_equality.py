import random
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest

import ubercrunch as uc
from ubercrunch.core import equality
from ubercrunch.core.equality import are_isomorphic, verify_expansion
from ubercrunch.core.expansion import assign_hidden_symbols, expand
from ubercrunch.formats.kb.reader import read_kb


def make_kb(lines, prefix=""):
    """Numbers are anonymous symbols."""
    return uc.read(
        [tuple(uc.Anonymous(f"{prefix}{t}") if type(t) is int else t for t in line) for line in lines]
    )


def make_rings(*sizes):
    starts = [sum(sizes[:at]) for at in range(len(sizes))]
    return [
        ("next", s + i, s + (i + 1) % size)
        for s, size in zip(starts, sizes, strict=True)
        for i in range(size)
    ]


def test_regular_components_are_distinguished():
    assert make_kb(make_rings(6, 3, 3)) == make_kb(make_rings(3, 6, 3), "x") != make_kb(make_rings(6, 6))
    assert (
        make_kb(make_rings(200, 200))
        == make_kb(make_rings(200, 200)[::-1], "x")
        != make_kb(make_rings(199, 201))
    )


def test_a_named_symbol_is_not_the_anonymous_one_of_its_name():
    assert uc.read([("p", "a")]) != uc.read([("p", uc.Anonymous("a"))])
    assert uc.read([("p", 1)]) != uc.read([("p", 1.0)])


def test_symmetric_parts_need_no_exact_test(monkeypatch):
    monkeypatch.delattr(equality, "are_isomorphic")
    lines = [*make_rings(6, 5, 6), ("has", 0, 20), ("has", 0, 21), ("has", 3, 22), ("has", 3, 23)]
    assert make_kb(lines) == make_kb([(relation, 50 - a, 50 - b) for relation, a, b in lines[::-1]])


@pytest.mark.parametrize("seed", range(60))
def test_equality_is_having_some_renaming(seed):
    rng = random.Random(seed)

    def rename_symbols(lines, order):
        return {tuple(order[t] if type(t) is int else t for t in line) for line in lines}

    left = {tuple(rng.choices([0, 1, 2, 3, 4, "a"], k=rng.randint(1, 3))) for _ in range(rng.randint(1, 7))}
    right = sorted(rename_symbols(left, rng.sample(range(5), 5)), key=repr)
    if seed % 2:
        right.append(right.pop(rng.randrange(len(right)))[::-1])
    assert (make_kb(left) == make_kb(right)) == any(
        rename_symbols(left, order) == set(right) for order in permutations(range(5))
    )


def make_cycle(nodes):
    return {(0, ~a, ~b) for a, b in zip(nodes, [*nodes[1:], nodes[0]], strict=True)}


def test_a_hexagon_is_not_two_triangles():
    assert not are_isomorphic(make_cycle(range(6)), make_cycle([0, 1, 2]) | make_cycle([3, 4, 5]))


def test_direction_and_named_symbols_matter():
    assert not are_isomorphic(make_cycle([0, 1, 2]), {(0, ~0, ~1), (0, ~1, ~2), (0, ~0, ~2)})
    assert not are_isomorphic({(0, ~0, 1)}, {(0, ~0, 2)})


@pytest.mark.parametrize("seed", range(30))
def test_any_renaming_is_the_same(seed):
    rng = random.Random(seed)
    lines = {(rng.randrange(2), *(rng.randrange(-9, 1) for _ in range(rng.randint(1, 3)))) for _ in range(14)}
    renamed = dict(zip(range(-9, 0), rng.sample(range(-40, 0), 9), strict=True))
    assert are_isomorphic(lines, {tuple(renamed.get(term, term) for term in line) for line in lines})


def read_ontology():
    text = "@c ?a {\np ?a _:x\n}\n@c ann\n@c bob\nq _:free"
    return assign_hidden_symbols(read_kb(text, "test").document)


def test_a_true_result_is_proven():
    document = read_ontology()
    assert len(verify_expansion(document, expand(document)).statements[3]) == 2


def test_a_lost_statement_is_noticed():
    document = read_ontology()
    assert verify_expansion(replace(document, statements={}), expand(document)) is None


@pytest.mark.parametrize("hidden", [("n1", "n1"), ("n1", "free"), ("n1", "p")])
def test_a_local_for_a_shared_or_named_symbol_is_noticed(hidden):
    document = read_ontology()
    table = np.array([[document.symbols.values.index(name)] for name in hidden], np.int32)
    document = replace(document, hidden={0: table})
    assert verify_expansion(document, expand(document)) is None
