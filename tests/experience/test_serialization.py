"""The JSON codec and the saved files of the experience systems."""

import json
import subprocess
import sys
from collections.abc import Hashable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.typing import NDArray

import ubercrunch as uc
from ubercrunch import experience
from ubercrunch.experience.serialization import Saveable, from_json_data, json_keys, to_json_data


@json_keys("label", "children")
class Branch(NamedTuple):
    label: Hashable
    children: tuple[Branch, ...]


@json_keys("weights", "tree", "counts", "mode")
@dataclass(frozen=True)
class Sample(Saveable):
    SYSTEM = "sample"

    weights: NDArray[np.float64]
    tree: Branch | None
    counts: dict[Hashable, int]
    mode: Literal["on", "off"]


SAMPLE = Sample(np.array([[0.1, 2.0]]), Branch("1", (Branch(1, ()),)), {(1, "a"): 75, None: 0}, "on")
SYMBOLS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.floats(allow_nan=False),
    lambda inner: st.lists(inner, max_size=3).map(tuple),
)


@pytest.fixture
def path(tmp_path):
    SAMPLE.save(tmp_path / "sample.json")
    return tmp_path / "sample.json"


@pytest.mark.parametrize(
    "name",
    [
        "Exor",
        "GoalConcepts",
        "Grounding",
        "MacroActions",
        "Oxbow",
        "PolicyBlocks",
        "PredicateSelector",
        "QLearner",
    ],
)
def test_saving_reproduces_the_keys_and_bytes_of_version_1(name, tmp_path):
    system = getattr(experience, name)
    kept_path = Path(__file__).parent / "kept" / "1" / f"{system.SYSTEM}.json"
    system.load(kept_path).save(tmp_path / "saved.json")
    assert (tmp_path / "saved.json").read_text() == kept_path.read_text()


def test_json_keys_do_not_depend_on_field_names():
    @json_keys("old_name")
    class Renamed(NamedTuple):
        new_name: int

    assert to_json_data(Renamed(1), Renamed) == {"old_name": 1}
    assert from_json_data({"old_name": 1}, Renamed, "root") == Renamed(1)


@pytest.mark.parametrize(
    ("data", "annotation"),
    [
        (True, int),
        (1.0, int),
        (True, float),
        (10**400, float),
        ("1", float),
        (1, bool),
        (1, Hashable),
        (None, str),
        ([1], tuple[int, int]),
        ({"a": 1}, dict[str, int]),
        ({"label": "a"}, Branch),
        ({"label": "a", "children": [], "extra": 1}, Branch),
        ({"shape": [2], "items": [1.0, 2]}, NDArray[np.float64]),
    ],
)
def test_data_of_the_wrong_type_is_rejected(data, annotation):
    with pytest.raises(uc.InputError, match=r"^root"):
        from_json_data(data, annotation, "root")


def test_reformatted_file_loads(path):
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2, sort_keys=True), "utf-8-sig")
    loaded = Sample.load(path)
    assert loaded.weights.tolist() == [[0.1, 2.0]]
    assert (loaded.tree, loaded.counts, loaded.mode) == (SAMPLE.tree, SAMPLE.counts, "on")


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.dictionaries(SYMBOLS, st.lists(st.floats(allow_nan=False, allow_infinity=False), max_size=3)))
def test_symbols_and_numbers_round_trip(table):
    annotation = dict[Hashable, list[float]]
    assert repr(
        from_json_data(json.loads(json.dumps(to_json_data(table, annotation))), annotation, "table")
    ) == repr(table)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:-20], "truncated"),
        (lambda text: "", "not JSON"),
        (lambda text: "[1, 2]", "not a file that Sample.save wrote"),
        (lambda text: text.replace("75]", "76]"), "checksum does not match"),
        (lambda text: text.replace("0.1", "NaN"), "damaged"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "version 2.*upgrade"),
        (lambda text: text.replace('"version": 1', '"version": "1"'), "no version"),
        (lambda text: text.replace('"sample"', '"oxbow"'), "holds 'oxbow', not 'sample'"),
    ],
)
def test_damaged_and_foreign_files_are_rejected(path, damage, cause):
    path.write_text(damage(path.read_text()))
    with pytest.raises(uc.InputError, match=f"sample.json.*{cause}"):
        Sample.load(path)


def test_error_names_the_path_of_an_invalid_value(path):
    replace(SAMPLE, mode="half").save(path)
    with pytest.raises(uc.InputError, match=r"learned\.mode: .*'half'"):
        Sample.load(path)


@pytest.mark.parametrize("change", [{"counts": {object(): 1}}, {"weights": np.array([np.inf])}])
def test_failed_save_preserves_the_old_file(path, change):
    before = path.read_bytes()
    with pytest.raises(uc.OutputError):
        replace(SAMPLE, **change).save(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]


def test_names_are_imported_on_first_use():
    code = "import sys, ubercrunch.experience; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=120) == "False\n"
    assert [getattr(experience, name).__name__ for name in experience.__all__] == experience.__all__
