"""Context models for the fields, texts and rows of an archive. Their contexts are part of its format.

A text is predicted from its previous bytes and from three match models. These point into its template (the
last text of the same kind), a related text (the row's subject), and the latest occurrence of its last bytes.
Rows are grouped by subject, and introduce each unlisted symbol where it is first used.
"""

from typing import NamedTuple

from ubercrunch.core.arrays import Ids
from ubercrunch.formats.archive.kernels import coder
from ubercrunch.formats.archive.kernels.coder import (
    ANCHOR_COUNT,
    BYTE,
    CONTEXT_COUNT,
    MATCH,
    Bytes,
    Model,
    code_bit,
    code_value,
    hash_pair,
    open_buckets,
    set_contexts,
    set_input,
)
from ubercrunch.jit import jit_helper, jit_kernel

END = 0xFF
"""Terminates each text, and never occurs in UTF-8. The buffer starts with one: the empty text at 0."""

_TEMPLATE, _RELATED, _LATEST = range(3)
_MAX_SEARCH_LENGTH = 255
_LONG_MATCH = 16

# The state of a column: its position, its table's width, its kind, its role index and its last symbol.
POSITION, WIDTH, KIND, ROLE_INDEX, _ABOVE = range(5)
COLUMN_FIELDS = 5
# The state of a symbol: the offset of its text (0 if it has none), a hash of its last word, a hash of the
# columns that it has occurred in, the last of those plus 1, and the subject of the last row that held it.
START, _WORD_HASH, _HISTORY, _LAST_COLUMN, _NEIGHBOR = range(5)
SYMBOL_FIELDS = 5

_NEXT_SUBJECT, _OTHER_ROLE, _SAME_ROLE = range(3)  # The last takes one decision, the others two.
_EXISTING, _NEARBY, _NEW_UNNAMED, _NEW_NAMED = range(4)
_NEARBY_LIMIT = 24
_ROOT_KIND = 0
_CORRUPT = -1


class RowArrays(NamedTuple):
    """The rows, which are a writer's input and a reader's output, and the state of their model."""

    roles: Ids
    """For each row, the column of its subject, which also identifies its table."""
    cells: Ids
    """The concatenated rows."""
    role_columns: Ids
    """The columns that hold subjects."""
    columns: Ids
    symbols: Ids
    templates: Ids
    """For each kind of column, the text offset of the last symbol that it introduced."""
    unused: Ids
    """A sum tree over the symbols that no row has used yet."""


@jit_kernel
def code_choice(
    model: Model,
    stream: Bytes,
    value: int,
    size: int,
    family: int,
    field: int,
    a: int,
    b: int,
    c: int,
    anchor: int,
    no_counts: Ids,
) -> int:
    """Code a `value` of `field`, given the contexts `a`, `b` and `c`, and a likely nearby `anchor`."""
    by_a, by_b = hash_pair(field, a), hash_pair(field, b)
    set_contexts(model, field, by_a, by_b, hash_pair(field, c), hash_pair(by_a, b), hash_pair(by_a, c))
    model.anchors[0] = anchor
    return code_value(model, stream, value, size, family, field, 1, no_counts)


@jit_kernel
def code_texts(
    model: Model, stream: Bytes, text: Bytes, count: int, kind: int, template: int, related: int
) -> bool:
    """Code `count` texts, each predicted from the previous two. Return False on overflow."""
    for _ in range(count):
        start = model.text_end
        if not _code_text(model, stream, text, kind, template, related):
            return False
        template, related = start, template
    return True


