"""Violations of an ontology's rules and of those that it implies. Also the result types of all detectors.

Each statement of a concept or rule is the conclusion of rules whose premises are the statements around it.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, compress, count
from math import sqrt
from typing import Literal, NamedTuple

import numpy as np

from ubercrunch.core.arrays import (
    Ids,
    Terms,
    count_rows,
    deduplicate_rows,
    match_rows,
    pack_rows,
    subtract_rows,
)
from ubercrunch.core.canonical_form import (
    canonicalize_body,
    is_contiguous,
    list_variables,
    substitute_variables,
)
from ubercrunch.core.expansion import ExpansionCache, substitute_slots
from ubercrunch.search.monitor import SearchMonitor
from ubercrunch.search.query import iter_matches, plan_join
from ubercrunch.search.state import Pattern, SearchState

AnomalyKind = Literal["absent statement", "absent part", "surplus statement", "rare variant"]

MIN_FREQUENCY = 0.8
"""What holds in this fraction of the cases is expected in the others."""
MIN_CASES = 5
"""With fewer cases, no frequency is at least `MIN_FREQUENCY` and below 1."""
UNKNOWN = ~(1 << 24)
"""Terms from this value downwards are existential variables, and not slots."""

_Z_SCORE = 1.96
_BASE_STEP_BUDGET, _STEPS_PER_STATEMENT = 150_000_000, 300
"""The budget of all rules. The rules of exceptions get a quarter more."""
_STEPS_PER_RULE = 10_000
_MAX_MATCHES_PER_ANCHOR = 32
"""Keeps hubs from using the whole budget."""
_MAX_STEPS_PER_ANCHOR = 24 * _MAX_MATCHES_PER_ANCHOR
_SAMPLE_SIZE = 500
_MIN_SAMPLE_FREQUENCY = 0.25
_MAX_FALLBACK_INSTANCES = 20
"""Instances were selected because they fit, so more of them would overstate a rule's confidence."""
_MAX_PREMISES = 32
_MAX_NEIGHBORS = 8


class Regularity(NamedTuple):
    """Of `case_count` matches of `given`, `support` also match `expected`. Both are over `source`'s slots.

    If `given` is empty, the cases are the instances of `source`, or the fillers of its `slot`.
    """

    source: int
    """An index into the definitions followed by the rules. A rule's slots are its variables."""
    given: tuple[Terms, ...]
    expected: tuple[Terms, ...]
    support: int
    case_count: int
    slot: int | None = None
    multiplicity: int | None = None
    """The expected number of matches of `expected`. If that is empty, 0 means no further statement."""

    @property
    def confidence(self) -> float:
        """The lower bound of the 95% Wilson interval of `support / case_count`."""
        support, cases = self.support, self.case_count
        margin = _Z_SCORE * sqrt(support * (cases - support) / cases + _Z_SCORE**2 / 4)
        return max(0.0, (support + _Z_SCORE**2 / 2 - margin) / (cases + _Z_SCORE**2))


class Violation(NamedTuple):
    """One case that violates `regularity`, with the `fillers` of `slots` in its instance or near match."""

    kind: AnomalyKind
    statements: tuple[Terms, ...]
    regularity: Regularity
    source: int
    slots: Sequence[int]
    fillers: list[int]
    subject: int | None = None


class RuleViolations(NamedTuple):
    """A regularity and its violations, which are computed lazily."""

    regularity: Regularity
    violations: Iterable[Violation]


def is_usually_true(support: int, case_count: int) -> bool:
    """Return whether `support / case_count` is at least `MIN_FREQUENCY` and below 1."""
    return MIN_FREQUENCY * case_count <= support < case_count


