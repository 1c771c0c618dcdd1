"""Crux (Cao et al., SIGCOMM 2024, section 4): a fixed priority by corrected GPU intensity.

    priority = correction * (compute time / time on the bottleneck link)

The paper counts compute in operations. Agents cannot see those, so time stands in, times the job's
weight. The correction compares a job with a reference, the one that sends most, the two alone on a
link: it is the link time that the job gains by going first, over what the reference gains.

On a fabric with classes, each job keeps one class, as in the paper. Elsewhere grants stand in.
"""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from itertools import combinations

from mlcc.model import JobName, Rule, Steering
from switch_emulator.scheduler import (
    Forecast,
    Group,
    JobState,
    Load,
    Runner,
    Spare,
    TurnPolicy,
    in_order,
    simulate,
)

HORIZON_PERIODS = 40
MAX_BURSTS = 4000
"""The comparison of two jobs covers 40 of the longer period, or this many bursts."""


class Crux(TurnPolicy):
    def __init__(self) -> None:
        self._corrections: dict[JobName, float] = {}
        self._rules: dict[JobName, Rule] = {}

    def speeds(
        self, now: float, jobs: Sequence[JobState], loads: Sequence[Load], spare: Spare
    ) -> list[float]:
        return in_order(
            loads, sorted(range(len(jobs)), key=lambda i: -self._priority(jobs[i])), spare
        )

    def steering(self, job: Forecast, *, alone: bool) -> tuple[Steering, Rule]:
        if alone or job.name not in self._rules:
            return Steering.GRANTS, Rule()
        return Steering.CLASSES, self._rules[job.name]

    def plan(self, now: float, group: Group) -> Iterator[None]:
        jobs = group.jobs
        reference = max(jobs, key=lambda job: job.burst_s)
        self._corrections[reference.name] = 1.0
        for job in jobs:
            self._rules.pop(job.name, None)
            if job is not reference:
                ahead = yield from _link_time(now, job, reference)
                behind = yield from _link_time(now, reference, job)
                gain, reference_gain = ahead[0] - behind[1], behind[0] - ahead[1]
                decided = gain > 0 and reference_gain > 0
                self._corrections[job.name] = gain / reference_gain if decided else 1.0
        if (classes := group.classes) and not any(job.is_rdma for job in jobs):
            jobs = sorted(jobs, key=self._priority, reverse=True)
            for job, level in zip(jobs, compress(jobs, len(classes)), strict=True):
                self._rules[job.name] = Rule(classes=classes, level=level)

    def forget(self, job: JobState) -> None:
        self._corrections.pop(job.name, None)
        self._rules.pop(job.name, None)

    def _priority(self, job: JobState | Forecast) -> float:
        return self._corrections.get(job.name, 1.0) * _intensity(job)


def compress(jobs: Sequence[Forecast], levels: int) -> list[int]:
    """The level of each of `jobs`, which are in order of priority (the paper's Algorithm 1).

    Two jobs that share a link and a level cost the intensity of the first. This cuts the order into
    the runs that cost least. The paper also tries other orders that keep each such pair's.
    """
    links = [{link for link, _ in job.load} for job in jobs]

    def cost(start: int, end: int) -> float:
        pairs = combinations(range(start, end), 2)
        return sum(_intensity(jobs[i]) for i, j in pairs if links[i] & links[j])

    costs = {(a, b): cost(a, b) for b in range(len(jobs) + 1) for a in range(b + 1)}
    best = [(costs[0, end], [0] * end) for end in range(len(jobs) + 1)]  # for each first part
    for level in range(1, levels):
        best = [
            min((best[a][0] + costs[a, b], best[a][1] + [level] * (b - a)) for a in range(b + 1))
            for b in range(len(jobs) + 1)
        ]
    return best[-1][1]


def _intensity(job: JobState | Forecast) -> float:
    return job.weight * job.gap_s / job.burst_s


def _link_time(now: float, first: Forecast, second: Forecast) -> Generator[None, None, list[float]]:
    """The share of one link's time that each gets, with `first` ahead."""

    def first_goes(time: float, sending: Sequence[Runner]) -> list[float]:
        return [1.0, 0.0]

    pair = [replace(job, next_start=now + job.silences_s[0]) for job in (first, second)]
    bursts_per_s = sum(len(job.bursts_s) / job.period_s for job in pair)
    horizon_s = min(HORIZON_PERIODS * max(job.period_s for job in pair), MAX_BURSTS / bursts_per_s)
    slowdowns = yield from simulate(now, pair, first_goes, horizon_s)
    return [job.burst_s / job.period_s / s for job, s in zip(pair, slowdowns, strict=True)]
