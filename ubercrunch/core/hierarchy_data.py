"""Hierarchies as they are saved: arrays and plain data, from which every count follows."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ubercrunch.core.arrays import Ids

Floats = NDArray[np.float64]
Utility = Literal["classic", "information"]

ROOT = 0
"""The category that holds every example."""
NONE = -1


@dataclass(frozen=True)
class SavedTree:
    """A concept tree. Only the leaves are described: an inner category is the sum of its children."""

    settings: dict[str, Any]
    """The tree's configuration, as JSON holds it.

    The optional key "acuities" has the current acuity of each numeric feature, in its units.
    """
    parents: Ids
    """By category: its parent, `NONE` for the root, or `-2 - successor` for a removed category."""
    sizes: Ids
    """By category: how many of `features` are its own. Only leaves have any."""
    features: Ids
    """The features of each leaf in turn, ascending within a leaf."""
    numbers: Floats
    """The value of each numeric one among `features`, in turn."""
    leaves: Ids
    """The leaf of each example that is remembered, oldest first."""
    forgotten: int
    """How many examples came before those."""
    numeric: NDArray[np.bool_]
    """By feature: whether it is a numeric attribute, and not one value of a nominal one."""
    weights: Floats
    """By feature: how much it counts in category utility."""


@dataclass(frozen=True)
class SavedHierarchy:
    """Trees over the same examples, and what their features stand for."""

    attributes: tuple[Hashable, ...]
    owners: Ids
    """By feature: the index of its attribute."""
    values: tuple[Hashable, ...]
    """By feature: its nominal value, or None for a numeric one."""
    trees: tuple[SavedTree, ...]
    """One tree, or one for each of TWILIX's contrast sets."""
    nominal: tuple[Hashable, ...] = ()
    """The attributes whose numbers are only names."""
    label: Hashable = None
    """The attribute that the hierarchy is mainly meant to predict, if any."""
    contrast_sets: int = 1


RECORDS, ENTITIES = "records", "entities"
"""The hierarchies that are about no concept: that of a table's rows, and that of other data's symbols."""

ValueKind = Literal["number", "code", "truth", "text", "identifier"]
"""What the values of an attribute are. A code is a number that only labels, such as 0 or 1."""

AttributeKind = Literal[ValueKind, "type"]
"""With "type", a neighbour stands for its type, because its name would tell nothing."""


class AttributeSpec(NamedTuple):
    """One attribute of a symbol, and the statements that give its value."""

    name: str
    relation: str
    place: int
    """The position of the symbol in those statements."""
    other: int
    """The position of the value."""
    kind: AttributeKind
    counted: str | None
    """Where a symbol may have several values: the one that this attribute counts."""


@dataclass(frozen=True)
class AttachedHierarchy:
    """The hierarchy of an ontology's records or entities, or of one concept's instances."""

    name: str
    """`RECORDS`, `ENTITIES`, or a concept's name with its `@`."""
    kinds: dict[str, ValueKind]
    """For records, the attributes."""
    traits: dict[str, list[AttributeSpec]]
    """The attributes of each parameter's argument. Entities have one list, under their name."""
    options: dict[str, Any]
    """The options of `cluster`, for fitting the hierarchy again."""
    fingerprint: int
    """A checksum of the composites that it learned, which tells if they are still the ontology's."""
    order: NDArray[np.int32]
    """For each example in the order of learning, its index among those composites."""
    saved: SavedHierarchy | SavedLabyrinth


@dataclass(frozen=True)
class SavedLevel:
    """The hierarchy of the objects at one depth, and how they refer to their components at the next."""

    hierarchy: SavedHierarchy
    meanings: tuple[tuple[str, str, tuple[int, ...]], ...]
    """By attribute of `hierarchy`: its kind, its name without slots, and the slots that it refers to."""
    sizes: Ids
    """By remembered example: how many components it has."""
    slots: Ids
    """The slot of each of those components in turn."""
    references: Ids
    """The leaf of each of them in the next level's hierarchy."""
    settled: int
    """How many examples had been learned when the references were last generalised afresh."""


SavedLabyrinth = tuple[SavedLevel, ...]
"""The composites, then their components, then the components of those."""
