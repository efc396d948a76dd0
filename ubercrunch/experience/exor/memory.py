"""Stores the proofs of solved problems in a Cobweb hierarchy, and retrieves them for new problems."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from ubercrunch.clustering.cobweb.model import CobwebModel
from ubercrunch.core.hierarchy_data import NONE
from ubercrunch.experience.exor import terms
from ubercrunch.experience.exor.terms import Bindings, Goal, HornClause, format_term, get_indicator
from ubercrunch.formats.logic.terms import Term
from ubercrunch.validation import ExperienceError

type Features = dict[Hashable, Hashable]

DEPTH_LIMIT = 200
NODE_LIMIT = 2000
"""The nodes of a proof that are shown or stored. Subproofs are shared, so the full tree can be huge."""
_OPEN_GOAL = -1
_RULE_PREFIX = "rule "


@dataclass(frozen=True, eq=False, repr=False)
class Proof:
    """An AND tree. `statement` holds by a rule and the proofs of its body, or as a fact or built-in goal."""

    statement: Goal
    rule: int | None = None
    """The index of the rule, if one was used."""
    parts: tuple[Proof, ...] = ()
    """The proof of each goal in the rule's body."""

    def nodes(self) -> Iterator[tuple[int, Proof]]:
        """Yield (depth, node) for every node, in preorder."""
        stack = [(0, self)]
        while stack:
            depth, proof = stack.pop()
            yield depth, proof
            stack += [(depth + 1, part) for part in reversed(proof.parts)]

    def apply_bindings(self, bindings: Bindings) -> Proof:
        """Return the same tree with `bindings` substituted."""
        parts = tuple([part.apply_bindings(bindings) for part in self.parts])
        return Proof(terms.substitute(self.statement, bindings), self.rule, parts)

    def as_rule(self) -> HornClause:
        """Return the clause whose head is the root and whose body is the leaves."""
        return HornClause(self.statement, tuple(n.statement for _, n in self.nodes() if n.rule is None))

    def __str__(self) -> str:
        lines = ["  " * depth + format_term(n.statement) for depth, n in islice(self.nodes(), NODE_LIMIT + 1)]
        return "\n".join(lines[:NODE_LIMIT] + ["..."] * (len(lines) > NODE_LIMIT))

    def __repr__(self) -> str:
        return f"<Proof of {format_term(self.statement):.200}>"


class ProofSkeleton(NamedTuple):
    """The rule choices of a proof, without its terms. A child is None where the goal is left open."""

    rule: int
    children: tuple[ProofSkeleton | None, ...]


class RetrievedProofs(NamedTuple):
    """The result of `ProofMemory.retrieve_proofs`."""

    skeletons: Sequence[ProofSkeleton] = ()
    """The most probable first."""
    is_applicable: bool = True
    """Whether the problem has every kind of given that the first skeleton needed."""
    steps: int = 0
    """The number of categories that were scored."""
    macro: Proof | None = None
    """The first skeleton as a generalized proof, if it is applicable."""


class ProofMemory:
    """Indexes proof skeletons by the surface features of their problems."""

    def __init__(
        self, rules: Sequence[HornClause], model: CobwebModel, skeletons: Iterable[ProofSkeleton | None] = ()
    ) -> None:
        self.model, self._rules = model, rules
        self.skeletons: list[ProofSkeleton | None] = []
        """By solved problem."""
        self._constants = {t for rule in rules for goal in rule.body for t in goal[1:] if type(t) is str}
        self._macros: dict[int, Proof] = {}
        self._leaf_skeletons: dict[int, ProofSkeleton | None] = {}
        self._inner_skeletons: dict[int, ProofSkeleton | None] = {}
        for leaf, skeleton in zip(model.tree.leaves.tolist(), skeletons, strict=True):
            self._add_skeleton(leaf, skeleton)

    def add_proof(self, givens: Sequence[Goal], goal: Goal, proof: Proof) -> None:
        """Index `proof` by `goal`, the `givens` that it needs, and the rules that it uses."""
        nodes = [node for _, node in islice(proof.nodes(), NODE_LIMIT)]
        features = self._extract_features(givens, goal, {node.statement for node in nodes})
        features |= {f"{_RULE_PREFIX}{node.rule}": True for node in nodes if node.rule is not None}
        self._add_skeleton(int(self.model.learn([features])[0]), extract_skeleton(proof))
        self._inner_skeletons.clear()

    def retrieve_proofs(self, givens: Sequence[Goal], goal: Goal) -> RetrievedProofs:
        """Return the skeleton of the most probable leaf, then those of the siblings of its path, upwards."""
        if not self.skeletons:
            return RetrievedProofs()
        tree, features = self.model.tree, self._extract_features(givens, goal, set(givens))
        path, scored_count = self._classify_problem(features)
        siblings = [child for node in path[::-1] for child in tree.get_children(node) if child not in path]
        skeletons = list(filter(None, map(self.get_skeleton, [path[-1], *siblings])))
        is_applicable = self._is_applicable(features, path[-1])
        macro = self._get_macro(path[-1]) if is_applicable else None
        return RetrievedProofs(skeletons, is_applicable, scored_count + 1, macro)

    def get_skeleton(self, category: int) -> ProofSkeleton | None:
        """Return the skeleton that all proofs in `category` share."""
        if category in self._leaf_skeletons:
            return self._leaf_skeletons[category]
        if self.skeletons and category not in self._inner_skeletons:
            first, *others = self.model.tree.get_children(category)
            common = self.get_skeleton(first)
            for child in others:
                common = common and _intersect_skeletons(common, self.get_skeleton(child))
            self._inner_skeletons[category] = common
        return self._inner_skeletons.get(category)

    def _classify_problem(self, features: Features) -> tuple[list[int], int]:
        """Return the path to the most probable leaf, and the number of categories scored to find it."""
        tree = self.model.tree
        visited = tree.store.visits["category"]  # The search of `classify` lists its categories here.
        visited[:] = NONE
        path = tree.get_path(int(self.model.classify([features])[0]))
        descent_count = 0 if path[-1] in visited else sum(len(tree.get_children(parent)) for parent in path)
        return path, int((visited != NONE).sum()) + descent_count

    def _get_macro(self, leaf: int) -> Proof | None:
        if leaf not in self._macros and (skeleton := self._leaf_skeletons[leaf]):
            with suppress(RecursionError, terms.TermSizeError):  # The search can still follow the skeleton.
                self._macros[leaf] = generalize_proof(skeleton, self._rules)
        return self._macros.get(leaf)

    def _is_applicable(self, features: Features, leaf: int) -> bool:
        """Return whether `features` has the goal of `leaf`, and every kind of given that it needed."""
        encoder = self.model.encoder
        required = {
            encoder.attributes[encoder.attribute_indices[feature]]: encoder.values[feature]
            for feature in self.model.tree.get_statistics(leaf).features
        }
        return all(features.get(k) == v or str(k).startswith(_RULE_PREFIX) for k, v in required.items())

    def _add_skeleton(self, leaf: int, skeleton: ProofSkeleton | None) -> None:
        self.skeletons.append(skeleton)
        self._macros.pop(leaf, None)
        self._leaf_skeletons[leaf] = _intersect_skeletons(self._leaf_skeletons.get(leaf, skeleton), skeleton)

    def _extract_features(self, givens: Sequence[Goal], goal: Goal, relevant: set[Goal]) -> Features:
        """Abstract `goal` and the `relevant` givens: all numbers are alike, and atoms become their roles."""
        roles = {term: f"@{i}" for i, term in enumerate(goal) if i and type(term) is str}
        # An atom that shares a fact with an atom of the goal has its position there as its role.
        goal_atoms = roles.keys() - self._constants
        for fact in sorted((f for f in givens if not goal_atoms.isdisjoint(f[1:])), key=get_indicator):
            for position, term in enumerate(fact[1:], 1):
                if type(term) is str:
                    roles.setdefault(term, f"{fact[0]}.{position}")

        def abstract_goal(statement: Goal) -> str:
            return f"{statement[0]}({', '.join(map(abstract_term, statement[1:]))})"

        def abstract_term(term: Term) -> str:
            if type(term) is str:
                return term if term in self._constants else roles.get(term, "_")
            if type(term) is tuple:
                return f"{term[0]}(...)"
            return "?" if type(term) is terms.LogicVariable else "#"

        return {"goal": abstract_goal(goal), **{abstract_goal(f): True for f in givens if f in relevant}}


