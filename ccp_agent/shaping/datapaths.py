"""What steering needs of a datapath, and how ours provide it."""

import math
from collections.abc import Sequence
from typing import Protocol

from ccp_agent.native import (
    MODE_CLASSES,
    MODE_FOLLOW,
    MODE_TURNS,
    MODE_YIELD,
    Transport,
    forecast_message,
    grant_message,
    join_message,
    plan_message,
)
from mlcc.model import Grant, Plan, Steering

_MODES = {Steering.TURNS: MODE_TURNS, Steering.CLASSES: MODE_CLASSES}


class Pacer(Protocol):
    """It holds transfers to their grants: the datapath for sockets, and `RdmaJobs`."""

    def set_grant(self, transfer: int, grant: Grant, interval_s: float, urgent: bool) -> None:
        """It reports the transfer's progress at this interval, and if `urgent` at each change."""


class JobDatapath(Pacer, Protocol):
    """Jobs and transfers are small numbers that the agent gives out. Rates are of payload."""

    follows_plans: bool

    def join(self, sid: int, job: int, transfer: int) -> None: ...

    def set_plan(self, job: int, plan: Plan, *, yields: bool = False) -> None: ...

    def set_forecast(
        self, job: int, start: int, bursts: Sequence[tuple[int, int, int]]
    ) -> None: ...


class KernelJobs:
    """The eBPF datapath or our kernel module, which keep each job's sums themselves."""

    follows_plans = True

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def join(self, sid: int, job: int, transfer: int) -> None:
        self._transport.deliver(join_message(sid, job, transfer), sid)

    def set_plan(self, job: int, plan: Plan, *, yields: bool = False) -> None:
        mode = MODE_YIELD if yields else _MODES.get(plan.steering, MODE_FOLLOW)
        self._transport.deliver(plan_message(job, mode, plan.rate, plan.rule))

    def set_forecast(self, job: int, start: int, bursts: Sequence[tuple[int, int, int]]) -> None:
        self._transport.deliver(forecast_message(job, start, bursts))

    def set_grant(self, transfer: int, grant: Grant, interval_s: float, urgent: bool) -> None:
        rate = 0.0 if grant.rate == math.inf else grant.rate
        message = grant_message(transfer, rate, grant.waiting, interval_s, urgent)
        self._transport.deliver(message)
