"""The kernel that grows a one-to-one symbol mapping from a seed pair, best-supported step first.

A step adds the symbol pairs that map a base statement onto a target statement. Each pair of statements around
two mapped symbols casts a vote for the pairs that it requires, and votes for the same pairs add up.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ubercrunch.jit import jit_helper, jit_inline, jit_kernel

type Array = NDArray[Any]

NONE = -1
COLOR_DEPTH = 4
"""The number of color refinement rounds, and so the radius of the deepest color in statements."""
COLOR_BITS = 10
"""A symbol's signature is its degree, followed by this many bits of each of its colors."""

_VOTE_PRIORITY = 1024
"""The priority of one vote. Similarity adds up to twice this, and renaming a function has its negative."""
_HUB_PRIORITY = -2 * _VOTE_PRIORITY
"""The priority of visiting a pair of hubs, minus 1 for each of their statements."""
_MIN_SUPPORTED_PRIORITY = 1.7 * _VOTE_PRIORITY
"""A step of lower priority is a guess: it has one vote, for symbols whose neighborhoods differ."""
_FREE_GUESSES, _GUESSES_PER_MATCH = 32, 0.25
"""Within one large domain, guesses can be chained indefinitely. Beyond the free ones, they are allowed in
proportion to the number of matched statements in excess of the number of mapped symbols."""
_MAX_EAGER_DEGREE = 1000
"""Two symbols with a higher total degree are hubs, which are visited only when no other step remains."""
_MAX_EXHAUSTIVE_PAIRS = 100
"""With more statement pairs at one port, only those with similar signatures are proposed."""
_MAX_COUNTED_VOTES = 256
"""Bounds the walk along a hash chain."""
_STEPS_PER_HUB_STATEMENT = 6
_MULTIPLIERS = np.uint64(0x5851F42D4C957F2D), np.uint64(0x2545F4914F6CDD1D)


class DomainArrays(NamedTuple):
    """The statements of a domain, numbered in order of length, relation, signature sum and terms."""

    terms: Array
    term_offsets: Array
    """The CSR offsets of the statements in `terms`."""
    signature_sums: Array
    """For each statement, the sum of its arguments' signatures."""
    defined_expressions: Array
    """For each statement, the nested expression that it defines, or NONE."""
    entry_offsets: Array
    """The CSR offsets of each symbol's entries: its mentions, sorted by port and then by statement."""
    entry_statements: Array
    entry_ports: Array
    """A port encodes the length and relation of a statement, and an argument position."""
    signatures: Array


class SeedTable(NamedTuple):
    """Pairs of a base symbol and a target symbol. Within one domain, the lower id is first."""

    pairs: Array
    trials: Array
    """A record of `TRIAL_DTYPE` for each pair."""
    by_source: Array
    """The seed indices, sorted by base symbol."""
    source_offsets: Array
    """The CSR offsets of each base symbol in `by_source`."""


class MappingState(NamedTuple):
    """A partial mapping and the queue of its candidate steps. Both are empty between trials.

    Within one domain, a symbol is both a source and an image only if it maps to itself, as a constant.
    """

    is_single_domain: bool
    counters: Array
    """One record of `COUNTERS_DTYPE`."""
    images: Array
    sources: Array
    trail: Array
    """The mapped base symbols, in order of binding."""
    is_matched: Array
    matches: Array
    """Rows of a base statement and its image, concatenated over all trials."""
    votes: Array
    buckets: Array
    """The head of each hash chain of `votes`."""
    heap: Array
    """A min-heap of `-priority << 32 | vote index`."""
    # Scratch space: three arrays for the statements at one port, and one for the terms of a statement.
    has_image: Array
    is_image: Array
    candidates: Array
    query: Array


COUNTERS_DTYPE = np.dtype(
    [(name, np.int64) for name in ("steps", "bindings", "matches", "votes", "heap_size", "guesses")]
)
VOTE_DTYPE = np.dtype([("key", np.int64), ("left", np.int32), ("right", np.int32), ("next", np.int32)], True)
"""A base and a target statement with the hash of the symbol pairs that they require, or two hubs to visit."""
TRIAL_DTYPE = np.dtype(
    [(name, np.int64) for name in ("steps", "offset", "size")] + [("is_covered", "?"), ("is_finished", "?")],
    True,
)
"""The result of growing a seed: `size` rows of `matches` from `offset`. A covered seed is in some mapping."""


