"""Read-only searches over a tree's examples: a beam search for prediction, and local search for a partition.

Prediction weights the categories of every level by their size and by the likelihood of the query. A large
category dominates while it fits, and a small one only if the query has its distinctive features.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import uint32, uint64

from ubercrunch.clustering.cobweb.kernels.tables import (
    MAX_CHILDREN,
    MAX_VISITS,
    TOLERANCE,
    Array,
    TreeStore,
    compute_quality,
    find_slot,
    get_moments,
    pool_moments,
    probe_table,
    score_nominal,
    score_numeric,
)
from ubercrunch.core.hierarchy_data import NONE, ROOT
from ubercrunch.jit import jit_helper, jit_inline, jit_kernel

_SMOOTHING = 0.4
"""The pseudocount, in average examples, that is added to each category so that no value excludes it."""
_BACKGROUND_DENSITY = 0.02
"""The density of that average example's numbers, relative to a peak of 1."""
_BEAM_WIDTH = 6
"""The number of categories that are expanded at each level."""
_PRUNING_MARGIN = 2.0
"""A category is not expanded if its priority is this far below the best score."""
_LOOKAHEAD_BONUS = 0.45
"""The assumed gain in score, for each query feature, from a category to its best descendant."""
_LARGE_QUERY_WEIGHT = 16
_ROOT_WEIGHT = 0.1
"""The root is the same for every query, so it has less weight than the other levels."""
_MIN_PROBABILITY = 1e-9
_LOG_COUNTS = np.log(np.arange(1024) + _SMOOTHING / 2)


@jit_helper
def _load_query(
    store: TreeStore, features: Array, numbers: Array, start: int, stop: int, attention: Array
) -> None:
    """Make the cells in `[start, stop)` that can discriminate between categories the query."""
    state, example_count = store.state[0], store.categories[ROOT].count
    for index in range(state.query_size):
        store.features[store.query[index].feature].query_weight = 0.0
    state.query_size, state.numeric_count, state.query_weight = 0, 0, 0.0
    for index in range(start, stop):
        feature_id = features[index]
        if feature_id >= state.feature_count:
            continue
        feature, count = store.features[feature_id], store.entries[find_slot(store, ROOT, feature_id)].count
        if count and (count < example_count or feature.acuity > 0) and not feature.is_target:
            cell = store.query[state.query_size]
            cell.feature, cell.number = feature_id, numbers[index]
            feature.query_weight = attention[feature_id] if feature_id < len(attention) else feature.weight
            density = _BACKGROUND_DENSITY if feature.acuity > 0 else 1.0
            feature.pseudocount = _SMOOTHING * count / example_count * density
            feature.log_pseudocount = math.log(feature.pseudocount)
            state.query_size += 1
            state.numeric_count += feature.acuity > 0
            state.query_weight += feature.query_weight


@jit_inline
def _compute_log_ratio(store: TreeStore, category: int) -> float:
    """Return the log of the query's likelihood in `category`, relative to that under smoothing alone."""
    state, record, total = store.state[0], store.categories[category], 0.0
    start, capacity = record.start, record.capacity
    if capacity <= 3 * state.query_size and record.count < len(_LOG_COUNTS) and not state.numeric_count:
        # A branch-free scan of a short table is faster than probing it.
        for slot in range(start, start + capacity):
            entry = store.entries[uint64(slot)]
            feature = store.features[uint64(max(entry.feature, 0))]
            log_ratio = _LOG_COUNTS[uint64(entry.count)] - feature.log_pseudocount
            total += min(entry.count, 1) * feature.query_weight * log_ratio
        return total
    for index in range(state.query_size):
        cell = store.query[index]
        feature = store.features[uint64(cell.feature)]
        slot = probe_table(store.entries, start, capacity, cell.feature)
        count, moments = store.entries[slot].count, get_moments(store, slot)
        if feature.acuity > 0 and count:
            # Student's t with five degrees of freedom, so that one outlier does not dominate.
            spread = 1 + moments.squares / (count * feature.acuity * feature.acuity)
            delta = (cell.number - moments.mean) / feature.acuity
            tail = 1 + delta * delta / (5 * spread)
            log_density = math.log(count / (math.sqrt(spread) * tail * tail * tail) + feature.pseudocount)
        elif count < len(_LOG_COUNTS):
            log_density = _LOG_COUNTS[uint64(count)]
        else:
            log_density = math.log(count + _SMOOTHING / 2)
        total += min(count, 1) * feature.query_weight * (log_density - feature.log_pseudocount)
    return total


