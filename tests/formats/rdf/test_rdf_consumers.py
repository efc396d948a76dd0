"""RDF is read as rdflib reads it, and pyoxigraph reads our output as it reads the source."""

import json
import random
import socket

import pyoxigraph as ox
import pytest
import rdflib
from rdflib.compare import isomorphic

import ubercrunch as uc

RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
EXTENSIONS = ["ttl", "trig", "rdf", "jsonld"]
REFERENCES = [
    *("", "#a", "?q=1&r", "x.png", "img/x.png", "./y", "./", "../up", "../../up#b", "a/../z", "./b:c"),
    *("/root", "//host/x", "é", "it's", "p", "other.ttl#a", "http://e/absolute"),
]
SERVER_BASE = "https://example.com/one/two/three/renamed"


def write_file(path, text):
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def wrap_xml(body, prolog="", attributes=""):
    return f'{prolog}<rdf:RDF xmlns:rdf="{RDF}" xmlns:e="http://e/" {attributes}>\n{body}\n</rdf:RDF>'


def parse_quads(path):
    return set(ox.parse(path=path, base_iri=SERVER_BASE))


@pytest.mark.parametrize("extension", EXTENSIONS)
@pytest.mark.parametrize("seed", range(12))
def test_relative_iris_resolve_as_in_the_source_under_any_base(tmp_path, seed, extension):
    rng = random.Random(seed)
    predicates = ["<http://e/p>", "a"] + ["<#p>", "<p>", "<../v/p>", ":q"] * (extension != "rdf")
    lines = [f"@prefix : <{rng.choice(['#', './', '../v/'])}> ."]
    for _ in range(8):
        subject, value = (f"<{reference}>" for reference in rng.choices(REFERENCES, k=2))
        value = rng.choice([value, value, f'"1"^^{value}', '"<file:///input/x>"'])
        lines.append(f"{subject} {rng.choice(predicates)} {value} .")
    source = write_file(tmp_path / "source.ttl", "\n".join(lines))
    uc.read(source).save(output := tmp_path / f"output.{extension}")
    assert parse_quads(output) == parse_quads(source)
    uc.read(output).save(second_output := tmp_path / "second.ttl")
    assert parse_quads(second_output) == parse_quads(source)


@pytest.mark.parametrize("saved_name", ["saved.kb", "saved.ucz", "saved.json"])
def test_relative_iris_keep_their_spelling_through_saved_files(tmp_path, saved_name):
    lines = {f"<{reference}> <http://e/p> <source.ttl#own> ." for reference in REFERENCES}
    source = write_file(tmp_path / "source.ttl", "\n".join(lines))
    uc.crunch(source, effort="fast").export(tmp_path / saved_name)
    uc.load(tmp_path / saved_name).expand().save(output := tmp_path / "output.ttl")
    assert set(output.read_text(encoding="utf-8").splitlines()) == lines


def test_relative_iris_of_several_inputs_start_at_their_directory(tmp_path):
    texts = {"a.ttl": "<#x> <e:p> <b.ttl#y> .", "b.ttl": "<#y> <e:p> <e:o> .", "c.ttl": "<e:s> <e:p> <e:o> ."}
    uc.read(*(write_file(tmp_path / name, text) for name, text in texts.items())).save(tmp_path / "all.ttl")
    expected = {"<a.ttl#x> <e:p> <b.ttl#y> .", "<b.ttl#y> <e:p> <e:o> .", "<e:s> <e:p> <e:o> ."}
    assert set((tmp_path / "all.ttl").read_text().splitlines()) == expected


def test_spelling_of_an_ignored_value_is_not_saved(tmp_path):
    source = write_file(tmp_path / "a.ttl", "<#x> <e:p> <./secret> ; <e:q> 1 .")
    uc.read(source, ignore="<e:p>").save(tmp_path / "a.kb")
    assert "secret" not in (tmp_path / "a.kb").read_text()


@pytest.mark.parametrize("extension", [*EXTENSIONS, "nt", "nq"])
def test_long_language_tags_and_brackets_survive_every_syntax(tmp_path, extension):
    kb = uc.read(write_file(tmp_path / "a.nt", '<http://e/a[0]> <http://e/p> "x"@zh-Classical .'))
    kb.save(output := tmp_path / f"b.{extension}")
    assert set(uc.read(output)) == {("<http://e/p>", "<http://e/a[0]>", '"x"@zh-classical')}


