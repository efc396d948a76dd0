"""Proposes rules by generalizing random walks around statements, and estimates each on a small sample.

The work depends on the number of walks and not on the degree of any symbol, so hubs cost nothing extra.
"""

from collections.abc import Sequence
from itertools import combinations, pairwise, permutations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ubercrunch.core.arrays import CsrIndex, Ids, Indices, Terms
from ubercrunch.core.closure import RowIndex
from ubercrunch.core.document import Rule
from ubercrunch.core.kernels import NONE, RULE, Array
from ubercrunch.rules.kernels import sampling
from ubercrunch.rules.kernels.sampling import ATOM_SLOTS
from ubercrunch.rules.kernels.support import DerivationGraph

_EXAMPLES_PER_WALK = 6
_PROBE_COUNT = 24
_PRIORS = np.array([0, 4, 2, 1])
"""By body size, the weight of a rule's frequency in the choice of rules to estimate."""


class Proposals(NamedTuple):
    """Rules with their sampled statistics."""

    atoms: Ids
    """Shape (rules, ATOM_SLOTS, width), as `closure.encode_rules` lays atoms out."""
    body_sizes: Indices
    coverage: NDArray[np.float64]
    """The weighted fraction of the head relation's statements that a rule derives."""
    error_ratio: NDArray[np.float64]
    """The number of new exceptions for each true head."""
    hashes: NDArray[np.int64]


class RuleMiner:
    """Samples rules from the rows of `index`, which must be in random order."""

    def __init__(self, index: RowIndex, is_anonymous: NDArray[np.bool_], rng: np.random.Generator) -> None:
        self._index, self._rng = index, rng
        tokens, starts = index.arrays.tokens, index.arrays.rows["start"]
        is_argument = np.ones(len(tokens), np.bool_)
        is_argument[starts[:-1]] = False
        incidence = CsrIndex(tokens["symbol"][is_argument], len(is_anonymous))
        self.degrees = incidence.counts
        self._width = 2 + int(np.diff(starts).max())
        self._walker = sampling.Walker(
            starts=incidence.starts,
            incident_rows=tokens["row"][is_argument][incidence.order],
            is_anonymous=np.ascontiguousarray(is_anonymous),
            examples=np.zeros(0, sampling.EXAMPLE),
            walk=np.zeros(ATOM_SLOTS, np.int32),
            atoms=np.zeros((ATOM_SLOTS, self._width), np.int32),
            state=np.array([0, rng.integers(1 << 62)]),
        )
        self._seen_hashes: list[int] = []

    def take_rule(self, proposals: Proposals, index: int) -> Rule:
        """Return the rule `index` of `proposals` in canonical form, and propose it no more."""
        self._seen_hashes.append(proposals.hashes[index])
        rows = proposals.atoms[index, : 1 + proposals.body_sizes[index]].tolist()
        head, *body = (tuple(row[1 : 1 + row[0]]) for row in rows)
        return canonicalize_rule(head, body)

    def propose_rules(
        self,
        weights: NDArray[np.float64],
        exception_counts: Array,
        graph: DerivationGraph,
        walk_count: int,
        max_body_size: int,
        allows_head_constants: bool,
    ) -> Proposals:
        """Return frequent rules for heads that are drawn by their `weights`, if they are mostly true.

        `exception_counts` marks the false heads that cost nothing more, by their hash. `graph` has
        the current derivations.
        """
        totals = np.cumsum(weights)
        heads = np.searchsorted(
            totals, (np.arange(walk_count) + self._rng.random()) * totals[-1] / walk_count
        )
        heads = self._rng.permutation(np.minimum(heads, len(weights) - 1))
        examples = self._sample_examples(heads, max_body_size, allows_head_constants)
        screen = sampling.Screen(
            atoms=np.zeros((len(examples) * ATOM_SLOTS, self._width), np.int32),
            rules=np.zeros(len(examples), RULE),
            estimates=np.zeros(len(examples), sampling.ESTIMATE),
            exception_counts=exception_counts,
            graph=graph,
            matches=np.zeros((256, ATOM_SLOTS), np.int32),
            stamps=np.zeros(4099, np.int32),
        )
        probes = heads[np.argsort(self._index.get_symbols(heads, 0), kind="stable")]
        probe_relations, relations = (self._index.get_symbols(r, 0) for r in (probes, examples["rows"][:, 0]))
        estimates = screen.estimates
        starts, ends = (np.searchsorted(probe_relations, relations, side) for side in ("left", "right"))
        estimates["probe_start"], estimates["probe_end"] = starts, np.minimum(starts + _PROBE_COUNT, ends)
        sampling.screen_examples(self._index.arrays, self._walker, screen, examples, probes)
        is_rejected = estimates["false"] > 2 * estimates["true"] + 2
        self._seen_hashes += examples["hash"][is_rejected].tolist()
        kept = np.flatnonzero(estimates["coverage"])
        return Proposals(
            screen.atoms.reshape(-1, ATOM_SLOTS, self._width)[kept],
            screen.rules["body_count"][kept],
            estimates["coverage"][kept],
            estimates["new_false"][kept] / (estimates["true"][kept] + 1),
            examples["hash"][kept],
        )

    def _sample_examples(self, heads: Indices, max_body_size: int, allows_head_constants: bool) -> Array:
        """Return one example of each of the most frequent rules in walks from `heads`."""
        walker = self._walker._replace(examples=np.zeros(_EXAMPLES_PER_WALK * len(heads), sampling.EXAMPLE))
        walker.state[0] = 0
        sampling.sample_walks(self._index.arrays, walker, heads, allows_head_constants)
        examples = walker.examples[: walker.state[0]]
        hashes, firsts, counts = np.unique(examples["hash"], return_index=True, return_counts=True)
        body_sizes = np.count_nonzero(examples["rows"][firsts, 1:] != NONE, axis=1)
        is_kept = (counts > 1) & (body_sizes <= max_body_size) & ~np.isin(hashes, self._seen_hashes)
        order = np.argsort(-(counts * _PRIORS[body_sizes])[is_kept], kind="stable")
        return examples[firsts[is_kept][order[: len(heads) // 8]]]


def canonicalize_rule(head: Terms, body: Sequence[Terms]) -> Rule:
    """Return the rule in a form that is equal for equal rules, with its body in path order if it has one."""

    def get_order_key(lines: tuple[Terms, ...]) -> tuple[object, ...]:
        gap_count = sum(not {*first[1:]} & {*second[1:]} for first, second in pairwise(lines[1:]))
        return ~0 not in lines[1], gap_count, lines[0][-1] not in lines[-1], lines

    head, *atoms = min((_number_variables(head, *order) for order in permutations(body)), key=get_order_key)
    return Rule(head, tuple(atoms))


def list_generalizations(rule: Rule) -> list[Rule]:
    """Return the rules that lack one body statement of `rule`, and still bind its head's variables."""
    variables = {term for term in rule.head if term < 0}
    bodies = combinations(rule.body, len(rule.body) - 1) if len(rule.body) > 1 else ()
    return [canonicalize_rule(rule.head, body) for body in bodies if variables <= set().union(*body)]


def _number_variables(*lines: Terms) -> tuple[Terms, ...]:
    """Return `lines` with their variables numbered in order of appearance."""
    numbers: dict[int, int] = {}
    return tuple(
        tuple([t if t >= 0 else numbers.setdefault(t, ~len(numbers)) for t in line]) for line in lines
    )
