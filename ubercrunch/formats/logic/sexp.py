"""Read and write S-expressions, and their dialects: MELD, SME descriptions, plans and PDDL."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
from lark import Token, Transformer

from ubercrunch.core.document import Anonymous, Document, Statement
from ubercrunch.core.metadata import Metadata
from ubercrunch.errors import TERM_NESTING_LIMIT, InputError
from ubercrunch.formats.base import ReadResult
from ubercrunch.formats.kb.tokenizer import is_valid_name
from ubercrunch.formats.logic import terms
from ubercrunch.formats.logic.terms import LIST, PREFIXED, SHAPES, Compound, ParseError, Term, has_head
from ubercrunch.formats.symbols import deduplicate_names, intern_statements

type _Forms = list[SexpForm]

TOP = "(top)"
"""The relation of a top-level form that is not a list with a symbol first."""

_MICROTHEORY = "in-microtheory"
_MICROTHEORY_PREFIX = f"({_MICROTHEORY} "
_SEXP_EXTENSIONS = (".sexp", ".sexpr", ".kif")
_SME_FIELDS = ("entities", "expressions", "documentation", "notes")
_PROBLEM, _OBJECT, _INIT, _GOAL = "(problem)", "object:", "init:", "goal:"
_BAR_QUOTED = re.compile(r"\|(?:[^|\\]|\\.)*+\|", re.DOTALL)
_FLAT = re.compile(r"\(([^)]*)\)")
_UNQUOTED = re.compile(rf'([^";|\\]+)|;[^\r\n]*|"(?:[^"\\]|\\.)*+"|{_BAR_QUOTED.pattern}|\\.', re.DOTALL)


class SexpForm(NamedTuple):
    """A term, and its offset in the text."""

    term: Term
    start: int


class _SexpTransformer(Transformer[Token, Any]):
    def start(self, runs: list[_Forms]) -> _Forms:
        return [form for run in runs for form in run]

    def atom(self, children: list[Any]) -> _Forms:
        token = children[0]
        return [SexpForm(_parse_symbol(token.value) if token[0] == "|" else token.value, token.start_pos)]

    def string(self, children: list[Any]) -> _Forms:
        return [SexpForm(children[0].value, children[0].start_pos)]

    def flats(self, children: list[Any]) -> _Forms:
        token = children[0]
        return [
            SexpForm(tuple(flat[1].split()), token.start_pos + flat.start()) for flat in _FLAT.finditer(token)
        ]

    def prefixed(self, children: list[Any]) -> _Forms:
        prefix, (first, *rest) = children
        return [SexpForm((PREFIXED, prefix.value, first.term), prefix.start_pos), *rest]

    def list(self, children: Any) -> _Forms:
        items = tuple([form.term for run in children[1:] for form in run])
        has_head = items and type(items[0]) is str and not terms.is_reserved(items[0]) and items[0] != TOP
        return [SexpForm(items if has_head else (LIST, *items), children[0].start_pos)]


_PARSER = terms.build_parser(["sexp.lark"], _SexpTransformer(), "start")
_ATOM, _STRING, _PREFIX = (
    re.compile(_PARSER.get_terminal(name).pattern.to_regexp()) for name in ("ATOM", "STRING", "PREFIX")
)


@contextmanager
def _open_forms(text: str, source_name: str, skip_invalid: bool = False) -> Iterator[list[SexpForm]]:
    """Yield the top-level forms. A `ParseError` in the text or in the block becomes an `InputError`."""
    try:
        yield _parse_forms(
            terms.drop_invalid_lines(text, source_name, _parse_forms) if skip_invalid else text
        )
    except ParseError as error:
        raise error.to_input_error(text, source_name) from None


def _parse_forms(text: str) -> list[SexpForm]:
    forms: list[SexpForm] = terms.parse_text(_PARSER, text, "start")
    for form in forms:
        terms.check_depth(*form)
    return forms


def _fold_case(text: str) -> str:
    """Convert `text` to lower case, except for strings, `|barred|` names and escaped characters."""
    return _UNQUOTED.sub(lambda match: match[1].lower() if match[1] else match[0], text)


def _list_facts(document: Document) -> list[Compound]:
    return terms.nest_facts(terms.list_text_statements(document))


def _list_items(term: Term) -> list[Term]:
    """Return the items of the list `term`, including its head."""
    return list(term[1:] if term[0] == LIST else term)


def _convert_to_fact(term: Term) -> Term:
    """Return the top-level form `term` as a fact."""
    return term if type(term) is tuple and term[0] not in SHAPES else (TOP, term)


def _convert_to_form(fact: Term) -> Term:
    """Invert `_convert_to_fact`."""
    return fact[1] if fact[0] == TOP and len(fact) == 2 else fact


def _format_term(
    term: Term, is_multiline: Callable[[Term], bool] = lambda _: False, indent: str = "\n  "
) -> str:
    """Return the text of `term`. In a list for which `is_multiline` holds, each inner list starts a line."""
    if type(term) is not tuple:
        return _format_symbol(str(term.name) if isinstance(term, Anonymous) else term)
    if term[0] == PREFIXED and len(term) == 3:
        text = f"{term[1]}{_format_term(term[2])}"
        if (prefix := _PREFIX.match(text)) and prefix[0] == term[1]:
            return text
    if term[0] in SHAPES and term[0] != LIST:
        raise terms.create_write_error(term, "S-expressions have no such kind of term")
    separator = indent if is_multiline(term) else " "
    parts = [
        f"{separator if type(item) is tuple else ' '}{_format_term(item, is_multiline, indent + '  ')}"
        for item in _list_items(term)
    ]
    return f"({''.join(parts).lstrip()})"


@lru_cache(1 << 16)
def _format_symbol(symbol: str) -> str:
    return symbol if _is_verbatim(symbol) else _add_bars(symbol)


def _parse_symbol(token: str) -> str:
    """`|Ann Lee|` is the symbol `Ann Lee`. `|Ann|` keeps its bars, since Lisp tells it from `Ann`."""
    if not _BAR_QUOTED.fullmatch(token):
        return token
    text = _remove_bars(token)
    return _add_bars(text) if _is_verbatim(text) else text


def _is_verbatim(symbol: str) -> bool:
    while _BAR_QUOTED.fullmatch(symbol):
        if _add_bars(inner := _remove_bars(symbol)) != symbol:
            return False
        symbol = inner
    return bool(_ATOM.fullmatch(symbol) or _STRING.fullmatch(symbol))


def _add_bars(text: str) -> str:
    return "|" + re.sub(r"[|\\]", r"\\\g<0>", text) + "|"


def _remove_bars(token: str) -> str:
    return re.sub(r"(?s)\\(.)", r"\1", token[1:-1])


def read_sexp(text: str, source_name: str, skip_invalid: bool = False) -> ReadResult:
    """Read a statement for each top-level form and each nested list: `(on a b)` becomes `on a b`."""
    flattener = terms.TermFlattener()
    with _open_forms(text, source_name, skip_invalid) as forms:
        for form in forms:
            flattener.add(_convert_to_fact(form.term))
    return flattener.build_result(Metadata(format="sexp"))


def write_sexp(document: Document) -> Iterator[str]:
    """Return a line for each fact."""
    return iter([f"{_format_term(_convert_to_form(fact))}\n" for fact in _list_facts(document)])


def read_meld(text: str, source_name: str) -> ReadResult:
    """Read a knowledge file of Companions or SME. Each expression gets an id, for structure mapping.

    An asserted expression also gets the statement `"(in-microtheory NAME)" _:id`.
    """
    flattener = terms.TermFlattener(suffix="")
    context = TOP
    with _open_forms(text, source_name) as forms:
        for term, _ in forms:
            if has_head(term, _MICROTHEORY) and len(term) > 1:
                context = _format_term(term)
                flattener.add((context,))
            else:
                flattener.add((context, term))
    return flattener.build_result(Metadata(format="meld"))


def write_meld(document: Document) -> Iterator[str]:
    """Return each microtheory with its assertions. Statements from another format are written as facts."""
    if document.metadata.format != "meld":
        return write_sexp(document)
    assertions: dict[str, list[str]] = defaultdict(list)
    for fact in terms.nest_facts(
        terms.list_text_statements(document), lambda relation: not _is_context(relation)
    ):
        context, *expressions = fact
        if len(expressions) > 1 or not (context in assertions or _is_single_form(context)):
            raise terms.create_write_error(fact, "an assertion is a microtheory and one expression")
        assertions[context] += [f"{_format_term(expression)}\n" for expression in expressions]
    top_level = sorted(assertions.pop(TOP, []))
    blocks = [f"{name}\n{''.join(sorted(lines))}" for name, lines in sorted(assertions.items())]
    return iter(top_level + blocks)


def list_expressions(document: Document) -> Document:
    """Return the plain `document` without the statements that assign expressions to microtheories."""
    is_context = np.array(list(map(_is_context, document.symbols.values)), np.bool_)
    kept = {length: table[~is_context[table[:, 0]]] for length, table in document.statements.items()}
    return replace(document, statements={length: table for length, table in kept.items() if len(table)})


def _is_context(relation: Hashable) -> bool:
    return relation == TOP or (isinstance(relation, str) and relation.lower().startswith(_MICROTHEORY_PREFIX))


def _is_single_form(text: str) -> bool:
    try:
        with _open_forms(text, "") as forms:
            return len(forms) == 1
    except InputError:
        return False


def read_sme(text: str, source_name: str) -> ReadResult:
    """Read each expression of a description as `predicate _:id argument...`, and the rest as metadata."""
    ids: dict[Statement, int] = {}
    names: dict[Hashable, str] = {}
    with _open_forms(text, source_name) as forms:
        descriptions = [form for form in forms if _is_description(form.term)]
        if not descriptions:
            raise ParseError("there is no (defdescription ...); read other forms with --from sexp", 0)
        declarations = [_format_term(form.term) for form in forms if not _is_description(form.term)]
        for term, start in descriptions:
            fields, expressions = _parse_fields(list(term[2:]), start)
            declarations.append(
                _format_term((*term[:2], *(item for field in fields.items() for item in field)))
            )
            entities = fields.get("entities")
            entity_names = _list_items(_fold_term(entities)) if type(entities) is tuple else []
            resolver = _ExpressionResolver(ids, entity_names, start)
            names |= resolver.resolve_entries(list(map(_fold_term, expressions)))
    labels = [names.get(number, f"e{number + 1}") for number in range(len(ids))]
    symbols = list(map(Anonymous, deduplicate_names(list(labels), [True] * len(ids))))
    statements = [
        [symbols[part] if type(part) is int else part for part in (head, number, *arguments)]
        for (head, *arguments), number in ids.items()
    ]
    metadata = Metadata(format="sme", relation="first", sme_declarations=declarations)
    return intern_statements(statements, metadata)


def _is_description(term: Term) -> bool:
    return type(term) is tuple and term[0].lower().rpartition(":")[2] == "defdescription" and len(term) > 1


def _parse_fields(items: list[Term], start: int) -> tuple[dict[str, Term], list[Term]]:
    """Return the other fields of a description, and its expressions, whose keyword is optional."""
    fields = {"documentation": items.pop(0)} if items and items[0][0] == '"' else {}
    expressions = []
    rest = iter(items)
    for item in rest:
        if type(item) is tuple:
            expressions.append(item)
            continue
        key, value = item.lower().lstrip(":"), next(rest, None)
        if key not in _SME_FIELDS or value is None:
            cause = f"this description has {item} where a field should be: {', '.join(_SME_FIELDS)}"
            raise ParseError(cause, start)
        if key == "expressions" and type(value) is tuple:
            expressions += _list_items(value)
        else:
            fields[key] = value
    return fields, expressions


def _fold_term(term: Term) -> Term:
    """Convert `term` to lower case outside quotes, since the Lisp reader ignores case."""
    if type(term) is tuple:
        return tuple(map(_fold_term, term))
    return term if set(term) & set('"| \\') else term.lower()


class _ExpressionResolver:
    """Numbers the expressions of one description. A name may be used before its definition."""

    def __init__(self, ids: dict[Statement, int], entities: list[Term], start: int) -> None:
        self._ids = ids
        self._entities = set(entities)
        self._start = start
        self._named: dict[str, Compound] = {}
        self._ambiguous: set[str] = set()
        self._numbers: dict[str, Hashable] = {}

    def resolve_entries(self, entries: list[Term]) -> dict[Hashable, str]:
        """Add the expressions of `entries` to `ids`, and return their names by id."""
        for expression in list(map(self._register_name, entries)):
            self._resolve_term(expression, 0)
        valid_names = [name for name in self._named if is_valid_name("ANONYMOUS", name)]
        return {self._resolve_term(self._named[name], 0): name for name in valid_names}

    def _register_name(self, entry: Term) -> Compound:
        """Return the expression of `entry`, which may have the form `(expression :name name)`."""
        match entry:
            case (head, tuple() as expression, ":name", str() as name) if head == LIST:
                if self._named.setdefault(name, expression) != expression:
                    self._ambiguous.add(name)
                return expression
            case tuple():
                return entry
        raise ParseError(f"this description has {entry} where an expression should be", self._start)

    def _resolve_term(self, term: Term, depth: int) -> Hashable:
        """Return `term` if it is an entity, or else the id of its expression."""
        if depth > 2 * TERM_NESTING_LIMIT:
            cause = f"in this description, names refer to themselves or {terms.NESTING_LIMIT_MESSAGE}"
            raise ParseError(cause, self._start)
        if type(term) is tuple:
            head, *arguments = self._register_name(term)
            key = (head, *(self._resolve_term(argument, depth + 1) for argument in arguments))
            return self._ids.setdefault(key, len(self._ids))
        if term not in self._named or term in self._entities:
            return term
        if term in self._ambiguous:
            cause = f"this description uses the name {term}, which it gives to two expressions"
            raise ParseError(cause, self._start)
        if term not in self._numbers:
            self._numbers[term] = self._resolve_term(self._named[term], depth + 1)
        return self._numbers[term]


def read_plan(text: str, source_name: str, skip_invalid: bool = False) -> ReadResult:
    """Read each step as `action _:before _:after argument...`. Consecutive steps share a state."""
    flattener = terms.TermFlattener()
    # A plan ignores case, as PDDL does. An S-expression file that is read as a sequence does not.
    is_sexp = not set(PurePath(source_name.lower()).suffixes).isdisjoint(_SEXP_EXTENSIONS)
    with _open_forms(text if is_sexp else _fold_case(text), source_name, skip_invalid) as forms:
        for number, form in enumerate(forms):
            action, *arguments = _convert_to_fact(form.term)
            flattener.add((action, Anonymous(f"s{number}"), Anonymous(f"s{number + 1}"), *arguments))
    return flattener.build_result(Metadata(format="plan"))


def write_plan(document: Document) -> Iterator[str]:
    """Return a line for each step, in order. In a temporal plan, it also has the step's time and duration."""
    steps: dict[Anonymous, Compound] = {}
    for step in _list_facts(document):
        if list(map(type, step[1:3])) != [Anonymous, Anonymous] or step[1] in steps:
            raise terms.create_write_error(
                step, "a step of a plan starts with the anonymous states before and after it"
            )
        steps[step[1]] = step
    reached = {step[2] for step in steps.values()}
    state = next((state for state in steps if state not in reached), None)
    parts: list[str] = []
    while state in steps:
        action, _, state, *arguments = steps.pop(state)
        text = _format_term(_convert_to_form((action, *arguments)))
        if parts and (parts[-2].endswith(":") or text.startswith("[")):
            parts[-1] = " "
        parts += [text, "\n"]
    for step in steps.values():
        raise terms.create_write_error(
            step, "a file holds one plan, and this step is in another; save several plans as .kb"
        )
    return iter(parts)


