"""Decides for each group of jobs whether it is steered, by timing it both ways.

    plain sample --> steered --> verdict --> the better way runs, and the other is sampled
         ^                                   as often as costs the jobs half a percent
         +----------- other rivals, other traffic, or laps that shift

Steering stays only where it is shown to help, or where the jobs run as fast as alone.

Jobs that have taken turns keep them for a while under plain TCP. Two like jobs take about 60
iterations to drift back into each other. So the first sample comes before any steering, and a
later one that is meant to measure the gain is long, and counts only its end.
"""

import math
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import NamedTuple

from mlcc.model import Span
from switch_emulator.checks.comparison import Gain
from switch_emulator.checks.trial import Spell, Stint, Trial

PLAIN_LAPS, STEERED_LAPS, MIN_SPELL_S = 2, 4, 1.0
"""What a short spell must count of each job."""

LONG_SKIP, LONG_LAPS, MAX_LONG_SKIP_S = 56, 8, 600.0
"""A long sample's iterations that do not count, the laps that do, and a bound for slow jobs."""

PATIENCE = 4
"""A spell that lacks laps after this many times its usual length is judged on what there is."""

BUDGET, MIN_COST = 0.005, 0.01
"""The share of the jobs' time that samples may cost, and the least that a sample is taken to."""

SURE = 0.5
"""Of a gain's 95% margin, which it must pass to count as shown: about one standard error."""

MAX_DOUBTS = 3
"""Samples after which a gain that still cannot be shown counts as none."""

MAX_LOSSES = 8
"""Each doubles the wait for the next try, up to this many."""

NEARLY_ALONE = 1.03
"""Jobs that are steered within this of their time alone could not do much better unsteered."""

MAX_HARM = 0.07
"""What steering may cost one job, beyond what it had gained by its sockets or lacks in weight."""

CLEAR_HARM = 0.15
"""A job whose every steered lap is this much slower than any plain one ends the trial at once."""

ALIKE = 0.15
"""Jobs whose paces differ by less take turns well even before their phases have settled."""

PARTS = 1.9
"""An iteration that is this much larger than it seemed has only now been seen whole."""

REMEMBERED = 4
"""Trials of one job. Rivals that pause for a checkpoint come back as they were."""

NO_PERIOD = "neither it nor a job that it meets shows a period yet, so no gain could be shown"
SAMPLING = "it is being timed without steering"
UNPROVEN = "steering could not be shown to help"


class Member(NamedTuple):
    """A job of a group, as the scheduler sees it."""

    name: str
    label: str
    """For people."""
    weight: float
    sockets: int
    alone_s_per_byte: float
    """Its pace with the network to itself; 0 if it shows no period."""
    is_timed: bool
    """Otherwise its agents are too old to report laps."""
    is_settled: bool = True
    """Otherwise its phases may be only a part of its iteration."""


class _Verdict(NamedTuple):
    reason: str
    """Against steering; empty if it wins."""
    sure: bool
    cost: float
    """Of the other way, as a share of the jobs' time."""


@dataclass(eq=False)
class _Job:
    plain_since: float = -math.inf
    """Infinite while it is steered."""
    laps: deque[Span] = field(default_factory=lambda: deque(maxlen=16))
    trials: dict[Hashable, Trial] = field(default_factory=dict)
    """By its rivals and the like. The last is the current one."""

    @property
    def trial(self) -> Trial:
        return next(reversed(self.trials.values()))

    @property
    def lap_s(self) -> float:
        return median(lap.seconds for lap in self.laps) if self.laps else 0.0


