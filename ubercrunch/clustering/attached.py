"""The hierarchies attached to an ontology: fitting, updating, querying and describing them."""

import heapq
import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from ubercrunch.analysis.schema import is_iri
from ubercrunch.clustering.cobweb.model import Category, CobwebModel, Trait
from ubercrunch.clustering.cobweb.tree import TreeConfig, check_saved
from ubercrunch.clustering.datasets.entities import (
    ABSENT,
    NAME_ATTRIBUTE,
    ROLE_ATTRIBUTE,
    VALUE_ATTRIBUTE,
    Dataset,
    DatasetBuilder,
    DatasetSchema,
)
from ubercrunch.clustering.labyrinth import features
from ubercrunch.clustering.labyrinth.model import LabyrinthLevel
from ubercrunch.core.arrays import Ids
from ubercrunch.core.document import Anonymous
from ubercrunch.core.hierarchy_data import ENTITIES, NONE, RECORDS, ROOT, AttachedHierarchy
from ubercrunch.errors import InputError, log_dropped_hierarchies
from ubercrunch.parallel import pause_garbage_collector
from ubercrunch.search.config import SearchConfig
from ubercrunch.search.monitor import SearchMonitor
from ubercrunch.validation import validate_integer

type ClusterOptions = dict[str, Any]
"""The options of `cluster`, in their saved JSON form."""
type Outline = dict[str, Any]
"""A tree or a category in JSON form. docs/clustering.md lists the keys."""
type _Formatter = Callable[[Hashable], str]

_PROBE_SIZE = 32
"""The number of samples in the first fit under a time limit, which measures the speed."""
_TIME_SAFETY_FACTOR = 2
"""A sample costs more in a larger tree."""

_MAX_OUTLINE_DEPTH = 100
"""JSON parsers limit the nesting depth."""
_MAX_EXAMPLE_COUNT = _MAX_TRAIT_COUNT = 4
_CANDIDATE_COUNT, _MAX_CANDIDATE_COUNT = 32, 1024
_MANY_SLOTS_THRESHOLD = 12
_MIN_TRAIT_PROBABILITY = 0.2
_DIRECT_RANK, _INDIRECT_RANK, _ABSENCE_RANK, _FALLBACK_RANK = range(4)
"""The readability of a trait, best first. A fallback is shown only if there is no other trait."""
_CATEGORY_TOPICS = features.CATEGORY, features.CATEGORY_COUNT, features.PAIR_COUNT
_SLOT = re.compile(r"\bpart[0-9]+\b")
_SLOT_ATTRIBUTE = re.compile(r"(part[0-9]+)\.(.+)")
_LIST_ATTRIBUTE = re.compile(r"\((\S+) (?:has .+|[0-9]+)\)")
_REPEATED_PLACEHOLDERS = re.compile(r"(?<= _\))\(_(?:, _)*\)")
_LIST_INDEX = re.compile(r"\((\S+) ([0-9]+)\)$")
_SET_MEMBER = re.compile(r"\((\S+ has .+)\)$")
_IRI = re.compile(r"<[^\s<>]+>")


class HierarchyTree(NamedTuple):
    """One tree of a hierarchy. `depth` is 0 for the members, 1 for their components, and so on."""

    root: Category
    depth: int
    contrast_set: int


