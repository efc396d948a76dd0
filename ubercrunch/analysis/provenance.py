"""An index from the statements of an ontology to the top-level lines that state them."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ubercrunch.core.arrays import Ids, Terms, encode_row_bytes, match_rows
from ubercrunch.core.expansion import ExpansionCache, expand_lines, replace_calls, substitute_slots

_PLAIN, _EXCEPTION = -1, -2
"""In place of a concept index, these mark the top-level statements and exceptions."""


class _SortedRows:
    """The rows of several tables of one width, sorted for binary search."""

    def __init__(self, tables: list[Ids]) -> None:
        keys = encode_row_bytes(np.concatenate(tables))
        self._order = np.argsort(keys, kind="stable")
        self._keys = keys[self._order]
        self._starts = np.cumsum([0, *map(len, tables)])

    def find_rows(self, row: Terms) -> Iterator[tuple[int, int]]:
        """Yield the index of the table and the index in it of each occurrence of `row`, in order."""
        key = encode_row_bytes(np.array([row]))
        start, end = self._keys.searchsorted(key)[0], self._keys.searchsorted(key, "right")[0]
        for offset in self._order[start:end]:
            table = int(self._starts.searchsorted(offset, "right")) - 1
            yield table, int(offset - self._starts[table])


class ProvenanceIndex:
    """Finds the top-level lines of `cache.document` that mention a relation-first statement."""

    def __init__(self, cache: ExpansionCache) -> None:
        self._cache = cache
        tables: dict[int, dict[int, Ids]] = defaultdict(dict)
        for source, rows in ((_EXCEPTION, cache.document.exceptions), (_PLAIN, cache.document.statements)):
            for length, table in rows.items():
                tables[length][source] = table
        for concept, calls in cache.document.calls.items():
            top_level = cache.instances[concept][: len(calls)]
            for length, terms in cache.expansions[concept].items():
                tables[length][concept] = substitute_slots(terms, top_level).reshape(-1, length)
        self._sources = {length: list(by_source) for length, by_source in tables.items()}
        self._rows = {length: _SortedRows(list(by_source.values())) for length, by_source in tables.items()}
        self._has_body_exceptions = any(definition.exceptions for definition in cache.document.definitions)

    def is_exception(self, statement: Terms) -> bool:
        """Return whether `statement` is a top-level exception."""
        return any(source == _EXCEPTION for source, _ in self._find_sources(statement))

    def is_plain(self, statement: Terms) -> bool:
        """Return whether `statement` is written as a top-level statement."""
        return any(source == _PLAIN for source, _ in self._find_sources(statement))

    def find_call(self, statement: Terms) -> tuple[int, int] | None:
        """Return the concept and the instance index of the first top-level call that produces `statement`."""
        for concept, row in self._find_sources(statement):
            if concept >= 0:
                instance = row // len(self._cache.expansions[concept][len(statement)])
                if not self._has_body_exceptions or self._is_produced(statement, concept, instance):
                    return concept, instance
        return None

    def _find_sources(self, statement: Terms) -> Iterator[tuple[int, int]]:
        if (length := len(statement)) in self._rows:
            for table, row in self._rows[length].find_rows(statement):
                yield self._sources[length][table], row

    def _is_produced(self, statement: Terms, concept: int, instance: int) -> bool:
        """Expand one call, since equal arguments can make an exception in a body remove more statements."""
        slots = self._cache.instances[concept][instance : instance + 1]
        table = expand_lines(replace_calls(self._cache.document, {concept: slots})).get(len(statement))
        return table is not None and bool(match_rows(np.array([statement], np.int32), table)[0])
