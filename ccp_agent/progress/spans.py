"""Collects a job's bursts and samples. By them the switch measures links and checks its plans."""

import math
from collections import deque
from collections.abc import Iterable

from mlcc.model import MAX_SPANS, Span

MIN_SAMPLE_S = 0.25
"""Shorter iterations are timed in runs. Neighbours are too alike to count as separate readings."""

FIRST_SAMPLES = 4
"""The switch waits for these before it steers a job, so each is reported at once."""


class Spans:
    def __init__(self) -> None:
        self._bursts: deque[Span] = deque(maxlen=MAX_SPANS - 1)
        self._left_out_from: float | None = None
        self._samples: deque[Span] = deque(maxlen=MAX_SPANS)
        self._run: Span | None = None
        self._timed_until = -math.inf
        self._taken = 0
        self._has_timed = False  # since the last interruption

    @property
    def are_awaited(self) -> bool:
        return bool(self._samples) and self._taken < FIRST_SAMPLES

    def add_burst(self, burst: Span) -> None:
        if len(self._bursts) == self._bursts.maxlen and self._left_out_from is None:
            self._left_out_from = self._bursts[0].start
        self._bursts.append(burst)

    def add_iterations(self, iterations: Iterable[tuple[float, float, int]]) -> None:
        """Their starts, ends and bytes, in order. Those that it has had before are skipped."""
        for start, end, size in iterations:
            if start < self._timed_until:
                continue
            run = self._run if self._run and start == self._timed_until else Span(start, 0, 0)
            run = Span(run.start, end - run.start, run.size + size, run.iterations + 1)
            self._run, self._timed_until = run if run.seconds < MIN_SAMPLE_S else None, end
            if self._run is None:
                self._samples.append(run)
                self._has_timed = True

    def interrupt(self, now: float) -> None:
        """A new process sends, so the iteration under way may span a restart, and is not timed.

        A job that starts processes all the time is still timed between them.
        """
        if self._has_timed:
            self._timed_until, self._has_timed = now, False

    def restart_samples(self) -> None:
        """The iteration has turned out to be another, so the same stretch may be timed again."""
        self._samples.clear()
        self._run, self._timed_until, self._taken = None, -math.inf, 0

    def take(self) -> tuple[list[Span], list[Span]]:
        """The bursts and the samples since the last call."""
        bursts, samples = list(self._bursts), list(self._samples)
        if (start := self._left_out_from) is not None:
            bursts.insert(0, Span(start, bursts[0].start - start, 0))
        self._bursts.clear()
        self._samples.clear()
        self._left_out_from, self._taken = None, self._taken + len(samples)
        return bursts, samples
