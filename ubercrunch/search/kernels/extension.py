"""One-step extensions of a pattern: count those that its matches support, and apply them to a draft.

A draft is a pattern held in the store. Drafts 0 and 1 alternate as the current one and its extension.
"""

import numpy as np

from ubercrunch.jit import jit_helper, jit_kernel, jit_view
from ubercrunch.search.kernels.edits import find_statement, find_table, get_log2, hash_pair
from ubercrunch.search.kernels.matching import LOCAL_USES, LOWER_BOUND, count_symmetries, get_token
from ubercrunch.search.kernels.store import (
    ABSENT,
    ANONYMOUS,
    BIT,
    DRAFT_MATCHES,
    DRAFT_TERMS,
    HEAD,
    LOCAL,
    MAX_STATEMENTS,
    MAX_VARIABLES,
    NAMED,
    NONE,
    PRESENT,
    Array,
    Record,
    SearchStore,
)

JOIN, BIND, EQUATE, HIDE = range(4)
"""Extension kinds: add an atom, or make a variable a constant, equal to another one, or a local."""
BEST_DRAFT = 2
"""The draft that holds the best pattern so far."""
CERTAIN = 1e30
"""The priority of an extension that loses no match and adds no variable. All such are applied at once."""
MAX_FAN_OUT = 1024
STEPS_PER_MATCH = 2400
"""Budget for scanning the neighborhood of one match."""
MAX_CELL_TOKENS = 300
"""If the lines of a cell have more tokens than this, only the first two are scanned."""


@jit_helper
def get_join_penalty(store: SearchStore, fan_out: int) -> float:
    """Return the penalty for an atom that adds a parameter, and that `fan_out` lines could match."""
    totals, log_fan_out = store.totals[0], get_log2(store.log_factorial, fan_out)
    return totals.parameter_penalty + totals.fan_out_penalty * log_fan_out / (1.6 * BIT)


@jit_helper
def _estimate_token_cost(store: SearchStore, token: Record) -> float:
    """Estimate the cost of a written `token`: its code in its column, plus its part of a vocabulary entry."""
    totals, log_factorial, cell = store.totals[0], store.log_factorial, store.cells[token.cell]
    if not totals.use_bits:
        return 1.0
    column, count = store.columns[cell.column], max(cell.written, 1)
    log_rows = get_log2(log_factorial, max(store.columns[column.table].rows, count))
    entry = get_log2(log_factorial, totals.vocabulary + 1) + log_rows
    entry -= get_log2(log_factorial, max(store.symbols[token.symbol].entries, 1))
    entry -= 2 * get_log2(log_factorial, max(column.distinct, 1))
    return (log_rows - get_log2(log_factorial, count) + entry / count) / BIT


@jit_helper
def _add_support(store: SearchStore, key: int, row: int, weight: float, saving: float) -> int:
    """Credit the extension `key`, at most once per match `row`. Returns its index if it is new, else NONE."""
    slots, extensions = store.extension_slots, store.extensions
    mask = len(slots) - 1
    slot = key & mask
    while slots[slot] != NONE and extensions[slots[slot]].key != key:
        slot = (slot + 1) & mask
    if slots[slot] != NONE:
        extension = extensions[slots[slot]]
        if extension.last_row != row:
            extension.last_row = row
            extension.count += 1
            extension.support += weight
            extension.saving += weight * saving
        return NONE
    index = store.totals[0].extensions
    if index == len(extensions):
        return NONE
    slots[slot], store.totals[0].extensions = index, index + 1
    extension = extensions[index]
    extension.key, extension.slot, extension.last_row, extension.count = key, slot, row, 1
    extension.support, extension.saving = weight, weight * saving
    return index


@jit_helper
def _count_edit(store: SearchStore, row: int, kind: int, first: int, second: int, saving: float) -> None:
    index = _add_support(store, hash_pair(hash_pair(-kind, first), second), row, 1.0, saving)
    if index != NONE:
        extension = store.extensions[index]
        extension.kind, extension.first, extension.second = kind, first, second
        extension.candidates = extension.new_variables = 0


