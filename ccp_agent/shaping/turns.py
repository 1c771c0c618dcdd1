"""The algorithm that makes jobs take turns. It joins each socket that discovery finds to its job.

The socket runs no program, and the agent hears only of jobs and transfers. It never
sets a window, so the datapath's loss-based controller keeps running under any plan.
"""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping

from ccp_agent.control import SwitchClient
from ccp_agent.discovery import Discovery, Owner, Takeover
from ccp_agent.host import Connection, Nics, TcpSocket
from ccp_agent.native import BurstStarted, Outlasted, Progressed, Receiver
from ccp_agent.paths import Choices, Paths, Way
from ccp_agent.progress import UPDATE_S, Hooks
from ccp_agent.runtime import Algorithm, Datapath, FlowInfo, JobEvent, Report
from ccp_agent.shaping.counted import CountedJobs
from ccp_agent.shaping.datapaths import KernelJobs
from ccp_agent.shaping.downloads import Downloads
from ccp_agent.shaping.job import SteeredJob
from ccp_agent.shaping.jobs import Jobs
from ccp_agent.shaping.rdma import RdmaJobs
from ccp_agent.shaping.transfer import Route, Sums, Transfer
from mlcc.model import EVERYONE, Job, Plan
from mlcc.rpc import Metric

FOLLOW_S = 0.25
"""How often sockets are looked through for those whose paths should be found."""


