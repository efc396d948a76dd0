"""Depth-first proof search with tabling, which tries the rules of retrieved proofs first."""

import os
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from ubercrunch.clustering.cobweb.model import CobwebModel
from ubercrunch.core.hierarchy_data import SavedHierarchy
from ubercrunch.experience.exor import memory, reader, terms
from ubercrunch.experience.exor.memory import Proof, ProofMemory, ProofSkeleton, RetrievedProofs
from ubercrunch.experience.exor.reader import Givens
from ubercrunch.experience.exor.terms import Bindings, Goal, HornClause, Indicator, get_indicator, unify_terms
from ubercrunch.experience.serialization import Saveable, json_keys
from ubercrunch.validation import ExperienceError, validate_integer

type Hints = Sequence[ProofSkeleton]
"""Earlier proofs of a goal, the most probable first."""
type Answer = tuple[Bindings, tuple[Proof, ...]]
"""The bindings that satisfy a conjunction, and a proof of each goal."""
type Goals = tuple[Goal, ...]
"""A conjunction, or the ancestors of a goal from the root down."""

STEP_LIMIT = 100_000
_MACRO_STEPS_PER_LEAF = 5
_TERM_SIZE_PER_STEP = 10
"""The budget for term growth. Steps alone do not bound the time, as terms may grow without limit."""
_MIN_SIZE_BUDGET = 1_000_000


@dataclass(frozen=True)
class Solution:
    """The result of `Exor.solve`. It is truthy only if the problem was solved."""

    outcome: Literal["solved", "unsolvable", "gave up"]
    """The outcome is "unsolvable" after an exhaustive search, and "gave up" if a limit was reached."""
    steps: int
    """The number of categories scored, goals called, and rules, facts and tabled answers tried."""
    answer: dict[str, Any] | None = None
    """The value of each variable of the goal."""
    proof: Proof | None = None

    def __bool__(self) -> bool:
        return self.outcome == "solved"

    def __str__(self) -> str:
        if self.answer is None:
            return f"no answer: {self.outcome} after {self.steps} steps"
        return ", ".join(f"{name} = {value}" for name, value in self.answer.items()) or "true"


@json_keys("rules", "hierarchy", "outlines")
@dataclass(frozen=True)
class _SavedExor:
    rules: str
    hierarchy: SavedHierarchy
    skeletons: list[list[int]]


class Exor(Saveable):
    """A Horn clause solver that needs less search as it stores more solutions.

    Parameters
    ----------
    rules : str or path
        Prolog text, or the path of a Prolog file. A syntax error raises `InputError` with its line.

    Examples
    --------
    >>> solver = Exor("time(V, T) :- distance(V, D), speed(V, S), T is D / S.")
    >>> solver.solve("distance(ship, 30). speed(ship, 20).", "time(ship, T)").answer
    {'T': 1.5}
    """

    SYSTEM = "exor"

    def __init__(self, rules: str | os.PathLike[str]) -> None:
        self.rules, source_name = reader.load_source(rules)
        self._theory = HornTheory(reader.read_rules(self.rules, source_name))
        self._memory = ProofMemory(self._theory.rules, CobwebModel())

    @property
    def hierarchy(self) -> CobwebModel:
        """The hierarchy of the learned problems."""
        return self._memory.model

    def solve(self, givens: Givens, goal: str, *, learn: bool = True, limit: int = STEP_LIMIT) -> Solution:
        """Prove `goal` from the rules and `givens`.

        Parameters
        ----------
        givens : str or iterable of tuples
            Prolog facts, or tuples of a relation and its arguments.
        goal : str
            One Prolog goal, such as `time(bus, T)`.
        learn : bool
            Whether to store the proof for later problems.
        limit : int
            The maximum number of search steps.

        Returns
        -------
        Solution
            The outcome, with the first answer and its proof if there is one.
        """
        facts = reader.read_givens(givens)
        query = reader.read_goal(goal, {*self._theory.rule_ids, *map(get_indicator, facts)})
        retrieved = self._memory.retrieve_proofs(facts, query)
        search = ProofSearch(self._theory, facts, retrieved, validate_integer("limit", limit, 1))
        try:
            result = search.solve(query)
        except SearchLimitError:
            return Solution("gave up", retrieved.steps + search.steps)
        if result is None:
            return Solution("unsolvable", retrieved.steps + search.steps)
        bindings, (proof,) = result
        if learn:
            self._memory.add_proof(facts, query, proof)
        variables = [variable for variable in terms.list_variables(query) if variable.name != "_"]
        answer = {v.name: reader.convert_to_python(terms.substitute(v, bindings)) for v in variables}
        return Solution("solved", retrieved.steps + search.steps, answer, proof)

    def method(self, category: int) -> str | None:
        """Return the generalized proof that the problems in `category` share, as one rule, or None."""
        if (skeleton := self._memory.get_skeleton(self.hierarchy.category(category).id)) is None:
            return None
        rule = memory.generalize_proof(skeleton, self._theory.rules).as_rule()
        head, body = terms.canonicalize_term(tuple(rule))
        return f"{terms.format_term(head)} :- {', '.join(map(terms.format_term, body)) or 'true'}."

    def _to_saved(self) -> _SavedExor:
        skeletons = list(map(memory.serialize_skeleton, self._memory.skeletons))
        return _SavedExor(self.rules, self.hierarchy.to_saved(), skeletons)

    @classmethod
    def _from_saved(cls, saved: _SavedExor) -> Self:
        solver = cls(f"{saved.rules.rstrip()}\n")  # The newline keeps the text from being read as a path.
        rules, model = solver._theory.rules, CobwebModel.from_saved(saved.hierarchy)
        if len(saved.skeletons) != len(model.tree.leaves):
            raise ExperienceError("the numbers of solutions and problems differ")
        skeletons = [memory.deserialize_skeleton(preorder, rules) for preorder in saved.skeletons]
        solver._memory = ProofMemory(rules, model, skeletons)
        return solver


