"""RDF keeps its graph through every syntax, and is rejected with a position when it cannot."""

import pytest
import rdflib
from hypothesis import given, settings
from hypothesis import strategies as st
from pyoxigraph import Literal, NamedNode
from rdflib.compare import isomorphic

from ubercrunch import Anonymous, InputError, OutputError
from ubercrunch import read as read_file
from ubercrunch.core.document import iter_statements
from ubercrunch.core.metadata import Metadata
from ubercrunch.export.formatting import format_short, make_prefix_formatter
from ubercrunch.formats.rdf.reader import read_rdf
from ubercrunch.formats.rdf.syntaxes import SYNTAXES
from ubercrunch.formats.rdf.writer import write_rdf
from ubercrunch.formats.symbols import intern_statements

TURTLE = r"""
@base <http://e.org/data/> .
@prefix e: <http://e.org/> .
<ann> e:age 01 ; e:name "Ann \"A\"\r\n<b>&é"@en ; e:knows [ e:age 2.50 ], _:b1 .
"""
XML = '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:e="http://e.org/">\n{}\n</rdf:RDF>'
ANN, P = "<http://e.org/data/ann>", "<http://e.org/p>"


def read_document(text, syntax="turtle"):
    return read_rdf(syntax, text, "in").document


def write_text(document, syntax="turtle"):
    return "".join(write_rdf(syntax, document))


def test_lexical_forms_are_kept_and_blank_nodes_are_numbered():
    xsd = "http://www.w3.org/2001/XMLSchema#"
    assert set(iter_statements(read_document(TURTLE))) == {
        ("<http://e.org/age>", ANN, f'"01"^^<{xsd}integer>'),
        ("<http://e.org/name>", ANN, r'"Ann \"A\"\r\n<b>&é"@en'),
        ("<http://e.org/knows>", ANN, Anonymous("b2")),
        ("<http://e.org/knows>", ANN, Anonymous("b1")),
        ("<http://e.org/age>", Anonymous("b2"), f'"2.50"^^<{xsd}decimal>'),
    }


@pytest.mark.parametrize("syntax", ["turtle", "trig", "rdfxml", "jsonld"])
def test_prefixes_and_base_round_trip(syntax):
    metadata = read_document(write_text(read_document(TURTLE), syntax), syntax).metadata
    assert (metadata.base, metadata.prefixes["e"]) == ("http://e.org/data/", "http://e.org/")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("syntax", "name"), [("turtle", "ttl"), ("ntriples", "nt"), ("rdfxml", "xml"), ("jsonld", "json-ld")]
)
def test_rdflib_reads_the_same_graph(syntax, name):
    back = rdflib.Graph().parse(data=write_text(read_document(TURTLE), syntax), format=name)
    assert isomorphic(back, rdflib.Graph().parse(data=TURTLE))


iris = st.from_regex(r"<http://e\.org/(data/)?[a-c./:#-]?[a-c]{1,2}>", fullmatch=True)
nodes = iris | st.sampled_from([Anonymous("x"), Anonymous("y")])
texts = st.text(st.characters(min_codepoint=32, max_codepoint=0xD7FF) | st.sampled_from('\r\n\t"\\<& '))
literals = st.one_of(
    st.builds(Literal, texts),
    st.builds(Literal, texts, language=st.just("en-gb")),
    st.builds(Literal, texts, datatype=st.just(NamedNode("http://www.w3.org/2001/XMLSchema#integer"))),
).map(str)


@pytest.mark.parametrize("syntax", SYNTAXES)
@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.sets(st.tuples(iris, nodes, nodes | literals), max_size=5), nodes)
def test_round_trip(syntax, statements, graph):
    if SYNTAXES[syntax].supports_datasets:
        statements = statements | {(*statement, graph) for statement in statements}
    document = intern_statements(statements, read_document(TURTLE).metadata).document
    assert set(iter_statements(read_document(write_text(document, syntax), syntax))) == statements


