"""SVG diagrams of concepts, molecules, tiers and categories, for the explorer page and for notebooks."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cache, partial
from html import escape
from typing import Any
from urllib.parse import quote

import numpy as np
lazy import igraph

from ubercrunch.analysis.schema import find_specializing_calls
from ubercrunch.core.arrays import Terms
from ubercrunch.core.document import get_value
from ubercrunch.core.orientation import restore_line
from ubercrunch.export.formatting import make_prefix_formatter
from ubercrunch.export.html.layout import (
    CHARACTER_WIDTH,
    LINE_HEIGHT,
    ConceptGraph,
    DiagramEdge,
    DiagramNode,
    compute_diagram_layout,
    compute_unit_layout,
    draw_box,
    draw_path,
    draw_svg,
    draw_text,
    get_label_size,
    truncate_middle,
)
from ubercrunch.export.view import OntologyView

type CategoryOutline = dict[str, Any]

MAX_LINES = 200
"""The default maximum number of statements in a concept's diagram or definition."""
_MAX_TOKENS = 100
_EXAMPLE_COUNT = 4
_MAX_EXAMPLE_LENGTH = 28
_EXAMPLE_SAMPLE_SIZE = 64
_MIN_CAPTIONS = 3

_MAX_TEXT_LENGTH = 44
_MAX_LABEL_LENGTH = 20
_MAX_ANNOTATIONS = 24
_ANNOTATION_ORDER = {"type": 0, "excepted": 1, "fixed": 2, "open": 3}

_ELEMENTS = {
    "hydrogen": "H",
    "boron": "B",
    "carbon": "C",
    "nitrogen": "N",
    "oxygen": "O",
    "fluorine": "F",
    "silicon": "Si",
    "phosphorus": "P",
    "sulfur": "S",
    "sulphur": "S",
    "chlorine": "Cl",
    "bromine": "Br",
    "iodine": "I",
}
_ELEMENT_SYMBOL = re.compile(r"[A-Z][a-z]?")
_CHARGE = re.compile(r"charge=(-?)([0-9])")
_BOND_STROKES = {
    "single": ((0, "bond"),),
    "double": ((-2.5, "bond"), (2.5, "bond")),
    "triple": ((-4, "bond"), (0, "bond"), (4, "bond")),
    "aromatic": ((0, "bond"), (6, "bond partial")),
}
"""By bond type, the offset from the axis and the style of each line."""
_BOND_LENGTH = 54
_ATOM_RADIUS = 11
_SLOT_LABEL_DISTANCE = 21

_TIER_TEXT_LENGTH = 30
_TIER_CARD_SIZE = complex(_TIER_TEXT_LENGTH * CHARACTER_WIDTH + 12, 58)
_TIER_COLUMN_GAP = 46
_TIER_ROW_HEIGHT = _TIER_CARD_SIZE.imag + 10
_TIER_MIN_SCALE = 0.64

_CATEGORY_TEXT_LENGTH = 42
_CATEGORY_FEATURE_COUNT = 3
_CATEGORY_WIDTH = _CATEGORY_TEXT_LENGTH * CHARACTER_WIDTH + 16
_CATEGORY_HEIGHT = (_CATEGORY_FEATURE_COUNT + 2) * LINE_HEIGHT + 10
_CATEGORY_ROOT_WIDTH = 110
_CATEGORY_COLUMN_GAP = 44
_CATEGORY_ROW_GAP = 8
_CATEGORY_BAR_HEIGHT = 4
_CATEGORY_MAX_DEPTH = 3
_CATEGORY_MAX_LEAVES = 14


