"""Mock jobs. Two share their hosts: steered they run as if alone, and else they collide."""

import itertools
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from mlcc.model import PAYLOAD
from mlcc.rpc import switch_pb2

LINK, PERIOD_S = 12.5e9, 1.0

LEARNED_S, SETTLED_S = 2.5, 4.5
"""When a real agent would know a new job's phases, and believe them."""

_NUMBERS = itertools.count(1)


class Shape(NamedTuple):
    bursts: int
    burst_s: float

    @property
    def silence_s(self) -> float:
        return PERIOD_S / self.bursts - self.burst_s

    @property
    def size(self) -> int:
        return round(self.burst_s * LINK * PAYLOAD)

    @property
    def volume(self) -> int:
        return self.bursts * self.size


SHORT_BURSTS, LONG_BURSTS = Shape(4, 0.06), Shape(1, 0.2)
"""Hosts order the first by a plan, and the second need grants."""


@dataclass(eq=False)
class Job:
    shape: Shape
    born_at: float
    is_mesh: bool = False
    number: int = field(default_factory=lambda: next(_NUMBERS))
    bursts: deque[switch_pb2.Span] = field(default_factory=lambda: deque(maxlen=16))
    laps: deque[switch_pb2.Span] = field(default_factory=lambda: deque(maxlen=8))
    plans: dict[object, int] = field(default_factory=dict)
    """Each host's steering."""
    progress: tuple[bool, float] = False, 0.0
    """Under grants: whether it is sending, and the share that it has sent."""

    @property
    def name(self) -> str:
        return f"job{self.number}"

    def add_iteration(self, start: float, offset_s: float, collides: bool) -> float:
        """Returns its length."""
        shape = self.shape
        burst_s = shape.burst_s * (1 + collides)
        step_s = burst_s + shape.silence_s
        for i in range(shape.bursts):
            at = start + offset_s + i * step_s
            self.bursts.append(switch_pb2.Span(start=at, seconds=burst_s, size=shape.size))
        seconds = shape.bursts * step_s
        self.laps.append(
            switch_pb2.Span(
                start=start + offset_s, seconds=seconds, size=shape.volume, iterations=1
            )
        )
        return seconds

    def add_demand(
        self, message: switch_pb2.AgentMessage, peer: str, *, takes_grants: bool
    ) -> None:
        demand = message.demands.add(id=self.number, job=self.name, sockets=4, active=True)
        demand.destination, demand.summary = "*" if self.is_mesh else peer, not takes_grants
        if message.clock > self.born_at + LEARNED_S:
            demand.volume, demand.period = self.shape.volume, PERIOD_S
            demand.gap = self.shape.silence_s
        if takes_grants:
            demand.active, demand.sent = self.progress[0], round(self.progress[1] * demand.volume)

    def add_report(self, message: switch_pb2.AgentMessage, since: float, phases: bool) -> None:
        """As an agent's outbox would hold it."""
        report, now, shape = message.jobs.add(job=self.name, gpus=8), message.clock, self.shape
        ended = [b for b in self.bursts if b.start + b.seconds + shape.silence_s <= now]
        bursts = [b for b in ended if b.start + b.seconds + shape.silence_s > since]
        if len(bursts) > 8:
            report.bursts.add(start=since - PERIOD_S, seconds=bursts[-7].start - since + PERIOD_S)
            bursts = bursts[-7:]
        report.bursts.extend(bursts)
        if ended:
            report.burst_start = ended[-1].start + ended[-1].seconds + shape.silence_s
        if now > self.born_at + LEARNED_S:
            since = 0.0 if phases else since
            report.laps.extend(lap for lap in self.laps if since < lap.start + lap.seconds <= now)
            if phases:
                report.phases.silences.extend([shape.silence_s] * shape.bursts)
                report.phases.sizes.extend([shape.size] * shape.bursts)
        report.period = PERIOD_S * (now > self.born_at + SETTLED_S)
