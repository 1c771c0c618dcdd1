"""What a scheduling policy answers, and the part that most policies have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence

from mlcc.model import Link, Rule, Steering
from switch_emulator.scheduler.forecasts import Forecast, Group
from switch_emulator.scheduler.sharing import EPSILON, Spare, by_weight, take
from switch_emulator.scheduler.state import JobState, Load, TransferState

Rates = dict[TransferState, float]
Capacity = Mapping[Link, float]

TRICKLE = 0.03
"""A waiting job's speed. A socket takes up a new rate only when its next segment is due."""

ALL_TRICKLES = 0.10
"""The most of a link that waiting jobs take together."""


class Policy(ABC):
    """A rule for sharing links. It does no I/O, and equal calls give equal answers."""

    paces = True
    """Otherwise no transfer ever has a ceiling."""

    uses_claims = False
    """It is then also asked about jobs that show no period, and about jobs beside side traffic."""

    holds_idle_links = False
    """It may hold a job back on an idle link, so it is asked about jobs that do not contend too."""

    @abstractmethod
    def allocate(self, now: float, jobs: Sequence[JobState], links: Capacity) -> Rates:
        """Rates for the active transfers of `jobs`. One that is left out may send at line rate.

        `links` are those that the jobs contend for. No other job uses them.
        """

    def next_decision(self, now: float, jobs: Sequence[JobState]) -> float | None:
        """When to be asked about `jobs` again if nothing happens before then."""
        return None

    def plan(self, now: float, group: Group) -> Iterator[None]:
        """Slow work on jobs that may meet, redone when they change. Events are served at yields."""
        return iter(())

    def steering(self, job: Forecast, *, alone: bool) -> tuple[Steering, Rule]:
        """How the job's hosts steer it. Unless it is `alone`, `plan` has been called for it."""
        return Steering.GRANTS, Rule()

    def forget(self, job: JobState) -> None:  # noqa: B027
        """The job has left."""


class TurnPolicy(Policy):
    """Decides between jobs whose bursts are known. The rest get their fair share, no job gets less
    than a trickle, and single transfers may fill what their jobs as a whole cannot use."""

    @abstractmethod
    def speeds(
        self, now: float, jobs: Sequence[JobState], loads: Sequence[Load], spare: Spare
    ) -> list[float]: ...

    def allocate(self, now: float, jobs: Sequence[JobState], links: Capacity) -> Rates:
        loads = [tuple([part for part in job.load if part[0] in links]) for job in jobs]
        known = [i for i, job in enumerate(jobs) if job.burst_s]
        speeds, spare = [0.0] * len(jobs), Spare()
        if len(known) < len(jobs):
            speeds = fair_speeds(loads, [job.weight for job in jobs], {})
            for job, load, speed in zip(jobs, loads, speeds, strict=True):
                take(spare, load, 0.0 if job.burst_s else speed)
        if known:
            chosen = self.speeds(now, [jobs[i] for i in known], [loads[i] for i in known], spare)
            for i, speed in zip(known, chosen, strict=True):
                speeds[i] = speed
        return _fill(jobs, with_trickles(loads, speeds), links)


def fair_speeds(loads: Sequence[Load], weights: Sequence[float], spare: Spare) -> list[float]:
    """Shares of a link go by weight, however many sockets or transfers a job has on it."""
    peaks = [max([share for _, share in load], default=1.0) for load in loads]
    return by_weight(loads, [w / peak for w, peak in zip(weights, peaks, strict=True)], spare)


def with_trickles(loads: Sequence[Load], speeds: list[float]) -> list[float]:
    """Raises the slowest to a trickle, at the cost of the others on their links."""
    waiting = [i for i, speed in enumerate(speeds) if speed < TRICKLE]
    if not waiting:
        return speeds
    crowd: dict[Link, float] = {}
    for i in waiting:
        for link, share in loads[i]:
            crowd[link] = crowd.get(link, 0.0) + share
    raised, spare = list(speeds), Spare()
    for i in waiting:
        most = max([crowd[link] for link, _ in loads[i]], default=1.0)
        raised[i] = max(speeds[i], min(TRICKLE, ALL_TRICKLES / most))
        take(spare, loads[i], raised[i])
    used: dict[Link, float] = {}
    running = [i for i, speed in enumerate(speeds) if speed >= TRICKLE]
    for i in running:
        for link, share in loads[i]:
            used[link] = used.get(link, 0.0) + share * speeds[i]
    for i in running:
        raised[i] *= min([1.0, *[spare.get(link, 1.0) / used[link] for link, _ in loads[i]]])
    return raised


def _fill(jobs: Sequence[JobState], speeds: Sequence[float], links: Capacity) -> Rates:
    rates: Rates = {}
    spare = dict(links)
    crossings = []
    for i in sorted(range(len(jobs)), key=speeds.__getitem__, reverse=True):
        for transfer in jobs[i].active:
            rates[transfer] = rate = transfer.full_rate * speeds[i]
            crossed = [link for link in transfer.links if link in spare]
            for link in crossed:
                spare[link] -= rate
            if speeds[i] < 1:
                crossings.append((transfer, crossed))
    for transfer, crossed in crossings:
        more = min([transfer.full_rate - rates[transfer], *[spare[link] for link in crossed]])
        if more > EPSILON * transfer.full_rate:
            rates[transfer] += more
            for link in crossed:
                spare[link] -= more
    return rates
