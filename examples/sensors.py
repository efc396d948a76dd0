"""Finds a pump's cycle in three noisy sensors, and then in the next day's readings.

It prints:

    valve: cut at [0.5]
    pressure: cut at [5.0]
    humidity: cut at []
    An episode, seen 15 times:
      after 0 steps, valve rises
      after 4 steps, pressure rises
      after 12 steps, valve falls
      after 20 steps, pressure falls
    The next day it starts at [100, 340, 700]
"""

import numpy as np

from ubercrunch.experience import Grounding, ground

rng = np.random.default_rng(0)


def make_readings(starts, steps):
    valve, pressure = np.zeros(steps), np.full(steps, 2.0)
    for start in starts:
        valve[start : start + 12] = 1
        pressure[start + 4 : start + 20] = 8
    return {
        "valve": valve + rng.normal(0, 0.15, steps),
        "pressure": pressure + rng.normal(0, 1, steps),
        "humidity": rng.normal(55, 5, steps),
    }


grounding = ground(make_readings(np.cumsum(rng.integers(60, 160, 15)), 2500))
for channel in grounding.channels:
    print(f"{channel.name}: cut at {list(channel.cuts)}")
for episode in grounding.episodes:
    print(f"An episode, seen {len(episode.occurrences)} times:")
    for step in episode.steps:
        print(f"  after {step.delay} steps, {step.channel} {'rises' if step.rises else 'falls'}")

grounding.save("pump.json")
(occurrences,) = Grounding.load("pump.json").find(make_readings([100, 340, 700], 1000))
print("The next day it starts at", [occurrence.start for occurrence in occurrences])
