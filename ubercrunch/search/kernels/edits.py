"""The primitive edits of a store. Each keeps the index and the description length exact, and can be undone.

Callees come before their callers: the index, then the size accounting, then the edits and their undo log.
A `delta` is 1 to apply an edit and -1 to revert it.
"""

import numpy as np

from ubercrunch.jit import jit_helper, jit_kernel, jit_short_kernel
from ubercrunch.search.kernels.store import (
    ABSENT,
    ANONYMOUS,
    BIT,
    CALL,
    INACTIVE,
    LOCAL,
    NONE,
    PARAMETER,
    PRESENT,
    SCRATCH,
    TOP,
    Array,
    Record,
    SearchStore,
)

VIOLATION_COST = 1 << 40
"""The size of a local that is also used elsewhere: more than any edit saves."""
INVALID_SIZE = 1 << 62
ADD_CALL, REMOVE_CALL, DEFINE_CONCEPT, UNDEFINE_CONCEPT = range(4)


@jit_helper
def hash_pair(first: int, second: int) -> int:
    """Return a 64-bit hash of two integers."""
    # Unsigned, because signed overflow is undefined.
    product = np.uint64(first) * np.uint64(0x2545F4914F6CDD1D) + np.uint64(second + 1)
    value = int(np.int64(product * np.uint64(0x5851F42D4C957F2D)))
    return value ^ (value >> 29)


@jit_helper
def _get_cell_bucket(store: SearchStore, column: int, symbol: int) -> int:
    # Consecutive symbols get adjacent buckets, since sorted statements visit them in order.
    return (hash_pair(column, 0) + symbol) & (len(store.cell_buckets) - 1)


@jit_helper
def find_cell(store: SearchStore, column: int, symbol: int) -> int:
    """Return the cell of `symbol` in `column`, or NONE."""
    cell = store.cell_buckets[_get_cell_bucket(store, column, symbol)]
    while cell != NONE and (store.cells[cell].column != column or store.cells[cell].symbol != symbol):
        cell = store.cells[cell].chain
    return cell


@jit_helper
def _add_cell(store: SearchStore, column: int, symbol: int) -> int:
    cell_id = store.totals[0].cells
    store.totals[0].cells += 1
    cell, bucket = store.cells[cell_id], _get_cell_bucket(store, column, symbol)
    cell.column, cell.symbol, cell.first = column, symbol, NONE
    cell.top_count = cell.written = cell.size = cell.stamp = 0
    cell.chain, store.cell_buckets[bucket] = store.cell_buckets[bucket], cell_id
    if column >= 0:
        cell.sibling, store.symbols[symbol].first_cell = store.symbols[symbol].first_cell, cell_id
    return cell_id


@jit_helper
def _get_table_head(store: SearchStore, head: int) -> int:
    return store.totals[0].slot_symbol if store.symbols[head].kind >= LOCAL else head


@jit_short_kernel
def find_table(store: SearchStore, head: int, length: int) -> int:
    """Return the table of the lines that start with `head` and have `length` tokens, or NONE."""
    cell = find_cell(store, -length, _get_table_head(store, head))
    return NONE if cell == NONE else store.cells[cell].first


@jit_helper
def _find_or_add_table(store: SearchStore, head: int, length: int) -> int:
    table = find_table(store, head, length)
    if table == NONE:
        table = store.totals[0].columns
        store.totals[0].columns += 2 * length
        store.cells[_add_cell(store, -length, _get_table_head(store, head))].first = table
        for position in range(2 * length):
            column = store.columns[table + position]
            column.table = table if position < length else table + length
            column.length, column.head, column.concept = length, _get_table_head(store, head), NONE
            column.distinct = column.rows = column.uses = 0
    return table


@jit_helper
def _get_line_bucket(store: SearchStore, block: int, length: int) -> int:
    key = block
    for position in range(length):
        key = hash_pair(key, store.buffer[position])
    return key & (len(store.line_buckets) - 1)


