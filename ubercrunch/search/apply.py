"""Reuse of an ontology: parse statements with its concepts, or resume its search on added statements."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ubercrunch.core import expansion
from ubercrunch.core.arrays import Ids, Rows, count_rows, merge_tables, subtract_rows
from ubercrunch.core.cost import compute_length
from ubercrunch.core.document import Document
from ubercrunch.core.expansion import expand
from ubercrunch.search import conversion
from ubercrunch.search.config import Effort, SearchConfig, Unused
from ubercrunch.search.conversion import CanonicalDefinitions, DefinitionLoader, canonicalize_definitions
from ubercrunch.search.kernels.matching import UNLIMITED
from ubercrunch.search.kernels.store import MAX_STATEMENTS, MAX_VARIABLES, TOP
from ubercrunch.search.local_search import LocalSearch, compute_budgets
from ubercrunch.search.monitor import SearchMonitor
from ubercrunch.search.query import BACKTRACKING_STEPS, find_disjoint_occurrences, get_backtracking_limit
from ubercrunch.search.refinement import FORCED, find_call_sites, iter_profitable_batches
from ubercrunch.search.run import finalize_concepts, finalize_document, finalize_with_external_calls
from ubercrunch.search.state import ConceptHandle, SearchState

MAX_PARSE_ROUNDS, MIN_ROUND_GAIN = 4, 0.001
"""Another round follows only if the last one increased the saving by this fraction."""
STEPS_PER_ROUND = 1e8
MIN_CONCEPT_STEPS, MAX_CONCEPT_STEPS = 20_000, 3_000_000
"""Bounds on one concept's budget for near and overlapping matches in a round."""
MATCH_STEPS_PER_LINE = 24
"""The budget for matching a learned concept in a partition. One that needs more tends to fail in all."""
UNCHECKED_CALL_COUNT = 4
"""A concept's first calls need not save anything, since the first lines of a table never do on their own."""
MIN_INCREMENTAL_STATEMENTS = 50_000
"""Above this many statements, resuming searches only a neighborhood of the added ones."""
MAX_NEIGHBORHOOD_FRACTION, MAX_NEIGHBORHOOD_STATEMENTS = 0.25, 1_000_000
MAX_LINK_DEGREE = 32
"""A symbol with a higher degree than this is a hub, and does not make its statements neighbors."""
MAX_ADJACENT_TOKENS = 100_000
"""If the calls that share one symbol with new statements expand to more tokens, a call must share two."""
SAMPLED_CALL_COUNT = 16
"""This many calls of each concept are reopened anyway, so that the search sees what the concept saves."""


class ApplyResult(NamedTuple):
    """A description with all the given definitions, and a report on each unreachable one, by index."""

    document: Document
    unused: dict[int, Unused]


def apply_definitions(
    parser: ConceptParser, ontology: Document, force_all: bool, rounds: int = MAX_PARSE_ROUNDS
) -> ApplyResult:
    """Parse with the definitions of `ontology` that save space or, if `force_all`, with all that occur."""
    if force_all:
        parser.parse_exact_matches(FORCED)
    else:
        parser.parse(rounds)
    analyzer = UnusedConceptAnalyzer(parser)
    analyzer.try_unused_concepts(may_keep=not force_all)
    document = export_parse(parser.loader, ontology)
    reachable = set(expansion.find_reachable_concepts(ontology.definitions, document.calls))
    unused = [index for index in range(len(ontology.definitions)) if index not in reachable]
    return ApplyResult(document, {index: analyzer.explain_definition(ontology, index) for index in unused})


def compute_parsing_budget(effort: Effort, token_count: int) -> float:
    """Return the steps for a round of near and overlapping matches on a partition of `token_count` tokens."""
    return {"fast": 8, "normal": 40, "thorough": 200}[effort] * token_count + 1e6


def create_parser(
    ontology: Document,
    plain: Document,
    config: SearchConfig,
    monitor: SearchMonitor,
    budget: float = STEPS_PER_ROUND,
    is_shared: bool = False,
) -> ConceptParser:
    """Return a parser of `plain` with the definitions of `ontology`. Both are relation-first, same ids."""
    state = SearchState(plain, config.measure)
    loader = DefinitionLoader(state, ontology.definitions, canonicalize_definitions(ontology))
    return ConceptParser(loader, config.seed, monitor, budget, is_shared)


