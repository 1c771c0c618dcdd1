"""A review decides whether a group of jobs is steered, and then has its plans made.

Each job gets the first of these that applies:

    the operator has paused it, or the switch only observes    plain TCP
    it is RDMA that only counters show                         left as it is
    its planning has failed, or its claims do not arrive       plain TCP, until that has passed
    the policy is a rival's, which is not checked              steered
    it meets no other job                                      plain TCP
    otherwise                                                  as its group's trial says

Its background traffic is in no trial, and is held in all but the first three cases.
"""

from collections.abc import Generator, Sequence
from contextlib import suppress

from mlcc.model import UNKNOWN, Carrier, JobName, Link, Steering, Transfer, lossless_class
from switch_emulator.checks import Member, Reason, Why, decide
from switch_emulator.cluster import Cluster, Job
from switch_emulator.decisions.measures import follow_rates, follow_unheard
from switch_emulator.scheduler import JobState, forecast

MEASURED_IF_SMALL, MEASURED_IF_LARGE = 64, 2
"""The hosts of a job whose bursts measure its links in one review, by the cluster's size. The
others have their turn in the next."""

Steps = Generator[None, float, None]
"""Slow work. Send it the time at each yield, where the record may also be changed."""

_Group = dict[Job, JobState]

_NO_RULE, _BASELINE = Reason(Why.NO_RULE), Reason(Why.BASELINE)


def finish(steps: Steps, now: float) -> None:
    """For a caller whose time stands still."""
    with suppress(StopIteration):
        next(steps)
        while True:
            steps.send(now)


def sweep(cluster: Cluster) -> Steps:
    """Reviews all jobs, for what only time tells."""
    reviewed: set[JobName] = set()
    for name in cluster.names():
        if name not in reviewed:
            yield from review(cluster, name, reviewed)


def review(cluster: Cluster, name: JobName, reviewed: set[JobName]) -> Steps:
    """Of the job's group, whose jobs it adds to `reviewed`."""
    scheduler, now = cluster.scheduler, (yield)
    if now < cluster.storm_until and _lacks_hosts(scheduler.jobs.get(name)):
        return
    changed, seen = set[JobName](), set[JobName]()
    while unseen := [each for each in cluster.groups.group(name) if each not in seen]:
        for each in unseen:
            seen.add(each)
            changed |= _update_load(cluster, now, cluster.job(now, each))
            now = yield
    most = MEASURED_IF_LARGE if scheduler.interval_s else MEASURED_IF_SMALL
    yield from cluster.links.meter.measure(now, cluster.others.unreported, sorted(seen), most)
    now = yield
    follow_rates(cluster, now)
    members = cluster.groups.group(name)
    reviewed.update(members)
    for each in members:
        cluster.events.pop(each, None)
    for each in sorted(changed.difference(members)):
        cluster.note_event(each)
    jobs = filter(None, map(cluster.jobs.get, members))
    group = {job: parts[0] for job in jobs if (parts := scheduler.parts(job.name))}
    if cluster.checks and cluster.groups.links(name):
        _try(cluster, now, group)
    else:
        for job in group:
            _hold(cluster, now, job)
    for job in group:
        _account(cluster, now, job)
    yield from scheduler.plan_for(now, [job.name for job in group])


def lossless_classes(cluster: Cluster, max_weight: float) -> Sequence[int]:
    """For RDMA jobs, without those that only a weight above the limit would get."""
    classes = cluster.links.topology.lossless
    if not classes or cluster.is_observing or cluster.is_paused:
        return ()
    return classes[classes.index(lossless_class(classes, max_weight)) :]


def _lacks_hosts(job: JobState | None) -> bool:
    """In a reconnect storm they are on their way, and a trial of a part of it would be lost."""
    return bool(job and job.plain and any(key.dst.startswith(UNKNOWN) for key in job.transfers))


def _update_load(cluster: Cluster, now: float, job: Job) -> set[JobName]:
    """Returns the jobs whose rivals change with it."""
    cluster.scheduler.survey(now, job.name)
    parts, capacity = cluster.scheduler.parts(job.name), cluster.scheduler.capacity
    before, latest, load = job.forecast, None, list[tuple[Link, float]]()
    job.is_awake = any(part.awake and not part.owner for part in parts)
    latest = forecast(parts[0], capacity) if job.is_awake else None
    if job.is_awake:
        load += parts[0].full_speed(capacity)[1]
    job.is_counted = any(
        p.rdma and any(k.carrier is Carrier.COUNTED for k in p.transfers) for p in parts
    )
    job.forecast = latest
    follow_unheard(cluster, now, job, parts)
    if before and not latest:
        cluster.adviser.remember(before)
    is_held = bool(cluster.order(job.name) or job.suspension(now))
    is_exception = is_held and not (cluster.is_paused or cluster.is_observing)
    cluster.others.note_job(now, job, parts, {link for link, _ in load if is_exception})
    cluster.routes.note_job(job.name, load, job.duty)
    if not parts:
        _set_timekeeper(cluster, job, "")
        del cluster.jobs[job.name]
        cluster.links.meter.forget_job(now, job.name)
    return cluster.groups.set_load(job.name, () if is_held else load)


