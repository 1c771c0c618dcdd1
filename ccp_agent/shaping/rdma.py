"""Joins RDMA processes' lanes to their jobs. It is to them what the datapath is to sockets.

Their pages are read for bursts and progress, and grants are written there. A process makes no
claims, since that would need memory which all of the host's jobs can write.
"""

import asyncio
import itertools
import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from ccp_agent.control import SwitchClient
from ccp_agent.discovery import Discovery
from ccp_agent.host import Address, Nics, has_address, rdma_payload_share, rdma_ports
from ccp_agent.identity import Identity
from ccp_agent.rdma import BULK_BYTES, Lane, Process, Span, serve_processes
from ccp_agent.runtime import LEASE_S
from ccp_agent.shaping.job import SteeredJob
from ccp_agent.shaping.jobs import Jobs
from ccp_agent.shaping.transfer import STALL_S, Route, Transfer
from mlcc.model import Carrier, Grant, Job, lossless_class

IDENTIFY_S = 2.0
"""How often a process with no sure name is looked up, since its peers may give it one."""

PATIENCE, UNPACED_PATIENCE_S = 4, 2.0
"""A message shows no progress until it ends. A lane counts as stalled only after this many times
what it has in flight should take at its ceiling, or with none after this long."""

SETTLE_S, MAX_BEHIND_S = 0.3, 2.0
"""Learning takes milliseconds, in which a message that cannot be called back may go out of turn.
So under grants it waits until no job waits and no burst is younger than the first of these, but no
longer than the second."""

MAX_FLYING = 2**40
"""Bytes of a job that are believed to be in flight."""

MAX_ADDRESSES = 8
"""Of one process, that are checked and announced."""


@dataclass(eq=False)
class _Member:
    """A lane in a transfer."""

    sid: int
    process: Process
    lane: Lane
    counted: int
    moved_at: float


@dataclass(eq=False)
class _Flow:
    """A transfer's lanes."""

    transfer: Transfer
    members: list[_Member] = field(default_factory=list)
    completed: int = 0
    busy: int = 0


@dataclass(eq=False)
class _Rank:
    job: Job | None = None
    identity: Identity | None = None
    identified_at: float = -math.inf
    joined: set[Lane] = field(default_factory=set)
    addresses: dict[Address, str] = field(default_factory=dict)
    """The NIC of each that it claims; empty if it is not its own."""


