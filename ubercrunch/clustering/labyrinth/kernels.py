"""Numba kernels that hash facts and find the mapping of components to slots with the highest reward."""

from typing import Any, NamedTuple

import numpy as np

from ubercrunch.core.hierarchy_data import NONE
from ubercrunch.jit import jit_helper, jit_kernel

type Array = Any


class FactTable(NamedTuple):
    """The facts of several objects, in CSR form. A fact has a kind, arguments, and possibly a number."""

    sizes: Array
    """By object: its number of components."""
    offsets: Array
    """The CSR offsets of each object's facts."""
    kinds: Array
    numbers: Array
    """By fact: NaN unless its kind is numeric."""
    arg_offsets: Array
    """The CSR offsets of each fact's arguments."""
    arguments: Array
    """Each is the index of a component within its object, or a slot."""


class SlotFrame(NamedTuple):
    """What objects are matched to: facts whose arguments are slots, sorted by kind."""

    slot_count: int
    kind_offsets: Array
    """The CSR offsets of each kind's facts. Kinds beyond its end have none."""
    arg_offsets: Array
    arguments: Array
    rewards: Array
    """By fact: the reward for matching it."""
    means: Array
    penalties: Array
    """By numeric fact: the penalty for each squared unit of distance from its mean."""
    keys: Array
    table: Array
    """A hash table from `keys` to facts."""


class MatchWorkspace(NamedTuple):
    """Scratch arrays for matching one object. The first three have shape (components, slots)."""

    gains: Array
    """The reward of a component's unary facts in a slot."""
    affinity: Array
    """`gains`, plus how well the component's neighborhood fits the slot's."""
    scores: Array
    relations: Array
    """The matchable relations of each component, in CSR form with `relation_offsets`."""
    relation_offsets: Array
    best: Array
    """By component: its slot in the best mapping so far."""
    trial: Array
    """By component: its slot in the mapping under construction, or NONE."""
    occupants: Array
    """By slot: its component in `trial`, or NONE."""
    marks: Array
    order: Array
    scratch: Array
    """Four rows of floats."""


_ROW_POTENTIALS, _SLOT_POTENTIALS, _DISTANCES = range(3)


@jit_helper
def _solve_assignment(scores: Array, size: int, width: int, work: MatchWorkspace) -> None:
    """Fill `trial` with the assignment that maximizes the sum of `scores` (the Hungarian method)."""
    scratch, occupants, is_visited, predecessors = work.scratch, work.occupants, work.marks, work.order
    for slot in range(width):
        occupants[slot] = work.trial[slot] = NONE
        scratch[_ROW_POTENTIALS, slot] = scratch[_SLOT_POTENTIALS, slot] = 0.0
    for source in range(size):
        for slot in range(width):
            is_visited[slot], scratch[_DISTANCES, slot] = 0, np.inf
        component, nearest, distance = source, NONE, 0.0
        while component != NONE:
            nearest, min_distance = NONE, np.inf
            for slot in range(width):
                if is_visited[slot]:
                    continue
                cost = -scores[component, slot] - scratch[_ROW_POTENTIALS, component]
                cost -= scratch[_SLOT_POTENTIALS, slot]
                if distance + cost < scratch[_DISTANCES, slot]:
                    scratch[_DISTANCES, slot], predecessors[slot] = distance + cost, component
                slot_distance = scratch[_DISTANCES, slot]
                # Ties go to a free slot, which ends the path and keeps identical components cheap.
                is_free = slot_distance == min_distance and occupants[slot] == NONE != occupants[nearest]
                if nearest == NONE or slot_distance < min_distance or is_free:
                    nearest, min_distance = slot, slot_distance
            is_visited[nearest], distance, component = 1, min_distance, occupants[nearest]
        scratch[_ROW_POTENTIALS, source] += distance
        for slot in range(width):
            if is_visited[slot] and occupants[slot] != NONE:
                scratch[_ROW_POTENTIALS, occupants[slot]] += distance - scratch[_DISTANCES, slot]
                scratch[_SLOT_POTENTIALS, slot] -= distance - scratch[_DISTANCES, slot]
        while nearest != NONE:
            component = occupants[nearest] = predecessors[nearest]
            work.trial[component], nearest = nearest, work.trial[component]


