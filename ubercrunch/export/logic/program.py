"""An ontology as a program that derives exactly its statements: Prolog, ASP or OTTR templates.

In these languages a caller cannot retract what its callee states, so `inline_exceptions` first moves each
exception to the statements that it can remove.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import chain, count
from typing import NamedTuple
from urllib.parse import quote

import numpy as np

from ubercrunch.core.arrays import (
    Ids,
    Rows,
    Terms,
    find_run_starts,
    find_unique,
    mark_used_ids,
    match_rows,
    merge_tables,
    sort_rows,
    subtract_rows,
)
from ubercrunch.core.document import Call, Definition, Rule, list_rule_lines, sort_used_symbols
from ubercrunch.core.expansion import (
    count_expansion_tokens,
    count_hidden_symbols,
    format_limit_error,
    substitute_slots,
)
from ubercrunch.errors import EXPANSION_LIMIT, OutputError, log_warning
from ubercrunch.export.formatting import format_rule_numbers
from ubercrunch.export.logic import dialects
from ubercrunch.export.logic.dialects import CALL, HOLDS, Predicate, ProgramVocabulary, format_call
from ubercrunch.export.logic.modes import GoalOrders, plan_goal_orders
from ubercrunch.export.view import OntologyView
from ubercrunch.formats.logic.prolog import NUMBER
from ubercrunch.formats.logic.terms import LIST, MORE, OPERATORS, PARENTHESES, SHAPES
lazy from ubercrunch.export.rdf import is_portable, is_well_formed, make_namespace, require_rdf
lazy from ubercrunch.formats.rdf.syntaxes import replace_stray_characters

_HEADER = "% Written by ubercrunch. Concepts are rules, and their calls are facts.\n"
_MAX_LINE_LENGTH = 100
_NUMBER_TOKEN = re.compile(rf"(?=[-0-9])(?<!\w){NUMBER.pattern}")

_OTTR_NAMESPACE = "http://ns.ottr.xyz/0.4/"
_NO_TRIPLES = np.zeros((0, 3), np.int32)
_PREFIX = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_ABBREVIABLE_IRI = re.compile(r"<(.*[/#:])([A-Za-z_][A-Za-z0-9_]*)>")
_TRAILING_IRI = re.compile(r"<[^<>]*>$")
# Some expanders accept no instance of the base template ottr:Triple at the top level.
_STATEMENT_TEMPLATE = """
# A triple that no concept states.
uc:Statement [ ottr:IRI ?s, ! ottr:IRI ?p, ?o ] :: {
    ottr:Triple(?s, ?p, ?o)
} .
"""


class GuardedStatement(NamedTuple):
    """A statement of a body, which holds unless a substitution makes it equal one of `exceptions`."""

    terms: Terms
    exceptions: tuple[Terms, ...]


class GuardedBody(NamedTuple):
    """A body without exception lines. Slots are the columns of `ExpansionCache.instances`."""

    lines: list[GuardedStatement]
    calls: list[Call]
    """The arguments cover all slots of the callee, including hidden ones."""


def inline_exceptions(definitions: Sequence[Definition]) -> list[GuardedBody]:
    """Return each body with its exceptions as guards. Only the calls that one can affect are inlined."""
    hidden_counts = count_hidden_symbols(definitions)
    bodies: list[GuardedBody] = []
    # By concept, the relation (or -1) and the length of each statement in its expansion.
    signatures: list[set[tuple[int, int]]] = []
    for definition, size in zip(definitions, count_expansion_tokens(definitions), strict=True):
        if size > EXPANSION_LIMIT:
            raise OutputError(format_limit_error(f"@{definition.name}"))
        lines = [GuardedStatement(terms, ()) for terms in definition.statements]
        calls, stack = [], list(_add_hidden_arguments(definition, hidden_counts))[::-1]
        while stack:
            callee, slots = call = stack.pop()
            if not any(
                len(exception) == length and may_unify(exception[:1], (relation,))
                for exception in definition.exceptions
                for relation, length in signatures[callee]
            ):
                calls.append(call)
                continue
            for terms, guards in bodies[callee].lines:
                bound_guards = tuple(_bind_slots(guard, slots) for guard in guards)
                lines.append(GuardedStatement(_bind_slots(terms, slots), bound_guards))
            stack += [Call(c, _bind_slots(arguments, slots)) for c, arguments in bodies[callee].calls[::-1]]
        bodies.append(GuardedBody(list(dict.fromkeys(_add_guards(lines, definition.exceptions))), calls))
        direct = {(max(terms[0], -1), len(terms)) for terms in definition.statements}
        signatures.append(direct.union(*(signatures[call.concept] for call in definition.calls)))
    return bodies


def may_unify(left: Terms, right: Terms) -> bool:
    """Return whether two lines have the same length and no conflicting constants."""
    return len(left) == len(right) and all(a == b or a < 0 or b < 0 for a, b in zip(left, right, strict=True))


def _add_hidden_arguments(definition: Definition, hidden_counts: list[int]) -> Iterator[Call]:
    start = len(definition.parameters) + len(definition.locals)
    for callee, arguments in definition.calls:
        yield Call(callee, (*arguments, *range(~start, ~(start + hidden_counts[callee]), -1)))
        start += hidden_counts[callee]


def _bind_slots(terms: Terms, slots: Terms) -> Terms:
    return tuple([slots[~term] if term < 0 else term for term in terms])


def _add_guards(lines: list[GuardedStatement], exceptions: tuple[Terms, ...]) -> Iterator[GuardedStatement]:
    for terms, inherited in lines:
        guards = dict.fromkeys(e for e in (*inherited, *exceptions) if may_unify(terms, e))
        if terms not in guards:
            yield GuardedStatement(terms, tuple(guards))


def write_prolog(view: OntologyView) -> Iterator[str]:
    """Return a program for SWI-Prolog."""
    vocabulary = ProgramVocabulary(view, "prolog")
    declarations, clauses = _ProgramWriter(view, vocabulary).format_program()
    operators = vocabulary.format_operator_directives()
    return iter([_HEADER, "\n:- encoding(utf8).\n", declarations, operators, *clauses])


def write_asp(view: OntologyView) -> Iterator[str]:
    """Return a stratified program for clingo, whose only answer set shows the statements."""
    declarations, clauses = _ProgramWriter(view, ProgramVocabulary(view, "asp")).format_program()
    return iter([_HEADER, "\n", declarations, *clauses])


class _ProgramWriter:
    def __init__(self, view: OntologyView, vocabulary: ProgramVocabulary) -> None:
        self._view = view
        self._vocabulary = vocabulary
        self._bodies = inline_exceptions(view.document.definitions)
        self._formatters: list[SlotFormatter] = []
        for concept, body in enumerate(self._bodies):
            self._formatters.append(SlotFormatter(view, vocabulary, concept, body, self._formatters))
        self._is_skolem = np.zeros(len(view.document.symbols), np.bool_)
        for table in () if vocabulary.term_statements else (view.document.hidden or {}).values():
            self._is_skolem[table] = True
        self._exceptions = self._drop_term_statements(view.document.exceptions)
        self._excepted_signatures = {(r, k) for k, t in self._exceptions.items() for r in t[:, 0].tolist()}
        self._relations: set[Predicate] = set()
        self._rule_predicates: set[Predicate] = set()
        """The predicates in the ontology's rules. One without clauses must be declared, to fail silently."""

    def format_program(self) -> tuple[str, list[str]]:
        """Return the declarations and the clauses."""
        vocabulary, document = self._vocabulary, self._view.document
        clauses = []
        for definition, slots, body in zip(document.definitions, self._formatters, self._bodies, strict=True):
            name = dialects.format_comment_name(definition.name)
            clauses.append(f"\n% {name}: {slots.format_signature()}\n")
            clauses += self._format_concept_clauses(slots, body)
        rule_clauses, materialized = self._format_rules()
        residual = subtract_rows(document.statements, document.exceptions)
        aliased = self._find_aliased_statements()
        plain = self._drop_term_statements(merge_tables([*residual.values(), *aliased, *materialized]))
        facts = [f"{goal}.\n" for goal in self._format_goals(plain, self._relations)]
        goals = self._format_goals(self._exceptions, set())
        exceptions = [f"{vocabulary.exception_name}({goal}).\n" for goal in goals]
        sections = {
            "Rules": rule_clauses,
            "Variable relations": list(self._format_dispatch_clauses()),
            "Calls": self._format_calls(),
            "Exceptions": exceptions,
            "Other facts": facts,
        }
        for title, lines in sections.items():
            clauses += [f"\n% {title}\n", "".join(lines)] if lines else []
        auxiliary = [slots.predicate for slots in self._formatters]
        auxiliary += sorted(self._rule_predicates - self._relations)
        return vocabulary.dialect.format_declarations(sorted(self._relations), auxiliary), clauses

    def _format_rules(self) -> tuple[list[str], list[Ids]]:
        """Return a clause or a comment for each rule, and the statements derived by those with a comment."""
        clauses: list[str] = []
        materialized: list[Ids] = []
        omitted_numbers = []
        rules = self._view.document.rules
        is_top_down = isinstance(self._vocabulary.dialect, dialects.PrologDialect)
        plans: list[GoalOrders] = (
            plan_goal_orders(rules) if is_top_down else [{None: list(r.body)} for r in rules]
        )
        for index, (rule, orders) in enumerate(zip(rules, plans, strict=True)):
            if any(left == right for left, right in rule.inequalities):  # clingo would warn about it.
                clauses.append(f"% Rule {index + 1} derives nothing: one inequality is always false.\n")
            elif cause := self._find_unsupported_cause(rule):
                clauses.append(f"% Rule {index + 1} is written as the facts that it derives: {cause}.\n")
                materialized += (derived := self._view.cache.closure.get_derived(index).values())
                if any(self._is_skolem[table].any() for table in derived):
                    raise OutputError(
                        f"cannot write rule {index + 1} as a clause, because {cause}, or as facts, "
                        "because it derives statements about a concept's locals; crunch with --no-rules"
                    )
                omitted_numbers.append(index + 1)
            else:
                clauses.append(self._format_rule_clause(rule, orders))
        if omitted_numbers:
            subject = format_rule_numbers(omitted_numbers)
            log_warning(f"the program has the derived facts instead of {subject}; its comments say why")
        return clauses, materialized

    def _find_unsupported_cause(self, rule: Rule) -> str | None:
        """Return why a clause would not derive the same statements as `rule`, or None if it would."""
        term_relations = self._vocabulary.term_relations
        if term_relations and any(r < 0 or r in term_relations for r, *_ in (rule.head, *rule.body)):
            return "it can match the statements that encode nested terms"
        if not (aliases := list(chain.from_iterable(self._alias_groups))):
            return None
        statements = self._view.cache.plain.statements
        tables = [np.array(line) for line in list_rule_lines(rule)]
        for line in rule.body:
            if (table := statements.get(len(line))) is not None:
                tables.append(table if line[0] < 0 else table[table[:, 0] == line[0]])
        has_aliases = any(np.isin(table, aliases).any() for table in tables)
        return "it can match two symbols that are one term in this language" if has_aliases else None

    def _format_rule_clause(self, rule: Rule, orders: GoalOrders) -> str:
        vocabulary = self._vocabulary
        names = dialects.deduplicate_identifiers(map(dialects.to_camel_case, rule.variables))
        occurrence_counts = Counter(chain.from_iterable(list_rule_lines(rule)))

        def format_term(term: int) -> str:
            return vocabulary[term] if term >= 0 else names[~term] if occurrence_counts[term] > 1 else "_"

        def format_line(line: Terms, dispatch_name: str) -> str:
            tokens = list(map(format_term, line))
            if line[0] < 0:
                self._rule_predicates.add((dispatch_name, len(line)))
                return format_call(dispatch_name, tokens)
            self._rule_predicates.add(vocabulary.get_predicate(line[0], len(line) - 1))
            return vocabulary.format_goal(line[0], tokens[1:])

        head = format_line(rule.head, vocabulary.derived_name)
        bodies = {
            variable: [format_line(line, vocabulary.statement_name) for line in lines]
            for variable, lines in orders.items()
        }
        default_body = bodies.pop(None)
        tests = [f"var({names[~t]})" for t in dict.fromkeys(rule.head) if t < 0 and t in orders[None][0]]
        branches = [
            ([*tests, f"nonvar({names[~variable]})"], body) for variable, body in bodies.items() if variable
        ]
        goals = [_format_if_then_else(branches, default_body)] if branches else default_body
        for pair in rule.inequalities:
            operands = (names[~term] if term < 0 else vocabulary.format_operand(term) for term in pair)
            goals.append(f" {vocabulary.dialect.inequality} ".join(operands))
        if (relation := rule.head[0]) >= 0:
            self._relations.add(vocabulary.get_predicate(relation, len(rule.head) - 1))
            goals += self._format_exception_guard(relation, len(rule.head), head)
        return dialects.format_clause(head, goals) if branches else _format_rule(head, goals)

    def _format_dispatch_clauses(self) -> Iterator[str]:
        """Yield the clauses that link each relation to the predicates that take a relation as an argument.

        Every cycle through these predicates also passes through a relation, so they need no tabling.
        """
        vocabulary = self._vocabulary
        for name, length in sorted(self._rule_predicates):
            table = self._view.cache.plain.statements.get(length)
            if table is None or name not in (vocabulary.statement_name, vocabulary.derived_name):
                continue
            arguments = [f"X{position}" for position in range(1, length)]
            for relation, token in self._enumerate_values(table[:, 0]):
                goal = self._format_head(relation, [token, *arguments])
                generic_goal = format_call(name, [token, *arguments])
                if name == vocabulary.statement_name:
                    yield _format_rule(generic_goal, [goal])
                else:
                    guard = self._format_exception_guard(relation, length, goal)
                    yield _format_rule(goal, [generic_goal, *guard])

    def _format_concept_clauses(self, slots: SlotFormatter, body: GuardedBody) -> Iterator[str]:
        for index, (concept, terms) in enumerate(body.calls, 1):
            callee = self._formatters[concept]
            slots.start_rule({})
            call_id = slots.format_inner_call_id(index) if callee.has_call_id else ""
            head = callee.format_goal(call_id, slots.format_terms([terms[c] for c in callee.columns]))
            yield _format_rule(head, [slots.format_premise()])
        for line in body.lines:
            for relation, bindings in self._enumerate_relations(slots, line.terms[0]):
                if relation not in self._vocabulary.term_relations:
                    slots.start_rule(bindings)
                    yield self._format_statement_rule(slots, line, relation)

    def _enumerate_relations(
        self, slots: SlotFormatter, term: int
    ) -> Iterator[tuple[int | None, dict[int, str]]]:
        """Yield each value of the relation `term`, or None for a Skolem term, with the slot that it binds.

        A variable cannot be a predicate, so each value needs a separate rule.
        """
        if term >= 0 or (slots.has_call_id and ~term >= slots.arity):
            yield (term if term >= 0 else None), {}
            return
        for relation, token in self._enumerate_values(slots.instances[:, ~term]):
            yield relation, {~term: token}

    def _enumerate_values(self, column: Ids) -> Iterator[tuple[int | None, str]]:
        """Yield each distinct symbol in `column` with its text, and None with a pattern for Skolem terms."""
        values = find_unique(column)
        for symbol in values[~self._is_skolem[values]].tolist():
            yield symbol, self._vocabulary[symbol]
        if self._is_skolem[values].any():
            yield None, format_call(self._vocabulary.skolem_name, ["Local", "Maker"])

    def _format_statement_rule(
        self, slots: SlotFormatter, line: GuardedStatement, relation: int | None
    ) -> str:
        head = self._format_head(relation, slots.format_terms(line.terms))
        guards = [self._format_inequality(slots, line.terms, exception) for exception in line.exceptions]
        guards += self._format_exception_guard(relation, len(line.terms), head)
        return _format_rule(head, [slots.format_premise(), *guards])

    def _format_head(self, relation: int | None, tokens: list[str]) -> str:
        """Return the goal for `tokens`, and declare its predicate. `relation` is None for a Skolem term."""
        if relation is None:
            self._relations.add((HOLDS, len(tokens)))
            return format_call(HOLDS, tokens)
        self._relations.add(self._vocabulary.get_predicate(relation, len(tokens) - 1))
        return self._vocabulary.format_goal(relation, tokens[1:])

    def _format_exception_guard(self, relation: int | None, length: int, head: str) -> list[str]:
        """Return the goal that `head` is no top-level exception, if any has its `relation` and `length`."""
        guard = f"{self._vocabulary.dialect.negation} {self._vocabulary.exception_name}({head})"
        return [guard] if (relation, length) in self._excepted_signatures else []

    def _format_inequality(self, slots: SlotFormatter, terms: Terms, exception: Terms) -> str:
        dialect = self._vocabulary.dialect
        pairs = dict.fromkeys((a, b) for a, b in zip(terms, exception, strict=True) if a != b)
        sides = [slots.format_terms(side) for side in zip(*pairs, strict=True)]
        # Only variables are bare operands, because an atom may itself be an operator.
        is_bare = len(pairs) == 1 and all(side[0][0].isupper() for side in sides)
        return f" {dialect.inequality} ".join(s[0] if is_bare else dialect.format_sequence(s) for s in sides)

    def _format_calls(self) -> list[str]:
        call_ids, facts = count(1), []
        for concept, table in sorted(self._view.document.calls.items()):
            slots = self._formatters[concept]
            for row in self._format_rows(sorted(slots.instances[: len(table), slots.columns].tolist())):
                facts.append(f"{slots.format_goal(str(next(call_ids)) if slots.has_call_id else '', row)}.\n")
        return facts

    def _format_goals(self, rows: Rows, predicates: set[Predicate]) -> Iterator[str]:
        """Yield a goal for each of the sorted `rows`, and add its predicate to `predicates`."""
        for length, table in rows.items():
            for group in np.split(table, find_run_starts(table[:, 0])[1:]):
                name, arity = predicate = self._vocabulary.get_predicate(int(group[0, 0]), length - 1)
                predicates.add(predicate)
                arguments = self._format_rows(group[:, length - arity :].tolist())
                yield from (format_call(name, row) for row in arguments)

    def _format_rows(self, rows: list[list[int]]) -> list[list[str]]:
        format_symbol = self._vocabulary.__getitem__
        return [list(map(format_symbol, row)) for row in rows]

    def _drop_term_statements(self, rows: Rows) -> Rows:
        """Return `rows`, sorted, without the statements that encode nested terms."""
        term_relations = list(self._vocabulary.term_relations)
        return merge_tables(table[~np.isin(table[:, 0], term_relations)] for table in rows.values())

    def _find_aliased_statements(self) -> list[Ids]:
        """Return the statements that an exception could remove wrongly, because two symbols are one term.

        These statements are written as facts.
        """
        has_guards = any(line.exceptions for body in self._bodies for line in body.lines)
        if not self._vocabulary.is_from_facts or not (has_guards or self._exceptions):
            return []
        excepted = {symbol for table in self._exceptions.values() for symbol in table.ravel().tolist()}
        groups = (group for group in self._alias_groups if has_guards or excepted.intersection(group))
        aliases = [symbol for group in groups for symbol in group]
        return [
            table[np.isin(table, aliases).any(axis=1) & ~self._is_skolem[table].any(axis=1)]
            for table in self._view.cache.plain.statements.values()
        ]

    @cached_property
    def _alias_groups(self) -> list[list[int]]:
        """The groups of symbols that are one term, such as `1.0` and `1.00`, or equal terms of two files."""
        vocabulary = self._vocabulary
        if not vocabulary.is_from_facts:
            return []
        # Only nested terms and numbers have several forms, except that `(a)` equals `a`.
        has_parentheses = PARENTHESES in map(vocabulary.get_functor, vocabulary.term_relations)
        symbols_by_term = defaultdict(list)
        for symbol, text in enumerate(self._view.symbol_texts):
            may_alias = symbol in vocabulary.term_statements or text[:1] in "-0123456789" or has_parentheses
            if may_alias and symbol not in vocabulary.term_relations:
                symbols_by_term[_NUMBER_TOKEN.sub(_normalize_number, vocabulary[symbol])].append(symbol)
        return [group for group in symbols_by_term.values() if len(group) > 1]


