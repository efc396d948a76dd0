"""Describes the objects of one goal: flat records, running prototypes, and a regression of goodness."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ubercrunch.clustering.labyrinth import composites, features
from ubercrunch.clustering.labyrinth.composites import Composite, KeyPath, Relation
from ubercrunch.clustering.labyrinth.features import ATTRIBUTE, COUNT, RELATION, Topic
from ubercrunch.clustering.labyrinth.matching import align_components, find_best_mappings
from ubercrunch.core.hierarchy_data import Floats
from ubercrunch.errors import InputError
from ubercrunch.experience.serialization import json_keys
from ubercrunch.validation import ExperienceError, validate_hashable, validate_number

type Record = dict[str, Any]
"""By attribute, a float or a nominal value."""
type Feature = tuple[str, Hashable]
"""An attribute with one of its nominal values, or with None if it is numeric."""
type GroupKey = tuple[Hashable, ...]
"""`()` for the whole goal, `(concept,)` or `(concept, operator)`."""

MIN_SAMPLE_SIZE = 8
"""The number of experiences from which a concept's deviations are reliable."""
GAP_DEVIATIONS = 4.0
"""The width, in standard deviations, of a gap that separates outliers or concepts."""
MIN_INTEGER_DEVIATION = 0.5
"""Keeps three legs from being an outlier among four."""
DEFAULT_RELATIVE_DEVIATION = 0.05
"""The deviation of a nearly constant number, as a fraction of its magnitude."""

_PART_OF_RELATION = "(inside)"
_OPERATOR_ATTRIBUTE = '"operator"'
"""Cannot clash with a user's attribute, whose quotes are doubled."""
_MAX_MAGNITUDE = 1e60
_MIN_MATCH_WEIGHT = 0.05
"""Lets attributes without criteriality break ties between mappings."""
_TYPICAL_FREQUENCY, _MIN_MISSING_FEATURES = 0.9, 3
_EPSILON = 1e-9
"""The weight of a failure, so that a concept of failures has a prototype too."""
_KNOT_QUANTILES = np.linspace(0, 1, 6)
_MAX_EXTRAPOLATION = 0.5
"""How far a linear trend extends beyond the observed values, as a fraction of their range."""
_MAX_COLUMNS = 400
_ITERATION_COUNT = 12
_PRIOR_STRENGTH, _PRIOR_VARIANCE_RATIO = 0.1, 0.03
"""The pseudo-count that pulls each group's variance towards this fraction of the pooled one."""

json_keys("name", "arguments", "value")(Relation)


@json_keys("attributes", "components", "relations")
@dataclass(frozen=True)
class FlatObject:
    """An object with the components of every depth in one list."""

    attributes: dict[str, Hashable]
    components: list[dict[str, Hashable]]
    relations: list[Relation]

    def __post_init__(self) -> None:
        if any(not 0 <= i < len(self.components) for relation in self.relations for i in relation.arguments):
            raise ExperienceError("a relation has a component index out of range")

    def to_composite(self) -> Composite:
        """Return the object as Labyrinth's matcher takes it."""
        return Composite(self.attributes, list(map(Composite, self.components)), self.relations)

    def to_record(self, slots: Sequence[int]) -> Record:
        """Return the record for components in `slots`, with counts that do not depend on the matching."""
        record = {features.escape_name(name): value for name, value in self.attributes.items()}
        counts = Counter({"parts": len(slots)} if slots else {})
        for slot, component in zip(slots, self.components, strict=True):
            record |= {Topic(ATTRIBUTE, name, 1).format_attribute([slot]): v for name, v in component.items()}
            counts.update(f"{name}={value}" for name, value in component.items() if type(value) is not float)
        for name, arguments, value in self.relations:
            topic = Topic(RELATION, name, len(arguments))
            record[topic.format_attribute([slots[i] for i in arguments])] = value
            counts[f"{name}()"] += 1
        return record | {Topic(COUNT, name, 0).format_attribute([]): float(n) for name, n in counts.items()}