@jit_helper
def _hash_atom(store: SearchStore, line: Record, symmetry: int) -> int:
    """Return a hash of the table of `line`, and of the variables that match its symbols."""
    key = hash_pair(line.table, 0)
    for position in range(1, store.columns[line.table].length):
        key += hash_pair(position, store.symbols[get_token(store, line, symmetry, position).symbol].variable)
    return key


@jit_helper
def _count_joins(store: SearchStore, row: int, line_id: int, link: int, fraction: float, flat: bool) -> None:
    """Count a line reached through variable `link - 1`: as is, and with each other token constant or free."""
    totals, line = store.totals[0], store.lines[line_id]
    length = store.columns[line.table].length
    symmetry, key = 0, _hash_atom(store, line, 0)
    for other in range(1, count_symmetries(store, line.table)):
        if _hash_atom(store, line, other) < key:
            symmetry, key = other, _hash_atom(store, line, other)
    saving = 0.0 if totals.use_bits else 1.0 + (line.kind == ABSENT)
    saving -= totals.statement_penalty if line.kind == PRESENT else 0.0
    link_count, fan_out = 0, MAX_FAN_OUT
    for token_id in range(line.start + 1, line.start + length):
        token = store.tokens[token_id]
        if store.symbols[token.symbol].variable:
            link_count += 1
            fan_out = min(fan_out, max(1, store.cells[token.cell].written))
            saving += _estimate_token_cost(store, token)
    totals.steps += 2 * length
    head_cell = store.cells[store.tokens[line.start].cell]
    for variant in range(2 * length - 1):
        position = (variant + 1) // 2
        token = get_token(store, line, symmetry, position)
        symbol, cell = store.symbols[token.symbol], store.cells[token.cell]
        is_linked = position > 0 and symbol.variable > 0
        candidates = head_cell.size if flat else head_cell.written
        variant_key, gain, new_variables = key, saving, length - 1 - link_count
        if position:
            is_constant = variant & 1
            is_allowed = symbol.kind == NAMED and cell.size > 1 if is_constant else is_linked
            if symbol.variable == link or not is_allowed:
                continue
            variant_key += hash_pair(position, ~token.symbol if is_constant else 0)
            variant_key -= hash_pair(position, symbol.variable)
            gain -= _estimate_token_cost(store, token) if is_linked else 0.0
            gain += is_constant and not totals.use_bits
            new_variables += is_linked - is_constant
            candidates = (cell.size if flat else cell.written) if is_constant else candidates
            position = position if is_constant else -position
        gain -= get_join_penalty(store, fan_out) if new_variables else 0.0
        weight = fraction if link_count - is_linked == 1 else 1.0
        weight *= 0.5 if line.stamp == totals.stamp else 1.0
        weight = 1.0 * line.written if flat else weight
        index = NONE if flat and new_variables else _add_support(store, variant_key, row, weight, gain)
        if index != NONE:
            extension = store.extensions[index]
            extension.kind, extension.first, extension.second = JOIN, row, line_id
            extension.symmetry, extension.position = symmetry, position
            extension.candidates, extension.new_variables = candidates, new_variables


@jit_helper
def _scan_neighbors(
    store: SearchStore, matches: Array, row: int, variable_count: int, variable: int, flat: bool
) -> None:
    """Count joins with the lines that mention the symbol of `variable` in match `row`."""
    totals, block, value = store.totals[0], matches[row, 0], matches[row, 1 + variable]
    cell_id, step_limit = store.symbols[value].first_cell, totals.steps + STEPS_PER_MATCH
    while cell_id != NONE:
        cell = store.cells[cell_id]
        count, token_id, cell_id = cell.size if flat else cell.written, cell.first, cell.sibling
        totals.steps += 1
        column = store.columns[cell.column]
        if not count or cell.column == column.table or store.symbols[column.head].kind > HEAD:
            continue
        if totals.steps > 2 * STEPS_PER_MATCH + step_limit:
            break
        is_small = count * column.length <= MAX_CELL_TOKENS and totals.steps < step_limit
        scan_count = count if is_small else min(count, 2)
        # A partial scan would miss an edge to another variable, so those are looked up by hash.
        can_probe = not is_small and column.length == 3 and column.concept == NONE
        for index in range(scan_count + (min(variable_count, 8) if can_probe else 0)):
            line_id, token_id = store.tokens[token_id].line, store.tokens[token_id].next
            if index >= scan_count:
                store.buffer[0] = column.head
                store.buffer[1] = store.buffer[2] = matches[row, 1 + index - scan_count]
                store.buffer[cell.column - column.table] = value
                line_id = find_statement(store, block, 3)
                totals.steps += 2
            if line_id != NONE and store.lines[line_id].block == block:
                line = store.lines[line_id]
                if line.kind == PRESENT if flat else line.written and line.stamp <= totals.stamp:
                    fraction = min(1.0, count / store.variables[variable].competitors)
                    _count_joins(store, row, line_id, variable + 1, fraction, flat)


