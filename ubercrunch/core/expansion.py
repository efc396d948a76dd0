"""Expansion of calls into plain statements: of a whole document, in batches, and concept by concept.

All instances of one concept are expanded at once, as arrays.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ubercrunch.core.arrays import (
    Ids,
    Rows,
    Terms,
    count_rows,
    factorize_keys,
    find_run_starts,
    invert_order,
    mark_used_ids,
    match_keys,
    match_rows,
    merge_tables,
    pack_rows,
    subtract_rows,
)
from ubercrunch.core.document import (
    Call,
    Definition,
    Document,
    SymbolTable,
    get_values,
    list_body_lines,
    map_rule_terms,
    sort_used_symbols,
)
from ubercrunch.errors import EXPANSION_LIMIT, EXPANSION_RATIO_LIMIT, MAX_EXPANSION_LIMIT, InputError
lazy from ubercrunch.core.closure import Closure

BATCH_TOKEN_COUNT = 1 << 20
"""The approximate size of a batch of `BatchedExpansion`."""
_NO_SCOPE = -1


class InstanceBatch(NamedTuple):
    """Calls of one concept, at any depth."""

    arguments: Ids
    hidden_offsets: NDArray[np.int64]
    """The offset of each instance's hidden symbols in the flattened tables of `Document.hidden`."""
    scopes: Ids
    """The scope of each instance: the innermost enclosing instance that has exceptions."""

    @classmethod
    def concatenate_batches(cls, groups: list[InstanceBatch]) -> InstanceBatch:
        return groups[0] if len(groups) == 1 else cls(*map(np.concatenate, zip(*groups, strict=True)))

    def split_batch(self, maximum: int) -> Iterator[InstanceBatch]:
        for start in range(0, len(self.arguments), maximum):
            part = slice(start, start + maximum)
            yield InstanceBatch(self.arguments[part], self.hidden_offsets[part], self.scopes[part])


PendingCalls = defaultdict[int, list[InstanceBatch]]
"""By concept."""

HiddenLookup = Callable[[NDArray[np.int64]], Ids]
"""Maps offsets to hidden symbols."""


def expand(document: Document) -> Document:
    """Return the plain document that `document` stands for, with the statements that its rules derive.

    Symbols keep their ids. Locals become the symbols in `document.hidden`, or else fresh ones.
    """
    document = assign_hidden_symbols(document) if document.calls else document
    statements = (
        compute_closure(document).statements
        if document.rules
        else subtract_rows(expand_lines(document), document.exceptions)
    )
    return Document(document.symbols, statements, metadata=document.metadata)


def compute_closure(document: Document) -> Closure:
    """Return the closure of the lines of `document`, which has rules. Raises `InputError` past a limit."""
    produced = expand_lines(assign_hidden_symbols(document))
    candidates = subtract_rows(document.exceptions, produced)
    decided = subtract_rows(document.exceptions, candidates)
    return Closure(document.rules, subtract_rows(produced, decided), candidates, decided)


def expand_lines(document: Document) -> Rows:
    """Return the plain statements of `document` and those that its calls produce, exceptions included.

    `document.hidden` must be set if there are calls.
    """
    if not document.calls:
        return document.statements
    counts, tables = count_hidden_symbols(document.definitions), document.hidden or {}
    hidden = np.concatenate([tables.get(c, table[:0]).ravel() for c, table in document.calls.items()])
    called = _expand_calls(
        document.definitions, counts, _batch_top_calls(document.calls, counts), hidden.take
    )
    return merge_tables(chain(document.statements.values(), called))


def sum_over_tiers(
    definitions: Sequence[Definition], values: Iterable[int], maximum: float = math.inf
) -> list[int]:
    """Return each definition's entry of `values` plus the totals of its callees, capped at `maximum`."""
    totals: list[int] = []
    for definition, number in zip(definitions, values, strict=True):
        totals.append(int(min(number + sum(totals[call.concept] for call in definition.calls), maximum)))
    return totals


def count_hidden_symbols(definitions: Sequence[Definition]) -> list[int]:
    """Return the number of anonymous symbols that one call of each definition creates."""
    return sum_over_tiers(definitions, (len(definition.locals) for definition in definitions))


def count_expansion_tokens(definitions: Sequence[Definition]) -> list[int]:
    """Return the number of tokens that one call of each definition produces, capped just past the limit."""
    values = (len(d.calls) + sum(map(len, list_body_lines(d))) for d in definitions)
    return sum_over_tiers(definitions, values, EXPANSION_LIMIT + 1)


