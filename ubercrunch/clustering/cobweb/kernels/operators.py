"""Tree edits: Cobweb's insert, create, merge and split, and ARACHNE's restructuring.

Every edit keeps the counts consistent. Each kernel is resumable: it takes the number of steps `done` so far,
and returns the new number, which is short of the total if the store needs more capacity.
"""

import math

from ubercrunch.clustering.cobweb.kernels.tables import (
    MAX_CHILDREN,
    TOLERANCE,
    Array,
    TreeStore,
    add_category,
    add_example,
    compute_quality,
    dot_example,
    find_slot,
    get_moments,
    get_quality,
    has_capacity,
    load_example,
    load_leaf,
    pool_moments,
    release_table,
    resize_table,
    score_nominal,
    score_numeric,
    score_union,
    subtract_feature,
)
from ubercrunch.core.hierarchy_data import NONE, ROOT
from ubercrunch.jit import jit_helper, jit_inline, jit_kernel


@jit_helper
def _create_category(store: TreeStore, feature_count: int) -> int:
    """Return an empty, unlinked category with capacity for `feature_count` features."""
    state = store.state[0]
    if state.retired_count > state.reuse_delay:
        category = state.retired_head
        state.retired_head = store.categories[category].next_sibling
        state.retired_count -= 1
    else:
        category = state.category_count
        state.category_count += 1
    record = store.categories[category]
    record.terms = record.mass = record.insert_count = record.occupied = 0
    record.parent = record.first_child = record.next_sibling = NONE
    resize_table(store, category, feature_count)
    return category


@jit_helper
def _link_child(store: TreeStore, parent: int, child: int) -> None:
    """Make `child` the first child of `parent`."""
    record = store.categories[child]
    record.parent, record.next_sibling = parent, store.categories[parent].first_child
    store.categories[parent].first_child = child


@jit_helper
def _unlink_child(store: TreeStore, child: int) -> None:
    """Remove `child` from its sibling list."""
    record = store.categories[child]
    previous = store.categories[record.parent].first_child
    if previous == child:
        store.categories[record.parent].first_child = record.next_sibling
        return
    while store.categories[previous].next_sibling != child:
        previous = store.categories[previous].next_sibling
    store.categories[previous].next_sibling = record.next_sibling


@jit_helper
def _count_children(store: TreeStore, category: int) -> int:
    child_count, child = 0, store.categories[category].first_child
    while child != NONE:
        child_count, child = child_count + 1, store.categories[child].next_sibling
    return child_count


@jit_helper
def _retire_category(store: TreeStore, category: int) -> None:
    """Replace `category` by its children, if any, and queue its id for reuse. This is Cobweb's split."""
    record = store.categories[category]
    _unlink_child(store, category)
    child = record.first_child
    while child != NONE:
        next_child = store.categories[child].next_sibling
        _link_child(store, record.parent, child)
        child = next_child
    release_table(store, record.start, record.capacity)
    record.count = record.capacity = 0
    record.first_child = NONE
    state = store.state[0]
    if state.retired_count:
        store.categories[state.retired_tail].next_sibling = category
    else:
        state.retired_head = category
    state.retired_tail, state.retired_count = category, state.retired_count + 1


@jit_helper
def _move_under(store: TreeStore, parent: int, sibling: int) -> None:
    """Make `sibling` a child of `parent`, which is its sibling or a new ancestor."""
    _unlink_child(store, sibling)
    _link_child(store, parent, sibling)
    add_category(store, parent, sibling)


@jit_helper
def _insert_parent(store: TreeStore, category: int) -> int:
    """Insert a new category between `category` and its parent, and return it."""
    new_parent = _create_category(store, store.categories[category].occupied)
    _link_child(store, store.categories[category].parent, new_parent)
    _move_under(store, new_parent, category)
    return new_parent


@jit_helper
def _merge_siblings(store: TreeStore, first: int, second: int) -> int:
    """Give the siblings `first` and `second` a new common parent, and return it."""
    merged = _insert_parent(store, first)
    _move_under(store, merged, second)
    return merged


@jit_helper
def _promote_category(store: TreeStore, category: int) -> None:
    """Make `category` a sibling of its parent."""
    record = store.categories[category]
    parent = record.parent
    _unlink_child(store, category)
    _link_child(store, store.categories[parent].parent, category)
    for slot in range(record.start, record.start + record.capacity):
        if store.entries[slot].count:
            subtract_feature(store, parent, store.entries[slot].feature, store.entries[slot].count)
    store.categories[parent].count -= record.count
    if _count_children(store, parent) == 1:
        _retire_category(store, parent)