@pytest.mark.parametrize(
    ("syntax", "text", "message"),
    [
        ("turtle", "\n<a:a> e:b 1 .", r"in:2:7: not valid Turtle: The prefix e: "),
        ("turtle", "<a:a> <a:b> <<( <a:a> <a:b> [] )>> .", "blank node inside a triple term"),
        ("jsonld", '{\n"@context": "context.jsonld"}', "in:2: the context context.jsonld is remote"),
        (
            "jsonld",
            '{"@id": "a:a", "a:b": 1,\n"age": 2}',
            'in:2: not valid JSON-LD: the key "age" has no IRI',
        ),
        (
            "jsonld",
            '{"@id": "http://e.org/a b", "a:b": 1}',
            "in:1: not valid JSON-LD: Invalid IRI code point ' '",
        ),
        (
            "jsonld",
            '{"a:b": 1,\n"age": 2, "@type": "a:T", "@context": {}}',
            'in:2: not valid JSON-LD: the key "age" has no IRI',
        ),
        ("jsonld", "[" * 300 + "]" * 300, "nested more than 200 deep"),
        ("jsonld", '{"a:b": 1,}', "in:1:10: not valid JSON"),
        ("rdfxml", '<!DOCTYPE r [\n<!ENTITY x SYSTEM "x.txt">]><r/>', "in:2: the entity x is external"),
        ("rdfxml", f'<!DOCTYPE r [<!ENTITY x "{"x" * 200}"><!ENTITY y "{"&x;" * 200}">]><r/>', "10,000"),
        ("rdfxml", XML.format("<e:A>")[:-10], "in:3:1: not valid XML"),
        ("rdfxml", XML.format('<e:A/>\n<e:A rdf:about="a b"/>\n<e:A/>'), "in:3: not valid RDF/XML"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_input(syntax, text, message):
    with pytest.raises(InputError) as caught:
        read_document(text, syntax)
    assert message in str(caught.value)


@pytest.mark.parametrize("kind", ["<http://e.org/1>", "<http://e.org/>", "<urn:x:7>"])
def test_xml_holds_a_class_that_is_no_element_name(kind):
    document = read_document(f"{ANN} a {kind} .")
    assert list(iter_statements(read_document(write_text(document, "rdfxml"), "rdfxml"))) == list(
        iter_statements(document)
    )


def test_xml_line_ends_are_normalised():
    text = XML.format('<rdf:Description rdf:about="a:a"><e:p>x\r\ny</e:p></rdf:Description>')
    assert list(iter_statements(read_document(text, "rdfxml"))) == [(P, "<a:a>", r'"x\ny"')]


@pytest.mark.parametrize(
    ("syntax", "statement", "cause"),
    [
        ("turtle", ("likes", "ann", "bob"), "`likes ann bob` as Turtle: RDF needs"),
        ("turtle", (P, ANN), "three symbols"),
        ("turtle", (P, ANN, ANN, ANN), "names a graph"),
        ("ntriples", (P, ANN, f"{ANN} .\n{ANN} {P} {P}"), "RDF needs"),
        ("ntriples", (P, ANN, "_:named"), "RDF needs"),
        ("nquads", (P, '"literal"', ANN), "RDF needs"),
        ("rdfxml", (P, ANN, r'"\u0001"'), "cannot represent"),
        ("rdfxml", ("<http://e.org/1>", ANN, ANN), "cannot represent"),
    ],
)
def test_unrepresentable_statement_is_rejected(syntax, statement, cause):
    with pytest.raises(OutputError, match=cause):
        write_text(intern_statements([(P, ANN, ANN), statement]).document, syntax)


@pytest.mark.parametrize(
    "headers",
    [
        {"prefixes": {"a b": "http://e.org/", "d": "no iri>"}, "base": "no iri"},
        {"prefixes": {"c": 7}, "base": []},
    ],
)
def test_invalid_prefixes_and_base_are_omitted(headers):
    document = intern_statements([(P, ANN, ANN)], Metadata.from_headers(headers)).document
    assert write_text(document) == f"{ANN} {P} {ANN} .\n"


def test_reports_use_prefixes():
    terms = [P, "<http://www.w3.org/2002/07/owl#Class>", "<http://other.org/x>", "plain"]
    assert list(map(make_prefix_formatter([read_document(TURTLE)]), terms)) == [
        "e:p",
        "owl:Class",
        terms[2],
        "plain",
    ]


def test_only_an_iri_is_shortened_as_one():
    texts = ["</script>", "<b>", "<xsl:if>", "/usr/bin", "http://e.org/a"]
    assert list(map(format_short, [*texts, "<http://e.org/a>"])) == [*texts, ":a"]


STRAY = ["<http://e/port[in]>", "<http://e/valve_%>", "<http://[::1]/5%_a[0]%20>"]


@pytest.mark.parametrize("name", ["out.ttl", "out.nt", "out.nq", "out.trig"])
def test_brackets_and_stray_percent_signs_in_an_iri_stay_exact(tmp_path, name):
    text = "@prefix e: <http://e/> .\n" + "".join(f'{iri} e:p\\% [], "<[%>" .\n' for iri in STRAY)
    (tmp_path / "in.ttl").write_text(text)
    kb = read_file(tmp_path / "in.ttl")
    assert len(kb) == 6 and {("<http://e/p%>", iri, '"<[%>"') for iri in STRAY} < set(kb)
    kb.save(tmp_path / name)
    assert read_file(tmp_path / name) == kb


@pytest.mark.parametrize("term", ["<http://e/a b>", "<http://e/{a}>", r"<http://e/\u003E>", '"x"@1a'])
def test_stray_character_does_not_hide_other_errors(tmp_path, term):
    (tmp_path / "in.ttl").write_text(f"{STRAY[0]} <http://e/p> 1 .\n{STRAY[1]} <http://e/p> {term} .\n")
    with pytest.raises(InputError, match=r"in\.ttl:2:"):
        read_file(tmp_path / "in.ttl")
