import random
from pathlib import Path

import pytest

import ubercrunch as uc

ROOT = Path(__file__).parents[3]


@pytest.fixture(autouse=True)
def _use_corpora_directory(corpora_directory):
    """Run each test in a directory with the corpora, so that paths are relative."""


@pytest.fixture
def animals():
    return uc.cluster("animals.csv")


@pytest.fixture
def load_text():
    def load(text, name="written.kb", **options):
        Path(name).write_text(text.replace(" | ", "\n"), encoding="utf-8")
        return uc.load(name, **options)

    return load


@pytest.fixture
def couples():
    """Statements about couples. Those who dance are old, and a cook's partner is a farmer."""

    def make_couples(count, seed=0, start=0):
        rng, lines = random.Random(seed), []
        for n in range(start, start + count):
            he, she, is_old = f"he{n}", f"she{n}", n % 2
            lines += [("husband", he, she), ("wife", she, he)]
            lines += [("age", who, f"{rng.gauss(70 if is_old else 30, 2):.1f}") for who in (he, she)]
            lines += [("job", he, "cook" if n % 3 else "judge"), ("job", she, "farmer" if n % 3 else "pilot")]
            lines += [("dances", he, she)] * is_old
        return lines

    return make_couples


@pytest.fixture
def married(couples, load_text):
    """An ontology with one concept, which leaves ages, jobs and dancing plain."""
    head = "@couple ?he ?she { | husband ?he ?she | wife ?she ?he | }"
    lines = [("@couple", *rest) if r == "husband" else (r, *rest) for r, *rest in couples(60) if r != "wife"]
    return uc.cluster(load_text(" | ".join([head, *map(" ".join, lines)])))


@pytest.fixture
def stacks():
    """Objects that stand if the wide block is below. Only a relation says which one is."""

    def make_stacks(count, seed=0):
        rng, records = random.Random(seed), []
        for _ in range(count):
            wide, narrow = rng.sample(["?a", "?b", "?c"], 2)
            top, base = rng.sample([wide, narrow], 2)
            blocks = {wide: {"shape": "wide", "kg": rng.uniform(4, 5)}, narrow: {"shape": "narrow", "kg": 1}}
            records.append({**blocks, f"(on {top} {base})": True, "stands": base == wide})
        return records

    return make_stacks
