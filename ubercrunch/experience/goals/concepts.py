"""Forms concepts from the experiences of each goal, and ranks new objects by them."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from ubercrunch.clustering.cobweb.model import CobwebModel
from ubercrunch.clustering.labyrinth.composites import KeyPath
from ubercrunch.clustering.labyrinth.features import format_slot
from ubercrunch.core.hierarchy_data import Floats
from ubercrunch.experience.goals import regression
from ubercrunch.experience.goals.regression import MIN_SAMPLE_SIZE, FlatObject, Prototype, Record
from ubercrunch.experience.serialization import Saveable, json_keys
from ubercrunch.validation import ExperienceError, validate_hashable, validate_non_empty, validate_number

_CONCEPT_ATTRIBUTE = '"concept"'
"""Cannot clash with a user's attribute, whose quotes are doubled."""
_GAP_SIGNIFICANCE = 1e-4
"""The maximum probability that uniformly distributed numbers have a gap that splits a concept."""
_MAX_GAPS, _MIN_DISTINCT_VALUES = 3, 4
_TAIL_FACTOR = 3.0
"""A small group needs a gap of this many times the distance from the other group's median to its edge."""


class Experience(NamedTuple):
    """`operator` was applied to `object` in pursuit of `goal`."""

    goal: Hashable
    object: Any
    """A dict of attributes, components and relations, as Labyrinth reads it."""
    operator: Hashable
    goodness: float
    """How well the goal was met, from 0 to 1."""


@dataclass(frozen=True)
class GoalConcept:
    """A snapshot of one kind of object that was tried for `goal`."""

    goal: Hashable
    number: int
    """The index among the goal's concepts, in order of creation."""
    count: int
    goodness: float
    """The mean over its experiences."""
    operators: dict[Hashable, int]
    """How often each operator was tried."""
    conditions: list[regression.Condition]
    """The prototype, by descending criteriality."""


@dataclass(frozen=True)
class Match:
    """The predicted goodness of an object for a goal."""

    position: int
    """The index of the object among those that were ranked."""
    goodness: float
    operator: Hashable
    """The operator with the highest predicted goodness."""
    concept: GoalConcept
    degree: float
    """How well the object meets the concept's conditions, weighted by their criteriality, from 0 to 1."""
    mapping: dict[str, KeyPath]
    """For each slot that the object fills, the key path of its component."""


