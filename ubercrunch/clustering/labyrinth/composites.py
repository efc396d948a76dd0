"""Parse nested dicts and lists into composites in canonical order. docs/clustering.md gives the syntax."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Set
from decimal import Decimal
from functools import cache, lru_cache
from importlib.resources import files
from itertools import pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
lazy import igraph
lazy import lark

from ubercrunch.clustering.cobweb.features import MAX_MAGNITUDE, NUMPY_SCALAR_TYPES, check_magnitude
from ubercrunch.core.canonical_form import compute_canonical_order
from ubercrunch.core.document import is_missing
from ubercrunch.errors import COMPONENT_LIMIT, NESTING_LIMIT, VALUE_NESTING_LIMIT, InputError
from ubercrunch.parallel import pause_garbage_collector

type KeyPath = tuple[Hashable, ...]
type _SortKey = tuple[Any, ...]
type _Terms = tuple[Any, ...]
type _Edge = tuple[_SortKey, tuple[int, ...]]
"""A relation as the sort key of its name and value, and its arguments."""


class Relation(NamedTuple):
    """A relation among the components of a composite whose indices are `arguments`."""

    name: str
    arguments: tuple[int, ...]
    value: Hashable = True


class Composite(NamedTuple):
    """A structured object. Each component is a composite too, possibly without components."""

    attributes: Mapping[str, Hashable]
    components: Sequence[Composite] = ()
    relations: Sequence[Relation] = ()
    path: KeyPath = ()
    """The keys and indices that lead to it in the source object. Learning ignores them."""


_MAPPING_TYPES = dict, Composite, Mapping
_LIST_TYPES = list, tuple, np.ndarray, set, frozenset
_TYPE_TAGS = {int: "number", float: "number", str: "text", bool: "truth"}
"""The alphabetical order of these tags determines the order of components."""
_LIST_ATTRIBUTE = "(list)"
"""The attribute that holds the key of the list that a component came from."""
_intern_relation = lru_cache(1 << 12)(Relation)
"""A batch repeats a few relations many times, so sharing them saves memory."""


@pause_garbage_collector()
def parse_composites(sources: Iterable[Any]) -> list[Composite]:
    """Apply `parse_composite` to each of `sources`. An error message starts with the object's index."""
    composites: list[Composite] = []
    try:
        for source in sources:
            composites.append(parse_composite(source))
    except InputError as error:
        raise InputError(f"object {len(composites)}: {error.cause}") from None
    return composites


def parse_composite(source: Any, excluded_path: KeyPath = ()) -> Composite:
    """Validate and canonicalize a dict, a list or a `Composite`, without the attribute at `excluded_path`."""
    if not isinstance(source, _MAPPING_TYPES + _LIST_TYPES):
        raise InputError(f"expected a dict or a list of components, got {source!r:.60}")
    parser = _CompositeParser(frozenset())
    root = parser.parse_object(None, (), source)
    if parser.seen_ids:  # A second pass recognizes the values that refer to these ids.
        parser = _CompositeParser(parser.seen_ids)
        root = parser.parse_object(None, (), source)
    parser.resolve_names()
    for builder in root.iter_subtree() if excluded_path else ():
        if builder.path == excluded_path[:-1]:
            builder.attributes.pop(format_key(excluded_path[-1]), None)
    return canonicalize_composite(root.to_composite())


def format_key(key: Hashable) -> str:
    """Return the attribute name of `key`. In a tuple, None is a placeholder for a component."""
    if not isinstance(key, tuple):
        return str(key)
    return f"({' '.join(['_' if term is None else format_key(term) for term in key])})"


