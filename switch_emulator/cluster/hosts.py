"""Which hosts' agents are connected, and which host has each address."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from mlcc.model import EVERYONE, UNKNOWN, Demand, JobName, Link, Phases, nic_link
from switch_emulator.cluster.links import Links, Nic

MAX_HOSTS = 100_000
"""That have ever connected."""

DRIFT = 1e-4
"""The most that two machines' clocks run apart."""

CLOCK_ERROR_S = 0.004
"""Two messages that have taken alike to within this have met no queue."""


class Fallback(StrEnum):
    NEVER_CONNECTED = "no agent has connected"
    LEFT = "its agent has left"
    SILENT = "its agent is silent"
    NO_RATE = "its link's rate is unknown; give its agent --link-rate"
    NO_RACK = (
        "it is in no rack of the topology, so its traffic is counted on no uplink; "
        "list it there, or see its agent's --host"
    )


class Hello(NamedTuple):
    """Here and below, as in proto/switch.proto."""

    host: str
    addresses: tuple[str, ...]
    nics: tuple[Nic, ...]
    relay_port: int


class Sender(NamedTuple):
    """A program whose traffic is not steered."""

    nic: str
    incoming: bool
    program: str
    pid: int
    peer: str
    rate: float
    cause: str


@dataclass(eq=False)
class Host:
    """One whose agent is connected."""

    name: str
    hello: Hello
    peer: str
    """The address that it connects from."""
    heard_at: float
    plain_since: float
    """Its spans from before this may have been steered by another switch."""
    clock_offset_s: float = math.inf
    """Our clock less its clock, by the quickest of its recent messages."""
    is_clock_sure: bool = False
    """Another message has been as quick. The first may have waited, as in a reconnect storm."""
    nic_at: dict[str, str] = field(default_factory=dict)
    """By address, for those that are not on its main NIC."""
    demands: dict[int, Demand] = field(default_factory=dict)
    movable: set[int] = field(default_factory=set)
    phases: dict[JobName, Phases | None] = field(default_factory=dict)
    lease_s: float = 0.0
    """As it has been told, if it has."""
    is_silent: bool = False
    trouble: str = ""

    @property
    def jobs(self) -> set[JobName]:
        return {demand.transfer.job for demand in self.demands.values()}

    @property
    def relay(self) -> str:
        """Its address on the network by which it reaches the switch, unless NAT has hidden that."""
        own = [a for nic in self.hello.nics for a in nic.addresses] or self.hello.addresses
        address = self.peer if self.peer in self.hello.addresses or not own else own[0]
        return f"{f'[{address}]' if ':' in address else address}:{self.hello.relay_port}"

    def read_clock(self, now: float, clock: float, plain_since: float) -> None:
        known_s, offset_s = self.clock_offset_s + DRIFT * (now - self.heard_at), now - clock
        if offset_s < known_s + CLOCK_ERROR_S:
            self.is_clock_sure = offset_s > known_s - CLOCK_ERROR_S
        self.clock_offset_s = min(known_s, offset_s)
        if plain_since:
            self.plain_since = min(self.plain_since, plain_since + self.clock_offset_s)

    def nic(self, name: str) -> str:
        """As links are named: the main NIC, and any that the agent has not listed, have no name."""
        return name if any(nic.name == name for nic in self.hello.nics[1:]) else ""

    def link_of(self, sender: Sender) -> Link:
        return nic_link(self.name, self.nic(sender.nic), "down" if sender.incoming else "up")