@jit_kernel
def grow_seeds(
    base: DomainArrays,
    target: DomainArrays,
    state: MappingState,
    seeds: SeedTable,
    seed_indices: Array,
    step_limit: int,
    step_budget: int,
) -> int:
    """Grow each uncovered seed of `seed_indices` for up to `step_limit` steps, until `step_budget` is used.

    Return how many of `seed_indices` were processed.
    """
    counters = state.counters[0]
    for index in range(len(seed_indices)):
        if step_budget < 0:
            return index
        trial = seeds.trials[seed_indices[index]]
        if trial.is_covered:
            continue
        trial.offset, counters.steps, counters.guesses = counters.matches, 0, 0
        seed, next_seed = seed_indices[index], 0
        while counters.steps < step_limit:
            counters.steps += 1
            source, image = seeds.pairs[seed, 0], seeds.pairs[seed, 1]
            if _can_bind(state, source, image):
                _visit_pair(base, target, state, source, image)
                _grow_mapping(base, target, state, trial.offset, step_limit)
            # Between two domains, a mapping absorbs every further seed that is consistent with it.
            if state.is_single_domain or counters.matches == trial.offset or next_seed == len(seeds.pairs):
                break
            seed, next_seed = next_seed, next_seed + 1
        trial.steps, trial.size = counters.steps, counters.matches - trial.offset
        trial.is_finished = not counters.heap_size
        step_budget -= counters.steps
        _mark_covered_seeds(state, seeds)
        _reset_state(state, trial.offset)
    return len(seed_indices)


@jit_inline
def _grow_mapping(
    base: DomainArrays, target: DomainArrays, state: MappingState, match_offset: int, step_limit: int
) -> None:
    """Apply queued steps in order of priority, until the heap is empty or `step_limit` is reached."""
    counters = state.counters[0]
    while counters.heap_size and counters.steps < step_limit:
        priority, key = -(state.heap[0] >> 32), state.votes[state.heap[0] & 0xFFFFFFFF].key
        is_hub = priority < _HUB_PRIORITY
        if is_hub and counters.steps + _STEPS_PER_HUB_STATEMENT * (_HUB_PRIORITY - priority) >= step_limit:
            return
        counters.heap_size -= 1
        counters.steps += 1
        _pop_heap(state.heap, counters.heap_size)
        vote = _unlink_votes(state, key)
        while vote != NONE:
            left, right, mark = state.votes[vote].left, state.votes[vote].right, counters.bindings
            vote = state.votes[vote].next
            if is_hub:
                _propose_neighbors(base, target, state, left, right)
            elif _bind_statements(base, target, state, left, right):
                is_weak = counters.bindings > mark and priority < _MIN_SUPPORTED_PRIORITY
                is_guess = state.is_single_domain and is_weak
                allowance = _GUESSES_PER_MATCH * max(0, counters.matches - match_offset - mark)
                if is_guess and counters.guesses >= _FREE_GUESSES + allowance:
                    _undo_bindings(state, mark)
                    continue
                counters.guesses += is_guess
                _record_match(state, left, right)
                for index in range(mark, counters.bindings):
                    source = state.trail[index]
                    if source != state.images[source] or not state.is_single_domain:
                        _visit_pair(base, target, state, source, state.images[source])


@jit_inline
def _mark_covered_seeds(state: MappingState, seeds: SeedTable) -> None:
    """Mark the seeds whose pairs are in the mapping. Within one domain, pairs are unordered."""
    for index in range(state.counters[0].bindings):
        source = state.trail[index]
        image = state.images[source]
        if state.is_single_domain and image < source:
            source, image = image, source
        for offset in range(seeds.source_offsets[source], seeds.source_offsets[source + 1]):
            seed = seeds.by_source[offset]
            if seeds.pairs[seed, 1] == image:
                seeds.trials[seed].is_covered = True


@jit_inline
def _reset_state(state: MappingState, match_offset: int) -> None:
    counters = state.counters[0]
    _undo_bindings(state, 0)
    for index in range(match_offset, counters.matches):
        state.is_matched[state.matches[index, 0]] = False
    for index in range(counters.votes):
        state.buckets[state.votes[index].key & (len(state.buckets) - 1)] = NONE
    counters.votes = counters.heap_size = 0


