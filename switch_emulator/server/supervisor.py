"""Decides which jobs the scheduler may steer, and says why it may not steer the others."""

import asyncio
import logging
import math
import time
from collections import Counter, OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from mlcc.model import Link, Steering, Transfer
from mlcc.rpc import switch_pb2
from switch_emulator.checks import NO_PERIOD, SAMPLING, Member, Trials
from switch_emulator.history import Orders
from switch_emulator.scheduler import Crowding, Forecast, JobState, Policy, Scheduler, forecast
from switch_emulator.server.accounts import Accounts
from switch_emulator.server.adviser import Adviser
from switch_emulator.server.hosts import UNKNOWN, Agent, Hosts
from switch_emulator.server.links import Links
from switch_emulator.server.loads import load_of, routes_of
from switch_emulator.server.messages import read_laps, read_spans, split_job
from switch_emulator.server.others import OtherTraffic
from switch_emulator.server.rations import Rations
from switch_emulator.server.routes import Routes

NEW_RATE = 0.15
"""After a link's rate has moved by this share, what steering achieved before says nothing."""

MIN_RETRY_S, MAX_RETRY_S = 1.0, 60.0
"""Jobs for which planning fails are left alone for this long, and twice as long each time."""

MEASURED, CALMLY_MEASURED = 64, 2
"""The hosts of a job whose bursts measure its links in one review: in a small cluster, and in a
large one. The others have their turn in the next."""

