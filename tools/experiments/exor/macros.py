"""The baseline: each solution becomes one flat rule, and these are tried in turn before any search."""

from collections import Counter
from pathlib import Path

from ubercrunch.experience import Solution
from ubercrunch.experience.exor.memory import RetrievedProofs, extract_skeleton, generalize_proof
from ubercrunch.experience.exor.reader import read_goal, read_rules
from ubercrunch.experience.exor.solver import STEP_LIMIT, HornTheory, ProofSearch
from ubercrunch.experience.exor.terms import (
    HornClause,
    canonicalize_term,
    list_variables,
    rename_variables,
    substitute,
)


class MacroSolver:
    """A macro-operator's body is only facts and arithmetic, so it saves every inner rule of its proof."""

    def __init__(self, rules: Path, order: str) -> None:
        self._theory = HornTheory(read_rules(rules.read_text(encoding="utf-8"), str(rules)))
        self._facts = [rule for rule in self._theory.rules if not rule.body]
        self._uses: Counter[HornClause] = Counter()
        self._order = order

    def solve(self, givens: list[tuple], goal: str, learn: bool) -> Solution:
        query, steps, ordered = read_goal(goal, set()), 0, self._sort_macros()
        macros = [
            HornClause(*rename_variables(tuple(macro))) for macro in ordered
        ]  # Goals have the canonical variables.
        for theory in (HornTheory(macros + self._facts), self._theory):
            search = ProofSearch(theory, givens, RetrievedProofs(), STEP_LIMIT)
            result = search.solve(query)
            steps += search.steps
            if result:
                bindings, (proof,) = result
                if learn and theory is self._theory:
                    macro = generalize_proof(extract_skeleton(proof), theory.rules).as_rule()
                    self._uses[HornClause(*canonicalize_term(tuple(macro)))] += 1
                elif learn:
                    self._uses[ordered[proof.rule]] += 1
                return Solution(
                    "solved", steps, {v.name: substitute(v, bindings) for v in list_variables(query)}
                )
        return Solution("unsolvable", steps)

    def _sort_macros(self) -> list[HornClause]:
        macros = list(self._uses)
        return {
            "oldest": macros,
            "newest": macros[::-1],
            "most used": sorted(macros, key=lambda macro: -self._uses[macro]),
            "shortest": sorted(macros, key=lambda macro: len(macro.body)),
        }[self._order]
