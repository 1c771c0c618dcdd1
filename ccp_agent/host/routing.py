"""Asks a network namespace for its routes, devices and neighbours. No packet is sent."""

import errno
import socket
import struct
import sys
from typing import NamedTuple

from ccp_agent.host.netlink import (
    DUMP,
    Address,
    ask,
    attribute,
    attributes,
    family_of,
    open_netlink,
    unmapped,
)

_GET_ROUTE, _ROUTE = 26, struct.Struct("=BBB4xB4x")
_DESTINATION, _SOURCE, _FROM_DEVICE, _TO_DEVICE, _GATEWAY, _VIA = 1, 2, 3, 4, 5, 18
_PROTOCOL, _SOURCE_PORT, _DESTINATION_PORT = 27, 28, 29
_UNICAST = 1

_GET_DEVICE, _DEVICE = 18, struct.Struct("=4xi8x")
_NAME, _LINK, _MASTER, _LINK_INFO, _MASK, _LINK_NAMESPACE = 3, 5, 10, 18, 29, 37
_PARENT = 56
_KIND, _SETTINGS = 1, 2
_GET_ADDRESSES, _ADDRESS_ENTRY, _LOCAL = 22, struct.Struct("=B3xI"), 2
_SKIP_STATISTICS = 1 << 3

_GET_NEIGHBOUR, _NEIGHBOUR = 30, struct.Struct("=B3xiH2x")
_ADDRESS, _MAC, _BRIDGE = 1, 2, 9
_PERMANENT = 0x80

_GET_NAMESPACE_ID, _NAMESPACE_ID, _NAMESPACE_FD = 90, 1, 3


class Hop(NamedTuple):
    device: int
    address: Address
    """Of the gateway, or else of the destination."""


class Device(NamedTuple):
    id: int
    name: str
    kind: str
    """Like "veth" or "vxlan"; empty for hardware."""
    settings: dict[int, bytes]
    master: int
    link: int
    """Its peer, or the device that it stands on."""
    link_namespace: int | None
    """The id of the one that `link` is in, if that is another."""
    bus_address: str = ""
    """Of hardware, like "0000:3b:00.2"."""


class Routing:
    """Each method raises an OSError if there is no such thing."""

    def __init__(self, namespace: int | None = None) -> None:
        self._link = open_netlink(socket.NETLINK_ROUTE, namespace)

    def close(self) -> None:
        self._link.close()

    def hop(
        self,
        local: Address | None,
        remote: Address,
        *,
        entering: int = 0,
        leaving: int = 0,
        ports: tuple[int, int] | None = None,
    ) -> Hop | None:
        """None if the packet stays on this host. Its devices and TCP ports may be given."""
        lengths = remote.max_prefixlen, local.max_prefixlen if local else 0
        request = _ROUTE.pack(family_of(remote), *lengths, 0)
        request += attribute(_DESTINATION, remote.packed)
        request += attribute(_SOURCE, local.packed) if local else b""
        request += attribute(_FROM_DEVICE, entering) if entering else b""
        request += attribute(_TO_DEVICE, leaving) if leaving else b""
        if ports:
            request += attribute(_PROTOCOL, bytes([socket.IPPROTO_TCP]))
            request += attribute(_SOURCE_PORT, ports[0].to_bytes(2))
            request += attribute(_DESTINATION_PORT, ports[1].to_bytes(2))
        answer = next(ask(self._link, _GET_ROUTE, request))
        if _ROUTE.unpack_from(answer)[-1] != _UNICAST:
            return None
        fields = attributes(answer, _ROUTE.size)
        gateway = fields.get(_GATEWAY) or fields.get(_VIA, b"")[2:]
        return Hop(number(fields[_TO_DEVICE]), unmapped(gateway) if gateway else remote)

    def device(self, index: int) -> Device:
        request = _DEVICE.pack(index) + attribute(_MASK, _SKIP_STATISTICS)
        fields = attributes(next(ask(self._link, _GET_DEVICE, request)), _DEVICE.size)
        info = attributes(fields.get(_LINK_INFO, b""))
        return Device(
            index,
            fields[_NAME].rstrip(b"\0").decode(errors="replace"),
            info.get(_KIND, b"").rstrip(b"\0").decode(),
            attributes(info.get(_SETTINGS, b"")),
            number(fields.get(_MASTER, b"")),
            number(fields.get(_LINK, b"")),
            number(fields[_LINK_NAMESPACE]) if _LINK_NAMESPACE in fields else None,
            fields.get(_PARENT, b"").rstrip(b"\0").decode(),
        )

    def holder(self, address: Address) -> Device:
        """The device that has the address."""
        for answer in list(
            ask(self._link, _GET_ADDRESSES, _ADDRESS_ENTRY.pack(family_of(address), 0), DUMP)
        ):
            fields = attributes(answer, _ADDRESS_ENTRY.size)
            if fields.get(_LOCAL, fields.get(_ADDRESS)) == address.packed:
                return self.device(_ADDRESS_ENTRY.unpack_from(answer)[1])
        raise OSError(errno.EADDRNOTAVAIL, "no device has the address")

    def mac(self, hop: Hop) -> bytes:
        request = _NEIGHBOUR.pack(family_of(hop.address), hop.device, 0)
        request += attribute(_ADDRESS, hop.address.packed)
        answer = next(ask(self._link, _GET_NEIGHBOUR, request))
        return attributes(answer, _NEIGHBOUR.size).get(_MAC, b"")

    def port(self, bridge: int, mac: bytes) -> int | None:
        """Where a bridge sends frames for `mac`; None if they are for this host."""
        request = _NEIGHBOUR.pack(socket.AF_BRIDGE, 0, 0)
        request += attribute(_MAC, mac) + attribute(_BRIDGE, bridge)
        _, port, state = _NEIGHBOUR.unpack_from(next(ask(self._link, _GET_NEIGHBOUR, request)))
        return None if state & _PERMANENT else port

    def id_of(self, namespace: int) -> int:
        """What this namespace calls the one of that descriptor."""
        request = bytes(4) + attribute(_NAMESPACE_FD, namespace)
        return number(
            attributes(next(ask(self._link, _GET_NAMESPACE_ID, request)), 4)[_NAMESPACE_ID]
        )


def number(field: bytes) -> int:
    return int.from_bytes(field, sys.byteorder, signed=True)