def export_parse(loader: DefinitionLoader, ontology: Document) -> Document:
    """Return `loader.state` as a document with the definitions of `ontology`."""
    state, canonical, calls = loader.state, loader.canonical_definitions, {}
    for concept in state.list_concepts():
        index, rows = loader.first_index[concept.block], state.get_call_rows(concept)
        calls[index] = rows[rows[:, 0] == TOP, 1:][:, np.argsort(canonical[index].slots)]
    document = conversion.replace_calls_from_used_slots(ontology, canonical, calls)
    document = expansion.add_residuals(document, state.plain)
    # An exception in a body can cancel a statement of a call in which one symbol fills two parameters.
    while reduced := expansion.drop_exposed_calls(document):
        document = expansion.add_residuals(reduced, state.plain)
    return document


class ConceptParser:
    """A top-down parser: it chooses top-level calls of the concepts of `loader`, and keeps their bodies.

    `budget` is the steps of one round of near and overlapping matches, for all concepts together.
    If the definitions are shared with other partitions (`is_shared`), their cost is not counted.
    """

    def __init__(
        self,
        loader: DefinitionLoader,
        seed: int,
        monitor: SearchMonitor,
        budget: float,
        is_shared: bool = False,
    ) -> None:
        self.loader, self.state, self.monitor = loader, loader.state, monitor
        self._rng, self._budget, self._is_shared = np.random.default_rng(seed), budget, is_shared
        for concept in loader.list_concepts() if is_shared else ():
            self.state.try_move(partial(loader.define_concept, concept), FORCED)
        self._input_size = self.state.size
        self._backtracking_steps = min(BACKTRACKING_STEPS, get_backtracking_limit(len(loader.concepts)))
        self._largest_first = sorted(loader.list_concepts(), key=lambda c: -len(c.body.statements))

    def parse(self, rounds: int = MAX_PARSE_ROUNDS) -> None:
        """Add the calls that shorten the state: exact matches, then up to `rounds` rounds of near ones."""
        state = self.state
        self.parse_exact_matches()
        end = state.step_count + 2 * self._budget
        for _ in range(rounds):
            size_before = state.size
            self.parse_near_matches()
            for concept in self.iter_concepts([] if self._is_shared else self._largest_first[::-1]):
                state.try_move(partial(self._unfold_top_level_calls, concept))
            min_gain = MIN_ROUND_GAIN * (self._input_size - size_before)
            if state.step_count > end or size_before - state.size <= min_gain:
                break

    def parse_exact_matches(self, tolerance: float = 0.0) -> None:
        """For each concept, largest first, try its disjoint matches among written lines as one move."""
        for concept in self.iter_concepts(self._largest_first):
            rows = self._find_exact_matches(concept)
            self.state.try_move(partial(self.insert_calls, concept, rows), tolerance)

    def parse_near_matches(self) -> None:
        """For each concept, largest first, try its near and overlapping matches as one move."""
        state, concepts, end = self.state, self._largest_first, self.state.step_count + self._budget
        for index, concept in enumerate(self.iter_concepts(concepts)):
            # Matching can overrun its estimate, so the remaining steps are divided again each time.
            budget = (end - state.step_count) / (len(concepts) - index)
            budget = int(np.clip(budget, MIN_CONCEPT_STEPS, MAX_CONCEPT_STEPS))
            state.try_move(partial(self._insert_near_matches, concept, budget))

    def insert_calls(self, concept: ConceptHandle, rows: Ids) -> None:
        """Add a call of `concept` for each of `rows` that is not redundant, at any cost."""
        if len(rows):
            self.loader.define_concept(concept)
            self.state.insert_calls(concept, rows)
            self._undefine_uncalled([concept])

    def iter_concepts(self, concepts: list[ConceptHandle]) -> Iterator[ConceptHandle]:
        """Yield `concepts`, reporting progress after each, until the monitor requests a stop."""
        state = self.state
        for concept in concepts:
            if self.monitor.should_stop():
                return
            yield concept
            self.monitor.report_progress("searching", state.count_concepts(), state.size, state.baseline_size)

    def _find_exact_matches(self, concept: ConceptHandle) -> Ids:
        steps, line_count = self._backtracking_steps, int(self.state.totals["lines"])
        budget = MATCH_STEPS_PER_LINE * line_count + 2 * steps if self._is_shared else UNLIMITED
        return find_disjoint_occurrences(self.state, concept.body, steps, budget)

    def _list_top_level_calls(self, concept: ConceptHandle) -> Ids:
        calls = self.state.list_calls(concept)
        return calls[self.state.store.lines["block"][calls] == TOP]

    def _insert_near_matches(self, concept: ConceptHandle, budget: int) -> None:
        state = self.state
        self.insert_calls(concept, self._find_exact_matches(concept))
        rows = find_call_sites(state, concept, self._rng, budget, "uncovered" if self._is_shared else "near")
        if len(rows := rows[rows[:, 0] == TOP]):
            self.loader.define_concept(concept)
            unchecked_count = max(0, UNCHECKED_CALL_COUNT - len(self._list_top_level_calls(concept)))
            state.insert_calls(concept, rows[:unchecked_count])
            state.insert_calls(concept, rows[unchecked_count:], require_saving=True, budget=budget)
        for batch in iter_profitable_batches(state, self._list_top_level_calls(concept), budget / 4):
            state.review_calls(batch)
        self._undefine_uncalled([concept])

    def _unfold_top_level_calls(self, concept: ConceptHandle) -> None:
        """Replace the top-level calls of `concept` by its body, and keep its calls in other bodies."""
        state, rows = self.state, self.state.get_call_rows(concept)
        if (rows[:, 0] == TOP).any():
            body_calls = state.list_body_calls(concept)
            state.inline_concept(concept, require_saving=False)
            if len(nested_rows := rows[rows[:, 0] != TOP]):
                state.define_concept(concept, body_calls)
                state.insert_calls(concept, nested_rows)
            callees = list(dict.fromkeys(call.concept for call in body_calls))
            for callee in callees:
                state.review_calls(self._list_top_level_calls(callee))
            self._undefine_uncalled(callees)
        self._undefine_uncalled([concept])

    def _undefine_uncalled(self, pending: list[ConceptHandle]) -> None:
        state = self.state
        # Out of capacity, edits have no effect; `try_move` then grows the store and repeats the move.
        while pending and not self._is_shared and not state.totals["required_capacity"]:
            concept = pending.pop()
            if state.is_defined(concept) and not state.count_calls(concept):
                pending += [call.concept for call in state.list_body_calls(concept)]
                state.inline_concept(concept, require_saving=False)


