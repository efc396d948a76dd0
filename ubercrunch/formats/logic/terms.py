"""What the logic formats share: nested terms, their flattening to statements, and the Lark driver."""

import re
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from importlib.resources import files
from itertools import chain, count
from typing import Any, override

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken
from lark.lark import PostLex

from ubercrunch.core.document import Anonymous, Document, Statement, canonicalize_document, decode_rows
from ubercrunch.core.metadata import Metadata
from ubercrunch.errors import ARITY_LIMIT, ARITY_LIMIT_MESSAGE, TERM_NESTING_LIMIT, InputError, OutputError
from ubercrunch.formats.base import ReadResult, report_invalid
from ubercrunch.formats.symbols import assign_labels, intern_statements

type Term = Any
"""A symbol, or a `Compound`."""
type Compound = tuple[Any, ...]
"""A head and its arguments. The head is a symbol, which may be one of the shapes below."""

LIST = "(list)"
OPERATORS = "(operators)"
PARENTHESES = "(parentheses)"
BRACES = "(braces)"
PREFIXED = "(prefixed)"
MORE = "(more)"
"""The remaining arguments of a term with more than `MAX_FLAT_ARITY`."""
SHAPES = frozenset({LIST, OPERATORS, PARENTHESES, BRACES, PREFIXED, MORE})

NESTED_SUFFIX = "()"
"""Ends the relation of a term statement, which describes a nested term and asserts nothing."""

MAX_FLAT_ARITY = 16
NESTING_LIMIT_MESSAGE = f"terms are nested more than {TERM_NESTING_LIMIT} deep"
_MAX_TERM_SIZE = 10_000_000
"""In symbols. A few statements with shared subterms can describe an exponentially large term."""
_CLOSING = {"(": ")", "[": "]", "{": "}"}
_OPENERS = frozenset({"OPEN", "FUNCTOR", "LPAR", "LSQB", "LBRACE"})
_CLOSERS = frozenset({"RPAR", "RSQB", "RBRACE"})
_MAX_BRACKET_DEPTH = 100 * TERM_NESTING_LIMIT
"""Rules are kept as text, and so may be deeper than facts."""
_RECORD_END = re.compile(r"(?:\r\n?+|\n)(?=[^\s)\]])|\Z")
_CLAUSE_END = re.compile(r"\.[ \t]*(?:%[^\r\n]*)?(?:\r\n?|\n)|\Z")
_RULE_OPERATOR = re.compile(r":-|-->|=>")


class ParseError(Exception):
    """A syntax error at `offset` in a text."""

    def __init__(self, cause: str, offset: int | None) -> None:
        super().__init__(cause, offset)
        self.cause = cause
        self.offset = offset or 0

    def to_input_error(self, text: str, source_name: str) -> InputError:
        """Return this error with its line and column in `text`."""
        prefix = text[: self.offset]
        line = 1 + prefix.count("\n") + prefix.count("\r") - prefix.count("\r\n")
        return InputError(self.cause, source_name, line, len(prefix) - max(map(prefix.rfind, "\r\n")))


def is_reserved(relation: Hashable) -> bool:
    """Return whether `relation` is that of a term statement."""
    return isinstance(relation, str) and (relation.endswith(NESTED_SUFFIX) or relation in SHAPES)


def has_head(term: Term, head: str) -> bool:
    """Return whether `term` is a compound whose head is `head`, ignoring case."""
    return type(term) is tuple and type(term[0]) is str and term[0].lower() == head


def create_write_error(statement: Statement, cause: str) -> OutputError:
    """Return the error for a `statement` or fact that the output format cannot represent."""
    return OutputError(f"cannot write `{' '.join(map(_format_summary, statement)):.200}`: {cause}")


def _format_summary(term: Term) -> str:
    if type(term) is tuple:
        return f"{term[0]}(...)"
    return f"_:{term.name}" if isinstance(term, Anonymous) else str(term)


