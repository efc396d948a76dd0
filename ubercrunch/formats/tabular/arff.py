"""Reader and writer of Weka's ARFF tables."""

import re
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from itertools import chain
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken

from ubercrunch.core.document import Document
from ubercrunch.core.metadata import Metadata
from ubercrunch.errors import InputError, OutputError
from ubercrunch.formats.base import ReadResult, report_invalid
from ubercrunch.formats.tabular.delimited import Cells, decode_grid, encode_grid

type _AttributeType = dict[str, Any]
"""An attribute's type: {"nominal": values}, {"simple": words} or {"relational": {name: type}}."""
type _Declaration = tuple[str, _AttributeType, int]
"""An attribute's name, type and line."""

_MISSING = "?"
_ESCAPE_TABLE = str.maketrans(
    {**{char: f"\\{char}" for char in "\\'"}, "\n": "\\n", "\r": "\\r", "\t": "\\t"}
)
_ESCAPE = re.compile(r"\\([0-7]{1,3}|u[0-9a-fA-F]{4}|.)")
_CONTROL_CHARACTERS = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}
_BARE_WORD = re.compile(r"(?!relational\Z)[\w.+/-]+", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_RANGE = re.compile(r"[\[(][\w.,+ -]*[\])]")
_UNKNOWN_CHARACTER = "a quote is never closed, or this character is not allowed here"
_EXPECTED = {
    "_RELATION": "@relation and a name",
    "_ATTRIBUTE": "@attribute or @data",
    "CELLS": "a value; a row's weight in braces is not supported",
    "BARE": "a name, type or value",
    "_NEWLINE": "the end of the line; quote a name that holds spaces",
}


def read_arff(text: str, source_name: str, skip_invalid: bool = False, **options: Any) -> ReadResult:
    """Read dense and sparse rows. Values keep their exact text, and `?` is a missing value."""
    try:
        name, types, rows = _get_parser().parse(re.sub(r"\r\n?", "\n", text) + "\n")
    except UnexpectedInput as error:
        cause = _UNKNOWN_CHARACTER
        if isinstance(error, UnexpectedToken) and not _starts_with_unclosed_quote(error.token):
            expected = next((text for key, text in _EXPECTED.items() if key in error.expected), "a value")
            cause = f"expected {expected}"
        raise InputError(f"not ARFF: {cause}", source_name, max(error.line, 1)) from None
    except InputError as error:
        raise InputError(error.cause, source_name, error.line) from None
    cells, defaults = [], {str(index): _get_sparse_default(t) for index, t in enumerate(types.values())}
    for row in rows:
        try:
            cells.append(_parse_row(row, defaults))
        except InputError as error:
            report_invalid(InputError(error.cause, source_name, row.line), skip_invalid)
    metadata = Metadata(format="arff", arff_name=_unquote_word(name), arff_attributes=types)
    return encode_grid(list(types), cells, metadata, source_name, **options)


def write_arff(plain: Document) -> Iterator[str]:
    """Write a dense table. An undeclared column is numeric if all its values are, and otherwise nominal."""
    columns, rows = decode_grid(plain)
    if not columns:
        raise OutputError("cannot write an ARFF table without columns")
    declared_types, name = plain.metadata.arff_attributes or {}, plain.metadata.arff_name
    types = {c: declared_types.get(c) or _infer_type(rows, index) for index, c in enumerate(columns)}
    try:
        lines = [f"@relation {_quote_word('data' if name is None else name)}\n", *_format_declarations(types)]
    except AttributeError, TypeError, ValueError, RecursionError:
        raise OutputError("the header attributes is not a valid ARFF declaration") from None
    quote_word = cache(_quote_word)
    return iter([*lines, "@data\n", *(",".join(map(quote_word, row)) + "\n" for row in rows)])


class _ArffTransformer(Transformer[Token, Any]):
    """Callbacks for the rules of arff.lark, whose names the methods must have."""

    start = list

    def rows(self, groups: list[list[Token]]) -> list[Token]:
        return list(chain.from_iterable(groups))

    def lines(self, children: list[Any]) -> list[Token]:
        lines = enumerate(children[0].split("\n")[:-1], children[0].line)
        return [Token("CELLS", text, line=line) for line, text in lines]

    def attribute(self, children: list[Any]) -> list[_Declaration]:
        return [(_unquote_word(children[0]), children[1], children[0].line)]

    def plain(self, children: list[Any]) -> list[_Declaration]:
        lines = enumerate(map(str.split, children[0].splitlines()), children[0].line)
        return [(name, {"simple": [attribute_type]}, line) for line, (_, name, attribute_type) in lines]

    def attributes(self, groups: list[list[_Declaration]]) -> dict[str, _AttributeType]:
        types = {}
        for name, attribute_type, line in chain.from_iterable(groups):
            if name in types:
                raise InputError(f"the attribute {name!r} is declared twice", line=line)
            types[name] = attribute_type
        return types

    def nominal(self, words: list[Token]) -> _AttributeType:
        return {"nominal": list(map(_unquote_word, words))}

    def simple(self, words: list[Token]) -> _AttributeType:
        return {"simple": list(map(_unquote_word, words))}

    def relational(self, children: list[Any]) -> _AttributeType:
        return {"relational": children[0]}


@cache
def _get_parser() -> Any:
    grammar = files("ubercrunch.grammar").joinpath("arff.lark").read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr", transformer=_ArffTransformer())


@cache
def _get_cell_pattern() -> re.Pattern[str]:
    """Return a pattern that captures a word or the rest of the line, or "" after an unclosed quote."""
    bare, quoted = (_get_parser().get_terminal(name).pattern.to_regexp() for name in ("BARE", "QUOTED"))
    simple_quoted = r"'[^']*+(?<!\\)'"
    return re.compile(f"({bare}|{simple_quoted}|{quoted}|[%{{}}].*)|['\"].*")


def _starts_with_unclosed_quote(token: Token) -> bool:
    """Return whether `token` starts with an unclosed quote, which the lexer accepts as a dense row."""
    return _get_cell_pattern().findall(token.partition("\n")[0])[:1] == [""]


def _parse_row(row: str, defaults: dict[str, str | None]) -> Cells:
    """Return the values of a dense or sparse `row`. `defaults` maps each attribute's index to its zero."""
    is_sparse = row[0] == "{"
    words = _get_cell_pattern().findall(row, is_sparse)
    if words and not words[-1]:
        raise InputError(f"not ARFF: {_UNKNOWN_CHARACTER}")
    remainder = words.pop() if words and words[-1][0] in "%{}" else ""
    if remainder.partition("%")[0].replace(",", "").strip() != "}" * is_sparse:
        expected = "}" if is_sparse and "}" not in remainder else _EXPECTED["CELLS"]
        raise InputError(f"not ARFF: expected {expected}")
    values = [None if word == _MISSING else _unquote_word(word) for word in words]
    if not is_sparse:
        if len(values) != len(defaults):
            cause = f"this row has {len(values)} values for {len(defaults)} attributes"
            raise InputError(f"{cause}; quote a value with spaces, and write ? for none")
        return values
    explicit_values = dict(zip(words[::2], values[1::2], strict=False))
    if 2 * len(explicit_values) != len(words) or not explicit_values.keys() <= defaults.keys():
        raise InputError("a sparse row holds pairs of an attribute's index and a value")
    return list((defaults | explicit_values).values())


def _get_sparse_default(attribute_type: _AttributeType) -> str | None:
    """Return the value of an attribute that a sparse row omits. `0` is neither a date nor a relation."""
    if "relational" in attribute_type or attribute_type.get("simple", [""])[0].lower() == "date":
        return None
    return str((attribute_type.get("nominal") or ["0"])[0])


def _unquote_word(word: str) -> str:
    if word[0] not in "'\"":
        return str(word)
    # Fast path: usually the only escapes are the row separators of a relational cell.
    text = "\n".join(word[1:-1].split("\\n"))
    if "\\" not in text:
        return text
    # Java escapes a character above U+FFFF as a surrogate pair.
    text = _ESCAPE.sub(_decode_escape, word[1:-1])
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def _decode_escape(match: re.Match[str]) -> str:
    code = match[1]
    if code[0] in "01234567":
        return chr(int(code, 8))
    return chr(int(code[1:], 16)) if len(code) > 1 else _CONTROL_CHARACTERS.get(code, code)


def _quote_word(text: str | None) -> str:
    if text is None:
        return _MISSING
    return text if _BARE_WORD.fullmatch(text) else f"'{text.translate(_ESCAPE_TABLE)}'"


def _infer_type(rows: list[Cells], column_index: int) -> _AttributeType:
    values = sorted({cell for row in rows if (cell := row[column_index]) is not None})
    return {"simple": ["numeric"]} if all(map(_NUMBER.fullmatch, values)) else {"nominal": values}


def _format_declarations(types: dict[str, _AttributeType]) -> Iterator[str]:
    for name, attribute_type in types.items():
        [(variant, content)] = attribute_type.items()
        start = f"@attribute {_quote_word(name)}"
        if variant == "relational":
            yield f"{start} relational\n"
            yield from [*_format_declarations(content), f"@end {_quote_word(name)}\n"]
        elif variant == "nominal":
            yield f"{start} {{{','.join(map(_quote_word, content))}}}\n"
        else:
            words = (word if _RANGE.fullmatch(word) else _quote_word(word) for word in content)
            yield f"{start} {' '.join(words)}\n"
