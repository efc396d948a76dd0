"""Tabular reinforcement learning: Q-learning with options, predicate selection, and PolicyBlocks."""

import math
import random
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self, SupportsFloat

import numpy as np
from numpy.typing import NDArray

from ubercrunch.errors import PREDICATE_LIMIT
from ubercrunch.experience.serialization import Saveable, json_keys
from ubercrunch.validation import (
    ExperienceError,
    validate_hashable,
    validate_integer,
    validate_non_empty,
    validate_number,
)
lazy from ubercrunch.api.pipeline import crunch

type Policy = Mapping[Hashable, int]
"""An action for some states. As an option, it can start in any of them, and runs until it leaves them."""
type Predicate = Callable[[bool, Hashable, float], bool]
"""Maps (previous truth, observation, reward) to the new truth, which is false before an episode."""
type SolvedPolicy = Mapping[Any, Any] | Sequence[Any] | np.ndarray
"""An action by state, or a list of the actions for the states 0, 1, 2 and so on. None means no action."""
type _Transition = tuple[Hashable, float, bool, bool]
"""The next state, the reward, `terminated` and `truncated`."""

_UNAVAILABLE = -math.inf
_MAX_ACTION_REPEATS = 20


class Environment(Protocol):
    """Gymnasium's interface, with discrete actions and observations. Gymnasium itself is not required."""

    @property
    def action_space(self) -> Any:
        """Has `n`, the number of actions, and optionally `start`, the first action."""

    def reset(self, *, seed: int | None = None) -> tuple[Any, Any]:
        """Start an episode, and return (observation, info)."""

    def step(self, action: Any, /) -> tuple[Any, SupportsFloat, bool, bool, Any]:
        """Take `action`, and return (observation, reward, terminated, truncated, info)."""


@json_keys("actions", "options", "rate", "discount", "exploration", "seed", "values")
class _SavedLearner(NamedTuple):
    action_range: tuple[int, int]
    options: tuple[dict[Hashable, int], ...]
    rate: float
    discount: float
    exploration: float
    seed: int
    values: dict[Hashable, list[float | None]]
    """None marks an option that cannot start in the state."""


