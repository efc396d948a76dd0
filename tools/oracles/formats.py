"""Parse each input format without ubercrunch, into a form that is equal for equivalent files."""

import csv
import json
import re
import shlex
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import arff
import igraph
import networkx as nx
import pyoxigraph as ox
import rdflib
import sexpdata
from scipy.io.arff import loadarff

RDFLIB_FORMATS = {"ntriples": "nt", "turtle": "turtle", "rdfxml": "xml", "jsonld": "json-ld"}
PRINT_CLAUSES = (
    "op(500,fy,#),repeat,read_term(user_input,T,[]),"
    "(T==end_of_file->!;numbervars(T,0,_),write_canonical(T),nl,fail)"
)


def parse_file(path: Path, format: str) -> Any:
    """Return the canonical content of `path`, which is in `format`."""
    if format in RDFLIB_FORMATS:
        return parse_rdf(path, format)
    if format == "prolog":
        return parse_prolog(path)
    if format in ("graphml", "subdue-json", "subdue", "gspan"):
        return parse_graphs(path, format)
    if format in ("kb", "rows", "facts", "json", "arff", "csv"):
        return parse_table(path, format)
    return parse_s_expressions(path, format)


def parse_rdf(path, format):
    """The graph that rdflib reads, with canonical labels for its blank nodes."""
    parsed = rdflib.Graph().parse(path, format=RDFLIB_FORMATS[format], publicID=path.absolute().as_uri())
    return canonicalize_ntriples(parsed.serialize(format="nt"))


def canonicalize_ntriples(ntriples):
    dataset = ox.Dataset(ox.parse(ntriples, ox.RdfFormat.N_TRIPLES))
    dataset.canonicalize(ox.CanonicalizationAlgorithm.UNSTABLE)
    return set(dataset)


def parse_prolog(path):
    text = path.read_text()
    if not re.search(r"\)\s*\.", text):  # No Prolog reads facts without full stops.
        return {line.strip() for line in text.splitlines() if line.strip() and line[0] != "#"}
    command = ["swipl", "-q", "--on-error=status", "-g", PRINT_CLAUSES, "-t", "halt"]
    return set(
        subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout.split("\n")
    )


def parse_s_expressions(path, format):
    def freeze_form(form, is_set=False):
        if not isinstance(form, list):
            return repr(form)
        head = str(form[0]) if form else ""
        items = [freeze_form(item, head == ":goal") for item in form]
        return frozenset(items) if is_set or head in (":init", ":objects") else tuple(items)

    parsed = list(map(freeze_form, sexpdata.parse(path.read_text(), nil=None, true=None)))
    return parsed if format == "plan" else set(parsed)


def parse_table(path: Path, format: str) -> Any:
    """Parse a file of rows or records, or a directory of Soufflé facts."""
    if format == "facts":
        return {file.name: set(file.read_text().splitlines()) for file in path.glob("*.facts")}
    text = path.read_text(encoding="utf-8")
    if format == "json":
        return json.dumps(json.loads(text), sort_keys=True)
    if format == "arff":
        if "relational" in text or "INTEGER [" in text:  # Only SciPy reads these types.
            return [[str(cell.tolist()) for cell in row] for row in loadarff(path)[0]]
        return {key: value for key, value in arff.loads(text).items() if key != "description"}
    if format == "csv":
        return list(filter(None, csv.reader(text.splitlines())))
    return {
        tuple(line.split("\t" if format == "rows" else None))
        for line in text.splitlines()
        if line and line[0] != "#"
    }


def parse_graphs(path: Path, format: str) -> list[Any]:
    """The canonical form of each graph of a file."""
    parse = {"graphml": _parse_graphml, "subdue-json": _parse_subdue_json}.get(format, _parse_graph_lines)
    return [_canonicalize_graph(*graph) for graph in parse(path, format)]


def _parse_graph_lines(path: Path, format: str) -> list[Any]:
    graphs: list[Any] = []
    for line in path.read_text().splitlines():
        kind, *fields = shlex.split(line.partition("%")[0]) or [None]
        if kind in ("t", "XP", "XN", "PS") and fields != ["#", "-1"]:
            graphs.append(({}, [], None if kind == "t" else kind))
        elif kind == "v":
            graphs = graphs or [({}, [], None)]
            graphs[-1][0][fields[0]] = {"label": fields[1]}
        elif kind in ("e", "d", "u"):
            graphs[-1][1].append((*fields[:2], format == "subdue" and kind != "u", {"label": fields[2]}))
    return graphs


def _parse_subdue_json(path: Path, _: str) -> list[Any]:
    vertices, edges = {}, []
    for item in json.loads(path.read_text()):
        ((kind, fields),) = item.items()
        attributes = {**fields["attributes"], ".timestamp": fields["timestamp"]}
        if kind == "vertex":
            vertices[fields["id"]] = attributes
        else:
            edges.append((fields["source"], fields["target"], fields["directed"] == "true", attributes))
    return [(vertices, edges, None)]


def _parse_graphml(path: Path, _: str) -> Iterator[Any]:
    """networkx reads one kind of edge at a time, so the two kinds are read in two passes."""
    text = path.read_text()
    passes = []
    for is_directed in (False, True):
        lines, default = [], False
        for line in text.splitlines():
            if "<graph " in line:
                default = 'edgedefault="directed"' in line
                line = line.replace("undirected", "directed")
            if "<edge " not in line or (default != (" directed=" in line)) == is_directed:
                lines.append(line.replace(' directed="false"', ""))
        passes.append(list(nx.GraphMLReader(force_multigraph=True)(string="\n".join(lines))))
    for pair in zip(*passes, strict=True):
        edges = [(u, v, bool(i), data) for i, g in enumerate(pair) for u, v, data in g.edges(data=True)]
        yield dict(pair[0].nodes(data=True)), edges, pair[0].graph.get("section")


def _canonicalize_graph(vertices: dict[Any, Any], edges: list[Any], section: str | None) -> Any:
    """Each edge and each of its ends is a coloured vertex, so that BLISS sees a simple graph."""
    index = {vertex: number for number, vertex in enumerate(vertices)}
    colours, links = list(map(_encode_colour, vertices.values())), []
    for source, target, is_directed, attributes in edges:
        middle = len(colours)
        colours += [f"edge {_encode_colour(attributes)}", "tail" if is_directed else "end", "end"]
        links += [(index[source], middle + 1), (middle + 1, middle), (middle, middle + 2)]
        links.append((middle + 2, index[target]))
    colour_ids = {colour: number for number, colour in enumerate(sorted(set(colours)))}
    forms: Counter[Any] = Counter()
    for part in igraph.Graph(len(colours), links, vertex_attrs={"colour": colours}).decompose():
        form = part.permute_vertices(
            part.canonical_permutation(color=[colour_ids[c] for c in part.vs["colour"]])
        )
        forms[tuple(form.vs["colour"]), frozenset(form.get_edgelist())] += 1
    return section, forms


def _encode_colour(attributes: dict[str, Any]) -> str:
    return str(sorted((key, str(value)) for key, value in attributes.items()))