class RdmaJobs:
    def __init__(self, client: SwitchClient, nics: Nics, discovery: Discovery) -> None:
        self.carried = Counter[tuple[str, bool]]()
        """Jobs' bytes on the wire, by NIC and by whether they came in."""
        self._client, self._nics, self._discovery = client, nics, discovery
        self._ranks: dict[Process, _Rank] = {}
        self._flows: dict[int, _Flow] = {}
        self._grants: dict[int, Grant] = {}
        self._ports: dict[str, str] = {}
        self._sids = itertools.count()
        self._is_due = False
        self.on_due: Callable[[], None] = lambda: None
        """It is to call `read`, and again every UPDATE_S while there are processes."""

    @property
    def has_processes(self) -> bool:
        return bool(self._ranks)

    def set_grant(self, transfer: int, grant: Grant, interval_s: float, urgent: bool) -> None:
        was_paced = self._rate(transfer) < math.inf
        self._grants[transfer] = grant
        if flow := self._flows.get(transfer):
            self._split_grant(flow)
        if urgent and not was_paced:
            self._read_soon()

    async def serve(self, agent: str) -> None:
        await serve_processes(agent, self._on_ring, self._on_exit)

    def _read_soon(self) -> None:
        if not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_soon(self.on_due)

    def _rate(self, transfer: int) -> float:
        return self._grants.get(transfer, Grant()).rate

    def _on_ring(self, process: Process) -> None:
        if process not in self._ranks:
            self._ranks[process] = _Rank()
            self._ports = rdma_ports(self._nics)
            self._renew(process, time.monotonic())
            self._read_soon()
        elif self._ranks[process].joined:
            self._read_soon()

    def _on_exit(self, process: Process) -> None:
        self._leave(lambda flow, member: member.process is process)
        self._ranks.pop(process, None)
        self._announce()

    def _renew(self, process: Process, now: float) -> None:
        rank = self._ranks[process]
        is_sure = rank.identity and not rank.identity.doubt
        if not is_sure and now - rank.identified_at > IDENTIFY_S:
            before, rank.identified_at = rank.job, now
            rank.identity, rank.job = self._discovery.identify(process.pid)
            if rank.job != before:
                self._leave(lambda flow, member: member.process is process)
        classes = self._client.lossless if rank.job else ()
        dscp = lossless_class(classes, rank.job.weight) if rank.job and classes else 0
        process.page.renew(now + LEASE_S, classes, dscp)

    def read(self, jobs: Jobs) -> None:
        def has_moved(flow: _Flow, member: _Member) -> bool:
            route = flow.transfer.route
            job = jobs.find(route.job.user, route.job.name)
            return not (member.lane.is_open and job and job.merge(route) == route)

        self._is_due = False
        if not self._ranks:
            return
        self._leave(has_moved)
        for process, rank in self._ranks.items():
            self._renew(process, time.monotonic())
            for lane in process.page.read_lanes(time.monotonic()):
                self._learn_address(process, lane)
                if rank.job and lane not in rank.joined and lane.posted >= BULK_BYTES:
                    self._join(jobs, process, lane)
        now = time.monotonic()
        self._read_bursts(jobs, now)
        # Bytes in flight count as sent. Otherwise a job that has its turn would seem to make no
        # progress until a whole message has arrived, and would lose the turn.
        flying = Counter[Job]()
        for flow in self._flows.values():
            flying[flow.transfer.route.job] += sum(
                m.lane.in_flight for m in flow.members if m.lane.is_busy
            )
        for flow in list(self._flows.values()):
            job = flow.transfer.route.job
            if (steered := jobs.find(job.user, job.name)) and steered.rdma:
                self._report(flow, now, steered.rdma.position + min(flying[job], MAX_FLYING))

    def _read_bursts(self, jobs: Jobs, now: float) -> None:
        spans: dict[SteeredJob, list[Span]] = {}
        for process, rank in self._ranks.items():
            own = process.page.read_spans(now)
            if rank.job and (job := jobs.find(rank.job.user, rank.job.name)):
                spans.setdefault(job, []).extend(own)
        granted = [
            (flow, self._grants[n]) for n, flow in self._flows.items() if self._rate(n) < math.inf
        ]
        for job, own in spans.items():
            for burst in job.rdma.add(now, own) if job.rdma else ():
                job.monitor.start_burst(*burst, defers_search=bool(granted))
                job.tally.start_burst(*burst, None)
        is_tense = any(flow.busy and grant.waiting for flow, grant in granted)
        is_tense |= any(now - job.monitor.burst_start < SETTLE_S for job in spans)
        monitor = min((job.monitor for job in spans), key=lambda m: m.behind_since, default=None)
        if monitor and now - monitor.behind_since > (MAX_BEHIND_S if is_tense else 0):
            monitor.catch_up()

    def _report(self, flow: _Flow, now: float, position: int) -> None:
        transfer, moved, busy = flow.transfer, 0, 0
        for member in flow.members:
            lane, rate = member.lane, self._rate(transfer.number)
            if lane.completed > member.counted or lane.held or not lane.is_busy:
                member.moved_at = now
            moved, member.counted = moved + lane.completed - member.counted, lane.completed
            patience_s = PATIENCE * lane.in_flight / rate or UNPACED_PATIENCE_S
            busy += lane.is_busy and now - member.moved_at <= patience_s + STALL_S
        has_changed, flow.busy = busy != flow.busy, busy
        flow.completed += moved
        pulls = transfer.route.carrier is Carrier.READS
        self.carried[transfer.route.nic, pulls] += round(moved / transfer.payload_share)
        if has_changed:
            self._split_grant(flow)
        if busy or has_changed or moved >= BULK_BYTES:
            transfer.on_progress(now, flow.completed, position, bool(busy))

    def _split_grant(self, flow: _Flow) -> None:
        grant = self._grants.get(flow.transfer.number, Grant())
        rate = 0.0 if grant.rate == math.inf else grant.rate / max(flow.busy, 1)
        for member in flow.members:
            if member.process.page.set_ceiling(member.lane, rate, grant.waiting):
                member.process.ring()

    def _join(self, jobs: Jobs, process: Process, lane: Lane) -> None:
        rank, nic, sid = self._ranks[process], self._ports.get(lane.port), next(self._sids)
        is_local = lane.remote == lane.local
        if not (rank.job and rank.identity and nic and lane.is_open) or is_local:
            return
        carrier = Carrier.READS if lane.pulls else Carrier.WRITES
        route = Route(rank.job, str(lane.remote), False, nic, carrier=carrier)
        share = rdma_payload_share(self._nics, lane.mtu, lane.remote)
        if transfer := jobs.add_socket(sid, process.pid, route, share):
            rank.joined.add(lane)
            flow = self._flows.setdefault(
                transfer.number, _Flow(transfer, completed=transfer.carried)
            )
            flow.members.append(_Member(sid, process, lane, lane.completed, time.monotonic()))
            self._split_grant(flow)
        if job := jobs.find(rank.job.user, rank.job.name):
            job.note(rank.identity)

    def _leave(self, must: Callable[[_Flow, _Member], bool]) -> None:
        for number, flow in list(self._flows.items()):
            for member in [member for member in flow.members if must(flow, member)]:
                member.process.page.set_ceiling(member.lane, 0, False)
                self._ranks[member.process].joined.discard(member.lane)
                flow.members.remove(member)
                flow.transfer.sids.discard(member.sid)
            if not flow.members:
                del self._flows[number]

    def _learn_address(self, process: Process, lane: Lane) -> None:
        known = self._ranks[process].addresses
        if lane.local not in known and len(known) < MAX_ADDRESSES and lane.port in self._ports:
            is_own = has_address(process.pid, lane.local)
            known[lane.local] = self._ports[lane.port] if is_own else ""
            self._announce()

    def _announce(self) -> None:
        ranks = self._ranks.values()
        self._discovery.use_addresses(
            {a: nic for r in ranks for a, nic in r.addresses.items() if nic}
        )
