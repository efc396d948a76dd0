"""Results in parts, reading in chunks, and the numbering of rows and graphs across files."""

import gzip
import random

import networkx as nx
import pytest

import ubercrunch as uc
from ubercrunch.core.document import iter_statements
from ubercrunch.core.expansion import expand
from ubercrunch.core.metadata import Metadata
from ubercrunch.formats.base import ReadOptions, format_part_name
from ubercrunch.formats.files import read_documents, resolve_inputs, write_document
from ubercrunch.formats.input import iter_input_chunks


@pytest.fixture
def parts_directory(tmp_path):
    (tmp_path / "ontology.kb").write_text('#: parts 2\n#: scope "x"\n@pair ?a ?b {\np ?a ?b\nq ?b ?a\n}\n')
    (tmp_path / "part-00000.kb").write_text('#: scope "x"\n@pair _:a b\n')
    (tmp_path / "part-00001.kb").write_text('#: scope "x"\r\nr _:a\r\n! q b _:a')
    return tmp_path


def test_the_parts_are_one_file(parts_directory):
    (parts_directory / "notes.html").write_text("<p>")
    assert uc.read(parts_directory) == {("p", uc.Anonymous("a"), "b"), ("r", uc.Anonymous("a"))}
    assert uc.load(parts_directory).document.metadata.scope is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "part-00001.kb is missing"),
        ('#: scope "y"', "another result's"),
        ('#: scope "x"\n\n@pair a', r"01\.kb:3:"),
    ],
)
def test_a_missing_foreign_or_faulty_part_is_named(parts_directory, text, cause):
    part = parts_directory / "part-00001.kb"
    part.unlink() if text is None else part.write_text(text)
    with pytest.raises(uc.InputError, match=cause):
        uc.read(parts_directory)


def test_other_files_of_these_names_stay_separate(tmp_path):
    (tmp_path / "ontology.kb").write_text("p _:a")
    (tmp_path / "part-00000.kb").write_text("q _:a")
    assert uc.read(tmp_path) == {("p", uc.Anonymous("a")), ("q", uc.Anonymous("b"))}


def read_chunks(path, size):
    return [
        r.document
        for r in iter_input_chunks(resolve_inputs([path], ReadOptions())[0], ReadOptions(), {}, size)
    ]


@pytest.mark.parametrize("seed", range(30))
def test_chunks_hold_all_statements_and_report_file_line_numbers(tmp_path, seed):
    rng = random.Random(seed)
    choices = ["", "# note", "#: scope 2", "  p 7 _:a", "q 'x y' é", "r _:b"]
    lines = ["# title", '#: codec "python"', "", "#: scope 1", "p 0", *rng.choices(choices, k=60), "last 1"]
    end, path = rng.choice(["\n", "\r\n", "\r"]), tmp_path / rng.choice(["f.kb", "f.kb.gz"])

    def write_lines(lines):
        content = end.join(lines).encode(["utf-8", "utf-8-sig"][seed % 2])
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)

    write_lines(lines)
    chunks = read_chunks(path, size := rng.randint(3, 90))
    assert len(chunks) > 3
    assert {line for chunk in chunks for line in iter_statements(chunk)} == set(uc.read(path))
    assert all(chunk.metadata == Metadata(scope=1) for chunk in chunks)
    lines[invalid_index := rng.randrange(5, len(lines))] = "p(a)."
    write_lines(lines)
    with pytest.raises(uc.InputError) as error:
        read_chunks(path, size)
    assert error.value.line == invalid_index + 1


def test_a_file_with_exceptions_is_one_chunk(tmp_path):
    (tmp_path / "f.kb").write_text("p a\np b\np c\n  ! p a\n")
    assert [list(iter_statements(expand(chunk))) for chunk in read_chunks(tmp_path / "f.kb", 4)] == [
        [("p", "b"), ("p", "c")]
    ]


def test_a_blank_node_is_the_same_in_every_chunk(tmp_path):
    labels = ["1", "a" * 32, "1"]
    (tmp_path / "f.nt").write_text("".join(f'_:{label} <x:p> "{n}" .\n' for n, label in enumerate(labels)))
    assert [
        line[1].name for chunk in read_chunks(tmp_path / "f.nt", 8) for line in iter_statements(chunk)
    ] == labels


@pytest.mark.parametrize("name", ["part-00000.kb", "part-00001.kb"])
def test_a_part_alone_is_rejected_with_its_directory(parts_directory, name):
    with pytest.raises(uc.InputError, match="one part of a result") as error:
        uc.read(parts_directory / name)
    assert error.value.cause.endswith(f"give its directory, {parts_directory}")


def test_the_definitions_alone_are_an_ontology_but_no_data(parts_directory):
    path = parts_directory / "ontology.kb"
    assert [concept.name for concept in uc.load(path).concepts] == ["pair"]
    for use in uc.read, uc.crunch, lambda path: uc.expand_to("-", path):
        with pytest.raises(uc.InputError, match="none of its data") as error:
            use(path)
        assert error.value.cause.endswith(f"give its directory, {parts_directory}")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be"])