@jit_helper
def add_line(store: SearchStore, kind: int, block: int, length: int) -> int:
    """Append the line in `store.buffer`, unwritten, and return its id."""
    totals = store.totals[0]
    line_id, line = totals.lines, store.lines[totals.lines]
    line.kind, line.block, line.start = kind, block, totals.tokens
    line.table = _find_or_add_table(store, store.buffer[0], length) + (length if kind == ABSENT else 0)
    line.written = line.cover_count = line.cover_xor = line.data = line.stamp = 0
    for position in range(length):
        token = store.tokens[line.start + position]
        token.symbol, token.line = store.buffer[position], line_id
        token.cell = find_cell(store, line.table + position, token.symbol)
        if token.cell == NONE:
            token.cell = _add_cell(store, line.table + position, token.symbol)
    totals.lines += 1
    totals.tokens += length
    if kind == CALL:
        line.chain, store.blocks[block].last_call = store.blocks[block].last_call, line_id
    elif kind != SCRATCH:
        bucket = _get_line_bucket(store, block, length)
        line.chain, store.line_buckets[bucket] = store.line_buckets[bucket], line_id
    return line_id


@jit_helper
def find_statement(store: SearchStore, block: int, length: int) -> int:
    """Return the statement of `block`, present or absent, that equals `store.buffer`, or NONE."""
    line_id = store.line_buckets[_get_line_bucket(store, block, length)]
    while line_id != NONE:
        line = store.lines[line_id]
        if line.block == block and store.columns[line.table].length == length:
            position = 0
            while position < length and store.tokens[line.start + position].symbol == store.buffer[position]:
                position += 1
            if position == length:
                break
        line_id = line.chain
    return line_id


@jit_helper
def truncate_arrays(store: SearchStore, line_count: int, cell_count: int, column_count: int) -> None:
    """Delete the lines, cells and columns beyond these counts. The lines must be unwritten."""
    totals = store.totals[0]
    while totals.lines > line_count:
        totals.lines -= 1
        line = store.lines[totals.lines]
        length, totals.tokens = totals.tokens - line.start, line.start
        if line.kind == CALL:
            store.blocks[line.block].last_call = line.chain
        elif line.kind != SCRATCH:
            for position in range(length):
                store.buffer[position] = store.tokens[line.start + position].symbol
            store.line_buckets[_get_line_bucket(store, line.block, length)] = line.chain
    while totals.cells > cell_count:
        totals.cells -= 1
        cell = store.cells[totals.cells]
        store.cell_buckets[_get_cell_bucket(store, cell.column, cell.symbol)] = cell.chain
        if cell.column >= 0:
            store.symbols[cell.symbol].first_cell = cell.sibling
    totals.columns = column_count


@jit_helper
def check_capacity(store: SearchStore, count: int) -> bool:
    """Return whether each array can take `count` more records. If not, set `required_capacity`."""
    totals = store.totals[0]
    free = min(len(store.lines) - totals.lines, len(store.tokens) - totals.tokens)
    free = min(free, len(store.cells) - totals.cells, len(store.columns) - totals.columns)
    if min(free, len(store.pool) - totals.pool, len(store.undo_log) - totals.undo_log) < count:
        totals.required_capacity = max(totals.required_capacity, count)
    return totals.required_capacity == 0


@jit_helper
def _link_tokens(store: SearchStore, line: Record) -> None:
    """Insert the tokens of `line` into their cells: at the front if it is written, else at the back."""
    for token_id in range(line.start, line.start + store.columns[line.table].length):
        token = store.tokens[token_id]
        cell = store.cells[token.cell]
        if cell.size:
            token.next, token.previous = cell.first, store.tokens[cell.first].previous
            store.tokens[token.previous].next = store.tokens[token.next].previous = token_id
        else:
            token.next = token.previous = token_id
        if line.written or not cell.size:
            cell.first = token_id
        cell.size += 1


@jit_helper
def _unlink_tokens(store: SearchStore, line: Record) -> None:
    for token_id in range(line.start, line.start + store.columns[line.table].length):
        token = store.tokens[token_id]
        cell = store.cells[token.cell]
        store.tokens[token.previous].next, store.tokens[token.next].previous = token.next, token.previous
        if cell.first == token_id:
            cell.first = token.next
        cell.size -= 1


