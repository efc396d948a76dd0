"""Validation of the definitions, rules and calls in a saved ontology, shared by its three readers."""

from collections.abc import Iterable, Sequence

from ubercrunch.core.arrays import Ids, deduplicate_rows
from ubercrunch.core.document import Definition, Rule, SymbolTable, list_rule_lines
from ubercrunch.core.expansion import (
    count_expansion_tokens,
    count_hidden_symbols,
    format_limit_error,
    get_expansion_limit_error,
)
from ubercrunch.errors import EXPANSION_LIMIT
from ubercrunch.formats.kb.tokenizer import NAME_RULE, SIGILS, is_valid_name


class DefinitionError(Exception):
    """An invalid definition, rule or call. A reader converts its indices, if any, to a position."""

    def __init__(self, cause: str, concept: int | None = None, parameter: int | None = None) -> None:
        super().__init__(cause)
        self.concept = concept
        self.parameter = parameter


def validate_signatures(signatures: Iterable[tuple[str, Iterable[str]]]) -> None:
    """Raise `DefinitionError` if the name or a parameter of a concept is invalid or a duplicate."""
    tokens: set[str] = set()
    for concept, (concept_name, parameters) in enumerate(signatures):
        _declare_name("CONCEPT", concept_name, tokens, concept)
        parameter_tokens: set[str] = set()
        for parameter, name in enumerate(parameters):
            _declare_name("PARAMETER", name, parameter_tokens, concept, parameter)


def validate_bodies(definitions: Sequence[Definition]) -> None:
    """Raise `DefinitionError` for an invalid or duplicate local, or an expansion past `EXPANSION_LIMIT`."""
    for concept, token_count in enumerate(count_expansion_tokens(definitions)):
        tokens: set[str] = set()
        for name in definitions[concept].locals:
            _declare_name("ANONYMOUS", name, tokens, concept)
        if token_count > EXPANSION_LIMIT:
            raise DefinitionError(format_limit_error(f"@{definitions[concept].name}"), concept)


def validate_rule(rule: Rule, symbols: SymbolTable) -> None:
    """Raise `DefinitionError` if `rule` is invalid. Its `parameter` is the unbound variable, if any."""
    if not (rule.head and rule.body and all(rule.body)):
        raise DefinitionError("a rule needs a head and at least one body statement")
    if any(len(pair) != 2 for pair in rule.inequalities):
        raise DefinitionError("an inequality needs exactly two terms")
    if not rule.variables:
        raise DefinitionError("a rule needs at least one ?variable")
    tokens: set[str] = set()
    for name in rule.variables:
        _declare_name("PARAMETER", name, tokens)
    for term in (term for line in list_rule_lines(rule) for term in line):
        if not -len(rule.variables) <= term < len(symbols):
            raise DefinitionError(f"the term {term} of a rule is neither a variable nor a symbol")
        if term >= 0 and symbols.is_anonymous[term]:
            raise DefinitionError(
                f"a rule cannot have the anonymous symbol _:{symbols.values[term]}; use a ?variable"
            )
    bound_terms = {term for line in rule.body for term in line}
    for index, name in enumerate(rule.variables):
        if ~index not in bound_terms:
            cause = f"the variable ?{name} is unbound: it must occur in a statement of the rule's body"
            raise DefinitionError(cause, parameter=index)


def validate_argument_count(callee: Definition, argument_count: int) -> None:
    """Raise `DefinitionError` unless `callee` has `argument_count` parameters."""
    if argument_count != (expected := len(callee.parameters)):
        plural = "s" * (expected != 1)
        raise DefinitionError(
            f"@{callee.name} takes {expected} argument{plural}, but is given {argument_count}"
        )


def normalize_calls(definitions: Sequence[Definition], calls: dict[int, Ids]) -> dict[int, Ids]:
    """Return the top-level `calls` without duplicates. Raises `DefinitionError` if they expand too far.

    Equal calls are duplicates only if their concept has no locals at any depth.
    """
    hidden_counts = count_hidden_symbols(definitions)
    calls = {c: table if hidden_counts[c] else deduplicate_rows(table) for c, table in sorted(calls.items())}
    if cause := get_expansion_limit_error(definitions, calls):
        raise DefinitionError(cause)
    return calls


def _declare_name(terminal: str, name: str, declared: set[str], *indices: int) -> None:
    token = SIGILS[terminal] + name
    if not is_valid_name(terminal, name):
        raise DefinitionError(f"{token!r:.80} is not a name, which is {NAME_RULE}", *indices)
    if token in declared:
        problem = "already defined" if terminal == "CONCEPT" else "listed twice"
        raise DefinitionError(f"the {terminal.lower()} {token} is {problem}", *indices)
    declared.add(token)
