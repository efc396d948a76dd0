"""Greedy growth of a seed pattern, with lookahead, guided by savings that are estimated on a sample."""

import math

from ubercrunch.jit import jit_helper, jit_kernel
from ubercrunch.search.kernels import edits, extension
from ubercrunch.search.kernels.edits import get_log2, get_size, hash_pair
from ubercrunch.search.kernels.extension import (
    BEST_DRAFT,
    BIND,
    CERTAIN,
    JOIN,
    MAX_FAN_OUT,
    extend_draft,
    get_draft_constraints,
    get_draft_matches,
    get_draft_terms,
)
from ubercrunch.search.kernels.matching import LOCAL_USES, UNLIMITED, find_matches, get_token
from ubercrunch.search.kernels.store import (
    ABSENT,
    BIT,
    DRAFT,
    HEAD,
    NONE,
    PRESENT,
    SCRATCH,
    Array,
    SearchStore,
)

LOG2_E = math.log2(math.e)
CORRECTION_ROWS = 6
"""Matches that are inspected to correct a sample's saving for the total count."""
MAX_GROWTH_STEPS = 400
MAX_SAMPLES = 8
"""Limit on the anchors drawn in one growth, in multiples of `sample_size`. Rare patterns need other seeds."""
NO_NEW_VARIABLE_BONUS = 0.15
"""Relative bonus for an extension without a new variable: a slightly higher support is mostly chance."""
MIN_PRIORITY = -1e30