@jit_inline
def _score_category(store: TreeStore, visit: Array, category: int) -> None:
    """Fill `visit` with the log weight of `category` for the query, and its priority."""
    state, record = store.state[0], store.categories[category]
    log_count = math.log(record.count + _SMOOTHING)
    # Smoothing each feature already favors large categories, so a large query gets a prior of sqrt(count).
    power = max(1 - state.query_weight / _LARGE_QUERY_WEIGHT / 2, 0.5)
    visit.category = category
    visit.score = _compute_log_ratio(store, category) + (power - state.query_weight) * log_count
    bonus = _LOOKAHEAD_BONUS * state.query_size * math.sqrt(log_count)
    visit.priority = -math.inf if record.first_child == NONE else visit.score + bonus


@jit_helper
def _is_better(score: float, category: int, other_score: float, other: int) -> bool:
    """Ties go to the lower id, since the order of siblings is not saved."""
    return score > other_score + TOLERANCE or (score > other_score - TOLERANCE and category < other)


@jit_helper
def _run_beam_search(store: TreeStore) -> int:
    """Fill `visits`, with each category's probability as its `score`, and return their number."""
    visits = store.visits
    _score_category(store, visits[0], ROOT)
    start, visited, best_score, level = 0, 1, visits[0].score, 0
    visits[0].level = 0
    while store.state[0].query_size and start < visited:
        stop, level = visited, level + 1
        for _ in range(_BEAM_WIDTH if 2 * visited < MAX_VISITS else 1):
            best = NONE
            for index in range(start, stop):
                visit = visits[index]
                if visit.priority > best_score - _PRUNING_MARGIN and (
                    best == NONE
                    or _is_better(
                        visit.priority, visit.category, visits[best].priority, visits[best].category
                    )
                ):
                    best = index
            if best == NONE or visited + MAX_CHILDREN > MAX_VISITS:
                break
            visits[best].priority, visits[best].level = -math.inf, NONE
            child = store.categories[visits[best].category].first_child
            while child != NONE:
                _score_category(store, visits[visited], child)
                visits[visited].level = level
                visited, best_score = visited + 1, max(best_score, visits[visited].score)
                child = store.categories[child].next_sibling
        start = stop
    total = 0.0
    for index in range(visited):
        visit = visits[index]
        # An unexpanded category also represents the levels below it, or deep branches would dominate.
        levels = 1 if visit.level == NONE else max(level - visit.level, 1)
        visit.score = math.exp(visit.score - best_score) * (levels if index else _ROOT_WEIGHT)
        total += visit.score
    for index in range(visited):
        visits[index].score /= total
    return visited


@jit_kernel
def predict_features(
    store: TreeStore,
    offsets: Array,
    features: Array,
    numbers: Array,
    attention: Array,
    targets: Array,
    out: Array,
) -> None:
    """Fill `out[:, row, i]` with the probability, the mean and the variance of feature `targets[i]`."""
    for feature in targets:
        store.features[feature].is_target = True
    for row in range(len(offsets) - 1):
        _load_query(store, features, numbers, offsets[row], offsets[row + 1], attention)
        for index in range(_run_beam_search(store)):
            visit = store.visits[index]
            # The root always contributes, in case the probable categories lack the targets.
            if index and visit.score < _MIN_PROBABILITY:
                continue
            scale = max(visit.score, _MIN_PROBABILITY) / store.categories[visit.category].count
            for column in range(len(targets)):
                slot = find_slot(store, visit.category, targets[column])
                count, moments = store.entries[slot].count, get_moments(store, slot)
                out[0, row, column] += count * scale
                if count and store.features[targets[column]].is_numeric:
                    weight, delta = count * scale / out[0, row, column], moments.mean - out[1, row, column]
                    out[1, row, column] += weight * delta
                    out[2, row, column] = (1 - weight) * (out[2, row, column] + weight * delta * delta)
                    out[2, row, column] += weight * moments.squares / count
    for feature in targets:
        store.features[feature].is_target = False