@jit_short_kernel
def list_lines(store: SearchStore, column: int, symbol: int, flat: bool, out: Array) -> int:
    """Fill `out` with the written lines (if `flat`, covered ones too) that have `symbol` in `column`.

    Returns their total count, which may exceed `len(out)`.
    """
    cell_id = find_cell(store, column, symbol)
    if cell_id == NONE:
        return 0
    cell = store.cells[cell_id]
    count, token_id = cell.size if flat else cell.written, cell.first
    for row in range(min(count, len(out))):
        out[row], token_id = store.tokens[token_id].line, store.tokens[token_id].next
    return count


@jit_helper
def get_log2(log_factorial: Array, count: int) -> int:
    """Return log2 of the positive `count`, in fixed point."""
    return log_factorial[count] - log_factorial[count - 1]


@jit_helper
def _get_stream_bits(log_factorial: Array, length: int, distinct: int) -> int:
    """Return the bits of a stream of `length` tokens, before subtracting the log factorial of each count."""
    if not length:
        return 0
    bits = log_factorial[length] + log_factorial[length - 1]
    return bits - log_factorial[distinct - 1] - log_factorial[length - distinct]


@jit_helper
def _get_column_bits(log_factorial: Array, rows: int, distinct: int) -> int:
    if not rows:
        return 0
    bits = get_log2(log_factorial, rows) - log_factorial[distinct]
    return bits + _get_stream_bits(log_factorial, rows, distinct)


@jit_helper
def _get_block_bits(log_factorial: Array, block: Record, is_body: bool) -> int:
    bits = 2 * get_log2(log_factorial, block.line_count + 1) - log_factorial[block.slots]
    bits -= log_factorial[block.exception_count] + log_factorial[block.line_count - block.exception_count]
    if is_body and block.slots:
        bits += block.slot_tokens * get_log2(log_factorial, block.slots)
        bits += 2 * get_log2(log_factorial, block.slots + 1) + block.slots * BIT
    return bits


@jit_helper
def _account_count(totals: Record, log_factorial: Array, count: int, delta: int) -> int:
    """Account for a symbol's `count` in a stream changing by `delta`. Returns the change in `distinct`."""
    totals.bits -= log_factorial[count + delta] - log_factorial[count]
    return delta if 2 * count + delta == 1 else 0


@jit_helper
def _account_vocabulary(totals: Record, log_factorial: Array, symbol: Record, delta: int) -> None:
    totals.vocabulary += delta
    totals.vocabulary_distinct += _account_count(totals, log_factorial, symbol.entries, delta)
    symbol.entries += delta


@jit_helper
def account_line(store: SearchStore, line_id: int, delta: int) -> None:
    """Add a line to the running sums of both measures, or subtract it."""
    totals, log_factorial, line = store.totals[0], store.log_factorial, store.lines[line_id]
    table, block = store.columns[line.table], store.blocks[line.block]
    is_body, is_exception = line.block != TOP, line.kind == ABSENT
    totals.steps += table.length
    totals.unsafe_exceptions += delta * is_exception * line.data
    totals.token_count += delta * (table.length + is_exception)
    totals.bits -= _get_block_bits(log_factorial, block, is_body)
    head = store.columns[line.table - table.length * is_exception]
    totals.heads += delta
    totals.heads_distinct += _account_count(totals, log_factorial, head.uses, delta)
    head.uses += delta
    for position in range(table.length):
        token = store.tokens[line.start + position]
        symbol, cell = store.symbols[token.symbol], store.cells[token.cell]
        is_slot = symbol.kind >= ANONYMOUS
        if is_slot:
            block.slot_tokens += delta
            block.slots += delta if 2 * symbol.mentions + delta == 1 else 0
        symbol.mentions += delta
        totals.violations += delta * symbol.local_uses
        cell.written += delta
        if position and is_body:
            entry = store.symbols[totals.slot_symbol] if is_slot else symbol
            _account_vocabulary(totals, log_factorial, entry, delta)
        elif position:
            column = store.columns[line.table + position]
            totals.bits -= _get_column_bits(log_factorial, table.rows, column.distinct)
            if _account_count(totals, log_factorial, cell.top_count, delta):
                column.distinct += delta
                _account_vocabulary(totals, log_factorial, symbol, delta)
            cell.top_count += delta
            totals.bits += _get_column_bits(log_factorial, table.rows + delta, column.distinct)
    table.rows += 0 if is_body else delta
    block.line_count += delta
    block.exception_count += delta * is_exception
    totals.bits += _get_block_bits(log_factorial, block, is_body)