def flatten_object(name: str, source: Any) -> tuple[FlatObject, list[KeyPath]]:
    """Return the user's object `source` flattened, and the key path of each component. Errors cite `name`."""

    def convert_value(value: Any) -> Any:
        if isinstance(value, str | bool) or not isinstance(value, float | int | Real | Decimal):
            return value
        number = float(value) if isinstance(value, Decimal) else value
        return validate_number(f"each number of {name}", number, -_MAX_MAGNITUDE, _MAX_MAGNITUDE)

    def convert_attributes(composite: Composite) -> dict[str, Hashable]:
        return {attribute: convert_value(value) for attribute, value in composite.attributes.items()}

    try:
        root = composites.parse_composite(source)
        validate_hashable(f"each number of {name}", source)  # The parser would treat NaN as missing.
        parts, relations = list(root.components), list(root.relations)
        for parent, part in enumerate(parts):
            offset = len(parts)
            parts += part.components
            relations += [Relation(_PART_OF_RELATION, (child, parent)) for child in range(offset, len(parts))]
            for label, arguments, value in part.relations:
                relations.append(Relation(label, tuple(offset + i for i in arguments), value))
        components = [Composite(convert_attributes(part), path=part.path) for part in parts]
        relations = [relation._replace(value=convert_value(relation.value)) for relation in relations]
        root = composites.canonicalize_composite(Composite(convert_attributes(root), components, relations))
    except InputError as error:
        raise ExperienceError(f"{name}: {error.cause}") from None
    tables, paths = [dict(c.attributes) for c in root.components], [c.path for c in root.components]
    return FlatObject(dict(root.attributes), tables, list(root.relations)), paths


class SlotMatcher:
    """Aligns the components of `objects` into slots, and matches other objects to those slots."""

    def __init__(self, objects: Sequence[FlatObject]) -> None:
        self._kinds = features.KindEncoder()
        facts = features.extract_facts([flat.to_composite() for flat in objects], self._kinds, grow=True)
        empty_counts = features.count_facts(features.extract_facts([], self._kinds, grow=False))
        aligned = features.map_arguments(facts, align_components(facts, empty_counts))
        self._frame = features.build_frame(features.count_facts(aligned))

    def set_weights(self, criteriality: Mapping[str, float]) -> None:
        """Weight each attribute by its maximum `criteriality` over all slots."""
        frame = self._frame
        kinds = np.repeat(np.arange(len(frame.kind_offsets) - 1), np.diff(frame.kind_offsets))
        attributes = np.array(self._kinds.attribute_indices, np.int64)[kinds]
        weights = np.zeros(len(self._kinds.attributes))
        slot_lists = np.split(frame.arguments, frame.arg_offsets[1:-1])
        for kind, attribute, slots in zip(kinds, attributes, slot_lists, strict=False):
            name = self._kinds.get_topic(int(kind)).format_attribute(slots.tolist())
            weights[attribute] = max(weights[attribute], criteriality.get(name, 0.0))
        factors = _MIN_MATCH_WEIGHT + weights[attributes]
        self._frame = frame._replace(rewards=frame.rewards * factors, penalties=frame.penalties * factors)

    def assign_slots(self, objects: Sequence[FlatObject]) -> list[list[int]]:
        """Return the slot of each component of each of `objects`."""
        sizes = [len(flat.components) for flat in objects]
        if not any(sizes):
            return [[] for _ in objects]
        facts = features.extract_facts([flat.to_composite() for flat in objects], self._kinds, grow=False)
        slots = find_best_mappings(self._frame, facts).slots
        return [chunk.tolist() for chunk in np.split(slots, np.cumsum(sizes)[:-1])]

    def build_records(self, objects: Sequence[FlatObject]) -> list[Record]:
        """Return the record of each of `objects` under its best mapping."""
        return list(map(FlatObject.to_record, objects, self.assign_slots(objects), strict=True))


