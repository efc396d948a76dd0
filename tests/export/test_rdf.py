import json
import random
import runpy
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pyoxigraph as ox
import pyshacl
import pytest
import rdflib
import tarka_rdf
from rdflib import RDFS, SH, URIRef

import ubercrunch as uc

oracle = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "tools/oracles/rdf.py")))

TYPE = "<http://www.w3.org/1999/02/22-rdf-syntax-ns#type>"
TEXTS = ['say "hi" .', "two\nlines\r", "<b>} #", "=1+1", "\\u0022", "é𝄞", "a", "<e:a>", "_:u", ""]
LITERALS = [
    *(str(ox.Literal(text)) for text in TEXTS),
    '"x"@en',
    '"1"^^<http://www.w3.org/2001/XMLSchema#integer>',
]
NAMES = ["a+b", "a_b", "a=é.2", "<x>\\u000A", "7"]


@pytest.fixture
def load(tmp_path):
    def load_text(text):
        text = text if "#: relation" in text else f'#: relation "first";{text}'
        (tmp_path / "o.kb").write_text(text.replace(";", "\n"), encoding="utf-8")
        return uc.load(tmp_path / "o.kb")

    return load_text


def make_random_ontology(seed, *, is_rdf):
    """So few symbols that lines collide. In RDF, ?r is a predicate and ?v may be a literal."""
    rng = random.Random(seed)
    relations = ["<e:p>", "<e:q>", TYPE] if is_rdf else ["p", "q"]
    entities = ["<e:a>", "<e:b>", "<e:c>"] if is_rdf else ["a", "b"]
    values = [json.dumps(text) for text in rng.sample(LITERALS if is_rdf else TEXTS, 2)]
    signatures, lines, is_second = [], [], rng.random() < 0.3

    def generate_block(slots, statements, calls):
        nodes = [slot for slot in slots if slot not in ("?r", "?v")]
        pools = {"?r": relations + ["?r"] * ("?r" in slots), "?v": [*entities, *values, *slots * 3]}
        pools["?v"] = [term for term in pools["?v"] if term != "?r"]
        pools["?x"] = pools["?concept"] = entities + nodes * 4
        subjects = rng.choice([["?x"] if "?x" in slots else entities, pools["?x"]])
        for _ in range(statements):
            line = [rng.choice(pools["?r"]), rng.choice(subjects), rng.choice(pools["?v"])]
            line = [line[1], line[0], line[2]] if is_second else line
            sign = "! " * (rng.random() < (0.15 if "?x" in slots else 0.9))
            lines.append(sign + " ".join(line[: 3 if is_rdf else rng.randint(2, 3)]))
        for name, parameters in rng.choices(signatures, k=calls) if signatures else ():
            lines.append(" ".join([name, *(rng.choice(pools[parameter]) for parameter in parameters)]))

    for name in rng.sample(NAMES, 4):
        parameters = ["?x", *rng.sample(["?r", "?v", "?concept"], rng.randint(0, 2))]
        lines.append(" ".join([f"@{name}", *parameters, "{"]))
        generate_block(
            parameters + ["_:u"] * (rng.random() < 0.25), rng.randint(1, 3), rng.choice([0, 1, 1, 2])
        )
        lines.append("}")
        signatures.append((f"@{name}", parameters))
    generate_block(["_:t"], 8, 5)
    return "\n".join([f'#: relation "{"second" if is_second else "first"}"', *lines])


@pytest.mark.parametrize(
    ("check", "is_rdf", "seeds", "seen"),
    [
        (oracle.check_owl, True, 20, ["instances", "subclass links"]),
        (oracle.check_owl, False, 20, ["instances", "subclass links"]),
        (oracle.check_reasoner, True, 4, ["inferred triples"]),
        (oracle.check_reasoner, False, 4, ["inferred triples"]),
        (oracle.check_sparql, True, 60, ["exact, found", "inexact, not found"]),
        (oracle.check_shacl, True, 50, ["exact", "inexact"]),
    ],
)
def test_random_ontologies(load, check, is_rdf, seeds, seen):
    totals = Counter()
    for seed in range(seeds):
        try:
            totals.update(check(load(make_random_ontology(seed, is_rdf=is_rdf))))
        except uc.OutputError as error:
            assert "no concept describes one subject" in str(error)
    assert all(totals[key] >= 5 for key in seen), totals


ANIMALS = """
@bird ?x ?food {;wings ?x;flies ?x;eats ?x ?food;}
@swimmer ?x {;swims ?x;wet ?x;}
@gull ?x {;@bird ?x fish;@swimmer ?x;white ?x;}
@penguin ?x {;@bird ?x fish;! flies ?x;}
@pair ?a ?b {;@gull ?a;@gull ?b;mates ?a ?b;}
@bird tit seed;@penguin pingu;@pair jon liv
"""


