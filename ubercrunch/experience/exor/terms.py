"""Prolog terms for the solver: unification, formatting and the built-in predicates.

As in `formats.logic.terms`, a compound is a tuple of a functor and its arguments. An atom is a `str`, a
number is an `int` or `float`, and a variable is a `LogicVariable`.
"""

import math
import operator
from collections.abc import Callable
from functools import cache
from string import ascii_uppercase
from typing import Any, NamedTuple

from ubercrunch.formats.logic.prolog import NAME, is_verbatim, quote_atom
from ubercrunch.formats.logic.terms import Compound, Term
from ubercrunch.validation import ExperienceError

type Goal = Compound
"""A predicate name and its arguments, if any."""
type Indicator = tuple[str, int]
"""A name and an arity."""
type Bindings = dict[LogicVariable, Term]

CONS, NIL = "[|]", "[]"
NEGATION = "\\+"
"""Negation as failure of the conjunction of its arguments."""
TERM_SIZE_LIMIT = 10_000
CLAUSE_PRIORITY, ARGUMENT_PRIORITY = 1200, 999

INFIX_OPERATORS = {
    name: (priority, priority - (kind[0] == "x"), priority - (kind[2] == "x"))
    for priority, kind, names in [
        (CLAUSE_PRIORITY, "xfx", ":-"),
        (1100, "xfy", "; |"),
        (1050, "xfy", "->"),
        (1000, "xfy", ","),
        (700, "xfx", r"= \= == \== is < > =< >= =:= =\="),
        (500, "yfx", "+ -"),
        (400, "yfx", "* / // mod"),
        (200, "xfx", "**"),
        (200, "xfy", "^"),
    ]
    for name in names.split()
}
"""The priority of each operator, and the maximum priority of its left and its right operand."""
PREFIX_OPERATORS = {NEGATION: 900, "not": 900, "-": 200}


