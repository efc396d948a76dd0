"""Macro-actions: the parameterized sequences of steps that crunching finds in plans."""

import math
import os
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from pathlib import Path
from typing import Self

import numpy as np

from ubercrunch.analysis.schema import sort_plan_steps
from ubercrunch.api.knowledge_base import KnowledgeBase, read
from ubercrunch.api.ontology import Concept
from ubercrunch.api.pipeline import crunch
from ubercrunch.core.document import Anonymous, Parameter, Statement, get_value
from ubercrunch.errors import InputError
from ubercrunch.experience.serialization import Saveable, json_keys
from ubercrunch.formats.logic.sexp import TOP
from ubercrunch.formats.logic.terms import is_reserved
from ubercrunch.formats.output import FilePath
from ubercrunch.validation import ExperienceError, validate_hashable, validate_integer, validate_non_empty

type Step = tuple[Hashable, ...]
"""An action and its arguments."""
type Plan = FilePath | Iterable[Sequence[Hashable] | str | int]
"""A plan file, or steps. A step may also be text such as `(lift box)`, or an action without arguments."""


@json_keys("name", "parameters", "steps", "uses")
@dataclass(frozen=True)
class MacroAction:
    """Consecutive steps, in which each argument is one of `parameters` or a constant."""

    name: str
    parameters: tuple[str, ...]
    """`?x1`, `?x2` and so on, in order of first use."""
    steps: tuple[Step, ...]
    uses: int
    """The number of calls in the crunched plans, including those inside other macro-actions."""

    def expand(self, *arguments: Hashable) -> list[Step]:
        """Return `steps` with `arguments` substituted for `parameters`."""
        if len(arguments) != len(self.parameters):
            raise ExperienceError(f"{self.name} takes {len(self.parameters)} arguments, got {len(arguments)}")
        values: dict[Hashable, Hashable] = dict(zip(self.parameters, arguments, strict=True))
        return [tuple(values.get(term, term) for term in step) for step in self.steps]

    def __str__(self) -> str:
        forms = [f"({' '.join(map(str, form))})" for form in [(self.name, *self.parameters), *self.steps]]
        return f"{forms[0]} = {' '.join(forms[1:])}"


@json_keys("macros")
@dataclass(frozen=True)
class MacroActions(Saveable):
    """The macro-actions that `find` returns, by descending number of uses."""

    SYSTEM = "macro-actions"

    macros: tuple[MacroAction, ...]

    @classmethod
    def find(cls, plans: FilePath | Iterable[Plan], *, seed: int = 0) -> Self:
        """Crunch `plans` into macro-actions.

        Parameters
        ----------
        plans : iterable of plans, or path
            Lists of steps or plan files; one plan file; or a directory of `.plan` and `.soln` files.
        seed : int
            The random seed of the search.

        Returns
        -------
        MacroActions
            The sequences whose steps share a parameter, or are adjacent more often than by chance.

        Examples
        --------
        >>> plans = [[("open", f"door{n}"), ("pass", f"door{n}"), ("close", f"door{n}")] for n in range(25)]
        >>> MacroActions.find(plans).macros[0].expand("gate")
        [('open', 'gate'), ('pass', 'gate'), ('close', 'gate')]
        """
        step_lists = [_read_steps(f"plan {index}", plan) for index, plan in enumerate(_list_plans(plans))]
        statements = [
            (action, Anonymous(f"{plan_index}.{i}"), Anonymous(f"{plan_index}.{i + 1}"), *arguments)
            for plan_index, steps in enumerate(step_lists)
            for i, (action, *arguments) in enumerate(steps)
        ]
        if not statements:
            raise ExperienceError("plans has no steps")
        document = read(statements, relation="first").document
        # In the format "plan", concepts are named after their steps.
        kb = KnowledgeBase(replace(document, metadata=replace(document.metadata, format="plan")))
        concepts = crunch(kb, effort="fast", seed=validate_integer("seed", seed, 0), rules=False).concepts
        candidates = map(_convert_to_macro, sorted(concepts, key=lambda concept: -concept.instance_count))
        return cls(tuple(_select_significant(filter(None, candidates), step_lists)))

    def __iter__(self) -> Iterator[MacroAction]:
        return iter(self.macros)

    def __len__(self) -> int:
        return len(self.macros)


def _list_plans(plans: FilePath | Iterable[Plan]) -> Sequence[Plan]:
    if not isinstance(plans, str | os.PathLike):
        return validate_non_empty("plans", plans)
    if not os.path.isdir(plans):
        return [plans]
    if not (paths := sorted(p for p in Path(plans).rglob("*") if p.suffix.lower() in (".plan", ".soln"))):
        raise InputError("this directory has no .plan or .soln file", os.fspath(plans))
    return paths