class QLearner(Saveable):
    """Q-learning (Watkins) over choices, which are the actions and then the options (Sutton et al.).

    Parameters
    ----------
    actions : int, range or Environment
        The number of actions, their range, or the environment that has them.
    options : iterable of dicts
        Partial policies. Each can start in any of its states, and runs until it leaves them.
    rate, discount : float
        The learning rate and the discount factor, from 0 to 1.
    exploration : float
        The probability of a random action in place of a greedy choice.
    seed : int
        The random seed.

    Examples
    --------
    >>> learner = QLearner(2, rate=0.5)
    >>> learner.update("start", 1, 10.0, "goal", terminated=True)
    10.0
    >>> learner.policy()
    {'start': 1}
    """

    SYSTEM = "q-learner"

    def __init__(
        self,
        actions: int | range | Environment,
        options: Iterable[Policy] = (),
        *,
        rate: float = 0.1,
        discount: float = 0.9,
        exploration: float = 0.1,
        seed: int = 0,
    ) -> None:
        if isinstance(actions, int | np.integer):
            actions = range(actions)
        self.actions = actions if isinstance(actions, range) else _get_actions(actions)
        validate_integer("the number of actions", len(self.actions), 1)
        self.options = tuple(map(self._validate_option, options))
        self.rate = validate_number("rate", rate, 0, 1)
        self.discount = validate_number("discount", discount, 0, 1)
        self.exploration = validate_number("exploration", exploration, 0, 1)
        self.values: dict[Hashable, list[float]] = {}
        """The Q-values by state and choice. An option that cannot start in the state has minus infinity."""
        self._seed = validate_integer("seed", seed, 0)
        self._rng = random.Random(self._seed)

    def learn(self, environment: Environment, steps: int) -> NDArray[np.float64]:
        """Act in `environment` for `steps` steps, over as many episodes as needed. Return each reward."""
        steps = validate_integer("steps", steps, 1)
        rewards: list[float] = []
        state = self.start_episode(environment)
        while len(rewards) < steps:
            if (choice := self.select_choice(state)) < len(self.actions):
                state, reward, terminated, truncated = self._take_action(environment, state, choice)
                rewards.append(reward)
            else:
                state, _, terminated, truncated = self._run_option(environment, state, choice, rewards, steps)
            if terminated or truncated:
                state = _reset_environment(environment)
        return np.array(rewards)

    def policy(self) -> dict[Hashable, int]:
        """Return the greedy action in each state whose actions differ in value."""
        rows = ((state, row[: len(self.actions)]) for state, row in self.values.items())
        return {state: self.actions[row.index(max(row))] for state, row in rows if max(row) > min(row)}

    def start_episode(self, environment: Environment) -> Hashable:
        """Seed and reset `environment`, which must have this learner's actions. Return its first state."""
        if (actions := _get_actions(environment)) != self.actions:
            raise ExperienceError(f"environment has the actions {actions}, and the learner {self.actions}")
        return _reset_environment(environment, self._rng.getrandbits(31))

    def select_choice(self, state: Hashable) -> int:
        """Return the index of an epsilon-greedy choice in `state`, with ties broken at random."""
        row = self._get_row(state)
        if self._rng.random() < self.exploration:
            return int(self._rng.random() * len(self.actions))
        if row.count(best := max(row)) == 1:
            return row.index(best)
        choices = [choice for choice, value in enumerate(row) if value == best]
        return choices[int(self._rng.random() * len(choices))]

    def update(
        self,
        state: Hashable,
        choice: int,
        reward: float,
        next_state: Hashable,
        terminated: bool,
        steps: int = 1,
    ) -> float:
        """Learn from the discounted `reward` of `choice` over `steps`. Return the Bellman residual."""
        row = self._get_row(state)
        residual = reward - row[choice]
        if not terminated:
            residual += self.discount**steps * max(self._get_row(next_state))
        row[choice] += self.rate * residual
        return residual

    def _take_action(self, environment: Environment, state: Hashable, choice: int) -> _Transition:
        transition = next_state, reward, terminated, _ = _step_environment(environment, self.actions[choice])
        self.update(state, choice, reward, next_state, terminated)
        return transition

    def _run_option(
        self, environment: Environment, state: Hashable, choice: int, rewards: list[float], max_steps: int
    ) -> _Transition:
        """Run an option, appending to `rewards`, and update its value in every state that it visits."""
        option, visited = self.options[choice - len(self.actions)], []
        # An option may contain a cycle, so it gets no more steps than it has states.
        for _ in range(min(len(option), max_steps - len(rewards))):
            visited.append(state)
            action_index = option[state] - self.actions.start
            state, reward, terminated, truncated = self._take_action(environment, state, action_index)
            rewards.append(reward)
            if terminated or truncated or state not in option:
                break
        discounted_return = 0.0
        for distance, start in enumerate(reversed(visited), 1):
            discounted_return = rewards[-distance] + self.discount * discounted_return
            self.update(start, choice, discounted_return, state, terminated, distance)
            # A tried option loses ties, or else options would always lead away from a goal that they miss.
            if (row := self.values[start])[choice] == max(row[: len(self.actions)]):
                row[choice] = math.nextafter(row[choice], -math.inf)
        return state, discounted_return, terminated, truncated

    def _get_row(self, state: Hashable) -> list[float]:
        if (row := self.values.get(state)) is None:
            option_values = [0.0 if state in option else _UNAVAILABLE for option in self.options]
            row = self.values[state] = [0.0] * len(self.actions) + option_values
        return row

    def _validate_option(self, option: Policy) -> dict[Hashable, int]:
        if not isinstance(option, Mapping):
            raise ExperienceError(f"an option must map states to actions, got {type(option).__name__}")
        for action in option.values():
            if action not in self.actions:
                raise ExperienceError(f"an option has the action {action!r:.60}, outside {self.actions}")
        return {validate_hashable("a state", state): int(action) for state, action in option.items()}

    def _to_saved(self) -> _SavedLearner:
        values = {s: [None if v == _UNAVAILABLE else v for v in row] for s, row in self.values.items()}
        settings = self.rate, self.discount, self.exploration, self._seed
        return _SavedLearner((self.actions.start, self.actions.stop), self.options, *settings, values)

    @classmethod
    def _from_saved(cls, saved: _SavedLearner) -> Self:
        settings = {"rate": saved.rate, "discount": saved.discount, "exploration": saved.exploration}
        learner = cls(range(*saved.action_range), saved.options, seed=saved.seed, **settings)
        choice_count = len(learner.actions) + len(learner.options)
        for state, row in saved.values.items():
            # The length is checked first, since `_get_row` would allocate for a damaged `action_range`.
            defaults = learner._get_row(state) if len(row) == choice_count else None
            if not defaults or [v is None for v in row] != [v == _UNAVAILABLE for v in defaults]:
                raise ExperienceError(f"the values of the state {state!r:.60} do not match its choices")
            learner.values[state] = [_UNAVAILABLE if value is None else value for value in row]
        return learner