class GoalConcepts(Saveable):
    """Easterlin and Langley's concepts: what makes an object good for a goal, and which operator to apply.

    Examples
    --------
    >>> experiences = [Experience("rest", {"height": h}, "sit", 1 - h / 100) for h in range(40, 100, 10)]
    >>> seats = GoalConcepts().learn(experiences)
    >>> [match.position for match in seats.rank("rest", [{"height": 85}, {"height": 45}])]
    [1, 0]
    """

    SYSTEM = "goal-concepts"

    def __init__(self) -> None:
        self._models: dict[Hashable, GoalModel] = {}

    @property
    def goals(self) -> list[Hashable]:
        """The goals that have experiences, in order of first occurrence."""
        return list(self._models)

    def learn(self, experiences: Iterable[Experience]) -> Self:
        """Learn `experiences` in order, and return `self`. If one is invalid, none is learned."""
        is_single = isinstance(experiences, Experience)
        items = validate_non_empty("experiences", [experiences] if is_single else experiences)
        for goal, trial in [_parse_experience(index, item) for index, item in enumerate(items)]:
            self._models.setdefault(goal, GoalModel()).add_trial(trial)
        return self

    def concepts(self, goal: Hashable) -> list[GoalConcept]:
        """Return the disjuncts of `goal`, which are none if it has no experiences."""
        goal = validate_hashable("goal", goal)
        count = len(self._models[goal].prototypes) if goal in self._models else 0
        return [self._describe_concept(goal, concept_id) for concept_id in range(count)]

    def match(self, goal: Hashable, object: Any) -> Match | None:
        """Return the match of `object` for `goal`, or None if no experience shares a feature with it."""
        return next(iter(self.rank(goal, [object])), None)

    def rank(self, goal: Hashable, objects: Iterable[Any]) -> list[Match]:
        """Return the matches of those `objects` that have one for `goal`, by descending goodness."""
        sources = validate_non_empty("objects", objects)
        parsed = [regression.flatten_object(f"object {i}", source) for i, source in enumerate(sources)]
        flat_objects, paths = zip(*parsed, strict=True)
        if (model := self._models.get(goal := validate_hashable("goal", goal))) is None:
            return []
        slots, largest = model.matcher.assign_slots(flat_objects), model.largest_prototype
        records = list(map(FlatObject.to_record, flat_objects, slots, strict=True))
        groups = defaultdict(list)
        for index, (concept_id, _) in enumerate(model.assign_concepts(records)):
            if any(prototype.has_any_feature(records[index]) for prototype in model.prototypes):
                groups[concept_id].append(index)
        matches = {}
        for concept_id, indices in groups.items():
            concept, prototype = self._describe_concept(goal, concept_id), model.prototypes[concept_id]
            members, operators = [records[index] for index in indices], list(concept.operators)
            table = np.array([model.update_regression().predict(members, concept_id, o) for o in operators])
            for i, record, predictions in zip(indices, members, table.T, strict=True):
                # The regression is unreliable for an object that is mostly unlike its experiences.
                confidence = min(2 * prototype.compute_coverage(record, largest), 1.0)
                prediction, operator = float(predictions.max()), operators[predictions.argmax()]
                goodness = confidence * min(max(prediction, 0.0), 1.0)
                degree = prototype.compute_degree(record, concept.conditions, largest)
                mapping = {format_slot(s): path for s, path in sorted(zip(slots[i], paths[i], strict=True))}
                matches[-goodness, -prediction, i] = Match(i, goodness, operator, concept, degree, mapping)
        return [matches[sort_key] for sort_key in sorted(matches)]

    def _describe_concept(self, goal: Hashable, concept_id: int) -> GoalConcept:
        model = self._models[goal]
        prototype = model.prototypes[concept_id]
        conditions = prototype.list_conditions(model.update_regression().explain_variance(concept_id))
        count, operators = len(prototype.members), dict(prototype.operators.most_common())
        return GoalConcept(goal, concept_id, count, prototype.total_goodness / count, operators, conditions)

    def _to_saved(self) -> _SavedGoals:
        return _SavedGoals(self._models)

    @classmethod
    def _from_saved(cls, saved: _SavedGoals) -> Self:
        if not all(model.trials for model in saved.models.values()):
            raise ExperienceError("a goal has no experiences")
        concepts = cls()
        concepts._models = saved.models
        return concepts


@json_keys("goals")
class _SavedGoals(NamedTuple):
    models: dict[Hashable, GoalModel]


@json_keys("thing", "operator", "goodness")
class Trial(NamedTuple):
    """A validated experience, without its goal."""

    flat_object: FlatObject
    operator: Hashable
    goodness: float


