"""Nikovski and Mitchell's track: a robot that sees only its cell carries objects from one cell to another."""

import random
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from tools.experiments.claims import Claim
from ubercrunch.experience import PredicateSelector, QLearner

CELL_COUNT, SEED_COUNT, STEP_COUNT = 10, 20, 10_000
BASELINE_SETTINGS = [(rate, exploration) for rate in (0.1, 0.5) for exploration in (0.03, 0.1, 0.4)]


class Track:
    """A trial starts in any cell, and ends with a reward at the destination once the source was visited."""

    action_space, observation_space = SimpleNamespace(n=2), SimpleNamespace(n=CELL_COUNT)

    def __init__(self, seed):
        self.random = random.Random(seed)
        # Beside the destination, the cell alone tells whether the robot is carrying: no predicate is needed.
        layouts = [(a, b) for a in range(CELL_COUNT) for b in range(CELL_COUNT) if abs(a - b) > 1]
        self.source, self.destination = self.random.choice(layouts)

    def reset(self, *, seed=None):
        if seed is not None:
            self.random.seed(seed)
        self.cell = self.random.randrange(CELL_COUNT)
        self.is_carrying = self.cell == self.source
        return self.cell, {}

    def step(self, action):
        self.cell = min(max(self.cell + 2 * action - 1, 0), CELL_COUNT - 1)
        self.is_carrying |= self.cell == self.source
        is_delivered = self.is_carrying and self.cell == self.destination
        return self.cell, float(is_delivered), is_delivered, False, {}


def create_baseline_learners(track, seed):
    """Without a predicate, exploring by single steps or as the selector does. The best one counts."""
    for rate, exploration in BASELINE_SETTINGS:
        settings = {"rate": rate, "exploration": exploration, "seed": seed}
        yield QLearner(track, **settings)
        yield PredicateSelector(track, {"never": lambda *_: False}, **settings)


def run(corpora: Path, seed: int) -> Iterator[Claim]:
    correct_count, rewards, baseline_rewards = 0, [], []
    for trial in range(seed * SEED_COUNT, (seed + 1) * SEED_COUNT):
        track = Track(trial)
        selector = PredicateSelector(track, seed=trial)
        rewards.append(selector.learn(track, STEP_COUNT).sum())
        correct_count += selector.best == track.source
        baseline_rewards.append(
            max(learner.learn(track, STEP_COUNT).sum() for learner in create_baseline_learners(track, trial))
        )
    yield Claim(
        "picks the source's predicate in at least 18 of 20 seeds",
        f"{correct_count} of {SEED_COUNT}",
        correct_count >= 18,
    )
    wins = np.greater(rewards, baseline_rewards).sum()
    yield Claim(
        "earns more than a learner without it",
        f"{np.mean(rewards):.0f} against {np.mean(baseline_rewards):.0f} in {STEP_COUNT:,} steps; "
        f"more in {wins} of {SEED_COUNT}",
        np.mean(rewards) > np.mean(baseline_rewards),
    )
