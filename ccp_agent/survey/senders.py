"""Reads every socket's and every NIC's counters, and names whoever sends outside of a job.

What a NIC carried beyond its sockets' bytes is listed too, as traffic of no program.
"""

import asyncio
import logging
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import NamedTuple

import psutil

from ccp_agent.host import Nics, TcpSocket, header_bytes, is_local, tcp_sockets
from ccp_agent.identity import REST_PER_SCAN, Connection, find_holders, job_of_process
from mlcc.model import Cause
from mlcc.rpc import MAX_UNSTEERED, switch_pb2

EVERY_S = 1.0
WINDOWS = 3
"""A rate is the mean of this many readings, so that a job's silences do not hide it."""

MIN_RATE = 125_000
"""1 Mbit/s, which is 1% of the slowest link that anybody trains on. The switch knows the real
links, and leaves out what is small beside them."""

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
        self, nics: Nics, control: str, is_joined: Callable[[Connection], bool | None]
    ) -> None:
        """`control` is the datapath's name. `is_joined` answers None until that is decided."""
        self._nics = nics
        self._control = control
        self._is_joined = is_joined
        self._read_at = 0.0
        self._sockets: dict[int, TcpSocket] = {}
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
        sockets = {socket.cookie: socket for socket in tcp_sockets(MIN_RATE // 4)}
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

    def _read_nics(self) -> dict[tuple[str, bool], int]:
        counters = psutil.net_io_counters(pernic=True, nowrap=False)
        return {
            (nic.name, incoming): own.bytes_recv if incoming else own.bytes_sent
            for nic in self._nics.managed
            if (own := counters.get(nic.name))
            for incoming in (False, True)
        }

    def _rates(
        self, sockets: dict[int, TcpSocket], carried: dict[tuple[str, bool], int], seconds: float
    ) -> Counter[_Sender]:
        unseen = Counter(
            {key: size - self._carried.get(key, size) for key, size in carried.items()}
        )
        moved: list[tuple[int, str, bool, TcpSocket]] = []
        for socket in sockets.values():
            if is_local(socket.local, socket.remote):
                continue
            before = self._sockets.get(socket.cookie, socket._replace(counters=(0, 0, 0, 0)))
            sent, received, segments_out, segments_in = (
                new - old for new, old in zip(socket.counters, before.counters, strict=True)
            )
            nic = self._nics.nic_of(socket.local[0], socket.remote[0])
            is_joined = self._is_joined((socket.local, socket.remote))
            for incoming, size, segments in (
                (False, sent, segments_out),
                (True, received, segments_in),
            ):
                wire = size + segments % 2**32 * header_bytes(socket.remote[0])
                unseen[nic, incoming] -= wire
                if size and not is_joined:
                    moved.append((wire, nic, incoming, socket))

        rates = Counter({_Sender(*key): round(size / seconds) for key, size in (+unseen).items()})
        if sum(wire for wire, *_ in moved) >= MIN_RATE * seconds:
            self._find_holders([socket for *_, socket in moved])
        for wire, nic, incoming, socket in sorted(moved, key=lambda entry: entry[0]):
            holder = self._holders.get(socket.cookie)
            if holder and (cause := self._cause(socket, holder, incoming)):
                sender = _Sender(nic, incoming, cause, holder.program, holder.pid)
                rates[sender] += round(wire / seconds)
                self._peers[sender] = str(socket.remote[0])
        return rates

    def _find_holders(self, sockets: list[TcpSocket]) -> None:
        new = {(s.local, s.remote): s.cookie for s in sockets if s.cookie not in self._holders}
        found = find_holders(new) if new else {}
        by_pid = {pid: _describe(pid) for pid in {pid for pid, _ in found.values()}}
        for connection, cookie in new.items():
            pid, _ = found.get(connection, (0, 0))
            self._holders[cookie] = by_pid.get(pid, _Holder("kernel", 0, has_job=False))

    def _cause(self, socket: TcpSocket, holder: _Holder, incoming: bool) -> Cause | None:
        exemption = self._nics.exemption(socket.local, socket.remote)
        if exemption is Cause.NIC:
            return exemption if holder.has_job and not incoming else None
        if exemption or not holder.has_job:
            return exemption or Cause.NO_JOB
        if incoming:
            return None  # its sender's agent knows whether it is steered
        if socket.control != self._control:
            return Cause.CONTROL
        return Cause.ROOM if self._is_joined((socket.local, socket.remote)) is False else None


def _describe(pid: int) -> _Holder:
    try:
        program = psutil.Process(pid).name().encode(errors="backslashreplace").decode()
    except psutil.Error:
        program = "ended"
    return _Holder(program[:64], pid, job_of_process(pid) is not None)
