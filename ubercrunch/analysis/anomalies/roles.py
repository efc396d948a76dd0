"""Outliers among the fillers of a slot, rare variants of concepts, and the ranking of all violations."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ubercrunch.analysis.anomalies.rules import (
    MIN_CASES,
    MIN_FREQUENCY,
    UNKNOWN,
    AnomalyKind,
    Regularity,
    RuleChecker,
    RuleViolations,
    Violation,
    is_usually_true,
)
from ubercrunch.analysis.schema import InferredSchema
from ubercrunch.core import arrays
from ubercrunch.core.arrays import ArgumentIndex, CsrIndex, Ids, Indices, Rows, Terms, count_rows, pack_rows
from ubercrunch.core.canonical_form import substitute_variables
from ubercrunch.core.document import Document
from ubercrunch.core.expansion import ExpansionCache, substitute_slots
from ubercrunch.search.monitor import SearchMonitor

MAX_VIOLATIONS = 100_000
RULE_TIME_FRACTION = 0.7
"""The fraction of the remaining time for checking rules, so that roles are checked too."""
SUBJECT = ~0
_MAX_TYPES = 6
"""If a symbol has more types, they are attributes and not types."""
_MAX_TYPED_LENGTH = 5
"""In longer statements, features ignore the types of the other arguments."""
_STEP_BUDGET, _STEPS_PER_ROLE = 30_000_000, 2000
"""The budget of all roles. Comparing one feature of one symbol is a step."""
_STATEMENTS_PER_DIFFERENCE = 3
"""A variant differs from its base in at most one statement for this many."""
_MIN_FUNCTIONAL_FRACTION = 0.95
"""A position is functional if the rest of a statement determines it this often."""


def find_ranked_violations(cache: ExpansionCache, monitor: SearchMonitor) -> list[Violation]:
    """Return the distinct violations found before `monitor` stops, by descending confidence."""
    if not cache.plain.statements or not (cache.document.definitions or cache.document.rules):
        return []
    rule_monitor = monitor.create_child(RULE_TIME_FRACTION)
    rule_groups = list(RuleChecker(cache, rule_monitor).iter_violations())
    monitor.record_stop_reason(rule_monitor.stop_request)
    groups = chain(rule_groups, RoleChecker(cache).iter_violations(monitor), _iter_rare_concepts(cache))
    violations: list[Violation] = []
    for group in sorted(groups, key=lambda group: -group.regularity.confidence):
        violations += group.violations
        if len(violations) > 4 * MAX_VIOLATIONS:
            break
    violations = _drop_duplicates(_detect_substitutions(_drop_duplicates(violations), cache.plain))
    return _drop_subsumed(violations)[:MAX_VIOLATIONS]


def _drop_duplicates(violations: list[Violation]) -> list[Violation]:
    firsts: dict[tuple[str, tuple[Terms, ...]], Violation] = {}
    for violation in violations:
        firsts.setdefault((violation.kind, violation.statements), violation)
    return list(firsts.values())


def _drop_subsumed(violations: list[Violation]) -> list[Violation]:
    """Drop each untyped absent part for which another violation gives the absent symbol or its type."""

    def is_untyped(violation: Violation) -> bool:
        return violation.kind == "absent part" and len(violation.statements) == 1

    def list_mentions(violation: Violation) -> list[Terms]:
        line = violation.statements[0]
        return [(line[0], len(line), i, term) for i, term in enumerate(line) if i and term > UNKNOWN]

    absent = [violation for violation in violations if violation.kind.startswith("absent")]
    relations = {violation.statements[0][0] for violation in absent if is_untyped(violation)}
    specific = (v for v in absent if v.statements[0][0] in relations and not is_untyped(v))
    mentions = set(chain.from_iterable(map(list_mentions, specific)))
    return [v for v in violations if not is_untyped(v) or mentions.isdisjoint(list_mentions(v))]


def _detect_substitutions(violations: list[Violation], plain: Document) -> list[Violation]:
    """Turn an absent statement into a rare variant if another symbol fills a functional position."""
    statements, schema, absent = plain.statements, InferredSchema(plain), defaultdict(list)
    for index, violation in enumerate(violations):
        if violation.kind == "absent statement" and len(line := violation.statements[0]) in statements:
            absent[len(line), line[0]].append(index)
    result = list(violations)
    for (length, relation), indices in absent.items():
        is_typing = length == 3 and relation in schema.typing_relations
        table = schema.type_statements if is_typing else statements[length]
        # The value of a unary statement is its relation.
        table, positions = (table, [0]) if length == 2 else (table[table[:, 0] == relation], range(1, length))
        lines = np.array([violations[index].statements[0] for index in indices], np.int32)
        for position in positions:
            for row, substitute in _find_substitutes(lines, table, position):
                violation = violations[indices[row]]
                if not (is_typing and schema.is_universal_type(violation.statements[0][2])):
                    result[indices[row]] = violation._replace(kind="rare variant", statements=(substitute,))
    return result


def _find_substitutes(lines: Ids, table: Ids, position: int) -> Iterator[tuple[int, Terms]]:
    """Pair indices of `lines` with rows of `table` that differ only at `position`, if it is functional."""
    keys = pack_rows(np.delete(np.concatenate([table, lines]), position, axis=1))
    codes = arrays.factorize_keys(keys)[1].astype(np.int32)
    index = CsrIndex(codes[: len(table)], len(codes))
    if np.count_nonzero(index.counts == 1) >= _MIN_FUNCTIONAL_FRACTION * np.count_nonzero(index.counts):
        line_indices, rows = index.join_keys(codes[len(table) :])
        yield from zip(line_indices.tolist(), map(tuple, table[rows].tolist()), strict=True)


def _iter_rare_concepts(cache: ExpansionCache) -> Iterator[RuleViolations]:
    """Yield the instances of concepts that differ slightly from a callee that is usually called directly."""
    for concept, definition in enumerate(cache.document.definitions):
        actual = _to_line_set(cache.expansions[concept])
        end = len(definition.parameters) + len(definition.locals)
        for base, arguments in definition.calls:
            start, end = end, end + cache.hidden_counts[base]
            direct_count, case_count = len(cache.document.calls.get(base, ())), len(cache.instances[base])
            if not is_usually_true(direct_count, case_count):
                continue
            base_lines = _to_line_set(cache.expansions[base])
            expected = set(substitute_variables(base_lines, [*arguments, *range(~start, ~end, -1)]))
            if 0 < _STATEMENTS_PER_DIFFERENCE * len(actual ^ expected) <= len(base_lines):
                regularity = Regularity(base, (), (), direct_count, case_count)
                changes = sorted(actual - expected), sorted(expected - actual)
                violations = _iter_variants(regularity, concept, cache, *changes)
                yield RuleViolations(regularity, violations)


def _iter_variants(
    regularity: Regularity, concept: int, cache: ExpansionCache, added: list[Terms], removed: list[Terms]
) -> Iterator[Violation]:
    instances, statements = cache.instances[concept], cache.plain.statements
    # A rule or another line may state what the variant omits.
    absent = arrays.merge_tables(substitute_slots(np.array(line, np.int32), instances) for line in removed)
    absent_lines = _to_line_set(arrays.subtract_rows(absent, statements))
    for fillers in instances.tolist():
        context = regularity, concept, range(len(fillers)), fillers
        if added:
            yield Violation("rare variant", tuple(substitute_variables(added, fillers)), *context)
        for line in substitute_variables(removed, fillers):
            if line in absent_lines:
                yield Violation("absent statement", (line,), *context)


def _to_line_set(rows: Rows) -> set[Terms]:
    return {tuple(line) for table in rows.values() for line in table.tolist()}


class SymbolFeature(NamedTuple):
    """A statement about `SUBJECT`. Its other arguments are constants or unknowns, at most one typed."""

    line: Terms
    type_line: Terms = ()
    """The statement that gives the type of `UNKNOWN`."""

    @property
    def is_existential(self) -> bool:
        """Whether `line` has an unknown."""
        return min(self.line) <= UNKNOWN

    def instantiate(self, subject: int) -> tuple[Terms, ...]:
        """Return the non-empty lines with `subject` in place of `SUBJECT`."""
        return tuple(tuple(subject if term == SUBJECT else term for term in line) for line in self if line)


class FeatureIndex:
    """The types and frequent features of every symbol of a plain, relation-first knowledge base."""

    def __init__(self, plain: Document) -> None:
        self.features: list[SymbolFeature] = []
        self.types: list[Terms] = []
        """The statements about `SUBJECT` that give it a type."""
        type_statements, typings = InferredSchema(plain).type_statements, []
        for table in (plain.statements.get(2, type_statements[:0, :2]), type_statements):
            table = table[np.bincount(table[:, 1])[table[:, 1]] <= _MAX_TYPES]
            _, firsts, inverse = np.unique(pack_rows(np.delete(table, 1, axis=1)), True, True)
            typings.append(np.column_stack([table[:, 1], len(self.types) + inverse]).astype(np.int32))
            self.types += [(line[0], SUBJECT, *line[2:]) for line in table[firsts].tolist()]
        self._type_ids_by_key = {(line[0], *line[2:]): index for index, line in enumerate(self.types)}
        self._typed_symbols, self._type_ids = np.concatenate(typings).T
        self._typings_by_symbol = CsrIndex(self._typed_symbols, len(plain.symbols))
        self._typings_by_type = CsrIndex(self._type_ids, len(self.types))
        self.type_sizes = self._typings_by_type.counts
        self._entries = [(np.zeros(0, np.int32),) * 3]
        for length, table in plain.statements.items():
            for position in range(1, length):
                self._add_features(table, position)
        subjects, self._feature_ids, self._counts = map(np.concatenate, zip(*self._entries, strict=True))
        self._entries_by_symbol = CsrIndex(subjects, len(plain.symbols))

    def get_features(self, symbols: Ids) -> tuple[Indices, Ids, Ids]:
        """Return for each feature of each of `symbols` the symbol's index, the feature id and its count."""
        indices, entries = self._entries_by_symbol.join_keys(symbols)
        return indices, self._feature_ids[entries], self._counts[entries]

    def get_types(self, symbols: Ids) -> tuple[Indices, Ids]:
        """Return for each type of each of `symbols` the symbol's index and the type id."""
        indices, typings = self._typings_by_symbol.join_keys(symbols)
        return indices, self._type_ids[typings]

    def has_type(self, symbols: Ids, type_line: Terms) -> NDArray[np.bool_]:
        """Return for each of `symbols` whether it has the type that `type_line` gives."""
        indices, types = self.get_types(symbols)
        type_id = self._type_ids_by_key[type_line[0], *type_line[2:]]
        return arrays.mark_used_ids([indices[types == type_id]], len(symbols))

    def get_type_members(self, type_id: int) -> Ids:
        """Return the sorted symbols of type `type_id`."""
        return np.sort(self._typed_symbols[self._typings_by_type.get_indices(type_id)])

    def _add_features(self, table: Ids, position: int) -> None:
        """Add the features that the statements of `table` give to their argument at `position`."""
        length, subjects, lines = table.shape[1], table[:, position], table.copy()
        lines[:, position] = SUBJECT
        self.features += [SymbolFeature(tuple(line)) for line in self._count_keys(lines, subjects)]
        if not (others := [other for other in range(1, length) if other != position]):
            return

        def make_line(relation: int, first_unknown: int) -> Terms:
            unknowns = iter(range(UNKNOWN - 1, UNKNOWN - length, -1))
            terms = {0: relation, position: SUBJECT, first_unknown: UNKNOWN}
            return tuple(terms[index] if index in terms else next(unknowns) for index in range(length))

        relations = self._count_keys(table[:, :1], subjects)
        self.features += [SymbolFeature(make_line(relation, others[0])) for (relation,) in relations]
        for other in others if length <= _MAX_TYPED_LENGTH else ():
            rows, types = self.get_types(table[:, other])
            keys = np.column_stack([table[rows, 0], types])
            for relation, type_id in self._count_keys(keys, subjects[rows]):
                (type_line,) = SymbolFeature(self.types[type_id]).instantiate(UNKNOWN)
                self.features.append(SymbolFeature(make_line(relation, other), type_line))

    def _count_keys(self, keys: Ids, subjects: Ids) -> list[list[int]]:
        """Return the frequent rows of `keys`, and count them by subject under the next feature ids."""
        _, codes, counts = arrays.factorize_keys(pack_rows(keys))
        representatives = np.empty_like(counts)
        representatives[codes] = np.arange(len(codes))
        is_frequent = counts >= MIN_CASES - 1
        feature_ids = (len(self.features) + np.cumsum(is_frequent) - 1).astype(np.int32)
        pairs = np.column_stack([subjects, feature_ids[codes]]).compress(is_frequent[codes], axis=0)
        pairs, pair_counts = arrays.count_unique_rows(pairs)
        self._entries.append((pairs[:, 0], pairs[:, 1], pair_counts.astype(np.int32)))
        return keys[representatives[is_frequent]].tolist()


