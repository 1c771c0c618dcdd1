"""Gives jobs their GPUs. Hosts are tried rack by rack, so the cluster fills from one end."""

from collections.abc import Callable
from typing import NamedTuple

from mlcc.model import Topology

Placement = dict[str, int]
"""The GPUs taken on each host, in the order of the job's ring."""

KINDS = ("packed", "fragmented", "advised", "cassini")

CANDIDATES = 10
"""CASSINI ranks this many placements that its scheduler finds equally good."""


class Advisers(NamedTuple):
    choose: Callable[[list[str], int], list[str]]
    """Of the free hosts, that many, as `mlcc place` would."""
    overlap: Callable[[list[str]], float]
    """What time shifts would leave of a job on these hosts and its rivals."""


FRAGMENT = 4
"""A fragmented job takes at most a quarter of a host."""


class Gpus:
    def __init__(self, topology: Topology, per_host: int, kind: str) -> None:
        self._racks = list(topology.hosts_by_rack().values())
        self._free = {host: per_host for hosts in self._racks for host in hosts}
        self._topology, self._kind, self._packed = topology, kind, kind != "fragmented"
        self._piece = per_host if self._packed else max(1, per_host // FRAGMENT)
        self.largest_job = self._piece * len(self._free)

    def take(self, gpus: int, advisers: Advisers | None = None) -> Placement | None:
        """None if the job must wait. A packed job stays in one rack if any has room."""
        choices = [*(self._racks if self._packed else ()), list(self._free)]
        if self._kind == "advised" and advisers:
            choices.insert(0, self._advised_hosts(gpus, advisers))
        elif (
            self._kind == "cassini"
            and advisers
            and not any(self._fit(gpus, r) for r in self._racks)
        ):
            choices.insert(0, self._most_compatible(gpus, advisers))
        for hosts in choices:
            if placement := self._fit(gpus, hosts):
                for host, count in placement.items():
                    self._free[host] -= count
                return placement
        return None

    def _advised_hosts(self, gpus: int, advisers: Advisers) -> list[str]:
        """A small job goes to the fullest host that has room, since it sends nothing."""
        used = [host for host, free in self._free.items() if gpus <= free < self._piece]
        if used:
            return [min(used, key=self._free.__getitem__)]
        idle = [host for host, free in self._free.items() if free == self._piece]
        count = -(-gpus // self._piece)
        return advisers.choose(idle, count) if len(idle) >= count else []

    def _most_compatible(self, gpus: int, advisers: Advisers) -> list[str]:
        """Of the packed placements that begin at each rack, and span the fewest."""
        hosts, found = list(self._free), {}
        for rack in self._racks:
            start = hosts.index(rack[0]) if rack else 0
            if placement := self._fit(gpus, hosts[start:] + hosts[:start]):
                found[tuple(placement)] = len({self._topology.place(host) for host in placement})
        best = sorted(found, key=found.__getitem__)[:CANDIDATES]
        return min(map(list, best), key=advisers.overlap, default=[])

    def give_back(self, placement: Placement) -> None:
        for host, count in placement.items():
            self._free[host] += count

    def _fit(self, gpus: int, hosts: list[str]) -> Placement | None:
        placement = {}
        for host in hosts:
            if self._free[host] >= (piece := min(gpus, self._piece)):
                placement[host] = piece
                if not (gpus := gpus - piece):
                    return placement
        return None
