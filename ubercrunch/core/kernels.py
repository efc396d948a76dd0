"""The join that matches rule bodies against indexed statements, and the closure that it computes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ubercrunch.jit import jit_helper, jit_inline, jit_kernel

Array = NDArray[Any]

int64: Any = np.int64
"""Widens an integer in a kernel, where `int` would keep its type."""

NONE = -1
_UNBOUND = 1 << 30
_SCAN, _LOOKUP = -1, -2
"""Access paths of an atom, other than the bucket of one token position."""

HOLDS, EXCEPTED, DECIDED = range(3)
"""Row states. An exception is EXCEPTED until it is a rule's candidate, and DECIDED afterwards."""
FINISHED, FULL, OUT_OF_STEPS = range(3)
"""Results of a join."""

TOKEN = np.dtype([("symbol", np.int32), ("row", np.int32), ("next", np.int32)], align=True)
ROW = np.dtype([(name, np.int32) for name in ("start", "next", "state", "rule")])
"""`rule` is the index of the rule that derived the row or had it as a candidate, or NONE."""
BUCKET = np.dtype([("first", np.int32), ("size", np.int32)], align=True)
RULE = np.dtype([(name, np.int64) for name in ("head", "body_count", "inequality_count", "seen_count")])
"""`head` indexes the atoms, and the body and inequalities follow it. `seen_count` rows have been joined."""
SLOT = np.dtype([(name, np.int64) for name in ("value", "value_depth", "atom", "path", "cursor", "row")])
"""Scratch: `value` and `value_depth` by variable, `atom`, `path` and `cursor` by depth, `row` by atom."""
STATE = np.dtype(
    [
        (name, np.int64)
        for name in (
            "row_count",
            "visible_count",
            "keys_relation",
            "rule",
            "match_count",
            "steps_left",
            "linked_count",
        )
    ]
)
"""Joins see the first `visible_count` rows. With `keys_relation`, a token's key includes its relation.
The token chains have the first `linked_count` rows. Derived rows are linked only when a join needs them."""


class JoinIndex(NamedTuple):
    """Statements in insertion order, with hash chains by whole row and by each token.

    Chains hold no keys, so they may mix keys; unification rejects the rows of other keys.
    """

    tokens: Array
    rows: Array
    token_buckets: Array
    row_buckets: Array
    slots: Array
    state: Array


