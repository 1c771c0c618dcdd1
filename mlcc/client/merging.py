"""Joins the answers of switches that share a cluster. A job may be in several of them."""

import math
from collections.abc import Sequence

from mlcc.rpc import switch_pb2

_Saving = switch_pb2.Saving


def merge_statuses(parts: Sequence[switch_pb2.Status]) -> switch_pb2.Status:
    if len(parts) == 1:
        return parts[0]
    first = parts[0]
    whole = switch_pb2.Status(
        policy=first.policy,
        observing=first.observing,
        classes=first.classes,
        paused=first.paused,
        switches=first.switches,
        warnings=dict.fromkeys(warning for part in parts for warning in part.warnings),
        unsteered=[sender for part in parts for sender in part.unsteered],
    )
    hosts = sorted((host for part in parts for host in part.hosts), key=lambda h: h.connected)
    whole.hosts.extend(host for _, host in sorted({host.name: host for host in hosts}.items()))
    index: dict[tuple[int, str], int] = {}
    for job in sorted((job for part in parts for job in part.jobs), key=lambda j: (j.user, j.name)):
        if index.setdefault((job.user, job.name), len(whole.jobs)) == len(whole.jobs):
            whole.jobs.append(job)
        else:
            _add_job(whole.jobs[-1], job)
    links: dict[str, switch_pb2.LinkStatus] = {}
    for part in parts:
        for link in part.links:
            jobs = {index[part.jobs[i].user, part.jobs[i].name] for i in link.jobs}
            if (known := links.setdefault(link.name, link)) is not link:
                jobs.update(known.jobs)
                known.load += link.load
                known.unsteered_load += link.unsteered_load
                known.contended |= link.contended
            known.jobs[:] = sorted(jobs)
    whole.links.extend(link for _, link in sorted(links.items()))
    return whole


def merge_savings(parts: Sequence[switch_pb2.Savings]) -> switch_pb2.Savings:
    if len(parts) == 1:
        return parts[0]
    jobs: dict[tuple[int, str], list[_Saving]] = {}
    for job in (job for part in parts for job in part.jobs):
        jobs.setdefault((job.user, job.name), []).append(job)
    sums = [_sum(own) for own in jobs.values()]
    sums.sort(key=lambda job: -job.used_gpu_hours)
    return switch_pb2.Savings(
        since=min((part.since for part in parts if part.since), default=0),
        simulated=parts[0].simulated,
        total=_sum([part.total for part in parts]),
        jobs=sums,
        warnings=[warning for part in parts for warning in part.warnings],
        switches=parts[0].switches,
    )


def merge_whys(parts: Sequence[switch_pb2.Why]) -> switch_pb2.Why:
    """Switches that share a job judge it on the same evidence, so they mostly find the same."""
    jobs: dict[tuple[int, str], switch_pb2.Pace] = {}
    for job in sorted((j for part in parts for j in part.jobs), key=lambda j: -j.slowdown):
        if (known := jobs.setdefault((job.user, job.name), job)) is not job:
            known.has_ended &= job.has_ended
            known.findings.extend(
                [new for new in job.findings if not any(_is_same(new, f) for f in known.findings)]
            )
    warnings = dict.fromkeys(warning for part in parts for warning in part.warnings)
    return switch_pb2.Why(jobs=[job for _, job in sorted(jobs.items())], warnings=warnings)


def _is_same(one: switch_pb2.Finding, other: switch_pb2.Finding) -> bool:
    overlap = max(one.since, other.since) < min(one.until or math.inf, other.until or math.inf)
    return overlap and one.cause == other.cause


def _add_job(job: switch_pb2.JobStatus, part: switch_pb2.JobStatus) -> None:
    """Its figures are those of the host that sends most."""
    transfers = [*job.transfers, *part.transfers]
    whole = switch_pb2.JobStatus()
    whole.CopyFrom(part if part.volume > job.volume else job)
    whole.gpus, whole.sending = job.gpus + part.gpus, job.sending or part.sending
    whole.reason = job.reason or part.reason
    del whole.transfers[:]
    whole.transfers.extend(transfers)
    job.CopyFrom(whole)


def _sum(parts: Sequence[_Saving]) -> _Saving:
    """The margins add up in full, since the parts of one job err together."""
    used = sum(part.used_gpu_hours for part in parts)
    hours = {
        end: sum(getattr(part.gpu_hours, end) for part in parts) for end in ("value", "low", "high")
    }
    percent = {end: 100 * h / max(used + h, used / 10) if used else 0 for end, h in hours.items()}
    unknown = sum(part.used_gpu_hours for part in parts if part.verdict == _Saving.NOT_KNOWN_YET)
    verdict = "SAVED" if hours["low"] > 0 else "LOST" if hours["high"] < 0 else "NOTHING"
    return _Saving(
        name=parts[0].name,
        user=parts[0].user,
        verdict="NOT_KNOWN_YET" if 2 * unknown >= used else verdict,
        gpu_hours=switch_pb2.Interval(**hours),
        percent=switch_pb2.Interval(**percent),
        used_gpu_hours=used,
        unmeasured_gpu_hours=sum(part.unmeasured_gpu_hours for part in parts),
        gpus_assumed=any(part.gpus_assumed for part in parts),
    )