class TakeTurns(Algorithm):
    def __init__(
        self,
        datapath: KernelJobs,
        client: SwitchClient,
        nics: Nics,
        discovery: Discovery,
        takeover: Takeover,
        load_receiver: Callable[[], Receiver],
    ) -> None:
        self.datapath, self.discovery, self.takeover = datapath, discovery, takeover
        self.flows: dict[int, _Flow] = {}
        self.by_connection: dict[Connection, _Flow] = {}
        self._jobs, self._choices = Jobs(datapath, client), Choices(client)
        self.counted = CountedJobs(self._jobs, nics, discovery.identify)
        self.rdma = RdmaJobs(self._jobs, client, self.counted, discovery, self._choices)
        self.downloads = Downloads(self._jobs, client, load_receiver)
        self._hooks = Hooks(self._mark_iteration, discovery.job_of)
        self.paths = Paths(self._choices, nics)
        self._nics = nics
        self._has_jobs = asyncio.Event()
        self._drain: Callable[[], None] = lambda: None
        client.on_plan, client.on_move = self._on_plan, self._on_move
        self.rdma.on_due = self._read_rdma
        self.paths.on_change = self._on_path_changed
        discovery.flows.on_change = self._on_owner_changed
        discovery.flows.is_open = self.by_connection.__contains__

    def datapath_programs(self) -> Mapping[str, str]:
        return {}

    def new_flow(self, datapath: Datapath, datapath_info: FlowInfo) -> "_Flow":
        return _Flow(self, datapath_info)

    def is_joined(self, connection: Connection) -> bool | None:
        """None unless it is followed, its job is known, and it can be taken."""
        flow, owner = self.by_connection.get(connection), self.discovery.owner(connection)
        if flow and owner and owner.handle.inode not in self.takeover.refused:
            return flow.transfer is not None
        return None

    def see_received(self, rates: Mapping[TcpSocket, float]) -> None:
        """What a server is sent are requests, and no downloads."""
        owned = {
            owner: rate
            for socket, rate in rates.items()
            if (owner := self.discovery.owner((socket.local, socket.remote)))
            and (owner.identity.is_background or not socket.is_accepted)
        }
        self.downloads.see(time.monotonic(), owned)

    def see_followed(self, sockets: Iterable[TcpSocket]) -> None:
        by_job: dict[Job, dict[TcpSocket, tuple[int, str]]] = {}
        for socket in sockets:
            flow = self.by_connection.get(connection := (socket.local, socket.remote))
            owner, transfer = self.discovery.owner(connection), flow and flow.transfer
            if owner and transfer and not transfer.is_side:
                ends = owner.handle.pid, str(owner.peer)
                by_job.setdefault(transfer.route.job._replace(weight=0), {})[socket] = ends
        for job in self._jobs.by_number.values():
            job.see_sockets(time.monotonic(), by_job.get(job.job._replace(weight=0), {}))

    async def serve(self, agent: str, drain: Callable[[], None]) -> None:
        """`drain` reads the datapath's messages, of which only the urgent ones wake the agent."""
        self._drain = drain
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.discovery.serve())
            tasks.create_task(self.takeover.serve())
            tasks.create_task(self._hooks.serve())
            tasks.create_task(self._update())
            tasks.create_task(self.paths.serve())
            tasks.create_task(self.rdma.serve(agent))
            tasks.create_task(self.counted.serve(self._has_jobs.set))

    def on_job_event(self, event: JobEvent) -> None:
        if isinstance(event, Progressed):
            self._on_progress(event)
        elif isinstance(event, BurstStarted):
            self._on_burst(event)
        elif isinstance(event, Outlasted) and (flow := self.flows.get(event.sid)):
            self._on_outlasted(flow)

    def join(self, flow: "_Flow", owner: Owner, outlasted: bool) -> Transfer | None:
        self._has_jobs.set()
        path = self.paths.of(flow.connection)
        job = self._jobs.find(owner.job.user, owner.job.name)
        outlasted |= owner.identity.is_background or bool(job and job.rdma)
        route = Route(owner.job, str(owner.peer), outlasted, owner.egress.nic, path)
        share = self._nics.payload_share(flow.info, owner.egress.tunnel_bytes)
        transfer = self._jobs.add_socket(flow.info.sock_id, owner.handle.pid, route, share)
        if job := self._jobs.find(route.job.user, route.job.name):
            job.note(owner.identity)
            self.downloads.add_socket(owner)
        return transfer

    def measure(self) -> list[Metric]:
        """Each job's iteration on this host, as its traffic shows it and as its hook reports it."""
        seen: list[tuple[Job, str, float, float]] = [
            (steered.job, "traffic", phases.volume, steered.monitor.period_s)
            for steered in self._jobs.by_number.values()
            if (phases := steered.monitor.learned)
        ]
        seen += [(job, "hook", s.volume, s.period_s) for job, s in self._hooks.reporters.items()]
        rows = [
            ({"name": job.name, "user": str(job.user), "source": source}, figures)
            for job, source, *figures in seen
        ]
        return self.counted.measure() + [
            Metric(
                f"mlcc_agent_job_{name}",
                "Of an iteration on this host",
                [(labels, figures[i]) for labels, figures in rows],
            )
            for i, name in enumerate(["volume_bytes", "period_seconds"])
        ]

    def _read_rdma(self) -> None:
        self.rdma.read()
        if self.rdma.has_processes:
            self._has_jobs.set()

    def _flows_of(self, transfer: Transfer) -> list["_Flow"]:
        return [] if transfer.route.carrier else [self.flows[sid] for sid in transfer.sids]

    def _on_burst(self, burst: BurstStarted) -> None:
        if (job := self._jobs.by_number.get(burst.job)) and not job.rdma:
            job.monitor.start_burst(burst.at, burst.silence_s, burst.acked, burst.queued_s)
            pauses = burst.paused_s, burst.paused_squares
            job.tally.start_burst(burst.at, burst.silence_s, burst.acked, pauses)

    def _on_outlasted(self, flow: "_Flow") -> None:
        own = flow.transfer.route.job if flow.transfer else None
        job = own and self._jobs.find(own.user, own.name)
        if job and job.monitor.has_missed_silences(time.monotonic()):
            flow.join(outlasted=True)

    def _on_progress(self, event: Progressed) -> None:
        if (transfer := self._jobs.transfers.get(event.transfer)) and not transfer.route.carrier:
            transfer.on_progress(event.at, event.acked, event.job_acked, bool(event.busy_sockets))
            transfer.on_sums(Sums(event.busy_s, event.queued_s, event.local_s, event.resent))

    def _on_plan(self, user: int, name: str, plan: Plan) -> None:
        self.takeover.note_classes(plan.rule.classes)
        if job := self._jobs.find(user, name):
            job.follow(plan)
            self._take_or_hand_back(job, time.monotonic())

    def _take_or_hand_back(self, job: SteeredJob, now: float) -> None:
        """Sockets to a peer that gets no bulk data keep their control, and with it DCTCP's echo."""
        steered, ack_mark = job.steered_transfers(now), next(iter(job.plan.rule.classes), 0)
        for transfer in job.transfers.values():
            if transfer.wish != (wish := (transfer in steered and transfer.announced, ack_mark)):
                transfer.wish = wish
                for flow in self._flows_of(transfer):
                    flow.update_wish()
                self.rdma.steer(transfer)

    def _on_move(self, transfer_id: int, spine: str) -> None:
        """The job's side traffic on that way goes along, since it may be its exchange after all."""
        transfers = self._jobs.transfers.values()
        routes = {t.route._replace(outlasted=False) for t in transfers if t.id == transfer_id}
        for transfer in (t for t in transfers if t.route._replace(outlasted=False) in routes):
            for flow in self._flows_of(transfer):
                self.paths.move(flow.connection, spine)

    def _on_path_changed(self, connection: Connection) -> None:
        if (flow := self.by_connection.get(connection)) and (left := flow.transfer):
            flow.join(outlasted=left.route.outlasted)
            rest = self._flows_of(left)
            if left is not flow.transfer and all(self.paths.is_silent(f.connection) for f in rest):
                with self._jobs.replacing(left):  # so that the switch forgets its load
                    for flow in rest:
                        flow.join(outlasted=left.route.outlasted)

    def _follow_paths(self) -> None:
        """Of the sockets that carry bulk data."""
        self.paths.attach()
        for transfer in (
            transfer for transfer in self._jobs.transfers.values() if transfer.announced
        ):
            is_wide = transfer.route.destination == EVERYONE
            for flow in self._flows_of(transfer):
                if owner := self.discovery.owner(connection := flow.connection):
                    way = Way(owner.job, owner.peer, owner.egress.nic, is_wide)
                    is_home = str(connection[0][0]) in self._nics.addresses
                    self.paths.follow(connection, way, 0 if is_home else owner.handle.pid)

    def _mark_iteration(self, job: Job, volume: int) -> bool:
        self._drain()  # the bursts that came before the mark
        self._read_rdma()
        if steered := self._jobs.find(job.user, job.name):
            steered.monitor.mark(volume)
        return steered is not None

    def _on_owner_changed(self, connection: Connection) -> None:
        if flow := self.by_connection.get(connection):
            flow.follow_owner()

    async def _update(self) -> None:
        """All jobs' progress leaves in one message, which is also the heartbeat."""
        followed_at = 0.0
        while True:
            if not (self._jobs.by_number or self.rdma.has_processes):
                self._has_jobs.clear()
                await self._has_jobs.wait()
            await asyncio.sleep(UPDATE_S)
            self._drain()
            self._read_rdma()
            now = time.monotonic()
            for job in self._jobs.update(now):
                self._hooks.reporters.pop(job, None)
            self.downloads.update(now)
            if self._choices.exist and now - followed_at > FOLLOW_S:
                followed_at = now
                self._follow_paths()
            for steered in list(self._jobs.by_number.values()):
                self._regroup(steered, now)
                self._take_or_hand_back(steered, now)

    def _regroup(self, job: SteeredJob, now: float) -> None:
        """Moves sockets into a merged transfer, and between the exchange and the side traffic."""
        ending = job.merge_if_wide()
        if job.rdma:
            ending += [
                t for t in job.transfers.values() if not (t.route.carrier or t.route.outlasted)
            ]
        for transfer in ending:
            for flow in self._flows_of(transfer):
                flow.join(outlasted=False)
            transfer.pids.clear()  # which ends it
        for transfer in [] if job.rdma else list(job.transfers.values()):
            if transfer.route.outlasted and transfer.has_rested(now):
                for flow in self._flows_of(transfer):
                    if not flow.is_background:
                        flow.join(outlasted=False)


