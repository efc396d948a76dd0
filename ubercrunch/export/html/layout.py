"""Graph layout and SVG primitives. Points and sizes are complex numbers, x + yj.

Every layout is deterministic. All text is escaped here, and drawing.css sets the colors.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from html import escape
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import igraph

from ubercrunch.analysis.schema import is_typing_relation
from ubercrunch.core.arrays import Terms
from ubercrunch.formats.graphs.encoding import GRAPH_HEAD, UNDIRECTED

type Points = NDArray[np.complex128]
type NodePair = tuple[int, int]
type EdgeSpec = tuple[int, int, int]
"""The source, the target and the label length of an edge."""
type NodeKind = Literal["parameter", "local", "constant", "statement"]
type AnnotationKind = Literal["type", "fixed", "open", "excepted"]

CHARACTER_WIDTH = 7.3
LINE_HEIGHT = 16
_LABEL_HEIGHT = 13

_MAX_NODES = 60
_MAX_LEAVES = 6
"""A node with more values and leaf slots than this is drawn as a record, with all of them as fields."""
_MAX_HORIZONTAL_WIDTH = 600
"""A layout that would be wider is rotated by 90 degrees."""
_LABEL_POSITIONS = (0.27, 0.7, 0.5, 0.16, 0.8)
"""Curve parameters to try for a label that overlaps another."""
_PARALLEL_EDGE_OFFSET = 20
_MARGIN = 6 + 6j
_ARROW_GAP = 34 + 34j
_NODE_GAP = 14 + 14j
_GOLDEN_ANGLE = 2.399963
_STRESS_ITERATIONS = 14
_OVERLAP_ITERATIONS = 40
_EPSILON = 1e-9


class NodeAnnotation(NamedTuple):
    """A statement that is written inside a node."""

    text: str
    kind: AnnotationKind


@dataclass
class DiagramNode:
    """A term, or a statement with more than two arguments."""

    name: str
    kind: NodeKind
    annotations: list[NodeAnnotation] = field(default_factory=list)


class DiagramEdge(NamedTuple):
    """A statement between two nodes. One that holds in both directions is a single undirected edge."""

    source: int
    target: int
    label: str
    is_directed: bool
    is_excepted: bool


class ConceptGraph:
    """The graph of a concept's statements and exceptions, or of a connected sample of `max_lines`."""

    def __init__(
        self,
        statements: Sequence[Terms],
        exceptions: Sequence[Terms],
        arity: int,
        format_term: Callable[[int], str],
        max_lines: int,
    ) -> None:
        self.nodes: list[DiagramNode] = []
        self.edges: list[DiagramEdge] = []
        self.omitted_count = 0
        """The number of statements that are not in the graph."""
        self._arity, self._format_term = arity, format_term
        self._node_by_term: dict[int, int] = {}
        lines = dict.fromkeys(exceptions, True) | dict.fromkeys(_traverse_breadth_first(statements), False)
        degrees = Counter(term for line in lines for term in line)
        leaves = {line for line in lines if len(line) == 3 and line[2] < 0 and degrees[line[2]] == 1}
        field_counts = Counter(
            line[1] for line in lines if line in leaves or len(line) == 2 or (len(line) == 3 and line[2] >= 0)
        )
        for index, (line, is_excepted) in enumerate(lines.items()):
            if index == max_lines or len(self.nodes) >= _MAX_NODES:
                self.omitted_count = len(lines) - index
                break
            if len(line) == 2:
                label = format_term(line[0])
                is_type = "=" not in label and not GRAPH_HEAD.match(label)
                self._annotate(line[1], label, "type" if is_type else "fixed", is_excepted)
            elif len(line) == 3:
                is_field = line in leaves and field_counts[line[1]] > _MAX_LEAVES
                is_symmetric = lines.get((line[0], line[2], line[1])) == is_excepted
                self._add_triple(line, is_excepted, is_field=is_field, is_symmetric=is_symmetric)
            else:
                self._add_hyperedge(line, is_excepted)

    def _add_triple(self, line: Terms, is_excepted: bool, *, is_field: bool, is_symmetric: bool) -> None:
        relation, subject, value = line
        label = self._format_term(relation)
        if is_typing_relation(label.rpartition(":")[2]) and value != subject and (value >= 0 or subject < 0):
            self._annotate(subject, self._format_term(value), "type", is_excepted)
        elif subject == value:
            self._annotate(subject, f"{label} itself", "fixed", is_excepted)
        elif is_field or value >= 0 > subject:
            text = f"{label} {self._format_term(value)}"
            self._annotate(subject, text, "open" if value < 0 else "fixed", is_excepted)
        elif subject >= 0 > value:
            self._annotate(value, f"← {label} {self._format_term(subject)}", "fixed", is_excepted)
        elif not is_symmetric or subject > value:
            is_directed = not (is_symmetric or label.startswith(UNDIRECTED))
            ends = self._add_node(subject), self._add_node(value)
            self.edges.append(DiagramEdge(*ends, label.removeprefix(UNDIRECTED), is_directed, is_excepted))

    def _add_hyperedge(self, line: Terms, is_excepted: bool) -> None:
        """Add a node for `line`, with a numbered edge to each argument."""
        hub = len(self.nodes)
        self.nodes.append(node := DiagramNode("! " * is_excepted + self._format_term(line[0]), "statement"))
        for position, term in enumerate(line[1:], 1):
            if len(self.nodes) > _MAX_NODES:
                text = f"and {len(line) - position:,} more arguments"
                node.annotations.append(NodeAnnotation(text, "open"))
                break
            self.edges.append(DiagramEdge(hub, self._add_node(term), str(position), True, is_excepted))

    def _annotate(self, term: int, text: str, kind: AnnotationKind, is_excepted: bool) -> None:
        annotation = NodeAnnotation(text, "excepted" if is_excepted else kind)
        self.nodes[self._add_node(term)].annotations.append(annotation)

    def _add_node(self, term: int) -> int:
        """Return the index of the node for `term`, which is added on first use."""
        if term not in self._node_by_term:
            self._node_by_term[term] = len(self.nodes)
            kind: NodeKind = "constant" if term >= 0 else "parameter" if ~term < self._arity else "local"
            self.nodes.append(DiagramNode(self._format_term(term), kind))
        return self._node_by_term[term]