class Condition(NamedTuple):
    """A feature or relation of a prototype."""

    attribute: str
    value: Hashable
    """The nominal value, or the mean of a numeric attribute."""
    deviation: float | None
    """The standard deviation of a numeric attribute, or None."""
    share: float
    """The fraction of the experiences that have it, weighted by goodness."""
    criteriality: float
    """From 0 to 1: the greater of its constancy and the fraction of goodness variance that it explains."""


def extract_features(record: Record) -> dict[Feature, float]:
    """Return the number of each feature of `record`, which is 0 for a nominal feature."""
    return dict(((name, None), v) if type(v) is float else ((name, v), 0.0) for name, v in record.items())


def select_typical_features(counts: Mapping[Feature, float], object_count: int) -> set[Feature]:
    """Return the features in `counts` that nearly all of `object_count` objects have."""
    return {feature for feature, count in counts.items() if count >= _TYPICAL_FREQUENCY * object_count}


def is_atypical(present: Set[Feature], typical: Set[Feature]) -> bool:
    """Return whether `present` lacks so many of `typical` that it describes another kind of object."""
    return len(typical - present) >= max(_MIN_MISSING_FEATURES, len(typical) / 2)


@dataclass(slots=True)
class _RunningMoments:
    """A weighted mean and variance, by Welford's algorithm."""

    weight: float = 0.0
    mean: float = 0.0
    sum_of_squares: float = 0.0

    def add(self, number: float, weight: float) -> None:
        self.weight += weight
        delta = number - self.mean
        self.mean += delta * (weight / self.weight)
        self.sum_of_squares += weight * delta * (number - self.mean)

    @property
    def deviation(self) -> float:
        return math.sqrt(max(self.sum_of_squares, 0) / self.weight)


@dataclass(slots=True)
class _FeatureDistribution:
    unweighted: _RunningMoments = field(default_factory=_RunningMoments)
    weighted: _RunningMoments = field(default_factory=_RunningMoments)
    minimum: float = math.inf
    maximum: float = -math.inf
    is_integer: bool = True