@jit_kernel
def count_extensions(
    store: SearchStore,
    terms: Array,
    constraints: Array,
    matches: Array,
    total: float,
    flat: bool,
    budget: int,
) -> tuple[int, int]:
    """Fill `store.extensions` with those that at least two of `matches`, a sample of `total`, support.

    Returns their count, and the count of matches that were scanned within `budget` steps. If `flat`, only
    joins of statements (covered or not) without new variables count, and `support` counts the written ones.
    """
    totals, variable_count, extensions = store.totals[0], len(constraints), store.extensions
    atom_count, line_column = (matches.shape[1] - 1 - variable_count) // 2, 1 + variable_count
    row, step_limit = 0, totals.steps + budget
    while row < len(matches) and (row < 12 or totals.steps < step_limit):
        for variable in range(variable_count):
            info = store.variables[variable]
            info.cost, info.competitors, info.uses = 1e9, 1e9, 0
        offset = 0
        for atom in range(atom_count):
            line = store.lines[matches[row, line_column + atom]]
            line.stamp = totals.stamp + 1
            matched_fraction = min(1.0, total / store.cells[store.tokens[line.start].cell].written)
            for position in range(1, abs(terms[offset])):
                if terms[offset + 1 + position] < 0:
                    token = get_token(store, line, matches[row, line_column + atom_count + atom], position)
                    info = store.variables[~terms[offset + 1 + position]]
                    info.cost = min(info.cost, _estimate_token_cost(store, token))
                    competitors = 1 + (store.cells[token.cell].written - 1) * matched_fraction
                    info.competitors = min(info.competitors, competitors)
                    info.uses += 1
            offset += abs(terms[offset]) + 1
        for variable in range(variable_count):
            if constraints[variable, LOCAL_USES]:
                continue
            value, info = matches[row, 1 + variable], store.variables[variable]
            symbol = store.symbols[value]
            if not symbol.variable:
                symbol.variable = variable + 1
            elif not flat:
                _count_edit(store, row, EQUATE, variable, symbol.variable - 1, info.cost)
            if symbol.kind == NAMED and not flat:
                _count_edit(store, row, BIND, variable, value, info.cost)
            elif ANONYMOUS <= symbol.kind <= LOCAL and symbol.mentions == info.uses and not flat:
                _count_edit(store, row, HIDE, variable, 0, 1.0)
        # Low-degree symbols come first: a hub says little about any one of its lines.
        min_mentions, visited, start = 0, 0, totals.steps
        for max_mentions in (16, 64, 256, 1 << 40):
            for variable in range(variable_count):
                symbol = store.symbols[matches[row, 1 + variable]]
                if symbol.variable == variable + 1 and min_mentions < symbol.mentions <= max_mentions:
                    in_budget = totals.steps - start + 6 * symbol.mentions < STEPS_PER_MATCH or not visited
                    visited += 1
                    if in_budget and (flat or symbol.mentions > store.variables[variable].uses):
                        _scan_neighbors(store, matches, row, variable_count, variable, flat)
            min_mentions = max_mentions
        for variable in range(variable_count):
            store.symbols[matches[row, 1 + variable]].variable = 0
        for atom in range(atom_count):
            store.lines[matches[row, line_column + atom]].stamp = totals.stamp
        totals.steps += 2 * len(terms)
        row += 1
    count = 0
    for index in range(totals.extensions):
        store.extension_slots[extensions[index].slot] = NONE
        if extensions[index].count > 1:
            extensions[count] = extensions[index]
            count += 1
    totals.extensions = 0
    return count, row


