"""Estimates iteration times in a steady stretch of a trace, without simulating months of them.

Jobs that share links are simulated for a few periods. Each job's slowdown is filed under its
*situation*: its kind, how much of the time it sends, and how much its rivals do. A later stretch
is simulated only if some job's situation is new, and else read from that file.
"""

import math
import random
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from mlcc.model import Link, Topology, islands
from mlcc_lab.simulator import Routes, Simulation, job_load
from mlcc_workloads.scenarios import JobSpec
from switch_emulator.policies import Fair
from switch_emulator.scheduler import Policy

WARM_UP_PERIODS = 8
PERIODS = 16
"""Of the longest, alone. Agents learn and the switch plans in the first; the second count."""

AUDIT_PERIODS = 48

MAX_WHOLE = 8
"""Of a larger island, only a job and those that it meets itself are simulated."""

LOAD_STEP = 1.4
LEAST_LOAD = 0.1
"""Loads are told apart by this factor, and from this share of the time."""


@dataclass(frozen=True, eq=False)
class Spanning:
    """A job that spans hosts."""

    spec: JobSpec
    routes: Routes
    load: dict[Link, float]
    burst_s: float

    @classmethod
    def of(cls, spec: JobSpec, topology: Topology, routes: Routes) -> "Spanning":
        return cls(spec, routes, *job_load(spec, topology, routes))

    @property
    def alone_s(self) -> float:
        return self.spec.compute + self.burst_s


class Situation(NamedTuple):
    kind: Hashable
    own_load: int
    rival_load: int


class Sampler:
    def __init__(self, topology: Topology, new_policy: Callable[[], Policy], seed: int) -> None:
        self.simulations = 0
        self._topology = topology
        self._new_policy = new_policy
        self._rng = random.Random(seed)
        self._seen: dict[Situation, list[float]] = {}
        self._estimates: dict[tuple[Spanning, ...], list[float]] = {}

    def slowdowns(self, jobs: Sequence[Spanning]) -> dict[Spanning, float]:
        """Of the jobs that contend, while exactly `jobs` run."""
        wanted: dict[Link, float] = {}
        for job in jobs:
            for link, share in job.load.items():
                wanted[link] = wanted.get(link, 0.0) + share
        crowded = [[link for link in job.load if wanted[link] > 1 + 1e-9] for job in jobs]
        slowdowns: dict[Spanning, float] = {}
        for members in islands(crowded):
            if len(island := tuple(jobs[i] for i in members)) > 1:
                if island not in self._estimates:
                    self._estimates[island] = self._estimate(island)
                slowdowns.update(zip(island, self._estimates[island], strict=True))
        return slowdowns

    def audit(self, count: int) -> list[tuple[float, float]]:
        """Simulates `count` random islands at length. Returns each job's estimate and its truth."""
        chosen = self._rng.sample(list(self._estimates), min(count, len(self._estimates)))
        return [
            (estimate, truth)
            for island in chosen
            for estimate, truth in zip(
                self._estimates[island], self._simulate(island, AUDIT_PERIODS), strict=True
            )
        ]

    def _estimate(self, island: Sequence[Spanning]) -> list[float]:
        situations = {job: _situation(job, island) for job in island}
        for job, situation in situations.items():
            if situation in self._seen:
                continue
            self.simulations += 1
            part = island if len(island) <= MAX_WHOLE else _with_rivals(job, island)
            slowdowns = self._simulate(part, PERIODS)
            for member, slowdown in zip(part, slowdowns, strict=True):
                if _situation(member, part) == situations[member]:
                    self._seen.setdefault(situations[member], []).append(slowdown)
            if part is island:
                return slowdowns
        return [fmean(self._seen[situation]) for situation in situations.values()]

    def _simulate(self, island: Sequence[Spanning], periods: int) -> list[float]:
        """Jobs start at random phases, as jobs that arrived hours apart would be in."""
        specs = [
            j.spec.model_copy(update={"start": self._rng.uniform(0, j.alone_s)}) for j in island
        ]
        longest_s, routes = max(j.alone_s for j in island), {j.spec.name: j.routes for j in island}
        simulation = Simulation(self._topology, specs, self._new_policy(), routes=routes)
        times = simulation.run(WARM_UP_PERIODS, until_s=(WARM_UP_PERIODS + periods) * longest_s)
        slowdowns = []
        for job, own in zip(island, times, strict=True):
            counted = max(2, sum(mark > WARM_UP_PERIODS * longest_s for mark in own.marks_s))
            # Alone it draws the same jitter and sizes, which would otherwise hide a small slowdown.
            alone = Simulation(self._topology, [job.spec], Fair(), routes=routes)
            alone_s = alone.run(len(own.iterations_s))[0].iterations_s[-counted:]
            slowdowns.append(fmean(own.iterations_s[-counted:]) / fmean(alone_s))
        return slowdowns


def _with_rivals(job: Spanning, island: Sequence[Spanning]) -> list[Spanning]:
    return [other for other in island if not other.load.keys().isdisjoint(job.load)]


def _situation(job: Spanning, island: Sequence[Spanning]) -> Situation:
    def busy(user: Spanning, link: Link) -> float:
        return user.load.get(link, 0.0) * user.burst_s / user.alone_s

    def step(load: float) -> int:
        return round(math.log(max(load / LEAST_LOAD, 1), LOAD_STEP))

    rivals = [other for other in island if other is not job]
    most = max(share * sum(busy(r, link) for r in rivals) for link, share in job.load.items())
    kind = job.spec.pattern, len(job.spec.schedule())
    return Situation(kind, step(job.burst_s / job.alone_s), step(most))