class SearchLimitError(Exception):
    """The proof search reached a limit, so whether there is an answer is unknown."""


class GroundFactIndex:
    """Ground facts, indexed by predicate and by each atomic argument."""

    def __init__(self, facts: Iterable[Goal]) -> None:
        self._index: dict[Hashable, list[Goal]] = defaultdict(list)
        for fact in facts:
            for key in self._list_keys(fact):
                self._index[key].append(fact)

    def find_candidates(self, goal: Goal) -> list[Goal]:
        """Return a superset of the facts that unify with `goal`."""
        return min((self._index.get(key, []) for key in self._list_keys(goal)), key=len)

    @staticmethod
    def _list_keys(goal: Goal) -> list[Hashable]:
        constants = [(i, term) for i, term in enumerate(goal) if i and type(term) in (str, int, float)]
        return [(get_indicator(goal), argument) for argument in [None, *constants]]


class HornTheory:
    """A program's rules by predicate, and its ground facts. Skeletons name rules only, so fit any facts."""

    def __init__(self, rules: Sequence[HornClause]) -> None:
        self.rules, facts = rules, []
        self.rule_ids: dict[Indicator, list[int]] = {}
        for index, (head, body) in enumerate(rules):
            rule_ids = self.rule_ids.setdefault(get_indicator(head), [])
            if body or terms.list_variables(head):
                rule_ids.append(index)
            else:
                facts.append(head)
        self.facts = GroundFactIndex(facts)
        self.operational_ids = {i for i, (_, body) in enumerate(rules) if body and self.is_operational(body)}

    def is_operational(self, body: Iterable[Goal]) -> bool:
        """Return whether `body` calls only facts and built-in predicates."""
        return not any(self.rule_ids.get(get_indicator(goal)) for goal in body)


@dataclass
class _AnswerTable:
    """The answers of one query for each canonical goal, which make recursion terminate."""

    answers: dict[Goal, dict[Goal, Proof]] = field(default_factory=lambda: defaultdict(dict))
    completed: set[Goal] = field(default_factory=set)
    """The goals for which every rule was tried in this pass."""
    has_grown: bool = True
    has_looped: bool = False
    is_truncated: bool = False