@jit_helper
def account_definition(totals: Record, parameter_count: int, delta: int) -> None:
    """Add a definition's header line to the running sums, or subtract it."""
    totals.token_count += delta * (1 + parameter_count)
    totals.bits += delta * 2 * BIT


@jit_short_kernel
def get_size(store: SearchStore) -> int:
    """Return the description length in the search's measure, times BIT."""
    totals = store.totals[0]
    if totals.required_capacity:
        return INVALID_SIZE
    size = totals.token_count * BIT
    if totals.use_bits:
        size = totals.bits + _get_stream_bits(store.log_factorial, totals.heads, totals.heads_distinct)
        size += _get_stream_bits(store.log_factorial, totals.vocabulary, totals.vocabulary_distinct)
    return size + min(totals.violations + totals.unsafe_exceptions, 1 << 20) * VIOLATION_COST


@jit_helper
def _toggle_line(store: SearchStore, line_id: int, delta: int) -> None:
    line = store.lines[line_id]
    account_line(store, line_id, delta)
    if line.written or line.kind == PRESENT:
        _unlink_tokens(store, line)
    line.written += delta
    if line.written or line.kind == PRESENT:
        _link_tokens(store, line)


@jit_helper
def _toggle_call(store: SearchStore, call_id: int, delta: int) -> None:
    """Write or erase a call, and toggle the statements that no other call covers."""
    totals, call = store.totals[0], store.lines[call_id]
    concept = store.blocks[store.columns[call.table].concept]
    _toggle_line(store, call_id, delta)
    for variable in range(concept.parameters, concept.variables):
        symbol = store.symbols[store.pool[call.data + variable]]
        other_uses = symbol.mentions + symbol.local_uses - (delta < 0)
        totals.violations += delta * (other_uses + (not ANONYMOUS <= symbol.kind <= LOCAL))
        symbol.local_uses += delta
    for offset in range(call.data + concept.variables, call.data + concept.variables + concept.statements):
        statement = store.lines[store.pool[offset]]
        statement.cover_xor ^= call_id
        if 2 * statement.cover_count + delta == 1:
            _toggle_line(store, store.pool[offset], -delta if statement.kind == PRESENT else delta)
        statement.cover_count += delta
    totals.steps += concept.statements


@jit_helper
def _toggle_statement(store: SearchStore, line_id: int, delta: int) -> None:
    store.lines[line_id].kind = INACTIVE
    _toggle_line(store, line_id, delta)
    if delta > 0:
        store.lines[line_id].kind = PRESENT


@jit_helper
def _toggle_concept(store: SearchStore, concept_id: int, delta: int) -> None:
    concept = store.blocks[concept_id]
    concept.defined += delta
    account_definition(store.totals[0], concept.parameters, delta)
    for line_id in range(concept.first_statement, concept.first_statement + concept.statements):
        _toggle_statement(store, line_id, delta)


@jit_helper
def _log_edit(store: SearchStore, action: int, item: int) -> None:
    totals = store.totals[0]
    entry = store.undo_log[totals.undo_log]
    entry.action, entry.item, entry.pool = action, item, totals.pool
    entry.lines, entry.cells, entry.columns = totals.lines, totals.cells, totals.columns
    totals.undo_log += 1


@jit_helper
def instantiate_atom(store: SearchStore, terms: Array, start: int, length: int) -> None:
    """Copy `terms[start : start + length]` to `store.buffer`, with `store.arguments` for the variables."""
    for position in range(length):
        term = terms[start + position]
        store.buffer[position] = term if term >= 0 else store.arguments[~term]


