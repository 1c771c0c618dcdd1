"""Hosts in racks in pods, and the links that a transfer between two hosts crosses.

The network is a tree whose root never limits anything. Every host, rack and pod has one link up
and one down. A rack may have parallel *paths*, numbered from 1, of which a transfer takes the same
at both ends; one whose path is not known crosses a link of their total rate. A rack may also have
*rails*: a switch of its own, with uplinks of its own, for each further NIC of its hosts.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import TypeVar

T = TypeVar("T")

Link = str
"""Such as "rack/r2/down", "host/h1/up", or for a NIC beside the main one "host/h1/eth2/up". A
rail's is "rack/r2/eth2/up", and a path's "rack/r2/3/up"."""

EVERYONE, MAX_PEERS = "*", 16
"""A host with more of a job's transfers than this has them merged into one, to EVERYONE: evenly to
all of the job's other hosts. So a job costs by its hosts, and not by their pairs."""

UNKNOWN = "unknown host at "
"""Before an address, it is the name of a host that has no agent."""

MAX_PATHS = 256

MAX_CLASSES, MAX_DSCP = 8, 63
"""Ethernet has eight priorities, and a DSCP has six bits."""

HEADERS = 66
"""Bytes of Ethernet, IPv4 and TCP, with timestamps, on each packet."""

FRAMING = 24
"""Bytes of preamble, checksum and gap on each packet. Only a physical link spends time on them."""

PAYLOAD = 1448 / (1448 + HEADERS)
"""The share of a link's rate that is left for TCP payload, at an MTU of 1,500."""


