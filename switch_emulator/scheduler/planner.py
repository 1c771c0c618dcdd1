"""The scheduler's slow half: it groups the jobs that can meet, and gives each host its plans.

A change costs by the groups that it touches. Each gets the policy's first answer at once, and waits
in a queue for its look-ahead.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from mlcc.model import Link, Plan, Rule, Steering, Topology
from switch_emulator.scheduler.crowding import Crowding
from switch_emulator.scheduler.forecasts import (
    SIMILAR,
    Forecast,
    Group,
    forecast,
    only_on,
    with_distinct_links,
)
from switch_emulator.scheduler.policy import Policy
from switch_emulator.scheduler.state import JobState

Plans = dict[tuple[str, str], Plan]
"""By job and host."""

OnError = Callable[[Sequence[str], Exception], None]

MIN_NIC_SHARE = 0.55
"""A host that sends at less of its NIC's rate, as one of two workers to a server does, builds its
queue in a switch. Its datapath cannot see that one."""


def reraise(names: Sequence[str], error: Exception) -> None:
    raise error


class _Planned(NamedTuple):
    """What a job's group was when the policy last planned for it."""

    job: Forecast
    names: tuple[str, ...]
    on_nics: bool
    classes: tuple[int, ...]


class Planner:
    def __init__(
        self,
        policy: Policy,
        jobs: Mapping[str, JobState],
        tenants: Mapping[Link, Iterable[JobState]],
        residents: Mapping[str, Iterable[JobState]],
        capacity: Mapping[Link, float],
        topology: Topology,
        on_error: OnError,
    ) -> None:
        self.changed_jobs: set[str] = set()
        """Since the last plan. The scheduler adds to it."""
        self.new_plans: Plans = {}
        """The scheduler takes them."""
        self.shared_links: set[Link] = set()
        """They also carry bulk traffic that follows no plan."""
        self._policy = policy
        self._jobs = jobs
        self._tenants, self._residents = tenants, residents
        self._capacity = capacity
        self._topology = topology
        self._on_error = on_error
        self._forecasts: dict[str, Forecast] = {}
        self._unlearned: set[str] = set()
        self._crowding = Crowding()
        self._planned: dict[str, _Planned] = {}
        self._looking: dict[tuple[str, ...], Iterator[None]] = {}

    def note_asking(self, now: float, job: JobState) -> None:
        """Only grants can give its share to a job that sends long bursts with no known period."""
        is_unlearned = (
            job.name not in self._forecasts
            and not (job.owner or job.plain)
            and job.is_recent(now, job.asked_at)
        )
        if is_unlearned != (job.name in self._unlearned):
            self._unlearned ^= {job.name}
            self.reconsider_links({n for t in job.transfers.values() for n in t.links})

    def reconsider_links(self, links: Iterable[Link]) -> None:
        self.changed_jobs.update(job.name for link in links for job in self._tenants.get(link, ()))

    def plan(self, now: float, names: Iterable[str]) -> Iterator[None]:
        """For those of them that have changed, and their groups. It pauses for events at yields."""
        changed = sorted(self.changed_jobs.intersection(names))
        self.changed_jobs.difference_update(changed)
        stale = set(changed)
        for name in changed:
            with self._containing([name]):
                stale |= self._refresh(now, name)
            yield
        done: set[str] = set()
        for name in sorted(stale):
            if name not in done:
                done.update(members := self._crowding.group(name))
                with self._containing(members):
                    self._plan_group(now, members)
                    for member in members:
                        self._publish(member)
                yield

    def look_ahead(self) -> Iterator[None]:
        """Until no group waits. Events may be handled, and plans made, at each yield."""
        while self._looking:
            names, steps = next(iter(self._looking.items()))
            with self._containing(names):
                while self._looking.get(names) is steps and next(steps, True) is None:
                    yield
                if self._looking.get(names) is steps:
                    del self._looking[names]
                    for name in names:
                        self._publish(name)

    def publish_plain(self, job: JobState, host: str) -> None:
        """At once, since a host with no plan reports every burst."""
        if host not in job.plans and (job.plain or not job.takes_grants):
            job.plans[host] = self.new_plans[job.name, host] = Plan(Steering.SHARE)

    def forget(self, job: JobState) -> None:
        self._policy.forget(job)
        self._drop_plan(job.name)
        self._forecasts.pop(job.name, None)
        self.changed_jobs |= self._crowding.set_load(job.name, ())
        self.changed_jobs.discard(job.name)
        self._unlearned.discard(job.name)

    def _drop_plan(self, name: str) -> None:
        if planned := self._planned.pop(name, None):
            self._looking.pop(planned.names, None)

    @contextmanager
    def _containing(self, names: Sequence[str]) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            for name in names:
                self._drop_plan(name)
            self._on_error(names, error)

    def _refresh(self, now: float, name: str) -> set[str]:
        """Returns the jobs whose groups change with it."""
        job = self._jobs.get(name)
        is_planned = job and job.awake and not (job.owner or job.plain)
        latest = forecast(job, self._capacity) if job and is_planned else None
        if latest is None:
            self._forecasts.pop(name, None)
        elif name not in self._forecasts or not self._forecasts[name].resembles(latest):
            self._forecasts[name] = latest
        if job:
            self.note_asking(now, job)
        return self._crowding.set_load(name, latest.load if latest else ())

    def _plan_group(self, now: float, members: list[str]) -> None:
        jobs = []
        for name in members if len(members) > 1 else ():
            if job := forecast(self._jobs[name], self._capacity):
                jobs.append(only_on(job, set(self._crowding.links(name))))
        planned = {}
        if len(jobs) > 1:
            group, names = self._group(jobs), tuple(job.name for job in jobs)
            planned = {job.name: _Planned(job, names, group.on_nics, group.classes) for job in jobs}
            if all(_still_holds(self._planned.get(name), planned[name]) for name in names):
                return
        for name in members:
            self._drop_plan(name)
        if planned:
            self._planned |= planned
            self._looking[names] = steps = self._policy.plan(now, group)
            next(steps, None)  # by now it has a first answer, which holds while it looks ahead

    def _group(self, jobs: list[Forecast]) -> Group:
        links = {link for job in jobs for link, _ in job.load}
        states = [self._jobs[job.name] for job in jobs]
        beside = (job.name for link in links for job in self._tenants.get(link, ()))
        can_follow = (job.follows_plans and not (job.is_erratic or job.is_rdma) for job in jobs)
        if not (self._unlearned.isdisjoint(beside) and all(can_follow)):
            return Group(with_distinct_links(jobs))
        # Turns keep a short window, which would lose the link to traffic that takes none.
        on_nics = links.isdisjoint(self.shared_links) and self._meet_on_nics(states, links)
        ignored = any(report.classes_ignored for job in states for report in job.reports.values())
        return Group(with_distinct_links(jobs), on_nics, () if ignored else self._topology.classes)

    def _has_one_nic(self, host: str) -> bool:
        """The datapath takes all of its host's jobs to leave by one NIC."""
        jobs = (job for job in self._residents.get(host, ()) if job.name in self._forecasts)
        return len({key.nics[0] for job in jobs for key in job.by_host[host]}) == 1

    def _meet_on_nics(self, jobs: list[JobState], links: set[Link]) -> bool:
        senders: dict[Link, dict[JobState, set[str]]] = {link: {} for link in links}
        for job in jobs:
            transfers, load, _ = job.usual_rates(self._capacity)
            shares = dict(load)
            for transfer in transfers:
                if not (crossed := links.intersection(transfer.links)):
                    continue
                host = transfer.key.src
                if shares.get(transfer.links[0], 0) < MIN_NIC_SHARE or not self._has_one_nic(host):
                    return False
                for link in crossed:
                    senders[link].setdefault(job, set()).add(host)
        return all(len(set(map(frozenset, on.values()))) == 1 for on in senders.values())

    def _publish(self, name: str) -> None:
        if (job := self._jobs.get(name)) is None or not job.reports:
            return
        steering, rule, rates = Steering.UNPLANNED, Rule(), Counter[str]()
        if job.plain or not (job.takes_grants or name in self._forecasts):
            steering = Steering.SHARE
        elif (model := self._forecasts.get(name)) and self._policy.paces:
            steering, rule = self._policy.steering(model, alone=name not in self._planned)
            for transfer, rate in job.usual_rates(self._capacity)[0].items():
                rates[transfer.key.src] += round(rate)
        if steering is Steering.GRANTS and not job.takes_grants:
            steering = Steering.SHARE
        for host in job.reports:
            plan, known_plan = Plan(steering, rates[host], rule), job.plans.get(host, Plan())
            if (steering, rule) != (known_plan.steering, known_plan.rule) or not math.isclose(
                plan.rate, known_plan.rate, rel_tol=SIMILAR / 3
            ):
                job.plans[host] = self.new_plans[name, host] = plan


def _still_holds(before: _Planned | None, now: _Planned) -> bool:
    return before is not None and before[1:] == now[1:] and before.job.resembles(now.job)
