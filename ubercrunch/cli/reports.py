"""Results as JSON-compatible reports. docs/commands.md, inquiry.md and clustering.md list the keys."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any
lazy from statistics import fmean

from ubercrunch.errors import OutputError
lazy from ubercrunch import (
    Analogy,
    Anomalies,
    Concept,
    Hierarchy,
    Instance,
    Ontology,
    Prediction,
    Rule,
    ShardedOntology,
)
lazy from ubercrunch.analysis.schema import get_local_name, is_iri, is_typing_relation
lazy from ubercrunch.clustering.attached import abbreviate_iris, build_outline, get_tree_title
lazy from ubercrunch.core.document import Anonymous, Document, Parameter, Statement, get_identity_key
lazy from ubercrunch.core.hierarchy_data import RECORDS
lazy from ubercrunch.core.orientation import restore_line
lazy from ubercrunch.export.formatting import SymbolFormatter
lazy from ubercrunch.formats.graphs.encoding import UNDIRECTED

type Report = dict[str, Any]

_RDF_TYPE = "<http://www.w3.org/1999/02/22-rdf-syntax-ns#type>"
_BOND_RELATION = re.compile(r"(?i)~(?:.*[=|])?(?:(?:single|double|aromatic)\b|(?:bond_)?order=|bond_type=)")
_MAX_UNSPLIT_STATEMENTS = 12
"""An expansion of at most this size is not split into connected components."""
_MAX_SUMMARIZED_STATEMENTS = 200
_MAX_SUMMARIZED_VARIANTS = 5
_TRIVIAL_CATEGORY_COUNT = 2
"""A hierarchy of identical members has a root and one leaf."""


def build_ontology_report(ontology: Ontology, top: int, formatter: SymbolFormatter) -> Report:
    """Return the sizes, a summary of each concept and rule, and details of the `top` of each."""
    kb, unused = ontology.expand(), ontology.unused
    variants = defaultdict(list)
    for concept in ontology.concepts:
        variants[concept.base].append(concept)
    savings = {base: base.saving + sum(v.saving for v in variants[base]) for base in variants[None]}
    return {
        "statements": len(kb),
        "repeats": kb.repeats,
        "measure": ontology.measure,
        "stopped": ontology.stopped,
        "before": ontology.before._asdict(),
        "after": ontology.after._asdict(),
        "saving": ontology.saving,
        "tiers": ontology.tiers,
        "exceptions": ontology.exception_count,
        "leftover": ontology.leftover_count,
        "top": [
            _describe_concept(base, formatter)
            | {
                "saving_with_variants": savings[base],
                "variants": _describe_variants(variants[base], formatter),
            }
            for base in sorted(savings, key=lambda base: -abs(savings[base]))[:top]
        ],
        "concepts": list(map(_summarize_concept, ontology.concepts)),
        "rules": [
            (_describe_rule if rank < top else _summarize_rule)(rule, formatter)
            for rank, rule in enumerate(ontology.rules)
        ],
        **({} if kb.cuts is None else {"cuts": kb.cuts}),
        **({} if unused is None else {"unused": [concept._asdict() for concept in unused]}),
    }


def build_sharded_report(result: ShardedOntology, top: int, formatter: SymbolFormatter) -> Report:
    """Return the counts of `result`, with concepts ranked by the statements of their top-level calls."""
    instances, unused, definitions = result.instance_counts(), result.unused, result.definitions
    concepts = sorted(
        definitions.concepts, key=lambda c: (-result.calls[c.name] * len(c.expansion()), c.name)
    )
    summaries = [
        {"name": c.name, "parameters": list(c.parameters), "tier": c.tier, "instances": instances[c.name]}
        for c in concepts
    ]
    return {
        "statements": result.statements,
        "repeats": result.repeats,
        "parts": result.parts,
        "measure": result.measure,
        "stopped": result.stopped,
        "before": {"symbols": result.symbols_before},
        "after": {"symbols": result.symbols_after},
        "tiers": definitions.tiers,
        "exceptions": result.exception_count + definitions.exception_count,
        "leftover": result.leftover_count,
        "top": [summaries[i] | {"body": _format_body(c, formatter)} for i, c in enumerate(concepts[:top])],
        "concepts": summaries,
        "rules": [],
        **({} if unused is None else {"unused": [concept._asdict() for concept in unused]}),
    }


def build_concept_report(concept: Concept, formatter: SymbolFormatter) -> Report:
    """Return the details of `concept`, with its full expansion and every instance."""
    return _describe_concept(concept, formatter) | {
        "expansion": _format_lines(concept.expansion(), formatter),
        "bindings": [format_bindings(instance, formatter) for instance in concept.instances()],
    }


def build_rule_report(rule: Rule, formatter: SymbolFormatter) -> Report:
    """Return the details of `rule`, with every statement that it derives and every exception."""
    formatter = _memoize_formatter(formatter)
    return _describe_rule(rule, formatter) | {
        "derived_statements": _format_lines(rule.derived, formatter),
        "exception_statements": _format_lines(rule.exceptions, formatter),
    }


def build_hierarchy_reports(
    hierarchies: Sequence[Hierarchy], top: int, depth: int, formatter: SymbolFormatter
) -> list[Report]:
    """Return a summary of each hierarchy, with trees down to `depth` for the `top` nontrivial ones."""
    reports: list[Report] = [hierarchy.summarize() | {"trees": []} for hierarchy in hierarchies]
    ranking = sorted(range(len(reports)), key=lambda i: reports[i]["categories"] <= _TRIVIAL_CATEGORY_COUNT)
    for index in ranking[:top]:
        hierarchy = hierarchies[index]
        reports[index]["trees"] = [
            {"title": get_tree_title(hierarchy, tree), **build_outline(hierarchy, tree, formatter, depth)}
            for tree in hierarchy.trees
        ]
    return reports


def build_predictions_report(
    ontology: Ontology, predictions: Sequence[Prediction], target: str, formatter: SymbolFormatter
) -> Report:
    """Return `predictions`, with the accuracy or mean error over those that have an actual value."""
    is_records = any(hierarchy.name == RECORDS for hierarchy in ontology.hierarchies)

    @lru_cache(maxsize=None, typed=True)
    def format_value(value: Hashable) -> Hashable:
        return value if is_records else abbreviate_iris(value, formatter)

    scored: list[Any] = [prediction for prediction in predictions if prediction.actual is not None]
    errors = [abs(p.value - p.actual) for p in scored if p.deviation is not None]
    return {
        "target": target,
        "checked": len(scored),
        "accuracy": fmean(p.value == p.actual for p in scored) if scored and not errors else None,
        "mean_error": fmean(errors) if errors else None,
        "predictions": [
            {
                "subject": prediction.subject if is_records else formatter(prediction.subject),
                "value": format_value(prediction.value),
                "probability": next(iter(prediction.probabilities.values()), None),
                "probabilities": {format_value(value): p for value, p in prediction.probabilities.items()},
                "deviation": prediction.deviation,
                "actual": format_value(prediction.actual),
            }
            for prediction in predictions
        ],
    }


def build_analogies_report(analogies: Sequence[Analogy], formatter: SymbolFormatter) -> Report:
    """Return the details of each of `analogies`."""
    formatter = _memoize_formatter(formatter)
    reports = [
        {
            "score": analogy.score,
            "finished": analogy.finished,
            "correspondences": [list(map(formatter, pair)) for pair in analogy.correspondences],
            "shared": [_format_lines(pair, formatter) for pair in analogy.shared],
            "conjectures": _format_lines(analogy.conjectures, formatter),
        }
        for analogy in analogies
    ]
    return {"analogies": reports}


def build_anomalies_report(anomalies: Anomalies, formatter: SymbolFormatter) -> Report:
    """Return the findings in `anomalies`, and the expectations that they refer to by index."""
    indices = {e: index for index, e in enumerate(dict.fromkeys(a.expectation for a in anomalies))}
    formatter = _memoize_formatter(formatter)
    findings = [
        {
            "kind": anomaly.kind,
            "confidence": anomaly.confidence,
            "statements": _format_lines(anomaly.statements, formatter),
            "subject": None if anomaly.expectation.role is None else formatter(anomaly.subject),
            "concept": anomaly.concept and anomaly.concept.name,
            "instance": format_bindings(anomaly.instance, formatter),
            "expectation": indices[anomaly.expectation],
        }
        for anomaly in anomalies
    ]
    expectations = [
        {
            **expectation._asdict(),
            "concept": expectation.concept and expectation.concept.name,
            "rule": expectation.rule and expectation.rule.number,
            "given": _format_lines(expectation.given, formatter),
            "expected": _format_lines(expectation.expected, formatter),
        }
        for expectation in indices
    ]
    return {"stopped": anomalies.stopped, "findings": findings, "expectations": expectations}


def format_bindings(instance: Instance, formatter: SymbolFormatter) -> dict[str, str]:
    """Return the symbol of each parameter and local of `instance`."""
    arguments = {f"?{name}": formatter(value) for name, value in instance.arguments.items()}
    return arguments | {f"_:{name}": formatter(value) for name, value in instance.locals.items()}


def _memoize_formatter(formatter: SymbolFormatter) -> SymbolFormatter:
    texts: dict[Hashable, str] = {}

    def format_symbol(value: Hashable) -> str:
        key = value if type(value) is str else get_identity_key(value)
        return texts.get(key) or texts.setdefault(key, formatter(value))

    return format_symbol


def _format_lines(lines: Iterable[Iterable[Hashable]], formatter: SymbolFormatter, *prefix: str) -> list[str]:
    return [" ".join([*prefix, *map(formatter, line)]) for line in lines]


def _format_body(concept: Concept, formatter: SymbolFormatter) -> list[str]:
    return [
        *(" ".join([f"@{callee.name}", *map(formatter, arguments)]) for callee, arguments in concept.calls),
        *_format_lines(concept.statements, formatter),
        *_format_lines(concept.exceptions, formatter, "!"),
    ]


def _summarize_rule(rule: Rule, formatter: SymbolFormatter) -> Report:
    head, *body = _format_lines([rule.head, *rule.body], formatter)
    body += [" != ".join(map(formatter, pair)) for pair in rule.inequalities]
    return {
        "number": rule.number,
        "text": f"{head} :- {', '.join(body)}",
        "kind": rule.kind,
        "saving": rule.saving,
        "derived": rule.derived_count,
        "exceptions": rule.exception_count,
        "confidence": rule.confidence,
    }


def _describe_rule(rule: Rule, formatter: SymbolFormatter) -> Report:
    example = None
    if (explanation := rule.example) is not None:
        statement, *premises = _format_lines([explanation.statement, *explanation.premises], formatter)
        example = {"statement": statement, "premises": premises}
    return _summarize_rule(rule, formatter) | {"example": example}


def _summarize_concept(concept: Concept) -> Report:
    return {
        "name": concept.name,
        "parameters": list(concept.parameters),
        "tier": concept.tier,
        "saving": concept.saving,
        "instances": concept.instance_count,
        "kind": concept.kind,
        "base": concept.base and concept.base.name,
    }


def _describe_concept(concept: Concept, formatter: SymbolFormatter) -> Report:
    return {
        **_summarize_concept(concept),
        "covered": concept.covered,
        "callers": [caller.name for caller in concept.callers],
        "body": _format_body(concept, formatter),
        "example": next((format_bindings(instance, formatter) for instance in concept.instances(1)), None),
        **_describe_expansion(concept, formatter),
    }


def _describe_variants(variants: list[Concept], formatter: SymbolFormatter) -> list[Report]:
    return [
        _summarize_concept(v) | (_describe_expansion(v, formatter) if rank < _MAX_SUMMARIZED_VARIANTS else {})
        for rank, v in enumerate(variants)
    ]


def _describe_expansion(concept: Concept, formatter: SymbolFormatter) -> Report:
    """Return the keys `meaning` and, for a molecular fragment, `smarts`."""
    document = concept._ontology.document
    report: Report = {"meaning": _summarize_expansion(concept, document, formatter)}
    if _is_molecular(document):
        with suppress(OutputError):  # RDKit is not installed, or the concept is not a molecular fragment.
            report["smarts"] = concept.to_smarts()
    return report


def _is_molecular(document: Document) -> bool:
    """Return whether `document` was read from molecules, or a definition has an edge named like a bond."""
    heads = {atom[0] for definition in document.definitions for atom in definition.statements}
    relations = (document.symbols.values[head] for head in heads if head >= 0)
    has_bond = any(isinstance(relation, str) and _BOND_RELATION.match(relation) for relation in relations)
    return has_bond or document.metadata.format in ("sdf", "smiles")


def _summarize_expansion(concept: Concept, document: Document, formatter: SymbolFormatter) -> list[list[str]]:
    """Return a line per slot for each connected component of the full expansion, largest first.

    The result is empty if `concept` calls nothing, or if its expansion is too large to read.
    """
    if not concept.calls or not 0 < concept.covered <= _MAX_SUMMARIZED_STATEMENTS * concept.instance_count:
        return []
    if len(expansion := concept.expansion()) > _MAX_SUMMARIZED_STATEMENTS:
        return []
    # The analysis is relation-first, and the text is in source order. `restore_line` is its own inverse.
    reorder = partial(restore_line, metadata=document.metadata)
    summaries = []
    for component in _split_components(_drop_reverse_edges(map(reorder, expansion), formatter)):
        by_subject = defaultdict(list)
        for statement in component:
            by_subject[next(filter(_is_slot, statement[1:]), None)].append(statement)
        degrees = Counter(value for statement in component for value in statement)
        groups = sorted(by_subject.items(), key=lambda item: -degrees[item[0]])
        if all(len(s) == 3 and isinstance(s[0], str) and is_iri(s[0]) for s in component):
            summaries.append([_format_turtle(subject, triples, formatter) for subject, triples in groups])
        else:
            ordered_groups = (map(reorder, sorted(statements, key=len)) for _, statements in groups)
            summaries.append(["; ".join(_format_lines(group, formatter)) for group in ordered_groups])
    return summaries


def _is_slot(value: Hashable) -> bool:
    return isinstance(value, Parameter | Anonymous)


def _drop_reverse_edges(statements: Iterable[Statement], formatter: SymbolFormatter) -> list[Statement]:
    """Return `statements` with only the first direction of each undirected edge."""
    unique: dict[Hashable, Statement] = {}
    for statement in statements:
        tokens = tuple(map(formatter, statement))
        is_undirected = isinstance(statement[0], str) and statement[0].startswith(UNDIRECTED)
        key = (tokens[0], frozenset(tokens[1:3]), tokens[3:]) if is_undirected else len(unique)
        unique.setdefault(key, statement)
    return list(unique.values())


def _split_components(statements: list[Statement]) -> list[list[Statement]]:
    """Group `statements` that share slots, largest group first. A shared type or relation is no link."""
    if len(statements) <= _MAX_UNSPLIT_STATEMENTS:
        return [statements] if statements else []
    # Not `find_components`: the order of merging determines the order of statements in the report.
    components: list[tuple[set[Hashable], list[Statement]]] = []
    for statement in statements:
        is_typing = isinstance(statement[0], str) and is_typing_relation(get_local_name(statement[0]))
        slots, members = set(filter(_is_slot, statement[1 : 2 if is_typing else None])), [statement]
        for neighbor in [component for component in components if component[0] & slots]:
            components.remove(neighbor)
            slots, members = slots | neighbor[0], neighbor[1] + members
        components.append((slots, members))
    return sorted((members for _, members in components), key=len, reverse=True)


def _format_turtle(subject: Hashable, triples: list[Statement], formatter: SymbolFormatter) -> str:
    """Return text such as `?vav a :VAV; :feeds ?zone`, followed by the `triples` of other subjects."""
    objects, others = defaultdict(list), []
    for relation, source, target in sorted(triples, key=lambda triple: triple[0] != _RDF_TYPE):
        predicate = "a" if relation == _RDF_TYPE else formatter(relation)
        if source == subject:
            objects[predicate].append(formatter(target))
        else:
            others.append(f"{formatter(source)} {predicate} {formatter(target)}")
    predicates = "; ".join(f"{predicate} {', '.join(targets)}" for predicate, targets in objects.items())
    return ". ".join([f"{formatter(subject)} {predicates}", *others] if predicates else others)
