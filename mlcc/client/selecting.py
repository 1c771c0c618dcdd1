"""Cuts a status down to what concerns one job or one host."""

from mlcc.model import UserError, suggest
from mlcc.rpc import switch_pb2


def select(status: switch_pb2.Status, job: str | None, host: str | None) -> switch_pb2.Status:
    """With the jobs' hosts and links, and the jobs that contend with them."""
    if host and host not in (names := [own.name for own in status.hosts]):
        raise UserError(f"the switch knows no host {host!r}; {suggest(host, names)}")
    if job and job not in (names := [own.name for own in status.jobs]):
        raise UserError(f"no job {job!r} is running; {suggest(job, names)}")
    chosen = {
        i
        for i, own in enumerate(status.jobs)
        if job in (None, own.name) and any(host in (None, t.source) for t in own.transfers)
    }
    hosts = {host} if host else {t.source for i in chosen for t in status.jobs[i].transfers}
    links = [
        link
        for link in status.links
        if chosen.intersection(link.jobs)
        and (not link.name.startswith("host/") or link.name.split("/")[1] in hosts)
    ]
    kept = sorted(chosen.union(*(link.jobs for link in links if link.contended)))

    part = switch_pb2.Status()
    part.CopyFrom(status)
    del part.jobs[:], part.links[:], part.hosts[:], part.unsteered[:]
    part.jobs.extend(status.jobs[i] for i in kept)
    part.hosts.extend(own for own in status.hosts if own.name in hosts)
    part.unsteered.extend(sender for sender in status.unsteered if sender.host in hosts)
    part.links.extend(links)
    for link in part.links:
        link.jobs[:] = [kept.index(i) for i in link.jobs if i in kept]
    return part
