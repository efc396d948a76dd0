"""The backtracking matcher: find a pattern among the written lines or, if `flat`, among all statements.

A pattern's `terms` list each atom as its length (negative for an exception) and then its terms: a symbol,
or `~i` for variable i. A match is a row: its block, each variable's symbol, each atom's line, and the
symmetry under which each of those lines is read. What a near match lacks is NONE.
"""

from ubercrunch.jit import jit_helper, jit_kernel
from ubercrunch.search.kernels.edits import find_cell, find_statement, find_table
from ubercrunch.search.kernels.store import ANONYMOUS, LOCAL, NONE, PRESENT, Array, Record, SearchStore

UNLIMITED = 1 << 62
LOCAL_USES, LOWER_BOUND = 0, 1
"""Columns of a pattern's `constraints`, which have one row per variable.

LOCAL_USES: if not 0, the variable is a local, and its symbol must have exactly this many uses.
LOWER_BOUND: if not NONE, an earlier variable whose symbol must not be greater. This breaks symmetries.
"""


@jit_helper
def permute_position(store: SearchStore, table: int, symmetry: int, position: int) -> int:
    """Return where a line of `table` stores `position` when it is read under `symmetry`."""
    if not symmetry or not position:
        return position
    concept = store.blocks[store.columns[table].concept]
    return store.pool[concept.symmetries + symmetry * concept.variables + position - 1] + 1


@jit_helper
def get_token(store: SearchStore, line: Record, symmetry: int, position: int) -> Record:
    """Return the token at `position` of `line`, read under `symmetry`."""
    return store.tokens[line.start + permute_position(store, line.table, symmetry, position)]


@jit_helper
def count_symmetries(store: SearchStore, table: int) -> int:
    """Return the number of equivalent argument orders of the lines of `table`."""
    concept = store.columns[table].concept
    return 1 if concept == NONE else store.blocks[concept].symmetry_count


@jit_helper
def _resolve_term(store: SearchStore, term: int) -> int:
    return term if term >= 0 else store.bindings[~term].value


@jit_helper
def _start_scan(store: SearchStore, frame: Record, cell_id: int, flat: bool) -> None:
    """Point `frame` at the first token of a cell that no earlier match has consumed."""
    cell, stamp, tokens = store.cells[cell_id], store.totals[0].stamp, store.tokens
    frame.cell, frame.token = cell_id, cell.first if cell.size else NONE
    if not flat and cell.written > 4:
        if cell.stamp != stamp:
            cell.stamp, cell.cursor = stamp, cell.first
        while store.lines[tokens[cell.cursor].line].stamp == stamp and tokens[cell.cursor].next != cell.first:
            cell.cursor = tokens[cell.cursor].next
        frame.token = cell.cursor


@jit_helper
def _scan_next_relation(store: SearchStore, frame: Record, terms: Array) -> bool:
    """Point `frame`, whose relation is unbound, at the next cell that could hold its atom, if any."""
    for position in range(1, frame.length):
        symbol = _resolve_term(store, terms[frame.start + position])
        if symbol != NONE:
            cell = store.cells[frame.cell].sibling if frame.symmetry else store.symbols[symbol].first_cell
            while cell != NONE:
                column = store.cells[cell].column
                table = store.columns[column].table
                if column - table == position and store.columns[table].length == frame.length:
                    _start_scan(store, frame, cell, True)
                    return True
                cell = store.cells[cell].sibling
            break
    return False


@jit_helper
def _get_next_line(
    store: SearchStore, frame: Record, terms: Array, block: int, flat: bool, near: bool
) -> int:
    """Return the next candidate line for the atom of `frame`, or NONE. Scans the most selective cell."""
    while True:
        if frame.token != NONE:
            token = store.tokens[frame.token]
            frame.token = NONE if token.next == store.cells[frame.cell].first else token.next
            if flat or store.lines[token.line].written:
                return token.line
            frame.token = NONE
        frame.symmetry += 1
        head = _resolve_term(store, terms[frame.start])
        if head == NONE:
            if _scan_next_relation(store, frame, terms):
                continue
            return NONE
        table = frame.table if terms[frame.start] >= 0 else find_table(store, head, frame.length)
        if table == NONE or frame.symmetry >= frame.symmetry_count:
            return NONE
        bound_terms = bound_variables = 0
        for position in range(frame.length):
            store.buffer[position] = _resolve_term(store, terms[frame.start + position])
            bound_terms += store.buffer[position] != NONE
            bound_variables += store.buffer[position] != NONE and terms[frame.start + position] < 0
        if bound_terms == frame.length and store.columns[table].concept == NONE:
            line = find_statement(store, block, frame.length)
            usable = line != NONE and store.lines[line].table == table and (flat or store.lines[line].written)
            return line if usable else NONE
        if near and not bound_variables:
            return NONE
        best_cell, min_count = NONE, 1 << 40
        for position in range(frame.length - 1, -1 if bound_terms == 1 else 0, -1):
            if store.buffer[position] != NONE and min_count > 2:
                column = table + permute_position(store, table, frame.symmetry, position)
                cell = find_cell(store, column, store.buffer[position])
                count = 0 if cell == NONE else store.cells[cell].size if flat else store.cells[cell].written
                if count < min_count:
                    best_cell, min_count = cell, count
        if min_count:
            _start_scan(store, frame, best_cell, flat)