class TermFlattener:
    """Converts facts to statements. Each distinct nested term gets an anonymous id and a term statement.

    The relation of a term statement is the term's head plus `suffix`.
    """

    def __init__(self, suffix: str = NESTED_SUFFIX) -> None:
        self._suffix = suffix
        self._statements: list[Statement] = []
        self._ids: dict[Statement, Anonymous] = {}
        self._numbers = count(1)

    def add(self, fact: Compound) -> None:
        """Add `fact`, with ids in place of its nested arguments."""
        self._statements.append(tuple(map(self._flatten_term, fact)) if tuple in map(type, fact) else fact)

    def add_all(self, facts: list[Compound]) -> None:
        """Add each of `facts`. This is fastest if none has a nested term."""
        if tuple in map(type, chain.from_iterable(facts)):
            for fact in facts:
                self.add(fact)
        else:
            self._statements += facts

    def create_id(self, prefix: str) -> Anonymous:
        """Return a new anonymous symbol whose name starts with `prefix`."""
        return Anonymous(f"{prefix}{next(self._numbers)}")

    def build_result(self, metadata: Metadata) -> ReadResult:
        """Return the document of all added facts."""
        return intern_statements(self._statements, replace(metadata, relation="first"))

    def _flatten_term(self, term: Term) -> Hashable:
        if type(term) is not tuple:
            return term
        head, *arguments = map(self._flatten_term, term)
        # A long term becomes a chain of short ones, since statements of different lengths share no pattern.
        tail: list[Hashable] = []
        for start in reversed(range(MAX_FLAT_ARITY, len(arguments), MAX_FLAT_ARITY)):
            tail = [self._intern_term(MORE, *arguments[start : start + MAX_FLAT_ARITY], *tail)]
        relation = head if head in SHAPES else f"{head}{self._suffix}"
        return self._intern_term(relation, *arguments[:MAX_FLAT_ARITY], *tail)

    def _intern_term(self, *term: Hashable) -> Anonymous:
        if term not in self._ids:
            self._ids[term] = self.create_id("t")
            self._statements.append((term[0], self._ids[term], *term[1:]))
        return self._ids[term]


def list_text_statements(document: Document) -> list[Statement]:
    """Return the sorted statements, whose values are strings and uniquely named anonymous symbols."""
    canonical = canonicalize_document(document)
    named_count = len(canonical.symbols) - int(canonical.symbols.is_anonymous.sum())
    values = canonical.symbols.values
    # A number becomes text, unless that text is another symbol.
    reserved = set(values[:named_count])
    texts = [
        str(v) if type(v) in (int, float) and str(v) not in reserved else v for v in values[:named_count]
    ]
    anonymous = map(Anonymous, assign_labels(values[named_count:], "id", set(texts)))
    statements = list(decode_rows(canonical.statements, [*texts, *anonymous]))
    if set(map(type, texts)) - {str}:
        unsupported = next(s for s in statements if set(map(type, s)) - {str, Anonymous})
        cause = "this format has only text and numbers, and cannot tell 1 from '1'"
        raise create_write_error(unsupported, cause)
    return statements


def nest_facts(
    statements: list[Statement], is_structural: Callable[[Hashable], bool] = is_reserved
) -> list[Compound]:
    """Invert `TermFlattener`. `is_structural` recognizes the relations of term statements."""
    term_statements: dict[Hashable, Statement] = {}
    asserted = []
    for statement in statements:
        if not is_structural(statement[0]):
            asserted.append(statement)
        elif len(statement) < 2 or type(statement[1]) is not Anonymous or statement[1] in term_statements:
            cause = "it describes a nested term, so it needs a unique anonymous id"
            raise create_write_error(statement, cause)
        else:
            term_statements[statement[1]] = statement
    if not term_statements:
        return asserted
    nester = _TermNester(term_statements)
    nested = [
        (relation, *(nester.build_term(a, 1)[0] for a in arguments)) for relation, *arguments in asserted
    ]
    for unused in nester.unused.values():
        raise create_write_error(unused, "it describes a nested term that no fact holds")
    return nested


