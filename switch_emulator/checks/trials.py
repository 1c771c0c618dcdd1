"""Decides for each group of jobs whether it is steered, by timing it both ways.

    baseline --> steered --> verdict --> the better way runs, and the other is tried
       ^                                 as often as costs the jobs half a percent
       +-------- samples that shift; or other rivals or other traffic, once those have lasted

A *sample* is the time of a run of whole iterations, or of the bytes of a job that finishes none.
Samples are compared only within one *setting*: the same rivals, and the same other traffic.
A *trial period* runs one way throughout, and a *baseline* is one of plain TCP. Steering stays only
where it is shown to help, where the jobs run as fast as alone, or where their weights ask for it.

Jobs that have taken turns keep them for a while under plain TCP. Two like jobs take about 60
iterations to drift back into each other. So the first baseline comes before any steering, and a
later one that is meant to measure the gain is long, and counts only its end.
"""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from switch_emulator.checks.job_trials import (
    LONG_SAMPLES,
    MIN_PERIOD_S,
    PLAIN_SAMPLES,
    STEERED_SAMPLES,
    Trials,
    samples_needed,
)
from switch_emulator.checks.reasons import Reason, Why
from switch_emulator.checks.trial import Trial

LONG_SKIP, MAX_LONG_SKIP_S = 56, 600.0
"""A long baseline's iterations that do not count, and a cap for slow jobs."""

PATIENCE = 4
"""A trial period that lacks samples after this many times its usual length is judged anyway."""

BUDGET, MIN_COST = 0.005, 0.01
"""The share of the jobs' time that baselines may cost, and the least that one is taken to cost."""

SURE = 0.5
"""Of a gain's 95% margin, which it must pass to count as shown: about one standard error."""

MAX_DOUBTS, RARER = 3, 4
"""Baselines after which a gain that still cannot be shown counts as none. Until then no loss is
shown either, so each of them waits this many times as long as the one before."""

MAX_LOSSES = 8
"""Each doubles the wait for the next try, up to this many."""

GRACE_SAMPLES, LASTING_SAMPLES = 16, 12
"""Steered jobs keep their turns in a new setting until the second have passed. Their next baseline
for such a cause also waits for the first, and twice as long each time."""

EVEN = 1.01
"""Weights that differ by less ask for nothing."""

NEARLY_ALONE = 1.03
"""Jobs that are steered within this of their time alone could not do much better unsteered."""

MAX_HARM = 0.03
"""What steering may cost one job, beyond what it had gained by its sockets or lacks in weight."""

CLEAR_HARM = 0.15
"""The trial ends at once if each steered sample of a job is this much slower than any plain one."""

ALIKE = 0.15
"""Jobs whose paces differ by less take turns well even before their phases have settled."""

_NO_PERIOD, _BASELINE, _UNPROVEN = map(Reason, (Why.NO_PERIOD, Why.BASELINE, Why.UNPROVEN))


class Member(NamedTuple):
    """A job of a group."""

    trials: Trials
    weight: float
    sockets: int
    """To one peer."""
    alone_s_per_byte: float
    """Its pace with the network to itself; 0 if it shows no period."""
    is_settled: bool = True
    """Otherwise its phases may be only a part of its iteration."""

    @property
    def is_timed(self) -> bool:
        return bool(self.alone_s_per_byte and self.trials.samples)


class Outlook(NamedTuple):
    """A job of a group whose times both ways are forecast, and not sampled."""

    weight: float
    sockets: int
    slower: float
    """Its time under steering, over that under plain TCP."""


class _Verdict(NamedTuple):
    reason: Reason | None
    """Against steering; None if it wins."""
    sure: bool
    cost: float
    """Of the other way, as a share of the jobs' time."""


