import random
from dataclasses import replace
from pathlib import Path

import pytest

import ubercrunch as uc
from ubercrunch.api import runs
from ubercrunch.search.config import SearchResult

CORPORA = Path(__file__).parents[2] / "corpora"


def make_random_statements(rng):
    """Return copies of a random motif with noise, over values that are hard to format."""
    relations = rng.sample(
        ["p", "q r", 1, 1.0, True, "1", "{", "\x1b[2J", "<http://e/#type>", ("t", 2), ""], 4
    )
    motif = [(rng.choice(relations), *rng.choices(range(4), k=rng.randint(1, 3))) for _ in range(5)]
    statements = []
    for copy in range(rng.randint(2, 25)):
        entities = [f"e{copy}", copy + 2, uc.Anonymous(f"a{copy}"), rng.choice(["k", "yes", None])]
        statements += [
            (relation, *(entities[i] for i in slots)) for relation, *slots in motif if rng.random() < 0.95
        ]
        statements.append((rng.choice(relations), *rng.sample(entities, rng.randrange(3))))
    return statements


@pytest.mark.parametrize("measure", ["bits", "symbols"])
@pytest.mark.parametrize("seed", range(12))
def test_round_trip(seed, measure, tmp_path):
    statements = make_random_statements(random.Random(seed))
    ontology = uc.crunch(statements, measure=measure, effort="fast")
    assert set(map(repr, ontology.expand())) == set(map(repr, statements))
    assert sum(concept.saving for concept in ontology.concepts) == pytest.approx(ontology.saving)
    ontology.save(tmp_path / "saved.kb")
    loaded = uc.load(tmp_path / "saved.kb")
    assert loaded.expand() == uc.read(statements)
    assert loaded.after == pytest.approx(ontology.after)


@pytest.mark.parametrize("seed", range(4))
def test_output_does_not_depend_on_line_order(seed, tmp_path):
    rng = random.Random(seed)
    statements = make_random_statements(rng)
    for name in ("a.kb", "b.kb"):
        rng.shuffle(statements)
        uc.crunch(statements, measure="symbols", effort="fast").save(tmp_path / name)
    assert (tmp_path / "a.kb").read_bytes() == (tmp_path / "b.kb").read_bytes()


def test_relations_second_give_the_same_concepts():
    kb = uc.read(CORPORA / "families.kb")
    swapped = [(subject, relation, target) for relation, subject, target in kb]
    first, second = uc.crunch(kb), uc.crunch(swapped)
    assert [(str(c), c.saving) for c in second.concepts] == [
        (str(c), pytest.approx(c.saving)) for c in first.concepts
    ]
    assert {line[1] for line in second.concept("husband+wife").statements} == {"husband", "wife"}
    assert set(second.expand()) == set(swapped)


def test_molecules_give_the_ring_and_instances_name_the_input_atoms():
    kb = uc.read(CORPORA / "molecules.kb")
    ontology = uc.crunch(kb)
    assert any(concept.name.startswith("carbon6") for concept in ontology.concepts)
    assert any(instance.locals for concept in ontology.concepts for instance in concept.instances())
    for concept in ontology.concepts:
        expanded = set()
        for arguments, hidden in concept.instances():
            bound = {uc.Parameter(n): v for n, v in arguments.items()} | {
                uc.Anonymous(n): v for n, v in hidden.items()
            }
            expanded |= {tuple(bound.get(value, value) for value in line) for line in concept.expansion()}
        assert len(expanded & set(kb)) == concept.covered > 0


def test_ontology_is_crunched_from_its_expansion(tmp_path):
    once = uc.crunch(CORPORA / "families.kb")
    once.save(tmp_path / "once.kb")
    uc.crunch(tmp_path / "once.kb").save(tmp_path / "twice.kb")
    assert (tmp_path / "once.kb").read_bytes() == (tmp_path / "twice.kb").read_bytes()
    assert uc.crunch(once).after == once.after


def test_objects_of_any_type_round_trip():
    entities = [object() for _ in range(60)]
    statements = {(relation, entity, i) for i, entity in enumerate(entities) for relation in "pq"}
    assert set(uc.crunch(statements).expand()) == statements


def test_lossy_search_raises(monkeypatch):
    monkeypatch.setattr(
        runs, "crunch_document", lambda plain, _: SearchResult(replace(plain, statements={}), "finished")
    )
    with pytest.raises(uc.UbercrunchError, match="does not expand to the input"):
        uc.crunch([("p", "a")])


@pytest.mark.parametrize(
    "option",
    [{"measure": "bytes"}, {"effort": "max"}, {"seed": -1}, {"time_limit": -1}, {"time_limit": float("nan")}],
)
def test_invalid_options_are_rejected(option):
    with pytest.raises(ValueError, match="must be"):
        uc.crunch([("p", "a")], **option)
