"""Each transfer's share of the bytes that its job sends from this host.

Transfers report at different times, and may do so less often than the job iterates. So each one's
bytes are set against what the job had sent by that same report.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass

HALF_LIFE_S = 0.5
"""Of what is remembered, or one iteration if that is longer. It spans several reports."""

LATE_S = 0.25
"""A transfer that has not reported for an iteration and this long has sent nothing meanwhile."""


@dataclass(slots=True)
class _Tally:
    position: int
    own: float = 0.0
    job: float = 0.0
    unsure_since: float = -math.inf
    """When it last said that it was busy, unless it has drained since."""

    def add(self, size: int, position: int) -> None:
        self.own += size
        self.job += max(position - self.position, 0)
        self.position = max(position, self.position)


class Shares:
    def __init__(self) -> None:
        self._tallies: dict[Hashable, _Tally] = {}
        self._shares: dict[Hashable, float] = {}
        self._position: int | None = None  # from which a new transfer counts
        self._halved_at = -math.inf

    def of(self, transfer: Hashable) -> float:
        return self._shares.get(transfer, 0.0)

    def count(self, transfer: Hashable, now: float, size: int, position: int, busy: bool) -> None:
        if self._position is None:
            self._position = position - size
        if (tally := self._tallies.get(transfer)) is None:
            tally = self._tallies[transfer] = _Tally(self._position)
        tally.add(size, position)
        tally.unsure_since = now if busy else -math.inf

    def forget(self, transfer: Hashable) -> None:
        self._tallies.pop(transfer, None)

    def start_iteration(self, now: float, position: int, period_s: float) -> None:
        self._position, tallies = position, self._tallies
        for tally in tallies.values():
            if now - tally.unsure_since > period_s + LATE_S:
                tally.add(0, position)
        ratios = {key: tally.own / tally.job for key, tally in tallies.items() if tally.job}
        if total := sum(ratios.values()):
            self._shares = {key: ratio / total for key, ratio in ratios.items()}
        if now - self._halved_at >= HALF_LIFE_S:
            self._halved_at = now
            for tally in tallies.values():
                tally.own, tally.job = tally.own / 2, tally.job / 2
