"""Readable names for the concepts, slots and rule variables of an ontology, and the order of parameters."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache as memoize
from itertools import chain

import numpy as np
lazy import igraph

from ubercrunch.analysis.schema import (
    NO_SYMBOL,
    InferredSchema,
    get_local_name,
    is_plan_document,
    is_typing_relation,
    list_action_names,
    list_step_terms,
    make_identifier,
    name_state_slots,
)
from ubercrunch.core import arrays
from ubercrunch.core.arrays import Ids, Rows, Terms
from ubercrunch.core.document import FILE_RELATION, Call, Definition, Document, Rule
from ubercrunch.core.expansion import ExpansionCache, expand_definitions, split_by_concept

type Predecessors = Mapping[int, tuple[int, dict[int, int]]]
"""For a definition's index, the index of the equivalent old definition, and the old slot of each slot."""

_KEYWORD_WIDTH = 22
_MAX_NAME_LENGTH = 48
_MAX_KEYWORDS = 4
_TAG_RELATIONS = frozenset({"tag", "tags", "hastag", "has_tag"})
_TRUE_VALUES = frozenset({"yes", "true", "t", "y", "present"})
_FALSE_VALUES = frozenset({"no", "false", "f", "none", "absent"})
_SLOT_NAME_WIDTH = 20
_SLOT_SAMPLE_SIZE = 16
_MIN_TYPE_AGREEMENT = 0.75
_VARIABLE_SAMPLE_SIZE = 256
_MIN_VARIABLE_TYPE_AGREEMENT = 0.95
"""A type as the name of a variable reads like a condition of the rule, so it needs more evidence."""
_ID_PREFIX = re.compile(r"[^\W\d]{2,}+(?!\d+[^\W\d_])")
"""Matches the start of `row7`, but not of a code such as `EBU3B`."""


def assign_names(cache: ExpansionCache) -> Document:
    """Return `cache.document` with new names for all concepts, parameters and locals, and named rules.

    Every concept must have an instance, as all learned concepts do.
    """
    document = cache.document
    if not document.definitions:
        return name_rules(cache)
    schema = InferredSchema(cache.plain)
    names = zip(document.definitions, _name_concepts(cache, schema), _name_slots(cache, schema), strict=True)
    definitions = []
    for definition, name, slots in names:
        arity = len(definition.parameters)
        definitions.append(replace(definition, name=name, parameters=slots[:arity], locals=slots[arity:]))
    return replace(document, definitions=tuple(definitions), rules=_name_variables(document.rules, schema))


def name_rules(cache: ExpansionCache) -> Document:
    """Return `cache.document` with unique variable names for each rule that has none."""
    return replace(cache.document, rules=_name_variables(cache.document.rules, InferredSchema(cache.plain)))


def inherit_names(
    document: Document, plain: Document, old_definitions: Sequence[Definition], predecessors: Predecessors
) -> Document:
    """Return `document` with the names and parameter order of its `predecessors`, and new names otherwise.

    A new concept never takes the name of one of `old_definitions`, which would change that name's meaning.
    """
    orders, inherited = {}, {}
    for index, (old_index, old_slots) in predecessors.items():
        definition, old = document.definitions[index], old_definitions[old_index]
        arity, old_names = len(definition.parameters), dict(enumerate((*old.parameters, *old.locals)))
        orders[index] = sorted(range(arity), key=old_slots.__getitem__)
        # A local that was hidden in a callee has no old name.
        old_locals = [old_names.get(old_slots.get(arity + i, -1)) for i in range(len(definition.locals))]
        inherited[index] = old.name, tuple(old_names[old_slots[slot]] for slot in orders[index]), old_locals
    document = reorder_parameters(document, orders)
    if len(inherited) < len(document.definitions) or any(None in names for *_, names in inherited.values()):
        document = assign_names(ExpansionCache(document, plain))
    used_names = {definition.name for definition in old_definitions}
    definitions = []
    for index, definition in enumerate(document.definitions):
        if index in inherited:
            name, parameters, old_locals = inherited[index]
            unnamed = [new for new, old in zip(definition.locals, old_locals, strict=True) if old is None]
            new_names = iter(make_unique_names(unnamed, reserved=[*parameters, *filter(None, old_locals)]))
            local_names = tuple(old_name or next(new_names) for old_name in old_locals)
            definitions.append(replace(definition, name=name, parameters=parameters, locals=local_names))
        else:
            name, suffix = definition.name, 1
            while name in used_names:
                name = f"{definition.name}.{(suffix := suffix + 1)}"
            used_names.add(name)
            definitions.append(replace(definition, name=name))
    return replace(document, definitions=tuple(definitions))


