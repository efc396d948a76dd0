"""Printing of reports, as JSON or as lines of text."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from heapq import merge
from itertools import islice
from textwrap import TextWrapper, shorten
from typing import Any, TextIO

from ubercrunch.cli import reports
from ubercrunch.cli.reports import Report
from ubercrunch.cli.terminal import pluralize, write_lines
lazy from ubercrunch import (
    Analogy,
    Anomalies,
    Anonymous,
    Concept,
    Hierarchy,
    Instance,
    KnowledgeBase,
    Ontology,
    Prediction,
    Rule,
    ShardedOntology,
)
lazy from ubercrunch.analysis.discretization import Cuts, format_cut
lazy from ubercrunch.export.formatting import SymbolFormatter, format_confidence, make_prefix_formatter
lazy from ubercrunch.formats.kb.tokenizer import format_token

# Limits that `--full` lifts.
_LINE_WIDTH, _CALL_WIDTH, _FIELD_WIDTH = 110, 100, 95
_MAX_BODY_LINES, _MAX_MEANING_LINES, _MAX_VARIANTS, _MAX_CALLERS = 14, 24, 5, 3
_MAX_BRANCHES, _MAX_NAMES = 8, 8
_MAX_PAIRS, _MAX_STATEMENTS, _MAX_SUBJECTS, _MAX_INLINE_STATEMENTS = 24, 10, 30, 6
_MAJOR_VARIANT_FRACTION = 1 / 3
"""A variant with more than this fraction of the joint saving is shown with its expansion."""

_MAX_ALTERNATIVES, _MIN_ALTERNATIVE_PROBABILITY = 2, 0.05
_FIELD_INDENT = " " * 13
_GENERATED_SYMBOL = re.compile(r"_:[nt]+[0-9]+")
_WRAPPER = TextWrapper(
    _LINE_WIDTH,
    subsequent_indent=" " * 9,
    replace_whitespace=False,
    break_on_hyphens=False,
    max_lines=3,
    placeholder=" ...",
)
_STOP_CAUSES = {"time limit": "Stopped at the time limit", "interrupted": "Stopped by Ctrl-C"}
_LOCALS_HINT = "A local matches only an anonymous symbol that is used nowhere else; a parameter matches any."
_UNUSED_REASONS = {
    "no occurrence": "no occurrence",
    "gave up": "too hard to match, so it may still occur",
    "locals exposed": "{occurrences}, but with a local that is named or used elsewhere",
    "covered": "{occurrences}, which other concepts cover",
    "too costly": "{occurrences}; using it would cost {cost} more than it saves",
    "duplicate": "means the same as @{same_as}",
    "not tried": "the run stopped before it was tried",
}


@dataclass(frozen=True)
class ReportPrinter:
    """Prints results to `stream`. Unless `as_json` or `full`, the prefixes of the data abbreviate IRIs."""

    stream: TextIO
    as_json: bool
    full: bool

    def print_ontology(
        self, ontology: Ontology, top: int, depth: int = 1, unused_rule_count: int = 0
    ) -> None:
        """Print the sizes, the `top` concepts and rules, and any hierarchies, the first down to `depth`.

        `unused_rule_count` is the number of rules that `apply` dropped.
        """
        report = reports.build_ontology_report(ontology, top, self._get_formatter(ontology))
        if unused_rule_count > 0:
            report["unused_rules"] = unused_rule_count
        lines = ReportRenderer(self.full, ontology.measure).render_ontology(report, top)
        self._print_with_hierarchies(report, lines, ontology, ontology.hierarchies, 1, depth)

    def print_sharded(self, result: ShardedOntology, top: int, rules_skipped: bool = False) -> None:
        """Print the counts and `top` concepts of `result`, and if `rules_skipped` a note that says so."""
        report = reports.build_sharded_report(result, top, self._get_formatter(result.definitions))
        report["rules_skipped"] = rules_skipped
        self._print_report(report, ReportRenderer(self.full, result.measure).render_sharded(report))

    def print_concept(self, ontology: Ontology, name: str, depth: int) -> None:
        """Print the concept `name` with all its instances, and their hierarchy down to `depth`."""
        report = reports.build_concept_report(ontology.concept(name), self._get_formatter(ontology))
        lines = ReportRenderer(self.full, ontology.measure).render_concept(report)
        hierarchies = [h for h in ontology.hierarchies if h.name == f"@{report['name']}"]
        self._print_with_hierarchies(report, lines, ontology, hierarchies, 1, depth)

    def print_rule(self, ontology: Ontology, rule: Rule) -> None:
        """Print `rule` of `ontology`, with all its exceptions and derived statements."""
        report = reports.build_rule_report(rule, self._get_formatter(ontology))
        self._print_report(report, ReportRenderer(self.full, ontology.measure).render_rule(report))

    def print_hierarchies(self, ontology: Ontology, top: int, depth: int) -> None:
        """Print the `top` hierarchies down to `depth`, and list the others."""
        report = {"stopped": ontology.stopped or "finished"}
        lines = _render_stop(report, "concepts, hierarchies or some of their members may be missing")
        self._print_with_hierarchies(report, lines, ontology, ontology.hierarchies, top, depth)

    def print_predictions(self, ontology: Ontology, predictions: Sequence[Prediction], target: str) -> None:
        """Print a table of `predictions`, and their score."""
        formatter = self._get_formatter(ontology)
        report = reports.build_predictions_report(ontology, predictions, target, formatter)
        self._print_report(report, _render_predictions(report))

    def print_analogies(self, analogies: Sequence[Analogy], *sources: KnowledgeBase) -> None:
        """Print each of the `analogies` between `sources`, with its shared statements and conjectures."""
        report = reports.build_analogies_report(analogies, self._get_formatter(*sources))
        self._print_report(report, ReportRenderer(self.full).render_analogies(report))

    def print_anomalies(self, ontology: Ontology, anomalies: Anomalies, top: int) -> None:
        """Print `anomalies`, grouped under the `top` violated expectations of each kind."""
        report = reports.build_anomalies_report(anomalies, self._get_formatter(ontology))
        self._print_report(report, ReportRenderer(self.full).render_anomalies(report, top))

    def print_occurrences(self, concept: Concept, occurrences: Iterable[Instance], count_only: bool) -> None:
        """Stream `occurrences` as they are found, unless `count_only`, and then print their count."""
        if self.as_json:
            opening = "" if count_only else ' "occurrences": ['
            write_lines([f'{{"concept": {json.dumps(concept.name)},{opening}'], self.stream)
        count, formatter = 0, self._get_formatter(concept._ontology)
        for count, occurrence in enumerate(occurrences, 1):
            if not count_only:
                bindings = reports.format_bindings(occurrence, formatter)
                separator = "," if count > 1 else " "
                line = separator + json.dumps(bindings) if self.as_json else _join_bindings(bindings)
                write_lines([line], self.stream)
        if self.as_json:
            write_lines([f'{"" if count_only else "], "}"count": {count}}}'], self.stream)
            return
        write_lines([f"{pluralize(count, 'occurrence')} of @{concept.name}"], self.stream)
        if not count and any(isinstance(value, Anonymous) for atom in concept.expansion() for value in atom):
            write_lines([_LOCALS_HINT], self.stream)

    def _print_with_hierarchies(
        self,
        report: Report,
        lines: Iterable[str],
        ontology: Ontology,
        hierarchies: Sequence[Hierarchy],
        top: int,
        depth: int,
    ) -> None:
        if hierarchies:
            formatter, lines = self._get_formatter(ontology), list(lines)
            report["hierarchies"] = reports.build_hierarchy_reports(hierarchies, top, depth, formatter)
            lines += [""] * bool(lines)
            lines += ReportRenderer(self.full).render_hierarchies(report["hierarchies"])
        self._print_report(report, lines)

    def _print_report(self, report: Report, lines: Iterable[str]) -> None:
        write_lines([json.dumps(report)] if self.as_json else lines, self.stream)

    def _get_formatter(self, *sources: Ontology | KnowledgeBase) -> SymbolFormatter:
        if self.as_json or self.full:
            return format_token
        return make_prefix_formatter(source.document for source in sources)


@dataclass(frozen=True)
class ReportRenderer:
    """Renders reports as text, with savings in `measure`. Unless `full`, lines and lists are truncated."""

    full: bool
    measure: str = ""

    def render_ontology(self, report: Report, top: int) -> Iterator[str]:
        """Yield the sizes and the `top` concepts and rules. A loaded or applied ontology lists the others."""
        if "cuts" in report:
            yield from _render_cuts(report["cuts"])
        yield from self._render_summary(report)
        entries = merge(
            report["top"], report["rules"], key=lambda e: -abs(e.get("saving_with_variants", e["saving"]))
        )
        shown_names, shown_rule_count = set(), 0
        for rank, entry in enumerate(islice(entries, top), 1):
            if "number" in entry:
                yield from ["", *self._render_top_rule(rank, entry, report["saving"])]
                shown_rule_count += 1
            else:
                yield from ["", *self._render_top_concept(rank, entry, report["saving"])]
                variants = self._take_first(entry["variants"], _MAX_VARIANTS)
                shown_names |= {concept["name"] for concept in (entry, *variants)}
        other_rules = report["rules"][shown_rule_count:]
        others = [concept for concept in report["concepts"] if concept["name"] not in shown_names]
        if report["stopped"] and "unused" not in report:
            yield from _render_top_hint({"concept": len(others), "rule": len(other_rules)})
        else:
            yield from _render_section(
                "Other concepts:", [f"@{c['name']}: {self._format_stats(c)}" for c in others]
            )
            yield from ["", "Other rules:"] if other_rules else ()
            for rule in other_rules:
                yield f"  {_format_rule_title(rule)}: {self._format_rule_stats(rule)}"
                yield from self._wrap_details([f" {rule['text']}"])
        yield from self._render_unused(report)

    def render_sharded(self, report: Report) -> Iterator[str]:
        """Yield the counts of a sharded result, and its top concepts."""
        yield from [*self._render_summary(report), f"Written in {pluralize(report['parts'], 'part')}."]
        if report["rules_skipped"]:
            yield "No rules were learned: a Dask run learns only concepts."
        for rank, concept in enumerate(report["top"], 1):
            yield from ["", f"{rank}. @{concept['name']}: {self._format_stats(concept)}"]
            yield from self._wrap_details(self._render_body(concept))
        yield from _render_top_hint({"concept": len(report["concepts"]) - len(report["top"])})
        yield from self._render_unused(report)

    def render_concept(self, report: Report) -> Iterator[str]:
        """Yield one concept's body, full expansion and instances."""
        yield from [
            *_enclose_body(report, report["body"]),
            self._format_stats(report),
            *_render_smarts(report),
        ]
        if report["base"]:
            yield f"A {report['kind']} of @{report['base']}"
        yield from self._render_callers(report)
        if sorted(expansion := report["expansion"]) != sorted(report["body"]):
            yield from ["", f"Full expansion, {pluralize(len(expansion), 'statement')}:"]
            yield from _indent_lines(expansion, 2)
        yield from _render_section("Instances:", list(map(_join_bindings, report["bindings"])))

    def render_rule(self, report: Report) -> Iterator[str]:
        """Yield one rule's text, example, exceptions and derived statements."""
        yield from [report["text"], f"{_format_rule_title(report)}: {self._format_rule_stats(report)}"]
        yield from self._render_derivation(report["example"])
        yield from _render_section("Exceptions:", [f"! {line}" for line in report["exception_statements"]])
        yield from _render_section("Derived:", report["derived_statements"])

    def _render_summary(self, report: Report) -> Iterator[str]:
        statements, repeats = (
            pluralize(report["statements"], "statement"),
            pluralize(report["repeats"], "repeat"),
        )
        yield from [*_render_stop(report), f"{statements}, {repeats} dropped"]
        yield f"{'':8}{'before':>12}{'after':>12}{'saved':>8}"
        for measure, before in report["before"].items():
            after = report["after"][measure]
            yield f"{measure:8}{before:12,.0f}{after:12,.0f}{_format_percent(before - after, before):>8}"
        counts = []
        if concepts := report["concepts"]:
            counts.append(f"{pluralize(len(concepts), 'concept')} in {pluralize(report['tiers'], 'tier')}")
        if rules := report["rules"]:
            derived = pluralize(sum(rule["derived"] for rule in rules), "statement")
            counts.append(f"{pluralize(len(rules), 'rule')} deriving {derived}")
        if counts:
            exceptions = pluralize(report["exceptions"], "exception")
            leftover = pluralize(report["leftover"], "statement")
            yield f"{', '.join(counts)}, {exceptions}, {leftover} left plain"
        elif "unused_rules" in report:
            yield "No concept or rule is used."
        elif "unused" in report:
            yield "No concept is used." if report["unused"] else "The ontology has no concepts."
        elif report["stopped"] != "finished" or not report["statements"]:
            yield "No concepts."
        elif self.measure == "bits":
            yield "No concept pays in bits. Try --measure symbols, which rewards any repeated pattern."
        else:
            yield "No concept pays in symbols."

    def _render_unused(self, report: Report) -> Iterator[str]:
        if report.get("unused") or "unused_rules" in report:
            yield from ["", "Not used:"]
        for concept in report.get("unused", ()):
            reason = _UNUSED_REASONS[concept["reason"]].format(
                occurrences=pluralize(concept["occurrences"], "occurrence"),
                cost=f"{concept['cost']:,.{int(self.measure == 'bits')}f} {self.measure}",
                same_as=concept["same_as"],
            )
            yield f"  @{concept['name']}: {reason}"
        if "unused_rules" in report:
            yield f"  {pluralize(report['unused_rules'], 'rule')}"

    def _render_top_concept(self, rank: int, concept: Report, total_saving: float) -> Iterator[str]:
        saving, variants = concept["saving_with_variants"], concept["variants"]
        suffix = f" with {pluralize(len(variants), 'variant')}" if variants else ""
        yield f"{rank}. @{concept['name']}: {_format_share(saving, total_saving, suffix)}"
        details = [self._format_stats(concept), *self._render_callers(concept), *self._render_body(concept)]
        details += _render_smarts(concept) or self._render_meaning(concept)
        if example := concept["example"]:
            # Locals whose symbols the reader generated are omitted, unless nothing else is bound.
            named = {k: v for k, v in example.items() if k[0] == "?" or not _GENERATED_SYMBOL.fullmatch(v)}
            details.append(f"Example: {_join_bindings(example if self.full else named or example)}")
        for variant in self._take_first(variants, _MAX_VARIANTS):
            details += self._render_variant(variant, concept)
        yield from self._wrap_details(details + self._render_ellipsis(variants, _MAX_VARIANTS, "variant"))

    def _render_top_rule(self, rank: int, rule: Report, total_saving: float) -> Iterator[str]:
        yield f"{rank}. {_format_rule_title(rule)}: {_format_share(rule['saving'], total_saving)}"
        details = [self._format_rule_stats(rule), rule["text"], *self._render_derivation(rule["example"])]
        yield from self._wrap_details(details)

    def _render_derivation(self, example: Report | None) -> list[str]:
        if example is None:
            return []
        return [f"Example: {example['statement']}, from {self._join_statements(example['premises'])}"]

    def _render_variant(self, variant: Report, base: Report) -> list[str]:
        is_major = self.full or variant["saving"] > _MAJOR_VARIANT_FRACTION * base["saving_with_variants"]
        details = _render_smarts(variant) or (self._render_meaning(variant) if is_major else [])
        if (
            details
            and details == _render_smarts(base)
            and len(variant["parameters"]) < len(base["parameters"])
        ):
            atoms = " ".join(f"?{name}" for name in variant["parameters"])
            details = [f"The same, {f'with other bonds only at {atoms}' if atoms else 'as a whole molecule'}"]
        headline = f"{variant['kind'].capitalize()} @{variant['name']}: {self._format_stats(variant)}"
        return [headline, *_indent_lines(details, 2)]

    def _render_meaning(self, concept: Report) -> list[str]:
        if not (components := concept.get("meaning")):
            return []
        lines = [f"Stands for {len(components)} unconnected pieces:" if components[1:] else "Stands for:"]
        summaries = [line for component in self._take_first(components, 1) for line in component]
        for summary in self._truncate_list(summaries, _MAX_MEANING_LINES, "line"):
            first, *continuations = self._wrap_statements(summary, _LINE_WIDTH - 12)
            lines += [f"  {first}", *_indent_lines(continuations, 6)]
        return lines + _indent_lines(self._render_ellipsis(components, 1, "piece"), 2)

    def _render_body(self, concept: Report) -> list[str]:
        body = self._truncate_list(concept["body"], _MAX_BODY_LINES, "line")
        if concept.get("meaning") and not self.full:  # The meaning replaces long argument lists.
            body = [s if len(s) < _CALL_WIDTH else f"{s[:_CALL_WIDTH].rsplit(' ', 1)[0]} ..." for s in body]
        return _enclose_body(concept, body)

    def _format_stats(self, concept: Report) -> str:
        stats = [f"tier {concept['tier']}", pluralize(concept["instances"], "instance")]
        if "covered" in concept:
            stats.append(f"covers {pluralize(concept['covered'], 'statement')}")
        return ", ".join(stats) + self._format_saving(concept.get("saving"))

    def _format_rule_stats(self, rule: Report) -> str:
        derived, exceptions = rule["derived"], rule["exceptions"]
        stats = [f"derives {pluralize(derived, 'statement')}", pluralize(exceptions, "exception")]
        if confidence := format_confidence(derived, exceptions):
            stats.append(f"confidence {confidence}")
        return ", ".join(stats) + self._format_saving(rule["saving"])

    def _format_saving(self, saving: float | None) -> str:
        return f", {'saves' if saving > 0 else 'costs'} {abs(saving):,.0f} {self.measure}" if saving else ""

    def _render_callers(self, concept: Report) -> list[str]:
        names = self._truncate_list([f"@{name}" for name in concept["callers"]], _MAX_CALLERS, "concept")
        return [f"Part of {' '.join(names)}"] if names else []

    def render_hierarchies(self, hierarchies: list[Report]) -> Iterator[str]:
        """Yield each tree with its categories, then a line for each hierarchy that has no trees."""
        detailed = [hierarchy for hierarchy in hierarchies if hierarchy["trees"]]
        for index, hierarchy in enumerate(detailed):
            yield from [""] * bool(index) + [f"Hierarchy {_format_hierarchy_size(hierarchy)}"]
            for label, key in ("Numeric", "numeric"), ("Left out as identifiers", "identifiers"):
                if names := self._take_first(hierarchy[key], _MAX_NAMES):
                    suffix = f" and {count:,} more" if (count := len(hierarchy[key]) - len(names)) else ""
                    yield f"{label}: {', '.join(names)}{suffix}"
            for tree in hierarchy["trees"]:
                # A concept's categories already describe the components that matter.
                is_redundant = tree["depth"] and hierarchy["noun"] == "instances" and len(hierarchies) > 1
                if is_redundant and not self.full:
                    continue
                if tree["depth"] > 1 and not self.full:
                    yield "Components have components of their own; --full shows their categories."
                    break
                if tree["depth"] or tree["title"].startswith("Contrast"):
                    yield f"{tree['title']}, {tree['root']['count']:,} in all:"
                yield from self._render_children(tree["root"], "", tree["root"]["count"])
        if others := [f"  {_format_hierarchy_size(h)}" for h in hierarchies if not h["trees"]]:
            yield from ["", "Other hierarchies; --top N shows more:"] if detailed else ["Hierarchies:"]
            yield from (shown := self._take_first(others, _MAX_NAMES))
            if omitted_count := len(others) - len(shown):
                yield f"  ... and {omitted_count:,} more"

    def _render_children(self, parent: Report, indent: str, total_count: int) -> Iterator[str]:
        children = parent["children"]
        shown = children if len(children) <= _MAX_BRANCHES + 1 else self._take_first(children, _MAX_BRANCHES)
        for category in shown:
            branch, child_indent = ("`-", "   ") if category is children[-1] else ("|-", "|  ")
            count, examples = category["count"], category["examples"]
            fallback = "all alike" if len(children) == 1 else "nothing distinctive"
            traits = [trait["text"] for trait in category["description"]] or [fallback]
            prefix = f"{indent}{branch} C{category['id']}: {count:,} ({count / total_count:.0%})  "
            yield self._fill_line(prefix, traits)
            if examples and not category["children"]:
                ellipsis = ["..."] * (count > len(examples))
                yield self._fill_line(f"{indent}{child_indent}    e.g. ", examples + ellipsis)
            yield from self._render_children(category, indent + child_indent, total_count)
        if omitted := children[len(shown) :]:
            count = sum(category["count"] for category in omitted)
            yield f"{indent}`- ... and {len(omitted):,} more, with {count:,} in all"

    def render_analogies(self, report: Report) -> Iterator[str]:
        """Yield each mapping, with its correspondences, shared statements and conjectures."""
        if not report["analogies"]:
            yield "No analogies."
        for rank, analogy in enumerate(report["analogies"], 1):
            pairs, shared, conjectures = analogy["correspondences"], analogy["shared"], analogy["conjectures"]
            yield from [""] * (rank > 1)
            yield (
                f"{rank}. Score {analogy['score']:,g}: {pluralize(len(pairs), 'correspondence')}, "
                f"{pluralize(len(shared), 'shared statement')}, {pluralize(len(conjectures), 'conjecture')}"
            )
            if not analogy["finished"]:
                yield "   It was still growing when the work ran out; a higher --effort goes further."
            for title, lines in [
                ("Correspondences", self._render_pairs(pairs, _MAX_PAIRS)),
                ("Shared", self._render_pairs(shared, _MAX_STATEMENTS)),
                ("Conjectures", self._truncate_list(conjectures, _MAX_STATEMENTS, "line")),
            ]:
                yield from [f"   {title}:", *_indent_lines(lines, 5)] if lines else ()

    def _render_pairs(self, pairs: list[list[str]], limit: int) -> list[str]:
        width = max((len(left) for left, _ in pairs[:limit]), default=0)
        return self._truncate_list([f"{left:{width}}  ->  {right}" for left, right in pairs], limit, "line")

    def render_anomalies(self, report: Report, top: int) -> Iterator[str]:
        """Yield the `top` violated expectations of each kind, by confidence, with their findings."""
        yield from _render_stop(report)
        groups = defaultdict(list)
        for finding in report["findings"]:
            groups[finding["kind"], finding["expectation"]].append(finding)
        totals = Counter(finding["kind"] for finding in report["findings"])
        yield ", ".join(pluralize(count, kind) for kind, count in sorted(totals.items())) or "No anomalies."
        shown_counts = Counter[str]()
        for (kind, index), findings in groups.items():
            if shown_counts[kind] < top:
                shown_counts[kind] += 1
                expectation = report["expectations"][index]
                yield ""
                yield (
                    f"{shown_counts.total()}. {pluralize(len(findings), kind)}, "
                    f"confidence {findings[0]['confidence']:.3f} "
                    f"({expectation['held']:,} of {expectation['cases']:,} cases are as expected)"
                )
                yield from self._render_expectation(expectation)
                is_absence = kind.startswith("absent")
                limit = _MAX_SUBJECTS if is_absence and expectation["role"] else _MAX_STATEMENTS
                label = "Absent:" if is_absence else "Found:"
                yield from self._render_findings(findings, _format_source(expectation), label, limit)
        yield from _render_top_hint({"broken expectation": len(groups) - shown_counts.total()})

    def _render_expectation(self, expectation: Report) -> Iterator[str]:
        source, role, times = _format_source(expectation), expectation["role"], expectation["times"]
        if given := self._join_statements(expectation["given"]):
            yield from self._render_field("Where:", f"{given} (from {source})")
        else:
            yield from self._render_field("Where:", f"?{role} is in {source}" if role else f"{source} holds")
        expected = self._join_statements(expectation["expected"]) or "nothing more"
        yield from self._render_field("Expected:", f"{expected} (exactly {times})" if times else expected)

    def _render_findings(self, findings: list[Report], source: str, label: str, limit: int) -> Iterator[str]:
        for index, finding in enumerate(self._take_first(findings, limit)):
            statements = finding["statements"]
            yield from self._render_field("" if index else label, self._join_statements(statements))
            if self.full or not index:
                # The line may be truncated, so the slots that the finding mentions come first.
                text = f" {' '.join(statements)} "
                bindings = sorted(finding["instance"].items(), key=lambda item: f" {item[1]} " not in text)
                line = f"in {source} {_join_bindings(dict(bindings))}"
                line = line if self.full else shorten(line, _FIELD_WIDTH, placeholder=" ...")
                yield f"{_FIELD_INDENT}  {line}"
        yield from (_FIELD_INDENT + line for line in self._render_ellipsis(findings, limit, "finding"))

    def _render_field(self, label: str, text: str) -> list[str]:
        first, *continuations = self._wrap_statements(text, _FIELD_WIDTH)
        width = len(_FIELD_INDENT)
        return [f"   {label}".ljust(width) + first, *_indent_lines(continuations, width + 2)]

    def _join_statements(self, statements: list[str]) -> str:
        return "; ".join(self._truncate_list(statements, _MAX_INLINE_STATEMENTS, "statement"))

    def _take_first[Item](self, items: list[Item], limit: int) -> list[Item]:
        return items if self.full else items[:limit]

    def _render_ellipsis(self, items: list[Any], limit: int, noun: str) -> list[str]:
        omitted_count = len(items) - len(self._take_first(items, limit))
        return [f"... and {pluralize(omitted_count, f'more {noun}')}"] if omitted_count else []

    def _truncate_list(self, items: list[str], limit: int, noun: str) -> list[str]:
        return self._take_first(items, limit) + self._render_ellipsis(items, limit, noun)

    def _fill_line(self, prefix: str, items: list[str]) -> str:
        """Return `prefix` and as many of `items` as fit on a line, but at least one."""
        count = len(items)
        while not self.full and count > 1 and len(prefix + ", ".join(items[:count])) > _LINE_WIDTH:
            count -= 1
        return prefix + ", ".join(items[:count])

    def _wrap_details(self, lines: list[str]) -> Iterator[str]:
        for line in _indent_lines(lines, 3):
            is_intact = self.full or len(line) <= _LINE_WIDTH or line.lstrip().startswith("SMARTS: ")
            yield from [line] if is_intact else _WRAPPER.wrap(line)

    def _wrap_statements(self, text: str, width: int) -> list[str]:
        """Wrap `text` at `width`, breaking only between its semicolon-separated statements."""
        lines: list[str] = []
        for statement in [text] if self.full else re.split(r"(?<=;) | (?=\(from (?:@|rule \d))", text):
            if lines and len(lines[-1]) + len(statement) < width:
                lines[-1] += f" {statement}"
            else:
                lines.append(statement)
        return lines


