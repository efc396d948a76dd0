"""Reads rules, givens and goals from Prolog text or Python values."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

from ubercrunch.errors import InputError
from ubercrunch.experience.exor import terms
from ubercrunch.experience.exor.terms import NEGATION, Goal, HornClause, Indicator, get_indicator, is_compound
from ubercrunch.formats.base import decode_text
from ubercrunch.formats.logic import prolog
from ubercrunch.formats.logic.terms import BRACES, LIST, OPERATORS, PARENTHESES, ParseError, Term, check_depth
from ubercrunch.validation import ExperienceError, validate_hashable

type Givens = str | Iterable[Sequence[Any]]
"""Prolog facts, or tuples of a relation and its arguments."""

_MAX_BRANCHES = 256
_IGNORED_DIRECTIVES = frozenset({"dynamic", "discontiguous", "table"})
_CONTROL_CONSTRUCTS = frozenset({":-", "!", "->", ",", ";", "|", NEGATION})
_OPERATOR_HINTS = {"<=": "; write =<", "=>": "; write >="}
# Calls to these are rejected, since the calling rule would otherwise fail silently.
_UNSUPPORTED_PREDICATES = """
    findall/3 bagof/3 setof/3 forall/2 aggregate_all/3 call/1 call/2 call/3 once/1 dif/2 between/3 succ/2
    assert/1 asserta/1 assertz/1 retract/1 write/1 writeln/1 print/1 format/1 format/2 nl/0 member/2
    memberchk/2 append/3 reverse/2 select/3 sort/2 msort/2 sum_list/2 nth0/3 nth1/3 maplist/2 maplist/3
    functor/3 arg/3 atomic/1 compound/1 is_list/1 ground/1 float/1
