"""A complete search: restarts of the local search, meta-concepts, and finalization of the best result."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection
from copy import copy
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from ubercrunch.core.arrays import find_run_starts, find_unique, merge_tables
from ubercrunch.core.canonical_form import CanonicalBody, canonicalize_body, substitute_variables
from ubercrunch.core.document import Document, SymbolTable
from ubercrunch.parallel import parallel_map
from ubercrunch.search import refinement
from ubercrunch.search.config import SearchConfig
from ubercrunch.search.conversion import DefinitionLoader, to_document
from ubercrunch.search.discovery import adopt_cycles
from ubercrunch.search.kernels.store import ANONYMOUS, LOCAL, NAMED, NONE
from ubercrunch.search.local_search import DEFAULT_HEURISTICS, START_SCHEDULES, LocalSearch, compute_budgets
from ubercrunch.search.monitor import SearchMonitor
from ubercrunch.search.prototypes import adopt_prototypes
from ubercrunch.search.refinement import (
    FORCED,
    find_constant_parameters,
    force_inline,
    inline_single_use_concepts,
)
from ubercrunch.search.state import ConceptHandle, SearchState

MAX_PARALLEL_TOKENS = 1_000_000
"""On larger inputs restarts run sequentially, since each needs a store of its own."""
DOMINANT_PROTOTYPE_SAVING = 0.25
"""If prototypes save this fraction of the input, normal effort skips the restarts, which lack them."""
MAX_STALLED_ROUNDS = 30
PERTURBATION_FRACTIONS = (0.03, 0.1, 0.3)
MIN_CONCEPT_BITS, MIN_CONCEPT_FRACTION = 48.0, 6e-4
"""A concept that saves fewer bits than both these and this fraction of the total saving is pruned."""
MAX_PRUNED_CALLS = 2000
"""A concept with this many calls has repaid its definition, and a trial inlining would be slow."""
MAX_RARE_STATEMENTS = 64
"""A relation with more statements than this can repay concepts of its own, and is not lifted."""
MAX_LIFTED_STATEMENTS = 5000
MIN_META_STEPS_PER_LINE = 32
"""A variable relation matches every line, so a smaller budget than this would find no meta-concept."""
META_SLACK = 100
"""Per statement of a meta-concept, the loss that inlining the concepts it displaces may recover."""


def run_search(
    plain: Document,
    config: SearchConfig,
    monitor: SearchMonitor,
    on_improvement: Callable[[Document], object] = id,
    is_sample: bool = False,
) -> Document:
    """Return a short description of the canonical, relation-first knowledge base `plain`.

    Each effort runs all stages of the one below it first, so its result is never longer. `on_improvement`
    receives each new best result. `is_sample` disables early stopping, because a small gain on a sample
    is multiplied on the whole corpus.
    """
    search = MultiStartSearch(plain, config, monitor, on_improvement)
    budgets = compute_budgets(config.measure, search.token_count)
    search.run_starts(1, budgets.fast, stop_early=not is_sample)
    if config.effort != "fast":
        if search.prototype_saving <= DOMINANT_PROTOTYPE_SAVING:
            search.run_starts(budgets.restart_count, budgets.restart)
        search.improve_best(budgets.normal)
    if config.effort == "thorough":
        search.run_starts(len(START_SCHEDULES[config.measure]), budgets.thorough / 10)
        search.improve_best(budgets.thorough / 10)
        search.perturb_and_improve(budgets.thorough / 2, budgets.fast)
    return search.result


class MultiStartSearch:
    """Runs local searches of `plain`, and keeps the best one and its `result`."""

    def __init__(
        self,
        plain: Document,
        config: SearchConfig,
        monitor: SearchMonitor,
        on_improvement: Callable[[Document], object],
    ) -> None:
        self.plain, self.config, self.monitor, self._on_improvement = plain, config, monitor, on_improvement
        self.result, self._best_size = plain, math.inf
        self._best: LocalSearch | None = None
        self._start_count, self.prototype_saving = 0, 0.0
        self.token_count = sum(table.size for table in plain.statements.values())

    def run_starts(self, count: int, budget: float, stop_early: bool = False) -> None:
        """Search from scratch with each of the next `count` start schedules, for `budget` steps each."""
        indices = range(self._start_count, self._start_count + count)
        self._start_count += count
        run_start = partial(self._run_start, budget, stop_early, indices.start)
        map_starts = parallel_map if count > 1 and self.token_count < MAX_PARALLEL_TOKENS else map
        for search in map_starts(run_start, list(indices)):
            if search:
                search.is_quiet = False
                self._update_best(search)

    def _run_start(self, budget: float, stop_early: bool, first_index: int, index: int) -> LocalSearch | None:
        if self.monitor.should_stop():
            return None
        schedules = START_SCHEDULES[self.config.measure]
        schedule = schedules[index % len(schedules)]
        search = LocalSearch(SearchState(self.plain, self.config.measure), self.config, self.monitor, index)
        search.is_quiet = index != first_index
        if index == 0:
            search.state = adopt_prototypes(search.state, search.rng, self.monitor)
            self.prototype_saving = 1 - search.state.size / search.state.input_size
        if schedule[0].use_cycle_seeds:
            adopt_cycles(search.state, schedule[0], search.rng)
        search.improve_state(budget, schedule, stop_early)
        add_meta_concepts(search, budget / 16)
        return search

    def improve_best(self, budget: float) -> None:
        """Continue the best search for `budget` steps."""
        if self._best and not self.monitor.should_stop():
            self._best.improve_state(budget)
            add_meta_concepts(self._best, budget / 16)
            self._update_best(self._best)

    def perturb_and_improve(self, budget: float, iteration_budget: float) -> None:
        """Run iterated local search: inline random concepts in a copy of the best state, and search again."""
        stalled = 0
        while self._best and budget > 0 and stalled < MAX_STALLED_ROUNDS and not self.monitor.should_stop():
            search = copy(self._best)
            state = search.state = copy(search.state)
            start, concepts = state.step_count, state.list_concepts()
            inline_count = 1 + int(search.rng.choice(PERTURBATION_FRACTIONS) * len(concepts))
            for index in search.rng.permutation(len(concepts))[:inline_count]:
                force_inline(state, concepts[index])
            search.improve_state(iteration_budget)
            stalled = 0 if self._update_best(search) else stalled + 1
            budget -= state.step_count - start

    def _update_best(self, search: LocalSearch) -> bool:
        finalize_concepts(search.state)
        if search.state.size >= self._best_size:
            return False
        self._best, self._best_size, self.result = search, search.state.size, to_document(search.state)
        self._on_improvement(self.result)
        return True


def finalize_document(state: SearchState) -> Document:
    """Apply `finalize_concepts` to `state`, and return it as a document."""
    finalize_concepts(state)
    return to_document(state)


def finalize_concepts(state: SearchState) -> None:
    """Inline the concepts that save too little or have one call, and bind the parameters that never vary."""
    saving = state.input_size - state.size
    min_saving = min(MIN_CONCEPT_BITS, MIN_CONCEPT_FRACTION * saving) if state.measure == "bits" else 0.0
    for concept in reversed(state.list_concepts()):
        if state.count_calls(concept) < MAX_PRUNED_CALLS:
            refinement.prune_concept(state, concept, min_saving)
    inline_single_use_concepts(state)
    # `sum` and not `any`, so that each pass visits every concept.
    while sum(_bind_constant_parameter(state, concept) for concept in reversed(state.list_concepts())):
        inline_single_use_concepts(state)


def _bind_constant_parameter(state: SearchState, concept: ConceptHandle) -> bool:
    """Make a constant of one parameter that never varies. If it linked components, `concept` is split."""
    bindings = find_constant_parameters(state, concept, 1.0) if state.count_calls(concept) > 1 else []
    return any(refinement.specialize_concept(state, concept, *binding, FORCED) for binding in bindings)


def finalize_with_external_calls(loader: DefinitionLoader, called_indices: Collection[int]) -> Document:
    """Return the state as a document, inlining single-use concepts other than `called_indices`."""
    state = loader.state
    required = {loader.concepts[index].block: loader.concepts[index] for index in called_indices}
    for concept in required.values():
        state.try_move(partial(loader.define_concept, concept), FORCED)

    def is_single_use(concept: ConceptHandle) -> bool:
        return concept.block not in required and state.count_calls(concept) < 2

    while single_use := next(filter(is_single_use, state.list_concepts()), None):
        force_inline(state, single_use)
    return to_document(state)


def add_meta_concepts(search: LocalSearch, budget: float) -> None:
    """Adopt the concepts with a relation as a parameter that shorten `search.state`.

    They are discovered on a lifted copy of the rare relations and of all bodies, in which the relation is
    an ordinary argument, and then tried on the real state.
    """
    state = search.state
    if budget < MIN_META_STEPS_PER_LINE * state.totals["lines"]:
        return
    lifted = _lift_relations(state)
    if not lifted.statements or search.monitor.should_stop():
        return
    lifted_state = SearchState(lifted, state.measure)
    lifted_search = LocalSearch(lifted_state, search.config, search.monitor)
    lifted_search.is_quiet = True
    lifted_search.improve_state(budget, (DEFAULT_HEURISTICS[state.measure]._replace(fan_out_penalty=2.0),))
    concepts = lifted_state.list_concepts()
    concepts.sort(key=lambda concept: -lifted_state.count_calls(concept) * len(concept.body.statements))
    end, original_ids = state.step_count + budget, cast(list[int], lifted.symbols.values)
    for concept in concepts:
        lines = [tuple(t if t < 0 else original_ids[t] for t in line[1:]) for line in concept.body.statements]
        if state.step_count <= end and len(lines) > 1 and any(line[0] < 0 for line in lines):
            parameters, variables = range(concept.body.parameter_count), range(concept.body.variable_count)
            body, _ = canonicalize_body(lines, parameters, variables)
            constants = [term for line in lines for term in line if term >= 0]
            if (state.store.symbols["kind"][constants] == NAMED).all() and body.is_learnable():
                _try_meta_concept(search, body, int(budget))


def _lift_relations(state: SearchState) -> Document:
    """Return rare statements and bodies under one dummy relation. Its symbols' values are ids in `state`."""
    tables, capacity = [], MAX_LIFTED_STATEMENTS
    for table in state.plain.statements.values():
        counts = np.diff(find_run_starts(table[:, 0]), append=len(table))
        tables.append(table[np.repeat(counts <= MAX_RARE_STATEMENTS, counts)][:capacity])
        capacity -= len(tables[-1])
    body_lines, capacity = defaultdict(list), MAX_LIFTED_STATEMENTS
    for _, head, _, body in state.list_concepts():
        if body.variable_count > 1 and 1 < len(body.statements) <= capacity:
            capacity -= len(body.statements)
            symbols = range(head + 1, head + 1 + body.variable_count)
            for line in substitute_variables(body.statements, symbols):
                body_lines[len(line)].append(line)
    tables = [*filter(len, tables), *(np.array(rows, np.int32) for rows in body_lines.values())]
    ids = find_unique(np.concatenate([[NONE], *(table.ravel() for table in tables)]))
    is_anonymous = (ids != NONE) & np.isin(state.store.symbols["kind"][ids], (ANONYMOUS, LOCAL))
    rows = merge_tables(np.insert(np.searchsorted(ids, t), 0, 0, axis=1).astype(np.int32) for t in tables)
    return replace(state.plain, symbols=SymbolTable(ids.tolist(), is_anonymous), statements=rows)


def _try_meta_concept(search: LocalSearch, body: CanonicalBody, budget: int) -> None:
    """As one move, call `body` wherever it occurs, and inline the concepts that it displaces."""
    state, concept = search.state, search.state.register_concept(body)
    rows = refinement.find_call_sites(state, concept, search.rng, budget, "every")
    size_limit, caller_blocks = state.size + META_SLACK * len(body.statements), set(rows[:, 0].tolist())
    call_counts = [(other, state.count_calls(other)) for other in reversed(state.list_concepts())]

    def rewrite_matches() -> None:
        state.define_concept(concept)
        state.insert_calls(concept, rows, budget=budget)
        for other, call_count in call_counts if state.size <= size_limit else ():
            if state.count_calls(other) < call_count or other.block in caller_blocks:
                state.inline_concept(other)

    if len(rows) > 1:
        state.try_move(rewrite_matches)
