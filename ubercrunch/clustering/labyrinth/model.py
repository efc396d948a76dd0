"""The Labyrinth model: a Cobweb model of composites, whose slots refer to a model of their components.

A composite stores the leaf of each component, which restructuring never removes. The inner categories above
that leaf are features of the composite too, and are recomputed as the tree of components grows.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ubercrunch.clustering.cobweb.features import (
    Examples,
    Integers,
    compute_offsets,
    expand_offsets,
    gather_rows,
)
from ubercrunch.clustering.cobweb.model import AttributePrediction, Category, CobwebModel, RelevanceCache
from ubercrunch.clustering.cobweb.tree import CategoryTree, TreeConfig, check_saved, is_in_range
from ubercrunch.clustering.labyrinth import features, inventory
from ubercrunch.clustering.labyrinth.composites import (
    Composite,
    KeyPath,
    format_key,
    parse_composite,
    parse_composites,
)
from ubercrunch.clustering.labyrinth.features import (
    SlotFeatures,
    Topic,
    escape_name,
    map_arguments,
    merge_facts,
)
from ubercrunch.clustering.labyrinth.kernels import FactTable, SlotFrame
from ubercrunch.clustering.labyrinth.matching import build_consensus_frame, find_best_mappings
from ubercrunch.core.arrays import Ids, find_unique
from ubercrunch.core.document import is_missing
from ubercrunch.core.hierarchy_data import NONE, ROOT, Floats, SavedLabyrinth, SavedLevel
from ubercrunch.errors import COMPONENT_LIMIT, InputError, OptionError, UbercrunchError

_MAX_RESTARTS = 8
"""More restarts were measured to double the time with no gain."""
_MAX_DETAIL_RATIO = 2.0
"""The maximum total weight of the detail features, relative to that of the others."""
_REFRESH_GROWTH = 0.5
"""Category features and weights are recomputed whenever the composites have grown by this fraction."""
_MIN_CATEGORY_FRACTION = 1 / 8
"""Of all components. Smaller categories are numerous and mostly separate noise, so they are not features."""
_BLOCK_SIZE = 4096
"""Composites are encoded in blocks, since encoding takes several times their memory."""
_CONTEXT_SMOOTHING, _COMPONENT_SMOOTHING = 0.1, 0.01
"""The uniform mass added to the parent's and the component's prediction. The former depends on matching."""


@dataclass(frozen=True)
class Slot:
    """A position for one component in the composites of a category."""

    name: str
    share: float
    """The fraction of the category's composites that fill it."""
    categories: list[tuple[Category, float]]
    """Disjoint categories of its components, as general as category utility allows, with their fractions."""


class ComponentReferences(NamedTuple):
    """The slot and the leaf of each component of several composites."""

    sizes: Ids
    """By composite: its number of components."""
    slots: Ids
    leaves: Ids

    def take_rows(self, composites: Integers) -> ComponentReferences:
        """Return the references of the composites whose indices are `composites`."""
        _, items = gather_rows(compute_offsets(self.sizes), composites)
        return ComponentReferences(self.sizes[composites], self.slots[items], self.leaves[items])


class EncodedComposites(NamedTuple):
    """Composites as examples of their level's tree."""

    examples: Examples
    direct: Examples
    """Only their direct attributes."""
    slots: Integers
    """The slot of each component of each composite."""
    inner_counts: inventory.TopicCounts | None = None
    """Their contribution to the inventories of the parent level."""


class _CompositeBatch(NamedTuple):
    """Composites whose components have no slots yet."""

    direct: Examples
    tables: list[FactTable]
    relation_counts: list[int]
    inner_counts: inventory.TopicCounts | None