@dataclass(frozen=True)
class _ImpliedRule:
    """A Horn rule over the slots of `source`, which is numbered as in `Regularity`."""

    source: int
    premises: tuple[Terms, ...]
    conclusion: Terms

    @cached_property
    def slots(self) -> list[int]:
        return list_variables([*self.premises, self.conclusion])

    @cached_property
    def atoms(self) -> list[Terms]:
        """The premises and then the conclusion, with variable i in place of `slots[i]`."""
        variables = {~slot: ~variable for variable, slot in enumerate(self.slots)}
        return [tuple([variables.get(t, t) for t in line]) for line in (*self.premises, self.conclusion)]

    def compute_key(self) -> Hashable:
        """Return a cheap key that is equal only for equivalent rules, and for most of them."""
        variables = dict.fromkeys(term for term in chain(self.conclusion, *self.premises) if term < 0)
        renumber = dict(zip(variables, count(-1, -1), strict=False)).get
        lines = [tuple(map(renumber, line, line, strict=False)) for line in (self.conclusion, *self.premises)]
        return lines[0], frozenset(lines[1:])

    def canonicalize(self, marker: int) -> Hashable:
        """Return a key that equivalent rules share. The unused symbol id `marker` tags the conclusion."""
        return canonicalize_body([*self.premises, (marker, *self.conclusion)], self.slots, self.slots)[0]

    def is_matchable(self) -> bool:
        """Return whether the premises are few enough, connected, and bind every slot of the conclusion."""
        return (
            0 < len(self.premises) <= _MAX_PREMISES
            and set(list_variables([self.conclusion])) <= set(list_variables(self.premises))
            and is_contiguous(self.premises)
        )


