"""Heuristic structure of a document: names, types, attributes, plan steps, derived concepts, rule kinds.

The results affect names, reports and exports, and never the search.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ubercrunch import parallel
from ubercrunch.core.arrays import Ids, Rows, find_run_starts, find_unique, mark_used_ids
from ubercrunch.core.document import Call, Definition, Document, Rule, list_body_lines

RuleKind = Literal["inverse", "symmetric", "transitive", "sub-relation", "chain"]

NO_SYMBOL = -1

_IRI = re.compile(r"<(?![^:#/]*\()(\S+)>|(?:https?://|/)\S+")
"""The lookahead excludes Java signatures such as `<List.get(I)Ljava/lang/Object;>`."""
_LITERAL = re.compile(r'(".*")(?:\^\^<\S+>|@[\w-]+)?', re.DOTALL)
_INVALID_NAME_CHARACTERS = re.compile(r"[^\w.-]+")
_INVALID_VALUE_CHARACTERS = re.compile(r"[^\w.<>=%$¢-¥₠-⃀+-]+")
_WORD_START = re.compile(r"(?<=[_.-])(?=\w)|(?<=[a-z])(?=[A-Z])")

_TYPING_RELATIONS = {"a", "type", "isa", "is_a", "kind", "class", "instance", "instance_of", "instanceof"}
_MAX_TYPES = 3
"""If a symbol has more unary statements, they are attributes and not types."""
_UNIVERSAL_TYPE = re.compile(r"<.*(?:owl#(?:NamedIndividual|Thing)|rdf-schema#Resource)>")
_ATTRIBUTE = re.compile(r"~?([^|=<>\s]+)=([^|=]+)")
_NUMBERED_LABEL = re.compile(r"(?:~?|.*\|)label=(-?[0-9]{1,9})(?:\|.*)?")
_ELEMENTS_BY_ATOMIC_NUMBER = {
    "1": "H", "5": "B", "6": "C", "7": "N", "8": "O", "9": "F", "14": "Si", "15": "P", "16": "S",
    "17": "Cl", "34": "Se", "35": "Br", "53": "I",
}  # fmt: skip
_HAS_PREFIX = re.compile(r"_?has(?:[_-]|(?=[A-Z])|(?![ht])(?=[a-z]{3}))(.+)")
_PROPERTY_SUFFIX = re.compile(r".*(?:[a-z](?=[A-Z])|_)((?i:type|name|signature|value|level))")
_OF_SUFFIX = re.compile(r"_?(?:is(?:[_-]|(?=[A-Z])))?(.+?)(?:[_-]of|Of)")
_ROLE_WIDTH = 20
_ACTION_WIDTH = 22
_MAX_NAMED_STEPS = 4


def is_iri(text: str) -> bool:
    """Return whether `text` is an IRI, or a path that is used as one."""
    return _IRI.fullmatch(text) is not None


def is_literal(text: str) -> bool:
    """Return whether `text` is an RDF literal: quoted, with an optional datatype or language."""
    return _LITERAL.fullmatch(text) is not None


def is_typing_relation(name: str) -> bool:
    """Return whether a relation with the local name `name` gives the type of its subject."""
    return name.lower() in _TYPING_RELATIONS


def get_local_name(text: str) -> str:
    """Return `text` without the namespace of an IRI or the datatype of an RDF literal."""
    if literal := _LITERAL.fullmatch(text):
        return literal[1]
    if iri := _IRI.fullmatch(text):
        return (iri[1] or text).replace("#", "/").replace(":", "/").rstrip("/").rpartition("/")[2] or text
    return text


def make_identifier(text: str, width: int, ellipsis: str = "") -> str:
    """Return at most `width` characters of the symbol `text` that are valid in a name, or "" if it has none.

    `ellipsis` marks the end at which the text was truncated.
    """
    name = _INVALID_NAME_CHARACTERS.sub("_", get_local_name(text)).strip("_.")
    if ellipsis and name:
        # Signs are part of a value: <=50K is not 50K, and .5 is not 5.
        name = _INVALID_VALUE_CHARACTERS.sub("_", get_local_name(text)).strip("_")
    if len(name) <= width:
        return name
    starts = [match.start() for match in _WORD_START.finditer(name)]
    # A compound ends in its head noun, as in Zone_Air_Temperature_Sensor.
    suffixes = [name[start:] for start in starts if len(name) - start <= width and name[start].isalpha()]
    if suffixes and " " not in text:
        return ellipsis + suffixes[0]
    end = max((start for start in starts if start <= width and " " in text), default=width)
    return name[:end].rstrip("_.-") + ellipsis


class InferredSchema:
    """The probable types, attributes and roles of the symbols of a plain, relation-first knowledge base."""

    def __init__(self, plain: Document) -> None:
        self.plain = plain
        self.has_records = plain.metadata.is_typed is not None
        """Whether the source is a table or JSON, in which a relation is a key or `key=value`."""
        self._binary = plain.statements.get(3, np.zeros((0, 3), np.int32))
        self._identifiers: dict[tuple[int, int], str] = {}

    def get_text(self, symbol: int) -> str:
        """Return the text of `symbol`, or "" if it is anonymous."""
        symbols = self.plain.symbols
        return "" if symbols.is_anonymous[symbol] else str(symbols.values[symbol])

    def get_identifier(self, symbol: int, width: int) -> str:
        """Return the memoized `make_identifier` of `symbol`."""
        if (symbol, width) not in self._identifiers:
            self._identifiers[symbol, width] = make_identifier(self.get_text(symbol), width)
        return self._identifiers[symbol, width]

    def parse_attribute(self, relation: int) -> tuple[str, str]:
        """Return the first key and value of a graph's `relation` such as `element=C`, or empty strings."""
        match = None if self.has_records else _ATTRIBUTE.match(self.get_text(relation))
        return (match[1], match[2]) if match else ("", "")

    def get_label(self, relation: int) -> str:
        """Return the attribute value of `relation` if it is meaningful without its key, else ""."""
        key, value = self.parse_attribute(relation)
        if key.startswith("atomic_num"):
            return _ELEMENTS_BY_ATOMIC_NUMBER.get(value, "")
        return value if value[:1].isalpha() and value.lower() not in ("true", "false", "none", "null") else ""

    def get_numbered_label(self, relation: int, length: int) -> str:
        """Return `node0` or `edge0`, by statement `length`, if `relation` is `label=0`, else ""."""
        text = self.get_text(relation)
        if self.has_records or not (match := _NUMBERED_LABEL.fullmatch(text)):
            return ""
        vertex_count = length - 1 - sum(field.endswith("=") for field in text.split("|"))
        return f"{'node' if vertex_count == 1 else 'edge'}{match[1]}"

    def is_universal_type(self, symbol: int) -> bool:
        """Return whether `symbol` is a type that anything may have, such as `owl:NamedIndividual`."""
        return symbol != NO_SYMBOL and _UNIVERSAL_TYPE.fullmatch(self.get_text(symbol)) is not None

    def get_type_weight(self, symbol: int) -> float:
        """Return a weight of at least 1 that grows with the mean degree of the members of type `symbol`."""
        return max(1.0, float(self._mean_degrees[symbol])) ** 0.25

    @cached_property
    def has_numbered_labels(self) -> bool:
        """Whether the statements are graphs whose labels are integers."""
        return any(
            self.get_numbered_label(r, k) for k, relations in self._relations.items() for r in relations
        )

    @cached_property
    def undirected_relations(self) -> frozenset[int]:
        """The relations whose statements are each one direction of an edge."""
        relations = (r for length, group in self._relations.items() if length > 2 for r in group)
        return frozenset(relation for relation in relations if self.get_text(relation).startswith("~"))

    @cached_property
    def secondary_attributes(self) -> frozenset[int]:
        """The vertex attributes, such as `charge=0`, whose key is not the one that serves as the label."""
        by_key = defaultdict(list)
        for relation in self._relations.get(2, []):
            by_key[self.parse_attribute(relation)[0]].append(relation)

        def rank_key(key: str) -> tuple[bool, bool, int]:
            return key in ("", "label"), any(map(self.get_label, by_key[key])), len(by_key[key])

        label_key = max(by_key, key=rank_key, default=None)
        return frozenset(r for key, relations in by_key.items() if key != label_key for r in relations)

    @cached_property
    def typing_relations(self) -> frozenset[int]:
        """The relations whose object is the type of their subject."""
        relations = self._relations.get(3, [])
        return frozenset(r for r in relations if is_typing_relation(get_local_name(self.get_text(r))))

    @cached_property
    def type_statements(self) -> Ids:
        """The statements of `typing_relations`, except those of universal types."""
        table = self._binary.compress(np.isin(self._binary[:, 0], list(self.typing_relations)), axis=0)
        universal_types = list(filter(self.is_universal_type, find_unique(table[:, 2]).tolist()))
        return table.compress(~np.isin(table[:, 2], universal_types), axis=0)

    @cached_property
    def types(self) -> Ids:
        """For each symbol, its most frequent type or `NO_SYMBOL`. A unary `carbon a1` gives a type too."""
        size, typed = len(self.plain.symbols), self.type_statements[:, [2, 1]]
        if not self.has_records and (unary := self.plain.statements.get(2)) is not None:
            unary = unary[~np.isin(unary[:, 0], list(self.secondary_attributes))]
            typed = np.concatenate([typed, unary[np.bincount(unary[:, 1])[unary[:, 1]] <= _MAX_TYPES]])
        types, subjects = typed.T
        best = np.full(size, -1, np.int64)
        np.maximum.at(best, subjects, np.bincount(types, minlength=size)[types] * size + types)
        return np.where(best < 0, NO_SYMBOL, best % max(1, size)).astype(np.int32)

    @cached_property
    def relation_counts(self) -> NDArray[np.intp]:
        """For each symbol, the number of binary statements that have it as their relation."""
        return np.bincount(self._binary[:, 0], minlength=len(self.plain.symbols))

    @cached_property
    def roles(self) -> dict[int, tuple[int, str]]:
        """For each binary relation, the argument position that it describes and a name for that argument."""
        relations, subjects, objects = self._binary.T.astype(np.intp, "C")
        link_counts = np.bincount(relations, mark_used_ids([subjects], len(self.plain.symbols))[objects])
        counts = self.relation_counts[: len(link_counts)]
        keys = relations << 32 | objects
        parallel.sort_in_place(keys)
        value_counts = np.bincount(keys[find_run_starts(keys)] >> 32)
        is_attribute = (link_counts < counts / 2) & (value_counts <= counts / 3) | self.has_records
        sample_objects = np.zeros(len(counts), np.intp)
        sample_objects[relations] = objects
        # A symmetric relation gives no role. Equal sums of subjects and objects are a sufficient test.
        is_symmetric = np.bincount(relations, subjects - objects) == 0
        roles = {}
        for r in self._relations.get(3, []):
            if not is_symmetric[r] and not self.parse_attribute(r)[0] and not self.get_numbered_label(r, 3):
                # Free text is an attribute value even if it never repeats.
                is_free_text = not link_counts[r] and " " in self.get_text(sample_objects[r])
                roles[r] = _infer_role(self.get_text(r), is_attribute=bool(is_attribute[r]) or is_free_text)
        return roles

    @cached_property
    def _mean_degrees(self) -> NDArray[np.float64]:
        size, is_typed = len(self.types), self.types != NO_SYMBOL
        types, degrees = self.types[is_typed], np.bincount(self._binary[:, 1:].ravel(), minlength=size)
        return np.bincount(types, degrees[is_typed], size) / np.maximum(np.bincount(types, minlength=size), 1)

    @cached_property
    def _relations(self) -> dict[int, list[int]]:
        """The distinct relations, by statement length."""
        return {
            k: find_unique(t[find_run_starts(t[:, 0]), 0]).tolist() for k, t in self.plain.statements.items()
        }


