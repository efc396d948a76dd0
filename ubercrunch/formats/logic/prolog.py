"""Read and write Prolog and Datalog. Ground facts become statements, and other clauses are kept as text.

In that text, placeholders record the position and order of the facts: `%: "step"/1 of 3: 2 -2 1` stands for
facts 2, 0 and 1 of the 3 sorted facts of `step/1`. The indices are delta-encoded, which compresses well.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate, chain, count, groupby, pairwise
from operator import itemgetter, sub
from typing import Any, NamedTuple

from lark import Lark, Token, Transformer

from ubercrunch.core.document import Anonymous, Document
from ubercrunch.core.metadata import Metadata
from ubercrunch.errors import log_warning
from ubercrunch.formats.base import ReadResult
from ubercrunch.formats.logic import terms
from ubercrunch.formats.logic.terms import (
    BRACES,
    LIST,
    OPERATORS,
    PARENTHESES,
    SHAPES,
    Compound,
    ParseError,
    Term,
)

type _Block = str | list[Compound]
"""The text of one clause, or consecutive ground facts."""
type _Predicate = tuple[object, int]
"""A relation and the length of its facts."""

PROGRAM = ":-"
"""`:- before TEXT`, `:- after TEXT` and `:- program TEXT` hold the clauses that are not facts."""
_RULE_OPERATORS = frozenset({PROGRAM, "?-", "-->", "=>", "::"})
PLAIN_ATOMS_COMMENT = (
    "% ubercrunch: the symbol of a quoted atom is its text, even if that looks like a number."
)
"""The first line of a file in which `'007'` stands for the symbol `007`."""

_ESCAPES = dict(zip("abfnrtves", "\a\b\f\n\r\t\v\x1b ", strict=True))
_ESCAPE_SEQUENCES = {"\\": "\\\\", "'": "\\'", "\n": "\\n", "\t": "\\t"}
_NEEDS_ESCAPE = re.compile(r"[\\'\x00-\x1f\x7f]")
_NON_ASCII_INITIAL = re.compile(r"[(, ]([^\x00-\x7f])")
_LINE_BREAK = re.compile(r"\\(?:\r?\n[ \t]*|c\s*|.)|(\r?\n|\r)")
# A line of a clause that starts like a placeholder is escaped by a second `%:`.
_PLACEHOLDER = re.compile(r"^%:(?: (.+) of (\d{1,18}):((?: -?\d{1,18})+)\n|(?=%:))", re.MULTILINE)
_DECLARES = re.compile(
    r"[.#]|:-\s*\(?(?:op|dynamic|discontiguous|multifile|module|use_module|style_check|encoding)\b"
)
_OPENS_SECTION = re.compile(r"#program\b|:-\s*(?:begin_|end_|(?:if|elif|else|endif)\b)")
_DEFINES_OPERATORS = re.compile(r"op\((?<!\wop\()|use_module\((?<!\wuse_module\()")  # A leading \b is slow.
_ENCODING = re.compile(r"\A:-\s*encoding\(\w+\)")
_END_OF_FILE = re.compile(r"end_of_file'?\s*\.")
_HYPHENATED_FUNCTOR = re.compile(r"\s*([a-z]\w*(?:-\w+)+)\(")
_BRACKETS = {LIST: "[]", PARENTHESES: "()", BRACES: "{}"}
ASP_NAME = re.compile(r"(?!not\Z)[a-z][A-Za-z0-9_]*")
ASP_STRING = re.compile(r'"(?:[^\\"\n\x00]|\\["\\n])*"')
_DATALOG_CONSTANT = re.compile(rf"{ASP_NAME.pattern}|{ASP_STRING.pattern}|0|-?[1-9][0-9]{{0,8}}")
_DECIMAL = re.compile(r"0|-?[1-9][0-9]*|(?P<float>-?[0-9]+(?:\.[0-9]+)?(?:e[-+][0-9]+)?)")
_HYPHENATED_NAME = re.compile(r"[a-z]\w*(?:-\w+)+")
_ARITHMETIC = frozenset("+-*/")


class PrologVariable(str):
    """A name that starts with a capital letter or an underscore."""


class OpaqueTerm(str):
    """A placeholder for syntax that no term represents."""


class _QuotedOperator(str):
    """An operator's name in quotes, which makes it an operand."""


