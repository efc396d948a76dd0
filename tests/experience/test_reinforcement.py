"""Q-learning, predicate selection and PolicyBlocks, on Gymnasium's and on custom environments."""

import random
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import ubercrunch as uc
from ubercrunch.experience import PolicyBlocks, PredicateSelector, QLearner, Visited

KEPT_DIRECTORY = Path(__file__).parent / "kept" / "1"


class Ferry(gymnasium.Env):
    """A grid of 3 by 3 on which goods go from one corner to another for ever. Actions count from 1."""

    action_space, observation_space = spaces.Discrete(4, start=1), spaces.MultiDiscrete([3, 3])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.is_loaded = np.array([1, 1]), False
        return self.position, {}

    def step(self, action):
        self.position = (self.position + {1: (0, 1), 2: (0, -1), 3: (1, 0), 4: (-1, 0)}[action]).clip(0, 2)
        is_rewarded = self.is_loaded and self.position.tolist() == [2, 2]
        self.is_loaded = not is_rewarded and (self.is_loaded or self.position.tolist() == [0, 1])
        return self.position, np.float32(is_rewarded), False, False, {}


class Cue(gymnasium.Env):
    """A cue, 0 or 1, then two steps in the dark, and a reward for the action that the cue named."""

    action_space, observation_space = spaces.Discrete(2), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = self.np_random.integers(2), 0
        return self.cue, {}

    def step(self, action):
        self.steps += 1
        terminated = self.steps == 3
        return min(self.steps + 1, 3), terminated and action == self.cue, terminated, False, {}


def has_seen_one(was_true, observation, reward):
    return was_true or observation == 1


def test_q_learning_finds_the_shortest_path_on_frozen_lake():
    lake = gymnasium.make("FrozenLake-v1", is_slippery=False)
    learner = QLearner(lake, rate=1, exploration=0.5)
    learner.learn(lake, 8000)
    assert max(learner.values[0]) == pytest.approx(0.9**5)
    state, _ = lake.reset()
    for _ in range(6):
        state, reward, *_ = lake.step(learner.policy()[state])
    assert reward == 1


def test_only_termination_disables_bootstrapping():
    learner = QLearner(1, rate=0.5, discount=0.5)
    assert learner.update("b", 0, 8, "a", terminated=True) == 8
    assert learner.update("a", 0, 1, "b", terminated=True) == 1
    assert learner.update("a", 0, 1, "b", terminated=False, steps=2) == 1 + 4 / 4 - 0.5


def test_learner_with_tuple_states_round_trips(tmp_path):
    game = gymnasium.make("Blackjack-v1")
    learner, replica = QLearner(game, [{(12, 2, 0): 1}], seed=3), QLearner(game, [{(12, 2, 0): 1}], seed=3)
    assert learner.learn(game, 500).tolist() == replica.learn(game, 500).tolist()
    learner.save(tmp_path / "q.json")
    assert QLearner.load(tmp_path / "q.json").values == learner.values


def test_pickup_position_is_selected_in_a_continuing_task():
    predicates = {(row, column): Visited(np.array([row, column])) for row in range(3) for column in range(3)}
    selector = PredicateSelector(Ferry(), predicates)
    rewards = selector.learn(Ferry(), 6000)
    assert selector.best == (0, 1)
    assert rewards[-2000:].sum() > 0.6 * 2000 / 6


def test_function_predicate_must_be_set_again_after_loading(tmp_path):
    selector = PredicateSelector(Cue(), {"dark": Visited(2), "cue": has_seen_one})
    selector.learn(Cue(), 1500)
    assert (selector.best, selector.policy()[3, False], selector.policy()[3, True]) == ("cue", 0, 1)
    selector.save(tmp_path / "cue.json")
    loaded = PredicateSelector.load(tmp_path / "cue.json")
    assert (loaded.ranking, loaded.policy()) == (selector.ranking, selector.policy())
    with pytest.raises(uc.UbercrunchError, match=r"set predicates\['cue'\] again"):
        loaded.learn(Cue(), 1)
    loaded.predicates["cue"] = has_seen_one
    assert loaded.learn(Cue(), 900).sum() > 250


def test_no_predicate_is_selected_without_rewards():
    environment = gymnasium.wrappers.TransformReward(Cue(), lambda reward: 0)
    selector = PredicateSelector(environment)
    selector.learn(environment, 100)
    assert (selector.best, list(selector.predicates), selector.policy()) == (None, [0, 1, 2, 3], {})


