"""OWL axioms for the rules that have one of OWL's forms and no counterexample in the data."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from ubercrunch.analysis.schema import PathStep, find_rule_path
from ubercrunch.core.arrays import Rows, Terms, find_unique, merge_tables
from ubercrunch.core.document import Rule
from ubercrunch.export.view import OntologyView
lazy from ubercrunch.core.closure import Closure

RDF_TYPE = "<http://www.w3.org/1999/02/22-rdf-syntax-ns#type>"
_RESERVED_NAMESPACES = (
    "<http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "<http://www.w3.org/2000/01/rdf-schema#",
    "<http://www.w3.org/2002/07/owl#",
)
_LITERAL_PREFIXES = '"', "<<"
_NO_MATCHING_FORM = "no OWL axiom has its form"


class _NoAxiomError(Exception):
    """A rule has no OWL axiom. The message is written to the export."""


class AxiomWriter:
    """Translates the rules of `view`. `terms` has the Turtle term of each of their constants.

    If `is_rdf`, a class membership is an `rdf:type` triple. Otherwise it is a statement with one argument.
    """

    def __init__(self, view: OntologyView, terms: Sequence[str], is_rdf: bool) -> None:
        self._view, self._terms, self._is_rdf = view, terms, is_rdf
        self._declarations: dict[str, None] = {}
        self._has_literals = cache(self._check_literals)

    def format_rules(self) -> tuple[list[str], dict[int, str]]:
        """Return the lines of Turtle, and by 1-based rule number the cause of each omission."""
        lines: dict[str, None] = {}
        omissions = {}
        for number, rule in enumerate(self._view.document.rules, 1):
            self._declarations = {}
            try:
                axiom = self._format_axiom(rule)
            except _NoAxiomError as error:
                omissions[number] = str(error)
            else:
                lines |= self._declarations | {axiom: None}
        return [f"{line} .\n" for line in lines], omissions

    def _format_axiom(self, rule: Rule) -> str:
        if rule.inequalities:
            raise _NoAxiomError("it has an inequality")
        if any(line[0] < 0 for line in (rule.head, *rule.body)):
            raise _NoAxiomError("it has a variable relation")
        is_class_rule = self._get_class(rule.head) is not None
        axiom = self._format_class_axiom(rule) if is_class_rule else self._format_property_axiom(rule)
        # The rule's own count omits the exceptions that an earlier rule or a call accounts for.
        if _select_relations(self._view.document.exceptions, [rule.head]) and not self._is_satisfied(rule):
            raise _NoAxiomError("it has exceptions")
        return axiom

    def _format_class_axiom(self, rule: Rule) -> str:
        line, member = rule.body[0], rule.head[1]
        if len(rule.body) > 1:
            raise _NoAxiomError(_NO_MATCHING_FORM)
        head_class = self._declare_class(rule.head)
        if self._get_class(line) is not None:
            return f"{self._declare_class(line)} rdfs:subClassOf {head_class}"
        if not _is_edge(line):
            raise _NoAxiomError(_NO_MATCHING_FORM)
        is_range = member == line[2]
        name = self._declare_property(line[0], allow_literals=not is_range)
        return f"{name} rdfs:{'range' if is_range else 'domain'} {head_class}"

    def _format_property_axiom(self, rule: Rule) -> str:
        if (path := find_rule_path(rule)) is None:
            raise _NoAxiomError(_NO_MATCHING_FORM)
        relation = rule.head[0]
        head, steps = self._declare_property(relation), []
        for index, step in enumerate(path, 1):
            name = self._declare_property(step.relation, index == len(path) and not step.is_inverse)
            steps.append(f"[ owl:inverseOf {name} ]" if step.is_inverse else name)
        if path == [PathStep(relation, is_inverse=True)]:
            return f"{head} a owl:SymmetricProperty"
        if path == [PathStep(relation, is_inverse=False)] * 2:
            return f"{head} a owl:TransitiveProperty"
        if len(path) > 1:
            return f"{head} owl:propertyChainAxiom ( {' '.join(steps)} )"
        # owl:inverseOf also asserts the converse of the rule.
        if path[0].is_inverse and self._is_satisfied(Rule(rule.body[0], (rule.head,))):
            return f"{head} owl:inverseOf {name}"
        return f"{steps[0]} rdfs:subPropertyOf {head}"

    def _get_class(self, line: Terms) -> int | None:
        """Return the constant class of which `line` makes a variable a member, or None."""
        if len(line) != 2 + self._is_rdf or line[1] >= 0:
            return None
        if not self._is_rdf:
            return line[0]
        return line[2] if self._terms[line[0]] == RDF_TYPE and line[2] >= 0 else None

    def _declare_class(self, line: Terms) -> str:
        return self._declare_symbol(line[2 if self._is_rdf else 0], "owl:Class")

    def _declare_property(self, relation: int, allow_literals: bool = True) -> str:
        has_literals = self._has_literals(relation)
        if has_literals and not allow_literals:
            raise _NoAxiomError("it joins on a literal, or makes one a subject")
        return self._declare_symbol(relation, "rdf:Property" if has_literals else "owl:ObjectProperty")

    def _declare_symbol(self, symbol: int, kind: str) -> str:
        term = self._terms[symbol]
        if term.startswith(_LITERAL_PREFIXES):
            raise _NoAxiomError("it has a literal as a class or a property")
        if term.startswith(_RESERVED_NAMESPACES):
            raise _NoAxiomError("it would change the meaning of a term of RDF, RDFS or OWL")
        self._declarations[f"{term} a {kind}"] = None
        return term

    def _check_literals(self, relation: int) -> bool:
        """Return whether some triple of `relation` has a literal or a triple term as its object."""
        view = self._view
        if not self._is_rdf or (triples := view.cache.plain.statements.get(3)) is None:
            return False
        objects = find_unique(triples[triples[:, 0] == relation, 2])
        named = objects[~view.document.symbols.is_anonymous[objects]].tolist()
        return any(view.symbol_texts[symbol].startswith(_LITERAL_PREFIXES) for symbol in named)

    def _is_satisfied(self, rule: Rule) -> bool:
        """Return whether the head of `rule` holds for every match of its body in the data."""
        statements = _select_relations(self._view.cache.plain.statements, [rule.head, *rule.body])
        exceptions = _select_relations(self._view.document.exceptions, [rule.head])
        closure = Closure([rule], statements, exceptions, {})
        return closure.derived_counts == closure.exception_counts == [0]


def _is_edge(line: Terms) -> bool:
    """Return whether the arguments of `line` are two distinct variables."""
    return len(line) == 3 and line[1] != line[2] and max(line[1:]) < 0


def _select_relations(rows: Rows, lines: Sequence[Terms]) -> Rows:
    """Return the statements in `rows` that have the relation and the length of one of `lines`."""
    return merge_tables(
        table[np.isin(table[:, 0], [line[0] for line in lines if len(line) == length])]
        for length, table in rows.items()
    )