def _try(cluster: Cluster, now: float, group: _Group) -> None:
    def is_movable(key: Transfer) -> bool:
        host = cluster.hosts.connected.get(key.src)
        return host is not None and key.serial in host.movable

    _set_settings(cluster, now, group)
    has_no_rule = {job: job.reason == _NO_RULE for job in group}
    if not any(state.plain for state in group.values()):
        steerings = {plan.steering for state in group.values() for plan in state.plans.values()}
        has_no_rule = dict.fromkeys(group, steerings == {Steering.SHARE})
    members = [_as_member(job, state) for job, state in group.items()]
    reason = decide(now, members, cluster.scheduler.interval_s)
    for job, state in group.items():
        is_new = bool(reason) != bool(job.reason) or job.reason == _BASELINE != reason
        if is_new and not has_no_rule[job]:
            cluster.changes.verdicts.append((job.name, reason))
        job.reason = _NO_RULE if has_no_rule[job] else reason
        order = cluster.order(job.name)
        cluster.scheduler.set_plain(now, job.name, bool(reason or order), whole=bool(order))
        main = state.main_report if job.trials.awaits_samples else None
        _set_timekeeper(cluster, job, main.host if main else "")
        if not cluster.order(job.name):
            cluster.changes.moves.update(cluster.routes.moves(now, state, job.duty, is_movable))


def _set_settings(cluster: Cluster, now: float, group: _Group) -> None:
    """A trial holds for one set of rivals, with or without other traffic. Their turns become
    others when a weight changes, or when a newcomer's iteration is first seen."""
    states = {job.name: state for job, state in group.items()}
    terms_of = {job.name: (state.weight, bool(job.trials.samples)) for job, state in group.items()}
    for job, state in group.items():
        rivals = frozenset(cluster.groups.rivals(job.name) & states.keys() | {job.name})
        has_others = cluster.others.is_on(n for t in state.transfers.values() for n in t.links)
        since = now if has_others else max(states[rival].woke_at for rival in rivals)
        job.trials.set_setting(now, (rivals, has_others), since)
        terms, before = {rival: terms_of[rival] for rival in rivals}, job.group_terms
        if changed := [name for name in terms if before.get(name, terms[name]) != terms[name]]:
            has_new_weight = any(before[name][0] != terms[name][0] for name in changed)
            job.trials.change_plan(now, everywhere=has_new_weight)
        job.group_terms = terms
        job.trials.add_bytes(now, state.main_bytes, cluster.scheduler.interval_s)


def _as_member(job: Job, state: JobState) -> Member:
    alone = job.forecast
    phases = report.phases if (report := state.main_report) else None
    return Member(
        job.trials,
        state.weight,
        state.sockets,
        alone.period_s / phases.volume if alone and phases else 0.0,
        alone is None or alone.settled,
    )


def _hold(cluster: Cluster, now: float, job: Job) -> None:
    """For a job that is in no trial."""
    job.reason = held = cluster.order(job.name) or job.suspension(now)
    if cluster.checks and not held and job.name in cluster.scheduler.jobs:
        alone = Why.NO_TOPOLOGY if cluster.links.lacks_topology else Why.ALONE
        job.reason = Reason(alone if job.is_awake else Why.ASLEEP)
    job.trials.hold(now)
    _set_timekeeper(cluster, job, "")
    listens = bool(held and held is job.unheard)
    cluster.scheduler.set_plain(now, job.name, bool(job.reason), whole=bool(held), listens=listens)


def _set_timekeeper(cluster: Cluster, job: Job, host: str) -> None:
    if job.timekeeper != host:
        cluster.hosts.await_samples(job.timekeeper, job.name, False)
    job.timekeeper = host
    if cluster.hosts.await_samples(host, job.name, True):
        cluster.changes.timekeepers.append(host)


def _account(cluster: Cluster, now: float, job: Job) -> None:
    """Adds the time since the job's last review to its record."""
    elapsed_s, job.accounted_at = max(0.0, now - job.accounted_at), now
    if not job.is_awake:
        return
    record, was_steered, job.is_steered = job.trials.record, job.is_steered, not job.reason
    record.seconds += elapsed_s
    record.steered_s += elapsed_s * was_steered
    record.tried_s += elapsed_s * (was_steered or bool(job.reason and job.reason.awaits_samples))
    hosts = {host for part in cluster.scheduler.parts(job.name) for host in part.by_host}
    record.ended_at, record.gpus = now, [job.gpus.get(host, 0) for host in hosts]
    cluster.unsaved.add(record)
