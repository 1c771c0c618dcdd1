"""What steering needs of a datapath, and how ours provide it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ccp_agent.native import (
    Ranks,
    Transport,
    forecast_message,
    grant_message,
    join_message,
    plan_message,
    watch_message,
)
from ccp_agent.shaping.voices import Voices
from mlcc.model import Grant, Part, Plan, Rule, Traffic

QUEUE_S, QUEUE_RATE = 0.001, 120e6
"""How long the job in front may keep the queue at this rate, which is 1 Gbit/s. Less lets the link
idle whenever an ACK is late. At four times the rate, it is half as long."""

MIN_QUEUE_BYTES = 65_536
"""One whole segment."""

BACKGROUND_QUEUE = 0.25
"""Of that queue. Each burst of a job waits behind it, which matters more than an idle moment."""


class Seat(NamedTuple):
    """A job's place on the board of claims, by their numbers."""

    queue_s: float
    own_claim: int
    leader_claim: int
    is_background: bool
    links: list[tuple[float, list[tuple[int, float, float, bool]]]]


class KernelJobs:
    """The eBPF datapath or our kernel module, which keep each job's sums themselves.

    Jobs and transfers are small numbers that the agent gives out. Rates are of payload.
    An RDMA job's plan and forecast also go to its `Ranks`.
    """

    def __init__(self, transport: Transport, voices: Voices) -> None:
        self._transport, self._voices = transport, voices
        self._ranks: dict[int, Ranks] = {}

    def open_ranks(self, job: int) -> Ranks:
        self._ranks[job] = self._voices.relay.open_ranks()
        return self._ranks[job]

    def close_ranks(self, job: int) -> None:
        self._ranks.pop(job, None)

    def watch(self, inode: int) -> None:
        self._transport.deliver(watch_message(inode))

    def leave(self, sid: int) -> None:
        self._transport.release(sid)

    def join(self, sid: int, job: int, transfer: int) -> None:
        self._transport.deliver(join_message(sid, job, transfer), sid)

    def set_plan(self, job: int, plan: Plan) -> None:
        """Each part has the job's number plus its `Traffic`."""
        self._voices.follow(job, plan)
        claims = self._voices.number(plan.own_voice), self._voices.number(plan.leader_voice)
        self._set_part(job, plan.exchange, plan.rule, claims, is_background=False)
        last = max(len(plan.rule.classes) - 1, 0)
        rule = Rule(classes=plan.rule.classes, level=last)
        for traffic in (Traffic.UPLOADS, Traffic.DOWNLOADS):
            self._set_part(job + traffic, plan.parts[traffic], rule, (0, 0), is_background=True)

    def _set_part(
        self, job: int, part: Part, rule: Rule, claims: tuple[int, int], *, is_background: bool
    ) -> None:
        links = [
            (
                share,
                [(self._voices.number(r.voice), r.share, r.weight, r.wins_ties) for r in rivals],
            )
            for share, rivals in part.contests
        ]
        own_queue_s = queue_s(part.rate) * (BACKGROUND_QUEUE if is_background else 1)
        seat = Seat(own_queue_s, *claims, is_background, links)
        self._deliver(job, plan_message(job, part.rate, rule, seat))

    def set_forecast(self, job: int, start: int, bursts: Sequence[tuple[int, int, int]]) -> None:
        self._deliver(job, forecast_message(job, start, bursts))

    def set_grant(self, transfer: int, grant: Grant, interval_s: float, urgent: bool) -> None:
        rate = 0.0 if grant.rate == math.inf else grant.rate
        message = grant_message(transfer, rate, grant.waiting, interval_s, urgent)
        self._transport.deliver(message)

    def _deliver(self, job: int, message: bytes) -> None:
        self._transport.deliver(message)
        if ranks := self._ranks.get(job):
            ranks.deliver(message)


class NoDatapath(KernelJobs):
    """For a host whose jobs are only seen."""

    def __init__(self) -> None:
        self._ranks = {}

    def set_plan(self, job: int, plan: Plan) -> None:
        pass

    def set_forecast(self, job: int, start: int, bursts: Sequence[tuple[int, int, int]]) -> None:
        pass

    def set_grant(self, transfer: int, grant: Grant, interval_s: float, urgent: bool) -> None:
        pass


def queue_s(rate: float) -> float:
    return max(QUEUE_S * math.sqrt(QUEUE_RATE / rate), MIN_QUEUE_BYTES / rate) if rate else 0.0
