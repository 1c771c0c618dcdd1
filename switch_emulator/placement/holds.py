"""Keeps jobs that ask together off each other's hosts, until their scheduler shows those as taken.

A hold is only a question that was answered, and any submitter can ask. So holds deny nobody: the
oldest give way until enough hosts are left.
"""

from collections.abc import Sequence

HELD_S = 10.0

MAX_HELD = 100_000
"""Hosts. Without a topology, a question can name any."""


class Holds:
    def __init__(self) -> None:
        self._until: dict[str, float] = {}
        """The oldest first."""

    def offer(self, free: Sequence[str], count: int, now: float) -> list[str]:
        ends = [max(self._until.get(host, now), now) for host in free]
        latest = max(sorted(ends)[:count], default=now)
        return [host for host, end in zip(free, ends, strict=True) if end <= latest]

    def hold(self, hosts: Sequence[str], now: float) -> None:
        new = dict.fromkeys(hosts, now + HELD_S)
        old = [(host, end) for host, end in self._until.items() if end > now and host not in new]
        self._until = dict([*old, *new.items()][-MAX_HELD:])