class CompositeBuilder:
    """A composite under construction, which resolves the names of components."""

    __slots__ = ("_nested_names", "attributes", "components", "index", "names", "parent", "path", "relations")

    def __init__(self, parent: CompositeBuilder | None, path: KeyPath) -> None:
        if len(path) > NESTING_LIMIT:
            raise InputError(f"it is nested more than {NESTING_LIMIT} deep, or contains itself")
        self.parent, self.path, self.index = parent, path, len(parent.components) if parent else 0
        self.attributes: dict[str, Hashable] = {}
        self.components: list[CompositeBuilder] = []
        self.relations: list[Relation] = []
        self.names: dict[Hashable, list[CompositeBuilder]] = {}
        """The components by name. A name may be repeated, unless a relation refers to it."""
        self._nested_names: dict[Hashable, list[CompositeBuilder]] | None = None
        if parent:
            parent.components.append(self)

    def set_attribute(self, name: str, value: Any) -> None:
        """Set the attribute `name`, unless `value` is missing."""
        if (value := _to_scalar(value, name)) is not None:
            self.attributes[name] = value

    def add_relation(self, name: str, arguments: list[CompositeBuilder], value: Any) -> None:
        """Add a relation among the components `arguments`, unless `value` is False or missing."""
        if value is not True:
            if isinstance(value, Mapping):
                self.add_relation(name, arguments, True)
                for key, item in value.items():
                    self.add_relation(f"{name}.{key}", arguments, _to_scalar(item, name))
                return
            if (value := _to_scalar(value, name)) is None or value is False:
                return
        if not arguments:
            self.attributes[name] = value
        elif len(arguments) == 1 and value is not True:
            arguments[0].attributes[name] = value
        else:
            self.relations.append(Relation(name, tuple([argument.index for argument in arguments]), value))

    def find_component(self, term: Any, search_parents: bool = False) -> CompositeBuilder | None:
        """Look up `term` in the subtree, and then in the parents if `search_parents` or it is a `?name`."""
        if isinstance(term, bool | float):
            return None
        if matches := self.names.get(term) or self._get_nested_names().get(term):
            if len(matches) > 1:
                raise InputError(f"a relation refers to {term!r}, which is the name of several components")
            return matches[0]
        if isinstance(term, tuple):  # TRESTLE's (inner outer).
            outer = len(term) == 2 and self.find_component(term[1])
            return outer.find_component(term[0]) if outer and term[0] in outer.names else None
        parent = self.parent if search_parents or _is_variable(term) else None
        return parent and parent.find_component(term, search_parents)

    def _get_nested_names(self) -> dict[Hashable, list[CompositeBuilder]]:
        if self._nested_names is None:
            self._nested_names = {}
            for builder in self.iter_subtree():
                for name, components in builder.names.items():
                    for alias in {name, str(name)}:
                        self._nested_names.setdefault(alias, []).extend(components)
        return self._nested_names

    def iter_subtree(self) -> Iterator[CompositeBuilder]:
        """Yield this builder and its descendants, breadth first."""
        queue = [self]
        for builder in queue:
            queue += builder.components
            yield builder

    def list_ancestors(self) -> list[CompositeBuilder]:
        """Return the builders from the root down to this one, inclusive."""
        return [*self.parent.list_ancestors(), self] if self.parent else [self]

    def extract_template(self, terms: _Terms, arguments: list[CompositeBuilder]) -> _Terms:
        """Return `terms` with None for each component, and append those components to `arguments`."""
        components = [None, *map(self.find_component, terms[1:])][: len(terms)]
        is_infix = len(terms) == 3 and components[2] and not components[1] and not isinstance(terms[1], tuple)
        # Otherwise the first term is the relation's name, even if a component has that name too.
        if terms and (is_infix or _is_variable(terms[0]) or isinstance(terms[0], tuple) or len(terms) == 2):
            components[0] = self.find_component(terms[0])
        template: list[Any] = []
        for term, component in zip(terms, components, strict=True):
            if component:
                arguments.append(component)
                template.append(None)
            else:
                template.append(
                    self.extract_template(term, arguments) if isinstance(term, tuple) else str(term)
                )
        return (template[1], None, None) if is_infix and components[0] else tuple(template)

    def to_composite(self) -> Composite:
        """Return the composite. The builder cannot be used afterwards."""
        components = [component.to_composite() for component in self.components] if self.components else ()
        self.parent = self._nested_names = None  # Break the reference cycles, to free memory at once.
        return Composite(dict(sorted(self.attributes.items())), components, self.relations or (), self.path)


class _PendingRelation(NamedTuple):
    """An entry that is a relation if `terms` refer to components, and otherwise an ordinary entry."""

    builder: CompositeBuilder
    terms: _Terms
    key: Hashable
    value: Any
    list_index: int | None = None
    """Its index, if it is an item of the list under `key`."""