class _TermNester:
    def __init__(self, term_statements: dict[Hashable, Statement]) -> None:
        self.unused = dict(term_statements)
        self._statements = term_statements
        self._cache: dict[Hashable, tuple[Term, int, int]] = {}

    def build_term(self, symbol: Hashable, depth: int) -> tuple[Term, int, int]:
        """Return the term whose id is `symbol`, with its size and height."""
        if symbol not in self._statements:
            return symbol, 1, 0
        statement = self._statements[symbol]
        if symbol not in self._cache and depth <= TERM_NESTING_LIMIT + 1:
            parts = [self.build_term(argument, depth + 1) for argument in self._collect_arguments(statement)]
            size, height = 1 + sum(p[1] for p in parts), 1 + max((p[2] for p in parts), default=0)
            relation = statement[0]
            has_suffix = isinstance(relation, str) and relation not in SHAPES
            head = str(relation).removesuffix(NESTED_SUFFIX) if has_suffix else relation
            if head == MORE or (has_suffix and head in SHAPES) or size > _MAX_TERM_SIZE:
                cause = f"it is not a complete term of at most {_MAX_TERM_SIZE:,} symbols"
                raise create_write_error(statement, cause)
            self._cache[symbol] = (head, *(part[0] for part in parts)), size, height
        if symbol not in self._cache or self._cache[symbol][2] > TERM_NESTING_LIMIT + 1:
            raise create_write_error(statement, f"{NESTING_LIMIT_MESSAGE}, or in a cycle")
        return self._cache[symbol]

    def _collect_arguments(self, statement: Statement) -> list[Hashable]:
        arguments: list[Hashable] = []
        for _ in range(len(self._statements)):
            self.unused.pop(statement[1], None)
            arguments += statement[2:]
            rest = self._statements.get(arguments[-1]) if arguments else None
            if rest is None or rest[0] != MORE:
                return arguments
            arguments.pop()
            statement = rest
        raise create_write_error(statement, "it continues itself")


class _LimitChecker(PostLex):
    """Rejects input far past the depth or arity limit while lexing, since parsing it would be slow."""

    @override
    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        commas, outer = 0, []
        for token in stream:
            if token.type in _OPENERS:
                outer.append(commas)
                commas = 0
                if len(outer) > _MAX_BRACKET_DEPTH:
                    raise ParseError(NESTING_LIMIT_MESSAGE, token.start_pos)
            elif outer and token.type in _CLOSERS:
                commas = outer.pop()
            elif outer and token.type == "_COMMA" and (commas := commas + 1) >= ARITY_LIMIT:
                raise ParseError(ARITY_LIMIT_MESSAGE, token.start_pos)
            yield token


def build_parser(grammars: list[str], transformer: Transformer[Token, Any], *starts: str) -> Lark:
    """Build a parser from the concatenated `grammars`, which applies `transformer` while it parses."""
    text = "".join(
        files("ubercrunch.grammar").joinpath(name).read_text(encoding="utf-8") for name in grammars
    )
    checker = _LimitChecker()
    return Lark(text, parser="lalr", lexer="basic", start=[*starts], transformer=transformer, postlex=checker)


def drop_invalid_lines(text: str, source_name: str, validate: Callable[[str], object]) -> str:
    """Return `text` with blank lines in place of those at which `validate` raises `Fault`, and log each."""
    pending, parts, errors = [(0, len(text), True)], [], []
    while pending:
        start, end, is_candidate = pending.pop()
        part = text[start:end]
        try:
            if is_candidate:
                validate(part)
            parts.append(part if is_candidate else re.sub(r"[^\r\n]", " ", part))
        except ParseError as error:
            errors.append(ParseError(error.cause, start + error.offset))
            first, last = _find_span(_CLAUSE_END, part, error.offset)
            # A rule is dropped whole, since the rest of its body would read as facts.
            if not _RULE_OPERATOR.search(part, first, last) or (
                last == len(part) and "." not in part[first:]
            ):
                first, last = _find_span(_RECORD_END, part, error.offset)
            pending += [
                (start + last, end, True),
                (start + first, start + last, False),
                (start, start + first, True),
            ]
    for invalid in sorted(errors, key=lambda error: error.offset):
        report_invalid(invalid.to_input_error(text, source_name), skip_invalid=True)
    return "".join(parts)


