"""Joins RDMA processes' lanes to their jobs. It is to them what the datapath is to sockets.

Their pages are read for bursts and progress. There they learn their labels, their place among their
job's processes, and which of their lanes take turns.
"""

import asyncio
import itertools
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from ccp_agent.control import SwitchClient
from ccp_agent.discovery import Discovery
from ccp_agent.host import Address, namespace_of, nic_of_address, rdma_payload_share
from ccp_agent.identity import Identity
from ccp_agent.native import MAX_RANKS, Ranks
from ccp_agent.paths import Choices, Origin, Path, Way
from ccp_agent.rdma import BULK_BYTES, Lane, Process, Span, serve_processes
from ccp_agent.runtime import LEASE_S
from ccp_agent.shaping.counted import CountedJobs
from ccp_agent.shaping.job import SteeredJob
from ccp_agent.shaping.jobs import Jobs
from ccp_agent.shaping.transfer import Route, Transfer
from mlcc.model import MAX_PEERS, Carrier, Job, lossless_class

IDENTIFY_S = 2.0
"""How often a process with no sure name is looked up, since its peers may give it one."""

PATIENCE_S = 2.0
"""A message shows no progress until it ends. A lane counts as stalled only after this long."""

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
    paths: dict[tuple[Address, Address], Path] = field(default_factory=dict)
    """By both ends, for those that it has asked labels for."""
    seat: tuple[Ranks, int] | None = None