@jit_helper
def _visit_pair(
    base: DomainArrays, target: DomainArrays, state: MappingState, source: int, image: int
) -> None:
    """Propose the steps around `source` and `image`, or defer that if they are hubs."""
    degree = base.entry_offsets[source + 1] - base.entry_offsets[source]
    degree += target.entry_offsets[image + 1] - target.entry_offsets[image]
    if degree > _MAX_EAGER_DEGREE:
        _enqueue_vote(state, _HUB_PRIORITY - degree, ~_hash_pair(source, image), source, image)
        return
    _propose_neighbors(base, target, state, source, image)
    if state.images[source] == NONE:
        return
    # Two expressions at the same position of matched statements may apply different functions.
    left = _find_unshared_definition(base, source, target, image)
    right = NONE if left == NONE else _find_unshared_definition(target, image, base, source)
    if right != NONE and _get_length(base, left) == _get_length(target, right):
        _propose_match(base, target, state, left, right)


@jit_helper
def _find_unshared_definition(domain: DomainArrays, symbol: int, other: DomainArrays, partner: int) -> int:
    """Return the statement that defines `symbol` by a function that does not define `partner`.

    Return NONE unless there is exactly one.
    """
    result = NONE
    for entry in range(domain.entry_offsets[symbol], domain.entry_offsets[symbol + 1]):
        statement = domain.entry_statements[entry]
        if domain.defined_expressions[statement] == symbol:
            function = domain.terms[domain.term_offsets[statement]]
            for other_entry in range(other.entry_offsets[partner], other.entry_offsets[partner + 1]):
                candidate = other.entry_statements[other_entry]
                is_same_function = other.terms[other.term_offsets[candidate]] == function
                if is_same_function and other.defined_expressions[candidate] == partner:
                    break
            else:
                if result != NONE:
                    return NONE
                result = statement
    return result


@jit_helper
def _propose_neighbors(
    base: DomainArrays, target: DomainArrays, state: MappingState, source: int, image: int
) -> None:
    """Propose the statement pairs in which `source` and `image` have the same port, by a merge join."""
    end, base_end = base.entry_offsets[source], base.entry_offsets[source + 1]
    low, target_end = target.entry_offsets[image], target.entry_offsets[image + 1]
    state.counters[0].steps += 4 + (base_end - end + target_end - low) // 4
    while end < base_end:
        start, port = end, base.entry_ports[end]
        while end < base_end and base.entry_ports[end] == port:
            end += 1
        while low < target_end and target.entry_ports[low] < port:
            low += 1
        high = low
        while high < target_end and target.entry_ports[high] == port:
            high += 1
        if (end - start) * (high - low) > _MAX_EXHAUSTIVE_PAIRS:
            _propose_similar(base, target, state, source, image, (start, end, low, high))
        else:
            for entry in range(start, end):
                left = base.entry_statements[entry]
                for target_entry in range(low, high):
                    _propose_match(base, target, state, left, target.entry_statements[target_entry])
        low = high


@jit_helper
def _propose_similar(
    base: DomainArrays,
    target: DomainArrays,
    state: MappingState,
    source: int,
    image: int,
    ranges: tuple[int, int, int, int],
) -> None:
    """Propose for each base statement its exact image, or else up to 3 with the nearest signature sums.

    `ranges` delimits the base entries and the target entries of one port.
    """
    start, end, low, high = ranges
    state.counters[0].steps += end - start + high - low
    for entry in range(start, end):
        left, mark = base.entry_statements[entry], state.counters[0].bindings
        match = _find_exact_image(base, target, state, left, source, image, low, high)
        if match != NONE and _bind_statements(base, target, state, left, target.entry_statements[match]):
            _undo_bindings(state, mark)
            _propose_match(base, target, state, left, target.entry_statements[match])
            state.has_image[entry - start] = state.is_image[match - low] = True
    candidate_count = 0
    for entry in range(low, high):
        right = target.entry_statements[entry]
        if not state.is_image[entry - low] and _has_unmapped_argument(target, state.sources, right):
            state.candidates[candidate_count] = right
            candidate_count += 1
        state.is_image[entry - low] = False
    cursor = tie_count = 0
    for entry in range(start, end):
        left = base.entry_statements[entry]
        if not state.has_image[entry - start] and _has_unmapped_argument(base, state.images, left):
            expected_sum = base.signature_sums[left] - base.signatures[source] + target.signatures[image]
            while cursor < candidate_count and target.signature_sums[state.candidates[cursor]] < expected_sum:
                cursor, tie_count = cursor + 1, 0
            middle, tie_count = min(cursor + tie_count, candidate_count - 1), tie_count + 1
            for index in range(max(0, middle - 1), min(candidate_count, middle + 2)):
                _propose_match(base, target, state, left, state.candidates[index])
        state.has_image[entry - start] = False


