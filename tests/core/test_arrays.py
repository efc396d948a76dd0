import igraph
import numpy as np
import pytest

from ubercrunch import parallel
from ubercrunch.core.arrays import (
    are_rows_equal,
    deduplicate_rows,
    find_components,
    match_rows,
    merge_tables,
    sort_rows,
    subtract_rows,
)


def as_tuples(table):
    return list(map(tuple, table.tolist()))


@pytest.mark.parametrize("width", [1, 2, 3, 9])
@pytest.mark.parametrize("ids", [[0, 1, 2], [0, 5, 2**31 - 1], [-3, 7, 2**31 - 1]])
def test_operations_agree_with_sets_of_tuples_even_when_rows_overflow_a_key(width, ids):
    random = np.random.default_rng(width)
    left, right = (random.choice(np.array(ids, np.int32), (size, width)) for size in (300, 7))
    right = np.concatenate([right, left[:2]])
    left_rows, right_rows = set(as_tuples(left)), set(as_tuples(right))
    assert as_tuples(sort_rows(left)) == sorted(as_tuples(left))
    assert as_tuples(merge_tables([left, right])[width]) == sorted(left_rows | right_rows)
    kept = subtract_rows(merge_tables([left]), merge_tables([right]))
    assert [row for table in kept.values() for row in as_tuples(table)] == sorted(left_rows - right_rows)


@pytest.mark.parametrize("ids", [[0, 1, 2], [-3, 7, 1 << 19], [-(2**31), 0, 2**31 - 1], range(-9, 4000)])
def test_long_tables_agree_with_sets_of_tuples(ids):
    random = np.random.default_rng(0)
    many, few = (random.choice(np.array(ids, np.int32), (size, 3)) for size in (9001, 5))
    few = np.concatenate([few, many[:3]])
    assert as_tuples(sort_rows(many)) == sorted(as_tuples(many))
    assert as_tuples(deduplicate_rows(many)) == sorted(set(as_tuples(many)))
    for table, other in [(many, few), (few, many)]:
        held = set(as_tuples(other))
        assert match_rows(table, other).tolist() == [row in held for row in as_tuples(table)]


def test_empty_tables_are_left_out():
    table = np.array([[1, 2]], np.int32)
    assert merge_tables([table[:0]]) == {}
    assert subtract_rows({2: table}, {2: table}) == {}


def test_rows_without_columns_are_all_equal():
    assert deduplicate_rows(np.zeros((4, 0), np.int32)).shape == (1, 0)


def test_equality_ignores_only_order():
    table = np.array([[1, 2], [3, 4]], np.int32)
    assert are_rows_equal({2: table}, {2: table[::-1]})
    assert not are_rows_equal({2: table}, {2: table[:, ::-1]})
    assert not are_rows_equal({2: table}, {2: table[:1]})
    assert not are_rows_equal({2: table}, {2: table, 1: table[:, :1]})


@pytest.mark.parametrize("width", [3, 5, 40])
def test_large_tables_sort_alike_on_any_number_of_cpus(width, monkeypatch):
    monkeypatch.setattr(parallel, "SLICE_SIZE", 64)
    rng = np.random.default_rng(width)
    values = np.array([-3, 0, 1, 2, 1 << 20, (1 << 20) + 1], np.int32)
    table = rng.choice(values, (900, width))[rng.integers(900, size=2000)]
    for cpus in (1, 2):
        monkeypatch.setattr(parallel, "count_cpus", lambda cpus=cpus: cpus)
        assert list(map(tuple, deduplicate_rows(table).tolist())) == sorted(set(map(tuple, table.tolist())))


@pytest.mark.parametrize("edge_count", [0, 300, 700, 3000])
def test_components_are_those_of_igraph(edge_count):
    edges = np.random.default_rng(edge_count).integers(1000, size=(edge_count, 2))
    expected = np.empty(1000, int)
    for members in igraph.Graph(1000, edges.tolist()).connected_components():
        expected[members] = min(members)
    assert find_components(1000, *edges.T).tolist() == expected.tolist()


def test_a_shuffled_chain_is_one_component():
    chain = np.random.default_rng(0).permutation(50_000)
    assert not find_components(len(chain), chain[1:], chain[:-1]).any()
