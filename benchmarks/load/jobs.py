"""Mock jobs. Two share their hosts: steered they run as if alone, and else they collide."""

import itertools
import struct
from collections import deque
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from mlcc.model import PAYLOAD
from mlcc.rpc import switch_pb2

LINK, PERIOD_S = 12.5e9, 1.0

LEARNED_S, SETTLED_S = 2.5, 4.5
"""When a real agent would know a new job's phases, and believe them."""

BURSTS, SAMPLES = (
    switch_pb2.JobReport.BURSTS_FIELD_NUMBER,
    switch_pb2.JobReport.SAMPLES_FIELD_NUMBER,
)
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


class Iteration(NamedTuple):
    start: float
    end: float
    burst_s: float


@cache
def _span_tail(size: int, iterations: int) -> bytes:
    return switch_pb2.Span(size=size, iterations=iterations).SerializeToString()


def _span(field: int, start: float, seconds: float, size: int, iterations: int = 0) -> bytes:
    """As a field of a report. Making a message of each would take most of the generator's time."""
    tail = _span_tail(size, iterations)
    return struct.pack("<BBBdBf", field << 3 | 2, 14 + len(tail), 9, start, 21, seconds) + tail


@dataclass(eq=False)
class Job:
    shape: Shape
    born_at: float
    is_mesh: bool = False
    number: int = field(default_factory=lambda: next(_NUMBERS))
    iterations: deque[Iteration] = field(default_factory=lambda: deque(maxlen=9))
    plans: dict[object, int] = field(default_factory=dict)
    """Each host's steering."""

    @property
    def name(self) -> str:
        return f"job{self.number}"

    def add_iteration(self, start: float, offset_s: float, collides: bool) -> float:
        """Returns its length."""
        burst_s = self.shape.burst_s * (1 + collides)
        seconds = self.shape.bursts * (burst_s + self.shape.silence_s)
        self.iterations.append(Iteration(start + offset_s, start + offset_s + seconds, burst_s))
        return seconds

    def add_demand(self, message: switch_pb2.AgentMessage, peer: str) -> None:
        demand = message.demands.add(id=self.number, job=self.name, sockets=4, active=True)
        demand.destination, demand.summary = "*" if self.is_mesh else peer, True
        if message.clock > self.born_at + LEARNED_S:
            demand.volume, demand.period = self.shape.volume, PERIOD_S
            demand.gap = self.shape.silence_s

    def add_report(self, message: switch_pb2.AgentMessage, since: float, phases: bool) -> None:
        """As an agent's outbox would hold it."""
        report, now, shape = message.jobs.add(job=self.name, gpus=8), message.clock, self.shape
        ended = [own for own in self.iterations if since < own.end <= now]
        size, silence_s, spans = shape.size, shape.silence_s, []
        if len(ended) > (kept := max(1, 7 // shape.bursts)):
            first = since - PERIOD_S if since else ended[0].start
            spans.append(_span(BURSTS, first, ended[-kept].start - first, 0))
        for start, _, burst_s in ended[-kept:]:
            for i in range(shape.bursts):
                spans.append(_span(BURSTS, start + i * (burst_s + silence_s), burst_s, size))
        report.burst_start = max((own.end for own in self.iterations if own.end <= now), default=0)
        if now > self.born_at + LEARNED_S:
            ended = [own for own in self.iterations if own.end <= now] if phases else ended
            spans += [
                _span(SAMPLES, start, end - start, shape.volume, 1) for start, end, _ in ended
            ]
            if phases:
                report.phases.silences.extend([shape.silence_s] * shape.bursts)
                report.phases.sizes.extend([shape.size] * shape.bursts)
        report.MergeFromString(b"".join(spans))
        report.period = PERIOD_S * (now > self.born_at + SETTLED_S)
