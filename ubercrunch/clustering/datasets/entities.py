"""Datasets of an ontology: attributes inferred from statements, and the composites that have them."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from hashlib import blake2b
from itertools import chain, combinations, starmap
from typing import Any, NamedTuple

import numpy as np

from ubercrunch.analysis.columns import (
    CellValue,
    NumberConvention,
    convert_cell_to_value,
    infer_column_kind,
    infer_convention,
)
from ubercrunch.analysis.schema import get_local_name, is_iri, is_literal, is_typing_relation
from ubercrunch.clustering.datasets.records import RecordTable, has_records
from ubercrunch.clustering.labyrinth.composites import Composite, Relation
from ubercrunch.core.arrays import Ids, Rows, Terms, find_unique, match_rows
from ubercrunch.core.canonical_form import encode_colored_graph, list_variables
from ubercrunch.core.document import Definition, Document, get_value
from ubercrunch.core.expansion import ExpansionCache
from ubercrunch.core.hierarchy_data import (
    ENTITIES,
    RECORDS,
    AttachedHierarchy,
    AttributeKind,
    AttributeSpec,
    ValueKind,
)
from ubercrunch.errors import InputError
from ubercrunch.formats.symbols import decode_value
from ubercrunch.formats.tabular.records import ROW_NUMBER_PATTERN, split_cell

type Source = tuple[str, int, int]
"""Where an attribute's values are: a relation, the subject's position, and the value's position.

The source of a cell `key=value` is `(key, 0, 0)`.
"""
type _Candidate = tuple[Source, str | None]
"""A candidate attribute: its source, and its `AttributeSpec.counted`."""

TAG_SOURCE: Source = ("", 1, 0)
"""The source of all tags, which are unary statements such as `carbon a1`."""
SELF_SOURCE: Source = ("", 0, 1)
"""The source of an attribute whose value is the symbol itself."""
ABSENT = "(none)"
"""The value of an attribute that has no statement."""
UNTYPED = "(something)"
"""The value of a neighbor that has no type."""
ANY_VALUE = ""
"""The `counted` of an attribute that counts all values."""
NAME_ATTRIBUTE, VALUE_ATTRIBUTE, ROLE_ATTRIBUTE = "(name)", "(value)", "(role)"

_EQUALITY_RELATION = "same"
_MAX_ARITY = 8
"""Later arguments are ignored, because the index is quadratic in the arity."""
_MAX_EXACT_COUNT = 7
_MAX_ATTRIBUTE_COUNT = 48
_MAX_DISTINCT_NAMES = 64
_MIN_USES_PER_NAME = 4
_MIN_SINGLE_VALUED_FRACTION = 0.95


class DatasetSchema(NamedTuple):
    """The attributes of a dataset: `kinds` for records, or `specs` by parameter or for `ENTITIES`."""

    kinds: dict[str, ValueKind]
    specs: dict[str, list[AttributeSpec]]


class Dataset(NamedTuple):
    """Composites, in an order that is stable across saving and loading."""

    composites: list[Any]
    digests: list[bytes]
    row_indices: list[int]
    """The index of each composite among the records, the entities or the concept's instances."""

    @property
    def fingerprint(self) -> int:
        """A checksum of the composites."""
        return zlib.crc32(b"".join(self.digests))


