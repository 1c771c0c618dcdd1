"""The two ways to learn which process moves bulk data through which socket, and to reach it."""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Protocol

from ccp_agent.host import (
    Change,
    Devices,
    Facts,
    Handle,
    by_namespace,
    find_holders,
    tcp_sockets,
    visit_by_copy,
)
from ccp_agent.identity import VARIABLES
from ccp_agent.native import DatapathError, Sensor

OnBulk = Callable[[int, int], None]
"""It gets a process id and a socket's inode, and may get them again every few seconds."""

REST_PER_SCAN = 19
"""Resting this many times as long as some work took caps it at 5% of a CPU."""

GLIMPSE_S, REST_S_PER_PACKET, MAX_BLIND_S = 0.25, 50e-6, 4.0
"""The sensor looks at packets for this long, and then rests. Each takes it about 0.1 µs, so that
is 0.2% of a CPU. Below 20,000 packets a second, it never stops. It always sees who sends."""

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

    def visit(self, changes: Mapping[Handle, Change]) -> dict[int, Facts]:
        """Makes them, and describes by inode the sockets that are still connected and in reach.

        It waits for each socket's lock, so it is not for the event loop.
        """

    def devices(self, namespace: int | None, inodes: Collection[int]) -> dict[int, Devices]:
        """Of any program's sockets, as far as that leaves them untouched."""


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
        self._home = Path("/proc/self/ns/net").stat()

    async def serve(self, on_bulk: OnBulk) -> None:
        def drain() -> None:
            for pid, inode in self._sensor.receive():
                on_bulk(pid, inode)

        asyncio.get_running_loop().add_reader(self._sensor.fileno(), drain)
        try:
            while True:
                await self._glimpse()
        finally:
            asyncio.get_running_loop().remove_reader(self._sensor.fileno())

    async def _glimpse(self) -> None:
        before = self._sensor.packets
        await asyncio.sleep(GLIMPSE_S)
        if (rest_s := (self._sensor.packets - before) * REST_S_PER_PACKET) > GLIMPSE_S:
            await asyncio.to_thread(self._sensor.see_packets, False)
            await asyncio.sleep(min(rest_s, MAX_BLIND_S))
            await asyncio.to_thread(self._sensor.see_packets, True)

    def mute(self, pid: int, seconds: float) -> None:
        self._sensor.mute(pid, seconds)

    def environment(self, pidfd: int) -> bytes:
        return self._sensor.environment(pidfd)

    def visit(self, changes: Mapping[Handle, Change]) -> dict[int, Facts]:
        """Once for each namespace, since a visit walks the kernel's whole table of sockets."""
        found: dict[int, Facts] = {}
        for namespace, handles in by_namespace(changes):
            found |= self._visit(namespace, [(h.inode, changes[h]) for h in handles])
        return found

    def devices(self, namespace: int | None, inodes: Collection[int]) -> dict[int, Devices]:
        found = self._visit(namespace, [(inode, Change()) for inode in inodes])
        return {inode: facts.devices for inode, facts in found.items()}

    def _visit(self, namespace: int | None, changes: list[tuple[int, Change]]) -> dict[int, Facts]:
        is_home = namespace is None or os.path.samestat(os.fstat(namespace), self._home)
        visited = self._sensor.visit(None if is_home else namespace, changes)
        return {
            inode: Facts(cookie, connection, Devices(*devices), control, mark, acked)
            for inode, cookie, connection, devices, control, mark, acked in visited
        }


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

    def visit(self, changes: Mapping[Handle, Change]) -> dict[int, Facts]:
        found = {}
        for handle, change in changes.items():
            try:
                found[handle.inode] = visit_by_copy(handle, change)
            except PermissionError:
                raise
            except OSError:
                continue
        return found

    def devices(self, namespace: int | None, inodes: Collection[int]) -> dict[int, Devices]:
        return {}

    def _scan(self) -> float:
        start, inodes = time.thread_time(), {s.inode for s in tcp_sockets(BULK_BYTES)} - {0}
        new = {inode: h.pid for inode, h in find_holders(inodes - self._holders.keys()).items()}
        self._holders = {inode: self._holders.get(inode) or new.get(inode, 0) for inode in inodes}
        return time.thread_time() - start
