import random

import numpy as np
import pytest

from ubercrunch import parallel
from ubercrunch.formats.kb import tokenizer
from ubercrunch.formats.kb.reader import read_kb
from ubercrunch.formats.kb.writer import write_kb


@pytest.mark.parametrize(
    "multiplier", [tokenizer._HASH_MULTIPLIER, np.uint64(0)], ids=["usual", "all hashes equal"]
)
@pytest.mark.parametrize("cpus", [1, 3])
def test_tokens_of_any_length_are_interned_correctly(multiplier, cpus, monkeypatch):
    monkeypatch.setattr(tokenizer, "_HASH_MULTIPLIER", multiplier)
    monkeypatch.setattr(tokenizer, "_CHUNK_SIZE", 500)
    monkeypatch.setattr(parallel, "SLICE_SIZE", 50)
    monkeypatch.setattr(parallel, "count_cpus", lambda: cpus)
    rng = random.Random(cpus)
    pool = [
        "a" * size + end for size in (1, 6, 7, 8, 15, 16, 17, 64, 300) for end in ("", "\0", "b", "é", "😀")
    ]
    statements = {tuple(rng.choices(pool, k=rng.randint(1, 4))) for _ in range(2000)}
    document = read_kb("\n".join(map(" ".join, statements)), "test").document
    for version in (document, read_kb("".join(write_kb(document)), "test").document):
        assert version.symbols.values == sorted(pool)
        rows = [row for table in version.statements.values() for row in table.tolist()]
        assert {tuple(version.symbols.values[symbol] for symbol in row) for row in rows} == statements
