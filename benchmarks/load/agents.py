"""Mock agents. Each is the agent's own client and failover, given a mock job to tell of."""

import asyncio
import ssl
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from ipaddress import ip_address
from statistics import fmean
from typing import cast

from ccp_agent.control import SwitchClient, failover
from ccp_agent.progress import SUMMARY_S
from ccp_agent.progress.monitor import QUEUED
from load.jobs import LINK, RACK, Job, Network
from load.streams import Channel
from mlcc.model import Grant, Plan, Span, Steering
from mlcc.model import Job as Name
from mlcc.rpc import PROTOCOL, Credentials, span_to_wire, switch_pb2

LEARNED_PERIODS, SETTLED_S = 2.0, 2.0
"""A real agent knows a new job's phases after this many, and believes them this much later."""

RATE_ERROR = 0.06

failover.open_channel = Channel  # type: ignore[attr-defined, assignment]


def address_of(host: int) -> str:
    return str(ip_address("10.0.0.1") + host)


class Record:
    """What the mocks have seen."""

    def __init__(self) -> None:
        self.counts = Counter[str]()
        self.times_s = defaultdict[str, list[float]](list)
        self.wrong: list[str] = []


class Agent(SwitchClient):
    """A real agent hands over its news as it comes. This one does so only when they would leave."""

    def __init__(
        self, number: int, network: Network, record: Record, on_plan: Callable[[Job], None]
    ) -> None:
        self.number, self.name, address = number, f"h{number}", address_of(number)
        hello = switch_pb2.Hello(host=self.name, protocol=PROTOCOL, addresses=[address])
        hello.nics.add(name="eth0", rate=LINK, share=1, addresses=[address])
        super().__init__(lambda: hello)
        self.plan, self.on_plan = Plan(), self._follow
        self._network, self._record, self._tell_plan = network, record, on_plan
        self._job: Job | None = None
        self._peer, self._told_burst, self._told_sample = 0, 0.0, 0.0

    async def serve(self, switch: str, tls: ssl.SSLContext, after_s: float) -> None:
        await asyncio.sleep(after_s)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(failover.Failover(self, [switch], cast(Credentials, tls)).serve())
            while not (self.connected and self._interval_s):  # as in a small cluster
                await asyncio.sleep(SUMMARY_S)
                if self.connected:
                    self.tell()

    def run(self, job: Job | None) -> None:
        if self._job:
            self.close_transfer(self._job.number)
            self.close_job(Name(self._job.name))
        self._job, self.plan = job, Plan()
        if job:
            self._peer = job.hosts[(job.hosts.index(self.number) + 1) % len(job.hosts)]
            self.open_transfer(job.number, lambda grant: self._check(grant == Grant(), "a grant"))
            self.tell()

    def tell(self) -> None:
        if not (job := self._job):
            return
        self._network.advance(now := time.monotonic())
        learned_at = job.born_at + LEARNED_PERIODS * job.period_s
        phases = job.phases if now >= learned_at else None
        period_s = fmean(sample.seconds for sample in job.samples) if job.samples else job.period_s
        demand = switch_pb2.Demand(id=job.number, job=job.name, sockets=4, weight=1)
        demand.destination, demand.active, demand.summary = address_of(self._peer), True, True
        if phases:
            demand.volume, demand.period, demand.gap = phases.volume, period_s, phases.silences_s[0]
        self.send_demand(demand)
        report = switch_pb2.JobReport(job=job.name, gpus=8, burst_start=job.burst_start)
        report.period = period_s * (now >= learned_at + SETTLED_S)
        if bursts := [self._as_seen(*own) for own in job.bursts if own[0].start > self._told_burst]:
            if len(bursts) == job.bursts.maxlen and self._told_burst:  # more have been left out
                report.bursts.add(
                    start=self._told_burst, seconds=bursts[0].start - self._told_burst
                )
            report.bursts.extend(map(span_to_wire, bursts))
            self._told_burst = bursts[-1].end - 1e-6
        if phases and (samples := [s for s in job.samples if s.start > self._told_sample]):
            report.samples.extend(map(span_to_wire, samples))
            self._told_sample = samples[-1].start
        self.send_report(report, phases)
        if report.period:
            self.send_tally(_tally(job))

    def _as_seen(self, burst: Span, limits: Counter[int]) -> Span:
        """A host meets a queue only while an uplink on its own way is what limits the ring."""
        racks = {self.number // RACK, self._peer // RACK}
        queued_s = max(limits[rack] for rack in racks) / 1e6 if len(racks) > 1 else 0.0
        return burst._replace(is_unqueued=queued_s < QUEUED * burst.seconds)

    def _add_pending(self, message: switch_pb2.AgentMessage) -> None:
        self.tell()
        self._record.counts["messages"] += 1
        super()._add_pending(message)

    def _end_lease(self) -> None:
        self._record.counts["lapses"] += 1
        super()._end_lease()

    def _follow(self, user: int, name: str, plan: Plan) -> None:
        if not (job := self._job) or job.name != name:
            return
        if plan.steering and not self.plan.steering and time.monotonic() < job.born_at + 30:
            self._record.times_s["first plan"].append(time.monotonic() - job.born_at)
        if plan.steering is Steering.TURNS:
            self._record.counts["plans"] += 1
            self._check(self._peer // RACK != self.number // RACK, "turns for no uplink")
            share = plan.exchange.rate / LINK
            self._check(abs(share - 1) < RATE_ERROR, f"a rate of {share:.2f} of its link")
        self._check(plan.steering not in (Steering.GRANTS, Steering.CLASSES), "ceilings")
        self.plan = plan
        self._tell_plan(job)

    def _check(self, is_right: bool, fault: str) -> None:
        if not is_right:
            self._record.wrong.append(f"{self.name} has got {fault}")


def _tally(job: Job) -> switch_pb2.Tally:
    size, bursts = job.iterations * job.phases.volume, job.iterations * len(job.phases.sizes)
    totals = switch_pb2.Totals(at=job.iteration_start, size=size, iterations=job.iterations)
    totals.sending, totals.unhindered = job.sending_s, bursts * job.burst_s
    totals.paused = bursts * job.phases.silences_s[0]
    totals.paused_squares = totals.paused * job.phases.silences_s[0]
    totals.flows.add(id=job.number, size=size, sending=job.sending_s, queued=job.sending_s)
    return switch_pb2.Tally(job=job.name, origin=job.born_at, totals=totals)
