"""OXBOW (Iba): a Cobweb hierarchy of movements, which classifies new ones and completes partial ones.

A movement is parsed into sparse states. Movements of any length are then aligned by sampling them at fixed
fractions of their duration, and of their arc length, which is invariant to pauses and changes of speed.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ubercrunch.clustering.cobweb.model import Category, CobwebModel
from ubercrunch.clustering.cobweb.tree import TreeConfig
from ubercrunch.core.arrays import Ids
from ubercrunch.core.document import is_missing
from ubercrunch.core.hierarchy_data import ROOT, Floats, SavedHierarchy
from ubercrunch.experience.serialization import Saveable, json_keys
from ubercrunch.validation import (
    ExperienceError,
    validate_array,
    validate_hashable,
    validate_integer,
    validate_non_empty,
)

_LABEL = "label"
_ACUITY = 0.5
"""Coarser than for a table, since every attribute of a movement is noisy."""
_MAX_MAGNITUDE = 1e60
"""The hierarchy squares sums of samples, which must not overflow."""

_TOLERANCE = 0.03
"""The maximum error of the curve through the states, as a fraction of the channel's range."""
_BAND_WIDTH, _NOISE_MARGIN = 5, 3.0
"""A band of this many frequencies is signal if its power is this many times that of the noise."""
_MIN_FILTER_LENGTH, _MAX_CLEAN_ROUGHNESS = 16, 0.005
"""A channel is not filtered if its median third difference is below this fraction of its range."""
_GREEDY_ITERATIONS = 24
"""Later iterations prefer the middle of a segment, so that a long oscillation is bisected."""

_SEGMENT_COUNT = 12
_FRACTIONS = np.linspace(0, 1, _SEGMENT_COUNT + 1)
_MIN_RESAMPLED_STEPS = 64
_RESIDUAL_MARGIN = 3.0
"""A channel that varies by less than this multiple of its residual adds little to the arc length."""
# Attribute names are saved. The default weight is 1; only the heavy ones separate oscillations of any phase.
_WEIGHTS = {"at time": 0.25, "place at path": 0.5, "time at path": 0.5}
_WEIGHTS |= dict.fromkeys(["root spread", "root travel", "root tremor", "swings"], 5.0)

_LENGTH_LIMIT = 100_000
"""The maximum length of a completion, unless the part or a learned movement has over half as many samples."""
_NEIGHBOR_COUNT = 32
_GRID_SIZES, _DURATION_MARGIN = (8, 48), 1.5
"""An unknown duration is searched for in the range of learned durations, widened by this factor."""
_MAX_COMPARED_SAMPLES = 48
_LIKELIHOOD_WEIGHT = 4.0
"""Half the effective sample size of a part, whose adjacent samples are correlated."""
_LOG_DURATION_DEVIATION = 0.25
_RIDGE = 0.1
"""The ridge penalty, as a fraction of the nearest neighbor's squared error."""
_BLEND_FRACTION = 0.1
"""The offset at the edge of a part decays over this fraction of the movement."""
_EPSILON = 1e-12


