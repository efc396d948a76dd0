"""The arrays of a category tree, and the per-category hash tables with their sums of category utility.

Each category counts its examples' features in an open-addressing hash table, so absent features cost nothing.
A leaf holds identical examples. Every other category except the root has at least two children.

Category utility is a sum of one *term* for each feature of each category. A category's *quality* is its count
times its expected number of correct guesses, or times its negative entropy. The utility of a partition is the
children's quality minus the parent's, per example and per child.

Pickles hold the record arrays, and match their fields by position: see `api.pickling.STATE_VERSION`.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import uint32, uint64

from ubercrunch.core.hierarchy_data import NONE, ROOT
from ubercrunch.jit import jit_helper, jit_inline, jit_kernel

type Array = Any

MAX_CHILDREN = 32
"""Examples that share no feature would otherwise all become siblings, at quadratic cost."""
MAX_VISITS = 512
"""The maximum number of categories that are scored for one query."""
TOLERANCE = 1e-9
"""Closer scores are ties, so that neither rounding nor the choice of units affects a decision."""


def _make_dtype(integers: str, floats: str = "") -> np.dtype[Any]:
    fields = [(name, np.float64) for name in floats.split()] + [(name, np.int32) for name in integers.split()]
    return np.dtype(fields, align=True)


STATE = _make_dtype(
    "category_count entry_count moment_count feature_count use_entropy restructure example_size copies"
    " has_numbers cursor leaf retired_count retired_head retired_tail reuse_delay query_size numeric_count",
    "mass query_weight",
)
"""The scalars of a tree.

- `category_count`, `entry_count`, `moment_count`, `feature_count`: the used lengths of the arrays.
- `use_entropy`, `restructure`: from `TreeConfig`.
- The *current example* has `example_size` features of total weight `mass`, and `copies` copies, or 0 between
  examples. `cursor` is the next category of its descent, and `leaf` is its leaf once it has one.
- Retired categories form a queue, whose head is reused once `retired_count` exceeds `reuse_delay`.
- The *query* has `query_size` features of total weight `query_weight`, of which `numeric_count` are numeric.
"""
CATEGORY = _make_dtype(
    "count parent first_child next_sibling start capacity occupied insert_count mark", "terms mass"
)
"""A node of the tree. A retired one has a `count` of 0, and its successor as its `parent`.

- `start`, `capacity`: the range of its hash table in `entries`, of which `occupied` slots have a feature.
- `insert_count`: the examples inserted since it was last restructured.
- `terms`, `mass`: the weighted sums of its features' terms and counts.
- `mark`: scratch.
"""
ENTRY = _make_dtype("feature count")
"""A slot of a hash table. An empty one has the feature NONE. One whose count fell to 0 keeps its feature."""
MOMENTS = _make_dtype("", "mean squares")
"""For the entry of a numeric feature. `squares` is the sum of squared deviations from the `mean`."""
FEATURE = _make_dtype(
    "is_numeric is_target", "weight acuity example_weight query_weight log_pseudocount pseudocount"
)
"""The properties of a feature.

- `acuity`: in the attribute's units, and 0 while the attribute is constant.
- `is_target`: whether it is being predicted.
- `example_weight`, `query_weight`: its weight if the current example, or the query, has it. Otherwise 0.
- `pseudocount`: the smoothed count in a category that lacks this feature of the query.
"""
CELL = _make_dtype("feature", "number")
VISIT = _make_dtype("category level", "score priority")
"""A category scored by the beam search.

Until it is expanded, `priority` estimates its best descendant's score, and `level` is its depth. Afterwards
they are minus infinity and NONE.
"""


class TreeStore(NamedTuple):
    """All the arrays of one tree."""

    state: Array
    categories: Array
    entries: Array
    moments_index: Array
    """By slot: its permanent index in `moments`, or 0 until it first holds a numeric feature."""
    moments: Array
    features: Array
    example: Array
    """The cells of the current example."""
    query: Array
    """The cells of the query that can discriminate between categories."""
    visits: Array
    free_lists: Array
    """By log2 of the capacity: the start of the first free table, whose first `count` links to the next."""


_X_LOG_X = np.arange(4096) * np.log(np.arange(4096).clip(1))


@jit_helper
def pool_moments(
    count: int, mean: float, squares: float, other_count: int, other_mean: float, other_squares: float
) -> tuple[float, float]:
    """Return the mean and the sum of squared deviations of the union of two sets of numbers."""
    if count == 0:
        return other_mean, other_squares
    fraction, delta = other_count / (count + other_count), other_mean - mean
    return mean + delta * fraction, squares + other_squares + delta * delta * count * fraction


@jit_helper
def score_nominal(use_entropy: int, count: int) -> float:
    """Return the term of a nominal value that occurs `count` times."""
    if use_entropy:
        return _X_LOG_X[count] if count < len(_X_LOG_X) else count * math.log(count)
    return float(count) * count


@jit_helper
def score_numeric(use_entropy: int, count: int, squares: float, acuity: float) -> float:
    """Return CLASSIT's term, scaled so that equal numbers score as much as equal nominal values."""
    if count == 0 or acuity == 0:
        return score_nominal(use_entropy, count)
    sharpness = 1 / math.sqrt(1 + squares / (count * acuity * acuity))
    return count * math.log(count * sharpness) if use_entropy else sharpness * count * count


