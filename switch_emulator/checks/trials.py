"""Decides for each group of jobs whether it is steered, by timing it both ways.

    baseline --> steered --> verdict --> the better way runs, and the other is tried
       ^                                 as often as costs the jobs half a percent
       +-------- other rivals, other traffic, or samples that shift

A *sample* is the time of a run of whole iterations. A *trial period* runs one way throughout, and a
*baseline* is one of plain TCP. Steering stays only where it is shown to help, or where the jobs run
as fast as alone.

Jobs that have taken turns keep them for a while under plain TCP. Two like jobs take about 60
iterations to drift back into each other. So the first baseline comes before any steering, and a
later one that is meant to measure the gain is long, and counts only its end.
"""

import math
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import NamedTuple

from mlcc.model import JobName, Span
from switch_emulator.checks.reasons import Reason, Why
from switch_emulator.checks.trial import Record, Trial, TrialPeriod

PLAIN_SAMPLES, STEERED_SAMPLES, MIN_PERIOD_S = 2, 4, 1.0
"""What a short trial period must count of each job."""

LONG_SKIP, LONG_SAMPLES, MAX_LONG_SKIP_S = 56, 8, 600.0
"""A long baseline's iterations that do not count, the samples that do, and a cap for slow jobs."""

PATIENCE = 4
"""A trial period that lacks samples after this many times its usual length is judged anyway."""

BUDGET, MIN_COST = 0.005, 0.01
"""The share of the jobs' time that baselines may cost, and the least that one is taken to cost."""

SURE = 0.5
"""Of a gain's 95% margin, which it must pass to count as shown: about one standard error."""

MAX_DOUBTS, RARER = 3, 4
"""Baselines after which a gain that still cannot be shown counts as none. Such a gain is still more
likely than a loss, so each of them waits this many times as long as the one before."""

MAX_LOSSES = 8
"""Each doubles the wait for the next try, up to this many."""

NEARLY_ALONE = 1.03
"""Jobs that are steered within this of their time alone could not do much better unsteered."""

MAX_HARM = 0.07
"""What steering may cost one job, beyond what it had gained by its sockets or lacks in weight."""

CLEAR_HARM = 0.15
"""The trial ends at once if each steered sample of a job is this much slower than any plain one."""

ALIKE = 0.15
"""Jobs whose paces differ by less take turns well even before their phases have settled."""

PARTS = 1.9
"""An iteration that is this much larger than it seemed has only now been seen whole."""

REMEMBERED = 4
"""Trials of one job. Rivals that pause for a checkpoint come back as they were."""

_NO_PERIOD, _BASELINE, _UNPROVEN = map(Reason, (Why.NO_PERIOD, Why.BASELINE, Why.UNPROVEN))


@dataclass(eq=False)
class Trials:
    """Of one job."""

    name: JobName
    plain_since: float = -math.inf
    """Infinite while it is steered."""
    samples: deque[Span] = field(default_factory=lambda: deque(maxlen=16))
    _by_setting: dict[Hashable, Trial] = field(default_factory=dict)  # the current one last

    @property
    def current(self) -> Trial:
        return next(reversed(self._by_setting.values()))

    @property
    def sample_s(self) -> float:
        return median(sample.seconds for sample in self.samples) if self.samples else 0.0

    @property
    def record(self) -> Record:
        trial = self.current
        trial.record.gain = trial.gain or trial.record.gain
        return trial.record

    @property
    def awaits_samples(self) -> bool:
        trial = self.current
        if trial.is_long or (trial.reason and trial.reason.awaits_samples):
            return True
        return trial.period.steered and not self.has_enough_samples

    @property
    def has_enough_samples(self) -> bool:
        """For the next decision on its group, as far as this job goes."""
        return self.current.has_counted(_samples_needed(self.current), MIN_PERIOD_S)

    def add_samples(self, samples: Sequence[Span]) -> None:
        for sample in samples:
            if self.samples and _volume(sample) > PARTS * max(map(_volume, self.samples)):
                self.samples.clear()  # they were of a part of its iteration, without its silence
                self._by_setting = dict(list(self._by_setting.items())[-1:])
                for steered in (False, True) if self._by_setting else ():
                    self.current.forget(steered)
            if self.samples and sample.start + sample.seconds / 2 < self.samples[-1].end:
                continue
            self.samples.append(sample)
            if self._by_setting and not self.current.add(sample):
                setting, old = self._by_setting.popitem()
                self._by_setting[setting] = self._new_trial(sample.end, sample.start)
                self.current.losses = old.losses

    def set_setting(self, now: float, setting: Hashable, since: float) -> None:
        """All that the job's trial depends on, and since when that has held if it is new."""
        trials = self._by_setting
        if trials and next(reversed(trials)) == setting:
            return
        if trials:
            self.current.suspend(now)
        if trial := trials.pop(setting, None):
            trial.begin(now, trial.period.steered, self.sample_s)
        trials[setting] = trial or self._new_trial(now, since)
        if len(trials) > REMEMBERED:
            del trials[next(iter(trials))]

    def change_plan(self, now: float) -> None:
        """Steering will be another from now on, as after a change of weight."""
        for trial in self._by_setting.values():
            trial.forget(True)
            trial.losses = 0
        if self._by_setting and self.current.period.steered:
            self.current.begin(now, True, self.sample_s)

    def change_rate(self, now: float) -> None:
        """Only bursts that are not steered can confirm a link's new rate."""
        self.change_plan(now)
        if self._by_setting and self.plain_since == math.inf:
            self._by_setting[next(reversed(self._by_setting))] = self._new_trial(now, now)

    def hold(self, now: float) -> None:
        """The job is in no group, or may not be steered."""
        self.set_setting(now, None, now)
        self.plain_since = min(self.plain_since, now)

    def _new_trial(self, now: float, since: float) -> Trial:
        start = min(max(since, self.plain_since), now)
        trial = Trial(Record(self.name, now), TrialPeriod(0, False, start, start), reason=_BASELINE)
        if self.plain_since == math.inf:  # it is still steered, until the next decision
            trial.period = TrialPeriod(0, True, now, math.inf)
            trial.baselines = 0
        for sample in self.samples:
            trial.add(sample)
        return trial


