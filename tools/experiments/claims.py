"""The result type of an experiment."""

from typing import NamedTuple


class Claim(NamedTuple):
    """A statement with its target, the figure that was measured, and whether that meets the target."""

    statement: str
    figure: str
    holds: bool
