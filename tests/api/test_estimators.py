"""The public behavior of `Cobweb` and `ConceptFeatures`, and scikit-learn's estimator contract."""

import doctest
import itertools
import math
import pickle
import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction import DictVectorizer
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import ubercrunch as uc

WINE, CULTIVARS = load_wine(return_X_y=True)
PETS = [{"coat": "fur", "legs": 4, "purrs": True}] * 3 + [{"coat": "feathers", "legs": 2, "purrs": False}]
SPECIES = ["cat"] * 3 + ["hen"]
PARITY = np.arange(60) % 2
FRAME = pd.DataFrame({"a": PARITY, "b": 1 - PARITY, "c": 3 * PARITY, "d": [None, "x"] * 30})
ROWS = [{"coat": f"c{n % 5}", "legs": n % 7} for n in range(900)]
OBJECTS = [{"a": row, "b": {"coat": "none"}, ("on", "a", "b"): True} for row in ROWS]


def make_dataset(seed, count, class_count=3, noise=0.15):
    rng = random.Random(seed)
    y = [row % class_count for row in range(count)]
    X = [{a: "abcdef"[k if rng.random() > noise else rng.randrange(6)] for a in range(8)} for k in y]
    return X, y


@pytest.mark.parametrize("rare_index", range(10))
@pytest.mark.parametrize("other_count", [0, 15])
def test_identical_rows_predict_their_commoner_label(rare_index, other_count):
    X, _ = make_dataset(0, other_count)
    row, model = dict.fromkeys(range(8), "f") | {"size": 1.5}, uc.Cobweb()
    if other_count:
        model.fit(X, ["rare"] * other_count)
    for index in range(10):
        model.partial_fit([row], ["rare" if index == rare_index else "usual"])
    assert model.predict([row]).tolist() == ["usual"]
    assert model.predict_proba([row])[0] == pytest.approx([0.1, 0.9], abs=0.08 if other_count else 1e-9)


@pytest.mark.parametrize("set_count", [1, 3])
@pytest.mark.parametrize(
    "row",
    [
        {},
        {"coat": "scales"},
        {"fins": 2},
        {"legs": None},
        {"legs": math.nan},
        {"legs": -math.inf},
        {"coat": pd.NA},
    ],
)
def test_row_without_seen_values_gets_the_prior(row, set_count):
    assert uc.Cobweb(contrast_sets=set_count).fit(PETS, SPECIES).predict_proba([row])[0] == pytest.approx(
        [0.75, 0.25]
    )
    assert uc.Cobweb(contrast_sets=set_count).fit(PETS).predict_proba([row])[0] == pytest.approx([0.75, 0.25])


def test_constant_columns_and_unseen_values_are_ignored():
    padded = np.column_stack([WINE, np.full(len(WINE), 0.1), np.full(len(WINE), np.inf)])
    unpadded, model = uc.Cobweb().fit(WINE[::2]), uc.Cobweb().fit(padded[::2])
    padded[:, -2:] = 7
    assert model.labels_.tolist() == unpadded.labels_.tolist()
    assert model.predict(padded[1::2]).tolist() == unpadded.predict(WINE[1::2]).tolist()


@pytest.mark.parametrize("utility", ["classic", "information"])
def test_result_is_independent_of_units(utility):
    converted = (WINE + 273) * 10.0 ** np.arange(-18, 21, 3)
    first, second = (uc.Cobweb(utility=utility).fit(X[::2], CULTIVARS[::2]) for X in (WINE, converted))
    assert second.predict_proba(converted) == pytest.approx(first.predict_proba(WINE), abs=1e-6)
    assert first.score(WINE[1::2], CULTIVARS[1::2]) > 0.92


def test_outlier_does_not_inflate_the_scale():
    X = [{"x": side + row / 1000} for row in range(30) for side in (0, 1)]
    model = uc.Cobweb().fit([{"x": 1e12}, *X], ["odd", *["low", "high"] * 30])
    assert model.predict([{"x": 0.1}, {"x": 0.9}]).tolist() == ["low", "high"]


