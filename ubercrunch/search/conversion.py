"""Conversion between documents and search states, and between ontologies whose concepts mean the same."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ubercrunch.core import canonical_form, expansion
from ubercrunch.core.arrays import Ids, Rows, Terms, find_unique, merge_tables
from ubercrunch.core.canonical_form import CanonicalBody, list_variables, substitute_variables
from ubercrunch.core.document import Call, Definition, Document
from ubercrunch.search.kernels.store import ABSENT, PRESENT, TOP
from ubercrunch.search.refinement import FORCED
from ubercrunch.search.state import BodyCall, ConceptHandle, SearchState


class CanonicalDefinition(NamedTuple):
    """The canonical form of a definition, whose slots are its parameters and then its hidden symbols."""

    body: CanonicalBody
    slots: list[int]
    """The slot of each variable of `body`. Slots that no statement uses are omitted."""


type CanonicalDefinitions = dict[int, CanonicalDefinition]
"""By definition index."""
type ConceptMapping = dict[int, tuple[int, dict[int, int]]]
"""Maps a source definition's index to the target's index and a map from source slots to target slots."""


def canonicalize_definitions(document: Document) -> CanonicalDefinitions:
    """Return the canonical form of each definition of `document` whose full expansion is not empty."""
    canonical = {}
    expansions = expansion.split_by_concept(expansion.expand_definitions(document), len(document.definitions))
    for index, (definition, tables) in enumerate(zip(document.definitions, expansions, strict=True)):
        if lines := [tuple(line) for table in tables.values() for line in table.tolist()]:
            slots = list_variables(lines)
            parameters = {slot for slot in slots if slot < len(definition.parameters)}
            canonical[index] = CanonicalDefinition(
                *canonical_form.canonicalize_body(lines, parameters, slots)
            )
    return canonical


def get_used_slots(document: Document, canonical: CanonicalDefinitions) -> dict[int, Ids]:
    """Return the top-level calls of `document`, with a column only for each slot that a statement uses."""
    calls = expansion.get_call_slots(document)
    return {
        index: rows[:, sorted(canonical[index].slots)] for index, rows in calls.items() if index in canonical
    }


def replace_calls_from_used_slots(
    document: Document, canonical: CanonicalDefinitions, calls: dict[int, Ids]
) -> Document:
    """Return `document` with `calls`, given as by `get_used_slots`. Unused slots get fresh symbols."""
    hidden_counts = expansion.count_hidden_symbols(document.definitions)
    slots, next_id = {}, len(document.symbols)
    for index, rows in calls.items():
        parameter_count = len(document.definitions[index].parameters)
        table = slots[index] = np.empty((len(rows), parameter_count + hidden_counts[index]), np.int32)
        table[:, sorted(canonical[index].slots)] = rows
        for slot in sorted(set(range(table.shape[1])) - set(canonical[index].slots)):
            is_local = slot >= parameter_count
            table[:, slot] = next_id + np.arange(len(rows)) * is_local
            next_id += len(rows) if is_local else 1
    symbols = expansion.add_fresh_symbols(document.symbols, next_id)
    return expansion.replace_calls(replace(document, symbols=symbols), slots)


class DefinitionLoader:
    """Registers the `definitions` that have a canonical form as concepts of `state`, and loads calls."""

    def __init__(
        self, state: SearchState, definitions: Sequence[Definition], canonical: CanonicalDefinitions
    ) -> None:
        self.state, self.canonical_definitions = state, canonical
        self.concepts = {index: state.register_concept(body) for index, (body, _) in canonical.items()}
        """By definition index. Definitions with equal canonical bodies share a concept."""
        self.first_index = {concept.block: index for index, concept in reversed(self.concepts.items())}
        """Maps a concept's block to the index of its first definition."""
        self._calls = _list_definition_calls(definitions, canonical)

    def list_concepts(self) -> list[ConceptHandle]:
        """Return each concept once, callees before callers."""
        return [self.concepts[index] for index in sorted(self.first_index.values())]

    def define_concept(self, concept: ConceptHandle) -> None:
        """Define `concept` in the state, together with its transitive callees."""
        body_calls, pending = {}, [concept]
        while pending:
            index = self.first_index[pending.pop().block]
            if index not in body_calls and not self.state.is_defined(self.concepts[index]):
                body_calls[index] = list(self._iter_body_calls(index))
                pending += [call.concept for call in body_calls[index]]
        for index in sorted(body_calls):
            self.state.define_concept(self.concepts[index], body_calls[index])

    def load_calls(self, index: int, slots: Ids) -> None:
        """Add a top-level call of definition `index` per row of `slots`, or else calls of its callees."""
        if index not in self.concepts:
            for callee, terms in self._calls[index]:
                columns = [slots[:, ~term] if term < 0 else np.full(len(slots), term) for term in terms]
                self.load_calls(callee, np.array(columns, np.int32).reshape(len(terms), len(slots)).T)
            return
        rows = np.insert(slots[:, self.canonical_definitions[index].slots], 0, TOP, axis=1)

        def add_calls() -> None:
            self.define_concept(self.concepts[index])
            self.state.force_calls(self.concepts[index], rows)

        self.state.try_move(add_calls, FORCED)

    def _iter_body_calls(self, index: int) -> Iterator[BodyCall]:
        term_of = {slot: ~variable for variable, slot in enumerate(self.canonical_definitions[index].slots)}
        for callee, terms in self._calls[index]:
            used_terms = tuple(terms[slot] for slot in self.canonical_definitions[callee].slots)
            # Exceptions may cancel every statement about one of the caller's slots.
            if term_of.keys() >= set(list_variables([used_terms])):
                yield BodyCall(self.concepts[callee], used_terms).substitute_variables(term_of)