def decide(now: float, group: Sequence[Member], interval_s: float = 0.0) -> Reason | None:
    """Why the group is left to plain TCP for now. Agents may hold samples back for `interval_s`."""
    jobs = [member.trials for member in group]
    if any(member.is_timed for member in group):
        reason, skip_s = _choose(now, group, interval_s)
    else:
        # Nothing can be timed. But unequal weights are an order, which plain TCP would ignore.
        is_starting = any(m.alone_s_per_byte and m.trials.plain_since < math.inf for m in group)
        reason, skip_s = _NO_PERIOD if _are_even(group) or is_starting else None, 0.0
    for job in jobs:
        if job.current.period.steered == bool(reason):
            job.current.begin(now, not reason, skip_s if reason else job.sample_s)
            job.current.is_long = bool(reason and skip_s)
        job.current.reason = reason
        job.plain_since = min(job.plain_since, now) if reason else math.inf
    return reason


def would_stay_steered(group: Sequence[Outlook]) -> bool:
    is_harmless = all(job.slower <= (1 + MAX_HARM) * _allowance(job, group) for job in group)
    return is_harmless and (fmean(job.slower for job in group) < 1 or not _are_even(group))


def _are_even(group: Sequence[Member | Outlook]) -> bool:
    weights = [job.weight for job in group]
    return not weights or max(weights) < EVEN * min(weights)


def _choose(now: float, group: Sequence[Member], interval_s: float) -> tuple[Reason | None, float]:
    """The reason for plain TCP if there is one, and how long a baseline that begins is skipped.

    Most members decide which way the group runs now, so a newcomer stops no turns.
    """
    jobs = [member.trials for member in group if member.is_timed]
    trials = [job.current for job in jobs]
    steered = 2 * sum(trial.period.steered for trial in trials) >= len(trials)
    running = [trial for trial in trials if trial.period.steered == steered]
    verdicts = [trial.reason for trial in running if trial.reason != _NO_PERIOD]
    unchanged = None if steered else next(filter(None, verdicts), _BASELINE)
    sample_s, needed = max(job.sample_s for job in jobs), samples_needed(running[0])
    untimed = [trial for trial in trials if len(trial.samples[False]) < PLAIN_SAMPLES]
    losses = max(job.losses for job in jobs)
    if steered and (hurt := _clearly_hurt(group)):
        _count_verdict(jobs, losses + 1)
        return Reason(Why.JOB_CLEARLY_SLOWER, (hurt.trials.name.label,)), 0.0
    if steered and untimed and _is_baseline_due(now, jobs, untimed, sample_s):
        return _BASELINE, 0.0
    if 2 * len(untimed) >= len(trials) or not (steered or _are_known(group)):
        return unchanged, 0.0
    waited_s = now - max(trial.period.counts_from for trial in running)
    overdue = waited_s > PATIENCE * max(needed * sample_s, MIN_PERIOD_S) + interval_s
    learning = [m.trials.current for m in group if m.alone_s_per_byte and not m.trials.samples]
    if not (overdue or all(t.has_counted(needed, MIN_PERIOD_S) for t in [*running, *learning])):
        return unchanged, 0.0

    lasted_s = now - min(trial.period.start for trial in running)
    short_s = max((STEERED_SAMPLES + 2) * sample_s, MIN_PERIOD_S)
    verdict = _judge(group)
    if verdict is None and not steered:
        return unchanged if lasted_s < short_s * (2**losses - 1) else None, 0.0
    verdict = verdict or _Verdict(_UNPROVEN, sure=False, cost=1.0)
    if steered:
        _count_verdict(jobs, losses + 1 if verdict.reason else 0)
    if steered == bool(verdict.reason):
        return verdict.reason, 0.0
    if not steered:
        # One loss may be the doing of a passing fault, so it is soon tried again, and afresh.
        is_sure = verdict.sure and losses > 1
        if lasted_s < short_s * min(verdict.cost / BUDGET, math.inf if is_sure else 2**losses):
            return verdict.reason, 0.0
        for trial in trials if losses == 1 else ():
            trial.forget(True)
        return None, 0.0
    if not verdict.sure:
        return _BASELINE if lasted_s > short_s * RARER ** running[0].baselines else None, 0.0
    skip_s = min(LONG_SKIP * sample_s * (1 + verdict.cost), MAX_LONG_SKIP_S)
    due = lasted_s > (skip_s + LONG_SAMPLES * sample_s) * verdict.cost / BUDGET
    return _BASELINE if due else None, skip_s


