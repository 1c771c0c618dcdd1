"""Chooses the free hosts on which a new ring costs all jobs least, itself included.

Links are first priced by how much more they would be overfilled if jobs sent at random times. The
few cheapest sets of hosts are then played forward with the scheduler's look-ahead, which also
knows that jobs can take turns.
"""

import math
from collections import Counter
from collections.abc import Generator, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import NormalDist, median
from typing import NamedTuple

from mlcc.model import JobName, Link, Topology
from switch_emulator.placement.candidates import candidates
from switch_emulator.scheduler import Forecast, Runner, in_order, simulate, with_distinct_links

PLAYED, MAX_RIVALS, EVENTS = 4, 8, 400
"""The sets that are played forward, each beside its heaviest rivals, for about 5 ms."""

MIN_GAIN = 0.01
"""In slowdown. The look-ahead is no more exact, so a smaller gain does not break a large block."""

Users = dict[Link, list[tuple[Forecast, float]]]
"""Each with its share of the link while it sends."""

_NORMAL = NormalDist()
_NEW = JobName(0, "")
"""No running job has this name."""


class Traffic(NamedTuple):
    """A job's iteration, with its bursts as long as they would be at a NIC's full rate."""

    silences_s: tuple[float, ...] = (0.7,)
    bursts_s: tuple[float, ...] = (0.3,)
    """The defaults are for a job of which nothing is known."""

    @classmethod
    def of(cls, job: Forecast) -> "Traffic":
        on_nics = [share for link, share in job.load if link.startswith("host/")]
        return cls(job.silences_s, tuple(s * max(on_nics, default=1.0) for s in job.bursts_s))


class Advice(NamedTuple):
    hosts: list[str]
    """In the order for a ring."""
    slowdown: float
    """The new job's, against hosts of its own in one rack."""


def advise(
    topology: Topology, running: Sequence[Forecast], free: Sequence[str], count: int, like: Traffic
) -> Advice:
    """A ValueError says what is wrong with the question."""
    if not 0 < count <= len(free):
        raise ValueError(f"{count} hosts are wanted, and {len(free)} are free")
    strays = [host for host in free if not topology.has_rack(host)]
    if strays and topology.hosts_by_rack():
        raise ValueError(f"{strays[0][:256]!r} is in no rack; add it, or do not offer it")
    users = _users(topology, running, free)
    nic_rate = median([rate for host in free if (rate := topology.host_rate(host))] or [0.0])
    period_s = sum(like.silences_s) + sum(like.bursts_s)

    def price(node: str) -> float:
        total = 0.0
        for link in (f"{node}/up", f"{node}/down"):
            if (rate := topology.capacity.get(link)) and (link in users or nic_rate > rate):
                total += _added_excess(users.get(link, []), nic_rate / rate)
        return total * sum(like.bursts_s) / period_s

    best, least = Advice([], 1.0), float("inf")
    for candidate in candidates(topology, free, count, price)[:PLAYED]:
        new = _as_ring(topology, candidate.hosts, like, nic_rate)
        slowdown, others = _play(new, users)
        slowdown *= new.period_s / period_s
        if slowdown + others < least - MIN_GAIN:
            best, least = Advice(candidate.hosts, slowdown), slowdown + others
        if least < 1 + MIN_GAIN:
            break
    return best


def _users(topology: Topology, running: Sequence[Forecast], free: Sequence[str]) -> Users:
    """Of the links that the new job could cross."""
    users: Users = {}
    has_paths, offered = topology.paths(free[0]) > 1, {f"host/{host}" for host in free}
    for job in running:
        if has_paths:  # which the new job will get is not known
            job = replace(job, load=tuple(topology.pooled(job.load).items()))
        for link, share in job.load:
            if not link.startswith("host/") or link.rpartition("/")[0] in offered:
                users.setdefault(link, []).append((job, share))
    return users


def _added_excess(rivals: list[tuple[Forecast, float]], own: float) -> float:
    """What a link is asked for beyond its rate, more than before, while the new job sends.

    The rivals' load is taken for normally distributed, which is enough to rank links by.
    """
    if own + sum(share for _, share in rivals) <= 1:
        return 0.0
    loads = [(share, job.burst_s / job.period_s) for job, share in rivals]
    mean = sum(share * duty for share, duty in loads)
    spread = math.sqrt(sum(share**2 * duty * (1 - duty) for share, duty in loads)) or 1e-9

    def excess(load: float) -> float:
        z = (load - 1) / spread
        return spread * (z * _NORMAL.cdf(z) + _NORMAL.pdf(z))

    return excess(mean + own) - excess(mean)


def _as_ring(topology: Topology, hosts: list[str], like: Traffic, nic_rate: float) -> Forecast:
    hops = pairwise([*hosts, hosts[0]])
    crossings = Counter(link for hop in hops for link in topology.path(*hop))
    wanted = {link: n * nic_rate / topology.capacity[link] for link, n in crossings.items()}
    stretch = max([1.0, *wanted.values()])
    load = tuple((link, share / stretch) for link, share in wanted.items() if share)
    bursts_s = tuple(burst_s * stretch for burst_s in like.bursts_s)
    silences_s = like.silences_s
    return Forecast(_NEW, 1.0, load, silences_s, bursts_s, sum(bursts_s), sum(silences_s), 0.0)


def _play(new: Forecast, users: Users) -> tuple[float, float]:
    """Its slowdown, and what it adds to those of the others, by their weights."""
    crowded = {
        link
        for link, share in new.load
        if share + sum(other for _, other in users.get(link, ())) > 1.001
    }
    met = {job.name: job for link in sorted(crowded) for job, _ in users[link]}
    rivals = sorted(met.values(), key=lambda job: -job.burst_s / job.period_s)[:MAX_RIVALS]
    if not rivals:
        return 1.0, 0.0
    crowded &= {link for job in rivals for link, _ in job.load}
    jobs = [
        replace(job, load=tuple(part for part in job.load if part[0] in crowded), next_start=0.0)
        for job in (*rivals, new)
    ]
    jobs = with_distinct_links(jobs)
    horizon_s = EVENTS / sum(2 * len(job.bursts_s) / job.period_s for job in jobs)
    before = _finish(simulate(0.0, jobs[:-1], _shortest_first, horizon_s))
    *after, own = _finish(simulate(0.0, jobs, _shortest_first, horizon_s))
    return own, sum(job.weight * (a - b) for job, a, b in zip(rivals, after, before, strict=True))


def _shortest_first(time: float, sending: Sequence[Runner]) -> list[float]:
    priorities = [r.remaining_s / r.job.weight - r.lag.seconds for r in sending]
    order = sorted(range(len(sending)), key=priorities.__getitem__)
    return in_order([runner.job.load for runner in sending], order, {})


def _finish(steps: Generator[None, None, list[float]]) -> list[float]:
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return list(end.value)
