"""Prediction of one attribute of new records or entities from an ontology's hierarchies."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import cache, reduce
from itertools import chain, compress, islice
from operator import getitem, itemgetter
from typing import Any, NamedTuple

import numpy as np

from ubercrunch.analysis.columns import CellValue, convert_value_to_cell
from ubercrunch.clustering.attached import Hierarchy
from ubercrunch.clustering.cobweb.model import Category
from ubercrunch.clustering.datasets.entities import (
    ABSENT,
    ANY_VALUE,
    ROLE_ATTRIBUTE,
    SELF_SOURCE,
    UNTYPED,
    EntityIndex,
    InstanceEncoder,
    assign_roles,
    format_source,
    get_source,
    is_type_source,
    list_atoms,
)
from ubercrunch.clustering.datasets.records import COMPONENT_PREFIX, Record, RecordTable
from ubercrunch.clustering.labyrinth.features import format_slot
from ubercrunch.core.arrays import Ids, Rows, count_rows, find_unique
from ubercrunch.core.canonical_form import is_contiguous, list_variables
from ubercrunch.core.document import Document, get_value
from ubercrunch.core.expansion import expand_definitions, split_by_concept
from ubercrunch.core.hierarchy_data import ENTITIES, AttributeSpec, ValueKind
from ubercrunch.errors import InputError, UbercrunchError
from ubercrunch.search.query import StatementIndex, find_concept_occurrences

type _KeyPath = tuple[Hashable, ...]
type _Distribution = dict[Hashable, float]
"""The probability of each value, or for a number its moments under "mean" and "square"."""

_MIN_PRESENCE = 0.1
"""A subject without the attribute gets a prediction if this fraction of similar subjects has it."""
_MAX_UNTYPED_PROBABILITY = 0.95
_ENTITY_WEIGHT, _MIN_UNCERTAINTY = 0.25, 0.01
_CONCEPT_WEIGHT, _CONSTANT_CONCEPT_WEIGHT = 1.0, 0.125
"""A concept whose instances all have the same value has seen no alternative, so it weighs less."""
_PARENT_WEIGHT = 16
"""The number of entities that a parent category's distribution counts as, in smoothing a child's."""
_MAX_VALUE_COUNT = 20
_MAX_OCCURRENCES_PER_ENTITY = 2
"""Overlapping occurrences can be very many, and are mostly redundant."""
_MAX_SCANNED_OCCURRENCES_PER_SYMBOL = 50


class Prediction(NamedTuple):
    """The predicted value of the target attribute for one record or entity.

    Attributes
    ----------
    subject : hashable
        The entity, or the record's identifier or 1-based row number.
    value : hashable
        The most probable value, or the mean of a numeric attribute.
    probabilities : dict
        The nonzero probability of each value, in descending order. Empty for a numeric attribute.
    deviation : float or None
        The standard deviation of a numeric attribute.
    actual : hashable or None
        The value in the data, which is hidden from the prediction.

    Examples
    --------
    >>> import ubercrunch as uc
    >>> ontology = uc.cluster([{"coat": "fur", "legs": "four"}, {"coat": "feathers", "legs": "two"}] * 3)
    >>> [prediction] = ontology.predict([{"coat": "fur"}], "legs")
    >>> prediction.subject, prediction.value, prediction.actual
    (1, 'four', None)
    """

    subject: Hashable
    value: Hashable
    probabilities: dict[Hashable, float]
    deviation: float | None
    actual: Hashable


class PartialPrediction(NamedTuple):
    """One hierarchy's prediction for one entity, with its weight in the pooled prediction."""

    weight: float
    distribution: _Distribution


class UnknownAttributeError(UbercrunchError, LookupError):
    """No attribute is called `name`. The message suggests some of `candidates`."""

    def __init__(self, name: str, candidates: Iterable[str]) -> None:
        names = list(dict.fromkeys(candidates))
        close = [other for other in names if name.lower() in other.lower()] or get_close_matches(name, names)
        hint = f"did you mean {' or '.join(close[:3])}?" if close else f"there are: {', '.join(names[:30])}"
        super().__init__(f"there is no attribute {name}" + (f"; {hint}" if names else ""))