@json_keys("observation", "until_reward")
@dataclass(frozen=True)
class Visited:
    """True from `observation` until the episode ends or, if `until_reward`, a positive reward."""

    observation: Hashable
    until_reward: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "observation", validate_hashable("observation", self.observation))

    def __call__(self, was_true: bool, observation: Hashable, reward: float) -> bool:
        return observation == self.observation or (was_true and not (self.until_reward and reward > 0))


@json_keys("predicates", "learners", "residuals", "window", "exploration")
class _SavedSelector(NamedTuple):
    predicates: dict[Hashable, Visited | None]
    """A function is saved as None."""
    learners: tuple[_SavedLearner, ...]
    """The first learner and the first residual are those without a predicate."""
    residuals: tuple[float, ...]
    window: int
    exploration: float


class PredicateSelector(Saveable):
    """Selects the predicate that makes a task predictable, after Nikovski and Mitchell.

    Each predicate has a Q-learner on (observation, truth), and one more learner has no predicate. All learn
    from every step, and the one with the lowest moving average of its squared Bellman residual acts.

    Parameters
    ----------
    environment : Environment or range
        The environment, or the range of its actions.
    predicates : dict, optional
        Functions of (previous truth, observation, reward), by name. The default is `Visited(x)` for each
        observation x.
    window : int
        The number of steps over which the residual is averaged.
    rate, discount, seed
        As for `QLearner`.
    exploration : float
        The probability of a random action, which is repeated for n or more steps with probability 1/n
        (Dabney, Ostrovski and Barreto). Single random steps would rarely refute a wrong predicate, whose
        learner avoids the states that it mispredicts.
    """

    SYSTEM = "predicate-selector"

    def __init__(
        self,
        environment: Environment | range,
        predicates: Mapping[Hashable, Predicate] | None = None,
        *,
        window: int = 500,
        rate: float = 0.5,
        discount: float = 0.9,
        exploration: float = 0.1,
        seed: int = 0,
    ) -> None:
        self.predicates = _prepare_predicates(environment, predicates)
        self.window = validate_integer("window", window, 1)
        self.exploration = validate_number("exploration", exploration, 0, 1)
        self.learners = {
            name: QLearner(environment, rate=rate, discount=discount, exploration=0, seed=seed)
            for name in [None, *self.predicates]
        }
        """By predicate name, with None for no predicate."""
        self._residuals = [0.0] * len(self.learners)
        self._rng = random.Random(f"exploration {seed}")

    @property
    def ranking(self) -> list[tuple[Hashable, float]]:
        """(name, moving residual) for each predicate, the best first. None stands for no predicate."""
        return sorted(zip(self.learners, self._residuals, strict=True), key=lambda pair: pair[1])

    @property
    def best(self) -> Hashable:
        """The name of the predicate in control, or None if none improves on the observation alone."""
        return self.ranking[0][0]

    def policy(self) -> dict[Hashable, int]:
        """Return the action of the learner in control, by (observation, truth of its predicate)."""
        return self.learners[self.best].policy()

    def learn(self, environment: Environment, steps: int) -> NDArray[np.float64]:
        """Act in `environment` for `steps` steps, starting with a new episode. Return each reward."""
        rewards = np.zeros(validate_integer("steps", steps, 1))
        learners, residuals = list(self.learners.values()), self._residuals
        if missing := [name for name, predicate in self.predicates.items() if predicate is _return_false]:
            raise ExperienceError(f"functions are not saved, so set predicates[{missing[0]!r}] again")
        actions, predicates = learners[0].actions, [_return_false, *self.predicates.values()]

        def get_initial_states(observation: Hashable) -> list[tuple[Hashable, bool]]:
            return [(observation, bool(predicate(False, observation, 0.0))) for predicate in predicates]

        states, choice, repeat_until = get_initial_states(learners[0].start_episode(environment)), 0, 0
        for step in range(len(rewards)):
            if step >= repeat_until and self._rng.random() < self.exploration:
                choice = self._rng.randrange(len(actions))
                repeat_until = step + min(int(self._rng.paretovariate(1)), _MAX_ACTION_REPEATS)
            elif step >= repeat_until:
                best = residuals.index(min(residuals))
                choice = learners[best].select_choice(states[best])
            observation, reward, terminated, truncated = _step_environment(environment, actions[choice])
            for i, state in enumerate(states):
                states[i] = observation, bool(predicates[i](state[1], observation, reward))
                residual = learners[i].update(state, choice, reward, states[i], terminated)
                residuals[i] += (residual * residual - residuals[i]) / self.window
            rewards[step] = reward
            if terminated or truncated:
                states, repeat_until = get_initial_states(_reset_environment(environment)), 0
        return rewards

    def _to_saved(self) -> _SavedSelector:
        predicates = {name: p if type(p) is Visited else None for name, p in self.predicates.items()}
        learners = tuple(learner._to_saved() for learner in self.learners.values())
        return _SavedSelector(predicates, learners, tuple(self._residuals), self.window, self.exploration)

    @classmethod
    def _from_saved(cls, saved: _SavedSelector) -> Self:
        learners = list(map(QLearner._from_saved, saved.learners))
        if not len(learners) == len(saved.residuals) == len(saved.predicates) + 1:
            raise ExperienceError("the predicates, learners and residuals differ in number")
        if any(learner.options or learner.actions != learners[0].actions for learner in learners):
            raise ExperienceError("the learners differ in their choices")
        predicates = {name: predicate or _return_false for name, predicate in saved.predicates.items()}
        selector = cls(learners[0].actions, predicates, window=saved.window, exploration=saved.exploration)
        selector.learners = dict(zip(selector.learners, learners, strict=True))
        selector._residuals = list(saved.residuals)
        return selector