@json_keys("trials", "homes", "divided_at")
@dataclass(eq=False)
class GoalModel:
    """The concepts of one goal. The fields are its history, from which the cached properties are derived."""

    trials: list[Trial] = field(default_factory=list)
    concept_ids: list[int] = field(default_factory=list)
    """The concept of each trial."""
    last_split_count: int = 0
    """The number of trials when a concept was last split."""

    def __post_init__(self) -> None:
        if len(self.concept_ids) != len(self.trials) or not 0 <= self.last_split_count <= len(self.trials):
            raise ExperienceError("the concepts of a goal do not match its experiences")
        if set(self.concept_ids) != set(range(len(set(self.concept_ids)))):
            raise ExperienceError("a concept has no experiences")

    def add_trial(self, trial: Trial) -> None:
        """Add `trial` to the concept that `assign_concepts` selects, and split that concept if necessary."""
        concept_id, is_outlier = 0, False
        if self.trials:
            [record] = self.matcher.build_records([trial.flat_object])
            [(concept_id, is_outlier)] = self.assign_concepts([record])
            self.prototypes[concept_id].add(len(self.trials), record, trial.operator, trial.goodness)
            self.records.append(record)
        self.trials.append(trial)
        self.concept_ids.append(concept_id)
        if self._aligned_count == len(self.trials):
            self._invalidate_caches("matcher", "records", "prototypes", "_classifier", "_regression")
        elif _keep_leading_bits(len(self.trials), 4) == len(self.trials):
            self._invalidate_caches("_regression")
        size = len(self.prototypes[concept_id].members)
        if is_outlier or _keep_leading_bits(size, 2) == size:
            self._split_concept(concept_id)

    def assign_concepts(self, records: Sequence[Record]) -> list[tuple[int, bool]]:
        """Return (concept, is_outlier) for each record: the most probable concept that fits, else of all."""
        rankings = [[0]] * len(records)
        if len(self.prototypes) > 1:
            prediction = self._classifier.predict(records, _CONCEPT_ATTRIBUTE)
            order = np.argsort(-prediction.probabilities, kind="stable")
            rankings = np.array(prediction.values)[order].tolist()
        largest, assignments = self.largest_prototype, []
        for record, ranking in zip(records, rankings, strict=True):
            fits = ((i, False) for i in ranking if not self.prototypes[i].is_outlier(record, largest))
            assignments.append(next(fits, (ranking[0], True)))
        return assignments

    def update_regression(self) -> regression.GoodnessRegression:
        """Add any new trials to the regression, and return it."""
        start = self._regression.count
        if trials := self.trials[start:]:
            keys = [(i, trial.operator) for i, trial in zip(self.concept_ids[start:], trials, strict=True)]
            self._regression.add(self.records[start:], keys, [trial.goodness for trial in trials])
        return self._regression

    @cached_property
    def matcher(self) -> regression.SlotMatcher:
        """The matcher, weighted by the criteriality that a first, unweighted matching gives."""
        objects, operators, goodness = zip(*self.trials[: self._aligned_count], strict=True)
        matcher, pooled = regression.SlotMatcher(objects), Prototype()
        if len(objects) >= MIN_SAMPLE_SIZE and any(flat.components for flat in objects):
            records = matcher.build_records(objects)
            fit = regression.GoodnessRegression(records, operators, goodness)
            fit.add(records, [(0, operator) for operator in operators], goodness)
            for member, record in enumerate(records):
                pooled.add(member, record, operators[member], goodness[member])
            conditions = pooled.list_conditions(fit.explain_variance(0))
            matcher.set_weights({condition.attribute: condition.criteriality for condition in conditions})
        return matcher

    @cached_property
    def records(self) -> list[Record]:
        return self.matcher.build_records([trial.flat_object for trial in self.trials])

    @cached_property
    def prototypes(self) -> list[Prototype]:
        prototypes = [Prototype() for _ in range(max(self.concept_ids) + 1)]
        for member, (trial, record) in enumerate(zip(self.trials, self.records, strict=True)):
            prototypes[self.concept_ids[member]].add(member, record, trial.operator, trial.goodness)
        return prototypes

    @property
    def largest_prototype(self) -> Prototype:
        return max(self.prototypes, key=lambda prototype: len(prototype.members))

    @property
    def _aligned_count(self) -> int:
        """The number of trials from which the slots are learned."""
        return _keep_leading_bits(len(self.trials), 2)

    @cached_property
    def _classifier(self) -> CobwebModel:
        model = CobwebModel(nominal=[_CONCEPT_ATTRIBUTE], label=_CONCEPT_ATTRIBUTE)
        count = max(self._aligned_count, self.last_split_count)
        model.learn([{**self.records[i], _CONCEPT_ATTRIBUTE: self.concept_ids[i]} for i in range(count)])
        return model

    @cached_property
    def _regression(self) -> regression.GoodnessRegression:
        count = _keep_leading_bits(len(self.trials), 4)
        _, operators, goodness = zip(*self.trials[:count], strict=True)
        return regression.GoodnessRegression(self.records[:count], operators, goodness)

    def _split_concept(self, concept_id: int) -> None:
        """Move the outliers of a concept to a new one, and repeat on both."""
        stack = [concept_id]
        while stack:
            members = self.prototypes[stack[-1]].members
            outliers = _find_outliers([self.records[member] for member in members])
            if not 0 < len(outliers) < len(members):
                stack.pop()
                continue
            stack.append(len(self.prototypes))
            for index in outliers:
                self.concept_ids[members[index]] = stack[-1]
            self.last_split_count = len(self.trials)
            self._invalidate_caches("prototypes", "_classifier", "_regression")

    def _invalidate_caches(self, *names: str) -> None:
        for name in names:
            vars(self).pop(name, None)


def _parse_experience(index: int, experience: Any) -> tuple[Hashable, Trial]:
    name = f"experience {index}"
    if not isinstance(experience, tuple | list) or len(experience) != len(Experience._fields):
        raise ExperienceError(f"{name} must be a goal, an object, an operator and a goodness")
    goal, source, operator, goodness = experience
    flat, _ = regression.flatten_object(f"the object of {name}", source)
    if not (flat.attributes or flat.components):
        raise ExperienceError(f"the object of {name} is empty")
    goal = validate_hashable(f"the goal of {name}", goal)
    operator = validate_hashable(f"the operator of {name}", operator)
    return goal, Trial(flat, operator, validate_number(f"the goodness of {name}", goodness, 0, 1))


