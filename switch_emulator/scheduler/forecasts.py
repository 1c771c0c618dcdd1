"""Models of whole jobs, and the groups of them that can slow each other."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from mlcc.model import JobName, Link
from switch_emulator.scheduler.state import JobState, Load, TransferState

SIMILAR = 0.15
"""A forecast that moves by less than this share is not worth planning for again."""

_Times = tuple[tuple[float, ...], tuple[float, ...], float, float, float]


@dataclass(frozen=True, slots=True)
class Forecast:
    """A job as it would run alone: bursts on all of its links at once, each after a silence."""

    name: JobName
    weight: float
    load: Load
    silences_s: tuple[float, ...]
    bursts_s: tuple[float, ...]
    burst_s: float
    gap_s: float
    """The sums of the two."""
    next_start: float
    """Of an iteration. It is in the past if one is under way."""
    varies: bool = False
    settled: bool = True
    """Otherwise its phases may be only a part of its iteration."""
    is_rdma: bool = False
    """Its queue pairs keep their class for life."""
    takes_grants: bool = True
    """Otherwise it is too wide for them, spans two switches, or is RDMA."""
    pull: float = 1.0
    sockets: int = 1
    """To one peer. TCP gives jobs speeds in proportion to the product of the two."""

    @property
    def period_s(self) -> float:
        return self.burst_s + self.gap_s

    @property
    def typical_burst_s(self) -> float:
        """The mean, over its bytes, of the burst that they are in."""
        return sum(burst_s * burst_s for burst_s in self.bursts_s) / self.burst_s

    def resembles(self, other: "Forecast") -> bool:
        return (
            (self.weight, self.settled) == (other.weight, other.settled)
            and (self.takes_grants, self.is_rdma) == (other.takes_grants, other.is_rdma)
            and [link for link, _ in self.load] == [link for link, _ in other.load]
            and math.isclose(self.burst_s, other.burst_s, rel_tol=SIMILAR)
            and math.isclose(self.period_s, other.period_s, rel_tol=SIMILAR)
            and math.isclose(self.typical_burst_s, other.typical_burst_s, rel_tol=3 * SIMILAR)
        )


class Group(NamedTuple):
    """Jobs that can slow each other, and the classes that the fabric has."""

    jobs: list[Forecast]
    classes: tuple[int, ...] = ()


def forecast(job: JobState, capacity: Mapping[Link, float]) -> Forecast | None:
    """None for a job that shows no period. Its phases are those of the host that sends most."""
    known, load, burst_s = job.usual_rates(capacity)
    if not (known and burst_s):
        return None
    gap_s = min(transfer.progress.gap_s for transfer in known)
    start = min(t.started_at if t.progress.active else t.stopped_at + gap_s for t in known)
    times = (gap_s,), (burst_s,), burst_s, gap_s, start
    plain = _forecast(job, known, load, times)
    if (report := job.main_report) is None or (phases := report.phases) is None:
        return plain
    seconds_per_byte = burst_s / phases.volume
    return replace(
        plain,
        silences_s=phases.silences_s,
        bursts_s=tuple(size * seconds_per_byte for size in phases.sizes),
        gap_s=sum(phases.silences_s),
        varies=phases.varies,
        settled=bool(report.period_s),
    )


def endless(job: JobState, capacity: Mapping[Link, float]) -> Forecast:
    """For a job that shows no period: one burst after another, with no silence."""
    return _forecast(job, *job.full_speed(capacity), ((0.0,), (1.0,), 1.0, 0.0, 0.0))


def _forecast(
    job: JobState, rates: Mapping[TransferState, float], load: Load, times: _Times
) -> Forecast:
    return Forecast(
        job.name,
        job.weight,
        load,
        *times,
        is_rdma=bool(job.rdma),
        takes_grants=job.takes_grants,
        pull=1 / max((rate / job.peers(t) for t, rate in rates.items()), default=1.0),
        sockets=job.sockets,
    )


def with_distinct_links(jobs: list[Forecast]) -> list[Forecast]:
    """Of links that the same jobs load alike, such as the two directions of a ring, one will do."""
    users: dict[Link, list[tuple[int, float]]] = {}
    for i, job in enumerate(jobs):
        for link, share in job.load:
            users.setdefault(link, []).append((i, share))
    distinct = {tuple(on): link for link, on in users.items()}
    kept = set(distinct.values())
    return [only_on(job, kept) for job in jobs]


def only_on(job: Forecast, links: Collection[Link]) -> Forecast:
    return replace(job, load=tuple(part for part in job.load if part[0] in links))