def read_pddl(text: str, source_name: str) -> ReadResult:
    """Read a statement for each object, initial fact and goal of a problem. The rest is one nested term."""
    flattener = terms.TermFlattener()
    with _open_forms(_fold_case(text), source_name) as forms:
        for term, start in forms:
            if not _is_definition(term):
                cause = "PDDL is made of (define ...); read other forms with --from plan or sexp"
                raise ParseError(cause, start)
            if len(term) < 2 or not has_head(term[1], "problem"):
                flattener.add(term)
                continue
            problem = flattener.create_id("p")
            sections: list[Term] = []
            for section in term[1:]:
                # Members return to the first section of their kind.
                is_first = type(section) is tuple and not any(
                    has_head(s, section[0].lower()) for s in sections
                )
                rest, members = _split_section(section) if is_first else (section, [])
                sections.append(rest)
                for relation, *arguments in members:
                    flattener.add((relation, problem, *arguments))
            flattener.add((_PROBLEM, problem, (term[0], *sections)))
    return flattener.build_result(Metadata(format="pddl"))


def write_pddl(document: Document) -> Iterator[str]:
    """Return the domains, and then the problems."""
    definitions, problems = [], []
    members: dict[Anonymous, list[Compound]] = defaultdict(list)
    for fact in _list_facts(document):
        is_of_problem = len(fact) > 1 and type(fact[1]) is Anonymous
        if _is_definition(fact):
            definitions.append(fact)
        elif is_of_problem and fact[0] == _PROBLEM and len(fact) == 3 and _is_definition(fact[2]):
            problems.append(fact)
        elif is_of_problem:
            members[fact[1]].append(fact)
        else:
            raise terms.create_write_error(
                fact, "it is not part of a PDDL domain or problem; .sexp can hold it"
            )
    for _, problem, (head, *sections) in problems:
        definitions.append((head, *(_merge_section(section, members[problem]) for section in sections)))
    for remaining in filter(None, members.values()):
        raise terms.create_write_error(remaining[0], "it belongs to no section of a PDDL problem")
    return iter([f"{_format_term(definition, _is_multiline)}\n" for definition in definitions])


