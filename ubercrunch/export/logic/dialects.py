"""The syntax of SWI-Prolog and clingo, and the names of symbols, relations and concepts in a program."""

import re
import unicodedata
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from typing import Any, Literal, Protocol

import numpy as np

from ubercrunch.core.arrays import Terms, mark_used_ids
from ubercrunch.core.document import Anonymous
from ubercrunch.core.metadata import Metadata
from ubercrunch.errors import OutputError
from ubercrunch.export.view import OntologyView
from ubercrunch.formats.logic import prolog, terms
from ubercrunch.formats.logic.terms import LIST, MORE, OPERATORS, PARENTHESES, Term
from ubercrunch.formats.symbols import assign_labels

type Predicate = tuple[str, int]
"""A formatted name and an arity."""

HOLDS = "kb_holds"
"""`kb_holds(length, a, b)` is a statement whose relation cannot be a predicate."""
CALL = "Call"
"""The variable for the id of a call."""

_HELPER_NAMES = {HOLDS, "kb_fact", "kb_least", "kb_local", "kb_mention", "kb_part", "kb_statement", "kb_term"}
_FACT_FORMATS = "prolog", "datalog"
_INTEGER = re.compile(r"0|-?[1-9][0-9]*")
_RADIX_INTEGER = re.compile(r"-?0(?:x[0-9a-fA-F]+|o[0-7]+|b[01]+)")
_NEGATIVE_RADIX = re.compile(r"-[1-9][0-9]?'\w+")
_ASP_BOUNDS = [("inf",), ("sup",), ("infimum",), ("supremum",)]
_WORD = re.compile(r"[A-Za-z0-9]+")


class LogicDialect(Protocol):
    """The syntax in which Prolog and ASP differ."""

    negation: str
    inequality: str

    def format_term(self, term: Term) -> str:
        """Return a symbol or a nested term."""

    def format_compound(self, head: str, arguments: Sequence[str]) -> str:
        """Return a nested term. `arguments` are already formatted, and `head` is not."""

    def format_sequence(self, items: Sequence[str]) -> str:
        """Return a list or tuple of formatted `items`."""

    def is_predicate(self, relation: str, arity: int) -> bool:
        """Return whether `relation` can be a predicate. If not, it is an argument of `HOLDS`."""

    def format_declarations(self, relations: Collection[Predicate], concepts: Collection[Predicate]) -> str:
        """Return the directives that must precede the clauses of these predicates."""


class PrologDialect:
    """SWI-Prolog. Symbols that were read from facts keep their source text, and others stay distinct.

    `wrapper` is a functor that no symbol uses.
    """

    negation = "\\+"
    inequality = "\\=="

    def __init__(self, metadata: Metadata, wrapper: str) -> None:
        is_from_facts = metadata.format in _FACT_FORMATS
        self._formatter = prolog.TermFormatter("prolog", metadata) if is_from_facts else None
        self._is_datalog = metadata.format == "datalog"
        self._wrapper = wrapper

    def format_term(self, term: Term) -> str:
        if self._formatter:
            # A call's argument can be a fragment that does not parse alone, as of `[a | b]` or `x -16'ff`.
            is_fragment = type(term) is not tuple or (term[0] == OPERATORS and "|" in term)
            needs_escape = self._is_datalog or is_fragment
            return self._formatter.format_argument(self._escape_operators(term) if needs_escape else term)
        if type(term) is tuple:
            return self.format_compound(term[0], list(map(self.format_term, term[1:])))
        is_bare = prolog.ASP_NAME.fullmatch(term) or prolog.is_canonical_number(term)
        return term if is_bare else prolog.quote_atom(term)

    def format_compound(self, head: str, arguments: Sequence[str]) -> str:
        if head == LIST:
            return self.format_sequence(arguments)
        return format_call(self.format_term(head), arguments)

    def format_sequence(self, items: Sequence[str]) -> str:
        return f"[{', '.join(items)}]"

    def is_predicate(self, relation: str, arity: int) -> bool:
        is_word = any(map(str.isalpha, relation)) and relation[0] != "$" and not prolog.is_verbatim(relation)
        return is_word and not terms.is_reserved_predicate(relation, arity)

    def format_declarations(self, relations: Collection[Predicate], concepts: Collection[Predicate]) -> str:
        # Calls may overlap, and tabling yields each statement once.
        tabling = format_directive("table", relations)
        return format_directive("discontiguous", [*relations, *concepts]) + tabling

    def _escape_operators(self, term: Term) -> Term:
        """Return `term` with expressions as lists, because Datalog has operators that Prolog cannot parse."""
        if type(term) is not tuple:
            return prolog.quote_atom(term) if _NEGATIVE_RADIX.fullmatch(term) else term
        head, *arguments = map(self._escape_operators, term)
        is_wrapped = head == OPERATORS or term == (PARENTHESES,)
        return (self._wrapper, head, (LIST, *arguments)) if is_wrapped else (head, *arguments)


