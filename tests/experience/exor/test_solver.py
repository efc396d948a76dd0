import itertools
import random

import pytest

from ubercrunch.experience import Exor
from ubercrunch.validation import ExperienceError

ARITIES = {"p": 2, "q": 2, "r": 1, "edge": 2, "mark": 1}


def format_goal(goal):
    return f"{goal[0]}({', '.join(goal[1:])})"


def generate_rules(rng):
    rules = []
    for _ in range(rng.randrange(3, 8)):
        names = rng.choices(list(ARITIES), k=rng.randrange(1, 4))
        body = [(name, *rng.choices("XYZ", k=ARITIES[name])) for name in names]
        name = rng.choice("pqr")
        rules.append(((name, *rng.choices([v for goal in body for v in goal[1:]], k=ARITIES[name])), body))
    return rules


def compute_closure(rules, facts):
    closure, size = set(facts), 0
    while len(closure) > size:
        size = len(closure)
        for (head, body), values in itertools.product(rules, itertools.product("abcd", repeat=3)):
            head, *body = (
                tuple(dict(zip("XYZ", values, strict=True)).get(t, t) for t in g) for g in [head, *body]
            )
            if closure.issuperset(body):
                closure.add(head)
    return closure


@pytest.mark.parametrize("seed", range(30))
def test_search_agrees_with_forward_chaining(seed):
    rng = random.Random(seed)
    rules = generate_rules(rng)
    solver = Exor(
        "\n".join(f"{format_goal(head)} :- {', '.join(map(format_goal, body))}." for head, body in rules)
    )
    for _ in range(4):
        names = rng.choices(["edge", "edge", "mark", "p"], k=9)
        facts = [(name, *rng.choices("abcd", k=ARITIES[name])) for name in names]
        truths = compute_closure(rules, facts)
        for goal in [
            ("p", "a", "X"),
            ("p", "b", "c"),
            ("q", "X", "X"),
            ("q", "X", "d"),
            ("r", "X"),
            ("r", "a"),
        ]:
            solution = solver.solve(facts, format_goal(goal))
            exists = any(tuple(value if t == "X" else t for t in goal) in truths for value in "abcd")
            assert solution.outcome == ("solved" if exists else "unsolvable")
            if solution:
                assert solution.proof.statement == tuple(solution.answer.get(term, term) for term in goal)
                assert {node.statement for _, node in solution.proof.nodes()} <= truths


@pytest.mark.parametrize(
    "step", ["path(X, Z), edge(Z, Y)", "edge(X, Z), path(Z, Y)", "path(X, Z), path(Z, Y)"]
)
def test_recursion_terminates_on_a_cyclic_graph(step):
    solver = Exor(f"path(X, Y) :- {step}. path(X, Y) :- edge(X, Y).")
    edges = [("edge", node, (node + hop) % 12) for node in range(12) for hop in (1, 2)]
    assert solver.solve(edges, "path(0, 11)").outcome == "solved"
    assert solver.solve(edges, "path(0, 12)").outcome == "unsolvable"


def test_lists_and_negation():
    solver = Exor(r"""
        member(X, [X|_]).
        member(X, [_|Rest]) :- member(X, Rest).
        route(To, To, Seen, Seen).
        route(From, To, Seen, Route) :-
            (road(From, Next) ; road(Next, From)), \+ member(Next, Seen), not(closed(Next)),
            route(Next, To, [Next|Seen], Route).
    """)
    roads = "road(a, b). road(b, d). road(c, a). road(c, d). closed(b)."
    assert solver.solve(roads, "route(a, d, [a], R)").answer == {"R": ["d", "c", "a"]}
    assert solver.solve(roads + " closed(c)", "route(a, d, [a], R)").outcome == "unsolvable"


def test_unification_has_an_occurs_check():
    assert Exor("same(X, X).").solve([], "same(Y, f(Y))").outcome == "unsolvable"


@pytest.mark.parametrize(
    "rules",
    [
        "p(N) :- M is N + 1, p(M).",
        "p(X) :- p(f(X, X)).",
        r"p(X) :- \+ p(X).",
        "n(0). n(N) :- n(M), N is M + 1. p(_) :- n(N), N < 0.",
    ],
)
def test_infinite_search_gives_up(rules):
    solution = Exor(rules).solve([], "p(0)", limit=5000)
    assert (solution.outcome, solution.answer, bool(solution)) == ("gave up", None, False)
    assert solution.steps <= 5000


def test_huge_proof_is_printed_truncated():
    solution = Exor("p(0). p(N) :- N > 0, M is N - 1, p(M), p(M).").solve([], "p(150)")
    assert solution and str(solution.proof).endswith("\n...")


@pytest.mark.parametrize("expression", ["1 / 0", "sqrt(-1)", "9 ^ 9 ^ 9", "1.0e308 * 10"])
def test_non_finite_arithmetic_fails_only_its_rule(expression):
    assert Exor(f"p(X) :- X is {expression}. p(X) :- X = other.").solve([], "p(X)").answer == {"X": "other"}


@pytest.mark.parametrize(
    ("expression", "cause"),
    [("Y + 1", "is unbound"), ("ten", "'ten' is not a number"), ("f(1)", "unknown function f")],
)
def test_arithmetic_on_a_non_number_raises(expression, cause):
    with pytest.raises(ExperienceError, match=cause):
        Exor(f"p(X) :- X is {expression}.").solve([], "p(X)")


@pytest.mark.parametrize(
    "rules", ["n(z). n(s(X)) :- n(X). p(_) :- n(N), N = a.", "p(X) :- p(f(X)). p(X) :- p(g(X))."]
)
def test_unbounded_term_growth_stops_the_search_early(rules):
    solution = Exor(rules).solve([], "p(0)")
    assert solution.outcome == "gave up" and solution.steps < 30_000


def test_terms_no_larger_than_the_goal_use_no_size_budget(monkeypatch):
    monkeypatch.setattr("ubercrunch.experience.exor.solver._MIN_SIZE_BUDGET", 0)
    rules = "app([], L, L). app([H|T], L, [H|R]) :- app(T, L, R)."
    rules += " rev([], []). rev([H|T], R) :- rev(T, S), app(S, [H], R)."
    assert Exor(rules).solve([], f"rev({list(range(20))}, X)", limit=700).outcome == "solved"