@jit_inline
def _has_unmapped_argument(domain: DomainArrays, partners: Array, statement: int) -> bool:
    unmapped_count = 0
    for offset in range(domain.term_offsets[statement] + 1, domain.term_offsets[statement + 1]):
        unmapped_count += partners[domain.terms[offset]] == NONE
    return unmapped_count > 0


@jit_inline
def _find_exact_image(
    base: DomainArrays,
    target: DomainArrays,
    state: MappingState,
    left: int,
    source: int,
    image: int,
    low: int,
    high: int,
) -> int:
    """Bisect the target entries from `low` to `high` for the image of statement `left`, or return NONE.

    `source` maps to `image`, and an unmapped symbol to itself.
    """
    query, length, signature_sum = state.query, _get_length(base, left), 0
    for position in range(1, length):
        term = base.terms[base.term_offsets[left] + position]
        term_image = term if state.images[term] == NONE else state.images[term]
        query[position] = image if term == source else term_image
        signature_sum += target.signatures[query[position]]
    while low < high:
        middle = (low + high) >> 1
        right, position = target.entry_statements[middle], 1
        difference = target.signature_sums[right] - signature_sum
        while not difference and position < length:
            difference = target.terms[target.term_offsets[right] + position] - query[position]
            position += 1
        if not difference:
            return middle
        low, high = (middle + 1, high) if difference < 0 else (low, middle)
    return NONE


