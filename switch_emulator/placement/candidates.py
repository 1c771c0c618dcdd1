"""Proposes a few good sets of hosts, quickly enough for any cluster.

A ring whose hosts are in the order of their racks enters and leaves each rack once, however many
of its hosts are there. So each rack that it spans has a price, and so has each pod and each host.
Among sets of one price, the one from the smallest free blocks wins, which keeps the large whole.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from mlcc.model import Topology

SPAN_PRICE = 1e-4
"""Of an uplink that has room now. A job that crosses it may yet meet a later one there."""

Price = Callable[[str], float]
"""Of a host's, a rack's or a pod's links, given a name like "rack/r1"."""


class Candidate(NamedTuple):
    price: float
    block: int
    """The free hosts in the racks that it touches."""
    hosts: list[str]


class _Rack(NamedTuple):
    price: float
    hosts: list[tuple[float, str]]
    """With their prices, the cheapest first."""


class _Pod(NamedTuple):
    price: float
    racks: list[_Rack]


Block = TypeVar("Block", _Rack, _Pod)


def candidates(
    topology: Topology, free: Sequence[str], count: int, price: Price
) -> list[Candidate]:
    """The best first. There must be `count` free hosts."""
    places: dict[str, dict[str, list[tuple[float, str]]]] = {}
    for host in free:
        rack, pod = topology.place(host)
        places.setdefault(pod, {}).setdefault(rack, []).append((price(f"host/{host}"), host))
    pods = [
        _Pod(
            price(f"pod/{pod}") + SPAN_PRICE,
            [
                _Rack(price(f"rack/{rack}") + SPAN_PRICE, sorted(hosts, key=lambda own: own[0]))
                for rack, hosts in racks.items()
            ],
        )
        for pod, racks in places.items()
    ]
    found = [c for pod in pods for c in _within(pod, count)]
    if len(chosen := _cover(pods, count)) > 1:
        parts = [_across(pod.racks, part) for pod, part in chosen]
        total = sum(part.price for part in parts) + sum(pod.price for pod, _ in chosen)
        hosts = [host for part in parts for host in part.hosts]
        found.append(Candidate(total, sum(part.block for part in parts), hosts))
    return sorted(found, key=lambda candidate: (round(candidate.price, 9), candidate.block))


def _within(pod: _Pod, count: int) -> Iterator[Candidate]:
    for rack in pod.racks:
        if len(rack.hosts) >= count:
            yield _across([rack._replace(price=0.0)], count)
    if _size(pod) >= count:
        yield _across(pod.racks, count)


def _across(racks: list[_Rack], count: int) -> Candidate:
    chosen = _cover(racks, count)
    hosts = [host for rack, part in chosen for host in rack.hosts[:part]]
    price = sum(rack.price for rack, _ in chosen) + sum(own for own, _ in hosts)
    return Candidate(price, sum(_size(rack) for rack, _ in chosen), [host for _, host in hosts])


def _cover(blocks: list[Block], count: int) -> list[tuple[Block, int]]:
    """Whole blocks, the cheapest for a host first, and then the tightest of the cheapest."""
    ranked = sorted(((block, _size(block)) for block in blocks), key=lambda b: b[0].price / b[1])
    chosen: list[tuple[Block, int]] = []
    for i, (block, size) in enumerate(ranked):
        if size >= count:
            fitting = [(other, room) for other, room in ranked[i:] if room >= count]
            last, _ = min(fitting, key=lambda own: (round(own[0].price, 9), own[1]))
            chosen.append((last, count))
            return chosen
        chosen.append((block, size))
        count -= size
    raise ValueError("there are too few free hosts")


def _size(block: _Rack | _Pod) -> int:
    return len(block.hosts) if isinstance(block, _Rack) else sum(map(_size, block.racks))