class Trials:
    def __init__(self) -> None:
        self.calm_s = 0.0
        """For how long agents may hold back their laps."""
        self._jobs: dict[str, _Job] = {}

    def __len__(self) -> int:
        return len(self._jobs)

    def plain_since(self, name: str) -> float:
        return self._jobs[name].plain_since if name in self._jobs else -math.inf

    def stint(self, name: str) -> Stint:
        trial = self._jobs[name].trial
        trial.stint.gain = trial.gain or trial.stint.gain
        return trial.stint

    def awaits_laps(self, name: str) -> bool:
        trial = self._jobs[name].trial
        if trial.is_long or trial.reason in (NO_PERIOD, SAMPLING):
            return True
        return trial.spell.steered and not trial.has_counted(STEERED_LAPS, MIN_SPELL_S)

    def has_enough_laps(self, name: str) -> bool:
        """For the next decision on its group, as far as this job goes."""
        trial = self._jobs[name].trial
        laps = STEERED_LAPS if trial.spell.steered else LONG_LAPS if trial.is_long else PLAIN_LAPS
        return trial.has_counted(laps, MIN_SPELL_S)

    def forget(self, name: str) -> None:
        self._jobs.pop(name, None)

    def add_laps(self, name: str, laps: Sequence[Span]) -> None:
        job = self._jobs.setdefault(name, _Job())
        for lap in laps:
            if job.laps and _volume(lap) > PARTS * max(map(_volume, job.laps)):
                job.laps.clear()  # they were of a part of its iteration, without the long silence
                job.trials = dict(list(job.trials.items())[-1:])
                for steered in (False, True) if job.trials else ():
                    job.trial.forget(steered)
            if job.laps and lap.start + lap.seconds / 2 < job.laps[-1].end:
                continue
            job.laps.append(lap)
            if job.trials and not job.trial.add(lap):
                setting, old = job.trials.popitem()
                job.trials[setting] = self._new_trial(name, lap.end, job.laps[-1].start)
                job.trial.losses = old.losses

    def set_setting(self, now: float, name: str, setting: Hashable, since: float) -> None:
        """All that the job's trial depends on, and since when that has held if it is new."""
        job = self._jobs.setdefault(name, _Job())
        if job.trials and next(reversed(job.trials)) == setting:
            return
        if job.trials:
            job.trial.suspend(now)
        if trial := job.trials.pop(setting, None):
            trial.begin(now, trial.spell.steered, job.lap_s)
        job.trials[setting] = trial or self._new_trial(name, now, since)
        if len(job.trials) > REMEMBERED:
            del job.trials[next(iter(job.trials))]

    def change_plan(self, now: float, name: str) -> None:
        """Steering will be another from now on, as after a change of weight."""
        job = self._jobs.get(name)
        for trial in job.trials.values() if job else ():
            trial.forget(True)
            trial.losses = 0
        if job and job.trials and job.trial.spell.steered:
            job.trial.begin(now, True, job.lap_s)

    def change_rate(self, now: float, name: str) -> None:
        """Only bursts that are not steered can confirm a link's new rate."""
        self.change_plan(now, name)
        if (job := self._jobs.get(name)) and job.trials and job.plain_since == math.inf:
            job.trials[next(reversed(job.trials))] = self._new_trial(name, now, now)

    def hold(self, now: float, name: str) -> None:
        """The job is in no group, or may not be steered."""
        job = self._jobs[name]
        job.plain_since = min(job.plain_since, now)

    def decide(self, now: float, members: Sequence[Member]) -> str:
        """Why the group is left to plain TCP for now; empty if it is steered."""
        jobs = [self._jobs[member.name] for member in members]
        timed = [(m, job) for m, job in zip(members, jobs, strict=True) if m.is_timed]
        if any(job.laps for _, job in timed):
            reason, skip_s = self._choose(now, timed)
        else:
            # Nothing can be timed. But unequal weights are an order, which plain TCP would ignore.
            is_even = len({member.weight for member in members}) == 1
            has_period = any(member.alone_s_per_byte for member in members)
            reason, skip_s = NO_PERIOD if timed and (is_even or has_period) else "", 0.0
        for job in jobs:
            if job.trial.spell.steered == bool(reason):
                job.trial.begin(now, not reason, skip_s if reason else job.lap_s)
                job.trial.is_long = bool(reason and skip_s)
            job.trial.reason = reason
            job.plain_since = min(job.plain_since, now) if reason else math.inf
        return reason

    def _new_trial(self, name: str, now: float, since: float) -> Trial:
        job = self._jobs[name]
        start = min(max(since, job.plain_since), now)
        trial = Trial(Stint(name, now), Spell(0, False, start, start), reason=SAMPLING)
        if job.plain_since == math.inf:  # it is still steered, until the next decision
            trial.spell = Spell(0, True, now, math.inf)
            trial.samples = 0
        for lap in job.laps:
            trial.add(lap)
        return trial

    def _choose(self, now: float, timed: list[tuple[Member, _Job]]) -> tuple[str, float]:
        """The reason for plain TCP if there is one, and how long a sample that begins is skipped.

        In a large group, most members decide: a newcomer does not stop all the others' turns.
        """
        learning = [job.trial for _, job in timed if not job.laps]
        trials = [job.trial for _, job in timed if job.laps]
        steered = 2 * sum(trial.spell.steered for trial in trials) > len(trials)
        running = [trial for trial in trials if trial.spell.steered == steered]
        if steered and 2 * sum(len(t.laps[False]) < PLAIN_LAPS for t in trials) >= len(trials):
            return SAMPLING, 0.0
        verdicts = [trial.reason for trial in running if trial.reason != NO_PERIOD]
        unchanged = "" if steered else next(filter(None, verdicts), SAMPLING)
        lap_s = max(job.lap_s for _, job in timed)
        laps = STEERED_LAPS if steered else LONG_LAPS if running[0].is_long else PLAIN_LAPS
        waited_s = now - max(trial.spell.counts_from for trial in running)
        overdue = waited_s > PATIENCE * max(laps * lap_s, MIN_SPELL_S) + self.calm_s
        losses = max(trial.losses for trial in trials)
        if steered and (hurt := _clearly_hurt([(member, job.trial) for member, job in timed])):
            for trial in trials:
                trial.losses = min(losses + 1, MAX_LOSSES)
            return f"steering made job {hurt.label!r} slower", 0.0
        if not (steered or _are_known([member for member, _ in timed])):
            return unchanged, 0.0
        if not (overdue or all(t.has_counted(laps, MIN_SPELL_S) for t in [*running, *learning])):
            return unchanged, 0.0

        lasted_s = now - min(trial.spell.start for trial in running)
        short_s = max((STEERED_LAPS + 2) * lap_s, MIN_SPELL_S)
        verdict = _judge([(member, job.trial) for member, job in timed])
        if verdict is None and not steered:
            return unchanged if lasted_s < short_s * (2**losses - 1) else "", 0.0
        verdict = verdict or _Verdict(UNPROVEN, sure=False, cost=1.0)
        if steered:
            for trial in trials:
                trial.losses = min(losses + 1, MAX_LOSSES) if verdict.reason else 0
        if steered == bool(verdict.reason):
            return verdict.reason, 0.0
        if not steered:
            wait_s = short_s * (min(verdict.cost / BUDGET, math.inf if verdict.sure else 2**losses))
            return verdict.reason if lasted_s < wait_s else "", 0.0
        if not verdict.sure:
            return SAMPLING if lasted_s > short_s * 2 ** running[0].samples else "", 0.0
        skip_s = min(LONG_SKIP * lap_s * (1 + verdict.cost), MAX_LONG_SKIP_S)
        due = lasted_s > (skip_s + LONG_LAPS * lap_s) * verdict.cost / BUDGET
        return SAMPLING if due else "", skip_s


