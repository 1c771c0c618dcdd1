"""The scheduler's slow half: it groups the jobs that can meet, and gives each host its plans.

A change costs by the groups that it touches. Each gets the policy's first answer at once, and waits
in a queue for its look-ahead.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from mlcc.model import JobName, Link, Part, Plan, Rule, Steering, Topology, Traffic
from switch_emulator.scheduler.claims import Contender, Role, Seat, Speaker, Voices
from switch_emulator.scheduler.crowding import Crowding
from switch_emulator.scheduler.forecasts import (
    SIMILAR,
    Forecast,
    Group,
    endless,
    forecast,
    only_on,
    with_distinct_links,
)
from switch_emulator.scheduler.policy import Policy
from switch_emulator.scheduler.state import JobState, parts_of

Plans = dict[tuple[JobName, str], Plan]
"""By job and host."""

OnError = Callable[[Sequence[JobName], Exception], None]


def reraise(names: Sequence[JobName], error: Exception) -> None:
    raise error


class _Planned(NamedTuple):
    """What a job's group was when the policy last planned for it."""

    job: Forecast
    names: tuple[JobName, ...]
    classes: tuple[int, ...]


class Planner:
    def __init__(
        self,
        policy: Policy,
        jobs: Mapping[JobName, JobState],
        capacity: Mapping[Link, float],
        topology: Topology,
        on_error: OnError,
    ) -> None:
        self.changed_jobs: set[JobName] = set()
        """Since the last plan. The scheduler adds to it."""
        self.new_plans: Plans = {}
        """The scheduler takes them."""
        self._policy = policy
        self._jobs = jobs
        self._capacity = capacity
        self._topology = topology
        self._on_error = on_error
        self._forecasts: dict[JobName, Forecast] = {}
        self._voices = Voices()
        self._parts: dict[JobName, dict[str, Plan]] = {}  # by a job's part, then host
        self._crowding = Crowding()
        self._planned: dict[JobName, _Planned] = {}
        self.looking: dict[tuple[JobName, ...], Iterator[None]] = {}

    def plan(self, now: float, names: Iterable[JobName]) -> Iterator[None]:
        """For those of them that have changed, and their groups. It pauses for events at yields."""
        changed = sorted(self.changed_jobs.intersection(names))
        self.changed_jobs.difference_update(changed)
        stale = set(changed)
        for name in changed:
            with self._containing([name]):
                stale |= self._refresh(name)
            yield
        done: set[JobName] = set()
        for name in sorted(stale):
            if name not in done:
                done.update(members := self._crowding.group(name))
                with self._containing(members):
                    self._plan_group(now, members)
                    self._publish(members)
                yield

    def look_ahead(self) -> Iterator[None]:
        """Until no group waits. Events may be handled, and plans made, at each yield."""
        while self.looking:
            names, steps = next(iter(self.looking.items()))
            with self._containing(names):
                while self.looking.get(names) is steps and next(steps, True) is None:
                    yield
                if self.looking.get(names) is steps:
                    del self.looking[names]
                    self._publish(self._crowding.group(names[0]))

    def publish_plain(self, job: JobState, host: str) -> None:
        """At once, since a host with no plan reports every burst."""
        if host not in job.plans and job.plain:
            job.plans[host] = self.new_plans[job.name, host] = Plan(Steering.SHARE)

    def forget(self, job: JobState) -> None:
        self._policy.forget(job)
        self._drop_plan(job.name)
        self._forecasts.pop(job.name, None)
        self.changed_jobs |= self._crowding.set_load(job.name, ())
        self.changed_jobs.discard(job.name)
        self._voices.forget(job.name)
        self._parts.pop(job.name, None)
        self.changed_jobs.update(self._jobs.keys() & set(map(job.name.part, Traffic)))

    def _drop_plan(self, name: JobName) -> None:
        if planned := self._planned.pop(name, None):
            self.looking.pop(planned.names, None)

    @contextmanager
    def _containing(self, names: Sequence[JobName]) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            for name in names:
                self._drop_plan(name)
            self._on_error(names, error)

    def _refresh(self, name: JobName) -> set[JobName]:
        """Returns the jobs whose groups change with it."""
        job = self._jobs.get(name)
        # A plain exchange may still have to speak, or to listen.
        counts = job and job.awake and (not job.plain or self._may_speak(job) or job.listens)
        latest = self._forecast(job) if job and counts else None
        if latest is None:
            self._forecasts.pop(name, None)
        elif name not in self._forecasts or not self._forecasts[name].resembles(latest):
            self._forecasts[name] = latest
        return self._crowding.set_load(name, latest.load if latest else ())

    def _may_speak(self, job: JobState) -> bool:
        return self._policy.uses_claims and not job.owner

    def _forecast(self, job: JobState) -> Forecast | None:
        model = None if job.owner else forecast(job, self._capacity)
        if not self._policy.uses_claims:
            return model
        if model is None:
            return endless(job, self._capacity)
        return replace(model, load=job.full_speed(self._capacity)[1])

    def _plan_group(self, now: float, members: list[JobName]) -> None:
        jobs, steered = [], [name for name in members if name in self._jobs]
        steered = [name for name in steered if not self._jobs[name].plain]
        for name in steered if len(steered) > 1 else ():
            if not self._jobs[name].owner and (job := self._forecast(self._jobs[name])):
                jobs.append(only_on(job, set(self._crowding.links(name))))
        names, classes = tuple(job.name for job in jobs), self._topology.classes
        planned = {job.name: _Planned(job, names, classes) for job in jobs}
        if jobs and all(_still_holds(self._planned.get(name), planned[name]) for name in names):
            return
        for name in members:
            self._drop_plan(name)
        if planned:
            self._planned |= planned
            group = Group(with_distinct_links(jobs), classes)
            self.looking[names] = steps = self._policy.plan(now, group)
            next(steps, None)  # by now it has a first answer, which holds while it looks ahead

    def _publish(self, members: list[JobName]) -> None:
        parts = [self._jobs[name] for name in members if name in self._jobs]
        ways = {job.name: self._steering(job) for job in parts if not job.owner}
        roles = {job.name: self._role(job, ways.get(job.name)) for job in parts}
        has_listeners = any(role > Role.SPEAKS for role in roles.values())
        contenders = [
            self._contender(
                job, roles[job.name], ways[job.name][1].due if job.name in ways else 1.0
            )
            for job in parts
            if has_listeners and roles[job.name]
        ]
        seats = self._voices.seat(contenders, self._is_new)
        for job in parts:
            own = {host: seats[key] for host in job.by_host if (key := (job.name, host)) in seats}
            if not own:
                self._voices.forget(job.name)
            self._parts[job.name] = self._place(
                job, own, *ways.get(job.name, (Steering.SHARE, Rule()))
            )
        for name in {job.owner or job.name for job in parts}:
            self._send(name)

    def _steering(self, job: JobState) -> tuple[Steering, Rule]:
        model = self._forecasts.get(job.name)
        if job.plain or (self._policy.uses_claims and not model):
            return Steering.SHARE, Rule()
        steering, rule = Steering.UNPLANNED, Rule()
        if model and self._policy.paces:
            steering, rule = self._policy.steering(model, alone=job.name not in self._planned)
        if steering in (Steering.UNPLANNED, Steering.GRANTS) and not job.takes_grants:
            return Steering.SHARE, Rule()
        return steering, rule

    def _role(self, job: JobState, way: tuple[Steering, Rule] | None) -> Role:
        model = self._forecasts.get(job.name)
        if not (model and self._policy.uses_claims):
            return Role.NONE
        if job.owner:
            return Role.GIVES_WAY
        if way and way[0] is Steering.TURNS:
            return Role.TAKES_TURNS
        return Role.LISTENS if job.listens else Role.SPEAKS

    def _contender(self, job: JobState, role: Role, due: float) -> Contender:
        (rates, load), links = job.full_speed(self._capacity), set(self._crowding.links(job.name))
        shares, by_host = {n: s for n, s in load if n in links}, dict[str, Counter[Link]]()
        for transfer, rate in rates.items():
            # A host that has not reported would get no plan for its exchange, so could not speak.
            if job.owner or transfer.key.src in job.reports:
                for link in shares.keys() & transfer.links:
                    by_host.setdefault(transfer.key.src, Counter())[link] += round(rate)
        main = job.main_report
        return Contender(job.name, shares, by_host, main.host if main else "", role, due)

    def _is_new(self, speaker: Speaker) -> bool:
        return not self._jobs[speaker[0]].plans.get(speaker[1], Plan()).voices

    def _place(
        self, job: JobState, seats: dict[str, Seat], steering: Steering, rule: Rule
    ) -> dict[str, Plan]:
        """By host, as if each of a job's parts were a job of its own."""
        rates, links = Counter[str](), set(self._crowding.links(job.name))
        if seats or steering is Steering.CLASSES:
            for transfer, rate in job.full_speed(self._capacity)[0].items():
                rates[transfer.key.src] += round(rate)
        plans = {}
        for host, transfers in job.by_host.items():
            if seat := seats.get(host):
                free = frozenset(
                    k.serial for k, t in transfers.items() if links.isdisjoint(t.links)
                )
                obeys = steering is Steering.TURNS or (job.owner and not job.plain)
                part = Part(rates[host], seat.contests) if obeys else Part()
                part = part._replace(rate=rates[host]) if seat.own_voice else part
                plans[host] = Plan(steering, rule, part, Part(), Part(), *seat[1:], free)
            elif steering is Steering.TURNS:
                plans[host] = Plan(Steering.SHARE)
            else:
                plans[host] = Plan(steering, rule, Part(rates[host]))
        return plans

    def _send(self, name: JobName) -> None:
        """Joins the plans of a job's parts."""
        parts = parts_of(self._jobs, name)
        by_part = [self._parts.get(name.part(traffic), {}) for traffic in Traffic]
        for host in {h for part in parts for h in (part.by_host if part.owner else part.reports)}:
            plan, up, down = own = [each.get(host, Plan(Steering.SHARE)) for each in by_part]
            plan = plan._replace(
                uploads=up.exchange,
                downloads=down.exchange,
                voices=tuple(dict.fromkeys(voice for each in own for voice in each.voices)),
                free_transfers=plan.free_transfers | up.free_transfers,
            )
            if not _are_alike(plan, parts[0].plans.get(host, Plan())):
                parts[0].plans[host] = self.new_plans[name, host] = plan


def _are_alike(a: Plan, b: Plan) -> bool:
    return a.scaled(0) == b.scaled(0) and all(
        math.isclose(one.rate, other.rate, rel_tol=SIMILAR / 3)
        for one, other in zip(a.parts, b.parts, strict=True)
    )


def _still_holds(before: _Planned | None, now: _Planned) -> bool:
    return before is not None and before[1:] == now[1:] and before.job.resembles(now.job)
