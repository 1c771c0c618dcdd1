"""Stretches of a job's time, as one host has measured them."""

from typing import NamedTuple

MAX_SPANS = 64
"""Of each kind in a report. Bursts that come faster than this are too short to measure a link."""


class Span(NamedTuple):
    """A burst, or a *sample*: a run of whole iterations."""

    start: float
    seconds: float
    size: int
    """A burst of no bytes stands for several that are left out."""
    iterations: int = 0
    is_unqueued: bool = False
    """The burst met no queue for a good part of its time, so no link was what limited it."""

    @property
    def end(self) -> float:
        return self.start + self.seconds
