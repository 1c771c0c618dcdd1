"""Learns a job's bytes per iteration and its period from the bursts that it sends.

    bytes    ## ## ####        ## ## ####        ## ## ####                  ## ## ####
    silence    .  .    ........  .  .    ........  .  .    ..................
             | iteration       |                 |           a checkpoint    |

Silences come in classes: between buckets, between iterations, and rare pauses. Contention stretches
all of them, but it never changes how many bytes an iteration has. So each step between classes is
tried as the boundary, longest first, and the first that cuts the latest bursts into equal volumes
wins. Traffic that no boundary cuts evenly has no cadence.
"""

from collections import deque
from dataclasses import dataclass
from itertools import pairwise
from statistics import median, median_low

CLASS_STEP = 1.5
"""Silences that differ by less than this factor are of one class."""

TOLERANCE = 0.03
"""Volumes within this share of each other are equal."""

WINDOW = 8
"""Iterations that are remembered."""

RECENT = 5
"""Iterations that vote. A changed volume has the majority after three."""

MAX_BURSTS = 512
"""Bounds the memory and the work, and with them an iteration: about 170 bursts."""


@dataclass(frozen=True, slots=True)
class Cadence:
    volume: int
    period_s: float
    gap_s: float
    boundary_s: float
    """A silence this long or longer ends an iteration."""


@dataclass(slots=True)
class _Span:
    """A burst, or a run of them, and the silence that followed."""

    start: float
    end: float
    size: int
    silence_s: float = 0.0


class CadenceLearner:
    def __init__(self) -> None:
        self.cadence: Cadence | None = None
        self._bursts: deque[_Span] = deque(maxlen=MAX_BURSTS)
        self._sent = 0
        self._unexamined = 0

    def end_burst(self, start: float, end: float, size: int) -> None:
        self._bursts.append(_Span(start, end, size))
        self._sent += size

    def start_burst(self, now: float) -> None:
        """A silence has ended, and its length is known."""
        if not self._bursts:
            return
        last = self._bursts[-1]
        last.silence_s = now - last.end
        self._unexamined += 1
        if self._ends_iteration(last) and self._worth_examining():
            self._examine()
        if self._ends_iteration(last):
            self._sent = 0

    def sent_in_iteration(self) -> int:
        """Bytes that earlier bursts of the current iteration carried."""
        return self._sent

    def _ends_iteration(self, burst: _Span) -> bool:
        cadence = self.cadence
        if cadence is None or self._sent >= cadence.volume * (1 - TOLERANCE):
            return True
        # Short of the volume, only a silence much like the usual one is not a straggler's.
        return burst.silence_s >= max(cadence.boundary_s, cadence.gap_s / CLASS_STEP)

    def _worth_examining(self) -> bool:
        """Keeps the work per burst constant for traffic that never shows a cadence."""
        return self.cadence is not None or self._unexamined * 16 >= len(self._bursts)

    def _examine(self) -> None:
        self._unexamined = 0
        self.cadence = None
        silences = sorted((burst.silence_s for burst in self._bursts), reverse=True)
        boundaries = [
            (longer * shorter) ** 0.5
            for longer, shorter in pairwise(silences)
            if longer > shorter * CLASS_STEP > 0
        ]
        for boundary_s in [*boundaries, silences[-1] / CLASS_STEP]:
            iterations = self._cut(boundary_s)
            # A long boundary can only be believed once it has shown itself three times.
            needed = 1 if len(iterations) == len(self._bursts) else 2 if not boundaries[1:] else 3
            if len(iterations) >= needed and (cadence := _vote(iterations, boundary_s)):
                self.cadence = cadence
                while len(iterations) > WINDOW and self._bursts[0].start < iterations[-WINDOW].start:
                    self._bursts.popleft()
                return

    def _cut(self, boundary_s: float) -> list[_Span]:
        """The complete iterations, if silences of `boundary_s` separate them."""
        iterations = []
        start, size = None, 0
        for burst in self._bursts:
            start = burst.start if start is None else start
            size += burst.size
            if burst.silence_s >= boundary_s:
                iterations.append(_Span(start, burst.end, size, burst.silence_s))
                start, size = None, 0
        return iterations


def _vote(iterations: list[_Span], boundary_s: float) -> Cadence | None:
    """The cadence of a majority of the latest iterations."""
    recent = iterations[-RECENT:]
    volume = median_low(span.size for span in recent)
    equal = [span for span in recent if abs(span.size - volume) <= volume * TOLERANCE]
    if volume == 0 or len(equal) * 2 <= len(recent):
        return None
    gap_s = median_low(span.silence_s for span in equal)
    sending_s = median(span.end - span.start for span in equal)
    return Cadence(volume, sending_s + gap_s, gap_s, boundary_s)
