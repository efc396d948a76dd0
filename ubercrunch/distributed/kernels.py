"""The kernel that weights links between lines by how likely they belong to one instance.

A token's role is its line's head and its position. Roles that often co-occur in a symbol are linked strongly,
and each symbol keeps only a maximum spanning tree of the links between its lines.
"""

from typing import Any

import numpy as np

from ubercrunch.jit import jit_helper, jit_kernel

type Array = Any

SYMBOL, LINE, ROLE = range(3)
"""The columns of a token table, which is sorted by symbol."""
MAX_SPANNING_TOKENS = 48
"""A symbol with more tokens is a hub, whose lines are linked weakly in stars of at most `_STAR_SIZE`."""
SKETCH_SIZE = 1 << 20
"""The number of counters in the count-min sketch of role pairs."""
_STAR_SIZE = 512
_MAX_FAN_OUT = 3.0
"""A role with more partners in a symbol is many-to-one, like the orders of a customer, and links weakly."""
_MIN_WEIGHT, _MAX_WEIGHT = 64, 1 << 11
_FREQUENCY, _STRENGTH, _PARENT = range(3)
"""The rows of the scratch table: the frequency of a token's role, and its best link so far."""
_NO_ROLE = -1
"""As the second role of a pair, selects the count of the first role alone."""
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@jit_kernel
def link_lines(tokens: Array, sketch: Array, scratch: Array, links: Array) -> int:
    """Fill `links` with rows of two lines and a weight, and return the row count."""
    start = 0
    while start < len(tokens):
        end = _find_symbol_end(tokens, start)
        if end - start <= MAX_SPANNING_TOKENS:
            _count_role_pairs(tokens, start, end, sketch)
        start = end
    start = link_count = 0
    while start < len(tokens):
        size = _find_symbol_end(tokens, start) - start
        if size <= MAX_SPANNING_TOKENS:
            _add_spanning_tree(tokens, start, size, sketch, scratch, links, link_count)
        else:
            for index in range(size - 1):
                links[link_count + index, 0] = tokens[start + index + 1, LINE]
                links[link_count + index, 1] = tokens[start + index // _STAR_SIZE * _STAR_SIZE, LINE]
                links[link_count + index, 2] = int(_MIN_WEIGHT * (MAX_SPANNING_TOKENS / size) ** 0.5)
        link_count += size - 1
        start += size
    return link_count


@jit_helper
def _find_symbol_end(tokens: Array, start: int) -> int:
    end = start + 1
    while end < len(tokens) and tokens[end, SYMBOL] == tokens[start, SYMBOL]:
        end += 1
    return end


@jit_helper
def _count_role_pairs(tokens: Array, start: int, end: int, sketch: Array) -> None:
    increment = 1.0 / (end - start)
    for index in range(start, end):
        _update_sketch(sketch, tokens[index, ROLE], _NO_ROLE, increment)
        for other in range(start, index):
            _update_sketch(sketch, tokens[index, ROLE], tokens[other, ROLE], increment)


@jit_helper
def _update_sketch(sketch: Array, role: int, other_role: int, increment: float) -> float:
    """Add `increment` to the count of an unordered pair of roles, and return the estimated count."""
    mixed = (np.uint64(min(role, other_role)) * _MULTIPLIER + np.uint64(max(role, other_role))) * _MULTIPLIER
    bits = np.int64((mixed ^ mixed >> np.uint64(29)) * _MULTIPLIER >> np.uint64(24))
    first, second = bits % SKETCH_SIZE, bits // SKETCH_SIZE
    sketch[first] += increment
    sketch[second] += increment
    count: float = min(sketch[first], sketch[second])
    return count


@jit_helper
def _add_spanning_tree(
    tokens: Array, start: int, size: int, sketch: Array, scratch: Array, links: Array, offset: int
) -> None:
    """Run Prim's algorithm on the `size` tokens from `start`, and write the edges to `links` from `offset`.

    The strength of a link is the count of its role pair divided by the count of the rarer role.
    """
    for index in range(size):
        scratch[_FREQUENCY, index] = _update_sketch(sketch, tokens[start + index, ROLE], _NO_ROLE, 0.0) + 1.0
        scratch[_STRENGTH, index] = 0.0
    latest = 0
    for link in range(offset, offset + size - 1):
        scratch[_STRENGTH, latest], best = -1.0, latest
        for index in range(size):
            if scratch[_STRENGTH, index] >= 0:
                count = _update_sketch(sketch, tokens[start + index, ROLE], tokens[start + latest, ROLE], 0.0)
                strength = count / min(scratch[_FREQUENCY, index], scratch[_FREQUENCY, latest])
                strength = min(strength, _MAX_FAN_OUT / strength)
                if strength > scratch[_STRENGTH, index]:
                    scratch[_STRENGTH, index], scratch[_PARENT, index] = strength, latest
                if scratch[_STRENGTH, index] > scratch[_STRENGTH, best]:
                    best = index
        links[link, 0] = tokens[start + best, LINE]
        links[link, 1] = tokens[start + int(scratch[_PARENT, best]), LINE]
        links[link, 2] = _MIN_WEIGHT + int(min(scratch[_STRENGTH, best], 1.0) * (_MAX_WEIGHT - _MIN_WEIGHT))
        latest = best