@jit_kernel
def encode_join_atom(store: SearchStore, index: int, matches: Array, variable_count: int, out: Array) -> int:
    """Write the length-prefixed atom of JOIN `index` to `out`, and return the new variable count."""
    join = store.extensions[index]
    line, next_variable = store.lines[join.second], variable_count
    length = store.columns[line.table].length
    out[0] = -length if line.kind == ABSENT else length
    for position in range(length):
        out[1 + position] = symbol = get_token(store, line, join.symmetry, position).symbol
        if position and position != join.position:
            variable = 0
            while variable < variable_count and matches[join.first, 1 + variable] != symbol:
                variable += 1
            is_new = variable == variable_count or position == -join.position
            out[1 + position] = ~(next_variable if is_new else variable)
            next_variable += is_new
    return next_variable


@jit_view
def get_draft_terms(store: SearchStore, draft: int) -> Array:
    """Return a view of the terms of `draft`."""
    return store.draft_terms[draft * DRAFT_TERMS : draft * DRAFT_TERMS + store.drafts[draft].terms]


@jit_view
def _view_rows(array: Array, start: int, row_count: int, width: int) -> Array:
    return array[start : start + row_count * width].reshape((np.int64(row_count), np.int64(width)))


@jit_view
def get_draft_constraints(store: SearchStore, draft: int) -> Array:
    """Return a view of the constraints of `draft`."""
    return _view_rows(store.draft_constraints, draft * 2 * MAX_VARIABLES, store.drafts[draft].variables, 2)