_HASH_MULTIPLIER = 0x2545F4914F6CDD1D
_MAX_PENALTY = 8.0
"""The cap on the penalty for a distant number, so that one outlier does not decide a mapping."""


@jit_helper
def _extend_hash(key: int, term: int) -> int:
    # Unsigned, since the compiler may assume that signed integers never overflow.
    """Saved attribute names depend on this hash, so it cannot be replaced by `core.arrays.hash_integers`."""
    mixed = (np.uint64(key) + np.uint64(term + 1)) * np.uint64(_HASH_MULTIPLIER)
    signed: Any = np.int64(mixed ^ (mixed >> np.uint64(32)))
    return signed


@jit_kernel
def compute_keys(kinds: Array, arg_offsets: Array, arguments: Array, keys: Array) -> None:
    """Write a 64-bit hash of each fact's kind and arguments to `keys`."""
    for fact in range(len(keys)):
        key = _extend_hash(0, kinds[fact])
        for index in range(arg_offsets[fact], arg_offsets[fact + 1]):
            key = _extend_hash(key, arguments[index])
        keys[fact] = key


@jit_helper
def _probe_table(key: int, keys: Array, table: Array) -> int:
    """Return the index in `table` that refers to `key`, or the empty one where it would be inserted."""
    index = key & (len(table) - 1)
    while table[index] != NONE and keys[table[index]] != key:
        index = (index + 1) & (len(table) - 1)
    return index


@jit_kernel
def assign_groups(keys: Array, table: Array, firsts: Array, groups: Array) -> int:
    """Number the distinct `keys` in order of appearance, and return their count. See `FactIndex`."""
    count = 0
    for index in range(len(keys)):
        bucket = _probe_table(keys[index], keys, table)
        if table[bucket] == NONE:
            table[bucket], firsts[count], groups[index] = index, index, count
            count += 1
        groups[index] = groups[table[bucket]]
    return count


@jit_helper
def _score_fact(frame: SlotFrame, target: int, number: float) -> float:
    """Return the reward for matching a fact that has `number` to the frame's fact `target`."""
    gain: float = frame.rewards[target]
    if not np.isnan(number):
        gain -= min(frame.penalties[target] * (number - frame.means[target]) ** 2, _MAX_PENALTY)
    return gain


@jit_helper
def _score_relation(frame: SlotFrame, facts: FactTable, fact: int, slots: Array) -> float:
    """Return the reward of the relation `fact` under the mapping `slots`, or 0 if an argument has no slot."""
    key = _extend_hash(0, facts.kinds[fact])
    for index in range(facts.arg_offsets[fact], facts.arg_offsets[fact + 1]):
        if slots[facts.arguments[index]] == NONE:
            return 0.0
        key = _extend_hash(key, slots[facts.arguments[index]])
    target = frame.table[_probe_table(key, frame.keys, frame.table)]
    return 0.0 if target == NONE else max(_score_fact(frame, target, facts.numbers[fact]), 0.0)


@jit_helper
def _get_arity(facts: FactTable, fact: int) -> int:
    count: int = facts.arg_offsets[fact + 1] - facts.arg_offsets[fact]
    return count


@jit_helper
def _is_matchable(frame: SlotFrame, facts: FactTable, fact: int) -> bool:
    """Return whether `frame` has any fact of the same kind as `fact`."""
    kind, offsets = facts.kinds[fact], frame.kind_offsets
    return bool(kind + 1 < len(offsets) and offsets[kind] < offsets[kind + 1])


