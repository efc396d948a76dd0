"""Groups the level changes of a time series into scenes, and crunches the scenes into episodes."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ubercrunch.analysis.discretization import get_interval_names
from ubercrunch.api.knowledge_base import KnowledgeBase, read
from ubercrunch.api.ontology import Ontology
from ubercrunch.api.pipeline import crunch
from ubercrunch.core.arrays import Indices, find_components
from ubercrunch.core.hierarchy_data import Floats
from ubercrunch.errors import CHANNEL_LIMIT
from ubercrunch.experience.grounding.levels import Channel, Levels, Regime, find_regimes, fit_channels
from ubercrunch.experience.serialization import Saveable, json_keys
from ubercrunch.validation import ExperienceError, validate_array, validate_hashable

type Series = Mapping[Hashable, ArrayLike] | ArrayLike
"""Evenly spaced readings: a dict or data frame of channels, or an array with a row for each step."""
type Scene = list[tuple[int, Change]]
"""Linked (step, change) events, in order."""
type Scenes = Sequence[SceneDescription]
type Pattern = frozenset[str]
"""A set of relations, each of which states a change or the order of two."""

_LINK_MARGIN_BITS = 6.0
_WINDOW_WIDTHS = [1, 2, 3, 5, 8, 12, 20, 32, 50, 80, 128, 200, 320, 512, 800, 1280]
_MIN_LIFT = 3
"""A link must hold this many times as often as expected by chance."""
_MAX_CHAINED_FRACTION = 0.2
_ORDER_WINDOW = 5
"""Order is stated between a change and this many following ones."""
_MIN_OCCURRENCES = 3
_MIN_FRAGMENT_RATIO = 0.25
"""A fragment of an episode is kept only if it occurs alone this often, relative to the whole."""
_MIN_OVERLAP = 0.7
"""The fraction of an episode's relations that an occurrence needs, and that makes two concepts duplicates."""


@json_keys("channel", "level", "rises")
class Change(NamedTuple):
    """The channel with index `channel` rises or falls to `level`."""

    channel: int
    level: int
    rises: bool


@json_keys("first", "second", "least", "most")
class TemporalLink(NamedTuple):
    """The change `second` follows `first` after `min_lag` to `max_lag` steps."""

    first: Change
    second: Change
    min_lag: int
    max_lag: int


@json_keys("delay", "channel", "level", "rises")
class EpisodeStep(NamedTuple):
    """`delay` steps after the start of an episode, `channel` rises or falls to `level`."""

    delay: int
    channel: Hashable
    level: int
    rises: bool


@json_keys("start", "stop")
class Occurrence(NamedTuple):
    """The steps of the first and last change of one occurrence of an episode."""

    start: int
    stop: int


class SceneDescription(NamedTuple):
    """The relations that state a scene's changes and their order, and the event behind each change."""

    relations: Pattern
    events: dict[str, tuple[int, Change]]


@json_keys("steps", "traits", "occurrences")
@dataclass(frozen=True)
class Episode:
    """Changes in two or more channels that recur in the same order."""

    steps: tuple[EpisodeStep, ...]
    """The changes, with their median delays."""
    relations: Pattern
    """The relations of the episode's concept."""
    occurrences: tuple[Occurrence, ...]
    """The occurrences in the training series."""


@json_keys("channels", "links", "episodes")
@dataclass(frozen=True)
class Grounding(Saveable):
    """Symbols for sensor readings, as returned by `ground`.

    The methods accept any `series` with the same channels, by name or else by position.
    """

    SYSTEM = "grounding"

    channels: tuple[Channel, ...]
    links: tuple[TemporalLink, ...]
    episodes: tuple[Episode, ...]
    """In descending order of saving."""

    def levels(self, series: Series) -> Levels:
        """Return the levels of `series`, with shape (steps, channels)."""
        names, readings = _parse_series(series)
        expected_names = [channel.name for channel in self.channels]
        if names is None:
            readings = validate_array("series", readings, "steps", len(expected_names))
        elif missing_names := [name for name in expected_names if name not in names]:
            raise ExperienceError(f"series lacks the channel {missing_names[0]!r}")
        else:
            readings = readings[:, list(map(names.index, expected_names))]
        return _assign_levels(self.channels, readings)

    def regimes(self, series: Series) -> list[Regime]:
        """Return the intervals of `series` in which no channel changes its level."""
        return find_regimes(self.levels(series))

    def statements(self, series: Series) -> KnowledgeBase:
        """Return the statements that describe the scenes of `series`. The conversion is lossy."""
        return _build_knowledge_base(self._describe_series(series))

    def find(self, series: Series) -> list[tuple[Occurrence, ...]]:
        """Return the occurrences in `series` of each of `episodes`."""
        patterns = [episode.relations for episode in self.episodes]
        groups = _assign_scenes(patterns, self._describe_series(series))
        return list(map(_locate_occurrences, patterns, groups, strict=True))

    def _describe_series(self, series: Series) -> list[SceneDescription]:
        return _describe_scenes(Timeline(self.levels(series)), self.channels, self.links)