@jit_helper
def compute_quality(use_entropy: int, count: int, terms: float, mass: float) -> float:
    """Return the quality of a category with the sums `count`, `terms` and `mass`."""
    if count == 0:
        return 0.0
    return terms - mass * math.log(count) if use_entropy else terms / count


TABLES_PER_STEP = 32
"""One step of a kernel allocates at most this many entries for each feature."""
CATEGORIES_PER_STEP = 4


@jit_helper
def has_capacity(store: TreeStore) -> bool:
    """Return whether the arrays suffice for any one step. Kernels cannot allocate, so they return if not."""
    state = store.state[0]
    has_entries = state.entry_count + TABLES_PER_STEP * (state.feature_count + 1) <= len(store.entries)
    return has_entries and state.category_count + CATEGORIES_PER_STEP <= len(store.categories)


@jit_helper
def probe_table(entries: Array, start: int, capacity: int, feature: int) -> int:
    """Return the slot that holds `feature`, or the empty slot where it would be inserted."""
    mask = capacity - 1
    # Features below the capacity hash to themselves, so a large enough table has no collisions.
    index = (feature + ((feature & ~mask) * 0x9E3779B1 >> 24)) & mask
    while True:
        slot = uint64(start + index)  # Unsigned, so that Numba emits no check for a negative index.
        if entries[slot].feature == feature or entries[slot].feature == NONE:
            return slot  # type: ignore[return-value]
        index = (index + 1) & mask


@jit_inline
def find_slot(store: TreeStore, category: int, feature: int) -> int:
    """Return the slot of `feature` in `category`. Its count is 0 if the category lacks the feature."""
    record = store.categories[category]
    return probe_table(store.entries, record.start, record.capacity, feature)


@jit_inline
def get_moments(store: TreeStore, slot: int) -> Array:
    """Return the moments of `slot` for reading. They are undefined unless it counts a numeric feature."""
    return store.moments[uint32(store.moments_index[slot])]


@jit_inline
def _claim_moments(store: TreeStore, slot: int) -> Array:
    """Return the moments of `slot` for writing, allocating them on first use."""
    if not store.moments_index[slot]:
        store.moments_index[slot] = store.state[0].moment_count
        store.state[0].moment_count += 1
    return get_moments(store, slot)


@jit_inline
def _score_entry(store: TreeStore, slot: int) -> float:
    """Return the weighted term of the entry in `slot`."""
    entry = store.entries[slot]
    if entry.count == 0:
        return 0.0
    feature, use_entropy = store.features[entry.feature], store.state[0].use_entropy
    if feature.is_numeric:
        squares = get_moments(store, slot).squares
        return feature.weight * score_numeric(use_entropy, entry.count, squares, feature.acuity)
    return feature.weight * score_nominal(use_entropy, entry.count)


@jit_inline
def get_quality(store: TreeStore, category: int) -> float:
    """Return the quality of `category`."""
    record = store.categories[category]
    return compute_quality(store.state[0].use_entropy, record.count, record.terms, record.mass)


@jit_helper
def score_union(store: TreeStore, category: int, other: int) -> float:
    """Return the `terms` of the union of two categories. This scans the table of `category`."""
    use_entropy, record = store.state[0].use_entropy, store.categories[category]
    terms = record.terms + store.categories[other].terms
    for slot in range(record.start, record.start + record.capacity):
        entry = store.entries[slot]
        if entry.count == 0:
            continue
        feature, other_slot = store.features[entry.feature], find_slot(store, other, entry.feature)
        count = store.entries[other_slot].count
        if not feature.is_numeric:
            separate = score_nominal(use_entropy, entry.count) + score_nominal(use_entropy, count)
            terms += feature.weight * (score_nominal(use_entropy, entry.count + count) - separate)
        elif count:
            moments, other_moments = get_moments(store, slot), get_moments(store, other_slot)
            _, squares = pool_moments(
                entry.count, moments.mean, moments.squares, count, other_moments.mean, other_moments.squares
            )
            terms += feature.weight * score_numeric(use_entropy, entry.count + count, squares, feature.acuity)
            terms -= _score_entry(store, slot) + _score_entry(store, other_slot)
    return terms


