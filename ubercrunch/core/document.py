"""The document: a knowledge base as arrays of symbol ids, with its definitions, calls and exceptions.

Symbols have a canonical order, so that no result depends on line order or hash seeds.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ubercrunch import parallel
from ubercrunch.core.arrays import Ids, Rows, Terms, invert_order, mark_used_ids, sort_rows
from ubercrunch.core.hierarchy_data import AttachedHierarchy
from ubercrunch.core.metadata import Metadata

Statement = tuple[Hashable, ...]

FILE_RELATION = "in-file"
"""The relation that links anonymous symbols to their file, where files are separate examples."""


@dataclass(frozen=True)
class SymbolTable:
    """The value of each symbol id. It may hold ids that no line uses."""

    values: Sequence[Hashable]
    is_anonymous: NDArray[np.bool_]
    is_sorted: bool = field(default=False, compare=False)
    """Whether the ids are known to be in canonical order, which saves sorting the values again."""

    def __len__(self) -> int:
        return len(self.is_anonymous)


class Call(NamedTuple):
    """A line of a body that calls an earlier definition, by its index."""

    concept: int
    arguments: Terms


@dataclass(frozen=True)
class Definition:
    """A concept as written. Names carry no sigil, and constants are never anonymous."""

    name: str
    parameters: tuple[str, ...]
    locals: tuple[str, ...]
    statements: tuple[Terms, ...]
    calls: tuple[Call, ...] = ()
    exceptions: tuple[Terms, ...] = ()


@dataclass(frozen=True)
class Rule:
    """A Horn rule. The term `~i` is variable i. Every variable is in `body`; no constant is anonymous."""

    head: Terms
    body: tuple[Terms, ...]
    inequalities: tuple[Terms, ...] = ()
    """Pairs of terms that must differ."""
    variables: tuple[str, ...] = field(default=(), compare=False)
    """The names of the variables, without a sigil. A learned rule has none until it is named."""
    location: tuple[str, int | None] | tuple[()] = field(default=(), compare=False)
    """The file and line that it was read from, for error messages."""


@dataclass(frozen=True)
class Document:
    """The content of one statement file. A *plain* document has no definitions, rules or exceptions."""

    symbols: SymbolTable
    statements: Rows
    definitions: tuple[Definition, ...] = ()
    calls: dict[int, Ids] = field(default_factory=dict)
    """Top-level calls by definition index: shape (n, parameters), with n > 0."""
    exceptions: Rows = field(default_factory=dict)
    hidden: dict[int, Ids] | None = None
    """The input symbols that the locals of each row of `calls` stand for; None once saved.

    A row lists the definition's own locals, then the hidden symbols of each call in its body.
    """
    metadata: Metadata = field(default_factory=Metadata)
    hierarchies: tuple[AttachedHierarchy, ...] = ()
    """The categories of its records and instances. They state nothing, and neither measure counts them."""
    rules: tuple[Rule, ...] = ()
    """In the order that decides their candidates. Their exceptions are among `exceptions`."""


def list_body_lines(definition: Definition) -> tuple[Terms, ...]:
    """Return the terms of `definition`'s statements, exceptions and call arguments."""
    return (*definition.statements, *definition.exceptions, *(call.arguments for call in definition.calls))


def list_rule_lines(rule: Rule) -> tuple[Terms, ...]:
    """Return the terms of `rule`'s head, body statements and inequalities."""
    return (rule.head, *rule.body, *rule.inequalities)


def map_rule_terms(rule: Rule, convert_term: Callable[[int], int]) -> Rule:
    """Return `rule` with `convert_term` applied to each of its terms."""
    head, *lines = (tuple(map(convert_term, line)) for line in list_rule_lines(rule))
    size = len(rule.body)
    return replace(rule, head=head, body=tuple(lines[:size]), inequalities=tuple(lines[size:]))