def _render_predictions(report: Report) -> Iterator[str]:
    """Yield a table with a row for each prediction, then the score if the data has actual values."""
    predictions, scored_count = report["predictions"], report["checked"]
    is_numeric = any(prediction["deviation"] is not None for prediction in predictions)
    rows = [["", report["target"], "deviation" if is_numeric else "probability", "actual", "otherwise"]]
    for prediction in predictions:
        subject, value, actual = (_format_cell(prediction[key]) for key in ("subject", "value", "actual"))
        score = f"{prediction['deviation']:.3g}" if is_numeric else f"{prediction['probability'] or 0:.3f}"
        alternatives = list(prediction["probabilities"].items())[1 : 1 + _MAX_ALTERNATIVES]
        others = (f"{other} {p:.3f}" for other, p in alternatives if p >= _MIN_ALTERNATIVE_PROBABILITY)
        rows.append([subject, value, score, actual, ", ".join(others)])
    columns = [0, 1, 2] + [3] * bool(scored_count) + [4] * (not is_numeric)
    widths = {column: max(len(row[column]) for row in rows) for column in columns}
    table = ("  ".join(row[column].ljust(width) for column, width in widths.items()).rstrip() for row in rows)
    yield from table if predictions else ["There is nothing to predict it for."]
    if report["accuracy"] is not None:
        yield f"Right for {report['accuracy']:.1%} of the {scored_count:,} that have a value."
    elif report["mean_error"] is not None:
        yield f"Off by {report['mean_error']:.3g} on average for the {scored_count:,} that have a value."


