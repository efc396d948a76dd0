"""Map the components of composites to the slots of a frame."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ubercrunch.clustering.cobweb.features import Integers
from ubercrunch.clustering.labyrinth import features
from ubercrunch.clustering.labyrinth.composites import KeyPath, parse_composites
from ubercrunch.clustering.labyrinth.features import FactStatistics, build_frame, count_facts, take_objects
from ubercrunch.clustering.labyrinth.kernels import FactTable, MatchWorkspace, SlotFrame, match_objects
from ubercrunch.core.hierarchy_data import Floats

_SAMPLE_GROWTH = 4
_SAMPLE_COMPONENT_COUNT, _MIN_SAMPLE_SIZE = 8192, 8


class Match(NamedTuple):
    """The best mapping between the components of a pattern and those of an object."""

    score: float
    """The reward for the shared facts, as a fraction of the reward for a copy of the pattern."""
    pairs: dict[KeyPath, KeyPath]
    """From the key path of each matched component of the pattern to that of the object's."""


def match_composites(pattern: Any, objects: Sequence[Any]) -> list[Match]:
    """Find the best partial match of a pattern in each of several structured objects.

    Components are matched by their attributes and relations, never by their names. Numbers are compared in
    standard deviations over the pattern and all the objects.

    Parameters
    ----------
    pattern : dict or list
        A composite, written as for `Labyrinth`.
    objects : sequence of dict or list
        The composites to match it to.

    Returns
    -------
    list of Match
        For each object, the `score`, which is 1 if the object contains the pattern, and the `pairs` of
        components, each given by the keys that lead to it.

    Examples
    --------
    >>> tower = {"a": {"shape": "cone"}, "b": {"shape": "cube"}, ("on", "a", "b"): True}
    >>> match_composites(tower, [{"x": {"shape": "cube"}, "y": {"shape": "cone"}, ("on", "y", "x"): True}])
    [Match(score=1.0, pairs={('a',): ('y',), ('b',): ('x',)})]
    """
    composites = parse_composites([pattern, *objects])
    facts = features.extract_facts(composites, features.KindEncoder(), grow=True)
    frame = build_frame(count_facts(take_objects(facts, np.array([0]))), scale=count_facts(facts))
    mappings = find_best_mappings(frame, take_objects(facts, np.arange(1, len(composites))))
    slots, max_score, matches = iter(mappings.slots.tolist()), float(frame.rewards.sum()), []
    for composite, score in zip(composites[1:], mappings.scores.tolist(), strict=True):
        paths = {next(slots): component.path for component in composite.components}
        pairs = {
            part.path: paths[slot] for slot, part in enumerate(composites[0].components) if slot in paths
        }
        matches.append(Match(score / max_score if max_score else 1.0, pairs))
    return matches


class SlotMappings(NamedTuple):
    """The result of matching objects to a frame."""

    slots: Integers
    """The slot of each component of each object. Surplus components get slots beyond the frame's."""
    scores: Floats
    """By object: the total reward of its mapping."""


def find_best_mappings(frame: SlotFrame, facts: FactTable) -> SlotMappings:
    """Match each object of `facts` to `frame`, independently of the others."""
    size = int(facts.sizes.max(initial=0))
    width = max(size, frame.slot_count)
    relations = np.empty(np.diff(facts.arg_offsets[facts.offsets]).max(initial=0), np.int64)
    matrices, vectors = np.empty((3, size, width)), np.empty((6, width + 2), np.int64)
    workspace = MatchWorkspace._make([*matrices, relations, *vectors, np.empty((4, width + 1))])
    mappings = SlotMappings(np.empty(facts.sizes.sum(), np.int64), np.empty(len(facts.sizes)))
    match_objects(frame, facts, workspace, *mappings)
    return mappings


def align_components(facts: FactTable, earlier: FactStatistics) -> Integers:
    """Return slots for the components of `facts` that are consistent with each other and with `earlier`."""
    return find_best_mappings(build_consensus_frame([facts], earlier), facts).slots


def build_consensus_frame(tables: Sequence[FactTable], earlier: FactStatistics) -> SlotFrame:
    """Return a frame for the objects of `tables` together with those counted in `earlier`.

    It is estimated from growing samples. Each is matched from scratch, so that early errors do not persist.
    """
    sizes, frame = tables[0].sizes, build_frame(earlier)
    if (count := len(sizes)) > 1 and (count > earlier.total or sizes.max() > frame.slot_count):
        max_size = max(_MIN_SAMPLE_SIZE, _SAMPLE_COMPONENT_COUNT * count // max(int(sizes.sum()), 1))
        sampled = np.linspace(0, count - 1, min(count, max_size)).round().astype(np.int64)
        order, size = np.append(sizes.argmax(), sampled), 1  # The largest object creates every slot.
        while size < _SAMPLE_GROWTH * len(order):
            sample = features.merge_facts([take_objects(table, order[:size]) for table in tables])
            sample = features.map_arguments(sample, find_best_mappings(frame, sample).slots)
            frame, size = build_frame(count_facts(sample, earlier)), size * _SAMPLE_GROWTH
    return frame