def _count_verdict(jobs: Sequence[Trials], losses: int) -> None:
    for job in jobs:
        job.losses = min(losses, MAX_LOSSES)


def _is_baseline_due(
    now: float, jobs: Sequence[Trials], untimed: Sequence[Trial], sample_s: float
) -> bool:
    """For steered jobs of which some have none in their setting. It counts, however it ends."""
    last = max(jobs, key=lambda job: job.interrupted_at)
    wait_s = GRACE_SAMPLES * sample_s * 2**last.interruptions / 2
    has_lasted = now - min(trial.period.start for trial in untimed) > LASTING_SAMPLES * sample_s
    is_urgent = any(trial.is_urgent for trial in untimed)
    if not (is_urgent or (has_lasted and now > last.interrupted_at + wait_s)):
        return False
    is_lately = now < last.interrupted_at + RARER * wait_s
    count = min(last.interruptions * is_lately + 1, MAX_LOSSES)
    for job in jobs:
        job.interruptions, job.interrupted_at, job.current.is_urgent = count, now, False
    return True


def _are_known(members: Sequence[Member]) -> bool:
    """Well enough for turns to begin. Priorities by a part of an iteration gain little."""
    paces = [member.alone_s_per_byte for member in members if member.alone_s_per_byte]
    are_alike = max(paces, default=0.0) <= (1 + ALIKE) * min(paces, default=0.0)
    return are_alike or all(member.is_settled for member in members)


def _allowance(member: Member | Outlook, group: Sequence[Member | Outlook]) -> float:
    """How much slower a job may fairly get: plain TCP shares by sockets, and steering by weight."""
    return max(other.weight / other.sockets for other in group) * member.sockets / member.weight


def _clearly_hurt(group: Sequence[Member]) -> Member | None:
    for member in (member for member in group if member.is_timed):
        trial = member.trials.current
        plain = [sample.s_per_byte for sample in trial.samples[False]]
        steered = [s.s_per_byte for s in trial.samples[True] if s.period == trial.period.number]
        slower = min(steered) / max(plain) / (1 + CLEAR_HARM) if plain and steered else 0.0
        if slower > 1 and trial.has_lost_time and slower > _allowance(member, group):
            return member
    return None


def _judge(group: Sequence[Member]) -> _Verdict | None:
    timed = (member for member in group if member.is_timed)
    known = [(m, m.trials.current, gain) for m in timed if (gain := m.trials.current.gain)]
    if not known:
        return None
    weights = [member.weight for member, _, _ in known]
    # In time saved, as a share of the plain time, so that one job's large gain hides no loss.
    saved = fmean([gain.value / (1 + gain.value) for *_, gain in known], weights)
    margin = SURE * fmean([gain.margin / (1 + gain.value) ** 2 for *_, gain in known], weights)
    cost = max(saved / (1 - saved), -saved, MIN_COST)
    has_doubts_left = max(trial.baselines for _, trial, _ in known) < MAX_DOUBTS
    may_be_hurt = False
    for member, trial, gain in known:
        slower, allowed = 1 / (1 + gain.value), (1 + MAX_HARM) * _allowance(member, group)
        if slower > allowed and trial.has_lost_time:
            is_sure = (1 + gain.value + gain.margin) * allowed < 1
            if is_sure or not has_doubts_left:
                reason = Reason(Why.JOB_SLOWER, (member.trials.name.label, slower - 1))
                return _Verdict(reason, is_sure, max(cost, slower - 1))
            may_be_hurt = True
    nearly_alone = all(
        t.steered_s_per_byte <= NEARLY_ALONE * m.alone_s_per_byte for m, t, _ in known
    )
    if saved > margin or (nearly_alone and saved > -MIN_COST) or not _are_even(group):
        return _Verdict(None, not may_be_hurt, cost)
    if saved < -max(margin, MIN_COST):
        return _Verdict(Reason(Why.GROUP_SLOWER, (-saved,)), True, cost)
    return _Verdict(None if has_doubts_left else _UNPROVEN, False, cost)
