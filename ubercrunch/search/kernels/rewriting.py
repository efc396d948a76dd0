"""Moves on calls: insert them, review them, and inline a concept."""

from ubercrunch.jit import jit_helper, jit_kernel
from ubercrunch.search.kernels import edits
from ubercrunch.search.kernels.edits import add_call, get_size, remove_call, roll_back
from ubercrunch.search.kernels.store import CALL, LOCAL, NONE, PRESENT, Array, SearchStore

KEEP, DROP, UNFOLD, PERMUTE = range(4)
"""Actions on a call. Action `PERMUTE + i` reorders its arguments by symmetry `i + 1`."""
MAX_DROPPED_STATEMENTS = 4
"""DROP is not tried on a call that is the only cover of more statements than this, and of most of its own."""


@jit_helper
def _count_covered(store: SearchStore, call_id: int, max_cover_count: int) -> int:
    """Count the present statements of a call that at most `max_cover_count` calls cover."""
    call = store.lines[call_id]
    concept, count = store.blocks[store.columns[call.table].concept], 0
    for offset in range(call.data + concept.variables, call.data + concept.variables + concept.statements):
        statement = store.lines[store.pool[offset]]
        count += statement.kind == PRESENT and statement.cover_count <= max_cover_count
    store.totals[0].steps += concept.statements // 2
    return count


@jit_helper
def _unfold_call(store: SearchStore, call_id: int) -> None:
    """Replace a call by those calls of its body that cover a statement.

    Here and elsewhere, new calls are added before the old one is removed, so no statement is rewritten.
    """
    totals, call = store.totals[0], store.lines[call_id]
    concept = store.blocks[store.columns[call.table].concept]
    body_call_id = concept.last_call
    while body_call_id != NONE:
        body_call = store.lines[body_call_id]
        if body_call.written:
            callee = store.columns[body_call.table].concept
            for variable in range(store.blocks[callee].variables):
                symbol = store.pool[body_call.data + variable]
                if store.symbols[symbol].kind >= LOCAL:
                    symbol = store.pool[call.data + symbol - concept.first_symbol]
                store.arguments[variable] = symbol
            savepoint, new_call_id = totals.undo_log, totals.lines
            add_call(store, callee, call.block)
            is_invalid = totals.required_capacity or totals.unsafe_exceptions
            if is_invalid or not _count_covered(store, new_call_id, 2):
                roll_back(store, savepoint)
        body_call_id = body_call.chain
    remove_call(store, call_id)


@jit_helper
def _has_conflict(store: SearchStore, call_id: int) -> bool:
    """Return whether a call overlaps the call being inserted, or has a local that is used elsewhere."""
    call = store.lines[call_id]
    concept = store.blocks[store.columns[call.table].concept]
    for variable in range(concept.parameters, concept.variables):
        symbol = store.symbols[store.pool[call.data + variable]]
        if symbol.mentions or symbol.local_uses > 1:
            return True
    for offset in range(call.data + concept.variables, call.data + concept.variables + concept.statements):
        if store.lines[store.pool[offset]].stamp == store.totals[0].stamp:
            return True
    return False


@jit_helper
def _apply_action(store: SearchStore, call_id: int, action: int) -> None:
    """Drop a call, permute its arguments, or unfold it recursively until no new call has a conflict."""
    totals, call = store.totals[0], store.lines[call_id]
    if action == UNFOLD:
        line_id = totals.lines
        _unfold_call(store, call_id)
        while line_id < totals.lines and not totals.required_capacity:
            line = store.lines[line_id]
            if line.kind == CALL and line.written and _has_conflict(store, line_id):
                _unfold_call(store, line_id)
            line_id += 1
        return
    if action >= PERMUTE:
        concept_id = store.columns[call.table].concept
        concept = store.blocks[concept_id]
        permutation = concept.symmetries + (action - PERMUTE + 1) * concept.variables
        for variable in range(concept.variables):
            store.arguments[variable] = store.pool[call.data + store.pool[permutation + variable]]
        add_call(store, concept_id, call.block)
    remove_call(store, call_id)


@jit_helper
def _review_call(store: SearchStore, call_id: int, action_count: int) -> None:
    """Apply the best of the first `action_count` actions to a call. A redundant call is always dropped."""
    concept = store.blocks[store.columns[store.lines[call_id].table].concept]
    savepoint, best_size = store.totals[0].undo_log, get_size(store)
    exclusive_count = _count_covered(store, call_id, 1)
    best_action = KEEP if exclusive_count else DROP
    is_needed = exclusive_count > MAX_DROPPED_STATEMENTS and 4 * exclusive_count > 3 * concept.statements
    for action in range(UNFOLD if is_needed else DROP, action_count if exclusive_count else DROP):
        if action != UNFOLD or concept.last_call != NONE:
            _apply_action(store, call_id, action)
            if get_size(store) < best_size:
                best_action, best_size = action, get_size(store)
            roll_back(store, savepoint)
    if best_action != KEEP:
        _apply_action(store, call_id, best_action)


