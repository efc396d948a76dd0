"""Verify the OWL, SPARQL and SHACL exports with rdflib, owlrl, pyoxigraph and pyshacl."""

import re
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import owlrl
import pyoxigraph as ox
import pyshacl
import rdflib
from rdflib import OWL, RDF, RDFS, SH

import ubercrunch as uc
from ubercrunch.core.orientation import restore_line

UC = rdflib.Namespace("urn:ubercrunch:vocabulary#")
FILLERS = """
    SELECT ?concept ?instance ?slot ?filler WHERE {
        ?class uc:tier ?tier ; rdfs:label ?concept . ?instance a ?class .
        OPTIONAL { ?role rdfs:domain ?class ; rdfs:label ?slot . ?instance ?role ?filler }
    }"""


def export_text(ontology, format):
    with tempfile.TemporaryDirectory() as directory:
        ontology.export(path := Path(directory, "export"), format)
        return path.read_bytes().decode()


def parse_graph(text, format="turtle"):
    """The graph that rdflib reads, with its lexical forms kept."""
    previous_setting, rdflib.NORMALIZE_LITERALS = rdflib.NORMALIZE_LITERALS, False
    try:
        return rdflib.Graph().parse(data=text, format=format)
    finally:
        rdflib.NORMALIZE_LITERALS = previous_setting


def format_symbol(symbol):
    return f"_:{symbol.name}" if isinstance(symbol, uc.Anonymous) else symbol


def orient_statement(ontology, statement):
    return restore_line(statement, ontology.document.metadata)


def instantiate_concept(ontology, concept, slots):
    """The statements that a concept stands for, with these symbols in its slots."""
    is_slot = (uc.Parameter, uc.Anonymous)
    return {
        orient_statement(ontology, tuple(slots[t.name] if isinstance(t, is_slot) else t for t in line))
        for line in concept.expansion()
    }


def iterate_instances(ontology):
    """Each instance as its concept, the symbols in its slots, and the statements that it lacks."""
    statements = {orient_statement(ontology, statement) for statement in ontology.expand()}
    for concept in ontology.concepts:
        for instance in concept.instances():
            slots = instance.arguments | instance.locals
            yield concept, slots, instantiate_concept(ontology, concept, slots) - statements


def as_nquads(ontology):
    lines = (map(format_symbol, orient_statement(ontology, statement)) for statement in ontology.expand())
    return "".join(f"{s} {p} {' '.join(rest)} .\n" for p, s, *rest in lines)


def decode_symbol(graph, node):
    if isinstance(node, rdflib.BNode):
        return uc.Anonymous(node)
    if isinstance(node, rdflib.Literal):
        datatype = node.datatype and ox.NamedNode(node.datatype)
        return str(ox.Literal(str(node), language=node.language, datatype=datatype))
    return str(graph.value(node, RDFS.label)) if node.startswith("urn:ubercrunch:symbol:") else f"<{node}>"


def canonicalize_instance(concept, slots, is_exact):
    """An instance without the names of its anonymous symbols."""
    blanks = {}
    values = [slots[name] for name in sorted(slots)]
    values = [blanks.setdefault(v, len(blanks)) if isinstance(v, uc.Anonymous) else v for v in values]
    return concept, *sorted(slots), *values, is_exact


def check_owl(ontology):
    """A query returns exactly the instances, and a subclass says all that its superclass says."""
    graph = parse_graph(export_text(ontology, "owl"))
    slots_by_instance = defaultdict(dict)
    for concept, instance, slot, filler in graph.query(FILLERS):
        slots = slots_by_instance[str(concept), instance]
        if slot is not None:
            assert str(slot) not in slots
            slots[str(slot)] = decode_symbol(graph, filler)
    expected = Counter(
        canonicalize_instance(c.name, slots, not missing) for c, slots, missing in iterate_instances(ontology)
    )
    inexact_instances = {(concept, i) for concept, i in slots_by_instance if (i, UC.lacks, None) in graph}
    actual = Counter(canonicalize_instance(key[0], slots, True) for key, slots in slots_by_instance.items())
    assert actual == Counter((*key[:-1], True) for key in expected.elements())
    assert {key for key in expected if not key[-1]} <= {
        canonicalize_instance(k[0], slots_by_instance[k], False) for k in inexact_instances
    }

    def expand_individual(owl_class, individual):
        name = str(graph.value(owl_class, RDFS.label))
        return instantiate_concept(
            ontology, ontology.concept(f"@{name}"), slots_by_instance[name, individual]
        )

    concepts = set(graph.subjects(UC.tier))
    links = [(a, b) for a, b in graph.subject_objects(RDFS.subClassOf) if {a, b} <= concepts]
    for subclass, superclass in links:
        for individual in graph.subjects(RDF.type, subclass):
            assert expand_individual(superclass, individual) <= expand_individual(subclass, individual)
    return {"triples": len(graph), "instances": len(slots_by_instance), "subclass links": len(links)}


def check_categories(ontology):
    """After OWL RL has reasoned, each category's class has as many members as the category has learned."""
    graph = parse_graph(export_text(ontology, "owl"))
    owlrl.DeductiveClosure(owlrl.OWLRL_Semantics).expand(graph)
    counts = {
        owl_class: count.value
        for owl_class, count in graph.subject_objects(UC["count"])
        if "-depth" not in owl_class
    }
    assert counts == {owl_class: len(set(graph.subjects(RDF.type, owl_class))) for owl_class in counts}
    return {"categories": len(counts)}


