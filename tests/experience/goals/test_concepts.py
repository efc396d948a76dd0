from pathlib import Path

import numpy as np
import pytest

import ubercrunch as uc
from ubercrunch.experience import Experience, GoalConcepts

KEPT_PATH = Path(__file__).parents[1] / "kept" / "1" / "goal-concepts.json"
NOISE = np.random.default_rng(0).normal(size=200)


def make_mug(rng):
    """Its goodness peaks at one volume, and falls with a crack or a thin handle."""
    volume, grip, cracked = rng.uniform(1e-4, 6e-4), rng.uniform(5, 20), bool(rng.random() < 0.2)
    parts = [{"kind": "bowl", "volume": volume}, {"kind": "handle", "grip": grip}]
    parts += [{"kind": "lid"}] * int(rng.integers(2))
    names = [f"n{number}" for number in rng.permutation(9)]
    item = dict(zip(names, parts, strict=False)) | {("joined", names[1], names[0]): True}
    item |= {"cracked": cracked, "price": rng.uniform(1, 9), "serial": str(rng.random())}
    return item, np.exp(-(((volume - 3e-4) / 2e-4) ** 2)) * (0.5 + grip / 40) * (0.6 if cracked else 1)


def make_experiences(seed, count):
    rng = np.random.default_rng(seed)
    return [
        Experience("drink", item, "sip", goodness) for item, goodness in (make_mug(rng) for _ in range(count))
    ]


def get_concept_sizes(heights):
    experiences = [
        ("rest", {"height": height, "age": NOISE[index]}, "sit", 1) for index, height in enumerate(heights)
    ]
    return sorted(concept.count for concept in GoalConcepts().learn(experiences).concepts("rest"))


@pytest.fixture(scope="module")
def mugs():
    return GoalConcepts().learn(make_experiences(0, 100))


def test_ranks_unseen_objects(mugs):
    unseen = make_experiences(1, 60)
    matches = mugs.rank("drink", [entry.object for entry in unseen])
    true_goodness = np.array([unseen[match.position].goodness for match in matches])
    assert np.corrcoef(true_goodness.argsort().argsort(), -np.arange(60))[0, 1] > 0.95
    assert np.abs(true_goodness - [match.goodness for match in matches]).mean() < 0.06


def test_attributes_that_determine_goodness_are_criterial(mugs):
    [concept] = mugs.concepts("drink")
    conditions = {condition.attribute.split(".")[-1]: condition for condition in concept.conditions}
    assert (
        conditions["volume"].criteriality
        > 0.5
        > conditions["grip"].criteriality
        > 0.02
        > conditions["price"].criteriality
    )
    assert conditions["volume"].value == pytest.approx(3.2e-4, rel=0.1)
    assert "serial" not in conditions
    assert concept.operators == {"sip": 100}


def test_every_condition_of_a_first_experience_is_fully_criterial():
    concepts = GoalConcepts().learn([("rest", {"height": 45, "soft": True}, "sit", 0.8)])
    [concept] = concepts.concepts("rest")
    assert concept.conditions == [("height", 45, 0, 1, 1), ("soft", True, None, 1, 1)]
    assert concepts.match("rest", {"height": 45, "soft": True}).goodness == pytest.approx(0.8)
    assert concepts.match("rest", {"height": 45}).degree == pytest.approx(0.5)


def test_partial_match_maps_components_regardless_of_names(mugs):
    bowl, handle = {"kind": "bowl", "volume": 3e-4}, {"kind": "handle", "grip": 15}
    complete = mugs.match("drink", {"a": bowl, "b": handle, ("joined", "b", "a"): True, "cracked": False})
    partial = mugs.match("drink", {"saucer": {"kind": "plate"}, "cup": bowl, "cracked": False})
    slot = next(entry.attribute for entry in complete.concept.conditions if entry.value == "bowl").split(".")[
        0
    ]
    assert (complete.mapping[slot], partial.mapping[slot]) == (("a",), ("cup",))
    assert complete.degree > 0.9 > partial.degree > 0.3


def test_nested_components_are_matched():
    def make_lamp(watts):
        return {"head": {"shade": "cone", "bulb": {"watts": watts}}, "foot": {"mass": 2}}

    concepts = GoalConcepts().learn(
        [("read", make_lamp(watts), "switch", watts / 100) for watts in range(10, 99, 5)]
    )
    match = concepts.match("read", make_lamp(62))
    assert match.goodness == pytest.approx(0.62, abs=0.02)
    assert ("head", "bulb") in match.mapping.values()


def test_the_best_operator_depends_on_the_object():
    experiences = [
        ("open", {"size": size}, operator, size if operator == "push" else 1 - size)
        for size in np.random.default_rng(0).random(20)
        for operator in ("push", "pull")
    ]
    matches = GoalConcepts().learn(experiences).rank("open", [{"size": 0.2}, {"size": 0.9}])
    assert [(match.operator, round(match.goodness, 1)) for match in matches] == [("push", 0.9), ("pull", 0.8)]


