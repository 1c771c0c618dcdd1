"""One job's samples under plain TCP and under steering, beside one set of rivals."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from mlcc.model import FREE_LAG_S, SPREAD, JobName, Span
from switch_emulator.checks.comparison import Gain, Sample, compare
from switch_emulator.checks.reasons import Reason

KEPT_SAMPLES = 32
"""Of each kind. More would be slow to follow jobs that drift into each other."""

RECENT_SAMPLES, SHIFT = 3, 0.12
"""The latest samples have shifted if each is this far beyond all the earlier ones."""

SETTLING_SAMPLES = 12
"""Turns can take this long to fall into place, so until then faster samples are no surprise."""

EARLY = 0.25
"""Of a sample. It may begin this much before its period, since the switch hears of a job late."""


@dataclass(eq=False)
class Record:
    """What a trial adds to the history of savings."""

    job: JobName
    started_at: float
    seconds: float = 0.0
    tried_s: float = 0.0
    """Steered, or in a baseline."""
    steered_s: float = 0.0
    gain: Gain | None = None
    ended_at: float = 0.0
    gpus: Sequence[int] = ()
    """Of each host, with 0 for one that does not say."""


class TrialPeriod(NamedTuple):
    number: int
    steered: bool
    start: float
    counts_from: float
    end: float = math.inf


@dataclass(eq=False)
class Trial:
    record: Record
    period: TrialPeriod
    is_urgent: bool = False
    """It needs its first baseline at once."""
    baselines: int = 1
    """Trial periods of plain TCP."""
    is_long: bool = False
    """The period is a long baseline."""
    reason: Reason | None = None
    samples: dict[bool, deque[Sample]] = field(
        default_factory=lambda: {steered: deque(maxlen=KEPT_SAMPLES) for steered in (False, True)}
    )
    _before: TrialPeriod | None = None
    _counted: int = 0
    _counted_s: float = 0.0
    _gain: tuple[Gain | None] | None = None
    _usual_volume: float = 0.0

    @property
    def gain(self) -> Gain | None:
        self._gain = self._gain or (compare(self.samples[False], self.samples[True]),)
        return self._gain[0]

    @property
    def steered_s_per_byte(self) -> float:
        return fmean(sample.s_per_byte for sample in self.samples[True])

    @property
    def has_lost_time(self) -> bool:
        """To steering, and more than a job loses once as it slides into its turns."""
        plain = fmean(sample.s_per_byte for sample in self.samples[False])
        return sum(s.seconds * (1 - plain / s.s_per_byte) for s in self.samples[True]) > FREE_LAG_S

    def has_counted(self, samples: int, seconds: float) -> bool:
        """In this period."""
        return self._counted >= samples and self._counted_s >= seconds

    def begin(self, now: float, steered: bool, skip_s: float = 0.0) -> None:
        """A period, whose samples count after `skip_s`."""
        self.baselines += self.period.steered and not steered
        self._before = self.period._replace(end=min(now, self.period.end))
        self.period = TrialPeriod(self.period.number + 1, steered, now, now + skip_s)
        self._counted, self._counted_s, self.is_long = 0, 0.0, False

    def suspend(self, now: float) -> None:
        self.period = self.period._replace(end=now)

    def forget(self, steered: bool) -> None:
        self.samples[steered].clear()
        self._gain = None
        if not steered and self.period.steered:
            self.baselines = 0
        if steered == self.period.steered:
            self._counted, self._counted_s = 0, 0.0

    def add(self, sample: Span) -> bool:
        """Returns False if the samples have shifted, so that the others no longer say anything."""
        for period in filter(None, (self.period, self._before)):
            if (
                period.counts_from - EARLY * sample.seconds <= sample.start
                and sample.end <= period.end
            ):
                if self.is_long and period is self.period and not self._counted:
                    self.forget(False)
                counted = Sample(self._pace(sample), period.number, sample.seconds)
                self.samples[period.steered].append(counted)
                self._gain = None
                if period is self.period:
                    self._counted += 1
                    self._counted_s += sample.seconds
                    return self.is_long or self._holds(self.samples[period.steered])
        return True

    def _pace(self, sample: Span) -> float:
        """Iterations of about one volume count as equal. Most of their time does not go by it."""
        if not sample.iterations:
            return sample.seconds / sample.size
        volume = sample.size / sample.iterations
        if not any(self.samples.values()):
            self._usual_volume = volume
        is_usual = math.isclose(volume, self._usual_volume, rel_tol=SPREAD)
        return sample.seconds / sample.iterations / (self._usual_volume if is_usual else volume)

    def _holds(self, samples: deque[Sample]) -> bool:
        times_s = [sample.s_per_byte for sample in samples if sample.period == self.period.number]
        earlier_s, recent_s = times_s[:-RECENT_SAMPLES], times_s[-RECENT_SAMPLES:]
        if len(earlier_s) < RECENT_SAMPLES:
            return True
        if min(recent_s) > (1 + SHIFT) * max(earlier_s):
            return False
        if max(recent_s) >= (1 - SHIFT) * min(earlier_s):
            return True
        if len(earlier_s) >= SETTLING_SAMPLES:
            return False
        while len(samples) > RECENT_SAMPLES:
            samples.popleft()
        return True
