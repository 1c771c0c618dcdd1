"""Reads every socket's and every NIC's counters, and names whoever sends outside of a job.

What a NIC carried beyond its sockets' bytes is listed too, as traffic of no program.
"""

import asyncio
import logging
import os
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import psutil

from ccp_agent.discovery import REST_PER_SCAN, Source
from ccp_agent.host import (
    Devices,
    Egress,
    Egresses,
    Nics,
    TcpSocket,
    find_holders,
    header_bytes,
    is_local,
    namespace_of,
    program_of,
    running_agent,
    tcp_sockets,
)
from ccp_agent.survey.rdma import RdmaSurvey
from mlcc.model import Cause, Job
from mlcc.rpc import MAX_UNSTEERED, switch_pb2

EVERY_S = 1.0
WINDOWS = 3
"""A rate is the mean of this many readings, so that a job's silences do not hide it."""

MIN_RATE = 125_000
"""1 Mbit/s, which is 1% of the slowest link that anybody trains on. The switch knows the real
links, and leaves out what is small beside them."""

ONE_WAY = 8
"""A socket that receives this many times what it sends may be a download."""

log = logging.getLogger(__name__)


class _Sender(NamedTuple):
    nic: str
    incoming: bool
    cause: Cause = Cause.UNSEEN
    program: str = ""
    pid: int = 0


class _Holder(NamedTuple):
    program: str
    pid: int
    has_job: bool