class AspDialect:
    """clingo. A symbol that is not a name or a 32-bit integer is a string, or clingo would change it.

    `texts` are all the symbols, and `wrapper` is a functor that none of them uses.
    """

    negation = "not"
    inequality = "!="

    def __init__(self, metadata: Metadata, wrapper: str, texts: Sequence[str]) -> None:
        is_from_facts = metadata.format in _FACT_FORMATS
        self._strings = set(filter(prolog.ASP_STRING.fullmatch, texts if is_from_facts else ()))
        self._is_datalog = metadata.format == "datalog"
        self._tuple_head = PARENTHESES if self._is_datalog else LIST
        self._wrapper = wrapper

    def format_term(self, term: Term) -> str:
        if type(term) is tuple:
            if self._is_datalog and term[0] == PARENTHESES and len(term) == 2:
                return self.format_term(term[1])
            if self._is_datalog and term[:2] == (OPERATORS, "#") and term[2:] in _ASP_BOUNDS:
                return f"#{term[2]}"
            return self.format_compound(term[0], list(map(self.format_term, term[1:])))
        if "\0" in term:
            raise OutputError(f"clingo would cut the symbol {term!r:.200} at its NUL; Prolog can hold it")
        is_integer = _INTEGER.fullmatch(term) or (self._is_datalog and _RADIX_INTEGER.fullmatch(term))
        is_int32 = len(term) < 40 and is_integer and abs(int(term, 0)) < 1 << 31
        if is_int32 or prolog.ASP_NAME.fullmatch(term) or term in self._strings:
            return term
        string = '"' + term.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
        return format_call(self._wrapper, [string]) if string in self._strings else string

    def format_compound(self, head: str, arguments: Sequence[str]) -> str:
        if head == self._tuple_head:
            return self.format_sequence(arguments)
        if prolog.ASP_NAME.fullmatch(head) and arguments:
            return format_call(head, arguments)
        return format_call(self._wrapper, [self.format_term(head), self.format_sequence(arguments)])

    def format_sequence(self, items: Sequence[str]) -> str:
        return f"({', '.join(items)}{',' * (len(items) == 1)})"

    def is_predicate(self, relation: str, arity: int) -> bool:
        return bool(prolog.ASP_NAME.fullmatch(relation))

    def format_declarations(self, relations: Collection[Predicate], concepts: Collection[Predicate]) -> str:
        shown = "".join(f"#show {name}/{arity}.\n" for name, arity in relations) or "#show.\n"
        return shown + "".join(f"#defined {name}/{arity}.\n" for name, arity in concepts)


