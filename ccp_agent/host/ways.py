"""Follows a connection from its socket to the NIC that it leaves by.

    socket -> its own route -> veth or macvlan -> bridge -> this host's route -> tunnel -> NIC

A connection is this agent's if it gets that far, so several hosts can share one kernel.
"""

import os
from contextlib import closing, suppress
from typing import NamedTuple

from ccp_agent.host.netlink import Address, unmapped
from ccp_agent.host.nics import IPV6_EXTRA, Nics
from ccp_agent.host.routing import Device, Routing, number
from ccp_agent.host.state import running_agent

MAX_WAYS = 65_536
"""That are remembered between two refreshes."""

PAIRS = ("veth", "netkit")
TUNNEL_BYTES = {"vxlan": 50, "geneve": 50, "ipip": 20, "gre": 24, "wireguard": 60}
"""What each adds to a packet, over IPv4."""

_VXLAN_REMOTES, _VXLAN_LINK, _VXLAN_TOS, _VXLAN_IPV6 = (2, 16), 3, 6, {16, 17}
_INHERIT = b"\x01"


class Way(NamedTuple):
    nic: str
    tunnel_bytes: int = 0
    hides_marks: str = ""
    """A tunnel on it that does not copy a packet's DSCP to the outer header."""


class Ways:
    def __init__(self, nics: Nics) -> None:
        self._nics = nics
        self._home = os.open("/proc/self/ns/net", os.O_RDONLY)
        self.home_inode = os.fstat(self._home).st_ino
        self._known: dict[tuple[int, Address, Address, int], Way | None] = {}

    def refresh(self) -> None:
        self._known = {}

    def find(
        self, namespace: int | None, local: Address, remote: Address, scope: int = 0
    ) -> Way | None:
        """None if it leaves by no NIC of this host. `namespace` is a descriptor of the socket's."""
        inode = self.home_inode if namespace is None else os.fstat(namespace).st_ino
        if (key := (inode, local, remote, scope)) in (known := self._known):
            return known[key]
        way = None
        with suppress(OSError), closing(Routing()) as home:
            if inode == self.home_inode:
                way = self._routed(home, local, remote, scope=scope)
            elif not running_agent(namespace=inode):
                with closing(Routing(namespace)) as inner:
                    way = self._from_container(home, inner, local, remote, scope)
        if len(known) < MAX_WAYS:
            known[key] = way
        return way

    def _from_container(
        self, home: Routing, inner: Routing, local: Address, remote: Address, scope: int
    ) -> Way | None:
        if (hop := inner.hop(local, remote, scope=scope)) is None:
            return None
        if (own := inner.device(hop.device)).link_namespace != inner.id_of(self._home):
            return None
        device = home.device(own.link)
        if own.kind not in PAIRS:  # it stands on one of this host's, as a macvlan does
            return self._through(home, device)
        if device.master and (bridge := home.device(device.master)).kind == "bridge":
            if port := home.port(bridge.id, inner.mac(hop)):
                return self._through(home, home.device(port))
            device = bridge
        return self._routed(home, local, remote, entering=device.id)

    def _routed(
        self,
        home: Routing,
        local: Address | None,
        remote: Address,
        entering: int = 0,
        scope: int = 0,
    ) -> Way | None:
        if (hop := home.hop(local, remote, entering=entering, scope=scope)) is None:
            return None
        if (device := home.device(hop.device)).kind == "bridge":
            with suppress(OSError):  # it has not learned the address
                device = home.device(home.port(device.id, home.mac(hop)) or device.id)
        return self._through(home, device)

    def _through(self, home: Routing, device: Device) -> Way | None:
        if device.kind in PAIRS and self._nics.is_physical:
            return None  # to a container on this host
        if device.kind not in TUNNEL_BYTES:
            return Way(self._nics.port(device.name))
        settings = device.settings if device.kind == "vxlan" else {}
        remotes = [unmapped(settings[key]) for key in _VXLAN_REMOTES if key in settings]
        outer = ""
        if link := number(settings.get(_VXLAN_LINK, b"")):
            outer = home.device(link).name
        elif remotes and (hop := home.hop(None, remotes[0])):
            outer = home.device(hop.device).name
        return Way(
            self._nics.port(outer) if outer else self._nics.main,
            TUNNEL_BYTES[device.kind] + (IPV6_EXTRA if _VXLAN_IPV6 & settings.keys() else 0),
            "" if settings.get(_VXLAN_TOS) == _INHERIT else device.name,
        )
