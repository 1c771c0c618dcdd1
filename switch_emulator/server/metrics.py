"""The switch's status and savings as Prometheus metrics. deploy/monitoring/ is written on them."""

import math
from collections import Counter, defaultdict

from mlcc.rpc import Metric, switch_pb2


def as_metrics(
    status: switch_pb2.Status, savings: switch_pb2.Savings | None, events: Counter[str], load: float
) -> list[Metric]:
    # Not "job", which Prometheus sets to the name of what it scrapes.
    jobs = [({"name": job.name, "user": str(job.user)}, job) for job in status.jobs]
    periodic = [(labels, job) for labels, job in jobs if job.volume]
    hosts = [({"host": host.name}, host) for host in status.hosts]
    links = [({"link": link.name}, link) for link in status.links]
    unsteered = Counter[tuple[str, ...]]()  # processes come and go, so they are summed by program
    for s in status.unsteered:
        unsteered[s.host, s.nic, "in" if s.incoming else "out", s.program, s.cause] += round(s.rate)
    sender_labels = ("host", "nic", "direction", "program", "cause")
    lost = defaultdict[tuple[str, ...], float](float)
    for job in status.jobs:
        for f in job.findings:
            lost[job.name, str(job.user), f.cause, f.host, f.link, f.job or f.program] += f.cost
    finding_labels = ("name", "user", "cause", "host", "link", "culprit")
    known = savings and savings.total.verdict != switch_pb2.Saving.NOT_KNOWN_YET
    totals = [savings.total] if savings and known else []
    return [
        Metric(
            "mlcc_host_connected", "Its agent is connected", [(k, h.connected) for k, h in hosts]
        ),
        Metric(
            "mlcc_host_fallback",
            "It is not fully scheduled",
            [(k, bool(h.fallback)) for k, h in hosts],
        ),
        Metric(
            "mlcc_job_period_seconds",
            "Of an iteration",
            [(k, j.period) for k, j in jobs if j.period],
        ),
        Metric("mlcc_job_volume_bytes", "Of an iteration", [(k, j.volume) for k, j in periodic]),
        Metric(
            "mlcc_job_slowdown_ratio",
            "Its period over the best that it could do",
            [(k, j.slowdown) for k, j in jobs if j.slowdown],
        ),
        Metric(
            "mlcc_job_lost_ratio",
            "Of its time, to each cause that mlcc why names",
            [(dict(zip(finding_labels, key, strict=True)), cost) for key, cost in lost.items()],
        ),
        Metric(
            "mlcc_job_grant_bytes_per_second",
            "The lowest ceiling of its transfers, or its plan's rate",
            [(k, j.grant if j.HasField("grant") else math.inf) for k, j in jobs],
        ),
        Metric("mlcc_link_load_ratio", "Used by jobs", [(k, link.load) for k, link in links]),
        Metric(
            "mlcc_link_unsteered_load_ratio",
            "Used by other traffic, on a NIC",
            [(k, link.unsteered_load) for k, link in links],
        ),
        Metric(
            "mlcc_link_rate_bytes_per_second",
            "As measured, or else as given",
            [(k, link.rate) for k, link in links if link.rate],
        ),
        Metric(
            "mlcc_link_given_rate_bytes_per_second",
            "By the topology or the agent",
            [(k, link.given_rate) for k, link in links if link.given_rate],
        ),
        Metric(
            "mlcc_job_steered", "It is not left to plain TCP", [(k, not j.reason) for k, j in jobs]
        ),
        Metric(
            "mlcc_unsteered_bytes_per_second",
            "Of senders above 1% of their link",
            [(dict(zip(sender_labels, key, strict=True)), rate) for key, rate in unsteered.items()],
        ),
        Metric(
            "mlcc_saved_gpu_hours",
            "Over the whole history",
            [s for t in totals for s in _bounds(t.gpu_hours)],
        ),
        Metric(
            "mlcc_saved_percent",
            "Over the whole history",
            [s for t in totals for s in _bounds(t.percent)],
        ),
        Metric("mlcc_switch_paused", "The operator has paused all jobs", [({}, status.paused)]),
        Metric("mlcc_switch_warnings", "That mlcc status shows", [({}, len(status.warnings))]),
        Metric(
            "mlcc_switch_planning_errors_total",
            "Each cost some jobs their plan",
            [({}, events["errors"])],
        ),
        Metric("mlcc_switch_demands_total", "Heard from agents", [({}, events["demands"])]),
        Metric("mlcc_switch_grants_total", "Sent to agents", [({}, events["grants"])]),
        Metric("mlcc_switch_plans_total", "Sent to agents", [({}, events["plans"])]),
        Metric("mlcc_switch_lapses_total", "Agents that fell silent", [({}, events["lapses"])]),
        Metric("mlcc_switch_load_ratio", "Of a core, taken by agents' messages", [({}, load)]),
        Metric("mlcc_switch_refusals_total", "Of streams and calls", [({}, events["refusals"])]),
    ]


def _bounds(interval: switch_pb2.Interval) -> list[tuple[dict[str, str], float]]:
    figures = {"estimate": interval.value, "low": interval.low, "high": interval.high}
    return [({"bound": bound}, figure) for bound, figure in figures.items()]
