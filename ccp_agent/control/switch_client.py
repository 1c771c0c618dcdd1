"""The agent's stream to a switch. While there is none, or it is silent, no grant or plan holds."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from typing import TypeAlias

import grpc

from mlcc.model import Grant, Job, Phases, Plan
from mlcc.rpc import (
    GRANT_LEASE_S,
    HEARTBEAT_S,
    IDLE_S,
    MAX_GREETINGS,
    grant_from_wire,
    phases_to_wire,
    plan_from_wire,
    switch_pb2,
    switch_pb2_grpc,
)

ANSWER_S = 1.5
"""For a switch's first word, and for its next once it is silent. Then it is given up."""

MIN_PAUSE_S = 0.001
PAUSE_AFTER = 32
"""After this many messages without a pause, the rest leave at most one in each MIN_PAUSE_S. That
keeps the agent within the switch's limit however its jobs behave."""

_JobKey = tuple[int, str]
"""A user and a name."""

_Call: TypeAlias = "grpc.aio.StreamStreamCall[switch_pb2.AgentMessage, switch_pb2.SwitchMessage]"

log = logging.getLogger(__name__)


class SwitchClient:
    """Nothing here blocks. A demand or a report that has not left yet gives way to the next."""

    def __init__(self, hello: Callable[[], switch_pb2.Hello]) -> None:
        self.connected = False
        self.on_plan: Callable[[int, str, Plan], None] = lambda user, name, plan: None
        self.on_mode: Callable[[bool], None] = lambda observing: None
        self.on_greeting: Callable[[switch_pb2.Greeting], None] = lambda greeting: None
        self._greetings: deque[switch_pb2.Greeting] = deque(maxlen=MAX_GREETINGS)
        self._describe_host, self._hello = hello, hello()
        self._survey = switch_pb2.Survey()
        self._on_grant: dict[int, Callable[[Grant], None]] = {}
        self._grants: dict[int, Grant] = {}
        self._short_leases_s: dict[int, float] = {}  # of the grants that have one
        self._plans: dict[_JobKey, Plan] = {}
        self._demands: dict[int, switch_pb2.Demand] = {}  # the latest of each transfer
        self._reports: dict[_JobKey, tuple[switch_pb2.JobReport, Phases | None]] = {}
        self._pending_demands: set[int] = set()
        self._pending_reports: set[_JobKey] = set()
        self._known_transfers: set[int] = set()  # to the switch
        self._known_phases: dict[_JobKey, Phases | None] = {}
        self._trouble = ""
        self._has_pending = asyncio.Event()
        self._heard_at = 0.0
        self._lease_end: asyncio.TimerHandle | None = None
        self._timeout: asyncio.Timeout | None = None
        self._silent = False

    def open_transfer(self, number: int, on_grant: Callable[[Grant], None]) -> None:
        self._on_grant[number] = on_grant

    def send_demand(self, demand: switch_pb2.Demand) -> None:
        self._demands[demand.id] = demand
        self._pending_demands.add(demand.id)
        self._request_answer()

    def send_report(self, report: switch_pb2.JobReport, phases: Phases | None) -> None:
        if (key := (report.user, report.job)) in self._pending_reports and self.connected:
            _mark_bursts_left_out(report, self._reports[key][0])
        self._reports[key] = report, phases
        self._pending_reports.add(key)
        self._request_answer()

    def send_survey(self, survey: switch_pb2.Survey) -> None:
        if survey != self._survey:
            self._survey = survey
            self._has_pending.set()

    def send_greeting(self, greeting: switch_pb2.Greeting) -> None:
        self._greetings.append(greeting)
        self._has_pending.set()

    def update_hello(self) -> None:
        if (hello := self._describe_host()) != self._hello:
            self._hello = hello
            self._has_pending.set()

    def set_trouble(self, trouble: str) -> None:
        if trouble != self._trouble:
            self._trouble = trouble
            self._has_pending.set()

    def close_transfer(self, number: int) -> None:
        del self._on_grant[number]
        for table in (self._grants, self._short_leases_s, self._demands):
            table.pop(number, None)
        if number in self._known_transfers:
            self._pending_demands.add(number)
            self._has_pending.set()
        else:
            self._pending_demands.discard(number)

    def close_job(self, job: Job) -> None:
        self._pending_reports.discard(key := (job.user, job.name))
        for table in (self._reports, self._known_phases, self._plans):
            table.pop(key, None)

    async def converse(self, channel: grpc.aio.Channel, on_answer: Callable[[], None]) -> str:
        """Returns why the conversation ended."""
        call = switch_pb2_grpc.SwitchStub(channel).Schedule()  # type: ignore[no-untyped-call]
        helpers = [asyncio.create_task(work) for work in (self._write(call), self._keep_in_touch())]
        try:
            async with asyncio.timeout(ANSWER_S) as self._timeout:
                async for message in call:
                    if not self.connected:
                        on_answer()
                        self.on_mode(message.observing)
                    self._handle(message)
            return "it closed the stream"
        except TimeoutError:
            return "it does not answer"
        except grpc.aio.AioRpcError as error:
            return error.details() or error.code().name
        finally:
            call.cancel()
            for helper in helpers:
                helper.cancel()
            self.connected, self._silent, self._timeout = False, False, None
            self._short_leases_s.clear()
            self._renew_lease()
            self._known_transfers.clear()
            self._known_phases.clear()
            self._void()
            self._grants.clear()
            self._plans.clear()

    async def _write(self, call: _Call) -> None:
        self._pending_demands, self._pending_reports = set(self._demands), set(self._reports)
        hello, survey, trouble, free_at = None, switch_pb2.Survey(), "", 0.0
        while True:
            message = switch_pb2.AgentMessage(clock=time.monotonic())
            self._add_pending(message)
            if hello is not self._hello:
                message.hello.CopyFrom(hello := self._hello)
            if survey is not self._survey:
                message.survey.CopyFrom(survey := self._survey)
            if trouble != self._trouble:
                message.health.fallback = trouble = self._trouble
            try:
                await call.write(message)
            except (grpc.aio.AioRpcError, asyncio.InvalidStateError):
                return  # the reader learns why
            now = time.monotonic()
            free_at = max(free_at, now - PAUSE_AFTER * MIN_PAUSE_S) + MIN_PAUSE_S
            if free_at > now:
                await asyncio.sleep(free_at - now)
            await self._has_pending.wait()

    def _add_pending(self, message: switch_pb2.AgentMessage) -> None:
        for number in sorted(self._pending_demands):
            if number in self._demands:
                message.demands.append(self._demands[number])
                self._known_transfers.add(number)
            else:
                message.closed.append(number)
                self._known_transfers.discard(number)
        for key in sorted(self._pending_reports):
            report, phases = self._reports[key]
            message.jobs.append(report)
            known = self._known_phases.get(key)
            if not (known and phases and known.resembles(phases)):
                message.jobs[-1].phases.CopyFrom(phases_to_wire(phases))
                self._known_phases[key] = phases
        message.greetings.extend(self._greetings)
        self._greetings.clear()
        self._pending_demands.clear()
        self._pending_reports.clear()
        self._has_pending.clear()

    async def _keep_in_touch(self) -> None:
        while True:
            await asyncio.sleep(IDLE_S)
            if time.monotonic() - self._heard_at > HEARTBEAT_S:
                self._request_answer()

    def _request_answer(self) -> None:
        self._has_pending.set()
        due = time.monotonic() - self._heard_at > HEARTBEAT_S  # so the switch must answer this one
        if due and self.connected and self._lease_end is None:
            wait_s = GRANT_LEASE_S - HEARTBEAT_S
            self._lease_end = asyncio.get_running_loop().call_later(wait_s, self._end_lease)

    def _handle(self, message: switch_pb2.SwitchMessage) -> None:
        if self._timeout and (self._silent or not self.connected):
            self._timeout.reschedule(None)
        for grant in message.grants:
            self._short_leases_s.pop(grant.id, None)
            if grant.lease > 0 and grant.id in self._on_grant:
                self._short_leases_s[grant.id] = grant.lease
        self._renew_lease()
        grants = {g.id: grant_from_wire(g) for g in message.grants if g.id in self._on_grant}
        plans = {(plan.user, plan.job): plan_from_wire(plan) for plan in message.plans}
        self._grants.update(grants)
        self._plans.update({key: plan for key, plan in plans.items() if key in self._reports})
        self._apply(*((self._grants, self._plans) if self._silent else (grants, plans)))
        self.connected, self._silent = True, False
        for greeting in message.greetings:
            self.on_greeting(greeting)

    def _renew_lease(self) -> None:
        self._heard_at = time.monotonic()
        if self._lease_end is not None:
            self._lease_end.cancel()
            self._lease_end = None
        if self._short_leases_s:
            lease_s = min(self._short_leases_s.values())
            self._lease_end = asyncio.get_running_loop().call_later(lease_s, self._end_lease)

    def _end_lease(self) -> None:
        log.warning("the switch is silent; its grants and plans are void until it speaks")
        self._silent = True
        self._void()
        if self._timeout:
            self._timeout.reschedule(time.monotonic() + ANSWER_S)

    def _void(self) -> None:
        self._apply(dict.fromkeys(self._grants, Grant()), dict.fromkeys(self._plans, Plan()))

    def _apply(self, grants: dict[int, Grant], plans: dict[_JobKey, Plan]) -> None:
        for number, grant in grants.items():
            self._on_grant[number](grant)
        for (user, name), plan in plans.items():
            self.on_plan(user, name, plan)


def _mark_bursts_left_out(report: switch_pb2.JobReport, unsent: switch_pb2.JobReport) -> None:
    """Otherwise the switch would take their time on the link for other jobs' slowness."""
    if unsent.bursts:
        start = unsent.bursts[0].start
        end = report.bursts[0].start if report.bursts else report.burst_start
        if report.bursts and not report.bursts[0].size:
            end += report.bursts.pop(0).seconds
        report.bursts.insert(0, switch_pb2.Span(start=start, seconds=end - start))
