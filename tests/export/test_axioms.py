import random
import re
import sys
from collections import Counter
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[2]))
from tools.oracles.rdf import as_nquads, check_rule_axioms, export_text, infer_data_triples, parse_graph

TYPE = "<http://www.w3.org/1999/02/22-rdf-syntax-ns#type>"
DATA = "p a b; p b c; p b d; q c a; q d a; name a 'x'; name b 'y'; type a C"


@pytest.fixture
def load_rdf(load):
    """Bare words become IRIs, single-quoted ones literals, and semicolons line ends."""

    def load_text(text):
        text = re.sub(r"(?<![?'\w])[A-Za-z]\w*", r"<e:\g<0>>", text).replace("<e:type>", TYPE)
        return load('#: relation "first"\n' + re.sub(r"'(\w+)'", r"""'"\1"'""", text).replace(";", "\n"))

    return load_text


@pytest.mark.parametrize(
    ("rules", "expected_axiom"),
    [
        ("r ?x ?y :- p ?x ?y", "<e:p> rdfs:subPropertyOf <e:r>"),
        ("r ?x ?y :- name ?x ?y", "<e:name> rdfs:subPropertyOf <e:r>"),
        ("r ?x ?y :- p ?y ?x", "<e:r> owl:inverseOf <e:p>"),
        ("q ?x ?y :- p ?y ?x", "[ owl:inverseOf <e:p> ] rdfs:subPropertyOf <e:q>"),
        ("p ?x ?y :- p ?y ?x", "<e:p> a owl:SymmetricProperty"),
        ("p ?x ?z :- p ?y ?z, p ?x ?y", "<e:p> a owl:TransitiveProperty"),
        ("r ?x ?z :- p ?x ?y, name ?y ?z", "<e:r> owl:propertyChainAxiom ( <e:p> <e:name> )"),
        (
            "r ?x ?z :- q ?y ?w, q ?z ?w, p ?x ?y",
            "<e:r> owl:propertyChainAxiom ( <e:p> <e:q> [ owl:inverseOf <e:q> ] )",
        ),
        ("type ?x D :- type ?x C", "<e:C> rdfs:subClassOf <e:D>"),
        ("type ?x D :- name ?x ?y", "<e:name> rdfs:domain <e:D>"),
        ("type ?y D :- p ?x ?y; ! type a D", "<e:p> rdfs:range <e:D>"),
    ],
)
def test_axiom_infers_exactly_what_its_rule_derives(load_rdf, rules, expected_axiom, caplog):
    stored_triples = parse_graph(as_nquads(load_rdf(DATA)), "nt")
    ontology = load_rdf(f"{DATA}; {rules}")
    expected_triples = set(parse_graph(as_nquads(ontology), "nt"))
    assert f"\n{expected_axiom} .\n" in export_text(ontology, "owl")
    assert infer_data_triples(ontology, stored_triples) == expected_triples > set(stored_triples)
    assert not caplog.text


@pytest.mark.parametrize(
    ("rules", "expected_comment"),
    [
        ("r ?x ?y :- p ?x ?y; ! r a b", "1 has no axiom: it has exceptions"),
        ("r ?x ?y :- p ?x ?y; r ?x ?y :- p ?y ?x; p b a; ! r a b", "2 has no axiom: it has exceptions"),
        ("r ?x ?y :- p ?z ?x, p ?z ?y, ?x != ?y", "1 has no axiom: it has an inequality"),
        ("r ?x ?y :- ?s ?x ?y", "1 has no axiom: it has a variable relation"),
        ("r ?x ?y :- p ?x ?y, q ?y ?z", "1 has no axiom: no OWL axiom has its form"),
        ("r ?x ?y :- p ?x ?y, q ?x ?y", "1 has no axiom: no OWL axiom has its form"),
        ("r ?x ?x :- p ?x ?y", "1 has no axiom: no OWL axiom has its form"),
        ("type ?x D :- p ?x b", "1 has no axiom: no OWL axiom has its form"),
        ("r ?x ?y :- name ?x ?n, name ?y ?n", "1 has no axiom: it joins on a literal"),
        ("r ?x ?y :- type ?x ?y", "1 has no axiom: it would change the meaning"),
    ],
)
def test_rule_without_axiom_is_reported(load_rdf, rules, expected_comment, caplog):
    text = export_text(load_rdf(f"{DATA}; {rules}"), "owl")
    assert f"# Rule {expected_comment}" in text
    assert "<e:r>" not in text and "<e:D>" not in text
    assert "the owl export leaves out rule" in caplog.text


def test_unary_relations_of_other_data_are_classes(load):
    text = export_text(load('#: relation "first"\nanimal ?x :- bird ?x\nbird tit'), "owl")
    assert "<urn:ubercrunch:symbol:bird> rdfs:subClassOf <urn:ubercrunch:symbol:animal> ." in text


def test_axioms_of_random_rules_are_sound(load_rdf):
    keywords = ["inverseOf <e", "Symmetric", "Transitive", "subPropertyOf", "Chain", "has exceptions"]
    keyword_counts = Counter()
    for seed in range(3):
        rng, lines = random.Random(seed), []
        for case in range(15):
            relations, entities = [f"p{case}", f"q{case}"], [f"e{case}_{index}" for index in range(4)]
            for prefix in ["", "", "", "", "! "]:
                lines.append(prefix + " ".join([rng.choice(relations), *rng.choices(entities, k=2)]))
            for _ in range(2):
                path = ["?x", *rng.choices(["?u", "?u", "?v"], k=rng.choice([0, 0, 1, 1, 2])), "?y"]
                edges = [path[i : i + 2][:: rng.choice([1, 1, -1])] for i in range(len(path) - 1)]
                body = ", ".join(" ".join([rng.choice(relations), *edge]) for edge in edges)
                heads = [f"{relation} ?x ?y" for relation in relations * 2] + [f"type ?y C{case}"]
                lines.append(f"{rng.choice(heads)} :- {body}")
        ontology = load_rdf(";".join(lines))
        check_rule_axioms(ontology)
        text = export_text(ontology, "owl")
        keyword_counts.update({keyword: text.count(keyword) for keyword in keywords})
    assert all(keyword_counts.values()), keyword_counts