@jit_helper
def _load_object(frame: SlotFrame, facts: FactTable, row: int, width: int, work: MatchWorkspace) -> None:
    """Fill `gains`, `relations` and `relation_offsets` for the object `row`."""
    size, offsets = facts.sizes[row], work.relation_offsets
    for component in range(size + 2):
        offsets[component] = 0
    for component in range(size):
        for slot in range(width):
            work.gains[component, slot] = 0.0
    for is_filling in range(2):
        for fact in range(facts.offsets[row], facts.offsets[row + 1]):
            if not _is_matchable(frame, facts, fact):
                continue
            first, kind = facts.arg_offsets[fact], facts.kinds[fact]
            if _get_arity(facts, fact) > 1:
                for index in range(first, facts.arg_offsets[fact + 1]):
                    component, earlier = facts.arguments[index], first
                    while facts.arguments[earlier] != component:
                        earlier += 1
                    if earlier == index:
                        if is_filling:
                            work.relations[offsets[component + 1]] = fact
                        offsets[component + 2 - is_filling] += 1
            elif _get_arity(facts, fact) == 1 and is_filling:
                for target in range(frame.kind_offsets[kind], frame.kind_offsets[kind + 1]):
                    slot = frame.arguments[frame.arg_offsets[target]]
                    work.gains[facts.arguments[first], slot] += _score_fact(
                        frame, target, facts.numbers[fact]
                    )
        if not is_filling:
            for component in range(size):
                offsets[component + 2] += offsets[component + 1]


@jit_helper
def _score_move(frame: SlotFrame, facts: FactTable, component: int, slot: int, work: MatchWorkspace) -> float:
    """Return the reward of the relations of `component` if it alone moves to `slot` in `trial`."""
    old_slot, gain = work.trial[component], 0.0
    work.trial[component] = slot
    for item in range(work.relation_offsets[component], work.relation_offsets[component + 1]):
        gain += _score_relation(frame, facts, work.relations[item], work.trial)
    work.trial[component] = old_slot
    return gain


@jit_helper
def _update_best(frame: SlotFrame, facts: FactTable, size: int, work: MatchWorkspace, best: float) -> float:
    """Copy `trial` to `work.best` if its score exceeds `best`, and return the higher score."""
    score = 0.0
    for component in range(size):
        score += work.gains[component, work.trial[component]]
        for item in range(work.relation_offsets[component], work.relation_offsets[component + 1]):
            fact = work.relations[item]
            if facts.arguments[facts.arg_offsets[fact]] == component:
                score += _score_relation(frame, facts, fact, work.trial)
    if score <= best + 1e-9:
        return best
    for component in range(size):
        work.best[component] = work.trial[component]
    return score


_MAX_EXACT_SIZE = 8
_MAX_NODES = 110_000
"""Enough to enumerate every mapping of `_MAX_EXACT_SIZE` components to as many slots."""
_MAX_ROUNDS, _MAX_PAIRS, _DECAY = 8, 4_000_000, 0.8
"""The limits on the rounds and the relation pairs of `_propagate_affinity`, and its decay per hop."""
_SEED_COUNT, _MAX_REFINEMENTS = 3, 4
_BOUND, _PARTIAL, _SUPPORT, _MARGINS = range(4)
_UNSEEN, _FRONTIER, _ASSIGNED = range(3)


@jit_kernel
def match_objects(
    frame: SlotFrame, facts: FactTable, work: MatchWorkspace, slots: Array, scores: Array
) -> None:
    """Write the slot of each component of each object to `slots`, and each object's reward to `scores`."""
    offset = 0
    for row in range(len(scores)):
        size = facts.sizes[row]
        width = max(size, frame.slot_count)
        _load_object(frame, facts, row, width, work)
        _solve_assignment(work.gains, size, width, work)
        best = _update_best(frame, facts, size, work, -np.inf)
        if work.relation_offsets[size]:
            if width > _MAX_EXACT_SIZE:
                best = _search_greedily(frame, facts, size, width, work, best)
            if size <= _MAX_EXACT_SIZE:
                best = _search_exactly(frame, facts, size, width, work, best)
        for component in range(size):
            slots[offset + component] = work.best[component]
        scores[row] = best
        offset += size


