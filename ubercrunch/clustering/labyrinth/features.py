"""Describe composites as facts, and facts over slots as frames for matching and as features of a tree.

A *topic* is an attribute, a relation or a count. A *kind* is a topic with a value, and a *fact* is a kind
with arguments, which are components before matching and slots after it.
"""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ubercrunch.clustering.cobweb.features import (
    Examples,
    FeatureEncoder,
    Integers,
    compute_offsets,
    expand_offsets,
    gather_rows,
)
from ubercrunch.clustering.cobweb.tree import CategoryTree, check_saved
from ubercrunch.clustering.labyrinth.composites import Composite, Relation
from ubercrunch.clustering.labyrinth.kernels import FactTable, SlotFrame, assign_groups, compute_keys
from ubercrunch.core.hierarchy_data import NONE, Floats
from ubercrunch.errors import COMPONENT_LIMIT

# The types of topic. Saved files contain these strings.
DIRECT = "own"
"""An attribute of the composite itself."""
ATTRIBUTE, ROLE, CATEGORY = "attribute", "role", "category"
"""Of a component: an attribute, its argument positions in relations, and a category that it belongs to."""
RELATION = "relation"
COUNT, CATEGORY_COUNT, PAIR_COUNT = "count", "category count", "pair count"
"""The number of occurrences of a value, of components in a category, and of relations between two values."""
INNER_COUNT, INNER_MEAN = "inner count", "inner mean"
"""Counts and means over all descendants of the components."""

_AGGREGATE_TYPES = CATEGORY_COUNT, PAIR_COUNT, INNER_COUNT, INNER_MEAN
_ARITIES = dict.fromkeys([DIRECT, COUNT, *_AGGREGATE_TYPES], 0) | dict.fromkeys(
    [ATTRIBUTE, ROLE, CATEGORY], 1
)
_RESERVED_NAME = re.compile(r'^part\d+[. ]|^#(inside|mean)? |part\d+\)$|^".*"$', re.DOTALL)
_RELATION_REWARD = 3.0
"""Relative to 1 for a value. A component has many values, which would otherwise outweigh the structure."""
_DISTANCE_PENALTY = 0.1
"""The reward that a number loses at one standard deviation from the slot's mean."""

type Meaning = tuple[str, str, tuple[int, ...]]
"""What an attribute of the tree denotes: a topic's type and name, and the slots that are its arguments."""


class Topic(NamedTuple):
    """What a fact gives a value for."""

    type: str
    name: str
    arity: int

    def format_attribute(self, slots: Sequence[int]) -> str:
        """Return the attribute name in the tree for this topic applied to `slots`."""
        names = ", ".join(map(format_slot, slots))
        if self.type == RELATION:
            return f"{escape_name(self.name)}({names})"
        if self.type == ATTRIBUTE:
            return f"{names}.{escape_name(self.name)}"
        if self.type in (INNER_COUNT, INNER_MEAN):
            return f"#{'inside' if self.type == INNER_COUNT else 'mean'} {self.name}"
        if self.type == CATEGORY:
            return f"{names} in category {self.name}"
        return f"{names} {self.type}" if slots else f"# {self.name}"


def format_slot(slot: int) -> str:
    """Return the display name of `slot`."""
    return f"part{slot + 1}"


def escape_name(name: str) -> str:
    """Quote a user's attribute `name` if it could collide with a generated one."""
    return f'"{name}"' if _RESERVED_NAME.search(name) else name


def unescape_name(attribute: Hashable) -> str:
    """Invert `escape_name`."""
    name = str(attribute)
    return name[1:-1] if _RESERVED_NAME.search(name) else name