class DatasetBuilder:
    """Builds the datasets of one ontology. A dataset's name is `RECORDS`, `ENTITIES` or `@concept`."""

    def __init__(self, definitions: tuple[Definition, ...], expansions: ExpansionCache) -> None:
        self.definitions, self.expansions = definitions, expansions
        self.concept_indices = {f"@{definition.name}": index for index, definition in enumerate(definitions)}
        self._datasets: dict[str, tuple[DatasetSchema, Dataset]] = {}

    @cached_property
    def records(self) -> RecordTable:
        """The ontology's records. Raises `InputError` if its statements are not records."""
        return RecordTable(self.expansions.plain)

    @cached_property
    def facts(self) -> EntityIndex:
        """The ontology's statements, indexed by symbol."""
        return EntityIndex(self.expansions.plain)

    @property
    def primary_name(self) -> str:
        """The name of the dataset that belongs to no concept: `RECORDS` or `ENTITIES`."""
        with suppress(InputError):
            if has_records(self.expansions.plain) and self.records:
                return RECORDS
        return ENTITIES

    def is_compatible(self, hierarchy: AttachedHierarchy) -> bool:
        """Return whether `hierarchy` has the lists of attribute specs that its dataset requires."""
        if hierarchy.name in self.concept_indices:
            is_nested = isinstance(hierarchy.saved, tuple)
            return is_nested and 0 < len(hierarchy.traits) == len(self._get_parameters(hierarchy.name))
        return list(hierarchy.traits) == ([ENTITIES] if hierarchy.name == ENTITIES else [])

    def validate_numbers(self, hierarchy: AttachedHierarchy) -> None:
        """Raise `AmbiguousNumberError` if a number of `hierarchy` has no definite decimal separator."""
        if hierarchy.name != RECORDS:
            self.facts.validate_numbers(chain.from_iterable(hierarchy.traits.values()))
        elif self.primary_name == RECORDS:
            self.records.validate_numbers(hierarchy.kinds)

    def infer_schema(self, name: str, options: Mapping[str, Any]) -> DatasetSchema:
        """Return the attributes of the dataset `name`, given the `options` of `cluster`."""
        nominal, numeric = options["nominal"], options["numeric"]
        if name == RECORDS:
            return DatasetSchema(self.records.infer_kinds(nominal, numeric), {})
        if name == ENTITIES:
            groups = {name: self.facts.entities.tolist()}
        else:
            groups = dict(zip(self._get_parameters(name), self.get_arguments(name).T.tolist(), strict=True))
        specs = select_attributes(self.facts, [*groups.values()], nominal, numeric, options["label"])
        return DatasetSchema({}, dict(zip(groups, specs, strict=True)))

    def get_dataset(self, name: str, schema: DatasetSchema) -> Dataset:
        """Return the dataset `name` with the attributes of `schema`. The latest one is cached."""
        if name not in self._datasets or self._datasets[name][0] != schema:
            composites = self._build_composites(name, schema)
            digests = [blake2b(ascii(item).encode(), digest_size=12).digest() for item in composites]
            order = sorted(range(len(digests)), key=None if name == RECORDS else digests.__getitem__)
            dataset = Dataset([composites[i] for i in order], [digests[i] for i in order], order)
            self._datasets[name] = schema, dataset
        return self._datasets[name][1]

    def get_arguments(self, name: str) -> Ids:
        """Return a row of arguments for each instance of the concept `name`."""
        return self.expansions.instances[self.concept_indices[name]][:, : len(self._get_parameters(name))]

    def list_members(self, name: str, schema: DatasetSchema) -> list[Hashable]:
        """Return the name of each record or entity of the dataset `name`, or each instance's arguments."""
        if name == RECORDS:
            return self.records.list_names(schema.kinds)
        symbols = self.expansions.plain.symbols
        if name == ENTITIES:
            return [get_value(symbols, symbol) for symbol in self.facts.entities.tolist()]
        return [tuple([get_value(symbols, s) for s in row]) for row in self.get_arguments(name).tolist()]

    def _get_parameters(self, name: str) -> tuple[str, ...]:
        return self.definitions[self.concept_indices[name]].parameters

    def _build_composites(self, name: str, schema: DatasetSchema) -> list[Any]:
        if name == RECORDS:
            return self.records.build_composites(schema.kinds)
        if name == ENTITIES:
            return [self.facts.describe_symbol(s, schema.specs[name]) for s in self.facts.entities.tolist()]
        atoms = list_atoms(self.expansions.expansions[self.concept_indices[name]])
        roles = assign_roles(atoms, list(schema.specs))
        return self._encoder.build_composites([*schema.specs.values()], roles, self.get_arguments(name))

    @cached_property
    def _encoder(self) -> InstanceEncoder:
        arguments = np.concatenate([self.get_arguments(name).ravel() for name in self.concept_indices])
        return InstanceEncoder(self.facts, self.expansions.plain.statements, arguments)


