"""The default policy. Jobs take turns by claims, and it chooses the rule for their priorities.

No one rule suits every mix. So `plan` plays the jobs' phases forward under each, and keeps the
one with the best mean time. Under any of them, a job's lag protects its fair share.
"""

from collections.abc import Generator, Iterator, Sequence
from functools import cache
from operator import truediv
from statistics import fmean

from mlcc.model import JobName, Rule, Steering
from switch_emulator.policies.priorities import (
    CAUTIOUS,
    by_priority,
    kinds_for,
    rules_for,
    with_dues,
)
from switch_emulator.scheduler import (
    Capacity,
    Forecast,
    Group,
    JobState,
    Policy,
    Rates,
    Runner,
    Sharing,
    fair_speeds,
    simulate,
)

HORIZON_PERIODS, MIN_HORIZON_PERIODS = 40, 5
MAX_EVENTS = 6000
"""A look-ahead covers 40 of the longest period, or this many events, which take about 50 ms. With
fewer than 5 periods it would say nothing."""

UNSETTLED_LOSS = 1.05
"""While some phases may be only a part of an iteration, a smaller expected loss says nothing."""

MIN_GAIN = 0.015
"""Hosts follow a rule less exactly than the model does, so a smaller gain displaces no other."""

_Rules = dict[JobName, Rule]

_SHARE = Steering.SHARE, Rule()


class Mlcc(Policy):
    uses_claims = True

    def __init__(self) -> None:
        self._steering: dict[JobName, tuple[Steering, Rule]] = {}

    def steering(self, job: Forecast, *, alone: bool) -> tuple[Steering, Rule]:
        return _SHARE if alone else self._steering[job.name]

    def plan(self, now: float, group: Group) -> Iterator[None]:
        jobs = group.jobs
        jobs, has_period = with_dues(jobs), [bool(job.gap_s) for job in jobs]
        choices = [rules_for(jobs, kind, group.classes) for kind in kinds_for(jobs)]
        cautious = rules_for(jobs, CAUTIOUS, group.classes)
        running = {job.name: self._steering.get(job.name, _SHARE)[1] for job in jobs}
        first = choices[0] if any(has_period) else cautious
        if not (all(has_period) and self._are_left_alone(jobs)):
            self._adopt(running if all(has_period) and running in choices else first)
        yield
        if all(has_period):
            if rules := (yield from _look_ahead(now, jobs, choices, cautious)):
                self._adopt(rules)
            elif len({job.weight for job in group.jobs}) == 1:
                self._steering |= dict.fromkeys(cautious, _SHARE)
            else:
                self._adopt(first)

    def allocate(self, now: float, jobs: Sequence[JobState], links: Capacity) -> Rates:
        return {}

    def forget(self, job: JobState) -> None:
        self._steering.pop(job.name, None)

    def _are_left_alone(self, jobs: Sequence[Forecast]) -> bool:
        return all(self._steering.get(job.name) == _SHARE for job in jobs)

    def _adopt(self, rules: _Rules) -> None:
        self._steering |= {name: (Steering.TURNS, rule) for name, rule in rules.items()}


def _look_ahead(
    now: float, jobs: Sequence[Forecast], choices: Sequence[_Rules], cautious: _Rules
) -> Generator[None, None, _Rules | None]:
    """None if each of the `choices` would make the jobs slower than TCP does. Turns can
    waste links, where one job holds up others that do not meet each other."""
    events_per_s = sum(2 * len(job.bursts_s) / job.period_s for job in jobs)
    longest_s = max(job.period_s for job in jobs)
    horizon_s = min(HORIZON_PERIODS * longest_s, MAX_EVENTS / events_per_s)
    if horizon_s < MIN_HORIZON_PERIODS * longest_s:
        return cautious
    best = None
    plain = yield from simulate(now, jobs, _plain_shares(), horizon_s)
    to_beat = 1.0 if all(job.settled for job in jobs) else UNSETTLED_LOSS
    for rules in choices:
        slowdowns = yield from simulate(now, jobs, by_priority(rules), horizon_s)
        if (mean := fmean(map(truediv, slowdowns, plain))) < to_beat:
            best, to_beat = rules, mean * (1 - MIN_GAIN)
    return best


def _plain_shares() -> Sharing:
    @cache
    def speeds(*sending: Runner) -> list[float]:
        pulls = [runner.job.weight * runner.job.sockets for runner in sending]
        return fair_speeds([runner.job.load for runner in sending], pulls, {})

    return lambda time, sending: speeds(*sending)
