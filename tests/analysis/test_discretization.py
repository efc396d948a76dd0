"""Numeric columns ⇒ cuts, in the library and as `crunch --discretize`."""

import json
import math
from pathlib import Path

import numpy as np
import pandas
import polars
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import ubercrunch as uc
from ubercrunch.analysis.discretization import choose_cut
from ubercrunch.cli import main

KEPT_PATH = Path(__file__).parent / "kept" / "1" / "pets.kb"
CUTS = {"mass": (7.0,), "height": (40.0,), "luck": ()}


def make_pets(seed=0, count=60):
    rng = np.random.default_rng(seed)
    return [
        {
            "name": f"p{seed}-{index}",
            "kind": kind,
            "mass": round(mass + rng.uniform(-1, 1), 2),
            "height": int(height + rng.integers(-5, 6)),
            "luck": round(rng.random(), 3),
        }
        for index, (kind, mass, height) in enumerate([("cat", 4, 25), ("dog", 10, 55)] * (count // 2))
    ]


def run_command(line, status=0):
    result = CliRunner().invoke(main, line, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr if status else result.stdout


@pytest.fixture
def pet_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pandas.DataFrame(make_pets()).to_csv("pets.csv", index=False)
    pandas.DataFrame(make_pets(1, 20)).to_csv("more.csv", index=False)


@pytest.mark.parametrize(
    ("container", "shape"), [(list, "dicts"), (pandas.DataFrame, "pandas"), (polars.DataFrame, "polars")]
)
def test_records_round_trip_with_intervals(container, shape):
    kb = uc.discretize(container(make_pets()))
    assert kb.cuts == CUTS
    assert uc.to_records(kb)[0] == make_pets()[0] | {"mass": "below_7", "height": "below_40"}
    assert list(pandas.DataFrame(uc.to_records(kb))["mass"][:2]) == ["below_7", "from_7"]
    assert len(uc.to_records(kb, shape)) == 60


def test_nested_and_flat_records_share_a_column():
    records = [row | {"toys": [{"size": 1}]} if index % 3 else row for index, row in enumerate(make_pets())]
    kb = uc.discretize(records)
    assert [row["mass"] for row in uc.to_records(kb)] == ["below_7", "from_7"] * 30


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2)])
def test_statements_with_the_relation_first_or_second(order):
    lines = [
        (key, row["name"], str(row[key])) for row in make_pets() for key in ("kind", "mass", "height", "luck")
    ]
    kb = uc.discretize([tuple(line[index] for index in order) for line in lines])
    assert kb.cuts == CUTS
    assert tuple(("mass", "p0-0", "below_7")[index] for index in order) in kb


