import copy
import random

import numpy as np
import pytest

from ubercrunch.clustering.labyrinth.composites import Composite, Relation, parse_composite, parse_composites
from ubercrunch.errors import COMPONENT_LIMIT, NESTING_LIMIT, InputError

CONE, CUBE = {"shape": "cone"}, {"shape": "cube"}


def parse_without_paths(source):
    """Parse `source`, and drop the paths, which contain the components' names."""

    def strip_paths(composite):
        return composite.attributes, list(map(strip_paths, composite.components)), list(composite.relations)

    return strip_paths(parse_composite(source))


def make_leaf(attributes):
    return attributes, [], []


@pytest.mark.parametrize(
    "source",
    [
        {"a": CONE, "b": CUBE, ("on", "a", "b"): True},
        {("on", "z", "y"): np.True_, "y": CUBE, "z": CONE},
        {"?a": CONE, "?b": CUBE, "(on ?a ?b)": True},
        {"a": CONE, "b": CUBE, "( on  a b )": True},
        {"a": CONE, "b": CUBE, ("a", "on", "b"): True},
        {"on": CONE, "shape": CUBE, ("on", "on", "shape"): True},
        {0: CONE, 1: CUBE, ("on", 0, 1): True},
        {0: CONE, 1: CUBE, "(on 0 1)": True},
        {"a": CONE, "b": CUBE, "relations": [("on", "a", "b")]},
        {"a": CONE, "b": CUBE, "relations": [["on", "a", "b"]]},
        {"a": CONE, "b": CUBE, "facts": {"(on a b)"}},
        {"a": CONE, "b": CUBE, ("on", "a", "b"): True, ("on", "b", "a"): False, ("by", "a", "b"): None},
        {"?a": {**CONE, "on": "?b"}, "?b": CUBE},
        {"?a": {**CONE, "(on ?a ?b)": True}, "?b": CUBE},
        {("shape", "?a"): "cone", ("shape", "?b"): "cube", ("on", "?a", "?b"): True},
        [{"id": "p", **CONE, "on": ["q"]}, {"id": "q", **CUBE}],
        [{"id": 7, **CONE}, {"id": 8, **CUBE}, ("on", 7, 8)],
        Composite({}, [Composite(CUBE), Composite(CONE)], [Relation("on", (1, 0))]),
    ],
)
def test_equivalent_syntaxes_parse_identically(source):
    before = copy.deepcopy(source)
    assert parse_without_paths(source) == ({}, [make_leaf(CONE), make_leaf(CUBE)], [Relation("on", (0, 1))])
    assert source == before


def test_constants_and_nested_terms_are_part_of_a_relations_name():
    source = {"?a": CONE, "?b": CUBE, "(bond Single ?b ?a)": True, "(left (centre ?a) ?b)": 2.5}
    assert parse_without_paths(source)[2] == [
        Relation("(bond Single _ _)", (1, 0)),
        Relation("(left (centre _) _)", (0, 1), 2.5),
    ]


def test_a_relation_may_have_attributes():
    assert parse_without_paths({"a": CONE, "b": CUBE, ("bond", "a", "b"): {"order": 2}})[2] == [
        Relation("bond", (0, 1)),
        Relation("bond.order", (0, 1), 2),
    ]


def test_lists_become_attributes_or_components():
    source = {"tags": ["old", "red"], "at": [3, 4.5], "wheels": [{"size": 2}, {"size": 1}], "none": []}
    assert parse_without_paths(source) == (
        {"(at 0)": 3, "(at 1)": 4.5, "(tags has old)": True, "(tags has red)": True},
        [make_leaf({"(list)": "wheels", "size": 1}), make_leaf({"(list)": "wheels", "size": 2})],
        [],
    )
    assert parse_without_paths({"path": np.array([[1, 2]])})[1] == [
        make_leaf({"(item 0)": 1, "(item 1)": 2, "(list)": "path"})
    ]


def test_key_without_components_is_an_attribute():
    source = {"(kg)": 3, "(a) or (b)": "a", ("x", "y"): 1, "vote": "?", "note": "?why"}
    assert parse_without_paths(source) == make_leaf(
        {"(kg)": 3, "(a) or (b)": "a", "(x y)": 1, "vote": "?", "note": "?why"}
    )


def test_missing_values_are_left_out():
    assert parse_without_paths({"a": {"x": None, "y": float("nan"), "z": np.float32("inf")}}) == (
        {},
        [make_leaf({})],
        [],
    )


@pytest.mark.parametrize("inner", ["tip", ("tip", "a")])
def test_relation_across_depths_attaches_to_common_ancestor(inner):
    source = {"a": {"tip": CONE}, "b": CUBE, ("touches", inner, "b"): True}
    with_tip = ({}, [make_leaf({"(touches 1)": True, **CONE})], [])
    assert parse_without_paths(source) == ({}, [with_tip, make_leaf(CUBE)], [Relation("touches", (0, 1))])


def test_bare_variables_belong_to_their_own_composite():
    pair = {"(on ?x ?y)": True}
    assert parse_without_paths({"a": pair, "b": pair}) == ({}, [parse_without_paths(pair)] * 2, [])


def test_a_relation_has_one_value_in_any_order():
    entries = [("a", CONE), ("b", CUBE), (("gap", "a", "b"), 2.0), ("(gap a b)", 1.0)]
    assert (
        parse_without_paths(dict(entries))[2]
        == parse_without_paths(dict(entries[::-1]))[2]
        == [Relation("gap", (0, 1), 1.0)]
    )


@pytest.mark.parametrize("seed", range(40))
def test_canonical_form_ignores_names_and_order(seed):
    def make_object(shapes, names, depth):
        size = shapes.randint(2, 7)
        labels = [f"c{number}" for number in names.sample(range(1000), size)]
        entries = [
            (
                label,
                make_object(shapes, names, depth - 1)
                if depth and shapes.random() < 0.3
                else {"v": shapes.choice("aab")},
            )
            for label in labels
        ]
        entries += [
            ((shapes.choice("pq"), *shapes.choices(labels, k=shapes.randint(1, 3))), True) for _ in labels
        ]
        return dict(names.sample(entries, len(entries)))

    assert parse_without_paths(make_object(random.Random(seed), random.Random(1), 2)) == parse_without_paths(
        make_object(random.Random(seed), random.Random(2), 2)
    )


def make_cyclic_dict():
    source = {}
    source["self"] = source
    return source


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("text", "expected a dict or a list"),
        ({"?a": {}, "(on ?a ?b": True}, "brackets"),
        ({"a": {"x": {}}, "b": {"x": {}}, ("on", "x", "a"): True}, "name of several components"),
        ([{"id": "x"}, {"id": "x"}, {"id": "y"}, ("on", "x", "y")], "name of several components"),
        ({"a": {}, "b": {}, ("on", "a", "b"): [1, 2]}, "expected one value for on"),
        ({"(" * 500 + "x" + ")" * 500: True}, "relation is nested"),
        (make_cyclic_dict(), f"more than {NESTING_LIMIT} deep"),
        ([{}] * (COMPONENT_LIMIT + 1), "the limit is 2,048"),
        (Composite({}, [Composite({})], [Relation("on", (0, 1))]), "a component that the composite lacks"),
    ],
)
def test_errors_name_the_object(source, message):
    with pytest.raises(InputError, match=f"object 1: .*{message}"):
        parse_composites([{}, source])
