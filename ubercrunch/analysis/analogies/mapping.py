"""Structure mapping between two domains: seed selection, search, scoring and conjectures."""

import heapq
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ubercrunch.analysis.analogies import kernels
from ubercrunch.analysis.analogies.kernels import COLOR_BITS, COLOR_DEPTH, NONE
from ubercrunch.core.arrays import (
    CsrIndex,
    Hashes,
    Ids,
    Indices,
    Rows,
    argsort_keys,
    count_unique_rows,
    factorize_keys,
    find_components,
    find_unique,
    gather_ranges,
    hash_integers,
    hash_neighborhoods,
    mark_used_ids,
    merge_tables,
    sort_rows,
    subtract_rows,
)
from ubercrunch.core.document import Document
from ubercrunch.search.config import Effort

_STEP_BUDGETS: dict[Effort, int] = {"fast": 300_000, "normal": 2_000_000, "thorough": 30_000_000}
"""The step limit of one mapping. All trials together get half of it, and the whole search twice."""
_TRIAL_BUDGET_DIVISOR = 100
"""The trial of one seed gets at most the budget divided by this."""
_FULL_BUDGET_STATEMENTS = 10_000
"""With fewer statements, the trials are guaranteed only a proportional part of their budget."""
_EARLY_STOPPING_FACTOR = 8
"""Trials continue for this multiple of the steps that it took to find the best mappings."""
_BUCKET_COUNT = 1 << 16
_CANDIDATE_PAIR_COUNT = 100_000
"""This covers all pairs of small domains. In large ones, each symbol still gets at least one partner."""
_MAX_SEEDS = 50_000
_RENAMED_SCORE = 0.1
"""The score of a matched statement whose two functions differ. Any other scores 1."""
_SYSTEMATICITY_SCORE = 0.1
"""The score of an unmatched statement that connects two mapped expressions."""
_MAX_NESTING_DEPTH = 32
_HUB_DEGREE = 32
"""A symbol of higher degree is treated as a constant in estimates of neighborhood size."""
_MAX_SIGNATURE_DEGREE = (1 << 14) - 1
"""Leaves enough high bits for sums of signatures."""


