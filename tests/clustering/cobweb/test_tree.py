"""The invariants of `CategoryTree` under learning, eviction, restructuring and serialization."""

import dataclasses
import itertools
import math
import random

import numpy as np
import pytest

from ubercrunch.clustering.cobweb.features import Examples
from ubercrunch.clustering.cobweb.model import CobwebModel
from ubercrunch.clustering.cobweb.tree import CategoryTree, TreeConfig
from ubercrunch.core.hierarchy_data import ROOT
from ubercrunch.errors import InputError


def find_common_ancestor(tree, first, second):
    return [a for a, b in zip(tree.get_path(first), tree.get_path(second), strict=False) if a == b][-1]


def make_records(seed, count):
    """Return noisy classes with nominal, numeric and missing values, duplicates, and new attributes."""
    rng, records = random.Random(seed), []
    for row in range(count):
        kind = rng.randrange(5)
        record = {a: str((kind + a) % 3 if rng.random() < 0.8 else rng.randrange(4)) for a in range(5)}
        record |= {"size": rng.gauss(kind, 0.5), f"rare{rng.randrange(1 + row // 4)}": True}
        record = {attribute: value for attribute, value in record.items() if rng.random() < 0.85}
        records.append(rng.choice(records) if records and rng.random() < 0.2 else record)
    return records


def assert_consistent(model, records, tree=None):
    """Recompute each category's counts, moments and quality from its members, and compare."""
    tree, encoder = tree or model.tree, model.encoder
    feature_records = tree.store.features
    for category in tree.list_categories().tolist():
        members, children = [records[row] for row in tree.get_members(category)], tree.get_children(category)
        assert len(members) == tree.get_count(category) > 0
        assert category == ROOT or len(children) > 1 or all(member == members[0] for member in members)
        assert category == ROOT or len(children) != 1
        values_by_feature, quality = {}, 0.0
        for attribute, value in itertools.chain.from_iterable(member.items() for member in members):
            values_by_feature.setdefault(encoder.intern_feature(attribute, value), []).append(value)
        statistics = tree.get_statistics(category)
        assert statistics.features.tolist() == sorted(values_by_feature)
        for feature, count, mean, deviation in zip(*statistics, strict=True):
            assert count == len(values_by_feature[feature])
            frequency, sharpness = count / len(members), 1.0
            if feature_records[feature]["is_numeric"]:
                assert math.isclose(mean, np.mean(values_by_feature[feature]), abs_tol=1e-9)
                assert math.isclose(deviation, np.std(values_by_feature[feature]), abs_tol=1e-9)
                sharpness = feature_records[feature]["acuity"] / math.hypot(
                    feature_records[feature]["acuity"], deviation
                )
            term = (
                frequency * sharpness if tree.config.utility == "classic" else math.log(frequency * sharpness)
            )
            quality += feature_records[feature]["weight"] * count * term
        assert tree.compute_quality(category) == pytest.approx(quality, abs=1e-6)


def get_depth(tree):
    return max(len(tree.get_path(leaf)) for leaf in set(tree.leaves.tolist()))


@pytest.mark.parametrize("utility", ["classic", "information"])
@pytest.mark.parametrize(("memory", "batch"), [(None, 300), (None, 7), (60, 300), (25, 1)])
def test_statistics_match_members(utility, memory, batch):
    records, model = make_records(batch, 300), CobwebModel(TreeConfig(utility, memory=memory))
    for first in range(0, 300, batch):
        model.learn(records[first : first + batch])
    assert model.category().members == list(range(300 - (memory or 300), 300))
    assert_consistent(model, records)


def test_every_contrast_set_holds_every_example():
    records, model = make_records(1, 120), CobwebModel(TreeConfig(memory=50), contrast_sets=3)
    for first in range(0, 120, 3):
        model.learn(records[first : first + 3])
    assert len(model.trees) == 3
    for tree in model.trees:
        assert_consistent(model, records, tree)


def test_ids_resolve_after_restructuring():
    records, model = make_records(2, 600), CobwebModel()
    leaves = model.learn(records[:100])
    early_ids = model.tree.list_categories().tolist()
    model.learn(records[100:])
    tree, live = model.tree, set(model.tree.list_categories().tolist())
    assert tree.leaves[:100].tolist() == leaves.tolist()
    assert set(early_ids) - live
    assert {tree.resolve_id(category) for category in early_ids} <= live
    assert find_common_ancestor(tree, leaves[0], tree.get_parent(leaves[0])) == tree.get_parent(leaves[0])