@json_keys("options", "sources")
@dataclass(frozen=True)
class PolicyBlocks(Saveable):
    """Options that `find` extracts from the policies of solved tasks, after Pickett and Barto."""

    SYSTEM = "policy-blocks"

    options: tuple[dict[Hashable, Hashable], ...]
    """Partial policies for `QLearner`, the best first."""
    sources: tuple[tuple[int, ...], ...]
    """For each option, the indices of the policies that contain it."""

    def __post_init__(self) -> None:
        if len(self.options) != len(self.sources):
            raise ExperienceError("options and sources differ in length")

    @classmethod
    def find(cls, policies: Iterable[SolvedPolicy], count: int = 6, *, seed: int = 0) -> Self:
        """Extract options from the decisions, or (state, action) pairs, that `policies` share.

        Crunching proposes blocks of decisions. The block with the greatest product of its size and the
        number of policies that contain it becomes an option and is subtracted from them, repeatedly.

        Parameters
        ----------
        policies : iterable of dicts or lists
            The action in each state, for each solved task. None means no action.
        count : int
            The maximum number of options.
        seed : int
            The random seed of the search.

        Returns
        -------
        PolicyBlocks
            It has no options if `policies` agree only by chance.

        Examples
        --------
        >>> policy = dict.fromkeys(range(12), "north")
        >>> PolicyBlocks.find([policy] * 8).options == (policy,)
        True
        """
        count = validate_integer("count", count, 1)
        ids: dict[tuple[Hashable, Hashable], int] = {}
        remaining = [
            {ids.setdefault(decision, len(ids)) for decision in _list_decisions(f"policy {index}", policy)}
            for index, policy in enumerate(validate_non_empty("policies", policies))
        ]
        blocks, decisions = _find_blocks(remaining, validate_integer("seed", seed, 0)), list(ids)
        options, sources = [], []

        def find_sources(block: set[int]) -> tuple[int, ...]:
            return tuple(index for index, policy in enumerate(remaining) if block <= policy)

        for _ in range(count):
            candidates = [block.intersection(*(remaining[i] for i in indices)) for block, indices in blocks]
            best = max(candidates, key=lambda block: len(block) * len(find_sources(block)), default=None)
            if not best:
                break
            options.append(dict(decisions[decision_id] for decision_id in sorted(best)))
            sources.append(find_sources(best))
            for index in sources[-1]:
                remaining[index] -= best
        return cls(tuple(options), tuple(sources))