class ConceptRenderer:
    """Renders the concepts of `view` as HTML. With `has_links`, their names link within the page."""

    def __init__(self, view: OntologyView, *, has_links: bool, max_lines: int = MAX_LINES) -> None:
        self.view = view
        self.has_links = has_links
        self._max_lines = max_lines
        self._format_value = make_prefix_formatter([view.document])
        self._format_constant = cache(self.format_symbol)
        self._captions = _find_captions(view)
        self.is_named = ~view.document.symbols.is_anonymous
        """For each symbol, whether it has a name or a caption."""
        self.is_named[list(self._captions)] = True

    def draw_concept(self, concept: int) -> str:
        """Return the full expansion of `concept` as SVG, with the body's exceptions struck out."""
        definition, slots = self.view.document.definitions[concept], self.view.format_slots(concept)
        graph = ConceptGraph(
            self.view.expansion_lines[concept],
            definition.exceptions,
            len(definition.parameters),
            lambda term: slots[~term] if term < 0 else self._format_constant(term).removeprefix(":"),
            self._max_lines,
        )
        if not graph.nodes:
            return '<p class="uc-note">It stands for no statement.</p>'
        draw = _draw_molecule if _is_molecule(graph) else _draw_graph
        markup = draw(graph, f"The statements of @{definition.name} as a graph")
        if graph.omitted_count:
            note = f"A sample: {graph.omitted_count:,} more statements are not drawn."
            markup += f'<p class="uc-note">{note}</p>'
        return markup

    def render_definition(self, concept: int) -> str:
        """Return the definition of `concept` in `.kb` syntax and source order, with short symbols."""
        document, slots = self.view.document, self.view.format_slots(concept)
        definition = document.definitions[concept]

        render_terms = partial(self._render_terms, slots)

        def render_line(line: Terms) -> str:
            return render_terms(restore_line(line, document.metadata))

        lines = [
            *(f"{self._render_name(callee)} {render_terms(terms)}" for callee, terms in definition.calls),
            *map(render_line, definition.statements),
            *(f'<span class="excepted">! {render_line(line)}</span>' for line in definition.exceptions),
        ]
        parameters = render_terms(tuple(~slot for slot in range(len(definition.parameters))))
        body = "".join(f"\n  {line}" for line in lines[: self._max_lines])
        body += _render_omission(len(lines) - self._max_lines, "\n  ", "lines")
        return f'<pre class="uc-definition"><b>@{escape(definition.name)}</b> {parameters} {{{body}\n}}</pre>'

    def render_rule(self, index: int) -> str:
        """Return the rule `index` in `.kb` syntax and source order, with short symbols."""
        document = self.view.document
        rule = document.rules[index]
        render_terms = partial(self._render_terms, [f"?{name}" for name in rule.variables])
        head, *body = (
            render_terms(restore_line(line, document.metadata)) for line in (rule.head, *rule.body)
        )
        body += [f"{render_terms((left,))} != {render_terms((right,))}" for left, right in rule.inequalities]
        omission = _render_omission(len(body) - self._max_lines, ", ", "conditions")
        return f'<code class="uc-rule">{head} :- {", ".join(body[: self._max_lines])}{omission}</code>'

    def format_symbol(self, symbol: int) -> str:
        """Return the short text of `symbol`, followed by its caption if it has one."""
        text = self._format_value(get_value(self.view.document.symbols, symbol))
        return f"{text} ({self._format_example(symbol)})" if symbol in self._captions else text

    def format_examples(self, concept: int) -> str:
        """Return a few named symbols from the slot of `concept` that has the most distinct ones."""
        instances = self.view.cache.instances[concept]
        rows = instances[:: len(instances) // _EXAMPLE_SAMPLE_SIZE + 1]
        columns = [dict.fromkeys(column) for column in np.where(self.is_named[rows], rows, -1).T.tolist()]
        symbols = max(([s for s in column if s >= 0] for column in columns), key=len, default=[])
        step = max(1, len(symbols) // _EXAMPLE_COUNT)
        return ", ".join(map(self._format_example, symbols[::step][:_EXAMPLE_COUNT]))

    def _format_example(self, symbol: int) -> str:
        caption = self._captions.get(symbol)
        text = self.format_symbol(symbol) if caption is None else self._format_value(caption)
        return truncate_middle(text.removeprefix(":"), _MAX_EXAMPLE_LENGTH)

    def _render_terms(self, slots: list[str], terms: Terms) -> str:
        tokens = [
            f"<var>{escape(slots[~term])}</var>" if term < 0 else escape(self._format_constant(term))
            for term in terms[:_MAX_TOKENS]
        ]
        return " ".join(tokens) + _render_omission(len(terms) - _MAX_TOKENS, " ", "symbols")

    def _render_name(self, concept: int) -> str:
        name = self.view.document.definitions[concept].name
        text = f"@{escape(name)}"
        return f'<a href="{get_concept_url(name)}">{text}</a>' if self.has_links else text


def get_concept_url(name: str) -> str:
    """Return the fragment URL of the concept `name` in the explorer page."""
    return f"#concept={quote(name, safe='+')}"


def _find_captions(view: OntologyView) -> dict[int, str]:
    """Return a unique value for anonymous symbols, such as a row's name. Prefer attributes with many."""
    statements, is_anonymous = view.cache.plain.statements, view.document.symbols.is_anonymous
    captions_by_attribute: dict[Hashable, dict[int, str]] = defaultdict(dict)
    for length, column in (2, 0), (3, 2):
        if length in statements:
            table = statements[length][is_anonymous[statements[length][:, 1]]]
            values = table[:, column]
            for row in table[(np.bincount(values)[values] == 1) & ~is_anonymous[values]].tolist():
                text = view.symbol_texts[row[column]]
                attribute, _, value = text.partition("=") if length == 2 else (row[0], "", text)
                if value.lstrip('"')[:1].isalpha():
                    captions_by_attribute[attribute][row[1]] = value
    groups = sorted((g for g in captions_by_attribute.values() if len(g) >= _MIN_CAPTIONS), key=len)
    return {symbol: caption for group in groups for symbol, caption in group.items()}


def _render_omission(count: int, separator: str, noun: str) -> str:
    return f'{separator}<span class="uc-note">… and {count:,} more {noun}</span>' if count > 0 else ""


def _draw_graph(graph: ConceptGraph, title: str) -> str:
    """Return `graph` as boxes and labeled arrows."""
    texts = list(map(_list_node_lines, graph.nodes))
    sizes = tuple(
        complex(max([len(text) for text, _ in lines]) * CHARACTER_WIDTH + 16, len(lines) * LINE_HEIGHT + 10)
        for lines in texts
    )
    labels = [truncate_middle(edge.label, _MAX_LABEL_LENGTH) for edge in graph.edges]
    specs = tuple((e.source, e.target, len(label)) for e, label in zip(graph.edges, labels, strict=True))
    layout = compute_diagram_layout(sizes, specs)
    arrows, label_elements = [], []
    for (index, start, control, end), center in zip(layout.curves, layout.label_centers, strict=True):
        modifier = " excepted" * graph.edges[index].is_excepted
        arrows.append(draw_path("Q", start, control, end, style=f"link{modifier}"))
        if graph.edges[index].is_directed:
            direction = (end - control) or (end - start) or 1
            direction /= abs(direction)
            corners = end - direction * (9 + 4j), end - direction * (9 - 4j)
            arrows.append(draw_path("L", end, *corners, style=f"head{modifier}"))
        label_elements.append(draw_text(center, labels[index], f"label{modifier}"))
    boxes = map(draw_box, layout.centers, sizes, [node.kind for node in graph.nodes], texts, strict=True)
    return draw_svg([*arrows, *boxes, *label_elements], layout.bounds, title)


def _list_node_lines(node: DiagramNode) -> list[tuple[str, str]]:
    """Return the text and the style of each line in the box of `node`."""
    annotations = sorted(node.annotations, key=lambda each: (_ANNOTATION_ORDER[each.kind], each.text))
    lines = [(node.name, "name")]
    for text, kind in annotations[:_MAX_ANNOTATIONS]:
        lines.append((text, kind if kind == "type" else f"field {kind}"))
    if len(annotations) > _MAX_ANNOTATIONS:
        lines.append((f"and {len(annotations) - _MAX_ANNOTATIONS:,} more", "field open"))
    return [(truncate_middle(text, _MAX_TEXT_LENGTH), style) for text, style in lines]


def _is_molecule(graph: ConceptGraph) -> bool:
    """Return whether all edges are chemical bonds, and nodes have only an element and a charge."""
    return (
        bool(graph.edges)
        and all(edge.label in _BOND_STROKES and not edge.is_directed for edge in graph.edges)
        and len({frozenset(edge[:2]) for edge in graph.edges}) == len(graph.edges)
        and all(_format_atom(node) is not None for node in graph.nodes)
    )


def _draw_molecule(graph: ConceptGraph, title: str) -> str:
    """Return `graph` as a structural formula, with the names of parameters beside their atoms."""
    pairs = tuple(sorted((min(edge[:2]), max(edge[:2])) for edge in graph.edges))
    points = (compute_unit_layout(len(graph.nodes), pairs) * _BOND_LENGTH).tolist()
    bond_vectors: list[list[complex]] = [[] for _ in points]
    for first, second in pairs:
        bond_vectors[first].append(points[second] - points[first])
        bond_vectors[second].append(points[first] - points[second])
    aromatic_bonds = [edge for edge in graph.edges if edge.label == "aromatic"]
    elements = [line for edge in graph.edges for line in _draw_bond(edge, points, aromatic_bonds)]
    bounds = [point + corner for point in points for corner in (-20 - 20j, 20 + 20j)]
    for node, point, vectors in zip(graph.nodes, points, bond_vectors, strict=True):
        atom = _format_atom(node) or "*"
        text = draw_text(point + 1j, atom, f"atom element-{atom.rstrip('+−0123456789*')}")
        elements.append(f"<g><title>{escape(node.name)}</title>{text}</g>")
        if node.kind != "local":
            name, direction = truncate_middle(node.name, 14), _find_free_direction(vectors)
            center = point + direction * _SLOT_LABEL_DISTANCE + direction.real * (len(name) - 2) * 3
            elements.append(draw_text(center, name, "label slot"))
            bounds += [center + sign * (get_label_size(len(name)) / 2 + 4 + 4j) for sign in (-1, 1)]
    return draw_svg(elements, bounds, title)


def _format_atom(node: DiagramNode) -> str | None:
    """Return the element and charge of `node`, "" if both are unspecified, or None if it is not an atom."""
    element = charge = ""
    for text, kind in node.annotations:
        symbol = _ELEMENTS.get(text, text)
        if kind == "type" and not element and _ELEMENT_SYMBOL.fullmatch(symbol):
            element = symbol
        elif kind == "fixed" and not charge and (match := _CHARGE.fullmatch(text)):
            charge = match[2].replace("1", "") + ("−" if match[1] else "+")
        elif kind != "excepted":
            return None
    return (element or "*") + charge if charge else element


def _find_free_direction(bond_vectors: list[complex]) -> complex:
    """Return a unit vector that points away from an atom's bonds, or between two if they surround it."""
    outward = sum(-vector for vector in bond_vectors)
    if abs(outward) > _BOND_LENGTH / 4:
        return outward / abs(outward)
    bond = bond_vectors[0] if bond_vectors else 1
    return bond / (abs(bond) or 1) * (-1) ** (1 / max(len(bond_vectors), 2))


def _draw_bond(edge: DiagramEdge, points: list[complex], aromatic_bonds: list[DiagramEdge]) -> Iterator[str]:
    start, end = points[edge.source], points[edge.target]
    direction = (end - start) / (abs(end - start) or 1)
    # The second line of an aromatic bond is on the side of adjacent aromatic bonds: inside the ring.
    ends = set(edge[:2])
    inward = sum(points[node] - start for bond in aromatic_bonds if ends & set(bond[:2]) for node in bond[:2])
    normal = direction * (1j if (inward / (direction or 1)).imag >= 0 else -1j)
    for offset, style in _BOND_STROKES[edge.label]:
        inset, shift = direction * _ATOM_RADIUS, normal * offset
        style += " excepted" * edge.is_excepted
        yield draw_path("L", start + inset + shift, end - inset + shift, style=style)


def draw_tiers(renderer: ConceptRenderer, max_concepts: int) -> str:
    """Return the call graph of at most `max_concepts` concepts, with a column for each tier."""
    view, definitions = renderer.view, renderer.view.document.definitions
    if not (concepts := _select_concepts(view, max_concepts)):
        return ""
    edges = _find_transitive_reduction(view, concepts)
    tiers = sorted({view.cache.tiers[concept] for concept in concepts})
    columns = [tiers.index(view.cache.tiers[concept]) for concept in concepts]
    width, height = _TIER_CARD_SIZE.real, _TIER_CARD_SIZE.imag
    xs = [column * (width + _TIER_COLUMN_GAP) for column in range(len(tiers))]
    rows = _assign_rows(columns, edges)
    centers = [complex(xs[column], row * _TIER_ROW_HEIGHT) for column, row in zip(columns, rows, strict=True)]
    header_y = -height / 2 - 16
    elements = [draw_text(complex(xs[i], header_y), f"Tier {t}", "label") for i, t in enumerate(tiers)]
    base_calls = find_specializing_calls(definitions)
    for callee, caller in edges:
        is_base = any(call.concept == concepts[callee] for call in base_calls[concepts[caller]])
        start, end = centers[callee] + width / 2, centers[caller] - width / 2
        elements.append(_draw_connector(start, end, _TIER_COLUMN_GAP, "link" if is_base else "link part"))
    elements += [_draw_concept_card(renderer, *pair) for pair in zip(concepts, centers, strict=True)]
    top_left = complex(-width / 2 - 4, -height / 2 - 30)
    bottom_right = complex(xs[-1] + width / 2 + 4, max(rows) * _TIER_ROW_HEIGHT + _TIER_ROW_HEIGHT / 2)
    legend = (
        "A solid line leads to a special case, and a dashed one from a part to the whole. "
        "Lines that follow from others are left out."
    )
    if len(concepts) < len(definitions):
        sample = f"{len(concepts):,} of {len(definitions):,} concepts"
        legend += f" A sample: {sample}, which save most or are their parts."
    svg = draw_svg(elements, [top_left, bottom_right], "The tier graph", "group")
    frame = f'<div style="min-width:{(bottom_right - top_left).real * _TIER_MIN_SCALE:.0f}px">{svg}</div>'
    return f'<p class="uc-note">{legend}</p><div class="uc-tiers">{frame}</div>'


def _select_concepts(view: OntologyView, max_concepts: int) -> list[int]:
    """Return the concepts with the largest savings, each followed by its callees."""
    selected: dict[int, None] = {}
    stack = list(reversed(view.summary.ranking))
    while stack and len(selected) < max_concepts:
        if (concept := stack.pop()) not in selected:
            selected[concept] = None
            stack += [call.concept for call in view.document.definitions[concept].calls]
    return list(selected)


def _find_transitive_reduction(view: OntologyView, concepts: list[int]) -> list[tuple[int, int]]:
    """Return the (callee, caller) edges that no longer path implies, as indices into `concepts`."""
    indices = {concept: index for index, concept in enumerate(concepts)}
    descendants: dict[int, set[int]] = {}
    edges = []
    for caller in sorted(concepts):
        callees = {call.concept for call in view.document.definitions[caller].calls} & indices.keys()
        indirect = set().union(*(descendants[callee] for callee in callees))
        descendants[caller] = callees | indirect
        edges += [(indices[callee], indices[caller]) for callee in sorted(callees - indirect)]
    return edges


def _assign_rows(columns: list[int], edges: list[tuple[int, int]]) -> list[float]:
    """Return each node's row: a Sugiyama layout, compressed to the height of the fullest column."""
    layout = igraph.Graph(len(columns), edges, directed=True).layout_sugiyama(layers=columns)
    targets = [row for row, _ in layout.coords[: len(columns)]]
    height = max(map(columns.count, columns)) - 1
    scale = height / ((max(targets) - min(targets)) or 1)
    rows = [0.0] * len(columns)
    for column in set(columns):
        nodes = sorted((n for n, c in enumerate(columns) if c == column), key=targets.__getitem__)
        min_row = 0.0
        for rank, node in enumerate(nodes, 1):
            max_row = height - (len(nodes) - rank)
            rows[node] = min(max(min_row, (targets[node] - min(targets)) * scale), max_row)
            min_row = rows[node] + 1
    return rows


def _draw_connector(start: complex, end: complex, gap: float, style: str) -> str:
    return draw_path("C", start, start + gap / 2, end - gap / 2, end, style=style)


def _draw_concept_card(renderer: ConceptRenderer, concept: int, center: complex) -> str:
    view = renderer.view
    name, saving = view.document.definitions[concept].name, view.summary.savings[concept]
    counts, is_called = f"{len(view.cache.instances[concept]):,}×", concept in view.document.calls
    counts += f", saves {saving:,.0f} {view.summary.measure}" if saving or is_called else ", as a part"
    examples = renderer.format_examples(concept)
    while len(examples) > _TIER_TEXT_LENGTH + 2 and ", " in examples:
        examples = examples.rpartition(", ")[0]
    lines = [(truncate_middle(f"@{name}", _TIER_TEXT_LENGTH), "name"), (counts, "figures")]
    lines += [(examples, "figures examples")] * bool(examples)
    box = draw_box(center, _TIER_CARD_SIZE, "parameter" if saving else "constant", lines)
    card = f"<title>@{escape(name)}</title>{box}"
    return f'<a href="{get_concept_url(name)}">{card}</a>' if renderer.has_links else f"<g>{card}</g>"


def draw_categories(root: CategoryOutline, title: str) -> str:
    """Return the largest categories under `root` as a tree that grows to the right."""
    visible_children = _select_categories(root)
    elements: list[str] = []
    right = bottom = 0.0

    def draw_subtree(category: CategoryOutline, depth: int) -> float:
        """Add the elements of `category` and its descendants, and return its y coordinate."""
        nonlocal right, bottom
        width, left = (_CATEGORY_WIDTH, _get_column_left(depth)) if depth else (_CATEGORY_ROOT_WIDTH, 0.0)
        if child_ys := [draw_subtree(child, depth + 1) for child in visible_children.get(category["id"], ())]:
            y = (child_ys[0] + child_ys[-1]) / 2
        else:
            y, bottom = bottom + _CATEGORY_HEIGHT / 2, bottom + _CATEGORY_HEIGHT + _CATEGORY_ROW_GAP
        for end in (complex(_get_column_left(depth + 1), child_y) for child_y in child_ys):
            elements.append(_draw_connector(complex(left + width, y), end, _CATEGORY_COLUMN_GAP, "link"))
        style = "parameter" if child_ys else "constant"
        center = complex(left + width / 2, y)
        elements.append(_draw_category_card(category, center, width, root["count"], style))
        right = max(right, left + width)
        return y

    draw_subtree(root, 0)
    return draw_svg(elements, [-2 - 2j, complex(right + 2, bottom)], f"The largest categories of {title}")


def _select_categories(root: CategoryOutline) -> dict[int, list[CategoryOutline]]:
    """Return the children to draw, by category id. The largest categories are expanded first."""
    visible_children = {root["id"]: root["children"][:_CATEGORY_MAX_LEAVES]}
    frontier = [(child, 1) for child in visible_children[root["id"]]]
    leaf_budget = _CATEGORY_MAX_LEAVES - len(frontier)
    while frontier:
        frontier.sort(key=lambda entry: entry[0]["count"])
        category, depth = frontier.pop()
        if depth < _CATEGORY_MAX_DEPTH and 0 < len(children := category["children"]) <= leaf_budget + 1:
            visible_children[category["id"]] = children
            leaf_budget -= len(children) - 1
            frontier += [(child, depth + 1) for child in children]
    return visible_children


def _get_column_left(depth: int) -> float:
    stride = _CATEGORY_WIDTH + _CATEGORY_COLUMN_GAP
    return _CATEGORY_ROOT_WIDTH + _CATEGORY_COLUMN_GAP + (depth - 1) * stride


def _draw_category_card(
    category: CategoryOutline, center: complex, width: float, total: int, style: str
) -> str:
    """Return the box of `category`, with a bar for its fraction of `total` examples."""
    heading = f"C{category['id']}: {category['count']:,}"
    features = [feature["text"] for feature in category["description"]]
    lines = [(heading, "name")]
    if width == _CATEGORY_WIDTH:
        lines += [(text, "") for text in features[:_CATEGORY_FEATURE_COUNT]]
        lines += [(", ".join(category["examples"]), "figures examples")] * bool(category["examples"])
    limit = _CATEGORY_TEXT_LENGTH
    lines = [(text if len(text) <= limit else f"{text[: limit - 1]}…", css) for text, css in lines]
    size = complex(width, len(lines) * LINE_HEIGHT + 10)
    bar_size = complex(max(2, (width - 12) * category["count"] / max(1, total)), _CATEGORY_BAR_HEIGHT)
    bar = draw_box(center + complex(6 - width / 2, size.imag / 2) + bar_size.real / 2, bar_size, "share")
    tooltip = escape("\n".join([heading, *features]))
    return f"<g><title>{tooltip}</title>{draw_box(center, size, style, lines)}{bar}</g>"