class SlotFormatter:
    """Formats the slots of one concept, and tracks which variables the current rule uses.

    A local becomes a Skolem term. In data with nested terms, it is that term or else an extra argument.
    `callees` has the formatters of all earlier concepts.
    """

    def __init__(
        self,
        view: OntologyView,
        vocabulary: ProgramVocabulary,
        concept: int,
        body: GuardedBody,
        callees: list[SlotFormatter],
    ) -> None:
        self._vocabulary = vocabulary
        self._name = vocabulary.concepts[concept]
        self._variables = variables = vocabulary.make_variables(concept)
        self.instances = view.cache.instances[concept]
        self.arity = len(view.document.definitions[concept].parameters)
        self.has_call_id = not vocabulary.term_statements and len(variables) > self.arity
        """Whether the predicate's first argument identifies the call, for use in Skolem terms."""
        self.columns = list(range(self.arity))
        """The slots that are arguments of the predicate."""
        self._compound_locals: dict[int, Terms] = {}
        self._used_variables: set[str] = set()
        self._bindings: dict[int, str] = {}
        if vocabulary.term_statements:
            self._compound_locals = self._find_compound_locals(view.cache.expansions[concept])
            asserted = [line for line in body.lines if line.terms[0] not in vocabulary.term_relations]
            required = {t for line in asserted for terms in (line.terms, *line.exceptions) for t in terms}
            required.update(slots[c] for callee, slots in body.calls for c in callees[callee].columns)
            self.format_terms(sorted(required))  # Fills `_used_variables`.
            local_slots = range(self.arity, len(variables))
            self.columns += [slot for slot in local_slots if variables[slot] in self._used_variables]
        self.predicate = self._name, self.has_call_id + len(self.columns)

    def start_rule(self, bindings: dict[int, str]) -> None:
        """Start a rule in which the slots in `bindings` are replaced by formatted terms."""
        self._used_variables, self._bindings = set(), bindings

    def format_goal(self, call_id: str, arguments: Sequence[str]) -> str:
        """Return the concept's goal. `call_id` is omitted unless `has_call_id`."""
        return format_call(self._name, [call_id, *arguments] if self.has_call_id else arguments)

    def format_signature(self) -> str:
        """Return the concept's goal with all its variables."""
        return self.format_goal(CALL, [self._variables[slot] for slot in self.columns])

    def format_premise(self) -> str:
        """Return the concept's goal for the body of the current rule, with `_` for each unused variable."""
        variables = [CALL, *(self._variables[slot] for slot in self.columns)]
        call_id, *names = (name if name in self._used_variables else "_" for name in variables)
        return self.format_goal(call_id, list(map(self._bindings.get, self.columns, names, strict=True)))

    def format_inner_call_id(self, index: int) -> str:
        """Return the id of call number `index` in the body."""
        self._used_variables.add(CALL)
        return f"part({CALL}, {index})"

    def format_terms(self, terms: Sequence[int]) -> list[str]:
        """Return the text of constants and slots in the current rule."""
        return [self._vocabulary[term] if term >= 0 else self._format_slot(~term) for term in terms]

    def _format_slot(self, slot: int) -> str:
        vocabulary, name = self._vocabulary, self._variables[slot]
        if slot in self._bindings:
            return self._bindings[slot]
        if slot in self._compound_locals:
            relation, _, *arguments = self._compound_locals[slot]
            return vocabulary.format_nested_term(relation, self.format_terms(arguments))
        if slot >= self.arity and self.has_call_id:
            self._used_variables.add(CALL)
            atom = vocabulary.dialect.format_term(name[0].lower() + name[1:])
            return format_call(vocabulary.skolem_name, [atom, CALL])
        self._used_variables.add(name)
        return name

    def _find_compound_locals(self, expansion: Rows) -> dict[int, Terms]:
        """Return the locals that, in every instance, are the compound that a line of `expansion` encodes."""
        vocabulary, compounds = self._vocabulary, {}
        statements, get_functor = vocabulary.term_statements, vocabulary.get_functor
        tables = expansion.values() if len(self.instances) else ()
        relations = {term for table in tables for term in table[:, 0].tolist()}
        for line in (line for table in tables if table.shape[1] > 2 for line in table.tolist()):
            if line[0] not in vocabulary.term_relations or ~line[1] < self.arity or line[1] in relations:
                continue
            rows = substitute_slots(np.array(line, np.int32), self.instances).tolist()
            inner = {get_functor(statements[s][0]) for row in rows for s in row[2:] if s in statements}
            # These shapes are fragments of the enclosing term, and have another meaning alone.
            is_complete = get_functor(line[0]) not in SHAPES - {LIST} and inner.isdisjoint({MORE, OPERATORS})
            if is_complete and all(statements.get(row[1]) == tuple(row) for row in rows):
                compounds[~line[1]] = tuple(line)
        return compounds


