"""The category tree: storage, incremental learning, queries and serialization, over integer features."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, astuple, dataclass, field
from numbers import Real
from threading import RLock
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ubercrunch.clustering.cobweb.features import (
    MAX_MAGNITUDE,
    Examples,
    FeatureStatistics,
    compute_offsets,
    compute_scales,
    expand_offsets,
)
from ubercrunch.clustering.cobweb.kernels import operators, prediction, tables
from ubercrunch.clustering.cobweb.kernels.prediction import ClusterStatistics, PartitionProblem
from ubercrunch.clustering.cobweb.kernels.tables import MAX_CHILDREN, TOLERANCE, Array, TreeStore
from ubercrunch.core.arrays import Ids, find_unique, gather_ranges
from ubercrunch.core.hierarchy_data import NONE, ROOT, Floats, SavedTree, Utility
from ubercrunch.errors import InputError, OptionError, UbercrunchError
from ubercrunch.validation import validate_choice, validate_integer

_ID_REUSE_DELAY = 1 << 16
_SCALE_SAMPLE_SIZE = 1024
_MIN_CHUNK_SIZE = 256
"""A batch is learned in chunks that double the tree, with a review of the top level after each."""
_MAX_THOROUGH_SIZE = 8192
"""Up to this size, only the review that ends a batch makes many restarts, so that one is never skipped."""
_MAX_RESTARTS, _RESTART_EXAMPLE_BUDGET = 48, 32_000
_MAX_RUNNERS_UP, _RUNNER_UP_RATIO = 3, 0.97
"""How many other partitions a review keeps, and the fraction of the best utility that they must reach."""
_MAX_MONITORED_SIZE = 800
_DEFAULT_WEIGHTS = np.zeros(0)
"""As a kernel's `attention`: override the weight of no feature."""


@dataclass(frozen=True)
class TreeConfig:
    """The hyperparameters of a tree. The field names are keys of `SavedTree.settings`."""

    utility: Utility = "classic"
    """Whether category utility is the expected number of correct guesses, or mutual information."""
    acuity: float = 0.25
    """The minimum standard deviation in a category, as a fraction of the attribute's scale."""
    restructure: bool = True
    """Whether to undo order effects, by ARACHNE's operators and by reviews of the top level."""
    memory: int | None = None
    """The size of the sliding window of examples, or None to keep all."""

    def __post_init__(self) -> None:
        validate_choice("utility", self.utility, Utility)
        if not isinstance(self.acuity, Real) or not 1e-6 <= float(self.acuity) <= 1e6:
            raise OptionError(f"acuity must be a number from 1e-6 to 1e6, got {self.acuity!r}")
        if self.restructure not in (True, False):
            raise OptionError(f"restructure must be True or False, got {self.restructure!r}")
        # A grid search passes NumPy scalars, which are not JSON-serializable.
        memory = None if self.memory is None else validate_integer("memory", self.memory, 1)
        vars(self).update(acuity=float(self.acuity), restructure=bool(self.restructure), memory=memory)