class ProofSearch:
    """The search for one problem. A step is a goal called, or a rule, fact or tabled answer tried."""

    def __init__(
        self, theory: HornTheory, givens: Iterable[Goal], retrieved: RetrievedProofs, limit: int
    ) -> None:
        self.steps, self._step_limit = 0, limit
        self._theory, self._givens, self._retrieved = theory, GroundFactIndex(givens), retrieved
        self._size_budget = max(_TERM_SIZE_PER_STEP * limit, _MIN_SIZE_BUDGET)
        self._free_size = _TERM_SIZE_PER_STEP
        """Terms up to this size use no budget, so rearranging the goal's terms does not count as growth."""
        self._are_hints_reliable = retrieved.is_applicable
        self._subproofs: dict[Indicator, dict[int, list[ProofSkeleton]]] = defaultdict(dict)
        """By predicate and rule, its first use anywhere in the retrieved skeletons."""
        stack = list(reversed(retrieved.skeletons))
        while stack:
            node = stack.pop()
            self._subproofs[get_indicator(theory.rules[node.rule].head)].setdefault(node.rule, [node])
            stack += filter(None, reversed(node.children))

    def solve(self, goal: Goal) -> Answer | None:
        """Return the first answer to `goal`, or None if there is none. Raises `SearchLimitError`."""
        hints = [s for s in self._retrieved.skeletons if s.rule in self._subproofs[get_indicator(goal)]]
        try:
            self._free_size += 3 * terms.substitute_with_size(goal, {})[1]
            return self._try_macro(goal) or self._run_query((goal,), [hints], ())
        except RecursionError, terms.TermSizeError:
            raise SearchLimitError from None

    def _try_macro(self, goal: Goal) -> Answer | None:
        """Apply the retrieved proof as a single rule, if its body is operational."""
        if (macro := self._retrieved.macro) is None:
            return None
        head, body = macro.as_rule()
        if not self._theory.is_operational(body):
            return None
        # A flat rule gets nothing from tabling, so a failing one could backtrack exponentially.
        step_limit = self._step_limit
        self._step_limit = min(step_limit, _MACRO_STEPS_PER_LEAF * (len(body) + 1))
        try:
            self._count_step()  # The goal.
            self._count_step()  # The rule.
            if (bindings := unify_terms(head, goal, {})) is not None:
                for final, _ in self._prove_conjunction(body, [()] * len(body), bindings, _AnswerTable(), ()):
                    return final, (macro.apply_bindings(final),)
        except SearchLimitError, RecursionError, terms.TermSizeError:
            pass
        finally:
            self._step_limit = step_limit
        return None

    def _run_query(self, goals: Goals, hints: Sequence[Hints], ancestors: Goals) -> Answer | None:
        table = _AnswerTable()
        # A recursive call gets only the answers so far, so passes repeat until the table reaches a fixpoint.
        while table.has_grown:
            table.has_grown = table.has_looped = False
            table.completed.clear()
            if answer := next(self._prove_conjunction(goals, hints, {}, table, ancestors), None):
                return answer
            table.has_grown &= table.has_looped
        if table.is_truncated:
            raise SearchLimitError
        return None

    def _prove_conjunction(
        self, goals: Goals, hints: Sequence[Hints], initial: Bindings, table: _AnswerTable, ancestors: Goals
    ) -> Iterator[Answer]:
        """Yield every answer to `goals`, which are proved from left to right."""
        if not goals:
            yield initial, ()
            return

        def create_choice_point(index: int, bindings: Bindings) -> tuple[Goal, Bindings, Iterator[Proof]]:
            goal = self._instantiate_goal(goals[index], bindings)
            alternatives = self._prove_goal(terms.canonicalize_term(goal), hints[index], table, ancestors)
            return goal, bindings, alternatives

        # An explicit stack leaves Python's recursion limit to the depth of the proof.
        choice_points = [create_choice_point(0, initial)]
        proofs: list[Proof] = []
        while choice_points:
            goal, bindings, alternatives = choice_points[-1]
            if (proof := next(alternatives, None)) is None:
                choice_points.pop()
                continue
            proofs[len(choice_points) - 1 :] = [proof]
            extended = unify_terms(goal, terms.rename_variables(proof.statement), bindings)
            assert extended is not None
            if len(proofs) == len(goals):
                yield extended, tuple(proofs)
            else:
                choice_points.append(create_choice_point(len(proofs), extended))

    def _prove_goal(self, goal: Goal, hints: Hints, table: _AnswerTable, ancestors: Goals) -> Iterator[Proof]:
        """Return a proof of each instance of the canonical `goal`."""
        self._count_step()
        if goal[0] == terms.NEGATION:
            # The ancestors count towards the depth, but their answers are incomplete and must not be used.
            placeholders = (goal,) * (len(ancestors) + 1)
            answer = self._run_query(terms.rename_variables(goal[1:]), [()] * len(goal), placeholders)
            return iter([] if answer else [Proof(goal)])
        if get_indicator(goal) in terms.BUILTINS:
            bindings = terms.evaluate_builtin(goal)
            return iter([] if bindings is None else [Proof(terms.substitute(goal, bindings))])
        if not self._theory.rule_ids.get(get_indicator(goal)):
            return self._match_facts(goal)
        if goal in table.answers and (goal in table.completed or goal in ancestors):
            table.has_looped |= goal in ancestors
            return self._replay_answers(list(table.answers[goal].values()))
        if len(ancestors) >= memory.DEPTH_LIMIT:
            table.is_truncated = True
            return iter([])
        return self._table_answers(goal, self._resolve_goal(goal, hints, table, (*ancestors, goal)), table)

    def _replay_answers(self, proofs: list[Proof]) -> Iterator[Proof]:
        for proof in proofs:
            self._count_step()
            yield proof

    def _table_answers(self, goal: Goal, proofs: Iterator[Proof], table: _AnswerTable) -> Iterator[Proof]:
        """Record the `proofs` of `goal` in `table`, and yield one for each distinct answer."""
        answers, seen = table.answers[goal], set()
        for proof in proofs:
            if (answer := terms.canonicalize_term(proof.statement)) in seen:
                continue
            seen.add(answer)
            table.has_grown |= answer not in answers
            # The first proof is kept, since a later one may contain it.
            proof = answers.setdefault(answer, proof)
            if answer == goal:  # This answer subsumes all others.
                table.completed.add(goal)
                yield proof
                return
            yield proof
        table.completed.add(goal)

    def _resolve_goal(
        self, goal: Goal, hints: Hints, table: _AnswerTable, ancestors: Goals
    ) -> Iterator[Proof]:
        """Yield the proofs of `goal` by facts, and then by each rule."""
        yield from self._match_facts(goal)
        for rule, skeletons in self._order_rules(goal, hints).items():
            self._count_step()
            head, body = self._theory.rules[rule]
            if (bindings := unify_terms(head, goal, {})) is None:
                continue
            body_hints = [[child for s in skeletons if (child := s.children[i])] for i in range(len(body))]
            for final, proofs in self._prove_conjunction(body, body_hints, bindings, table, ancestors):
                yield Proof(self._instantiate_goal(goal, final), rule, proofs)
            self._are_hints_reliable &= not skeletons

    def _order_rules(self, goal: Goal, hints: Hints) -> dict[int, list[ProofSkeleton]]:
        """Return the rules for `goal` in the order to try them, each with the skeletons that use it.

        The rules in `hints` come first, then those used elsewhere in the retrieved proofs, then the rest.
        """
        rules: dict[int, list[ProofSkeleton]] = {}
        for skeleton in hints:
            rules.setdefault(skeleton.rule, []).append(skeleton)
        for rule, skeletons in self._subproofs[get_indicator(goal)].items():
            rules.setdefault(rule, skeletons)
        for rule in self._theory.rule_ids[get_indicator(goal)]:
            rules.setdefault(rule, [])
        if self._are_hints_reliable or not self._retrieved.skeletons:
            return rules
        # Facts are cheaper to check than to derive.
        return dict(sorted(rules.items(), key=lambda item: item[0] not in self._theory.operational_ids))

    def _match_facts(self, goal: Goal) -> Iterator[Proof]:
        for facts in (self._givens, self._theory.facts):
            for fact in facts.find_candidates(goal):
                self._count_step()
                if unify_terms(goal, fact, {}) is not None:
                    yield Proof(fact)

    def _instantiate_goal(self, goal: Goal, bindings: Bindings) -> Goal:
        goal, size = terms.substitute_with_size(goal, bindings)
        self._size_budget -= max(size - self._free_size, 0)
        if self._size_budget < 0:
            raise SearchLimitError
        return goal

    def _count_step(self) -> None:
        if self.steps >= self._step_limit:
            raise SearchLimitError
        self.steps += 1
