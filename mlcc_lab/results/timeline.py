"""Who used each shared link when, from the bytes that arrived."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mlcc.model import EVERYONE, MAX_PEERS, Link, Topology
from mlcc_lab.results.files import Timeline
from mlcc_lab.results.summary import JobTimes
from mlcc_workloads.scenarios import JobSpec, Scenario

BINS, MIN_BIN_S = 200, 0.008
"""As many as a picture can show, each at least two of the replayer's samples."""
PERIODS = 5
"""A timeline spans about this many of the slowest job's iterations."""

MAX_LINKS = 16
"""It keeps a result and its report small."""


class Arrival(NamedTuple):
    """Bytes that arrived evenly over a span of time."""

    start_s: float
    end_s: float
    job: str
    src: str
    dst: str
    size: float


def timelines(
    scenario: Scenario, times: Sequence[JobTimes], arrivals: Iterable[Arrival]
) -> list[Timeline]:
    """Each job's share of each link, the most shared first, just before the first job stopped."""
    topology = scenario.network.topology()
    times = [job for job in times if not job.cross_size]
    span_s = PERIODS * max(job.marks_s[-1] - job.marks_s[-2] for job in times)
    bin_s = min(max(MIN_BIN_S, span_s / BINS), span_s / PERIODS)
    end_s = min(job.marks_s[-1] for job in times)
    edges = np.arange(max(0.0, end_s - span_s), end_s, bin_s)
    sizes = {
        link: {name: np.zeros(len(edges) - 1) for name in names}
        for link, names in _shared_links(scenario).items()
    }
    spreads = {job.name: _spread(job, topology) for job in scenario.jobs}
    nic_counts = {job.name: len(job.nics) for job in scenario.jobs}  # a link stands for all alike
    for arrival in arrivals:
        if arrival.end_s > edges[0] and arrival.start_s < end_s:
            binned = np.diff(np.interp(edges, [arrival.start_s, arrival.end_s], [0, arrival.size]))
            if arrival.dst == EVERYONE:
                shares = spreads[arrival.job]
            else:
                shares = dict.fromkeys(topology.path(arrival.src, arrival.dst), 1.0)
            for link in sizes.keys() & shares.keys():
                nics = nic_counts[arrival.job] if "host/" in link or scenario.network.rails else 1
                sizes[link][arrival.job] += (
                    binned * shares[link] / nics / bin_s / topology.capacity[link]
                )
    return [
        Timeline(
            link=link,
            start_s=round(float(edges[0]), 6),
            bin_s=round(bin_s, 6),
            jobs={name: own.round(3).tolist() for name, own in jobs.items()},
        )
        for link, jobs in sizes.items()
    ]


def _spread(job: JobSpec, topology: Topology) -> dict[Link, float]:
    """For a wide all-to-all, the share of all its bytes that each link carries."""
    if job.pattern != "all-to-all" or len(job.hosts) - 1 <= MAX_PEERS:
        return {}
    return topology.spread({(host, ""): 1 / len(job.hosts) for host in job.hosts}, job.hosts)


def _shared_links(scenario: Scenario) -> dict[Link, list[str]]:
    """If no link is shared, one that is used."""
    topology = scenario.network.topology()
    users: dict[Link, dict[str, None]] = {}
    for job in scenario.jobs:
        spread = _spread(job, topology)
        sends = {
            send: None for step in ([] if spread else job.exchange(job.size)[:2]) for send in step
        }
        for link in spread or (link for s in sends for link in topology.path(s.src, s.dst)):
            users.setdefault(link, {})[job.name] = None
    links = sorted(users, key=lambda link: -len(users[link]))[:MAX_LINKS]
    return {link: list(users[link]) for link in links if len(users[link]) > 1 or link == links[0]}
