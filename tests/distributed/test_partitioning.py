import random

import numpy as np
import pytest

from ubercrunch.core.arrays import are_rows_equal
from ubercrunch.distributed import partitioning
from ubercrunch.distributed.executor import ThreadExecutor, concatenate_lines, wrap_blocks


def partition_rows(rows, count):
    table = np.array(random.Random(0).sample(rows, len(rows)), np.int32)
    blocks = wrap_blocks([{table.shape[1]: table[start::3]} for start in range(3)])
    partitions = ThreadExecutor().collect(partitioning.partition_lines(ThreadExecutor(), blocks, count, 0))
    assert are_rows_equal(concatenate_lines(partitions), {table.shape[1]: table})
    return [list(map(tuple, lines[table.shape[1]].tolist())) for lines in partitions]


def compute_intact_fraction(groups, partitions):
    partition_indices = {row: index for index, rows in enumerate(partitions) for row in rows}
    return np.mean([len({partition_indices[row] for row in group}) == 1 for group in groups])


def test_take_values_preserves_the_order_of_indices():
    values = np.arange(100) ** 2
    keys = [np.array([7, 99, 0, 7]), np.zeros(0, int), np.array([50])]
    results = ThreadExecutor().collect(
        ThreadExecutor().take_values(wrap_blocks([values[o::3] for o in range(3)]), wrap_blocks(keys))
    )
    assert [block.tolist() for block in results] == [[49, 9801, 0, 49], [], [2500]]


def test_instances_stay_whole_although_noise_connects_everything():
    rng = random.Random(1)
    paths = [[(r, 100 + 5 * n + r, 101 + 5 * n + r) for r in range(4)] for n in range(2000)]
    noise = {
        (rng.randrange(4, 40), rng.randrange(100, 10_100), rng.randrange(100, 10_100)) for _ in range(6000)
    }
    partitions = partition_rows([*(row for path in paths for row in path), *sorted(noise)], 8)
    assert compute_intact_fraction(paths, partitions) > 0.9
    assert max(map(len, partitions)) < 1.5 * 14_000 / 8


def test_symbol_shared_by_dozens_of_instances_does_not_split_them():
    orders = [
        [(0, 1000 + 4 * n, 100 + n % 70), *((1 + r, 1000 + 4 * n + r, 1001 + 4 * n + r) for r in range(3))]
        for n in range(2100)
    ]
    assert (
        compute_intact_fraction(orders, partition_rows([row for order in orders for row in order], 8)) > 0.98
    )


@pytest.mark.parametrize(
    "shape", [lambda n: (0, 1, 2 + n), lambda n: (0, 1 + n, 2 + n)], ids=["hub", "chain"]
)
def test_one_giant_component_is_split_evenly(shape):
    assert max(map(len, partition_rows(list(map(shape, range(20_000))), 8))) < 1.5 * 20_000 / 8


def test_wide_statements_stay_with_those_of_the_same_symbols():
    rng = random.Random(2)
    pairs = [[(0, *row), (1, *row[::-1])] for row in (rng.sample(range(2, 200_000), 999) for _ in range(400))]
    assert compute_intact_fraction(pairs, partition_rows([row for pair in pairs for row in pair], 4)) > 0.95