class KindEncoder(FeatureEncoder):
    """Assigns ids to kinds. A component's attribute is keyed by its name, which is faster than a `Topic`."""

    def get_topic(self, kind: int) -> Topic:
        """Return the topic of `kind`."""
        attribute = self.get_attribute(kind)
        return attribute if isinstance(attribute, Topic) else Topic(ATTRIBUTE, str(attribute), 1)

    def translate_examples(self, examples: Examples, source: FeatureEncoder, grow: bool) -> Examples:
        """Return the components' `examples` with kinds in place of the features of `source`."""
        used, inverse = np.unique(examples.features, return_inverse=True)
        pairs = ((unescape_name(source.get_attribute(id)), source.values[id]) for id in used.tolist())
        kinds, _ = self.encode_pairs(((name, 0.0 if value is None else value) for name, value in pairs), grow)
        examples = Examples(examples.offsets, kinds[inverse].astype(np.int32), examples.numbers)
        return examples.filter_cells(examples.features != NONE)

    def encode_pairs(self, pairs: Iterable[tuple[Hashable, Hashable]], grow: bool) -> tuple[Integers, Floats]:
        """Return the kind and the number of each `(topic, value)`. Without `grow`, an unseen kind is NONE."""
        examples = self.encode(({topic: value} for topic, value in pairs), grow)
        is_encoded = np.diff(examples.offsets) > 0
        kinds, numbers = np.full(len(examples), NONE, np.int64), np.full(len(examples), np.nan)
        kinds[is_encoded], numbers[is_encoded] = examples.features, examples.numbers
        return kinds, numbers


def extract_facts(composites: Sequence[Composite], kinds: KindEncoder, grow: bool) -> FactTable:
    """Return the attributes, roles and relations of the components. Without `grow`, omit unseen kinds."""
    attributes = kinds.encode((part.attributes for parent in composites for part in parent.components), grow)
    return merge_facts(extract_fact_tables(composites, attributes, kinds, grow))


def extract_fact_tables(
    composites: Sequence[Composite], attributes: Examples, kinds: KindEncoder, grow: bool
) -> list[FactTable]:
    """Return the tables that `extract_facts` merges, given the components' `attributes` as kinds."""
    sizes = np.array([len(composite.components) for composite in composites], np.int64)
    facts = make_unary_facts(sizes, attributes.offsets, attributes.features, attributes.numbers)
    if not (relations := [relation for composite in composites for relation in composite.relations]):
        return [facts]
    pairs = ((Topic(RELATION, name, len(arguments)), value) for name, arguments, value in relations)
    relation_facts = make_facts(
        sizes,
        compute_offsets([len(composite.relations) for composite in composites]),
        *kinds.encode_pairs(pairs, grow),
        compute_offsets([len(relation.arguments) for relation in relations]),
        [argument for relation in relations for argument in relation.arguments],
    )
    roles = (_list_roles(len(parent.components), tuple(parent.relations)) for parent in composites)
    role_facts = make_unary_facts(sizes, *kinds.encode(chain.from_iterable(roles), grow).to_arrays())
    return [facts, role_facts, filter_facts(relation_facts, relation_facts.kinds != NONE)]


@lru_cache(1 << 10)
def _list_roles(size: int, relations: tuple[Relation, ...]) -> list[dict[Topic, str]]:
    """Return each component's argument positions as one value, which also encodes those that it lacks."""
    roles: list[list[str]] = [[] for _ in range(size)]
    for name, arguments, _ in relations:
        for position, argument in enumerate(arguments, 1):
            roles[argument].append(f"{name}#{position}")
    return [{Topic(ROLE, "", 1): _format_role(role)} if relations else {} for role in roles]


def _format_role(positions: list[str]) -> str:
    if len(set(positions)) < len(positions):
        positions = [name if count == 1 else f"{name}×{count}" for name, count in Counter(positions).items()]
    return " ".join(sorted(positions)) or "none"


def make_facts(sizes: Any, offsets: Any, kinds: Any, numbers: Any, arg_offsets: Any, args: Any) -> FactTable:
    """Return a `FactTable` with the dtypes that the kernels are compiled for."""
    arrays = sizes, offsets, kinds, arg_offsets, args
    sizes, offsets, kinds, arg_offsets, args = (np.ascontiguousarray(array, np.int64) for array in arrays)
    return FactTable(sizes, offsets, kinds, np.ascontiguousarray(numbers, np.float64), arg_offsets, args)


def make_unary_facts(sizes: Integers, offsets: Any, kinds: Any, numbers: Any) -> FactTable:
    """Return facts of one argument, from a CSR matrix with a row for each component of each object."""
    firsts = compute_offsets(sizes)
    arguments = np.repeat(np.arange(firsts[-1]) - np.repeat(firsts[:-1], sizes), np.diff(offsets))
    return make_facts(sizes, offsets[firsts], kinds, numbers, np.arange(len(kinds) + 1), arguments)


