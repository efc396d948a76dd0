import copy
import os
import pickle
import random
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

import ubercrunch as uc
from ubercrunch.clustering.cobweb.tree import TreeConfig
from ubercrunch.clustering.labyrinth import model
from ubercrunch.clustering.labyrinth.model import LabyrinthLevel
from ubercrunch.errors import NESTING_LIMIT

COLOURS = ["red", "green", "blue", "white"]


def build_object(blocks, relations, names):
    labels = [f"c{number}" for number in names.sample(range(10**4), len(blocks))]
    entries = [
        *zip(labels, blocks, strict=True),
        *((("on", labels[a], labels[b]), True) for a, b in relations),
    ]
    return dict(names.sample(entries, len(entries)))


def make_stacks(count, seed=0, names=0):
    """Return stacks of the same four blocks, whose order is the class."""
    rng, naming = random.Random(seed), random.Random(names)
    labels = [rng.randrange(3) for _ in range(count)]
    orders = [(0, 1, 2, 3), (3, 2, 1, 0), (0, 2, 1, 3)]
    blocks = [[{"colour": colour, "size": rng.uniform(1, 2)} for colour in COLOURS] for _ in labels]
    return [
        build_object(four, pairwise(orders[label]), naming)
        for four, label in zip(blocks, labels, strict=True)
    ], labels


def make_towers(count, seed):
    """Return twelve random blocks in two towers, whose heights are the class."""
    rng = random.Random(seed)
    labels = [rng.randint(4, 6) for _ in range(count)]
    links = [[*pairwise(range(label)), *pairwise(range(label, 12))] for label in labels]
    return [
        build_object([{"colour": rng.choice(COLOURS)} for _ in range(12)], on, rng) for on in links
    ], labels


def make_nested_stacks(count, seed):
    """Return stacks that are nested three levels deep among irrelevant components."""
    rng, (objects, labels) = random.Random(seed), make_stacks(count, seed)
    for _ in range(3):
        objects = [
            build_object([inner, {"colour": rng.choice(COLOURS)}, {"x": {"size": rng.random()}}], [], rng)
            for inner in objects
        ]
    return objects, labels


@pytest.mark.parametrize("make_dataset", [make_stacks, make_towers, make_nested_stacks])
def test_relations_alone_determine_the_class(make_dataset):
    assert uc.Labyrinth().fit(*make_dataset(120, 0)).score(*make_dataset(100, 1)) >= 0.95


def test_clusters_follow_the_relations():
    objects, labels = make_stacks(90)
    assert len(set(zip(labels, uc.Labyrinth().fit_predict(objects).tolist(), strict=True))) == 3


def compute_fingerprint(names):
    model = uc.Labyrinth().fit(*make_stacks(30, names=names)).partial_fit(*make_towers(20, 0))
    objects = make_stacks(10, 1, names)[0]
    leaves = [level.hierarchy.trees[0].leaves.tolist() for level in model.hierarchy_.to_saved_levels()]
    return repr((model.predict_proba(objects).tolist(), leaves, list(map(str, model.clusters_))))


def test_result_is_independent_of_names_order_and_hash_seed():
    program = f"import runpy; print(runpy.run_path({__file__!r})['compute_fingerprint'](2))"
    environment = os.environ | {"PYTHONHASHSEED": "4242"}
    other = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True, timeout=120)
    assert compute_fingerprint(0) == compute_fingerprint(1) == other.strip()


def test_result_is_independent_of_units():
    def scale_sizes(objects):
        return [
            {k: v if v is True else v | {"size": v["size"] * 1024} for k, v in sample.items()}
            for sample in objects
        ]

    (objects, labels), new = make_stacks(40), make_stacks(10, 1)[0]
    expected = uc.Labyrinth().fit(objects, labels).predict_proba(new)
    assert uc.Labyrinth().fit(scale_sizes(objects), labels).predict_proba(scale_sizes(new)) == pytest.approx(
        expected
    )


