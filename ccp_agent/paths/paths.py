"""Each connection's path. The agent finds the options by probing, and the switch chooses.

IPv4   by the source port, so only at connect (connects.py); else it is only found
IPv6   by the flow label, whenever the switch likes (kernel/bpf/labels.bpf.c)
"""

import asyncio
import itertools
import logging
import random
import socket
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ccp_agent.control import SwitchClient
from ccp_agent.host import Address, Connection
from ccp_agent.native import DatapathError, Labels
from ccp_agent.paths.probes import Probe, trace
from mlcc.model import Job
from mlcc.rpc import switch_pb2

PROBES_PER_PATH, MAX_PROBES = 8, 96
"""A path is missed once in 3,000 times, up to twelve of them."""

WAIT_S, PAUSE_S = 0.3, 0.01
"""For answers, which may queue behind the jobs, and between two connections' probes."""

FRESH_S = 60.0
"""Then a connection is probed again, since routes change, and the switch is asked again."""

PATIENCE_S = 1.0
"""For a silence in which to change a label."""

MAX_LABEL = 0x7FFFF
"""Linux takes those above for its own."""

log = logging.getLogger(__name__)


class Path(NamedTuple):
    spine: str = ""
    is_movable: bool = False


@dataclass(eq=False)
class _Followed:
    job: Job
    cookie: int
    nic: str
    path: Path = Path()  # noqa: RUF009
    label: int = 0
    wanted: str = ""


class Paths:
    def __init__(self, client: SwitchClient) -> None:
        self.problem = ""
        self.on_change: Callable[[Connection], None] = lambda connection: None
        self._client = client
        self._followed: dict[Connection, _Followed] = {}
        self._chosen: dict[Connection, str] = {}  # at connect
        self._due: asyncio.Queue[Connection] = asyncio.Queue()
        self._counts: dict[Address, int] = {}
        self._turns: dict[tuple[Job, Address], Iterator[str]] = {}
        self._latest: dict[tuple[Job, Address], tuple[int, str]] = {}
        self._labels: dict[str, Labels | None] = {}  # by NIC

    @property
    def exist(self) -> bool:
        return self._client.paths > 1

    def of(self, connection: Connection) -> Path:
        known = self._followed.get(connection)
        return known.path if known else Path(self._chosen.get(connection, ""))

    def follow(self, connection: Connection, job: Job, cookie: int, nic: str) -> None:
        if connection not in self._followed:
            self._followed[connection] = _Followed(job, cookie, nic, self.of(connection))
            self._due.put_nowait(connection)

    def forget(self, connection: Connection) -> None:
        self._followed.pop(connection, None)
        self._chosen.pop(connection, None)

    def move(self, connection: Connection, spine: str) -> None:
        if known := self._followed.get(connection):
            known.wanted = spine
            self._due.put_nowait(connection)

    async def count(self, destination: Address, nic: str) -> int:
        """Of the probes that a choice on the way there takes; 0 if there is none to make."""
        if self.exist and destination not in self._counts:
            request = switch_pb2.RouteRequest(destination=str(destination), nic=nic)
            if reply := await self._client.ask_route(request):
                self._counts[destination] = reply.paths
        paths = self._counts.get(destination, 1)
        return min(paths * PROBES_PER_PATH, MAX_PROBES) if paths > 1 else 0

    async def choose(
        self, job: Job, nic: str, probes: Sequence[Probe], wait_s: float, wanted: str = ""
    ) -> tuple[Probe, str] | None:
        """One of `probes`, and its spine."""
        found = {
            s: probe for probe, s in zip(probes, await trace(probes, wait_s), strict=True) if s
        }
        if not wanted and (key := (job, probes[0].remote[0])) not in self._turns:
            request = switch_pb2.RouteRequest(job=job.name, user=job.user, destination=str(key[1]))
            request.MergeFrom(switch_pb2.RouteRequest(nic=nic, probed=True, options=found))
            if not ((reply := await self._client.ask_route(request)) and reply.chosen):
                return None
            self._turns.setdefault(key, itertools.cycle(reply.chosen))
        wanted = wanted or next(self._turns[key])
        return (found[wanted], wanted) if wanted in found else None

    def expect(self, job: Job, connection: Connection, spine: str) -> None:
        (_, port), (destination, _) = connection
        self._chosen[connection] = spine
        self._latest[job, destination] = port, spine

    def take_latest(self, job: Job, destination: Address) -> tuple[int, str]:
        """The source port and the spine of the job's last connect there, or 0 and none."""
        return self._latest.pop((job, destination), (0, ""))

    async def serve(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._refresh())
            while True:
                if known := self._followed.get(connection := await self._due.get()):
                    before = known.path
                    try:
                        await self._find(connection, known)
                    except PermissionError:
                        self.problem = "paths cannot be probed; give the agent CAP_NET_RAW"
                    except OSError:
                        continue  # it has closed, or has no route
                    if known.path != before:
                        self.on_change(connection)
                    await asyncio.sleep(PAUSE_S)

    async def _refresh(self) -> None:
        while True:
            stale = set(self._chosen)
            await asyncio.sleep(FRESH_S)
            self._counts.clear()
            self._turns.clear()
            self._latest.clear()
            self._chosen = {c: spine for c, spine in self._chosen.items() if c not in stale}
            for connection in self._followed if self._due.empty() else ():
                self._due.put_nowait(connection)

    async def _find(self, connection: Connection, known: _Followed) -> None:
        if not (count := await self.count(connection[1][0], known.nic)):
            return
        if connection[0][0].version == 6 and (known.wanted or not known.label):
            await self._relabel(connection, known, count)
        else:
            [spine] = await trace([Probe(*connection, known.label)], WAIT_S)
            known.path = Path(spine or known.path.spine, bool(known.label))

    async def _relabel(self, connection: Connection, known: _Followed, count: int) -> None:
        """The kernel's own label cannot be read, so without one of ours the path is not known."""
        wanted, known.wanted = known.wanted, ""
        probes = [Probe(*connection, random.randint(1, MAX_LABEL)) for _ in range(count)]
        choice = await self.choose(known.job, known.nic, probes, WAIT_S, wanted)
        if choice and (labels := self._labels_on(known.nic)):
            labels.set(known.cookie, known.label, choice[0].label, PATIENCE_S)
            known.label, known.path = choice[0].label, Path(choice[1], is_movable=True)

    def _labels_on(self, nic: str) -> Labels | None:
        if nic not in self._labels:
            try:
                self._labels[nic] = Labels(socket.if_nametoindex(nic))
            except DatapathError as error:
                log.warning("%s", error)
                self._labels[nic] = None
                self.problem = "the paths of IPv6 are neither known nor chosen; it needs Linux 6.6"
        return self._labels[nic]
