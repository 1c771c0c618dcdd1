"""Netlink requests, in this network namespace or another.

They run beside the grants' path, so their users read only the few fields that they need.
"""

import ctypes
import os
import socket
import struct
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from ipaddress import IPv4Address, IPv6Address, ip_address

Address = IPv4Address | IPv6Address

DUMP, NESTED = 0x300, 0x8000

_HEADER, _ATTRIBUTE = struct.Struct("=IHHII"), struct.Struct("=HH")
_REQUEST, _MULTI = 0x1, 0x2
_ERROR, _DONE = 2, 3
_KIND_BITS = 0x3FFF
_CLONE_NEWNET = 0x40000000

_libc = ctypes.CDLL(None, use_errno=True)


def open_netlink(protocol: int, namespace: int | None = None) -> socket.socket:
    return open_socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol, namespace)


def open_socket(family: int, kind: int, protocol: int, namespace: int | None) -> socket.socket:
    """`namespace` is a descriptor of one. Only a thread that then ends goes there."""

    def make() -> socket.socket:
        if namespace is not None and _libc.setns(namespace, _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return socket.socket(family, kind, protocol)

    if namespace is None:
        return make()
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(make).result()


def ask(link: socket.socket, kind: int, request: bytes, flags: int = 0) -> Iterator[bytes]:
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


def attribute(kind: int, value: bytes | int) -> bytes:
    value = struct.pack("=I", value) if isinstance(value, int) else value
    packed = _ATTRIBUTE.pack(_ATTRIBUTE.size + len(value), kind) + value
    return packed.ljust(_aligned(len(packed)), b"\0")


def attributes(message: bytes, at: int = 0) -> dict[int, bytes]:
    return dict(each_attribute(message, at))


def each_attribute(message: bytes, at: int = 0) -> Iterator[tuple[int, bytes]]:
    while at < len(message):
        length, kind = _ATTRIBUTE.unpack_from(message, at)
        yield kind & _KIND_BITS, message[at + _ATTRIBUTE.size : at + length]
        at += _aligned(length)


def family_of(address: Address) -> int:
    return socket.AF_INET if address.version == 4 else socket.AF_INET6


def unmapped(packed: bytes | str) -> Address:
    address = ip_address(packed)
    return getattr(address, "ipv4_mapped", None) or address


def _aligned(length: int) -> int:
    return length + 3 & ~3