class Hosts:
    def __init__(self, links: Links) -> None:
        self.connected: dict[str, Host] = {}
        self.absent: dict[str, str] = {}
        """With the reason."""
        self.joins = 0
        self.timekeepers: dict[Host, set[JobName]] = {}
        """With the jobs whose trials are waiting for their samples."""
        self.is_ours: Callable[[str], bool] = lambda host: True
        self.elsewhere: dict[str, str] = {}
        """The hosts of all the cluster's switches, by address."""
        self._links, self._topology = links, links.topology
        self._surveys: dict[Host, Sequence[Sender]] = {}
        self._by_address: dict[str, list[Host]] = {}
        self.follow_topology()

    def follow_topology(self) -> None:
        never = Fallback.NEVER_CONNECTED
        listed = {host for hosts in self._topology.hosts_by_rack().values() for host in hosts}
        left = {host: reason for host, reason in self.absent.items() if reason != never}
        self.absent = dict.fromkeys(listed - self.connected.keys(), never) | left

    @property
    def names(self) -> list[str]:
        return sorted([*self.connected, *filter(self.is_ours, self.absent)])

    def is_elsewhere(self, name: str) -> bool:
        return not (name in self.connected or name.startswith(UNKNOWN) or self.is_ours(name))

    def has_room_for(self, name: str) -> bool:
        known = name in self.connected or name in self.absent
        return known or len(self.connected) + len(self.absent) < MAX_HOSTS

    def add(self, now: float, hello: Hello, peer: str) -> Host:
        host = self.connected[hello.host] = Host(hello.host, hello, peer, now, now)
        self.absent.pop(host.name, None)
        self.joins += 1
        self._enter(host)
        return host

    def update(self, host: Host, hello: Hello) -> None:
        self._drop_addresses(host)
        host.hello = hello
        self._enter(host)

    def remove(self, host: Host, reason: str) -> None:
        del self.connected[host.name]
        self.timekeepers.pop(host, None)
        self._surveys.pop(host, None)
        self._drop_addresses(host)
        self.absent[host.name] = f"{Fallback.LEFT}{reason and ': '}{reason}"

    def fallback(self, name: str) -> str:
        """Why the host's flows, or some of them, are not scheduled; else nothing."""
        if (host := self.connected.get(name)) is None:
            return self.absent.get(name, "")
        if host.is_silent:
            return Fallback.SILENT
        if not self._links.rate(nic_link(name, "", "up")):
            return Fallback.NO_RATE
        if self._links.has_layout and not self._topology.has_rack(name):
            return "; ".join(filter(None, [host.trouble, Fallback.NO_RACK]))
        return host.trouble

    def locate(self, address: str) -> tuple[str, str]:
        """The host and the NIC. Of several that list it, one that connects from it is believed.

        An address of no host stands for one of its own, under a name that no agent can come with.
        """
        hosts = self._by_address.get(address, [])
        if len(hosts) == 1 or len(hosts := [h for h in hosts if h.peer == address]) == 1:
            return hosts[0].name, hosts[0].nic_at.get(address, "")
        if address == EVERYONE or self._topology.has_rack(address):
            return address, ""
        name = self.elsewhere.get(address)
        return name if name and not self.is_ours(name) else UNKNOWN + address, ""

    def await_samples(self, name: str, job: JobName, wanted: bool) -> bool:
        """Returns whether the host should be told to report sooner."""
        if (host := self.connected.get(name)) is None:
            return False
        is_new = wanted and host not in self.timekeepers
        jobs = self.timekeepers.setdefault(host, set())
        (jobs.add if wanted else jobs.discard)(job)
        if not jobs:
            del self.timekeepers[host]
        return is_new and bool(host.lease_s)

    def set_survey(self, host: Host, senders: Sequence[Sender]) -> None:
        self._surveys[host] = senders
        if not senders:
            del self._surveys[host]

    def unsteered(self) -> Iterator[tuple[Host, Sender]]:
        """What a program of no job receives may still be steered, as a job's upload is."""
        for host, senders in self._surveys.items():
            for sender in senders:
                source = (
                    self.connected.get(self.locate(sender.peer)[0]) if sender.incoming else None
                )
                if not source or any(not s.incoming for s in self._surveys.get(source, ())):
                    yield host, sender

    def _enter(self, host: Host) -> None:
        nics = host.hello.nics
        host.nic_at = {address: nic.name for nic in nics[1:] for address in nic.addresses}
        for address in set(host.hello.addresses):
            self._by_address.setdefault(address, []).append(host)
        self._links.set_nics(host.name, nics)

    def _drop_addresses(self, host: Host) -> None:
        for address in set(host.hello.addresses):
            self._by_address[address].remove(host)
            if not self._by_address[address]:
                del self._by_address[address]
