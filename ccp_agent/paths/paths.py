"""Each TCP connection's path. Probes find the options, the switch chooses among them, and
kernel/bpf/paths.bpf.c marks the packets so that they take the one chosen.
"""

import asyncio
import logging
import random
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

from ccp_agent.host import Connection, Nics, namespace_of
from ccp_agent.native import DatapathError, Marker, Routed
from ccp_agent.paths.choices import WAIT_S, Choices, Way
from ccp_agent.paths.probes import HOME, Origin, Probe, knock, trace

LOOK_S, PAUSE_S = 0.2, 0.005
"""Between two looks at all connections, and between two connections' probes."""

FRESH_S = 60.0
"""Then a connection is probed again, since routes change, and the switch is asked again."""

RETRY_S, HOPE_S = 0.5, 4.0
"""After a failure, at first; each next wait is twice as long. For the second of these, a connection
is not counted on the path that it has by chance: its peer's agent may be starting too."""

PATIENCE_S = 1.0
"""For a silence in which to change a mark."""

PORTS, LABELS = range(61_000, 65_536), range(1, 0x80000)
"""Linux gives out no port above 60,999 by default, and takes higher labels for its own."""

log = logging.getLogger(__name__)


class Path(NamedTuple):
    spine: str = ""
    is_movable: bool = False


@dataclass(eq=False)
class _Followed:
    way: Way
    pid: int
    """Of its process, if that is in a container's network; else 0."""
    since: float
    path: Path = Path()  # noqa: RUF009
    mark: int = 0
    marked_at: float = 0.0
    wanted: str = ""
    """The spine that the switch has chosen."""
    due_at: float = 0.0
    retry_s: float = RETRY_S