def make_unique_names(names: Sequence[str], reserved: Sequence[str] = ()) -> list[str]:
    """Return `names` numbered to differ from each other and from `reserved`: x, x, y become x1, x2, y."""
    counts = Counter([*names, *reserved])
    used = {*reserved, *(name for name in names if counts[name] == 1)}
    suffixes: Counter[str] = Counter()
    result = []
    for name in names:
        unique = name
        while counts[name] > 1 and (unique == name or unique in used):
            suffixes[name] += 1
            unique = f"{name}{'_' * name[-1].isdigit()}{suffixes[name]}"
        used.add(unique)
        result.append(unique)
    return result


def reorder_parameters(document: Document, fixed_orders: Mapping[int, list[int]] | None = None) -> Document:
    """Return `document` with each concept's parameters in order of first mention in its body.

    A plan's concept lists its states first, as a step does. `fixed_orders` overrides the order by concept.
    """
    orders: list[list[int]] = []
    definitions = []
    count = len(document.definitions)
    is_plan = count > 0 and is_plan_document(document)
    plans = split_by_concept(expand_definitions(document), count) if is_plan else []
    for index, definition in enumerate(document.definitions):
        calls = [Call(c.concept, tuple(c.arguments[i] for i in orders[c.concept])) for c in definition.calls]
        arity = len(definition.parameters)
        steps = list_step_terms(plans[index]) if plans else []
        arguments = (call.arguments for call in calls)
        terms = chain(steps, *arguments, *definition.statements, range(~0, ~arity, -1))
        mention_order = [~term for term in dict.fromkeys(terms) if 0 <= ~term < arity]
        orders.append((fixed_orders or {}).get(index, mention_order))
        definitions.append(_permute_parameters(replace(definition, calls=tuple(calls)), orders[-1]))
    tables = {concept: table[:, orders[concept]] for concept, table in document.calls.items()}
    return replace(document, definitions=tuple(definitions), calls=tables)


def _permute_parameters(definition: Definition, order: list[int]) -> Definition:
    new_terms = {~old: ~new for new, old in enumerate(order) if old != new}
    if not new_terms:
        return definition

    def renumber_terms(terms: Terms) -> Terms:
        return tuple(map(new_terms.get, terms, terms, strict=False))

    return replace(
        definition,
        parameters=tuple(definition.parameters[old] for old in order),
        statements=tuple(map(renumber_terms, definition.statements)),
        calls=tuple(Call(call.concept, renumber_terms(call.arguments)) for call in definition.calls),
        exceptions=tuple(map(renumber_terms, definition.exceptions)),
    )


@dataclass(frozen=True, eq=False, slots=True)
class _Keyword:
    """The text for a statement in a concept name, which does not depend on the statement's variables."""

    text: str
    weight: float
    """Higher for a type, and inversely proportional to the frequency in the knowledge base."""
    is_type: bool
    statements_per_use: int
    """2 for an undirected edge, which is stated in both directions."""