class UnusedConceptAnalyzer:
    """Finds out whether the concepts that a finished parse omits occur, and what calling them would cost."""

    def __init__(self, parser: ConceptParser) -> None:
        self._parser, self._state = parser, parser.state
        self._steps = get_backtracking_limit(len(parser.loader.concepts))
        self._rows_by_block: dict[int, Ids] = {}
        self._abandoned_blocks: set[int] = set()
        self._costs: dict[int, float | None] = {}
        """By block. None where other calls cover all of a concept's occurrences."""

    def try_unused_concepts(self, may_keep: bool) -> None:
        """Measure the cost of calling each unused concept. If `may_keep`, keep those that save something."""
        concepts, tolerance = self._parser.loader.list_concepts(), 0.0 if may_keep else -FORCED
        while sum(self._try_concept(concept, tolerance) for concept in self._parser.iter_concepts(concepts)):
            pass

    def explain_definition(self, ontology: Document, index: int) -> Unused:
        """Return why definition `index` of `ontology` is not called."""
        loader, name = self._parser.loader, ontology.definitions[index].name
        if index not in loader.concepts:
            return Unused(name, "no occurrence")
        if self._parser.monitor.should_stop():
            return Unused(name, "not tried")
        block, _, _, body = concept = loader.concepts[index]
        count = len(self._find_occurrences(concept))
        if (first_index := loader.first_index[block]) != index:
            return Unused(name, "duplicate", count, same_as=ontology.definitions[first_index].name)
        if not count and body.local_variables:
            without_locals = replace(body, parameter_count=body.variable_count)
            if exposed_count := len(find_disjoint_occurrences(self._unparsed, without_locals, self._steps)):
                return Unused(name, "locals exposed", exposed_count)
        if not count:
            return Unused(name, "gave up" if block in self._abandoned_blocks else "no occurrence")
        if block not in self._costs:
            return Unused(name, "locals exposed", count)
        cost = self._costs[block]
        return Unused(name, "covered", count) if cost is None else Unused(name, "too costly", count, cost)

    @cached_property
    def _unparsed(self) -> SearchState:
        return SearchState(self._state.plain, "symbols")

    def _find_occurrences(self, concept: ConceptHandle) -> Ids:
        """Return call rows for the disjoint matches of `concept` in the input, ignoring other calls."""
        if concept.block not in self._rows_by_block:
            abandoned_before = int(self._unparsed.totals["abandoned_anchors"])
            rows = find_disjoint_occurrences(self._unparsed, concept.body, self._steps)
            self._rows_by_block[concept.block] = rows
            if self._unparsed.totals["abandoned_anchors"] > abandoned_before:
                self._abandoned_blocks.add(concept.block)
        return self._rows_by_block[concept.block]

    def _try_concept(self, concept: ConceptHandle, tolerance: float) -> bool:
        state, size_before = self._state, self._state.size
        self._costs.pop(concept.block, None)
        if state.is_defined(concept) or not len(rows := self._find_occurrences(concept)):
            return False

        def insert_and_measure() -> None:
            self._parser.insert_calls(concept, rows)
            self._costs[concept.block] = state.size - size_before if state.count_calls(concept) else None

        return state.try_move(insert_and_measure, tolerance)