def _normalize_number(match: re.Match[str]) -> str:
    text = match[0]
    with suppress(ValueError):
        if text.lstrip("-")[:2] in ("0x", "0o", "0b"):
            return str(int(text, 0))
        return repr(float(text) if "." in text or "e" in text.lower() else int(text))
    return text


def _format_rule(head: str, goals: list[str]) -> str:
    single_line = f"{head} :- {', '.join(goals)}.\n"
    return single_line if len(single_line) <= _MAX_LINE_LENGTH else dialects.format_clause(head, goals)


def _format_if_then_else(branches: list[tuple[list[str], list[str]]], default_goals: list[str]) -> str:
    """Return a Prolog conditional. Each of `branches` is a condition and the goals that it selects."""
    cases = [f"{', '.join(condition)}\n    ->  {', '.join(goals)}" for condition, goals in branches]
    return "(   " + "\n    ;   ".join([*cases, ", ".join(default_goals)]) + "\n    )"


def write_ottr(view: OntologyView) -> Iterator[str]:
    """Return stOTTR: a template for each concept, then the instances that expand to exactly the graph."""
    bodies = inline_exceptions(view.document.definitions)
    _validate_ottr(view, bodies)
    writer = _OttrWriter(view, bodies)
    templates = "".join(map(writer.format_template, range(len(bodies))))
    instances = list(writer.format_instances())
    prefixes = {"ottr": _OTTR_NAMESPACE, "uc": f"{make_namespace(templates)}:"}
    prefixes |= sorted(writer.used_prefixes.items())
    header = "".join(f"@prefix {prefix}: <{iri}> .\n" for prefix, iri in prefixes.items())
    return iter([header, templates, _STATEMENT_TEMPLATE, *instances])


