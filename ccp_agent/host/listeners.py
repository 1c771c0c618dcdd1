"""Sockets that any local user can reach, and through which none can stall or replace the agent.

Hooks use a multicast group of NETLINK_USERSOCK. Anyone in the network namespace can send
to a group, but only a holder of CAP_NET_ADMIN can join one, and netlink carries no descriptors.

A Unix socket does carry them, and their sender decides how long they take to close. Every close of
a FUSE file waits for its server. The last close of a lingering socket waits for its peer, in
whichever thread reads its message or closes the queue that holds it. Linux 6.16 can refuse
descriptors. On older kernels the agent only peeks at such a message, and a child process drops it.
"""

import asyncio
import socket
import struct
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

SO_PASSRIGHTS = 83
SOL_NETLINK, NETLINK_NO_ENOBUFS = 270, 5

CHILD_S = 0.05
"""For a child to read one datagram. It is then killed, which ends any lingering."""

MAX_CHILDREN, RECENT_S = 64, 0.5
"""With this many children that are recent or stuck, Unix sockets take nothing new. That bounds what
a flood costs, and the closes that outlast a kill."""

_CREDENTIALS = struct.Struct("iII")

_children: list[tuple["subprocess.Popen[bytes]", float]] = []


class Datagram(NamedTuple):
    data: bytes
    pid: int
    """0 for a process outside the agent's PID namespace."""
    user: int
    reply_to: Any


def group_listener(group: int) -> socket.socket:
    kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
    listener = socket.socket(socket.AF_NETLINK, kind, socket.NETLINK_USERSOCK)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
    listener.setsockopt(SOL_NETLINK, NETLINK_NO_ENOBUFS, 1)  # a full queue drops, and is no error
    listener.bind((0, 1 << group - 1))
    return listener


@contextmanager
def unix_listener(kind: socket.SocketKind) -> Iterator[socket.socket]:
    """It is not yet bound."""
    listener = socket.socket(socket.AF_UNIX, kind | socket.SOCK_NONBLOCK)
    try:
        with suppress(OSError):
            listener.setsockopt(socket.SOL_SOCKET, SO_PASSRIGHTS, 0)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, kind == socket.SOCK_DGRAM)
        yield listener
    finally:
        discard(listener)


async def readable(source: socket.socket) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(source, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(source)


async def take_datagram(listener: socket.socket, size: int) -> Datagram | None:
    """None if there is none, or if the next one had descriptors and has been dropped."""
    try:  # with room for the credentials alone, so that no descriptor becomes the agent's
        data, extras, flags, sender = listener.recvmsg(
            size, socket.CMSG_LEN(_CREDENTIALS.size), socket.MSG_PEEK
        )
    except BlockingIOError:
        return None
    if flags & socket.MSG_CTRUNC:
        await _drop_datagram(listener)
        return None
    listener.recv(1)
    pid, user, _ = _CREDENTIALS.unpack(extras[0][2])
    return Datagram(data, pid, user, sender)


async def accept(listener: socket.socket) -> socket.socket:
    """The connection must be read by `receive`, and closed by `discard`."""
    await _room_for_a_child()
    peer, _ = await asyncio.get_running_loop().sock_accept(listener)
    # Or else a read would drop a byte that was sent out of band, with its descriptors.
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_OOBINLINE, 1)
    return peer


async def receive(peer: socket.socket, size: int) -> bytes:
    """The stream ends for the agent where it has descriptors."""
    await readable(peer)
    data, _, flags, _ = peer.recvmsg(size, 0, socket.MSG_PEEK)
    return b"" if flags & socket.MSG_CTRUNC or not data else peer.recv(len(data))


def discard(own: socket.socket) -> None:
    """Closes a Unix socket, of which a child becomes the last holder.

    The child closes it by exiting, and the kernel does not linger for a process that exits. Even an
    empty queue is not safe: in older kernels, a close collects all users' unreachable descriptors.
    """
    try:
        own.shutdown(socket.SHUT_RDWR)
        child = _start_child("cat", stdin=subprocess.PIPE, pass_fds=[own.fileno()])
    except OSError:  # there is no descriptor or process to spare, and a leak is better than a stall
        own.detach()
        return
    own.close()
    assert child.stdin
    child.stdin.close()


async def _drop_datagram(listener: socket.socket) -> None:
    await _room_for_a_child()
    try:
        child = _start_child("head", "-c1", stdin=listener)
    except OSError:
        await asyncio.sleep(CHILD_S)
        return
    try:
        await asyncio.sleep(CHILD_S)
    finally:
        child.kill()


def _start_child(*command: str, **options: Any) -> "subprocess.Popen[bytes]":
    silent = subprocess.DEVNULL
    child = subprocess.Popen(command, stdout=silent, stderr=silent, **options)
    _children.append((child, time.monotonic()))
    asyncio.get_running_loop().call_later(RECENT_S, child.poll)  # which reaps it
    return child


async def _room_for_a_child() -> None:
    while True:
        since = time.monotonic() - RECENT_S
        _children[:] = [
            (child, at) for child, at in _children if at > since or child.poll() is None
        ]
        if len(_children) < MAX_CHILDREN:
            return
        await asyncio.sleep(CHILD_S)