def test_files_of_version_1_open():
    selector = PredicateSelector.load(KEPT_DIRECTORY / "predicate-selector.json")
    assert (selector.best, selector.policy()[3, True]) == ("cue", 1)
    assert selector.learn(Cue(), 900).sum() > 250
    assert QLearner.load(KEPT_DIRECTORY / "q-learner.json").values == {
        "a": [0, 0.5, 0],
        ("b", 1): [0, 0, -np.inf],
    }


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: QLearner(gymnasium.make("Pendulum-v1")), "discrete action_space"),
        (lambda: QLearner(gymnasium.make("CartPole-v1")), "continuous"),
        (lambda: QLearner(2).learn(Ferry(), 1), "has the actions"),
        (lambda: QLearner(2).learn(Cue(), 0), "steps must be an integer"),
        (lambda: QLearner(2, discount=np.nan), "discount must be a finite number"),
        (lambda: QLearner(2).learn(gymnasium.wrappers.TransformReward(Cue(), lambda _: np.nan), 1), "reward"),
        (lambda: PredicateSelector(Ferry()), "pass predicates"),
        (lambda: PredicateSelector(Cue(), {}), "number of predicates"),
        (lambda: PredicateSelector(Cue(), [has_seen_one]), "a dict of functions"),
    ],
)
def test_invalid_arguments_are_rejected(call, cause):
    with pytest.raises(uc.UbercrunchError, match=cause):
        call()


def make_random_policy(rng, states):
    return {state: rng.randrange(6) for state in range(states)}


@pytest.mark.parametrize(("count", "states"), [(16, 100), (400, 30)])
def test_planted_blocks_are_recovered_in_order_of_score(count, states):
    rng = random.Random(count)
    large = {state: 7 + state % 2 for state in range(states // 2)}
    small = dict.fromkeys(range(states // 2, 4 * states // 5), 9)
    policies = [
        make_random_policy(rng, states) | (large if n % 2 else {}) | (small if n % 4 < 2 else {})
        for n in range(count)
    ]
    blocks = PolicyBlocks.find(policies, 2)
    assert blocks.options == (large, small)
    assert blocks.sources == (tuple(range(1, count, 2)), tuple(n for n in range(count) if n % 4 < 2))


def test_chance_agreement_and_a_single_policy_give_no_option():
    rng = random.Random(0)
    assert PolicyBlocks.find([make_random_policy(rng, 150) for _ in range(20)]).options == ()
    assert PolicyBlocks.find([make_random_policy(rng, 150)]).options == ()


def test_arrays_and_lists_are_actions_by_state():
    assert PolicyBlocks.find(np.tile([2, 1], (8, 10))).options == (dict(enumerate([2, 1] * 10)),)
    assert PolicyBlocks.find([[None, *"ab" * 10]] * 8).options == (dict(enumerate("ab" * 10, 1)),)


class Corridor:
    """Cells from -20 to 20. An episode starts at 0 and ends at the goal."""

    action_space = SimpleNamespace(n=2)

    def __init__(self, goal):
        self.goal = goal

    def reset(self, *, seed=None):
        self.cell = 0
        return 0, {}

    def step(self, action):
        self.cell = max(-20, min(20, self.cell + 2 * action - 1))
        return self.cell, float(self.cell == self.goal), self.cell == self.goal, False, {}


def test_options_speed_up_one_goal_and_do_not_block_another():
    policies = [{cell: int(cell < goal) for cell in range(-20, 21) if cell != goal} for goal in range(12, 20)]
    options = PolicyBlocks.find(policies).options

    def list_total_rewards(goal, options, steps):
        return [QLearner(2, options, seed=seed).learn(Corridor(goal), steps).sum() for seed in range(5)]

    assert sum(list_total_rewards(11, options, 500)) > 3 * sum(list_total_rewards(11, (), 500))
    assert min(list_total_rewards(-8, options, 20_000)) > 0


def test_policy_blocks_round_trip(tmp_path):
    policy = {(row, "hall"): "north" for row in range(12)}
    blocks = PolicyBlocks.find([policy] * 8)
    blocks.save(tmp_path / "blocks.json")
    assert (
        PolicyBlocks.load(tmp_path / "blocks.json")
        == blocks
        == PolicyBlocks.load(KEPT_DIRECTORY / "policy-blocks.json")
    )
    assert blocks.options == (policy,)


@pytest.mark.parametrize(
    ("policies", "cause"),
    [
        ([], "must not be empty"),
        ([{0: 1}, {}], "policy 1 must not be empty"),
        ({0: 1, 1: 2}, "must be a list"),
        ([0, 1, 2], "policy 0 must be"),
        (np.zeros((2, 5, 4)), "one action for each state"),
        ([[0, float("nan")]], "finite"),
    ],
)
def test_invalid_policies_are_rejected(policies, cause):
    with pytest.raises(ValueError, match=cause):
        PolicyBlocks.find(policies)