def test_a_stream_takes_bounded_memory():
    tree, rng = (
        CategoryTree(TreeConfig(memory=20, restructure=False), stable_ids=False),
        np.random.default_rng(0),
    )
    features = (rng.integers(0, 4, (90_000, 5)) + 4 * np.arange(5)).ravel()
    tree.learn(Examples(np.arange(0, len(features) + 1, 5), features, np.full(len(features), np.nan)))
    assert len(tree.to_saved().parents) < 66_000
    assert (
        CategoryTree.from_saved(tree.to_saved()).get_statistics(ROOT).counts.tolist()
        == np.bincount(features[-100:]).tolist()
    )


def test_evicted_outlier_does_not_affect_deviation():
    model = CobwebModel(TreeConfig(memory=3))
    model.learn([{"x": x} for x in (1e15, 0.1, 0.2, 0.3)])
    assert model.category().deviation("x") == pytest.approx(np.std([0.1, 0.2, 0.3]))


@pytest.mark.parametrize(
    "make_record",
    [
        lambda row: {"time": float(row)},
        lambda row: {"name": str(row)},
        lambda row: {"kind": "same"} | ({"name": str(row)} if row % 2 else {}),
    ],
)
def test_sorted_or_unique_values_keep_tree_shallow(make_record):
    model = CobwebModel()
    model.learn([make_record(row) for row in range(3000)])
    assert get_depth(model.tree) < 22
    assert len(model.clusters()) <= 32


def build_tree(parents, leaves, restructure):
    """Return a tree with the structure `parents`, given the features of each of `leaves`."""
    model = CobwebModel(TreeConfig(restructure=restructure))
    model.learn([dict.fromkeys(range(12), True)])
    saved = dataclasses.replace(
        model.tree.to_saved(),
        parents=np.array(parents, np.int32),
        sizes=np.array([len(leaves.get(category, ())) for category in range(len(parents))], np.int32),
        features=np.concatenate([leaves[leaf] for leaf in sorted(leaves)], dtype=np.int32),
        leaves=np.array([*leaves, *[max(leaves) - 1] * 9], np.int32),
    )
    return CategoryTree.from_saved(saved)


def learn_copies(tree, features, times):
    tree.learn(Examples.from_lists([(features, [math.nan] * len(features))] * times))
    return tree


@pytest.mark.parametrize("restructure", [True, False])
def test_restructuring_promotes_dissimilar_category(restructure):
    leaves = {3: [0, 1, 2], 4: [0, 1, 3], 5: [5, 6, 9], 6: [5, 6, 7], 7: [5, 6, 8], 9: [0, 1, 4]}
    leaves |= {8: [10, 11]}
    tree = build_tree([-1, 0, 1, 2, 2, 2, 1, 1, 0, 2], leaves, restructure)
    tree._reviewed_at = math.inf  # Disable reviews of the top level.
    learn_copies(tree, [5, 6, 7], 4)
    assert (find_common_ancestor(tree, 5, 3) == 2) is not restructure


@pytest.mark.parametrize("seed", range(4))
def test_saved_model_predicts_identically_and_continues_learning(seed):
    records = make_records(seed, 130)
    original = CobwebModel(TreeConfig(memory=[None, 40][seed % 2]), label=0, contrast_sets=1 + seed // 2)
    original.learn(records[:100])
    copy = CobwebModel.from_saved(original.to_saved())
    for field in dataclasses.fields(saved := original.tree.to_saved()):
        assert np.array_equal(getattr(saved, field.name), getattr(copy.tree.to_saved(), field.name))
    for attribute in 0, 3, "size":
        expected, actual = (model.predict(records[100:], attribute) for model in (original, copy))
        assert actual.probabilities == pytest.approx(expected.probabilities)
        assert actual.means is expected.means or actual.means == pytest.approx(expected.means)
    copy.learn(records[100:])
    assert_consistent(copy, records)


def test_corrupt_tree_is_rejected_or_consistent():
    model, rng = CobwebModel(), random.Random(0)
    model.learn(make_records(0, 12))
    saved, rejected_count = model.to_saved(), 0
    for _ in range(300):
        name = rng.choice(["parents", "sizes", "features", "leaves"])
        array = getattr(saved.trees[0], name).copy()
        array[rng.randrange(len(array))] = rng.choice([-(2**31), -9, -2, -1, 0, 1, 2, 5, 2**31 - 1])
        damaged = dataclasses.replace(saved, trees=(dataclasses.replace(saved.trees[0], **{name: array}),))
        try:
            restored = CobwebModel.from_saved(damaged)
        except InputError as error:
            rejected_count += "damaged" in str(error)
        else:
            restored.learn(make_records(1, 5))
            assert sum(cluster.count for cluster in restored.clusters()) == 17
    assert rejected_count > 200