def _name_concepts(cache: ExpansionCache, schema: InferredSchema) -> list[str]:
    """Return a unique name for each concept. Those that cover more statements get the simpler names."""
    keyword_counts, sizes = _count_keywords(cache, schema), list(map(arrays.count_rows, cache.expansions))
    is_plan = is_plan_document(schema.plain)
    is_graph = bool(schema.undirected_relations) or schema.has_numbered_labels
    # Except in a plan, names that differ only in keyword order would not distinguish concepts.
    to_key = tuple if is_plan else frozenset
    key_counts: Counter[Hashable] = Counter()
    names: dict[int, str] = {}
    used_names: set[str] = set()
    for concept in sorted(range(len(sizes)), key=lambda c: -sizes[c] * len(cache.instances[c])):
        callees = (call.concept for call in cache.document.definitions[concept].calls)
        base = max(callees, key=sizes.__getitem__, default=None)
        inherited = keyword_counts[base] if base is not None and 2 * sizes[base] > sizes[concept] else {}
        candidates = _list_candidates(keyword_counts[concept], inherited) or [[f"pattern{sizes[concept]}"]]
        if is_plan and (actions := list_action_names(cache.expansions[concept], schema)):
            candidates = [actions]
        elif is_graph and (cycles := _describe_cycles(cache.expansions[concept], schema)):
            candidates = [[cycles, *parts] for parts in candidates]
        parts = min(candidates, key=lambda parts: key_counts[to_key(parts)] > 0)
        # After a numeric value, the suffix .2 would look like its decimals.
        separator = "~" if "=" in parts[-1] and parts[-1][-1].isdigit() else "."
        name, key = "", to_key(parts)
        while not name or name in used_names:
            key_counts[key] += 1
            name = "+".join(parts) + (f"{separator}{key_counts[key]}" if key_counts[key] > 1 else "")
        names[concept] = name
        used_names.add(name)
    return [names[concept] for concept in range(len(sizes))]


def _list_candidates(counts: dict[_Keyword, int], inherited: dict[_Keyword, int]) -> list[list[str]]:
    """Return the parts of increasingly specific names for a concept with the keyword `counts`.

    A variant starts with up to two keywords that it `inherited` from its base, followed by its new ones.
    """
    ranked = sorted(counts, key=lambda k: (-k.weight * counts[k], -counts[k], k.text))
    shared = [keyword for keyword in ranked[:_MAX_KEYWORDS] if keyword in inherited]
    new = [keyword for keyword in ranked if keyword not in inherited]
    keywords = list(dict.fromkeys([*shared[:2], *new[:2], *ranked[:_MAX_KEYWORDS]]))[:_MAX_KEYWORDS]
    counted = [_format_count(keyword, counts[keyword]) for keyword in keywords]
    short = [counted[i] if k.is_type or len(keywords) == 1 else k.text for i, k in enumerate(keywords)]
    types_first = sorted(range(len(keywords)), key=lambda index: not keywords[index].is_type)
    return [
        _limit_length([parts[index] for index in types_first if index < length])
        for length in (_MAX_KEYWORDS - 1, _MAX_KEYWORDS)
        for parts in (short, counted)
        if keywords
    ]


def _format_count(keyword: _Keyword, statement_count: int) -> str:
    text, count = keyword.text, statement_count // keyword.statements_per_use
    if count <= 1:
        return text
    if text[-1].isalpha():
        return f"{text}{count}"
    return f"{count}{text}" if text[0].isalpha() else f"{text}x{count}"


def _limit_length(parts: list[str]) -> list[str]:
    parts = list(dict.fromkeys(parts))
    while len(parts) > 2 and len("+".join(parts)) > _MAX_NAME_LENGTH:
        del parts[1]
    return parts


def _describe_cycles(expansion: Rows, schema: InferredSchema) -> str:
    """Return `ring6` if the edges of `expansion` have one cycle, of six vertices, and `3rings` for three."""
    rows = (row for length, table in expansion.items() if length > 2 for row in table.tolist())
    edges = [
        sorted((~row[1], ~row[2])) for row in rows if len(row) == 3 or row[0] in schema.undirected_relations
    ]
    graph = igraph.Graph(edges=list({(a, b) for a, b in edges if 0 <= a < b}))
    cycle_rank = graph.ecount() - graph.vcount() + len(graph.connected_components())
    return f"ring{graph.girth()}" if cycle_rank == 1 else f"{cycle_rank}rings" if cycle_rank else ""