def take_facts(facts: FactTable, indices: Any, offsets: Any) -> FactTable:
    """Return the facts at `indices`, divided among the objects by `offsets`."""
    arg_offsets, items = gather_rows(facts.arg_offsets, indices)
    kinds, numbers = facts.kinds[indices], facts.numbers[indices]
    return make_facts(facts.sizes, offsets, kinds, numbers, arg_offsets, facts.arguments[items])


def filter_facts(facts: FactTable, mask: NDArray[np.bool_]) -> FactTable:
    """Return the facts where `mask` is true."""
    return (
        facts if mask.all() else take_facts(facts, np.flatnonzero(mask), compute_offsets(mask)[facts.offsets])
    )


def take_objects(facts: FactTable, objects: Any) -> FactTable:
    """Return the facts of the objects whose indices are `objects`."""
    offsets, indices = gather_rows(facts.offsets, objects)
    return take_facts(facts, indices, offsets)._replace(sizes=facts.sizes[objects])


def merge_facts(tables: Sequence[FactTable]) -> FactTable:
    """Merge `tables`, which describe the same objects."""
    _, offsets, kinds, numbers, arg_offsets, arguments = zip(*tables, strict=True)
    order = np.argsort(np.concatenate(list(map(expand_offsets, offsets))), stable=True)
    new_offsets, items = gather_rows(compute_offsets(np.concatenate(list(map(np.diff, arg_offsets)))), order)
    columns = np.concatenate(kinds)[order], np.concatenate(numbers)[order]
    return make_facts(tables[0].sizes, sum(offsets), *columns, new_offsets, np.concatenate(arguments)[items])


def map_arguments(facts: FactTable, slots: Integers) -> FactTable:
    """Replace each argument by its item of `slots`, which has one for each component of each object."""
    firsts = np.repeat(compute_offsets(facts.sizes)[:-1], np.diff(facts.arg_offsets[facts.offsets]))
    return facts._replace(arguments=slots[firsts + facts.arguments])


class FactIndex(NamedTuple):
    """Facts grouped by their kind and arguments."""

    keys: Integers
    """By fact: the hash of its kind and arguments."""
    table: Integers
    """A hash table from each key to the first fact that has it."""
    firsts: Integers
    """By group, in order of appearance: its first fact."""
    groups: Integers
    """By fact: its group."""


def hash_facts(kinds: Integers, arg_offsets: Integers, arguments: Integers) -> Integers:
    """Return a hash of each kind with its arguments. Saved attribute names depend on these values."""
    keys = np.empty(len(kinds), np.int64)
    compute_keys(kinds, arg_offsets, arguments, keys)
    return keys


def index_facts(facts: FactTable) -> FactIndex:
    """Group `facts` by their kind and arguments."""
    keys = hash_facts(facts.kinds, facts.arg_offsets, facts.arguments)
    firsts, groups = np.empty((2, len(keys)), np.int64)
    table = np.full(2 << len(keys).bit_length(), NONE, np.int64)
    return FactIndex(keys, table, firsts[: assign_groups(keys, table, firsts, groups)], groups)


class FactStatistics(NamedTuple):
    """Distinct facts over slots, with their frequencies."""

    facts: FactTable
    """A table of one object, whose size is the slot count. Its numbers are means."""
    counts: Floats
    squares: Floats
    """By fact: the sum of squared deviations of its numbers."""
    total: int
    """The number of objects that were counted."""


def count_facts(facts: FactTable, earlier: FactStatistics | None = None) -> FactStatistics:
    """Count `facts`, whose arguments are slots, and add the statistics `earlier`."""
    counts, squares, total = np.ones(len(facts.kinds)), np.zeros(len(facts.kinds)), len(facts.sizes)
    size = facts.sizes.max(initial=earlier.facts.sizes[0] if earlier else 0)
    facts = facts._replace(sizes=np.array([size]), offsets=facts.offsets[[0, -1]])
    if earlier:
        facts, total = merge_facts([facts, earlier.facts]), total + earlier.total
        counts, squares = np.append(counts, earlier.counts), np.append(squares, earlier.squares)
    index = index_facts(facts)
    counts, means, squares = _pool_moments(index.groups, counts, facts.numbers, squares)
    facts = take_facts(facts, index.firsts, [0, len(counts)])
    return FactStatistics(facts._replace(numbers=means), counts, squares, total)