@jit_helper
def _unifies_with_body(store: SearchStore, block: int, length: int) -> bool:
    """Return whether some arguments could make `store.buffer` equal to a statement of the body `block`."""
    body = store.blocks[block]
    for line_id in range(body.first_statement, body.first_statement + body.statements):
        line = store.lines[line_id]
        position = 0 if store.columns[line.table].length == length else length + 1
        while position < length:
            left, right = store.buffer[position], store.tokens[line.start + position].symbol
            kinds = store.symbols[left].kind, store.symbols[right].kind
            if left != right and (max(kinds[0], kinds[1]) != PARAMETER or min(kinds[0], kinds[1]) == LOCAL):
                break
            position += 1
        if position == length:
            return True
    return False


@jit_helper
def add_call(store: SearchStore, concept_id: int, block: int) -> None:
    """Add to `block` a call of a concept with `store.arguments`, which include its locals."""
    totals, concept = store.totals[0], store.blocks[concept_id]
    if not check_capacity(store, 4 * (concept.symmetries - concept.terms + 2)):
        return
    call_id = totals.lines
    _log_edit(store, ADD_CALL, call_id)
    store.buffer[0] = store.columns[concept.table].head
    for variable in range(concept.variables):
        store.pool[totals.pool + variable] = store.buffer[variable + 1] = store.arguments[variable]
    store.lines[add_line(store, CALL, block, concept.parameters + 1)].data = totals.pool
    totals.pool += concept.variables
    offset = concept.terms
    while offset < concept.symmetries:
        length = store.pool[offset]
        instantiate_atom(store, store.pool, offset + 1, length)
        statement = find_statement(store, block, length)
        if statement == NONE:
            statement = add_line(store, ABSENT, block, length)
            store.lines[statement].data = _unifies_with_body(store, block, length)
        store.pool[totals.pool] = statement
        totals.pool += 1
        offset += length + 1
    totals.steps += 2 * concept.statements
    _toggle_call(store, call_id, 1)


@jit_helper
def remove_call(store: SearchStore, call_id: int) -> None:
    """Erase a call. The statements that only it covered become written."""
    if check_capacity(store, 1):
        _log_edit(store, REMOVE_CALL, call_id)
        _toggle_call(store, call_id, -1)


@jit_kernel
def define_concept(store: SearchStore, concept_id: int) -> None:
    """Write a concept's definition, as plain statements."""
    if check_capacity(store, 1):
        _log_edit(store, DEFINE_CONCEPT, concept_id)
        _toggle_concept(store, concept_id, 1)


@jit_helper
def undefine_concept(store: SearchStore, concept_id: int) -> None:
    """Erase the definition of a concept that has no calls."""
    call_id = store.blocks[concept_id].last_call
    while call_id != NONE:
        if store.lines[call_id].written:
            remove_call(store, call_id)
        call_id = store.lines[call_id].chain
    if check_capacity(store, 1):
        _log_edit(store, UNDEFINE_CONCEPT, concept_id)
        _toggle_concept(store, concept_id, -1)


@jit_kernel
def roll_back(store: SearchStore, savepoint: int) -> None:
    """Undo edits until the undo log has length `savepoint`."""
    totals = store.totals[0]
    while totals.undo_log > savepoint:
        totals.undo_log -= 1
        entry = store.undo_log[totals.undo_log]
        if entry.action <= REMOVE_CALL:
            _toggle_call(store, entry.item, -1 if entry.action == ADD_CALL else 1)
        else:
            _toggle_concept(store, entry.item, -1 if entry.action == DEFINE_CONCEPT else 1)
        truncate_arrays(store, entry.lines, entry.cells, entry.columns)
        totals.pool = entry.pool


@jit_kernel
def add_statements(store: SearchStore, block: int, terms: Array) -> None:
    """Add the length-prefixed statements in `terms` to `block`. Those of a body start INACTIVE."""
    body = store.blocks[block]
    for variable in range(body.variables):
        store.arguments[variable] = body.first_symbol + variable
    offset = 0
    while offset < len(terms):
        length = terms[offset]
        instantiate_atom(store, terms, offset + 1, length)
        for position in range(length):
            store.symbols[store.buffer[position]].degree += 1
        line_id = add_line(store, INACTIVE, block, length)
        if block == TOP:
            _toggle_statement(store, line_id, 1)
        offset += length + 1
    if block != TOP:
        body.table = _find_or_add_table(store, body.first_symbol - 1, body.parameters + 1)
        store.columns[body.table].concept = block
