"""Canonical forms of concept bodies."""

import random
from itertools import permutations

import pytest

from ubercrunch.core.canonical_form import canonicalize_body, list_variables, substitute_variables


def make_body(lines, local_variables=()):
    variables = list_variables(lines)
    return canonicalize_body(lines, set(variables) - set(local_variables), variables)[0]


def generate_lines(rng):
    terms = [~0, ~1, ~2, ~3, 7]
    return [(rng.choice([5, 6]), ~rng.randrange(4), rng.choice(terms)) for _ in range(rng.randint(1, 4))]


@pytest.mark.parametrize("seed", range(5))
def test_canonical_bodies_are_equal_iff_isomorphic(seed):
    rng, equal_count = random.Random(seed), 0
    for _ in range(150):
        first = generate_lines(rng)
        renamed = substitute_variables(first, [~v for v in rng.sample(range(4), 4)])
        second = renamed if rng.random() < 0.5 else renamed[:-1] + generate_lines(rng)[:1]
        is_isomorphic = any(
            set(substitute_variables(first, order)) == set(second) for order in permutations([~0, ~1, ~2, ~3])
        )
        assert (make_body(first) == make_body(second)) == is_isomorphic
        equal_count += is_isomorphic
    assert 50 < equal_count < 120


def test_cycle_has_its_rotations_and_reflections():
    cycle = make_body([(5, ~a, ~b) for i in range(6) for a, b in permutations([i, (i + 1) % 6])])
    assert len(set(cycle.symmetries)) == 12
    for order in cycle.symmetries:
        assert set(substitute_variables(cycle.statements, [~v for v in order])) == set(cycle.statements)


def test_a_local_is_not_a_parameter():
    path = [(5, ~0, ~1), (5, ~1, ~2)]
    assert len({make_body(path), make_body(path, [0]), make_body(path, [1]), make_body(path, [2])}) == 4


@pytest.mark.parametrize(
    ("lines", "is_learnable"),
    [
        ([(5, ~1, ~0)], False),
        ([(5, ~0, 7)], True),
        ([(5, ~0, 7), (5, ~1, 7)], False),
        ([(5, ~0, ~1), (6, 7)], False),
        ([(5, ~0, ~1), (6, ~1)], True),
    ],
)
def test_aliases_and_disconnected_bodies_are_not_learnable(lines, is_learnable):
    assert make_body(lines).is_learnable() == is_learnable