@jit_helper
def _remove_example(store: TreeStore, category: int) -> None:
    """Subtract the current example from `category` and its ancestors."""
    state = store.state[0]
    while category != NONE:
        record = store.categories[category]
        for index in range(state.example_size):
            subtract_feature(store, category, store.example[index].feature, state.copies)
        record.count -= state.copies
        if category != ROOT and (record.count == 0 or _count_children(store, category) == 1):
            _retire_category(store, category)
        category = record.parent


@jit_kernel
def rebuild_counts(
    store: TreeStore, order: Array, counts: Array, offsets: Array, features: Array, numbers: Array, done: int
) -> int:
    """Fill and link the categories in `order`, children first, given only their parents and examples."""
    while done < len(order) and has_capacity(store):
        category = order[done]
        resize_table(store, category, offsets[category + 1] - offsets[category])
        load_example(store, features, numbers, offsets[category], offsets[category + 1], counts[category])
        add_example(store, category)
        child = store.categories[category].first_child
        while child != NONE:
            add_category(store, category, child)
            child = store.categories[child].next_sibling
        if category != ROOT:
            _link_child(store, store.categories[category].parent, category)
        done += 1
    store.state[0].copies = 0
    return done


@jit_helper
def _get_overlap(store: TreeStore, category: int, other: int) -> float:
    """Return the probability mass that the two categories' distributions share, summed over attributes."""
    record, shared = store.categories[category], 0.0
    scale, other_scale = 1 / record.count, 1 / store.categories[other].count
    for slot in range(record.start, record.start + record.capacity):
        entry = store.entries[slot]
        if entry.count == 0:
            continue
        feature, other_slot = store.features[entry.feature], find_slot(store, other, entry.feature)
        other_count = store.entries[other_slot].count
        term = feature.weight * min(entry.count * scale, other_count * other_scale)
        if feature.is_numeric and other_count and feature.acuity:
            # The Bhattacharyya coefficient approximates the overlap of the two normal densities.
            min_variance = feature.acuity * feature.acuity
            moments, other_moments = get_moments(store, slot), get_moments(store, other_slot)
            variance = min_variance + moments.squares / entry.count
            other_variance = min_variance + other_moments.squares / other_count
            delta, total_variance = moments.mean - other_moments.mean, variance + other_variance
            term *= math.sqrt(2 * math.sqrt(variance / total_variance * (other_variance / total_variance)))
            term *= math.exp(-delta * delta / (4 * total_variance))
        shared += term
    return shared


@jit_helper
def _try_rotation(store: TreeStore, parent: int) -> bool:
    """Split the largest child and merge one of its two children with a sibling, if that raises utility.

    Sorted examples keep growing one child, and neither Cobweb nor ARACHNE would rebalance the tree.
    """
    largest = child = store.categories[parent].first_child
    while child != NONE:
        if store.categories[child].count > store.categories[largest].count:
            largest = child
        child = store.categories[child].next_sibling
    if _count_children(store, largest) != 2:
        return False
    first = store.categories[largest].first_child
    second = store.categories[first].next_sibling
    split_gain = get_quality(store, first) + get_quality(store, second) - get_quality(store, largest)
    best_grandchild, best_sibling, best_gain = NONE, NONE, TOLERANCE * store.categories[parent].count
    sibling = store.categories[parent].first_child
    while sibling != NONE:
        for grandchild in (first, second):
            if sibling != largest:
                record, other = store.categories[grandchild], store.categories[sibling]
                terms, mass = score_union(store, sibling, grandchild), record.mass + other.mass
                merged = compute_quality(store.state[0].use_entropy, record.count + other.count, terms, mass)
                gain = split_gain + merged - get_quality(store, grandchild) - get_quality(store, sibling)
                if gain > best_gain + TOLERANCE:
                    best_grandchild, best_sibling, best_gain = grandchild, sibling, gain
        sibling = store.categories[sibling].next_sibling
    if best_grandchild != NONE:
        _retire_category(store, largest)
        _merge_siblings(store, best_grandchild, best_sibling)
    return best_grandchild != NONE


@jit_helper
def _restructure_children(store: TreeStore, parent: int) -> None:
    """Apply at most one operator: a rotation, or ARACHNE's promotion or merge.

    A grandchild is promoted if it is more similar to `parent` than to its own parent. The two most similar
    children are merged if each is less similar to `parent` than to the other.
    """
    if _try_rotation(store, parent):
        return
    child_count = _count_children(store, parent)
    first, second, best_similarity = NONE, NONE, 0.0
    child = store.categories[parent].first_child
    while child != NONE:
        grandchild = store.categories[child].first_child if child_count < MAX_CHILDREN else NONE
        while grandchild != NONE:
            if _get_overlap(store, grandchild, parent) > _get_overlap(store, grandchild, child) + TOLERANCE:
                _promote_category(store, grandchild)
                return
            grandchild = store.categories[grandchild].next_sibling
        sibling = store.categories[child].next_sibling if child_count > 2 else NONE
        while sibling != NONE:
            similarity = _get_overlap(store, child, sibling)
            if similarity > best_similarity + TOLERANCE:
                first, second, best_similarity = child, sibling, similarity
            sibling = store.categories[sibling].next_sibling
        child = store.categories[child].next_sibling
    if first != NONE:
        to_parent = max(_get_overlap(store, first, parent), _get_overlap(store, second, parent))
        if best_similarity > to_parent + TOLERANCE:
            _merge_siblings(store, first, second)


