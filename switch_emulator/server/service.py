"""The gRPC service: it puts the switch's parts together, and answers agents and operators."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any, Generic, TypeVar

import grpc
from grpc import StatusCode

from mlcc.cli import analysis
from mlcc.rpc import SWITCHES_KEY, Metric, is_host, is_operator, switch_pb2
from switch_emulator.cluster import EtcdError, Member
from switch_emulator.history import Store
from switch_emulator.scheduler import Policy
from switch_emulator.server.accounts import Accounts
from switch_emulator.server.adviser import Adviser
from switch_emulator.server.controls import Controls
from switch_emulator.server.hosts import Hosts
from switch_emulator.server.links import Links
from switch_emulator.server.logs import Thinning
from switch_emulator.server.metrics import as_metrics
from switch_emulator.server.rounds import Rounds
from switch_emulator.server.status import describe_status, describe_timeline
from switch_emulator.server.streams import Rules, Streams, peer_of
from switch_emulator.server.supervisor import Supervisor

REST = 9
"""An answer is served again for this many times as long as it took, which caps it at 10% of CPU."""

T = TypeVar("T")
_Context = grpc.aio.ServicerContext


class _Recent(Generic[T]):
    def __init__(self, make: Callable[[], Awaitable[T]]) -> None:
        self.until = 0.0
        self._make = make
        self._making = asyncio.Lock()

    async def get(self) -> T:
        async with self._making:
            if (start := time.monotonic()) > self.until:
                self._value = await self._make()
                self.until = start + (time.monotonic() - start) * (1 + REST)
            return self._value


class SwitchService:
    def __init__(
        self, links: Links, policy: Policy, store: Store, rules: Rules, member: Member | None
    ) -> None:
        self._links, self._store, self._rules, self._member = links, store, rules, member
        self._hosts = Hosts(links)
        self._accounts = Accounts(store)
        checks = rules.observing or rules.policy_name == "mlcc"
        self._supervisor = Supervisor(
            links, self._hosts, policy, self._accounts, checks=checks, observing=rules.observing
        )
        self._controls = Controls(self._supervisor, store, member)
        self._streams = Streams(self._hosts, self._supervisor, rules, member)
        self._rounds = Rounds(self._supervisor, self._hosts, self._streams.queue_planned)
        self._status = _Recent(self._describe)
        self._prediction = _Recent(self._predict)
        self._savings = _Recent(lambda: self._add_up(0.0))
        if member:
            self._hosts.is_ours = member.is_ours
            self._hosts.on_hello = lambda own: member.publish_host(own.host, own.hello.addresses)
            member.on_shares, member.on_hosts = self._streams.follow_shares, self._learn_hosts

    @property
    def adviser(self) -> Adviser:
        return self._supervisor.adviser

    def tasks(self) -> list[Coroutine[Any, Any, None]]:
        return [
            self._streams.keep_time(),
            *self._rounds.tasks(),
            self._accounts.keep_saving(),
            self._controls.keep_tidy(),
            Thinning().serve(),
            *([self._member.serve()] if self._member else []),
        ]

    async def Schedule(
        self, requests: AsyncIterator[switch_pb2.AgentMessage], context: "_Context[Any, Any]"
    ) -> None:
        await self._streams.serve(requests, context)

    async def GetStatus(self, request: object = None, context: object = None) -> switch_pb2.Status:
        return await self._status.get()

    async def GetSavings(
        self, request: switch_pb2.SavingsRequest, context: object = None
    ) -> switch_pb2.Savings:
        return await (self._add_up(request.since) if request.since > 0 else self._savings.get())

    async def Place(
        self, request: switch_pb2.PlaceRequest, context: "_Context[Any, Any]"
    ) -> switch_pb2.Placement:
        try:  # in a thread, so that no grant waits for all of it
            return await asyncio.to_thread(self._supervisor.adviser.place, request)
        except ValueError as error:
            await context.abort(StatusCode.INVALID_ARGUMENT, str(error))

    async def Route(
        self, request: switch_pb2.RouteRequest, context: "_Context[Any, Any]"
    ) -> switch_pb2.RouteReply:
        if self._rules.checks_identity and not is_host(context.peer_identities(), request.host):
            await context.abort(StatusCode.PERMISSION_DENIED, "this needs the host's certificate")
        may_choose = self._supervisor.may_steer(f"{request.user}/{request.job}")
        try:
            return self._supervisor.routes.answer(request, may_choose)
        except ValueError as error:
            await context.abort(StatusCode.INVALID_ARGUMENT, str(error))

    async def Control(
        self, request: switch_pb2.ControlRequest, context: "_Context[Any, Any]"
    ) -> switch_pb2.ControlReply:
        if self._rules.checks_identity and not is_operator(context.peer_identities()):
            self._streams.events["refusals"] += 1
            reason = "this needs the operator's certificate; give --tls that folder"
            await context.abort(StatusCode.PERMISSION_DENIED, reason)
        try:
            return await self._controls.carry_out(request, peer_of(context))
        except ValueError as error:
            others = ((SWITCHES_KEY, ",".join(self._others)),)
            await context.abort(StatusCode.INVALID_ARGUMENT, str(error), others)
        except EtcdError as error:
            await context.abort(StatusCode.FAILED_PRECONDITION, f"etcd fails: {error}")
        finally:
            self._streams.queue_planned()
            self._status.until = 0.0

    async def measure(self) -> list[Metric]:
        events = self._streams.events + Counter(errors=self._supervisor.errors)
        # A forecast can take longer than a scrape may.
        savings = None if self._rules.observing else await self._savings.get()
        status, load = await self._status.get(), self._rounds.load
        return await asyncio.to_thread(as_metrics, status, savings, events, load)

    async def picture(self) -> tuple[switch_pb2.Status, list[list[tuple[float, float]]]]:
        """The status, and each of its jobs' latest bursts."""
        status = await self._status.get()
        return status, describe_timeline(status, self._links, self._supervisor.scheduler)

    @property
    def _others(self) -> list[str]:
        return self._member.others if self._member else []

    def _learn_hosts(self, host_at: dict[str, str]) -> None:
        self._hosts.elsewhere |= host_at
        self._streams.relocate(host_at)

    async def _describe(self) -> switch_pb2.Status:
        status = await describe_status(self._links, self._hosts, self._supervisor)
        status.policy, status.observing = self._rules.policy_name, self._rules.observing
        problems = [self._store.problem, self._member.problem if self._member else ""]
        status.warnings.extend(filter(None, problems))
        status.switches.extend(self._others)
        return status

    async def _predict(self) -> dict[str, Any]:
        status = await self._status.get()
        prediction: dict[str, Any] = await asyncio.to_thread(lambda: analysis("predict")(status))
        return prediction | {"running": {(j.user, j.name): bool(j.period) for j in status.jobs}}

    async def _add_up(self, since: float) -> switch_pb2.Savings:
        prediction = await self._prediction.get() if self._rules.observing else None
        savings = await self._accounts.savings(since, prediction)
        savings.switches.extend(self._others)
        return savings
