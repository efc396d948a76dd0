"""Planted regimes and a planted episode under noise, and noise alone."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

import ubercrunch as uc
from tools.experiments.claims import Claim
from ubercrunch.experience import ground

SEED_COUNT = 20
REGIMES = np.array([[0, 0, 1], [1, 0, 0], [2, 1, 0], [1, 1, 1]])
"""The level of each of three channels."""
SEPARATION = 4
"""Between levels, in standard deviations of the noise."""
OCCURRENCES, TOLERANCE = 20, 3
NOISES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "uniform": lambda rng, shape: rng.random(shape),
    "skewed": lambda rng, shape: rng.exponential(size=shape),
    "heavy-tailed": lambda rng, shape: rng.standard_cauchy(shape),
    "rounded": lambda rng, shape: rng.normal(20, 3, shape).round(),
}


def rescale_channels(rng, readings):
    channels = readings.shape[1]
    return readings * 10 ** rng.uniform(-2, 2, channels) + rng.normal(0, 100, channels)


def generate_readings(rng, planted):
    """Three channels that follow the regimes, and one of noise."""
    levels = np.pad(REGIMES[planted], [(0, 0), (0, 1)])
    return rescale_channels(rng, SEPARATION * levels + rng.normal(size=levels.shape))


def measure_regime_accuracy(rng):
    planted = np.repeat(rng.permutation(np.arange(40) % len(REGIMES)), rng.integers(20, 80, 40))
    series = generate_readings(rng, planted)
    regimes = ground(series).regimes(series)
    detected = np.repeat([r.levels for r in regimes], [r.stop - r.start for r in regimes], axis=0)
    return (detected == np.pad(REGIMES[planted], [(0, 0), (0, 1)])).all(axis=1).mean()


def measure_min_regime_f1(rng):
    """With the rows in no order, each regime is compared with the concept that matches it best."""
    planted = rng.integers(len(REGIMES), size=400)
    rows = [dict(zip("abcd", row, strict=True), n=n) for n, row in enumerate(generate_readings(rng, planted))]
    concepts = uc.crunch(uc.from_records(rows, id="n"), discretize=True).concepts
    detected = [{row for i in concept.instances() for row in i.arguments.values()} for concept in concepts]
    truths = [set(np.flatnonzero(planted == regime).tolist()) for regime in range(len(REGIMES))]
    return min(max((2 * len(t & f) / (len(t) + len(f)) for f in detected), default=0) for t in truths)


def generate_episodic_series(rng, pulses):
    """Pulses in three of five channels recur, each a step early or late, and also come alone."""
    starts = np.cumsum(rng.integers(80, 200, OCCURRENCES))
    levels = np.zeros((starts[-1] + 100, 5))
    for channel, delay, length, sign in pulses:
        alone = rng.choice(starts, 5, replace=False) + rng.integers(45, 60, 5)
        for start in [*(starts + delay + rng.integers(-1, 2, OCCURRENCES)), *alone]:
            levels[start : start + length, channel] = sign
    (other, _) = {*range(5)} - {channel for channel, *_ in pulses}
    levels[:, other] = np.cumsum(rng.random(len(levels)) < 0.01) % 3
    return SEPARATION * levels + rng.normal(size=levels.shape), starts


def compute_f1(occurrences, starts):
    hits = sum(any(abs(o.start - start) <= TOLERANCE for o in occurrences) for start in starts)
    return 2 * hits / (len(occurrences) + len(starts))


def measure_episode_f1(rng):
    """Of the first episode's occurrences, here and in a new series. 0 unless its steps are as planted."""
    delays = np.cumsum([0, *rng.integers(4, 10, 2)])
    channels, lengths, signs = rng.permutation(5), rng.integers(5, 12, 3), rng.choice([-1, 1], 3)
    pulses = list(zip(channels, delays, lengths, signs, strict=False))
    (series, starts), (later, later_starts) = (generate_episodic_series(rng, pulses) for _ in range(2))
    grounding = ground(series)
    planted = {(c, sign > 0): delay for c, delay, _, sign in pulses}
    planted |= {(c, sign < 0): delay + length for c, delay, length, sign in pulses}
    steps = grounding.episodes[0].steps if grounding.episodes else ()
    if len(steps) != len(planted) or any(
        abs(planted.get((step.channel, step.rises), np.inf) - step.delay) > TOLERANCE for step in steps
    ):
        return 0, 0
    return compute_f1(grounding.episodes[0].occurrences, starts), compute_f1(
        grounding.find(later)[0], later_starts
    )


def has_false_positive(noise):
    grounding = ground(noise)
    table = uc.crunch(
        uc.from_records([dict(zip("abcd", row, strict=True)) for row in noise[:500]]), discretize=True
    )
    has_cuts = any(channel.cuts for channel in grounding.channels) or any(table.cuts.values())
    return has_cuts or bool(grounding.episodes or table.concepts)


def run(corpora: Path, seed: int) -> Iterator[Claim]:
    def make_claim(statement, figures, threshold):
        figure = f"{np.mean(figures):.3f}, and {np.min(figures):.3f} in the worst of {SEED_COUNT} seeds"
        return Claim(f"{statement} is at least {threshold}", figure, np.mean(figures) >= threshold)

    rngs = [np.random.default_rng([seed, trial]) for trial in range(SEED_COUNT)]
    yield make_claim("the share of steps in their regime", list(map(measure_regime_accuracy, rngs)), 0.95)
    yield make_claim("F1 of a table's worst regime", list(map(measure_min_regime_f1, rngs)), 0.9)
    train_scores, test_scores = zip(*map(measure_episode_f1, rngs), strict=True)
    yield make_claim("F1 of the episode", train_scores, 0.9)
    yield make_claim("F1 of the episode in a new series", test_scores, 0.9)
    detected = [has_false_positive(noise(rng, (3000, 4))) for rng in rngs for noise in NOISES.values()]
    yield Claim(
        "white noise gives no cut, concept or episode",
        f"{sum(detected)} of {len(detected)} do",
        not any(detected),
    )
