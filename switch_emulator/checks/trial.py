"""One job's laps under plain TCP and under steering, beside one set of rivals."""

import math
from collections import deque
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import NamedTuple

from mlcc.model import Span
from switch_emulator.checks.comparison import Gain, Lap, compare

KEPT_LAPS = 32
"""Of each kind. More would be slow to follow jobs that drift into each other."""

RECENT_LAPS, SHIFT, SHIFT_SPREADS = 3, 0.12, 4
"""The latest laps have shifted if their median differs from that of the earlier ones by this share,
and by this many times the earlier ones' median deviation."""

SETTLING_LAPS = 12
"""Turns can take this long to fall into place, so until then faster laps are no surprise."""

EARLY = 0.25
"""Of a lap. It may begin this much before its spell, since the switch hears of a job late."""


@dataclass(eq=False)
class Stint:
    """What a trial adds to the history of savings."""

    job: str
    started_at: float
    seconds: float = 0.0
    tried_s: float = 0.0
    """Steered, or in a sample."""
    steered_s: float = 0.0
    gain: Gain | None = None


class Spell(NamedTuple):
    number: int
    steered: bool
    start: float
    counts_from: float
    end: float = math.inf


@dataclass(eq=False)
class Trial:
    stint: Stint
    spell: Spell
    losses: int = 0
    """Verdicts in a row against steering."""
    samples: int = 1
    """Spells of plain TCP."""
    is_long: bool = False
    """The spell is a long sample."""
    reason: str = ""
    laps: dict[bool, deque[Lap]] = field(
        default_factory=lambda: {steered: deque(maxlen=KEPT_LAPS) for steered in (False, True)}
    )
    _before: Spell | None = None
    _counted: int = 0
    _counted_s: float = 0.0
    _gain: tuple[Gain | None] | None = None

    @property
    def gain(self) -> Gain | None:
        self._gain = self._gain or (compare(self.laps[False], self.laps[True]),)
        return self._gain[0]

    @property
    def steered_s_per_byte(self) -> float:
        return fmean(lap.s_per_byte for lap in self.laps[True])

    def has_counted(self, laps: int, seconds: float) -> bool:
        """In this spell."""
        return self._counted >= laps and self._counted_s >= seconds

    def begin(self, now: float, steered: bool, skip_s: float = 0.0) -> None:
        """A spell, whose laps count after `skip_s`."""
        self.samples += self.spell.steered and not steered
        self._before = self.spell._replace(end=min(now, self.spell.end))
        self.spell = Spell(self.spell.number + 1, steered, now, now + skip_s)
        self._counted, self._counted_s, self.is_long = 0, 0.0, False

    def suspend(self, now: float) -> None:
        self.spell = self.spell._replace(end=now)

    def forget(self, steered: bool) -> None:
        self.laps[steered].clear()
        self._gain = None
        if steered == self.spell.steered:
            self._counted, self._counted_s = 0, 0.0

    def add(self, lap: Span) -> bool:
        """Returns False if the laps have shifted, so that the others no longer say anything."""
        for spell in filter(None, (self.spell, self._before)):
            if spell.counts_from - EARLY * lap.seconds <= lap.start and lap.end <= spell.end:
                if self.is_long and spell is self.spell and not self._counted:
                    self.forget(False)
                self.laps[spell.steered].append(Lap(lap.seconds / lap.size, spell.number))
                self._gain = None
                if spell is self.spell:
                    self._counted += 1
                    self._counted_s += lap.seconds
                    return self.is_long or self._holds(self.laps[spell.steered])
        return True

    def _holds(self, laps: deque[Lap]) -> bool:
        times_s = [lap.s_per_byte for lap in laps if lap.spell == self.spell.number]
        earlier_s, recent_s = times_s[:-RECENT_LAPS], median(times_s[-RECENT_LAPS:])
        if len(earlier_s) < RECENT_LAPS:
            return True
        usual_s = median(earlier_s)
        spread_s = median(abs(time_s - usual_s) for time_s in earlier_s)
        if abs(recent_s - usual_s) <= max(SHIFT * usual_s, SHIFT_SPREADS * spread_s):
            return True
        if recent_s > usual_s or len(earlier_s) >= SETTLING_LAPS:
            return False
        while len(laps) > RECENT_LAPS:
            laps.popleft()
        return True