def count_called_tokens(sizes: Sequence[int], calls: dict[int, Ids]) -> int:
    """Return the number of tokens that `calls` produce, given `sizes` from `count_expansion_tokens`."""
    return sum(sizes[concept] * len(table) for concept, table in calls.items())


def get_expansion_limit(calls: dict[int, Ids]) -> int:
    """Return the maximum number of tokens that the top-level `calls` may produce."""
    written = sum(table.size + len(table) for table in calls.values())
    return min(max(EXPANSION_LIMIT, EXPANSION_RATIO_LIMIT * written), MAX_EXPANSION_LIMIT)


def get_expansion_limit_error(
    definitions: Sequence[Definition], calls: dict[int, Ids], subject: str = "the calls"
) -> str | None:
    """Return an error message about `subject` if `calls` exceed the limit on expansion, or else None."""
    sizes, limit = count_expansion_tokens(definitions), get_expansion_limit(calls)
    if any(sizes[concept] > EXPANSION_LIMIT for concept in calls):
        return format_limit_error(subject)
    return format_limit_error(subject, limit) if count_called_tokens(sizes, calls) > limit else None


def format_limit_error(subject: str, limit: int = EXPANSION_LIMIT) -> str:
    """Return the error message that `subject` expands past `limit`."""
    return f"{subject} would expand past the limit of {limit:,} symbols"


def assign_hidden_symbols(document: Document) -> Document:
    """Return `document` with `hidden` set, to fresh anonymous symbols if it was None.

    Raises `InputError` if the calls exceed the limit on expansion.
    """
    if cause := get_expansion_limit_error(document.definitions, document.calls):
        raise InputError(cause)
    if document.hidden is not None:
        return document
    counts = count_hidden_symbols(document.definitions)
    document = sort_calls(document)
    hidden = {}
    end = len(document.symbols)
    for concept, table in document.calls.items():
        start, end = end, end + len(table) * counts[concept]
        hidden[concept] = np.arange(start, end, dtype=np.int32).reshape(len(table), counts[concept])
    return replace(document, symbols=add_fresh_symbols(document.symbols, end), hidden=hidden)


def sort_calls(document: Document) -> Document:
    """Sort the calls of `document` and of its bodies, so that fresh symbols are numbered canonically."""
    definitions, counts = document.definitions, count_hidden_symbols(document.definitions)
    if not any(counts[concept] for concept in document.calls):
        return document
    constants = [term for d in definitions for call in d.calls for term in call.arguments if term >= 0]
    used = [*document.calls.values(), np.array(constants, np.int32)]
    rank = invert_order(sort_used_symbols(document.symbols, used), len(document.symbols))

    def get_call_key(call: Call) -> tuple[str, list[int]]:
        return definitions[call.concept].name, [term if term < 0 else rank[term] for term in call.arguments]

    by_name = sorted(document.calls.items(), key=lambda item: definitions[item[0]].name)
    return replace(
        document,
        definitions=tuple(replace(d, calls=tuple(sorted(d.calls, key=get_call_key))) for d in definitions),
        calls={concept: table[np.argsort(pack_rows(rank[table]))] for concept, table in by_name},
    )


def add_fresh_symbols(symbols: SymbolTable, size: int) -> SymbolTable:
    """Return `symbols` extended to `size` with numbered anonymous symbols."""
    count = size - len(symbols)
    if not count:
        return symbols
    prefix = choose_fresh_prefix(symbols)
    return SymbolTable(
        [*symbols.values, *(f"{prefix}{number}" for number in range(1, count + 1))],
        np.concatenate([symbols.is_anonymous, np.ones(count, np.bool_)]),
    )


def choose_fresh_prefix(symbols: SymbolTable) -> str:
    """Return a prefix with which no anonymous name in `symbols` starts."""
    names = map(str, get_values(symbols, np.flatnonzero(symbols.is_anonymous).astype(np.int32)))
    return "n" * (1 + max((len(name) - len(name.lstrip("n")) for name in names), default=0))


def _batch_top_calls(calls: dict[int, Ids], counts: list[int]) -> PendingCalls:
    """Return the top-level `calls` as batches, given `counts` from `count_hidden_symbols`."""
    instances: PendingCalls = defaultdict(list)
    start = 0
    for concept, table in calls.items():
        hidden_offsets = start + counts[concept] * np.arange(len(table), dtype=np.int64)
        instances[concept].append(
            InstanceBatch(table, hidden_offsets, np.full(len(table), _NO_SCOPE, np.int32))
        )
        start += counts[concept] * len(table)
    return instances


