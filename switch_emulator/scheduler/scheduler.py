"""The scheduler: demands in, changed ceilings out. It does no I/O, and time is an argument.

An event concerns only the jobs that it can reach over crowded links: those on which the sending
jobs claim more than there is. Jobs that take turns by claims (planner.py) cause no events.

A job whose neighbours are idle has no ceiling. Any other that takes grants is held to the line rate
even while it has the link to itself, and between bursts. Unpaced, it would fill the NIC's queue,
where no later grant can reach its bytes, and where they delay the next job's ACKs.
"""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from mlcc.model import (
    PAYLOAD,
    UNKNOWN,
    Carrier,
    Demand,
    Grant,
    JobName,
    JobReport,
    Link,
    Topology,
    Traffic,
    Transfer,
    connected,
)
from switch_emulator.scheduler.planner import OnError, Planner, Plans, reraise
from switch_emulator.scheduler.policy import ALL_TRICKLES, Policy
from switch_emulator.scheduler.sharing import EPSILON
from switch_emulator.scheduler.state import JobState, TransferState, parts_of
from switch_emulator.scheduler.strays import find_strays

Ceilings = dict[Transfer, float]
"""Bytes of payload per second, or infinity for none."""

PLAN_EVERY_S = 0.5
"""A new job waits half of this for its plan, which is little beside the time to learn it."""

OUTSIDE_S = 0.4
"""A host that has not been heard to send for a job by the plan after next is no part of it."""

NEARLY_ALL = 1 - ALL_TRICKLES - EPSILON
"""A transfer that is allotted this speed leads. It may also have what its links have to spare."""


