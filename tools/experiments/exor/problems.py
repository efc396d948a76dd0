"""Word problems of sixteen types, made from their answers, for the rules in algebra.pl."""

import random
from pathlib import Path
from typing import NamedTuple

RULES = Path(__file__).with_name("algebra.pl")
STORIES = ["overtake", "part", "meet", "share work", "fill and drain", "downstream", "upstream", "two legs"]
TYPES = [(story, question) for story in STORIES for question in ("time", "rate")]
_COMPASS = ["north", "east", "south", "west"]


class Problem(NamedTuple):
    givens: list[tuple]
    goal: str
    answer: float


def generate_problem(story: str, question: str, rng: random.Random, wordings: int) -> Problem:
    """A problem that asks for the time of the whole, or the rate of its first part.

    A known rate is stated in one of `wordings` ways: plainly, by an amount and a time, or by comparison.
    """
    whole, first, second, third, fourth = (f"thing{number}" for number in rng.sample(range(1000), 5))
    slow = rng.randrange(10, 60)
    fast, hours = slow + rng.randrange(5, 40), rng.randrange(2, 9)

    def state_duration(entity: str, time: float) -> tuple:
        return rng.choice([("lasts", entity, time, "hours"), ("lasts", entity, 60 * time, "minutes")])

    def state_rate(entity: str, value: int, other: str, time: float) -> list[tuple]:
        gap = rng.randrange(1, 9)
        return [
            [("hourly", entity, value)],
            [("covers", entity, value * time), state_duration(entity, time)],
            [("faster", entity, other, gap), ("hourly", other, value - gap)],
        ][rng.randrange(wordings)]

    direction = rng.randrange(4)
    sign, scene = {
        "overtake": (-1, [("heads", first, _COMPASS[direction]), ("heads", second, _COMPASS[direction])]),
        "part": (1, [("heads", first, _COMPASS[direction]), ("heads", second, _COMPASS[direction - 2])]),
        "meet": (1, [("approaches", first, second)]),
        "share work": (1, [("works_on", first, whole), ("works_on", second, whole)]),
        "fill and drain": (-1, [("fills", first, whole), ("drains", second, whole)]),
        "downstream": (1, [("sails", first, "downstream"), ("current", second)]),
        "upstream": (-1, [("sails", first, "upstream"), ("current", second)]),
        "two legs": (0, []),
    }[story]
    first_time, second_time = rng.randrange(1, 6), rng.randrange(1, 6)
    givens = [("legs" if story == "two legs" else "involves", whole, first, second), *scene]
    if story == "overtake":
        hours = slow * second_time / (fast - slow)
        givens += [("ahead", second), state_duration(second, second_time)]
    elif story == "two legs":
        hours = first_time + second_time
        givens += [("covers", first, fast * first_time), ("covers", second, slow * second_time)]
    else:
        givens += [("covers", whole, (fast + sign * slow) * hours)]
    givens += state_rate(second, slow, third, second_time)
    givens += (
        state_rate(first, fast, fourth, first_time) if question == "time" else [state_duration(whole, hours)]
    )
    distractors = [
        ("colour", first, "red"),
        ("carries", second, 40),
        ("starts_at", whole, 9),
        ("costs", first, 25),
    ]
    givens = list({given[:2]: given for given in givens + rng.sample(distractors, 2)}.values())
    rng.shuffle(givens)
    if question == "time":
        return Problem(givens, f"time({whole}, X)", hours)
    return Problem(givens, f"rate({first}, X)", fast)