def test_flat_records_match_cobweb():
    rng = random.Random(0)
    rows = [{"a": rng.choice("xyz"), "b": rng.random()} for _ in range(50)]
    labels = [row["a"] == "x" or row["b"] > 0.8 for row in rows]
    actual, reference = (
        learner().fit(rows, labels).predict_proba(rows) for learner in (uc.Labyrinth, uc.Cobweb)
    )
    assert actual == pytest.approx(reference)


@pytest.mark.parametrize("rare_row", [0, 4, 9])
def test_identical_objects_predict_their_majority(rare_row):
    objects = make_stacks(1)[0] * 10
    model = uc.Labyrinth()
    for row, sample in enumerate(objects):
        model.partial_fit([sample], ["rare" if row == rare_row else "common"])
    assert model.predict_proba(objects[:1])[0] == pytest.approx([0.9, 0.1])


@pytest.mark.parametrize("unknown", [{}, {"colour": None}, {"never": "seen"}])
def test_object_without_seen_values_gets_the_prior(unknown):
    objects, labels = make_stacks(30)
    objects[0] = {}
    model = uc.Labyrinth().fit(objects, labels)
    assert model.predict_proba([unknown])[0] == pytest.approx(np.bincount(labels) / 30)


def test_unseen_components_are_ignored():
    model, (objects, labels) = uc.Labyrinth().fit(*make_stacks(60)), make_stacks(20, 1)
    unseen = {"new": {"colour": "mauve", "inner": {"x": 1}}, "other": {}, ("near", "new", "other"): 2.5}
    assert model.score([sample | unseen for sample in objects], labels) == 1


def test_attribute_names_do_not_collide_with_slot_names():
    objects = [
        {"part1.shape": shape, "# parts": shape, "a": {"shape": "cube"}} for shape in ("cube", "ball") * 3
    ]
    model = uc.Labyrinth().fit(objects)
    assert model.predict([{"# parts": "ball", "a": {"shape": "cube"}}], "part1.shape").tolist() == ["ball"]
    assert model.infer({"# parts": "ball"}) == {"# parts": "ball", "part1.shape": "ball"}


def make_vehicle(kind, **body):
    wheels = [{"radius": 1.0 if kind == "car" else 3.0} for _ in range(4 if kind == "car" else 6)]
    return {
        "kind": kind,
        "body": {"doors": "yes", "paint": "red" if kind == "car" else "grey"} | body,
        "wheels": wheels,
    }


def test_missing_attributes_are_inferred_at_every_depth():
    model = uc.Labyrinth().fit([make_vehicle("car"), make_vehicle("lorry")] * 5)
    partial = make_vehicle("lorry", paint=None)
    del partial["kind"]
    partial["wheels"][2]["radius"] = float("nan")
    before, complete = copy.deepcopy(partial), model.infer(partial)
    assert complete["wheels"][2].pop("radius") == pytest.approx(3, abs=0.1)
    assert complete == make_vehicle("lorry") | {
        "wheels": [{"radius": 3.0}] * 2 + [{}] + [{"radius": 3.0}] * 3
    }
    assert repr(partial) == repr(before)


def test_component_prediction_ignores_the_target_value():
    model = uc.Labyrinth().fit([make_vehicle("car"), make_vehicle("lorry")] * 5)
    objects = [make_vehicle("car", paint="grey"), make_vehicle("lorry", paint="red")]
    assert model.predict(objects, ("body", "paint")).tolist() == ["red", "grey"]
    objects = [make_vehicle("car"), make_vehicle("lorry")]
    objects[0]["wheels"][0]["radius"] = 3.0
    assert model.predict(objects, ("wheels", 0, "radius")) == pytest.approx([1, 3], abs=0.1)
    with pytest.raises(uc.InputError, match="object 0 has no component wheels/5"):
        model.predict(objects, ("wheels", 5, "radius"))


def test_a_slot_is_generalised_to_an_inner_category():
    squares = [
        {"shape": "square", "corners": "four", "flat": "yes", "shade": str(shade)} for shade in range(4)
    ]
    balls = [{"shape": "ball", "corners": "none", "flat": "no", "shade": str(shade)} for shade in range(4)]
    model = uc.Labyrinth().fit([{"a": a, "b": b, ("on", "b", "a"): True} for a in squares for b in balls])
    actual = [
        [(c.distribution("shape"), len(c.children) > 1, share) for c, share in slot.categories]
        for slot in model.slots()
    ]
    assert sorted(actual, key=str) == [[({"ball": 1}, True, 1)], [({"square": 1}, True, 1)]]