def test_goals_are_independent():
    experiences = [
        (goal, {"mass": m}, "lift", m / 9 if goal == "anchor" else 1 - m / 9)
        for m in range(10)
        for goal in ("anchor", "throw")
    ]
    concepts, stones = GoalConcepts().learn(experiences), [{"mass": 2}, {"mass": 7}]
    assert [concepts.rank(goal, stones)[0].position for goal in concepts.goals] == [1, 0]


def test_no_match_without_experience(mugs):
    assert mugs.match("drink", {"peel": "yellow"}) is None
    assert mugs.match("drink", {"price": 4}).goodness < 0.15
    assert (mugs.match("fly", {"price": 4}), mugs.concepts("fly")) == (None, [])


@pytest.mark.parametrize(
    ("heights", "expected"),
    [
        (np.linspace(30, 90, 60), [60]),
        (np.geomspace(1e-3, 1, 60), [60]),
        (np.repeat(np.linspace(0.4, 0.9, 10), 5), [50]),
        (NOISE[::-1].cumsum(), [200]),
        (np.exp(NOISE[100:]), [100]),
        ([3, 4] * 10, [20]),
        ([0.2, 0.9] * 4, [4, 4]),
        (np.tile([45, 90], 15) + 3 * NOISE[50:80], [15, 15]),
        (np.tile([45, 90, 135], 15) + 2 * NOISE[50:95], [15, 15, 15]),
        (np.column_stack([np.arange(30, 58), np.arange(90, 62, -1)]).ravel(), [28, 28]),
        ([*(45 + NOISE[50:70]), 90, 44, 46, 92], [2, 22]),
    ],
)
def test_disjuncts_form_only_across_a_significant_gap(heights, expected):
    assert get_concept_sizes(heights) == expected


def test_another_kind_of_object_is_a_disjunct():
    hands = [
        ("drink", {"cupped": True, "fingers": 5, "size": 8 + index / 7}, "slurp", 0.3) for index in range(10)
    ]
    concepts = GoalConcepts().learn(
        [entry for pair in zip(make_experiences(0, 10), hands, strict=True) for entry in pair]
    )
    assert sorted(list(concept.operators.items()) for concept in concepts.concepts("drink")) == [
        [("sip", 10)],
        [("slurp", 10)],
    ]
    match = concepts.match("drink", {"cupped": True, "fingers": 5, "size": 9})
    assert (match.operator, match.goodness) == ("slurp", pytest.approx(0.3, abs=0.02))


@pytest.mark.parametrize("seed", range(2))
def test_saving_and_querying_between_experiences_change_nothing(seed, tmp_path):
    experiences, objects = make_experiences(seed, 37), [entry.object for entry in make_experiences(9, 5)]
    experiences[5::6] = [
        entry._replace(object=entry.object | {"price": 500.5}) for entry in experiences[5::6]
    ]
    stepwise = GoalConcepts()
    for first in range(0, 37, 7):
        stepwise.learn(experiences[first : first + 7]).save(tmp_path / "goals.json")
        stepwise = GoalConcepts.load(tmp_path / "goals.json")
        stepwise.rank("drink", objects)
    actual, expected = (
        stepwise.rank("drink", objects),
        GoalConcepts().learn(experiences).rank("drink", objects),
    )
    assert [concept.count for concept in stepwise.concepts("drink")] == [31, 6]
    assert [match.mapping for match in actual] == [match.mapping for match in expected]
    assert [match.goodness for match in actual] == pytest.approx([match.goodness for match in expected])


def test_a_file_of_version_1_opens():
    concepts = GoalConcepts.load(KEPT_PATH)
    assert [concept.operators for concept in concepts.concepts("rest")] == [{"sit": 4}, {"climb": 4}]
    assert concepts.match("rest", {"x": {"height": 91}, "y": {}, ("on", "x", "y"): True}).operator == "climb"


@pytest.mark.parametrize(
    ("experience", "message"),
    [
        (("rest", {"a": 1}, "sit"), "a goal, an object, an operator and a goodness"),
        (("rest", {"a": 1}, "sit", 7), r"goodness of experience 1 must be in \[0, 1\]"),
        (("rest", {"a": 1}, "sit", float("nan")), "must be a finite number"),
        (("rest", {"leg": {"length": float("inf")}}, "sit", 1), "must be a finite number"),
        (("rest", {"a": 10**100}, "sit", 1), "must be in"),
        (("rest", "chair", "sit", 1), "expected a dict"),
        (("rest", {}, "sit", 1), "is empty"),
    ],
)
def test_invalid_experience_is_rejected_and_nothing_is_learned(experience, message):
    concepts = GoalConcepts()
    with pytest.raises(uc.UbercrunchError, match=message):
        concepts.learn([("rest", {"a": 1}, "sit", 1), experience])
    with pytest.raises(ValueError, match="must not be empty"):
        concepts.learn([])
    assert concepts.goals == []
