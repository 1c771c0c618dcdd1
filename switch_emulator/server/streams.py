"""The agents' streams, which translate between their messages and the cluster's record."""

import asyncio
import hashlib
import logging
import random
import secrets
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from grpc import StatusCode

from mlcc.model import MAX_NAME_LENGTH, PAYLOAD, Demand, JobName, Plan, Voice
from mlcc.rpc import (
    GRANT_LEASE_S,
    HEARTBEAT_S,
    IDLE_S,
    MAX_ANNOUNCEMENTS,
    MAX_TRANSFERS,
    PROTOCOL,
    SWITCHES_KEY,
    grant_to_wire,
    plan_to_wire,
    switch_pb2,
)
from switch_emulator.cluster import Agents, Changes, Cluster, Hello, Host
from switch_emulator.decisions import Intervals, enter_report, enter_unheard, lossless_classes
from switch_emulator.etcd import Member
from switch_emulator.scheduler import Ceilings
from switch_emulator.server.access import Access, Right, peer_of
from switch_emulator.server.evidence import read_stall, read_tally
from switch_emulator.server.messages import (
    MESSAGES_PER_S,
    Allowance,
    check_message,
    read_demand,
    read_hello,
    read_measures,
    read_report,
    read_survey,
)

AGENT_SHARE, AGENT_CREDIT_S = 0.25, 1.0
"""One agent's messages get at most this share of the switch's time, with this long's worth in hand.
Beyond that they wait, and no other agent's do."""

JITTER = 0.3
"""Each interval is shorter by up to this share, or agents that joined at once stay in step."""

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
    access: Access
    max_weight: float


@dataclass(eq=False)
class _Stream:
    host: Host
    grants: Ceilings = field(default_factory=dict)
    plans: dict[JobName, Plan] = field(default_factory=dict)
    moves: list[switch_pb2.Move] = field(default_factory=list)
    announcements: deque[switch_pb2.Announcement] = field(
        default_factory=lambda: deque(maxlen=MAX_ANNOUNCEMENTS)
    )
    has_pending: asyncio.Event = field(default_factory=asyncio.Event)
    allowance: Allowance = field(default_factory=Allowance)
    busy_until: float = 0.0
    """When its messages so far would be paid for, at its share of the switch's time."""
    written_at: float = 0.0
    ended: tuple[StatusCode, str] | None = None

    def end(self, code: StatusCode, reason: str) -> None:
        self.ended = self.ended or (code, reason)
        self.has_pending.set()


