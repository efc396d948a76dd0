"""Concepts for wide records, found by clustering. Growth adds too few statements per step to reach these."""

from collections.abc import Iterator
from copy import copy
from functools import partial
from typing import NamedTuple

import numpy as np

from ubercrunch.core.arrays import Ids, Terms, deduplicate_rows, find_unique, pack_rows
from ubercrunch.core.canonical_form import canonicalize_body
from ubercrunch.core.document import Document
from ubercrunch.search.kernels.store import NAMED, TOP, Array
from ubercrunch.search.monitor import SearchMonitor
from ubercrunch.search.refinement import FORCED
from ubercrunch.search.state import ConceptHandle, SearchState

MIN_WIDTH = 64
"""A record is a symbol that is an argument of at least this many relations."""
SAMPLE_SIZE = 512
"""The number of records that are clustered. The others are assigned to the nearest centroid."""
CUT_COUNT = 3
"""The number of dendrogram cuts that are evaluated, besides the single cluster."""


class _PrototypeThresholds(NamedTuple):
    min_support: float
    """A feature enters a cluster's prototype if it holds for more than this fraction of the members."""
    min_group_size: int
    """This many features that hold for the same subset of a cluster form a concept, to avoid exceptions."""


THRESHOLDS = _PrototypeThresholds(0.5, 16), _PrototypeThresholds(0.5, 6), _PrototypeThresholds(0.6, 64)
"""Cuts are compared under the first entry, and the other entries are tried on the best cut."""


class _FeatureMatrix(NamedTuple):
    """A sparse binary matrix. A feature is a statement over variable 0, which stands for the record."""

    symbols: Ids
    features: list[Terms]
    rows: Ids
    """For each nonzero entry, its index in `symbols`."""
    columns: Ids
    """For each nonzero entry, its index in `features`."""

    def count_features(self, is_member: Array) -> Array:
        """Return the column sums over the records that the mask `is_member` selects."""
        return np.bincount(self.columns[is_member[self.rows]], minlength=len(self.features))

    def multiply_vector(self, vector: Array) -> Array:
        """Return the dot product of each record with `vector`."""
        return np.bincount(self.rows, vector[self.columns], len(self.symbols))


def adopt_prototypes(state: SearchState, rng: np.random.Generator, monitor: SearchMonitor) -> SearchState:
    """Return a copy of `state` with a concept per cluster of records, or itself if that is shorter."""
    if not (records := _find_records(state)):
        return state
    best, best_labels = state, None
    for labels in _cluster_records(records, rng, monitor):
        trial = _define_prototypes(state, records, labels, THRESHOLDS[0], monitor)
        if trial.size < best.size:
            best, best_labels = trial, labels
    if best_labels is not None:
        for thresholds in THRESHOLDS[1:]:
            trial = _define_prototypes(state, records, best_labels, thresholds, monitor)
            best = trial if trial.size < best.size else best
    return best


def is_wide_table(plain: Document) -> bool:
    """Return whether the first arguments in the largest table of `plain` average `MIN_WIDTH` relations."""
    pairs = deduplicate_rows(max(plain.statements.values(), key=len)[:, :2])
    return len(pairs) >= MIN_WIDTH * len(find_unique(pairs[:, -1]))


def _find_records(state: SearchState) -> _FeatureMatrix | None:
    """Return the records of `state.plain` with their shared features, or None if there are none."""
    cells, kinds = state.store.cells[: state.totals["cells"]], state.store.symbols["kind"]
    is_record = np.bincount(cells["symbol"][cells["top_count"] > 0], minlength=len(kinds)) >= MIN_WIDTH
    record_symbols, columns, features = [], [], list[Terms]()
    for table in state.plain.statements.values() if is_record.any() else ():
        for position in range(1, table.shape[1]):
            lines = table[is_record[table[:, position]]]
            lines = lines[(kinds[np.delete(lines, position, axis=1)] == NAMED).all(axis=1)]
            symbols, lines[:, position] = lines[:, position].copy(), 0
            _, first, inverse = np.unique(pack_rows(lines), return_index=True, return_inverse=True)
            is_shared = np.bincount(inverse) > 1
            lines[:, position] = ~0
            record_symbols.append(symbols[is_shared[inverse]])
            columns.append(len(features) + np.cumsum(is_shared)[inverse[is_shared[inverse]]] - 1)
            features += map(tuple, lines[first[is_shared]].tolist())
    if not features:
        return None
    symbols, rows = np.unique(np.concatenate(record_symbols), return_inverse=True)
    return _FeatureMatrix(symbols, features, rows.astype(np.int32), np.concatenate(columns))


