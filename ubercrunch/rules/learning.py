"""Learns rules around a search for concepts: before it, to choose the statements that it sees, and after it.

docs/method.md explains which rules belong to which stage.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from ubercrunch.core.arrays import (
    Rows,
    Terms,
    find_unique,
    mark_used_ids,
    match_rows,
    merge_tables,
    subtract_rows,
)
from ubercrunch.core.closure import Closure
from ubercrunch.core.cost import compute_bits
from ubercrunch.core.document import Document, Rule
from ubercrunch.core.expansion import (
    ExpansionCache,
    assign_hidden_symbols,
    compute_closure,
    drop_exposed_calls,
    drop_unused_definitions,
    expand_lines,
    substitute_slots,
)
from ubercrunch.rules.scoring import ScoredRule
from ubercrunch.rules.selection import RuleSelector, SelectionBudget

TIE_FRACTION = 0.01
"""Of two descriptions whose savings differ by less than this fraction, that with fewer definitions wins."""

_BUDGETS = {
    "fast": SelectionBudget(
        round_count=2, walk_count=8_000, scored_rule_count=40, step_count=600_000, replaces_rules=False
    ),
    "normal": SelectionBudget(
        round_count=14, walk_count=20_000, scored_rule_count=60, step_count=2_000_000, replaces_rules=True
    ),
    "thorough": SelectionBudget(
        round_count=24, walk_count=60_000, scored_rule_count=200, step_count=10_000_000, replaces_rules=True
    ),
}
_LATE_ROUND_COUNT = 2
_MIN_FAST_CONFIDENCE = 0.9
"""`fast` seldom compares with a search without rules, which unreliable rules often lose to."""
_MIN_REUSE, _MIN_CONDITION_REUSE = 1.1, 1.5
"""Heads for each premise, if it alone binds a head variable, and if it is only a further condition."""
_MIN_VALUE_DEGREE = 32
_MIN_ABSORBED_FRACTION, _SAMPLED_INSTANCES = 0.9, 200


def can_learn_rules(plain: Document) -> bool:
    """Return whether `plain` is neither graphs nor a flat table, where rules restate the encoding."""
    metadata = plain.metadata
    is_flat_table = metadata.is_typed is not None and max(plain.statements, default=0) <= 2
    return bool(plain.statements) and metadata.vertex_ids is None and not is_flat_table


def learn_rules(
    plain: Document,
    effort: str | None,
    seed: int,
    should_stop: Callable[[], bool] = bool,
    rules: Sequence[Rule] = (),
    covered: Rows | None = None,
) -> Document:
    """Return `plain` as rules, their exceptions, and the statements that a search for concepts should see.

    It starts from those of `rules` that pay, and mines no others if `effort` is None. The statements
    `covered` cost nothing, and are not in the result.
    """
    # A concept may hide any anonymous symbol, and then no exception could name it.
    selector = RuleSelector(plain, covered or {}, plain.symbols.is_anonymous, rules, seed, should_stop)
    if rules:
        selector.add_given_rules()
        selector.choose_stored_rows()
        selector.drop_redundant_rules(min_gain=0)
    if effort:
        selector.select_rules(
            _BUDGETS[effort], _EarlyRuleFilter(plain, selector, _MIN_FAST_CONFIDENCE * (effort == "fast"))
        )
    return selector.build_document()


def refine_rules(
    document: Document, plain: Document, effort: str | None, seed: int, should_stop: Callable[[], bool] = bool
) -> Document:
    """Return the calls of `document` with the rules, statements and exceptions that make it mean `plain`.

    Its rules stay if they still pay. Unless `effort` is None, rules are mined for the uncovered statements.
    """
    document = assign_hidden_symbols(document)
    covered, call_exceptions = split_called_statements(document, plain)
    is_hidden = mark_used_ids((document.hidden or {}).values(), len(plain.symbols))
    selector = RuleSelector(plain, covered, is_hidden, document.rules, seed, should_stop)

    def build_result(selector: RuleSelector) -> Document:
        result = selector.build_document()
        exceptions = merge_tables([*call_exceptions.values(), *result.exceptions.values()])
        return replace(document, statements=result.statements, exceptions=exceptions, rules=result.rules)

    selector.add_given_rules(document.statements)
    results = [build_result(selector)]
    selector.drop_redundant_rules(min_gain=0)
    if effort:
        selector.select_rules(_BUDGETS[effort]._replace(round_count=_LATE_ROUND_COUNT), None)
    results.append(build_result(selector))
    del selector  # Measuring indexes all statements again.
    # Prices are estimates, so the exact size decides.
    best = results[0] if results[0].rules == results[1].rules else min(results, key=compute_bits)
    if visible := drop_exposed_calls(best):
        visible = replace(drop_unused_definitions(visible), statements=best.statements, rules=best.rules)
        return refine_rules(visible, plain, None, seed)
    return best


def absorb_rules(document: Document, plain: Document, seed: int) -> Document:
    """Move into the bodies of concepts each rule that only restates a part of them, if that costs little."""
    cache, absorbed_counts = ExpansionCache(document, plain), Counter[int]()
    additions = [_find_implied_lines(cache, concept) for concept in range(len(document.definitions))]
    for concept, table in document.calls.items():
        for line in additions[concept]:
            absorbed_counts[line[0]] += len(table)
    for rule, derived_count in zip(document.rules, compute_closure(document).derived_counts, strict=True):
        absorbed_counts[rule.head[0]] -= int(_MIN_ABSORBED_FRACTION * derived_count)
    relations = {relation for relation, surplus in absorbed_counts.items() if surplus >= 0}
    if not relations:
        return document
    definitions = list(document.definitions)
    for index, definition in enumerate(definitions):
        # Callees come first, so that a caller adds only what they do not produce.
        current = ExpansionCache(replace(document, definitions=tuple(definitions[: index + 1])), plain)
        present = {tuple(line) for table in current.expansions[index].values() for line in table.tolist()}
        slot_count = len(definition.parameters) + len(definition.locals)
        added = [line for line in additions[index] if line[0] in relations and ~min(line) < slot_count]
        added = [line for line in added if line not in present and line not in definition.exceptions]
        definitions[index] = replace(definition, statements=(*definition.statements, *added))
    result = refine_rules(replace(document, definitions=tuple(definitions)), plain, None, seed)
    return choose_description([document, result], plain)


def choose_description(documents: Sequence[Document], plain: Document) -> Document:
    """Return the shortest of `documents`, or one with fewer definitions that saves about as much."""
    sizes = list(map(compute_bits, documents))
    max_size = min(sizes) + TIE_FRACTION * max(0.0, compute_bits(plain) - min(sizes))
    keys = [
        (size > max_size, len(document.definitions) + len(document.rules), len(document.definitions), size)
        for document, size in zip(documents, sizes, strict=True)
    ]
    return documents[keys.index(min(keys))]


def split_called_statements(document: Document, plain: Document) -> tuple[Rows, Rows]:
    """Return the statements that the calls of `document` produce: those in `plain`, and the others."""
    produced = expand_lines(replace(document, statements={}))
    absent = subtract_rows(produced, plain.statements)
    return subtract_rows(produced, absent), absent


class _EarlyRuleFilter:
    """Admits the rules that may remove statements before the search without costing it its concepts."""

    def __init__(self, plain: Document, selector: RuleSelector, min_confidence: float) -> None:
        self._min_confidence = min_confidence
        self._statements, symbol_count = plain.statements, len(plain.symbols)
        is_subject = mark_used_ids((table[:, 1:2] for table in plain.statements.values()), symbol_count)
        self._is_value = ~is_subject & (selector.degrees >= _MIN_VALUE_DEGREE)
        self._get_profile = cache(self._profile_relation)
        is_called = mark_used_ids((table[:, 0] for table in selector.covered.values()), symbol_count)
        # An attribute of one symbol is a constant of a concept, and a link between anonymous ones is part
        # of a motif. New statements of a relation that calls cover are likely to become calls too.
        self.is_head = np.concatenate(
            [
                (table.shape[1] > 2)
                & ~plain.symbols.is_anonymous[table[:, 1:]].all(axis=1)
                & ~is_called[table[:, 0]]
                for table in selector.tables
            ]
        )

    def admits_rule(self, rule: Rule) -> bool:
        head, body = rule.head, rule.body
        value_positions, is_functional = self._get_profile(head[0], len(head))
        if len(set(head[1:])) < 2 or (value_positions and all(atom[1:2] == head[1:2] for atom in body)):
            return False
        if len(body) == 1:
            return set(body[0][1:]) == set(head[1:])
        if len(body) == 3 and any(atom[0] == head[0] for atom in body) and (value_positions or is_functional):
            return False  # It copies an attribute, such as a type, between siblings.
        # Symbols that share a common value are not thereby related.
        values = [atom[p] for atom in body for p in self._get_profile(atom[0], len(atom))[0]]
        return all(values.count(term) < 2 for term in values if term < 0)

    def admits_matches(self, scored: ScoredRule) -> bool:
        """Return whether `scored` is reliable and reuses a premise, as a concept cannot."""
        if scored.confidence < self._min_confidence:
            return False
        head, body = scored.rule.head, scored.rule.body
        terms = [term for atom in body for term in atom[1:]]
        # A rule within one relation, such as symmetry, completes groups of any size.
        is_within_relation = all(atom[0] == head[0] for atom in body) and not len(scored.false_heads)
        return (
            len(body) == 1
            or is_within_relation
            or any(
                len(scored.heads) / len(find_unique(rows))
                >= (
                    _MIN_REUSE
                    if any(t in head and terms.count(t) == 1 for t in atom[1:])
                    else _MIN_CONDITION_REUSE
                )
                for atom, rows in zip(body, scored.derivations.T[1:], strict=True)
            )
        )

    def _profile_relation(self, relation: int, length: int) -> tuple[list[int], bool]:
        """Return the positions that mostly hold common values, and whether the relation is functional."""
        table = self._statements[length]
        arguments = table[table[:, 0] == relation, 1:]
        positions = 1 + np.flatnonzero(self._is_value[arguments].mean(axis=0) > 0.5)
        return positions.tolist(), len(arguments) < _MIN_REUSE * len(find_unique(arguments[:, :1]))


def _find_implied_lines(cache: ExpansionCache, concept: int) -> list[Terms]:
    """Return the lines that the rules derive from the expansion of `concept`, if they mostly hold."""
    expansion, rules, offset = cache.expansions[concept], cache.document.rules, len(cache.document.symbols)
    relations = {relation for table in expansion.values() for relation in table[:, 0].tolist()}
    if not any(all(atom[0] in relations for atom in rule.body) for rule in rules):
        return []
    statements = {k: np.where(table < 0, offset + ~table, table) for k, table in expansion.items()}
    lines: list[Terms] = []
    for length, table in Closure(rules, statements, {}, {}).derived.items():
        terms = np.where(table >= offset, ~(table - offset), table)
        rows = substitute_slots(terms, cache.instances[concept][:_SAMPLED_INSTANCES]).reshape(-1, length)
        holds = match_rows(rows, cache.plain.statements[length]).reshape(-1, len(terms))
        lines += map(tuple, terms[(holds.mean(axis=0) > 0.5) & (terms.min(axis=1) < 0)].tolist())
    return lines
