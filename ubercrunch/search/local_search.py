"""The main loop: improve one search state by alternating discovery and refinement, within a step budget."""

from bisect import bisect
from typing import Literal, NamedTuple

import numpy as np

from ubercrunch.search.config import Measure, SearchConfig
from ubercrunch.search.discovery import CandidateQueue, GrowthHeuristics
from ubercrunch.search.monitor import SearchMonitor
from ubercrunch.search.refinement import (
    inline_single_use_concepts,
    prune_concept,
    reparse_concept,
    review_concept_calls,
    revise_concept,
)
from ubercrunch.search.state import ConceptHandle, SearchState

type StartSchedule = tuple[GrowthHeuristics, ...]
"""The heuristics of the first rounds of a start."""

_BITS = GrowthHeuristics(size_exponent=0.3, seed_priority_factor=1.5, use_cycle_seeds=True)
_SYMBOLS = GrowthHeuristics(size_exponent=0.5, lookahead_bonus=0.2, seed_priority_factor=1.0)
_PENALIZED = _SYMBOLS._replace(parameter_penalty=1.0)
_GREEDY = _SYMBOLS._replace(max_non_improving_steps=0)
DEFAULT_HEURISTICS: dict[Measure, GrowthHeuristics] = {"bits": _BITS, "symbols": _SYMBOLS}
"""The heuristics of all later rounds, apart from random variation."""
START_SCHEDULES: dict[Measure, tuple[StartSchedule, ...]] = {
    "bits": (
        (_BITS._replace(fan_out_penalty=8.0), _BITS),
        (_BITS._replace(parameter_penalty=2.0, fan_out_penalty=2.0, size_exponent=0.5), _BITS),
        (
            _BITS._replace(
                fan_out_penalty=3.0, size_exponent=0.0, lookahead_bonus=2.0, seed_priority_factor=8.0
            ),
            _BITS,
        ),
        (_BITS._replace(parameter_penalty=6.0), _BITS._replace(parameter_penalty=2.0), _BITS),
    ),
    "symbols": (
        (_PENALIZED._replace(fan_out_penalty=1.0, min_saving=12.0, size_exponent=1.0), _SYMBOLS),
        (
            _PENALIZED._replace(statement_penalty=1.9, min_saving=12.0, size_exponent=0.0),
            _SYMBOLS._replace(size_exponent=0.3),
        ),
        (_PENALIZED._replace(fan_out_penalty=1.0, min_saving=150.0), _SYMBOLS),
        (_GREEDY._replace(parameter_penalty=1.0, fan_out_penalty=0.5, min_saving=150.0), _GREEDY),
        (_GREEDY._replace(parameter_penalty=0.5, fan_out_penalty=0.5, min_saving=50.0), _GREEDY),
        (_SYMBOLS._replace(parameter_penalty=2.0), _SYMBOLS._replace(fan_out_penalty=2.0), _SYMBOLS),
    ),
}
"""No schedule suits all data, so each restart takes the next one."""
LOOKAHEAD_FACTORS, NOISE_LEVELS = (0.5, 1.0, 4.0, 10.0), (0.7, 0.7, 4.0)

PHASES_PER_ROUND = 3
"""A later round has up to this many phases, each of discovery and then refinement."""
REFINEMENT_FRACTION = {"bits": 0.4, "symbols": 0.2}
SEED_FRACTION = 0.9
"""The fraction of a round's last discovery that grows seeds. The rest only adopts grown patterns."""
START_ROUND_FRACTION, START_REFINEMENT_FRACTION = 0.65, 0.15
MIN_REFINEMENT_STEPS = 30_000
"""The fixed overhead of refining one concept."""
MAX_STALLED_ROUNDS, MIN_ROUND_GAIN = 3, 2e-4
"""A round is stalled if it increases the saving by less than this fraction."""
MIN_STEPS = 500_000
"""Stalled rounds continue up to this many steps, since they are cheap on a tiny input."""
WINDOW_FRACTION, MIN_WINDOW_GAIN = 0.08, 0.01
"""With early stopping, each such fraction of the budget must increase the saving by this fraction."""
MIN_STEPS_PER_LINE = 500
"""With early stopping and a smaller budget than this, the search ends with its start schedule."""
MIN_FREQUENT_CALLS, OVERLAP_STEPS_PER_CALL = 2000, 100