def resume_search(
    old: Document, added: Rows, plain: Document, config: SearchConfig, monitor: SearchMonitor
) -> Document:
    """Return a short description of `plain`, which is the expansion of `old` plus the `added` statements.

    All three are relation-first and share their symbol ids, and `old.hidden` is set.
    """
    search = IncrementalSearch(old, plain, config, monitor)
    return search.search_locally(added) or search.search_globally()


def resume_search_locally(
    old: Document, added: Rows, plain: Document, config: SearchConfig, monitor: SearchMonitor
) -> Document | None:
    """Return the result of `resume_search` if a neighborhood of `added` suffices for it, else None."""
    return IncrementalSearch(old, plain, config, monitor).search_locally(added)


def select_learnable_definitions(ontology: Document, plain: Document) -> CanonicalDefinitions:
    """Return the canonical forms of the definitions of `ontology` that a search of `plain` could learn."""
    learnable = {}
    for index, canonical in canonicalize_definitions(ontology).items():
        body = canonical.body
        # Other files of the same scope may use any anonymous symbol, so none can be a local.
        has_valid_locals = plain.metadata.scope is None or not body.local_variables
        is_in_limits = 0 < body.variable_count <= MAX_VARIABLES and len(body.statements) <= MAX_STATEMENTS
        # The prototype of a wide record has one variable and any number of statements.
        if has_valid_locals and (is_in_limits or body.variable_count == 1) and body.is_learnable():
            learnable[index] = canonical
    return learnable


@dataclass(frozen=True)
class UpdateNeighborhood:
    """The part of a large description that a few added statements could change. Calls are rows of slots."""

    plain: Document
    """The added statements, the adjacent plain ones, and the expansions of the reopened calls."""
    reopened_calls: dict[int, Ids]
    frozen_calls: dict[int, Ids]
    """The other calls: of each definition none, or at least two."""
    boundary_symbols: Ids
    """The anonymous symbols that the rest of the description also uses."""


