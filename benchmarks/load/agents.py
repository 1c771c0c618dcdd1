"""Mock agents. Each speaks as often as a real one would, and checks what it is told."""

import math
import random
import ssl
import time
from collections import Counter, defaultdict
from functools import partial
from ipaddress import ip_address

from ccp_agent.control.failover import MAX_RETRY_S
from ccp_agent.progress import SUMMARY_S
from load.jobs import LEARNED_S, LINK, SETTLED_S, Job, Shape
from load.streams import Loop, Stream
from mlcc.rpc import GRANT_LEASE_S, HEARTBEAT_S, PROTOCOL, switch_pb2

_Plan = switch_pb2.Plan


class Cluster:
    def __init__(self, port: int, tls: dict[str, ssl.SSLContext]) -> None:
        self.port, self.tls = port, tls
        self.loop, self.rng = Loop(), random.Random(0)
        self.groups: list[Group] = []
        self.counts: Counter[str] = Counter()
        self.times_s: defaultdict[str, list[float]] = defaultdict(list)
        self.steered: set[Group] = set()

    def add_group(self, names: list[str], shape: Shape, jobs: int, within_s: float) -> "Group":
        """Its jobs have been running for a while. Its agents start within that time."""
        group, now = Group(self, names), time.monotonic()
        group.jobs = [Job(shape, now - 60) for _ in range(jobs)]
        self.groups.append(group)
        self.loop.at(now + self.rng.random(), group.iterate)
        for host in group.hosts:
            self.loop.at(now + self.rng.uniform(0, within_s), host.connect)
        return group