@pytest.mark.parametrize("name", ["a.nt", "a.nq"])
def test_skip_invalid_reads_every_valid_line_and_lists_the_others(tmp_path, caplog, name):
    lines = [f'<e:s{index}> <e:p> "x"@zh-classical .' for index in range(1500)]
    invalid_lines = {1: '<e:s> <e:p> "open .', 2: "<e:s> <e:p> <e:o>", 1200: "<e:s> <e:p> <e:a b> ."}
    source = write_file(
        tmp_path / name, "\r\n".join(invalid_lines.get(n, line) for n, line in enumerate(lines, 1))
    )
    with pytest.raises(uc.InputError, match=rf"{name}:1:.*--skip-invalid"):
        uc.read(source)
    subjects = {subject for _, subject, _ in uc.read(source, skip_invalid=True)}
    assert subjects == {f"<e:s{index}>" for index in range(1500) if index + 1 not in invalid_lines}
    assert [int(message.split(f"{name}:")[1].split(":")[0]) for message in caplog.messages] == [1, 2, 1200]


PROLOGS = [
    '<!DOCTYPE rdf:RDF [<!ENTITY n "http://e/new/">]>',
    '<!DOCTYPE rdf:RDF [<!ENTITY n "http://e/new/"> <!-- <!ENTITY n "http://e/old/"> -->]>',
    '<!DOCTYPE rdf:RDF [<!ENTITY n "http://e/new/"><!ENTITY n "http://e/old/">]>',
    "<?xml version='1.0' encoding='US-ASCII'?>"
    "<!DOCTYPE rdf:RDF [<!ENTITY m 'e&#47;'><!ENTITY n 'http://&m;'>]>",
    '<!DOCTYPE rdf:RDF [<!ENTITY n "http://e/"><!ATTLIST e:A e:default CDATA "d">]>',
]
PROPERTIES = [
    "<e:p>a &amp; <![CDATA[<b>]]><!--c-->\n&#13;</e:p>",
    '<e:p xml:lang="">none</e:p>',
    '<e:p xml:lang="fr">oui</e:p>',
    '<e:p xml:base="deeper/" rdf:resource="../x"/>',
    '<e:p rdf:resource="&n;y" e:q="1&#10;2"/>',
    '<e:p resource="http://e/unqualified"/>',
    '<e:p rdf:parseType="Literal"/>',
    '<e:p rdf:parseType="Literal">a <b>bold</b> &amp; "q" <br/> <!--c--> &lt;i&gt;</e:p>',
    "<e:p rdf:parseType='Literal'><e:b k='\"'><e:c><i/></e:c></e:b><d xmlns='http://d/'><f>é</f></d></e:p>",
    '<e:p rdf:parseType="Resource" xml:lang=""><e:q>inner</e:q></e:p>',
    '<e:p rdf:parseType="Collection"><e:A rdf:about="one"/><e:A rdf:ID="two{}"/></e:p>',
]


