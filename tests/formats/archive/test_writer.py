import lzma
import math
import random
from pathlib import Path

import pytest
from click.testing import CliRunner

import ubercrunch as uc
from ubercrunch.cli import main
from ubercrunch.core.expansion import expand
from ubercrunch.core.metadata import Metadata
from ubercrunch.errors import OutputError
from ubercrunch.formats.archive.container import VERSION, unpack_sections
from ubercrunch.formats.archive.reader import read_archive
from ubercrunch.formats.archive.writer import LayoutPlanner, argsort_naturally, write_archive
from ubercrunch.formats.kb.reader import read_kb

KEPT = Path(__file__).parent / "kept"
CORPORA = Path(__file__).parents[3] / "corpora"
SYMBOLS = [
    "a",
    "b",
    "007",
    "7",
    '""',
    '"a b"',
    "é",
    "😀",
    '"\\ud800"',
    '"\\u0000"',
    "ÿ",
    "row9",
    "row10",
    "x" * 300,
]


def parse_document(text):
    return read_kb(text, "test").document


def encode_archive(document):
    return b"".join(write_archive(document))


def round_trip(document):
    return read_archive(encode_archive(document), "test").document


def generate_text(rng):
    """Return a random statement file that uses every feature of format version 1."""
    named = rng.sample(SYMBOLS, rng.randint(1, len(SYMBOLS))) + [f"n{i}" for i in range(rng.choice([0, 60]))]
    arities = []

    def generate_line(tokens):
        if arities and rng.random() < 0.4:
            concept = rng.randrange(len(arities))
            return " ".join([f"@c{concept}", *rng.choices(tokens, k=arities[concept])])
        return "! " * (rng.random() < 0.1) + " ".join(rng.choices(tokens, k=rng.choice([1, 2, 3, 3, 3, 7])))

    lines = rng.sample(['#: scope "lab"', '#: format "rows"', '#: more {"é": [1, null]}'], rng.randint(0, 2))
    for concept in range(rng.randint(0, 5)):
        parameters = rng.sample(["?x", "?x1", "?x2", "?x01", "?1", "?2", "?é", "?y3"], rng.randint(0, 4))
        slots = 3 * (parameters + rng.sample(["_:x", "_:x1", "_:l"], rng.randint(0, 2)))
        body = [generate_line(named[:4] + slots) for _ in range(rng.randint(1, 4))]
        lines += [" ".join([f"@c{concept}", *parameters, "{"]), *body, "}"]
        arities.append(len(parameters))
    tokens = named + [f"_:a{number}" for number in range(rng.choice([0, 3, 80]))]
    return "\n".join(lines + [generate_line(tokens) for _ in range(rng.choice([0, 1, 5, 120]))])


def generate_rule(rng):
    """Return a random rule. Some of its constants occur in no statement."""
    constants = [*SYMBOLS, "only-in-rules", '":-"', '"!="']
    variables = rng.sample(["?x", "?x1", "?x2", "?x01", "?1", "?é", "?y3"], rng.randint(1, 5))
    body = [
        rng.choices(constants + 4 * variables, k=rng.choice([1, 2, 3, 7])) for _ in range(rng.randint(1, 4))
    ]
    body[0][-1] = variables[0]
    terms = constants + 4 * [token for line in body for token in line if token in variables]
    inequalities = [" != ".join(rng.choices(terms, k=2)) for _ in range(rng.randint(0, 2))]
    head = rng.choices(terms, k=rng.randint(1, 4))
    return " ".join([*head, ":-", ", ".join([*map(" ".join, body), *inequalities])])


def generate_large_text():
    """Return the content of `large.ucz`, which needs the largest counter table."""
    return "".join(f"r{i % 3} <http://example.org/plant/item/{i}> v{i * i % 101}\n" for i in range(16_000))


@pytest.mark.parametrize("first_seed", [0, 40, 80])
def test_random_documents_round_trip(first_seed, assert_same_contents):
    for seed in range(first_seed, first_seed + 40):
        document = parse_document(generate_text(random.Random(seed)))
        assert_same_contents(round_trip(document), document)


def test_random_documents_with_rules_round_trip(assert_same_contents):
    for seed in range(60):
        rng = random.Random(seed)
        lines = [generate_text(rng), *(generate_rule(rng) for _ in range(rng.choice([1, 2, 9])))]
        document = parse_document("\n".join(lines))
        assert_same_contents(round_trip(document), document)


@pytest.mark.parametrize(("text", "version"), [("p a b\n! p b a", 1), ("p a b\nq ?x :- p ?x ?y", 2)])
def test_only_rules_need_version_2(text, version):
    assert encode_archive(parse_document(text))[4] == version


def test_rules_shrink_an_archive():
    rng = random.Random(0)
    text = "".join(f"parent p{rng.randrange(n)} p{n}\n" for n in range(1, 300))
    document = parse_document(text + "sibling ?a ?b :- parent ?p ?a, parent ?p ?b, ?a != ?b")
    assert len(encode_archive(document)) < 0.7 * len(encode_archive(expand(document)))


