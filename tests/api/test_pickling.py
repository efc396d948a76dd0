"""Pickles of estimators: those that version 0.3.0 wrote, those of state version 1, and new ones."""

import io
import json
import pickle
from pathlib import Path

import joblib
import networkx as nx
import numpy as np
import pandas as pd
import pytest

import ubercrunch as uc

KEPT_DIRECTORY = Path(__file__).parent / "kept" / "pickles"
LEGACY_DIRECTORY = KEPT_DIRECTORY / "0.3.0"
ESTIMATOR_CASES = json.loads((LEGACY_DIRECTORY / "expected.json").read_text())
PIPELINE_CASES = json.loads((LEGACY_DIRECTORY / "pipelines.json").read_text())
CONTAINERS = {"dicts": list, "frame": pd.DataFrame, "graphs": lambda edges: list(map(nx.Graph, edges))}
PETS = [{"fur": "n", "wings": "y", "eggs": "y"}, {"fur": "y", "wings": "n", "eggs": "n"}]
VERSIONS = ["0.3.0", "1"]
"""The files of state version 1 are those of 0.3.0, loaded and pickled again."""


def list_pickled_classes(value):
    """Return the globals of this package that a pickle of `value` refers to."""
    names = set()

    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    RecordingUnpickler(io.BytesIO(pickle.dumps(value))).load()
    return {name for name in names if name.startswith("ubercrunch")}


@pytest.mark.parametrize("name", ESTIMATOR_CASES)
def test_legacy_estimator_gives_the_same_output(name):
    case, models = ESTIMATOR_CASES[name], uc.load_estimator(LEGACY_DIRECTORY / f"{name}.pickle")
    X = CONTAINERS[case["container"]](case["X"])
    assert list_pickled_classes(models) == {f"ubercrunch.{type(models['fitted']).__name__}"}
    for model in models["fitted"], pickle.loads(pickle.dumps(models["fitted"])):
        np.testing.assert_allclose(getattr(model, case["method"])(X), case["expected"])
    actual = getattr(models["unfitted"].fit(X, case["y"]), case["method"])(X)
    if case["method"] == "transform":
        assert actual.any(axis=1).all()  # A new search may find other concepts.
    else:
        np.testing.assert_allclose(actual, case["expected"])


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", PIPELINE_CASES)
def test_kept_pipeline_predicts_and_continues_learning_as_in_0_3_0(name, version):
    case, pipeline = PIPELINE_CASES[name], uc.load_estimator(KEPT_DIRECTORY / version / name)
    assert type(pipeline[-1]) in (uc.Cobweb, uc.Labyrinth)
    np.testing.assert_allclose(pipeline.predict_proba(case["X"]), case["before"], atol=1e-9)
    X = pipeline[:-1].transform(case["X"]) if len(pipeline) > 1 else case["X"]
    pipeline[-1].partial_fit(X, case["y"])
    np.testing.assert_allclose(pipeline.predict_proba(case["X"]), case["after"], atol=1e-9)


@pytest.mark.parametrize("version", VERSIONS)
def test_kept_transformer_keeps_its_ontology_and_hierarchies(version):
    pipeline = uc.load_estimator(KEPT_DIRECTORY / version / "ontology-pipeline.pickle")
    transformer = pipeline[0]
    assert transformer.transform(PETS).tolist() == [[1, 0], [0, 1]]
    assert pipeline.predict(PETS).tolist() == [0, 1]
    assert transformer.ontology is transformer.ontology_
    assert len(transformer.ontology.hierarchies) == 3
    assert transformer.ontology.predict([{"fur": "y"}], "wings")[0].value == "n"
    assert list_pickled_classes(pipeline) == {"ubercrunch.Cobweb", "ubercrunch.ConceptFeatures"}


def test_relation_second_ontology_survives_pickling():
    data = uc.read([(f"x{n}", relation, f"{relation}{n}") for n in range(30) for relation in "pqr"])
    model = uc.ConceptFeatures(effort="fast").fit(data)
    copy = pickle.loads(pickle.dumps(model))
    assert copy.ontology_.expand() == data
    assert copy.ontology_.stopped == "finished"
    assert copy.transform(data).tolist() == model.transform(data).tolist()


def test_hierarchies_of_a_given_ontology_survive_pickling():
    ontology = uc.cluster([{"pet": pet} for pet in PETS * 10], effort="fast")
    copy = pickle.loads(pickle.dumps(uc.ConceptFeatures(ontology))).ontology
    assert [h.root.count for h in copy.hierarchies] == [h.root.count for h in ontology.hierarchies] != []


@pytest.mark.parametrize("compress", [0, 3, "gzip", "bz2", "xz"])
def test_joblib_file_is_loaded(tmp_path, compress):
    joblib.dump(uc.Labyrinth().fit(PETS, ["hen", "cat"]), tmp_path / "model", compress=compress)
    assert uc.load_estimator(tmp_path / "model").predict(PETS).tolist() == ["hen", "cat"]


def test_memory_mapped_model_continues_learning(tmp_path):
    objects = [{"pet": pet} for pet in PETS]
    joblib.dump(uc.Labyrinth().fit(objects * 3), tmp_path / "model")
    assert joblib.load(tmp_path / "model", mmap_mode="r").partial_fit(objects).root_.count == 8


def test_newer_state_version_is_rejected():
    with pytest.raises(uc.InputError, match="state version 2"):
        uc.Cobweb().__setstate__(uc.Cobweb().__getstate__() | {"version": 2})


@pytest.mark.parametrize(
    "content",
    [
        None,
        b"",
        b"not a pickle",
        (LEGACY_DIRECTORY / "cobweb.pickle").read_bytes()[:999],
        b"\x80\x02cubercrunch.hierarchy.tree\nTree\n)\x81.",
    ],
    ids=["missing", "empty", "text", "truncated", "internal object"],
)
def test_invalid_file_is_named_in_the_error(tmp_path, content):
    if content is not None:
        (tmp_path / "model.pickle").write_bytes(content)
    with pytest.raises(uc.InputError, match=r"model\.pickle: .* an estimator"):
        uc.load_estimator(tmp_path / "model.pickle")


@pytest.mark.parametrize("is_relation_second", [False, True])
def test_given_ontology_is_pickled_with_its_rules(load_text, tmp_path, is_relation_second):
    def format_line(relation, first, second):
        return f"{first} {relation} {second}" if is_relation_second else f"{relation} {first} {second}"

    husband, wife = format_line("husband", "?h", "?w"), format_line("wife", "?w", "?h")
    lines = ["@couple ?h ?w {", husband, wife, "}", f"{wife} :- {husband}, ?h != nobody"]
    lines += [format_line("husband", f"h{i}", f"w{i}") for i in range(5)]
    ontology = load_text("\n".join([*lines, f"! {format_line('wife', 'w0', 'h0')}"]))
    model = uc.ConceptFeatures(ontology).fit(tmp_path / "ontology.kb")
    restored = pickle.loads(pickle.dumps(model))
    assert list(map(str, restored.ontology_.rules)) == [f"{wife} :- {husband}, ?h != nobody"]
    assert restored.ontology_.expand() == ontology.expand()
    assert restored.transform(tmp_path / "ontology.kb").sum() == 8  # Both members of 4 couples.
    assert list_pickled_classes(model) == list_pickled_classes(uc.ConceptFeatures())
