"""How a host steers a job. kernel/tcp/turns.h and classes.h apply it to each packet."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

MIN_GRANTED_BURST_S = 0.03
"""A hand-over by grants takes about 4 ms, which is too large a part of any shorter burst."""


class Steering(IntEnum):
    """As in proto/switch.proto."""

    UNPLANNED = 0
    SHARE = 1
    GRANTS = 2
    TURNS = 3
    CLASSES = 4


@dataclass(frozen=True, slots=True)
class Rule:
    """Ranks a job's bursts against those of other jobs. The lowest rank goes first."""

    remaining_weight: float = 0.0
    age_weight: float = 0.0
    whole_iteration: bool = False
    """What remains is counted to the end of the iteration, and not of the burst."""
    offset_s: float = 0.0
    classes: tuple[int, ...] = ()
    """DSCP values, the first served first."""
    bounds_s: tuple[float, ...] = ()
    """A rank above bound i is in a class after i."""

    def rank_s(self, remaining_s: float, age_s: float) -> float:
        return self.offset_s + self.remaining_weight * remaining_s - self.age_weight * age_s

    def class_of(self, rank_s: float) -> int:
        return bisect_left(self.bounds_s, rank_s)


class Plan(NamedTuple):
    steering: Steering = Steering.UNPLANNED
    rate: float = 0.0
    """Of the job from this host, with the network to itself."""
    rule: Rule = Rule()


class Grant(NamedTuple):
    """For one transfer."""

    rate: float = math.inf
    """A ceiling."""
    waiting: bool = False
    """The ceiling is a trickle, while another job has its turn."""
    side: bool = False
    """The transfer goes to a host outside the job, so it is no part of the job's exchange."""


def lossless_class(classes: Sequence[int], weight: float) -> int:
    """An RDMA job's: the last, or one before it for each doubling of its weight.

    A queue pair keeps its class for life, so no measure could take a wrong one back. Therefore jobs
    of like weight all get the same.
    """
    return classes[max(0, len(classes) - 1 - int(math.log2(max(weight, 1.0))))]
