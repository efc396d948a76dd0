"""A Prolog rule for each concept that recognizes it in new facts, with the semantics of `find`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import chain

import numpy as np

from ubercrunch.core.arrays import Ids, Rows, Terms, argsort_keys, find_run_starts, get_run_lengths, pack_rows
from ubercrunch.core.canonical_form import index_lines_by_variable
from ubercrunch.export.logic import dialects
from ubercrunch.export.logic.dialects import Predicate, ProgramVocabulary, format_clause, format_directive
from ubercrunch.export.logic.program import may_unify
from ubercrunch.export.view import OntologyView
from ubercrunch.formats.logic.terms import LIST, MAX_FLAT_ARITY, SHAPES
lazy from ubercrunch.search.query import SymmetryGroup

_BOUND, _FREE = -1, -2
_may_unify_cached = lru_cache(1 << 16)(may_unify)

_HEADER = """\
% Written by ubercrunch. Load this file and some facts: each rule then finds one concept in them.
% Its arguments are the concept's parameters and then its locals, and no fact serves two of its goals.

:- encoding(utf8).
"""

# SWI-Prolog 9.2 loses a binding when it moves `Inner = f(A), Outer = g(Inner)` into a rule's head.
_UNIFICATION_FLAG = ":- set_prolog_flag(optimise_unify, false).\n"

_OCCURRENCE_RULE = """
% {name}(?Goal): Goal is a concept that holds, in just one of its equivalent orders of arguments.
{name}(Goal) :-
    solution_sequences:distinct(Goal, user:kb_least(Goal)).
"""

# Library predicates are qualified, because facts may use their names.
_HELPER_RULES = """
% kb_local(+Symbol, +Count): Symbol is anonymous, and all statements together mention it Count times.
kb_local(Symbol, Count) :-
    compound(Symbol),
    system:module_property(user, last_modified_generation(Version)),
    \\+ \\+ kb_mention(Version, _, _),
    findall(Place, kb_mention(Version, Symbol, Place), Places),
    length(Places, Count).

% An index, which is made again for each version of the facts.
:- table kb_mention/3 as subsumptive.
kb_mention(_Version, Symbol, Index-Statement) :-
    kb_statement(Statement),
    lists:nth0(Index, Statement, Symbol),
    compound(Symbol).

% kb_fact(?Statement): a fact of the user's, as a list that starts with its relation.
kb_fact([Relation|Arguments]) :-
    (   atom(Relation) -> Name = Relation ; true ),
    (   current_predicate(Name/Arity),
        Name \\== kb_holds,
        \\+ sub_atom(Name, 0, _, _, $),
        functor(Fact, Name, Arity),
        Fact =.. [Relation|Arguments]
    ;   current_predicate(kb_holds/Arity),
        functor(Fact, kb_holds, Arity),
        Fact =.. [_, Relation|Arguments]
    ),
    \\+ predicate_property(Fact, imported_from(_)),
    \\+ predicate_property(Fact, multifile),
    \\+ predicate_property(Fact, built_in),
    clause(Fact, true).

kb_statement(Statement) :-
    kb_fact(Statement).
"""

_NESTED_TERM_RULES = """\
kb_statement([Relation, Term|Arguments]) :-
    kb_term(Term),
    kb_part(Term, Relation, Arguments).

% kb_term(?Term): Term is a compound or a list inside some fact.
kb_term(Term) :-
    system:module_property(user, last_modified_generation(Version)),
    \\+ \\+ kb_term(Version, _),
    kb_term(Version, Term).

:- table kb_term/2 as subsumptive.
kb_term(Version, Term) :-
    (   kb_fact([_|Arguments])
    ;   kb_term(Version, Outer),
        kb_part(Outer, _, Arguments)
    ),
    lists:member(Term, Arguments),
    compound(Term).

kb_part(Term, Relation, Arguments) :-
    (   system:is_list(Term)
    ->  Relation = '(list)', Arguments = Term
    ;   Term =.. [Name|Arguments], atom_concat(Name, '()', Relation)
    ).
