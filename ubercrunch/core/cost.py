"""The two description lengths of a document: symbols and bits. docs/format.md defines them."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ubercrunch import parallel
from ubercrunch.core import arrays
from ubercrunch.core.arrays import (
    Ids,
    Indices,
    count_rows,
    find_run_starts,
    get_run_lengths,
    mark_used_ids,
    match_rows,
    pack_rows,
    subtract_rows,
)
from ubercrunch.core.document import (
    Call,
    Definition,
    Document,
    Rule,
    group_calls_by_arity,
    list_body_lines,
    list_rule_lines,
)
from ubercrunch.core.expansion import compute_closure
from ubercrunch.core.orientation import swap_definitions
lazy from ubercrunch.core.closure import Closure

type Costs = NDArray[np.float64]


class _ColumnHistograms(NamedTuple):
    """Symbol histograms of a table, one for each pair of a head and an argument position."""

    bins: Ids
    """Row k has the bin of argument k of each line."""
    symbols: Ids
    """The symbol of each bin."""
    counts: Ids
    bins_per_column: Indices
    lines_per_head: Indices


def estimate_line_bits(tables: Sequence[Ids]) -> list[Costs]:
    """Estimate the bits of each line as the surprisal of its tokens in their columns."""
    symbol_count = 1 + max((int(table.max()) for table in tables), default=0)
    token_count = sum(table.size for table in tables)
    costs = [np.empty(len(table)) for table in tables]
    batches = [
        (table, rows, output)
        for table, output in zip(tables, costs, strict=True)
        for rows in _batch_rows_by_head(table[:, 0])
    ]

    def count_batch(index: int) -> _ColumnHistograms:
        table, rows, _ = batches[index]
        return _build_histograms(table.take(rows, axis=0), symbol_count)

    histograms = list(parallel.parallel_map(count_batch, range(len(batches)), token_count))
    column_counts = np.zeros(symbol_count, np.int32)
    for histogram in histograms:
        np.add.at(column_counts, histogram.symbols, np.int32(1))
    vocabulary_bits = np.log2(max(1, column_counts.sum()) / np.maximum(column_counts, 1))

    def score_batch(index: int) -> None:
        (_, rows, output), (bins, symbols, counts, widths, lines) = batches[index], histograms[index]
        first_use_bits = np.maximum(vocabulary_bits.take(symbols) - np.log2(widths).repeat(widths), 0)
        surprisals = (first_use_bits / counts - np.log2(counts)).take(bins).sum(axis=0)
        # The head's surprisal and the refund for line order cancel, except for one `log2(lines / e)`.
        output[rows] = surprisals + (len(bins) * np.log2(lines) - np.log2(lines / math.e)).repeat(lines)

    list(parallel.parallel_map(score_batch, range(len(batches)), token_count))
    return costs


def _batch_rows_by_head(heads: Ids) -> list[Indices]:
    """Return the row indices sorted by `heads`, in batches of about `SLICE_SIZE` that split no head."""
    order = arrays.argsort_keys(heads.astype(np.int64))
    starts = arrays.find_run_starts(heads[order])
    return np.split(order, starts[arrays.find_run_starts(starts // parallel.SLICE_SIZE)[1:]])


def _build_histograms(table: Ids, symbol_count: int) -> _ColumnHistograms:
    """Return the histograms of `table`, which is sorted by head."""
    lines_per_head, arity = (
        arrays.get_run_lengths(arrays.find_run_starts(table[:, 0]), len(table)),
        table.shape[1] - 1,
    )
    offsets = np.arange(arity * len(lines_per_head)) * symbol_count
    keys, bins, counts = arrays.factorize_keys(
        offsets.repeat(np.tile(lines_per_head, arity)) + table.T[1:].ravel()
    )
    widths = arrays.get_run_lengths(np.searchsorted(keys, offsets), len(keys))
    symbols = (keys - offsets.repeat(widths)).astype(np.int32)
    bin_table = bins.reshape(-1, len(table)).astype(np.int32)
    return _ColumnHistograms(bin_table, symbols, counts.astype(np.int32), widths, lines_per_head)


Counts = NDArray[np.integer]

_SLOT = -1
"""The one token that stands for every parameter and local in the streams."""
_TABLE_SIZE = 64


class Size(NamedTuple):
    """A description length in both measures.

    Attributes
    ----------
    bits : float
        The length of a code for the description.
    symbols : int
        The number of its tokens.

    Examples
    --------
    >>> import ubercrunch as uc
    >>> uc.crunch([("likes", "ann", "bob")]).before.symbols
    3
    """

    bits: float
    symbols: int


def compute_size(document: Document) -> Size:
    """Return the description length of `document` in both measures."""
    return Size(compute_bits(document), count_tokens(document))


def compute_length(document: Document, measure: str) -> float:
    """Return the description length of `document` in `measure`: "bits" or "symbols"."""
    return compute_bits(document) if measure == "bits" else count_tokens(document)


def count_tokens(document: Document) -> int:
    """Return the symbols measure: the number of tokens in `document`, braces aside."""
    total = sum(table.size for table in document.statements.values())
    for table in chain(document.calls.values(), document.exceptions.values()):
        total += table.size + len(table)
    total += sum(map(count_rule_tokens, document.rules))
    return total + sum(map(count_definition_tokens, document.definitions))


def count_rule_tokens(rule: Rule) -> int:
    """Return the number of tokens in `rule`, commas aside."""
    return 1 + len(rule.inequalities) + sum(map(len, list_rule_lines(rule)))


def count_definition_tokens(definition: Definition) -> int:
    """Return the number of tokens in `definition`, braces aside."""
    marks = len(definition.calls) + len(definition.exceptions)
    return 1 + len(definition.parameters) + marks + sum(map(len, list_body_lines(definition)))


def compute_bits(document: Document, closure: Closure | None = None) -> float:
    """Return the bits measure: the shorter code for `document`, with relations first or second.

    `closure` saves computing that of `document` again.
    """
    if document.rules:
        closure = closure or compute_closure(document)
        counts = zip(document.rules, closure.derived_counts, closure.exception_counts, strict=True)
        total = sum(math.log2(1 + len(rule.body)) + compute_flag_bits(*flags) for rule, *flags in counts)
        # A rule costs as a body does, in which an inequality is a call of a concept that has no definition.
        inequality = len(document.definitions) + len(document.rules)
        bodies = [
            Definition(
                "",
                ("",) * -min(0, *map(min, rule.body)),
                (),
                (rule.head, *rule.body),
                tuple(Call(inequality, pair) for pair in rule.inequalities),
            )
            for rule in document.rules
        ]
        exceptions = subtract_rows(document.exceptions, closure.rule_exceptions)
        return total + compute_bits(
            replace(document, definitions=(*document.definitions, *bodies), exceptions=exceptions, rules=())
        )
    size = sum(table.size for table in chain(document.statements.values(), document.calls.values()))
    parts = parallel.parallel_map(partial(_compute_token_bits, document), (0, 1), size)
    return min(parts) + _compute_block_bits(document)


def compute_flag_bits(derived_count: int, exception_count: int) -> float:
    """Return the bits that say which of a rule's candidates are exceptions."""
    candidate_count = derived_count + exception_count
    return math.log2(candidate_count + 1) + _log_binomial(candidate_count, exception_count)