class RuleChecker:
    """Evaluates the stated and implied rules of an ontology on its knowledge base."""

    def __init__(self, cache: ExpansionCache, monitor: SearchMonitor) -> None:
        self._cache, self._plain, self._monitor = cache, cache.plain, monitor
        self._step_limit = _BASE_STEP_BUDGET + _STEPS_PER_STATEMENT * count_rows(cache.plain.statements)
        self._tables: dict[tuple[int, int], Ids] = {}

    def iter_violations(self) -> Iterator[RuleViolations]:
        """Yield the reliable stated rules, the implied ones by size, then those of the calls' exceptions."""
        document, marker, seen = self._cache.document, len(self._plain.symbols), set()
        for index, stated in enumerate(document.rules):
            rule = _ImpliedRule(len(document.definitions) + index, stated.body, stated.head)
            closure = self._cache.closure
            support = closure.derived_counts[index]
            case_count = support + closure.exception_counts[index]
            if is_reported := is_usually_true(support, case_count):
                yield _report_exceptions(rule, support, closure.get_exceptions(index)[len(stated.head)])
            # Any other is matched below, which also counts its stored heads, but ignores inequalities.
            if (is_reported or support == case_count or stated.inequalities) and rule.is_matchable():
                seen.add(rule.canonicalize(marker))
        for rule, is_new in self._iter_candidate_rules():
            self._state.add_steps(_STEPS_PER_RULE // 4 + 200 * len(rule.premises))
            if self._state.step_count > self._step_limit or self._monitor.should_stop():
                break
            if is_new and (key := rule.canonicalize(marker)) not in seen:
                seen.add(key)
                yield from self._check_rule(rule)
        self._step_limit = self._state.step_count + self._step_limit // 4
        for rule, instances, failures in self._iter_exception_rules():
            if self._monitor.should_stop():
                return
            yield self._check_exceptions(rule, instances, failures)

    @cached_property
    def _state(self) -> SearchState:
        return SearchState(self._plain, "symbols")

    @cached_property
    def _bodies(self) -> list[tuple[int, list[Terms], Ids]]:
        """Each concept's expansion and instances, for each binding of its variable relations, by size."""
        bodies = []
        for concept, expansion in enumerate(self._cache.expansions):
            lines = [tuple(line) for table in expansion.values() for line in table.tolist()]
            instances = self._cache.instances[concept]
            if not (relation_slots := list_variables([line[:1] for line in lines])):
                bodies.append((concept, lines, instances))
                continue
            for relations in deduplicate_rows(instances[:, relation_slots]):
                bindings = dict(zip(relation_slots, relations.tolist(), strict=True))
                values = [bindings.get(slot, ~slot) for slot in range(instances.shape[1])]
                subset = instances[(instances[:, relation_slots] == relations).all(axis=1)]
                bodies.append((concept, list(dict.fromkeys(substitute_variables(lines, values))), subset))
        return sorted(bodies, key=lambda body: len(body[1]))

    def _iter_candidate_rules(self) -> Iterator[tuple[_ImpliedRule, bool]]:
        """Yield each matchable rule, and whether its key is new. Most repeat a rule of a lower tier."""
        is_matchable: dict[Hashable, bool] = {}
        # A rule's lines count as a body, because an absent premise causes no exception.
        document = self._cache.document
        rule_lines = ([rule.head, *rule.body] for rule in document.rules)
        bodies = [
            (source, lines)
            for source, lines in enumerate(rule_lines, len(document.definitions))
            if all(line[0] >= 0 for line in lines)
        ]
        bodies += [(concept, lines) for concept, lines, _ in self._bodies]
        for extent in ("conclusion", "neighbor", "body"):
            for source, lines in bodies:
                for rule in _generate_rules(source, lines, extent):
                    self._state.add_steps(10 * len(lines))
                    key = rule.compute_key()
                    if is_new := key not in is_matchable:
                        is_matchable[key] = rule.is_matchable()
                    if is_matchable[key]:
                        yield rule, is_new

    def _check_rule(self, rule: _ImpliedRule) -> Iterator[RuleViolations]:
        """Evaluate `rule` on all anchors, unless it seldom holds on a sample, as most rules do."""
        pattern, anchors = self._plan_premises(rule)
        if len(anchors) > 4 * _SAMPLE_SIZE:
            sample = self._match_premises(rule, pattern, _sample_anchors(anchors))
            estimate, _ = self._evaluate_rule(rule, sample)
            if estimate.support + MIN_CASES < _MIN_SAMPLE_FREQUENCY * estimate.case_count:
                return
        regularity, failures = self._evaluate_rule(rule, self._match_premises(rule, pattern, anchors))
        if is_usually_true(regularity.support, regularity.case_count):
            yield RuleViolations(regularity, _iter_absent_conclusions(rule, regularity, failures, rule.slots))

    def _iter_exception_rules(self) -> Iterator[tuple[_ImpliedRule, Ids, Ids]]:
        """Yield a rule for each excepted line of a concept, with all instances and those that violate it."""
        exceptions = self._cache.document.exceptions
        if self._cache.document.rules:
            exceptions = subtract_rows(exceptions, self._cache.closure.rule_exceptions)
        for concept, lines, instances in self._bodies if exceptions else ():
            is_absent = np.zeros((len(instances), len(lines)), np.int32)
            for index, line in enumerate(lines):
                if len(line) in exceptions and min(line) < 0:
                    statements = substitute_slots(np.array(line), instances)
                    is_absent[:, index] = match_rows(statements, exceptions[len(line)])
            for mask in deduplicate_rows(is_absent[is_absent.any(axis=1)]):
                premises = tuple(compress(lines, mask == 0))
                failures = instances[(is_absent == mask).all(axis=1)]
                for index in np.flatnonzero(mask).tolist():
                    yield _ImpliedRule(concept, premises, lines[index]), instances, failures

    def _check_exceptions(self, rule: _ImpliedRule, instances: Ids, failures: Ids) -> RuleViolations:
        """Report `failures` however seldom `rule` holds. If it is not matched, `instances` are used."""
        is_matched = rule.is_matchable() and self._state.step_count <= self._step_limit
        matches = instances[:_MAX_FALLBACK_INSTANCES, rule.slots]
        if is_matched:
            pattern, anchors = self._plan_premises(rule)
            matches = self._match_premises(rule, pattern, _sample_anchors(anchors))
        regularity, _ = self._evaluate_rule(rule, np.concatenate([failures[:, rule.slots], matches]))
        # A slot that no premise binds is existential: any symbol satisfies the conclusion.
        if unbound := [slot for slot in rule.slots if slot not in list_variables(rule.premises)]:
            unknowns = {~slot: UNKNOWN - index for index, slot in enumerate(unbound)}
            positions = [position for position, term in enumerate(rule.conclusion) if term not in unknowns]
            lines = substitute_slots(np.array(rule.conclusion, np.int32), failures)[:, positions]
            failures = failures[~match_rows(lines, self._get_statements(rule.conclusion)[:, positions])]
            rule = replace(rule, conclusion=tuple(unknowns.get(term, term) for term in rule.conclusion))
        given = rule.premises if is_matched else ()
        regularity = regularity._replace(given=given, expected=(rule.conclusion,))
        violations = _iter_absent_conclusions(rule, regularity, failures, range(failures.shape[1]))
        return RuleViolations(regularity, violations)

    def _evaluate_rule(self, rule: _ImpliedRule, matches: Ids) -> tuple[Regularity, Ids]:
        """Count the distinct conclusions of `matches` that hold, and return a match for each other one."""
        conclusions = substitute_slots(np.array(rule.atoms[-1], np.int32), matches)
        firsts = np.unique(pack_rows(conclusions), return_index=True)[1]
        is_true = match_rows(conclusions[firsts], self._get_statements(rule.conclusion))
        self._state.add_steps(_STEPS_PER_RULE + 4 * len(matches))
        support = int(is_true.sum())
        regularity = Regularity(rule.source, rule.premises, (rule.conclusion,), support, len(is_true))
        return regularity, matches[firsts[~is_true]]

    def _plan_premises(self, rule: _ImpliedRule) -> tuple[Pattern, Ids]:
        """Return the premises of `rule` as a pattern, and the statements from which its matches start."""
        pattern = plan_join(self._state, rule.atoms[:-1], len(rule.slots))
        return pattern, np.sort(self._state.find_anchors(pattern, True))

    def _match_premises(self, rule: _ImpliedRule, pattern: Pattern, anchors: Ids) -> Ids:
        """Return the symbols in `rule.slots` for each match of `pattern` from `anchors`."""
        tables = iter_matches(self._state, pattern, anchors, _MAX_MATCHES_PER_ANCHOR, _MAX_STEPS_PER_ANCHOR)
        matches = np.concatenate([np.zeros((0, pattern.variable_count), np.int32), *map(np.copy, tables)])
        # The conclusion's symbols must differ: sharing a parent does not make a child its own sibling.
        symbols = np.sort(matches[:, list_variables(rule.atoms[-1:])], axis=1)
        return matches[(symbols[:, 1:] != symbols[:, :-1]).all(axis=1)]

    def _get_statements(self, atom: Terms) -> Ids:
        """Return the statements with the relation and length of `atom`."""
        key = relation, length = atom[0], len(atom)
        if key not in self._tables:
            table = self._plain.statements.get(length, np.zeros((0, length), np.int32))
            self._tables[key] = table[table[:, 0] == relation]
        self._state.add_steps(2 * len(self._tables[key]))
        return self._tables[key]


def _report_exceptions(rule: _ImpliedRule, support: int, exceptions: Ids) -> RuleViolations:
    """Return the `exceptions` of an ontology's `rule`, which derives `support` statements."""
    regularity = Regularity(
        rule.source, rule.premises, (rule.conclusion,), support, support + len(exceptions)
    )
    slots = list_variables([rule.conclusion])
    fillers = exceptions[:, [rule.conclusion.index(~slot) for slot in slots]]
    return RuleViolations(regularity, _iter_absent_conclusions(rule, regularity, fillers, slots))


def _generate_rules(source: int, lines: list[Terms], extent: str) -> Iterator[_ImpliedRule]:
    """Yield rules for each of `lines`, whose premises are all other lines within a set of slots.

    By `extent`, that set is the slots of the "conclusion", those and one "neighbor", or the whole "body".
    """
    line_slots = {line: set(list_variables([line])) for line in lines if min(line) < 0}
    for conclusion, slots in line_slots.items():
        if extent == "neighbor":
            neighbors = list_variables(line for line in line_slots if not slots.isdisjoint(line_slots[line]))
            scopes = [slots | {slot} for slot in neighbors if slot not in slots][:_MAX_NEIGHBORS]
        else:
            scopes = [slots if extent == "conclusion" else set(list_variables(lines))]
        for scope in scopes:
            premises = [line for line, used in line_slots.items() if used <= scope and line != conclusion]
            yield _ImpliedRule(source, tuple(premises), conclusion)


def _sample_anchors(anchors: Ids) -> Ids:
    return anchors[:: 1 + len(anchors) // _SAMPLE_SIZE].copy()


def _iter_absent_conclusions(
    rule: _ImpliedRule, regularity: Regularity, failures: Ids, slots: Sequence[int]
) -> Iterator[Violation]:
    """Yield a violation for each row of `failures`, which has the fillers of `slots`."""
    kind: AnomalyKind = "absent part" if min(rule.conclusion) <= UNKNOWN else "absent statement"
    columns = {~slot: column for column, slot in enumerate(slots)}
    lines = np.tile(rule.conclusion, (len(failures), 1))
    for position, term in enumerate(rule.conclusion):
        if term in columns:
            lines[:, position] = failures[:, columns[term]]
    for line, fillers in zip(lines.tolist(), failures.tolist(), strict=True):
        yield Violation(kind, (tuple(line),), regularity, rule.source, slots, fillers)
