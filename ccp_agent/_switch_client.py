"""The agent's stream to the switch. While there is none, or it is silent, nothing has a ceiling."""

import asyncio
import logging
import math
import time
from collections.abc import Callable

import grpc

from mlcc._control import GRANT_LEASE_S
from mlcc._proto import switch_pb2, switch_pb2_grpc

RETRY_S = 0.5

_CHANNEL_OPTIONS = [
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.enable_http_proxy", 0),
    # Finds a switch that vanished without closing the connection.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 5_000),
    ("grpc.http2.max_pings_without_data", 0),
]

_Call = grpc.aio.StreamStreamCall

log = logging.getLogger(__name__)


class SwitchClient:
    def __init__(self, address: str, hello: Callable[[], switch_pb2.Hello]) -> None:
        self._address = address
        self._hello = hello
        self._listeners: dict[int, Callable[[float], None]] = {}
        self._grants: dict[int, float] = {}
        self._demands: dict[int, switch_pb2.Demand] = {}  # the latest of each transfer
        self._untold: set[int] = set()
        self._news = asyncio.Event()
        self._asked_at = 0.0
        self._unanswered_since: float | None = None
        self._connected = self._silent = False

    def open(self, number: int, on_grant: Callable[[float], None]) -> None:
        self._listeners[number] = on_grant

    def tell(self, demand: switch_pb2.Demand) -> None:
        """Never blocks. A demand that has not left yet gives way to its successor."""
        self._demands[demand.id] = demand
        self._untold.add(demand.id)
        self._news.set()
        self._check_lease()

    def close(self, number: int) -> None:
        del self._listeners[number]
        self._grants.pop(number, None)
        if self._demands.pop(number, None) is not None and self._connected:
            self._untold.add(number)
            self._news.set()
        else:
            self._untold.discard(number)

    async def serve(self) -> None:
        async with grpc.aio.insecure_channel(self._address, _CHANNEL_OPTIONS) as channel:
            stub = switch_pb2_grpc.SwitchStub(channel)  # type: ignore[no-untyped-call]
            complaint = None
            while True:
                reason = await self._converse(stub.Schedule())
                if self._connected or complaint is None:
                    complaint = "no switch at %s (%s); jobs run unscheduled until it answers"
                    log.warning(complaint, self._address, reason)
                self._connected = False
                self._apply(dict.fromkeys(self._grants, math.inf))
                self._grants.clear()
                await asyncio.sleep(RETRY_S)

    async def _converse(
        self, call: "_Call[switch_pb2.AgentMessage, switch_pb2.SwitchMessage]"
    ) -> str:
        """Returns why the conversation ended."""
        speaker = asyncio.create_task(self._speak(call))
        try:
            async for message in call:
                self._hear(message)
            return "it closed the stream"
        except grpc.aio.AioRpcError as error:
            return error.details() or error.code().name
        finally:
            call.cancel()
            speaker.cancel()

    async def _speak(
        self, call: "_Call[switch_pb2.AgentMessage, switch_pb2.SwitchMessage]"
    ) -> None:
        self._untold = set(self._demands)
        message = switch_pb2.AgentMessage(hello=self._hello())
        while True:
            for number in sorted(self._untold):
                if number in self._demands:
                    message.demands.append(self._demands[number])
                else:
                    message.closed.append(number)
            self._untold.clear()
            self._news.clear()
            try:
                await call.write(message)
            except (grpc.aio.AioRpcError, asyncio.InvalidStateError):
                return  # the reader learns why
            await self._news.wait()
            message = switch_pb2.AgentMessage()

    def _hear(self, message: switch_pb2.SwitchMessage) -> None:
        self._unanswered_since = None
        if not self._connected:
            self._connected = True
            log.info("connected to the switch at %s", self._address)
        changed = {
            grant.id: grant.rate if grant.HasField("rate") and grant.rate > 0 else math.inf
            for grant in message.grants
            if grant.id in self._listeners
        }
        self._grants.update(changed)
        self._apply(self._grants if self._silent else changed)
        self._silent = False

    def _check_lease(self) -> None:
        now = time.monotonic()
        # After a pause, the switch is given time to answer again.
        if self._unanswered_since is None or now - self._asked_at > GRANT_LEASE_S:
            self._unanswered_since = now
        self._asked_at = now
        if self._grants and not self._silent and now - self._unanswered_since > GRANT_LEASE_S:
            log.warning("the switch is silent; its grants are void until it speaks")
            self._silent = True
            self._apply(dict.fromkeys(self._grants, math.inf))

    def _apply(self, grants: dict[int, float]) -> None:
        for number, rate in grants.items():
            self._listeners[number](rate)