class PrologClause(NamedTuple):
    """The terms between the commas of a clause, and its span. A declaration has no terms."""

    terms: list[Term]
    start: int
    end: int


class FactRun(NamedTuple):
    """The span of consecutive ground facts without nested terms, which make up most of a typical file."""

    text: str
    start: int
    end: int

    def list_clauses(self) -> list[PrologClause]:
        """Return each fact with its span."""
        matches = _FLAT.finditer(self.text, self.start, self.end)
        return [PrologClause([_parse_flat(m[0], m.start())], m.start(), m.end() + 1) for m in matches]

    def may_have_variables(self) -> bool:
        """Return whether an argument may start with a non-ASCII capital, which the grammar cannot detect."""
        if self.text.isascii():
            return False
        return any(map(str.isupper, _NON_ASCII_INITIAL.findall(self.text, self.start, self.end)))

    def list_facts(self) -> list[Compound]:
        """Return the facts without their spans. Where nothing is quoted, all punctuation is a separator."""
        text = self.text[self.start : self.end]
        if "'" in text or '"' in text:
            return [_parse_flat(m[0], m.start()) for m in _FLAT.finditer(self.text, self.start, self.end)]
        return [tuple(fact.split()) for fact in text.replace("(", " ").replace(",", " ").split(").")[:-1]]


class _PrologTransformer(Transformer[Token, Any]):
    program = listing = list

    def clause(self, children: list[Any]) -> tuple[Any, int, int]:
        """Return the clause's terms, its end offset, and the end offset of the flat facts after it."""
        stop = children[-1]
        return children[:-1], stop.start_pos + 1 if stop.type == "END" else stop.end_pos, stop.end_pos

    def declaration(self, children: list[Any]) -> tuple[Any, int, int]:
        return [], children[0].end_pos, children[0].end_pos

    def expression(self, pieces: list[Term]) -> Term:
        if len(pieces) == 1:
            return str(pieces[0]) if type(pieces[0]) is _QuotedOperator else pieces[0]
        return OPERATORS, *[(PARENTHESES, str(p)) if type(p) is _QuotedOperator else p for p in pieces]

    def atom(self, children: list[Token]) -> str:
        token = children[0]
        if token.type == "SYMBOLIC" and token.startswith("/*"):
            raise ParseError("this comment is not closed", token.start_pos)
        if token[0] != "'":
            return PrologVariable(token.value) if token[0].isupper() else token.value
        symbol = _parse_atom(token.value, token.start_pos)
        return _QuotedOperator(symbol) if _is_operator_name(symbol) else symbol

    def constant(self, children: list[Token]) -> str:
        token = children[0]
        if token.type == "MULTILINE_STRING":
            return _LINE_BREAK.sub(lambda match: r"\n" if match[1] else match[0], token.value)
        return token.value

    def opaque(self, _: object) -> OpaqueTerm:
        return OpaqueTerm()

    def variable(self, children: list[Token]) -> PrologVariable:
        return PrologVariable(children[0].value)

    def flat(self, children: list[Token]) -> Term:
        return _parse_flat(children[0], children[0].start_pos)

    def flat_list(self, children: list[Token]) -> Term:
        return LIST, *self.flat(children)

    def compound(self, children: list[Any]) -> Term:
        token, *arguments = children
        head = _parse_atom(token[:-1], token.start_pos)
        if terms.is_reserved(head):
            raise ParseError(f"the name {head} is reserved for nested terms", token.start_pos)
        return head, *arguments

    def group(self, children: list[Any]) -> Term:
        return PARENTHESES if children[0] == "(" else BRACES, *children[1:-1]

    def list(self, items: Any) -> Term:
        return (LIST, *items) if items else "[]"


@cache
def _get_parser(format: str) -> Lark:
    """Return the parser of `format`, which is "prolog" or "datalog"."""
    grammars = ["prolog.lark"] if format == "prolog" else ["prolog.lark", "datalog.lark"]
    return terms.build_parser(grammars, _PrologTransformer(), "program", "listing")


def _compile_terminal(name: str) -> re.Pattern[str]:
    return re.compile(_get_parser("prolog").get_terminal(name).pattern.to_regexp())