def _find_span(terminator: re.Pattern[str], text: str, offset: int) -> tuple[int, int]:
    """Return the span around `offset` between two matches of `terminator`, which must match at the end."""
    start = end = 0
    for match in terminator.finditer(text):
        start, end = end, match.end()
        if end > min(offset, len(text) - 1):
            break
    return start, end


def parse_text(parser: Lark, text: str, start: str) -> Any:
    """Parse `text` from the rule `start`. Raises `ParseError`."""
    try:
        return parser.parse(text, start)
    except UnexpectedInput as error:
        offset = error.pos_in_stream or 0
        if (quote_offset := _find_runaway_quote(parser, text, offset)) is not None:
            offset = quote_offset
        elif isinstance(error, UnexpectedToken):
            raise _diagnose_token(parser, text, error.token) from None
        character = text[offset]
        if character in "'\"|`":
            cause = f"the quote {character} is not closed, or holds an unknown escape"
            raise ParseError(cause, offset) from None
        if text.startswith("#|", offset):
            raise ParseError("this comment is not closed", offset) from None
        cause = f"the character {character!r} is not allowed here unless it is quoted"
        raise ParseError(cause, offset) from None


def _find_runaway_quote(parser: Lark, text: str, error_offset: int) -> int | None:
    """Return the offset of the first quote that spans lines in the clause at `error_offset`, if any."""
    quote_offset = None
    with suppress(UnexpectedInput):
        for token in parser.lex(text[:error_offset]):
            if token.type == "END":
                quote_offset = None
            elif quote_offset is None and token.type.startswith("MULTILINE"):
                quote_offset = token.start_pos
    return quote_offset


def check_depth(term: Term, offset: int | None) -> None:
    """Raise `ParseError` at `offset` if `term` is too deep for recursion."""
    level = term
    for _ in range(TERM_NESTING_LIMIT + 1):
        if tuple not in map(type, level):
            return
        level = tuple([part for compound in level if type(compound) is tuple for part in compound])
    raise ParseError(NESTING_LIMIT_MESSAGE, offset)


def _diagnose_token(parser: Lark, text: str, offending: Token) -> ParseError:
    is_at_end = offending.type == "$END"
    open_brackets: list[Token] = []
    for token in parser.lex(text if is_at_end else text[: offending.start_pos]):
        if token.type in _OPENERS:
            open_brackets.append(token)
        elif token.type in _CLOSERS and open_brackets:
            open_brackets.pop()
    if open_brackets and (is_at_end or offending.type == "END" or offending in _CLOSING.values()):
        bracket = open_brackets[-1][-1]
        if is_at_end or offending != _CLOSING[bracket]:
            return ParseError(f"this {bracket} is not closed", open_brackets[-1].start_pos)
    if is_at_end:
        return ParseError("the last clause has no full stop", offending.start_pos)
    if not open_brackets and offending in _CLOSING.values():
        return ParseError(f"this {offending} closes nothing", offending.start_pos)
    shown = "." if offending.type == "END" else offending
    return ParseError(f"a term is missing before this {shown:.20}", offending.start_pos)