def check_reasoner(ontology):
    """OWL RL finds no clash, equates nothing, and gives no class a member and no role a filler."""
    graph = parse_graph(export_text(ontology, "owl"))
    classes, roles = set(graph.subjects(UC.tier)), set(graph.subjects(RDFS.domain))

    def collect_facts():
        return {
            (s, p, o.value if isinstance(o, rdflib.Literal) else o)
            for s, p, o in graph
            if p in roles or (p == RDF.type and o in classes)
        }

    stated, size = collect_facts(), len(graph)
    ancestors = {
        owl_class: set(graph.transitive_objects(owl_class, RDFS.subClassOf)) & classes
        for owl_class in classes
    }
    owlrl.DeductiveClosure(owlrl.OWLRL_Semantics).expand(graph)
    assert collect_facts() == stated
    assert ancestors == {
        owl_class: set(graph.objects(owl_class, RDFS.subClassOf)) & classes for owl_class in classes
    }
    assert all(a == b or isinstance(a, rdflib.Literal) for a, b in graph.subject_objects(OWL.sameAs))
    assert not any("agent-ont#error" in predicate for predicate in graph.predicates())
    assert (None, RDF.type, OWL.Nothing) not in graph
    return {"inferred triples": len(graph) - size}


def infer_data_triples(ontology, triples):
    """The triples of the data's predicates and classes that OWL RL infers from the export and `triples`."""
    data = parse_graph(as_nquads(ontology), "nt")
    predicates, classes = set(data.predicates()), set(data.objects(None, RDF.type))
    graph = parse_graph(export_text(ontology, "owl"))
    predicates |= {p for p in graph.subjects(RDF.type, OWL.ObjectProperty) if not p.startswith("urn:uberc")}
    classes |= {c for c in graph.subjects(RDF.type, OWL.Class) if not c.startswith("urn:uberc")}
    graph += triples
    owlrl.DeductiveClosure(owlrl.OWLRL_Semantics).expand(graph)
    return {(s, p, o) for s, p, o in graph if (o in classes if p == RDF.type else p in predicates)}


def check_rule_axioms(ontology):
    """OWL RL infers no triple that the data lacks from the data and the axioms for its rules."""
    data = parse_graph(as_nquads(ontology), "nt")
    assert infer_data_triples(ontology, data) == set(data)


def split_queries(text):
    """Each concept's own query, by its name."""
    blocks = re.findall(r'(?ms)^  SELECT \((".*?") AS \?concept\)(.*?^  }$)', text)
    names = (next(iter(ox.Store().query(f"SELECT ({name} AS ?n) {{}}")))[0].value for name, _ in blocks)
    return {
        name: f"SELECT ({quoted} AS ?concept){rest}"
        for name, (quoted, rest) in zip(names, blocks, strict=True)
    }


def check_sparql(ontology):
    """An instance is an answer of its concept's query just if it is exact. Each is asked for in turn."""
    store = ox.Store()
    store.extend(ox.parse(as_nquads(ontology), ox.RdfFormat.N_QUADS))
    text = export_text(ontology, "sparql")
    store.query(text)
    by_name, counts = split_queries(text), Counter()
    for concept, slots, missing in iterate_instances(ontology):
        query = by_name[concept.name]
        used = {t.name for line in concept.expansion() for t in line if not isinstance(t, str)}
        variables = re.findall(r" \?(\w+)", query.split("\n")[0].rpartition("?concept)")[2])
        terms = [f"<s:> <p:> {format_symbol(value)} .\n" for name, value in slots.items() if name in used]
        values = [quad.object for quad in ox.parse("".join(terms), ox.RdfFormat.N_TRIPLES)]
        bindings = dict(zip(map(ox.Variable, variables), values, strict=True))
        assert any(True for _ in store.query(query, substitutions=bindings)) == (not missing), (
            concept,
            slots,
        )
        counts["inexact, not found" if missing else "exact, found"] += 1
    return dict(counts)


def check_shacl(ontology):
    """The data conforms, and an exact instance's named subject fails once its statements are removed."""
    shapes, data = parse_graph(export_text(ontology, "shacl")), parse_graph(as_nquads(ontology), "nt")
    conforms, _, report_text = pyshacl.validate(data, shacl_graph=shapes)
    assert conforms, report_text
    _, report, _ = pyshacl.validate(rdflib.Graph(), shacl_graph=shapes)
    flagged = {decode_symbol(data, node) for node in report.objects(None, SH.focusNode)}
    names = {str(name) for name in shapes.objects(None, RDFS.label)}
    counts = Counter(shapes=len(names))
    for concept, slots, missing in iterate_instances(ontology):
        if concept.name in names:
            lines = [orient_statement(ontology, line) for line in concept.expansion()]
            hubs = {
                line[1] for line in lines if not isinstance(line[1], str) and all(line[1] in o for o in lines)
            }
            nodes = {slots[hub.name] for hub in hubs}
            counts["inexact" if missing else "exact"] += 1
            if not missing and all(isinstance(node, str) for node in nodes):
                assert nodes & flagged, (concept, slots)
    return dict(counts)