def test_numeric_identifiers_are_not_cut():
    assert (
        uc.discretize([("label", f"v{index}", index % 2 * 100 + index % 41) for index in range(200)]).cuts
        == {}
    )
    assert uc.discretize([("parent", child, child // 2) for child in range(2, 200)]).cuts == {}
    rows = [
        {"owner_id": index % 2 * 100 + index % 7, "zip": f"0{index % 2}{index % 7}", "odd": index % 2}
        for index in range(99)
    ]
    assert uc.discretize(rows).cuts == {}


def test_supervised_cut_needs_no_gap():
    rows = [{"age": age / 10, "is_adult": age >= 183} for age in range(100, 300)]
    assert uc.discretize(rows).cuts == {"age": (18.25,)}


def test_valley_cut_needs_no_target():
    assert uc.discretize([{"mass": row["mass"]} for row in make_pets()]).cuts == {"mass": (7.0,)}


def test_target_is_selected_among_many_noise_columns():
    table = np.random.default_rng(0).normal(size=(300, 40))
    table[:, 35] += 9 * table[:, 2]
    assert {name for name, cuts in uc.discretize(table).cuts.items() if cuts} == {"2", "35"}


def test_row_order_has_no_effect():
    rows = [row | {"mass": row["mass"] + 9 * row["luck"]} for row in make_pets(count=400)]
    cuts = uc.discretize(rows).cuts
    assert cuts["luck"] and uc.discretize(rows[::-1]).cuts == cuts


@settings(derandomize=True, deadline=None)
@given(st.sets(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=2))
def test_cut_separates_any_two_numbers(numbers):
    low, high = sorted(numbers)
    assert low < choose_cut(low, high) <= high
    assert choose_cut(low, above := math.nextafter(low, high)) == above


def test_the_command_reports_its_cuts_and_the_loss(pet_files):
    report = run_command("crunch pets.csv --id name --discretize -o pets.ucz")
    assert "This step is lossy" in report
    assert "  mass: cut at 7\n  height: cut at 40\n  luck: no cut pays" in report
    assert "This step is lossy" in run_command("show pets.ucz")
    assert json.loads(run_command("show pets.ucz --json"))["cuts"] == {
        "mass": [7],
        "height": [40],
        "luck": [],
    }
    assert run_command("expand pets.ucz").splitlines()[1].startswith("p0-0,cat,below_7,below_40,0.")
    relation_sets = {frozenset(line[0] for line in c.expansion()) for c in uc.load("pets.ucz").concepts}
    assert frozenset({"kind=dog", "mass=from_7", "height=from_40"}) in relation_sets
    assert "lossy" not in run_command("crunch pets.csv")


def test_decimal_commas_and_missing_cells(pet_files):
    frame = pandas.DataFrame(make_pets())
    frame.loc[:3, "mass"] = None
    frame.to_csv("comma.csv", index=False, sep=";", decimal=",", na_rep="NA")
    kb = uc.discretize("comma.csv")
    assert (kb.cuts, [row["mass"] for row in uc.to_records(kb)][3:5]) == (CUTS, ["NA", "below_7"])


def test_new_data_uses_the_cuts_of_a_version_1_ontology(pet_files):
    ontology, more = uc.load(KEPT_PATH), uc.read("more.csv", id="name")
    assert ontology.cuts == CUTS
    assert [len(list(concept.occurrences(more))) for concept in ontology.concepts] == [10, 10]
    assert [concept.instance_count for concept in ontology.apply(more).concepts] == [10, 10]
    updated = ontology.update(more)
    assert (updated.cuts, [concept.instance_count for concept in updated.concepts]) == (CUTS, [40, 40])


def test_hierarchies_use_the_intervals(pet_files):
    run_command("cluster pets.csv --id name -o clustered.json")
    run_command("crunch clustered.json --discretize -o both.json")
    predictions = uc.predict("both.json", [{"mass": 3.3}, {"mass": 12}], "kind")
    assert [prediction.value for prediction in predictions] == ["cat", "dog"]


def test_invalid_combinations_are_rejected(pet_files):
    run_command("crunch pets.csv -o exact.kb")
    assert "was not discretized" in run_command("crunch more.csv --resume exact.kb --discretize", 1)
    with pytest.raises(uc.UbercrunchError, match="cluster cannot discretize"):
        uc.crunch("pets.csv", discretize=True, workers=1)
    with pytest.raises(uc.UbercrunchError, match="cluster cannot discretize"):
        uc.load(KEPT_PATH).apply("pets.csv", workers=1)
    with pytest.raises(uc.InputError, match="other cuts"):
        uc.load(KEPT_PATH).apply(uc.discretize([{"mass": row["mass"] * 2} for row in make_pets()]))
    Path("damaged.kb").write_text(KEPT_PATH.read_text().replace("[7.0]", '["7"]'))
    with pytest.raises(uc.InputError, match="header discretized is damaged"):
        uc.load("damaged.kb").apply("more.csv")


def test_data_without_numbers(pet_files):
    Path("empty.kb").touch()
    assert "Nothing was discretized or lost: no column is numeric." in run_command(
        "crunch empty.kb --discretize"
    )


def test_derived_statements_are_discretized(load_text, tmp_path):
    lines = "".join(f"weight p{i} {i % 2 * 100 + i}\n" for i in range(40))
    plain = list(load_text("mass ?x ?n :- weight ?x ?n\n" + lines + "! mass p0 0").expand())
    ontology = uc.crunch(tmp_path / "ontology.kb", discretize=True, effort="fast")
    assert set(ontology.cuts) == {"mass", "weight"}
    assert ontology.expand() == uc.discretize(plain)