@jit_helper
def _count_table_atoms(store: SearchStore, matches: Array, variable_count: int, table: int) -> int:
    count = 0
    for atom in range((matches.shape[1] - 1 - variable_count) // 2):
        count += store.lines[matches[0, 1 + variable_count + atom]].table == table
    return count


@jit_helper
def _estimate_match_count(
    store: SearchStore, matches: Array, variable_count: int, drawn: int, anchor_count: int
) -> int:
    """Extrapolate `matches` from `drawn` anchors to all anchors, whose matches compete more for lines."""
    total = len(matches) * anchor_count / drawn
    for atom in range((matches.shape[1] - 1 - variable_count) // 2 if drawn < anchor_count else 0):
        line = store.lines[matches[0, 1 + variable_count + atom]]
        uses = _count_table_atoms(store, matches, variable_count, line.table)
        row_count = store.cells[store.tokens[line.start].cell].written
        if not atom:
            total /= 1 + (uses - 1) * min(1.0, total / row_count) * (1 - drawn / anchor_count)
        total = min(total, row_count / uses)
    return max(len(matches), int(total))


@jit_helper
def _get_order_bits(log_factorial: Array, row_count: int, count: int) -> float:
    """Return the bits per line that `count` of `row_count` lines save because their order is not coded."""
    bits = log_factorial[row_count] - log_factorial[max(0, row_count - count)]
    return bits / (min(row_count, count) * BIT)


@jit_helper
def _estimate_column_bits(rows: int, source_rows: int, frequency: int, entry_bits: float) -> float:
    """Estimate the bits of `rows` tokens from `source_rows`, where each symbol has `frequency`."""
    if rows <= 0 or frequency == 1:
        return max(rows, 0) * entry_bits
    miss_probability = math.exp(frequency * math.log(1.000001 - min(1.0, rows / source_rows)))
    distinct = min(rows * 1.0, max(1.0, source_rows / frequency * (1 - miss_probability)))
    nats = 2 * math.lgamma(rows + 1.0) - 2 * math.lgamma(distinct + 1) - math.lgamma(rows - distinct + 1)
    return (nats - distinct * math.lgamma(rows / distinct + 1)) * LOG2_E + distinct * entry_bits


@jit_helper
def _estimate_scale_correction(
    store: SearchStore, terms: Array, variable_count: int, matches: Array, total: int
) -> float:
    """Estimate how many more bits each of `total` calls saves than each call of the sample `matches`."""
    log_factorial, sample_size, line_column = store.log_factorial, len(matches), 1 + variable_count
    atom_count, example_count = (matches.shape[1] - line_column) // 2, min(sample_size, CORRECTION_ROWS)
    correction = _get_order_bits(log_factorial, total, total)
    correction -= _get_order_bits(log_factorial, sample_size, sample_size)
    offset = bound_count = 0
    for atom in range(atom_count):
        line = store.lines[matches[0, line_column + atom]]
        candidates = rows = store.cells[store.tokens[line.start].cell].written
        uses = _count_table_atoms(store, matches, variable_count, line.table)
        for position in range(1, abs(terms[offset])):
            term = terms[offset + 1 + position]
            for row in range(example_count if term < 0 else 1):
                line = store.lines[matches[row, line_column + atom]]
                token = get_token(store, line, matches[row, line_column + atom_count + atom], position)
                count = store.cells[token.cell].written
                if term >= 0:
                    candidates, uses = min(candidates, count), 1
                elif count > 1:
                    entries = store.symbols[token.symbol].entries
                    entry = math.log2((store.totals[0].vocabulary + 1) / (entries + 1))
                    bits_before = _estimate_column_bits(rows, rows, count, entry)
                    for sign in range(-1, 2, 2):
                        calls = total if sign > 0 else sample_size
                        covered = min(rows, calls * uses)
                        bits_after = _estimate_column_bits(rows - covered, rows, count, entry)
                        saving = (bits_before - bits_after) / covered
                        if ~term >= bound_count:
                            saving -= _estimate_column_bits(calls, rows, count, entry) / calls
                        correction += sign * saving / example_count
                    store.totals[0].steps += 16
            bound_count = max(bound_count, ~term + 1)
        candidates = max(candidates, total)
        sample_bits = _get_order_bits(log_factorial, candidates, sample_size * uses)
        correction += sample_bits - _get_order_bits(log_factorial, candidates, total * uses)
        offset += abs(terms[offset]) + 1
    return correction


@jit_helper
def _estimate_penalty(store: SearchStore, terms: Array, constraints: Array, matches: Array) -> float:
    """Return the mean penalty of a match, for its plain statements and its atoms that add parameters."""
    line_column, row_count = 1 + len(constraints), min(len(matches), 12)
    atom_count, penalty = (matches.shape[1] - line_column) // 2, 0.0
    for row in range(row_count):
        offset = bound_count = 0
        for atom in range(atom_count):
            line = store.lines[matches[row, line_column + atom]]
            fan_out, bound_before, adds_parameter = MAX_FAN_OUT, bound_count, False
            for position in range(1, abs(terms[offset])):
                variable = ~terms[offset + 1 + position]
                if variable < bound_before:
                    token = get_token(store, line, matches[row, line_column + atom_count + atom], position)
                    fan_out = min(fan_out, store.cells[token.cell].written)
                else:
                    bound_count = max(bound_count, variable + 1)
                    adds_parameter |= not constraints[variable, LOCAL_USES]
            penalty += extension.get_join_penalty(store, fan_out) if atom and adds_parameter else 0.0
            penalty += store.totals[0].statement_penalty if line.kind == PRESENT else 0.0
            offset += abs(terms[offset]) + 1
    return penalty / row_count


@jit_kernel
def estimate_rewrite(
    store: SearchStore, terms: Array, constraints: Array, matches: Array, total: int
) -> tuple[float, float]:
    """Return the penalized saving of replacing `total` disjoint matches by calls, and the definition's cost.

    The rewrite of the sample `matches` is accounted for and then reverted. If `total` is `len(matches)`,
    the result is exact; otherwise it is extrapolated.
    """
    totals, variable_count, sample_size = store.totals[0], len(constraints), len(matches)
    if not edits.check_capacity(store, (sample_size + 4) * (variable_count + 1) + 4 * len(terms)):
        return 0.0, 0.0
    line_count, cell_count, column_count = totals.lines, totals.cells, totals.columns
    size_before, atom_count = get_size(store), (matches.shape[1] - 1 - variable_count) // 2
    parameter_count = offset = 0
    for variable in range(variable_count):
        parameter_count += not constraints[variable, LOCAL_USES]
        store.arguments[variable] = totals.draft_head + 1 + variable
    for atom in range(atom_count):
        length, line = abs(terms[offset]), store.lines[matches[0, 1 + variable_count + atom]]
        edits.instantiate_atom(store, terms, offset + 1, length)
        # A concept whose calls are all absorbed gets inlined, so its call in the new body is free.
        if store.symbols[store.buffer[0]].kind != HEAD or store.columns[line.table].uses > total:
            edits.add_line(store, SCRATCH if terms[offset] > 0 else ABSENT, DRAFT, length)
        offset += length + 1
    body_end = totals.lines
    for row in range(sample_size):
        store.buffer[0], length = totals.draft_head, 1
        for variable in range(variable_count):
            if not constraints[variable, LOCAL_USES]:
                store.buffer[length] = matches[row, 1 + variable]
                length += 1
        edits.add_line(store, SCRATCH, matches[row, 0], length)
    size_defined = size_after = size_before
    for delta in range(1, -2, -2):
        edits.account_definition(totals, parameter_count, delta)
        for line_id in range(line_count, totals.lines):
            size_defined = get_size(store) if line_id == body_end and delta > 0 else size_defined
            edits.account_line(store, line_id, delta)
        for row in range(sample_size):
            for atom in range(atom_count):
                edits.account_line(store, matches[row, 1 + variable_count + atom], -delta)
        size_after = get_size(store) if delta > 0 else size_after
    edits.truncate_arrays(store, line_count, cell_count, column_count)
    call_saving = (size_defined - size_after) / (sample_size * BIT)
    if totals.use_bits and total > sample_size:
        call_saving += _estimate_scale_correction(store, terms, variable_count, matches, total)
    call_saving -= _estimate_penalty(store, terms, constraints, matches)
    return call_saving * total, (size_defined - size_before) / BIT


@jit_helper
def _draw_integer(store: SearchStore, limit: int) -> int:
    store.totals[0].random_state += 1
    return (hash_pair(hash_pair(store.totals[0].random_state, 0), 0) >> 8) % limit


@jit_helper
def _match_draft(store: SearchStore, draft: int, anchors: Array) -> int:
    terms, constraints = get_draft_terms(store, draft), get_draft_constraints(store, draft)
    header, out = store.drafts[draft], get_draft_matches(store, draft, len(anchors))
    limits = 1, 192 + 8 * header.atoms, UNLIMITED
    header.matches = count = find_matches(store, terms, constraints, anchors, out, False, 0, limits, False)
    return count


@jit_helper
def _compact_anchors(store: SearchStore, anchors: Array, active_count: int) -> int:
    """Move the active anchors that the last matching consumed to the front, and return their count."""
    count = 0
    for index in range(active_count):
        if store.lines[anchors[index]].stamp == store.totals[0].stamp:
            anchors[count] = anchors[index]
            count += 1
    return count


@jit_helper
def _score_extensions(
    store: SearchStore, count: int, scanned: int, total: int, match_value: float, noise: float
) -> bool:
    """Scale supports from `scanned` to `total` matches and set priorities. Returns whether any is CERTAIN."""
    log_factorial, use_bits, any_certain = store.log_factorial, store.totals[0].use_bits, False
    store.totals[0].steps += count
    for index in range(count):
        entry = store.extensions[index]
        is_join, gain = entry.kind == JOIN, entry.saving / entry.support
        is_certain = entry.support == scanned and not entry.new_variables
        support = max(1, int(entry.support * total / scanned + 0.5))
        if is_join:
            support = min(support, entry.candidates)
        if use_bits:
            # An absorbed line no longer saves the bits of its position in its table.
            gain -= _get_order_bits(log_factorial, entry.candidates, support) if is_join else 0.0
            gain += (get_log2(log_factorial, support) - get_log2(log_factorial, total)) / BIT
            gain = 0.0 if entry.kind == BIND else gain
        entry.support, entry.saving = support, support * (match_value + gain)
        bonus = 0.0 if entry.new_variables else NO_NEW_VARIABLE_BONUS
        bonus += noise * _draw_integer(store, 1024) / 1024
        entry.priority = entry.saving + abs(entry.saving) * bonus
        if is_certain and (not is_join or support * gain > (12.0 if use_bits else 2.5)):
            entry.priority, any_certain = CERTAIN, True
    return any_certain


@jit_helper
def _apply_best_extension(
    store: SearchStore, draft: int, count: int, any_certain: bool, anchors: Array, scale: float
) -> bool:
    """Write to draft `1 - draft` the best extension whose support matching confirms, if there is one."""
    if any_certain and extend_draft(store, draft, 0, count) and _match_draft(store, 1 - draft, anchors) >= 2:
        return True
    fallback, fallback_priority, attempts = NONE, MIN_PRIORITY, 0
    for _ in range(8):
        best, priority = NONE, fallback_priority
        for index in range(count):
            if priority < store.extensions[index].priority < CERTAIN:
                best, priority = index, store.extensions[index].priority
        store.totals[0].steps += count // 8
        if best == NONE or attempts == 3:
            break
        store.extensions[best].priority = MIN_PRIORITY * 2
        if extend_draft(store, draft, best, best + 1):
            attempts += 1
            match_count = _match_draft(store, 1 - draft, anchors)
            confirmed = match_count * scale / store.extensions[best].support
            if match_count >= 2 and confirmed > 0.8:
                return True
            priority -= abs(priority) * (1 - confirmed)
            if match_count >= 2 and priority > fallback_priority:
                fallback, fallback_priority = best, priority
    is_extended = fallback != NONE and extend_draft(store, draft, fallback, fallback + 1)
    return is_extended and _match_draft(store, 1 - draft, anchors) >= 2


@jit_kernel
def grow_draft(
    store: SearchStore,
    terms: Array,
    constraints: Array,
    anchors: Array,
    weights: tuple[float, float, float],
    limits: tuple[int, int, int],
) -> float:
    """Extend a seed greedily, leave the best pattern on the path in BEST_DRAFT, and return its score or 0.

    Extensions are chosen on a sample of `anchors`, which is refilled as matches are lost. `anchors` is
    overwritten. `weights` and `limits` are fields of `discovery.GrowthHeuristics`.
    """
    size_exponent, lookahead_bonus, noise = weights
    max_non_improving_steps, sample_size, extension_step_budget = limits
    extension.reset_substitution(store, constraints)
    extension.write_draft(store, terms, len(constraints), 0)
    if not extension.count_contiguous_statements(store, terms, len(constraints)):
        return 0.0
    draft = active_count = drawn = non_improving = match_count = 0
    best_score, previous_score, is_whole_table = 0.0, MIN_PRIORITY, len(constraints) == len(terms) - 2
    for step in range(MAX_GROWTH_STEPS):
        while 2 * match_count < sample_size and drawn < min(len(anchors), MAX_SAMPLES * sample_size):
            draw_count = max(sample_size, drawn * sample_size // max(match_count, sample_size // 4) - drawn)
            for _ in range(min(len(anchors) - drawn, draw_count)):
                index = drawn + _draw_integer(store, len(anchors) - drawn)
                anchors[index], anchors[active_count] = anchors[drawn], anchors[index]
                active_count, drawn = active_count + 1, drawn + 1
            match_count = _match_draft(store, draft, anchors[:active_count])
            active_count = _compact_anchors(store, anchors, active_count)
        if match_count < 2:
            break
        terms, constraints = get_draft_terms(store, draft), get_draft_constraints(store, draft)
        matches, saving, cost = get_draft_matches(store, draft, match_count), 0.0, 0.0
        total = _estimate_match_count(store, matches, len(constraints), drawn, len(anchors))
        if step or not is_whole_table:
            saving, cost = estimate_rewrite(store, terms, constraints, matches, total)
        score = (saving - cost) / (store.drafts[draft].atoms ** size_exponent if saving > cost else 1.0)
        if score > best_score:
            best_score = score
            extension.reset_substitution(store, constraints)
            extension.write_draft(store, terms, len(constraints), BEST_DRAFT)
        is_improving = score > previous_score and (not best_score or score >= 0.8 * best_score)
        non_improving, previous_score = 0 if is_improving else non_improving + 1, score
        # With few matches steps are cheap, and a large analogy needs many before it saves anything.
        lookahead = max_non_improving_steps * (1 if match_count > 4 else 4)
        if non_improving > lookahead or (total > 8 and best_score > 0 and score < best_score / 2):
            break
        count, scanned = extension.count_extensions(
            store, terms, constraints, matches, total * 1.0, False, extension_step_budget
        )
        match_value = max(saving / total, 0.0) + lookahead_bonus
        any_certain = _score_extensions(store, count, scanned, total, match_value, noise)
        active = anchors[:active_count]
        if not _apply_best_extension(store, draft, count, any_certain, active, total / match_count):
            break
        draft = 1 - draft
        match_count = store.drafts[draft].matches
        active_count = _compact_anchors(store, anchors, active_count)
    return best_score
