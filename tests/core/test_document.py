import random
from dataclasses import dataclass

import numpy as np

from ubercrunch.core.document import Document, SymbolTable, canonicalize_document
from ubercrunch.formats.kb.reader import read_kb


@dataclass(frozen=True)
class Point:
    x: int


def test_named_symbols_come_first_and_rows_are_sorted():
    result = canonicalize_document(read_kb("r _:b a\nr a _:a\nz", "test").document)
    assert result.symbols.values == ["a", "r", "z", "a", "b"]
    assert result.symbols.is_anonymous.tolist() == [False, False, False, True, True]
    assert {k: table.tolist() for k, table in result.statements.items()} == {
        1: [[2]],
        3: [[1, 0, 3], [1, 4, 0]],
    }


def test_unused_symbols_are_dropped():
    document = Document(SymbolTable(["x", "b", "a"], np.zeros(3, bool)), {2: np.array([[1, 2]], np.int32)})
    assert canonicalize_document(document).symbols.values == ["a", "b"]


def test_values_of_any_type_get_one_order():
    values = [1, 1.0, True, "1", b"1", None, (1,), (1.0,), ("a", 2), frozenset("ab"), frozenset([1]), 2j]
    values += [Point(1), Point(2), float("nan")]
    column = np.arange(len(values), dtype=np.int32)[:, None]
    orders = set()
    for seed in range(10):
        random.Random(seed).shuffle(values)
        result = canonicalize_document(
            Document(SymbolTable(values, np.zeros(len(values), bool)), {1: column})
        )
        assert len(result.symbols.values) == 15
        orders.add(repr(result.symbols.values))
    assert len(orders) == 1