class Group:
    """Hosts, and the jobs that run as rings on all of them."""

    def __init__(self, cluster: Cluster, names: list[str]) -> None:
        self.cluster = cluster
        self.hosts = [Host(self, name) for name in names]
        self._join_hosts()
        self.jobs: list[Job] = []
        self.informed_at = 0.0
        """When the switch was last told something that it may have been waiting for."""
        self._cause_at = 0.0
        self._newcomer: Job | None = None

    @property
    def collides(self) -> bool:
        """In the iteration under way, which is fixed when it starts."""
        return any(job.iterations[-1].burst_s > job.shape.burst_s for job in self.jobs)

    def iterate(self, start: float | None = None) -> None:
        start, loop = start or time.monotonic(), self.cluster.loop
        collides, seconds = len(self.jobs) > 1 and self not in self.cluster.steered, 1.0
        for i, job in enumerate(self.jobs):
            seconds = job.add_iteration(start, 0 if collides else i * job.shape.burst_s, collides)
        loop.at(start + seconds, partial(self.iterate, start + seconds))

    def take_hosts(self, other: "Group") -> None:
        self.hosts, other.hosts = [*other.hosts, *self.hosts], []
        self._join_hosts()

    def arrive(self, job: Job) -> None:
        self.jobs.append(job)
        self._newcomer, self._cause_at = job, 0.0
        for delay_s in (0.0, LEARNED_S + 0.01, SETTLED_S + 0.01):
            self.cluster.loop.at(job.born_at + delay_s, self._tell_event)

    def leave(self) -> None:
        job = self.jobs.pop()
        self.follow_plans()
        for host in self.hosts:
            host.speak(closed=job)

    def follow_plans(self) -> None:
        cluster, now = self.cluster, time.monotonic()
        is_pair = len(self.jobs) > 1
        plans = [plan for job in self.jobs if is_pair for plan in job.plans.values()]
        steered = plans.count(_Plan.TURNS)
        if steered and not self._cause_at:
            self._cause_at = self.informed_at
        if steered < 2 * len(self.hosts):
            cluster.steered.discard(self)
            return
        cluster.steered.add(self)
        if job := self._newcomer:
            cluster.times_s["turns"].append(now - self._cause_at)
            cluster.times_s["arrival to turns"].append(now - job.born_at)
            self._newcomer = None

    def _join_hosts(self) -> None:
        for host, peer in zip(self.hosts, [*self.hosts[1:], self.hosts[0]], strict=True):
            host.group, host.peer = self, peer.address

    def _tell_event(self) -> None:
        self.informed_at = time.monotonic()
        for i, host in enumerate(self.hosts):  # a wide job's hosts are a little apart
            self.cluster.loop.at(self.informed_at + i // 16 * 0.02, host.speak)


class Host:
    def __init__(self, group: Group, name: str) -> None:
        self.group, self.name, self.peer, self._cluster = group, name, name, group.cluster
        self.address = str(ip_address("10.0.0.1") + int(name[1:]))
        self._stream: Stream | None = None
        self._interval_s = self._lease_s = self._heard_at = self._reported_at = 0.0
        self._spread_s = self._joined_at = self._plain_since = 0.0
        self._asked_at: float | None = None
        self._due = math.inf
        self._has_phases: set[Job] = set()

    def connect(self) -> None:
        self._joined_at = time.monotonic()
        handlers = self._on_open, self._on_message, self._on_end
        tls = self._cluster.tls[self.name]
        self._stream = Stream(self._cluster.loop, self._cluster.port, tls, handlers)

    def speak(self, closed: Job | None = None, hello: bool = False) -> None:
        if not (self._stream and self._stream.is_open):
            return
        message = switch_pb2.AgentMessage(clock=(now := time.monotonic()))
        if hello:
            message.plain_since = self._plain_since
            message.hello.host, message.hello.protocol = self.name, PROTOCOL
            message.hello.addresses.append(self.address)
            message.hello.nics.add(name="eth0", rate=LINK, share=1, addresses=[self.address])
        if closed:
            message.closed.append(closed.number)
            self._has_phases.discard(closed)
        for job in self.group.jobs:
            job.add_demand(message, self.peer)
            job.add_report(message, self._reported_at, job not in self._has_phases)
            if message.jobs[-1].HasField("phases"):
                self._has_phases.add(job)
        self._reported_at = now
        if self._interval_s < self._lease_s / 6 and any(report.samples for report in message.jobs):
            self.group.informed_at = now
        if self._asked_at is None and self._heard_at and now - self._heard_at > 2 * HEARTBEAT_S:
            self._asked_at = now
        self._stream.send(message.SerializeToString())
        self._cluster.counts["messages"] += 1
        self._speak_by(now + (self._interval_s or (SUMMARY_S if self._heard_at else 2.0)))

    def _speak_by(self, due: float) -> None:
        if due < self._due or self._due <= time.monotonic():
            self._cluster.loop.at(due, partial(self._on_time, due))
            self._due = due

    def _on_time(self, due: float) -> None:
        if due != self._due:
            return
        if (later := self._reported_at + self._interval_s) > time.monotonic():
            self._speak_by(later)
        else:
            self.speak()

    def _on_open(self) -> None:
        self._has_phases.clear()
        self.speak(hello=True)

    def _on_message(self, data: bytes) -> None:
        message, now = switch_pb2.SwitchMessage.FromString(data), time.monotonic()
        cluster, group = self._cluster, self.group
        if self._asked_at is not None:
            cluster.times_s["answer"].append(wait_s := now - self._asked_at)
            patience_s = self._lease_s - self._interval_s
            cluster.counts["lapses"] += wait_s > max(patience_s, GRANT_LEASE_S - HEARTBEAT_S)
        if not self._heard_at:
            cluster.times_s["first answer"].append(now - self._joined_at)
        is_awaited = message.report_interval < self._interval_s / 2
        self._asked_at, self._heard_at = None, now
        self._interval_s, self._lease_s, self._spread_s = (
            message.report_interval,
            message.lease,
            message.spread,
        )
        for plan in message.plans:
            self._on_plan(now, plan)
        if message.plans:
            group.follow_plans()
        cluster.counts["wrong"] += any(grant.HasField("rate") for grant in message.grants)
        if is_awaited:
            self.speak()

    def _on_plan(self, now: float, plan: switch_pb2.Plan) -> None:
        for job in self.group.jobs:
            if job.name == plan.job:
                if self not in job.plans and now - job.born_at < 30:
                    self._cluster.times_s["first plan"].append(now - job.born_at)
                job.plans[self] = plan.steering
                if plan.steering not in (_Plan.SHARE, _Plan.UNPLANNED):
                    share, has_rival = plan.exchange.rate / LINK, len(plan.voices) > 1
                    is_right = plan.steering == _Plan.TURNS and has_rival and abs(share - 1) < 0.06
                    if not is_right:
                        print(f"  wrong: {plan.steering} at {share:.2f} of the link")
                    self._cluster.counts["wrong"] += not is_right
                    self._cluster.counts["plans"] += 1

    def _on_end(self) -> None:
        cluster, rng = self._cluster, self._cluster.rng
        if self._heard_at:
            cluster.counts["lapses"] += 1
            self._plain_since = time.monotonic()
        self._asked_at, self._heard_at, self._interval_s, self._due = None, 0.0, 0.0, math.inf
        for job in self.group.jobs:
            job.plans.pop(self, None)
        cluster.steered.discard(self.group)
        wait_s = MAX_RETRY_S * rng.uniform(0.5, 1) + rng.uniform(0, self._spread_s)
        cluster.loop.at(time.monotonic() + wait_s, self.connect)