def _expand_calls(
    definitions: Sequence[Definition], counts: list[int], pending: PendingCalls, hidden: HiddenLookup
) -> Iterator[Ids]:
    """Yield tables of the statements that the `pending` calls produce, visiting callers before callees."""
    scopes = _Scopes()
    for concept in range(max(pending, default=-1), -1, -1):
        if concept not in pending:
            continue
        definition, instances = definitions[concept], InstanceBatch.concatenate_batches(pending.pop(concept))
        slots = _get_instance_slots(definition, instances, hidden)
        if definition.exceptions:
            inner_scopes = scopes.open(instances.scopes, instantiate_lines(definition.exceptions, slots))
            instances = instances._replace(scopes=inner_scopes)
        is_scoped = instances.scopes.max() != _NO_SCOPE
        for lines in instantiate_lines(definition.statements, slots):
            if is_scoped:
                scopes.add(instances.scopes, lines)
            else:
                yield lines.reshape(-1, lines.shape[2])
        for callee, called in _instantiate_calls(definition, counts, instances, slots):
            pending[callee].append(called)
    yield from scopes.iter_statements()


def _get_instance_slots(definition: Definition, instances: InstanceBatch, hidden: HiddenLookup) -> Ids:
    """Return the symbols in `definition`'s parameters and locals, a row for each of `instances`."""
    if not definition.locals:
        return instances.arguments
    values = hidden(instances.hidden_offsets[:, None] + np.arange(len(definition.locals)))
    return np.hstack([instances.arguments, values])


def _instantiate_calls(
    definition: Definition, counts: list[int], instances: InstanceBatch, slots: Ids
) -> Iterator[tuple[int, InstanceBatch]]:
    """Yield the concept and the instances of each call in `definition`'s body."""
    offset = len(definition.locals)
    for call in definition.calls:
        arguments = substitute_slots(np.array(call.arguments, np.int32), slots)
        yield call.concept, InstanceBatch(arguments, instances.hidden_offsets + offset, instances.scopes)
        offset += counts[call.concept]


def substitute_slots(terms: Ids, slots: Ids) -> Ids:
    """Return `terms` once for each row of `slots`, with that row's symbols substituted."""
    is_constant = terms >= 0
    if is_constant.all():
        return np.repeat(terms[None], len(slots), axis=0)
    lines = slots.take(~terms, axis=1, mode="clip")
    np.copyto(lines, terms, where=is_constant)
    return lines


def instantiate_lines(lines: Sequence[Terms], slots: Ids) -> list[Ids]:
    """Substitute each row of `slots` into `lines`. Return an array (rows, lines, length) for each length."""
    by_length = defaultdict(list)
    for line in lines:
        by_length[len(line)].append(line)
    return [substitute_slots(np.array(group, np.int32), slots) for group in by_length.values()]