@jit_helper
def _code_text(model: Model, stream: Bytes, text: Bytes, kind: int, template: int, related: int) -> bool:
    """Code the text at `model.text_end`, given the offsets of two earlier ones. Return False on overflow."""
    start = model.text_end
    template_end, related_end = _find_text_end(text, template), _find_text_end(text, related)
    local_name = related
    for offset in range(related, related_end - 1):
        if text[offset] == 35 or text[offset] == 47:  # The last part of an IRI follows # or /.
            local_name = offset + 1
    cursors, lengths = model.match_offsets, model.match_lengths
    cursors[_TEMPLATE], cursors[_RELATED], cursors[_LATEST] = template, related, 0
    lengths[_TEMPLATE] = lengths[_RELATED] = lengths[_LATEST] = 0
    # The last 6 bytes, a longer rolling hash, hashes of the last two words, and a history of mismatches.
    tail, long_tail, word, last_word, misses = END, 0, 0, 0, 0
    prefix_length, last_prefix_length = 0, model.template_lengths[kind % coder.TEXT_KIND_COUNT]
    for offset in range(start, len(text)):
        # A match points here if its two hashes collide, and must then see the zero that a reader sees.
        byte, text[offset] = text[offset], 0
        cursor = cursors[_TEMPLATE]
        remaining = min(template_end - cursor, 12) if cursor <= template_end else 13
        is_prefix = lengths[_TEMPLATE] == offset - start
        expected = _predict_increment(text, cursor, template_end) if is_prefix else text[cursor]
        predictions = expected | text[cursors[_RELATED]] << 8 | text[cursors[_LATEST]] << 16
        best = _TEMPLATE
        for source in range(1, 3):
            if lengths[source] > lengths[best]:
                best = source
        prediction = predictions >> 8 * best & 255
        state = remaining * 2 + is_prefix
        set_contexts(
            model,
            hash_pair(kind, tail & 0xFF),
            tail & 0xFFFF,
            tail & 0xFFFFFF,
            tail & 0xFFFFFFFF,
            hash_pair(tail & 0xFFFFFF, tail >> 24),
            hash_pair(word, tail & 0xFF),
        )
        aligned = template + offset - start
        if is_prefix:
            model.contexts[6] = hash_pair(kind, state << 8 | expected)
        elif 48 <= tail & 0xFF <= 57 and aligned <= template_end:
            # In a sorted list of numbers, the difference so far and the template's digit predict the next.
            gap = (tail & 0xFF) - text[aligned - 1]
            model.contexts[6] = hash_pair(kind, (gap << 8 | text[aligned]) * 256 + template_end - aligned)
        else:
            model.contexts[6] = hash_pair(word, last_word)
        has_missed = misses & 1 and not is_prefix
        model.contexts[7] = kind if has_missed else hash_pair(kind, expected * 2 + is_prefix)

        length = offset - start
        is_confident = lengths[best] >= _LONG_MATCH or (is_prefix and length < last_prefix_length)
        if is_confident and _code_match_flag(model, stream, byte, predictions, best, kind, state, length):
            byte = prediction
        else:
            skip = (prediction + 1) * is_confident
            byte = _code_byte(model, stream, byte, predictions, kind, state, misses, skip)
        text[offset] = byte
        prefix_length += is_prefix and byte == text[cursor]
        if byte == END:
            model.text_end, model.template_lengths[kind % coder.TEXT_KIND_COUNT] = offset + 1, prefix_length
            return True

        tail = (tail & 0xFFFFFFFFFF) << 8 | byte
        long_tail = (long_tail * 8 + byte) & 0x3FFFFFFFF
        is_letter = 97 <= byte | 32 <= 122 or byte > 127
        if word and (not is_letter or (byte < 97 and tail >> 8 & 255 >= 97)):
            word, last_word = 0, word
        if is_letter:
            word = hash_pair(word, byte | 32)
        misses = (misses << 2 | (byte != expected) | (byte != predictions >> 8 & 255) << 1) & 63
        next_cursor = cursor + (text[cursor] != END)
        _advance_match(model, text, _TEMPLATE, offset, template, template_end, next_cursor)
        _advance_match(model, text, _RELATED, offset, related, related_end, local_name)
        long_key = hash_pair(long_tail >> 17, long_tail & 0x1FFFF)
        _advance_latest(model, text, offset, long_key, hash_pair(1, tail & 0xFFFFFFFF))
    return False