class Prototype:
    """The running statistics of one concept. The parameter `largest` is the goal's largest prototype."""

    def __init__(self) -> None:
        self.members: list[int] = []
        self.operators: Counter[Hashable] = Counter()
        self.total_goodness = 0.0
        self._distributions: dict[Feature, _FeatureDistribution] = defaultdict(_FeatureDistribution)
        self._frequent: list[Feature] = []
        """The features of half the members or half the goodness, so that rare features cost no time."""

    def add(self, member: int, record: Record, operator: Hashable, goodness: float) -> None:
        """Add the experience with index `member`."""
        self.members.append(member)
        self.operators[operator] += 1
        self.total_goodness += goodness
        for feature, number in (numbers := extract_features(record)).items():
            stats = self._distributions[feature]
            stats.unweighted.add(number, 1.0)
            stats.weighted.add(number, goodness + _EPSILON)
            stats.minimum, stats.maximum = min(stats.minimum, number), max(stats.maximum, number)
            stats.is_integer = stats.is_integer and number.is_integer()
        self._frequent = [
            feature
            for feature in dict.fromkeys([*self._frequent, *numbers])
            if self._get_share(feature) >= 0.5 or 2 * self._get_count(feature) >= len(self.members)
        ]

    def list_conditions(self, explained_variance: Mapping[Hashable, float]) -> list[Condition]:
        """Return the conditions by descending criteriality, given each attribute's `explained_variance`."""
        conditions = []
        for attribute, value in self._frequent:
            stats, share = self._distributions[attribute, value], self._get_share((attribute, value))
            if share >= 0.5:
                constancy = (2 * share - 1) ** 2 if stats.minimum == stats.maximum else 0.0
                criteriality = max(constancy, explained_variance.get(attribute, 0.0))
                deviation = stats.weighted.deviation if value is None else None
                typical = stats.weighted.mean if value is None else value
                conditions.append(Condition(attribute, typical, deviation, share, criteriality))
        return sorted(conditions, key=lambda condition: (-round(condition.criteriality, 9), condition[0]))

    def compute_degree(self, record: Record, conditions: list[Condition], largest: Prototype) -> float:
        """Return how well `record` meets `conditions`, weighted by their criteriality, from 0 to 1."""
        numbers, score, total = extract_features(record), 0.0, 0.0
        for attribute, value, deviation, _, criteriality in conditions:
            feature = attribute, value if deviation is None else None
            total += criteriality + _EPSILON
            if feature in numbers:
                distance = abs(numbers[feature] - self._distributions[feature].weighted.mean)
                similarity = math.exp(-(min(distance / (2 * self._get_scale(feature, largest)), 30) ** 2))
                score += (criteriality + _EPSILON) * similarity
        return score / total if total else 0.0

    def has_any_feature(self, record: Record) -> bool:
        """Return whether any member has a feature of `record`."""
        return not self._distributions.keys().isdisjoint(extract_features(record))

    def compute_coverage(self, record: Record, largest: Prototype) -> float:
        """Return the fraction of the typical features that `record` has, with a value that is no outlier."""
        typical = self._select_typical_features()
        inliers = extract_features(record).keys() - self._find_outlying_features(record, largest)
        return len(typical & inliers) / len(typical) if typical else 1.0

    def is_outlier(self, record: Record, largest: Prototype) -> bool:
        """Return whether `record` has a number far outside the observed range, or is atypical."""
        has_outlier = bool(self._find_outlying_features(record, largest))
        return has_outlier or is_atypical(extract_features(record).keys(), self._select_typical_features())

    def _select_typical_features(self) -> set[Feature]:
        return select_typical_features({f: self._get_count(f) for f in self._frequent}, len(self.members))

    def _find_outlying_features(self, record: Record, largest: Prototype) -> set[Feature]:
        return {
            feature
            for feature, number in extract_features(record).items()
            if (stats := self._distributions.get(feature))
            and (excess := max(stats.minimum - number, number - stats.maximum)) > 0
            and excess > GAP_DEVIATIONS * self._get_scale(feature, largest)
        }

    def _get_scale(self, feature: Feature, largest: Prototype) -> float:
        """Return the deviation of `feature`. A small concept uses at least that of `largest`."""
        stats = self._distributions[feature]
        deviation = max(stats.unweighted.deviation, MIN_INTEGER_DEVIATION * stats.is_integer)
        if len(self.members) < MIN_SAMPLE_SIZE and feature in largest._distributions:
            deviation = max(deviation, largest._distributions[feature].unweighted.deviation)
        return deviation or DEFAULT_RELATIVE_DEVIATION * abs(stats.minimum) or 1.0

    def _get_share(self, feature: Feature) -> float:
        total_weight = self.total_goodness + _EPSILON * len(self.members)
        return min(round(self._distributions[feature].weighted.weight / total_weight, 9), 1)

    def _get_count(self, feature: Feature) -> float:
        return self._distributions[feature].unweighted.weight


