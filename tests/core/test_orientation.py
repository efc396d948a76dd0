"""The inferred position of relations, and its effect on reading and writing."""

import random
from dataclasses import replace

import pytest

import ubercrunch as uc
from ubercrunch.core.arrays import are_rows_equal
from ubercrunch.core.document import iter_statements
from ubercrunch.core.metadata import Orientation
from ubercrunch.core.orientation import find_orientation, orient_document, restore_source_order
from ubercrunch.formats.kb.reader import read_kb
from ubercrunch.formats.kb.writer import write_kb

TRIPLES = [
    (f"<http://e/{side}{n}>", f"<http://e/{relation}>", f"<http://e/{other}{n}>")
    for n in range(40)
    for side, relation, other in [("a", "husband", "b"), ("b", "wife", "a")]
]
RELATION_FIRST = {(relation, subject, value) for subject, relation, value in TRIPLES}


def write_and_read(tmp_path, format, triples=TRIPLES):
    path = tmp_path / "in"
    path.write_text("".join("\t".join(triple) + "\n" for triple in triples))
    return uc.read(path, format=format)


@pytest.mark.parametrize(("format", "triples"), [("rows", TRIPLES), ("kb", sorted(RELATION_FIRST))])
@pytest.mark.parametrize("output", ["out.nt", "out.ttl", "out.pl", "out.sexp"])
def test_conventional_relation_becomes_the_predicate(tmp_path, format, triples, output):
    ontology = uc.crunch(write_and_read(tmp_path, format, triples))
    assert ontology.concepts
    ontology.save(tmp_path / "saved.kb")
    uc.expand_to(tmp_path / output, tmp_path / "saved.kb")
    assert set(uc.read(tmp_path / output)) == RELATION_FIRST


@pytest.mark.parametrize("output", ["rows", "kb"])
def test_formats_without_predicates_keep_the_order(tmp_path, output):
    write_and_read(tmp_path, "rows").save(tmp_path / "out", output)
    assert set(uc.read(tmp_path / "out", format=output)) == set(TRIPLES)


def parse_statements(text):
    return [tuple(line.split()) for line in text.split("/")]


@pytest.mark.parametrize(
    ("format", "relation", "triples"),
    [
        ("kb", "second", TRIPLES),
        ("rows", "first", sorted(RELATION_FIRST)),
        ("kb", "first", parse_statements("likes ann bob")),
        ("kb", "first", parse_statements("father tom bob/boss tom cy")),
        ("rows", "second", parse_statements("al aunt bo/cy coach di/al town ely")),
        ("rows", "second", [(f"s{n % 2}", f"r{n}", f"o{n}") for n in range(500)]),
    ],
)
def test_uncertain_position_requires_the_option(tmp_path, format, relation, triples):
    ontology, path = uc.crunch(write_and_read(tmp_path, format, triples)), tmp_path / "in"
    ontology.expand().save(tmp_path / "same", format)
    assert set(uc.read(tmp_path / "same", format=format)) == set(triples)
    message = "give --relation first or --relation second"
    for write, name in [
        *((ontology.expand().save, name) for name in ("out.pl", "out.nt", "out.graphml")),
        *((ontology.export, name) for name in ("out.pl", "out.rq")),
    ]:
        with pytest.raises(uc.OutputError, match=message):
            write(tmp_path / name)
        assert not (tmp_path / name).exists()
    for options in {"ignore": triples[0][0]}, {"anonymous": ".*"}, {"separate": True}:
        with pytest.raises(uc.InputError, match=message):
            uc.read(path, format=format, **options)
    uc.expand_to(tmp_path / "out.pl", path, format=format, relation=relation)
    expected = triples if relation == "first" else [(r, s, o) for s, r, o in triples]
    assert set(uc.read(tmp_path / "out.pl")) == set(expected)


def test_ignore_keeps_the_position_whose_evidence_it_drops(tmp_path):
    kb = uc.read(parse_statements("knows ann bob/knows bob cy/age ann 3"), ignore="knows")
    kb.save(tmp_path / "out.pl")
    assert set(uc.read(tmp_path / "out.pl")) == {("age", "ann", "3")}


def test_large_expansion_is_oriented_by_a_sample(tmp_path, monkeypatch):
    monkeypatch.setattr("ubercrunch.core.orientation._SAMPLE_TOKEN_COUNT", 250)
    uc.crunch(write_and_read(tmp_path, "rows")).save(tmp_path / "saved.kb")
    uc.expand_to(tmp_path / "out.nt", tmp_path / "saved.kb")
    assert set(uc.read(tmp_path / "out.nt")) == RELATION_FIRST


def test_the_option_cannot_contradict_a_file(tmp_path):
    (tmp_path / "in.pl").write_text("likes(ann, bob).")
    with pytest.raises(uc.InputError, match=r"in\.pl: --relation second does not fit"):
        uc.read(tmp_path / "in.pl", relation="second")
    with pytest.raises(uc.OptionError, match="first, second"):
        uc.read(tmp_path / "in.pl", relation="last")