def test_prediction_beats_nearest_leaf_under_label_noise():
    X, y = make_dataset(0, 300)
    noisy = [(label + 1) % 3 if row % 7 == 0 else label for row, label in enumerate(y)]
    model, (new, truth) = uc.Cobweb().fit(X, noisy), make_dataset(1, 300)
    by_leaf = [next(iter(leaf.distribution("_label"))) for leaf in model.categorize(new)]
    assert 1 - model.score(new, truth) < 0.8 * np.not_equal(by_leaf, truth).mean()


def test_branch_depth_does_not_bias_probabilities():
    varied = [{**row, "key": "a"} for row in make_dataset(0, 100, noise=0.7)[0]]
    model = uc.Cobweb().fit(
        [{"key": "a"}] * 900 + varied + [{"key": "b"}] * 50, [0] * 900 + [1] * 100 + [2] * 50
    )
    assert model.predict_proba([{"key": "a"}])[0] == pytest.approx([0.9, 0.1, 0], abs=0.03)


def test_irrelevant_attributes_do_not_reduce_accuracy():
    X = np.random.default_rng(0).integers(0, 2, (600, 25)).astype(str)
    assert uc.Cobweb().fit(X[:400], X[:400, 3]).score(X[400:], X[400:, 3]) > 0.98


def test_any_attribute_is_predicted():
    model = uc.Cobweb().fit(PETS * 3, SPECIES * 3)
    assert model.predict([{"legs": 2, "coat": "fur"}], "coat").tolist() == ["feathers"]
    assert model.predict([{"purrs": True}, {}], "legs") == pytest.approx([4, 3.5], abs=0.25)
    assert model.predict_proba([{}], "purrs") == [{True: 0.75, False: 0.25}]
    assert model.infer({"coat": "feathers", "legs": None}) == {
        "coat": "feathers",
        "legs": pytest.approx(2, abs=0.6),
        "purrs": False,
    }


def test_nominal_numbers_and_mixed_attributes():
    model = uc.Cobweb(nominal="legs").fit(PETS)
    assert model.root_.distribution("legs") == {4: 0.75, 2: 0.25}
    mixed = [{"k": "a", "v": "n/a"}, {"k": "b", "v": Decimal(2)}, {"k": "b", "v": np.float32(2)}] * 3
    assert uc.Cobweb().fit(mixed).predict([{"k": "a"}, {"k": "b"}], "v").tolist() == ["n/a", 2]


def test_clusters_and_their_descriptions():
    model = uc.Cobweb().fit(PETS)
    assert model.labels_.tolist() == model.predict(PETS).tolist() == [0, 0, 0, 1]
    assert [str(cluster) for cluster in model.clusters_] == [
        "legs=4, coat=fur, purrs=True",
        "coat=feathers, purrs=False, legs=2",
    ]
    assert [category.members for category in model.categorize([{"legs": 2}])[0].path] == [[0, 1, 2, 3], [3]]
    assert (model.root_.mean("legs"), model.root_.deviation("legs")) == pytest.approx((3.5, 0.75**0.5))


@pytest.mark.parametrize("count", [1, 2, 5, 11])
def test_n_clusters_sets_the_cluster_count(count):
    assert set(uc.Cobweb(n_clusters=count).fit_predict(WINE).tolist()) == set(range(count))


def test_the_order_of_the_rows_does_not_decide_the_top_level():
    X, y = make_dataset(0, 120, class_count=4, noise=0.4)
    orders = [
        sorted(range(120), key=y.__getitem__),
        *(random.Random(s).sample(range(120), 120) for s in (0, 1)),
    ]
    actual = []
    for order in orders:
        model = uc.Cobweb()
        for row in order:
            model.partial_fit([X[row]])
        actual.append(model.labels_[np.argsort(order)])
    assert min(adjusted_rand_score(*pair) for pair in itertools.combinations(actual, 2)) > 0.95
    assert adjusted_rand_score(actual[0], y) > 0.85