def replace_values(prediction: Prediction, values: dict[str, Hashable]) -> Prediction:
    """Return `prediction` with each string that is a key of `values` replaced."""

    def replace_value(value: Hashable) -> Hashable:
        return values.get(value, value) if isinstance(value, str) else value

    return prediction._replace(
        value=replace_value(prediction.value),
        probabilities={replace_value(value): p for value, p in prediction.probabilities.items()},
        actual=replace_value(prediction.actual),
    )


def _rank_values(values: Iterable[Hashable], probabilities: Iterable[float]) -> dict[Hashable, float]:
    """Return the nonzero `probabilities` by value, in descending order."""
    pairs = sorted(zip(values, probabilities, strict=True), key=lambda pair: -round(pair[1], 12))
    return {value: probability for value, probability in pairs if probability > 0}


def predict_records(hierarchy: Hierarchy, records: RecordTable, target: str) -> list[Prediction]:
    """Predict `target` for each record or, if only components have it, for each likely component."""
    kinds, parent_key = hierarchy.data.kinds, ""
    prefix, _, suffix = target.rpartition(".")
    if kinds.keys().isdisjoint([target, COMPONENT_PREFIX + target]) and COMPONENT_PREFIX + suffix in kinds:
        parent_key, target = prefix, suffix  # Reports qualify an attribute by its component's key.
    name = target if target in kinds else COMPONENT_PREFIX + target
    if name not in kinds:
        raise UnknownAttributeError(target, (name.removeprefix(COMPONENT_PREFIX) for name in kinds))
    if kinds[name] == "identifier":
        cause = f"{target} was left out of the hierarchy as an identifier"
        raise UbercrunchError(f"{cause}; to predict it, cluster with --nominal or --numeric {target}")
    records.log_skipped_rows()
    records.validate_numbers(kinds)
    composites, subjects = records.build_composites(kinds), records.list_names(kinds)
    _validate_columns(records, composites, kinds, target)
    if name == target:
        return list(_predict_path(hierarchy, composites, subjects, (target,), kinds[name]))

    rows_by_path: dict[_KeyPath, list[int]] = defaultdict(list)
    for row, composite in enumerate(composites):
        for path in _iter_component_paths(composite, ()):
            if not parent_key or parent_key in path:
                rows_by_path[path].append(row)
    results: list[tuple[int, Prediction]] = []
    for path, candidates in rows_by_path.items():
        presences = hierarchy.learner.predict_presence([composites[r] for r in candidates], (*path, target))
        rows = [
            row
            for row, presence in zip(candidates, presences, strict=True)
            if presence >= _MIN_PRESENCE or (presence and target in reduce(getitem, path, composites[row]))
        ]
        samples, names = [composites[row] for row in rows], [(subjects[row], *path) for row in rows]
        predictions = _predict_path(hierarchy, samples, names, (*path, target), kinds[name])
        results += zip(rows, predictions, strict=True)
    return [prediction for _, prediction in sorted(results, key=itemgetter(0))]


def _validate_columns(
    records: RecordTable, composites: list[Record], kinds: dict[str, ValueKind], target: str
) -> None:
    """Raise `InputError` if no column of `records` is in `kinds`: every record would get the prior."""
    columns = {str(key) for row in records.rows for key in row} - {target}
    if columns and columns.isdisjoint(kinds) and not any(row.keys() - {target} for row in composites):
        expected = ", ".join([name for name in kinds if name != target][:10])
        cause = f"the new data has none of the attributes that were learned ({expected})"
        raise InputError(f"{cause}; it has: {', '.join(sorted(columns)[:10])}")


