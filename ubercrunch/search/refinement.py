"""Local moves that correct earlier choices: prune a concept, review its calls, reparse it, or revise it."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Literal

import numpy as np

from ubercrunch.core import canonical_form
from ubercrunch.core.arrays import Ids, Terms, deduplicate_rows
from ubercrunch.core.canonical_form import canonicalize_body, list_variables, substitute_variables
from ubercrunch.search.kernels.extension import count_extensions, encode_join_atom
from ubercrunch.search.kernels.store import ABSENT, MAX_STATEMENTS, NAMED, NONE, PRESENT, TOP
from ubercrunch.search.state import PYTHON_CALL_STEPS, BodyCall, ConceptHandle, Pattern, SearchState

type MatchScope = Literal["every", "exact", "near", "uncovered"]
"""The matches to look for: all exact ones; the exact ones that could save on their own; those and the near
matches; or, much more cheaply, only such of these as are anchored at a statement that no call covers."""

FORCED = math.inf
"""The tolerance of a move that is kept at any cost."""
EPSILON = 1e-7
"""The tolerance of a move that is kept on a tie."""
MAX_MISSING_FRACTION = 0.3
"""The fraction of a concept's statements that a near match may lack."""
STEPS_PER_SAVING = 300
"""The steps that a review may spend beyond its budget, for each bit or symbol that it saves."""
EXCEPTION_COST, BODY_LINE_COST = 1.3, 1.5
"""Approximate costs, in plain statements."""
MIN_AGREEMENT = 0.8
"""The fraction of calls that must agree on an argument for its parameter to be specialized."""
MIN_GAIN_PER_CALL = 0.1
"""The lines that an added statement must save per call, since all calls have to be rewritten."""


def prune_concept(state: SearchState, concept: ConceptHandle, min_saving: float = 0.0) -> None:
    """Inline `concept` if it saves at most `min_saving`, in units of `state.measure`."""
    state.try_move(partial(state.inline_concept, concept, require_saving=False), min_saving + EPSILON)


def force_inline(state: SearchState, concept: ConceptHandle) -> None:
    """Inline `concept` even if that increases the description length."""
    prune_concept(state, concept, min_saving=math.inf)


def inline_single_use_concepts(state: SearchState) -> None:
    """Inline concepts with fewer than 2 calls, until none remains."""
    while candidates := [concept for concept in state.list_concepts() if state.count_calls(concept) < 2]:
        for concept in candidates:
            # Inlining a caller changes the call counts of its callees.
            if state.count_calls(concept) < 2:
                force_inline(state, concept)


def review_concept_calls(state: SearchState, concept: ConceptHandle, budget: float) -> None:
    """Drop, unfold or permute each call of `concept` where that shortens the description."""
    for batch in iter_profitable_batches(state, state.list_calls(concept), budget):
        state.try_move(partial(state.review_calls, batch), EPSILON)


def iter_profitable_batches(state: SearchState, calls: Ids, budget: float) -> Iterator[Ids]:
    """Yield `calls` in doubling batches, until one takes more steps than `budget` and its saving allow."""
    start = 0
    while start < len(calls):
        size_before, steps_before, end = state.size, state.step_count, start + max(64, start)
        yield calls[start:end]
        if state.step_count - steps_before > budget / 2 + STEPS_PER_SAVING * (size_before - state.size):
            break
        start = end


def reparse_concept(
    state: SearchState,
    concept: ConceptHandle,
    rng: np.random.Generator,
    budget: int,
    scope: MatchScope = "near",
) -> None:
    """Add the calls of `concept` that shorten the description, overlapping and near matches included."""
    if len(rows := find_call_sites(state, concept, rng, budget, scope)):
        state.try_move(partial(state.insert_calls, concept, rows, require_saving=True, budget=budget))