class Hierarchy:
    """A tree of probabilistic categories over an ontology's records, entities or concept instances.

    `cluster` fits hierarchies, and `Ontology.hierarchy` returns one by name.

    Examples
    --------
    >>> import ubercrunch as uc
    >>> ontology = uc.cluster([{"coat": "fur", "legs": "four"}, {"coat": "feathers", "legs": "two"}] * 3)
    >>> hierarchy = ontology.hierarchy("records")
    >>> hierarchy.root.count
    6
    >>> sorted(hierarchy.members(category) for category in hierarchy.clusters())
    [[1, 3, 5], [2, 4, 6]]
    """

    def __init__(self, data: AttachedHierarchy, builder: DatasetBuilder, file: str | None = None) -> None:
        self.data, self.dataset_builder, self._file = data, builder, file

    def __repr__(self) -> str:
        return f"<Hierarchy {self.name} of {len(self.data.order):,} {self.noun}>"

    @property
    def name(self) -> str:
        """`records`, `entities`, or a concept's name with its `@`."""
        return self.data.name

    @property
    def noun(self) -> str:
        """The plural noun for the members: `records`, `entities` or `instances`."""
        return self.name if self.name in (RECORDS, ENTITIES) else "instances"

    @property
    def root(self) -> Category:
        """The category of all training samples."""
        return self.learner.category()

    @property
    def components(self) -> Category | None:
        """The root of the components' hierarchy, or None if the members have no components."""
        return next((tree.root for tree in self.trees if tree.depth == 1), None)

    def category(self, id: int, contrast_set: int = 0) -> Category:
        """Return a category by its id.

        Parameters
        ----------
        id : int
            The number that reports show as `C<id>`.
        contrast_set : int, default 0
            The index of the tree, if `cluster` fitted several.

        Returns
        -------
        Category
            The category, or the one that absorbed it in an update.
        """
        return self.learner.category(id, contrast_set)

    def clusters(self, n: int | None = None) -> list[Category]:
        """Return a flat clustering.

        Parameters
        ----------
        n : int, optional
            The number of clusters. By default, the clusters are the root's children.

        Returns
        -------
        list of Category
        """
        return self.learner.clusters(n)

    def members(self, category: Category) -> list[Hashable]:
        """Return the ontology's records, entities or instances in a category.

        Parameters
        ----------
        category : Category
            A category of this hierarchy.

        Returns
        -------
        list
            In the order of the data: each record's identifier or 1-based row number, each entity,
            or each instance's arguments.
        """
        leaves = self.get_leaves(self.learner.trees.index(category.tree))
        is_member = category.tree.find_nearest_ancestors([category.id], leaves) != NONE
        return [self.member_names[index] for index in np.flatnonzero(is_member).tolist()]

    @property
    def trees(self) -> list[HierarchyTree]:
        """A tree for each contrast set, followed by the components' tree at each depth."""
        level: CobwebModel | None = self.learner
        trees, depth = [], 0
        while level is not None:
            trees += [HierarchyTree(level.category(ROOT, i), depth, i) for i in range(len(level.trees))]
            level, depth = getattr(level, "components", None), depth + 1
        return trees

    def summarize(self) -> dict[str, Any]:
        """Return the name, the sizes and the column kinds for a report, without restoring the learner."""
        kinds, saved = self.data.kinds, self.data.saved
        levels = [level.hierarchy for level in saved[:1]] if isinstance(saved, tuple) else [saved]
        return {
            "name": self.name,
            "noun": self.noun,
            "size": len(self.data.order),
            "categories": sum(int((tree.parents >= NONE).sum()) for level in levels for tree in level.trees),
            "numeric": [name for name, kind in kinds.items() if kind == "number"],
            "identifiers": [name for name, kind in kinds.items() if kind == "identifier"],
        }

    @cached_property
    def member_names(self) -> list[Hashable]:
        """The name of each record, entity or instance of the ontology, as `members` returns it."""
        has_members = bool(self._dataset.row_indices)
        return self.dataset_builder.list_members(self.name, _get_schema(self.data)) if has_members else []

    @property
    def component_keys(self) -> dict[str, str]:
        """For nested records, `RecordTable.component_keys`."""
        has_records = self.name == RECORDS and self._dataset.row_indices
        return self.dataset_builder.records.component_keys if has_records else {}

    @cached_property
    def learner(self) -> CobwebModel:
        """The restored model. Raises `InputError` if the saved hierarchy is corrupt."""
        try:
            check_saved(self.dataset_builder.is_compatible(self.data), "its attributes do not match its data")
            learner = _restore_learner(self.data)
            check_saved(len(learner.tree.leaves) == len(self.data.order), "its order has the wrong length")
        except InputError as error:
            raise InputError(error.cause, self._file) from None
        return learner

    def get_leaves(self, contrast_set: int = 0) -> Ids:
        """Return the leaf of each member. Members other than the training samples are classified."""
        tree, dataset = self.learner.trees[contrast_set], self._dataset
        rows, leaves = np.array(dataset.row_indices, np.intp), np.zeros(len(dataset.row_indices), np.int32)
        if _is_fitted_to(self.data, dataset) and len(tree.leaves) == len(rows):
            leaves[rows[self.data.order]] = tree.leaves
        elif len(rows):
            leaves[rows] = tree.classify(self.learner.encode(dataset.composites))
        return leaves

    @cached_property
    def _dataset(self) -> Dataset:
        _ = self.learner  # Validates the saved schema before it is used.
        try:
            return self.dataset_builder.get_dataset(self.name, _get_schema(self.data))
        except InputError:  # After `apply`, the data need not be records.
            return Dataset([], [], [])


