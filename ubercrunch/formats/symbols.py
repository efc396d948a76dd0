"""Intern values as symbols, encode typed values as text, and name anonymous symbols."""

import ast
import math
import re
import warnings
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Sequence
from itertools import chain, count

import numpy as np

from ubercrunch.core.arrays import Ids, count_rows, merge_tables
from ubercrunch.core.document import Anonymous, Document, SymbolTable, get_identity_key
from ubercrunch.core.metadata import Metadata
from ubercrunch.errors import ARITY_LIMIT, ARITY_LIMIT_MESSAGE, VALUE_NESTING_LIMIT, InputError, OutputError
from ubercrunch.formats.base import ReadResult
from ubercrunch.parallel import pause_garbage_collector

CODEC = "python"
"""The `codec` header of a file whose symbols are written by `encode_value`."""

_NAMED_CONSTANTS: dict[str, Hashable] = {
    "None": None,
    "True": True,
    "False": False,
    "nan": math.nan,
    "inf": math.inf,
}
_SCALAR_TYPES = (type(None), bool, int, float, bytes, str)
_MAY_BE_LITERAL = re.compile(r"""-?[0-9]|b?['"]|\(|frozenset\(|(?:None|True|False|nan|-?inf)\Z""")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,99}")
_DECIMAL = re.compile(r"-?[0-9]+\.[0-9]+")
_PORTABLE_LABEL = re.compile(r"[A-Za-z][A-Za-z0-9_-]*")


class DocumentBuilder:
    """Collects statements, a column at a time. Values of different types are different symbols.

    >>> builder = DocumentBuilder()
    >>> people = builder.intern_anonymous(["p1", "p2"])
    >>> builder.add_columns(builder.intern("age"), people, builder.intern_all([7, 7]))
    >>> builder.build().document.statements[3].tolist()
    [[2, 0, 3], [2, 1, 3]]
    """

    def __init__(self) -> None:
        next_id = count().__next__
        self._id_by_text: dict[Hashable, int] = defaultdict(next_id)
        self._id_by_anonymous_name: dict[Hashable, int] = defaultdict(next_id)
        self._id_by_key: dict[Hashable, int] = defaultdict(next_id)
        self._typed_value_by_id: dict[int, Hashable] = {}
        self._tables: list[Ids] = []

    def intern(self, value: Hashable) -> int:
        """Return the id of `value`, which may be `Anonymous`."""
        if type(value) is str:
            return self._id_by_text[value]
        if type(value) is Anonymous and type(value.name) is str:
            return self._id_by_anonymous_name[value.name]
        symbol = self._id_by_key[get_identity_key(value)]
        self._typed_value_by_id.setdefault(symbol, value)
        return symbol

    def intern_all(self, values: Sequence[Hashable]) -> Ids:
        """Return the id of each of `values`. This is fastest if all are strings."""
        lookup = self._id_by_text.__getitem__ if set(map(type, values)) == {str} else self.intern
        return np.fromiter(map(lookup, values), np.int32, len(values))

    def intern_anonymous(self, names: Sequence[str]) -> Ids:
        """Return the id of each anonymous symbol in `names`, which must be valid after `_:` in a .kb file."""
        return np.fromiter(map(self._id_by_anonymous_name.__getitem__, names), np.int32, len(names))

    def add_columns(self, *columns: Ids | int) -> None:
        """Add a statement for each row of `columns`. A single id fills its column."""
        self.add_table(np.column_stack(np.broadcast_arrays(*columns)).astype(np.int32))

    def add_table(self, table: Ids) -> None:
        """Add a statement for each row of ids in `table`."""
        self._tables.append(table)

    def add_statements(self, statements: Iterable[Sequence[Hashable]]) -> None:
        """Add `statements`, which are non-empty tuples of values."""
        by_length = defaultdict(list)
        for statement in statements:
            by_length[len(statement)].append(statement)
        for length, group in by_length.items():
            self.add_table(self.intern_all(list(chain.from_iterable(group))).reshape(-1, length))

    def build(self, metadata: Metadata | None = None) -> ReadResult:
        """Return the plain document. A reader sets `format` in `metadata`, and `relation` if it can."""
        values: list[Hashable] = [None] * (
            len(self._id_by_text) + len(self._id_by_anonymous_name) + len(self._typed_value_by_id)
        )
        is_anonymous = np.zeros(len(values), np.bool_)
        for text, symbol in chain(self._id_by_text.items(), self._id_by_anonymous_name.items()):
            values[symbol] = text
        is_anonymous[list(self._id_by_anonymous_name.values())] = True
        for symbol, value in self._typed_value_by_id.items():
            is_anonymous[symbol] = isinstance(value, Anonymous)
            values[symbol] = value.name if isinstance(value, Anonymous) else value
        rows = merge_tables(self._tables)
        document = Document(SymbolTable(values, is_anonymous), rows, metadata=metadata or Metadata())
        return ReadResult(document, sum(map(len, self._tables)) - count_rows(rows))


