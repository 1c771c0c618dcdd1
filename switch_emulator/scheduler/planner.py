"""The scheduler's slow half: it groups the jobs that can meet, and gives each host its plans."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from mlcc.model import Link, Plan, Rule, Steering, Topology
from switch_emulator.scheduler.forecasts import (
    SIMILAR,
    Forecast,
    Group,
    forecast,
    meeting_groups,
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
        self._capacity = capacity
        self._topology = topology
        self._on_error = on_error
        self._forecasts: dict[str, Forecast] = {}
        self._unlearned: set[str] = set()
        self._ignoring_classes: set[str] = set()
        self._setting: tuple[set[Link], tuple[int, ...]] = set(), topology.classes
        self._nics_in_use: dict[str, set[str]] = {}
        self._planned: dict[str, _Planned] = {}

    def plan(self, now: float) -> Iterator[None]:
        """Events may be handled at each yield."""
        names, self.changed_jobs = sorted(self.changed_jobs), set()
        regroup = False
        for name in names:
            with self._containing([name]):
                regroup |= self._refresh(name)
            yield
        # Only grants can give its share to a job that sends long bursts with no known period.
        unlearned = {
            name
            for name, job in self._jobs.items()
            if name not in self._forecasts and not (job.owner or job.plain)
            if job.is_recent(now, job.asked_at)
        }
        ignoring = {
            name
            for name, job in self._jobs.items()
            if any(report.classes_ignored for report in job.reports.values())
        }
        state = unlearned, ignoring, (self.shared_links, self._topology.classes)
        if regroup or state != (self._unlearned, self._ignoring_classes, self._setting):
            self._unlearned, self._ignoring_classes, self._setting = state
            yield from self._plan_groups(now)
            names = list(self._jobs)
        for name in names:
            with self._containing([name]):
                self._publish(name)
            yield

    def forget(self, job: JobState) -> None:
        self._policy.forget(job)
        self._planned.pop(job.name, None)

    @contextmanager
    def _containing(self, names: Sequence[str]) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            for name in names:
                self._planned.pop(name, None)
            self._on_error(names, error)

    def _refresh(self, name: str) -> bool:
        """Returns whether the job's forecast has changed."""
        job = self._jobs.get(name)
        is_planned = job and job.awake and not (job.owner or job.plain)
        latest = forecast(job, self._capacity) if job and is_planned else None
        if latest is None:
            return self._forecasts.pop(name, None) is not None
        known = self._forecasts.get(name)
        if changed := known is None or not known.resembles(latest):
            self._forecasts[name] = latest
        return changed

    def _plan_groups(self, now: float) -> Iterator[None]:
        current = []
        self._nics_in_use = {}
        for name in list(self._forecasts):
            with self._containing([name]):
                if job := self._jobs.get(name):
                    current.append(forecast(job, self._capacity))
                    for key in job.transfers:
                        self._nics_in_use.setdefault(key.src, set()).add(key.nics[0])
            yield
        unlearned_links = {
            link
            for name in self._unlearned & self._jobs.keys()
            for transfer in self._jobs[name].transfers.values()
            for link in transfer.links
        }
        before, self._planned = self._planned, {}
        for jobs in meeting_groups(filter(None, current)):
            # Some may have left at a yield, and the policy must not hear of them again.
            jobs = [job for job in jobs if job.name in self._jobs]
            with self._containing([job.name for job in jobs]):
                if len(jobs) > 1:
                    yield from self._plan_group(
                        now, self._group(jobs, unlearned_links), jobs, before
                    )

    def _plan_group(
        self, now: float, group: Group, jobs: list[Forecast], before: dict[str, _Planned]
    ) -> Iterator[None]:
        names = tuple(job.name for job in jobs)
        planned = {job.name: _Planned(job, names, group.on_nics, group.classes) for job in jobs}
        if all(_still_holds(before.get(name), planned[name]) for name in names):
            self._planned |= {name: before[name] for name in names}
            return
        self._planned |= planned
        steps = self._policy.plan(now, group)
        next(steps, None)  # by now it has a first answer, which holds while it looks ahead
        for name in names:
            self._publish(name)
        yield from steps

    def _group(self, jobs: list[Forecast], unlearned_links: set[Link]) -> Group:
        links = {link for job in jobs for link, _ in job.load}
        can_follow = (job.follows_plans and not job.is_erratic for job in jobs)
        if links & unlearned_links or not all(can_follow):
            return Group(with_distinct_links(jobs))
        # Turns keep a short window, which would lose the link to traffic that takes none.
        on_nics = links.isdisjoint(self.shared_links)
        on_nics = on_nics and self._meet_on_nics([self._jobs[job.name] for job in jobs], links)
        honoured = self._ignoring_classes.isdisjoint(job.name for job in jobs)
        return Group(with_distinct_links(jobs), on_nics, self._topology.classes if honoured else ())

    def _meet_on_nics(self, jobs: list[JobState], links: set[Link]) -> bool:
        senders: dict[Link, dict[JobState, set[str]]] = {link: {} for link in links}
        for job in jobs:
            transfers, load, _ = job.usual_rates(self._capacity)
            shares = dict(load)
            for transfer in transfers:
                for link in links.intersection(transfer.links):
                    # The datapath takes all of its host's jobs to leave by one NIC.
                    has_one_nic = len(self._nics_in_use.get(transfer.key.src, ())) == 1
                    if shares[transfer.links[0]] < MIN_NIC_SHARE or not has_one_nic:
                        return False
                    senders[link].setdefault(job, set()).add(transfer.key.src)
        return all(len(set(map(frozenset, on.values()))) == 1 for on in senders.values())

    def _publish(self, name: str) -> None:
        if (job := self._jobs.get(name)) is None or not job.reports:
            return
        steering, rule, rates = Steering.UNPLANNED, Rule(), Counter[str]()
        if job.plain:
            steering = Steering.SHARE
        elif (model := self._forecasts.get(name)) and self._policy.paces:
            steering, rule = self._policy.steering(model, alone=name not in self._planned)
            for transfer, rate in job.usual_rates(self._capacity)[0].items():
                rates[transfer.key.src] += round(rate)
        for host in job.reports:
            plan, known_plan = Plan(steering, rates[host], rule), job.plans.get(host, Plan())
            if (steering, rule) != (known_plan.steering, known_plan.rule) or not math.isclose(
                plan.rate, known_plan.rate, rel_tol=SIMILAR / 3
            ):
                job.plans[host] = self.new_plans[name, host] = plan


def _still_holds(before: _Planned | None, now: _Planned) -> bool:
    return before is not None and before[1:] == now[1:] and before.job.resembles(now.job)
