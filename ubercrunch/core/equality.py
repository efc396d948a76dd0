"""Equality of knowledge bases up to renaming anonymous symbols, and the proof that a result is lossless."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Set
from itertools import count

import numpy as np
from numpy.typing import NDArray

from ubercrunch.core.arrays import (
    Hashes,
    Ids,
    Rows,
    Terms,
    are_rows_equal,
    find_run_starts,
    find_symbol_components,
    hash_integers,
    hash_neighborhoods,
    mark_used_ids,
)
from ubercrunch.core.document import Document, collect_constants, decode_rows, get_identity_keys
from ubercrunch.core.expansion import expand
lazy from ubercrunch.core.canonical_form import canonicalize_body, list_variables, split_into_components

_MAX_REFINEMENT_ROUNDS = 32


def are_isomorphic(left: Set[Terms], right: Set[Terms]) -> bool:
    """Return whether `left` equals `right` up to renaming their negative (anonymous) terms."""
    if Counter(map(_mask_variables, left)) != Counter(map(_mask_variables, right)):
        return False
    return _count_canonical_components(left) == _count_canonical_components(right)


def _mask_variables(statement: Terms) -> Terms:
    return tuple(max(term, -1) for term in statement)


def _count_canonical_components(statements: Set[Terms]) -> Counter[Hashable]:
    components = split_into_components([line for line in statements if min(line) < 0])
    return Counter(canonicalize_body(lines, (), list_variables(lines))[0] for lines in components)


def are_documents_equal(left: Document, right: Document) -> bool:
    """Return whether two plain documents differ at most in the names of their anonymous symbols.

    It tries equal names, then a renaming from color refinement, and only then canonical labelling.
    """
    if {k: len(t) for k, t in left.statements.items()} != {k: len(t) for k, t in right.statements.items()}:
        return False
    shared_ids: dict[Hashable, int] = defaultdict(count().__next__)
    named = [
        np.fromiter(map(shared_ids.__getitem__, get_identity_keys(d.symbols.values)), np.int32)
        for d in (left, right)
    ]
    sides, size = list(zip((left, right), named, strict=True)), len(shared_ids)
    if are_rows_equal(
        *(_map_ids(d.statements, np.where(d.symbols.is_anonymous, ~ids, ids)) for d, ids in sides)
    ):
        return True
    # From here on, each anonymous symbol has a distinct id, after the named ones.
    for document, ids in sides:
        anonymous_ids = np.flatnonzero(document.symbols.is_anonymous)
        ids[anonymous_ids], size = size + np.arange(len(anonymous_ids)), size + len(anonymous_ids)
    left_rows, right_rows = (_map_ids(document.statements, ids) for document, ids in sides)
    return _has_renaming(left_rows, right_rows, np.arange(size) >= len(shared_ids))


def _map_ids(rows: Rows, ids: NDArray[np.integer]) -> Rows:
    return {length: ids.astype(np.int32).take(table) for length, table in rows.items()}


def _has_renaming(left_rows: Rows, right_rows: Rows, is_anonymous: NDArray[np.bool_]) -> bool:
    size, tables = len(is_anonymous), [*left_rows.values(), *right_rows.values()]
    anonymous_ids = [
        np.flatnonzero(mark_used_ids(rows.values(), size) & is_anonymous) for rows in (left_rows, right_rows)
    ]
    colors = hash_integers(np.where(is_anonymous, size, np.arange(size)).astype(np.uint64))
    neighborhoods = hash_neighborhoods(tables, colors)
    if not len(anonymous_ids[0]) or not np.array_equal(
        np.sort(neighborhoods[anonymous_ids[0]]), np.sort(neighborhoods[anonymous_ids[1]])
    ):
        return False
    components = find_symbol_components(tables, is_anonymous)
    _refine_colors(tables, colors, components, np.concatenate(anonymous_ids))
    colors, component_hashes = hash_neighborhoods(tables, colors), np.zeros(size, np.uint64)
    np.add.at(component_hashes, components, hash_integers(colors))
    sources, images = (
        s[np.lexsort((colors[s], components[s], component_hashes[components[s]]))] for s in anonymous_ids
    )
    guess = np.arange(size)
    guess[sources] = images
    if are_rows_equal(_map_ids(left_rows, guess), right_rows):
        return True

    terms = np.where(is_anonymous, ~np.arange(size), np.arange(size)).tolist()
    return are_isomorphic(set(decode_rows(left_rows, terms)), set(decode_rows(right_rows, terms)))


def _refine_colors(
    tables: list[Ids], colors: Hashes, components: NDArray[np.intp], symbols: NDArray[np.intp]
) -> None:
    """Refine `colors` in place until the `symbols` of each component differ.

    Symbols that refinement cannot distinguish are usually symmetric, so one of them is individualized.
    """
    previous_ties = np.zeros(len(components), np.intp)
    for _ in range(_MAX_REFINEMENT_ROUNDS):
        colors[symbols] = hash_integers(colors[symbols] + hash_neighborhoods(tables, colors)[symbols])
        keys = components[symbols].astype(np.uint64) << np.uint64(32) | colors[symbols] >> np.uint64(32)
        order = np.argsort(keys)
        tied = np.delete(symbols[order], find_run_starts(keys[order]))
        ties = np.bincount(components[tied], minlength=len(components))
        firsts = tied[find_run_starts(components[tied])]
        colors[firsts[(ties == previous_ties)[components[firsts]]]] += np.uint64(1)
        symbols, previous_ties = symbols[ties[components[symbols]] > 0], ties
        if not len(symbols):
            return
        is_open = mark_used_ids([symbols], len(components))
        tables = [table.compress(np.einsum("ij->i", is_open.take(table)), axis=0) for table in tables]


def verify_expansion(document: Document, plain: Document) -> Document | None:
    """Return the expansion of `document` if it equals `plain` and still will once saved, or else None."""
    if not _are_locals_private(document):
        return None
    expansion = expand(document)
    return expansion if are_rows_equal(expansion.statements, plain.statements) else None


def _are_locals_private(document: Document) -> bool:
    """Return whether each local stands for an anonymous symbol that occurs nowhere else, as saving needs."""
    anonymous = document.symbols.is_anonymous
    constants = collect_constants(document.definitions, document.rules)
    hidden = np.concatenate([np.zeros(0, np.int32), *(t.ravel() for t in (document.hidden or {}).values())])
    written = (*document.statements.values(), *document.calls.values(), *document.exceptions.values())
    may_hide = anonymous & ~mark_used_ids(written if len(hidden) else (), len(anonymous))
    return bool(
        (np.bincount(hidden, minlength=len(anonymous)) <= may_hide).all() and not anonymous[constants].any()
    )