class _CompositeParser:
    """One pass over a source object. Strings in `ids` may refer to the list items that have those ids."""

    def __init__(self, ids: Set[str]) -> None:
        self.ids, self.seen_ids = ids, set[str]()
        self._pending: list[_PendingRelation] = []
        self._references: list[tuple[CompositeBuilder, str, str, bool]] = []
        """Values that may name a component: the builder, the key, the value, and whether it is in a list."""

    def parse_object(self, parent: CompositeBuilder | None, path: KeyPath, source: Any) -> CompositeBuilder:
        builder = CompositeBuilder(parent, path)
        if isinstance(source, Composite):
            self._copy_composite(builder, source)
        elif isinstance(source, (dict, Mapping)):
            attributes = builder.attributes
            for key, value in source.items():
                if (value_type := type(value)) is str:
                    is_plain = value[:1] != "?" and value not in self.ids
                else:
                    is_plain = (value_type is float or value_type is int) and abs(value) <= MAX_MAGNITUDE
                if is_plain and type(key) is str and key[:1] not in "(?":
                    attributes[key] = value
                elif _has_relation_syntax(key):
                    self._pending.append(_PendingRelation(builder, _parse_terms(key), key, value))
                else:
                    self._parse_entry(builder, key, value)
        else:
            self._parse_list(builder, None, source)
        return builder

    def _copy_composite(self, builder: CompositeBuilder, source: Composite) -> None:
        for name, value in source.attributes.items():
            builder.set_attribute(str(name), value)
        for index, component in enumerate(source.components):
            self.parse_object(builder, (*builder.path, index), component)
        for name, arguments, value in source.relations:
            if not all(0 <= argument < len(builder.components) for argument in arguments):
                raise InputError(f"the relation {name} refers to a component that the composite lacks")
            builder.add_relation(name, [builder.components[argument] for argument in arguments], value)

    def _parse_entry(self, builder: CompositeBuilder, key: Hashable, value: Any) -> None:
        if (is_mapping := isinstance(value, _MAPPING_TYPES)) or _is_variable(key):
            source = value if is_mapping else {"value": value}
            builder.names[key] = [self.parse_object(builder, (*builder.path, key), source)]
        elif isinstance(value, _LIST_TYPES):
            self._parse_list(builder, key, value)
        elif self._is_reference(value):
            self._references.append((builder, format_key(key), str(value), False))
        else:
            builder.set_attribute(format_key(key), value)

    def _is_reference(self, value: Any) -> bool:
        return isinstance(value, str) and (_is_variable(value) or value in self.ids)

    def _parse_list(self, builder: CompositeBuilder, key: Hashable, items: Any) -> None:
        name, is_ordered = "item" if key is None else format_key(key), not isinstance(items, Set)
        items = np.atleast_1d(items).tolist() if isinstance(items, np.ndarray) else items
        for index, item in enumerate(items):
            if isinstance(item, _MAPPING_TYPES):
                self._parse_item(builder, key, index, item)
            elif isinstance(item, _LIST_TYPES):
                terms = _parse_terms(tuple(item)) if isinstance(item, list | tuple) else ()
                is_named = terms and isinstance(terms[0], str)
                is_valid = is_named and all(
                    isinstance(atom, str | int | float) for atom in _iter_atoms(terms)
                )
                self._pending.append(_PendingRelation(builder, terms if is_valid else (), key, item, index))
            elif self._is_reference(item):
                self._references.append((builder, name, str(item), True))
            elif _has_relation_syntax(item):
                self._pending.append(_PendingRelation(builder, _parse_terms(item), (name, "has", item), True))
            elif key is None or (is_ordered and not isinstance(item, str)):
                builder.set_attribute(format_key((name, index)), item)
            elif _to_scalar(item, name) is not None:
                builder.set_attribute(format_key((name, "has", item)), True)

    def _parse_item(self, builder: CompositeBuilder, key: Hashable, index: int, item: Any) -> None:
        id = _to_scalar(item.get("id"), "id") if isinstance(item, Mapping) else None
        if id is not None:
            item = {name: value for name, value in item.items() if name != "id"}
        if isinstance(id, str):
            self.seen_ids.add(id)
        component = self.parse_object(
            builder, builder.path + ((index,) if key is None else (key, index)), item
        )
        builder.names.setdefault((key, index) if id is None else id, []).append(component)
        if key is not None:
            component.attributes[_LIST_ATTRIBUTE] = format_key(key)

    def resolve_names(self) -> None:
        """Resolve the pending relations and references, once all components are parsed."""
        while self._pending:
            pending, self._pending = (
                [entry for entry in self._pending if not _try_add_local_relation(entry)],
                [],
            )
            _declare_variables(pending)
            for builder, terms, key, value, list_index in pending:
                arguments: list[CompositeBuilder] = []
                template = builder.extract_template(terms, arguments)
                if arguments:
                    _attach_relation(template, arguments, value if list_index is None else True)
                elif list_index is None:
                    self._parse_entry(builder, key, value)
                else:
                    self._parse_item(builder, key, list_index, value)
        for builder, name, value, is_in_list in self._references:
            if target := builder.find_component(value, search_parents=True):
                _attach_relation((name, None, None), [builder, target], True)
            else:
                builder.set_attribute(
                    *((format_key((name, "has", value)), True) if is_in_list else (name, value))
                )