def _list_definition_calls(
    definitions: Sequence[Definition], canonical: CanonicalDefinitions
) -> list[list[tuple[int, Terms]]]:
    """Return each body's calls with a term for every slot, unfolding those of callees not in `canonical`."""
    hidden_counts = expansion.count_hidden_symbols(definitions)
    calls_by_index: list[list[tuple[int, Terms]]] = []
    for definition in definitions:
        calls, next_slot = [], len(definition.parameters) + len(definition.locals)
        for callee, arguments in definition.calls:
            terms = (*arguments, *(~slot for slot in range(next_slot, next_slot + hidden_counts[callee])))
            next_slot += hidden_counts[callee]
            if callee in canonical:
                calls.append((callee, terms))
            else:
                calls += [(i, substitute_variables([inner], terms)[0]) for i, inner in calls_by_index[callee]]
        calls_by_index.append(list(dict.fromkeys(calls)))
    return calls_by_index


def to_document(state: SearchState) -> Document:
    """Return `state` as a document, with placeholder names for concepts and slots."""
    statements, statements_by_block = _collect_written_lines(state, PRESENT)
    exceptions, exceptions_by_block = _collect_written_lines(state, ABSENT)
    definitions, calls, hidden = list[Definition](), {}, {}
    index_by_block, hidden_by_block = dict[int, int](), dict[int, list[int]]()
    for index, (concept, body_calls) in enumerate(_sort_topologically(state)):
        arity, to_terms = concept.body.parameter_count, partial(state.symbols_to_terms, concept)
        lines = list(map(to_terms, statements_by_block[concept.block]))
        arguments = [terms[: callee.body.parameter_count] for callee, terms in body_calls]
        local_variables = [variable for variable in list_variables(lines + arguments) if variable >= arity]
        term_of = {variable: ~variable for variable in range(concept.body.variable_count)}
        term_of |= {variable: ~slot for slot, variable in enumerate(local_variables, arity)}
        callees = [index_by_block[call.concept.block] for call in body_calls]
        definitions.append(
            Definition(
                f"c{index}",
                tuple(f"p{i}" for i in range(arity)),
                tuple(f"x{i}" for i in range(len(local_variables))),
                tuple(substitute_variables(lines, term_of)),
                tuple(map(Call, callees, substitute_variables(arguments, term_of), strict=True)),
                tuple(substitute_variables(map(to_terms, exceptions_by_block[concept.block]), term_of)),
            )
        )
        nested = [~terms[v] for callee, terms in body_calls for v in hidden_by_block[callee.block]]
        index_by_block[concept.block], hidden_by_block[concept.block] = index, local_variables + nested
        rows = state.get_call_rows(concept)
        if len(rows := rows[rows[:, 0] == TOP, 1:]):
            calls[index], hidden[index] = rows[:, :arity].copy(), rows[:, local_variables + nested]
    return Document(state.plain.symbols, statements, tuple(definitions), calls, exceptions, hidden)


def _sort_topologically(state: SearchState) -> list[tuple[ConceptHandle, list[BodyCall]]]:
    """Return the defined concepts with their body calls, callees before callers."""
    ordered: dict[int, tuple[ConceptHandle, list[BodyCall]]] = {}
    stack = state.list_concepts()[::-1]
    body_calls = {concept.block: state.list_body_calls(concept) for concept in stack}
    while stack:
        concept = stack[-1]
        if callees := [callee for callee, _ in body_calls[concept.block] if callee.block not in ordered]:
            stack += callees
        else:
            ordered.setdefault(stack.pop().block, (concept, body_calls[concept.block]))
    return list(ordered.values())


def _collect_written_lines(state: SearchState, kind: int) -> tuple[Rows, dict[int, list[list[int]]]]:
    """Return the written lines of `kind`: the tables of the top level, and the others by block."""
    store, top_tables, lines_by_block = state.store, [], defaultdict(list)
    lines = store.lines[: state.totals["lines"]]
    line_ids = np.flatnonzero((lines["written"] == 1) & (lines["kind"] == kind))
    lengths = store.columns["length"][lines["table"][line_ids]]
    for length in find_unique(lengths).tolist():
        ids = line_ids[lengths == length]
        blocks = lines["block"][ids]
        rows = store.tokens["symbol"][lines["start"][ids, None] + np.arange(length)]
        top_tables.append(rows[blocks == TOP])
        for block, row in zip(blocks[blocks != TOP].tolist(), rows[blocks != TOP].tolist(), strict=True):
            lines_by_block[block].append(row)
    return merge_tables(table for table in top_tables if len(table)), lines_by_block


def map_concepts(source: CanonicalDefinitions, target: CanonicalDefinitions) -> ConceptMapping:
    """Map each definition of `source` to the first one of `target` with the same canonical body, if any."""
    first_index = {body: index for index, (body, _) in reversed(target.items())}
    return {
        index: (first_index[body], dict(zip(slots, target[first_index[body]].slots, strict=True)))
        for index, (body, slots) in source.items()
        if body in first_index
    }


def remap_calls(calls: dict[int, Ids], mapping: ConceptMapping) -> dict[int, Ids]:
    """Return `calls` as rows of slots of the (learned) targets of `mapping`. Unmapped calls are dropped."""
    tables = defaultdict(list)
    for source_index in sorted(calls.keys() & mapping.keys()):
        index, slot_map = mapping[source_index]
        tables[index].append(calls[source_index][:, sorted(slot_map, key=slot_map.__getitem__)])
    return {index: np.concatenate(tables[index]) for index in sorted(tables)}