def extract_skeleton(proof: Proof) -> ProofSkeleton | None:
    """Return the rule choices of `proof`, truncated at `DEPTH_LIMIT` and `NODE_LIMIT`."""
    budget = iter(range(NODE_LIMIT))

    def visit_node(node: Proof, depth: int) -> ProofSkeleton | None:
        if node.rule is None or depth == DEPTH_LIMIT or next(budget, None) is None:
            return None
        return ProofSkeleton(node.rule, tuple([visit_node(part, depth + 1) for part in node.parts]))

    return visit_node(proof, 0)


def generalize_proof(skeleton: ProofSkeleton, rules: Sequence[HornClause]) -> Proof:
    """Return the most general proof with `skeleton`. Its leaves are the open goals, which are unproved."""
    bindings: Bindings = {}

    def visit_node(goal: Goal, node: ProofSkeleton | None) -> Proof:
        nonlocal bindings
        if node is None:
            return Proof(goal)
        head, body = terms.rename_variables(tuple(rules[node.rule]))
        if (extended := terms.unify_terms(goal, head, bindings)) is None:
            return Proof(goal)
        bindings = extended
        return Proof(goal, node.rule, tuple(map(visit_node, body, node.children, strict=False)))

    proof = visit_node(terms.rename_variables(rules[skeleton.rule].head), skeleton)
    return proof.apply_bindings(bindings)


def serialize_skeleton(skeleton: ProofSkeleton | None) -> list[int]:
    """Return the rules of `skeleton` in preorder, with -1 for each open goal."""
    if skeleton is None:
        return [_OPEN_GOAL]
    return [skeleton.rule, *(rule for child in skeleton.children for rule in serialize_skeleton(child))]


def deserialize_skeleton(preorder: Sequence[int], rules: Sequence[HornClause]) -> ProofSkeleton | None:
    """Invert `serialize_skeleton`. Raises `ExperienceError` if `preorder` is inconsistent with `rules`."""
    stack = list(preorder)[::-1]

    def read_node(goal: Goal | None) -> ProofSkeleton | None:
        if not stack or not _OPEN_GOAL <= (rule := stack.pop()) < len(rules):
            raise ExperienceError("a solution is truncated or has a rule index out of range")
        if rule == _OPEN_GOAL:
            return None
        if goal and get_indicator(goal) != get_indicator(rules[rule].head):
            raise ExperienceError("a solution uses a rule whose head does not match its goal")
        return ProofSkeleton(rule, tuple(map(read_node, rules[rule].body)))

    skeleton = read_node(None)
    if stack:
        raise ExperienceError("a solution has trailing items")
    return skeleton


def _intersect_skeletons(first: ProofSkeleton | None, second: ProofSkeleton | None) -> ProofSkeleton | None:
    """Return the largest top part on which `first` and `second` agree."""
    if first is None or second is None or first.rule != second.rule:
        return None
    children = map(_intersect_skeletons, first.children, second.children, strict=False)
    return ProofSkeleton(first.rule, tuple(children))
