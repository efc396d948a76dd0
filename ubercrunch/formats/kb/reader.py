"""Read a statement file: flat top-level lines with the vectorized tokenizer, and the others with Lark."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import count, repeat
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
lazy from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken

from ubercrunch import parallel
from ubercrunch.core.arrays import (
    Ids,
    Rows,
    Terms,
    count_rows,
    deduplicate_rows,
    find_run_starts,
    merge_tables,
)
from ubercrunch.core.document import Call, Definition, Document, Rule, SymbolTable, sort_symbol_table
from ubercrunch.core.expansion import (
    count_expansion_tokens,
    count_hidden_symbols,
    format_limit_error,
    get_expansion_limit,
)
from ubercrunch.core.metadata import Metadata
from ubercrunch.errors import (
    ARITY_LIMIT,
    ARITY_LIMIT_MESSAGE,
    VERSION_HEADER_PREFIX,
    InputError,
    OutputError,
    log_warning,
)
from ubercrunch.formats.base import ONTOLOGY_FILE_NAME, ReadResult, format_part_name, report_invalid
from ubercrunch.formats.definitions import (
    DefinitionError,
    validate_argument_count,
    validate_bodies,
    validate_rule,
    validate_signatures,
)
from ubercrunch.formats.kb.tokenizer import (
    GRAMMAR,
    RULE_ARROW,
    TokenKind,
    TokenStream,
    check_long_lines,
    unquote_token,
)
from ubercrunch.formats.symbols import CODEC, decode_value

type Lines = NDArray[np.intp]
"""Line indices, from 0."""

VERSION = 2
"""The format version of a file with rules. Any other file is written as version 1."""

_PREAMBLE = re.compile(r"(?:\s++|#[^\r\n]*+)*+")
_HEADER = re.compile(r"\s*#:\s+(?P<key>\S+)\s+(?P<value>\S.*)")
_LOOSELY_QUOTED = re.compile(r"""(["'])(?:\\.|(?!\1)[^\\])*+\1""")
_ESCAPE = re.compile(r"""\\(?:["'\\/bfnrt]|u[0-9a-fA-F]{4}|(?P<unknown>.))""")
_RESERVED = re.compile(r'["()\[\]{},;]')
_PROLOG_FACT = re.compile(r"\s*[\w-]+\s*\(.*\)\s*\.")
_QUOTE_HINT = "put the symbol in quotes"
_DATA_HINT = f"if it is data, {_QUOTE_HINT}"
_DEFINITION_HINT = "a definition starts like `@name ?a ?b {`"
_RULE_HINT = "a rule looks like `sibling ?a ?b :- parent ?p ?a, parent ?p ?b, ?a != ?b`"


def read_kb(text: str, source_name: str, skip_invalid: bool = False) -> ReadResult:
    """Parse `text`. Raises `InputError` with the position and cause of an error.

    With `skip_invalid`, invalid top-level lines are logged and skipped. An invalid definition still raises.
    """
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = text if text.endswith("\n") else text + "\n"
    metadata = _read_metadata(text, source_name)
    is_saved = text.startswith(VERSION_HEADER_PREFIX)
    tokens = TokenStream(text) if is_saved else _tokenize_with_arity_limit(text, source_name)
    flat_lines, first_kinds, other_lines = _partition_lines(tokens)
    if skip_invalid and len(other_lines):
        tokens = TokenStream(text := _blank_malformed_lines(text, tokens, other_lines, source_name))
        flat_lines, first_kinds, other_lines = _partition_lines(tokens)
    trees = _parse_lines(text, other_lines, source_name)
    symbols, symbol_ids = _build_symbol_table(tokens, is_typed=metadata.codec is not None)
    token_ids = tokens.index_tokens(other_lines)

    def get_symbol_id(token: str) -> int:
        return int(symbol_ids[token_ids[token]])

    parser = DefinitionParser([t for t in trees if t.data == "definition"], get_symbol_id, source_name)
    rules = []
    for tree in (tree for tree in trees if tree.data == "rule"):
        try:
            rules.append(_parse_rule(tree, get_symbol_id, symbols, source_name))
        except InputError as error:
            report_invalid(error, skip_invalid)

    statements = _build_statements(tokens, flat_lines[first_kinds <= TokenKind.QUOTED], symbol_ids, 0)
    exceptions = _build_statements(tokens, flat_lines[first_kinds == TokenKind.BANG], symbol_ids, 1)
    call_lines = flat_lines[first_kinds == TokenKind.CONCEPT]
    concepts, errors = _resolve_calls(tokens, call_lines, parser)
    call_lines = call_lines[concepts[call_lines] >= 0]
    calls, sizes = _build_calls(tokens, call_lines, concepts, parser.definitions, symbol_ids)
    is_too_large = sizes.sum() > (limit := get_expansion_limit(calls))
    lines = text.split("\n") if errors or is_too_large else []
    for index, cause in sorted(errors.items()):
        report_invalid(InputError(cause, source_name, index + 1, lines[index].index("@") + 1), skip_invalid)
    if is_too_large:
        index = int(np.argmax(np.cumsum(sizes) > limit))
        cause = format_limit_error("the calls up to here", limit)
        raise InputError(cause, source_name, index + 1, lines[index].index("@") + 1)
    metadata = replace(metadata, codec=None)
    document = Document(
        symbols,
        statements,
        tuple(parser.definitions),
        calls,
        exceptions,
        metadata=metadata,
        rules=tuple(rules),
    )
    row_count = sum(map(count_rows, (statements, calls, exceptions)))
    return ReadResult(document, len(flat_lines) - len(errors) - row_count)


def read_parts(texts: dict[str, str], directory: str) -> ReadResult:
    """Read a sharded result, whose files form one statement file. `texts` has their contents by name."""
    files = {ONTOLOGY_FILE_NAME: texts[ONTOLOGY_FILE_NAME]}
    metadata = _read_metadata(texts[ONTOLOGY_FILE_NAME], os.path.join(directory, ONTOLOGY_FILE_NAME))
    for name in map(format_part_name, range(metadata.part_count or 0)):
        if name not in texts:
            raise InputError(f"the part {name} is missing", directory)
        if _read_metadata(texts[name], path := os.path.join(directory, name)).scope != metadata.scope:
            cause = f"this part has another scope than {ONTOLOGY_FILE_NAME}, so it is another result's"
            raise InputError(cause, path)
        files[name] = texts[name]

    @cache
    def count_lines(name: str) -> int:
        return len(re.findall(r"\r\n?|\n", files[name] + "\n"))

    def locate_line(line: int | None = None) -> tuple[str, int | None]:
        """Convert `line` of the concatenated files to a path and a line in that file."""
        for name in files:
            if line is None:
                break
            if line <= count_lines(name):
                return os.path.join(directory, name), line
            line -= count_lines(name)
        return directory, None

    try:
        document, duplicate_count = read_kb("\n".join(files.values()), directory)
    except InputError as error:
        raise InputError(error.cause, *locate_line(error.line), error.column) from None
    rules = tuple(replace(rule, location=locate_line(*rule.location[1:])) for rule in document.rules)
    # No other file is in the scope, so its anonymous symbols are private again.
    metadata = replace(document.metadata, part_count=None, scope=None)
    return ReadResult(replace(document, metadata=metadata, rules=rules), duplicate_count)


def extract_preamble(text: str) -> str:
    """Return the blank lines and comments at the start of `text`."""
    return match[0] if (match := _PREAMBLE.match(text)) else ""


def format_headers(headers: dict[str, Any], has_rules: bool = False) -> str:
    """Return the `#: key value` lines of the format version and of `headers`, sorted by key."""
    lines = [f"{VERSION_HEADER_PREFIX}{VERSION if has_rules else 1}\n"]
    for key in sorted(headers.keys() - {"ubercrunch"}):
        if key.split() != [key]:
            raise OutputError(f"cannot write the header {key!r}: its key must be one word")
        try:
            lines.append(f"#: {key} {json.dumps(headers[key])}\n")
        except (TypeError, ValueError) as error:
            raise OutputError(f"cannot write the header {key} as JSON: {error}") from None
    return "".join(lines)


def _read_metadata(text: str, source_name: str) -> Metadata:
    headers: dict[str, Any] = {}
    for line_number, line in enumerate(extract_preamble(text).split("\n"), 1):
        if match := _HEADER.fullmatch(line):
            try:
                headers[match["key"]] = _parse_header_value(match["key"], match["value"], headers)
            except ValueError as error:
                raise InputError(str(error), source_name, line_number, match.start("value") + 1) from None
    headers.pop("ubercrunch", None)
    return Metadata.from_headers(headers)


def _parse_header_value(key: str, text: str, earlier: dict[str, Any]) -> Any:
    try:
        value = json.loads(text)
    except ValueError, RecursionError:
        hint = "put text in double quotes, or start the line with '# ' if it is a comment"
        raise ValueError(f"the value of the header {key} is not JSON; {hint}") from None
    if key in earlier and earlier[key] != value:
        raise ValueError(f"the header {key} is given twice, with different values")
    if key == "ubercrunch" and (type(value) is not int or value < 1):
        raise ValueError(f"the format version must be a positive integer, such as {VERSION}")
    if key == "ubercrunch" and value > VERSION:
        cause = f"this file has format version {value}, and this program reads up to version {VERSION}"
        raise ValueError(f"{cause}; upgrade ubercrunch")
    if key == "codec" and value != CODEC:
        raise ValueError(f'unknown codec {text.strip()}; the only one is "{CODEC}"')
    return value


def _tokenize_with_arity_limit(text: str, source_name: str) -> TokenStream:
    check_long_lines(text, source_name)
    tokens = TokenStream(text)
    long_lines = np.flatnonzero(tokens.lengths > ARITY_LIMIT)
    has_marker = tokens.get_kinds(long_lines, 0) == TokenKind.BANG
    has_marker |= tokens.get_kinds(long_lines, tokens.lengths[long_lines] - 1) == TokenKind.OPEN
    for index in long_lines[tokens.lengths[long_lines] - has_marker > ARITY_LIMIT].tolist():
        raise InputError(ARITY_LIMIT_MESSAGE, source_name, index + 1)
    return tokens


def _partition_lines(tokens: TokenStream) -> tuple[Lines, NDArray[np.int8], Lines]:
    """Return the well-formed top-level lines, the kinds of their first tokens, and the other lines."""
    lines = np.flatnonzero(tokens.lengths)
    if not len(lines) or tokens.kinds.max() <= TokenKind.QUOTED:
        return lines, np.full(len(lines), TokenKind.BARE, np.int8), lines[:0]
    lengths, starts = tokens.lengths[lines], tokens.offsets[lines]
    kinds = parallel.take_rows(tokens.kinds, tokens.ids)
    first, last = kinds[starts], kinds[starts + lengths - 1]
    non_symbol_counts = np.add.reduceat(kinds > TokenKind.QUOTED, starts, dtype=np.int32)
    is_flat = non_symbol_counts == (first == TokenKind.CONCEPT) | ((first == TokenKind.BANG) & (lengths > 1))
    depths = np.cumsum((last == TokenKind.OPEN).view(np.int8) - (first == TokenKind.CLOSE), dtype=np.int32)
    if depths[-1] <= 0:  # Lark can report an unclosed brace without parsing the flat lines after it.
        is_flat &= depths <= 0
    return lines[is_flat], first[is_flat], lines[~is_flat]


def _blank_malformed_lines(text: str, tokens: TokenStream, candidates: Lines, source_name: str) -> str:
    """Return `text` with blank lines for the malformed `candidates` outside definitions, and log each."""
    lines, is_in_body = text.split("\n"), False
    for index in candidates.tolist():
        first, last = tokens.get_kinds(np.array([index]), np.array([0, tokens.lengths[index] - 1], np.int32))
        if is_in_body or first == TokenKind.CLOSE or (first, last) == (TokenKind.CONCEPT, TokenKind.OPEN):
            is_in_body = first != TokenKind.CLOSE
            continue
        try:
            parse_tree(lines[index] + "\n", source_name)
        except InputError as error:
            report_invalid(InputError(error.cause, source_name, index + 1, error.column), skip_invalid=True)
            lines[index] = ""
    return "\n".join(lines)


def _parse_lines(text: str, indices: Lines, source_name: str) -> list[Any]:
    """Return the parse trees of the lines at `indices`. The others are blanked, to preserve positions."""
    if not len(indices):
        return []
    line_count, end = int(indices[-1]) + 1, 1 << 16
    while end < len(text) and text.count("\n", 0, end) < line_count:  # Definitions are usually at the top.
        end *= 4
    lines, selected = text[:end].split("\n", line_count), [""] * (line_count + 1)
    for index in indices.tolist():
        selected[index] = lines[index]
    return parse_tree("\n".join(selected), source_name).children


def _build_symbol_table(tokens: TokenStream, is_typed: bool) -> tuple[SymbolTable, Ids]:
    """Return the symbols in canonical order, and the symbol id of each token. Several may share one."""
    symbol_kinds = TokenKind.BARE, TokenKind.ANONYMOUS, TokenKind.QUOTED
    bare, anonymous, quoted = (np.flatnonzero(tokens.kinds == kind) for kind in symbol_kinds)
    symbol_ids = np.full(len(tokens.texts), -1, np.int32)
    ids: dict[str, int] = defaultdict(count().__next__)
    symbol_ids[quoted] = [ids[unquote_token(token)] for token in tokens.texts[quoted].tolist()]
    if ids:
        symbol_ids[bare] = np.fromiter(map(ids.get, tokens.texts[bare], repeat(-1)), np.int32, len(bare))
        bare = bare[symbol_ids[bare] < 0]
    values: list[Any] = [*ids, *tokens.texts[bare].tolist()] if ids else tokens.texts[bare].tolist()
    named_count = len(values)
    symbol_ids[np.concatenate([bare, anonymous])] = np.arange(len(ids), named_count + len(anonymous))
    values = list(map(decode_value, values)) if is_typed else values
    values += [token[2:] for token in tokens.texts[anonymous].tolist()]
    symbols, ranks = sort_symbol_table(SymbolTable(values, np.arange(len(values)) >= named_count))
    return symbols, np.append(ranks, np.int32(-1))[symbol_ids]


def _group_lines(lines: Lines, keys: NDArray[np.integer]) -> Iterator[Lines]:
    """Yield the `lines` that share each of `keys`, in their original order."""
    if len(lines):
        # NumPy uses radix sort for small dtypes.
        order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
        yield from np.split(lines[order], find_run_starts(keys[order])[1:])


def _build_statements(tokens: TokenStream, lines: Lines, symbol_ids: Ids, start: int) -> Rows:
    groups = _group_lines(lines, tokens.lengths[lines])
    return merge_tables(tokens.build_table(group, symbol_ids, start) for group in groups)


def _resolve_calls(tokens: TokenStream, lines: Lines, parser: DefinitionParser) -> tuple[Ids, dict[int, str]]:
    """Return, by line index, the concept that each of `lines` calls (or -1) and the cause of each error."""
    name_ids = tokens.ids[tokens.offsets[lines]]
    concepts, errors = np.full(len(tokens.lengths), -1, np.int32), {}
    for group in _group_lines(lines, name_ids.astype(np.int64) << 32 | tokens.lengths[lines]):
        name = tokens.texts[tokens.ids[tokens.offsets[group[0]]]]
        # Calls before the definition are invalid, but later calls in the group may be valid.
        for index, line in enumerate(map(int, group)):
            try:
                concepts[group[index:]] = parser.resolve_call(name, int(tokens.lengths[line]) - 1, line + 1)
                break
            except DefinitionError as error:
                errors[line] = str(error)
    return concepts, errors


def _build_calls(
    tokens: TokenStream, lines: Lines, concepts: Ids, definitions: list[Definition], symbol_ids: Ids
) -> tuple[dict[int, Ids], NDArray[np.int64]]:
    """Return the top-level calls, and the expansion size of each line.

    This is `normalize_calls` with one sort for each width, since there may be many concepts with few calls.
    """
    has_locals = np.array([hidden > 0 for hidden in count_hidden_symbols(definitions)], np.bool_)
    concept_sizes, line_sizes = count_expansion_tokens(definitions), np.zeros(len(tokens.lengths), np.int64)
    calls = {}
    for group in _group_lines(lines, 2 * tokens.lengths[lines] + has_locals[concepts[lines]]):
        group = group[np.argsort(concepts[group], kind="stable")]
        table = tokens.build_table(group, symbol_ids)
        table[:, 0] = concepts[group]
        table = table if has_locals[table[0, 0]] else deduplicate_rows(table)
        tables = np.split(table, find_run_starts(table[:, 0])[1:].tolist())
        for start, rows in zip(find_run_starts(concepts[group]).tolist(), tables, strict=True):
            calls[concept := int(rows[0, 0])] = rows[:, 1:].copy()
            line_sizes[group[start : start + len(rows)]] = concept_sizes[concept]
    return dict(sorted(calls.items())), line_sizes


def _parse_rule(
    tree: Any, get_symbol_id: Callable[[str], int], symbols: SymbolTable, source_name: str
) -> Rule:
    """Convert the parse `tree` of a rule. Raises `InputError` if the rule is invalid."""
    tokens: list[Token] = [token for line in tree.children for token in line.children]
    variables = list(dict.fromkeys(token for token in tokens if token.type == "PARAMETER"))
    slots = {token: ~slot for slot, token in enumerate(variables)}
    lines: dict[str, list[Terms]] = {"statement": [], "inequality": []}
    for line in tree.children:
        lines[line.data].append(tuple(slots[t] if t in slots else get_symbol_id(t) for t in line.children))
    head, *body = lines["statement"]
    names, location = tuple(token[1:] for token in variables), (source_name, tokens[0].line)
    rule = Rule(head, tuple(body), tuple(lines["inequality"]), names, location)
    try:
        validate_rule(rule, symbols)
    except DefinitionError as error:
        token = next((token for token in tokens if token.type == "ANONYMOUS"), tokens[0])
        token = token if error.parameter is None else variables[error.parameter]
        raise InputError(str(error), source_name, token.line, token.column) from None
    # These are valid names, but more likely a misspelled inequality or Prolog's final dot.
    for token in variables:
        if ("!=" in token or token.endswith(".")) and tokens.count(token) == 1:
            hint = "put white space around !=" if "!=" in token else "a rule ends without a dot"
            log_warning(f"{source_name}:{token.line}: {token} is read as one variable; {hint}")
    return rule


class DefinitionParser:
    """Converts the parse `trees` of a file to its `definitions`. Raises `InputError`."""

    def __init__(self, trees: list[Any], get_symbol_id: Callable[[str], int], source_name: str) -> None:
        self._get_symbol_id, self._source_name = get_symbol_id, source_name
        self._names: list[Token] = [tree.children[0] for tree in trees]
        self._indices = {str(name): index for index, name in reversed(list(enumerate(self._names)))}
        self.definitions: list[Definition] = []
        signatures = [(tree.children[0], list(tree.children[1].scan_values(bool))) for tree in trees]
        try:
            validate_signatures((name[1:], [token[1:] for token in tokens]) for name, tokens in signatures)
            for signature, tree in zip(signatures, trees, strict=True):
                self.definitions.append(self._parse_definition(*signature, tree.children[3:-1]))
            validate_bodies(self.definitions)
        except DefinitionError as error:
            name, tokens = signatures[error.concept or 0]
            token = name if error.parameter is None else tokens[error.parameter]
            first = self._names[self._indices[name]]
            suffix = "" if first is name else f" on line {first.line}"
            raise self._create_error(token, f"{error}{suffix}") from None

    def resolve_call(self, name: str, argument_count: int, line_number: int) -> int:
        """Return the index of the concept `name`. Raises `DefinitionError` if the call is invalid."""
        if (index := self._indices.get(name)) is None:
            raise DefinitionError(f"the concept {name} is not defined")
        if (definition_line := self._names[index].line or 0) > line_number:
            cause = f"the concept {name} is called before its definition on line {definition_line}"
            raise DefinitionError(cause)
        if index == len(self.definitions):
            raise DefinitionError(f"the concept {name} cannot call itself")
        validate_argument_count(self.definitions[index], argument_count)
        return index

    def _parse_definition(self, name: Token, parameters: list[Token], body: list[Any]) -> Definition:
        # Locals are sorted by name, so that the order of the body's lines does not matter.
        local_names = sorted({t.value for line in body for t in line.children if t.type == "ANONYMOUS"})
        slots = {token: ~slot for slot, token in enumerate([*parameters, *local_names])}

        def parse_terms(tokens: list[Token]) -> Terms:
            for token in tokens:
                if token.type == "PARAMETER" and token not in slots:
                    raise self._create_error(token, f"{token} is not a parameter of {name}")
            return tuple(slots[token] if token in slots else self._get_symbol_id(token) for token in tokens)

        statements, calls, exceptions = [], [], []
        for line in body:
            head, *rest = line.children
            if head.type == "CONCEPT":
                try:
                    calls.append(Call(self.resolve_call(head, len(rest), head.line), parse_terms(rest)))
                except DefinitionError as error:
                    raise self._create_error(head, str(error)) from None
            elif head.type == "BANG":
                exceptions.append(parse_terms(rest))
            else:
                statements.append(parse_terms(line.children))
        slot_names = tuple(token[1:] for token in parameters), tuple(token[2:] for token in local_names)
        return Definition(name[1:], *slot_names, tuple(statements), tuple(calls), tuple(exceptions))

    def _create_error(self, token: Token, cause: str) -> InputError:
        return InputError(cause, self._source_name, token.line, token.column)


def parse_tree(text: str, source_name: str) -> Tree[Token]:
    """Parse `text`, which must end with a newline, with Lark. Raises `InputError`."""
    try:
        return _get_parser().parse(text)
    except UnexpectedInput as error:
        line = text.split("\n", error.line)[error.line - 1]
        if isinstance(error, UnexpectedToken):
            token, cause = _diagnose_token(error.token, text, line)
            raise InputError(cause, source_name, token.line, token.column) from None
        offset, cause = _diagnose_character(line, error.column - 1)
        raise InputError(cause, source_name, error.line, offset + 1) from None


@cache
def _get_parser() -> Lark:
    return Lark(GRAMMAR, parser="lalr", lexer="basic", postlex=cast("Any", _RulePostLexer()))


class _RulePostLexer:
    """Inserts _RULE before each top-level line with a variable and a `:-`, and retypes that as _ARROW."""

    always_accept = ()

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        line: list[Token] = []
        is_in_body = False
        for token in stream:
            line.append(token)
            if token.type != "_NEWLINE":
                continue
            kinds = {token.type for token in line}
            if not is_in_body and "PARAMETER" in kinds and RULE_ARROW in line:
                next(token for token in line if token.value == RULE_ARROW).type = "_ARROW"
                yield Token.new_borrow_pos("_RULE", "", line[0])
            is_in_body = "OPEN" in kinds or (is_in_body and "CLOSE" not in kinds)
            yield from line
            line = []
        yield from line


def _diagnose_token(token: Token, text: str, line: str) -> tuple[Token, str]:
    """Return the offending token and the cause, where the parser rejected `token` on `line`."""
    start = token.start_pos or 0
    tokens = [t for t in _get_parser().lex(text[: text.find("\n", start) + 1]) if t.type != "_NEWLINE"]
    if any(t.type == "_RULE" and t.line == token.line for t in tokens):
        if token.type == "CONCEPT":
            return token, f"a rule cannot call the concept {token}; write out its statements"
        subject = "the end of the line" if token.type == "_NEWLINE" else token
        return token, f"{subject} is unexpected here; {_RULE_HINT}"
    earlier = [t for t in tokens if (t.start_pos or 0) < start]
    braces = [t for t in earlier if t.type in ("OPEN", "CLOSE")]
    opening = braces[-1] if braces and braces[-1].type == "OPEN" else None
    before = [t for t in earlier if t.line == token.line]
    kinds = [t.type for t in before]
    starts_with_concept = kinds[:1] == ["CONCEPT"]
    if opening and token.type == "$END":
        return opening, "this { is not closed"
    if opening and token.type == "OPEN" and starts_with_concept and opening.line != token.line:
        return opening, f"this {{ is not closed before the definition on line {token.line}"
    if token.type in ("_COMMA", "_NOT_EQUAL"):
        if RULE_ARROW in before:
            return (
                token,
                "a rule must be outside definitions" if opening else "a rule needs at least one ?variable",
            )
        if token.type == "_NOT_EQUAL":
            return token, f"!= belongs in the body of a rule; {_DATA_HINT}"
        return token, f"the character , is reserved; separate symbols with spaces, or {_QUOTE_HINT}"
    if "OPEN" in kinds:
        return token, "{ must be last on its line; start the body on the next one"
    if "CLOSE" in kinds or (token.type == "CLOSE" and opening):
        return token, "} must be alone on its line"
    if token.type == "CLOSE":
        return token, "this } closes no definition"
    if kinds == ["BANG"] and token.type in ("_NEWLINE", "CONCEPT"):
        return before[0], "! must be followed by a plain statement"
    if token.type in ("BANG", "CONCEPT"):
        subject = "!" if token.type == "BANG" else f"the concept {token}"
        return token, f"{subject} must be first on its line; {_DATA_HINT}"
    if starts_with_concept and "{" in line.split():
        offending = next(t for t in [*before[1:], token] if t.type != "PARAMETER")
        return offending, f"{offending} is not a parameter; {_DEFINITION_HINT}"
    parameter = next((t for t in [*before, token] if t.type == "PARAMETER"), None)
    if parameter is None or token.type == "OPEN":
        return token, _DEFINITION_HINT
    hint = "a definition's first line ends with {" if starts_with_concept else _DATA_HINT
    if RULE_ARROW in line and not starts_with_concept:
        hint = f"for a rule, put white space around {RULE_ARROW}"
    return parameter, f"the parameter {parameter} is outside a body; {hint}"


def _diagnose_character(line: str, start: int) -> tuple[int, str]:
    """Return the offending offset and the cause, where no terminal matches `line` at `start`."""
    word = line[start:].split(maxsplit=1)[0].partition(",")[0]
    if word[0] in "\"'":
        if not (quoted := _LOOSELY_QUOTED.match(line, start)):
            return start, f"the quote {word[0]} is not closed on its line"
        for escape in _ESCAPE.finditer(line, start, quoted.end()):
            if escape["unknown"]:
                return escape.start(), f"{escape[0]} is not a valid escape; write a backslash as \\\\"
        return quoted.end(), "white space must follow a closing quote"
    if word.startswith("!="):
        return start, f"put white space around != for an inequality; {_DATA_HINT}"
    if word[0] == "!":
        return start, f"put a space after ! for an exception; {_DATA_HINT}"
    if not (reserved := _RESERVED.search(word)):
        return start, f"{word} needs a name after it; {_DATA_HINT}"
    hint = _QUOTE_HINT
    if _PROLOG_FACT.match(line):
        hint = "this looks like Prolog, so write `likes(ann, bob).` as `likes ann bob`"
    elif reserved[0] == ";":
        hint = f"separate symbols with spaces, or {_QUOTE_HINT}"
    elif reserved[0] in "{}":
        hint = f"put white space around a definition's braces, or {_QUOTE_HINT}"
    return start + reserved.start(), f"the character {reserved[0]} is reserved; {hint}"
