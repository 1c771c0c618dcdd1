"""The gRPC service: one stream per agent, all feeding one scheduler. It holds only soft state."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field, replace

import grpc

from mlcc._control import GRANT_LEASE_S, HEARTBEAT_S
from mlcc._demand import Demand, Transfer
from mlcc._proto import switch_pb2
from mlcc._topology import PAYLOAD, Topology
from switch_emulator._messages import MAX_TRANSFERS, check_hello, read_demand
from switch_emulator._policy import Policy
from switch_emulator._scheduler import PLAN_EVERY_S, Ceilings, Scheduler

PLAN_SLICE_S = 0.0005
"""Planning works this long at a time, then rests as long, so that events need not wait for it."""

_Context = grpc.aio.ServicerContext

log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Agent:
    host: str
    addresses: list[str]
    demands: dict[int, Demand] = field(default_factory=dict)
    untold: Ceilings = field(default_factory=dict)
    news: asyncio.Event = field(default_factory=asyncio.Event)
    heard_at: float = 0.0
    told_at: float = 0.0
    silent: bool = False
    ended: tuple[grpc.StatusCode, str] | None = None

    def end(self, code: grpc.StatusCode, reason: str) -> None:
        self.ended = self.ended or (code, reason)
        self.news.set()


class SwitchService:
    def __init__(self, topology: Topology, policy: Policy) -> None:
        self.scheduler = Scheduler(topology, policy)
        self._topology = topology
        self._configured = set(topology.capacity)
        self._agents: dict[str, _Agent] = {}
        self._hosts_at: dict[str, list[str]] = {}  # by address
        self._alarm: asyncio.TimerHandle | None = None

    async def Schedule(
        self,
        requests: AsyncIterator[switch_pb2.AgentMessage],
        context: "_Context[switch_pb2.AgentMessage, switch_pb2.SwitchMessage]",
    ) -> None:
        first = await anext(requests, None)
        if first is None:
            return
        try:
            check_hello(first.hello)
        except ValueError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        agent = self._admit(first.hello)
        listener = asyncio.create_task(self._listen(agent, first, requests))
        try:
            while agent.ended is None:
                agent.news.clear()
                await context.write(self._take_grants(agent))
                await agent.news.wait()
            context.set_code(agent.ended[0])
            context.set_details(agent.ended[1])
        finally:
            listener.cancel()
            self._dismiss(agent)

    async def keep_time(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_S / 2)
            now = time.monotonic()
            for agent in list(self._agents.values()):
                if agent.silent or not any(d.progress.active for d in agent.demands.values()):
                    continue
                if now - agent.heard_at > GRANT_LEASE_S:
                    log.warning("host %r is silent; its share is freed", agent.host)
                    agent.silent = True
                    self._tell(
                        replace(demand, progress=replace(demand.progress, active=False, rate=0.0))
                        for demand in agent.demands.values()
                    )

    async def keep_planning(self) -> None:
        while True:
            await asyncio.sleep(PLAN_EVERY_S)
            since = time.monotonic()
            for _ in self.scheduler.plan(since):
                if time.monotonic() - since > PLAN_SLICE_S:
                    await asyncio.sleep(PLAN_SLICE_S)
                    since = time.monotonic()

    def _admit(self, hello: switch_pb2.Hello) -> _Agent:
        if earlier := self._agents.get(hello.host):
            earlier.end(grpc.StatusCode.ABORTED, f"another agent is now host {hello.host!r}")
            self._dismiss(earlier)
        agent = self._agents[hello.host] = _Agent(hello.host, list(hello.addresses))
        for address in agent.addresses:
            self._hosts_at.setdefault(address, []).append(agent.host)
        if hello.link_rate and f"host/{agent.host}/up" not in self._configured:
            self._topology.add_host(agent.host, hello.link_rate)
        log.info("host %r connected", agent.host)
        if self._topology.host_rate(agent.host) is None:
            log.warning("host %r has no known link rate; give its agent --link-rate", agent.host)
        if self._configured and not self._topology.has_rack(agent.host):
            log.warning("host %r is in no rack of the topology; see its agent's --host", agent.host)
        return agent

    def _dismiss(self, agent: _Agent) -> None:
        if self._agents.get(agent.host) is not agent:
            return
        del self._agents[agent.host]
        for address in agent.addresses:
            self._hosts_at[address].remove(agent.host)
            if not self._hosts_at[address]:
                del self._hosts_at[address]
        self._tell((), [demand.transfer for demand in agent.demands.values()])
        log.info("host %r left", agent.host)

    async def _listen(
        self,
        agent: _Agent,
        first: switch_pb2.AgentMessage,
        requests: AsyncIterator[switch_pb2.AgentMessage],
    ) -> None:
        try:
            self._hear(agent, first)
            async for message in requests:
                self._hear(agent, message)
            agent.end(grpc.StatusCode.OK, "")
        except ValueError as error:
            log.warning("host %r is refused: %s", agent.host, error)
            agent.end(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        except Exception:
            log.exception("host %r is dropped", agent.host)
            agent.end(grpc.StatusCode.INTERNAL, "the switch failed; see its log")

    def _hear(self, agent: _Agent, message: switch_pb2.AgentMessage) -> None:
        if agent.ended:
            return
        if len(agent.demands) + len(message.demands) > 2 * MAX_TRANSFERS:
            raise ValueError(f"a host may have at most {MAX_TRANSFERS} transfers")
        told = [read_demand(d, agent.host, self._host_at(d.destination)) for d in message.demands]
        closed = []
        for demand in told:
            earlier = agent.demands.get(demand.transfer.serial)
            if earlier and earlier.transfer != demand.transfer:  # its peer's agent came or went
                closed.append(earlier.transfer)
                agent.untold[demand.transfer] = math.inf
                agent.news.set()
            agent.demands[demand.transfer.serial] = demand
        closed += [agent.demands.pop(n).transfer for n in message.closed if n in agent.demands]
        if agent.silent:
            told = list(agent.demands.values())
        agent.heard_at, agent.silent = time.monotonic(), False
        if agent.heard_at - agent.told_at >= HEARTBEAT_S:
            agent.news.set()
        gone = set(closed)
        if told or closed:
            self._tell([demand for demand in told if demand.transfer not in gone], closed)

    def _host_at(self, address: str) -> str:
        """An address that no agent has, or several, stands for a host of its own.

        Unless the topology has it, its name is one that the agent cannot have when it connects.
        """
        if len(hosts := self._hosts_at.get(address, [])) == 1:
            return hosts[0]
        return address if self._topology.has_rack(address) else f"unknown host at {address}"

    def _tell(self, demands: Iterable[Demand], closed: Iterable[Transfer] = ()) -> None:
        self._pass_on(self.scheduler.tell(time.monotonic(), demands, closed))

    def _wake(self) -> None:
        self._alarm = None
        self._pass_on(self.scheduler.wake(time.monotonic()))

    def _pass_on(self, ceilings: Ceilings) -> None:
        for transfer, ceiling in ceilings.items():
            if agent := self._agents.get(transfer.src):
                agent.untold[transfer] = ceiling
                agent.news.set()
        due = self.scheduler.next_alarm
        if due is not None and (self._alarm is None or due < self._alarm.when()):
            if self._alarm is not None:
                self._alarm.cancel()
            self._alarm = asyncio.get_running_loop().call_at(due, self._wake)

    def _take_grants(self, agent: _Agent) -> switch_pb2.SwitchMessage:
        untold, agent.untold, agent.told_at = agent.untold, {}, time.monotonic()
        return switch_pb2.SwitchMessage(
            grants=[
                switch_pb2.Grant(
                    id=transfer.serial, rate=None if rate == math.inf else rate / PAYLOAD
                )
                for transfer, rate in untold.items()
                if transfer.serial in agent.demands
                and agent.demands[transfer.serial].transfer == transfer
            ]
        )
