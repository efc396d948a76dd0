import random
import re
import tracemalloc

import pytest

import ubercrunch as uc
from ubercrunch.core import expansion
from ubercrunch.core.expansion import expand
from ubercrunch.formats import streaming
from ubercrunch.formats.kb.reader import read_kb
from ubercrunch.formats.kb.writer import write_expansion, write_kb


def make_random_ontology(rng):
    constants = ["p", "q", "7", "'a b'"][: rng.randint(1, 4)]
    text, arities = ['#: codec "python"'] * (rng.random() < 0.3), []

    def make_block(terms, size):
        for _ in range(size):
            if arities and rng.random() < 0.6:
                concept = rng.randrange(len(arities))
                yield " ".join([f"@c{concept}", *rng.choices(terms, k=arities[concept])])
            else:
                yield " ".join(["!"] * (rng.random() < 0.3) + rng.choices(terms, k=rng.randint(1, 3)))

    for concept in range(rng.randint(1, 5)):
        parameters = [f"?x{n}" for n in range(rng.randint(0, 2))]
        terms = constants + parameters + ["_:l", "_:m"][: rng.randint(0, 2)]
        text += [" ".join([f"@c{concept}", *parameters, "{"]), *make_block(terms, rng.randint(0, 7)), "}"]
        arities.append(len(parameters))
    anonymous = rng.sample(["_:a", "_:n", "_:n1", "_:nn2", "_:z"], rng.randint(0, 3))
    return "\n".join([*text, *make_block(constants + anonymous, rng.randint(0, 12))])


@pytest.mark.parametrize(("batch_size", "buffer_size"), [(5, 9), (40, 100), (10_000, 10_000)])
def test_stream_equals_the_written_expansion(batch_size, buffer_size, monkeypatch):
    monkeypatch.setattr(expansion, "BATCH_TOKEN_COUNT", batch_size)
    monkeypatch.setattr(streaming, "BATCH_TOKEN_COUNT", batch_size)
    monkeypatch.setattr(streaming, "BUFFER_TOKEN_COUNT", buffer_size)
    longest = 0
    for seed in range(120):
        text = make_random_ontology(random.Random(seed + batch_size * 1000))
        document = read_kb(text, "test").document
        expected = "".join(write_kb(expand(document)))
        assert "".join(write_expansion(document)) == expected, text
        longest = max(longest, expected.count("\n"))
    assert longest > 50


def make_tree(tiers):
    lines = "".join(f"@c{n + 1} ?x {{\n@c{n} _:a\n@c{n} _:b\nnode ?x _:a _:b\n}}\n" for n in range(tiers))
    return f"@c0 ?x {{\nleaf ?x\n}}\n{lines}@c{tiers} root\n"


def test_memory_does_not_grow_with_the_expansion(tmp_path, monkeypatch):
    monkeypatch.setattr(expansion, "BATCH_TOKEN_COUNT", 10_000)
    monkeypatch.setattr(streaming, "BUFFER_TOKEN_COUNT", 40_000)
    peaks = []
    for tiers in (1, 14, 17):
        (tmp_path / "in.kb").write_text(make_tree(tiers))
        tracemalloc.start()
        uc.expand_to(tmp_path / "out.kb", tmp_path / "in.kb")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert len(set((tmp_path / "out.kb").read_text().splitlines())) == 2 ** (tiers + 1)
    assert peaks[2] < 1.5 * peaks[1]


def test_unusable_temporary_directory_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "BUFFER_TOKEN_COUNT", 10)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    (tmp_path / "in.kb").write_text(make_tree(4))
    with pytest.raises(uc.OutputError, match="set TMPDIR"):
        uc.expand_to(tmp_path / "out.kb", tmp_path / "in.kb")
    assert [path.name for path in tmp_path.iterdir()] == ["in.kb"]


def test_fresh_names_of_every_length_keep_their_order():
    document = read_kb(make_tree(13) + "p _:m _:o", "test").document
    assert "".join(write_expansion(document)) == "".join(write_kb(expand(document)))


@pytest.mark.parametrize("extension", ["nt", "nq", "ttl", "trig"])
def test_rdf_streams_in_chunks(extension, tmp_path, monkeypatch):
    text = re.sub(r"leaf|node \?x|root", lambda word: f"<e:{word[0][:4]}>", make_tree(7)).replace(
        "_:b\n}", "?x\n}"
    )
    graph = "<e:p> <e:s> _:x <e:g>\n" * (extension in ("nq", "trig"))
    text = text.replace("<e:leaf> ?x", "<e:leaf> ?x _:c") + f"{graph}<e:p> <e:s> <e:o>\n! <e:p> <e:s> <e:o>\n"
    (tmp_path / "in.kb").write_text('#: prefixes {"e": "e:"}\n' + text)
    monkeypatch.setattr(streaming, "BUFFER_TOKEN_COUNT", 100)
    monkeypatch.setattr("ubercrunch.formats.rdf.writer._STATEMENTS_PER_CHUNK", 30)
    uc.expand_to(tmp_path / f"out.{extension}", tmp_path / "in.kb")
    expected = set(uc.read(tmp_path / "in.kb"))
    assert set(uc.read(tmp_path / f"out.{extension}")) == expected and len(expected) == 255 + bool(graph)


def test_rows_stream_with_distinct_names(tmp_path):
    (tmp_path / "in.kb").write_text('#: anonymous ["n.*"]\n@c ?x {\np ?x _:l\n}\n@c n1\n@c _:z\nq z')
    uc.expand_to(tmp_path / "out.tsv", tmp_path / "in.kb", to="rows")
    assert (tmp_path / "out.tsv").read_text() == "q\tz\np\tn1\tn1_\np\tz_\tn2\n"


def test_stream_includes_derived_statements():
    for seed in range(60):
        text = make_random_ontology(random.Random(seed)) + "\n?b ?a :- ?a ?b\np ?a :- ?a ?b ?c, ?b != ?c"
        document = read_kb(text, "test").document
        assert "".join(write_expansion(document)) == "".join(write_kb(expand(document))), text


@pytest.mark.parametrize("format", ["kb", "rows", "ntriples", "turtle", "rdfxml", "prolog", "sexp"])
@pytest.mark.parametrize("first_line", ["<e:p> <e:a> <e:b>", "@c {\n<e:p> <e:a> <e:b>\n}\n@c"])
def test_data_formats_get_the_closure(format, first_line, tmp_path):
    lines = ['#: relation "first"', first_line, "<e:p> <e:c> <e:d>", "! <e:q> <e:d> <e:c>"]
    (tmp_path / "in.kb").write_text("\n".join([*lines, "<e:q> ?y ?x :- <e:p> ?x ?y"]))
    (tmp_path / "plain.kb").write_text(
        '#: relation "first"\n<e:p> <e:a> <e:b>\n<e:p> <e:c> <e:d>\n<e:q> <e:b> <e:a>'
    )
    uc.expand_to(tmp_path / "actual", tmp_path / "in.kb", to=format)
    uc.expand_to(tmp_path / "expected", tmp_path / "plain.kb", to=format)
    assert (tmp_path / "actual").read_text() == (tmp_path / "expected").read_text()