def ground(series: Series, *, seed: int = 0) -> Grounding:
    """Quantize each channel by description length, and crunch the level changes into episodes.

    Parameters
    ----------
    series : dict, data frame or array of shape (steps, channels)
        Evenly spaced readings without gaps.
    seed : int
        The random seed of the search.

    Returns
    -------
    Grounding
        The levels of the channels, the links between their changes, and the recurring episodes.

    Examples
    --------
    >>> ground({"valve": np.repeat([0, 1, 0, 1], 50)}).channels[0].cuts
    (0.5,)
    """
    names, readings = _parse_series(series)
    if (channel_count := readings.shape[1]) > CHANNEL_LIMIT:
        cause = f"series has {channel_count:,} channels, and the limit is {CHANNEL_LIMIT}"
        raise ExperienceError(f"{cause}; an array must have the shape (steps, channels)")
    channels = fit_channels(names or range(channel_count), readings)
    timeline = Timeline(_assign_levels(channels, readings))
    links = timeline.find_links()
    scenes = _describe_scenes(timeline, channels, links)
    ontology = crunch(_build_knowledge_base(scenes), effort="fast", seed=seed, rules=False)
    return Grounding(channels, links, _extract_episodes(ontology, scenes, channels))


class Timeline:
    """The events of `levels` (steps, channels), indexed by change. An event is one change at one step."""

    def __init__(self, levels: Levels) -> None:
        steps, channels = np.nonzero(np.diff(levels, axis=0))
        after, before = levels[steps + 1, channels], levels[steps, channels]
        changes = map(Change, channels.tolist(), after.tolist(), (after > before).tolist(), strict=True)
        self._step_count, self._steps = len(levels), steps + 1
        self._events: Scene = list(zip(self._steps.tolist(), changes, strict=True))
        groups = defaultdict(list)
        for event, (_, change) in enumerate(self._events):
            groups[change].append(event)
        self._changes = sorted(groups)
        self._events_by_change = {change: np.array(groups[change]) for change in self._changes}
        self._counts = np.array([len(groups[change]) for change in self._changes], int)
        self._sorted_events = np.concatenate([np.zeros(0, int), *self._events_by_change.values()])
        self._change_ids = np.empty_like(self._sorted_events)
        """By event, the index of its change in `_changes`."""
        self._change_ids[self._sorted_events] = np.repeat(np.arange(len(groups)), self._counts)

    def find_links(self) -> tuple[TemporalLink, ...]:
        """Return the links that compress the event times, shortest lags first.

        A link that would chain a scene to its own next occurrence is omitted.
        """
        candidates = [link for second in self._changes for link in self._iter_links(second)]
        scene_ids, links = np.arange(len(self._events)), []
        for link in sorted(candidates, key=lambda link: (link.min_lag + link.max_lag, link)):
            firsts, seconds = (scene_ids[events] for events in self._match_link(link))
            is_new = firsts != seconds
            if np.isin(firsts[is_new], seconds[is_new]).sum() <= _MAX_CHAINED_FRACTION * len(firsts):
                scene_ids = find_components(len(scene_ids), firsts, seconds)[scene_ids]
                links.append(link)
        return tuple(links)

    def find_scenes(self, links: Sequence[TemporalLink]) -> list[Scene]:
        """Return the components of two or more events that `links` connect, in order."""
        pairs = [self._match_link(link) for link in links if self._events_by_change.keys() >= {*link[:2]}]
        firsts, seconds = np.hstack([np.zeros((2, 0), np.intp), *pairs])
        scene_ids, scenes = find_components(len(self._events), firsts, seconds), defaultdict(list)
        for scene_id, event in zip(scene_ids.tolist(), self._events, strict=True):
            scenes[scene_id].append(event)
        return [scene for scene in scenes.values() if len(scene) > 1]

    def _pair_events(self, firsts: Indices, second: Change) -> tuple[Indices, Indices, Indices]:
        """Pair each of `firsts` with the next event of `second`, unless its own change recurs in between.

        Returns the first events, the second events and the lags.
        """
        seconds = self._events_by_change[second]
        following = np.searchsorted(self._steps[seconds], self._steps[firsts])
        is_last = (np.diff(following, append=-1) != 0) | (np.diff(self._change_ids[firsts], append=-1) != 0)
        is_last &= following < len(seconds)
        firsts, seconds = firsts[is_last], seconds[following[is_last]]
        return firsts, seconds, self._steps[seconds] - self._steps[firsts]

    def _match_link(self, link: TemporalLink) -> tuple[Indices, Indices]:
        firsts, seconds, lags = self._pair_events(self._events_by_change[link.first], link.second)
        is_match = (lags >= link.min_lag) & (lags <= link.max_lag)
        return firsts[is_match], seconds[is_match]

    def _iter_links(self, second: Change) -> Iterator[TemporalLink]:
        """Yield the lag windows after other changes in which a separate rate for `second` saves bits."""
        firsts, _, lags = self._pair_events(self._sorted_events, second)
        stride = self._step_count + _WINDOW_WIDTHS[-1]
        keys, counts = np.unique(self._change_ids[firsts] * stride + lags, return_counts=True)
        cumulative, (change_ids, lags) = np.concatenate([[0], counts.cumsum()]), np.divmod(keys, stride)
        rates = self._counts[change_ids] * len(self._events_by_change[second]) / self._step_count
        windows: list[tuple[float, int, int, int]] = []
        for width in _WINDOW_WIDTHS:
            ends = np.searchsorted(keys, keys + width)
            counts = cumulative[ends] - cumulative[:-1]
            starts = np.flatnonzero(counts >= np.maximum(_MIN_LIFT * rates * width, 3))
            counts, expected = counts[starts], rates[starts] * width
            savings = counts * np.log2(counts / expected) - (counts - expected) / math.log(2)
            savings -= _LINK_MARGIN_BITS + 2 * np.log2(len(self._changes) * (1 + lags[starts] / width))
            columns = savings, change_ids[starts], lags[starts], lags[ends[starts] - 1]
            windows += zip(*(column[savings > 0].tolist() for column in columns), strict=True)
        accepted: dict[int, list[TemporalLink]] = defaultdict(list)
        for _, change_id, low, high in sorted(windows, reverse=True):
            first, links = self._changes[change_id], accepted[change_id]
            if first != second and all(high < link.min_lag or low > link.max_lag for link in links):
                slack = 1 + (high - low) // 2  # The best window excludes the tails of the lag distribution.
                links.append(TemporalLink(first, second, max(low - slack, 0), high + slack))
                yield links[-1]