# The predicates that data may not define in SWI-Prolog. It may redefine all other built-in ones.
_STANDARD = """
    abolish/1 acyclic_term/1 arg/3 asserta/1 assertz/1 at_end_of_stream/0,1 atom/1 atom_chars/2 atom_codes/2
    atom_concat/3 atom_length/2 atomic/1 bagof/3 callable/1 catch/3 char_code/2 char_conversion/2 clause/2
    close/1,2 compare/3 compound/1 copy_term/2 current_char_conversion/2 current_input/1 current_op/3
    current_output/1 current_predicate/1 current_prolog_flag/2 discontiguous/1 dynamic/1 fail/0 false/0
    findall/3 float/1 flush_output/0,1 functor/3 get_byte/1,2 get_char/1,2 get_code/1,2 ground/1 halt/0,1
    initialization/1 integer/1 is/2 keysort/2 length/2 message_queue_create/2 message_queue_destroy/1
    message_queue_property/2 multifile/1 mutex_create/2 mutex_destroy/1 mutex_lock/1 mutex_property/2
    mutex_trylock/1 mutex_unlock/1 nl/0,1 nonvar/1 number/1 number_chars/2 number_codes/2 numbervars/3 once/1
    op/3 open/3,4 peek_byte/1,2 peek_char/1,2 peek_code/1,2 phrase/2,3 predicate_property/2 put_byte/1,2
    put_char/1,2 put_code/1,2 read/1,2 read_term/2,3 repeat/0 retract/1 retractall/1 set_input/1 set_output/1
    set_prolog_flag/2 set_stream_position/2 setof/3 sort/2 stream_property/2 sub_atom/5 subsumes_term/2
    term_variables/2 thread_create/3 thread_detach/1 thread_get_message/1,2,3 thread_peek_message/1,2
    thread_property/2 thread_self/1 thread_send_message/2 thread_signal/2 throw/1 true/0
    unify_with_occurs_check/2 var/1 with_mutex/2 write/1,2 write_canonical/1,2 write_term/2,3 writeq/1,2
"""
_COMPILED_INLINE = "rational/1 string/1 reset/3 shift/1 shift_for_copy/1"
_SYNTAX = r"""
    begin_of_file/0 end_of_file/0 goal_expansion/2,4 term_expansion/2,4 ,/2 ;/2 |/2 ->/2 *->/2 \+/1 :/2 ./2
    [|]/2 =/2 \=/2 ==/2 \==/2 </2 >/2 =</2 >=/2 =:=/2 =\=/2 @</2 @>/2 @=</2 @>=/2 =../2 ==>/2 @/2
"""
_HOOKS = """
    exception/3 expand_answer/2 expand_query/4 file_search_path/2
    library_directory/1 message_hook/3 message_property/2 portray/1 prolog_file_type/2
    prolog_list_goal/1 prolog_load_file/2 resource/2,3 thread_message_hook/3
"""
_CALLED_BY_EXPORTS = "initialization/2 memberchk/2 start_subsumptive_tabling/3 start_tabling/3 table/1"


def _parse_predicates(text: str) -> frozenset[tuple[str, int]]:
    entries = (entry.rpartition("/") for entry in text.split())
    return frozenset((name, int(arity)) for name, _, arities in entries for arity in arities.split(","))


_PROTECTED = _parse_predicates(f"{_STANDARD} {_SYNTAX}")
_RESERVED = _PROTECTED | _parse_predicates(f"{_COMPILED_INLINE} {_HOOKS} {_CALLED_BY_EXPORTS}")
MAX_ARITY = 1024

_OPERATORS = """
    as discontiguous div divmod dynamic initialization is meta_predicate mod module_transparent multifile
    public rdiv rem table tdiv thread_initialization thread_local tnot volatile xor
"""
OPERATOR_NAMES = frozenset(_OPERATORS.split())
"""The names that need parentheses as operands."""

RESERVED_NAMES = OPERATOR_NAMES | {"call", "not", *(name for name, _ in _RESERVED)}
"""The names that no concept may have, whatever its arity."""


def is_protected(name: str, arity: int) -> bool:
    """Return whether SWI-Prolog would not load a fact of `name`/`arity` as a fact."""
    return (name, arity) in _PROTECTED or (name == "call" and arity > 0) or name.startswith("$")


def is_reserved_predicate(name: str, arity: int) -> bool:
    """Return whether `name`/`arity` is protected, or cannot be a tabled predicate that rules call."""
    return is_protected(name, arity) or (name, arity) in _RESERVED or (not arity and name in OPERATOR_NAMES)
