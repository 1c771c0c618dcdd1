"""Asks the kernel for its TCP sockets' counters, and for what NAT makes of a connection."""

import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ccp_agent.host.netlink import (
    DUMP,
    NESTED,
    Address,
    ask,
    attribute,
    attributes,
    family_of,
    open_netlink,
    unmapped,
)
from ccp_agent.runtime import Endpoint

_NETLINK_SOCK_DIAG, _BY_FAMILY = 4, 20
_DIAG_REQUEST, _DIAG = struct.Struct("=BBBxI48x"), struct.Struct("!4xHH16s16s4xQ20x")
_UNREAD, _INODE = struct.Struct("=56xI"), struct.Struct("=68xI")
_INFO, _CONTROL = 2, 4
_ESTABLISHED, _LISTEN = 1, 10
_COUNTERS = struct.Struct("=120xQQII")
"""In struct tcp_info: bytes acknowledged and received, and segments out and in."""
_STATE = struct.Struct("=2xB41xI4xI")
"""Likewise: timeouts in a row, and the milliseconds since data was last sent and received."""

_TRACKED = Path("/proc/sys/net/netfilter/nf_conntrack_count")
_NETLINK_NETFILTER, _GET_TRACKED, _NETFILTER = 12, 0x101, struct.Struct("=B3x")
_ORIGINAL, _REPLY = 1, 2
_ADDRESSES, _PORTS = 1, 2


class TcpSocket(NamedTuple):
    cookie: int
    """The kernel never gives it to another."""
    inode: int
    """0 for one that no process holds."""
    local: Endpoint
    remote: Endpoint
    control: str
    counters: tuple[int, ...]
    is_accepted: bool = False
    """Something listens on its port."""
    is_retrying: bool = False
    wrote_ago_s: float = 0.0
    heard_ago_s: float = 0.0
    unread: int = 0

    @property
    def carried(self) -> int:
        return self.counters[0] + self.counters[1]


def tcp_sockets(least_bytes: int, namespace: int | None = None) -> Iterator[TcpSocket]:
    """A network namespace's connections that have carried at least that much."""
    states, listening = 1 << _ESTABLISHED | 1 << _LISTEN, set()
    with open_netlink(_NETLINK_SOCK_DIAG, namespace) as link:
        for family, length in ((socket.AF_INET, 4), (socket.AF_INET6, 16)):
            wanted = 1 << _INFO - 1 | 1 << _CONTROL - 1
            request = _DIAG_REQUEST.pack(family, socket.IPPROTO_TCP, wanted, states)
            for answer in ask(link, _BY_FAMILY, request, DUMP):
                if answer[1] == _LISTEN:  # these come first
                    listening.add(_DIAG.unpack_from(answer)[0])
                    continue
                fields = attributes(answer, _DIAG.size)
                counters = _COUNTERS.unpack_from(info := fields.get(_INFO, bytes(_COUNTERS.size)))
                if counters[0] + counters[1] >= least_bytes:
                    local_port, remote_port, local, remote, cookie = _DIAG.unpack_from(answer)
                    timeouts, wrote_ms, heard_ms = _STATE.unpack_from(info)
                    yield TcpSocket(
                        cookie,
                        _INODE.unpack_from(answer)[0],
                        (unmapped(local[:length]), local_port),
                        (unmapped(remote[:length]), remote_port),
                        fields.get(_CONTROL, b"").rstrip(b"\0").decode(errors="replace"),
                        counters,
                        local_port in listening,
                        timeouts > 1,
                        wrote_ms / 1000,
                        heard_ms / 1000,
                        _UNREAD.unpack_from(answer)[0],
                    )


def peer_on_the_wire(local: Endpoint, remote: Endpoint) -> Address:
    """The address that this host's NAT puts in place of the remote one, as for a service's."""
    with suppress(OSError):
        if int(_TRACKED.read_text()):  # else the question could load the kernel's modules for it
            source = 1 if remote[0].version == 4 else 3
            addresses = attribute(source, local[0].packed) + attribute(source + 1, remote[0].packed)
            ports = attribute(1, bytes([socket.IPPROTO_TCP]))
            ports += attribute(2, local[1].to_bytes(2)) + attribute(3, remote[1].to_bytes(2))
            ours = attribute(_ADDRESSES | NESTED, addresses) + attribute(_PORTS | NESTED, ports)
            request = _NETFILTER.pack(family_of(remote[0])) + attribute(_ORIGINAL | NESTED, ours)
            with open_netlink(_NETLINK_NETFILTER) as link:
                entry = attributes(next(ask(link, _GET_TRACKED, request)), _NETFILTER.size)
            original, reply = (
                unmapped(attributes(attributes(entry[way])[_ADDRESSES])[source])
                for way in (_ORIGINAL, _REPLY)
            )
            return reply if original == local[0] else original
    return remote[0]
