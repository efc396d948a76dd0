"""Discovery of known concepts in constructed inputs, many of which other tools get wrong."""

import random
from itertools import permutations

import pytest

import ubercrunch as uc

BOTH_MEASURES = pytest.mark.parametrize("measure", ["bits", "symbols"])


def repeat_motif(count, edges, name=str, relation="e", tag=""):
    return [
        (relation, name(f"{tag}{i}{a}"), name(f"{tag}{i}{b}")) for i in range(count) for a, b in edges.split()
    ]


def count_plain_statements(ontology):
    return sum(map(len, ontology.document.statements.values()))


def test_a_grid_with_one_label_is_made_of_squares(list_concept_sizes):
    cells = [(i, j) for i in range(100) for j in range(100)]
    grid = [("e", (i, j), to) for i, j in cells for to in ((i + 1, j), (i, j + 1)) if max(to) < 100]
    ontology = uc.crunch(grid, effort="fast")
    assert (4, 4) in list_concept_sizes(ontology)
    assert ontology.after.bits < 0.7 * ontology.before.bits


def test_a_clique_of_150():
    ontology = uc.crunch(
        [("e", *pair) for pair in permutations(range(150), 2)], effort="fast", measure="symbols"
    )
    assert ontology.after.symbols < 0.1 * ontology.before.symbols


def test_a_hub_with_200000_leaves():
    hub = [("e", "hub", leaf) for leaf in range(200_000)]
    assert not uc.crunch(hub, effort="fast").concepts
    assert uc.crunch(hub, effort="fast", measure="symbols").after.symbols < 410_000


@BOTH_MEASURES
def test_directed_and_transitive_triangles_are_kept_apart(measure, list_concept_sizes):
    ontology = uc.crunch(
        repeat_motif(100, "ab bc ca", tag="d") + repeat_motif(100, "ab bc ac", tag="t"), measure=measure
    )
    assert list_concept_sizes(ontology) == [(3, 3), (3, 3)]
    tags = [{value[0] for i in c.instances() for value in i.arguments.values()} for c in ontology.concepts]
    assert sorted(tags, key=min) == [{"d"}, {"t"}]


@BOTH_MEASURES
def test_self_loop_among_symmetric_pairs(measure, list_concept_sizes):
    ontology = uc.crunch(
        [*repeat_motif(50, "ab ba", relation="married"), ("married", "a", "a")], measure=measure, rules=False
    )
    assert list_concept_sizes(ontology) == [(2, 2)]
    assert count_plain_statements(ontology) <= 1


@BOTH_MEASURES
def test_motifs_that_share_a_hub_take_it_as_a_constant(measure, list_concept_sizes):
    spokes = [("in", f"{i}{end}", "hub") for i in range(60) for end in "ab"]
    ontology = uc.crunch(repeat_motif(60, "ab", relation="likes") + spokes, measure=measure)
    assert (list_concept_sizes(ontology), count_plain_statements(ontology)) == ([(2, 3)], 0)


@BOTH_MEASURES
def test_one_relation_four_times_in_a_motif(measure, list_concept_sizes):
    ontology = uc.crunch(repeat_motif(60, "ab bc cd da"), measure=measure)
    assert (list_concept_sizes(ontology), count_plain_statements(ontology)) == ([(4, 4)], 0)


def test_anonymous_triangles_need_no_parameters(list_concept_sizes):
    ontology = uc.crunch(repeat_motif(200, "ab bc ca", uc.Anonymous))
    assert list_concept_sizes(ontology) == [(0, 3)]
    assert len(list(ontology.concepts[0].instances())) == 200


def test_a_relation_becomes_a_parameter(list_concept_sizes):
    statements = [s for r in range(60) for s in repeat_motif(3, "ab bc ac", relation=f"r{r}", tag=f"{r}-")]
    ontology = uc.crunch(statements)
    assert (list_concept_sizes(ontology), count_plain_statements(ontology)) == ([(4, 3)], 0)


@pytest.mark.parametrize("seed", range(3))
def test_a_large_analogy_with_two_instances(seed, list_concept_sizes):
    rng = random.Random(seed)
    graph = {(f"r{rng.randrange(4)}", rng.randrange(20), rng.randrange(20)) for _ in range(70)}
    ontology = uc.crunch([(r, f"{side}{a}", f"{side}{b}") for side in "pq" for r, a, b in graph])
    assert max(size for _, size in list_concept_sizes(ontology)) >= len(graph) - 2