@jit_kernel
def review_calls(store: SearchStore, calls: Array) -> None:
    """Drop, unfold or permute each of `calls` where that shortens the description."""
    store.totals[0].stamp += 2
    for call_id in calls:
        if store.lines[call_id].written:
            concept = store.blocks[store.columns[store.lines[call_id].table].concept]
            _review_call(store, call_id, PERMUTE + concept.symmetry_count - 1)


@jit_helper
def _mark_descendants(store: SearchStore, concept_id: int) -> int:
    """Stamp the bodies in which a call of the concept would recurse, and return the stamp."""
    store.totals[0].stamp += 2
    stamp, stack = store.totals[0].stamp, store.buffer
    store.blocks[concept_id].recursion_stamp, stack[0], depth = stamp, concept_id, 1
    while depth:
        depth -= 1
        call_id = store.blocks[stack[depth]].last_call
        while call_id != NONE:
            callee = store.columns[store.lines[call_id].table].concept
            if store.lines[call_id].written and store.blocks[callee].recursion_stamp != stamp:
                store.blocks[callee].recursion_stamp, stack[depth] = stamp, callee
                depth += 1
            call_id = store.lines[call_id].chain
    return stamp


@jit_kernel
def insert_calls(
    store: SearchStore, concept_id: int, rows: Array, replaced: Array, require_saving: bool, budget: int
) -> None:
    """Add a call for each row (a block, then symbols), and remove the calls in that row of `replaced`.

    If `replaced` has no columns, the overlapped calls are reviewed instead, and a new call is undone if it
    is redundant or, with `require_saving`, saves nothing. Rows beyond `budget` steps are skipped.
    """
    totals, concept = store.totals[0], store.blocks[concept_id]
    recursion_stamp, start = _mark_descendants(store, concept_id), totals.steps
    for row in range(len(rows)):
        if store.blocks[rows[row, 0]].recursion_stamp == recursion_stamp or totals.steps - start > budget:
            continue
        savepoint, size_before, call_id = totals.undo_log, get_size(store), totals.lines
        for variable in range(concept.variables):
            store.arguments[variable] = rows[row, 1 + variable]
        add_call(store, concept_id, rows[row, 0])
        if totals.required_capacity:
            return
        if totals.unsafe_exceptions:
            roll_back(store, savepoint)
            continue
        for column in range(replaced.shape[1]):
            line_id = replaced[row, column]
            if line_id != NONE and store.lines[line_id].kind == CALL and store.lines[line_id].written:
                remove_call(store, line_id)
        if replaced.shape[1]:
            continue
        totals.stamp += 2
        first, is_needed = store.lines[call_id].data + concept.variables, False
        for offset in range(first, first + concept.statements):
            store.lines[store.pool[offset]].stamp = totals.stamp
        for offset in range(first, first + concept.statements):
            statement = store.lines[store.pool[offset]]
            if statement.kind == PRESENT and statement.cover_count == 2:
                other_id = statement.cover_xor ^ call_id
                other = store.lines[other_id]
                if other_id != call_id and other.written and other.stamp != totals.stamp:
                    other.stamp = totals.stamp
                    _review_call(store, other_id, PERMUTE)
            is_needed |= statement.kind == PRESENT and statement.cover_count == 1
        if not is_needed or totals.violations or (require_saving and get_size(store) >= size_before):
            roll_back(store, savepoint)


@jit_kernel
def inline_concept(store: SearchStore, concept_id: int, require_saving: bool) -> None:
    """Unfold every call of a concept and undefine it. With `require_saving`, undo that if the size grows."""
    totals, table = store.totals[0], store.blocks[concept_id].table
    savepoint, size_before = totals.undo_log, get_size(store)
    cell = edits.find_cell(store, table, store.columns[table].head)
    while cell != NONE and store.cells[cell].written and not totals.required_capacity:
        _unfold_call(store, store.tokens[store.cells[cell].first].line)
    edits.undefine_concept(store, concept_id)
    if require_saving and get_size(store) > size_before:
        roll_back(store, savepoint)


@jit_kernel
def read_calls(store: SearchStore, calls: Array, symmetries: Array, out: Array) -> None:
    """Fill `out` with the block and the symbols, locals included, of each of `calls` under its symmetry."""
    for row in range(len(calls)):
        call = store.lines[calls[row]]
        concept = store.blocks[store.columns[call.table].concept]
        permutation = concept.symmetries + symmetries[row] * concept.variables
        out[row, 0] = call.block
        for variable in range(concept.variables):
            out[row, 1 + variable] = store.pool[call.data + store.pool[permutation + variable]]