@pause_garbage_collector()
def intern_statements(
    statements: Iterable[Sequence[Hashable]], metadata: Metadata | None = None
) -> ReadResult:
    """Return the tuples of values `statements` as a plain document: the inverse of `iter_statements`."""
    items = list(statements)
    for number, statement in enumerate(items, 1):
        if not isinstance(statement, tuple | list) or not statement:
            raise InputError(
                f"statement {number} must be a tuple of one or more values, not {statement!r:.60}"
            )
        if len(statement) > ARITY_LIMIT:
            raise InputError(ARITY_LIMIT_MESSAGE)
    builder = DocumentBuilder()
    try:
        builder.add_statements(items)
    except TypeError as error:
        raise InputError(f"every value in a statement must be hashable ({error})") from None
    return builder.build(metadata)


def encode_value(value: Hashable) -> str:
    """Return the text that `decode_value` maps to `value`. Raises `OutputError` if there is none."""
    if type(value) is str and decode_value(value) == value:
        return value
    try:
        return _format_literal(value)
    except ValueError as error:
        raise OutputError(f"cannot save {error}") from None


def decode_value(text: str) -> Hashable:
    """Return the value whose Python literal is exactly `text`, or else `text` itself."""
    if not _MAY_BE_LITERAL.match(text):
        return text
    if _INTEGER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text):
        return number if repr(number := float(text)) == text else text
    try:
        with warnings.catch_warnings(action="ignore"):
            value = _evaluate_literal(ast.parse(text, mode="eval").body)
        return value if encode_value(value) == text else text
    except SyntaxError, ValueError, RecursionError, MemoryError, OutputError:
        return text


def _format_literal(value: Hashable, depth: int = 0) -> str:
    """Return the literal of `value`. Subclasses are rejected, since they would be read back as their base."""
    if depth > VALUE_NESTING_LIMIT:
        raise ValueError(f"a value that is nested more than {VALUE_NESTING_LIMIT} deep")
    if type(value) is tuple:
        items = [_format_literal(item, depth + 1) for item in value]
        return f"({', '.join(items)}{',' * (len(items) == 1)})"
    if type(value) is frozenset:
        return f"frozenset([{', '.join(sorted(_format_literal(item, depth + 1) for item in value))}])"
    if type(value) not in _SCALAR_TYPES:
        raise ValueError(
            f"{value!r}: a value of type {type(value).__name__} could not be read back; "
            "use str, int, float, bool, None, bytes, or tuples and frozensets of these"
        )
    try:
        # Not `repr`, whose escapes depend on the interpreter's version of Unicode.
        return ascii(value)
    except ValueError:
        raise ValueError("an integer with more digits than Python converts to text") from None


def _evaluate_literal(node: ast.expr) -> Hashable:
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name) if name in _NAMED_CONSTANTS:
            return _NAMED_CONSTANTS[name]
        case ast.UnaryOp(ast.USub(), operand) if isinstance(
            number := _evaluate_literal(operand), int | float
        ):
            return -number
        case ast.Tuple(items):
            return tuple(map(_evaluate_literal, items))
        case ast.Call(ast.Name("frozenset"), [ast.List(items)]):
            return frozenset(map(_evaluate_literal, items))
    raise ValueError("not a literal")


def assign_labels(names: Iterable[Hashable], stem: str, reserved: Container[Hashable] = ()) -> list[str]:
    """Return a unique label for each name: itself if portable and not `reserved`, else `stem` and a number.

    >>> assign_labels(["x", None, "x", "b1"], "b")
    ['x', 'b2', 'b3', 'b1']
    """
    names = list(names)
    portable = {
        name
        for name in names
        if type(name) is str and _PORTABLE_LABEL.fullmatch(name) and name not in reserved
    }
    numbered = (f"{stem}{number}" for number in count(1))
    fresh = (label for label in numbered if label not in portable and label not in reserved)
    unused: dict[Hashable, str] = {name: name for name in portable}
    return [unused.pop(name, "") or next(fresh) for name in names]


def deduplicate_names(values: list[Hashable], is_anonymous: list[bool]) -> list[Hashable]:
    """Return `values` with a suffix on each anonymous symbol whose name an earlier one has."""
    symbols = np.flatnonzero(is_anonymous).tolist()
    used_names = {values[symbol] for symbol in symbols}
    copy_counts: dict[Hashable, int] = {}
    renamed = list(values)
    for symbol in symbols:
        name = values[symbol]
        if name not in copy_counts:
            copy_counts[name] = 1
            continue
        while renamed[symbol] in used_names:
            copy_counts[name] += 1
            renamed[symbol] = f"{name}.{copy_counts[name]}"
        used_names.add(renamed[symbol])
    return renamed
