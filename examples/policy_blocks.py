"""Options from solved deliveries along a corridor of offices, and macro-actions from a robot's plans.

It prints:

    States in each option: [...]
    New deliveries with options: ...
    New deliveries without: 42
    (load+drive+unload ?x1 ?x2 ?x3) = (load ?x1 ?x2) (drive ?x2 ?x3) (unload ?x1 ?x3)
"""

import random
from types import SimpleNamespace

from ubercrunch.experience import MacroActions, PolicyBlocks, QLearner

LENGTH, DEPTH = 12, 5
WEST, EAST, INWARDS, OUTWARDS = range(4)
STATES = [(office, depth) for office in range(LENGTH) for depth in range(DEPTH)]


class Offices:
    """Depth 0 is the corridor. Any Gymnasium environment with discrete actions would do as well."""

    action_space = SimpleNamespace(n=4)

    def __init__(self, goal):
        self.goal, self.rng = goal, random.Random(0)

    def reset(self, *, seed=None):
        self.state = self.rng.choice([state for state in STATES if state != self.goal])
        return self.state, {}

    def step(self, action):
        office, depth = self.state
        along = 0 if depth else (action == EAST) - (action == WEST)
        if (state := (office + along, depth + (action == INWARDS) - (action == OUTWARDS))) in STATES:
            self.state = state
        return self.state, float(self.state == self.goal), self.state == self.goal, False, {}


def learn_policy(goal):
    learner = QLearner(4, rate=1, exploration=1)
    learner.learn(Offices(goal), 50_000)
    return learner.policy()


blocks = PolicyBlocks.find(learn_policy((office, 2)) for office in range(LENGTH))
blocks.save("options.json")
options = PolicyBlocks.load("options.json").options
print("States in each option:", [len(option) for option in options])
for name, learner_options in [("with options", options), ("without", ())]:
    deliveries = sum(
        QLearner(4, learner_options).learn(Offices((office, 1)), 1000).sum() for office in range(LENGTH)
    )
    print(f"New deliveries {name}: {deliveries:.0f}")

rng, plans = random.Random(0), []
for _ in range(10):
    plans.append([])
    for parcel in rng.sample(range(100), 5):
        source, target = (f"office{number}" for number in rng.sample(range(LENGTH), 2))
        plans[-1] += [("load", parcel, source), ("drive", source, target), ("unload", parcel, target)]
        plans[-1] += [("recharge",)] * (rng.random() < 0.3)
print(MacroActions.find(plans).macros[0])