@contextmanager
def limit_time(time_limit: float | None) -> Iterator[SearchMonitor]:
    """Yield a monitor that expires after `time_limit` seconds, not counting compilation."""
    monitor = SearchMonitor(SearchConfig(time_limit=time_limit))
    with nullcontext() if time_limit is None else monitor.activate():
        yield monitor


def validate_cluster_options(options: ClusterOptions) -> ClusterOptions:
    """Return `options` with built-in number types. Raises `OptionError` for a value out of range."""
    config = _make_tree_config(options)
    return options | {
        "acuity": None if options["acuity"] is None else config.acuity,
        "contrast_sets": validate_integer("contrast_sets", options["contrast_sets"], 1),
    }


def fit_hierarchies(
    builder: DatasetBuilder, options: ClusterOptions, concepts: Iterable[str], monitor: SearchMonitor
) -> tuple[AttachedHierarchy, ...]:
    """Fit the hierarchy of the records or entities, then those of `concepts` until `monitor` expires."""
    names = _select_datasets(builder, options, concepts)
    return tuple(filter(None, (_fit_hierarchy(builder, name, options, monitor) for name in names)))


def update_hierarchies(
    hierarchies: Sequence[AttachedHierarchy],
    before: DatasetBuilder | None,
    after: DatasetBuilder,
    concepts: Iterable[str],
    monitor: SearchMonitor,
) -> tuple[AttachedHierarchy, ...]:
    """Update `hierarchies` to the data of `after`, which has `concepts`. `before` is their data, if known."""
    options, previous = hierarchies[0].options, {hierarchy.name: hierarchy for hierarchy in hierarchies}
    names = _select_datasets(after, validate_cluster_options(options), concepts)
    # A concept's name can contain a value that was dropped from the data.
    if options["concepts"]:
        options = options | {"concepts": names[1:]}
    results = (
        (name in previous and _extend_hierarchy(replace(previous[name], options=options), before, after))
        or _fit_hierarchy(after, name, options, monitor)
        for name in names
    )
    updated = tuple(filter(None, results))
    log_dropped_hierarchies(previous.keys() - {hierarchy.name for hierarchy in updated})
    return updated


def _select_datasets(builder: DatasetBuilder, options: ClusterOptions, concepts: Iterable[str]) -> list[str]:
    requested = options["concepts"]
    return [builder.primary_name, *(name for name in concepts if requested is None or name in requested)]


@pause_garbage_collector()
def _fit_hierarchy(
    builder: DatasetBuilder, name: str, options: ClusterOptions, monitor: SearchMonitor
) -> AttachedHierarchy | None:
    """Fit the dataset `name`, on a random subset if `monitor` leaves too little time.

    Returns None for an empty dataset, and for a concept without parameters or after the deadline.
    """
    is_concept = name in builder.concept_indices
    if is_concept and (not builder.get_arguments(name).size or monitor.should_stop()):
        return None
    schema = builder.infer_schema(name, options)
    dataset = builder.get_dataset(name, schema)
    if not dataset.composites:
        return None
    model_class = LabyrinthLevel if _is_nested(builder, name) else CobwebModel
    contrast_sets = 1 if is_concept else options["contrast_sets"]
    order = _shuffle_indices(range(len(dataset.composites)), options)
    size = len(order) if monitor.get_remaining_seconds() == math.inf else _PROBE_SIZE
    # The batch size affects the tree, so each fit starts afresh. Then a sufficient limit changes nothing.
    while True:
        start_time = time.perf_counter()
        learner = model_class(_make_tree_config(options), label=options["label"], contrast_sets=contrast_sets)
        learner.learn([dataset.composites[index] for index in order[:size]])
        if size >= len(order):
            break
        elapsed = _TIME_SAFETY_FACTOR * (time.perf_counter() - start_time)
        max_size = int(size * monitor.get_remaining_seconds() / elapsed)
        # The probe also loads the kernels, so it underestimates the speed.
        if monitor.should_stop() or (max_size <= size and size > _PROBE_SIZE):
            monitor.record_stop_reason("time limit")
            break
        size = max(2 * size, max_size if max_size >= len(order) else min(max_size, 8 * size))
    indices = np.array(order[:size], np.int32)
    return AttachedHierarchy(name, *schema, options, dataset.fingerprint, indices, _save_learner(learner))