@jit_helper
def _search_exactly(
    frame: SlotFrame, facts: FactTable, size: int, width: int, work: MatchWorkspace, best: float
) -> float:
    """Improve on `best` by branch and bound. A relation is scored when its last argument is assigned."""
    scratch, trial, occupants = work.scratch, work.trial, work.occupants
    scratch[_BOUND, size] = 0.0
    for component in range(size - 1, -1, -1):
        bound = -np.inf
        for slot in range(width):
            bound, occupants[slot] = max(bound, work.gains[component, slot]), NONE
        for item in range(work.relation_offsets[component], work.relation_offsets[component + 1]):
            fact, last, max_reward = work.relations[item], 0, 0.0
            for index in range(facts.arg_offsets[fact], facts.arg_offsets[fact + 1]):
                last = max(last, facts.arguments[index])
            if last == component:
                for target in range(
                    frame.kind_offsets[facts.kinds[fact]], frame.kind_offsets[facts.kinds[fact] + 1]
                ):
                    max_reward = max(max_reward, frame.rewards[target])
            bound += max_reward
        scratch[_BOUND, component], trial[component] = scratch[_BOUND, component + 1] + bound, NONE
    component, node_count, scratch[_PARTIAL, 0] = 0, 0, 0.0
    while component >= 0 and node_count < _MAX_NODES:
        slot = trial[component] + 1
        if slot:
            occupants[slot - 1] = NONE
        while slot < width and occupants[slot] != NONE:
            slot += 1
        if slot == width:
            trial[component] = NONE
            component -= 1
            continue
        node_count += 1
        trial[component], occupants[slot] = slot, component
        score = scratch[_PARTIAL, component] + work.gains[component, slot]
        score += _score_move(frame, facts, component, slot, work)
        if score + scratch[_BOUND, component + 1] > best + 1e-9:
            if component + 1 == size:
                best = _update_best(frame, facts, size, work, best)
            else:
                component += 1
                scratch[_PARTIAL, component] = score
    return best


@jit_helper
def _search_greedily(
    frame: SlotFrame, facts: FactTable, size: int, width: int, work: MatchWorkspace, best: float
) -> float:
    """Improve on `best` by growing mappings from several seeds, and then refining the best one."""
    for component in range(size):  # Components are in canonical order, so the identity fits an exact copy.
        work.trial[component] = component
    best = _update_best(frame, facts, size, work, best)
    _propagate_affinity(frame, facts, size, width, work)
    for rank in range(_SEED_COUNT):
        _grow_mapping(frame, facts, size, width, work, rank)
        best = _update_best(frame, facts, size, work, best)
    for _ in range(_MAX_REFINEMENTS):  # Reassign all components at once, each as if the others were fixed.
        for component in range(size):
            work.trial[component] = work.best[component]
        for component in range(size):
            for slot in range(width):
                gain = _score_move(frame, facts, component, slot, work)
                work.scores[component, slot] = work.gains[component, slot] + gain
        _solve_assignment(work.scores, size, width, work)
        before, best = best, _update_best(frame, facts, size, work, best)
        if best == before:
            break
    return best