def _compute_block_bits(document: Document) -> float:
    """Return the bits of all block sizes and slots, less the refunds for line order."""
    total = 0.0
    hidden_counts = [0] * (len(document.definitions) + 1)
    for index, definition in enumerate(document.definitions):
        mentions = [term for line in list_body_lines(definition) for term in line if term < 0]
        slots = set(mentions)
        local_count = sum(~slot >= len(definition.parameters) for slot in slots)
        hidden_counts[index] = local_count + sum(hidden_counts[call.concept] for call in definition.calls)
        repeats = [
            *Counter(definition.statements + definition.exceptions).values(),
            *Counter(call for call in definition.calls if not hidden_counts[call.concept]).values(),
        ]
        lines = len(definition.statements) + len(definition.calls)
        total += _compute_size_bits(lines, len(definition.exceptions)) + sum(map(_log_factorial, repeats))
        total += len(mentions) * math.log2(max(len(slots), 1)) - _log_factorial(len(slots))
        total += _compute_integer_bits(len(slots)) + len(slots)
    return total + _compute_top_block_bits(document, hidden_counts)


def _compute_top_block_bits(document: Document, hidden_counts: list[int]) -> float:
    statements, calls, exceptions = document.statements, document.calls, document.exceptions
    total = _compute_size_bits(count_rows(statements) + count_rows(calls), count_rows(exceptions))
    # Equal lines have no order to refund. A statement that is also an exception makes a pair: one bit.
    total += sum(int(match_rows(exceptions[k], statements[k]).sum()) for k in exceptions.keys() & statements)
    for table in group_calls_by_arity(
        {concept: table for concept, table in calls.items() if not hidden_counts[concept]}
    ):
        total += _sum_log_factorials(_count_values(pack_rows(table))[1])
    hidden = sum(hidden_counts[concept] * len(table) for concept, table in calls.items())
    if not hidden:
        return total
    tables = chain(statements.values(), calls.values(), exceptions.values())
    written = int(
        np.count_nonzero(mark_used_ids(tables, len(document.symbols)) & document.symbols.is_anonymous)
    )
    return total + _log_factorial(written + hidden) - _log_factorial(written)