def _iter_component_paths(container: Any, path: _KeyPath) -> Iterator[_KeyPath]:
    for key, item in container.items() if type(container) is dict else enumerate(container):
        if type(item) is dict:
            yield (*path, key)
        if type(item) in (dict, list):
            yield from _iter_component_paths(item, (*path, key))


def _predict_path(
    hierarchy: Hierarchy, composites: list[Record], subjects: list[Any], path: _KeyPath, kind: ValueKind
) -> Iterator[Prediction]:
    """Predict the attribute at `path` in each of `composites`."""
    if not composites:
        return
    batch = hierarchy.learner.predict(composites, path if len(path) > 1 else path[0])
    values = [convert_value_to_cell(value, kind) for value in batch.values]
    for row, (composite, subject) in enumerate(zip(composites, subjects, strict=True)):
        actual = convert_value_to_cell(reduce(getitem, path[:-1], composite).get(path[-1]), kind)
        if batch.means is not None and batch.deviations is not None:
            yield Prediction(subject, float(batch.means[row]), {}, float(batch.deviations[row]), actual)
        else:
            probabilities = _rank_values(values, batch.probabilities[row].tolist())
            yield Prediction(subject, next(iter(probabilities)), probabilities, None, actual)


def predict_entities(
    hierarchies: Sequence[Hierarchy], concepts: Document, plain: Document, target: str
) -> list[Prediction]:
    """Predict `target` for the entities of `plain` that have a value or probably should.

    `concepts` has the ontology's definitions. Both documents are relation-first and share their symbols.
    """
    all_specs = [spec for hierarchy in hierarchies for spec in chain(*hierarchy.data.traits.values())]
    predictor = _EntityPredictor(hierarchies, EntityIndex(plain), _find_spec(all_specs, target))
    predictor.facts.validate_numbers(all_specs)
    if not target.startswith("#"):
        if predictor.target.kind == "type" and (predictions := predictor.predict_neighbors()) is not None:
            return predictions
        if predictor.target.counted is not None:
            return list(predictor.predict_multivalued(target))
    return list(predictor.predict_pooled(concepts))


def _find_spec(specs: list[AttributeSpec], target: str) -> AttributeSpec:
    """Return the first of `specs` that `target` names: directly, by its relation, or with any prefix."""
    specs = [spec for spec in specs if get_source(spec) != SELF_SOURCE]
    names = [format_source(get_source(spec)) for spec in specs]
    for is_match in (
        lambda spec, name: target in (spec.name, name),
        lambda spec, _: get_source(spec)[1] < 2 and spec.relation in (target, f"<{target}>"),
        lambda _, name: name == target.rpartition(":")[2],
    ):
        for spec in compress(specs, map(is_match, specs, names, strict=True)):
            return spec
    raise UnknownAttributeError(target, names)


