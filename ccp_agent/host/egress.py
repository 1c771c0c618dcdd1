"""Follows a connection from its socket to the NIC that it leaves by.

    socket -> its own route -> veth or macvlan -> bridge -> this host's route -> tunnel -> NIC

Within its own namespace, the socket tells where its packets have gone. Beyond, the routes do.
A connection is this agent's if it gets that far, so several hosts can share one kernel.
"""

import os
from collections.abc import Callable
from contextlib import closing, suppress
from typing import NamedTuple, TypeVar

from ccp_agent.host.netlink import Address, unmapped
from ccp_agent.host.nics import IPV6_EXTRA, Nics
from ccp_agent.host.routing import Device, Hop, Routing, number
from ccp_agent.host.sockets import Devices
from ccp_agent.host.state import running_agent

MAX_EGRESSES = 65_536
"""That are remembered between two refreshes."""

PAIRS, BONDS = ("veth", "netkit"), ("bond", "team")
TUNNEL_BYTES = {"vxlan": 50, "geneve": 50, "ipip": 20, "gre": 24, "wireguard": 60}
"""What each adds to a packet, over IPv4."""

_VXLAN_REMOTES, _VXLAN_LINK, _VXLAN_IPV6 = (2, 16), 3, {16, 17}
_LOOPBACK, _UNKNOWN = 1, Devices()

Ports = tuple[int, int] | None
_K = TypeVar("_K")
_V = TypeVar("_V")


class Egress(NamedTuple):
    nic: str
    tunnel_bytes: int = 0


class Egresses:
    def __init__(self, nics: Nics) -> None:
        self._nics = nics
        self._home = os.open("/proc/self/ns/net", os.O_RDONLY)
        self.home_inode = os.fstat(self._home).st_ino
        self._known: dict[tuple[int, Address, Address, Devices], Egress | int | None] = {}
        self._forwarded: dict[tuple[int, Address, Address, Ports], Egress | None] = {}

    def refresh(self) -> None:
        self._known, self._forwarded = {}, {}

    def find(
        self,
        namespace: int | None,
        local: Address,
        remote: Address,
        devices: Devices = _UNKNOWN,
        ports: Ports = None,
    ) -> Egress | None:
        """None if it leaves by no NIC of this host. `namespace` is a descriptor of the socket's."""
        inode = self.home_inode if namespace is None else os.fstat(namespace).st_ino

        def from_socket(home: Routing) -> Egress | int | None:
            if inode == self.home_inode:
                return self._from_host(home, local, remote, devices)
            if running_agent(namespace=inode):
                return None
            with closing(Routing(namespace)) as inner:
                return self._from_container(home, inner, local, remote, devices)

        found = _recall(self._known, (inode, local, remote, devices), from_socket)
        if not isinstance(found, int):
            return found
        return _recall(
            self._forwarded,
            (found, local, remote, ports),
            lambda home: self._by(home, home.hop(local, remote, entering=found, ports=ports)),
        )

    def _from_host(
        self, home: Routing, local: Address, remote: Address, devices: Devices
    ) -> Egress | None:
        egress = self._by(home, _first_hop(home, local, remote, devices.routed))
        if not (egress and devices.last):
            return egress
        device = home.device(devices.last)
        if device.master and (master := home.device(device.master)).kind in BONDS:
            device = master
        last = self._through(home, device)
        return last and (last if last.tunnel_bytes else egress._replace(nic=last.nic))

    def _from_container(
        self, home: Routing, inner: Routing, local: Address, remote: Address, devices: Devices
    ) -> Egress | int | None:
        """A number is the device by which it enters this host's routes."""
        if (hop := _first_hop(inner, local, remote, devices.last or devices.routed)) is None:
            return None
        if (own := inner.device(hop.device)).link_namespace != inner.id_of(self._home):
            return Egress(nic) if (nic := self._nics.parent(own.bus_address)) else None
        device = home.device(own.link)
        if own.kind not in PAIRS:  # it stands on one of this host's, as a macvlan does
            return self._through(home, device)
        if device.master and (bridge := home.device(device.master)).kind == "bridge":
            if port := home.port(bridge.id, inner.mac(hop)):
                return self._through(home, home.device(port))
            device = bridge
        return device.id

    def _by(self, home: Routing, hop: Hop | None) -> Egress | None:
        if hop is None:
            return None
        if (device := home.device(hop.device)).kind == "bridge":
            with suppress(OSError):  # it has not learned the address
                device = home.device(home.port(device.id, home.mac(hop)) or device.id)
        return self._through(home, device)

    def _through(self, home: Routing, device: Device) -> Egress | None:
        if device.kind in PAIRS and self._nics.is_physical:
            return None  # to a container on this host
        if device.kind not in TUNNEL_BYTES:
            return Egress(self._nics.port(device.name))
        settings = device.settings if device.kind == "vxlan" else {}
        remotes = [unmapped(settings[key]) for key in _VXLAN_REMOTES if key in settings]
        outer = ""
        if link := number(settings.get(_VXLAN_LINK, b"")):
            outer = home.device(link).name
        elif remotes and (hop := home.hop(None, remotes[0])):
            outer = home.device(hop.device).name
        return Egress(
            self._nics.port(outer) if outer else self._nics.main,
            TUNNEL_BYTES[device.kind] + (IPV6_EXTRA if _VXLAN_IPV6 & settings.keys() else 0),
        )


def _first_hop(routing: Routing, local: Address, remote: Address, device: int) -> Hop | None:
    """The socket's own `device` stands, since no lookup here knows all that the kernel's did."""
    if not device:
        return routing.hop(local, remote)
    if device == _LOOPBACK:
        return None
    with suppress(OSError):
        if hop := routing.hop(local, remote, leaving=device):
            return hop._replace(device=device)
    return Hop(device, remote)


def _recall(known: dict[_K, _V | None], key: _K, find: Callable[[Routing], _V | None]) -> _V | None:
    if key in known:
        return known[key]
    found = None
    with suppress(OSError), closing(Routing()) as home:
        found = find(home)
    if len(known) < MAX_EGRESSES:
        known[key] = found
    return found
