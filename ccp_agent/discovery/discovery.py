"""From a process that moves bulk data to its job, and from there to all of its connections.

It has the datapath watch those connections, and changes none of them.
"""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from ccp_agent.control import SwitchClient
from ccp_agent.discovery.announcements import Announcements
from ccp_agent.discovery.sources import REST_PER_SCAN, Source
from ccp_agent.host import (
    Address,
    Change,
    Connection,
    Egress,
    Egresses,
    Facts,
    Handle,
    Nics,
    by_namespace,
    is_local,
    peer_on_the_wire,
    sockets_of,
)
from ccp_agent.identity import Identity, Processes, Ranks
from mlcc.model import Cause, Job

REFRESH_S = 2.0
"""How often speeds, addresses and routes are read. They change seldom, and reading costs CPU."""

MUTE_S = 2.0
"""A process with no job is looked at no more often, however many connections it makes."""
MAX_REST_S = 0.25
"""Nor can a flood of such processes keep a job from being found for longer."""
SEEN_S = 15.0
"""A sender is remembered for three of the source's repeats."""

ANNOUNCEMENTS = 4
"""On each connection. The first is lost if no switch is there, or it does not know the peer yet."""

log = logging.getLogger(__name__)


class Owner(NamedTuple):
    """A connection's job, its socket, and where it goes."""

    job: Job
    identity: Identity
    handle: Handle
    cookie: int
    egress: Egress
    peer: Address
    device: int
    """That of its route, in its own namespace."""


@dataclass(eq=False)
class _Socket:
    handle: Handle
    identity: Identity
    cookie: int
    connection: Connection
    peer: Address
    egress: Egress | None
    """None unless the agent may steer it."""
    may_announce: bool
    device: int
    announcements: int = ANNOUNCEMENTS


@dataclass
class Flows:
    """What discovery needs of the datapath."""

    watch: Callable[[int], None]
    """It gets a socket's inode."""
    all_namespaces: bool
    on_change: Callable[[Connection], None] = field(default=lambda connection: None)
    is_open: Callable[[Connection], bool] = field(default=lambda connection: False)