class GoodnessRegression:
    """A hierarchical regression of goodness: for the goal, for each concept, and for each operator in it.

    Each equation has its parent as its prior. The constructor's arguments only select the basis functions:
    experiences are fitted once they are passed to `add`.
    """

    def __init__(
        self, records: Sequence[Record], operators: Sequence[Hashable], goodness: Sequence[float]
    ) -> None:
        self._encoder = DesignEncoder(list(map(_add_operator, records, operators, strict=True)), goodness)
        self._gram_matrices: dict[GroupKey, Floats] = {}
        """By group, the products of each two design columns, with goodness as the last column."""
        self._coefficients: dict[GroupKey, Floats] = {}
        self.count = 0

    def add(self, records: Sequence[Record], keys: Sequence[GroupKey], goodness: Sequence[float]) -> None:
        """Add experiences. `keys` has the (concept, operator) of each."""
        rows = self._encoder.transform([_add_operator(r, k[1]) for r, k in zip(records, keys, strict=True)])
        groups = defaultdict(list)
        for index, key in enumerate(keys):
            groups[key].append(index)
        for key, indices in groups.items():
            table = np.column_stack([rows[indices], [goodness[index] for index in indices]])
            gram = table.T @ table
            for depth in range(len(key) + 1):
                self._gram_matrices[key[:depth]] = self._gram_matrices.get(key[:depth], 0) + gram
        self.count += len(records)
        self._coefficients.clear()

    def predict(self, records: Sequence[Record], concept: int, operator: Hashable) -> Floats:
        """Return the predicted goodness of `records`, which is not clipped to [0, 1]."""
        rows = self._encoder.transform([_add_operator(record, operator) for record in records])
        return rows @ self._get_coefficients((concept, operator))

    def explain_variance(self, concept: int) -> dict[Hashable, float]:
        """Return each attribute's fraction of the variance of goodness in `concept`, by Pratt's measure."""
        gram, weights = self._gram_matrices[concept,], self._get_coefficients((concept,))
        scatter, totals = _center_gram(gram), defaultdict[Hashable, float](float)
        if scatter[-1, -1] > 1e-12 * gram[0, 0]:
            fractions = weights * scatter[-1, :-1] / scatter[-1, -1]
            for attribute, fraction in zip(self._encoder.attributes, fractions.tolist(), strict=True):
                totals[attribute] += fraction
        return {attribute: min(max(total, 0.0), 1.0) for attribute, total in totals.items()}

    def _get_coefficients(self, key: GroupKey) -> Floats:
        if key not in self._coefficients:
            prior = self._get_coefficients(key[:-1]) if key else None
            if prior is not None and self._gram_matrices[key][0, 0] == self._gram_matrices[key[:-1]][0, 0]:
                return prior
            self._coefficients[key] = _fit_coefficients(self._gram_matrices[key], self._encoder.groups, prior)
        return self._coefficients[key]


class _SplineBasis(NamedTuple):
    """The columns of one feature: an indicator and, for a number, a trend and a ramp per knot interval."""

    knots: Floats
    means: Floats

    def transform(self, numbers: Floats) -> Floats:
        """Return the columns. All but the indicator are centered, so a missing number counts as average."""
        if len(self.knots) < 2:
            return np.ones((len(numbers), 1))
        trend = (numbers - self.knots[0]) / (self.knots[-1] - self.knots[0])
        trend = np.clip(trend, -_MAX_EXTRAPOLATION, 1 + _MAX_EXTRAPOLATION)
        ramps = np.clip((numbers[:, None] - self.knots[:-1]) / np.diff(self.knots), 0, 1)
        return np.column_stack([np.ones(len(numbers)), trend, ramps]) - self.means


class DesignEncoder:
    """Builds design matrices from the features that occur twice in `records`. Column 0 is the intercept.

    If these need over `_MAX_COLUMNS` columns, the features that best predict `goodness` are kept.
    """

    def __init__(self, records: Sequence[Record], goodness: Sequence[float]) -> None:
        centered, bases, scores = np.array(goodness) - np.mean(goodness), {}, {}
        for feature, (rows, numbers) in _collect_columns(records).items():
            if len(rows) > 1:
                values, knots = np.array(numbers), np.unique(np.quantile(numbers, _KNOT_QUANTILES))
                means = _SplineBasis(knots, np.zeros(1)).transform(values).mean(axis=0)
                means[0] = 0
                bases[feature] = _SplineBasis(knots, means)
                table = bases[feature].transform(values)
                sums_of_squares = (table**2).sum(axis=0) - table.sum(axis=0) ** 2 / len(records)
                scores[feature] = ((centered[rows] @ table) ** 2 / (sums_of_squares + 1e-6)).max()
        self._bases: dict[Feature, tuple[int, _SplineBasis]] = {}
        groups = [("", False)]
        for feature in sorted(bases, key=lambda feature: -scores[feature]):
            width = len(bases[feature].means)
            if len(groups) + width <= _MAX_COLUMNS:
                self._bases[feature] = len(groups), bases[feature]
                groups += [(feature[0], column > 1) for column in range(width)]
        group_ids = {group: index for index, group in enumerate(dict.fromkeys(groups))}
        self.attributes = [attribute for attribute, _ in groups]
        """The attribute of each column."""
        self.groups = np.array([group_ids[group] for group in groups])
        """The shrinkage group of each column: the ramps of an attribute, or its other columns."""

    def transform(self, records: Sequence[Record]) -> Floats:
        """Return the design matrix of `records`."""
        table = np.zeros((len(records), len(self.groups)))
        table[:, 0] = 1
        for feature, (rows, numbers) in _collect_columns(records).items():
            if feature in self._bases:
                offset, basis = self._bases[feature]
                table[rows, offset : offset + len(basis.means)] = basis.transform(np.array(numbers))
        return table