class AnalogyDomain:
    """A plain, relation-first knowledge base, indexed for structure mapping."""

    def __init__(self, plain: Document) -> None:
        self.symbols = plain.symbols
        self.tables = [sort_rows(table) for length, table in sorted(plain.statements.items()) if length > 1]
        self.degrees = np.bincount(_flatten(t[:, 1:] for t in self.tables), minlength=len(self.symbols))
        """For each symbol, how often it is an argument."""
        self.colors = self._refine_colors()
        """Row d is equal for symbols whose neighborhoods of radius d + 1 have the same structure."""
        self.heights = self._compute_heights()
        """For each symbol, the nesting depth of the expression that it stands for, or 0."""
        self.signatures = np.minimum(self.degrees, _MAX_SIGNATURE_DEGREE)
        for row in self.colors:
            leading_bits = (row >> np.uint64(64 - COLOR_BITS)).astype(np.int64)
            self.signatures = self.signatures << COLOR_BITS | leading_bits
        self.tables = [self._sort_by_signature(table) for table in self.tables]
        self.statement_count = sum(map(len, self.tables))
        self.arrays = self._build_arrays()

    def find_statements(self, symbols: NDArray[np.integer]) -> Ids:
        """Return the sorted ids of the statements that have any of `symbols` as an argument."""
        _, entries = gather_ranges(self.arrays.entry_offsets, find_unique(symbols))
        return find_unique(self.arrays.entry_statements[entries])

    def get_tables(self, statements: NDArray[np.integer]) -> list[Ids]:
        """Return the statements with the ids `statements`, as one table for each length."""
        tables, start = [], 0
        for table in self.tables:
            is_inside = (start <= statements) & (statements < start + len(table))
            tables.append(table[statements[is_inside] - start])
            start += len(table)
        return [table for table in tables if len(table)]

    def gather_terms(self, statements: NDArray[np.integer]) -> tuple[Indices, Ids, NDArray[np.bool_]]:
        """Return for each term of `statements` its index into them, its symbol and if it is an argument."""
        indices, offsets = gather_ranges(self.arrays.term_offsets, statements)
        return indices, self.arrays.terms[offsets], offsets != self.arrays.term_offsets[statements][indices]

    @cached_property
    def neighborhood_sizes(self) -> NDArray[np.float64]:
        """Row d estimates the statements within distance d + 1 of each symbol, on paths without hubs."""
        size, is_small = len(self.symbols), self.degrees <= _HUB_DEGREE
        edges = [(table[:, 1], column) for table in self.tables for column in table.T[2:]]
        first, second = (_flatten(edge[end] for edge in edges).astype(np.intp) for end in (0, 1))
        is_link = is_small[first] & is_small[second]
        first, second = first[is_link], second[is_link]
        sizes = [np.minimum(self.degrees, _HUB_DEGREE).astype(np.float64)]
        components = find_components(size, first, second)
        component_sizes = np.bincount(components, sizes[0])[components]
        while len(sizes) < COLOR_DEPTH:
            nearby = np.bincount(first, sizes[-1][second], size) + np.bincount(second, sizes[-1][first], size)
            sizes.append(np.minimum(component_sizes, sizes[0] + nearby))
        # Where the deepest colors agree, the rest of the component is likely to agree too.
        return np.array([*sizes[:-1], np.sqrt(sizes[-1] * component_sizes)])

    @cached_property
    def is_subject(self) -> NDArray[np.bool_]:
        """For each symbol, whether it is the first argument of a statement."""
        return mark_used_ids((table[:, 1] for table in self.tables), len(self.symbols))

    @cached_property
    def expression_degrees(self) -> NDArray[np.int64]:
        """For each statement, the total degree of its expressions."""
        weights = self.degrees * (self.heights > 0)
        return np.add.reduceat(weights[self.arrays.terms], self.arrays.term_offsets[:-1])

    def _refine_colors(self) -> Hashes:
        colors = np.zeros((COLOR_DEPTH + 1, len(self.symbols)), np.uint64)
        relation_hashes = hash_integers(np.arange(len(self.symbols), dtype=np.uint64))
        for depth in range(COLOR_DEPTH):
            colors[depth + 1] = hash_neighborhoods(self.tables, colors[depth], relation_hashes)
        return colors[1:]

    def _compute_heights(self) -> Ids:
        """Assign heights bottom-up: a statement defines its only anonymous argument without a height."""
        is_pending = self.symbols.is_anonymous.copy()
        heights = np.zeros(len(is_pending), np.int32)
        tables = [table[:, 1:] for table in self.tables if table.shape[1] > 2 and is_pending.any()]
        for height in range(1, _MAX_NESTING_DEPTH + 1):
            for index, table in enumerate(tables):
                pending_counts = np.einsum("ij->i", is_pending.take(table), dtype=np.int32)
                ready, tables[index] = table[pending_counts == 1], table.compress(pending_counts > 1, axis=0)
                heights[ready[is_pending[ready]]] = height
            if not (heights == height).any():
                break
            is_pending &= heights == 0
        return heights

    def _find_defined_expressions(self, arguments: Ids) -> Ids:
        """Return each row's single highest expression, or NONE if it has other anonymous symbols."""
        if arguments.shape[1] < 2 or not self.heights.any():
            return np.full(len(arguments), NONE, np.int32)
        heights = np.where(self.symbols.is_anonymous & (self.heights == 0), NONE, self.heights)[arguments]
        is_top = heights == heights.max(axis=1, keepdims=True)
        is_definition = (is_top.sum(axis=1) == 1) & (heights.min(axis=1) != NONE)
        return np.where(is_definition, arguments[np.arange(len(arguments)), is_top.argmax(axis=1)], NONE)

    def _sum_signatures(self, table: Ids) -> NDArray[np.int64]:
        return np.einsum("ij->i", self.signatures.take(table[:, 1:]))

    def _sort_by_signature(self, table: Ids) -> Ids:
        order = argsort_keys(factorize_keys(self._sum_signatures(table) & np.iinfo(np.int64).max)[1])
        return table.take(order[argsort_keys(table[order, 0].astype(np.int64))], axis=0)

    def _build_arrays(self) -> kernels.DomainArrays:
        tables, statements, ports, start = self.tables, [], [], 0
        for table in tables:
            length = table.shape[1]
            statements.append(np.tile(np.arange(start, start + len(table), dtype=np.int32), length - 1))
            columns = length * (length - 1) // 2 + np.arange(1, length)
            ports.append(columns[:, None] * len(self.symbols) + table[:, 0])
            start += len(table)
        entries = CsrIndex(_flatten(table.T[1:] for table in tables), len(self.symbols))
        return kernels.DomainArrays(
            terms=_flatten(tables),
            term_offsets=np.append(0, np.cumsum(_flatten(np.full(len(t), t.shape[1]) for t in tables))),
            signature_sums=_flatten(map(self._sum_signatures, tables)).astype(np.int64),
            defined_expressions=_flatten(self._find_defined_expressions(table[:, 1:]) for table in tables),
            entry_offsets=entries.starts,
            entry_statements=_flatten(statements)[entries.order],
            entry_ports=_flatten(ports).astype(np.int64)[entries.order],
            signatures=self.signatures,
        )