class _OttrWriter:
    def __init__(self, view: OntologyView, bodies: list[GuardedBody]) -> None:
        self._view, self._bodies = view, bodies
        self._arities = [len(definition.parameters) for definition in view.document.definitions]
        names = (dialects.to_camel_case(definition.name) for definition in view.document.definitions)
        self._names = [f"uc:{name}" for name in dialects.deduplicate_identifiers(names, {"Statement"})]
        self._labels = dialects.label_anonymous_symbols(view, "b")
        self._prefix_by_iri = {
            iri: prefix
            for prefix, iri in (view.document.metadata.prefixes or {}).items()
            if _PREFIX.fullmatch(prefix) and prefix not in ("ottr", "uc")
        }
        self.used_prefixes: dict[str, str] = {}
        self._get_term = cache(self._format_symbol)
        # OTTR has no exceptions, so a template can expand to more triples than its concept.
        self._expansions: list[Ids] = []
        for body in bodies:
            direct = np.array([line.terms for line in body.lines], np.int32).reshape(-1, 3)
            called = (
                substitute_slots(self._expansions[c], np.array([s], np.int32))[0] for c, s in body.calls
            )
            self._expansions.append(np.concatenate([direct, *called]))

    def format_template(self, concept: int) -> str:
        arity, body, triples = self._arities[concept], self._bodies[concept], self._expansions[concept]
        names = (dialects.to_snake_case(name, "x") for name in self._view.summary.get_slot_names(concept))
        identifiers = dialects.deduplicate_identifiers(names)
        slots = [("?" if slot < arity else "_:") + name for slot, name in enumerate(identifiers)]

        def format_instance(name: str, terms: Terms) -> str:
            return f"    {name}({', '.join(self._get_term(t) if t >= 0 else slots[~t] for t in terms)})"

        # A type checker requires the parameter types of ottr:Triple in its callers too.
        types = dict.fromkeys(triples[:, 1].tolist(), "ottr:IRI ")
        types |= dict.fromkeys(triples[:, 0].tolist(), "! ottr:IRI ")
        parameters = ", ".join(types.get(~slot, "") + slots[slot] for slot in range(arity))
        lines = [format_instance(self._names[c], terms[: self._arities[c]]) for c, terms in body.calls]
        lines += [format_instance("ottr:Triple", (s, p, o)) for (p, s, o), _ in body.lines]
        comment = dialects.format_comment_name(self._view.document.definitions[concept].name)
        return f"\n# {comment}\n{self._names[concept]} [ {parameters} ] :: {{\n{',\n'.join(lines)}\n}} .\n"

    def format_instances(self) -> Iterator[str]:
        """Yield the top-level calls, then the other triples. An inexact call is replaced by its callees."""
        document, cache = self._view.document, self._view.cache
        plain = cache.plain.statements.get(3, _NO_TRIPLES)
        exceptions = document.exceptions.get(3, _NO_TRIPLES)
        has_guards = any(line.exceptions for body in self._bodies for line in body.lines)
        pending = {c: [cache.instances[c][: len(table)]] for c, table in document.calls.items()}
        covered = [_NO_TRIPLES]
        # A template's blank nodes are fresh, so no derived triple outside it could refer to one.
        derived = cache.closure.derived.values() if document.rules else ()
        is_in_derived = mark_used_ids(derived, len(document.symbols))
        while pending:
            table = np.concatenate(pending.pop(concept := max(pending)))
            triples = substitute_slots(self._expansions[concept], table)
            rows = triples.reshape(-1, 3)
            # Without guards, only the top-level exceptions are false, and they are far fewer than triples.
            is_true = match_rows(rows, plain) if has_guards else ~match_rows(rows, exceptions)
            is_exact = is_true.reshape(triples.shape[:2]).all(axis=1)
            is_exact &= ~is_in_derived[table[:, self._arities[concept] :]].any(axis=1)
            covered.append(triples[is_exact].reshape(-1, 3))
            yield self._format_rows(self._names[concept], table[is_exact, : self._arities[concept]])
            for callee, slots in () if is_exact.all() else self._bodies[concept].calls:
                callee_rows = substitute_slots(np.array(slots, np.int32), table[~is_exact])
                pending.setdefault(callee, []).append(callee_rows)
        uncovered = plain[~match_rows(plain, np.concatenate(covered))]
        yield self._format_rows("uc:Statement", uncovered[:, [1, 0, 2]])

    def _format_rows(self, name: str, rows: Ids) -> str:
        lines = [f"{name}({', '.join(map(self._get_term, row))}) .\n" for row in sort_rows(rows).tolist()]
        return "\n" * bool(lines) + "".join(lines)

    def _format_symbol(self, symbol: int) -> str:
        if symbol in self._labels:
            return f"_:{self._labels[symbol]}"
        text = _encode_iri(self._view.symbol_texts[symbol])
        match = _ABBREVIABLE_IRI.fullmatch(text) if self._prefix_by_iri else None
        if not match or match[1] not in self._prefix_by_iri:
            return text
        self.used_prefixes[prefix := self._prefix_by_iri[match[1]]] = match[1]
        return f"{prefix}:{match[2]}"


