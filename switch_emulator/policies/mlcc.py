"""The default policy. It looks ahead for each group of jobs that can meet, and picks a way.

Where the datapath can order the group, on its hosts' NICs or by the fabric's classes, it ranks each
burst by one of the rules in ranks.py. Otherwise, of the jobs that are sending, the switch grants
the most valuable set that fits:

    value = weight * slowdown^fairness * (period / burst)^(1 - urgency) / remaining^urgency

`period / burst` is the progress that a second of the link buys a job, which is what counts on a
link that is always full. `1 / remaining` finishes bursts, which is what counts on one that is not.
A job's recent slowdown raises its value without bound, so none starves.

No one way suits every mix. So `plan` plays the jobs' phases forward under each, and under equal
shares. It keeps the one with the least weighted mean slowdown that spares every job.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from statistics import fmean
from typing import NamedTuple

from mlcc.model import Rule, Steering
from switch_emulator.policies.ranks import by_rank, kinds_for, rules_for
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

MIN_REMAINING = 0.01
"""Of a burst. The estimate of what is left is no better than this."""

HORIZON_PERIODS, MIN_HORIZON_PERIODS = 40, 5
MAX_EVENTS = 6000
"""A look-ahead covers 40 of the longest period, or this many events, which take about 50 ms. With
fewer than 5 periods it would say nothing."""

HAND_OVER_S = 0.002
"""What grants cost each burst. A hand-over takes twice that, but not every burst has one."""

MAX_CLASS_BURST_S = 0.15
"""A job in a worse class gets no ACKs, and TCP times out after 0.2 s. Longer bursts get grants."""

MAX_TURN_BURST_S = 0.08
"""Longer bursts get grants too. A hand-over costs them little, and pacing works wherever the queue
builds. Turns need it in the host's own NIC, which a peer's slower link can put an end to."""

JOB_MARGIN = 1.05
"""How much slower than under equal shares any job may be expected to get. The switch ends steering
that costs one more than 7%."""

MIN_GAIN = 0.003
"""A look-ahead is no more exact than this, so a smaller gain does not displace an earlier way."""

RULE_GAIN = 0.015
"""The same for a rule, which hosts follow less exactly than the model does."""


class Setting(NamedTuple):
    fairness: float
    urgency: float

    def value(self, job: JobState | Forecast, slowdown: float, remaining_s: float) -> float:
        left_s = max(remaining_s, MIN_REMAINING * job.burst_s)
        progress_bought = (job.burst_s + job.gap_s) / job.burst_s
        value: float = min(slowdown, 1e6) ** self.fairness / left_s**self.urgency
        return job.weight * value * float(progress_bought ** (1 - self.urgency))

    def speeds(self, time: float, sending: Sequence[Runner]) -> list[float]:
        values = [self.value(r.job, r.slowdown, r.remaining_s + r.later_s) for r in sending]
        return by_value([runner.job.load for runner in sending], values, {})


SETTINGS = [Setting(*s) for s in [(5, 0.5), (3, 0.5), (3, 0.25), (3, 0), (8, 0.2), (3, 0.75)]]
"""They range from finishing bursts to filling the link. The first holds until there is a plan."""

Way = Setting | dict[str, Rule] | None
"""Grants by value, each job's rule for the datapath, or grants of equal shares."""


class Mlcc(TurnPolicy):
    def __init__(self) -> None:
        self._ways: dict[str, Way] = {}

    def speeds(
        self, now: float, jobs: Sequence[JobState], loads: Sequence[Load], spare: Spare
    ) -> list[float]:
        way = self._ways.get(jobs[0].name, SETTINGS[0])
        if way is None:
            return fair_speeds(loads, [job.weight for job in jobs], spare)
        setting = way if isinstance(way, Setting) else SETTINGS[0]
        values = [setting.value(job, job.slowdown(now), job.remaining_s(now)) for job in jobs]
        return by_value(loads, values, spare)

    def steering(self, job: Forecast, *, alone: bool) -> tuple[Steering, Rule]:
        if not alone and isinstance(rules := self._ways.get(job.name), dict):
            rule = rules[job.name]
            return Steering.CLASSES if rule.classes else Steering.TURNS, rule
        return Steering.GRANTS if job.is_worth_grants else Steering.SHARE, Rule()

    def plan(self, now: float, group: Group) -> Iterator[None]:
        jobs, ways = group.jobs, _ways_for(group)
        if not all(job.settled and self._ways.get(job.name) in ways for job in jobs):
            self._ways |= {job.name: ways[0] for job in jobs}
        yield
        if not isinstance(ways[0], dict):
            jobs = [job for job in jobs if job.is_worth_grants]
        if len(jobs) < 2 or not all(job.settled for job in jobs):
            return
        events_per_s = sum(2 * len(job.bursts_s) / job.period_s for job in jobs)
        longest_s = max(job.period_s for job in jobs)
        horizon_s = min(HORIZON_PERIODS * longest_s, MAX_EVENTS / events_per_s)
        if horizon_s < MIN_HORIZON_PERIODS * longest_s:
            return
        weights = [job.weight for job in jobs]
        equal = yield from simulate(now, jobs, _equal_shares(), horizon_s, HAND_OVER_S)
        best: Way = None
        to_beat = fmean(equal, weights) * (1 + MIN_GAIN)
        if isinstance(ways[0], dict) and any(job.varies for job in jobs):
            ways = ways[:1]  # the model knows each burst's size, which would flatter the others
        for way in ways:
            sharing, delay_s = (
                (by_rank(way), 0.0) if isinstance(way, dict) else (way.speeds, HAND_OVER_S)
            )
            slowdowns = yield from simulate(now, jobs, sharing, horizon_s, delay_s)
            mean = fmean(slowdowns, weights)
            spares_all = all(a <= JOB_MARGIN * b for a, b in zip(slowdowns, equal, strict=True))
            if mean < to_beat and spares_all:
                best, to_beat = (
                    way,
                    mean * (1 - (MIN_GAIN if isinstance(way, Setting) else RULE_GAIN)),
                )
        self._ways |= {job.name: best for job in group.jobs if job.name in self._ways}

    def forget(self, job: JobState) -> None:
        self._ways.pop(job.name, None)


def _ways_for(group: Group) -> list[Setting | dict[str, Rule]]:
    """The first holds until the look-ahead has ended."""
    jobs = group.jobs
    all_take_grants = all(job.is_worth_grants for job in jobs)
    classes = () if group.on_nics else group.classes
    most_s = MAX_TURN_BURST_S if group.on_nics else MAX_CLASS_BURST_S
    is_long = all_take_grants and max(job.typical_burst_s for job in jobs) > most_s
    # Buckets that contention runs together look long, but turns suit them better.
    is_long &= not group.on_nics or all(len(job.bursts_s) == 1 for job in jobs)
    if is_long or not (group.on_nics or classes):
        return [*SETTINGS]
    rules = [rules_for(jobs, kind, classes) for kind in kinds_for(jobs, classes)]
    return [*rules, *(SETTINGS if all_take_grants else [])]


def _equal_shares() -> Sharing:
    @cache
    def speeds(*sending: Runner) -> list[float]:
        return fair_speeds([r.job.load for r in sending], [r.job.weight for r in sending], {})

    return lambda time, sending: speeds(*sending)
