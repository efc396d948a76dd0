"""Canonical labeling: a form of statements that is invariant under renaming of their variables.

A term is a symbol id, or `~i` for variable i. Labeling is done by BLISS, through igraph.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

lazy import igraph

from ubercrunch.core.arrays import Terms

type Permutation = tuple[int, ...]

MAX_SYMMETRIES = 12
"""Limit on stored symmetries, since each one multiplies the cost of matching a call."""


@dataclass(frozen=True)
class CanonicalBody:
    """A concept's full expansion over variables `~0, ~1, ...`, parameters first. Equal iff isomorphic."""

    statements: tuple[Terms, ...]
    parameter_count: int
    variable_count: int
    symmetries: tuple[Permutation, ...] = field(compare=False)
    """Permutations of the variables that map `statements` onto itself, the identity first."""

    @property
    def local_variables(self) -> range:
        """The variables that are not parameters."""
        return range(self.parameter_count, self.variable_count)

    def is_learnable(self) -> bool:
        """Return whether the body is contiguous, and is not just an alias of one relation."""
        is_alias = sorted(~term for term in self.statements[0][1:]) == list(range(self.parameter_count))
        return not (is_alias and len(self.statements) == 1) and is_contiguous(self.statements)


def canonicalize_body(
    statements: Iterable[Terms], parameters: Collection[int], variables: Sequence[int]
) -> tuple[CanonicalBody, list[int]]:
    """Return the canonical form of `statements`, and the element of `variables` that each of its own is."""
    lines = set(statements)
    graph, colors = encode_colored_graph(lines, parameters, variables)
    vertices = compute_canonical_order(graph, colors, len(variables))
    vertices.sort(key=lambda vertex: variables[vertex] not in parameters)
    label_of = {vertex: label for label, vertex in enumerate(vertices)}
    term_of = {variables[vertex]: ~label for vertex, label in label_of.items()}
    generators = []
    if len({colors[vertex] for vertex in vertices[: len(parameters)]}) < len(parameters):
        automorphisms = graph.automorphism_group(color=colors)
        generators = [tuple(label_of[images[vertex]] for vertex in vertices) for images in automorphisms]
    symmetries = _enumerate_symmetries(generators, len(parameters), len(variables))
    relabeled = tuple(sorted(substitute_variables(lines, term_of)))
    return CanonicalBody(relabeled, len(parameters), len(variables), symmetries), list(term_of)


def compute_canonical_order(graph: igraph.Graph, colors: Sequence[int], vertex_count: int) -> list[int]:
    """Return the first `vertex_count` vertices of the vertex-colored `graph`, in canonical order."""
    return [vertex for vertex in graph.canonical_permutation(color=colors) if vertex < vertex_count]


def encode_colored_graph(
    lines: Iterable[Terms], parameters: Collection[int], variables: Sequence[int]
) -> tuple[igraph.Graph, list[int]]:
    """Encode `lines` as a simple graph and its vertex colors. Vertex i is `variables[i]`.

    A line is a star with one vertex for each distinct variable in it. A line with a single variable
    only contributes to that variable's color.
    """
    vertex_of = {~variable: vertex for vertex, variable in enumerate(variables)}
    unary_shapes: list[list[Terms]] = [[] for _ in variables]
    line_keys: list[tuple[int, Terms]] = []
    edges = []
    for line in lines:
        ports: dict[int, int] = {}
        shape = tuple([term if term >= 0 else ports.setdefault(term, ~len(ports)) for term in line])
        if len(ports) == 1:
            unary_shapes[vertex_of[next(iter(ports))]].append(shape)
            continue
        center = len(variables) + len(line_keys)
        for index, term in enumerate(ports):
            edges.append((center + index, vertex_of[term]))
            line_keys.append((2 + index, shape))
        edges += [(center, center + index) for index in range(1, len(ports))]
    keys = [(int(v in parameters), *sorted(unary_shapes[i])) for i, v in enumerate(variables)] + [*line_keys]
    color_of = {key: color for color, key in enumerate(sorted(set(keys)))}
    return igraph.Graph(len(keys), edges), [color_of[key] for key in keys]


def _enumerate_symmetries(
    generators: list[Permutation], parameter_count: int, variable_count: int
) -> tuple[Permutation, ...]:
    """Return up to `MAX_SYMMETRIES` group elements that differ in how they permute the parameters."""
    elements = [tuple(range(variable_count))]
    seen = {elements[0][:parameter_count]}
    generators = [generator for generator in generators if generator[:parameter_count] not in seen]
    for element in elements:
        for generator in generators:
            if len(elements) == MAX_SYMMETRIES:
                return tuple(elements)
            product = tuple([element[variable] for variable in generator])
            if product[:parameter_count] not in seen:
                seen.add(product[:parameter_count])
                elements.append(product)
    return tuple(elements)


def substitute_variables(lines: Iterable[Terms], values: Sequence[int] | Mapping[int, int]) -> list[Terms]:
    """Return `lines` with variable i replaced by the term `values[i]`."""
    return [tuple([term if term >= 0 else values[~term] for term in line]) for line in lines]


def list_variables(lines: Iterable[Terms]) -> list[int]:
    """Return the variables of `lines` in order of first use."""
    return list(dict.fromkeys([~term for line in lines for term in line if term < 0]))


def index_lines_by_variable(lines: Sequence[Terms]) -> dict[int, list[int]]:
    """Map each variable's term `~i` to the indices of the lines that use it, once per use."""
    line_indices = defaultdict(list)
    for index, line in enumerate(lines):
        for term in line:
            if term < 0:
                line_indices[term].append(index)
    return line_indices


def split_into_components(lines: Sequence[Terms]) -> list[list[Terms]]:
    """Group `lines` into components that are connected by shared variables, the last line's first."""
    # Bodies are small, so a traversal in Python is faster than `arrays.find_components`.
    line_indices, unvisited = index_lines_by_variable(lines), dict.fromkeys(range(len(lines)), True)
    components = []
    while unvisited:
        component = [unvisited.popitem()[0]]
        for index in component:
            neighbors = [other for term in lines[index] for other in line_indices.pop(term, ())]
            component += [other for other in neighbors if unvisited.pop(other, False)]
        components.append([lines[index] for index in sorted(component)])
    return components


def is_contiguous(lines: Sequence[Terms]) -> bool:
    """Return whether shared variables connect all of `lines`."""
    return len(split_into_components(lines)) == 1