def _add_operator(record: Record, operator: Hashable) -> Record:
    return {**record, _OPERATOR_ATTRIBUTE: (operator,)}


def _collect_columns(records: Sequence[Record]) -> dict[Feature, tuple[list[int], list[float]]]:
    """Return the row indices and the numbers of each feature in `records`."""
    columns: dict[Feature, tuple[list[int], list[float]]] = defaultdict(lambda: ([], []))
    for row, record in enumerate(records):
        for feature, number in extract_features(record).items():
            rows, numbers = columns[feature]
            rows.append(row)
            numbers.append(number)
    return columns


def _fit_coefficients(gram: Floats, groups: np.ndarray, prior: Floats | None) -> Floats:
    """Return Bayesian least squares coefficients, with each of `groups` shrunk towards `prior` or 0."""
    base = np.zeros(len(groups)) if prior is None else prior
    count, scatter, residual = gram[0, 0], _center_gram(gram), np.append(-base, 1)
    active = np.flatnonzero(np.diag(scatter)[:-1] > 1e-9 * count)
    total_error, weights = float(residual @ scatter @ residual), np.zeros(len(groups))
    if len(active) and total_error > 1e-12 * count:
        active_scatter, moments = scatter[np.ix_(active, active)], (scatter @ residual)[active]
        weights[active] = _maximize_evidence(active_scatter, moments, total_error, count - 1, groups[active])
    weights[0] = gram[0] @ np.append(-base - weights, 1) / (count + (prior is not None))
    return base + weights


def _maximize_evidence(
    gram: Floats, moments: Floats, total_error: float, dof: float, groups: np.ndarray
) -> Floats:
    """Return the weights after MacKay's re-estimation of the noise and of the variance of each group.

    `total_error` is the sum of squares of the target, which has `dof` degrees of freedom.
    """
    noise = total_error / dof / 2
    variances = np.full(len(gram), total_error / 2 / np.trace(gram))
    for _ in range(_ITERATION_COUNT):
        inverse = np.linalg.inv(gram + np.diag(noise / variances))
        weights, determined = inverse @ moments, np.clip(1 - np.diag(inverse) * noise / variances, 1e-12, 1)
        pooled = (weights @ weights) / determined.sum()
        variances = np.bincount(groups, weights**2)[groups] + _PRIOR_STRENGTH * _PRIOR_VARIANCE_RATIO * pooled
        variances /= np.bincount(groups, determined)[groups] + _PRIOR_STRENGTH
        variances = np.maximum(variances, 1e-9 * noise)
        error = float(total_error - 2 * weights @ moments + weights @ gram @ weights)
        noise = max(error / max(dof - float(determined.sum()), 1), 1e-4 * total_error / dof)
    return weights


def _center_gram(gram: Floats) -> Floats:
    """Return the scatter matrix of `gram`, whose column 0 is the intercept."""
    return gram - np.outer(gram[0], gram[0]) / gram[0, 0]