"""


def load_source(rules: str | os.PathLike[str]) -> tuple[str, str]:
    """Return the text of `rules` and its source name. A single line that ends in an extension is a path."""
    if not isinstance(rules, str | os.PathLike):
        raise ExperienceError(f"rules must be Prolog text or a path, got {type(rules).__name__}")
    if isinstance(rules, str) and ("\n" in rules or ":-" in rules or not Path(rules).suffix[1:].isalnum()):
        return rules, "<rules>"
    path = os.fspath(rules)
    try:
        return decode_text(Path(path).read_bytes(), path), path
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", path) from None


def read_rules(text: str, source_name: str) -> list[HornClause]:
    """Return the rules and facts in `text`. A body with `;` gives one rule for each branch."""
    rules: list[tuple[HornClause, int]] = []
    with _locate_errors(text, source_name):
        for parser, clause in _iter_clauses(text):
            is_rule = is_compound(clause, ":-", 2)
            head = parser.parse_head(clause[1] if is_rule else clause)
            bodies = parser.parse_body(clause[2]) if is_rule else [()]
            rules += [(HornClause(head, body), parser.offset) for body in bodies]
        defined = {get_indicator(rule.head) for rule, _ in rules}
        for rule, offset in rules:
            _check_supported(rule.body, defined, offset)
    if not rules:
        raise ExperienceError("there are no rules")
    return [rule for rule, _ in rules]


def read_givens(givens: Givens) -> list[Goal]:
    """Return the ground facts in `givens`."""
    if not isinstance(givens, Iterable) or isinstance(givens, bytes | dict):
        raise ExperienceError(f"givens must be Prolog facts or tuples, got {type(givens).__name__}")
    if not isinstance(givens, str):
        return list(map(_convert_to_fact, givens))
    facts = []
    with _locate_errors(givens, "<givens>"):
        for parser, clause in _iter_clauses(_terminate_clause(givens)):
            facts.append(parser.parse_head(clause))
            if variables := terms.list_variables(clause):
                name = variables[0].name
                raise ParseError(f"a given has the variable {name}; quote it: '{name}'", parser.offset)
    return facts


def read_goal(text: str, defined: set[Indicator]) -> Goal:
    """Return the single goal in `text`. `defined` has the predicates that have rules or facts."""
    if not isinstance(text, str):
        raise ExperienceError(f"goal must be Prolog text, such as 'time(bus, T)', got {text!r:.60}")
    with _locate_errors(text, "<goal>"):
        clauses = _iter_clauses(_terminate_clause(text.replace("?-", "  ", text.lstrip().startswith("?-"))))
        bodies = [body for parser, clause in clauses for body in parser.parse_body(clause)]
        if list(map(len, bodies)) != [1]:
            raise ParseError("expected exactly one goal; combine several in a rule", 0)
        _check_supported(bodies[0], defined, 0)
    return bodies[0][0]


def convert_to_python(term: Term) -> Any:
    """Return `term` with each Prolog list as a `list`, and each variable as None."""
    items, tail = terms.split_list(term)
    if tail == terms.NIL:
        return list(map(convert_to_python, items))
    if type(term) is tuple:
        return tuple(map(convert_to_python, term))
    return None if type(term) is terms.LogicVariable else term


def _convert_to_fact(given: Any) -> Goal:
    if not isinstance(given, tuple | list) or not given or not isinstance(given[0], str):
        raise ExperienceError(f"a given must be a tuple of a relation and its arguments, got {given!r:.60}")
    return tuple(map(_convert_to_term, given))


def _convert_to_term(value: Any) -> Term:
    if isinstance(value, list):
        return terms.build_list(list(map(_convert_to_term, value)))
    if isinstance(value, tuple):
        return _convert_to_fact(value)
    value = validate_hashable("a number in givens", value)
    if type(value) not in (str, int, float, bool):
        raise ExperienceError(f"a given must hold strings, numbers, lists or tuples, got {value!r:.60}")
    return str(value).lower() if type(value) is bool else value


def _terminate_clause(text: str) -> str:
    """Return `text` with its final full stop, which the user may omit."""
    try:
        prolog.parse_clauses(text, "prolog")
    except ParseError:
        return text if text.rstrip().endswith(".") else f"{text}\n."
    return text


@contextmanager
def _locate_errors(text: str, source_name: str) -> Iterator[None]:
    try:
        yield
    except ParseError as error:
        raise error.to_input_error(text, source_name) from None


def _iter_clauses(text: str) -> Iterator[tuple[_ClauseParser, Term]]:
    for expressions, offset, _ in prolog.parse_clauses(text, "prolog"):
        tokens = _flatten_expressions(expressions)
        if not tokens or tokens[0] in (":-", "?-"):
            if tokens[1:] and _get_name(tokens[1]) not in _IGNORED_DIRECTIVES:
                raise ParseError("directives and queries are not supported here", offset)
            continue
        check_depth(tuple(tokens), offset)
        parser = _ClauseParser(offset)
        try:
            clause = parser.parse_expressions(expressions)
        except RecursionError:
            raise ParseError("this clause is too long; split it", offset) from None
        yield parser, clause


def _flatten_expressions(expressions: Sequence[Term]) -> list[Term]:
    """Return the operands and operators of `expressions`, with a comma between each two expressions."""
    tokens: list[Term] = []
    for expression in expressions:
        has_operators = type(expression) is tuple and expression[0] == OPERATORS
        tokens += [",", *(expression[1:] if has_operators else [expression])]
    return tokens[1:]


def _get_name(token: Term) -> str:
    return token[0] if type(token) is tuple else token


def _check_supported(goals: Iterable[Goal], defined: set[Indicator], offset: int) -> None:
    for goal in goals:
        name = f"{goal[0]}/{len(goal) - 1}"
        if goal[0] == NEGATION:
            _check_supported(goal[1:], defined, offset)
        elif name in _UNSUPPORTED_PREDICATES.split() and get_indicator(goal) not in defined:
            raise ParseError(f"{name} is not built in; define it with rules", offset)


class _ClauseParser:
    """Applies operator precedence to the clause at `offset`, which is the scope of its variables."""

    def __init__(self, offset: int) -> None:
        self.offset = offset
        self._variables: dict[str, terms.LogicVariable] = {}

    def parse_head(self, term: Term) -> Goal:
        head = self._parse_goal(term)
        if get_indicator(head) in terms.BUILTINS or head[0] in _CONTROL_CONSTRUCTS:
            self._raise_error(f"`{terms.format_term(term):.60}` cannot be a fact or the head of a rule")
        return head

    def parse_body(self, term: Term) -> list[tuple[Goal, ...]]:
        """Return `term` in disjunctive normal form."""
        goal = self._parse_goal(term)
        if get_indicator(goal) in ((";", 2), ("|", 2)):
            return self.parse_body(goal[1]) + self.parse_body(goal[2])
        if get_indicator(goal) == (",", 2):
            left, right = map(self.parse_body, goal[1:])
            if len(left) * len(right) > _MAX_BRANCHES:
                self._raise_error(f"this rule has more than {_MAX_BRANCHES} branches; split it")
            return [first + second for first in left for second in right]
        if get_indicator(goal) in ((NEGATION, 1), ("not", 1)):
            return [tuple((NEGATION, *body) for body in self.parse_body(goal[1]))]
        if goal[0] in _CONTROL_CONSTRUCTS:
            self._raise_error(f"{goal[0]} is not supported; state each rule's condition, using \\+")
        return [(goal,)]

    def parse_expressions(self, expressions: Sequence[Term]) -> Term:
        """Return the term of the comma-separated `expressions`."""
        stack = _flatten_expressions(expressions)[::-1]
        term = self._parse_operators(stack, terms.CLAUSE_PRIORITY)
        if stack:
            self._raise_error(f"unexpected operator {stack[-1]}; is a full stop or bracket missing?")
        return term

    def _parse_goal(self, term: Term) -> Goal:
        if type(term) not in (tuple, str):
            self._raise_error(f"{terms.format_term(term)} is not a goal; predicate names are lower case")
        return term if type(term) is tuple else (term,)

    def _parse_operators(self, stack: list[Term], max_priority: int) -> Term:
        """Pop a term of at most `max_priority` from `stack`, by precedence climbing."""
        if not stack:
            self._raise_error("an operator lacks its right operand")
        token, term_priority = stack.pop(), 0
        term: Term
        if type(token) is str and token in terms.PREFIX_OPERATORS and stack and stack[-1] not in (",", "|"):
            term = token, self._parse_operators(stack, terms.PREFIX_OPERATORS[token])
        else:
            term = self._parse_operand(token)
        while stack:
            self._split_operator(stack)
            priority, max_left, max_right = terms.INFIX_OPERATORS[stack[-1]]
            if priority > max_priority or term_priority > max_left:
                break
            term, term_priority = (stack.pop(), term, self._parse_operators(stack, max_right)), priority
        return term

    def _split_operator(self, stack: list[Term]) -> None:
        """Expose the operator on `stack`: the grammar reads a sign in `N-1`, and a functor in `2*(A+B)`."""
        token = stack[-1]
        if type(token) is tuple and token[0] in terms.INFIX_OPERATORS:
            stack[-1:] = [(PARENTHESES, *token[1:]), token[0]]
        elif type(token) is str and token.startswith("-") and prolog.NUMBER.fullmatch(token):
            stack[-1:] = [token[1:], "-"]
        elif token not in terms.INFIX_OPERATORS:
            if prolog.SYMBOLIC.fullmatch(name := _get_name(token)):
                self._raise_error(f"the operator {name} is not supported{_OPERATOR_HINTS.get(name, '')}")
            self._raise_error(f"a comma or full stop is missing before {name:.40}")

    def _parse_operand(self, token: Term) -> Term:
        if type(token) is prolog.PrologVariable:
            variable = terms.LogicVariable(str(token))
            return variable if token == "_" else self._variables.setdefault(token, variable)
        if type(token) is str:
            return self._parse_number(token) if prolog.NUMBER.fullmatch(token) else token
        name, *children = token
        if name == BRACES:
            self._raise_error("braces are not supported")
        if name == PARENTHESES:
            return self.parse_expressions(children)
        arguments = [self.parse_expressions([child]) for child in children]
        if name != LIST:
            return name, *arguments
        *items, last = arguments
        has_tail = is_compound(last, "|", 2)
        return terms.build_list([*items, last[1]], last[2]) if has_tail else terms.build_list(arguments)

    def _parse_number(self, text: str) -> float:
        with suppress(ValueError, OverflowError):
            number = int(text) if text.lstrip("-").replace("_", "").isdigit() else float(text)
            if math.isfinite(number):
                return number
        self._raise_error(f"{text:.40} is not a finite decimal number")

    def _raise_error(self, cause: str) -> NoReturn:
        raise ParseError(cause, self.offset)