class CategoryTree:
    """Cobweb's tree, whose categories are identified by integers.

    A leaf holds identical examples, and keeps its id wherever it is moved. A category that is split or
    emptied is retired, and its id then resolves to its successor, the parent that it had. Without
    `stable_ids`, an id is reused after 65,536 further retirements, so that a stream takes bounded memory.

    >>> tree, numbers = CategoryTree(), [float("nan")] * 2
    >>> leaves = tree.learn(Examples.from_lists([([0, 2], numbers), ([1, 3], numbers), ([0, 2], numbers)]))
    >>> leaves.tolist(), tree.get_count(leaves[0]), tree.get_path(leaves[1])
    ([1, 2, 1], 2, [0, 2])
    """

    def __init__(self, config: TreeConfig | None = None, stable_ids: bool = True) -> None:
        self.config = config or TreeConfig()
        self.store = _create_store(self.config, stable_ids)
        self.learned_count = 0
        """The number of examples ever learned. They are indexed in that order, from 0."""
        self.max_restarts = sys.maxsize
        """The limit on the restarts of one review. `to_saved` omits it."""
        self._leaf_buffer, self._buffer_end = np.zeros(0, np.int32), 0
        self._scaled_at = self._reviewed_at = 0
        self._search = PartitionSearch()
        self._lock = RLock()
        """Guards the store's scratch arrays, so that threads may query concurrently."""

    # Learning

    def learn(self, examples: Examples) -> Ids:
        """Insert `examples` in order, and return the leaf of each."""
        leaves, done = np.empty(len(examples), np.int32), 0
        while done < len(examples):
            if done and self.config.memory is None:
                self._reserve_capacity(growth=min(1 + (len(examples) - done) / self._size, 16))
            chunk = examples.slice_rows(done, done + max(_MIN_CHUNK_SIZE, self._size))
            leaves[done : done + len(chunk)] = self._learn_chunk(chunk)
            done += len(chunk)
            if self.config.restructure:
                self._review_if_due(is_last_chunk=done == len(examples))
        return leaves

    def copy_with_weights(self, features: ArrayLike, weights: ArrayLike) -> CategoryTree:
        """Learn a new tree from the same examples, in which `features` have `weights`."""
        tree = CategoryTree(self.config)
        tree.store.state["reuse_delay"] = self.store.state["reuse_delay"]
        tree.set_weights(features, weights)
        tree.learn(self.get_examples(self.leaves))
        tree.learned_count = tree._scaled_at = tree._reviewed_at = self.learned_count
        return tree

    def set_weights(self, features: ArrayLike, weights: ArrayLike) -> None:
        """Set the `weights` of `features` in utility and in prediction. The default weight is 1."""
        features = np.atleast_1d(np.asarray(features, np.int32))
        is_in_use = self._size and (features < self._feature_count).any()
        self._reserve_features(int(features.max(initial=NONE)) + 1)
        self.store.features["weight"][features] = weights
        if is_in_use:
            tables.recompute_scores(self.store)

    def _learn_chunk(self, examples: Examples) -> Ids:
        (offsets, features, numbers), count = examples.to_arrays(), len(examples)
        self._reserve_features(int(features.max(initial=NONE)) + 1)
        if (is_numeric := numbers == numbers).any():
            self.store.features["is_numeric"][features[is_numeric]] = True
            if 8 * (self.learned_count + count - self._scaled_at) > self._size:
                self._update_acuities(examples)
                self._scaled_at = self.learned_count + count
        if self._buffer_end + count > len(self._leaf_buffer):
            self._leaf_buffer = _grow_array(self.leaves, self._size, self._size + count)
            self._buffer_end = self._size
        window = self._leaf_buffer, self._buffer_end, self.config.memory or NONE
        self._run_kernel(operators.learn_examples, count, offsets, features, numbers, *window)
        self._buffer_end += count
        self.learned_count += count
        return self._leaf_buffer[self._buffer_end - count : self._buffer_end]

    def _update_acuities(self, batch: Examples) -> None:
        """Set each acuity from its attribute's scale over the window and the upcoming `batch`."""
        stored = self.get_examples(self.leaves[:: 1 + self._size // _SCALE_SAMPLE_SIZE])
        sample = Examples.concatenate([stored, batch.slice_rows(0, _SCALE_SAMPLE_SIZE)])
        scales = compute_scales(self.get_statistics(ROOT), batch, sample, self._feature_count)
        self.store.features["acuity"][: len(scales)] = self.config.acuity * scales
        tables.recompute_scores(self.store)

    def _review_if_due(self, is_last_chunk: bool) -> None:
        size, new_count = self._size, self.learned_count - self._reviewed_at
        # A small tree is cheap to review, and its best top level changes often.
        if new_count >= min(max(size**3 / 4e7, size // 80), size / 2):
            restarts = 2 + 64 * new_count // size if is_last_chunk else 2
            restarts = max(2, min(restarts, _MAX_RESTARTS, _RESTART_EXAMPLE_BUDGET // size))
            self._review_top_level(min(restarts, self.max_restarts))
            if is_last_chunk or size > _MAX_THOROUGH_SIZE:
                self._reviewed_at = self.learned_count
        elif self._search.is_stale(size, self.learned_count):
            self._review_top_level(restart_count=0)

    def _review_top_level(self, restart_count: int) -> None:
        """Search for a partition of higher utility than the root's children, and move leaves to match it."""
        leaves = find_unique(self.leaves)
        if len(leaves) < 3:
            return
        labels = self.find_nearest_ancestors(self.get_children(ROOT), leaves)
        problem, baseline = self._build_problem(leaves), self.compute_quality(ROOT)
        best = self._search.find_best(problem, leaves, labels, baseline, restart_count, self.learned_count)
        if (best != labels).any():
            moved, anchors = _plan_moves(labels, best)
            anchors = np.where(anchors == NONE, NONE, leaves[anchors]).astype(np.int32)
            self._run_kernel(operators.move_leaves, len(moved), leaves[moved], anchors)

    def _build_problem(self, leaves: Ids) -> PartitionProblem:
        offsets, features, numbers = self.get_examples(leaves).to_arrays()
        records = self.store.features[: self._feature_count]
        if len(records) > len(features):  # Most features have left the window.
            used, inverse = np.unique(features, return_inverse=True)
            records, features = records[used], inverse.astype(np.int32)
        copies, masses = self.store.categories["count"][leaves], self.store.categories["mass"][leaves]
        weights, acuities = records["weight"].copy(), records["acuity"].copy()
        use_entropy = int(self.config.utility == "information")
        is_linear = not (use_entropy or acuities.any())
        return PartitionProblem(
            offsets, features, numbers, copies, masses / copies, weights, acuities, use_entropy, is_linear
        )

    # Capacity. Kernels cannot allocate, so they return early when they need more.

    def _run_kernel(self, kernel: Callable[..., int], step_count: int, *arguments: Any) -> None:
        done = 0
        while (done := kernel(self.store, *arguments, done)) < step_count:
            self._reserve_capacity()

    def _reserve_capacity(self, new_category_count: int = 0, growth: float = 1) -> None:
        """Allocate for one more kernel step. Expected `growth` is allocated now, while copying is cheap."""
        store = self.store
        categories, entries, moments = store.state[["category_count", "entry_count", "moment_count"]].item()
        category_capacity = categories + new_category_count + tables.CATEGORIES_PER_STEP
        entry_capacity = int(entries * growth) + tables.TABLES_PER_STEP * (self._feature_count + 1)
        self.store = store._replace(
            categories=_grow_array(store.categories, categories, category_capacity),
            entries=_grow_array(store.entries, entries, entry_capacity),
            moments_index=_grow_array(store.moments_index, entries if moments > 1 else 0, entry_capacity),
            moments=_grow_array(store.moments, moments, entry_capacity),
        )

    def _reserve_features(self, count: int) -> None:
        """Extend the store to at least `count` features. New ones are nominal, with a weight of 1."""
        if count > (old_count := self._feature_count):
            arrays = self.store.features, self.store.example, self.store.query
            features, example, query = (_grow_array(array, old_count, count) for array in arrays)
            features["weight"][old_count:count], self.store.state["feature_count"] = 1, count
            self.store = self.store._replace(features=features, example=example, query=query)

    # Prediction

    def classify(self, examples: Examples) -> Ids:
        """Return the most probable leaf of each of `examples`, without learning them."""
        leaves = np.zeros(len(examples), np.int32)
        if self._size:
            with self._lock:
                prediction.classify_examples(self.store, *examples.to_arrays(), _DEFAULT_WEIGHTS, leaves)
        return leaves

    def predict_features(
        self, examples: Examples, features: ArrayLike, attention: Floats = _DEFAULT_WEIGHTS
    ) -> Floats:
        """Return the probability, mean and variance of `features`, with shape (3, examples, features).

        The examples' values for `features` are ignored. `attention` overrides the first feature weights.
        """
        targets = np.asarray(features, np.int32)
        out = np.zeros((3, len(examples), len(targets)))
        with self._lock:
            self._reserve_features(int(targets.max(initial=NONE)) + 1)
            if self._size:
                prediction.predict_features(self.store, *examples.to_arrays(), attention, targets, out)
        return out

    def predict_clusters(self, examples: Examples, clusters: Sequence[int]) -> Floats:
        """Return the probability of each of `clusters`, a flat clustering, for each of `examples`."""
        out = np.zeros((len(examples), len(clusters) + 1))
        with self._mark_categories(clusters):
            prediction.predict_clusters(self.store, *examples.to_arrays(), _DEFAULT_WEIGHTS, out)
        # Column 0 is the probability of the categories above the clusters. It is divided by cluster size.
        sizes = self.store.categories["count"][list(clusters)]
        return out[:, 1:] + out[:, :1] * sizes / sizes.sum()

    # Structure

    @property
    def leaves(self) -> Ids:
        """The leaf of each example in the window, oldest first."""
        return self._leaf_buffer[self._buffer_end - self._size : self._buffer_end]

    def resolve_id(self, category: int) -> int:
        """Return `category`, or its successor if it was retired."""
        records = self._records
        if not 0 <= category < len(records):
            raise UbercrunchError(f"there is no category {category}")
        while category != ROOT and not records["count"][category]:
            category = records["parent"][category]
        return int(category)

    def get_count(self, category: int) -> int:
        """Return the number of examples in `category`."""
        return int(self._get_record(category)["count"])

    def get_parent(self, category: int) -> int:
        """Return the parent of `category`, or NONE for the root."""
        return int(self._get_record(category)["parent"])

    def get_children(self, category: int) -> list[int]:
        """Return the children of `category`, largest first."""
        children, child, records = [], int(self._get_record(category)["first_child"]), self.store.categories
        while child != NONE:
            children.append(child)
            child = int(records["next_sibling"][child])
        return sorted(children, key=lambda child: (-records["count"][child], child))

    def get_path(self, category: int) -> list[int]:
        """Return the categories from the root down to `category`."""
        path, parents = [self.resolve_id(category)], self.store.categories["parent"]
        while path[-1] != ROOT:
            path.append(int(parents[path[-1]]))
        return path[::-1]

    def list_categories(self) -> Ids:
        """Return the categories that are not retired, in breadth-first order."""
        return np.concatenate(_group_by_depth(self._encode_parents()))

    def get_members(self, category: int) -> Ids:
        """Return the indices of the examples in `category`."""
        is_member = self.find_nearest_ancestors([self.resolve_id(category)], self.leaves) != NONE
        return np.flatnonzero(is_member).astype(np.int32) + (self.learned_count - self._size)

    def find_nearest_ancestors(self, ancestors: Sequence[int], categories: Array) -> Ids:
        """Return the index of the nearest of `ancestors` at or above each of `categories`, or NONE."""
        marks = np.empty(len(categories), np.int32)
        with self._mark_categories(ancestors):
            prediction.find_nearest_marks(self.store, np.array(categories, np.int32), marks)
        return marks - 1

    @contextmanager
    def _mark_categories(self, categories: Sequence[int]) -> Iterator[None]:
        marks, indices = self._records["mark"], list(categories)
        with self._lock:
            marks[indices] = range(1, len(indices) + 1)
            try:
                yield
            finally:
                marks[indices] = 0

    def select_clusters(self, n: int | None = None) -> list[int]:
        """Return the top level, or up to `n` categories, largest first.

        A cluster that is an ancestor of another represents its remaining examples.
        """
        if n is None:
            return self.get_children(ROOT)
        clusters, gains = [ROOT], {ROOT: self._compute_split_gain(ROOT)}
        while len(clusters) < n and (inner := [id for id in clusters if gains[id] is not None]):
            best = max(inner, key=lambda cluster: gains[cluster] or 0.0)
            children = self.get_children(best)
            if len(clusters) + len(children) <= n + 1:
                clusters.remove(best)
            clusters += children[: n - len(clusters)]
            gains |= {child: self._compute_split_gain(child) for child in children}
        return sorted(clusters, key=lambda cluster: (-self.get_count(cluster), cluster))

    def _compute_split_gain(self, category: int) -> float | None:
        children = self.get_children(category)
        return sum(map(self.compute_quality, children)) - self.compute_quality(category) if children else None

    # Statistics

    @property
    def weights(self) -> Floats:
        """A copy of the weight of each feature."""
        return self.store.features["weight"][: self._feature_count].copy()

    def compute_quality(self, category: int) -> float:
        """Return the count of `category` times its expected correct guesses, or its negative entropy."""
        count, terms, mass = self._get_record(category)[["count", "terms", "mass"]].item()
        if not count:
            return 0.0
        return terms - mass * float(np.log(count)) if self.config.utility == "information" else terms / count

    def get_statistics(self, category: int) -> FeatureStatistics:
        """Return the counts and moments of the features in `category`."""
        start, capacity = self._get_record(category)[["start", "capacity"]].item()
        entries = self.store.entries
        slots = start + np.flatnonzero(entries["count"][start : start + capacity])
        slots = slots[np.argsort(entries["feature"][slots])]
        features, counts = entries["feature"][slots], entries["count"][slots]
        moments = self.store.moments[self.store.moments_index[slots]]
        is_numeric = self.store.features["is_numeric"][features]
        means, squares = (np.where(is_numeric, moments[name], np.nan) for name in ("mean", "squares"))
        return FeatureStatistics(features, counts, means, np.sqrt(squares / counts))

    def get_examples(self, leaves: Ids) -> Examples:
        """Return the example that each of `leaves` holds."""
        size = self.store.categories["occupied"][leaves].sum()
        examples = Examples(np.zeros(len(leaves) + 1, np.int64), np.empty(size, np.int32), np.empty(size))
        with self._lock:
            tables.export_examples(self.store, np.array(leaves, np.int32), *examples.to_arrays())
        return examples

    @property
    def _records(self) -> Array:
        return self.store.categories[: self.store.state["category_count"][0]]

    def _get_record(self, category: int) -> Any:
        return self.store.categories[self.resolve_id(category)]

    @property
    def _size(self) -> int:
        return min(self.learned_count, self.config.memory or self.learned_count)

    @property
    def _feature_count(self) -> int:
        return int(self.store.state["feature_count"][0])

    # Serialization

    def to_saved(self) -> SavedTree:
        """Return the form that ontology files store: the structure and the leaves' examples."""
        leaves, records = find_unique(self.leaves), self.store.features[: self._feature_count]
        offsets, features, numbers = self.get_examples(leaves).to_arrays()
        sizes = np.zeros(len(self._records), np.int32)
        sizes[leaves] = np.diff(offsets)
        order = np.lexsort((features, expand_offsets(offsets)))
        features, is_numeric = features[order], records["is_numeric"].astype(np.bool_)
        return SavedTree(
            asdict(self.config) | {"acuities": records["acuity"][is_numeric].tolist()},
            self._encode_parents(),
            sizes,
            features,
            numbers[order][is_numeric[features]],
            self.leaves.copy(),
            self.learned_count - self._size,
            is_numeric,
            self.weights,
        )

    def _encode_parents(self) -> Ids:
        records = self._records
        parents = np.where(records["count"] > 0, records["parent"], -2 - records["parent"])
        parents[ROOT] = NONE
        return parents

    @classmethod
    def from_saved(cls, saved: SavedTree) -> CategoryTree:
        """Rebuild a tree that can continue learning. Raises `InputError` if `saved` is invalid."""
        tree, size, feature_count = cls(_validate_saved(saved)), len(saved.parents), len(saved.numeric)
        tree._leaf_buffer, tree._buffer_end = saved.leaves.astype(np.int32), len(saved.leaves)
        tree.learned_count = tree._scaled_at = tree._reviewed_at = saved.forgotten + len(saved.leaves)
        tree._reserve_features(feature_count)
        features = tree.store.features[:feature_count]
        features["is_numeric"], features["weight"] = saved.numeric, saved.weights
        features["acuity"][saved.numeric] = saved.settings.get("acuities", 0)
        tree._reserve_capacity(size)
        tree.store.state["category_count"] = size
        tree._records["parent"] = np.where(saved.parents < NONE, -2 - saved.parents, saved.parents)
        tree._records["first_child"] = tree._records["next_sibling"] = NONE
        numbers = np.full(len(saved.features), np.nan)
        numbers[saved.numeric[saved.features]] = saved.numbers
        examples = Examples(compute_offsets(saved.sizes), saved.features.copy(), numbers)
        order, counts = (
            np.concatenate(_group_by_depth(saved.parents)[::-1]),
            np.bincount(saved.leaves, minlength=size),
        )
        tree._run_kernel(operators.rebuild_counts, len(order), order, counts, *examples.to_arrays())
        if "acuities" not in saved.settings:
            tree._update_acuities(Examples.from_lists([]))
        return tree

    def __getstate__(self) -> dict[str, Any]:
        """Return the exact state as plain data. Its layout is versioned by `api.pickling.STATE_VERSION`."""
        entries, moments = self.store.state[["entry_count", "moment_count"]].item()
        store = self.store._replace(
            categories=self._records,
            entries=self.store.entries[:entries],
            moments_index=self.store.moments_index[:entries],
            moments=self.store.moments[:moments],
        )
        return {
            "config": asdict(self.config),
            "arrays": tuple(store),
            "leaves": self._leaf_buffer[: self._buffer_end],
            "counters": (self.learned_count, self._scaled_at, self._reviewed_at, self.max_restarts),
            "search": astuple(self._search),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.config, self._lock = TreeConfig(**state["config"]), RLock()
        # `astype` matches record fields by position. It also copies, as joblib may map the arrays read-only.
        arrays = zip(state["arrays"], _create_store(self.config, True), strict=True)
        self.store = TreeStore(*(np.asarray(array).astype(empty.dtype) for array, empty in arrays))
        self._leaf_buffer, self._buffer_end = np.array(state["leaves"]), len(state["leaves"])
        self.learned_count, self._scaled_at, self._reviewed_at, self.max_restarts = state["counters"]
        self._search = PartitionSearch(*state["search"])


def _create_store(config: TreeConfig, stable_ids: bool) -> TreeStore:
    """Return the store of a tree that has only an empty root."""
    state = np.zeros(1, tables.STATE)
    state["category_count"] = state["entry_count"] = state["moment_count"] = 1
    state["use_entropy"], state["restructure"] = config.utility == "information", config.restructure
    state["reuse_delay"] = np.iinfo(np.int32).max if stable_ids else _ID_REUSE_DELAY
    categories = np.zeros(1, tables.CATEGORY)
    categories[["parent", "first_child", "next_sibling", "capacity"]][ROOT] = NONE, NONE, NONE, 1
    return TreeStore(
        state,
        categories,
        entries=np.array([(NONE, 0)], tables.ENTRY),
        moments_index=np.zeros(1, np.int32),
        moments=np.zeros(1, tables.MOMENTS),
        features=np.zeros(0, tables.FEATURE),
        example=np.zeros(0, tables.CELL),
        query=np.zeros(0, tables.CELL),
        visits=np.zeros(tables.MAX_VISITS, tables.VISIT),
        free_lists=np.full(32, NONE, np.int32),
    )


def _grow_array(array: Array, used_length: int, min_length: int) -> Array:
    """Return an array of at least `min_length` items that starts with `array[:used_length]`."""
    if min_length <= len(array):
        return array
    larger = np.zeros(2 * min_length, array.dtype)  # Untouched pages take no memory.
    larger[:used_length].view(np.uint8)[:] = array[:used_length].view(np.uint8)
    return larger


def _group_by_depth(parents: Ids) -> list[Ids]:
    """Return, for each depth, the categories that are reachable from the root."""
    order = np.argsort(parents, stable=True).astype(np.int32)
    offsets = np.searchsorted(parents[order], np.arange(len(parents) + 1))
    levels = [np.array([ROOT], np.int32)]
    while len(children := order[gather_ranges(offsets, levels[-1])[1]]):
        levels.append(children)
    return levels


@dataclass
class PartitionSearch:
    """Multi-start local search for the top level. It keeps the runners-up, as new examples may favor one."""

    leaves: Ids = field(default_factory=lambda: np.zeros(0, np.int32))
    runners_up: list[Ids] = field(default_factory=list)
    """The cluster label of each of `leaves`, in each partition that came close to the best."""
    margin: float = 1.0
    """The relative lead in utility of the best partition over the second best."""
    searched_at: int = 0

    def is_stale(self, size: int, learned_count: int) -> bool:
        """Return whether a small tree has learned enough since the last search for a runner-up to lead."""
        return size <= _MAX_MONITORED_SIZE and learned_count - self.searched_at > 2 * self.margin * size

    def find_best(
        self,
        problem: PartitionProblem,
        leaves: Ids,
        labels: Ids,
        baseline: float,
        restart_count: int,
        seed: int,
    ) -> Ids:
        """Optimize `labels`, the runners-up and `restart_count` random starts, and return the best labels.

        `leaves` identifies the examples, ascending, and `baseline` is their quality as a single cluster.
        `seed` is the number of examples learned so far.
        """
        rng, size = np.random.default_rng(seed), len(labels)
        order, resolution = rng.permutation(size), TOLERANCE * size
        labels_by_score: dict[int, Ids] = {}

        def try_start(start: Ids) -> None:
            utility, result = _optimize_labels(problem, start, order, baseline)
            labels_by_score.setdefault(round(utility / resolution), result)

        try_start(labels.copy())
        indices = np.searchsorted(self.leaves, leaves).clip(max=len(self.leaves) - 1)
        for runner_up in self.runners_up:
            try_start(np.where(self.leaves[indices] == leaves, runner_up[indices], NONE))
        for restart in range(seed, seed + restart_count):
            order = rng.permutation(size)
            try_start(_create_start(labels_by_score[max(labels_by_score)], order, restart))
        best, *others = sorted(labels_by_score, reverse=True)
        self.leaves, self.searched_at = leaves, seed
        self.margin = 1 - others[0] / best if others and best > 0 else 1.0
        close_scores = [score for score in others[:_MAX_RUNNERS_UP] if score > _RUNNER_UP_RATIO * best]
        self.runners_up = [labels_by_score[score] for score in close_scores]
        return labels_by_score[best]


def _create_start(best_labels: Ids, order: np.ndarray, restart: int) -> Ids:
    """Return partial labels: `best_labels` with two clusters reseeded, or about as many singletons."""
    cluster_count = int(best_labels.max()) + 1
    if restart % 2 and cluster_count > 2:
        first = best_labels[order[0]]
        second = best_labels[order[np.argmax(best_labels[order] != first)]]
        is_cleared = (best_labels == first) | (best_labels == second)
        labels = np.where(is_cleared, NONE, best_labels)
        labels[order[is_cleared[order]][-2:]] = first, second
        return labels
    cluster_count = min(max(cluster_count + (0, 1, 0, -1)[order[-1] % 4], 2), MAX_CHILDREN, len(order))
    labels = np.full(len(order), NONE, np.int32)
    labels[order[:cluster_count]] = range(cluster_count)
    return labels


def _optimize_labels(
    problem: PartitionProblem, labels: Ids, order: Array, baseline: float
) -> tuple[float, Ids]:
    """Return the category utility and the labels of the local optimum that is reached from `labels`."""
    cluster_count = max(int(labels.max()) + 1, 1)
    shape, sizes = (cluster_count, len(problem.weights)), np.zeros(cluster_count, np.int32)
    (means, squares), (terms, masses, deltas) = np.zeros((2, *shape)), np.zeros((3, cluster_count))
    statistics = ClusterStatistics(np.zeros(shape, np.int32), means, squares, sizes, terms, masses, deltas)
    quality = prediction.optimize_partition(problem, statistics, labels, order)
    if not sizes.all():  # A runner-up's cluster has left the window.
        labels = (np.cumsum(sizes > 0, dtype=np.int32) - 1)[labels]
    return (quality - baseline) / np.count_nonzero(sizes), labels


def _plan_moves(old_labels: Ids, new_labels: Ids) -> tuple[np.ndarray, np.ndarray]:
    """Return the examples to move, and for each an anchor: an example that is already in its new cluster.

    Old and new clusters are matched greedily by overlap. An example that starts a cluster has NONE.
    """
    overlaps = np.zeros((new_labels.max() + 1, old_labels.max() + 1), np.int64)
    np.add.at(overlaps, (new_labels, old_labels), 1)
    old_by_new = np.full(len(overlaps), NONE)
    while overlaps.any():
        new, old = np.unravel_index(overlaps.argmax(), overlaps.shape)
        old_by_new[new], overlaps[new], overlaps[:, old] = old, 0, 0
    is_fixed = old_by_new[new_labels] == old_labels
    firsts = [
        np.argmax((new_labels == new) & (is_fixed | (old == NONE))) for new, old in enumerate(old_by_new)
    ]
    moved = np.flatnonzero(~is_fixed)
    anchors = np.array(firsts)[new_labels[moved]]
    return moved, np.where(anchors == moved, NONE, anchors)


def check_saved(condition: object, cause: str) -> None:
    """Raise `InputError` with `cause` unless `condition` holds for a saved hierarchy."""
    if not condition:
        raise InputError(f"the saved hierarchy is damaged: {cause}")


def is_in_range(ids: Ids, limit: int) -> bool:
    """Return whether all `ids` are in `[0, limit)`."""
    return bool(((ids >= 0) & (ids < limit)).all())


def _validate_saved(saved: SavedTree) -> TreeConfig:
    """Check all of `saved`, since the kernels do no bounds checking, and return its configuration."""
    try:
        config = TreeConfig(**{name: value for name, value in saved.settings.items() if name != "acuities"})
    except (TypeError, OptionError) as error:
        raise InputError(f"the saved hierarchy is damaged: {error}") from None
    _check_structure(saved)
    _check_features(saved)
    total = saved.forgotten + len(saved.leaves)
    check_saved(len(saved.leaves) == min(total, config.memory or total), "the leaves do not match memory")
    return config


def _check_structure(saved: SavedTree) -> None:
    parents, size = saved.parents, len(saved.parents)
    check_saved(size and parents[ROOT] == NONE and len(saved.sizes) == size, "it has no root")
    ancestors = np.where(parents < NONE, -2 - parents, parents)
    ancestors[ROOT] = ROOT
    check_saved(
        is_in_range(ancestors, size) and is_in_range(saved.leaves, size), "a category is out of range"
    )
    for _ in range(size.bit_length()):
        ancestors = ancestors[ancestors]
    is_live, used_parents = parents >= NONE, parents[parents >= 0]
    check_saved(not ancestors.any() and is_live[used_parents].all(), "a category is not under the root")
    degrees = np.bincount(used_parents, minlength=size)
    is_leaf, has_examples = is_live & (degrees == 0), np.bincount(saved.leaves, minlength=size) > 0
    is_leaf[ROOT] = False
    check_saved((is_leaf == has_examples).all(), "the examples do not match the leaves")
    check_saved((degrees[1:] != 1).all() and degrees.max() <= MAX_CHILDREN, "a child count is invalid")
    check_saved((saved.sizes >= 0).all() and not saved.sizes[~is_leaf].any(), "a category's size is invalid")


def _check_features(saved: SavedTree) -> None:
    features, is_numeric, weights = saved.features, saved.numeric, saved.weights
    check_saved(saved.sizes.sum() == len(features), "the sizes do not sum to the number of features")
    check_saved(is_in_range(features, len(is_numeric)), "a feature is out of range")
    leaves = expand_offsets(compute_offsets(saved.sizes))
    check_saved(((np.diff(features) > 0) | (np.diff(leaves) > 0)).all(), "a leaf's features are not sorted")
    check_saved(is_numeric[features].sum() == len(saved.numbers), "the numbers do not match the features")
    check_saved((np.abs(saved.numbers) <= MAX_MAGNITUDE).all(), "a number is out of range")
    check_saved(len(weights) == len(is_numeric), "the weights do not match the features")
    check_saved(((weights >= 0) & (weights < np.inf)).all(), "a weight is out of range")
    acuities = saved.settings.get("acuities", [0.0] * is_numeric.sum())
    check_saved(isinstance(acuities, list) and len(acuities) == is_numeric.sum(), "the acuities do not match")
    check_saved(all(isinstance(a, int | float) and 0 <= a < 1e300 for a in acuities), "an acuity is invalid")
