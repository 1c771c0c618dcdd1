"""Follows one transfer, for the switch's grants. It does no I/O and has no clock.

        bytes waiting                 drained, short of the iteration's volume
IDLE ------------------> SENDING <-------------------------------------> LINGERING
 ^                          |              bytes waiting again               |
 +--------------------------+------------------------------------------------+
   drained, with the volume sent                                after LINGER_S
"""

from ccp_agent.progress.iterations import TOLERANCE
from ccp_agent.progress.monitor import JobMonitor
from mlcc.model import Progress

LINGER_S = 0.004
"""A ring's sockets drain for a moment between steps. That must not cost the job its turn."""

UPDATE_S, SUMMARY_S = 0.05, 0.25
"""How often a sending transfer's progress is passed on: with a ceiling, and without. Both are well
within a grant's lease."""


class TransferMonitor:
    """What takes the time returns the progress to send to the switch, or None if there is none."""

    def __init__(self, job: JobMonitor) -> None:
        self.active = False
        self.deadline: float | None = None
        """When to call `expire`."""
        self._unreported = 0
        self._job = job
        self._position = 0
        self._reported_at = 0.0

    def observe(self, now: float, size: int, position: int, busy: bool) -> Progress | None:
        """`size` more of its bytes have arrived, and its job is at `position`."""
        self._job.shares.count(self, now, size, position, busy)
        self._unreported += size
        self._position = position
        self.deadline = now + LINGER_S if self.active and not busy else None
        if busy and not self.active:
            self.active = True
            return self.progress(now)
        return self.stop(now) if self.deadline and self._iteration_is_complete() else None

    def update(self, now: float) -> Progress | None:
        """Call this every UPDATE_S."""
        if not self.active or now - self._reported_at < UPDATE_S / 2:
            return None
        return self.progress(now, with_rate=True)

    def expire(self, now: float) -> Progress | None:
        return None if self.deadline is None or now < self.deadline else self.stop(now)

    def stop(self, now: float) -> Progress:
        self.active, self.deadline = False, None
        return self.progress(now)

    def progress(self, now: float, *, with_rate: bool = False) -> Progress:
        """A transfer is taken to keep pace with its job, with its usual share of the bytes."""
        job, elapsed_s = self._job, now - self._reported_at
        rate = self._unreported / elapsed_s if with_rate and elapsed_s > 0 else 0.0
        self._reported_at, self._unreported = now, 0
        share, sent = job.shares.of(self), job.sent(self._position)
        volume = round(job.expected_volume(self._position) * share)
        if not (volume and job.phases):
            return Progress(self.active, 0, rate)
        if not self.active and sent >= job.volume * (1 - TOLERANCE):
            sent = 0
        gap_s = job.phases.silences_s[0]
        return Progress(self.active, round(sent * share), rate, volume, job.period_s, gap_s)

    def _iteration_is_complete(self) -> bool:
        volume = self._job.volume
        return abs(self._job.sent(self._position) - volume) < volume * TOLERANCE