@jit_helper
def _find_text_end(text: Bytes, start: int) -> int:
    """Return the end offset of the text at `start`, truncated to `_MAX_SEARCH_LENGTH` bytes."""
    end = start
    while text[end] != END and end - start < _MAX_SEARCH_LENGTH:
        end += 1
    return end


@jit_helper
def _predict_increment(text: Bytes, offset: int, end: int) -> int:
    """Return the byte at `offset` after incrementing the number that ends at `end`."""
    if offset >= end or not 48 <= text[offset] <= 57:
        return text[offset]
    for later in range(offset + 1, end):
        if text[later] != 57 and (later < end - 1 or text[later] != 62):  # An IRI ends with >.
            return text[offset]
    return 48 + (text[offset] - 47) % 10


@jit_helper
def _code_match_flag(
    model: Model, stream: Bytes, byte: int, predictions: int, best: int, kind: int, state: int, length: int
) -> int:
    """Code whether the match model `best` predicts `byte`. This takes one decision instead of eight."""
    prediction = predictions >> 8 * best & 255
    open_buckets(model, CONTEXT_COUNT, MATCH, prediction)
    agreement = 0
    for source in range(3):
        agrees = predictions >> 8 * source & 255 == prediction
        agreement = 2 * agreement + agrees
        context = hash_pair(kind, min(model.match_lengths[source], 63) * 2 + agrees)
        set_input(model, CONTEXT_COUNT, source, MATCH, context)
    set_input(model, CONTEXT_COUNT, 3, MATCH, hash_pair(kind, state * 8 + agreement))
    set_input(model, CONTEXT_COUNT, 4, MATCH, hash_pair(hash_pair(kind, length), state & 1))
    set_input(model, CONTEXT_COUNT, 5, MATCH, hash_pair(predictions, state & 1))
    bit = 1 if byte == prediction else 0
    return code_bit(model, CONTEXT_COUNT, stream, bit, MATCH, 1, 6, kind, state * 8 + agreement)


@jit_helper
def _code_byte(
    model: Model, stream: Bytes, byte: int, predictions: int, kind: int, state: int, misses: int, skip: int
) -> int:
    """Code the 8 bits of `byte`. `skip` is 1 plus a prediction that has just failed, or else 0."""
    prefix = 1
    seed = hash_pair(kind, BYTE)
    for level in range(7, -1, -1):
        if level & 3 == 3:
            open_buckets(model, CONTEXT_COUNT, BYTE, prefix)
        votes = confidence = 0
        for source in range(3):
            prediction = 256 | predictions >> 8 * source & 255
            vote = 0
            if prediction >> level + 1 == prefix:
                vote = 3 if prediction == 255 + skip else 1 + (prediction >> level & 1)
            match_length = min(model.match_lengths[source], 24)
            votes = 4 * votes + vote
            strength = 1 if match_length < 3 or vote == 3 else 2 if match_length < 8 else 3
            confidence = 4 * confidence + (strength if vote else 0)
            context = seed + (match_length * 4 + vote if vote else 0) * 8 + (level if vote == 3 else 0)
            set_input(model, CONTEXT_COUNT, source, BYTE, context)
        set_input(model, CONTEXT_COUNT, 3, BYTE, votes * 64 + misses)
        set_input(model, CONTEXT_COUNT, 4, BYTE, seed + (state * 4 + (votes >> 4)) * 8 + level)
        set_input(model, CONTEXT_COUNT, 5, BYTE, (predictions >> 16) * 512 + prefix * 2 + (skip > 0))
        set_input(model, CONTEXT_COUNT, 6, BYTE, skip * 256 + prefix)
        node = prefix if level > 3 else prefix & (1 << 3 - level) - 1 | 1 << 3 - level
        bit, selector = byte >> level & 1, confidence * 8 + level
        bit = code_bit(model, CONTEXT_COUNT, stream, bit, BYTE, node, 7, seed + (state & 1), selector)
        prefix = 2 * prefix + bit
    return prefix & 255