def _infer_role(relation: str, *, is_attribute: bool) -> tuple[int, str]:
    name = get_local_name(relation)
    if match := _HAS_PREFIX.fullmatch(name):
        return 2, make_identifier(match[1], _ROLE_WIDTH)
    if match := _PROPERTY_SUFFIX.fullmatch(name):
        return 2, match[1]
    if match := _OF_SUFFIX.fullmatch(name):
        return 1, make_identifier(match[1], _ROLE_WIDTH)
    # In logic, `father a b` means that a is the father. In RDF and tables, b is.
    return 2 if is_attribute or is_iri(relation) else 1, make_identifier(name, _ROLE_WIDTH)


def is_plan_document(document: Document) -> bool:
    """Return whether the statements of `document` are plan steps: `action before after argument...`."""
    return document.metadata.format == "plan"


def sort_plan_steps(expansion: Rows) -> list[list[int]]:
    """Return the steps of a concept's `expansion`, each chain of consecutive steps from its initial state."""
    steps = [step for length, table in expansion.items() if length > 2 for step in table.tolist()]
    end_states = {step[2] for step in steps}
    by_start_state = {step[1]: step for step in steps}
    ordered = []
    for state in sorted(by_start_state, key=lambda state: (state in end_states, -state)):
        while state in by_start_state:
            ordered.append(by_start_state.pop(state))
            state = ordered[-1][2]
    return ordered


