"""The search against exhaustive enumeration of one-concept descriptions, on tiny inputs."""

import random
from collections import defaultdict
from itertools import combinations, permutations, product

import pytest

import ubercrunch as uc
from ubercrunch.core import cost
from ubercrunch.core.document import canonicalize_document
from ubercrunch.distributed.local import crunch_document
from ubercrunch.search.config import SearchConfig


def is_connected(lines):
    reached, rest = {t for t in lines[0] if isinstance(t, int)}, list(lines[1:])
    while joined := [line for line in rest if reached & set(line)]:
        reached |= {t for line in joined for t in line if isinstance(t, int)}
        rest = [line for line in rest if line not in joined]
    return bool(reached) and not rest


def iter_bodies(statements):
    """Yield each abstraction of `statements` as its parameter count and a form that ignores names."""
    symbols = sorted({symbol for statement in statements for symbol in statement[1:]})
    for count in range(1, len(symbols) + 1):
        for variables in combinations(symbols, count):
            if is_connected(
                [[variables.index(t) if t in variables else t for t in line] for line in statements]
            ):
                yield (
                    count,
                    min(
                        repr(
                            sorted(repr([order.index(t) if t in order else t for t in s]) for s in statements)
                        )
                        for order in permutations(variables)
                    ),
                )


def find_optimal_sizes(statements):
    """Return the minimum size with one concept, for disjoint calls and for overlapping calls."""
    occurrences = defaultdict(list)
    for size in range(1, len(statements) // 2 + 1):
        for subset in combinations(statements, size):
            for body in iter_bodies(subset):
                occurrences[body].append(subset)
    disjoint = best = 3 * len(statements)
    for (parameters, _), matches in occurrences.items():
        for count in range(2, min(len(matches), 5) + 1):
            for calls in combinations(matches, count):
                uncovered = set(statements).difference(*calls)
                size = (count + 1) * (1 + parameters) + 3 * len(matches[0]) + 3 * len(uncovered)
                best = min(best, size)
                if len(uncovered) + count * len(matches[0]) == len(statements):
                    disjoint = min(disjoint, size)
    return disjoint, best


def generate_statements(seed):
    rng = random.Random(seed)
    motif = rng.sample(list(product("pqr", "ab", "abck")), 4)
    lines = {(r, *(t if t == "k" else t + side for t in terms)) for side in "12" for r, *terms in motif}
    return sorted(lines | {(rng.choice("pqr"), *rng.sample(sorted({t for s in lines for t in s[1:]}), 2))})


def test_the_search_is_as_short_as_the_exhaustive_one():
    compressible_count = missed_count = 0
    for seed in range(40):
        statements = generate_statements(seed)
        disjoint, best = find_optimal_sizes(statements)
        size = cost.count_tokens(
            crunch_document(
                canonicalize_document(uc.read(statements).document), SearchConfig("symbols")
            ).document
        )
        assert size <= disjoint, seed
        compressible_count += best < 3 * len(statements)
        missed_count += size > best
    assert compressible_count >= 10
    # A concept is adopted on its disjoint matches, so one that pays only through overlaps is missed_count.
    assert missed_count <= 1


@pytest.mark.parametrize("is_relation_second", [False, True])
def test_the_solar_system_and_the_atom_are_one_concept(is_relation_second):
    structure = [("attracts", 0, 1), ("attracts", 1, 0), ("orbits", 1, 0), ("heavier", 0, 1)]
    statements = [
        (r, pair[a], pair[b])
        for pair in (("sun", "planet"), ("nucleus", "electron"))
        for r, a, b in structure
    ]
    statements = [(a, r, b) for r, a, b in statements] if is_relation_second else statements
    assert uc.crunch(statements, measure="symbols").after.symbols == 21