class _Scopes:
    """The instances that have exceptions. An exception removes only what its own instance produces."""

    def __init__(self) -> None:
        self._parents: list[Ids] = []
        self._count = 0
        self._exceptions: dict[int, list[tuple[Ids, Ids]]] = defaultdict(list)
        self._statements: dict[int, list[tuple[Ids, Ids]]] = defaultdict(list)

    def open(self, parents: Ids, exceptions: list[Ids]) -> Ids:
        """Start a scope with `exceptions` inside each of `parents`, and return the new scope ids."""
        scopes = np.arange(self._count, self._count + len(parents), dtype=np.int32)
        self._count += len(parents)
        self._parents.append(parents)
        for lines in exceptions:
            self._exceptions[lines.shape[2]].append(self._flatten_lines(scopes, lines))
        return scopes

    def add(self, scopes: Ids, lines: Ids) -> None:
        """Record the statements `lines` that instances produce inside `scopes`."""
        self._statements[lines.shape[2]].append(self._flatten_lines(scopes, lines))

    def iter_statements(self) -> Iterator[Ids]:
        """Yield the recorded statements that no enclosing scope has as an exception."""
        for length, parts in self._statements.items():
            scopes, table = map(np.concatenate, zip(*parts, strict=True))
            yield (
                table.compress(~self._mark_exceptions(scopes, table), axis=0)
                if length in self._exceptions
                else table
            )

    def _mark_exceptions(self, scopes: Ids, table: Ids) -> NDArray[np.bool_]:
        exception_scopes, exceptions = map(
            np.concatenate, zip(*self._exceptions[table.shape[1]], strict=True)
        )
        candidates = np.flatnonzero(match_rows(table, exceptions) & (scopes != _NO_SCOPE))
        numbers = factorize_keys(pack_rows(np.concatenate([table[candidates], exceptions])))[1] * self._count
        offsets, exception_keys = (
            numbers[: len(candidates)],
            np.sort(numbers[len(candidates) :] + exception_scopes),
        )
        scopes = scopes[candidates]
        parents = np.concatenate(self._parents)
        excepted = np.zeros(len(table), np.bool_)
        while len(candidates):
            excepted[candidates[match_keys(offsets + scopes, exception_keys)]] = True
            scopes = parents[scopes]
            is_open = (scopes != _NO_SCOPE) & ~excepted[candidates]
            candidates, offsets, scopes = candidates[is_open], offsets[is_open], scopes[is_open]
        return excepted

    @staticmethod
    def _flatten_lines(scopes: Ids, lines: Ids) -> tuple[Ids, Ids]:
        return np.repeat(scopes, lines.shape[1]), lines.reshape(-1, lines.shape[2])


def remap_symbols(document: Document, symbols: SymbolTable, ids: Ids) -> Document:
    """Return `document` over `symbols`, where `ids` gives the new id of each old one."""

    def remap_terms(line: Terms) -> Terms:
        return tuple([term if term < 0 else int(ids[term]) for term in line])

    def remap_tables(by_key: dict[int, Ids]) -> dict[int, Ids]:
        return {key: ids[table] for key, table in by_key.items()}

    definitions = tuple(
        replace(
            d,
            statements=tuple(map(remap_terms, d.statements)),
            calls=tuple(Call(call.concept, remap_terms(call.arguments)) for call in d.calls),
            exceptions=tuple(map(remap_terms, d.exceptions)),
        )
        for d in document.definitions
    )
    hidden = None if document.hidden is None else remap_tables(document.hidden)
    statements, calls, exceptions = map(
        remap_tables, (document.statements, document.calls, document.exceptions)
    )
    rules = tuple(
        map_rule_terms(rule, lambda term: term if term < 0 else int(ids[term])) for rule in document.rules
    )
    return Document(
        symbols, statements, definitions, calls, exceptions, hidden, document.metadata, rules=rules
    )


def replace_calls(document: Document, slots: dict[int, Ids]) -> Document:
    """Return the definitions of `document` with only the calls in `slots`: arguments, then hidden symbols."""
    calls, hidden = {}, {}
    for index, rows in sorted(slots.items()):
        if len(rows):
            calls[index], hidden[index] = np.hsplit(rows, [len(document.definitions[index].parameters)])
    return Document(document.symbols, {}, document.definitions, calls, {}, hidden, document.metadata)


def get_call_slots(document: Document) -> dict[int, Ids]:
    """Return the top-level calls as rows of arguments, then hidden symbols."""
    hidden = document.hidden or {}
    return {i: np.hstack([table, hidden.get(i, table[:, :0])]) for i, table in document.calls.items()}


def add_residuals(calls: Document, plain: Document) -> Document:
    """Add to `calls` the plain statements and exceptions that make it expand to `plain`."""
    produced = expand(calls).statements
    statements, exceptions = (
        subtract_rows(plain.statements, produced),
        subtract_rows(produced, plain.statements),
    )
    return replace(calls, statements=statements, exceptions=exceptions)


def drop_exposed_calls(document: Document) -> Document | None:
    """Return only the calls whose locals no statement or exception mentions, or None if those are all."""
    tables = chain(document.statements.values(), document.exceptions.values())
    is_written = mark_used_ids(tables, len(document.symbols))
    exposed = {index: is_written[table].any(axis=1) for index, table in (document.hidden or {}).items()}
    if not any(rows.any() for rows in exposed.values()):
        return None
    return replace_calls(
        document, {index: rows[~exposed[index]] for index, rows in get_call_slots(document).items()}
    )


def find_reachable_concepts(definitions: Sequence[Definition], called: Iterable[int]) -> list[int]:
    """Return the sorted indices of the `called` definitions and of their callees at any depth."""
    reachable = set(called)
    for index in reversed(range(len(definitions))):
        if index in reachable:
            reachable.update(call.concept for call in definitions[index].calls)
    return sorted(reachable)