def _traverse_breadth_first(statements: Sequence[Terms]) -> Iterator[Terms]:
    """Yield `statements` breadth-first from the first slot, then those without a slot. Some repeat."""
    statements_by_slot = defaultdict(list)
    for statement in statements:
        for term in statement:
            if term < 0:
                statements_by_slot[term].append(statement)
    for start in sorted(statements_by_slot, reverse=True):
        queue = [start]
        for slot in queue:
            for statement in statements_by_slot.pop(slot, ()):
                queue += statement
                yield statement
    yield from statements


class EdgeCurve(NamedTuple):
    """The quadratic Bézier curve of an edge."""

    edge_index: int
    start: complex
    control: complex
    end: complex

    def get_point(self, t: float) -> complex:
        """Return the point at parameter `t`, which is in [0, 1]."""
        return (1 - t) ** 2 * self.start + 2 * t * (1 - t) * self.control + t**2 * self.end


class DiagramLayout(NamedTuple):
    """The positions of a diagram's boxes, curves and labels."""

    centers: list[complex]
    curves: list[EdgeCurve]
    label_centers: list[complex]
    """One for each of `curves`."""
    bounds: list[complex]
    """The points that the picture must contain."""


@lru_cache(maxsize=1024)  # Small concepts often have equal arguments.
def compute_diagram_layout(sizes: tuple[complex, ...], edges: tuple[EdgeSpec, ...]) -> DiagramLayout:
    """Return the layout of boxes of `sizes` that are connected by `edges`."""
    edges_by_pair: dict[NodePair, list[int]] = defaultdict(list)
    for index, (source, target, _) in enumerate(edges):
        edges_by_pair[min(source, target), max(source, target)].append(index)
    label_sizes = [get_label_size(length) for _, _, length in edges]
    gaps = {
        pair: (max([label_sizes[index] for index in indices], key=abs) + _ARROW_GAP) * min(len(indices), 2)
        for pair, indices in edges_by_pair.items()
    }
    centers = _position_boxes(sizes, gaps)
    curves = []
    for (first, second), indices in edges_by_pair.items():
        chord = centers[second] - centers[first]
        normal = chord / (abs(chord) or 1) * 1j
        for rank, index in enumerate(indices):  # Parallel edges fan out.
            offset = normal * _PARALLEL_EDGE_OFFSET * (2 * rank + 1 - len(indices))
            control = centers[first] + chord / 2 + offset
            start, end = (_intersect_border(centers[node], sizes[node], control) for node in edges[index][:2])
            curves.append(EdgeCurve(index, start, control if len(indices) > 1 else (start + end) / 2, end))
    label_sizes = [label_sizes[curve.edge_index] for curve in curves]
    label_centers = _position_labels(curves, np.array([size.real for size in label_sizes]))
    boxes = zip([*centers, *label_centers], [*sizes, *label_sizes], strict=True)
    bounds = [center + sign * (size / 2 + _MARGIN) for center, size in boxes for sign in (-1, 1)]
    return DiagramLayout(centers, curves, label_centers, bounds)


