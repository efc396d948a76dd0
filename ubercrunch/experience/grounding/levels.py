"""Quantizes each channel of a time series into levels, chosen by description length."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ubercrunch.analysis import discretization
from ubercrunch.analysis.discretization import MAX_INTERVALS, MISSING, Cuts, assign_classes, find_initial_cuts
from ubercrunch.core.hierarchy_data import Floats
from ubercrunch.experience.grounding.kernels import find_viterbi_path
from ubercrunch.experience.serialization import json_keys
from ubercrunch.validation import ExperienceError

type Levels = NDArray[np.int8]

_HISTORY_LENGTH = 8
_MIN_SEPARATION = 3
_GRID_SIZE = 12
_OUTLIER_QUANTILE = 0.005
_MAX_ITERATIONS = 8
_MIN_RESOLUTION = 1e-6
"""Differences below this fraction of a channel's range are not encoded."""
_MAX_SCALED_READING = 1e3
"""Readings are clipped to this multiple of the range between the outer levels."""
_MAX_JITTER = 3
"""Noise may separate simultaneous changes by this many steps."""


@json_keys("name", "means", "penalty")
@dataclass(frozen=True)
class Channel:
    """The levels of one sensor. A channel with a single level yields no statements."""

    name: Hashable
    means: tuple[float, ...]
    """The mean reading at each level, ascending."""
    penalty: float = 0.0
    """The squared error that a change of level must save, on a scale where the outer levels are 1 apart."""

    def __post_init__(self) -> None:
        if not 1 <= len(self.means) <= MAX_INTERVALS or any(a >= b for a, b in pairwise(self.means)):
            raise ExperienceError(f"means must have 1 to {MAX_INTERVALS} values, in ascending order")

    @property
    def cuts(self) -> Cuts:
        """The thresholds between consecutive levels."""
        return tuple(discretization.choose_cut(low, high) for low, high in pairwise(self.means))

    def assign_levels(self, readings: Floats) -> Levels:
        """Return the level at each step of `readings`. An isolated reading beyond a cut counts as noise."""
        if len(self.means) == 1:
            return np.zeros(len(readings), np.int8)
        low, high = self.means[0], self.means[-1]
        scaled = _rescale_values(readings, low, high).clip(-_MAX_SCALED_READING, _MAX_SCALED_READING)
        return _decode_path(scaled, _rescale_values(np.array(self.means), low, high), self.penalty)


class Regime(NamedTuple):
    """The steps in `range(start, stop)`, during which every channel keeps its level."""

    start: int
    stop: int
    levels: tuple[int, ...]


def fit_channels(names: Sequence[Hashable], series: Floats) -> tuple[Channel, ...]:
    """Fit levels to each column of `series` whose cuts predict another channel or a nearby step."""
    columns = list(np.ascontiguousarray(series.T))
    current = [assign_classes(column, find_initial_cuts(column)) for column in columns]
    previous = [np.insert(classes[:-1], 0, MISSING) for classes in current]
    following = [np.append(classes[1:], np.int8(MISSING)) for classes in current]
    trailing = [assign_classes(means, find_initial_cuts(means)) for means in map(_average_history, current)]
    table, cost = np.array([*current, *previous, *following, *trailing]), math.log2(len(columns))
    channels = []
    for index, (name, column) in enumerate(zip(names, columns, strict=True)):
        targets = discretization.select_targets(table, index)
        cuts = discretization.find_supervised_cuts(column, targets, cost, 2 * MAX_INTERVALS)
        channels.append(_fit_channel(name, column, cuts))
    return tuple(channels)


def find_regimes(levels: Levels) -> list[Regime]:
    """Split `levels` into regimes. A short transition, with only some channels changed, joins the later."""
    edges = [0, *(np.flatnonzero(np.diff(levels, axis=0).any(axis=1)) + 1).tolist(), len(levels)]
    regimes: list[Regime] = []
    last_stable = None
    for start, stop in pairwise(edges):
        current = tuple(levels[start].tolist())
        if stop - start > _MAX_JITTER:
            if last_stable is not None and start - (end := regimes[last_stable].stop) <= _MAX_JITTER:
                transition = levels[end:start]
                is_transition = ((transition == current) | (transition == levels[end - 1])).all()
                if is_transition and current != regimes[last_stable].levels:
                    del regimes[last_stable + 1 :]
                    start = end
            last_stable = len(regimes)
        regimes.append(Regime(start, stop, current))
    return regimes


def _average_history(classes: Levels) -> Floats:
    """Return the mean of the steps before each step, which reveals shifts too small for one reading."""
    means = np.convolve(classes, np.full(_HISTORY_LENGTH, 1 / _HISTORY_LENGTH))[: len(classes) - 1]
    return np.insert(means, 0, math.nan)


