from collections import Counter

import numpy as np
import pytest

from ubercrunch.core.document import Document, SymbolTable, list_rule_lines
from ubercrunch.core.equality import are_isomorphic
from ubercrunch.formats.symbols import encode_value


def _normalize_contents(document, ids):
    """Return definitions, rules and lines, with symbols interned in `ids`. Unnamed symbols are negative."""
    is_scoped = document.metadata.scope is not None

    def get_shared_id(symbol):
        is_anonymous = bool(document.symbols.is_anonymous[symbol])
        if is_anonymous and not is_scoped:
            return ~symbol
        return ids.setdefault((is_anonymous, encode_value(document.symbols.values[symbol])), len(ids))

    def remap_lines(lines):
        return [[term if term < 0 else get_shared_id(term) for term in line] for line in lines]

    definitions = [
        (
            *(d.name, d.parameters, d.locals, [call.concept for call in d.calls]),
            *map(remap_lines, (d.statements, d.exceptions, [call.arguments for call in d.calls])),
        )
        for d in document.definitions
    ]
    definitions += [(r.variables, len(r.body), remap_lines(list_rule_lines(r))) for r in document.rules]
    parts = {"statement": document.statements, "call": document.calls, "exception": document.exceptions}
    lines = Counter(
        (ids.setdefault((part, key), len(ids)), *map(get_shared_id, row))
        for part, tables in parts.items()
        for key, table in tables.items()
        for row in table.tolist()
    )
    return definitions, {
        (*line, ids.setdefault(multiplicity, len(ids))) for line, multiplicity in lines.items()
    }


@pytest.fixture(scope="session")
def assert_same_contents():
    """A function that compares everything that an archive preserves."""

    def assert_equal(left, right):
        ids = {}
        (left_definitions, left_lines), (right_definitions, right_lines) = (
            _normalize_contents(document, ids) for document in (left, right)
        )
        assert left.metadata == right.metadata
        assert left_definitions == right_definitions
        assert are_isomorphic(left_lines, right_lines)

    return assert_equal


@pytest.fixture(scope="session")
def make_document():
    """A function that builds a document from statements of one length."""

    def build_document(values, rows, **fields):
        table = np.array(rows, np.int32)
        return Document(SymbolTable(values, np.zeros(len(values), bool)), {table.shape[1]: table}, **fields)

    return build_document