NAME, VARIABLE, NUMBER, STRING, SYMBOLIC = map(
    _compile_terminal, ["NAME", "VARIABLE", "NUMBER", "STRING", "SYMBOLIC"]
)
_QUOTED, _FLAT = _compile_terminal("QUOTED"), _compile_terminal("FLAT")
_QUOTED_TEXT = "|".join(_compile_terminal(name).pattern for name in ("MULTILINE_QUOTED", "MULTILINE_STRING"))
"""The pattern of any quoted atom or string."""
_SIMPLE = re.compile("|".join(terminal.pattern for terminal in (NAME, _QUOTED, STRING, NUMBER)))
_ESCAPE = re.compile(r"''|\\(?:x([0-9a-fA-F]+)\\?|([0-7]+)\\?|u(.{4})|U(.{8})|\r?\n[ \t]*|c\s*|(.))|\r(?=\n)")
_QUOTATION = rf"(?<!\w)(?:0'(?:\\.|''|.)|{_QUOTED_TEXT})"
_LINE_END = re.compile(rf"({_QUOTATION}|`[^`]*`|%(?:[^\r\n]*[^\s])?|/\*.*?\*/)|[ \t]*(?:\r\n?|\n)", re.DOTALL)
# Terms do not represent code lists, dicts and `[](a)`. Group 1 matches those outside quotes and comments.
_OPAQUE_SYNTAX = r"`|(?<=[^\s(\[{,|])\{|(?<=[\w}])\.[^\W\d]|(?<=[\]}])\("
_OPAQUE = re.compile(rf"{_QUOTATION}|%[^\r\n]*|/\*.*?\*/|\b\d+\.\d+\w*|({_OPAQUE_SYNTAX})", re.DOTALL)
_MAY_BE_OPAQUE = re.compile(r"[`{'%/.()](?:(?<![.()])|(?<=\.)[^\W\d]|(?<=[\]}]\()|(?<=[,\s]\)))")


def read_facts(
    format: str, text: str, source_name: str, facts_only: bool = False, skip_invalid: bool = False
) -> ReadResult:
    """Read a program, or a listing of facts without full stops. `format` is "prolog" or "datalog"."""
    if format == "prolog":
        text = _truncate_at_end_of_file(text, source_name)
    if skip_invalid:
        validate = partial(_validate_program, format) if _has_full_stops(text) else _parse_listing
        text = terms.drop_invalid_lines(text, source_name, validate)
    try:
        facts, metadata = _parse_facts(text, format, facts_only)
    except ParseError as error:
        raise error.to_input_error(text, source_name) from None
    flattener = terms.TermFlattener()
    flattener.add_all(facts)
    return flattener.build_result(replace(metadata, format=format))


def write_facts(format: str, document: Document) -> Iterator[str]:
    """Return a line for each fact, grouped by predicate or at its position in the original program."""
    formatter = TermFormatter(format, document.metadata)
    texts: dict[str, list[str]] = {"before": [], "program": [], "after": []}
    is_program = document.metadata.format in ("prolog", "datalog")
    ground_facts = []
    for fact in terms.nest_facts(terms.list_text_statements(document)):
        if is_program and len(fact) == 3 and fact[0] == PROGRAM and fact[1] in texts:
            texts[fact[1]].append(f"{fact[2]}\n")
        else:
            ground_facts.append(fact)
    before, program, after = map("".join, texts.values())
    if program:
        body = decode_program(program, ground_facts, formatter.format_fact)
    else:
        body = "".join(map(formatter.format_fact, ground_facts))
    comment = f"{PLAIN_ATOMS_COMMENT}\n" * formatter.has_plain_atoms
    return iter(["\n".join(filter(None, [comment, before, body, after]))])


read_prolog, write_prolog = partial(read_facts, "prolog"), partial(write_facts, "prolog")
read_datalog, write_datalog = partial(read_facts, "datalog"), partial(write_facts, "datalog")


def parse_clauses(text: str, format: str) -> list[PrologClause]:
    """Return the clauses of the program `text`. Raises `ParseError`."""
    parts = _parse_program(text, format)
    return [
        clause for part in parts for clause in (part.list_clauses() if isinstance(part, FactRun) else [part])
    ]


