"""Why a job is left to plain TCP."""

from enum import Enum
from typing import NamedTuple


class Why(Enum):
    OBSERVING = "the switch only observes"
    PAUSED = "the operator has paused it"
    ALONE = "it meets no job that could be steered"
    NO_TOPOLOGY = "it meets no job on a known link, and the topology seems to be missing"
    ASLEEP = "it is not sending"
    NO_RULE = "turns would leave links idle"
    COUNTED = "only its NICs' counters show its RDMA; to steer it, use mlcc run --rdma"
    UNHEARD = "claims from host {!r} do not reach {!r}; let UDP through to {}"
    FAILED = "planning for it failed with {}; see the switch's log"
    NO_PERIOD = "neither it nor a job that it meets shows a period yet, so no gain could be shown"
    BASELINE = "it is being timed without steering"
    UNPROVEN = "steering could not be shown to help"
    JOB_CLEARLY_SLOWER = "steering made job {!r} slower"
    JOB_SLOWER = "steering made job {!r} {:.0%} slower"
    GROUP_SLOWER = "steering made these jobs {:.0%} slower"


class Reason(NamedTuple):
    why: Why
    details: tuple[object, ...] = ()

    @property
    def awaits_samples(self) -> bool:
        return self.why in (Why.NO_PERIOD, Why.BASELINE)

    def __str__(self) -> str:
        return self.why.value.format(*self.details)
