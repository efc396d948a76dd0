"""A binary context-mixing coder: counters predict a bit, a mixer weights them, an arithmetic coder codes it.

Every hash and constant here is part of the archive format. `context_count` is a compile-time constant in
each caller, so the loops over it unroll.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ubercrunch.core.arrays import Ids
from ubercrunch.jit import jit_helper, jit_inline

type Model = Any
"""A record of dtype `_MODEL`. It holds all adaptive state, so that kernels pass a single pointer."""
type Bytes = NDArray[np.uint8]

# Each family of binary decisions has separate mixer weights.
NUMBER, TERM, SYMBOL, STEP, ROLE, REFERENCE, NEARBY, MATCH, BYTE = range(9)
FAMILY_COUNT = 9

CONTEXT_COUNT = 8
ANCHOR_COUNT = 4
INPUT_COUNT = 16
CONFIDENCE_COUNT = 8
WEIGHT_SET_COUNT = 1 << 12
BUCKET_SIZE = 16
"""Counters that share a context and a cache line: a tag, then a binary tree of depth 4."""
DIRECT_BITS = 18
"""The first counters have no tags. They serve direct contexts, which change with every bit."""
MIN_COUNTER_BITS, MAX_COUNTER_BITS = 20, 25
MATCH_TABLE_BITS = 20
TEXT_KIND_COUNT = 1024
LOGIT_LIMIT = 3071
"""Logits are in units of 1/256."""
COUNT_LIMIT = 255

_CACHE_LINE = 64
_INITIAL_WEIGHT = 11_000
_MASK32 = 0xFFFFFFFF
_MAX_BIAS = (1 << 21) - 1
_ROUNDING = 1 << 18
_FAST_COUNT_LIMIT = 4
_NEGLIGIBLE_ERROR = 256
_VALUE_CONTEXTS = 6
_FAR = 24

_MODEL = np.dtype(
    [
        # A counter is a signed 22-bit bias towards 1, above an 8-bit count.
        ("counters", np.int32, (1 << DIRECT_BITS) + (1 << MAX_COUNTER_BITS)),
        ("weights", np.int32, (FAMILY_COUNT, INPUT_COUNT, CONFIDENCE_COUNT)),
        ("selected_weights", np.int32, (2, WEIGHT_SET_COUNT, INPUT_COUNT)),
        ("match_table", np.int32, 1 << MATCH_TABLE_BITS),
        ("squash", np.uint16, 2 * LOGIT_LIMIT + 2),
        ("stretch", np.int16, 4096),
        ("rates", np.int32, COUNT_LIMIT + 1),
        ("confidences", np.uint8, COUNT_LIMIT + 1),
        ("update_counts", np.int64, FAMILY_COUNT),
        # The inputs of the next prediction.
        ("contexts", np.int64, CONTEXT_COUNT),
        ("anchors", np.int64, ANCHOR_COUNT),
        ("buckets", np.int64, CONTEXT_COUNT),
        ("slots", np.int64, INPUT_COUNT),
        ("logits", np.int64, INPUT_COUNT),
        # For each match model: the offset of its predicted byte, and the length of its current match.
        ("match_offsets", np.int64, 3),
        ("match_lengths", np.int64, 3),
        # For each kind of text, the length of the prefix that the last one shared with its template.
        ("template_lengths", np.int64, TEXT_KIND_COUNT),
        ("bucket_mask", np.int64),
        ("text_end", np.int64),
        # The arithmetic coder.
        ("is_reading", np.int64),
        ("low", np.int64),
        ("high", np.int64),
        ("window", np.int64),
        ("position", np.int64),
    ]
)


def create_model(counter_bits: int) -> Model:
    """Return an untrained model with `2**counter_bits` counters. Untouched pages are never allocated."""
    memory = np.zeros(_MODEL.itemsize + _CACHE_LINE, np.uint8)
    model = memory[-memory.ctypes.data % _CACHE_LINE :][: _MODEL.itemsize].view(_MODEL)[0]
    model["bucket_mask"] = (1 << counter_bits) - BUCKET_SIZE
    model["weights"] = _INITIAL_WEIGHT
    model["squash"][:-1] = squash = _build_squash_table()
    logits = np.searchsorted(squash, 16 * np.arange(2048, 4096)) - LOGIT_LIMIT
    model["stretch"] = np.concatenate([-logits[::-1], logits])
    counts = np.arange(COUNT_LIMIT + 1)
    model["rates"] = (1 << 17) // (2 * counts + 3)
    model["confidences"] = np.searchsorted([1, 2, 3, 5, 9, 20, 60], counts)
    return model


def _build_squash_table() -> list[int]:
    """Return the logistic function in units of 1/65,536. Integer arithmetic makes it platform-independent."""
    upper = []
    odds = 1 << 32
    for _ in range(LOGIT_LIMIT + 1):
        upper.append((1 << 48) // ((1 << 32) + odds))
        odds = odds * 4_278_222_805 >> 32  # exp(-1/256)
    return [65536 - probability for probability in upper[:0:-1]] + upper


@jit_helper
def hash_pair(left: int, right: int) -> int:
    """Return a 31-bit hash of `left` and `right`, without signed overflow."""
    product = ((left * 0x2F0B4C47 + right + 1) & _MASK32) * 0x5BD1E995
    return (product ^ product >> 29) & 0x7FFFFFFF


@jit_helper
def _get_bit_length(number: int) -> int:
    length = 0
    while number >> length:
        length += 1
    return length


@jit_inline
def open_buckets(model: Model, context_count: int, family: int, tree_node: int) -> None:
    """Look up the bucket of each context at `tree_node`, and reset it if its tag differs.

    Each context has a separate share of the buckets, so that sparse contexts do not evict the others.
    """
    evictions = 0
    for index in range(context_count):
        key = hash_pair(model.contexts[index], tree_node * 16 + family)
        bucket = (1 << DIRECT_BITS) + ((key * CONTEXT_COUNT + index) * BUCKET_SIZE & model.bucket_mask)
        model.buckets[index], model.slots[index] = bucket, key
        # Branchless, so that all buckets are fetched from memory in parallel.
        evictions |= (model.counters[np.uint64(bucket)] != key) << index
    for index in range(context_count):
        if evictions >> index & 1:
            for offset in range(BUCKET_SIZE):
                model.counters[np.uint64(model.buckets[index] + offset)] = 0
            model.counters[model.buckets[index]] = model.slots[index]


@jit_helper
def set_input(model: Model, context_count: int, index: int, family: int, context: int) -> None:
    """Set the direct input `index`, after those of the buckets. Adjacent contexts share a cache line."""
    slot = context + (family * 8 + index) * 3571 & (1 << DIRECT_BITS) - 1
    model.slots[np.uint64(context_count + index)] = slot


@jit_inline
def code_bit(
    model: Model,
    context_count: int,
    stream: Bytes,
    bit: int,
    family: int,
    node: int,
    direct_count: int,
    selector_a: int,
    selector_b: int,
) -> int:
    """Code `bit` at `node` of the open buckets, and update the model. The selectors pick weight sets."""
    weights = model.weights[np.uint64(family)]
    weights_a = model.selected_weights[0, selector_a + 457 * family & WEIGHT_SET_COUNT - 1]
    weights_b = model.selected_weights[1, selector_b + 457 * family & WEIGHT_SET_COUNT - 1]
    for index in range(np.uint64(context_count)):
        model.slots[index] = model.buckets[index] + node
    input_count = np.uint64(context_count + direct_count)
    total = 0
    for index in range(input_count):
        counter = model.counters[np.uint64(model.slots[index])]
        logit = model.logits[index] = model.stretch[np.uint64((counter >> 18) + 2048)]
        confidence = model.confidences[counter & COUNT_LIMIT]
        total += logit * (weights[index, confidence] + weights_a[index] + weights_b[index])
    probability = model.squash[np.uint64(max(-LOGIT_LIMIT, min(total >> 16, LOGIT_LIMIT)) + LOGIT_LIMIT)]
    bit = _code_arithmetic(model, stream, bit, probability)

    error = (bit << 16) - probability
    if abs(error) > _NEGLIGIBLE_ERROR:
        update_count = model.update_counts[family] = model.update_counts[family] + 1
        rate_boost = (1 << 15) // (1024 + update_count)
        family_step = error * (3 + rate_boost)
        selected_step = error * (4 + (10 << 16) // (65536 + update_count))
        for index in range(input_count):
            logit = model.logits[index]
            confidence = model.confidences[model.counters[np.uint64(model.slots[index])] & COUNT_LIMIT]
            weights[index, confidence] += logit * family_step + _ROUNDING >> 19
            change = logit * selected_step + _ROUNDING >> 19
            weights_a[index] += change
            weights_b[index] += change
    target = _MAX_BIAS if bit else -_MAX_BIAS
    for index in range(input_count):
        slot = np.uint64(model.slots[index])
        counter = model.counters[slot]
        count = counter & COUNT_LIMIT
        step = (target - (counter >> 8)) * model.rates[count] >> 16
        model.counters[slot] = counter + (step << 8) + (count < (COUNT_LIMIT if index else _FAST_COUNT_LIMIT))
    return bit


@jit_helper
def _code_arithmetic(model: Model, stream: Bytes, bit: int, probability: int) -> int:
    """Write or read a bit that is 1 with `probability` / 65,536. Bytes past the end are only counted."""
    middle = model.low + ((model.high - model.low) * probability >> 16)
    if model.is_reading:
        bit = 1 if model.window <= middle else 0
    if bit:
        model.high = middle
    else:
        model.low = middle + 1
    while model.low >> 24 == model.high >> 24:
        model.window = model.window << 8 & _MASK32
        if model.position < len(stream):
            if model.is_reading:
                model.window |= stream[model.position]
            else:
                stream[model.position] = model.low >> 24
        model.position += 1
        model.low = model.low << 8 & _MASK32
        model.high = model.high << 8 & _MASK32 | 255
    return bit


@jit_helper
def set_contexts(model: Model, a: int, b: int, c: int, d: int, e: int, f: int) -> None:
    """Set the first six contexts. The counters of `a` adapt fastest."""
    contexts = model.contexts
    contexts[0], contexts[1], contexts[2], contexts[3], contexts[4], contexts[5] = a, b, c, d, e, f


@jit_helper
def code_value(
    model: Model,
    stream: Bytes,
    value: int,
    size: int,
    family: int,
    selector: int,
    anchor_count: int,
    unused: Ids,
) -> int:
    """Code `value` < `size` from its highest bit down, given the contexts and `anchor_count` anchors.

    An anchor is a number that `value` may equal or lie near; the distances are learned for each `selector`.
    If all anchors are set, `unused` is a sum tree that counts the unused values under each node.
    """
    low = 0
    open_nibble = -1
    first_input, near_count = (1 if anchor_count == ANCHOR_COUNT else 0), anchor_count
    seed = hash_pair(selector, family)
    for level in range(_get_bit_length(size - 1) - 1, -1, -1):
        middle = low + (1 << level)
        if middle >= size:
            continue
        nibble = level >> 2
        if nibble != open_nibble:
            open_nibble = nibble
            open_buckets(model, _VALUE_CONTEXTS, family, (low >> 4 * nibble + 4) * 8 + nibble)
        sides, nearest = 0, _FAR
        for index in range(near_count):
            quantized = _quantize_offset(model.anchors[np.uint64(index)] - middle, level)
            set_input(model, _VALUE_CONTEXTS, first_input + index, family, seed + level * 32 + quantized)
            sides = 3 * sides + (quantized < 16) * (1 + (quantized & 1))
            nearest = min(nearest, quantized)
        if anchor_count == ANCHOR_COUNT:
            node = (len(unused) >> 1) + low >> level
            left, right = unused[np.uint64(node)], unused[np.uint64(node + 1)]
            ratio = 3 + 14 * right // (left + right) if left and right else (left > 0) + 2 * (right > 0)
            set_input(model, _VALUE_CONTEXTS, 0, family, seed + ratio * 4 + min(level, 3))
        if near_count:
            set_input(model, _VALUE_CONTEXTS, first_input + near_count, family, level * 81 + sides)
        else:
            sides = 81 + level
        node = (16 | low >> 4 * nibble & 15) >> (level & 3) + 1
        bit = 1 if value >= middle else 0
        direct_count = first_input + near_count + (near_count > 0)
        node_selector = sides * 8 + (level >> 1)
        if code_bit(model, _VALUE_CONTEXTS, stream, bit, family, node, direct_count, selector, node_selector):
            low = middle
        if nearest == _FAR:
            near_count = 0  # Distant anchors predict none of the remaining bits.
    return low


@jit_helper
def _quantize_offset(offset: int, level: int) -> int:
    """Quantize an anchor's `offset` from the middle of a node: odd if above it, >= 16 if outside the node."""
    sign = offset >> 63
    distance = offset ^ sign
    quarters = min(4 * distance >> level, 31)
    # Branchless, since these branches would be unpredictable.
    beyond = distance - (1 << level)
    inside = min(distance, 4) + (distance >= 4) * quarters
    far_class = (quarters >= 6) + (quarters >= 8) + (quarters >= 12) + (quarters >= 31)
    outside = 8 + min(beyond, 2) + (beyond >= 2) * far_class
    return 1 + sign + 2 * (inside + (beyond >= 0) * (outside - inside))
