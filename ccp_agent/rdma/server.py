"""Takes each process's page from mlcc/shim/verbs/agent.c, and keeps its socket as a doorbell."""

import asyncio
import logging
import os
import socket
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from ccp_agent.host import STATE, peer_process
from ccp_agent.rdma.page import Page

SOCKETS = STATE / "rdma"
"""It holds nothing else, so that containers can be given it."""

MAX_PROCESSES, MAX_OF_USER = 256, 128
"""Each takes two descriptors, and some time at every reading."""

HELLO_S = 1.0
PAUSE_S = 0.001
"""After each connection and each ring, so that a flood of either leaves the agent time."""

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Process:
    pid: int
    page: Page
    _socket: socket.socket

    def ring(self) -> None:
        with suppress(OSError):
            self._socket.send(b"\0", socket.MSG_NOSIGNAL)


def socket_path(agent: str) -> Path:
    return SOCKETS / f"{agent}.socket"


async def serve_processes(
    agent: str, on_ring: Callable[[Process], None], on_exit: Callable[[Process], None]
) -> None:
    """A new process counts as having rung."""
    loop, path, users = asyncio.get_running_loop(), socket_path(agent), Counter[int]()

    async def attend(peer: socket.socket, pid: int, user: int) -> None:
        try:
            with peer, closing(await _receive_page(peer, pid)) as page, ExitStack() as leaving:
                leaving.callback(on_exit, process := Process(pid, page, peer))
                on_ring(process)
                process.ring()
                while await loop.sock_recv(peer, 256):
                    on_ring(process)
                    await asyncio.sleep(PAUSE_S)
        except ValueError as error:
            log.warning("the RDMA of process %d is not followed: %s", pid, error)
            await asyncio.sleep(HELLO_S)
        except OSError:
            pass  # it has ended, or has said nothing
        finally:
            users[user] -= 1

    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as listener:
        SOCKETS.mkdir(exist_ok=True)
        SOCKETS.chmod(0o755)
        path.unlink(missing_ok=True)
        listener.bind(str(path))
        try:
            path.chmod(0o666)
            listener.listen(MAX_PROCESSES)
            async with asyncio.TaskGroup() as tasks:
                while True:
                    try:
                        peer, _ = await loop.sock_accept(listener)
                    except OSError:  # there is no descriptor to spare
                        await asyncio.sleep(HELLO_S)
                        continue
                    pid, user = peer_process(peer)
                    if pid and users.total() < MAX_PROCESSES and users[user] < MAX_OF_USER:
                        users[user] += 1
                        tasks.create_task(attend(peer, pid, user))
                    else:
                        peer.close()
                    await asyncio.sleep(PAUSE_S)
        finally:
            path.unlink(missing_ok=True)


async def _receive_page(peer: socket.socket, pid: int) -> Page:
    loop, has_spoken = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(peer, has_spoken.set)
    try:
        await asyncio.wait_for(has_spoken.wait(), HELLO_S)
    finally:
        loop.remove_reader(peer)
    _, fds, _, _ = socket.recv_fds(peer, 1, 1)
    try:
        if len(fds) != 1:
            raise ValueError("it has sent no page")
        if (own := Path("/proc/self/ns/time")).exists() and not own.samefile(
            f"/proc/{pid}/ns/time"
        ):
            raise ValueError("it has a clock of its own")
        return Page(fds[0], time.monotonic())
    finally:
        for fd in fds:
            os.close(fd)