def _count_keywords(cache: ExpansionCache, schema: InferredSchema) -> list[dict[_Keyword, int]]:
    """Return for each concept how many statements of its expansion have each keyword."""
    result: list[dict[_Keyword, int]] = [{} for _ in cache.document.definitions]
    for table in cache.tagged_expansions:
        # A feature is a statement's relation, its first constant argument and that argument's position.
        rows = np.full((len(table), 4), NO_SYMBOL, np.int32)
        rows[:, 0], rows[:, 1] = table[:, 0], np.maximum(table[:, 1], NO_SYMBOL)
        for position in reversed(range(1, table.shape[1] - 1)):
            is_constant = table[:, 1 + position] >= 0
            rows[is_constant, 2], rows[is_constant, 3] = table[is_constant, 1 + position], position
        rows, counts = arrays.count_unique_rows(rows)
        _, firsts, inverse = np.unique(arrays.pack_rows(rows[:, 1:]), return_index=True, return_inverse=True)
        keywords = _create_keywords(rows[firsts, 1:], table.shape[1] - 1, schema)
        for concept, index, count in zip(rows[:, 0].tolist(), inverse.tolist(), counts.tolist(), strict=True):
            if (keyword := keywords[index]).text:
                result[concept][keyword] = result[concept].get(keyword, 0) + count
    return result


def _create_keywords(features: Ids, length: int, schema: InferredSchema) -> list[_Keyword]:
    """Return the keyword of each of `features`. Features with equal text and weight share one object."""
    interned: dict[tuple[str, float], _Keyword] = {}
    keywords = []
    statements = schema.plain.statements.get(length, np.zeros((0, length), np.int32))
    frequencies = _count_features(features, statements, len(schema.plain.symbols))
    for (relation, constant, _), frequency in zip(features.tolist(), frequencies.tolist(), strict=True):
        text, weight, is_type = _describe_feature(relation, constant, length, schema)
        is_undirected = relation in schema.undirected_relations
        keyword = _Keyword(text, weight / max(1, frequency), is_type, 1 + is_undirected)
        keywords.append(interned.setdefault((text, weight), keyword))
    return keywords


def _count_features(features: Ids, statements: Ids, symbol_count: int) -> Ids:
    """Return how many of `statements` have each of `features`."""
    frequencies = np.zeros(len(features), np.int32)
    for position in arrays.find_unique(features[:, 2]).tolist():
        mask = features[:, 2] == position
        relations, constants = features[mask, :2].T.astype(np.int64)
        if position == NO_SYMBOL:
            counts = np.bincount(statements[:, 0], minlength=relations.max() + 1)
            frequencies[mask] = np.append(counts, 0)[relations]  # A variable relation is -1, and gets the 0.
        else:
            is_relevant = arrays.mark_used_ids([constants], symbol_count).take(statements[:, position])
            rows, queries = statements.compress(is_relevant, axis=0), relations << 32 | constants
            keys = np.sort(rows[:, 0].astype(np.int64) << 32 | rows[:, position])
            frequencies[mask] = np.searchsorted(keys, queries, "right") - np.searchsorted(keys, queries)
    return frequencies


def _describe_feature(
    relation: int, constant: int, length: int, schema: InferredSchema
) -> tuple[str, float, bool]:
    """Return the text for a statement of `relation` with `constant`, its weight, and whether it is a type."""
    key, cell = (schema.get_text(symbol) if symbol != NO_SYMBOL else "" for symbol in (relation, constant))
    if relation != NO_SYMBOL and (label := schema.get_numbered_label(relation, length)):
        is_node = label.startswith("node")
        return label, 4 * schema.get_type_weight(relation) if is_node else 1.0, is_node
    if key == FILE_RELATION:
        return "", 0.0, False
    if relation != NO_SYMBOL and schema.parse_attribute(relation)[0]:
        return _describe_attribute(relation, length, schema)
    if schema.is_universal_type(constant):
        return "", 0.0, False
    if schema.has_records and length == 2:
        key, _, cell = key.partition("=")
    name, value = _truncate_text(key), _truncate_text(cell)
    if relation in schema.typing_relations:
        return (value, 4 * schema.get_type_weight(constant), True) if value else (name, 0.2, False)
    if not name:
        return value, 0.0, False
    if not value:
        return (name, 4 * schema.get_type_weight(relation), True) if length == 2 else (name, 1.0, False)
    if value.lower() in _TRUE_VALUES:
        return name, 1.5, False
    if value.lower() in _FALSE_VALUES:
        return f"no-{name}", 0.5, False
    if schema.has_records and is_typing_relation(key) and len(value) > 2 and value[0].isalpha():
        return value, 4.0, True
    if name.lower() in _TAG_RELATIONS and value[0].isalpha():
        return value, 6.0, True
    if len(name) + len(value) < _KEYWORD_WIDTH:
        return f"{name}={value}", 1.2, False
    if len(value) > 4 and value[0].isalpha():
        return value, 1.2, False
    short_value = _truncate_text(cell, 8) if value[0].isalpha() else value
    return f"{_truncate_text(key, _KEYWORD_WIDTH - 5)}={short_value}", 1.2, False


