"""The scheduler, and what policies are written with. It does no I/O, and is told the time."""

from switch_emulator.scheduler.crowding import Crowding
from switch_emulator.scheduler.forecasts import Forecast, Group, forecast, with_distinct_links
from switch_emulator.scheduler.lookahead import Runner, Sharing, simulate
from switch_emulator.scheduler.policy import (
    TRICKLE,
    Capacity,
    Policy,
    Rates,
    TurnPolicy,
    fair_speeds,
    with_trickles,
)
from switch_emulator.scheduler.scheduler import PLAN_EVERY_S, Ceilings, Scheduler
from switch_emulator.scheduler.sharing import (
    EPSILON,
    Spare,
    by_weight,
    even_speeds,
    in_order,
)
from switch_emulator.scheduler.state import JobState, Load, TransferState

__all__ = [
    "EPSILON",
    "PLAN_EVERY_S",
    "TRICKLE",
    "Capacity",
    "Ceilings",
    "Crowding",
    "Forecast",
    "Group",
    "JobState",
    "Load",
    "Policy",
    "Rates",
    "Runner",
    "Scheduler",
    "Sharing",
    "Spare",
    "TransferState",
    "TurnPolicy",
    "by_weight",
    "even_speeds",
    "fair_speeds",
    "forecast",
    "in_order",
    "simulate",
    "with_distinct_links",
    "with_trickles",
]
