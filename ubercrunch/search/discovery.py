"""Concept discovery: grow seeds into analogies, score them, and rewrite the state with the best."""

import heapq
from collections import Counter
from itertools import count
from typing import NamedTuple

import numpy as np
lazy import igraph

from ubercrunch.core.arrays import Ids, Terms, count_rows
from ubercrunch.core.canonical_form import canonicalize_body, list_variables, substitute_variables
from ubercrunch.search.kernels.extension import BEST_DRAFT
from ubercrunch.search.kernels.growth import estimate_rewrite, grow_draft
from ubercrunch.search.kernels.matching import LOCAL_USES
from ubercrunch.search.kernels.store import DRAFT_TERMS, HEAD, MAX_VARIABLES, NAMED, PENALTIES
from ubercrunch.search.state import PYTHON_CALL_STEPS, BodyCall, ConceptHandle, Pattern, SearchState

type Seed = tuple[int, int, int, int]
"""A table's head and length, then a position and its constant. Position 0 means the whole table."""
type Edge = tuple[Terms, int, int]
"""A statement and the two symbols that it links."""

MAX_SEEDS = 20_000
TABLE_SEED_WEIGHT = 3.0
"""The priority of a whole table, relative to a constant with as many lines."""
MAX_SCORED_MATCHES = 1000
"""More matches than this are scored on a sample. The rewrite itself is always measured exactly."""
MAX_CYCLE_STATEMENTS = 40_000
"""Larger inputs get no cycle seeds, since each shortest-path query is linear in the graph."""
MAX_CYCLE_DEGREE = 12
"""A symbol with more mentions than this is not a vertex of a cycle."""
MAX_CYCLE_LENGTH, CYCLE_SAMPLE_SIZE, CYCLE_SEED_COUNT = 8, 200, 4


class GrowthHeuristics(NamedTuple):
    """The hyperparameters of discovery. Penalties and savings are in the search's measure."""

    parameter_penalty: float = 0.0
    """Per match, for each join that adds a parameter, so that dense concepts come first."""
    fan_out_penalty: float = 0.0
    """Added to that, in proportion to the log of the number of lines that the join could have matched."""
    statement_penalty: float = 0.0
    """Per match, for each plain statement: what a later, weaker concept would save on it anyway."""
    size_exponent: float = 0.0
    """A pattern's saving is divided by its atom count to this power, so that parts come before wholes."""
    lookahead_bonus: float = 0.5
    """The saving expected from later extensions, for each match that an extension keeps."""
    noise: float = 0.0
    """The maximum random relative increase of an extension's priority, to vary the path of a regrowth."""
    max_non_improving_steps: int = 2
    """The lookahead: consecutive extensions that may fail to improve the score."""
    sample_size: int = 96
    """The number of matches on which an extension is chosen."""
    extension_step_budget: int = 5000
    """The steps for counting the extensions of one pattern."""
    min_saving: float = 0.0
    """The minimum priority to pursue. Small concepts split tables that a later round could use whole."""
    seed_priority_factor: float = 4.0
    """The assumed saving per line of a seed that has not been grown."""
    use_cycle_seeds: bool = False
    """Whether a start with these heuristics begins with `adopt_cycles`."""


class ScoredPattern(NamedTuple):
    """A pattern, and its penalized saving as a concept."""

    score: float
    pattern: Pattern