@jit_kernel
def classify_examples(
    store: TreeStore, offsets: Array, features: Array, numbers: Array, attention: Array, leaves: Array
) -> None:
    """Write the most probable leaf of each example to `leaves`."""
    for row in range(len(leaves)):
        _load_query(store, features, numbers, offsets[row], offsets[row + 1], attention)
        category, best = ROOT, -math.inf
        for index in range(_run_beam_search(store)):
            visit = store.visits[index]
            if store.categories[visit.category].first_child == NONE:
                _score_category(store, visit, visit.category)
                if _is_better(visit.score, visit.category, best, category):
                    category, best = visit.category, visit.score
        while store.categories[category].first_child != NONE:  # The search visited no leaf.
            child, best = store.categories[category].first_child, -math.inf
            while child != NONE:
                _score_category(store, store.visits[0], child)
                if _is_better(store.visits[0].score, child, best, category):
                    category, best = child, store.visits[0].score
                child = store.categories[child].next_sibling
        leaves[row] = category


@jit_helper
def _find_mark(store: TreeStore, category: int) -> int:
    while category != ROOT and store.categories[category].mark == 0:
        category = store.categories[category].parent
    return store.categories[category].mark


@jit_kernel
def find_nearest_marks(store: TreeStore, categories: Array, marks: Array) -> None:
    """Write to `marks` the first nonzero `mark` on the path from each of `categories` to the root, or 0."""
    for index in range(len(categories)):
        marks[index] = _find_mark(store, categories[index])


@jit_kernel
def predict_clusters(
    store: TreeStore, offsets: Array, features: Array, numbers: Array, attention: Array, out: Array
) -> None:
    """Add each visited category's probability to `out[row, mark]`, where `mark` is its nearest mark."""
    for row in range(len(out)):
        _load_query(store, features, numbers, offsets[row], offsets[row + 1], attention)
        for index in range(_run_beam_search(store)):
            out[row, _find_mark(store, store.visits[index].category)] += store.visits[index].score


_MAX_SWEEPS = 20
_CONVERGENCE_RATIO = 500
"""Local search ends after a sweep that moves at most one in this many examples."""


class PartitionProblem(NamedTuple):
    """Distinct examples in CSR form, with their numbers of copies, and the properties of their features."""

    offsets: Array
    features: Array
    numbers: Array
    copies: Array
    masses: Array
    """By example: the sum of its features' weights."""
    weights: Array
    acuities: Array
    """By feature: 0 if it is nominal."""
    use_entropy: int
    is_linear: bool
    """Whether the utility is classic and no feature is numeric, so that a delta is a dot product."""


class ClusterStatistics(NamedTuple):
    """The sums of a partition. The first three have shape (clusters, features), and the rest (clusters,)."""

    counts: Array
    means: Array
    squares: Array
    sizes: Array
    terms: Array
    masses: Array
    deltas: Array


