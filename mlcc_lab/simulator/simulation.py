"""An event-driven fluid model of jobs on a network, steered by the switch's own decisions.

    job:      compute -> exchange (a ring: one round; ps: the pushes, then the pulls) -> compute ...
    network:  by class or turn, and then max-min per socket, under the ceilings (streams.py).
    agents:   the real monitors see each stream's bytes. The scheduler sees only what they report.

There are no packets: no queues, losses or slow start.
"""

import heapq
import itertools
import math
import random
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from ccp_agent.progress import SUMMARY_S, UPDATE_S
from mlcc.model import (
    Demand,
    JobName,
    JobReport,
    Link,
    Plan,
    Progress,
    Steering,
    Topology,
    Transfer,
    islands,
)
from mlcc_lab.results import Arrival, JobTimes
from mlcc_lab.simulator.routes import Routes, all_routes
from mlcc_lab.simulator.streams import Sender, Stream, rounds_of, share_links
from mlcc_workloads.scenarios import JobSpec
from switch_emulator.cluster import Cluster
from switch_emulator.decisions import Measures, Steps, enter_report, finish, review, sweep
from switch_emulator.policies import Fair
from switch_emulator.scheduler import PLAN_EVERY_S, Ceilings, Policy, Scheduler

CONTROL_DELAY_S = 0.001
"""From a change at a socket to the new rate. The testbed takes about this long."""

MAX_UPDATES_PER_BURST = 40
"""In a burst of many seconds, progress is passed on less often than an agent would."""

MIN_SILENCE_S = 0.0008
"""As in kernel/tcp/bursts.h."""


@dataclass(eq=False)
class _Island:
    """Jobs that share links with no job outside."""

    sending: list[Stream] = field(default_factory=list)
    advanced_to: float = 0.0
    version: int = 0
    ticking: bool = False
    tick_s: float = UPDATE_S


@dataclass(eq=False)
class _Job:
    spec: JobSpec
    marks_s: list[float]
    rounds: list[list[Stream]]
    unfinished: int = 0
    """Streams of the current round."""
    island: _Island = field(default_factory=_Island)
    script: Iterator[None] = field(default_factory=lambda: iter(()))

    @property
    def streams(self) -> list[Stream]:
        return [stream for streams in self.rounds for stream in streams]


