"""How a host steers a job. kernel/ccp/claims.h and kernel/tcp/classes.h apply it to each packet."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

MIN_GRANTED_BURST_S = 0.03
"""A hand-over by grants takes about 4 ms, which is too large a part of any shorter burst."""

KEPT_LAG_S, MIN_MEMORY_S, MEMORY_BURSTS, KEPT_MEMORIES = 0.75, 2**31 / 1e9, 8, 16
"""How a lag fades, as in the datapath."""

FREE_LAG_S = 0.25
"""Enough for three jobs with bursts of 0.15 s to slide into phase. Where lags are kept, a job
that stayed this far behind its fair share would lose under 1%."""

MAX_OVERRUN_S = 2**28 / 1e9
"""A burst that runs past its goal is expected to last as long again, but no longer than this."""


class Steering(IntEnum):
    """As in proto/switch.proto."""

    UNPLANNED = 0
    SHARE = 1
    GRANTS = 2
    TURNS = 3
    CLASSES = 4


@dataclass(frozen=True, slots=True)
class Rule:
    """Gives a job's bursts their priority. The lowest goes first."""

    remaining_weight: float = 0.0
    free_lag_s: float = 0.0
    """Of a lag either way, this much does not count."""
    whole_iteration: bool = False
    """What remains is counted to the end of the iteration, and not of the burst."""
    classes: tuple[int, ...] = ()
    """DSCP values, the first served first."""
    level: int = 0
    """The job's place among those."""
    keeps_lag: bool = False
    """A small lag fades slowly, so that no job keeps losing even a little."""
    due: float = 1.0
    """Its fair speed, over that of its rivals. Hosts get it as the weights of `Rival`."""

    def priority_s(self, remaining_s: float, lag_s: float) -> float:
        counted_s = math.copysign(max(abs(lag_s) - self.free_lag_s, 0.0), lag_s)
        return self.remaining_weight * remaining_s - counted_s


@dataclass(slots=True)
class Lag:
    """How far a job is behind its fair share of its links, in time at its full speed. It fades."""

    seconds: float = 0.0
    at: float = 0.0
    is_kept: bool = False

    def book(self, now: float, owed_s: float, burst_s: float) -> None:
        memory_s = max(MIN_MEMORY_S, MEMORY_BURSTS * burst_s)
        kept_s = max(-KEPT_LAG_S, min(self.seconds, KEPT_LAG_S)) * self.is_kept
        fading = (self.at - now) / memory_s
        self.seconds = (self.seconds - kept_s) * math.exp(fading) + owed_s
        self.seconds, self.at = self.seconds + kept_s * math.exp(fading / KEPT_MEMORIES), now


class Voice(NamedTuple):
    """One host's claims for one job. It gets another id whenever its listeners change."""

    id: int
    host: str
    listeners: tuple[str, ...] = ()
    """To which the plan's own host sends them, or passes them on. Agents get HOST:PORT."""
    key: bytes = b""


class Rival(NamedTuple):
    voice: int
    share: float
    wins_ties: bool
    weight: float = 1.0
    """Over that of the job whose rival it is."""


class Contest(NamedTuple):
    """A link on which jobs meet. A share of it is what a job takes with the network to itself."""

    share: float
    rivals: tuple[Rival, ...]


class Part(NamedTuple):
    """A job's exchange, its uploads or its downloads, on one host."""

    rate: float = 0.0
    """With the network to itself."""
    contests: tuple[Contest, ...] = ()


class Plan(NamedTuple):
    steering: Steering = Steering.UNPLANNED
    rule: Rule = Rule()
    exchange: Part = Part()
    uploads: Part = Part()
    downloads: Part = Part()
    own_voice: int = 0
    leader_voice: int = 0
    """That has the job's priority, if it is another host's."""
    voices: tuple[Voice, ...] = ()
    free_transfers: frozenset[int] = frozenset()
    """They cross no contended link."""

    @property
    def parts(self) -> tuple[Part, Part, Part]:
        """In the order of `Traffic`."""
        return self.exchange, self.uploads, self.downloads

    def scaled(self, factor: float) -> "Plan":
        """With its rates in another unit."""
        exchange, uploads, downloads = (p._replace(rate=p.rate * factor) for p in self.parts)
        return self._replace(exchange=exchange, uploads=uploads, downloads=downloads)


class Grant(NamedTuple):
    """For one transfer."""

    rate: float = math.inf
    """A ceiling."""
    waiting: bool = False
    """The ceiling is a trickle, while another job has its turn."""
    side: bool = False
    """The transfer is with a host outside the job, so it is no part of the job's exchange."""


def lossless_class(classes: Sequence[int], weight: float) -> int:
    """An RDMA job's: the last, or one before it for each doubling of its weight.

    A queue pair keeps its class for life, so no measure could take a wrong one back. Therefore jobs
    of like weight all get the same.
    """
    return classes[max(0, len(classes) - 1 - int(math.log2(max(weight, 1.0))))]