def _extend_hierarchy(
    hierarchy: AttachedHierarchy, before: DatasetBuilder | None, after: DatasetBuilder
) -> AttachedHierarchy | None:
    """Learn the samples that `after` adds, keeping all category ids. Return None if a refit is needed."""
    name = hierarchy.name
    schema = after.infer_schema(name, hierarchy.options)
    if schema != _get_schema(hierarchy) or _is_nested(after, name) != isinstance(hierarchy.saved, tuple):
        return None
    dataset = after.get_dataset(name, schema)
    if _is_fitted_to(hierarchy, dataset):
        return hierarchy
    if not before or not _is_fitted_to(hierarchy, old_dataset := before.get_dataset(name, schema)):
        return None
    unmatched = defaultdict(list)
    for index, digest in reversed(list(enumerate(dataset.digests))):
        unmatched[digest].append(index)
    try:
        new_indices = np.array([unmatched[digest].pop() for digest in old_dataset.digests], np.int32)
    except IndexError:  # An old sample was changed or removed.
        return None
    learner = _restore_learner(hierarchy)
    added = _shuffle_indices(sorted(chain.from_iterable(unmatched.values())), hierarchy.options)
    learner.learn([dataset.composites[index] for index in added])
    order = np.array([*new_indices[hierarchy.order], *added], np.int32)
    return replace(hierarchy, fingerprint=dataset.fingerprint, order=order, saved=_save_learner(learner))


def _is_fitted_to(hierarchy: AttachedHierarchy, dataset: Dataset) -> bool:
    """Return whether the training samples of `hierarchy` are exactly the composites of `dataset`."""
    is_permutation = np.array_equal(np.sort(hierarchy.order), np.arange(len(dataset.digests)))
    return is_permutation and hierarchy.fingerprint == dataset.fingerprint


def _is_nested(builder: DatasetBuilder, name: str) -> bool:
    return builder.records.is_nested if name == RECORDS else name != ENTITIES


def _get_schema(hierarchy: AttachedHierarchy) -> DatasetSchema:
    return DatasetSchema(hierarchy.kinds, hierarchy.traits)


def _make_tree_config(options: ClusterOptions) -> TreeConfig:
    return TreeConfig(**{key: options[key] for key in ("utility", "acuity") if options[key] is not None})


def _shuffle_indices(indices: Sequence[int], options: ClusterOptions) -> list[int]:
    # Files are often sorted by class, which is the worst order for an incremental learner.
    order: list[int] = np.random.RandomState(options["seed"]).permutation(indices).tolist()
    return order


def _save_learner(learner: CobwebModel) -> Any:
    return learner.to_saved_levels() if isinstance(learner, LabyrinthLevel) else learner.to_saved()


def _restore_learner(hierarchy: AttachedHierarchy) -> CobwebModel:
    if isinstance(hierarchy.saved, tuple):
        return LabyrinthLevel.from_saved_levels(hierarchy.saved)
    return CobwebModel.from_saved(hierarchy.saved)


def get_tree_title(hierarchy: Hierarchy, tree: HierarchyTree) -> str:
    """Return the heading of `tree`, such as `Records`, `Components` or `Contrast set 2`."""
    if tree.depth:
        return "Components" + " of components" * (tree.depth - 1)
    has_contrast_sets = len(hierarchy.learner.trees) > 1
    return f"Contrast set {tree.contrast_set + 1}" if has_contrast_sets else hierarchy.noun.capitalize()


def build_outline(
    hierarchy: Hierarchy,
    tree: HierarchyTree,
    format_symbol: _Formatter,
    depth: int | None = None,
    max_categories: int | None = None,
) -> Outline:
    """Return the largest `max_categories` categories of `tree` down to `depth`, with their descriptions."""
    depth = _MAX_OUTLINE_DEPTH if depth is None else min(depth, _MAX_OUTLINE_DEPTH)
    describe_category = CategoryDescriber(hierarchy, tree, format_symbol)
    nodes: dict[int, Outline] = {}
    heap = [(0, ROOT, 0, tree.root)]
    while heap and (not nodes or max_categories is None or len(nodes) < max_categories):
        _, _, level, category = heapq.heappop(heap)
        nodes[category.id] = {
            "id": category.id,
            "count": category.count,
            "description": describe_category(category),
            "examples": [],
            "children": [],
            "omitted": len(category.children),
        }
        if level:
            parent = nodes[category.tree.get_parent(category.id)]
            parent["children"].append(nodes[category.id])
            parent["omitted"] -= 1
        for child in category.children if level != depth else ():
            heapq.heappush(heap, (-child.count, child.id, level + 1, child))
    if not tree.depth:
        for category_id, rows in _find_example_rows(hierarchy, tree, list(nodes)).items():
            names = (_format_member(hierarchy, row, format_symbol) for row in rows)
            nodes[category_id]["examples"] = list(dict.fromkeys(filter(None, names)))
    return {"depth": tree.depth, "contrast_set": tree.contrast_set, "root": nodes[ROOT]}


