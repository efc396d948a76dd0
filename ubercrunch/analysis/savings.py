"""The saving of an ontology, and its attribution to concepts and rules."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ubercrunch import parallel
from ubercrunch.analysis.naming import make_unique_names
from ubercrunch.analysis.schema import Derivation, find_derivations
from ubercrunch.core import arrays
from ubercrunch.core.arrays import Ids, Indices
from ubercrunch.core.cost import (
    Costs,
    Size,
    compute_bits,
    compute_flag_bits,
    compute_size,
    count_definition_tokens,
    count_rule_tokens,
    count_tokens,
    estimate_line_bits,
)
from ubercrunch.core.document import group_calls_by_arity
from ubercrunch.core.expansion import ExpansionCache, substitute_slots


class OntologySummary:
    """Sizes, savings and slot names of an ontology, each computed on first use."""

    def __init__(self, cache: ExpansionCache, measure: str) -> None:
        self.cache, self.measure = cache, measure
        self._slot_names: dict[int, list[str]] = {}

    @cached_property
    def before(self) -> Size:
        """The size of the plain knowledge base."""
        return compute_size(self.cache.plain)

    @cached_property
    def after(self) -> Size:
        """The size of the ontology."""
        document = self.cache.document
        closure = self.cache.closure if document.rules else None
        return Size(compute_bits(document, closure), count_tokens(document))

    @property
    def saving(self) -> float:
        """`before` minus `after`, in units of `measure`."""
        saving: float = getattr(self.before, self.measure) - getattr(self.after, self.measure)
        return saving

    @cached_property
    def savings(self) -> list[float]:
        """The part of `saving` that is attributed to each concept."""
        return self._shares[: len(self.cache.document.definitions)]

    @cached_property
    def rule_savings(self) -> list[float]:
        """The part of `saving` that is attributed to each rule."""
        return self._shares[len(self.cache.document.definitions) :]

    @cached_property
    def rule_ranking(self) -> list[int]:
        """The rule indices by descending share of `saving`, then descending derived count, then index."""
        return sorted(
            range(len(self.cache.document.rules)),
            key=lambda index: (-abs(self.rule_savings[index]), -self.cache.closure.derived_counts[index]),
        )

    @cached_property
    def _shares(self) -> list[float]:
        return attribute_savings(self.cache, self.saving, in_bits=self.measure == "bits")

    @cached_property
    def ranking(self) -> list[int]:
        """The concept indices by descending saving, then descending instance count, then name."""
        definitions, instances = self.cache.document.definitions, self.cache.instances
        return sorted(
            range(len(definitions)),
            key=lambda index: (-abs(self.savings[index]), -len(instances[index]), definitions[index].name),
        )

    @cached_property
    def derivations(self) -> dict[int, Derivation]:
        """The concepts that only repeat or specialize another, by index."""
        return find_derivations(self.cache.document.definitions)

    def get_slot_names(self, index: int) -> list[str]:
        """Return unique names for the parameters and locals of concept `index`, then its callees' locals."""
        if index not in self._slot_names:
            definitions = self.cache.document.definitions
            callee_locals: list[str] = []
            stack = [call.concept for call in reversed(definitions[index].calls)]
            while stack:
                if self.cache.hidden_counts[callee := stack.pop()]:
                    callee_locals += definitions[callee].locals
                    stack += [call.concept for call in reversed(definitions[callee].calls)]
            declared = [*definitions[index].parameters, *definitions[index].locals]
            stems = [name.rstrip("0123456789_") or name for name in callee_locals]
            self._slot_names[index] = declared + make_unique_names(stems, reserved=declared)
        return self._slot_names[index]