@pytest.mark.parametrize("archive", sorted(KEPT.glob("*/*.ucz")), ids=lambda p: f"{p.parent.name}/{p.stem}")
def test_kept_archives_still_decode(archive, assert_same_contents):
    """Never write these again: a change that fails here needs a new format version."""
    content = archive.read_bytes()
    assert content[4] == int(archive.parent.name)
    text = (
        generate_large_text()
        if archive.stem == "large"
        else archive.with_suffix(".kb").read_text(encoding="utf-8")
    )
    assert_same_contents(read_archive(content, archive.name).document, parse_document(text))


def test_every_version_has_kept_archives():
    assert {int(path.parent.name) for path in KEPT.glob("*/*.ucz")} == set(range(1, VERSION + 1))


def test_typed_values_keep_their_types(make_document):
    values = [1, "1", 1.5, None, "None", b"\xff", (1, ("a",)), frozenset([2]), "plain", math.inf, -0.0]
    actual = round_trip(make_document(values, [range(len(values))]))
    assert [repr(actual.symbols.values[symbol]) for symbol in actual.statements[11][0]] == list(
        map(repr, values)
    )
    assert actual.metadata == Metadata()


def test_unreadable_document_is_not_written(make_document):
    with pytest.raises(OutputError, match="a value of type object"):
        encode_archive(make_document([object()], [[0]]))
    with pytest.raises(OutputError, match="headers as JSON"):
        encode_archive(make_document(["a"], [[0]], metadata=Metadata(extra={"odd": {1}})))
    with pytest.raises(OutputError, match="a symbol twice"):
        encode_archive(make_document([float("nan"), float("nan")], [[0, 1]]))


def test_anonymous_names_are_kept_only_in_a_scope():
    assert set(round_trip(parse_document("r _:ann _:bob")).symbols.values) == {"r", "a1", "a2"}
    scoped = round_trip(parse_document('#: scope "lab"\nann _:ann _:bob')).symbols
    assert set(zip(scoped.values, scoped.is_anonymous, strict=True)) == {("ann", 0), ("ann", 1), ("bob", 1)}


def test_the_bytes_do_not_depend_on_line_order():
    lines = (CORPORA / "molecules.kb").read_text().splitlines()
    expected = encode_archive(parse_document("\n".join(lines)))
    random.Random(0).shuffle(lines)
    assert encode_archive(parse_document("\n".join(lines))) == expected


def test_symbols_are_ordered_with_digits_as_numbers():
    texts = [b"", b"7", b"10", b"007", b"9" * 300, b"r2x9", b"r2x10", b"r10", b"row"]
    shuffled = random.Random(0).sample(texts, len(texts))
    assert [shuffled[index] for index in argsort_naturally(shuffled)] == texts


@pytest.mark.parametrize(("value", "listed"), [("v", 41), ("a-long-label-", 21)])
def test_single_use_values_are_listed_first_only_if_short(value, listed):
    document = parse_document("".join(f"has s{n} {value}{n}\n" for n in range(20)))
    assert LayoutPlanner(document).propose_listings()[0].sum() == listed


def test_labels_are_predicted_from_their_subjects():
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=10)) for _ in range(300)]
    copied, unrelated = (
        len(
            encode_archive(
                parse_document(
                    "".join(
                        f"label <http://e.org/{w}> '\"{x}\"'\n" for w, x in zip(words, labels, strict=True)
                    )
                )
            )
        )
        for labels in (words, [word[::-1] for word in words])
    )
    # 300 random words take 1,760 bytes, or 1,510 as a set.
    assert copied < 1800 and unrelated > 1510 + 1760


def test_numbered_symbols_and_anonymous_chains_compress_well():
    assert len(encode_archive(parse_document("".join(f"next d{i}_1 d{i}_2\n" for i in range(2000))))) < 500
    assert (
        len(
            encode_archive(
                parse_document(
                    "".join(f"next _:{i * 7 % 2003} _:{(i + 1) * 7 % 2003}\n" for i in range(2000))
                )
            )
        )
        < 100
    )


def test_highly_regular_data_is_padded_to_its_work_budget(make_document):
    text = "ab" * 2_300_000
    archive = encode_archive(make_document([text], [[0]]))
    assert "fill" in unpack_sections(archive)
    assert list(read_archive(archive, "test").document.symbols.values) == [text]


def test_commands_write_and_read_archives(tmp_path):
    def run_command(*arguments):
        result = CliRunner().invoke(main, list(map(str, arguments)))
        assert result.exit_code == 0, result.output
        return result.stdout

    source, archive = KEPT / "1" / "families.kb", tmp_path / "families.ucz"
    uc.load(source).save(archive)
    assert archive.stat().st_size < len(lzma.compress(source.read_bytes()))
    assert run_command("show", archive) == run_command("show", source)
    run_command("expand", archive, "-o", tmp_path / "plain.kb")
    assert uc.read(tmp_path / "plain.kb") == uc.read(source)


def test_archive_preserves_source_format(tmp_path):
    (tmp_path / "in.csv").write_text("name,legs\nfrog,4\nfrog,4\nhen,\n")
    uc.read(tmp_path / "in.csv").save(tmp_path / "data.ucz")
    uc.read(tmp_path / "data.ucz").save(tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == (tmp_path / "in.csv").read_text()


@pytest.mark.parametrize("start", ["zlpqc", "icbcv", "myvkx"])
def test_text_with_colliding_match_hashes_round_trips(start):
    assert sorted(round_trip(parse_document(f"p {start}-and-more")).symbols.values) == sorted(
        ["p", f"{start}-and-more"]
    )