@jit_inline
def _compute_delta(
    problem: PartitionProblem, stats: ClusterStatistics, row: int, cluster: int, extra: int
) -> None:
    """Set `deltas[cluster]` to the change in `terms` from `extra` copies of `row`, which may be negative."""
    delta = 0.0
    if problem.is_linear:
        for cell in range(problem.offsets[row], problem.offsets[row + 1]):
            feature = uint32(problem.features[uint64(cell)])
            delta += problem.weights[feature] * (2 * stats.counts[uint32(cluster), feature] + extra)
        stats.deltas[cluster] = delta * extra
        return
    for cell in range(problem.offsets[row], problem.offsets[row + 1]):
        feature = problem.features[cell]
        count, acuity = stats.counts[cluster, feature], problem.acuities[feature]
        if acuity > 0:
            squares = stats.squares[cluster, feature]
            before = score_numeric(problem.use_entropy, count, squares, acuity)
            _, squares = pool_moments(
                count, stats.means[cluster, feature], squares, extra, problem.numbers[cell], 0.0
            )
            after = score_numeric(problem.use_entropy, count + extra, max(squares, 0.0), acuity)
        else:
            before = score_nominal(problem.use_entropy, count)
            after = score_nominal(problem.use_entropy, count + extra)
        delta += problem.weights[feature] * (after - before)
    stats.deltas[cluster] = delta


@jit_inline
def _apply_delta(
    problem: PartitionProblem, stats: ClusterStatistics, row: int, cluster: int, extra: int
) -> None:
    """Add `extra` copies of `row` to `cluster`, whose delta must just have been computed."""
    for cell in range(problem.offsets[row], problem.offsets[row + 1]):
        feature = problem.features[cell]
        count = stats.counts[cluster, feature]
        if problem.acuities[feature] > 0:
            mean, squares = stats.means[cluster, feature], stats.squares[cluster, feature]
            mean, squares = pool_moments(count, mean, squares, extra, problem.numbers[cell], 0.0)
            stats.means[cluster, feature], stats.squares[cluster, feature] = mean, max(squares, 0.0)
        stats.counts[cluster, feature] = count + extra
    stats.sizes[cluster] += extra
    stats.terms[cluster] += stats.deltas[cluster]
    stats.masses[cluster] += extra * problem.masses[row]


@jit_inline
def _compute_gain(
    problem: PartitionProblem, stats: ClusterStatistics, row: int, cluster: int, extra: int
) -> float:
    _compute_delta(problem, stats, row, cluster, extra)
    size, terms, masses = stats.sizes[cluster], stats.terms[cluster], stats.masses[cluster]
    after = compute_quality(
        problem.use_entropy, size + extra, terms + stats.deltas[cluster], masses + extra * problem.masses[row]
    )
    return after - compute_quality(problem.use_entropy, size, terms, masses)


@jit_kernel
def optimize_partition(
    problem: PartitionProblem, stats: ClusterStatistics, labels: Array, order: Array
) -> float:
    """Move one example at a time, in `order`, while utility rises. Return the clusters' total quality.

    `labels` is updated in place, and NONE in it marks an unassigned example.
    """
    for row in range(len(labels)):
        if labels[row] != NONE:
            _compute_delta(problem, stats, row, labels[row], problem.copies[row])
            _apply_delta(problem, stats, row, labels[row], problem.copies[row])
    for _ in range(_MAX_SWEEPS):
        move_count = 0
        for row in order:
            label, copies = labels[row], problem.copies[row]
            if label != NONE and stats.sizes[label] == copies:
                continue
            best = label
            best_gain = -1e300 if label == NONE else -_compute_gain(problem, stats, row, label, -copies)
            for cluster in range(len(stats.sizes)):
                if cluster != label:
                    gain = _compute_gain(problem, stats, row, cluster, copies)
                    if gain > best_gain + TOLERANCE * len(labels):
                        best, best_gain = cluster, gain
            if best != label:
                if label != NONE:
                    _apply_delta(problem, stats, row, label, -copies)
                _apply_delta(problem, stats, row, best, copies)
                labels[row] = best
                move_count += 1
        if move_count * _CONVERGENCE_RATIO <= len(labels):
            break
    total = 0.0
    for cluster in range(len(stats.sizes)):
        total += compute_quality(
            problem.use_entropy, stats.sizes[cluster], stats.terms[cluster], stats.masses[cluster]
        )
    return total