def query_labels(graph, query):
    return sorted(" ".join(str(graph.value(node, RDFS.label)) for node in row) for row in graph.query(query))


def test_subclasses_are_true_specializations_and_the_rest_are_parts(load):
    ontology = load(ANIMALS)
    graph = oracle.parse_graph(oracle.export_text(ontology, "owl"))
    assert query_labels(graph, "SELECT ?a ?b { ?a rdfs:subClassOf ?b . ?b uc:tier [] }") == [
        "gull bird",
        "gull swimmer",
    ]
    assert query_labels(graph, "SELECT ?a ?b { ?a uc:usedBy ?b }") == ["bird penguin", "gull pair"]
    assert query_labels(graph, "SELECT ?x { [] a :bird ; :bird.x ?x }") == ["jon", "liv", "pingu", "tit"]
    assert query_labels(graph, "SELECT ?x ?a { [] :gull.x ?x ; uc:partOf/:pair.a ?a }") == [
        "jon jon",
        "liv jon",
    ]
    assert [str(text) for text in graph.objects(None, oracle.UC.lacks)] == ["flies pingu"]
    oracle.check_reasoner(ontology)


def test_repeated_superclass_gives_each_property_one_value(load):
    ontology = load(
        "@p ?x ?y {;p ?x ?y;};@a ?x ?y {;@p ?x ?y;};@b ?x ?y {;@p ?y ?x;};"
        "@d ?x ?y {;@a ?x ?y;@b ?x ?y;};@d u v"
    )
    assert oracle.check_owl(ontology)["subclass links"] == 3
    oracle.check_reasoner(ontology)


def test_different_ontologies_share_no_class(load):
    graphs = [oracle.parse_graph(oracle.export_text(load(f"@c ?x {{;{r} ?x;}};@c a"), "owl")) for r in "pq"]
    assert len({kind for graph in graphs for kind in graph.subjects(oracle.UC.tier)}) == 2


def run_sparql_export(ontology):
    store = ox.Store()
    store.extend(ox.parse(oracle.as_nquads(ontology), ox.RdfFormat.N_QUADS))
    rows = store.query(oracle.export_text(ontology, "sparql"))
    return sorted(f"{row['concept'].value} {row['x'].value}" for row in rows)


def test_the_file_is_one_query_that_finds_uncalled_occurrences_too(load):
    text = (
        "@owner ?x {;<e:has> ?x _:u;<e:has> ?x _:v;};@filed ?x ?g {;<e:p> ?x <e:o> ?g;};@owner <e:a>;"
        "@filed <e:a> <e:g>;<e:has> <e:b> _:one;<e:has> <e:b> <e:named>;"
        "<e:p> <e:b> <e:o> <e:h>;<e:p> <e:c> <e:o>"
    )
    assert run_sparql_export(load(text)) == ["filed e:a", "filed e:b", "owner e:a", "owner e:a"]


def test_a_query_of_many_concepts_runs(load):
    text = "".join(f"@c{n} ?x {{;<e:p{n}> ?x <e:o>;}};@c{n} <e:{n}>;" for n in range(120))
    assert run_sparql_export(load(text)) == sorted(f"c{n} e:{n}" for n in range(120))


def test_an_escape_in_a_literal_stays_text_in_rdflib(load):
    value = json.dumps(str(ox.Literal("\\u0022")))
    ontology = load(f"@c ?x {{;<e:p> ?x {value};}};@c <e:a>")
    rows = oracle.parse_graph(oracle.as_nquads(ontology), "nt").query(oracle.export_text(ontology, "sparql"))
    assert [row.x for row in rows] == [URIRef("e:a")]


def test_class_target_selects_blank_nodes_and_new_data(load):
    ontology = load(
        f'#: relation "first";@room ?x ?n {{;{TYPE} ?x <e:Room>;<e:name> ?x ?n;}};'
        "@chain ?a ?b ?c ?d {;<e:p> ?a ?b;<e:p> ?c ?d;};"
        "@room <e:a> <e:A>;@room _:b <e:B>"
    )
    text = oracle.export_text(ontology, "shacl")
    assert "# chain has no shape: its statements are not all about one subject." in text
    data = oracle.parse_graph(
        f"{oracle.as_nquads(ontology)}<e:new> {TYPE} <e:Room> .\n_:new {TYPE} <e:Room> .\n", "nt"
    )
    _, report, _ = pyshacl.validate(data, shacl_graph=oracle.parse_graph(text))
    assert set(report.objects(None, SH.focusNode)) == set(data.subjects()) - set(
        data.subjects(URIRef("e:name"))
    )