def parse_kb(text):
    return read_kb(text, "test").document


def swap_tokens(document):
    """Return the source that has the first two tokens of each line of `document` exchanged."""
    swapped = orient_document(document, Orientation(is_second=True, is_certain=True))
    return replace(swapped, metadata=document.metadata)


def is_relation_second(document):
    return find_orientation(document).is_second


def test_relations_stand_where_fewer_symbols_do():
    assert not is_relation_second(parse_kb("likes ann bob\nlikes bob cy"))
    assert is_relation_second(parse_kb("ann likes bob\nbob likes cy"))
    assert not is_relation_second(parse_kb(""))


def test_swapped_copies_get_opposite_positions_whatever_their_line_order():
    for seed in range(200):
        rng = random.Random(seed)
        lines = [" ".join(rng.choices("abc", k=rng.randint(1, 3))) for _ in range(4)]
        document = parse_kb("\n".join(lines))
        swapped = swap_tokens(parse_kb("\n".join(reversed(lines))))
        is_symmetric = are_rows_equal(document.statements, swap_tokens(document).statements)
        pairs = [line.split()[:2] for line in set(lines) if " " in line]
        if any(len(set(column)) < len(pairs) for column in zip(*pairs, strict=True)):
            assert is_relation_second(document) + is_relation_second(swapped) == (not is_symmetric)


def test_swapping_skips_calls_and_single_symbols():
    document = parse_kb("@c ?x ?y {\n r ?x ?y\n ! s ?x\n}\n@c a b\nlone\nr a b\n! r b a")
    swapped = parse_kb("@c ?x ?y {\n ?x r ?y\n ! ?x s\n}\n@c a b\nlone\na r b\n! b r a")
    assert "".join(write_kb(swap_tokens(document))) == "".join(write_kb(swapped))


def test_a_small_story_may_have_more_relations_than_entities():
    story = parse_kb("attracts sun planet\norbits planet sun\nhotter sun planet")
    assert not is_relation_second(story) and is_relation_second(swap_tokens(story))


@pytest.mark.parametrize("relation", ["first", "second"])
def test_header_overrides_the_evidence(relation):
    document = parse_kb(f'#: relation "{relation}"\nfur=yes cat\nlegs=4 cat')
    assert find_orientation(document) == (relation == "second", True)


def test_orienting_is_idempotent_invertible_and_not_saved():
    source = parse_kb('#: relation "second"\n@c ?x {\n ?x is tall\n}\n@c ann\nann likes bob\n! bob is tall')
    oriented = orient_document(source)
    assert list(iter_statements(oriented)) == [("likes", "ann", "bob")]
    assert orient_document(oriented) is oriented
    assert oriented.metadata.to_headers() == {"relation": "second"}
    assert "".join(write_kb(restore_source_order(oriented))) == "".join(write_kb(source))


def test_knowledge_base_stores_relations_first_and_shows_the_source_order():
    kb = uc.read(TRIPLES)
    assert set(iter_statements(kb.document)) == RELATION_FIRST
    assert set(kb) == set(TRIPLES) and TRIPLES[0] in kb
    assert kb != uc.read(RELATION_FIRST)


def test_new_data_is_merged_in_source_order_whatever_its_evidence():
    # One statement alone looks relation-first.
    new = [("<http://e/x>", "<http://e/husband>", "<http://e/y>")]
    assert set(uc.crunch(TRIPLES, effort="fast").update(new).expand()) == {*TRIPLES, *new}


def test_relations_stand_first_where_nothing_recurs():
    assert not is_relation_second(parse_kb("likes ann bob"))
    assert not is_relation_second(parse_kb("likes ann bob\nknows cy dan"))


@pytest.mark.parametrize(
    ("text", "has_evidence"),
    [
        ("r a b/r c d", True),  # Count.
        ("r a b/s b c", True),  # Entities.
        ("r _:a x/s _:a y/t _:a z", True),  # Entities, against the count.
        ("r a x/r b y/s c z/s d w/r e s", False),  # One of two relations is an argument: a conflict.
        ("r a x/r b y/s c z", False),  # The counts are close.
    ],
)
def test_position_is_certain_if_evidence_agrees_with_convention(text, has_evidence):
    for header, convention in ("", "first"), ('#: format "rows"\n', "second"):
        document = parse_kb(header + text.replace("/", "\n"))
        for swapped, position in (document, "first"), (swap_tokens(document), "second"):
            assert find_orientation(swapped) == (
                position == "second",
                has_evidence and position == convention,
            )


def test_position_is_certain_if_a_swap_changes_nothing():
    assert find_orientation(parse_kb("rain\nsnow")) == (False, True)


def test_position_does_not_depend_on_spelling():
    for text in "likes ann bob", "ann likes bob", "type ann Person\nhas_part bob wheel":
        assert find_orientation(parse_kb(text)) == (False, False)