def _format_cell(value: Any) -> str:
    if isinstance(value, tuple):
        return ".".join(map(str, value))
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


def _render_cuts(cuts: dict[str, Cuts]) -> Iterator[str]:
    if any(cuts.values()):
        yield "Numbers were discretized. This step is lossy: expand gives the intervals, not the numbers."
    else:
        yield f"Nothing was discretized or lost: {'no cut pays' if cuts else 'no column is numeric'}."
    for name, points in cuts.items():
        text = ", ".join(map(format_cut, points))
        yield f"  {name}: cut at {text}" if points else f"  {name}: no cut pays, so it keeps its numbers"
    yield ""


def _render_stop(report: Report, consequence: str = "this is the best result so far") -> list[str]:
    cause = _STOP_CAUSES.get(report["stopped"])
    return [f"{cause}: {consequence}."] if cause else []


def _render_top_hint(omitted_counts: dict[str, int]) -> list[str]:
    """Return a line about what `--top` omitted, given the count for each noun."""
    omitted = [pluralize(count, f"more {noun}") for noun, count in omitted_counts.items() if count]
    return ["", f"... and {' and '.join(omitted)}; --top N shows more."] if omitted else []


def _render_section(title: str, lines: list[str]) -> list[str]:
    return ["", title, *_indent_lines(lines, 2)] if lines else []