def attribute_savings(cache: ExpansionCache, total: float, *, in_bits: bool) -> list[float]:
    """Return each concept's part of the saving `total`, then each rule's.

    A concept is credited with the plain cost of the statements under its top-level calls, minus the cost of
    those calls and its definition, so one that is called only from bodies gets 0. A rule is credited with
    the plain cost of the statements that it derives, minus the cost of its text and its exceptions.
    The credits are then scaled to sum to `total`, if the document has a call or a rule.
    """
    document, plain = cache.document, cache.plain
    if not document.calls and not document.rules:
        return [0.0] * len(document.definitions)
    compute_costs = estimate_line_bits if in_bits else _count_line_tokens
    plain_costs = compute_costs(list(plain.statements.values()))
    credits = _sum_covered_costs(cache, plain_costs)
    concept_credits, rule_credits = np.split(credits, [len(document.definitions)])  # Views of `credits`.

    exceptions, derived_counts = document.exceptions, []
    if document.rules:
        exceptions = arrays.subtract_rows(exceptions, cache.closure.rule_exceptions)
        derived_counts = cache.closure.derived_counts
        for index, (rule, count) in enumerate(
            zip(document.rules, cache.closure.exception_counts, strict=True)
        ):
            rule_credits[index] -= (
                compute_flag_bits(derived_counts[index], count) if in_bits else count * (1 + len(rule.head))
            )
    if calls := group_calls_by_arity(document.calls):
        line_costs = compute_costs([*calls, *document.statements.values(), *exceptions.values()])
        for table, costs in zip(calls, line_costs, strict=False):
            concept_credits -= np.bincount(table[:, 0], costs, len(concept_credits))
    call_counts = np.array([len(document.calls.get(concept, ())) for concept in range(len(concept_credits))])
    if in_bits:
        hidden_counts = call_counts * np.array(cache.hidden_counts, np.float64)
        anonymous_count = np.count_nonzero(plain.symbols.is_anonymous)
        concept_credits -= hidden_counts * math.log2(max(1, anonymous_count / math.e))
    token_count = sum(table.size for table in plain.statements.values())
    token_cost = max(0.0, sum(costs.sum() for costs in plain_costs) / max(1, token_count))
    body_sizes = [count_definition_tokens(d) - len(d.exceptions) for d in document.definitions]
    credits -= token_cost * np.array([*body_sizes, *map(count_rule_tokens, document.rules)])

    use_counts = np.array([*call_counts, *derived_counts], np.float64)
    weights = np.maximum(credits, 0) * (use_counts > 0)
    if not weights.any():
        weights = use_counts
    if not weights.any():  # There is no call, and no rule derives a statement.
        weights[len(concept_credits) :] = 1
    return (weights / weights.sum() * total + 0.0).tolist()  # Adding 0.0 normalizes -0.0.


def _sum_covered_costs(cache: ExpansionCache, plain_costs: list[Costs]) -> Costs:
    """Return the plain cost of each concept's statements, then of each rule's derived statements.

    Overlapping calls split the cost of a statement equally.
    """
    covered: dict[int, dict[int, Ids]] = defaultdict(dict)
    for concept, table in cache.document.calls.items():
        top_level = cache.instances[concept][: len(table)]
        for length, terms in cache.expansions[concept].items():
            covered[length][concept] = substitute_slots(terms, top_level).reshape(-1, length)
    concept_count, rule_count = len(cache.document.definitions), len(cache.document.rules)
    for rule in range(rule_count):
        for length, table in cache.closure.get_derived(rule).items():
            covered[length][concept_count + rule] = table
    credits = np.zeros(concept_count + rule_count)
    for (length, table), costs in zip(cache.plain.statements.items(), plain_costs, strict=True):
        if length not in covered:
            continue
        indices, sizes = list(covered[length]), list(map(len, covered[length].values()))
        keys = arrays.pack_rows(np.concatenate([table, *covered.pop(length).values()]))
        rows = _find_key_indices(keys[len(table) :], keys[: len(table)])
        # The extra entry is for the statements that exceptions remove.
        split_costs = np.append(costs, 0.0) / np.maximum(np.bincount(rows, minlength=len(table) + 1), 1)
        credits[indices] += np.add.reduceat(parallel.take_rows(split_costs, rows), np.cumsum(sizes) - sizes)
    return credits


def _find_key_indices(queries: NDArray[np.int64], keys: NDArray[np.int64]) -> Indices:
    """Return the index in `keys` of each of `queries`, or `len(keys)` for one that is absent."""
    query_order, key_order = arrays.argsort_keys(queries), arrays.argsort_keys(keys)
    keys = parallel.take_rows(keys, key_order)
    indices = np.empty_like(query_order)

    def search_slice(part: slice) -> None:
        batch = queries.take(query_order[part])
        low, high = np.searchsorted(keys, batch[[0, -1]])
        ranks = np.minimum(low + np.searchsorted(keys[low:high], batch), len(keys) - 1)
        indices[query_order[part]] = np.where(keys[ranks] == batch, key_order[ranks], len(keys))

    parallel.map_slices(search_slice, len(queries))
    return indices


def _count_line_tokens(tables: Sequence[Ids]) -> list[Costs]:
    return [np.full(len(table), float(table.shape[1])) for table in tables]