@json_keys("channels", "times", "positions", "velocities", "tremors")
@dataclass(frozen=True, eq=False)
class States:
    """A movement as spline knots, sorted by channel and time. Each channel has a state at both ends."""

    channels: Ids
    times: Ids
    """In samples, from 0."""
    positions: Floats
    velocities: Floats
    """Per sample."""
    residual_rms: Floats
    """By channel, the root mean square difference between the samples and the spline."""

    def __post_init__(self) -> None:
        shapes = {column.shape for column in (self.channels, self.times, self.positions, self.velocities)}
        if shapes != {(self.times.size,)} or self.residual_rms.ndim != 1 or not self.times.size:
            raise ExperienceError("the arrays of a movement's states have inconsistent shapes")
        all_channels = np.arange(len(self.residual_rms))
        if not (
            self.times.min() == 0 < self.duration == self.times.max()
            and all(np.array_equal(self.channels[self.times == t], all_channels) for t in (0, self.duration))
            and (np.diff(self._knots, prepend=-1) > 0).all()
            and self.channels[-1] == all_channels[-1]
            and (self.residual_rms >= 0).all()
        ):
            raise ExperienceError("a movement's states are out of order")

    def __len__(self) -> int:
        return len(self.times)

    @property
    def duration(self) -> int:
        """The time of the last sample."""
        return int(self.times[-1])

    @cached_property
    def _knots(self) -> Floats:
        """The times, with the channels laid end to end."""
        return self.channels * (self.duration + 1.0) + self.times

    def interpolate_positions(self, times: ArrayLike) -> Floats:
        """Return the position of each channel at `times`, with channels as the last axis."""
        offsets = np.arange(len(self.residual_rms)) * (self.duration + 1)
        points = np.clip(np.asarray(times, np.float64), 0, self.duration)[..., None] + offsets
        return _interpolate_hermite(self._knots, self.positions, self.velocities, points)

    def drawn(self, length: int) -> Floats:
        """Return the whole movement, resampled to shape (`length`, channels)."""
        return self.interpolate_positions(np.linspace(0, self.duration, length))


class Completion(NamedTuple):
    """The result of `Oxbow.complete`."""

    samples: Floats
    """The whole movement, with shape (time, channels). It contains the given part unchanged."""
    label: Hashable
    """The weighted majority label of the neighbors, or None if they have none."""


@json_keys("movements", "labels", "hierarchy")
class _SavedOxbow(NamedTuple):
    movements: list[States]
    labels: list[Hashable]
    hierarchy: SavedHierarchy


