"""The explorer, one web page with its styles, script and data, and the script-free views for notebooks."""

import gzip
import hashlib
import json
from base64 import b64encode
from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files
from itertools import batched, chain
from string import Template
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ubercrunch.core.arrays import Rows, Terms, count_rows, find_unique, subtract_rows
from ubercrunch.core.orientation import restore_line
from ubercrunch.export.formatting import format_confidence, make_prefix_formatter
from ubercrunch.export.html.diagrams import (
    MAX_LINES,
    ConceptRenderer,
    draw_categories,
    draw_tiers,
    get_concept_url,
)
from ubercrunch.export.html.layout import truncate_middle
from ubercrunch.export.view import OntologyView
lazy from ubercrunch.clustering.attached import build_outline, get_tree_title

_MAX_DATA_BYTES = 9_500_000
_MAX_SYMBOL_BUDGET = 800_000
"""The initial number of symbols in all instance tables. It is halved until the data fits."""
_MIN_SYMBOL_BUDGET = 10_000
_LINE_BUDGET = 50_000
"""The number of statements in all diagrams, which limits them to about half of the page."""
_MIN_LINES = 16
_CATEGORY_BUDGET = 4000
_MIN_CATEGORIES = 12
_BATCH_SIZE = 50
_MAX_INSTANCES = 1000
_MAX_COLUMNS = 60
_MIN_COLUMNS = 4
_MAX_MISSING_STATEMENTS = 10
_MAX_EXCEPTIONS = 1000
_MAX_SYMBOL_LENGTH = 300
_PAGE_TIER_GRAPH_SIZE = 60
_NOTEBOOK_TIER_GRAPH_SIZE = 24
_NOTEBOOK_CONCEPT_COUNT = 3
_NOTEBOOK_RULE_COUNT = 10
_PAGE_RULE_COUNT = 1000
_NO_SYMBOLS = np.zeros(0, np.int32)


def write_page(view: OntologyView) -> Iterator[str]:
    """Yield the page. Its content security policy allows only its own script, and no requests."""
    data = PageData(view)
    blocks = _encode_block("summary", data.build_summary())
    blocks += "".join(_encode_block(f"portraits{i}", batch) for i, batch in enumerate(data.build_batches()))
    blocks += "".join(_encode_block(f"hierarchy{i}", each) for i, each in enumerate(data.build_hierarchies()))
    budget = min(_MAX_SYMBOL_BUDGET, sum(table.size for table in view.cache.instances) + _MIN_SYMBOL_BUDGET)
    while True:
        instances = _encode_block("instances", data.build_instances(budget))
        if len(blocks) + len(instances) <= _MAX_DATA_BYTES or budget <= _MIN_SYMBOL_BUDGET:
            break
        budget //= 2
    script = "\n".join(map(read_asset, ("data.js", "elements.js", "views.js", "hierarchies.js", "main.js")))
    yield Template(read_asset("page.html")).substitute(
        style=read_asset("drawing.css") + read_asset("page.css"),
        script=script,
        script_hash=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=blocks + instances,
    )


def read_asset(name: str) -> str:
    """Return the style sheet, script or template `name` of this package."""
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _encode_block(element_id: str, data: object) -> str:
    """Return an element with `data` as compressed JSON, which the page decodes on first use."""
    text = json.dumps(data, separators=(",", ":"), check_circular=False)
    payload = b64encode(gzip.compress(text.encode(), compresslevel=2, mtime=0)).decode()
    return f'<script id="{element_id}" type="application/octet-stream">{payload}</script>\n'


