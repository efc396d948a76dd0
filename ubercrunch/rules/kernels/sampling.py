"""Proposes rules by random walks around example statements, and screens them on a sample of matches."""

from typing import Any, NamedTuple

import numpy as np

from ubercrunch.core.kernels import (
    NONE,
    Array,
    JoinIndex,
    choose_path,
    int64,
    join_body,
    mix_hash,
    reset_variables,
    unbind_variables,
    unify_row,
)
from ubercrunch.jit import jit_helper, jit_inline, jit_kernel
from ubercrunch.rules.kernels.support import DerivationGraph, depends_on_head

MAX_BODY = 3
ATOM_SLOTS = 1 + MAX_BODY
_MAX_SCAN = 48
"""How many statements of one symbol a walk looks at, so that a hub costs no more than another symbol."""
_MAX_CLOSINGS = 3
EXAMPLE = np.dtype([("rows", np.int32, ATOM_SLOTS), ("constants", np.int64), ("hash", np.int64)], align=True)
"""A ground rule: the rows of its head and body, padded with NONE.

Bit i of `constants` says that a symbol which occurs once, and is the last such in atom i, stays a constant.
"""


class Walker(NamedTuple):
    """The statements in which each symbol is an argument, in CSR form, and the walks' output."""

    starts: Array
    incident_rows: Array
    is_anonymous: Array
    examples: Array
    walk: Array
    """The rows of the current walk."""
    atoms: Array
    """Scratch for one rule."""
    state: Array
    """The number of examples, and the random state."""


ESTIMATE = np.dtype(
    [(name, np.int64) for name in ("probe_start", "probe_end", "true", "false", "new_false")]
    + [("coverage", np.float64)]
)
"""Counts of sampled heads that hold, that do not, and that are not yet exceptions either.

`coverage` is the fraction of the probes, from `probe_start` to `probe_end`, that the rule derives.
"""
_SCREEN_STEPS = 200
_MATCHES_PER_PROBE = 4
_CIRCULAR_WEIGHT = 0.1
"""The chance that premises which now rest on a head have another derivation."""


class Screen(NamedTuple):
    """The rules of some examples, their estimates, and scratch for computing those."""

    atoms: Array
    rules: Array
    estimates: Array
    exception_counts: Array
    """By the hash of a false head, how many selected rules have it as an exception."""
    graph: DerivationGraph
    matches: Array
    stamps: Array
    """By the hash of a head, the last rule that counted it."""


@jit_inline
def _draw_integer(walker: Walker, bound: int) -> int:
    walker.state[1] = int64(mix_hash(walker.state[1], 0))
    return int64(np.uint64(walker.state[1]) >> np.uint64(33)) % bound


@jit_inline
def _count_occurrences(index: JoinIndex, rows: Array, first: int, end: int, symbol: int) -> int:
    """Count the arguments that are `symbol` in `rows[first:end]`."""
    count = 0
    for atom in range(first, end):
        for offset in range(index.rows[rows[atom]].start + 1, index.rows[rows[atom] + 1].start):
            count += index.tokens[offset].symbol == symbol
    return count


@jit_helper
def _generalize_walk(
    index: JoinIndex, walker: Walker, size: int, constants: int, atoms: Array, head: int
) -> int:
    """Write the rule of `walker.walk[:size]` from `atoms[head]` on. Return its hash, or 0 if there is none.

    A symbol that occurs more than once becomes a variable, and any other symbol of the head a constant.
    """
    rows, variable_count, rule_hash = walker.walk, 0, np.uint64(0)
    for atom in range(size):
        start = index.rows[rows[atom]].start
        length = index.rows[rows[atom] + 1].start - start
        atoms[head + atom, 0], atoms[head + atom, 1] = length, index.tokens[start].symbol
        needs_constant = constants >> atom & 1
        for position in range(length - 1, 0, -1):
            symbol = term = int64(index.tokens[start + position].symbol)
            if atom:
                is_constant = needs_constant and _count_occurrences(index, rows, 0, size, symbol) == 1
                needs_constant &= not is_constant
            else:
                is_constant = not _count_occurrences(index, rows, 1, size, symbol)
            if is_constant and walker.is_anonymous[symbol]:
                return 0
            if not is_constant:
                variable = 0
                while variable < variable_count and index.slots[variable].value != symbol:
                    variable += 1
                index.slots[variable].value, term = symbol, ~variable
                variable_count = max(variable_count, variable + 1)
            atoms[head + atom, 1 + position] = term
            rule_hash = mix_hash(rule_hash, term)
        if needs_constant:
            return 0
        rule_hash = mix_hash(mix_hash(rule_hash, length), index.tokens[start].symbol)
    atoms[head, atoms.shape[1] - 1] = variable_count
    return int64(rule_hash >> np.uint64(1))


