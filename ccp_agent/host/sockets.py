"""Reaches other processes' sockets through copies of their descriptors.

A copy keeps its socket open, so each is closed at once.
"""

import ctypes
import errno
import fcntl
import os
import socket
import struct
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from ccp_agent.host.netlink import unmapped
from ccp_agent.runtime import Endpoint

Connection = tuple[Endpoint, Endpoint]

_PIDFD_GETFD = 438
_SIOCGSKNS = 0x894C
_ECN_BITS = 3
_CREDENTIALS = struct.Struct("iII")

_libc = ctypes.CDLL(None, use_errno=True)


class Handle(NamedTuple):
    """Where to find a socket."""

    pid: int
    fd: int
    inode: int

    @property
    def is_tcp(self) -> bool:
        name = os.getxattr(f"/proc/{self.pid}/fd/{self.fd}", "system.sockprotoname")
        return name.startswith(b"TCP")

    def copy(self) -> socket.socket:
        """Raises an OSError if the socket is no longer there."""
        process = os.pidfd_open(self.pid)
        try:
            if (fd := _libc.syscall(_PIDFD_GETFD, process, self.fd, 0)) < 0:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        finally:
            os.close(process)
        try:
            if os.fstat(fd).st_ino != self.inode:
                raise OSError(errno.EBADF, "its process has reused the descriptor")
            return socket.socket(fileno=fd)
        except OSError:
            os.close(fd)
            raise


def peer_process(peer: socket.socket) -> tuple[int, int]:
    """The process and the user at the other end of a Unix socket."""
    options = socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size
    pid, user, _ = _CREDENTIALS.unpack(peer.getsockopt(*options))
    return pid, user


def sockets_of(pid: int) -> dict[int, Handle]:
    """By inode; none if the process has ended."""
    found = {}
    with suppress(FileNotFoundError, ProcessLookupError):
        folder = os.open(f"/proc/{pid}/fd", os.O_RDONLY)
        try:
            for name in os.listdir(folder):  # noqa: PTH208
                with suppress(FileNotFoundError):
                    if (target := os.readlink(name, dir_fd=folder)).startswith("socket:["):
                        found[int(target[8:-1])] = Handle(pid, int(name), int(target[8:-1]))
        finally:
            os.close(folder)
    return found


def find_holders(inodes: Collection[int]) -> dict[int, Handle]:
    """It may read the descriptors of every process. The newest come first."""
    found, wanted = dict[int, Handle](), set(inodes)
    for pid in reversed(psutil.pids()):
        if not wanted:
            break
        with suppress(OSError):
            held = sockets_of(pid)
            found |= {inode: held[inode] for inode in wanted & held.keys()}
            wanted -= held.keys()
    return found


def connection_of(copy: socket.socket) -> tuple[Connection, int]:
    """And the device that a link-local address is on, or 0."""
    local, remote = copy.getsockname(), copy.getpeername()
    ends = [(unmapped(end[0].partition("%")[0]), end[1]) for end in (local, remote)]
    return (ends[0], ends[1]), remote[3] if copy.family == socket.AF_INET6 else 0


@contextmanager
def namespace_of(source: socket.socket | int) -> Iterator[int]:
    """A descriptor of the network namespace of a socket, or of the process with that id."""
    if isinstance(source, int):
        namespace = os.open(Path(f"/proc/{source}/ns/net"), os.O_RDONLY)
    else:
        namespace = fcntl.ioctl(source, _SIOCGSKNS)
    try:
        yield namespace
    finally:
        os.close(namespace)


def get_control(copy: socket.socket) -> str:
    return copy.getsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, 16).rstrip(b"\0").decode()


def set_control(copy: socket.socket, name: str) -> None:
    copy.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, name.encode())


def get_dscp(copy: socket.socket) -> int:
    return copy.getsockopt(*_mark_option(copy)) >> 2


def set_dscp(copy: socket.socket, dscp: int) -> None:
    option, priority = _mark_option(copy), copy.getsockopt(socket.SOL_SOCKET, socket.SO_PRIORITY)
    copy.setsockopt(*option, dscp << 2 | copy.getsockopt(*option) & _ECN_BITS)
    copy.setsockopt(socket.SOL_SOCKET, socket.SO_PRIORITY, priority)  # which that has reset


def _mark_option(copy: socket.socket) -> tuple[int, int]:
    if unmapped(copy.getsockname()[0].partition("%")[0]).version == 6:
        return socket.IPPROTO_IPV6, socket.IPV6_TCLASS
    return socket.IPPROTO_IP, socket.IP_TOS