class Discovery:
    def __init__(
        self,
        source: Source,
        processes: Processes,
        client: SwitchClient,
        nics: Nics,
        flows: Flows,
    ) -> None:
        self.processes, self.flows = processes, flows
        self.egresses = Egresses(nics)
        self.senders: dict[int, tuple[int, float]] = {}
        """By inode, the process that has lately moved bulk data through each socket, and when."""
        self._source, self._client, self._nics = source, client, nics
        self._ranks = Ranks()
        self._announcements = Announcements(client, self._on_announcement)
        self._sockets: dict[int, _Socket] = {}
        self._by_connection: dict[Connection, _Socket] = {}
        self._due: set[int] = set()
        self._has_due = asyncio.Event()
        self._awaiting_pods: dict[int, str] = {}
        self._has_awaiting = asyncio.Event()
        self._other_addresses: dict[Address, str] = {}
        self._problem = ""

    @property
    def problem(self) -> str:
        return self._problem or self.processes.pods.problem or self._source.problem

    def owner(self, connection: Connection) -> Owner | None:
        known = self._by_connection.get(connection)
        if known and known.egress and (job := self._ranks.job(known.identity)):
            way = known.egress, known.peer, known.device
            return Owner(job, known.identity, known.handle, known.cookie, *way)
        return None

    def job_of(self, pid: int) -> Job | None:
        identity = self.processes.identify(pid)
        return identity and self._ranks.job(identity)

    def identify(self, pid: int) -> tuple[Identity | None, Job | None]:
        """Of a process whose bulk data is not TCP. Its sockets may still lead to a surer name."""
        identity = self.processes.identify(pid)
        if identity.doubt if identity else self.processes.pod_of(pid):
            self._due.add(pid)
            self._has_due.set()
        return identity, identity and self._ranks.job(identity)

    def use_addresses(self, nics: dict[Address, str]) -> None:
        """Those that jobs use without a socket, and the NIC of each."""
        self._other_addresses = nics
        self._publish_addresses()

    async def serve(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for work in (self._keep_examining, self._keep_asking_for_pods, self._keep_fresh):
                tasks.create_task(work())
            tasks.create_task(self._source.serve(self._on_bulk))

    def _on_bulk(self, pid: int, inode: int) -> None:
        self.senders[inode] = pid, time.monotonic()
        if known := self._sockets.get(inode):
            self._announce(known)
            self._claim(known)
        else:
            self._due.add(pid)
            self._has_due.set()

    async def _keep_examining(self) -> None:
        while await self._has_due.wait():
            self._has_due.clear()
            due, self._due, wasted_s = self._due, set(), 0.0
            for pid in sorted(due):
                start = time.thread_time()
                if (pod := self.processes.pod_of(pid)) and self.processes.pods.is_stale(pod):
                    self._awaiting_pods[pid] = pod
                    self._has_awaiting.set()
                elif not await self._examine(pid):
                    wasted_s += time.thread_time() - start
                await asyncio.sleep(0)
            await asyncio.sleep(min(wasted_s * REST_PER_SCAN, MAX_REST_S))

    async def _keep_asking_for_pods(self) -> None:
        while await self._has_awaiting.wait():
            self._has_awaiting.clear()
            awaiting, self._awaiting_pods = self._awaiting_pods, {}
            await self.processes.pods.refresh(set(awaiting.values()))
            for pid in awaiting:
                await self._examine(pid)

    async def _examine(self, pid: int) -> bool:
        """Returns whether the process may belong to a job."""
        if (identity := self.processes.identify(pid)) is None:
            self._source.mute(pid, MUTE_S)
            return False
        try:
            handles = [h for inode, h in sockets_of(pid).items() if inode not in self._sockets]
            for new in await self._trace(dict.fromkeys(handles, identity)):
                self._add(new)
        except PermissionError:
            self._problem = "a job's sockets are out of reach; see mlcc doctor"
        self._publish_addresses()
        return True

    def _add(self, new: _Socket) -> None:
        if self._sockets.setdefault(new.handle.inode, new) is new:
            if new.egress or new.connection not in self._by_connection:
                self._by_connection[new.connection] = new
            self._announce(new)  # first, since a peer that hears only its own name learns nothing
            self._on_announcement(new.connection)
            self._claim(new)

    async def _trace(self, identities: dict[Handle, Identity]) -> list[_Socket]:
        """Those that are connected TCP sockets, as they are now."""

        def find() -> list[tuple[Handle, Facts, Address, Egress | None]]:
            found = self._source.visit(dict.fromkeys(identities, Change()))
            return [
                (
                    handle,
                    found[handle.inode],
                    *self._egress_of(namespace, handle, found[handle.inode]),
                )
                for namespace, own in by_namespace(h for h in identities if h.inode in found)
                for handle in own
            ]

        sockets = []
        for handle, facts, peer, egress in await asyncio.to_thread(find) if identities else ():
            if egress:
                self._nics.note_use(egress.nic)
            ends, identity = facts.connection, identities[handle]
            exemption = egress and self._nics.exemption(*ends, egress.nic, identity.is_background)
            may_announce = is_local(*ends) or bool(egress and exemption is not Cause.PORT)
            egress = None if exemption else egress
            may_announce &= not identity.is_background  # its peer is no rank
            way = peer, egress, may_announce, facts.devices.routed
            sockets.append(_Socket(handle, identity, facts.cookie, ends, *way))
        return sockets

    def _egress_of(
        self, namespace: int, handle: Handle, facts: Facts
    ) -> tuple[Address, Egress | None]:
        """And its peer on the wire."""
        local, remote = facts.connection
        is_home = os.fstat(namespace).st_ino == self.egresses.home_inode
        if is_local(local, remote) or not (is_home or self.flows.all_namespaces):
            return remote[0], None
        known = self._sockets.get(handle.inode)
        peer = known.peer if known else peer_on_the_wire(local, remote)
        return peer, self.egresses.find(
            namespace, local[0], peer, facts.devices, (local[1], remote[1])
        )

    def _claim(self, known: _Socket) -> None:
        if self.owner(known.connection):
            self.flows.watch(known.handle.inode)
        self.flows.on_change(known.connection)

    def _announce(self, known: _Socket) -> None:
        if known.may_announce and known.identity.doubt and known.announcements:
            known.announcements -= 1
            self._announcements.send(known.connection, self._ranks.announcement(known.identity))

    def _on_announcement(self, connection: Connection) -> None:
        known = self._by_connection.get(connection)
        if not known or not (peer := self._announcements.take(connection)):
            return
        if known.identity.is_background:
            return
        if self._ranks.hear(known.identity, peer):
            log.info(
                "process %d is of job %r",
                known.handle.pid,
                self._ranks.announcement(known.identity).job.name,
            )
            for other in [
                s for s in self._sockets.values() if s.identity.job == known.identity.job
            ]:
                other.announcements = ANNOUNCEMENTS
                self._claim(other)
                asyncio.get_running_loop().call_soon(self._announce, other)
        elif self._ranks.must_answer(known.identity, peer):
            self._announcements.send(connection, self._ranks.announcement(known.identity))

    async def _keep_fresh(self) -> None:
        while True:
            await asyncio.sleep(REFRESH_S)
            self._nics.refresh()
            self.egresses.refresh()
            self._forget_closed()
            await self._follow_routes()
            self._publish_addresses()

    def _forget_closed(self) -> None:
        now, held = time.monotonic(), dict[int, Handle]()
        for inode in [inode for inode, (_, at) in self.senders.items() if now - at > SEEN_S]:
            del self.senders[inode]
        pids = {known.handle.pid for known in self._sockets.values()}
        for pid in pids | {self.senders[i][0] for i in self._sockets.keys() & self.senders.keys()}:
            with suppress(OSError):
                held |= sockets_of(pid)
        for inode, known in list(self._sockets.items()):
            known.handle = held.get(inode, known.handle)
            if inode in held or self.flows.is_open(known.connection):
                continue
            del self._sockets[inode]
            if self._by_connection.get(known.connection) is known:
                del self._by_connection[known.connection]
        self._ranks.keep({known.identity.job for known in self._sockets.values()})

    async def _follow_routes(self) -> None:
        leaving = [s for s in self._sockets.values() if not is_local(*s.connection)]
        with suppress(PermissionError):
            for now in await self._trace({known.handle: known.identity for known in leaving}):
                known = self._sockets.get(now.handle.inode)
                if known and (known.egress, known.device) != (now.egress, now.device):
                    known.egress, known.may_announce = now.egress, now.may_announce
                    known.device = now.device
                    self._claim(known)

    def _publish_addresses(self) -> None:
        """Other hosts name this one by the addresses that its jobs use, those of pods too."""
        used = self._other_addresses | {
            s.connection[0][0]: s.egress.nic for s in self._sockets.values() if s.egress
        }
        self._nics.in_use = {str(address): nic for address, nic in used.items()}
        self._client.update_hello()
