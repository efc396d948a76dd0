"""The record arrays of a search state, and the Numba type that passes them to kernels.

Each block (the top level, or a concept's body) has a fixed set of plain statements. Those of a body are
the concept's full expansion, over symbols of its own. The search only chooses calls: a statement is
*written* if no call covers it, and an absent statement that a call covers is written as an exception.
"""

from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import NativeValue, infer_getattr, lower_getattr_generic, models, register_model, unbox
from numba.np.arrayobj import populate_array

type Array = Any
type Record = Any

BIT = 1 << 20
"""One bit in fixed point. Sizes are integers, so that undoing an edit restores them exactly."""
NONE = -1
TOP, DRAFT = 0, 1
"""Block ids of the top level, and of the scratch body in which savings are estimated."""
NAMED, HEAD, ANONYMOUS, LOCAL, PARAMETER = range(5)
"""Symbol kinds. A HEAD is the first token of a concept's calls; LOCAL and PARAMETER are slots of a body."""
PRESENT, ABSENT, INACTIVE, CALL, SCRATCH = range(5)
"""Line kinds. INACTIVE statements belong to a concept that is not defined at present."""
MAX_VARIABLES = 2048
"""Limit on the variables of a growing pattern."""
MAX_STATEMENTS = 1024
"""Limit on the expansion of a learned concept."""
DRAFT_TERMS, DRAFT_MATCHES = 1 << 13, 1 << 20
"""Capacity of a draft (a pattern under growth) for its terms and its matches, in 32-bit words."""


def _define_record(names: str, dtype: type = np.int32, **other_fields: type) -> np.dtype[Any]:
    return np.dtype([*other_fields.items(), *((name, dtype) for name in names.split())], align=True)


_INT32 = np.dtype(np.int32)
GROWABLE_ARRAYS = {
    # mentions: written tokens. local_uses: calls that bind it to a local. entries: uses in the vocabulary.
    # degree: tokens in statements, written or not. variable: scratch, 1 + the variable that it matches.
    "symbols": _define_record("kind mentions local_uses entries degree first_cell variable"),
    # start: first token. cover_count: covering calls; cover_xor: the XOR of their ids. chain: the next
    # statement in its hash bucket, or the previous call in its block. data: a call's offset in the pool
    # (its symbols, then its statements), or whether an exception is unsafe. stamp: the match that uses it.
    "lines": _define_record("kind table block start written cover_count cover_xor chain data stamp"),
    # A cell's tokens form a circular list, the written ones first. Only statements stay in it unwritten.
    "tokens": _define_record("symbol cell line next previous"),
    # The posting list of one symbol in one column. top_count: tokens written at the top level; written: in
    # any block; size: in the list. sibling: the symbol's next cell. cursor: the first token not matched
    # under `stamp`. A cell with column `-length` maps a head to its table, which it holds in `first`.
    "cells": _define_record("column symbol top_count written size first sibling chain cursor stamp"),
    # A table is the id of its column 0, and the table of its exceptions follows it. distinct: symbols at the
    # top level. rows: top-level lines. uses: lines in any block, exceptions included.
    "columns": _define_record("table length head concept distinct rows uses"),
    # A concept is the id of its block. terms, symmetries: pool offsets of its statements, and of the
    # permutations of its variables that follow them. recursion_stamp: marks where a call would recurse.
    "blocks": _define_record(
        "line_count exception_count slot_tokens slots last_call recursion_stamp defined table parameters"
        " variables first_symbol first_statement statements terms symmetries symmetry_count"
    ),
    "undo_log": _define_record("action item lines cells columns pool"),
    "pool": _INT32,
}
SCRATCH_ARRAYS = {
    "frames": _define_record("start length table symmetry_count symmetry cell token line matched skipped"),
    "bindings": _define_record("value depth"),
    "buffer": _INT32,  # The tokens of the line to look up or add.
    "arguments": _INT32,
}
# count: matches that allow it; support: the same, discounted where they compete for a line; saving: their
# sum. A JOIN stores an example: match `first` and line `second`, read under `symmetry`, with `position` made
# a constant (or a new variable, if negative). It has `candidates` lines to draw on. The other kinds apply
# to variable `first`, and symbol or variable `second`.
_EXTENSION = _define_record(
    "kind count last_row first second symmetry position candidates new_variables slot",
    key=np.int64,
    **dict.fromkeys(["support", "saving", "priority"], np.float32),
)
# term: its replacement. cost: of its cheapest token. competitors: matches that bind it to the same symbol.
_PATTERN_VARIABLE = _define_record("uses term is_local", cost=np.float32, competitors=np.float32)
FIXED_ARRAYS = {
    "extensions": (_EXTENSION, 1 << 14),
    "extension_slots": (_INT32, 1 << 15),
    "variables": (_PATTERN_VARIABLE, MAX_VARIABLES),
    "drafts": (_define_record("terms atoms variables matches"), 3),
    "draft_terms": (_INT32, 3 * DRAFT_TERMS),
    "draft_constraints": (_INT32, 3 * 2 * MAX_VARIABLES),
    "draft_matches": (_INT32, 2 * DRAFT_MATCHES),
}
PENALTIES = "parameter_penalty", "fan_out_penalty", "statement_penalty"
TOTALS = _define_record(
    " ".join(GROWABLE_ARRAYS) + " required_capacity use_bits bits token_count vocabulary vocabulary_distinct"
    " heads heads_distinct violations unsafe_exceptions slot_symbol draft_head stamp steps depth anchor"
    " abandoned_anchors extensions random_state",
    np.int64,
    **dict.fromkeys(PENALTIES, np.float64),
)
"""The used length of each growable array, the running sums of both measures, and the matcher's cursor.

required_capacity: the free records that an edit needed and lacked. violations: other uses of locals.
unsafe_exceptions: those in bodies that would cancel a real statement if one symbol filled two parameters.
slot_symbol: stands for any slot in the bits measure. draft_head: the head of the DRAFT block.
steps: the deterministic clock. abandoned_anchors: anchors on which the matcher hit its step limit.
"""
DTYPES = {
    "totals": TOTALS,
    **GROWABLE_ARRAYS,
    **SCRATCH_ARRAYS,
    **{name: dtype for name, (dtype, _) in FIXED_ARRAYS.items()},
    "line_buckets": _INT32,
    "cell_buckets": _INT32,
    "log_factorial": np.dtype(np.int64),
}