def _find_example_rows(hierarchy: Hierarchy, tree: HierarchyTree, ids: list[int]) -> dict[int, list[int]]:
    """Return, for each category in `ids`, the indices of its first few members."""
    nearest = tree.root.tree.find_nearest_ancestors(ids, hierarchy.get_leaves(tree.contrast_set))
    order = np.argsort(nearest, kind="stable")
    indices, starts = np.unique(nearest[order], return_index=True)
    examples = defaultdict[int, list[int]](list)
    for index, rows in zip(indices.tolist(), np.split(order, starts[1:]), strict=False):
        for ancestor in tree.root.tree.get_path(ids[index]):
            examples[ancestor] += rows[:_MAX_EXAMPLE_COUNT].tolist()
    return {ancestor: sorted(rows)[:_MAX_EXAMPLE_COUNT] for ancestor, rows in examples.items()}


def _format_member(hierarchy: Hierarchy, index: int, format_symbol: _Formatter) -> str:
    """Return the name of member `index`. For an instance, that is its first named argument, or ""."""
    member: Any = hierarchy.member_names[index]
    if hierarchy.name == RECORDS:
        return f"#{member}" if type(member) is int else str(member)
    symbols = member if hierarchy.name.startswith("@") else [member]
    return next((format_symbol(symbol) for symbol in symbols if not isinstance(symbol, Anonymous)), "")


def abbreviate_iris(value: Hashable, format_symbol: _Formatter) -> Hashable:
    """Apply `format_symbol` to each term of `value` if all are IRIs. Counts and cells are not symbols."""
    if isinstance(value, str) and value.startswith("<") and all(map(is_iri, terms := value.split(" "))):
        return " ".join(map(format_symbol, terms))
    return value


