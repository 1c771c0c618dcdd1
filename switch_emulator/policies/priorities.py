"""The rules by which datapaths give each burst its priority."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from mlcc.model import FREE_LAG_S, JobName, Rule
from switch_emulator.scheduler import Forecast, Runner, Sharing, in_order

KINDS = [
    Rule(1, free_lag_s, whole_iteration)
    for free_lag_s in (FREE_LAG_S, 0.0)
    for whole_iteration in (False, True)
]
"""A real network follows the first best, since a burst is then seldom overtaken half-way."""

CAUTIOUS = 2
"""The one of them for jobs whose future cannot be played: it keeps closest to fair shares."""

TIE_BREAK = 0.2
"""The last job's bytes count for this much more than the first's. Of two like bursts that start
together, one is then ahead by more than the time that a claim is under way."""


def rules_for(
    jobs: Sequence[Forecast], kind: Rule, classes: tuple[int, ...]
) -> dict[JobName, Rule]:
    """All get the first of the `classes`. In a lower one, no ACKs would wake a job that waits."""
    usual_weight, rules = fmean(job.weight for job in jobs), {}
    kind = replace(kind, classes=classes)
    for i, job in enumerate(jobs):
        bias = TIE_BREAK * i / max(len(jobs) - 1, 1) if job.gap_s else 0.0
        scale = usual_weight / job.weight * (1 + bias)
        rules[job.name] = replace(kind, remaining_weight=kind.remaining_weight * scale)
    return rules


def by_priority(rules: dict[JobName, Rule]) -> Sharing:
    def speeds(time: float, sending: Sequence[Runner]) -> list[float]:
        priorities = []
        for runner in sending:
            rule = rules[runner.job.name]
            remaining_s = runner.remaining_s + runner.later_s * rule.whole_iteration
            priorities.append(rule.priority_s(remaining_s, runner.lag.seconds))
        order = sorted(range(len(sending)), key=priorities.__getitem__)
        return in_order([runner.job.load for runner in sending], order, {})

    return speeds