def _read_steps(name: str, plan: Plan) -> list[Step]:
    if isinstance(plan, str | os.PathLike):
        kb = read(plan, format="plan")
        if any(is_reserved(statement[0]) for statement in kb):
            raise InputError("a step must be an action and its objects, with no nested list", os.fspath(plan))
        # Text outside parentheses is a step's number, time or duration.
        plan = [(action, *arguments) for action, _, _, *arguments in _sort_steps(kb) if action != TOP]
    if isinstance(plan, tuple) and plan and isinstance(plan[0], str):
        raise ExperienceError(f"{name} looks like a single step; pass a list of plans, each a list of steps")
    if not isinstance(plan, Iterable) or isinstance(plan, Mapping | Set):
        raise ExperienceError(f"{name} must be a list of steps or a path, got {type(plan).__name__}")
    return [_parse_step(f"a step of {name}", step) for step in plan]


def _parse_step(name: str, value: object) -> Step:
    value = validate_hashable(name, value)
    if isinstance(value, str) and (match := re.fullmatch(r"\s*\(([^()]*)\)\s*", value)):
        value = tuple(match[1].split())
    step = value if isinstance(value, tuple) else (value,)
    if not step or any(isinstance(term, str) and term.startswith("?") for term in step):
        raise ExperienceError(f"{name} must be an action and its objects, got {step!r:.60}")
    return step


def _sort_steps(kb: KnowledgeBase) -> list[Statement]:
    symbols = kb.document.symbols
    return [tuple(get_value(symbols, s) for s in step) for step in sort_plan_steps(kb.document.statements)]


def _convert_to_macro(concept: Concept) -> MacroAction | None:
    """Return `concept` as a macro-action, or None unless it is consecutive steps with constant actions."""
    lines = concept.expansion()
    steps = _sort_steps(read(lines, relation="first"))
    is_chain = len(steps) == len(lines) > 1 and all(a[2] == b[1] for a, b in pairwise(steps))
    if not is_chain or any(isinstance(step[0], Parameter) for step in steps):
        return None
    slots = dict.fromkeys(term for step in steps for term in step[3:] if isinstance(term, Parameter))
    names: dict[Hashable, str] = {slot: f"?x{number}" for number, slot in enumerate(slots, 1)}
    body = tuple((step[0], *(names.get(term, term) for term in step[3:])) for step in steps)
    return MacroAction(concept.name, tuple(names.values()), body, concept.instance_count)


def _select_significant(macros: Iterable[MacroAction], plans: list[list[Step]]) -> Iterator[MacroAction]:
    """Yield the `macros` whose halves, at every split, share a parameter or are significantly adjacent.

    Compression alone does not test this, since joining any two steps saves the state between them.
    """
    sequence = [step for plan in plans for step in [*plan, ()]]
    threshold = 2 * math.log(len({step[:1] for step in sequence}))  # Corrects for testing all action pairs.
    is_free = np.array(list(map(bool, sequence)))  # False where an accepted macro determines the step.
    seen = set()
    for macro in macros:
        masks = {pattern: _match_steps(sequence, pattern, macro.parameters) for pattern in set(macro.steps)}
        aligned = np.array([np.roll(masks[pattern], -offset) for offset, pattern in enumerate(macro.steps)])
        is_start, splits = aligned.all(axis=0), range(1, len(macro.steps))
        expected_counts = [
            aligned[:i].all(axis=0).sum() * aligned[i:].all(axis=0).sum() / is_free.sum()
            for i in splits
            if not set(macro.parameters).intersection(chain(*macro.steps[:i]), chain(*macro.steps[i:]))
        ]
        log_ratios = (_compute_log_ratio(int(is_start.sum()), expected) for expected in expected_counts)
        if macro.steps not in seen and all(log_ratio >= threshold for log_ratio in log_ratios):
            seen.add(macro.steps)
            for offset in splits:
                is_free &= ~np.roll(is_start, offset)
            yield macro


def _compute_log_ratio(count: int, expected: float) -> float:
    """Return the one-sided Poisson log-likelihood ratio of `count` against `expected`."""
    return count * math.log(count / expected) - count + expected if count > expected else 0.0


def _match_steps(steps: list[Step], pattern: Step, parameters: tuple[str, ...]) -> np.ndarray:
    """Return a mask of the `steps` that have the length and the constants of `pattern`."""
    constants = [(i, term) for i, term in enumerate(pattern) if term not in parameters]
    return np.array([len(step) == len(pattern) and all(step[i] == c for i, c in constants) for step in steps])