class ProgramVocabulary(dict[int, str]):
    """Maps a symbol id to its program text, on demand. The id of a nested term maps to the whole term."""

    def __init__(self, view: OntologyView, language: Literal["prolog", "asp"]) -> None:
        self._view, self._texts, metadata = view, view.symbol_texts, view.document.metadata
        self._is_anonymous = view.document.symbols.is_anonymous
        self.is_from_facts = metadata.format in _FACT_FORMATS
        texts = enumerate(self._texts if self.is_from_facts else ())
        self.term_relations = {symbol for symbol, text in texts if ")" in text and terms.is_reserved(text)}
        """The relations of the statements that encode nested terms, and assert nothing."""
        reserved = {*_HELPER_NAMES, *map(self.get_functor, self._find_relations())}
        helpers = deduplicate_identifiers(["sk", "exception", "occurrence", "term"], reserved)
        self.skolem_name, self.exception_name, self.occurrence_name, wrapper = helpers
        names = (to_snake_case(definition.name, "concept") for definition in view.document.definitions)
        self.concepts = deduplicate_identifiers(names, reserved.union(helpers, terms.RESERVED_NAMES))
        self.statement_name, self.derived_name = deduplicate_identifiers(
            ["statement", "derived"], reserved.union(self.concepts)
        )
        """The predicates for a variable relation in a rule's body and in its head."""
        self.dialect: LogicDialect = (
            PrologDialect(metadata, wrapper)
            if language == "prolog"
            else AspDialect(metadata, wrapper, self._texts)
        )
        self._term_rows = [
            tuple(row)
            for table in (view.cache.plain.statements.values() if self.term_relations else ())
            for row in table[np.isin(table[:, 0], list(self.term_relations))].tolist()
        ]
        self.term_statements: dict[int, Terms] = {row[1]: row for row in self._term_rows if len(row) > 1}
        """For the id of each nested term, the statement that encodes it."""
        self.get_predicate = cache(self._make_predicate)

    def __missing__(self, symbol: int) -> str:
        nested_term = self._nested_terms.get(symbol) if symbol in self.term_statements else None
        self[symbol] = text = self.dialect.format_term(nested_term or self._make_leaf(symbol))
        return text

    def get_functor(self, relation: int) -> str:
        """Return the functor or shape of the terms that `relation` encodes."""
        return self._get_text(relation).removesuffix(terms.NESTED_SUFFIX)

    def format_goal(self, relation: int, arguments: Sequence[str]) -> str:
        """Return the goal of `relation` with formatted `arguments`."""
        name, arity = self.get_predicate(relation, len(arguments))
        return format_call(name, arguments if arity == len(arguments) else [self[relation], *arguments])

    def format_operand(self, symbol: int) -> str:
        """Return `symbol` as an operand of an inequality, in parentheses if it may be an operator."""
        text = self[symbol]
        is_word = any(map(str.isalnum, text)) and text.strip("'") not in terms.OPERATOR_NAMES
        return text if is_word and not self.term_relations else f"({text})"

    def format_nested_term(self, relation: int, arguments: Sequence[str]) -> str:
        """Return the term that `relation` encodes, with formatted `arguments`."""
        return self.dialect.format_compound(self.get_functor(relation), arguments)

    def make_variables(self, concept: int) -> list[str]:
        """Return a variable name for each slot of `concept`."""
        names = map(to_camel_case, self._view.summary.get_slot_names(concept))
        return deduplicate_identifiers(names, {CALL, "Local", "Maker"})

    def format_operator_directives(self) -> str:
        """Return the directives of the source program that its terms need in order to parse."""
        if OPERATORS not in map(self.get_functor, self.term_relations):
            return ""
        table = self._view.cache.plain.statements.get(3, np.zeros((0, 3), np.int32))
        is_program = np.isin(table[:, 0], [s for s, text in enumerate(self._texts) if text == prolog.PROGRAM])
        goals: list[Term] = []
        for text in map(self._get_text, table[is_program, 2].tolist()):
            with suppress(terms.ParseError):  # Datalog text need not be Prolog, and defines no operators.
                for clause, start, _ in prolog.parse_clauses(text, "prolog"):
                    if text.startswith(prolog.PROGRAM, start):
                        terms.check_depth(tuple(clause), start)
                        goals += _find_operator_goals(tuple(clause))
        return "".join(f":- {self.dialect.format_term(goal)}.\n" for goal in goals)

    def _make_predicate(self, relation: int, arity: int) -> Predicate:
        text = self._get_text(relation)
        is_usable_name = not self._is_anonymous[relation] and text not in _HELPER_NAMES
        if not (is_usable_name and self.dialect.is_predicate(text, arity)):
            return HOLDS, arity + 1
        return self[relation], arity

    def _find_relations(self) -> set[int]:
        """Return every symbol that can be the relation of a statement, an exception or a rule's goal."""
        cache = self._view.cache
        columns = (table[:, 0] for table in cache.plain.statements.values())
        relations = set(np.flatnonzero(mark_used_ids(columns, len(self._is_anonymous))).tolist())
        for concept, lines in enumerate(self._view.expansion_lines):
            relations.update(line[0] for line in cache.document.definitions[concept].statements)
            for term in {line[0] for line in lines}:
                relations.update(cache.instances[concept][:, ~term].tolist() if term < 0 else [term])
        relations.update(line[0] for rule in cache.document.rules for line in (rule.head, *rule.body))
        return {symbol for symbol in relations if symbol >= 0}

    def _get_text(self, symbol: int) -> str:
        return self._labels[symbol] if self._is_anonymous[symbol] else self._texts[symbol]

    def _make_leaf(self, symbol: int) -> Term:
        return (self.skolem_name, self._labels[symbol]) if self._is_anonymous[symbol] else self._texts[symbol]

    @cached_property
    def _labels(self) -> dict[int, str]:
        return label_anonymous_symbols(self._view, "n")

    @cached_property
    def _nested_terms(self) -> dict[int, Term]:
        @cache
        def get_value(symbol: int) -> Any:
            is_term_id = symbol in self.term_statements and self._is_anonymous[symbol]
            return Anonymous(self._labels[symbol]) if is_term_id else self._make_leaf(symbol)

        statements = [tuple(map(get_value, row)) for row in self._term_rows]
        roots = [symbol for symbol, row in self.term_statements.items() if self.get_functor(row[0]) != MORE]
        return dict(terms.nest_facts([*statements, *((symbol, get_value(symbol)) for symbol in roots)]))


