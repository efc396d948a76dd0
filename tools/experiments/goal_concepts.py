"""Goal-indexed concepts: ranking seats, the effect of order on disjuncts, and the cost of retrieval."""

import cProfile
import math
import pstats
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tools.experiments.claims import Claim
from ubercrunch.experience import Experience, GoalConcepts

RUN_COUNT, TRAINING_COUNT, TEST_COUNT, OTHER_GOAL_COUNT = 5, 200, 100, 1000
COMFORT = {"wood": 0.85, "metal": 0.7, "cloth": 1.0}


def generate_seat(rng: np.random.Generator, height: float | None = None) -> tuple[dict[Any, Any], float]:
    """Return a seat with random component names and order, and its utility."""
    height = rng.uniform(25, 75) if height is None else height
    width, tilt, material = (
        rng.uniform(20, 55),
        abs(rng.normal(0, 7)),
        str(rng.choice(list(COMFORT))),
    )
    legs, has_back = int(rng.choice([3, 4, 4])), rng.random() < 0.6
    parts = [{"shape": "slab", "width": width, "tilt": tilt, "material": material}]
    parts += [
        {"shape": "rod", "length": height + rng.normal(0, 0.5), "diameter": rng.uniform(2, 6)}
        for _ in range(legs)
    ]
    parts += [{"shape": "panel", "length": rng.uniform(30, 60)}] * has_back
    names = [f"p{number}" for number in rng.permutation(100)[: len(parts)]]
    sample: dict[Any, Any] = {names[index]: parts[index] for index in rng.permutation(len(parts))}
    sample |= {("supports", leg, names[0]): True for leg in names[1 : 1 + legs]}
    sample |= {("supports", names[0], back): True for back in names[1 + legs :]}
    sample |= {"colour": str(rng.choice(["red", "green", "black"])), "age": rng.uniform(0, 30)}
    fit = math.exp(-(((height - 45) / 22) ** 2) - (tilt / 20) ** 2) * min(width / 40, 1)
    return sample, fit * COMFORT[material] * (1 if has_back else 0.75) * (1 if legs == 4 else 0.9)


def generate_experience(
    rng: np.random.Generator, height: float | None = None, goal: str = "rest"
) -> Experience:
    sample, utility = generate_seat(rng, height)
    return Experience(goal, sample, "sit down", float(np.clip(utility + rng.normal(0, 0.05), 0, 1)))


def measure_ranking(rng: np.random.Generator) -> float:
    """Spearman's correlation between the ranking of unseen seats and their true goodness."""
    concepts = GoalConcepts().learn([generate_experience(rng) for _ in range(TRAINING_COUNT)])
    samples, utilities = zip(*(generate_seat(rng) for _ in range(TEST_COUNT)), strict=True)
    ranked = [utilities[match.position] for match in concepts.rank("rest", samples)]
    assert len(ranked) == TEST_COUNT
    return float(np.corrcoef(np.argsort(np.argsort(ranked)), -np.arange(TEST_COUNT))[0, 1])


def count_disjuncts(rng: np.random.Generator) -> tuple[int, int]:
    """How many concepts the very same seats give in order of height, and lowest and highest in turn."""
    rising = [generate_experience(rng, height) for height in np.linspace(30, 90, 80)]
    alternating = [one for pair in zip(rising[:40], rising[:39:-1], strict=True) for one in pair]
    drift, extremes = (len(GoalConcepts().learn(order).concepts("rest")) for order in (rising, alternating))
    return drift, extremes


def measure_retrieval(concepts: GoalConcepts, samples: list[Any]) -> tuple[float, float]:
    """The function calls and the CPU seconds of one match."""
    concepts.match("rest", samples[0])
    start = time.process_time()
    for sample in samples:
        concepts.match("rest", sample)
    seconds = time.process_time() - start
    with cProfile.Profile() as profile:
        for sample in samples:
            concepts.match("rest", sample)
    return pstats.Stats(profile).total_calls / len(samples), seconds / len(samples)  # type: ignore[attr-defined]


def run(corpora: Path, seed: int) -> Iterator[Claim]:
    rng = np.random.default_rng(seed)
    scores = [measure_ranking(rng) for _ in range(RUN_COUNT)]
    figure = f"{np.mean(scores):.3f}, from {min(scores):.3f} to {max(scores):.3f} over {RUN_COUNT} runs"
    yield Claim("unseen seats are ranked at Spearman ≥ 0.9", figure, bool(np.mean(scores) >= 0.9))

    drift, extremes = zip(*(count_disjuncts(rng) for _ in range(RUN_COUNT)), strict=True)
    yield Claim("gradual drift gives one concept", f"{list(drift)}", set(drift) == {1})
    yield Claim("alternating extremes give two", f"{list(extremes)}", set(extremes) == {2})

    concepts = GoalConcepts().learn([generate_experience(rng) for _ in range(50)])
    samples = [generate_seat(rng)[0] for _ in range(100)]
    calls, seconds = measure_retrieval(concepts, samples)
    concepts.learn([generate_experience(rng, goal=f"goal {goal}") for goal in range(OTHER_GOAL_COUNT)])
    later_calls, later_seconds = measure_retrieval(concepts, samples)
    yield Claim(
        f"a match costs at most 1% more calls, and under twice the time, "
        f"beside {OTHER_GOAL_COUNT:,} other goals",
        f"{calls:.0f} calls and {seconds * 1e3:.1f} ms, then {later_calls:.0f} and {later_seconds * 1e3:.1f}",
        later_calls <= 1.01 * calls and later_seconds < 2 * seconds,
    )