class Oxbow(Saveable):
    """Categories of movements, after Iba's OXBOW. A movement is an array of shape (time, channels).

    Examples
    --------
    >>> rise, fall = np.linspace(0, 1, 20), np.linspace(1, 0, 30)
    >>> Oxbow().learn([rise, fall], ["rise", "fall"]).classify([[0.9, 0.6, 0.4, 0.1]])
    ['fall']
    """

    SYSTEM = "oxbow"

    def __init__(self) -> None:
        self.movements: list[States] = []
        """The learned movements, in order. A category's `members` are indices into this list."""
        self.labels: list[Hashable] = []
        self.hierarchy = CobwebModel(TreeConfig(acuity=_ACUITY), nominal=[_LABEL], label=_LABEL)

    @staticmethod
    def parse(movement: ArrayLike) -> States:
        """Return the sparse states of `movement`."""
        return _fit_states(_validate_movement("movement", movement))

    def learn(self, movements: Iterable[ArrayLike], labels: Iterable[Hashable] | None = None) -> Self:
        """Learn `movements` of any lengths, and return `self`. In `labels`, None is a missing label."""
        parsed = self._parse_movements(movements)
        labels = [None] * len(parsed) if labels is None else validate_non_empty("labels", labels)
        labels = [None if np.isscalar(y) and is_missing(y) else validate_hashable("label", y) for y in labels]
        if len(labels) != len(parsed):
            raise ExperienceError(f"there are {len(parsed)} movements but {len(labels)} labels")
        records = list(map(_extract_features, parsed))
        if not self.movements:
            features = [self.hierarchy.encoder.intern_feature(name, None) for name in records[0]]
            weights = [next((w for key, w in _WEIGHTS.items() if key in name), 1.0) for name in records[0]]
            self.hierarchy.tree.set_weights(features, weights)
        self.hierarchy.learn([{**record, _LABEL: y} for record, y in zip(records, labels, strict=True)])
        self.movements += parsed
        self.labels += labels
        return self

    def classify(self, movements: Iterable[ArrayLike]) -> list[Hashable]:
        """Return the most probable label of each of `movements`."""
        records = self._build_records(movements)
        if not self.hierarchy.encoder.get_features(_LABEL):
            raise ExperienceError("no labels were learned; use categorize for unlabelled movements")
        return self.hierarchy.predict(records, _LABEL).best

    def categorize(self, movements: Iterable[ArrayLike]) -> list[Category]:
        """Return the most probable leaf for each of `movements`. Its `path` lists its ancestors."""
        leaves = self.hierarchy.classify(self._build_records(movements))
        return list(map(self.hierarchy.category, leaves.tolist()))

    def prototype(self, category: Category, length: int | None = None) -> Floats:
        """Return the mean movement of `category`, resampled to `length` or else to the median length."""
        self._check_trained()
        members = [self.movements[member] for member in category.members]
        if length is None:
            length = int(np.median([member.duration for member in members])) + 1
        length = validate_integer("length", length, 2)
        return sum((member.drawn(length) for member in members), np.zeros(1)) / len(members)

    def complete(self, part: ArrayLike, length: int | None = None, start: int = 0) -> Completion:
        """Predict a whole movement from a part of it.

        Parameters
        ----------
        part : array of shape (time, channels)
            Consecutive samples of the movement.
        length : int, optional
            The number of samples in the whole movement. By default it is inferred.
        start : int
            The index in the whole movement of the first sample of `part`.

        Returns
        -------
        Completion
            The samples of the whole movement, and its label.
        """
        self._check_trained()
        samples = _validate_movement("part", part, self._channel_count)
        start = validate_integer("start", start, 0)
        states, min_duration = _fit_states(samples), start + len(samples) - 1
        durations = [movement.duration for movement in self.movements]
        limit = max(_LENGTH_LIMIT, 2 * max(durations), 2 * len(samples))
        if (min_duration if length is None else validate_integer("length", length, min_duration + 1)) > limit:
            raise ExperienceError(f"the movement would have over {limit:,} samples, which is the limit")
        if length is None:
            low = max(min_duration, min(durations) / _DURATION_MARGIN)
            high = max(min_duration, *durations) * _DURATION_MARGIN
            coarse, fine = (np.geomspace(low, high, size).round().astype(int) for size in _GRID_SIZES)
            indices = self._find_neighbors(states, start, coarse.tolist(), _NEIGHBOR_COUNT // 2)
            length = 1 + _estimate_duration(samples, start, [self.movements[i] for i in indices], fine)
        indices = self._find_neighbors(states, start, [length - 1], _NEIGHBOR_COUNT)
        curve, weights = _regress_movement(samples, start, [self.movements[i] for i in indices], length)
        votes: dict[Hashable, float] = defaultdict(float)
        for index, weight in zip(indices, weights.tolist(), strict=True):
            if self.labels[index] is not None:
                votes[self.labels[index]] += weight**2
        return Completion(_blend_part(curve, samples, start), max(votes, key=votes.__getitem__, default=None))

    @property
    def _channel_count(self) -> int | None:
        return len(self.movements[0].residual_rms) if self.movements else None

    def _find_neighbors(self, part: States, start: int, durations: list[int], count: int) -> list[int]:
        """Return the union, over `durations`, of the `count` movements nearest to `part` in the hierarchy."""
        tree, neighbors = self.hierarchy.tree, set()
        records = [_extract_time_features(part, start, duration) for duration in durations]
        for leaf in set(self.hierarchy.classify(records).tolist()):
            depths = tree.find_nearest_ancestors(tree.get_path(leaf), tree.leaves)
            neighbors.update(np.argsort(depths, kind="stable")[-count:].tolist())
        return sorted(neighbors)

    def _parse_movements(self, movements: Iterable[ArrayLike]) -> list[States]:
        channel_count, parsed = self._channel_count, []
        for index, movement in enumerate(validate_non_empty("movements", movements)):
            samples = _validate_movement(f"movement {index}", movement, channel_count)
            channel_count = samples.shape[1]
            parsed.append(_fit_states(samples))
        return parsed

    def _build_records(self, movements: Iterable[ArrayLike]) -> list[dict[str, float]]:
        self._check_trained()
        return list(map(_extract_features, self._parse_movements(movements)))

    def _check_trained(self) -> None:
        if not self.movements:
            raise ExperienceError("no movements have been learned")

    def _to_saved(self) -> _SavedOxbow:
        return _SavedOxbow(self.movements, self.labels, self.hierarchy.to_saved())

    @classmethod
    def _from_saved(cls, saved: _SavedOxbow) -> Self:
        oxbow = cls()
        oxbow.movements, oxbow.labels = saved.movements, saved.labels
        oxbow.hierarchy = CobwebModel.from_saved(saved.hierarchy)
        if not len(saved.movements) == len(saved.labels) == oxbow.hierarchy.tree.get_count(ROOT):
            raise ExperienceError("the movements, labels and hierarchy differ in size")
        if len({len(movement.residual_rms) for movement in saved.movements}) > 1:
            raise ExperienceError("the movements differ in their number of channels")
        return oxbow


def _validate_movement(name: str, movement: Any, channel_count: int | None = None) -> Floats:
    """Return `movement` with shape (time, channels). A flat list of numbers is one channel."""
    try:
        is_flat = np.ndim(movement) == 1 and channel_count in (None, 1)
    except ValueError:  # Ragged, which `validate_array` reports.
        is_flat = False
    samples = validate_array(name, movement, "time", *([] if is_flat else [channel_count or "channels"]))
    if len(samples) < 2:
        raise ExperienceError(f"{name} must have two samples or more, one per row")
    if np.abs(samples).max() > _MAX_MAGNITUDE:
        raise ExperienceError(f"the numbers of {name} must be within ±{_MAX_MAGNITUDE:g}")
    return samples[:, None] if is_flat else samples


def _fit_states(samples: Floats) -> States:
    """Add states until the spline fits: at zero crossings of velocity first, then of acceleration."""
    length, curves = len(samples), _apply_wiener_filter(samples.T)
    slopes = np.gradient(curves, axis=1)
    accelerations = np.gradient(slopes, axis=1)
    ranks = np.maximum(2 * _mark_zero_crossings(slopes), _mark_zero_crossings(accelerations)).ravel()
    ranges = np.ptp(curves, axis=1)
    scales = np.repeat(np.where(ranges > 0, ranges, 1), length)
    positions, velocities, points = curves.ravel(), slopes.ravel(), np.arange(curves.size)
    is_knot = np.isin(points % length, (0, length - 1))
    for iteration in count():
        knots = np.flatnonzero(is_knot)
        fitted = _interpolate_hermite(knots, positions[knots], velocities[knots], points)
        errors, segments = np.abs(fitted - positions) / scales, np.cumsum(is_knot) - 1
        is_candidate = ~is_knot & (np.maximum.reduceat(errors, knots) > _TOLERANCE)[segments]
        if not is_candidate.any():
            break
        scores = errors / (1 + errors)
        if iteration >= _GREEDY_ITERATIONS:
            widths = np.diff(knots, append=curves.size)[segments]
            scores = scores / 2 + (np.abs(points - knots[segments] - widths / 2) < widths / 4) / 2
        priorities = np.where(is_candidate, ranks + scores.round(9), -1)  # Rounded, so units break no ties.
        is_knot |= is_candidate & (priorities == np.maximum.reduceat(priorities, knots)[segments])
    residual_rms = np.sqrt(((fitted.reshape(curves.shape) - samples.T) ** 2).mean(axis=1))
    channels, times = np.divmod(knots.astype(np.int32), length)
    return States(channels, times, positions[knots], velocities[knots], residual_rms)


def _apply_wiener_filter(curves: Floats) -> Floats:
    """Denoise `curves` (channels, time). Unlike a moving average, this preserves fast oscillations."""
    if (length := curves.shape[1]) < _MIN_FILTER_LENGTH:
        return curves
    spectrum = np.fft.rfft(np.hstack([curves, curves[:, -2:0:-1]]) - curves[:, :1]).real
    padded = np.pad(spectrum[:, 1:] ** 2, ((0, 0), (_BAND_WIDTH // 2 + 1, _BAND_WIDTH // 2)), "edge")
    power = np.lib.stride_tricks.sliding_window_view(padded, _BAND_WIDTH, axis=1).mean(axis=2)
    noise = _NOISE_MARGIN * np.median(power[:, length // 2 :], axis=1, keepdims=True)
    gains = 1 - np.divide(noise, power, out=np.ones_like(power), where=power > noise) ** 2
    gains[:, 0] = 1
    is_clean = np.median(np.abs(np.diff(curves, 3)), axis=1) <= _MAX_CLEAN_ROUGHNESS * np.ptp(curves, axis=1)
    return np.where(is_clean[:, None], curves, np.fft.irfft(spectrum * gains)[:, :length] + curves[:, :1])


def _mark_zero_crossings(curves: Floats) -> Ids:
    """Return 1 at the sample nearest to each change of sign in `curves`, and 0 elsewhere."""
    is_crossing = np.diff(np.sign(curves), axis=1) != 0
    is_later_nearer = np.abs(curves[:, 1:]) < np.abs(curves[:, :-1])
    marks = np.zeros(curves.shape, np.int32)
    marks[:, 1:] |= is_crossing & is_later_nearer
    marks[:, :-1] |= is_crossing & ~is_later_nearer
    return marks


def _interpolate_hermite(
    knots: np.ndarray, positions: Floats, velocities: Floats, points: np.ndarray
) -> Floats:
    """Evaluate at `points` the cubic Hermite spline with `positions` and `velocities` at `knots`."""
    left = np.minimum(np.searchsorted(knots, points, "right") - 1, len(knots) - 2)
    width, rise = knots[left + 1] - knots[left], positions[left + 1] - positions[left]
    t = (points - knots[left]) / width
    bend = (1 - t) * (velocities[left] * width - rise) - t * (velocities[left + 1] * width - rise)
    return positions[left] + t * (rise + (1 - t) * bend)


def _extract_features(states: States) -> dict[str, float]:
    """Return the record of a whole movement. Each attribute is in one channel's units, or dimensionless."""
    times = np.linspace(0, states.duration, max(states.duration, _MIN_RESAMPLED_STEPS) + 1)
    curve = states.interpolate_positions(times)
    steps, deviations = np.diff(curve, axis=0), (curve - curve[0]).std(axis=0)
    scales = np.hypot(deviations, _RESIDUAL_MARGIN * states.residual_rms)
    arc = np.append(0, np.linalg.norm(_divide_or_zero(steps, scales), axis=1).cumsum())
    arc_times = np.interp(_FRACTIONS * arc[-1], arc, times) if arc[-1] else _FRACTIONS * states.duration
    positions, total_variation = states.interpolate_positions(arc_times), np.abs(steps).sum(axis=0)
    offsets = positions - positions[0]  # Exactly 0 for a constant channel, unlike offsets from the mean.
    headings = _divide_or_zero(np.diff(positions, axis=0), scales * arc[-1] / _SEGMENT_COUNT)
    # Square roots, since magnitudes vary proportionally and a logarithm is undefined at rest.
    summary = {
        "mean": curve[0] + (curve - curve[0]).mean(axis=0),
        "lowest": curve.min(axis=0),
        "highest": curve.max(axis=0),
        "root spread": np.sqrt(deviations),
        "root travel": np.sqrt(total_variation),
        "root tremor": np.sqrt(states.residual_rms),
        "swings": _divide_or_zero(total_variation, np.ptp(curve, axis=0)),
    }
    record = _flatten_table(list(summary), np.array(list(summary.values())))
    record |= _flatten_table(_format_names("place at path", _FRACTIONS), positions)
    record |= _flatten_table(_format_names("offset at path", _FRACTIONS), offsets - offsets.mean(axis=0))
    record |= _flatten_table(_format_names("heading at path", _FRACTIONS[:-1]), headings)
    relative_times = (arc_times[1:-1] / times[-1]).tolist()
    record |= zip(_format_names("time at path", _FRACTIONS[1:-1]), relative_times, strict=True)
    return record | _extract_time_features(states, 0, states.duration)


def _extract_time_features(part: States, start: int, duration: int) -> dict[str, float]:
    """Return the attributes that `part` determines, if it begins at `start` in a movement of `duration`."""
    times, slack = _FRACTIONS * duration - start, duration / _SEGMENT_COUNT / 2
    is_covered = (times >= -slack) & (times <= part.duration + slack)
    names = _format_names("at time", _FRACTIONS[is_covered])
    return _flatten_table(names, part.interpolate_positions(times[is_covered]))


def _format_names(prefix: str, fractions: Floats) -> list[str]:
    return [f"{prefix} {fraction:.0%}" for fraction in fractions.tolist()]


def _flatten_table(names: list[str], table: Floats) -> dict[str, float]:
    rows = zip(names, table.tolist(), strict=True)
    return {f"channel {channel} {name}": value for name, row in rows for channel, value in enumerate(row)}


def _divide_or_zero(numbers: Floats, scales: Floats) -> Floats:
    """Return `numbers / scales`, with 0 for a constant channel, whose scale is 0."""
    return numbers / np.where(scales > 0, scales, np.inf)


def _estimate_duration(part: Floats, start: int, neighbors: Sequence[States], durations: np.ndarray) -> int:
    """Return the one of `durations` at which a neighbor best fits `part`, with a penalty for stretching."""
    rows, scales = _prepare_comparison(part, neighbors)
    phases = (start + rows) / durations[:, None]
    predicted = np.array([states.interpolate_positions(phases * states.duration) for states in neighbors])
    errors = (_divide_or_zero(predicted - part[rows], scales) ** 2).mean(axis=(2, 3))
    stretches = np.log(durations / np.array([[n.duration] for n in neighbors])) / _LOG_DURATION_DEVIATION
    costs = _LIKELIHOOD_WEIGHT * np.log(errors + _EPSILON) + np.log1p(stretches**2)
    return int(durations[costs.min(axis=0).argmin()])


def _regress_movement(
    part: Floats, start: int, neighbors: Sequence[States], length: int
) -> tuple[Floats, Floats]:
    """Return the weighted mean of `neighbors`, corrected by ridge regression on `part`, and the weights."""
    rows, scales = _prepare_comparison(part, neighbors)
    curves = np.array([neighbor.drawn(length) for neighbor in neighbors])
    residuals = _divide_or_zero(curves[:, start + rows] - part[rows], scales).reshape(len(neighbors), -1)
    errors = (residuals**2).mean(axis=1) + _EPSILON
    weights = (errors.min() / errors) ** 2
    weights /= weights.sum()
    mean_residual, root_weights = weights @ residuals, np.sqrt(weights)
    design = root_weights[:, None] * (residuals - mean_residual)
    ridge = _RIDGE * errors.min() * residuals.shape[1] * np.eye(len(neighbors))
    corrections = root_weights * np.linalg.solve(design @ design.T + ridge, -design @ mean_residual)
    return np.tensordot(weights * (1 - corrections.sum()) + corrections, curves, 1), weights


def _prepare_comparison(part: Floats, neighbors: Sequence[States]) -> tuple[np.ndarray, Floats]:
    """Return the rows of `part` to compare, and a scale for each channel, so that units do not matter."""
    rows = np.linspace(0, len(part) - 1, min(len(part), _MAX_COMPARED_SAMPLES)).round().astype(np.int64)
    samples = np.concatenate([part[rows], *(neighbor.drawn(_MAX_COMPARED_SAMPLES) for neighbor in neighbors)])
    residual_rms = np.mean([neighbor.residual_rms for neighbor in neighbors], axis=0)
    return rows, np.hypot((samples - samples[0]).std(axis=0), residual_rms)


def _blend_part(curve: Floats, part: Floats, start: int) -> Floats:
    """Write `part` into `curve` at `start`, shift the adjacent samples to meet it, and return `curve`."""
    end, edge_length = start + len(part), 1 + len(curve) // 32
    offsets = part - curve[start:end]
    decay = np.exp(-np.arange(1, len(curve)) / (_BLEND_FRACTION * len(curve)))[:, None]
    curve[:start] += decay[:start][::-1] * offsets[:edge_length].mean(axis=0)
    curve[end:] += decay[: len(curve) - end] * offsets[-edge_length:].mean(axis=0)
    curve[start:end] = part
    return curve