class _EntityPredictor:
    """Predicts the attribute `target` for the entities in `facts`."""

    def __init__(self, hierarchies: Sequence[Hierarchy], facts: EntityIndex, target: AttributeSpec) -> None:
        self.facts, self.target, self._source = facts, target, get_source(target)
        self._hierarchies = hierarchies
        self._entity_hierarchy = next((h for h in hierarchies if h.name == ENTITIES), None)
        self._specs = self._entity_hierarchy.data.traits[ENTITIES] if self._entity_hierarchy else []
        # A symbol that is never a subject may still be at a position where entities were in training.
        sources = (get_source(spec) for spec in self._specs if spec.kind == "type")
        objects = facts.iter_symbols_with({(relation, j, i) for relation, i, j in sources})
        self._symbols = sorted({*facts.entities.tolist(), *objects})

    def predict_neighbors(self) -> list[Prediction] | None:
        """Predict neighbors by name from the members of each entity's categories, as no tree stores names.

        Returns None if the neighbors' types should be predicted instead.
        """
        hierarchy = self._entity_hierarchy
        if not hierarchy or not (training_values := self._collect_training_neighbors(hierarchy)):
            return None
        tree, sizes = hierarchy.learner.tree, Counter[int]()
        counts: dict[int, Counter[CellValue]] = defaultdict(Counter)
        members: dict[Hashable, tuple[list[int], list[CellValue]]] = {}
        leaves = hierarchy.get_leaves().tolist()
        for name, leaf, values in zip(hierarchy.member_names, leaves, training_values, strict=True):
            members[name] = path, values = tree.get_path(leaf), values or [ABSENT]
            for category in path:
                sizes[category] += 1
                counts[category].update(values)
        get_frequent_values = cache(lambda category: dict(counts[category].most_common(_MAX_VALUE_COUNT)))

        predictions, leaves = [], hierarchy.learner.classify(self._describe_symbols(self._symbols)).tolist()
        for symbol, leaf in zip(self._symbols, leaves, strict=True):
            # Leave-one-out: a training entity must not vote for its own values.
            member_path, member_values = members.get(self._get_subject(symbol), ([], []))
            rates: dict[CellValue, float] = {}
            for category in tree.get_path(leaf):
                is_member, prior_weight = category in member_path, _PARENT_WEIGHT * bool(rates)
                total = max(1, sizes[category] - is_member + prior_weight)
                values = [*{ABSENT: 0, **rates, **get_frequent_values(category)}]
                votes = {v: counts[category][v] - (is_member and v in member_values) for v in values}
                rates = {v: (count + prior_weight * rates.get(v, 0)) / total for v, count in votes.items()}
            presence, actuals = 1 - rates.pop(ABSENT), self._list_neighbor_names(self.facts, symbol)
            if actuals or presence > 0.5:
                ranking = _rank_values(rates, [min(1.0, rate / (presence or 1)) for rate in rates.values()])
                ranking = dict(islice(ranking.items(), _MAX_VALUE_COUNT))
                predictions.append(self._make_prediction(symbol, ranking, actuals))
        return predictions

    def _collect_training_neighbors(self, hierarchy: Hierarchy) -> list[list[CellValue]]:
        """Return the named neighbors of each entity of `hierarchy`, or [] if the names rarely recur.

        Raises `UbercrunchError` if the neighbors have neither names nor types.
        """
        facts = hierarchy.dataset_builder.facts
        symbols = facts.entities.tolist()
        names_by_entity = [self._list_neighbor_names(facts, symbol) for symbol in symbols]
        names = Counter(chain.from_iterable(names_by_entity))
        types = Counter(value for symbol in symbols for value in facts.get_values(symbol, self.target))
        if types.keys() == {UNTYPED} and not names:
            name = format_source(self._source)
            raise UbercrunchError(f"cannot predict {name}: its values are anonymous and have no type")
        are_names_useful = 2 * len(names) <= names.total() or 2 * types[UNTYPED] > types.total()
        return names_by_entity if names and are_names_useful else []

    def _list_neighbor_names(self, facts: EntityIndex, symbol: int) -> list[CellValue]:
        neighbors = facts.by_symbol[symbol].get(self._source, ())
        return sorted({facts.get_text(n) for n in neighbors if not facts.document.symbols.is_anonymous[n]})

    def predict_multivalued(self, name: str) -> Iterator[Prediction]:
        """Predict an independent probability for each value of the target, which the user called `name`."""
        specs = [s for s in self._specs if get_source(s) == self._source and s.counted != ANY_VALUE]
        if not (self._entity_hierarchy and specs):
            raise UnknownAttributeError(name, [self.target.name])
        samples = self._describe_symbols(self._symbols)
        columns = [_predict_distributions(self._entity_hierarchy, samples, spec.name) for spec in specs]
        for symbol, *distributions in zip(self._symbols, *columns, strict=True):
            probabilities = [1 - distribution.get("0", 0) for distribution in distributions]
            actuals = [value for value in self.facts.get_values(symbol, specs[0]) if value != UNTYPED]
            if actuals or sum(probabilities) > 0.5:
                ranking = _rank_values([spec.counted for spec in specs], probabilities)
                yield self._make_prediction(symbol, ranking, actuals)

    def predict_pooled(self, concepts: Document) -> Iterator[Prediction]:
        """Pool the predictions of the entity hierarchy and of the hierarchies of `concepts`."""
        hierarchy, target = self._entity_hierarchy, self.target
        partials = _predict_from_concepts(self._hierarchies, concepts, self.facts, target)
        if hierarchy and target in self._specs:
            symbols = sorted({*self._symbols, *partials})
            samples = self._describe_symbols(symbols)
            if target.kind == "number" and symbols:  # A number is missing, never `ABSENT`.
                presences = hierarchy.learner.predict_presence(samples, target.name)
                mask = [
                    presence >= _MIN_PRESENCE or s in partials or bool(self.facts.get_values(s, target))
                    for s, presence in zip(symbols, presences, strict=True)
                ]
                symbols, samples = list(compress(symbols, mask)), list(compress(samples, mask))
            distributions = _predict_distributions(hierarchy, samples, target.name)
            for symbol, distribution in zip(symbols, distributions, strict=True):
                # Instances are a biased sample of occurrences, so they decide only uncertain cases.
                uncertainty = 1.0 if target.kind == "number" else 1 - max(distribution.values())
                weight = _ENTITY_WEIGHT / max(_MIN_UNCERTAINTY, uncertainty)
                partials[symbol].append(PartialPrediction(weight, distribution))
        joined_values = self._find_joined_values()
        return filter(None, (self._pool_partials(s, partials[s], joined_values) for s in sorted(partials)))

    def _find_joined_values(self) -> dict[Hashable, set[CellValue]]:
        """Map each training value that joins several values of the target to those values."""
        facts, target = self._hierarchies[0].dataset_builder.facts, self.target
        if target.kind == "number" or target.counted is not None:
            return {}
        return {
            facts.describe_symbol(symbol, [target])[target.name]: set(values)
            for symbol in list(facts.iter_symbols_with({self._source}))
            if len(values := facts.get_values(symbol, target)) > 1
        }

    def _pool_partials(
        self, symbol: int, partials: list[PartialPrediction], joined_values: dict[Hashable, set[CellValue]]
    ) -> Prediction | None:
        """Return the weighted mean of `partials`, or None if `symbol` has no value and should have none."""
        target, total_weight = self.target, sum(partial.weight for partial in partials)
        pooled: dict[Any, float] = defaultdict(float)
        for weight, distribution in partials:
            for key, amount in distribution.items():
                values = sorted(joined_values.get(key, {key}), key=str)
                for value in values:
                    pooled[value] += amount * weight / total_weight / len(values)
        actual = self.facts.describe_symbol(symbol, [target]).get(target.name)
        if target.kind == "number" and target.counted is None:
            deviation = max(0.0, pooled["square"] - pooled["mean"] ** 2) ** 0.5
            return Prediction(self._get_subject(symbol), pooled["mean"], {}, deviation, actual)
        stated_values = self.facts.get_values(symbol, target) if target.counted is None else [actual]
        actuals = [convert_value_to_cell(v, target.kind) for v in stated_values if v not in (None, UNTYPED)]
        absence, _ = pooled.pop(ABSENT, 0), pooled.pop(UNTYPED, 0)
        # A type that is not stated is unknown, not absent.
        is_type, presence = is_type_source(self._source), sum(pooled.values())
        max_absence = _MAX_UNTYPED_PROBABILITY if is_type else max(pooled.values(), default=0)
        if not actuals and (absence > max_absence or not presence):
            return None
        cells = [convert_value_to_cell(value, target.kind) for value in pooled]
        ranking = _rank_values(cells, [probability / (presence or 1) for probability in pooled.values()])
        return self._make_prediction(symbol, ranking, actuals)

    def _describe_symbols(self, symbols: list[int]) -> list[dict[str, CellValue]]:
        """Return the attributes of each of `symbols`, except those from the target's source."""
        specs = [spec for spec in self._specs if get_source(spec) != self._source]
        return [self.facts.describe_symbol(symbol, specs) for symbol in symbols]

    def _get_subject(self, symbol: int) -> Hashable:
        return get_value(self.facts.document.symbols, symbol)

    def _make_prediction(self, symbol: int, ranking: _Distribution, actuals: Sequence[Any]) -> Prediction:
        """Predict the first value of `ranking`, which is scored as correct if it is any of `actuals`."""
        value = next(iter(ranking), None)
        actual = value if value in actuals else min(actuals, key=str, default=None)
        return Prediction(self._get_subject(symbol), value, ranking, None, actual)


