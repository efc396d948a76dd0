"""Compare `apply` and `crunch --resume` with crunching from scratch."""

import random
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import click
import igraph
import numpy as np

import ubercrunch as uc
from tools.corpora import PATH_ARGUMENTS, create_scratch_directory
from tools.tables import print_table
from tools.timing import run_crunch
from ubercrunch.core.arrays import subtract_rows
from ubercrunch.core.expansion import expand

UNITS = {
    "statement": "single statements",
    "subject": "all statements with one first argument, such as a table's row",
    "component": "all statements that anonymous symbols link, such as a molecule",
    "call": "the top-level calls and plain statements of a crunched or planted file",
}


def split_corpus(
    path: Path, unit: str, fraction: float, seed: int
) -> tuple[uc.KnowledgeBase, uc.KnowledgeBase]:
    """Return the corpus at `path` without a random `fraction` of its units, and those units."""
    if unit == "call":
        return _split_calls(path, fraction, seed)
    groups = _group_statements(sorted(uc.read(path), key=repr), unit)
    random.Random(seed).shuffle(groups)
    test_count = round(fraction * len(groups))
    train, test = (
        uc.read(line for group in part for line in group)
        for part in (groups[test_count:], groups[:test_count])
    )
    return train, test


def _group_statements(statements: list[tuple], unit: str) -> list[list[tuple]]:
    if unit == "component":
        vertex_ids: dict[object, int] = {}
        edges = [
            (row, vertex_ids.setdefault(value, len(statements) + len(vertex_ids)))
            for row, statement in enumerate(statements)
            for value in statement
            if isinstance(value, uc.Anonymous)
        ]
        keys = igraph.Graph(len(statements) + len(vertex_ids), edges).connected_components().membership
    else:
        keys = [statement[1:2] for statement in statements] if unit == "subject" else range(len(statements))
    groups = defaultdict(list)
    for key, statement in zip(keys, statements, strict=False):
        groups[key].append(statement)
    return list(groups.values())


def _split_calls(path: Path, fraction: float, seed: int) -> tuple[uc.KnowledgeBase, uc.KnowledgeBase]:
    ontology, rng = uc.load(path), np.random.default_rng(seed)
    document = ontology.document
    calls = {concept: rng.random(len(table)) < fraction for concept, table in document.calls.items()}
    test = expand(
        replace(
            document,
            statements={
                k: table[rng.random(len(table)) < fraction] for k, table in document.statements.items()
            },
            calls={c: document.calls[c][rows] for c, rows in calls.items() if rows.any()},
            hidden={c: document.hidden[c][rows] for c, rows in calls.items()},
            rules=(),  # Derived statements belong to no single line, so they stay in the training half.
        )
    )
    train = replace(test, statements=subtract_rows(ontology.expand().document.statements, test.statements))
    return uc.KnowledgeBase(train), uc.KnowledgeBase(test)


cli = click.Group(help=__doc__)


UNIT_OPTION = click.option(
    "--unit",
    type=click.Choice(list(UNITS)),
    default="statement",
    help="; ".join(map(": ".join, UNITS.items())),
)


@cli.command("apply")
@PATH_ARGUMENTS
@UNIT_OPTION
@click.option("--seed", default=0)
def measure_apply(paths: list[Path], unit: str, seed: int) -> None:
    """Learn from one half of each corpus, and compare `apply` with `crunch` on the other half."""

    def measure_corpus(path: Path) -> list:
        train, test = split_corpus(path, unit, 0.5, seed)
        apply_saving, crunch_saving = (
            uc.crunch(train, rules=False).apply(test).saving,
            uc.crunch(test, rules=False).saving,
        )
        return [path.name, unit, round(apply_saving), round(crunch_saving), apply_saving / crunch_saving]

    print_table("Corpus | Unit | Bits saved by apply | By crunch | Ratio", map(measure_corpus, paths))


@cli.command("resume")
@PATH_ARGUMENTS
@UNIT_OPTION
@click.option("--seed", default=0)
@click.option("--fraction", default=0.01, help="The fraction of units to hold out.")
def measure_resume(paths: list[Path], unit: str, seed: int, fraction: float) -> None:
    """Add held-out units with `--resume`, and compare wall time and bits with a new run."""

    def measure_corpus(path: Path) -> list:
        with create_scratch_directory() as directory:
            old, new, ontology, output = (
                directory / f"{name}.kb" for name in ("old", "new", "ontology", "output")
            )
            for knowledge_base, file in zip(
                split_corpus(path, unit, fraction, seed), (old, new), strict=True
            ):
                knowledge_base.save(file)
            run_crunch(old, "--no-rules", "-o", ontology)
            resumed, resumed_report = run_crunch(new, "--resume", ontology, "--no-rules", "-o", output)
            full, full_report = run_crunch(old, new, "--no-rules", "-o", output)
        excess = resumed_report["after"]["bits"] / full_report["after"]["bits"] - 1
        return [path.name, resumed.seconds, full.seconds, full.seconds / resumed.seconds, f"{excess:+.2%}"]

    print_table("Corpus | Resume, s | From scratch, s | Speedup | Bits", map(measure_corpus, paths))
