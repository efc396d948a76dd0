"""Systems that learn from an agent's observations and actions, built on `crunch` and Cobweb.

docs/experience.md describes each system. Each has `save(path)` and the class method `load(path)`.
"""

lazy from ubercrunch.experience.exor.memory import Proof
lazy from ubercrunch.experience.exor.solver import Exor, Solution
lazy from ubercrunch.experience.goals.concepts import Experience, GoalConcept, GoalConcepts, Match
lazy from ubercrunch.experience.goals.regression import Condition
lazy from ubercrunch.experience.grounding.episodes import Episode, Grounding, ground
lazy from ubercrunch.experience.macro_actions import MacroAction, MacroActions
lazy from ubercrunch.experience.oxbow import Completion, Oxbow, States
lazy from ubercrunch.experience.reinforcement import (
    Environment,
    PolicyBlocks,
    PredicateSelector,
    QLearner,
    Visited,
)

__all__ = [
    "Completion",
    "Condition",
    "Environment",
    "Episode",
    "Exor",
    "Experience",
    "GoalConcept",
    "GoalConcepts",
    "Grounding",
    "MacroAction",
    "MacroActions",
    "Match",
    "Oxbow",
    "PolicyBlocks",
    "PredicateSelector",
    "Proof",
    "QLearner",
    "Solution",
    "States",
    "Visited",
    "ground",
]