@jit_helper
def _add_example(index: JoinIndex, walker: Walker, size: int, constants: int) -> None:
    rule_hash = _generalize_walk(index, walker, size, constants, walker.atoms, 0)
    if rule_hash and walker.state[0] < len(walker.examples):
        example = walker.examples[walker.state[0]]
        example.constants, example.hash = constants, rule_hash
        for atom in range(ATOM_SLOTS):
            example.rows[atom] = walker.walk[atom] if atom < size else NONE
        walker.state[0] += 1


@jit_inline
def _is_in_walk(walker: Walker, size: int, row: int) -> bool:
    is_found = False
    for atom in range(size):
        is_found |= walker.walk[atom] == row
    return is_found


@jit_helper
def _extend_walk(index: JoinIndex, walker: Walker, size: int, atom: int) -> bool:
    """Append a random statement that shares an argument with `walker.walk[atom]`, if the draw finds one."""
    start = index.rows[walker.walk[atom]].start + 1
    argument_count = index.rows[walker.walk[atom] + 1].start - start
    for _ in range(3 if argument_count else 0):
        symbol = index.tokens[start + _draw_integer(walker, argument_count)].symbol
        degree = walker.starts[symbol + 1] - walker.starts[symbol]
        row = walker.incident_rows[walker.starts[symbol] + _draw_integer(walker, degree)]
        if not _is_in_walk(walker, size, row):
            walker.walk[size] = row
            return True
    return False


@jit_inline
def _find_unbound_argument(index: JoinIndex, walker: Walker, size: int) -> int:
    """Return an argument of the head that the body lacks, or NONE."""
    head = walker.walk[0]
    for offset in range(index.rows[head].start + 1, index.rows[head + 1].start):
        if not _count_occurrences(index, walker.walk, 1, size, index.tokens[offset].symbol):
            return int64(index.tokens[offset].symbol)
    return NONE


@jit_helper
def _add_closed_walk(index: JoinIndex, walker: Walker, size: int) -> None:
    """Add a walk whose body has all arguments of the head, and sometimes a condition more."""
    _add_example(index, walker, size, 0)
    if size < ATOM_SLOTS and _extend_walk(index, walker, size, _draw_integer(walker, size)):
        _add_example(index, walker, size + 1, _draw_integer(walker, 2) << size)


@jit_helper
def _close_walk(index: JoinIndex, walker: Walker, size: int, missing: int) -> None:
    """Add the walks that end in a statement which links the last one to the symbol `missing`."""
    last, closing_count = walker.walk[size - 1], 0
    for offset in range(index.rows[last].start + 1, index.rows[last + 1].start):
        near, far = int64(index.tokens[offset].symbol), missing
        if size > 2 and _count_occurrences(index, walker.walk, 0, size - 1, near):
            continue
        if size == 2 and _count_occurrences(index, walker.walk, 0, 1, near) and _draw_integer(walker, 4):
            continue
        if walker.starts[far + 1] - walker.starts[far] < walker.starts[near + 1] - walker.starts[near]:
            near, far = far, near
        degree = walker.starts[near + 1] - walker.starts[near]
        shift = _draw_integer(walker, degree)
        for _ in range(min(degree, _MAX_SCAN)):
            shift = shift + 1 if shift + 1 < degree else 0
            row = walker.walk[size] = walker.incident_rows[walker.starts[near] + shift]
            if _count_occurrences(index, walker.walk, size, size + 1, far) and not _is_in_walk(
                walker, size, row
            ):
                _add_closed_walk(index, walker, size + 1)
                closing_count += 1
                if closing_count == _MAX_CLOSINGS:
                    return


