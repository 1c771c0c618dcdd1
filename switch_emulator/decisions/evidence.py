"""Gathers from the record what each job is judged on."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from mlcc.model import PAYLOAD, JobName, Link, opposite
from switch_emulator.cluster import Cluster, Job
from switch_emulator.diagnosis import Evidence, Use

Traffic = defaultdict[Link, list[tuple[JobName | None, Use]]]
"""What each link carries, and for which job."""


def gather_traffic(cluster: Cluster, traffic: Traffic) -> Iterator[None]:
    """It pauses at yields."""
    for use in cluster.others.uses:
        traffic[use.link].append((None, use))
    for part in list(cluster.scheduler.jobs.values()):
        if part.awake and part.transfers:
            name, transfers = part.owner or part.name, part.transfers.values()
            host = max(transfers, key=lambda t: t.mean_rate).key.src if part.owner else ""
            for link, rate in part.carried((t, t.mean_rate) for t in transfers).items():
                use = Use(link, rate, name.label, host=host, is_exchange=not part.owner)
                traffic[link].append((name, use))
        yield


def evidence_of(cluster: Cluster, job: Job, traffic: Traffic) -> Evidence:
    state = cluster.scheduler.jobs.get(job.name)
    job.tallies.keep(state.by_host if state else ())
    windows, links = dict(job.tallies.windows), cluster.links
    crossed = {link for window in windows.values() for flow in window.flows for link in flow.links}
    crossed |= set(map(opposite, crossed))
    # A rate that is measured lower is what is to be explained.
    rates = {
        n: rate * PAYLOAD for n in crossed if (rate := max(links.given_rate(n), links.rate(n)))
    }
    uses = [
        use._replace(is_own=True) if owner == job.name else use
        for link in sorted(crossed)
        for owner, use in traffic.get(link, ())
        if owner != job.name or not use.is_exchange
    ]
    return Evidence(windows, dict(job.tallies.stalls), rates, uses, links.has_layout)


def joined(own: Evidence, others: Iterable[Evidence]) -> Evidence:
    """Each switch knows its own hosts, and what they send."""
    for other in others:
        own = Evidence(
            {**other.windows, **own.windows},
            {**other.stalls, **own.stalls},
            {**other.rates, **own.rates},
            [*own.uses, *other.uses],
            own.has_topology,
        )
    return own
