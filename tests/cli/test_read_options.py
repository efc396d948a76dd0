import bz2
import gzip
import json
import lzma
from pathlib import Path

import pyoxigraph
import pytest

import ubercrunch as uc

TABLE = "name,fur\ncat,yes\nhen,no\n"


def write_files(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def test_expand_returns_the_source_format(run):
    run("crunch - --from csv --id name --effort fast -o t.kb", stdin=TABLE)
    assert run("expand t.kb").stdout == TABLE
    assert json.loads(run("expand t.kb --to json").stdout)[1] == {"name": "hen", "fur": "no"}
    assert "holds no concepts" in run("crunch t.kb -o t.csv", status=1).output


@pytest.mark.parametrize(
    "line", ["show", "anomalies", "analogies", "apply families.kb", "find families.kb c"]
)
def test_every_command_takes_the_reading_options(run, line):
    write_files({"t.data": TABLE, "families.kb": "@c ?x {\nfur=yes ?x\n}\n"})
    assert "give --from" in run(f"{line} t.data", status=1).output
    run(f"{line} t.data --from csv --id name")


@pytest.mark.parametrize(("extension", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_files(run, monkeypatch, extension, module):
    content = module.compress(TABLE.encode())
    Path(f"t.csv.{extension}").write_bytes(content)
    Path(f"cut.csv.{extension}").write_bytes(content[:-9])
    run(f"expand t.csv.{extension} -o u.csv.{extension}")
    assert module.decompress(Path(f"u.csv.{extension}").read_bytes()).decode() == TABLE
    assert "cannot be decompressed" in run(f"expand cut.csv.{extension}", status=1).output
    monkeypatch.setattr("ubercrunch.formats.base.DECOMPRESSED_SIZE_LIMIT", 10)
    monkeypatch.setattr("ubercrunch.formats.base.COMPRESSION_RATIO_LIMIT", 0)
    assert "more than 10 bytes" in run(f"expand t.csv.{extension}", status=1).output


def test_directory_reads_all_data_files(run):
    write_files({"d/a.kb": "p a", "d/sub/b.kb": "p b", "d/README.txt": "About", "d/.hidden": "x"})
    assert set(uc.read("d")) == {("p", "a"), ("p", "b")}
    assert "also an input" in run("expand d -o d/sub/b.kb", status=1).output
    write_files({"d/c.xyz": ""})
    assert "c.xyz: no format" in run("expand d", status=1).output


def test_relations_and_arguments_can_be_ignored():
    lines = [("atm", "m", "a1", "c"), ("atm", "m", "a2", "c"), ("atm", "n", "a3", "o"), ("log", "k", "1")]
    assert set(uc.read(lines, ignore=["log", "atm:1", "atm:2"], relation="first")) == {
        ("atm", "c"),
        ("atm", "o"),
    }
    second = [("a", "r", "b"), ("b", "r", "c"), ("c", "r", "a")]
    assert set(uc.read(second, ignore="r:1", relation="second")) == {("a", "r"), ("b", "r"), ("c", "r")}
    with pytest.raises(uc.InputError, match="--ignore atm:4 names no"):
        uc.read(lines, ignore="atm:4", relation="first")


def test_anonymous_ids_are_shared_by_the_files_of_a_run(run):
    write_files({"a.kb": "p1 n1 x\np1 n2 x", "b.kb": "p1 n1 y"})
    one, two = uc.Anonymous("anon1"), uc.Anonymous("anon2")
    assert set(uc.read("a.kb", "b.kb", anonymous=r"\w\d")) == {
        ("p1", one, "x"),
        ("p1", two, "x"),
        ("p1", one, "y"),
    }
    assert run(r"expand a.kb --anonymous 'n\d' --to rows").stdout == "p1\tanon1\tx\np1\tanon2\tx\n"
    assert "matches no symbol" in run("expand a.kb --anonymous n*", status=1).output
    assert "no regular expression" in run("expand a.kb --anonymous *", status=1).output


def test_separate_files_keep_their_ids_and_round_trip(run):
    text = '#: relation "first"\non a b2\nis a red\nidle\n' + "".join(
        f"link _:x{n} _:y{n}\nend _:y{n}\n" for n in range(9)
    )
    write_files({"d/one.kb": text, "d/sub/two.kb": text + "is b2 one.kb/a", "d/t.csv": TABLE})
    kb = uc.read("d", separate=True)
    assert {("on", "one.kb/a", "one.kb/b2"), ("is", "sub_two.kb/a", "red"), ("idle", "one.kb:")} <= kb
    run("crunch d --separate --measure symbols --effort fast -o all.kb")
    run("expand all.kb -o back/")
    for name in ["one.kb", "sub/two.kb", "t.csv"]:
        assert uc.read(f"back/{name}") == uc.read(f"d/{name}")


def test_header_cannot_write_outside_output_directory(run):
    write_files({"d/a.kb": '#: files {"f": {"path": "../b.kb", "headers": {}}}\np f/x'})
    assert "no name for a file" in run("expand d/a.kb -o d/out/", status=1).output
    assert [path.name for path in Path("d").iterdir()] == ["a.kb"]


def test_option_that_no_input_takes_is_rejected(run):
    assert "--id is for csv" in run("expand families.kb --id name", status=1).output


@pytest.mark.parametrize("saved", ["all.kb", "all.ucz"])
def test_every_saved_instance_names_its_file(run, saved):
    chains = "".join(f"link _:x{n} _:y{n}\nend _:y{n}\nstart _:x{n}\n" for n in range(9))
    write_files({"d/one.kb": chains, "d/two.kb": chains})
    run(f"crunch d --separate --measure symbols --effort fast -o {saved}")
    [concept] = [c for c in uc.load(saved).concepts if c.instance_count == 18 and c.tier == 1]
    assert "in-file" not in concept.name
    files = [{symbol.name.partition("/")[0] for symbol in i.locals.values()} for i in concept.instances()]
    assert files.count({"one.kb"}) == files.count({"two.kb"}) == 9


def test_base_keeps_the_path_out_of_relative_iris(run):
    write_files({"a.ttl": "<#ann> <knows> <../bob> ."})
    output = run("expand a.ttl --base http://e.org/d/f --to ntriples").stdout
    assert output == "<http://e.org/d/f#ann> <http://e.org/d/knows> <http://e.org/bob> .\n"
    assert "not an absolute IRI" in run("expand a.ttl --base here", status=1).output


def test_unmatched_ignore_error_names_relation_position(run):
    write_files({"a.kb": "ann likes bob\nbob likes cy", "b.kb": "height ann 95\nage ann 3"})
    run("expand b.kb --ignore age --relation first -o c.kb")
    assert Path("c.kb").read_text().endswith("\nheight ann 95\n")
    assert "--relation first" in run("expand a.kb --ignore ann", status=1).output


@pytest.mark.parametrize("options", ["", "--id name"])
def test_resumed_rows_follow_the_old_ones(run, options):
    write_files({"a.csv": TABLE, "b.csv": "name,fur\nant,no\ncat,no\n"})
    run(f"crunch a.csv {options} --effort fast -o a.kb")
    run(f"crunch b.csv {options} --effort fast --resume a.kb -o b.kb")
    assert run("expand b.kb").stdout == TABLE + "ant,no\ncat,no\n"


def test_grown_table_repeats_no_row(run):
    write_files({"a.csv": TABLE, "b.csv": TABLE + "ant,none\n"})
    run("crunch a.csv --id name --effort fast -o a.kb")
    run("crunch b.csv --id name --effort fast --resume a.kb -o b.kb")
    assert run("expand b.kb").stdout == TABLE + "ant,none\n"


def test_input_without_an_extension_points_to_from(run):
    assert "--from names another format" in run("expand -", TABLE, status=1).output
    assert "code fence" in run("expand - --from rows", "```\na\tp\tb\n```\n", status=1).output


def test_resuming_needs_the_same_id(run):
    write_files({"a.csv": TABLE})
    run("crunch a.csv --id name --effort fast -o a.kb")
    assert "4 statements, 4 repeats" in run("crunch a.csv --resume a.kb").output
    assert "was read with --id name" in run("crunch a.csv --id fur --resume a.kb", status=1).output


def test_nested_record_with_a_known_id_is_a_new_row():
    records = [{"n": "a", "v": [1]}, {"n": "a", "v": [2]}]
    old, new = (uc.from_records([record], id="n") for record in records)
    assert uc.to_records(uc.crunch(old, effort="fast").update(new, effort="fast").expand()) == records


def test_vertices_of_a_graph_are_not_taken_for_statements():
    import networkx

    with pytest.raises(uc.InputError, match="convert it with from_networkx"):
        uc.read(networkx.grid_2d_graph(2, 2))


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        ("legs,name\n6,ant\n8,crab\n", "name,legs\nfrog,4\nhen,2\nant,6\ncrab,8\n"),
        ("name,wings\nant,0\nbee,4\n", "name,legs,wings\nfrog,4,\nhen,2,\nant,,0\nbee,,4\n"),
    ],
)
def test_rows_of_one_table_follow_those_of_another(run, second, expected):
    write_files({"a.csv": "name,legs\nfrog,4\nhen,2\n", "b.csv": second})
    assert run("expand a.csv b.csv").stdout == expected


@pytest.mark.parametrize("saved", ["saved.kb", "saved.ucz"])
@pytest.mark.parametrize("name", ["a.ttl", "a.trig"])
def test_relative_iris_round_trip_as_the_same_graph_under_any_base(run, name, saved):
    text = """@prefix : <#> . :a <p> <>, <./>, <./b:c>, <../../up>, '1'^^<t>, "<file:///input/x>" .
        @base <sub/> . <d> <p> <?q> . @base <http://example.org/> . <e> <p> <f> ."""
    write_files({name: text})
    run(f"crunch {name} -o {saved}")
    back = run(f"expand {saved}").stdout
    base = f"https://example.com/one/two/three/{name}"
    expected = set(pyoxigraph.parse(text, pyoxigraph.RdfFormat.TRIG, base_iri=base))
    assert len(expected) == 8
    assert set(pyoxigraph.parse(back, pyoxigraph.RdfFormat.TRIG, base_iri=base)) == expected


def test_absolute_iri_that_looks_like_the_default_base_stays_absolute(run):
    write_files({"a.ttl": "<file:///input/s> <file:///input/p> 1 ."})
    assert run("expand a.ttl").stdout == "<file:///input/s> <file:///input/p> 1 .\n"


def test_relative_iris_reveal_only_relative_paths(run):
    text = (
        "@prefix : <#> . :a :p <../b.ttl#a>, <../../b.ttl#a>, <../../../b.ttl#a>, '1'^^<t>, <file:///etc/x> ."
    )
    write_files({"secret/sub/a b.ttl": text, "secret/b.ttl": "<#a> <#p> <> ."})
    assert {statement[2] for statement in uc.read("secret")} == {
        "<file:///input/b.ttl>",
        "<file:///input/b.ttl#a>",
        "<file:///input-up1/b.ttl#a>",
        "<file:///input-up2/b.ttl#a>",
        '"1"^^<file:///input/sub/t>',
        "<file:///etc/x>",
    }
    saved = run("expand secret --to kb").stdout
    assert '{"": "file:///input/sub/a%20b.ttl#"}' in saved and "secret" not in saved