class IncrementalSearch:
    """Continues the search from the description `old`, on the larger knowledge base `plain`."""

    def __init__(self, old: Document, plain: Document, config: SearchConfig, monitor: SearchMonitor) -> None:
        self.old, self.plain, self.config, self.monitor = old, plain, config, monitor
        self.learnable = select_learnable_definitions(old, plain)
        token_count = sum(table.size for table in plain.statements.values())
        self.budget = getattr(compute_budgets(config.measure, token_count), config.effort)

    def search_globally(self) -> Document:
        """Search with all of the old description open to change."""
        state = SearchState(self.plain, self.config.measure)
        self._load_and_parse(state, expansion.get_call_slots(self.old), self.budget)
        LocalSearch(state, self.config, self.monitor).improve_state(int(self.budget))
        return finalize_document(state)

    def search_locally(self, added: Rows) -> Document | None:
        """Search a neighborhood of `added`. Returns None if it is too large, or conflicts with the rest."""
        total_count, added_count = count_rows(self.plain.statements), count_rows(added)
        max_count = min(MAX_NEIGHBORHOOD_FRACTION * total_count, MAX_NEIGHBORHOOD_STATEMENTS)
        is_small_update = total_count > MIN_INCREMENTAL_STATEMENTS and 0 < added_count <= max_count
        if not is_small_update or self.config.effort == "thorough":
            return None
        neighborhood = self._find_neighborhood(added)
        if count_rows(neighborhood.plain.statements) > max_count:
            return None
        state = SearchState(neighborhood.plain, self.config.measure)
        budget = added_count / total_count * self.budget
        # An extra use, which no call covers, keeps a boundary symbol from becoming a local.
        for field in "mentions", "degree":
            state.store.symbols[field][neighborhood.boundary_symbols] += 1
        loader = self._load_and_parse(state, neighborhood.reopened_calls, budget)
        frozen_calls = neighborhood.frozen_calls
        parsed = finalize_with_external_calls(loader, frozen_calls)
        LocalSearch(state, self.config, self.monitor).improve_state(int(budget))
        finalize_concepts(state)
        learned = self._merge_calls(finalize_with_external_calls(loader, frozen_calls), frozen_calls)
        if learned and all(concept.block in loader.first_index for concept in state.list_concepts()):
            return learned
        # A neighborhood is a biased sample, so new concepts must also shorten the whole description.
        results = filter(None, [self._merge_calls(parsed, frozen_calls), learned])
        return min(results, key=lambda result: compute_length(result, self.config.measure), default=None)

    def _find_unexplained(self, added: Rows) -> Rows:
        """Return the `added` statements that neither cancel an exception nor form calls among themselves."""
        statements = subtract_rows(added, self.old.exceptions)
        state = SearchState(replace(self.plain, statements=statements), self.config.measure)
        loader = DefinitionLoader(state, self.old.definitions, self.learnable)
        ConceptParser(loader, self.config.seed, self.monitor, budget=0).parse_exact_matches()
        return conversion.to_document(state).statements

    def _find_neighborhood(self, added: Rows) -> UpdateNeighborhood:
        """Return `added`, with the old lines that share a symbol with its unexplained statements."""
        old, plain = self.old, self.plain
        degrees = self._count_degrees(plain.statements.values())
        unexplained = self._find_unexplained(added)
        is_link = (self._count_degrees(unexplained.values()) > 0) & (degrees <= MAX_LINK_DEGREE)
        calls, sizes = expansion.get_call_slots(old), expansion.count_expansion_tokens(old.definitions)
        link_counts = {index: is_link[rows].sum(axis=1) for index, rows in calls.items()}
        token_count = sum(sizes[index] * np.count_nonzero(counts) for index, counts in link_counts.items())
        reopened, frozen = {}, {}
        for index, rows in calls.items():
            is_reopened = link_counts[index] >= (1 if token_count <= MAX_ADJACENT_TOKENS else 2)
            is_reopened[:: len(rows) // SAMPLED_CALL_COUNT + 1] = True
            if index in self.learnable and np.count_nonzero(~is_reopened) >= 2:
                reopened[index], frozen[index] = rows[is_reopened], rows[~is_reopened]
            else:
                reopened[index] = rows
        expanded = expand(replace(expansion.replace_calls(old, reopened), exceptions=old.exceptions))
        adjacent = {length: table[is_link[table].any(axis=1)] for length, table in old.statements.items()}
        adjacent = subtract_rows(adjacent, old.exceptions)
        statements = merge_tables([*added.values(), *expanded.statements.values(), *adjacent.values()])
        inside = self._count_degrees(statements.values())
        outside = degrees - inside + self._count_degrees(frozen.values())
        boundary = np.flatnonzero(plain.symbols.is_anonymous & (inside > 0) & (outside > 0)).astype(np.int32)
        return UpdateNeighborhood(replace(plain, statements=statements), reopened, frozen, boundary)

    def _count_degrees(self, tables: Collection[Ids]) -> NDArray[np.intp]:
        tokens = np.concatenate([np.zeros(0, np.int32), *map(np.ravel, tables)])
        return np.bincount(tokens, minlength=len(self.plain.symbols))

    def _load_and_parse(self, state: SearchState, calls: dict[int, Ids], budget: float) -> DefinitionLoader:
        loader = DefinitionLoader(state, self.old.definitions, self.learnable)
        for index, rows in calls.items():
            loader.load_calls(index, rows)
        parser = ConceptParser(loader, self.config.seed, self.monitor, budget / 2)
        parser.parse_exact_matches()
        parser.parse_near_matches()
        return loader

    def _merge_calls(self, document: Document, frozen_calls: dict[int, Ids]) -> Document | None:
        """Add `frozen_calls` to `document`. Returns None if it lacks a concept or they expose a local."""
        calls = expansion.get_call_slots(document)
        mapping = conversion.map_concepts(self.learnable, canonicalize_definitions(document))
        if frozen_calls.keys() - mapping.keys():
            return None
        for index, rows in conversion.remap_calls(frozen_calls, mapping).items():
            calls[index] = np.concatenate([calls[index], rows]) if index in calls else rows
        merged = expansion.add_residuals(expansion.replace_calls(document, calls), self.plain)
        return None if expansion.drop_exposed_calls(merged) else merged