OBSERVING = "the switch only observes"
PAUSED = "the operator has paused it"
ALONE = "it meets no job that could be steered"
ASLEEP = "it is not sending"
NO_MEANS = "its bursts are too short or uneven for grants, and nothing else can order them here"
TOO_WIDE = "it is too wide for grants, or spans two switches, and nothing else can order it here"
OVERLOADED = "it needs grants, and the switch has no time for more; queues in the fabric need none"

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
    forecast: Forecast | None = None
    is_awake: bool = False
    was_steered: bool = False
    has_laps: bool = False
    accounted_at: float = field(default_factory=time.monotonic)
    timekeeper: str = ""
    """The host whose laps its trial is waiting for."""

    @property
    def duty(self) -> float:
        """The share of the time for which it sends, when alone."""
        return self.forecast.burst_s / self.forecast.period_s if self.forecast else 1.0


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
        self.rush_until = 0.0
        """Until then, a job that sends to an unknown host is not reviewed."""
        self.adviser = Adviser(links.topology)
        self.news: OrderedDict[str, None] = OrderedDict()
        """Jobs that wait for a review."""
        self.has_news = asyncio.Event()
        self.routes = Routes(links.topology, hosts)
        self.others = OtherTraffic(links, hosts)
        self.scheduler = Scheduler(links.topology, policy, self._starts_plain, self._fail)
        self.scheduler.on_news, self.scheduler.is_elsewhere = self.add_news, hosts.is_elsewhere
        self._links, self._hosts, self._accounts = links, hosts, accounts
        self._checks, self._observing = checks, observing
        self._trials = Trials()
        self._jobs: dict[str, _Job] = {}
        self._crowding = Crowding()
        self._rations = Rations()
        self._held_links: dict[str, set[Link]] = {}  # of jobs that run plain beside steered ones
        self._shared: set[Link] = set()

    def reason(self, name: str) -> str:
        """Why the job is left to plain TCP; empty if it is not."""
        job = self._jobs.get(name, _Job())
        is_wide = job.forecast and not job.forecast.takes_grants
        no_means = (TOO_WIDE if is_wide else NO_MEANS) if job.has_no_means else ""
        return self._order(name) or job.reason or no_means

    def may_steer(self, name: str) -> bool:
        return not self._order(name)

    def allocation(self, name: str) -> tuple[int, str]:
        """The job's GPUs and its QOS, as far as its hosts have told them."""
        job = self._jobs.get(name, _Job())
        return sum(job.gpus.values()), job.qos

    def warnings(self) -> list[str]:
        failed = [(split_job(name)[1], why) for name in self._jobs if (why := self._failure(name))]
        warnings = [f"job {name!r} is not steered: {why}" for name, why in failed]
        if denied := self._rations.denied:
            warnings.append(f"the switch is overloaded, so {denied} jobs that need grants get none")
        return warnings + self.routes.warnings()

    def record(self, agent: Agent, name: str, report: switch_pb2.JobReport) -> None:
        """After the scheduler has had the report."""
        state = self.scheduler.jobs.get(name)
        if state is None or agent.host not in state.reports or not agent.hello.measures:
            return
        job = self._jobs.setdefault(name, _Job())
        job.gpus[agent.host], job.qos = report.gpus, report.qos or job.qos
        clock = agent.clock_offset_s, agent.plain_since
        if self._checks:
            self._links.meter.record(
                (name, agent.host),
                routes_of(state, agent.host),
                read_spans(report.bursts, *clock),
                report.burst_start + agent.clock_offset_s,
                self._trials.plain_since(name),
            )
        if (main := state.main_report) and main.host == agent.host:
            laps = read_laps(report.laps, *clock)
            if laps and not job.has_laps:  # it may have run before this switch heard of it
                job.has_laps, state.woke_at = True, min(state.woke_at, laps[0].start)
            self._trials.add_laps(name, laps)
            is_awaited = job.timekeeper or job.reason in (NO_PERIOD, SAMPLING)
            if report.laps and is_awaited and self._trials.has_enough_laps(name):
                self.add_news(name)

    def obey(self, now: float, name: str) -> None:
        """Takes up a new order for one job, or with no name for all."""
        self.scheduler.weights = self.orders.weights
        for each in [name] if name else self.names():
            self.add_news(each)
            if self._order(each):
                self.scheduler.set_plain(now, each, True)
            self.scheduler.reconsider(now, each)

    def add_news(self, name: str) -> None:
        self.news[name] = None
        self.has_news.set()

    def names(self) -> list[str]:
        """Of the jobs, with those that have left since their last review."""
        jobs = self.scheduler.jobs.values()
        return list(dict.fromkeys(self._jobs) | {job.owner or job.name: None for job in jobs})

    def follow_links(self) -> Iterator[None]:
        """Call this every PLAN_EVERY_S. Here and below, events may be handled at each yield."""
        now = time.monotonic()
        if self._links.follow_file():
            self._hosts.follow_topology()
        calm_s = self._hosts.longest_calm_s(now)
        self.scheduler.calm_s = self._links.meter.calm_s = self._trials.calm_s = calm_s
        self.others.update(now)
        self.routes.expire()
        self._share_links()
        yield
        self._links.meter.doubt(now, self.others.unreported)
        self._follow_rates(now)
        self._links.note_wrong_rates(now)

    def follow_load(self, load: float) -> None:
        for name in self._rations.follow_load(load):
            self.add_news(name)

    def review(self, name: str, reviewed: set[str]) -> Iterator[None]:
        """Decides and plans for the job's group, whose jobs it adds to `reviewed`."""
        job = self.scheduler.jobs.get(name) if time.monotonic() < self.rush_until else None
        if job and job.plain and any(key.dst.startswith(UNKNOWN) for key in job.transfers):
            return
        changed, seen = set[str](), set[str]()
        while unseen := [each for each in self._crowding.group(name) if each not in seen]:
            for each in unseen:
                seen.add(each)
                changed |= self._observe(time.monotonic(), each)
                yield
        most = CALMLY_MEASURED if self.scheduler.calm_s else MEASURED
        others = self.others.unreported
        yield from self._links.meter.measure(time.monotonic(), others, sorted(seen), most)
        self._follow_rates(now := time.monotonic())
        members = self._crowding.group(name)
        reviewed.update(members)
        for each in members:
            self.news.pop(each, None)
        for each in changed.difference(members):
            self.add_news(each)
        group = {n: p[0] for n in members if n in self._jobs and (p := self.scheduler.parts(n))}
        is_tried = self._checks and bool(self._crowding.links(name))
        is_denied = is_tried and self._rations.denies(tuple(group))
        if is_tried and not is_denied:
            self._decide(now, group)
        else:
            for each in group:
                self._hold(now, each, OVERLOADED if is_denied else "")
        for each in group:
            self._account(now, each, is_tried and not is_denied)
            if is_tried and not self._order(each):
                self.routes.rebalance(group[each], self._jobs[each].duty)
        yield from self.scheduler.plan_for(now, group)
        if is_tried and not is_denied and not self._ration(group):
            yield from self.review(name, reviewed)

    def _observe(self, now: float, name: str) -> set[str]:
        """Brings the job's load up to date. Returns the jobs whose rivals change with it."""
        self.scheduler.survey(now, name)
        parts, capacity = self.scheduler.parts(name), self.scheduler.capacity
        job = self._jobs.setdefault(name, _Job())
        job.forecast, load = None, list[tuple[Link, float]]()
        for part in (part for part in parts if part.awake):
            job.forecast = job.forecast if part.owner else forecast(part, capacity)
            load += load_of(part, capacity)
        job.is_awake = any(part.awake for part in parts)
        self.adviser.update(name, job.forecast)
        self.others.note_job(name, parts)
        self.routes.note_job(name, load, job.duty)
        is_held = bool(self._order(name) or self._failure(name))
        held = {link for link, _ in load} if is_held and not self._order("") else set()
        if held != self._held_links.get(name, set()):
            self._held_links[name] = held
            self._share_links()
        if not parts:
            self._await_laps(name, "")
            del self._jobs[name]
            self._held_links.pop(name, None)
            self._trials.forget(name)
            self._rations.withdraw(name)
            self._links.meter.forget_job(now, name)
        return self._crowding.set_load(name, () if is_held else load)

    def _share_links(self) -> None:
        self._shared = self.others.shared_links.union(*self._held_links.values())
        self.scheduler.set_shared_links(self._shared)

    def _starts_plain(self, first: Transfer) -> bool:
        agent = self._hosts.agents.get(first.src)
        return bool(self._order(first.job) or (self._checks and agent and agent.hello.measures))

    def _order(self, name: str) -> str:
        if self._observing:
            return OBSERVING
        return PAUSED if self.orders.paused & {"", name} else ""

    def _failure(self, name: str) -> str:
        job = self._jobs.get(name)
        return job.failure if job and job.failed_until > time.monotonic() else ""

    def _fail(self, parts: Sequence[str], error: Exception) -> None:
        self.errors += 1
        now = time.monotonic()
        states = filter(None, map(self.scheduler.jobs.get, parts))
        names = [name for name in {s.owner or s.name for s in states} if not self._failure(name)]
        for name in names:
            job = self._jobs.setdefault(name, _Job())
            is_new = now > job.failed_until + job.retry_s
            job.retry_s = MIN_RETRY_S if is_new else min(2 * job.retry_s, MAX_RETRY_S)
            job.failed_until = now + job.retry_s
            job.failure = (
                f"planning for it failed with {type(error).__name__}; see the switch's log"
            )
        if names:
            log.error("planning failed for %r, which get plain TCP", sorted(names), exc_info=error)

    def _follow_rates(self, now: float) -> None:
        links = self._links
        links.follow_meter()
        if not (links.changed or links.has_new_layout):
            return
        changed, capacity = None if links.has_new_layout else links.changed, self.scheduler.capacity
        links.changed, links.has_new_layout = set(), False
        before = {link: capacity[link] for link in changed or capacity if link in capacity}
        for name in self.scheduler.follow_topology(now, changed):
            parts = self.scheduler.parts(name)
            crossed = {n for part in parts for t in part.transfers.values() for n in t.links}
            rates = [(before.get(n, capacity[n] if changed else 0), capacity[n]) for n in crossed]
            if not all(math.isclose(old, new, rel_tol=NEW_RATE) for old, new in rates):
                self._trials.change_rate(now, name)
            self.add_news(name)

    def _decide(self, now: float, group: dict[str, JobState]) -> None:
        for name, state in group.items():
            rivals = frozenset(self._crowding.rivals(name) & group.keys() | {name})
            links = (transfer.links for transfer in state.transfers.values())
            beside_others = bool(self._shared) and not all(map(self._shared.isdisjoint, links))
            since = now if beside_others else max(group[rival].woke_at for rival in rivals)
            self._trials.set_setting(now, name, (rivals, beside_others), since)
            job = self._jobs[name]
            weights = tuple(group[rival].weight for rival in sorted(rivals))
            if len(weights) == len(job.weights) and weights != job.weights:
                self._trials.change_plan(now, name)
            job.weights = weights
        if not any(state.plain for state in group.values()):
            plans = {plan.steering for state in group.values() for plan in state.plans.values()}
            has_side = any(len(self.scheduler.parts(name)) > 1 for name in group)
            for name in group:
                self._jobs[name].has_no_means = plans == {Steering.SHARE} and not has_side
        reason = self._trials.decide(now, [self._member(name, s) for name, s in group.items()])
        for name, state in group.items():
            job = self._jobs[name]
            is_news = bool(reason) != bool(job.reason) or job.reason == SAMPLING != reason
            if is_news and not job.has_no_means:
                log.info("job %r: %s", name, reason or "it is steered")
            job.reason = "" if job.has_no_means else reason
            self.scheduler.set_plain(now, name, bool(reason))
            main = state.main_report if self._trials.awaits_laps(name) else None
            self._await_laps(name, main.host if main else "")

    def _ration(self, group: dict[str, JobState]) -> bool:
        """Returns whether the group may keep its plans. It is worth its GPUs' time on the links."""
        if any(state.plain for state in group.values()):
            return True
        value, transfers = 0.0, 0
        for name, state in group.items():
            if any(plan.steering is Steering.GRANTS for plan in state.plans.values()):
                job = self._jobs.get(name, _Job())
                value += state.weight * job.duty * sum(job.gpus.get(h) or 1 for h in state.by_host)
                transfers += len(state.transfers)
        if transfers:
            return self._rations.ask(tuple(group), value, transfers)
        for name in group:
            self._rations.withdraw(name)
        return True

    def _await_laps(self, name: str, host: str) -> None:
        job = self._jobs[name]
        if job.timekeeper != host:
            self._hosts.await_laps(job.timekeeper, name, False)
        job.timekeeper = host
        self._hosts.await_laps(host, name, True)

    def _member(self, name: str, state: JobState) -> Member:
        alone = self._jobs[name].forecast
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

    def _hold(self, now: float, name: str, order: str) -> None:
        """For a job that is in no trial."""
        job, state = self._jobs[name], self.scheduler.parts(name)[0]
        if not order:
            self._rations.withdraw(name)
        order = order or self._order(name) or self._failure(name)
        plain = bool(order) or self._starts_plain(next(iter(state.transfers)))
        job.reason = order or ((ALONE if job.is_awake else ASLEEP) if plain else "")
        job.has_no_means = False
        self._trials.set_setting(now, name, None, now)
        self._trials.hold(now, name)
        self._await_laps(name, "")
        self.scheduler.set_plain(now, name, plain)

    def _account(self, now: float, name: str, is_tried: bool) -> None:
        job, parts = self._jobs[name], self.scheduler.parts(name)
        elapsed_s, job.accounted_at = max(0.0, now - job.accounted_at), now
        if not job.is_awake:
            return
        stint = self._trials.stint(name)
        is_steered, job.was_steered = job.was_steered, not (parts[0].plain or job.has_no_means)
        stint.seconds += elapsed_s
        stint.steered_s += elapsed_s * is_steered
        stint.tried_s += elapsed_s * (
            is_steered or (is_tried and job.reason in (NO_PERIOD, SAMPLING))
        )
        hosts = {host for part in parts for host in part.by_host}
        self._accounts.note(stint, [job.gpus.get(host, 0) for host in hosts])
