"""The rules by which datapaths give each burst its priority."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from mlcc.model import FREE_LAG_S, JobName, Rule
from switch_emulator.scheduler import Forecast, Runner, Sharing, in_order

KINDS = [Rule(1, FREE_LAG_S), Rule(1, FREE_LAG_S, whole_iteration=True)]
"""A real network follows the first best, since a burst is then seldom overtaken half-way."""

CAUTIOUS = Rule(1, keeps_lag=True)
"""For jobs whose future cannot be played: it keeps closest to fair shares."""

ALIKE = 1.3
"""The factor by which contention can make the forecasts of like jobs differ."""

DUE_STEPS = 2
"""Dues are rounded to this many steps for each doubling, so that noise makes no new plan."""

TIE_BREAK = 0.2
"""The last job's bytes count for this much more than the first's. Of two like bursts that start
together, one is then ahead by more than the time that a claim is under way."""


def with_dues(jobs: list[Forecast]) -> list[Forecast]:
    """Where no weight says otherwise, a job is due what TCP would give it with like sockets.

    Equal speeds would be a loss for a job with several transfers on a link.
    """
    if len({job.weight for job in jobs}) > 1:
        return jobs
    least = min(job.pull for job in jobs)
    steps = [round(DUE_STEPS * math.log2(job.pull / least)) for job in jobs]
    return [replace(job, weight=2 ** (n / DUE_STEPS)) for job, n in zip(jobs, steps, strict=True)]


def kinds_for(jobs: Sequence[Forecast]) -> list[Rule]:
    """Among like jobs none keeps losing, and old lags would only stir up their phases."""
    times = [job.burst_s for job in jobs], [job.period_s for job in jobs]
    are_alike = all(max(own) < ALIKE * min(own) for own in times)
    return [replace(kind, keeps_lag=not are_alike) for kind in KINDS]


def rules_for(
    jobs: Sequence[Forecast], kind: Rule, classes: tuple[int, ...]
) -> dict[JobName, Rule]:
    """All get the first of the `classes`. In a lower one, no ACKs would wake a job that waits."""
    usual_weight, rules = fmean(job.weight for job in jobs), {}
    kind = replace(kind, classes=classes)
    for i, job in enumerate(jobs):
        bias = TIE_BREAK * i / max(len(jobs) - 1, 1) if job.gap_s else 0.0
        due = job.weight / usual_weight
        weight = kind.remaining_weight * (1 + bias) / due
        rules[job.name] = replace(kind, remaining_weight=weight, due=due)
    return rules


def by_priority(rules: dict[JobName, Rule]) -> Sharing:
    def speeds(time: float, sending: Sequence[Runner]) -> list[float]:
        priorities = []
        for runner in sending:
            rule = rules[runner.job.name]
            runner.lag.is_kept = rule.keeps_lag
            remaining_s = runner.remaining_s + runner.later_s * rule.whole_iteration
            priorities.append(rule.priority_s(remaining_s, runner.lag.seconds))
        order = sorted(range(len(sending)), key=priorities.__getitem__)
        return in_order([runner.job.load for runner in sending], order, {})

    return speeds
