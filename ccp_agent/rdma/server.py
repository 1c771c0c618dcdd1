"""Opens the page that mlcc/shim/verbs/agent.c names, and keeps its socket as a doorbell."""

import asyncio
import logging
import os
import re
import socket
import struct
import time
from array import array
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from ccp_agent.host import STATE, accept, discard, peer_process, receive, unix_listener
from ccp_agent.rdma.page import OTHER_RELEASE, Page

SOCKETS = STATE / "rdma"
"""It holds nothing else, so that containers can be given it."""

MAX_PROCESSES, MAX_OF_USER = 256, 128
"""Each takes two descriptors, and some time at every reading."""

HELLO = struct.Struct("i")
"""The number of the page's descriptor in its process."""

PAGE_NAME = "mlcc-verbs"
HELLO_S = 1.0
PAUSE_S = 0.001
"""After each connection and each ring, so that a flood of either leaves the agent time."""

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Process:
    pid: int
    page: Page
    _socket: socket.socket

    def ring(self, descriptors: Sequence[int] = ()) -> None:
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", descriptors))]
        with suppress(OSError):
            self._socket.sendmsg([b"\0"], rights if descriptors else [], socket.MSG_NOSIGNAL)


def socket_path(agent: str) -> Path:
    return SOCKETS / f"{agent}.socket"


async def serve_processes(
    agent: str, on_ring: Callable[[Process], None], on_exit: Callable[[Process], None]
) -> None:
    """A new process counts as having rung."""
    loop, path, users = asyncio.get_running_loop(), socket_path(agent), Counter[int]()
    threads = ThreadPoolExecutor(MAX_PROCESSES, "pages")  # to be a file's last holder can take long

    async def attend(peer: socket.socket, pid: int, user: int) -> None:
        try:
            with ExitStack() as leaving:
                leaving.callback(discard, peer)
                async with asyncio.timeout(HELLO_S):
                    hello = await receive(peer, HELLO.size)
                page = await loop.run_in_executor(threads, _open_page, pid, hello)
                leaving.callback(threads.submit, page.close)
                leaving.callback(on_exit, process := Process(pid, page, peer))
                on_ring(process)
                process.ring()
                while await receive(peer, 256):
                    on_ring(process)
                    await asyncio.sleep(PAUSE_S)
        except (ValueError, PermissionError) as error:
            log.warning("the RDMA of process %d is not followed: %s", pid, error)
            await asyncio.sleep(HELLO_S)
        except OSError:
            pass  # it has ended, or has said nothing
        finally:
            users[user] -= 1

    with threads, unix_listener(socket.SOCK_STREAM) as listener:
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
                        peer = await accept(listener)
                    except OSError:  # there is no descriptor to spare
                        await asyncio.sleep(HELLO_S)
                        continue
                    pid, user = peer_process(peer)
                    if pid and users.total() < MAX_PROCESSES and users[user] < MAX_OF_USER:
                        users[user] += 1
                        tasks.create_task(attend(peer, pid, user))
                    else:
                        discard(peer)
                    await asyncio.sleep(PAUSE_S)
        finally:
            path.unlink(missing_ok=True)


def _open_page(pid: int, hello: bytes) -> Page:
    """The process may name any file. One of FUSE would make an open, a stat or a close wait for its
    server, so nothing but O_PATH touches the file until it is known to be plain memory."""
    if len(hello) != HELLO.size:
        raise ValueError(OTHER_RELEASE)
    if (own := Path("/proc/self/ns/time")).exists() and not own.samefile(f"/proc/{pid}/ns/time"):
        raise ValueError("it has a clock of its own")
    with ExitStack() as opened:
        opened.callback(os.close, plain := os.memfd_create(PAGE_NAME))
        named = os.open(f"/proc/{pid}/fd/{HELLO.unpack(hello)[0]}", os.O_PATH)
        opened.callback(os.close, named)
        if _name_and_mount(named) != _name_and_mount(plain):
            raise ValueError("it has named no page")
        fd = os.open(f"/proc/self/fd/{named}", os.O_RDWR | os.O_NONBLOCK)  # a lease would block
        opened.callback(os.close, fd)
        return Page(fd, time.monotonic())


def _name_and_mount(fd: int) -> tuple[Path, list[str]]:
    details = Path(f"/proc/self/fdinfo/{fd}").read_text()
    return Path(f"/proc/self/fd/{fd}").readlink(), re.findall(r"^mnt_id:.*", details, re.MULTILINE)