def build_frame(statistics: FactStatistics, scale: FactStatistics | None = None) -> SlotFrame:
    """Return the frame in which matching a fact is rewarded by its relative frequency in `statistics`.

    Numbers are compared in the standard deviations of their kinds in `scale`, by default `statistics`.
    """
    scale, order = scale or statistics, np.argsort(statistics.facts.kinds, stable=True)
    facts = take_facts(statistics.facts, order, statistics.facts.offsets)
    totals, means, squares = _pool_moments(
        scale.facts.kinds, scale.counts, scale.facts.numbers, scale.squares
    )
    is_variable = squares > totals * (1e-12 * means) ** 2
    precisions = np.divide(totals, squares, out=np.zeros(len(totals)), where=is_variable)
    frequencies, index = statistics.counts[order] / max(statistics.total, 1), index_facts(facts)
    return SlotFrame(
        slot_count=int(facts.sizes[0]),
        kind_offsets=np.searchsorted(facts.kinds, np.arange(len(totals) + 1)),
        arg_offsets=facts.arg_offsets,
        arguments=facts.arguments,
        rewards=frequencies * np.where(np.diff(facts.arg_offsets) > 1, _RELATION_REWARD, 1),
        means=facts.numbers,
        penalties=_DISTANCE_PENALTY * precisions[facts.kinds],
        keys=index.keys,
        table=index.table,
    )


def _pool_moments(groups: Integers, counts: Floats, means: Floats, squares: Floats) -> tuple[Floats, ...]:
    """Return the count, the mean and the sum of squared deviations of each of `groups`."""
    totals = np.bincount(groups, counts).astype(np.float64)
    pooled_means = np.bincount(groups, counts * means) / np.maximum(totals, 1)
    pooled_squares = np.bincount(groups, squares + counts * (means - pooled_means[groups]) ** 2)
    return totals, pooled_means, pooled_squares.astype(np.float64)


