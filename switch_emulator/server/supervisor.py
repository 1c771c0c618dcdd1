"""Decides which jobs the scheduler may steer, and says why it may not steer the others."""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from mlcc.model import Link, Steering, Transfer
from mlcc.rpc import switch_pb2
from switch_emulator.checks import NO_PERIOD, SAMPLING, Member, Trials
from switch_emulator.history import Orders
from switch_emulator.scheduler import Forecast, JobState, Load, Policy, Scheduler, forecast
from switch_emulator.server.accounts import Accounts
from switch_emulator.server.adviser import Adviser
from switch_emulator.server.groups import crowded_links, groups_on, load_of, routes_of
from switch_emulator.server.hosts import Agent, Hosts
from switch_emulator.server.links import Links
from switch_emulator.server.messages import read_spans, split_job
from switch_emulator.server.others import OtherTraffic

NEW_RATE = 0.15
"""After a link's rate has moved by this share, what steering achieved before says nothing."""

MIN_RETRY_S, MAX_RETRY_S = 1.0, 60.0
"""Jobs for which planning fails are left alone for this long, and twice as long each time."""

OBSERVING = "the switch only observes"
PAUSED = "the operator has paused it"
ALONE = "it meets no job that could be steered"
ASLEEP = "it is not sending"
NO_MEANS = "its bursts are too short or uneven for grants, and nothing else can order them here"

log = logging.getLogger(__name__)


@dataclass
class _Job:
    reason: str = ""
    """For plain TCP."""
    gpus: dict[str, int] = field(default_factory=dict)
    qos: str = ""
    weights: tuple[float, ...] = ()
    """Of it and its rivals."""
    has_no_means: bool = False
    failed_until: float = -math.inf
    retry_s: float = 0.0
    failure: str = ""