class PageData:
    """Builds the JSON blocks that the page's scripts read. There, a concept is identified by its rank."""

    def __init__(self, view: OntologyView) -> None:
        self._view = view
        self._ranking = view.summary.ranking
        self._ranks = {concept: rank for rank, concept in enumerate(self._ranking)}
        self._missing = view.find_missing_statements()
        sizes = [min(len(lines), MAX_LINES) for lines in view.expansion_lines]
        quota = MAX_LINES if sum(sizes) <= _LINE_BUDGET else _compute_quota(sizes, _LINE_BUDGET)
        self._renderer = ConceptRenderer(view, has_links=True, max_lines=max(_MIN_LINES, quota))

    def build_summary(self) -> dict[str, Any]:
        """Return the totals, and the statistics of each concept and rule."""
        view, document = self._view, self._view.document
        rule_exceptions = view.cache.closure.rule_exceptions if document.rules else {}
        return {
            "measure": view.summary.measure,
            "before": view.summary.before._asdict(),
            "after": view.summary.after._asdict(),
            "statements": count_rows(view.cache.plain.statements),
            "leftover": count_rows(document.statements),
            "derived": int(sum(view.cache.closure.derived_counts)) if document.rules else 0,
            "exceptions": self._sample_statements(subtract_rows(document.exceptions, rule_exceptions)),
            "ruleExceptions": self._sample_statements(rule_exceptions),
            "ruleCount": len(document.rules),
            "ruleTable": _render_rule_table(self._renderer, _PAGE_RULE_COUNT),
            "concepts": list(map(self._summarize_concept, self._ranking)),
            "hierarchies": [hierarchy.summarize() for hierarchy in view.get_hierarchies()],
            "batch": _BATCH_SIZE,
            "mostLacks": _MAX_MISSING_STATEMENTS,
            "tierGraph": draw_tiers(self._renderer, _PAGE_TIER_GRAPH_SIZE),
        }

    def build_batches(self) -> Iterator[list[dict[str, Any]]]:
        """Yield the diagrams and definitions of `_BATCH_SIZE` concepts at a time."""
        for concepts in batched(self._ranking, _BATCH_SIZE, strict=False):
            yield list(map(self._render_concept, concepts))

    def build_hierarchies(self) -> Iterator[list[dict[str, Any]]]:
        """Yield the trees of each hierarchy, with their diagrams. All trees share `_CATEGORY_BUDGET`."""
        hierarchies = self._view.get_hierarchies()
        formatter = make_prefix_formatter([self._view.document])
        sizes = [len(tree.root.tree.list_categories()) for each in hierarchies for tree in each.trees]
        quota = max(_MIN_CATEGORIES, _compute_quota(sizes, _CATEGORY_BUDGET))
        for hierarchy in hierarchies:
            roots = {
                get_tree_title(hierarchy, tree): build_outline(
                    hierarchy, tree, formatter, max_categories=quota
                )["root"]
                for tree in hierarchy.trees
            }
            yield [
                {"title": title, "root": root, "drawing": draw_categories(root, hierarchy.name)}
                for title, root in roots.items()
            ]

    def build_instances(self, budget: int) -> dict[str, Any]:
        """Return instance tables of about `budget` symbols, and at most `budget` more symbols for search."""
        view, is_named = self._view, self._renderer.is_named
        tables = [view.cache.instances[concept] for concept in self._ranking]
        widths = [max(1, min(table.shape[1], _MAX_COLUMNS)) for table in tables]
        sizes = [min(len(table), _MAX_INSTANCES) * width for table, width in zip(tables, widths, strict=True)]
        quota = _compute_quota(sizes, budget)
        samples, missing_lines, omitted = [], [], []
        for concept, table, width in zip(self._ranking, tables, widths, strict=True):
            missing = self._missing[concept]
            rows = _sample_rows(len(table), list(missing), min(_MAX_INSTANCES, max(1, quota // width)))
            samples.append(sample := table[rows, : min(width, max(quota, _MIN_COLUMNS))])
            first_rows = enumerate(rows[: len(missing)].tolist())
            missing_lines.append({i: self._restore_lines(missing[r]) for i, r in first_rows if r in missing})
            # `np.setdiff1d` would call the slower `np.unique`.
            named = _NO_SYMBOLS if sample.size == table.size else find_unique(table[is_named[table]])
            omitted.append(named[~np.isin(named, sample)] if len(named) else named)
        quota = _compute_quota([len(symbols) for symbols in omitted], budget)
        searchable = [symbols[:quota] for symbols in omitted]
        constants = [
            sorted({term for line in view.expansion_lines[concept] for term in line if term >= 0})
            for concept in self._ranking
        ]
        lines = [line for by_row in missing_lines for row_lines in by_row.values() for line in row_lines]

        is_used = np.zeros(len(is_named), np.bool_)
        is_used[np.concatenate([_NO_SYMBOLS, *samples, *searchable], axis=None)] = True
        is_used[list(chain(*constants, *lines))] = True
        page_ids = np.cumsum(is_used) - 1
        get_id = page_ids.tolist().__getitem__
        return {
            "symbols": list(map(self._describe_symbol, np.flatnonzero(is_used).tolist())),
            "isSearchSampled": any(len(symbols) > quota for symbols in omitted),
            "concepts": [
                {
                    "rows": page_ids[sample].tolist(),
                    "lacks": {i: [list(map(get_id, line)) for line in lines] for i, lines in by_row.items()},
                    "constants": list(map(get_id, terms)),
                    "unseenSteps": np.diff(page_ids[symbols], prepend=0).tolist() if len(symbols) else [],
                }
                for sample, by_row, terms, symbols in zip(
                    samples, missing_lines, constants, searchable, strict=True
                )
            ],
        }

    def _sample_statements(self, statements: Rows) -> dict[str, Any]:
        """Return the number of `statements`, and the text of at most `_MAX_EXCEPTIONS` of each length."""
        rows = (row for table in statements.values() for row in table[:_MAX_EXCEPTIONS].tolist())
        lines = (restore_line(row, self._view.document.metadata) for row in rows)
        sample = [" ".join(map(self._renderer.format_symbol, line)) for line in lines]
        return {"count": count_rows(statements), "sample": sample}

    def _summarize_concept(self, concept: int) -> dict[str, Any]:
        view, definition = self._view, self._view.document.definitions[concept]
        return {
            "name": definition.name,
            "address": get_concept_url(definition.name),
            "tier": view.cache.tiers[concept],
            "saving": round(float(view.summary.savings[concept]), 1),
            "size": len(view.expansion_lines[concept]),
            "instances": len(view.cache.instances[concept]),
            "lackingInstances": len(self._missing[concept]),
            "ownExceptions": len(definition.exceptions),
            "parts": [self._ranks[call.concept] for call in definition.calls],
            "examples": self._renderer.format_examples(concept),
        }

    def _render_concept(self, concept: int) -> dict[str, Any]:
        slots = self._view.format_slots(concept)
        return {
            "slots": slots[:_MAX_COLUMNS],
            "slotCount": len(slots),
            "drawing": self._renderer.draw_concept(concept),
            "definition": self._renderer.render_definition(concept),
        }

    def _restore_lines(self, lines: list[Terms]) -> list[Terms]:
        """Return the first `_MAX_MISSING_STATEMENTS` of `lines` in source order."""
        return [restore_line(line, self._view.document.metadata) for line in lines[:_MAX_MISSING_STATEMENTS]]

    def _describe_symbol(self, symbol: int) -> str | list[str]:
        """Return the label of `symbol`, with its full text if that differs."""
        label, text = self._renderer.format_symbol(symbol), self._view.symbol_texts[symbol]
        is_complete = label == text or label.startswith("_:")
        return label if is_complete else [label, truncate_middle(text, _MAX_SYMBOL_LENGTH)]


def _compute_quota(demands: Sequence[int], budget: int) -> int:
    """Return the max-min fair limit on each of `demands`, so that their total is at most `budget`."""
    for index, demand in enumerate(sorted(demands)):
        if demand > (quota := budget // (len(demands) - index)):
            return quota
        budget -= demand
    return max(demands, default=0)


def _sample_rows(row_count: int, inexact_rows: list[int], limit: int) -> NDArray[np.intp]:
    """Return at most `limit` row indices: `inexact_rows` first, and then evenly spaced other rows."""
    if row_count <= limit and not inexact_rows:
        return np.arange(row_count)
    exact_rows = np.delete(np.arange(row_count), inexact_rows)
    # Half of the sample is reserved for exact instances.
    inexact_rows = sorted(inexact_rows)[: max((limit + 1) // 2, limit - len(exact_rows))]
    exact_count = min(len(exact_rows), limit - len(inexact_rows))
    indices = np.arange(exact_count) * len(exact_rows) // max(1, exact_count)
    return np.append(np.array(inexact_rows, np.intp), exact_rows[indices])


def render_concept_html(view: OntologyView, concept: int) -> str:
    """Return the diagram of `concept` beside its definition, for a notebook."""
    return _wrap_cell(_render_notebook_concept(ConceptRenderer(view, has_links=False), concept))


def render_ontology_html(view: OntologyView) -> str:
    """Return the totals, the tier graph, and the rules and concepts that save most, for a notebook."""
    renderer, ranking = ConceptRenderer(view, has_links=False), view.summary.ranking
    before, after = view.get_total_sizes()
    rules = f" Rules: {len(view.document.rules):,}." if view.document.rules else ""
    parts = [
        f"<p><b>Concepts: {len(ranking):,}.{rules} "
        f"Statements: {count_rows(view.cache.plain.statements):,}.</b> "
        f"From {before:,.0f} to {after:,.0f} {view.summary.measure}.</p>",
        _render_rule_table(renderer, _NOTEBOOK_RULE_COUNT),
        draw_tiers(renderer, _NOTEBOOK_TIER_GRAPH_SIZE),
        *(_render_notebook_concept(renderer, concept) for concept in ranking[:_NOTEBOOK_CONCEPT_COUNT]),
    ]
    if len(ranking) > _NOTEBOOK_CONCEPT_COUNT:
        note = f"A sample: the {_NOTEBOOK_CONCEPT_COUNT} concepts that save most."
        parts.append(f'<p class="uc-note">{note}</p>')
    return _wrap_cell("".join(parts))


def _render_rule_table(renderer: ConceptRenderer, max_rules: int) -> str:
    """Return a table of the `max_rules` rules with the largest savings, or "" if there are no rules."""
    view = renderer.view
    if not view.document.rules:
        return ""
    summary = view.summary
    titles = ["Number", "Rule", "Kind", "Derives", "Exceptions", "Confidence", f"Saves, in {summary.measure}"]
    head = "".join(f'<th scope="col">{title}</th>' for title in titles)
    body = ""
    for index in summary.rule_ranking[:max_rules]:
        statistics = view.get_rule_statistics(index)
        cells = [
            str(statistics.number),
            renderer.render_rule(index),
            statistics.kind or "",
            f"{statistics.derived:,}",
            f"{statistics.exceptions:,}",
            format_confidence(statistics.derived, statistics.exceptions),
            f"{statistics.saving:z,.0f}",
        ]
        body += f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"
    table = f'<table class="uc-rules"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'
    note = f'<p class="uc-note">A sample: the {max_rules:,} rules that save most.</p>'
    return table + note if len(view.document.rules) > max_rules else table


def _render_notebook_concept(renderer: ConceptRenderer, concept: int) -> str:
    view, examples = renderer.view, renderer.format_examples(concept)
    examples = f", such as {escape(examples)}" if examples else ""
    return (
        f'<div class="uc-portrait"><figure>{renderer.draw_concept(concept)}</figure>'
        f'{renderer.render_definition(concept)}</div><p class="uc-note">Tier {view.cache.tiers[concept]}. '
        f"Saves {view.summary.savings[concept]:,.0f} {view.summary.measure}. "
        f"Instances: {len(view.cache.instances[concept]):,}{examples}.</p>"
    )


def _wrap_cell(markup: str) -> str:
    return f'<div class="uc uc-cell"><style>{read_asset("drawing.css")}</style>{markup}</div>'
