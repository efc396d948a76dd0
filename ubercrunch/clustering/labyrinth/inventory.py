"""Count what a composite contains. These facts need no matching, so matching errors cannot affect them."""

import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ubercrunch.clustering.cobweb.features import Integers, compute_offsets, expand_offsets, gather_rows
from ubercrunch.clustering.labyrinth import features
from ubercrunch.clustering.labyrinth.features import KindEncoder, Topic, filter_facts, hash_facts, make_facts
from ubercrunch.clustering.labyrinth.kernels import FactTable
from ubercrunch.core.arrays import factorize_keys, find_components
from ubercrunch.core.hierarchy_data import NONE, Floats

_REFINEMENT_ROUNDS = 4
_SIGNIFICANT_BITS = 4
"""Counts are binned by this many leading bits, so that 97 and 98 are the same value."""


class TopicCounts(NamedTuple):
    """A sparse matrix of counts by object and topic, in coordinate form."""

    topics: Sequence[Topic | None]
    """Entries whose topic is None are ignored."""
    objects: Integers
    topic_indices: Integers
    counts: Floats
    sums: Floats
    """By entry: the sum of the counted numbers, if the topic is a mean."""

    def slice_objects(self, start: int, stop: int) -> TopicCounts:
        """Return the objects in `[start, stop)`, renumbered from 0. The entries must be sorted by object."""
        entries = slice(*np.searchsorted(self.objects, [start, stop]))
        objects, indices = self.objects[entries] - start, self.topic_indices[entries]
        return TopicCounts(self.topics, objects, indices, self.counts[entries], self.sums[entries])


def count_inventory(
    relation_counts: Sequence[int], facts: FactTable, kinds: KindEncoder, inner: TopicCounts | None
) -> TopicCounts:
    """Return the inventory of each object of `facts`. `inner` holds the components' inventories, if any."""
    tables = [_count_totals(facts.sizes, relation_counts), count_occurrences(facts, kinds)]
    if (is_relation := np.diff(facts.arg_offsets) > 1).any():
        is_attribute = np.array([not isinstance(key, Topic) for key in kinds.attributes], np.bool_)
        global_ids = np.arange(facts.sizes.sum())  # Number the components across all objects.
        masks = is_relation, is_attribute[kinds.attribute_indices][facts.kinds]
        relations, values = (features.map_arguments(filter_facts(facts, mask), global_ids) for mask in masks)
        tables += [_count_shapes(relations, kinds), _count_pairs(relations, values, kinds)]
    if inner:
        tables.append(inner._replace(objects=expand_offsets(compute_offsets(facts.sizes))[inner.objects]))
    return sum_counts(tables)


def propagate_counts(counts: TopicCounts, facts: FactTable, kinds: KindEncoder) -> TopicCounts:
    """Return what the inventories `counts` contribute to those of the parent composites.

    Categories alone would lose, level by level, a difference that is deeply nested.
    """
    numeric = filter_facts(facts, ~np.isnan(facts.numbers))
    used, inverse = np.unique(numeric.kinds, return_inverse=True)
    topics = [Topic(features.INNER_MEAN, kinds.get_topic(kind).name, 0) for kind in used.tolist()]
    sums = _make_unit_counts(topics, expand_offsets(numeric.offsets), inverse)._replace(sums=numeric.numbers)
    return sum_counts([counts._replace(topics=list(map(_to_inner_topic, counts.topics))), sums])


def _to_inner_topic(topic: Topic | None) -> Topic | None:
    if topic is None or topic.type == features.CATEGORY_COUNT:
        return None
    return topic if topic.type == features.INNER_MEAN else Topic(features.INNER_COUNT, topic.name, 0)