def _parse_series(series: Any) -> tuple[list[Hashable] | None, Floats]:
    """Return the channel names of `series`, if any, and its readings with shape (steps, channels)."""
    if not isinstance(series, Mapping) and not hasattr(series, "columns"):
        is_scalar_list = isinstance(series, Sequence) and all(map(np.isscalar, series[:1]))
        shape = ["steps"] if is_scalar_list or getattr(series, "ndim", None) == 1 else ["steps", "channels"]
        readings = validate_array("series", series, *shape)
        return None, readings.reshape(len(readings), -1)
    if not (keys := list(getattr(series, "columns", series))):
        raise ExperienceError("series is empty")
    columns = [validate_array(f"channel {key!r}", series[key], "steps") for key in keys]
    if len(lengths := sorted(set(map(len, columns)))) != 1:
        raise ExperienceError(f"the channels of series must have one length, got the lengths {lengths}")
    if len(set(map(str, keys))) < len(keys):
        raise ExperienceError("the channel names of series must be distinct as strings")
    return [validate_hashable("a channel name", key) for key in keys], np.column_stack(columns)


def _assign_levels(channels: Sequence[Channel], readings: Floats) -> Levels:
    return np.column_stack([channel.assign_levels(readings[:, i]) for i, channel in enumerate(channels)])