@pytest.mark.parametrize("seed", range(40))
def test_rdfxml_is_read_as_rdflib_reads_it(tmp_path, seed):
    rng = random.Random(seed)
    scopes = ["", 'xml:lang=""', 'xml:lang="de"', 'xml:base="sub/"', 'xml:base=""']
    nodes = [
        f'<e:A rdf:about="&n;{index}" e:k="v" {rng.choice(scopes)}>\n'
        f"{rng.choice(PROPERTIES).format(index)}</e:A>"
        for index in range(rng.randint(1, 4))
    ]
    text = wrap_xml("".join(nodes), rng.choice(PROLOGS), 'xml:base="http://e/d/f" xml:lang="en"')
    source = write_file(tmp_path / "a.rdf", text.encode("ascii", "xmlcharrefreplace"))
    expected = rdflib.Graph().parse(source)
    kb = uc.read(source)
    literals = {str(ox.Literal(str(o))) for o in expected.objects() if isinstance(o, rdflib.Literal)}
    assert {f'{o.rpartition('"')[0]}"' for _, _, o in kb if str(o).startswith('"')} == literals
    for name in "b.nt", "b.rdf":
        kb.save(tmp_path / name)
        assert isomorphic(rdflib.Graph().parse(tmp_path / name), expected)


@pytest.mark.parametrize("encoding", ["ISO-8859-1", "windows-1252", "UTF-16", "Shift_JIS"])
def test_rdfxml_uses_its_declared_encoding(tmp_path, encoding):
    text = wrap_xml(
        '<rdf:Description rdf:about="e:a" e:p="5°"/>', f'<?xml version="1.0" encoding="{encoding}"?>'
    )
    assert set(uc.read(write_file(tmp_path / "a.rdf", text.encode(encoding)))) == {
        ("<http://e/p>", "<e:a>", '"5°"')
    }


def test_rdfxml_error_keeps_its_line_after_normalizing(tmp_path):
    body = '<e:A\nxml:lang="">\n<!--\n-->\n</e:A>\n<e:A rdf:about="a b"/>\n<e:A/>'
    with pytest.raises(uc.InputError, match=r"a\.rdf:7: .*<file:///input/a b>"):
        uc.read(write_file(tmp_path / "a.rdf", wrap_xml(body)))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"@name": "x"}, '"@name" is not a keyword'),
        ({"e:p": {"@id": "@home"}}, '"@home" is not a keyword'),
        ({"e:p": {"@value": "x", "@direction": "rtl"}}, "@direction only together with a @language"),
        ({"@context": {"@direction": "rtl"}, "e:p": "x"}, "@direction only together with a @language"),
        ({"@context": None, "age": 1}, 'the key "age" has no IRI'),
        ({"@context": {"@vocab": None}, "age": 1}, 'the key "age" has no IRI'),
        ({"@type": 5}, "@type value must be a string"),
        ({"e:p": [1, {"@id": "e:a b"}]}, "Invalid IRI code point ' '"),
    ],
)
def test_jsonld_error_gives_the_line(tmp_path, members, message):
    nodes = [
        json.dumps({"@id": f"e:{index}", **(members if index == 6 else {"e:p": 1})}) for index in range(9)
    ]
    source = write_file(tmp_path / "a.jsonld", '{"@graph": [\n' + ",\n".join(nodes) + "\n]}")
    with pytest.raises(uc.InputError, match=rf"a\.jsonld:8: .*{message}"):
        uc.read(source)


def test_jsonld_keeps_a_direction_with_a_language(tmp_path):
    node = {"@context": {"@language": "ar", "@direction": "rtl"}, "@id": "e:a", "e:p": "x"}
    assert set(uc.read(write_file(tmp_path / "a.jsonld", json.dumps(node)))) == {
        ("<e:p>", "<e:a>", '"x"@ar--rtl')
    }


@pytest.mark.parametrize("is_typed_by_context", [False, True])
def test_json_literal_is_opaque_and_exact(tmp_path, is_typed_by_context):
    value, number = {"@context": "context.jsonld", "@name": "x", "n": 2**53 + 1}, 2**53 + 3
    node = {"@id": "e:a", "e:n": {"@value": number}, "e:p": {"@type": "@json", "@value": value}}
    if is_typed_by_context:
        node |= {"@context": {"e:p": {"@type": "@json"}}, "e:p": value}
    kb = uc.read(write_file(tmp_path / "a.jsonld", json.dumps(node)))
    values = {predicate: json.loads(json.loads(term.rpartition("^^")[0])) for predicate, _, term in kb}
    assert values == {"<e:n>": number, "<e:p>": value}
    kb.save(tmp_path / "b.jsonld")
    assert uc.read(tmp_path / "b.jsonld") == kb


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("a.jsonld", '{"@context": [{}, "URL"], "e:p": 1}'),
        ("a.jsonld", '{"@context": {"e:p": {"@context": {"@import": "URL"}}}, "e:p": {}}'),
        ("a.jsonld", '[{"@context": {"e:p": {"@type": "@json"}}}, {"e:p": {"@context": "URL", "e:q": 1}}]'),
        ("a.rdf", wrap_xml("<e:A><e:p>&x;</e:p></e:A>", '<!DOCTYPE r [<!ENTITY x SYSTEM "URL">]>')),
        ("a.rdf", wrap_xml('<e:A e:p="&x;"/>', '<!DOCTYPE r SYSTEM "URL">')),
    ],
)
def test_remote_resources_are_refused_without_a_connection(tmp_path, name, template):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        url = f"http://127.0.0.1:{server.getsockname()[1]}/resource"
        with pytest.raises(uc.InputError, match=r"remote|fetched"):
            uc.read(write_file(tmp_path / name, template.replace("URL", url)))
        with pytest.raises(BlockingIOError):
            server.accept()