class LabyrinthLevel(CobwebModel):
    """The model of the objects at one nesting depth. Without components, it behaves as a `CobwebModel`.

    >>> level = LabyrinthLevel()
    >>> _ = level.learn([{"a": {"shape": "cube"}, "b": {"shape": "cone"}, ("on", "b", "a"): True}] * 2)
    >>> level.category().count, level.components.category().count
    (2, 4)
    """

    def __init__(
        self,
        config: TreeConfig | None = None,
        nominal: Iterable[Hashable] = (),
        label: Hashable = None,
        contrast_sets: int = 1,
    ) -> None:
        if contrast_sets != 1:
            raise OptionError(f"contrast_sets must be 1 for structured objects, got {contrast_sets!r}")
        names = [format_key(attribute) for attribute in nominal]
        super().__init__(config, [*names, *map(escape_name, names)], label)
        self.components: LabyrinthLevel | None = None
        """The next level, once an object with components has been learned."""
        self._slot_features = SlotFeatures(self.encoder)
        self._references: list[ComponentReferences] = []
        """One for each batch, oldest first."""
        self._refreshed_at, self._has_parent = 0, False
        self._frame: SlotFrame | None = None
        """Built on demand, and invalidated by learning."""

    def list_levels(self) -> list[LabyrinthLevel]:
        """Return this level and those below it."""
        return [self, *(self.components.list_levels() if self.components else ())]

    # Learning

    def learn(self, records: Sequence[Any]) -> Ids:
        """Learn nested dicts or `Composite`s in order, and return the leaf of each."""
        return self._learn_composites(parse_composites(records))[0]

    def _learn_composites(self, composites: list[Composite]) -> tuple[Ids, EncodedComposites]:
        """Learn all components first, so that their tree is fixed while `composites` are learned."""
        tree, direct, self._frame = self.tree, self._encode_direct(composites, grow=True), None
        parts = [part for composite in composites for part in composite.components]
        if parts and self.components is None:
            memory = tree.config.memory and tree.config.memory * max(len(c.components) for c in composites)
            self.components = LabyrinthLevel(replace(tree.config, memory=memory), self.encoder.nominal)
            self.components._has_parent = True
            self._references = [self._get_references()]
        if self.components is None or not composites:
            return self.learn_examples(direct), EncodedComposites(direct, direct, np.zeros(0, np.int64))
        self.components.tree.max_restarts = _MAX_RESTARTS
        leaves, inner = self.components._learn_composites(parts)
        total, window = tree.learned_count + len(composites), tree.config.memory or self._refreshed_at
        if is_due := total - self._refreshed_at >= _REFRESH_GROWTH * min(self._refreshed_at, window):
            self._refreshed_at = total
            if tree.learned_count:
                self._refresh_categories()
        del parts
        batch = self._build_batch(composites, direct, inner, leaves, grow=True)
        frame = build_consensus_frame(batch.tables, self._slot_features.get_statistics(tree, ROOT))
        feature_count, sizes = len(self.encoder.values), batch.tables[0].sizes.astype(np.int32)
        encoded = self._encode_batch(batch, frame, grow=True)
        self._update_detail_weights(encoded.examples, 0 if is_due else feature_count)
        self._references.append(ComponentReferences(sizes, encoded.slots.astype(np.int32), leaves))
        del batch, inner
        tree.max_restarts = _MAX_RESTARTS
        return self.learn_examples(encoded.examples), encoded

    def _refresh_categories(self) -> None:
        """Replace each composite's category features by the current ones. The tree keeps its ids."""
        saved, mapping = self.tree.to_saved(), self._slot_features
        leaves, firsts = np.unique(saved.leaves, return_index=True)
        sizes, slots, component_leaves = self._get_references().take_rows(firsts)
        facts = self._extract_memberships(sizes.astype(np.int64), component_leaves, grow=True)
        counts = inventory.count_occurrences(facts, mapping.kinds)
        count_facts = inventory.encode_counts(facts.sizes, counts, mapping.kinds, grow=True)
        facts = merge_facts([map_arguments(facts, slots.astype(np.int64)), count_facts])
        examples = self.tree.get_examples(leaves)
        is_stale = np.isin(
            examples.features, mapping.select_by_type(features.CATEGORY, features.CATEGORY_COUNT)
        )
        examples = examples.filter_cells(~is_stale).merge_cells(mapping.encode_facts(facts, grow=True))
        order = np.lexsort((examples.features, expand_offsets(examples.offsets)))
        lengths, new_count = saved.sizes.copy(), len(self.encoder.values) - len(saved.numeric)
        lengths[leaves] = np.diff(examples.offsets)
        saved = replace(
            saved,
            sizes=lengths,
            features=examples.features[order],
            numbers=examples.numbers[order][~np.isnan(examples.numbers[order])],
            numeric=np.append(saved.numeric, np.zeros(new_count, np.bool_)),
            weights=np.append(saved.weights, np.ones(new_count)),
        )
        vars(self.tree).update(vars(CategoryTree.from_saved(saved)))  # In place, as categories are views.
        self._relevance = RelevanceCache()

    def _update_detail_weights(self, examples: Examples, first: int) -> None:
        """Weight the detail features from id `first` on, so that they do not dominate the few others."""
        details = self._slot_features.select_details()
        if not len(details) or details[-1] < first:
            return
        if details[0] < first:
            weight = self.tree.store.features["weight"][details[0]]
        else:
            root = self.tree.get_statistics(ROOT)
            counts = np.bincount(examples.features, minlength=len(self.encoder.values))
            counts[root.features] += root.counts
            fraction = counts[details].sum() / counts.sum()
            weight = _MAX_DETAIL_RATIO * (1 - fraction) / max(fraction, _MAX_DETAIL_RATIO * (1 - fraction))
        self.tree.set_weights(details[details >= first], weight)

    def _get_references(self) -> ComponentReferences:
        """Return the references of the examples in the window, and discard older ones."""
        count = len(self.tree.leaves)
        if not (batches := self._references):
            return ComponentReferences(np.zeros(count, np.int32), *np.zeros((2, 0), np.int32))
        if len(batches) > 1 or len(batches[0].sizes) > count:
            merged = ComponentReferences(*map(np.concatenate, zip(*batches, strict=True)))
            self._references = [merged.take_rows(np.arange(len(merged.sizes) - count, len(merged.sizes)))]
        return self._references[0]

    # Encoding

    def encode(self, records: Sequence[Any]) -> Examples:
        """Return the examples of `records`, without unseen values."""
        examples, direct, _, _ = self._encode_composites(composites := parse_composites(records))
        # A component count of 0 is no evidence if the object has no attributes either.
        has_data = np.diff(direct.offsets) + [len(composite.components) for composite in composites] > 0
        return examples.filter_cells(has_data[expand_offsets(examples.offsets)])

    def _encode_composites(self, composites: Sequence[Composite]) -> EncodedComposites:
        """Match and encode `composites` without learning them."""
        direct = self._encode_direct(composites, grow=False)
        parts = [part for composite in composites for part in composite.components]
        if self.components is None or not composites:
            return EncodedComposites(direct, direct, np.zeros(len(parts), np.int64))
        inner = self.components._encode_composites(parts)
        leaves = self.components.tree.classify(inner.examples)
        batch = self._build_batch(list(composites), direct, inner, leaves, grow=False)
        self._frame = self._frame or features.build_frame(self._slot_features.get_statistics(self.tree, ROOT))
        return self._encode_batch(batch, self._frame, grow=False)

    def _encode_direct(self, composites: Sequence[Composite], grow: bool) -> Examples:
        records = [composite.attributes for composite in composites]
        if any(escape_name(name) != name for name in set().union(*records)):
            records = [{escape_name(name): value for name, value in record.items()} for record in records]
        return self.encoder.encode(records, grow)

    def _build_batch(
        self, composites: list[Composite], direct: Examples, inner: EncodedComposites, leaves: Ids, grow: bool
    ) -> _CompositeBatch:
        """Extract the facts of `composites`, and clear that list, which takes as much memory as the tree."""
        assert self.components
        kinds = self._slot_features.kinds
        attributes = kinds.translate_examples(inner.direct, self.components.encoder, grow)
        tables = features.extract_fact_tables(composites, attributes, kinds, grow)
        relation_counts = [len(composite.relations) for composite in composites]
        del attributes, composites[:]
        tables.append(self._extract_memberships(tables[0].sizes, leaves, grow))
        return _CompositeBatch(direct, tables, relation_counts, inner.inner_counts)

    def _extract_memberships(self, sizes: Integers, leaves: Ids, grow: bool) -> FactTable:
        """Return a fact for each large category above each of the components' `leaves`."""
        assert self.components
        records = self.components.tree.store.categories
        counts, parents = records["count"], records["parent"]
        rows, ids, pairs = np.arange(len(leaves)), leaves, [np.zeros((2, 0), np.int64)]
        while len(rows := rows[ids != ROOT]):
            ids = ids[ids != ROOT]
            pairs.append(
                np.array([rows, ids])[:, counts[ids] >= max(_MIN_CATEGORY_FRACTION * counts[ROOT], 1)]
            )
            ids = parents[ids]
        rows, categories = np.concatenate(pairs, axis=1)
        used, inverse = np.unique(categories[np.argsort(rows, stable=True)], return_inverse=True)
        topics = ((Topic(features.CATEGORY, str(category), 1), True) for category in used.tolist())
        kinds, numbers = self._slot_features.kinds.encode_pairs(topics, grow)
        offsets = compute_offsets(np.bincount(rows, minlength=len(leaves)))
        facts = features.make_unary_facts(sizes, offsets, kinds[inverse], numbers[inverse])
        return features.filter_facts(facts, facts.kinds != NONE)

    def _encode_batch(self, batch: _CompositeBatch, frame: SlotFrame, grow: bool) -> EncodedComposites:
        """Match each composite of `batch` to `frame`, and clear the batch's tables to free memory."""
        kinds, offsets = self._slot_features.kinds, compute_offsets(batch.tables[0].sizes)
        examples, slots, propagated = [], [], []
        for start in range(0, len(batch.direct), _BLOCK_SIZE):
            stop = min(start + _BLOCK_SIZE, len(batch.direct))
            facts = merge_facts(
                [features.take_objects(table, np.arange(start, stop)) for table in batch.tables]
            )
            slots.append(find_best_mappings(frame, facts).slots)
            inner = batch.inner_counts and batch.inner_counts.slice_objects(offsets[start], offsets[stop])
            counts = inventory.count_inventory(batch.relation_counts[start:stop], facts, kinds, inner)
            tables = (
                inventory.encode_counts(facts.sizes, counts, kinds, grow),
                map_arguments(facts, slots[-1]),
            )
            encoded = self._slot_features.encode_facts(merge_facts(tables), grow)
            examples.append(batch.direct.slice_rows(start, stop).merge_cells(encoded))
            if self._has_parent:
                counts = inventory.propagate_counts(counts, facts, kinds)
                propagated.append(counts._replace(objects=counts.objects + start))
        batch.tables.clear()
        inner_counts = inventory.sum_counts(propagated) if self._has_parent else None
        return EncodedComposites(
            Examples.concatenate(examples), batch.direct, np.concatenate(slots), inner_counts
        )

    # Prediction

    def predict(self, records: Sequence[Any], attribute: Hashable) -> AttributePrediction:
        """Predict `attribute`, which may be the path to a component's, such as `("block1", "type")`."""
        if not (isinstance(attribute, tuple) and len(attribute) > 1):
            return super().predict(records, escape_name(format_key(attribute)))
        if not (located := self._locate_components(records, attribute)):
            raise UbercrunchError(f"nothing was learned about components such as {attribute[-2]!r}")
        return located[0].predict(located[1], format_key(attribute[-1]))

    def predict_presence(self, records: Sequence[Any], attribute: Hashable) -> Floats:
        """Return the probability that each of `records` has `attribute`, which may be a path."""
        if not (isinstance(attribute, tuple) and len(attribute) > 1):
            return super().predict_presence(records, escape_name(format_key(attribute)))
        if not (located := self._locate_components(records, attribute)):
            return np.zeros(len(records))
        return located[0].predict_presence(located[1], format_key(attribute[-1]))

    def _locate_components(
        self, records: Sequence[Any], path: KeyPath
    ) -> tuple[_ComponentPredictor, Integers] | None:
        """Return a predictor and its indices for the components at `path[:-1]`, if that depth exists."""
        composites, level = [parse_composite(record, path) for record in records], self
        chains = [_find_ancestors(composite, path[:-1], row) for row, composite in enumerate(composites)]
        for _ in chains[0][2:] if chains else ():
            level = level.components or level
        if level.components is None or len(set(map(len, chains))) > 1:
            return None
        parents = [chain[-2] for chain in chains]
        indices = [[part.path for part in parent.components].index(path[:-1]) for parent in parents]
        offsets = compute_offsets([len(parent.components) for parent in parents])
        return _ComponentPredictor(level, parents), offsets[:-1] + np.array(indices, np.int64)

    def infer(self, records: Sequence[Any]) -> list[dict[Any, Any]]:
        """Return deep copies of `records` with all direct attributes, and the probable ones of components."""
        composites, copies = parse_composites(records), [_copy_containers(record) for record in records]
        examples = self._encode_composites(composites).examples
        for name, rows in self._iter_missing(composites):
            values = self._predict_encoded(examples.take_rows(rows), escape_name(name)).best
            for row, value in zip(rows, values, strict=True):
                _fill_missing(copies[row], name, value)
        level, roots = self, np.arange(len(composites))
        while level.components and composites:
            predictor = _ComponentPredictor(level, composites)
            level, composites, roots = level.components, predictor.components, roots[predictor.parents]
            dicts = [
                _find_dict(copies[root], part.path) for root, part in zip(roots, composites, strict=True)
            ]
            for name, rows in level._iter_missing(composites):
                has_key = np.array([name in dicts[row] for row in rows], np.bool_)
                rows = rows[has_key | (predictor.predict_presence(rows, name) > 0.5)]
                for row, value in zip(rows, predictor.predict(rows, name).best, strict=True):
                    _fill_missing(dicts[row], name, value)
        return copies

    def _iter_missing(self, composites: Sequence[Composite]) -> Iterator[tuple[str, Integers]]:
        """Yield each direct attribute with the indices of the `composites` that lack it."""
        direct = [name for name in self.encoder.attributes if name not in self._slot_features.meanings]
        for name in map(features.unescape_name, direct):
            rows = [row for row, composite in enumerate(composites) if name not in composite.attributes]
            if rows and not name.startswith("("):  # Those derive from lists and relations, and are not keys.
                yield name, np.array(rows)

    def get_slots(self, category: int = ROOT) -> list[Slot]:
        """Return the slots that the composites of `category` fill, in order."""
        if self.components is None:
            return []
        members = self.tree.get_members(category) - (self.tree.learned_count - len(self.tree.leaves))
        references, leaves_by_slot = (
            self._get_references().take_rows(members.astype(np.int64)),
            defaultdict(list),
        )
        for slot, leaf in zip(references.slots.tolist(), references.leaves.tolist(), strict=True):
            leaves_by_slot[slot].append(leaf)
        return [
            Slot(
                features.format_slot(slot),
                len(leaves) / len(members),
                self.components._generalize_leaves(leaves),
            )
            for slot, leaves in sorted(leaves_by_slot.items())
        ]

    def _generalize_leaves(self, leaves: list[int]) -> list[tuple[Category, float]]:
        """Cover `leaves` by categories, replacing children by their parent unless category utility falls."""
        counts, paths = Counter[int](), {}
        for leaf, count in Counter(leaves).items():
            path = [NONE, *self.tree.get_path(leaf)]
            for depth in range(len(path) - 1, 0, -1):
                counts[path[depth]] += count
                paths[path[depth]] = depth, path[depth - 1]
        sizes = dict(zip(counts, self.tree.store.categories["count"][list(counts)].tolist(), strict=True))
        utilities, covers = defaultdict[int, float](float), defaultdict[int, list[int]](list)
        for category, (_, parent) in sorted(paths.items(), key=lambda item: -item[1][0]):
            utility = (counts[category] / len(leaves)) ** 2 - (sizes[category] / max(sizes[ROOT], 1)) ** 2
            is_redundant = len(cover := covers[category]) == 1 and sizes[cover[0]] == sizes[category]
            if not cover or (utility >= utilities[category] - 1e-12 and not is_redundant):
                utilities[category], covers[category] = utility, [category]
            utilities[parent] += utilities[category]
            covers[parent] += covers[category]
        cover = sorted(covers[NONE], key=lambda category: (-counts[category], category))
        return [(self.category(category), counts[category] / len(leaves)) for category in cover]

    # Serialization

    def to_saved_levels(self) -> SavedLabyrinth:
        """Return the form of this level and those below it that ontology files store."""
        meanings, references = self._slot_features.list_meanings(), self._get_references()
        saved = SavedLevel(self.to_saved(), meanings, *references, self._refreshed_at)
        return (saved, *(self.components.to_saved_levels() if self.components else ()))

    @classmethod
    def from_saved_levels(cls, saved: SavedLabyrinth) -> Self:
        """Rebuild levels that can continue learning. Raises `InputError` if `saved` is invalid."""
        check_saved(saved, "it has no levels")
        below, category_count = None, 0
        for data in reversed(saved):
            check_saved(data.hierarchy.contrast_sets == 1, "a level has several contrast sets")
            level = cls.from_saved(data.hierarchy)
            level._slot_features.load_meanings(data.meanings)
            sizes, slots, leaves = references = ComponentReferences(data.sizes, data.slots, data.references)
            is_aligned = len(sizes) == len(level.tree.leaves) and sizes.sum() == len(slots) == len(leaves)
            check_saved(
                is_aligned and is_in_range(sizes, COMPONENT_LIMIT + 1), "a component count is invalid"
            )
            check_saved(is_in_range(slots, COMPONENT_LIMIT), "a slot is out of range")
            check_saved(is_in_range(leaves, category_count), "a component's leaf is out of range")
            level._link_components(below, [references], data.settled)
            below, category_count = level, len(data.hierarchy.trees[0].parents)
        return level

    def _link_components(self, below: LabyrinthLevel | None, batches: list[Any], refreshed_at: int) -> None:
        self.components, self._refreshed_at = below, refreshed_at
        if below:
            self._references, below._has_parent = list(map(ComponentReferences._make, batches)), True

    def to_state(self) -> dict[str, Any]:
        """Return plain data for this level and those below it."""
        return super().to_state() | {
            "slot_features": self._slot_features.to_state(),
            "references": [tuple(self._get_references())] if self.components else [],
            "refreshed_at": self._refreshed_at,
            "components": self.components and self.components.to_state(),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Rebuild the levels whose `to_state` returned `state`."""
        level = super().from_state(state)
        level._slot_features = SlotFeatures(level.encoder)
        level._slot_features.load_state(state["slot_features"])
        below = state["components"] and cls.from_state(state["components"])
        level._link_components(below, state["references"], state["refreshed_at"])
        return level


class _ComponentPredictor:
    """Predicts attributes of the components of `composites`, from each component and from its parent."""

    def __init__(self, level: LabyrinthLevel, composites: Sequence[Composite]) -> None:
        assert level.components
        self._level, self._below = level, level.components
        self.components = [part for composite in composites for part in composite.components]
        self.parents = np.repeat(np.arange(len(composites)), [len(c.components) for c in composites])
        self._parent_examples, _, self._slots, _ = level._encode_composites(composites)
        self._examples = self._below._encode_composites(self.components).examples

    def predict_presence(self, indices: Integers, name: str) -> Floats:
        """Return the probability that each of the components at `indices` has the attribute `name`."""
        return self._below._predict_encoded_presence(self._examples.take_rows(indices), escape_name(name))

    def predict(self, indices: Integers, name: str) -> AttributePrediction:
        """Multiply the parent's prediction of `name` by the ratio of the component's to its prior."""
        result = self._below._predict_encoded(self._examples.take_rows(indices), escape_name(name))
        prior = self._below._predict_encoded(Examples.from_lists([([], [])]), escape_name(name))
        columns = {value: column for column, value in enumerate(result.values)}
        for slot in find_unique(self._slots[indices]).tolist():
            attribute = Topic(features.ATTRIBUTE, name, 1).format_attribute([slot])
            if not self._level.encoder.get_features(attribute):
                continue
            rows = np.flatnonzero(self._slots[indices] == slot)
            parents = self._parent_examples.take_rows(self.parents[indices[rows]])
            context = self._level._predict_encoded(parents, attribute)
            if columns:
                weights = np.full((len(rows), len(columns)), _CONTEXT_SMOOTHING / len(columns))
                weights[:, [columns[value] for value in context.values]] += context.probabilities
                smoothing = _COMPONENT_SMOOTHING / len(columns)
                weights *= (result.probabilities[rows] + smoothing) / (prior.probabilities + smoothing)
                nominal_mass = result.probabilities[rows].sum(axis=1, keepdims=True)
                result.probabilities[rows] = nominal_mass * weights / weights.sum(axis=1, keepdims=True)
            _blend_moments(result, context, prior, rows)
        return result


def _blend_moments(
    result: AttributePrediction, context: AttributePrediction, prior: AttributePrediction, rows: Integers
) -> None:
    """Move the means and deviations in `rows` of `result` toward `context`, by their relative precision."""
    if result.means is None or context.means is None:
        return
    assert result.deviations is not None and context.deviations is not None and prior.deviations is not None
    variances, context_variances = result.deviations[rows] ** 2, context.deviations**2
    prior_variance = max(prior.deviations[0] ** 2, np.finfo(float).tiny)
    total = variances + context_variances * np.maximum(1 - variances / prior_variance, 0)
    weights = np.divide(variances, total, out=np.full(len(rows), 0.5), where=total > 0)
    result.means[rows] += weights * np.nan_to_num(context.means - result.means[rows])
    result.deviations[rows] = np.sqrt((1 - weights) * variances + weights * context_variances)


def _find_ancestors(composite: Composite, path: KeyPath, row: int) -> list[Composite]:
    """Return the composites from `composite`, which is object `row`, down to its component at `path`."""
    chain = [composite]
    while chain[-1].path != path:
        if not (parts := [part for part in chain[-1].components if part.path == path[: len(part.path)]]):
            raise InputError(f"object {row} has no component {'/'.join(map(str, path))}")
        chain.append(parts[0])
    return chain


def _copy_containers(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _copy_containers(item) for key, item in value.items()}
    return type(value)(map(_copy_containers, value)) if type(value) in (list, tuple) else value


def _find_dict(record: Any, path: KeyPath) -> dict[Any, Any]:
    """Return the dict at `path`, or a throwaway one for a component without any, such as a bare variable."""
    for key in path:
        record = (
            record[key] if type(record) in (list, tuple) else isinstance(record, dict) and record.get(key)
        )
    return record if isinstance(record, dict) else {}


def _fill_missing(record: Any, name: str, value: Any) -> None:
    if isinstance(record, dict):
        key = name if name in record else next((key for key in record if format_key(key) == name), name)
        if not isinstance(record.get(key), np.ndarray) and is_missing(record.get(key)):
            record[key] = value