@jit_helper
def _propose_match(
    base: DomainArrays, target: DomainArrays, state: MappingState, left: int, right: int
) -> None:
    """Vote for the symbol pairs that map statement `left` onto `right`, or match them if none is required."""
    counters = state.counters[0]
    counters.steps += 1
    mark = counters.bindings
    if not _bind_statements(base, target, state, left, right):
        return
    if counters.bindings == mark:
        _record_match(state, left, right)
        return
    relation, key, similarity = base.terms[base.term_offsets[left]], 1, 2 * _VOTE_PRIORITY
    for index in range(mark, counters.bindings):
        source = state.trail[index]
        image = state.images[source]
        if source != image or source != relation:
            key = np.int64(np.uint64(key) + np.uint64(_hash_pair(source, image)))  # type: ignore[assignment]
            if source != image or not state.is_single_domain:
                score = _compute_similarity(base.signatures[source], target.signatures[image])
                similarity = min(similarity, score + _VOTE_PRIORITY // 2 * (source == image))
    is_renaming = state.images[relation] != relation
    _undo_bindings(state, mark)
    vote_count, index = 1, state.buckets[key & (len(state.buckets) - 1)]
    while index != NONE and vote_count < _MAX_COUNTED_VOTES:
        vote = state.votes[index]
        if vote.left == left and vote.right == right and vote.key == key:
            return
        vote_count, index = vote_count + (vote.key == key), vote.next
    priority = -_VOTE_PRIORITY if is_renaming else _VOTE_PRIORITY * vote_count + similarity
    _enqueue_vote(state, priority, key, left, right)
    counters.steps += 2


@jit_helper
def _compute_similarity(left: int, right: int) -> int:
    """Score two signatures: up to one vote for equal colors, and half a vote for equal degrees."""
    equal_count = 0
    for depth in range(COLOR_DEPTH):
        equal_count += (left ^ right) >> (depth * COLOR_BITS) & ((1 << COLOR_BITS) - 1) == 0
    left, right = left >> (COLOR_DEPTH * COLOR_BITS), right >> (COLOR_DEPTH * COLOR_BITS)
    degree_score = int(_VOTE_PRIORITY / 2 * min(left, right) / max(left, right, 1))
    return _VOTE_PRIORITY * equal_count // COLOR_DEPTH + degree_score


@jit_helper
def _hash_pair(source: int, image: int) -> Any:
    """Return an int64 hash of a symbol pair. A set of pairs is hashed as the sum of these."""
    # Signed overflow is undefined in LLVM, so the products are unsigned. The shifts are arithmetic.
    mixed = np.int64(np.uint64(source << 32 | image) * _MULTIPLIERS[0])
    mixed = np.int64(np.uint64(mixed ^ mixed >> 32) * _MULTIPLIERS[1])
    return mixed ^ mixed >> 29


@jit_inline
def _get_length(domain: DomainArrays, statement: int) -> Any:
    return domain.term_offsets[statement + 1] - domain.term_offsets[statement]


@jit_inline
def _can_bind(state: MappingState, source: int, image: int) -> bool:
    if state.images[source] != NONE or state.sources[image] != NONE:
        return False
    return not state.is_single_domain or (state.sources[source] == NONE and state.images[image] == NONE)


@jit_inline
def _bind_statements(
    base: DomainArrays, target: DomainArrays, state: MappingState, left: int, right: int
) -> bool:
    """Add the symbol pairs that map statement `left` onto `right`. On a conflict, only return False."""
    if state.is_matched[left] or (state.is_single_domain and left == right):
        return False
    counters, shift = state.counters[0], target.term_offsets[right] - base.term_offsets[left]
    mark = counters.bindings
    for offset in range(base.term_offsets[left], base.term_offsets[left + 1]):
        source, image = base.terms[offset], target.terms[offset + shift]
        if state.images[source] != image:
            if not _can_bind(state, source, image):
                _undo_bindings(state, mark)
                return False
            state.images[source], state.sources[image] = image, source
            state.trail[counters.bindings] = source
            counters.bindings += 1
    return True


@jit_inline
def _undo_bindings(state: MappingState, mark: int) -> None:
    """Remove all but the first `mark` symbol pairs."""
    for index in range(mark, state.counters[0].bindings):
        source = state.trail[index]
        state.sources[state.images[source]] = NONE
        state.images[source] = NONE
    state.counters[0].bindings = mark


@jit_inline
def _record_match(state: MappingState, left: int, right: int) -> None:
    counters = state.counters[0]
    state.is_matched[left] = True
    state.matches[counters.matches, 0], state.matches[counters.matches, 1] = left, right
    counters.matches += 1


@jit_inline
def _enqueue_vote(state: MappingState, priority: int, key: int, left: int, right: int) -> None:
    """Add a vote. The step limit is reached long before the capacity of `state.votes`."""
    counters, bucket = state.counters[0], key & (len(state.buckets) - 1)
    if counters.votes < len(state.votes):
        vote = state.votes[counters.votes]
        vote.key, vote.left, vote.right, vote.next = key, left, right, state.buckets[bucket]
        state.buckets[bucket] = counters.votes
        _push_heap(state.heap, counters.heap_size, -priority << 32 | counters.votes)
        counters.votes += 1
        counters.heap_size += 1


@jit_inline
def _unlink_votes(state: MappingState, key: int) -> int:
    """Move the votes with `key` from their bucket to a separate list, oldest first, and return its head."""
    votes, bucket = state.votes, key & (len(state.buckets) - 1)
    index, previous, head = state.buckets[bucket], NONE, NONE
    while index != NONE:
        following = votes[index].next
        if votes[index].key != key:
            previous = index
        else:
            votes[index].next, head = head, index
            if previous == NONE:
                state.buckets[bucket] = following
            else:
                votes[previous].next = following
        index = following
    return head


@jit_helper
def _push_heap(heap: Array, index: int, value: int) -> None:
    """Put `value` at the free leaf `index` and sift it up."""
    while index and heap[(index - 1) >> 1] > value:
        heap[index] = heap[(index - 1) >> 1]
        index = (index - 1) >> 1
    heap[index] = value


@jit_helper
def _pop_heap(heap: Array, size: int) -> None:
    """Remove the minimum from a heap of `size + 1` values."""
    index = 0
    while 2 * index + 1 < size:
        child = 2 * index + 1 + (heap[2 * index + 2] < heap[2 * index + 1])
        heap[index] = heap[child]
        index = child
    if index < size:
        _push_heap(heap, index, heap[size])