def _find_operator_goals(term: Term) -> Iterator[Term]:
    """Yield the goals in the directive `term` that define operators or load a CLP library."""
    match term:
        case ("op", str(priority), str(), _) if priority.isdecimal():
            yield term
        case ("use_module", ("library", str(name)), *_) if re.fullmatch(r"clp\w+", name):
            yield term[:2]
        case tuple():
            for part in term:
                yield from _find_operator_goals(part)


def format_call(name: str, arguments: Sequence[str]) -> str:
    """Return a goal or a compound term, from its formatted parts."""
    return f"{name}({', '.join(arguments)})" if arguments else name


def format_clause(head: str, goals: list[str]) -> str:
    """Return a rule with one goal on each line."""
    return f"{head} :-\n    " + ",\n    ".join(goals) + ".\n"


def format_directive(directive: str, predicates: Collection[Predicate]) -> str:
    """Return a Prolog declaration of `predicates`, or "" if there are none."""
    for name, arity in predicates:
        if arity > terms.MAX_ARITY:
            limit = f"SWI-Prolog allows {terms.MAX_ARITY:,}"
            raise OutputError(f"{name} would have {arity:,} arguments, and {limit}")
    indicators = (f"({p})/{n}" if p in terms.OPERATOR_NAMES else f"{p}/{n}" for p, n in predicates)
    return f":- {directive}\n    " + ",\n    ".join(indicators) + ".\n" if predicates else ""


def format_comment_name(name: str) -> str:
    """Return `@name` with spaces for unprintable characters, so that it fits a line comment."""
    return "@" + "".join(c if c.isprintable() else " " for c in name)


def label_anonymous_symbols(view: OntologyView, prefix: str) -> dict[int, str]:
    """Return a unique alphanumeric label for each anonymous symbol. Generated labels start with `prefix`."""
    symbols = np.flatnonzero(view.document.symbols.is_anonymous).tolist()
    return dict(zip(symbols, assign_labels([view.symbol_texts[s] for s in symbols], prefix), strict=True))


def deduplicate_identifiers(names: Iterable[str], reserved: Container[str] = ()) -> list[str]:
    """Return `names`, with a suffix such as `_2` on each one that is repeated or in `reserved`."""
    identifiers: dict[str, None] = {}
    last_suffixes: dict[str, int] = {}
    for stem in names:
        name = stem
        while name in identifiers or name in reserved:
            last_suffixes[stem] = last_suffixes.get(stem, 1) + 1
            name = f"{stem}_{last_suffixes[stem]}"
        identifiers[name] = None
    return list(identifiers)


def to_snake_case(name: str, prefix: str) -> str:
    """Convert `VAV+Room` to `vav_room`. Prepend `prefix` unless the result starts with a letter."""
    return "_".join(_split_words(name, prefix)).lower()


@lru_cache(1 << 12)  # Most slots have the same few names.
def to_camel_case(name: str) -> str:
    """Convert `air_flow` to `AirFlow`."""
    return "".join(word[0].upper() + word[1:] for word in _split_words(name, "x"))


def _split_words(name: str, prefix: str) -> list[str]:
    words = _WORD.findall(unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode())
    return words if words and words[0][0].isalpha() else [prefix, *words]
