"""Input files: command-line arguments, corpus discovery, scratch directories and cross-validation folds."""

import json
import lzma
import random
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

FOLD_COUNT = 5
PATH_ARGUMENTS = click.argument(
    "paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path)
)
FILES_ARGUMENT = click.argument("files", type=click.Path(exists=True, file_okay=False, path_type=Path))
"""A directory of public data sets, with one subdirectory each."""

SUFFIXES = (".kb.xz", ".kb")


@dataclass(frozen=True)
class Corpus:
    """A statement file, with its entry from the `marks.json` beside it, if any."""

    name: str
    path: Path
    marks: dict[str, float]

    def write_plain_file(self, directory: Path) -> Path:
        """Write the plain file into `directory`, so that no program's time includes unpacking."""
        content = self.path.read_bytes()
        plain = directory / "input.kb"
        plain.write_bytes(lzma.decompress(content) if self.path.suffix == ".xz" else content)
        return plain

    def score(self, measure: str, size: float) -> float | None:
        """Compare a result with the marks: 1 is equal, and higher is better.

        In bits, this is the fraction of the mark's saving. In symbols, the best mark over `size`.
        """
        if measure == "symbols":
            sizes = [self.marks[key] for key in ("greedy_symbols", "itr_symbols") if key in self.marks]
            return min(sizes) / size if sizes and size else None
        before, mark = self.marks.get("input_bits"), self.marks.get("greedy_bits")
        if before is None or mark is None or mark >= before:
            return None
        return (before - size) / (before - mark)


def find_corpora(paths: Iterable[Path]) -> list[Corpus]:
    """List the statement files in `paths`, smallest first within each directory."""
    corpora: list[Corpus] = []
    for path in paths:
        candidates = path.iterdir() if path.is_dir() else [path]
        files = [file for file in candidates if file.name.endswith(SUFFIXES) and file.is_file()]
        if not files:
            raise click.UsageError(f"no .kb or .kb.xz file at {path}")
        corpora += map(_load_corpus, sorted(files, key=lambda file: (file.stat().st_size, file.name)))
    return corpora


def _load_corpus(file: Path) -> Corpus:
    name = file.name.removesuffix(".xz").removesuffix(".kb")
    marks = file.with_name("marks.json")
    return Corpus(name, file, json.loads(marks.read_bytes()).get(name, {}) if marks.exists() else {})


@contextmanager
def create_scratch_directory() -> Iterator[Path]:
    """Create a directory that is deleted on exit."""
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


def shuffle_samples[T](samples: Iterable[T], seed: int) -> list[T]:
    """Return `samples` as a list shuffled by `random.Random(seed)`."""
    shuffled = list(samples)
    random.Random(seed).shuffle(shuffled)
    return shuffled


def split_folds[T](samples: list[T]) -> Iterator[tuple[list[T], list[T]]]:
    """Yield the training and test samples of each fold. Sample `i` is in test fold `i % FOLD_COUNT`."""
    for fold in range(FOLD_COUNT):
        yield (
            [sample for i, sample in enumerate(samples) if i % FOLD_COUNT != fold],
            samples[fold::FOLD_COUNT],
        )


def cross_validate(model: Any, samples: list[tuple]) -> float:
    """Return the accuracy of `model` on the (features, label) pairs `samples`, pooled over the folds."""
    return sum(
        model.fit(*zip(*train, strict=True)).score(*zip(*test, strict=True)) * len(test)
        for train, test in split_folds(samples)
    ) / len(samples)