@pytest.mark.parametrize("memory", [None, 12])
def test_references_stay_valid_while_both_hierarchies_are_restructured(memory):
    model, categories = uc.Labyrinth(memory=memory), []
    for sample, label in zip(*make_stacks(60), strict=True):
        model.partial_fit([sample], [label])
        categories += [model.clusters_[0], *(category for category, _ in model.slots()[0].categories)]
    assert any(category.tree.resolve_id(category.id) != category.id for category in categories)
    assert {category.path[0].count for category in categories} == {memory or 60, 4 * (memory or 60)}
    for cluster in model.clusters_:
        for slot in model.slots(cluster):
            assert sum(share for _, share in slot.categories) == pytest.approx(1)
    assert model.score(*make_stacks(30, 1)) >= 0.9


def test_category_features_are_refreshed():
    objects = make_stacks(60)[0]
    level = uc.Labyrinth().fit(objects[:20]).partial_fit(objects[20:]).hierarchy_
    saved, components = level.to_saved_levels()[0], level.components.tree
    expected = Counter(
        f"part{slot + 1} in category {category}"
        for slot, leaf in zip(saved.slots, saved.references, strict=True)
        for category in components.get_path(leaf)[1:]
        if components.get_count(category) >= 240 / 8
    )
    features, counts, *_ = level.tree.get_statistics(0)
    names = [level.encoder.attributes[level.encoder.attribute_indices[feature]] for feature in features]
    assert expected and {n: c for n, c in zip(names, counts, strict=True) if " in category " in n} == expected


def test_flat_objects_may_come_before_nested_ones():
    model = (
        uc.Labyrinth()
        .fit([{"x": 1}, {"x": 2}], [3, 3])
        .partial_fit(*make_stacks(40))
        .partial_fit([{"x": 1}], [3])
    )
    assert model.score(*make_stacks(20, 1)) == 1
    assert model.predict([{"x": 1}]).tolist() == [3]
    assert [slot.share for slot in model.slots()] == [40 / 43] * 4


@pytest.mark.parametrize("seed", range(6))
def test_random_streams_keep_invariants(seed):
    rng = random.Random(seed)

    def make_random_object(depth):
        values = [rng.random(), rng.randrange(3), rng.choice("xy"), True, None, [1, 2], ["p"]]
        parts = {
            f"c{n}": make_random_object(depth - 1)
            for n in range(rng.choice([0, 1, 2, 4, 10]) if depth else 0)
        }
        links = {
            (rng.choice("pq"), *rng.choices(list(parts), k=rng.randint(1, 3))): rng.choice(values[:5])
            for _ in parts
        }
        return {f"a{rng.randrange(30)}": rng.choice(values) for _ in range(rng.randrange(3))} | parts | links

    memory = rng.choice([None, 5])
    level, count = LabyrinthLevel(TreeConfig(memory=memory)), 0
    for _ in range(8):
        objects = [make_random_object(rng.randrange(3)) for _ in range(rng.randrange(5))]
        count += len(level.learn(objects))
        level = LabyrinthLevel.from_saved_levels(level.to_saved_levels())
        assert level.category().count == min(count, memory or count)
        assert all(
            sum(share for _, share in slot.categories) == pytest.approx(1) for slot in level.get_slots()
        )
    new = [make_random_object(2), {}]
    for given, complete in zip(new, level.infer(new), strict=True):
        assert given.keys() <= complete.keys()


def test_the_deepest_nesting_is_learned_and_pickled():
    def nest_value(value):
        for _ in range(NESTING_LIMIT):
            value = {"inner": value}
        return value

    objects = [nest_value({"colour": "red"}), nest_value({"colour": "blue"})]
    model = pickle.loads(pickle.dumps(uc.Labyrinth().fit(objects, ["red", "blue"])))
    assert len(model.roots_) == NESTING_LIMIT + 1
    assert model.predict(objects).tolist() == ["red", "blue"]


