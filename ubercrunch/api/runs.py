"""Run a search on one machine, then name its concepts and verify that the result is lossless.

The functions take relation-first documents and return plain results, which `Ontology` and `crunch` wrap.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import count, repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ubercrunch.analysis.naming import assign_names, inherit_names, name_rules, reorder_parameters
from ubercrunch.analysis.savings import OntologySummary
from ubercrunch.core.arrays import Ids, Rows, count_rows, invert_order, merge_tables, sort_rows, subtract_rows
from ubercrunch.core.cost import compute_length, compute_size
from ubercrunch.core.document import (
    Document,
    SymbolTable,
    canonicalize_document,
    collect_constants,
    get_identity_keys,
    get_values,
    renumber_symbols,
    sort_used_symbols,
)
from ubercrunch.core.equality import verify_expansion
from ubercrunch.core.expansion import (
    ExpansionCache,
    assign_hidden_symbols,
    expand_definitions,
    get_call_slots,
    remap_symbols,
    replace_calls,
    split_by_concept,
)
from ubercrunch.core.orientation import orient_document, restore_source_order, swap_relation_position
from ubercrunch.errors import InputError, LossError
from ubercrunch.formats.filters import list_relations
from ubercrunch.formats.graphs.encoding import GRAPH_HEAD, SEPARATOR
from ubercrunch.formats.merge import merge_metadata
from ubercrunch.formats.symbols import deduplicate_names
from ubercrunch.parallel import run_concurrently
from ubercrunch.search.config import SearchConfig, SearchResult, StopReason, Unused
lazy from ubercrunch.distributed.local import apply_definitions, crunch_document, update_document
lazy from ubercrunch.formats.graphs.molecules import ATOM_KEYS, MOLECULE_FORMATS
lazy from ubercrunch.search.conversion import canonicalize_definitions, map_concepts
lazy from ubercrunch.search.query import StatementIndex, find_concept_occurrences


class RunResult(NamedTuple):
    """A verified ontology, whose document is `summary.cache.document`."""

    summary: OntologySummary
    expansion: Document
    stop_reason: StopReason
    remaining_seconds: float | None = None
    """What the search left of the time limit."""
    unused: tuple[Unused, ...] | None = None


def run_crunch(data: Document, config: SearchConfig) -> RunResult:
    """Learn the concepts of the plain statements `data`."""
    plain = canonicalize_document(data)
    search = crunch_document(plain, config) if plain.statements else SearchResult(plain, "finished")
    document, stop_reason, remaining_seconds = search
    summary, expansion = _name_and_verify(document, plain, config)
    # Bits are counted with the relation in the cheaper position, but the search knows only one position.
    if summary.saving < 0:
        summary, expansion = _name_and_verify(plain, plain, config)
    return RunResult(summary, expansion, stop_reason, remaining_seconds)


def _name_and_verify(
    document: Document, plain: Document, config: SearchConfig
) -> tuple[OntologySummary, Document]:
    """Return the summary of `document`, with names for its concepts, and its expansion."""
    document = replace(document, symbols=plain.symbols, metadata=plain.metadata)
    cache = ExpansionCache(reorder_parameters(assign_hidden_symbols(document)), plain)

    def name_and_expand() -> Document:
        cache.document = assign_names(cache)  # Nothing that is cached depends on the names.
        return _expand_losslessly(cache)

    summary = OntologySummary(cache, config.measure)
    expansion, (summary.before, _) = run_concurrently(
        name_and_expand,
        lambda: (compute_size(plain), summary.after),
        count_rows(plain.statements),
    )
    return summary, expansion


def run_apply(ontology: Document, data: Document, config: SearchConfig, every: bool) -> RunResult:
    """Describe the plain statements `data` with the concepts of `ontology`, and learn none."""
    definitions, plain = align_definitions(data, ontology)
    document, stop_reason, unused = apply_definitions(definitions, plain, config, every)
    cache = ExpansionCache(
        replace(document, metadata=plain.metadata), replace(plain, symbols=document.symbols)
    )
    return RunResult(
        OntologySummary(cache, config.measure), _expand_losslessly(cache), stop_reason, unused=unused
    )


def run_update(ontology: Document, expansion: Document, data: Document, config: SearchConfig) -> RunResult:
    """Continue the search from `ontology`, after adding the plain statements `data` to its `expansion`."""
    old, added, plain = _merge_new_data(ontology, expansion, data)
    document, stop_reason, remaining_seconds = update_document(old, added.statements, plain, config)
    # As in `run_crunch`, a result that is longer than its input is discarded.
    if compute_length(document, config.measure) > compute_length(plain, config.measure):
        document = assign_hidden_symbols(plain)
    document = replace(document, metadata=plain.metadata)
    concept_mapping = map_concepts(canonicalize_definitions(document), canonicalize_definitions(old))
    cache = ExpansionCache(inherit_names(document, plain, old.definitions, concept_mapping), plain)
    cache.document = name_rules(cache)
    return RunResult(
        OntologySummary(cache, config.measure), _expand_losslessly(cache), stop_reason, remaining_seconds
    )


def _expand_losslessly(cache: ExpansionCache) -> Document:
    """Return the expansion of `cache.document`. Raises `LossError` if it differs from `cache.plain`."""
    if (expansion := verify_expansion(cache.document, cache.plain)) is None:
        raise LossError
    return expansion


def align_definitions(data: Document, ontology: Document) -> tuple[Document, Document]:
    """Return the definitions of `ontology` and the plain `data`, over one canonical symbol table.

    The two were oriented by separate evidence, so the bodies are swapped if that fits `data` better.
    """
    orientation = data.metadata.orientation
    data, ontology = restore_source_order(data), restore_source_order(ontology)
    constants = collect_constants(ontology.definitions, ontology.rules)
    symbols, new_ids = _merge_symbols(data.symbols, ontology.symbols, constants, share_anonymous=False)
    concepts = Document(
        ontology.symbols, {}, ontology.definitions, metadata=data.metadata, rules=ontology.rules
    )
    concepts = remap_symbols(concepts, symbols, new_ids)
    if data.symbols is not ontology.symbols:  # An ontology's statements have the order of its bodies.
        swapped = swap_relation_position(concepts)
        concepts = max(concepts, swapped, key=lambda candidate: _count_matching_tokens(candidate, data))
    order = sort_used_symbols(symbols, [*data.statements.values(), new_ids[constants]])
    plain = orient_document(renumber_symbols(replace(data, symbols=symbols), order), orientation)
    concepts = remap_symbols(concepts, plain.symbols, invert_order(order, len(symbols)))
    return orient_document(concepts, plain.metadata.orientation), plain


def _count_matching_tokens(concepts: Document, data: Document) -> int:
    """Count the constants in the first two positions of the bodies that `data` has in the same position."""
    is_used = np.zeros((2, len(concepts.symbols)), np.bool_)
    for table in data.statements.values():
        for position, column in enumerate(table.T[:2]):
            is_used[position, column] = True
    lines = [line for definition in concepts.definitions for line in definition.statements]
    lines += [line for rule in concepts.rules for line in (rule.head, *rule.body)]
    return sum(int(is_used[i, term]) for line in lines for i, term in enumerate(line[:2]) if term >= 0)


def _merge_new_data(ontology: Document, expansion: Document, data: Document) -> tuple[Document, ...]:
    """Return `ontology`, the statements of `data` that it lacks, and all statements, over one symbol table.

    As with several files, they are merged in source order, and share anonymous symbols only within a scope.
    """
    ontology, expansion, data = map(restore_source_order, (ontology, expansion, data))
    metadata = merge_metadata([ontology.metadata, data.metadata])
    used_symbols = sort_used_symbols(data.symbols, data.statements.values())
    hidden = [table.ravel() for table in (ontology.hidden or {}).values()]
    symbols, new_ids = _merge_symbols(
        ontology.symbols, data.symbols, used_symbols, metadata.scope is not None, hidden
    )
    added = subtract_rows({k: new_ids[table] for k, table in data.statements.items()}, expansion.statements)
    statements = {
        length: np.concatenate([rows[length] for rows in (expansion.statements, added) if length in rows])
        for length in expansion.statements.keys() | added.keys()
    }
    lines = [*ontology.calls.values(), *ontology.exceptions.values(), *ontology.statements.values()]
    order = sort_used_symbols(
        symbols,
        [*statements.values(), *lines, *hidden, collect_constants(ontology.definitions, ontology.rules)],
    )
    ranks = invert_order(order, len(symbols))
    plain = orient_document(renumber_symbols(Document(symbols, statements, metadata=metadata), order))
    old = remap_symbols(ontology, plain.symbols, ranks)
    sorted_calls = replace_calls(old, {index: sort_rows(rows) for index, rows in get_call_slots(old).items()})
    old = replace(sorted_calls, statements=old.statements, exceptions=old.exceptions, rules=old.rules)
    new = Document(plain.symbols, merge_tables(ranks[table] for table in added.values()))
    return (
        orient_document(old, plain.metadata.orientation),
        orient_document(new, plain.metadata.orientation),
        plain,
    )


def _merge_symbols(
    base: SymbolTable, other: SymbolTable, selected: Ids, share_anonymous: bool, private: Sequence[Ids] = ()
) -> tuple[SymbolTable, Ids]:
    """Return `base` extended by the `selected` symbols of `other` that it lacks, and the new id of each.

    The `private` symbols of `base` match nothing. Only `selected` is indexed, since it is usually small.
    """
    shared = selected if share_anonymous else selected[~other.is_anonymous[selected]]
    index_by_key: dict[Hashable, int] = defaultdict(count().__next__)
    shared_indices = np.fromiter(
        map(index_by_key.__getitem__, get_identity_keys(get_values(other, shared))), np.intp
    )
    base_indices = np.fromiter(
        map(index_by_key.get, get_identity_keys(base.values), repeat(-1)), np.intp, len(base)
    )
    for symbols in private:
        base_indices[symbols] = -1
    # A named and an anonymous symbol may have the same value. The last column absorbs the index -1.
    base_ids = np.full((2, len(index_by_key) + 1), -1, np.int32)
    base_ids[base.is_anonymous.view(np.uint8), base_indices] = np.arange(len(base))
    new_ids = np.full(len(other), -1, np.int32)
    new_ids[shared] = base_ids[other.is_anonymous[shared].view(np.uint8), shared_indices]
    missing = selected[new_ids[selected] < 0]
    new_ids[missing] = len(base) + np.arange(len(missing))
    values = [*base.values, *get_values(other, missing)]
    is_anonymous = np.concatenate([base.is_anonymous, other.is_anonymous[missing]])
    if other.is_anonymous[missing].any():
        values = deduplicate_names(values, is_anonymous.tolist())
    return SymbolTable(values, is_anonymous), new_ids


class OccurrenceTables(NamedTuple):
    """The matches of one concept, as tables of ids of `symbols` with one column for each of `slots`."""

    symbols: SymbolTable
    slots: Sequence[int]
    tables: Iterator[Ids]


def find_occurrences(ontology: Document, index: int, data: Document) -> OccurrenceTables:
    """Match the concept `index` of `ontology` against the plain `data`. Errors precede the iteration."""
    concepts, plain = align_definitions(data, ontology)
    definition = concepts.definitions[index]
    pattern = split_by_concept(expand_definitions(concepts), len(concepts.definitions))[index]
    if not pattern:
        raise InputError(f"@{definition.name} stands for no statement, so there is nothing to find")
    if plain.metadata.vertex_ids is not None:
        plain = _drop_annotations(plain, pattern)
    slots, tables = find_concept_occurrences(StatementIndex(plain), pattern, len(definition.parameters))
    if plain.metadata.format in MOLECULE_FORMATS:
        tables = (table[_have_distinct_atoms(table, plain)] for table in tables)
    return OccurrenceTables(plain.symbols, slots, tables)


def _drop_annotations(plain: Document, pattern: Rows) -> Document:
    """Remove the statements that would keep a vertex from matching a local, but are not graph structure.

    Those are its graph's membership and, in molecules, what SMARTS ignores. What `pattern` may use stays.
    """
    values, is_molecule = plain.symbols.values, plain.metadata.format in MOLECULE_FORMATS
    lines = [line for table in pattern.values() for line in table.tolist()]
    use_counts = Counter(term for line in lines for term in line)
    constants = {values[term]: term for term in use_counts if term >= 0}
    # A variable relation may match an atom's attribute, or link a vertex to a graph that no other line uses.
    keep_attributes = any(line[0] < 0 and len(line) == 2 for line in lines)
    keep_memberships = any(line[0] < 0 and len(line) > 2 and use_counts[line[1]] == 1 for line in lines)
    replacements = np.arange(len(values), dtype=np.int32)
    for symbol in set(list_relations(plain).tolist()) - use_counts.keys():
        if GRAPH_HEAD.match(relation := str(values[symbol])):
            replacements[symbol] = symbol if keep_memberships else -1
        elif is_molecule and SEPARATOR in relation:
            replacements[symbol] = constants.get(relation.partition(SEPARATOR)[0], symbol)
        elif is_molecule and "=" in relation and relation.partition("=")[0] not in ATOM_KEYS:
            replacements[symbol] = symbol if keep_attributes else -1
    tables = (np.column_stack([replacements[t[:, 0]], t[:, 1:]]) for t in plain.statements.values())
    return replace(plain, statements=merge_tables(table[table[:, 0] >= 0] for table in tables))


def _have_distinct_atoms(matches: Ids, plain: Document) -> NDArray[np.bool_]:
    """Return, for each row of `matches`, whether no atom fills two slots, as SMARTS requires."""
    symbols = np.sort(matches, axis=1)
    is_repeated = (symbols[:, 1:] == symbols[:, :-1]) & plain.symbols.is_anonymous[symbols[:, 1:]]
    return np.logical_not(is_repeated.any(axis=1))