def _parse_program(text: str, format: str) -> list[PrologClause | FactRun]:
    """Parse `text`, and leave the flat facts after each clause in one `FactRun`."""
    layout = _compile_layout(format)
    parts: list[PrologClause | FactRun] = []
    start = 0
    for clause_terms, end, last in terms.parse_text(_get_parser(format), text, "program"):
        gap = layout.match(text, start)
        parts.append(PrologClause(clause_terms, gap.end() if gap else start, end))
        if last > end:
            run = FactRun(text, end, last)
            parts += run.list_clauses() if run.may_have_variables() else [run]
        start = last
    return parts


@cache
def _compile_layout(format: str) -> re.Pattern[str]:
    parser = _get_parser(format)
    ignored = sorted(map(parser.get_terminal, parser.ignore_tokens), key=lambda t: -t.priority)
    return re.compile(f"(?:{'|'.join(terminal.pattern.to_regexp() for terminal in ignored)})*+")


def is_verbatim(symbol: str) -> bool:
    """Return whether `symbol` is written as is: a number, a string, `[]`, or a quoted atom of one."""
    if symbol[:1] not in "'\"[-0123456789":
        return False
    while _QUOTED.fullmatch(symbol):
        try:
            inner = unquote_atom(symbol)
        except ValueError:
            return False
        if quote_atom(inner) != symbol:
            return False
        symbol = inner
    return symbol == "[]" or bool(NUMBER.fullmatch(symbol) or STRING.fullmatch(symbol))


def quote_atom(text: str) -> str:
    """Return the quoted atom whose text is `text`."""
    return f"'{_NEEDS_ESCAPE.sub(_escape_match, text)}'"


def _escape_match(character: re.Match[str]) -> str:
    return _ESCAPE_SEQUENCES.get(character[0]) or f"\\x{ord(character[0]):x}\\"


def _parse_flat(text: str, offset: int | None) -> Term:
    parts = _SIMPLE.findall(text)
    if not text.isascii():
        first = text[0] != "["
        parts[first:] = [PrologVariable(part) if part[0].isupper() else part for part in parts[first:]]
    return tuple([_parse_atom(part, offset) for part in parts] if "'" in text else parts)


def _parse_atom(token: str, offset: int | None) -> str:
    if token[0] != "'":
        return token
    try:
        text = unquote_atom(token)
    except ValueError:
        raise ParseError("an escape in this atom is not a Unicode character", offset) from None
    return quote_atom(text) if is_verbatim(text) else text


def unquote_atom(token: str) -> str:
    """Return the text of the quoted atom `token`."""
    return _ESCAPE.sub(_unescape_match, token[1:-1])


def _unescape_match(escape: re.Match[str]) -> str:
    hexadecimal, octal, short, long, letter = escape.groups()
    if digits := hexadecimal or octal or short or long:
        character = chr(min(int(digits, 8 if octal else 16), 0x110000))
        return character.encode().decode()  # Rejects a surrogate.
    return "'" if escape[0] == "''" else _ESCAPES.get(letter, letter or "")


def encode_program(blocks: list[_Block], hyphenated: Collection[str]) -> str:
    """Return `blocks` as text with placeholders. To Prolog, the `hyphenated` relations are all `-/2`."""
    groups = _group_facts(chain.from_iterable(block for block in blocks if isinstance(block, list)))
    indices = {key: dict(zip(_sort_facts(group), count(), strict=False)) for key, group in groups.items()}
    paragraphs = []
    for is_text, run in groupby(blocks, lambda block: isinstance(block, str)):
        if is_text:
            paragraphs.append(re.sub(r"(?m)^%:", "%:%:", "\n".join(map(str, run))))
            continue
        # Only the order within a predicate affects its answers.
        by_predicate: dict[object, list[tuple[_Predicate, list[int]]]] = defaultdict(list)
        for key, facts in _split_runs(chain.from_iterable(b for b in run if isinstance(b, list))):
            orders = by_predicate[None if key[0] in hyphenated else key]
            if not orders or orders[-1][0] != key:
                orders.append((key, []))
            orders[-1][1].extend(map(indices[key].__getitem__, facts))
        lines = []
        for key, order in chain.from_iterable(by_predicate.values()):
            deltas = " ".join(map(str, map(sub, order, [0, *order], strict=False)))
            lines.append(f"%: {_format_predicate(*key)} of {len(indices[key])}: {deltas}")
        paragraphs.append("\n".join(lines))
    return "\n\n".join(paragraphs)