def _volume(lap: Span) -> float:
    return lap.size / lap.iterations


def _are_known(members: list[Member]) -> bool:
    """Well enough to be steered: only settled phases let the policy look ahead, and spare all."""
    paces = [member.alone_s_per_byte for member in members if member.alone_s_per_byte]
    are_alike = max(paces, default=0.0) <= (1 + ALIKE) * min(paces, default=0.0)
    return are_alike or all(member.is_settled for member in members)


def _allowance(member: Member, group: list[tuple[Member, Trial]]) -> float:
    """How much slower a job may fairly get: plain TCP shares by sockets, and steering by weight."""
    return max(other.weight / other.sockets for other, _ in group) * member.sockets / member.weight


def _clearly_hurt(group: list[tuple[Member, Trial]]) -> Member | None:
    for member, trial in group:
        plain = [lap.s_per_byte for lap in trial.laps[False]]
        steered = [lap.s_per_byte for lap in trial.laps[True] if lap.spell == trial.spell.number]
        slower = min(steered) / max(plain) / (1 + CLEAR_HARM) if plain and steered else 0.0
        if slower > 1 and slower > _allowance(member, group):
            return member
    return None


def _judge(group: list[tuple[Member, Trial]]) -> _Verdict | None:
    known: list[tuple[Member, Trial, Gain]] = [(m, t, t.gain) for m, t in group if t.gain]
    if not known:
        return None
    weights = [member.weight for member, _, _ in known]
    # In time saved, as a share of the plain time, so that one job's large gain hides no loss.
    saved = fmean([gain.value / (1 + gain.value) for *_, gain in known], weights)
    margin = SURE * fmean([gain.margin / (1 + gain.value) ** 2 for *_, gain in known], weights)
    cost = max(saved / (1 - saved), -saved, MIN_COST)
    for member, _, gain in known:
        slower = 1 / (1 + gain.value)
        if slower > 1 + MAX_HARM and slower > (
            allowed := (1 + MAX_HARM) * _allowance(member, group)
        ):
            reason = f"steering made job {member.label!r} {slower - 1:.0%} slower"
            return _Verdict(
                reason, (1 + gain.value + gain.margin) * allowed < 1, max(cost, slower - 1)
            )
    nearly_alone = all(
        t.steered_s_per_byte <= NEARLY_ALONE * m.alone_s_per_byte for m, t, _ in known
    )
    if saved > margin or (nearly_alone and saved > -MIN_COST):
        return _Verdict("", True, cost)
    if saved < -max(margin, MIN_COST):
        return _Verdict(f"steering made these jobs {-saved:.0%} slower", True, cost)
    may_yet_show = saved > 0 and max(trial.samples for _, trial, _ in known) < MAX_DOUBTS
    return _Verdict("" if may_yet_show else UNPROVEN, False, cost)