def test_chunks_apply_encoding_and_log_file_line_numbers(tmp_path, caplog, encoding):
    lines = ["# café", '#: scope "é"', *(f"p é{index}" for index in range(30)), "p(a).", "p last"]
    (path := tmp_path / "f.kb").write_bytes("\n".join(lines).encode(encoding))
    options = ReadOptions(encoding=encoding, skip_invalid=True)
    documents = [r.document for r in iter_input_chunks(resolve_inputs([path], options)[0], options, {}, 40)]
    expected = {tuple(line.split()) for line in lines if line.startswith("p ")}
    assert {line for document in documents for line in iter_statements(document)} == expected
    assert all(document.metadata == Metadata(scope="é") for document in documents)
    assert "f.kb:33:2: " in caplog.text


@pytest.mark.parametrize("options", [{}, {"id": "name"}, {"id": "name", "anonymous": r"[a-z]\d"}])
@pytest.mark.parametrize("is_saved", [(True, True), (True, False), (False, True), (False, False)])
def test_the_rows_of_two_tables_do_not_interleave(tmp_path, is_saved, options):
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    paths[0].write_text("name,legs\nz1,4\nz2,2\nz3,0\n")
    paths[1].write_text("legs,name\nsix,a1\nten,a2\n")
    old = uc.crunch(paths[0], **options)
    expected = ["4", "2", "0", "six", "ten"]
    assert [row["legs"] for row in uc.to_records(old.update(paths[1]))] == expected
    for index in (index for index in (0, 1) if is_saved[index]):
        uc.crunch(paths[index], **options).save(saved := paths[index].with_suffix(".kb"))
        paths[index] = saved
    both = uc.read(*paths, **({} if all(is_saved) else {"id": options.get("id")}))
    if "anonymous" not in options or all(is_saved):
        assert [row["legs"] for row in uc.to_records(both)] == expected
    row_relations = {line[0] for line in both if line[0].startswith("row=")}
    assert row_relations == {f"row={n}" for n in range(1, 6)}


def test_saved_rows_with_one_id_stay_apart(tmp_path):
    for name, legs in ("a.kb", 4), ("b.kb", 2):
        uc.from_records([{"name": "x", "legs": legs}], id="name").save(tmp_path / name)
    assert [row["legs"] for row in uc.to_records(uc.read(tmp_path / "a.kb", tmp_path / "b.kb"))] == [4, 2]


@pytest.mark.parametrize("keep_ids", [False, True])
def test_more_graphs_follow_the_old_ones_and_stay_apart(tmp_path, keep_ids):
    graphs = [nx.path_graph(size) for size in range(2, 8)]
    for graph in graphs:
        nx.set_node_attributes(graph, {vertex: (vertex, 0) for vertex in graph}, "index")
    batches = [uc.from_networkx(graphs[index : index + 2], keep_ids=keep_ids) for index in (0, 2, 4)]
    decoded = uc.to_networkx(uc.crunch(batches[0]).update(batches[1]).update(batches[2]))
    assert all(nx.utils.graphs_equal(*pair) for pair in zip(decoded, graphs, strict=True))
    for number, batch in enumerate(batches):
        uc.crunch(batch).save(tmp_path / f"{number}.kb")
    assert list(map(len, uc.to_networkx(uc.read(tmp_path)))) == list(map(len, graphs))


@pytest.mark.parametrize(("last_line", "is_whole"), [("q ?x\xa0:- p ?x", True), ("q a:- :-b", False)])
def test_file_with_a_rule_is_not_read_in_chunks(last_line, is_whole, tmp_path):
    (tmp_path / "in.kb").write_text("".join(f"p {n}\n" for n in range(100)) + last_line, encoding="utf-8")
    (source,) = resolve_inputs([tmp_path / "in.kb"], ReadOptions())
    assert (len(list(iter_input_chunks(source, ReadOptions(), {}, 50))) == 1) == is_whole


@pytest.mark.parametrize(
    ("name", "location"), [("in.kb", "in.kb:2"), ("in.ucz", "in.ucz"), ("parts", "ontology.kb:3")]
)
def test_closure_past_the_limit_names_its_file(name, location, tmp_path, monkeypatch):
    monkeypatch.setattr("ubercrunch.core.closure.CLOSURE_LIMIT", 1000)
    rule, statements = "q ?a ?b ?c :- p ?a, p ?b, p ?c\n", "".join(f"p {n}\n" for n in range(100))
    (tmp_path / "in.kb").write_text("# Derives a million statements.\n" + rule + statements)
    write_document(read_documents([tmp_path / "in.kb"]).document, tmp_path / "in.ucz")
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "ontology.kb").write_text('#: parts 1\n#: scope "x"\n' + rule)
    (tmp_path / "parts" / format_part_name(0)).write_text('#: scope "x"\n' + statements)
    with pytest.raises(uc.InputError, match=f"{location}: rule 1 would expand past the limit"):
        uc.read(tmp_path / name)


def test_join_with_relations_second_is_not_quadratic(tmp_path, monkeypatch):
    monkeypatch.setattr("ubercrunch.core.closure.JOIN_STEP_LIMIT", 0)
    lines = [f"p{n} parent p{n + 1}" for n in range(3000)]
    (tmp_path / "in.kb").write_text("\n".join(["?a grandparent ?c :- ?a parent ?b, ?b parent ?c", *lines]))
    assert len(uc.read(tmp_path / "in.kb")) == 3000 + 2999
