"""The agents' streams, one for each, which all feed one scheduler. Their state is soft."""

import asyncio
import itertools
import logging
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote

import grpc
from grpc import StatusCode

from mlcc.model import MAX_NAME_LENGTH, PAYLOAD, Demand, Transfer, lossless_class
from mlcc.rpc import (
    GRANT_LEASE_S,
    HEARTBEAT_S,
    IDLE_S,
    MAX_TRANSFERS,
    SWITCHES_KEY,
    WAITING_HEARTBEAT_S,
    grant_to_wire,
    is_host,
    plan_to_wire,
    switch_pb2,
)
from switch_emulator.cluster import Member
from switch_emulator.scheduler import Ceilings
from switch_emulator.server.hosts import UNKNOWN, Agent, Hosts
from switch_emulator.server.messages import (
    MESSAGES_PER_S,
    check_hello,
    check_message,
    read_demand,
    read_report,
    split_job,
)
from switch_emulator.server.supervisor import Supervisor

AGENT_SHARE, AGENT_CREDIT_S = 0.25, 1.0
"""One agent's messages get at most this share of the switch's time, with this long's worth in hand.
Beyond that they wait, and no other agent's do."""

SEEK_S = 60.0
"""The record of who sends to unknown addresses is dropped this often. Demands renew it."""

NOT_OURS = "this host is another switch's"

HELLO_S = 5.0
"""A stream that says nothing for this long is ended, so that idle ones cannot pile up."""

_Context = grpc.aio.ServicerContext
_Messages = AsyncIterator[switch_pb2.AgentMessage]

log = logging.getLogger(__name__)


class _Refusal(Exception):
    def __init__(self, code: StatusCode, reason: str) -> None:
        super().__init__(reason)
        self.code = code


@dataclass(frozen=True)
class Rules:
    policy_name: str
    observing: bool
    checks_identity: bool
    max_weight: float


def peer_of(context: "_Context[Any, Any]") -> str:
    return unquote(context.peer()).partition(":")[2].rpartition(":")[0].strip("[]")


