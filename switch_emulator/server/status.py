"""What the switch shows of itself."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Iterator

from mlcc.model import LISTED_SHARE, PAYLOAD, Carrier, JobName, Link, Steering, explain
from mlcc.rpc import phases_to_wire, switch_pb2
from switch_emulator.cluster import Cluster, Job
from switch_emulator.scheduler import JobState, Scheduler, forecast
from switch_emulator.server.examiner import finding_to_wire

JOBS_PER_SLICE, HOSTS_PER_SLICE = 2, 200
"""Then events get their turn."""

MAX_TIMELINES = 48

Timeline = list[tuple[float, float]]
"""A host's bursts: how long ago each began, and how long it lasted."""
Timelines = dict[str, Timeline]


async def describe_status(cluster: Cluster) -> switch_pb2.Status:
    topology, scheduler, hosts = cluster.links.topology, cluster.scheduler, cluster.hosts
    status = switch_pb2.Status(
        paused=cluster.is_paused, observing=cluster.is_observing, unsteered=_unsteered(cluster)
    )
    for i, host in enumerate(hosts.names, start=1):
        if i % HOSTS_PER_SLICE == 0:
            await asyncio.sleep(0)
        rack, pod = topology.place(host)
        connected, fallback = host in hosts.connected, hosts.fallback(host)
        status.hosts.add(name=host, rack=rack, pod=pod, connected=connected, fallback=fallback)
    status.classes.extend(topology.classes)

    parts: dict[JobName, list[JobState]] = {}  # a job's exchange, and then its background traffic
    for _, job in sorted(scheduler.jobs.items()):
        parts.setdefault(job.owner or job.name, []).append(job)
    links: dict[Link, switch_pb2.LinkStatus] = {}
    wanted: dict[Link, float] = {}
    for i, (name, (job, *side)) in enumerate(parts.items()):
        if i % JOBS_PER_SLICE == 0:
            await asyncio.sleep(0)
        if not job.transfers:  # it has left meanwhile
            continue
        load = job.full_speed(scheduler.capacity)[1] if job.awake else ()
        for part in (job, *side):
            carried = part.carried((t, t.mean_rate) for t in part.transfers.values())
            for link, rate in (dict.fromkeys(dict(load), 0.0) | carried).items():
                if link not in links:
                    links[link] = _describe_link(link, cluster)
                if job.awake and links[link].rate:
                    links[link].load += rate / PAYLOAD / links[link].rate
        for link, share in load:
            links[link].jobs.append(len(status.jobs))
            wanted[link] = wanted.get(link, 0.0) + share
            links[link].contended = wanted[link] > 1.001
        status.jobs.append(_describe_job(name, [job, *side], scheduler))
        status.jobs[-1].reason = str(cluster.reason(name) or "")
        if known := cluster.jobs.get(name):
            _add_known(status.jobs[-1], known)
    status.links.extend(links[name] for name in sorted(links))
    return status


def _describe_link(link: Link, cluster: Cluster) -> switch_pb2.LinkStatus:
    rate, others = cluster.links.rate(link), cluster.others.rates.get(link, 0.0)
    return switch_pb2.LinkStatus(
        name=link,
        rate=rate,
        given_rate=cluster.links.given_rate(link),
        unsteered_load=others / rate if rate else 0.0,
    )


