"""Asks the kernel for a route, and for its TCP sockets' counters.

Both run beside the grants' path every second or two, so they read only the few fields needed.
"""

import os
import socket
import struct
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

from ccp_agent.runtime import Endpoint

Address = IPv4Address | IPv6Address

_HEADER, _ATTRIBUTE = struct.Struct("=IHHII"), struct.Struct("=HH")
_REQUEST, _MULTI, _DUMP = 0x1, 0x2, 0x300
_ERROR, _DONE = 2, 3

_GET_ROUTE, _ROUTE = 26, struct.Struct("=BBB9x")
_DESTINATION, _SOURCE, _INTERFACE = 1, 2, 4

_NETLINK_SOCK_DIAG, _BY_FAMILY = 4, 20
_DIAG_REQUEST, _DIAG = struct.Struct("=BBBxI48x"), struct.Struct("!4xHH16s16s4xQ20x")
_INFO, _CONTROL = 2, 4
_ESTABLISHED = 1 << 1
_COUNTERS = struct.Struct("=120xQQII")
"""In struct tcp_info: bytes acknowledged and received, and segments out and in."""


class TcpSocket(NamedTuple):
    cookie: int
    """The kernel never gives it to another."""
    local: Endpoint
    remote: Endpoint
    control: str
    counters: tuple[int, ...]


def route_interface(local: Address | None, remote: Address) -> str:
    """The interface that the routes choose, or nothing if there is no route. No packet is sent."""
    family = socket.AF_INET if remote.version == 4 else socket.AF_INET6
    request = _ROUTE.pack(family, remote.max_prefixlen, local.max_prefixlen if local else 0)
    for kind, address in ((_DESTINATION, remote), (_SOURCE, local)):
        if address:
            request += _ATTRIBUTE.pack(_ATTRIBUTE.size + len(address.packed), kind) + address.packed
    try:
        [answer] = _ask(socket.NETLINK_ROUTE, _GET_ROUTE, 0, request)
        return socket.if_indextoname(*struct.unpack("=I", _fields(answer, _ROUTE)[_INTERFACE]))
    except (OSError, KeyError):
        return ""


def tcp_sockets(least_bytes: int) -> Iterator[TcpSocket]:
    """This network namespace's connections that have carried at least that much."""
    for family, length in ((socket.AF_INET, 4), (socket.AF_INET6, 16)):
        wanted = 1 << _INFO - 1 | 1 << _CONTROL - 1
        request = _DIAG_REQUEST.pack(family, socket.IPPROTO_TCP, wanted, _ESTABLISHED)
        for answer in _ask(_NETLINK_SOCK_DIAG, _BY_FAMILY, _DUMP, request):
            fields = _fields(answer, _DIAG)
            counters = _COUNTERS.unpack_from(fields.get(_INFO, bytes(_COUNTERS.size)))
            if counters[0] + counters[1] >= least_bytes:
                local_port, remote_port, local, remote, cookie = _DIAG.unpack_from(answer)
                yield TcpSocket(
                    cookie,
                    (_unmapped(local[:length]), local_port),
                    (_unmapped(remote[:length]), remote_port),
                    fields.get(_CONTROL, b"").rstrip(b"\0").decode(errors="replace"),
                    counters,
                )


def _ask(protocol: int, kind: int, flags: int, request: bytes) -> Iterator[bytes]:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol) as link:
        link.send(_HEADER.pack(_HEADER.size + len(request), kind, _REQUEST | flags, 1, 0) + request)
        while True:
            data, at = link.recv(1 << 16), 0
            while at < len(data):
                length, kind, flags, _, _ = _HEADER.unpack_from(data, at)
                body, at = data[at + _HEADER.size : at + length], at + _aligned(length)
                if kind in (_ERROR, _DONE):
                    if code := -struct.unpack_from("=i", body)[0]:
                        raise OSError(code, os.strerror(code))
                    return
                yield body
                if not flags & _MULTI:
                    return


def _fields(message: bytes, head: struct.Struct) -> dict[int, bytes]:
    fields, at = {}, head.size
    while at < len(message):
        length, kind = _ATTRIBUTE.unpack_from(message, at)
        fields[kind], at = message[at + _ATTRIBUTE.size : at + length], at + _aligned(length)
    return fields


def _aligned(length: int) -> int:
    return length + 3 & ~3


def _unmapped(packed: bytes) -> Address:
    address = ip_address(packed)
    return getattr(address, "ipv4_mapped", None) or address
