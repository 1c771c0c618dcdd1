"""The agent's stream to a switch. While there is none, or it is silent, no grant or plan holds."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import grpc

from ccp_agent.control.outbox import JobKey, Outbox
from mlcc.model import MAX_DSCP, Grant, Job, Phases, Plan
from mlcc.rpc import (
    GRANT_LEASE_S,
    HEARTBEAT_S,
    IDLE_S,
    MAX_ANNOUNCEMENTS,
    PROTOCOL,
    grant_from_wire,
    plan_from_wire,
    referrals,
    switch_pb2,
    switch_pb2_grpc,
)

ANSWER_S = 1.5
"""For a switch's first word, and for its next once it is silent. Then it is given up."""

NO_ANSWER = "it does not answer"

MIN_PAUSE_S = 0.001
PAUSE_AFTER = 32
"""After this many messages without a pause, the rest leave at most one in each MIN_PAUSE_S. That
keeps the agent within the switch's limit however its jobs behave."""

EPOCH_S = 10.0
"""For this long, a switch is ignored whose epoch is below one that was heard. It is not for ever,
since epochs start over with a new etcd."""

_Call: TypeAlias = "grpc.aio.StreamStreamCall[switch_pb2.AgentMessage, switch_pb2.SwitchMessage]"

log = logging.getLogger(__name__)