class Scheduler:
    def __init__(
        self,
        topology: Topology,
        policy: Policy,
        starts_plain: Callable[[Transfer], bool] = lambda first: False,
        on_error: OnError = reraise,
    ) -> None:
        """`on_error` gets the jobs for which the policy has failed. The others are not affected."""
        self.jobs: dict[JobName, JobState] = {}
        self.capacity: dict[Link, float] = {}
        """In payload, of the links that jobs have crossed."""
        self.weights: dict[JobName, float] = {}
        """In place of those that the jobs ask for. Call `reconsider` after a change."""
        self.interval_s = 0.0
        """For how long agents may hold back their reports."""
        self.is_elsewhere: Callable[[str], bool] = lambda host: False
        """Whether a host is another switch's."""
        self.on_change: Callable[[JobName], None] = lambda name: None
        """Gets a job that has come, woken, left or changed its shape, and should not wait."""
        self._starts_plain, self._on_error = starts_plain, on_error
        self._topology = topology
        self._policy = policy
        self._homes: dict[Transfer, JobState] = {}
        self._strays: dict[JobName, dict[Transfer, float]] = {}  # since when outside of their job
        self._outside: set[Transfer] = set()
        self._tenants: dict[Link, Counter[JobState]] = {}  # each job's transfers, active or not
        self._senders: dict[Link, dict[JobState, float]] = {}
        self._crowded: set[Link] = set()
        self._alarms: list[tuple[float, JobName]] = []
        self._planned_ceilings: Ceilings = {}
        self._classes = topology.classes
        self._planner = Planner(policy, self.jobs, self.capacity, topology, on_error)

    def handle(
        self, now: float, demands: Iterable[Demand], closed: Iterable[Transfer] = ()
    ) -> Ceilings:
        ceilings: Ceilings = {}
        reshaped: dict[JobState, bool] = {}
        closed = list(closed)
        hosts = [(job, key.src) for key in closed if (job := self._homes.get(key))]
        for key in closed:
            self._remove(key, reshaped)
            self._strays.get(key.job, {}).pop(key, None)
            self._outside.discard(key)
        for demand in demands:
            if transfer := self._find(now, demand, reshaped, ceilings):
                job = self._homes[demand.transfer]
                if not job.awake:
                    self._planner.changed_jobs.add(job.name)
                    self.on_change(demand.transfer.job)
                if transfer.demand.is_endless != demand.is_endless:
                    self._planner.changed_jobs.add(job.name)
                if bool(transfer.progress.volume) != bool(demand.progress.volume):
                    self.on_change(demand.transfer.job)
                weight = self.weights.get(demand.transfer.job, demand.weight)
                reshaped[job] = job.update(now, demand, weight) or reshaped.get(job, False)
                if not transfer.progress.active:
                    idle = math.inf if demand.summary else self._idle_ceiling(transfer)
                    _set_ceiling(transfer, idle, ceilings)
        for job, host in hosts:  # only now, since a transfer may have taken another's place
            job.forget_if_idle(host)
        touched = list(reshaped)
        for job, changed in reshaped.items():
            if changed:
                touched += self._reshape(job)
                self._planner.changed_jobs.add(job.name)
            if not job.transfers:
                del self.jobs[job.name]
                self._planner.forget(job)
                if not self.parts(job.owner or job.name):
                    self._strays.pop(job.owner or job.name, None)
        self._decide(now, touched, ceilings)
        return ceilings

    def report(self, report: JobReport) -> None:
        """It is dropped for a job that has no transfer from that host."""
        job = self.jobs.get(report.job)
        if job and report.host in job.by_host:
            before = job.reports.get(report.host)
            if job.add_report(report):
                self._planner.changed_jobs.add(job.name)
                if before is None or _standing(before) != _standing(report):
                    self.on_change(job.name)
            self._planner.publish_plain(job, report.host)

    def parts(self, name: JobName) -> list[JobState]:
        return parts_of(self.jobs, name)

    def set_plain(
        self, now: float, name: JobName, plain: bool, *, whole: bool = True, listens: bool = False
    ) -> None:
        """Unless `whole`, its background traffic is held anyway. If it `listens`, it hears the
        claims that it would obey. Here and below, `take_planned` has the ceilings that change."""
        wanted = {part: (plain and (whole or not part.owner), listens) for part in self.parts(name)}
        if any((part.plain, part.listens) != state for part, state in wanted.items()):
            for part, state in wanted.items():
                part.plain, part.listens = state
            self.reconsider(now, name)

    def reconsider(self, now: float, name: JobName) -> None:
        parts = self.parts(name)
        before = [(part.sent_at, part.awake) for part in parts]
        demands = [transfer.demand for part in parts for transfer in part.transfers.values()]
        self._planned_ceilings |= self.handle(now, demands)
        for part, state in zip(parts, before, strict=True):
            part.sent_at, part.awake = state  # nothing new has been heard
            self._planner.changed_jobs.add(part.name)

    def follow_topology(self, now: float, links: Iterable[Link] | None = None) -> list[JobName]:
        """Takes up new rates of `links`, or else any change. Returns the jobs that it concerns."""
        rates = self._topology.capacity
        moved = [
            key
            for key, job in (self._homes.items() if links is None else ())
            if job.transfers[key].links != self._topology.path(*key.way)
        ]
        changed = {
            link
            for link in (self.capacity if links is None else links)
            if link in self.capacity and rates.get(link, 0) * PAYLOAD != self.capacity[link]
        }
        if self._classes != self._topology.classes:
            self._classes = self._topology.classes
            self._planner.changed_jobs.update(self.jobs)
        demands = [self._homes[key].transfers[key].demand for key in moved]
        self._planned_ceilings |= dict.fromkeys(moved, math.inf) | self.handle(now, (), moved)
        for link in changed:
            if link in rates:
                self.capacity[link] = rates[link] * PAYLOAD
            else:
                del self.capacity[link]
        self._planned_ceilings |= self.handle(now, demands)
        jobs = {job for link in changed for job in self._tenants.get(link, ())}
        for job in sorted(jobs, key=lambda job: job.name):
            self._reshape(job)
        names = sorted({job.owner or job.name for job in jobs} | {key.job for key in moved})
        for name in names:
            self.reconsider(now, name)
        return names

    def grant(self, key: Transfer, ceiling: float) -> Grant:
        """A ceiling that it has given, with what else the transfer's agent must know."""
        transfer = self._homes[key].transfers[key] if key in self._homes else None
        waiting = bool(transfer and ceiling <= ALL_TRICKLES * transfer.full_rate)
        return Grant(ceiling, waiting, key in self._outside)

    @property
    def next_alarm(self) -> float | None:
        """When to call `wake`."""
        return self._alarms[0][0] if self._alarms else None

    def wake(self, now: float) -> Ceilings:
        due = []
        while self._alarms and self._alarms[0][0] <= now:
            time, name = heapq.heappop(self._alarms)
            if (job := self.jobs.get(name)) and job.alarm == time:
                job.alarm = None
                due.append(job)
        ceilings: Ceilings = {}
        self._decide(now, due, ceilings)
        return ceilings

    def plan(self, now: float) -> Iterator[None]:
        """Call this every PLAN_EVERY_S, and then `take_planned`. Both are allowed at each yield.

        The next three are its parts, for a caller that chooses which jobs come first.
        """
        for name in {job.owner or job.name: None for job in self.jobs.values()}:
            self.survey(now, name)
        yield from self._planner.plan(now, list(self._planner.changed_jobs))
        yield from self._planner.plan(now, list(self._planner.changed_jobs))  # their neighbours
        yield from self.look_ahead()

    def survey(self, now: float, name: JobName) -> None:
        """Notices what no event tells: that a job has stopped, or sends outside of itself."""
        parts = self.parts(name)
        for part in parts:
            if part.awake and not part.is_recent(now - self.interval_s, part.sent_at):
                part.awake = False
                self._planner.changed_jobs.add(part.name)
        has_changed = not self._planner.changed_jobs.isdisjoint(part.name for part in parts)
        if has_changed or self._strays.get(name, {}).keys() - self._outside:
            self._sort_side_traffic(now, name)

    def plan_for(self, now: float, names: Iterable[JobName]) -> Iterator[None]:
        return self._planner.plan(now, [part.name for name in names for part in self.parts(name)])

    @property
    def has_look_aheads(self) -> bool:
        return bool(self._planner.looking)

    def look_ahead(self) -> Iterator[None]:
        return self._planner.look_ahead()

    def queue(self, ceilings: Ceilings) -> None:
        """For `take_planned`, in place of any earlier ones."""
        self._planned_ceilings |= ceilings

    def take_planned(self) -> tuple[Ceilings, Plans]:
        ceilings, self._planned_ceilings = self._planned_ceilings, {}
        plans, self._planner.new_plans = self._planner.new_plans, {}
        return ceilings, plans

    def _sort_side_traffic(self, now: float, name: JobName) -> None:
        known = self._strays.get(name, {})
        found, is_split = find_strays(self.parts(name), known, self.is_elsewhere)
        strays = self._strays[name] = {key: known.get(key, now) for key in found}
        for key in sorted(strays.keys() | known.keys()):
            outside = key in strays and now - strays[key] >= OUTSIDE_S + self.interval_s
            if outside != (key in self._outside) and key in self._homes:
                self._outside ^= {key}
                self._planned_ceilings[key] = math.inf  # so that its agent hears of it
                self._planned_ceilings |= self.handle(now, [self._homes[key].transfers[key].demand])
        if (job := self.jobs.get(name)) and job.is_split != is_split:
            job.is_split = is_split
            self.reconsider(now, name)

    def _find(
        self, now: float, demand: Demand, reshaped: dict[JobState, bool], ceilings: Ceilings
    ) -> TransferState | None:
        """None for a transfer that crosses no link of known rate, or that its sender reports.

        A job that had one of a new transfer's links to itself is added to `reshaped`.
        """
        key = demand.transfer
        if key.carrier is not Carrier.DOWNLOAD:
            is_side = demand.side or key in self._outside
            name = key.job.part(Traffic.UPLOADS) if is_side else key.job
        elif demand.side or key.dst.startswith(UNKNOWN):
            name = key.job.part(Traffic.DOWNLOADS)
        else:
            return None
        if key in self._homes and self._homes[key].name != name:
            left = self._homes[key]
            self._remove(key, reshaped)
            left.forget_if_idle(key.src)
            ceilings[key] = math.inf  # so that its agent hears of the move
        if key not in self._homes:
            if not (links := self._topology.path(*key.way)):
                return None
            if (job := self.jobs.get(name)) is None:
                kin = self.parts(key.job)
                plain = kin[0].plain if kin and name.traffic else self._starts_plain(key)
                owner, plans = key.job if name.traffic else None, kin[0].plans if kin else {}
                job = JobState(name, self._topology, owner, plain=plain, plans=plans, woke_at=now)
                self.jobs[name] = job
            for link in links:
                self.capacity.setdefault(link, self._topology.capacity[link] * PAYLOAD)
                tenants = self._tenants.setdefault(link, Counter())
                if len(tenants) == 1:
                    reshaped.setdefault(next(iter(tenants)), False)
                tenants[job] += 1
            job.add(TransferState(key, links, demand))
            self._homes[key] = job
            self.on_change(key.job)
            reshaped[job] = True
        return self._homes[key].transfers[key]

    def _remove(self, key: Transfer, reshaped: dict[JobState, bool]) -> None:
        if job := self._homes.pop(key, None):
            reshaped[job] = True
            for link in job.remove(key).links:
                self._tenants[link] -= Counter([job])
            self.on_change(key.job)

    def _reshape(self, job: JobState) -> list[JobState]:
        """Brings the links up to date with the job's load. Returns its rivals until now."""
        before = job.claim
        job.refresh(self.capacity)
        if job.claim == before:
            return []
        rivals = [j for link, _ in before if link in self._crowded for j in self._senders[link]]
        for link, _ in before:
            del self._senders[link][job]
        for link, share in job.claim:
            self._senders.setdefault(link, {})[job] = share
        least = 0 if self._policy.holds_idle_links else 1 + EPSILON
        for link, _ in (*before, *job.claim):
            if sum(self._senders[link].values()) > least:
                self._crowded.add(link)
            else:
                self._crowded.discard(link)
        return rivals

    def _decide(self, now: float, touched: Iterable[JobState], ceilings: Ceilings) -> None:
        def crowded_links(job: JobState) -> list[Link]:
            return [link for link, _ in job.load if link in self._crowded]

        seen: set[JobState] = set()
        for first in touched:
            if first not in seen:
                jobs, links = connected(first, crowded_links, self._senders.__getitem__)
                seen.update(jobs)
                jobs.sort(key=lambda job: job.name)
                self._allocate(now, jobs, {link: self.capacity[link] for link in links}, ceilings)

    def _allocate(
        self, now: float, jobs: list[JobState], links: dict[Link, float], ceilings: Ceilings
    ) -> None:
        try:
            rates = self._policy.allocate(now, jobs, links) if links else {}
        except Exception as error:
            rates = {}
            self._on_error([job.name for job in jobs], error)
        for job in jobs:
            job.allot(now, [rates.get(transfer, transfer.full_rate) for transfer in job.active])
        self._set_ceilings([transfer for job in jobs for transfer in job.active], links, ceilings)
        if links and (time := self._policy.next_decision(now, jobs)) is not None:
            for job in jobs:
                if job.alarm != time:
                    job.alarm = time
                    heapq.heappush(self._alarms, (time, job.name))

    def _set_ceilings(
        self, transfers: list[TransferState], links: dict[Link, float], ceilings: Ceilings
    ) -> None:
        spare: dict[Link, float] = {}  # worked out only if some transfer could use it
        for transfer in transfers:
            ceiling, speed = transfer.rate, min(transfer.rate / transfer.full_rate, 1.0)
            if speed >= NEARLY_ALL and not self._is_paced(transfer):
                ceiling = math.inf
            elif speed >= NEARLY_ALL and (more := speed * transfer.line_rate - ceiling) > EPSILON:
                spare = spare or _left_over(transfers, links)
                crossed = [link for link in transfer.links if link in links]
                more = max(0.0, min([more, *[spare[link] for link in crossed]]))
                for link in crossed:
                    spare[link] -= more
                ceiling += more
            _set_ceiling(transfer, ceiling, ceilings)

    def _is_paced(self, transfer: TransferState) -> bool:
        own = self._homes[transfer.key]
        rivals = (job for link in transfer.links for job in self._tenants[link] if job is not own)
        return (
            self._policy.paces
            and _is_granted(own)
            and any(j.awake and _is_granted(j) for j in rivals)
        )

    def _idle_ceiling(self, transfer: TransferState) -> float:
        if not self._is_paced(transfer):
            return math.inf
        return min([self.capacity[link] for link in transfer.links])


def _standing(report: JobReport) -> tuple[bool, bool]:
    return bool(report.phases), bool(report.period_s)


def _is_granted(job: JobState) -> bool:
    return job.takes_grants and not job.plain


def _left_over(transfers: list[TransferState], links: dict[Link, float]) -> dict[Link, float]:
    spare = dict(links)
    for transfer in transfers:
        for link in transfer.links:
            if link in spare:
                spare[link] -= transfer.rate
    return spare


def _set_ceiling(transfer: TransferState, ceiling: float, ceilings: Ceilings) -> None:
    if not math.isclose(ceiling, transfer.ceiling, rel_tol=1e-6):
        transfer.ceiling = ceilings[transfer.key] = ceiling
