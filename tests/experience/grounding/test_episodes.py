"""Time series ⇒ levels, regimes and episodes."""

from pathlib import Path

import numpy as np
import pandas
import polars
import pytest

import ubercrunch as uc
from ubercrunch.experience import Grounding, ground


def make_pulses(orders, seed=0):
    """Return a series whose three channels pulse in each of `orders`, and the start steps."""
    rng = np.random.default_rng(seed)
    starts = np.cumsum(rng.integers(60, 140, len(orders)))
    series = rng.normal(0, 0.1, (starts[-1] + 50, 3))
    for start, order in zip(starts, orders, strict=True):
        for index, channel in enumerate(order):
            series[start + 7 * index : start + 7 * index + 4, channel] += 1
    return series, starts.tolist()


def list_starts(occurrences):
    return [occurrence.start for occurrence in occurrences]


def test_regimes_of_one_channel():
    readings = np.repeat([20, 26, 20, 23, 26, 23], 100) + np.random.default_rng(0).normal(0, 0.5, 600)
    grounding = ground(readings.round().tolist())
    assert grounding.channels[0].cuts == pytest.approx([21.5, 24.5], abs=0.5)
    levels = enumerate([0, 2, 0, 1, 2, 1])
    assert grounding.regimes(readings) == [
        (100 * index, 100 * index + 100, (level,)) for index, level in levels
    ]


def test_changes_one_step_apart_end_one_regime():
    series = np.repeat([[0, 0], [1, 0], [1, 1], [1, 0], [1, 1]], [60, 1, 60, 2, 60], axis=0)
    assert [regime[:2] for regime in ground(series).regimes(series)] == [
        (0, 60),
        (60, 121),
        (121, 123),
        (123, 183),
    ]


def test_episodes_that_differ_only_in_order_are_distinct():
    series, starts = make_pulses([(0, 1, 2), (2, 1, 0)] * 12)
    episodes = sorted(ground(series).episodes, key=lambda episode: episode.occurrences)
    assert [list_starts(episode.occurrences) for episode in episodes] == [starts[::2], starts[1::2]]
    assert [step[:2] for step in episodes[1].steps] == [(0, 2), (4, 2), (7, 1), (11, 1), (14, 0), (18, 0)]


def test_the_statements_crunch_into_the_episode():
    series, starts = make_pulses([(0, 1, 2)] * 10)
    grounding = ground(series)
    (concept,) = uc.crunch(grounding.statements(series)).concepts
    assert {scene for i in concept.instances() for scene in i.arguments.values()} == {
        f"scene-at-{s}" for s in starts
    }
    assert "0=from_0.5:up<1=from_0.5:up" in {line[0] for line in concept.expansion()}


@pytest.mark.parametrize("fault", ["glitch", "drift", "huge", "tiny"])
def test_faulty_sensors(fault):
    series, starts = make_pulses([(0, 1, 2)] * 15)
    if fault == "glitch":
        series[20, 0], series[30, 1] = -9999, 1e30
    elif fault == "drift":
        series += 0.15 * np.sin(np.arange(len(series))[:, None] / [17, 23, 31])
    else:
        series *= 1e307 if fault == "huge" else 1e-307
    (episode,) = ground(series).episodes
    assert (len(episode.steps), list_starts(episode.occurrences)) == (6, starts)


def test_smooth_cycle_is_one_episode_and_is_not_chained():
    waves = np.sin(2 * np.pi * np.arange(1000)[:, None] / 50 + [0, 1])
    (episode,) = ground(waves + np.random.default_rng(0).normal(0, 0.2, waves.shape)).episodes
    assert len(episode.occurrences) >= 17
    assert np.median(np.diff(list_starts(episode.occurrences))) == pytest.approx(50, abs=1)


@pytest.mark.parametrize("seed", range(3))
def test_no_cuts_in_noise_and_no_episodes_in_independent_switches(seed):
    rng = np.random.default_rng(seed)
    noise = np.column_stack([rng.lognormal(size=900), rng.integers(2, size=900), np.ones(900)])
    grounding = ground(noise)
    assert ([channel.cuts for channel in grounding.channels], len(grounding.statements(noise))) == (
        [()] * 3,
        0,
    )
    switches = ground((rng.random((5000, 3)) < 0.03).cumsum(axis=0) % 2)
    assert ([channel.cuts for channel in switches.channels], switches.episodes) == ([(0.5,)] * 3, ())


@pytest.mark.parametrize("container", [dict, pandas.DataFrame, polars.DataFrame])
def test_a_saved_grounding_reads_new_series_by_name(container, tmp_path):
    grounding = ground(container(dict(zip("abc", make_pulses([(0, 1, 2)] * 10)[0].T, strict=True))))
    grounding.save(tmp_path / "g.json")
    assert Grounding.load(tmp_path / "g.json") == grounding
    new_series, starts = make_pulses([(0, 1, 2), (2, 1, 0), (0, 1, 2)], seed=1)
    (occurrences,) = grounding.find(container(dict(zip("cba", new_series.T[::-1], strict=True))))
    assert list_starts(occurrences) == starts[::2]
    with pytest.raises(uc.UbercrunchError, match="lacks the channel 'b'"):
        grounding.find({"a": [1]})
    with pytest.raises(uc.UbercrunchError, match=r"shape \(steps, 3\)"):
        grounding.find(new_series[:, :2])


def test_a_file_of_version_1_opens():
    grounding = Grounding.load(Path(__file__).parents[1] / "kept" / "1" / "grounding.json")
    series = np.repeat(
        [[0, 2, 55], [1, 2, 55], [1, 8, 55], [0, 8, 55], [0, 2, 55]], [30, 4, 8, 8, 30], axis=0
    )
    assert grounding.find(series) == [((30, 50),)]


@pytest.mark.parametrize(
    ("series", "cause"),
    [
        ([], "is empty"),
        ({}, "is empty"),
        ({"a": [1, 2], "b": [1]}, "one length"),
        ({"a": [1, np.nan]}, r"channel 'a' must be finite, but has nan at \[1\]"),
        ({"a": ["on", "off"]}, "channel 'a' must be real numbers"),
        (pandas.DataFrame({"at": pandas.date_range("2020", periods=2)}), "channel 'at' must be real numbers"),
        (np.zeros((2, 2, 2)), "shape"),
        (np.zeros((3, 1000)), "1,000 channels"),
    ],
)
def test_invalid_series_is_rejected(series, cause):
    with pytest.raises(uc.UbercrunchError, match=cause):
        ground(series)
