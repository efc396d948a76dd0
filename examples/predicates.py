"""A door opens only with a key that the agent cannot sense. Which memory makes the reward predictable?

It prints:

    Remember: has been in room 5
    In room 3, go right at first, and left afterwards
"""

import random
from types import SimpleNamespace

from ubercrunch.experience import PredicateSelector, Visited

ROOMS, DOOR, KEY = 8, 1, 5
MOVES = ["left", "right"]


class Corridor:
    """Gymnasium's interface, so an environment from `gymnasium.make` would do as well."""

    action_space = SimpleNamespace(n=len(MOVES))
    rng = random.Random()

    def reset(self, *, seed=None):
        if seed is not None:
            self.rng.seed(seed)
        self.room = self.rng.randrange(ROOMS)
        self.has_key = self.room == KEY
        return self.room, {}

    def step(self, action):
        self.room = min(max(self.room + (1 if MOVES[action] == "right" else -1), 0), ROOMS - 1)
        self.has_key |= self.room == KEY
        terminated = self.has_key and self.room == DOOR
        return self.room, float(terminated), terminated, False, {}


candidates = {f"has been in room {room}": Visited(room) for room in range(ROOMS)}
selector = PredicateSelector(Corridor(), candidates)
selector.learn(Corridor(), steps=10_000)
selector.save("corridor.json")

selector = PredicateSelector.load("corridor.json")
policy = selector.policy()
print("Remember:", selector.best)
print(f"In room 3, go {MOVES[policy[3, False]]} at first, and {MOVES[policy[3, True]]} afterwards")
