"""Convert between the source's token order and the relation-first order that the package works in.

A source puts relations first (`likes ann bob`) or second (`ann likes bob`). `orient_document` ends reading
and records the source's order in `Metadata.orientation`. `restore_source_order` precedes writing.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ubercrunch.core.arrays import Rows, mark_used_ids, sort_rows
from ubercrunch.core.document import Definition, Document, canonicalize_document
from ubercrunch.core.expansion import count_called_tokens, count_expansion_tokens, expand
from ubercrunch.core.metadata import Metadata, Orientation
from ubercrunch.errors import OutputError, UbercrunchError

UNCERTAIN_RELATION_MESSAGE = (
    "it is not certain whether relations stand first (likes ann bob) or second (ann likes bob); "
    "give --relation first or --relation second, which is relation= in Python"
)
_SAMPLE_TOKEN_COUNT = 1_000_000
"""The approximate number of expanded tokens from which the orientation of an ontology is inferred."""


def orient_document(document: Document, orientation: Orientation | None = None) -> Document:
    """Return `document` in relation-first order. A document that is already oriented is returned as is.

    `orientation` describes the source, and is inferred from the expansion of `document` by default.
    """
    if document.metadata.orientation is not None:
        return document
    if orientation is None:
        is_declared = document.metadata.relation is not None
        orientation = find_orientation(document if is_declared else expand(_sample_calls(document)))
    document = replace(document, metadata=replace(document.metadata, orientation=orientation))
    return swap_relation_position(document) if orientation.is_second else document


def restore_source_order(document: Document) -> Document:
    """Invert `orient_document`. A document that is not oriented is returned as is."""
    if (orientation := document.metadata.orientation) is None:
        return document
    document = replace(document, metadata=replace(document.metadata, orientation=None))
    return swap_relation_position(document) if orientation.is_second else document


def restore_line[Token](line: Sequence[Token], metadata: Metadata) -> tuple[Token, ...]:
    """Return the relation-first `line` in the source order that `metadata` records. This inverts itself."""
    return _swap_line(line) if metadata.is_relation_second else tuple(line)


def require_relation_first(document: Document, error_type: type[UbercrunchError] = OutputError) -> Document:
    """Return `document` oriented. Raises `error_type` if the position of its relations is uncertain."""
    document = orient_document(document)
    if (orientation := document.metadata.orientation) and not orientation.is_certain:
        raise error_type(UNCERTAIN_RELATION_MESSAGE)
    return document


def find_orientation(plain: Document) -> Orientation:
    """Apply the rule of docs/format.md, "Where relations stand", to `plain`, which is in source order.

    The header `relation` decides. Without it, the position is certain only if the evidence
    agrees with the format's convention. A document and its swapped copy get opposite positions,
    unless they are equal or no symbol repeats in either column.
    """
    if plain.metadata.relation is not None:
        return Orientation(is_second=plain.metadata.relation == "second", is_certain=True)
    tables = [table for length, table in plain.statements.items() if length > 1]
    if all((table[:, 0] == table[:, 1]).all() for table in tables):
        return Orientation(is_second=False, is_certain=True)  # A swap changes no statement.
    convention = int(plain.metadata.format == "rows")
    first, second, later = (
        mark_used_ids((table[:, columns] for table in tables), len(plain.symbols))
        for columns in (0, 1, slice(2, None))
    )
    is_entity = later | plain.symbols.is_anonymous
    symbol_counts = int(first.sum()), int(second.sum())
    entity_counts = int((first & is_entity).sum()), int((second & is_entity).sum())
    by_entities = {column for column in (0, 1) if entity_counts[column] == 0 < entity_counts[1 - column]}
    by_count = {column for column in (0, 1) if 2 * symbol_counts[column] <= symbol_counts[1 - column]}
    is_decisive = any(2 * entity_counts[1 - column] > symbol_counts[1 - column] for column in by_entities)
    votes = by_entities if is_decisive else by_entities | by_count
    if len(votes) == 1:
        (column,) = votes
    elif symbol_counts[0] != symbol_counts[1]:
        column = int(symbol_counts[1] < symbol_counts[0])
    else:
        has_repeats = symbol_counts[0] < sum(map(len, tables))
        column = int(_is_swapped_copy_smaller(plain)) if has_repeats else convention
    return Orientation(is_second=bool(column), is_certain=votes == {convention})


def swap_definitions(definitions: tuple[Definition, ...]) -> tuple[Definition, ...]:
    """Return `definitions` with the first two terms of each statement and exception exchanged."""
    return tuple(
        replace(
            definition,
            statements=tuple(map(_swap_line, definition.statements)),
            exceptions=tuple(map(_swap_line, definition.exceptions)),
        )
        for definition in definitions
    )


def swap_relation_position(document: Document) -> Document:
    """Return `document` with the first two terms of each statement, exception and rule atom exchanged."""
    return replace(
        document,
        statements=_swap_rows(document.statements),
        exceptions=_swap_rows(document.exceptions),
        definitions=swap_definitions(document.definitions),
        rules=tuple(
            replace(r, head=_swap_line(r.head), body=tuple(map(_swap_line, r.body))) for r in document.rules
        ),
    )


def _swap_rows(rows: Rows) -> Rows:
    return {length: table.take(_swap_line(range(length)), axis=1) for length, table in rows.items()}


def _swap_line[Token](line: Sequence[Token]) -> tuple[Token, ...]:
    return (*line[1::-1], *line[2:])


def _is_swapped_copy_smaller(plain: Document) -> bool:
    """Return whether the swapped statements sort before those of `plain`: a tie-break that a swap inverts."""
    statements = canonicalize_document(plain).statements
    for length, swapped in _swap_rows(statements).items():
        differences = (sort_rows(swapped) - statements[length]).ravel()
        if differences.any():
            return bool(differences[np.argmax(differences != 0)] < 0)
    return False


def _sample_calls(document: Document) -> Document:
    """Return `document` with few enough calls to expand to about `_SAMPLE_TOKEN_COUNT` tokens."""

    def count_tokens(document: Document) -> int:
        return count_called_tokens(count_expansion_tokens(document.definitions), document.calls)

    if count_tokens(document) < _SAMPLE_TOKEN_COUNT:
        return document
    # A concept with a large expansion calls a few others many times, so one call of each is kept.
    definitions = tuple(
        replace(definition, calls=tuple({call.concept: call for call in definition.calls}.values()))
        for definition in document.definitions
    )
    document = replace(document, definitions=definitions, hidden=None)
    step = count_tokens(document) // _SAMPLE_TOKEN_COUNT + 1
    return replace(document, calls={concept: table[::step] for concept, table in document.calls.items()})