class Streams:
    def __init__(self, cluster: Cluster, rules: Rules, member: Member | None) -> None:
        self.counts: Counter[str] = Counter()
        self.agents = Agents(cluster)
        self.intervals = Intervals(time.monotonic(), cluster.hosts)
        self.on_event: Callable[[], None] = lambda: None
        self._cluster, self._hosts = cluster, cluster.hosts
        self._rules, self._member = rules, member
        self._streams: dict[str, _Stream] = {}
        self._alarm: asyncio.TimerHandle | None = None
        self._will_flush = False
        self._secret = secrets.token_bytes(32)

    async def serve(self, requests: _Messages, context: "_Context[Any, Any]") -> None:
        peer = peer_of(context)[0]
        try:
            async with asyncio.timeout(HELLO_S + self.intervals.spread_s):
                first = await anext(requests)
            hello = self._read_hello(first.hello, context)
        except StopAsyncIteration:
            return
        except (_Refusal, ValueError, DecodeError, TimeoutError) as error:
            await context.abort(*self._refuse(peer, error))
        if self._member and not self._member.owns(hello.host):
            owner = self._member.owner(hello.host)
            reason = NOT_OURS if owner else self._member.problem or "no switch has this host yet"
            await context.abort(StatusCode.UNAVAILABLE, reason, ((SWITCHES_KEY, owner),))
        stream = self._admit(hello, peer)
        listener = asyncio.create_task(self._listen(stream, first, requests))
        try:
            await asyncio.sleep(0)  # so that the first answer has what the first message brings
            self.flush()
            while self._is_served(stream):
                stream.has_pending.clear()
                await context.write(self._take_pending(stream))
                await stream.has_pending.wait()
            assert stream.ended
            context.set_code(stream.ended[0])
            context.set_details(stream.ended[1])
        finally:
            listener.cancel()
            self._dismiss(stream)

    async def keep_time(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_S / 2)
            for host in self.agents.find_silent(time.monotonic(), GRANT_LEASE_S, 3 * IDLE_S):
                log.warning("host %r is silent; its share is freed", host.name)
                self.counts["lapses"] += 1
                self._flush_soon()

    def follow_shares(self) -> None:
        """Lets go of the hosts that are no longer this switch's."""
        for stream in list(self._streams.values()):
            if not self._is_served(stream):
                self._dismiss(stream)

    def flush(self) -> None:
        """Passes on what has changed in the record."""
        self._will_flush, changes = False, self._cluster.take_changes(time.monotonic())
        for key, ceiling in changes.ceilings.items():
            if stream := self._wake(key.src):
                stream.grants[key] = ceiling
        for (job, host), plan in changes.plans.items():
            if stream := self._wake(host):
                stream.plans[job] = plan
        for key, spine in changes.moves.items():
            if stream := self._wake(key.src):
                stream.moves.append(switch_pb2.Move(id=key.serial, path=spine))
        for host in changes.timekeepers:
            self._wake(host)
        _log(changes)
        if self._cluster.events:
            self.on_event()
        due = self._cluster.scheduler.next_alarm
        if due is not None and (self._alarm is None or due < self._alarm.when()):
            if self._alarm is not None:
                self._alarm.cancel()
            self._alarm = asyncio.get_running_loop().call_at(due, self._on_alarm)

    def _flush_soon(self) -> None:
        if not self._will_flush:
            self._will_flush = True
            asyncio.get_running_loop().call_soon(self.flush)

    def _on_alarm(self) -> None:
        self._alarm = None
        self.flush()

    def _wake(self, host: str) -> _Stream | None:
        if stream := self._streams.get(host):
            stream.has_pending.set()
        return stream

    def _read_hello(self, message: switch_pb2.Hello, context: "_Context[Any, Any]") -> Hello:
        hello, access = read_hello(message), self._rules.access
        if message.protocol != PROTOCOL:
            reason = (
                f"the agent of host {hello.host!r} is of another release than the switch, so its "
                "jobs are not steered; upgrade them together"
            )
            raise _Refusal(StatusCode.FAILED_PRECONDITION, reason)
        if reason := access.refusal(access.caller(context), Right.SPEAK_AS_HOST, hello.host):
            raise _Refusal(StatusCode.PERMISSION_DENIED, reason)
        if not self._hosts.has_room_for(hello.host):
            raise _Refusal(StatusCode.RESOURCE_EXHAUSTED, "the switch has too many hosts")
        return hello

    def _admit(self, hello: Hello, peer: str) -> _Stream:
        if earlier := self._streams.get(hello.host):
            earlier.end(StatusCode.ABORTED, f"another agent is now host {hello.host!r}")
            self._dismiss(earlier)
        self._streams[hello.host] = _Stream(self.agents.connect(time.monotonic(), hello, peer))
        log.info("host %r connected from %s", hello.host, peer)
        if problem := self._hosts.fallback(hello.host):
            log.warning("host %r: %s", hello.host, problem)
        return self._streams[hello.host]

    def _is_served(self, stream: _Stream) -> bool:
        if self._member and not self._member.owns(stream.host.name):
            stream.end(StatusCode.UNAVAILABLE, self._member.problem or NOT_OURS)
        return stream.ended is None

    def _refuse(self, who: str, error: Exception) -> tuple[StatusCode, str]:
        reason = str(error) or "it sent no hello"
        self.counts["refusals"] += 1
        if (count := self.counts["refusals"]) < 100 or count % 100 == 0:
            log.warning("refusal %d, of %r: %s", count, who, reason)
        return error.code if isinstance(error, _Refusal) else StatusCode.INVALID_ARGUMENT, reason

    def _dismiss(self, stream: _Stream) -> None:
        if self._streams.get(name := stream.host.name) is stream:
            del self._streams[name]
            reason = stream.ended[1] if stream.ended else ""
            self.agents.disconnect(time.monotonic(), stream.host, reason)
            log.info("host %r: %s", name, self._hosts.fallback(name))
            self._flush_soon()

    async def _listen(
        self, stream: _Stream, first: switch_pb2.AgentMessage, rest: _Messages
    ) -> None:
        try:
            self._handle(stream, first, time.monotonic())
            async for message in rest:
                self._handle(stream, message, start := time.monotonic())
                now = time.monotonic()
                cost_s = min((now - start) / AGENT_SHARE, AGENT_CREDIT_S / 2)  # stalls are ours
                stream.busy_until = max(stream.busy_until, now - AGENT_CREDIT_S) + cost_s
                if stream.busy_until > now:
                    await asyncio.sleep(stream.busy_until - now)
            stream.end(StatusCode.OK, "")
        except (_Refusal, ValueError, DecodeError) as error:
            stream.end(*self._refuse(stream.host.name, error))
        except grpc.aio.BaseError:  # the call has ended, as all do when the switch stops
            stream.end(StatusCode.UNAVAILABLE, "")
        except Exception:
            log.exception("host %r is dropped", stream.host.name)
            stream.end(StatusCode.INTERNAL, "the switch failed; see its log")
        self._dismiss(stream)  # at once, even if a write to it is stuck

    def _handle(self, stream: _Stream, message: switch_pb2.AgentMessage, now: float) -> None:
        if stream.ended:
            return
        host = stream.host
        _check_limits(stream, message, now)
        self.agents.names.shorten([*message.demands, *message.jobs, *message.tallies])
        if message.HasField("hello"):
            self._follow_hello(now, host, read_hello(message.hello))
        demands = [self._read_demand(now, host, demand) for demand in message.demands]
        self.counts["demands"] += len(demands)
        host.read_clock(now, message.clock, message.plain_since)
        self.agents.hear(now, host, demands, message.closed)
        if message.HasField("survey"):
            self._hosts.set_survey(host, read_survey(message.survey))
        if message.HasField("health"):
            host.trouble = message.health.fallback
            enter_unheard(self._cluster, host, message.health.unheard)
        for report in message.jobs:
            measures = read_measures(report, host.clock_offset_s, host.plain_since)
            measures = measures if host.is_clock_sure else measures.without_sizes()
            enter_report(self._cluster, now, read_report(report, host.name, host.phases), measures)
        for tally in message.tallies:
            self._enter_tally(now, host, tally)
        for announcement in message.announcements:
            if peer := self._wake(self._hosts.locate(announcement.remote_address)[0]):
                peer.announcements.append(announcement)
        self._flush_soon()
        if now - stream.written_at >= HEARTBEAT_S:
            stream.has_pending.set()

    def _enter_tally(self, now: float, host: Host, tally: switch_pb2.Tally) -> None:
        state = self._cluster.scheduler.jobs.get(name := JobName(tally.user, tally.job))
        if transfers := state and state.by_host.get(host.name):
            stall = read_stall(tally.stall, lambda address: self._hosts.locate(address)[0])
            self._cluster.job(now, name).tallies.add(
                host.name,
                read_tally(tally, transfers),
                stall if tally.HasField("stall") else None,
                host.clock_offset_s,
            )

    def _follow_hello(self, now: float, host: Host, hello: Hello) -> None:
        if hello.host != host.name:
            raise ValueError("hello.host may not change")
        if hello != host.hello:
            self.agents.update(now, host, hello)
        if self._member:
            self._member.publish_host(host.name, hello.addresses)

    def _read_demand(self, now: float, host: Host, demand: switch_pb2.Demand) -> Demand:
        nic, dst = host.nic(demand.nic), self._hosts.locate(demand.destination)
        path = self._cluster.routes.number(now, host.name, nic, demand.path[:MAX_NAME_LENGTH])
        if demand.movable:
            host.movable.add(demand.id)
        return read_demand(demand, (host.name, nic), dst, path, self._rules.max_weight)

    def _addressed(self, plan: Plan) -> Plan:
        def voice(own: Voice) -> Voice:
            listeners = filter(None, map(self._hosts.connected.get, own.listeners))
            key = hashlib.blake2b(own.id.to_bytes(8), key=self._secret, digest_size=16).digest()
            return own._replace(listeners=tuple(host.relay for host in listeners), key=key)

        return plan._replace(voices=tuple(map(voice, plan.voices)))

    def _take_pending(self, stream: _Stream) -> switch_pb2.SwitchMessage:
        """The record's rates are of payload, and those in a message are on the wire."""
        cluster, host, now = self._cluster, stream.host, time.monotonic()
        interval_s, host.lease_s = self.intervals.of(now, host)
        paths = cluster.links.topology.paths(host.name)
        message = switch_pb2.SwitchMessage(
            announcements=stream.announcements,
            protocol=PROTOCOL,
            report_interval=interval_s * random.uniform(1 - JITTER, 1),
            lease=host.lease_s,
            spread=self.intervals.spread_s,
            paths=paths if paths > 1 else 0,
            moves=stream.moves,
            lossless=lossless_classes(cluster, self._rules.max_weight),
            epoch=self._member.epoch if self._member else 0,
        )
        for key, ceiling in stream.grants.items():
            if (demand := host.demands.get(key.serial)) and demand.transfer == key:
                grant = cluster.scheduler.grant(key, ceiling)._replace(rate=ceiling / PAYLOAD)
                message.grants.append(grant_to_wire(key.serial, grant))
        for job, plan in stream.plans.items():
            on_wire = self._addressed(plan.scaled(1 / PAYLOAD))
            for label in self.agents.names.at_agents(job):
                message.plans.append(plan_to_wire(job.user, label, on_wire))
        self.counts.update(grants=len(message.grants), plans=len(message.plans))
        stream.announcements.clear()
        stream.grants, stream.plans, stream.moves, stream.written_at = {}, {}, [], now
        return message


def _check_limits(stream: _Stream, message: switch_pb2.AgentMessage, now: float) -> None:
    check_message(message)
    if not stream.allowance.spend(now, message):
        reason = f"it sends more than {MESSAGES_PER_S} messages a second"
        raise _Refusal(StatusCode.RESOURCE_EXHAUSTED, reason)
    if len(known := stream.host.demands) + len(message.demands) > MAX_TRANSFERS:
        ids = {*known, *(demand.id for demand in message.demands)} - {*message.closed}
        if len(ids) > MAX_TRANSFERS:
            reason = f"it has more than {MAX_TRANSFERS} transfers"
            raise _Refusal(StatusCode.RESOURCE_EXHAUSTED, reason)


def _log(changes: Changes) -> None:
    for name, reason in changes.verdicts:
        log.info("job %r: %s", str(name), str(reason or "it is steered"))
    for key, spine in changes.moves.items():
        log.info("job %r moves to the path by %r from %r", str(key.job), spine, key.src)
    for warning in changes.warnings:
        log.warning("%s", warning)
    for names, error in changes.failures:
        log.error("planning failed for %r, which get plain TCP", [*map(str, names)], exc_info=error)
