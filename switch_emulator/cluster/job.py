"""All that the switch has measured and decided of one job. The scheduler has its transfers."""

import math
from dataclasses import dataclass, field

from mlcc.model import JobName, Link
from switch_emulator.checks import Reason, Trials
from switch_emulator.diagnosis import Diagnosis, Tallies
from switch_emulator.scheduler import Forecast

MIN_SUSPENSION_S, MAX_SUSPENSION_S = 1.0, 60.0
"""Of a job for which planning fails. Each lasts twice as long as the one before."""


@dataclass(eq=False)
class Job:
    name: JobName
    trials: Trials
    accounted_at: float
    reason: Reason | None = None
    """For plain TCP, as of its latest review."""
    is_steered: bool = False
    is_awake: bool = False
    is_counted: bool = False
    """On some host, only its NIC's counters show it."""
    forecast: Forecast | None = None
    gpus: dict[str, int] = field(default_factory=dict)
    """By host."""
    qos: str = ""
    group_terms: dict[JobName, tuple[float, bool]] = field(default_factory=dict)
    """For it and each rival, the weight, and whether it has shown a sample."""
    timekeeper: str = ""
    """The host whose samples its trial is waiting for."""
    held_links: set[Link] = field(default_factory=set)
    """That it loads while it is held to plain TCP beside jobs that may be steered."""
    unmeasured_links: set[Link] = field(default_factory=set)
    """On which the meter lacks some of its bursts."""
    far_ends: set[Link] = field(default_factory=set)
    """The links of its RDMA peers, whose agents cannot count that traffic."""
    unheard: Reason | None = None
    """Set while some of the claims that it needs do not arrive."""
    tallies: Tallies = field(default_factory=Tallies)
    diagnosis: Diagnosis = field(default_factory=Diagnosis)
    _suspension: Reason | None = None
    _suspended_s: float = 0.0
    _suspended_until: float = -math.inf

    @property
    def duty(self) -> float:
        """The share of the time for which it sends, when alone."""
        return self.forecast.burst_s / self.forecast.period_s if self.forecast else 1.0

    def suspension(self, now: float) -> Reason | None:
        return self._suspension if now < self._suspended_until else self.unheard

    def suspend(self, now: float, reason: Reason) -> None:
        is_first = now > self._suspended_until + MAX_SUSPENSION_S
        self._suspended_s = MIN_SUSPENSION_S if is_first else 2 * self._suspended_s
        self._suspended_s = min(self._suspended_s, MAX_SUSPENSION_S)
        self._suspension, self._suspended_until = reason, now + self._suspended_s