class EntityIndex:
    """The statements of a plain, relation-first document, indexed by subject and source."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self._is_anonymous = document.symbols.is_anonymous.tolist()
        self.get_text = cache(self._format_symbol)
        self.parse_tag = cache(self._parse_tag)
        self.parse_value = cache(self._parse_value)
        self._get_convention = cache(self._infer_convention)
        self._types = self._find_types()
        self.entities = find_entities(document)
        self.is_entity = np.zeros(len(document.symbols), np.bool_)
        self.is_entity[self.entities] = True
        self.by_symbol: dict[int, dict[Source, list[Any]]] = defaultdict(lambda: defaultdict(list))
        """By subject and source, the raw values: symbol ids, tags or cells. `parse_value` converts one."""
        for length, table in document.statements.items():
            if length == 2:
                self._index_tags(table)
            elif length > 2:
                self._index_neighbors(table[:, : _MAX_ARITY + 1])

    def get_values(self, symbol: int, spec: AttributeSpec) -> list[CellValue]:
        """Return all values of the attribute `spec` for `symbol`."""
        source = spec[1:4]
        if raw_values := [symbol] if source == SELF_SOURCE else self.by_symbol[symbol].get(source):
            return [v for raw in raw_values if (v := self.parse_value(raw, source, spec.kind)) is not None]
        return []

    def describe_symbol(self, symbol: int, specs: Iterable[AttributeSpec]) -> dict[str, CellValue]:
        """Return the attributes of `symbol`. One without a statement is `ABSENT`, unless a cell or number."""
        attributes: dict[str, CellValue] = {}
        for spec in specs:
            name, _, position, _, kind, counted = spec
            values = self.get_values(symbol, spec)
            if counted == ANY_VALUE:
                attributes[name] = _bin_count(len(values))
            elif counted is not None:
                # An untyped neighbor may have the counted type, so the count is then unknown.
                if UNTYPED not in values or counted == UNTYPED:
                    attributes[name] = _bin_count(values.count(counted))
            elif len(values) == 1:
                attributes[name] = values[0]
            elif values and kind == "number":
                attributes[name] = sum(sorted(map(float, values))) / len(values)
            elif values:
                attributes[name] = " ".join(sorted(set(map(str, values))))
            elif position and kind != "number":
                attributes[name] = ABSENT
        return attributes

    def iter_symbols_with(self, sources: set[Source]) -> Iterator[int]:
        """Yield the symbols that have a value from any of `sources`."""
        return (symbol for symbol, values in self.by_symbol.items() if not sources.isdisjoint(values))

    def validate_numbers(self, specs: Iterable[AttributeSpec]) -> None:
        """Raise `AmbiguousNumberError` if a numeric one of `specs` has no definite decimal separator."""
        for spec in specs:
            if spec.kind == "number":
                self._get_convention(get_source(spec)).require_decimal()

    def get_lexical_form(self, symbol: int) -> str:
        """Return the text of `symbol`, without the quotes and datatype of an RDF literal."""
        text = self.get_text(symbol)
        return get_local_name(text)[1:-1] if is_literal(text) else text

    @cached_property
    def _values_by_source(self) -> dict[Source, set[Any]]:
        raw_values = defaultdict(set)
        for source, values in chain.from_iterable(entry.items() for entry in self.by_symbol.values()):
            raw_values[source].update(values)
        return raw_values

    def _infer_convention(self, source: Source) -> NumberConvention:
        relation, _, position = source
        raw_values = self._values_by_source.get(source, set())
        cells = raw_values if _is_cell_source(source) else map(self.get_lexical_form, raw_values)
        # As in `--ignore`, an argument of a relation with more than 2 is named `relation:position`.
        column = f"{relation}:{position}" if (relation, 1, 3) in self._values_by_source else relation
        return infer_convention(column, cells, self.document.metadata)

    def _parse_value(self, raw: Any, source: Source, kind: AttributeKind) -> CellValue | None:
        if source == TAG_SOURCE:
            return str(raw)
        if not _is_cell_source(source):
            if kind == "type" or self._is_anonymous[raw]:
                return None if kind == "number" else self._types.get(raw, UNTYPED)
            if kind != "number":
                return self.get_text(raw)
            if source == SELF_SOURCE:
                # A numeric argument follows the convention of the column in which it is a value.
                source = min(((r, j, i) for r, i, j in self.by_symbol[raw] if i > 1), default=source)
            raw = self.get_lexical_form(raw)
        decimal = self._get_convention(source).decimal if kind in ("number", "code") else "."
        try:
            return convert_cell_to_value(raw, "text" if kind == "type" else kind, decimal)
        except ValueError:  # Text in a numeric column is a missing value.
            return None

    def _index_tags(self, table: Ids) -> None:
        for relation, symbol in table.tolist():
            if tag := self.parse_tag(relation):
                self.by_symbol[symbol][tag[0]].append(tag[1])

    def _index_neighbors(self, table: Ids) -> None:
        width = table.shape[1]
        for position in range(1, width):
            # A symmetric edge is indexed in one direction only.
            rows = table[~match_rows(table[:, [0, 2, 1]], table)] if (width, position) == (3, 2) else table
            relations = find_unique(rows[:, 0]).tolist()
            for value_position in (other for other in range(1, width) if other != position):
                sources = {r: (self.get_text(r), position, value_position) for r in relations}
                for relation, symbol, neighbor in rows[:, [0, position, value_position]].tolist():
                    self.by_symbol[symbol][sources[relation]].append(neighbor)

    def _find_types(self) -> dict[int, str]:
        """Return, by symbol, the smallest of its tags and of its objects under a typing relation."""
        statements, types = self.document.statements, dict[int, str]()
        pairs = statements[2].tolist() if 2 in statements else []
        typings = [(s, str(t[1])) for r, s in pairs if (t := self.parse_tag(r)) and is_type_source(t[0])]
        if 3 in statements:
            table = statements[3][~self.document.symbols.is_anonymous[statements[3][:, 2]]]
            relations = find_unique(table[:, 0]).tolist()
            relations = [r for r in relations if is_typing_relation(get_local_name(self.get_text(r)))]
            typings += [(s, self.get_text(t)) for _, s, t in table[np.isin(table[:, 0], relations)].tolist()]
        for symbol, text in typings:
            types[symbol] = min(text, types.get(symbol, text))
        return types

    def _parse_tag(self, relation: int) -> tuple[Source, Hashable] | None:
        """Return the source and raw value that the unary `relation` states, or None for a row number."""
        text = self.get_text(relation)
        if ROW_NUMBER_PATTERN.fullmatch(text):
            return None
        if is_iri(text) or (cell := split_cell(text)) is None:
            return TAG_SOURCE, text
        return (str(cell[0]), 0, 0), decode_value(cell[1]) if self.document.metadata.is_typed else cell[1]

    def _format_symbol(self, symbol: int) -> str:
        return "_" if self._is_anonymous[symbol] else str(self.document.symbols.values[symbol])


def find_entities(plain: Document) -> Ids:
    """Return the symbols that are a first argument or an anonymous argument. The others are values."""
    is_entity = np.zeros(len(plain.symbols), np.bool_)
    for table in plain.statements.values():
        is_entity[table[:, 1:2]] = True
        is_entity[table[:, 2:][plain.symbols.is_anonymous[table[:, 2:]]]] = True
    return np.flatnonzero(is_entity).astype(np.int32)


def get_source(spec: AttributeSpec) -> Source:
    """Return the relation and the two positions of `spec`."""
    return spec[1:4]


def is_type_source(source: Source) -> bool:
    """Return whether the values of `source` are types, by which neighbors are described."""
    return source == TAG_SOURCE or is_typing_relation(get_local_name(source[0])) or source[0] == "label"


def format_source(source: Source) -> str:
    """Return the attribute name for `source`, such as `feeds`, `feeds of` or `atm 2>3`."""
    relation, position, value_position = source
    suffix = {(0, 0): "", (1, 2): "", (2, 1): " of"}.get(source[1:], f" {position}>{value_position}")
    return "is" if source == TAG_SOURCE else get_local_name(relation) + suffix


def _is_cell_source(source: Source) -> bool:
    return source[1:] == (0, 0)


def _bin_count(count: int) -> str:
    """Return `count` as a nominal value, so that 0 differs sharply from 1. Large counts are binned."""
    if count <= _MAX_EXACT_COUNT:
        return str(count)
    lower_bound = 1 << (count.bit_length() - 1)
    return f"{lower_bound}-{2 * lower_bound - 1}"


def select_attributes(
    facts: EntityIndex,
    groups: Sequence[Sequence[int]],
    nominal: Collection[str],
    numeric: Collection[str],
    label: str | None,
) -> list[list[AttributeSpec]]:
    """Return the most frequent attributes of each group of symbols. A name has one spec in all `groups`.

    The attributes named by `nominal`, `numeric` and `label` are selected first.
    """
    value_lists: dict[Source, list[list[Any]]] = defaultdict(list)
    for symbol in {symbol for group in groups for symbol in group}:
        for source, values in facts.by_symbol[symbol].items():
            value_lists[source].append(values)
    names = _choose_unique_names({s: (format_source(s), f"{s[0]} {s[1]}>{s[2]}") for s in value_lists})
    kinds: dict[Source, AttributeKind] = {}
    multivalued = set()
    for source, lists in value_lists.items():
        if names[source] in numeric:
            kinds[source] = "number"
        else:
            kinds[source] = "text" if names[source] in nominal else _infer_kind(facts, source, lists)
        single_count = sum(len(values) == 1 for values in lists)
        if kinds[source] != "number" and single_count < _MIN_SINGLE_VALUED_FRACTION * len(lists):
            multivalued.add(source)
    requested = {source for source, name in names.items() if name in (*nominal, *numeric, label)}
    selections = [_select_candidates(facts, set(group), kinds, multivalued, requested) for group in groups]
    full_names = _choose_unique_names({c: _format_names(names[c[0]], c[1]) for c in chain(*selections)})
    specs = []
    for group, selection in zip(groups, selections, strict=True):
        group_specs = [AttributeSpec(full_names[s, value], *s, kinds[s], value) for s, value in selection]
        # An argument that is a number or a recurring name is also its own attribute.
        if (kind := _infer_kind(facts, SELF_SOURCE, [list(group)])) != "type":
            name = VALUE_ATTRIBUTE if kind == "number" else NAME_ATTRIBUTE
            group_specs.append(AttributeSpec(name, *SELF_SOURCE, kind, None))
        specs.append(sorted(group_specs))
    facts.validate_numbers(chain.from_iterable(specs))
    return specs


def _select_candidates(
    facts: EntityIndex,
    symbols: set[int],
    kinds: dict[Source, AttributeKind],
    multivalued: set[Source],
    requested: set[Source],
) -> list[_Candidate]:
    """Return the `requested` and the most frequent candidates. A `multivalued` source yields counts."""
    counts = Counter[_Candidate]()
    for symbol in symbols:
        for source, raw_values in facts.by_symbol[symbol].items():
            if source in multivalued:
                values = {facts.parse_value(raw, source, kinds[source]) for raw in raw_values}
                counts.update([(source, ANY_VALUE), *((source, str(v)) for v in values - {None, UNTYPED})])
            elif kinds[source] != "identifier":
                counts[source, None] += 1
    distinct_counts = Counter(source for source, counted in counts if counted)
    for source, counted in list(counts):
        if counted and distinct_counts[source] == 1 and counts[source, counted] == counts[source, ANY_VALUE]:
            del counts[source, ANY_VALUE]  # The total is redundant if there is only one value.
    ranking = sorted(counts, key=lambda c: (c[0] not in requested, -counts[c], c[0], c[1] or ""))
    return ranking[:_MAX_ATTRIBUTE_COUNT]


def _infer_kind(facts: EntityIndex, source: Source, value_lists: list[list[Any]]) -> AttributeKind:
    values = list(chain.from_iterable(value_lists))
    if source == TAG_SOURCE:
        return "text"
    if _is_cell_source(source):
        return infer_column_kind(source[0], Counter(values), is_typed=bool(facts.document.metadata.is_typed))
    symbols, relation = find_unique(np.array(values, np.int32)), get_local_name(source[0])
    if facts.document.symbols.is_anonymous[symbols].any():
        return "type"
    if source[1:] == (1, 2) and is_typing_relation(relation):
        return "text"
    if not facts.is_entity[symbols].any():
        kind = infer_column_kind(relation, Counter(map(facts.get_lexical_form, values)), is_typed=False)
        return "number" if kind == "number" else "type" if kind == "identifier" else "text"
    return "text" if len(symbols) <= min(_MAX_DISTINCT_NAMES, len(values) / _MIN_USES_PER_NAME) else "type"


def _format_names(name: str, counted: str | None) -> tuple[str, str]:
    """Return an attribute's short and full name. A count is named `#hasPoint` or `#hasPoint Sensor`."""
    if counted is None:
        return name, name
    return f"#{name} {get_local_name(counted)}".rstrip(), f"#{name} {counted}".rstrip()


