"""Disable each search heuristic in turn, and print the saving relative to that of the full search."""

from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean
from typing import Any
from unittest.mock import patch

import click
import numpy as np

import ubercrunch as uc
from tools.corpora import PATH_ARGUMENTS, find_corpora
from tools.tables import print_table
from ubercrunch.core import canonical_form
from ubercrunch.core.canonical_form import MAX_SYMMETRIES
from ubercrunch.search import local_search, refinement, run
from ubercrunch.search.discovery import CandidateQueue, adopt_cycles
from ubercrunch.search.local_search import compute_budgets
from ubercrunch.search.refinement import (
    EXCEPTION_COST,
    MAX_MISSING_FRACTION,
    _propose_caller_additions,
    reparse_concept,
    review_concept_calls,
    revise_concept,
)
from ubercrunch.search.run import add_meta_concepts


def skip_step(*_: object, **__: object) -> None:
    """Replace a disabled search step."""


def override_heuristics(**fields: float) -> list[tuple]:
    return [
        (
            local_search,
            lambda: CandidateQueue,
            lambda state, heuristics: CandidateQueue(state, heuristics._replace(**fields)),
        )
    ]


def merge_restart_budgets(measure: Any, token_count: int) -> Any:
    """Return step budgets in which a single start has the steps of all restarts."""
    budget = compute_budgets(measure, token_count)
    return budget._replace(restart_count=0, normal=budget.normal + budget.restart_count * budget.restart)


# Each patch is (module, reference, replacement). A reference is a lambda that names a global of the module,
# so that renaming and linting tools see it.
ABLATIONS = {
    "Lookahead": override_heuristics(max_non_improving_steps=0, lookahead_bonus=0.0),
    "Penalties": override_heuristics(parameter_penalty=0.0, fan_out_penalty=0.0, size_exponent=0.0),
    "Cycles as seeds": [(run, lambda: adopt_cycles, skip_step)],
    "Symmetries": [(canonical_form, lambda: MAX_SYMMETRIES, 1)],
    "Reparsing with overlaps": [(local_search, lambda: reparse_concept, skip_step)],
    "Exceptions": [
        (refinement, lambda: MAX_MISSING_FRACTION, 0.0),
        (refinement, lambda: EXCEPTION_COST, 1e9),
        (refinement, lambda: _propose_caller_additions, lambda *_: []),
    ],
    "Reviewing calls": [(local_search, lambda: review_concept_calls, skip_step)],
    "Reshaping": [(local_search, lambda: revise_concept, skip_step)],
    "Meta-concepts": [(run, lambda: add_meta_concepts, skip_step)],
    "Restarts": [(run, lambda: compute_budgets, merge_restart_budgets)],
}


def measure_savings(inputs: list[uc.KnowledgeBase], patches: list[tuple]) -> np.ndarray:
    """Return the saving of the search for concepts on each of `inputs` with `patches` applied."""
    with ExitStack() as stack:
        for module, reference, replacement in patches:
            stack.enter_context(patch.object(module, reference.__code__.co_names[0], replacement))
        return np.array([uc.crunch(knowledge_base, rules=False).saving for knowledge_base in inputs])


@click.command(help=__doc__)
@PATH_ARGUMENTS
def cli(paths: list[Path]) -> None:
    corpora = find_corpora(paths)
    inputs = [uc.read(corpus.path) for corpus in corpora]
    baseline = measure_savings(inputs, [])
    if baseline.min() <= 0:
        raise click.UsageError(f"{corpora[baseline.argmin()].name} has no saving to compare with")

    def measure_ablation(name: str) -> list:
        ratios = measure_savings(inputs, ABLATIONS[name]) / baseline
        return [name, *ratios, geometric_mean(ratios) if min(ratios) > 0 else 0.0]

    print_table(
        " | ".join(["Without", *(corpus.name for corpus in corpora), "Geometric mean"]),
        map(measure_ablation, ABLATIONS),
    )