@dataclass
class Topology:
    capacity: dict[Link, float] = field(default_factory=dict)
    """Bytes per second."""
    classes: tuple[int, ...] = ()
    """The DSCP values that every port serves in strict order, the first served first."""
    lossless: tuple[int, ...] = ()
    """Likewise, those that RoCE may use."""
    _parent: dict[str, str] = field(default_factory=dict)
    _paths: dict[str, int] = field(default_factory=dict)  # of each rack and rail

    def add_pod(self, name: str, uplink: float) -> None:
        self._set_rate(f"pod/{name}", uplink)

    def add_rack(
        self,
        name: str,
        uplink: float,
        pod: str | None = None,
        paths: int = 1,
        rails: Sequence[str] = (),
    ) -> None:
        """`uplink` is the rate of each path. `rails` are the NICs beside the main one."""
        for node in (f"rack/{name}", *(f"rack/{name}/{nic}" for nic in rails)):
            self._set_rate(node, uplink * paths)
            self._paths[node] = paths
            for path in range(1, paths + 1) if paths > 1 else ():
                self._set_rate(f"{node}/{path}", uplink)
            if pod is not None:
                self._parent[node] = f"pod/{pod}"

    def add_nic(self, host: str, nic: str, link: float) -> None:
        self._set_rate(f"host/{host}/{nic}", link)

    def add_host(self, name: str, link: float | None, rack: str | None = None) -> None:
        """Adds a host or changes it. What is None stays as it was."""
        if link is not None:
            self._set_rate(f"host/{name}", link)
        if rack is not None:
            self._parent[f"host/{name}"] = f"rack/{rack}"

    def host_rate(self, name: str) -> float | None:
        return self.capacity.get(f"host/{name}/up")

    def has_rack(self, host: str) -> bool:
        return f"host/{host}" in self._parent

    def place(self, host: str) -> tuple[str, str]:
        """The names of its rack and its pod, or empty ones."""
        rack = self._parent.get(f"host/{host}", "")
        return rack.removeprefix("rack/"), self._parent.get(rack, "").removeprefix("pod/")

    def top(self, host: str) -> str:
        """Its pod, or else its rack; empty if it is in neither."""
        return self._lineage(host)[-1] if self.has_rack(host) else ""

    def hosts_by_rack(self) -> dict[str, list[str]]:
        racks: dict[str, list[str]] = {}
        for node, parent in self._parent.items():
            if node.startswith("host/"):
                racks.setdefault(parent.removeprefix("rack/"), []).append(
                    node.removeprefix("host/")
                )
        return racks

    def take_layout(self, other: "Topology") -> None:
        """Its racks, pods and classes, and none of its rates."""
        self._parent, self._paths = dict(other._parent), dict(other._paths)
        self.classes, self.lossless = other.classes, other.lossless

    def uplinks(self, host: str, direction: str, nic: str = "") -> list[Link]:
        """All that its traffic may cross."""
        nodes = self._lineage(host, nic)[1:]
        return [f"{part}/{direction}" for node in nodes for part in self._parts(node)]

    def shares_above(self, host: str, peer: str, direction: str, nic: str) -> dict[Link, float]:
        """How its traffic with `peer` divides among its own uplinks, taking all paths alike."""
        beyond = self._lineage(peer, nic)
        nodes = [node for node in self._lineage(host, nic)[1:] if node not in beyond]
        return {
            f"{part}/{direction}": 1 / len(parts)
            for node in nodes
            for parts in (self._parts(node), [node])
            for part in parts
        }

    def paths(self, src: str, dst: str = EVERYONE, nics: tuple[str, str] = ("", "")) -> int:
        """How many there are to choose from."""
        leaf = self._lineage(src, nics[0])[1:2]
        return (
            self._paths.get(leaf[0], 1) if leaf and leaf != self._lineage(dst, nics[1])[1:2] else 1
        )

    def pooled(self, load: Iterable[tuple[Link, float]]) -> dict[Link, float]:
        """Shares of paths as shares of their total."""
        shares: dict[Link, float] = {}
        for link, share in load:
            node, *_, direction = link.rsplit("/", 2)
            if (paths := self._paths.get(node, 1)) > 1 and link.split("/")[-2].isdecimal():
                link, share = f"{node}/{direction}", share / paths
            shares[link] = shares.get(link, 0.0) + share
        return shares

    def path(
        self, src: str, dst: str, nics: tuple[str, str] = ("", ""), number: int = 0
    ) -> tuple[Link, ...]:
        """The links of known rate from `src` to `dst`. An unknown host hangs off the root.

        To EVERYONE, they are the links by which `src` sends and hears from the others.
        """
        if dst == EVERYONE:
            links = [nic_link(src, nics[0], "up"), *self.uplinks(src, "up", nics[0])]
            links += [*self.uplinks(src, "down", nics[0]), nic_link(src, nics[0], "down")]
            return tuple(link for link in links if link in self.capacity)
        up, down = self._lineage(src, nics[0]), self._lineage(dst, nics[1])
        if number and up[1:2] != down[1:2]:
            for nodes in (
                (up, down) if up[2:] == down[2:] else (up,)
            ):  # beyond a pod, it is hashed anew
                if nodes[1:] and number <= self._paths.get(nodes[1], 1) > 1:
                    nodes[1] += f"/{number}"
        links = [f"{node}/up" for node in up if node not in down]
        links += [f"{node}/down" for node in reversed(down) if node not in up]
        if links and any(nics):
            links[0], links[-1] = nic_link(src, nics[0], "up"), nic_link(dst, nics[1], "down")
        return tuple(link for link in links if link in self.capacity)

    def spread(
        self, sizes: Mapping[tuple[str, str], float], hosts: Collection[str]
    ) -> dict[Link, float]:
        """The bytes on each link when hosts send `sizes` to EVERYONE, each by a NIC.

        They are taken to arrive by the NIC of the same name, as on a rail, and on all paths alike.
        """
        others = max(len(hosts) - 1, 1)
        sent: dict[tuple[str, str], float] = {}
        totals: dict[str, float] = {}
        for (host, nic), size in sizes.items():
            totals[nic] = totals.get(nic, 0.0) + size
            for node in self._lineage(host, nic):
                sent[node, nic] = sent.get((node, nic), 0.0) + size
        carried: dict[Link, float] = {}
        for nic, total in totals.items():
            members = Counter(node for host in hosts for node in self._lineage(host, nic))
            for node, inside in members.items():
                own = sent.get((node, nic), 0.0)
                place = f"{node}/{nic}" if nic and node.startswith("host/") else node
                leaving, arriving = own * max(len(hosts) - inside, inside == 1), total - own
                parts = self._parts(place)
                for part, (way, size) in product(
                    parts, [("up", leaving), ("down", arriving * inside)]
                ):
                    if size > total * 1e-9 and (link := f"{part}/{way}") in self.capacity:
                        carried[link] = carried.get(link, 0.0) + size / others / len(parts)
        return carried

    def _set_rate(self, node: str, rate: float) -> None:
        self.capacity[f"{node}/up"] = self.capacity[f"{node}/down"] = rate

    def _parts(self, node: str) -> list[str]:
        paths = self._paths.get(node, 1)
        return [f"{node}/{path}" for path in range(1, paths + 1)] if paths > 1 else [node]

    def _lineage(self, host: str, nic: str = "") -> list[str]:
        nodes = [f"host/{host}"]
        while nodes[-1] in self._parent:
            nodes.append(self._parent[nodes[-1]])
        if nic and nodes[1:] and (rail := f"{nodes[1]}/{nic}") in self._paths:
            nodes[1] = rail
        return nodes


def nic_link(host: str, nic: str, direction: str) -> Link:
    return f"host/{host}/{nic}/{direction}" if nic else f"host/{host}/{direction}"


def opposite(link: Link) -> Link:
    """The one that carries its ACKs."""
    node, _, direction = link.rpartition("/")
    return f"{node}/{'down' if direction == 'up' else 'up'}"


def connected(
    first: T, links_of: Callable[[T], Iterable[Link]], users_of: Callable[[Link], Iterable[T]]
) -> tuple[list[T], list[Link]]:
    """All that `first` can reach from link to link, and those links."""
    members, seen, links = [first], {first}, dict[Link, None]()
    for member in members:  # it grows as the search goes
        for link in links_of(member):
            if link not in links:
                links[link] = None
                members += [user for user in users_of(link) if user not in seen]
                seen.update(users_of(link))
    return members, list(links)


def islands(links_of: Sequence[Sequence[Link]]) -> list[list[int]]:
    """The indexes of `links_of`, grouped so that no two groups have a link in common."""
    users: dict[Link, dict[int, None]] = {}
    for i, links in enumerate(links_of):
        for link in links:
            users.setdefault(link, {})[i] = None
    groups, seen = [], set[int]()
    for first in range(len(links_of)):
        if first not in seen:
            groups.append(sorted(connected(first, links_of.__getitem__, users.__getitem__)[0]))
            seen.update(groups[-1])
    return groups