class CategoryDescriber:
    """Selects and formats the traits that distinguish a category of `tree` from its parent."""

    def __init__(self, hierarchy: Hierarchy, tree: HierarchyTree, format_symbol: _Formatter) -> None:
        self._format_symbol, self._is_concept = format_symbol, hierarchy.name.startswith("@")
        self._topics: dict[Hashable, tuple[str, str]] = {}
        """By attribute of a Labyrinth level: the kind of its topic, and its name without slots."""
        self._has_many_slots = False
        """With many slots, counts of components are more informative than the contents of one slot."""
        if isinstance(saved := hierarchy.data.saved, tuple):
            level = saved[tree.depth]
            pairs = zip(level.hierarchy.attributes, level.meanings, strict=False)
            self._topics = {attribute: (kind, name) for attribute, (kind, name, _) in pairs}
            slot_count = len({slot for _, _, slots in level.meanings for slot in slots})
            self._has_many_slots = slot_count > _MANY_SLOTS_THRESHOLD and not self._is_concept
        self._is_table = hierarchy.name == RECORDS and not self._topics
        self._component_keys = hierarchy.component_keys if self._topics and not tree.depth else {}

    def __call__(self, category: Category) -> list[dict[str, Any]]:
        """Return the description of `category` in JSON form."""
        if category.id == ROOT:
            return []
        traits = category.distinctive(_MAX_TRAIT_COUNT) if self._is_table else self._select_traits(category)
        return [
            {
                "attribute": str(trait.attribute),
                "value": trait.value,
                "probability": trait.share,
                "deviation": trait.deviation,
                "text": self._format_trait(trait),
            }
            for trait in (self._rename_trait(trait, category) for trait in traits[:_MAX_TRAIT_COUNT])
        ]

    def _get_topic(self, trait: Trait) -> tuple[str, str]:
        return self._topics.get(trait.attribute, (features.DIRECT, str(trait.attribute)))

    def _select_traits(self, category: Category) -> list[Trait]:
        """Return the distinctive traits of `category` by readability, without those that another implies."""
        traits = category.distinctive(_MAX_CANDIDATE_COUNT if self._has_many_slots else _CANDIDATE_COUNT)
        assignments = {f"{self._get_topic(trait)[1]}={trait.value}" for trait in traits}
        constant_slots = tuple(
            str(trait.attribute).removesuffix(NAME_ATTRIBUTE)
            for trait in traits
            if self._get_topic(trait) == (features.ATTRIBUTE, NAME_ATTRIBUTE) and trait.share == 1
        )
        ranking: list[tuple[int, Trait]] = []
        for trait in traits:
            kind, name = self._get_topic(trait)
            is_implied = str(trait.attribute).startswith(constant_slots) and name != NAME_ATTRIBUTE
            is_implied |= kind == features.COUNT and name in assignments
            if not is_implied and not (self._is_concept and ROLE_ATTRIBUTE in name):
                ranking.append((self._rank_trait(trait, is_first=not ranking), trait))
        ranking.sort(key=lambda pair: pair[0])
        return [t for rank, t in ranking if rank < _FALLBACK_RANK] or [t for _, t in ranking] or traits

    def _rank_trait(self, trait: Trait, is_first: bool) -> int:
        kind, name = topic = self._get_topic(trait)
        is_structural = kind == features.ROLE or topic == (features.INNER_COUNT, "parts")
        if is_structural or trait.share < _MIN_TRAIT_PROBABILITY:
            return _FALLBACK_RANK
        if kind in _CATEGORY_TOPICS:
            return _FALLBACK_RANK if self._is_concept else _INDIRECT_RANK
        if self._has_many_slots and kind in (features.ATTRIBUTE, features.RELATION):
            return _INDIRECT_RANK
        is_absent = trait.value == ABSENT or (trait.value == "0" and name.startswith("#"))
        if (is_absent and not is_first) or name.endswith((f"={ABSENT}", "=0")):
            return _ABSENCE_RANK
        return _INDIRECT_RANK if kind == features.COUNT and self._is_concept else _DIRECT_RANK

    def _rename_trait(self, trait: Trait, category: Category) -> Trait:
        """Return `trait` with the names of reports: `count(...)`, `C7`, and parameters for slots."""

        def format_parameter(slot: re.Match[str]) -> str:
            roles = category.distribution(f"{slot[0]}.{ROLE_ATTRIBUTE}")
            return next((f"?{role}" for role in roles), slot[0])

        (kind, name), attribute, value = self._get_topic(trait), str(trait.attribute), trait.value
        if kind == features.CATEGORY:
            attribute, value = attribute.partition(" ")[0], f"C{name}"
        elif kind == features.CATEGORY_COUNT:
            attribute = f"count({name.replace('category ', 'C')})"
        elif kind in (features.COUNT, features.PAIR_COUNT):
            attribute = f"count({name})"
        elif kind in (features.INNER_COUNT, features.INNER_MEAN):
            attribute = f"{'count' if kind == features.INNER_COUNT else 'mean'}({name} inside)"
        if self._is_concept:
            attribute = _SLOT.sub(format_parameter, attribute)
            attribute = attribute.removesuffix(f".{NAME_ATTRIBUTE}").removesuffix(f".{VALUE_ATTRIBUTE}")
        return trait._replace(attribute=attribute, value=value)

    def _format_trait(self, trait: Trait) -> str:
        """Return `trait` as text: `wheel.at[0]` for `part2.(at 0)`, `tags has old` for a set member."""
        attribute = _IRI.sub(lambda iri: self._format_symbol(iri[0]), str(trait.attribute))
        redundant_suffix = ""
        if self._topics and not self._is_concept:
            if match := _SLOT_ATTRIBUTE.fullmatch(attribute):
                slot, name = match.groups()
                key = list_match[1] if (list_match := _LIST_ATTRIBUTE.fullmatch(name)) else name
                attribute = f"{self._component_keys.get(key, slot)}.{name}"
            attribute = _LIST_INDEX.sub(r"\1[\2]", _REPEATED_PLACEHOLDERS.sub("", attribute))
            if trait.value is True and _SET_MEMBER.search(attribute):
                attribute, redundant_suffix = _SET_MEMBER.sub(r"\1", attribute), "=True"
        value = abbreviate_iris(trait.value, self._format_symbol)
        text = str(trait._replace(attribute=attribute, value=value))
        return attribute + text.removeprefix(attribute + redundant_suffix)