_MERGE_SCAN_BUDGET = 8
"""The amortized number of entries scanned to evaluate merges, for each feature of an inserted example."""


@jit_inline
def _score_insertion(store: TreeStore, category: int, other: int) -> float:
    """Return what the current example adds to the `terms` of `category`, united with `other` unless NONE."""
    use_entropy, copies, change = store.state[0].use_entropy, store.state[0].copies, 0.0
    if not (use_entropy or store.state[0].has_numbers):
        shared = dot_example(store, category) + (0.0 if other == NONE else dot_example(store, other))
        return copies * (2 * shared + copies * store.state[0].mass)
    for index in range(store.state[0].example_size):
        cell = store.example[index]
        feature, slot = store.features[cell.feature], find_slot(store, category, cell.feature)
        other_slot = slot if other == NONE else find_slot(store, other, cell.feature)
        count = store.entries[slot].count
        other_count = 0 if other == NONE else store.entries[other_slot].count
        if feature.is_numeric:
            mean, squares = get_moments(store, slot).mean, get_moments(store, slot).squares
            if other_count:
                moments = get_moments(store, other_slot)
                mean, squares = pool_moments(count, mean, squares, other_count, moments.mean, moments.squares)
            count += other_count
            before = score_numeric(use_entropy, count, squares, feature.acuity)
            mean, squares = pool_moments(count, mean, squares, copies, cell.number, 0.0)
            after = score_numeric(use_entropy, count + copies, squares, feature.acuity)
        else:
            count += other_count
            before, after = score_nominal(use_entropy, count), score_nominal(use_entropy, count + copies)
        change += feature.weight * (after - before)
    return change


@jit_inline
def _evaluate_insertion(store: TreeStore, category: int) -> float:
    """Return the quality of `category` with the current example."""
    state, record = store.state[0], store.categories[category]
    terms = record.terms + _score_insertion(store, category, NONE)
    mass = record.mass + state.copies * state.mass
    return compute_quality(state.use_entropy, record.count + state.copies, terms, mass)


@jit_helper
def _evaluate_merge(store: TreeStore, smaller: int, larger: int) -> float:
    """Return the quality of the union of `smaller`, `larger` and the current example."""
    state, record, other = store.state[0], store.categories[smaller], store.categories[larger]
    terms = score_union(store, smaller, larger) + _score_insertion(store, smaller, larger)
    mass = record.mass + other.mass + state.copies * state.mass
    return compute_quality(state.use_entropy, record.count + other.count + state.copies, terms, mass)


@jit_helper
def _matches_example(store: TreeStore, leaf: int) -> bool:
    """Return whether the current example has no leaf yet and equals that of `leaf`."""
    if store.state[0].leaf != NONE or store.categories[leaf].occupied != store.state[0].example_size:
        return False
    for index in range(store.state[0].example_size):
        cell = store.example[index]
        slot = find_slot(store, leaf, cell.feature)
        if store.entries[slot].count == 0 or (
            store.features[cell.feature].is_numeric and get_moments(store, slot).mean != cell.number
        ):
            return False
    return True


