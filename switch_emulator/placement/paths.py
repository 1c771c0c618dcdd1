"""Chooses among parallel paths, by the share of the time for which each is busy.

Jobs can take turns on a path while that sum stays below 1. So evening it out parts those that
cannot, and leaves the others together only if no path is idle.
"""

import math
from collections.abc import Callable, Collection

from mlcc.model import Link, Topology, Transfer, nic_link

Busy = Callable[[Link], float]

FULL, IDLE, MIN_GAIN = 0.95, 0.02, 0.15
"""A transfer is moved from a full path or to an idle one, if the busier of the two gains enough."""


def path_links(topology: Topology, key: Transfer, number: int) -> list[Link]:
    """Those that only this path has."""
    common = topology.path(key.src, key.dst, key.nics)
    return [n for n in topology.path(key.src, key.dst, key.nics, number) if n not in common]


def paths_filled(topology: Topology, key: Transfer) -> float:
    """By the sender's NIC."""
    link = path_links(topology, key, 1)[0]
    rate = topology.capacity[link]
    return topology.capacity.get(nic_link(key.src, key.nics[0], "up"), rate) / rate


def choose_paths(
    topology: Topology, key: Transfer, options: Collection[int], busy: Busy, most: int
) -> list[int]:
    """The least busy, and as many as the sender's NIC could fill, up to `most`."""

    def cost(number: int) -> tuple[float, float, int]:
        loads = [busy(link) for link in path_links(topology, key, number)]
        return round(max(loads), 2), round(sum(loads), 2), number

    return sorted(options, key=cost)[: min(most, math.ceil(paths_filled(topology, key) - 0.1) or 1)]


def better_path(
    topology: Topology, key: Transfer, options: Collection[int], busy: Busy, own: float
) -> int:
    """For a transfer that keeps its path busy for `own` of the time; 0 if it should stay."""

    def load(number: int) -> float:
        return max(map(busy, path_links(topology, key, number)), default=0.0)

    best = min(options, key=load, default=key.path)
    here, there = load(key.path), load(best)
    return best if (here > FULL or there < IDLE) and there + own < here - MIN_GAIN else 0