class StepBudgets(NamedTuple):
    """The budgets of the stages of a search, in units of `SearchState.step_count`."""

    fast: float
    """For the first start."""
    restart: float
    """For each restart at normal effort."""
    restart_count: int
    normal: float
    """For continuing from the best start."""
    thorough: float
    """For further restarts, and for iterated local search."""


def compute_budgets(measure: Measure, token_count: int) -> StepBudgets:
    """Return the step budgets for a knowledge base with `token_count` tokens."""
    unit = min(6e7, 2e6 + 4e3 * token_count)
    fast = unit + 8 * token_count
    if measure == "bits":
        count = 2 if token_count < 400_000 else 0
        return StepBudgets(fast, 1.5 * fast, count, 3 * unit + 40 * token_count, 40 * unit)
    # The symbols measure rewards thousands of small concepts, and its starts differ more.
    count = (5, 4, 2, 0)[bisect((100_000, 400_000, 2_000_000), token_count)]
    return StepBudgets(fast, 1.6 * fast, count, 3 * unit + 600 * min(token_count, 300_000), 40 * unit)


class LocalSearch:
    """Improves `state`. The random stream depends on `config.seed` and `start_index`."""

    def __init__(
        self, state: SearchState, config: SearchConfig, monitor: SearchMonitor, start_index: int = 0
    ) -> None:
        self.state, self.config, self.monitor = state, config, monitor
        self.is_quiet = False
        self.rng = np.random.default_rng([config.seed, start_index])
        self._refinement_credit: dict[int, float] = {}
        self._refinement_weight: dict[int, float] = {}

    def improve_state(self, budget: float, schedule: StartSchedule = (), stop_early: bool = False) -> None:
        """Run the rounds of `schedule`, then randomized rounds until they stall or exhaust `budget`."""
        state, start, end = self.state, self.state.step_count, self.state.step_count + budget
        max_stalled, min_gain, round_budget, window = MAX_STALLED_ROUNDS, MIN_ROUND_GAIN, budget, None
        if stop_early:
            max_stalled, min_gain = int(budget > MIN_STEPS_PER_LINE * state.totals["lines"]), MIN_WINDOW_GAIN
            round_budget, window = PHASES_PER_ROUND * WINDOW_FRACTION * budget, WINDOW_FRACTION * budget
        state.totals["random_state"] = self.rng.integers(1 << 62)
        for number, heuristics in enumerate(schedule, 1):
            if self._can_continue(end):
                fraction = 1.0 if number == len(schedule) else START_ROUND_FRACTION
                self._run_start_round(heuristics, fraction * (end - state.step_count), window)
        stalled, defaults = 0, DEFAULT_HEURISTICS[state.measure]
        while (stalled < max_stalled or state.step_count < start + MIN_STEPS) and self._can_continue(end):
            size_before, bonus = state.size, defaults.lookahead_bonus * self.rng.choice(LOOKAHEAD_FACTORS)
            heuristics = defaults._replace(lookahead_bonus=bonus, noise=self.rng.choice(NOISE_LEVELS))
            self._run_round(heuristics, min(round_budget, end - state.step_count))
            stalled = 0 if self._has_gained(size_before, min_gain) else stalled + 1

    def _run_round(self, heuristics: GrowthHeuristics, budget: float) -> None:
        """Alternate discovery and refinement until the queue is empty or `budget` steps are spent."""
        state, end = self.state, self.state.step_count + budget
        queue, phases_left = CandidateQueue(state, heuristics), PHASES_PER_ROUND
        while phases_left and self._can_continue(end):
            start, phase_budget = state.step_count, (end - state.step_count) / phases_left
            refinement_budget = REFINEMENT_FRACTION[state.measure] * phase_budget
            if phases_left == 1:
                self._discover_concepts(queue, start + SEED_FRACTION * (phase_budget - refinement_budget))
                queue.discard_seeds()
            self._discover_concepts(queue, start + phase_budget - refinement_budget)
            self._refine_concepts(refinement_budget)
            phases_left = phases_left - 1 if queue else 0

    def _run_start_round(self, heuristics: GrowthHeuristics, budget: float, window: float | None) -> None:
        """Run a round that refines only briefly and last, since exceptions and overlaps obstruct joins."""
        state, start = self.state, self.state.step_count
        queue, end = CandidateQueue(state, heuristics), start + SEED_FRACTION * budget
        while queue and self._can_continue(end):
            size_before = state.size
            self._discover_concepts(queue, min(end, state.step_count + (window or budget)))
            if size_before < state.input_size and not self._has_gained(size_before, MIN_WINDOW_GAIN):
                break
        queue.discard_seeds()
        used = min(budget, state.step_count - start) if window else budget
        self._discover_concepts(queue, state.step_count + (1 - SEED_FRACTION) * used)
        self._refine_concepts(min(start + budget - state.step_count, START_REFINEMENT_FRACTION * used))

    def _discover_concepts(self, queue: CandidateQueue, end: float) -> None:
        """Find analogies, score them, rewrite with the best, and repeat until step `end`."""
        while queue and self._can_continue(end):
            if concept := queue.step():
                # Otherwise the overlapping matches of a frequent concept would become variants of it.
                call_count = self.state.count_calls(concept)
                if call_count >= MIN_FREQUENT_CALLS and concept.body.variable_count > 2:
                    budget = OVERLAP_STEPS_PER_CALL * call_count
                    reparse_concept(self.state, concept, self.rng, budget, "exact")
                self._report_progress("searching")

    def _refine_concepts(self, budget: float) -> None:
        """Divide `budget` among the concepts, by the tokens that they cover and by their past gains."""
        state, concepts = self.state, self.state.list_concepts()[::-1]
        token_counts = [state.count_calls(c) * sum(map(len, c.body.statements)) for c in concepts]
        past_weights = [self._refinement_weight.get(concept.block, 1.0) for concept in concepts]
        weights = np.sqrt(token_counts) * past_weights
        allowances = weights * budget / max(weights.sum(), 1)
        for index, concept in enumerate(concepts):
            credit = self._refinement_credit.get(concept.block, 0.0) + allowances[index]
            is_due = credit >= MIN_REFINEMENT_STEPS and state.is_defined(concept)
            if is_due and not self.monitor.should_stop():
                size_before, start = state.size, state.step_count
                self._refine_concept(concept, credit, may_replace=credit > 25 * token_counts[index])
                credit = min(0.0, credit - (state.step_count - start))
                weight = 1.0 if state.size < size_before else past_weights[index] / 2
                self._refinement_weight[concept.block] = weight
                self._report_progress("repairing")
            self._refinement_credit[concept.block] = credit
        inline_single_use_concepts(state)

    def _refine_concept(self, concept: ConceptHandle, budget: float, may_replace: bool) -> None:
        state, end = self.state, self.state.step_count + 2 * budget
        if may_replace:
            prune_concept(state, concept)
        current: ConceptHandle | None = concept
        while current and state.is_defined(current) and self._can_continue(end):
            reparse_concept(state, current, self.rng, int(budget / 2))
            review_concept_calls(state, current, budget / 2)
            current = revise_concept(state, current) if may_replace else None

    def _has_gained(self, size_before: float, fraction: float) -> bool:
        """Return whether the saving has grown by more than `fraction` since the size was `size_before`."""
        return size_before - self.state.size > fraction * (self.state.input_size - size_before)

    def _can_continue(self, end: float) -> bool:
        return self.state.step_count < end and not self.monitor.should_stop()

    def _report_progress(self, stage: Literal["searching", "repairing"]) -> None:
        if not self.is_quiet:
            size, baseline_size = self.state.size, self.state.baseline_size
            # A result that is no shorter than the input is discarded.
            concept_count = self.state.count_concepts() if size < baseline_size else 0
            self.monitor.report_progress(stage, concept_count, min(size, baseline_size), baseline_size)