class Paths:
    def __init__(self, choices: Choices, nics: Nics) -> None:
        self.problem = ""
        self.on_change: Callable[[Connection], None] = lambda connection: None
        self._choices, self._nics = choices, nics
        self._followed: dict[Connection, _Followed] = {}
        self._marker: Marker | None = None
        self._attached: set[int] = set()
        self._has_work = asyncio.Event()

    def of(self, connection: Connection) -> Path:
        return known.path if (known := self._followed.get(connection)) else Path()

    def is_silent(self, connection: Connection) -> bool:
        """It has sent no data since it has been followed, so its path is not known."""
        return bool(self._marker) and not ((seen := self._seen(connection)) and seen.hops_left)

    def attach(self) -> None:
        """A host that only receives must still restore its peers' ports."""
        try:
            for nic in () if self.problem else self._nics.managed:
                if (index := socket.if_nametoindex(nic.name)) not in self._attached:
                    self._marker = self._marker or Marker()
                    self._marker.attach(index)
                    self._attached.add(index)
        except OSError as error:  # the NIC has gone
            log.debug("%s", error)
        except DatapathError as error:
            log.warning("%s", error)
            self._marker = None
            self.problem = "paths are not chosen for TCP; that needs eBPF and Linux 6.6"

    def follow(self, connection: Connection, way: Way, pid: int) -> None:
        if known := self._followed.get(connection):
            known.way = way
        else:
            self._followed[connection] = _Followed(way, pid, time.monotonic())
            self._has_work.set()

    def forget(self, connection: Connection) -> None:
        if (known := self._followed.pop(connection, None)) and self._marker:
            self._marker.forget(connection)
            self._marker.forget(_from_port(connection, known.mark))

    def move(self, connection: Connection, spine: str) -> None:
        if known := self._followed.get(connection):
            known.wanted, known.due_at = spine, 0.0

    async def serve(self) -> None:
        fresh_until = 0.0
        while self._followed or await self._has_work.wait():
            self._has_work.clear()
            if time.monotonic() > fresh_until:
                fresh_until = time.monotonic() + FRESH_S
                self._choices.forget()
            for connection, known in list(self._followed.items()):
                before = known.path
                await self._look_at(connection, known)
                if known.path != before:
                    self.on_change(connection)
            await asyncio.sleep(LOOK_S)

    async def _look_at(self, connection: Connection, known: _Followed) -> None:
        if known.mark and (seen := self._seen(connection)) and seen.mark != known.mark:
            if time.monotonic() > known.marked_at + HOPE_S:  # it has worked; an agent has restarted
                known.retry_s = RETRY_S
            self._mark(connection, known, 0)  # the datapath has lost trust in it
            known.path, known.due_at = Path(), time.monotonic() + known.retry_s
            known.retry_s = min(2 * known.retry_s, FRESH_S)
        if time.monotonic() < known.due_at or connection not in self._followed:
            return
        try:
            with ExitStack() as stack:
                namespace = stack.enter_context(namespace_of(known.pid)) if known.pid else None
                wait_s = await self._find(connection, known, namespace)
        except PermissionError:
            self.problem, wait_s = "paths cannot be probed; give the agent CAP_NET_RAW", FRESH_S
        except OSError:  # it has closed, or has no route
            wait_s = None
        known.due_at = time.monotonic() + (known.retry_s if wait_s is None else wait_s)
        if wait_s is None:
            known.retry_s = min(2 * known.retry_s, FRESH_S)

    async def _find(
        self, connection: Connection, known: _Followed, namespace: int | None
    ) -> float | None:
        """Returns how long it may rest, or None if it has failed."""
        if not (count := await self._choices.count(known.way)):
            return None if count is None else FRESH_S
        seen = self._seen(connection)
        if self._marker and self.is_silent(connection):
            if not seen and connection in self._followed:
                self._marker.set(connection, 0, 0)
            return LOOK_S  # NAT may change it, so that it is never seen
        if not seen and (known.pid or connection[0][0].version == 6):
            return FRESH_S
        await asyncio.sleep(PAUSE_S)
        origin = HOME
        if seen and known.pid and not seen.outer:
            origin = Origin(namespace, -seen.hops_left % 64 % 16)  # hosts start with 64 or 128
        [spine] = await trace([_probe(connection, seen, known.mark)], WAIT_S, origin)
        if known.path.is_movable and (spine or known.path.spine) == known.wanted:
            known.retry_s = RETRY_S
            return FRESH_S

        is_port = seen and not seen.outer and connection[0][0].version == 4
        if seen and (not is_port or await self._has_twin(connection, origin)):
            marks = random.sample(PORTS if is_port or seen.outer else LABELS, count)
            probes = {mark: _probe(connection, seen, mark) for mark in marks}
            choices = await self._choices.choose(known.way, probes, origin, known.wanted)
            for known.wanted, mark in choices.items():
                is_there = spine == known.wanted and (known.mark or is_port or seen.outer)
                if not is_there:  # Linux changes its own labels as it likes
                    self._mark(connection, known, mark, is_port=bool(is_port))
                known.path = Path(known.wanted, is_movable=True)
                return FRESH_S
        elif seen and time.monotonic() < known.since + HOPE_S:
            return RETRY_S
        known.path = Path(spine or known.path.spine, bool(known.mark))
        return None

    async def _has_twin(self, connection: Connection, origin: Origin) -> bool:
        """Whether a packet with another port passes any firewall, and the peer restores it."""
        assert self._marker
        own_port, port = random.sample(PORTS, 2)
        if self._seen(decoy := _from_port(connection, own_port)):
            return False
        self._marker.set_decoy(decoy, 0)
        try:
            knock(decoy, port, origin)
            for _ in range(round(WAIT_S / PAUSE_S)):
                await asyncio.sleep(PAUSE_S)
                if (seen := self._seen(decoy)) and seen.was_reset:
                    return True
            return False
        finally:
            self._marker.forget(decoy)

    def _mark(
        self, connection: Connection, known: _Followed, mark: int, *, is_port: bool = False
    ) -> None:
        if self._marker and connection in self._followed:
            if known.mark in PORTS:
                self._marker.forget(_from_port(connection, known.mark))
            if is_port:
                self._marker.set_decoy(_from_port(connection, mark), connection[0][1])
            self._marker.set(connection, mark, PATIENCE_S)
            known.mark, known.marked_at = mark, time.monotonic()

    def _seen(self, connection: Connection) -> Routed | None:
        return self._marker.get(connection) if self._marker else None


def _from_port(connection: Connection, port: int) -> Connection:
    return (connection[0][0], port & 0xFFFF), connection[1]


def _probe(connection: Connection, seen: Routed | None, mark: int) -> Probe:
    """As the connection's packets look to the fabric under that mark."""
    if seen and seen.outer:
        ends = _from_port(seen.outer, mark) if mark else seen.outer
        return Probe(*ends, seen.label, socket.IPPROTO_UDP)
    if seen and connection[0][0].version == 6:
        return Probe(*connection, mark or seen.label)
    return Probe(*_from_port(connection, mark), is_decoy=True) if mark else Probe(*connection)