def _describe_job(
    name: JobName, parts: list[JobState], scheduler: Scheduler
) -> switch_pb2.JobStatus:
    job = parts[0]
    sending = any(transfer.sending for transfer in job.transfers.values())
    entry = switch_pb2.JobStatus(
        name=name.label, user=name.user, weight=job.weight, sending=sending
    )
    volumes: Counter[str] = Counter()
    for part in parts:
        for route, transfer in sorted(part.transfers.items()):
            if route.carrier is Carrier.DOWNLOAD and not scheduler.grant(route, math.inf).side:
                continue  # it may come from a rank that has no agent
            volumes[route.src] += 0 if part.owner else transfer.usual_volume
            entry.transfers.add(
                source=route.src,
                destination=route.dst,
                sockets=transfer.sockets,
                active=transfer.sending,
                grant=None if transfer.ceiling == math.inf else transfer.ceiling / PAYLOAD,
                volume=transfer.usual_volume,
                period=transfer.progress.period_s,
                gap=transfer.progress.gap_s,
                side=bool(part.owner),
                path=route.path,
                carrier=route.carrier.value,
                rate=transfer.mean_rate,
            )
    if grants := [t.grant for t in entry.transfers if t.HasField("grant") and not t.side]:
        entry.grant = min(grants)
    steerings = {plan.steering for plan in job.plans.values()} - {Steering.UNPLANNED}
    unplanned = Steering.GRANTS if grants else Steering.SHARE
    steering = Steering.SHARE if job.plain else max(steerings, default=unplanned)
    entry.steering = steering.value  # type: ignore[assignment]
    if not grants and steering in (Steering.TURNS, Steering.CLASSES):
        rates = (plan.exchange.rate for plan in job.plans.values())
        entry.grant = min(filter(None, rates), default=0.0) / PAYLOAD
    if not job.owner and forecast(job, scheduler.capacity):
        report, largest = job.main_report, max(job.transfers.values(), key=lambda t: t.usual_volume)
        if period_s := report.period_s if report else largest.mean_period_s:
            entry.volume = volumes[report.host] if report else max(volumes.values())
            entry.period = period_s
        if period_s and report and report.phases:
            entry.bursts = len(report.phases.sizes)
            entry.phases.CopyFrom(phases_to_wire(report.phases))
    return entry


def _add_known(entry: switch_pb2.JobStatus, job: Job) -> None:
    """A fault can hide a job's phases from its agents, but not its pace."""
    entry.gpus, entry.qos, diagnosis = sum(job.gpus.values()), job.qos, job.diagnosis
    entry.slowdown = diagnosis.slowdown
    entry.findings.extend(map(finding_to_wire, diagnosis.findings))
    if entry.findings:
        entry.period = diagnosis.period_s if diagnosis.slowdown else 0.0
        sizes = (window.size / window.iterations for window in job.tallies.windows.values())
        entry.volume = max(sizes, default=entry.volume)


def _unsteered(cluster: Cluster) -> Iterator[switch_pb2.Unsteered]:
    for host, sender in sorted(cluster.others.senders(), key=lambda pair: pair[0].name):
        rate = cluster.links.rate(host.link_of(sender))
        if sender.rate >= LISTED_SHARE * rate:
            entry = switch_pb2.Unsteered(**sender._asdict())
            entry.host, entry.share = host.name, sender.rate / rate if rate else 0.0
            entry.reason, entry.remedy = explain(sender.cause)
            yield entry


def describe_timeline(status: switch_pb2.Status, cluster: Cluster) -> list[Timeline]:
    """For each job, that of its main host."""
    rows = []
    for entry in status.jobs:
        job = cluster.scheduler.jobs.get(name := JobName(entry.user, entry.name))
        report = job and (job.main_report or next(iter(job.reports.values()), None))
        rows.append(_timeline(cluster, name, report.host) if report else [])
    return rows


def describe_hosts(name: JobName, cluster: Cluster) -> Timelines:
    """Those that a finding names come first."""
    job, known = cluster.scheduler.jobs.get(name), cluster.jobs.get(name)
    named = {finding.suspect.host for finding in known.diagnosis.findings} if known else set()
    hosts = sorted(job.by_host if job else (), key=lambda host: (host not in named, host))
    return {host: _timeline(cluster, name, host) for host in sorted(hosts[:MAX_TIMELINES])}


def _timeline(cluster: Cluster, name: JobName, host: str) -> Timeline:
    now, bursts = time.monotonic(), cluster.links.meter.bursts(name, host)
    return [(round(now - b.start, 4), round(b.seconds, 4)) for b in bursts if b.size]