def _try_add_local_relation(entry: _PendingRelation) -> bool:
    """Take the fast path if `entry` is a name followed by two or more direct components."""
    builder, terms, _, value, list_index = entry
    if len(terms) < 3 or type(terms[0]) is not str or _is_variable(terms[0]):
        return False
    matches = [builder.names.get(term, []) if type(term) is str else [] for term in terms[1:]]
    if set(map(len, matches)) != {1}:
        return False
    builder.add_relation(terms[0], [match for [match] in matches], value if list_index is None else True)
    return True


def _declare_variables(pending: list[_PendingRelation]) -> None:
    """Make each undeclared `?name` a component of the outermost composite whose relations refer to it."""
    undeclared = [
        (entry.builder, term)
        for entry in pending
        for term in _iter_atoms(entry.terms)
        if _is_variable(term) and not entry.builder.find_component(term)
    ]
    for builder, variable in sorted(undeclared, key=lambda pair: len(pair[0].path)):
        if not any(variable in ancestor.names for ancestor in builder.list_ancestors()):
            builder.names[variable] = [CompositeBuilder(builder, (*builder.path, variable))]


def _attach_relation(template: _Terms, arguments: list[CompositeBuilder], value: Any) -> None:
    """Add a relation to the lowest common ancestor of `arguments`."""
    is_simple = isinstance(template[0], str) and all(term is None for term in template[1:])
    name = template[0] if is_simple else format_key(template)
    paths, depth = [argument.list_ancestors() for argument in arguments], 1
    while all(len(path) > depth + 1 and path[depth] is paths[0][depth] for path in paths):
        depth += 1
    for position, path in enumerate(paths, 1):
        if len(path) != depth + 1 and value is not False and value is not None:
            # An ancestor replaces this argument in the relation, so an attribute records its position.
            path[-1].attributes[format_key((name, position))] = True
    paths[0][depth - 1].add_relation(name, [path[depth] for path in paths if len(path) > depth], value)


def _to_scalar(value: Any, name: str) -> Hashable:
    """Return the `value` of the attribute `name` as a Python scalar, or None if it is missing."""
    if type(value) in (str, bool) or (type(value) in (int, float) and abs(value) <= MAX_MAGNITUDE):
        return value
    if isinstance(value, (Mapping, *_LIST_TYPES)) or not isinstance(value, Hashable):
        raise InputError(f"expected one value for {name}, got {value!r:.60}")
    if is_missing(value):
        return None
    value = value.item() if isinstance(value, NUMPY_SCALAR_TYPES) else value
    if isinstance(value, int | float | Decimal):
        check_magnitude(name, value)  # The encoder's check would come after some levels have learned.
    return value


def _has_relation_syntax(key: Any) -> bool:
    return isinstance(key, tuple) or (isinstance(key, str) and key.startswith("("))


def _is_variable(term: Any) -> bool:
    return isinstance(term, str) and len(term) > 1 and term[0] == "?" and term[1] != "?"


def _iter_atoms(terms: _Terms) -> Iterator[Any]:
    for term in terms:
        yield from _iter_atoms(term) if isinstance(term, tuple) else [term]


def _parse_terms(key: str | _Terms) -> _Terms:
    """Return the terms of a tuple or of TRESTLE's `(on ?a ?b)`, or () if `key` does not parse."""
    terms = _parse_relation_text(key) if isinstance(key, str) else key
    if tuple in map(type, terms):
        nested = [terms]
        for _ in range(VALUE_NESTING_LIMIT):
            nested = [term for outer in nested for term in outer if isinstance(term, tuple)]
        if nested:
            raise InputError(f"a relation is nested more than {VALUE_NESTING_LIMIT} deep")
    return terms