def _predict_distributions(hierarchy: Hierarchy, samples: list[Any], attribute: Any) -> list[_Distribution]:
    if not samples:
        return []
    batch = hierarchy.learner.predict(samples, attribute)
    if batch.means is not None and batch.deviations is not None:
        pairs = zip(batch.means.tolist(), batch.deviations.tolist(), strict=True)
        return [{"mean": mean, "square": mean**2 + deviation**2} for mean, deviation in pairs]
    return [dict(zip(batch.values, row, strict=True)) for row in batch.probabilities.tolist()]


class _ContextQuery(NamedTuple):
    """A pattern that finds the fillers of a concept's `slot` in data that may lack the target."""

    hierarchy: Hierarchy
    roles: list[str]
    slot: int
    pattern: Rows
    is_masked: bool
    """Whether `pattern` is matched against the data without any statement of the target."""
    is_constant: bool
    """Whether all instances have the same target value at `slot`."""


def _predict_from_concepts(
    hierarchies: Sequence[Hierarchy], concepts: Document, facts: EntityIndex, target: AttributeSpec
) -> defaultdict[int, list[PartialPrediction]]:
    """Return, by entity, the predictions of the largest concepts in whose occurrences it fills a slot."""
    plain, names = facts.document, [f"@{definition.name}" for definition in concepts.definitions]
    expansions = split_by_concept(expand_definitions(concepts), len(names))
    masked = _mask_target(plain.statements, facts, target)
    indexes = {False: StatementIndex(plain), True: StatementIndex(replace(plain, statements=masked))}
    encoder = InstanceEncoder(facts, masked, np.arange(len(plain.symbols), dtype=np.int32))
    queries = [
        query
        for hierarchy in hierarchies
        if hierarchy.name in names
        for query in _build_queries(hierarchy, expansions[names.index(hierarchy.name)], facts, target)
    ]
    queries.sort(key=lambda query: -count_rows(query.pattern))
    groups: dict[tuple[int, bool], list[PartialPrediction]] = defaultdict(list)
    matched_sizes = {is_constant: np.zeros(len(plain.symbols), np.int32) for is_constant in (False, True)}
    for hierarchy, roles, slot, pattern, is_masked, is_constant in queries:
        specs, size = list(hierarchy.data.traits.values()), count_rows(pattern)
        slots, batches = find_concept_occurrences(indexes[is_masked], pattern, len(specs))
        parameters = [index for index in slots if index < len(specs)]
        column = parameters.index(slot)
        rows = _sample_occurrences(batches, len(parameters), column, matched_sizes[is_constant] <= size)
        safe_specs = [[s for s in specs[p] if p == slot or not _can_leak(s, target)] for p in parameters]
        composites = encoder.build_composites(safe_specs, [roles[p] for p in parameters], rows)
        distributions = _predict_distributions(hierarchy, composites, (column, target.name))
        for symbol, distribution in zip(rows[:, column].tolist(), distributions, strict=True):
            matched_sizes[is_constant][symbol] = size
            groups[symbol, is_constant].append(PartialPrediction(hierarchy.root.count, distribution))
    partials = defaultdict[int, list[PartialPrediction]](list)
    for (symbol, is_constant), group in groups.items():
        scale = (_CONSTANT_CONCEPT_WEIGHT if is_constant else _CONCEPT_WEIGHT) / sum(p.weight for p in group)
        partials[symbol] += [PartialPrediction(scale * p.weight, p.distribution) for p in group]
    return partials