def decode_program(text: str, facts: list[Compound], format_fact: Callable[[Compound], str]) -> str:
    """Return `text` with `facts` in place of its placeholders.

    Facts that no placeholder describes, as after `--ignore` or a merge of files, go to the first placeholder.
    """
    groups = {_format_predicate(*key): _sort_facts(group) for key, group in _group_facts(facts).items()}
    ordered: dict[int, list[Compound]] = {}
    for match in _PLACEHOLDER.finditer(text):
        if match[1]:
            group, order = groups.get(match[1], []), list(accumulate(map(int, match[3].split())))
            is_current = int(match[2]) == len(group) and 0 <= min(order) <= max(order) < len(group)
            ordered[match.start()] = [group[index] for index in order] if is_current else []
    described = set(chain.from_iterable(ordered.values()))
    remaining = [fact for fact in facts if fact not in described]
    if not ordered:
        return "".join(map(format_fact, remaining)) + text
    ordered[min(ordered)] += remaining
    return _PLACEHOLDER.sub(lambda match: "".join(map(format_fact, ordered.get(match.start(), ()))), text)


def _split_runs(facts: Iterable[Compound]) -> Iterator[tuple[_Predicate, Iterator[Compound]]]:
    """Yield each run of consecutive `facts` of one predicate."""
    for relation, run in groupby(facts, itemgetter(0)):
        for length, group in groupby(run, len):
            yield (relation, length), group


def _group_facts(facts: Iterable[Compound]) -> dict[_Predicate, list[Compound]]:
    groups: dict[_Predicate, list[Compound]] = defaultdict(list)
    for key, run in _split_runs(facts):
        groups[key] += run
    return groups


def _sort_facts(facts: list[Compound]) -> list[Compound]:
    """Return the distinct `facts` in the order that indices refer to. Saved files depend on it."""
    is_flat = set(map(type, chain.from_iterable(facts))) == {str}
    return sorted(dict.fromkeys(facts), key=None if is_flat else ascii)


def _format_predicate(relation: object, length: int) -> str:
    return f"{json.dumps(str(relation))}/{length - 1}"


def _parse_facts(text: str, format: str, facts_only: bool) -> tuple[list[Compound], Metadata]:
    try:
        program = _parse_program(text, format)
    except ParseError as program_error:
        try:
            return _parse_listing(text), Metadata(has_full_stops=False)
        except ParseError as error:
            is_listing = error.offset > program_error.offset and not _has_full_stops(text)
            raise (error if is_listing else program_error) from None
    hyphenated: set[str] = set()
    blocks = list(_split_blocks(program, text, facts_only, hyphenated))
    if has_plain_atoms := text.startswith(PLAIN_ATOMS_COMMENT):
        blocks = [b if isinstance(b, str) else [_map_symbols(_unquote_symbol, f) for f in b] for b in blocks]
    facts = list(chain.from_iterable(block for block in blocks if isinstance(block, list)))
    if not facts_only:
        facts += _encode_clauses(blocks, format == "prolog" and bool(facts), hyphenated)
    names = sorted(hyphenated) or None
    return facts, Metadata(hyphenated_names=names, has_plain_atoms=has_plain_atoms or None)


def _has_full_stops(text: str) -> bool:
    """Return whether a line of `text` that is not a comment ends with a full stop."""
    return any(re.match(r"(?!\s*(?:%|//|#))[^%]*\.\s*(?:%|$)", line) for line in text.splitlines())


def _truncate_at_end_of_file(text: str, source_name: str) -> str:
    """Return `text` up to the clause `end_of_file`, at which Prolog stops reading."""
    for match in _END_OF_FILE.finditer(text):
        with suppress(ParseError):
            for clause in _parse_program(text[: match.end()], "prolog")[-1:]:
                if isinstance(clause, PrologClause) and clause.terms == ["end_of_file"]:
                    if text[match.end() :].strip():
                        cause = "the text after end_of_file is ignored, as in Prolog"
                        log_warning(str(ParseError(cause, clause.start).to_input_error(text, source_name)))
                    return text[: clause.start]
    return text


def _parse_listing(text: str) -> list[Compound]:
    """Parse facts without full stops, in which a capitalised name is a constant."""
    facts = terms.parse_text(_get_parser("datalog"), text, "listing")
    for fact in facts:
        terms.check_depth(fact, 0)
        if fact[0] in _RULE_OPERATORS:
            raise ParseError("a rule or a directive needs a full stop", 0)
    return [_map_symbols(str, fact) for fact in facts]