class Survey:
    def __init__(
        self,
        nics: Nics,
        egresses: Egresses,
        source: Source,
        job_of: Callable[[int], Job | None],
        is_joined: Callable[[TcpSocket], bool | None],
        senders: Callable[[], Mapping[int, tuple[int, float]]],
        followed_rdma: Callable[[], Counter[tuple[str, bool]]] = Counter,
    ) -> None:
        """`is_joined` answers None for a socket that is not followed, or could not be taken.

        `senders` are as in `Discovery`. Of other namespaces, only theirs are read.
        """
        self.received: dict[TcpSocket, float] = {}
        """The rates of the followed sockets that only receive, in the latest reading."""
        self.followed: list[TcpSocket] = []
        self._nics, self._egresses, self._source = nics, egresses, source
        self._job_of = job_of
        self._is_joined = is_joined
        self._senders = senders
        self._rdma = RdmaSurvey(nics, followed_rdma)
        self._read_at = 0.0
        self._sockets: dict[int, tuple[TcpSocket, Egress]] = {}
        self._carried: dict[tuple[str, bool], int] = {}
        self._holders: dict[int, _Holder] = {}
        self._windows: deque[Counter[_Sender]] = deque(maxlen=WINDOWS)
        self._peers: dict[_Sender, str] = {}

    async def serve(self, on_result: Callable[[switch_pb2.Survey], None]) -> None:
        def timed() -> tuple[switch_pb2.Survey, float]:
            start = time.thread_time()
            return self.read(), time.thread_time() - start

        while True:
            try:
                survey, cpu_s = await asyncio.to_thread(timed)
            except OSError as error:
                log.warning("other traffic is not listed: %s; it needs CONFIG_INET_DIAG", error)
                await asyncio.Future()
            on_result(survey)
            await asyncio.sleep(max(EVERY_S, cpu_s * REST_PER_SCAN))

    def read(self) -> switch_pb2.Survey:
        """The first call only takes the counters."""
        now, carried = time.monotonic(), self._read_nics()
        sockets = {socket.cookie: (socket, egress) for socket, egress in self._read_sockets()}
        self._rdma.read()
        if self._read_at:
            self._windows.append(self._rates(sockets, carried, now - self._read_at))
        self._read_at, self._sockets, self._carried = now, sockets, carried
        self._holders = {key: value for key, value in self._holders.items() if key in sockets}

        rates = Counter[_Sender]()
        for sender in {sender for window in self._windows for sender in window}:
            readings = [window[sender] for window in self._windows]
            # A NIC counts a byte when it leaves, and a socket when it is acknowledged. So one
            # reading can differ by a whole queue, but not several in a row.
            steady = min(readings) if len(readings) > 1 else 0
            rates[sender] = sum(readings) // len(readings) if sender.program else steady
        self._peers = {sender: peer for sender, peer in self._peers.items() if sender in rates}
        return switch_pb2.Survey(
            senders=[
                switch_pb2.Unsteered(**sender._asdict(), peer=self._peers.get(sender), rate=rate)
                for sender, rate in rates.most_common(MAX_UNSTEERED)
                if rate >= MIN_RATE
            ]
        )

    def _read_sockets(self) -> Iterator[tuple[TcpSocket, Egress]]:
        yield from self._leaving(None)
        seen = {self._egresses.home_inode}
        for pid in {pid for pid, _ in self._senders().values()}:
            with suppress(OSError), namespace_of(pid) as namespace:
                if (inode := os.fstat(namespace).st_ino) not in seen:
                    seen.add(inode)
                    yield from () if running_agent(namespace=inode) else self._leaving(namespace)

    def _leaving(self, namespace: int | None) -> Iterator[tuple[TcpSocket, Egress]]:
        sockets = [
            s for s in tcp_sockets(MIN_RATE // 4, namespace) if not is_local(s.local, s.remote)
        ]
        devices = self._source.devices(namespace, {socket.inode for socket in sockets} - {0})
        for socket in sockets:
            ends, own = (socket.local, socket.remote), devices.get(socket.inode, Devices())
            if egress := self._egresses.find(
                namespace, ends[0][0], ends[1][0], own, (ends[0][1], ends[1][1])
            ):
                yield socket, egress

    def _read_nics(self) -> dict[tuple[str, bool], int]:
        counters = psutil.net_io_counters(pernic=True, nowrap=False)
        return {
            (nic.name, incoming): own.bytes_recv if incoming else own.bytes_sent
            for nic in self._nics.managed
            if (own := counters.get(nic.name))
            for incoming in (False, True)
        }

    def _rates(
        self,
        sockets: dict[int, tuple[TcpSocket, Egress]],
        carried: dict[tuple[str, bool], int],
        seconds: float,
    ) -> Counter[_Sender]:
        unseen = Counter(
            {key: size - self._carried.get(key, size) for key, size in carried.items()}
        )
        moved: list[tuple[int, str, bool, TcpSocket]] = []
        was_followed = {socket.cookie for socket in self.followed}
        self.received, self.followed = {}, []
        for socket, egress in sockets.values():
            before, _ = self._sockets.get(
                socket.cookie, (socket._replace(counters=(0,) * 4), egress)
            )
            sent, received, segments_out, segments_in = (
                new - old for new, old in zip(socket.counters, before.counters, strict=True)
            )
            nic, headers = egress.nic, header_bytes(socket.remote[0]) + egress.tunnel_bytes
            is_joined = self._is_joined(socket)
            self.followed += [socket] * bool(is_joined)
            if is_joined and received > ONE_WAY * sent:
                self.received[socket] = received / seconds
            for incoming, size, segments in (
                (False, sent, segments_out),
                (True, received, segments_in),
            ):
                wire = size + segments % 2**32 * headers
                unseen[nic, incoming] -= wire
                if size and not is_joined and socket.cookie not in was_followed:
                    moved.append((wire, nic, incoming, socket))

        unseen, bypassing = self._rdma.split(+unseen)
        rates = Counter({_Sender(*key): round(size / seconds) for key, size in unseen.items()})
        rates.update(
            {_Sender(*key, Cause.RDMA): round(n / seconds) for key, n in bypassing.items()}
        )
        if sum(wire for wire, *_ in moved) >= MIN_RATE * seconds:
            self._find_holders([socket for *_, socket in moved])
        for wire, nic, incoming, socket in sorted(moved, key=lambda entry: entry[0]):
            holder = self._holders.get(socket.cookie)
            if holder and holder.has_job and socket.cookie not in self._sockets:
                continue  # it may be about to join
            if holder and (cause := self._cause(socket, nic, holder, incoming)):
                sender = _Sender(nic, incoming, cause, holder.program, holder.pid)
                rates[sender] += round(wire / seconds)
                self._peers[sender] = str(socket.remote[0])
        return rates

    def _find_holders(self, sockets: list[TcpSocket]) -> None:
        new = [socket for socket in sockets if socket.cookie not in self._holders]
        pids = {inode: pid for inode, (pid, _) in self._senders().items()}
        unknown = {socket.inode for socket in new} - pids.keys() - {0}
        pids |= {inode: handle.pid for inode, handle in find_holders(unknown).items()}
        describe = cache(self._describe)
        for socket in new:
            self._holders[socket.cookie] = describe(pids.get(socket.inode, 0))

    def _cause(self, socket: TcpSocket, nic: str, holder: _Holder, incoming: bool) -> Cause | None:
        exemption = self._nics.exemption(socket.local, socket.remote, nic)
        if exemption is Cause.NIC:
            return exemption if holder.has_job and not incoming else None
        if exemption or not holder.has_job:
            return exemption or Cause.NO_JOB
        if incoming:
            return None  # its sender's agent knows whether it is steered
        return Cause.CONTROL if self._is_joined(socket) is None else Cause.ROOM

    def _describe(self, pid: int) -> _Holder:
        if not pid:
            return _Holder("kernel", 0, has_job=False)
        return _Holder(program_of(pid), pid, self._job_of(pid) is not None)
