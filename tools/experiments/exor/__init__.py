"""EXOR on word problems, beside the same search with no learning and with flat macro-operators."""

import math
import random
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from tools.experiments.claims import Claim
from tools.experiments.exor.macros import MacroSolver
from tools.experiments.exor.problems import RULES, TYPES, generate_problem
from ubercrunch.experience import Exor

SET_COUNT = 20
ORDERS = ("oldest", "newest", "most used", "shortest")


def run(corpora: Path, seed: int) -> Iterator[Claim]:
    for wording_count, label in [(3, "in three wordings"), (1, "in one wording")]:
        sets = [_count_steps(random.Random(f"{seed} {number}"), wording_count) for number in range(SET_COUNT)]
        total = sum(sets, Counter())
        exor, baseline, count = total["exor"], total["no learning"], SET_COUNT * len(TYPES)
        order = min(ORDERS, key=total.__getitem__)
        yield Claim(f"{label}, every answer is right", f"{total['wrong']} wrong", not total["wrong"])
        yield Claim(
            f"{label}, EXOR takes at most half the steps of no learning",
            f"{exor / count:.0f} against {baseline / count:.0f} a problem,"
            f" and so in {sum(2 * s['exor'] <= s['no learning'] for s in sets)} of {SET_COUNT} sets",
            2 * exor <= baseline,
        )
        yield Claim(
            f"{label}, EXOR takes fewer steps than flat macro-operators in their best order",
            f"{exor / count:.0f} against {total[order] / count:.0f} ({order} first),"
            f" and so in {sum(s['exor'] < s[order] for s in sets)} of {SET_COUNT} sets",
            exor < total[order],
        )


def _count_steps(rng: random.Random, wording_count: int) -> Counter[str]:
    """The steps of each method on one new problem of each type, after it has solved two of each."""
    train = [generate_problem(*kind, rng, wording_count) for kind in rng.sample(TYPES * 2, 2 * len(TYPES))]
    test = [generate_problem(*kind, rng, wording_count) for kind in TYPES]
    solvers = {"exor": Exor(RULES), "no learning": Exor(RULES), **{o: MacroSolver(RULES, o) for o in ORDERS}}
    total: Counter[str] = Counter()
    for name, solver in solvers.items():
        for case in test if name == "no learning" else train + test:
            solution = solver.solve(case.givens, case.goal, learn=case not in test)
            total["wrong"] += not solution or not math.isclose(solution.answer["X"], case.answer)
            total[name] += solution.steps if case in test else 0
    return total