_WORD = ir.IntType(64)
_OFFSETS = {name: 2 * index for index, name in enumerate(DTYPES)}
_log_factorial_cache: WeakValueDictionary[int, Array] = WeakValueDictionary()


class SearchStoreType(types.Type):
    """The Numba type of a store: one pointer to a table of each array's address and length.

    A tuple of arrays would be copied, a hundred words at a time, into every call between kernels.
    """


class SearchStore:
    """The arrays named in `DTYPES`, as attributes. The arguments size the two hash tables."""

    _numba_type_ = SearchStoreType("SearchStore")

    def __init__(self, statement_count: int, token_count: int) -> None:
        self._pointers = np.zeros(2 * len(DTYPES), np.int64)
        self.address = self._pointers.ctypes.data
        for name, dtype in DTYPES.items():
            self._set_array(name, np.zeros(FIXED_ARRAYS[name][1] if name in FIXED_ARRAYS else 1, dtype))
        self.extension_slots[:] = NONE
        for name, key_count in ("line_buckets", 2 * statement_count), ("cell_buckets", token_count):
            self._set_array(name, np.full(1 << max(16, key_count.bit_length()), NONE, np.int32))

    def __getattr__(self, name: str) -> Array:  # Declares the type of the arrays to mypy.
        raise AttributeError(name)

    def __copy__(self) -> SearchStore:
        clone = SearchStore(0, 0)
        for name in DTYPES:
            array = getattr(self, name)
            used = self.totals[0][name] if name in GROWABLE_ARRAYS else len(array)
            clone._set_array(name, _resize_array(array, 0 if name in SCRATCH_ARRAYS else used, len(array)))
        return clone

    def reserve_capacity(self, count: int) -> None:
        """Reallocate as needed so that each array can take `count` more records."""
        totals = self.totals[0]
        for name in GROWABLE_ARRAYS:
            used, array = totals[name], getattr(self, name)
            if used + count > len(array):
                self._set_array(name, _resize_array(array, used, 2 * (used + count)))
        for name, dtype in SCRATCH_ARRAYS.items():
            if max(count, totals["blocks"]) >= len(getattr(self, name)):
                self._set_array(name, np.zeros(2 * max(count, totals["blocks"]) + 2, dtype))
        if len(self.log_factorial) <= len(self.tokens) + 1:
            self._set_array("log_factorial", _get_log_factorials(len(self.tokens) + 1))

    def _set_array(self, name: str, array: Array) -> None:
        setattr(self, name, array)
        self._pointers[_OFFSETS[name] : _OFFSETS[name] + 2] = array.ctypes.data, len(array)


def _resize_array(array: Array, used: int, length: int) -> Array:
    # Untouched pages cost no memory, so spare capacity is cheap.
    resized = np.zeros(length, array.dtype)
    resized[:used].view(np.uint8)[:] = array[:used].view(np.uint8)
    return resized


def _get_log_factorials(limit: int) -> Array:
    """Return log2(n!) in fixed point for n up to at least `limit`. Stores of similar size share the table."""
    limit |= (1 << max(0, limit.bit_length() - 2)) - 1
    if (table := _log_factorial_cache.get(limit)) is None:
        logarithms = np.arange(limit + 1, dtype=np.float64)
        np.log2(logarithms[1:], out=logarithms[1:])
        logarithms *= BIT
        table = logarithms.astype(np.int64)
        _log_factorial_cache[limit] = np.cumsum(table, out=table)
    return table


def _get_array_type(name: str) -> Any:
    return types.Array(from_dtype(DTYPES[name]), 1, "C")


@register_model(SearchStoreType)
def _create_data_model(manager: Any, store_type: SearchStoreType) -> Any:
    return models.PrimitiveModel(manager, store_type, _WORD.as_pointer())


@unbox(SearchStoreType)
def _unbox_store(_: SearchStoreType, store: Any, context: Any) -> Any:
    address = context.pyapi.object_getattr_string(store, "address")
    pointer = context.builder.bitcast(context.pyapi.long_as_voidptr(address), _WORD.as_pointer())
    context.pyapi.decref(address)
    return NativeValue(pointer)


@lower_getattr_generic(SearchStoreType)
def _lower_array_attribute(context: Any, builder: Any, _: SearchStoreType, pointers: Any, name: str) -> Any:
    address, length = (builder.load(builder.gep(pointers, [_WORD(_OFFSETS[name] + i)])) for i in (0, 1))
    for load in address, length:
        load.set_metadata("invariant.load", builder.module.add_metadata([]))
    array, stride = context.make_array(_get_array_type(name))(context, builder), _WORD(DTYPES[name].itemsize)
    populate_array(array, builder.inttoptr(address, array.data.type), [length], [stride], stride, None)
    return array._getvalue()


@infer_getattr
class _StoreAttributeTemplate(AttributeTemplate):
    key = SearchStoreType

    def generic_resolve(self, _: SearchStoreType, name: str) -> Any:  # type: ignore[override]
        return _get_array_type(name) if name in DTYPES else None