def list_step_terms(expansion: Rows) -> list[int]:
    """Return the states of the steps of `expansion` in order, followed by the arguments of each step."""
    steps = sort_plan_steps(expansion)
    return [term for part in (slice(1, 3), slice(3, None)) for step in steps for term in step[part]]


def list_action_names(expansion: Rows, schema: InferredSchema) -> list[str]:
    """Return the actions of `expansion` in order, a repeated sequence once: `pickup`, `stack`, `x3`."""
    actions = [step[0] for step in sort_plan_steps(expansion)]
    names = [(schema.get_identifier(a, _ACTION_WIDTH) if a >= 0 else "") or "step" for a in actions]
    size = len(names)
    period = next((n for n in range(1, size) if size % n == 0 and names[n:] == names[:-n]), size)
    if period > _MAX_NAMED_STEPS:
        return [*names[: _MAX_NAMED_STEPS - 1], f"{size - _MAX_NAMED_STEPS + 1}more"]
    return names[:period] + [f"x{size // max(1, period)}"] * (period < size)


def name_state_slots(expansion: Rows) -> dict[int, str]:
    """Return "before", "after" or "state" for each slot that is a state of the steps of `expansion`."""
    steps = sort_plan_steps(expansion)
    start_states, end_states = ({step[column] for step in steps} for column in (1, 2))
    return {
        ~state: "before" if state not in end_states else "after" if state not in start_states else "state"
        for state in start_states | end_states
        if state < 0
    }