"""


def write_recognizers(view: OntologyView) -> Iterator[str]:
    """Return the rules, `occurrence/1` over all of them, and the helper predicates that they call."""
    vocabulary, planner = ProgramVocabulary(view, "prolog"), GoalPlanner(view.cache.plain.statements)
    relations: set[Predicate] = set()
    concepts: list[Predicate] = []
    rules, canonical_rules = [], []
    needs_helpers = False
    for concept, definition in enumerate(view.document.definitions):
        lines = view.expansion_lines[concept]
        rules.append(f"\n% {dialects.format_comment_name(definition.name)}\n")
        if reason := _find_unsupported_reason(vocabulary, lines):
            rules.append(f"% No rule: {reason}.\n")
            continue
        rule = _RecognizerRule(vocabulary, concept, len(definition.parameters), lines, planner)
        rules.append(format_clause(rule.head, rule.format_goals({})))
        lower_bounds = rule.find_lower_bounds()
        goals = rule.format_goals(lower_bounds) if lower_bounds else [rule.head]
        canonical_rules.append(format_clause(f"kb_least({rule.head})", goals))
        relations |= rule.relations
        concepts.append(rule.predicate)
        needs_helpers |= rule.needs_helpers
    format_directive("dynamic", concepts)  # Raises if a concept exceeds the maximum arity.
    declarations = format_directive("dynamic", sorted(relations) if concepts else [("kb_least", 1)])
    declarations += _UNIFICATION_FLAG * bool(vocabulary.term_relations)
    declarations += vocabulary.format_operator_directives()
    helpers = [_HELPER_RULES, _NESTED_TERM_RULES * vocabulary.is_from_facts] if needs_helpers else []
    occurrence_rule = _OCCURRENCE_RULE.format(name=vocabulary.occurrence_name)
    return iter([_HEADER, declarations, *rules, occurrence_rule, "\n", *canonical_rules, *helpers])


def _find_unsupported_reason(vocabulary: ProgramVocabulary, lines: list[Terms]) -> str | None:
    if not lines:
        return "it stands for no statement"
    for line in lines:
        if line[0] in vocabulary.term_relations and (
            vocabulary.get_functor(line[0]) in SHAPES - {LIST} or not 2 < len(line) <= 2 + MAX_FLAT_ARITY
        ):
            return "it matches how a term is written (operators, brackets or a piece), which Prolog forgets"
    return None


class _RecognizerRule:
    """The rule that matches `lines`, the expansion of `concept`."""

    def __init__(
        self,
        vocabulary: ProgramVocabulary,
        concept: int,
        arity: int,
        lines: list[Terms],
        planner: GoalPlanner,
    ) -> None:
        self._vocabulary = vocabulary
        degrees, variables = Counter(chain.from_iterable(lines)), vocabulary.make_variables(concept)
        self._tokens = {term: vocabulary[term] if term >= 0 else variables[~term] for term in degrees}
        self._slots = sorted([term for term in degrees if term < 0], reverse=True)
        self._local_degrees = {term: degrees[term] for term in self._slots if ~term >= arity}
        self._has_variable_relation = any(line[0] < 0 for line in lines)
        self._term_lines = dict.fromkeys(line for line in lines if line[0] in vocabulary.term_relations)
        self._keys = {line: self._format_key(line) for line in lines}
        self._patterns = {line: tuple([-1 if term < 0 else term for term in line]) for line in lines}
        fact_lines = [line for line in lines if line not in self._term_lines]
        self._steps = list(self._plan_steps(fact_lines, planner))
        self.head = dialects.format_call(vocabulary.concepts[concept], self._format_terms(self._slots))
        self.predicate = vocabulary.concepts[concept], len(self._slots)
        self.relations = {vocabulary.get_predicate(r, len(rest)) for r, *rest in fact_lines if r >= 0}
        self.needs_helpers = bool(self._local_degrees or self._term_lines) or self._has_variable_relation

    def find_lower_bounds(self) -> dict[int, int]:
        """Return symmetry-breaking constraints: by line index, an earlier line whose fact must sort first."""
        if len(set(self._patterns.values())) == len(self._patterns):
            return {}
        lines = [line for _, ground_lines in self._steps for line in ground_lines]
        renaming = {term: ~index for index, term in enumerate(self._slots, len(lines))}
        # A unique variable in each line makes automorphisms permute lines, which unlike slots never tie.
        tagged = [(*map(renaming.get, line, line, strict=False), ~index) for index, line in enumerate(lines)]
        group = SymmetryGroup(tagged, len(lines) + len(renaming), [~renaming[t] for t in self._local_degrees])
        return {i: bound for i, bound in enumerate(group.lower_bounds[: len(lines)].tolist()) if bound >= 0}

    def format_goals(self, lower_bounds: dict[int, int]) -> list[str]:
        """Return the body, with each test directly after the goal that makes it ground."""
        vocabulary, goals = self._vocabulary, []
        for relation, term, *arguments in self._term_lines:
            compound = vocabulary.format_nested_term(relation, self._format_terms(arguments))
            goals.append(f"{self._tokens[term]} = {compound}")
        keys: list[str] = []
        remaining_degrees = dict(self._local_degrees)
        indices_by_relation: dict[int, dict[Terms, list[int]]] = defaultdict(dict)
        for goal, ground_lines in self._steps:
            goals.append(goal)
            for line in ground_lines:
                key, pattern = self._keys[line], self._patterns[line]
                lower_bound = lower_bounds.get(len(keys))
                indices_by_pattern = indices_by_relation[-1 if self._has_variable_relation else line[0]]
                conflicting_keys = [
                    keys[index]
                    for other, indices in indices_by_pattern.items()
                    if _may_unify_cached(pattern, other)
                    for index in indices
                    if index != lower_bound
                ]
                if lower_bound is not None:
                    goals.append(f"{keys[lower_bound]} @< {key}")
                if len(conflicting_keys) > 1:
                    goals.append(f"\\+ memberchk({key}, [{', '.join(conflicting_keys)}])")
                elif conflicting_keys:
                    goals.append(f"{key} \\== {conflicting_keys[0]}")
                indices_by_pattern.setdefault(pattern, []).append(len(keys))
                keys.append(key)
                for term in filter(remaining_degrees.__contains__, line):
                    remaining_degrees[term] -= 1
                    if not remaining_degrees[term]:
                        goals.append(f"kb_local({self._tokens[term]}, {self._local_degrees[term]})")
        return goals

    def _plan_steps(self, fact_lines: list[Terms], planner: GoalPlanner) -> Iterator[tuple[str, list[Terms]]]:
        """Yield each goal that binds variables, with the lines that it makes ground."""
        bound: set[int] = set()
        pending = list(self._term_lines)

        def get_bound_variables() -> Iterable[int]:
            # A nested term with a bound argument also narrows the search.
            return [*bound, *(t[1] for t in pending if not bound.isdisjoint(t[2:]))] if pending else bound

        def bind_variables(first_line: Terms) -> list[Terms]:
            ground_lines = [first_line]
            for line in ground_lines:
                bound.update([term for term in line if term < 0])
                if pending:
                    ground_lines += [t for t in pending if t[1] in bound and t not in ground_lines]
                    pending[:] = [t for t in pending if t not in ground_lines]
            return ground_lines

        for line in planner.order_lines(fact_lines, get_bound_variables):
            goal = self._keys[line]
            if self._has_variable_relation:
                goal = f"kb_statement({goal})" if line[0] < 0 else self._format_goal(line)
            yield goal, bind_variables(line)
        while pending:
            yield f"kb_term({self._tokens[pending[0][1]]})", bind_variables(pending[0])

    def _format_key(self, line: Terms) -> str:
        """Return a term that distinguishes the fact matched by `line` from all other facts."""
        if self._has_variable_relation:
            return self._vocabulary.dialect.format_sequence(self._format_terms(line))
        return self._tokens[line[1]] if line in self._term_lines else self._format_goal(line)

    def _format_goal(self, line: Terms) -> str:
        return self._vocabulary.format_goal(line[0], self._format_terms(line[1:]))

    def _format_terms(self, terms: Sequence[int]) -> list[str]:
        return list(map(self._tokens.__getitem__, terms))


class GoalPlanner:
    """Orders goals by selectivity, because Prolog does not. It estimates that from `statements`.

    A pattern is a line with `_BOUND` or `_FREE` for each variable.
    """

    def __init__(self, statements: Rows) -> None:
        self._statements = statements
        self._get_matches = cache(self._find_matches)
        self._get_index = cache(self._build_index)
        self._get_cost = cache(self._estimate_cost)

    def order_lines(self, lines: list[Terms], get_bound: Callable[[], Iterable[int]]) -> Iterator[Terms]:
        """Yield `lines` greedily by fewest expected answers. `get_bound` returns the bound variables."""
        lines_by_variable = index_lines_by_variable(lines)
        bound: set[int] = set()

        def get_cost(index: int) -> float:
            pattern = [t if t >= 0 else _BOUND if t in bound else _FREE for t in lines[index]]
            return self._get_cost(tuple(pattern))

        costs = {index: get_cost(index) for index in range(len(lines))}
        while costs:
            del costs[best := min(costs, key=costs.__getitem__)]
            yield lines[best]
            bound.update(newly_bound := lines_by_variable.keys() & get_bound() if len(costs) > 1 else ())
            for index in costs.keys() & chain.from_iterable(map(lines_by_variable.pop, newly_bound)):
                costs[index] = get_cost(index)

    def _find_matches(self, pattern: Terms) -> Ids:
        """Return the statements with the constants of `pattern`. Patterns share the work for a prefix."""
        positions = [position for position, term in enumerate(pattern) if term >= 0]
        if not positions:
            return self._statements.get(len(pattern), np.zeros((0, len(pattern)), np.int32))
        last = positions[-1]
        column, table = self._get_index((*pattern[:last], _FREE, *pattern[last + 1 :]), last)
        start, end = column.searchsorted(np.array([pattern[last], pattern[last] + 1], np.int32))
        return table[start:end]

    def _build_index(self, pattern: Terms, position: int) -> tuple[Ids, Ids]:
        """Return column `position` of the matches of `pattern`, and the matches, both sorted by it."""
        table = self._get_matches(pattern)
        table = table[argsort_keys(table[:, position].astype(np.int64))]
        return table[:, position].copy(), table

    def _estimate_cost(self, pattern: Terms) -> float:
        """Return the expected number of answers to `pattern`, with a penalty if no variable is bound."""
        if _FREE not in pattern:
            return 0
        table = self._get_matches(tuple(_FREE if term < 0 else term for term in pattern))
        bound = [position for position, term in enumerate(pattern) if term == _BOUND]
        if not len(table):
            return 1 if bound else len(pattern) << 32
        if not bound:
            return len(table) << 20  # Only the first goal should be unbound.
        keys = np.sort(pack_rows(table[:, bound]) if len(bound) > 1 else table[:, bound[0]])
        group_sizes = get_run_lengths(find_run_starts(keys), len(keys))
        return float(group_sizes @ group_sizes) / len(table)