class RdmaJobs:
    def __init__(
        self,
        jobs: Jobs,
        client: SwitchClient,
        ports: CountedJobs,
        discovery: Discovery,
        choices: Choices,
    ) -> None:
        self._jobs, self._client, self._ports = jobs, client, ports
        self._discovery, self._choices = discovery, choices
        self._ranks: dict[Process, _Rank] = {}
        self._flows: dict[int, _Flow] = {}
        self._asking: asyncio.Queue[tuple[Process, Lane]] = asyncio.Queue()
        self._sids = itertools.count()
        self._is_due, self._read_at = False, 0.0
        self.on_due: Callable[[], None] = lambda: None
        """It is to call `read`, and again every UPDATE_S while there are processes."""

    @property
    def has_processes(self) -> bool:
        return bool(self._ranks)

    def steer(self, transfer: Transfer) -> None:
        """Call this when its `wish` has changed."""
        flow = self._flows.get(transfer.number)
        for member in flow.members if flow and flow.transfer is transfer else ():
            member.process.page.set_steered(member.lane, transfer.wish[0] and not transfer.is_side)
            member.process.ring()

    async def serve(self, agent: str) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(serve_processes(agent, self._on_ring, self._on_exit))
            while True:
                await self._find_labels(*await self._asking.get())

    def read(self) -> None:
        def has_moved(flow: _Flow, member: _Member) -> bool:
            route = flow.transfer.route
            job = self._jobs.find(route.job.user, route.job.name)
            return not (member.lane.is_open and job and job.merge(route) == route)

        self._is_due = False
        if not self._ranks:
            return
        self._leave(has_moved)
        spans: dict[SteeredJob, list[tuple[Process, list[Span]]]] = {}
        for process, rank in self._ranks.items():
            self._renew(process, now := time.monotonic())
            for lane in process.page.read_lanes(now):
                self._follow(process, lane)
            own = process.page.read_spans(time.monotonic())
            if rank.joined and rank.job and (job := self._jobs.find(rank.job.user, rank.job.name)):
                spans.setdefault(job, []).append((process, own))
        now = time.monotonic()
        for job, processes in spans.items():
            self._read_bursts(job, now, processes)
        for flow in list(self._flows.values()):
            route = flow.transfer.route
            if (job := self._jobs.find(route.job.user, route.job.name)) and job.rdma:
                self._report(flow, now, job.rdma.position)
        self._read_at = now

    def _on_ring(self, process: Process) -> None:
        if process not in self._ranks:
            self._ranks[process] = _Rank()
            self._renew(process, time.monotonic())
        if not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_soon(self.on_due)

    def _on_exit(self, process: Process) -> None:
        if process in self._ranks:
            self._unseat(process)
            del self._ranks[process]
            self._announce()

    def _renew(self, process: Process, now: float) -> None:
        rank = self._ranks[process]
        is_sure = rank.identity and not rank.identity.doubt
        if not is_sure and now - rank.identified_at > IDENTIFY_S:
            before, rank.identified_at = rank.job, now
            rank.identity, rank.job = self._discovery.identify(process.pid)
            if rank.job != before:
                self._unseat(process)
        classes = self._client.lossless if rank.job else ()
        dscp = lossless_class(classes, rank.job.weight) if rank.job and classes else 0
        has_paths = bool(rank.job) and self._choices.are_worth_waiting_for
        process.page.renew(now + LEASE_S, classes, dscp, has_paths)

    def _follow(self, process: Process, lane: Lane) -> None:
        rank = self._ranks[process]
        if lane.local not in rank.addresses and len(rank.addresses) < MAX_ADDRESSES:
            rank.addresses[lane.local] = nic_of_address(
                self._ports.nics, process.pid, lane.local, lane.port
            )
            self._announce()
        is_new = (lane.local, lane.remote) not in rank.paths and len(rank.paths) < MAX_PEERS
        if is_new and not lane.pulls and not lane.posted and self._choices.exist:
            rank.paths[lane.local, lane.remote] = Path()
            self._asking.put_nowait((process, lane))
        if lane not in rank.joined and lane.posted >= BULK_BYTES:
            self._join(process, lane)

    async def _find_labels(self, process: Process, lane: Lane) -> None:
        rank, labels = self._ranks.get(process), dict[str, int]()
        if rank and rank.job and (nic := rank.addresses.get(lane.local)):
            way = Way(rank.job, lane.remote, nic)
            if lane.remote != lane.local and await self._choices.count(way):
                with suppress(OSError), namespace_of(process.pid) as namespace:
                    labels = await self._choices.labels(way, lane.local, Origin(namespace))
        if rank and process in self._ranks:
            process.page.set_labels(lane, list(labels.values()))
            if len(labels) == 1:
                rank.paths[lane.local, lane.remote] = Path(next(iter(labels)))

    def _read_bursts(
        self, job: SteeredJob, now: float, processes: list[tuple[Process, list[Span]]]
    ) -> None:
        if job.rdma:
            job.add_spans(now, [span for _, spans in processes for span in spans])
            job.rdma.offset = sum(p.page.completed for p, _ in processes) - job.rdma.position

    def _report(self, flow: _Flow, now: float, position: int) -> None:
        transfer, moved, busy = flow.transfer, 0, 0
        for member in flow.members:
            lane = member.lane
            if lane.completed > member.counted or not lane.is_busy:
                member.moved_at = now
            moved, member.counted = moved + lane.completed - member.counted, lane.completed
            busy += lane.is_busy and now - member.moved_at <= PATIENCE_S
        has_changed, flow.busy = busy != flow.busy, busy
        flow.completed += moved
        self._ports.note(transfer, moved, min(now - self._read_at, PATIENCE_S) * bool(busy))
        if busy or has_changed or moved >= BULK_BYTES:
            transfer.on_progress(now, flow.completed, position, bool(busy))

    def _join(self, process: Process, lane: Lane) -> None:
        rank, sid = self._ranks[process], next(self._sids)
        nic = rank.addresses.get(lane.local)
        if not (rank.job and rank.identity and nic and lane.is_open) or lane.remote == lane.local:
            return
        carrier = Carrier.READS if lane.pulls else Carrier.WRITES
        path = rank.paths.get((lane.local, lane.remote), Path())
        if lane.pulls or not process.page.has_taken_labels(lane):  # reads come by the peer's label
            path = Path()
        route = Route(rank.job, str(lane.remote), False, nic, path, carrier)
        share = rdma_payload_share(self._ports.nics, lane.mtu, lane.remote)
        if transfer := self._jobs.add_socket(sid, process.pid, route, share):
            rank.joined.add(lane)
            flow = self._flows.setdefault(
                transfer.number, _Flow(transfer, completed=transfer.carried)
            )
            flow.members.append(_Member(sid, process, lane, lane.completed, time.monotonic()))
            self.steer(transfer)
            if job := self._jobs.find(rank.job.user, rank.job.name):
                job.note(rank.identity)
                self._seat(process, job.ranks)

    def _seat(self, process: Process, ranks: Ranks) -> None:
        places = self._places(ranks)
        if (seat := self._ranks[process].seat) and seat[0] is ranks:
            return
        if (place := min({*range(len(places) + 1)} - places)) < MAX_RANKS:
            self._ranks[process].seat = ranks, place
            ranks.clear(place, max([place, *places]) + 1)
            process.ring(ranks.descriptors())
            process.page.set_rank(place)

    def _unseat(self, process: Process) -> None:
        self._leave(lambda flow, member: member.process is process)
        seat, self._ranks[process].seat = self._ranks[process].seat, None
        process.page.set_rank(None)
        if seat:
            seat[0].clear(seat[1], max(self._places(seat[0]), default=-1) + 1)

    def _places(self, ranks: Ranks) -> set[int]:
        return {r.seat[1] for r in self._ranks.values() if r.seat and r.seat[0] is ranks}

    def _leave(self, must: Callable[[_Flow, _Member], bool]) -> None:
        for number, flow in list(self._flows.items()):
            for member in [member for member in flow.members if must(flow, member)]:
                member.process.page.set_steered(member.lane, False)
                self._ranks[member.process].joined.discard(member.lane)
                flow.members.remove(member)
                flow.transfer.sids.discard(member.sid)
            if not flow.members:
                del self._flows[number]

    def _announce(self) -> None:
        ranks = self._ranks.values()
        self._discovery.use_addresses(
            {a: nic for r in ranks for a, nic in r.addresses.items() if nic}
        )