def _describe_scenes(
    timeline: Timeline, channels: Sequence[Channel], links: Sequence[TemporalLink]
) -> list[SceneDescription]:
    """Describe the scenes of `timeline`. Order is stated for linked changes that are not simultaneous."""
    immediate_pairs = {(link.first, link.second) for link in links if not link.min_lag}
    ordered_pairs = {(a, b) for a, b, min_lag, _ in links if min_lag or (b, a) not in immediate_pairs}
    interval_names = [get_interval_names(channel.cuts) for channel in channels]
    descriptions = []
    for scene in timeline.find_scenes(links):
        events, counts = {}, Counter[Change]()
        for step, change in scene:
            counts[change] += 1
            prefix = f"{channels[change.channel].name}={interval_names[change.channel][change.level]}"
            suffix = f"#{counts[change]}" if counts[change] > 1 else ""
            events[f"{prefix}:{'up' if change.rises else 'down'}{suffix}"] = step, change
        items = list(events.items())
        order_relations = [
            f"{name}<{later_name}"
            for start, (name, (step, change)) in enumerate(items, 1)
            for later_name, (later_step, later_change) in items[start : start + _ORDER_WINDOW]
            if later_step > step and (change, later_change) in ordered_pairs
        ]
        descriptions.append(SceneDescription(frozenset([*events, *order_relations]), events))
    return descriptions


def _build_knowledge_base(scenes: Scenes) -> KnowledgeBase:
    """Return one unary statement for each relation of each scene, which is named after its first step."""
    statements, used_names = [], set()
    for relations, events in scenes:
        name = f"scene-at-{next(iter(events.values()))[0]}"
        while name in used_names:
            name += "+"
        used_names.add(name)
        statements += [(relation, name) for relation in sorted(relations)]
    return read(statements, relation="first")


def _extract_episodes(ontology: Ontology, scenes: Scenes, channels: Sequence[Channel]) -> tuple[Episode, ...]:
    """Return the concepts that span several channels, except near duplicates of those that save more."""
    channel_ids = {name: change.channel for _, events in scenes for name, (_, change) in events.items()}
    patterns: list[Pattern] = []
    for concept in ontology.concepts:
        pattern = frozenset(line[0] for line in concept.expansion() if isinstance(line[0], str))
        is_new = all(len(pattern & other) < _MIN_OVERLAP * len(pattern | other) for other in patterns)
        if concept.saving > 0 and is_new and len({channel_ids[r] for r in pattern if r in channel_ids}) > 1:
            patterns.append(pattern)
    episodes: list[Episode] = []
    for pattern, matches in zip(patterns, _assign_scenes(patterns, scenes), strict=True):
        supersets = (e for e in episodes if len(pattern & e.relations) >= _MIN_OVERLAP * len(pattern))
        superset_count = max((len(episode.occurrences) for episode in supersets), default=0)
        if len(matches) >= max(_MIN_OCCURRENCES, _MIN_FRAGMENT_RATIO * superset_count):
            episodes.append(_build_episode(pattern, matches, channels))
    return tuple(episodes)


def _assign_scenes(patterns: Sequence[Pattern], scenes: Scenes) -> list[list[SceneDescription]]:
    """Return, for each of `patterns`, the scenes that overlap it enough and match no other one better."""
    groups: list[list[SceneDescription]] = [[] for _ in patterns]
    for scene in scenes:
        costs = [
            (len(pattern) - 2 * overlap, index)
            for index, pattern in enumerate(patterns)
            if (overlap := len(pattern & scene.relations)) >= _MIN_OVERLAP * len(pattern)
            and not pattern.isdisjoint(scene.events)
        ]
        if costs:
            groups[min(costs)[1]].append(scene)
    return groups


def _locate_occurrences(pattern: Pattern, scenes: Scenes) -> tuple[Occurrence, ...]:
    step_lists = ([events[name][0] for name in pattern & events.keys()] for _, events in scenes)
    return tuple(Occurrence(min(steps), max(steps)) for steps in step_lists)


def _build_episode(pattern: Pattern, scenes: Scenes, channels: Sequence[Channel]) -> Episode:
    occurrences, delays = _locate_occurrences(pattern, scenes), defaultdict(list)
    for (_, events), (start, _) in zip(scenes, occurrences, strict=True):
        for name, (step, change) in events.items():
            if name in pattern:
                delays[name, change].append(step - start)
    steps = [
        EpisodeStep(median_low(values), channels[change.channel].name, change.level, change.rises)
        for (_, change), values in delays.items()
    ]
    return Episode(tuple(sorted(steps, key=lambda step: step.delay)), pattern, occurrences)