def _validate_ottr(view: OntologyView, bodies: list[GuardedBody]) -> None:
    """Raise `OutputError` unless OTTR can represent `view`. Log a warning if an IRI must be encoded."""
    document, plain, texts = view.document, view.cache.plain.statements, view.symbol_texts
    terms = [term for body in bodies for call in body.calls for term in call.arguments]
    terms += [term for body in bodies for line in body.lines for term in line.terms]
    tables = [*plain.values(), *document.calls.values(), np.array([t for t in terms if t >= 0], np.int32)]
    require_rdf(view, "OTTR", tables)
    if 4 in plain or any(len(line.terms) == 4 for body in bodies for line in body.lines):
        raise OutputError("OTTR has only triples, and this data has named graphs")
    originals = {}
    for symbol in sort_used_symbols(document.symbols, tables).tolist():
        if (text := texts[symbol]) == f"<{_OTTR_NAMESPACE}none>":
            raise OutputError(f"OTTR cannot hold {text}: an expander drops every instance that has it")
        if not is_portable(encoded := _encode_iri(text)):
            raise OutputError(f"OTTR cannot hold {text:.100}: it has only the well-formed terms of RDF 1.1")
        if encoded != text:
            originals[encoded] = text
    if originals:
        for text in texts:
            if (other := originals.get(_encode_iri(text), text)) != text:
                raise OutputError(f"OTTR cannot hold both {text:.100} and {other:.100}: they encode alike")
        example = next(iter(originals))
        rule = "OTTR forbids [, ] and a stray % in an IRI"
        log_warning(f"{rule}, so they are percent-encoded, as in {example:.100}")
    for column, role in enumerate(["predicate", "subject"]):
        for symbol in find_unique(plain.get(3, _NO_TRIPLES)[:, column]).tolist():
            is_anonymous = document.symbols.is_anonymous[symbol]
            if (role == "predicate") if is_anonymous else texts[symbol].startswith('"'):
                raise OutputError(f"OTTR is for RDF data, but {texts[symbol]!r:.100} cannot be a {role}")


def _encode_iri(term: str) -> str:
    """Percent-encode the characters that expanders reject in the IRI or datatype of `term`."""
    if is_well_formed(term):
        return term
    return _TRAILING_IRI.sub(lambda iri: replace_stray_characters(iri[0], quote), term)