def test_memory_adapts_to_concept_drift():
    (X, y), (later, new) = make_dataset(0, 600), make_dataset(1, 150)
    drifted = [(label + 1) % 3 for label in new]
    scores = [
        uc.Cobweb(memory=memory)
        .fit(X, y)
        .partial_fit(later[:90], drifted[:90])
        .score(later[90:], drifted[90:])
        for memory in (80, None)
    ]
    assert scores[0] > 0.95 and scores[1] < 0.5


def test_contrast_sets_find_taxonomies_that_cross():
    pairs = [(body, diet) for body in "abc" for diet in "xy"] * 15
    X = [{f"body{n}": body for n in range(6)} | {f"diet{n}": diet for n in range(3)} for body, diet in pairs]
    hierarchy = uc.Cobweb(contrast_sets=2).fit(X).hierarchy_
    for contrast_set in 0, 1:
        actual = [
            {pairs[row][contrast_set] for row in c.members} for c in hierarchy.clusters(None, contrast_set)
        ]
        assert sorted(map("".join, actual)) == list(["abc", "xy"][contrast_set])


def test_tables_of_every_kind_give_the_same_model():
    frame = pd.DataFrame(PETS * 2)
    tables = (
        frame,
        frame.convert_dtypes(),
        pl.DataFrame(PETS * 2),
        frame.to_numpy(),
        frame.to_numpy().tolist(),
    )
    expected = uc.Cobweb().fit(PETS * 2, SPECIES * 2).predict_proba(PETS * 2)
    for X in *tables, frame.to_records(index=False):
        model = uc.Cobweb().fit(X, pd.Series(SPECIES * 2))
        assert model.predict_proba(X) == pytest.approx(expected)
        assert model.predict_proba(frame) == pytest.approx(expected)
    assert uc.Cobweb().fit(frame, SPECIES * 2).predict_proba(frame.iloc[:, ::-1]) == pytest.approx(expected)


def test_labels_keep_their_types():
    model = uc.Cobweb().partial_fit(PETS, [7, None, 7, 2], classes=[9, 7, 2])
    assert model.classes_.tolist() == [2, 7, 9]
    assert model.predict(PETS).tolist() == [7, 7, 7, 2]
    assert uc.Cobweb().fit(PETS, [1, 1, 1, "one"]).predict(PETS).tolist() == [1, 1, 1, "one"]


def test_scikit_learn():
    pipeline = make_pipeline(StandardScaler(), uc.Cobweb(acuity=0.3))
    assert cross_val_score(pipeline, WINE, CULTIVARS, scoring="roc_auc_ovr").mean() > 0.98
    assert clone(pipeline)[-1].get_params()["acuity"] == 0.3
    X, y = make_dataset(0, 60)
    assert GridSearchCV(uc.Cobweb(), {"memory": np.array([2, 50])}).fit(X, y).best_params_ == {"memory": 50}
    named = [{str(key): value for key, value in row.items()} for row in X]
    assert make_pipeline(DictVectorizer(), uc.Cobweb()).fit(named, y).score(named, y) == 1


def test_unpickled_model_continues_learning_identically():
    model = uc.Cobweb(contrast_sets=2).fit(WINE[::2], CULTIVARS[::2])
    copy = pickle.loads(pickle.dumps(model))
    for estimator in model, copy:
        estimator.partial_fit(WINE[1::4], CULTIVARS[1::4])
    assert np.array_equal(copy.predict_proba(WINE), model.predict_proba(WINE))


def test_queries_do_not_affect_learning():
    X, y = make_dataset(0, 150, noise=0.6)
    queried, unqueried = uc.Cobweb(), uc.Cobweb()
    for row in range(0, 150, 3):
        batch = [{**record, "batch": str(row)} for record in X[row : row + 3]]
        queried.partial_fit(batch, y[row : row + 3]).predict(batch)
        unqueried.partial_fit(batch, y[row : row + 3])
    assert np.array_equal(queried.predict_proba(batch), unqueried.predict_proba(batch))