def _validate_program(format: str, text: str) -> None:
    has_standard_operators = not _DEFINES_OPERATORS.search(text)
    for clause in _parse_program(text, format):
        if isinstance(clause, FactRun):
            clause.list_facts()
        else:
            _convert_to_fact(clause, text, has_standard_operators, set())


def _map_symbols(function: Callable[[str], str], term: Term) -> Term:
    return tuple([_map_symbols(function, part) for part in term]) if type(term) is tuple else function(term)


def _unquote_symbol(symbol: str) -> str:
    return unquote_atom(symbol) if symbol.startswith("'") and is_verbatim(symbol) else symbol


def _encode_clauses(blocks: list[_Block], is_ordered: bool, hyphenated: set[str]) -> list[Compound]:
    """Return `PROGRAM` facts with the clauses of `blocks`, and if `is_ordered` the order of its facts."""
    clauses = [block for block in blocks if isinstance(block, str)]
    if is_ordered and not all(map(_DECLARES.match, clauses)):
        return [(PROGRAM, "program", encode_program(blocks, hyphenated))]
    # Order has no effect here, except that a declaration must precede the facts that follow it.
    before_count = declared_count = clause_count = 0
    for index, block in enumerate(blocks):
        if isinstance(block, list):
            before_count = clause_count if index == clause_count else max(before_count, declared_count)
        else:
            clause_count += 1
            declared_count = clause_count if _DECLARES.match(block) else declared_count
    parts = {"before": clauses[:before_count], "after": clauses[before_count:]}
    return [(PROGRAM, position, "\n".join(part)) for position, part in parts.items() if part]


def _split_blocks(
    program: list[PrologClause | FactRun], text: str, facts_only: bool, hyphenated: set[str]
) -> Iterator[_Block]:
    """Yield the ground facts of `program`, and the text of each other clause, in order."""
    has_standard_operators = not _DEFINES_OPERATORS.search(text)
    has_facts = is_in_section = False
    non_ground_offsets: list[int] = []
    for clause in program:
        if isinstance(clause, FactRun):
            facts = clause.list_facts()
        else:
            fact = _convert_to_fact(clause, text, has_standard_operators, hyphenated)
            facts = [fact] if fact and not _contains_type(fact, PrologVariable) else []
            non_ground_offsets += [clause.start] * bool(fact and not facts)
        if facts and not is_in_section:
            has_facts = True
            yield facts
            continue
        for _, start, end in clause.list_clauses() if isinstance(clause, FactRun) else [clause]:
            source = _LINE_END.sub(lambda match: match[1] or "\n", text[start:end].strip())
            # The output is UTF-8, whatever the input was.
            yield _ENCODING.sub(":- encoding(utf8)", source.replace("\r\n", "\n"))
        # A fact means something else in another section, so the later sections stay as they are.
        if has_facts and not facts_only and _OPENS_SECTION.match(source):
            is_in_section = True
    if non_ground_offsets and len(non_ground_offsets) == len(program):
        cause = "every fact has a variable, so there is no data; quote capitalised constants, as in 'Ann'"
        raise ParseError(cause, non_ground_offsets[0])


def _convert_to_fact(
    clause: PrologClause, text: str, has_standard_operators: bool, hyphenated: set[str]
) -> Compound | None:
    """Return `clause` as a fact, or None. Adds a relation such as `has-part` to `hyphenated`."""
    goals, start, end = clause
    if not goals:
        return None
    term = goals[0]
    if type(term) is not tuple:
        return (term,) if len(goals) == 1 and type(term) is str and term[:1].isalpha() else None
    if _MAY_BE_OPAQUE.search(text, start, end) and (
        any(_OPAQUE.findall(text, start, end)) or _contains_type(term, OpaqueTerm)
    ):
        return None
    if term[0] == OPERATORS:
        starts_with_fact = type(term[1]) is tuple and term[1][0] not in SHAPES
        if has_standard_operators and starts_with_fact and not any(map(_is_operator, term[1:3])):
            raise ParseError("this fact has no full stop", start)
        name = _HYPHENATED_FUNCTOR.match(text, start)
        is_hyphenated = len(goals) == 1 and type(term[-1]) is tuple and tuple not in map(type, term[:-1])
        # Prolog tells `has-part(a)` from `'has-part'(a)`, so only one of them can be the relation.
        if name and is_hyphenated and (name[1] in hyphenated or f"'{name[1]}'(" not in text):
            hyphenated.add(name[1])
            term = name[1], *term[-1][1:]
    # `p()` is not `p`, which has the statement of one symbol.
    if len(goals) > 1 or len(term) == 1 or term[0] in SHAPES or term[0] in _RULE_OPERATORS:
        return None
    if tuple in map(type, term):
        terms.check_depth(term, start)
        if has_standard_operators and _is_comma_missing(term):
            cause = "a comma or an operator is missing in this fact; quote a name with spaces"
            raise ParseError(cause, start)
    return term