@jit_helper
def _unbind_atom(store: SearchStore, depth: int, terms: Array) -> None:
    frame = store.frames[depth]
    for offset in range(frame.start, frame.start + frame.length):
        if terms[offset] < 0 and store.bindings[~terms[offset]].depth == depth:
            store.bindings[~terms[offset]].value = store.bindings[~terms[offset]].depth = NONE


@jit_helper
def _bind_atom(
    store: SearchStore, depth: int, line: Record, terms: Array, constraints: Array, flat: bool
) -> bool:
    """Unify atom `depth` with `line`. On failure, the caller must unbind it."""
    frame = store.frames[depth]
    symmetry = 0 if flat else frame.symmetry
    for position in range(frame.length):
        symbol, term = get_token(store, line, symmetry, position).symbol, terms[frame.start + position]
        value = _resolve_term(store, term)
        if value != NONE:
            if value != symbol:
                return False
            continue
        uses, lower_bound = constraints[~term, LOCAL_USES], constraints[~term, LOWER_BOUND]
        if uses:
            local = store.symbols[symbol]
            if not ANONYMOUS <= local.kind <= LOCAL or uses != (local.degree if flat else local.mentions):
                return False
        if lower_bound != NONE and store.bindings[lower_bound].value > symbol:
            return False
        store.bindings[~term].value, store.bindings[~term].depth = symbol, depth
    return True


@jit_helper
def _reset_frame(frame: Record) -> None:
    frame.symmetry = frame.token = frame.line = NONE
    frame.matched = frame.skipped = 0


@jit_helper
def _initialize_frames(store: SearchStore, terms: Array, variable_count: int) -> None:
    store.totals[0].stamp += 2
    store.totals[0].depth = store.totals[0].anchor = NONE
    for variable in range(variable_count):
        store.bindings[variable].value = store.bindings[variable].depth = NONE
    offset = depth = 0
    while offset < len(terms):
        frame = store.frames[depth]
        frame.start, frame.length = offset + 1, abs(terms[offset])
        frame.table = find_table(store, terms[offset + 1], frame.length) if terms[offset + 1] >= 0 else NONE
        if frame.table != NONE and terms[offset] < 0:
            frame.table += frame.length
        frame.symmetry_count = 1 if frame.table == NONE else count_symmetries(store, frame.table)
        offset += frame.length + 1
        depth += 1


@jit_kernel
def find_matches(
    store: SearchStore,
    terms: Array,
    constraints: Array,
    anchors: Array,
    out: Array,
    flat: bool,
    max_missing: int,
    limits: tuple[int, int, int],
    resume: bool,
) -> int:
    """Fill `out` with matches whose first atom is one of `anchors`, and return their count.

    Matches among written lines are disjoint. `flat` ones may overlap, and may lack `max_missing` atoms.
    `limits` are the matches per anchor, the steps per anchor, and the steps after which the remaining
    anchors are skipped. If `out` is filled, a call with `resume` continues the enumeration.
    """
    max_matches_per_anchor, max_steps_per_anchor, budget = limits
    totals, variable_count = store.totals[0], len(constraints)
    atom_count = (out.shape[1] - 1 - variable_count) // 2
    if not resume:
        _initialize_frames(store, terms, variable_count)
    consumed, reserved, start = totals.stamp, totals.stamp + 1, totals.steps
    depth, count, anchor_matches, anchor_steps, missing_count = totals.depth, 0, 0, 0, 0
    while count < len(out):
        if depth == NONE:
            totals.steps += 2 * anchor_steps
            totals.abandoned_anchors += anchor_steps > max_steps_per_anchor and not anchor_matches
            totals.anchor += 1
            if totals.anchor >= len(anchors) or totals.steps - start > budget:
                break
            depth = anchor_matches = anchor_steps = 0
            _reset_frame(store.frames[0])
        frame, anchor = store.frames[depth], anchors[totals.anchor]
        block = store.lines[anchor].block
        if frame.line != NONE:
            if store.lines[frame.line].stamp == reserved:
                store.lines[frame.line].stamp = 0
            _unbind_atom(store, depth, terms)
            frame.line = NONE
        anchor_steps += 1
        if frame.skipped or anchor_matches >= max_matches_per_anchor or anchor_steps > max_steps_per_anchor:
            missing_count -= frame.skipped
            depth -= 1
            continue
        if depth:
            line_id = _get_next_line(store, frame, terms, block, flat, max_missing > 0)
        else:
            frame.symmetry += 1
            line_id = anchor if frame.symmetry < frame.symmetry_count else NONE
        if line_id != NONE:
            line = store.lines[line_id]
            is_visible = line.kind == PRESENT if flat else line.written != 0
            if line.stamp >= consumed or line.block != block or not is_visible:
                continue
            if not _bind_atom(store, depth, line, terms, constraints, flat):
                _unbind_atom(store, depth, terms)
                continue
            frame.line, frame.matched, line.stamp = line_id, 1, reserved
        elif depth and missing_count < max_missing and not frame.matched:
            frame.skipped = 1
            missing_count += 1
        else:
            depth -= 1
            continue
        if depth + 1 < atom_count:
            depth += 1
            _reset_frame(store.frames[depth])
            continue
        out[count, 0] = block
        for variable in range(variable_count):
            out[count, 1 + variable] = store.bindings[variable].value
        for atom in range(atom_count):
            out[count, 1 + variable_count + atom] = store.frames[atom].line
            out[count, 1 + variable_count + atom_count + atom] = store.frames[atom].symmetry
            if not flat:
                store.lines[store.frames[atom].line].stamp = consumed
        count += 1
        anchor_matches += 1
    totals.depth = depth
    return count
