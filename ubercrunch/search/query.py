"""Queries for the occurrences of a pattern: a disjoint set of them, or all of them up to symmetry."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ubercrunch.core import canonical_form
from ubercrunch.core.arrays import Ids, Rows, Terms, deduplicate_rows
from ubercrunch.core.canonical_form import CanonicalBody, list_variables, substitute_variables
from ubercrunch.core.document import Document, SymbolTable
from ubercrunch.search.kernels.matching import LOWER_BOUND, UNLIMITED, find_matches
from ubercrunch.search.kernels.store import NONE, PRESENT, TOP
from ubercrunch.search.state import Pattern, SearchState

BACKTRACKING_STEPS = 3_000_000
"""Extra steps for one concept: a given concept may be much harder to match than one grown from the data."""
TOTAL_BACKTRACKING_STEPS, MIN_BACKTRACKING_STEPS = 50_000_000, 50_000
_BATCH_WORDS = 1 << 17
_BATCH_ANCHORS = 1024
"""SIGINT is handled only between calls of the matcher."""


def get_backtracking_limit(concept_count: int) -> int:
    """Return the backtracking steps allowed for each of `concept_count` concepts."""
    return max(MIN_BACKTRACKING_STEPS, TOTAL_BACKTRACKING_STEPS // max(1, concept_count))


def find_disjoint_occurrences(
    state: SearchState, body: CanonicalBody, steps: int = BACKTRACKING_STEPS, budget: int = UNLIMITED
) -> Ids:
    """Return call rows for disjoint matches of `body` among the written top-level statements.

    `steps` and `budget` are as in `SearchState.match_pattern`. If `body` is not contiguous, the matches of
    its components are zipped, and those of the rarer components are reused.
    """
    tables = []
    for atoms in canonical_form.split_into_components(body.statements):
        tables.append(_match_component(state, body, atoms, steps, budget))
        if not len(tables[-1]):
            return tables[-1]
    indices = np.arange(max(map(len, tables)))
    # Each component leaves the variables of the others at NONE.
    return np.maximum.reduce([rows[indices % len(rows)] for rows in tables])


def _match_component(
    state: SearchState, body: CanonicalBody, atoms: list[Terms], steps: int, budget: int
) -> Ids:
    lines = state.store.lines[: state.totals["lines"]]
    counts = {index: state.count_candidates(atom) for index, atom in enumerate(atoms) if atom[0] >= 0}
    if 0 in counts.values():
        return np.full((0, 1 + body.variable_count), NONE, np.int32)
    rarest = min(counts, key=counts.__getitem__, default=0)
    fan_outs = list(map(state.estimate_fan_outs, atoms))
    pattern = Pattern(atoms, body.variable_count, body.local_variables).reorder_atoms(rarest, fan_outs)
    anchors = np.sort(state.find_anchors(pattern))
    anchors = anchors[lines["block"][anchors] == TOP]
    matches = state.match_pattern(pattern, anchors, steps=steps, budget=budget)
    # An atom with a variable relation also matches calls and exceptions.
    is_plain = (lines["kind"][matches[:, pattern.line_columns]] == PRESENT).all(axis=1)
    return matches[is_plain & (matches[:, 0] == TOP), : 1 + body.variable_count]


class StatementIndex:
    """The statements of `plain`, indexed for the matcher on first use.

    The index holds the matcher's cursor, so interleaved iterators cannot share one.
    """

    def __init__(self, plain: Document) -> None:
        self.plain = plain

    @cached_property
    def by_relation(self) -> SearchState:
        """The index for patterns whose relations are constants."""
        return SearchState(self.plain, "symbols")

    @cached_property
    def lifted(self) -> SearchState:
        """The index for variable relations: under one dummy head, a relation is an argument."""
        plain, head = self.plain, len(self.plain.symbols)
        symbols = SymbolTable([*plain.symbols.values, None], np.append(plain.symbols.is_anonymous, False))
        tables = {length + 1: np.insert(table, 0, head, axis=1) for length, table in plain.statements.items()}
        return SearchState(replace(plain, symbols=symbols, statements=tables), "symbols")


def find_concept_occurrences(
    index: StatementIndex, expansion: Rows, arity: int
) -> tuple[list[int], Iterator[Ids]]:
    """Return the slots that a concept's full `expansion` uses, and batches of their symbols."""
    lines = [tuple(line) for table in expansion.values() for line in table.tolist()]
    slots = sorted(list_variables(lines))
    atoms = substitute_variables(lines, {slot: ~variable for variable, slot in enumerate(slots)})
    return slots, iter_occurrences(index, atoms, [v for v, slot in enumerate(slots) if slot >= arity])


