"""Keeps the agent with the first switch of its list that answers.

An agent that is with a standby keeps trying those before it, and goes back as soon as one answers.
So agents that have the same list end on the same switch, without a word among them.

Switches that share a cluster through etcd say which of them has the host, and the agent goes there.
"""

import asyncio
import logging
import random
from collections.abc import Sequence

import grpc

from ccp_agent.control.switch_client import ANSWER_S, NO_ANSWER, SwitchClient
from mlcc.rpc import Credentials, open_channel

MIN_RETRY_S, MAX_RETRY_S = 0.05, 0.8
"""A switch that restarts is found at once, and any other within a second of its return."""
SHUN_S = 2.0
"""Of switches that share a cluster, one that does not answer is left alone for this long. By then
another has its hosts."""
PROBE_S = 0.5
"""How often a preferred switch is tried. It bounds the time for which agents are split."""
HEALTH_CHECK = "/grpc.health.v1.Health/Check"

log = logging.getLogger(__name__)


class Failover:
    def __init__(
        self, client: SwitchClient, addresses: Sequence[str], tls: Credentials | None = None
    ) -> None:
        self.tried = asyncio.Event()
        """Set once a switch has answered, or failed to."""
        self._client = client
        self._addresses = addresses
        self._tls = tls
        self._complaints: dict[str, str] = {}
        self._answered_at: float | None = None
        self._silent, self._until = "", 0.0

    async def serve(self) -> None:
        retry_s, loop = MIN_RETRY_S, asyncio.get_running_loop()
        while True:
            self._answered_at = None
            shunned = self._silent if self._client.epoch and loop.time() < self._until else ""
            addresses = [address for address in self._addresses if address != shunned]
            for rank, address in enumerate(addresses):
                await self._try(address, addresses[:rank])
                for owner in self._client.referrals[:1]:
                    if owner != shunned:
                        await self._try(owner, ())
                if self._answered_at is not None:
                    break
            lasted = self._answered_at is not None and loop.time() - self._answered_at > ANSWER_S
            retry_s = MIN_RETRY_S if lasted else min(2 * retry_s, MAX_RETRY_S)
            spread_s = random.uniform(0, self._client.spread_s)
            await asyncio.sleep(retry_s * random.uniform(0.5, 1) + spread_s)

    async def _try(self, address: str, preferred: Sequence[str]) -> None:
        reason = await self._visit(address, preferred)
        if reason == NO_ANSWER:
            self._silent, self._until = address, asyncio.get_running_loop().time() + SHUN_S
        if not self._client.referrals:
            self.tried.set()
            if self._complaints.get(address) != reason:
                self._complaints[address] = reason
                log.warning("not scheduled by the switch at %s: %s", address, reason)

    async def _visit(self, address: str, preferred: Sequence[str]) -> str:
        """Returns why the visit ended."""

        def on_answer() -> None:
            self._answered_at = asyncio.get_running_loop().time()
            self.tried.set()
            self._complaints.pop(address, None)
            log.info("connected to the switch at %s", address)

        # A new channel each time: an old connection would sit out TCP's back-off after a cut.
        async with open_channel(address, self._tls) as channel:
            tasks = [asyncio.create_task(self._client.converse(channel, on_answer))]
            tasks += [asyncio.create_task(self._await_return(other)) for other in preferred]
            try:
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)
            return done.pop().result()

    async def _await_return(self, address: str) -> str:
        while True:
            await asyncio.sleep(PROBE_S + self._client.spread_s * random.uniform(1, 5))
            is_standby = self._client.connected and not self._client.epoch
            if is_standby and await self._is_healthy(address):
                return f"the one at {address} is back"

    async def _is_healthy(self, address: str) -> bool:
        async with open_channel(address, self._tls) as channel:
            try:
                check: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes]
                check = channel.unary_unary(HEALTH_CHECK)
                await check(b"", timeout=ANSWER_S)
            except grpc.aio.AioRpcError:
                return False
        return True
