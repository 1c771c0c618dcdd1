"""The record itself, and what has changed in it."""

import math
from collections import OrderedDict
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field

from mlcc.model import Demand, JobName, Plan, Topology, Traffic, Transfer
from switch_emulator.checks import Reason, Record, Trials, Why
from switch_emulator.cluster.hosts import Host, Hosts
from switch_emulator.cluster.job import Job
from switch_emulator.cluster.links import Links
from switch_emulator.cluster.others import OtherTraffic
from switch_emulator.placement import Adviser, Routes
from switch_emulator.scheduler import Ceilings, Crowding, Policy, Scheduler


@dataclass
class Changes:
    """What agents and the log have yet to be told."""

    ceilings: Ceilings = field(default_factory=dict)
    plans: dict[tuple[JobName, str], Plan] = field(default_factory=dict)
    moves: dict[Transfer, str] = field(default_factory=dict)
    """To the path of that spine."""
    timekeepers: list[str] = field(default_factory=list)
    """Hosts that should now report sooner."""
    verdicts: list[tuple[JobName, Reason | None]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    failures: list[tuple[list[JobName], Exception]] = field(default_factory=list)


class Cluster:
    def __init__(
        self, topology: Topology, policy: Policy, *, checks: bool, observing: bool = False
    ) -> None:
        """Without `checks`, rates are believed and all jobs are steered, as rival policies do."""
        self.checks, self.is_observing = checks, observing
        self.links = Links(topology)
        self.hosts = Hosts(self.links)
        self.jobs: dict[JobName, Job] = {}
        self.groups = Crowding()
        """Of the jobs that may be steered, whether they are or not."""
        self.others = OtherTraffic(self.links, self.hosts)
        self.routes = Routes(self.links.topology, lambda text: self.changes.warnings.append(text))
        self.adviser = Adviser(
            self.links.topology, lambda: [j.forecast for j in [*self.jobs.values()]]
        )
        self.scheduler = Scheduler(
            self.links.topology,
            policy,
            lambda first: self.starts_plain(first.job),
            lambda names, error: self._failures.append((names, error)),
        )
        self.scheduler.on_change = self.note_event
        self.scheduler.is_elsewhere = self.hosts.is_elsewhere
        self.changes = Changes()
        self.unheard: dict[Host, Collection[str]] = {}
        """The hosts whose claims do not reach each of these."""
        self.events: OrderedDict[JobName, None] = OrderedDict()
        """Jobs that have come, gone or changed, and wait for a review."""
        self.unsaved: set[Record] = set()
        self.errors = 0
        self.is_paused = False
        self.storm_until = -math.inf
        """Until then, many hosts are reconnecting."""
        self._paused_jobs: Set[JobName] = set()
        self._waiting: list[Demand] = []
        self._failures: list[tuple[Sequence[JobName], Exception]] = []

    def job(self, now: float, name: JobName) -> Job:
        if name not in self.jobs:
            self.jobs[name] = Job(name, Trials(name), now)
        return self.jobs[name]

    def names(self) -> list[JobName]:
        """Of the jobs, with those that have left since their last review."""
        parts = self.scheduler.jobs.values()
        return list(dict.fromkeys(self.jobs) | {part.owner or part.name: None for part in parts})

    def order(self, name: JobName) -> Reason | None:
        """The operator's, against steering the job; or else that it cannot be steered at all."""
        if self.is_observing:
            return Reason(Why.OBSERVING)
        if self.is_paused or name in self._paused_jobs:
            return Reason(Why.PAUSED)
        return Reason(Why.COUNTED) if name in self.jobs and self.jobs[name].is_counted else None

    def reason(self, name: JobName) -> Reason | None:
        """Why the job is left to plain TCP."""
        return self.order(name) or (self.jobs[name].reason if name in self.jobs else None)

    def starts_plain(self, name: JobName) -> bool:
        return self.checks or bool(self.order(name))

    def warnings(self, now: float) -> list[str]:
        suspended = [(j.name.label, why) for j in self.jobs.values() if (why := j.suspension(now))]
        jobs = [f"job {label!r} is not steered: {why}" for label, why in suspended]
        return [*self.links.warnings(), *jobs, *self.routes.warnings(now)]

    def note_event(self, name: JobName) -> None:
        self.events[name] = None

    def obey(
        self, now: float, is_paused: bool, paused: Set[JobName], weights: Mapping[JobName, float]
    ) -> None:
        """The operator's orders: for all jobs, and for single ones."""
        changed = {name for name, _ in self.scheduler.weights.items() ^ weights.items()}
        changed.update(paused ^ self._paused_jobs, self.names() * (is_paused != self.is_paused))
        self.is_paused, self._paused_jobs = is_paused, paused
        self.scheduler.weights = dict(weights)
        for name in sorted(changed):
            self.note_event(name)
            if self.order(name):
                self.scheduler.set_plain(now, name, True)
            self.scheduler.reconsider(now, name)

    def _suspend(self, now: float, name: JobName, reason: Reason) -> bool:
        """Leaves the job to plain TCP for a while. Returns False if it is suspended already."""
        if (job := self.job(now, name)).suspension(now):
            return False
        job.suspend(now, reason)
        self.note_event(name)
        return True

    def submit(
        self, now: float, demands: Iterable[Demand], closed: Sequence[Transfer] = ()
    ) -> None:
        """Demands wait for `schedule`, so that those of a ring are decided together."""
        if closed:
            self.schedule(now)  # first, or a waiting demand would open its transfer again
            self.scheduler.queue(self.scheduler.handle(now, demands, closed))
        else:
            self._waiting += demands

    def schedule(self, now: float) -> None:
        demands, self._waiting = self._waiting, []
        if demands:
            self.scheduler.queue(self.scheduler.handle(now, demands))

    def take_changes(self, now: float) -> Changes:
        """Call this after any change, and at the scheduler's `next_alarm`."""
        self.schedule(now)
        self.scheduler.queue(self.scheduler.wake(now))
        while self._failures:
            parts, error = self._failures.pop()
            names = sorted({part.part(Traffic.EXCHANGE) for part in parts})
            reason = Reason(Why.FAILED, (type(error).__name__,))
            self.errors += 1
            if names := [name for name in names if self._suspend(now, name, reason)]:
                self.changes.failures.append((names, error))
        changes, self.changes = self.changes, Changes()
        changes.ceilings, changes.plans = self.scheduler.take_planned()
        return changes