def group_calls_by_arity(calls: dict[int, Ids]) -> list[Ids]:
    """Return one table for each arity, in which a row is a concept index and its arguments."""
    by_width = defaultdict(list)
    for concept, table in calls.items():
        by_width[table.shape[1]].append(concept)
    tables = []
    for concepts in by_width.values():
        heads = np.repeat(np.array(concepts, np.int32), [len(calls[concept]) for concept in concepts])
        tables.append(np.column_stack([heads, np.concatenate([calls[concept] for concept in concepts])]))
    return tables


def get_max_arity(document: Document) -> int:
    """Return the length of the longest statement or call, where a concept counts as one symbol."""
    widths = [*document.statements, *document.exceptions]
    for definition in document.definitions:
        widths += [1 + len(definition.parameters), *map(len, definition.statements + definition.exceptions)]
    widths += [len(line) for rule in document.rules for line in (rule.head, *rule.body)]
    return max(widths, default=0)


def collect_constants(definitions: Sequence[Definition], rules: Sequence[Rule] = ()) -> Ids:
    """Return the sorted ids of the symbols in the bodies of `definitions` and in `rules`."""
    blocks = [*map(list_body_lines, definitions), *map(list_rule_lines, rules)]
    terms = {term for lines in blocks for line in lines for term in line if term >= 0}
    return np.array(sorted(terms), np.int32)


def is_missing(value: object) -> bool:
    """Return whether `value` is None, a non-finite number, or pandas's NA or NaT."""
    if isinstance(value, float | np.floating | Decimal):
        return not math.isfinite(value)
    if value is None or isinstance(value, str | int | np.bool_):
        return value is None
    unequal: object = value != value
    return unequal is value or unequal is True or unequal is np.True_


@dataclass(frozen=True, slots=True)
class Anonymous:
    """A symbol whose identity matters but whose name does not: `_:name`. In a body, a local.

    Parameters
    ----------
    name : Hashable
        Distinguishes it from the other anonymous symbols of one knowledge base.

    Examples
    --------
    >>> import ubercrunch as uc
    >>> uc.read([("atom", uc.Anonymous("a"))]) == uc.read([("atom", uc.Anonymous("b"))])
    True
    """

    name: Hashable


@dataclass(frozen=True, slots=True)
class Parameter:
    """A variable in a concept's body, for which each call gives an argument: `?name`.

    Parameters
    ----------
    name : str
        Its name, without the `?`.

    Examples
    --------
    >>> import ubercrunch as uc
    >>> uc.Parameter("wife").name
    'wife'
    """

    name: str


def get_value(symbols: SymbolTable, symbol: int) -> Hashable:
    """Return the Python value of `symbol`."""
    return Anonymous(symbols.values[symbol]) if symbols.is_anonymous[symbol] else symbols.values[symbol]


def iter_statements(document: Document) -> Iterator[Statement]:
    """Yield the plain statements of `document` as tuples of values."""
    symbols = document.symbols
    return decode_rows(document.statements, [get_value(symbols, symbol) for symbol in range(len(symbols))])


