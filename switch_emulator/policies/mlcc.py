"""The default policy. Jobs take turns by claims, and it chooses the rule for their priorities.

No one rule suits every mix. So `plan` plays the jobs' phases forward under each, and under equal
shares. It keeps the one with the least weighted mean slowdown that spares every job.

The verbs library makes no claims. A group with an RDMA job gets ceilings, and its most valuable
jobs go first:

    value = weight * slowdown^5 * sqrt(period / burst / remaining)
"""

import math
from collections.abc import Generator, Iterator, Sequence
from functools import cache
from statistics import fmean

from mlcc.model import MIN_GRANTED_BURST_S, JobName, Rule, Steering
from switch_emulator.policies.priorities import CAUTIOUS, KINDS, by_priority, rules_for
from switch_emulator.scheduler import (
    Forecast,
    Group,
    JobState,
    Load,
    Runner,
    Sharing,
    Spare,
    TurnPolicy,
    by_value,
    fair_speeds,
    simulate,
)

HORIZON_PERIODS, MIN_HORIZON_PERIODS = 40, 5
MAX_EVENTS = 6000
"""A look-ahead covers 40 of the longest period, or this many events, which take about 50 ms. With
fewer than 5 periods it would say nothing."""

JOB_MARGIN = 1.05
"""How much slower than under equal shares any job may be expected to get. The switch ends steering
that costs one more than 7%."""

MIN_GAIN = 0.015
"""Hosts follow a rule less exactly than the model does, so a smaller gain displaces no other."""

MIN_REMAINING = 0.01
"""Of a burst. The estimate of what is left is no better than this."""

_SHARE, _GRANTS = (Steering.SHARE, Rule()), (Steering.GRANTS, Rule())


class Mlcc(TurnPolicy):
    uses_claims = True

    def __init__(self) -> None:
        self._steering: dict[JobName, tuple[Steering, Rule]] = {}

    def steering(self, job: Forecast, *, alone: bool) -> tuple[Steering, Rule]:
        return _SHARE if alone else self._steering[job.name]

    def plan(self, now: float, group: Group) -> Iterator[None]:
        jobs = group.jobs
        if any(job.is_rdma for job in jobs):
            for job in jobs:
                is_long = job.typical_burst_s >= MIN_GRANTED_BURST_S
                self._steering[job.name] = _GRANTS if is_long else _SHARE
            return
        choices = [rules_for(jobs, kind, group.classes) for kind in KINDS]
        is_known = len(jobs) > 1 and all(job.gap_s for job in jobs)
        running = {job.name: self._steering.get(job.name, _SHARE)[1] for job in jobs}
        first = choices[0 if any(job.gap_s for job in jobs) else CAUTIOUS]
        self._adopt(jobs, running if is_known and running in choices else first)
        yield
        if is_known:
            self._adopt(jobs, (yield from _look_ahead(now, jobs, choices)))

    def speeds(
        self, now: float, jobs: Sequence[JobState], loads: Sequence[Load], spare: Spare
    ) -> list[float]:
        def value(job: JobState) -> float:
            left_s = max(job.remaining_s(now), MIN_REMAINING * job.burst_s)
            urgency = math.sqrt((job.burst_s + job.gap_s) / job.burst_s / left_s)
            return job.weight * min(job.slowdown(now), 1e6) ** 5 * urgency

        return by_value(loads, list(map(value, jobs)), spare)

    def forget(self, job: JobState) -> None:
        self._steering.pop(job.name, None)

    def _adopt(self, jobs: Sequence[Forecast], rules: dict[JobName, Rule] | None) -> None:
        for job in jobs:
            self._steering[job.name] = (Steering.TURNS, rules[job.name]) if rules else _SHARE


def _look_ahead(
    now: float, jobs: Sequence[Forecast], choices: Sequence[dict[JobName, Rule]]
) -> Generator[None, None, dict[JobName, Rule] | None]:
    """None if each of the `choices` would harm some job."""
    events_per_s = sum(2 * len(job.bursts_s) / job.period_s for job in jobs)
    longest_s = max(job.period_s for job in jobs)
    horizon_s = min(HORIZON_PERIODS * longest_s, MAX_EVENTS / events_per_s)
    if horizon_s < MIN_HORIZON_PERIODS * longest_s:
        return choices[CAUTIOUS]
    weights, best, to_beat = [job.weight for job in jobs], None, math.inf
    equal = yield from simulate(now, jobs, _equal_shares(), horizon_s)
    for rules in choices:
        slowdowns = yield from simulate(now, jobs, by_priority(rules), horizon_s)
        spares_all = all(a <= JOB_MARGIN * b for a, b in zip(slowdowns, equal, strict=True))
        if spares_all and (mean := fmean(slowdowns, weights)) < to_beat:
            best, to_beat = rules, mean * (1 - MIN_GAIN)
    return best


def _equal_shares() -> Sharing:
    @cache
    def speeds(*sending: Runner) -> list[float]:
        return fair_speeds([r.job.load for r in sending], [r.job.weight for r in sending], {})

    return lambda time, sending: speeds(*sending)