class Derivation(NamedTuple):
    """How a concept derives from the concept `base`, which is never derived itself."""

    base: int
    kind: Literal["repeat", "specialisation"]


def find_derivations(definitions: Sequence[Definition]) -> dict[int, Derivation]:
    """Return the `definitions` that only repeat or specialize one other concept, by index."""
    derivations: dict[int, Derivation] = {}
    for index, definition in enumerate(definitions):
        calls = definition.calls
        bases = {derivations[c.concept].base if c.concept in derivations else c.concept for c in calls}
        if not definition.statements and len(bases) == 1 and (len(calls) == 1 or _is_star(calls)):
            derivations[index] = Derivation(bases.pop(), "specialisation" if len(calls) == 1 else "repeat")
    return derivations


def _is_star(calls: Sequence[Call]) -> bool:
    """Return whether each slot is in one or all of `calls`, at fixed positions, unlike in a chain."""
    call_counts: Counter[int] = Counter()
    positions: dict[tuple[int, int], list[int]] = {}
    for call in calls:
        slot_positions = defaultdict(list)
        for position, term in enumerate(call.arguments):
            if term < 0:
                slot_positions[term].append(position)
        call_counts.update(slot_positions.keys())
        if any(positions.setdefault((slot, call.concept), p) != p for slot, p in slot_positions.items()):
            return False
    return all(count in (1, len(calls)) for count in call_counts.values())