class Simulation:
    def __init__(
        self,
        topology: Topology,
        jobs: Sequence[JobSpec],
        policy: Policy,
        *,
        seed: int = 0,
        control_delay_s: float = CONTROL_DELAY_S,
        routes: Mapping[str, Routes] | None = None,
        checks: bool = False,
    ) -> None:
        """Without `routes`, sockets take the paths that they hash to.

        With `checks`, the default policy steers a group only while that is measured to help, as on
        a real switch. Without, it steers from the start, which suits a run of few iterations.
        """
        routes = routes or all_routes(jobs, topology, seed, chosen=False)
        self.now = 0.0
        self.arrivals: deque[Arrival] | None = None
        """If it is set, all traffic is added to it."""
        self._cluster: Cluster | None = None
        self._scheduler = Scheduler(topology, policy) if policy.paces else None
        if checks and policy.uses_claims:
            self._cluster = Cluster(topology, policy, checks=True)
            self._scheduler = self._cluster.scheduler
        self._seed = seed
        self._delay_s = control_delay_s
        self._events: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()
        self._alarm = math.inf
        self._planning = False
        self._jobs = {
            spec.name: _Job(spec, [spec.start], rounds_of(spec, topology, routes[spec.name]))
            for spec in jobs
        }
        self._stream_of: dict[Transfer, Stream] = {}
        self._on_iteration: Callable[[], None] = lambda: None
        self._sender_of: dict[tuple[str, str], Sender] = {}
        for job in self._jobs.values():
            senders = [stream.sender for stream in job.streams]
            self._sender_of |= {(job.spec.name, host): s for s in senders for host in s.hosts}
            self._stream_of |= {key: stream for stream in job.streams for key in stream.ceilings}
            job.script = self._live(job)
            self._at(job.spec.start, partial(next, job.script, None))
        _join_islands(list(self._jobs.values()))

    def run(
        self,
        iterations: int,
        on_progress: Callable[[float], None] = lambda done: None,
        *,
        until_s: float = 0.0,
    ) -> list[JobTimes]:
        """Runs until every job has completed `iterations` or has left, and at least `until_s`."""
        counted = [job for job in self._jobs.values() if not job.spec.cross]
        done, laggard = 0.0, counted[0]

        def progress_of(job: _Job) -> float:
            return (len(job.marks_s) - 1) / (job.spec.iterations or iterations)

        def on_iteration() -> None:
            nonlocal done, laggard
            if progress_of(laggard) > done:
                laggard = min(counted, key=progress_of)
                done = progress_of(laggard)
                on_progress(done)

        self._on_iteration = on_iteration
        while self._events and (done < 1 or self.now < until_s):
            self.now, _, action = heapq.heappop(self._events)
            action()
        return [JobTimes.of(job.spec, job.marks_s, {}) for job in self._jobs.values()]

    def is_steered(self, name: str) -> bool:
        return any(s.sender.plan.steering > Steering.SHARE for s in self._jobs[name].streams)

    def _at(self, time: float, action: Callable[[], object]) -> None:
        heapq.heappush(self._events, (max(time, self.now), next(self._order), action))

    def _live(self, job: _Job) -> Iterator[None]:
        """The job's life. It yields whenever it waits."""
        spec, rng = job.spec, random.Random(f"{self._seed}/{job.spec.name}")
        buckets = spec.schedule()
        while len(job.marks_s) - 1 != spec.iterations:
            start = self.now
            pace = max(0.0, *[rng.gauss(1, spec.jitter) for _ in spec.hosts])  # the slowest rank's
            for bucket in buckets:
                if start + bucket.ready_s * pace > self.now:
                    self._at(start + bucket.ready_s * pace, partial(next, job.script, None))
                    yield
                scale = 1 + rng.uniform(-spec.spread, spec.spread) if spec.spread else 1.0
                for streams in job.rounds if bucket.size else ():
                    job.unfinished = len(streams)
                    for stream in streams:
                        self._start(stream, bucket.size * scale * stream.bytes_per_size)
                    yield
                start = self.now if spec.steps else start
            job.marks_s.append(self.now)
            self._on_iteration()
        if self._scheduler:
            for stream in job.streams:
                stream.monitor.stop(self.now)
            keys = [key for stream in job.streams for key in stream.ceilings]
            self._send(self._scheduler.handle(self.now, (), keys))

    # The network

    def _start(self, stream: Stream, size: float) -> None:
        island, sender = self._jobs[stream.job.name].island, stream.sender
        self._advance(island)
        stream.left = size
        island.sending.append(stream)
        silence_s = self.now - sender.drained_at
        if self._follows(stream) and not sender.busy_streams and silence_s >= MIN_SILENCE_S:
            sender.monitor.start_burst(self.now, silence_s, round(sender.position))
            sender.look_up_goal()
        sender.busy_streams += 1
        self._observe(stream, busy=True)
        self._share(island)
        if self._scheduler and not island.ticking:
            island.ticking = True
            self._at(self.now + island.tick_s, partial(self._tick, island))

    def _finish(self, island: _Island, version: int, stream: Stream) -> None:
        if version != island.version:
            return
        self._advance(island)
        island.sending.remove(stream)
        stream.sender.busy_streams -= 1
        stream.sender.drained_at = self.now
        self._share(island)
        self._observe(stream, busy=False)
        job = self._jobs[stream.job.name]
        job.unfinished -= 1
        if not job.unfinished:
            next(job.script, None)

    def _advance(self, island: _Island) -> None:
        elapsed, island.advanced_to = self.now - island.advanced_to, self.now
        for stream in island.sending:
            size = stream.rate * elapsed
            stream.left -= size
            stream.unobserved += size
            stream.sender.position += size * stream.per_host
            if stream.sender.plan.steering is Steering.TURNS:
                owed_s = (
                    (stream.due_rate * elapsed - size)
                    / stream.full_rate
                    / stream.sender.busy_streams
                )
                stream.sender.lag.book(
                    self.now, owed_s, stream.job.size * stream.bytes_per_size / stream.full_rate
                )
            if self.arrivals is not None and size:
                span = self.now - elapsed, self.now
                self.arrivals.extend(
                    Arrival(*span, stream.job.name, key.src, key.dst, size)
                    for key in stream.ceilings
                )

    def _share(self, island: _Island) -> None:
        island.version += 1
        if not (sending := island.sending):
            return
        share_links(sending)
        first = min(
            sending, key=lambda stream: stream.left / stream.rate if stream.rate else math.inf
        )
        self._at(
            self.now + first.left / first.rate, partial(self._finish, island, island.version, first)
        )

    # The agents and the switch

    def _follows(self, stream: Stream) -> bool:
        return self._scheduler is not None and not stream.job.cross

    def _observe(self, stream: Stream, busy: bool) -> None:
        if not self._follows(stream):
            return
        sender, size, stream.unobserved = stream.sender, round(stream.unobserved), 0.0
        progress = stream.monitor.observe(self.now, size, round(sender.position), busy)
        takes_grants = sender.monitor.takes_grants(sender.plan.steering, self.now)
        if takes_grants != stream.takes_grants:
            stream.takes_grants, stream.demand_at = takes_grants, -math.inf
            progress = stream.monitor.progress(self.now)
        self._submit([(stream, progress)])
        if stream.monitor.deadline is not None:
            self._at(stream.monitor.deadline, partial(self._expire, stream))
        if self._scheduler and (report := sender.monitor.take_report(self.now)):
            # No bursts, by which the switch would measure links: here their rates are exact.
            measures = Measures((), sender.monitor.spans.take()[1], sender.monitor.burst_start)
            for host in sender.hosts:
                own = JobReport(JobName(0, stream.job.name), host, *report)
                if self._cluster:
                    enter_report(self._cluster, self.now, own, measures)
                else:
                    self._scheduler.report(own)
            if self._cluster and self._cluster.events:
                self._at(self.now + self._delay_s, partial(self._review_events, self._cluster))

    def _expire(self, stream: Stream) -> None:
        self._submit([(stream, stream.monitor.expire(self.now))])

    def _tick(self, island: _Island) -> None:
        self._advance(island)
        for stream in island.sending:
            self._observe(stream, busy=True)
        self._submit([(stream, stream.monitor.update(self.now)) for stream in island.sending])
        if any(stream.sender.plan.steering is Steering.TURNS for stream in island.sending):
            self._share(island)
        island.ticking = bool(island.sending)
        if island.ticking:
            self._at(self.now + island.tick_s, partial(self._tick, island))

    def _submit(self, changes: list[tuple[Stream, Progress | None]]) -> None:
        demands = []
        for stream, progress in changes:
            if progress and (stream.takes_grants or self.now - stream.demand_at >= SUMMARY_S):
                stream.demand_at, job, summary = self.now, stream.job, not stream.takes_grants
                # Its monitor stands for all of a host's transfers in the stream.
                sent, volume = (
                    round(n / stream.per_host) for n in (progress.sent, progress.volume)
                )
                progress = replace(
                    progress, active=summary or progress.active, sent=sent, volume=volume
                )
                demands += [
                    Demand(k, progress, job.weight, stream.sockets, summary)
                    for k in stream.ceilings
                ]
        if demands and self._scheduler:
            self._send(self._scheduler.handle(self.now, demands))
            if not self._planning:
                self._planning = True
                self._at(self.now + PLAN_EVERY_S, partial(self._plan, self._scheduler))

    def _plan(self, scheduler: Scheduler) -> None:
        self._planning = False
        if self._cluster:
            self._decide(self._cluster, sweep(self._cluster))
        else:
            deque(scheduler.plan(self.now), maxlen=0)
            self._follow(*scheduler.take_planned())

    def _review_events(self, cluster: Cluster) -> None:
        while cluster.events:
            self._decide(cluster, review(cluster, cluster.events.popitem(last=False)[0], set()))

    def _decide(self, cluster: Cluster, steps: Steps) -> None:
        finish(steps, self.now)
        deque(cluster.scheduler.look_ahead(), maxlen=0)
        changes = cluster.take_changes(self.now)
        for _, error in changes.failures:
            raise error
        self._follow(changes.ceilings, changes.plans)

    def _follow(self, ceilings: Ceilings, plans: Mapping[tuple[JobName, str], Plan]) -> None:
        self._send(ceilings)
        for (name, host), plan in plans.items():
            sender = self._sender_of[name.label, host]
            sender.plans[host] = plan
        for sender in {self._sender_of[name.label, host] for name, host in plans}:
            sender.plan = max(sender.plans.values(), key=lambda plan: plan.steering)
            sender.lag.is_kept = sender.plan.rule.keeps_lag
            sender.look_up_goal()

    def _wake(self, scheduler: Scheduler) -> None:
        if self.now >= self._alarm:
            self._alarm = math.inf
            self._send(scheduler.wake(self.now))

    def _send(self, ceilings: Ceilings) -> None:
        if ceilings:
            self._at(self.now + self._delay_s, partial(self._apply, ceilings))
        due = self._scheduler.next_alarm if self._scheduler else None
        if self._scheduler and due is not None and due < self._alarm:
            self._alarm = due
            self._at(due, partial(self._wake, self._scheduler))

    def _apply(self, ceilings: Ceilings) -> None:
        changed = {}
        for key, ceiling in ceilings.items():
            self._stream_of[key].ceilings[key] = ceiling
            changed[self._jobs[key.job.label].island] = True
        for island in changed:
            self._advance(island)
            self._share(island)