@lru_cache(1 << 16)
def _parse_relation_text(key: str) -> Any:
    try:
        return _get_relation_parser().parse(key)
    except lark.UnexpectedInput:
        if any(map(_is_variable, key.split())):
            raise InputError(f"the brackets of the relation {key!r:.60} are unbalanced") from None
        return ()


@cache
def _get_relation_parser() -> lark.Lark:
    transformer: Any = lark.Transformer()
    transformer.relation = lambda terms: tuple([t if isinstance(t, tuple) else str(t) for t in terms])
    grammar = files("ubercrunch.grammar").joinpath("relation.lark").read_text(encoding="utf-8")
    return lark.Lark(grammar, parser="lalr", lexer="basic", start="relation", transformer=transformer)


def canonicalize_composite(composite: Composite) -> Composite:
    """Return `composite` with its components in an order that is independent of their names and order."""
    return _canonicalize_with_key(composite)[1]


def _canonicalize_with_key(composite: Composite) -> tuple[_SortKey, Composite]:
    """Also return a sort key that is equal for isomorphic composites."""
    attributes, components, relations, path = composite
    attribute_keys = _make_sort_keys(attributes.items())
    if not components:
        return (attribute_keys,), composite
    if len(components) > COMPONENT_LIMIT:
        raise InputError(f"an object has {len(components):,} components; the limit is {COMPONENT_LIMIT:,}")
    keys, components = zip(*map(_canonicalize_with_key, components), strict=True)
    order, edges = sorted(range(len(keys)), key=keys.__getitem__), []
    if relations:
        values = _deduplicate_relations(relations)
        order = _break_ties(order, keys, list(values))
        ranks = {old: new for new, old in enumerate(order)}
        edges = [
            ((kind, tuple([ranks[old] for old in args])), value) for (kind, args), value in values.items()
        ]
        edges.sort(key=itemgetter(0))
    relations = [
        _intern_relation(kind[0], arguments) if value is True else Relation(kind[0], arguments, value)
        for (kind, arguments), value in edges
    ]
    key = attribute_keys, [keys[old] for old in order], [edge for edge, _ in edges]
    return key, Composite(attributes, [components[old] for old in order], relations, path)


def _make_sort_keys(pairs: Iterable[tuple[str, Hashable]]) -> list[_SortKey]:
    """Return a key for each `(name, value)`, such that values of any types are comparable."""
    return [
        (name, tag, value) if (tag := _TYPE_TAGS.get(type(value))) else (name, "other", repr(value))
        for name, value in pairs
    ]


def _deduplicate_relations(relations: Sequence[Relation]) -> dict[_Edge, Hashable]:
    """Return each relation's value. Of several for the same name and arguments, the smallest is kept."""
    keys = _make_sort_keys([(name, value) for name, _, value in relations])
    indices = {relations[i][:2]: i for i in sorted(range(len(keys)), key=keys.__getitem__, reverse=True)}
    return {((*keys[i], len(args)), args): relations[i].value for (_, args), i in indices.items()}


def _break_ties(order: list[int], keys: Sequence[_SortKey], edges: list[_Edge]) -> list[int]:
    """Reorder the components that have equal `keys` by a canonical labeling of the graph of `edges`."""
    colors = [0] * len(order)
    for previous, current in pairwise(order):
        colors[current] = colors[previous] + (keys[current] != keys[previous])
    if colors[order[-1]] == len(order) - 1:
        return order
    roles = sorted({(kind, position) for kind, arguments in edges for position in range(len(arguments))})
    role_colors, vertex_pairs = {role: color for color, role in enumerate(roles, len(order))}, []
    for kind, arguments in edges:  # A relation is a chain of vertices, one for each argument.
        for position, component in enumerate(arguments):
            vertex_pairs.append((len(colors), component))
            if position:
                vertex_pairs.append((len(colors), len(colors) - 1))
            colors.append(role_colors[kind, position])
    canonical = compute_canonical_order(igraph.Graph(len(colors), vertex_pairs), colors, len(order))
    return sorted(canonical, key=colors.__getitem__)
