"""Evaluates one rule exactly on a set of statements: its derivations, its false heads and its cost."""

from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np

from ubercrunch.core.arrays import Ids, Indices, Terms, deduplicate_rows, find_unique
from ubercrunch.core.closure import RowIndex
from ubercrunch.core.document import Rule, list_rule_lines
from ubercrunch.core.expansion import substitute_slots

BITS_PER_TOKEN = 6.5
"""The approximate cost of a token in a rule."""
_BITS_PER_CONSTANT = 12.0
_RECURSION_PENALTY = 0.01
"""Breaks ties in favor of linear recursion, which needs fewer joins."""
_MIN_INEQUALITY_EVIDENCE = 4


@dataclass(frozen=True, eq=False)
class ScoredRule:
    """A rule and all its matches in the statements of a `RowIndex`."""

    rule: Rule
    derivations: Ids = field(repr=False)
    """The matches with true heads: a head's row and its body's rows."""
    heads: Ids = field(repr=False)
    """The distinct rows of the true heads. Their number is the rule's support."""
    false_heads: Ids = field(repr=False)
    """The distinct heads that do not hold, as rows of symbols."""
    false_hashes: Ids = field(repr=False)
    cost: float
    """The approximate bits of writing the rule."""

    @property
    def confidence(self) -> float:
        """The fraction of the distinct heads that hold."""
        return len(self.heads) / max(len(self.heads) + len(self.false_heads), 1)


def score_rule(
    index: RowIndex, rule: Rule, buffer: Ids, max_steps: int, adds_inequalities: bool = False
) -> ScoredRule | None:
    """Return `rule` with its matches, or None if those need more than `buffer` or `max_steps`.

    With `adds_inequalities`, the rule first gets the inequalities that remove mostly false heads.
    """
    matches, is_complete = index.find_matches(rule, buffer, max_steps)
    if not is_complete:
        return None
    if adds_inequalities and (inequalities := _find_inequalities(index, rule, matches)):
        return score_rule(index, replace(rule, inequalities=inequalities), buffer, max_steps)
    is_false = matches[:, 0] < 0
    derivations, false_matches = matches[~is_false], matches[is_false]
    false_heads = substitute_slots(np.array(rule.head, np.int32), _get_bindings(index, rule, false_matches))
    lines = list_rule_lines(rule)
    cost = (
        BITS_PER_TOKEN * (sum(map(len, lines)) + len(rule.inequalities))
        + _BITS_PER_CONSTANT * len({term for line in lines for term in line[1:] if term >= 0})
        + _RECURSION_PENALTY * sum(atom[0] == rule.head[0] for atom in rule.body)
    )
    heads, false_hashes = find_unique(derivations[:, 0]), find_unique(~false_matches[:, 0])
    return ScoredRule(rule, derivations, heads, deduplicate_rows(false_heads), false_hashes, cost)


def _find_inequalities(index: RowIndex, rule: Rule, matches: Ids) -> tuple[Terms, ...]:
    """Return the pairs of variables whose equality mostly gives false heads in `matches`."""
    is_false, is_kept, inequalities = matches[:, 0] < 0, np.ones(len(matches), np.bool_), []
    if np.count_nonzero(is_false) >= _MIN_INEQUALITY_EVIDENCE:
        bindings = _get_bindings(index, rule, matches).T
        for first, second in combinations(range(len(bindings)), 2):
            is_equal = (bindings[first] == bindings[second]) & is_kept
            false_count, true_count = (
                int(np.count_nonzero(is_equal & mask)) for mask in (is_false, ~is_false)
            )
            if false_count >= max(_MIN_INEQUALITY_EVIDENCE, 2 * true_count):
                inequalities.append((~first, ~second))
                is_kept &= ~is_equal
    return tuple(inequalities)


def _get_bindings(index: RowIndex, rule: Rule, matches: Ids | Indices) -> Ids:
    """Return the symbol of each variable in each of `matches`."""
    sources = {~t: (atom, p) for atom, line in enumerate(rule.body) for p, t in enumerate(line) if t < 0}
    bindings = np.zeros((len(matches), 1 + max(sources, default=0)), np.int32)
    for variable, (atom, position) in sources.items():
        bindings[:, variable] = index.get_symbols(matches[:, 1 + atom], position)
    return bindings