@jit_helper
def _apply_best_operator(store: TreeStore, parent: int) -> int:
    """Apply the operator of highest utility under `parent`, which already counts the current example.

    Return the child to descend into, NONE to create a leaf, or `parent` to choose again after a split.
    """
    state = store.state[0]
    best, second, best_gain, second_gain = NONE, NONE, 0.0, 0.0
    child_count, explained, child = 0, -get_quality(store, parent), store.categories[parent].first_child
    while child != NONE:
        before = get_quality(store, child)
        # Ties go to the smaller child, which keeps the tree shallow.
        gain = _evaluate_insertion(store, child) - before - TOLERANCE * store.categories[child].count
        if best == NONE or gain > best_gain + TOLERANCE / 2:
            best, second, best_gain, second_gain = child, best, gain, best_gain
        elif second == NONE or gain > second_gain + TOLERANCE / 2:
            second, second_gain = child, gain
        child_count, explained = child_count + 1, explained + before
        child = store.categories[child].next_sibling
    if best == NONE or (store.categories[best].first_child == NONE and _matches_example(store, best)):
        return best
    if child_count == 1:
        return NONE

    choice, utility = best, (explained + best_gain) / child_count
    tolerance = TOLERANCE * store.categories[parent].count
    terms = state.mass * score_nominal(state.use_entropy, state.copies)
    alone = compute_quality(state.use_entropy, state.copies, terms, state.mass * state.copies)
    if (explained + alone) / (child_count + 1) > utility + tolerance:
        if child_count == MAX_CHILDREN:
            # The example fits no child. Always choosing the largest would turn the tree into a chain.
            return second if 2 * store.categories[best].count > store.categories[parent].count else best
        choice, utility = NONE, (explained + alone) / (child_count + 1)

    split_count, split_gain = child_count - 1, -get_quality(store, best)
    child = store.categories[best].first_child
    while child != NONE:
        split_count, split_gain = split_count + 1, split_gain + get_quality(store, child)
        child = store.categories[child].next_sibling
    split_total = explained + best_gain + split_gain
    if child_count < split_count <= MAX_CHILDREN and split_total / split_count > utility + tolerance:
        choice, utility = parent, split_total / split_count

    is_best_smaller = store.categories[best].occupied < store.categories[second].occupied
    smaller, larger = (best, second) if is_best_smaller else (second, best)
    # A column of unique values makes tables as long as the data, so long ones are tried less often.
    interval = 1 + store.categories[larger].occupied // (_MERGE_SCAN_BUDGET * (state.example_size + 1))
    if child_count > 2 and store.categories[parent].insert_count % interval == 0:
        loss = get_quality(store, best) + get_quality(store, second) - _evaluate_merge(store, smaller, larger)
        if (explained - loss) / (child_count - 1) > utility + tolerance:
            return _merge_siblings(store, larger, smaller)
    if choice == parent:
        _retire_category(store, best)
    return choice


@jit_helper
def _attach_leaf(store: TreeStore, parent: int) -> None:
    """End the descent by linking the current example's leaf, created if necessary, to `parent`."""
    state = store.state[0]
    if state.leaf == NONE:
        state.leaf = _create_category(store, state.example_size)
        add_example(store, state.leaf)
    _link_child(store, parent, state.leaf)
    state.cursor = NONE


@jit_helper
def _descend_level(store: TreeStore) -> None:
    """Move the current example down one level."""
    state = store.state[0]
    category, record = state.cursor, store.categories[state.cursor]
    if category != ROOT and record.first_child == NONE:
        if _matches_example(store, category):
            add_example(store, category)
            state.leaf, state.cursor = category, NONE
        else:
            new_parent = _insert_parent(store, category)
            add_example(store, new_parent)
            _attach_leaf(store, new_parent)
        return
    record.insert_count += 1
    if state.restructure and category != ROOT and 3 * record.insert_count > record.count:
        record.insert_count = 0
        _restructure_children(store, category)
    add_example(store, category)
    state.cursor = _apply_best_operator(store, category)
    while state.cursor == category:
        state.cursor = _apply_best_operator(store, category)
    if state.cursor == NONE:
        _attach_leaf(store, category)


@jit_helper
def _descend_to_leaf(store: TreeStore) -> bool:
    """Complete the current example's descent. Return False if the store needs more capacity first."""
    while has_capacity(store):
        if store.state[0].cursor == NONE:
            return True
        _descend_level(store)
    return False


@jit_kernel
def learn_examples(
    store: TreeStore,
    offsets: Array,
    features: Array,
    numbers: Array,
    leaves: Array,
    leaf_count: int,
    memory: int,
    done: int,
) -> int:
    """Insert the examples, and write their leaves after the first `leaf_count` items of `leaves`.

    Once the tree holds `memory` examples, each insertion evicts the oldest.
    """
    state = store.state[0]
    while done < len(offsets) - 1 and has_capacity(store):
        if state.copies == 0:
            if store.categories[ROOT].count == memory:
                load_leaf(store, leaves[leaf_count + done - memory])
                state.copies = 1
                _remove_example(store, state.leaf)
            load_example(store, features, numbers, offsets[done], offsets[done + 1], 1)
            state.cursor = ROOT
        if _descend_to_leaf(store):
            leaves[leaf_count + done], state.copies = state.leaf, 0
            done += 1
    return done


@jit_kernel
def move_leaves(store: TreeStore, leaves: Array, anchors: Array, done: int) -> int:
    """Reinsert each of `leaves` into the top-level category of its anchor, or into a new one for NONE."""
    state = store.state[0]
    while done < len(leaves) and has_capacity(store):
        if state.copies == 0:
            load_leaf(store, leaves[done])
            _unlink_child(store, state.leaf)
            _remove_example(store, store.categories[state.leaf].parent)
            add_example(store, ROOT)
            state.cursor = anchors[done]
            if state.cursor == NONE:
                _attach_leaf(store, ROOT)
            while state.cursor != NONE and store.categories[state.cursor].parent != ROOT:
                state.cursor = store.categories[state.cursor].parent
        if _descend_to_leaf(store):
            state.copies = 0
            done += 1
    return done
