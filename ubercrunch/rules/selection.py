"""Selects rules, their order and the statements to store, by the bits that they save.

Rules are added greedily, and dropped or replaced when others make them redundant. Each move is priced
with a fixed cost for each stored statement; the result is then checked with the exact closure.
"""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ubercrunch.core.arrays import Ids, Indices, Rows, match_rows, merge_tables, subtract_rows
from ubercrunch.core.canonical_form import is_contiguous
from ubercrunch.core.closure import Closure, RowIndex
from ubercrunch.core.cost import compute_bits, compute_flag_bits, estimate_line_bits
from ubercrunch.core.document import Document, Rule
from ubercrunch.core.kernels import NONE
from ubercrunch.errors import InputError
from ubercrunch.rules.kernels import support
from ubercrunch.rules.kernels.support import STORED, UNKNOWN
from ubercrunch.rules.mining import Proposals, RuleMiner, list_generalizations
from ubercrunch.rules.scoring import BITS_PER_TOKEN, ScoredRule, score_rule

_SAMPLE_SIZE, _SAMPLE_STEPS = 150, 30_000
"""The stored heads, and the steps, on which the gain of a candidate is estimated."""
_JOIN_STEPS_PER_HEAD, _MIN_STEPS_PER_ROW, _WALKS_PER_ROW = 40, 6, 20
"""Scale the budgets: the steps to score one rule, the steps of a round, and the walks of a round."""
_ROUND_DECAY = 0.1
"""A round adds no rule that gains less than this fraction of its best, since the next may propose better."""
_MIN_GAIN, _MIN_LATE_GAIN, _AMPLE_GAIN, _MIN_GAIN_FRACTION = 10.0, 48.0, 100.0, 0.001
"""A rule must save the minimum in bits, and either the ample gain or that fraction of all stored."""
_BODY_DISCOUNT = 0.8
"""The factor on the estimated gain of a proposal for each further body statement."""
_RATE_SLACK = 0.1
"""How much a rule's rate of released heads may have risen since its last estimate."""
_EPSILON = 0.001
_RELEASE_STEPS_PER_ROW, _REPLACEMENT_TRIALS = 1000, 4


class SelectionBudget(NamedTuple):
    """How much work a selection may do. The counts of walks, rules and steps are for each round."""

    round_count: int
    walk_count: int
    scored_rule_count: int
    step_count: int
    """For the joins that score rules."""
    replaces_rules: bool


class RuleFilter(Protocol):
    """Restricts the rules that may be selected."""

    is_head: NDArray[np.bool_]
    """For each row, whether to mine rules for it."""

    def admits_rule(self, rule: Rule) -> bool: ...

    def admits_matches(self, scored: ScoredRule) -> bool: ...