class _PeerGroup(NamedTuple):
    """The symbols that fill `slot` of `concept`, or, if there is a `given` type, all symbols of that type."""

    concept: int
    slot: int
    members: Ids
    majority_type: int | None
    given: Terms = ()

    def make_regularity(
        self, feature: SymbolFeature, support: int, case_count: int, multiplicity: int | None = None
    ) -> Regularity:
        given, expected = SymbolFeature(self.given).instantiate(~self.slot), feature.instantiate(~self.slot)
        return Regularity(self.concept, given, expected, support, case_count, self.slot, multiplicity)


class RoleChecker:
    """Compares the features of each symbol with those of the symbols that have the same role or type."""

    def __init__(self, cache: ExpansionCache) -> None:
        symbol_count = len(cache.plain.symbols)
        self._instances, self._sizes = cache.instances, list(map(count_rows, cache.expansions))
        self._index = FeatureIndex(cache.plain)
        self._statements = ArgumentIndex(cache.plain.statements, symbol_count)
        self._leftovers = ArgumentIndex(cache.document.statements, symbol_count)
        self._largest_instances = np.full((symbol_count, 2), -1)
        """For each symbol, the largest concept with an instance that has it, and the first such instance."""
        for concept in np.argsort(self._sizes, kind="stable").tolist():
            instances = self._instances[concept]
            self._largest_instances[instances] = concept, len(instances)
            rows = np.arange(len(instances)).repeat(instances.shape[1])
            np.minimum.at(self._largest_instances[:, 1], instances.ravel(), rows)

    def iter_violations(self, monitor: SearchMonitor) -> Iterator[RuleViolations]:
        """Yield the features of most but not all members of a group, types and large groups first."""
        step_count, features = 0, self._index.features
        usual_features_by_type: dict[int | None, Indices] = {}
        for group in sorted(self._list_groups(), key=lambda group: (not group.given, -len(group.members))):
            if step_count > _STEP_BUDGET or monitor.should_stop():
                return
            if group.majority_type is not None:
                peers = self._index.get_type_members(group.majority_type)
                yield from self._check_type(group, self._index.types[group.majority_type], peers)
                group = group._replace(members=np.intersect1d(group.members, peers, assume_unique=True))
            indices, feature_ids, counts = self._index.get_features(group.members)
            step_count += len(feature_ids) + _STEPS_PER_ROLE
            supports = np.bincount(feature_ids, minlength=len(features))
            is_usual = supports >= MIN_FREQUENCY * len(group.members)
            # A feature of a whole type is reported once, and not again for each slot that the type fills.
            if group.given:
                usual_features_by_type[group.majority_type] = np.flatnonzero(is_usual)
            elif group.majority_type in usual_features_by_type:
                is_usual[usual_features_by_type[group.majority_type]] = False
            usual = np.flatnonzero(is_usual[feature_ids])
            rows = np.column_stack([feature_ids[usual], counts[usual], group.members[indices[usual]]])
            feature_ids, counts, symbols = arrays.sort_rows(rows).T
            for start, end in pairwise([*arrays.find_run_starts(feature_ids).tolist(), len(rows)]):
                feature = features[feature_ids[start]]
                yield from self._check_feature(group, feature, symbols[start:end], counts[start:end])
            common = np.flatnonzero(supports > (1 - MIN_FREQUENCY) * len(group.members)).tolist()
            yield from self._check_leftovers(group, {_get_port(features[i].line, SUBJECT) for i in common})

    def _list_groups(self) -> list[_PeerGroup]:
        """Return a group for each type that a filler has, and for each distinct set of fillers."""
        by_members: dict[bytes, _PeerGroup] = {}
        best_slots: dict[int, tuple[int, int, int]] = {}
        for concept, instances in enumerate(self._instances):
            for slot, fillers in enumerate(instances.T):
                members = arrays.find_unique(fillers)
                types, counts = np.unique(self._index.get_types(members)[1], return_counts=True)
                is_typed = len(types) and counts.max() >= MIN_FREQUENCY * len(members)
                majority_type = int(types[counts.argmax()]) if is_typed else None
                by_members.setdefault(members.tobytes(), _PeerGroup(concept, slot, members, majority_type))
                for type_id, count in zip(types.tolist(), counts.tolist(), strict=True):
                    candidate = count * self._sizes[concept], concept, slot
                    best_slots[type_id] = max(best_slots.get(type_id, candidate), candidate)
        by_type = [
            _PeerGroup(
                concept, slot, self._index.get_type_members(type_id), type_id, self._index.types[type_id]
            )
            for type_id, (_, concept, slot) in sorted(best_slots.items())
        ]
        return [group for group in (*by_type, *by_members.values()) if len(group.members) >= MIN_CASES]

    def _check_type(self, group: _PeerGroup, type_line: Terms, peers: Ids) -> Iterator[RuleViolations]:
        """Yield the members of `group` outside its majority type `peers` that have no common type."""
        others = np.setdiff1d(group.members, peers, assume_unique=True)
        is_common = self._index.type_sizes > (1 - MIN_FREQUENCY) * len(peers)
        indices, types = self._index.get_types(others)
        if len(outliers := np.delete(others, indices[is_common[types]])):
            feature = SymbolFeature(type_line)
            regularity = group.make_regularity(feature, len(group.members) - len(others), len(group.members))
            yield RuleViolations(regularity, self._iter_absent(regularity, feature, outliers))

    def _check_feature(
        self, group: _PeerGroup, feature: SymbolFeature, symbols: Ids, counts: Ids
    ) -> Iterator[RuleViolations]:
        """Yield the members that lack `feature`, and the `symbols` whose sorted `counts` are unusual."""
        if len(symbols) < len(group.members):
            regularity = group.make_regularity(feature, len(symbols), len(group.members))
            outliers = np.setdiff1d(group.members, symbols, assume_unique=True)
            yield RuleViolations(regularity, self._iter_absent(regularity, feature, outliers))
        median = int(counts[len(counts) // 2])
        if feature.is_existential and is_usually_true(support := int((counts == median).sum()), len(counts)):
            regularity = group.make_regularity(feature, support, len(counts), median)
            too_few, too_many = symbols[counts < median], symbols[counts > median]
            yield RuleViolations(regularity, self._iter_absent(regularity, feature, too_few))
            yield RuleViolations(regularity, self._iter_surplus(regularity, feature, too_many))

    def _check_leftovers(self, group: _PeerGroup, common_ports: set[Terms]) -> Iterator[RuleViolations]:
        """If most members of `group` have no leftover statement, yield those outside `common_ports`."""
        outliers = group.members[self._leftovers.degrees[group.members] > 0]

        def iter_leftovers() -> Iterator[Violation]:
            for symbol, line in self._leftovers.list_statements(outliers):
                if _get_port(line, symbol) not in common_ports:
                    yield self._make_violation("surplus statement", (line,), regularity, symbol)

        if is_usually_true(support := len(group.members) - len(outliers), len(group.members)):
            regularity = group.make_regularity(SymbolFeature(()), support, len(group.members), 0)
            yield RuleViolations(regularity, iter_leftovers())

    def _iter_absent(
        self, regularity: Regularity, feature: SymbolFeature, symbols: Ids
    ) -> Iterator[Violation]:
        kind: AnomalyKind = "absent part" if feature.is_existential else "absent statement"
        for symbol in symbols.tolist():
            yield self._make_violation(kind, feature.instantiate(symbol), regularity, symbol)

    def _iter_surplus(
        self, regularity: Regularity, feature: SymbolFeature, symbols: Ids
    ) -> Iterator[Violation]:
        relation, length, position = _get_port(feature.line, SUBJECT)
        indices, positions, lines = self._statements.find_mentions(symbols, length)
        mask = (positions == position) & (lines[:, 0] == relation)
        if feature.type_line:
            mask[mask] = self._index.has_type(lines[mask, feature.line.index(UNKNOWN)], feature.type_line)
        table = arrays.sort_rows(np.column_stack([indices, lines])[mask])
        statements = list(map(tuple, table[:, 1:].tolist()))
        offsets = np.searchsorted(table[:, 0], np.arange(len(symbols) + 1)).tolist()
        for symbol, (start, end) in zip(symbols.tolist(), pairwise(offsets), strict=True):
            yield self._make_violation("surplus statement", tuple(statements[start:end]), regularity, symbol)

    def _make_violation(
        self, kind: AnomalyKind, lines: tuple[Terms, ...], regularity: Regularity, symbol: int
    ) -> Violation:
        """Return a violation by `symbol`, located in its largest instance if it has one."""
        concept, row = self._largest_instances[symbol].tolist()
        if concept < 0:
            slot = regularity.slot or 0
            return Violation(kind, lines, regularity, regularity.source, [slot], [symbol], symbol)
        fillers = self._instances[concept][row].tolist()
        return Violation(kind, lines, regularity, concept, range(len(fillers)), fillers, symbol)


def _get_port(line: Terms, symbol: int) -> Terms:
    """Return the relation and length of `line`, and the position of its argument `symbol`."""
    return line[0], len(line), line.index(symbol, 1)
