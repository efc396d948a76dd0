"""Time `cluster` and `predict`, and measure their accuracy on held-out data."""

import random
import time
from collections import Counter
from pathlib import Path
from typing import Any

import click

import ubercrunch as uc
from tools.corpora import FILES_ARGUMENT, FOLD_COUNT, shuffle_samples, split_folds
from tools.tables import print_table
from ubercrunch.formats.tabular.records import encode_records

RECORD_DATA_SETS = [
    ("zoo/zoo.arff", "type", {}),
    ("iris/iris.csv", "column5", {"header": False}),
    ("mushroom/mushroom.arff", "class", {}),
    ("concept-formation-json/rb_s_07_continuous.json", "success", {}),
    ("concept-formation-json/rb_com_11_continuous.json", "_human_cluster_label", {}),
]


STATEMENT_DATA_SETS = [("brick-buildings/soda_brick.ttl", "type"), ("mutag", "label")]


def measure_durations(
    training_data: Any, knowledge_base: uc.KnowledgeBase, target: str
) -> tuple[list, float, float]:
    """Return the predictions of `target`, and the CPU seconds of `cluster` and of `predict`."""
    start = time.process_time()
    ontology = uc.cluster(training_data)
    cluster_end = time.process_time()
    return ontology.predict(knowledge_base, target), cluster_end - start, time.process_time() - cluster_end


def compute_majority_fraction(values: list) -> float:
    return max(Counter(values).values()) / len(values)


def evaluate_records(path: Path, target: str, options: dict) -> list:
    """Cross-validate the prediction of the column `target`."""
    knowledge_base = uc.read(path, **options)
    rows, metadata = shuffle_samples(uc.to_records(knowledge_base), 0), knowledge_base.document.metadata

    def encode_rows(subset: list[dict]) -> Any:  # Keep untyped cells untyped, so that numbers are inferred.
        return subset if metadata.is_typed else uc.KnowledgeBase(*encode_records(subset, metadata, None))

    correct_count = sum(
        prediction.value == prediction.actual
        for train, test in split_folds(rows)
        for prediction in uc.cluster(encode_rows(train)).predict(encode_rows(test), target)
    )
    _, *durations = measure_durations(knowledge_base, knowledge_base, target)
    return [
        path.name,
        target,
        correct_count / len(rows),
        compute_majority_fraction([row[target] for row in rows]),
        *durations,
    ]


def evaluate_statements(path: Path, target: str) -> list:
    """Hold out a fifth of the statements of `target` before crunching, and predict them."""
    statements = sorted(uc.read(path), key=repr)
    labelled = [statement for statement in statements if get_target_value(statement, target) is not None]
    test = random.Random(0).sample(labelled, len(labelled) // FOLD_COUNT)
    train = uc.read(sorted(set(statements) - set(test), key=repr))
    predictions, *durations = measure_durations(uc.crunch(train, effort="fast", rules=False), train, target)
    actual = {prediction.subject: str(prediction.value) for prediction in predictions}
    expected = [get_target_value(statement, target) for statement in test]
    correct_count = sum(
        actual.get(statement[1]) == value for statement, value in zip(test, expected, strict=True)
    )
    return [path.name, target, correct_count / len(test), compute_majority_fraction(expected), *durations]


def get_target_value(statement, target):
    if len(statement) == 2:
        return statement[0].removeprefix(f"{target}=") if statement[0].startswith(f"{target}=") else None
    return statement[2] if statement[0].endswith(f"#{target}>") else None


@click.command(help=__doc__)
@FILES_ARGUMENT
@click.option("--only", "substring", default="", help="Select the data sets whose path contains this text.")
def cli(files: Path, substring: str) -> None:
    print_table(
        "Data | Target | Accuracy | Majority class | `cluster`, s | `predict`, s",
        (
            evaluate(files / name, *arguments)
            for evaluate, data_sets in [
                (evaluate_records, RECORD_DATA_SETS),
                (evaluate_statements, STATEMENT_DATA_SETS),
            ]
            for name, *arguments in data_sets
            if substring in name
        ),
    )
