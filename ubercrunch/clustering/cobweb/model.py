"""The Cobweb model over flat records, and views of its categories in terms of attributes and values."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ubercrunch.clustering.cobweb.features import (
    Examples,
    FeatureEncoder,
    FeatureStatistics,
    Record,
    expand_offsets,
)
from ubercrunch.clustering.cobweb.tree import CategoryTree, TreeConfig, check_saved, is_in_range
from ubercrunch.core.arrays import Ids
from ubercrunch.core.document import is_missing
from ubercrunch.core.hierarchy_data import NONE, ROOT, Floats, SavedHierarchy
from ubercrunch.errors import UbercrunchError
from ubercrunch.validation import validate_integer

_LABEL_WEIGHT_RATIO = 0.15
"""The label's weight relative to the mean feature count of an example, so that categories agree on it."""
_UNIFORM_ATTENTION = 0.6
"""The part of the attention that ignores relevance, since attributes may be informative only jointly."""
_MIN_CONTRAST_WEIGHT, _MIN_CONTRAST_SIZE = 0.1, 4
_BIN_COUNT = 4
_SAMPLE_CELL_COUNT, _SAMPLE_ROW_RANGE = 1 << 17, (128, 1024)
_MAX_CACHED_TARGETS = 256


class CobwebModel:
    """One tree for each contrast set, and the encoder that turns records into their examples.

    >>> model = CobwebModel()
    >>> _ = model.learn([{"coat": "fur", "legs": 4}, {"coat": "feathers", "legs": 2}] * 3)
    >>> model.predict([{"legs": 2}], "coat").best
    ['feathers']
    """

    def __init__(
        self,
        config: TreeConfig | None = None,
        nominal: Iterable[Hashable] = (),
        label: Hashable = None,
        contrast_sets: int = 1,
        stable_ids: bool = True,
    ) -> None:
        self.encoder, self.label = FeatureEncoder(nominal), label
        self.contrast_sets = validate_integer("contrast_sets", contrast_sets, 1)
        self.trees = [CategoryTree(config, stable_ids)]
        self._relevance, self._contrasted_at = RelevanceCache(), 0
        self._label_weight, self._weighted_label_count, self._weighted_at = 0.0, 0, 0

    @property
    def tree(self) -> CategoryTree:
        """The tree of the first contrast set."""
        return self.trees[0]

    def learn(self, records: Sequence[Any]) -> Ids:
        """Learn `records` in order, and return the leaf of each."""
        return self.learn_examples(self.encoder.encode(records, grow=True))

    def learn_examples(self, examples: Examples) -> Ids:
        """Learn `examples`, whose features are those of `encoder`, and return the leaf of each."""
        if self.label is not None:
            self._update_label_weight(examples)
        leaves = self.tree.learn(examples)
        if self.contrast_sets > 1 and len(examples):
            self._update_contrast_sets(examples)
        return leaves

    def _update_label_weight(self, examples: Examples) -> None:
        tree, labels, size = self.tree, self.encoder.get_features(self.label), len(self.tree.leaves)
        if not labels or not len(examples):
            return
        if not self._label_weight or 4 * (tree.learned_count - self._weighted_at) > size:
            # Track the mean example size, or the first example would fix the weight permanently.
            cell_count = int(tree.get_statistics(ROOT).counts.sum()) + len(examples.features)
            self._label_weight = max(1.0, _LABEL_WEIGHT_RATIO * cell_count / (size + len(examples)))
            self._weighted_label_count, self._weighted_at = 0, tree.learned_count + len(examples)
        if len(labels) > self._weighted_label_count:
            tree.set_weights(labels[self._weighted_label_count :], self._label_weight)
            self._weighted_label_count = len(labels)

    def _update_contrast_sets(self, examples: Examples) -> None:
        """Add `examples` to the later trees (TWILIX), and reweight them once a third of the window is new.

        Each tree weights the attributes by the variation that the earlier top levels leave unexplained.
        """
        size = len(self.tree.leaves)
        if size < _MIN_CONTRAST_SIZE or 3 * (self.tree.learned_count - self._contrasted_at) < size:
            for tree in self.trees[1:]:
                tree.learn(examples)
            return
        self._contrasted_at = self.tree.learned_count
        attributes = np.array(self.encoder.attribute_indices, np.int32)
        features, explained = np.arange(len(attributes)), np.zeros(attributes.max(initial=0) + 1)
        for index in range(1, self.contrast_sets):
            explained = np.fmax(explained, _compute_explained_ratios(self.trees[index - 1], attributes))
            weights = np.maximum(1 - explained / (explained.max() or 1), _MIN_CONTRAST_WEIGHT)[attributes]
            if index < len(self.trees):
                self.trees[index].set_weights(features, weights)
                self.trees[index].learn(examples)
            else:
                self.trees.append(self.tree.copy_with_weights(features, weights))

    def encode(self, records: Sequence[Any]) -> Examples:
        """Return the examples of `records`, without unseen values."""
        return self.encoder.encode(records, grow=False)

    def classify(self, records: Sequence[Any]) -> Ids:
        """Return the most probable leaf of each of `records`, without learning them."""
        return self.tree.classify(self.encode(records))

    def predict(self, records: Sequence[Any], attribute: Hashable) -> AttributePrediction:
        """Predict `attribute` from the other attributes of each of `records`."""
        return self._predict_encoded(self.encode(records), attribute)

    def predict_presence(self, records: Sequence[Any], attribute: Hashable) -> Floats:
        """Return the probability that each of `records` has any value for `attribute`."""
        return self._predict_encoded_presence(self.encode(records), attribute)

    def _predict_encoded_presence(self, examples: Examples, attribute: Hashable) -> Floats:
        features = self.encoder.get_features(attribute)
        return (
            self.tree.predict_features(examples, features)[0].sum(axis=1)
            if features
            else np.zeros(len(examples))
        )

    def _predict_encoded(self, examples: Examples, attribute: Hashable) -> AttributePrediction:
        if not (features := self.encoder.get_features(attribute)):
            names = ", ".join(map(repr, self.encoder.attributes[:20]))
            raise UbercrunchError(f"no value of {attribute!r} was learned; the attributes include: {names}")
        weights, means, variances = self._predict_features(examples, features)
        totals = weights.sum(axis=1, keepdims=True)
        values = [self.encoder.values[feature] for feature in features]
        if not totals.all():  # Every example that had the attribute has left the window.
            weights, totals, means = weights + 1, totals + len(features), means * np.nan
        if None not in values:
            return AttributePrediction(values, weights / totals)
        column = values.index(None)
        del values[column]
        probabilities = np.delete(weights / totals, column, axis=1)
        return AttributePrediction(values, probabilities, means[:, column], np.sqrt(variances[:, column]))

    def _predict_features(self, examples: Examples, features: list[int]) -> Floats:
        """Return the probabilities, means and variances of `features` in a uniform mixture of the trees."""
        attributes, attention = self.encoder.attribute_indices, self.tree.weights
        if self.label is not None:  # Its weight shapes the tree, but does not make it better evidence.
            attention[[id for id in self.encoder.get_features(self.label) if id < len(attention)]] = 1
        relevance = self._relevance.get_ratios(self.tree, attributes, attributes[features[0]])
        size = min(len(attention), len(relevance))
        attention[:size] *= _UNIFORM_ATTENTION + (1 - _UNIFORM_ATTENTION) * relevance[:size]
        first = self.tree.predict_features(examples, features, attention)
        if len(self.trees) == 1:
            return first
        # Low attention makes the later trees predict from broad categories, to complement the first.
        others = [
            tree.predict_features(examples, features, 0.12 + 0.48 * relevance) for tree in self.trees[1:]
        ]
        probabilities, means, variances = np.stack([first, *others], axis=1)
        weights = probabilities / np.maximum(probabilities.sum(axis=0), np.finfo(float).tiny)
        mean = (weights * means).sum(axis=0)
        variance = (weights * (variances + (means - mean) ** 2)).sum(axis=0)
        return np.array([probabilities.mean(axis=0), mean, variance])

    def infer(self, records: Sequence[Record]) -> list[dict[Any, Any]]:
        """Return copies of `records` with a prediction for each missing attribute."""
        records = list(records)
        results = [dict(record) for record in records]
        for attribute in list(self.encoder.attributes):
            if rows := [row for row, record in enumerate(records) if is_missing(record.get(attribute))]:
                values = self.predict([records[row] for row in rows], attribute).best
                for row, value in zip(rows, values, strict=True):
                    results[row][attribute] = value
        return results

    def category(self, id: int = ROOT, contrast_set: int = 0) -> Category:
        """Return the category `id`, or its successor if it was retired."""
        tree = self.trees[contrast_set]
        return Category(tree, self.encoder, tree.resolve_id(id))

    def clusters(self, n: int | None = None, contrast_set: int = 0) -> list[Category]:
        """Return a flat clustering.

        Parameters
        ----------
        n : int, optional
            The number of clusters. By default, the clusters are the root's children.
        contrast_set : int, default 0
            The index of the tree to take them from.

        Returns
        -------
        list of Category
            Largest first. A cluster that is an ancestor of another represents its remaining samples.

        Examples
        --------
        >>> import ubercrunch as uc
        >>> model = uc.Cobweb().fit([{"coat": "fur"}, {"coat": "fur"}, {"coat": "scales"}])
        >>> [cluster.members for cluster in model.hierarchy_.clusters(2)]
        [[0, 1], [2]]
        """
        ids = self.trees[contrast_set].select_clusters(None if n is None else validate_integer("n", n, 1))
        return [self.category(id, contrast_set) for id in ids]

    def to_saved(self) -> SavedHierarchy:
        """Return the form that ontology files store."""
        return SavedHierarchy(
            tuple(self.encoder.attributes),
            np.array(self.encoder.attribute_indices, np.int32),
            tuple(self.encoder.values),
            tuple(tree.to_saved() for tree in self.trees),
            tuple(self.encoder.nominal),
            self.label,
            self.contrast_sets,
        )

    @classmethod
    def from_saved(cls, saved: SavedHierarchy) -> Self:
        """Rebuild a model that can continue learning. Raises `InputError` if `saved` is invalid."""
        check_saved(0 < len(saved.trees) <= saved.contrast_sets, "the trees do not match contrast_sets")
        check_saved(len(saved.owners) == len(saved.values), "the values do not match the features")
        check_saved(is_in_range(saved.owners, len(saved.attributes)), "an attribute is out of range")
        pairs = [
            (saved.attributes[index], value) for index, value in zip(saved.owners, saved.values, strict=True)
        ]
        check_saved(len(set(pairs)) == len(pairs), "a value is duplicated")
        model = cls(nominal=saved.nominal, label=saved.label, contrast_sets=saved.contrast_sets)
        for attribute, value in pairs:
            model.encoder.add_feature(attribute, value)
        model.trees = list(map(CategoryTree.from_saved, saved.trees))
        model._contrasted_at = model._weighted_at = model.tree.learned_count
        is_numeric = np.array([value is None for value in saved.values], np.bool_)
        for tree in saved.trees:
            check_saved(len(tree.numeric) <= len(is_numeric), "the values do not match the features")
            is_consistent = tree.numeric == is_numeric[: len(tree.numeric)]
            check_saved(is_consistent[tree.features].all(), "a feature is both numeric and nominal")
        weights = saved.trees[0].weights
        labels = [feature for feature in model.encoder.get_features(saved.label) if feature < len(weights)]
        if labels and saved.label is not None:
            model._label_weight, model._weighted_label_count = float(weights[labels[0]]), len(labels)
        return model

    def to_state(self) -> dict[str, Any]:
        """Return plain data from which, unlike from `to_saved`, learning continues bit for bit."""
        return {
            "encoder": (list(self.encoder.nominal), self.encoder.list_pairs()),
            "label": (self.label, self._label_weight, self._weighted_label_count, self._weighted_at),
            "contrast": (self.contrast_sets, self._contrasted_at),
            "trees": [tree.__getstate__() for tree in self.trees],
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Rebuild the model whose `to_state` returned `state`."""
        model = cls()
        model.encoder, model.trees = FeatureEncoder(*state["encoder"]), []
        model.label, model._label_weight, model._weighted_label_count, model._weighted_at = state["label"]
        model.contrast_sets, model._contrasted_at = state["contrast"]
        for tree_state in state["trees"]:
            model.trees.append(CategoryTree())
            model.trees[-1].__setstate__(tree_state)
        return model


@dataclass(frozen=True)
class AttributePrediction:
    """The predicted distribution of one attribute, for each of several records."""

    values: list[Hashable]
    """The attribute's nominal values."""
    probabilities: Floats
    """By record and value. What a row lacks of 1 is the probability of a number."""
    means: Floats | None = None
    """By record, if the attribute is numeric."""
    deviations: Floats | None = None

    @property
    def best(self) -> list[Any]:
        """For each record, the most probable value, or the mean if a number is more probable."""
        if not self.values:
            return [None] * len(self.probabilities) if self.means is None else self.means.tolist()
        best = [self.values[column] for column in self.probabilities.round(12).argmax(axis=1).tolist()]
        if self.means is not None:
            for row in np.flatnonzero(1 - self.probabilities.sum(axis=1) > self.probabilities.max(axis=1)):
                best[row] = float(self.means[row])
        return best


@dataclass(frozen=True)
class Category:
    """A view of one category. It reflects further learning, and shows the successor of a retired category.

    Attributes
    ----------
    id : int
        The identifier of the category in its tree.

    Examples
    --------
    >>> import ubercrunch as uc
    >>> root = uc.Cobweb().fit([{"coat": "fur", "legs": 4}] * 3 + [{"coat": "feathers", "legs": 2}]).root_
    >>> root.distribution("coat"), root.mean("legs"), root.children[0].description
    ({'fur': 0.75, 'feathers': 0.25}, 3.5, 'legs=4, coat=fur')
    """

    tree: CategoryTree = field(repr=False)
    encoder: FeatureEncoder = field(repr=False)
    id: int

    def __str__(self) -> str:
        return self.description

    @property
    def count(self) -> int:
        """The number of samples in the category."""
        return self.tree.get_count(self.id)

    @property
    def parent(self) -> Category | None:
        """The parent category, or None for the root."""
        return None if (parent := self.tree.get_parent(self.id)) == NONE else replace(self, id=parent)

    @property
    def children(self) -> list[Category]:
        """The child categories, largest first."""
        return [Category(self.tree, self.encoder, id) for id in self.tree.get_children(self.id)]

    @property
    def path(self) -> list[Category]:
        """The categories from the root down to this one."""
        return [Category(self.tree, self.encoder, id) for id in self.tree.get_path(self.id)]

    @property
    def members(self) -> list[int]:
        """The indices of the category's samples, counted from 0 in the order of learning."""
        return self.tree.get_members(self.id).tolist()

    @property
    def description(self) -> str:
        """The most distinctive values, on one line."""
        if self.tree.resolve_id(self.id) == ROOT:
            return "everything"
        return ", ".join(map(str, self.distinctive())) or "nothing distinctive"

    def distribution(self, attribute: Hashable) -> dict[Hashable, float]:
        """Return the distribution of a nominal attribute.

        Parameters
        ----------
        attribute : hashable
            The attribute's name.

        Returns
        -------
        dict
            Each value's relative frequency among the samples that have a value, most frequent first.
        """
        features, counts, means, _ = self._get_statistics(attribute)
        features, counts = features[np.isnan(means)], counts[np.isnan(means)]
        order = np.argsort(-counts, stable=True)
        values = [self.encoder.values[feature] for feature in features[order]]
        return dict(zip(values, (counts[order] / max(int(counts.sum()), 1)).tolist(), strict=True))

    def mean(self, attribute: Hashable) -> float | None:
        """Return the mean of the numeric `attribute`, or None if no sample has it."""
        means = self._get_statistics(attribute).means
        return next(iter(means[~np.isnan(means)].tolist()), None)

    def deviation(self, attribute: Hashable) -> float | None:
        """Return the standard deviation of the numeric `attribute`, or None if no sample has it."""
        deviations = self._get_statistics(attribute).deviations
        return next(iter(deviations[~np.isnan(deviations)].tolist()), None)

    def distinctive(self, limit: int = 4) -> list[Trait]:
        """Return the values that best distinguish the category from its parent.

        Parameters
        ----------
        limit : int, default 4
            The maximum number of values.

        Returns
        -------
        list of Trait
            At most one for each attribute, best first. For the root, the most frequent values.
        """
        features, counts, means, deviations = self.tree.get_statistics(self.id)
        shares, is_numeric = counts / max(self.count, 1), ~np.isnan(means)
        scores = np.where(is_numeric, shares / 2, shares)
        if (parent := self.tree.get_parent(self.id)) != NONE:
            prior = self.tree.get_statistics(parent)
            indices = np.searchsorted(prior.features, features)
            distances = np.abs(means - prior.means[indices])
            spreads = distances + deviations + prior.deviations[indices]
            shifts = np.divide(distances, spreads, out=np.zeros(len(spreads)), where=spreads > 0)
            scores = shares * np.maximum(shares - prior.counts[indices] / self.tree.get_count(parent), shifts)
        traits: dict[Hashable, Trait] = {}
        for index in np.argsort(-scores.round(9), stable=True).tolist():
            if len(traits) == limit or scores[index] < 1e-9:
                break
            attribute = self.encoder.get_attribute(features[index])
            value, deviation = self.encoder.values[features[index]], None
            if is_numeric[index]:
                value, deviation = float(means[index]), float(deviations[index])
            traits.setdefault(attribute, Trait(attribute, value, float(shares[index]), deviation))
        return list(traits.values())

    def _get_statistics(self, attribute: Hashable) -> FeatureStatistics:
        statistics = self.tree.get_statistics(self.id)
        mask = np.isin(statistics.features, self.encoder.get_features(attribute))
        return FeatureStatistics._make(column[mask] for column in statistics)


class Trait(NamedTuple):
    """A value that distinguishes a category from its parent."""

    attribute: Hashable
    value: Hashable
    """The nominal value, or the mean."""
    share: float
    """The fraction of the category's samples that have it."""
    deviation: float | None = None
    """The standard deviation, if the attribute is numeric."""

    def __str__(self) -> str:
        if self.deviation is None:
            suffix = f" ({min(self.share, 0.99):.0%})" if self.share < 1 else ""
            return f"{self.attribute}={self.value}{suffix}"
        if not self.deviation:
            return f"{self.attribute}={self.value:.12g}"
        assert isinstance(self.value, float)
        digits = 1 - int(np.floor(np.log10(self.deviation)))
        return f"{self.attribute}={round(self.value, digits):.12g}±{round(self.deviation, digits):.12g}"


def _compute_explained_ratios(tree: CategoryTree, attributes: Ids) -> Floats:
    """Return the fraction of each attribute's variation that the top level explains. A constant has NaN."""
    total = _compute_variation(tree, ROOT, attributes)
    residual = sum(_compute_variation(tree, child, attributes) for child in tree.get_children(ROOT))
    ratios = 1 - np.divide(residual, total, out=np.full(total.shape, np.nan), where=total > 0)
    return np.fmax(ratios[0], ratios[1])


def _compute_variation(tree: CategoryTree, category: int, attributes: Ids) -> Floats:
    """Return two rows by attribute: the count times the Gini impurity, and the sum of squared deviations."""
    features, counts, _, deviations = tree.get_statistics(category)
    size, nominal_counts = attributes.max(initial=0) + 1, counts * np.isnan(deviations)
    totals = np.bincount(attributes[features], nominal_counts, size)
    agreements = np.bincount(attributes[features], np.square(nominal_counts, dtype=np.float64), size)
    squares = np.bincount(attributes[features], counts * np.nan_to_num(deviations) ** 2, size)
    return np.array([totals - agreements / np.maximum(totals, 1), squares])


class _BinnedSample(NamedTuple):
    """The cells of sampled examples. A code identifies a feature and, for a number, its quartile."""

    rows: np.ndarray
    attributes: Ids
    codes: np.ndarray


class RelevanceCache:
    """Gain ratios for each target, from a sample that is redrawn whenever the tree grows by a sixteenth."""

    def __init__(self) -> None:
        self._epoch, self._sample = NONE, _BinnedSample(*np.zeros((3, 0), np.int32))
        self._attributes = np.zeros(0, np.int32)
        self._ratios: dict[int, Floats] = {}

    def get_ratios(self, tree: CategoryTree, attributes: list[int], target: int) -> Floats:
        """Return each feature's gain ratio for the attribute index `target`, normalized to a mean of 1.

        `attributes` holds the attribute index of each feature.
        """
        step, learned_count = 1 << max(len(tree.leaves).bit_length() - 5, 0), tree.learned_count
        if new_attributes := attributes[len(self._attributes) :]:
            self._attributes = np.append(self._attributes, np.array(new_attributes, np.int32))
        if (epoch := learned_count // step * step) != self._epoch:
            # The sample depends only on the tree, not on the times of earlier queries.
            leaves = tree.leaves[: len(tree.leaves) - (learned_count - epoch)]
            leaves = leaves[-min(epoch, (tree.config.memory or learned_count + step) - step + 1) :]
            self._sample, self._ratios, self._epoch = _draw_sample(tree, leaves, self._attributes), {}, epoch
        if (ratios := self._ratios.get(target)) is None:
            if len(self._ratios) >= _MAX_CACHED_TARGETS:
                self._ratios = {}
            size = int(self._attributes.max()) + 2  # The extra ratio serves attributes that appear later.
            ratios = self._ratios[target] = _compute_gain_ratios(self._sample, target, size)
        return ratios.take(self._attributes, mode="clip")


def _draw_sample(tree: CategoryTree, leaves: Ids, attributes: Ids) -> _BinnedSample:
    cell_count = tree.store.categories["occupied"][leaves].sum()
    size = int(np.clip(_SAMPLE_CELL_COUNT * len(leaves) // max(cell_count, 1), *_SAMPLE_ROW_RANGE))
    if size < len(leaves):
        leaves = np.random.default_rng(0).choice(leaves, size, replace=False)
    examples = tree.get_examples(leaves)
    codes = examples.features.astype(np.int64) * _BIN_COUNT + _assign_quartiles(examples)
    return _BinnedSample(expand_offsets(examples.offsets), attributes[examples.features], codes)


def _assign_quartiles(examples: Examples) -> Ids:
    """Return each cell's quartile among the numbers of its feature. Equal numbers get their midrank."""
    quartiles, cells = np.zeros(len(examples.features), np.int32), examples.sort_numeric_cells()
    features, numbers = examples.features[cells], examples.numbers[cells]
    runs = np.cumsum((np.diff(features, prepend=NONE) != 0) | (np.diff(numbers, prepend=np.nan) != 0))
    midranks = (np.searchsorted(runs, runs) + np.searchsorted(runs, runs, "right")) / 2
    starts, stops = np.searchsorted(features, features), np.searchsorted(features, features, "right")
    quartiles[cells] = _BIN_COUNT * (midranks - starts) / (stops - starts)
    return quartiles


def _compute_gain_ratios(sample: _BinnedSample, target: int, attribute_count: int) -> Floats:
    """Return each attribute's gain ratio for `target`. A missing value counts as one more value."""
    is_target = sample.attributes == target
    if not is_target.any():
        return np.ones(attribute_count)
    classes = np.full(sample.rows[-1] + 1, NONE)
    classes[sample.rows[is_target]] = np.unique(sample.codes[is_target], return_inverse=True)[1]
    sizes, mask = np.bincount(classes[classes != NONE]), (classes[sample.rows] != NONE) & ~is_target
    attributes, codes, outcomes = sample.attributes[mask], sample.codes[mask], classes[sample.rows[mask]]
    total, present = sizes.sum(), np.bincount(attributes, minlength=attribute_count)

    def sum_by_attribute(keys: np.ndarray) -> np.ndarray:
        _, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
        return np.bincount(attributes[firsts], _x_log_x(counts), attribute_count)

    marginal, joint = sum_by_attribute(codes), sum_by_attribute(codes * len(sizes) + outcomes)
    pairs, counts = np.unique(attributes.astype(np.int64) * len(sizes) + outcomes, return_counts=True)
    class_sizes = sizes[pairs % len(sizes)]
    absent_terms = _x_log_x(class_sizes - counts) - _x_log_x(class_sizes)
    entropy = _x_log_x(total) - marginal - _x_log_x(total - present)
    gains = np.maximum(entropy + joint + np.bincount(pairs // len(sizes), absent_terms, attribute_count), 0)
    ratios = np.divide(gains, entropy, out=np.zeros(attribute_count), where=entropy > 1e-9 * total)
    if ratios @ present <= 1e-9 * total:
        return np.ones(attribute_count)
    return ratios * present.sum() / (ratios @ present)


def _x_log_x(counts: np.ndarray | np.integer) -> Floats:
    return counts * np.log(np.maximum(counts, 1))
