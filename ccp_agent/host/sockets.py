"""Finds other processes' sockets, and reaches them through copies of their descriptors."""

import ctypes
import errno
import os
import socket
import struct
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from ccp_agent.host.netlink import unmapped
from ccp_agent.runtime import Endpoint

Connection = tuple[Endpoint, Endpoint]

_PIDFD_GETFD = 438
_SO_COOKIE, _SO_BINDTOIFINDEX = 57, 62
_BYTES_ACKED = struct.Struct("120xQ")
"""In struct tcp_info."""
_ECN_BITS = 3
_CREDENTIALS = struct.Struct("iII")

_libc = ctypes.CDLL(None, use_errno=True)


class Devices(NamedTuple):
    """Of a socket's namespace, by index. 0 is unknown."""

    routed: int = 0
    last: int = 0
    """The lowest that its latest packet passed."""


class Facts(NamedTuple):
    cookie: int
    """The kernel never gives it to another socket."""
    connection: Connection
    devices: Devices
    control: str
    mark: int
    """Its DSCP."""
    bytes_acked: int


class Change(NamedTuple):
    """Each part applies only to a socket that has the old value, so its owner's choice stands."""

    old_control: str = ""
    new_control: str = ""
    old_marks: tuple[int, ...] = ()
    new_mark: int = 0


class Handle(NamedTuple):
    """Where to find a socket."""

    pid: int
    fd: int
    inode: int

    def copy(self) -> socket.socket:
        """It keeps the socket open. Raises an OSError if the socket is no longer there."""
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


def program_of(pid: int) -> str:
    try:
        return psutil.Process(pid).name().encode(errors="backslashreplace").decode()[:64]
    except psutil.Error:
        return "ended"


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


@contextmanager
def namespace_of(pid: int) -> Iterator[int]:
    """A descriptor of the process's network namespace."""
    namespace = os.open(Path(f"/proc/{pid}/ns/net"), os.O_RDONLY)
    try:
        yield namespace
    finally:
        os.close(namespace)


def by_namespace(handles: Iterable[Handle]) -> Iterator[tuple[int, list[Handle]]]:
    """With a descriptor of each. Those of processes that have ended are left out."""
    by_process: dict[int, list[Handle]] = {}
    for handle in handles:
        by_process.setdefault(handle.pid, []).append(handle)
    groups: dict[int, tuple[int, list[Handle]]] = {}
    with ExitStack() as stack:
        for pid, own in by_process.items():
            with suppress(FileNotFoundError, ProcessLookupError), namespace_of(pid) as namespace:
                if (inode := os.fstat(namespace).st_ino) not in groups:
                    groups[inode] = os.dup(namespace), []
                    stack.callback(os.close, groups[inode][0])
                groups[inode][1].extend(own)
        yield from groups.values()


def visit_by_copy(handle: Handle, change: Change) -> Facts:
    """Raises an OSError unless it is a connected TCP socket."""
    name = os.getxattr(f"/proc/{handle.pid}/fd/{handle.fd}", "system.sockprotoname")
    if not name.startswith((b"TCP", b"MPTCP")):
        raise OSError(errno.EPROTOTYPE, "it is not TCP")
    with handle.copy() as copy:
        local, remote = (
            (unmapped(end[0].partition("%")[0]), end[1])
            for end in (copy.getsockname(), copy.getpeername())
        )
        with suppress(OSError):  # the facts show whether it has worked
            if _control(copy) == change.old_control:
                copy.setsockopt(socket.SOL_TCP, socket.TCP_CONGESTION, change.new_control.encode())
        if copy.getsockopt(*_mark_option(copy)) >> 2 in change.old_marks:
            _set_mark(copy, change.new_mark)
        info = copy.getsockopt(socket.SOL_TCP, socket.TCP_INFO, _BYTES_ACKED.size)
        return Facts(
            int.from_bytes(copy.getsockopt(socket.SOL_SOCKET, _SO_COOKIE, 8), sys.byteorder),
            (local, remote),
            Devices(copy.getsockopt(socket.SOL_SOCKET, _SO_BINDTOIFINDEX)),
            _control(copy),
            copy.getsockopt(*_mark_option(copy)) >> 2,
            *_BYTES_ACKED.unpack(info),
        )


def _control(copy: socket.socket) -> str:
    return copy.getsockopt(socket.SOL_TCP, socket.TCP_CONGESTION, 16).rstrip(b"\0").decode()


def _set_mark(copy: socket.socket, dscp: int) -> None:
    option, priority = _mark_option(copy), copy.getsockopt(socket.SOL_SOCKET, socket.SO_PRIORITY)
    copy.setsockopt(*option, dscp << 2 | copy.getsockopt(*option) & _ECN_BITS)
    copy.setsockopt(socket.SOL_SOCKET, socket.SO_PRIORITY, priority)  # which that has reset


def _mark_option(copy: socket.socket) -> tuple[int, int]:
    if unmapped(copy.getsockname()[0].partition("%")[0]).version == 6:
        return socket.IPPROTO_IPV6, socket.IPV6_TCLASS
    return socket.IPPROTO_IP, socket.IP_TOS
