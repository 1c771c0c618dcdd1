"""A job's trials, one for each setting that it has lately run in."""

import math
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from statistics import fmean, median

from mlcc.model import JobName, Span
from switch_emulator.checks.reasons import Reason, Why
from switch_emulator.checks.trial import Record, Trial, TrialPeriod

PLAIN_SAMPLES, STEERED_SAMPLES, MIN_PERIOD_S = 2, 4, 1.0
"""What a short trial period must count of each job."""

LONG_SAMPLES = 8
"""That a long baseline counts."""

UNFINISHED = 3
"""A job that has sent for this many times a sample without finishing one is timed by its bytes."""

PARTS = 1.9
"""An iteration that is this much larger than it seemed has only now been seen whole."""

REMEMBERED = 4
"""Trials of one job. Rivals that pause for a checkpoint come back as they were."""


@dataclass(eq=False)
class Trials:
    """Of one job."""

    name: JobName
    plain_since: float = -math.inf
    """Infinite while it is steered."""
    samples: deque[Span] = field(default_factory=lambda: deque(maxlen=16))
    losses: int = 0
    """Verdicts in a row against steering, in any setting."""
    interruptions: int = 0
    """Baselines that new settings have cost it lately."""
    interrupted_at: float = -math.inf
    _by_setting: dict[Hashable, Trial] = field(default_factory=dict)  # the current one last
    _sending_since: tuple[float, float] | None = None  # without a sample, and its bytes by then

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
        return self.current.has_counted(samples_needed(self.current), MIN_PERIOD_S)

    def add_samples(self, samples: Sequence[Span]) -> None:
        for sample in samples:
            if self.samples and _volume(sample) > PARTS * max(map(_volume, self.samples)):
                self.samples.clear()  # they were of a part of its iteration, without its silence
                self._by_setting = dict(list(self._by_setting.items())[-1:])
                for trial in self._by_setting.values():
                    trial.is_urgent |= bool(trial.samples[False])  # its baseline is void
                    trial.forget(False)
                    trial.forget(True)
            if self.samples and sample.start + sample.seconds / 2 < self.samples[-1].end:
                continue
            self.samples.append(sample)
            self._sending_since = None
            self._count(sample)

    def add_bytes(self, now: float, sent: float | None, interval_s: float) -> None:
        """The bytes so far from the host that gives the samples; None unless it is sending."""
        since, before = self._sending_since or (now, math.inf)
        if sent is None or sent < before or since < self.current.period.start:
            self._sending_since = None if sent is None else (now, sent)
        elif self.samples and now - since > max(UNFINISHED * self.sample_s, 1) + 2 * interval_s:
            span, self._sending_since = Span(since, now - since, max(round(sent - before), 1)), None
            if span.seconds / span.size > median(s.seconds / s.size for s in self.samples):
                self._count(span)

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

    def change_plan(self, now: float, *, everywhere: bool = True) -> None:
        """Steering will be another from now on, as after a change of weight."""
        for trial in self._by_setting.values() if everywhere else [self.current]:
            trial.forget(True)
        self.losses = 0 if everywhere else self.losses
        if self._by_setting and self.current.period.steered:
            self.current.begin(now, True, self.sample_s)

    def change_rate(self, now: float) -> None:
        """The link may really have changed, and with it the times under plain TCP."""
        self.change_plan(now)
        if self._by_setting and self.plain_since == math.inf:
            self._start_over(now, now, is_urgent=True)

    def hold(self, now: float) -> None:
        """The job is in no group, or may not be steered."""
        self.set_setting(now, None, now)
        self.plain_since = min(self.plain_since, now)

    def _count(self, sample: Span) -> None:
        if self._by_setting and not (trial := self.current).add(sample):
            paces = [own.s_per_byte for own in trial.samples[trial.period.steered]]
            self._start_over(sample.end, sample.start, is_urgent=paces[-1] > fmean(paces))

    def _start_over(self, now: float, since: float, *, is_urgent: bool) -> None:
        trial = self._by_setting[next(reversed(self._by_setting))] = self._new_trial(now, since)
        trial.is_urgent = is_urgent

    def _new_trial(self, now: float, since: float) -> Trial:
        start, reason = min(max(since, self.plain_since), now), Reason(Why.BASELINE)
        trial = Trial(Record(self.name, now), TrialPeriod(0, False, start, start), reason=reason)
        if self.plain_since == math.inf:  # it is still steered
            trial.period = TrialPeriod(0, True, now, now + self.sample_s)
            trial.baselines, trial.reason = 0, None
        for sample in self.samples:
            trial.add(sample)
        return trial


def samples_needed(trial: Trial) -> int:
    """A gain that is in doubt gets more with each baseline."""
    if trial.period.steered:
        return STEERED_SAMPLES
    return LONG_SAMPLES if trial.is_long else min(PLAIN_SAMPLES * trial.baselines**2, LONG_SAMPLES)


def _volume(sample: Span) -> float:
    return sample.size / sample.iterations
