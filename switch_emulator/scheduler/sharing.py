"""Ways to share links. Each takes loads and gives speeds from 0 to 1.

`spare` is the share of each link that is still free, 1 where it has no entry. It is used up.
"""

from collections.abc import Iterable, Sequence

from mlcc.model import Link
from switch_emulator.scheduler.state import Load

Spare = dict[Link, float]

EPSILON = 1e-9
"""Shares and times that differ by less are equal but for rounding."""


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


def take(spare: Spare, load: Load, speed: float) -> None:
    for link, share in load:
        left = spare.get(link, 1.0) - share * speed
        spare[link] = left if left > 0 else 0.0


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
