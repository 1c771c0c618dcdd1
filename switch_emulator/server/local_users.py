"""Which user is at the other end of a TCP connection within this machine. See sock_diag(7)."""

import socket
import struct
from ipaddress import IPv6Address, ip_address

NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST = 4, 20, 1
ALL_STATES, NO_COOKIE, LOOPBACK_INDEX, TCP_LISTEN = 2**32 - 1, 2**64 - 1, 1, 10

_HEADER = struct.Struct("=IHH8x")  # nlmsghdr: length, type, flags
_ENDS = struct.Struct("!HH16s16s")  # inet_diag_sockid: two ports, two addresses
_REQUEST = struct.Struct(f"=BB2xI{_ENDS.size}sIQ")  # inet_diag_req_v2
_ANSWER = struct.Struct("=xB62xII")  # inet_diag_msg: state, uid, inode

Endpoint = tuple[str, int]


def user_of(client: Endpoint, server: Endpoint) -> int | None:
    """The owner of the client's socket. None if no process here has it open."""
    source, destination = _packed(client[0]), _packed(server[0])
    family = socket.AF_INET if len(source) == 4 else socket.AF_INET6
    ends = _ENDS.pack(client[1], server[1], source, destination)
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, ALL_STATES, ends, LOOPBACK_INDEX, NO_COOKIE)
    header = _HEADER.pack(_HEADER.size + len(request), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, NETLINK_SOCK_DIAG) as kernel:
        kernel.send(header + request)
        answer = kernel.recv(4096)
    if _HEADER.unpack_from(answer)[1] != SOCK_DIAG_BY_FAMILY:
        return None
    state, user, inode = _ANSWER.unpack_from(answer, _HEADER.size)
    # A socket that has been closed shows as root's, but has no inode. If it is gone altogether,
    # the kernel answers with any listener on its port.
    return user if inode and state != TCP_LISTEN else None


def _packed(host: str) -> bytes:
    address = ip_address(host)
    return ((isinstance(address, IPv6Address) and address.ipv4_mapped) or address).packed