@jit_view
def get_draft_matches(store: SearchStore, draft: int, count: int) -> Array:
    """Return a view of the first `count` match rows of `draft`, or of as many as fit."""
    width = 1 + store.drafts[draft].variables + 2 * store.drafts[draft].atoms
    return _view_rows(store.draft_matches, draft * DRAFT_MATCHES, min(count, DRAFT_MATCHES // width), width)


@jit_helper
def reset_substitution(store: SearchStore, constraints: Array) -> None:
    """Set the substitution in `store.variables` to the identity."""
    for variable in range(len(constraints)):
        info = store.variables[variable]
        info.term, info.is_local = ~variable, constraints[variable, LOCAL_USES]


@jit_helper
def write_draft(store: SearchStore, terms: Array, variable_count: int, draft: int) -> None:
    """Store `terms` as `draft` under the substitution in `store.variables`, renumbering the variables."""
    header, new_ids, kept_count = store.drafts[draft], store.arguments, 0
    for variable in range(variable_count):
        new_ids[variable] = kept_count
        kept_count += store.variables[variable].term == ~variable
    header.terms, header.atoms, header.variables = len(terms), 0, kept_count
    out, constraints, atom_end = get_draft_terms(store, draft), get_draft_constraints(store, draft), 0
    for variable in range(kept_count):
        constraints[variable, LOCAL_USES], constraints[variable, LOWER_BOUND] = 0, NONE
    for offset in range(len(terms)):
        term = terms[offset]
        if offset == atom_end:
            atom_end += abs(term) + 1
            header.atoms += 1
        elif term < 0:
            term = store.variables[~term].term
            if term < 0:
                constraints[new_ids[~term], LOCAL_USES] += store.variables[~term].is_local > 0
                term = ~new_ids[~term]
        out[offset] = term


@jit_helper
def _find_root(parents: Array, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@jit_helper
def count_contiguous_statements(store: SearchStore, terms: Array, variable_count: int) -> int:
    """Return the size of the expansion of `terms` under the substitution, or 0 if it is not contiguous."""
    parents, node_count, component_count, statement_count, offset = store.arguments, variable_count, 0, 0, 0
    for variable in range(variable_count):
        parents[variable] = variable
        component_count += store.variables[variable].term == ~variable
    while offset < len(terms):
        length, head = abs(terms[offset]), terms[offset + 1]
        source, start, end = terms, offset, offset + length + 1
        parameter_count, local_count, is_call = MAX_VARIABLES, 0, store.symbols[head].kind == HEAD
        if is_call:
            concept = store.blocks[store.columns[find_table(store, head, length)].concept]
            source, start, end = store.pool, concept.terms, concept.symmetries
            parameter_count, local_count = concept.parameters, concept.variables - concept.parameters
            for node in range(node_count, node_count + local_count):
                parents[node] = node
        store.totals[0].steps += (end - start) // 4
        while start < end:
            first_root = NONE
            for index in range(start + 1, start + 1 + abs(source[start])):
                term = source[index]
                if term < 0 and ~term >= parameter_count:
                    term = ~(node_count + ~term - parameter_count)
                elif term < 0:
                    term = terms[offset + 2 + ~term] if is_call else term
                    term = store.variables[~term].term if term < 0 else term
                if term < 0:
                    root = _find_root(parents, ~term)
                    first_root = root if first_root == NONE else first_root
                    component_count -= root != first_root
                    parents[root] = first_root
            if first_root == NONE:
                return 0
            statement_count += 1
            start += abs(source[start]) + 1
        node_count += local_count
        component_count += local_count
        offset += length + 1
    return statement_count if component_count == 1 else 0


@jit_helper
def _apply_edits(store: SearchStore, terms: Array, variable_count: int, start: int, stop: int) -> bool:
    """Add the extensions other than joins to the substitution. Returns whether it changed."""
    changed = False
    for index in range(start, stop):
        extension = store.extensions[index]
        if extension.kind == JOIN or (stop - start > 1 and extension.priority < CERTAIN):
            continue
        info, is_target = store.variables[extension.first], False
        for variable in range(variable_count):
            is_target |= variable != extension.first and store.variables[variable].term == ~extension.first
        if is_target or info.term != ~extension.first:
            continue
        if extension.kind == HIDE:
            info.is_local = 1
        elif extension.kind == EQUATE:
            info.term = store.variables[extension.second].term
        elif extension.kind == BIND:
            info.term = extension.second
            if not count_contiguous_statements(store, terms, variable_count):
                info.term = ~extension.first
                continue
        changed = True
    return changed


@jit_helper
def extend_draft(store: SearchStore, draft: int, start: int, stop: int) -> bool:
    """Write to draft `1 - draft` an extension of `draft`, and return whether it is valid.

    The range `start:stop` is one extension, or several of which only the CERTAIN ones are applied.
    """
    terms, variable_count = get_draft_terms(store, draft), store.drafts[draft].variables
    target, header = 1 - draft, store.drafts[1 - draft]
    reset_substitution(store, get_draft_constraints(store, draft))
    changed = _apply_edits(store, terms, variable_count, start, stop)
    write_draft(store, terms, variable_count, target)
    if changed:
        return True
    matches, previous_line = get_draft_matches(store, draft, store.drafts[draft].matches), NONE
    for index in range(start, stop):
        join = store.extensions[index]
        is_selected = stop - start == 1 or join.priority >= CERTAIN
        if join.kind != JOIN or join.second == previous_line or not is_selected:
            continue
        length, previous_line = store.columns[store.lines[join.second].table].length, join.second
        if header.terms + length >= DRAFT_TERMS or header.variables + length > MAX_VARIABLES:
            break
        header.terms += length + 1
        header.atoms += 1
        atom = get_draft_terms(store, target)[-length - 1 :]
        header.variables = encode_join_atom(store, index, matches, variable_count, atom)
    constraints = get_draft_constraints(store, target)
    for variable in range(variable_count, header.variables):
        constraints[variable, LOCAL_USES], constraints[variable, LOWER_BOUND] = 0, NONE
    reset_substitution(store, constraints)
    statement_count = count_contiguous_statements(store, get_draft_terms(store, target), header.variables)
    return header.terms > len(terms) and 0 < statement_count <= MAX_STATEMENTS