def _position_boxes(sizes: Sequence[complex], gaps: dict[NodePair, complex]) -> list[complex]:
    scale = sum(sizes) / len(sizes) * 0.8 + sum(gaps.values()) / max(1, len(gaps))
    points = compute_unit_layout(len(sizes), tuple(sorted(gaps)))
    if np.ptp(points.real) * scale.real > _MAX_HORIZONTAL_WIDTH:
        points = points * 1j
    if len(gaps) > len(sizes):  # Edges cross, so their labels need space in both directions.
        scale = complex(scale.real * 1.35, max(scale.imag, scale.real * 0.8))
    points = (points.real * scale.real + 1j * points.imag * scale.imag).astype(np.complex128)
    return _remove_overlaps(points, np.array(sizes), gaps).tolist()


def _intersect_border(center: complex, size: complex, target: complex) -> complex:
    """Return the point where the ray from `center` to `target` leaves the box of `size`."""
    ray = target - center
    return center + ray / max(abs(ray.real) / (size.real / 2 + 2), abs(ray.imag) / (size.imag / 2 + 2), 1)


def _position_labels(curves: list[EdgeCurve], widths: NDArray[np.float64]) -> list[complex]:
    """Return the midpoint of each curve, or if that overlaps a label, the point with the fewest overlaps."""
    centers = np.array([curve.get_point(0.5) for curve in curves], np.complex128)

    def count_overlaps(points: Points, width: NDArray[np.float64]) -> NDArray[np.intp]:
        offsets = points[:, None] - centers
        return ((abs(offsets.imag) < _LABEL_HEIGHT) & (abs(offsets.real) < (width + widths) / 2)).sum(axis=1)

    for index in np.flatnonzero(count_overlaps(centers, widths[:, None]) > 1).tolist():
        candidates = np.array([curves[index].get_point(t) for t in _LABEL_POSITIONS])
        centers[index] = np.inf
        centers[index] = candidates[count_overlaps(candidates, widths[index]).argmin()]
    return centers.tolist()


@lru_cache(maxsize=1024)
def compute_unit_layout(node_count: int, pairs: tuple[NodePair, ...]) -> Points:
    """Return node positions that approximate graph distances, with mean edge length 1 and least height."""
    if node_count < 3:
        return np.arange(node_count, dtype=np.complex128)
    graph = igraph.Graph(node_count, pairs)
    first, *others = graph.connected_components()
    graph.add_edges([(first[0], other[0]) for other in others])
    # Multidimensional scaling untangles rings, but puts twin nodes on one point, so they need jitter.
    jitter = 0.1 * np.exp(1j * _GOLDEN_ANGLE * np.arange(node_count))
    points = np.array(graph.layout_mds().coords) @ [1, 1j] + jitter
    distances = np.array(graph.distances(), np.float64)
    # First distant nodes push branches outwards, and then close ones equalize the edge lengths.
    points = _majorize_stress(_majorize_stress(points, distances, falloff=1), distances, falloff=3.5)
    edge_vectors = points[graph.get_edgelist(),] @ [1, -1]
    # The candidate rotations make some edge horizontal or vertical.
    rotations = np.outer([1, 1j], np.exp(-1j * np.angle(edge_vectors))).ravel()
    rotation = rotations[np.ptp(np.outer(points, rotations).imag, axis=0).round(2).argmin()]
    return points * rotation / np.abs(edge_vectors).mean()