class Member(NamedTuple):
    """A job of a group."""

    trials: Trials
    weight: float
    sockets: int
    alone_s_per_byte: float
    """Its pace with the network to itself; 0 if it shows no period."""
    is_settled: bool = True
    """Otherwise its phases may be only a part of its iteration."""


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
    if any(job.samples for job in jobs):
        reason, skip_s = _choose(now, group, interval_s)
    else:
        # Nothing can be timed. But unequal weights are an order, which plain TCP would ignore.
        is_even = len({member.weight for member in group}) == 1
        has_period = any(member.alone_s_per_byte for member in group)
        reason, skip_s = _NO_PERIOD if is_even or has_period else None, 0.0
    for job in jobs:
        if job.current.period.steered == bool(reason):
            job.current.begin(now, not reason, skip_s if reason else job.sample_s)
            job.current.is_long = bool(reason and skip_s)
        job.current.reason = reason
        job.plain_since = min(job.plain_since, now) if reason else math.inf
    return reason


def would_stay_steered(group: Sequence[Outlook]) -> bool:
    is_harmless = all(job.slower <= (1 + MAX_HARM) * _allowance(job, group) for job in group)
    return is_harmless and fmean([job.slower for job in group], [job.weight for job in group]) < 1


def _choose(now: float, group: Sequence[Member], interval_s: float) -> tuple[Reason | None, float]:
    """The reason for plain TCP if there is one, and how long a baseline that begins is skipped.

    In a large group, most members decide: a newcomer does not stop all the others' turns.
    """
    learning = [member.trials.current for member in group if not member.trials.samples]
    trials = [member.trials.current for member in group if member.trials.samples]
    steered = 2 * sum(trial.period.steered for trial in trials) > len(trials)
    running = [trial for trial in trials if trial.period.steered == steered]
    verdicts = [trial.reason for trial in running if trial.reason != _NO_PERIOD]
    unchanged = None if steered else next(filter(None, verdicts), _BASELINE)
    if 2 * sum(len(trial.samples[False]) < PLAIN_SAMPLES for trial in trials) >= len(trials):
        return unchanged or _BASELINE, 0.0
    sample_s, needed = max(member.trials.sample_s for member in group), _samples_needed(running[0])
    waited_s = now - max(trial.period.counts_from for trial in running)
    overdue = waited_s > PATIENCE * max(needed * sample_s, MIN_PERIOD_S) + interval_s
    losses = max(trial.losses for trial in trials)
    if steered and (hurt := _clearly_hurt(group)):
        for trial in trials:
            trial.losses = min(losses + 1, MAX_LOSSES)
        return Reason(Why.JOB_CLEARLY_SLOWER, (hurt.trials.name.label,)), 0.0
    if not (steered or _are_known(group)):
        return unchanged, 0.0
    if not (overdue or all(t.has_counted(needed, MIN_PERIOD_S) for t in [*running, *learning])):
        return unchanged, 0.0

    lasted_s = now - min(trial.period.start for trial in running)
    short_s = max((STEERED_SAMPLES + 2) * sample_s, MIN_PERIOD_S)
    verdict = _judge(group)
    if verdict is None and not steered:
        return unchanged if lasted_s < short_s * (2**losses - 1) else None, 0.0
    verdict = verdict or _Verdict(_UNPROVEN, sure=False, cost=1.0)
    if steered:
        for trial in trials:
            trial.losses = min(losses + 1, MAX_LOSSES) if verdict.reason else 0
    if steered == bool(verdict.reason):
        return verdict.reason, 0.0
    if not steered:
        wait_s = short_s * (min(verdict.cost / BUDGET, math.inf if verdict.sure else 2**losses))
        return verdict.reason if lasted_s < wait_s else None, 0.0
    if not verdict.sure:
        return _BASELINE if lasted_s > short_s * RARER ** running[0].baselines else None, 0.0
    skip_s = min(LONG_SKIP * sample_s * (1 + verdict.cost), MAX_LONG_SKIP_S)
    due = lasted_s > (skip_s + LONG_SAMPLES * sample_s) * verdict.cost / BUDGET
    return _BASELINE if due else None, skip_s