@jit_inline
def mix_hash(seed: Any, value: int) -> Any:
    """Combine the unsigned hash `seed` with `value`."""
    mixed = (np.uint64(seed) + np.uint64(value) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    return mixed ^ (mixed >> np.uint64(32))


@jit_inline
def _get_token_bucket(index: JoinIndex, relation: int, position: int, symbol: int) -> int:
    seed = mix_hash(position, relation) if index.state[0].keys_relation else mix_hash(position, 0)
    return int64(mix_hash(seed, symbol) & np.uint64(len(index.token_buckets) - 1))


@jit_inline
def _get_value(index: JoinIndex, term: int) -> int:
    return int64(term) if term >= 0 else index.slots[~term].value


@jit_inline
def _hash_atom(index: JoinIndex, atoms: Array, atom: int) -> Any:
    """Hash the row that `atom` stands for, or return 0 if it has an unbound variable."""
    row_hash = np.uint64(0)
    for position in range(atoms[atom, 0]):
        value = _get_value(index, atoms[atom, 1 + position])
        if value == NONE:
            return np.uint64(0)
        row_hash = mix_hash(row_hash, value)
    return row_hash | np.uint64(1 << 62)


@jit_inline
def _lookup_row(index: JoinIndex, atoms: Array, atom: int, row_hash: Any) -> int:
    row = int64(index.row_buckets[row_hash & np.uint64(len(index.row_buckets) - 1)])
    while row != NONE and not unify_row(index, atoms, atom, row, _UNBOUND):
        row = int64(index.rows[row].next)
    return row


@jit_inline
def unify_row(index: JoinIndex, atoms: Array, atom: int, row: int, depth: int) -> bool:
    start = index.rows[row].start
    if index.rows[row + 1].start - start != atoms[atom, 0]:
        return False
    for position in range(atoms[atom, 0]):
        term, symbol = atoms[atom, 1 + position], index.tokens[start + position].symbol
        value = _get_value(index, term)
        if value == NONE:
            index.slots[~term].value, index.slots[~term].value_depth = symbol, depth
        elif value != symbol:
            return False
    return True


@jit_inline
def unbind_variables(index: JoinIndex, variable_count: int, depth: int) -> None:
    """Unbind the variables that were bound at `depth` or deeper."""
    for variable in range(variable_count):
        if index.slots[variable].value_depth >= depth:
            index.slots[variable].value = NONE


@jit_inline
def _link_row(index: JoinIndex, row: int) -> None:
    row_hash = np.uint64(0)
    for offset in range(index.rows[row].start, index.rows[row + 1].start):
        row_hash = mix_hash(row_hash, index.tokens[offset].symbol)
    key = int64(row_hash & np.uint64(len(index.row_buckets) - 1))
    index.rows[row].next, index.row_buckets[key] = index.row_buckets[key], row


@jit_helper
def _link_tokens(index: JoinIndex, start_row: int, end_row: int) -> None:
    for row in range(start_row, end_row):
        start = index.rows[row].start
        for offset in range(start, index.rows[row + 1].start if index.rows[row].state == HOLDS else start):
            token = index.tokens[offset]
            key = _get_token_bucket(index, index.tokens[start].symbol, offset - start, token.symbol)
            bucket = index.token_buckets[key]
            token.row, token.next, bucket.first = row, bucket.first, offset
            bucket.size += 1
    index.state[0].linked_count = end_row


@jit_kernel
def link_rows(index: JoinIndex) -> None:
    """Insert all rows into the empty hash chains of `index`."""
    for row in range(index.state[0].row_count):
        _link_row(index, row)
    _link_tokens(index, 0, index.state[0].linked_count)


@jit_inline
def choose_path(index: JoinIndex, atoms: Array, atom: int) -> tuple[int, int, int]:
    """Return the number of rows to try, the access path and the first cursor for `atom`."""
    row_hash = _hash_atom(index, atoms, atom)
    if row_hash:
        return 0, _LOOKUP, _lookup_row(index, atoms, atom, row_hash)
    row_count = index.state[0].row_count
    size, path, cursor = row_count + 1, _SCAN, row_count - 1
    relation = _get_value(index, atoms[atom, 1])
    for position in range(atoms[atom, 0] - 1, -1, -1):
        value = _get_value(index, atoms[atom, 1 + position])
        if value != NONE and (position or path == _SCAN or not index.state[0].keys_relation):
            bucket = index.token_buckets[_get_token_bucket(index, relation, position, value)]
            if bucket.size < size:
                size, path, cursor = int64(bucket.size), position, int64(bucket.first)
    return size, path, cursor


@jit_inline
def _violates_inequality(index: JoinIndex, atoms: Array, rule: Any) -> bool:
    first = rule.head + 1 + rule.body_count
    for atom in range(first, first + rule.inequality_count):
        value = _get_value(index, atoms[atom, 1])
        if value != NONE and value == _get_value(index, atoms[atom, 2]):
            return True
    return False


@jit_helper
def join_body(index: JoinIndex, atoms: Array, rule: Any, new_atom: int, matches: Array) -> int:
    """Find the matches of `rule`'s body that agree with the variables bound at a negative depth.

    If `matches` has rows, each match is appended as its head's row and its body's rows. A head that is
    not in `index` is given as a negative hash. Otherwise each undecided head is decided.
    Unless `new_atom` is NONE, it is the first body atom that matches a row from `rule.seen_count` on.
    """
    state, slots, derives = index.state[0], index.slots, len(matches) == 0
    variable_count = atoms[rule.head, atoms.shape[1] - 1]
    for depth in range(rule.body_count):
        slots[depth].atom = depth
    depth, head_depth, head_row, head_hash, is_entering = 0, _UNBOUND, NONE, np.uint64(0), True
    while depth >= 0:
        if is_entering:
            is_entering = False
            if _violates_inequality(index, atoms, rule):
                depth -= 1
                continue
            if head_depth >= depth:
                head_depth, head_hash = _UNBOUND, _hash_atom(index, atoms, rule.head)
                if head_hash:
                    head_depth, head_row = depth, _lookup_row(index, atoms, rule.head, head_hash)
                    if derives and head_row != NONE and index.rows[head_row].state != EXCEPTED:
                        depth -= 1
                        continue
            if depth == rule.body_count:
                if derives:
                    if not _decide_head(index, atoms, rule, head_row):
                        return FULL
                elif state.match_count == len(matches):
                    return FULL
                else:
                    false_head = ~int64(head_hash >> np.uint64(34))
                    matches[state.match_count, 0] = false_head if head_row == NONE else head_row
                    for atom in range(rule.body_count):
                        matches[state.match_count, 1 + atom] = slots[atom].row
                    state.match_count += 1
                # One match decides a head, so skip the other values of the variables that it lacks.
                depth = (head_depth if derives or head_row == NONE else depth) - 1
                continue
            best, min_size, best_path, best_cursor = new_atom, _UNBOUND, _SCAN, state.visible_count - 1
            if depth or new_atom == NONE:
                for other in range(depth, rule.body_count):
                    atom = rule.head + 1 + slots[other].atom
                    if state.linked_count < state.visible_count and (
                        atoms[atom, atoms.shape[1] - 1] or not derives
                    ):
                        _link_tokens(index, state.linked_count, state.visible_count)
                    state.steps_left -= derives and other > depth
                    size, path, cursor = choose_path(index, atoms, atom)
                    if size < min_size:
                        best, min_size, best_path, best_cursor = other, size, path, cursor
            slots[depth].atom, slots[best].atom = slots[best].atom, slots[depth].atom
            slots[depth].path, slots[depth].cursor = best_path, best_cursor

        slot = slots[depth]
        row_start = rule.seen_count if slot.atom == new_atom else 0
        row_end = rule.seen_count if slot.atom < new_atom else state.visible_count
        while slot.cursor >= row_start and not is_entering:
            state.steps_left -= 1
            row = slot.cursor
            if slot.path == _SCAN:
                slot.cursor -= 1
            elif slot.path == _LOOKUP:
                slot.cursor = NONE
            else:
                offset, row = row, int64(index.tokens[row].row)
                slot.cursor = index.tokens[offset].next
                if offset - index.rows[row].start != slot.path:
                    continue
            if row < row_end and index.rows[row].state == HOLDS:
                unbind_variables(index, variable_count, depth)
                is_entering = unify_row(index, atoms, rule.head + 1 + slot.atom, row, depth)
                slots[slot.atom].row = row
        if state.steps_left < 0:
            return OUT_OF_STEPS
        depth += 1 if is_entering else -1
    return FINISHED


@jit_helper
def _decide_head(index: JoinIndex, atoms: Array, rule: Any, head_row: int) -> bool:
    """Count an exception, or append the head. Return False if `index` has no capacity for it."""
    if head_row != NONE:
        index.rows[head_row].state, index.rows[head_row].rule = DECIDED, index.state[0].rule
        return True
    row, length = index.state[0].row_count, atoms[rule.head, 0]
    start = index.rows[row].start
    if row + 1 >= len(index.rows) or start + length > len(index.tokens):
        return False
    for position in range(length):
        index.tokens[start + position].symbol = _get_value(index, atoms[rule.head, 1 + position])
    index.rows[row].state, index.rows[row + 1].start = HOLDS, start + length
    index.rows[row].rule = index.state[0].rule
    _link_row(index, row)
    index.state[0].row_count += 1
    return True


@jit_inline
def reset_variables(index: JoinIndex, atoms: Array, rule: Any) -> None:
    """Unbind all variables of `rule`."""
    for variable in range(atoms[rule.head, atoms.shape[1] - 1]):
        index.slots[variable].value, index.slots[variable].value_depth = NONE, 0


@jit_kernel
def find_row(index: JoinIndex, atoms: Array) -> int:
    """Return the row that equals the ground atom `atoms[0]`, or NONE."""
    return _lookup_row(index, atoms, 0, _hash_atom(index, atoms, 0))


@jit_kernel
def apply_rules(index: JoinIndex, atoms: Array, rules: Array, matches: Array) -> int:
    """Run the first rule that has undecided heads, until none has. After FULL, grow `index` and call again.

    If `matches` has rows, the matches of the rules are recorded there, and nothing is derived.
    """
    state = index.state[0]
    while state.rule < len(rules):
        rule = rules[state.rule]
        for new_atom in range(rule.body_count if rule.seen_count else 1):
            reset_variables(index, atoms, rule)
            status = join_body(index, atoms, rule, new_atom if rule.seen_count else NONE, matches)
            if status != FINISHED:
                return status
        rule.seen_count = state.visible_count
        state.rule = 0 if state.row_count > state.visible_count else state.rule + 1
        state.visible_count = state.row_count
    return FINISHED
