"""Compression of seeded corpora. Each threshold is slightly below the measured saving."""

import random
from statistics import mean

import pytest

import ubercrunch as uc


def generate_motif_graph(seed, instance_count, vertex_count):
    """Return instances of three random five-vertex motifs that share their relations and vertices."""
    rng = random.Random(seed)
    motifs = [
        [(f"r{rng.randrange(4)}", rng.randrange(j), j) for j in range(1, 5)]
        + [(f"r{rng.randrange(4)}", *rng.sample(range(5), 2)) for _ in range(2)]
        for _ in range(3)
    ]
    statements = []
    for _ in range(instance_count):
        vertices = [f"n{index}" for index in rng.sample(range(vertex_count), 5)]
        statements += [(relation, vertices[a], vertices[b]) for relation, a, b in rng.choice(motifs)]
    return statements


def generate_table(row_count, column_count, class_count):
    """Return rows that copy one of `class_count` random rows, with 10% of the cells drawn again."""
    rng = random.Random(0)
    prototypes = [rng.choices("xyz", k=column_count) for _ in range(class_count)]
    return [
        {f"c{i}": rng.choice("xyz") if rng.random() < 0.1 else value for i, value in enumerate(prototype)}
        for prototype in prototypes * (row_count // class_count)
    ]


def get_saving_ratio(ontology):
    return ontology.saving / getattr(ontology.before, ontology.measure)


@pytest.mark.parametrize(
    ("measure", "instance_count", "vertex_count", "min_saving_ratio"),
    [
        ("bits", 300, 150, 0.125),  # Requires `fan_out_penalty`.
        ("bits", 400, 500, 0.35),  # Requires `size_exponent`.
        ("symbols", 150, 300, 0.62),  # Requires both penalties and `size_exponent`.
    ],
)
def test_penalties_keep_saving_on_overlapping_motifs(measure, instance_count, vertex_count, min_saving_ratio):
    graphs = [generate_motif_graph(seed, instance_count, vertex_count) for seed in range(3)]
    ratios = [get_saving_ratio(uc.crunch(graph, measure=measure, effort="fast")) for graph in graphs]
    assert mean(ratios) > min_saving_ratio


@pytest.mark.parametrize(
    ("row_count", "column_count", "class_count", "min_saving_ratio"),
    [(12, 2000, 3, 0.38), (60, 400, 3, 0.51), (600, 80, 10, 0.55)],
)
def test_wide_table_is_compressed(row_count, column_count, class_count, min_saving_ratio):
    ontology = uc.crunch(generate_table(row_count, column_count, class_count), effort="fast")
    assert get_saving_ratio(ontology) > min_saving_ratio


def test_wide_table_of_triples_is_compressed():
    table = generate_table(30, 400, 3)
    triples = [(key, f"row{i}", value) for i, row in enumerate(table) for key, value in row.items()]
    ontology = uc.crunch(triples, effort="fast")
    assert get_saving_ratio(ontology) > 0.54


def test_update_keeps_prototypes_of_more_than_1024_statements():
    table = generate_table(15, 1800, 3)
    old = uc.crunch(table[:12], effort="fast")
    expected_names = {concept.name for concept in old.concepts if len(concept.expansion()) > 1024}
    assert len(expected_names) == 3
    assert expected_names <= {concept.name for concept in old.update(table[12:], effort="fast").concepts}


def test_wide_table_is_not_partitioned(monkeypatch):
    monkeypatch.setattr("ubercrunch.distributed.local.MAX_UNPARTITIONED_TRIPLES", 1000)
    monkeypatch.setattr("ubercrunch.distributed.rounds.PARTITION_SIZE", 1000)
    assert get_saving_ratio(uc.crunch(generate_table(12, 1200, 3), effort="fast")) > 0.35