def _keep_leading_bits(count: int, bit_count: int) -> int:
    """Round `count` down to `bit_count` leading bits. Refits at such counts take linear total time."""
    shift = max(count.bit_length() - bit_count, 0)
    return count >> shift << shift


def _find_outliers(records: Sequence[Record]) -> list[int]:
    """Return the indices of the `records` that form a new disjunct, if any do."""
    return [] if len(records) < MIN_SAMPLE_SIZE else _find_beyond_gap(records) or _find_atypical(records)


def _find_beyond_gap(records: Sequence[Record]) -> list[int]:
    """Return the indices on the smaller side of the widest significant gap in any numeric attribute."""
    columns: dict[str, dict[int, float]] = defaultdict(dict)
    for index, record in enumerate(records):
        for attribute, value in record.items():
            if type(value) is float:
                columns[attribute][index] = value
    max_width, outliers = 0.0, []
    for column in columns.values():
        if len(column) >= MIN_SAMPLE_SIZE:
            numbers = np.array(list(column.values()))
            width, edge = _find_significant_gap(np.sort(numbers), _GAP_SIGNIFICANCE / len(columns))
            if width > max_width:
                is_low = numbers <= edge
                is_outlier = is_low if 2 * is_low.sum() < len(numbers) else ~is_low
                max_width, outliers = width, np.array(list(column))[is_outlier].tolist()
    return outliers


def _find_significant_gap(numbers: Floats, significance: float) -> tuple[float, float]:
    """Return the relative width and the lower edge of the widest gap in the sorted `numbers`, or zeros.

    Evenly spaced clusters mask each other's gaps, so up to `_MAX_GAPS` gaps are also tested jointly.
    """
    gaps, extent = np.diff(numbers), numbers[-1] - numbers[0]
    if extent <= 1e-9 * np.abs(numbers).max():
        return 0.0, 0.0
    order = np.argsort(-gaps, kind="stable")
    widest, nonzero_count = order[0], int(np.count_nonzero(gaps))
    min_deviation = regression.MIN_INTEGER_DEVIATION if (numbers == numbers.round()).all() else 0.0
    if 2 * nonzero_count < len(numbers):
        magnitude = np.abs(numbers[widest : widest + 2]).max()
        min_deviation = max(min_deviation, regression.DEFAULT_RELATIVE_DEVIATION * magnitude)
    below, above = np.split(numbers, [widest + 1])
    small, large, edge = (below, above, above[0]) if len(below) < len(above) else (above, below, below[-1])
    if len(small) < MIN_SAMPLE_SIZE and gaps[widest] < _TAIL_FACTOR * abs(edge - np.median(large)):
        return 0.0, 0.0
    for count in range(1, max(min(_MAX_GAPS, nonzero_count // _MIN_DISTINCT_VALUES - 1), 1) + 1):
        narrowest, clusters = gaps[order[count - 1]], np.split(numbers, np.sort(order[:count]) + 1)
        p_value = math.comb(len(gaps), count) * max(1 - count * narrowest / extent, 0) ** (len(gaps) - 1)
        if p_value < significance:
            deviation = math.sqrt(sum(len(cluster) * cluster.var() for cluster in clusters) / len(numbers))
            if narrowest > regression.GAP_DEVIATIONS * max(deviation, min_deviation):
                return gaps[widest] / extent, numbers[widest]
    return 0.0, 0.0


def _find_atypical(records: Sequence[Record]) -> list[int]:
    """Return the indices of atypical records, if the newest or a whole top-level cluster is atypical."""
    feature_sets = [set(regression.extract_features(record)) for record in records]
    totals = Counter(feature for features in feature_sets for feature in features)
    model = CobwebModel()
    # `_find_beyond_gap` has tested the numbers, so only their presence counts here.
    model.learn([{key: type(value) is float or value for key, value in record.items()} for record in records])
    for group in [[len(records) - 1], *(category.members for category in model.clusters()[::-1])]:
        if 2 * (other_count := len(records) - len(group)) >= MIN_SAMPLE_SIZE:
            group_counts = Counter(feature for member in group for feature in feature_sets[member])
            typical = regression.select_typical_features(totals - group_counts, other_count)
            if all(regression.is_atypical(feature_sets[member], typical) for member in group):
                return [i for i in range(len(records)) if regression.is_atypical(feature_sets[i], typical)]
    return []
