"""A fluid model that plays jobs' phases forward under a candidate way to share their links."""

import math
import random
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from functools import cache

from mlcc.model import SPREAD, Lag
from switch_emulator.scheduler.forecasts import Forecast
from switch_emulator.scheduler.sharing import EPSILON, even_speeds

JITTER, STEADY_SHARE = 0.035, 0.25
"""The most that a silence varies, after this share of the look-ahead in which none does. Agents do
not measure it. Steady jobs stay locked in an order that others leave, and a rule must suit both."""

WORK_PER_YIELD = 64
"""In jobs times events: a few hundred microseconds."""


@dataclass(slots=True, eq=False)
class Runner:
    """A job during a look-ahead. Times that remain are at speed 1."""

    job: Forecast
    rng: random.Random
    wakes_at: float
    phase: int = 0
    remaining_s: float = 0.0
    """Of the burst."""
    later_s: float = 0.0
    """Of the iteration's other bursts."""
    lost_s: float = 0.0
    lag: Lag = field(default_factory=Lag)

    def start_burst(self) -> None:
        job = self.job
        usual_s = job.bursts_s[self.phase]
        scale = 1 + self.rng.uniform(-SPREAD, SPREAD) if job.varies else 1.0
        self.later_s = (self.later_s if self.phase else job.burst_s) - usual_s
        self.remaining_s = usual_s * scale
        self.wakes_at = math.inf

    def end_burst(self, time: float, jitter: float) -> None:
        job = self.job
        self.phase = (self.phase + 1) % len(job.bursts_s)
        self.wakes_at = time + job.silences_s[self.phase] * (1 + self.rng.uniform(-jitter, jitter))


Sharing = Callable[[float, Sequence[Runner]], Sequence[float]]
"""Given the time, it gives the speeds of the jobs that are sending."""


def simulate(
    now: float, jobs: Sequence[Forecast], sharing: Sharing, horizon_s: float
) -> Generator[None, None, list[float]]:
    """Returns each job's slowdown. All calls meet one jitter."""
    runners = [
        Runner(job, random.Random(i), max(job.next_start - now, 0.0)) for i, job in enumerate(jobs)
    ]
    sending: list[Runner] = []
    speeds: Sequence[float] = ()
    time, events = 0.0, 0
    fair_of = cache(
        lambda *own: even_speeds([r.job.load for r in own], [r.job.weight for r in own])
    )
    while time < horizon_s:
        step = min([horizon_s, *[runner.wakes_at for runner in runners]]) - time
        for runner, speed in zip(sending, speeds, strict=True):
            if speed * step > runner.remaining_s:
                step = runner.remaining_s / speed
        time += step
        for runner, speed, fair in zip(sending, speeds, fair_of(*sending), strict=True):
            runner.remaining_s -= speed * step
            runner.lost_s += (1 - speed) * step
            runner.lag.book(time, (fair - speed) * step, runner.job.bursts_s[runner.phase])
            if runner.remaining_s <= EPSILON:
                runner.end_burst(time, JITTER * (time > STEADY_SHARE * horizon_s))
        for runner in runners:
            if runner.wakes_at <= time + EPSILON:
                runner.start_burst()
        sending = [runner for runner in runners if runner.wakes_at == math.inf]
        speeds = sharing(time, sending) if len(sending) > 1 else [1.0] * len(sending)
        events += 1
        if events % max(1, WORK_PER_YIELD // len(jobs)) == 0:
            yield
    return [horizon_s / max(horizon_s - runner.lost_s, EPSILON) for runner in runners]
