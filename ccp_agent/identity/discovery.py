"""Finds the job that a socket belongs to: from its addresses to the process that holds it."""

import asyncio
import time
from collections.abc import Callable, Collection
from ipaddress import IPv6Address, ip_address
from typing import NamedTuple

import psutil

from ccp_agent.identity.processes import job_and_gpus
from ccp_agent.runtime import Endpoint
from mlcc.model import Job

Connection = tuple[Endpoint, Endpoint]

REST_PER_SCAN = 19
"""A scan reads every process's descriptors. Resting this many times as long caps it at 5% CPU."""


class Owner(NamedTuple):
    """A socket's job, and where to find the socket."""

    job: Job
    pid: int
    fd: int
    gpus: int = 0


def find_holders(connections: Collection[Connection]) -> dict[Connection, tuple[int, int]]:
    """The process and the descriptor of each that is held in this network namespace."""
    ports = {(local[1], remote[1]) for local, remote in connections}
    return {
        (_endpoint(*entry.laddr), _endpoint(*entry.raddr)): (entry.pid, entry.fd)
        for entry in psutil.net_connections("tcp")
        if entry.pid and entry.laddr and entry.raddr
        if (entry.laddr.port, entry.raddr.port) in ports
    }


def find_owners(connections: Collection[Connection]) -> dict[Connection, Owner | None]:
    """Of each connection that a process of this network namespace holds; None if it has no job."""
    holders = find_holders(connections)
    jobs = {pid: job_and_gpus(pid) for pid in {pid for pid, _ in holders.values()}}
    found = {}
    for connection, (pid, fd) in holders.items():
        job, gpus = jobs[pid]
        found[connection] = Owner(job, pid, fd, gpus) if job else None
    return found


class Discovery:
    """Scans in a thread, and only once some unidentified socket turns out to carry bulk data."""

    def __init__(self) -> None:
        self._waiting: dict[Connection, Callable[[Owner | None], None]] = {}
        self._urgent: set[Connection] = set()
        self._wanted = asyncio.Event()

    def add(self, connection: Connection, on_found: Callable[[Owner | None], None]) -> None:
        self._waiting[connection] = on_found

    def hurry(self, connection: Connection) -> None:
        self._urgent.add(connection)
        self._wanted.set()

    def forget(self, connection: Connection) -> None:
        self._waiting.pop(connection, None)
        self._urgent.discard(connection)

    async def serve(self) -> None:
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            if not self._urgent:
                continue
            asked, urgent = list(self._waiting), set(self._urgent)
            found, cpu_s = await asyncio.to_thread(_timed_scan, asked)
            for connection in asked:
                # A quiet socket without an owner may just not have been accepted yet.
                if connection in self._waiting and (connection in found or connection in urgent):
                    on_found = self._waiting[connection]
                    self.forget(connection)
                    on_found(found.get(connection))
            await asyncio.sleep(cpu_s * REST_PER_SCAN)


def _timed_scan(asked: list[Connection]) -> tuple[dict[Connection, Owner | None], float]:
    start = time.thread_time()
    return find_owners(asked), time.thread_time() - start


def _endpoint(text: str, port: int) -> Endpoint:
    address = ip_address(text)
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        return address.ipv4_mapped, port
    return address, port