@pytest.mark.parametrize("make_dataset", [make_stacks, make_nested_stacks])
def test_saved_levels_predict_alike_and_continue_learning(make_dataset):
    level, (objects, labels) = uc.Labyrinth().fit(*make_dataset(60, 0)).hierarchy_, make_dataset(40, 1)
    restored = LabyrinthLevel.from_saved_levels(level.to_saved_levels())
    assert restored.predict(objects, "_label").probabilities == pytest.approx(
        level.predict(objects, "_label").probabilities, abs=0.02
    )
    restored.learn([sample | {"_label": label} for sample, label in zip(objects, labels, strict=True)])
    assert restored.category().count == 100
    assert restored.predict(objects, "_label").best == labels


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda level: replace(level, references=level.references + 10**6),
        lambda level: replace(level, slots=level.slots - 1),
        lambda level: replace(level, sizes=level.sizes + 1),
        lambda level: replace(level, meanings=level.meanings[1:]),
        lambda level: replace(level, meanings=(("role", "", (0,)),) * len(level.meanings)),
        lambda level: replace(level, meanings=(("role", "", (0, 1)), *level.meanings[1:])),
        lambda level: replace(level, meanings=(("relation", "on", (0, 10**6)), *level.meanings[1:])),
    ],
)
def test_corrupt_levels_are_rejected(corrupt):
    top, below = uc.Labyrinth().fit(*make_stacks(8)).hierarchy_.to_saved_levels()
    with pytest.raises(uc.InputError, match="damaged"):
        LabyrinthLevel.from_saved_levels((corrupt(top), below))


def test_rejected_batch_leaves_model_unchanged():
    model = uc.Labyrinth().fit(*make_stacks(8))
    for bad in {"?a": {}, "(on ?a": True}, {"a": {}, "b": {}, ("gap", "a", "b"): 1e200}:
        with pytest.raises(uc.InputError):
            model.partial_fit([{"a": {"colour": "red"}}, bad], [0, 0])
    assert [root.count for root in model.roots_] == [8, 32]


def test_shape_hashes_match_saved_files():
    root = uc.Labyrinth().fit([{"(on ?a ?b)": True, "(on ?b ?c)": True}]).root_
    assert root.distribution("# group of 3 shaped bf94d3") == {"1": 1}


def test_scikit_learn():
    pytest.importorskip("sklearn")
    from sklearn.base import clone
    from sklearn.model_selection import cross_val_score
    from sklearn.pipeline import make_pipeline

    assert cross_val_score(make_pipeline(clone(uc.Labyrinth(acuity=0.5))), *make_stacks(60), cv=3).min() == 1


def test_a_sample_may_be_a_list_of_components():
    samples = [[{"shape": "cube"}] * 2, [{"shape": "ball"}, {"shape": "cube"}, {"shape": "cube"}]]
    assert uc.Labyrinth().fit(samples, ["two", "three"]).predict([samples[1][::-1]]).tolist() == ["three"]


@pytest.mark.parametrize("is_nested", [False, True])
def test_block_size_affects_only_feature_ids(monkeypatch, is_nested):
    rng = random.Random(5)
    objects = [
        build_object([{"colour": rng.choice(COLOURS), "size": rng.random()} for _ in range(3)], [(0, 1)], rng)
        for _ in range(50)
    ]
    if is_nested:
        objects = [{"piles": [{"pile": pile} for pile in rng.sample(objects, 1 + n % 3)]} for n in range(30)]

    complete = uc.Labyrinth().fit(objects)
    expected = complete.predict_proba(objects)
    monkeypatch.setattr(model, "_BLOCK_SIZE", 7)
    blockwise = uc.Labyrinth().fit(objects)
    for actual, reference in zip(blockwise.roots_, complete.roots_, strict=True):
        assert set(actual.encoder.attributes) == set(reference.encoder.attributes)
        assert actual.tree.to_saved().parents.tolist() == reference.tree.to_saved().parents.tolist()
        assert actual.tree.leaves.tolist() == reference.tree.leaves.tolist()
    assert blockwise.predict_proba(objects) == pytest.approx(expected, abs=1e-12)