class SlotFeatures:
    """The mapping between facts over slots and the features of a level's `encoder`."""

    def __init__(self, encoder: FeatureEncoder) -> None:
        self.encoder, self.kinds = encoder, KindEncoder(encoder.nominal)
        self.meanings: dict[Hashable, Meaning] = {}
        """By attribute, except for the direct attributes."""
        self._features = np.zeros(0, np.int64)
        """Ascending, and parallel to `_facts`."""
        self._facts = make_facts([0], [0, 0], [], [], [0], [])
        self._features_by_key: dict[int, int] = {}

    def encode_facts(self, facts: FactTable, grow: bool) -> Examples:
        """Return the examples of `facts`, whose arguments are slots. Without `grow`, omit unseen facts."""
        index = index_facts(facts)
        ids = np.array(
            [self._features_by_key.get(key, NONE) for key in index.keys[index.firsts].tolist()], np.int32
        )
        if grow and (is_new := ids == NONE).any():
            ids[is_new] = self._add_features(take_facts(facts, index.firsts[is_new], [0, is_new.sum()]))
        features = ids[index.groups]
        return Examples(facts.offsets, features, facts.numbers).filter_cells(features != NONE)

    def _add_features(self, facts: FactTable) -> list[int]:
        features = [
            self.encoder.add_feature(topic.format_attribute(slots), self.kinds.values[kind])
            for kind, topic, slots in self._iter_facts(facts)
        ]
        self._register_facts(facts, features)
        return features

    def _iter_facts(self, facts: FactTable) -> Iterator[tuple[int, Topic, tuple[int, ...]]]:
        arguments, bounds = facts.arguments.tolist(), pairwise(facts.arg_offsets.tolist())
        for kind, (start, stop) in zip(facts.kinds.tolist(), bounds, strict=True):
            yield kind, self.kinds.get_topic(kind), tuple(arguments[start:stop])

    def _register_facts(self, facts: FactTable, features: list[int]) -> None:
        for feature, (_, topic, slots) in zip(features, self._iter_facts(facts), strict=True):
            self.meanings[self.encoder.get_attribute(feature)] = topic.type, topic.name, slots
        self._features_by_key.update(zip(index_facts(facts).keys.tolist(), features, strict=True))
        self._facts = merge_facts([self._facts, facts])
        self._features = np.append(self._features, np.array(features, np.int64))

    def select_by_type(self, *types: str) -> Integers:
        """Return the features whose topic has one of `types`."""
        mask = np.array(
            [isinstance(key, Topic) and key.type in types for key in self.kinds.attributes], np.bool_
        )
        return self._features[mask[np.array(self.kinds.attribute_indices, np.int64)][self._facts.kinds]]

    def select_details(self) -> Integers:
        """Return the features of which one composite may have many: those of slots, and the aggregates."""
        return np.union1d(self._select_slot_features(), self.select_by_type(*_AGGREGATE_TYPES))

    def _select_slot_features(self) -> Integers:
        return self._features[np.diff(self._facts.arg_offsets) > 0]

    def get_statistics(self, tree: CategoryTree, category: int) -> FactStatistics:
        """Return the statistics of the facts over slots in `category`."""
        features, counts, means, deviations = tree.get_statistics(category)
        mask = np.isin(features, self._select_slot_features(), kind="table")
        facts = take_facts(self._facts, np.searchsorted(self._features, features[mask]), [0, mask.sum()])
        facts = facts._replace(sizes=np.array([facts.arguments.max(initial=NONE) + 1]), numbers=means[mask])
        weights = counts[mask].astype(np.float64)
        return FactStatistics(facts, weights, weights * deviations[mask] ** 2, tree.get_count(category))

    def list_meanings(self) -> tuple[Meaning, ...]:
        """Return the meaning of each attribute of the encoder."""
        return tuple(self.meanings.get(name, (DIRECT, "", ())) for name in self.encoder.attributes)

    def load_meanings(self, meanings: Sequence[Meaning]) -> None:
        """Rebuild the mapping from the result of `list_meanings`. Raises `InputError` if it is invalid."""
        check_saved(len(meanings) == len(self.encoder.attributes), "the meanings do not match the attributes")
        for type, _, slots in meanings:
            is_valid = len(slots) == _ARITIES.get(type) or (type == RELATION and slots)
            check_saved(
                is_valid and all(0 <= slot < COMPONENT_LIMIT for slot in slots), "a meaning is invalid"
            )
        features, kinds, arguments = [], [], []
        for feature, value in enumerate(self.encoder.values):
            type, name, slots = meanings[self.encoder.attribute_indices[feature]]
            if type != DIRECT:
                features.append(feature)
                kinds.append(
                    self.kinds.intern_feature(
                        name if type == ATTRIBUTE else Topic(type, name, len(slots)), value
                    )
                )
                arguments.append(slots)
        self._load_facts(features, kinds, compute_offsets(list(map(len, arguments))), list(chain(*arguments)))
        check_saved(len(self._features_by_key) == len(features), "two attributes have the same meaning")

    def _load_facts(self, features: Any, kinds: Any, arg_offsets: Any, arguments: Any) -> None:
        facts = make_facts([0], [0, len(kinds)], kinds, np.zeros(len(kinds)), arg_offsets, arguments)
        self._register_facts(facts, np.asarray(features).tolist())

    def to_state(self) -> dict[str, Any]:
        """Return plain data that, unlike `list_meanings`, preserves the ids of the kinds."""
        kinds = [
            (tuple(key) if isinstance(key, Topic) else key, value) for key, value in self.kinds.list_pairs()
        ]
        facts = self._features, self._facts.kinds, self._facts.arg_offsets, self._facts.arguments
        return {"kinds": kinds, "facts": facts}

    def load_state(self, state: dict[str, Any]) -> None:
        """Rebuild the mapping from the result of `to_state`."""
        for key, value in state["kinds"]:
            self.kinds.add_feature(Topic(*key) if isinstance(key, tuple) else key, value)
        self._load_facts(*state["facts"])
