"""Cassini (Rajasekaran et al., NSDI 2024): fixed time shifts that minimise overlap.

Each job's bursts are laid on a common circle, and turned in steps of 5 degrees to where they
overlap least with those already placed. A job is held until its place comes round; then TCP shares.

Where the shifts leave little overlap, a job that drifts by over 5% of its period is held again.
Where they leave more, every burst would drift and holding would only delay, so it is shifted once.
"""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass

from mlcc.model import JobName, Link
from switch_emulator.scheduler import (
    TRICKLE,
    Capacity,
    Forecast,
    Group,
    JobState,
    Policy,
    Rates,
    with_distinct_links,
)

TURNS = 72
"""Steps of 5 degrees."""
POINTS = 4096
CIRCLE_PERIODS = 8
"""The circle spans this many of the longest period, in enough points to show 0.2% of one."""
DRIFT = 0.05
"""Of its period. A job that is no later than this for its place is not held for the next."""
SLACK = 1.02
"""Places come round this much slower than a job runs, so that a late one can catch up."""
SNAP = 0.05
"""A period this close below a whole fraction of the longest is stretched to it."""
COMPATIBLE = 0.01
"""The share of the circle that may overlap."""


@dataclass
class _Place:
    at: float
    period_s: float
    lasting: bool


class Cassini(Policy):
    holds_idle_links = True

    def __init__(self) -> None:
        self._places: dict[JobName, _Place] = {}
        self._holds: dict[JobName, tuple[float, float]] = {}  # a burst's start, and its release

    def allocate(self, now: float, jobs: Sequence[JobState], links: Capacity) -> Rates:
        held = [job for job in jobs if self._release(job) > now]
        return {t: t.full_rate * TRICKLE / len(held) for job in held for t in job.active}

    def next_decision(self, now: float, jobs: Sequence[JobState]) -> float | None:
        return min((time for job in jobs if (time := self._release(job)) > now), default=None)

    def plan(self, now: float, group: Group) -> Iterator[None]:
        shifts, excess = yield from _shift(now, group.jobs)
        for name, at, period_s in shifts:
            self._places[name] = _Place(at, period_s, lasting=excess <= COMPATIBLE)

    def forget(self, job: JobState) -> None:
        self._places.pop(job.name, None)
        self._holds.pop(job.name, None)

    def _release(self, job: JobState) -> float:
        started = min(transfer.started_at for transfer in job.transfers.values())
        start, release = self._holds.get(job.name, (None, 0.0))
        if start != started:
            place, release = self._places.get(job.name), 0.0
            if place is not None:
                wait_s = (place.at - started) % place.period_s
                release = started + wait_s if wait_s < (1 - DRIFT) * place.period_s else 0.0
                if not place.lasting:
                    del self._places[job.name]
            self._holds[job.name] = (started, release)
        return release


def least_overlap(jobs: Sequence[Forecast]) -> float:
    """The share of the circle by which the worst link stays overfull. It ranks placements."""
    steps = _shift(0.0, with_distinct_links(list(jobs)))
    while len(jobs) > 1:
        try:
            next(steps)
        except StopIteration as end:
            return float(end.value[1])
    return 0.0


def _shift(
    now: float, jobs: Sequence[Forecast]
) -> Generator[None, None, tuple[list[tuple[JobName, float, float]], float]]:
    """Returns each job's name, place and period, and the overlap that is left."""
    import numpy as np  # here, so that a switch with another policy need not load it

    longest_s = max(job.period_s for job in jobs)
    times = np.linspace(0, CIRCLE_PERIODS * longest_s * SLACK, POINTS, endpoint=False)
    booked: dict[Link, np.ndarray] = {}
    shifts = []
    for job in _neighbours_first(jobs):
        fraction_s = longest_s / int(longest_s / job.period_s)
        snaps = fraction_s <= job.period_s * (1 + SNAP)
        period_s = (fraction_s if snaps else job.period_s) * SLACK
        turns = job.next_start - now + np.arange(TURNS) * period_s / TURNS
        sending = (times - turns[:, None]) % period_s < job.burst_s
        overlap = np.zeros(TURNS)
        for link, share in job.load:
            there = booked.setdefault(link, np.zeros(POINTS))
            overlap += sending @ np.clip(there + share - 1, 0, share)
        turn = int(overlap.argmin())
        for link, share in job.load:
            booked[link] += sending[turn] * share
        shifts.append((job.name, now + float(turns[turn]), period_s))
        yield
    return shifts, max(float(np.maximum(there - 1, 0).mean()) for there in booked.values())


def _neighbours_first(jobs: Sequence[Forecast]) -> list[Forecast]:
    """Breadth first over shared links, so that each job is placed against one placed before."""
    placed = [jobs[0]]
    for job in placed:
        links = {link for link, _ in job.load}
        placed += [j for j in jobs if j not in placed and any(part[0] in links for part in j.load)]
    return placed