@jit_helper
def _advance_match(
    model: Model, text: Bytes, source: int, offset: int, start: int, end: int, fallback: int
) -> None:
    """Advance the match model `source`. After a mismatch, search `start:end`, or else go to `fallback`."""
    if text[model.match_offsets[source]] == text[offset]:
        model.match_offsets[source] += 1
        model.match_lengths[source] += 1
        if model.match_lengths[source] > 1:
            return
        fallback = model.match_offsets[source]
    else:
        model.match_lengths[source] = 0
    longest = 1
    for candidate in range(start, end):
        if text[candidate] == text[offset]:
            length = _get_match_length(text, candidate, offset, 8)
            if length > longest:
                longest, fallback = length, candidate + 1
                model.match_lengths[source] = min(length, offset - model.text_end)
    model.match_offsets[source] = fallback


@jit_helper
def _advance_latest(model: Model, text: Bytes, offset: int, long_key: int, short_key: int) -> None:
    """Advance the match model `_LATEST`, and index `offset` under both hash keys."""
    if text[model.match_offsets[_LATEST]] == text[offset]:
        model.match_lengths[_LATEST] += 1
    else:
        model.match_lengths[_LATEST] = 0
    if text[model.match_offsets[_LATEST]] != END:
        model.match_offsets[_LATEST] += 1
    for key in (long_key, short_key):
        slot = key & (1 << coder.MATCH_TABLE_BITS) - 1
        if model.match_table[slot] and model.match_lengths[_LATEST] < 24:
            length = _get_match_length(text, model.match_table[slot], offset, 24)
            if length > model.match_lengths[_LATEST]:
                model.match_offsets[_LATEST] = model.match_table[slot] + 1
                model.match_lengths[_LATEST] = length
        model.match_table[slot] = offset


@jit_helper
def _get_match_length(text: Bytes, earlier: int, offset: int, max_length: int) -> int:
    """Return the length of the common suffix that ends at `earlier` and `offset`, within one text."""
    length = 0
    while length < max_length and text[earlier - length] == text[offset - length] != END:
        length += 1
    return length