def _describe_attribute(relation: int, length: int, schema: InferredSchema) -> tuple[str, float, bool]:
    """Describe a graph's `relation` such as `element=C`. Secondary attributes have a low weight."""
    key, value = (_truncate_text(part, _KEYWORD_WIDTH // 2) for part in schema.parse_attribute(relation))
    text = _truncate_text(schema.get_label(relation)) or f"{key}={value}"
    text = {"true": key, "false": f"no-{key}"}.get(value.lower(), text)
    if relation in schema.secondary_attributes:
        return text, 0.1, False
    return (text, 4 * schema.get_type_weight(relation), True) if length == 2 else (text, 1.0, False)


def _truncate_text(text: str, width: int = _KEYWORD_WIDTH) -> str:
    return make_identifier(text, width, "…")


def _name_slots(cache: ExpansionCache, schema: InferredSchema) -> list[tuple[str, ...]]:
    """Return unique names for each concept's parameters and locals, from their types or roles."""
    is_plan, roles = is_plan_document(schema.plain), _find_slot_roles(cache, schema)
    results = {} if is_plan else _find_result_slots(cache, schema)

    @memoize
    def get_prefix(symbol: int) -> str:
        match = _ID_PREFIX.match(get_local_name(schema.get_text(symbol)))
        return match[0] if match else ""

    slot_names = []
    for concept, definition in enumerate(cache.document.definitions):
        instances = cache.instances[concept]
        slot_count = len(definition.parameters) + len(definition.locals)
        sample = instances[:: 1 + len(instances) // _SLOT_SAMPLE_SIZE, :slot_count]
        states = name_state_slots(cache.expansions[concept]) if is_plan else {}
        names = [
            states.get(slot)
            or (slot_type != NO_SYMBOL and _get_type_name(slot_type, schema))
            or roles.get((concept, slot))
            or _find_common_prefix(sample[:, slot].tolist(), get_prefix)
            or results.get((concept, slot))
            or "x"
            for slot, slot_type in enumerate(_find_majority_types(sample, schema, _MIN_TYPE_AGREEMENT))
        ]
        slot_names.append(tuple(make_unique_names(list(map(_lowercase_name, names)))))
    return slot_names


def _name_variables(rules: Sequence[Rule], schema: InferredSchema) -> tuple[Rule, ...]:
    """Return `rules`, with each unnamed variable named by a role or type that only it has, or by a letter."""

    @memoize
    def get_type_names(relation: int, length: int) -> list[str]:
        table = schema.plain.statements.get(length, np.zeros((0, length), np.int32))
        rows = np.flatnonzero(table[:, 0] == relation)
        sample = table[rows[:: 1 + len(rows) // _VARIABLE_SAMPLE_SIZE]]
        if not len(sample):
            return [""] * length
        types = _find_majority_types(sample, schema, _MIN_VARIABLE_TYPE_AGREEMENT)
        return ["" if symbol == NO_SYMBOL else _get_type_name(symbol, schema) for symbol in types]

    def choose_names(rule: Rule) -> tuple[str, ...]:
        types: dict[int, str] = {}
        roles: dict[int, str] = {}
        for line in (rule.head, *rule.body):
            for term, name in zip(line, get_type_names(line[0], len(line)), strict=True):
                if term < 0 and name:
                    types.setdefault(~term, _lowercase_name(name))
            if line[0] < 0:
                roles.setdefault(~line[0], "relation")
            elif len(line) == 3 and line[0] in schema.roles:
                position, name = schema.roles[line[0]]
                if line[position] < 0 and name:
                    roles.setdefault(~line[position], _lowercase_name(name))
        names: dict[int, str] = {}
        for candidates in (types, roles):
            counts = Counter([*candidates.values(), *names.values()])
            names = {variable: name for variable, name in candidates.items() if counts[name] == 1} | names
        variable_count = -min(0, *map(min, rule.body))
        letters = chain("xyzwuv", (f"x{number}" for number in range(1, 2 * variable_count)))
        unused_letters = (letter for letter in letters if letter not in names.values())
        return tuple(names.get(variable) or next(unused_letters) for variable in range(variable_count))

    return tuple(rule if rule.variables else replace(rule, variables=choose_names(rule)) for rule in rules)


def _find_majority_types(sample: Ids, schema: InferredSchema, min_agreement: float) -> list[int]:
    """Return the type of at least the fraction `min_agreement` of each column of `sample`, or `NO_SYMBOL`."""
    types = np.sort(schema.types[sample], axis=0)
    majority = types[len(types) // 2]
    majority[(types == majority).sum(axis=0) < min_agreement * len(types)] = NO_SYMBOL
    return list(majority.tolist())


def _get_type_name(symbol: int, schema: InferredSchema) -> str:
    label = make_identifier(schema.get_label(symbol), _SLOT_NAME_WIDTH)
    return schema.get_numbered_label(symbol, 2) or label or schema.get_identifier(symbol, _SLOT_NAME_WIDTH)


def _find_common_prefix(symbols: list[int], get_prefix: Callable[[int], str]) -> str:
    """Return `row` for `symbols` such as row7 and row12, or "" unless several share a prefix."""
    prefix = get_prefix(symbols[0])
    is_common = prefix and len(set(symbols)) > 1 and all(get_prefix(symbol) == prefix for symbol in symbols)
    return make_identifier(prefix, _SLOT_NAME_WIDTH) if is_common else ""


def _lowercase_name(name: str) -> str:
    return name[0].lower() + name[1:] if name[1:2].islower() and "_" not in name else name.lower()


def _find_slot_roles(cache: ExpansionCache, schema: InferredSchema) -> dict[tuple[int, int], str]:
    """Return, by concept and slot, the role that the slot has most often in the concept's expansion."""
    roles: dict[tuple[int, int], str] = {}
    positions = np.zeros(len(schema.plain.symbols), np.intp)
    positions[list(schema.roles)] = [position for position, _ in schema.roles.values()]
    # Column 0 of a tagged expansion is the concept, and column 1 the relation.
    for table in cache.tagged_expansions:
        if table.shape[1] == 1 + 3:
            lines = table[table[:, 1] >= 0]
            terms = lines[np.arange(len(lines)), 1 + positions[lines[:, 1]]]
            rows, counts = arrays.count_unique_rows(
                np.column_stack([lines[:, 0], ~terms, lines[:, 1]])[terms < 0]
            )
            # A tie goes to the more frequent relation, so a mother's partner is a father and not a husband.
            rows = rows[
                np.lexsort((-schema.relation_counts[rows[:, 2]], -counts, arrays.pack_rows(rows[:, :2])))
            ]
            for concept, slot, relation in rows[
                arrays.find_run_starts(arrays.pack_rows(rows[:, :2]))
            ].tolist():
                roles[concept, slot] = schema.roles[relation][1]
    for table in cache.tagged_expansions:
        for concept, term in table[table[:, 1] < 0, :2].tolist():
            roles[concept, ~term] = "relation" if table.shape[1] > 1 + 2 else "type"
    return roles


def _find_result_slots(cache: ExpansionCache, schema: InferredSchema) -> dict[tuple[int, int], str]:
    """Return, by concept and slot, a relation of arity >= 3 that ends in it, as in `score(A, B, Score)`."""
    return {
        (concept, ~term): make_identifier(text.rstrip("=").rpartition("|")[2], _SLOT_NAME_WIDTH)
        for table in cache.tagged_expansions
        if table.shape[1] > 1 + 3
        for concept, relation, term in np.unique(table[:, [0, 1, -1]], axis=0).tolist()
        if term < 0 <= relation and not (text := schema.get_text(relation)).startswith("(")
    }
