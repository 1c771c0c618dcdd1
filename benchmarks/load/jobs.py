"""Mock jobs: unlike rings, whose bursts really share the racks' uplinks, as a fluid.

Jobs that take turns go in the order in which their bursts would end alone. Others share evenly.
Nothing says whether steering helps: it may leave links idle, and some jobs send badly under it.
"""

import heapq
import itertools
import math
import random
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from functools import partial

from mlcc.model import PAYLOAD, Phases, Span

LINK, RACK = 12.5e9, 20
"""A rack's uplink is as fast as a host's link."""

JITTER = 0.02
HURT_SHARE, HURT_SPEED = 0.01, 0.5
"""This share of the jobs send at this speed while they are steered. One fails its group's trial."""

KEPT = 8

_NUMBERS = itertools.count(1)


class Job:
    def __init__(self, hosts: Sequence[int], born_at: float, rng: random.Random) -> None:
        self.number, self.hosts, self.born_at = next(_NUMBERS), hosts, born_at
        self.name = f"job{self.number}"
        racks = {host // RACK for host in hosts}
        self.uplinks = racks if len(racks) > 1 else set()
        self.period_s, count = math.exp(rng.uniform(-0.7, 0.7)), rng.choice([1, 1, 2, 4])
        self.burst_s = self.period_s * rng.uniform(0.05, 0.35) / count
        size = round(self.burst_s * LINK * PAYLOAD)
        self.phases = Phases((self.period_s / count - self.burst_s,) * count, (size,) * count)
        self.is_hurt, self.is_steered, self.has_left = rng.random() < HURT_SHARE, False, False
        self.bursts = deque[tuple[Span, Counter[int]]](maxlen=KEPT)
        """Each with the microseconds for which each rack's uplink has limited it."""
        self.samples = deque[Span](maxlen=KEPT)
        self.limits, self.limited_by = Counter[int](), list[int]()
        self.iterations, self.sending_s = 0, 0.0
        self.burst_start = self.iteration_start = self.left_at = self.due = 0.0
        self.phase, self.left_s, self.speed = 0, 0.0, 0.0


class Network:
    def __init__(self, rng: random.Random) -> None:
        self._rng, self._now = rng, 0.0
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._sending = defaultdict[int, list[Job]](list)  # by rack

    def add(self, job: Job, start: float) -> None:
        self._at(start, partial(self._start_burst, job))

    def advance(self, now: float) -> None:
        while self._events and self._events[0][0] <= now:
            self._now, _, action = heapq.heappop(self._events)
            action()

    def _at(self, time: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._events, (time, next(self._order), action))

    def _start_burst(self, job: Job) -> None:
        now = self._now
        if job.has_left:
            return
        if not job.phase:
            if start := job.iteration_start:
                job.samples.append(Span(start, now - start, job.phases.volume, 1))
                job.iterations += 1
            job.iteration_start = now
        job.burst_start, job.left_at, job.due = now, now, now + job.burst_s
        job.left_s, job.speed, job.limits = job.burst_s, 0.0, Counter()
        for rack in job.uplinks:
            self._sending[rack].append(job)
        self._share(job, job)

    def _end_burst(self, job: Job, planned_at: float) -> None:
        if planned_at != job.left_at or not job.speed:
            return  # its speed has been set anew since
        self._book(job)
        now, job.speed = self._now, 0.0
        span = Span(job.burst_start, now - job.burst_start, job.phases.sizes[0])
        job.bursts.append((span, job.limits))
        job.sending_s += now - job.burst_start
        job.phase = (job.phase + 1) % len(job.phases.sizes)
        for rack in job.uplinks:
            self._sending[rack].remove(job)
        self._share(job)
        silence_s = job.phases.silences_s[job.phase] * self._rng.gauss(1, JITTER)
        self._at(now + silence_s, partial(self._start_burst, job))

    def _share(self, changed: Job, *more: Job) -> None:
        now = self._now
        for job in dict.fromkeys([*more, *(j for r in changed.uplinks for j in self._sending[r])]):
            self._book(job)
            speeds = {rack: self._speed(job, self._sending[rack]) for rack in job.uplinks}
            job.speed = min(speeds.values(), default=1.0)
            job.limited_by = [rack for rack, speed in speeds.items() if speed == job.speed]
            if job.is_hurt and job.is_steered:
                job.speed, job.limited_by = job.speed * HURT_SPEED, []
            if job.speed:
                self._at(now + job.left_s / job.speed, partial(self._end_burst, job, now))

    def _book(self, job: Job) -> None:
        elapsed_s, job.left_at = self._now - job.left_at, self._now
        job.left_s -= job.speed * elapsed_s
        job.limits.update(dict.fromkeys(job.limited_by, round(elapsed_s * 1e6)))

    @staticmethod
    def _speed(job: Job, sending: Sequence[Job]) -> float:
        plain = sum(not other.is_steered for other in sending)
        if job.is_steered and any(other.is_steered and other.due < job.due for other in sending):
            return 0.0
        return 1 / (plain + (plain < len(sending)))