def test_concurrent_queries_match_sequential_ones():
    model = uc.Cobweb().fit(WINE, CULTIVARS)
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda column: model.predict(WINE, column), range(13)))
    assert np.array_equal(answers, [model.predict(WINE, column) for column in range(13)])


def test_scikit_learn_is_not_imported():
    program = "import sys, ubercrunch; ubercrunch.Cobweb(); sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False, timeout=120).returncode == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: uc.Cobweb().predict(PETS), "call fit first"),
        (lambda: uc.Cobweb().fit([]), "no samples"),
        (lambda: uc.Cobweb().fit(PETS[0]), "expected a frame"),
        (lambda: uc.Cobweb().fit([1, 2]), "all dicts or all rows"),
        (lambda: uc.Cobweb().fit([[1, 2], [3]]), "sample 1 has 1 values"),
        (lambda: uc.Cobweb().fit(PETS, ["cat"]), "4 samples but 1 labels"),
        (lambda: uc.Cobweb().fit(PETS, [0.5] * 4), "not continuous values"),
        (lambda: uc.Cobweb().fit([{}, {"paw": {"toes": 4}}]), "'paw' of row 1 holds a dict"),
        (lambda: uc.Cobweb().fit([{"x": 10**400}]), "too large"),
        (lambda: uc.Cobweb().fit(WINE).predict(WINE[:, :3]), "3 features, but .* 13"),
        (lambda: uc.Cobweb().fit(PETS).predict(WINE), "learned from dicts"),
        (lambda: uc.Cobweb().fit(PETS).predict(pd.DataFrame({"COAT": ["fur"]})), "COAT.*trained on.*coat"),
        (lambda: uc.Cobweb().fit(PETS).predict(PETS, "tail"), "no value of 'tail'"),
        (lambda: uc.Cobweb().fit(PETS).predict_proba(PETS, "legs"), "is numeric"),
        (lambda: uc.Cobweb(utility="best").fit(PETS), "one of classic, information"),
        (lambda: uc.Cobweb(acuity=0).fit(PETS), "from 1e-6"),
        (lambda: uc.Cobweb(memory=0).fit(PETS), "memory must be"),
        (lambda: uc.Cobweb(contrast_sets=1.5).fit(PETS), "contrast_sets must be"),
    ],
)
def test_invalid_input_is_rejected(call, message):
    with pytest.raises(uc.UbercrunchError, match=message):
        call()


def test_the_first_row_does_not_set_the_weight_of_the_label():
    model = uc.Cobweb().partial_fit([{0: "a"}], ["sparse"])
    for row in range(60):
        model.partial_fit([dict.fromkeys(range(39), "ab"[row % 2])], [row % 2])
    assert model.hierarchy_.tree.weights.max() == pytest.approx(0.15 * 40, rel=0.05)


@pytest.mark.parametrize("learner", [uc.Cobweb, uc.Labyrinth])
def test_categorical_column_is_nominal(learner):
    frame = pd.DataFrame({"ward": pd.Categorical([1, 1, 7]), "beds": [1, 1, 7]})
    assert learner().fit(frame).infer({}) == {"ward": 1, "beds": pytest.approx(3)}


@pytest.fixture(scope="module")
def transformer():
    return uc.ConceptFeatures(effort="fast").fit(FRAME)


@pytest.mark.filterwarnings("ignore:.*does not inherit from")
@pytest.mark.parametrize("estimator", [uc.Cobweb(), uc.Labyrinth(), uc.ConceptFeatures(effort="fast")])
def test_check_estimator_passes(estimator):
    check_estimator(estimator, on_skip=None)


def test_not_fitted_error_survives_pickling():
    with pytest.raises(NotFittedError) as raised:
        uc.ConceptFeatures().transform(FRAME)
    restored = pickle.loads(pickle.dumps(raised.value))
    assert isinstance(restored, NotFittedError) and isinstance(restored, uc.UbercrunchError)


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.set_axis(range(100, 160)),
        lambda frame: frame.set_axis(pd.Index(PARITY, name="a")),
        lambda frame: frame.iloc[:, ::-1],
        lambda frame: frame.astype({"a": float}),
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.to_numpy(),
        lambda frame: frame.to_dict("records"),
        lambda frame: pl.DataFrame({"d": [None, "x"] * 30, **{name: frame[name].tolist() for name in "abc"}}),
    ],
)
def test_features_ignore_index_column_order_and_dtype(transformer, convert):
    expected = transformer.transform(FRAME)
    assert expected.sum(axis=1).tolist() == [1] * 60
    assert transformer.transform(convert(FRAME)).tolist() == expected.tolist()


