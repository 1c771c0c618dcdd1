"""Acts on what hosts measure: jobs' samples, links' rates, and claims that do not arrive."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from mlcc.model import EVERYONE, JobReport, Link, Span
from switch_emulator.checks import Reason, Route, Why
from switch_emulator.cluster import Cluster, Host, Job
from switch_emulator.scheduler import JobState

NEW_RATE = 0.15
"""After a link's rate has moved by this share, what steering achieved before says nothing."""


class Measures(NamedTuple):
    """What comes with a report, as in proto/switch.proto but on the switch's clock."""

    bursts: Sequence[Span]
    samples: Sequence[Span]
    burst_start: float
    gpus: int = 0
    qos: str = ""

    def without_sizes(self) -> "Measures":
        """Bursts at a wrong time could seem to overlap others, and their link to be faster."""
        return self._replace(bursts=[burst._replace(size=0) for burst in self.bursts])


def enter_report(cluster: Cluster, now: float, report: JobReport, measures: Measures) -> None:
    cluster.schedule(now)  # the demands first, since a job is known by them
    cluster.scheduler.report(report)
    state = cluster.scheduler.jobs.get(report.job)
    if state is None or report.host not in state.reports:
        return
    job, samples = cluster.job(now, report.job), measures.samples
    job.gpus[report.host], job.qos = measures.gpus, measures.qos or job.qos
    if cluster.checks:
        sender, routes = (job.name, report.host), _routes_of(state, report.host)
        cluster.links.meter.record(sender, routes, measures.bursts, measures.burst_start)
    if samples and (main := state.main_report) and main.host == report.host:
        if not job.trials.samples:  # it may have run before this switch heard of it
            state.woke_at = min(state.woke_at, samples[0].start)
        job.trials.add_samples(samples)
        if job.timekeeper and job.trials.has_enough_samples:
            cluster.note_event(job.name)


def enter_unheard(cluster: Cluster, host: Host, unheard: Collection[str]) -> None:
    if cluster.unheard.pop(host, None) or unheard:
        for name in sorted(host.jobs):
            cluster.note_event(name)
    if unheard:
        cluster.unheard[host] = set(unheard)


def follow_unheard(cluster: Cluster, now: float, job: Job, parts: Sequence[JobState]) -> None:
    """Without some hosts' claims, the job would keep short windows for nothing."""
    before, job.unheard = job.unheard, None
    for host, unheard in cluster.unheard.items() if parts else ():
        voices = plan.voices if (plan := parts[0].plans.get(host.name)) else ()
        if speakers := {voice.host for voice in voices}.intersection(unheard):
            job.unheard = Reason(Why.UNHEARD, (min(speakers), host.name, host.relay))
    if job.unheard and not before:
        cluster.changes.warnings.append(f"job {str(job.name)!r}: {job.unheard}")
        for rival in filter(None, map(cluster.jobs.get, cluster.groups.rivals(job.name))):
            rival.trials.change_plan(now)  # their latest samples were not of turns


def follow_links(cluster: Cluster, now: float, interval_s: float) -> None:
    """Call this every PLAN_EVERY_S, with the longest report interval that is in force."""
    cluster.scheduler.interval_s = cluster.links.meter.interval_s = interval_s
    cluster.others.update(now)
    cluster.routes.expire(now)
    cluster.links.meter.doubt(now, cluster.others.unreported)
    follow_rates(cluster, now)
    cluster.changes.warnings += cluster.links.find_wrong_rates(now)


def follow_rates(cluster: Cluster, now: float) -> None:
    links, scheduler = cluster.links, cluster.scheduler
    links.follow_meter()
    if not (links.changed or links.has_new_layout):
        return
    changed, capacity = None if links.has_new_layout else links.changed, scheduler.capacity
    links.changed, links.has_new_layout = set(), False
    before = {link: capacity[link] for link in changed or capacity if link in capacity}
    for name in scheduler.follow_topology(now, changed):
        parts = scheduler.parts(name)
        crossed = {n for part in parts for t in part.transfers.values() for n in t.links}
        rates = [(before.get(n, capacity[n] if changed else 0), capacity[n]) for n in crossed]
        if not all(math.isclose(old, new, rel_tol=NEW_RATE) for old, new in rates):
            cluster.job(now, name).trials.change_rate(now)
        cluster.note_event(name)


def _routes_of(job: JobState, host: str) -> dict[Link, Route]:
    """Of a merged transfer, only the first link is known to carry it."""
    transfers = list(job.by_host[host].values())
    if len(transfers) == 1 and transfers[0].key.dst != EVERYONE:
        return dict.fromkeys(transfers[0].links, Route(1.0, True))
    known = all(transfer.usual_volume for transfer in transfers)
    # As rates, since some may still have an iteration that the host has since corrected.
    amounts = [t.usual_volume / (t.progress.period_s or 1) if known else 1 for t in transfers]
    volumes, crossings = dict[Link, float](), Counter[Link]()
    for transfer, amount in zip(transfers, amounts, strict=True):
        links = transfer.links[:1] if transfer.key.dst == EVERYONE else transfer.links
        volumes |= {link: volumes.get(link, 0.0) + amount for link in links}
        crossings.update(links)
    total = sum(amounts)
    phases = report.phases if (report := job.reports.get(host)) else None
    alike = bool(known and phases and len(phases.sizes) == 1)
    return {
        link: Route(volume / total, alike or crossings[link] == len(transfers))
        for link, volume in volumes.items()
    }