def sum_counts(tables: Sequence[TopicCounts]) -> TopicCounts:
    """Return the sum of `tables`, with one entry for each object and topic, sorted by object."""
    ids: dict[Topic, int] = {}
    columns = []
    for table in tables:
        table_ids = [ids.setdefault(topic, len(ids)) if topic else NONE for topic in table.topics]
        columns.append(np.array(table_ids, np.int32)[table.topic_indices])
    indices, width = np.concatenate(columns), max(len(ids), 1)

    def get_column(name: str) -> NDArray[Any]:
        return np.concatenate([getattr(table, name) for table in tables])[indices != NONE]

    pairs, entries, _ = factorize_keys(get_column("objects") * width + indices[indices != NONE])
    counts, sums = (np.bincount(entries, get_column(name)).astype(np.float64) for name in ("counts", "sums"))
    return TopicCounts(list(ids), pairs // width, pairs % width, counts, sums)


def encode_counts(sizes: Integers, table: TopicCounts, kinds: KindEncoder, grow: bool) -> FactTable:
    """Return `table` as facts: nominal for counts, numeric for means. Without `grow`, omit unseen kinds."""
    topics, objects, indices, counts, sums = sum_counts([table])
    is_mean = np.array([bool(topic and topic.type == features.INNER_MEAN) for topic in topics], np.bool_)
    width = int(counts.max(initial=0)) + 1
    keys, inverse, _ = factorize_keys(indices * width + counts.astype(np.int64))
    pairs = (divmod(key, width) for key in keys.tolist())
    ids, _ = kinds.encode_pairs([(topics[i], 0.0 if is_mean[i] else _format_bin(n)) for i, n in pairs], grow)
    numbers = np.where(is_mean[indices], sums / np.maximum(counts, 1), np.nan)
    offsets = np.searchsorted(objects, np.arange(len(sizes) + 1))
    facts = make_facts(sizes, offsets, ids[inverse], numbers, np.zeros(len(objects) + 1), [])
    return filter_facts(facts, facts.kinds != NONE)


def _format_bin(count: int) -> str:
    step = 1 << max(count.bit_length() - _SIGNIFICANT_BITS, 0)
    low = count - count % step
    return str(count) if step == 1 else f"{low}–{low + step - 1}"


def _make_unit_counts(topics: Sequence[Topic | None], objects: Integers, indices: Integers) -> TopicCounts:
    return TopicCounts(
        topics, objects, indices, *(np.broadcast_to(value, len(indices)) for value in (1.0, 0.0))
    )


def _count_totals(sizes: Integers, relation_counts: Sequence[int]) -> TopicCounts:
    """Count each object's components and relations. No other topic can have a count of 0."""
    counts = np.column_stack([sizes, relation_counts]).ravel().astype(np.float64)
    topics = [Topic(features.COUNT, "parts", 0), Topic(features.COUNT, "relations", 0)]
    return _make_unit_counts(topics, *np.divmod(np.arange(len(counts)), 2))._replace(counts=counts)


def count_occurrences(facts: FactTable, kinds: KindEncoder) -> TopicCounts:
    """Count each nominal value, category and relation in each object."""
    used, inverse, _ = factorize_keys(facts.kinds)
    topics = [_to_count_topic(kinds.get_topic(kind), kinds.values[kind]) for kind in used.tolist()]
    return _make_unit_counts(topics, expand_offsets(facts.offsets), inverse)


def _to_count_topic(topic: Topic, value: Any) -> Topic | None:
    if topic.type == features.RELATION:
        return Topic(features.COUNT, _format_relation(topic, value, ", ".join("_" * topic.arity)), 0)
    if topic.type == features.CATEGORY:
        return Topic(features.CATEGORY_COUNT, f"category {topic.name}", 0)
    is_nominal = topic.type == features.ATTRIBUTE and value is not None
    return Topic(features.COUNT, f"{topic.name}={value}", 0) if is_nominal else None


def _format_relation(relation: Topic, value: Any, arguments: str) -> str:
    return f"{relation.name}({arguments})" + ("" if value is None or value is True else f"={value}")


def _count_pairs(relations: FactTable, values: FactTable, kinds: KindEncoder) -> TopicCounts:
    """Count relations by an attribute's values in their first two arguments, or by how those compare."""
    attributes = np.array(kinds.attribute_indices)[values.kinds]
    keys = values.arguments * len(kinds.attributes) + attributes
    order = np.argsort(keys, stable=True)
    keys = keys[order]
    firsts, seconds = (relations.arguments[relations.arg_offsets[:-1] + position] for position in (0, 1))
    value_offsets = np.searchsorted(values.arguments[order], np.arange(values.sizes.sum() + 1))
    offsets, lefts = gather_rows(value_offsets, firsts)
    rows = expand_offsets(offsets)
    right_keys = seconds[rows] * len(kinds.attributes) + attributes[order[lefts]]
    rights = np.minimum(np.searchsorted(keys, right_keys), len(keys) - 1)
    is_match = keys[rights] == right_keys
    rows, lefts, rights = rows[is_match], order[lefts[is_match]], order[rights[is_match]]
    signs = np.nan_to_num(np.sign(values.numbers[lefts] - values.numbers[rights]))
    table = np.array([relations.kinds[rows], values.kinds[lefts], values.kinds[rights], signs], np.int64).T
    arg_offsets = 4 * np.arange(len(rows) + 1)
    index = features.index_facts(make_facts([], [], np.zeros(len(rows)), [], arg_offsets, table.ravel()))
    topics = [_to_pair_topic(kinds, *row) for row in table[index.firsts].tolist()]
    return _make_unit_counts(topics, expand_offsets(relations.offsets)[rows], index.groups)


def _to_pair_topic(kinds: KindEncoder, relation: int, left: int, right: int, sign: int) -> Topic | None:
    name, first, second = kinds.get_topic(left).name, kinds.values[left], kinds.values[right]
    if (first is None) != (second is None):
        return None
    text = f"{name} {'=><'[sign]} {name}" if first is None else f"{name}={first}, {name}={second}"
    return Topic(
        features.PAIR_COUNT, _format_relation(kinds.get_topic(relation), kinds.values[relation], text), 0
    )


def _count_shapes(relations: FactTable, kinds: KindEncoder) -> TopicCounts:
    """Count the connected subgraphs of `relations` by their Weisfeiler-Lehman hash, ignoring attributes."""
    used, inverse = np.unique(relations.kinds, return_inverse=True)
    names = np.array([zlib.crc32(ascii(kinds.get_topic(id).name).encode()) for id in used.tolist()], np.int64)
    vertices, rows = relations.arguments, expand_offsets(relations.arg_offsets)
    positions = np.arange(len(vertices)) - relations.arg_offsets[rows]
    colors = np.zeros(relations.sizes.sum(), np.int64)
    for _ in range(_REFINEMENT_ROUNDS):
        keys = hash_facts(names[inverse], relations.arg_offsets, colors[vertices])
        np.add.at(colors, vertices, hash_facts(keys[rows], np.arange(len(rows) + 1), positions))
    roots = find_components(len(colors), vertices[relations.arg_offsets[rows]], vertices)
    roots, subgraphs, sizes = factorize_keys(roots)
    checksums = np.zeros(len(sizes), np.int64)
    np.add.at(checksums, subgraphs, colors)
    shapes, inverse = np.unique(sizes << 24 | checksums & 0xFFFFFF, return_inverse=True)
    topics = [
        Topic(features.COUNT, f"group of {s >> 24} shaped {s & 0xFFFFFF:06x}", 0) for s in shapes.tolist()
    ]
    return _make_unit_counts(topics, expand_offsets(compute_offsets(relations.sizes))[roots], inverse)
