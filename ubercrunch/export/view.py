"""The ontology as exports read it, and its export to the native formats."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ubercrunch.analysis.savings import OntologySummary
from ubercrunch.analysis.schema import classify_rule
from ubercrunch.core.arrays import Terms, match_rows
from ubercrunch.core.document import Document
from ubercrunch.core.expansion import substitute_slots
from ubercrunch.core.orientation import restore_source_order
from ubercrunch.formats.files import check_supports_hierarchies
from ubercrunch.formats.kb.writer import stringify_names, write_kb
from ubercrunch.formats.ontology_json import format_json_array, format_json_object, write_ontology_json
from ubercrunch.formats.registry import FORMATS
from ubercrunch.formats.symbols import encode_value
lazy from ubercrunch.clustering.attached import Hierarchy
lazy from ubercrunch.formats.archive.writer import write_archive

type MissingStatements = dict[int, list[Terms]]
"""By instance index, the statements of the expansion that do not hold. Exact instances have no entry."""


class ConceptStatistics(NamedTuple):
    """The counts and saving of one concept. The field names are keys in the JSON export."""

    name: str
    tier: int
    kind: str
    calls: int
    """The number of top-level calls."""
    instances: int
    saving: float


class RuleStatistics(NamedTuple):
    """The counts and saving of one rule. The field names are keys in the JSON export."""

    number: int
    """The 1-based position in `document.rules`."""
    kind: str | None
    derived: int
    exceptions: int
    confidence: float
    saving: float


class OntologyView:
    """The input of every export. A concept is an index into `document.definitions`.

    `document` is relation-first. `get_hierarchies` is a callable because hierarchies import Numba.
    """

    def __init__(
        self, document: Document, summary: OntologySummary, get_hierarchies: Callable[[], Sequence[Hierarchy]]
    ) -> None:
        self.document = document
        self.summary = summary
        self.cache = summary.cache
        self.get_hierarchies = get_hierarchies

    @cached_property
    def symbol_texts(self) -> Sequence[str]:
        """The text of each symbol, without `_:`. If any named symbol is not a string, all are encoded."""
        symbols = self.document.symbols
        texts = np.fromiter(symbols.values, object, len(symbols))
        named_values = texts[~symbols.is_anonymous].tolist()
        if set(map(type, named_values)) - {str}:
            texts[~symbols.is_anonymous] = list(map(encode_value, named_values))
        texts[symbols.is_anonymous] = stringify_names(texts[symbols.is_anonymous].tolist())
        return texts.tolist()

    @cached_property
    def expansion_lines(self) -> list[list[Terms]]:
        """`cache.expansions` with tuples in place of arrays."""
        lines: list[list[Terms]] = [[] for _ in self.document.definitions]
        for table in self.cache.tagged_expansions:
            for concept, *terms in table.tolist():
                lines[concept].append(tuple(terms))
        return lines

    def format_slots(self, concept: int) -> list[str]:
        """Return the slot names of `concept`, with `?` before a parameter and `_:` before a local."""
        arity = len(self.document.definitions[concept].parameters)
        names = self.summary.get_slot_names(concept)
        return [("?" if slot < arity else "_:") + name for slot, name in enumerate(names)]

    def get_statistics(self, concept: int) -> ConceptStatistics:
        derivation = self.summary.derivations.get(concept)
        return ConceptStatistics(
            self.document.definitions[concept].name,
            self.cache.tiers[concept],
            "base" if derivation is None else derivation.kind,
            len(self.document.calls.get(concept, ())),
            len(self.cache.instances[concept]),
            float(self.summary.savings[concept]),
        )

    def get_rule_statistics(self, rule: int) -> RuleStatistics:
        closure = self.cache.closure
        derived_count, exception_count = closure.derived_counts[rule], closure.exception_counts[rule]
        return RuleStatistics(
            rule + 1,
            classify_rule(self.document.rules[rule]),
            derived_count,
            exception_count,
            derived_count / (derived_count + exception_count) if exception_count else 1.0,
            float(self.summary.rule_savings[rule]),
        )

    def get_total_sizes(self) -> tuple[float, float]:
        """Return the description length before and after compression, in `summary.measure`."""
        summary = self.summary
        return getattr(summary.before, summary.measure), getattr(summary.after, summary.measure)

    def find_missing_statements(self) -> list[MissingStatements]:
        """Return, for each concept, the statements that its instances lose to exceptions on any tier."""
        cache, definitions = self.cache, self.document.definitions
        missing: list[MissingStatements] = [defaultdict(list) for _ in definitions]
        lengths = {*self.document.exceptions, *(len(terms) for d in definitions for terms in d.exceptions)}
        for length in sorted(lengths.intersection(table.shape[1] - 1 for table in cache.tagged_expansions)):
            expected = {
                concept: substitute_slots(expansion[length], cache.instances[concept])
                for concept, expansion in enumerate(cache.expansions)
                if length in expansion
            }
            lines = np.concatenate([table.reshape(-1, length) for table in expected.values()])
            is_missing = ~match_rows(lines, cache.plain.statements.get(length, lines[:0]))
            start = 0
            for concept, table in expected.items():
                end = start + table.shape[0] * table.shape[1]
                offsets = np.flatnonzero(is_missing[start:end])
                instances = (offsets // table.shape[1]).tolist()
                for instance, line in zip(instances, lines[start + offsets].tolist(), strict=True):
                    if tuple(line) not in missing[concept][instance]:  # One symbol may fill several slots.
                        missing[concept][instance].append(tuple(line))
                start = end
        return missing


def export_kb(view: OntologyView) -> Iterator[str]:
    """Return the ontology as a `.kb` file. Raises `OutputError` if it has hierarchies."""
    if view.document.hierarchies:
        check_supports_hierarchies(FORMATS["kb"])
    return write_kb(restore_source_order(view.document))


def export_archive(view: OntologyView) -> Iterator[bytes]:
    """Return the ontology as a `.ucz` archive."""
    return write_archive(restore_source_order(view.document))


def export_json(view: OntologyView) -> Iterator[str]:
    """Return the ontology as JSON, with the additional section `summary`."""
    summary = view.summary
    concepts = (json.dumps(view.get_statistics(concept)._asdict()) for concept in summary.ranking)
    section = {
        "measure": json.dumps(summary.measure),
        "before": json.dumps(summary.before._asdict()),
        "after": json.dumps(summary.after._asdict()),
        "concepts": format_json_array(concepts, 2),
    }
    if view.document.rules:
        rules = (json.dumps(view.get_rule_statistics(rule)._asdict()) for rule in summary.rule_ranking)
        section["rules"] = format_json_array(rules, 2)
    return write_ontology_json(restore_source_order(view.document), format_json_object(section, 1))
