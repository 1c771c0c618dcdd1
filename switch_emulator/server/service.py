"""The gRPC service: it puts the switch's parts together, and answers agents and operators."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import grpc
from grpc import StatusCode

from mlcc.cli import analysis
from mlcc.model import MAX_NAME_LENGTH, MAX_PATHS, UNKNOWN, JobName, Transfer
from mlcc.rpc import SWITCHES_KEY, Credentials, Metric, Recent, switch_pb2
from switch_emulator.cluster import Cluster
from switch_emulator.etcd import EtcdError, Member
from switch_emulator.history import Store
from switch_emulator.server.access import Right, peer_of
from switch_emulator.server.accounts import Accounts
from switch_emulator.server.controls import Controls
from switch_emulator.server.examiner import Examiner
from switch_emulator.server.logs import Thinning
from switch_emulator.server.metrics import as_metrics
from switch_emulator.server.rounds import Rounds
from switch_emulator.server.status import (
    Timelines,
    describe_hosts,
    describe_status,
    describe_timeline,
)
from switch_emulator.server.streams import Rules, Streams
from switch_emulator.server.topology_file import TopologyFile

_Context = grpc.aio.ServicerContext


class SwitchService:
    def __init__(
        self,
        cluster: Cluster,
        file: TopologyFile,
        store: Store,
        rules: Rules,
        member: Member | None,
        tls: Credentials | None = None,
    ) -> None:
        self.adviser = cluster.adviser
        self._cluster, self._file, self._store = cluster, file, store
        self._rules, self._member = rules, member
        self._accounts = Accounts(store, cluster.unsaved)
        self._streams = Streams(cluster, rules, member)
        self._controls = Controls(cluster, store, member, self._streams.flush)
        self._examiner = Examiner(cluster, store, member, tls)
        self._rounds = Rounds(cluster, self._streams, file, self._examiner)
        self._status = Recent(self._describe)
        self._prediction = Recent(self._predict)
        self._savings = Recent(lambda: self._add_up(0.0))
        self._placing = ThreadPoolExecutor(1)  # its own, or readers could keep orders from the disk
        if member:
            cluster.hosts.is_ours = member.is_ours
            member.on_shares, member.on_hosts = self._streams.follow_shares, self._learn_hosts

    def tasks(self) -> list[Coroutine[Any, Any, None]]:
        return [
            self._streams.keep_time(),
            *self._rounds.tasks(),
            self._accounts.keep_saving(),
            self._examiner.keep_saving(),
            self._controls.keep_tidy(),
            Thinning().serve(),
            *([self._member.serve()] if self._member else []),
        ]

    async def Schedule(
        self, requests: AsyncIterator[switch_pb2.AgentMessage], context: "_Context[Any, Any]"
    ) -> None:
        await self._streams.serve(requests, context)

    async def GetStatus(self, request: object, context: "_Context[Any, Any]") -> switch_pb2.Status:
        await self._require(context, Right.READ)
        return await self._status.get()

    async def GetSavings(
        self, request: switch_pb2.SavingsRequest, context: "_Context[Any, Any]"
    ) -> switch_pb2.Savings:
        await self._require(context, Right.READ)
        return await (self._add_up(request.since) if request.since > 0 else self.savings())

    async def GetWhy(
        self, request: switch_pb2.WhyRequest, context: "_Context[Any, Any]"
    ) -> switch_pb2.Why:
        await self._require(context, Right.READ)
        why = await self._examiner.why(request)
        why.switches.extend(self._others)
        why.warnings.extend(filter(None, [self._examiner.problem]))
        return why

    async def GetEvidence(
        self, request: switch_pb2.EvidenceRequest, context: "_Context[Any, Any]"
    ) -> switch_pb2.Evidences:
        await self._require(context, Right.READ)
        return self._examiner.evidence(request.all)

    async def Place(
        self, request: switch_pb2.PlaceRequest, context: "_Context[Any, Any]"
    ) -> switch_pb2.Placement:
        await self._require(context, Right.READ)
        try:  # in a thread, so that no grant waits for all of it
            place = partial(self.adviser.place, request.count, request.free, request.like)
            advice = await asyncio.get_running_loop().run_in_executor(self._placing, place)
        except ValueError as error:
            await context.abort(StatusCode.INVALID_ARGUMENT, str(error))
        return switch_pb2.Placement(hosts=advice.hosts, slowdown=advice.slowdown)

    async def Route(
        self, request: switch_pb2.RouteRequest, context: "_Context[Any, Any]"
    ) -> switch_pb2.RouteReply:
        await self._require(context, Right.SPEAK_AS_HOST, request.host)
        if len(request.options) > MAX_PATHS or request.ByteSize() > MAX_PATHS * MAX_NAME_LENGTH:
            await context.abort(StatusCode.INVALID_ARGUMENT, "the request is too large")
        cluster = self._cluster
        if (host := cluster.hosts.connected.get(request.host)) is None:
            await context.abort(StatusCode.INVALID_ARGUMENT, "the host has no stream")
        self._streams.agents.names.shorten([request])
        dst, far_nic = cluster.hosts.locate(request.destination)
        job, nics = JobName(request.user, request.job), (host.nic(request.nic), far_nic)
        reply = switch_pb2.RouteReply(paths=cluster.links.topology.paths(host.name, dst, nics))
        reply.is_peer_known = not dst.startswith(UNKNOWN)
        if reply.paths > 1 and request.probed:
            key, now = Transfer(job, host.name, dst, nics=nics), time.monotonic()
            if cluster.routes.has_options(
                now, key, request.options, request.sprays
            ) and not cluster.order(job):
                options = sorted(request.options)
                reply.chosen[:] = (
                    options if request.is_wide else cluster.routes.choose(now, key, options)
                )
        return reply

    async def Control(
        self, request: switch_pb2.ControlRequest, context: "_Context[Any, Any]"
    ) -> switch_pb2.ControlReply:
        await self._require(context, Right.GIVE_ORDERS)
        try:
            return await self._controls.carry_out(request, peer_of(context)[0])
        except ValueError as error:
            others = ((SWITCHES_KEY, ",".join(self._others)),)
            await context.abort(StatusCode.INVALID_ARGUMENT, str(error), others)
        except EtcdError as error:
            await context.abort(StatusCode.FAILED_PRECONDITION, f"etcd fails: {error}")
        finally:
            self._status.forget()

    async def measure(self) -> list[Metric]:
        events = self._streams.counts + Counter(errors=self._cluster.errors)
        # A forecast can take longer than a scrape may.
        savings = None if self._cluster.is_observing else await self._savings.get()
        status, load = await self._status.get(), self._rounds.load
        return await asyncio.to_thread(as_metrics, status, savings, events, load)

    async def picture(self) -> tuple[switch_pb2.Status, list[list[tuple[float, float]]]]:
        """The status, and each of its jobs' latest bursts."""
        status = await self._status.get()
        return status, describe_timeline(status, self._cluster)

    async def job(self, name: JobName, since: float) -> tuple[switch_pb2.Pace, Timelines]:
        """Its history, and its hosts' latest bursts."""
        request = switch_pb2.WhyRequest(job=name.label, since=since, with_series=True)
        paces = (await self._examiner.why(request)).jobs
        pace = next((pace for pace in paces if pace.user == name.user), switch_pb2.Pace())
        return pace, describe_hosts(name, self._cluster)

    async def savings(self) -> switch_pb2.Savings:
        return await self._savings.get()

    async def _require(self, context: "_Context[Any, Any]", right: Right, host: str = "") -> None:
        access = self._rules.access
        if reason := access.refusal(access.caller(context), right, host):
            self._streams.counts["refusals"] += 1
            await context.abort(StatusCode.PERMISSION_DENIED, reason)

    @property
    def _others(self) -> list[str]:
        return self._member.others if self._member else []

    def _learn_hosts(self, host_at: dict[str, str]) -> None:
        self._cluster.hosts.elsewhere |= host_at
        self._streams.agents.relocate(time.monotonic(), host_at)
        self._streams.flush()

    async def _describe(self) -> switch_pb2.Status:
        status = await describe_status(self._cluster)
        status.policy = self._rules.policy_name
        problems = [self._file.problem, *self._cluster.warnings(time.monotonic())]
        problems += [
            self._examiner.problem,
            self._store.problem,
            self._member.warning if self._member else "",
        ]
        status.warnings.extend(filter(None, problems))
        status.switches.extend(self._others)
        return status

    async def _predict(self) -> dict[str, Any]:
        status = await self._status.get()
        prediction: dict[str, Any] = await asyncio.to_thread(lambda: analysis("predict")(status))
        return prediction | {"running": {(j.user, j.name): bool(j.period) for j in status.jobs}}

    async def _add_up(self, since: float) -> switch_pb2.Savings:
        prediction = await self._prediction.get() if self._cluster.is_observing else None
        savings = await self._accounts.savings(since, prediction)
        savings.switches.extend(self._others)
        return savings