def _compute_token_bits(document: Document, head: int) -> float:
    """Return the bits of the head, column and vocabulary streams, with a statement's head at `head`."""
    # A concept is a head like any other, under an id after those of the symbols.
    first_concept = len(document.symbols)
    definitions = swap_definitions(document.definitions) if head else document.definitions
    heads: dict[int, list[tuple[Counts, Counts]]] = {}
    body_heads, body_tokens = _collect_body_streams(definitions, first_concept)
    # The last entry counts the slot token.
    vocabulary = np.zeros(first_concept + 1, np.int64)
    np.add.at(vocabulary, body_tokens, 1)
    for length, head_counts in body_heads.items():
        heads[length] = [(np.array(list(head_counts)), np.array(list(head_counts.values())))]
    total = 0.0
    for line_heads, columns in _iter_top_tables(document, first_concept, head):
        unique_values, sizes = _count_values(line_heads.copy())
        heads.setdefault(1 + len(columns), []).append((unique_values, sizes))
        total += _compute_column_bits(line_heads, columns, sizes, vocabulary)
    total += _compute_stream_bits(
        np.concatenate([np.zeros(0, np.int64), *map(_merge_counts, heads.values())])
    )
    return total + _compute_stream_bits(vocabulary[vocabulary > 0])


def _collect_body_streams(
    definitions: Iterable[Definition], first_concept: int
) -> tuple[dict[int, Counter[int]], list[int]]:
    """Return the head counts of all body lines by length, and their other tokens."""
    heads: dict[int, Counter[int]] = {}
    tokens: list[int] = []
    for definition in definitions:
        calls = ((first_concept + call.concept, *call.arguments) for call in definition.calls)
        for line in chain(definition.statements, definition.exceptions, calls):
            head, *rest = (max(term, _SLOT) for term in line)
            heads.setdefault(len(line), Counter())[head] += 1
            tokens += rest
    return heads, tokens


def _iter_top_tables(document: Document, first_concept: int, head: int) -> Iterator[tuple[Ids, list[Ids]]]:
    """Yield the top-level lines as their heads and their other columns. No two items share a column."""
    for table in chain(document.statements.values(), document.exceptions.values()):
        columns = list(table.T)
        yield columns.pop(min(head, len(columns) - 1)), columns
    for table in group_calls_by_arity(document.calls):
        yield table[:, 0] + first_concept, list(table.T[1:])


def _compute_column_bits(heads: Ids, columns: list[Ids], sizes: Counts, vocabulary: Counts) -> float:
    """Return the bits of `columns`, and count their distinct symbols in `vocabulary`.

    `sizes` is the number of lines of each distinct value of `heads`, in ascending order.
    """
    total = len(columns) * (
        np.log2(sizes).sum() + _sum_log_factorials(sizes) + _sum_log_factorials(sizes - 1)
    )
    head_keys, head_starts = heads.astype(np.int64) << 32, np.cumsum(sizes) - sizes
    for column in columns:
        cells = head_keys | column
        cells.sort()
        starts = find_run_starts(cells)
        np.add.at(vocabulary, cells[starts] & 0xFFFFFFFF, 1)
        unique_values = get_run_lengths(np.searchsorted(starts, head_starts), len(starts))
        total -= sum(
            map(
                _sum_log_factorials,
                (
                    get_run_lengths(starts, len(cells)),
                    unique_values,
                    unique_values - 1,
                    sizes - unique_values,
                ),
            )
        )
    return float(total)


def _compute_stream_bits(counts: Counts) -> float:
    """Return the bits of a sequence whose distinct tokens occur `counts` times."""
    tokens = int(counts.sum())
    if not tokens:
        return 0.0
    return _log_factorial(tokens) - _sum_log_factorials(counts) + _log_binomial(tokens - 1, len(counts) - 1)


def _compute_size_bits(lines: int, exceptions: int) -> float:
    """Return the bits of a block's size and exception flags, less the refund for line order."""
    size = lines + exceptions
    return _compute_integer_bits(size) + _log_binomial(size, exceptions) - _log_factorial(size)


def _count_values(numbers: Counts) -> tuple[Counts, Counts]:
    """Sort `numbers` in place, and return the unique values and their counts."""
    numbers.sort()
    starts = find_run_starts(numbers)
    return numbers[starts], get_run_lengths(starts, len(numbers))


def _merge_counts(histograms: list[tuple[Counts, Counts]]) -> Counts:
    unique_values, counts = map(np.concatenate, zip(*histograms, strict=True))
    order = np.argsort(unique_values)
    return np.add.reduceat(counts[order], find_run_starts(unique_values[order]))


def _compute_integer_bits(number: int) -> float:
    return 2 * math.log2(number + 1) + 1


def _log_factorial(number: int) -> float:
    return math.lgamma(number + 1) / math.log(2)


def _log_binomial(size: int, selected_count: int) -> float:
    return _log_factorial(size) - _log_factorial(selected_count) - _log_factorial(size - selected_count)


def _sum_log_factorials(numbers: Counts) -> float:
    """Return the sum of log2(n!) over `numbers`, by a histogram of the small ones."""
    histogram = np.bincount(np.minimum(numbers, _TABLE_SIZE), minlength=_TABLE_SIZE + 1)
    large = numbers[numbers >= _TABLE_SIZE].tolist() if histogram[_TABLE_SIZE] else []
    return math.fsum(
        [*(histogram[:_TABLE_SIZE] * _LOG_FACTORIAL_TABLE).tolist(), *map(_log_factorial, large)]
    )


_LOG_FACTORIAL_TABLE = np.array(list(map(_log_factorial, range(_TABLE_SIZE))))