@jit_kernel
def code_rows(model: Model, stream: Bytes, text: Bytes, arrays: RowArrays, listed_count: int) -> int:
    """Code all rows. Return their cell count, or -1 if they do not fit `arrays`."""
    roles, cells, role_columns, columns, symbols, templates, unused = arrays
    if len(roles) and not len(role_columns):
        return _CORRUPT
    for symbol in range(listed_count):
        symbols[symbol, _WORD_HASH] = _hash_last_word(text, symbols[symbol, START])
    symbol_count = next_new = listed_count
    next_listed = row = cell = last_role_hash = 0
    while row < len(roles):
        # The next subject is the oldest symbol that rows introduced, or else a listed one, or else a new one.
        if next_new == symbol_count and next_listed < listed_count:
            subject = next_listed
            next_listed += 1
        else:
            if next_new == symbol_count:
                if symbol_count == len(symbols):
                    return _CORRUPT
                set_contexts(model, -1, -1, -1, -1, -1, -1)
                root = symbols[symbol_count]
                is_named = code_value(model, stream, min(root[START], 1), 2, coder.REFERENCE, -1, 0, unused)
                if is_named and not _code_new_symbol(model, stream, text, root, templates, _ROOT_KIND, 0):
                    return _CORRUPT
                symbol_count += 1
            subject = next_new
            next_new += 1

        state = symbols[subject]
        word_hash, last_column = state[_WORD_HASH], state[_LAST_COLUMN]
        role = previous = -1
        role_hash = run_length = 0
        while row < len(roles):
            next_role = roles[row]
            step = _SAME_ROLE if next_role == role else _OTHER_ROLE
            if not model.is_reading and cells[cell + columns[next_role, POSITION]] != subject:
                step = _NEXT_SUBJECT
            set_contexts(
                model,
                hash_pair(role, min(run_length, 20)),
                hash_pair(role, state[_HISTORY]),
                hash_pair(role, last_column),
                hash_pair(role, previous),
                hash_pair(hash_pair(role_hash, last_role_hash), run_length),
                hash_pair(role, word_hash),
            )
            step = code_value(model, stream, step, 3, coder.STEP, min(run_length, 3), 0, unused)
            if step == _NEXT_SUBJECT:
                break
            if step == _OTHER_ROLE:
                model.contexts[0], model.contexts[4] = 0, role_hash
                model.anchors[0] = columns[role, ROLE_INDEX] if run_length else -1
                index, selector = columns[next_role, ROLE_INDEX], min(run_length, 1)
                index = code_value(model, stream, index, len(role_columns), coder.ROLE, selector, 1, unused)
                role = role_columns[index]
                role_hash, run_length = hash_pair(role_hash, role), 0
            if role < 0 or cell + columns[role, WIDTH] > len(cells):
                return _CORRUPT
            roles[row] = role
            first = role - columns[role, POSITION]
            is_repeat = min(run_length, 1)  # Whether the row equals the previous row so far.
            for column in range(first, first + columns[role, WIDTH]):
                symbol = subject
                if column != role:
                    above, kind = columns[column, _ABOVE], columns[column, KIND]
                    selector = 2 * column + is_repeat
                    symbol, reference = cells[cell], _EXISTING
                    if len(symbols) > listed_count:
                        recency = min(symbol_count - previous, 3) if previous >= listed_count else 0
                        set_contexts(
                            model,
                            kind,
                            hash_pair(selector, recency),
                            hash_pair(column, state[_HISTORY]),
                            hash_pair(hash_pair(column, recency), min(symbol_count - next_new, 6)),
                            hash_pair(hash_pair(column, role), last_column),
                            hash_pair(column, word_hash),
                        )
                        reference = _classify_reference(symbols, symbol, subject, listed_count, symbol_count)
                        reference = code_value(model, stream, reference, 4, coder.REFERENCE, 0, 0, unused)
                    if reference >= _NEW_UNNAMED:
                        if symbol_count == len(symbols) or (
                            reference == _NEW_NAMED
                            and not _code_new_symbol(
                                model, stream, text, symbols[symbol_count], templates, kind, state[START]
                            )
                        ):
                            return _CORRUPT
                        symbol = symbol_count
                        symbol_count += 1
                    elif reference == _NEARBY:
                        symbol = _code_nearby(
                            model, stream, arrays, symbol, subject, symbol_count, column, previous
                        )
                    else:
                        set_contexts(model, 0, kind, column, previous, subject, hash_pair(column, above))
                        model.anchors[0], model.anchors[1] = subject, previous
                        model.anchors[2], model.anchors[3] = above, state[_NEIGHBOR]
                        symbol = code_value(
                            model, stream, symbol, symbol_count, coder.SYMBOL, selector, ANCHOR_COUNT, unused
                        )
                    is_repeat &= symbol == above
                    previous = columns[column, _ABOVE] = symbol
                    symbols[symbol, _NEIGHBOR] = subject
                cells[cell] = symbol
                cell += 1
                _record_use(symbols, unused, symbol, column)
            row += 1
            run_length += 1
        last_role_hash = role_hash or last_role_hash
    return cell if symbol_count == len(symbols) else _CORRUPT


@jit_helper
def _classify_reference(symbols: Ids, symbol: int, subject: int, listed_count: int, symbol_count: int) -> int:
    """Return the type of reference by which a writer codes `symbol`."""
    if symbol == symbol_count < len(symbols):
        return _NEW_NAMED if symbols[symbol, START] else _NEW_UNNAMED
    is_nearby = listed_count <= subject <= symbol < subject + _NEARBY_LIMIT and not symbols[symbol, START]
    return _NEARBY if is_nearby else _EXISTING