def _format_source(expectation: Report) -> str:
    return f"rule {expectation['rule']}" if expectation["concept"] is None else f"@{expectation['concept']}"


def _format_rule_title(rule: Report) -> str:
    return f"Rule {rule['number']}" + (f" ({rule['kind']})" if rule["kind"] else "")


def _format_share(saving: float, total: float, suffix: str = "") -> str:
    return f"{_format_percent(saving, total)} of the saving{suffix}" if saving else "no saving of its own"


def _render_smarts(concept: Report) -> list[str]:
    return [f"SMARTS: {concept['smarts']}"] if "smarts" in concept else []


def _enclose_body(concept: Report, body: list[str]) -> list[str]:
    signature = " ".join([f"@{concept['name']}", *(f"?{name}" for name in concept["parameters"])])
    return [f"{signature} {{", *_indent_lines(body, 2), "}"]


def _format_hierarchy_size(hierarchy: Report) -> str:
    name = "" if hierarchy["name"] == hierarchy["noun"] else f"{hierarchy['name']}: "
    return f"of {name}{hierarchy['size']:,} {hierarchy['noun']}, in {hierarchy['categories']:,} categories"


def _join_bindings(bindings: dict[str, str]) -> str:
    return " ".join(f"{slot}={symbol}" for slot, symbol in bindings.items()) or "(no parameters or locals)"


def _indent_lines(lines: Iterable[str], width: int) -> list[str]:
    return [" " * width + line for line in lines]


def _format_percent(part: float, total: float) -> str:
    return f"{part / total if total else 0:z.1%}"
