import random

import numpy as np
import pytest

import ubercrunch as uc
from ubercrunch.experience import Exor
from ubercrunch.experience.exor.reader import read_givens
from ubercrunch.experience.exor.terms import INFIX_OPERATORS, format_term

SAME = "same(X, X)."


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("10-3-2", 5),
        ("2-3*4", -10),
        ("2*(3+4)-1", 13),
        ("10-(3-2)", 9),
        ("-(1+2)*3", -9),
        ("2 - -3", 5),
        ("2^3^2", 512),
        ("1-2^2", -3),
        ("2 ** -1", 0.5),
        ("6/3", 2),
        ("7/2", 3.5),
        ("-7//2", -3),
        ("-7 mod 2", 1),
        ("max(1, 2.5e1)+round(2.5)", 28.0),
    ],
)
def test_arithmetic_follows_prolog_precedence(expression, expected):
    actual = Exor(f"p(X):-X is {expression}.").solve([], "p(X)", learn=False).answer["X"]
    assert (actual, type(actual)) == (expected, type(expected))


def test_formatted_terms_round_trip():
    rng = random.Random(0)

    def generate_term(depth):
        if not depth or rng.random() < 0.2:
            return rng.choice(["a", "Ann Lee", "it's", "X", "[]", "'7'", 7, -2, 1e-7, "mod", "not", "-", ","])
        name, arity = rng.choice(
            [(rng.choice(list(INFIX_OPERATORS)), 2), ("f", 2), ("-", 1), ("\\+", 1), ("[|]", 2)]
        )
        return name, *(generate_term(depth - 1) for _ in range(arity))

    for _ in range(500):
        fact = "holds", generate_term(3)
        assert read_givens(format_term(fact)) == [fact]


def test_givens_as_text_and_as_values_agree():
    text = "size('Ann Lee', 3, 2.5, [a, f(b)], true)  % no full stop"
    values = [("size", "Ann Lee", np.int64(3), np.float32(2.5), ["a", ("f", "b")], True)]
    for givens in (text, values):
        solution = Exor(SAME).solve(givens, "?- size(Who, 3, X, L, true).", learn=False)
        assert solution.answer == {"Who": "Ann Lee", "X": 2.5, "L": ["a", ("f", "b")]}


def test_rules_file_with_bom_and_crlf(tmp_path):
    path = tmp_path / "rules.pl"
    path.write_bytes(
        "\ufeff:- dynamic größe/2.\r\n/* big */ big(X) :-\r\n  größe(X, N), N >= 3.\r\n".encode()
    )
    for source in (path, str(path)):
        assert Exor(source).solve([("größe", "a", 4)], "big(X)", learn=False).answer == {"X": "a"}
    with pytest.raises(uc.InputError, match=r"absent\.pl: cannot be read"):
        Exor(str(tmp_path / "absent.pl"))


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("p(X) :- q(X), !.", "! is not supported"),
        ("p(X) :- (q(X) -> r ; s).", "-> is not supported"),
        ("p(X) :- X <= 3.", "write =<"),
        ("p(X) :- q(X)\nr(X) :- q(X).", "missing before r"),
        ("p(X) :- X is 1 + .", "lacks its right operand"),
        ("p(L) :- findall(X, q(X), L).", "findall/3 is not built in"),
        ("p(X) :- X.", "X is not a goal"),
        ("X < Y :- q(X, Y).", "cannot be a fact or the head"),
        ("p(1.0e999).", "not a finite"),
        (":- initialization(main).", "directives"),
    ],
)
def test_invalid_rule_is_reported_with_its_line(rule, cause):
    with pytest.raises(uc.InputError, match=f"^<rules>:2:.*{cause}"):
        Exor(f"% Line one\n{rule}")


@pytest.mark.parametrize(
    ("givens", "goal", "cause"),
    [
        ("age(Ann, 3).", "p", "variable Ann"),
        ("p :- q.", "p", "cannot be a fact"),
        ([("age", float("nan"))], "p", "finite"),
        (["age(ann, 3)"], "p", "must be a tuple"),
        ([("age", None)], "p", "strings, numbers"),
        (None, "p", "givens must be"),
        ([], "p, q", "one goal"),
        ([], "", "one goal"),
        ([], ("p", "X"), "must be Prolog text"),
    ],
)
def test_invalid_problem_is_rejected(givens, goal, cause):
    with pytest.raises(uc.UbercrunchError, match=cause):
        Exor(SAME).solve(givens, goal)


def test_empty_program_is_rejected():
    with pytest.raises(ValueError, match="no rules"):
        Exor("% Nothing yet")