def _flatten(arrays: Iterable[NDArray[np.integer]]) -> Ids:
    return np.concatenate([np.zeros(0, np.int32), *arrays], axis=None)


class ScoredMapping(NamedTuple):
    """A mapping from a base domain to a target domain, with its score."""

    score: float
    matches: Ids
    """Rows of the ids of a base statement and its image."""
    pairs: Ids
    """Rows of a base symbol and its image, one for each term of `matches`."""
    is_finished: bool

    def invert(self) -> ScoredMapping:
        """Return the same mapping from the target to the base."""
        return self._replace(matches=self.matches[:, ::-1], pairs=self.pairs[:, ::-1])


def find_best_mappings(
    base: AnalogyDomain, target: AnalogyDomain, count: int, effort: Effort, seed: int
) -> list[ScoredMapping]:
    """Return up to `count` distinct mappings by descending score. If `base is target`, each is connected."""
    pool = SeedPool(base, target, select_seeds(base, target, seed), _STEP_BUDGETS[effort])
    pool.run_trials(count)
    pool.extend_unfinished_trials()
    return _select_distinct(_iter_mappings_by_score(base, target, pool), count, base is target)


def select_seeds(base: AnalogyDomain, target: AnalogyDomain, random_seed: int) -> Ids:
    """Return pairs of a base symbol and a target symbol, by descending estimate of their mapping's size."""
    domains = [base] if base is target else [base, target]
    used = [(domain, np.flatnonzero(domain.degrees)) for domain in domains]
    symbols = np.concatenate([ids for _, ids in used])
    if len(symbols) < 2:
        return np.zeros((0, 2), np.int32)
    is_target = np.arange(len(symbols)) >= len(used[0][1])
    colors = np.hstack([domain.colors[:, ids] for domain, ids in used])
    sizes = np.hstack([domain.neighborhood_sizes[:, ids] for domain, ids in used])
    degrees = np.hstack([domain.degrees[ids] for domain, ids in used])
    ports = np.hstack([_find_rarest_ports(domain, base)[ids] for domain, ids in used])
    tie_breaks = hash_integers(symbols.astype(np.uint64) + np.uint64(random_seed << 32))
    order = np.lexsort((tie_breaks, *colors[::-1], degrees, ports))

    gaps = range(1, min(len(order), 2 + _CANDIDATE_PAIR_COUNT // len(order)))
    pairs = np.hstack([np.array([order[:-gap], order[gap:]]) for gap in gaps])
    pairs.sort(axis=0)
    first, second = pairs if base is target else pairs[:, is_target[pairs[0]] != is_target[pairs[1]]]
    depths = (colors[:, first] == colors[:, second]).sum(axis=0)
    rows = np.maximum(depths - 1, 0)
    degree_ratios = np.minimum(degrees[first], degrees[second]) / np.maximum(degrees[first], degrees[second])
    priorities = np.minimum(sizes[rows, first], sizes[rows, second]) * degree_ratios * (1 + depths)
    priorities *= np.where(ports[first] == ports[second], 1, 0.25)
    # A further pair of the same color mostly yields another copy of the same analogy.
    priorities /= 1 + _count_earlier_duplicates(colors[rows, first])
    best = np.argsort(-priorities, kind="stable")[:_MAX_SEEDS]
    return np.column_stack([symbols[first[best]], symbols[second[best]]]).astype(np.int32)


def _find_rarest_ports(domain: AnalogyDomain, reference: AnalogyDomain) -> NDArray[np.int64]:
    """Return for each symbol of `domain` a key of its port whose relation is rarest in `reference`."""
    size = len(domain.symbols)
    counts = sum(np.bincount(table[:, 0], minlength=size) for table in reference.tables) + np.zeros(size)
    ranks = np.argsort(np.argsort(np.where(counts > 1, counts, np.inf), kind="stable"))
    rarest = np.full(size, np.iinfo(np.int64).max)
    for table in domain.tables:
        for position, column in enumerate(table.T[1:]):
            np.minimum.at(rarest, column, (ranks[table[:, 0]] << 24) + position)
    return rarest


def _count_earlier_duplicates(values: Hashes) -> Indices:
    order = np.argsort(values, kind="stable")
    counts = np.empty(len(values), np.intp)
    counts[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return counts


class SeedPool:
    """Seed pairs, and the result of growing each under a shared step budget."""

    def __init__(self, base: AnalogyDomain, target: AnalogyDomain, pairs: Ids, budget: int) -> None:
        symbol_count, statement_count = len(base.symbols), base.statement_count
        by_source = CsrIndex(pairs[:, 0], symbol_count)
        self.trials = np.zeros(len(pairs), kernels.TRIAL_DTYPE)
        self._base, self._target = base, target
        self._budget, self._trial_limit = budget, budget // _TRIAL_BUDGET_DIVISOR
        self._seeds = kernels.SeedTable(pairs, self.trials, by_source.order, by_source.starts)
        # Each match and vote costs steps, which bounds these capacities. Untouched pages use no memory.
        match_capacity = min(3 * budget + 2 * statement_count, 2 * len(pairs) * statement_count)
        self.state = kernels.MappingState(
            is_single_domain=base is target,
            counters=np.zeros(1, kernels.COUNTERS_DTYPE),
            images=np.full(symbol_count, NONE, np.int32),
            sources=np.full(symbol_count, NONE, np.int32),
            trail=np.empty(symbol_count, np.int32),
            is_matched=np.zeros(statement_count, np.bool_),
            matches=np.empty((match_capacity, 2), np.int32),
            votes=np.empty(budget // 2, kernels.VOTE_DTYPE),
            buckets=np.full(_BUCKET_COUNT, NONE, np.int32),
            heap=np.empty(budget // 2, np.int64),
            has_image=np.zeros(statement_count, np.bool_),
            is_image=np.zeros(target.statement_count, np.bool_),
            candidates=np.empty(target.statement_count, np.int32),
            query=np.empty(max((table.shape[1] for table in base.tables), default=0), np.int32),
        )

    @property
    def step_count(self) -> int:
        """The steps of the latest trial of every seed."""
        return int(self.trials["steps"].sum())

    def run_trials(self, count: int) -> None:
        """Grow each seed briefly, until the best `count` mappings stop improving."""
        trials, max_steps = self.trials, self._budget // 2
        fraction = max(self._base.statement_count, _FULL_BUDGET_STATEMENTS // 10) / _FULL_BUDGET_STATEMENTS
        pending = np.arange(len(trials))
        allowed_steps = min_steps = int(min(fraction, 1) * max_steps)
        while len(pending) and (remaining := allowed_steps - self.step_count) >= 0:
            pending = pending[self._grow_seeds(pending, self._trial_limit, remaining) :]
            last_best = np.argsort(-trials["size"], kind="stable")[:count].max(initial=0)
            steps_to_best = int(trials["steps"][: last_best + 1].sum())
            allowed_steps = min(min_steps + _EARLY_STOPPING_FACTOR * steps_to_best, max_steps)
        if self._base is self._target:
            return
        # Between two domains, a seed that a poor mapping absorbed may do better as the starting pair.
        remaining = allowed_steps - self.step_count
        for seed in np.flatnonzero(trials["steps"] == 0).tolist():
            if remaining < 0:
                return
            self._regrow_seed(seed, self._trial_limit)
            remaining -= int(trials["steps"][seed])

    def extend_unfinished_trials(self) -> None:
        """Regrow the seeds whose trials were cut off, by descending matches per step."""
        steps = self.trials["steps"]
        seeds = np.flatnonzero((steps >= self._trial_limit) | ((steps > 0) & ~self.trials["is_finished"]))
        for seed in seeds[np.argsort(-self.trials["size"][seeds] / steps[seeds], kind="stable")].tolist():
            if (remaining := 2 * self._budget - self.step_count) <= self._trial_limit:
                return
            self._regrow_seed(seed, min(remaining, self._budget))

    def _regrow_seed(self, seed: int, step_limit: int) -> None:
        self.trials["is_covered"][seed] = False
        self._grow_seeds(np.array([seed]), step_limit, 0)

    def _grow_seeds(self, indices: Indices, step_limit: int, step_budget: int) -> int:
        base, target = self._base.arrays, self._target.arrays
        return kernels.grow_seeds(base, target, self.state, self._seeds, indices, step_limit, step_budget)


def _iter_mappings_by_score(
    base: AnalogyDomain, target: AnalogyDomain, pool: SeedPool
) -> Iterator[ScoredMapping]:
    """Yield the mappings of `pool` by descending score, scoring each lazily in order of an upper bound."""
    trials = pool.trials[pool.trials["size"] > (base is target)]
    matches = pool.state.matches[: pool.state.counters["matches"][0]]
    bounds = trials["size"].astype(np.float64)
    for domain, statements in zip((base, target), matches.T, strict=True):
        sums = np.append(0, np.cumsum(domain.expression_degrees[statements]))
        bounds += _SYSTEMATICITY_SCORE * (sums[trials["offset"] + trials["size"]] - sums[trials["offset"]])
    heap: list[tuple[float, int, ScoredMapping]] = []
    for index in np.argsort(-bounds, kind="stable").tolist():
        while heap and -heap[0][0] >= bounds[index]:
            yield heapq.heappop(heap)[2]
        _, offset, size, _, is_finished = trials[index].item()
        mapping = _score_mapping(base, target, matches[offset : offset + size], is_finished)
        heapq.heappush(heap, (-mapping.score, index, mapping))
    yield from (mapping for *_, mapping in sorted(heap))


def _score_mapping(
    base: AnalogyDomain, target: AnalogyDomain, matches: Ids, is_finished: bool
) -> ScoredMapping:
    """Score `matches`, after removing the statements about expressions whose definitions are unmatched."""
    while True:
        indices, sources, is_argument = base.gather_terms(matches[:, 0])
        _, images, _ = target.gather_terms(matches[:, 1])
        is_expression = (sources != images) & (base.heights[sources] > 0)
        is_unsound = is_expression & is_argument
        if is_unsound.any():
            is_unsound &= ~np.isin(sources, base.arrays.defined_expressions[matches[:, 0]])
        if not is_unsound.any():
            break
        matches = np.delete(matches, indices[is_unsound], axis=0)
    score = len(matches) - (1 - _RENAMED_SCORE) * np.count_nonzero((sources != images) & ~is_argument)
    if is_expression.any():
        score += _SYSTEMATICITY_SCORE * _count_connections(base, sources[is_expression], matches[:, 0])
        score += _SYSTEMATICITY_SCORE * _count_connections(target, images[is_expression], matches[:, 1])
    return ScoredMapping(round(float(score), 2), matches, np.column_stack([sources, images]), is_finished)


def _count_connections(domain: AnalogyDomain, expressions: Ids, matched: Ids) -> int:
    """Count the statements outside `matched` that mention at least two of `expressions`."""
    unmatched = np.setdiff1d(domain.find_statements(expressions), matched, assume_unique=True)
    indices, terms, _ = domain.gather_terms(unmatched)
    mentions = find_unique((indices << 32 | terms)[np.isin(terms, expressions)])
    return int(np.count_nonzero(np.bincount(mentions >> 32) > 1))


def _select_distinct(
    mappings: Iterator[ScoredMapping], count: int, is_single_domain: bool
) -> list[ScoredMapping]:
    """Return the first `count` of `mappings` that differ from every earlier selected one.

    A mapping must have a new pair, or within one domain at least half of its symbols must be new.
    """
    selected: list[ScoredMapping] = []
    key_sets: list[set[int]] = []
    while len(selected) < count and (mapping := next(mappings, None)):
        pairs = mapping.pairs.astype(np.int64)
        sources, images = pairs.T
        key_array = pairs[sources != images].ravel() if is_single_domain else sources << 32 | images
        keys = set(key_array.tolist())
        max_overlap = len(keys) // 2 if is_single_domain else len(keys) - 1
        # Within one domain a single match is trivial: any two statements of a relation map to each other.
        if len(mapping.matches) > is_single_domain and all(len(keys & k) <= max_overlap for k in key_sets):
            selected.append(mapping)
            key_sets.append(keys)
    return selected


def list_correspondences(base: AnalogyDomain, target: AnalogyDomain, mapping: ScoredMapping) -> Ids:
    """Return the symbol pairs of `mapping`, by descending number of mentions in its matches.

    Relations that map to themselves are omitted, and within one domain so are constants.
    """
    is_argument, (sources, images) = base.gather_terms(mapping.matches[:, 0])[2], mapping.pairs.T
    is_informative = (sources != images) | (is_argument & (base is not target))
    pairs, counts = count_unique_rows(mapping.pairs[is_informative])
    return pairs[np.argsort(-counts, kind="stable")]


def infer_conjectures(base: AnalogyDomain, target: AnalogyDomain, mapping: ScoredMapping) -> Rows:
    """Return the images of the statements of `base` about mapped symbols that `target` lacks.

    The term `~s` is a Skolem constant: the unknown counterpart of the base symbol `s`.
    """
    size, (sources, images) = len(base.symbols), mapping.pairs.T
    base_symbols, target_symbols = mapping.pairs[(sources != images) | (base is not target)].T
    is_excluded = mark_used_ids([mapping.matches[:, 0]], base.statement_count)
    if base is target:
        is_excluded[base.find_statements(target_symbols)] = True
    is_reached = mark_used_ids([base_symbols], size)
    while True:
        statements = base.find_statements(np.flatnonzero(is_reached))
        statements = statements[~is_excluded[statements]]
        # Transferring an expression also transfers the statements in which it is nested.
        expressions = base.arrays.defined_expressions[statements]
        if is_reached[expressions := expressions[expressions != NONE]].all():
            break
        is_reached[expressions] = True
    # An unmapped symbol transfers unchanged, unless it is an entity that only the base describes.
    is_value = ~base.symbols.is_anonymous & (~base.is_subject | ((base is not target) & (target.degrees > 0)))
    relations = np.arange(size, dtype=np.int32)
    arguments = np.where(is_value, relations, ~relations)
    relations[sources] = arguments[sources] = images
    tables = base.get_tables(statements)
    transferred = (np.column_stack([relations[table[:, 0]], arguments[table[:, 1:]]]) for table in tables)
    existing = target.get_tables(target.find_statements(target_symbols))
    return subtract_rows(merge_tables(transferred), {table.shape[1]: table for table in existing})