@jit_helper
def _code_new_symbol(
    model: Model, stream: Bytes, text: Bytes, state: Ids, templates: Ids, kind: int, related: int
) -> bool:
    """Code the text of a new symbol, and initialize its `state`. Return False on overflow."""
    start = model.text_end
    if not _code_text(model, stream, text, kind, templates[kind], related):
        return False
    state[START] = templates[kind] = start
    state[_WORD_HASH] = _hash_last_word(text, start)
    return True


@jit_helper
def _hash_last_word(text: Bytes, offset: int) -> int:
    """Return a hash of the last run of letters in the text at `offset`."""
    word_hash = word = 0
    while text[offset] != END:
        word = hash_pair(word, text[offset]) if 97 <= text[offset] | 32 <= 122 else 0
        word_hash = word or word_hash
        offset += 1
    return word_hash


@jit_helper
def _code_nearby(
    model: Model,
    stream: Bytes,
    arrays: RowArrays,
    symbol: int,
    subject: int,
    symbol_count: int,
    column: int,
    previous: int,
) -> int:
    """Code `symbol` in unary from `subject` on, predicting each candidate from its earlier uses."""
    last = min(symbol_count, subject + _NEARBY_LIMIT) - 1
    for candidate in range(subject, last):
        state = arrays.symbols[candidate]
        distance = candidate - subject
        is_sibling = state[_NEIGHBOR] == arrays.symbols[subject, _NEIGHBOR]
        links = 4 * is_sibling + 2 * (candidate == previous) + (state[_NEIGHBOR] == subject)
        set_contexts(
            model,
            hash_pair(column, distance),
            hash_pair(column, state[_HISTORY]),
            hash_pair(hash_pair(column, state[_LAST_COLUMN]), links),
            hash_pair(hash_pair(distance, last - candidate), links),
            hash_pair(state[_HISTORY], links),
            hash_pair(hash_pair(column, links), max(-2, min(candidate - previous, 3))),
        )
        bit = 1 if candidate == symbol else 0
        if code_value(model, stream, bit, 2, coder.NEARBY, min(distance, 1), 0, arrays.unused):
            return candidate
    return last


@jit_helper
def _record_use(symbols: Ids, unused: Ids, symbol: int, column: int) -> None:
    if not symbols[symbol, _LAST_COLUMN]:
        node = (len(unused) >> 1) + symbol
        while node:
            unused[node] -= 1
            node >>= 1
    symbols[symbol, _LAST_COLUMN] = column + 1
    symbols[symbol, _HISTORY] = symbols[symbol, _HISTORY] + hash_pair(column, 0) & 0x7FFFFFFF


@jit_kernel
def traverse_subjects(
    cells: Ids, spans: Ids, rows: Ids, starts: Ids, listed_count: int, ids: Ids, order: Ids, accepted: Ids
) -> None:
    """Assign each row to the first candidate subject visited, in the order of `code_rows`.

    `rows[starts[s]:starts[s + 1]]` are the candidate rows of subject `s`.
    `spans` has the start, end and assigned flag of each row. Outputs: `accepted` (indices of `rows`),
    `ids` (new ids, initially -1 for unlisted symbols) and its inverse `order`.
    """
    symbol_count = next_new = listed_count
    next_listed = root = count = 0
    while count < len(accepted):
        if next_new == symbol_count and next_listed < listed_count:
            subject = next_listed
            next_listed += 1
        else:
            if next_new == symbol_count:
                while ids[root] >= 0 or starts[root] == starts[root + 1]:
                    root += 1
                ids[root], order[symbol_count] = symbol_count, root
                symbol_count += 1
            subject = order[next_new]
            next_new += 1
        for candidate in range(starts[subject], starts[subject + 1]):
            row = rows[candidate]
            if spans[row, 2]:
                continue
            spans[row, 2] = 1
            accepted[count] = candidate
            count += 1
            for cell in range(spans[row, 0], spans[row, 1]):
                if ids[cells[cell]] < 0:
                    ids[cells[cell]], order[symbol_count] = symbol_count, cells[cell]
                    symbol_count += 1
