import math
import random
from decimal import Decimal

import pytest

import ubercrunch as uc

EQUAL_VALUES = [
    1,
    1.0,
    True,
    "1",
    b"1",
    (1,),
    (1.0,),
    frozenset([1]),
    frozenset([True]),
    0.0,
    -0.0,
    None,
    "None",
]


def sort_reprs(statements):
    return sorted(map(repr, statements))


def test_values_that_compare_equal_stay_distinct():
    statements = [
        ("v", value) for value in [*EQUAL_VALUES, Decimal("1.0"), Decimal("1.00"), uc.Anonymous("1")]
    ]
    kb = uc.read(iter(statements * 2))
    assert sort_reprs(kb) == sort_reprs(statements)
    assert kb.repeats == len(statements)


def test_set_operations_distinguish_types():
    kb = uc.read([("v", 1), ("v", math.nan)])
    assert ("v", 1) in kb and ("v", float("nan")) in kb and ("v", True) not in kb and "v" not in kb
    assert uc.read([("v", 1)]) == {("v", 1)} != uc.read([("v", 1.0)])
    assert list(kb - uc.read([("v", math.nan)])) == [("v", 1)]
    assert kb != {1, 2}


@pytest.mark.parametrize(
    ("statements", "cause"),
    [
        (["likes ann"], "statement 1 must be a tuple"),
        ([("a",), ()], "statement 2"),
        ([("a", [])], "hashable"),
    ],
)
def test_invalid_statements_are_rejected(statements, cause):
    with pytest.raises(uc.InputError, match=cause):
        uc.read(statements)


@pytest.mark.parametrize("seed", range(20))
def test_values_round_trip_through_a_file(seed, tmp_path):
    rng = random.Random(seed)
    values = [*EQUAL_VALUES, "", "a b", "_:x", "@c", "\x1b\n", uc.Anonymous("x")]
    kb = uc.read(tuple(rng.choices(values, k=rng.randint(1, 4))) for _ in range(30))
    kb.save(tmp_path / "saved.kb")
    assert sort_reprs(uc.read(tmp_path / "saved.kb")) == sort_reprs(kb)


def test_unserializable_value_is_rejected(tmp_path):
    with pytest.raises(uc.OutputError, match="Decimal"):
        uc.read([("v", Decimal(1))]).save(tmp_path / "saved.kb")
    assert not list(tmp_path.iterdir())


def test_an_input_is_never_replaced_even_from_another_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.kb").write_text("p a\n")
    kb = uc.read("in.kb")
    monkeypatch.chdir(tmp_path.parent)
    with pytest.raises(uc.OutputError, match="also an input"):
        kb.save(tmp_path / "in.kb")
