"""What the switch shows of itself."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Iterator

from mlcc.model import LISTED_SHARE, PAYLOAD, Link, Steering, explain
from mlcc.rpc import phases_to_wire, switch_pb2
from switch_emulator.scheduler import JobState, Scheduler, TransferState, forecast
from switch_emulator.server.hosts import Hosts
from switch_emulator.server.links import Links
from switch_emulator.server.loads import load_of
from switch_emulator.server.messages import split_job
from switch_emulator.server.supervisor import Supervisor

JOBS_PER_SLICE, HOSTS_PER_SLICE = 2, 200
"""Then events get their turn."""


async def describe_status(rates: Links, hosts: Hosts, supervisor: Supervisor) -> switch_pb2.Status:
    topology, scheduler = rates.topology, supervisor.scheduler
    status = switch_pb2.Status(
        paused="" in supervisor.orders.paused,
        warnings=[*rates.warnings(), *supervisor.warnings()],
        unsteered=_unsteered(rates, supervisor),
    )
    for i, host in enumerate(hosts.names, start=1):
        if i % HOSTS_PER_SLICE == 0:
            await asyncio.sleep(0)
        rack, pod = topology.place(host)
        connected, fallback = host in hosts.agents, hosts.fallback(host)
        status.hosts.add(name=host, rack=rack, pod=pod, connected=connected, fallback=fallback)
    status.classes.extend(topology.classes)

    parts: dict[str, list[JobState]] = {}  # a job's exchange, and then its side traffic
    for _, job in sorted(scheduler.jobs.items()):
        parts.setdefault(job.owner or job.name, []).append(job)
    links: dict[Link, switch_pb2.LinkStatus] = {}
    wanted: dict[Link, float] = {}
    for i, (name, (job, *side)) in enumerate(parts.items()):
        if i % JOBS_PER_SLICE == 0:
            await asyncio.sleep(0)
        if not job.transfers:  # it has left meanwhile
            continue
        load = load_of(job, scheduler.capacity) if job.awake else ()
        for part in (job, *side):
            carried = part.carried((t, _mean_rate(t)) for t in part.transfers.values())
            for link, rate in (dict.fromkeys(dict(load), 0.0) | carried).items():
                if link not in links:
                    links[link] = _describe_link(link, rates, supervisor)
                if job.awake and links[link].rate:
                    links[link].load += rate / PAYLOAD / links[link].rate
        for link, share in load:
            links[link].jobs.append(len(status.jobs))
            wanted[link] = wanted.get(link, 0.0) + share
            links[link].contended = wanted[link] > 1.001
        status.jobs.append(_describe_job(name, [job, *side], scheduler))
        status.jobs[-1].reason = supervisor.reason(name)
        status.jobs[-1].gpus, status.jobs[-1].qos = supervisor.allocation(name)
        status.warnings.extend(_class_warnings(name, job) if topology.classes else ())
    status.links.extend(links[name] for name in sorted(links))
    return status


def _class_warnings(key: str, job: JobState) -> Iterator[str]:
    if ignored := [report for _, report in sorted(job.reports.items()) if report.classes_ignored]:
        remedy = "check the fabric's queues"
        if tunnel := ignored[0].unmarked_tunnel:
            remedy = f"make the tunnel {tunnel} copy each packet's DSCP, as with `tos inherit`"
        yield (
            f"job {split_job(key)[1]!r} gains nothing by the first class on its way from "
            f"{ignored[0].host}, so it is steered without classes; {remedy}"
        )


def _describe_link(link: Link, links: Links, supervisor: Supervisor) -> switch_pb2.LinkStatus:
    rate, others = links.rate(link), supervisor.others.rates.get(link, 0.0)
    return switch_pb2.LinkStatus(
        name=link,
        rate=rate,
        given_rate=links.given_rate(link),
        unsteered_load=others / rate if rate else 0.0,
    )


def _mean_rate(transfer: TransferState) -> float:
    if transfer.usual_volume and transfer.mean_period_s:
        return transfer.usual_volume / transfer.mean_period_s
    return transfer.progress.rate


def _describe_job(key: str, parts: list[JobState], scheduler: Scheduler) -> switch_pb2.JobStatus:
    (user, name), job = split_job(key), parts[0]
    sending = any(transfer.sending for transfer in job.transfers.values())
    entry = switch_pb2.JobStatus(name=name, user=user, weight=job.weight, sending=sending)
    volumes: Counter[str] = Counter()
    for part in parts:
        for route, transfer in sorted(part.transfers.items()):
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
                rate=_mean_rate(transfer),
            )
    if grants := [t.grant for t in entry.transfers if t.HasField("grant") and not t.side]:
        entry.grant = min(grants)
    steerings = {plan.steering for plan in job.plans.values()} - {Steering.UNPLANNED}
    unplanned = Steering.GRANTS if grants else Steering.SHARE
    steering = Steering.SHARE if job.plain else max(steerings, default=unplanned)
    entry.steering = steering.value  # type: ignore[assignment]
    if not grants and steering in (Steering.TURNS, Steering.CLASSES):
        entry.grant = min(plan.rate for plan in job.plans.values()) / PAYLOAD
    if not job.owner and (alone := forecast(job, scheduler.capacity)):
        report, largest = job.main_report, max(job.transfers.values(), key=lambda t: t.usual_volume)
        if period_s := report.period_s if report else largest.mean_period_s:
            entry.volume = volumes[report.host] if report else max(volumes.values())
            entry.period = period_s
            entry.slowdown = max(1.0, period_s / alone.period_s)
        if period_s and report and report.phases:
            entry.bursts = len(report.phases.sizes)
            entry.phases.CopyFrom(phases_to_wire(report.phases))
    return entry


def _unsteered(links: Links, supervisor: Supervisor) -> Iterator[switch_pb2.Unsteered]:
    for agent, sender in sorted(supervisor.others.senders(), key=lambda pair: pair[0].host):
        rate = links.rate(agent.link_of(sender))
        if sender.rate >= LISTED_SHARE * rate:
            entry = switch_pb2.Unsteered()
            entry.CopyFrom(sender)
            entry.host, entry.share = agent.host, sender.rate / rate if rate else 0.0
            entry.reason, entry.remedy = explain(sender.cause)
            yield entry


def describe_timeline(
    status: switch_pb2.Status, links: Links, scheduler: Scheduler
) -> list[list[tuple[float, float]]]:
    """For each job, its main host's bursts: how long ago each began, and how long it lasted."""
    now, rows = time.monotonic(), []
    for entry in status.jobs:
        job = scheduler.jobs.get(key := f"{entry.user}/{entry.name}")
        report = job and (job.main_report or next(iter(job.reports.values()), None))
        bursts = links.meter.bursts(key, report.host) if report else []
        rows.append([(round(now - b.start, 4), round(b.seconds, 4)) for b in bursts if b.size])
    return rows