def test_a_near_instance_is_a_call_with_an_exception(list_concept_sizes):
    statements = [(r, f"a{i}", f"b{i}") for i in range(40) for r in "pqrstuvw"]
    ontology = uc.crunch(set(statements) - set(statements[:45:9]))
    assert (list_concept_sizes(ontology), count_plain_statements(ontology)) == ([(2, 8)], 0)
    assert sum(map(len, ontology.document.exceptions.values())) == 5


def test_a_variant_is_defined_with_an_exception():
    full = [(r, f"a{i}", f"b{i}") for i in range(40) for r in "pqrstuvw"]
    without_last = [(r, f"c{i}", f"d{i}") for i in range(9) for r in "pqrstuv"]
    without_first = [(r, f"e{i}", f"f{i}") for i in range(9) for r in "qrstuvw"]
    document = uc.crunch(full + without_last + without_first, measure="symbols", effort="thorough").document
    assert not document.exceptions
    assert any(definition.exceptions for definition in document.definitions)


def test_calls_overlap(list_concept_sizes):
    vertices = [f"{i}{end}" for i in range(40) for end in "ab"]
    cliques = [(f"{i}a", f"{i}b", f"{i}c", f"{i}d") for i in range(60)]
    cliques += [(a, b, f"{a}x", f"{a}y") for a, b in zip(vertices[:8:2], vertices[1:8:2], strict=True)]
    ontology = uc.crunch({("e", *pair) for clique in cliques for pair in permutations(clique, 2)})
    assert count_plain_statements(ontology) == 0
    assert sum(map(len, ontology.document.calls.values())) == 64


def plant_motifs(rng, motifs, copy_count):
    vertices, statements = [], set()
    for motif in motifs * copy_count:
        selected = {
            rng.choice(vertices) if vertices and rng.random() < 0.3 else len(vertices) + i for i in range(9)
        }
        vertices += selected
        selected = rng.sample(sorted(selected), 4)
        statements |= {(relation, selected[a], selected[b]) for relation, a, b in motif}
    return statements, vertices


def generate_noise(rng, vertices, count):
    return {(f"r{rng.randrange(12)}", *rng.sample(vertices, 2)) for _ in range(count)}


@pytest.mark.parametrize("seed", range(3))
def test_planted_concepts_are_recovered_from_noise(seed):
    rng = random.Random(seed)
    edges = [(0, 1), (1, 2), (2, 3), (3, 0), (0, 2)]
    motifs = [
        [(f"r{r}", *edge) for r, edge in zip(rng.sample(range(12), 5), edges, strict=True)] for _ in range(4)
    ]
    statements, vertices = plant_motifs(rng, motifs, 80)
    ontology = uc.crunch(statements | generate_noise(rng, vertices, 400))
    relations = [sorted(line[0] for line in concept.expansion()) for concept in ontology.concepts]
    assert sorted(relations) == sorted(sorted(line[0] for line in motif) for motif in motifs)


@pytest.mark.parametrize("effort", ["fast", "normal", "thorough"])
def test_noise_yields_no_concept(effort):
    assert not uc.crunch(generate_noise(random.Random(0), range(100), 300), effort=effort).concepts


def test_long_cycle_is_found_among_branches_with_the_same_label(list_concept_sizes):
    rng, statements = random.Random(0), repeat_motif(60, "ab bc cd de ef fg ga")
    vertices = sorted({vertex for _, *ends in statements for vertex in ends})
    for leaf in range(800):
        statements.append(("e", *rng.sample([rng.choice(vertices), f"leaf{leaf}"], 2)))
        vertices.append(f"leaf{leaf}")
    assert (7, 7) in list_concept_sizes(uc.crunch(statements, effort="fast"))


def test_concept_linked_only_by_a_constant_parameter_is_split(tmp_path, list_concept_sizes):
    body = "\n".join(f"type ?s{i} ?t\nin ?s{i} ?v{i}\nfeeds ?v{i} ?z{i}\ncools ?z{i} ?s{i}" for i in (1, 2))
    calls = [f"@pair heat s{n} v{n} z{n} S{n} V{n} Z{n}" for n in range(30)]
    (tmp_path / "old.kb").write_text("\n".join(["@pair ?t ?s1 ?v1 ?z1 ?s2 ?v2 ?z2 {", body, "}", *calls]))
    ontology = uc.load(tmp_path / "old.kb").update([], time_limit=0)
    assert list_concept_sizes(ontology) == [(3, 4)]
    assert ontology.concepts[0].instance_count == 60