def drop_unused_definitions(document: Document) -> Document:
    """Return `document` without the definitions that no top-level call reaches."""
    new_index = {
        index: new for new, index in enumerate(find_reachable_concepts(document.definitions, document.calls))
    }
    definitions = tuple(
        replace(d, calls=tuple(Call(new_index[call.concept], call.arguments) for call in d.calls))
        for d in map(document.definitions.__getitem__, new_index)
    )
    calls = {new_index[index]: table for index, table in document.calls.items()}
    hidden = document.hidden and {new_index[index]: table for index, table in document.hidden.items()}
    return replace(document, definitions=definitions, calls=calls, hidden=hidden)


class _Block(NamedTuple):
    """Calls that remain to be expanded, and the exceptions of the instances around them."""

    calls: PendingCalls
    excepted: Rows


class BatchedExpansion:
    """The statements that the top-level calls produce, in batches of bounded size.

    Batches may hold duplicates and top-level exceptions. Locals get fresh ids, whatever `hidden` holds.
    """

    def __init__(self, document: Document) -> None:
        self._document = sort_calls(document)
        self._counts = count_hidden_symbols(document.definitions)
        self._sizes = count_expansion_tokens(document.definitions)
        self.fresh_symbol_count = sum(
            self._counts[concept] * len(table) for concept, table in document.calls.items()
        )
        """How many anonymous symbols the locals become."""

    def __iter__(self) -> Iterator[Ids]:
        blocks = [_Block(_batch_top_calls(self._document.calls, self._counts), {})]
        while blocks:
            calls, excepted = blocks.pop()
            batch: PendingCalls = defaultdict(list)
            capacity = BATCH_TOKEN_COUNT
            for concept, groups in calls.items():
                instances, size = InstanceBatch.concatenate_batches(groups), max(1, self._sizes[concept])
                if size > BATCH_TOKEN_COUNT:
                    yield from self._expand_body(concept, instances, excepted, blocks)
                    continue
                for part in instances.split_batch(BATCH_TOKEN_COUNT // size):
                    if size * len(part.arguments) > capacity:
                        yield from self._expand_batch(batch, excepted)
                        batch, capacity = defaultdict(list), BATCH_TOKEN_COUNT
                    batch[concept].append(part)
                    capacity -= size * len(part.arguments)
            yield from self._expand_batch(batch, excepted)

    def _expand_batch(self, calls: PendingCalls, excepted: Rows) -> Iterator[Ids]:
        tables = _expand_calls(self._document.definitions, self._counts, calls, self._get_fresh_ids)
        return iter(subtract_rows(merge_tables(tables), excepted).values()) if excepted else tables

    def _expand_body(
        self, concept: int, instances: InstanceBatch, excepted: Rows, blocks: list[_Block]
    ) -> Iterator[Ids]:
        """Yield the body statements of a concept that exceeds a batch, and append its calls to `blocks`."""
        definition = self._document.definitions[concept]
        body_size = 1 + sum(map(len, definition.statements))
        for part in instances.split_batch(1 if definition.exceptions else BATCH_TOKEN_COUNT // body_size + 1):
            slots = _get_instance_slots(definition, part, self._get_fresh_ids)
            statements, exceptions = (
                [lines.reshape(-1, lines.shape[2]) for lines in instantiate_lines(terms, slots)]
                for terms in (definition.statements, definition.exceptions)
            )
            inner = _Block(
                defaultdict(list), merge_tables([*excepted.values(), *exceptions]) if exceptions else excepted
            )
            yield from subtract_rows(merge_tables(statements), inner.excepted).values()
            for callee, called in _instantiate_calls(definition, self._counts, part, slots):
                inner.calls[callee].append(called)
            blocks.append(inner)

    def _get_fresh_ids(self, offsets: NDArray[np.int64]) -> Ids:
        return (offsets + len(self._document.symbols)).astype(np.int32)


def expand_definitions(document: Document) -> list[Ids]:
    """Return the sorted full expansions of all concepts as terms, with the concept's index as column 0."""
    definitions, counts = document.definitions, count_hidden_symbols(document.definitions)
    calls, hidden = {}, {}
    for concept, definition in enumerate(definitions):
        arity = len(definition.parameters)
        slots = ~np.arange(arity + counts[concept], dtype=np.int32)
        calls[concept] = np.array([[concept, *slots[:arity].tolist()]], np.int32)
        hidden[concept] = slots[None, arity:]
    # Expansion only copies ids, so one call of each concept on its own slots yields them all.
    one_call_each = Document(
        document.symbols, {}, tuple(map(_add_tag_parameter, definitions)), calls, {}, hidden
    )
    return list(expand(one_call_each).statements.values())


def split_by_concept(tagged: list[Ids], concept_count: int) -> list[Rows]:
    """Split the result of `expand_definitions` into one set of statements for each concept."""
    expansions: list[Rows] = [{} for _ in range(concept_count)]
    for table in tagged:
        starts = find_run_starts(table[:, 0]).tolist()
        for start, end in zip(starts, [*starts[1:], len(table)], strict=True):
            expansions[table[start, 0]][table.shape[1] - 1] = table[start:end, 1:]
    return expansions


def _add_tag_parameter(definition: Definition) -> Definition:
    """Return `definition` with a new first parameter, which is also the first term of each line."""

    def prepend_tag(terms: Terms) -> Terms:
        return (~0, *[term - 1 if term < 0 else term for term in terms])

    return replace(
        definition,
        parameters=("tag", *definition.parameters),
        statements=tuple(map(prepend_tag, definition.statements)),
        calls=tuple(Call(call.concept, prepend_tag(call.arguments)) for call in definition.calls),
        exceptions=tuple(map(prepend_tag, definition.exceptions)),
    )


class ExpansionCache:
    """Derived data of a relation-first `document` with `hidden` set, each computed on first use.

    Here a concept's slots are its parameters, then its hidden symbols in the order of `hidden`.
    """

    def __init__(self, document: Document, plain: Document) -> None:
        self.document = document
        self.plain = plain
        self.hidden_counts = count_hidden_symbols(document.definitions)

    @cached_property
    def closure(self) -> Closure:
        """What each rule derives, and its exceptions. The document must have rules."""
        return compute_closure(self.document)

    @cached_property
    def tiers(self) -> list[int]:
        """For each concept, one more than the highest tier that it calls."""
        tiers: list[int] = []
        for definition in self.document.definitions:
            tiers.append(1 + max((tiers[call.concept] for call in definition.calls), default=0))
        return tiers

    @cached_property
    def tagged_expansions(self) -> list[Ids]:
        """The full expansions of all concepts as terms, each row led by its concept, and sorted."""
        return expand_definitions(self.document)

    @cached_property
    def expansions(self) -> list[Rows]:
        """For each concept, its full expansion as terms."""
        return split_by_concept(self.tagged_expansions, len(self.document.definitions))

    @cached_property
    def instances(self) -> list[Ids]:
        """For each concept, the symbols in the slots of every call at any depth, top-level calls first."""
        document = self.document
        pending: dict[int, list[Ids]] = defaultdict(list)
        for concept, table in document.calls.items():
            pending[concept].append(np.hstack([table, (document.hidden or {}).get(concept, table[:, :0])]))
        tables = []
        for concept, definition in reversed(list(enumerate(document.definitions))):
            width = len(definition.parameters) + self.hidden_counts[concept]
            table = np.concatenate(pending.pop(concept, [np.zeros((0, width), np.int32)]))
            tables.append(table)
            start = len(definition.parameters) + len(definition.locals)
            for call in definition.calls if len(table) else ():
                end = start + self.hidden_counts[call.concept]
                terms = np.array([*call.arguments, *range(~start, ~end, -1)], np.int32)
                pending[call.concept].append(substitute_slots(terms, table))
                start = end
        return tables[::-1]

    def count_covered_statements(self, concept: int) -> int:
        """Return the number of distinct statements that the instances of `concept` stand for."""
        instances = self.instances[concept]
        produced = merge_tables(
            substitute_slots(t, instances).reshape(-1, k) for k, t in self.expansions[concept].items()
        )
        return count_rows(subtract_rows(produced, self._absent_statements))

    @cached_property
    def _absent_statements(self) -> Rows:
        """The statements that an exception names, at any depth, and that do not hold."""
        named = list(self.document.exceptions.values())
        for definition, instances in zip(self.document.definitions, self.instances, strict=True):
            named += [t.reshape(-1, t.shape[2]) for t in instantiate_lines(definition.exceptions, instances)]
        return subtract_rows(merge_tables(named), self.plain.statements)
