"""How often agents report. The larger the cluster, the longer they hold back all but events."""

from switch_emulator.cluster import Host, Hosts

SMALL_CLUSTER, S_PER_HOST, USUAL_INTERVAL_S, MAX_RATE = 50, 0.01, 8.0, 400
"""With more hosts than the first, the interval is such that the switch gets 100 messages a second
in all. At 8 s it stays, until that makes more than the last figure."""

LEASE_INTERVALS, MAX_PATIENCE_S = 2, 10.0
"""A lease lasts for an interval and for two more, or for this long more."""

STARTING_S = 60.0
"""For this long after the switch starts, the topology's other hosts count as on their way."""

JOINS_PER_S = 600
"""What a switch can take. Each costs it about 2 ms of CPU, half of that for TLS."""

TIMEKEEPER_INTERVAL_S, MAX_TIMEKEEPER_RATE = 1.0, 250
"""For a host whose samples a trial is waiting for, unless all such would send more than this."""


class Intervals:
    def __init__(self, now: float, hosts: Hosts) -> None:
        self._hosts, self._starting_until = hosts, now + STARTING_S
        self._longest_s = self._longest_until = 0.0

    @property
    def spread_s(self) -> float:
        """Over which agents should come back after a restart."""
        count = len(self._hosts.connected)
        return count / JOINS_PER_S if count > SMALL_CLUSTER else 0.0

    def of(self, now: float, host: Host | None = None) -> tuple[float, float]:
        """The report interval and the lease, which are 0 in a small cluster."""
        if (count := len(self._hosts.connected)) <= SMALL_CLUSTER:
            return 0.0, 0.0
        if now < self._starting_until:
            count += len(self._hosts.absent)
        interval_s = max(min(count * S_PER_HOST, USUAL_INTERVAL_S), count / MAX_RATE)
        lease_s = interval_s + min(LEASE_INTERVALS * interval_s, MAX_PATIENCE_S)
        if host in (timekeepers := self._hosts.timekeepers):
            least_s = max(TIMEKEEPER_INTERVAL_S, len(timekeepers) / MAX_TIMEKEEPER_RATE)
            interval_s = min(interval_s, least_s)
        return interval_s, lease_s

    def longest_s(self, now: float) -> float:
        """That any agent may still keep."""
        interval_s, lease_s = self.of(now)
        if interval_s >= self._longest_s or now > self._longest_until:
            self._longest_s, self._longest_until = interval_s, now + lease_s
        return self._longest_s