def _majorize_stress(points: Points, distances: NDArray[np.float64], falloff: float) -> Points:
    """Run stress majorization toward the distances of a zigzag: two edges span √3, as in a hexagon."""
    targets = np.where(distances > 1, distances * np.sqrt(3) / 2, 1)
    weights = targets**-falloff
    np.fill_diagonal(weights, 0)
    inverse_laplacian = np.linalg.inv(np.diag(weights.sum(axis=1)) - weights + 1).astype(np.complex128)
    forces = weights * targets
    for _ in range(_STRESS_ITERATIONS):
        offsets = points[:, None] - points
        points = inverse_laplacian @ (offsets * (forces / (np.abs(offsets) + _EPSILON))).sum(axis=1)
    return points


def _remove_overlaps(points: Points, sizes: Points, gaps: dict[NodePair, complex]) -> Points:
    """Move `points` until boxes of `sizes` are apart by their entry in `gaps`, or else by `_NODE_GAP`."""
    required = np.full((len(points), len(points)), _NODE_GAP)
    for (first, second), gap in gaps.items():
        required[first, second] = required[second, first] = gap
    required += (sizes[:, None] + sizes) / 2
    for _ in range(_OVERLAP_ITERATIONS):
        offsets = points[:, None] - points
        ratios = np.maximum(np.abs(offsets.real) / required.real, np.abs(offsets.imag) / required.imag)
        np.fill_diagonal(ratios, 1)
        if ratios.min() > 0.95:
            break
        points = points + (offsets * (1 / ratios.clip(0.3, 1) - 1)).sum(axis=1) / 2
    return points


def truncate_middle(text: str, width: int) -> str:
    """Return `text`, with an ellipsis for its middle if it is longer than `width`."""
    return text if len(text) <= width else f"{text[: (width - 1) // 2]}…{text[-(width // 2) :]}"


def get_label_size(length: int) -> complex:
    """Return the size of a label of `length` characters."""
    return complex(length * 6.7, _LABEL_HEIGHT)


def draw_text(position: complex, text: str, style: str) -> str:
    x, y = round(position.real), round(position.imag + 4)
    return f'<text x="{x}" y="{y}" class="{style}">{escape(text)}</text>'


def draw_box(center: complex, size: complex, style: str, lines: Sequence[tuple[str, str]] = ()) -> str:
    """Return a rounded rectangle with `lines`, each a text and its style. Fields are left-aligned."""
    corner = center - size / 2
    elements = [
        f'<rect x="{round(corner.real)}" y="{round(corner.imag)}" width="{round(size.real)}" '
        f'height="{round(size.imag)}" rx="7" class="{style}"/>'
    ]
    for row, (text, text_style) in enumerate(lines):
        position = center + (row - (len(lines) - 1) / 2) * LINE_HEIGHT * 1j
        is_field = text_style.startswith("field")
        elements.append(draw_text(position - size.real / 2 + 8 if is_field else position, text, text_style))
    return "".join(elements)


def draw_path(command: str, start: complex, *points: complex, style: str) -> str:
    """Return a path from `start`. `command` is `L` for lines, and `Q` or `C` for a Bézier curve."""
    coordinates = " ".join([f"{round(point.real)} {round(point.imag)}" for point in points])
    return f'<path d="M{round(start.real)} {round(start.imag)}{command}{coordinates}" class="{style}"/>'


def draw_svg(elements: Iterable[str], bounds: list[complex], label: str, role: str = "img") -> str:
    """Return an `<svg>` of `elements` whose view box is the bounding box of `bounds`."""
    xs, ys = [point.real for point in bounds], [point.imag for point in bounds]
    left, top, width, height = map(round, (min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)))
    return (
        f'<svg class="uc-drawing" role="{role}" aria-label="{escape(label)}" width="{width}" '
        f'height="{height}" viewBox="{left} {top} {width} {height}">{"".join(elements)}</svg>'
    )