class RuleSelector:
    """The selected rules for the plain document `plain`, and which statements they leave stored."""

    def __init__(
        self,
        plain: Document,
        covered: Rows,
        is_hidden: NDArray[np.bool_],
        rules: Sequence[Rule],
        seed: int,
        should_stop: Callable[[], bool],
    ) -> None:
        """Start without rules, with `rules` as the first candidates.

        Calls produce the statements `covered`, which cost nothing. No exception may have a symbol that
        `is_hidden` marks.
        """
        self.plain, self.covered, self._is_hidden = plain, covered, is_hidden
        self._should_stop = should_stop
        self._filter: RuleFilter | None = None
        self._step_count = self._max_rule_steps = 0
        self._rng = np.random.default_rng(seed)
        self.tables = [table[self._rng.permutation(len(table))] for table in plain.statements.values()]
        self.index = RowIndex(self.tables, rules)
        self._miner = RuleMiner(self.index, plain.symbols.is_anonymous, self._rng)
        self.degrees, size = self._miner.degrees, len(self.index)
        self._relations = self.index.get_symbols(np.arange(size), 0)
        self._relation_sizes = np.bincount(self._relations, minlength=len(plain.symbols))
        self._is_free = self._mark_rows(covered)
        # Rows that share a symbol sort together, so that a prefix is a sample of whole neighborhoods.
        ranks = self._rng.permutation(len(plain.symbols)).astype(np.int32)
        self._locality = np.concatenate([ranks[t[:, t.shape[1] > 1 :]].min(axis=1) for t in self.tables])
        self._buffer = np.empty(2_000_000 + 6 * size, np.int32)
        self._graph = support.DerivationGraph(
            cells=np.empty(size, support.CELL),
            first_cells=np.full((size, 2), NONE, np.int32),
            support=np.full(size + 1, STORED, np.int32),
            queue=np.empty(size + 4, np.int32),
            affected=np.empty(size, np.int32),
            steps_left=np.zeros(1, np.int64),
        )
        self._support = self._graph.support[:size]
        self._cell_count = 0
        self._head_cells: dict[ScoredRule, slice] = {}
        self._exception_counts = np.zeros(1 << 20, np.uint8)
        self.selected: list[ScoredRule] = []
        self._release_rates: dict[ScoredRule, float] = {}
        self._candidates: dict[Rule, ScoredRule | None] = {}
        self._prices = np.zeros(size)
        self._update_prices()
        self._given = [scored for rule in rules if (scored := self._add_candidate(rule, is_given=True))]

    def select_rules(self, budget: SelectionBudget, rule_filter: RuleFilter | None) -> None:
        """Mine rules that `rule_filter` admits, and select among them, in rounds.

        Without a filter, the concepts are known: heads may have constants, and no derived row becomes stored.
        """
        self._filter, is_late, idle_count = rule_filter, rule_filter is None, 0
        for round_index in range(budget.round_count):
            weights = (
                self._prices * (self._support == STORED) * (rule_filter.is_head if rule_filter else True)
            )
            if self._should_stop() or not weights.any() or idle_count > budget.replaces_rules:
                break
            # The first round has short bodies only, so that a long rule must improve on the simple ones.
            walk_count = min(budget.walk_count, 1000 + _WALKS_PER_ROW * int(np.count_nonzero(weights)))
            proposals = self._miner.propose_rules(
                weights, self._exception_counts, self._graph, walk_count, 3 if round_index else 2, is_late
            )
            min_gain = max(
                _MIN_LATE_GAIN if is_late else _MIN_GAIN, min(_MIN_GAIN_FRACTION * weights.sum(), _AMPLE_GAIN)
            )
            if not self._add_best_rules(min_gain, proposals, budget):
                idle_count += 1 if self.selected or round_index else 0
                continue
            self._update_prices()
            self.drop_redundant_rules(min_gain, budget.replaces_rules)
            if not is_late:
                self.choose_stored_rows()

    def add_given_rules(self, stored: Rows | None = None) -> None:
        """Select all given rules that fit the statements. `stored` and the covered statements stay stored."""
        for scored in self._given:
            self._mark_exceptions(scored, 1)
        self._reset_graph(self._given, np.flatnonzero(self._is_free | self._mark_rows(stored or {})))
        support.store_rows(
            self._graph, np.flatnonzero(self._graph.first_cells[:, 0] == NONE).astype(np.int32)
        )
        self._store_missing_rows(np.arange(len(self.index)))
        self._update_prices()

    def drop_redundant_rules(self, min_gain: float, replaces_rules: bool = False) -> None:
        """Drop each rule that gains less than `min_gain`, or replace it if a candidate gains more."""
        for scored in sorted(self.selected, key=lambda scored: -scored.cost):
            selected, old_support = self.selected, self._support.copy()
            new_rows = self._remove_rule(scored)
            gain = self._prices[new_rows].sum() - self._estimate_cost(scored, len(new_rows))
            if gain < min_gain or (replaces_rules and self._replace_rule(scored, new_rows, gain)):
                continue
            self._mark_exceptions(scored, 1)
            self._graph.cells["row"][self._head_cells[scored]] = scored.derivations[:, 0]
            self.selected, self._support[:] = selected, old_support
        self._reset_graph(self.selected, np.flatnonzero(self._support == STORED))

    def build_document(self) -> Document:
        """Return the stored statements that no call covers, with the rules in order and their exceptions.

        A rule is dropped if, in that order, it does not derive two statements and more than its exceptions.
        """
        self.selected = sorted(self.selected, key=lambda scored: -scored.confidence)
        promoted: set[ScoredRule] = set()
        while True:
            stored = self.index.get_statements(np.flatnonzero(self._support == STORED))
            rules = tuple(scored.rule for scored in self.selected)
            exceptions = merge_tables(scored.false_heads for scored in self.selected)
            document = replace(
                self.plain, statements=subtract_rows(stored, self.covered), exceptions=exceptions, rules=rules
            )
            if not rules:
                return document
            try:
                counts = _count_decisions(rules, stored, exceptions)
            except InputError:  # No reader would accept these rules.
                self._remove_rule(max(self.selected, key=lambda scored: len(scored.derivations)))
                continue
            invalid = next(
                (
                    scored
                    for scored, (derived, excepted) in zip(self.selected, counts, strict=True)
                    if derived <= max(1, excepted)
                ),
                None,
            )
            if invalid is None:
                return document
            if invalid in promoted:
                self._remove_rule(invalid)
            else:
                promoted.add(invalid)
                self.selected.sort(key=lambda scored: scored is not invalid)

    def _estimate_proposals(self, proposals: Proposals) -> NDArray[np.float64]:
        """Return the gain of each of `proposals`, from its sampled statistics."""
        is_stored, size = (self._support == STORED) & ~self._is_free, len(self._relation_sizes)
        relations, stored_relations = proposals.atoms[:, 0, 1], self._relations[is_stored]
        prices = np.bincount(stored_relations, self._prices[is_stored], size)[relations]
        head_counts = (
            np.bincount(stored_relations, minlength=size)[relations] + self._relation_sizes[relations] / 2
        )
        gains = proposals.coverage * (prices - 1.5 * proposals.error_ratio * head_counts)
        # Short rules are scored first, since they may subsume long ones.
        return gains * _BODY_DISCOUNT ** (proposals.body_sizes - 1) - 3 * BITS_PER_TOKEN * (
            1 + proposals.body_sizes
        )

    def _replace_rule(self, removed: ScoredRule, new_rows: Indices, gain: float) -> bool:
        """Add the best candidate for the relations of `new_rows`, if it gains more than `gain`."""
        relations = set(self._relations[new_rows].tolist())
        bounds = {
            scored: self._bound_gain(scored, 1.0)
            for scored in self._candidates.values()
            if scored
            and scored.rule.head[0] in relations
            and scored is not removed
            and scored not in self.selected
        }
        best, best_gain = None, gain + _EPSILON
        for scored in heapq.nlargest(_REPLACEMENT_TRIALS, bounds, key=bounds.__getitem__):
            if bounds[scored] > best_gain and (estimate := self._estimate_gain(scored)) > best_gain:
                best, best_gain = scored, estimate
        if best:
            self._add_rule(best)
        return best is not None

    def _add_best_rules(self, min_gain: float, proposals: Proposals, budget: SelectionBudget) -> bool:
        """Add rules by lazy greedy selection, scoring `proposals` within `budget`. Return if any was."""
        serial, added_count = count(), 0
        queue: list[tuple[float, int, int | None, ScoredRule | int]] = [
            (-self._bound_gain(scored), next(serial), None, scored)
            for scored in self._candidates.values()
            if scored and scored not in self.selected
        ]
        gains = self._estimate_proposals(proposals).tolist()
        queue += [(-gain, next(serial), None, index) for index, gain in enumerate(gains) if gain > min_gain]
        max_candidates = len(self._candidates) + budget.scored_rule_count
        self._max_rule_steps = max(budget.step_count, _MIN_STEPS_PER_ROW * len(self.index))
        max_steps = self._step_count + self._max_rule_steps
        heapq.heapify(queue)
        while queue and -queue[0][0] > min_gain and not self._should_stop():
            negative_gain, number, evaluated_at, item = heapq.heappop(queue)
            scored = None if isinstance(item, int) else item
            if (
                isinstance(item, int)
                and len(self._candidates) < max_candidates
                and self._step_count < max_steps
            ):
                scored = self._add_candidate(self._miner.take_rule(proposals, item))
            if scored is None:
                continue
            if evaluated_at == added_count:
                self._add_rule(scored)
                added_count, min_gain = added_count + 1, max(min_gain, -negative_gain * _ROUND_DECAY)
            elif (bound := self._bound_gain(scored)) < max(min_gain, -queue[0][0] if queue else 0):
                heapq.heappush(queue, (-bound, number, None, scored))
            else:
                heapq.heappush(queue, (-self._estimate_gain(scored), number, added_count, scored))
        return added_count > 0

    def _add_candidate(self, rule: Rule, is_given: bool = False) -> ScoredRule | None:
        """Score `rule` and remember it. Return None if it is known already or may not be selected."""
        if (
            rule in self._candidates
            or (not is_given and rule.head in rule.body)
            or not is_contiguous(rule.body)
        ):
            return None
        if not is_given and (
            (self._filter and not self._filter.admits_rule(rule)) or self._is_subsumed(rule)
        ):
            return None
        head_count = len(self.index) if rule.head[0] < 0 else int(self._relation_sizes[rule.head[0]])
        max_steps = 20_000 + _JOIN_STEPS_PER_HEAD * head_count
        max_steps = 100 * max_steps if is_given else min(max_steps, self._max_rule_steps // 2)
        scored = score_rule(self.index, rule, self._buffer, max_steps, adds_inequalities=not is_given)
        self._step_count += max_steps - int(self.index.state["steps_left"])
        is_valid = (
            scored
            and len(scored.heads) > max(1, len(scored.false_heads))
            and not self._is_hidden[scored.false_heads].any()
            and (is_given or not self._filter or self._filter.admits_matches(scored))
        )
        self._candidates[rule] = scored if is_valid else None
        return self._candidates[rule]

    def _get_stored_heads(self, scored: ScoredRule) -> Ids:
        return scored.heads[(self._support[scored.heads] == STORED) & ~self._is_free[scored.heads]]

    def _bound_gain(self, scored: ScoredRule, rate: float | None = None) -> float:
        """Return the gain if the stored heads are released at `rate`, or a little above the last estimate."""
        heads = self._get_stored_heads(scored)
        rate = rate or min(1.0, _RATE_SLACK + self._release_rates.get(scored, 1.0))
        return rate * self._prices[heads].sum() - self._estimate_cost(scored, int(rate * len(heads)))

    def _estimate_gain(self, scored: ScoredRule) -> float:
        """Return the gain of adding `scored`, extrapolated from releasing a sample of its stored heads."""
        self._reserve_cells(self._cell_count + scored.derivations.size)
        graph, start = self._graph, self._cell_count
        heads = self._get_stored_heads(scored)
        sample, old_support = (
            heads[np.argsort(self._locality[heads], kind="stable")[:_SAMPLE_SIZE]],
            graph.support.copy(),
        )
        support.link_derivations(graph, start, scored.derivations)
        graph.steps_left[0] = _SAMPLE_STEPS
        sample = sample[: support.release_rows(graph, sample)]
        prices = self._prices[sample]
        rate = self._release_rates[scored] = prices[graph.support[sample] != STORED].sum() / max(
            prices.sum(), 1e-9
        )
        support.unlink_derivations(graph, start, start + scored.derivations.size)
        graph.support[:] = old_support
        return rate * self._prices[heads].sum() - self._estimate_cost(scored, int(rate * len(heads)))

    def _estimate_cost(self, scored: ScoredRule, derived_count: int) -> float:
        """Return the bits of writing `scored` and of flagging those exceptions that no selected rule has."""
        slots = scored.false_hashes % len(self._exception_counts)
        exception_count = len(slots) - int(np.count_nonzero(self._exception_counts[slots]))
        return scored.cost + compute_flag_bits(max(derived_count, exception_count + 1), exception_count)

    def _generalize_rule(self, scored: ScoredRule) -> ScoredRule:
        """Return `scored` without the body statements that exclude no false head."""
        for rule in list_generalizations(scored.rule):
            general = self._add_candidate(rule) or self._candidates.get(rule)
            if (
                general
                and general not in self.selected
                and len(general.false_heads) <= len(scored.false_heads)
            ):
                return self._generalize_rule(general)
        return scored

    def _is_subsumed(self, rule: Rule) -> bool:
        """Return whether a candidate without false heads has only a part of the body of `rule`."""
        return any(
            self._is_subsumed(shorter)
            or ((general := self._candidates.get(shorter)) and not len(general.false_heads))
            for shorter in list_generalizations(rule)
        )

    def _add_rule(self, scored: ScoredRule) -> None:
        scored = self._generalize_rule(scored) if scored not in self._given else scored
        self.selected = [*self.selected, scored]
        self._mark_exceptions(scored, 1)
        self._link_rule(scored)
        self._release_rows(self._get_stored_heads(scored))

    def _remove_rule(self, scored: ScoredRule) -> Indices:
        """Unselect `scored`, and return the rows that must be stored instead."""
        self._mark_exceptions(scored, -1)
        self.selected, cells = (
            [other for other in self.selected if other is not scored],
            self._head_cells[scored],
        )
        self._graph.cells["row"][cells] = len(self._support)
        supports = self._support[scored.heads]
        rows = scored.heads[(supports >= cells.start) & (supports < cells.stop)]
        self._graph.affected[: len(rows)] = rows
        support.retract_rows(self._graph, len(rows))
        return self._store_missing_rows(scored.heads)

    def _store_missing_rows(self, rows: Ids | Indices) -> Indices:
        """Store enough of `rows` to derive the others, and return those."""
        rows = rows[self._support[rows] == UNKNOWN]
        rows = rows[np.argsort(self._locality[rows], kind="stable")].astype(np.int32)
        support.store_rows(self._graph, rows)
        self._release_rows(rows[self._support[rows] == STORED])
        return rows[self._support[rows] == STORED].astype(np.intp)

    def _release_rows(self, rows: Ids) -> None:
        self._graph.steps_left[0] = 100_000 + _RELEASE_STEPS_PER_ROW * len(rows)
        support.release_rows(self._graph, rows[np.argsort(self._locality[rows], kind="stable")])

    def _mark_exceptions(self, scored: ScoredRule, change: int) -> None:
        self._exception_counts[scored.false_hashes % len(self._exception_counts)] += np.uint8(change % 256)

    def _link_rule(self, scored: ScoredRule) -> None:
        start, self._cell_count = self._cell_count, self._cell_count + scored.derivations.size
        self._reserve_cells(self._cell_count)
        self._head_cells[scored] = slice(start, self._cell_count, scored.derivations.shape[1])
        support.link_derivations(self._graph, start, scored.derivations)

    def _reserve_cells(self, cell_count: int) -> None:
        if cell_count >= len(cells := self._graph.cells):
            self._graph = self._graph._replace(
                cells=np.concatenate([cells, np.empty(cell_count, cells.dtype)])
            )

    def _reset_graph(self, selected: list[ScoredRule], stored: Indices) -> None:
        """Make `selected` the rules, and store those rows of `stored` that earlier ones do not derive."""
        self.selected, self._cell_count = selected, 0
        self._graph.first_cells[:] = NONE
        for scored in selected:
            self._link_rule(scored)
        self._support[:] = UNKNOWN
        support.store_rows(self._graph, stored.astype(np.int32))
        self._support[self._is_free] = STORED

    def choose_stored_rows(self) -> None:
        """Choose the stored rows afresh in two orders, unless the current ones are shorter."""
        if not self.selected:
            return
        choices = [np.flatnonzero(self._support == STORED)]
        stored_counts = np.bincount(self._relations[choices[0]], minlength=len(self._relation_sizes))
        stored_fractions = (stored_counts / np.maximum(self._relation_sizes, 1))[self._relations]
        heads = np.concatenate([scored.derivations[:, 0] for scored in self.selected])
        derivation_counts = np.bincount(heads, minlength=len(self.index))
        subjects = np.concatenate([table[:, min(1, table.shape[1] - 1)] for table in self.tables])
        # Few relations and frequent symbols are cheap to write. Rows with few derivations are hard to derive.
        for key in -stored_fractions, derivation_counts:
            order = np.lexsort(
                (subjects, -self.degrees[subjects], key, derivation_counts > 0, ~self._is_free)
            )
            self._reset_graph(self.selected, order)
            is_releasable = (self._support == STORED) & (derivation_counts > 0) & ~self._is_free
            self._graph.steps_left[0] = 100_000 + 10 * self._cell_count
            support.release_rows(self._graph, order[is_releasable[order]][::-1].astype(np.int32))
            choices.append(np.flatnonzero(self._support == STORED))

        def compute_stored_bits(rows: Indices) -> float:
            statements = self.index.get_statements(rows[~self._is_free[rows]])
            return compute_bits(replace(self.plain, statements=statements))

        self._reset_graph(self.selected, min(choices, key=compute_stored_bits))
        self._update_prices()

    def _mark_rows(self, statements: Rows) -> NDArray[np.bool_]:
        """Return, for each row, whether it is one of `statements`."""
        return np.concatenate(
            [
                match_rows(table, statements[length])
                if (length := table.shape[1]) in statements
                else np.zeros(len(table), np.bool_)
                for table in self.tables
            ]
        )

    def _update_prices(self) -> None:
        """Price each row by the surprisal of the stored rows, smoothed by the mean of its relation."""
        is_priced = (self._support == STORED) & ~self._is_free
        masks = np.split(is_priced, np.cumsum(list(map(len, self.tables)))[:-1])
        tables = [table[mask] for table, mask in zip(self.tables, masks, strict=True) if mask.any()]
        prices = np.maximum(np.concatenate([np.zeros(0), *estimate_line_bits(tables)]), 0.1)
        relations, size = self._relations[is_priced], len(self._relation_sizes)
        prior = prices.mean() if len(prices) else 1.0
        means = (np.bincount(relations, prices, size) + 3 * prior) / (
            np.bincount(relations, minlength=size) + 3
        )
        self._prices = means[self._relations] * ~self._is_free
        self._prices[is_priced] = (self._prices[is_priced] + prices) / 2


def _count_decisions(rules: Sequence[Rule], stored: Rows, exceptions: Rows) -> list[tuple[int, int]]:
    """Return each rule's counts of derived statements and of exceptions, and free the closure's index."""
    closure = Closure(rules, stored, exceptions, {})
    return list(zip(closure.derived_counts, closure.exception_counts, strict=True))