class _Flow:
    """A socket that the datapath follows. One that has come there by itself may have no owner."""

    def __init__(self, algorithm: TakeTurns, info: FlowInfo) -> None:
        self.info = info
        self.transfer: Transfer | None = None
        self._algorithm = algorithm
        self.connection = (info.local, info.remote)
        self._owner: Owner | None = None
        algorithm.flows[info.sock_id] = algorithm.by_connection[self.connection] = self
        self.follow_owner()

    @property
    def is_background(self) -> bool:
        return bool(self._owner and self._owner.identity.is_background)

    def on_report(self, r: Report) -> None:
        """It runs no program."""

    def on_close(self) -> None:
        del self._algorithm.flows[self.info.sock_id]
        if self._algorithm.by_connection.get(self.connection) is self:
            del self._algorithm.by_connection[self.connection]
            self._algorithm.paths.forget(self.connection)
        if self._owner:
            self._algorithm.takeover.forget(self._owner.handle.inode)
            self._algorithm.downloads.remove_socket(self._owner)
        self._leave()

    def follow_owner(self) -> None:
        owner, left = self._algorithm.discovery.owner(self.connection), self.transfer
        if owner != self._owner:
            if self._owner:
                self._algorithm.takeover.wish(self._owner.handle)
                self._algorithm.downloads.remove_socket(self._owner)
            self._owner = owner
            self.join(outlasted=bool(left and left.route.outlasted))
            if left and not left.sids:
                left.pids.clear()  # which ends it

    def join(self, *, outlasted: bool) -> None:
        left = self.transfer
        self._leave()
        if self._owner:
            self.transfer = self._algorithm.join(self, self._owner, outlasted)
        if left and not self.transfer:
            self._algorithm.datapath.leave(self.info.sock_id)
        self.update_wish()

    def update_wish(self) -> None:
        if self._owner:
            taken, ack_mark = self.transfer.wish if self.transfer else (False, 0)
            self._algorithm.takeover.wish(self._owner.handle, taken=taken, ack_mark=ack_mark)

    def _leave(self) -> None:
        if self.transfer:
            self.transfer.sids.discard(self.info.sock_id)
        self.transfer = None
