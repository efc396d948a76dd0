import json
import zlib
from pathlib import Path

import pytest

import ubercrunch as uc
from ubercrunch.experience import Exor

KEPT_PATH = Path(__file__).parent.parent / "kept" / "1" / "exor.json"
RULES = """
    ohms(C, R) :- resistor(C, R).
    ohms(C, R) :- measured(C, Volts, Amps), R is Volts / Amps.
    ohms(C, R) :- rated(C, Volts, Watts), R is Volts ^ 2 / Watts.
    ohms(C, R) :- series(C, A, B), ohms(A, P), ohms(B, Q), R is P + Q.
    ohms(C, R) :- parallel(C, A, B), ohms(A, P), ohms(B, Q), R is P * Q / (P + Q).
"""
LAMPS = "parallel(c, a, b). rated(a, 12, 24). rated(b, 12, 48)."
CHAIN = "series(c, a, b). resistor(a, 5). measured(b, 10, 2)."
NEW_LAMPS = "parallel(hall, x, y). rated(x, 6, 3). rated(y, 6, 9). colour(x, red)."


def train_solver(*problems):
    solver = Exor(RULES)
    for givens in problems:
        assert solver.solve(givens, "ohms(c, R)")
    return solver


def test_stored_proof_generalizes_to_other_atoms_and_numbers():
    untrained, trained = (
        solver.solve(NEW_LAMPS, "ohms(hall, R)") for solver in (train_solver(), train_solver(LAMPS, CHAIN))
    )
    assert untrained.answer == trained.answer == {"R": 3}
    assert str(trained.proof).splitlines()[:3] == ["ohms(hall, 3)", "  parallel(hall, x, y)", "  ohms(x, 12)"]
    # Two steps for the whole solution as one rule, two for each fact, one for each sum, plus the retrieval.
    assert (untrained.steps, trained.steps) == (31, 11 + 4)


def test_search_falls_back_when_the_retrieved_proof_fails():
    givens = "series(c, a, b). resistor(a, 1). parallel(b, d, e). rated(d, 12, 24). measured(e, 6, 2)."
    assert train_solver(LAMPS).solve(givens, "ohms(c, R)").answer == {"R": 3}


def test_failing_macro_does_not_exhaust_the_step_limit():
    solver = Exor("path(X, Y) :- edge(X, Y). path(X, Y) :- edge(X, Z), path(Z, Y).")
    assert solver.solve([("edge", node, node + 1) for node in range(20)], "path(0, 20)")
    clique = [("edge", first, second) for first in range(4) for second in range(4)]
    assert solver.solve(clique, "path(0, 20)", limit=1000).outcome == "unsolvable"


def test_method_is_the_proof_that_a_category_shares():
    solver = train_solver(LAMPS, "parallel(c, a, b). rated(a, 12, 24). resistor(b, 6).")
    assert solver.method(0) == (
        "ohms(A, B) :- parallel(A, C, D), rated(C, E, F), G is E ^ 2 / F, ohms(D, H), B is G * H / (G + H)."
    )
    solver.solve(CHAIN, "ohms(c, R)")
    assert solver.method(0) is None


def test_only_solved_problems_are_learned_and_only_with_learn():
    solver = train_solver(LAMPS)
    assert solver.solve(CHAIN, "ohms(c, R)", learn=False)
    assert str(solver.solve("series(c, a, b)", "ohms(c, R)")).startswith("no answer: unsolvable")
    assert solver.hierarchy.category().count == 1


def test_goal_that_is_a_given_or_has_another_predicate():
    solver = train_solver(LAMPS)
    assert str(solver.solve("ohms(c, 4)", "ohms(c, R)")) == "R = 4"
    assert str(solver.solve(CHAIN, "series(c, _, b)")) == "true"
    assert solver.solve(LAMPS, "ohms(c, R)").answer == {"R": 2}


def test_loaded_solver_searches_identically(tmp_path):
    solver = train_solver(LAMPS, CHAIN, LAMPS)
    solver.save(tmp_path / "exor.json")
    solutions = [s.solve(NEW_LAMPS, "ohms(hall, R)") for s in (solver, Exor.load(tmp_path / "exor.json"))]
    assert len({(solution.steps, str(solution.proof)) for solution in solutions}) == 1


def test_a_file_of_version_1_opens():
    solver = Exor.load(KEPT_PATH)
    assert solver.hierarchy.category().count == 2
    assert (
        solver.solve(NEW_LAMPS, "ohms(hall, R)").steps
        < train_solver().solve(NEW_LAMPS, "ohms(hall, R)").steps
    )


@pytest.mark.parametrize("skeletons", [[], [[9]], [[0]], [[0, -1, -1]], [[0, 0, -1]]])
def test_skeletons_inconsistent_with_the_rules_are_rejected(skeletons, tmp_path):
    path = tmp_path / "exor.json"
    train_solver(LAMPS).save(path)
    content = json.loads(path.read_text())
    content["learned"]["outlines"] = skeletons
    content["checksum"] = zlib.crc32(json.dumps(content["learned"], sort_keys=True).encode())
    path.write_text(json.dumps(content))
    with pytest.raises(uc.InputError, match=r"damaged: .*solution"):
        Exor.load(path)
