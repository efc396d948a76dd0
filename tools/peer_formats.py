"""A knowledge base in the input formats of ITR, SUBDUE and SInC.

Symbols are written as their ids, so no peer spends time on long names or quoting.
"""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ubercrunch.core.arrays import Ids, sort_rows
from ubercrunch.core.document import Document
from ubercrunch.core.orientation import orient_document


class Edge(NamedTuple):
    """A statement as a labelled hyperedge. All edges of one label have the same number of nodes."""

    label: int
    nodes: tuple[int, ...]


def build_hyperedges(document: Document, *, fold_values: bool) -> list[Edge]:
    """Make an edge of each statement, labelled by its relation.

    Neither ITR nor SUBDUE can make a node a constant of a pattern. `fold_values` does it for them, by moving
    columns of attribute values into the label: `hair aardvark yes` becomes `hair=yes aardvark`.
    """
    labels: dict[tuple[int, ...], int] = {}
    edges = []
    for table in _split_by_relation(document):
        length = table.shape[1]
        folded = _find_value_columns(table, document) if fold_values else []
        # ITR needs a node on every edge, so a lone symbol is its own.
        node_columns = [column for column in range(1, length) if column not in folded] or [0]
        for key, nodes in zip(table[:, [0, *folded]].tolist(), table[:, node_columns].tolist(), strict=True):
            edges.append(Edge(labels.setdefault((length, *key), len(labels)), tuple(nodes)))
    return edges


def format_itr(edges: list[Edge]) -> str:
    """Write ITR's `hyperedge` format. Labels differ from nodes, which keeps its dictionary simple."""
    return "".join(f"L{label:x} {' '.join(f'{node:x}' for node in nodes)}\n" for label, nodes in edges)


def format_subdue(edges: list[Edge]) -> str:
    """Write a SUBDUE graph, which has only labelled vertices and binary edges.

    A node's most common unary edge is its vertex label, and further ones are loops. An edge of three
    or more nodes becomes a vertex with a numbered edge to each. Labels are numbers, as SUBDUE looks
    each one up in a list and compares numbers fastest; those of our own making are negative.
    """
    frequency = Counter(edge.label for edge in edges)
    vertex_ids: dict[int, int] = {}
    vertex_labels: list[int] = []
    links = []
    for label, nodes in sorted(edges, key=lambda edge: -frequency[edge.label]):
        for node in nodes:
            if node not in vertex_ids:
                vertex_labels.append(-1)
                vertex_ids[node] = len(vertex_labels)
        ends = [vertex_ids[node] for node in nodes]
        if len(ends) == 1 and vertex_labels[ends[0] - 1] == -1:
            vertex_labels[ends[0] - 1] = label
        elif len(ends) <= 2:
            links.append(f"d {ends[0]} {ends[-1]} {label}\n")
        else:
            vertex_labels.append(label)
            links += [f"d {len(vertex_labels)} {end} {-2 - position}\n" for position, end in enumerate(ends)]
    vertices = [f"v {number} {label}\n" for number, label in enumerate(vertex_labels, start=1)]
    return "".join(vertices + links)


def write_sinc_input(document: Document, directory: Path) -> None:
    """Create `directory` with SInC's list of relations, and a file of little-endian integers for each."""
    # SInC needs an argument in every fact, so a lone symbol is its own.
    tables = [table[:, 1:] if table.shape[1] > 1 else table for table in _split_by_relation(document)]
    constants = np.unique(np.concatenate(tables, axis=None))
    directory.mkdir()
    for index, table in enumerate(tables):
        # Constants are numbered from 1, without gaps.
        (np.searchsorted(constants, table) + 1).astype("<i4").tofile(directory / f"{index}.rel")
    lines = (f"r{index}\t{table.shape[1]}\t{len(table)}\n" for index, table in enumerate(tables))
    (directory / "Relations.tsv").write_text("".join(lines))


def _split_by_relation(document: Document) -> Iterator[Ids]:
    """Yield the statements of each relation and length, with the relation first."""
    oriented = orient_document(document)
    for _, rows in sorted(oriented.statements.items()):
        ordered = sort_rows(rows)
        yield from np.split(ordered, np.flatnonzero(np.diff(ordered[:, 0])) + 1)


def _find_value_columns(table: Ids, document: Document) -> list[int]:
    """Find the columns, after the subject's, that repeat a few named symbols."""
    return [
        column
        for column in range(2, table.shape[1])
        if len(np.unique(table[:, column])) ** 2 <= len(table)
        and not document.symbols.is_anonymous[table[:, column]].any()
    ]