@jit_helper
def _ceil_log2(capacity: int) -> int:
    bits = 0
    while 1 << bits < capacity:
        bits += 1
    return bits


@jit_inline
def _is_overloaded(store: TreeStore, occupied: int, capacity: int) -> bool:
    """The maximum load is 3/4. A table with a slot for every feature needs only one empty slot."""
    return occupied >= capacity if store.state[0].feature_count <= capacity else 4 * occupied > 3 * capacity


@jit_helper
def release_table(store: TreeStore, start: int, capacity: int) -> None:
    """Put the table at `start` on its free list."""
    if capacity:
        bits = _ceil_log2(capacity)
        store.entries[start].count, store.free_lists[bits] = store.free_lists[bits], start


@jit_helper
def resize_table(store: TreeStore, category: int, extra_count: int) -> None:
    """Rehash the table of `category` into one with capacity for `extra_count` more features."""
    record, state = store.categories[category], store.state[0]
    old_start, old_capacity, live_count = record.start, record.capacity, 0
    for slot in range(old_start, old_start + old_capacity):
        live_count += store.entries[slot].count > 0
    # A table full of zero counts must gain spare slots too, or it would be rehashed at every step.
    required = live_count + extra_count + (live_count // 4 if live_count < record.occupied else 0)
    bits = _ceil_log2(required + 1)
    while _is_overloaded(store, required, 1 << bits):
        bits += 1
    start, capacity = store.free_lists[bits], 1 << bits
    if start == NONE:
        start = state.entry_count
        state.entry_count += capacity
    else:
        store.free_lists[bits] = store.entries[start].count
    for slot in range(start, start + capacity):
        store.entries[slot].feature, store.entries[slot].count = NONE, 0
    for old in range(old_start, old_start + old_capacity):
        entry = store.entries[old]
        if entry.count:
            slot = probe_table(store.entries, start, capacity, entry.feature)
            store.entries[slot].feature, store.entries[slot].count = entry.feature, entry.count
            if store.features[entry.feature].is_numeric:
                moments, source = _claim_moments(store, slot), get_moments(store, old)
                moments.mean, moments.squares = source.mean, source.squares
    release_table(store, old_start, old_capacity)
    record.start, record.capacity, record.occupied = start, capacity, live_count


@jit_inline
def _add_feature(
    store: TreeStore, category: int, feature: int, count: int, mean: float, squares: float
) -> None:
    record = store.categories[category]
    slot = find_slot(store, category, feature)
    if store.entries[slot].feature == NONE:
        if _is_overloaded(store, record.occupied + 1, record.capacity):
            resize_table(store, category, 1)
            slot = find_slot(store, category, feature)
        store.entries[slot].feature = feature
        record.occupied += 1
    info, use_entropy = store.features[feature], store.state[0].use_entropy
    old_count = store.entries[slot].count
    store.entries[slot].count = old_count + count
    if info.is_numeric:
        moments = _claim_moments(store, slot)
        before = score_numeric(use_entropy, old_count, moments.squares, info.acuity)
        moments.mean, moments.squares = pool_moments(
            old_count, moments.mean, moments.squares, count, mean, squares
        )
        after = score_numeric(use_entropy, old_count + count, moments.squares, info.acuity)
    else:
        before, after = score_nominal(use_entropy, old_count), score_nominal(use_entropy, old_count + count)
    record.terms += info.weight * (after - before)


@jit_helper
def add_example(store: TreeStore, category: int) -> None:
    """Add the current example to the counts of `category`."""
    state, record = store.state[0], store.categories[category]
    for index in range(state.example_size):
        cell = store.example[index]
        _add_feature(store, category, cell.feature, state.copies, cell.number, 0.0)
    record.count += state.copies
    record.mass += state.copies * state.mass


@jit_helper
def add_category(store: TreeStore, category: int, other: int) -> None:
    """Add the counts of `other` to those of `category`."""
    source = store.categories[other]
    for slot in range(source.start, source.start + source.capacity):
        entry = store.entries[slot]
        if entry.count:
            moments = get_moments(store, slot)
            _add_feature(store, category, entry.feature, entry.count, moments.mean, moments.squares)
    store.categories[category].count += source.count
    store.categories[category].mass += source.mass


@jit_helper
def subtract_feature(store: TreeStore, category: int, feature: int, count: int) -> None:
    """Subtract `count` from `feature` in `category`, whose children must already be updated."""
    record, slot = store.categories[category], find_slot(store, category, feature)
    before = _score_entry(store, slot)
    store.entries[slot].count -= count
    if store.features[feature].is_numeric and record.first_child != NONE:
        # Subtracting an outlier would leave only rounding error, so pool the children again.
        total, mean, squares, child = 0, 0.0, 0.0, record.first_child
        while child != NONE:
            child_slot = find_slot(store, child, feature)
            child_count, moments = store.entries[child_slot].count, get_moments(store, child_slot)
            if child_count:
                mean, squares = pool_moments(total, mean, squares, child_count, moments.mean, moments.squares)
                total += child_count
            child = store.categories[child].next_sibling
        moments = _claim_moments(store, slot)
        moments.mean, moments.squares = mean, squares
    record.terms += _score_entry(store, slot) - before
    record.mass -= count * store.features[feature].weight


@jit_helper
def _reset_example(store: TreeStore, copies: int, leaf: int) -> None:
    state = store.state[0]
    for index in range(state.example_size):
        store.features[store.example[index].feature].example_weight = 0.0
    state.example_size, state.copies, state.mass, state.leaf, state.has_numbers = 0, copies, 0.0, leaf, False


@jit_inline
def _append_cell(store: TreeStore, feature: int, number: float) -> None:
    state, info = store.state[0], store.features[feature]
    cell = store.example[state.example_size]
    cell.feature, cell.number, info.example_weight = feature, number, info.weight
    state.example_size += 1
    state.mass += info.weight
    state.has_numbers |= info.is_numeric


@jit_helper
def load_example(
    store: TreeStore, features: Array, numbers: Array, start: int, stop: int, copies: int
) -> None:
    """Make the cells in `[start, stop)` the current example."""
    _reset_example(store, copies, NONE)
    for index in range(start, stop):
        _append_cell(store, features[index], numbers[index])


@jit_helper
def load_leaf(store: TreeStore, leaf: int) -> None:
    """Make the examples of `leaf` the current example."""
    record = store.categories[leaf]
    _reset_example(store, record.count, leaf)
    for slot in range(record.start, record.start + record.capacity):
        if store.entries[slot].count:
            _append_cell(store, store.entries[slot].feature, get_moments(store, slot).mean)


@jit_inline
def dot_example(store: TreeStore, category: int) -> float:
    """Return the dot product of the counts of `category` and the current example's weights."""
    start, capacity, total = store.categories[category].start, store.categories[category].capacity, 0.0
    if capacity <= 3 * store.state[0].example_size:
        # A branch-free scan of a short table is faster than probing it.
        for slot in range(start, start + capacity):
            entry = store.entries[uint64(slot)]
            total += entry.count * store.features[uint64(max(entry.feature, 0))].example_weight
        return total
    for index in range(store.state[0].example_size):
        feature = store.example[index].feature
        slot = probe_table(store.entries, start, capacity, feature)
        total += store.entries[slot].count * store.features[uint64(feature)].example_weight
    return total


@jit_kernel
def recompute_scores(store: TreeStore) -> None:
    """Recompute `terms` and `mass` of every category, after weights or acuities have changed."""
    category = ROOT
    while category != NONE:
        record = store.categories[category]
        record.terms = record.mass = 0.0
        for slot in range(record.start, record.start + record.capacity):
            if store.entries[slot].count:
                record.terms += _score_entry(store, slot)
                record.mass += store.entries[slot].count * store.features[store.entries[slot].feature].weight
        category = record.first_child
        while category == NONE and record.parent != NONE:
            category, record = record.next_sibling, store.categories[record.parent]


@jit_kernel
def export_examples(store: TreeStore, leaves: Array, offsets: Array, features: Array, numbers: Array) -> None:
    """Write the example of each of `leaves` to the CSR arrays `offsets`, `features` and `numbers`."""
    for row in range(len(leaves)):
        load_leaf(store, leaves[row])
        offsets[row + 1] = offsets[row] + store.state[0].example_size
        for index in range(store.state[0].example_size):
            is_numeric = store.features[store.example[index].feature].is_numeric
            features[offsets[row] + index] = store.example[index].feature
            numbers[offsets[row] + index] = store.example[index].number if is_numeric else math.nan
    store.state[0].copies = 0