def _is_definition(term: Term) -> bool:
    return has_head(term, "define") or has_head(term, "in-package")


def _split_section(section: Compound) -> tuple[Compound, list[Compound]]:
    """Return `section` without its unordered members, and those members."""
    if has_head(section, ":objects") and (objects := _parse_typed_list(section[1:])):
        return section[:1], objects
    if has_head(section, ":init"):
        return _extract_atoms(section, _INIT)
    if _is_conjunctive_goal(section):
        rest, goals = _extract_atoms(section[1], _GOAL)
        return (section[0], rest), goals
    return section, []


def _extract_atoms(parent: Compound, prefix: str) -> tuple[Compound, list[Compound]]:
    members = [(f"{prefix}{fact[0]}", *fact[1:]) for fact in parent[1:] if _convert_to_fact(fact) is fact]
    return (parent[0], *(item for item in parent[1:] if _convert_to_fact(item) is not item)), members


def _parse_typed_list(items: Compound) -> list[Compound] | None:
    """Return the objects of `a b - type c`, or None if `items` is not such a list."""
    objects: list[Compound] = []
    untyped: list[Term] = []
    rest = iter(items)
    for item in rest:
        if item != "-":
            untyped.append(item)
        elif not untyped or (kind := next(rest, None)) is None:
            return None
        else:
            objects += [(_OBJECT, name, kind) for name in untyped]
            untyped = []
    return objects + [(_OBJECT, name) for name in untyped]


