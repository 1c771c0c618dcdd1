"""A mock cluster, on which jobs come and go. Each host belongs to one job."""

import asyncio
import random
import time
from collections.abc import Iterator, Sequence
from functools import partial

from load.agents import LEARNED_PERIODS, SETTLED_S, Agent, Record
from load.jobs import RACK, Job, Network
from mlcc.model import Steering

POD = 50 * RACK
"""A job stays among this many hosts."""

CROSSING, RACKS, WIDTHS = 1 / 3, [2, 2, 2, 3], [2, 4, 4, 8, 8, 16]
"""This share of the jobs have their hosts in several racks."""

LIFE_S, VACANT_S = 1000.0, 3.0
"""A job's mean life is far shorter than a real one's. Its hosts get the next one this soon."""


class Cluster:
    def __init__(self, hosts: int) -> None:
        self.rng, self.record = random.Random(0), Record()
        self.network = Network(random.Random(1))
        self.agents = [Agent(n, self.network, self.record, self._note_plan) for n in range(hosts)]
        self.jobs: list[Job] = []
        self._joined_at: dict[Job, float] = {}  # of new jobs that meet some that take turns

    def fill(self, hosts: int) -> None:
        """The first hosts get jobs that have been running for a while."""
        now = time.monotonic()
        for first in range(0, hosts, POD):
            for place in self._places(range(first, min(first + POD, hosts))):
                self._start(Job(place, now - 60, self.rng), now - self.rng.uniform(10, 12))

    async def replace_jobs(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            await asyncio.sleep(self.rng.expovariate(len(self.jobs) / LIFE_S))
            job = self.jobs.pop(self.rng.randrange(len(self.jobs)))
            job.has_left = True
            for host in job.hosts:
                self.agents[host].run(None)
            loop.call_later(VACANT_S, self._arrive, job.hosts)

    def _arrive(self, hosts: Sequence[int]) -> None:
        self._start(job := Job(hosts, now := time.monotonic(), self.rng), now)
        learned_s = LEARNED_PERIODS * job.period_s + 0.01
        for after_s in (learned_s, learned_s + SETTLED_S):
            asyncio.get_running_loop().call_later(after_s, partial(self._tell, job))
        if any(other.is_steered and other.uplinks & job.uplinks for other in self.jobs):
            self._joined_at[job] = now

    def _start(self, job: Job, at: float) -> None:
        self.jobs.append(job)
        self.network.add(job, at)
        for host in job.hosts:
            self.agents[host].run(job)

    def _tell(self, job: Job) -> None:
        for host in () if job.has_left else job.hosts:
            self.agents[host].tell()

    def _note_plan(self, job: Job) -> None:
        """A ring has one host in each rack that sends over its uplink."""
        self.network.advance(now := time.monotonic())
        job.is_steered = any(self.agents[h].plan.steering is Steering.TURNS for h in job.hosts)
        if job.is_steered and job in self._joined_at:
            self.record.times_s["joining turns"].append(now - self._joined_at.pop(job))

    def _places(self, hosts: range) -> Iterator[list[int]]:
        racks = [list(hosts[first : first + RACK]) for first in range(0, len(hosts), RACK)]
        while racks := [free for free in racks if len(free) > 1]:
            count = self.rng.choice(RACKS) if self.rng.random() < CROSSING else 1
            width, place = self.rng.choice(WIDTHS), []
            for free in self.rng.sample(racks, min(count, len(racks))):
                part = max(width // count, 1 + (len(racks) == 1))
                place += free[:part]
                del free[:part]
            yield place
