"""Enters agents' transfers in the record, as their hosts come, go and fall silent."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from mlcc.model import UNKNOWN, Demand, Transfer
from switch_emulator.cluster.cluster import Cluster
from switch_emulator.cluster.hosts import Hello, Host
from switch_emulator.cluster.run_names import RunNames

SEEK_S = 60.0
"""The index of who sends to unknown addresses is dropped this often. Demands renew it."""


class Agents:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._hosts = cluster, cluster.hosts
        self.names = RunNames(lambda: {j for h in self._hosts.connected.values() for j in h.jobs})
        self._asking: set[Host] = set()  # those that may hold a turn under ceilings
        self._seekers: dict[str, set[Host]] = {}  # by a destination that has no agent here
        self._all_checked_at = -math.inf
        self._seekers_dropped_at: float | None = None

    def connect(self, now: float, hello: Hello, peer: str) -> Host:
        host = self._hosts.add(now, hello, peer)
        self.relocate(now, hello.addresses)
        return host

    def update(self, now: float, host: Host, hello: Hello) -> None:
        self._hosts.update(host, hello)
        self.relocate(now, hello.addresses)

    def disconnect(self, now: float, host: Host, reason: str) -> None:
        self._hosts.remove(host, reason)
        self._asking.discard(host)
        self._cluster.unheard.pop(host, None)
        self._cluster.submit(now, (), [demand.transfer for demand in host.demands.values()])

    def hear(self, now: float, host: Host, demands: list[Demand], closed: Sequence[int]) -> None:
        ended = self._keep(host, demands)
        if closed:
            ended += [host.demands.pop(n).transfer for n in closed if n in host.demands]
            host.movable.difference_update(closed)
            host.phases = {job: host.phases[job] for job in host.jobs & host.phases.keys()}
        if host.is_silent:
            demands = list(host.demands.values())
        host.heard_at, host.is_silent = now, False
        latest = [
            demand for demand in demands if host.demands.get(demand.transfer.serial) is demand
        ]
        self._cluster.submit(now, latest, ended)

    def relocate(self, now: float, addresses: Iterable[str]) -> None:
        """Their hosts have become known. Those that send there may not report again for long."""
        for address in addresses:
            name, nic = self._hosts.locate(address)
            for old in (UNKNOWN + address, name):  # under its own name, it may have had no links
                for host in self._seekers.pop(old, ()):
                    if self._hosts.connected.get(host.name) is host and not host.is_silent:
                        self._redirect(now, host, old, name, nic)

    def find_silent(self, now: float, ceiling_lease_s: float, least_lease_s: float) -> list[Host]:
        """Those whose leases have just run out. Their transfers count as idle until they speak."""
        late = [host for host in self._asking if now - host.heard_at > ceiling_lease_s]
        self._asking.difference_update(late)
        silent = [host for host in late if any(map(_wants_ceiling, host.demands.values()))]
        if now > self._all_checked_at + self._cluster.scheduler.interval_s / 2:
            self._all_checked_at = now
            for host in self._hosts.connected.values():
                if now - host.heard_at > max(host.lease_s, least_lease_s) and not host.is_silent:
                    silent.append(host)
        for host in (silent := list(dict.fromkeys(silent))):
            host.is_silent = True
            self._cluster.submit(now, map(_as_idle, host.demands.values()))
        self._seekers_dropped_at = self._seekers_dropped_at or now
        if now > self._seekers_dropped_at + SEEK_S:
            self._seekers, self._seekers_dropped_at = {}, now
        return silent

    def _redirect(self, now: float, host: Host, old_name: str, name: str, nic: str) -> None:
        old = [demand for demand in host.demands.values() if demand.transfer.dst == old_name]
        new = [
            replace(d, transfer=d.transfer._replace(dst=name, nics=(d.transfer.nics[0], nic)))
            for d in old
        ]
        self._keep(host, new)
        self._cluster.scheduler.queue({d.transfer: math.inf for d in new if not d.summary})
        self._cluster.submit(now, new, [demand.transfer for demand in old])

    def _keep(self, host: Host, demands: list[Demand]) -> list[Transfer]:
        """Returns the transfers that they replace, since a peer's agent has come or gone."""
        replaced = []
        for demand in demands:
            key, earlier = demand.transfer, host.demands.get(demand.transfer.serial)
            if earlier and earlier.transfer != key:
                replaced.append(earlier.transfer)
                if not (demand.summary and earlier.summary):
                    self._cluster.scheduler.queue({key: math.inf})
            host.demands[key.serial] = demand
            if _wants_ceiling(demand):
                self._asking.add(host)
            if key.dst not in self._hosts.connected:
                self._seekers.setdefault(key.dst, set()).add(host)
        return replaced


def _wants_ceiling(demand: Demand) -> bool:
    return demand.progress.active and not demand.summary


def _as_idle(demand: Demand) -> Demand:
    return replace(demand, progress=replace(demand.progress, active=False, rate=0.0))