@jit_helper
def _propagate_affinity(
    frame: SlotFrame, facts: FactTable, size: int, width: int, work: MatchWorkspace
) -> None:
    """Fill `affinity`: a component fits a slot if its neighbors fit the slot's neighbors."""
    pair_count = 1
    for item in range(work.relation_offsets[size]):
        kind = facts.kinds[work.relations[item]]
        pair_count += frame.kind_offsets[kind + 1] - frame.kind_offsets[kind]
    for step in range(1 + min(_MAX_ROUNDS, _MAX_PAIRS // pair_count)):
        for component in range(size):
            for slot in range(width):
                work.scores[component, slot] = work.gains[component, slot]
            first, end = work.relation_offsets[component], work.relation_offsets[component + 1]
            for item in range(first, end if step else first):
                _compute_support(frame, facts, work.relations[item], component, width, work)
                for slot in range(width):
                    work.scores[component, slot] += work.scratch[_SUPPORT, slot] / (end - first)
        for component in range(size):
            for slot in range(width):
                work.affinity[component, slot] = work.scores[component, slot]


@jit_helper
def _compute_support(
    frame: SlotFrame, facts: FactTable, fact: int, component: int, width: int, work: MatchWorkspace
) -> None:
    """Write to `scratch[_SUPPORT]` the best reward of the relation `fact` for each slot of `component`."""
    for slot in range(width):
        work.scratch[_SUPPORT, slot] = 0.0
    first, kind = facts.arg_offsets[fact], facts.kinds[fact]
    count = facts.arg_offsets[fact + 1] - first
    for target in range(frame.kind_offsets[kind], frame.kind_offsets[kind + 1]):
        gain, component_slot = _score_fact(frame, target, facts.numbers[fact]), 0
        for position in range(count):
            other, slot = (
                facts.arguments[first + position],
                frame.arguments[frame.arg_offsets[target] + position],
            )
            if other == component:
                component_slot = slot
            else:
                gain += _DECAY * work.affinity[other, slot] / (count - 1)
        work.scratch[_SUPPORT, component_slot] = max(work.scratch[_SUPPORT, component_slot], gain)


@jit_helper
def _rank_slots(component: int, width: int, work: MatchWorkspace) -> None:
    """Store the best free slot of `component` in `order`, and its margin over the second best."""
    best_slot, first, second = NONE, -np.inf, -np.inf
    for slot in range(width):
        if work.occupants[slot] == NONE:
            score = work.scores[component, slot]
            if best_slot == NONE or score > first:
                best_slot, first, second = slot, score, first
            else:
                second = max(second, score)
    work.order[component], work.scratch[_MARGINS, component] = best_slot, first - second


@jit_helper
def _grow_mapping(
    frame: SlotFrame, facts: FactTable, size: int, width: int, work: MatchWorkspace, rank: int
) -> None:
    """Fill `trial` outward from the seed of this `rank`, taking the neighbor with the largest margin next."""
    trial, marks, scratch = work.trial, work.marks, work.scratch
    for slot in range(width):
        work.occupants[slot] = NONE
    for component in range(size):
        trial[component], marks[component] = NONE, _UNSEEN
        for slot in range(width):
            work.scores[component, slot] = work.affinity[component, slot]
        _rank_slots(component, width, work)
    for _ in range(size + rank):
        selected = NONE
        for component in range(size):
            if marks[component] != _ASSIGNED and (
                selected == NONE
                or marks[component] > marks[selected]
                or (
                    marks[component] == marks[selected]
                    and scratch[_MARGINS, component] > scratch[_MARGINS, selected]
                )
            ):
                selected = component
        if rank:
            rank, scratch[_MARGINS, selected] = rank - 1, -1.0
            continue
        assigned_slot = trial[selected] = work.order[selected]
        work.occupants[assigned_slot], marks[selected] = selected, _ASSIGNED
        for item in range(work.relation_offsets[selected], work.relation_offsets[selected + 1]):
            _add_relation_scores(frame, facts, work.relations[item], width, work)
        for component in range(size):
            if marks[component] != _ASSIGNED and work.order[component] in (assigned_slot, NONE):
                _rank_slots(component, width, work)


@jit_helper
def _add_relation_scores(
    frame: SlotFrame, facts: FactTable, fact: int, width: int, work: MatchWorkspace
) -> None:
    """If the relation `fact` has one unassigned component, add its reward to that one's `scores`."""
    unassigned = NONE
    for index in range(facts.arg_offsets[fact], facts.arg_offsets[fact + 1]):
        component = facts.arguments[index]
        if work.trial[component] == NONE:
            if unassigned != NONE and unassigned != component:
                return
            unassigned = component
    if unassigned == NONE:
        return
    for slot in range(width):
        if work.occupants[slot] == NONE:
            work.trial[unassigned] = slot
            work.scores[unassigned, slot] += _score_relation(frame, facts, fact, work.trial)
    work.trial[unassigned], work.marks[unassigned], work.order[unassigned] = NONE, _FRONTIER, NONE
