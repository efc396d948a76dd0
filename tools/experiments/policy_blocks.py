"""Options on a grid of rooms, and macro-actions from Blocksworld plans."""

import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from tools.experiments.claims import Claim
from ubercrunch.experience import MacroActions, PolicyBlocks, QLearner

SEED_COUNT, SOLVED_GOAL_COUNT, NEW_GOAL_COUNT, STEP_COUNT = 20, 20, 100, 300_000
SUCCESS, REWARD, DISCOUNT = 0.9, 10.0, 0.9
ROOMS = """
.....#......#.....
.....#......#.....
..................
.....#......#.....
.....#......#.....
##.#####.######.##
.....#......#.....
.....#......#.....
.....#............
............#.....
.....#......#.....
.....#......#.....
##.######.#####.##
.....#......#.....
.....#......#.....
..................
.....#......#.....
.....#......#.....
"""
_FREE = [(y, x) for y, line in enumerate(ROOMS.split()) for x, mark in enumerate(line) if mark == "."]
CELLS = {position: number for number, position in enumerate(_FREE)}
MOVES = [
    [CELLS.get((row + down, column + right), cell) for down, right in [(-1, 0), (0, 1), (1, 0), (0, -1)]]
    for (row, column), cell in CELLS.items()
]
MACROS = {
    "unstack then put down": (("unstack", "?x1", "?x2"), ("putdown", "?x1")),
    "pick up then stack": (("pickup", "?x1"), ("stack", "?x1", "?x2")),
}


class Rooms:
    """An episode starts anywhere and ends at the goal. A failed move goes one of the other three ways."""

    action_space = SimpleNamespace(n=4)

    def __init__(self, goal: int) -> None:
        self._goal, self._cell, self._rng = goal, goal, random.Random()

    def reset(self, *, seed: int | None = None) -> tuple[int, None]:
        if seed is not None:
            self._rng.seed(seed)
        self._cell = (self._goal + self._rng.randrange(1, len(CELLS))) % len(CELLS)
        return self._cell, None

    def step(self, action: int) -> tuple[int, float, bool, bool, None]:
        if self._rng.random() > SUCCESS:
            action -= self._rng.randrange(1, 4)
        cell = self._cell = MOVES[self._cell][action]
        return cell, REWARD if cell == self._goal else 0.0, cell == self._goal, False, None


def run(corpora: Path, seed: int) -> Iterator[Claim]:
    macros = MacroActions.find(corpora / "files" / "pddl-blocksworld", seed=seed).macros
    for name, steps in MACROS.items():
        macro = next((macro for macro in macros[: len(MACROS)] if macro.steps == steps), None)
        figure = f"{macro}, used {macro.uses:,} times" if macro else "not found"
        yield Claim(f'"{name}" is one of the two most used macro-actions', figure, bool(macro))

    multi_goal_rewards, single_goal_rewards = [], []
    for number in range(seed * SEED_COUNT, (seed + 1) * SEED_COUNT):
        goals = random.Random(number).sample(range(len(CELLS)), SOLVED_GOAL_COUNT + NEW_GOAL_COUNT)
        options = PolicyBlocks.find(map(_solve_policy, goals[:SOLVED_GOAL_COUNT]), seed=number).options
        multi_goal_rewards.append(
            [
                _accumulate_rewards(goals[SOLVED_GOAL_COUNT:], with_options, number)
                for with_options in (options, ())
            ]
        )
        single_goal_rewards.append(
            [_accumulate_rewards(goals[-1:], with_options, number) for with_options in (options, ())]
        )
    many_goals, one_goal = np.array(multi_goal_rewards), np.array(single_goal_rewards)
    yield _compare_rewards(
        f"over {STEP_COUNT:,} steps on {NEW_GOAL_COUNT} new goals", many_goals[:, :, -1], 1.25
    )
    for steps, target in [(30_000, 1.25), (STEP_COUNT, 0.9)]:
        yield _compare_rewards(
            f"over {steps:,} steps on one new goal", one_goal[:, :, steps // 10_000 - 1], target
        )


def _solve_policy(goal: int) -> dict[int, int]:
    """The best policy, by value iteration."""
    moves, values = np.array(MOVES), np.zeros(len(CELLS))
    for _ in range(200):
        reached = np.where(moves == goal, REWARD, DISCOUNT * values[moves])
        action_values = SUCCESS * reached + (1 - SUCCESS) / 3 * (reached.sum(axis=1, keepdims=True) - reached)
        values = action_values.max(axis=1)
    return {
        cell: action
        for cell, action in enumerate(action_values.round(9).argmax(axis=1).tolist())
        if cell != goal
    }


def _accumulate_rewards(goals: Sequence[int], options: Sequence[dict], seed: int) -> np.ndarray:
    """The reward so far at every 10,000 primitive steps, which the goals share. Each gets a fresh learner."""
    rewards = [
        QLearner(
            4, options, rate=0.1, discount=DISCOUNT, exploration=0.01, seed=seed * len(CELLS) + goal
        ).learn(Rooms(goal), STEP_COUNT // len(goals))
        for goal in goals
    ]
    return np.concatenate(rewards).reshape(-1, 10_000).sum(axis=1).cumsum()


def _compare_rewards(span: str, rewards: np.ndarray, target: float) -> Claim:
    """`rewards` is by seed, with options and then without."""
    with_options, baseline = rewards.mean(axis=0)
    win_count = int((rewards[:, 0] >= target * rewards[:, 1]).sum())
    return Claim(
        f"{span}, options earn at least {target} times the reward of primitive actions",
        f"{with_options:,.0f} against {baseline:,.0f}, or {with_options / baseline:.2f} times; "
        f"met in {win_count} of {SEED_COUNT} seeds",
        bool(with_options >= target * baseline),
    )
