import random
from itertools import pairwise, permutations

import numpy as np
import pytest

from ubercrunch.clustering.cobweb.features import compute_offsets
from ubercrunch.clustering.labyrinth.features import build_frame, count_facts, make_facts
from ubercrunch.clustering.labyrinth.matching import find_best_mappings, match_composites


def make_table(size, facts):
    kinds, argument_lists = zip(*facts, strict=True)
    arg_offsets, flat = (
        compute_offsets(list(map(len, argument_lists))),
        [part for arguments in argument_lists for part in arguments],
    )
    return make_facts([size], [0, len(facts)], kinds, [np.nan] * len(facts), arg_offsets, flat)


def compute_reward(facts, frame_facts, slots):
    shared = [
        arguments
        for kind, arguments in facts
        if (kind, tuple(slots[part] for part in arguments)) in frame_facts
    ]
    return sum(1 if len(arguments) == 1 else 3 for arguments in shared)


@pytest.mark.parametrize("seed", range(60))
def test_small_objects_match_brute_force(seed):
    rng = random.Random(seed)
    size, width = (8, 8) if seed == 0 else (rng.randint(1, 6), rng.randint(1, 6))
    facts, frame_facts = (
        sorted(
            {(kind, tuple(rng.choices(range(count), k=kind % 3 + 1))) for kind in rng.choices(range(5), k=14)}
        )
        for count in (size, width)
    )
    slots, [score] = find_best_mappings(
        build_frame(count_facts(make_table(width, frame_facts))), make_table(size, facts)
    )
    best = max(
        compute_reward(facts, set(frame_facts), order)
        for order in permutations(range(max(size, width)), size)
    )
    assert len(set(slots)) == size
    assert score == compute_reward(facts, frame_facts, slots) == best


def test_unary_facts_match_linear_assignment():
    optimize, rng = pytest.importorskip("scipy.optimize"), np.random.default_rng(0)
    left, right = rng.random((70, 12)) < 0.4, rng.random((90, 12)) < 0.4
    facts, frame_facts = ([(kind, (part,)) for part, kind in np.argwhere(side)] for side in (left, right))
    gains = left.astype(int) @ right.T
    [score] = find_best_mappings(
        build_frame(count_facts(make_table(90, frame_facts))), make_table(70, facts)
    ).scores
    assert score == gains[optimize.linear_sum_assignment(gains, maximize=True)].sum()


def make_blocks(edges, size, prefix):
    return {f"{prefix}{block}": {} for block in range(size)} | {
        ("on", f"{prefix}{upper}", f"{prefix}{lower}"): True for upper, lower in edges
    }


@pytest.mark.parametrize("shape", ["tower", "tree"])
def test_hundreds_of_identical_components_are_matched_by_their_relations(shape):
    rng = random.Random(0)
    edges = list(pairwise(range(300))) if shape == "tower" else [(n, rng.randrange(n)) for n in range(1, 300)]
    larger = make_blocks([*edges, (299, 300), (301, 150)], 302, "b")
    [match] = match_composites(make_blocks(edges, 300, "a"), [larger])
    is_preserved = [
        ("on", *match.pairs[f"a{upper}",], *match.pairs[f"a{lower}",]) in larger for upper, lower in edges
    ]
    assert sum(is_preserved) >= 0.98 * len(edges)


def test_partial_matches_rank_by_what_they_share():
    cone, cube = {"shape": "cone"}, {"shape": "cube"}
    pattern = {"top": cone, "base": cube, ("on", "top", "base"): True}
    objects = [
        {"x": cone, "y": cube, "z": cube, ("on", "x", "z"): True},
        {"x": cone, "y": cube},
        {"y": cube},
        {},
    ]
    matches = match_composites(pattern, objects)
    assert [round(match.score, 2) for match in matches] == [1, 0.29, 0.14, 0]
    assert matches[0].pairs == {("top",): ("x",), ("base",): ("z",)}
    assert matches[2].pairs == {("base",): ("y",)}


@pytest.mark.parametrize("unit", [1e-6, 1, 1e9])
def test_numbers_are_matched_to_the_nearest_in_any_unit(unit):
    pattern = {"low": {"y": 1 * unit}, "high": {"y": 9 * unit}}
    [match] = match_composites(
        pattern, [{"a": {"y": 0 * unit}, "b": {"y": 2 * unit}, "c": {"y": 1.2 * unit}, "d": {"y": 8 * unit}}]
    )
    assert match.pairs == {("low",): ("c",), ("high",): ("d",)}