def _contains_type(term: Compound, kind: type) -> bool:
    """Return whether `term` has a symbol of type `kind` at any depth."""
    while kind not in (kinds := set(map(type, term))) and tuple in kinds:
        term = tuple([part for compound in term if type(compound) is tuple for part in compound])
    return kind in kinds


def _is_comma_missing(term: Compound) -> bool:
    if term[0] == OPERATORS and any(not (_is_operator(a) or _is_operator(b)) for a, b in pairwise(term[1:])):
        return True
    return any(_is_comma_missing(part) for part in term if type(part) is tuple)


def _is_operator_name(text: str) -> bool:
    return text in terms.OPERATOR_NAMES or SYMBOLIC.fullmatch(text) is not None


def _is_operator(piece: Term) -> bool:
    """Return whether `piece` may be or start with an operator. `a-1` has the pieces `a` and `-1`."""
    name = piece[0] if type(piece) is tuple else piece
    return name == "not" or name in terms.OPERATOR_NAMES or SYMBOLIC.match(name) is not None


def is_canonical_number(text: str) -> bool:
    """Return whether `text` is the shortest form of a number, so that no other symbol has its value."""
    match = _DECIMAL.fullmatch(text)
    return match is not None and (not match["float"] or repr(float(text)) == text)


class _UnwritableTermError(Exception):
    """A term that the output format cannot represent."""