def find_specializing_calls(definitions: Sequence[Definition]) -> list[list[Call]]:
    """Return for each of `definitions` the calls of its superclasses. Its other calls are its parts.

    Such a call takes all slots of a body that has no exceptions. No superclass is inherited twice, since one
    individual could then have two fillers for a role.
    """
    result: list[list[Call]] = []
    ancestors: list[set[int]] = []
    for concept, definition in enumerate(definitions):
        slots = {term for line in list_body_lines(definition) for term in line if term < 0}
        call_counts = Counter(call.concept for call in definition.calls)
        result.append([])
        ancestors.append({concept})
        for call in () if definition.exceptions else definition.calls:
            has_all_slots = slots <= set(call.arguments) and (bool(slots) or len(definition.calls) == 1)
            is_unique = call_counts[call.concept] == 1 and ancestors[-1].isdisjoint(ancestors[call.concept])
            if has_all_slots and is_unique:
                result[-1].append(call)
                ancestors[-1] |= ancestors[call.concept]
    return result


class PathStep(NamedTuple):
    """A binary statement on a path. It is inverse if the path leads from its object to its subject."""

    relation: int
    is_inverse: bool


def find_rule_path(rule: Rule) -> list[PathStep] | None:
    """Return the body of `rule` as a simple path from its head's subject to its object, if it is one.

    All statements must have a constant relation and two distinct variables, and there is no inequality.
    """
    lines = (rule.head, *rule.body)
    if rule.inequalities or not all(len(line) == 3 and _has_only_variable_arguments(line) for line in lines):
        return None
    path, visited, remaining = [], [rule.head[1]], list(rule.body)
    while remaining:
        adjacent = [line for line in remaining if visited[-1] in line[1:]]
        if len(adjacent) != 1:
            return None
        relation, source, target = adjacent[0]
        remaining.remove(adjacent[0])
        path.append(PathStep(relation, is_inverse=target == visited[-1]))
        visited.append(source if path[-1].is_inverse else target)
    return path if visited[-1] == rule.head[2] else None


def classify_rule(rule: Rule) -> RuleKind | None:
    """Return the kind of the relation-first `rule`, or None if it has no familiar kind.

    A sub-relation may have any arity. The other kinds are paths, and a chain may have inverse steps.
    """
    relation, *arguments = rule.head
    if len(rule.body) == 1 and list(rule.body[0][1:]) == arguments:
        is_general = not rule.inequalities and all(map(_has_only_variable_arguments, (rule.head, *rule.body)))
        return "sub-relation" if is_general and rule.body[0][0] != relation else None
    if (path := find_rule_path(rule)) is None:
        return None
    if len(path) == 1:
        return "symmetric" if path[0].relation == relation else "inverse"
    return "transitive" if path == [PathStep(relation, is_inverse=False)] * 2 else "chain"


def _has_only_variable_arguments(line: Sequence[int]) -> bool:
    """Return whether `line` is a constant relation followed by distinct variables."""
    return line[0] >= 0 and len({term for term in line if term < 0}) == len(line) - 1
