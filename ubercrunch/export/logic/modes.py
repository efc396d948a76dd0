"""Mode analysis: the orders of a rule's goals with which tabled Prolog avoids cross products.

Prolog keeps a table for each distinct call. If a clause is called with a bound argument that its first goal
does not use, every such call enumerates that goal, and the number of tables is quadratic.
"""

from collections.abc import Iterable, Sequence

from ubercrunch.core.arrays import Terms
from ubercrunch.core.document import Rule

type GoalOrders = dict[int | None, list[Terms]]
"""The body for calls that bind a variable term of the head, and under None the default."""

_MAX_MODE_COUNT = 10_000
"""The analysis affects only speed, so it may stop early."""


def plan_goal_orders(rules: Sequence[Rule]) -> list[GoalOrders]:
    """Return the orders of each of `rules`, for the call modes that queries without bindings reach."""
    plans: list[GoalOrders] = [{None: _sort_goals(rule.body, ())} for rule in rules]
    # A mode is a relation, or -1 for any, and whether each argument is bound.
    modes = list(dict.fromkeys((max(r.head[0], -1), (False,) * (len(r.head) - 1)) for r in rules))
    visited = set(modes)
    for relation, is_bound in modes:
        for rule, orders in zip(rules, plans, strict=True):
            head_relation, *arguments = rule.head
            if len(arguments) != len(is_bound) or 0 <= relation != head_relation >= 0:
                continue
            bound = {t for t, flag in zip(rule.head, (True, *is_bound), strict=True) if flag and t < 0}
            goals = orders[None]
            if bound and bound.isdisjoint(goals[0]):
                goals = orders.setdefault(max(bound), _sort_goals(rule.body, [max(bound)]))
            for goal in goals:
                mode = max(goal[0], -1), tuple(term >= 0 or term in bound for term in goal[1:])
                if mode not in visited and len(modes) < _MAX_MODE_COUNT:
                    visited.add(mode)
                    modes.append(mode)
                bound.update(goal)
    return plans


def _sort_goals(body: Sequence[Terms], bound_variables: Iterable[int]) -> list[Terms]:
    """Return `body` with the first goal that has a bound variable, if any, next at each step."""
    bound, remaining, goals = set(bound_variables), list(body), []
    while remaining:
        goal = next((line for line in remaining if not bound.isdisjoint(line)), remaining[0])
        remaining.remove(goal)
        goals.append(goal)
        bound.update(term for term in goal if term < 0)
    return goals