class TermFormatter:
    """Formats facts and terms in `format`, "prolog" or "datalog", for a document with `metadata`."""

    def __init__(self, format: str, metadata: Metadata) -> None:
        source = metadata.format
        is_same_format = source == format
        self._is_listing = is_same_format and metadata.has_full_stops is False
        self._has_capital_relations = self._is_listing or (is_same_format and format == "datalog")
        # Datalog systems disagree about quotes and numbers, so data from elsewhere must need neither.
        self._is_strict = format == "datalog" and not is_same_format
        self._is_datalog = format == "datalog"
        self._is_converted_datalog = format == "prolog" and source == "datalog"
        self._checks_predicates = format == "prolog" and not is_same_format
        self._is_plain_text = source not in ("prolog", "datalog") or bool(metadata.has_plain_atoms)
        names = metadata.hyphenated_names if is_same_format else None
        self._hyphenated = set(filter(_HYPHENATED_NAME.fullmatch, names or ()))
        self._format_symbol = cache(self._serialize_symbol)
        self.has_plain_atoms = False
        """Whether a symbol such as `007` has been quoted, so that reading needs `PLAIN_ATOMS_COMMENT`."""

    def format_argument(self, term: Term) -> str:
        """Return `term` as an argument of a fact. Raises `OutputError`."""
        try:
            return self._format_term(term)
        except _UnwritableTermError as error:
            raise terms.create_write_error((term,), str(error)) from None

    def format_fact(self, fact: Compound) -> str:
        """Return the line of `fact`, with its full stop. Raises `OutputError`."""
        try:
            if fact[0] in _RULE_OPERATORS:
                raise _UnwritableTermError(
                    "it would be a rule or a directive, not a fact; --facts-only leaves those out"
                )
            relation, arity = fact[0], len(fact) - 1
            if self._checks_predicates and (
                terms.is_protected(str(relation), arity) or arity > terms.MAX_ARITY
            ):
                raise _UnwritableTermError(
                    f"SWI-Prolog cannot load facts of {relation}/{arity}; "
                    "`export --to prolog` wraps built-in predicates in kb_holds"
                )
            is_atom = not arity and not self._is_listing
            if is_atom and not (isinstance(relation, str) and relation[:1].isalpha()):
                raise _UnwritableTermError("a fact without arguments must start with a letter")
            if relation in self._hyphenated and arity:
                text = self._format_compound(relation, fact)
            else:
                text = self._format_symbol(relation) if is_atom else self._format_term(fact)
            if text[0] in "#/":  # These would start a comment.
                text = self._format_compound(quote_atom(relation), fact)
        except _UnwritableTermError as error:
            raise terms.create_write_error(fact, str(error)) from None
        return f"{text}\n" if self._is_listing else f"{text}.\n"

    def _format_term(self, term: Term) -> str:
        if type(term) is not tuple:
            return self._format_symbol(term)
        head = term[0]
        if self._is_strict and head in (OPERATORS, LIST, BRACES):
            raise _UnwritableTermError(
                "Datalog has no lists or braces, and evaluates operators; `export --to asp` can hold it"
            )
        if self._is_converted_datalog and term == (PARENTHESES,):
            raise _UnwritableTermError("Prolog has no empty tuple; `export --to prolog` can hold it")
        if head == OPERATORS:
            return self._format_expression(term[1:])
        if head in _BRACKETS:
            items = list(map(self._format_term, term[1:]))
            if head != LIST and len(items) > 1 and not self._is_datalog:
                # These commas are operators, so a prefix operator before one needs quotes.
                items = [quote_atom(item) if _is_operator_name(item) else item for item in items]
            return ", ".join(items).join(_BRACKETS[head])
        if type(head) is str:
            if head in SHAPES or (is_verbatim(head) and head[0] != "'"):
                raise _UnwritableTermError(f"{head} cannot name a relation or a function")
            if self._has_capital_relations and VARIABLE.fullmatch(head):
                return self._format_compound(head, term)
        return self._format_compound(self._format_symbol(head), term)

    def _format_compound(self, functor: str, term: Compound) -> str:
        return f"{functor}({', '.join(map(self._format_term, term[1:]))})"

    def _format_expression(self, pieces: Compound) -> str:
        if len(pieces) < 2 or any(type(piece) is tuple and piece[0] == OPERATORS for piece in pieces):
            raise _UnwritableTermError("its operators and operands make no expression")
        text = ""
        for piece in pieces:
            name = piece[0] if type(piece) is tuple else piece
            # Quotes would make an operator an operand, but the functor | needs them.
            is_symbolic = type(name) is str and SYMBOLIC.fullmatch(name) and not name.startswith("/*")
            if is_symbolic and name != "." and (name != "|" or name is piece):
                if self._is_converted_datalog and name not in _ARITHMETIC:
                    raise _UnwritableTermError(
                        f"Prolog has no Datalog operator {name}; `export --to prolog` can hold it"
                    )
                token = self._format_compound(name, piece) if type(piece) is tuple else name
            else:
                token = self._format_term(piece)
            is_keyword = text.endswith("#") and piece in ("inf", "sup", "infimum", "supremum")
            text += f" {token}" if text and not is_keyword else token
        return text

    def _serialize_symbol(self, symbol: str | Anonymous) -> str:
        text = str(symbol.name) if isinstance(symbol, Anonymous) else symbol
        if self._is_strict:
            if not _DATALOG_CONSTANT.fullmatch(text) or "\r" in text:
                raise _UnwritableTermError(
                    f"{quote_atom(text)} is not a Datalog name, string or small integer; Prolog can hold it"
                )
            return text
        if is_verbatim(text):
            if not self._is_plain_text or text == "[]":
                return text
            if is_canonical_number(text) or ASP_STRING.fullmatch(text):
                return text
            self.has_plain_atoms = True
        elif _is_bare_atom(text) or (self._is_listing and VARIABLE.fullmatch(text)):
            return text
        return quote_atom(text)


def _is_bare_atom(text: str) -> bool:
    """Return whether the atom `text` needs no quotes. Prolog systems disagree about letters past Cyrillic."""
    if NAME.fullmatch(text):
        return text[0].islower() and (
            text.isascii() or all(c.isascii() or (c.isalpha() and c < "\u0500") for c in text)
        )
    # These could start a comment or end a clause.
    return text.isascii() and bool(SYMBOLIC.fullmatch(text)) and not text.startswith((".", "|", "/*"))