@pytest.mark.parametrize(
    ("text", "format", "cause"),
    [
        (ANIMALS, "sparql", "statements of 2 symbols"),
        ("@c ?x {;likes ?x <e:b>;};@c <e:a>", "shacl", "'likes' is neither an IRI nor a literal"),
        ("@c ?x {;<e:p> ?x '<e:a> . <e:a> <e:b> <e:c>';};@c <e:a>", "sparql", "neither an IRI nor a literal"),
        ("@c ?x {;<e:p> ?x <e:b>;};@c <e:a>;@c <e:b>;@c 'z }'", "shacl", "neither an IRI nor a literal"),
        ("""@c ?x {;'"p"' ?x <e:b>;};@c <e:a>""", "sparql", "must be an IRI"),
        ("<e:p> <e:a> <e:b>", "sparql", "no concepts"),
        ("@c ?r ?x {;?r ?x <e:b>;};@c <e:p> <e:a>", "shacl", "c has no shape: it leaves a predicate open"),
    ],
)
def test_unsupported_input_is_rejected(load, tmp_path, text, format, cause):
    with pytest.raises(uc.OutputError, match=cause):
        load(text).export(tmp_path / "out", format)
    assert not (tmp_path / "out").exists()


def test_data_conforms_to_the_shape_of_a_concept_that_another_calls_with_an_exception(load):
    ontology = load(
        '#: relation "first";@bird ?x {;<e:has> ?x <e:wings>;<e:can> ?x <e:fly>;};'
        "@penguin ?x {;@bird ?x;<e:can> ?x <e:swim>;! <e:can> ?x <e:fly>;};@bird <e:tit>;@penguin <e:pingu>"
    )
    assert oracle.check_shacl(ontology) == {"shapes": 2, "exact": 2, "inexact": 1}


def create_records(seed, iri_patterns, literals):
    """Return Turtle for 12 subjects of one structure, with random kinds of term."""
    rng = random.Random(seed)
    subject_pattern = rng.choice(iri_patterns)
    kind, *predicates = (rng.choice(iri_patterns).format(name) for name in ("T", "p", "q"))
    values = [rng.choice([*(pattern.format("v") for pattern in iri_patterns), *literals]) for _ in predicates]
    body = "".join(f"; {predicate} {value} " for predicate, value in zip(predicates, values, strict=True))
    body += "; <http://e/r> 1 ; <http://e/s> 2 ."
    return "".join(f"{subject_pattern.format(f'n{index}')} a {kind} {body}\n" for index in range(12))


@pytest.mark.parametrize("seed", range(12))
def test_exports_of_unusual_terms_parse_strictly_and_fit_the_source(tmp_path, seed):
    iri_patterns = ["<http://e/{}>", "<http://e/{}[0]>", "<http://e/{}%z>", "<#{}>", "<../{}>", "<d/{}>"]
    source = tmp_path / "source.ttl"
    source.write_text(create_records(seed, iri_patterns, ['"x"@zh-classical', '"x"^^<http://e/t[1]>']))
    ontology, base = uc.crunch(source, effort="fast"), (tmp_path / "export").as_uri()
    assert len(ontology.concepts) == 1
    owl, shacl, query = (oracle.export_text(ontology, format) for format in ("owl", "shacl", "sparql"))
    for text in owl, shacl:
        assert list(ox.parse(text, ox.RdfFormat.TURTLE, base_iri=base))

    store = ox.Store()
    store.extend(ox.parse(path=source, base_iri=source.as_uri(), lenient=True))
    assert len(list(store.query(query, base_iri=base))) == 12

    shapes = rdflib.Graph().parse(data=shacl, publicID=base)
    for data_base in "http://elsewhere/a/b", source.as_uri():
        data = rdflib.Graph().parse(data=source.read_text(), publicID=data_base)
        assert pyshacl.validate(data, shacl_graph=shapes)[0]
    first_subject, second_subject, *_ = sorted(set(data.subjects()))
    data.remove((first_subject, URIRef("http://e/r"), None))
    data.remove((second_subject, URIRef("http://e/s"), None))
    assert not pyshacl.validate(data, shacl_graph=shapes)[0]


def test_ottr_percent_encodes_what_expanders_reject(load, tmp_path, caplog):
    path, output_path = str(tmp_path / "o.stottr"), str(tmp_path / "o.ttl")
    load("#: relation \"first\"\n<e:p> '<e:a[0]>' <e:5%>").export(path)
    tarka_rdf.expand([path], [path], output_path)
    assert set(uc.read(output_path)) == {("<e:p>", "<e:a%5B0%5D>", "<e:5%25>")}
    assert "percent-encoded" in caplog.text
    with pytest.raises(uc.OutputError, match="encode alike"):
        load('#: relation "first"\n<e:p> <e:5%25> <e:5%>').export(path)