def iter_occurrences(
    index: StatementIndex, atoms: Sequence[Terms], local_variables: Collection[int] = ()
) -> Iterator[Ids]:
    """Yield batches of the matches of `atoms`, one per orbit of their symmetries. Column i is variable i.

    Each atom matches a different statement. Each of `local_variables` matches an anonymous symbol that no
    other statement uses. The variables must be numbered without gaps.
    """
    if not index.plain.statements:
        return
    is_lifted = any(atom[0] < 0 for atom in atoms)
    state = index.lifted if is_lifted else index.by_relation
    prefix = (len(index.plain.symbols),) if is_lifted else ()
    atoms = sorted([(*prefix, *atom) for atom in atoms], reverse=True)
    if not all(state.count_candidates(atom, True) for atom in atoms):
        return
    fan_outs = list(map(state.estimate_fan_outs, atoms))
    atoms = plan_join(state, atoms, len(list_variables(atoms)), fan_outs).atoms
    # `SymmetryGroup` needs the variables numbered in binding order.
    ranks = np.argsort(list_variables(atoms)).tolist()
    atoms = substitute_variables(atoms, [~rank for rank in ranks])
    pattern = Pattern(atoms, len(ranks), [ranks[variable] for variable in local_variables])
    group = SymmetryGroup(pattern.atoms, pattern.variable_count, pattern.local_variables)
    pattern.constraints[:, LOWER_BOUND] = group.lower_bounds
    for matches in iter_matches(state, pattern, np.sort(state.find_anchors(pattern, True))):
        yield matches[group.mark_representatives(matches)][:, ranks]


def plan_join(
    state: SearchState, atoms: Sequence[Terms], variable_count: int, fan_outs: Sequence[Sequence[float]] = ()
) -> Pattern:
    """Return `atoms` as a pattern in join order, anchored at the atom with the fewest candidates."""
    shapes = [tuple([max(term, ~0) for term in atom]) for atom in atoms]
    count_of = {shape: state.count_candidates(shape, True) for shape in set(shapes)}
    counts = [count_of[shape] for shape in shapes]
    return Pattern(atoms, variable_count).reorder_atoms(counts.index(min(counts)), fan_outs)


def iter_matches(
    state: SearchState,
    pattern: Pattern,
    anchors: Ids,
    max_per_anchor: int = UNLIMITED,
    max_steps_per_anchor: int = UNLIMITED,
) -> Iterator[Ids]:
    """Yield batches of variable bindings of flat, overlapping matches. Each overwrites the previous one."""
    store = state.store
    store.reserve_capacity(len(pattern.terms))
    out = np.empty((1 + _BATCH_WORDS // pattern.row_width, pattern.row_width), np.int32)
    limits = max_per_anchor, max_steps_per_anchor, UNLIMITED
    for start in range(0, len(anchors), _BATCH_ANCHORS):
        batch, resume = anchors[start : start + _BATCH_ANCHORS], False
        while True:
            count = find_matches(
                store, pattern.terms, pattern.constraints, batch, out, True, 0, limits, resume
            )
            yield out[:count, pattern.value_columns]
            if not (resume := count == len(out)):
                break


class SymmetryGroup:
    """The automorphism group of `atoms`, as a stabilizer chain, for symmetry breaking.

    The representative of an orbit of matches is its lexicographic minimum. The variables must be numbered
    in the order in which the matcher binds them.
    """

    def __init__(self, atoms: Sequence[Terms], variable_count: int, local_variables: Collection[int]) -> None:
        self.lower_bounds = np.full(variable_count, NONE, np.int32)
        """For each variable, an earlier one whose symbol is not greater in a representative, or NONE."""
        self._transversals: dict[int, Ids] = {}
        variables = range(variable_count)
        parameters = set(variables).difference(local_variables)
        graph, colors = canonical_form.encode_colored_graph(atoms, parameters, variables)
        generators = graph.automorphism_group(color=colors)
        for variable in variables:
            if not generators:
                break
            transversal = _compute_transversal(variable, variable_count, generators)
            if len(transversal) > 1:
                self._transversals[variable] = transversal
                self.lower_bounds[transversal[1:, variable]] = variable
                colors[variable] = max(colors) + 1
                generators = graph.automorphism_group(color=colors)

    def mark_representatives(self, matches: Ids) -> NDArray[np.bool_]:
        """Return a mask of the representatives among `matches`, which all satisfy `lower_bounds`.

        The bounds suffice, except where one symbol fills both a variable and its bound.
        """
        bounded = np.flatnonzero(self.lower_bounds != NONE)
        tied = np.flatnonzero((matches[:, bounded] == matches[:, self.lower_bounds[bounded]]).any(axis=1))
        is_minimum = np.ones(len(matches), np.bool_)
        # Each row is a match's index, then an image of that match which equals it on the variables so far.
        images = np.column_stack([tied.astype(np.int32), matches[tied]])
        for variable in range(matches.shape[1] if len(tied) else 0):
            if (transversal := self._transversals.get(variable)) is not None:
                permuted = images[:, 1:][:, transversal].reshape(-1, matches.shape[1])
                images = deduplicate_rows(np.column_stack([images[:, 0].repeat(len(transversal)), permuted]))
            difference = images[:, 1 + variable] - matches[images[:, 0], variable]
            is_minimum[images[difference < 0, 0]] = False
            images = images[(difference == 0) & is_minimum[images[:, 0]]]
        return is_minimum


def _compute_transversal(variable: int, variable_count: int, generators: list[list[int]]) -> Ids:
    """Return one permutation for each point in the orbit of `variable`, the identity first."""
    permutations, orbit = [list(range(variable_count))], {variable}
    for permutation in permutations:
        for generator in generators:
            if (image := generator[permutation[variable]]) not in orbit:
                orbit.add(image)
                permutations.append([generator[point] for point in permutation])
    return np.array(permutations, np.int32)
