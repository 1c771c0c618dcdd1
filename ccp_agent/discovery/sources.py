"""The two ways to learn which process moves bulk data through which socket."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Protocol

from ccp_agent.host import find_holders, tcp_sockets
from ccp_agent.identity import VARIABLES
from ccp_agent.native import DatapathError, Sensor

OnBulk = Callable[[int, int], None]
"""It gets a process id and a socket's inode, and may get them again every few seconds."""

REST_PER_SCAN = 19
"""Resting this many times as long as some work took caps it at 5% of a CPU."""

POLL_S, REPEAT_S = 0.5, 5.0
BULK_BYTES = 1 << 17

log = logging.getLogger(__name__)


class Source(Protocol):
    problem: str
    """What it cannot find, and why."""

    async def serve(self, on_bulk: OnBulk) -> None: ...

    def mute(self, pid: int, seconds: float) -> None:
        """The process is of no interest for that long."""

    def environment(self, pidfd: int) -> bytes:
        """What it has kept of the one that the process started with."""


def open_source() -> Source:
    try:
        return _Sensed(Sensor(VARIABLES))
    except DatapathError as error:
        log.debug("%s", error)
        return _Polled(str(error).splitlines()[0])


class _Sensed:
    """The kernel says so at once, for every namespace."""

    def __init__(self, sensor: Sensor) -> None:
        self.problem = ""
        self._sensor = sensor

    async def serve(self, on_bulk: OnBulk) -> None:
        def drain() -> None:
            for pid, inode in self._sensor.receive():
                on_bulk(pid, inode)

        asyncio.get_running_loop().add_reader(self._sensor.fileno(), drain)
        try:
            await asyncio.Future()
        finally:
            asyncio.get_running_loop().remove_reader(self._sensor.fileno())

    def mute(self, pid: int, seconds: float) -> None:
        self._sensor.mute(pid, seconds)

    def environment(self, pidfd: int) -> bytes:
        return self._sensor.environment(pidfd)


class _Polled:
    """For kernels without BTF or tracing: it reads this namespace's sockets, and /proc."""

    def __init__(self, why: str) -> None:
        self.problem = (
            f"jobs are found slowly, and not in containers with their own network, since {why}; "
            "it needs CONFIG_DEBUG_INFO_BTF and CONFIG_BPF_EVENTS"
        )
        self._holders: dict[int, int] = {}

    async def serve(self, on_bulk: OnBulk) -> None:
        repeat_at = 0.0
        while True:
            known = set(self._holders)
            cpu_s = await asyncio.to_thread(self._scan)
            if time.monotonic() > repeat_at:
                known, repeat_at = set(), time.monotonic() + REPEAT_S
            for inode, pid in self._holders.items():
                if pid and inode not in known:
                    on_bulk(pid, inode)
            await asyncio.sleep(max(POLL_S, cpu_s * REST_PER_SCAN))

    def mute(self, pid: int, seconds: float) -> None:
        """Its pace is its own."""

    def environment(self, pidfd: int) -> bytes:
        return b""

    def _scan(self) -> float:
        start, inodes = time.thread_time(), {s.inode for s in tcp_sockets(BULK_BYTES)} - {0}
        new = {inode: h.pid for inode, h in find_holders(inodes - self._holders.keys()).items()}
        self._holders = {inode: self._holders.get(inode) or new.get(inode, 0) for inode in inodes}
        return time.thread_time() - start
