"""The options and result types of a search. Importing this module does not load Numba."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from ubercrunch.core.document import Document

# Plain assignments, since `typing.get_args` does not look through a `type` alias.
Measure = Literal["bits", "symbols"]
Effort = Literal["fast", "normal", "thorough"]
StopReason = Literal["finished", "time limit", "interrupted"]
UnusedReason = Literal[
    "no occurrence", "gave up", "locals exposed", "covered", "too costly", "duplicate", "not tried"
]


class Progress(NamedTuple):
    """The status of a running search, as passed to a `progress` callback.

    Attributes
    ----------
    stage : {"compiling", "searching", "repairing"}
        The current activity. While compiling, the other fields are 0.
    concepts : int
        The number of concepts in use.
    size, input_size : float
        The current description length and that of the input, in the search's measure.

    Examples
    --------
    >>> progress = Progress("searching", concepts=3, size=600.0, input_size=800.0)
    >>> f"{1 - progress.size / progress.input_size:.0%} saved"
    '25% saved'
    """

    stage: Literal["compiling", "searching", "repairing"]
    concepts: int
    size: float
    input_size: float


@dataclass(frozen=True)
class SearchConfig:
    """The options of one search."""

    measure: Measure = "bits"
    effort: Effort = "normal"
    seed: int = 0
    time_limit: float | None = None
    progress: Callable[[Progress], None] | None = None
    partition_size: int | None = None
    """The capacity of one partition, in triples or their tokens. If None, it depends on the input size."""
    checkpoint: str | os.PathLike[str] | None = None
    """The directory in which a partitioned run saves its state."""
    resume: bool = False
    """Whether to continue from `checkpoint`."""
    rules: bool = True
    """Whether to learn rules, which only the bits measure does."""


class SearchResult(NamedTuple):
    """The shortest description found, and why the search stopped."""

    document: Document
    stop_reason: StopReason
    remaining_seconds: float | None = None
    """The unused part of the time limit."""


class Unused(NamedTuple):
    """A concept that `Ontology.apply` did not call, and why.

    Attributes
    ----------
    name : str
        The concept's name.
    reason : str
        "no occurrence", "gave up", "locals exposed", "covered", "too costly", "duplicate" or "not tried".
    occurrences : int
        The number of exact matches in the data that share no statement.
    cost : float
        If "too costly", the increase in description length from its definition and those calls.
    same_as : str or None
        If "duplicate", the name of the earlier concept with the same meaning.

    Examples
    --------
    >>> Unused("couple", "duplicate", same_as="spouses").same_as
    'spouses'
    """

    name: str
    reason: UnusedReason
    occurrences: int = 0
    cost: float = 0.0
    same_as: str | None = None


def merge_unused(partitions: Sequence[dict[int, Unused]]) -> dict[int, Unused]:
    """Merge the reports of `partitions` by concept: keep the last `UnusedReason`, and sum the counts."""
    merged = {}
    for index in sorted(set[int]().union(*partitions)):
        reports = [partition[index] for partition in partitions if index in partition]
        best = max(reports, key=lambda report: get_args(UnusedReason).index(report.reason))
        occurrences, cost = sum(r.occurrences for r in reports), sum(r.cost for r in reports)
        merged[index] = best._replace(occurrences=occurrences, cost=cost)
    return merged