def _choose_unique_names[Key](names: dict[Key, tuple[str, str]]) -> dict[Key, str]:
    """Return the short one of each pair of `names`, or the full one where short names collide."""
    counts = Counter(short for short, _ in names.values())
    return {key: short if counts[short] == 1 else full for key, (short, full) in names.items()}


def assign_roles(atoms: Sequence[Terms], parameters: Sequence[str]) -> list[str]:
    """Return, for each of `parameters`, the first one in its orbit under the automorphisms of `atoms`."""
    arity = len(parameters)
    graph, colors = encode_colored_graph(atoms, range(arity), sorted({*list_variables(atoms), *range(arity)}))
    edges = [(p, generator[p]) for generator in graph.automorphism_group(color=colors) for p in range(arity)]
    orbits = type(graph)(arity, edges).connected_components().membership
    return [parameters[orbits.index(orbit)] for orbit in orbits]


def list_atoms(expansion: Rows) -> list[Terms]:
    """Return the rows of a concept's full `expansion` as tuples."""
    return [tuple(atom) for table in expansion.values() for atom in table.tolist()]


class InstanceEncoder:
    """Encodes instances as composites: arguments are components, and `statements` among them relations.

    `arguments` must contain every symbol of the instances to be encoded.
    """

    def __init__(self, facts: EntityIndex, statements: Rows, arguments: Ids) -> None:
        self._facts = facts
        self._get_name = cache(lambda relation: get_local_name(facts.get_text(relation)))
        self._links: dict[int, dict[int, list[Terms]]] = defaultdict(lambda: defaultdict(list))
        """By smaller and larger symbol id, the statements that contain both."""
        is_argument = np.zeros(len(facts.is_entity), np.bool_)
        is_argument[arguments] = True
        for table in (rows[:, : _MAX_ARITY + 1] for rows in statements.values()):
            for statement in map(tuple, table[is_argument[table[:, 1:]].sum(axis=1) > 1].tolist()):
                for low, high in combinations(sorted(set(statement[1:])), 2):
                    self._links[low][high].append(statement)

    def build_composites(
        self, specs: Sequence[Sequence[AttributeSpec]], roles: Sequence[str], rows: Ids
    ) -> list[Composite]:
        """Return a composite for each of `rows`. `specs` and `roles` have an item for each column."""

        @cache
        def build_component(index: int, symbol: int) -> Composite:
            attributes = self._facts.describe_symbol(symbol, specs[index])
            return Composite({ROLE_ATTRIBUTE: roles[index], **attributes})

        return [
            Composite({}, tuple(starmap(build_component, enumerate(row))), self._find_relations(row))
            for row in rows.tolist()
        ]

    def _find_relations(self, row: list[int]) -> tuple[Relation, ...]:
        indices: dict[int, int] = {}
        relations = set()
        for index, symbol in enumerate(row):
            if (first := indices.setdefault(symbol, index)) != index:
                relations |= {Relation(_EQUALITY_RELATION, pair) for pair in [(first, index), (index, first)]}
        for symbol in indices:
            links = self._links[symbol]
            for statement in (s for other in links.keys() & indices.keys() for s in links[other]):
                components = tuple([indices[s] for s in statement[1:] if s in indices])
                name = self._get_name(statement[0])
                if len(components) < len(statement) - 1:
                    name += self._format_arguments(statement[1:], indices)
                relations.add(Relation(name, components))
        return tuple(sorted(relations))

    def _format_arguments(self, arguments: Terms, components: Collection[int]) -> str:
        """Return a pattern such as `[_ ? ? 7]`: `?` for `components`, `_` for other entities."""
        get_text, is_entity = self._facts.get_text, self._facts.is_entity
        words = ("?" if s in components else "_" if is_entity[s] else get_text(s) for s in arguments)
        return f"[{' '.join(words)}]"