def _samples_needed(trial: Trial) -> int:
    if trial.period.steered:
        return STEERED_SAMPLES
    return LONG_SAMPLES if trial.is_long else PLAIN_SAMPLES


def _volume(sample: Span) -> float:
    return sample.size / sample.iterations


def _are_known(members: Sequence[Member]) -> bool:
    """Well enough to be steered: only settled phases let the policy look ahead, and spare all."""
    paces = [member.alone_s_per_byte for member in members if member.alone_s_per_byte]
    are_alike = max(paces, default=0.0) <= (1 + ALIKE) * min(paces, default=0.0)
    return are_alike or all(member.is_settled for member in members)


def _allowance(member: Member | Outlook, group: Sequence[Member | Outlook]) -> float:
    """How much slower a job may fairly get: plain TCP shares by sockets, and steering by weight."""
    return max(other.weight / other.sockets for other in group) * member.sockets / member.weight


def _clearly_hurt(group: Sequence[Member]) -> Member | None:
    for member in group:
        trial = member.trials.current
        plain = [sample.s_per_byte for sample in trial.samples[False]]
        steered = [s.s_per_byte for s in trial.samples[True] if s.period == trial.period.number]
        slower = min(steered) / max(plain) / (1 + CLEAR_HARM) if plain and steered else 0.0
        if slower > 1 and trial.has_lost_time and slower > _allowance(member, group):
            return member
    return None


def _judge(group: Sequence[Member]) -> _Verdict | None:
    known = [(m, m.trials.current, gain) for m in group if (gain := m.trials.current.gain)]
    if not known:
        return None
    weights = [member.weight for member, _, _ in known]
    # In time saved, as a share of the plain time, so that one job's large gain hides no loss.
    saved = fmean([gain.value / (1 + gain.value) for *_, gain in known], weights)
    margin = SURE * fmean([gain.margin / (1 + gain.value) ** 2 for *_, gain in known], weights)
    cost = max(saved / (1 - saved), -saved, MIN_COST)
    for member, trial, gain in known:
        slower = 1 / (1 + gain.value)
        is_hurt = slower > 1 + MAX_HARM and trial.has_lost_time
        if is_hurt and slower > (allowed := (1 + MAX_HARM) * _allowance(member, group)):
            reason = Reason(Why.JOB_SLOWER, (member.trials.name.label, slower - 1))
            return _Verdict(
                reason, (1 + gain.value + gain.margin) * allowed < 1, max(cost, slower - 1)
            )
    nearly_alone = all(
        t.steered_s_per_byte <= NEARLY_ALONE * m.alone_s_per_byte for m, t, _ in known
    )
    if saved > margin or (nearly_alone and saved > -MIN_COST):
        return _Verdict(None, True, cost)
    if saved < -max(margin, MIN_COST):
        return _Verdict(Reason(Why.GROUP_SLOWER, (-saved,)), True, cost)
    may_yet_show = saved > 0 and max(trial.baselines for _, trial, _ in known) < MAX_DOUBTS
    return _Verdict(None if may_yet_show else _UNPROVEN, False, cost)