def _cluster_records(
    records: _FeatureMatrix, rng: np.random.Generator, monitor: SearchMonitor
) -> Iterator[Ids]:
    """Yield a cluster label per record, for each candidate cut of Ward's dendrogram of a sample."""
    indices = np.arange(len(records.symbols))
    sample = np.sort(rng.permutation(indices)[:SAMPLE_SIZE])
    is_sampled = np.isin(records.rows, sample)
    # Bit sets make the pairwise Hamming distances exact and fast.
    used, columns = np.unique(records.columns[is_sampled], return_inverse=True)
    bits = np.zeros((len(sample), len(used) // 64 + 1), np.int64)
    rows = np.searchsorted(sample, records.rows[is_sampled])
    np.bitwise_or.at(bits, (rows, columns // 64), 1 << columns % 64)
    distances = np.array([np.bitwise_count((bits ^ row).view(np.uint64)).sum(axis=1) for row in bits], float)
    for sample_labels in _cut_dendrogram(distances):
        labels, nearest = np.zeros(len(indices), np.int32), np.full(len(indices), np.inf)
        for label in np.unique(sample_labels):
            if monitor.should_stop():
                return
            members = sample[sample_labels == label]
            counts, size = records.count_features(np.isin(indices, members)), len(members)
            distance = counts @ counts / size**2 - 2 * records.multiply_vector(counts) / size
            labels[distance < nearest], nearest = label, np.minimum(distance, nearest)
        yield labels


def _cut_dendrogram(distances: Array) -> list[Ids]:
    """Cluster by Ward's method, overwriting the squared `distances`.

    Returns the labels of the single cluster, and those before the `CUT_COUNT` steepest rises in merge cost.
    """
    sizes, labels = np.ones(len(distances)), np.arange(len(distances), dtype=np.int32)
    np.fill_diagonal(distances, np.inf)
    cuts, previous_cost = [], np.inf
    for _ in range(len(distances) - 1):
        kept, merged = divmod(int(distances.argmin()), len(distances))
        cost = distances[kept, merged]
        cuts.append(((cost + 1) / (previous_cost + 1), labels.copy()))
        # The Lance-Williams update.
        total = (sizes + sizes[kept]) * distances[kept] + (sizes + sizes[merged]) * distances[merged]
        distances[kept] = distances[:, kept] = (total - sizes * cost) / (sizes + sizes[kept] + sizes[merged])
        distances[merged] = distances[:, merged] = np.inf
        sizes[kept] += sizes[merged]
        labels[labels == merged], previous_cost = kept, cost
    return [*(cut for _, cut in sorted(cuts, key=lambda cut: -cut[0])[:CUT_COUNT]), labels]


def _define_prototypes(
    state: SearchState,
    records: _FeatureMatrix,
    labels: Ids,
    thresholds: _PrototypeThresholds,
    monitor: SearchMonitor,
) -> SearchState:
    """Return a copy of `state` in which each record calls the concepts of its cluster in `labels`."""
    state = copy(state)
    for label in np.flatnonzero(np.bincount(labels) > 1):
        for features, members in _group_features(records, labels == label, thresholds):
            if monitor.should_stop():
                return state
            body, _ = canonicalize_body([records.features[i] for i in features], [0], [0])
            concept = state.register_concept(body)
            rows = np.insert(records.symbols[members, None], 0, TOP, axis=1)
            state.try_move(partial(_call_concept, state, concept, rows), FORCED)
    return state


def _group_features(
    records: _FeatureMatrix, is_member: Array, thresholds: _PrototypeThresholds
) -> Iterator[tuple[Array, Array]]:
    """Yield the feature indices and record indices of each concept of the cluster `is_member`."""
    counts, size = records.count_features(is_member), int(is_member.sum())
    rows, columns = records.rows[is_member[records.rows]], records.columns[is_member[records.rows]]
    # Features with equal sums of random keys hold for the same members.
    keys = np.random.default_rng(0).integers(1 << 62, size=len(is_member), dtype=np.uint64)
    sums = np.zeros(len(counts), np.uint64)
    np.add.at(sums, columns, keys[rows])
    _, groups, group_sizes = np.unique(sums, return_inverse=True, return_counts=True)
    is_separate = (counts > 1) & (counts < size) & (group_sizes[groups] >= thresholds.min_group_size)
    if len(common := np.flatnonzero((counts > thresholds.min_support * size) & ~is_separate)) > 1:
        yield common, np.flatnonzero(is_member)
    for group in np.unique(groups[is_separate]):
        features = np.flatnonzero(groups == group)
        yield features, rows[columns == features[0]]


def _call_concept(state: SearchState, concept: ConceptHandle, rows: Ids) -> None:
    state.define_concept(concept)
    state.insert_calls(concept, rows)