def _build_queries(
    hierarchy: Hierarchy, expansion: Rows, facts: EntityIndex, target: AttributeSpec
) -> Iterator[_ContextQuery]:
    """For each slot with `target`, yield `expansion` without that slot's target atoms, then without any."""
    parameters = list(hierarchy.data.traits)
    roles, masked = assign_roles(list_atoms(expansion), parameters), _mask_target(expansion, facts, target)
    for slot, specs in enumerate(hierarchy.data.traits.values()):
        if target not in specs:
            continue
        slot_masked = _mask_target(expansion, facts, target, subject=~slot)
        is_constant = _is_constant(hierarchy.root, len(parameters), roles[slot], target)
        for pattern in [slot_masked, masked][: 1 + (count_rows(masked) < count_rows(slot_masked))]:
            atoms = list_atoms(pattern)
            if slot in list_variables(atoms) and is_contiguous(atoms):
                # If masking enlarges the slot's orbit, only the target distinguishes its role.
                masked_roles = assign_roles(atoms, parameters)
                if masked_roles.count(masked_roles[slot]) <= roles.count(roles[slot]):
                    yield _ContextQuery(hierarchy, roles, slot, pattern, pattern is masked, is_constant)


def _is_constant(root: Category, arity: int, role: str, target: AttributeSpec) -> bool:
    """Return whether all components with `role` have the same value of `target`."""
    slots = (s for s in map(format_slot, range(arity)) if role in root.distribution(f"{s}.{ROLE_ATTRIBUTE}"))
    attributes = [f"{slot}.{target.name}" for slot in slots]
    if target.kind == "number":
        return not any(map(root.deviation, attributes))
    return len(set().union(*map(root.distribution, attributes)) - {ABSENT}) < 2


