"""Joins the bursts of a job's processes on one host, as kernel/tcp/bursts.h does its sockets'."""

from collections.abc import Iterable, Iterator

from ccp_agent.rdma.page import MAX_RATE, MIN_SILENCE_S, Span


class JobBursts:
    def __init__(self, now: float) -> None:
        self.position = 0
        """The job's completed bytes."""
        self.offset = 0
        """From there to the sum of its processes' own counts."""
        self._found_at = self._read_at = now
        self._busy_until = now - 2 * MIN_SILENCE_S

    def add(self, now: float, spans: Iterable[Span]) -> Iterator[tuple[float, float, int]]:
        """Each burst that `spans` begin: when, the silence before it, and the position then.

        One that was under way begins when the job was found, so a job that never pauses has one.
        """
        most, self._read_at = self.position + round(MAX_RATE * (now - self._read_at)), now
        for start, end, size in sorted(spans):
            start, end = max(start, self._found_at), max(end, self._found_at)
            if (silence_s := start - self._busy_until) >= MIN_SILENCE_S:
                yield start, silence_s, self.position
            self._busy_until = max(self._busy_until, end)
            self.position = min(self.position + size, most)
