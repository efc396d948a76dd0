"""Chooses the statements to store: few, but enough to derive all others by the ground rules."""

from typing import NamedTuple

import numpy as np

from ubercrunch.core.kernels import NONE, Array, int64
from ubercrunch.jit import jit_helper, jit_inline, jit_kernel

STORED, UNKNOWN = -1, -2
_MAX_ANCESTORS = 64

CELL = np.dtype([(name, np.int32) for name in ("row", "head", "next")])
"""One statement of a derivation. `head` is the derivation's first cell; the cells of its body follow."""


class DerivationGraph(NamedTuple):
    """Derivations, which are ground rules with true heads, in linked lists by statement."""

    cells: Array
    first_cells: Array
    """Shape (statements, 2): each statement's first cell as a head, and its first in a body."""
    support: Array
    """By statement: STORED, UNKNOWN, or the head cell of its derivation. Supports form no cycle.

    One more entry is always STORED. A derivation is disabled by making that its head.
    """
    queue: Array
    affected: Array
    steps_left: Array


@jit_kernel
def link_derivations(graph: DerivationGraph, start: int, matches: Array) -> None:
    """Append `matches`, each a head's row and its body's rows, from the cell `start` on."""
    cell = start
    for match in range(len(matches)):
        for atom in range(matches.shape[1]):
            record, row = graph.cells[cell], matches[match, atom]
            record.row, record.head, record.next = row, cell - atom, graph.first_cells[row, min(atom, 1)]
            graph.first_cells[row, min(atom, 1)] = cell
            cell += 1
    graph.cells[cell].head = NONE


@jit_kernel
def unlink_derivations(graph: DerivationGraph, start: int, end: int) -> None:
    """Remove the last cells, from `start` to `end`."""
    for cell in range(end - 1, start - 1, -1):
        record = graph.cells[cell]
        graph.first_cells[record.row, int(record.head != cell)] = record.next


@jit_inline
def _is_body_known(graph: DerivationGraph, head: int) -> bool:
    cell = head + 1
    while graph.cells[cell].head == head and graph.support[graph.cells[cell].row] != UNKNOWN:
        cell += 1
    return graph.cells[cell].head != head


@jit_helper
def _propagate_row(graph: DerivationGraph, row: int, support: int) -> None:
    """Give `row` its `support`, and derive all that follows, breadth first to keep derivations shallow."""
    graph.support[row], graph.queue[0], start, end = support, row, 0, 1
    while start < end:
        cell = int64(graph.first_cells[graph.queue[start], 1])
        start += 1
        while cell != NONE:
            head = graph.cells[cell].head
            if graph.support[graph.cells[head].row] == UNKNOWN and _is_body_known(graph, head):
                graph.support[graph.cells[head].row], graph.queue[end] = head, graph.cells[head].row
                end += 1
            cell = int64(graph.cells[cell].next)
            graph.steps_left[0] -= 1


@jit_inline
def depends_on_head(graph: DerivationGraph, matches: Array, match: int, body_count: int) -> bool:
    """Return whether a short search finds the head of `match` among the supports of its body."""
    stack, size = graph.queue, body_count
    for atom in range(body_count):
        stack[atom] = matches[match, 1 + atom]
    for _ in range(_MAX_ANCESTORS):
        size -= 1
        if size < 0 or stack[size] == matches[match, 0]:
            return size >= 0
        head = graph.support[stack[size]]
        cell = head + 1
        while head >= 0 and graph.cells[cell].head == head and size < len(stack):
            stack[size] = graph.cells[cell].row
            size, cell = size + 1, cell + 1
    return False


@jit_kernel
def store_rows(graph: DerivationGraph, rows: Array) -> None:
    """Store each of `rows`, in order, unless it is derived by then."""
    for row in rows:
        if graph.support[row] == UNKNOWN:
            _propagate_row(graph, row, STORED)


@jit_helper
def _retract_rows(graph: DerivationGraph, count: int) -> None:
    """Make `graph.affected[:count]` and all that rests on them unknown, and then rederive what can be."""
    start, end = 0, count
    for number in range(count):
        graph.support[graph.affected[number]] = UNKNOWN
    while start < end:
        cell = int64(graph.first_cells[graph.affected[start], 1])
        start += 1
        while cell != NONE:
            head = graph.cells[cell].head
            if graph.support[graph.cells[head].row] == head:
                graph.support[graph.cells[head].row], graph.affected[end] = UNKNOWN, graph.cells[head].row
                end += 1
            cell = int64(graph.cells[cell].next)
            graph.steps_left[0] -= 1
    for number in range(end):
        row = graph.affected[number]
        cell = int64(graph.first_cells[row, 0])
        while cell != NONE and graph.support[row] == UNKNOWN:
            if graph.cells[cell].row == row and _is_body_known(graph, cell):
                _propagate_row(graph, row, cell)
            cell = int64(graph.cells[cell].next)
            graph.steps_left[0] -= 1


@jit_kernel
def retract_rows(graph: DerivationGraph, count: int) -> None:
    """Find other supports for `graph.affected[:count]`, whose derivations were disabled."""
    _retract_rows(graph, count)


@jit_kernel
def release_rows(graph: DerivationGraph, rows: Array) -> int:
    """Stop storing each of `rows` that the other stored rows derive, by the delete and rederive method.

    Return how many of `rows` were tried before the steps ran out.
    """
    for tried_count in range(len(rows)):
        row = graph.affected[0] = rows[tried_count]
        if graph.steps_left[0] < 0:
            return tried_count
        if graph.support[row] == STORED and graph.first_cells[row, 0] != NONE:
            _retract_rows(graph, 1)
            if graph.support[row] == UNKNOWN:
                _propagate_row(graph, row, STORED)
    return len(rows)