def _can_leak(spec: AttributeSpec, target: AttributeSpec) -> bool:
    """Return whether a neighbor's attribute `spec` may reveal the value of `target`."""
    if spec.kind == "type" and is_type_source(get_source(target)):
        return True
    return spec.relation == target.relation and get_source(spec)[1] != get_source(target)[1]


def _mask_target(rows: Rows, facts: EntityIndex, target: AttributeSpec, subject: int | None = None) -> Rows:
    """Return `rows` without those that state a value of `target`: for the term `subject`, or for any."""
    source = target_relation, position, value_position = get_source(target)

    def is_target_relation(relation: int, length: int) -> bool:
        if relation < 0 or length <= max(1, position):
            return False
        if length > 2:
            return min(position, value_position) > 0 and facts.get_text(relation) == target_relation
        return (tag := facts.parse_tag(relation)) is not None and tag[0] == source

    remaining = {}
    for length, table in rows.items():
        if relations := [r for r in find_unique(table[:, 0]).tolist() if is_target_relation(r, length)]:
            is_kept = ~np.isin(table[:, 0], relations)
            table = table[is_kept if subject is None else is_kept | (table[:, position or 1] != subject)]
        if len(table):
            remaining[length] = table
    return remaining


def _sample_occurrences(batches: Iterator[Ids], width: int, column: int, is_eligible: Any) -> Ids:
    """Return the first `width` columns of a few rows of `batches` for each eligible symbol in `column`."""
    quotas, rows = (is_eligible * _MAX_OCCURRENCES_PER_ENTITY).tolist(), []
    occurrences = (row for batch in batches for row in batch[:, :width].tolist())
    for row in islice(occurrences, _MAX_SCANNED_OCCURRENCES_PER_SYMBOL * len(quotas)):
        if quotas[row[column]]:
            rows.append(row)
            quotas[row[column]] -= 1
    return np.array(rows, np.int32).reshape(len(rows), width)