class Streams:
    def __init__(
        self, hosts: Hosts, supervisor: Supervisor, rules: Rules, member: Member | None
    ) -> None:
        self.events: Counter[str] = Counter()
        self._scheduler = supervisor.scheduler
        self._supervisor = supervisor
        self._hosts = hosts
        self._rules = rules
        self._alarm: asyncio.TimerHandle | None = None
        self._waiting: list[Demand] = []
        self._member = member
        self._asking: set[Agent] = set()  # those that may hold a turn
        self._seekers: dict[str, set[Agent]] = {}  # by a destination that has no agent here

    async def serve(self, requests: _Messages, context: "_Context[Any, Any]") -> None:
        peer = peer_of(context)
        try:
            async with asyncio.timeout(HELLO_S + self._hosts.spread_s):
                first = await anext(requests, switch_pb2.AgentMessage())
            self._check_hello(first.hello, context)
        except (_Refusal, ValueError, TimeoutError) as error:
            await context.abort(*self._refuse(peer, error))
        if self._member and not self._member.owns(first.hello.host):
            owner = self._member.owner(first.hello.host)
            reason = NOT_OURS if owner else self._member.problem or "no switch has this host yet"
            await context.abort(StatusCode.UNAVAILABLE, reason, ((SWITCHES_KEY, owner),))
        agent = self._admit(first.hello, peer)
        listener = asyncio.create_task(self._listen(agent, first, requests))
        try:
            await asyncio.sleep(0)  # so that the first answer has what the first message brings
            while self._is_served(agent):
                agent.has_pending.clear()
                await context.write(self._take_pending(agent))
                await agent.has_pending.wait()
            assert agent.ended
            context.set_code(agent.ended[0])
            context.set_details(agent.ended[1])
        finally:
            listener.cancel()
            self._dismiss(agent)

    async def keep_time(self) -> None:
        due = 0.0  # for a look at every agent
        for tick in itertools.count(1):
            await asyncio.sleep(step_s := HEARTBEAT_S / 2)
            now = time.monotonic()
            for agent in [agent for agent in self._asking if now - agent.heard_at > GRANT_LEASE_S]:
                self._asking.discard(agent)
                if any(d.progress.active and not d.summary for d in agent.demands.values()):
                    self._lapse(agent)
            if now > due:
                due = now + self._scheduler.calm_s / 2
                quiet = [a for a in self._hosts.agents.values() if now - a.heard_at > a.lease_s]
                for agent in quiet:
                    if now - agent.heard_at > 3 * IDLE_S and not agent.silent:
                        self._lapse(agent)
            if tick % round(SEEK_S / step_s) == 0:
                self._seekers.clear()

    def follow_shares(self) -> None:
        """Lets go of the hosts that are no longer this switch's."""
        for agent in list(self._hosts.agents.values()):
            if not self._is_served(agent):
                self._dismiss(agent)

    def relocate(self, addresses: Iterable[str]) -> None:
        """Their hosts have become known. A calm agent would not speak of them for a while."""
        for address in addresses:
            host, nic = self._hosts.locate(address)
            for name in (UNKNOWN + address, host):  # under its own name, it may have had no links
                for agent in self._seekers.pop(name, ()):
                    if self._hosts.agents.get(agent.host) is agent and not agent.silent:
                        self._redirect(agent, name, host, nic)

    def _redirect(self, agent: Agent, name: str, host: str, nic: str) -> None:
        old = [demand for demand in agent.demands.values() if demand.transfer.dst == name]
        new = [
            replace(d, transfer=d.transfer._replace(dst=host, nics=(d.transfer.nics[0], nic)))
            for d in old
        ]
        for demand in old:
            agent.pending_grants.pop(demand.transfer, None)
        self._keep(agent, new)
        for demand in (demand for demand in new if not demand.summary):
            agent.pending_grants[demand.transfer] = math.inf
            agent.has_pending.set()
        self._submit(new, [demand.transfer for demand in old])

    def _lapse(self, agent: Agent) -> None:
        log.warning("host %r is silent; its share is freed", agent.host)
        self.events["lapses"] += 1
        agent.silent = True
        self._submit(
            replace(demand, progress=replace(demand.progress, active=False, rate=0.0))
            for demand in agent.demands.values()
        )

    def _check_hello(self, hello: switch_pb2.Hello, context: "_Context[Any, Any]") -> None:
        check_hello(hello)
        if self._rules.checks_identity and not is_host(context.peer_identities(), hello.host):
            reason = f"its certificate is not that of host {hello.host!r}"
            raise _Refusal(StatusCode.PERMISSION_DENIED, reason)
        if not self._hosts.has_room_for(hello.host):
            raise _Refusal(StatusCode.RESOURCE_EXHAUSTED, "the switch has too many hosts")

    def _admit(self, hello: switch_pb2.Hello, peer: str) -> Agent:
        if earlier := self._hosts.agents.get(hello.host):
            earlier.end(StatusCode.ABORTED, f"another agent is now host {hello.host!r}")
            self._dismiss(earlier)
        agent = self._hosts.add(hello, peer)
        self.relocate(hello.addresses)
        return agent

    def _is_served(self, agent: Agent) -> bool:
        if self._member and not self._member.owns(agent.host):
            agent.end(StatusCode.UNAVAILABLE, self._member.problem or NOT_OURS)
        return agent.ended is None

    def _refuse(self, who: str, error: Exception) -> tuple[StatusCode, str]:
        reason = str(error) or "it sent no hello"
        self.events["refusals"] += 1
        if (count := self.events["refusals"]) < 100 or count % 100 == 0:
            log.warning("refusal %d, of %r: %s", count, who, reason)
        return error.code if isinstance(error, _Refusal) else StatusCode.INVALID_ARGUMENT, reason

    def _dismiss(self, agent: Agent) -> None:
        if self._hosts.agents.get(agent.host) is agent:
            self._hosts.remove(agent)
            self._asking.discard(agent)
            self._submit((), [demand.transfer for demand in agent.demands.values()])

    async def _listen(self, agent: Agent, first: switch_pb2.AgentMessage, rest: _Messages) -> None:
        try:
            self._handle_message(agent, first)
            async for message in rest:
                start = time.monotonic()
                self._handle_message(agent, message)
                now = time.monotonic()
                cost_s = min((now - start) / AGENT_SHARE, AGENT_CREDIT_S / 2)  # stalls are ours
                agent.busy_until = max(agent.busy_until, now - AGENT_CREDIT_S) + cost_s
                if agent.busy_until > now:
                    await asyncio.sleep(agent.busy_until - now)
            agent.end(StatusCode.OK, "")
        except (_Refusal, ValueError) as error:
            agent.end(*self._refuse(agent.host, error))
        except Exception:
            log.exception("host %r is dropped", agent.host)
            agent.end(StatusCode.INTERNAL, "the switch failed; see its log")
        self._dismiss(agent)  # at once, even if a write to it is stuck

    def _handle_message(self, agent: Agent, message: switch_pb2.AgentMessage) -> None:
        if agent.ended:
            return
        demands = self._read(agent, message, now := time.monotonic())
        agent.read_clock(now, message)
        if message.HasField("survey"):
            self._hosts.set_survey(agent, message.survey)
        if message.HasField("health"):
            agent.trouble = message.health.fallback
        for greeting in message.greetings:
            if peer := self._hosts.agents.get(self._hosts.locate(greeting.remote_address)[0]):
                peer.pending_greetings.append(greeting)
                peer.has_pending.set()
        closed = self._keep(agent, demands)
        closed += [agent.demands.pop(n).transfer for n in message.closed if n in agent.demands]
        if message.closed:
            jobs = {demand.transfer.job for demand in agent.demands.values()}
            agent.phases = {job: phases for job, phases in agent.phases.items() if job in jobs}
        reports = [read_report(report, agent.host, agent.phases) for report in message.jobs]
        if agent.silent:
            demands = list(agent.demands.values())
        agent.heard_at, agent.silent = now, False
        if demands or closed:
            self._submit([d for d in demands if agent.demands.get(d.transfer.serial) is d], closed)
        if reports:
            self._decide()  # the demands first, since a job is known by them
        for report, measures in zip(reports, message.jobs, strict=True):
            self._scheduler.report(report)
            self._supervisor.record(agent, report.job, measures)
        if reports:
            self.queue_planned()
        agent.waiting.difference_update(message.closed)
        for transfer in closed:
            agent.pending_grants.pop(transfer, None)
        if now - agent.written_at >= (WAITING_HEARTBEAT_S if agent.waiting else HEARTBEAT_S):
            agent.has_pending.set()

    def _keep(self, agent: Agent, demands: list[Demand]) -> list[Transfer]:
        """Returns the transfers that they replace, since a peer's agent has come or gone."""
        replaced = []
        for demand in demands:
            key, earlier = demand.transfer, agent.demands.get(demand.transfer.serial)
            if earlier and earlier.transfer != key:
                replaced.append(earlier.transfer)
                if not (demand.summary and earlier.summary):
                    agent.pending_grants[key] = math.inf
                    agent.has_pending.set()
            agent.demands[key.serial] = demand
            if demand.progress.active and not demand.summary:
                self._asking.add(agent)
            if key.dst not in self._hosts.agents:
                self._seekers.setdefault(key.dst, set()).add(agent)
        return replaced

    def _read(self, agent: Agent, message: switch_pb2.AgentMessage, now: float) -> list[Demand]:
        check_message(message)
        if not agent.allowance.spend(now, message):
            reason = f"it sends more than {MESSAGES_PER_S} messages a second"
            raise _Refusal(StatusCode.RESOURCE_EXHAUSTED, reason)
        if len(agent.demands) + len(message.demands) > MAX_TRANSFERS:
            ids = {*agent.demands, *(demand.id for demand in message.demands)} - {*message.closed}
            if len(ids) > MAX_TRANSFERS:
                reason = f"it has more than {MAX_TRANSFERS} transfers"
                raise _Refusal(StatusCode.RESOURCE_EXHAUSTED, reason)
        self.events["demands"] += len(message.demands)
        if message.HasField("hello") and message.hello != agent.hello:
            check_hello(message.hello)
            if message.hello.host != agent.host:
                raise ValueError("hello.host may not change")
            self._hosts.update(agent, message.hello)
            self.relocate(message.hello.addresses)
        demands, routes = [], self._supervisor.routes
        for demand in message.demands:
            nic, dst = agent.nic(demand.nic), self._hosts.locate(demand.destination)
            path = routes.number(agent.host, nic, demand.path[:MAX_NAME_LENGTH])
            demands.append(
                read_demand(demand, (agent.host, nic), dst, path, self._rules.max_weight)
            )
            if demand.movable:
                agent.movable.add(demand.id)
        agent.movable.difference_update(message.closed)
        return demands

    def _submit(self, demands: Iterable[Demand], closed: Sequence[Transfer] = ()) -> None:
        """Demands that arrive together, as a ring's do, are decided together."""
        if closed:
            self._decide()  # first, or a waiting demand would open its transfer again
            self._queue_grants(self._scheduler.handle(time.monotonic(), demands, closed))
            return
        if not self._waiting:
            asyncio.get_running_loop().call_soon(self._decide)
        self._waiting += demands

    def _decide(self) -> None:
        demands, self._waiting = self._waiting, []
        if demands:
            self._queue_grants(self._scheduler.handle(time.monotonic(), demands))

    def _wake(self) -> None:
        self._alarm = None
        self._queue_grants(self._scheduler.wake(time.monotonic()))

    def _queue_grants(self, ceilings: Ceilings) -> None:
        for transfer, ceiling in ceilings.items():
            if agent := self._hosts.agents.get(transfer.src):
                agent.pending_grants[transfer] = ceiling
                agent.has_pending.set()
        due = self._scheduler.next_alarm
        if due is not None and (self._alarm is None or due < self._alarm.when()):
            if self._alarm is not None:
                self._alarm.cancel()
            self._alarm = asyncio.get_running_loop().call_at(due, self._wake)

    def queue_planned(self) -> None:
        ceilings, plans = self._scheduler.take_planned()
        self._queue_grants(ceilings)
        for (job, host), plan in plans.items():
            if agent := self._hosts.agents.get(host):
                agent.pending_plans[job] = plan
                agent.has_pending.set()

    def _lossless(self) -> Sequence[int]:
        """Without those that only a weight above the limit would get."""
        classes = self._hosts.lossless
        if not classes or self._rules.observing or "" in self._supervisor.orders.paused:
            return ()
        return classes[classes.index(lossless_class(classes, self._rules.max_weight)) :]

    def _take_pending(self, agent: Agent) -> switch_pb2.SwitchMessage:
        """The scheduler's rates are of payload, and those in a message are on the wire."""
        calm_s, agent.lease_s = self._hosts.pace(agent)
        message = switch_pb2.SwitchMessage(
            greetings=agent.pending_greetings,
            observing=self._rules.observing,
            calm=calm_s,
            lease=agent.lease_s,
            spread=self._hosts.spread_s,
            paths=self._hosts.paths(agent),
            moves=agent.pending_moves,
            lossless=self._lossless(),
            epoch=self._member.epoch if self._member else 0,
        )
        agent.pending_greetings.clear()
        agent.pending_moves.clear()
        for key, ceiling in agent.pending_grants.items():
            grant = self._scheduler.grant(key, ceiling)
            (agent.waiting.add if grant.waiting else agent.waiting.discard)(key.serial)
            message.grants.append(grant_to_wire(key.serial, grant._replace(rate=ceiling / PAYLOAD)))
        for job, plan in agent.pending_plans.items():
            message.plans.append(
                plan_to_wire(*split_job(job), plan._replace(rate=plan.rate / PAYLOAD))
            )
        self.events["grants"] += len(message.grants)
        self.events["plans"] += len(message.plans)
        agent.pending_grants, agent.pending_plans, agent.written_at = {}, {}, time.monotonic()
        return message