def _get_discrete_values(space: Any) -> range | None:
    """Return the values of a `space` like Gymnasium's `Discrete`, or None for any other."""
    if not hasattr(space, "n") or getattr(space, "shape", None):
        return None
    start = int(getattr(space, "start", 0))
    return range(start, start + validate_integer("the size of a discrete space", space.n, 1))


def _get_actions(environment: Environment) -> range:
    if (actions := _get_discrete_values(space := getattr(environment, "action_space", None))) is None:
        raise ExperienceError(f"environment needs a discrete action_space with `n`, got {space!r:.60}")
    observation_space = getattr(environment, "observation_space", None)
    if getattr(getattr(observation_space, "dtype", None), "kind", None) == "f":
        raise ExperienceError("environment has continuous observations; discretize them first")
    return actions


def _reset_environment(environment: Environment, seed: int | None = None) -> Hashable:
    match environment.reset(seed=seed):
        case (observation, dict() | None):
            return validate_hashable("an observation", observation)
    raise ExperienceError("environment.reset must return (observation, info)")


def _step_environment(environment: Environment, action: int) -> _Transition:
    result = environment.step(action)
    try:
        observation, reward, terminated, truncated, _ = result
    except TypeError, ValueError:
        expected = "(observation, reward, terminated, truncated, info)"
        raise ExperienceError(f"environment.step must return {expected}") from None
    state = validate_hashable("an observation", observation)
    return state, validate_number("a reward", reward), terminated, truncated


def _prepare_predicates(
    environment: object, predicates: Mapping[Hashable, Predicate] | None
) -> dict[Hashable, Predicate]:
    """Validate `predicates`, which default to `Visited` for each observation of `environment`."""
    if predicates is None:
        if (observations := _get_discrete_values(getattr(environment, "observation_space", None))) is None:
            raise ExperienceError("pass predicates, or an environment whose observation_space has `n`")
        validate_integer("the number of observations", len(observations), 1, PREDICATE_LIMIT)
        return {observation: Visited(observation) for observation in observations}
    is_function_dict = isinstance(predicates, Mapping) and all(map(callable, predicates.values()))
    if not is_function_dict or None in predicates:
        raise ExperienceError("predicates must be a dict of functions, with keys other than None")
    validate_integer("the number of predicates", len(predicates), 1, PREDICATE_LIMIT)
    return {validate_hashable("a predicate name", name): predicate for name, predicate in predicates.items()}


def _return_false(was_true: bool, observation: Hashable, reward: float) -> bool:
    """The predicate of the baseline learner, and the placeholder for a function that was not saved."""
    return False


def _find_blocks(policies: list[set[int]], seed: int) -> list[tuple[set[int], list[int]]]:
    """Crunch `policies`, and return the decision ids and the policy indices of each concept."""
    statements = [(~index, decision) for index, policy in enumerate(policies) for decision in policy]
    blocks = []
    for concept in crunch(statements, effort="fast", seed=seed, rules=False).concepts:
        # Policies or decisions, whichever are fewer, become the relations, so both sides are collected.
        lines = [*concept.expansion(), *(instance.arguments.values() for instance in concept.instances())]
        symbols = {symbol for line in lines for symbol in line if isinstance(symbol, int)}
        if len(indices := [~symbol for symbol in symbols if symbol < 0]) > 1:
            blocks.append(({symbol for symbol in symbols if symbol >= 0}, indices))
    return blocks


def _list_decisions(name: str, policy: SolvedPolicy) -> list[tuple[Hashable, Hashable]]:
    if not hasattr(policy, "items"):
        actions = [validate_hashable(f"an action of {name}", a) for a in validate_non_empty(name, policy)]
        if any(isinstance(action, tuple) for action in actions):
            raise ExperienceError(f"{name} must be a dict of actions by state, or one action for each state")
        policy = dict(enumerate(actions))
    decisions = [
        (validate_hashable(f"a state of {name}", state), validate_hashable(f"an action of {name}", action))
        for state, action in policy.items()
        if action is not None
    ]
    return validate_non_empty(name, decisions)