def _merge_section(section: Term, members: list[Compound]) -> Term:
    """Invert `_split_section`, and remove the merged facts from `members`."""
    if has_head(section, ":objects"):
        objects = [member for member in members if member[0] == _OBJECT and len(member) in (3, 4)]
        members[:] = [member for member in members if member[0] != _OBJECT or len(member) not in (3, 4)]
        by_type = defaultdict(list)
        for _, _, name, *kind in sorted(objects, key=len, reverse=True):
            by_type[("-", *kind) if kind else ()].append(name)
        return (*section, *(item for kind, names in by_type.items() for item in (*names, *kind)))
    if has_head(section, ":init"):
        return (*section, *_pop_members(members, _INIT))
    if _is_conjunctive_goal(section):
        return section[0], (*section[1], *_pop_members(members, _GOAL))
    return section


def _pop_members(members: list[Compound], prefix: str) -> list[Compound]:
    selected = [(m[0].removeprefix(prefix), *m[2:]) for m in members if str(m[0]).startswith(prefix)]
    members[:] = [member for member in members if not str(member[0]).startswith(prefix)]
    return selected


def _is_conjunctive_goal(section: Term) -> bool:
    return has_head(section, ":goal") and len(section) == 2 and has_head(section[1], "and")


def _is_multiline(term: Compound) -> bool:
    return any(has_head(term, head) for head in ("define", ":init", "and"))
