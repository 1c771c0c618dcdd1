"""Ways to share links. Each takes loads and gives speeds from 0 to 1.

`spare` is the share of each link that is still free, 1 where it has no entry. It is used up.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from mlcc.model import Link
from switch_emulator.scheduler.state import Load

Spare = dict[Link, float]

EPSILON = 1e-9
"""Shares and times that differ by less are equal but for rounding."""

MAX_EXACT = 10
"""Up to this many jobs, every set that can run together is tried: at most 2^10, and cached."""


def in_order(loads: Sequence[Load], order: Iterable[int], spare: Spare) -> list[float]:
    """Strict priority: each in turn gets all that it can use."""
    speeds = [0.0] * len(loads)
    for i in order:
        speed = 1.0
        for link, share in loads[i]:
            if (most := spare.get(link, 1.0) / share) < speed:
                speed = most
        if speed > EPSILON:
            speeds[i] = speed
            take(spare, loads[i], speed)
    return speeds


def by_weight(
    loads: Sequence[Load],
    weights: Sequence[float],
    spare: Spare,
    caps: Sequence[float] | None = None,
) -> list[float]:
    """Weighted max-min: speeds rise in proportion to weight until a link is full, or to a cap."""
    speeds = [0.0] * len(loads)
    caps = caps or [1.0] * len(loads)
    rising = list(range(len(loads)))
    while rising:
        pull: dict[Link, float] = {}
        for i in rising:
            for link, share in loads[i]:
                pull[link] = pull.get(link, 0.0) + share * weights[i]
        level = min((spare.get(link, 1.0) / total for link, total in pull.items()), default=1e300)
        stopped = [i for i in rising if caps[i] <= level * weights[i]]
        if not stopped:
            edge = level * (1 + EPSILON)
            full = {link for link, total in pull.items() if spare.get(link, 1.0) / total <= edge}
            stopped = [i for i in rising if any(link in full for link, _ in loads[i])]
        for i in stopped:
            speeds[i] = min(caps[i], level * weights[i])
            take(spare, loads[i], speeds[i])
        rising = [i for i in rising if i not in stopped]
    return speeds


def by_value(loads: Sequence[Load], values: Sequence[float], spare: Spare) -> list[float]:
    """Runs the most valuable set of jobs that fit together, then fills what they leave.

    Strict priority would let one job on three links block three others that are worth more.
    """
    ranks = sorted(range(len(loads)), key=values.__getitem__, reverse=True)
    if len(loads) <= 2:
        return in_order(loads, ranks, spare)
    if len(loads) > MAX_EXACT:
        return in_order(loads, _by_value_among_rivals(loads, values), spare)
    best = max(_fitting_sets(tuple(loads)), key=lambda jobs: sum([values[i] for i in jobs]))
    return in_order(loads, sorted(ranks, key=best.__contains__, reverse=True), spare)


def take(spare: Spare, load: Load, speed: float) -> None:
    for link, share in load:
        left = spare.get(link, 1.0) - share * speed
        spare[link] = left if left > 0 else 0.0


def _by_value_among_rivals(loads: Sequence[Load], values: Sequence[float]) -> list[int]:
    """Orders jobs by their share of the value that bids for their links."""
    bids: dict[Link, float] = {}
    for load, value in zip(loads, values, strict=True):
        for link, share in load:
            bids[link] = bids.get(link, 0.0) + value * share
    prices = [sum([bids[link] * share for link, share in load]) for load in loads]
    return sorted(range(len(loads)), key=lambda i: prices[i] / values[i])


@lru_cache(maxsize=4096)
def _fitting_sets(loads: tuple[Load, ...]) -> list[tuple[int, ...]]:
    """The sets of jobs that can all run at speed 1, and that no other job can join."""

    def fits(spare: Spare, load: Load) -> bool:
        return all(share <= spare.get(link, 1.0) + EPSILON for link, share in load)

    sets: list[tuple[tuple[int, ...], Spare]] = [((), {})]
    for i, load in enumerate(loads):
        for jobs, spare in list(sets):
            if fits(spare, load):
                left = dict(spare)
                take(left, load, 1.0)
                sets.append(((*jobs, i), left))
    return [
        jobs
        for jobs, spare in sets
        if not any(i not in jobs and fits(spare, load) for i, load in enumerate(loads))
    ]


def even_speeds(loads: Sequence[Load], weights: Sequence[float]) -> list[float]:
    """What a datapath takes for a job's due: on its worst link, speeds that go by the weights."""
    wanted: dict[Link, float] = {}
    for load, weight in zip(loads, weights, strict=True):
        for link, share in load:
            wanted[link] = wanted.get(link, 0.0) + share * weight
    return [
        min([1.0, *[weight / wanted[link] for link, _ in load]])
        for load, weight in zip(loads, weights, strict=True)
    ]