def find_call_sites(
    state: SearchState, concept: ConceptHandle, rng: np.random.Generator, budget: int, scope: MatchScope
) -> Ids:
    """Return rows for new calls of `concept`, by decreasing estimated gain, in about `budget` steps."""
    body, atoms, is_exact = concept.body, concept.body.statements, scope in ("every", "exact")
    expansion, is_unary = Pattern(atoms, body.variable_count, body.local_variables), body.variable_count == 1
    max_missing = min(int(MAX_MISSING_FRACTION * len(atoms) + 0.2), len(atoms) if is_unary else 2)
    max_missing, max_per_anchor = 0 if is_exact else max_missing, 1 if is_unary else 3
    sample = rng.permutation(len(atoms))[:12].tolist()
    # A statement about one symbol is often shared, so it is seldom uncovered and makes a poor anchor.
    sample.sort(key=lambda i: (sum(t < 0 for t in atoms[i]) < 2, state.count_candidates(atoms[i], True)))
    anchor_atoms, scored_rows = sample[: min(max_missing + 1, 3)], []
    for anchor_atom in anchor_atoms:
        pattern, anchor_budget = expansion.reorder_atoms(anchor_atom), budget // len(anchor_atoms)
        state.add_steps(100 * len(atoms))
        max_anchors = anchor_budget // (40 + 12 * len(atoms)) + 1
        anchors = state.find_anchors(pattern, scope != "uncovered", max_anchors * (1 if is_exact else 8))
        if len(anchors) > max_anchors:
            anchors = rng.choice(anchors, max_anchors, replace=False)
        matches = state.match_pattern(pattern, anchors, max_missing, max_per_anchor, budget=anchor_budget)
        matches = matches[(matches[:, pattern.value_columns] != NONE).all(axis=1)]
        scores = _score_call_sites(state, matches[:, pattern.line_columns]) + (scope == "every")
        scored_rows.append(np.column_stack([scores, matches[:, : 1 + body.variable_count]])[scores > 0])
    ranked = deduplicate_rows(np.vstack(scored_rows).astype(np.int32))[::-1]
    return ranked[: budget // (100 * len(atoms)) + 1, 1:]


def _score_call_sites(state: SearchState, line_ids: Ids) -> Ids:
    """Return per row 16 times the estimated lines that a call covering it replaces, or 0 if at most one."""
    state.add_steps(4000 + 2 * line_ids.size)
    store, lines, is_missing = state.store, state.store.lines.take(line_ids), line_ids == NONE
    written_counts = (lines["written"] * ~is_missing).sum(axis=1)
    # An overlapped call counts by the fraction of its statements that the new call would take over.
    calls = np.where((lines["cover_count"] == 1) & ~is_missing, lines["cover_xor"], NONE)
    sizes = store.blocks["statements"][store.columns["concept"][store.lines["table"][calls]]]
    replaced = written_counts + ((calls != NONE) / np.maximum(sizes, 1)).sum(axis=1) - is_missing.sum(axis=1)
    return np.where(replaced > 1.01, 16 * replaced, 0).astype(np.int32)


def revise_concept(state: SearchState, concept: ConceptHandle) -> ConceptHandle | None:
    """Return the first replacement of `concept` that shortens the description, after applying it, or None.

    The replacements add statements, remove statements, or specialize a parameter.
    """
    if state.count_calls(concept) < 2:
        return None
    statements = concept.body.statements
    self_call = BodyCall(concept, tuple(~variable for variable in range(concept.body.variable_count)))
    additions = _list_subsets(_propose_additions(state, concept))
    for added in additions + _propose_caller_additions(state, concept):
        is_in_limit = len(statements) + len(added) <= MAX_STATEMENTS
        if is_in_limit and (revised := _replace_concept(state, concept, [*statements, *added], [self_call])):
            return revised
    for removed in _list_subsets(_propose_removals(state, concept)):
        kept = [line for line in statements if line not in removed]
        if kept and (revised := _replace_concept(state, concept, kept, state.list_body_calls(concept))):
            return revised
    constants = find_constant_parameters(state, concept, MIN_AGREEMENT)
    for parameter, term in constants[:2] + _find_equal_parameters(state, concept)[:2]:
        if revised := specialize_concept(state, concept, parameter, term):
            return revised
    return None


def find_constant_parameters(
    state: SearchState, concept: ConceptHandle, fraction: float
) -> list[tuple[int, int]]:
    """Return `(parameter, symbol)` where at least `fraction` (over 0.5) of calls pass that constant."""
    arguments = _get_arguments(state, concept)
    medians = np.sort(arguments, axis=0)[len(arguments) // 2]
    is_constant = (arguments == medians).mean(axis=0) >= fraction
    is_constant &= state.store.symbols["kind"][medians] == NAMED
    return [(parameter, int(medians[parameter])) for parameter in np.flatnonzero(is_constant).tolist()]


def _find_equal_parameters(state: SearchState, concept: ConceptHandle) -> list[tuple[int, int]]:
    """Return `(parameter, term)` where most calls pass it the same argument as an earlier parameter."""
    arguments = _get_arguments(state, concept)[:64, :32]
    is_equal = np.tril((arguments[:, :, None] == arguments[:, None, :]).mean(axis=0) >= MIN_AGREEMENT, -1)
    return [(later, ~earlier) for later, earlier in np.argwhere(is_equal).tolist()]


def _get_arguments(state: SearchState, concept: ConceptHandle) -> Ids:
    state.add_steps(3 * PYTHON_CALL_STEPS + state.count_calls(concept) * concept.body.variable_count)
    return state.get_call_rows(concept)[:, 1 : 1 + concept.body.parameter_count]


def specialize_concept(
    state: SearchState, concept: ConceptHandle, parameter: int, term: int, tolerance: float = 0.0
) -> ConceptHandle | None:
    """Substitute `term` for `parameter` in `concept`, if the size grows by less than `tolerance`."""
    values = [term if variable == parameter else ~variable for variable in range(concept.body.variable_count)]
    body_calls = [call.substitute_variables(values) for call in state.list_body_calls(concept)]
    statements = substitute_variables(concept.body.statements, values)
    return _replace_concept(state, concept, statements, body_calls, tolerance)


def _list_subsets(lines: list[Terms]) -> list[list[Terms]]:
    """Return the subsets of the ranked `lines` to try: all of them, then the best alone."""
    return [lines, lines[:1]][: len(lines)]


def _propose_additions(state: SearchState, concept: ConceptHandle) -> list[Terms]:
    """Return the statements over the parameters of `concept` that hold for most calls, best first."""
    store, calls = state.store, state.list_calls(concept)
    pattern = Pattern.from_table(concept.head, concept.body.parameter_count + 1)
    matches = state.match_pattern(pattern, calls[:: len(calls) // 128 + 1].copy())
    total = float(len(calls))
    count, scanned = count_extensions(store, pattern.terms, pattern.constraints, matches, total, True, 60_000)
    joins = store.extensions[:count]
    gains = (joins["support"] - (scanned - joins["count"]) * EXCEPTION_COST) * len(calls) / scanned
    atom_by_line: dict[int, Terms] = {}
    for index in np.argsort(-gains, kind="stable")[:16].tolist():
        if gains[index] > BODY_LINE_COST + MIN_GAIN_PER_CALL * len(calls):
            encode_join_atom(store, index, matches, pattern.variable_count, store.buffer)
            atom = store.buffer[1 : 1 + store.buffer[0]].tolist()
            atom_by_line.setdefault(joins[index]["second"], tuple(atom))
    return list(atom_by_line.values())


def _propose_caller_additions(state: SearchState, concept: ConceptHandle) -> list[list[Terms]]:
    """Return what each of at most two callers adds, if it has far more calls and no further variables."""
    calls, additions = state.list_calls(concept), []
    body_calls = calls[state.store.lines["block"][calls] != TOP]
    for block, *symbols in state.get_call_rows(concept, body_calls).tolist() if len(body_calls) < 3 else ():
        caller = state.concept_by_head[state.store.blocks[block]["first_symbol"] - 1]
        term_of = {~term: ~variable for variable, term in enumerate(state.symbols_to_terms(caller, symbols))}
        has_same_variables = term_of.keys() == set(range(caller.body.variable_count))
        if has_same_variables and state.count_calls(caller) > 2 * len(calls):
            lines = substitute_variables(caller.body.statements, term_of)
            additions.append([line for line in lines if line not in concept.body.statements])
    return additions


def _propose_removals(state: SearchState, concept: ConceptHandle) -> list[Terms]:
    """Return the statements of `concept` that cost more in exceptions than they save, worst first."""
    calls = state.list_calls(concept)
    lines = state.store.lines.take(state.get_covered_lines(concept, calls[:: len(calls) // 256 + 1]))
    is_exclusive = lines["cover_count"] == 1
    exception_counts = (is_exclusive & (lines["kind"] == ABSENT)).sum(axis=0)
    gains = exception_counts * EXCEPTION_COST + BODY_LINE_COST * len(lines) / len(calls)
    gains -= (is_exclusive & (lines["kind"] == PRESENT)).sum(axis=0)
    return [concept.body.statements[i] for i in np.argsort(-gains, kind="stable")[:16] if gains[i] > 0]


def _replace_concept(
    state: SearchState,
    concept: ConceptHandle,
    statements: Sequence[Terms],
    body_calls: Sequence[BodyCall],
    tolerance: float = 0.0,
) -> ConceptHandle | None:
    """Try to move the calls of `concept` to a concept with `statements` and `body_calls` over its variables.

    Each connected component of `statements` becomes a concept. Returns the largest, or None if rejected.
    """
    components = sorted(canonical_form.split_into_components(statements), key=len, reverse=True)
    calls, replacements = state.list_calls(concept), []
    for component in components:
        if not (variables := list_variables(component)):
            continue
        parameters = {variable for variable in variables if variable < concept.body.parameter_count}
        body, order = canonicalize_body(component, parameters, variables)
        if body != concept.body and body.is_learnable():
            new_calls = _restrict_body_calls(state, body_calls, order, may_unfold=len(components) > 1)
            rows = state.get_call_rows(concept, calls)[:, [0, *(1 + variable for variable in order)]]
            replacements.append((state.register_concept(body), rows, new_calls))

    def move_calls() -> None:
        for replacement, rows, new_calls in replacements:
            state.define_concept(replacement, new_calls)
            state.review_calls(state.list_body_call_lines(replacement))
            state.insert_calls(replacement, rows, calls[:, None])
        for replacement, _, _ in () if tolerance else replacements:
            moved = state.list_calls(replacement)
            is_exception = state.store.lines["kind"][state.get_covered_lines(replacement, moved)] == ABSENT
            state.review_calls(moved[is_exception.any(axis=1)])
        state.inline_concept(concept, require_saving=state.count_calls(concept) > 1 and not tolerance)

    return replacements[0][0] if replacements and state.try_move(move_calls, tolerance) else None


def _restrict_body_calls(
    state: SearchState, calls: Sequence[BodyCall], variables: list[int], may_unfold: bool
) -> list[BodyCall]:
    """Return the `calls` that use only `variables`, renumbered. If `may_unfold`, search inside the others."""
    renumbering = {variable: ~index for index, variable in enumerate(variables)}
    restricted, pending = [], list(calls)
    for call in pending:
        if renumbering.keys() >= (used := set(list_variables([call.terms]))):
            restricted.append(call.substitute_variables(renumbering))
        elif may_unfold and not used.isdisjoint(renumbering):
            pending += [c.substitute_variables(call.terms) for c in state.list_body_calls(call.concept)]
    return restricted
