"""A job's end of the loop: its bursts become reports, and its plan steers the datapath."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping

from ccp_agent.control import SwitchClient
from ccp_agent.host import TcpSocket
from ccp_agent.identity import Identity
from ccp_agent.native import FORECAST_BURSTS, Ranks
from ccp_agent.paths import Path
from ccp_agent.progress import JobMonitor, Tally
from ccp_agent.rdma import JobBursts, Span
from ccp_agent.shaping.datapaths import KernelJobs
from ccp_agent.shaping.transfer import Route, Transfer
from ccp_agent.shaping.vitals import Vitals
from mlcc.model import EVERYONE, MAX_PEERS, Job, Plan, Steering
from mlcc.rpc import MAX_GPUS, span_to_wire, switch_pb2

PEER_SHARE = 0.01
"""A transfer that has carried less than this share of what the largest has is control traffic."""

LINGER_S = 0.25
"""A job keeps the datapath's control for this long without need, since ceilings come and go."""

_CEILINGS = Steering.GRANTS, Steering.CLASSES
"""Under these, side traffic is held by grants."""


class SteeredJob:
    def __init__(self, job: Job, number: int, datapath: KernelJobs, client: SwitchClient) -> None:
        """In the datapath, each of its parts has `number` plus its `Traffic`."""
        self.job, self.number = job, number
        self.monitor = JobMonitor()
        self.tally, self.vitals = Tally(self.monitor), Vitals()
        self.rdma: JobBursts | None = None
        """Set while its exchange is RDMA. What it sends by TCP is then side traffic."""
        self.transfers: dict[Route, Transfer] = {}
        self.plan = Plan()
        self._ranks: Ranks | None = None
        self._wide_nics: set[str] = set()
        self._gpus: dict[str, int] = {}  # by pod
        self._qos = ""
        self._datapath = datapath
        self._client = client
        self._forecast_for = 0.0
        self._paced_at = -math.inf
        self.follow(Plan())

    def note(self, identity: Identity) -> None:
        """Takes up what is known of one of its sockets."""
        self._gpus[identity.pod] = max(self._gpus.get(identity.pod, 0), identity.gpus)
        self._qos = identity.qos or self._qos

    def use_rdma(self, used: bool, now: float) -> None:
        """The two count their bytes apart, so the job is learned anew."""
        if used != bool(self.rdma):
            self.rdma, self.monitor = JobBursts(now) if used else None, JobMonitor()
            self.tally = Tally(self.monitor)
            self._ranks = None
            self._datapath.close_ranks(self.number)

    @property
    def ranks(self) -> Ranks:
        """What its processes share to take turns by, if its exchange is RDMA."""
        if self._ranks is None:
            self._ranks = self._datapath.open_ranks(self.number)
            self._datapath.set_plan(self.number, self.plan)
        return self._ranks

    def see_sockets(self, now: float, sockets: Mapping[TcpSocket, tuple[int, str]]) -> None:
        rdma_pids = {pid for t in self.transfers.values() if t.route.carrier for pid in t.pids}
        self.vitals.see(now, self.tally, sockets, rdma_pids)

    def add_spans(self, now: float, spans: Iterable[Span]) -> None:
        for burst in self.rdma.add(now, spans) if self.rdma else ():
            self.monitor.start_burst(*burst)
            self.tally.start_burst(*burst, None)

    def merge(self, route: Route) -> Route:
        """The route that stands for this one."""
        is_merged = route.nic in self._wide_nics and not route.outlasted
        return route._replace(destination=EVERYONE, path=Path()) if is_merged else route

    def exchanges_with(self, peer: str) -> bool:
        """In each of its iterations."""
        exchange = (t for t in self.transfers.values() if t.announced and not t.is_side)
        return any(t.route.destination == peer and t.has_period for t in exchange)

    def merge_if_wide(self) -> list[Transfer]:
        """Returns the transfers whose sockets should now join a merged one."""
        if len(self.transfers) <= MAX_PEERS:
            return []
        exchange = [t for t in self.transfers.values() if t.announced and not t.is_side]
        least = PEER_SHARE * max((transfer.carried for transfer in exchange), default=0)
        ends = {
            (t.route.nic, t.route.destination) for t in exchange if t.sids and t.carried >= least
        }
        peers = Counter(nic for nic, _ in ends)
        self._wide_nics.update(nic for nic, count in peers.items() if count > MAX_PEERS)
        moving = (t for t in self.transfers.values() if t.route != self.merge(t.route))
        return [transfer for transfer in moving if not transfer.is_side]

    def follow(self, plan: Plan) -> None:
        """`plan` has its rates on the wire."""
        share = min((t.payload_share for t in self.transfers.values()), default=1.0)
        self.plan = plan.scaled(share)
        self._write_forecast()
        self._datapath.set_plan(self.number, self.plan)
        self._choose_grants()

    def steered_transfers(self, now: float) -> set[Transfer]:
        """Those for which the datapath has anything to do that their host's TCP would not."""
        plan, transfers = self.plan, self.transfers.values()
        if any(transfer.is_paced for transfer in transfers):
            self._paced_at = now
        if now - self._paced_at < LINGER_S:
            return set(transfers)
        exchange_rate = plan.exchange.rate * (plan.steering > Steering.SHARE)
        return {
            t
            for t in transfers
            if (plan.uploads.rate if t.is_side else exchange_rate)
            and t.id not in plan.free_transfers
        }

    def update(self, now: float) -> None:
        """Call this every UPDATE_S."""
        self._choose_grants()
        for transfer in self.transfers.values():
            transfer.update(now)
        if self.plan.exchange.rate and self._forecast_for != self.monitor.burst_start:
            self._write_forecast()
        if self._can_report(now) and (report := self.monitor.take_report(now)):
            phases, period_s = report
            bursts, samples = self.monitor.spans.take()
            message = switch_pb2.JobReport(
                job=self.job.name,
                user=self.job.user,
                period=period_s,
                bursts=map(span_to_wire, bursts),
                samples=map(span_to_wire, samples),
                burst_start=self.monitor.burst_start,
                gpus=min(sum(self._gpus.values()), MAX_GPUS),
                qos=self._qos,
            )
            self._client.send_report(message, phases)
        exchange = [t for t in self.transfers.values() if t.announced and not t.is_side]
        if latest := max(exchange, key=lambda transfer: transfer.heard_at, default=None):
            self.tally.advance(latest.heard_at, latest.position)
            if tally := self.vitals.take(now, self.tally, exchange):
                tally.job, tally.user = self.job.name, self.job.user
                self._client.send_tally(tally)

    def _can_report(self, now: float) -> bool:
        """The switch lays the bursts on the links of the transfers that it knows."""
        transfers = self.transfers.values()
        is_known = any(t.announced for t in transfers) and not any(
            t.is_starting(now) for t in transfers
        )
        return is_known

    def _choose_grants(self) -> None:
        heard_at = max((transfer.heard_at for transfer in self.transfers.values()), default=0.0)
        wanted = self.monitor.takes_grants(self.plan.steering, heard_at)
        for transfer in self.transfers.values():
            transfer.take_grants(self.plan.steering in _CEILINGS if transfer.is_side else wanted)

    def _write_forecast(self) -> None:
        self._forecast_for = self.monitor.burst_start
        start, bursts = self.monitor.forecast(FORECAST_BURSTS, self.plan.rule.whole_iteration)
        offset = self.rdma.offset if self.rdma else 0
        self._datapath.set_forecast(self.number, min(max(start + offset, 0), 2**64 - 1), bursts)