def decode_rows(rows: Rows, values: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    """Yield each of `rows` as a tuple, with `values[id]` for each id."""
    for table in rows.values():
        yield from zip(*(map(values.__getitem__, column) for column in table.T.tolist()), strict=True)


def get_identity_keys(values: Sequence[Hashable]) -> Sequence[Hashable]:
    """Return `get_identity_key` of each of `values`."""
    return values if set(map(type, values)) <= {str} else list(map(get_identity_key, values))


def get_identity_key(value: Hashable) -> Hashable:
    """Return a key that distinguishes values that Python calls equal: 1, 1.0 and True, or 0.0 and -0.0."""
    kind = type(value)
    if kind is str:
        return value
    if kind is int:
        return kind, value
    if isinstance(value, Anonymous):
        return kind, get_identity_key(value.name)
    if isinstance(value, tuple):
        return kind, tuple(map(get_identity_key, value))
    if isinstance(value, frozenset):
        return kind, frozenset(map(get_identity_key, value))
    if isinstance(value, float):
        return kind, repr(value)  # Also makes every NaN one symbol.
    # Equal values can differ in what they show, as Decimal("1.0") and Decimal("1.00") do.
    return kind, value, None if kind.__repr__ is object.__repr__ else repr(value)


def canonicalize_document(document: Document) -> Document:
    """Return the plain `document` with only its used symbols, in canonical order, and with sorted rows."""
    plain = renumber_symbols(document, sort_used_symbols(document.symbols, document.statements.values()))
    return replace(plain, symbols=replace(plain.symbols, is_sorted=True))


def renumber_symbols(document: Document, order: Ids) -> Document:
    """Return the plain `document` with only the symbols in `order`, renumbered so, and with sorted rows."""
    symbols, tables = document.symbols, dict(sorted(document.statements.items()))
    if not np.array_equal(order, np.arange(len(symbols))):
        rank = invert_order(order, len(symbols))
        symbols = SymbolTable(get_values(symbols, order), symbols.is_anonymous[order])
        tables = {length: parallel.take_rows(rank, table) for length, table in tables.items()}
    return Document(symbols, {k: sort_rows(table) for k, table in tables.items()}, metadata=document.metadata)


def sort_symbol_table(symbols: SymbolTable) -> tuple[SymbolTable, Ids]:
    """Return `symbols` in canonical order, and the new id of each."""
    order = sort_symbol_ids(symbols, np.arange(len(symbols), dtype=np.int32))
    sorted_symbols = SymbolTable(get_values(symbols, order), symbols.is_anonymous[order], True)
    return sorted_symbols, invert_order(order, len(symbols))


def sort_used_symbols(symbols: SymbolTable, tables: Iterable[Ids]) -> Ids:
    """Return the ids that occur in `tables`, in canonical order."""
    return sort_symbol_ids(symbols, np.flatnonzero(mark_used_ids(tables, len(symbols))).astype(np.int32))


def sort_symbol_ids(symbols: SymbolTable, ids: Ids) -> Ids:
    """Return the ascending `ids` in canonical order: named before anonymous, and each group by value."""
    if symbols.is_sorted:
        return ids
    keys: list[Any] = get_values(symbols, ids)
    if set(map(type, keys)) != {str}:
        keys = list(map(_get_sort_key, keys))
    order = ids[np.fromiter(sorted(range(len(keys)), key=keys.__getitem__), np.intp, len(keys))]
    return order[np.argsort(symbols.is_anonymous[order], kind="stable")]


def get_values(symbols: SymbolTable, ids: Ids) -> list[Hashable]:
    """Return the values of the symbols `ids`."""
    if len(ids) == len(symbols) and (ids[:-1] < ids[1:]).all():
        return list(symbols.values)
    if 16 * len(ids) < len(symbols):
        return list(map(symbols.values.__getitem__, ids.tolist()))
    # An array gather prefetches, which matters when the values are scattered in memory.
    return np.fromiter(symbols.values, object, len(symbols)).take(ids).tolist()


def _get_sort_key(value: Hashable) -> tuple[str, Any]:
    """Return a key that orders by type, then by content. Values without visible content compare equal."""
    kind = f"{type(value).__module__}.{type(value).__qualname__}"
    if isinstance(value, str | bytes | int):
        return kind, value
    if isinstance(value, tuple):
        return kind, list(map(_get_sort_key, value))
    if isinstance(value, frozenset):
        return kind, sorted(map(_get_sort_key, value))
    if is_dataclass(value):
        return kind, [_get_sort_key(getattr(value, field.name)) for field in fields(value) if field.compare]
    # The default repr holds a memory address, which differs from run to run.
    return kind, "" if type(value).__repr__ is object.__repr__ else repr(value)