class CandidateQueue:
    """A best-first queue of seeds, by assumed saving, and of the patterns grown from them, by score.

    Priorities go stale as the state changes, so each is re-evaluated when it reaches the front (lazy greedy).
    """

    def __init__(self, state: SearchState, heuristics: GrowthHeuristics) -> None:
        self.state, self.heuristics = state, heuristics
        self._heap: list[tuple[float, int, Seed, ScoredPattern | None, float]] = []
        self._tie_breaker, self._accepts_seeds = count(), True
        for name in PENALTIES:
            state.totals[name] = getattr(heuristics, name)
        self._enqueue_seeds(first_cell=0)

    def __bool__(self) -> bool:
        return bool(self._heap) and -self._heap[0][0] > self.heuristics.min_saving

    def discard_seeds(self) -> None:
        """Drop the seeds, so that further steps only adopt patterns that are already grown."""
        self._accepts_seeds, self._heap = False, sorted(entry for entry in self._heap if entry[3])

    def step(self) -> ConceptHandle | None:
        """Process the first entry: grow a seed, or adopt a pattern and return its concept."""
        negated_priority, _, seed, candidate, size_when_scored = heapq.heappop(self._heap)
        # Find an analogy.
        if candidate is None:
            self._grow_seed(seed, -negated_priority)
            return None
        # Score it on all its matches.
        state, pattern = self.state, candidate.pattern
        matches = state.match_pattern(pattern)
        score = score_pattern(state, pattern, matches, self.heuristics)
        if self._accepts_seeds and score < 0.5 * candidate.score and state.size != size_when_scored:
            self._push(0.7 * candidate.score, seed)  # Other concepts took its matches, so regrow the seed.
            return None
        if score <= 0:
            return None
        if self._accepts_seeds and self._heap and score < -0.9 * self._heap[0][0]:
            self._push(score, seed, ScoredPattern(score, pattern))  # It is no longer the best.
            return None
        # Rewrite. The new calls are seeds for the next tier.
        first_cell = int(state.totals["cells"])
        if (concept := adopt_pattern(state, pattern, matches)) and self._accepts_seeds:
            self._enqueue_seeds(first_cell)
            self._push(score, seed)
        return concept

    def _push(self, priority: float, seed: Seed, candidate: ScoredPattern | None = None) -> None:
        size = self.state.size if candidate else 0.0
        heapq.heappush(self._heap, (-priority, next(self._tie_breaker), seed, candidate, size))

    def _get_seed_priority(self, seed: Seed, line_count: int) -> float:
        _, length, position, _ = seed
        # A constant in a wide table needs a long definition, and is slow to grow.
        weight = min(1.0, 4 / length) if position else TABLE_SEED_WEIGHT
        return self.heuristics.seed_priority_factor * line_count * weight

    def _enqueue_seeds(self, first_cell: int) -> None:
        """Push each table, and each constant in a column, from `first_cell` on that has two or more lines."""
        state, store = self.state, self.state.store
        cells = store.cells[first_cell : state.totals["cells"]]
        state.add_steps(4000 + len(cells) // 4)
        cells = cells[(cells["written"] >= 2) & (cells["column"] >= 0)]
        columns, kinds = store.columns[cells["column"]], store.symbols["kind"]
        is_seed = (kinds[cells["symbol"]] <= HEAD) & (kinds[columns["head"]] <= HEAD)
        is_seed &= (columns["length"] > 1) & (columns["length"] <= MAX_VARIABLES)
        indices = np.flatnonzero(is_seed & (store.columns["uses"][columns["table"]] > 0))
        indices = indices[np.argsort(-cells["written"][indices], kind="stable")[:MAX_SEEDS]]
        state.add_steps(40 * len(indices))
        fields = columns["head"], columns["length"], cells["column"] - columns["table"], cells["symbol"]
        seeds = zip(*(field[indices].tolist() for field in fields), strict=True)
        for seed, line_count in zip(seeds, cells["written"][indices].tolist(), strict=True):
            self._push(self._get_seed_priority(seed, line_count), seed)

    def _grow_seed(self, seed: Seed, queued_priority: float) -> None:
        pattern = Pattern.from_table(*seed)
        if (line_count := self.state.count_candidates(pattern.atoms[0])) < 2:
            return
        if (priority := self._get_seed_priority(seed, line_count)) < 0.7 * queued_priority:
            self._push(priority, seed)
        elif candidate := grow_pattern(self.state, pattern, self.heuristics):
            self._push(candidate.score, seed, candidate)


def grow_pattern(state: SearchState, seed: Pattern, heuristics: GrowthHeuristics) -> ScoredPattern | None:
    """Return the best pattern on a greedy path of extensions from `seed`, or None if no score is positive."""
    store, anchors = state.store, state.find_anchors(seed)
    weights = float(heuristics.size_exponent), float(heuristics.lookahead_bonus), float(heuristics.noise)
    limits = heuristics.max_non_improving_steps, heuristics.sample_size, heuristics.extension_step_budget
    while True:
        state.add_steps(PYTHON_CALL_STEPS)
        score = grow_draft(store, seed.terms, seed.constraints, anchors.copy(), weights, limits)
        if not state.grow_capacity():
            break
    if not score:
        return None
    state.add_steps(2 * PYTHON_CALL_STEPS)
    draft = store.drafts[BEST_DRAFT]
    terms = store.draft_terms.reshape(-1, DRAFT_TERMS)[BEST_DRAFT, : draft["terms"]]
    constraints = store.draft_constraints.reshape(-1, MAX_VARIABLES, 2)[BEST_DRAFT, : draft["variables"]]
    return ScoredPattern(score, Pattern.from_terms(terms.tolist(), constraints[:, LOCAL_USES].tolist()))


def score_pattern(state: SearchState, pattern: Pattern, matches: Ids, heuristics: GrowthHeuristics) -> float:
    """Return the penalized saving of replacing `matches` by calls of a new concept."""
    if len(matches) < 2:
        return 0.0
    state.add_steps(PYTHON_CALL_STEPS)
    sample = matches[:: 1 + len(matches) // MAX_SCORED_MATCHES].copy()
    saving, cost = estimate_rewrite(state.store, pattern.terms, pattern.constraints, sample, len(matches))
    if state.grow_capacity():
        return score_pattern(state, pattern, matches, heuristics)
    return (saving - cost) / len(pattern.atoms) ** heuristics.size_exponent


def adopt_pattern(state: SearchState, pattern: Pattern, matches: Ids) -> ConceptHandle | None:
    """Rewrite the disjoint `matches` as calls of one concept and return it, if that shortens the state."""
    statements, call_by_atom, variable_count = _expand_pattern(state, pattern)
    if not variable_count or len(list_variables(statements)) < variable_count:
        return None
    parameters = set(range(pattern.variable_count)) - pattern.local_variables
    body, order = canonicalize_body(statements, parameters, range(variable_count))
    if not body.is_learnable():
        return None
    concept = state.register_concept(body)
    lines, symmetries = matches[:, pattern.line_columns], matches[:, pattern.line_columns.stop :]
    columns = [matches[:, : 1 + pattern.variable_count]]
    for atom, (callee, _) in call_by_atom.items():
        if callee.body.local_variables:
            callee_rows = state.get_call_rows(callee, lines[:, atom], symmetries[:, atom])
            columns.append(callee_rows[:, 1 + callee.body.parameter_count :])
    rows = np.hstack(columns)[:, [0, *(1 + variable for variable in order)]]
    renumbering = {variable: ~index for index, variable in enumerate(order)}
    body_calls = [call.substitute_variables(renumbering) for call in call_by_atom.values()]

    def rewrite_matches() -> None:
        state.define_concept(concept, body_calls)
        state.insert_calls(concept, rows, lines)
        for callee in dict.fromkeys(call.concept for call in body_calls):
            if state.count_calls(callee) <= 2 + len(rows) // 8:
                state.inline_concept(callee, require_saving=state.count_calls(callee) > 1)

    return concept if state.try_move(rewrite_matches) else None


def _expand_pattern(state: SearchState, pattern: Pattern) -> tuple[list[Terms], dict[int, BodyCall], int]:
    """Return the full expansion, the calls by atom index, and the variable count with the callees' locals."""
    statements, exceptions, call_by_atom, variable_count = [], set(), {}, pattern.variable_count
    for index, atom in enumerate(pattern.atoms):
        if callee := state.concept_by_head.get(atom[0]):
            new_variables = range(variable_count, variable_count + len(callee.body.local_variables))
            call_by_atom[index] = call = BodyCall(callee, (*atom[1:], *(~v for v in new_variables)))
            statements += substitute_variables(callee.body.statements, call.terms)
            variable_count = new_variables.stop
        elif index in pattern.exceptions:
            exceptions.add(atom)
        else:
            statements.append(atom)
    state.add_steps(60 * len(statements))
    return [line for line in statements if line not in exceptions], call_by_atom, variable_count


def adopt_cycles(state: SearchState, heuristics: GrowthHeuristics, rng: np.random.Generator) -> None:
    """Use the most frequent cycles of the input as seeds, and adopt the patterns that shorten the state.

    Growth from a single atom seldom finds a cycle, since every join lowers the score until the last.
    """
    if count_rows(state.plain.statements) > MAX_CYCLE_STATEMENTS or not (edges := _list_edges(state)):
        return
    for atoms in _find_frequent_cycles(edges, rng):
        seed = Pattern(atoms, len(list_variables(atoms)))
        for _ in range(CYCLE_SEED_COUNT):
            if not (candidate := grow_pattern(state, seed, heuristics)):
                break
            matches = state.match_pattern(candidate.pattern)
            if len(matches) < 2 or not adopt_pattern(state, candidate.pattern, matches):
                break


def _list_edges(state: SearchState) -> list[Edge]:
    """Return one statement for each pair of low-degree symbols that are a statement's only such arguments."""
    symbols, line_by_pair = state.store.symbols, {}
    for table in state.plain.statements.values():
        is_vertex = symbols["mentions"][table[:, 1:]] <= MAX_CYCLE_DEGREE
        is_edge = (is_vertex.sum(axis=1) == 2) & (symbols["kind"][table[:, 0]] == NAMED)
        pairs = table[is_edge, 1:][is_vertex[is_edge]].reshape(-1, 2)
        for line, pair in zip(table[is_edge].tolist(), pairs.tolist(), strict=True):
            if pair[0] != pair[1] and len(line) <= MAX_CYCLE_LENGTH:
                line_by_pair[min(pair), max(pair)] = tuple(line)
    state.add_steps(50 * len(line_by_pair))
    return [(line, *pair) for pair, line in line_by_pair.items()]


def _find_frequent_cycles(edges: list[Edge], rng: np.random.Generator) -> list[tuple[Terms, ...]]:
    """Return the patterns of the shortest cycles through a sample of `edges`, the most frequent first."""
    graph, counts = igraph.Graph([edge[1:] for edge in edges]), Counter[tuple[Terms, ...]]()
    non_bridges = np.setdiff1d(np.arange(len(edges)), graph.bridges())
    for first in rng.permutation(non_bridges)[:CYCLE_SAMPLE_SIZE].tolist():
        weights = [1.0] * len(edges)
        weights[first] = MAX_CYCLE_LENGTH
        path = graph.get_shortest_path(*edges[first][1:], weights=weights, output="epath")
        if 1 < len(path) < MAX_CYCLE_LENGTH:
            cycle = [edges[index] for index in (first, *path)]
            rotations = [walk[i:] + walk[:i] for walk in (cycle, cycle[::-1]) for i in range(len(cycle))]
            counts[min(map(_abstract_cycle, rotations))] += 1
    return [atoms for atoms, frequency in counts.most_common(CYCLE_SEED_COUNT) if frequency > 1]


def _abstract_cycle(cycle: list[Edge]) -> tuple[Terms, ...]:
    """Return the statements of `cycle` with a variable per vertex, and a new one for each other argument."""
    term_of, atoms = dict[object, int](), []
    for line, *ends in cycle:
        keys = [symbol if symbol in ends else (line, position) for position, symbol in enumerate(line[1:])]
        atoms.append((line[0], *(term_of.setdefault(key, ~len(term_of)) for key in keys)))
    return tuple(atoms)