class SwitchClient:
    """Nothing here blocks."""

    def __init__(self, hello: Callable[[], switch_pb2.Hello]) -> None:
        self.connected = False
        self.spread_s = 0.0
        """Over which the latest switch wants its agents to come back. It grows with the cluster."""
        self.paths = 0
        """Of this host's rack, if it has several."""
        self.lossless: tuple[int, ...] = ()
        """The classes that RDMA jobs may be given now, the first served first."""
        self.on_move: Callable[[int, str], None] = lambda transfer, spine: None
        self.epoch = 0
        """Set if the latest switch shares the cluster with others."""
        self.referrals: list[str] = []
        """Where the latest refusal sends this host."""
        self.on_plan: Callable[[int, str, Plan], None] = lambda user, name, plan: None
        self.on_announcement: Callable[[switch_pb2.Announcement], None] = lambda announcement: None
        self._announcements: deque[switch_pb2.Announcement] = deque(maxlen=MAX_ANNOUNCEMENTS)
        self._describe_host, self._hello = hello, hello()
        self._survey = switch_pb2.Survey()
        self._on_grant: dict[int, Callable[[Grant], None]] = {}
        self._grants: dict[int, Grant] = {}
        self._plans: dict[JobKey, Plan] = {}
        self._outbox = Outbox()
        self._stub: Any = None
        self._interval_s = self._lease_s = self._epoch_at = self._plain_since = 0.0
        self._health = switch_pb2.Health()
        self._has_pending = asyncio.Event()
        self._heard_at = 0.0
        self._lease_end: asyncio.TimerHandle | None = None
        self._timeout: asyncio.Timeout | None = None
        self._silent = False

    def open_transfer(self, number: int, on_grant: Callable[[Grant], None]) -> None:
        self._on_grant[number] = on_grant

    def send_demand(self, demand: switch_pb2.Demand) -> None:
        if self._outbox.add_demand(time.monotonic(), demand):
            self._request_answer()

    def send_report(self, report: switch_pb2.JobReport, phases: Phases | None) -> None:
        if self._outbox.add_report(report, phases):
            self._request_answer()

    def send_tally(self, tally: switch_pb2.Tally) -> None:
        if self._outbox.add_tally(tally):
            self._has_pending.set()

    def send_survey(self, survey: switch_pb2.Survey) -> None:
        if survey != self._survey:
            if not self._interval_s or len(survey.senders) != len(self._survey.senders):
                self._has_pending.set()
            self._survey = survey

    def send_announcement(self, announcement: switch_pb2.Announcement) -> None:
        self._announcements.append(announcement)
        self._has_pending.set()

    def update_hello(self) -> None:
        if (hello := self._describe_host()) != self._hello:
            self._hello = hello
            self._has_pending.set()

    def set_health(self, trouble: str, unheard: Sequence[str]) -> None:
        if (health := switch_pb2.Health(fallback=trouble, unheard=unheard)) != self._health:
            self._health = health
            self._has_pending.set()

    def close_transfer(self, number: int) -> None:
        del self._on_grant[number]
        self._grants.pop(number, None)
        if self._outbox.close_transfer(number):
            self._has_pending.set()

    def close_job(self, job: Job) -> None:
        self._outbox.close_job(key := (job.user, job.name))
        self._plans.pop(key, None)

    async def ask_route(self, request: switch_pb2.RouteRequest) -> switch_pb2.RouteReply | None:
        request.host = self._hello.host
        with suppress(grpc.aio.AioRpcError, grpc.aio.UsageError):
            if self.connected:
                # In a task, since a channel that closes cancels whoever awaits its calls.
                call = asyncio.ensure_future(self._stub.Route(request, timeout=ANSWER_S))
                await asyncio.wait([call])
                return None if call.cancelled() else call.result()
        return None

    async def converse(self, channel: grpc.aio.Channel, on_answer: Callable[[], None]) -> str:
        """Returns why the conversation ended."""
        self._stub = switch_pb2_grpc.SwitchStub(channel)  # type: ignore[no-untyped-call]
        call = self._stub.Schedule()
        answered, self.referrals = asyncio.Event(), []
        writer = asyncio.create_task(self._write(call, answered))
        try:
            async with asyncio.timeout(ANSWER_S + self.spread_s / 2) as self._timeout:
                async for message in call:
                    if message.protocol != PROTOCOL:
                        return "it is of another release; upgrade it and its agents together"
                    if message.epoch < self.epoch and time.monotonic() < self._epoch_at + EPOCH_S:
                        return "another has taken its place"
                    if not self.connected:
                        answered.set()
                        on_answer()
                    self._handle(message)
            return "it closed the stream"
        except TimeoutError:
            return NO_ANSWER
        except grpc.aio.AioRpcError as error:
            self.referrals = referrals(error.trailing_metadata())
            return error.details() or error.code().name
        finally:
            call.cancel()
            writer.cancel()
            if self.connected and not self._silent:
                self._plain_since = time.monotonic()
            self.connected, self._silent, self._timeout = False, False, None
            self._renew_lease()
            self._interval_s = 0.0
            self._void()
            self._grants.clear()
            self._plans.clear()

    async def _write(self, call: _Call, answered: asyncio.Event) -> None:
        self._outbox.restart()
        hello, survey, health, free_at = None, switch_pb2.Survey(), switch_pb2.Health(), 0.0
        while True:
            message = switch_pb2.AgentMessage(clock=time.monotonic())
            self._add_pending(message)
            if hello is not self._hello:
                message.plain_since = 0.0 if hello else self._plain_since
                message.hello.CopyFrom(hello := self._hello)
            if survey is not self._survey:
                message.survey.CopyFrom(survey := self._survey)
            if health != self._health:
                message.health.CopyFrom(health := self._health)
            try:
                await call.write(message)
            except (grpc.aio.AioRpcError, asyncio.InvalidStateError):
                return  # the reader learns why
            await answered.wait()  # a write that is under way would hide a refusal
            now = time.monotonic()
            free_at = max(free_at, now - PAUSE_AFTER * MIN_PAUSE_S) + MIN_PAUSE_S
            if free_at > now:
                await asyncio.sleep(free_at - now)
            with suppress(TimeoutError):
                async with asyncio.timeout(self._interval_s or IDLE_S):
                    await self._has_pending.wait()
            if not self._has_pending.is_set():
                self._request_answer()

    def _add_pending(self, message: switch_pb2.AgentMessage) -> None:
        self._outbox.empty_into(message)
        message.announcements.extend(self._announcements)
        self._announcements.clear()
        self._has_pending.clear()

    def _request_answer(self) -> None:
        self._has_pending.set()
        due = time.monotonic() - self._heard_at > HEARTBEAT_S  # so the switch must answer this one
        if due and self.connected and self._lease_end is None:
            wait_s = GRANT_LEASE_S - HEARTBEAT_S
            if all(grant.rate == math.inf for grant in self._grants.values()):
                wait_s = max(wait_s, self._lease_s - self._interval_s)
            self._lease_end = asyncio.get_running_loop().call_later(wait_s, self._end_lease)

    def _handle(self, message: switch_pb2.SwitchMessage) -> None:
        if self._timeout and (self._silent or not self.connected):
            self._timeout.reschedule(None)
        if message.report_interval < self._interval_s / 2:
            self._has_pending.set()  # the switch is waiting for something
        self._interval_s, self._lease_s = message.report_interval, message.lease
        self.spread_s, self.epoch = message.spread, message.epoch
        self._outbox.holds_back, self._epoch_at = bool(message.report_interval), time.monotonic()
        self._renew_lease()
        grants = {g.id: grant_from_wire(g) for g in message.grants if g.id in self._on_grant}
        plans = {(plan.user, plan.job): plan_from_wire(plan) for plan in message.plans}
        self._grants.update(grants)
        self._plans.update({key: plan for key, plan in plans.items() if self._outbox.has_job(key)})
        self._apply(*((self._grants, self._plans) if self._silent else (grants, plans)))
        self.connected, self._silent = True, False
        self.paths = message.paths
        self.lossless = tuple(dscp for dscp in message.lossless if dscp <= MAX_DSCP)
        for move in message.moves:
            self.on_move(move.id, move.path)
        for announcement in message.announcements:
            self.on_announcement(announcement)

    def _renew_lease(self) -> None:
        self._heard_at = time.monotonic()
        if self._lease_end is not None:
            self._lease_end.cancel()
            self._lease_end = None

    def _end_lease(self) -> None:
        log.warning("the switch is silent; its grants and plans are void until it speaks")
        self._silent, self._plain_since = True, time.monotonic()
        self._void()
        if self._timeout:
            self._timeout.reschedule(time.monotonic() + ANSWER_S)

    def _void(self) -> None:
        self.lossless = ()
        self._apply(dict.fromkeys(self._grants, Grant()), dict.fromkeys(self._plans, Plan()))

    def _apply(self, grants: dict[int, Grant], plans: dict[JobKey, Plan]) -> None:
        for number, grant in grants.items():
            self._on_grant[number](grant)
        for (user, name), plan in plans.items():
            self.on_plan(user, name, plan)