class LogicVariable:
    """A variable, compared by identity. `name` is only for display."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name


class HornClause(NamedTuple):
    """`head` holds if every goal in `body` holds."""

    head: Goal
    body: tuple[Goal, ...]


class TermSizeError(Exception):
    """A term exceeds `TERM_SIZE_LIMIT`."""


def get_indicator(goal: Goal) -> Indicator:
    """Return the name and the arity of `goal`."""
    return goal[0], len(goal) - 1


def is_compound(term: Term, name: str, arity: int) -> bool:
    """Return whether `term` is a compound with the functor `name`/`arity`."""
    return type(term) is tuple and term[0] == name and len(term) == arity + 1


def unify_terms(first: Term, second: Term, bindings: Bindings) -> Bindings | None:
    """Return a copy of `bindings` extended to unify `first` and `second`, or None. Has an occurs check."""
    bindings, stack = dict(bindings), [(first, second)]
    while stack:
        left, right = stack.pop()
        left, right = _dereference_term(left, bindings), _dereference_term(right, bindings)
        if left is right:
            continue
        if type(right) is LogicVariable:
            left, right = right, left
        if type(left) is LogicVariable:
            if type(right) is tuple and left in list_variables(substitute(right, bindings)):
                return None
            bindings[left] = right
        elif type(left) is tuple and type(right) is tuple and len(left) == len(right):
            stack += zip(left, right, strict=True)
        elif left != right:
            return None
    return bindings


def substitute(term: Term, bindings: Bindings) -> Term:
    """Return `term` with its bound variables substituted. Raises `TermSizeError`."""
    return substitute_with_size(term, bindings)[0]


def substitute_with_size(term: Term, bindings: Bindings) -> tuple[Term, int]:
    """Return the result of `substitute`, and its number of functors and arguments at all depths."""
    size = 0

    def visit_term(subterm: Term) -> Term:
        nonlocal size
        if type(subterm := _dereference_term(subterm, bindings)) is not tuple:
            return subterm
        if (size := size + len(subterm)) > TERM_SIZE_LIMIT:
            raise TermSizeError
        return tuple(map(visit_term, subterm))

    return visit_term(term), size


def list_variables(term: Term) -> list[LogicVariable]:
    """Return the distinct variables of `term`, from left to right."""
    variables: dict[LogicVariable, None] = {}
    stack = [term]
    while stack:
        if type(subterm := stack.pop()) is tuple:
            stack += reversed(subterm)
        elif type(subterm) is LogicVariable:
            variables[subterm] = None
    return list(variables)


def rename_variables(term: Term) -> Term:
    """Return a copy of `term` with fresh variables."""
    return _replace_variables(term, {v: LogicVariable(v.name) for v in list_variables(term)})


def canonicalize_term(term: Term) -> Term:
    """Return a copy of `term` with numbered variables, so that variants compare equal."""
    return _replace_variables(term, {v: _get_nth_variable(i) for i, v in enumerate(list_variables(term))})


def build_list(items: list[Term], tail: Term = NIL) -> Term:
    """Return the Prolog list of `items`, ending in `tail`."""
    for item in reversed(items):
        tail = CONS, item, tail
    return tail


def split_list(term: Term) -> tuple[list[Term], Term]:
    """Return the items and the tail of the Prolog list `term`."""
    items = []
    while is_compound(term, CONS, 2):
        _, item, term = term
        items.append(item)
    return items, term


def format_term(term: Term, max_priority: int = CLAUSE_PRIORITY) -> str:
    """Return `term` as Prolog text, in parentheses if its priority exceeds `max_priority`."""
    if type(term) is LogicVariable:
        return term.name
    if type(term) is not tuple:
        if max_priority < CLAUSE_PRIORITY and (term in INFIX_OPERATORS or term in PREFIX_OPERATORS):
            return f"({format_term(term)})"
        is_unquoted = type(term) is not str or NAME.fullmatch(term) or is_verbatim(term)
        return str(term) if is_unquoted else quote_atom(term)
    name, *arguments = term
    if is_compound(term, CONS, 2):
        items, tail = split_list(term)
        suffix = "" if tail == NIL else f"|{format_term(tail, ARGUMENT_PRIORITY)}"
        return f"[{_format_arguments(items)}{suffix}]"
    if name in INFIX_OPERATORS and len(arguments) == 2:
        priority, left, right = INFIX_OPERATORS[name]
        text = f"{format_term(term[1], left)}{' ' * (name != ',')}{name} {format_term(term[2], right)}"
    elif name in PREFIX_OPERATORS and len(arguments) == 1:
        priority = PREFIX_OPERATORS[name]
        text = f"{name} {format_term(term[1], priority)}"
    else:
        return f"{format_term(name)}({_format_arguments(arguments)})" if arguments else format_term(name)
    return f"({text})" if priority > max_priority else text


def _format_arguments(terms: list[Term]) -> str:
    return ", ".join(format_term(term, ARGUMENT_PRIORITY) for term in terms)


def _dereference_term(term: Term, bindings: Bindings) -> Term:
    while type(term) is LogicVariable and term in bindings:
        term = bindings[term]
    return term


def _replace_variables(term: Term, replacements: Bindings) -> Term:
    if not replacements:
        return term
    if type(term) is tuple:
        return tuple([_replace_variables(subterm, replacements) for subterm in term])
    return replacements.get(term, term)


@cache
def _get_nth_variable(index: int) -> LogicVariable:
    suffix, letter = divmod(index, len(ascii_uppercase))
    return LogicVariable(f"{ascii_uppercase[letter]}{suffix or ''}")


def _compute_power(base: float, exponent: float) -> float:
    approximation = math.pow(base, exponent)  # Raises OverflowError before a huge integer is computed.
    return base**exponent if exponent >= 0 else approximation


_FUNCTIONS: dict[Indicator, Callable[..., Any]] = {
    ("+", 2): operator.add,
    ("-", 2): operator.sub,
    ("*", 2): operator.mul,
    ("/", 2): lambda a, b: a // b if a % b == 0 else a / b,
    ("//", 2): lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),  # Truncates towards zero.
    ("mod", 2): operator.mod,
    ("**", 2): _compute_power,
    ("^", 2): _compute_power,
    ("min", 2): min,
    ("max", 2): max,
    ("-", 1): operator.neg,
    ("abs", 1): abs,
    ("ceiling", 1): math.ceil,
    ("round", 1): lambda number: int(math.copysign(math.floor(abs(number) + 0.5), number)),
    ("pi", 0): lambda: math.pi,
    **{(name, 1): getattr(math, name) for name in ("floor", "sqrt", "exp", "log", "sin", "cos", "tan")},
}
_COMPARISONS = {
    "<": operator.lt,
    ">": operator.gt,
    "=<": operator.le,
    ">=": operator.ge,
    "=:=": operator.eq,
    "=\\=": operator.ne,
}
_TESTS: dict[Indicator, Callable[..., bool]] = {
    ("true", 0): lambda: True,
    ("fail", 0): lambda: False,
    ("false", 0): lambda: False,
    ("==", 2): operator.eq,
    ("\\==", 2): operator.ne,
    ("\\=", 2): lambda first, second: unify_terms(first, second, {}) is None,
    ("number", 1): lambda term: type(term) in (int, float),
    ("integer", 1): lambda term: type(term) is int,
    ("atom", 1): lambda term: type(term) is str,
    ("var", 1): lambda term: type(term) is LogicVariable,
    ("nonvar", 1): lambda term: type(term) is not LogicVariable,
}
BUILTINS = frozenset({("=", 2), ("is", 2), *_TESTS, *((name, 2) for name in _COMPARISONS)})


def evaluate_builtin(goal: Goal) -> Bindings | None:
    """Return the bindings under which the built-in `goal` holds, or None. A non-finite result fails."""
    name, *arguments = goal
    if test := _TESTS.get(get_indicator(goal)):
        return {} if test(*arguments) else None
    try:
        if name in _COMPARISONS:
            return {} if _COMPARISONS[name](*map(_evaluate_expression, arguments)) else None
        return unify_terms(goal[1], _evaluate_expression(goal[2]) if name == "is" else goal[2], {})
    except TypeError as error:
        raise ExperienceError(f"cannot evaluate `{format_term(goal):.200}`: {error}") from None
    except ArithmeticError, ValueError:
        return None


def _evaluate_expression(term: Term) -> float:
    if type(term) in (int, float):
        return term
    if type(term) is LogicVariable:
        raise TypeError("a variable is unbound; put the goals that bind it first")
    call = term if type(term) is tuple else (term,)
    if (function := _FUNCTIONS.get(get_indicator(call))) is None:
        raise TypeError(f"unknown function {call[0]}" if call is term else f"{term!r:.60} is not a number")
    if not math.isfinite(number := function(*map(_evaluate_expression, call[1:]))):
        raise OverflowError
    return number