def _join_islands(jobs: Sequence[_Job]) -> None:
    """Only links that can be overfilled matter, and of those that are loaded alike, one."""
    users: dict[Link, list[tuple[Stream, float]]] = {}
    for stream in (stream for job in jobs for stream in job.streams):
        for link, share in stream.load:
            users.setdefault(link, []).append((stream, share))
    kept = {tuple(on): link for link, on in users.items() if sum(share for _, share in on) > 1}
    links = set(kept.values())
    for stream in (stream for job in jobs for stream in job.streams):
        stream.load = tuple(part for part in stream.load if part[0] in links)
    for members in islands([[link for s in job.streams for link, _ in s.load] for job in jobs]):
        island = _Island()
        shortest_s = min(
            jobs[i].spec.size * stream.bytes_per_size / stream.full_rate
            for i in members
            for stream in jobs[i].streams
        )
        island.tick_s = max(UPDATE_S, shortest_s / MAX_UPDATES_PER_BURST)
        for i in members:
            jobs[i].island = island


def alone_s(topology: Topology, job: JobSpec, iterations: int, seed: int = 0) -> float:
    """The job's mean iteration time with the network to itself."""
    lone = job.model_copy(update={"start": 0.0, "iterations": None})
    return Simulation(topology, [lone], Fair(), seed=seed).run(iterations)[0].steady_mean_s
