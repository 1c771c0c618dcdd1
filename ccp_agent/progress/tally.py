"""Keeps a job's running totals, and cuts them at whole iterations. It has no I/O and no clock.

Contention hides silences and can make the monitor lose the phases, but it changes no iteration's
bytes. So once a volume has been learned, any stretch of a multiple of it is whole iterations.
"""

import math
from collections import Counter, defaultdict, deque
from functools import partial
from typing import NamedTuple

from ccp_agent.progress.monitor import JobMonitor

TALLY_S = 1.0
EARLY, LATE = 0.015, 0.05
"""Of an iteration. A burst that starts this close to a multiple of the volume ends a tally."""
MAX_OVERDUE = 1.4
"""Bursts may run together. So this many iterations after a tally is due, any progress ends it."""
SMALLER_S = 30.0
"""A smaller volume is believed after this long. Contention can make a part pass for the whole."""
SIZE_STEP, SPEEDS, FASTER = 1.25, 48, 0.12
"""Bursts within this factor are of one size. Of the latest of each, this share are the faster."""
STALL_S, STALL_PERIODS = 3.0, 1.5


class Totals(NamedTuple):
    """As in proto/switch.proto."""

    at: float
    size: int
    iterations: float
    sending: float
    paused: float
    paused_squares: float
    unhindered: float = 0.0


class Tally:
    def __init__(self, monitor: JobMonitor) -> None:
        self.origin = 0.0
        self.totals: Totals | None = None
        """Up to the latest cut."""
        self.moved_at = 0.0
        """When the job last made progress."""
        self._monitor = monitor
        self._volume, self._period_s = 0, 0.0
        self._silent_s = self._silent_squares = self._due_from = 0.0
        self._pauses = 0.0, 0.0
        self._position = self._boundary = 0
        self._burst, self._volume_seen_at = (0.0, 0), 0.0  # the latest's start and position
        self._costs_s = defaultdict[int, deque[float]](partial(deque, maxlen=SPEEDS))  # of a byte
        self._sizes = Counter[int]()  # since the last cut; both by the step of the bursts' size

    def is_stalled(self, now: float) -> bool:
        return bool(self.totals) and now - self.moved_at > max(
            STALL_S, STALL_PERIODS * self._period_s
        )

    def start_burst(
        self, now: float, silence_s: float, position: int, pauses: tuple[float, float] | None
    ) -> None:
        """Call it after the monitor's. With no sums of `pauses`, the silences stand for them."""
        monitor, self.moved_at = self._monitor, now
        if self.totals:
            self._silent_s += silence_s
            self._silent_squares += silence_s**2
        self._pauses = pauses or (self._silent_s, self._silent_squares)
        self._time_burst(now - silence_s - self._burst[0], position - self._burst[1])
        self._burst = now, position
        is_smaller = monitor.volume < 0.6 * self._volume and now < self._volume_seen_at + SMALLER_S
        if is_known := monitor.settled and bool(monitor.volume) and not is_smaller:
            self._volume, self._period_s = monitor.volume, monitor.period_s
            self._volume_seen_at = now
        is_boundary = is_known and not monitor.sent(position)
        if self.totals is None:
            if is_boundary:
                self.origin, self.totals = now, Totals(now, position, 0, 0, *self._pauses)
                self._boundary = position
            return
        varies = monitor.phases and monitor.phases.varies
        is_whole = ((position - self._boundary) / self._volume + EARLY) % 1 < EARLY + LATE
        if is_boundary or (is_whole and not varies):
            self._boundary = position
            if (turns := self._due_turns(now, position)) > 1 / 2:
                self._cut(now, position, round(turns) if varies else turns)

    def advance(self, now: float, position: int) -> None:
        if position > self._position:
            self._position, self.moved_at = position, now
            if (turns := self._due_turns(now, position)) > self._due_from + MAX_OVERDUE:
                self._cut(now, position, turns)

    def _time_burst(self, seconds: float, size: int) -> None:
        if self.totals and size > 0 and seconds > 0:
            self._costs_s[step := int(math.log(size, SIZE_STEP))].append(seconds / size)
            self._sizes[step] += size

    def _due_turns(self, now: float, position: int) -> float:
        """The iterations since the last cut; 0 while it is too soon for another."""
        if self.totals is None:
            return 0.0
        turns = (position - self.totals.size) / self._volume
        if now - self.totals.at < TALLY_S:
            self._due_from = turns
            return 0.0
        return turns

    def _cut(self, now: float, position: int, turns: float) -> None:
        assert self.totals
        sending_s = max(now - self.origin - self._silent_s, self.totals.sending)
        iterations, self._due_from = self.totals.iterations + turns, 0.0
        unhindered_s = self.totals.unhindered
        while self._sizes:
            step, size = self._sizes.popitem()
            costs_s = sorted(self._costs_s[step])
            unhindered_s += size * costs_s[int(FASTER * len(costs_s))]
        self.totals = Totals(now, position, iterations, sending_s, *self._pauses, unhindered_s)