def test_missing_value_affects_only_its_row(transformer):
    incomplete = FRAME.assign(a=FRAME.a.where(FRAME.index > 0))
    assert transformer.transform(incomplete).sum(axis=1).tolist() == [0] + [1] * 59


def test_given_ontology_keeps_its_number_types():
    model = uc.ConceptFeatures(uc.crunch(FRAME.astype({"a": float}), effort="fast"))
    assert model.fit_transform(FRAME).sum(axis=1).tolist() == [1] * 60
    with pytest.raises(ValueError, match=r"x0.*trained on \['a', 'b', 'c', 'd'\]"):
        model.fit(FRAME.to_numpy())


def test_occurrence_that_spans_rows_is_not_counted(tmp_path):
    (tmp_path / "known.kb").write_text("@link ?a ?b ?x {\nsource ?a ?x\ntarget ?b ?x\n}")
    rows = [{"source": "k", "tags": []}, {"target": "k", "tags": []}]
    rows.append({"source": "m", "parts": [{"target": "m"}]})
    assert uc.ConceptFeatures(uc.load(tmp_path / "known.kb")).fit_transform(rows).tolist() == [[0], [0], [1]]


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (FRAME.rename(columns={"a": "A"}), r"unseen \['A'\], missing \['a'\]"),
        (FRAME.drop(columns="b"), r"missing \['b'\]"),
        (FRAME.to_numpy()[:, :2], "2 features, but .* 4"),
        (iter([{"a": 1}]), "must be a frame"),
    ],
)
def test_transform_rejects_mismatched_input(transformer, X, message):
    with pytest.raises(ValueError, match=message):
        transformer.transform(X)


@pytest.mark.parametrize("estimator", [uc.Cobweb, uc.Labyrinth, uc.ConceptFeatures])
def test_class_docstring_examples(estimator):
    # `doctest.testmod` skips these classes, whose `__module__` is the package.
    test = doctest.DocTestParser().get_doctest(
        estimator.__doc__, {estimator.__name__: estimator}, "", None, 0
    )
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted and not failed


class InterruptingValue:
    """A nominal value that raises SIGINT whenever the encoder hashes it."""

    def __hash__(self):
        signal.raise_signal(signal.SIGINT)
        return 0


@pytest.mark.parametrize(("estimator", "samples"), [(uc.Cobweb, ROWS), (uc.Labyrinth, OBJECTS)])
def test_interrupt_is_deferred_until_a_later_batch_is_learned(estimator, samples):
    expected = estimator().fit(samples[:20]).partial_fit([*samples[20:], {"mark": object()}])
    model = estimator().fit(samples[:20])
    with pytest.raises(KeyboardInterrupt):
        model.partial_fit([*samples[20:], {"mark": InterruptingValue()}])
    assert model.root_.count == 901
    assert model.labels_.tolist() == expected.labels_.tolist()
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_interrupted_first_batch_leaves_no_model():
    model = uc.Cobweb()
    with pytest.raises(KeyboardInterrupt):
        model.partial_fit([*ROWS, {"mark": InterruptingValue()}])
    assert not hasattr(model, "hierarchy_")


def test_features_of_a_given_ontology_disregard_its_ignored_columns():
    pets = [{"fur": n % 2, "wings": 1 - n % 2, "eggs": 1 - n % 2, "note": f"n{n}"} for n in range(60)]
    features = uc.ConceptFeatures(uc.crunch(pets, ignore="note")).fit(pets)
    assert features.transform(pets[:2]).sum(axis=1).tolist() == [1, 1]
