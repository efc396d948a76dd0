"""OXBOW beside the nearest neighbour with time warping, and its completions as experience grows."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from tools.experiments.claims import Claim
from ubercrunch.experience import Oxbow

SPLIT_COUNT, ORDER_COUNT = 10, 5
TRAINING_SIZES = (15, 45, 90, 180)
Split = tuple[np.ndarray, np.ndarray]


def read_basicmotions(directory: Path) -> tuple[np.ndarray, np.ndarray, int]:
    """The movements by time and channel, their labels, and how many of the first are for training."""
    rows: list[list[str]] = []
    for part in ("TRAIN", "TEST"):
        training = len(rows)
        lines = (directory / f"BasicMotions_{part}.ts").read_text(encoding="utf-8").splitlines()
        rows += [line.split(":") for line in lines if line and line[0] not in "#@"]
    movements = np.array([[channel.split(",") for channel in row[:-1]] for row in rows], np.float64)
    return movements.transpose(0, 2, 1), np.array([row[-1] for row in rows]), training


def read_libras(directory: Path) -> tuple[np.ndarray, np.ndarray]:
    lines = (directory / "movement_libras.data").read_text(encoding="utf-8").splitlines()
    table = np.loadtxt([line for line in lines if line[:1].isdigit()], delimiter=",")
    return table[:, :-1].reshape(len(table), -1, 2), table[:, -1].astype(np.int64)


def compute_dtw_distances(movements: np.ndarray) -> np.ndarray:
    """Between every two movements, the squared distance under the best warping of time, with no window."""
    count, length, _ = movements.shape
    first, second = np.triu_indices(count, 1)
    samples = movements.astype(np.float32).transpose(1, 2, 0)
    left, right = np.ascontiguousarray(samples[..., first]), np.ascontiguousarray(samples[..., second])
    previous_row = np.full((length + 1, len(first)), np.inf, np.float32)
    previous_row[0] = 0
    for row in range(length):
        costs = np.full_like(previous_row, np.inf)
        for column in range(length):
            best = np.minimum(np.minimum(previous_row[column], previous_row[column + 1]), costs[column])
            costs[column + 1] = best + ((left[row] - right[column]) ** 2).sum(axis=0)
        previous_row = costs
    distances = np.zeros((count, count))
    distances[first, second] = distances[second, first] = previous_row[-1]
    return distances


def compare_accuracy(
    movements: np.ndarray, labels: np.ndarray, splits: list[Split]
) -> tuple[float, float, str]:
    """Return the mean accuracy of OXBOW, that of the best of four DTW variants, and a summary of all."""
    oxbow_result = np.mean(
        [
            np.mean(Oxbow().learn(movements[train], labels[train]).classify(movements[test]) == labels[test])
            for train, test in splits
        ]
    )
    baseline = {}
    for form, table in {"raw": movements, "centred": movements - movements.mean(1, keepdims=True)}.items():
        per_channel = sum(compute_dtw_distances(table[..., [channel]]) for channel in range(table.shape[2]))
        for variant, distances in {
            "together": compute_dtw_distances(table),
            "apart": np.asarray(per_channel),
        }.items():
            hits = [
                labels[train][distances[np.ix_(test, train)].argmin(1)] == labels[test]
                for train, test in splits
            ]
            baseline[f"{form} channels {variant}"] = float(np.mean(hits))
    listed = ", ".join(f"{accuracy:.3f} ({variant})" for variant, accuracy in baseline.items())
    return float(oxbow_result), max(baseline.values()), f"{oxbow_result:.3f}; time warping {listed}"


def split_stratified(labels: np.ndarray, rng: np.random.Generator) -> Split:
    """Split each class in half. Training indices are interleaved by class."""
    table = np.array([rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)])
    rounds = rng.permuted(table.T, axis=1)
    return rounds[: len(rounds) // 2].ravel(), rounds[len(rounds) // 2 :].ravel()


def measure_completion_errors(movements: np.ndarray, split: Split) -> list[tuple[float, float]]:
    """As experience grows, the error on the hidden second half: OXBOW's, and the nearest neighbour's."""
    oxbow, (train, test), errors = Oxbow(), split, []
    test_movements, half = movements[test[:90]], movements.shape[1] // 2
    for before, count in pairwise([0, *TRAINING_SIZES]):
        oxbow.learn(movements[train[before:count]])
        oxbow_result = np.array(
            [oxbow.complete(movement[:half], len(movement)).samples for movement in test_movements]
        )
        training_movements = movements[train[:count]]
        baseline = training_movements[
            ((test_movements[:, None, :half] - training_movements[:, :half]) ** 2)
            .sum(axis=(2, 3))
            .argmin(axis=1)
        ]
        oxbow_error, baseline_error = (
            np.sqrt(((x - test_movements)[:, half:] ** 2).mean(axis=(1, 2))).mean()
            for x in (oxbow_result, baseline)
        )
        errors.append((oxbow_error, baseline_error))
    return errors


def run(corpora: Path, seed: int) -> Iterator[Claim]:
    rng = np.random.default_rng(seed)
    movements, labels, training = read_basicmotions(corpora / "files" / "basicmotions")
    splits = [(rng.permutation(training), np.arange(training, len(labels))) for _ in range(ORDER_COUNT)]
    oxbow_result, _, figure = compare_accuracy(movements, labels, splits)
    yield Claim("accuracy on BasicMotions ≥ 0.95", figure, oxbow_result >= 0.95)

    movements, labels = read_libras(corpora / "files" / "libras")
    splits = [split_stratified(labels, rng) for _ in range(SPLIT_COUNT)]
    oxbow_result, baseline, figure = compare_accuracy(movements, labels, splits)
    yield Claim(
        "accuracy on Libras is within 3 points of the best time warping",
        figure,
        oxbow_result >= baseline - 0.03,
    )

    errors = np.mean([measure_completion_errors(movements, split) for split in splits[:3]], axis=0)
    figure = ", ".join(
        f"{oxbow_error:.3f} after {count} (nearest neighbour {baseline_error:.3f})"
        for count, (oxbow_error, baseline_error) in zip(TRAINING_SIZES, errors, strict=True)
    )
    yield Claim(
        "completion error on Libras falls at every step", figure, bool((np.diff(errors[:, 0]) < 0).all())
    )
