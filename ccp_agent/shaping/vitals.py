"""Tells the switch a job's totals, and the state of its processes once it stands still."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

import psutil

from ccp_agent.host import TcpSocket, program_of
from ccp_agent.progress import Tally
from ccp_agent.shaping.transfer import Transfer
from mlcc.rpc import switch_pb2

BULK_SHARE = 0.01
"""A socket with less than this share of the busiest one's bytes may carry only heartbeats."""
WORKING_CPU, WORKING_RATE = 0.3, 1e6
"""A process is at work if it takes this share of a core, or reads and writes this much a second."""
MAX_PROCESSES, MAX_UNDELIVERED = 64, 16
_STOPPED = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)


class Vitals:
    def __init__(self) -> None:
        self._pid, self._program = 0, ""
        self._stall: switch_pb2.Stall | None = None
        self._work: tuple[float, float] | None = None  # when, and how much by then
        self._told: object = None

    def see(
        self,
        now: float,
        tally: Tally,
        sockets: Mapping[TcpSocket, tuple[int, str]],
        rdma_pids: Collection[int],
    ) -> None:
        """Call this every second or so. Each socket has its process and its peer."""
        most = max((socket.carried for socket in sockets), default=0)
        bulk = {s: owner for s, owner in sockets.items() if s.carried >= BULK_SHARE * most}
        bulk = {} if rdma_pids else bulk
        pids = sorted({*rdma_pids, *(pid for pid, _ in bulk.values())})[:MAX_PROCESSES]
        if (pid := pids[0] if len(pids) == 1 else 0) != self._pid:
            self._pid, self._program = pid, program_of(pid) if pid else ""
        if not tally.is_stalled(now):
            self._stall = self._work = None
            return
        stopped, work = _look_at(pids)
        before, self._work = self._work, (now, work)
        wrote_s = min((socket.wrote_ago_s for socket in bulk), default=0.0)
        heard_s = min((socket.heard_ago_s for socket in bulk), default=0.0)
        undelivered = {peer for socket, (_, peer) in bulk.items() if socket.is_retrying}
        self._stall = switch_pb2.Stall(
            since=tally.moved_at,
            unanswered=max(wrote_s - heard_s, 0.0),
            pid=stopped or self._pid,
            program=program_of(stopped) if stopped else self._program,
            is_stopped=bool(stopped),
            is_working=before is None or work - before[1] > now - before[0],
            undelivered=sorted(undelivered)[:MAX_UNDELIVERED],
            has_unread=any(socket.unread for socket in bulk),
        )

    def take(self, now: float, tally: Tally, flows: Iterable[Transfer]) -> switch_pb2.Tally | None:
        """None unless something has changed."""
        stall = self._stall if tally.is_stalled(now) else None
        if tally.totals is None or self._told == (tally.totals, stall):
            return None
        self._told = tally.totals, stall
        totals = switch_pb2.Totals(**tally.totals._asdict(), pid=self._pid, program=self._program)
        for flow in flows:
            totals.flows.add(id=flow.id, size=flow.carried, **flow.sums._asdict())
        return switch_pb2.Tally(origin=tally.origin, totals=totals, stall=stall)


def _look_at(pids: Iterable[int]) -> tuple[int, float]:
    """A process that is stopped, if any. Then their work so far, as seconds of being at work."""
    stopped, work = 0, 0.0
    for pid in pids:
        with suppress(psutil.Error), (process := psutil.Process(pid)).oneshot():
            stopped = pid if process.status() in _STOPPED else stopped
            work += sum(process.cpu_times()[:2]) / WORKING_CPU
            moved = process.io_counters()
            work += (moved.read_chars + moved.write_chars) / WORKING_RATE
    return stopped, work