def _fit_channel(name: Hashable, readings: Floats, cuts: Cuts) -> Channel:
    if not cuts:
        return Channel(name, (float((readings / len(readings)).sum()),))
    classes = assign_classes(readings, cuts)
    low, high = _find_clip_bounds(readings, classes)
    scaled = _rescale_values(readings.clip(low, high), low, high)
    # Rank-based cuts may miss a rare level, so the search also starts from a uniform grid.
    initial_paths = classes, np.minimum(scaled * _GRID_SIZE, _GRID_SIZE - 1).astype(np.int8)
    fits = [fit for path in initial_paths for fit in _iter_fits(scaled, path)]
    default_means = _estimate_means(scaled, (classes > len(cuts) // 2).astype(np.int8))[0]
    _, means, penalty = min(fits, key=lambda fit: fit[0], default=(0.0, default_means, 0.0))
    path, means = _decode_path(scaled, means, penalty), low * (1 - means) + high * means
    for level in 0, len(means) - 1:
        members = readings[path == level]
        if 2 * np.count_nonzero((members < low) | (members > high)) > len(members):
            means[level] = np.quantile(members, 0.5, method="lower")
    scale_ratio = (high / 2 - low / 2) / (means.max() / 2 - means.min() / 2)
    return Channel(name, tuple(np.unique(means).tolist()), float(penalty * scale_ratio**2))


def _find_clip_bounds(readings: Floats, classes: Levels) -> tuple[float, float]:
    """Return the range to clip `readings` to, since an outlier such as -9999 would dominate the errors."""
    low, high = (float(np.quantile(readings[classes == c], 0.5, method="lower")) for c in (0, classes.max()))
    margin = 2 * (high - low)
    # Values that often persist for two steps are not outliers.
    lowest = np.quantile(np.maximum(readings[1:], readings[:-1]), _OUTLIER_QUANTILE, method="higher")
    highest = np.quantile(np.minimum(readings[1:], readings[:-1]), 1 - _OUTLIER_QUANTILE, method="lower")
    low, high = min(low - margin, float(lowest)), max(high + margin, float(highest))
    return max(low, float(readings.min())), min(high, float(readings.max()))


def _iter_fits(readings: Floats, path: Levels) -> Iterator[tuple[float, Floats, float]]:
    """Yield (bits, means, penalty) of Viterbi training, merging the two closest levels after each fit."""
    steps, resolution = len(readings), max(np.diff(np.unique(readings)).min(), _MIN_RESOLUTION)
    means, counts, path = _estimate_means(readings, path)
    variance = _estimate_variance(readings, means, counts)
    changes = steps // 50  # Start low, since a high rate of changes is self-reinforcing.
    while len(means) > 1:
        for _ in range(_MAX_ITERATIONS):
            rate = (changes + 0.5) / (steps + 1)
            penalty = 2 * variance * max(math.log((len(means) - 1) * (1 - rate) / rate), 0)
            previous_path = path
            means, counts, path = _estimate_means(readings, _decode_path(readings, means, penalty))
            variance = _estimate_variance(readings, means, counts)
            changes = int(np.count_nonzero(np.diff(path)))
            if len(means) == 1:
                return
            if np.count_nonzero(path != previous_path) <= steps // 1000:
                break
        residual_bits = steps * _compute_residual_bits(readings - means[path], resolution)
        path_bits = changes * math.log2((len(means) - 1) / rate) - (steps - changes) * math.log2(1 - rate)
        gaps = np.diff(means)
        # Two levels that overlap and are relatively close are one level that drifts.
        min_gap = min(_MIN_SEPARATION * variance**0.5, gaps.max() / _MIN_SEPARATION)
        if len(means) <= MAX_INTERVALS and gaps.min() >= min_gap:
            yield residual_bits + path_bits + len(means) * math.log2(steps), means, penalty
        merge_costs = gaps**2 / (1 / counts[1:] + 1 / counts[:-1])
        pair = slice(i := int(merge_costs.argmin()), i + 2)
        means = np.concatenate([means[:i], [np.average(means[pair], weights=counts[pair])], means[i + 2 :]])
        variance, changes = variance + merge_costs[i] / steps, min(changes, steps // 50)


def _estimate_means(readings: Floats, path: Levels) -> tuple[Floats, NDArray[np.intp], Levels]:
    """Return the ascending means of the levels in `path`, their step counts, and `path` renumbered."""
    counts = np.bincount(path)
    used = np.flatnonzero(counts)
    means = np.bincount(path, readings)[used] / counts[used]
    order, new_levels = np.argsort(means), np.zeros(len(counts), np.int8)
    new_levels[used[order]] = range(len(used))
    return means[order], counts[used[order]], new_levels[path]


def _estimate_variance(readings: Floats, means: Floats, counts: NDArray[np.intp]) -> float:
    """Return the pooled variance of `readings` within levels."""
    return max(float(readings @ readings - counts @ means**2) / len(readings), _MIN_RESOLUTION**2)


def _compute_residual_bits(errors: Floats, resolution: float) -> float:
    """Return the bits per error under an autoregressive model, so that slow drift justifies no levels."""
    lags = np.arange(min(_HISTORY_LENGTH, len(errors) // 2) + 1)
    covariances = np.array([errors[lag:] @ errors[: len(errors) - lag] for lag in lags]) / len(errors)
    weights = np.linalg.lstsq(covariances[np.abs(lags[1:, None] - lags[1:])], covariances[1:])[0]
    variance = max(covariances[0] - weights @ covariances[1:], 0)
    return math.log2(1 + 2 * math.pi * math.e * variance / resolution**2) / 2


def _decode_path(readings: Floats, means: Floats, penalty: float) -> Levels:
    path, backpointers = np.empty(len(readings), np.int8), np.empty((len(readings), len(means)), np.int8)
    costs = np.zeros(len(means))
    find_viterbi_path(np.ascontiguousarray(readings), means, float(penalty), costs, backpointers, path)
    return path


def _rescale_values(values: Floats, low: float, high: float) -> Floats:
    """Map `low` to 0 and `high` to 1, without overflow in `high - low`."""
    unit = max(abs(low), abs(high))
    with np.errstate(over="ignore"):
        return (values / unit - low / unit) / (high / unit - low / unit)