@jit_kernel
def sample_walks(index: JoinIndex, walker: Walker, heads: Array, allows_head_constants: bool) -> None:
    """Walk once from each of the rows `heads`, and add the examples that the walk finds."""
    for head in heads:
        walker.walk[0] = head
        if not _extend_walk(index, walker, 1, 0):
            continue
        missing = _find_unbound_argument(index, walker, 2)
        if missing == NONE or allows_head_constants:
            _add_example(index, walker, 2, 2)
            _add_closed_walk(index, walker, 2)
        if missing != NONE:
            _close_walk(index, walker, 2, missing)
            if _extend_walk(index, walker, 2, 1) and _find_unbound_argument(index, walker, 3) != NONE:
                _close_walk(index, walker, 3, _find_unbound_argument(index, walker, 3))


@jit_helper
def _sample_heads(index: JoinIndex, screen: Screen, rule: Any, estimate: Any, stamp: int) -> None:
    """Count the true and false heads for some values of one head variable."""
    state, atoms, matches, first = index.state[0], screen.atoms, screen.matches, rule.head + 1
    variable = 0
    for position in range(1, atoms[first, 0]):
        for other in range(1, atoms[rule.head, 0]):
            if atoms[first, 1 + position] == atoms[rule.head, 1 + other] < 0:
                variable = ~atoms[first, 1 + position]
    reset_variables(index, atoms, rule)
    # Rows are indexed in random order, so the start of a chain is a random sample.
    _, path, cursor = choose_path(index, atoms, first)
    state.steps_left = _SCREEN_STEPS
    while path >= 0 and cursor != NONE and state.steps_left > 0 and estimate.false < 12 + 3 * estimate.true:
        row, cursor = index.tokens[cursor].row, int64(index.tokens[cursor].next)
        state.steps_left -= 1
        reset_variables(index, atoms, rule)
        if not unify_row(index, atoms, first, row, 0):
            continue
        index.slots[variable].value_depth, state.match_count = NONE, 0
        unbind_variables(index, atoms[rule.head, atoms.shape[1] - 1], 0)
        join_body(index, atoms, rule, NONE, matches)
        for match in range(state.match_count):
            head = matches[match, 0]
            if screen.stamps[head % len(screen.stamps)] != stamp and not _repeats_row(matches, match, rule):
                screen.stamps[head % len(screen.stamps)] = stamp
                if head >= 0:
                    estimate.true += 1
                else:
                    estimate.false += 1
                    estimate.new_false += not screen.exception_counts[~head % len(screen.exception_counts)]


@jit_inline
def _repeats_row(matches: Array, match: int, rule: Any) -> bool:
    """Whether one statement fills two atoms, which an inequality could prevent."""
    is_repeated = False
    for atom in range(1 + rule.body_count):
        for other in range(atom):
            is_repeated |= matches[match, atom] == matches[match, other]
    return is_repeated


@jit_helper
def _measure_coverage(index: JoinIndex, screen: Screen, rule: Any, probes: Array, estimate: Any) -> None:
    """Estimate the fraction of the stored rows `probes` that `rule` would derive without circularity."""
    state, matches = index.state[0], screen.matches
    first_match = len(matches) - _MATCHES_PER_PROBE
    for probe in range(estimate.probe_start, estimate.probe_end):
        reset_variables(index, screen.atoms, rule)
        if not unify_row(index, screen.atoms, rule.head, probes[probe], NONE):
            continue
        state.steps_left, state.match_count, weight = _SCREEN_STEPS, first_match, 0.0
        join_body(index, screen.atoms, rule, NONE, matches)
        for match in range(first_match, state.match_count):
            if weight < 1 and not _repeats_row(matches, match, rule):
                is_circular = depends_on_head(screen.graph, matches, match, rule.body_count)
                weight = _CIRCULAR_WEIGHT if is_circular else 1.0
        estimate.coverage += weight / (estimate.probe_end - estimate.probe_start)


@jit_kernel
def screen_examples(index: JoinIndex, walker: Walker, screen: Screen, examples: Array, probes: Array) -> None:
    """Write the rule of each example into `screen`, and estimate its confidence and coverage."""
    for number in range(len(examples)):
        rule, estimate, size = screen.rules[number], screen.estimates[number], 0
        while size < ATOM_SLOTS and examples[number].rows[size] != NONE:
            walker.walk[size] = examples[number].rows[size]
            size += 1
        rule.head, rule.body_count = number * ATOM_SLOTS, size - 1
        _generalize_walk(index, walker, size, examples[number].constants, screen.atoms, rule.head)
        _sample_heads(index, screen, rule, estimate, number + 1)
        if 4 * estimate.true >= 3 * estimate.false:
            _measure_coverage(index, screen, rule, probes, estimate)