class Supervisor:
    def __init__(
        self,
        links: Links,
        hosts: Hosts,
        policy: Policy,
        accounts: Accounts,
        *,
        checks: bool,
        observing: bool,
    ) -> None:
        """Without `checks`, rates are believed and all jobs are steered, as rival policies do."""
        self.orders = Orders()
        self.errors = 0
        self.adviser = Adviser(links.topology)
        self.has_news = asyncio.Event()
        """Jobs may be waiting for the next check."""
        self.others = OtherTraffic(links, hosts)
        self.scheduler = Scheduler(links.topology, policy, self._starts_plain, self._fail)
        self._links, self._hosts, self._accounts = links, hosts, accounts
        self._checks, self._observing = checks, observing
        self._trials = Trials()
        self._jobs: dict[str, _Job] = {}
        self._forecasts: dict[str, Forecast] = {}
        self._now = time.monotonic()

    def reason(self, name: str) -> str:
        """Why the job is left to plain TCP; empty if it is not."""
        job = self._jobs.get(name, _Job())
        return self._order(name) or job.reason or (NO_MEANS if job.has_no_means else "")

    def allocation(self, name: str) -> tuple[int, str]:
        """The job's GPUs and its QOS, as far as its hosts have told them."""
        job = self._jobs.get(name, _Job())
        return sum(job.gpus.values()), job.qos

    def warnings(self) -> list[str]:
        failed = [(name, job) for name, job in self._jobs.items() if job.failed_until > self._now]
        return [f"job {split_job(name)[1]!r} is not steered: {job.failure}" for name, job in failed]

    def record(self, agent: Agent, name: str, report: switch_pb2.JobReport) -> None:
        """After the scheduler has had the report."""
        state = self.scheduler.jobs.get(name)
        if state is None or agent.host not in state.reports or not agent.hello.measures:
            return
        job = self._jobs.setdefault(name, _Job())
        job.gpus[agent.host], job.qos = report.gpus, report.qos or job.qos
        clock = agent.clock_offset_s, agent.connected_at
        if self._checks:
            self._links.meter.record(
                (name, agent.host),
                routes_of(state, agent.host),
                read_spans(report.bursts, *clock),
                report.burst_start + agent.clock_offset_s,
                self._trials.plain_since(name),
            )
        if (main := state.main_report) and main.host == agent.host:
            self._trials.add_laps(name, read_spans(report.laps, *clock))
            if report.laps and job.reason in (NO_PERIOD, SAMPLING):
                self.has_news.set()

    def obey(self, now: float, name: str) -> None:
        """Takes up a new order for one job, or with no name for all."""
        self.scheduler.weights = self.orders.weights
        self.has_news.set()
        for each in [name] if name else self._names():
            if self._order(each):
                self.scheduler.set_plain(now, each, True)
            self.scheduler.reconsider(now, each)

    def check(self, now: float) -> Iterator[None]:
        """Call this before each plan. Events may be handled at each yield."""
        elapsed_s, self._now = now - self._now, now
        if self._links.follow_file():
            self._hosts.follow_topology()
        for name in self._jobs.keys() - set(self._names()):
            del self._jobs[name]
            self._trials.forget(name)
            self._links.meter.forget_job(name)
        self.others.update(now)
        unreported = self.others.unreported(self.scheduler.jobs.values())
        yield from self._links.meter.measure(now, unreported)
        self._follow_rates(now)

        loads: dict[str, list[Load]] = {}
        self._forecasts, capacity = {}, self.scheduler.capacity
        for name in self._names():
            for part in (part for part in self.scheduler.parts(name) if part.awake):
                if model := None if part.owner else forecast(part, capacity):
                    self._forecasts[name] = model
                loads.setdefault(name, []).append(model.load if model else load_of(part, capacity))
            yield
        self.adviser.update(self._forecasts)
        held = {
            name: reason for name in loads if (reason := self._order(name) or self._failure(name))
        }
        shared = self.others.shared_links
        if "" not in self.orders.paused:
            shared |= {link for name in held for load in loads[name] for link, _ in load}
        self.scheduler.set_shared_links(shared)
        crowded = crowded_links({name: load for name, load in loads.items() if name not in held})
        decided: set[str] = set()
        for group in groups_on(crowded) if self._checks else ():
            decided |= self._decide(now, group, crowded, shared)
            yield
        for name in self._names():
            if name not in decided:
                self._hold(now, name, held.get(name), is_awake=name in loads)
            if name in loads:
                self._account(name, elapsed_s, name in decided)

    def _names(self) -> list[str]:
        return list({job.owner or job.name: None for job in self.scheduler.jobs.values()})

    def _starts_plain(self, first: Transfer) -> bool:
        agent = self._hosts.agents.get(first.src)
        return bool(self._order(first.job) or (self._checks and agent and agent.hello.measures))

    def _order(self, name: str) -> str:
        if self._observing:
            return OBSERVING
        return PAUSED if self.orders.paused & {"", name} else ""

    def _failure(self, name: str) -> str:
        job = self._jobs.get(name)
        return job.failure if job and job.failed_until > self._now else ""

    def _fail(self, parts: Sequence[str], error: Exception) -> None:
        self.errors += 1
        states = filter(None, map(self.scheduler.jobs.get, parts))
        names = [name for name in {s.owner or s.name for s in states} if not self._failure(name)]
        for name in names:
            job = self._jobs.setdefault(name, _Job())
            is_new = self._now > job.failed_until + job.retry_s
            job.retry_s = MIN_RETRY_S if is_new else min(2 * job.retry_s, MAX_RETRY_S)
            job.failed_until = self._now + job.retry_s
            job.failure = (
                f"planning for it failed with {type(error).__name__}; see the switch's log"
            )
        if names:
            log.error("planning failed for %r, which get plain TCP", sorted(names), exc_info=error)

    def _follow_rates(self, now: float) -> None:
        self._links.follow_meter(now)
        if not self._links.changed:
            return
        self._links.changed, before = False, dict(self.scheduler.capacity)
        names, after = self.scheduler.follow_topology(now), self.scheduler.capacity
        for name in names:
            links = {
                n for p in self.scheduler.parts(name) for t in p.transfers.values() for n in t.links
            }
            if not all(math.isclose(before.get(n, 0), after[n], rel_tol=NEW_RATE) for n in links):
                self._trials.change_rate(now, name)

    def _decide(
        self,
        now: float,
        group: dict[str, list[Link]],
        crowded: dict[Link, list[str]],
        shared: set[Link],
    ) -> set[str]:
        """Returns the jobs that it has decided for: those that have not left meanwhile."""
        states = {name: parts[0] for name in group if (parts := self.scheduler.parts(name))}
        for name in states:
            rivals = frozenset(n for link in group[name] for n in crowded[link] if n in states)
            transfers = states[name].transfers.values()
            beside_others = any(not shared.isdisjoint(transfer.links) for transfer in transfers)
            since = now if beside_others else max(states[rival].woke_at for rival in rivals)
            self._trials.set_setting(now, name, (rivals, beside_others), since)
            job = self._jobs.setdefault(name, _Job())
            weights = tuple(states[rival].weight for rival in sorted(rivals))
            if len(weights) == len(job.weights) and weights != job.weights:
                self._trials.change_plan(now, name)
            job.weights = weights
        if not any(state.plain for state in states.values()):
            plans = [plan.steering for state in states.values() for plan in state.plans.values()]
            has_side = any(len(self.scheduler.parts(name)) > 1 for name in states)
            for name in states:
                self._jobs[name].has_no_means = set(plans) == {Steering.SHARE} and not has_side
        reason = self._trials.decide(now, [self._member(name, s) for name, s in states.items()])
        for name in states:
            job = self._jobs[name]
            is_news = bool(reason) != bool(job.reason) or job.reason == SAMPLING != reason
            if is_news and not job.has_no_means:
                log.info("job %r: %s", name, reason or "it is steered")
            job.reason = "" if job.has_no_means else reason
            self.scheduler.set_plain(now, name, bool(reason))
        return set(states)

    def _member(self, name: str, state: JobState) -> Member:
        alone = self._forecasts.get(name)
        phases = report.phases if (report := state.main_report) else None
        sockets = Counter[str]()
        for transfer in state.transfers.values():
            sockets[transfer.key.src] += transfer.sockets
        agents = filter(None, map(self._hosts.agents.get, sockets))
        return Member(
            name,
            split_job(name)[1],
            state.weight,
            max(1, *sockets.values()),
            alone.period_s / phases.volume if alone and phases else 0.0,
            any(agent.hello.measures for agent in agents),
            alone is None or alone.settled,
        )

    def _hold(self, now: float, name: str, order: str | None, *, is_awake: bool) -> None:
        """For a job that is in no group."""
        job = self._jobs.setdefault(name, _Job())
        state = self.scheduler.parts(name)[0]
        plain = bool(order) or self._starts_plain(next(iter(state.transfers)))
        job.reason = order or ((ALONE if is_awake else ASLEEP) if plain else "")
        job.has_no_means = False
        self._trials.set_setting(now, name, None, now)
        self._trials.hold(now, name)
        self.scheduler.set_plain(now, name, plain)

    def _account(self, name: str, elapsed_s: float, is_tried: bool) -> None:
        job, stint = self._jobs[name], self._trials.stint(name)
        parts = self.scheduler.parts(name)
        is_steered = not (parts[0].plain or job.has_no_means)
        stint.seconds += elapsed_s
        stint.steered_s += elapsed_s * is_steered
        stint.tried_s += elapsed_s * (
            is_steered or (is_tried and job.reason in (NO_PERIOD, SAMPLING))
        )
        hosts = {key.src for part in parts for key in part.transfers}
        self._accounts.note(stint, [job.gpus.get(host, 0) for host in hosts])
